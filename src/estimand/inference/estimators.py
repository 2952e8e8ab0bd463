"""Estimators other than maximum likelihood: bias-corrected, and the method of moments."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.rows import Rows
from estimand.data.statistics import MOMENTS
from estimand.errors import DataError, NoEstimateError
from estimand.families import numerical
from estimand.families.family import Family
from estimand.inference.checks import check_spread, check_support
from estimand.inference.gof import GoodnessOfFit
from estimand.inference.intervals import ConfidenceIntervals, failure_notes
from estimand.inference.likelihood import Likelihood, Problem, log_likelihood
from estimand.inference.result import Estimate, Fit, Part
from estimand.inference.solve import solve
from estimand.inference.starts import informed_starts, trial_starts
from estimand.inference.univariate import FamilyFit
from estimand.numerics.types import Array

_BIAS_REPLICATES = 2000
_ORDERS = 4


class OtherFit(Fit):
    """Estimates by another method. Intervals and tests belong to the likelihood, so they are those of its fit."""

    def __init__(self, problem: Problem, dist: Family, cov: Array, method: str, notes: Sequence[str] = ()) -> None:
        self._problem, self.model, self.dist, self.cov, self.method = problem, problem.model, dist, cov, method
        self.n, self.n_missing, self.n_params = problem.n, problem.sample.extent.missing, len(self.model._holes)
        self.loglik = float(problem.sample.fold(lambda rows: log_likelihood(dist, rows, problem.lattice), np.add))
        self.notes = list(notes)
        if self.loglik == -np.inf:
            self.notes.append("Some of the data is impossible under these estimates.")

    @cached_property
    def _by_likelihood(self) -> FamilyFit:
        with np.errstate(all="ignore"):
            return FamilyFit(self.model, solve(self._problem))

    def confint(self, *args: Any, **options: Any) -> ConfidenceIntervals:
        return self._by_likelihood.confint(*args, **options)

    def estimate(self, function: Any, *args: Any, **options: Any) -> Estimate:
        found = self._by_likelihood.estimate(function, *args, **options)
        return Estimate(**vars(found) | {"value": function(self.dist)})

    def gof(self, *args: Any, **options: Any) -> GoodnessOfFit:
        return self._by_likelihood.gof(*args, **options)

    def _parts(self) -> list[Part]:
        return [self._title(), self._estimate_table(), *self._closing_parts()]


def by_other_method(problem: Problem, method: str) -> Any:
    if method not in ("unbiased", "moments"):
        raise ValueError(f'method must be "mle", "unbiased" or "moments", not {method!r}')
    if problem.priors:
        raise ValueError(f'method="{method}" takes no priors; a prior is a bias that you choose')
    if not problem.model._holes:
        return FamilyFit(problem.model, solve(problem))
    return _unbiased(problem) if method == "unbiased" else _moments(problem)


def is_complete(problem: Problem) -> bool:
    """Whether every value was seen exactly, with nothing cut off."""
    return (
        problem.sample.plain
        and problem.sample.source.window is None
        and (problem.lattice is None or problem.lattice.discrete)
    )


def _unbiased(problem: Problem) -> OtherFit:
    model, title = problem.model, type(problem.model).__name__
    fit = FamilyFit(model, solve(problem))
    if fit.at_limit:
        raise NoEstimateError(f"{title} has no unbiased estimate here. {fit.notes[0]}")
    exact = model._unbiased(fit.dist, np.float64(problem.n)) if is_complete(problem) else None
    corrected, notes = (exact, ()) if exact is not None else _bootstrap_corrected(fit)
    values = fit.dist._given | corrected
    if not all(model._spelling.constraints[name].contains(values[name]) for name in model._holes):
        raise NoEstimateError(f"there are too few observations for an unbiased estimate of {title}")
    ratios = [
        values[name] / fit.dist._given[name]
        if name in corrected and model._spelling.constraints[name].low == 0
        else 1.0
        for name in model._holes
    ]
    method = "the unbiased estimator" if exact is not None else "maximum likelihood with a bootstrap bias correction"
    return OtherFit(problem, model._completed(values), fit.cov * np.outer(ratios, ratios), method, [*fit.notes, *notes])


def _bootstrap_corrected(fit: FamilyFit) -> tuple[dict[str, Any], tuple[str, ...]]:
    sets = fit._replicates(_BIAS_REPLICATES, np.random.default_rng(0), resample=False)
    notes, corrected = failure_notes(sets.failed, _BIAS_REPLICATES), {}
    assert sets.scores is not None
    # The scores have mean zero and explain most of the scatter, so regressing on them sharpens the mean.
    usable = not sets.failed and np.isfinite(sets.scores).all()
    predictors = np.c_[np.ones(len(sets.scores)), sets.scores / sets.scores.std(axis=0)][:, : None if usable else 1]
    for name, draws in sets.params.items():
        value, allowed = fit.params[name], fit.model._spelling.constraints[name]
        bias = np.linalg.lstsq(predictors, draws - value)[0][0]
        if not abs(bias) <= 3 * (np.subtract(*np.quantile(draws, [0.9, 0.1])) or np.inf):
            raise NoEstimateError(
                f"the estimate of {name} has no finite mean with this much data, so its bias cannot be removed"
            )
        corrected[name] = value * value / (value + bias) if (allowed.low, allowed.high) == (0, np.inf) else value - bias
    return corrected, notes


def _moments(problem: Problem) -> Any:
    """Match the lowest moments that tell the holes apart."""
    from scipy.optimize import least_squares

    model, title = problem.model, type(problem.model).__name__
    if not is_complete(problem):
        raise DataError("the method of moments needs exact values: not censored, truncated, rounded or held row by row")
    if model.circular:
        fit = FamilyFit(model, solve(problem))
        return OtherFit(problem, fit.dist, fit.cov, "the method of trigonometric moments")
    check_support(problem)
    check_spread(problem)
    likelihood = Likelihood(problem)
    mean, sd, powers = _standardised_powers(problem)

    def gaps(point: Array, orders: Sequence[int]) -> Array:
        member = likelihood.member(point)
        centre, variance = (member.mean - mean) / sd, member.variance / sd**2
        found = {1: centre, 2: variance - powers[2]}
        for order in orders:
            if order > 2:
                found[order] = numerical.expect(member, lambda m, x: ((x - m.mean) / sd) ** order) - powers[order]  # noqa: B023
        return np.array([found[order] for order in orders], float)

    for start in _moment_starts(problem):
        origin = likelihood.chart.coordinates(start)
        unit = np.where(
            np.isfinite(likelihood.chart.reach),
            1.0,
            [1.0 if name == "shape" else sd for name in likelihood.chart.constraints],
        )
        orders = _telling_orders(lambda shift, orders: gaps(origin + unit * shift, orders), len(origin))  # noqa: B023
        if orders is None:
            continue
        found = least_squares(
            lambda shift: gaps(origin + unit * shift, orders),
            0 * origin,
            "3-point",
            xtol=1e-14,
            ftol=1e-14,
            gtol=1e-14,
            max_nfev=60,
        )
        if np.abs(found.fun).max() < 1e-7 and np.linalg.cond(found.jac) < 1e10:
            point = origin + unit * found.x
            slopes = np.reshape(likelihood.chart.jacobian.bind(*likelihood.held.values())(point), (len(point), -1))
            influence = slopes * unit @ np.linalg.inv(found.jac)
            return OtherFit(
                problem,
                likelihood.dist(point),
                influence @ _moment_cov(powers, orders) @ influence.T / problem.n,
                "the method of moments",
            )
    raise NoEstimateError(f"no {title} has the moments of this data")


def _standardised_powers(problem: Problem) -> tuple[float, float, Array]:
    """The mean, the standard deviation, and the means of the standardised values' powers from 0 up."""
    n, centre, variance = MOMENTS.over(problem.sample)
    sd = np.sqrt(variance) or abs(centre) or 1.0

    def sums(rows: Rows) -> Array:
        return rows.frequencies @ np.vander((rows.x - centre) / sd, 2 * _ORDERS + 1, increasing=True)

    return centre, sd, problem.sample.fold(sums, np.add) / n


def _moment_starts(problem: Problem) -> Any:
    """The usual starts, then each of them with a parameter enlarged, since heavy tails have no moments."""
    model = problem.model
    starts = [*informed_starts(problem)] or [*trial_starts(problem)]
    yield from starts
    for start in starts:
        values = start._spelled(model._spelling)
        for name in model._holes:
            yield from (model._completed(values | {name: np.float64(value)}) for value in (10.0, 0.1))


def _telling_orders(gaps: Any, size: int) -> list[int] | None:
    orders: list[int] = []
    slopes = np.empty((0, size))
    for order in range(1, _ORDERS + 1):
        row = np.array([(gaps(step, [order]) - gaps(-step, [order]))[0] for step in 1e-4 * np.eye(size)]) / 2e-4
        if not np.isfinite(row).all():
            return None
        if np.linalg.matrix_rank(np.vstack([slopes, row]), 1e-5) > len(orders):
            orders, slopes = [*orders, order], np.vstack([slopes, row])
        if len(orders) == size:
            return orders
    return None


def _moment_cov(powers: Array, orders: Sequence[int]) -> Array:
    """The covariance of one row's influence on the mean and the central moments."""
    polynomials = np.zeros((len(orders), _ORDERS + 1))
    for row, order in zip(polynomials, orders, strict=True):
        row[order], row[0] = 1.0, -powers[order]
        row[1] -= order * powers[order - 1] * (order > 1)
    return polynomials @ powers[np.add.outer(*2 * [np.arange(_ORDERS + 1)])] @ polynomials.T
