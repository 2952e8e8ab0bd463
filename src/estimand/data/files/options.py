"""What a user can say about a file, and the errors that ask for it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields
from functools import cached_property

from estimand.data.files import cells
from estimand.errors import DataError

# For `Options.header`: there is one, and it is the first row that is as wide as the table.
FIRST_FULL_ROW = -1

_IN_PYTHON = {"separator": "sep", "missing": "na_values"}
_IN_SHELL = {" ": "space", "": "''"}
_MOST_LISTED = 12


def listed(names: Iterable[str]) -> str:
    """For a message."""
    names = list(names)
    return ", ".join(name[:40] for name in names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)


class FileError(DataError):
    """A file cannot be read as it is. The message already names the place."""


class NoDataRowsError(FileError):
    """Among the files of a scan, that is no fault."""


class CellError(FileError):
    """A cell is not what the rest of its column is. The column can still be read as labels."""


@dataclass(frozen=True)
class Options:
    """What a user can say about a file, where it does not speak for itself."""

    sheet: str | None = None
    header: int | None = None  # its line, or 0 for none
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: tuple[str, ...] = ()
    drop_lines: tuple[range, ...] = ()
    keep_totals: bool = False
    quote: str = '"'
    comment: str | None = None  # it ends a line wherever it stands; "" for no comments at all
    detection_limit: str | None = None  # for cells such as ND: a number, or the name of a column
    for_scan: bool = False  # there is then no limit on the size, and advice is in Python

    @cached_property
    def missing_words(self) -> set[str]:
        return {cells.tidy(text).lower() for text in self.missing}

    def is_missing(self, text: str) -> bool:
        """In a column that does not hold labels."""
        return text.lower() in cells.NO_NUMBER or text.lower() in self.missing_words

    def say(self, name: str, value: str | int | None = None) -> str:
        """An option as the user would give it."""
        if not self.for_scan:
            return f"--{name.replace('_', '-')}" + ("" if value is None else f" {_IN_SHELL.get(str(value), value)}")
        if name == "header" and isinstance(value, int):
            return f"header={value > 0}" + f", skiprows={value - 1}" * (value > 1)
        if name == "keep_totals":
            return "keep_totals=True"
        given = "" if value is None else repr([value] if name in ("drop_lines", "missing") else value)
        return f"{_IN_PYTHON.get(name, name)}={given}"

    def if_comments_are_rows(self) -> str:
        """The end of a message about lines that were taken for comments unasked."""
        return f"; if such lines are rows, give {self.say('comment', '')}" * (self.comment is None)

    def refuse(self, names: Collection[str], kind: str) -> None:
        for field in fields(self):
            if field.name in names and getattr(self, field.name) != field.default:
                raise FileError(f"{self.say(field.name)} does not apply to {kind}")
