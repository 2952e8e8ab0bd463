"""Empirical Bayes: each arm's counts and posterior, and the prior."""

from typing import Any

from estimand.bayes.empirical import Shrinkage
from estimand.report.saved.kinds import Fields, Supplied

_FIELDS = Fields("events sizes n n_missing loglik at_limit notes prior posterior raw shrunk weight labels")


def state(found: Shrinkage, whole: bool) -> dict[str, Any]:
    return _FIELDS.of(found) | {"wider": None if found.wider_posterior is found.posterior else found.wider_posterior}


def restore(state: dict[str, Any], supplied: Supplied) -> Shrinkage:
    """In format version 1, the intervals take the prior as known."""
    found = _FIELDS.rebuilt(Shrinkage, state)
    found.wider_posterior = state.get("wider") or found.posterior
    return found
