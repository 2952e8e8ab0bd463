"""Radial kernels, each in its own natural unit of distance: one with an edge ends at 1."""

import math

import numpy as np
from numpy.polynomial import Polynomial
from scipy import special

from estimand.numerics.special import LOG_2
from estimand.numerics.types import Array, Value


def floored_exp(logs: Array) -> Array:
    """In place, and never below 1e-304, since NumPy's exp is slow where it underflows."""
    return np.exp(logs.clip(-700.0, 700.0, out=logs), out=logs)


class SmoothingKernel:
    """Sums are taken `relative` to a level set by the nearest point, so that remote tails do not underflow."""

    radius = math.inf
    # The order of the first derivative that jumps somewhere: 0 for a step and 1 for a corner.
    smoothness: float
    # Of the polynomial that matches its shape from 0 to its edge.
    degree: int
    # If the shape is a power of 1 - u^2, that power.
    power: int | None = None

    def relative(self, squares: Array, least: Value) -> Array:
        """The shape at squared distances, which it overwrites, divided by its level at the `least` of them."""
        raise NotImplementedError

    def log_level(self, least: Value) -> Value:
        return 0.0

    def reach(self, depth: float) -> tuple[float, float, float]:
        """(a, b, c) such that it is `depth` powers of e below its level beyond min(sqrt(least + a) + b, c)."""
        return 0.0, self.radius, self.radius

    def log_moment(self, power: int) -> float:
        """Of the shape, over positive distances."""
        raise NotImplementedError

    def log_tail(self, u: Array) -> Array:
        """log P(U > u) in one dimension."""
        near = self._log_near_tail(np.abs(u))
        return np.where(u >= 0, near, np.log1p(-np.exp(near)))

    def _log_near_tail(self, u: Array) -> Array:
        raise NotImplementedError

    def radii(self, rng: np.random.Generator, dim: int, size: int) -> Array:
        raise NotImplementedError

    def shape(self, u: Array) -> Array:
        return self.relative(u * u, 0.0)

    def tail(self, u: Array) -> Array:
        return np.exp(self.log_tail(u))

    def log_volume(self, dim: int) -> float:
        return log_ball(dim) + math.log(dim) + self.log_moment(dim - 1)

    def sd(self, dim: int) -> float:
        """Along any one axis."""
        return math.sqrt(math.exp(self.log_moment(dim + 1) - self.log_moment(dim - 1)) / dim)

    def draw(self, rng: np.random.Generator, dim: int, size: int) -> Array:
        directions = rng.standard_normal((dim, size))
        return directions * (self.radii(rng, dim, size) / np.linalg.norm(directions, axis=0))


def log_ball(dim: int) -> float:
    """The log volume of the unit ball."""
    return dim / 2 * math.log(math.pi) - math.lgamma(dim / 2 + 1)


class GaussianKernel(SmoothingKernel):
    smoothness = math.inf

    def relative(self, squares: Array, least: Value) -> Array:
        squares -= least
        squares *= -0.5
        return floored_exp(squares)

    def log_level(self, least: Value) -> Value:
        return -0.5 * least

    def reach(self, depth: float) -> tuple[float, float, float]:
        return 2 * depth, 0.0, math.inf

    def log_moment(self, power: int) -> float:
        return (power - 1) / 2 * LOG_2 + math.lgamma((power + 1) / 2)

    def sd(self, dim: int) -> float:
        return 1.0

    def log_tail(self, u: Array) -> Array:
        return special.log_ndtr(-u)

    def draw(self, rng: np.random.Generator, dim: int, size: int) -> Array:
        return rng.standard_normal((dim, size))


class ExponentialKernel(SmoothingKernel):
    smoothness = 1

    def relative(self, squares: Array, least: Value) -> Array:
        return floored_exp(np.sqrt(least) - np.sqrt(squares))

    def log_level(self, least: Value) -> Value:
        return -np.sqrt(least)

    def reach(self, depth: float) -> tuple[float, float, float]:
        return 0.0, depth, math.inf

    def log_moment(self, power: int) -> float:
        return math.lgamma(power + 1)

    def _log_near_tail(self, u: Array) -> Array:
        return -u - LOG_2

    def radii(self, rng: np.random.Generator, dim: int, size: int) -> Array:
        return rng.gamma(dim, size=size)


class PowerKernel(SmoothingKernel):
    """(1 - u^inner)^outer."""

    radius = 1.0

    def __init__(self, inner: int, outer: int) -> None:
        self._inner, self._outer = inner, outer
        self.smoothness, self.degree, self.power = outer, inner * outer, outer if inner == 2 else None
        # In powers of the distance from the edge, where the tail would otherwise cancel.
        tail = ((1 - Polynomial([1, -1]) ** inner) ** outer).integ()
        self._tail = tail / (2 * tail(1.0))

    def relative(self, squares: Array, least: Value) -> Array:
        if not self._outer:
            return np.less_equal(squares, 1.0, out=squares)
        if self._inner != 2:
            squares = np.sqrt(squares) * (1.0 if self._inner == 1 else np.minimum(squares, 1.0))
        base = np.maximum(np.subtract(1.0, squares, out=squares), 0.0, out=squares)
        return math.prod([base] * (self._outer - 1), start=base)

    def log_moment(self, power: int) -> float:
        return float(special.betaln((power + 1) / self._inner, self._outer + 1)) - math.log(self._inner)

    def _log_near_tail(self, u: Array) -> Array:
        return np.log(self._tail(np.maximum(1 - u, 0.0)))

    def radii(self, rng: np.random.Generator, dim: int, size: int) -> Array:
        return rng.beta(dim / self._inner, self._outer + 1, size) ** (1 / self._inner)


class CosineKernel(SmoothingKernel):
    radius, smoothness, degree = 1.0, 1, 10

    def relative(self, squares: Array, least: Value) -> Array:
        return np.sin(np.pi / 2 * np.maximum(1 - np.sqrt(squares), 0.0))

    def log_moment(self, power: int) -> float:
        return math.log(sum((-(np.pi**2) / 4) ** k / math.factorial(2 * k) / (2 * k + power + 1) for k in range(14)))

    def _log_near_tail(self, u: Array) -> Array:
        return 2 * np.log(np.sin(np.pi / 4 * np.maximum(1 - u, 0.0)))

    def radii(self, rng: np.random.Generator, dim: int, size: int) -> Array:
        # Epanechnikov's kernel lies just above this one, so few of its draws are rejected.
        radii = KERNELS["epanechnikov"].radii(rng, dim, size)
        rejected = rng.random(size) * (1 - radii * radii) > self.shape(radii)
        if rejected.any():
            radii[rejected] = self.radii(rng, dim, int(rejected.sum()))
        return radii


KERNELS: dict[str, SmoothingKernel] = {
    "gaussian": GaussianKernel(),
    "epanechnikov": PowerKernel(2, 1),
    "box": PowerKernel(2, 0),
    "triangular": PowerKernel(1, 1),
    "biweight": PowerKernel(2, 2),
    "triweight": PowerKernel(2, 3),
    "tricube": PowerKernel(3, 3),
    "cosine": CosineKernel(),
    "exponential": ExponentialKernel(),
}
# What scikit-learn, KDEpy and R call them.
ALIASES = {
    **dict.fromkeys(("parzen", "tophat", "uniform", "rectangular"), "box"),
    **dict.fromkeys(("linear", "tri"), "triangular"),
    "epa": "epanechnikov",
    "quartic": "biweight",
    "normal": "gaussian",
}
