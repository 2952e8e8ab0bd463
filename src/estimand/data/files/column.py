"""The cells of one column: finding some, converting them all, and refusing one by its line."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from estimand.data.files import arrays, cells, convert
from estimand.data.files.ahead import map_ahead
from estimand.data.files.kinds import Kind, column_kind
from estimand.data.files.load import CellSource, as_text
from estimand.data.files.options import CellError, Options
from estimand.data.status import code_of, meanings
from estimand.numerics.types import Array

# What is looked for is most often among so many first cells.
_FIRST_SOUGHT = 20


class CellColumn:
    """Its cells come in chunks. All the columns of a text file or a sheet are cut at the same rows."""

    def __init__(self, source: CellSource, index: int, name: str, options: Options) -> None:
        self.source, self.index, self.name, self.options = source, index, name, options

    @cached_property
    def kind(self) -> Kind:
        return column_kind(self.source.chunks(self.index), self.options.is_missing)

    def text_chunks(self) -> Iterator[pa.Array]:
        """The cells as they were written."""
        return map(as_text, self.source.chunks(self.index))

    def label_chunks(self, quietly: bool = False) -> Iterator[pa.Array]:
        """Tidied, and null where they are missing."""
        for chunk in self.text_chunks():
            found = convert.labels(chunk, cells.NO_LABEL | self.options.missing_words)
            if not quietly and arrays.to_numpy(pc.is_in(found, value_set=arrays.from_texts(["NA"]))).any():
                advice = self.options.say("missing", "NA")
                self.source.note(f"NA counts as a label in {self.name}; {advice} leaves it out.")
            yield found

    def flag_chunks(self) -> Iterator[Array]:
        """With 1 for true and 0 for false."""
        flags = cells.FLAGS | {"1": 1.0, "0": 0.0}
        return self.converted(lambda text: flags.get(text.lower()), lambda _: "which is not true or false; correct it")

    def converted(
        self, value_of: Callable[[str], float | None], cause_of: Callable[[str], str], decimal: str | None = None
    ) -> Iterator[Array]:
        """With a `decimal` mark, plain numbers are converted in bulk, and `value_of` gets only the other cells."""

        def quickly(chunk: pa.Array) -> tuple[pa.Array, Array]:
            return chunk, convert.plain_numbers(chunk, decimal) if decimal else np.full(len(chunk), np.nan)

        start = 0
        for chunk, values in map_ahead(quickly, self.text_chunks()):
            if len(rows := np.flatnonzero(np.isnan(values))):
                texts, codes = convert.distinct(arrays.take(chunk, rows))
                converted = np.empty(len(texts))
                for code, text in enumerate(map(cells.tidy, texts)):
                    if (value := np.nan if self.options.is_missing(text) else value_of(text)) is None:
                        self.refuse(start + int(rows[codes == code][0]), text, cause_of(text))
                    converted[code] = value
                values[rows] = converted[codes]
            start += len(chunk)
            yield values

    def whole(self, chunks: Iterator[Array]) -> Array:
        values, start = np.empty(self.source.length), 0
        for chunk in chunks:
            values[start : (start := start + len(chunk))] = chunk
        return values

    def spellings(self) -> set[str]:
        """The distinct cells, but for those that are missing if the categories are numbers."""
        texts = {text for chunk in self.text_chunks() for text in convert.distinct(chunk)[0]}
        absent = cells.NO_CATEGORY | self.options.missing_words
        return {text for text in map(cells.tidy, texts) if text.lower() not in absent}

    def levels(self, quietly: bool = False) -> tuple[list[str], Array]:
        """The labels, and each row's place among them, or -1 if it has none. `quietly` leaves no notes."""
        places: dict[str, int] = {"": -1}
        codes, start = np.empty(self.source.length, np.int32), 0
        for chunk in self.label_chunks(quietly):
            texts, own = convert.distinct(chunk)
            known = np.array([places.setdefault(text, len(places) - 1) for text in texts], np.int32)
            codes[start : (start := start + len(chunk))] = known[own]
        levels, spellings = list(places)[1:], dict[str, str]()
        for level in () if quietly else levels:
            if (first := spellings.setdefault(cells.name_key(level).rstrip("."), level)) != level:
                but = ", but as one status code" * (code_of(level) in meanings(map(code_of, levels)))
                self.source.note(f"{self.name} has both {first!r} and {level!r}, which count as different labels{but}.")
                break
        return levels, codes

    def where(self, pattern: str, needs: str = "", unless: str = "") -> Iterator[tuple[int, str]]:
        """The rows and cells that have a pattern, `unless` they have that one. It `needs` one of some characters."""
        start = 0
        for chunk in self.text_chunks():
            codes = arrays.offsets_and_bytes(chunk)[1]
            if not needs or any((codes == ord(character)).any() for character in needs):
                for first, part in ((0, chunk[:_FIRST_SOUGHT]), (_FIRST_SOUGHT, chunk[_FIRST_SOUGHT:])):
                    found = arrays.matching(part, pattern)
                    for row in np.flatnonzero(found & ~arrays.matching(part, unless) if unless else found):
                        yield start + first + int(row), cells.tidy(part[row].as_py())
            start += len(chunk)

    def first(self, pattern: str, needs: str = "", unless: str = "") -> tuple[int, str] | None:
        return next(self.where(pattern, needs, unless), None)

    def refuse(self, row: int, text: str, cause: str, droppable: bool = True) -> NoReturn:
        source, say = self.source, self.options.say
        # A fit without the values that lie beyond a limit is biased.
        droppable = droppable and not cells.is_limit(text) and cells.without_limit(text) == text
        if droppable and source.grid and source.grid.word != "item":
            cause += f", or leave it out with {say('drop_lines', line := source.line(row))}"
            cause += f"; if it is a name, give {say('header', line)}" * (row == 0 and not source.has_header)
        raise CellError(f"{source.place(row)}: {self.name} is {text[:60]!r}, {cause}", row)
