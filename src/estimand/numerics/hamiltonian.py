"""Hamiltonian Monte Carlo, with all the chains as one array. It tunes its own metric, step and trajectory.

A trajectory whose energy runs away is tried again with shorter steps, so the neck of a funnel is sampled and not
avoided. That keeps detailed balance because the move is accepted only if the way back needs steps just as short.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estimand.numerics.types import Array

# From points in rows to their log densities and gradients.
Gradient = Callable[[Array], tuple[Array, Array]]

# The draws for each coordinate that it takes to estimate their correlations.
DRAWS_PER_COORDINATE = 10
_ACCEPTANCE = 0.85
# A trajectory has failed once its energies differ by this much, when it would hardly ever be accepted.
_MOST_ENERGY_ERROR = 12.0
# Each retry divides the step by this. A trajectory that fails them all is a divergence.
_REFINEMENT, _MOST_RETRIES = 4, 3
# A retry holds up all the chains, so in tuning the step a failure counts as so many rejections.
_FAILURE_COST = 10.0
# In standard deviations, the longest trajectory, and the shortest as a share of it. A Normal's draws are then
# uncorrelated, and their squares nearly so.
_DURATION, _SHORTEST = 2.4, 0.4
_MOST_STEPS = 64
_WINDOWS = (12, 20, 30, 50, 80)
# Warming up ends once a window changes no scale by more than this factor.
_SETTLED = 1.4
_SETTLING_ITERATIONS = 12


class Metric(NamedTuple):
    """The columns of `axes` are uncorrelated steps in the first coordinates. Any others have only `scales`."""

    axes: Array
    scales: Array

    def _joined(self, head: Array, tail: Array) -> Array:
        return np.concatenate([head, tail], axis=1) if self.scales.size else head

    def moves(self, steps: Array) -> Array:
        return self._joined(steps[:, : len(self.axes)] @ self.axes.T, steps[:, len(self.axes) :] * self.scales)

    def forces(self, gradients: Array) -> Array:
        return self._joined(gradients[:, : len(self.axes)] @ self.axes, gradients[:, len(self.axes) :] * self.scales)

    def whitened(self, moves: Array) -> Array:
        units = np.linalg.norm(self.axes, axis=1)
        head = np.linalg.solve(self.axes / units[:, None], (moves[:, : len(self.axes)] / units).T).T
        return self._joined(head, moves[:, len(self.axes) :] / self.scales)

    @property
    def log_volume(self) -> float:
        return np.linalg.slogdet(self.axes)[1] + np.log(self.scales).sum()


class _Phase(NamedTuple):
    """A row for each chain."""

    points: Array
    logs: Array
    gradients: Array
    momenta: Array

    @property
    def energy(self) -> Array:
        return np.vecdot(self.momenta, self.momenta) / 2 - self.logs

    def take(self, chains: Array) -> "_Phase":
        return _Phase(*(part[chains] for part in self))

    def put(self, chains: Array, other: "_Phase") -> None:
        for part, values in zip(self, other, strict=True):
            part[chains] = values


def _matrix_power(matrix: Array, exponent: float) -> Array:
    values, axes = np.linalg.eigh(matrix)
    return axes * np.maximum(values, np.finfo(float).eps * values[-1]) ** exponent @ axes.T


class Hamiltonian:
    """Chains from the rows of `starts`. Use it with floating-point warnings silenced."""

    def __init__(self, gradient: Gradient, starts: Array, metric: Metric, rng: np.random.Generator) -> None:
        self._gradient, self.metric, self._rng = gradient, metric, rng
        self._state = _Phase(starts.copy(), *gradient(starts), np.zeros(starts.shape))
        self.step, self.duration = starts.shape[1] ** -0.25, _DURATION
        self.divergences = self.evaluations = 0

    @property
    def steps(self) -> int:
        return int(min(np.ceil(self.duration / self.step), _MOST_STEPS))

    def _trajectory(self, start: _Phase, lengths: Array, retry: int) -> tuple[_Phase, Array]:
        """Where it ends, and whether it failed, which is the same from either end."""
        points, logs, gradients, momenta = start
        lengths, lowest = lengths[:, None] / _REFINEMENT**retry, start.energy
        highest, kick = lowest, lengths / 2 * self.metric.forces(gradients)
        failed = np.zeros(len(points), bool)
        for _ in range(self.steps * _REFINEMENT**retry):
            momenta = momenta + kick
            points = points + lengths * self.metric.moves(momenta)
            if failed.any():  # which keeps wild values from the density
                points[failed] = start.points[failed]
            logs, gradients = self._gradient(points)
            self.evaluations += 1
            kick = lengths / 2 * self.metric.forces(gradients)
            momenta += kick
            energy = np.vecdot(momenta, momenta) / 2 - logs
            lowest, highest = np.minimum(lowest, energy), np.maximum(highest, energy)
            if (failed := ~(highest - lowest < _MOST_ENERGY_ERROR)).all():
                break
        return _Phase(points, logs, gradients, momenta), failed

    def _advance(self, retries: int) -> float:
        """One move of every chain. Returns how well the step did, as a chance of acceptance."""
        state, count = self._state, len(self._state.points)
        state.momenta[:] = self._rng.standard_normal(state.points.shape)
        lengths = min(self.step, self.duration / self.steps) * self._rng.uniform(_SHORTEST, 1.0, count)
        end, failed = self._trajectory(state, lengths, 0)
        chance = np.where(failed, 0.0, np.exp(np.minimum(state.energy - end.energy, 0.0)))
        merit, pending = chance.mean() - _FAILURE_COST * failed.mean(), np.flatnonzero(failed)
        for retry in range(1, retries + 1):
            if not pending.size:
                break
            finer, failed = self._trajectory(state.take(pending), lengths[pending], retry)
            end.put(pending, finer)
            mended, pending = pending[~failed], pending[failed]
            for coarser in range(retry):
                if mended.size:
                    mended = mended[self._trajectory(end.take(mended), -lengths[mended], coarser)[1]]
            chance[mended] = np.exp(np.minimum(state.energy - end.energy, 0.0))[mended]
        self.divergences += pending.size
        accepted = self._rng.random(count) < chance
        state.put(accepted, end.take(accepted))
        return float(merit)

    def _tune_step(self, iterations: int, tick: Callable[[], None]) -> tuple[Array, Array]:
        """Returns the points and the gradients on the way."""
        points, gradients, log_steps = [], [], []
        for iteration in range(iterations):
            excess = max(self._advance(retries=int(self.steps < _MOST_STEPS)) - _ACCEPTANCE, -1.0)
            self.step = min(self.step * np.exp(2 * excess / np.sqrt(iteration + 2)), self.duration / 2)
            points.append(self._state.points.copy())
            gradients.append(self._state.gradients.copy())
            log_steps.append(np.log(self.step))
            tick()
        self.step = float(np.exp(np.mean(log_steps[iterations // 2 :])))
        return np.concatenate(points[iterations // 4 :]), np.concatenate(gradients[iterations // 4 :])

    def _tune_metric(self, points: Array, gradients: Array) -> float:
        """Midway between the draws' covariance and the inverse of their gradients', which for a Normal is exact.

        Returns the largest factor by which a scale has changed.
        """
        moves, forces = self.metric.whitened(points - points.mean(axis=0)), self.metric.forces(gradients)
        forces, width = forces - forces.mean(axis=0), len(self.metric.axes)
        scales = np.sqrt(moves.std(axis=0) / forces.std(axis=0))
        if not (np.isfinite(scales).all() and scales.all()):
            return np.inf
        root = np.diag(scales[:width])
        if len(points) >= DRAWS_PER_COORDINATE * width:
            cov, half = (
                moves[:, :width].T @ moves[:, :width],
                _matrix_power(forces[:, :width].T @ forces[:, :width], 0.5),
            )
            inverse = np.linalg.inv(half)
            root = _matrix_power(inverse @ _matrix_power(half @ cov @ half, 0.5) @ inverse, 0.5)
        self.metric = Metric(self.metric.axes @ root, self.metric.scales * scales[width:])
        # The largest of many standard deviations is too large by chance.
        chance = 1 + np.sqrt(4 * np.log(len(scales)) / len(points))
        widest = self.metric.whitened(points - points.mean(axis=0)).std(axis=0).max() / chance
        self.duration = _DURATION * max(float(widest), 1.0)
        changes = np.r_[np.linalg.eigvalsh(root), scales[width:]]
        return float(max(changes.max(), 1 / changes.min()))

    def warm_up(self, tick: Callable[[], None]) -> None:
        """`tick` is called after each iteration."""
        for window, iterations in enumerate(_WINDOWS):
            if self._tune_metric(*self._tune_step(iterations, tick)) < _SETTLED and window:
                break
        self._tune_step(_SETTLING_ITERATIONS, tick)
        self.divergences = 0

    def sample(self, iterations: int, tick: Callable[[], None]) -> tuple[Array, Array]:
        """Draws as (chains, iterations, coordinates), and their log densities. A divergence cuts them short."""
        count, size = self._state.points.shape
        points, logs = np.empty((count, iterations, size)), np.empty((count, iterations))
        for iteration in range(iterations):
            self._advance(_MOST_RETRIES)
            if self.divergences:
                return points[:, :iteration], logs[:, :iteration]
            points[:, iteration], logs[:, iteration] = self._state.points, self._state.logs
            tick()
        return points, logs
