"""Where searches begin: the family's own guesses, then its priors, then a coarse search from the data."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from estimand.data.evidence import starting_points
from estimand.data.order import Points
from estimand.engine.likelihood import Problem
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.families.numerical import any_logpdf
from estimand.model.chart import Chart
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Value

_MOST_TRIALS, _QUANTILES = 400, 32
_IMPOSSIBLE = -1e9
# The coarse search's effort, which is about that of one climb by differences.
_POPULATION, _OFFSPRING, _GENERATIONS = 24, 5, 16
# A move is a share of a difference, from this up to 1, in about this share of the coordinates.
_SHORTEST_MOVE, _MOVED_SHARE = 0.01, 0.7
# In the rough log-likelihood: a dip that separates two hills, and how much lower a hill may be and still be climbed.
_LEAST_DIP, _FAR_BELOW = 0.05, 6.0
_PATH_STEPS, _MOST_PEAKS = 6, 3


def _typical(problem: Problem) -> Family:
    """The model, with each parameter that is given row by row replaced by its average."""
    model, by_row = problem.model, problem.sample.pilot.held if problem.sample.source.held else {}
    means = {name: own.mean() for name, own in by_row.items()}
    return model.unchecked(model.given | means, model.spelling, model.holes) if means else model


def _points(problem: Problem) -> Points:
    support = problem.model.support
    return starting_points(problem.sample, support.low - support.whole, support.high + support.whole)


def from_declared(model: Family, values: tuple[Value, ...]) -> Family:
    return model.unchecked(dict(zip(model.standard_spelling.constraints, values, strict=True)) | model.settings)


def informed_starts(problem: Problem) -> Iterator[Family]:
    model = _typical(problem)
    guesses = (
        [model.from_statistics(*problem.summaries)] if problem.summaries else model.starting_values(_points(problem))
    )
    for index, guess in enumerate(guesses):
        yield (start := from_declared(model, guess))
        if index == 0 and problem.priors:
            medians = {name: prior.quantile(0.5) for name, prior in problem.priors.items()}
            yield model.filled(start.spelled(model.spelling) | medians)


def _plausible(constraint: Constraint, points: Points) -> list[float]:
    """Values that a parameter might have if it is a shape, a place, a width or a rate."""
    low, high, sd = points.x.min(), points.x.max(), points.robust[1] or 1.0
    logs = points.logs if low > 0 else points
    places = [points.robust[0], low - sd / 2, high + sd / 2, logs.mean, 0.0, 0.5, -0.5, 2.0, -2.0, 4.0]
    widths = [sd, sd**2, abs(points.mean), logs.sd]
    sizes = [1.0, 0.3, 3.0, 20.0, *(size for width in widths for size in (width, 1 / width))]
    if np.isfinite(constraint.high - constraint.low):
        values = [*constraint.from_real(np.array([-3.0, -1.0, 0.0, 1.0, 3.0])), points.mean]
    elif constraint.bounded:
        values = [*constraint.from_real(np.log(sizes)), *places[1:3], 0.9 * low, 1.1 * high]
    else:
        values = places
    return [np.float64(value) for value in values if constraint.low < value < constraint.high]


def _first_trials(problem: Problem, model: Family, points: Points) -> Array:
    """Combinations of plausible values, with a column for each hole."""
    options = [
        problem.priors[name].quantile(np.array([0.1, 0.5, 0.9]))
        if name in problem.priors
        else _plausible(model.spelling.constraints[name], points)
        for name in model.holes
    ]
    if np.prod([len(values) for values in options], dtype=float) <= _MOST_TRIALS:
        return np.array(list(itertools.product(*options)))
    rng = own_rng()
    return np.array([rng.choice(values, _MOST_TRIALS) for values in options]).T


class _Trials:
    """A rough log-likelihood, from a few quantiles of the data, at many points in unconstrained coordinates."""

    def __init__(self, problem: Problem, model: Family, points: Points) -> None:
        self._model, self.chart = model, Chart({name: problem.allowed(name) for name in model.holes})
        x = points.quantile(np.r_[0.0, np.arange(0.5, _QUANTILES) / _QUANTILES, 1.0])
        self._x, self._weights = np.rint(x) if model.support.whole else x, np.ones(len(x))
        # The extremes are there to be allowed for, and stand only for themselves.
        self._weights[[0, -1]] = min(_QUANTILES / points.n, 1.0) / 2
        # No value counts for more than all the probability between its neighbours, or a pole would draw every search.
        self._highest = -np.log(np.gradient(x))

    def member(self, point: Array) -> Family:
        return self._model.filled(self.chart.values(point))

    def __call__(self, points: Array) -> Array:
        logs = any_logpdf(self.member(points.T[..., None]), self._x)
        capped = logs if self._model.support.whole else np.minimum(logs, self._highest)
        # Rounding can put a few points where no member has any density, so an impossible point is only very bad.
        return np.where(np.isfinite(logs), capped, _IMPOSSIBLE) @ self._weights


def _evolved(score: _Trials, points: Array, scores: Array) -> tuple[Array, Array]:
    """Move each point uphill, by random shares of the differences between others, which have the right units."""
    rng, (count, size) = own_rng(), points.shape
    for _ in range(_GENERATIONS):
        first, second = points[rng.integers(count, size=(2, _OFFSPRING, count))]
        shares = _SHORTEST_MOVE ** rng.random((_OFFSPRING, count, 1)) * (rng.random(first.shape) < _MOVED_SHARE)
        moved = np.r_[points[None], points + shares * (first - second)]
        heights = np.r_[scores[None], score(moved[1:].reshape(-1, size)).reshape(_OFFSPRING, count)]
        points, scores = moved[heights.argmax(axis=0), np.arange(count)], heights.max(axis=0)
    return points, scores


def trial_starts(problem: Problem, is_sound: Callable[[Family], bool] | None = None) -> Iterator[Family]:
    """One start on each hill that a coarse search finds, highest first, and then the best plain trial.

    With `is_sound`, only the members that pass it count as hills.
    """
    model, data = _typical(problem), _points(problem)
    if not model.holes:
        yield model
        return
    score = _Trials(problem, model, data)
    trials = score.chart.point(dict(zip(model.holes, _first_trials(problem, model, data).T, strict=True))).T
    order = np.argsort(-(scores := score(trials)))
    trials, scores = trials[order], scores[order]
    # The best trial for each value of each hole, so that no region is lost for its poor first fit.
    kept = np.unique(np.concatenate([np.unique(column, return_index=True)[1] for column in trials.T]))[:_POPULATION]
    points, scores = _evolved(score, trials[kept], scores[kept])
    if is_sound is not None:
        sound = [is_sound(score.member(point)) for point in points]
        points, scores = points[sound], scores[sound]
    points = points[np.argsort(-scores)]
    for _ in range(_MOST_PEAKS if len(points) else 0):
        yield score.member(top := points[0])
        # Far beyond every trial, a logarithm may be on a plateau that hides the way to the peak.
        near = np.clip(top, trials.min(axis=0), trials.max(axis=0))
        if np.any(is_far := np.abs(top - near) > score.chart.reach):
            yield score.member(np.where(is_far, near, top))
        paths = points + np.linspace(0, 1, _PATH_STEPS)[:, None, None] * (top - points)
        heights = score(paths.reshape(-1, len(top))).reshape(_PATH_STEPS, -1)
        is_apart = heights.min(axis=0) < heights[0] - _LEAST_DIP
        if not len(points := points[is_apart & (heights[0] > scores.max() - _FAR_BELOW)]):
            break
    yield score.member(trials[0])
