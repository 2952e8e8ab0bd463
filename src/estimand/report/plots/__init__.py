"""Pictures of results. Each function takes and returns Matplotlib axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from estimand.report.plots.rendering import with_legible_text
from estimand.report.registry import picture_lister

# Draws one picture on `ax`, or on a new figure if that is None.
Picture = Callable[..., Any]


def pictures(result: Any) -> dict[str, Picture]:
    if (lister := picture_lister(type(result))) is None:
        raise TypeError(f"a {type(result).__name__} has no picture")
    return lister(result)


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
        return choices[kind or next(iter(choices))](ax, **options)
