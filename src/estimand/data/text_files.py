"""A scan's text files, parsed once: the columns that a fit needs are kept, and its passes read those."""

import os
import threading
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand.data.files import cells
from estimand.data.files.load import read_headings
from estimand.data.files.options import FIRST_FULL_ROW, FileError, NoDataRowsError, Options
from estimand.data.files.spool import Spool
from estimand.data.files.table import FileTable
from estimand.data.parquet import Field, check_unchanged, stamp
from estimand.data.parsed import ParsedColumns, ParsedFile, has_measurements, read_part
from estimand.errors import DataError
from estimand.progress import progress

_MOST_NOTES_SHOWN = 5


def _listed(values: object) -> list[str]:
    return list(map(str, values)) if isinstance(values, Iterable) and not isinstance(values, str) else [str(values)]


@dataclass(frozen=True)
class ScanOptions:
    """The names that pandas users know."""

    sep: str | None = None
    decimal: str | None = None
    quotechar: str = '"'
    comment: str | None = None
    encoding: str | None = None
    skiprows: int = 0
    header: bool | None = None
    names: Sequence[str] = ()
    na_values: str | float | Collection[str | float] = ()
    drop_lines: Collection[int] = ()
    keep_totals: bool = False
    labels: str | Collection[str] = ()
    sheet: str | None = None

    def for_reader(self) -> Options:
        separator = {"\\t": "\t", r"\s+": " "}.get(self.sep or "", self.sep)
        if separator is not None and (not separator or set(separator) & {self.quotechar, "\r", "\n"}):
            raise ValueError(f"sep cannot be {self.sep!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal is '.' or ',', not {self.decimal!r}")
        if len(self.quotechar) > 1 or len(self.comment or "") > 1:
            raise ValueError("quotechar and comment are one character each, or '' for none")
        if not isinstance(self.header, bool | None):
            raise TypeError("header is True or False; skiprows leaves out lines above it")
        if not isinstance(self.skiprows, int | np.integer) or self.skiprows < 0:
            raise TypeError("skiprows is a number of lines; drop_lines lists others, counted from 1")
        if min(self.drop_lines, default=1) < 1:
            raise ValueError("drop_lines are counted from 1")
        dropped = [range(1, self.skiprows + 1), *(range(line, line + 1) for line in self.drop_lines)]
        return Options(
            sheet=self.sheet,
            header=None if self.header is None else FIRST_FULL_ROW * self.header,
            separator=separator,
            decimal=self.decimal,
            encoding=self.encoding,
            missing=tuple(_listed(self.na_values)),
            drop_lines=tuple(filter(None, dropped)),
            keep_totals=self.keep_totals,
            quote=self.quotechar,
            comment=self.comment,
            for_scan=True,
        )


def _distinct_names(headings: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    written = set(headings)
    for place, heading in enumerate(headings):
        name, copies = heading or f"column{place}", 0
        while name in names or (name != heading and name in written):
            name = f"{heading or f'column{place}'}_{(copies := copies + 1)}"
        names[name] = None
    return list(names)


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except FileError as error:
        raise DataError(f"{path}: {error}") from None


class TextFiles:
    """Each file is read as the command reads it. Columns are matched by name, and are of one type in all the files."""

    def __init__(self, paths: Sequence[str], given: ScanOptions) -> None:
        self.paths, self._stamps = list(paths), [stamp(path) for path in paths]
        self._options, self._labels = given.for_reader(), set(_listed(given.labels))
        self._places = {path: self._read_names(path, given.names) for path in paths}
        self.names = list(dict.fromkeys(name for places in self._places.values() for name in places))
        self.notes: list[str] = []
        self._copies: list[ParsedColumns] = []
        self._lock = threading.Lock()
        if not self.names:
            raise DataError(f"{paths[0]}: it has no table")
        first, *others = (path for path in paths if self._places[path])
        for path in others:
            if self._places[path].keys().isdisjoint(self._places[first]):
                raise DataError(f"{path} has none of the columns of {first}; give it a header, or narrow the pattern")
        if unknown := self._labels - set(self.names):
            raise DataError(f"labels names {min(unknown)!r}, which is no column")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_copies", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _copies=[], _lock=threading.Lock())

    def _read_names(self, path: str, given: Sequence[str]) -> dict[str, int]:
        with _naming(path):
            try:
                headings = read_headings(path, self._options)
            except NoDataRowsError:
                return {}
            if len(given) > len(headings):
                raise FileError(f"it has {len(headings)} columns, and names has {len(given)}")
        return {name: place for place, name in enumerate(_distinct_names([*given, *headings[len(given) :]]))}

    def holding(self, fields: Sequence[Field]) -> ParsedColumns:
        """A copy with these columns, which lasts as long as anything refers to it or to this scan."""
        with self._lock:
            self._check_unchanged()
            if not any(set(fields) <= set(copy.fields) for copy in self._copies):
                self._copies.append(self._copied(fields))
            return next(copy for copy in self._copies if set(fields) <= set(copy.fields))

    def _check_unchanged(self) -> None:
        for path, before in zip(self.paths, self._stamps, strict=True):
            check_unchanged(path, before)

    def _parsed(self, path: str, fields: Sequence[Field], as_text: Collection[str], spool: Spool) -> ParsedFile:
        names = dict.fromkeys(field.name for field in fields)
        places = {name: self._places[path][name] for name in names if name in self._places[path]}
        with _naming(path):
            try:
                table = FileTable(path, self._options, only=places.values())
            except NoDataRowsError as error:
                return ParsedFile(path, [], {}, [f"Skipped, since {error}."])
            columns = {name: table.columns[place] for name, place in places.items()}
            parts = {
                field: read_part(columns[field.name], "labels" if field.name in as_text else field.use, spool)
                for field in fields
                if field.name in places
            }
        notes = [*table.notes]
        notes += [f"Read {field.name} as text, since {part.doubt}." for field, part in parts.items() if part.doubt]
        notes += [f"It has no column {name}, which counts as missing." for name in names if name not in places]
        return ParsedFile(path, table.chunk_lengths(), parts, notes)

    def _copied(self, fields: Sequence[Field]) -> ParsedColumns:
        spool, files = Spool(), []
        # A single file shows its own progress.
        with progress(len(self.paths), "parsing files") if self.paths[1:] else nullcontext(bool) as advance:
            for path in self.paths:
                files.append(self._parsed(path, fields, self._labels, spool))
                advance(1)
        for field in fields:
            self._unify(field, [file for file in files if field in file.parts], spool)
        self._check_unchanged()
        self._tell([f"{os.path.basename(file.path)}: {note}" for file in files for note in file.notes])
        return ParsedColumns(files, fields, spool)

    def _unify(self, field: Field, files: list[ParsedFile], spool: Spool) -> None:
        """A column is text if it is not of one type in all the files, or if their categories would merge as numbers."""
        kinds = {file.parts[field].stored for file in files} - {"empty"}
        spellings = {text for file in files for text in file.parts[field].spellings}
        if len(kinds) < 2 and cells.are_distinct_numbers(spellings):
            return
        words = [file for file in files if file.parts[field].stored not in ("numbers", "empty")]
        for file in files:
            if file.parts[field].stored not in ("text", "empty"):
                file.parts |= self._parsed(file.path, [field], [field.name], spool).parts
        if "numbers" in kinds and field.use == "values":
            part = words[0].parts[field]
            part.is_measured = has_measurements(spool.get(kept) for file in files for kept in file.parts[field].chunks)
            if not part.doubt:
                part.doubt = f"{field.name} holds no numbers here, as it does in other files"
                words[0].notes.append(f"Read {field.name} as text, since {part.doubt}.")

    def _tell(self, notes: list[str]) -> None:
        known = set(self.notes)
        if new := [note for note in notes if note not in known]:
            self.notes += new
            more = len(new) - _MOST_NOTES_SHOWN
            rest = [f"The scan's `notes` has {more:,} more."] * (more > 0)
            warnings.warn("\n".join(new[:_MOST_NOTES_SHOWN] + rest), stacklevel=2)
