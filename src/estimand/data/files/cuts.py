"""Notice an unquoted 1,234 in a comma-separated file. It pushes the rest of its row along by one cell."""

import re
import statistics
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from estimand.data.files import arrays, cells
from estimand.data.files.records import Batch
from estimand.numerics.types import Array

# The two cells that 1,234.5 is cut into, and likewise 1,5.
_THOUSANDS, _UNITS = r"[^,0-9]{0,3}[1-9][0-9]{0,2}", r"[0-9]{3}(\.[0-9]*)?[^,0-9]{0,2}"
_CUT_NUMBER = re.compile(f"{_THOUSANDS},{_UNITS}")
_CUT_DECIMAL = re.compile(r"[^,0-9]{0,3}[0-9]+,[0-9]+[^,0-9]{0,2}")
_LONGEST_THOUSANDS = len("-€123".encode())
_SAMPLED_ROWS = 200
# A number's thousands are a thousandth of its neighbours. This leaves room for a wide spread.
_FAR_SMALLER = 1 / 4
_FEWEST_IN_ORDER = 5
# Beyond that, a table is a matrix that a program wrote.
_WIDEST_TYPED = 200


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cuts(self, pattern: re.Pattern[str]) -> list[int]:
        return [at for at, pair in enumerate(pairwise(self.cells)) if pattern.fullmatch(",".join(pair))]

    def is_cut_at(self, at: int) -> bool:
        return _CUT_NUMBER.fullmatch(",".join(self.cells[at : at + 2])) is not None


def _gather(sample: list[_Row], batch: Batch, rows: Array) -> None:
    rows = rows[: _SAMPLED_ROWS - len(sample)]
    sample += map(_Row, batch.lines[rows].tolist(), batch.texts(rows))


def _is_number(cell: str) -> bool | None:
    return None if cell.lower() in cells.NO_NUMBER else cells.is_number(cell)


class CutNumbers:
    """Keeps a few rows of each sort as the batches go by, and compares them at the end."""

    def __init__(self, width: int, filled_width: int) -> None:
        """The header has `width` cells, and its last name is in column `filled_width`."""
        self._width, self._last = width, filled_width - 1
        self._long: list[_Row] = []
        self._others: list[_Row] = []
        self._longest = 0
        self._open: list[_Row] = []  # their last cell is empty
        self._full: list[_Row] = []
        self._suspects = {at: list[_Row]() for at in range(self._last if width <= _WIDEST_TYPED else 0)}

    def add(self, batch: Batch) -> None:
        self._add_lengths(batch)
        if not self._suspects:
            return
        is_open, seen = arrays.is_blank(batch.columns[self._last]), len(self._open) + len(self._full)
        _gather(self._open, batch, np.flatnonzero(is_open))
        _gather(self._full, batch, full := np.flatnonzero(~is_open))
        if len(self._open) + len(self._full) > seen:
            self._suspects = {at: rows for at, rows in self._suspects.items() if self._may_spill(at)}
        for at in self._suspects:
            if len(self._suspects[at]) < _SAMPLED_ROWS:
                rows = full[np.diff(arrays.offsets_and_bytes(batch.columns[at])[0])[full] <= _LONGEST_THOUSANDS]
                for column, pattern in ((at, _THOUSANDS), (at + 1, _UNITS)):
                    rows = rows[arrays.matching(arrays.take(batch.columns[column], rows), f"^ *{pattern} *$")]
                _gather(self._suspects[at], batch, rows)

    def _may_spill(self, at: int) -> bool:
        if not self._open:
            is_early = len(self._full) < _SAMPLED_ROWS
            return is_early or (at + 1 == self._last and all(row.is_cut_at(at) for row in self._full))
        # An age beside a height looks like a cut number, but it does so where nothing has spilled too.
        if any(row.is_cut_at(at) or _is_number(row.cells[at]) is False for row in self._open):
            return False
        # If both columns have numbers of their own, nothing would show.
        others = [row for row in self._open + self._full if not row.is_cut_at(at)]
        return not all(any(_is_number(row.cells[column]) for row in others) for column in (at + 1, self._last))

    def _add_lengths(self, batch: Batch) -> None:
        if (longest := int(batch.lengths.max())) > self._longest:
            self._others = (self._others + self._long)[:_SAMPLED_ROWS]
            self._longest, self._long = longest, []
        is_long = batch.lengths == self._longest
        if self._width <= _WIDEST_TYPED:
            _gather(self._long, batch, np.flatnonzero(is_long))
            _gather(self._others, batch, np.flatnonzero(~is_long))

    def first_line(self) -> int | None:
        """Of a row that seems to have a cut number."""
        spilled = (rows[0].line for at, rows in self._suspects.items() if rows and self._has_spilled(at, rows))
        return self._overrun() or min(spilled, default=None)

    def _overrun(self) -> int | None:
        """If the row's last cell was empty, it is now beyond the header's."""
        if self._longest <= self._width:
            return None
        # Among shorter rows, one is enough, and a decimal comma counts too.
        for pattern in (_CUT_NUMBER, _CUT_DECIMAL)[: 1 + bool(self._others)]:
            usual = Counter(at for row in self._others for at in row.cuts(pattern))
            cut = [row for row in self._long if any(2 * usual[at] <= len(self._others) for at in row.cuts(pattern))]
            if cut and (self._others or len(cut) == len(self._long)):
                return cut[0].line
        return None

    def _has_spilled(self, at: int, rows: list[_Row]) -> bool:
        """Into an empty last column: the rows are like the others once the pair is joined, and unlike them now."""
        others = [row for row in self._open + self._full if not row.is_cut_at(at)]
        if not others:
            # With nothing to compare them to, only a cell such as 050.25 tells. 037 may be a code.
            return any(re.match(r"0\d\d\.", row.cells[at + 1]) for row in rows)
        if not self._open:
            return False
        kinds = [Counter(_is_number(row.cells[column]) for row in others) for column in range(at + 1, self._last + 1)]

        def is_other_type(cell: str, seen: Counter[bool | None]) -> bool:
            return (kind := _is_number(cell)) is not None and not seen[kind] and seen[not kind] > 0

        # Moved back by one, the later cells must suit their columns.
        if not (rows := [row for row in rows if not any(map(is_other_type, row.cells[at + 2 :], kinds))]):
            return False
        if any(any(map(is_other_type, row.cells[at + 1 :], kinds)) for row in rows):
            return kinds[0][False] >= len(rows) or at + 1 < self._last or self._is_unlike(at, rows, others)
        return self._is_unlike(at, rows, others)

    @staticmethod
    def _is_unlike(at: int, rows: list[_Row], others: list[_Row]) -> bool:
        """Whether the first cells of the pairs are thousands, and not values like the others in their column."""

        def sizes(some: list[_Row]) -> list[float]:
            return [abs(value) for row in some if (value := cells.number(row.cells[at], ".")) is not None]

        if not (usual := sizes(others)) or not (own := sizes(rows)):
            return False
        in_order = sizes(sorted(rows + others))
        if len(in_order) > _FEWEST_IN_ORDER and in_order == sorted(in_order):
            return False  # they count the rows, or the days
        if any(row.cells[at + 1].startswith("0") for row in rows):
            return True
        if all("." in row.cells[at] for row in others if _is_number(row.cells[at])):
            return True
        return statistics.median(own) < _FAR_SMALLER * statistics.median(usual)
