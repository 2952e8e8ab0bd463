"""Run a traced graph as a flat list of NumPy calls."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from estimand.numerics.expression import FREE, Expr, ancestors
from estimand.numerics.types import Value

# Freeing one large array teaches glibc to keep freed memory. Until then it returns each temporary to the system,
# and the page faults cost more than the arithmetic.
np.empty(1 << 21)

# The operation, the slot for its result, then its arguments' slots: one, two, or None and a tuple of them.
_Step = tuple[Any, int, Any, Any]


def _run(steps: list[_Step], slots: list[Value]) -> None:
    for op, result, first, second in steps:
        if second is None:
            slots[result] = op(slots[first])
        elif first is not None:
            slots[result] = op(slots[first], slots[second])
        else:
            slots[result] = op(*[slots[slot] for slot in second])


class Program:
    """Computes `outputs` in two stages: what follows from the `fixed` inputs once, the rest on every call.

    Pass NumPy numbers or arrays, and silence floating-point warnings: branches not taken are computed too.
    """

    def __init__(self, fixed: Sequence[Expr], free: Sequence[Expr], outputs: Sequence[Value]) -> None:
        self._n_free, self._n_inputs = len(free), len(free) + len(fixed)
        self._slots: list[Value] = [None] * self._n_inputs
        self._once: list[_Step] = []
        self._each_call: list[_Step] = []
        slot_of = {node.index: slot for slot, node in enumerate([*free, *fixed])}

        def slot(value: Value) -> int:
            return slot_of[value.index] if type(value) is Expr else self._new_slot(np.float64(value))

        nodes = [node for node in ancestors(outputs) if node.op is not None]
        last_use = {arg.index: node.index for node in nodes for arg in node.args if type(arg) is Expr}
        last_use |= {output.index: -1 for output in outputs if type(output) is Expr}
        spare: list[int] = []
        for node in nodes:
            args = [slot(arg) for arg in node.args]
            if node.depends & FREE:
                # Overwriting a spent slot frees its array, which keeps the working set in cache.
                spent = {arg.index for arg in node.args if type(arg) is Expr and arg.depends & FREE}
                spare += [slot_of[index] for index in spent if last_use[index] == node.index]
            result = slot_of[node.index] = spare.pop() if node.depends & FREE and spare else self._new_slot(None)
            first, second = [*args, None][:2] if len(args) <= 2 else (None, tuple(args))
            (self._each_call if node.depends & FREE else self._once).append((node.op, result, first, second))
        self._outputs = [slot(output) for output in outputs]

    def _new_slot(self, value: Value) -> int:
        self._slots.append(value)
        return len(self._slots) - 1

    def bind(self, *fixed: Value) -> Callable[[Iterable[Value]], list[Value]]:
        """The function from the free inputs to the outputs, for these fixed inputs."""
        prepared = self._slots.copy()
        prepared[self._n_free : self._n_inputs] = fixed
        _run(self._once, prepared)

        def evaluate(free: Iterable[Value]) -> list[Value]:
            slots = prepared.copy()
            slots[: self._n_free] = free
            _run(self._each_call, slots)
            return [slots[slot] for slot in self._outputs]

        return evaluate
