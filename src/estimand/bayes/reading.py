"""Read a batch of data for a posterior. Unlike a fit, a posterior can take a single value, or none."""

from typing import Any

import numpy as np

from estimand.data.censored import Censored
from estimand.data.columns import as_column, as_numbers, is_missing, is_number
from estimand.data.reading import read_sample
from estimand.data.sample import Sample
from estimand.data.tables import as_table
from estimand.families.counts import Poisson
from estimand.families.family import Family
from estimand.families.marginals import ExposedPoisson
from estimand.families.multivariate.base import Multivariate
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.model.holes import own_name
from estimand.results.univariate import by_row

_OPTIONS = ("weights", "truncated", "resolution")


def by_flat_name(model: Any, options: dict[str, Any]) -> dict[str, Any]:
    """A plain name, such as n, is for each component of a mixture that holds it."""
    flat = {
        name: options[own_name(name)] for name in model.held if own_name(name) in options.keys() - model.held.keys()
    }
    return {name: value for name, value in options.items() if name not in map(own_name, flat)} | flat


def with_held(model: Any, held: dict[str, Any]) -> Any:
    """`model` with other values for some of the parameters that it holds."""
    if "exposure" in held and type(model) is Poisson:
        model = ExposedPoisson(model.given["rate"])
    if unknown := held.keys() - (model.held.keys() - {"levels", "names", "covariance"}):
        raise TypeError(f"{min(unknown)} is neither an option nor a value that this {type(model).__name__} holds")
    changed = model.replace(**held) if held else model
    if changed.holes != model.holes:
        raise TypeError(f"{', '.join(held)} must be numbers")
    return changed


def only_weights(model: Any, options: dict[str, Any]) -> Any:
    if unknown := options.keys() - {"weights"}:
        raise TypeError(f"the posterior of {type(model).__name__} takes weights, but not {', '.join(sorted(unknown))}")
    return options.get("weights")


def read_batch(model: Family, data: Any, options: dict[str, Any]) -> tuple[Family, Sample]:
    """The model as it applies to this batch, and the batch."""
    held = by_flat_name(model, {name: value for name, value in options.items() if name not in _OPTIONS})
    columns = {name: as_numbers(value, name) for name, value in held.items() if not is_number(value)}
    # A missing entry leaves its row out, so any valid value can stand for it in the model.
    model = with_held(model, held | {name: np.where(np.isnan(c), 1.0, c) for name, c in columns.items()})
    sample = read_sample(data, held=by_row(model) | columns, **{name: options.get(name) for name in _OPTIONS})
    model.require_settings()
    return model, sample


def as_rows(data: Any) -> Any:
    """A single value or an iterator as a list."""
    return [data] if is_number(data) or isinstance(data, str) else list(data) if hasattr(data, "__next__") else data


def nothing_but_missing(model: Any, data: Any, weights: Any) -> int | None:
    """The number of missing rows, if the batch has no usable one. Otherwise None."""
    if isinstance(data, Sample):
        return None
    if isinstance(model, Multivariate):
        table = as_table(data, model.names)[0]
        lacking = np.all if isinstance(model, MultivariateNormal | MultivariateT) else np.any
        missing = lacking(np.isnan(table), axis=1) if table.ndim == 2 else np.zeros(len(table), bool)
    else:
        column = data.lower if isinstance(data, Censored) else as_column(data)
        missing = np.isnan(column) if column.dtype.kind == "f" else np.array([is_missing(v) for v in column], bool)
    if np.shape(weights) in ((), missing.shape) and weights is not None:
        weights = np.asarray(weights, float)
        missing = missing | np.isnan(weights)
        return int(missing.sum()) if (missing | (weights == 0)).all() else None
    return missing.size if missing.all() else None
