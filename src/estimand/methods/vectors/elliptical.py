"""Fits of the multivariate Normal and Student's t."""

from contextlib import suppress

import numpy as np

from estimand.data.matrix import Matrix, Scatter
from estimand.data.source import COPY_LIMIT
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.methods.vectors import batches, em
from estimand.methods.vectors.derivatives import Coordinates
from estimand.methods.vectors.problem import Member, Model, Problem, build, held_factor, shaped
from estimand.methods.vectors.result import EllipticalFit
from estimand.numerics.linalg import SINGULAR, Factor, SingularError
from estimand.numerics.solution import LimitNote
from estimand.numerics.special import LOG_SQRT_2PI
from estimand.numerics.types import Array
from estimand.results.table_fit import reading


def _checked_factor(cov: Array, scatter: Scatter, matrix: Matrix, spherical: bool) -> Factor:
    """Refuse a covariance that is singular but for the rounding in the values."""
    precision = np.finfo(matrix.dtype if matrix.dtype.kind == "f" else float).eps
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
    rows = matrix.fold(lambda b: np.count_nonzero(b.frequencies), np.add) if matrix.is_weighted else len(matrix)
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


@np.errstate(all="ignore")
def fit_pooled(model: MultivariateNormal, parts: list[Matrix], scatters: list[Scatter]) -> list[EllipticalFit]:
    """A fit to each set of rows, all with their pooled covariance."""
    pooled = scatters[0]._replace(
        n=sum(own.n for own in scatters), products=np.sum([own.products for own in scatters], axis=0)
    )
    cov = shaped(pooled.cov, model.covariance)
    _checked_factor(cov, pooled, parts[0], model.covariance == "spherical")
    model = model.replace(cov=cov)
    fits = [_closed_form(model, part, own) for part, own in zip(parts, scatters, strict=True)]
    for found in fits:
        found._fitter = _fit_normal
    return fits


def _fit_normal(model: MultivariateNormal, matrix: Matrix) -> EllipticalFit:
    scatter = matrix.scatter(diagonal=model.covariance != "full")
    if not (matrix.has_gaps or model.priors):
        return _closed_form(model, matrix, scatter)
    problem = _problem(model, matrix, batches.condensed(matrix) if matrix.has_gaps else batches.summarised(scatter))
    return EllipticalFit._of(problem, em.solve(problem, em.starts(problem)), matrix)


def _problem(model: Model, matrix: Matrix, data: batches.Batches) -> Problem:
    problem = Problem(model, data, matrix.names)
    if problem.structure == "full" and problem.matrix_prior is problem.factor is problem.centre is None:
        _require_rows(matrix)
    return problem


def _fit_student(model: MultivariateT, matrix: Matrix) -> EllipticalFit:
    if matrix.streamed and len(matrix) > COPY_LIMIT:
        from estimand.tasks.streams.tables import fit_in_pieces

        return fit_in_pieces(model, matrix)
    problem = _problem(model, matrix, batches.every_row(matrix))
    if problem.df is not None:
        return EllipticalFit._of(problem, em.solve(problem, em.starts(problem)), matrix)
    normal, members = None, em.starts(problem)
    with suppress(EstimationError, DataError):
        normal = _fit_normal(MultivariateNormal(model.loc, model.shape, names=model.names), matrix)
    if normal is None:
        solution = em.solve(problem, members)
    else:
        light = Member(normal.dist.mean - problem.data.origin, normal.dist.cholesky, em.MOST_DF)
        solution = em.solve(problem, members, fallback=light)
    solution = em.against_heavy_tails(problem, solution)
    if not (solution.pinned and problem.df_prior is None):
        return EllipticalFit._of(problem, solution, matrix)
    if normal is None:
        raise em.singular(matrix.names, problem.width - 1, constant=False)
    normal.model, normal.at_limit, normal.n_params = model, True, normal.n_params + 1
    normal._refitter = _fit_normal
    normal._approach = Coordinates(problem, solution.member, vary_df=True)
    why = "the tails are no heavier than a Normal's, so df runs to infinity"
    normal.limit_note = LimitNote("MultivariateT", "MultivariateNormal", why)
    normal.notes.insert(0, str(normal.limit_note))
    return normal


fit_normal, fit_student = reading(_fit_normal), reading(_fit_student)
