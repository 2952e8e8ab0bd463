"""Histograms."""

import functools
import math
import numbers
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from estimand.data.tables import as_names
from estimand.families.base import param, setting, with_signature
from estimand.families.constraints import nonnegative, real
from estimand.families.density.base import ManyColumns, Nonparametric, OneColumn, redrawn
from estimand.families.density.domain import Axis
from estimand.families.multivariate.base import Scalar, frozen
from estimand.numerics.locator import Locator
from estimand.numerics.types import Array, Value

RULES = ("auto", "fd", "scott", "sturges", "doane", "rice", "sqrt", "cv", "blocks")
MOST_BINS = 1 << 24


def _as_edges(edges: Any) -> Array:
    checked = real.coerce(edges, "a bin's edge")
    if checked.ndim != 1 or len(checked) < 2 or not np.all(checked[1:] > checked[:-1]):
        raise ValueError(f"the edges of bins must be two or more numbers that increase, not {edges!r:.60}")
    return checked


def _as_bins(bins: Any, nested: bool = False) -> Any:
    """A rule, a count or an array of edges, or a tuple of those. A flat list is read once the columns are known."""
    if isinstance(bins, str) and bins.lower() in RULES:
        return bins.lower()
    if isinstance(bins, numbers.Integral) and not isinstance(bins, bool) and 0 < int(bins) <= MOST_BINS:
        return int(bins)
    if isinstance(bins, str) or not hasattr(bins, "__len__") or not len(bins):
        choices = f"a count from 1 to {MOST_BINS:,}, a list of edges or one of {', '.join(RULES)}"
        raise ValueError(f"bins must be {choices}, not {bins!r:.60}")
    if nested or isinstance(bins, range) or (hasattr(bins, "dtype") and np.ndim(bins) == 1):
        return _as_edges(bins)
    if not all(isinstance(part, numbers.Real) for part in bins):
        return tuple(_as_bins(part, nested=True) for part in bins)
    return tuple(map(int, bins)) if all(isinstance(part, numbers.Integral) for part in bins) else _as_edges(bins)


def bins_by_column(bins: Any, dim: int) -> list[Any]:
    if not isinstance(bins, tuple):
        return [bins] * dim
    if len(bins) == dim:
        return [_as_bins(part, nested=True) for part in bins]
    if all(isinstance(part, int) for part in bins):
        return [_as_edges(bins)] * dim
    raise ValueError(f"bins is given for {len(bins)} columns, but the data has {dim}")


class _Reserve:
    """Where unseen values go in one column: level over the bins, and fading exponentially beyond an open end."""

    def __init__(self, edges: Array, axis: Axis) -> None:
        self.low, self.high, self.width = edges[0], edges[-1], edges[-1] - edges[0]
        self.scale = self.width / 2
        # The length of level density that each tail is worth.
        self.left, self.right = (self.scale * math.isinf(end) for end in axis[:2])
        self.length = self.left + self.width + self.right

    def logpdf(self, x: Array) -> Array:
        under, over = np.maximum(self.low - x, 0.0), np.maximum(x - self.high, 0.0)
        barred = ((under > 0) & (self.left == 0)) | ((over > 0) & (self.right == 0))
        return np.where(barred, -np.inf, -(under + over) / self.scale - math.log(self.length))

    def log_tail(self, x: Array, upper: bool) -> Array:
        near, far = (self.right, self.left) if upper else (self.left, self.right)
        depth = self.high - x if upper else x - self.low
        inside = near + np.minimum(depth, self.width) - far * np.expm1(np.minimum(self.width - depth, 0) / self.scale)
        return np.where(depth < 0, np.log(near) + depth / self.scale, np.log(inside)) - math.log(self.length)

    def quantile(self, q: Array) -> Array:
        depth, rest = q * self.length - self.left, (1 - q) * self.length
        x = np.where(depth < 0, self.low + self.scale * np.log(q * self.length / self.scale), self.low + depth)
        return np.where(rest < self.right, self.high - self.scale * np.log(rest / self.scale), x)


class _Binned(Nonparametric):
    """Counts in a grid of bins, in any number of dimensions."""

    _readers: ClassVar = Nonparametric._readers | {
        "bins": _as_bins,
        "unseen": lambda weight: float(Scalar(0.0, closed=True).coerce(weight, "Histogram's unseen")),
        "names": as_names,
    }

    bins: Any
    counts: Any
    unseen: Any
    # The edges of each column.
    _edges: list[Array]

    def _check(self) -> None:
        if self.holes:
            return
        shape = tuple(len(edges) - 1 if isinstance(edges, np.ndarray) else None for edges in self._edges)
        if shape != np.shape(self.counts) or not self.counts.any():
            raise ValueError("a histogram with counts needs their edges for its bins, and a count above 0")

    @property
    def _tables(self) -> tuple[str, ...]:  # type: ignore[override]
        return () if self.holes else ("bins", "counts")

    def resampled(self, rng: np.random.Generator, draws: int) -> Self:
        return self.with_table(type(self), counts=redrawn(self.counts, rng, draws))

    @cached_property
    def _axes(self) -> list[Axis]:
        return self.axes_for(len(self._edges))

    @cached_property
    def _total(self) -> float:
        return float(self.counts.sum()) + self.unseen

    @cached_property
    def _reserves(self) -> list[_Reserve]:
        return [_Reserve(edges, axis) for edges, axis in zip(self._edges, self._axes, strict=True)]

    @cached_property
    def _locators(self) -> list[Locator]:
        return [Locator(edges) for edges in self._edges]

    @cached_property
    def volumes(self) -> Array:
        return functools.reduce(np.multiply.outer, map(np.diff, self._edges))

    @cached_property
    def _log_heights(self) -> Array:
        """Of the counts alone, with a rim of empty bins."""
        log_volumes = functools.reduce(np.add.outer, [np.log(np.diff(edges)) for edges in self._edges])
        return np.pad(np.log(self.counts / self._total) - log_volumes, 1, constant_values=-np.inf)

    @cached_property
    def heights(self) -> Array:
        """The density in each bin."""
        self.require_complete()
        reserved = self.unseen / math.prod(reserve.length for reserve in self._reserves)
        return frozen((self.counts / self.volumes + reserved) / self._total)

    def _log_density(self, columns: Array) -> Array:
        places = [axis.wrapped(x) for axis, x in zip(self._axes, columns, strict=True)]
        logs = self._log_heights[tuple(locate(x) for locate, x in zip(self._locators, places, strict=True))]
        if not self.unseen:
            return logs
        reserved = sum(reserve.logpdf(x) for reserve, x in zip(self._reserves, places, strict=True))
        return np.logaddexp(logs, reserved + math.log(self.unseen / self._total))


@with_signature
class Histogram(_Binned, OneColumn):
    """A histogram: `es.fit(es.Histogram(), x).dist`. Data with several columns gives a `JointHistogram`.

    Args:
        bins: A count, a list of edges, or a rule: "auto", "fd", "scott", "sturges", "doane", "rice", "sqrt",
            "cv" or "blocks" (Bayesian blocks). With several columns it may be one of those for each.
        bounds: `(low, high)` for the bins to cover, with None for an open end, or a pair for each column.
        period: The length after which values wrap round, or one (or None) for each column.
        unseen: A weight, in observations, to reserve for empty bins and for values beyond the bins. At 0 the
            density is zero there; use 1 to score new data.

    Attributes:
        counts: The weight that a fit found in each bin.
    """

    bins: Value = setting(None, "auto")
    bounds: Value = setting(None, None)
    period: Value = setting(None, None)
    unseen: Value = setting(None, 0.0)
    counts: Value = param(nonnegative)

    @cached_property
    def _edges(self) -> list[Array]:  # type: ignore[override]
        return bins_by_column(self.bins, 1)

    @property
    def edges(self) -> Array:
        """A bin includes its lower edge, and the last one its upper edge too."""
        self.require_complete()
        return self._edges[0]

    def _bounds(self) -> tuple[Value, Value]:
        if self.unseen:
            return self._axis[:2]
        used = np.flatnonzero(self.counts)
        return self.edges[used[0]], self.edges[used[-1] + 1]

    @cached_property
    def _outer_shares(self) -> tuple[Array, Array]:
        """The counts' share below each bin, and above it."""
        shares = self.counts / self._total
        return np.r_[0.0, np.cumsum(shares[:-1])], np.r_[np.cumsum(shares[:0:-1])[::-1], 0.0]

    def _flat_tails(self, x: Array) -> tuple[Array, Array]:
        inside = np.clip(x, self.edges[0], self.edges[-1])
        index = self._locators[0](inside) - 1
        height = self.counts[index] / self.volumes[index] / self._total
        parts = inside - self.edges[index], self.edges[index + 1] - inside
        tails = [np.log(shares[index] + height * part) for shares, part in zip(self._outer_shares, parts, strict=True)]
        for upper in (False, True) if self.unseen else ():
            reserved = self._reserves[0].log_tail(x, upper) + math.log(self.unseen / self._total)
            tails[upper] = np.logaddexp(tails[upper], reserved)
        return np.minimum(tails[0], 0.0), np.minimum(tails[1], 0.0)

    @cached_property
    def _steps(self) -> tuple[Array, Array, Locator]:
        """The bins that have any density, the cdf at the start of each and at the end, and a search in that."""
        used = np.flatnonzero(self.heights)
        left = self.unseen / self._total * self._reserves[0].left / self._reserves[0].length
        below = left + np.r_[0.0, np.cumsum((self.heights * self.volumes)[used])]
        # A probability that is reached at the end of a bin belongs to that bin.
        return used, below, Locator(np.nextafter(below, 2.0))

    def _quantile(self, q: Array) -> Array:
        used, below, locate = self._steps
        step = np.clip(locate(q.ravel()).reshape(q.shape) - 1, 0, len(used) - 1)
        index = used[step]
        x = np.minimum(self.edges[index] + (q - below[step]) / self.heights[index], self.edges[index + 1])
        if not self.unseen:
            return x
        reserve = self._reserves[0]
        right = self.unseen / self._total * reserve.right / reserve.length
        x = np.where(q < below[0], reserve.low + reserve.scale * np.log(q / below[0]), x)
        return np.where(1 - q < right, reserve.high - reserve.scale * np.log((1 - q) / right), x)

    def _nodes(self) -> tuple[Array, Array]:
        nodes, weights = np.polynomial.legendre.leggauss(8 if self.circular else 2)
        x = self.edges[:-1, None] + self.volumes[:, None] * (nodes + 1) / 2
        shares = np.outer(self.heights * self.volumes, weights / 2)
        if not self.unseen:
            return x.ravel(), shares.ravel()
        reserve, (nodes, weights) = self._reserves[0], np.polynomial.laguerre.laggauss(2)
        tails = np.outer([reserve.left, reserve.right], weights) * self.unseen / (self._total * reserve.length)
        beyond = reserve.scale * nodes
        return np.r_[x.ravel(), reserve.low - beyond, reserve.high + beyond], np.append(shares, tails)


@with_signature
class JointHistogram(_Binned, ManyColumns):
    """A histogram of several columns. `edges` has an array for each, and `counts` an axis."""

    bins: Value = setting()
    bounds: Value = setting(None, None)
    period: Value = setting(None, None)
    unseen: Value = setting(None, 0.0)
    counts: Value = param(nonnegative)
    names: Value = setting(None, None)

    @cached_property
    def dim(self) -> int:
        self.require_complete()
        return self.counts.ndim

    @cached_property
    def _edges(self) -> list[Array]:  # type: ignore[override]
        return bins_by_column(self.bins, self.dim)

    @property
    def edges(self) -> list[Array]:
        return list(self._edges)

    def cdf(self, x: Any) -> Value:
        """P(X <= x) in every column at once."""
        from scipy.interpolate import interpn

        def formula(columns: Array) -> Array:
            running = functools.reduce(np.cumsum, range(self.dim), np.pad(self.counts, (1, 0)))
            inside = [np.clip(np.nan_to_num(x), e[0], e[-1]) for x, e in zip(columns, self._edges, strict=True)]
            logs = sum(reserve.log_tail(x, False) for reserve, x in zip(self._reserves, columns, strict=True))
            return (interpn(self._edges, running, np.transpose(inside)) + self.unseen * np.exp(logs)) / self._total

        return self._whole(formula, x)

    def _draw(self, rng: np.random.Generator, count: int) -> Array:
        chosen = rng.choice(self.counts.size + 1, count, p=np.append(self.counts, self.unseen) / self._total)
        cells = np.unravel_index(np.minimum(chosen, self.counts.size - 1), self.counts.shape)
        columns, unseen = np.maximum(rng.random((len(cells), count)), 2.0**-54), chosen == self.counts.size
        for share, edges, cell, reserve in zip(columns, self._edges, cells, self._reserves, strict=True):
            with np.errstate(all="ignore"):
                reserved = reserve.quantile(share[unseen])
            share[:] = edges[cell] + share * np.diff(edges)[cell]
            share[unseen] = reserved
        return columns

    @cached_property
    def cov(self) -> Array:
        cells = np.nonzero(self.counts)
        middles = np.array([(e[cell] + e[cell + 1]) / 2 for e, cell in zip(self._edges, cells, strict=True)])
        reserved = [(r.low + r.high) / 2 + (r.right - r.left) * r.width / r.length for r in self._reserves]
        cov = np.atleast_2d(np.cov(np.c_[middles, reserved], aweights=np.r_[self.counts[cells], self.unseen], ddof=0))
        np.fill_diagonal(cov, [self.column_alone(column).variance for column in range(self.dim)])
        return cov

    def _counts_of(self, kept: list[int]) -> Array:
        return np.einsum(self.counts, range(self.dim), kept).copy()

    def _marginal(self, kept: list[int]) -> Self:
        table = {"counts": self._counts_of(kept), "bins": [self._edges[column] for column in kept]}
        return self.with_table(type(self), **table, **self._domain_at(kept), names=self._names_at(kept))

    def column_alone(self, column: int) -> Histogram:
        table = {"counts": self._counts_of([column]), "bins": self._edges[column]}
        return self.with_table(Histogram, **table, **self._domain_at([column]))
