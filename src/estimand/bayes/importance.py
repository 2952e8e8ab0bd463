"""Importance sampling from heavy-tailed proposals that start at the Laplace approximation and adapt."""

import numpy as np
from scipy import ndimage, special

from estimand.bayes.grid import EndlessError
from estimand.bayes.modes import LogDensity, Mode
from estimand.errors import EstimationError
from estimand.families.constraints import Constraint
from estimand.families.multivariate.student import MultivariateT
from estimand.families.tabulated import LogLinearDensity, TailCoordinate
from estimand.numerics.linalg import Factor
from estimand.numerics.quadrature import log_sum
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array

_ROUNDS = (1 << 12, 1 << 13, 1 << 17, 1 << 19, 1 << 20)
# With this many effective draws, a mean is within 0.5% of a standard deviation, and the log evidence within 0.005.
_ENOUGH = 60_000
# Beyond this Pareto index of the weights' tail, averages converge too slowly for their errors to be trusted.
_HEAVIEST_TAIL = 0.7
# If floats cannot evaluate this share of the draws, the mass goes on as far as they reach.
_MOST_UNKNOWN = 0.05
# The effective draws for each coordinate that it takes to estimate a new proposal.
_DRAWS_TO_ADAPT = 10


def _tail_index(logs: Array) -> float:
    """Hill's estimate, from the largest weights."""
    count = int(3 * np.sqrt(len(logs)))
    largest = np.partition(logs, -count)[-count:]
    return float(np.mean(largest - largest.min()))


class Importance:
    """Weighted draws. `effective` and `tail_index` are the diagnostics that they passed."""

    def __init__(self, log_density: LogDensity, modes: list[Mode]) -> None:
        rng = own_rng()
        shapes = [(mode.point, Factor.of_root(mode.axes)) for mode in modes[:8]]
        for count in _ROUNDS:
            # Most draws are near the main shape, and the rest guard its tails and the other peaks.
            parts = [MultivariateT.from_cholesky(8.0, shapes[0][0].copy(), shapes[0][1])] * 3 * len(shapes)
            parts += [MultivariateT.from_cholesky(3.0, c.copy(), Factor(1.5 * f.root)) for c, f in shapes]
            self.points = np.concatenate([part.sample(count // len(parts), rng) for part in parts])
            proposed = [part.logpdf(self.points) for part in parts[-len(shapes) - 1 :]]
            proposed[0] = proposed[0] + np.log(3 * len(shapes))
            found = log_density(self.points)
            logs = np.fmax(found - log_sum(np.array(proposed)) + np.log(len(parts)), -np.inf)
            self.log_total = float(log_sum(logs) - np.log(len(logs)))
            self.weights = special.softmax(logs)
            self.effective, self.tail_index = 1 / np.sum(self.weights**2), _tail_index(logs)
            if self.effective > _ENOUGH and self.tail_index < _HEAVIEST_TAIL:
                chosen = self._pick((np.arange(1 << 13) + 0.5) / (1 << 13))
                self.coarse = self.points[chosen], np.full(len(chosen), 1 / len(chosen))
                return
            if np.isnan(found).mean() > _MOST_UNKNOWN:
                raise EndlessError
            if self.effective > _DRAWS_TO_ADAPT * self.points.shape[1]:
                centre = self.weights @ self.points
                spread = Factor.of_root(((self.points - centre) * np.sqrt(self.weights)[:, None]).T)
                shapes = [(centre, spread), *shapes[-len(modes[:8]) :]]
        raise EstimationError(
            f"the posterior could not be integrated reliably: importance sampling gave {self.effective:,.0f} effective "
            f"draws of the {_ENOUGH:,} needed, with tail index {self.tail_index:.2f}; use tighter priors, or hold a "
            "parameter"
        )

    def _pick(self, uniforms: Array) -> Array:
        below = np.cumsum(self.weights)
        return np.searchsorted(below, uniforms * below[-1])

    def draw(self, uniforms: Array) -> Array:
        return self.points[self._pick(uniforms[0])]

    def marginal(self, u: Array, allowed: Constraint) -> LogLinearDensity:
        """Of a quantity whose unconstrained values at the draws are `u`: a histogram, smoothed a little."""
        order = np.argsort(u)
        ends = u[order[np.searchsorted(np.cumsum(self.weights[order]), [1e-3, 0.16, 0.5, 0.84, 1 - 1e-3])]]
        centre, scale = ends[2], ends[3] - ends[1]
        line, z = TailCoordinate(allowed, centre, scale), np.arcsinh((u - centre) / scale)
        masses, edges = np.histogram(z, 300, np.arcsinh((ends[[0, -1]] - centre) / scale), weights=self.weights)
        z = (edges[1:] + edges[:-1]) / 2
        logs = np.log(np.maximum(ndimage.gaussian_filter1d(masses, 2.0), 1e-12) / np.cosh(z))
        nodes, y = centre + scale * np.sinh(z), line.of_real(u)[0]
        # Each tail goes on at the rate at which the draws in it thin out, so a mean that diverges is seen to.
        outer = np.array([2 * nodes[0] - nodes[1], 2 * nodes[-1] - nodes[-2]])
        (last, stretch), (further, further_stretch) = line.of_real(nodes[[0, -1]]), line.of_real(outer)
        excess = [
            np.average(np.abs(y - end), weights=self.weights * beyond)
            for end, beyond in ((last[0], y < last[0]), (last[1], y > last[1]))
        ]
        low, high = logs[[0, -1]] + stretch - further_stretch - np.abs(further - last) / excess
        return LogLinearDensity(line, np.r_[outer[0], nodes, outer[1]], np.r_[low, logs, high])
