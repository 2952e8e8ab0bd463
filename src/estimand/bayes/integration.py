"""Integrate a log posterior by the first method that proves reliable: quadrature, importance sampling or chains."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimand.bayes.chains import run_chains
from estimand.bayes.compressed import Compressed
from estimand.bayes.draws import DrawnEntries, WeightedDraws, marginal_curve
from estimand.bayes.effort import Effort
from estimand.bayes.grid import EndlessError, Grid
from estimand.bayes.importance import importance_sampling
from estimand.engine.likelihood import UNSEEN_LOGLIK
from estimand.engine.target import Target
from estimand.errors import EstimationError
from estimand.families.tabulated import LogLinearDensity, Tabulated
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.bridge import bridge_sampling
from estimand.numerics.peaks import Mode
from estimand.numerics.types import Array

# About so many nodes in all, in one, two and three dimensions.
_GRID_NODES = (1e3, 2e4, 4e5)
# In rows times points, what takes a fraction of a second. Beyond it, precision gives way to time.
_QUICK = 3e7
# With this many effective draws, a mean is within 0.5% of a standard deviation, and the log evidence within 0.005.
_MOST_EFFECTIVE = 60_000
# With this many, it is within 3%. Chains run until they have it, and importance sampling twice as many.
_LEAST_EFFECTIVE = 1000
_MOST_NUMBERS = 1 << 19
# With more coordinates, no proposal is close enough in them all.
_MOST_PROPOSED = 2000
_MOST_BRIDGED = 1 << 14


class Integration(NamedTuple):
    """`diagnostics` has the checks that it passed. Only a grid has `curves`, its own marginals."""

    rule: Grid | WeightedDraws
    method: str
    log_total: float
    diagnostics: dict[str, float]
    notes: list[str]
    peak: Mode
    curves: Mapping[str, LogLinearDensity] | None = None

    def marginals(self, target: Target, names: Sequence[str]) -> dict[str, Any]:
        if self.curves is not None:
            return {name: Tabulated(curve) for name, curve in self.curves.items()}
        values = target.values(self.rule.points)
        return marginals_of(
            {name: values[name] for name in names},
            self.rule.weights,
            target.ranges,
            self.diagnostics["effective_draws"],
        )


def marginals_of(
    values: Mapping[str, Array], weights: Array, ranges: Mapping[str, Any], count: float
) -> dict[str, Any]:
    """`count` is the effective number of draws."""
    return {
        name: DrawnEntries(own, weights)
        if own.ndim > 1
        else Tabulated(marginal_curve(own, weights, ranges[name], count))
        for name, own in values.items()
    }


def _by_quadrature(target: Target, modes: list[Mode]) -> Integration | None:
    """Unless there are too many parameters or rows, or the grids do not settle."""
    if target.chart.size > len(_GRID_NODES) or not target.has_plain_coordinates:
        return None
    if not target.is_precise and _GRID_NODES[target.chart.size - 1] * target.cost > _QUICK:
        return None
    try:
        grids = [Grid(target.log_density, modes, lead, allowed) for lead, allowed in enumerate(target.ranges.values())]
    except EndlessError:
        raise
    except EstimationError:
        return None
    # Each parameter has a grid of its own, and they must agree on the total.
    if not (spread := float(np.ptp([grid.log_total for grid in grids]))) < UNSEEN_LOGLIK:
        return None
    rule = min(grids, key=lambda grid: grid.error)
    diagnostics = {"nodes": len(rule.keys), "error": max(spread, *(grid.error for grid in grids))}
    curves = {name: grid.marginal() for name, grid in zip(target.ranges, grids, strict=True)}
    return Integration(rule, "quadrature", rule.log_total, diagnostics, [], modes[0], curves)


def _in_one_region(target: Target, points: Array) -> Array:
    """The density with all its mass gathered where the points are canonical."""
    logs = target.log_density(points)
    if (symmetry := target.symmetry) is None:
        return logs
    return np.where((symmetry.canonical(points) == points).all(axis=1), logs + symmetry.log_copies, -np.inf)


def _by_importance(target: Target, modes: list[Mode], wanted: int, rng: np.random.Generator) -> Integration | None:
    if len(modes[0].point) > _MOST_PROPOSED:
        return None
    if (found := importance_sampling(partial(_in_one_region, target), modes, wanted, rng)) is None:
        return None
    checks = {"effective_draws": found.effective, "tail_index": found.tail_index, "evidence_error": found.error}
    note = f"Approximate: {found.effective:,.0f} effective draws, tail index {checks['tail_index']:.2f}."
    return Integration(
        WeightedDraws(found.points, found.weights), "importance sampling", found.log_total, checks, [note], modes[0]
    )


def _by_chains(
    target: Target, modes: list[Mode], wanted: int, rng: np.random.Generator, is_proper: bool
) -> Integration:
    points, logs, metric, checks = run_chains(target, modes, wanted, rng)
    log_total = np.nan
    if is_proper:
        step, copies = -(-logs.size // _MOST_BRIDGED), target.symmetry.log_copies if target.symmetry else 0.0
        log_total, checks["evidence_error"] = bridge_sampling(
            partial(_in_one_region, target), points[:, ::step], logs[:, ::step] + copies, metric, rng
        )
    note = (
        f"Approximate: {len(points)} chains, R-hat {checks['r_hat']:.3f}, at least {checks['effective_draws']:,.0f} "
        f"effective draws in the bulk and {checks['tail_effective_draws']:,.0f} in the tails, and no divergences."
    )
    rule = WeightedDraws(points.reshape(logs.size, -1), np.full(logs.size, 1 / logs.size))
    return Integration(rule, "Hamiltonian Monte Carlo", log_total, checks, [note], modes[0])


def integrate(target: Target, effort: Effort, is_proper: bool = True) -> Integration:
    """Only a prior that `is_proper` makes the total worth any work of its own."""
    with one_blas_thread(target.has_small_matrices):
        modes, rng = target.peaks(), effort.rng()
        affordable = min(_QUICK / max(target.cost, 1), _MOST_NUMBERS / len(modes[0].point))
        wanted = int(np.clip(np.inf if target.is_precise else affordable, 2 * _LEAST_EFFECTIVE, _MOST_EFFECTIVE))
        wanted, of_chains = effort.draws or wanted, effort.draws or _LEAST_EFFECTIVE
        if found := _by_quadrature(target, modes) or _by_importance(target, modes, wanted, rng):
            return found
        if target.symmetry or not target.has_power_tails:
            return _by_chains(target, modes, of_chains, rng, is_proper)
        near = Compressed(target, modes[0])
        found = _by_importance(near, near.peaks(), wanted, rng) or _by_chains(
            near, near.peaks(), of_chains, rng, is_proper
        )
        return found._replace(rule=WeightedDraws(near.outer(found.rule.points), found.rule.weights), peak=modes[0])
