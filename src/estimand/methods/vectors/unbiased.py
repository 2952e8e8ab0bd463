"""The unbiased estimate of a multivariate Normal."""

from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix
from estimand.data.weights import Weighting
from estimand.errors import DataError, NoEstimateError
from estimand.methods.vectors.problem import build
from estimand.methods.vectors.result import EllipticalFit
from estimand.methods.vectors.small_samples import (
    degrees_of_freedom,
)
from estimand.numerics.linalg import Factor
from estimand.numerics.types import Array
from estimand.results.fit import Estimator
from estimand.results.sandwich import WeightedRows


class UnbiasedFit(EllipticalFit):
    """A Normal whose matrix is scaled to be unbiased. Its intervals and tests are those of the likelihood's fit."""

    estimator, has_own_intervals = Estimator.UNBIASED, False
    _likelihood_fit: EllipticalFit
    _factor: float

    def __init__(self, fit: EllipticalFit) -> None:
        model, dist, n = fit.model, fit.dist, fit.n
        if fit.n_incomplete:
            raise DataError('no covariance is unbiased where rows have gaps; drop those rows, or use method="mle"')
        vars(self).update(vars(fit), _likelihood_fit=fit, _factor=1.0)
        if (name := dist.matrix_name) not in model.holes:
            return
        count, df, inverse_df = degrees_of_freedom(dist, model.holes, n)
        if (spare := df if name == "cov" else inverse_df - 2) <= 0:
            raise NoEstimateError(f"there are too few observations for an unbiased estimate of {name}")
        stretch = count / spare
        self._factor = stretch if name == "cov" else 1 / stretch
        stretched = Factor.of_lower_whitener(dist.cholesky.whitener / np.sqrt(stretch))
        self.dist = build(model, dist.mean, stretched, np.inf, dist.names)
        self.loglik = fit.loglik - n * dist.dim * (np.log(stretch) + 1 / stretch - 1) / 2

    @property
    def by_likelihood(self) -> EllipticalFit:
        return self._likelihood_fit

    @property
    def _interval_source(self) -> EllipticalFit:
        return self._likelihood_fit

    @property
    def can_be_judged(self) -> bool:
        return False

    @cached_property
    def stderr(self) -> dict[str, Any]:
        errors = self._likelihood_fit.stderr
        return {name: own if name == "mean" else own * self._factor for name, own in errors.items()}

    @cached_property
    def cov(self) -> Array:
        sizes = {name: np.size(self.dist.given[name]) for name in self._estimated}
        factors = np.repeat([1.0 if name == "mean" else self._factor for name in sizes], [*sizes.values()])
        return self._likelihood_fit.cov * np.outer(factors, factors)

    def stands_for(self, weighting: Weighting | None, rows: WeightedRows | None = None) -> None:
        super().stands_for(weighting, rows)
        self._likelihood_fit.stands_for(weighting, rows)

    def _rows(self) -> Matrix:
        return self._likelihood_fit.fitted_table

    def _trial(self, *options: Any) -> Any:
        return self._likelihood_fit._trial(*options)
