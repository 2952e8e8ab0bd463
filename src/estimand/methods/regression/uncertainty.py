"""Intervals beyond Wald's, and goodness of fit, for any result that gives its likelihood and can be refitted."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
from scipy import special

from estimand.data.sample import rescaled
from estimand.data.weights import Weighting
from estimand.errors import DataError, EstimationError
from estimand.families.constraints import Constraint, real
from estimand.families.normal import Normal
from estimand.methods.regression.estimates import Estimates, Likelihood, critical
from estimand.methods.regression.priors import JEFFREYS
from estimand.numerics.seeds import own_rng
from estimand.numerics.solution import Taylor
from estimand.numerics.triangle import root_of
from estimand.numerics.types import Array, Seed
from estimand.progress import progress
from estimand.results.fit import Fit
from estimand.results.gof import STATISTICS
from estimand.results.intervals import ConfidenceIntervals, check_replicates, chi_square_fall, failure_notes
from estimand.results.misfit import Misfit
from estimand.results.sandwich import Sandwich
from estimand.results.simulated_tests import GoodnessOfFit, simulated_pvalue
from estimand.results.surface import Linear, Surface

# The null distribution of a misfit has settled by this many observations, or this many for each coefficient.
_ENOUGH_ROWS, _ENOUGH_EACH = 2000, 100


class Questions(Fit):
    """`es.fit`'s intervals, where what users ask about is a dict of estimates. They widen as Student's t does."""

    def __init__(self, fit: Estimates, level: float, method: str) -> None:
        self._fit, self._is_profile, self._z = fit, method == "profile" and not fit._is_exact, critical(level, fit.df)
        self._widening, self.dist = self._z / critical(level, np.inf), fit._named()
        # The percentiles of refits are as narrow as Normal ones.
        self.level = level if method in ("wald", "profile") else min(float(special.erf(self._z / 2**0.5)), 1 - 1e-9)

    @property
    def _estimated(self) -> Any:
        return self._fit._names

    def _parameter(self, dist: Any, name: str) -> Any:
        return dist[name]

    def _parameter_scale(self, name: str) -> Constraint:
        return real

    def profile_ends(self) -> ConfidenceIntervals:
        """Each estimate is linear in the surface's coordinates, which spares the search its differences."""
        surface, found, centre = self._surface, ConfidenceIntervals(), self._likelihood.named(self._likelihood.point)
        moved, bare = list(map(surface.dist, np.eye(len(surface.point)))), replace(surface, dist=np.asarray)
        for name in self._estimated:
            value, slopes = centre[name], np.array([own[name] for own in moved]) - centre[name]
            effect = 1.0 if self._sandwich is None else self._sandwich.design_effect(itemgetter(name))
            down, up = (bare.furthest(Linear(s * slopes), effect * chi_square_fall(self.level)) for s in (-1, 1))
            found[name] = float(value - down), float(value + up)
        return found

    def _refitted(self, rng: np.random.Generator, resample: bool) -> Estimates:
        found = self._fit._resampled(rng) if resample else self._fit._simulated(rng)
        if list(found._names) != list(self._fit._names):
            raise EstimationError("a coefficient is not determined")
        return found

    def _refit(self, rng: np.random.Generator, resample: bool) -> Any:
        found = self._refitted(rng, resample)
        return found._other_estimates() | found._named()

    @cached_property
    def _likelihood(self) -> Likelihood:
        return self._fit._likelihood() if self._is_profile else self._fit._approximation()

    @cached_property
    def _sandwich(self) -> Sandwich | None:
        if not self._is_profile or self._likelihood.sandwich is None:
            return None
        to_steps = np.linalg.inv(self._surface.axes @ root_of(self._likelihood.cov))
        return Sandwich(self._surface.neighbours(), to_steps.T @ self._likelihood.sandwich @ to_steps)

    @cached_property
    def _surface(self) -> Surface:
        """In steps of one standard error, along which Wald's log-likelihood is a plain parabola."""
        objective, point, cov, named, _ = self._likelihood
        axes = root_of(cov) * self._widening

        def along(steps: Array) -> Taylor:
            if not self._is_profile:
                return -0.5 * steps @ steps, -steps, -np.eye(len(steps))
            value, gradient, hessian = (part / self._widening**2 for part in objective(point + steps @ axes))
            return value, axes @ gradient, axes @ hessian @ axes.T

        # Where the classes are separated, Jeffreys' prior alone shapes the region, which then has several arms.
        has_arms = self._is_profile and self._fit.prior == JEFFREYS
        origin = np.zeros(len(axes))
        return Surface(along, lambda steps: named(point + steps @ axes), origin, self._fit.n, has_arms=has_arms)


def goodness_of_fit(fit: Estimates, statistic: str, replicates: int, seed: Seed) -> GoodnessOfFit:
    if statistic not in STATISTICS:
        raise ValueError(f"statistic must be one of {', '.join(STATISTICS)}, not {statistic!r}")
    check_replicates(replicates)
    (name, measure, power), rng = STATISTICS[statistic], own_rng(seed)
    most = max(_ENOUGH_ROWS, _ENOUGH_EACH * fit.n_params)

    def misfit(found: Estimates) -> tuple[Misfit, float]:
        """Also the effective number of scores."""
        scores = found._normal_scores()
        weighting = Weighting.of(scores.frequencies)
        return Misfit(
            Normal(0, 1), scores if scores.weights is None else rescaled(weighting.scale, scores), None
        ), weighting.n

    def nulls(advance: Callable[[int], Any]) -> Iterator[Array]:
        for _ in range(replicates):
            try:
                found, size = misfit(fit._simulated(rng, most))
                yield np.array([measure(found) * size**power])
            except (DataError, EstimationError):
                yield np.array([np.nan])
            advance(1)

    observed, n = misfit(fit)
    with progress(replicates, "goodness of fit") as advance:
        pvalue, total, failed = simulated_pvalue(float(measure(observed)) * n**power, nulls(advance))
    method, notes = f"{total - failed} simulated data sets, each refitted", failure_notes(failed, total)
    distance = float(observed.kolmogorov())
    return GoodnessOfFit(name, float(measure(observed)), pvalue, method, None, notes, failed, distance)
