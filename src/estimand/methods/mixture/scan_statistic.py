"""Find the rows that a fitted mixture leaves unexplained: neighbourhoods that hold more than its density allows.

This is Kulldorff's scan statistic. A distant cluster and a narrow peak are the same thing to it, since both are far
denser than the fit expects. Neighbourhoods are runs of sorted values in one column, and balls in several.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from estimand.data.fold import spans
from estimand.numerics.types import Array

_MOST_FOUND = 4
_SIZES_PER_DOUBLING = 2
# Fewer rows, or a smaller log-likelihood ratio, make no peak.
_FEWEST_ROWS, _LEAST_RATIO = 4, 2.5
# A peak may be this many times wider than the clump in it that scores best.
_WIDER = 2.5
# Evidence is a log-likelihood ratio, less this multiple of the log of how many such neighbourhoods there are. Chance
# reaches a multiple of 1, so the rest keeps the search off the many tiny clumps in long data.
_MULTIPLICITY = 1.5
# Below the first, evidence is not worth a start. Chance seldom reaches the second.
_LEAST_EVIDENCE, CLEAR_EVIDENCE = -2.0, 2.0
# The best candidates that are checked for overlap.
_MOST_COMPARED = 200
# Neighbours are sought within cells, so that time grows in step with the rows. For small balls and for large ones:
# the most rows in a cell, and how many rows there are for each that is tried as a centre.
_SMALL_CELLS, _LARGE_CELLS = (512, 4), (8192, 128)
# One more cell is centred on a good ball for this many cells, which bounds what that costs.
_CELLS_PER_CENTRED = 16
# Distances that stay in cache.
_MOST_DISTANCES = 1 << 17


class Excess(NamedTuple):
    """Some neighbouring rows, the share of them that the fit does not explain, and about what explaining it gains."""

    rows: Array
    share: float
    gain: float
    evidence: float

    def marks(self, length: int) -> Array:
        return np.bincount(self.rows, minlength=length) * self.share


def _scores(weight: Array, count: Array, log_ratio: Array, total: float) -> tuple[Array, Array, Array]:
    """Where the rows are denser than expected by this ratio: the gain, the evidence, and a score to rank them by."""
    log_ratio = np.maximum(log_ratio, 0.0)
    each = log_ratio + np.expm1(-log_ratio)
    evidence = count * each - _MULTIPLICITY * np.log(total / weight)
    score = (evidence - _LEAST_EVIDENCE) * weight / count
    is_peak = np.isfinite(score) & (count * each > _LEAST_RATIO) & (count >= _FEWEST_ROWS)
    return weight * each, evidence, np.where(is_peak, score, 0.0)


@functools.lru_cache(maxsize=8)
def windows(count: int) -> tuple[Array, Array]:
    """The first and the last of so many edges, for each run of bins that is tried."""
    sizes = np.unique(np.geomspace(1, count / 3, _SIZES_PER_DOUBLING * count.bit_length()).astype(int))
    firsts = [np.arange(0, count - size, 1 + size // 6) for size in sizes]
    first = np.concatenate(firsts)
    return first, first + np.repeat(sizes, list(map(len, firsts)))


def unexplained_bins(edges: Array, weights: Array, counts: Array, logs: Array) -> list[Excess]:
    """As `unexplained`, for one column in bins. `logs` are the bins' mean log densities, and `rows` number bins."""
    running, (first, last) = np.zeros((3, len(weights) + 1)), windows(len(edges))
    running[:, 1:] = np.cumsum([weights, counts, weights * logs], axis=1)
    weight, count, total = running.take(last, 1) - running.take(first, 1)
    log_ratio = np.log(weight / (running[0, -1] * (edges[last] - edges[first]))) - total / weight
    gain, evidence, score = _scores(weight, count, log_ratio, running[0, -1])
    chosen: list[np.intp] = []
    while len(chosen) < _MOST_FOUND and score[best := score.argmax()] > 0:
        overlapping = (first <= last[best]) & (last >= first[best])
        wider = score * (overlapping & (weight > _WIDER * weight[best]) & (not chosen))
        chosen += [best, wider.argmax()] if wider.max() > 0 else [best]
        score[overlapping] = 0.0
    return [Excess(np.arange(first[i], last[i]), -np.expm1(-log_ratio[i]), gain[i], evidence[i]) for i in chosen]


def _runs(x: Array, weights: Array, counts: Array, logs: Array) -> list[Excess]:
    """The bins lie between neighbouring values, and take half of each."""
    order = np.argsort(x, kind="stable")
    terms = np.array([weights, counts, weights * logs])[:, order]
    weights, counts, totals = (terms[:, 1:] + terms[:, :-1]) / 2
    found = unexplained_bins(x[order], weights, counts, totals / weights)
    return [excess._replace(rows=order[excess.rows[0] : excess.rows[-1] + 2]) for excess in found]


def _cells(rows: Array, cells: Array, most: int) -> Array:
    """Halve a stack of cells of row numbers along their widest axes, down to this size. An odd row is left out."""
    while cells.shape[1] > most:
        widest = rows[cells[:, :: cells.shape[1] // 64]].var(axis=1).argmax(axis=1)
        cells, half = cells[:, : cells.shape[1] // 2 * 2], cells.shape[1] // 2
        order = np.argpartition(rows[cells, widest[:, None]], half, axis=1)
        cells = np.take_along_axis(cells, order, axis=1).reshape(-1, half)
    return cells


def _distances(cells: Array, spacing: int) -> Array:
    """Squared, within each cell, from each centre to every row."""
    cells = cells - cells[:, :1]
    lengths = np.vecdot(cells, cells)
    distances = -2 * cells[:, ::spacing] @ cells.mT
    distances += lengths[:, None]
    distances += lengths[:, ::spacing, None]
    return distances.astype(np.float32)


def _ball_sums(rows: Array, terms: Array, cells: Array, spacing: int) -> Array:
    """A row for each ball: the sums of the terms within its cell, its squared radius, and its centre's number."""
    least, parts = max(rows.shape[1] + 4, spacing), []
    sizes = least * 2 ** np.arange(max((cells.shape[1] // least).bit_length() - 1, 1))
    for span in spans(len(cells), 1 + _MOST_DISTANCES * spacing // cells.shape[1] ** 2):
        distances, own, centres = _distances(rows[cells[span]], spacing), terms[cells[span]], cells[span, ::spacing]
        for radii in np.moveaxis(np.sort(distances)[..., sizes], -1, 0):
            sums = (distances < radii[..., None]).astype(np.float32) @ own
            parts.append(np.dstack([sums, radii, centres]).reshape(centres.size, -1))
    return np.concatenate(parts)


def _ball_scores(balls: Array, width: int) -> tuple[Array, Array, Array, Array]:
    """How much denser than expected each ball is, as a log ratio, and its `_scores`."""
    share, count, total, radii, _ = balls.T
    log_ratio = np.log(share) - width / 2 * np.log(np.pi * radii) + math.lgamma(width / 2 + 1) - total / share
    return log_ratio, *_scores(share, count, log_ratio, 1.0)


def _cells_round_best(rows: Array, balls: Array, cells: Array) -> Iterator[Array]:
    """A cell's faces cut some peaks and so hide part of their evidence. The best balls get cells centred on them."""
    if not (count := min(len(cells) // _CELLS_PER_CENTRED, _MOST_FOUND)):
        return
    radii, centres, size = balls[:, -2], balls[:, -1].astype(int), cells.shape[1]
    # A part of a peak may have too little evidence to be scored, and still lead the rest.
    _, _, evidence, _ = _ball_scores(balls, rows.shape[1])
    evidence[~np.isfinite(evidence)] = -np.inf
    for _ in range(count):
        best = evidence.argmax()
        distances = np.square(rows - rows[centres[best]]).sum(axis=1)
        evidence[distances[centres] <= 2 * radii[best]] = -np.inf
        # In the rows' own order, so that those tried as centres are spread over the cell.
        yield np.sort(np.argpartition(distances, size)[:size])[None]


def _balls(rows: Array, weights: Array, counts: Array, logs: Array) -> Iterator[Excess]:
    shares = weights / weights.sum()
    terms, cells, parts = np.array([shares, counts, shares * logs], np.float32).T, np.arange(len(rows))[None], []
    for most, spacing in (_LARGE_CELLS, _SMALL_CELLS) if len(rows) > _LARGE_CELLS[0] else (_SMALL_CELLS,):
        parts.append(own := _ball_sums(rows, terms, cells := _cells(rows, cells, most), spacing))
        parts += [_ball_sums(rows, terms, cell, spacing) for cell in _cells_round_best(rows, own, cells)]
    share, _, _, radii, centres = (balls := np.concatenate(parts)).T
    log_ratio, gain, evidence, score = _ball_scores(balls, rows.shape[1])
    in_contention, taken = np.flatnonzero(score > 0), np.zeros(len(rows), bool)
    for i in in_contention[np.argsort(-score[in_contention])[:_MOST_COMPARED]]:
        if not taken[centre := int(centres[i])]:
            distances = np.square(rows - rows[centre]).sum(axis=1)
            taken |= distances < 2 * radii[i]
            # The ball goes on into the neighbouring cells.
            inside = np.flatnonzero(distances < radii[i])
            yield Excess(inside, -np.expm1(-log_ratio[i]), gain[i] / share[i] * weights[inside].sum(), evidence[i])


def unexplained(columns: Array, weights: Array, counts: Array, logs: Array) -> list[Excess]:
    """The few places that most want a component, best first.

    Each of `columns` is a point, with its weight, the real rows that it stands for and the fit's log density there.
    """
    if len(weights) < 3 * (len(columns) + 4):
        return []
    if len(columns) == 1:
        return _runs(columns[0], weights, counts, logs)
    return list(itertools.islice(_balls(np.ascontiguousarray(columns.T), weights, counts, logs), _MOST_FOUND))
