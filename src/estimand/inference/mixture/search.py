"""Look for a mixture's best sensible optimum: many starts, then moves that merge and split components.

Starts and moves are stated as responsibilities, so they serve every family.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimand.inference.mixture.em import Climbers, Space, shares
from estimand.numerics.types import Array

_FIRST_WAVE, _SECOND_WAVE = 8, 24
# After each number of cycles, how many starts go on.
_SURVIVORS = ((2, 1000), (2, 12), (3, 6), (4, 3))
_MOST_MOVES, _MOST_REMOVED, _MOST_ROUNDS, _MOST_RETRIES = 24, 4, 6, 2
# With twice its parameters, more log-likelihood than a search finds for a needless component.
_CHANCE = 15.0
_ROUGH = 1e-3
_OUTSKIRTS = 0.02
# The purity of components that are plainly apart, and how many optima are checked for the same ones.
_PURE, _MOST_COMPARED = 0.98, 5
# In log-likelihood: optima this close are taken as one, and those this far behind are not worth finishing.
_SAME, _OUT_OF_REACH = 5e-3, 1.0
# Responsibilities in one stack, which bounds the memory for many components.
_MOST_CELLS = 1 << 22


class Cloud(NamedTuple):
    """The rows as points in which distances mean something, one point in each column."""

    columns: Array
    weights: Array
    counts: Array  # how many real rows each stands for, as evidence that a component is more than chance
    fragile: Array  # for each component: whether it can gain likelihood by shrinking
    shape: str = "full"  # of such components: "full", "diagonal" or "spherical"
    gaps: Array | None = None  # from each value to the nearest other, where values may be tied
    peaks: Sequence[Array] = ()  # each marks the rows of a narrow peak


class Optimum(NamedTuple):
    point: Array
    value: float
    trace: list[float]
    left: float = np.inf  # an estimate of what is left to gain


def _scatter(cloud: Cloud, responsibilities: Array) -> tuple[Array, Array]:
    weighted = responsibilities * cloud.weights
    weighted /= weighted.sum(-1, keepdims=True)
    centres = weighted @ cloud.columns.T
    deviations = cloud.columns - centres[..., None]
    return centres, (deviations * weighted[..., None, :]) @ np.swapaxes(deviations, -1, -2)


def is_sensible(cloud: Cloud, responsibilities: Array) -> Array:
    """For each mixture, whether no component has shrunk onto tied values or a handful of rows."""
    width, sizes = len(cloud.columns), responsibilities @ cloud.counts
    needed = width + 1 if cloud.shape == "full" else 2
    bad = (sizes < needed - 0.3) & cloud.fragile
    handful = (sizes < 2 * needed + 6) & cloud.fragile
    suspects = handful.any(-1) | (cloud.gaps is not None and cloud.fragile.any())
    if suspects.any():
        bad[suspects] |= _has_shrunk(cloud, responsibilities[suspects], handful[suspects], needed)
    return ~bad.any(-1) & np.isfinite(sizes.sum(-1))


def _has_shrunk(cloud: Cloud, responsibilities: Array, handful: Array, needed: int) -> Array:
    scatter, sizes = np.nan_to_num(_scatter(cloud, responsibilities)[1]), responsibilities @ cloud.counts
    variances = np.diagonal(scatter, axis1=-2, axis2=-1)
    widest = variances.max(axis=-2, keepdims=True) + 1e-300
    if cloud.shape == "full" and len(cloud.columns) > 1:
        # Measured against the average component, since columns may be strongly correlated in all of them.
        pooled = np.nan_to_num(np.einsum("sk,skab->sab", sizes / sizes.sum(-1, keepdims=True), scatter))[:, None]
        narrowness = np.linalg.eigvals(np.nan_to_num(np.linalg.pinv(pooled, hermitian=True) @ scatter)).real.min(-1)
    else:
        narrowness = (variances / widest).min(-1) if cloud.shape == "diagonal" else variances.sum(-1) / widest.sum(-1)
    # A few rows far from all the others are a cluster, however tight.
    apart = (np.square(responsibilities) @ cloud.counts > 0.9999 * sizes) & (sizes > needed + 2.5)
    shrunk = handful & (narrowness < 0.01) & ~apart
    if cloud.gaps is not None:
        gaps = responsibilities @ (cloud.weights * cloud.gaps) / (responsibilities @ cloud.weights)
        shrunk |= (variances.sum(-1) < (0.3 * gaps) ** 2) & cloud.fragile
    return shrunk


def draw(rng: np.random.Generator, odds: Array) -> Array:
    running = np.cumsum(odds, axis=-1)
    return np.minimum((running < rng.random((len(odds), 1)) * running[:, -1:]).sum(-1), odds.shape[-1] - 1)


def squared_distances(columns: Array, chosen: Array) -> Array:
    """From each chosen point to every point."""
    if len(columns) < 3:
        return np.square(columns[:, None] - columns[:, chosen, None]).sum(axis=0)
    lengths = np.einsum("ij,ij->j", columns, columns)
    return np.maximum(lengths + lengths[chosen, None] - 2 * columns[:, chosen].T @ columns, 0.0)


def _random_starts(cloud: Cloud, k: int, count: int, rng: np.random.Generator, varied: bool) -> Array:
    """Kernels round random rows. Plain starts spread them as k-means++ does; varied ones differ in width too."""
    columns, weights = cloud.columns, cloud.weights
    distances = np.empty((count, k, columns.shape[1]))
    nearest = np.ones((count, columns.shape[1]))
    # Less pull towards distant rows finds clusters that overlap, or lie inside each other.
    pull = rng.choice([0.0, 0.5, 1.0], (count, 1)) if varied else 1.0
    for j in range(k):
        options = []
        for _ in range(1 if varied or not j else 3):
            chosen = draw(rng, weights * nearest**pull if varied else weights * nearest)
            options.append(squared_distances(columns, chosen))
        best = np.argmin([np.minimum(nearest, option) @ weights for option in options], axis=0)
        distances[:, j] = np.array(options)[best, np.arange(count)]
        nearest = np.minimum(nearest, distances[:, j]) if j else distances[:, 0]
    variance = (nearest @ weights / weights.sum() / len(columns) + 1e-30)[:, None, None]
    variance = variance * (np.exp(rng.uniform(-3, 1.5, (count, k, 1)) / len(columns) ** 0.5) if varied else 0.5)
    distances *= -0.5 / variance
    distances -= 0.5 * len(columns) * np.log(variance)
    return shares(distances)[0]


def _moves(cloud: Cloud, responsibilities: Array, rng: np.random.Generator) -> Array:
    """Give one component's rows to the others, and use it to split another: into two sides, or core and tails."""
    k = len(responsibilities)
    moves = [
        (gone, split, by_side) for gone in range(k) for split in range(k) if gone != split for by_side in (True, False)
    ]
    if len(moves) > _MOST_MOVES:
        # Favour removing a component that overlaps others or is small, and splitting a large, wide one.
        sizes = responsibilities @ cloud.weights
        own = np.square(responsibilities) @ cloud.weights / sizes
        spread = sizes * np.trace(_scatter(cloud, responsibilities)[1], axis1=1, axis2=2)
        odds = (
            np.array([(1.02 - own[g]) / sizes[g] ** 0.5 * spread[s] ** 2 * (1 + 2 * side) for g, s, side in moves])
            + 1e-300
        )
        moves = [moves[i] for i in np.argsort(rng.exponential(size=len(moves)) / odds)[:_MOST_MOVES]]
    gone, split, by_side = map(np.array, zip(*moves, strict=True))
    each, found = np.arange(len(moves)), _without(responsibilities, gone)
    parent = found[each, split]
    centres, scatter = _scatter(cloud, parent)
    variances, axes = np.linalg.eigh(np.nan_to_num(scatter))
    z = (axes[..., -1] @ cloud.columns - np.vecdot(axes[..., -1], centres)[:, None]) / np.sqrt(variances[:, -1:])
    part = 1 / (1 + np.exp(np.clip(np.where(by_side[:, None], 6 * z, 8 * (np.abs(z) - 0.5)), -20, 20)))
    found[each, gone], found[each, split] = parent * part, parent * (1 - part)
    return found


def _outskirts(cloud: Cloud, responsibilities: Array) -> Array:
    """Marks the few rows that lie furthest from their own components."""
    centres, scatter = _scatter(cloud, responsibilities)
    variances, axes = np.linalg.eigh(np.nan_to_num(scatter))
    widths = np.sqrt(np.maximum(variances, 1e-9 * variances[:, -1:]))[..., None]
    distances = np.square(axes.mT @ (cloud.columns - centres[..., None]) / widths).sum(axis=1)
    order = np.argsort(-np.nansum(distances * responsibilities, axis=0))
    marks = np.zeros(len(order), bool)
    marks[order] = np.cumsum(cloud.weights[order]) < _OUTSKIRTS * cloud.weights.sum()
    marks[order[: 2 * len(cloud.columns) + 4]] = True
    return marks


def _without(responsibilities: Array, gone: Array) -> Array:
    """For each of some components, the responsibilities with its rows given to the others."""
    found = responsibilities * (np.arange(len(responsibilities)) != gone[:, None])[..., None]
    return found / found.sum(axis=1, keepdims=True)


def _onto(responsibilities: Array, marks: Array, gone: Array) -> Array:
    """Move each of some components onto the marked rows."""
    found = _without(responsibilities, gone) * (1 - 0.9 * marks)
    found[np.arange(len(gone)), gone] = 0.9 * marks
    return found


class Search:
    def __init__(self, space: Space, cloud: Cloud, rng: np.random.Generator, is_whole: bool = True) -> None:
        self._space, self._cloud, self._rng = space, cloud, rng
        # A small gain on a random part of the rows is only chance, and is not worth another round of moves.
        self._worthwhile = 10 * _SAME if is_whole else _CHANCE / 3
        self._height = max(_MOST_CELLS // (space.k * cloud.columns.size), 1)
        # Rows that stand for many each make differences in log-likelihood look larger than they are.
        self._scale = max(cloud.weights.sum() / min(cloud.counts.sum(), max(2000, len(cloud.counts))), 1e-300)
        self.unit: Array = np.ones(1)
        self._found: list[Optimum] = []
        self._agreeing = 0
        self._doubts: dict[float, bool] = {}

    def _race(self, responsibilities: Array, stages: int = len(_SURVIVORS), carried: Sequence[Optimum] = ()) -> None:
        points = np.vstack([*(optimum.point for optimum in carried), self._space.start(responsibilities)])
        if not len(points := points[np.isfinite(points.sum(-1))]):
            return
        if self.unit.size == 1:
            spread = points.std(axis=0)
            self.unit = np.where(spread > 1e-9 * np.abs(points).max(axis=0), spread, np.inf)
        while 0 < len(again := self._heat(points, stages)) < len(points):
            points = again

    def _heat(self, points: Array, stages: int) -> Array:
        """Race with elimination. Returns those dropped for a leader that has since collapsed, to run again."""
        space, scale = self._space, self._scale
        climbers, checked = Climbers(space, points, self.unit), False
        dropped, heights = points[:0], np.empty(0)
        for cycles, survivors in _SURVIVORS[:stages]:
            moved = sum(climbers.cycle(_ROUGH * scale) for _ in range(cycles))
            if not len(climbers.points) or (checked and not moved):
                break
            climbers.keep(is_sensible(self._cloud, space.responsibilities(climbers.points)))
            values, checked = climbers.values, True
            best, order = max(values.max(initial=-np.inf), self._best), np.argsort(-values)
            hopeful = values[order] + 10 * climbers.left[order] > best - _OUT_OF_REACH * scale
            settled = climbers.left[order] < _SAME * scale
            repeated = settled & (np.diff(values[order], prepend=np.inf) > -_SAME * scale)
            self._agreeing += int(np.sum(repeated & (values[order] > best - 2 * _SAME * scale)))
            kept = order[hopeful & ~repeated][:survivors]
            out = np.setdiff1d(order[~repeated], kept)
            dropped, heights = np.r_[dropped, climbers.points[out]], np.r_[heights, np.full(len(out), best)]
            climbers.keep(kept)
        self._found += map(Optimum, climbers.points, climbers.values, climbers.history.tolist(), climbers.left)
        self._found.sort(key=lambda found: -found.value)
        return dropped[heights > self._best + _SAME * scale]

    @property
    def _best(self) -> float:
        return self._found[0].value if self._found else -np.inf

    def _wave(self, count: int, varied: bool, stages: int = len(_SURVIVORS), carried: Sequence[Optimum] = ()) -> None:
        for done in range(0, count, self._height):
            starts = _random_starts(self._cloud, self._space.k, min(self._height, count - done), self._rng, varied)
            self._race(starts, stages, () if done else carried)

    def _off_outliers(self, count: int) -> Array:
        """Plain starts with the lightest component, which an outlier would claim, moved to a random neighbourhood."""
        cloud, rng = self._cloud, self._rng
        starts = _random_starts(cloud, self._space.k, count, rng, varied=False)
        distances = squared_distances(cloud.columns, draw(rng, np.tile(cloud.weights, (count, 1))))
        near = distances.argsort().argsort() < len(cloud.weights) * rng.uniform(0.05, 0.3, (count, 1))
        lightest = (starts @ cloud.weights).argmin(axis=1, keepdims=True)
        return np.concatenate(list(map(_onto, starts, near, lightest)))

    def _is_plain(self) -> bool:
        """Whether the best so far leaves little doubt about any row, and several starts have found it."""
        if not self._found:
            return False
        weights, points = self._cloud.weights, np.array([found.point for found in self._found[:_MOST_COMPARED]])
        found = self._space.responsibilities(points)
        # For each optimum, the least share of a component of the best that one of its own components holds.
        shared = ((found[0] * weights @ found.mT).max(axis=-1) / (found[0] @ weights)).min(axis=-1)
        return bool(shared[0] > _PURE and self._agreeing + np.count_nonzero(shared[1:] > _PURE) >= 2)

    def run(self, starts: int | None = None, costly: bool = False, may_give_up: bool = False) -> list[Optimum]:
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
        self._wave(first, varied=False, stages=1 + costly if second else len(_SURVIVORS))
        if starts is not None or cloud.peaks or not self._is_plain():
            if second:
                carried, self._found = self._found, []
                self._wave(second, varied=True, carried=carried)
            for _ in range(_MOST_RETRIES):
                if not self._found:
                    self._wave(2 * (first + second), varied=True)
                if not self._found:
                    self._race(self._off_outliers(min(2 * (first + second), self._height)))
            if not (may_give_up and self.is_doubtful()):
                self._move()
        return self._distinct()

    def glance(self) -> list[Optimum]:
        """The best of the plain starts, or what `run` finds if none of those is sensible."""
        self._wave(_FIRST_WAVE, varied=False)
        return self._found[:1] or self.run()

    def improve(self, points: Array) -> list[Optimum]:
        """The optima from fresh starts, moves, and these standardised points from a search on fewer rows."""
        self.unit = np.ones(points.shape[1])
        self._wave(_FIRST_WAVE, varied=False, carried=[Optimum(point, -np.inf, []) for point in points])
        self._move()
        return self._distinct()

    def _weakest(self, responsibilities: Array) -> Array:
        """The few components that have the least weight to themselves."""
        others = 1.02 - responsibilities
        return np.argsort(responsibilities / others @ self._cloud.weights)[:_MOST_REMOVED]

    @property
    def _by_chance(self) -> float:
        return 2 * len(self._found[0].point) / self._space.k + _CHANCE

    def is_doubtful(self) -> bool:
        """Whether the best optimum has a component that gains little more than it would by chance on so few rows."""
        if not self._found or self._space.k == 1 or self._is_plain():
            return False
        if (best := self._found[0]).value not in self._doubts:
            self._doubts[best.value] = self._least_gain(best) < self._by_chance
        return self._doubts[best.value]

    @property
    def needless_above(self) -> float:
        """The value at which a smaller mixture shows that the best here had a component that only followed chance."""
        return self._best - self._by_chance * self._scale if self._found else np.inf

    def _least_gain(self, best: Optimum) -> float:
        current = self._space.responsibilities(best.point[None])[0]
        gone = self._weakest(current)
        # Two equal components stay equal, and so climb as one.
        fewer, each = _without(current, gone), np.arange(len(gone))
        largest = (fewer @ self._cloud.weights).argmax(axis=1)
        fewer[each, gone] = fewer[each, largest] = fewer[each, largest] / 2
        climbers = Climbers(self._space, self._space.start(fewer), self.unit)
        for _ in range(2):
            climbers.cycle(self._scale)
        return float(best.value - climbers.values.max(initial=-np.inf)) / self._scale

    def _move(self) -> None:
        for _ in range(_MOST_ROUNDS * bool(self._found)):
            best = self._found[0]
            current = self._space.responsibilities(best.point[None])[0]
            places = [*self._cloud.peaks, _outskirts(self._cloud, current)]
            onto = (_onto(current, marks, self._weakest(current)) for marks in places)
            moves = np.concatenate([_moves(self._cloud, current, self._rng), *onto])
            for done in range(0, len(moves), self._height):
                self._race(moves[done : done + self._height])
            if self._found[0].value < best.value + self._worthwhile * self._scale:
                break

    def _distinct(self) -> list[Optimum]:
        values = np.array([found.value for found in self._found]) / self._scale
        distinct = np.diff(values, prepend=np.inf) < -_SAME
        return [found for found, keep in zip(self._found, distinct, strict=True) if keep]

    def is_close(self, optimum: Optimum, on_same_rows: bool = False) -> bool:
        """Whether it could still turn out to be the best."""
        reach = min(_OUT_OF_REACH * self._scale, 30 * abs(optimum.left) + _SAME if on_same_rows else np.inf)
        return optimum.value > self._best - reach
