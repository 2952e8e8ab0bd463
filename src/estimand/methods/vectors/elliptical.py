"""The maximum for a multivariate Normal or Student's t: by formula, by EM, or at the t's Normal limit."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property

import numpy as np

from estimand.data.matrix import Matrix, column_label
from estimand.data.scatter import Scatter
from estimand.engine.search import Search, height
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.methods.vectors import batches, em
from estimand.methods.vectors.em import EllipticalSolution
from estimand.methods.vectors.problem import EllipticalProblem, Member, Model, build, held_factor, shaped
from estimand.numerics.linalg import SINGULAR, Factor, SingularError
from estimand.numerics.solution import LimitNote
from estimand.numerics.special import LOG_SQRT_2PI
from estimand.numerics.types import Array
from estimand.results.table_fit import TableSolution

# With fewer rows than this for each column, a t's likelihood can have a second maximum at a small df.
_FEW_ROWS = 15
# In log-likelihood, maxima this close are the same one.
_SAME = 1e-6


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


class ClosedForm(EllipticalSolution):
    """A Normal with no priors, from the `scatter` of complete rows. Stand-ins for those are made only when needed."""

    def __init__(self, model: MultivariateNormal, matrix: Matrix, scatter: Scatter) -> None:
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
        TableSolution.__init__(self, model, build(model, mean, factor, np.inf, matrix.names), scatter.n, float(loglik))
        self.scatter = scatter

    @cached_property
    def problem(self) -> EllipticalProblem:  # type: ignore[override]
        return EllipticalProblem(self.model, batches.summarised(self.scatter), self.dist.names)

    @property
    def member(self) -> Member:
        return Member(self.scatter.shift if self.problem.centre is None else self.problem.centre, self.dist.cholesky)


def with_pooled_cov(model: MultivariateNormal, part: Matrix, scatters: list[Scatter]) -> MultivariateNormal:
    """The model with its covariance held at the pooled one of several sets of rows, such as `part`."""
    pooled = scatters[0]._replace(
        n=sum(own.n for own in scatters), products=np.sum([own.products for own in scatters], axis=0)
    )
    cov = shaped(pooled.cov, model.covariance)
    _checked_factor(cov, pooled, part, model.covariance == "spherical")
    return model.replace(cov=cov)


class _EllipticalSearch(Search[Member, EllipticalSolution]):
    """Where df is free, `normal` is the solution of its limit, if that has one."""

    def __init__(self, problem: EllipticalProblem, normal: EllipticalSolution | None = None) -> None:
        super().__init__()
        self._problem, self._normal = problem, normal

    def starts(self) -> Iterator[Member]:
        problem = self._problem
        yield from em.starts(problem)
        if self._normal is not None:
            light = Member(self._normal.dist.mean - problem.data.origin, self._normal.dist.cholesky, em.MOST_DF)
            if not any(end.value >= problem.value(light) - _SAME for end in self.ends):
                yield light
        if self.ends and problem.df is None and problem.data.rows <= _FEW_ROWS * problem.width:
            yield from self._heavy_tails(max(self.ends, key=height))

    def _heavy_tails(self, best: EllipticalSolution) -> Iterator[Member]:
        """The best Cauchy, as a start."""
        held, errors = copy(self._problem), len(self.errors)
        held.df = float(np.clip(1.0, *em.df_range(held)))
        try:
            heavy = _EllipticalSearch(held).solve()
        except EstimationError:
            return
        yield heavy.member
        # Degenerate corners are ignored, unless `best` is beaten by a regular fit that leads only to them.
        if len(self.errors) > errors and heavy.value > best.value:
            raise self.errors[-1]
        if self.ends[-1].value <= best.value + _SAME:
            self.ends = [best]

    def climb(self, start: Member) -> EllipticalSolution:
        return em.climb(self._problem, start)

    def limits(self, best: EllipticalSolution | None) -> Iterator[tuple[EllipticalSolution, float]]:
        if best is None or not best.pinned or self._problem.df_prior is not None:
            return
        if (normal := self._normal) is None:
            raise em.singular(self._problem.names, self._problem.width - 1, constant=False)
        why = "the tails are no heavier than a Normal's, so df runs to infinity"
        normal.limit = LimitNote("MultivariateT", "MultivariateNormal", why)
        normal.approach = EllipticalSolution(self._problem, best.member, best.value)
        yield normal, np.inf


def _problem(model: Model, matrix: Matrix, data: batches.Batches) -> EllipticalProblem:
    problem = EllipticalProblem(model, data, matrix.names)
    if problem.structure == "full" and problem.matrix_prior is problem.factor is None:
        if problem.centre is None:
            _require_rows(matrix)
        if not (together := data.seen_together()).all():
            first, second = (column_label(matrix.names, int(index)) for index in np.argwhere(~together)[0])
            raise NoEstimateError(f"no row has both {first} and {second}, so nothing tells their correlation")
    return problem


def _solve_normal(model: MultivariateNormal, matrix: Matrix) -> EllipticalSolution:
    scatter = matrix.scatter(diagonal=model.covariance != "full")
    if not (matrix.has_gaps or model.priors):
        return ClosedForm(model, matrix, scatter)
    problem = _problem(
        model, matrix, data := batches.condensed(matrix) if matrix.has_gaps else batches.summarised(scatter)
    )
    if (
        model.covariance == "diagonal"
        and not model.priors
        and np.all(data.moments()[1] > (em.COLLAPSED * data.scale) ** 2)
    ):
        # Independent columns are each fitted by their own moments, which is where a Normal starts.
        found = EllipticalSolution(problem, member := em.starts(problem)[0], problem.value(member))
    else:
        found = _EllipticalSearch(problem).solve()
    if not matrix.is_weighted:
        found.n = float(round(found.n))  # the weights of stand-ins add up to it only roughly
    return found


def solve_elliptical(model: Model, matrix: Matrix) -> EllipticalSolution:
    """Call it with floating-point warnings silenced."""
    if isinstance(model, MultivariateNormal):
        return _solve_normal(model, matrix)
    problem, normal = _problem(model, matrix, batches.every_row(matrix)), None
    if problem.df is None:
        with suppress(EstimationError, DataError):
            normal = _solve_normal(MultivariateNormal(model.loc, model.shape, names=model.names), matrix)
    return _EllipticalSearch(problem, normal).solve()
