"""Run a traced graph as a flat list of NumPy calls, less the branches that no row takes."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from estimand.numerics.expression import FREE, ROWS, Expr, ancestors, choose
from estimand.numerics.types import Value

# Freeing one large array teaches glibc to keep freed memory. Until then it returns each temporary to the system,
# and the page faults cost more than the arithmetic.
np.empty(1 << 21)

# The operation, the slot for its result, then its arguments' slots: one, two, or None and what picks them all.
_Step = tuple[Any, int, Any, Any]
# For each condition, whether it holds in every row or in none. It is None if the rows differ.
_Pattern = tuple[bool | None, ...]

# On arrays these are quicker than Python's operators, above all if a constant is an array too.
_UFUNCS: dict[Any, Any] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
}
_MOST_PATTERNS = 64


def _run(steps: list[_Step], slots: list[Value]) -> None:
    for op, result, first, second in steps:
        if second is None:
            slots[result] = op(slots[first])
        elif first is not None:
            slots[result] = op(slots[first], slots[second])
        else:
            slots[result] = op(*second(slots))


def _agreed(condition: Value) -> bool | None:
    if type(condition) is not np.ndarray:
        return bool(condition)
    count = np.count_nonzero(condition)
    return None if 0 < count < condition.size else bool(count)


def _taken(condition: Value, branch: Value) -> Value:
    """The branch that every row takes, with a value for each of them."""
    if type(condition) is np.ndarray and getattr(branch, "shape", None) != condition.shape:
        return np.where(condition, branch, branch)
    return branch


def _depends(value: Value) -> int:
    return value.depends if type(value) is Expr else 0


class Program:
    """Computes `outputs` in stages: what follows from the `fixed` inputs once, and on every call the conditions of
    the branches and then whatever those leave to do.

    Pass NumPy numbers or arrays, and silence floating-point warnings: branches not taken may be computed too.
    With `is_taylor`, the outputs are a value and its derivatives, which are all NaN if it is one number and not finite.
    """

    def __init__(
        self, fixed: Sequence[Expr], free: Sequence[Expr], outputs: Sequence[Value], is_taylor: bool = False
    ) -> None:
        self._n_free, self._n_inputs = len(free), len(free) + len(fixed)
        self._slots: list[Value] = [None] * self._n_inputs
        self._once: list[_Step] = []
        self._first: list[_Step] = []
        self._rest: list[tuple[Expr, _Step, list[int]]] = []
        self._pruned: dict[_Pattern, list[_Step]] = {}
        slot_of = {node.index: slot for slot, node in enumerate([*free, *fixed])}

        def slot(value: Value, form: Callable[[Value], Value] = np.float64) -> int:
            return slot_of[value.index] if type(value) is Expr else self._new_slot(form(value))

        nodes = [node for node in ancestors(outputs) if node.op is not None]
        branching = (node.args[0] for node in nodes if node.op is choose and node.depends & FREE)
        conditions = {own.index: own for own in branching if type(own) is Expr}
        early = {node.index for node in ancestors([*conditions.values(), *outputs[:is_taylor]])}
        nodes.sort(key=lambda node: node.index not in early and bool(node.depends & FREE))
        last_use = {arg.index: node.index for node in nodes for arg in node.args if type(arg) is Expr}
        self._wanted = {output.index for output in outputs if type(output) is Expr}
        last_use |= dict.fromkeys([*self._wanted, *conditions], -1)
        spare: list[int] = []
        for node in nodes:
            op = _UFUNCS.get(node.op, node.op) if node.depends & ROWS else node.op
            args = [slot(arg, np.array if op in _UFUNCS.values() else np.float64) for arg in node.args]
            if node.depends & FREE:
                # Overwriting a spent slot frees its array, which keeps the working set in cache.
                spent = {arg.index for arg in node.args if type(arg) is Expr and arg.depends & FREE}
                spare += [slot_of[index] for index in spent if last_use[index] == node.index]
            result = slot_of[node.index] = spare.pop() if node.depends & FREE and spare else self._new_slot(None)
            first, second = [*args, None][:2] if len(args) <= 2 else (None, operator.itemgetter(*args))
            step = op, result, first, second
            if node.depends & FREE and node.index not in early:
                self._rest.append((node, step, args))
            else:
                (self._first if node.depends & FREE else self._once).append(step)
        self._conditions = {index: slot_of[index] for index in conditions}
        self._outputs, self._is_taylor = [slot(output) for output in outputs], is_taylor

    def _new_slot(self, value: Value) -> int:
        self._slots.append(value)
        return len(self._slots) - 1

    def _prune(self, pattern: _Pattern) -> list[_Step]:
        holds, needed, steps = dict(zip(self._conditions, pattern, strict=True)), self._wanted.copy(), []
        for node, step, slots in reversed(self._rest):
            if node.index not in needed:
                continue
            args = node.args
            if node.op is choose and type(args[0]) is Expr and (side := holds[args[0].index]) is not None:
                branch = 1 if side else 2
                # Otherwise it is the other branch that gives the result its shape.
                if args[0].depends | _depends(args[branch]) == node.depends:
                    step, args = (_taken, step[1], slots[0], slots[branch]), (args[branch],)
            needed.update(arg.index for arg in args if type(arg) is Expr)
            steps.append(step)
        if len(self._pruned) >= _MOST_PATTERNS:
            self._pruned.clear()
        return self._pruned.setdefault(pattern, steps[::-1])

    def bind(self, *fixed: Value) -> Callable[[Iterable[Value]], list[Value]]:
        """The function from the free inputs to the outputs, for these fixed inputs."""
        prepared = self._slots.copy()
        prepared[self._n_free : self._n_inputs] = fixed
        _run(self._once, prepared)

        def evaluate(free: Iterable[Value]) -> list[Value]:
            slots = prepared.copy()
            slots[: self._n_free] = free
            _run(self._first, slots)
            if self._is_taylor and isinstance(value := slots[self._outputs[0]], float) and not math.isfinite(value):
                return [value] + [np.nan] * (len(self._outputs) - 1)
            pattern = tuple([_agreed(slots[slot]) for slot in self._conditions.values()])
            _run(self._pruned.get(pattern) or self._prune(pattern), slots)
            return [slots[slot] for slot in self._outputs]

        return evaluate
