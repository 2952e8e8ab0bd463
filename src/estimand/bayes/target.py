"""A univariate model's log posterior, at many points at once, in coordinates that have no bounds."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from estimand.bayes.space import PriorSpace
from estimand.engine.stacked_likelihood import StackedLikelihood, Terms
from estimand.engine.target import Target, differenced
from estimand.numerics.hamiltonian import Gradient
from estimand.numerics.peaks import Mode
from estimand.numerics.types import Array, Value


class FamilyTarget(Target):
    """`earlier` is an exact posterior that had the first of the data."""

    is_precise = True
    modes: list[Mode]
    # Where users know other values than the holes.
    reported: Callable[[Array], dict[str, Array]] | None = None

    def __init__(self, space: PriorSpace, terms: Terms, earlier: Any = None) -> None:
        self.space, self.chart, self._earlier = space, space.chart, earlier
        self._likelihood = StackedLikelihood(space.model, terms)
        self.cost = self._likelihood.rows * len(space.ranges)

    def _of_earlier(self, values: Mapping[str, Array]) -> Value:
        return 0.0 if self._earlier is None else self._earlier._loglik(self.space.model.filled(values))

    def loglik(self, values: Mapping[str, Array]) -> Array:
        return self._likelihood(values) + self._of_earlier(values)

    def _before(self, points: Array) -> Array:
        """The log density before the terms."""
        prior = self.space.log_prior(points, values := self.space.values(points))
        return np.where(prior == -np.inf, prior, prior + self._of_earlier(values))

    def log_density(self, points: Array) -> Array:
        found = (before := self._before(points)) + self._likelihood(self.space.values(points))
        return np.where(before == -np.inf, before, np.where(found == np.inf, np.nan, found))

    def gradient(self, scales: Array) -> Gradient:
        before = self.space.traced_prior() if self._earlier is None else None
        before, likelihood = before or differenced(self._before, scales), self._likelihood.gradient(self.space.ranges)

        def gradient(points: Array) -> tuple[Array, Array]:
            (first, pull), (second, slopes) = before(points), likelihood(points)
            return first + second, pull + slopes

        return gradient

    def peaks(self) -> list[Mode]:
        return self.modes

    def values(self, points: Array) -> dict[str, Array]:
        return (self.reported or self.space.values)(points)
