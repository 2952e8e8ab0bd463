"""Run Hamiltonian Monte Carlo until its draws can be trusted, or say why they cannot."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from estimand.engine.target import Target
from estimand.errors import EstimationError
from estimand.numerics.convergence import Convergence, convergence_of
from estimand.numerics.hamiltonian import Gradient, Hamiltonian, Metric
from estimand.numerics.peaks import Mode
from estimand.numerics.types import Array
from estimand.progress import progress

MOST_R_HAT = 1.01
# Chains are added until one evaluation of them all is about so many rows, when the interpreter's share is small.
_ROWS_AT_ONCE, _FEWEST_CHAINS, _MOST_CHAINS = 1 << 15, 4, 64
_FIRST_ITERATIONS, _MOST_ITERATIONS = 150, 20_000
_MOST_NUMBERS = 1 << 26
# The evaluations of all the chains that 1,000 effective draws may take. Most posteriors need a hundredth of them.
_MOST_EVALUATIONS = 150_000
# Chains that disagree by this much after so many iterations are in different regions, and more will not mend that.
_APART, _PATIENCE = 1.5, 400
# With fewer effective draws than this share, trajectories are made longer by a factor, up to so many steps.
_SLUGGISH, _LONGER, _LONG_TRAJECTORY = 0.15, 1.6, 32
# After a divergence the draws are dropped and the step is divided by this, at most so many times.
_CAUTION, _MOST_RESTARTS = 3.0, 2
# The factors by which the chains grow between checks.
_LEAST_GROWTH, _MOST_GROWTH = 1.2, 3.0
_MOST_HALVINGS = 40
_ADVICE = "use tighter priors, hold a parameter, or simplify the model"


class Chains(NamedTuple):
    """`points` are (chains, iterations, coordinates)."""

    points: Array
    logs: Array
    metric: Metric
    diagnostics: dict[str, float]


def _metric(mode: Mode) -> Metric:
    return Metric(mode.axes, np.ones(len(mode.point) - len(mode.axes)))


def _starts(gradient: Gradient, modes: list[Mode], count: int, rng: np.random.Generator) -> Array:
    """Draws of the Laplace approximation, pulled in where the density is far below what that expects."""
    shares = np.cumsum(special.softmax([mode.log_mass for mode in modes]))
    chosen = [modes[index] for index in np.searchsorted(shares, (np.arange(count) + 0.5) / count)]
    centres, heights = np.array([mode.point for mode in chosen]), np.array([mode.value for mode in chosen])
    steps = rng.standard_normal(centres.shape)
    moves = np.concatenate([_metric(mode).moves(step[None]) for mode, step in zip(chosen, steps, strict=True)])
    for _ in range(_MOST_HALVINGS):
        logs, slopes = gradient(centres + moves)
        if (is_sound := (heights - logs < np.vecdot(steps, steps) + 2) & np.isfinite(slopes).all(axis=1)).all():
            return centres + moves
        moves[~is_sound] /= 2
    raise EstimationError(f"the posterior has no gradient beside its peak, so it cannot be sampled; {_ADVICE}")


def _diagnosed(target: Target, points: Array, logs: Array) -> tuple[list[str], Convergence]:
    """Of every number that users see, and of the density itself."""
    values = target.values(points.reshape(-1, points.shape[-1])) | {"the log density": logs.ravel()}
    names = [name for name, own in values.items() for _ in range(own[0].size)]
    columns = np.concatenate([own.reshape(logs.size, -1).T for own in values.values()])
    return names, convergence_of(columns.reshape(-1, *logs.shape))


def _unmixed(names: list[str], found: Convergence, iterations: int, wanted: int) -> EstimationError:
    fewest, worst = np.minimum(found.bulk, found.tail), int(np.nanargmax(found.r_hat))
    if found.r_hat[worst] > MOST_R_HAT:
        why = f"the chains disagree about {names[worst]} (R-hat {found.r_hat[worst]:.4g}), as if it had several peaks"
    else:
        why = f"{names[int(fewest.argmin())]} has {fewest.min():,.0f} effective draws of the {wanted:,} needed"
    return EstimationError(
        f"the posterior could not be sampled reliably: after {iterations:,} iterations {why}; {_ADVICE}"
    )


def run_chains(target: Target, modes: list[Mode], wanted: int, rng: np.random.Generator) -> Chains:
    metric, size = _metric(modes[0]), len(modes[0].point)
    gradient = target.gradient(np.r_[np.linalg.norm(metric.axes, axis=1), metric.scales])
    count = 2 * int(np.clip(_ROWS_AT_ONCE / (target.cost + 4 * size), _FEWEST_CHAINS, _MOST_CHAINS) / 2)
    sampler = Hamiltonian(gradient, _starts(gradient, modes, count, rng), metric, rng)
    most = min(max(_MOST_ITERATIONS, 10 * wanted // count), _MOST_NUMBERS // (count * size))
    with progress(None, "sampling") as advance:
        sampler.warm_up(tick := partial(advance, count))
        for _ in range(_MOST_RESTARTS + 1):
            points, logs = np.empty((count, 0, size)), np.empty((count, 0))
            length = min(max(_FIRST_ITERATIONS, int(1.5 * wanted / count)), most)
            while True:
                more, heights = sampler.sample(length - logs.shape[1], tick)
                if sampler.divergences:
                    break
                if target.symmetry:
                    more = target.symmetry.canonical(more.reshape(-1, size)).reshape(more.shape)
                points, logs = np.concatenate([points, more], axis=1), np.concatenate([logs, heights], axis=1)
                names, found = _diagnosed(target, points, logs)
                r_hat, bulk, tail = float(np.nanmax(found.r_hat)), float(found.bulk.min()), float(found.tail.min())
                if r_hat < MOST_R_HAT and min(bulk, tail) >= wanted:
                    checks = {"r_hat": r_hat, "effective_draws": bulk, "tail_effective_draws": tail, "divergences": 0}
                    return Chains(points, logs, sampler.metric, checks | {"chains": count, "iterations": length})
                room = _MOST_EVALUATIONS * max(wanted / 1000, 1.0) / sampler.evaluations
                if length >= most or room < _LEAST_GROWTH or (r_hat > _APART and length > _PATIENCE):
                    raise _unmixed(names, found, length, wanted)
                if bulk < _SLUGGISH * logs.size and sampler.steps < _LONG_TRAJECTORY:
                    sampler.duration *= _LONGER
                # Both the effective draws and 1 / (R-hat - 1) grow in proportion to the length.
                shortfall = max(wanted / min(bulk, tail), (r_hat - 1) / (MOST_R_HAT - 1))
                length = min(int(length * np.clip(1.1 * shortfall, _LEAST_GROWTH, min(_MOST_GROWTH, room))), most)
            sampler.step, sampler.divergences = sampler.step / _CAUTION, 0
    raise EstimationError(
        "the posterior could not be sampled reliably: trajectories diverge however short their steps are, as they do "
        f"at a cliff or a spike in the density; {_ADVICE}"
    )
