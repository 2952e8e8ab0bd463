"""P-values from simulated data sets, and the test of fit that every kind of model makes of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estimand.numerics.types import Array
from estimand.results.intervals import failure_notes
from estimand.results.result import Part, Test


@dataclass(frozen=True, repr=False)
class GoodnessOfFit(Test):
    """`distance` is the size of the misfit: the largest gap between the data's cdf and the fitted one."""

    distance: float = 0.0

    @property
    def size_of_misfit(self) -> str:
        return f"at most {float(f'{max(100 * self.distance, 0.001):.2g}'):g} percentage points from the data's"

    def _parts(self) -> list[Part]:
        test, *notes = super()._parts()
        return [test, f"The fitted cdf is {self.size_of_misfit}.", *notes]


def simulated_pvalue(observed: float, nulls: Iterator[Array], enough: int | None = None) -> tuple[float, int, int]:
    """The p-value, the number of data sets simulated, and how many of them failed (NaN).

    With `enough`, it stops once so many exceed the observed value, which is Besag and Clifford's sequential test.
    """
    exceeding = total = failed = 0
    for values in nulls:
        exceeding += int(np.sum(values >= observed - 1e-9 * max(abs(observed), 1.0)))
        total, failed = total + len(values), failed + int(np.isnan(values).sum())
        if enough and exceeding >= enough:
            break
    return float((exceeding + 1) / (total - failed + 1)), total, failed


class Trial(NamedTuple):
    """A test of fit that is ready to run. `nulls` are the statistics of simulated data sets, and NaN for failures."""

    name: str
    statistic: float
    nulls: Iterator[Array]
    distance: float
    notes: tuple[str, ...] = ()
    # What the statistic is multiplied by to compare with them, where they are of another size.
    scale: float = 1.0
    is_refitted: bool = True

    def run(self, enough: int | None = None) -> GoodnessOfFit:
        pvalue, total, failed = simulated_pvalue(self.statistic * self.scale, self.nulls, enough)
        method = f"{total - failed} simulated data sets{', each refitted' * self.is_refitted}"
        notes = failure_notes(failed, total) + self.notes
        return GoodnessOfFit(self.name, self.statistic, pvalue, method, None, notes, failed, self.distance)
