"""The posterior of a model with covariates: its draws, and the fit that reads new rows."""

import copy
from typing import Any

from estimand.bayes.conditional import ConditionalPosterior
from estimand.families.tabulated import Tabulated
from estimand.report.saved import kinds
from estimand.report.saved.kinds import Fields, Supplied

_FIELDS = Fields("fit prior priors draws diagnostics improper n n_missing method notes", log_evidence="log_normaliser")


def state(posterior: ConditionalPosterior, whole: bool) -> dict[str, Any]:
    """A vector's marginal is its draws, so only its place is kept."""
    marginals = {name: own if isinstance(own, Tabulated) else None for name, own in posterior.params.items()}
    return _FIELDS.of(posterior) | {"params": marginals}


def restore(state: dict[str, Any], supplied: Supplied) -> ConditionalPosterior:
    found = _FIELDS.rebuilt(ConditionalPosterior, state)
    found.params = {name: own or found.marginal_of_draws(name) for name, own in state["params"].items()}
    return found


def with_rows(saved: ConditionalPosterior, data: Any, columns: dict[str, Any]) -> ConditionalPosterior:
    found = copy.copy(saved)
    found.fit = kinds.with_rows(saved.fit, data, columns)
    return found
