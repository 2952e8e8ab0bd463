"""Rules that choose a histogram's edges."""

import math

import numpy as np

from estimand.errors import DataError
from estimand.methods.density.bandwidth import despite_ties
from estimand.methods.density.column import Column
from estimand.methods.density.tally import WeightedValues
from estimand.numerics.types import Array

# With more equal bins than this, each run of empty ones becomes a single bin.
_MERGE_EMPTY_FROM = 1000
_MOST_CHOSEN_CELLS = 1 << 22
_MOST_BLOCK_CELLS = 2000
_FALSE_ALARM = 0.05
# Values are on a grid if no more than the first share of them are off it by the second share of a step.
_MOST_OFF_GRID, _OFF_GRID = 0.01, 0.1
# With more bins, edges that are counted from the lowest value lose digits by the middle.
_MOST_FROM_ORIGIN = 1 << 30
# A bin must span so many floats.
_FEWEST_FLOATS = 16
# An edge within this share of a width from an end would leave a sliver.
_SLIVER = 0.01


def choose_edges(column: Column, bins: str | int | Array, dim: int = 1) -> Array:
    """The edges for one of `dim` columns."""
    axis = column.axis
    if isinstance(bins, np.ndarray):
        if any(math.isfinite(end) and end != edge for end, edge in zip(axis[:2], bins[[0, -1]], strict=True)):
            raise ValueError(f"the edges must run from bound to bound, {axis.low:g} to {axis.high:g}")
        return bins
    if isinstance(bins, int):
        column.check_varies()
        column.check_bounds()
        return _equal(*_span(column), bins)

    if bins == "blocks":
        edges, tally = _bayesian_blocks(column, dim), column.tally
    else:
        width, tally = column.settle(lambda tally: _width(column, tally, bins, dim), power=0.25)
        edges = _of_width(column, tally, width, aligned=bins in ("auto", "cv"))
    return _thinned(edges, tally, max(int(_MOST_CHOSEN_CELLS ** (1 / dim)), 2))


def _span(column: Column) -> tuple[float, float]:
    """The bounds, or the extremes where there are none."""
    low, high = column.axis[:2]
    return low if math.isfinite(low) else column.ends[0], high if math.isfinite(high) else column.ends[1]


def _equal(low: float, high: float, count: int) -> Array:
    edges = np.linspace(low, high, count + 1)
    if not np.all(edges[1:] > edges[:-1]):
        raise DataError(f"the range from {low!r} to {high!r} is too narrow for {count} bins; ask for fewer")
    return edges


def _width(column: Column, tally: WeightedValues, rule: str, dim: int) -> float:
    """NumPy's rules. Several columns share the rows, so each gets the bins of a shorter sample."""
    low, high = _span(column)
    n, span = tally.n ** (3 / (dim + 2)), high - low
    sturges = span / (math.log2(n) + 1)
    match rule:
        case "auto":
            return max(despite_ties(lambda tally: _usual_width(tally, span, dim), tally), tally.rounding)
        case "cv":
            best = despite_ties(lambda tally: _cross_validated(tally, low, high), tally)
            return max(best * (tally.n / n) ** (1 / 3), tally.rounding)
        case "fd":
            return 2 * column.exact_iqr(tally) * n ** (-1 / 3) or sturges
        case "scott":
            return (24 * math.sqrt(math.pi) / n) ** (1 / 3) * tally.sd * math.sqrt(1 - 1 / tally.n)
        case "doane" if n > 2:
            skewness = tally.standard_moment(3)[0] / tally.standard_moment(2)[0] ** 1.5
            error = math.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))
            return span / (1 + math.log2(n) + math.log2(1 + abs(skewness) / error))
        case "rice":
            return span / (2 * n ** (1 / 3))
        case "sqrt":
            return span / math.sqrt(n)
    return sturges


def _usual_width(tally: WeightedValues, span: float, dim: int) -> float:
    n = tally.n ** (3 / (dim + 2))
    # One far outlier makes Sturges' bins useless, so data whose quartiles are equal cannot be left to them.
    iqr = tally.iqr if tally.iqr > 2 * tally.cell else 1.349 * tally.spread
    return min(2 * iqr * n ** (-1 / 3), span / (math.log2(n) + 1))


def _cross_validated(tally: WeightedValues, low: float, high: float) -> float:
    """The width with the least leave-one-out estimate of the integrated squared error (Rudemo's)."""
    n, span, step = tally.n, high - low, tally.rounding
    usual = 2.7 * tally.spread * n ** (-1 / 3)
    widths = np.geomspace(usual / 12, min(span, 12 * usual), 120)
    widths = np.unique(step * np.ceil(widths / step) if step else span / np.ceil(span / widths))
    below = np.r_[0.0, tally.running / n]

    def risk(width: float) -> float:
        if span / width < len(tally.x):
            ends = np.searchsorted(tally.x, low - step / 2 + width * np.arange(1, round((span + step) / width + 0.499)))
        else:
            ends = np.flatnonzero(np.diff(np.floor((tally.x - tally.x[len(tally.x) // 2] + step / 2) / width))) + 1
        shares = np.diff(below[ends], prepend=0.0, append=1.0)
        return (2 - (n + 1) * np.square(shares).sum()) / width

    return min(widths, key=risk)


def _exact_step(tally: WeightedValues) -> float:
    """The step of rounding, if nearly all values are whole numbers of it apart, or else 0."""
    if not (step := tally.rounding):
        return 0.0
    middle = tally.x[tally.weights.argmax()]
    # Gaps carry the rounding of the floats themselves, which ever longer stretches average out.
    for most in (30, 1000, 30_000):
        near = tally.x[np.abs(tally.x - middle) < most * step]
        step = np.ptp(near) / max(round(np.ptp(near) / step), 1) or step
    steps = (tally.x - middle) / step
    is_off = np.abs(steps - np.rint(steps)) > _OFF_GRID
    return step if tally.weights[is_off].sum() < _MOST_OFF_GRID * tally.n else 0.0


def _padded_span(column: Column, step: float) -> tuple[float, float]:
    """A rounded value stands for half a step on each side."""
    low, high = _span(column)
    return max(low - step / 2, column.axis.low), min(high + step / 2, column.axis.high)


def _of_width(column: Column, tally: WeightedValues, width: float, aligned: bool) -> Array:
    step = _exact_step(tally) if aligned else 0.0
    low, high = _padded_span(column, step)
    count = math.ceil((high - low) / width * (1 - 1e-14))
    if not step and count <= _MERGE_EMPTY_FROM:
        return np.unique(np.linspace(low, high, count + 1))
    # Bins of rounded data all take the same number of possible values, or their heights would alternate.
    width = step * max(round(width / step), 1) if step else (high - low) / count
    origin = tally.x[0] - step / 2 if step else low
    if count > _MOST_FROM_ORIGIN:
        origin = tally.x[len(tally.x) // 2] - step / 2
    if count <= _MERGE_EMPTY_FROM:
        cells = np.arange(math.floor((low - origin) / width), math.ceil((high - origin) / width) + 1.0)
    else:
        slack = np.array([[-1], [1]]) * (tally.cell + 1e-9 * width)
        cells = np.unique(np.floor((tally.x - origin + slack) / width))
        cells = np.r_[cells, cells + 1]
    edges = origin + width * cells
    # An outlier may be so large that a bin is narrower than the gap between floats.
    coarse = tally.x[np.spacing(np.abs(tally.x)) > width / _FEWEST_FLOATS]
    edges = np.r_[edges, np.nextafter(coarse, -np.inf), np.nextafter(coarse, np.inf)]
    return np.unique(np.r_[low, edges[(edges - low > _SLIVER * width) & (high - edges > _SLIVER * width)], high])


def _thinned(edges: Array, tally: WeightedValues, most: int) -> Array:
    """At most so many bins, keeping the edges that are spread most evenly by both number and weight."""
    if len(edges) <= most + 1:
        return edges
    progress = np.linspace(0, 0.5, len(edges)) + tally.below(edges) / tally.n / 2
    return np.unique(
        np.r_[edges[0], edges.take(np.searchsorted(progress, np.arange(1, most) / most), mode="clip"), edges[-1]]
    )


def _bayesian_blocks(column: Column, dim: int) -> Array:
    """The steps with the greatest likelihood, less a charge for each (Scargle, Norris, Jackson and Chiang, 2013)."""
    tally = column.tally.untied
    low, high = _padded_span(column, tally.rounding)
    edges = np.unique(np.r_[low, tally.x[:-1] + np.diff(tally.x) / 2, high])
    below = np.r_[tally.below(edges[:-1]), tally.n]
    charge = (4 - math.log(73.53 * _FALSE_ALARM * len(tally.x) ** -0.478)) * tally.n ** (1 - 3 / (dim + 2))
    if len(edges) <= _MOST_BLOCK_CELLS:
        return edges[_best_cuts(edges, below, charge)]
    # Cuts of equal weight find narrow peaks, cuts of equal width the ends of gaps, and the rest serve thin tails.
    some = _MOST_BLOCK_CELLS // 4
    ranks = np.geomspace(1, len(edges) / 2, some // 4).astype(int)
    even = np.searchsorted(edges, np.linspace(low, high, some))
    by_weight = np.searchsorted(below, np.linspace(0, tally.n, 2 * some))
    tried = np.unique(np.r_[0, ranks, len(edges) - ranks, even, by_weight].clip(0, len(edges) - 1))
    found = _best_cuts(edges[tried], below[tried], charge)
    # A step that falls between two of those cuts leaves a sliver, so look again closely round each one found.
    before, after = tried.take([found - 1, found + 1], mode="clip")
    tried = np.union1d(tried[found], np.linspace(before, after, _MOST_BLOCK_CELLS // len(found) + 1).astype(int))
    return edges[tried[_best_cuts(edges[tried], below[tried], charge)]]


def _best_cuts(edges: Array, below: Array, charge: float) -> Array:
    """Which edges to keep, by dynamic programming."""
    best, starts, span = np.zeros(len(edges)), np.zeros(len(edges), int), edges[-1] - edges[0]
    for end in range(1, len(edges)):
        counts = below[end] - below[:end]
        scores = best[:end] + counts * np.log(np.maximum(counts, 1e-200) * (span / (edges[end] - edges[:end])))
        starts[end] = scores.argmax()
        best[end] = scores[starts[end]] - charge
    kept = [len(edges) - 1]
    while kept[-1]:
        kept.append(starts[kept[-1]])
    return np.array(kept[::-1])
