"""Covariance functions, which combine with + and *.

A parameter is left out (estimate it), a number (hold it) or a distribution (its prior). A lengthscale may also be
a list of those, one for each input; `per_input=True` repeats it for every input. `inputs` names or numbers the
inputs that a kernel sees. `variance` multiplies each formula, in which r is the distance in lengthscales.

On a map, `directional=True` stretches r: the lengthscale holds along `angle`, and `ratio` times it across.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar

import numpy as np

from estimand.families.base import Distribution, NotADistribution
from estimand.families.constraints import Constraint, interval, positive, real
from estimand.methods.kriging.pairs import PointPairs
from estimand.numerics.types import Array

__all__ = ["RBF", "Kernel", "Linear", "Matern12", "Matern32", "Matern52", "Periodic", "RationalQuadratic", "Spherical"]

# A covariance, and a function that gives its derivatives in the coordinate of each parameter after the variance.
Evaluation = tuple[Array, Callable[[], list[Array]]]

_total = functools.partial(functools.reduce, operator.add)
# Correlations stop at exp(-_FAR), which no sum can tell from zero. Subnormal numbers would slow LAPACK tenfold.
_FAR = 90.0
_RANGES = {"angle": real, "ratio": interval(0, 1)}


def range_of(parameter: str) -> Constraint:
    return _RANGES.get(parameter, positive)


class Kernel(NotADistribution):
    """An immutable covariance function, or a model of one if some of its parameters are holes."""

    how_to_fit = (
        "a kernel is fitted by es.krige(X=, y=, kernel=), which needs all the rows at once: each depends on the"
        " others, so no summary can stand for them. To add rows quickly, call it again with kernel=fit.kernel"
    )

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum((self, other)) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Product((self, other)) if isinstance(other, Kernel) else NotImplemented

    def __repr__(self) -> str:
        return format(self)

    def _leaves(self) -> list["Basic"]:
        raise NotImplementedError

    def _with_leaves(self, leaves: Iterator["Basic"]) -> "Kernel":
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class _Combination(Kernel):
    parts: tuple[Kernel, Kernel]

    def _leaves(self) -> list["Basic"]:
        return [leaf for part in self.parts for leaf in part._leaves()]

    def _with_leaves(self, leaves: Iterator["Basic"]) -> Kernel:
        return type(self)((self.parts[0]._with_leaves(leaves), self.parts[1]._with_leaves(leaves)))


class Sum(_Combination):
    def __format__(self, digits: str) -> str:
        return " + ".join(format(part, digits) for part in self.parts)


class Product(_Combination):
    def __format__(self, digits: str) -> str:
        return " * ".join(f"({part:{digits}})" if isinstance(part, Sum) else f"{part:{digits}}" for part in self.parts)


def _checked(value: Any, name: str, allowed: Constraint, may_be_list: bool) -> Any:
    if value is None or isinstance(value, Distribution):
        return value
    if np.ndim(value) == 0:
        number = float((real if allowed is real else positive).coerce(value, name))
        if number > allowed.high:
            raise ValueError(f"{name} must be at most {allowed.high:g}, not {value!r}")
        return number
    if not may_be_list:
        raise TypeError(f"{name} must be one number or a prior, not {value!r:.60}")
    return tuple(_checked(item, name, allowed, False) for item in value)


@dataclass(frozen=True, repr=False)
class Basic(Kernel):
    """A kernel that is not made of others. Each parameter is left out, a number or a prior.

    Args:
        variance: The variance of the function at any one point.
        lengthscale: The distance over which correlation fades, or a list with one for each input.
        per_input: Whether each input gets a lengthscale of its own.
        inputs: The names or positions of the inputs that it sees. By default it sees them all.
    """

    variance: Any = None
    lengthscale: Any = None
    _: KW_ONLY
    per_input: bool = False
    inputs: Any = None

    _parameters: ClassVar[tuple[str, ...]] = ("variance", "lengthscale")

    def __post_init__(self) -> None:
        for name in self._parameters:
            value = _checked(
                getattr(self, name), f"{type(self).__name__}'s {name}", range_of(name), name == "lengthscale"
            )
            object.__setattr__(self, name, value)
        if self.inputs is not None:
            object.__setattr__(self, "inputs", tuple(np.atleast_1d(np.array(self.inputs, object)).tolist()))

    @property
    def has_direction(self) -> bool:
        return "angle" in self._parameters

    @property
    def bands(self) -> list[int]:
        """Which of longitude (0) and latitude (1) also count alone."""
        return []

    def _evaluate(self, pairs: PointPairs, axes: tuple[int, ...], variance: float, *others: Array) -> Evaluation:
        """From the numbers of its inputs, and its parameters' values."""
        raise NotImplementedError

    def _leaves(self) -> list["Basic"]:
        return [self]

    def _with_leaves(self, leaves: Iterator["Basic"]) -> Kernel:
        return next(leaves)

    def __format__(self, digits: str) -> str:
        """The call that rebuilds it; `f"{kernel:.4g}"` rounds its numbers, and `f"{kernel:name}"` omits them."""
        if digits == "name":
            return type(self).__name__

        def shown(value: Any) -> str:
            if isinstance(value, tuple):
                return f"[{', '.join(map(shown, value))}]"
            return format(value, digits) if isinstance(value, float | Distribution) else repr(value)

        given = ((field.name, getattr(self, field.name)) for field in fields(self))
        arguments = (f"{name}={shown(value)}" for name, value in given if value is not None and value is not False)
        return f"{type(self).__name__}({', '.join(arguments)})"


def turned(east: Array, north: Array, ratio: float, angle: float) -> tuple[Array, Array]:
    """The parts along a direction and across it, with the second stretched so that one lengthscale serves both."""
    cos, sin = math.cos(math.radians(angle % 180)), math.sin(math.radians(angle % 180))
    return cos * east + sin * north, (cos / ratio) * north - (sin / ratio) * east


@dataclass(frozen=True, repr=False)
class Radial(Basic):
    """A function of r, the distance in lengthscales. `_profile` sees `_rate` times r, which it may overwrite.

    Args:
        directional: Whether correlation on a map reaches further in one direction. Giving either of the next two
            says so too.
        ratio: The lengthscale across that direction, as a share of the one along it.
        angle: The direction, in degrees from the first input towards the second, or from east towards north.
        meridional: On the globe, whether longitude alone is one more input, with a lengthscale after the others'.
        zonal: The same for latitude, which comes last.
    """

    _: KW_ONLY
    directional: bool = False
    ratio: Any = None
    angle: Any = None
    meridional: bool = False
    zonal: bool = False

    _rate: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        if self.directional or self.ratio is not None or self.angle is not None:
            if self.per_input or self.bands or np.ndim(self.lengthscale):
                raise ValueError("a kernel with a direction has one lengthscale, and its ratio gives the other")
            object.__setattr__(self, "_parameters", (*self._parameters, "ratio", "angle"))
        super().__post_init__()

    @property
    def bands(self) -> list[int]:
        return [0] * self.meridional + [1] * self.zonal

    def _with_direction(self, pairs: PointPairs, axes: tuple[int, ...], variance: float, *others: Array) -> Evaluation:
        (lengthscale,), *shapes, (ratio,), (angle,) = others
        along, across = turned(pairs.gap(axes[0]), pairs.gap(axes[1]), ratio, angle)
        squared = along * along + across * across + sum(pairs.gap(axis) ** 2 for axis in axes[2:])
        value, radial_slopes = self._profile(np.sqrt(squared) * (self._rate / lengthscale), variance, *shapes)

        def slopes() -> list[Array]:
            own = radial_slopes()
            shared = own[0] * across / (squared + 1e-200)
            return [*own, shared * across, shared * along * (1 / ratio - ratio)]

        return value, slopes

    def _profile(self, t: Array, variance: float, *others: Array) -> Evaluation:
        raise NotImplementedError

    def _evaluate(self, pairs: PointPairs, axes: tuple[int, ...], variance: float, *others: Array) -> Evaluation:
        if self.has_direction:
            return self._with_direction(pairs, axes, variance, *others)
        rates = self._rate / others[0]
        if len(rates) == 1:
            return self._profile(pairs.distance(axes) * rates[0], variance, *others[1:])
        weights = rates * rates
        squared = pairs.squared(axes, weights)
        value, radial_slopes = self._profile(np.sqrt(squared), variance, *others[1:])

        def slopes() -> list[Array]:
            along, *rest = radial_slopes()
            along = along / (squared + 1e-200)
            shares = [pairs.squared([axis], [weight]) for axis, weight in zip(axes, weights, strict=True)]
            return [*(np.multiply(share, along, out=share) for share in shares), *rest]

        return value, slopes


def _decay(t: Array, variance: float) -> Array:
    """variance * exp(-t), after capping t in place."""
    decay = np.negative(t.clip(0.0, _FAR, out=t))
    return np.multiply(np.exp(decay, out=decay), variance, out=decay)


class RBF(Radial):
    """exp(-r^2 / 2): infinitely smooth. Also called Gaussian, or squared exponential."""

    _rate = 0.5**0.5

    def _profile(self, t: Array, variance: float, *others: Array) -> Evaluation:
        t *= t
        value = _decay(t, variance)
        return value, lambda: [2 * t * value]


class Matern12(Radial):
    """exp(-r): continuous but rough. Also called exponential."""

    def _profile(self, t: Array, variance: float, *others: Array) -> Evaluation:
        value = _decay(t, variance)
        return value, lambda: [np.multiply(t, value, out=t)]


class Matern32(Radial):
    """(1 + sqrt(3) r) exp(-sqrt(3) r): once differentiable."""

    _rate = 3**0.5

    def _profile(self, t: Array, variance: float, *others: Array) -> Evaluation:
        value = _decay(t, variance)
        linear = t * value
        value += linear
        return value, lambda: [np.multiply(t, linear, out=t)]


class Matern52(Radial):
    """(1 + sqrt(5) r + 5 r^2 / 3) exp(-sqrt(5) r): twice differentiable."""

    _rate = 5**0.5

    def _profile(self, t: Array, variance: float, *others: Array) -> Evaluation:
        decay = _decay(t, variance)
        rougher, third = (t + 1) * decay, t * t * (1 / 3)
        decay *= third
        decay += rougher
        return decay, lambda: [np.multiply(third, rougher, out=third)]


class Spherical(Radial):
    """1 - 3 r / 2 + r^3 / 2, and zero beyond r = 1: the lengthscale is the range. For up to three inputs."""

    def _profile(self, t: Array, variance: float, *others: Array) -> Evaluation:
        left = 1 - np.minimum(t, 1.0, out=t)
        return left * left * (t + 2) * (variance / 2), lambda: [t * left * (t + 1) * (1.5 * variance)]


@dataclass(frozen=True, repr=False)
class RationalQuadratic(Radial):
    """(1 + r^2 / (2 alpha))^-alpha: a blend of RBFs of many lengthscales, which tends to one as alpha grows."""

    alpha: Any = None

    _parameters = ("variance", "lengthscale", "alpha")

    def _profile(self, t: Array, variance: float, *others: Array) -> Evaluation:
        alpha = others[0][0]
        ratio = t * t / (2 * alpha)
        exponent = alpha * np.log1p(ratio)
        value = _decay(exponent, variance)

        def slopes() -> list[Array]:
            share = alpha * ratio / (1 + ratio)
            return [2 * share * value, (share - exponent) * value]

        return value, slopes


@dataclass(frozen=True, repr=False)
class Periodic(Basic):
    """exp(-2 sum(sin^2(pi gap / period) / lengthscale^2)), summed over inputs. This lengthscale has no units."""

    period: Any = None

    _parameters = ("variance", "lengthscale", "period")

    def _evaluate(self, pairs: PointPairs, axes: tuple[int, ...], variance: float, *others: Array) -> Evaluation:
        lengthscales, frequency = others[0], np.pi / others[1][0]
        weights = np.broadcast_to(2 / lengthscales**2, len(axes))
        # Sines of differences by the addition formula, which needs trigonometry for points rather than pairs.
        ends = [pairs.ends(axis, lambda x: np.exp(1j * frequency * x)) for axis in axes]
        turns = [first * second.conj() for first, second in ends]
        shares = [np.square(turn.imag) * weight for turn, weight in zip(turns, weights, strict=True)]
        value = _decay(_total(shares), variance)

        def slopes() -> list[Array]:
            twice = 2 * value
            rates = zip(turns, axes, weights * frequency, strict=True)
            period = _total([turn.imag * turn.real * pairs.gap(axis) * rate for turn, axis, rate in rates])
            return [part * twice for part in (*(shares if len(lengthscales) > 1 else [_total(shares)]), period)]

        return value, slopes


class Linear(Basic):
    """sum(x x' / lengthscale^2), summed over inputs, with x measured from the mean of the sites: a random slope.

    Only variance / lengthscale^2 matters, so where both are left out one of them is held at 1.
    """

    def _evaluate(self, pairs: PointPairs, axes: tuple[int, ...], variance: float, *others: Array) -> Evaluation:
        weights = np.broadcast_to(variance / others[0] ** 2, len(axes))
        shares = [np.multiply(*pairs.ends(axis)) * weight for axis, weight in zip(axes, weights, strict=True)]
        value = _total(shares)
        return value, lambda: [-2 * part for part in (shares if len(others[0]) > 1 else [value])]
