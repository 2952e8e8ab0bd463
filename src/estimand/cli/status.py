"""Which rows are censored, by the column that --observed or --censored names."""

from typing import Any, NamedTuple, Self

import numpy as np

from estimand.data import status
from estimand.data.censored import needs_status
from estimand.data.files.cells import is_number
from estimand.data.files.options import listed
from estimand.data.files.table import FileTable
from estimand.data.status import BLANK, code_of
from estimand.errors import DataError
from estimand.numerics.types import Array
from estimand.results.result import count


class StatusOption(NamedTuple):
    """COLUMN, or COLUMN=CODE,CODE."""

    column: str
    codes: frozenset[str]

    @classmethod
    def of(cls, text: str, table: FileTable | None = None) -> Self:
        column, _, codes = text.replace("==", "=\0").rpartition("=")
        if not column or (table and table.matches(text)):
            return cls(text, frozenset())
        return cls(column.strip(), frozenset(map(code_of, codes.replace("\0", "=").split(","))))


class _Statuses:
    def __init__(self, table: FileTable, name: str, values: Any) -> None:
        self.name, (labels, places) = table.name(name), table[name].levels(quietly=True)
        self.places = np.where(places < 0, len(labels), places)
        self.codes = [*map(code_of, labels), BLANK]
        self.spellings = dict(zip(self.codes[::-1], [*labels, BLANK][::-1], strict=True)) | {BLANK: BLANK}
        # A row with no value needs no status, and nor does one that is censored already.
        is_blank = np.equal(self.codes, BLANK)[self.places]
        self._rows = np.flatnonzero(~np.isnan(getattr(values, "lower", values)) & (needs_status(values) | ~is_blank))
        self.counts: dict[str, int] = {}
        for code, number in zip(self.codes, np.bincount(self.places[self._rows]).tolist(), strict=False):
            if number:
                self.counts[code] = self.counts.get(code, 0) + number

    def refusal(self, code: str, cause: str) -> DataError:
        row = self._rows[np.array([own == code for own in self.codes])[self.places[self._rows]].argmax()]
        return DataError(
            f"row {row}: {self.name} is {BLANK if code == BLANK else repr(self.spellings[code][:60])}, {cause}"
        )

    def listed(self, codes: list[str]) -> str:
        return listed(map(self.spellings.__getitem__, codes))

    @property
    def how_to_state(self) -> str:
        codes = self.listed([code for code in self.counts if code != BLANK])
        return f"name the codes of exact values, as in --observed {self.name}=F, or of censored ones (it has {codes})"


def _other_side(is_left: bool) -> str:
    side, advice = ("above", "leave out") if is_left else ("below", "give")
    return f"which marks a value {side} its limit; {advice} --left, or for both sides write the values as in <1 and >9"


def _as_stated(column: _Statuses, stated: dict[str, bool], is_left: bool) -> dict[str, bool]:
    """If the codes of only one kind are named, the others are of the other kind."""
    known, kinds = status.meanings({*column.counts, *stated}, is_left), set(stated.values())
    others = [code for code in column.counts if code not in stated]
    for code in column.counts:
        if status.is_of_other_side(code, is_left) and not stated.get(code):
            raise column.refusal(code, _other_side(is_left))
    both = f"name it too, in --observed {column.name}=... or --censored {column.name}=..."
    if len(kinds) > 1 and others:
        raise column.refusal(others[0], f"which is neither of those named; {both}")
    if len(others) > 1 and stated.keys().isdisjoint(column.counts):
        raise DataError(f"{column.name} is never {' or '.join(stated)}; its codes are {column.listed(others)}")
    for code in others:
        if code in known and known[code] in map(known.get, stated):
            raise column.refusal(code, f"which seems to mean the same as {' or '.join(stated)}; {both}")
        if code == BLANK and len(others) > 1:
            raise column.refusal(code, f"which may be unknown, or a code of its own; {both}, as the word blank")
    return dict.fromkeys(others, True not in kinds) | stated


def _as_usual(column: _Statuses, earlier: list[str], is_observed: bool, is_left: bool) -> dict[str, bool]:
    codes = {*column.counts, *earlier} - {BLANK}
    found = status.exactness(codes, is_left, is_observed)
    for code in column.counts:
        if code not in found and code != BLANK:
            is_of_other_side = code in status.meanings([code], not is_left)
            advice = f"{'leave out' if is_left else 'give'} --left, or " * is_of_other_side
            raise column.refusal(code, f"which could mean exact or censored; {advice}{column.how_to_state}")
    if BLANK in column.counts and len(set(found.values())) == 1:
        raise column.refusal(BLANK, f"which may be unknown, or a code of its own; {column.how_to_state}")
    if not status.are_flags(codes, is_left):
        return found
    given, other = ("--observed", "--censored")[:: 1 if is_observed else -1]
    if not is_left and status.names_non_detects(column.name):
        raise DataError(
            f"{column.name} seems to mark values below a limit; give --left, "
            f"or if they are above it name the code, as in {given} {column.name}=1"
        )
    # True in a column called censored means censored, whichever option names it.
    if status.meaning_of_name(column.name, is_left) == ("censored" if is_observed else "exact"):
        raise DataError(
            f"{given} would read {column.name} as the opposite of its name; "
            f"give {other} {column.name}, or name the code, as in {given} {column.name}=1"
        )
    return found


def note_unused_status(table: FileTable) -> None:
    """Survivors that are fitted as failures shorten every life."""
    for name, texts in table.first_cells():
        codes = set() if any(map(is_number, texts)) else set(map(code_of, set(texts))) - {BLANK}
        for is_left in (False, True):
            found = status.exactness(codes, is_left)
            if found.keys() == codes and False in found.values() and not status.are_flags(codes, is_left):
                table.note(f"The statuses in {name} are not used; give --observed {name}{' --left' * is_left}.")
                return


def exact_rows(table: FileTable, observed: str | None, censored: str | None, is_left: bool, values: Any) -> Array:
    """1 where a value is exact, 0 where it is censored, and NaN where the file does not say."""
    options = {kind: StatusOption.of(text, table) for kind, text in ((True, observed), (False, censored)) if text}
    first, *second = options.values()
    if second and not (first.codes and second[0].codes and table.find(first.column) == table.find(second[0].column)):
        raise ValueError("give only one of --observed and --censored, unless both name codes of one column")
    if second and (shared := first.codes & second[0].codes):
        raise ValueError(f"--observed and --censored both name {min(shared)}")
    column = _Statuses(table, first.column, values)
    if stated := {code: kind for kind, option in options.items() for code in sorted(option.codes)}:
        found = _as_stated(column, stated, is_left)
    else:
        found = _as_usual(column, table.learnt.get("codes", []), bool(observed), is_left)
        table.learnt["codes"] = sorted(found)
    sides = []
    for kind, word in ((True, "exact"), (False, "censored")):
        if codes := [code for code in column.counts if found.get(code) is kind]:
            sides.append(f"{column.listed(codes)} as {word} ({count(sum(column.counts[code] for code in codes))})")
    if stated or not found.keys() <= {"0", "1"}:
        table.note(f"In {column.name}, read {' and '.join(sides)}.")
    return np.array([found.get(code, np.nan) for code in column.codes], float)[column.places]
