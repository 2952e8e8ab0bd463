"""A sketch that needs no first pass, and merges in any order.

Each cell has the least and greatest of its values, and their first four moments. Cells are cut at round numbers in
binary, so those of different digests nest. A cell is only ever added whole to another, so merging loses nothing
but resolution, and errors do not build up.
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from estimand.data.fold import LONG_BLOCK, fold
from estimand.data.order import Median, Points
from estimand.data.rows import Rows
from estimand.data.sample import Extent, Sample, concatenate
from estimand.data.sketch import Focus, Sketch, bin_edges, gauss_rows
from estimand.errors import DataError
from estimand.numerics.bin_sums import bin_moments
from estimand.numerics.types import Array

T = TypeVar("T")

# Up to this many distinct values are simply counted.
MOST_COUNTED = 1 << 14
# A cell holds about one part in this many of the weight. The second is for kinks and mixtures' narrow peaks.
RANKS, FINE_RANKS = 2048, 10_240
_FINE_ROWS = 32
# The values that stand for a long block in placing its cells, and how many times its share a cell may then hold.
_PILOT, _OVERFULL = 1 << 15, 4
# The ends of cells in which to look for a rounding step, and the most steps between them at which it still matters.
_NEAR_ENDS, _MOST_STEPS = 32, 4096
_PEAK_CONTRAST, _MOST_PEAKS = 3.0, 16
# Peaks are sought among so many marks to a cell, by comparing a short run of them with a long one on each side.
_FINER, _RUN, _BESIDE = 8, 5, 512
_SIGN = np.uint64(1 << 63)
# The cdf of the cubic density on (0, 1) with given moments: a row for each moment, a column for each power from 1.
_CDF = np.linalg.inv(1 / (1.0 + np.add.outer(np.arange(4), np.arange(4)))) / np.arange(1, 5)
# From so many rows on, placing them in a pilot's cells is quicker than sorting them.
_UNSORTED_FROM = 16 * _PILOT
# The relative rounding in a sum of weights.
_ROUNDING = 1e-13
# Values are on a grid if they are within this share of a step from it.
_OFF_GRID = 0.05


def _roundest_between(marks: Array) -> Array:
    """Between each two neighbours, above the one and not above the other, the float with the fewest binary digits."""
    bits = (marks + 0.0).view(np.uint64)
    keys = np.where(bits >= _SIGN, -bits, bits | _SIGN)  # in the order of the floats
    differing = keys[1:] ^ keys[:-1]
    for shift in (1, 2, 4, 8, 16, 32):
        differing = differing | differing >> np.uint64(shift)
    keys = keys[1:] & ~(differing >> np.uint64(1))
    return np.where(keys >= _SIGN, keys ^ _SIGN, -keys).view(float)


def _beside_peaks(marks: Array) -> Array:
    """Places that thin out gradually wherever sorted marks do so at a stroke, as beside a narrow peak or a gap."""
    places = []
    for side, ordered in ((1, marks), (-1, marks[::-1])):
        gaps = np.abs(np.diff(ordered))
        # One narrow gap alone is chance.
        narrow = np.maximum(gaps[:-2], gaps[1:-1])
        ratios = gaps[2:] / narrow
        steep = np.flatnonzero(ratios > _PEAK_CONTRAST)
        steep = steep[np.argsort(-ratios[steep])[:_MOST_PEAKS], None]
        places.append(ordered[steep + 2] + side * narrow[steep] / 8 * (8 * ratios[steep]) ** np.linspace(0, 1, 48))
    return np.concatenate(places).ravel()


def _within_peaks(marks: Array) -> Array:
    """Those of some marks, even in rank, that are in or next to a run far denser than the wide stretches beside it."""
    first = np.arange(_BESIDE, len(marks) - _BESIDE - _RUN)
    start, end = marks[first], marks[first + _RUN]
    beside = np.minimum(start - marks[first - _BESIDE], marks[first + _RUN + _BESIDE] - end) * (_RUN / _BESIDE)
    dense = first[(start < end) & (end - start < beside / _PEAK_CONTRAST)]
    dense = dense[:: len(dense) // RANKS + 1]
    return marks[np.unique(dense[:, None] + np.arange(-_RUN, 2 * _RUN + 1))]


def _cuts(x: Array, weights: Array | None, low: float, high: float, parts: int, below: Any = None) -> Array:
    """Where to cut sorted values into cells. The extremes, and values that repeat often, get cells of their own.

    `below()` gives the weight under each value, which only the finer digests need.
    """
    shares = np.arange(0.5, parts) / parts
    if weights is None:
        n, ranks = float(len(x)), x[(shares * len(x)).astype(int)]
    else:
        running = np.cumsum(weights)
        n, ranks = running[-1], x[np.searchsorted(running, shares * running[-1])]
    # A stream may be further from the exact fit than a sketch in memory, so these are as wide as for fewer rows.
    shaped = bin_edges(ranks, low, high, max(n, len(x)) / 10, by_rank=False)
    alone = np.r_[low, ranks[1:][ranks[1:] == ranks[:-1]], high]
    ranks = np.unique(ranks)
    peaks = np.unique(np.concatenate([_beside_peaks(ranks[::every]) for every in {1, parts // RANKS}]))
    grids = [ranks, shaped, peaks]
    if parts > RANKS:
        count = int(min(_FINER * parts, max(n, len(x)) / _RUN))
        dense = np.unique(_within_peaks(np.interp(np.linspace(0, n, count), below(), x)))
        grids.append(np.union1d(dense, _beside_peaks(np.union1d(dense, ranks))))
    cuts = [_roundest_between(marks) for marks in grids]
    return np.unique(np.concatenate([*cuts, alone, np.nextafter(alone, np.inf)]))


def _run_moments(x: Array, weights: Array | None, starts: Array, origins: Array) -> Array:
    """For each run of values, the weighted sums of the first four powers of the distance from its origin.

    It overwrites `x`.
    """
    counts = np.diff(starts, append=len(x))
    x -= np.repeat(origins, counts)
    moments = np.empty((4, len(starts)))
    moments[0] = counts if weights is None else np.add.reduceat(weights, starts)
    power = x if weights is None else x * weights
    for order_of_moment in (1, 2, 3):
        moments[order_of_moment] = np.add.reduceat(power, starts)
        if order_of_moment < 3:
            power = np.multiply(power, x, out=None if power is x else power)
    return moments


class Digest(NamedTuple):
    """Cells in the order of their `low` ends. `moments` has a row for each power of the distance from that end."""

    low: Array
    high: Array
    moments: Array

    @classmethod
    def table(cls, values: Array, weights: Array) -> "Digest":
        moments = np.zeros((4, len(values)))
        moments[0] = weights
        return cls(values, values, moments)

    @classmethod
    def of(cls, x: Array, weights: Array | None = None, parts: int = RANKS) -> "Digest":
        """Of finite values with positive weights."""
        looks_whole = np.array_equal(np.trunc(x[:8]), x[:8])
        if looks_whole and x.max().item() - (low := x.min()).item() < min(len(x), MOST_COUNTED):
            offsets = np.subtract(x, low, dtype=float if x.dtype.kind == "f" else np.intp)
            if (whole := offsets.astype(np.intp, copy=False)) is offsets or np.array_equal(whole, offsets):
                counts = np.bincount(whole, weights)
                return cls.table(float(low) + np.flatnonzero(counts), counts[counts > 0])
        x = x.astype(float, copy=False)
        if weights is None and parts == RANKS and len(x) > _UNSORTED_FROM and (unsorted := cls._without_sorting(x)):
            return unsorted
        x, weights = (np.sort(x), None) if weights is None else (x[order := np.argsort(x)], weights[order])
        # Every few values are usually enough to show that there are too many to count.
        every_few = x[:: len(x) // (2 * MOST_COUNTED) + 1]
        if all(np.count_nonzero(own[1:] != own[:-1]) < MOST_COUNTED for own in (every_few, x)):
            starts = np.flatnonzero(np.concatenate([[True], x[1:] != x[:-1]]))
            counts = np.diff(starts, append=len(x)) if weights is None else np.add.reduceat(weights, starts)
            return cls.table(x[starts], counts)
        cuts = _cuts(x, weights, x[0], x[-1], parts, lambda: np.cumsum(Rows(x, weights=weights).frequencies))
        starts = np.unique(np.searchsorted(x, cuts))[:-1]
        low, high = x[starts], np.append(x[starts[1:] - 1], x[-1])
        return cls(low, high, _run_moments(x, weights, starts, low))

    @classmethod
    def _without_sorting(cls, x: Array) -> "Digest | None":
        """Cells that reach between cuts placed by a few of the values. None if values tie, or the few mislead."""
        pilot = np.sort(x[:: (step := len(x) // _PILOT | 1)])
        if np.any(pilot[1:] == pilot[:-1]):
            return None
        cuts = _cuts(pilot, np.full(len(pilot), float(step)), x.min(), x.max(), RANKS)
        moments = fold(len(x), lambda span: bin_moments(x[span], None, cuts[:-1]), operator.add, 2 * LONG_BLOCK)
        cells = cls(cuts[:-1], np.nextafter(cuts[1:], -np.inf), moments).take(np.flatnonzero(moments[0]))
        return cells if moments[0].max() < _OVERFULL * len(x) / RANKS else None

    @property
    def exact(self) -> bool:
        return np.array_equal(self.low, self.high)

    def take(self, which: Array) -> "Digest":
        return Digest(self.low[which], self.high[which], self.moments.take(which, axis=1))

    def _joined(self, labels: Array) -> "Digest":
        """Add together the neighbours that have the same label."""
        starts = np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1]]))
        low = np.minimum.reduceat(self.low, starts)
        gap = self.low - np.repeat(low, np.diff(starts, append=len(labels)))
        moments = self.moments.copy()
        for lowest in (1, 2, 3):
            for power in range(3, lowest - 1, -1):
                moments[power] += gap * moments[power - 1]
        return Digest(low, np.maximum.reduceat(self.high, starts), np.add.reduceat(moments, starts, axis=1))

    def merge(self, other: "Digest", parts: int = RANKS) -> "Digest":
        both = Digest(*(np.concatenate(pair, axis=-1) for pair in zip(self, other, strict=True)))
        both = both.take(np.argsort(both.low, kind="stable"))
        if both.exact and len((counted := both._joined(both.low)).low) <= MOST_COUNTED:
            return counted
        cuts = _cuts(both.low, both.moments[0], both.low[0], both.high.max(), parts, lambda: both.below(both.low))
        # A cell that straddles a cut cannot be split, so it joins only those that straddle the same ones.
        labels = np.searchsorted(cuts, both.low, "right") * (len(cuts) + 1) + np.searchsorted(cuts, both.high, "right")
        order = np.argsort(labels, kind="stable")
        joined = both.take(order)._joined(labels[order])
        return joined.take(np.argsort(joined.low, kind="stable"))

    def rows(self) -> Rows:
        if self.exact and np.all(self.moments[0] > 0):
            return Rows(self.low, weights=self.moments[0])
        rows = gauss_rows(self.moments, self.low, self.high)
        return rows.take(np.argsort(rows.x, kind="stable"))

    def fine_rows(self) -> Rows:
        """Many rows for each cell whose cubic is a density, to place a kink in the likelihood within it."""
        width, shares = self.high - self.low, np.linspace(0, 1, _FINE_ROWS + 1)
        with np.errstate(all="ignore"):
            moments = self.moments / width ** np.arange(4)[:, None]
        weights = np.diff(moments.T @ _CDF @ shares ** np.arange(1, 5)[:, None])
        smooth = (weights > 0).all(axis=1)
        x = self.low[smooth, None] + width[smooth, None] * (shares[1:] + shares[:-1]) / 2
        return concatenate(Rows(x.ravel(), weights=weights[smooth].ravel()), self.take(np.flatnonzero(~smooth)).rows())

    def rows_around(self, focus: Focus) -> Rows:
        """Like `rows`, but a cell that is too wide for the focus is divided as its cubic says."""
        coarse = self.rows()
        width = np.ptp(Points(coarse.x, coarse.weights).quantile((0.25, 0.75))) / 2
        around = Focus(focus.places + focus.cuts)
        cuts = np.unique(around.edges(width, self.low[0], self.high.max(), self.moments[0].sum()))
        is_cut = np.searchsorted(cuts, self.low, "right") < np.searchsorted(cuts, self.high)
        if not is_cut.any():
            return coarse
        cells = self.take(np.flatnonzero(is_cut))
        cuts = np.unique(np.r_[cuts, cells.low, np.nextafter(cells.high, np.inf)])
        pieces = Rows(cuts[:-1] + np.diff(cuts) / 2, weights=np.diff(cells.below(cuts)))
        return concatenate(pieces.take(pieces.frequencies > 0), self.take(np.flatnonzero(~is_cut)).rows())

    def below(self, points: Array) -> Array:
        """The weight under each of some sorted points. Within a cell, it follows the cubic with that cell's moments."""
        first, last = np.searchsorted(points, self.low, "right"), np.searchsorted(points, self.high, "right")
        total = np.cumsum(np.bincount(last, self.moments[0], len(points) + 1))[:-1]
        cell = np.repeat(np.arange(len(first)), last - first)
        point = np.arange(len(cell)) + np.repeat(last - np.cumsum(last - first), last - first)
        width, weight = (self.high - self.low)[cell], self.moments[0, cell]
        powers = ((points[point] - self.low[cell]) / width) ** np.arange(1, 5)[:, None]
        inside = np.sum(self.moments[:, cell] / width ** np.arange(4)[:, None] * (_CDF @ powers), axis=0)
        inside = np.clip(np.where(np.isfinite(inside), inside, weight * powers[0]), 0, weight)
        return np.maximum.accumulate(total + np.bincount(point, inside, len(points)))

    def median(self) -> float:
        half, points = self.moments[0].sum() / 2, np.unique(np.r_[self.low, self.high])
        running, tops = np.cumsum(self.moments[0])[:-1], np.maximum.accumulate(self.high)[:-1]
        for cell in np.flatnonzero((np.abs(running - half) < _ROUNDING * half) & (tops < self.low[1:])):
            return (tops[cell] + self.low[cell + 1]) / 2  # half of the weight is on each side of a gap
        for _ in range(10):
            above = np.clip(np.searchsorted(self.below(points), half), 1, len(points) - 1)
            points = np.linspace(points[above - 1], points[above], 64)
        return self._on_lattice(points[0], half)

    def _on_lattice(self, rough: float, half: float) -> float:
        """Rounded values fill a cell unevenly. If the ends of the cells near `rough` show a step, place it on one."""
        ends = np.unique(np.r_[self.low, self.high])
        ends = ends[np.sort(np.argsort(np.abs(ends - rough))[:_NEAR_ENDS])]
        steps = np.diff(ends) / np.diff(ends).min()
        if steps.sum() > _MOST_STEPS or np.abs(steps - np.rint(steps)).max() > _OFF_GRID:
            return rough
        places = np.r_[0, np.cumsum(np.rint(steps))]
        values = np.interp(np.arange(places[-1] + 1), places, ends)
        inside = (self.low >= ends[0]) & (self.high <= ends[-1])
        weights, powers = np.zeros(len(values)), np.arange(4)
        for low, high, moments in zip(self.low[inside], self.high[inside], self.moments.T[inside], strict=True):
            own, width = (values >= low) & (values <= high), high - low or 1.0
            # The least weights with these moments: exact for up to four values, and a cubic for more.
            design = ((values[own] - low) / width) ** powers[:, None]
            weights[own] += np.linalg.lstsq(design, moments / width**powers)[0]
        others = self.take(np.flatnonzero(~inside)).below(values + np.diff(values).min() / 2)
        return values[np.argmax(others + np.cumsum(weights) >= half)]


class Digested(Sample):
    """What a stream remembers of exact values, served as a sample: its statistics, and its digest if it has one.

    `statistics` is a family's method, since that pickles and a statistic may not.
    """

    def __init__(
        self,
        extent: Extent,
        whole: bool,
        statistics: Callable[[], Sequence[Any]],
        summaries: Sequence[Any],
        digest: Digest | None,
        window: Any = None,
        resolution: float | None = None,
    ) -> None:
        self._parts = extent, whole, statistics, summaries, digest, window, resolution
        self._extent, self._digest, self.resolution = extent, digest, resolution
        self._cache = {s: s.wrap(*values) for s, values in zip(statistics(), summaries, strict=False)}
        self._cache["whole"], self.has_values = whole, digest is not None
        self.borrowed, self.plain, self.rows = False, True, None
        ends = np.array([extent.least_upper, extent.greatest_lower])
        self.source = Rows(ends, weights=np.full(2, extent.n / 2)) if digest is None else digest.rows()
        self.source.window = window
        if digest is not None:
            fine, edges = Rows(self.source.x, weights=self.source.weights), np.unique(np.r_[digest.low, ends[1]])
            self._cache["sketch"] = Sketch(fine, None if digest.exact else fine, edges, digest.below(edges))

    def _recipe(self) -> tuple[Any, ...]:
        return Digested, self._parts

    def rounded(self, resolution: float | None) -> Sample:
        twin: Any = super().rounded(resolution)
        twin._parts = (*self._parts[:-1], resolution)
        return twin

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key == Median() and key not in self._cache and self._digest is not None and not self._digest.exact:
            centre = self._digest.median()
            self._cache[key] = Median(centre).of(self.source)
        if isinstance(key, Focus) and key not in self._cache and self._digest is not None:
            whole, rows = self._cache["sketch"], self._digest.rows_around(key)
            self._cache[key] = whole._replace(fine=rows, coarse=whole.coarse and rows)
        return super().remember(key, compute)

    def fold(self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T], block: int = LONG_BLOCK) -> T:
        if self._digest is None:
            raise DataError("this needs more than the sufficient statistics; make the stream with sketch=True")
        return summarise(self.source)

    @property
    def pilot(self) -> Rows:
        return self.fold(lambda rows: rows, max)  # type: ignore[arg-type]
