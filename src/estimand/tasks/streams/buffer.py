"""Take rows one at a time or in batches, check them at once, and hand them on many at a time."""

from array import array
from collections.abc import Hashable
from typing import Any, Self

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.columns import name_of
from estimand.data.grouping import Grouping, hashed
from estimand.data.rows import Rows
from estimand.errors import DataError
from estimand.numerics.types import Array
from estimand.results.result import Result
from estimand.tasks.streams.memory import Memory

# A key is slow to summarise, so it waits for the second number of rows, or the first if all would be more than ample.
_ROWS_PER_KEY, _MOST_BUFFERED = (256, 4096), 1 << 22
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


def _grouped(by: Any, length: int, one_row: bool) -> Grouping:
    if one_row or isinstance(by, str | bytes) or not (hasattr(by, "__iter__") or hasattr(by, "__len__")):
        by = hashed([by])[np.zeros(length, int)]
    return Grouping(by, length, may_be_empty=True)


class Buffered(Result):
    """A subclass supplies `_absorb`, which must change nothing if it raises."""

    # Whether `_absorb` sees every row as it was given, which saves a long batch a pass.
    _absorbing_checks = False

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._low, self._high = memory.bounds
        self._room = 2 * memory.long_batch
        # Whether rows come with keys, which the first of them settles, and each key's number.
        self._keyed: bool | None = None
        self._codes: dict[Any, int] = {}
        self._key_names: list[Hashable] = ["group"]
        self._without_key = 0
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
        """Take more rows. A bad row rejects its batch, and leaves the stream as it was.

        Args:
            data: One row, or a batch in any form that `es.fit` takes.
            weights: Frequencies or sampling weights, as for `es.fit`.
            by: A key for each row, or one for them all. Either every update has keys or none does.
        """
        if type(data) in self._quick and self._low <= data <= self._high and weights is None and by is None:
            values = self._values
            values.append(data)
            if len(values) >= self._room:
                self._flush()
        elif self._quick and weights is None and by is None and self._memory.is_quick(data):
            self._values.frombytes(np.ascontiguousarray(data, dtype=float).data.cast("B"))
            if len(self._values) >= self._room:
                self._flush()
        elif weights is not None or not self._take_value(data, by):
            self._take(data, Arguments.read(data, {"weights": weights}, by=by).options.get("weights"), by)
            self.of_column(self.column or name_of(data))
        return self

    def _take_value(self, value: Any, key: Any) -> bool:
        """The less quick way with one number: for a key that has been seen, or a count that is written as a float."""
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) not in self._memory.quick_types or not self._low <= value <= self._high:
            return False
        if isinstance(key, Hashable) and key in self._codes:
            self._value_codes.append(self._codes[key])
        elif key is not None or self._keyed is not False:
            return False
        self._values.append(value)
        if len(self._values) + self._batched >= self._capacity:
            self._flush()
        return True

    @property
    def _capacity(self) -> int:
        fewest, most = (rows * len(self._codes) for rows in _ROWS_PER_KEY)
        return self._room + max(fewest, min(most, _MOST_BUFFERED))

    def _take(self, data: Any, weights: Any, by: Any) -> None:
        if self._keyed not in (None, by is not None):
            raise ValueError(
                f"this stream's rows have {'keys, so give' if self._keyed else 'no keys, so leave out'} by="
            )
        one_row = self._memory.is_one_row(data)
        memory, rows = self._memory.read([data] if one_row else data, weights)
        if not len(rows):
            return
        if type(memory) is not type(self._memory) and self._keyed is not None:
            raise DataError("this batch has several columns, but the earlier ones had one")
        grouping = None if by is None else _grouped(by, len(rows), one_row)
        is_long = len(rows) >= self._memory.long_batch and grouping is None
        # Intervals are the one kind of row that can overfill a state, which the caller must hear of now.
        has_intervals = rows.upper is not None and np.isfinite(rows.upper - rows.x)[rows.x < rows.upper].any()
        is_enough = len(rows) >= self._memory.long_batch + (len(grouping) * _ROWS_PER_KEY[1] // 2 if grouping else 0)
        if at_once := is_enough or has_intervals:
            self._flush()
        if not (is_long and self._absorbing_checks):
            memory.check(rows)
        before, known = (self._memory, self._key_names), len(self._codes)
        self._memory, codes = memory, None
        if grouping is not None:
            rows, codes = self._with_keys(rows, grouping)
        try:
            if at_once and len(rows):
                self._absorb(rows, codes)
        except BaseException:
            self._memory, self._key_names = before
            self._codes = {key: code for key, code in self._codes.items() if code < known}
            raise
        self._set_keyed(by is not None)
        self._without_key += 0 if grouping is None else grouping.n_missing
        if not at_once and len(rows):
            self._hold(rows.map(np.array), codes)

    def _hold(self, rows: Rows, codes: Array | None) -> None:
        """The stream may keep these arrays, and never changes them."""
        self._close_values()
        self._batches.append((rows, codes))
        self._batched += len(rows)
        if self._batched >= self._capacity:
            self._flush()
        elif len(self._batches) % _MOST_BATCHES == 0:
            self._batches = [self._waiting()]

    def _with_keys(self, rows: Rows, grouping: Grouping) -> tuple[Rows, Array]:
        """The rows that have a key, and this stream's number for each one's."""
        if not self._codes:
            self._key_names = list(grouping.columns)
        own, codes = [self._codes.setdefault(key, len(self._codes)) for key in grouping.keys], grouping.codes
        if grouping.n_missing:
            rows, codes = rows.take(codes >= 0), codes[codes >= 0]
        return rows, np.array(own, int).take(codes)

    def _close_values(self) -> None:
        if self._values:
            codes = np.array(self._value_codes) if self._keyed else None
            self._batches.append((Rows(np.frombuffer(self._values)), codes))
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
