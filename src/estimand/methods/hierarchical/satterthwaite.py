"""Intervals for any function of a few coefficients, as a fit and its distribution at given covariates both need."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from estimand.families.constraints import Constraint
from estimand.methods.hierarchical.covariance import combined, shifts_of
from estimand.methods.regression.uncertainty import standardised_surface
from estimand.numerics.triangle import root_of
from estimand.numerics.types import Array
from estimand.results.delta import Quantity
from estimand.results.estimated import Estimated
from estimand.results.intervals import normal_level
from estimand.results.result import Question
from estimand.results.surface import Surface


class Satterthwaite:
    """Some numbers' `means` and `covs` in each variant. Its surface spans whatever any variant leaves uncertain."""

    def __init__(self, means: Array, covs: Array, is_random: bool) -> None:
        self.means, self._is_random, shifts = means, is_random, shifts_of(means)
        self.cov = covs.mean(axis=0) + shifts.T @ shifts
        scale = np.sqrt(np.where(self.cov.diagonal() > 0, self.cov.diagonal(), 1.0))
        to_steps = np.linalg.pinv(root_of(self.cov) / scale) / scale[:, None]
        self._means, self._covs = (means - means[0]) @ to_steps, to_steps.T @ covs @ to_steps

    def surface(self, subject_at: Callable[[Array], Any], n: float) -> Surface:
        return standardised_surface(subject_at, self.means[0], self.cov, n)

    def variance(self, slopes: Array) -> tuple[float, float]:
        """With its degrees of freedom, for a quantity that has these slopes on the surface."""
        total, df = combined(self._means @ slopes, self._covs @ slopes @ slopes, self._is_random)
        return float(total), float(df)


class BySatterthwaite(Estimated):
    """Its calibrated intervals are Wald's with Student's t, on each quantity's own degrees of freedom."""

    @property
    def default_method(self) -> str:
        return "calibrated"

    @cached_property
    def _satterthwaite(self) -> Satterthwaite:
        raise NotImplementedError

    def _surface_for(self, method: str, function: Question | None = None) -> Surface:
        return self._surface

    def _variance_of(self, quantity: Quantity) -> tuple[float, float]:
        return self._satterthwaite.variance(self._surface.differences(quantity, self._surface.point)[1])

    def _stderr_of(self, quantity: Quantity, surface: Surface) -> float:
        return float(np.sqrt(self._variance_of(quantity)[0]))

    def _design_effect(self, quantity: Quantity, method: str) -> float:
        return 1.0

    def _ends(self, quantity: Quantity, level: float, method: str, scale: Constraint, surface: Surface) -> Array:
        if method == "profile":
            raise ValueError('only the variances have a profile; use the default method, or method="bootstrap"')
        level = level if method == "wald" else normal_level(level, self._variance_of(quantity)[1])
        return super()._ends(quantity, level, "wald", scale, surface)
