"""Expectation propagation, for where the rows say so little that Laplace's method fails.

With rare events, that method prefers a huge variance at no distance. Here each row's Normal reading is instead the one
that gives its predictor the right mean and variance, given the other readings. The rest of the algebra is the same.
"""

import numpy as np

from estimand.methods.kriging.latent.blocks import NoFieldError
from estimand.methods.kriging.latent.laplace import LaplaceLikelihood, WorkingModel
from estimand.numerics.types import Array

# The trapezoidal rule in the inverse sinh of a predictor's z-score, whose distribution may have a long tail.
_STEPS = np.linspace(-3.2, 3.2, 49)[:, None]
_NODES, _WEIGHTS = np.sinh(_STEPS), np.cosh(_STEPS) * (_STEPS[1] - _STEPS[0])
# In the predictor's unit, the least variance that the rule resolves.
_NARROWEST = 1e-9
# As a share of their sd, the change in the predictors' distributions at which the readings have settled.
_SETTLED = 1e-5
_MOST_SWEEPS, _REMEMBERED = 200, 6


def _extrapolated(points: list[Array], changes: list[Array], scales: Array, damping: float) -> Array:
    """Anderson's step towards a fixed point: the mix of recent ones whose change is least."""
    gaps, differences = np.diff(points, axis=0), np.diff(changes, axis=0)
    mix = np.linalg.lstsq((differences * scales).reshape(-1, scales.size).T, (changes[-1] * scales).ravel(), 1e-6)[0]
    return points[-1] + damping * changes[-1] - np.tensordot(mix, gaps + damping * differences, 1)


class PropagatedLikelihood(LaplaceLikelihood):
    """Each search starts from the last one's readings, or else from Laplace's."""

    name = "expectation propagation"
    # Each reading's precision, and that times its value.
    _readings: Array | None = None

    def _tilted(self, mean: Array, variance: Array, centre: Array, sd: Array, constants: Array) -> tuple[Array, ...]:
        """Each row's likelihood under a Normal predictor, the reading that matches it, and its constants' scores."""
        gaps = sd * _NODES
        loss, *scores = self.rows.gradients(centre + gaps, constants)
        logs = np.nan_to_num(-loss - (centre - mean + gaps) ** 2 / (2 * variance), nan=-np.inf, neginf=-np.inf)
        weights = np.exp(logs - (top := logs.max(axis=0))) * _WEIGHTS
        weights /= (total := weights.sum(axis=0))
        gaps = gaps - (shift := (weights * gaps).sum(axis=0))
        weighted = np.where(weights > 0, weights * scores, 0.0)
        precision = np.maximum(-(weighted[0] * gaps).sum(axis=0) / (weights * gaps**2).sum(axis=0), self._least)
        reading = np.array([precision, precision * (centre + shift) + weighted[0].sum(axis=0)])
        return top + np.log(total * sd / np.sqrt(2 * np.pi * variance)), reading, weighted[1:].sum(axis=1)

    def loglik(self, point: Array) -> float:
        return float(self.working(point).score.value - self.model.log_prior(self.split(point)[0])[0])

    def working(self, point: Array) -> WorkingModel:
        (own, constants, _), trend, readings = self.split(point), self.trend(point), self._readings
        self._prepare(own)
        if readings is None or self.is_anchored:
            mode = self._mode(trend, self.rows.coordinates(constants))
            precision = np.maximum(mode.information, self._least)
            readings = np.array([precision, precision * (trend + mode.field) + mode.scores])
        points: list[Array] = []
        changes: list[Array] = []
        damping, last = 0.8, np.inf
        for _ in range(_MOST_SWEEPS):
            logdet, noise = self._factorise(readings[0]), self._noise
            pulls, diagonal = self._solve(values := readings[1] * noise - trend), self._diagonal()
            # What the other readings say of each predictor, and then all of them.
            mean, variance = values - pulls / diagonal, np.maximum(1 / diagonal - noise, _NARROWEST * self.rows.unit**2)
            field, sd = mean + variance * pulls, (1 / variance + readings[0]) ** -0.5
            logs, matched, scores = self._tilted(trend + mean, variance, trend + field, sd, constants)
            change, scales = matched - readings, np.array([sd**2, sd])
            size = np.abs([change[0], change[1] - change[0] * (trend + field)] * scales).max()
            if not size > _SETTLED:
                break
            if size > 2 * last:
                points, changes, damping = [], [], max(damping / 2, 0.1)
            points, changes, last = [*points[-_REMEMBERED:], readings], [*changes[-_REMEMBERED:], change], size
            leap = _extrapolated(points, changes, scales, damping)
            readings = np.where(leap[0] > np.minimum(readings[0], matched[0]) / 2, leap, readings + damping * change)
        value = logs.sum() - (logdet + np.log(noise * diagonal).sum() + pulls @ mean) / 2
        if not (size <= _SETTLED and np.isfinite(value)):
            raise NoFieldError
        if not self.is_anchored:
            self._readings, self.eta = readings, trend + field
        return self._finished(point, value, field, pulls, 0 * pulls, diagonal, scores.sum(axis=1), scores @ scores.T)
