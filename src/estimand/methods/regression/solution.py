"""What a solver finds, in working coefficients."""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from estimand.data.design import Design
from estimand.data.fold import SMALL_BLOCK, fold
from estimand.methods.regression.basis import Basis
from estimand.methods.regression.glm import GLMKernel, standard_member
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.objective import Predictors, RegressionObjective, RowKernel
from estimand.methods.regression.response import Response
from estimand.numerics.floats import quiet
from estimand.numerics.solution import LimitNote, Solution
from estimand.numerics.triangle import root_of
from estimand.numerics.types import Array, Value

if TYPE_CHECKING:
    from estimand.methods.regression.ridge import RidgePosterior

# In the logarithm of a dispersion that is searched for: the error allowed, and the step for its curvature.
_DISPERSION_ERROR, _DISPERSION_STEP = 1e-7, 1e-2


class ConstantNodes(NamedTuple):
    """Values of the family's other parameters, each with its weight and the coefficients' Normal distribution there."""

    log_weights: Array
    points: Array  # the coefficients' means, and then the constants' coordinates
    covs: Array


class RowErrors(NamedTuple):
    """The covariance of each row's predictors, and the degrees of freedom for its mean and for a new observation."""

    cov: Array
    df: Value
    new_df: Value


class RegressionSolution(Solution[RegressionObjective]):
    """A fit through the family's own likelihood. `bread` is the inverse of the kernel's information."""

    method = "maximum likelihood"
    # Of the estimate of `dispersion`, the factor in the covariance that the kernel leaves out.
    df = np.inf
    # The model that was asked for and why this one stands in for it, where this is its limit.
    limit_of: tuple[RegressionModel, str] | None = None
    # The model that was asked for, where this one holds its edges, or a probability of 0, at their estimates.
    on_edges: RegressionModel | None = None
    # Parameters in which the likelihood has a corner, besides those that the family declares.
    corners: tuple[str, ...] = ()
    posterior: "RidgePosterior | None" = None
    # The fit of all the parameters together, where this one describes the coefficients given the others.
    joint: "RegressionSolution | None" = None
    # The estimate and the standard error of the parameter that a GLM takes as known.
    estimated_size: tuple[float, float] | None = None
    # The factors by which a sandwich has widened the errors so far.
    widening: Array | float = 1.0
    # What `df` was before clustered errors replaced it.
    unclustered_df: float | None = None
    # Where there are no rows to find them from: a small sample's 95% intervals, and what its predictions average over.
    intervals: list[tuple[float, float]] | None = None
    nodes: ConstantNodes | None = None
    params: dict[str, float]
    params_stderr: dict[str, float]

    def __init__(
        self,
        model: RegressionModel,
        kernel: RowKernel,
        predictors: Predictors,
        response: Response,
        point: Array,
        bread: Array,
        loss: float,
        dispersion: float = 1.0,
    ) -> None:
        self.model, self.kernel, self.predictors, self.response = model, kernel, predictors, response
        self.point, self.bread, self.deviance, self.dispersion = point, bread, 2 * float(loss), dispersion
        self.cov, self.start = bread * dispersion, point

    @property
    def on_logs(self) -> bool:
        """Whether `response` holds logarithms, as it does when a LogNormal is fitted by least squares."""
        return self.model.form.log_family is not None and isinstance(self, GLMSolution)

    @property
    def is_quadratic(self) -> bool:
        """Whether the log-likelihood of the coefficients is a parabola."""
        return self.kernel.is_squares and self.kernel.canonical

    @property
    def given(self) -> Response:
        """The response on its own scale."""
        return self.response._replace(y=np.exp(self.response.y)) if self.on_logs else self.response

    @property
    def asked(self) -> RegressionModel:
        """The model that was asked for, of which `model` may be the limit."""
        return self.limit_of[0] if self.limit_of else self.on_edges or self.model

    def on_edges_of(self, asked: RegressionModel) -> Self:
        """As the fit of a model that has holes where this one holds values."""
        self.on_edges, self.limit_of = asked, self.limit_of and (asked, self.limit_of[1])
        return self

    def as_limit_of(self, asked: RegressionModel, limit: RegressionModel, why: str) -> Self:
        """A parameter at an end of its range still gives a member of the family."""
        if limit.form.family is asked.form.family:
            return self.on_edges_of(asked)
        self.limit_of = asked, why
        return self

    @property
    def pinned_edges(self) -> tuple[str, ...]:
        """Those that were estimated, but that `model` holds."""
        return () if self.on_edges is None else tuple(n for n in self.on_edges.form.edges if n in self.model.held)

    @property
    def model_cov(self) -> Array:
        """As the likelihood's curvature gives it, even if `cov` is robust."""
        return self.bread * self.dispersion

    @property
    def limit(self) -> LimitNote | None:  # type: ignore[override]
        if self.limit_of is None:
            return None
        return LimitNote(type(self.asked.family).__name__, self.model.form.family.__name__, self.limit_of[1])

    @property
    def n_others(self) -> int:
        """The estimates beside the coefficients. At a limit, those of a component that has vanished still count."""
        asked, own = self.asked.form, self.model.form
        return len(asked.constants) + (len(asked.mains) - len(own.mains)) * self.predictors.bases[0].size

    @property
    def bases(self) -> list[Basis]:
        """Of the main design, then of each parameter with a formula of its own."""
        return list(self.predictors.bases[len(self.model.form.mains) - 1 : len(self.model.form.links)])

    @property
    def designs(self) -> list[Design]:
        return [basis.design for basis in self.bases]

    def on(self, predictors: Predictors, rows: Response) -> Self:
        """The same estimates, as if of other rows."""
        other = copy.copy(self)
        other.predictors, other.response, other.joint = predictors, rows, None
        return other

    def etas(self, predictors: Predictors, offset: Array | None) -> Array:
        """The fitted predictors of some rows, with a row for each predictor."""
        return predictors.each_row(self.point, offset)

    def row_errors(self, predictors: Predictors, noise: Value) -> RowErrors:
        """`noise` is each row's variance, in units of the dispersion."""
        root = root_of(self.cov).T

        def compute(span: slice) -> Array:
            loadings = np.stack(predictors.changes(predictors.blocks(span), root), axis=1)
            return np.einsum("rik,rjk->rij", loadings, loadings)

        return RowErrors(predictors.widest.each_row(compute, filled=True), self.df, self.df)

    def constants(self, point: Array) -> dict[str, float]:
        """The family's other parameters, where the search had them beside the coefficients."""
        return self.model.form.constants_at(point)

    def widen_others(self, factors: Array) -> None:
        """Scale the other parameters' errors. Their `factors` follow those of the coefficients."""
        errors = self.params_stderr
        self.params_stderr = dict(zip(errors, (factors[-len(errors) :] * list(errors.values())).tolist(), strict=True))

    @property
    def objective(self) -> RegressionObjective:  # type: ignore[override]
        """The kernel's, without the dispersion or any prior."""
        return RegressionObjective(self.kernel, self.predictors, self.response)

    @cached_property
    def value(self) -> float:  # type: ignore[override]
        """A search of the family's own likelihood sets it, with any log prior."""
        return self.loglik

    @property
    def hessian(self) -> Array:  # type: ignore[override]
        return -np.linalg.inv(self.model_cov)

    @cached_property
    def loglik(self) -> float:
        return -self.deviance / 2

    @property
    def variance(self) -> float:
        """Of a Normal with one spread, in whichever spelling, at a precision weight of 1."""
        return self.model.form.dispersion_of(self.others)

    @property
    def others(self) -> dict[str, float]:
        """The parameters with which to predict, other than those that follow covariates."""
        return self.params


class GLMSolution(RegressionSolution):
    """A fit of an exponential family, whose kernel leaves out the dispersion and the saturated log-likelihood."""

    kernel: GLMKernel

    def constants(self, point: Array) -> dict[str, float]:
        return {}

    @cached_property
    def pearson(self) -> float:
        with np.errstate(all="ignore"):
            return float(self.objective.pearson(self.point))

    @cached_property
    def fitted_dispersion(self) -> float:
        if self.model.dispersion or not self._is_dispersion_searched:
            return self.model.dispersion or self.kernel.best_dispersion(self.deviance, self.response)
        from scipy.optimize import minimize_scalar

        # The deviance's estimate is close unless most rows are zeros.
        rough = self.deviance / self.response.n
        found = minimize_scalar(
            lambda shift: -self._loglik_at(rough * np.exp(shift - 1)), (1.0, 1.5), options={"xtol": _DISPERSION_ERROR}
        )
        return float(rough * np.exp(found.x - 1))

    @property
    def _is_dispersion_searched(self) -> bool:
        form = self.model.form
        return form.glm is not None and form.glm.has_series and form.spread in form.constants and self.deviance > 0

    @cached_property
    def log_dispersion_variance(self) -> float | None:
        """From the curvature, where the information on a dispersion depends on each row's mean."""
        if not self._is_dispersion_searched:
            return None
        beside = sum(self._loglik_at(self.fitted_dispersion * np.exp(side * _DISPERSION_STEP)) for side in (-1, 1))
        return _DISPERSION_STEP**2 / (2 * self.loglik - beside)

    def _with_dispersion(self, dispersion: float) -> dict[str, float]:
        form, params = self.model.form, {name: float(value) for name, value in self.model.held.items()}
        if form.known and self.estimated_size is not None:
            params[form.known] = self.estimated_size[0]
        if form.spread in form.constants:
            params[form.spread] = float(dispersion**form.power) if dispersion > 0 or form.power > 0 else np.inf
        return params

    @cached_property
    def params(self) -> dict[str, float]:  # type: ignore[override]
        return self._with_dispersion(self.fitted_dispersion)

    @property
    def params_stderr(self) -> dict[str, float]:  # type: ignore[override]
        known = self.model.form.known
        return {known: self.estimated_size[1]} if known and self.estimated_size is not None else {}

    def widen_others(self, factors: Array) -> None:
        if self.estimated_size is not None:
            self.estimated_size = self.estimated_size[0], self.estimated_size[1] * float(factors[-1])

    @property
    def others(self) -> dict[str, float]:
        # Pearson's dispersion follows a few large amounts, and would misplace the probability of zero.
        return self.params if self._is_dispersion_searched else self._with_dispersion(self.dispersion)

    @cached_property
    def loglik(self) -> float:
        return self._loglik_at(self.fitted_dispersion)

    @quiet
    def _loglik_at(self, dispersion: float) -> float:
        form, response = self.model.form, self.response
        if dispersion == 0:
            return np.inf

        params, misfit = self._with_dispersion(dispersion), self.deviance / (2 * dispersion)
        if form.has_levels:
            return -misfit
        if form.is_normal and response.precision is None:
            return float(-0.5 * response.n * np.log(2 * np.pi * dispersion) - misfit)

        def saturated(rows: Response) -> float:
            values = params | {form.centre: rows.y} | dict.fromkeys(form.trials, rows.trials)
            member = form.weighted(values, rows.precision)
            if form.log_family is None:
                logs = member.unchecked_logpdf(rows.observed)
            else:
                logs = standard_member(form.log_family, *member.given.values()).unchecked_logpdf(rows.y) - rows.y
            return logs.sum() if rows.frequency is None else logs @ rows.frequency

        def total(piece: Response) -> float:
            return fold(len(piece.y), lambda span: saturated(piece.take(span)), np.add, SMALL_BLOCK)

        return float(response.fold(total, np.add) - misfit)
