"""What a stream keeps of each file that it was given, as one of the labels in its `sources`."""

import base64
import json
import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from estimand.cli.added.checksums import Checksums
from estimand.cli.added.outline import OUTLINED_ROWS, Outline
from estimand.numerics.types import Array

PIPE = "-"
Given = dict[str, str | float | bool | list[str]]

_PREFIX = "estimand update "
# So many windows and single rows are spread over a file, to find a part of it in another.
SAMPLES = 32
# So many more rows are sampled at each end, where one export often repeats a few rows of the last.
END_ROWS = 8
# Enough for one window to stand out among a billion, and too many to guess its rows.
_WINDOW_BITS = 56
# A row's mark leaves one in 8 to 16 of all possible marks to the file's rows. So it fits many values, and names none.
_SPARE_MARK_BITS = 3


class Origin(NamedTuple):
    """A file's name from the stream's folder, so that the two can move together, and what shows that it has changed."""

    name: str
    stamp: str

    @classmethod
    def of(cls, file: str, stream: Path, sheet: str | None, drop_lines: str | None) -> Self:
        if file == PIPE or not os.path.isfile(file):
            return cls(PIPE, "")
        path, folder = Path(file).resolve(), stream.resolve().parent
        name = Path(os.path.relpath(path, folder)) if path.drive == folder.drive else path
        status = path.stat()
        stamp = f"{status.st_mtime_ns} {status.st_size} {drop_lines or ''}"
        return cls(name.as_posix() + (f", sheet {sheet}" if sheet else ""), stamp.strip())


def _packed(numbers: Array, dtype: str) -> str:
    return base64.b64encode(numbers.astype(dtype).tobytes()).decode()


def _spread(places: int) -> Array:
    """Evenly, with the first and the last."""
    count = min(max(places, 0), SAMPLES)
    return np.arange(count) * (places - 1) // max(count - 1, 1)


def _marked(rows: int) -> Array:
    ends = np.arange(min(END_ROWS, rows))
    return np.unique(np.r_[ends, _spread(rows), rows - 1 - ends])


def mark_bits(rows: int) -> int:
    return min((rows - 1).bit_length() + _SPARE_MARK_BITS, 32)


@dataclass(frozen=True)
class AddedSource:
    """`rows` leaves out those that have no value or no weight, of which `blank_after` came last."""

    name: str
    stamp: str
    given: Given
    rows: int
    blank_after: int
    ordered: int
    unordered: int
    but_last: int
    # Whether it went on from the last file of its name.
    grew: bool
    # The rows in a window, and the precision of their checksums.
    width: int = 0
    precision: int = 0
    windows: str = ""
    marks: str = ""
    outline: Outline | None = None

    @classmethod
    def of(cls, origin: Origin, given: Given, fine: Checksums, coarse: Checksums, blank_after: int, grew: bool) -> Self:
        rows = len(fine)
        ordered, but_last = (int(fine.ordered([0], length)[0]) for length in (rows, max(rows - 1, 0)))
        unordered = int(fine.unordered([0], rows)[0])
        source = cls(origin.name, origin.stamp, given, rows, blank_after, ordered, unordered, but_last, grew)
        if not rows:
            return source
        marks = _packed(fine.marks(_marked(rows), mark_bits(rows)), "<u4")
        source = replace(source, marks=marks, outline=Outline.of(fine.first_numbers(OUTLINED_ROWS)))
        # Coarse windows still match once a spreadsheet has cut the last digits, but some values differ only there.
        sums = coarse if 2 * coarse.variety >= fine.variety else fine
        if (bits := sums.evidence(0, rows)) < _WINDOW_BITS:
            return source
        # A power of two, so that many files share a few widths.
        width = 2 ** max(math.ceil(math.log2(_WINDOW_BITS * rows / bits)), 1)
        windows = sums.ordered(_spread(rows - width + 1), width)
        return replace(source, width=width, precision=sums.precision, windows=_packed(windows, "<u8"))

    def superseded(self) -> Self:
        """A later source has all its rows, and serves to find parts of them."""
        return replace(self, width=0, precision=0, windows="", marks="", outline=None)

    def sampled_windows(self) -> dict[int, int]:
        """The checksum of the window that starts at each of some rows."""
        sums = np.frombuffer(base64.b64decode(self.windows), "<u8").tolist()
        return dict(zip(_spread(self.rows - self.width + 1).tolist(), sums, strict=True)) if sums else {}

    def sampled_rows(self) -> tuple[Array, Array]:
        """Some rows, and their marks."""
        return _marked(self.rows), np.frombuffer(base64.b64decode(self.marks), "<u4").astype(np.uint64)

    def label(self) -> str:
        return _PREFIX + json.dumps(vars(self), separators=(",", ":"))

    @classmethod
    def from_label(cls, label: str) -> Self:
        fields = json.loads(label.removeprefix(_PREFIX))
        return cls(**fields | {"outline": fields["outline"] and Outline(*fields["outline"])})


class TextSource(NamedTuple):
    """What the first release kept of a file: a digest of the text in all its cells."""

    rows: int
    digest: str
    column: str


def sources_in(labels: Iterable[str]) -> dict[int, AddedSource]:
    """By their places among the labels, of which any others are the user's."""
    ours = ((place, label) for place, label in enumerate(labels) if str(label).startswith(_PREFIX + "{"))
    return {place: AddedSource.from_label(label) for place, label in ours}


def text_sources_in(labels: Iterable[str]) -> list[TextSource]:
    matches = (re.fullmatch(r"(\d+):([0-9a-f]{32}):(.*)", str(label)) for label in labels)
    return [TextSource(int(match[1]), match[2], match[3]) for match in matches if match]
