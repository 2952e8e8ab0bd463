"""What every picture shares."""

from typing import Any

DATA_COLOUR = "0.6"
FIT_COLOUR = "C0"
# Positive values get a logarithmic axis if those at the top are this many times their median.
SKEWED = 25.0


def new_figure(size: tuple[float, float] | None = None) -> Any:
    import matplotlib.pyplot as plt  # a report brings its own figures, and need not wait for this

    return plt.figure(figsize=size, layout="constrained")


def axes(ax: Any = None, **subplot: Any) -> Any:
    """The caller's axes, or those of a new figure."""
    return new_figure().add_subplot(**subplot) if ax is None else ax


def label(ax: Any, x: str | None = None, y: str | None = None, title: str | None = None) -> Any:
    """Names come from users' columns, so a dollar sign in one is not mathematics."""
    for write, text in ((ax.set_xlabel, x), (ax.set_ylabel, y), (ax.set_title, title)):
        if text is not None:
            write(text, parse_math=False)
    return ax
