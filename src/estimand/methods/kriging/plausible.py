"""Kernels that a few sites cannot rule out: a small sample from the posterior, by adaptive importance sampling."""

import numpy as np
from scipy import special

from estimand.engine.target import Target
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.golden import golden_steps
from estimand.numerics.types import Array

# The points in each round. The first rounds only place the last.
_ROUNDS = (96, 96, 256)
# Each costs a factorisation in every prediction.
_KEPT = 32
# The logistic scale of the proposal, in standard deviations: a tenth wider than the posterior, with heavier tails.
_SCALE = 0.6


def _lattice(count: int, size: int) -> Array:
    """Evenly spread logistic points, in opposite pairs."""
    half = special.logit((0.5 + np.outer(np.arange(1, count // 2 + 1), golden_steps(size))) % 1)
    return np.r_[half, -half]


def _halved(points: Array, weights: Array, chosen: Array) -> Array:
    """An order in which neighbours are alike, so that evenly spaced picks are a stratified sample."""
    if len(chosen) < 2 or weights[chosen].sum() < 1 / _KEPT:
        return chosen
    own, shares = points[chosen], weights[chosen] / weights[chosen].sum()
    ranked = np.argsort(own[:, (shares @ (own - shares @ own) ** 2).argmax()])
    middle = np.clip(np.searchsorted(shares[ranked].cumsum(), 0.5), 1, len(chosen) - 1)
    return np.concatenate([_halved(points, weights, part) for part in np.split(chosen[ranked], [middle])])


@np.errstate(all="ignore")
def plausible(target: Target) -> Array:
    """Equally likely values of the holes, in rows."""
    with one_blas_thread():
        peak = target.peaks()[0]
        middle, cov = peak.point, peak.axes @ peak.axes.T
        for count in _ROUNDS:
            steps = _lattice(count, len(middle))
            points = middle + _SCALE * steps @ np.linalg.cholesky(cov).T
            proposed = (special.log_expit(steps) + special.log_expit(-steps)).sum(axis=1)
            weights = special.softmax(np.fmax(target.log_density(points), -1e300) - proposed)
            # The last proposal counts for as many points as there are holes, in case few of these have any weight.
            trust = 1 / (1 + len(middle) * weights @ weights)
            middle = middle + trust * weights @ (points - middle)
            cov = cov + trust * ((points - middle).T * weights @ (points - middle) - cov)
    order = _halved(points, weights, np.arange(len(points)))
    picks = order[np.searchsorted(weights[order].cumsum(), (np.arange(_KEPT) + 0.5) / _KEPT)]
    return np.column_stack(list(target.values(points[picks]).values()))
