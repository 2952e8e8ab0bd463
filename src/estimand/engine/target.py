"""What a posterior needs of a model: its log density in coordinates that have no bounds, at many points at once.

Points are the rows of an array. Values are by name, with the points along their first axis.
"""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from estimand.families.constraints import Constraint
from estimand.model.chart import Chart
from estimand.numerics.hamiltonian import Gradient
from estimand.numerics.peaks import LogDensity, Mode
from estimand.numerics.types import Array

Values = Mapping[str, Array]

# In standard deviations, the step across which a slope is taken.
_STEP = 1e-4


class Symmetry(Protocol):
    """The density has exp(`log_copies`) regions that are alike, as when a mixture's components swap places."""

    log_copies: float

    def canonical(self, points: Array) -> Array:
        """Each point's twin in one of those regions. A point that is there already comes back exactly."""


def differenced(log_density: LogDensity, scales: Array) -> Gradient:
    """The gradient by central differences. Hamiltonian Monte Carlo stays exact, since it accepts by the values."""
    size, steps = len(scales), _STEP * scales
    stencil = np.r_[np.zeros((1, size)), np.diag(steps), -np.diag(steps)]

    def gradient(points: Array) -> tuple[Array, Array]:
        logs = log_density((points[:, None] + stencil).reshape(-1, size)).reshape(len(points), -1)
        return logs[:, 0], (logs[:, 1 : size + 1] - logs[:, size + 1 :]) / (2 * steps)

    return gradient


class Target:
    """A log posterior, with every constant. Use it with floating-point warnings silenced."""

    chart: Chart
    # The work at one point, as a number of rows of a simple formula.
    cost: float
    # Whether it is integrated to full precision whatever that costs, which a sketch of long data keeps within bounds.
    is_precise = False
    # Whether each coordinate is one of the values, so that a grid's sums are their marginals.
    has_plain_coordinates = True
    # Whether BLAS's threads would cost more than they give.
    has_small_matrices = True
    # Whether a prior falls off so slowly that the posterior may lack a variance, even in these coordinates.
    has_power_tails = False
    symmetry: Symmetry | None = None

    def log_density(self, points: Array) -> Array:
        """Minus infinity where there is none, and NaN where floats cannot tell."""
        raise NotImplementedError

    def gradient(self, scales: Array) -> Gradient:
        """The log density with its gradient. `scales` has each coordinate's rough standard deviation."""
        return differenced(self.log_density, scales)

    def peaks(self) -> list[Mode]:
        """Where to start, heaviest first. Any coordinates beyond a peak's axes have a standard deviation near 1."""
        raise NotImplementedError

    def values(self, points: Array) -> dict[str, Array]:
        """The parameters, as users know them."""
        return self.chart.values(points.T)

    @property
    def ranges(self) -> dict[str, Constraint]:
        """Of those of the values that are single numbers."""
        return {name: hole for name, hole in self.chart.holes.items() if isinstance(hole, Constraint)}
