"""Recognise a question that only reads points off the curve, and so has an interval without simulation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from estimand.numerics.types import Array

# From "cdf", "sf", "quantile" or "isf" and its argument, to the two ends of each answer.
Lookup = Callable[[str, Array], tuple[Array, Array]]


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


def pointwise_ends(function: Callable[[Any], Any], dist: Any, lookup: Lookup) -> tuple[Array, Array] | None:
    """None unless, at the estimate and at both ends, the function asks the same things and returns the answers."""
    known: dict[tuple[str, bytes], tuple[Array, Array]] = {}

    def end(side: int, method: str, argument: Array) -> Array:
        if (key := (method, argument.tobytes())) not in known:
            known[key] = lookup(method, argument)
        return known[key][side].reshape(argument.shape)

    readers = [_Reader(lambda method, x: getattr(dist, method)(x)), _Reader(partial(end, 0)), _Reader(partial(end, 1))]
    found = []
    for reader in readers:
        try:
            found.append(np.asarray(function(reader), float))
        except (_NotPointwiseError, TypeError, ValueError):  # it may hand the distribution on
            return None
        if found[-1].tobytes() != b"".join(reader.given) or reader.asked != readers[0].asked:
            return None
    return found[1], found[2]
