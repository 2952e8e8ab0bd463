"""A quick look at Gaussian mixtures of many sizes and structures, to find the few that are worth fitting."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from estimand.data.matrix import Matrix
from estimand.engine.em import Climbers
from estimand.families.mixture import JointMixture
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.structure import VARYING, Structure
from estimand.methods.mixture.cloud import excesses, is_sensible, likeness
from estimand.methods.mixture.joint.covariances import Ties
from estimand.methods.mixture.joint.gaussian_space import GaussianSpace
from estimand.methods.mixture.joint.search import checked_scale, cloud_of
from estimand.methods.mixture.joint.subsample import WORTH_SAMPLING, subsample
from estimand.methods.mixture.moves import grown, random_starts, with_another, without
from estimand.methods.mixture.multistart import CHANCE
from estimand.methods.mixture.scan_statistic import CLEAR_EVIDENCE
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed

_RANDOM_STARTS = 4
# How many of the best optima of one size are grown, and are tried in every structure.
_PARENTS = 2
# After each number of cycles, how many starts go on.
_SCOUTING, _RACING = ((2, 8),), ((1, 10), (2, 5), (3, 4))
# In log-likelihood: a start this far behind is dropped, and one with this little left to gain is done.
OUT_OF_REACH, _ROUGH = 5.0, 0.05
# Two optima part the rows alike if each component shares this much with one of the other's.
_ALIKE = 0.9
# From this many rows times squared columns, only the best optimum is grown, and only by the first few splits.
_COSTLY, _FEW_SPLITS = 2_000_000, 3


def mixture_of(structure: Structure, k: int) -> Any:
    return JointMixture(MultivariateNormal(covariance=structure.covariance), k=k, tied=structure.tied)


class _AnyStructure(GaussianSpace):
    """A point ends with the number of its structure, which no step changes. Its value is net of a charge."""

    def __init__(self, structures: Sequence[Structure], k: int, *rows: Any) -> None:
        self._listed = structures
        super().__init__(mixture_of(structures[0], k), *rows)
        self._own, self.wants_gradients = slice(self._own.start, -1), False
        self._sizes = np.array([k * (self.width + 1) - 1 + own.n_params(k, self.width) for own in structures])
        self._charges = self._sizes * np.log(self.matrix.total_weight) / 2

    def on_sample(self, rows: Matrix, others: float) -> Self:
        """On rows that each stand for some others too, which magnifies what is gained by chance."""
        twin = self.on(rows)
        twin._charges = self._charges + others * (self._sizes + CHANCE * self.k)
        return twin

    def _structures(self) -> Sequence[Structure]:
        return self._listed

    @staticmethod
    def numbers(points: Array) -> Array:
        return np.nan_to_num(points[:, -1]).astype(int)

    def _ties(self, points: Array) -> Ties:
        return Ties.of(self._table[:, self.numbers(points)])

    def log_prior(self, points: Array) -> Array:
        return -self._charges[self.numbers(points)]

    def _following(self, points: Array, *statistics: Any) -> Array:
        return np.concatenate([super()._following(points, *statistics), points[:, -1:]], axis=1)

    def starts(self, responsibilities: Array, which: Array, numbers: Array) -> Array:
        """From each of these responsibilities, in the structure with each number."""
        labels = numbers[:, None].astype(float)
        statistics = (own[which] for own in self._first_statistics(responsibilities))
        return self._following(labels, *statistics, self._ties(labels), None)


class Contender(NamedTuple):
    """A rough optimum. Its score is an estimate of minus half its BIC on all the rows."""

    score: float
    structure: Structure
    space: _AnyStructure
    point: Array
    responsibilities: Array

    @property
    def k(self) -> int:
        return self.space.k

    @property
    def dist(self) -> JointMixture:
        return self.space.dist(self.point)


def best_of_each(contenders: Iterable[Contender]) -> list[Contender]:
    """The best of each size and structure, best first."""
    best = {(own.k, own.structure): own for own in sorted(contenders, key=lambda own: own.score)}
    return sorted(best.values(), key=lambda own: -own.score)


class MixtureSurvey:
    """Each size starts from the best of the size below, and all the structures climb as one stack.

    Use it with floating-point warnings silenced.
    """

    def __init__(self, matrix: Matrix, structures: Sequence[Structure], most: int, size: int, seed: Seed) -> None:
        """It looks at about `size` of the rows, for up to `most` components."""
        single = mixture_of(structures[-1], 1)
        self._rng, self._structures, matrix = own_rng(seed), structures, GaussianSpace.usable(single, matrix)
        self._rows, centre, scale = subsample(matrix, size, most, self._rng)
        scale = checked_scale(single, matrix, self._rows, centre, scale)
        self._table, self._most = (matrix, centre, scale, matrix.has_gaps), most
        self.is_whole = len(matrix) <= WORTH_SAMPLING * size
        self._cloud = cloud_of(single, self._rows, centre, scale, self.is_whole, matrix.steps)
        # How many rows each of these stands for.
        self._scale = 1.0 if self.is_whole else max(matrix.total_weight / len(self._rows), 1.0)
        self._reach = OUT_OF_REACH * self._scale
        self._is_costly = len(self._rows) * matrix.width**2 > _COSTLY
        self._spaces: dict[int, _AnyStructure] = {}
        self._found: dict[int, list[Contender]] = {}

    def _space(self, k: int) -> _AnyStructure:
        if k not in self._spaces:
            self._spaces[k] = _AnyStructure(self._structures, k, *self._table).on_sample(self._rows, self._scale - 1)
        return self._spaces[k]

    def _are_sensible(self, numbers: Array, responsibilities: Array) -> Array:
        forms, found = [self._structures[number].own_form for number in numbers], np.ones(len(numbers), bool)
        for form in set(forms) - {None}:
            rows, collapsible = [own == form for own in forms], np.ones(responsibilities.shape[1], bool)
            cloud = self._cloud._replace(shape=form, collapsible=collapsible)
            found[rows] = is_sensible(cloud, responsibilities[rows])
        return found

    def _race(self, space: _AnyStructure, points: Array, stages: Sequence[tuple[int, int]]) -> list[Contender]:
        """The sensible survivors, best first."""
        if not len(points := points[np.isfinite(points.sum(-1))]):
            return []
        scale = self._scale if space.matrix is self._rows else 1.0
        climbers, tolerance, sampled = Climbers(space, points), _ROUGH * scale, self._space(space.k)
        for cycles, survivors in stages:
            moved = sum(climbers.cycle(tolerance) for _ in range(cycles))
            if not len(climbers.points):
                return []
            shares, order = sampled.responsibilities(climbers.points), np.argsort(-climbers.values)
            order = order[self._are_sensible(space.numbers(climbers.points), shares)[order]]
            is_distinct = np.diff(climbers.values[order], prepend=np.inf) < -tolerance
            in_reach = climbers.can_reach(climbers.values[order].max(initial=-np.inf) - OUT_OF_REACH * scale)[order]
            climbers.keep(kept := order[is_distinct & in_reach][:survivors])
            if not moved:
                break
        each = zip(climbers.values, space.numbers(climbers.points), climbers.points, shares[kept], strict=True)
        return [Contender(value, self._structures[number], space, *rest) for value, number, *rest in each]

    def _unlike(self, found: Sequence[Contender]) -> list[Contender]:
        """The first few that part the rows in different ways."""
        kept: list[Contender] = []
        for own in found:
            shared = (likeness(own.responsibilities, other.responsibilities, self._cloud.weights) for other in kept)
            if len(kept) < (1 if self._is_costly else _PARENTS) and all(overlap < _ALIKE for overlap in shared):
                kept.append(own)
        return kept

    def _enter(self, k: int, starts: Array, scouts: Sequence[Structure]) -> None:
        """Climb from each start in the structure of its scout, and from the best of those in every structure."""
        space, count = self._space(k), len(self._structures)
        numbers = np.array([self._structures.index(own) for own in scouts])
        found = self._race(space, space.starts(starts, np.arange(len(starts)), numbers), _SCOUTING)
        if count > 1 and found:
            leaders = np.array([own.responsibilities for own in self._unlike(found)])
            points = space.starts(leaders, *np.divmod(np.arange(len(leaders) * count), count))
            found = self._race(space, np.vstack([points, *(own.point for own in found[:3])]), _RACING)
        self._found[k] = sorted(self._found.get(k, []) + found, key=lambda own: -own.score)

    def _grow(self, k: int) -> None:
        parents = self._unlike(self._found[k - 1])
        cloud, structures, starts, scouts = self._cloud, self._structures, [], []
        for own in parents:
            starts.append(grown(cloud, own.responsibilities, _FEW_SPLITS if self._is_costly else k))
            scouts += [own.structure] * len(starts[-1])
        if parents and len(structures) > 1:
            for place in excesses(cloud, current := parents[0].responsibilities, CLEAR_EVIDENCE):
                starts.append(with_another(current, place.marks(current.shape[1]))[None])
                scouts.append(parents[0].structure._replace(volume=VARYING))
        starts.append(random_starts(cloud, k, _RANDOM_STARTS, self._rng, varied=False))
        # Components that are held alike are slowest to be led astray.
        alike = [own for own in structures if VARYING not in own] or structures
        scouts += [own[int(self._rng.integers(len(own)))] for own in [alike, structures] * (_RANDOM_STARTS // 2)]
        self._enter(k, np.concatenate(starts), scouts)

    def _shrink(self, k: int) -> None:
        if parents := self._found.get(k + 1, [])[:1]:
            fewer = without(parents[0].responsibilities, np.arange(k + 1))
            starts = np.array([np.delete(own, gone, axis=0) for gone, own in enumerate(fewer)])
            self._enter(k, starts, [parents[0].structure] * len(starts))

    def _contenders(self) -> Iterator[Contender]:
        return (own for found in self._found.values() for own in found)

    def _best(self, k: int | None = None) -> float:
        return max((own.score for own in self._contenders() if k in (None, own.k)), default=-np.inf)

    def run(self, patience: int) -> list[Contender]:
        """The optima that stayed in a race. It ends after `patience` sizes in a row are out of reach of the best."""
        with one_blas_thread():
            space, count = self._space(1), len(self._structures)
            points = space.starts(np.ones((1, 1, len(self._rows))), np.zeros(count, int), np.arange(count))
            self._found[1] = self._race(space, points, ((1, count),))
            for k in range(2, self._most + 1):
                if k > patience + 1 and max(map(self._best, range(k - patience, k))) < self._best() - self._reach:
                    break
                self._grow(k)
            for k in range(len(self._found) - 1, 1, -1):
                if max(self._best(k), self._best(k + 1)) > self._best() - self._reach:
                    self._shrink(k)
        return best_of_each(self._contenders())

    def restructured(self, dist: Any) -> list[Contender]:
        """Where the clusters of this mixture lead in each structure, on all the rows."""
        shares, count = dist.responsibilities(self._rows.values).T[None], len(self._structures)
        with one_blas_thread():
            points = self._space(dist.k).starts(shares, np.zeros(count, int), np.arange(count))
            return self._race(_AnyStructure(self._structures, dist.k, *self._table), points, _RACING)
