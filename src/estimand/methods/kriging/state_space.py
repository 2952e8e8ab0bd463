"""The exact solver for one input, in linear time: the Kalman filter and its smoother."""

import itertools
import math

import numpy as np

from estimand.data.fold import fold_tasks, spans
from estimand.methods.kriging.model import CovarianceModel
from estimand.methods.kriging.sites import Patch, Summary
from estimand.methods.kriging.waves import waves
from estimand.numerics import kalman
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.types import Array

# A trial with more states is refused. A search changes its solver well before that.
_MOST_STATES = 256
# The imaginary step whose effect is a derivative. Nothing is subtracted, so it loses no digits.
_STEP = 1e-30
# The least floor in a path drawn from the prior, whose points may be far more than the sites.
_LEAST_FLOOR = 1e-12
# The most numbers that are simulated at once.
_SIMULATED = 1 << 22
_NO_GAINS = np.empty((0, 0))


def _process(model: CovarianceModel, values: Array) -> kalman.Process | None:
    if (found := waves(model, values, _MOST_STATES)) is None:
        return None
    entries, heads, g = [], [], np.zeros(sum(wave.states for wave in found), values.dtype)
    for block, (wave, start) in enumerate(zip(found, np.cumsum([0, *(wave.states for wave in found)]), strict=False)):
        sides = wave.states // len(wave.polynomial)
        heads.append(start)
        for high, coefficient in enumerate(wave.polynomial):
            g[start + high * sides] = coefficient * math.factorial(high) / wave.rate**high
            for low, i, j in itertools.product(range(high + 1), range(sides), range(sides)):
                entries.append((start + low * sides + i, start + high * sides + j, block, high - low, i - j))
    rates, frequencies = np.array([(wave.rate, wave.frequency) for wave in found], values.dtype).T.copy()
    return kalman.Process(rates, frequencies, np.array(entries, np.int64), np.array(heads, np.int64), g)


def _gaps(times: Array) -> Array:
    return np.diff(times, prepend=times[0])


class StateSpace:
    """The sites are in order already."""

    name, is_exact = "state-space", True

    def __init__(self, model: CovarianceModel, patch: Patch) -> None:
        self.model, self.patch, self._gaps = model, patch, _gaps(patch.points[0])

    def _noise(self, process: kalman.Process, values: Array) -> Array:
        return values[-1] * self.patch.noise + self.patch.floor * process.g[process.heads].sum()

    def _whitened(self, values: Array) -> tuple[Array, Array] | None:
        """The innovations and their variances."""
        if (process := _process(self.model, values)) is None:
            return None
        noise = self._noise(process, values)
        innovations, variances = kalman.forward(process, self._gaps, noise, self.patch.columns, False, _NO_GAINS)
        return innovations, np.add(variances, noise, out=variances)

    def _implied(self, values: Array) -> int | None:
        """A hole whose slopes follow from the others', since scaling the covariance moves no forecast.

        It is the largest, because that subtraction would lose the digits of a faint one.
        """
        scaling = self.model.scaling
        return None if scaling is None or len(scaling) < 2 else int(np.argmax(values[self.model.free] * (scaling == 1)))

    def summarise(self, values: Array, slopes: bool) -> Summary:
        (n, width), count = self.patch.columns.shape, len(self.model.free) * slopes
        implied = self._implied(values)
        holes = [j for j in range(count) if j != implied]
        moved = [values * (1 + 1j * _STEP * (np.arange(len(values)) == self.model.free[j])) for j in holes]
        runs = fold_tasks(moved or [values], lambda own: [self._whitened(own)], list.__add__)
        if not (found := [run for run in runs if run is not None]):
            return Summary(n, np.nan, np.full((width, width), np.nan))
        roots = np.sqrt(variances := found[0][1].real)
        white = np.divide(found[0][0].real.T, roots, order="C")
        with one_blas_thread():
            summary = Summary(n, np.log(variances).sum(), white @ white.T)
            if not count:
                return summary
            # The slopes of the log variances, and of the innovations in standard deviations.
            logs, moves = np.zeros((count, n)), np.zeros((count, width, n))
            for j, (innovations, own) in zip(holes, found, strict=True):
                np.divide(own.imag, _STEP * variances, out=logs[j])
                np.divide(innovations.imag.T, _STEP * roots, out=moves[j])
            if implied is not None and (scaling := self.model.scaling) is not None:
                logs[implied], moves[implied] = 1 - scaling @ logs, np.tensordot(-scaling, moves, 1)
            half = moves @ white.T - np.array([(own / 2 * white) @ white.T for own in logs])
            curvature = ((flat := moves.reshape(-1, n)) @ flat.T).reshape(count, width, count, width)
            return Summary(*summary[:3], logs.sum(axis=1), half + half.mT, logs @ logs.T / 2, curvature)

    def _smoothed(self, values: Array, new: Array | None, columns: Array, joint: int = 0) -> tuple[Array, ...]:
        """At new times, or else at the sites: the filter's results, and then the smoother's."""
        process, n = _process(self.model, values), len(self.patch)
        assert process is not None
        times = self.patch.points[0] if new is None else np.r_[self.patch.points[0], new]
        order, extra = np.argsort(times, kind="stable"), len(times) - n
        gaps, gains = _gaps(times[order]), np.empty((len(times), len(process.g)))
        noise = np.r_[self._noise(process, values), np.full(extra, np.inf)][order]
        columns = np.pad(columns, [(0, extra), (0, 0)])[order]
        innovations, variances = kalman.forward(process, gaps, noise, columns, False, gains)
        rows, precisions = order - n * (new is not None), 1 / (variances + noise)
        added, taken = kalman.backward(process, gaps, precisions, innovations, gains, rows, int(rows.max()) + 1, joint)
        back = np.flatnonzero(rows >= 0)[np.argsort(rows[rows >= 0])]
        return innovations[back], variances[back], precisions[back], added, taken

    def precision(self, values: Array) -> tuple[Array, Array]:
        """K^-1 Y and the diagonal of K^-1."""
        innovations, _, precisions, added, taken = self._smoothed(values, None, self.patch.columns)
        return (innovations - added) * precisions[:, None], precisions * (1 + precisions * taken)

    def interpolate(self, values: Array, new: Array, variances: bool) -> tuple[Array, Array]:
        """The columns interpolated at new points, and the variance that is left when the mean is known."""
        innovations, forecast, _, added, taken = self._smoothed(values, new[0], self.patch.columns)
        return added - innovations, forecast - taken + self.patch.floor * self.model.variance(new, values)

    def covariance(self, values: Array, new: Array) -> Array:
        """Of the function at new points, if the mean is known."""
        _, forecast, _, matrix, taken = self._smoothed(values, new[0], self.patch.columns, joint=new.shape[1])
        matrix += matrix.T
        np.fill_diagonal(matrix, forecast - taken + self.patch.floor * self.model.variance(new, values))
        return matrix

    def variance_of_mean(self, values: Array, new: Array) -> float:
        """The mean of `covariance`, without the matrix."""
        _, forecast, _, later, taken = self._smoothed(values, new[0], self.patch.columns, joint=1)
        own = forecast - taken + self.patch.floor * self.model.variance(new, values)
        return float(own.sum() + 2 * later.sum()) / len(own) ** 2

    def errors(self, values: Array, new: Array, size: int, rng: np.random.Generator) -> Array:
        """Draws of the function's errors, a row for each new point: paths from the prior, less their interpolations."""
        process, n = _process(self.model, values), len(self.patch)
        assert process is not None
        order = np.argsort(times := np.r_[self.patch.points[0], new[0]], kind="stable")
        white = np.full(len(times), max(self.patch.floor, _LEAST_FLOOR) * process.g[process.heads].sum())
        white[:n] += values[-1] * self.patch.noise
        found = np.empty((new.shape[1], size))
        for span in spans(size, max(_SIMULATED // len(times), 1)):
            paths = rng.standard_normal((len(times), span.stop - span.start))
            paths[order] = kalman.forward(process, _gaps(times[order]), white[order], paths, True, _NO_GAINS)[0]
            innovations, _, _, added, _ = self._smoothed(values, new[0], paths[:n])
            found[:, span] = paths[n:] + innovations - added
        return found
