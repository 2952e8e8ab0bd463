"""Look for a mixture's best sensible optimum: many starts, then moves that put a component to better use."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from estimand.engine.em import Climbers, EMSolution
from estimand.methods.mixture.cloud import PURE, Cloud, excesses, is_sensible, likeness, may_collapse
from estimand.methods.mixture.moves import (
    onto,
    outskirts,
    random_starts,
    reassigned,
    splits,
    without,
)
from estimand.methods.mixture.scan_statistic import CLEAR_EVIDENCE, Excess
from estimand.methods.mixture.space import MixtureSpace
from estimand.numerics.types import Array

_FIRST_WAVE, _SECOND_WAVE = 8, 24
# After each number of cycles, how many starts go on.
_SURVIVORS = ((2, 1000), (2, 12), (3, 6), (4, 3))
# A start on its way to collapse looks best for a long time, so a leader that may be one goes on.
_EXTENDED_STAGES = _SURVIVORS + ((5, 3),) * 8
_MOST_REMOVED, _MOST_ROUNDS = 4, 6
# If every start collapses, this many times more are tried.
_RETRY = 4
# With twice its parameters, more log-likelihood than a search finds for a needless component.
CHANCE = 15.0
_ROUGH = 1e-3
# How many optima are checked for the same components.
_MOST_COMPARED = 5
# Varied starts add little once this share of the plain ones agree, and give each component these same rows.
_UNANIMOUS, _ALIKE = 0.85, 0.97
# A component that lies apart with this share of the rows is worth more than any that the searched rows could hide.
_HEAVY = 0.02
# In log-likelihood: optima this close are taken as one, and those this far behind are not worth finishing.
_SAME, _OUT_OF_REACH = 5e-3, 1.0
# Responsibilities in one stack, which bounds the memory for many components.
_MOST_CELLS = 1 << 22


class View(NamedTuple):
    """Rows to search on, which show the places that some optimum leaves unexplained in all the rows."""

    space: MixtureSpace
    cloud: Cloud
    places: Sequence[Excess]


# From an optimum, and the least evidence for a place.
Look = Callable[[Array, float], View]


class Multistart:
    def __init__(
        self,
        space: MixtureSpace,
        cloud: Cloud,
        rng: np.random.Generator,
        is_whole: bool = True,
        clear_peaks_only: bool = False,
        look: Look | None = None,
    ) -> None:
        """Where the rows are a summary that blurs the data, `look` gives a sharper one for moves from a point."""
        self._space, self._cloud, self._rng, self._look = space, cloud, rng, look
        # A small gain on a random part of the rows is only chance, and is not worth another round of moves.
        self._worthwhile = 10 * _SAME if is_whole else CHANCE / 3
        self._is_whole = is_whole
        self._least_evidence = -np.inf if is_whole and not clear_peaks_only else CLEAR_EVIDENCE
        self._height = max(_MOST_CELLS // (space.k * cloud.columns.size), 1)
        # Rows that stand for many each make differences in log-likelihood look larger than they are.
        self._scale = max(cloud.weights.sum() / min(cloud.counts.sum(), max(2000, len(cloud.counts))), 1e-300)
        self.unit: Array = np.ones(1)
        self._found: list[EMSolution] = []
        self._agreeing = 0
        self._gains: dict[bytes, float] = {}

    def _race(self, responsibilities: Array, stages: int = len(_SURVIVORS), carried: Sequence[EMSolution] = ()) -> None:
        points = np.vstack([*(optimum.point for optimum in carried), self._space.start(responsibilities)])
        if not len(points := points[np.isfinite(points.sum(-1))]):
            return
        if self.unit.size == 1:
            spread = points.std(axis=0)
            self.unit = np.where(spread > 1e-9 * np.abs(points).max(axis=0), spread, np.inf)
        while 0 < len(again := self._eliminate(points, stages)) < len(points):
            points = again

    def _eliminate(self, points: Array, stages: int) -> Array:
        """Race with elimination. Returns those dropped for a leader that has since collapsed, to run again."""
        space, scale = self._space, self._scale
        climbers, checked = Climbers(space, points, self.unit), False
        dropped: list[tuple[float, Array]] = []
        for stage, (cycles, survivors) in enumerate(
            _SURVIVORS[:stages] if stages < len(_SURVIVORS) else _EXTENDED_STAGES
        ):
            if stage >= len(_SURVIVORS) and not self._leader_may_collapse(climbers):
                break
            moved = sum(climbers.cycle(_ROUGH * scale) for _ in range(cycles))
            if not len(climbers.points) or (checked and not moved):
                break
            climbers.keep(is_sensible(self._cloud, space.responsibilities(climbers.points)))
            values, left, checked = climbers.values.tolist(), climbers.left.tolist(), True
            best, above = max([*values, self._best]), np.inf
            in_contention = climbers.can_reach(best - _OUT_OF_REACH * scale).tolist()
            kept: list[int] = []
            out: list[int] = []
            for index in np.argsort(-climbers.values).tolist():
                if left[index] < _SAME * scale and above - values[index] < _SAME * scale:
                    self._agreeing += values[index] > best - 2 * _SAME * scale
                else:
                    (kept if in_contention[index] and len(kept) < survivors else out).append(index)
                above = values[index]
            dropped.append((best, climbers.points.take(sorted(out), 0)))
            climbers.keep(np.array(kept, int))
        self._found += climbers.ends()
        self._found.sort(key=lambda found: -found.value)
        return np.concatenate([points[:0], *(own for leader, own in dropped if leader > self._best + _SAME * scale)])

    def _leader_may_collapse(self, climbers: Climbers) -> bool:
        """Whether the first of them leads the search, is still climbing, and may yet collapse."""
        if not len(climbers.points) or climbers.values[0] < self._best or climbers.left[0] < _ROUGH * self._scale:
            return False
        return may_collapse(self._cloud, self._space.responsibilities(climbers.points[:1])[0])

    @property
    def _best(self) -> float:
        return self._found[0].value if self._found else -np.inf

    def _loosened(self, starts: Array) -> Array:
        """Every other start gets rows reassigned, where they are too few for EM to do so."""
        if self._is_whole and self._cloud.is_sparse:
            starts[::2] = reassigned(self._cloud, starts[::2])
        return starts

    def _wave(
        self, count: int, varied: bool, stages: int = len(_SURVIVORS), carried: Sequence[EMSolution] = ()
    ) -> None:
        for done in range(0, count, self._height):
            starts = random_starts(self._cloud, self._space.k, min(self._height, count - done), self._rng, varied)
            self._race(self._loosened(starts), stages, () if done else carried)

    def _is_plain(self) -> bool:
        """Whether the best so far leaves little doubt about any row, and several starts have found it."""
        if not self._found:
            return False
        weights, points = self._cloud.weights, np.array([found.point for found in self._found[:_MOST_COMPARED]])
        found = self._space.responsibilities(points)
        # For each optimum, the least share of a component of the best that one of its own components holds.
        shared = ((found[0] * weights @ found.mT).max(axis=-1) / (found[0] @ weights)).min(axis=-1)
        return bool(shared[0] > PURE and self._agreeing + np.count_nonzero(shared[1:] > PURE) >= 2)

    def _is_unanimous(self, starts: int) -> bool:
        """Whether nearly all of so many starts part the rows alike, however much the components overlap."""
        if not self._found or self._has_light_component():
            return False
        found = self._space.responsibilities(np.array([own.point for own in self._found]))
        shared = likeness(found[0], found, self._cloud.weights)
        return self._agreeing + int(np.count_nonzero(shared > _ALIKE)) >= _UNANIMOUS * starts

    def is_settled(self) -> bool:
        """Whether the best so far is plain, and has no component so light that a hidden one could be worth more."""
        return self._is_plain() and not self._has_light_component()

    def _has_light_component(self) -> bool:
        sizes = self._space.responsibilities(self._found[0].point[None])[0] @ self._cloud.weights
        return bool(sizes.min() < _HEAVY * sizes.sum())

    def run(
        self, starts: int | None = None, costly: bool = False, may_give_up: bool = False, guesses: Sequence[Array] = ()
    ) -> list[EMSolution]:
        """The distinct optima that are worth finishing, best first. `costly` steps get fewer starts by default.

        With `may_give_up`, it leaves the moves to a search on more rows if it `is_doubtful`.
        """
        k, cloud = self._space.k, self._cloud
        if k == 1:
            self._race(np.ones((1, 1, len(cloud.weights))))
            return self._found
        first, second = (3, 3) if costly else (_FIRST_WAVE, _SECOND_WAVE * (k - 1) // 2 + 4)
        if starts is not None:
            first, second = (starts + 2) // 3, starts - (starts + 2) // 3
        known = [EMSolution(self._space, point, -np.inf, []) for point in guesses]
        self._wave(first, varied=False, stages=1 + costly if second else len(_SURVIVORS), carried=known)
        is_plain = starts is None and self._is_plain()
        if not is_plain or self._has_light_component():
            is_unanimous = starts is None and self._is_unanimous(first)
            if second and not (is_plain or is_unanimous):
                carried, self._found = self._found, []
                self._wave(second, varied=True, carried=carried)
            if not self._found:
                self._wave(_RETRY * (first + second), varied=True)
            if not self._found:
                self._grow()
            elif not (may_give_up and self.is_doubtful()):
                self._move(most_places=1 if costly else None, by_side=not is_unanimous)
        return self._distinct()

    def _grow(self) -> None:
        """Begin with equal components, which climb as one, and let the moves put the spare ones to use in turn."""
        self._race(np.full((1, self._space.k, len(self._cloud.weights)), 1 / self._space.k))
        single = self._best
        self._move()
        # On a part of the rows, even that start can show what the others leave unexplained.
        if self._is_whole:
            self._found = [found for found in self._found if found.value > single + self._worthwhile * self._scale]

    def run_briefly(self) -> list[EMSolution]:
        """The best of the plain starts, or what `run` finds if none of those is sensible."""
        self._wave(_FIRST_WAVE, varied=False)
        return self._found[:1] or self.run()

    def improve(self, points: Array) -> list[EMSolution]:
        """The optima from fresh starts, moves, and these standardised points from a search on fewer rows."""
        self.unit = np.ones(points.shape[1])
        self._wave(_FIRST_WAVE, varied=False, carried=[EMSolution(self._space, point, -np.inf, []) for point in points])
        self._move()
        return self._distinct()

    def relocate(self, point: Array, places: Sequence[Excess]) -> list[EMSolution]:
        """The optima from moving a component of this standardised point onto one of the places."""
        self.unit = np.ones(len(point))
        self._race_all(self._onto(self._space.responsibilities(point[None])[0], places))
        return self._distinct()

    def _weakest(self, responsibilities: Array) -> Array:
        """The few components that have the least weight to themselves."""
        others = 1.02 - responsibilities
        return np.argsort(responsibilities / others @ self._cloud.weights)[:_MOST_REMOVED]

    @property
    def _by_chance(self) -> float:
        return 2 * len(self._found[0].point) / self._space.k + CHANCE

    def is_doubtful(self) -> bool:
        """Whether the best optimum has a component that gains little more than it would by chance on so few rows."""
        if not self._found or self._space.k == 1 or self._is_plain():
            return False
        return self._least_gain(self._found[0].point) < self._by_chance

    @property
    def by_chance_in_all(self) -> float:
        """What all the rows may gain over the best optimum, only because it was fitted to these."""
        return (2 * len(self._found[0].point) + CHANCE) * self._scale

    @property
    def least_worth(self) -> float:
        """A low estimate of what the least useful component of the best optimum gains on all the rows."""
        return (self._least_gain(self._found[0].point) - self._by_chance) * self._scale

    @property
    def needless_above(self) -> float:
        """The value at which a smaller mixture shows that the best here had a component that only followed chance."""
        return self._best - self._by_chance * self._scale if self._found else np.inf

    def _least_gain(self, point: Array) -> float:
        """What the least useful component adds to the log-likelihood, for each searched row's weight."""
        if point.tobytes() in self._gains:
            return self._gains[point.tobytes()]
        current = self._space.responsibilities(point[None])[0]
        gone = self._weakest(current)
        # Two equal components stay equal, and so climb as one.
        fewer, each = without(current, gone), np.arange(len(gone))
        largest = (fewer @ self._cloud.weights).argmax(axis=1)
        fewer[each, gone] = fewer[each, largest] = fewer[each, largest] / 2
        climbers = Climbers(self._space, self._space.start(fewer), self.unit)
        for _ in range(2):
            climbers.cycle(self._scale)
        gain = float(self._best - climbers.values.max(initial=-np.inf)) / self._scale
        return self._gains.setdefault(point.tobytes(), gain)

    def _onto(self, current: Array, places: Sequence[Excess]) -> list[Array]:
        """Each of the weakest components goes to each place, but only one to a place that may be chance."""
        weakest, length = self._weakest(current), current.shape[1]
        return [onto(current, p.marks(length), weakest if p.evidence > 0 else weakest[:1]) for p in places]

    def _race_all(self, stacks: Sequence[Array]) -> None:
        moves = np.concatenate(stacks)
        for done in range(0, len(moves), self._height):
            self._race(moves[done : done + self._height])

    def _looked(self, look: Look) -> Sequence[Excess]:
        """Go over to the rows that show what the best optimum leaves unexplained."""
        before = self._space
        self._space, self._cloud, places = look(self._found[0].point, self._least_evidence)
        if self._space is not before:
            values = self._space.step(np.array([found.point for found in self._found])).values
            for found, value in zip(self._found, values, strict=True):
                found.objective, found.value = self._space, value
            self._found.sort(key=lambda found: -found.value)
        return places

    def _move(self, most_places: int | None = None, by_side: bool = True) -> None:
        for _ in range(max(_MOST_ROUNDS, self._space.k) * bool(self._found)):
            seen = self._looked(self._look) if self._look else None
            best, cloud = self._found[0], self._cloud
            current = self._space.responsibilities(best.point[None])[0]
            wide = onto(current, outskirts(cloud, current), self._weakest(current))
            places = seen if seen is not None else excesses(cloud, current, self._least_evidence)
            narrow = self._onto(current, places[:most_places])
            self._race_all([self._loosened(splits(cloud, current, self._rng, by_side)), wide, *narrow])
            if self._found[0].value < best.value + self._worthwhile * self._scale:
                break
            by_side = True

    def _distinct(self) -> list[EMSolution]:
        values = np.array([found.value for found in self._found]) / self._scale
        distinct = np.diff(values, prepend=np.inf) < -_SAME
        return [found for found, keep in zip(self._found, distinct, strict=True) if keep]

    def is_close(self, optimum: EMSolution, on_same_rows: bool = False) -> bool:
        """Whether it could still turn out to be the best."""
        reach = min(_OUT_OF_REACH * self._scale, 30 * abs(optimum.left) + _SAME if on_same_rows else np.inf)
        return optimum.value > self._best - reach
