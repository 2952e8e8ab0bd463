"""A close look at all the values of one column, for peaks that the search sample blurs."""

import operator
from dataclasses import replace
from functools import cached_property

import numpy as np

from estimand.data.evidence import Evidence
from estimand.data.rows import Lattice, Rows, Term
from estimand.data.sample import Sample
from estimand.data.sketch import Sketch, bin_moments, counted, from_moments, sketch
from estimand.families.mixture import Mixture
from estimand.methods.mixture.scan_statistic import CLEAR_EVIDENCE, Excess, unexplained_bins
from estimand.methods.mixture.univariate.condense import condensed_sample
from estimand.numerics.types import Array

# About this many bins hold equal shares of the rows.
_BINS = 3000
# A real peak within so few bins may be far narrower than they are.
_BLURRING_BINS = 3
# With this many bins across a component, the coarse sketch too follows it, and so can vouch for the fine one.
_RESOLVING_BINS = 40
_MOST_ZOOMS = 4
_HEAPED = 0.75
# The cuts around a peak, in the sketch and in the search sample.
_ZOOM_CUTS, _SEARCH_CUTS = 256, 20


def _around(places: list[Array], count: int) -> Array:
    """Cuts that are close within each place, and further apart out to some 14 widths, where its flanks may lie."""
    steps = np.sinh(np.linspace(-4, 4, count)) / 2
    return np.concatenate([(edges[0] + edges[-1]) / 2 + np.ptp(edges) * steps for edges in places])


def _binned(sample: Sample, edges: Array) -> Sketch:
    moments = counted(sample).fold(lambda rows: bin_moments(rows.x, rows.weights, edges), operator.add)
    return from_moments(moments, edges)


def _first_sketch(sample: Sample) -> Sketch:
    if sketch(sample).coarse is None:
        return sketch(sample)
    guide = np.sort((sample.pilot if sample.borrowed else sample.gathered()).x)
    return _binned(sample, np.union1d(sketch(sample).edges, guide[:: len(guide) // _BINS + 1]))


class FineSketch:
    """A sketch of exact values in fine bins. It takes a pass when first used, and another each time that it zooms."""

    def __init__(self, sample: Sample) -> None:
        self._sample, self._cuts = sample, np.empty(0)

    @cached_property
    def _sketch(self) -> Sketch:
        return self._sample.remember("detailed sketch", lambda: _first_sketch(self._sample))

    def _zoom(self, places: list[Array]) -> None:
        edges = self._sketch.edges
        cuts = np.clip(_around(places, _ZOOM_CUTS), edges[0], edges[-1])
        self._sketch = _binned(self._sample, np.union1d(edges, cuts))

    def _scan(self, mixture: Mixture) -> list[tuple[Excess, Array]]:
        """Each unexplained place, with the edges of its bins."""
        window, extent = self._sample.source.window, self._sample.extent
        x, weights = self._sketch.fine.x, self._sketch.fine.frequencies
        logs = mixture.logpdf(x) - (np.log(mixture.probability(*window)) if window else 0.0)
        # An empty bin joins the one before it, so that a rounded value has the width of its step.
        used, bins = np.unique(np.searchsorted(self._sketch.edges, x, "right") - 1, return_inverse=True)
        edges, totals, means = self._sketch.edges[used], np.bincount(bins, weights), np.bincount(bins, weights * logs)
        counts = totals * max(extent.rows / extent.n, 1.0)
        found = unexplained_bins(edges, totals[:-1], counts[:-1], (means / totals)[:-1])
        return [(excess, edges[excess.rows[0] : excess.rows[-1] + 2]) for excess in found]

    def _is_blurred(self, excess: Excess, edges: Array) -> bool:
        """Whether a real peak, and not just a tied value, lies within a few bins or beside one as wide as itself."""
        first, last = np.searchsorted(self._sketch.edges, edges[[0, -1]])
        beside = np.diff(self._sketch.edges[max(first - 1, 0) : last + 2])[[0, -1]].max()
        is_spread = np.ptp(np.searchsorted(self._sketch.fine.x, edges[[0, -1]])) > len(excess.rows)
        is_coarse = len(excess.rows) <= _BLURRING_BINS or beside > np.ptp(edges) / 2
        return bool(excess.evidence > CLEAR_EVIDENCE and is_spread and is_coarse)

    def _is_heap(self, excess: Excess, edges: Array) -> bool:
        """Whether one tied value makes most of a real peak. No component may shrink onto that."""
        rows = self._sketch.fine
        weights = rows.frequencies[(rows.x >= edges[0]) & (rows.x < edges[-1])]
        return bool(excess.evidence > CLEAR_EVIDENCE and weights.max() > _HEAPED * excess.share * weights.sum())

    def unexplained(self, mixture: Mixture, least_evidence: float) -> list[tuple[Excess, Array]]:
        """The places that a mixture leaves unexplained, each with the edges of its bins."""
        found = self._scan(mixture)
        for _ in range(_MOST_ZOOMS if self._sketch.coarse is not None else 0):
            if not (blurred := [edges for excess, edges in found if self._is_blurred(excess, edges)]):
                break
            self._zoom(blurred)
            found = self._scan(mixture)
        return [place for place in found if place[0].evidence > least_evidence and not self._is_heap(*place)]

    def sharpened(self, places: list[Array]) -> Sample:
        """A search sample with narrow cells around these ranges, and around those that were given before."""
        self._cuts = np.r_[self._cuts, _around(places, _SEARCH_CUTS)]
        return condensed_sample(self._sample, self._sketch.fine, self._cuts)

    def evidence(self, lattice: Lattice | None, spans: list[Array]) -> Evidence:
        """With enough bins in each of these ranges, since one more sketch costs far less than a pass of a climb."""

        def terms(rows: Rows) -> list[Term]:
            return replace(rows, window=self._sample.source.window).terms(lattice)

        narrow = [span for span in spans if np.ptp(np.searchsorted(self._sketch.edges, span)) < _RESOLVING_BINS]
        if narrow and self._sketch.coarse is not None:
            self._zoom(narrow)
        fine, coarse = self._sketch.fine, self._sketch.coarse
        return Evidence(terms(fine), coarse is None, None if coarse is None else terms(coarse))
