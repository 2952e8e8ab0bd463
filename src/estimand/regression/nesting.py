"""Likelihood-ratio tests between regressions, which must be nested and fitted to the same rows."""

from typing import Any

import numpy as np
from scipy import special

from estimand.data.columns import needs_memory
from estimand.families.counts import NegativeBinomial, Poisson
from estimand.families.normal import Normal
from estimand.families.symmetric import StudentT
from estimand.inference.nested import chi_square_test, likelihood_ratio
from estimand.inference.result import Test
from estimand.numerics.triangle import invert
from estimand.regression.diagnostics import is_quadratic
from estimand.regression.estimates import f_test
from estimand.regression.result import Regression
from estimand.regression.solution import Solution

# The first family is the second at the edge of a parameter's range.
_ON_EDGE = {(Poisson, NegativeBinomial), (Normal, StudentT)}


def _same_rows(small: Solution, large: Solution) -> bool:
    first, second = small.response, large.response
    y, other = (np.exp(s.response.y) if s.on_logs else s.response.observed for s in (small, large))
    columns = ((first.upper, second.upper), (first.weight, second.weight))
    return len(y) == len(other) and np.allclose(y, other, 1e-12, 0) and all(np.array_equal(*pair) for pair in columns)  # type: ignore[arg-type]


def _spans(small: Solution, large: Solution) -> bool:
    """Whether the larger model's columns can make any predictor of the smaller, offsets included."""
    basis, own, weights = large.predictors.bases[0], small.predictors.bases[0], large.response.weight
    probe = np.random.default_rng(0).normal(size=own.size) * np.sqrt(own.inverse.diagonal())
    offsets = [0.0 if s.response.offset is None else s.response.offset for s in (small, large)]
    basis = basis.changed(inverse=invert(basis.gram(weights))[0])
    for target in (own.predictor(probe), offsets[0] - offsets[1] + np.zeros(len(large.response.y))):
        left = target
        for _ in range(2):
            left = left - basis.predictor(basis.project(left, weights))
        if np.abs(left).max() > 1e-5 * np.abs(target).max() + 1e-12 * np.abs(offsets[0]).max():
            return False
    return True


def regression_lr_test(restricted: Any, full: Regression) -> Test:
    if not isinstance(restricted, Regression):
        raise TypeError("a regression can be tested only against another regression")
    if any(fit.prior is not None or fit._robust for fit in (restricted, full)):
        raise ValueError("a likelihood-ratio test needs two maximum-likelihood fits, without priors or robust errors")
    if restricted._inputs.streamed or full._inputs.streamed:
        raise needs_memory("checking that two regressions are nested")
    small, large = restricted._solution, full._solution
    if not _same_rows(small, large):
        raise ValueError(
            "a likelihood-ratio test needs two fits of the same rows and weights; "
            "drop the rows with missing values before fitting both"
        )
    statistic, df = likelihood_ratio(restricted, full)
    families = type(restricted.model), type(full.model)
    is_related = (
        families[0] is families[1]
        or families in _ON_EDGE
        or families[0].__name__ in getattr(families[1], "special_cases", ())
    )
    restricted._check_rows()
    full._check_rows()
    same_link = restricted.link == full.link or small.predictors.bases[0].size == 1
    if not (is_related and same_link and _spans(small, large)):
        raise ValueError("the fits are not nested, since the second cannot reproduce the first; compare their AIC")
    if families in _ON_EDGE:
        pvalue = 0.5 * (
            special.chdtrc(df, statistic) + (special.chdtrc(df - 1, statistic) if df > 1 else statistic < 1e-9)
        )
        method = f"an even mixture of chi-squares on {df - 1} and {df} degrees of freedom, as at the edge of a range"
        return Test("Likelihood ratio", statistic, float(pvalue), method, df)
    if is_quadratic(small) and is_quadratic(large) and max(small.df, large.df) < np.inf and not full.at_limit:
        return f_test(statistic, df, full.n, large.df)
    return chi_square_test(statistic, df)
