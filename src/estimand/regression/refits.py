"""A regression fitted again, to rows drawn from its own or to responses drawn from itself."""

import numpy as np

from estimand.errors import DataError
from estimand.families.categorical import Categorical
from estimand.numerics.types import Array
from estimand.regression.prediction import fitted
from estimand.regression.response import Response
from estimand.regression.solution import Solution


def as_given(solution: Solution) -> Response:
    return solution.response._replace(y=solution.observed) if solution.on_logs else solution.response


def check_can_simulate(solution: Solution) -> None:
    if solution.response.upper is not None:
        raise DataError(
            "a censored response cannot be simulated, since the data does not say where its exact rows would have "
            'been censored; use method="resample" for intervals, and plot("qq") to check the fit'
        )


def simulated(solution: Solution, rows: Array, rng: np.random.Generator) -> Response:
    """One new observation for each of `rows`, recorded as the data was."""
    response, found = as_given(solution).take(rows).counted(None), fitted(solution, rows)
    if solution.model.form.family is Categorical:
        below = found.means().cumsum(axis=1)[:, :-1]
        return response._replace(y=(below < rng.random((len(rows), 1))).sum(axis=1, dtype=float))
    member = found.member(list(found.etas), solution.others)
    recorded, lattice = response.recorded(member.support.whole)
    if (window := recorded.window) is None:
        y = member._sample(rng, (len(rows),))
    else:
        y = member._quantile_within(rng.random(len(rows)), *(lattice.span(*window) if lattice else window))
    if response.step is not None:
        y = response.y + response.step * np.rint((y - response.y) / response.step)
    return response._replace(y=y / (1.0 if response.trials is None else response.trials))
