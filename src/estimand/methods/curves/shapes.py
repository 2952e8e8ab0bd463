"""Named curves, which find their own starting values."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from estimand.numerics.special import sigmoid
from estimand.numerics.types import Array, Value

_MOST_ROWS = 512


class Shape(NamedTuple):
    """The first parameter is a multiplier. `candidates(x)` lists values to try for each of the others."""

    names: tuple[str, ...]
    formula: str
    function: Callable[..., Value]
    candidates: Callable[[Array], tuple[Array, ...]]


def _exponential(x: Value, origin: float, initial: Value, rate: Value) -> Value:
    return initial * np.exp(rate * (x - origin))


def _logistic(x: Value, origin: float, capacity: Value, rate: Value, midpoint: Value) -> Value:
    return capacity * sigmoid(rate * (x - midpoint))


def _gompertz(x: Value, origin: float, capacity: Value, rate: Value, midpoint: Value) -> Value:
    return capacity * np.exp(-np.exp(np.minimum(rate * (midpoint - x), 100.0)))


def _michaelis_menten(x: Value, origin: float, maximum: Value, half: Value) -> Value:
    return maximum * x / (half + x)


def _rates(x: Array) -> Array:
    return np.outer([1, -1], np.geomspace(0.1, 200, 12)).ravel() / np.ptp(x)


def _rates_and_midpoints(x: Array) -> tuple[Array, Array]:
    return _rates(x), np.r_[np.quantile(x, np.linspace(0, 1, 11)), x.max() + np.ptp(x) / 4]


_GROWTH = ("capacity", "rate", "midpoint")
SHAPES = {
    "exponential": Shape(
        ("initial", "rate"), "initial * exp(rate * (x - {origin:.15g}))", _exponential, lambda x: (_rates(x),)
    ),
    "logistic": Shape(_GROWTH, "capacity / (1 + exp(-rate * (x - midpoint)))", _logistic, _rates_and_midpoints),
    "gompertz": Shape(_GROWTH, "capacity * exp(-exp(-rate * (x - midpoint)))", _gompertz, _rates_and_midpoints),
    "michaelis-menten": Shape(
        ("maximum", "half"),
        "maximum * x / (half + x)",
        _michaelis_menten,
        lambda x: (np.abs(x).max() * np.geomspace(1e-4, 10, 16),),
    ),
}


def named_shape(name: str, origin: float, x: Value, **params: Value) -> Value:
    return SHAPES[name].function(x, origin, **params)


def first_guess(shape: Shape, origin: float, x: Array, y: Array, known: Mapping[str, float]) -> dict[str, float]:
    """The best point of a grid over the parameters that are not `known`. The multiplier is found by least squares."""
    rows = np.linspace(0, len(x) - 1, min(len(x), _MOST_ROWS)).astype(np.intp)
    x, y = x[rows], y[rows]
    axes = [known.get(name, values) for name, values in zip(shape.names[1:], shape.candidates(x), strict=True)]
    grid = [axis.reshape(-1, 1) for axis in np.meshgrid(*axes)]
    curves = shape.function(x, origin, 1.0, *grid)
    overlap, size = curves @ y, np.vecdot(curves, curves)
    multipliers = np.broadcast_to(known.get(shape.names[0], overlap / size), size.shape)
    best = np.nan_to_num(multipliers * (2 * overlap - multipliers * size), nan=-np.inf, posinf=-np.inf).argmax()
    return dict(zip(shape.names, [multipliers[best], *(axis[best, 0] for axis in grid)], strict=True))
