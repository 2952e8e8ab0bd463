"""A fit's predictions of the underlying function, and their errors if any of several kernels may be the true one.

The errors are taken as Normal, with the mean square that they have over those kernels. That is what makes a Normal's
95% interval all but that of Student's t, down to four degrees of freedom.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from estimand.data.fold import spans
from estimand.methods.kriging.exact import Exact, refuse_unless_fits
from estimand.methods.kriging.inputs import NewPoints
from estimand.methods.kriging.solution import KrigingSolution
from estimand.numerics.types import Array
from estimand.progress import progress

_PREDICTED_ROWS = 1 << 14


def _local(solution: KrigingSolution, new: NewPoints, rows: Any, variances: bool) -> tuple[Array, Array, Array]:
    """The mean, the variance if the mean's coefficients were known, and a root of the covariance that they add."""
    sites, basis = solution.objective.sites, new.design[rows] @ solution.to_coefficients
    columns, variance = solution.objective.solver.interpolate(solution.values, sites.located(new.X[rows]), variances)
    trend = new.offset[rows] + basis @ (sites.least_squares - solution.residual[1:])
    root = (basis - columns[:, 1:]) @ np.linalg.cholesky(solution.mean_cov)
    return trend + columns @ solution.residual, np.maximum(variance, 0.0), root


def _in_blocks(solution: KrigingSolution, new: NewPoints) -> Iterator[Array]:
    """A solver may pass over all the sites for each block, so a block is no shorter than they are."""
    with progress(len(new.X), "Predicting") as advance:
        for span in spans(len(new.X), max(_PREDICTED_ROWS, len(solution.objective.sites.patch))):
            if (rows := span.start + np.flatnonzero(new.complete[span])).size:
                yield rows
            advance(span.stop - span.start)


def means(solution: KrigingSolution, new: NewPoints) -> Array:
    found = np.full(len(new.X), np.nan)
    for rows in _in_blocks(solution, new):
        found[rows] = _local(solution, new, rows, variances=False)[0]
    return found


class PredictionErrors:
    """`kernels` has equally likely values of the slots, in rows."""

    def __init__(self, solution: KrigingSolution, kernels: Array) -> None:
        self._solution, self._solver = solution, solution.objective.solver
        counts = sorted(Counter(map(tuple, kernels.tolist())).items())
        self._truths = [(count / len(kernels), solution.moved_to(np.array(values))) for values, count in counts]
        self.noise_variance = float(kernels[0, -1] + np.mean(kernels[:, -1] - kernels[0, -1]))

    def _parts(self, new: NewPoints, rows: Any, variances: bool) -> tuple[Array, Array, Array]:
        """As `_local`. The root has columns for each kernel's own mean, and for its gap from the prediction."""
        found = [_local(truth, new, rows, variances) for _, truth in self._truths]
        if self._truths[0][1] is self._solution and len(found) == 1:
            return found[0]
        mean, shares = _local(self._solution, new, rows, variances=False)[0], [share for share, _ in self._truths]
        roots = (np.sqrt(share) * np.c_[own[2], own[0] - mean] for share, own in zip(shares, found, strict=True))
        return mean, np.dot(shares, [own[1] for own in found]), np.hstack(list(roots))

    def moments(self, new: NewPoints) -> tuple[Array, Array]:
        mean, variance = np.full((2, len(new.X)), np.nan)
        for rows in _in_blocks(self._solution, new):
            mean[rows], own, root = self._parts(new, rows, variances=True)
            variance[rows] = own + np.vecdot(root, root)
        return mean, variance

    def _distinct(self, new: NewPoints) -> tuple[Array, Array]:
        """The distinct points, and which of those each is."""
        distinct, which = np.unique(self._solution.objective.sites.located(new.X).T, axis=0, return_inverse=True)
        return np.ascontiguousarray(distinct.T), which.ravel()

    def _about_known_means(self, points: Array) -> Array:
        total: Any = 0.0
        for share, truth in self._truths:
            own = self._solver.covariance(truth.values, points)
            own *= share
            total = np.add(own, total, out=own)
        return total

    def covariance(self, new: NewPoints) -> Array:
        distinct, which = self._distinct(new)
        refuse_unless_fits(len(which), 4, f"the covariance of {len(which):,} points", "use predictive() or sample()")
        root = self._parts(new, slice(None), variances=False)[2]
        matrix = self._about_known_means(distinct)[np.ix_(which, which)]
        matrix += root @ root.T
        return matrix

    def variance_of_mean(self, new: NewPoints) -> float:
        if not hasattr(self._solver, "variance_of_mean"):
            refuse_unless_fits(len(new.X), 4, f"the average of {len(new.X):,} points", "use a coarser grid")
            return float(self.covariance(new).mean())
        points = self._solution.objective.sites.located(new.X)
        root = self._parts(new, slice(None), variances=False)[2].mean(axis=0)
        own = (share * self._solver.variance_of_mean(truth.values, points) for share, truth in self._truths)
        return float(sum(own) + root @ root)

    def draws(self, new: NewPoints, size: int, rng: np.random.Generator) -> Array:
        """Of the function, in rows."""
        distinct, which = self._distinct(new)
        count = distinct.shape[1]
        if isinstance(self._solver, Exact):
            way_out = 'fit with solver="vecchia", or ask for fewer points'
            refuse_unless_fits(count, 3 + (len(self._truths) > 1), f"an exact sample at {count:,} points", way_out)
            covariance, shocks = self._about_known_means(distinct), rng.standard_normal((count, size))
            errors = self._solver.correlated(self._solution.values, distinct, covariance, shocks)
        else:
            errors = np.zeros((count, size))
            for share, truth in self._truths:
                errors += np.sqrt(share) * self._solver.errors(truth.values, distinct, size, rng)
        mean, _, root = self._parts(new, slice(None), variances=False)
        return errors[which].T + (mean + rng.standard_normal((size, root.shape[1])) @ root.T)
