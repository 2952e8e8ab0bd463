"""A Categorical fit. The count of each level is all that it ever used, so a loaded one lacks nothing."""

from typing import Any

from estimand.errors import DataError
from estimand.methods.categorical import CategoricalFit, fit_categorical
from estimand.report.saved.kinds import Fields, Supplied


def state(fit: CategoricalFit, whole: bool) -> dict[str, Any]:
    return Fields("model counts n_missing squares levels").of(fit)


def restore(state: dict[str, Any], supplied: Supplied) -> CategoricalFit:
    return CategoricalFit(
        state["model"], state["levels"], state["counts"], state["n_missing"], squares=state.get("squares")
    )


def with_rows(saved: CategoricalFit, data: Any, columns: dict[str, Any]) -> CategoricalFit:
    found = fit_categorical(saved.model, data, **columns)
    if found.dist != saved.dist or found.n != saved.n:
        raise DataError("this is not the data that was fitted: its counts differ")
    return saved
