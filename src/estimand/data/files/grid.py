"""The table among the rows of delimited text or a sheet. Every line is one of its rows, a counted skip, or an error."""

import itertools
import re
import statistics
from collections import deque
from collections.abc import Collection, Iterator

import numpy as np

from estimand.data.files import arrays, cells
from estimand.data.files.cuts import CutNumbers
from estimand.data.files.delimited import NO_SEPARATOR, Delimited
from estimand.data.files.header import could_be_data, find_header, table_width
from estimand.data.files.options import FIRST_FULL_ROW, FileError, NoDataRowsError, Options
from estimand.data.files.records import Batch, Record, Records, Skipped
from estimand.data.files.source import check_width

_HEAD_ROWS = 200
_MOST_FOOTNOTES = 20
# Below its names, USGS's RDB format has each column's width and type.
_RDB_TYPE = re.compile(r"\d*[sdn]", re.IGNORECASE)
_VALUE_AND_UNIT = re.compile(r"\W*\d\S*(?: \S+)?")


def _is_footnote(texts: list[str], length: int) -> bool:
    is_prose = texts[0].count(" ") > 2 or ": " in texts[0]
    return not any(texts[1:]) and (length == 1 or is_prose) and not _VALUE_AND_UNIT.fullmatch(texts[0])


class CellGrid:
    """`names` has "" for a column without one. `notes` and the skips are complete once `batches` has ended."""

    def __init__(self, records: Records, options: Options, wanted: Collection[str], notes: list[str]) -> None:
        self._records, self._options, self._wanted, self._notes = records, options, wanted, notes
        self.word, self.comments = records.word, records.comments
        self.empty, self.footnotes, self._short = Skipped(), Skipped(), Skipped()
        head, header, body = self._layout()
        if self._has_one_column_with_commas(header, body):
            assert isinstance(records, Delimited)
            records.divide_at(NO_SEPARATOR)
            head, header, body = self._layout()
        self.separator, self.has_header = records.separator, header is not None
        self.names = list(header.cells) if header else [""] * max(record.extent for record in body)
        if header and self._has_row_names(header, body):
            self.names.insert(0, "")
            notes.append("The header is one name short, so the first column is read as the rows' names.")
        check_width(len(self.names))
        self._note_doubts(head, header, body)
        if header and body and self._describes_columns(header, body):
            notes.append(f"Skipped {self.word} {body[0].line}, which describes the columns.")
            header = body.pop(0)
        self.first_line = header.end + 1 if header else body[0].line
        self._usual_length = statistics.mode(len(record.cells) for record in body) if body else len(self.names)

    def _layout(self) -> tuple[list[Record], Record | None, list[Record]]:
        line = self._options.header
        head = self._records.head(_HEAD_ROWS + max(line or 0, 0))
        if not (rows := [record for record in head if not record.is_comment]):
            raise NoDataRowsError(
                f"it has only comments{self._options.if_comments_are_rows()}" if head else "it is empty"
            )
        if line is None:
            header = find_header(head, self._wanted)
        elif line == FIRST_FULL_ROW:
            # R leaves out the name of the first column.
            width = table_width(rows)
            header = next(row for row in rows if len(row.cells) + row.starts_quoted >= width)
        elif (header := next((record for record in head if record.line == line), None)) is None and line:
            raise FileError(f"{self.word} {line} is empty, so it cannot be the header")
        return head, header, [row for row in rows if not header or row.line > header.end]

    def _has_one_column_with_commas(self, header: Record | None, body: list[Record]) -> bool:
        if self._records.separator != "," or self._options.separator:
            return False
        one_name = header.extent == 1 if header else self._options.decimal == ","
        joined = [",".join(record.cells) for record in body if record.extent > 1]
        is_r = any(record.starts_quoted and record.extent > 1 for record in body)
        return one_name and bool(joined) and not is_r and all(map(cells.is_number, joined))

    def _has_row_names(self, header: Record, body: list[Record]) -> bool:
        """As R's write.table leaves them: quoted as the names are, or else the rows' numbers."""
        if not body or any(len(row.cells) != len(header.cells) + 1 for row in body):
            return False
        firsts = [row.cells[0] for row in body]
        if len(set(firsts)) < len(firsts) or not any(row.cells[-1] for row in body):
            return False
        if header.starts_quoted and all(row.starts_quoted for row in body):
            return True
        return self.separator in (" ", "\t") and firsts == [str(row + 1) for row in range(len(body))]

    def _describes_columns(self, header: Record, body: list[Record]) -> bool:
        first = body[0].cells
        if header.cells[0].startswith("#") and first[0].startswith("#"):
            # Units, behind the same mark as the names.
            return not any(map(cells.is_value, first)) and not any(row.cells[0].startswith("#") for row in body[1:])
        is_typed = [all(map(_RDB_TYPE.fullmatch, row.cells)) for row in body[:2]]
        return self.separator == "\t" and is_typed[0] and not any(is_typed[1:])

    def _note_doubts(self, head: list[Record], header: Record | None, body: list[Record]) -> None:
        line, word, say = (header or body[0]).line, self.word, self._options.say
        if self._options.header is None:
            only_whole_number = [record for record in body if record.cells[0].isdecimal()] == body[:1] != body
            if not header and len(self.names) == 1 and only_whole_number:
                self._notes.append(f"Read {word} {line} as a value; if it is a name, give {say('header', line)}.")
            is_wanted = not set(map(cells.name_key, self.names)).isdisjoint(map(cells.name_key, self._wanted))
            if header and not is_wanted and could_be_data(header, body):
                self._notes.append(f"Read {word} {line} as the header; if it is data, give {say('header', 0)}.")
        if not header and len(self.names) > 1 and not self._options.for_scan:
            self._notes.append("Found no header, so the columns are named 1, 2, and so on.")
        if above := [record for record in head if record.line < line]:
            first, last = above[0].line, above[-1].end
            lines = f"{word} {first}" if first == last else f"{word}s {first} to {last}"
            could_be_rows = not header and any(own.is_comment and len(own.cells) == len(self.names) for own in above)
            advice = self._options.if_comments_are_rows() * could_be_rows
            self._notes.append(f"Skipped {lines}, above the table{advice}.")

    def _without_empty_rows(self, batch: Batch) -> Batch:
        # In a single column, a quoted empty cell is how a missing value is written.
        rows = np.flatnonzero(batch.lengths != 1) if len(self.names) == 1 else np.arange(len(batch.lines))
        for column in batch.columns:
            if not len(rows := rows[arrays.is_blank(arrays.take(column, rows))]):
                return batch
        self.empty.add(int(batch.lines[rows[0]]), len(rows))
        return batch.take(np.delete(np.arange(len(batch.lines)), rows))

    def _filled_batches(self) -> Iterator[Batch]:
        width, say = len(self.names), self._options.say
        for batch in map(self._without_empty_rows, self._records.batches(self.first_line, width, self._usual_length)):
            is_long = np.zeros(len(batch.lines), bool)
            for column in batch.columns[width:]:
                is_long |= ~arrays.is_blank(column)
            if is_long.any():
                raise FileError(
                    f"{self.word} {batch.lines[is_long][0]} has more cells than the {width} columns; a separator "
                    f"inside a cell needs quotes around that cell (see also {say('header')} and {say('separator')})"
                )
            if len(batch.lines):
                yield batch._replace(columns=batch.columns[:width])

    def _rejoined(self, texts: list[str], length: int) -> list[str]:
        """Where spaces divide cells, they also cut up a line of prose."""
        is_cut = self.separator == " " and length < len(self.names)
        is_words = texts[0].endswith(":") or not any(map(cells.is_value, texts))
        return [" ".join(texts[:length])] if is_cut and is_words else texts

    def _without_footnotes(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        waiting: deque[Batch] = deque()
        for batch in batches:
            waiting.append(batch)
            while sum(len(later.lines) for later in waiting) - len(waiting[0].lines) >= _MOST_FOOTNOTES:
                yield waiting.popleft()
        ending: list[tuple[int, bool]] = []
        for batch in waiting if len(self.names) > 1 else ():
            rows = np.arange(len(batch.lines))[-_MOST_FOOTNOTES:]
            texts = map(self._rejoined, batch.texts(rows), batch.lengths[rows])
            ending += zip(batch.lines[rows].tolist(), map(_is_footnote, texts, batch.lengths[rows]), strict=True)
        ending = ending[-_MOST_FOOTNOTES:]
        footnotes = [line for line, _ in itertools.takewhile(lambda row: row[1], reversed(ending))]
        if 0 < len(footnotes) < len(ending):
            self.footnotes.add(footnotes[-1], len(footnotes))
            kept = (batch.take(np.flatnonzero(batch.lines < footnotes[-1])) for batch in waiting)
            waiting = deque(batch for batch in kept if len(batch.lines))
        yield from waiting

    def _run_on(self, batch: Batch) -> int | None:
        """The first line of a quoted cell that could be several rows."""
        found = []
        for column in batch.columns if self.separator else ():
            if arrays.may_have_line_ends(column):
                is_row = arrays.matching(column, r"[\r\n]") & arrays.matching(column, rf"\Q{self.separator}\E")
                found += batch.lines[is_row][:1].tolist()
        return min(found, default=None)

    def batches(self) -> Iterator[Batch]:
        """They have a column for each name."""
        needed = max((index for index, name in enumerate(self.names, 1) if name or not self.has_header), default=1)
        in_doubt = self.separator == "," and not self._options.separator
        cuts, run_on = CutNumbers(len(self.names), needed) if in_doubt else None, None
        for batch in self._without_footnotes(self._filled_batches()):
            if len(short := batch.lines[batch.lengths < needed]):
                self._short.add(int(short[0]), len(short))
            if cuts:
                cuts.add(batch)
            run_on = run_on or self._run_on(batch)
            yield batch
        if cuts and (line := cuts.first_line()):
            raise FileError(
                f"line {line} seems to have a number that its own comma cuts in two, as in 1,234; "
                f"put quotes around it, or give {self._options.say('separator', ',')} if every comma divides cells"
            )
        self._note_skips(run_on)

    def refuse_shifted_rows(self) -> None:
        """Spaces leave no trace of a blank cell, so those after it would be read in the wrong columns."""
        if self.separator == " " and (line := self._short.first):
            raise FileError(
                f"line {line} has fewer cells than the {len(self.names)} columns, and spaces do not show which is "
                "blank; write NA in each blank cell and quotes around a name with a space, or leave the line out with "
                + self._options.say("drop_lines", line)
            )

    def _note_skips(self, run_on: int | None) -> None:
        def where(skipped: Skipped) -> str:
            return f"{self.word} {skipped.first}" + f", the first of {skipped.count:,}" * (skipped.count > 1)

        if run_on:
            self._notes.append(
                f"A quoted cell runs on from line {run_on}; if the next lines are rows, remove its quotes."
            )
        if self.comments.count:
            advice = self._options.if_comments_are_rows() * self.comments.could_be_rows
            self._notes.append(f"Skipped a comment in the table, at {where(self.comments)}{advice}.")
        if self.footnotes.count:
            self._notes.append(f"Skipped the text below the table, from {self.word} {self.footnotes.first}.")
        if short := self._short.count:
            more = f", the first of {short:,}" * (short > 1)
            place = f"{self.word.capitalize()} {self._short.first}"
            self._notes.append(f"{place} ends early{more}; the last cells count as missing.")
