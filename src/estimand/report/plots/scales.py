"""Axes that are ruled as engineers rule them: in percent or return periods on a paper, and in plain numbers on logs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker

from estimand.families.papers import Paper
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array
from estimand.report.plots.parts import plain_number

# Probabilities nearer than this to 0 or 1 are drawn as if they were this near, which is far out of view.
_NEAREST = 1e-15
_TAILS = 10.0 ** -np.arange(1, 13)
# Round numbers, with the roundest first.
_BETWEEN = (0.05, 0.95, 0.2, 0.8, 0.02, 0.98, 0.3, 0.7, 0.005, 0.995, 0.002, 0.998, 0.4, 0.6)
_SHARES = (0.5, *np.ravel([_TAILS, 1 - _TAILS], "F"), *_BETWEEN)
_DECADES = 10.0 ** np.r_[2, 1, 3:13, 0, -1:-10:-1]
_PERIODS = (*_DECADES, 2, 5, *(5 * _DECADES), *(2 * _DECADES), 1.1, 1.01, 1.5, 1.001)
# In factors of ten, the widest views in which a logarithmic axis is marked evenly, at 1, 2 and 5, and in plain numbers.
_EVENLY, _AT_ONE_TWO_FIVE, _PLAINLY = 0.8, 2.6, 7.0
# Beyond so many digits, plain numbers would crowd each other.
_MOST_DIGITS = 6.5


class _Roundest(ticker.Locator):
    """Takes each candidate in turn, if it is in view and leaves room for its label."""

    def __init__(self, candidates: Sequence[float], rooms_for_each_tick: float) -> None:
        self._candidates, self._rooms = np.array(candidates), rooms_for_each_tick

    def __call__(self) -> Any:
        axis: Any = self.axis
        scale, (low, high) = axis.get_transform().transform, np.sort(axis.get_view_interval())
        inside = self._candidates[(self._candidates >= low) & (self._candidates <= high)]
        places = scale(inside) / np.ptp(scale(np.array([low, high])))
        room, taken = 1 / (self._rooms * max(axis.get_tick_space(), 2)), list[int]()
        for index, place in enumerate(places):
            if all(abs(place - places[other]) >= room for other in taken):
                taken.append(index)
        return np.sort(inside[taken])


def _rule(axis: Any, locator: ticker.Locator, write: Callable[[float], str]) -> None:
    axis.set_major_locator(locator)
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, place: write(value)))
    axis.set_minor_formatter(ticker.NullFormatter())


def _reduced(paper: Paper, shares: Any) -> Array:
    return paper.quantile(np.clip(shares, _NEAREST, 1 - _NEAREST))


def rule_in_percent(ax: Any, paper: Paper) -> None:
    """The heights stay probabilities, so that what users add to the picture lands in its place."""
    ax.set_yscale("function", functions=(lambda shares: _reduced(paper, shares), quiet(paper.cdf)))
    _rule(ax.yaxis, _Roundest(_SHARES, 1.6), lambda share: f"{100 * share:.12g}")


def return_periods(shares: Any, per_year: float) -> Array:
    return 1 / (per_year * np.maximum(1 - np.asarray(shares), _NEAREST))


def shares_at(periods: Any, per_year: float) -> Array:
    return 1 - 1 / (per_year * np.maximum(periods, _NEAREST))


def rule_in_years(ax: Any, paper: Paper, per_year: float) -> None:
    ax.set_xscale(
        "function",
        functions=(
            lambda periods: _reduced(paper, shares_at(periods, per_year)),
            quiet(lambda reduced: return_periods(paper.cdf(reduced), per_year)),
        ),
    )
    # A period of one row is a probability of zero, which is off most papers.
    periods = [
        period for period in _PERIODS if period * per_year > 1 and (period % 1 == 0 or per_year == 1 or period < 1)
    ]
    _rule(ax.xaxis, _Roundest(periods, 1.3), lambda period: plain_number(period, 4))


def rule_values(axis: Any, low: float, high: float, is_log: bool) -> None:
    """Set the view and the scale of an axis of the data's values."""
    ax, name = axis.axes, axis.axis_name
    ax.set(**{f"{name}scale": "log" if is_log else "linear"})
    ax.set(**{f"{name}lim": (low, high)})
    decades = np.log10([low, high]) if is_log else None
    if decades is not None and (width := np.ptp(decades)) < _PLAINLY and np.abs(decades).max() < _MOST_DIGITS:
        steps = (1.0, 2.0, 5.0) if width < _AT_ONE_TWO_FIVE else (1.0,)
        locator = ticker.MaxNLocator(6, steps=[1, 2, 5, 10]) if width < _EVENLY else ticker.LogLocator(subs=steps)
        _rule(axis, locator, lambda value: plain_number(value, 12))
        if width < _EVENLY:
            axis.set_minor_locator(ticker.NullLocator())


def widened(low: float, high: float, is_log: bool, margin: float = 0.04) -> tuple[float, float]:
    ends = np.log([low, high]) if is_log else np.array([low, high])
    ends = ends + np.array([-1, 1]) * (margin * np.ptp(ends) or (0.1 if is_log else abs(low) / 10 or 1.0))
    return tuple(np.exp(ends) if is_log else ends)


def spaced(low: float, high: float, is_log: bool, count: int) -> Array:
    return (np.geomspace if is_log else np.linspace)(low, high, count)
