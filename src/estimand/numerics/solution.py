"""What every search returns."""

import enum
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from estimand.numerics.types import Array, Value

# A function's value, gradient and Hessian at a point.
Taylor = tuple[Value, Array, Array]
Objective = Callable[[Array], Taylor]

Objective_co = TypeVar("Objective_co", covariant=True)


class Outcome(enum.Enum):
    CONVERGED = enum.auto()
    FLAT = enum.auto()  # the function levels off without a peak
    STOPPED = enum.auto()  # the caller's `stop` asked for it
    STALLED = enum.auto()  # no step goes uphill
    EXHAUSTED = enum.auto()
    INFEASIBLE = enum.auto()  # the function is not finite at the start


class LimitNote(NamedTuple):
    """That the best member of a `model` is another distribution, which its members tend to."""

    model: str
    limit: str
    why: str

    def __str__(self) -> str:
        return f"The best {self.model} is its limit, {self.limit}: {self.why}."


class Solution(Generic[Objective_co]):
    """Where a search of an objective ended. It is a maximum only if `converged`.

    A subclass adds what its kind of model derives from the maximum, and may leave these to be computed on first use.
    """

    outcome = Outcome.CONVERGED
    iterations = 0
    # Where this is of a simpler model, which is the limit of the one that was asked for.
    limit: LimitNote | None = None
    # And the nearest to it that the search of that one came.
    approach: "Solution[Any] | None" = None

    def __init__(
        self,
        objective: Objective_co,
        point: Array,
        value: float,
        hessian: Array,
        outcome: Outcome = Outcome.CONVERGED,
        iterations: int = 0,
        start: Array | None = None,
    ) -> None:
        self.objective, self.point, self.value, self.hessian = objective, point, value, hessian
        self.outcome, self.iterations, self.start = outcome, iterations, point if start is None else start

    @property
    def converged(self) -> bool:
        return self.outcome is Outcome.CONVERGED

    @property
    def member(self) -> Any:
        """What the point stands for, where the objective is a model's."""
        return self.objective.member(self.point)  # type: ignore[attr-defined]

    def replace(self, **changes: Any) -> "Solution[Any]":
        """The end of the search with some changes, and nothing that was derived from it."""
        found = Solution(
            self.objective, self.point, self.value, self.hessian, self.outcome, self.iterations, self.start
        )
        vars(found).update(changes)
        return found
