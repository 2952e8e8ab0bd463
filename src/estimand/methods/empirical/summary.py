"""What the fit of `Empirical` says of itself."""

from typing import TYPE_CHECKING

import numpy as np

from estimand.data.censoring import Censoring
from estimand.data.empirical import OwnDistribution
from estimand.data.kaplan_meier import KaplanMeier, ReverseKaplanMeier
from estimand.data.rows import Rows
from estimand.data.turnbull import Turnbull
from estimand.families.empirical import Empirical
from estimand.numerics.types import Array
from estimand.results.result import (
    Heading,
    Measured,
    Part,
    Table,
    censoring_words,
    missing_parts,
    observations,
    weighting_parts,
)
from estimand.results.shown_level import end_headings, shown_level

if TYPE_CHECKING:
    from estimand.methods.empirical.result import EmpiricalFit

_QUARTILES = {"lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75}
# Turnbull's intervals take hundreds of refits, which beyond so many rows that differ is too slow for a summary.
_MOST_REFITTED = 2000
_PLACES = {
    None: '. What depends on its place there is NaN, unless the model has within="even", "lower" or "upper"',
    "even": ", and is spread evenly over it",
    "lower": ", and is put at its lower end",
    "upper": ", and is put at its upper end",
}


def row_counts_of(rows: Rows, own: OwnDistribution) -> Censoring:
    """Non-detects are left-censored, even if they are written as intervals from zero."""
    lowest = np.inf if isinstance(own.estimate, ReverseKaplanMeier) else -np.inf
    return Censoring.of(rows, None if own.sampling else rows.weights, lowest, whole=False)


def _gaps(estimate: KaplanMeier, sign: int) -> list[str]:
    """With late entry, nobody may be at risk for a while, or the few who are may all fail."""
    table, rows, words = estimate.table, estimate.rows, ("later", "after") if sign > 0 else ("lower", "below")
    if rows.window is None:
        return []
    if (ended := table.times[:-1][table.survival[:-1] == 0]).size:
        return [
            f"All the rows that were at risk at {sign * ended[0]:.6g} ended there, so the estimate ignores every"
            f" {words[0]} row. Fit only those {words[1]} a value where more are at risk, truncated at that value."
        ]
    # The rows that are left when one enters, if they are taken in order of entry.
    order = np.argsort(rows.window[0])
    entered, watched = np.asarray(rows.window[0])[order][1:], np.maximum.accumulate(rows.x[order])[:-1]
    if (empty := np.flatnonzero(entered > watched)).size:
        low, high = sorted([sign * watched[empty[0]], sign * entered[empty[0]]])
        return [f"No row was at risk from {low:.6g} to {high:.6g}, so the estimate has no failures there."]
    return []


def notes_on(own: OwnDistribution, dist: Empirical) -> list[str]:
    (lows, highs, weights), (low, high), notes = dist.cells, own.window, []
    limits = [f"above {low:.6g}"] * (low > own.floor) + [f"up to {high:.6g}"] * (high < np.inf)
    if limits:
        notes.append(f"It is the distribution of the values {' and '.join(limits)}, since no others could be recorded.")
    if isinstance(estimate := own.estimate, KaplanMeier | ReverseKaplanMeier):
        notes += _gaps(estimate, 1) if isinstance(estimate, KaplanMeier) else _gaps(estimate.forward, -1)
    is_open, shares = np.isinf(highs - lows), weights / weights.sum()
    if dist.within in (None, "even") and is_open.any():
        ends = [f"{100 * shares[0]:.3g}% lies below {highs[0]:.6g}"] * bool(lows[0] == -np.inf)
        ends += [f"{100 * shares[-1]:.3g}% lies above {lows[-1]:.6g}"] * bool(highs[-1] == np.inf)
        advice = " limited_mean gives the mean up to a horizon." * bool(lows[0] > -np.inf)
        notes.append(f"{' and '.join(ends)}, but the data does not say where, so the mean is unknown.{advice}")
    if own.step and dist.within == "even":
        notes.append(f"Each value is spread evenly over its step of {own.step:g}, or its interval.")
    elif hidden := shares[(lows < highs) & ~(is_open & (dist.within in (None, "even")))].sum():
        notes.append(f"{100 * hidden:.3g}% is known only to lie in some interval{_PLACES[dist.within]}.")
    return notes


def is_quick(fit: "EmpiricalFit") -> bool:
    """Whether its intervals are, for a summary or a picture that did not ask for them."""
    return not isinstance(fit.own.estimate, Turnbull) or len(fit.own.estimate) <= _MOST_REFITTED


def summary_parts(fit: "EmpiricalFit") -> list[Part]:
    shares, kinds = np.array(list(_QUARTILES.values())), fit.row_counts
    title = f"Empirical distribution of {observations(fit.n, fit.weighting)}"
    title += f" ({fit.method})" * bool(kinds.censored or fit.rows.has_row_windows)
    columns: dict[str, Array] = {"estimate": fit.subject.quantile(shares)}
    notes = []
    if is_quick(fit):
        found = fit.estimate(lambda d: d.quantile(shares), shown_level())
        columns |= dict(zip(end_headings(), (found.low, found.high), strict=True))
    else:
        notes.append("Intervals take hundreds of refits of so many rows; estimate() gives them.")
    if np.any(np.isnan(fit.dist.quantile(shares)) > np.isnan(columns["estimate"])):
        notes.append("A quartile that falls in such an interval is interpolated here.")
    known = (numbers := np.concatenate(list(columns.values())))[np.isfinite(numbers)]
    # Whole numbers keep all their digits.
    error = np.ptp(known) / 10 if np.any(known % 1) else 0.0
    rows = [
        [name, *("unknown" if np.isnan(value) else Measured(value, error) for value in values)]
        for name, *values in zip(_QUARTILES, *columns.values(), strict=True)
    ]
    return [
        Heading(title),
        *[f"{censoring_words(kinds)}."] * bool(kinds.censored),
        Table(["", *columns], rows),
        *weighting_parts(fit.n, fit.weighting),
        *missing_parts(fit.n_missing),
        *fit.notes,
        *notes,
    ]
