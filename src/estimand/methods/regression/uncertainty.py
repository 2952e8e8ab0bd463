"""What a regression gives the shared intervals and test of fit: its likelihood as a surface, and simulated misfits."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from estimand.data.rows import Rows
from estimand.data.sample import rescaled
from estimand.data.weights import Weighting
from estimand.errors import DataError, EstimationError
from estimand.families.normal import Normal
from estimand.numerics.solution import Objective, Taylor
from estimand.numerics.triangle import root_of
from estimand.numerics.types import Array
from estimand.progress import progress
from estimand.results.gof import STATISTICS
from estimand.results.misfit import Misfit
from estimand.results.sandwich import Sandwich
from estimand.results.simulated_tests import Trial
from estimand.results.surface import Surface


def standardised_surface(
    subject_at: Callable[[Array], Any],
    point: Array,
    cov: Array,
    n: float,
    objective: Objective | None = None,
    may_branch: bool = False,
) -> Surface:
    """In steps of one standard error from `point`. Without an `objective`, it is Wald's parabola."""
    axes = root_of(cov)

    def along(steps: Array) -> Taylor:
        if objective is None:
            return -0.5 * steps @ steps, -steps, -np.eye(len(steps))
        value, gradient, hessian = objective(point + steps @ axes)
        return value, axes @ gradient, axes @ hessian @ axes.T

    return Surface(along, lambda steps: subject_at(point + steps @ axes), np.zeros(len(axes)), n, None, may_branch)


def sandwich_on(surface: Surface, cov: Array, robust_cov: Array) -> Sandwich:
    """`surface` is standardised by `cov`."""
    to_steps = np.linalg.inv(surface.axes @ root_of(cov))
    return Sandwich(surface.neighbours(), to_steps.T @ robust_cov @ to_steps)


def _misfit(scores: Rows) -> tuple[Misfit, float]:
    """Also the effective number of scores."""
    weighting = Weighting.of(scores.frequencies)
    scores = scores if scores.weights is None else rescaled(weighting.scale, scores)
    return Misfit(Normal(0, 1), scores, None), weighting.n


def trial_of_scores(statistic: str, scores: Rows, simulate: Callable[[], Rows], replicates: int) -> Trial:
    """Of quantile residuals against the standard Normal. `simulate` gives those of one refitted data set."""
    if statistic not in STATISTICS:
        raise ValueError(f"statistic must be one of {', '.join(STATISTICS)}, not {statistic!r}")
    name, measure, power = STATISTICS[statistic]

    def nulls() -> Iterator[Array]:
        with progress(replicates, "goodness of fit") as advance:
            for _ in range(replicates):
                try:
                    found, size = _misfit(simulate())
                    yield np.array([measure(found) * size**power])
                except (DataError, EstimationError):
                    yield np.array([np.nan])
                advance(1)

    observed, n = _misfit(scores)
    return Trial(name, float(measure(observed)), nulls(), float(observed.kolmogorov()), scale=n**power)
