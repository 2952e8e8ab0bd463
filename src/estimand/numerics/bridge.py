"""The integral of a density from draws of it, by Meng and Wong's (1996) bridge to a Normal."""

import numpy as np
from scipy import special

from estimand.numerics.convergence import effective_draws
from estimand.numerics.hamiltonian import DRAWS_PER_COORDINATE, Metric
from estimand.numerics.peaks import LogDensity
from estimand.numerics.special import LOG_SQRT_2PI
from estimand.numerics.types import Array

_MOST_ITERATIONS, _SETTLED = 1000, 1e-8


def bridge_sampling(
    log_density: LogDensity, draws: Array, logs: Array, metric: Metric, rng: np.random.Generator
) -> tuple[float, float]:
    """The log integral and its standard error. `draws` are (chains, iterations, coordinates), with their `logs`.

    Half of the chains shape the Normal, in the coordinates that `metric` whitens. The others are weighed against it.
    """
    half, size = len(draws) // 2, draws.shape[-1]
    centre = draws[:half].mean(axis=(0, 1))
    white = metric.whitened(draws[:half].reshape(-1, size) - centre)
    head, scales = white[:, : len(metric.axes)], white.std(axis=0)
    is_dense = len(white) >= DRAWS_PER_COORDINATE * head.shape[1]
    root = np.linalg.cholesky(head.T @ head / len(head)) if is_dense else np.diag(scales[: head.shape[1]])
    normal = Metric(metric.axes @ root, metric.scales * scales[head.shape[1] :])

    def log_normal(steps: Array) -> Array:
        return -np.vecdot(steps, steps) / 2 - size * LOG_SQRT_2PI - normal.log_volume

    own = logs[half:].ravel() - log_normal(normal.whitened(draws[half:].reshape(-1, size) - centre))
    steps = rng.standard_normal((len(own), size))
    proposed = np.fmax(log_density(centre + normal.moves(steps)), -np.inf) - log_normal(steps)
    total = float(np.median(own))
    for _ in range(_MOST_ITERATIONS):
        towards, back = special.expit(proposed - total), special.expit(total - own)
        total += (change := np.log(towards.mean() / back.mean()))
        if not abs(change) > _SETTLED:
            break
    effective = effective_draws(back.reshape(1, *logs[half:].shape))[0]
    variance = towards.var() / towards.mean() ** 2 / len(towards) + back.var() / back.mean() ** 2 / effective
    return float(total), float(np.sqrt(variance)) if np.isfinite(total) else np.inf
