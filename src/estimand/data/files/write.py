"""Columns as CSV that is safe to open in a spreadsheet or to print on a terminal."""

import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from estimand.data.files.table import FileTable
from estimand.numerics.types import Array

_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
_FORMULA = r"^\s*[-+=@]"
_NUMBER = r"(?i)^\s*[-+]([\p{Sc}\d.,''%\s\p{Zs}]*(e[-+]?\d+)?|inf|infinity)\s*$"
_WORTH_A_LOOK = rf"{_CONTROL}|^$|^\s*([+=@]|-.*[^\d.])"


def _defused(column: str) -> str:
    """A spreadsheet would run some text as a formula, and a terminal would obey control characters."""
    text = f"{column}::varchar"
    is_formula = f"regexp_matches({text}, '{_FORMULA}') and not regexp_matches({text}, '{_NUMBER}')"
    shown = f"regexp_replace({text}, '{_CONTROL}', '\ufffd', 'g')"
    defused = f"case when {is_formula} then '''' || {shown} else nullif({shown}, '') end"
    return f"case when regexp_matches({text}, '{_WORTH_A_LOOK}') then {defused} else {text} end"


def _prepared(column: Array) -> Array:
    if column.dtype.kind in "iuf":
        return np.ascontiguousarray(column)
    # NumPy would round an array's entries, and leave some out.
    cells = (cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in column.tolist())
    return np.array([None if cell is None or cell != cell else str(cell) for cell in cells], dtype=object)


def _copy(file: BinaryIO, database: Any, path: Path, columns: Iterable[Array], beside: int = 0) -> None:
    added = {f"a{index}": _prepared(column) for index, column in enumerate(columns)}
    values = [_defused(f"c{index}") for index in range(beside)]
    values += [_defused(name) if column.dtype.kind == "O" else name for name, column in added.items()]
    database.register("added", added)
    rows = database.sql(f"select {', '.join(values)} from {'cells positional join ' * bool(beside)}added")
    rows.write_csv(str(path), header=False)
    with path.open("rb") as text:
        shutil.copyfileobj(text, file)


def write_csv(
    file: BinaryIO, names: Sequence[str], blocks: Iterable[Iterable[Array]], table: FileTable | None = None
) -> None:
    """Each block is some rows of the named columns. With a `table` there is one, and it goes to the table's right."""
    import duckdb

    own = table.names if table else []
    with tempfile.TemporaryDirectory(prefix="estimand-") as scratch:
        database = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": scratch})
        database.execute("set enable_progress_bar = false")
        path = Path(scratch, "rows.csv")
        if table:
            database.register("cells", pa.Table.from_batches(table.text_batches()))
        _copy(file, database, path, np.array([*own, *names], dtype=object)[:, None])
        for block in blocks:
            _copy(file, database, path, block, len(own))
