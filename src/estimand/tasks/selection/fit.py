"""Fit a user's model, which may leave the families of its columns to `select`."""

from typing import Any

from estimand.families.base import Distribution
from estimand.methods.fit import as_model, fit_model


def fit_choosing_margins(model: Distribution | type[Distribution], data: Any, **options: Any) -> Any:
    if not hasattr(model := as_model(model), "margins"):
        return fit_model(model, data, **options)
    from estimand.tasks.selection.margins import fit_with_margins

    return fit_with_margins(model, data, **options)  # type: ignore[arg-type]
