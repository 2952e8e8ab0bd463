"""One step of stochastic approximation, for a family or a mixture.

A step is implicit: it refits the model to the new rows, together with stand-ins for the past that follow the current
estimate. To first order that adds the step size times the score over the information, but it cannot overshoot.
"""

from typing import Any

import numpy as np
from scipy import special

from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.weights import FrequencyWeights
from estimand.engine.likelihood import Problem
from estimand.engine.solution import FamilySolution
from estimand.engine.solve import solve
from estimand.engine.together import is_parametric
from estimand.families.family import Family
from estimand.families.mixture import Mixture
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.methods.fit import fit_model
from estimand.methods.vectors.batches import sigma_points
from estimand.tasks.streams.buffer import joined

# The weights are scaled to add up to this, so that the search's tolerance is far below the size of a step.
TOTAL = 1e6
# For the trapezoid rule in normal scores, which is then exact to rounding for smooth functions.
_NODES = 65
_MOST_COUNTS = 4096
# The share of one row's weight that may lie beyond the last stand-in.
_BEYOND = 0.005
_TIED = {"sd", "variance", "sdlog", "cov"}


def stand_ins(dist: Any, weight: float) -> Rows:
    """Weighted rows whose averages are those of `dist`."""
    if isinstance(dist, MultivariateNormal):
        points, weights = sigma_points(dist)
        return Rows(points.T, weights=weight * weights)
    if dist.circular:
        x = (dist.mean + np.arange(-64, 64) * min(dist.period / 128, dist.sd / 4)) % dist.period
        shares = dist.pdf(x)
    elif dist.support.whole and np.ptp(ends := dist.quantile(special.ndtr([-8, 8]))) < _MOST_COUNTS:
        x = np.arange(ends[0], ends[1] + 1)
        shares = dist.pdf(x)
    else:
        scores = np.linspace(-8, 8, _MOST_COUNTS if dist.support.whole else _NODES)
        x, shares = dist.quantile(special.ndtr(scores)), np.exp(-(scores**2) / 2)
    inside = dist.support.contains(x) & (shares > 0)
    return Rows(x[inside], weights=weight * shares[inside] / shares[inside].sum())


def family_step(model: Family, current: Family | None, kept: float, rows: Rows | None) -> FamilySolution:
    """`kept` and the weights of `rows` add up to one."""
    past = stand_ins(current, kept) if kept else None
    if past and rows and current and not model.circular and model.support.high == np.inf > current.quantile(1.0):
        # An estimated upper end can never pass a stand-in, so they stop about where the rows that they replace did.
        past.x = np.minimum(past.x, current.quantile(1 - _BEYOND * rows.frequencies.max()))
    rows = joined([block for block in (past, rows) if block])
    solution = solve(Problem(model, Sample(Rows(rows.x, weights=rows.frequencies * TOTAL))), current)
    # Close to a limit, the model's own last member stands for it.
    return FamilySolution.at(solution.approach) if solution.approach else solution


def check_mixture(model: Any) -> None:
    parts = model.components
    if isinstance(model.k, tuple) or model.priors or any(part.priors for part in parts):
        raise ValueError("online EM needs one k, and no priors")
    if not all(
        isinstance(part, MultivariateNormal) or (isinstance(part, Family) and is_smooth(part)) for part in parts
    ):
        raise TypeError("online EM is for MultivariateNormal components, and univariate ones with no edge or kink")
    if set(model.tied) - _TIED:
        raise ValueError(f"online EM can tie {', '.join(sorted(_TIED))}, but not {', '.join(model.tied)}")


def is_smooth(model: Family) -> bool:
    return is_parametric(model) and not any(
        model.declared[name].irregular for name in model.holes if name in model.declared
    )


def _component_step(model: Any, current: Any, past: float, rows: Rows) -> Any:
    if not model.holes:
        return current
    total = past + rows.frequencies.sum()
    rows = Rows(rows.x, weights=rows.frequencies / total)
    if not isinstance(model, MultivariateNormal):
        return family_step(model, current, past / total, rows).dist
    rows = joined([stand_ins(current, past / total), rows])
    return fit_model(
        model.replace(names=None), rows.x.T, weights=FrequencyWeights(rows.frequencies * TOTAL)
    ).dist.replace(names=current.names)


def mixture_step(model: Any, current: Any, kept: float, rows: Rows) -> Any:
    """Share the rows among the components as they stand, and then move each one."""
    shares = np.nan_to_num(current.responsibilities(rows.x.T).T) * rows.frequencies
    past = kept * current.weights
    parts = [
        _component_step(part, now, before, Rows(rows.x, weights=own)) if own.any() else now
        for part, now, before, own in zip(model.components, current.components, past, shares, strict=True)
    ]
    totals = past + shares.sum(axis=1)
    totals /= totals.sum()
    for name in model.tied:
        power = 2 if name.startswith("sd") else 1
        pooled = np.tensordot(totals, [part.given[name] ** power for part in parts], 1) ** (1 / power)
        parts = [part.replace(**{name: pooled}) for part in parts]
    return Mixture(parts, totals if "weights" in model.holes else current.weights)
