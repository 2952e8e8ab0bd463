"""`fit(..., by=)`: stack the groups that can be solved together, and fit the others one by one."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from estimand.data.columns import is_lazy
from estimand.errors import DataError
from estimand.families.base import Distribution
from estimand.inference.fit import _fitter, fit
from estimand.inference.groups.parts import Parts, one_by_one
from estimand.inference.groups.result import Groups
from estimand.inference.groups.tables import FitTable
from estimand.inference.groups.together import is_parametric


def in_group(function: Callable[..., Any], model: Distribution, parts: Parts, index: int) -> Any:
    """`function(model, data, **options)` on one group's rows."""
    data, options = parts.arguments(index)
    try:
        return function(parts.model(model, index), data, **options)
    except DataError as error:
        raise parts.grouping.renumbered(error, index) from None


def check_options(model: Distribution, options: Mapping[str, Any]) -> None:
    accepted = _fitter(type(model))[1]  # type: ignore[arg-type]
    if unknown := [name for name in options if name not in accepted]:
        raise TypeError(f"fitting {type(model).__name__} takes {', '.join(accepted)}, but not {', '.join(unknown)}")


def fit_groups(
    model: Distribution, data: Any, by: Any, pool: bool | str | Iterable[str] = False, **options: Any
) -> Groups:
    """A fit for each group. `pool` names parameters to draw towards those of the other groups, or is True for all."""
    check_options(model, options)
    pool = bool(pool) if isinstance(pool, np.bool_) else pool
    if is_lazy(data) and pool is False:
        from estimand.inference.groups.streamed import fit_streamed_groups

        return fit_streamed_groups(model, data, by, **options)
    parts = Parts(data, by, options)
    grouping = parts.grouping
    stackable = is_parametric(model) and options.get("method", "mle") == "mle"
    if pool is not False:
        from estimand.inference.groups.pooling import pooled

        if not stackable:
            raise ValueError("pooling is for univariate families, fitted by the default method")
        model, note = pooled(model, parts, pool)  # type: ignore[arg-type]
    table, left = FitTable(model, len(grouping)), np.ones(len(grouping), bool)
    table["n"][:] = grouping.sizes
    if is_parametric(model):
        model._require_settings()
        stacks = parts.stacks(model)
        table["n"][:], table["n_missing"][:] = stacks.n, stacks.n_missing
        for solved in stacks.solve(model, left & stackable, stacks.resolution):
            table.put_solved(solved)
            left[solved.which] = False
    result_of = partial(in_group, fit, model, parts)
    errors = one_by_one(np.flatnonzero(left).tolist(), result_of, table.put_result)
    title = f"{type(model).__name__}, fitted to"
    groups = Groups(title, grouping.keys, grouping.columns, table.finished(), errors, result_of, grouping.n_missing)
    groups.model, groups.notes = model, [] if pool is False else [note]
    return groups
