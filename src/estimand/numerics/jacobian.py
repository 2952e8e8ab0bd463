"""A user's function of named parameters, with its derivatives: exact if it can be traced, else by differences."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from estimand.numerics.derivatives import Differentiator
from estimand.numerics.expression import Expr, Graph, UntraceableError, ancestors, choose, where
from estimand.numerics.program import Program
from estimand.numerics.types import Array, Value

# A difference step bends the function by about this share of its change, which Richardson's rule then squares.
_BEND = 1e-3
# By the shape of their graph. A function is traced afresh each time, since what it refers to may have changed.
_PROGRAMS: dict[Any, "_JacobianPrograms"] = {}
_MOST_PROGRAMS = 256
_CORNERED = (np.minimum, np.maximum, np.absolute, choose)
# A step is too long once it bends the function by this share of its change.
_MOST_BEND = 10 * _BEND
# Relative to the values: their rounding, and a change that leaves enough digits above it.
_ROUNDING, _LEAST_CHANGE = 1e-13, 1e-5
# A step stays this factor above the spacing of floats, and below any that was too long.
_MARGIN = 64


class _JacobianPrograms(NamedTuple):
    values: Program
    slopes: Program
    cornered: list[int]


def _cornered(value: Expr, point: Sequence[Expr]) -> list[int]:
    nodes = ancestors([value])
    switches = [node.args[0] if node.op is choose else node for node in nodes if node.op in _CORNERED]
    moving = {node.index for node in ancestors(switches)}
    return [number for number, parameter in enumerate(point) if parameter.index in moving]


class _Tracer(NDArrayOperatorsMixin):
    """An expression that turns each array it meets into an input of the graph, so that `x` stays a real array."""

    __pandas_priority__ = 5000

    def __init__(self, expression: Value, graph: Graph, columns: list[tuple[Expr, Array]]) -> None:
        self.expression, self._graph, self._columns = expression, graph, columns

    def _operand(self, value: Any) -> Value:
        if isinstance(value, _Tracer):
            return value.expression
        if np.ndim(value) == 0:
            return value
        self._columns.append((self._graph.input(rows=True), np.array(value, dtype=float)))
        return self._columns[-1][0]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, out: Any = None, **options: Any) -> "_Tracer":
        if method != "__call__" or (out is not None and not isinstance(out[0], _Tracer)):
            raise UntraceableError(f"{ufunc.__name__} cannot be traced into an array")
        operands = list(map(self._operand, args))
        result = operands[0] ** operands[1] if ufunc is np.power else ufunc(*operands, **options)
        return _Tracer(result, self._graph, self._columns)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> "_Tracer":
        if function is np.clip and len(args) == 3 and not options:
            value, low, high = args
            value = value if low is None else np.maximum(value, low)
            return value if high is None else np.minimum(value, high)
        if function is not np.where:
            raise UntraceableError(f"{function.__name__} cannot be traced")
        return _Tracer(where(*map(self._operand, args)), self._graph, self._columns)

    __bool__ = __float__ = __array__ = Expr._refuse


class Differenced:
    """`function(point)` has `length` values. Slopes come with a row for each parameter."""

    exact = False
    # Whether the slopes may jump as a parameter passes some value, as they do where a breakpoint passes a row.
    may_have_corners = True
    # The numbers of the parameters that are known to move a corner.
    cornered: Sequence[int] = ()

    def __init__(self, function: Callable[[Value], Value], length: int) -> None:
        self._function, self.length = function, length
        self._steps: dict[int, float] = {}

    def values(self, point: Array) -> Array:
        values = np.array(self._function(point), dtype=float)  # a copy, in case the function reuses its buffer
        return values if values.shape == (self.length,) else np.broadcast_to(values, self.length)

    def stacked_values(self, points: Array) -> Array:
        """With a row for each row of `points`."""
        return np.array([self.values(point) for point in points])

    def stacked_sums(self, points: Array, weights: Array) -> Array:
        """For each point, the sums of its slopes times its own row of `weights`."""
        return np.array([self.slopes(point)[1] @ own for point, own in zip(points, weights, strict=True)])

    def take(self, rows: Any, length: int) -> "Differenced":
        return Differenced(lambda point: self.values(point)[rows], length)

    def slopes(self, point: Array, out: Array | None = None) -> tuple[Value, Array]:
        """The values and the slopes."""
        values = self.values(point)
        return values, np.stack([self._slope(point, index, values) for index in range(len(point))], out=out)

    def _slope(self, point: Array, index: int, middle: Array) -> Array:
        """The step comes from how the function responds, since a parameter's own size says nothing of its scale."""

        def probe(step: float) -> tuple[Array, Value, Value]:
            above, below = point.copy(), point.copy()
            above[index] += step
            below[index] -= above[index] - point[index]
            up, down = self.values(above), self.values(below)
            change = np.linalg.norm(up - down)
            return (up - down) / (above[index] - below[index]), change, np.linalg.norm(up + down - 2 * middle)

        step, size = self._steps.get(index) or 1e-4 * abs(point[index]) or 1e-4, np.linalg.norm(middle)
        too_long, noise = np.inf, _ROUNDING * size
        for _ in range(40):
            slope, change, bend = probe(step)
            if not bend <= _MOST_BEND * change + noise and step > _MARGIN * np.spacing(abs(point[index])):
                too_long, step = step, step / 8
            elif change < _LEAST_CHANGE * size and bend <= _BEND * change + noise and _MARGIN * step < too_long:
                step *= 16
            else:
                break
        self._steps[index] = step if change > 0 else 0.0
        return (4 * probe(step / 2)[0] - slope) / 3


class Traced(Differenced):
    """Each value depends on its own row of `columns` alone, so any of the rows can be computed by themselves."""

    exact = True

    def __init__(self, programs: _JacobianPrograms, columns: Sequence[Array], length: int) -> None:
        self._programs, self._columns = programs, columns
        self.cornered, self.may_have_corners = programs.cornered, bool(programs.cornered)
        value, self._slopes = programs.values.bind(*columns), programs.slopes.bind(*columns)
        super().__init__(lambda point: value(point)[0], length)

    def stacked_values(self, points: Array) -> Array:
        return self._function(list(points.T[..., None])) + np.zeros((len(points), self.length))

    def stacked_sums(self, points: Array, weights: Array) -> Array:
        sums = np.transpose([(slope * weights).sum(axis=1) for slope in self._slopes(list(points.T[..., None]))[1:]])
        if (is_lost := ~np.isfinite(sums).all(axis=1) & np.isfinite(weights).all(axis=1)).any():
            sums[is_lost] = super().stacked_sums(points[is_lost], weights[is_lost])
        return sums

    def take(self, rows: Any, length: int) -> "Traced":
        return Traced(self._programs, [column[rows] for column in self._columns], length)

    def slopes(self, point: Array, out: Array | None = None) -> tuple[Value, Array]:
        found, (values, *slopes) = np.empty((len(point), self.length)) if out is None else out, self._slopes(point)
        for row, slope in enumerate(slopes):
            found[row] = slope
        if not abs(np.add.reduce(found, None)) < np.inf and np.isfinite(values).all():
            # The chain rule can multiply zero by infinity where the function itself is smooth.
            np.copyto(found, super().slopes(point)[1], where=~np.isfinite(found))
        return values, found


def differentiable(function: Callable[[Value], Value], count: int, length: int) -> Differenced:
    graph, columns = Graph(), list[tuple[Expr, Array]]()
    point = [graph.input(free=True) for _ in range(count)]
    try:
        value = function([_Tracer(parameter, graph, columns) for parameter in point]).expression
        arrays = [array if array.shape == (length,) else np.broadcast_to(array, length) for _, array in columns]
        if (programs := _PROGRAMS.get(shape := (count, value.index, *graph.nodes))) is None:
            fixed, slopes = [node for node, _ in columns], [Differentiator(parameter)(value) for parameter in point]
            programs = _JacobianPrograms(
                Program(fixed, point, [value]), Program(fixed, point, [value, *slopes]), _cornered(value, point)
            )
            if len(_PROGRAMS) >= _MOST_PROGRAMS:
                _PROGRAMS.clear()
            _PROGRAMS[shape] = programs
    except Exception:  # whatever the function does with a value that is not a number
        return Differenced(function, length)
    return Traced(programs, arrays, length)
