"""The fitter for a family of one column."""

from typing import Any

import numpy as np

from estimand.data.reading import read_sample
from estimand.engine.likelihood import Problem
from estimand.errors import NoEstimateError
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
    try:
        return by_likelihood(problem)
    except NoEstimateError as error:
        if (bounded := UnfailedFit.of(problem)) is None:
            raise
        refusal = NoFailuresError(*error.args)
        refusal.fit = bounded
        raise refusal from None
