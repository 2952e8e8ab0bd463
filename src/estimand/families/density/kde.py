"""Kernel density estimates."""

import math
import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from estimand.data.fold import LONG_BLOCK, SMALL_BLOCK, fold
from estimand.data.order import Points
from estimand.data.scatter import Scatter
from estimand.data.tables import as_names
from estimand.families.base import param, setting, with_signature
from estimand.families.constraints import positive, real
from estimand.families.density.base import FARTHEST, ManyColumns, Nonparametric, OneColumn, positive_or_none
from estimand.families.density.domain import Axis, for_each_column
from estimand.families.density.kernels import ALIASES, KERNELS, GaussianKernel, SmoothingKernel
from estimand.families.density.sums import WORTH_COMPILING, KernelSums
from estimand.families.multivariate.base import positive_definite
from estimand.numerics.linalg import Factor
from estimand.numerics.locator import Locator
from estimand.numerics.seeds import own_rng
from estimand.numerics.special import log1mexp
from estimand.numerics.types import Array, Value

RULES = ("sj", "silverman", "scott", "cv")
# Powers of e below which a kernel no longer counts.
_DEPTH = 45.0
_MOMENT_DRAWS, _COUNTED_FROM = 1 << 20, 1 << 18
# Over this share of a bandwidth, the density is as good as level.
_LEVEL = 1e-5


def _as_bandwidth(bandwidth: Any) -> Any:
    if isinstance(bandwidth, str):
        if bandwidth.lower() not in RULES:
            raise ValueError(f"bandwidth must be a number above 0 or one of {', '.join(RULES)}, not {bandwidth!r}")
        return bandwidth.lower()
    if np.ndim(bandwidth) > 1:
        return positive_definite.coerce(bandwidth, "KDE's bandwidth")
    checked = positive.coerce(bandwidth, "KDE's bandwidth")
    return checked if checked.ndim else float(checked)


def _as_kernel(kernel: Any) -> str:
    name = ALIASES.get(str(kernel).lower(), str(kernel).lower())
    if name not in KERNELS:
        raise ValueError(f"kernel must be one of {', '.join(KERNELS)}, not {kernel!r:.60}")
    return name


def bandwidth_matrix(bandwidth: Any, dim: int) -> Array:
    """The kernel's covariance, from a standard deviation, one for each column, or that matrix itself."""
    parts = np.array(for_each_column(bandwidth, np.ndim(bandwidth) == 0, dim, "bandwidth"))
    return parts if parts.ndim == 2 else np.diag(parts * parts)


class _Smoothed(Nonparametric):
    """Kernels on `points`, in any number of dimensions."""

    _readers: ClassVar = Nonparametric._readers | {
        "bandwidth": _as_bandwidth,
        "kernel": _as_kernel,
        "weights": positive_or_none("a KDE's weight"),
        "names": as_names,
    }

    bandwidth: Any
    kernel: Any
    points: Any
    weights: Any
    # The Cholesky factor of the kernel's covariance.
    _root: Array

    def _check(self) -> None:
        if self.holes:
            if self.weights is not None:
                raise ValueError("weights go with the data: es.fit(es.KDE(), x, weights=...)")
            return
        if isinstance(self.bandwidth, str):
            raise ValueError("a KDE with points needs a number for its bandwidth; es.fit(es.KDE(), x) chooses one")
        if self.points.ndim != (1 if isinstance(self, OneColumn) else 2) or not self.points.size:
            raise ValueError(f"{type(self).__name__}'s points cannot have shape {self.points.shape}")
        if self.weights is not None and np.shape(self.weights) != self.points.shape[:1]:
            raise ValueError("a KDE needs one weight for each point")
        for axis, column in zip(self._axes, self._columns, strict=True):
            if np.any((column < axis.low) | (column > axis.high)):
                raise ValueError(f"a KDE's points must lie between {axis.low:g} and {axis.high:g}")

    @cached_property
    def _kernel(self) -> SmoothingKernel:
        return KERNELS[self.kernel]

    @property
    def _columns(self) -> Array:
        return self.points.reshape(len(self.points), -1).T

    @cached_property
    def _axes(self) -> list[Axis]:
        return self.axes_for(len(self._columns))

    @cached_property
    def _total(self) -> float:
        return float(len(self.points) if self.weights is None else self.weights.sum())

    @cached_property
    def _unit(self) -> Factor:
        """From the kernel's own units to those of the data."""
        return Factor(self._root / self._kernel.sd(len(self._root)))

    @cached_property
    def log_height(self) -> float:
        """The log density that a unit weight adds at its own point."""
        log_scale = float(np.log(self._unit.root.diagonal()).sum())
        return -(math.log(self._total) + self._kernel.log_volume(len(self._root)) + log_scale)

    @cached_property
    def centre(self) -> Array:
        some = np.sort(self._columns[:, :: len(self.points) // 64 + 1], axis=1)
        return some[:, some.shape[1] // 2, None]

    @property
    def _radius(self) -> float:
        """In the kernel's units, how far one point is felt."""
        added_square, added, _ = self._kernel.reach(_DEPTH)
        return math.sqrt(added_square) + added

    def _standardised(self, columns: Array) -> Array:
        result = columns - self.centre
        # The whitener is triangular, so working upwards needs no second copy.
        for row, factors in reversed(list(enumerate(self._unit.whitener))):
            result[row] *= factors[row]
            for other in np.flatnonzero(factors[:row]):
                result[row] += factors[other] * result[other]
        return np.clip(result, -FARTHEST, FARTHEST, out=result)

    def _with_images(self) -> tuple[Array, Any]:
        """The points and their weights, with the reflections and repeats that reach into the range."""
        columns, weights = self._columns, self.weights
        for index, axis in enumerate(self._axes):
            if not axis.is_free:
                images, sources = axis.images(columns[index], self._radius * math.hypot(*self._unit.root[index]))
                columns, weights = columns.take(sources, axis=1), None if weights is None else weights[sources]
                columns[index] = images
        return columns, weights

    @cached_property
    def _sums(self) -> KernelSums:
        columns, weights = self._with_images()
        return KernelSums(self._standardised(np.ascontiguousarray(columns)), weights, self._kernel)

    def _log_density(self, columns: Array, everywhere: bool = True) -> Array:
        outside = np.logical_or.reduce([axis.excludes(x) for axis, x in zip(self._axes, columns, strict=True)])
        places = np.array([axis.wrapped(x[~outside]) for axis, x in zip(self._axes, columns, strict=True)])
        logs = np.full(len(outside), -np.inf)
        if places.size:
            logs[~outside] = self._sums.log_values(self._standardised(places), everywhere) + self.log_height
        return logs

    def _folded(self, summarise: Callable[[Array, Any], Array], block: int) -> Array:
        """The total of `summarise(points, weights)` over blocks of them."""
        columns, weights = self._with_images()

        def block_total(span: slice) -> Array:
            return summarise(np.ascontiguousarray(columns[:, span]), None if weights is None else weights[span])

        return fold(columns.shape[1], block_total, operator.iadd, block)

    def _draw(self, rng: np.random.Generator, count: int) -> Array:
        if self.weights is None:
            chosen = rng.integers(len(self.points), size=count)
        else:
            counts = rng.multinomial(count, self.weights / self._total)
            chosen = rng.permutation(np.repeat(np.arange(len(counts)), counts))
        columns = self._columns[:, chosen] + self._unit.root @ self._kernel.draw(rng, len(self._root), count)
        return np.array([axis.folded(x) for axis, x in zip(self._axes, columns, strict=True)])

    def ranges(self, sds: float) -> list[tuple[float, float]]:
        """For each column, the range of the points widened by so many bandwidths, within its bounds."""
        ranges = []
        for axis, x, row in zip(self._axes, self._columns, self._unit.root, strict=True):
            margin = math.hypot(*row) * (self._kernel.sd(len(row)) * sds if self._kernel.radius > 1 else 1.0)
            low, high = max(x.min() - margin, axis.low), min(x.max() + margin, axis.high)
            ranges.append(axis[:2] if axis.periodic else (low, high))
        return ranges


@with_signature
class KDE(_Smoothed, OneColumn):
    """A kernel density estimate: `es.fit(es.KDE(), x).dist`. Data with several columns gives a `JointKDE`.

    Args:
        bandwidth: "sj" (Sheather-Jones), "silverman", "scott", "cv", or the kernel's standard deviation. With
            several columns it may be one for each, or the kernel's covariance matrix.
        kernel: "gaussian", "epanechnikov", "box", "triangular", "biweight", "triweight", "tricube", "cosine" or
            "exponential".
        bounds: `(low, high)`, with None for an open end, or a pair for each column. Mass is reflected at them.
        period: The length after which values wrap round, or one (or None) for each column.

    Attributes:
        points: The rows that a fit keeps. Long data is merged into fewer points.
        weights: The weight of each point, or None if they are equal.
    """

    bandwidth: Value = setting(None, "sj")
    kernel: Value = setting(None, "gaussian")
    bounds: Value = setting(None, None)
    period: Value = setting(None, None)
    points: Value = param(real)
    weights: Value = setting(None, None)

    def _check(self) -> None:
        _Smoothed._check(self)
        if not self.holes and np.ndim(self.bandwidth):
            raise ValueError("a KDE of one column takes one number for its bandwidth")

    @cached_property
    def _root(self) -> Array:  # type: ignore[override]
        return np.array([[self.bandwidth]])

    def pdf(self, x: Any) -> Value:
        """The density."""
        return self._evaluate(lambda d, x: np.exp(d._log_density(x.reshape(1, -1), False)).reshape(x.shape), x)

    def grid(self, size: int = 1024) -> tuple[Array, Array]:
        """Equally spaced values that cover the data, `size` of them, and the density at each."""
        self.require_complete()
        x = np.linspace(*self.ranges(4.0)[0], size)
        if self.kernel != "box" or len(self.points) < _COUNTED_FROM:
            return x, self.pdf(x)
        # Boxes are never binned, but a histogram with an edge at each of their ends needs no sorting.
        radius = self._unit.root.item()
        edges, ends = np.unique([x - radius, np.nextafter(x + radius, np.inf)], return_inverse=True)
        locate = Locator(edges)
        totals = self._folded(lambda points, weights: locate.totals(points[0], weights, len(self.points)), LONG_BLOCK)
        low, high = np.cumsum(totals)[ends.reshape(2, -1)]
        return x, (high - low) * math.exp(self.log_height)

    @cached_property
    def _ends(self) -> tuple[float, float]:
        return self.ranges(math.inf)[0]

    def _bounds(self) -> tuple[Value, Value]:
        return self._ends

    @cached_property
    def _log_outside(self) -> tuple[float, float]:
        """The weight of the kernels and their images that lies beyond each bound."""
        below, above = self._sums.log_tails(self._standardised(np.array([self._axis[:2]]))[0])
        return below[0], above[1]

    def _flat_tails(self, x: Array) -> tuple[Array, Array]:
        tails = list(self._sums.log_tails(self._standardised(x[None])[0]))
        for side, end in enumerate(self._axis[:2]):
            if math.isfinite(end):
                tails[side] += log1mexp(np.fmin(self._log_outside[side] - tails[side], 0.0))
        below, above = (np.minimum(tail - math.log(self._total), 0.0) for tail in tails)
        return np.where(below < above, below, log1mexp(above)), np.where(below < above, log1mexp(below), above)

    def _log_slight(self, low: Array, width: Array) -> Array:
        logs, ends = super()._log_slight(low, width), np.clip([low, low + width], *self._axis[:2])
        # In a gap between clusters the density is far from level.
        if (wide := width > _LEVEL * self.bandwidth).any():
            start, end = self._standardised(ends[:, wide].reshape(1, -1)).reshape(2, -1)
            logs[wide] = self._sums.log_between(start, end) - math.log(self._total)
        return logs

    def rough_quantile(self, log_odds: Array) -> Array:
        points, _, shares = self._ranked
        share = special.expit(log_odds)
        beyond = special.ndtri(np.clip(share / shares[0] / 2, 1e-300, 0.5))
        beyond -= special.ndtri(np.clip(special.expit(-log_odds) / max(1 - shares[-1], 1e-300) / 2, 1e-300, 0.5))
        guess = np.interp(share, shares, points) + self.bandwidth * beyond
        return np.clip(guess, self._ends[0] + self.bandwidth / 100, self._ends[1] - self.bandwidth / 100)

    def _mode_guesses(self, count: int = 1024) -> Array:
        """The points' own quantiles, which need no search."""
        guesses = self.rough_quantile(special.logit(np.arange(1, count) / count))
        return np.sort(np.r_[guesses, self.ranges(4.0)[0]])

    @cached_property
    def _ranked(self) -> tuple[Array, Array, Array]:
        return Points(self.points, self.weights).ranked

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self._draw(rng, math.prod(size)).reshape(size)

    def _nodes(self) -> tuple[Array, Array]:
        unit, z = self._unit.root.item(), self._standardised(self._columns)[0]
        if isinstance(self._kernel, GaussianKernel):
            edges = np.unique(np.floor(z))[:, None] + np.arange(-9, 11)
        else:
            # The density has a corner at each point and at each end of its kernel.
            sparse = np.unique(np.floor(z))[:, None] + np.arange(-self._radius, self._radius + 2)
            edges = np.r_[sparse.ravel(), z - 1, z, z + 1]
        edges = self.centre.item() + unit * edges.ravel()
        if not self._axis.is_free:
            edges = np.r_[self._axis.folded(edges), [end for end in self._ends if math.isfinite(end)]]
        edges = np.unique(edges)
        nodes, weights = np.polynomial.legendre.leggauss(8 if len(edges) < 1 << 15 else 3)
        widths = np.diff(edges)[:, None]
        x = (edges[:-1, None] + widths * (nodes + 1) / 2).ravel()
        return x, self.pdf(x) * (widths * weights / 2).ravel()

    def _mean(self) -> Value:
        return np.average(self.points, weights=self.weights) if self._axis.is_free else super()._mean()

    def _variance(self) -> Value:
        if not self._axis.is_free:
            return super()._variance()
        return np.average(np.square(self.points - self.mean), weights=self.weights) + self.bandwidth**2


@with_signature
class JointKDE(_Smoothed, ManyColumns):
    """A kernel density estimate of several columns. Its `bandwidth` is the kernel's covariance matrix."""

    bandwidth: Value = setting()
    kernel: Value = setting(None, "gaussian")
    bounds: Value = setting(None, None)
    period: Value = setting(None, None)
    points: Value = param(real)
    weights: Value = setting(None, None)
    names: Value = setting(None, None)

    @cached_property
    def dim(self) -> int:
        self.require_complete()
        return self.points.shape[1]

    @cached_property
    def _root(self) -> Array:  # type: ignore[override]
        matrix = bandwidth_matrix(self.bandwidth, self.dim)
        for axis, row in zip(self._axes, matrix, strict=True):
            if not (axis.is_free or axis.periodic) and np.count_nonzero(row) > 1:
                raise ValueError("a column with bounds must have zeros off the diagonal of the bandwidth matrix")
        return Factor.of(matrix).root

    def check_bandwidth(self) -> None:
        """Refuse a matrix that does not suit the bounds."""
        _ = self._root

    def pdf(self, x: Any) -> Value:
        """The density at one point or at each row."""
        return self._whole(lambda columns: np.exp(self._log_density(columns, everywhere=False)), x)

    def grid(self, size: int | tuple[int, ...] | None = None) -> tuple[list[Array], Array]:
        """Equally spaced values for each column, and the density at every combination, with an axis for each.

        Args:
            size: The number of values, or one for each column. By default there are about 65,536 combinations.
        """
        size = max(round(65536 ** (1 / self.dim)), 2) if size is None else size
        sizes = for_each_column(size, np.ndim(size) == 0, self.dim, "size")
        axes = [np.linspace(*ends, count) for ends, count in zip(self.ranges(4.0), sizes, strict=True)]
        power, nodes = self._kernel.power, math.prod(sizes)
        if self.dim != 2 or power is None or min(sizes) < 2 or nodes * len(self.points) <= WORTH_COMPILING:
            return axes, self.pdf(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1))
        from estimand.numerics.binning import spread_discs

        origin, steps = np.transpose([(x[0], (x[-1] - x[0]) / (len(x) - 1)) for x in axes])[:, :, None]
        form = np.ascontiguousarray(self._unit.whitener * steps.T)
        sums = self._folded(
            lambda points, weights: spread_discs((points - origin) / steps, weights, form, power, *sizes),
            max(nodes // 2, SMALL_BLOCK),
        )
        return axes, sums * math.exp(self.log_height)

    def cdf(self, x: Any) -> Value:
        """P(X <= x) in every column at once, from a fixed set of draws: its standard error is below 5e-4."""
        return self._whole(lambda columns: np.array([self._share_below(place) for place in columns.T]), x)

    def _share_below(self, place: Array) -> float:
        return np.count_nonzero((self._draws <= place[:, None]).all(axis=0)) / self._draws.shape[1]

    @cached_property
    def _draws(self) -> Array:
        return self._draw(own_rng(), _MOMENT_DRAWS)

    @cached_property
    def cov(self) -> Array:
        """With bounds or a period, it comes from a fixed set of draws."""
        if all(axis.is_free for axis in self._axes):
            return Scatter.of(self._columns, self.weights).cov + self._root @ self._root.T
        return Scatter.of(self._draws).cov

    def _marginal(self, kept: list[int]) -> Self:
        bandwidth = bandwidth_matrix(self.bandwidth, self.dim)[np.ix_(kept, kept)]
        table = {"points": self.points[:, kept], "bandwidth": bandwidth, "names": self._names_at(kept)}
        return self.with_table(type(self), **table, **self._domain_at(kept))

    def column_alone(self, column: int) -> KDE:
        table = {"points": self._columns[column], "bandwidth": math.hypot(*self._root[column])}
        return self.with_table(KDE, **table, **self._domain_at([column]))
