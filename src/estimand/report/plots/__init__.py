"""Pictures of results. Each function takes and returns Matplotlib axes."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from estimand.report.plots import limits
from estimand.report.plots.rendering import with_legible_text
from estimand.report.registry import picture_lister

# Draws one picture on `ax`, or on a new figure if that is None.
Picture = Callable[..., Any]


def pictures(result: Any) -> dict[str, Picture]:
    if (lister := picture_lister(type(result))) is None:
        raise TypeError(f"a {type(result).__name__} has no picture")
    return {kind: limits.taking_limits(kind, draw) for kind, draw in lister(result).items()}


def _usual_kind(choices: Mapping[str, Picture], options: Mapping[str, Any]) -> str:
    """The first, or with limits the first that has a place for them."""
    return min(choices, key=lambda kind: "limits" in options and kind not in limits.KINDS)


def marks_for(result: Any, kind: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the options that a picture takes."""
    choices = pictures(result)
    draw = choices.get(kind or _usual_kind(choices, options), plot)
    # The pictures of groups pass their options on.
    taken = inspect.signature(draw).parameters
    takes_all = kind == "probability" and any(own.kind is own.VAR_KEYWORD for own in taken.values())
    return {name: value for name, value in options.items() if takes_all or name in taken}


@with_legible_text
def plot(result: Any, kind: Any = None, ax: Any = None, **options: Any) -> Any:
    if ax is None and hasattr(kind, "figure"):
        kind, ax = None, kind
    elif isinstance(kind, list | tuple):
        # As for a multivariate Normal, whose own `plot` takes its columns first.
        kind, options = None, options | {"columns": kind}
    with np.errstate(all="ignore"):
        choices = pictures(result)
        if kind is not None and kind not in choices:
            hint = "; others need the data, from es.load(path, data=...)" * result.lacks_data
            raise ValueError(f"this result's pictures are {', '.join(choices)}, and not {kind!r}{hint}")
        return choices[kind or _usual_kind(choices, options)](ax, **options)
