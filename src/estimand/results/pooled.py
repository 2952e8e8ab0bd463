"""One group's fit under priors that were learnt from all the groups."""

from functools import cached_property
from typing import Any

from estimand.results.calibration import OF_POSTERIOR, Calibration
from estimand.results.univariate import FamilyFit


class PooledFit(FamilyFit):
    """Its estimates are under the `learnt` priors. Its errors and intervals are the posterior's under those of its
    `model`, which are wider by as much as the learnt ones are uncertain."""

    def __init__(self, learnt: FamilyFit, wider: FamilyFit) -> None:
        vars(self).update(vars(wider))
        self._fits, self.learnt = (learnt, wider), learnt.model
        self.dist, self.loglik = learnt.dist, learnt.loglik

    def __reduce__(self) -> tuple[Any, ...]:
        return PooledFit, self._fits, {"column": self.column}

    @cached_property
    def _calibration(self) -> Calibration | None:
        return OF_POSTERIOR if self._has_regular_peak else None


def pooled_fit(learnt: FamilyFit, wider: FamilyFit) -> FamilyFit:
    """Where only one of them is at a limit of the family, the more cautious fit stands for both."""
    return PooledFit(learnt, wider) if type(learnt.dist) is type(wider.dist) else wider
