"""The one driver: start, climb, recognise a limit, diagnose. Each kind of objective brings its own solver."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, Generic, TypeVar

from estimand.errors import DataError, EstimationError
from estimand.numerics.solution import Solution

Start = TypeVar("Start")
Found = TypeVar("Found", bound=Solution[Any])

height = attrgetter("value")


class Search(Generic[Start, Found]):
    """The best regular maximum, or the limit that beats it, or an error. An optimiser's last guess is no estimate."""

    def __init__(self) -> None:
        # Where each climb so far ended, and why the others raised an error.
        self.ends: list[Found] = []
        self.errors: list[DataError | EstimationError] = []

    def starts(self) -> Iterable[Start]:
        """Best first. Each is climbed before the next is asked for, so a generator can stop once `ends` will do."""
        raise NotImplementedError

    def climb(self, start: Start) -> Found | None:
        """None if it leads to nothing new."""
        raise NotImplementedError

    def maxima(self) -> list[Found]:
        """Those of `ends` that are estimates, and any that are found from them by another method."""
        return [end for end in self.ends if end.converged]

    def limits(self, best: Found | None) -> Iterable[tuple[Found, float]]:
        """The solutions of limits that are worth comparing with `best`, each with its `limit` set.

        With each comes its slack: how far below `best` it may be, and still be where that search was going.
        """
        return ()

    def failure(self, furthest: Found | None) -> Exception:
        """Why there is no estimate. It is a `NoEstimateError` only if the data is the cause."""
        return self.errors[0] if self.errors else EstimationError("the search did not converge")

    def solve(self) -> Found:
        """Call it with floating-point warnings silenced."""
        for start in self.starts():
            try:
                if (end := self.climb(start)) is not None:
                    self.ends.append(end)
            except (DataError, EstimationError) as error:
                self.errors.append(error)
        maxima = self.maxima()
        winner = best = max(maxima or self.ends, key=height, default=None)
        for limit, slack in self.limits(best):
            if winner is None or limit.value >= winner.value - (slack if winner is best else 0.0):
                winner = limit
        if winner is None or (winner is best and not maxima):
            raise self.failure(winner)
        return winner
