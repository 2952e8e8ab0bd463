"""A regression's fitted distribution at given covariates, and intervals for any question about it."""

import dataclasses
import functools
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import block_diag

from estimand.families import numerical
from estimand.families.categorical import Categorical
from estimand.methods.regression.basis import constant
from estimand.methods.regression.diagnostics import robust_cov
from estimand.methods.regression.estimates import Likelihood, quiet
from estimand.methods.regression.general import General, softmax
from estimand.methods.regression.inputs import NewRows
from estimand.methods.regression.objective import Objective, Predictors
from estimand.methods.regression.priors import Priors, penalty_of
from estimand.methods.regression.solution import GLMSolution, Solution
from estimand.methods.regression.uncertainty import Questions
from estimand.model import holes
from estimand.numerics.types import Array, Seed
from estimand.results.intervals import check_interval_options
from estimand.results.result import Estimate, Heading, Part, Result, Table, count

if TYPE_CHECKING:
    from estimand.methods.regression.result import Regression

_MOST_SHOWN = 10
# The step in a dispersion's logarithm across which its score is taken.
_STEP = 1e-4


def _lacks_others(solution: Solution) -> bool:
    """Whether its point has only the coefficients, although other parameters were estimated."""
    return isinstance(solution, GLMSolution) and bool(solution.model.form.constants)


def _variance_of_other(solution: GLMSolution, n: float) -> float:
    """Of the coordinate of an exponential family's second parameter, which is uncorrelated with the coefficients."""
    form = solution.model.form
    (name,) = form.constants
    allowed, value = form.ranges[name], np.float64(solution.params[name])
    if solution.estimated_size is not None:
        return (
            float(
                (allowed.to_real(value * (1 + _STEP)) - allowed.to_real(value))
                / (value * _STEP)
                * solution.estimated_size[1]
            )
            ** 2
        )

    def member(step: float) -> Any:
        return form.family.unchecked(
            {form.centre: 1.0, name: allowed.from_real(allowed.to_real(value) + step)}, form.spelling
        )

    ahead, behind = member(_STEP), member(-_STEP)
    information = numerical.expect(
        member(0.0), lambda _, x: np.square((ahead.logpdf(x) - behind.logpdf(x)) / (2 * _STEP))
    )
    return float(1 / (n * information))


class Fitted(Result):
    """The result of `at`: the distribution of the response at some covariates, as it was estimated.

    Unlike `predictive`, it does not average over the uncertainty of the estimates. `estimate` allows for that.
    """

    def __init__(self, regression: "Regression", rows: NewRows, is_single: bool) -> None:
        self._regression, self._rows, self._is_single = regression, rows, is_single
        self._solution = solution = regression._solution
        self._predictors = solution.predictors.over(rows.designs)
        self._blocks, form = self._predictors.blocks(slice(0, rows.length)), solution.model.form
        others = [form.ranges[name].to_real(np.float64(solution.params[name])) for name in form.constants]
        self._point = np.r_[solution.point, others] if _lacks_others(solution) else solution.point

    def _at(self, point: Array) -> Any:
        model, rows = self._solution.model, self._rows
        etas = self._predictors.etas(self._blocks, point[: self._predictors.size], rows.offset)
        if model.form.family is Categorical:
            shares = np.exp(softmax(etas, rows.length)).T
            dists = [Categorical.unchecked({"probs": own, "levels": model.held["levels"]}) for own in shares]
            return dists[0] if self._is_single else dists
        others = model.held | model.form.constants_at(point) | dict.fromkeys(model.form.trials, rows.trials)
        etas = [np.broadcast_to(eta, rows.length) for eta in etas[: len(model.form.links)]]
        member = model.form.member(etas, others, rows.precision)
        return holes.nested(member.member_at((1,), 0) if self._is_single else member)

    @cached_property
    @quiet
    def dist(self) -> Any:
        """It has parameters for each row. For levels, it is a list with a `Categorical` for each row."""
        return self._at(self._point)

    @property
    def each(self) -> list[Any]:
        """Each row's own distribution."""
        if self._is_single or isinstance(self.dist, list):
            return [self.dist] if self._is_single else self.dist
        return [self.dist.member_at((self._rows.length,), row) for row in range(self._rows.length)]

    def _approximation(self) -> Likelihood:
        cov, solution = self._solution.cov, self._solution
        if _lacks_others(solution):
            cov = block_diag(cov, _variance_of_other(solution, self._regression.n))  # type: ignore[arg-type]
        return Likelihood(None, self._point, cov, self._at)

    def _likelihood(self) -> Likelihood:
        regression, solution = self._regression, self._solution
        if not _lacks_others(solution) or solution.joint is not None:
            return regression._likelihood()._replace(named=self._at)
        regression._check_in_memory("a profile over the dispersion")
        predictors = Predictors([*solution.predictors.bases, constant(len(solution.response.y))], ["", None])
        priors = None if regression.prior is None or isinstance(regression.prior, str) else Priors(regression.prior)
        objective = Objective(
            General(solution.model), predictors, solution.given, 1.0, penalty_of(solution.model, priors, predictors)
        )
        cov = np.linalg.inv(-objective(self._point)[2])
        joint = Solution(solution.model, objective.kernel, predictors, objective.response, self._point, cov, 0.0)
        return Likelihood(
            objective, self._point, cov, self._at, robust_cov(joint, "HC1", None) if regression._robust else None
        )

    @quiet
    def estimate(
        self,
        function: Callable[[Any], Any],
        level: float = 0.95,
        method: str = "wald",
        *,
        scale: str | None = None,
        replicates: int | None = None,
        seed: Seed = None,
    ) -> Estimate:
        """`function(dist)` with an interval that allows for every estimate: `estimate(lambda d: d.quantile(0.1))`.

        The other arguments are as for `Regression.estimate`.
        """
        check_interval_options(level, method, replicates, seed)
        self._regression._check_method(method)
        questions = _Answers(self, function, level, method)
        found = questions.estimate(
            lambda answer: answer.value, questions.level, method, scale=scale, replicates=replicates, seed=seed
        )
        return dataclasses.replace(found, level=level)

    def _parts(self) -> list[Part]:
        length = self._rows.length
        rows = [[row, f"{dist:.6g}"] for row, dist in enumerate(self.each[:_MOST_SHOWN])]
        hidden = [f"{count(length - _MOST_SHOWN)} more rows are not shown."] * (length > _MOST_SHOWN)
        return [
            Heading("The fitted distribution at the given covariates"),
            Table(["row", "distribution"], rows),
            *hidden,
        ]


class _Answer:
    """The distribution is made on first use, since a curve's function may fail far from the estimates."""

    def __init__(self, function: Callable[[Any], Any], dist: Callable[[], Any]) -> None:
        self._function, self._dist = function, dist

    @cached_property
    def value(self) -> Any:
        return self._function(self._dist())

    def __format__(self, digits: str) -> str:
        return format(self._dist(), digits)


class _Answers(Questions):
    """What stands at each point is the function's value there, so that all its entries share it."""

    _estimated = ()

    def __init__(self, fitted: Fitted, function: Callable[[Any], Any], level: float, method: str) -> None:
        super().__init__(fitted._regression, level, method)
        self._fitted, self._lazily = fitted, functools.partial(_Answer, function)
        self.dist = self._lazily(lambda: fitted.dist)

    @cached_property
    def _likelihood(self) -> Likelihood:
        found = self._fitted._likelihood() if self._is_profile else self._fitted._approximation()
        at = functools.lru_cache(maxsize=8 * len(found.point) + 8)(
            lambda point: self._lazily(lambda: found.named(np.array(point)))
        )
        return found._replace(named=lambda point: at(tuple(point.tolist())))

    def _refit(self, rng: np.random.Generator, resample: bool) -> Any:
        found: Any = self._refitted(rng, resample)
        dist = Fitted(found, self._fitted._rows, self._fitted._is_single).dist
        return self._lazily(lambda: dist)
