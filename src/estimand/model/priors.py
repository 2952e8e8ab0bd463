"""A distribution in a parameter's place is its prior, cut to the parameter's range and renormalised."""

import functools
from typing import NamedTuple

import numpy as np

from estimand.families.base import Distribution
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.numerics.types import Value


class Prior(NamedTuple):
    dist: Family
    constraint: Constraint  # where both the prior and the parameter allow
    log_mass: float  # of `dist` within it
    period: float | None = None  # of a parameter on a circle, whose prior is on a line

    def logpdf(self, value: Value) -> Value:
        if self.period is not None:
            value = value + self.period * np.rint((self.dist.median - value) / self.period)
        return self.dist.logpdf(value) - self.log_mass

    def quantile(self, q: Value) -> Value:
        return self.dist.quantile_within(q, self.constraint.low, self.constraint.high)

    @property
    def kinks(self) -> list[float]:
        return [getattr(self.dist, name) for name, p in self.dist.declared.items() if p.irregular == "kink"]


@functools.lru_cache(maxsize=256)
def cut_prior(dist: Distribution, allowed: Constraint, name: str) -> Prior:
    if not isinstance(dist, Family) or dist.support.whole or dist.holes or dist.batch_shape:
        raise ValueError(
            f"the prior on {name} must be one continuous distribution with all its parameters, not {dist!r}; "
            "a discrete one is for es.posterior of one family"
        )
    with np.errstate(all="ignore"):
        low, high = (-np.inf, np.inf) if dist.circular else map(float, dist.support_ends())
        if (low, high) == (-np.inf, np.inf) and not allowed.bounded:
            return Prior(dist, allowed, 0.0)
        narrower = low > allowed.low or high < allowed.high
        low, high = max(low, allowed.low), min(high, allowed.high)
        log_mass = float(dist.log_between(*np.array([low, high, high - low]))) if low < high else -np.inf
    if not log_mass > -np.inf:
        raise ValueError(f"the prior {dist!r} lies wholly outside the range of {name}, which must be {allowed}")
    return Prior(dist, Constraint(low, high, closed=True) if narrower else allowed, log_mass)


def priors_of(model: Distribution) -> dict[str, Prior]:
    if model.formulas:
        raise TypeError(f"{model!r} has a formula, so it is a model for es.regress")
    constraints, title = model.spelling.constraints, type(model).__name__
    if counted := [name for name in model.priors if name not in constraints]:
        raise ValueError(
            f"{title}'s {counted[0]} is a whole number, so its prior must be discrete, and is for es.posterior"
        )
    priors = {name: cut_prior(dist, constraints[name], f"{title}'s {name}") for name, dist in model.priors.items()}
    if getattr(model, "circular", False) and "mean" in priors and not priors["mean"].dist.circular:
        priors["mean"] = priors["mean"]._replace(period=float(np.mean(model.given["period"])))
    return priors
