"""Pieces that several pictures are made of."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from estimand.report.plots.axes import FIT_COLOUR, new_figure
from estimand.report.text import printable

_MOST_PANELS = 9
_LONGEST_NAME = 32
_MOST_IN_LEGEND = 12


def short(name: Any) -> str:
    text = printable(str(name))
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 11]}…{text[-10:]}"


def legend(ax: Any, **options: Any) -> None:
    handles, names = ax.get_legend_handles_labels()
    if handles:
        options = {"frameon": False, "fontsize": "small"} | options
        for text in ax.legend(handles[:_MOST_IN_LEGEND], names[:_MOST_IN_LEGEND], **options).get_texts():
            text.set_parse_math(False)


def panels(ax: Any, names: Sequence[str], parameter: str | None) -> tuple[Any, list[tuple[Any, str]]]:
    """What to return, and the axes for each name. The caller's axes take as many names as there are of them."""
    if parameter is not None:
        wanted = [name for name in names if parameter in (name, name.partition("[")[0])]
        if not wanted:
            raise ValueError(f"parameter must be one of {', '.join(names)[:200]}, not {parameter!r}")
        names = wanted
    if ax is None:
        count = min(len(names), _MOST_PANELS)
        columns = 2 if count == 4 else min(count, 3)
        rows = math.ceil(count / columns)
        figure = new_figure(None if count == 1 else (3.6 * columns, 3.2 * rows))
        made = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
        ax = made[0] if count == 1 else np.array(made)
    return ax, list(zip(np.ravel(ax), names, strict=False))


def named_rows(ax: Any, names: Sequence[Any]) -> Any:
    """Label rows from the top down, and return their heights."""
    places = -np.arange(len(names))
    ax.set_yticks(places, list(map(short, names)), parse_math=False, fontsize=10 if len(names) < 18 else 7)
    ax.set_ylim(0.3 - len(names), 0.7)
    return places


def whiskers(ax: Any, places: Any, values: Any, lows: Any, highs: Any, **style: Any) -> None:
    """Points with their intervals. An arrow shows an end that is infinite."""
    places, values, lows, highs = (np.asarray(part, float) for part in (places, values, lows, highs))
    finite = (numbers := np.r_[values, lows, highs])[np.isfinite(numbers)]
    least, most = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    reach = 0.3 * (most - least or abs(most) or 1.0)
    ends = np.clip([lows, highs], least - reach, most + reach)
    ax.hlines(places, *ends, color=FIT_COLOUR)
    for end, given, marker in zip(ends, (lows, highs), "<>", strict=True):
        ax.plot(end[np.isinf(given)], places[np.isinf(given)], marker, color=FIT_COLOUR)
    ax.plot(values, places, "o", color=FIT_COLOUR, markersize=4, **style)


def by_parameter(draw: Any, names: Sequence[str]) -> Any:
    """Mark a picture that has a panel for each of `names`, so that a report can draw them one at a time."""
    draw.parameters = list(names)
    return draw
