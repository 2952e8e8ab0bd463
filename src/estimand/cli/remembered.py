"""The options that say what a stream's rows are. Once given, they hold for its later files."""

import shlex
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any, Self, get_args

from estimand.cli.added.sources import Given, sources_in, text_sources_in
from estimand.cli.inputs import STATUS, ReadOptions, Recording, quantity
from estimand.cli.status import StatusOption
from estimand.data.files.cells import name_key
from estimand.data.files.table import FileTable
from estimand.errors import DataError

_RECORDING = {field.name: field for field in fields(Recording)}
_METAVARS = {name: get_args(own.type)[1].metavar for name, own in _RECORDING.items()}
_COLUMNS = {
    "column",
    "by",
    "start_date",
    "end_date",
    *(name for name in _RECORDING if _METAVARS[name] in ("COLUMN", STATUS)),
}
# Of the options for reading. --as-of is not among them, since a later file is complete to a later date.
_READING = ("missing", "detection_limit", "start_date", "end_date", "time_unit", "date_order")
# These may differ from file to file.
_CHANGING = {"missing", "detection_limit", "date_order"}
_LEARNT = "learnt "
# These say one thing between them, so they are remembered and replaced together.
_CENSORING = ("observed", "censored", "upper", "left")
_SUBJECTS = [_CENSORING, *((name,) for name in ("column", "by", *_READING, *_RECORDING) if name not in _CENSORING)]


def _listed(value: object) -> list[str]:
    return value if isinstance(value, list) else [str(value)]


def _about(subject: Iterable[str], given: Given) -> Given:
    return {name: given[name] for name in subject if name in given}


def _columns(given: Given) -> list[str]:
    return [_column(name, text) for name in given if name in _COLUMNS for text in _listed(given[name])]


def _column(name: str, text: str, table: FileTable | None = None) -> str:
    """Without any codes after it."""
    return StatusOption.of(text, table).column if _METAVARS.get(name) == STATUS else text


def _typed(given: Given) -> str:
    words: list[str] = []
    for name, value in given.items():
        flag = f"--{name.replace('_', '-')}"
        words += [flag] if value is True else [word for own in _listed(value) for word in (flag, own)]
    return shlex.join(words)


def _meaning(name: str, value: object) -> object:
    """The same for any spelling, and any order of columns."""
    if name in _COLUMNS:
        return sorted(name_key(_column(name, text)) for text in _listed(value))
    return str(value).lower().removesuffix("s") if (number := quantity(str(value))) is None else number


class Description:
    """What the command line says of the rows, and what the stream recalls. An option given as "" is off for now."""

    def __init__(self, given: Given, labels: list[str]) -> None:
        self._given, self._recalled = given, dict[str, Given]()
        if of_text := text_sources_in(labels):
            self._recalled["column"] = {"column": of_text[-1].column.split(", ")}
        self._learnt: Given = {}
        for source in sources_in(labels).values():
            self._learnt |= {name: own for name, own in source.given.items() if name.startswith(_LEARNT)}
            self._recalled |= {subject[0]: own for subject in _SUBJECTS if (own := _about(subject, source.given))}
        self.notes: list[str] = []

    @classmethod
    def of(cls, recording: Recording, reading: ReadOptions, labels: list[str], **lists: list[str] | None) -> Self:
        given: Given = {name: own for name, own in lists.items() if own}
        given |= {name: own for name in _READING if (own := getattr(reading, name)) is not None}
        return cls(given | {k: v for k, v in vars(recording).items() if v is not _RECORDING[k].default}, labels)

    def _or_recalled(self, name: str) -> list[str]:
        own = self._given.get(name) or self._recalled.get(name, {}).get(name, [])
        return [text for text in _listed(own) if text]

    @property
    def wanted(self) -> list[str]:
        """The columns that help to find the header."""
        return self._or_recalled("column")

    def reading(self, reading: ReadOptions) -> ReadOptions:
        single: dict[str, Any] = {name: next(iter(self._or_recalled(name)), None) for name in _READING}
        if not single["start_date"]:  # --start-date '' turns off the rest
            single |= {name: getattr(reading, name) or None for name in ("end_date", "time_unit", "date_order")}
        single["missing"] = self._or_recalled("missing") or None
        return replace(reading, **single)

    @property
    def learnt(self) -> dict[str, Any]:
        """What the earlier files showed by themselves."""
        return {name.removeprefix(_LEARNT): own for name, own in self._learnt.items()}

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
        if not recalled or given.keys() & _CHANGING:
            return given
        if given.keys() == recalled.keys() and all(_meaning(k, given[k]) == _meaning(k, recalled[k]) for k in given):
            # The stream knows its columns and keys by their order, but another file may need its codes to be named.
            return recalled | {k: v for k, v in given.items() if _column(k, str(v)) != str(v)}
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

    def own(option: str, text: str) -> str:
        name = _column(option, text, table)
        return text.replace(name, spelled, 1) if len(table.matches(spelled := table.name(name))) == 1 else text

    return given | {
        name: [own(name, text) for text in value] if isinstance(value, list) else own(name, str(value))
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


def with_learnt(given: Given, table: FileTable) -> Given:
    return given | {_LEARNT + name: own for name, own in table.learnt.items()}


def recording_of(given: Given) -> Recording:
    return Recording(**_about(_RECORDING, given))  # type: ignore[arg-type]


def listed(given: Given, name: str) -> list[str] | None:
    return _listed(given[name]) if name in given else None
