"""Intervals for a Normal's complete rows that hold their level in small samples, from Wishart's distribution."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from estimand.data.scatter import Scatter
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.methods.vectors import batches
from estimand.methods.vectors.derivatives import Coordinates
from estimand.methods.vectors.problem import EllipticalProblem, Member, build
from estimand.numerics.linalg import Factor
from estimand.numerics.types import Array
from estimand.results.calibration import Calibration, NormalErrors
from estimand.results.delta import Quantity
from estimand.results.intervals import critical
from estimand.results.surface import Surface

# A column is unused if changing it moves a quantity by less than this share of the most that any column does.
_UNUSED = 1e-9
# In its standard deviations, how far a column is moved to find that out.
_SHIFT = 3.0


def degrees_of_freedom(dist: MultivariateNormal, holes: tuple[str, ...], n: float) -> tuple[float, float, float]:
    """The squares that are summed in each estimated variance, their degrees of freedom, and those of a precision."""
    pooled = dist.dim if dist.covariance == "spherical" else 1
    df = pooled * (n - ("mean" in holes))
    return pooled * n, df, df - (dist.dim - 1) * (dist.covariance == "full")


def _lower_ends(correlation: Array, factors: Array, even_ratio: float) -> Array:
    """Of entries, in units of the diagonal, each of whose ends and median are its estimate times `factors`.

    An entry is half the difference of the variances of a sum and a difference of two columns. This is the modified
    large-sample limit for such a difference. It is exact at a correlation of 1 or -1, and it is zero just where the
    exact test of no correlation rejects, which is where those variances are in the `even_ratio`.
    """
    (low, middle, high), added, taken = factors, (1 + correlation) / 2, (1 - correlation) / 2
    down, up = 1 - low / middle, high / middle - 1
    cross = ((even_ratio - 1) ** 2 - (down * even_ratio) ** 2 - up**2) / even_ratio
    squared = (down * added) ** 2 + (up * taken) ** 2 + cross * added * taken
    return middle * (correlation - np.sqrt(np.maximum(squared, 0.0)))


def normal_intervals(dist: Any, holes: tuple[str, ...], n: float, level: float) -> dict[str, tuple[Array, Array]]:
    """Student's for the means, and the chi-square's for the matrix's diagonal."""
    name, (count, df, inverse_df) = dist.matrix_name, degrees_of_freedom(dist, holes, n)
    half = dist.sd * (critical(level, df) * np.sqrt(count / df) if name in holes else critical(level)) / np.sqrt(n)
    found = {"mean": (dist.mean - half, dist.mean + half)}
    if name in holes:
        shares, matrix = 0.5 + np.array([-level, 0.0, level]) / 2, dist.given[name]
        factors = (
            count / special.chdtri(df, shares) if name == "cov" else special.chdtri(inverse_df, 1 - shares) / count
        )
        low, high = (np.diag(matrix.diagonal() * factor) for factor in factors[::2])
        if dist.covariance == "full" and dist.dim > 1:
            tested, units = df - 1 if name == "cov" else inverse_df, np.outer(*[np.sqrt(matrix.diagonal())] * 2)
            ratio = special.fdtri(tested, tested, shares[-1])
            below, above = (side * units * _lower_ends(side * matrix / units, factors, ratio) for side in (1, -1))
            low, high = (np.where(np.eye(dist.dim), own, other) for own, other in ((low, below), (high, above)))
        found[name] = low, high
    return {hole: found[hole] for hole in holes}


def surface_of(around: Coordinates, n: float) -> Surface:
    return Surface(around.taylor, around.dist, around.coordinates(around.anchor), n, around.chart.reach)


def columns_used(quantity: Quantity, model: MultivariateNormal, dist: MultivariateNormal) -> tuple[int, ...]:
    """Those whose marginal distribution settles the quantity. Columns that share a variance cannot be parted."""
    if dist.covariance == "spherical":
        return tuple(range(dist.dim))
    root, sd, centre = dist.cholesky.root, dist.sd, quantity(dist)
    # Any blend of the columns that has no pattern to it.
    blend = (dist.covariance == "full") * (np.sin(np.arange(1.0, dist.dim + 1)) / sd @ root) / (4 * dist.dim)

    def change(column: int, side: int) -> float:
        mean, moved = dist.mean.copy(), root.copy()
        mean[column] += side * _SHIFT * sd[column]
        moved[column] = _SHIFT**side * root[column] + side * sd[column] * blend
        return abs(quantity(build(model, mean, Factor.of_root(moved), np.inf, dist.names)) - centre)

    changes = np.array([change(column, -1) + change(column, 1) for column in range(dist.dim)])
    return tuple(np.flatnonzero(~(changes < _UNUSED * changes.max())).tolist())


def canonical_moves(around: Coordinates, surface: Surface) -> Callable[[Array], tuple[Array, Array]]:
    """For a `Calibration`. A Normal is an exponential family, in its precision and that times its mean."""
    (steps, inverse), peak = surface.steps, around.anchor

    def canonical(point: Array) -> Array:
        centre, factor, _ = around.member(point)
        whitened = factor.whitener @ peak.factor.root
        return (whitened.T @ np.column_stack([whitened, factor.whitener @ (centre - peak.centre)])).ravel()

    def slopes(point: Array) -> Array:
        return surface.axes @ inverse @ [canonical(point + step) - canonical(point - step) for step in steps] / 2

    top, to_axes = canonical(surface.point), np.linalg.pinv(slopes(surface.point))
    return lambda point: ((canonical(point) - top) @ to_axes, slopes(point) @ to_axes)


def _embedding(model: MultivariateNormal, dist: MultivariateNormal, kept: list[int]) -> Callable[[Any], Any]:
    """From a distribution of some columns to one of them all, in which the rest depend on those as they did."""
    order = kept + sorted(set(range(dist.dim)) - set(kept))
    root, size, back = Factor.of_root(dist.cholesky.root[order]).root, len(kept), np.argsort(order)
    slopes = (root[:, :size] @ Factor(root[:size, :size]).whitener)[back]

    def whole(part: Any) -> Any:
        mean = dist.mean + slopes @ (part.mean - dist.mean[kept])
        factor = Factor.of_root(np.c_[slopes @ part.cholesky.root, root[back, size:]])
        return build(model, mean, factor, np.inf, dist.names)

    return whole


def calibrated_marginal(
    model: MultivariateNormal, dist: MultivariateNormal, scatter: Scatter, columns: tuple[int, ...]
) -> tuple[Surface, Calibration]:
    """For quantities of some columns. Their own likelihood has fewer nuisance parameters for r* to allow for."""
    kept, products = list(columns), scatter.products
    part = Scatter(scatter.n, scatter.origin[kept], scatter.shift[kept], products[np.ix_(*[kept] * products.ndim)])
    own = MultivariateNormal(None if model.mean is None else model.mean[kept], covariance=model.covariance)
    problem = EllipticalProblem(own, batches.summarised(part), None)
    peak = Member(part.shift if problem.centre is None else problem.centre, Factor.of_root(dist.cholesky.root[kept]))
    around, whole = Coordinates(problem, peak), _embedding(model, dist, kept)
    surface = replace(surface_of(around, scatter.n), dist=lambda point: whole(around.dist(point)))
    moves = canonical_moves(around, surface)
    # With one variance, the columns are one fit by least squares.
    if (len(kept) > 1 and model.covariance != "spherical") or model.mean is not None:
        return surface, Calibration(moves)
    errors = NormalErrors(
        scatter.n * len(kept), len(kept), lambda at: around.member(at).factor.sd[0] / peak.factor.sd[0]
    )
    return surface, Calibration(moves, errors)
