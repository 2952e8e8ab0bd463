"""A sample's likelihood terms, in the most compact form that serves."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimand.data.order import Points
from estimand.data.rows import Kind, Lattice, Rows, Term
from estimand.data.sample import Sample
from estimand.data.sketch import UNFOCUSED, Focus, bin_edges, from_moments, sketch, tabulate
from estimand.data.statistics import Statistic
from estimand.numerics.bin_sums import bin_moments
from estimand.numerics.types import Array, Value

_MOST_PAIRS = 8192

_Label = tuple[Kind, bool]


class Evidence(NamedTuple):
    """Terms that equal the sample's if `exact`. Otherwise `coarse`, where there is one, shows how close they are."""

    terms: list[Term]
    exact: bool = True
    coarse: list[Term] | None = None


def summarise(sample: Sample, statistics: tuple[Statistic, ...]) -> list[tuple[Value, Value, Value]]:
    found = [sample.remember(statistic, partial(statistic.over, sample)) for statistic in statistics]
    if (extent := sample.extent).least_upper < extent.greatest_lower:
        return found
    # The mean of equal values can be off by a rounding, which would pass for a spread.
    return [s.wrap(extent.n, *s.of(Rows(np.array([extent.least_upper])))[1:]) for s in statistics]


def summarise_at_once(sample: Sample, statistics: Sequence[Any]) -> None:
    """Remember the statistics that merge, from one pass for them all."""
    wanted = [statistic for statistic in dict.fromkeys(statistics) if hasattr(statistic, "merge")]
    if len(wanted) > 1:
        found = sample.fold(
            lambda rows: [statistic.of(rows) for statistic in wanted],
            lambda a, b: [statistic.merge(*pair) for statistic, *pair in zip(wanted, a, b, strict=True)],
        )
        for statistic, value in zip(wanted, found, strict=True):
            sample.remember(statistic, lambda: value)  # noqa: B023


def summary_terms(
    summaries: list[tuple[Value, Value, Value]], window: tuple[Value, Value] | None, lattice: Lattice | None
) -> list[Term]:
    n = np.atleast_1d(np.asarray(summaries[0][0], float))
    numbers = tuple(number for summary in summaries for number in summary[1:])
    return [Term(Kind.SUMMARY, numbers, n, False, {}), *Rows(n, weights=n, window=window).window_terms(lattice)]


def evidence(sample: Sample, lattice: Lattice | None, focus: Focus = UNFOCUSED) -> Evidence:
    return sample.remember(("evidence", lattice, focus), lambda: _gather(sample, lattice, focus))


def _gather(sample: Sample, lattice: Lattice | None, focus: Focus) -> Evidence:
    if sample.rows is not None and not (sample.plain and lattice):
        return Evidence([_without_repeats(term) for term in sample.rows.terms(lattice)])
    if sample.plain:
        found, window = sketch(sample, focus), sample.source.window
        coarse = None if found.coarse is None else replace(found.coarse, window=window).terms(lattice)
        return Evidence(replace(found.fine, window=window).terms(lattice), coarse is None, coarse)
    sketched = None if sample.source.held else _sketch_terms(sample, lattice, focus)
    return sketched or Evidence(sample.pilot.terms(lattice), False)


def _without_repeats(term: Term) -> Term:
    """Tail probabilities are costly, and censoring times and intervals repeat often."""
    if term.kind is Kind.EXACT or term.held or len(term.weights) == 1:
        return term
    values, weights = tabulate(_packed(term), term.weights)
    return _unpacked(term, values, weights)


def _packed(term: Term) -> Array:
    return term.columns[0] if len(term.columns) == 1 else term.columns[0] + 1j * term.columns[1]


def _unpacked(like: Term, values: Array, weights: Array) -> Term:
    columns = (values.real.copy(), values.imag.copy())[: len(like.columns)]
    return like._replace(columns=columns, weights=weights, all_ones=False)


def _sketch_terms(sample: Sample, lattice: Lattice | None, focus: Focus) -> Evidence | None:
    """Sketch each one-ended term and count the two-ended ones. None if too many of those are distinct."""

    def labelled(rows: Rows) -> dict[_Label, Term]:
        return {(term.kind, term.is_window): term for term in rows.terms(lattice)}

    def condense(term: Term, values: Array, weights: Array) -> Term | None:
        if term.kind is not Kind.BETWEEN:
            return _unpacked(term, np.array([values.min(), values.max()]), np.zeros(2))
        values, weights = tabulate(values, weights)
        return _unpacked(term, values, weights) if len(values) <= _MOST_PAIRS else None

    def join(a: Term | None, b: Term | None) -> Term | None:
        return a and b and condense(a, np.r_[_packed(a), _packed(b)], np.r_[a.weights, b.weights])

    surveyed = sample.fold(
        lambda rows: {label: condense(term, _packed(term), term.weights) for label, term in labelled(rows).items()},
        lambda a, b: a | b | {label: join(a[label], b[label]) for label in a if label in b},
    )
    found = {label: term for label, term in surveyed.items() if term is not None}
    if len(found) < len(surveyed):
        return None
    pilot, size = labelled(sample.pilot), max(sample.extent.n, sample.extent.rows)
    edges = {
        label: bin_edges(pilot.get(label, term).columns[0], term.columns[0][0], term.columns[0][1], size, focus=focus)
        for label, term in found.items()
        if term.kind is not Kind.BETWEEN
    }
    moments = sample.fold(
        lambda rows: {
            label: bin_moments(term.columns[0], None if term.all_ones else np.abs(term.weights), edges[label])
            for label, term in labelled(rows).items()
            if label in edges
        },
        lambda a, b: a | b | {label: a[label] + b[label] for label in a if label in b},
    )
    fine, coarse = dict(found), dict(found)
    for label in edges:
        made = from_moments(moments[label], edges[label], focus)
        for terms, rows in ((fine, made.fine), (coarse, made.coarse or made.fine)):
            terms[label] = _unpacked(found[label], rows.x, -rows.frequencies if label[1] else rows.frequencies)
    return Evidence(list(fine.values()), False, list(coarse.values()))


def starting_points(sample: Sample, low: float, high: float) -> Points:
    """Values to start a search from, moved inside (low, high) where censoring or rounding put them outside."""

    def gather() -> Points:
        if sample.rows is not None or not sample.plain:
            x, weights = sample.pilot.representatives(), sample.pilot.weights
            if sample.rows is None:
                # A start must allow for the extremes, which the pilot will have missed.
                x = np.r_[x, sample.extent.least_upper, sample.extent.greatest_lower]
                weights = np.r_[sample.pilot.frequencies, [sample.pilot.frequencies.sum() / sample.extent.n] * 2]
        else:
            x, weights = sketch(sample).fine.x, sketch(sample).fine.weights
        if sample.source.upper is not None and not np.isfinite(x).all():
            x = np.where(np.isfinite(x), x, np.median(x[np.isfinite(x)]) if np.isfinite(x).any() else 0.0)
        points = Points(x, weights)
        points.are_complete = sample.plain and sample.source.window is None
        return points

    points = sample.remember("points", gather)
    if sample.plain and low < sample.extent.least_upper and sample.extent.greatest_lower < high:
        return points
    inside = points.x[(points.x > low) & (points.x < high)]
    if len(inside) in (0, len(points.x)):
        return points
    return Points(np.clip(points.x, (low + inside.min()) / 2, (high + inside.max()) / 2), points.rows.weights)
