"""An exact posterior is its prior and its sufficient statistics, so a loaded one lacks nothing."""

from typing import Any

import numpy as np

from estimand.bayes.conjugate import Conjugate
from estimand.bayes.posterior import conjugate_for
from estimand.report.saved.kinds import Fields, Supplied

_FIELDS = Fields("model prior statistics n_missing notes")


def state(posterior: Conjugate, whole: bool) -> dict[str, Any]:
    return _FIELDS.of(posterior)


def restore(state: dict[str, Any], supplied: Supplied) -> Conjugate:
    if (kind := conjugate_for(state["model"], state["prior"])) is None:
        raise ValueError("the model and its prior are not conjugate")
    if isinstance(statistics := state["statistics"], tuple):
        record: Any = type(statistics)
        state["statistics"] = record(*(np.float64(v) if type(v) is float else v for v in statistics))
    posterior = kind(state["model"], state["prior"], state["statistics"], state["n_missing"])
    posterior.solve()
    posterior.notes = state["notes"]
    return posterior


def with_rows(saved: Conjugate, data: Any, columns: dict[str, Any]) -> Conjugate:
    return saved
