"""The two parts of a total, as its transform needs them: how many claims are paid, and how much each pays.

Everything is of the claims that pay something. No claim, and a single one, have exact formulas, so the transforms here
are only of the sums of several.
"""

from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import special

from estimand.data.fold import spans
from estimand.families.binomial import Binomial
from estimand.families.counts import Geometric, NegativeBinomial, Poisson
from estimand.families.family import Family
from estimand.families.numerical import log_difference
from estimand.numerics.quadrature import log_sum
from estimand.numerics.special import log1mexp, sigmoid
from estimand.numerics.types import Array, Value

# A count without a formula is tabulated until its log mass is this low. It may leave out this much, at the most terms.
_NEGLIGIBLE, _MOST_LEFT_OUT, _MOST_COUNTS = -100.0, 1e-7, 1 << 18
# Masses that fall by less than this as the count doubles are a power tail, which is cut where so little is left.
_POWER_FALL, _ENOUGH = 64.0, 1e-10
# Polynomials are evaluated so many terms at a time, by a product of matrices.
_BLOCK = 128
# Where each term is under this share of the last, so many terms are exact, and the closed form would cancel.
_FAST_FALL, _FEW = 1e-3, 8
# Below this exponent, expm1 keeps the digits of the terms that are taken away.
_SMALL_EXPONENT = 30.0

_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(3)
_MARKS = sigmoid(np.r_[-16:-4, -4:4:0.25, 4:16.1:0.5])
# Cells widen by this factor, from this share of a large payment up.
_WIDENING, _SMALLEST = 1.25, 1e-9
# So many of the least whole payments always have cells of their own.
_SINGLED_OUT = 128


class Claims(Protocol):
    """The number of claims that are paid, with masses p[k]."""

    def log_mass(self, k: Array) -> Array: ...

    def log_several(self, log_z: Array) -> Array:
        """The log of the sum of p[k] z^k from k = 2, for a flat array of positive z."""

    def spectrum(self, log_z: float, change: Array) -> Array:
        """That sum at the complex z * (1 + change), as a share of its value at z."""

    def log_several_with(self, log_share: float) -> float:
        """The log probability of several claims, of which at least one is among some share of all claims."""


class _ByMasses:
    def __init__(self, first: int, logs: Array) -> None:
        self._first, self._logs = first, logs
        self._k, self._several = np.arange(max(first, 2), first + len(logs)), logs[max(2 - first, 0) :]

    def log_mass(self, k: Array) -> Array:
        return np.r_[-np.inf, self._logs, -np.inf].take(k.astype(np.intp) - self._first + 1, mode="clip")

    def log_several(self, log_z: Array) -> Array:
        if not len(self._k):
            return np.full(len(log_z), -np.inf)
        parts = (log_sum(self._several[s, None] + self._k[s, None] * log_z) for s in spans(len(self._k), 16 * _BLOCK))
        return log_sum(np.array(list(parts)))

    def spectrum(self, log_z: float, change: Array) -> Array:
        shares, turn = special.softmax(self._several + self._k * log_z), 1 + change
        first, last = np.flatnonzero(shares > np.finfo(float).eps ** 1.5)[[0, -1]]
        block = min(_BLOCK, last + 1 - first)
        shares = np.pad(shares[first : last + 1], (0, -(last + 1 - first) % block)).reshape(-1, block)
        total, factor = np.zeros(len(turn), complex), turn ** self._k[first]
        for span in spans(len(turn), 16 * _BLOCK):
            powers = np.vander(turn[span], block + 1, increasing=True)
            which = np.arange(len(powers))
            for rows in spans(len(shares), 16):
                # Most frequencies die away within a few terms.
                which = which[np.abs(factor[span][which]) > np.finfo(float).eps ** 1.5]
                leaps = np.vander(powers[which, -1], len(shares[rows]) + 1, increasing=True)
                total[span][which] += factor[span][which] * (powers[which, :-1] @ shares[rows].T * leaps[:, :-1]).sum(
                    axis=1
                )
                factor[span][which] *= leaps[:, -1]
        return total

    def log_several_with(self, log_share: float) -> float:
        return special.logsumexp(self._several + log1mexp(self._k * log1mexp(log_share)))


class _Panjer:
    """Poisson, negative binomial or binomial: the variance is the mean times 1 + `excess`."""

    def __init__(self, count: Family, excess: float) -> None:
        self._count, self._mean, self._excess = count, count.mean, excess
        self._logs = count.logpdf(np.arange(_FEW))
        self._few, self._first_ratio = _ByMasses(0, self._logs), self._mean / (1 + excess)

    def log_mass(self, k: Array) -> Array:
        return self._count.logpdf(k)

    def _exponent(self, z: Array, excess: float) -> Array:
        """Over the mean, the log of the generating function at 1 + z. With the scaled excess, its rise from 0 to z."""
        return -special.log1p(-excess * z) / excess if excess else z

    def _rise(self, z: Value) -> Array:
        return self._first_ratio * self._exponent(z, self._excess / (1 + self._excess))

    def _falls_fast(self, log_z: Value) -> Value:
        return np.exp(log_z) * max(self._mean, abs(self._excess)) / (1 + self._excess) < _FAST_FALL

    def log_several(self, log_z: Array) -> Array:
        rise, whole = self._rise(z := np.exp(log_z)), self._mean * self._exponent(np.expm1(log_z), self._excess)
        found = whole + np.log(-np.expm1(-rise) - self._first_ratio * z * np.exp(-rise))
        found = np.where(np.isnan(found), np.inf, found)
        return np.where(few, self._few.log_several(log_z), found) if (few := self._falls_fast(log_z)).any() else found

    def spectrum(self, log_z: float, change: Array) -> Array:
        if self._falls_fast(log_z):
            return self._few.spectrum(log_z, change)
        z, change = np.exp(log_z), np.r_[0.0, change]
        single = self._first_ratio * z * (1 + change)
        if (top := self._rise(z)) < _SMALL_EXPONENT:
            found = special.expm1(self._rise(z * (1 + change))) - single
        else:
            # Written in the change itself, whose rounding is then not multiplied by the number of claims.
            factor = z / (1 - self._excess * np.expm1(log_z))
            found = np.exp(self._mean * self._exponent(factor * change, self._excess)) - (1 + single) * np.exp(-top)
        return found[1:] / found[0]

    def log_several_with(self, log_share: float) -> float:
        if self._falls_fast(0.0):
            return self._few.log_several_with(log_share)
        share = np.exp(log_share)
        return np.log(-np.expm1(self._mean * self._exponent(-share, self._excess)) - np.exp(self._logs[1]) * share)


def _masses(count: Family) -> tuple[int, Array]:
    first, length = int(count.quantile(np.exp(_NEGLIGIBLE))), 256
    while True:
        masses = count.pdf(np.arange(first, first + length))
        left_out = 1 - masses.sum()
        is_long = length == _MOST_COUNTS or (masses[-1] > masses[length // 2] / _POWER_FALL and left_out < _ENOUGH)
        if left_out < _MOST_LEFT_OUT and (masses[-1] < np.exp(_NEGLIGIBLE) or is_long):
            return first, masses[: np.flatnonzero(masses >= np.exp(_NEGLIGIBLE))[-1] + 1]
        if length == _MOST_COUNTS:
            raise ValueError(
                f"{count!r:.200} has {left_out:.2g} of its probability beyond {first + length:,} claims, which are too "
                "many to tabulate; cut it with es.Truncated, or use a NegativeBinomial"
            )
        length *= 4


def _thinned(first: int, masses: Array, share: float) -> Array:
    """The masses, from zero, of how many of the claims are among some share of them."""
    steps = np.arange(_BLOCK)
    blocks = np.pad(masses, (0, -len(masses) % _BLOCK)).reshape(-1, _BLOCK)
    within = blocks @ Binomial.unchecked({"n": steps[:, None] * 1.0, "p": share}).pdf(steps)
    found = np.zeros(first + blocks.size + _BLOCK)
    for before, own in zip(first + _BLOCK * np.arange(len(blocks)), within, strict=True):
        # By Bernstein's inequality, the rest is negligible.
        reach = np.sqrt(-2 * _NEGLIGIBLE * before * share * (1 - share)) - _NEGLIGIBLE
        k = np.arange(int(max(before * share - reach, 0)), int(min(before * share + reach, before)) + 1)
        found[k[0] : k[-1] + _BLOCK] += np.convolve(Binomial(before, share).pdf(k) if before else [1.0], own)
    return found


def paid_claims(count: Family, share: float) -> Claims:
    """Of those that `count` has, each is paid with probability `share`."""
    if (mean := count.mean * share if share else 0.0) == 0:
        return _ByMasses(0, np.zeros(1))
    if type(count) is Poisson:
        return _Panjer(Poisson(mean), 0.0)
    if type(count) in (NegativeBinomial, Geometric):
        return _Panjer(NegativeBinomial(mean, size := getattr(count, "size", 1.0)), mean / size)
    if type(count) is Binomial and count.n > 1 and (p := mean / count.n) < 1:
        return _Panjer(Binomial(count.n, p), -p)
    first, masses = _masses(count)
    masses = masses if share == 1 else _thinned(first, masses, share)
    start, stop = np.flatnonzero(masses)[[0, -1]]
    return _ByMasses(int(start) + first * (share == 1), np.log(masses[start : stop + 1]))


class Payments:
    """What a loss pays, given that it pays something: its `excess` over the deductible, up to the limit."""

    def __init__(self, size: Family, deductible: float, limit: float) -> None:
        self.whole, self.is_replicate, self.limit = size.support.whole, size.is_replicate, limit
        self.share = size.sf(deductible)
        self.excess = size.remaining_life(deductible) if self.share and (deductible or self.share < 1) else size
        low, high = map(float, self.excess.support_ends())
        # The greatest payment short of the limit, and the log probability of the limit itself.
        self.last = min(limit - self.whole, high)
        self.log_capped = self.excess.logsf(limit - self.whole) if limit < np.inf else -np.inf
        self.least, self.most = min(max(low, self.whole), limit), min(limit, high)

    @cached_property
    def marks(self) -> Array:
        """Quantiles, close enough together that the density is smooth between them."""
        return np.minimum(self.excess.quantile(_MARKS), self.last)

    @cached_property
    def median(self) -> float:
        return float(np.interp(0.5, _MARKS, np.minimum(self.marks + self.whole, self.most)))

    def log_tails(self, y: Array) -> tuple[Array, Array]:
        """Of the payments short of the limit."""
        below, above = self.excess.log_tails(np.minimum(y, self.last))
        if self.log_capped > -np.inf:
            above = np.where(above > self.log_capped, above + log1mexp(self.log_capped - above), -np.inf)
        return below, above

    def points(self, cut: float, edges: Value = ()) -> tuple[Array, Array]:
        """Payments up to `cut` and short of the limit, with log masses. They stand for it between any two edges."""
        start, stop = self.least - self.whole, min(cut, self.last)
        if self.excess.is_atomic:
            places, masses = self.excess.atoms()
            return places[places <= stop], np.log(masses[places <= stop])
        if not stop > start:
            return np.zeros(0), np.zeros(0)
        large = min(stop, max(self.marks[-len(_MARKS) // 4], self.median)) - start or stop - start
        steps = np.arange((np.log((stop - start) / large) - np.log(_SMALLEST)) / np.log(_WIDENING))
        edges = np.r_[start, start + (stop - start) * _WIDENING**-steps, self.marks, edges]
        edges = np.floor(np.r_[edges, start + np.arange(_SINGLED_OUT)]) if self.whole else edges
        edges = np.unique(edges.clip(start, np.floor(stop) if self.whole else stop))
        below, above = self.excess.log_tails(edges)
        logs = log_difference((below[:-1], above[:-1]), (below[1:], above[1:]))[0]
        used = logs > -np.inf
        left, width, logs = edges[:-1][used], np.diff(edges)[used], logs[used]
        # For counts, these are the nodes of Gauss's rule for a sum.
        reach = np.sqrt(np.maximum(width - 1, 0) * (width + 1)) if self.whole else width
        y = left + (width + self.whole) / 2 + reach / 2 * _GAUSS_NODES[:, None]
        heights = self.excess.logpdf_anywhere(np.rint(y) if self.whole else y)
        heights = np.exp(np.nan_to_num(heights - heights.max(axis=0), nan=0.0)) * _GAUSS_WEIGHTS[:, None]
        return y.ravel(), (logs + np.log(heights / heights.sum(axis=0))).ravel()

    def cell_end(self, y: float) -> float:
        """The furthest that the cell of one of the `points` can reach."""
        start = self.least - self.whole
        return start + _WIDENING * (y - start)

    def with_limit(self, cut: float) -> tuple[Array, Array]:
        """The limit and its log mass, if it is no more than `cut`."""
        count = int(self.limit <= cut and self.log_capped > -np.inf)
        return np.full(count, self.limit), np.full(count, self.log_capped)
