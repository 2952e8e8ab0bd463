"""Where searches begin: the family's own guesses, then its priors, then a trial of values taken from the data."""

import itertools
from collections.abc import Iterator

import numpy as np

from estimand.data.evidence import starting_points
from estimand.data.order import Points
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.inference.likelihood import Problem
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Value

_MOST_TRIALS = 400
_TRIALS_KEPT = 4


def _typical(problem: Problem) -> Family:
    """The model, with each parameter that is given row by row replaced by its average."""
    model, by_row = problem.model, problem.sample.pilot.held if problem.sample.source.held else {}
    if not by_row:
        return model
    typical = object.__new__(type(model))
    typical._fill(model._spelling, model._given | {name: v.mean() for name, v in by_row.items()}, model._holes)
    return typical


def _points(problem: Problem) -> Points:
    support = problem.model.support
    return starting_points(problem.sample, support.low - support.whole, support.high + support.whole)


def from_declared(model: Family, values: tuple[Value, ...]) -> Family:
    return model._trusted(dict(zip(model._standard.constraints, values, strict=True)) | model._settings)


def informed_starts(problem: Problem) -> Iterator[Family]:
    model = _typical(problem)
    guesses = [model._estimate(*problem.summaries)] if problem.summaries else model._starts(_points(problem))
    for index, guess in enumerate(guesses):
        yield (start := from_declared(model, guess))
        if index == 0 and problem.priors:
            medians = {name: prior.quantile(0.5) for name, prior in problem.priors.items()}
            yield model._completed(start._spelled(model._spelling) | medians)


def _plausible(constraint: Constraint, points: Points) -> list[float]:
    """Values that a parameter might have if it is a shape, a place, a width or a rate."""
    low, high, sd = points.x.min(), points.x.max(), points.robust[1] or 1.0
    logs = points.logs if low > 0 else points
    places = [points.robust[0], low - sd / 2, high + sd / 2, logs.mean, 0.0, 0.5, -0.5, 2.0]
    widths = [sd, sd**2, abs(points.mean), logs.sd]
    sizes = [1.0, 0.3, 3.0, 20.0, *(size for width in widths for size in (width, 1 / width))]
    if np.isfinite(constraint.high - constraint.low):
        values = [*constraint.from_real(np.array([-3.0, -1.0, 0.0, 1.0, 3.0])), points.mean]
    elif constraint.bounded:
        values = [*constraint.from_real(np.log(sizes)), *places[1:3], 0.9 * low, 1.1 * high]
    else:
        values = places
    return [np.float64(value) for value in values if constraint.low < value < constraint.high]


def trial_starts(problem: Problem) -> Iterator[Family]:
    model, points = _typical(problem), _points(problem)
    x = points.quantile(np.linspace(0, 1, 50))
    x = np.rint(x) if model.support.whole else x
    options = [
        problem.priors[name].quantile(np.array([0.1, 0.5, 0.9]))
        if name in problem.priors
        else _plausible(model._spelling.constraints[name], points)
        for name in model._holes
    ]
    if np.prod([len(values) for values in options], dtype=float) <= _MOST_TRIALS:
        trials = list(itertools.product(*options))
    else:
        rng = own_rng()
        trials = list(zip(*(rng.choice(values, _MOST_TRIALS) for values in options), strict=True))
    members = [model._completed(dict(zip(model._holes, trial, strict=True))) for trial in trials]
    # Rounding can put a few points where no member has any density, so an impossible point is only very bad.
    logs = np.array([member._checked_logpdf(x) for member in members])
    scores = np.where(np.isfinite(logs), logs, -1e9).sum(axis=1)
    yield from (members[index] for index in np.argsort(-scores)[:_TRIALS_KEPT])
