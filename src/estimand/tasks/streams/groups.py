"""Send groups to their solver. Short lazy data is fetched first, and long data goes through a keyed stream."""

from typing import Any

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.columns import is_lazy, needs_memory
from estimand.data.grouping import lazy_keys
from estimand.data.matrix import is_table
from estimand.data.parts import LazyCensored, holds_text
from estimand.data.source import COPY_LIMIT
from estimand.engine.together import is_parametric
from estimand.families.base import Distribution
from estimand.families.categorical import Categorical
from estimand.families.multivariate.student import MultivariateT
from estimand.results.univariate import by_row
from estimand.tasks.groups.fit import Pool, check_options, fit_each
from estimand.tasks.groups.parts import BY_ROW
from estimand.tasks.groups.result import Groups
from estimand.tasks.streams.online import Online


class _LazyGroups:
    """`others` are the options that say nothing of the rows."""

    def __init__(self, data: Any, by: Any, options: dict[str, Any]) -> None:
        self._data, self._by = data, by
        self.others = {name: value for name, value in options.items() if value is not None}
        self._own = {name: self.others.pop(name) for name in self.others.keys() & {*BY_ROW, "resolution"}}
        self._parts = Arguments(data, None, None, self._own | {"by": lazy_keys(by)}).parts()
        self.is_long = len(self._parts) > COPY_LIMIT

    def fetched(self) -> tuple[Any, Any, dict[str, Any]]:
        """The data, the keys and all the options, in memory."""
        given = Arguments.joined(self._parts.pieces())
        return given.data, given.options.pop("by"), given.options | self.others

    def stream(self, model: Distribution | None, sketch: bool = False, prior: Any = None) -> Online:
        own = self._own
        if "exposure" in own or any(map(np.ndim, own.get("truncated", ()))) or (is_parametric(model) and by_row(model)):
            raise needs_memory(f"beyond {COPY_LIMIT:,} rows, by= with a held value or a truncation for each row")
        recording = {name: own.get(name) for name in ("truncated", "resolution")}
        stream = Online(model, sketch=sketch or isinstance(self._data, LazyCensored) or None, prior=prior, **recording)
        return stream.update(self._data, own.get("weights"), self._by)


def fit_groups(model: Distribution, data: Any, by: Any, pool: Pool = False, **options: Any) -> Groups:
    """`pool` names parameters to draw towards those of the other groups, or is True for all."""
    check_options(model, options, pool := bool(pool) if isinstance(pool, np.bool_) else pool)
    if is_lazy(data):
        if (lazy := _LazyGroups(data, by, options)).is_long:
            return lazy.stream(model, sketch=pool is not False or "method" in options).fit(pool=pool, **lazy.others)
        data, by, options = lazy.fetched()
    return fit_each(model, data, by, options, pool)


def select_groups(
    data: Any, by: Any, options: dict[str, Any], models: list[Distribution] | None, criterion: str, **settings: Any
) -> Groups:
    from estimand.tasks.groups.select import rank_each

    if is_lazy(data):
        if (lazy := _LazyGroups(data, by, options)).is_long:
            # A stream keeps labels and tables only for a model of them.
            kind = MultivariateT() if is_table(data) else Categorical() if holds_text(data) else None
            return lazy.stream(kind).select(models, criterion, **settings)
        data, by, options = lazy.fetched()
    return rank_each(data, by, options, models, criterion, **settings)


def posterior_groups(model: Distribution, prior: Any, data: Any, by: Any, options: dict[str, Any]) -> Groups:
    from estimand.tasks.groups.posterior import posterior_of_each

    if is_lazy(data):
        if (lazy := _LazyGroups(data, by, options)).is_long:
            return lazy.stream(model, prior=prior).posterior()
        data, by, options = lazy.fetched()
    return posterior_of_each(model, prior, data, by, options)
