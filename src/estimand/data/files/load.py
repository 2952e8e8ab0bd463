"""Put a file's cells in a DuckDB table, and keep track of where each row came from."""

import csv
import glob
import hashlib
import itertools
import json
import re
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import duckdb

from estimand.data.files import cells, source
from estimand.data.files.header import Record, could_be_data, find_header, find_separator
from estimand.data.files.source import MOST_COLUMNS, MOST_LINE_BYTES, FileError, Options

_HEAD_ROWS = 200
_NO_SEPARATOR = "\x1f"
# A last row of our own. DuckDB drops whatever follows an unclosed quotation mark, and says nothing.
_END = "\x1e"
# A line that is no part of any JSON.
_REMARK = r"[ \t]*(?:#|//|```).*"
_SPACES = " \t\n\xa0\u3000"


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


# Parquet is read as its columns are asked for, so damage can show late.
ReadError = duckdb.Error


def connect(scratch: str) -> Any:
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": scratch})
    return database.execute("set enable_progress_bar = false")


class Cells:
    """A file as the table `cells`, whose columns are c0, c1, ... whatever their `names`, so no name enters a query."""

    def __init__(self, path: str, options: Options, wanted: Collection[str]) -> None:
        self.names: list[str] = []
        self.notes: list[str] = []
        self.separator: str | None = None
        self.has_header, self.is_workbook = True, False
        self._options, self._wanted = options, wanted
        self._text, self._first_line, self._word = "", 1, "line"
        self._scratch = tempfile.TemporaryDirectory(prefix="estimand-")
        self.database = connect(self._scratch.name)
        try:
            self._load(path)
            self.length: int = self.query("select count(*) from cells").fetchone()[0]
        except duckdb.Error as error:
            raise FileError(self._explained(error)) from None
        if not self.length:
            raise FileError("it has no rows of data")

    def query(self, sql: str, *values: Any) -> Any:
        return self.database.execute(sql, values)

    def place(self, row: int) -> str:
        """Where a row is in the file, such as "line 12"."""
        if self.separator is not None:
            lines: Iterator[int] = (record.line for record in self._records() if record.line >= self._first_line)
        else:
            lines = (number for number, line in enumerate(_lines(self._text), 1) if line.strip())
        line = next(itertools.islice(lines, row, None), None)
        return f"record {row + 1}" if line is None else f"{self._word} {line}"

    def digests(self, lengths: Collection[int]) -> dict[int, str]:
        """Of the first so many rows. They are the same for the same rows, however the file is named or packed."""
        row = ", ".join(f"c{column}" for column in range(len(self.names)))
        # Of each row's MD5, the first 60 bits.
        codes = self.query(f"select ('0x' || md5(concat_ws(chr(31), {row}))[:15])::bigint as code from cells")
        rows, running, found, done = codes.fetchnumpy()["code"].astype("<i8"), hashlib.sha256(), {}, 0
        for length in sorted(length for length in lengths if length <= self.length):
            running.update(rows[done:length].tobytes())
            found[length], done = running.hexdigest()[:32], length
        return found

    def _explained(self, error: Exception) -> str:
        message = str(error).replace(self._scratch.name, "")
        if line := re.search(r"CSV Error on Line: (\d+)", message):
            cause = (
                "has more cells than the header; a separator inside a cell needs quotes around that cell"
                if "Expected Number of Columns" in message
                else f"is longer than {MOST_LINE_BYTES // 2**20} MiB"
                if "Maximum line size" in message
                else "has a quotation mark that does not close its cell"
            )
            rows = (record.line for record in self._records(empty=True) if record.line >= self._first_line)
            return f"line {next(itertools.islice(rows, int(line[1]) - 1, None), line[1])} {cause}"
        if self.separator is None and "Malformed JSON" in message:
            for number, text in enumerate(_lines(self._text), 1):
                try:
                    json.loads(text.strip() or "0")
                except (ValueError, RecursionError):
                    return f"line {number} is not valid JSON"
        return "it cannot be read: " + re.sub(r'^[\w ]+Error: | in file "[^"]*"', "", message.splitlines()[0])

    def _stored(self, *contents: bytes) -> str:
        path = Path(self._scratch.name, "table")
        with path.open("wb") as file:
            file.writelines(contents)
        return glob.escape(str(path))

    def _refuse_options(self, names: Collection[str], kind: str) -> None:
        for field in fields(self._options):
            if field.name in names and getattr(self._options, field.name) != field.default:
                raise FileError(f"--{field.name.replace('_', '-')} does not apply to {kind}")

    def _load(self, path: str) -> None:
        on_disk = path != "-" and Path(path).is_file()
        if on_disk:
            with open(path, "rb") as file:
                on_disk = file.read(4) == source.PARQUET
        contents = source.PARQUET if on_disk else source.read_bytes(path)
        if contents.startswith(source.PARQUET):
            self._refuse_options({"header", "separator", "encoding", "drop_lines", "sheet", "keep_totals"}, "Parquet")
            stored = glob.escape(str(Path(path).resolve())) if on_disk else self._stored(contents)
            relation = self.database.read_parquet(stored, hive_partitioning=False)
            # A view, so that only the columns in use are read.
            columns, quoted = self._typed_columns(relation), stored.replace("'", "''")
            rows = f"read_parquet('{quoted}', hive_partitioning = false)"
            return self.query(f"create view cells as select {columns}, row_number() over () - 1 as rowid from {rows}")
        if contents.startswith((source.ZIP, source.OLD_WORKBOOK)):
            self._refuse_options({"separator", "encoding"}, "a workbook")
            text, self.notes = source.workbook_text(contents, self._options.sheet, self._wanted)
            self._word, self.is_workbook = "row", True
            return self._load_delimited(self._without_dropped(text), ",")
        self._refuse_options({"sheet"}, "a file that is not a workbook")
        text, encoding = source.decode(contents, self._options.encoding)
        del contents
        if not (self._options.encoding or encoding.startswith("utf")):
            self.notes.append(f"Read the text as {encoding}; if names look wrong, give --encoding.")
        text = self._without_dropped(text)
        if re.match(rf"(?:{_REMARK}\n|\n)*+" + r'\s*(?:\{\s*"|\[\s*(?:[{"]|[-+.\deE\s]+[],]))', text):
            self._refuse_options({"header", "separator", "keep_totals"}, "JSON")
            text = re.sub(rf"(?m)^{_REMARK}", "", text)
            self._text = text if text.lstrip().startswith("{") else ""
            # No date has this format, so dates stay as they were written, in their own time zone.
            as_written = {"date_format": "none", "timestamp_format": "none"}
            relation = self._as_rows(self.database.read_json(self._stored(text.encode()), sample_size=-1, **as_written))
            return relation.project(self._typed_columns(relation)).create("cells")
        return self._load_delimited(text, self._options.separator)

    def _without_dropped(self, text: str) -> str:
        if not (dropped := self._options.drop_lines):
            return text
        lines = text.split("\n", max(span.stop for span in dropped) - 1)
        if (last := max(span.start for span in dropped)) > len(lines):
            raise FileError(f"there is no {self._word} {last} to drop")
        for span in dropped:
            lines[span.start - 1 : span.stop - 1] = [""] * len(lines[span.start - 1 : span.stop - 1])
        return "\n".join(lines)

    def _as_rows(self, relation: Any) -> Any:
        """One JSON object may hold the columns."""
        if any(kind.id != "list" for kind in relation.types) or relation.shape[0] > 1:
            return relation
        self._text = ""
        return relation.project(", ".join(f"unnest({name}) as {name}" for name in map(_quoted, relation.columns)))

    def _typed_columns(self, relation: Any) -> str:
        """Name the columns, and return the SQL that selects them."""

        def leaves(name: str, column: str, kind: Any) -> Iterator[tuple[str, str]]:
            if kind.id == "struct":
                for child, child_kind in kind.children:
                    yield from leaves(f"{name}.{child}", f"{column}.{_quoted(child)}", child_kind)
            elif kind.id.endswith(("int", "integer", "float", "double", "decimal")):
                yield name, column
            else:
                yield name, f"{column} ->> '$'" if str(kind) == "JSON" else f"{column}::varchar"

        columns = zip(relation.columns, map(_quoted, relation.columns), relation.types, strict=True)
        found = [leaf for column in columns for leaf in leaves(*column)]
        self._name([name for name, _ in found])
        return ", ".join(f"{value} as c{index}" for index, (_, value) in enumerate(found))

    def _name(self, names: list[str]) -> None:
        if len(names) > MOST_COLUMNS:
            raise FileError(f"it has {len(names):,} columns, and the limit is {MOST_COLUMNS:,}")
        unnamed = "column {}" if self.has_header else "{}"
        self.names = [" ".join(cells.label(name).split()) or unnamed.format(i) for i, name in enumerate(names, 1)]

    def _records(self, empty: bool = False) -> Iterator[Record]:
        csv.field_size_limit(max(csv.field_size_limit(), MOST_LINE_BYTES))
        reader, end = csv.reader(_lines(self._text), delimiter=self.separator or ",", skipinitialspace=True), 0
        try:
            for row in reader:
                record = Record(end + 1, reader.line_num, [cell.strip(_SPACES) for cell in row])
                if empty or any(record.cells):
                    yield record
                end = reader.line_num
        except csv.Error:
            raise FileError(
                f"line {end + 1} is longer than {MOST_LINE_BYTES // 2**20} MiB, or has an unclosed quotation mark"
            ) from None

    def _load_delimited(self, text: str, separator: str | None) -> None:
        options = self._options
        if not text or text.isspace():
            raise FileError("it is empty")
        if text.startswith("```"):
            text = text.rstrip().removesuffix("```")
        if separator == " ":
            text, separator = re.sub(r"(?m)^[ \t]+", "", text).replace("\t", " "), " "
            text = re.sub(r" +", " ", text)
        elif "\n" not in text.strip() and not separator:
            # A list of numbers on one line.
            listed = re.split(r"[,;]?\s+|;" if re.search(r"[\s;]", text.strip()) else ",", text.strip().rstrip(",;"))
            if all(map(cells.is_value, listed[:_HEAD_ROWS])):
                text, separator, self._word = "\n".join(listed), _NO_SEPARATOR, "item"
        self._text, self.separator = text, separator or find_separator(text)
        head = list(itertools.islice(self._records(), _HEAD_ROWS + (options.header or 0)))
        if not head:
            raise FileError("it is empty")
        header = self._header(head)
        body = [record for record in head if (record.line > header.end if header else not record.is_comment)]
        if not body:
            raise FileError("it has a header but no rows of data")
        one_name = header.extent == 1 if header else options.decimal == ","
        if one_name and self.separator == "," and not separator and any(record.extent > 1 for record in body):
            joined = (",".join(record.cells) for record in body if record.extent > 1)
            if all(map(cells.is_number, joined)):
                # In one column, the commas belong to the numbers.
                return self._load_delimited(text, _NO_SEPARATOR)
        self.has_header, self._first_line = header is not None, body[0].line
        self._name(header.cells if header else [""] * max(record.extent for record in body))
        if header and header.is_comment:
            self.names[0] = self.names[0].lstrip("# ") or self.names[0]
        if header and header.cells[0] == "#" and all(len(record.cells) < len(header.cells) for record in body):
            del self.names[0]
        self._note_doubts(head, header, body)
        return self._load_body(max(len(self.names), *(len(record.cells) for record in body)) + 1)

    def _note_doubts(self, head: list[Record], header: Record | None, body: list[Record]) -> None:
        line = (header or body[0]).line
        if self._options.header is None:
            only_whole_number = [record for record in body if record.cells[0].isdecimal()] == body[:1] != body
            if not header and len(self.names) == 1 and only_whole_number:
                self.notes.append(f"Read {self._word} {line} as a value; if it is a name, give --header {line}.")
            if header and could_be_data(header, body) and not self._is_wanted():
                self.notes.append(f"Read {self._word} {line} as the header; if it is data, give --header 0.")
        if not header and len(self.names) > 1:
            self.notes.append("Found no header, so the columns are named 1, 2, and so on.")
        if above := [record for record in head if record.line < line]:
            first, last = above[0].line, above[-1].end
            lines = f"{self._word} {first}" if first == last else f"{self._word}s {first} to {last}"
            self.notes.append(f"Skipped {lines}, above the table.")

    def _is_wanted(self) -> bool:
        return not set(map(cells.name_key, self.names)).isdisjoint(map(cells.name_key, self._wanted))

    def _header(self, head: list[Record]) -> Record | None:
        if (line := self._options.header) is None:
            return find_header(head, self._wanted)
        header = next((record for record in head if record.line == line), None)
        if line and header is None:
            raise FileError(f"{self._word} {line} is empty, so it cannot be the header")
        return header

    def _load_body(self, width: int) -> None:
        """`width` leaves room for cells beyond the header's, so that they are seen."""
        if width > 2 * MOST_COLUMNS:
            raise FileError(f"a line has {width - 1:,} cells, and the limit is {MOST_COLUMNS:,}")
        body = self._text[sum(map(len, itertools.islice(_lines(self._text), self._first_line - 1))) :]
        columns = [f"c{index}" for index in range(width)]
        self.query(
            f"""create table cells as from read_csv(
                $1, delim = $2, columns = $3, parallel = $4, nullstr = chr(0), max_line_size = {MOST_LINE_BYTES},
                auto_detect = false, header = false, quote = '"', escape = '"', null_padding = true
            ) where c0 > '!' and c0 < '~' or trim(concat({", ".join(columns)}), $5) <> ''""",
            *(
                self._stored(body.encode(), f"\n{_END}\n".encode()),
                self.separator,
                dict.fromkeys(columns, "VARCHAR"),
                '"' not in body,
                _SPACES,
            ),
        )
        own_row = "delete from cells where rowid = (select max(rowid) from cells) and c0 = ?"
        if not self.query(own_row, _END).fetchone()[0]:
            last = max(record.line for record in self._records())
            raise FileError(f"line {last} has a quotation mark that does not close its cell")
        named = len(self.names)
        long = (
            f"select rowid from cells where c{named} is not null and trim(concat({', '.join(columns[named:])})) <> ''"
        )
        if found := self.query(f"{long} limit 1").fetchone():
            raise FileError(
                f"{self.place(found[0])} has more cells than the {named} columns; "
                "a separator inside a cell needs quotes around that cell (see also --header and --separator)"
            )
        joined = (
            f"select rowid from cells, unnest([{', '.join(columns[:named])}]) t(cell) where contains(cell, chr(10))"
        )
        if '"' in body and (found := self.query(f"{joined} and contains(cell, ?) limit 1", self.separator).fetchone()):
            self.notes.append(
                f"A quoted cell runs on from {self.place(found[0])}; if the next lines are rows, remove its quotes."
            )
        if named > 1:
            self._drop_footnotes(columns)
        self._refuse_cut_numbers(columns)
        needed = max(index for index, name in enumerate(self.names) if index == 0 or name != f"column {index + 1}")
        first, short = self.query(f"select min(rowid), count(*) from cells where c{needed} is null").fetchone()
        if short:
            more = f", the first of {short:,}" if short > 1 else ""
            self.notes.append(f"{self.place(first).capitalize()} ends early{more}; the last cells count as missing.")

    def _refuse_cut_numbers(self, columns: list[str]) -> None:
        """An unquoted 1,234 pushes the rest of its row along. If the last cell was empty, only the length shows it."""
        if not self.commas_in_doubt:
            return
        n, *counts = self.query(f"select count(*), count({'), count('.join(columns)}) from cells").fetchone()
        last = max(index for index, count in enumerate(counts) if count)
        is_beyond, is_uneven = last >= len(self.names), counts[last] < n
        if not (is_beyond or is_uneven):
            return
        rows = f"select rowid, {', '.join(columns[: last + 1])} from cells where c{last}"
        longest, others = (self.query(f"{rows} {end} limit {_HEAD_ROWS}").fetchall() for end in ("notnull", "isnull"))
        # Beyond the header, one row is enough, and a decimal comma counts too.
        stands_out = is_beyond and is_uneven
        for pattern in (cells.CUT_NUMBER, cells.CUT_DECIMAL)[: 1 + stands_out]:
            # An age beside a height looks like a cut number, but it does so in the other rows too.
            usual = Counter(place for _, *row in others for place in cells.cuts(row, pattern))
            cut = [i for i, *row in longest if any(2 * usual[at] <= len(others) for at in cells.cuts(row, pattern))]
            if cut and (stands_out or len(cut) == len(longest)):
                raise self.cut_number(cut[0])

    @property
    def commas_in_doubt(self) -> bool:
        return self.separator == "," and not self._options.separator and not self.is_workbook

    def cut_number(self, row: int) -> FileError:
        return FileError(
            f"{self.place(row)} seems to have a number that its own comma cuts in two, as in 1,234; "
            "put quotes around it, or give --separator , if every comma divides cells",
            row,
        )

    def _drop_footnotes(self, columns: list[str]) -> None:
        alone = f"trim(concat({', '.join(columns[1:])})) = '' and (c1 is null or c0 like '% % % %' or c0 like '%: %')"
        last = self.query(f"select rowid, c0, {alone} from cells order by rowid desc limit 20").fetchall()
        footnotes = list(itertools.takewhile(lambda row: row[2] and not re.match(r"\W*\d\S*(?: \S+)?$", row[1]), last))
        if footnotes and len(footnotes) < len(last):
            self.notes.append(f"Skipped the text below the table, from {self.place(footnotes[-1][0])}.")
            self.query("delete from cells where rowid >= ?", footnotes[-1][0])
