"""Specification limits, on any picture that has the values along an axis."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from estimand.report.plots.parts import plain_number

# The kinds of picture that have the values across, and those that have them upright.
_ACROSS, _UPRIGHT = ("density", "densities", "predictive", "cdf", "sf", "tails", "probability"), ("curve",)
KINDS = (*_ACROSS, *_UPRIGHT)
_COLOUR = "C3"
# As a share of the axis, the room beyond a limit.
_ROOM = 0.06


def _mark(ax: Any, limits: Any, is_upright: bool) -> None:
    axis = ax.yaxis if is_upright else ax.xaxis
    scale, view = axis.get_transform(), np.array(axis.get_view_interval())
    for name, limit in zip(("lower limit", "upper limit"), limits, strict=True):
        if limit is None or not np.isfinite(limit) or (axis.get_scale() == "log" and limit <= 0):
            continue
        low, high, place = scale.transform(np.r_[view, limit])
        room = _ROOM * np.ptp([low, high, place])
        view = scale.inverted().transform(np.array([min(low, place - room), max(high, place + room)]))
        (ax.axhline if is_upright else ax.axvline)(limit, color=_COLOUR, linestyle="--", linewidth=1.2, zorder=5)
        words = f"{name} {plain_number(limit, 12)}"
        style = {"textcoords": "offset points", "fontsize": "small", "color": _COLOUR, "zorder": 5}
        if is_upright:
            ax.annotate(words, (0.01, limit), (0, 3), ax.get_yaxis_transform(), **style)
        else:
            ax.annotate(words, (limit, 0.4), (-2, 0), ax.get_xaxis_transform(), rotation=90, ha="right", **style)
    (ax.set_ylim if is_upright else ax.set_xlim)(*view)
    if (key := ax.get_legend()) is not None:  # which a limit may cross
        key.set(frame_on=True, zorder=6)
        key.get_frame().set(edgecolor="none", alpha=0.85)


def taking_limits(kind: str, draw: Callable[..., Any]) -> Callable[..., Any]:
    """The picture with a `limits` option, if it has a place for them. One that knows of them is told too."""
    if kind not in KINDS:
        return draw
    signature = inspect.signature(draw)

    @functools.wraps(draw)
    def marked(*arguments: Any, limits: Any = None, **options: Any) -> Any:
        ax = draw(*arguments, **options | ({"limits": limits} if "limits" in signature.parameters else {}))
        if limits is not None:
            _mark(ax, limits, kind in _UPRIGHT or bool(options.get("per_year") or options.get("return_period")))
        return ax

    added = {"limits": inspect.Parameter("limits", inspect.Parameter.KEYWORD_ONLY, default=None)}
    parameters = sorted({**signature.parameters, **added}.values(), key=lambda own: own.kind)
    vars(marked)["__signature__"] = signature.replace(parameters=parameters)
    return marked
