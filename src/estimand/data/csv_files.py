"""CSV files, parsed once: the columns that a fit needs go to a temporary Parquet file, which its passes read."""

import glob
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from estimand.data.files.cells import plain_number_sql
from estimand.data.parquet import ParquetFiles, check_unchanged, stamp
from estimand.errors import DataError
from estimand.progress import progress

_MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A"]
# The names that pandas users know, and DuckDB's for them.
_OPTIONS = {
    **{name: name for name in ("sep", "header", "names", "encoding", "comment")},
    "decimal": "decimal_separator",
    "skiprows": "skip",
    "na_values": "nullstr",
    "quotechar": "quote",
}
_BATCH_CELLS = 1 << 19
# A column is of the first of these kinds that reads every one of its cells.
_KINDS = (
    "CASE WHEN abs({number}) < 2 ^ 53 THEN {number} END",
    # Identifiers that floats would merge.
    "CASE WHEN regexp_full_match({text}, '-?[0-9]+') THEN try_cast({text} AS BIGINT) END",
    "{number}",
    "CASE lower({text}) WHEN 'true' THEN true WHEN 'false' THEN false END",
    "{text}",
)


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return f"[{', '.join(map(_literal, value))}]" if isinstance(value, Iterable) else str(int(value))


class CsvFiles:
    """Columns are matched by name, and their types follow from all of their cells."""

    def __init__(self, paths: Sequence[str], options: Mapping[str, Any]) -> None:
        self.paths, self._options, self._stamps = list(paths), dict(options), [stamp(path) for path in paths]
        self._copies: list[ParquetFiles] = []
        self._lock = threading.Lock()
        if unknown := [name for name in options if name not in _OPTIONS]:
            raise TypeError(f"scan takes {', '.join(_OPTIONS)} for CSV files, but not {', '.join(unknown)}")
        if not isinstance(options.get("header", True), bool):
            raise TypeError("header is True or False; skiprows leaves out lines above it")
        with self._connected() as connection:
            if "header" not in options:
                # Once every cell is taken as text, a first row of numbers would pass for names.
                found = self._names(connection, names=None, all_varchar=False, union_by_name=False)
                self._options["header"] = not all(re.fullmatch(r"column\d+", name) for name in found)
            self.names = self._names(connection)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_copies", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _copies=[], _lock=threading.Lock())

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        import duckdb

        try:
            with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
                connection.execute("SET enable_progress_bar = false")
                yield connection
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            detail = " ".join(str(error).split("Possible")[0].split())
            raise DataError(f"cannot read {self.paths[0]}{' and others' * (len(self.paths) > 1)}: {detail}") from None

    def _select(self, connection: Any, values: str, **changes: Any) -> Any:
        options = {"nullstr": _MISSING, "union_by_name": len(self.paths) > 1, "all_varchar": True}
        options |= {_OPTIONS[name]: value for name, value in self._options.items()} | changes
        arguments = ", ".join(f"{name} = {_literal(value)}" for name, value in options.items() if value is not None)
        # With bound parameters, DuckDB would compute the whole result before it gave any.
        return connection.sql(f"SELECT {values} FROM read_csv({_literal(map(glob.escape, self.paths))}, {arguments})")

    def _names(self, connection: Any, **changes: Any) -> list[str]:
        return list(self._select(connection, "*", **changes).columns)

    def holding(self, names: Sequence[str]) -> ParquetFiles:
        """A copy with these columns, which lasts as long as anything refers to it or to this scan."""
        with self._lock:
            for path, before in zip(self.paths, self._stamps, strict=True):
                check_unchanged(path, before)
            if not any(set(names) <= set(copy.names) for copy in self._copies):
                self._copies.append(self._copied(names))
            return next(copy for copy in self._copies if set(names) <= set(copy.names))

    def _copied(self, names: Sequence[str]) -> ParquetFiles:
        folder, kinds = tempfile.TemporaryDirectory(prefix="estimand-"), dict.fromkeys(names, 0)
        path = os.path.join(folder.name, "columns.parquet")
        try:
            with self._connected() as connection:
                while (whole := self._write(connection, kinds, path)) is None:
                    pass
            copy = ParquetFiles([path], whole)
        except BaseException:
            folder.cleanup()
            raise
        weakref.finalize(copy, folder.cleanup)
        return copy

    def _write(self, connection: Any, kinds: dict[str, int], path: str) -> list[str] | None:
        """Returns the columns of whole numbers; or None, with `kinds` moved on, if a cell is not of its kind."""
        selected = []
        for name, kind in kinds.items():
            text = '"' + name.replace('"', '""') + '"'
            number = plain_number_sql(text, self._options.get("decimal", "."))
            selected += [_KINDS[kind].format(text=text, number=number), f"{text} IS NOT NULL"]
        chosen = self._select(connection, ", ".join(f"{value} AS c{place}" for place, value in enumerate(selected)))
        reader = chosen.to_arrow_reader(max(_BATCH_CELLS // len(kinds), 1 << 14))
        schema = pa.schema(zip(kinds, reader.schema.types[::2], strict=True))
        whole = [name for name, kind in kinds.items() if kind == 0]
        texts = [name for name, kind in kinds.items() if kind == len(_KINDS) - 1]
        settings = {"use_dictionary": texts, "compression": "none", "write_statistics": False}
        with reader, pq.ParquetWriter(path, schema, **settings) as writer, progress(None, "parsing rows") as advance:
            for batch in reader:
                values = dict(zip(kinds, batch.columns[::2], strict=True))
                pairs = zip(kinds, batch.columns[1::2], strict=True)
                if unread := [
                    name for name, filled in pairs if filled.true_count > len(batch) - values[name].null_count
                ]:
                    kinds.update({name: kinds[name] + 1 for name in unread})
                    return None
                whole = [name for name in whole if _is_whole(values[name].to_numpy(zero_copy_only=False))]
                writer.write_batch(pa.record_batch(list(values.values()), schema=schema))
                advance(len(batch))
        return whole


def _is_whole(values: Any) -> bool:
    return bool(np.all(np.rint(values) == values))
