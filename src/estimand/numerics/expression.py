"""Record NumPy formulas as a graph, so that they can be differentiated once and run many times.

A formula called with `Expr` inputs returns an `Expr`. Equal subexpressions are one node.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from estimand.numerics.types import Value

Operation = Callable[..., Any]

# What a node depends on, as bit flags.
FREE = 1
ROWS = 2

# Python's operators are several times faster than ufuncs on scalars, and as fast on arrays.
_OPERATORS: dict[Any, Operation] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.negative: operator.neg,
    np.power: operator.pow,
}


class UntraceableError(TypeError):
    """The formula does something that a graph cannot record or differentiate."""


class Graph:
    """The nodes of one traced formula."""

    def __init__(self) -> None:
        self.nodes: dict[Any, Expr] = {}

    def input(self, *, free: bool = False, rows: bool = False) -> "Expr":
        """A new input. `free` inputs change between runs; `rows` inputs hold one value for each row."""
        return self.node(len(self.nodes), None, (), FREE * free | ROWS * rows)

    def node(self, key: Any, op: Operation | None, args: tuple[Value, ...], depends: int) -> "Expr":
        found = self.nodes.get(key)
        if found is None:
            found = self.nodes[key] = Expr(self, op, args, depends, len(self.nodes))
        return found


def apply(op: Operation, *args: Value, over_rows: bool = False) -> Value:
    """`op(*args)`, recorded if any argument is traced. `over_rows` marks an operation that sums the rows away."""
    for arg in args:
        if type(arg) is Expr:
            graph = arg.graph
            break
    else:
        return op(*args)
    depends = 0
    key: list[Any] = [op]
    operands = []
    for arg in args:
        if type(arg) is Expr:
            depends |= arg.depends
            key.append(arg.index)
        else:
            if type(arg) is not np.float64:
                if np.ndim(arg):
                    raise UntraceableError("a traced formula cannot hold an array constant")
                arg = np.float64(arg)
            key.append((arg,))
        operands.append(arg)
    return graph.node(tuple(key), op, tuple(operands), depends & ~ROWS if over_rows else depends)


def choose(condition: Value, if_true: Value, if_false: Value) -> Value:
    if type(condition) is np.ndarray or type(if_true) is np.ndarray or type(if_false) is np.ndarray:
        return np.where(condition, if_true, if_false)
    return np.float64(if_true if condition else if_false)


def where(condition: Value, if_true: Value, if_false: Value) -> Value:
    """`np.where` that keeps scalars scalar. A NaN in the branch not taken never reaches a derivative."""
    if type(condition) in (bool, np.bool_) and Expr in (type(if_true), type(if_false)):
        return if_true if condition else if_false
    return apply(choose, condition, if_true, if_false)


def ancestors(outputs: Iterable[Value], known: Iterable[int] = ()) -> list["Expr"]:
    """The nodes that `outputs` need, each after its arguments, without those whose index is in `known`."""
    found: dict[int, Expr] = {}
    pending = list(outputs)
    while pending:
        node = pending.pop()
        if type(node) is Expr and node.index not in found and node.index not in known:
            found[node.index] = node
            pending.extend(node.args)
    return [found[index] for index in sorted(found)]


def _forward(op: Operation) -> Callable[..., Value]:
    return lambda *args: apply(op, *args)


def _reflected(op: Operation) -> Callable[..., Value]:
    return lambda self, other: apply(op, other, self)


class Expr:
    """One node: an input, or an operation on nodes and constants."""

    __slots__ = ("args", "depends", "graph", "index", "op")

    def __init__(self, graph: Graph, op: Operation | None, args: tuple[Value, ...], depends: int, index: int) -> None:
        self.graph, self.op, self.args, self.depends, self.index = graph, op, args, depends, index

    __add__, __radd__ = _forward(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _forward(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _forward(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _forward(operator.truediv), _reflected(operator.truediv)
    __mod__, __rpow__ = _forward(operator.mod), _reflected(operator.pow)
    __neg__, __abs__, __invert__ = _forward(operator.neg), _forward(np.absolute), _forward(np.logical_not)
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)
    __eq__, __ne__ = _forward(operator.eq), _forward(operator.ne)
    __and__ = __rand__ = _forward(np.logical_and)
    __or__ = __ror__ = _forward(np.logical_or)

    def __pos__(self) -> "Expr":
        return self

    def __pow__(self, exponent: Value) -> Value:
        if type(exponent) is not Expr and np.ndim(exponent) == 0 and exponent in (0, 1, 2):
            return (1.0, self, self * self)[int(exponent)]
        return apply(operator.pow, self, exponent)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Value, **options: Any) -> Value:
        if method != "__call__" or options or ufunc.nout != 1 or ufunc.signature:
            raise UntraceableError(f"{ufunc.__name__}.{method} cannot be traced")
        return apply(_OPERATORS.get(ufunc, ufunc), *args)

    def __array_function__(self, function: Operation, types: Any, args: Any, options: Any) -> Value:
        if function is np.where and len(args) == 3:
            return where(*args)
        raise UntraceableError(f"{function.__name__} cannot be traced")

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise UntraceableError("a traced value has no number; use NumPy's functions and np.where")

    __bool__ = __float__ = __array__ = _refuse
