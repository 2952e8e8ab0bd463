"""A file that is offered to a stream: which of its rows are new, or why that cannot be told."""

import os
from typing import NamedTuple

import numpy as np

import estimand as es
from estimand.cli.added.checksums import COARSE, FINE, Checksums, Values
from estimand.cli.added.overlaps import BEYOND_CHANCE_IF_EXPECTED, Cause, Comparison, Overlap
from estimand.cli.added.sources import PIPE, AddedSource, Given, Origin, sources_in, text_sources_in
from estimand.cli.inputs import Observations
from estimand.data.arguments import rows_of
from estimand.data.files.cells import name_key
from estimand.data.files.table import FileTable
from estimand.data.grouping import hashed
from estimand.data.parts import renumbered
from estimand.data.weights import values_of
from estimand.errors import DataError
from estimand.results.result import count

# A pipe brings fewer rows than this again so often that it is not worth a remark.
_NOTABLE_ROWS = 10
_NO_WAY_BACK = "A stream cannot take rows back, so to use a correction, start a new one"


class Decision(NamedTuple):
    """What the user has said to do with rows that may have been added before."""

    again: bool
    skip_overlap: bool


def _values(seen: Observations) -> Values:
    data, uppers = seen.data, None
    if isinstance(data, es.Censored):
        uppers = np.where(data.upper == data.lower, np.nan, data.upper)
        data = np.where(np.isnan(data.upper), np.nan, data.lower)
    columns = list(data.values()) if isinstance(data, dict) else [data]
    columns = [hashed(own.tolist()) if own.dtype.kind == "O" else own for own in columns]
    return Values(columns, uppers, values_of(seen.options.get("weights")), list(seen.options.get("by", {}).values()))


def _called(source: AddedSource) -> str:
    return "standard input" if source.name == PIPE else os.path.normpath(source.name)


class Arrival:
    """`known` says of each of the table's rows whether the stream has had it. The keys in `seen` are `Labels`."""

    def __init__(
        self, labels: list[str], table: FileTable, seen: Observations, origin: Origin, given: Given, decision: Decision
    ) -> None:
        self._labels, self._table, self._origin, self._given = labels, table, origin, given
        self._skips_overlap, self._sources = decision.skip_overlap, sources_in(labels)
        self._seen, values = seen, _values(seen)
        self._rows = np.flatnonzero(values.counted())
        values = values if len(self._rows) == len(table) else values.take(self._rows)
        self._fine, self._coarse = Checksums(values, FINE), Checksums(values, COARSE)
        self.known = np.zeros(len(table), bool)
        self.notes: list[str] = []
        self._found: dict[int, range] = {}
        self._grew = self._is_news = False
        if not decision.again:
            if self._is_untouched():
                self.known[:] = True
            else:
                self._compare(name_key(seen.name))
            if skipped := int(self.known.sum()):
                self.notes.append(f"{self._which(skipped)} added before, and skipped; --again adds every row")

    def _which(self, skipped: int) -> str:
        if skipped == len(self.known):
            return "its rows were"
        if skipped == 1:
            return "its first row was" if self.known[0] else "one of its rows was"
        return f"its first {count(skipped)} rows were" if self.known[:skipped].all() else f"{count(skipped)} rows were"

    def _is_untouched(self) -> bool:
        origin = self._origin
        earlier = [own for own in self._sources.values() if (own.name, own.stamp) == origin and own.name != PIPE]
        if not earlier or self._fine.ordered([0], len(self._fine))[0] in [np.uint64(own.ordered) for own in earlier]:
            return bool(earlier)
        raise DataError(
            f"it was added before, but other options then gave other values. {_NO_WAY_BACK}; --again adds them anyway"
        )

    def _compare(self, column: str) -> None:
        compared = Comparison(self._sources, self._origin, self._fine, self._coarse, self._skips_overlap)
        self._found, known = compared.found, compared.known
        # A blank row goes with the next one that counts, or else with the file that it ended.
        if len(known):
            self.known[: self._rows[-1] + 1] = np.repeat(known, np.diff(self._rows, prepend=-1))
            self.known[self._rows[-1] :] = known.all() or self.known[self._rows[-1] :]
        for place, span in compared.found.items():
            last, following = np.r_[self._rows[span.stop - 1 : span.stop + 1], len(self.known)][:2]
            self.known[last : min(last + 1 + self._sources[place].blank_after, following)] = True
        if self.known.all() and not (self._skips_overlap and compared.overlaps):
            return
        for overlap in compared.overlaps:
            if not (self._skips_overlap and overlap.span):
                raise DataError(self._explained(overlap))
            self._is_news = True
        versions = [*(self._sources[place] for place in compared.found), *(own.source for own in compared.overlaps)]
        self._grew = any(own.name == self._origin.name and (own.grew or own.rows < len(known)) for own in versions)
        self._compare_text(column)
        for source in compared.coincidences if not self.known.any() else ():
            if source.rows >= _NOTABLE_ROWS or (source.rows == len(known) and self._origin.name != PIPE):
                self.notes.append(f"it repeats the values from {_called(source)}, as chance might, so they are added")
                break

    def _compare_text(self, column: str) -> None:
        earlier = {(own.rows, own.digest) for own in text_sources_in(self._labels) if own.column == column}
        lengths = {rows for rows, _ in earlier if rows <= len(self.known) and not self.known[:rows].all()}
        digests = self._table.digests(lengths) if lengths else {}
        rows = max((rows for rows, digest in digests.items() if (rows, digest) in earlier), default=0)
        if not rows:
            return
        # Such a record has no name, but it does cover the other columns.
        evidence = self._fine.evidence(0, int(np.searchsorted(self._rows, rows)))
        if evidence < BEYOND_CHANCE_IF_EXPECTED and not self._skips_overlap:
            if rows < _NOTABLE_ROWS and self._origin.name == PIPE:
                return
            raise DataError(self._doubt(f"its rows up to row {rows - 1} are those of an earlier file"))
        self.known[:rows], self._is_news, self._grew = True, True, rows < len(self.known)

    @staticmethod
    def _doubt(finding: str) -> str:
        return f"{finding}, but chance could explain that; give --skip-overlap if they are the same rows, or --again"

    def _explained(self, overlap: Overlap) -> str:
        """The table's reader turns "row 7" into its line."""
        is_own = overlap.source.name == self._origin.name != PIPE
        earlier = "its earlier version" if is_own else f"what was added from {_called(overlap.source)}"
        if overlap.cause is Cause.RESTARTED:
            return (
                f"it no longer has all of {earlier}, whose values are too few or alike to tell whether some remain; "
                "give --again if it was started afresh, or else only the new rows"
            )
        if overlap.span is None:
            return (
                f"it seems to have rows of {earlier} in another order, among rows that are new or changed; "
                "give only the new rows, or start a new stream from this file; --again adds every row"
            )
        first, last = self._rows[[overlap.span[0], overlap.span[-1]]]
        lines = f"row {first} to row {last}" if first < last else f"row {first}"
        if overlap.cause is Cause.IN_DOUBT:
            return self._doubt(f"it has the values of {earlier} at {lines}")
        if overlap.cause is Cause.LAST_ROW:
            finding = (
                f"it repeats {earlier} up to row {last}, which differs, as if that had been read while half written"
            )
        elif overlap.cause is Cause.ROUNDED:
            finding = f"{lines} seem to be {earlier}, rounded to other digits"
        elif len(overlap.span) < overlap.source.rows:
            finding = f"{lines} overlap a part of {earlier}, as if exported again, or with rows removed"
        else:
            finding = (
                f"{lines} overlap {earlier} but differ from it, "
                "since values, keys or weights were edited or rounded, or rows inserted or removed"
            )
        return f"{finding}. {_NO_WAY_BACK}; --skip-overlap skips {lines} and adds the rest; --again adds every row"

    def add_to(self, stream: es.Online) -> None:
        """The rows that are new, and the record of this file."""
        data, options, rows = self._seen.data, self._seen.options, np.flatnonzero(~self.known)
        if self.known.any():
            data, options = (rows_of(own, rows, len(self.known)) for own in (data, options))
        try:
            if len(rows):
                stream.update(data, **options)
        except DataError as error:
            raise renumbered(error, lambda row: int(rows[row])) from None
        if len(rows) or self._is_news:
            stream.sources = self._recorded()

    def _recorded(self) -> list[str]:
        labels = list(self._labels)
        for place in self._found:
            labels[place] = self._sources[place].superseded().label()
        blank_after = int(len(self._table) - 1 - self._rows.max(initial=-1))
        return [
            *labels,
            AddedSource.of(self._origin, self._given, self._fine, self._coarse, blank_after, self._grew).label(),
        ]
