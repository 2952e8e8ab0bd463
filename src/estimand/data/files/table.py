"""A file's columns as numbers, times of day or labels. A cell that is in doubt raises an error that names its line."""

import difflib
import re
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn

import numpy as np

from estimand.data.files import cells
from estimand.data.files.load import Cells
from estimand.data.files.source import FileError, Options
from estimand.numerics.types import Array

if TYPE_CHECKING:
    import pyarrow as pa

Kind = Literal["numbers", "clock", "flags", "dates", "labels", "empty"]

_SAMPLED_CELLS = 200
_BATCH_CELLS = 1 << 18
_LAST_ROWS = 8
_MOST_LISTED = 12
_FEWEST_SUMMED = 4


class Column(NamedTuple):
    """Missing values are NaN, or None among labels. Clock times are in hours."""

    kind: Kind
    values: Array


def _listed(names: list[str]) -> str:
    return ", ".join(name[:40] for name in names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)


class FileTable:
    """The table in a file, or on standard input for "-". `wanted` names help to find its header.

    `notes` gathers everything that was skipped or assumed, for the user to see.
    """

    def __init__(self, path: str, options: Options | None = None, wanted: Collection[str] = ()) -> None:
        self._options = options or Options()
        self._missing = {cells.tidy(text).lower() for text in self._options.missing}
        self._cells = Cells(path, self._options, wanted)
        self.names, self.notes = self._cells.names, self._cells.notes
        self.place, self.digests, self._query = self._cells.place, self._cells.digests, self._cells.query
        self.database = self._cells.database
        # A program that writes Parquet or JSON adds no totals.
        self._may_have_totals = self._cells.separator is not None and not self._options.keep_totals
        if self._may_have_totals:
            self._refuse_labelled_totals()

    def __len__(self) -> int:
        return self._cells.length

    def text_batches(self) -> Iterator["pa.RecordBatch"]:
        """Every cell as it was written, in order, in batches of bounded size: for giving the rows back unchanged.

        A batch has a column of strings for each of `names`, called c0, c1, ... A cell that its row lacks is null.
        Use this, and not `database`, which is not part of the table's interface.
        """
        columns = ", ".join(f"c{index}::varchar as c{index}" for index in range(len(self.names)))
        rows = self.database.cursor().sql(f"select {columns} from cells")
        yield from rows.to_arrow_reader(max(_BATCH_CELLS // len(self.names), 1))

    def matches(self, name: str) -> list[int]:
        """The columns of that name: spelled exactly so, or else in any letter case."""
        exact = [index for index, own in enumerate(self.names) if own == name]
        return exact or [index for index, own in enumerate(self.names) if cells.name_key(own) == cells.name_key(name)]

    def find(self, name: str | None) -> int:
        """A column by name or position. Without either, the only one that could be meant."""
        if name is None:
            return self._only_column()
        found = self.matches(name)
        if len(found) > 1:
            places = " and ".join(str(index + 1) for index in found)
            raise FileError(f"columns {places} are both named {name!r}; give the position of the one that you mean")
        if found or (name.isdecimal() and 1 <= int(name) <= len(self.names)):
            return found[0] if found else int(name) - 1
        keys = {cells.name_key(own): own for own in self.names}
        close = difflib.get_close_matches(cells.name_key(name), keys, n=1)
        hint = f"did you mean {keys[close[0]]!r}?" if close else f"the columns are {_listed(self.names)}."
        raise FileError(" ".join([f"there is no column {name!r}; {hint}", *self.notes]).rstrip("."))

    def name(self, name: str | None) -> str:
        """As the file spells it."""
        return self.names[self.find(name)]

    def _only_column(self) -> int:
        if len(self.names) == 1:
            return 0
        kinds = [self._kind(index) for index in range(len(self.names))] if len(self.names) <= 50 else []
        filled = [index for index, kind in enumerate(kinds) if kind != "empty"]
        measured = [index for index in filled if kinds[index] in ("numbers", "clock")]
        if len(measured or filled) == 1:
            self._note(f"Used the column {self.names[(measured or filled)[0]]}.")
            return (measured or filled)[0]
        doubt = not self._cells.has_header and len(self.names) == 2 and self._cells.separator == ","
        hint = "; if it is one column with decimal commas, give --decimal ," * doubt
        raise FileError(f"name the column to use, one of {_listed(self.names)}{hint}")

    def column(self, name: str | None, *, dated_times: bool = False) -> Column:
        """A column as whatever most of its cells are. With `dated_times`, timestamps give their time of day."""
        index = self.find(name)
        kind = self._kind(index)
        if kind == "dates" and dated_times:
            kind = "clock"
        if kind == "labels":
            return Column(kind, self.labels(name))
        if kind == "dates":
            row, text = self._first(index, "regexp_matches(cell, '[0-9]')")
            advice = "--period 24 fits their times of day" if cells.hour(text, True) is not None else "convert them"
            self._refuse(index, row, text, f"but dates are not numbers; {advice}", droppable=False)
        if kind == "clock":
            values = self._converted(index, "null", self._hour, "a time of day")
            self._note(f"Read {self.names[index]} as times of day, in hours.")
        elif kind == "flags":
            flags = cells.FLAGS | {"1": 1.0, "0": 0.0}
            values = self._converted(index, "null", lambda text: flags.get(text.lower()), "true or false")
        else:
            values = self._numbers(index)
        return Column(kind, values)

    def numbers(self, name: str | None, *, dated_times: bool = False) -> Array:
        index = self.find(name)
        if self._kind(index) == "labels":
            return self._numbers(index)
        return self.column(name, dated_times=dated_times).values

    def labels(self, name: str | None) -> Array:
        levels, codes = self._levels(self.find(name))
        return np.array(levels, dtype=object)[codes]

    def keys(self, name: str) -> Array:
        """Labels, but whole numbers sort as numbers, unless that would lose a leading zero."""
        levels, codes = self._levels(self.find(name))
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", level) for level in levels if level):
            levels = [level and int(level) for level in levels]
        return np.array(levels, dtype=object)[codes]

    def categories(self, name: str | None) -> Array:
        """Numbers if the column has nothing else, so that they keep their order, and otherwise labels."""
        levels, codes = self._levels(self.find(name))
        if all(cells.is_number(level) or self._is_missing(level) for level in levels if level):
            return self.numbers(name)
        return np.array(levels, dtype=object)[codes]

    def _where(self, index: int, condition: str, limit: int) -> list[tuple[int, str]]:
        found = f"select row, cell from (select rowid as row, c{index}::varchar as cell from cells) where {condition}"
        return [(row, cells.tidy(text)) for row, text in self._query(f"{found} limit {limit}").fetchall()]

    def _first(self, index: int, condition: str) -> tuple[int, str]:
        return next(iter(self._where(index, condition, 1)), (-1, ""))

    def _hour(self, text: str) -> float | None:
        # A workbook does not tell midnight from a bare date.
        is_midnight = self._cells.is_workbook and re.fullmatch(r"\d{4}-\d\d-\d\d", text)
        return 0.0 if is_midnight else cells.hour(text, True)

    def _is_missing(self, text: str) -> bool:
        return text.lower() in cells.NO_NUMBER or text.lower() in self._missing

    def _kind(self, index: int) -> Kind:
        sampled = self._where(index, "lower(trim(cell)) not in ('', 'na', 'n/a', 'nan', 'null', '-')", _SAMPLED_CELLS)
        texts = [text for _, text in sampled if not self._is_missing(text)]
        if not texts:
            return "empty"
        tests: dict[Kind, Callable[[str], object]] = {
            "dates": cells.is_date,
            "clock": lambda text: re.match(r"\d+:\d\d", text) or cells.hour(text) is not None,
            "numbers": lambda text: cells.is_number(text) or cells.is_quantity(text),
        }
        if all(text.lower() in cells.FLAGS for text in texts):
            return "flags"
        return next(
            (kind for kind, test in tests.items() if 2 * sum(map(bool, map(test, texts))) >= len(texts)), "labels"
        )

    def _refuse(self, index: int, row: int, text: str, cause: str, droppable: bool = True) -> NoReturn:
        place = self.place(row)
        if droppable and self._cells.separator is not None and not place.startswith("item"):
            cause += f", or leave it out with --drop-lines {place.split()[-1]}"
            cause += f"; if it is a name, give --header {place.split()[-1]}" * (row == 0 and not self._cells.has_header)
        raise FileError(f"{place}: {self.names[index]} is {text[:60]!r}, {cause}", row)

    def _distinct(self, index: int, condition: str) -> tuple[Array, Array, list[str]]:
        """The rows that meet the condition, each one's place among the distinct texts, and those texts."""
        chosen = f"(select rowid as row, c{index}::varchar as cell from cells where {condition})"
        numbered = f"select cell, row_number() over (order by min(row)) - 1 as code from {chosen} group by cell"
        self._query(f"create or replace table texts as {numbered}")
        texts = self._query("select cell from texts order by code").fetchnumpy()["cell"].tolist()
        found = self._query(f"select row, code from {chosen} join texts using (cell)").fetchnumpy()
        return found["row"], found["code"], texts

    def _converted(self, index: int, quick: str, convert: Callable[[str], float | None], what: str) -> Array:
        """The SQL `quick` converts the plain cells, and `convert` those for which it gives null."""
        values = self._query(f"select coalesce({quick}, 'nan'::double) as x from cells").fetchnumpy()["x"].copy()
        if not np.isnan(values).any():
            return values
        rows, codes, texts = self._distinct(index, f"({quick}) is null and c{index} is not null")
        converted = np.empty(len(texts))
        for code, text in enumerate(map(cells.tidy, texts)):
            if (value := np.nan if self._is_missing(text) else convert(text)) is None:
                self._refuse(index, int(rows[codes == code].min()), text, self._cause(index, text, what))
            converted[code] = value
        values[rows] = converted[codes]
        return values

    def _cause(self, index: int, text: str, what: str) -> str:
        if what != "a number":
            return f"which is not {what}; correct it"
        if cells.is_number(text):
            return "whose decimal mark or sign is not that of the other numbers; correct it"
        if cells.name_key(text) == cells.name_key(self.names[index]):
            return "which repeats the header; remove it"
        if text.startswith(tuple("<>≤≥")):
            return "a limit and not a value; put such limits in two columns and give --upper"
        if " " in text and all(map(cells.is_number, text.split())):
            return "which is several numbers; if spaces divide the columns, give --separator space"
        if not text.isascii() and any("--encoding" in note for note in self.notes):
            return "which is not a number; if it looks garbled give --encoding, such as utf-8"
        if cells.is_quantity(text):
            return "a number with text beside it; remove the text"
        return "which is not a number; correct it, name it with --missing"

    def _clue(self, index: int) -> str | None:
        telling = f"regexp_matches(cell, '[.,]') and not regexp_matches(cell, '{cells.EITHER_MARK}')"
        return next(filter(None, (cells.decimal_mark(text) for _, text in self._where(index, telling, 20))), None)

    @cached_property
    def _clues(self) -> set[str | None]:
        return set(map(self._clue, range(min(len(self.names), 50)))) - {None}

    def _decimal(self, index: int) -> str:
        if mark := self._options.decimal or self._clue(index):
            return mark
        doubtful = f"regexp_matches(cell, '{cells.EITHER_MARK}')"
        row, text = self._first(index, f"contains(cell, ',') and {doubtful}")
        if row < 0:
            row, text = self._first(index, f"contains(cell, '.') and {doubtful}")
            # A program that writes 1.200 for 1.2 would not write 980 for 980.000.
            padded = (
                self._first(index, "cell like '%.__0'")[0] >= 0
                and self._first(index, "regexp_full_match(cell, '-?[1-9][0-9]*')")[1]
            )
            if row < 0 or not (
                self._cells.separator == ";"
                or (padded and (self._cells.separator not in (",", None) or len(self.names) == 1))
                or (self._cells.separator is not None and self._clues == {","})
            ):
                return "."
        if len(self._clues) == 1:
            return str(*self._clues)
        readings = " or ".join(f"{cells.number(text, mark):g}" for mark in ".," if cells.number(text, mark) is not None)
        return self._refuse(
            index, row, text, f"which could be {readings}; give --decimal . or --decimal ,", droppable=False
        )

    def _numbers(self, index: int) -> Array:
        cell = f"c{index}"
        if self._query(f"select typeof({cell}) from cells limit 1").fetchone()[0] != "VARCHAR":
            values = self._query(f"select coalesce({cell}::double, 'nan') as x from cells").fetchnumpy()["x"].copy()
            return self._without_codes(values, self._options.decimal or ".")
        self._refuse_spaced_columns()
        self._refuse_spill(index)
        decimal, signs = self._decimal(index), set[str]()

        def convert(text: str) -> float | None:
            signs.update(cells.sign(text))
            return cells.number(text, decimal) if len(signs) < 2 else None

        values = self._converted(index, cells.plain_number_sql(cell, decimal), convert, "a number")
        values = self._without_codes(values, decimal)
        if (
            "%" in signs
            and (bare := self._first(index, "regexp_full_match(cell, '[0-9.,+ -]*[1-9][0-9.,]* *')"))[0] >= 0
        ):
            self._refuse(index, *bare, "without the % that other cells have; write them alike")
        if signs:
            self._note(f"Read {self.names[index]} without its {signs.pop()} signs.")
        if self._may_have_totals:
            self._refuse_sums(index, values)
        return values

    def _without_codes(self, values: Array, decimal: str) -> Array:
        """A number that stands for a missing value does so however it is written."""
        for text in self._missing:
            mark = cells.decimal_mark(text) or decimal
            values[values == (np.nan if (code := cells.number(text, mark)) is None else code)] = np.nan
        return values

    def _refuse_spaced_columns(self) -> None:
        if len(self.names) == 1 and not self._options.decimal and self._first(0, "cell not like '%_ _%'")[0] < 0:
            row, text = self._first(0, "regexp_full_match(trim(cell), '[-0-9.]+( [0-9.]+)+')")
            if cells.is_number(text):
                cause = "which could be one number or several; give --decimal . for one, or --separator space"
                self._refuse(0, row, text, cause, droppable=False)

    def _refuse_spill(self, index: int) -> None:
        """Into a last column that is otherwise empty, in a row that is no longer than the others."""
        if index != len(self.names) - 2 or not self._cells.commas_in_doubt:
            return
        filled = f"from cells where c{index + 1} <> ''"
        whole = f"select 1 {filled} and concat(c{index}, ',', c{index + 1}) not similar to ? limit 1"
        if not self._query(whole, cells.CUT_NUMBER).fetchone():
            # A number's thousands are far smaller than the column's other values.
            median = f"select median(try_cast(c{index} as double))"
            is_small = f"4 * ({median} {filled}) >= ({median} from cells) is not true"
            first, is_cut = self._query(
                f"select min(rowid), 2 * count(*) < {len(self)} and {is_small} {filled}"
            ).fetchone()
            if first is not None and is_cut:
                raise self._cells.cut_number(first)

    def _levels(self, index: int) -> tuple[list[Any], Array]:
        """The labels, with None for a missing one, and each row's place among them."""
        rows, codes, texts = self._distinct(index, f"c{index} is not null")
        absent = cells.NO_LABEL | self._missing
        levels = [None if text.lower() in absent else text for text in map(cells.label, texts)]
        spellings: dict[str, str] = {}
        for level in filter(None, levels):
            if (first := spellings.setdefault(cells.name_key(level).rstrip("."), level)) != level:
                self._note(f"{self.names[index]} has both {first!r} and {level!r}, which count as different labels.")
                break
        if "NA" in levels:
            self._note(f"NA counts as a label in {self.names[index]}; --missing NA leaves it out.")
        places = np.full(len(self), len(levels))
        places[rows] = codes
        return [*levels, None], places

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _refuse_total(self, row: int, cause: str) -> NoReturn:
        place = self.place(row)
        raise FileError(
            f"{place} looks like a total row, since {cause}; "
            f"leave it out with --drop-lines {place.split()[-1]}, or keep it with --keep-totals",
            row,
        )

    def _refuse_labelled_totals(self) -> None:
        ending = len(self) - _LAST_ROWS
        columns = ", ".join(f"c{index}" for index in range(min(len(self.names), 50)))
        rows = self._query(f"select rowid, {columns} from cells where rowid < 500 or rowid >= {ending}").fetchall()
        for row, *texts in rows:
            for index, text in enumerate(texts):
                if not text or text[-1].isdigit() or len(self.names) == 1:
                    continue
                # "Average" may be a label like any other, but then it comes up more than once.
                summary = row >= ending and cells.is_statistic(text.strip())
                if cells.is_total(text.strip()) or (summary and self._is_odd_one_out(index, text)):
                    self._refuse_total(row, f"it says {text.strip()!r}")

    def _is_odd_one_out(self, index: int, text: str) -> bool:
        return self._query(f"select count(*) from cells where c{index} = ?", text).fetchone()[0] == 1

    @cached_property
    def _rows_that_mention_totals(self) -> list[int]:
        first = [f"c{index}" for index in range(min(len(self.names), 3))]
        found = (f"({cell} >= 'A' or {cell} like '% %') and regexp_matches(lower({cell}), $1)" for cell in first)
        edge = r"[^a-z\x{c0}-\x{2fff}\x{3040}-\x{feff}]"  # no letter; \PL takes 10 ms to compile
        word = f"(?:^|{edge})(?:{cells.TOTAL}|all|overall)(?:$|{edge})"
        rows = self._query(f"select rowid as row from cells where {' or '.join(found)} limit 1000", word)
        return rows.fetchnumpy()["row"].tolist()

    @np.errstate(all="ignore")
    def _refuse_sums(self, index: int, values: Array) -> None:
        def is_sum(row: int, parts: Array, tolerance: float, fewest: int) -> bool:
            own = abs(values[row])
            # Among values of both signs, an ordinary one can equal the sum by chance.
            is_near = abs(values[row] - np.nansum(parts)) < tolerance * own
            return bool(is_near and np.count_nonzero(np.abs(parts) > 0) >= fewest and own > np.nanmax(np.abs(parts)))

        # "North total" may be a name like any other, so its value decides. The parts may have been rounded.
        edges = [-1, *self._rows_that_mention_totals, len(values)]
        sums = [
            row
            for before, row, after in zip(edges, edges[1:], edges[2:], strict=False)
            if is_sum(row, values[before + 1 : row], 0.01, 2) or is_sum(row, values[row + 1 : after], 0.01, 2)
        ]
        # Among many such names, a few match by chance.
        if sums and 3 * len(sums) >= len(self._rows_that_mention_totals):
            self._refuse_total(sums[0], f"its label says so and its {self.names[index]} is the sum of its neighbours")
        # A mean or a remark may follow the sum, so it is the largest of the last rows.
        ending = np.nan_to_num(np.abs(values[-_LAST_ROWS:]))
        row = len(values) - len(ending) + int(ending.argmax())
        if not is_sum(row, values[:row], 0.01, _FEWEST_SUMMED) or np.count_nonzero(~np.isnan(values[row:])) > 3:
            return
        is_unlabelled = self._first(0, "trim(coalesce(cell, '')) = ''")[0] == row
        if is_unlabelled or is_sum(row, values[:row], 1e-6, _FEWEST_SUMMED):
            self._refuse_total(row, f"its {self.names[index]} is the sum of those above")
