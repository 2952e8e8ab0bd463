"""A curve as a regression's main predictor: x takes the place of the design, and the function's slopes of its columns.

The function gives the parameter itself. The predictor is that on its natural link's scale, as the kernels expect.
"""

import copy
import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.columns import as_numbers
from estimand.data.design import Design
from estimand.data.fold import SMALL_BLOCK
from estimand.data.frames import Frame, is_frame
from estimand.errors import DataError
from estimand.methods.regression.basis import Basis
from estimand.model.links import IDENTITY, Link
from estimand.numerics.blocks import Explicit
from estimand.numerics.jacobian import Differenced, differentiable
from estimand.numerics.triangle import invert
from estimand.numerics.types import Array, Value

# Beyond this many rows, a traced curve is worked out in blocks, and is first fitted to a sample.
LONG = 1 << 14
# Stands for the predictor of a parameter at an end of its range, as a rate of 0 is. Its exponential is still a float.
_AT_END = 700.0


def read_x(x: Any) -> tuple[Any, int | None]:
    """A copy of `x` made of arrays, and its number of rows where that is plain."""
    if is_frame(x):
        frame = Frame(x)
        return {name: np.array(frame.values(name)) for name in frame.names}, len(frame)
    if isinstance(x, tuple) and all(np.ndim(part) == 1 for part in x):
        return tuple(as_numbers(part, "x").astype(float) for part in x), len(x[0])
    if np.ndim(x) > 1:
        return np.array(x, dtype=float), None
    x = as_numbers(np.atleast_1d(x) if np.ndim(x) == 0 else x, "x").astype(float)
    return x, len(x)


def float_columns(x: Any, length: int) -> list[Array]:
    if isinstance(x, np.ndarray):
        x = [x] if x.ndim == 1 else x.T if x.ndim == 2 and len(x) == length else x if x.shape[-1] == length else []
    return [column for column in (x.values() if isinstance(x, dict) else x) if column.dtype.kind == "f"]


def gaps_in(x: Any, length: int) -> Array | None:
    """Which rows have a missing cell, or None if none has."""
    suspects = [np.isnan(column) for column in float_columns(x, length) if np.isnan(column.min(initial=0.0))]
    return functools.reduce(operator.or_, suspects) if suspects else None


def without_gaps(x: Any, length: int) -> Any:
    """A function may look at all the rows together, so a complete row stands in for missing cells."""
    if (missing := gaps_in(x, length)) is not None:
        x = copy.deepcopy(x)
        for column in float_columns(x, length):
            column[np.isnan(column)] = column[missing.argmin()]
    return x


def curve_at(f: Callable[..., Value], x: Any, names: Sequence[str], length: int) -> Differenced:
    x = without_gaps(x, length)
    return differentiable(lambda point: f(x, **dict(zip(names, point, strict=True))), len(names), length)


class Covariates:
    """An `x` as the function is given it. Designs of some of its rows share it, and so the function is traced once."""

    _traced: tuple[Callable[..., Value], Differenced] | None = None

    def __init__(self, x: Any, length: int) -> None:
        self.x, self.length = x, length

    def __reduce__(self) -> tuple[Any, ...]:
        return Covariates, (self.x, self.length)

    @property
    def is_column(self) -> bool:
        return getattr(self.x, "ndim", 0) == 1

    def curve(self, function: Callable[..., Value], names: Sequence[str]) -> Differenced:
        if self._traced is None or self._traced[0] is not function:
            self._traced = function, curve_at(function, self.x, names, self.length)
        return self._traced[1]


@dataclasses.dataclass(slots=True)
class CurveDesign(Design):
    """`dense` is the `Covariates`. The function sees all of them, whichever `rows` are in use.

    `point` has the parameters' values: a first guess if `is_guess`, and otherwise estimates from these or like rows.
    """

    function: Any = None
    point: Any = None
    link: Link = IDENTITY
    is_guess: bool = True
    # Whether it is known to have no corner, whatever its formula has.
    is_smooth: bool = False

    @classmethod
    def read(cls, x: Any, length: int) -> "CurveDesign":
        """As yet without a function."""
        x, own = read_x(x)
        if own not in (None, length):
            raise DataError(f"x has {own} rows, but y has {length}")
        return cls((), length, False, Covariates(x, length))

    def stored_like(self, other: Any) -> "CurveDesign":
        return dataclasses.replace(other, length=self.length, dense=self.dense, rows=self.rows)

    def copied(self) -> "CurveDesign":
        return self

    def used(self, column: Array) -> Array:
        return column if self.rows is None else column[self.rows]

    @property
    def curve(self) -> Differenced:
        whole = self.dense.curve(self.function, self.names)
        return whole if self.rows is None else whole.take(self.rows, self.length)

    def linked(self, values: Value) -> Value:
        return values if self.link is IDENTITY else np.clip(self.link.forward(values), -_AT_END, _AT_END)


class Tangent(Explicit):
    """A block of a curve's rows. Its columns are the predictor's slopes at the design's point."""

    def __init__(self, curve: Differenced, design: CurveDesign) -> None:
        self._curve, self._design = curve, design

    @cached_property
    def columns(self) -> Array:  # type: ignore[override]
        return self.tangent(self._design.point)[0].columns

    def predictor(self, coefficients: Array) -> Value:
        return self._design.linked(self._curve.values(coefficients))

    def tangent(self, coefficients: Array) -> tuple[Explicit, Value]:
        (values, slopes), link = self._curve.slopes(coefficients), self._design.link
        values = values if np.ndim(values) else np.full(self._curve.length, values)
        eta = self._design.linked(values)
        if link is not IDENTITY:
            slopes = np.where(np.abs(eta) < _AT_END, slopes / link.slope(eta), 0.0)
        return Explicit(slopes), eta


class CurveBasis(Basis):
    """The working coefficients are the function's own parameters."""

    design: CurveDesign

    def __init__(self, design: CurveDesign) -> None:
        self.design, self.size = design, len(design.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return CurveBasis, (self.design,)

    @cached_property
    def curve(self) -> Differenced:
        return self.design.curve

    @property
    def small(self) -> bool:  # type: ignore[override]
        return self.design.length <= LONG or not self.curve.exact

    def over(self, design: Any) -> "CurveBasis":
        return CurveBasis(design.stored_like(self.design))

    def about(self, coefficients: Array) -> "CurveBasis":
        moved = CurveBasis(dataclasses.replace(self.design, point=coefficients, is_guess=False))
        moved.curve = self.curve
        return moved

    def rows_in_block(self, filled: bool = False) -> int:
        return 2 * SMALL_BLOCK

    def block(self, span: slice) -> Tangent:
        length = span.stop - span.start
        return Tangent(self.curve if length == self.design.length else self.curve.take(span, length), self.design)

    def predictor(self, coefficients: Array) -> Array:
        return self.each_row(lambda span: self.block(span).predictor(coefficients))

    def project(self, values: Array, weights: Array | None) -> Array:
        """The step that changes the predictor by most nearly `values`."""
        self.inverse = invert(self.gram(weights))[0]
        return super().project(values, weights)
