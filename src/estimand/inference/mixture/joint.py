"""Fits of mixtures of vectors: the search runs on a subsample, and its best optima are finished on all the rows."""

import functools
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from estimand.data.matrix import Matrix, Scatter, column_label
from estimand.data.statistics import MEAN
from estimand.errors import DataError, NoEstimateError
from estimand.families.family import Family
from estimand.families.mixture import JointMixture
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.inference.fit import fit
from estimand.inference.mixture.em import Curvature, finish_by_em, finish_directly, shares
from estimand.inference.mixture.joint_spaces import ColumnsSpace, GaussianSpace, JointSpace
from estimand.inference.mixture.refitted_space import Charted, RefittedSpace
from estimand.inference.mixture.result import MixtureResult, centre_of, count_params, stable_order
from estimand.inference.mixture.search import Cloud, Search, is_sensible, squared_distances
from estimand.inference.mixture.univariate import Options, check_start, no_sensible_optimum
from estimand.inference.result import Measured, Part, Table, count
from estimand.inference.surface import Surface
from estimand.inference.table_fit import TableFit
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.newton import Taylor
from estimand.numerics.types import Array

_POOL_ROWS = 12_000
_FEWEST_SEARCHED = 700
_MOST_FINISHED = 3
_ROWS_PER_PARAMETER = 30
_REFITTED_STARTS = 6
# In row-parameters: below this, work that takes a pass for each parameter is done without being asked for.
_CHEAP = 100_000
_MOST_COLUMNS_SHOWN = 8


class JointMixtureFit(MixtureResult, TableFit):
    def __init__(self, model: Any, matrix: Matrix, space: JointSpace, point: Array, trace: list[float]) -> None:
        loglik = trace[-1] - space.log_prior(point[None])[0]
        TableFit.__init__(self, model, matrix, space.dist(point), space.matrix.total_weight, float(loglik))
        self._space, self._point, self.trace = space, point, np.array(trace)
        self._lacking = _lacking(model)
        self.n_missing, self.n_params = len(matrix) - len(space.matrix), count_params(model, self.dist)
        has_priors = model._priors or any(part._priors for part in model.components)
        self.method = "maximum a posteriori" if has_priors else "maximum likelihood"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._fitted_model, self._rows(), self.dist), {"trace": self.trace, "model": self.model}

    def _component_value(self, dist: Any, name: str, index: int) -> Any:
        return getattr(dist.components[index], name)

    _estimated = MixtureResult._estimated  # type: ignore[assignment]

    @cached_property
    def _surface(self) -> Surface:
        space = self._space.on(_usable(self._fitted_model, self._rows()))
        gradient: Callable[[Array], tuple[Array, Array]]
        if isinstance(space, RefittedSpace):
            chart = Charted(space, self._point)
            origin, dist, steps, moving = chart.point, chart.dist, chart.steps(), np.ones(len(chart.point), bool)

            def gradient(points: Array) -> tuple[Array, Array]:
                values, slopes = zip(*map(chart.gradient, points), strict=True)
                return np.array(values), np.array(slopes)
        else:
            origin, dist, steps = self._point, space.dist, space.steps(self._point)
            moving = np.isfinite(steps)

            def gradient(points: Array) -> tuple[Array, Array]:
                found = [space.step(part)[1:] for part in np.array_split(points, 1 + len(points) // 16)]
                return tuple(map(np.concatenate, zip(*found, strict=True)))  # type: ignore[return-value]

        def whole(point: Array) -> Array:
            full = origin.copy()
            full[moving] = point
            return full

        def hessian(point: Array) -> Array:
            moves = np.diag(np.where(moving, 1e-3 * steps, 0.0))[moving]
            slopes = (gradient(whole(point) + moves)[1] - gradient(whole(point) - moves)[1])[:, moving] / (
                2e-3 * steps[moving, None]
            )
            return (slopes + slopes.T) / 2

        with np.errstate(all="ignore"):
            at_peak = hessian(origin[moving])
        # With much data the curvature hardly changes across an interval, and each Hessian takes many passes.
        renew = len(space.matrix) * len(origin) < _CHEAP / 10 and not isinstance(space, RefittedSpace)

        def objective(point: Array) -> Taylor:
            with np.errstate(all="ignore"):
                values, slopes = gradient(whole(point)[None])
                return values[0], slopes[0, moving], hessian(point) if renew else at_peak

        reach = np.full(moving.sum(), 1.5) if isinstance(space, ColumnsSpace) else None
        return Surface(objective, lambda point: dist(whole(point)), origin[moving], self.n, reach)

    @cached_property
    def _jacobian(self) -> Array:
        return self._slopes(self._surface.dist, self._surface.point, self._surface.axes)

    @cached_property
    def cov(self) -> Array:  # type: ignore[override]
        return self._jacobian.T @ self._jacobian

    def _refitter(self, model: Any, matrix: Matrix) -> Any:
        return fit_joint(model, matrix, Options(start=self.dist), relabel=False)

    def _entropy_of_labels(self) -> float:
        def summarise(block: Any) -> float:
            return special.entr(shares(self.dist._joint_columns(block.columns))[0]).sum(0) @ block.frequencies

        return float(_usable(self._fitted_model, self._rows()).fold(summarise, np.add))

    def _parts(self) -> list[Part]:
        dist, labels = self.dist, self._labels()[:_MOST_COLUMNS_SHOWN]
        with_errors = (
            "weights" in self._estimated and len(self._matrix) * self.n_params < _CHEAP * 10 and self.n_params < 200
        )
        errors = (
            self.stderr["weights"] if with_errors and not isinstance(self._space, RefittedSpace) else [None] * dist.k
        )
        rows = [
            [
                f"{j}: {type(part).__name__}",
                Measured(weight, error or 0.01),
                error and Measured(error, error),
                *centre_of(part)[: len(labels)],
            ]
            for j, (part, weight, error) in enumerate(zip(dist.components, dist.weights, errors, strict=True))
        ]
        hidden = [f"{count(dist.dim - len(labels))} more columns are not shown."] * (dist.dim > len(labels))
        table = Table(["component", "weight", "stderr", *labels], rows)
        return [
            self._title(),
            table,
            "Each component's centre is under the columns' names.",
            *hidden,
            *self._closing_parts(),
        ]


def _restored(model: Any, matrix: Matrix, dist: Any) -> JointMixtureFit:
    with np.errstate(all="ignore"):
        return fit_joint(model, matrix, Options(start=dist))


def _is_plain_gaussian(model: Any) -> bool:
    first = model.components[0]
    blank = isinstance(first, MultivariateNormal) and not first._priors and len(first._holes) == 2
    return blank and all(part == first for part in model.components) and set(model.tied) <= {"cov", "precision"}


def _is_columns(model: Any) -> bool:
    return isinstance(model.components[0], Family)


def _has_gaps(matrix: Matrix) -> bool:
    def check(block: Any) -> bool:
        if np.isfinite(block.columns.sum()):
            return False
        matrix.refuse_infinite(block)
        return True

    def in_piece(piece: Matrix) -> bool:
        return piece.dtype.kind == "f" and not np.isfinite(np.einsum("ij->", piece.values)) and piece.fold(check, max)

    return matrix.fold_pieces(in_piece, max)


def _lacking(model: Any) -> Any:
    marginalises = not model.tied and (_is_columns(model) or all(hasattr(p, "mahalanobis") for p in model.components))
    return np.all if marginalises else np.any


def _usable(model: Any, matrix: Matrix, gaps: bool | None = None) -> Matrix:
    """Without the rows that have no entries, or any missing one where the components cannot do without it."""
    if not (_has_gaps(matrix) if gaps is None else gaps):
        return matrix
    usable = matrix.where(functools.partial(_has_entries, _lacking(model)))
    if not len(usable):
        raise DataError("every row has missing entries")
    return usable


def _has_entries(lacking: Callable[..., Array], matrix: Matrix) -> Array:
    return ~lacking(np.isnan(matrix.values), axis=1)


def _cells(columns: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """The nearest of `count` seeds for each point, with the seeds spread as k-means++ spreads them."""
    nearest, cells = np.full(len(weights), np.inf), np.zeros(len(weights), np.intp)
    for _ in range(rounds := min(count, 6)):
        odds = weights * nearest if np.isfinite(nearest[0]) else weights
        seeds = np.minimum(np.searchsorted(np.cumsum(odds), rng.random(count // rounds) * odds.sum()), len(odds) - 1)
        distances = squared_distances(columns, seeds)
        closest = distances.min(axis=0)
        closer = closest < nearest
        cells[closer], nearest[closer] = cells.max() + 1 + distances[:, closer].argmin(axis=0), closest[closer]
    return cells


def _subsample(matrix: Matrix, size: int, k: int, rng: np.random.Generator) -> tuple[Matrix, Array, Array]:
    """Weighted rows, drawn evenly from each region to show rare clusters; and the columns' centres and scales."""
    pool = matrix.drawn(max(_POOL_ROWS, 2 * size), rng)
    values = pool.values.astype(float, copy=False)
    weights = pool.frequencies
    gaps = np.isnan(values) if np.isnan(values.sum()) else None
    seen = weights.sum() if gaps is None else weights @ ~gaps
    centre = weights @ (values if gaps is None else np.where(gaps, 0.0, values)) / seen
    squares = np.square(values - centre if gaps is None else np.where(gaps, 0.0, values - centre))
    scale = np.sqrt(weights @ squares / seen)
    if len(pool) <= 1.5 * size:
        return Matrix(values, pool.weights, matrix.names), centre, scale
    standard = np.nan_to_num((values - centre) / np.where(scale > 0, scale, 1.0))
    cells = _cells(np.ascontiguousarray(standard.T), weights, 3 * k, rng)
    totals = np.bincount(cells, weights)
    chance = np.minimum(size * weights * (0.4 / weights.sum() + 0.6 / np.count_nonzero(totals) / totals[cells]), 1.0)
    kept = rng.random(len(pool)) < chance
    weights = weights[kept] / chance[kept]
    return Matrix(values[kept], weights * (matrix.total_weight / weights.sum()), matrix.names), centre, scale


def _sd_of(matrix: Matrix, column: int) -> float:
    def summarise(block: Any) -> Scatter:
        own = block.columns[column]
        return Scatter.of(own[None, ~np.isnan(own)])

    return float(np.sqrt(matrix.fold(summarise, Scatter.merge).cov.item()))


def _check_spread(model: Any, matrix: Matrix, small: Matrix, centre: Array, scale: Array) -> Array:
    """The columns' scales, once it is clear that the rows can carry this model."""
    distinct = len(np.unique(np.nan_to_num(small.values[: 20 * model.k + 100]), axis=0))
    if distinct < model.k and (distinct := len(np.unique(np.nan_to_num(matrix.values), axis=0))) < model.k:
        raise DataError(
            f"a mixture of {model.k} components needs at least {model.k} distinct rows, but the data has {distinct}"
        )
    for column in np.flatnonzero(~(scale > 1e-14 * np.abs(centre))):
        scale[column] = _sd_of(matrix, int(column))
        if not scale[column] > 0 and hasattr(model.components[0], "mahalanobis") and not model.components[0]._priors:
            label = column_label(matrix.names, int(column))
            raise NoEstimateError(f"{label} is constant, so every component's covariance is singular; leave it out")
    return np.where(scale > 0, scale, 1.0)


def _space(model: Any, matrix: Matrix, centre: Array, scale: Array, gaps: bool) -> JointSpace:
    first = model.components[0]
    if _is_columns(model):
        if (
            any(part != first for part in model.components)
            or first._priors
            or first._statistics() != (MEAN,)
            or not first._holes
            or model.tied
        ):
            raise DataError(
                f"{model:.4g} is for one column. For several, use MultivariateNormal, or one of Bernoulli, Binomial, "
                "Poisson, Geometric and Exponential with nothing held"
            )
        problem = f"a value from {type(first).__name__} must be {first.support}"
        reference = first._completed(dict.fromkeys(first._holes, np.float64(0.5)))
        matrix.fold(lambda b: matrix.refuse(b, reference.logpdf(b.columns) == -np.inf, problem), lambda a, b: None)
        return ColumnsSpace(model, matrix)
    if _is_plain_gaussian(model) and not gaps:
        return GaussianSpace(model, matrix, centre, scale)
    if model.tied:
        raise ValueError('of vectors, only MultivariateNormal components with no held values or priors can tie "cov"')
    return RefittedSpace(model, matrix)


def _cloud(model: Any, small: Matrix, centre: Array, scale: Array, whole: bool) -> Cloud:
    block = small.block(slice(None))
    columns = np.nan_to_num((block.columns - centre[:, None]) / scale[:, None])
    counts = block.frequencies * max(len(small) / block.frequencies.sum(), 1.0) if whole else np.ones(len(small))
    spreads = [next((n for n in ("cov", "precision", "shape") if n in part._holes), None) for part in model.components]
    fragile = [
        bool(n and hasattr(p, "mahalanobis") and p._given[n] is None and not model.tied)
        for n, p in zip(spreads, model.components, strict=True)
    ]
    return Cloud(
        np.ascontiguousarray(columns),
        block.frequencies,
        counts,
        np.array(fragile),
        getattr(model.components[0], "covariance", "full"),
    )


def _starts(space: JointSpace, small: Matrix, cloud: Cloud, options: Options, rng: np.random.Generator) -> list[Array]:
    if options.start is not None:
        check_start(space.model, options.start)
        if options.start.dim != small.width:
            raise DataError(f"start has {options.start.dim} dimensions, but the data has {small.width} columns")
        return [space.point_of(options.start)]
    search = Search(space.on(small, wants_gradients=False), cloud, rng)
    found = search.run(options.starts or (_REFITTED_STARTS if isinstance(space, RefittedSpace) else None))
    return [optimum.point for optimum in found[:_MOST_FINISHED] if search.is_close(optimum)]


def fit_joint(model: Any, given: Matrix, options: Options, relabel: bool = True) -> JointMixtureFit:
    rng, gaps = np.random.default_rng(options.seed), _has_gaps(given)
    matrix = _usable(model, given, gaps)
    size = max(_FEWEST_SEARCHED, 12 * model.k * (matrix.width + 3))
    small, centre, scale = _subsample(matrix, size, model.k, rng)
    scale = _check_spread(model, matrix, small, centre, scale)
    space = _space(model, matrix, centre, scale, gaps and _has_gaps(matrix))
    cloud, found = _cloud(model, small, centre, scale, len(matrix) <= 1.5 * size), []
    with one_blas_thread():
        starts = _starts(space, small, cloud, options, rng)
        curvature: Curvature = []
        if (
            options.start is None
            and space.can_extrapolate
            and len(small) < len(matrix)
            and _overlap(space.on(small), starts)
        ):
            # Overlapping components differ subtly, so their best optimum takes more rows to tell from chance.
            size = min(_ROWS_PER_PARAMETER * len(starts[0]), _POOL_ROWS)
            starts = _searched_again(space, starts, size, centre, scale, rng) if size > len(small) else starts
            if len(matrix) > 4 * _POOL_ROWS:
                starts, curvature = _on_more_rows(space, starts, options, rng)
        for start in starts:
            pair = _finish(space, start, options, curvature)
            if pair and (
                len(small) < len(matrix) or is_sensible(cloud, space.on(small).responsibilities(pair[0][None]))[0]
            ):
                found.append(pair)
    if not found:
        if isinstance(model.components[0], MultivariateNormal):
            rows = small if matrix.streamed else matrix
            fit(model.components[0], rows.values, weights=rows.weights)  # names any column that the others determine
        raise no_sensible_optimum(model.k)
    point, trace = max(found, key=lambda pair: pair[1][-1])
    if relabel:
        dist = space.dist(point)
        order = stable_order(model, dist)
        point = space.point_of(JointMixture._of([dist.components[j] for j in order], dist.weights[order]))
    result = JointMixtureFit(model, given, space, point, trace)
    result._fitter = lambda model, matrix: fit_joint(result._fitted_model, matrix, options)
    return result


def _overlap(space: JointSpace, starts: list[Array]) -> bool:
    """Whether the finish will be slow, or has several optima to choose from."""
    return len(starts) > 1 or (bool(starts) and space.responsibilities(starts[0][None]).max(axis=1).mean() < 0.98)


def _searched_again(
    space: JointSpace, starts: list[Array], size: int, centre: Array, scale: Array, rng: np.random.Generator
) -> list[Array]:
    rows = _subsample(space.matrix, size, space.k, rng)[0]
    search = Search(
        space.on(rows, wants_gradients=False),
        _cloud(space.model, rows, centre, scale, len(rows) == len(space.matrix)),
        rng,
    )
    return [
        optimum.point for optimum in search.improve(np.array(starts))[:_MOST_FINISHED] if search.is_close(optimum)
    ] or starts


def _on_more_rows(
    space: JointSpace, starts: list[Array], options: Options, rng: np.random.Generator
) -> tuple[list[Array], Curvature]:
    """The best start and its curvature on a larger subsample, which is still far cheaper than all the rows."""
    wider = space.on(_subsample(space.matrix, _POOL_ROWS, space.k, rng)[0])
    rough, tried = 1e-3 * space.matrix.total_weight / _POOL_ROWS, []
    for start in starts:
        curvature: Curvature = []
        if found := finish_directly(wider.step, start, options.max_iter, rough, curvature):
            tried.append((found[1][-1], [found[0]], curvature))
    return max(tried, key=lambda entry: entry[0])[1:] if tried else (starts, [])


def _finish(
    space: JointSpace, start: Array, options: Options, curvature: Curvature
) -> tuple[Array, list[float]] | None:
    if options.method == "em" or not space.can_extrapolate:
        return finish_by_em(space, start, np.ones(1), options.max_iter)
    return finish_directly(space.step, start, options.max_iter, updates=curvature[:])
