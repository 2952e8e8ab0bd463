"""The options that say what a stream's rows are. Once given, they hold for its later files."""

import shlex
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Self, get_args

from estimand.cli.added.sources import Given, sources_in, text_sources_in
from estimand.cli.inputs import ReadOptions, Recording, quantity
from estimand.data.files.cells import name_key
from estimand.data.files.table import FileTable
from estimand.errors import DataError

_RECORDING = {field.name: field for field in fields(Recording)}
_COLUMNS = {"column", "by", *(name for name, own in _RECORDING.items() if get_args(own.type)[1].metavar == "COLUMN")}
# These say one thing between them, so they are remembered and replaced together.
_CENSORING = ("observed", "censored", "upper", "left")
_SUBJECTS = [_CENSORING, *((name,) for name in ("column", "by", "missing", *_RECORDING) if name not in _CENSORING)]


def _listed(value: object) -> list[str]:
    return value if isinstance(value, list) else [str(value)]


def _about(subject: Iterable[str], given: Given) -> Given:
    return {name: given[name] for name in subject if name in given}


def _columns(given: Given) -> list[str]:
    return [column for name in given if name in _COLUMNS for column in _listed(given[name])]


def _typed(given: Given) -> str:
    words: list[str] = []
    for name, value in given.items():
        flag = f"--{name.replace('_', '-')}"
        words += [flag] if value is True else [word for own in _listed(value) for word in (flag, own)]
    return shlex.join(words)


def _meaning(name: str, value: object) -> object:
    """The same for any spelling, and any order of columns."""
    if name in _COLUMNS:
        return sorted(map(name_key, _listed(value)))
    return str(value).lower() if (number := quantity(str(value))) is None else number


class Description:
    """What the command line says of the rows, and what the stream recalls. An option given as "" is off for now."""

    def __init__(self, given: Given, labels: list[str]) -> None:
        self._given, self._recalled = given, dict[str, Given]()
        if of_text := text_sources_in(labels):
            self._recalled["column"] = {"column": of_text[-1].column.split(", ")}
        for source in sources_in(labels).values():
            self._recalled |= {subject[0]: own for subject in _SUBJECTS if (own := _about(subject, source.given))}
        self.notes: list[str] = []

    @classmethod
    def of(cls, recording: Recording, labels: list[str], **lists: list[str] | None) -> Self:
        given: Given = {name: own for name, own in lists.items() if own}
        return cls(given | {k: v for k, v in vars(recording).items() if v is not _RECORDING[k].default}, labels)

    def _or_recalled(self, name: str) -> list[str]:
        own = self._given.get(name) or self._recalled.get(name, {}).get(name, [])
        return [text for text in _listed(own) if text]

    @property
    def wanted(self) -> list[str]:
        """The columns that help to find the header."""
        return self._or_recalled("column")

    def reading(self, reading: ReadOptions) -> ReadOptions:
        return replace(reading, missing=self._or_recalled("missing") or None)

    def is_silent_on(self, name: str) -> bool:
        subject = next(subject for subject in _SUBJECTS if name in subject)
        return not (_about(subject, self._given) or subject[0] in self._recalled)

    def settled(self, table: FileTable, may_change: bool) -> Given:
        """The options for this table, with its columns as it spells them."""
        settled: Given = {}
        taken: Given = {}
        for subject in _SUBJECTS:
            given, recalled = _about(subject, self._given), self._recalled.get(subject[0], {})
            if any(_listed(value) == [""] for value in given.values()):
                continue
            if given:
                settled |= self._agreed(_spelled(given, table), recalled, table, may_change)
            elif subject == ("column",):
                settled |= self._own_column(recalled, table)
            else:
                _require(recalled, table)
                taken |= recalled
        if "weights" not in settled | taken:
            taken.pop("weight_kind", None)
        if taken:
            self.notes.append(f"read with {_typed(taken)}, like the stream's earlier rows")
        return settled | taken

    def _own_column(self, recalled: Given, table: FileTable) -> Given:
        # A file of one column leaves no choice, whatever it calls it.
        if recalled and (len(table.names) > 1 or len(_columns(recalled)) > 1):
            _require(recalled, table)
            return recalled
        return self._agreed({"column": [table.name(None)]}, recalled, table, may_change=False)

    def _agreed(self, given: Given, recalled: Given, table: FileTable, may_change: bool) -> Given:
        if not recalled or "missing" in given:
            return given
        if given.keys() == recalled.keys() and all(_meaning(k, given[k]) == _meaning(k, recalled[k]) for k in given):
            return recalled  # the stream knows its columns and keys by their order
        change = f"{_typed(given)} is not the {_typed(recalled)} that the stream's last rows came with"
        if not (columns := _columns(recalled)):
            raise DataError(f"{change}, which cannot change; leave it out")
        if all(map(table.matches, columns)) and not may_change:
            raise DataError(f"{change}; leave it out, or give --again to add every row that way")
        if table.names != ["1"] and columns not in (["1"], ["value"]):  # a bare column has no name to differ by
            self.notes.append(change)
        return given


def _spelled(given: Given, table: FileTable) -> Given:
    """A position would be another column in a file that has them in another order."""

    def own(name: str) -> str:
        return spelled if len(table.matches(spelled := table.name(name))) == 1 else name

    return given | {
        name: list(map(own, value)) if isinstance(value, list) else own(str(value))
        for name, value in given.items()
        if name in _COLUMNS
    }


def _require(recalled: Given, table: FileTable) -> None:
    for column in _columns(recalled):
        if not (table.matches(column) or (column.isdecimal() and len(table.names) > 1)):
            name = next(iter(recalled))
            off = "" if name in ("column", "by") else f", or give {_typed({name: ''})} if this file needs none"
            raise DataError(
                f"there is no column {column!r}, and the stream's rows come with {_typed(recalled)}; "
                f"name the column that takes its place{off}"
            )


def recording_of(given: Given) -> Recording:
    return Recording(**_about(_RECORDING, given))  # type: ignore[arg-type]


def listed(given: Given, name: str) -> list[str] | None:
    return _listed(given[name]) if name in given else None
