"""Fits of the multivariate Normal and Student's t."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix, Scatter
from estimand.errors import DataError, NoEstimateError
from estimand.families.constraints import Constraint, positive, real
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.inference.elliptical import batches, em
from estimand.inference.elliptical.derivatives import MOST_PARAMETERS, Coordinates
from estimand.inference.elliptical.problem import Member, Model, Problem, build, held_factor, roles, shaped
from estimand.inference.intervals import ConfidenceIntervals
from estimand.inference.result import Line, Measured, Part, Table, count
from estimand.inference.surface import Surface
from estimand.inference.table_fit import TableFit, read
from estimand.numerics.linalg import SINGULAR, Factor, SingularError
from estimand.numerics.newton import Taylor
from estimand.numerics.special import LOG_SQRT_2PI
from estimand.numerics.types import Array

_MOST_CORRELATIONS = 10


class EllipticalFit(TableFit):
    """A multivariate Normal or t, fitted. `n_incomplete` of its `n` rows lack some entries."""

    n_incomplete = 0.0
    _lacking = staticmethod(np.all)
    # Whether the estimates are the mean and covariance of complete rows, whose errors have a closed form.
    _plain = False
    # The statistics of the rows, where they are complete and the model is a Normal.
    _scatter: Scatter
    # At the limit, the coordinates of the t that leads there.
    _approach: Coordinates | None = None

    def __init__(self, model: Model, matrix: Matrix, dist: Any, n: float, loglik: float) -> None:
        super().__init__(model, matrix, dist, n, loglik)
        (centre, spread), d = roles(model), matrix.width
        entries = {"full": d * (d + 1) // 2, "diagonal": d, "spherical": 1}[model._given.get("covariance", "full")]
        self.n_params = sum({"df": 1, centre: d, spread: entries}[name] for name in model._holes)

    @staticmethod
    def _fitter(model: Any, matrix: Matrix) -> "EllipticalFit":
        with np.errstate(all="ignore"):
            return _fit_student(model, matrix) if isinstance(model, MultivariateT) else _fit_normal(model, matrix)

    @classmethod
    def _of(cls, problem: Problem, solution: em.Solution, matrix: Matrix) -> "EllipticalFit":
        member, data = solution.member, problem.data
        loglik = solution.value - problem.prior_terms(member).value
        n = float(round(data.n)) if matrix.weights is None else data.n
        fit = cls(problem.model, matrix, problem.dist(member), n, float(loglik))
        fit.n_incomplete = round(data.n_incomplete, 6)
        fit._chart = Coordinates(problem, member, problem.df is None and not solution.pinned)
        if fit.n_incomplete:
            fit.notes.append(
                f"Rows that lack some entries: {count(fit.n_incomplete)}. Their other entries are used, "
                "which assumes that the gaps are missing at random."
            )
        if solution.pinned:
            fit.notes.append("The estimate of df is at a corner of its range or prior, so it has no standard error.")
        return fit

    @cached_property
    def _chart(self) -> Coordinates:
        problem = Problem(self._fitted_model, batches.summarised(self._scatter), self.dist.names)
        centre = self._scatter.shift if problem.centre is None else problem.centre
        return Coordinates(problem, Member(centre, self.dist._factor))

    def _require_hessian(self) -> None:
        if self.n_params > MOST_PARAMETERS:
            raise ValueError(
                f"this needs the curvature in {self.n_params:,} parameters, and the limit is {MOST_PARAMETERS:,}; "
                'fit fewer columns, or use method="resample" for intervals'
            )

    @cached_property
    def _errors(self) -> tuple[Array, dict[str, Array]]:
        self._require_hessian()
        with np.errstate(all="ignore"):
            cov, places = self._chart.errors()
        return cov, {name: places[name] for name in self._estimated}

    @cached_property
    def cov(self) -> Array:  # type: ignore[override]
        """Of every entry of the estimates, in the order of `stderr`. A matrix is flattened row by row."""
        cov, places = self._errors
        order = np.concatenate([np.empty(0, int), *(own.ravel() for own in places.values())])
        return cov[np.ix_(order, order)]

    @cached_property
    def stderr(self) -> dict[str, Any]:
        """The standard error of each estimated parameter, in its shape, from the observed information."""
        if not self._plain:
            cov, places = self._errors
            return {
                name: np.sqrt(cov.diagonal()[own]) if own.ndim else cov[0, 0].item() ** 0.5
                for name, own in places.items()
            }
        dist = self.dist
        matrix = dist._given[dist._matrix_name]
        root = np.sqrt(matrix.diagonal())
        if dist.covariance == "full":
            spread = np.hypot(matrix, np.outer(root, root)) / np.sqrt(self.n)
        else:
            spread = matrix * np.sqrt(2 / (self.n * (dist.dim if dist.covariance == "spherical" else 1)))
        return {name: dist.sd / np.sqrt(self.n) if name == "mean" else spread for name in self._estimated}

    def _surface_of(self, chart: Coordinates) -> Surface:
        def objective(point: Array) -> Taylor:
            self._require_hessian()
            with np.errstate(all="ignore"):
                return chart.taylor(point)

        reach = np.full(chart.size, 1.5)
        reach[chart.of_centre] = np.inf
        return Surface(objective, chart.dist, chart.coordinates(chart.anchor), self.n, reach)

    @cached_property
    def _surface(self) -> Surface:
        return self._surface_of(self._chart)

    @cached_property
    def _question_surface(self) -> Surface:
        # At the limit, a t short of it is plausible too, and may answer the question differently.
        return self._surface if self._approach is None else self._surface_of(self._approach)

    def _simulate(self, rng: np.random.Generator, rows: Array) -> Array:
        return np.where(np.isnan(rows), np.nan, self.dist.sample(len(rows), rng))

    def plot(self, columns: Any = None, ax: Any = None) -> Any:
        """Two columns of the rows, the first two unless given, with the fit's 50%, 95% and 99% ellipses."""
        from estimand.report.plots.multivariate import plot_ellipses

        return plot_ellipses(self.dist, self._rows(), columns, ax)

    def _parts(self) -> list[Part]:
        dist, (centre, spread) = self.dist, roles(self.dist)
        errors = self.stderr if self._plain or self.n_params <= MOST_PARAMETERS else {}
        parts: list[Part] = [self._title()]
        if "df" in errors:
            parts.append(Line(("df ", Measured(dist.df, errors["df"]), ", stderr ", Measured(*[errors["df"]] * 2))))
        elif isinstance(dist, MultivariateT):
            parts.append(f"df {dist.df:g}")
        diagonal = dist._given[spread].diagonal(), errors[spread].diagonal() if spread in errors else None
        parts += self._by_column(
            {centre: (dist._centre, errors.get(centre)), "variance" if spread == "cov" else spread: diagonal}
        )
        if (structure := dist._given.get("covariance", "full")) != "full":
            parts.append(f"The covariance is {structure}.")
        elif 1 < dist.dim <= _MOST_CORRELATIONS:
            labels, correlation = self._labels(), dist.correlation
            rows = [
                [labels[i], *(Measured(round(r, 3), 0.1) if j < i else None for j, r in enumerate(correlation[i, :-1]))]
                for i in range(1, dist.dim)
            ]
            parts.append(Table(["correlation", *labels[:-1]], rows))
        if held := [name for name in dist._spelling.constraints if name not in self._estimated]:
            parts.append(f"Held at the given value: {', '.join(held)}.")
        return parts + self._closing_parts()


def _checked_factor(cov: Array, scatter: Scatter, matrix: Matrix, spherical: bool) -> Factor:
    """Refuse a covariance that is singular but for the rounding in the values."""
    precision = np.finfo(matrix.values.dtype if matrix.values.dtype.kind == "f" else float).eps
    size, sd = np.abs(scatter.mean), np.sqrt(cov.diagonal())
    constant = ~(sd > 1e-18 * size)
    if constant.all() if spherical else constant.any():
        raise em.singular(matrix.names, int(constant.argmax()), constant=True)
    try:
        return Factor.of(cov).checked(np.clip((precision * (1 + size / sd).max()) ** 2, SINGULAR, 1e-8))
    except SingularError as error:
        _require_rows(matrix)
        raise em.singular(matrix.names, error.index, constant=False) from None


def _require_rows(matrix: Matrix) -> None:
    rows = len(matrix) if matrix.weights is None else np.count_nonzero(matrix.weights)
    if rows <= matrix.width:
        raise NoEstimateError(
            f"the covariance of {matrix.width} columns is singular with only {rows} rows; add rows, give the matrix a "
            'Wishart prior, or fit MultivariateNormal(covariance="diagonal")'
        )


def _closed_form(model: MultivariateNormal, matrix: Matrix, scatter: Scatter) -> EllipticalFit:
    mean, products = scatter.mean, scatter.products
    if model.mean is not None:
        mean, products = model.mean, scatter.about(model.mean)
    factor, distances = held_factor(model), scatter.n * matrix.width
    if factor is None:
        cov = shaped(products / scatter.n, model.covariance)
        factor = _checked_factor(cov, scatter, matrix, model.covariance == "spherical")
        factor.cov = cov
    else:
        distances = np.sum(factor.precision * shaped(products, model.covariance))
    loglik = -distances / 2 - scatter.n * (factor.log_det / 2 + matrix.width * LOG_SQRT_2PI)
    fit = EllipticalFit(model, matrix, build(model, mean, factor, np.inf, matrix.names), scatter.n, float(loglik))
    fit._scatter, fit._plain = scatter, True
    return fit


def _fit_normal(model: MultivariateNormal, matrix: Matrix) -> EllipticalFit:
    scatter = matrix.scatter_if_complete(diagonal=model.covariance != "full")
    if scatter is not None and not model._priors:
        return _closed_form(model, matrix, scatter)
    problem = _problem(model, matrix, batches.condensed(matrix) if scatter is None else batches.summarised(scatter))
    return EllipticalFit._of(problem, em.solve(problem, em.starts(problem)), matrix)


def _problem(model: Model, matrix: Matrix, data: batches.Batches) -> Problem:
    problem = Problem(model, data, matrix.names)
    if problem.structure == "full" and problem.matrix_prior is problem.factor is problem.centre is None:
        _require_rows(matrix)
    return problem


def _fit_student(model: MultivariateT, matrix: Matrix) -> EllipticalFit:
    problem = _problem(model, matrix, batches.every_row(matrix))
    if problem.df is not None:
        return EllipticalFit._of(problem, em.solve(problem, em.starts(problem)), matrix)
    normal, members = None, em.starts(problem)
    with suppress(NoEstimateError, DataError):
        normal = _fit_normal(MultivariateNormal(model.loc, model.shape, names=model.names), matrix)
    if normal is None:
        solution = em.solve(problem, members)
    else:
        light = Member(normal.dist.mean - problem.data.origin, normal.dist._factor, em.MOST_DF)
        solution = em.solve(problem, members, fallback=light)
    if not (solution.pinned and problem.df_prior is None):
        return EllipticalFit._of(problem, solution, matrix)
    if normal is None:
        raise em.singular(matrix.names, problem.width - 1, constant=False)
    normal.model, normal.at_limit, normal.n_params = model, True, normal.n_params + 1
    normal._approach = Coordinates(problem, solution.member, vary_df=True)
    why = "the tails are no heavier than a Normal's, so df runs to infinity"
    normal.notes.insert(0, f"The best MultivariateT is its limit, MultivariateNormal: {why}.")
    return normal


def fit_normal(model: MultivariateNormal, data: Any, weights: Any = None) -> EllipticalFit:
    return EllipticalFit._fitter(model, read(model, data, weights))


def fit_student(model: MultivariateT, data: Any, weights: Any = None) -> EllipticalFit:
    return EllipticalFit._fitter(model, read(model, data, weights))
