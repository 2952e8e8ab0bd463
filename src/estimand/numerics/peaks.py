"""The peaks of a log density and their widths: from its values alone, so that kinks and edges do no harm, or from
its gradient, which takes far fewer evaluations where there are many coordinates."""

from collections.abc import Callable

import numpy as np

from estimand.numerics.newton import maximise
from estimand.numerics.solution import Outcome, Solution, Taylor
from estimand.numerics.types import Array

# From points in rows to their log densities: -inf where there is none, and NaN where floats cannot tell.
LogDensity = Callable[[Array], Array]

_NEAR, _FAR = 2.0 ** np.arange(-3, 4), 4.0 ** np.arange(-5, 4)
_MOST_CLIMBS = 48
_NEGLIGIBLE = 20.0
# A fall in the log density that is enough to take an axis's scale from. One standard deviation gives 0.5.
_CLEAR_FALL = 0.3
# A climb has settled once it gains less than this, and its axes change by a factor within these.
_SETTLED_RISE, _LEAST_STRETCH, _MOST_STRETCH = 0.01, 0.3, 3.0
# Climbs that end within so many standard deviations have found the same peak.
_SAME_PEAK = 1.5
# A dip in the log density, on the way to a known peak, that suggests another.
_LEAST_DIP = 0.05
# In standard deviations: the step across which gradients give a curvature, and the longest first move of a climb.
_SECANT, _REACH = 0.05, 3.0
# A climb by gradients measures its axes afresh after so many steps, at most so many times.
_NEWTON_STEPS, _MOST_RESCALINGS = 8, 12


class Mode(Solution[LogDensity]):
    """The columns of `axes` are steps of about one standard deviation, and uncorrelated. They stand for a Hessian."""

    def __init__(
        self, density: LogDensity, point: Array, value: float, axes: Array, outcome: Outcome = Outcome.CONVERGED
    ) -> None:
        self.objective, self.point, self.value, self.axes, self.outcome = density, point, value, axes, outcome

    @property
    def log_mass(self) -> float:
        return self.value + np.linalg.slogdet(self.axes)[1]


def climb(density: LogDensity, point: Array, value: float) -> Mode:
    size, lengths = len(point), _FAR
    axes, unit, (i, j) = np.eye(size), np.eye(size), np.triu_indices(size, 1)
    stencil = np.r_[unit, unit[i] + unit[j]]
    for _ in range(100):
        # Scale each axis so that the density falls by about a half along it, then take Newton's step on secants.
        probes = point + np.multiply.outer(np.outer([1, -1], lengths), axes.T)
        seen = density(probes.reshape(-1, size)).reshape(2, -1, size)
        falls = np.where(
            np.isfinite(seen.min(axis=0)), np.abs(seen - value).mean(axis=0), np.abs(seen.max(axis=0) - value)
        )
        first = np.where((is_clear := falls > _CLEAR_FALL).any(axis=0), is_clear.argmax(axis=0), len(lengths) - 1)
        stretch = lengths[first] * np.clip(np.sqrt(0.5 / falls[first, np.arange(size)]), 0.25, 1.3)
        axes = axes * stretch
        up, down = density(point + np.r_[stencil, -stencil] @ axes.T).reshape(2, -1) - value
        bends = np.diag(-(up + down)[:size])
        bends[i, j] = bends[j, i] = (-(up + down)[size:] - bends[i, i] - bends[j, j]) / 2
        trials, values = probes.reshape(-1, size), seen.ravel()
        is_scaled = np.all((first > 0) & (first < len(lengths) - 1))
        # Turning axes whose lengths are still far off would mix their units.
        if is_scaled and np.isfinite(bends).all():
            curvatures, turn = np.linalg.eigh(bends)
            turn = turn / np.sqrt(np.clip(np.abs(curvatures), 0.02, 50))
            axes, slope = axes @ turn, turn.T @ (up - down)[:size] / 2
            line = point + np.outer(2.0 ** np.arange(-4, 6), axes @ slope)
            trials, values = np.r_[trials, line], np.r_[values, density(line)]
        rise = values.max() - value
        if rise > 0:
            point, value = trials[values.argmax()], values.max()
        if rise < _SETTLED_RISE and lengths is _NEAR and np.all((stretch > _LEAST_STRETCH) & (stretch < _MOST_STRETCH)):
            return Mode(density, point, value, axes)
        lengths = _NEAR if is_scaled else _FAR
    return Mode(density, point, value, axes, Outcome.EXHAUSTED)


def climb_by_gradient(
    density: LogDensity, gradient: Callable[[Array], tuple[Array, Array]], point: Array, axes: Array
) -> Mode:
    """From a guess at the peak and its axes. Those may span only the first coordinates, and the others then stay."""
    size, value = len(axes), -np.inf
    stencil = _SECANT * np.r_[np.zeros((1, size)), np.eye(size), -np.eye(size)]

    def placed(steps: Array) -> Array:
        return point + np.pad(steps @ axes.T, [(0, 0), (0, len(point) - size)])

    def objective(step: Array) -> Taylor:
        values, gradients = gradient(placed(step + stencil))
        slopes = gradients[:, :size] @ axes
        bends = (slopes[1 : size + 1] - slopes[size + 1 :]) / (2 * _SECANT)
        return values[0], slopes[0], (bends + bends.T) / 2

    for _ in range(_MOST_RESCALINGS):
        reach = np.full(size, _REACH)
        top = maximise(
            objective, np.zeros(size), reach=reach, polishing=True, tolerance=1e-3, max_iterations=_NEWTON_STEPS
        )
        if top.outcome is Outcome.INFEASIBLE:
            axes = axes * _SECANT
            continue
        curvatures, turn = np.linalg.eigh(-top.hessian)
        stretch, rise = np.clip(np.abs(curvatures), 1e-4, None) ** -0.5, top.value - value
        point, value, axes = placed(top.point[None])[0], top.value, axes @ turn * stretch
        is_scaled = curvatures[0] > 0 and np.all((stretch > _LEAST_STRETCH) & (stretch < _MOST_STRETCH))
        if is_scaled and (top.converged or rise < _SETTLED_RISE):
            return Mode(density, point, value, axes)
    return Mode(density, point, value, axes, Outcome.EXHAUSTED)


def _is_new(mode: Mode, known: list[Mode]) -> bool:
    return all(np.linalg.norm(np.linalg.lstsq(m.axes, mode.point - m.point)[0]) > _SAME_PEAK for m in known)


def heaviest(found: list[Mode]) -> list[Mode]:
    """The distinct peaks that matter, heaviest first."""
    modes: list[Mode] = []
    for mode in sorted(found, key=lambda mode: -mode.log_mass):
        if not modes or (mode.log_mass > modes[0].log_mass - _NEGLIGIBLE and _is_new(mode, modes)):
            modes.append(mode)
    return modes


def find_modes(log_density: LogDensity, starts: Array) -> list[Mode]:
    """The peaks that matter, heaviest first. A start is climbed unless it leads straight up to a known peak."""

    def density(points: Array) -> Array:
        return np.fmax(log_density(points), -np.inf)

    values = density(starts)
    order = np.argsort(-values)[: np.count_nonzero(values > -np.inf)]
    starts, values = starts[order], values[order]
    modes: list[Mode] = []
    along = np.linspace(0, 1, 10)[:, None, None]
    for _ in range(_MOST_CLIMBS if starts.shape[1] == 1 else _MOST_CLIMBS // 6):
        if not len(starts):
            break
        mode = climb(density, starts[0], values[0])
        starts, values = starts[1:], values[1:]
        if _is_new(mode, modes):
            modes.append(mode)
            paths = starts + along * (mode.point - starts)
            heights = (
                density(paths.reshape(-1, len(mode.point))).reshape(len(along), -1) if len(starts) else paths[..., 0]
            )
            apart = (np.diff(heights, axis=0) < -_LEAST_DIP).any(axis=0)
            starts, values = starts[apart], values[apart]
    return heaviest(modes)
