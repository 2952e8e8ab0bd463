"""The ranges of a univariate model's holes, as its priors and the data cut them, and the prior over those."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from estimand.bayes.errors import improper
from estimand.engine.stacked_priors import StackedPriors
from estimand.families.constraints import Constraint
from estimand.families.exponential import information_of
from estimand.families.multivariate.wishart import NormalGamma
from estimand.model.chart import Chart
from estimand.model.holes import own_name
from estimand.model.priors import priors_of
from estimand.numerics.hamiltonian import Gradient
from estimand.numerics.quadrature import log_sum
from estimand.numerics.types import Array, Value

LogPrior = Callable[[Mapping[str, Array]], Value]
# Each way to spell the spread, as a power of the precision.
POWERS = {"precision": 1.0, "variance": -1.0, "sd": -0.5}
# Nearer to zero, floats begin to lose their digits.
_TINY = 1e-300


def _noninformative(model: Any, prior: str, bare: list[str]) -> LogPrior:
    constraints, title = model.spelling.constraints, type(model).__name__
    for limit in model.limits:
        if prior == "flat" and constraints.keys() - limit.carries.keys() <= set(bare):
            raise improper(f"{title}'s likelihood levels off towards another family, and a flat prior does not fall")
    if prior == "flat":
        return lambda values: 0.0
    if known := model.jeffreys(bare):
        return known
    if (information := information_of(model, bare)) is None:
        shapes = " and ".join([name for name in bare if name not in model.locations + model.scales] or bare)
        raise ValueError(
            "Jeffreys' prior is for what is known to be a location, a scale or an exponential family. Elsewhere it "
            "can leave the posterior improper with any amount of data, as it does a GEV's; "
            f"give {title}'s {shapes} a proper prior"
        )

    def log_prior(values: Mapping[str, Array]) -> Array:
        sign, log_det = np.linalg.slogdet(information(list(values.values())))
        return np.where(sign > 0, log_det / 2, np.nan)

    return log_prior


class PriorSpace:
    """The range of each hole, and the prior over them."""

    def __init__(self, model: Any, prior: Any, ends: tuple[float, float], guess: Mapping[str, Value]) -> None:
        self.model, self.priors, self._prior = model, priors_of(model), prior
        # The holes that are places on a circle.
        self._angles = [name for name in model.holes if model.circular and own_name(name) == "mean"]
        self._period = next((value for name, value in model.given.items() if own_name(name) == "period"), np.nan)
        self.ranges = {name: self._range(name, ends, guess) for name in model.holes}

    @cached_property
    def chart(self) -> Chart:
        return Chart(self.ranges)

    @cached_property
    def _rest(self) -> LogPrior:
        """The prior that was given for the holes that have none of their own."""
        model, prior = self.model, self._prior
        if prior is None:
            return lambda values: 0.0
        if not isinstance(prior, NormalGamma):
            return _noninformative(model, prior, [name for name in model.holes if name not in self.priors])
        name = model.holes[1]
        power = 1 / POWERS[name]
        return lambda v: prior.logpdf(v["mean"], v[name] ** power) + np.log(abs(power) * v[name] ** (power - 1))

    def __getstate__(self) -> dict[str, Any]:
        """Once it has been integrated, only its coordinates are needed."""
        return {"ranges": self.ranges}

    def _is_edge(self, name: str) -> bool:
        return name in self.model.declared and self.model.declared[name].irregular == "edge"

    def _range(self, name: str, ends: tuple[float, float], guess: Mapping[str, Value]) -> Constraint:
        model, prior = self.model, self.priors.get(name)
        if name in self._angles:
            if prior and prior.constraint.high - prior.constraint.low < self._period:
                return Constraint(prior.constraint.low, prior.constraint.high)
            return Constraint(guess[name] - self._period / 2, guess[name] + self._period / 2)
        allowed = prior.constraint if prior else model.spelling.constraints[name]
        low, high = allowed.low, allowed.high
        if prior and prior.dist.circular:
            low, high = max(low, 0.0), min(high, prior.dist.support_ends()[1])
        if self._is_edge(name):
            # The data cuts an edge's range, and with the cut as its end the density has no cliff.
            is_low = np.all(model.filled(dict.fromkeys(model.holes, np.nan) | {name: 1.0}).support_ends()[0] == 1.0)
            low, high = (low, min(high, ends[0])) if is_low else (max(low, ends[1]), high)
        if not low < high:
            raise ValueError(f"the prior on {name} allows no value that gives every row a chance")
        return Constraint(low, high)

    def values(self, points: Array) -> dict[str, Array]:
        return self.chart.values(points.T)

    def points(self, values: Mapping[str, Array], room: float) -> Array:
        """A value that is not strictly inside its range is moved in: an edge by `room`, others by the end's size."""
        for name in self._angles:
            low = self.ranges[name].low
            values = {**values, name: low + (values[name] - low) % self._period}
        points = self.chart.point(values).T
        inside = []
        for name, allowed in self.ranges.items():
            end, inward = (allowed.low, 1) if np.isinf(allowed.high) else (allowed.high, -1)
            inside.append(allowed.to_real(end + inward * (room if room and self._is_edge(name) else abs(end))))
        return np.where(np.isfinite(points), points, np.nan_to_num(inside, posinf=0.0, neginf=0.0))

    def traced_prior(self) -> Gradient | None:
        """`log_prior` with its gradient, where each hole has a prior of its own, on a line."""
        if self._prior is not None or self._angles:
            return None
        cut = {name: prior._replace(constraint=self.ranges[name]) for name, prior in self.priors.items()}
        priors = StackedPriors(self.ranges, cut)
        return lambda points: priors.posterior(lambda values, _: (0.0, np.zeros(values.shape)), points, True)

    def log_prior(self, points: Array, values: Mapping[str, Array]) -> Array:
        """With the Jacobian. NaN where a value is too close to the end of its range for floats."""
        total = self._rest(values) + self.chart.log_jacobian(points.T)
        for name, allowed in self.ranges.items():
            value, prior = values[name], self.priors.get(name)
            if prior and name in self._angles and not prior.dist.circular:
                first, last = (prior.quantile(np.array([1e-9, 1 - 1e-9])) - allowed.low) // self._period
                turns = np.unique(np.rint(np.linspace(first - 1, last + 1, 400)))
                share = max((last - first + 3) / len(turns), 1.0)
                total = total + log_sum(prior.dist.logpdf(value + self._period * turns[:, None])) + np.log(share)
            elif prior:
                total = total + prior.logpdf(value)
            is_inside = (value > allowed.low + _TINY) & (value < allowed.high)
            if self._is_edge(name):
                # The rows are still possible once an edge has been rounded onto the nearest of them.
                is_inside |= np.isfinite(value) & (abs(value) > _TINY)
            total = np.where(is_inside, total, np.nan)
        return total
