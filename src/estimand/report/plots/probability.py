"""The probability plot: data and fits on a family's paper, against probabilities or return periods."""

from typing import Any

import numpy as np
from scipy import special

from estimand.data.cells import spaced_ranks
from estimand.data.columns import is_number
from estimand.families import papers
from estimand.families.family import Family
from estimand.numerics.types import Array
from estimand.report.plots.axes import axes, label
from estimand.report.plots.bands import LEVEL, cdf_band, quantile_band, shade
from estimand.report.plots.layers import Layer, Scenes, explain_groups, layers_of, level_for
from estimand.report.plots.marks import dot_size, mark_censored
from estimand.report.plots.parts import legend_clear_of_data
from estimand.report.plots.scales import (
    return_periods,
    rule_in_percent,
    rule_in_years,
    rule_values,
    shares_at,
    spaced,
    widened,
)
from estimand.report.plots.scene import Scene, Seen

_CURVE_POINTS = 301
# Quantiles may each take a search, so a curve has its other points at even steps in the value.
_FEWER = slice(None, None, 10)
# As shares of the picture, the corner that the legend takes.
_LEGEND_WIDTH, _LEGEND_HEIGHT = 0.7, 0.2
# In log odds: the margin beyond the outermost points, and how far the view stretches to take in the median.
_MARGIN, _TOWARDS_MEDIAN = 0.6, 2.0
_WITHOUT_DATA = np.array([0.01, 0.99])
# Return periods are shown to a power of ten that is at least this, and at least so many times the longest seen.
_DESIGN_PERIOD, _BEYOND_RECORD = 100.0, 1.5
# The view takes in a fit or its band only as far as this, in multiples of the range of what else there is to see.
_FURTHEST_FIT, _FURTHEST_BAND = 1.5, 0.35
# An interval with less of a row than this is one that Turnbull's iteration was still emptying.
_LEAST_ROWS = 0.01
# The cdf is 1 but for rounding.
_ALL = 1 - 1e-9


def positions(scene: Scene) -> tuple[Array, Array]:
    """Values and their plotting positions. An interval, count or rounded value shows the cdf at its upper end."""
    if (data := scene.data) is None:
        return np.empty(0), np.empty(0)
    values, shares, _ = data.points()
    if scene.best.whole or scene.step:
        values = np.unique(values[np.isin(values, data.highs)])
        values, shares = values + (0.0 if scene.best.whole else scene.step or 0.0) / 2, data.below(values)
    if scene.censoring is not None:
        is_exact = np.isin(values, data.lows[data.lows == data.highs]) | (scene.step is not None)
        wide = np.flatnonzero((data.lows < data.highs) & (data.highs < np.inf) & (data.shares * data.n > _LEAST_ROWS))
        ends = data.highs[wide[spaced_ranks(len(wide)).astype(int) - 1]]
        values, shares = np.r_[values[is_exact], ends], np.r_[shares[is_exact], data.below(ends)]
    return values[shares < _ALL], shares[shares < _ALL]


def _paper(asked: Any, layers: list[Layer], least: float) -> papers.Paper:
    """`least` is the least of the data's values."""
    if asked is None:
        own = [layer.scene.best.dist.probability_paper() for layer in layers]
        paper = max(own, key=own.count)
        lowest = min(float(layer.scene.best.quantile(_WITHOUT_DATA[0])) for layer in layers)
        # A wrapper may have moved the values to where they have no logarithms.
        return papers.NORMAL if paper.is_log and min(least, lowest) < 0 else paper
    model = asked() if isinstance(asked, type) and issubclass(asked, Family) else asked
    if not isinstance(model, Family):
        raise TypeError(f"paper must be a family, such as es.Weibull, not {asked!r:.60}")
    if (paper := model.probability_paper()).is_log and least < 0:
        raise ValueError(f"{paper.name} paper has the logarithms of the values, but one is {least:g}")
    return paper


def _rows_in_year(return_period: Any, per_year: Any) -> float | None:
    """None for an axis of probabilities."""
    if not isinstance(return_period, bool | np.bool_ | None):
        raise TypeError("return_period is True or False; per_year= gives the rows in a year, and span= the periods")
    if per_year is None:
        return 1.0 if return_period else None
    if return_period is not None and not return_period:
        raise ValueError("per_year is for an axis of return periods")
    if not (is_number(per_year) and 0 < per_year < np.inf):
        raise ValueError(f"per_year is the average number of rows in a year, so it cannot be {per_year!r:.60}")
    return float(per_year)


def _span(asked: Any, shares: Array, per_year: float | None) -> Array:
    """The least and the greatest probability in view."""
    if asked is not None:
        what = "probabilities between 0 and 1" if per_year is None else f"return periods above {1 / per_year:g}"
        is_pair = np.shape(asked) == (2,) and all(map(is_number, asked))
        ends = np.array(asked if is_pair else [np.nan] * 2, float)
        if not 0 < (ends := ends if per_year is None else shares_at(ends, per_year))[0] < ends[1] < 1:
            raise ValueError(f"span must be (low, high), two rising {what}, not {asked!r:.60}")
        return ends
    low, high = special.logit([shares.min(), shares.max()] if len(shares) else _WITHOUT_DATA)
    low, high = max(min(low, 0.0), low - _TOWARDS_MEDIAN), min(max(high, 0.0), high + _TOWARDS_MEDIAN)
    ends = special.expit([low - _MARGIN, high + _MARGIN])
    if per_year is not None:
        longest = np.maximum(_BEYOND_RECORD * return_periods(special.expit(high), per_year), _DESIGN_PERIOD)
        ends[1] = shares_at(1.2 * 10 ** np.ceil(np.log10(longest) - 1e-9), per_year)
    return ends


def _stretched(view: Array, values: Array, furthest: float, is_log: bool) -> Array:
    """The view, with as much of some values as lies within `furthest` times its width."""
    forward, back = (np.log, np.exp) if is_log else (np.asarray, np.asarray)
    ends, others = forward(view), forward(values)
    if not np.isfinite(others).any():
        return view
    others = others[np.isfinite(others)]
    if not len(ends):
        return back(np.array([others.min(), others.max()]))
    reach = furthest * (np.ptp(ends) or np.inf)
    both = np.r_[ends, others.clip(ends.min() - reach, ends.max() + reach)]
    return back(np.array([both.min(), both.max()]))


def _has_quick_quantiles(fit: Seen) -> bool:
    """The same band can be found from the intervals of quantiles or from those of the cdf, whichever has a formula."""
    dist = fit.dist
    has_masses = fit.whole or dist.has_mass_at_zero or dist.has_mass_at_infinity
    return bool(dist.states_quantile() and not (has_masses or dist.is_mixed))


class _PaperAxes:
    """Takes values and probabilities, and draws them one way round or the other."""

    def __init__(self, ax: Any, per_year: float | None) -> None:
        self.ax, self._per_year, self.is_upright = ax, per_year, per_year is not None

    def _heights(self, shares: Array) -> Array:
        return shares if self._per_year is None else return_periods(shares, self._per_year)

    def places(self, values: Array, shares: Array) -> tuple[Array, Array]:
        return (self._heights(shares), values) if self.is_upright else (values, shares)

    def band_of_values(self, shares: Array, ends: Array, *style: Any) -> None:
        shade(self.ax.fill_between if self.is_upright else self.ax.fill_betweenx, self._heights(shares), ends, *style)

    def band_of_shares(self, values: Array, ends: Array, *style: Any) -> None:
        shade(self.ax.fill_betweenx if self.is_upright else self.ax.fill_between, values, self._heights(ends), *style)

    def free_corner(self, values: Array, shares: Array) -> dict[str, Any]:
        """For the legend. Points rise to the right, so the upper left is free unless they level off."""
        to_picture = self.ax.transData + self.ax.transAxes.inverted()
        x, y = to_picture.transform(np.column_stack(self.places(values, shares))).T
        if np.any((x < _LEGEND_WIDTH) & (y > 1 - _LEGEND_HEIGHT)):
            return {"loc": "lower right", "bbox_to_anchor": (1, 0.05)}
        return {"loc": "upper left"}

    def rule(self, paper: papers.Paper, view: tuple[float, float], span: Array, name: str, are_lives: bool) -> None:
        ax = self.ax
        if self._per_year is None:
            rule_in_percent(ax, paper)
            label(ax, name, "percent failed" if are_lives else "percent at or below").set_ylim(span)
        else:
            rule_in_years(ax, paper, self._per_year)
            rate = f", at {self._per_year:.3g} a year" * (self._per_year != 1)
            label(ax, f"return period in years{rate}", name).set_xlim(self._heights(span))
        rule_values(ax.yaxis if self.is_upright else ax.xaxis, *view, paper.is_log)
        ax.grid(which="both", color="0.92", linewidth=0.6)
        ax.set_axisbelow(True)


def _grid(fit: Seen, view: tuple[float, float], shares: Array, is_log: bool) -> Array:
    x = np.union1d(spaced(*view, is_log, _CURVE_POINTS), np.clip(np.nan_to_num(fit.quantile(shares[_FEWER])), *view))
    return np.unique(np.rint(x)) if fit.whole else x


def probability(
    scenes: Scenes,
    ax: Any = None,
    *,
    paper: Any = None,
    level: Any = ...,
    return_period: bool | None = None,
    per_year: float | None = None,
    span: Any = None,
) -> Any:
    layers, level, per_year = layers_of(scenes), level_for(scenes, level, LEVEL), _rows_in_year(return_period, per_year)
    points = [positions(layer.scene) for layer in layers]
    values, shares = map(np.concatenate, zip(*points, strict=True))
    paper = _paper(paper, layers, values.min(initial=np.inf))
    is_log, is_drawn = paper.is_log, (values > 0) | (not paper.is_log)
    span = _span(span, shares[is_drawn], per_year)
    grid = special.expit(np.linspace(special.logit(span[0]), special.logit(span[1]), _CURVE_POINTS))

    limits = [side.limits for layer in layers for side in layer.scene.censored]
    view = _stretched(np.empty(0), values[(shares >= span[0]) & (shares <= span[1])], np.inf, is_log)
    if len(view) and not all(layer.scene.data for layer in layers):
        view = _stretched(view, np.r_[*(layer.scene.best.quantile(span) for layer in layers)], np.inf, is_log)
    fitted = np.r_[*(layer.scene.best.quantile(grid[_FEWER]) for layer in layers)]
    view = _stretched(view, np.r_[fitted, *limits], _FURTHEST_FIT if per_year is None else np.inf, is_log)
    if not len(view):
        raise ValueError(f"none of the distribution can be drawn on {paper.name} paper; choose another with paper=")
    by_values = [
        quantile_band(layer.scene.best, grid, level, is_log) if _has_quick_quantiles(layer.scene.best) else None
        for layer in layers
    ]
    if per_year is not None:
        # The upper end of a design value's interval is what the picture is read for.
        tops = [ends[1] for ends in by_values if ends is not None]
        view = _stretched(
            view, np.concatenate(tops) if tops else np.array([np.finfo(float).max]), _FURTHEST_BAND, is_log
        )
    shown = widened(view[0], view[1], is_log)

    sheet, has_band = _PaperAxes(ax := axes(ax), per_year), False
    sheet.rule(paper, shown, span, layers[0].scene.name, any(layer.scene.is_life_test for layer in layers))
    for layer, (values, shares), ends in zip(layers, points, by_values, strict=True):
        best, size = layer.scene.best, dot_size(len(values))
        if len(values):
            style = {"s": size, "color": layer.data_colour, "linewidths": 0, "zorder": 4, "label": layer.data_name}
            ax.scatter(*sheet.places(values, shares), **style)
        for fit, style in layer.curves():
            x = _grid(fit, shown, grid, is_log)
            ax.plot(*sheet.places(x, fit.cdf(x)), **style)
        if ends is not None:
            sheet.band_of_values(grid, ends, layer.band_name(level), layer.colour)
        elif (ends := cdf_band(best, x := _grid(best, shown, grid, is_log), level, is_log)) is not None:
            sheet.band_of_shares(x, ends, layer.band_name(level), layer.colour)
        has_band |= ends is not None
        mark_censored(ax, layer.scene.censored, layer.data_colour, layer.row, sheet.is_upright)
    explain_groups(ax, layers, level if has_band else None, "v^" if sheet.is_upright else "<>")
    legend_clear_of_data(ax, len(layers) > 2, **sheet.free_corner(*map(np.concatenate, zip(*points, strict=True))))
    title = f"Return levels, on {paper.name} paper" if sheet.is_upright else f"{paper.name} probability plot"
    return label(ax, title=layers[0].scene.titled(title[0].upper() + title[1:]))
