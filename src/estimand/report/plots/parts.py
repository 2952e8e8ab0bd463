"""Pieces that several pictures are made of."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from estimand.report.plots.axes import FIT_COLOUR, new_figure
from estimand.report.text import printable
from estimand.tasks.groups.plain import key_text

_MOST_PANELS = 9
_LONGEST_NAME, _TITLE_WIDTH = 32, 56
_MOST_IN_LEGEND = 14
# In the order of drawing: over bands and the grid, and under lines and points.
_ABOVE_BANDS = 1.8
# The room that an axis's numbers and name take, and the longest name in a legend of two columns.
_AXIS_INCHES, _LONGEST_IN_COLUMN = 0.45, 38


def short(name: Any, most: int = _LONGEST_NAME) -> str:
    text = printable(str(name))
    return text if len(text) <= most else f"{text[: most - 11]}…{text[-10:]}"


def wrapped(title: str) -> str:
    return textwrap.fill(title, _TITLE_WIDTH, max_lines=2, placeholder=" …")


def key_words(key: Any) -> str:
    return short(key_text(key))


def told_apart(names: Iterable[str]) -> list[str]:
    """Names that were shortened may be alike, and each must keep its own curve. Spaces at the end do not show."""
    names = list(names)
    return [name + " " * names[:index].count(name) for index, name in enumerate(names)]


def plain_number(value: float, digits: int = 3) -> str:
    """Rounded, and written out in full unless that would be long."""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.{max(digits, 7)}g}"


def in_legend(name: str) -> str:
    """Matplotlib leaves out a label that starts with an underscore."""
    return f" {name}" if name[:1] == "_" else name


def legend(ax: Any, **options: Any) -> None:
    handles, names = ax.get_legend_handles_labels()
    if handles:
        options = {"frameon": False, "fontsize": "small"} | options
        for text in ax.legend(handles[:_MOST_IN_LEGEND], names[:_MOST_IN_LEGEND], **options).get_texts():
            text.set_parse_math(False)


def legend_clear_of_data(ax: Any, is_crowded: bool, **options: Any) -> None:
    """On a backing of its own. If the picture `is_crowded`, it goes underneath, provided that a layout makes room."""
    if is_crowded and ax.figure.get_layout_engine() is not None:
        from matplotlib.transforms import ScaledTranslation

        below = ax.transAxes + ScaledTranslation(0, -_AXIS_INCHES, ax.figure.dpi_scale_trans)
        longest = max(map(len, ax.get_legend_handles_labels()[1]), default=0)
        columns = 2 if longest <= _LONGEST_IN_COLUMN else 1
        legend(ax, loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, ncols=columns)
    else:
        legend(ax, frameon=True, edgecolor="none", **({} if is_crowded else options))
        if (drawn := ax.get_legend()) is not None:
            drawn.set_zorder(_ABOVE_BANDS)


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


def only_on_request(draw: Any) -> Any:
    """Mark a picture that a report leaves out."""
    draw.in_report = False
    return draw


def by_parameter(draw: Any, names: Sequence[str]) -> Any:
    """Mark a picture that has a panel for each of `names`, so that a report can draw them one at a time."""
    draw.parameters = list(names)
    return draw
