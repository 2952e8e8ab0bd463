"""The fitter for a family of one column."""

from typing import Any

import numpy as np

from estimand.data.reading import read_sample
from estimand.engine.checks import check_support
from estimand.engine.likelihood import Problem
from estimand.families.family import Family
from estimand.methods.estimators import by_other_method
from estimand.results.unfailed import NoFailuresError, UnfailedFit
from estimand.results.univariate import FamilyFit, by_likelihood, by_row


@np.errstate(all="ignore")
def fit_family(
    model: Family,
    data: Any,
    weights: Any = None,
    truncated: Any = None,
    resolution: float | None = None,
    method: str = "mle",
) -> FamilyFit:
    problem = Problem(model, read_sample(data, weights, truncated, resolution, by_row(model)))
    if method != "mle":
        return by_other_method(problem, method)
    if (bounded := UnfailedFit.of(problem)) is not None:
        check_support(problem)
        refusal = NoFailuresError(
            "nothing failed, so there is no estimate; estimate() of this model's fit gives bounds"
        )
        refusal.fit = bounded
        raise refusal
    return by_likelihood(problem)
