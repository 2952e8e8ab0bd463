"""Notice a row that sums up others. A word alone is no proof, since a category can be named Total."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimand.data.files import arrays, cells
from estimand.data.files.records import Batch
from estimand.numerics.types import Array

# The parts may have been rounded.
_ROUNDING = 0.01
_EXACT = 1e-6
# Among many rows with such a word, a few match by chance.
_SHARE_THAT_MUST_AGREE = 1 / 3
# Of all those rows together. In a column of ranks, the third is the sum of the first two.
_FEWEST_PARTS = 3
_MOST_MENTIONS = 1000
_LABEL_COLUMNS = 3
_LAST_ROWS = 8
_FEWEST_SUMMED = 4
_MOST_AFTER_SUM = 2
_NO_LETTER = r"[^a-z\x{c0}-\x{2fff}\x{3040}-\x{feff}]"  # \PL takes 10 ms to compile
_WORDS = f"{cells.TOTAL}|all|overall"
_MENTION = f"(?i)(?:^|{_NO_LETTER})(?:{_WORDS})(?:$|{_NO_LETTER})"


class Total(NamedTuple):
    row: int
    cause: str


class _Addends(NamedTuple):
    """Of some values that are not zero or missing."""

    total: float = 0.0
    number: int = 0
    largest: float = 0.0

    @np.errstate(all="ignore")
    def plus(self, values: Array) -> "_Addends":
        sizes = np.abs(values)
        if not (is_part := sizes > 0).all():
            values, sizes = values[is_part], sizes[is_part]
        return _Addends(self.total + values.sum(), self.number + len(values), sizes.max(initial=self.largest))

    def sum_to(self, value: float, tolerance: float = _ROUNDING, fewest: int = 2) -> bool:
        # Among values of both signs, an ordinary one can equal the sum by chance.
        is_near = abs(float(value) - float(self.total)) < tolerance * abs(value)
        return bool(is_near and self.number >= fewest and abs(value) > self.largest)


class Mentions:
    """Gathers the rows that have a word such as Total among their first cells, and the first with no first cell."""

    def __init__(self) -> None:
        self.rows: list[int] = []
        self.unlabelled: int | None = None

    def add(self, batch: Batch, start: int) -> None:
        if self.unlabelled is None and (blank := arrays.is_blank(batch.columns[0])).any():
            self.unlabelled = start + int(blank.argmax())
        if len(self.rows) >= _MOST_MENTIONS or len(batch.columns) == 1:
            return
        found = np.zeros(len(batch.lines), bool)
        for column in batch.columns[:_LABEL_COLUMNS]:
            # No number has a later letter than its exponent's.
            has_words = (arrays.offsets_and_bytes(column)[1] | ord(" ")).max(initial=0) > ord("e")
            if has_words and arrays.matching(arrays.run_together(column), f"(?i){_WORDS}")[0]:
                found |= arrays.matching(column, _MENTION)
        self.rows += (start + np.flatnonzero(found))[: _MOST_MENTIONS - len(self.rows)].tolist()


class Sums:
    """Follows one column's values, a batch at a time."""

    def __init__(self, mentions: list[int], length: int) -> None:
        self._mentions, self._ending, self._start = mentions, max(length - _LAST_ROWS, 0), 0
        self._between, self._values = [_Addends()], list[float]()
        self._above, self._last = _Addends(), np.empty(0)

    def add(self, values: Array) -> None:
        cut = max(self._ending - self._start, 0)
        self._above, self._last = self._above.plus(values[:cut]), np.append(self._last, values[cut:])
        done, stop = 0, self._start + len(values)
        for row in itertools.takewhile(lambda row: row < stop, self._mentions[len(self._values) :]):
            self._between[-1:] = self._between[-1].plus(values[done : row - self._start]), _Addends()
            self._values.append(values[row - self._start])
            done = row - self._start + 1
        if self._mentions:
            self._between[-1] = self._between[-1].plus(values[done:])
        self._start = stop

    def labelled(self, name: str) -> Total | None:
        sides = zip(self._mentions, self._values, self._between, self._between[1:], strict=False)
        sums = {row: parts.number for row, value, *both in sides for parts in both if parts.sum_to(value)}
        if sum(sums.values()) >= _FEWEST_PARTS and len(sums) >= _SHARE_THAT_MUST_AGREE * len(self._mentions):
            return Total(min(sums), f"its label says so and its {name} is the sum of its neighbours")
        return None

    def last(self, name: str, unlabelled: int | None) -> Total | None:
        # A mean or a remark may follow the sum, so it is the largest of the last rows.
        place = int(np.nan_to_num(np.abs(self._last)).argmax())
        row, above = self._ending + place, self._above.plus(self._last[:place])
        if np.count_nonzero(~np.isnan(self._last[place + 1 :])) > _MOST_AFTER_SUM:
            return None
        is_sum = above.sum_to(self._last[place], _ROUNDING if row == unlabelled else _EXACT, _FEWEST_SUMMED)
        return Total(row, f"its {name} is the sum of those above") if is_sum else None


def _value(cell: str) -> float:
    value = cells.typed_number(cell)
    return np.nan if value is None else value


def by_label(first: Sequence[list[str]], last: Sequence[list[str]], length: int, names: list[str]) -> Total | None:
    """From a table's first rows and its last others, whichever columns are in use."""
    rows = [*first, *last]
    counts = Counter(itertools.chain.from_iterable(map(enumerate, rows)))
    totals = {key for key in counts if key[1] and not key[1][-1].isdigit() and cells.is_total(key[1])}

    def lone_word(row: list[str], statistics_too: bool) -> str | None:
        words = (key for key in enumerate(row) if key in totals or (statistics_too and cells.is_statistic(key[1])))
        return next((key[1] for key in words if counts[key] == 1), None)

    # Totals open or close a table. Only other summaries and remarks come after them.
    found = Total(0, f"it says {word!r}") if (word := lone_word(rows[0], False)) else None
    for row, texts in zip(range(length - 1, -1, -1), rows[::-1][:_LAST_ROWS], strict=False):
        if word := lone_word(texts, True):
            found = Total(row, f"it says {word!r}")
        elif any(map(cells.is_number, texts)):
            break
    if found or not (said := [row for row, texts in enumerate(first) if not totals.isdisjoint(enumerate(texts))]):
        return found
    # A column of rates does not add up, but another column may show what the row is.
    for name, column in zip(names, zip(*first, strict=True), strict=False):
        sums = Sums(said, len(first))
        sums.add(np.array(list(map(_value, column))))
        if found := sums.labelled(name):
            break
    return found
