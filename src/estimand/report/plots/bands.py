"""Confidence bands: a result's own intervals at a few places along a curve, joined smoothly."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from estimand.errors import EstimationError, NotSavedError
from estimand.numerics.types import Array
from estimand.report.plots.axes import FIT_COLOUR
from estimand.report.plots.scene import IntervalFinder, Seen
from estimand.results.result import check_level
from estimand.results.univariate import FamilyFit

LEVEL = 0.95
# The places at which intervals are found, along a curve with a bend or two.
KNOTS = 13
# Each end of a likelihood's interval takes several passes over rows that no sketch stands for. With more rows than
# this, that would keep a picture waiting, and the band is Wald's.
MOST_SEARCHED_ROWS = 20_000
# It is Wald's too where a corner of the density must be moved along the data's values, with more parameters than this.
_MOST_BESIDE_CORNER = 2
# In log odds. No picture reaches so far into a tail, where a cdf without a formula has lost its digits.
_LAST_ODDS = 20.0
# Stands for an end that is infinite, in multiples of the curve's own range.
_OUT_OF_SIGHT = 1e3
# A logarithm whose value Matplotlib can still transform.
_LARGEST_LOG = 600.0

Scale = tuple[Callable[[Array], Array], Callable[[Array], Array]]
EVEN: Scale = (np.asarray, np.asarray)
LOGARITHMIC: Scale = (np.log, np.exp)
_LOG_ODDS: Scale = (lambda shares: special.logit(np.clip(shares, 0.0, 1.0)), special.expit)
# From the indexes of some points of a curve and a level, to the ends of their intervals.
Ask = Callable[[Array, float], tuple[Array, Array] | None]


def intervals_of(result: Any, method: str | None, function: Callable[[Any], Array], level: float) -> Any:
    """None if the result has no such intervals, as a loaded fit has none for an edge."""
    try:
        found = result.estimate(function, level, method)
    except (EstimationError, NotSavedError):
        return None
    return found.low, found.high


def finder_of(fit: Any) -> IntervalFinder | None:
    if not (fit.dist.is_parametric and fit.n_params):
        return None
    sample = fit.fitted_sample
    is_long = sample is not None and sample.extent.rows > MOST_SEARCHED_ROWS and (fit.dist.is_mixed or not sample.plain)
    is_cornered = isinstance(fit, FamilyFit) and bool(fit.solution.pinned) and fit.n_params > _MOST_BESIDE_CORNER
    return partial(intervals_of, fit, "wald" if is_long or is_cornered else None)


def _joined(along: Array, knots: Array, gaps: Array, far: float) -> Array:
    """The distance from the curve to one side of its band, at every place."""
    from scipy.interpolate import Akima1DInterpolator

    is_open, known = gaps == np.inf, np.isfinite(gaps)
    if np.count_nonzero(known) <= 2:
        return np.where(np.isin(along, along[knots]), np.interp(along, along[knots], np.minimum(gaps, far)), np.nan)
    # A gap may grow by orders of magnitude along a heavy tail, so it is smoother on logs.
    forward, back = LOGARITHMIC if gaps[known].min() > 0 else EVEN
    found = back(Akima1DInterpolator(along[knots][known], forward(gaps[known]), method="makima")(along))
    return np.where(np.interp(along, along[knots], is_open) > 0, far, found)


def band_about(
    ask: Ask,
    across: Array,
    curve: Array,
    level: float | None,
    scale: Scale,
    most: int = KNOTS,
) -> Array | None:
    """The lower and upper ends at each point of a curve, which are NaN where there are none.

    `ask` gives the intervals at the points with some indexes. `across` has the points' places along the other axis,
    and `scale` is where the band is smooth.
    """
    if level is None:
        return None
    check_level(level)
    heights = scale[0](curve)
    if len(usable := np.flatnonzero(np.isfinite(heights) & np.isfinite(across))) < 2:
        return None
    # Knots are evenly spaced along the curve's length, so they gather where it is steep.
    steps = [np.diff(own[usable]) / (np.ptp(own[usable]) or 1.0) for own in (across, heights)]
    along = np.r_[0.0, np.cumsum(np.hypot(*steps))]
    knots = np.unique(np.searchsorted(along, np.linspace(0, along[-1], most)).clip(max=len(along) - 1))
    knots = np.arange(len(along)) if len(along) <= 2 * most else knots
    if (found := ask(usable[knots], level)) is None:
        return None
    ends, centre = np.full((2, len(curve)), np.nan), heights[usable]
    far = _OUT_OF_SIGHT * (np.ptp(centre) or 1.0)
    for row, side in enumerate((-1, 1)):
        gaps = _joined(along, knots, side * (scale[0](found[row]) - centre[knots]), far)
        moved = centre + side * gaps
        ends[row, usable] = scale[1](moved if scale is EVEN else moved.clip(-_LARGEST_LOG, _LARGEST_LOG))
    return ends


def _asking(fit: Seen, method: str, places: Array) -> Ask:
    def ask(which: Array, level: float) -> tuple[Array, Array] | None:
        if fit.intervals is None:
            return None
        return fit.intervals(lambda dist: getattr(fit.like(dist), method)(places[which]), level)

    return ask


def cdf_band(fit: Seen, x: Array, level: float | None, is_log: bool) -> Array | None:
    """It asks for the cdf itself. Log odds are infinite beyond an edge, and a search for such an end is slow."""
    curve = np.where(np.abs(fit.log_odds(x)) < _LAST_ODDS, fit.cdf(x), np.nan)
    return band_about(_asking(fit, "cdf", x), np.log(x) if is_log else x, curve, level, _LOG_ODDS)


def quantile_band(fit: Seen, shares: Array, level: float | None, is_log: bool) -> Array | None:
    scale = LOGARITHMIC if is_log else EVEN
    return band_about(_asking(fit, "quantile", shares), special.logit(shares), fit.quantile(shares), level, scale)


def hazard_band(fit: Seen, x: Array, level: float | None, is_log: bool) -> Array | None:
    return band_about(_asking(fit, "hazard", x), np.log(x) if is_log else x, fit.hazard(x), level, LOGARITHMIC)


def shade(fill: Any, places: Array, ends: Array, name: str | None, colour: str = FIT_COLOUR, **style: Any) -> None:
    """`fill` is the axes' `fill_between` or `fill_betweenx`."""
    fill(places, *ends, **{"color": colour, "alpha": 0.16, "linewidth": 0, "label": name} | style)
