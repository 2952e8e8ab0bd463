"""Take rows one at a time or in batches, check them at once, and hand them on many at a time."""

from array import array
from collections.abc import Hashable
from typing import Any, Self

import numpy as np

from estimand.data.columns import is_missing
from estimand.data.grouping import Grouping
from estimand.data.rows import Rows
from estimand.inference.result import Result
from estimand.inference.streams.memory import Memory
from estimand.numerics.types import Array

_ROWS = 1 << 16
_ROWS_PER_KEY = 256
_MOST_BATCHES = 1024


def joined(blocks: list[Rows]) -> Rows:
    """One block from several, of which only some may have weights or upper ends."""
    if len(blocks) == 1:
        return blocks[0]
    rows = Rows(np.concatenate([block.x for block in blocks], axis=-1))
    if any(block.upper is not None for block in blocks):
        rows.upper = np.concatenate([block.high for block in blocks])
    if any(block.weights is not None for block in blocks):
        rows.weights = np.concatenate([block.frequencies for block in blocks])
    return rows


class Buffered(Result):
    """A subclass supplies `_absorb`, which must change nothing if it raises."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._low, self._high = memory.bounds
        # Whether rows come with keys, which the first of them settles, and each key's number.
        self._keyed: bool | None = None
        self._codes: dict[Any, int] = {}
        self._key_names: list[Hashable] = ["group"]
        self._quick: frozenset[type] = frozenset()
        self._values, self._value_codes = array("d"), array("q")
        self._batches: list[tuple[Rows, Array | None]] = []
        self._batched = 0

    def _absorb(self, rows: Rows, codes: Array | None) -> None:
        raise NotImplementedError

    def _set_keyed(self, keyed: bool | None) -> None:
        self._keyed = keyed
        self._quick = self._memory.quick_types if keyed is False else frozenset()

    def update(self, data: Any, weights: Any = None, by: Any = None) -> Self:
        """Take one row or a batch, with a key for each row if the stream has groups. A bad row rejects its batch."""
        if type(data) in self._quick and self._low <= data <= self._high and weights is None and by is None:
            values = self._values
            values.append(data)
            if len(values) >= _ROWS:
                self._flush()
        elif (
            type(data) in self._memory.quick_types
            and weights is None
            and self._low <= data <= self._high
            and isinstance(by, Hashable)
            and by in self._codes
        ):
            self._values.append(data)
            self._value_codes.append(self._codes[by])
            if len(self._values) + self._batched >= self._capacity:
                self._flush()
        else:
            self._take(data, weights, by)
        return self

    @property
    def _capacity(self) -> int:
        return _ROWS + _ROWS_PER_KEY * len(self._codes)

    def _take(self, data: Any, weights: Any, by: Any) -> None:
        if self._keyed not in (None, by is not None):
            raise ValueError(
                f"this stream's rows have {'keys, so give' if self._keyed else 'no keys, so leave out'} by="
            )
        one_row = self._memory.is_one_row(data)
        memory, rows = self._memory.read([data] if one_row else data, weights)
        if not len(rows):
            return
        grouping = None
        if by is not None:
            if one_row or isinstance(by, str) or not hasattr(by, "__iter__"):
                by = [None if is_missing(by) else by] * len(rows)
            grouping = Grouping(by, len(rows), may_be_empty=True)
        is_long = len(rows) >= _ROWS // 4 and grouping is None
        # Intervals are the one kind of row that can overfill a state, which the caller must hear of now.
        if at_once := is_long or (
            rows.upper is not None and np.isfinite(rows.upper - rows.x)[rows.x < rows.upper].any()
        ):
            self._flush()
        if not (is_long and self._absorbing_checks):
            memory.check(rows)
        before = self._memory, self._codes, self._key_names
        self._memory, codes = memory, None if grouping is None else self._coded(grouping)
        try:
            if at_once:
                self._absorb(rows, codes)
        except BaseException:
            self._memory, self._codes, self._key_names = before
            raise
        self._set_keyed(by is not None)
        if not at_once:
            self._close_values()
            self._batches.append((rows.map(np.array), codes))
            self._batched += len(rows)
            if self._batched >= self._capacity:
                self._flush()
            elif len(self._batches) % _MOST_BATCHES == 0:
                self._batches = [self._waiting()]

    @property
    def _absorbing_checks(self) -> bool:
        """Whether `_absorb` sees every row as it was given, which saves a long batch a pass."""
        return False

    def _coded(self, grouping: Grouping) -> Array:
        if new := [key for key in grouping.keys if key not in self._codes]:
            self._key_names = self._key_names if self._codes else list(grouping.columns)
            self._codes = self._codes | {key: len(self._codes) + index for index, key in enumerate(new)}
        return np.array([*(self._codes[key] for key in grouping.keys), -1])[grouping.codes]

    def _close_values(self) -> None:
        if self._values:
            self._batches.append((Rows(np.array(self._values)), np.array(self._value_codes) if self._keyed else None))
            self._batched += len(self._values)
            self._values, self._value_codes = array("d"), array("q")

    def _waiting(self) -> tuple[Rows, Array | None]:
        blocks, codes = zip(*self._batches, strict=True)
        return joined(list(blocks)), np.concatenate(codes) if self._keyed else None

    def _flush(self) -> None:
        self._close_values()
        if self._batches:
            self._absorb(*self._waiting())
            self._batches, self._batched = [], 0
