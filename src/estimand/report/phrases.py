"""Numbers and lists as a sentence has them."""

import math
from collections.abc import Iterable
from typing import Any

from estimand.results.verdict import in_words

MOST_NAMED = 6
# Sizes between these read best without an exponent.
_LEAST_PLAIN, _MOST_PLAIN = 1e-5, 1e12


def some(names: Iterable[Any]) -> str:
    names = list(map(str, names))
    if not names:
        return ""
    hidden = len(names) - MOST_NAMED + 1
    return in_words(names if hidden <= 1 else [*names[: MOST_NAMED - 1], f"{hidden} more"])


def rounded(value: float, error: float = 0.0) -> str:
    """To the second digit of its `error`, and to at least two of its own. Without an error, to three."""
    if not math.isfinite(value) or value == 0:
        return "0" if value == 0 else "-" * bool(value < 0) + ("infinity" if math.isinf(value) else "unknown")
    first = math.floor(math.log10(abs(value)))
    digits = min(max(first - math.floor(math.log10(error)) + 2, 2), 15) if 0 < error < math.inf else 3
    if not _LEAST_PLAIN <= abs(value) < _MOST_PLAIN:
        return f"{value:.{digits}g}"
    decimals = digits - 1 - first
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def with_range(value: float, ends: Iterable[float], mark: str = "", after: str = "") -> str:
    """Such as "4.1% shorter (3.0% to 5.2%)"."""
    low, high = sorted(ends)
    middle, first, last = (rounded(number, high - low) + mark for number in (value, low, high))
    return f"{middle}{after}" + f" ({first} to {last})" * bool(low != high)
