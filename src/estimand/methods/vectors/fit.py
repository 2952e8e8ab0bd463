"""The fitters for a multivariate Normal or t."""

from typing import Any

import numpy as np

from estimand.data.matrix import Matrix
from estimand.data.scatter import Scatter
from estimand.errors import NeedsMemoryError
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.methods.vectors.coreset import fit_in_pieces
from estimand.methods.vectors.elliptical import ClosedForm, with_pooled_cov
from estimand.methods.vectors.problem import Model
from estimand.methods.vectors.result import EllipticalFit
from estimand.methods.vectors.unbiased import UnbiasedFit
from estimand.results.table_fit import read_for


def check_method(model: Model, method: str) -> None:
    methods = ("mle", "unbiased") if isinstance(model, MultivariateNormal) else ("mle",)
    if method not in methods:
        choices = " or ".join(f'"{name}"' for name in methods)
        raise ValueError(f"a {type(model).__name__}'s method must be {choices}, not {method!r}")
    if method != "mle" and model.priors:
        raise ValueError(f'method="{method}" takes no priors; a prior is a bias that you choose')


def by_method(fit: EllipticalFit, method: str) -> EllipticalFit:
    """From the fit by likelihood."""
    check_method(fit.model, method)
    return UnbiasedFit(fit) if method == "unbiased" and fit.model.holes else fit


def fit_elliptical(model: Model, data: Any, weights: Any = None, method: str = "mle") -> EllipticalFit:
    check_method(model, method)
    matrix = read_for(model, data, weights)
    if isinstance(model, MultivariateT):  # it has no sufficient statistics
        try:
            matrix.fetched()
        except NeedsMemoryError:
            return fit_in_pieces(model, matrix)
    fit = EllipticalFit.fitter(model, matrix)
    return fit if method == "mle" else by_method(fit, method)


@np.errstate(all="ignore")
def fit_pooled(model: MultivariateNormal, parts: list[Matrix], scatters: list[Scatter]) -> list[EllipticalFit]:
    """A fit to each set of rows, all with their pooled covariance."""
    model = with_pooled_cov(model, parts[0], scatters)
    return [EllipticalFit(model, part, ClosedForm(model, part, own)) for part, own in zip(parts, scatters, strict=True)]
