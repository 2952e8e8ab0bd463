"""Draw a result, and read back what was drawn."""

import numpy as np
from matplotlib.figure import Figure


def drawn(result, *arguments, **options):
    ax = Figure().add_subplot()
    assert result.plot(*arguments, ax=ax, **options) is ax
    return ax


def line(ax, label):
    return next(found for found in ax.lines if found.get_label().startswith(label)).get_data()


def layer(ax, label):
    return next(found for found in ax.collections if found.get_label().startswith(label))


def dots(ax, label):
    return np.asarray(layer(ax, label).get_offsets()).T


def band_at(band, places, along=0):
    """The two ends of a band at some places on the axis that it runs along."""
    corners = band.get_paths()[0].vertices
    grid, which = np.unique(corners[:, along], return_inverse=True)
    low, high = np.full(len(grid), np.inf), np.full(len(grid), -np.inf)
    np.minimum.at(low, which, corners[:, 1 - along])
    np.maximum.at(high, which, corners[:, 1 - along])
    return np.interp(places, grid, low), np.interp(places, grid, high)


def on_screen(ax, x, y):
    """As shares of the picture's width and height."""
    return (ax.transData + ax.transAxes.inverted()).transform(np.column_stack([x, y])).T


def is_straight(ax, x, y):
    across, up = on_screen(ax, x, y)
    seen = (across > 0) & (across < 1) & (up > 0) & (up < 1)
    across, up = across[seen], up[seen]
    return len(up) > 20 and np.abs(np.polyval(np.polyfit(across, up, 1), across) - up).max() < 1e-6


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]
