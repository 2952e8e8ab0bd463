"""Independent priors on the numbers of a chart, with their gradients, at many points at once."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from estimand.engine.programs import TRACING_ERRORS
from estimand.engine.slopes import log_density_program, prior_slopes
from estimand.families.constraints import Constraint
from estimand.model.chart import Chart
from estimand.model.priors import Prior
from estimand.numerics.derivatives import Differentiator
from estimand.numerics.expression import Graph
from estimand.numerics.program import Program
from estimand.numerics.types import Array, Value

# From values in rows, and whether slopes are wanted, to log-likelihoods and any slopes.
StackedLoglik = Callable[[Array, bool], tuple[Value, Any]]


@functools.lru_cache(maxsize=64)
def _mapping(allowed: Constraint) -> Callable[[Any], list[Value]]:
    """From a coordinate to the value and the log of its stretch, each with its slope."""
    u = Graph().input(free=True, rows=True)
    derive, value, stretch = Differentiator(u), allowed.from_real(u), allowed.log_stretch(u)
    return Program([], [u], [value, derive(value), stretch, derive(stretch)]).bind()


def _densities(priors: Mapping[int, Prior]) -> list[tuple[list[int], Callable[[Any], list[Value]]]]:
    """Priors of one family are one program, with a column for each."""
    alike, found = dict[Any, list[int]](), []
    for place, prior in priors.items():
        alike.setdefault((type(prior.dist), prior.dist.spelling, tuple(prior.dist.given)), []).append(place)
    for kind, places in alike.items():
        try:
            given = np.array([[*priors[place].dist.given.values()] for place in places], float).T
            found.append((places, log_density_program(*kind, 1).bind(*given)))
        except TRACING_ERRORS:
            found += [([place], functools.partial(_alone, priors[place])) for place in places]
    return found


def _alone(prior: Prior, values: Sequence[Array]) -> list[Value]:
    return prior_slopes(prior)(values[0])[:2]


class StackedPriors:
    """A number without a prior is flat in its coordinate.

    `averages` replaces some numbers, for their priors, by themselves plus multiples of others, as when an intercept's
    prior is for the average row. That has no Jacobian.
    """

    def __init__(
        self, ranges: Mapping[str, Constraint], priors: Mapping[str, Prior], averages: Mapping[str, Array] | None = None
    ) -> None:
        ranges = {name: priors[name].constraint if name in priors else own for name, own in ranges.items()}
        self.chart, names = Chart({name: Constraint(own.low, own.high) for name, own in ranges.items()}), list(ranges)
        alike = dict[Any, list[int]]()
        for place, (name, allowed) in enumerate(self.chart.holes.items()):
            if allowed.bounded:
                alike.setdefault((allowed, name in priors), []).append(place)
        self._bounded = [(places, _mapping(allowed), has_prior) for (allowed, has_prior), places in alike.items()]
        self._densities = _densities({names.index(name): prior for name, prior in priors.items()})
        self._log_mass = sum(prior.log_mass for prior in priors.values())
        self._averages = [(names.index(name), weights) for name, weights in (averages or {}).items()]

    def _log_prior(self, values: Array) -> tuple[Array, Array]:
        logs, slopes, judged = np.full(len(values), -self._log_mass), np.zeros(values.shape), values.copy()
        for place, weights in self._averages:
            judged[:, place] = values[:, : len(weights)] @ weights
        for places, density in self._densities:
            own, slopes[:, places] = density([judged[:, places]])
            logs = logs + (own + np.zeros((1, len(places)))).sum(axis=1)
        for place, weights in self._averages:
            own, slopes[:, place] = slopes[:, place, None] * weights, 0.0
            slopes[:, : len(weights)] += own
        return logs, slopes

    def posterior(self, loglik: StackedLoglik, points: Array, with_slopes: bool) -> tuple[Array, Any]:
        """The log density of the coordinates. Any beyond the chart's go to `loglik` as they are."""
        values, size = points.copy(), self.chart.size
        mapped = [(places, mapping([points[:, places]]), has_prior) for places, mapping, has_prior in self._bounded]
        for places, own, _ in mapped:
            values[:, places] = own[0]
        (logs, slopes), (prior, pull) = loglik(values, with_slopes), self._log_prior(values[:, :size])
        logs = logs + prior + sum(own[2].sum(axis=1) for _, own, has_prior in mapped if has_prior)
        if with_slopes:
            slopes[:, :size] += pull
            for places, own, has_prior in mapped:
                slopes[:, places] = slopes[:, places] * own[1] + has_prior * own[3]
        return np.where(logs == np.inf, np.nan, logs), slopes

    def start(self, values: Array, axes: Array, priors: Mapping[str, Prior]) -> tuple[Array, Array]:
        """A point and its axes, from values and theirs. A value that is out of range starts at its prior's median."""
        point, stretch = np.empty((2, self.chart.size))
        for place, (name, allowed) in enumerate(self.chart.holes.items()):
            assert isinstance(allowed, Constraint)
            value = values[place] if allowed.contains(values[place]) else priors[name].quantile(0.5)
            point[place] = allowed.to_real(value)
            # A coordinate without units is never so uncertain that a first step should leave it far behind.
            stretch[place] = max(
                np.exp(allowed.log_stretch(point[place])), allowed.bounded * np.linalg.norm(axes[place])
            )
        return point, axes / stretch[:, None]
