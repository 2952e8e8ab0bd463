"""Coordinates in which a tail that falls as a power falls exponentially, so that a sampler can cover it."""

import numpy as np

from estimand.engine.target import Target
from estimand.numerics.hamiltonian import Gradient
from estimand.numerics.peaks import Mode
from estimand.numerics.types import Array


class Compressed(Target):
    """Each of the target's coordinates is the hyperbolic sine of one of these, in standard deviations from the peak."""

    def __init__(self, target: Target, peak: Mode) -> None:
        self._target, self._peak, self.chart, self.cost = target, peak, target.chart, target.cost
        rest = np.ones(len(peak.point) - len(peak.axes))
        self._scales = np.r_[np.linalg.norm(peak.axes, axis=1), rest]

    def outer(self, points: Array) -> Array:
        return self._peak.point + self._scales * np.sinh(points)

    def _stretches(self, points: Array) -> Array:
        return self._scales * np.cosh(points)

    def log_density(self, points: Array) -> Array:
        return self._target.log_density(self.outer(points)) + np.log(self._stretches(points)).sum(axis=1)

    def gradient(self, scales: Array) -> Gradient:
        of_target = self._target.gradient(self._scales)

        def gradient(points: Array) -> tuple[Array, Array]:
            (logs, slopes), stretches = of_target(self.outer(points)), self._stretches(points)
            return logs + np.log(stretches).sum(axis=1), slopes * stretches + np.tanh(points)

        return gradient

    def peaks(self) -> list[Mode]:
        point, axes = 0 * self._scales, self._peak.axes / self._scales[: len(self._peak.axes), None]
        return [Mode(self.log_density, point, self.log_density(point[None])[0], axes)]

    def values(self, points: Array) -> dict[str, Array]:
        return self._target.values(self.outer(points))
