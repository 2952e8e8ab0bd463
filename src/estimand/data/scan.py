"""`scan`: CSV and Parquet files as a table that is read piece by piece."""

import dataclasses
import glob
import os
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from estimand.data.fold import fold_tasks
from estimand.data.frames import no_column
from estimand.data.parquet import Field, ParquetFiles, Stretch, is_parquet
from estimand.data.parts import Derived, Lazy, Parts, Use
from estimand.data.text_files import ScanOptions, TextFiles
from estimand.errors import DataError
from estimand.numerics.blas_threads import one_blas_thread
from estimand.progress import progress

T = TypeVar("T")
_Path = str | os.PathLike[str]


def _used_as(field: Field, use: Use, names: Collection[Hashable] | None) -> Field:
    """The first use that is declared holds: a classifier's categories go on to be the keys of groups."""
    return Field(field.name, use) if field.use == "values" and (names is None or field.name in names) else field


class _OfFiles:
    @staticmethod
    def source_of(leaves: "Sequence[ScannedColumn | Scan]") -> "Scanned":
        """The fold over these together."""
        return Scanned(leaves)


class ScannedColumn(Lazy, _OfFiles):
    """One column of a scan."""

    def __init__(self, files: ParquetFiles | TextFiles, field: Field, is_fitted: bool = True) -> None:
        self._files, self._fields, self._is_fitted = files, [field], is_fitted
        self.name, self.columns = field.name, [field.name]

    def used_as(self, use: Use, names: Collection[Hashable] | None) -> "ScannedColumn":
        return ScannedColumn(self._files, _used_as(self._fields[0], use, names))

    def collect(self) -> Any:
        """All the rows, in memory."""
        return Lazy.collect(ScannedColumn(self._files, self._fields[0], is_fitted=False))

    def __repr__(self) -> str:
        return f"<column {self.name!r} of {_described(self._files)}>"

    @property
    def is_text(self) -> bool:
        files = self._files.holding(self._fields)
        files.check_measurements(self._fields)
        return files.is_text(self._fields[0])

    @property
    def is_whole(self) -> bool:
        return isinstance(self._files, ParquetFiles) and self.name in self._files.integers

    def __eq__(self, other: object) -> Any:
        return Derived(_equal, self, other)

    def __ne__(self, other: object) -> Any:
        return 1 - (self == other)


def _equal(column: Any, other: Any) -> Any:
    """1 or 0, and missing where the column is, for text too."""
    import pandas as pd

    column = pd.Series(column)
    return (column == other).astype(float).mask(column.isna()).to_numpy()


class Scan(_OfFiles):
    """The result of `es.scan`. Index it by a name for a column, or by a list of names for a narrower table."""

    _is_scanned = True
    ndim = 2
    __array__ = Lazy.__array__

    def __init__(self, files: ParquetFiles | TextFiles, fields: Sequence[Field], is_fitted: bool = True) -> None:
        self._files, self._fields, self._is_fitted = files, list(fields), is_fitted
        self.columns = [field.name for field in fields]

    def used_as(self, use: Use, names: Collection[Hashable] | None) -> "Scan":
        return Scan(self._files, [_used_as(field, use, names) for field in self._fields])

    @property
    def notes(self) -> list[str]:
        """What was skipped or assumed in the files, for the columns that have been read so far."""
        return list(self._files.notes)

    @property
    def shape(self) -> tuple[None, int]:
        """The number of rows is left unknown, since counting them may take a pass."""
        return None, len(self.columns)

    def __getitem__(self, names: str | Sequence[str]) -> Any:
        if not isinstance(names, str | list | tuple):
            raise TypeError("a scan is indexed by a name or a list of names; to keep some rows, give weights=condition")
        own = dict(zip(self.columns, self._fields, strict=True))
        for name in [names] if isinstance(names, str) else names:
            if name not in own:
                raise no_column(name, self.columns)
        return (
            ScannedColumn(self._files, own[names])
            if isinstance(names, str)
            else Scan(self._files, [own[n] for n in names])
        )

    def __iter__(self) -> Any:
        return iter(self.columns)

    def collect(self) -> Any:
        """All the rows, as a pandas frame."""
        import pandas as pd

        pieces = Parts(Derived(pd.DataFrame, Scan(self._files, self._fields, is_fitted=False))).pieces()
        return pd.concat(pieces, ignore_index=True) if pieces else pd.DataFrame(columns=self.columns)

    def __repr__(self) -> str:
        return f"<scan of {_described(self._files)}: {', '.join(self.columns)}>"


def _described(files: ParquetFiles | TextFiles) -> str:
    return files.paths[0] if len(files.paths) == 1 else f"{len(files.paths):,} files"


class Scanned:
    """The fold over some columns and tables of one scan. Threads read and summarise a stretch of a file each."""

    def __init__(self, leaves: Sequence[ScannedColumn | Scan]) -> None:
        if any(leaf._files.paths != leaves[0]._files.paths for leaf in leaves):
            raise DataError("the columns must come from one scan, so that their rows match")
        self._leaves, self._fields = leaves, list(dict.fromkeys(field for leaf in leaves for field in leaf._fields))
        self._files = leaves[0]._files.holding(self._fields)
        self._files.check_measurements([field for leaf in leaves if leaf._is_fitted for field in leaf._fields])
        self.length = self._files.length

    def _pieces(self, columns: dict[Field, Any]) -> list[Any]:
        def table(fields: list[Field]) -> Any:
            import pandas as pd

            return pd.DataFrame({field.name: columns[field] for field in fields}, copy=False)

        return [
            columns[own._fields[0]] if isinstance(own, ScannedColumn) else table(own._fields) for own in self._leaves
        ]

    def fold(self, summarise: Callable[[Sequence[Any], int], T], merge: Callable[[T, T], T]) -> T | None:
        stopped = threading.Event()

        def run(stretch: Stretch) -> tuple[Any, int]:
            summary: Any = None
            for start, columns in self._files.batches(stretch, self._fields):
                if stopped.is_set():
                    break
                summary = merge(summary, summarise(self._pieces(columns), start))
            return summary, stretch.length

        def counted(first: tuple[Any, int], second: tuple[Any, int]) -> tuple[Any, int]:
            advance(first[1] + second[1])
            return merge(first[0], second[0]), 0

        if not self.length:
            return None
        with progress(self.length, "reading rows") as advance, one_blas_thread():
            return fold_tasks(self._files.stretches, run, counted, on_exit=stopped.set)[0]


def _matches(pattern: str) -> list[str]:
    pattern = os.path.expanduser(pattern)
    found = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    paths: list[Path] = []
    for path in map(Path, found):
        if path.is_dir():
            # Spark and others leave markers such as _SUCCESS and .crc files beside the data.
            paths += [p for p in path.rglob("*") if not any(n[0] in "._" for n in p.relative_to(path).parts)]
        else:
            paths.append(path)
    if not (files := sorted({str(path.absolute()) for path in paths if path.is_file()})):
        raise FileNotFoundError(f"no file matches {pattern!r}")
    return files


def scan(paths: _Path | Iterable[_Path], **csv_options: Any) -> Scan:
    """Open CSV or Parquet files as one table, which fits read piece by piece and never hold in memory.

    Args:
        paths: A file, a folder, a pattern such as `"logs/**/*.parquet"`, or a list of them.
        csv_options: For files that do not speak for themselves: `sep`, `decimal`, `quotechar`, `comment`,
            `encoding`, `skiprows`, `header` (true or false), `names`, `na_values`, `drop_lines`, `keep_totals`,
            `labels` (columns to keep as text) and `sheet`.
    """
    patterns = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    found = list(dict.fromkeys(path for pattern in patterns for path in _matches(os.fspath(pattern))))
    if not found:
        raise ValueError("scan needs at least one path")
    kinds = set(map(is_parquet, found))
    if len(kinds) > 1:
        raise DataError(f"{min(found, key=is_parquet)} is not Parquet, as other files are; narrow the pattern")
    if True in kinds and csv_options:
        raise TypeError(f"{', '.join(csv_options)} is for CSV files, and these are Parquet")
    known = [field.name for field in dataclasses.fields(ScanOptions)]
    if unknown := [name for name in csv_options if name not in known]:
        raise TypeError(f"scan takes {', '.join(known)} for CSV files, but not {', '.join(unknown)}")
    files = ParquetFiles(found) if True in kinds else TextFiles(found, ScanOptions(**csv_options))
    return Scan(files, list(map(Field, files.names)))
