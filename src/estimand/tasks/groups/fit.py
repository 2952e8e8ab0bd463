"""`fit(..., by=)`: solve together the groups that allow it, and fit the others one by one."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from estimand.families.base import Distribution
from estimand.families.empirical import Empirical
from estimand.families.family import Family
from estimand.families.multivariate.columns import ByColumn, is_by_column
from estimand.methods.fit import check_options as check_fit_options
from estimand.methods.fit import fit_model
from estimand.model.holes import is_parametric
from estimand.numerics.floats import quiet
from estimand.results.pooled import pooled_fit
from estimand.tasks.groups.empirical import empirical_groups
from estimand.tasks.groups.intervals import SolvedTogether
from estimand.tasks.groups.parts import Split
from estimand.tasks.groups.result import Groups
from estimand.tasks.groups.tables import FitTable

Pool = bool | str | Iterable[str]


def check_options(model: Distribution, options: dict[str, Any], pool: Pool) -> None:
    check_fit_options(model, options)
    if pool is not False and not (is_parametric(model) and options.get("method", "mle") == "mle"):
        raise ValueError(
            "pooling learns a prior for single numbers, so it takes a univariate family and the default method"
        )


def _pooled_fit(split: Split, learnt: Family, wider: Family, index: int) -> Any:
    return pooled_fit(*(split.with_model(fit_model, own, index) for own in (learnt, wider)))


def _pool_each(model: Family, split: Split, pool: Pool) -> Groups:
    from estimand.tasks.groups.pooling import pooled

    stacks = split.stacks(model)
    learnt, wider, notes = pooling = pooled(model, stacks, pool)
    table = FitTable(wider, stacks.n)
    table["n_missing"][:] = stacks.n_missing
    solutions = pooling.joined(*(stacks.solve(own, table.left, stacks.resolution) for own in (learnt, wider)))
    for solved in solutions:
        table.put_solutions(solved)
    groups = split.finish(table, partial(_pooled_fit, split, learnt, wider))
    groups.model, groups.notes = learnt, notes
    groups.together = SolvedTogether(stacks, solutions) if solutions else None
    return groups


@quiet
def _with_margins(model: Distribution, split: Split) -> Distribution:
    """Margins and levels are chosen once, from all the rows, so that a parameter means the same in every group."""
    from estimand.methods.mixture.fit import read_table
    from estimand.tasks.selection.margins import read_by_column

    read: Any = read_by_column if isinstance(model, ByColumn) else read_table
    return read(model, split.data, split.options.get("weights"))[0]


def fit_each(model: Distribution, data: Any, by: Any, options: dict[str, Any], pool: Pool) -> Groups:
    """A fit for each group. `pool` names parameters to draw towards those of the other groups, or is True for all."""
    split, stacks = Split(data, by, options, is_by_column(model)), None
    model = _with_margins(model, split) if is_by_column(model) else model
    if isinstance(model, Empirical):
        return empirical_groups(model, split)
    if is_parametric(model):
        model.require_settings()
        if pool is not False:
            return _pool_each(model, split, pool)
        stacks = split.stacks(model)
    table = FitTable(model, split.grouping.sizes if stacks is None else stacks.n)
    if stacks is not None:
        table["n_missing"][:] = stacks.n_missing
        solutions = stacks.solve(model, table.left & (options.get("method", "mle") == "mle"), stacks.resolution)  # type: ignore[arg-type]
        for solved in solutions:
            table.put_solutions(stacks.with_sandwich(solved))
        if options.get("method") == "lmoments":
            for solved in stacks.solve_by_lmoments(model, table.left):  # type: ignore[arg-type]
                table.put_solutions(solved)
    twins = None if stacks is None else stacks.twins(model, table.left)  # type: ignore[arg-type]
    groups = split.finish(table, partial(split.with_model, fit_model, model), twins)
    if stacks is not None and solutions:
        groups.together = SolvedTogether(stacks, solutions)
    return groups
