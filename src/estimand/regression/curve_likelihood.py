"""A curve by its likelihood, where least squares is not that: with censoring, truncation, rounding or priors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import optimize

from estimand.errors import EstimationError, NoEstimateError
from estimand.families.normal import Normal
from estimand.numerics.newton import Taylor, maximise
from estimand.numerics.triangle import invert
from estimand.numerics.types import Array
from estimand.regression.general import General
from estimand.regression.model import Model
from estimand.regression.nonlinear import Squares, cross_products
from estimand.regression.priors import Penalty, Priors
from estimand.regression.response import Response

_KERNEL = General(Model.of(Normal(), None))


def _by_row(squares: Squares, point: Array) -> tuple[Array, Array]:
    """The curve's slopes in the rows that are used, and those rows' weighted loss, scores and information."""
    rows: Response = squares.recorded
    used = slice(None) if squares.roots is None else np.flatnonzero(squares.roots)
    values, slopes = squares.curve.slopes(point[:-1])
    rows, values, slopes = rows.take(used), np.broadcast_to(values, len(rows.y))[used], slopes[:, used]
    results = np.array(_KERNEL.bind(rows)([values, point[-1]]))
    return slopes, results if rows.frequency is None else results * rows.frequency


def score_products(squares: Any, point: Array) -> Array:
    """The meat of a sandwich, in the parameters and the logarithm of sd."""

    def of_block(own: Squares) -> Array:
        slopes, (_, by_mean, by_sd, *_) = _by_row(own, point)
        scores = np.vstack([slopes * by_mean, by_sd])
        return scores @ scores.T

    return squares.fold(of_block, np.add)


def _sums(squares: Squares, point: Array) -> Array:
    """The loss, the gradient and the information, flattened. As in Gauss-Newton, the curve's own bend is left out."""
    slopes, (loss, by_mean, by_sd, means, both, sds) = _by_row(squares, point)
    information = np.block([[(slopes * means) @ slopes.T, (slopes @ both)[:, None]], [slopes @ both, sds.sum()]])
    return np.r_[loss.sum(), slopes @ by_mean, by_sd.sum(), information.ravel()]


class CurveLikelihood:
    """A function of the parameters, then the logarithm of sd. `squares` may stand for a stream's."""

    def __init__(self, squares: Any, names: Sequence[str], prior: Mapping[str, Any] | None) -> None:
        self._squares, self._size = squares, len(names) + 1
        self.penalty = Penalty(Priors(prior or {}).check(names), names, np.eye(len(names), self._size))

    def __call__(self, point: Array) -> Taylor:
        sums, size = self._squares.fold(lambda own: _sums(own, point), np.add), self._size
        value, gradient, hessian = self.penalty(point)
        return value - sums[0], gradient + sums[1 : 1 + size], hessian - sums[1 + size :].reshape(size, size)

    def _approach(self, start: Array) -> Array:
        """From a poor start, Newton's steps can leap into a curved valley and crawl along it. These begin short."""
        units = np.nan_to_num(np.abs(self(start)[2].diagonal()) ** -0.5, posinf=1.0)

        def loss(move: Array) -> tuple[float, Array]:
            value, gradient, _ = self(start + move * units)
            return (-value, -gradient * units) if np.isfinite(value + gradient.sum()) else (np.inf, 0 * move)

        return start + units * optimize.minimize(loss, np.zeros(len(start)), jac=True, method="BFGS").x

    def peak(self, rough: Array, n: float) -> tuple[Array, Array, float]:
        """The estimates, their covariance and the log-likelihood."""
        start = np.r_[rough, 0.5 * np.log(cross_products(self._squares, rough)[-2, -2] / n)]
        reach = np.r_[np.full(len(rough), np.inf), 1.0]
        found = maximise(self, start, size=n, reach=reach, tolerance=1e-12, max_iterations=50)
        if not found.converged:
            found = maximise(self, self._approach(start), size=n, reach=reach, tolerance=1e-12, max_iterations=500)
        cov, inflation = invert(-found.hessian)
        # Rounding in a truncated likelihood can make a false peak, with no real hold on sd.
        if not (found.converged and inflation < 1e13 and cov[-1, -1] < 1e4):
            kind = EstimationError if found.outcome.name == "EXHAUSTED" else NoEstimateError
            raise kind("the curve's likelihood has no peak near this start. Try another start, or a simpler curve")
        return found.point, cov, float(found.value - self.penalty(found.point)[0])
