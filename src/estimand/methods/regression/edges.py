"""A regression's likelihood as a function of an edge of the support, which Newton's method cannot move."""

from collections.abc import Callable, Iterator

import numpy as np

from estimand.errors import EstimationError
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.response import Response
from estimand.methods.regression.solution import RegressionSolution

# As shares of a step: a move that only shows the slope, and how closely a place is found.
_NUDGE, _CLOSE = 1e-3, 1e-5
_MOST_DOUBLINGS = 40
# A place that leaves out a row counts as so far below the others, since the searches need numbers.
_CLIFF = 1e6
# The places that stand for a range, as shares of the way to its end.
_SHARES = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 1.0)


class EdgeProfile:
    """The best fit for each place of the edge `name`, starting from the one where `model` holds it."""

    def __init__(
        self,
        model: RegressionModel,
        name: str,
        response: Response,
        solve: Callable[[RegressionModel], RegressionSolution],
    ) -> None:
        self._model, self._name, self._solve, self._start = model, name, solve, float(model.held[name])
        self._fits: dict[float, RegressionSolution | None] = {}
        # About the gap between the rows nearest to an edge.
        distances = np.abs(response.representatives - self._start)
        self._step = float(np.median(distances) or distances.max() or 1.0) / response.n

    def _at(self, place: float) -> RegressionSolution | None:
        if place not in self._fits:
            try:
                self._fits[place] = self._solve(self._model.with_values({self._name: place}))
            except (ValueError, EstimationError):
                self._fits[place] = None
        return self._fits[place]

    def _fall(self, place: float) -> float:
        here, there = self._at(self._start), self._at(place)
        return _CLIFF if here is None or there is None else float(np.fmin(here.value - there.value, _CLIFF))

    def _outwards(self, side: int) -> list[float]:
        return [self._start + side * self._step * 2.0**power for power in range(_MOST_DOUBLINGS)]

    def highest(self) -> float:
        """The place of the nearest peak."""
        from scipy import optimize

        for side in (-1, 1):
            if self._fall(before := self._start + side * _NUDGE * self._step) < 0:
                for beyond in self._outwards(side):
                    if self._fall(beyond) >= self._fall(before):
                        break
                    before = beyond
                way = beyond - self._start
                optimize.minimize_scalar(
                    lambda share: self._fall(self._start + share * way),  # noqa: B023
                    bounds=(0, 1),
                    options={"xatol": _CLOSE * self._step / abs(way)},
                )
        return min([self._start, *self._fits], key=self._fall)

    def within(self, fall: float) -> Iterator[tuple[RegressionSolution, float]]:
        """Fits across the places where the log-likelihood falls by at most so much, each with its share of that."""
        from scipy import optimize

        for side in (-1, 1):
            if self._fall(self._start + side * _NUDGE * self._step) > fall:
                continue
            places = self._outwards(side)
            end = next((place for place in places if self._fall(place) > fall), places[-1])
            if self._fall(end) > fall:
                end = optimize.brentq(
                    lambda place: self._fall(place) - fall, self._start, end, xtol=_NUDGE * self._step
                )
            for place in self._start + (end - self._start) * np.array(_SHARES):
                if (fit := self._at(float(place))) is not None:
                    yield fit, float(np.clip(self._fall(float(place)) / fall, 0.0, 1.0))
