"""Fits of mixtures of vectors: the search runs on a subsample, and its best optima are finished on all the rows."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix, Scatter, column_label
from estimand.data.statistics import MEAN
from estimand.errors import DataError, NoEstimateError
from estimand.families.family import Family
from estimand.families.mixture import JointMixture
from estimand.families.multivariate.elliptical import Elliptical
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.methods.fit import fit_model
from estimand.methods.mixture.cloud import Cloud, excesses, is_sensible, is_sliced, rounding_steps
from estimand.methods.mixture.em import Options, Summit, finish_by_em, finish_directly, overtaking
from estimand.methods.mixture.gaussian_space import GaussianSpace
from estimand.methods.mixture.joint_result import JointMixtureFit
from estimand.methods.mixture.joint_space import ColumnsSpace, JointSpace
from estimand.methods.mixture.result import check_start, no_sensible_optimum, smaller_mixture, stable_order
from estimand.methods.mixture.search import Optimum, Search
from estimand.methods.mixture.subsample import POOL_ROWS, by_component, pool_with_worst, subsample
from estimand.methods.mixture.unexplained import CLEAR_EVIDENCE
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array

_FEWEST_SEARCHED = 700
# While a component is in doubt the search takes this many times more rows, up to the pool or this share of them all.
_GROWTH, _MOST_SEARCHED = 5, 1 / 8
_MOST_FINISHED = 3
# The most rows, and entries, that are scanned for a peak too faint to show in the searched rows.
_MOST_SCANNED, _MOST_SCANNED_ENTRIES = 1 << 18, 1 << 22
# A component gains up to this many times what the scan sees in one neighbourhood.
_UNDERSTATED = 10
_SAME = 1e-2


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
        if not scale[column] > 0 and isinstance(model.components[0], Elliptical) and not model.components[0].priors:
            label = column_label(matrix.names, int(column))
            raise NoEstimateError(f"{label} is constant, so every component's covariance is singular; leave it out")
    return np.where(scale > 0, scale, 1.0)


def _space(model: Any, matrix: Matrix, centre: Array, scale: Array) -> JointSpace:
    first = model.components[0]
    alike = all(part == first for part in model.components)
    if isinstance(first, Family):
        if not (alike and first.holes and first.sufficient_statistics() == (MEAN,)) or model.tied:
            raise DataError(
                f"{model:.4g} is for one column. For several, use MultivariateNormal, or one of Bernoulli, Binomial, "
                "Poisson, Geometric and Exponential with nothing held"
            )
        problem = f"a value from {type(first).__name__} must be {first.support}"
        reference = first.filled(dict.fromkeys(first.holes, np.float64(0.5)))
        matrix.fold(lambda b: matrix.refuse(b, reference.logpdf(b.columns) == -np.inf, problem), lambda a, b: None)
        return ColumnsSpace(model, matrix, np.nan_to_num(centre))
    is_blank = isinstance(first, MultivariateNormal) and not first.priors and len(first.holes) == 2
    if alike and is_blank and "mean" not in model.tied:
        return GaussianSpace(model, matrix, centre, scale, matrix.has_gaps)
    if model.tied and not alike:
        raise ValueError("components of vectors that share a parameter must be the same model; give one, with k=")
    from estimand.methods.mixture.components_space import ComponentsSpace

    return ComponentsSpace(model, matrix)


def _cloud(model: Any, small: Matrix, centre: Array, scale: Array, whole: bool) -> Cloud:
    def is_fragile(part: Any) -> bool:
        spreads = {"cov", "precision", "shape"}.intersection(part.holes) - set(model.tied)
        return isinstance(part, Elliptical) and any(part.given[name] is None for name in spreads)

    columns, weights = np.ascontiguousarray(np.nan_to_num((small.values - centre) / scale).T), small.frequencies
    counts = weights * max(len(small) / weights.sum(), 1.0) if whole else np.ones(len(small))
    fragile = np.array([is_fragile(part) for part in model.components])
    located = ~np.isnan(small.values.sum(axis=1)) if small.has_gaps else None
    shape = getattr(model.components[0], "covariance", "full")
    steps = rounding_steps(columns if located is None else columns[:, located])
    return Cloud(columns, weights, counts, fragile, shape, located=located, steps=steps)


class _Fitter:
    needless_above = np.inf
    _others: Sequence[Optimum] = ()
    _search: Search

    def __init__(self, model: Any, matrix: Matrix, options: Options) -> None:
        self._options, self._rng, self._matrix = options, own_rng(options.seed), matrix
        self._size = self._least_size = max(_FEWEST_SEARCHED, 12 * model.k * (matrix.width + 3))
        self.rows, self._centre, scale = subsample(matrix, self._size, model.k, self._rng)
        self._scale = _check_spread(model, matrix, self.rows, self._centre, scale)
        self.space = _space(model, matrix, self._centre, self._scale)
        self._is_direct = options.method != "em" and self.space.has_cheap_gradients

    @property
    def _is_whole(self) -> bool:
        return len(self._matrix) <= 1.5 * self._size

    def _cloud(self) -> Cloud:
        return _cloud(self.space.model, self.rows, self._centre, self._scale, self._is_whole)

    def _take_rows(self, size: int) -> None:
        self._size, self.rows = size, subsample(self._matrix, size, self.space.k, self._rng)[0]

    def _searched(self) -> list[Array]:
        """The optima that are worth finishing."""
        space, options, most = self.space, self._options, max(POOL_ROWS, int(_MOST_SEARCHED * len(self._matrix)))

        def can_widen() -> bool:
            return not (self._is_whole or options.is_hasty) and 1.5 * self._size < most

        search = Search(space.on(self.rows), self._cloud(), self._rng, self._is_whole, options.is_candidate)
        costly = not space.has_cheap_gradients
        found = search.glance() if options.is_hasty else search.run(options.starts, costly, can_widen())
        # A light or overlapping component takes many rows to tell from chance.
        while can_widen() and search.is_doubtful():
            self._take_rows(min(_GROWTH * self._size, most))
            wider = Search(space.on(self.rows), self._cloud(), self._rng, self._is_whole, options.is_candidate)
            if better := wider.improve(np.array([optimum.point for optimum in found[:_MOST_FINISHED]])):
                search, found = wider, better
        self.needless_above = search.needless_above if self._is_whole else np.inf
        self._search, self._others = search, found[1 : 2 * _MOST_FINISHED]
        return [optimum.point for optimum in found[:_MOST_FINISHED] if search.is_close(optimum, self._is_whole)]

    def _rehearsed(self, starts: list[Array]) -> list[Array]:
        """Rival starts after a rough climb on more rows, best first."""
        if len(starts) < 2:
            return starts
        space = self.space
        if len(self._matrix) > 4 * max(POOL_ROWS, self._size):
            self._take_rows(max(POOL_ROWS, self._size))
            space = space.on(self.rows, wants_gradients=True)
        rough = 1e-2 * len(self._matrix) / len(space.matrix)
        found = filter(None, (finish_directly(space, start, self._options.max_iter, rough) for start in starts))
        return [point for point, _ in sorted(found, key=lambda summit: -summit[1][-1])]

    def _finished(self, start: Array) -> Summit | None:
        space, max_iter = self.space, self._options.max_iter
        if self._is_direct:
            found = finish_directly(space, start, max_iter)
        else:
            found = finish_by_em(space, start, np.ones(1), max_iter)
        return found if found and self._is_sensible(found[0]) else None

    def _is_sensible(self, point: Array) -> bool:
        cloud = self._cloud()
        if self._is_whole:
            return bool(is_sensible(cloud, self._shares(point)[None])[0])
        # A subsample cannot say how many rows a light component has.
        return cloud.steps is None or not is_sliced(cloud, self._shares(point)[None])[0]

    def _shares(self, point: Array) -> Array:
        return self.space.on(self.rows).responsibilities(point[None])[0]

    def is_redundant(self, point: Array) -> bool:
        """Whether a component seems to have no weight, or to repeat another."""
        own = self._shares(point)
        sizes = own @ self.rows.frequencies
        shapes = own[:, :: 1 + len(self.rows) // 200] / sizes[:, None] * sizes.sum()
        return sizes.min() < 1e-2 or any(np.abs(a - b).max() < 0.05 for a, b in itertools.combinations(shapes, 2))

    def maximum(self) -> Summit | None:
        """The best sensible maximum, and its trace."""
        if (start := self._options.start) is not None:
            check_start(self.space.model, start)
            if start.dim != self.space.width:
                raise DataError(f"start has {start.dim} dimensions, but the data has {self.space.width} columns")
            return self._finished(self.space.point_of(start))
        if self._is_direct:
            found = next(self._summits(self._rehearsed(self._searched())), None)
        else:
            found = max(self._summits(self._searched()), key=lambda summit: summit[1][-1], default=None)
        return found and self._reconsidered(found)

    def _reconsidered(self, summit: Summit) -> Summit:
        """Move a component for as long as what is left unexplained in all the rows is worth more than it."""
        space, search, matrix = self.space, self._search, self._matrix
        if self._is_whole or space.k == 1 or self._options.is_hasty:
            return summit
        # Rows that the search did not see, and that matter, make the finish gain more than chance.
        if search.is_settled() and summit[1][-1] - summit[1][0] < search.by_chance_in_all:
            return summit
        most = min(_MOST_SCANNED, _MOST_SCANNED_ENTRIES // matrix.width) if search.is_doubtful() else 0
        pool = pool_with_worst(matrix, max(most, _GROWTH * self._least_size), space.dist(summit[0]).logpdf, self._rng)
        for _ in range(space.k - 1):
            rival = self._relocated(summit[0], pool)
            if rival is not None:
                rival = overtaking(space, rival, summit[1][-1] + _SAME, self._options.max_iter)
            if rival is None or (found := self._finished(rival)) is None:
                break
            summit = found
        return summit

    def _relocated(self, point: Array, pool: Matrix) -> Array | None:
        """A start with one component moved to an unexplained place in the pool, if that seems to gain."""
        space, model = self.space, self.space.model
        current = space.on(pool).responsibilities(point[None])[0]
        places = excesses(_cloud(model, pool, self._centre, self._scale, False), current, CLEAR_EVIDENCE)
        if not (places := [place for place in places if _UNDERSTATED * place.gain > self._search.least_worth]):
            return None
        certain = np.concatenate([place.rows for place in places])
        rows, kept = by_component(pool, min(self._size, POOL_ROWS), current, certain, self._rng)
        search = Search(on := space.on(rows), _cloud(model, rows, self._centre, self._scale, False), self._rng, False)
        found = search.relocate(point, [place._replace(rows=np.searchsorted(kept, place.rows)) for place in places])
        return found[0].point if found and found[0].value > on.step(point[None]).values[0] else None

    def _summits(self, starts: Iterable[Array]) -> Iterator[Summit]:
        return filter(None, map(self._finished, starts))

    def runner_up(self) -> Summit | None:
        """A lower maximum, for when the best of the search collapse as they are finished."""
        return next(self._summits(optimum.point for optimum in self._others), None)


def _at_limit(model: Any, matrix: Matrix, options: Options, dist: Any, limits: dict[int, Any]) -> JointMixtureFit:
    """The fit with some components replaced by the families that they have run to."""
    blanks = [limits[j]._fitted_model if j in limits else part for j, part in enumerate(model.components)]
    parts = [limits[j].dist if j in limits else part for j, part in enumerate(dist.components)]
    found = fit_joint(
        model.replace(components=blanks), matrix, options._replace(start=JointMixture._of(parts, dist.weights)), False
    )
    for j, own in limits.items():
        found._reached_limit(model, own.limit_note._replace(model=f"{own.limit_note.model} for component {j}"))
    found._options = options
    return found


def fit_joint(model: Any, given: Matrix, options: Options, relabel: bool = True) -> JointMixtureFit:
    matrix = JointSpace.usable(model, given)
    with one_blas_thread():
        fitter = _Fitter(model, matrix, options)
        found, space = fitter.maximum(), fitter.space

    def smaller(to_beat: float, collapsed: bool = False) -> Any:
        refit = partial(fit_joint, given=given, options=options._replace(start=None))
        return smaller_mixture(model, refit, to_beat, collapsed)

    if found is None and fitter.needless_above < np.inf and (simpler := smaller(fitter.needless_above)):
        return simpler
    if not (found := found or fitter.runner_up()):
        if isinstance(model.components[0], MultivariateNormal):
            fit_model(
                model.components[0], fitter.rows if matrix.streamed else matrix
            )  # names a column that others determine
        if options.start is None and model.k > 2 and (simpler := smaller(np.inf, collapsed=True)):
            return simpler
        raise no_sensible_optimum(model.k)
    point, trace = found
    if relabel:
        if fitter.is_redundant(point) and (simpler := smaller(trace[-1] - 1e-3)):
            return simpler
        order = stable_order(model, dist := space.dist(point))
        point = space.point_of(JointMixture._of([dist.components[j] for j in order], dist.weights[order]))
        if not model.tied and (limits := space.limits(point)):
            return _at_limit(model, given, options, space.dist(point), limits)
    return JointMixtureFit(model, given, space, point, trace, options)
