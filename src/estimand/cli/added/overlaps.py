"""Find a stream's earlier files in a new one: whole, which is certain, or in part, which calls for a decision."""

import math
from collections import defaultdict
from enum import Enum, auto
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc, binom

from estimand.cli.added.checksums import Checksums
from estimand.cli.added.outline import OUTLINED_ROWS, Outline
from estimand.cli.added.sources import END_ROWS, PIPE, SAMPLES, AddedSource, Origin, mark_bits
from estimand.data.fold import BLOCK, spans
from estimand.numerics.types import Array

# In bits: one in a million over all that was compared, or one in a thousand where a file is expected to grow.
_BEYOND_CHANCE, BEYOND_CHANCE_IF_EXPECTED = 20.0, 10.0
# A file that is written afresh may match its last version in a count or two. A better match than that is in doubt.
_WORTH_ASKING = 5.0
# A file up to this long may have no windows to locate it by, so it is tried at every row.
_MOST_TRIED_EVERYWHERE = 64
# The latest file is tried at every shift, as for an export of the last 30 days, if it is too short to rely on windows.
_MOST_SHIFTED = 256
# Single rows take a search for each source, so they are sought only for the latest.
_MOST_SOUGHT_BY_ROW = 50
# Tables of counts can share many of their rows, since each lists the same few values once. Fine digits rule that out.
_MOST_SHARED_BY_DESIGN, _FINE_DIGITS = 0.75, 2.0


class Cause(Enum):
    LAST_ROW = auto()  # all of the earlier file but its last row
    PART = auto()  # some of it, in its order
    ROUNDED = auto()  # its first values, with other digits
    SHUFFLED = auto()  # some of it, in another order
    IN_DOUBT = auto()  # all of the last file of this name, which chance could explain
    RESTARTED = auto()  # none of a file that used to grow, though its values could hide some


class Overlap(NamedTuple):
    """`span` is where the earlier file's rows lie, as far as that can be told."""

    cause: Cause
    source: AddedSource
    span: range | None


class Comparison:
    """Rows are numbered among those that count. With `skip_overlaps`, the span of each overlap is taken as known."""

    def __init__(
        self, sources: dict[int, AddedSource], origin: Origin, fine: Checksums, coarse: Checksums, skip_overlaps: bool
    ) -> None:
        self._sources, self._fine, self._coarse = sources, fine, coarse
        namesakes = [own for own in sources.values() if own.name == origin.name != PIPE]
        self._namesake = namesakes[-1] if namesakes else None
        # The last version of this file, unless its name has had other rows each time, and so is written afresh.
        self._version = self._namesake if len(namesakes) == 1 or any(own.grew for own in namesakes) else None
        self._latest = [*namesakes[-1:], *list(sources.values())[-1:]]
        self._recent = {id(own) for own in (*namesakes[-1:], *list(sources.values())[-_MOST_SOUGHT_BY_ROW:])}
        self.known = np.zeros(len(fine), bool)
        # The sources that were found whole, by their places, and those that were matched only as chance might.
        self.found: dict[int, range] = {}
        self.coincidences: list[AddedSource] = []
        self.overlaps: list[Overlap] = []
        self._unknown_marks: Array | None = None
        self._outline = cache(lambda rows: Outline.of(fine.first_numbers(min(rows, OUTLINED_ROWS))))
        # The latest come first, since they may be corrections of the earlier ones.
        for place, source in reversed(sources.items()):
            if self.known.all():
                break
            if not source.rows:
                continue
            if span := self._whole(source):
                self.found[place] = span
                self._know(span)
            elif overlap := self._overlap(source):
                self.overlaps.append(overlap)
                if skip_overlaps and overlap.span:
                    self._know(overlap.span)
        for start in {0, int(self.known.argmin())} if sources and not self.known.all() else ():
            self._know(self._succession(start))

    def _know(self, span: range) -> None:
        if not (known := self.known[span.start : span.stop]).all():
            known[:], self._unknown_marks = True, None

    def _needed(self, source: AddedSource | None, places: int = 1) -> float:
        if source and source is self._version and source.rows < len(self._fine):
            return BEYOND_CHANCE_IF_EXPECTED + math.log2(places)
        return _BEYOND_CHANCE + math.log2(len(self._sources) * places)

    def _ends(self, source: AddedSource) -> list[int]:
        """Where its rows would start if others were added after them, or before."""
        room = len(self._fine) - source.rows
        return [] if room < 0 else [0, room] if room and source.marks else [0]

    def _whole(self, source: AddedSource) -> range | None:
        fine, rows, ends = self._fine, source.rows, self._ends(source)
        for start in ends:
            is_ordered = fine.ordered([start], rows)[0] == source.ordered
            if not (is_ordered or fine.unordered([start], rows)[0] == source.unordered):
                continue
            evidence = max(fine.unordered_evidence(start, rows), is_ordered * fine.evidence(start, rows))
            goes_on = is_ordered and source is self._namesake and start == 0 and rows < len(fine)
            needed = BEYOND_CHANCE_IF_EXPECTED if goes_on else self._needed(source)
            if evidence >= needed or (is_ordered and source is self._version and source.grew):
                return range(start, start + rows)
            if is_ordered or rows == len(fine):
                self.coincidences.append(source)
        if len(ends) < 2:
            return None
        starts = {ours - theirs for theirs, ours in self._windows_of(source)}
        for start in sorted(starts | {self._short_sources.get((rows, source.ordered), -1)}):
            if 0 <= start <= ends[1] and self._ordered_evidence(source, start) >= self._needed(source, ends[1] + 1):
                return range(start, start + rows)
        return None

    def _succession(self, start: int) -> range:
        """Files that are each too short to tell, joined in the order in which they were added."""
        fine, sources, stop = self._fine, [own for own in self._sources.values() if own.rows], start
        checksum = cache(lambda at, rows: at + rows <= len(fine) and int(fine.ordered([at], rows)[0]))
        firsts = [first for first, own in enumerate(sources) if checksum(start, own.rows) == own.ordered]
        if not firsts or fine.evidence(start, len(fine) - start) < self._needed(None):
            return range(0)
        for first in firsts:
            at, last = start, first
            while last < len(sources) and checksum(at, sources[last].rows) == sources[last].ordered:
                at, last = at + sources[last].rows, last + 1
            stop = max(stop, at)
        return range(start, stop) if fine.evidence(start, stop - start) >= self._needed(None) else range(0)

    def _overlap(self, source: AddedSource) -> Overlap | None:
        fine, rows, is_version = self._fine, source.rows, source is self._version
        if not source.marks:
            return None
        if source in self.coincidences[-1:]:
            start = next((at for at in self._ends(source) if fine.ordered([at], rows)[0] == source.ordered), 0)
            is_in_doubt = is_version or (
                source is self._namesake and self._ordered_evidence(source, start) >= _WORTH_ASKING
            )
            return Overlap(Cause.IN_DOUBT, source, range(start, start + rows)) if is_in_doubt else None
        # Rows that are known by now are those of a later version, and so no overlap.
        is_alike = 1 < rows <= len(fine) and not self.known[rows - 1] and fine.ordered([0], rows - 1) == source.but_last
        if is_alike and (fine.evidence(0, rows - 1) >= self._needed(source) or (is_version and rows < len(fine))):
            return Overlap(Cause.LAST_ROW, source, range(rows))
        if windows := [(theirs, ours) for theirs, ours in self._windows_of(source) if not self.known[ours]]:
            if sorted(windows, key=lambda pair: pair[1]) != windows:
                return Overlap(Cause.SHUFFLED, source, None)
            starts = [ours - theirs for theirs, ours in windows]
            return Overlap(Cause.PART, source, range(max(starts[0], 0), min(starts[-1] + rows, len(fine))))
        if id(source) not in self._recent:
            return None
        if span := self._in_line(source):
            return Overlap(Cause.PART, source, span)
        if overlap := self._in_outline(source):
            return overlap
        if self._has_rows_of(source):
            return Overlap(Cause.SHUFFLED, source, None)
        # A growing file that has been started afresh is usually shorter, and without windows an edit would not show.
        if is_version and source.grew and not source.windows and rows <= len(fine) and not self.known.any():
            return Overlap(Cause.RESTARTED, source, None)
        return None

    def _ordered_evidence(self, source: AddedSource, start: int) -> float:
        is_there = self._fine.ordered([start], source.rows)[0] == source.ordered
        return float(self._fine.evidence(start, source.rows)) if is_there else 0.0

    def _in_outline(self, source: AddedSource) -> Overlap | None:
        if not (theirs := source.outline) or self.known[0]:
            return None
        if (ours := self._outline(source.rows)).evidence(theirs) < self._needed(source):
            return None
        cause = Cause.ROUNDED if ours.is_rounded_unlike(theirs) else Cause.PART
        return Overlap(cause, source, range(min(source.rows, len(self._fine))))

    def _in_line(self, source: AddedSource) -> range | None:
        """Where more of the source's sampled rows are in their places than chance would bring."""
        fine, rows, (places, marks), bits = self._fine, source.rows, source.sampled_rows(), mark_bits(source.rows)
        most_shared = rows if rows <= _MOST_SHIFTED and source in self._latest else min(rows, END_ROWS)
        shifts = np.r_[0, rows - most_shared : rows]
        starts = np.unique(np.r_[-shifts, len(fine) - rows + shifts])
        ours = starts[:, None] + places
        at = ours.clip(0, len(fine) - 1)
        inside = (at == ours) & ~self.known[at]
        agree = inside & (fine.marks(at, bits) == marks)
        compared, agreed = inside.sum(axis=1), agree.sum(axis=1)
        # Either file may show that a value is common.
        most = -np.log2(2.0**-bits + ((marks[:, None] == marks).sum(axis=1) - 1) / len(marks))
        evidence = (agree * np.minimum(fine.evidence(at, 1), most)).sum(axis=1) - np.log2(binom(compared, agreed))
        # An edit leaves the rows where they were, and an export repeats a few, so those pay less for the search.
        is_few = np.minimum(starts + rows, len(fine) - starts) <= END_ROWS
        evidence -= np.log2(np.select([starts == 0, is_few], [1, is_few.sum()], len(starts)))
        if evidence.max() < self._needed(source):
            return None
        start = int(starts[evidence.argmax()])
        return range(max(start, 0), min(start + rows, len(fine)))

    def _has_rows_of(self, source: AddedSource) -> bool:
        """Whether more of the source's sampled rows are here, in any order, than chance would bring."""
        if self._unknown_marks is None:
            self._unknown_marks = np.sort(self._fine.marks(~self.known, 64))
        codes, sampled, bits = self._unknown_marks, source.sampled_rows()[1], mark_bits(source.rows)
        marks, shift = np.unique(sampled), np.uint64(64 - bits)
        shared = np.count_nonzero(codes.take(np.searchsorted(codes, marks << shift), mode="clip") >> shift == marks)
        if not shared or (shared < _MOST_SHARED_BY_DESIGN * len(marks) and self._fine.spare_bits < _FINE_DIGITS):
            return False
        # Either file may show that values recur, and two values may have one mark.
        chance = 1 - min(1 - self._fine.coverage, len(marks) / len(sampled)) * math.exp(-len(codes) / 2**bits)
        return bdtrc(shared - 1, len(marks), chance) <= 2 ** -self._needed(source)

    def _windows_of(self, source: AddedSource) -> list[tuple[int, int]]:
        """Where each window that is beyond chance starts, in the source and in these rows."""
        if not (source.windows and (found := self._windows)):
            return []
        keys = ((start, (source.width, checksum)) for start, checksum in source.sampled_windows().items())
        return [(start, found[key]) for start, key in keys if key in found]

    @cached_property
    def _windows(self) -> dict[tuple[int, int], int]:
        wanted: dict[tuple[int, int], list[int]] = defaultdict(list)
        for source in self._sources.values():
            wanted[source.precision, source.width] += source.sampled_windows().values()
        needed = self._needed(None, len(self._fine) * SAMPLES)
        found: dict[tuple[int, int], int] = {}
        for (precision, width), checksums in wanted.items():
            sums = self._fine if precision == self._fine.precision else self._coarse
            found |= _located(sums, width, checksums, needed)
        return found

    @cached_property
    def _short_sources(self) -> dict[tuple[int, int], int]:
        wanted: dict[int, list[int]] = defaultdict(list)
        for source in self._sources.values():
            if source.marks and source.rows <= _MOST_TRIED_EVERYWHERE:
                wanted[source.rows].append(source.ordered)
        needed = self._needed(None)
        located = (_located(self._fine, rows, checksums, needed) for rows, checksums in wanted.items())
        return {key: start for own in located for key, start in own.items()}


def _located(sums: Checksums, rows: int, wanted: list[int], needed: float) -> dict[tuple[int, int], int]:
    """Where so many rows first have each of the checksums, beyond chance. The keys are the rows and the checksum."""
    if not wanted or rows > len(sums):
        return {}
    table, found = np.unique(np.array(wanted, np.uint64)), dict[int, int]()
    for span in spans(len(sums) - rows + 1, BLOCK):
        ours = sums.ordered(np.arange(span.start, span.stop), rows)
        places = np.flatnonzero(table.take(np.searchsorted(table, ours), mode="clip") == ours)
        places = places[sums.evidence(span.start + places, rows) >= needed] if len(places) else places
        for checksum, first in zip(*np.unique(ours[places], return_index=True), strict=True):
            found.setdefault(int(checksum), span.start + int(places[first]))
    return {(rows, checksum): start for checksum, start in found.items()}
