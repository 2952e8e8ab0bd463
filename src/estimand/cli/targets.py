"""Which files an output may replace: only an earlier one of its own kind, unless the user insists."""

import csv
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from estimand.data.files.xlsx import is_written_here
from estimand.report.saved import is_saved, is_stream

# Enough for the header of a table of groups with thousands of parameters.
_HEAD_BYTES = 2**20
# The start of a picture or a page says what made it.
_SIGNED_WITHIN = 2048
PLOT_CREATOR = "estimand, with --plot"
_MATPLOTLIB_PDF = b"%PDF-1.4\n%\xac\xdc \xab\xba"
# Under these names, CSV would be taken for a damaged file.
_OTHER_TABLES = (".xls", ".xlsm", ".xlsb", ".ods", ".parquet")
_PAGE_POLICY = b"""content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""


def _head(path: Path, size: int = _SIGNED_WITHIN) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _is_picture(path: Path) -> bool:
    head = _head(path)
    # A PDF has its metadata last, and a document from another program may have that of a plot which it includes.
    if head.startswith(_MATPLOTLIB_PDF):
        return PLOT_CREATOR.encode() in path.read_bytes()
    return head.startswith((b"\x89PNG", b"<?xml")) and PLOT_CREATOR.encode() in head


def _is_page(path: Path) -> bool:
    return _PAGE_POLICY in _head(path)


def _is_table_of_groups(path: Path) -> bool:
    if is_written_here(path):
        return True
    names = next(csv.reader(_head(path, _HEAD_BYTES).decode(errors="replace").splitlines()[:1]))
    return {"n", "error"} <= set(names) and any(
        name in ("bic", "runner_up", "n_missing") or name.endswith("_high") for name in names
    )


# What each option writes, and how to tell one.
_KINDS: dict[str, tuple[str, Callable[[Path], bool]]] = {
    "--save": ("a saved result", is_saved),
    "--plot": ("a plot", _is_picture),
    "--report": ("a report", _is_page),
    "--table": ("a table of groups", _is_table_of_groups),
}


def is_same_file(path: Path, other: str | Path) -> bool:
    """`other` may be "-", for whatever standard input comes from."""
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()) if other == "-" else os.stat(other))
    return other != "-" and path.resolve() == Path(other).resolve()


def check_place(path: Path, what: str) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"{what} needs a file in a folder that exists, not {path}")
    if what == "--table" and path.suffix.lower() in _OTHER_TABLES:
        raise ValueError(f"--table writes .csv or .xlsx, not {path.suffix}")


def _objection(path: Path, flag: str, inputs: tuple[str | Path, ...]) -> str | None:
    if any(is_same_file(path, other) for other in inputs):
        return "is an input"
    if not os.access(path, os.W_OK):
        return "is read-only"
    if is_stream(path):
        return "is a stream"
    kind, is_of_kind = _KINDS[flag]
    with suppress(csv.Error):
        if is_of_kind(path):
            return None
    return f"is not {kind} from estimand"


def check_replaceable(path: Path, flag: str, *inputs: str | Path) -> None:
    """An empty file, a pipe and a device have nothing to lose."""
    if path.is_file() and path.stat().st_size and (objection := _objection(path, flag, inputs)):
        raise ValueError(f"{flag} would overwrite {path}, which {objection}; give another name, or --force")
