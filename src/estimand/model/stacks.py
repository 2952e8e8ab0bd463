"""What every log posterior does with a stack of points, whether it is of a column, a table or a regression."""

from collections.abc import Callable, Iterable

import numpy as np

from estimand.data.fold import spans
from estimand.errors import EstimationError
from estimand.numerics.hamiltonian import Gradient
from estimand.numerics.peaks import LogDensity, Mode, climb_by_gradient, heaviest
from estimand.numerics.types import Array


def in_slices(function: Callable[[Array], Array], points: Array, cost: int, budget: int) -> Array:
    """`function` of a few points at a time, so that their number times the `cost` of each is within the `budget`."""
    return np.concatenate(
        [np.empty(0), *(function(points[span]) for span in spans(len(points), max(budget // cost, 1)))]
    )


def climbed_by_gradient(
    log_density: LogDensity, gradient: Gradient, starts: Iterable[Array], axes: Array
) -> list[Mode]:
    """The peaks that matter, heaviest first."""
    found = (climb_by_gradient(log_density, gradient, start, axes) for start in starts)
    return heaviest([mode for mode in found if np.isfinite(mode.log_mass)])


def no_peak() -> EstimationError:
    return EstimationError("no parameters that the prior allows were found to give every row a chance")
