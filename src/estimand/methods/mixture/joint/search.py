"""The search for a mixture of vectors: it runs on a subsample, and its best optima are finished on all the rows."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix, column_label
from estimand.data.scatter import Scatter
from estimand.engine.em import EMSolution, finish_by_em, finish_directly, overtaking
from estimand.engine.search import height
from estimand.errors import DataError, NoEstimateError
from estimand.families.family import Family
from estimand.families.mixture import JointMixture
from estimand.families.multivariate.columns import Independent
from estimand.families.multivariate.elliptical import Elliptical
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.structure import Structure, are_blank_normals
from estimand.methods.fit import fit_model
from estimand.methods.mixture.cloud import Cloud, excesses, is_sensible, is_sliced, rounding_steps
from estimand.methods.mixture.joint.gaussian_space import GaussianSpace
from estimand.methods.mixture.joint.independent_space import IndependentSpace
from estimand.methods.mixture.joint.space import JointSpace
from estimand.methods.mixture.joint.subsample import POOL_ROWS, WORTH_SAMPLING, by_component, pool_with_worst, subsample
from estimand.methods.mixture.multistart import Multistart
from estimand.methods.mixture.rivals import with_rivals
from estimand.methods.mixture.scan_statistic import CLEAR_EVIDENCE
from estimand.methods.mixture.search import (
    LIMIT_SLACK,
    MOST_FINISHED,
    REAL_GAIN,
    MixtureOptions,
    MixtureSearch,
    MixtureSolution,
    check_start,
    no_sensible_optimum,
    stable_order,
)
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array
from estimand.results.table_fit import TableSolution

_FEWEST_SEARCHED = 700
# While a component is in doubt the search takes this many times more rows, up to the pool or this share of them all.
_GROWTH, _MOST_SEARCHED = 5, 1 / 8
# The most rows, and entries, that are scanned for a peak too faint to show in the searched rows.
_MOST_SCANNED, _MOST_SCANNED_ENTRIES = 1 << 18, 1 << 22
# A component gains up to this many times what the scan sees in one neighbourhood.
UNDERSTATED = 10
# With this many rounded columns the optima are countless, so moves would gain a little for ever. One wave must do.
_MANY_ROUNDED = 32
# A spread below this share of the centre is only rounding.
_ROUNDING = 1e-14
# A second subsample saves nothing unless the table has this multiple of its rows.
_WORTH_RESAMPLING = 4
# A component seems redundant if it holds less than this of a row, or its relative shares are this near another's.
_EMPTY, _ALIKE = 1e-2, 0.05


def searched_rows(k: int, width: int) -> int:
    return max(_FEWEST_SEARCHED, 12 * k * (width + 3))


def most_scanned(matrix: Matrix) -> int:
    return min(_MOST_SCANNED, _MOST_SCANNED_ENTRIES // matrix.width)


def _sd_of(matrix: Matrix, column: int) -> float:
    def summarise(block: Any) -> Scatter:
        own = block.columns[column]
        return Scatter.of(own[None, ~np.isnan(own)])

    return float(np.sqrt(matrix.fold(summarise, Scatter.merge).cov.item()))


def checked_scale(model: Any, matrix: Matrix, small: Matrix, centre: Array, scale: Array) -> Array:
    """The columns' scales, once it is clear that the rows can carry this model."""
    distinct = len(np.unique(np.nan_to_num(small.values[: 20 * model.k + 100]), axis=0))
    if distinct < model.k and (distinct := len(np.unique(np.nan_to_num(matrix.values), axis=0))) < model.k:
        raise DataError(
            f"a mixture of {model.k} components needs at least {model.k} distinct rows, but the data has {distinct}"
        )
    scale = np.hypot(scale, np.sqrt(matrix.rounding_variances))
    for column in np.flatnonzero(~(scale > _ROUNDING * np.abs(centre))):
        scale[column] = _sd_of(matrix, int(column))
        if not scale[column] > 0 and isinstance(model.components[0], Elliptical) and not model.components[0].priors:
            label = column_label(matrix.names, int(column))
            raise NoEstimateError(f"{label} is constant, so every component's covariance is singular; leave it out")
    return np.where(scale > 0, scale, 1.0)


def _space(model: Any, matrix: Matrix, centre: Array, scale: Array) -> JointSpace:
    first = model.components[0]
    alike = all(part == first for part in model.components)
    if isinstance(first, Family | Independent):
        return IndependentSpace(model, matrix)
    if are_blank_normals(model.components, model.tied):
        return GaussianSpace(model, matrix, centre, scale, matrix.has_gaps)
    if model.tied and not alike:
        raise ValueError("components of vectors that share a parameter must be the same model; give one, with k=")
    from estimand.methods.mixture.joint.components_space import ComponentsSpace

    return ComponentsSpace(model, matrix)


def cloud_of(model: Any, small: Matrix, centre: Array, scale: Array, whole: bool, rounded_to: Array | None) -> Cloud:
    def can_collapse(part: Any) -> bool:
        spreads = {"cov", "precision", "shape"}.intersection(part.holes) - set(model.tied)
        return isinstance(part, Elliptical) and any(part.given[name] is None for name in spreads)

    columns, weights = np.ascontiguousarray(np.nan_to_num((small.values - centre) / scale).T), small.frequencies
    counts = weights * max(len(small) / weights.sum(), 1.0) if whole else np.ones(len(small))
    collapsible = np.array([can_collapse(part) for part in model.components])
    located = ~np.isnan(small.values.sum(axis=1)) if small.has_gaps else None
    shape = getattr(model.components[0], "covariance", "full")
    steps = rounding_steps(columns if located is None else columns[:, located])
    if are_blank_normals(model.components, model.tied):
        shape = Structure.of(model).own_form or shape
    spread_out = None if rounded_to is None else rounded_to > 0
    return Cloud(columns, weights, counts, collapsible, shape, located=located, steps=steps, spread_out=spread_out)


class JointSolution(MixtureSolution, TableSolution):
    def __init__(self, space: JointSpace, point: Array, trace: list[float]) -> None:
        self.objective, self.point, self.value, self.trace = space, point, trace[-1], trace
        self.model, self.n = space.model, space.matrix.total_weight

    @cached_property
    def dist(self) -> JointMixture:
        return self.objective.dist(self.point)

    @cached_property
    def loglik(self) -> float:  # type: ignore[override]
        return float(self.value - self.objective.log_prior(self.point[None])[0])


class _JointSearch(MixtureSearch[Array, JointSolution]):
    """Without `relabel`, the components stay in the places that a given start has them in, and stay what they are."""

    _needless_above = np.inf
    _runners_up: Sequence[EMSolution] = ()
    _multistart: Multistart
    # Where the search's best optimum collapsed: the smaller mixture, if that is as good.
    _fewer: JointSolution | None = None

    def __init__(self, model: Any, matrix: Matrix, options: MixtureOptions, relabel: bool) -> None:
        super().__init__(model, options)
        self._rng, self._matrix, self._relabel = own_rng(options.seed), matrix, relabel
        self._size = self._least_size = searched_rows(model.k, matrix.width)
        self._rows, self._centre, scale = subsample(matrix, self._size, model.k, self._rng)
        self._scale = checked_scale(model, matrix, self._rows, self._centre, scale)
        self._space = _space(model, matrix, self._centre, self._scale)
        self._is_direct = options.method != "em" and self._space.has_cheap_gradients

    @property
    def _is_whole(self) -> bool:
        return len(self._matrix) <= WORTH_SAMPLING * self._size

    def _cloud(self, rows: Matrix | None = None) -> Cloud:
        """Of the searched rows, or of another sample."""
        rows, is_whole = (self._rows, self._is_whole) if rows is None else (rows, False)
        cloud = cloud_of(self._model, rows, self._centre, self._scale, is_whole, self._matrix.steps)
        return self._space.as_seen(cloud, rows)

    def rivals(self, dist: JointMixture) -> list[JointMixture]:
        points = with_rivals(self._space.on(self._rows), self._cloud(), self._space.point_of(dist))
        return [self._space.dist(point) for point in points]

    def _take_rows(self, size: int) -> None:
        self._size, self._rows = size, subsample(self._matrix, size, self._space.k, self._rng)[0]

    def _searched(self) -> list[Array]:
        """The optima that are worth finishing."""
        space, options, most = self._space, self._options, max(POOL_ROWS, int(_MOST_SEARCHED * len(self._matrix)))

        def can_widen() -> bool:
            return not (self._is_whole or options.is_brief) and WORTH_SAMPLING * self._size < most

        search = Multistart(space.on(self._rows), self._cloud(), self._rng, self._is_whole, options.is_candidate)
        costly = not space.has_cheap_gradients
        is_rugged = np.count_nonzero(self._matrix.rounding_variances) >= _MANY_ROUNDED
        guesses = [] if options.guess is None else [space.point_of(options.guess)]
        is_brief = options.is_brief or (is_rugged and options.starts is None)
        found = search.run_briefly() if is_brief else search.run(options.starts, costly, can_widen(), guesses)
        # A light or overlapping component takes many rows to tell from chance.
        while can_widen() and search.is_doubtful():
            self._take_rows(min(_GROWTH * self._size, most))
            wider = Multistart(space.on(self._rows), self._cloud(), self._rng, self._is_whole, options.is_candidate)
            if better := wider.improve(np.array([optimum.point for optimum in found[:MOST_FINISHED]])):
                search, found = wider, better
        self._needless_above = search.needless_above if self._is_whole else np.inf
        self._multistart, self._runners_up = search, found[1 : 2 * MOST_FINISHED]
        return [optimum.point for optimum in found[:MOST_FINISHED] if search.is_close(optimum, self._is_whole)]

    def _ranked(self, starts: list[Array]) -> list[Array]:
        """Rival starts after a rough climb on more rows, best first."""
        if len(starts) < 2:
            return starts
        space = self._space
        if len(self._matrix) > _WORTH_RESAMPLING * max(POOL_ROWS, self._size):
            self._take_rows(max(POOL_ROWS, self._size))
            space = space.on(self._rows, wants_gradients=True)
        rough = 1e-2 * len(self._matrix) / len(space.matrix)
        found = (self._converged(finish_directly(space, start, self._options.max_iter, rough)) for start in starts)
        return [end.point for end in sorted(filter(None, found), key=height, reverse=True)]

    def climb(self, start: Array) -> JointSolution | None:
        finish = finish_directly if self._is_direct else finish_by_em
        end = self._converged(finish(self._space, start, self._options.max_iter))
        return JointSolution(self._space, end.point, end.trace) if end and self._is_sensible(end.point) else None

    def _is_sensible(self, point: Array) -> bool:
        cloud = self._cloud()
        if self._is_whole:
            return bool(is_sensible(cloud, self._shares(point)[None])[0])
        # A subsample cannot say how many rows a light component has.
        return cloud.steps is None or not is_sliced(cloud, self._shares(point)[None])[0]

    def _shares(self, point: Array) -> Array:
        return self._space.on(self._rows).responsibilities(point[None])[0]

    def _is_redundant(self, point: Array) -> bool:
        """Whether a component seems to have no weight, or to repeat another."""
        own = self._shares(point)
        sizes = own @ self._rows.frequencies
        shapes = own[:, :: 1 + len(self._rows) // 200] / sizes[:, None] * sizes.sum()
        return sizes.min() < _EMPTY or any(np.abs(a - b).max() < _ALIKE for a, b in itertools.combinations(shapes, 2))

    def starts(self) -> Iterator[Array]:
        for start in itertools.chain(self._leading_starts(), self._fallback_starts()):
            yield start
            self._raise_errors()

    def _leading_starts(self) -> Iterator[Array]:
        if (start := self._options.start) is not None:
            check_start(self._model, start)
            yield self._space.point_of_start(start)
            return
        if self._options.is_brief and self._options.guess is not None:
            yield self._space.point_of(self._options.guess)
            return
        yield from self._until_one_ends(self._ranked(self._searched())) if self._is_direct else self._searched()
        if self.ends:
            yield from self._relocations(max(self.ends, key=height))

    def _fallback_starts(self) -> Iterator[Array]:
        """Lower optima, for when the best collapse as they are finished and no smaller mixture explains that."""
        if not self.ends and self._needless_above < np.inf:
            self._fewer = self._smaller(self._needless_above)
        if not self._fewer:
            yield from self._until_one_ends(optimum.point for optimum in self._runners_up)

    def _until_one_ends(self, starts: Iterable[Array]) -> Iterator[Array]:
        return itertools.takewhile(lambda _: not self.ends, starts)

    def _relocations(self, best: JointSolution) -> Iterator[Array]:
        """Move a component for as long as what is left unexplained in all the rows is worth more than it."""
        space, search, matrix = self._space, self._multistart, self._matrix
        if self._is_whole or space.k == 1 or self._options.is_brief:
            return
        # Rows that the search did not see, and that matter, make the finish gain more than chance.
        if search.is_settled() and best.value - best.trace[0] < search.by_chance_in_all:
            return
        most = most_scanned(matrix) if search.is_doubtful() else 0
        pool = pool_with_worst(matrix, max(most, _GROWTH * self._least_size), best.dist.logpdf, self._rng)
        for _ in range(space.k - 1):
            if (rival := self._relocated(best.point, pool)) is None:
                return
            if (rival := overtaking(space, rival, best.value + REAL_GAIN, self._options.max_iter)) is None:
                return
            yield rival
            if self.ends[-1].value <= best.value:
                return
            best = self.ends[-1]

    def _relocated(self, point: Array, pool: Matrix) -> Array | None:
        """A start with one component moved to an unexplained place in the pool, if that seems to gain."""
        space = self._space
        current = space.on(pool).responsibilities(point[None])[0]
        places = excesses(self._cloud(pool), current, CLEAR_EVIDENCE)
        if not (places := [place for place in places if UNDERSTATED * place.gain > self._multistart.least_worth]):
            return None
        certain = np.concatenate([place.rows for place in places])
        rows, kept = by_component(pool, min(self._size, POOL_ROWS), current, certain, self._rng)
        search = Multistart(on := space.on(rows), self._cloud(rows), self._rng, False)
        found = search.relocate(point, [place._replace(rows=np.searchsorted(kept, place.rows)) for place in places])
        return found[0].point if found and found[0].value > on.step(point[None]).values[0] else None

    def maxima(self) -> list[JointSolution]:
        if not (self.ends and self._relabel):
            return self.ends
        best = max(self.ends, key=height)
        order, dist = stable_order(self._model, best.dist), best.dist
        point = self._space.point_of(
            JointMixture.of_components([dist.components[j] for j in order], dist.weights[order])
        )
        return [JointSolution(self._space, point, best.trace)]

    def _solve_other(self, model: Any, options: MixtureOptions) -> JointSolution:
        return solve_joint(model, self._matrix, options)

    def limits(self, best: JointSolution | None) -> Iterator[tuple[JointSolution, float]]:
        """At most one, which has already been compared."""
        if best is None:
            found = self._fewer or self._after_collapse()
        elif self._relabel:
            found = self._smaller(best.value - LIMIT_SLACK) if self._is_redundant(best.point) else None
            found = found or self._component_limits(best)
        else:
            found = None
        if found:
            yield found, np.inf

    def _after_collapse(self) -> JointSolution | None:
        if isinstance(first := self._model.components[0], MultivariateNormal):
            # Its error names a column that the others determine.
            fit_model(first, self._matrix)
        is_searched = self._options.start is None and not (self._options.is_brief and self._options.guess is not None)
        return self._smaller(np.inf, collapsed=True) if is_searched and self._model.k > 2 else None

    def _component_limits(self, best: JointSolution) -> JointSolution | None:
        """The mixture with some components replaced by the families that they have run to, if any have."""
        model = self._model
        if model.tied or not (limits := self._space.limits(best.point)):
            return None
        blanks = [limits[j].model if j in limits else part for j, part in enumerate(model.components)]
        parts = [limits[j].dist if j in limits else part for j, part in enumerate(best.dist.components)]
        options = self._options._replace(start=JointMixture.of_components(parts, best.dist.weights))
        found = solve_joint(model.replace(components=blanks), self._matrix, options, relabel=False)
        for j, own in limits.items():
            assert own.limit is not None
            found.reach(own.limit._replace(model=f"{own.limit.model} for component {j}"))
        return found

    def failure(self, furthest: JointSolution | None) -> Exception:
        return no_sensible_optimum(self._model.k)


def solve_joint(model: Any, matrix: Matrix, options: MixtureOptions, relabel: bool = True) -> JointSolution:
    """Call it with floating-point warnings silenced."""
    with one_blas_thread():
        return _JointSearch(model, JointSpace.usable(model, matrix), options, relabel).solve()


def rival_mixtures(model: Any, matrix: Matrix, dist: JointMixture) -> list[JointMixture]:
    """This optimum, and the lesser ones that a posterior may have mass at."""
    return _JointSearch(model, matrix, MixtureOptions(), False).rivals(dist)
