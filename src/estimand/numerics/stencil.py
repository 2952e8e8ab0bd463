"""Fourth-order differences, for the functions that have no derivative in closed form."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estimand.numerics.derivatives import RULES
from estimand.numerics.expression import Expr, Operation, apply, where
from estimand.numerics.types import Value

# The step, as a share of the distance over which the function changes markedly. It balances the
# truncation error (STEP^4) against rounding (epsilon / STEP^2).
STEP = 0.004
# Probes reach further than a stencil does, so that it stays clear of an end of the support.
_PROBE = 8 * STEP
_OFFSETS = np.array([-2.0, -1.0, 1.0, 2.0])
# Up to so many values, one call for all the offsets saves more than its longer arrays cost.
_MOST_STACKED = 2048

# From the arguments to that distance for each of them; None marks an argument that is not continuous.
# A costly one may be a function of no arguments, which is called only if that argument is moved.
Lengths = Callable[..., Sequence[Value]]


class Stencil:
    """A function's values around one point."""

    def __init__(self, function: Operation, lengths: Lengths, stacks: bool, *args: Value) -> None:
        self._function, self._lengths, self._args = function, lengths, args
        self._differences: dict[tuple[int, ...], tuple[Value, Value]] = {}
        self._steps: dict[int, Value] = {}
        self._centre = function(*args)
        self._finite = np.isfinite(self._centre)
        self._stacks = stacks and np.size(self._centre) <= _MOST_STACKED

    @cached_property
    def _all_lengths(self) -> Sequence[Value]:
        return self._lengths(*self._args)

    def _step(self, axis: int) -> Value:
        if axis not in self._steps:
            arg, length = self._args[axis], self._all_lengths[axis]
            # A step that is exact in floating point, even beside a large offset.
            self._steps[axis] = (arg + STEP * (length() if callable(length) else length)) - arg
        return self._steps[axis]

    def _change(self, axes: tuple[int, ...], steps: Value) -> Value:
        moved = [arg + steps * self._step(i) if i in axes else arg for i, arg in enumerate(self._args)]
        return self._function(*moved) - self._centre

    def _along(self, axes: tuple[int, ...]) -> tuple[Value, Value]:
        """First and second derivative, per step, when the arguments in `axes` move together."""
        if axes not in self._differences:
            far_left, left, right, far_right = (
                self._change(axes, _OFFSETS.reshape(-1, *[1] * np.ndim(self._centre)))
                if self._stacks
                else (self._change(axes, offset) for offset in _OFFSETS)
            )
            # A log probability of minus infinity stays so nearby.
            self._differences[axes] = (
                where(self._finite, (8 * (right - left) - (far_right - far_left)) / 12, 0.0),
                where(self._finite, (16 * (right + left) - (far_right + far_left)) / 12, 0.0),
            )
        return self._differences[axes]

    def partial(self, axes: tuple[int, ...]) -> Value:
        """The derivative with respect to none, one or two arguments, given by position."""
        if not axes:
            return self._centre
        if len(axes) == 1:
            return self._along(axes)[0] / self._step(axes[0])
        i, j = axes
        if i == j:
            return self._along((i,))[1] / self._step(i) ** 2
        mixed = self._along(axes)[1] - self._along((i,))[1] - self._along((j,))[1]
        return mixed / (2 * self._step(i) * self._step(j))


@dataclass(frozen=True)
class _Partial:
    """The operation that reads one derivative off a stencil."""

    axes: tuple[int, ...]

    def __call__(self, stencil: Stencil, *args: Value) -> Value:
        return stencil.partial(self.axes)

    def rule(self, result: Expr, stencil: Expr, *args: Value) -> list[Value]:
        return [0.0, *(apply(_Partial(tuple(sorted((*self.axes, i)))), stencil, *args) for i in range(len(args)))]


@dataclass(frozen=True)
class _MakeStencil:
    function: Operation
    lengths: Lengths
    stacks: bool

    def __call__(self, *args: Value) -> Stencil:
        return Stencil(self.function, self.lengths, self.stacks, *args)

    def rule(self, result: Expr, *args: Value) -> list[float]:
        return [0.0] * len(args)


def differenced(lengths: Lengths, stacks: bool = True) -> Callable[[Operation], Operation]:
    """Let traced formulas call a numerical function, and differentiate it by differences.

    If it `stacks`, its arguments broadcast along a new first axis.
    """

    def declare(function: Operation) -> Operation:
        @functools.wraps(function)
        def call(*args: Value) -> Value:
            if Expr not in map(type, args):
                return function(*args)
            return apply(_Partial(()), apply(_MakeStencil(function, lengths, stacks), *args), *args)

        return call

    return declare


def with_partials(function: Operation, partials: Operation) -> Operation:
    """Let traced formulas call a numerical function whose derivatives come all at once.

    `partials(*args)` has a method `partial(axes)`, as a `Stencil` does.
    """
    RULES[partials] = lambda result, *args: [0.0] * len(args)

    def call(*args: Value) -> Value:
        return apply(_Partial(()), apply(partials, *args), *args) if Expr in map(type, args) else function(*args)

    return call


def probe_length(function: Callable[[Value], Value], at: Value, limit: Value = np.inf) -> Value:
    """The distance from `at`, at most `limit`, over which a dimensionless `function` typically changes by one."""
    centre = function(at)
    length = np.minimum(limit, np.where(at == 0, 1.0, np.abs(at)))
    for _ in range(12):
        moved = np.abs(function(at + _PROBE * length) - centre) + np.abs(function(at - _PROBE * length) - centre)
        moved = np.where(np.isfinite(centre), moved, 0.0)
        change = np.mean(np.atleast_1d(moved), axis=-1, keepdims=np.ndim(moved) > 1)
        # A probe that leaves the support, for even one row, marks a length that must not be tried again.
        limit, change = np.where(change < np.inf, limit, length / 16), np.nan_to_num(change, posinf=0.0)
        previous, length = length, np.minimum(limit, length * np.clip(2 * _PROBE / change, 1e-3, 1e3))
        if np.all(np.abs(np.log(length / previous)) < 1):
            break
    return length
