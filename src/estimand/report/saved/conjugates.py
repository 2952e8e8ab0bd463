"""An exact posterior is its prior and its sufficient statistics, so a loaded one lacks nothing."""

from typing import Any

import numpy as np

from estimand.bayes.conjugate import Conjugate
from estimand.bayes.posterior import _PAIRS
from estimand.report.saved.kinds import Fields, Supplied

_FIELDS = Fields("model prior statistics n_missing notes")


def state(posterior: Conjugate, whole: bool) -> dict[str, Any]:
    return _FIELDS.of(posterior)


def restore(state: dict[str, Any], supplied: Supplied) -> Conjugate:
    pairs: list[Any] = [pair for pair in _PAIRS if pair.suits(state["model"], state["prior"])]
    if hasattr(statistics := state["statistics"], "_make"):
        state["statistics"] = statistics._make(np.float64(v) if type(v) is float else v for v in statistics)
    posterior = pairs[0](state["model"], state["prior"], state["statistics"], state["n_missing"])
    posterior._solve()
    posterior.notes = state["notes"]
    return posterior


def with_rows(saved: Conjugate, data: Any, columns: dict[str, Any]) -> Conjugate:
    return saved
