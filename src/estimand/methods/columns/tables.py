"""The parameters of a model's columns, as the tables of a summary."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from estimand.families.multivariate.columns import ByColumn
from estimand.numerics.types import Array
from estimand.results.result import Measured, Part, Table, count

_MOST_SHOWN, _MOST_PAIRS = 60, 21


def _entries(dist: ByColumn) -> Iterator[tuple[list[Any], str, tuple[int, ...]]]:
    """For each number of each margin: the cells that name it, its flat name, and its index."""
    last = None
    for key, value in dist.params.items():
        if key in dist.declared:
            continue
        (column, name), labels = dist.owner(key), dist.entry_names(key)
        family = type(dist.margins[column]).__name__ + ", rounded" * (column in dist.rounded)
        family += ", clipped" * (column in dist.clipped)
        if parts := getattr(dist.margins[column], "components", ()):
            family = family.replace("Mixture", f"Mixture of {' and '.join({type(p).__name__: 0 for p in parts})}")
        for index in np.ndindex(np.shape(value)):
            label = f"{name}[{labels[index[0]] if labels else index[0]}]" if index else name
            yield [f"{column}", family, label] if column != last else [None, None, label], key, index
            last = column


def _cut(heads: list[str], rows: list[list[Any]]) -> list[Part]:
    rest = [f"{count(len(rows) - _MOST_SHOWN)} more parameters are not shown."] * (len(rows) > _MOST_SHOWN)
    return [Table(["column", "model", "parameter", *heads], rows[:_MOST_SHOWN]), *rest]


def margin_estimates(dist: ByColumn, errors: dict[str, Any]) -> list[Part]:
    def cells(key: str, index: tuple[int, ...]) -> list[Any]:
        value = np.asarray(dist.given[key])[index]
        if not (error := np.asarray(errors[key])[index] if key in errors else None):
            return [float(value), None]
        return [Measured(value, error), Measured(error, error)]

    return _cut(["estimate", "stderr"], [[*names, *cells(key, index)] for names, key, index in _entries(dist)])


def class_profiles(parts: Sequence[ByColumn]) -> list[Part]:
    def cells(key: str, index: tuple[int, ...]) -> list[Measured]:
        """With the digits that tell the components apart."""
        values = [float(np.asarray(part.given[key])[index]) for part in parts]
        if parts[0].spelling.constraints[key].high == 1:
            return [Measured(round(value, 3), 0.1) for value in values]
        return [Measured(value, min(abs(value), np.ptp(values) or np.inf) / 10) for value in values]

    rows = [[*names, *cells(key, index)] for names, key, index in _entries(parts[0])]
    return _cut([f"in {j}" for j in range(len(parts))], rows)


def correlations(dist: Any, errors: Array | None) -> list[Part]:
    """The strongest first."""
    names, pairs = list(map(str, dist.margins)), np.transpose(np.triu_indices(dist.dim, 1))
    rows = []
    for a, b in pairs[np.argsort(-np.abs(dist.correlation[*pairs.T]), kind="stable")[:_MOST_PAIRS]]:
        error = None if errors is None else errors[a, b]
        rows.append(
            [names[a], names[b], Measured(dist.correlation[a, b], error or 0.1), error and Measured(error, error)]
        )
    rest = [f"{count(len(pairs) - len(rows))} weaker correlations are not shown."] * (len(pairs) > len(rows))
    return [Table(["column", "with", "correlation", "stderr"], rows), *rest]
