"""What only the terminal shows: a small histogram with the fit, and hours as clock times."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from estimand.data.fold import BLOCK, spans
from estimand.numerics.types import Array
from estimand.report.text import printable
from estimand.results.result import Measured, Part, Table, count

_BAR_WIDTH = 50
_MOST_BINS = 16
_MOST_SORTED = 100_000
_MINUTES = 24 * 60


def is_clock(dist: Any) -> bool:
    return bool(getattr(dist, "circular", False) and dist.support_ends()[1] == 24)


def clock(hours: float) -> str:
    return "{:02}:{:02}".format(*divmod(round(60 * hours) % _MINUTES, 60)) if math.isfinite(hours) else ""


def with_clock_times(parts: Sequence[Part]) -> list[Part]:
    """With the rows for a `mean`, which end in an estimate, its error and its interval, as times of day."""

    def row(cells: Sequence[Any]) -> Sequence[Any]:
        if len(cells) < 5 or cells[-5] != "mean" or not all(isinstance(cell, Measured) for cell in cells[-4:]):
            return cells
        value, error, low, high = (cell.value for cell in cells[-4:])
        ends = (clock(low), clock(high)) if high - low < 24 else ("any", "any")
        return [*cells[:-4], clock(value), f"{60 * error:.2g} min" if error < 1 else f"{error:.2g} h", *ends]

    return [Table(part.columns, list(map(row, part.rows))) if isinstance(part, Table) else part for part in parts]


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _edges(x: Array, weights: Array | None, rounding: float) -> Array:
    """Round numbers across the bulk of the data. Stragglers go in open bins at the ends."""
    stride = len(x) // _MOST_SORTED + 1
    sampled = None if weights is None else weights[::stride]
    lower, upper = np.quantile(x[::stride], [0.1, 0.9], weights=sampled, method="inverted_cdf")
    spread = upper - lower or np.ptp(x) or rounding or abs(lower) or 1.0
    low, high = x.min(where=x >= lower - spread, initial=np.inf), x.max(where=x <= upper + spread, initial=-np.inf)
    step = _round_step((high - low or spread) / min(_MOST_BINS, 4 + 2 * math.log2(len(x))))
    if rounding:
        step = rounding * math.ceil(step / rounding - 1e-9)
    edges = np.arange(math.floor(low / step + 1e-9), math.floor(high / step + 1e-9) + 2) * step
    edges = np.array([float(f"{edge:.15g}") for edge in edges])
    return np.r_[[-np.inf] * bool(x.min() < edges[0]), edges, [np.inf] * bool(x.max() >= edges[-1])]


def _short(edge: float) -> str:
    plain = f"{edge:.15g}"
    return np.format_float_scientific(edge, trim="-") if plain.endswith("0" * 7) else plain


def _bin_name(low: float, high: float, whole: bool) -> str:
    if math.isinf(low) or math.isinf(high):
        return f"under {_short(high)}" if math.isinf(low) else f"{_short(low)} up"
    last = high - 1 if whole and high - low < 1000 else high
    return _short(low) if last == low else f"{_short(low)} to {_short(last)}"


def histogram(
    dist: Any,
    x: Array,
    weights: Array | None = None,
    *,
    window: tuple[float, float] = (-np.inf, np.inf),
    resolution: float | None = None,
    period: float | None = None,
    name: str = "The data",
    marks: str = "█●",
) -> list[str]:
    """Lines with a bar for the count in each bin, and a dot for the count that `dist` expects within `window`."""
    if not (kept := ~np.isnan(x) & (weights is None or weights > 0)).all():
        x, weights = x[kept], None if weights is None else weights[kept]
    whole = all((x[block] == np.rint(x[block])).all() for block in spans(len(x), BLOCK))
    rounding = resolution or float(whole)
    if period:
        x, edges = x % period, np.linspace(0, period, 25 if period == 24 else 13)
        names = [clock(edge) if period == 24 else f"{edge:.4g}" for edge in edges[:-1]]
        shares = dist.probability((edges[:-1] - rounding / 2) % period, (edges[1:] - rounding / 2) % period)
    else:
        edges = _edges(x, weights, rounding)
        names = [_bin_name(low, high, whole) for low, high in itertools.pairwise(edges)]
        low, high = window
        ends = np.array([low - 0.5 * dist.support.whole, high])
        shares = np.diff(dist.cdf(np.clip(edges - rounding / 2, *ends))) / np.diff(dist.cdf(ends))
    seen = np.histogram(x, np.r_[-np.inf, edges[1:-1], np.inf], weights=weights)[0]
    expected = np.nan_to_num(seen.sum() * shares)
    scale = _BAR_WIDTH / max(seen.max(), expected.max())
    name_width, count_width = max(map(len, names)), max(len(count(n)) for n in seen)
    lines = []
    for bin_name, n, due in zip(names, seen, expected, strict=True):
        bar = (marks[0] * max(round(n * scale), int(n > 0))).ljust(_BAR_WIDTH)
        place = max(round(due * scale) - 1, 0)
        lines.append(f"  {bin_name:>{name_width}}  {count(n):>{count_width}} {bar[:place]}{marks[1]}{bar[place + 1 :]}")
    return [f"{printable(name)} ({marks[0]}) and the fit ({marks[1]})", "", *map(str.rstrip, lines)]
