"""Groups of scanned files or Dask partitions. Short data is fetched, and long data goes through a keyed stream."""

from typing import Any

import numpy as np

from estimand.data.censored import Censored
from estimand.data.columns import needs_memory
from estimand.data.grouping import lazy_keys
from estimand.data.parts import Derived, LazyCensored, Parts, alongside
from estimand.data.sample import COPY_LIMIT
from estimand.errors import DataError
from estimand.families.base import Distribution
from estimand.inference.groups.parts import BY_ROW
from estimand.inference.groups.together import is_parametric
from estimand.inference.streams.online import Online
from estimand.inference.univariate import by_row


def _listed(*pieces: Any) -> list[Any]:
    return list(pieces)


def _joined(pieces: list[Any]) -> Any:
    """One argument from its pieces."""
    import pandas as pd

    first = pieces[0]
    if isinstance(first, Censored):
        return Censored(_joined([piece.lower for piece in pieces]), _joined([piece.upper for piece in pieces]))
    if isinstance(first, dict):
        return {name: _joined([piece[name] for piece in pieces]) for name in first}
    if isinstance(first, list):
        return [_joined(list(own)) for own in zip(*pieces, strict=True)]
    if not np.ndim(first):
        return first
    if all(isinstance(piece, np.ndarray) and piece.dtype == first.dtype for piece in pieces):
        return np.concatenate(pieces)
    columns = [piece if hasattr(piece, "iloc") else pd.Series(piece) for piece in pieces]
    if first.ndim == 1 and len({str(column.dtype) for column in columns}) > 1:
        columns = [column.astype(object) for column in columns]  # as floats, long keys would merge
    return pd.concat(columns, ignore_index=True)


class LazyGroups:
    """`others` are the options that say nothing of the rows."""

    def __init__(self, data: Any, by: Any, options: dict[str, Any]) -> None:
        self._data, self._by = data, by
        self.others = {name: value for name, value in options.items() if value is not None}
        self._own = {name: self.others.pop(name) for name in self.others.keys() & {*BY_ROW, "truncated", "resolution"}}
        columns = (
            Derived(_listed, *(alongside(end, "each end of truncated") for end in value))
            if name == "truncated" and isinstance(value, tuple | list)
            else alongside(value, name)
            for name, value in self._own.items()
        )
        self._parts = Parts(Derived(_listed, data, lazy_keys(by), *columns))
        if not len(self._parts):
            raise DataError("the data is empty")
        self.is_long = len(self._parts) > COPY_LIMIT

    def fetched(self) -> tuple[Any, Any, dict[str, Any]]:
        """The data, the keys and all the options, in memory."""
        data, by, *own = _joined(self._parts.pieces())
        return data, by, dict(zip(self._own, own, strict=True)) | self.others

    def stream(self, model: Distribution | None, sketch: bool = False, prior: Any = None) -> Online:
        own = self._own
        if "exposure" in own or any(map(np.ndim, own.get("truncated", ()))) or (is_parametric(model) and by_row(model)):
            raise needs_memory(f"beyond {COPY_LIMIT:,} rows, by= with a held value or a truncation for each row")
        recording = {name: own.get(name) for name in ("truncated", "resolution")}
        stream = Online(model, sketch=sketch or isinstance(self._data, LazyCensored) or None, prior=prior, **recording)
        return stream.update(self._data, own.get("weights"), self._by)
