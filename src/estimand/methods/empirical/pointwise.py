"""Recognise a question that only reads points off the curve, and so has an interval without simulation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from estimand.numerics.types import Array

# From "cdf", "sf", "quantile" or "isf" and its arguments, to the answers, or to a row for each of their ends.
Lookup = Callable[[str, Array], Array]

# A function of one point is tried at these shares of the way along the point's interval, to see if it is monotone.
_ALONG = np.linspace(0, 1, 33)[1:-1]


class _NotPointwiseError(Exception):
    """The question asked for something else."""


class _Reader:
    """Stands for a distribution, and gives whatever `answer` does."""

    def __init__(self, answer: Callable[[str, Array], Any]) -> None:
        self._answer, self.asked, self.given = answer, list[tuple[str, bytes]](), list[bytes]()

    def _read(self, method: str, argument: Any) -> Any:
        argument = np.asarray(argument, float)
        self.asked.append((method, argument.tobytes()))
        self.given.append((found := np.array(self._answer(method, argument), float)).tobytes())
        return found[()]

    def __getattr__(self, name: str) -> Any:
        if name not in ("cdf", "sf", "quantile", "isf", "median"):
            raise _NotPointwiseError
        return self._read("quantile", 0.5) if name == "median" else partial(self._read, name)


def pointwise(function: Callable[[Any], Any], read: Lookup, lookup: Lookup) -> list[Array] | None:
    """The value and its two ends, from the points that `read` gives and the ends that `lookup` does.

    None unless the function returns the points that it reads, or reads one point and only rises or falls with it.
    """
    known: dict[tuple[str, bytes], Array] = {}

    def along(share: float, method: str, argument: Array) -> Array:
        if (key := (method, argument.tobytes())) not in known:
            known[key] = lookup(method, argument.ravel())
        low, high = known[key]
        found = low if share == 0 else high if share == 1 else low + share * (high - low)
        return found.reshape(argument.shape + found.shape[1:])

    def answer(reader: _Reader) -> Array:
        found = np.asarray(function(reader), float)
        if reader.asked != readers[0].asked:
            raise _NotPointwiseError
        return found

    readers = [_Reader(read), *(_Reader(partial(along, end)) for end in (0, 1))]
    try:
        found = list(map(answer, readers))
        if all(own.tobytes() == b"".join(reader.given) for own, reader in zip(found, readers, strict=True)):
            return found
        if [ends.size for ends in known.values()] != [2] or not np.isfinite(*known.values()).all():
            return None
        path = np.array([found[1], *(answer(_Reader(partial(along, share))) for share in _ALONG), found[2]])
    except (_NotPointwiseError, ArithmeticError, TypeError, ValueError):  # it may hand the distribution on
        return None
    is_monotone = (path[1:] >= path[:-1]).all(axis=0) | (path[1:] <= path[:-1]).all(axis=0)
    return [found[0], path.min(axis=0), path.max(axis=0)] if is_monotone.all() else None
