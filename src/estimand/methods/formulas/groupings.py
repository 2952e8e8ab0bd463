"""The columns of penalised terms: each row's level of a grouping, and the places where a smooth can have knots."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from estimand.data.frames import Labels
from estimand.numerics.types import Array

# Up to this many rows, each distinct value is a place. Beyond it, the places are the quantiles at these shares.
_FEW_ROWS = 4096
PLACE_SHARES = np.linspace(0, 1, 513)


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


def codes_among(labels: Labels, levels: tuple[Any, ...]) -> Array:
    """Each row's position in `levels`, or -1 for a new one."""
    return (labels.codes if labels.levels == levels else labels.positions(levels)).astype(np.intp)


def places_of(values: Array) -> Array:
    """Sorted and distinct, from the least value to the greatest."""
    ordered = np.sort(values).astype(float, copy=False)
    ordered = ordered[: np.searchsorted(ordered, np.inf)]
    if len(ordered) > _FEW_ROWS:
        below, share = np.divmod(PLACE_SHARES * (len(ordered) - 1), 1)
        low, high = (ordered.take(below.astype(np.intp) + step, mode="clip") for step in (0, 1))
        ordered = low + share * (high - low)
    return np.unique(ordered)


def places_key(factor: str) -> str:
    """What an input's places are kept under, in a formula's state."""
    return f"s({factor})"
