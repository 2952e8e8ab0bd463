"""The steps of an iterative estimator, for those who want to watch it work."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.families.base import Distribution
from estimand.numerics.types import Array
from estimand.results.fit import Estimator, Fit, Fitted_co
from estimand.results.result import Heading, Part, Result, Table, count

if TYPE_CHECKING:
    import pandas as pd


_MOST_ROWS, _MOST_COLUMNS = 12, 8
# In log-likelihood: EM stops when a step gains less than the first, and has missed the fit if it is the second away.
_LEAST_GAIN, _MISSED = 1e-8, 0.01


@dataclass(frozen=True, repr=False)
class Iterates(Result):
    """Where an estimator was after each step.

    Attributes:
        title: What took the steps.
        unit: What `steps` counts.
        steps: How many iterations, rows or calls there had been.
        values: For each estimated number, its value at each step.
        averages: Their running averages, if those are the estimate.
        objective: For EM, the log-likelihood or the log posterior at each step, under its name.
        dists: For EM, the distribution at each step.
    """

    title: str
    unit: str
    steps: Array
    values: dict[str, Array]
    averages: dict[str, Array] = field(default_factory=dict)
    objective: dict[str, Array] = field(default_factory=dict)
    dists: tuple[Any, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def _columns(self) -> dict[str, Array]:
        return self.objective | self.values | {f"average {name}": own for name, own in self.averages.items()}

    def to_frame(self) -> "pd.DataFrame":
        """A pandas frame with a row for each step."""
        import pandas as pd

        return pd.DataFrame(self._columns, pd.Index(self.steps, name=self.unit))

    def _parts(self) -> list[Part]:
        length, columns = len(self.steps), dict(islice(self._columns.items(), _MOST_COLUMNS))
        # Most of what there is to see happens early.
        shown = np.unique(np.rint(np.geomspace(1, length, _MOST_ROWS)).astype(int)) - 1
        shown = shown if length > _MOST_ROWS else np.arange(length)
        rows = [[count(self.steps[i]), *(float(own[i]) for own in columns.values())] for i in shown]
        is_cut = len(shown) < length or len(columns) < len(self._columns)
        rest = [f"All {count(length)} rows are in to_frame()."] * is_cut
        return [Heading(self.title), Table([self.unit, *columns], rows), *rest, *self.notes]


class FitByEM(Fit[Fitted_co]):
    """A fit that plain EM can reach too. Its own search leaps, and keeps nothing of the way."""

    def _em_steps(self, start: Any) -> Iterator[tuple[Any, float]]:
        """The distribution and the objective at a start, which may be None, and after each step. NaN is a collapse."""
        raise NotImplementedError

    def _entries(self, dist: Any, name: str) -> Any:
        """A parameter in the shape that `params` has it."""
        return self._parameter(dist, name)

    def path(self, start: Distribution | None = None, *, max_iter: int = 1000) -> Iterates:
        """Run plain EM on the fit's data, and give the parameters and the log-likelihood at each iteration.

        Args:
            start: A distribution like `dist`. By default the fit's own `start`, or else one that knows little.
            max_iter: The most iterations.
        """
        if not (isinstance(max_iter, int | np.integer) and max_iter > 0):
            raise ValueError(f"max_iter must be a positive whole number, not {max_iter!r}")
        dists, heights, notes = list[Any](), list[float](), list[str]()
        with np.errstate(all="ignore"):
            for dist, height in islice(self._em_steps(start), max_iter + 1):
                if not np.isfinite(height):
                    notes.append("The next step collapses onto a few rows, or leaves some with no chance.")
                    break
                dists.append(dist)
                heights.append(float(height))
                if heights[1:] and height - heights[-2] < _LEAST_GAIN:
                    break
        if not dists:
            raise ValueError("some of the data is impossible under this start")
        if abs(gap := heights[-1] - self._solution.value) > _MISSED:
            why = "above the fit's own maximum, as they do if a component collapses onto a few rows"
            notes.append(
                f"These steps end {abs(gap):.3g} " + (f"{why}." if gap > 0 else "below the fit's own maximum.")
            )
        values: dict[str, Array] = {}
        for name in self._estimated:
            own: Any = np.array([self._entries(dist, name) for dist in dists])
            values |= {label: own[:, *index] for label, index in self._numbers_of(name).items()}
        objective = {"log posterior" if self.estimator is Estimator.POSTERIOR_MODE else "loglik": np.array(heights)}
        title = f"The steps of EM on {self.observations}"
        found = Iterates(title, "iteration", np.arange(len(dists)), values, {}, objective, tuple(dists), tuple(notes))
        return found.of_column(self.column)
