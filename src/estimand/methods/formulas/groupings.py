"""The columns of penalised terms: each row's level of a grouping, and the places where a smooth can have knots."""

import datetime
import functools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from estimand.data.frames import Labels
from estimand.errors import DataError
from estimand.numerics.types import Array

# Up to this many rows, each distinct value is a place. Beyond it, the places are the quantiles at these shares.
_FEW_ROWS = 4096
PLACE_SHARES = np.linspace(0, 1, 513)
# With fewer distinct quantiles the values are mostly ties, which hide the others.
FEWEST_QUANTILES = 32


def _crossed(first: Labels, second: Labels) -> Labels:
    width, is_known = len(second.levels), (first.codes >= 0) & (second.codes >= 0)
    keys, inverse = np.unique(first.codes[is_known] * np.int64(width) + second.codes[is_known], return_inverse=True)
    codes = np.full(len(first), -1)
    codes[is_known] = inverse
    pairs = zip((keys // width).tolist(), (keys % width).tolist(), strict=True)
    return Labels(codes, [(*first.levels[own], second.levels[other]) for own, other in pairs])


def combined(factors: Sequence[Labels]) -> Labels:
    """The combinations that occur, as tuples. A single factor stays as it is."""
    if len(factors) == 1:
        return factors[0]
    first = Labels(factors[0].codes, [(level,) for level in factors[0].levels])
    return functools.reduce(_crossed, factors[1:], first)


def _loosely(key: Any) -> Any:
    """What a key has in common with itself in another type: as text, as a date or a time, or in single precision."""
    if isinstance(key, tuple):
        return tuple(map(_loosely, key))
    if isinstance(key, datetime.date):
        key = key.isoformat()[:19]
    with suppress(TypeError, ValueError, OverflowError):
        return float(np.float32(key)) if float(key) % 1 else float(key)
    return str(key).replace("T", " ").removesuffix(" 00:00:00")


def _types(key: Any) -> Any:
    return tuple(map(_types, key)) if isinstance(key, tuple) else (type(key), getattr(key, "tzinfo", None))


def _refuse_lookalikes(name: str, unknown: Sequence[Any], levels: tuple[Any, ...]) -> None:
    """Such a key would pass for a new level. Only fractions can be alike within one type."""
    kinds = set(map(_types, (levels[0], levels[-1], *unknown)))
    if len(kinds) == 1 and not isinstance(levels[0], float):
        return
    alike = {_loosely(level): level for level in levels}
    for key in unknown:
        level = alike.get(_loosely(key), key)
        if level is not key and (isinstance(key, float) or _types(key) != _types(level)):
            raise DataError(f"{name} has {key!r}, where the level that was fitted is {level!r}; give it the same type")


def codes_among(name: str, labels: Labels, levels: tuple[Any, ...]) -> Array:
    """Each row's position in `levels`. Each new level has a negative number of its own, and a missing one has -1."""
    if labels.levels == levels:
        return labels.codes.astype(np.intp)
    codes = labels.positions(levels).astype(np.intp)
    is_new = (codes < 0) & (labels.codes >= 0)
    if is_new.any():
        new, numbers = np.unique(labels.codes[is_new], return_inverse=True)
        _refuse_lookalikes(name, [labels.levels[code] for code in new], levels)
        codes[is_new] = -1 - numbers
    return codes


def _quantiles(ordered: Array) -> Array:
    below, share = np.divmod(PLACE_SHARES * (len(ordered) - 1), 1)
    low, high = (ordered.take(below.astype(np.intp) + step, mode="clip") for step in (0, 1))
    return np.unique(low + share * (high - low))


def places_of(values: Array) -> Array:
    """Sorted and distinct, from the least value to the greatest."""
    ordered = np.sort(values).astype(float, copy=False)
    ordered = ordered[: np.searchsorted(ordered, np.inf)]
    if len(ordered) > _FEW_ROWS and len(found := _quantiles(ordered)) >= FEWEST_QUANTILES:
        return found
    distinct = np.unique(ordered)
    return distinct if len(distinct) <= _FEW_ROWS else _quantiles(distinct)


def places_key(factor: str) -> str:
    """What an input's places are kept under, in a formula's state."""
    return f"s({factor})"
