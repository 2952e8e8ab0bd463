"""Groups of scanned files or Dask partitions. Short data is fetched, and long data goes through a keyed stream."""

from typing import Any

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.columns import needs_memory
from estimand.data.grouping import lazy_keys
from estimand.data.parts import LazyCensored
from estimand.data.sample import COPY_LIMIT
from estimand.engine.together import is_parametric
from estimand.families.base import Distribution
from estimand.results.univariate import by_row
from estimand.tasks.groups.parts import BY_ROW
from estimand.tasks.streams.online import Online


class LazyGroups:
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
