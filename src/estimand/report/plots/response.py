"""A regression's response against one covariate, as life is against stress."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.data.columns import is_number
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array
from estimand.report.plots.axes import DATA_COLOUR, FIT_COLOUR, SKEWED, axes, label
from estimand.report.plots.bands import EVEN, KNOTS, LEVEL, LOGARITHMIC, band_about, intervals_of, shade
from estimand.report.plots.covariates import Covariate, Explanatory, band_method
from estimand.report.plots.marks import DOTS, scatter, values_and_sides
from estimand.report.plots.parts import in_legend, legend_clear_of_data, wrapped
from estimand.report.plots.residuals import local_averages
from estimand.report.plots.scales import rule_values, spaced, widened
from estimand.report.plots.scene import band_name
from estimand.results.result import check_level

if TYPE_CHECKING:
    from estimand.methods.regression.result import Regression

_CURVE_POINTS = 200
_QUANTILES = (0.1, 0.5, 0.9)
# A covariate with up to so many values gets a curve for each unasked, and with up to the second when it is asked for.
_FEW_LEVELS, _MOST_LEVELS = 4, 10
# Of a factor along the axis: the levels that are shown, and the most whose names need no slant.
_MOST_ALONG_AXIS, _MOST_UPRIGHT = 40, 5
# Wald's intervals cost next to nothing, so their band can follow a wavy curve.
_WALD_KNOTS = 50
# A curve is straight if it strays from a line by less than this share of its range.
_STRAIGHT = 1e-6
# Of the room for each level along an axis, the share that its points take up.
_LEVEL_WIDTH = 0.7


def _chosen(table: Explanatory, x: Any, by: Any, held: Any) -> tuple[Covariate, Covariate | None]:
    """The covariate along the axis, and any that has a curve for each of its values."""
    free = [own for own in table.values() if own.name not in (*held, by) and len(own.distinct) > 1]
    # A number that takes several values makes the best axis.
    free.sort(key=lambda own: own.levels is not None or len(own.distinct) <= 2)
    if x is None and not free:
        raise ValueError("no covariate is left to vary; name one with x=")
    along = free[0] if x is None else table.named(x, "x")
    if along.name == by or {along.name, by} & set(held):
        raise ValueError("x, by and at must name different covariates")
    if by is ...:
        few = (own for own in free if own is not along and len(own.distinct) <= _FEW_LEVELS)
        return along, min(few, key=lambda own: own.levels is None, default=None)
    if by is not None and len(table.named(by, "by").distinct) > _MOST_LEVELS:
        raise ValueError(f"by must name a covariate with at most {_MOST_LEVELS} values; at= holds one at a value")
    return along, None if by is None else table[by]


def _shares(asked: Any) -> Array:
    found = np.unique(np.ravel(asked)) if all(map(is_number, np.ravel(asked))) else np.array([np.nan])
    if not np.all((found > 0) & (found < 1)):
        raise ValueError(f"quantiles must be probabilities between 0 and 1, such as (0.1, 0.5, 0.9), not {asked!r:.60}")
    return found


def _is_straight(x: Array, y: Array) -> bool:
    line = y[0] + (y[-1] - y[0]) * (x - x[0]) / (x[-1] - x[0])
    return bool(np.abs(y - line).max() < _STRAIGHT * np.ptp(y))


@dataclass(frozen=True)
class _Centre:
    """The curve that has the confidence band: a quantile, or the mean if `share` is None."""

    share: float | None

    def __call__(self, dist: Any) -> Array:
        return dist.mean if self.share is None else dist.quantile(self.share)

    @property
    def words(self) -> str:
        return "mean" if self.share is None else "median" if self.share == 0.5 else f"{100 * self.share:g}% point"


class _CurvePlan:
    """What is drawn for every curve of one picture."""

    def __init__(self, table: Explanatory, along: Covariate, held: Mapping[Any, float], quantiles: Any) -> None:
        self.table, self.along, self.held = table, along, held
        self.family = family = table.fit.solution.model.form.family
        self.trials = table.response.trials
        self.is_share = bool(family.most_levels or self.trials is not None)
        if quantiles is not None and (self.is_share or family.circular):
            raise ValueError("this response is drawn with its mean alone, so it takes no quantiles")
        shares = _shares(() if self.is_share or family.circular else _QUANTILES if quantiles is None else quantiles)
        # The median of counts moves in steps, and that of amounts with zeros may be stuck at zero.
        by_mean = family.can_be_zero() or not len(shares)
        self.centre = _Centre(None if by_mean else float(shares[np.abs(shares - 0.5).argmin()]))
        self.shares = shares[shares != (0.5 if quantiles is None else self.centre.share)]
        self.is_log = table.at(held).each[0].probability_paper().is_log and family.support.low >= 0 and not by_mean

    def places(self, span: Any) -> tuple[Array, bool]:
        """Along the axis, and whether it is logarithmic: as it is where that makes the curve straight."""
        along = self.along
        if along.levels is not None:
            if span is not None:
                raise ValueError(f"span is for a covariate that is a number, which {along.name} is not")
            return np.sort(
                np.argsort(-np.bincount(along.values.astype(int)), kind="stable")[:_MOST_ALONG_AXIS]
            ) * 1.0, False
        low, high = along.distinct[[0, -1]]
        if span is not None:
            if not (np.shape(span) == (2,) and all(map(is_number, span)) and -np.inf < span[0] < span[1] < np.inf):
                raise ValueError(f"span must be (low, high), two rising values of {along.name}, not {span!r:.60}")
            low, high = span
        x = np.linspace(low, high, 5)
        y = self.centre(self.table.at({**self.held, along.name: x}).dist)
        y = np.log(y) if self.is_log else y
        is_log = low > 0 and (_is_straight(np.log(x), y) or (high > SKEWED * along.typical and not _is_straight(x, y)))
        return spaced(low, high, is_log, _CURVE_POINTS), bool(is_log)

    def data(self, setting: Mapping[Any, Any], is_adjusted: bool) -> tuple[Array, Array | None]:
        """For `scatter`. A yes or a no stays what it was."""
        rows = self.table.carried(setting, False) if is_adjusted and not self.is_share else self.table.recorded
        values, sides = values_and_sides(rows, self.family.support.low)
        return values / (1.0 if self.trials is None else self.trials), sides

    def band(self, setting: Mapping[Any, Any], x: Array, across: Array, curve: Array, level: Any) -> Array | None:
        def ask(which: Any, level: float) -> Any:
            fitted = self.table.at({**setting, self.along.name: x[which]})
            return intervals_of(fitted, band_method(fitted), self.centre, level)

        if self.along.levels is not None:
            return None if level is None or (ends := ask(slice(None), level)) is None else np.array(ends)
        is_wald = (first := self.table.at(setting)).method_for(band_method(first)) == "wald"
        scale = LOGARITHMIC if self.is_log else EVEN
        return band_about(ask, across, curve, level, scale, _WALD_KNOTS if is_wald else KNOTS)


def _draw_fit(
    ax: Any, plan: _CurvePlan, setting: Mapping[Any, Any], x: Array, places: Array, level: Any, colour: str, name: str
) -> list[Array]:
    """Returns the heights that should be in view. `places` are where `x` is drawn."""
    dist = plan.table.at({**setting, plan.along.name: x}).dist
    curve, *others = (np.broadcast_to(own, x.shape) for own in (plan.centre(dist), *map(dist.quantile, plan.shares)))
    ends = plan.band(setting, x, np.log(x) if ax.get_xscale() == "log" else places, curve, level)
    if plan.along.levels is not None:
        ax.plot(places, curve, "D", color=colour, markeredgecolor="0.1", markersize=5, label=name, zorder=5)
        for heights in others:
            ax.plot(places, heights, "_", color="0.1", markersize=14, zorder=4)
        if ends is not None:
            ax.vlines(places, *ends, color="0.1", linewidth=1.5, zorder=4)
    else:
        ax.plot(x, curve, color=colour, label=name, zorder=4)
        for heights in others:
            ax.plot(x, heights, "--", color=colour, linewidth=0.9, zorder=4)
        if ends is not None:
            shade(ax.fill_between, x, ends, None, colour, alpha=0.22)
        if len(others) > 1 and colour == FIT_COLOUR and name == plan.centre.words:
            shade(ax.fill_between, x, np.array([others[0], others[-1]]), None, alpha=0.07)
    return [curve, *others]


def _explain(ax: Any, plan: _CurvePlan, level: float | None, colour: str) -> None:
    colour = colour if plan.along.levels is None else "0.1"
    if level is not None and plan.along.levels is not None:
        ax.plot([], [], "|", color=colour, markersize=9, label=f"{100 * level:g}% interval of the {plan.centre.words}")
    elif level is not None:
        ax.fill([], [], color=colour, alpha=0.25, linewidth=0, label=band_name(level, plan.centre.words))
    if len(plan.shares):
        words = " and ".join(", ".join(f"{100 * share:g}%" for share in plan.shares).rsplit(", ", 1))
        style = "--" if plan.along.levels is None else "_"
        ax.plot([], [], style, color=colour, linewidth=0.9, label=f"{words} point{'s' * (len(plan.shares) > 1)}")


def curve(
    fit: "Regression",
    ax: Any = None,
    *,
    x: Any = None,
    by: Any = ...,
    at: Any = None,
    quantiles: Any = None,
    level: float | None = LEVEL,
    span: Any = None,
) -> Any:
    table = Explanatory(fit)
    held, *more = table.settings(at)
    if more:
        raise ValueError("at holds each covariate at one value; by= gives a curve for each of a covariate's values")
    check_level(LEVEL if level is None else level)
    along, split = _chosen(table, x, by, at or ())
    plan, varied = _CurvePlan(table, along, held, quantiles), [own for own in (along, split) if own is not None]
    if quantiles is None and split is not None and along.levels is None and len(split.distinct) > 2:
        plan.shares = np.empty(0)  # so many lines could not be told apart
    grid, is_log = plan.places(span)
    others = {name: value for name, value in held.items() if all(name != own.name for own in varied)}
    is_adjusted = table.has_row_options or any(np.any(table[name].values != value) for name, value in others.items())
    setting = held | {own.name: own.values for own in varied}
    y, sides = plan.data(setting, is_adjusted)
    # The share of successes in a bin can be moved to other covariates, as one outcome cannot.
    shifted = y + table.at(setting).dist.mean - table.own_dists.mean / _or_one(plan.trials) if plan.is_share else y

    (ax := axes(ax)).set_xscale("log" if is_log else "linear")
    levels, heights = [np.nan] if split is None else split.distinct.tolist(), [y]
    for index, value in enumerate(levels):
        own = held if split is None else held | {split.name: value}
        rows = np.isin(along.values, grid) if along.levels else np.ones(len(y), bool)
        rows &= split is None or split.values == value
        places, dots = grid, along.values[rows]
        if along.levels is not None:
            room, middle = _LEVEL_WIDTH / len(levels), index - (len(levels) - 1) / 2
            places = np.arange(len(grid)) + room * middle
            dots = places[np.searchsorted(grid, dots)] + room * own_rng().uniform(-0.35, 0.35, len(dots))
        colour = FIT_COLOUR if split is None else f"C{index}"
        name = plan.centre.words if split is None else in_legend(table.words({split.name: value}))
        faint: dict[str, Any] = {} if split is None else {"colour": colour, "alpha": 0.55}
        scatter(ax, dots, y[rows], None if sides is None else sides[rows], zorder=2, **faint)
        weights = None if table.response.weight is None else table.response.weight[rows]
        if plan.is_share and along.levels is None and (trend := local_averages(dots, shifted[rows], weights)):
            style = {"color": DOTS, "label": "local average"} if split is None else {"color": colour}
            ax.plot(*trend, "s", markersize=5, zorder=3, **style)
        heights += _draw_fit(ax, plan, own, grid, places, level, colour, name)
    _explain(ax, plan, level, FIT_COLOUR if split is None else DATA_COLOUR)

    shown = (shown := np.concatenate(heights))[np.isfinite(shown) & ((shown > 0) | (not plan.is_log))]
    rule_values(ax.yaxis, *widened(shown.min(), shown.max(), plan.is_log, 0.07), plan.is_log)
    if along.levels is None:
        rule_values(ax.xaxis, *widened(grid[0], grid[-1], is_log), is_log)
    else:
        slanted = {"rotation": 45, "ha": "right"} if len(grid) > _MOST_UPRIGHT else {}
        ax.set_xticks(np.arange(len(grid)), list(map(along.words, grid)), parse_math=False, **slanted)
    is_crowded = plan.is_share or len(levels) > 2 or along.levels is not None
    legend_clear_of_data(ax, is_crowded and not (along.levels and len(grid) > _MOST_UPRIGHT))
    name = table.response_name + " / trials" * (plan.trials is not None)
    name = f"share of {fit.levels[1]!r} in {name}" if fit.levels else name
    title = f"At {table.words(others)}" if others else f"{plan.family.__name__} regression"
    moved = ", adjusted for the other covariates" * bool(is_adjusted and not plan.is_share)
    return label(ax, str(along.name), name + moved, wrapped(title + table.share_words))


def _or_one(values: Array | None) -> Any:
    return 1.0 if values is None else values
