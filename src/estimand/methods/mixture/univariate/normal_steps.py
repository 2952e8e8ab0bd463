"""EM for Normal components of one column, by a few matrix products for a whole stack of points.

A log density is linear in 1, x and x^2, and so are the sums that the M-step needs. A censored or rounded row adds
their means within its range. Arrays have the components first, then the points, then the rows.
"""

import functools
from typing import NamedTuple, Self, cast

import numpy as np
from scipy import special

from estimand.data.rows import Kind, Term
from estimand.engine.likelihood import Likelihood
from estimand.families.cured import Cured
from estimand.families.flat import Flat, sticks
from estimand.families.normal import LogNormal, Normal
from estimand.numerics.special import LOG_SQRT_2PI
from estimand.numerics.types import Array

# The powers of x cancel by the square of a component's distance from the data's centre, in its own sds.
_MOST_SQUARED = 1e6
# A log density is raised to the first, since denormal numbers are slow. That is lost in a total above the second.
_LEAST_LOG, _LEAST_TOTAL = np.array(-600.0), 1e-240
# In the data's sds: the tails cancel across a narrower range, and an end this far away is open.
_NARROWEST, _OPEN = 1e-7, 1e100


class _LinearMaps(NamedTuple):
    """The linear parts of the maps between a mixture's coordinates and its components."""

    # From the coordinates to the means, the log precisions, the sticks, and the sticks' own part of the log weights.
    unpack: Array
    # From the softplus of the sticks to the rest of the log weights.
    passed: Array
    # From the sizes of the components, and then of the cured, to those on either side of each stick.
    sides: Array
    # To the coordinates from the means, the log variances and the logs of those sides.
    pack: Array


@functools.cache
def _layout(k: int, cure: int | None) -> _LinearMaps:
    """A cured fraction, which is the coordinate `cure`, is one more stick that every component has passed."""
    count = k - (cure is None)
    places = np.eye(2 * k + count)
    order = [index for index in range(len(places)) if index != cure]
    means, log_sds = places[order[k - 1 :: 2]], places[order[k::2]]
    odds = places[order[: k - 1] + [cure] * (cure is not None)]
    taken, left, own = np.eye(count, count + 1), np.triu(np.ones((count, count + 1)), 1), np.eye(k, count)
    passed = -np.tri(k, count)
    if cure is not None:
        taken[-1], left[:, -1], own[-1], passed[:, -1] = np.eye(k + 1)[-1], 0.0, 0.0, -1.0
        left[-1, :-1] = 1.0
    unpack = np.concatenate([means, -2 * log_sds, odds, own @ odds])
    return _LinearMaps(
        unpack, passed, np.concatenate([taken, left]), np.concatenate([means, log_sds / 2, odds, -odds]).T
    )


class NormalSteps:
    """Points are in the likelihood's coordinates. Each answer marks the points at which it has lost its digits."""

    @classmethod
    def of(cls, likelihood: Likelihood, terms: list[Term], values: Array) -> Self | None:
        """None unless the components are all Normal or all LogNormal, and share nothing but a cured fraction."""
        problem, holes = likelihood.problem, list(likelihood.chart.holes)
        slots = cast(Flat, problem.model).slots
        kind, k = slots[0].family, len(slots)
        family = kind.slots[0].family if (is_cured := issubclass(kind, Cured)) else kind
        if family not in (Normal, LogNormal) or any(slot.family is not kind for slot in slots):
            return None
        own = [slot.flat(name) for slot in slots for name in family.standard_spelling.constraints]
        is_free = [name for name in holes if name != "cured"] == [*sticks([1.0] * k), *own]
        if not is_free or ("cured" in holes) != is_cured or problem.priors or problem.sample.source.window:
            return None
        steps = cls(terms, values, k, likelihood.step, family is LogNormal, holes.index("cured") if is_cured else None)
        return steps if steps._is_usable else None

    def __init__(self, terms: list[Term], values: Array, k: int, step: float, on_logs: bool, cure: int | None) -> None:
        """`values` has one for each row of the terms, of which any exact one comes first."""
        self._k, self._is_cured, self._weights = k, cure is not None, np.concatenate([term.weights for term in terms])
        self._survives = np.concatenate([np.full(len(term.weights), float(term.kind is Kind.ABOVE)) for term in terms])
        self._exact = exact = len(terms[0].weights) * (terms[0].kind is Kind.EXACT)

        def scaled(x: Array) -> Array:
            return np.log(np.maximum(x, 0.0)) if on_logs else x

        x = scaled(values)
        seen = x[np.isfinite(x)]
        centre, unit = (seen.mean(), seen.std()) if len(seen) else (np.nan, np.nan)
        z = (x[:exact] - centre) / unit
        self._powers = np.array([z * z / -2, z, np.full(exact, 0.5)])
        self._weighted_powers = np.array([z, z * z, np.ones(exact)]) * self._weights[:exact]
        self._offset = -self._weights[:exact] @ (np.log(unit) + LOG_SQRT_2PI + on_logs * x[:exact])
        self._ranges: list[tuple[Kind, list[Array]]] = []
        for term in terms[bool(exact) :]:
            ends = (
                [term.columns[0] + step * side for side in (-0.5, 0.5)] if term.kind is Kind.ROUNDED else term.columns
            )
            self._ranges.append((term.kind, [((scaled(end) - centre) / unit).clip(-_OPEN, _OPEN) for end in ends]))
        widths = ((ends[1] - ends[0]).min() for _, ends in self._ranges if len(ends) == 2)
        self._is_usable = bool(np.isfinite(self._offset + 1 / unit) and min(widths, default=1.0) > _NARROWEST)
        self._layout = _layout(k, cure)
        is_mean, is_log_sd = self._layout.unpack[:k].any(0), self._layout.unpack[k : 2 * k].any(0)
        self._origin, self._units = centre * is_mean + np.log(unit) * is_log_sd, np.where(is_mean, unit, 1.0)

    def _expect(self, points: Array, with_sums: bool) -> tuple[Array, Array, Array]:
        """The responsibilities, or the sums of z, z^2 and 1; then each row's chance, and the squared distances."""
        k, exact, layout = self._k, self._exact, self._layout
        linear = layout.unpack.dot(((points - self._origin) / self._units).T)
        means, log_precisions, odds = linear[:k], linear[k : 2 * k], linear[2 * k : -k]
        log_shares = layout.passed.dot(np.logaddexp(0.0, odds)) + linear[-k:]
        slopes = np.empty((3, *means.shape))
        precisions = np.exp(log_precisions, slopes[0])
        squares = np.multiply(means, precisions, slopes[1]) * means
        np.add(log_shares + log_shares, log_precisions - squares, slopes[2])
        joint = slopes.reshape(3, -1).T.dot(self._powers).reshape(*means.shape, exact)
        np.exp(np.maximum(joint, _LEAST_LOG, out=joint), joint)
        if self._ranges:
            shares, sds = np.exp(log_shares), precisions**-0.5
            parts = [_within(kind, ends, means[..., None], sds[..., None]) for kind, ends in self._ranges]
            integrals = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
            joint = np.concatenate([joint, integrals[0] * shares[..., None]], axis=-1)
        if self._is_cured:
            cured = np.exp(log_shares + odds[-1])
            joint += cured[..., None] * self._survives
        totals = functools.reduce(np.add, joint)
        joint *= (reciprocals := np.reciprocal(totals))
        if not with_sums:
            return joint, totals, squares
        sums = self._weighted_powers.dot(joint[..., :exact].reshape(means.size, exact).T).reshape(slopes.shape)
        if self._ranges:
            size, first, second = shares * np.vecdot(integrals, reciprocals[:, exact:] * self._weights[exact:])
            first *= sds
            sums += means * size + first, means * (means * size + 2 * first) + (second + size) / precisions, size
        if self._is_cured:
            never = cured.sum(0) * reciprocals.dot(self._weights * self._survives)
            sums = np.concatenate([sums, np.ones((3, 1, 1)) * never], axis=1)
        return sums, totals, squares

    def responsibilities(self, points: Array) -> tuple[Array, Array | None]:
        found, totals, squares = self._expect(points, False)
        return found.swapaxes(0, 1), _lost(totals, squares)

    def step(self, points: Array) -> tuple[Array, Array, Array | None]:
        """Where EM leads, and the log-likelihood before it."""
        (sums, totals, squares), k, layout = self._expect(points, True), self._k, self._layout
        found = np.empty((layout.pack.shape[1], len(points)))
        means, variances, logged = found[:k], found[k : 2 * k], found[k:]
        np.divide(sums[:2, :k], sums[2, :k], found[: 2 * k].reshape(2, k, -1))
        variances -= (shifts := means * means)
        lost = _lost(totals, np.maximum(squares, np.abs(shifts / variances)))
        layout.sides.dot(sums[2], found[2 * k :])
        np.log(logged, logged)
        following = found.T.dot(layout.pack.T) * self._units + self._origin
        return following, np.log(totals).dot(self._weights) + self._offset, lost


def _lost(totals: Array, squares: Array) -> Array | None:
    is_low, is_far = totals < _LEAST_TOTAL, squares > _MOST_SQUARED
    return np.asarray(is_low.any(1) | is_far.any(0)) if np.count_nonzero(is_low) or np.count_nonzero(is_far) else None


def _within(kind: Kind, ends: list[Array], means: Array, sds: Array) -> Array:
    """A standard Normal's integrals of 1, z and z^2 - 1 over each row's range."""
    side = -1.0 if kind is Kind.BELOW else 1.0 if kind is Kind.ABOVE else np.copysign(1.0, ends[0] - means)
    tails = []
    for end in ends:
        z = (end - means) / sds
        tails.append(own := np.empty((3, *z.shape)))
        special.ndtr(-side * z, own[0])
        np.multiply(side, np.exp(np.maximum(z * z * -0.5 - LOG_SQRT_2PI, _LEAST_LOG)), own[1])
        np.multiply(z, own[1], own[2])
    # The smaller tails keep their digits.
    return tails[0] if len(tails) == 1 else side * (tails[0] - tails[1])
