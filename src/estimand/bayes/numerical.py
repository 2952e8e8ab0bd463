"""What every posterior that is integrated numerically, and can be updated, has in common."""

import copy
from typing import Any

import numpy as np

from estimand.bayes.draws import WeightedDraws, even_points
from estimand.bayes.errors import PROPER_OR_MORE, endless
from estimand.bayes.grid import EndlessError, Grid
from estimand.bayes.integration import Integration, integrate
from estimand.bayes.result import Posterior
from estimand.engine.likelihood import UNSEEN_LOGLIK
from estimand.engine.target import Target
from estimand.errors import EstimationError
from estimand.model.stacks import no_peak
from estimand.numerics.peaks import Mode
from estimand.numerics.types import Array


class Numerical(Posterior):
    """`diagnostics` has the checks that the integration passed."""

    exact = False
    rule: Grid | WeightedDraws

    def __init__(self, model: Any, prior: Any) -> None:
        self.model, self.prior, self.n, self.n_missing = model, prior, 0.0, 0

    def _values(self, points: Array) -> dict[str, Array]:
        raise NotImplementedError

    def _integrate_prior(self) -> None:
        raise NotImplementedError

    def _skip(self, missing: int) -> Posterior:
        found = copy.copy(self)
        found.n_missing += missing
        if not self.n:
            found._integrate_prior()
        return found

    def _endless(self) -> EstimationError:
        return endless(PROPER_OR_MORE if isinstance(self.prior, str) else None)

    def _checked(self, modes: list[Mode]) -> list[Mode]:
        if not modes:
            raise no_peak()
        if not np.isfinite(modes[0].log_mass) or (isinstance(self.prior, str) and not modes[0].converged):
            raise self._endless()
        if np.spacing(abs(modes[0].value)) > 4 * UNSEEN_LOGLIK:
            raise EstimationError(
                f"the log posterior is {modes[0].value:.2g} at best, so rounding hides its shape; "
                "check that the priors and held values are in the units of the data"
            )
        return modes

    def _integrated(self, target: Target) -> Integration:
        try:
            found = integrate(target, self.effort, self.has_evidence)
        except EndlessError:
            raise self._endless() from None
        self.rule, self.method, self.log_normaliser, self.diagnostics, self.notes, *_ = found
        return found

    def chain_draws(self) -> dict[str, Array] | None:
        return self._values(self.rule.points) if "chains" in self.diagnostics else None

    @property
    def distinct_draws(self) -> float:
        return len(self.rule.points) if "effective_draws" in self.diagnostics else np.inf

    def _draw(self, length: int, rng: np.random.Generator) -> dict[str, Array]:
        return self._values(self.rule.draw(rng.random((1 + self.rule.points.shape[1], length))))

    def _spread(self, length: int) -> dict[str, Array]:
        return self._values(self.rule.draw(even_points(length, 1 + self.rule.points.shape[1])))
