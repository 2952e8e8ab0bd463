"""A Normal or t model on some rows: what is held, the priors, and each row's part in the likelihood."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from estimand.data.fold import SMALL_BLOCK, fold
from estimand.data.gaps import Filled
from estimand.data.matrix import Names
from estimand.engine.slopes import prior_slopes
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.families.multivariate.wishart import Wishart
from estimand.families.normal import Normal
from estimand.methods.vectors.batches import Batches, TableBatch
from estimand.model.priors import Prior, cut_prior
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.derivatives import taylor, total
from estimand.numerics.expression import Graph
from estimand.numerics.linalg import Factor
from estimand.numerics.program import Program
from estimand.numerics.special import LOG_SQRT_2PI, log_student
from estimand.numerics.types import Array

T = TypeVar("T")
Model = MultivariateNormal | MultivariateT


class Member(NamedTuple):
    """Values for the parameters. The centre is measured from the rows' origin, and a Normal's df is infinite."""

    centre: Array
    factor: Factor
    df: float = np.inf


class Scores(NamedTuple):
    """A batch's whitened deviations with their gaps filled, and the squared lengths of those."""

    batch: TableBatch
    filled: Filled
    squared: Array

    def pull(self, df: float) -> Array:
        """Each row's weight in the estimates, which for a t falls with its distance."""
        weights = self.batch.weights
        return weights if df == np.inf else weights * ((df + self.batch.seen) / (df + self.squared))

    def loglik(self, df: float) -> float:
        batch = self.batch
        if df == np.inf:
            radial = -0.5 * self.squared - batch.seen * LOG_SQRT_2PI
        else:
            radial = log_student(self.squared, np.float64(df), batch.seen)
        return float(batch.weights @ radial - 0.5 * batch.gaps.by_pattern(batch.weights) @ self.filled.log_dets)


@functools.cache
def _df_program() -> Program:
    graph = Graph()
    df, squared, weights, dim = graph.input(free=True), graph.input(rows=True), graph.input(rows=True), graph.input()
    slopes = taylor(log_student(squared, df, dim), [df])[1:]
    return Program([squared, weights, dim], [df], [total(part, weights) for part in slopes])


def roles(model: Model) -> tuple[str, str]:
    """The names of the centre and of the matrix."""
    return ("loc", "shape") if isinstance(model, MultivariateT) else ("mean", model.matrix_name)


def held_factor(model: Model) -> Factor | None:
    if (name := roles(model)[1]) in model.holes:
        return None
    return (Factor.of_precision if name == "precision" else Factor.of)(model.given[name])


def shaped(matrix: Array, structure: str) -> Array:
    """The nearest matrix of this structure. `matrix` may be just its diagonal, unless the structure is full."""
    if structure == "full":
        return matrix
    diagonal = matrix if matrix.ndim == 1 else matrix.diagonal()
    return np.diag(diagonal) if structure == "diagonal" else diagonal.mean() * np.eye(len(diagonal))


def build(model: Model, centre: Array, factor: Factor, df: float, names: Names) -> Any:
    """The model with its holes filled, in its own spelling."""
    centre_name, matrix_name = roles(model)
    matrix = factor.precision if matrix_name == "precision" else factor.cov
    values = {"df": np.float64(df), centre_name: centre, matrix_name: matrix}
    dist = model.unchecked(model.given | {n: values[n] for n in model.holes} | {"names": names}, model.spelling)
    dist.__dict__["cholesky"] = factor
    return dist


def centre_prior(prior: Any, name: str, width: int) -> MultivariateNormal | None:
    if isinstance(prior, Normal) and not prior.holes and prior.batch_shape in ((), (width,)):
        return MultivariateNormal(np.broadcast_to(prior.mean, width), np.broadcast_to(prior.variance, width))
    if prior is None or (isinstance(prior, MultivariateNormal) and not prior.holes):
        return prior
    raise ValueError(
        f"the prior on {name} must be a MultivariateNormal, or a Normal for each of the {width} columns, "
        f"with all its parameters, not {prior!r:.80}"
    )


def _matrix_prior(prior: Any, name: str) -> Wishart | None:
    if prior is None or (isinstance(prior, Wishart) and not prior.holes):
        return prior
    raise ValueError(f"the prior on {name} must be a Wishart with all its parameters, not {prior!r:.80}")


class PriorTerms(NamedTuple):
    """The priors on the centre and the matrix, for a step `s` and a matrix `M` that are whitened by a member.

    Their log is `value` there, and varies as
    `pull @ s - s @ stiffness @ s / 2 - (count * log det M + tr(products @ inv(M)) + tr(pressure @ M)) / 2`.
    """

    value: float
    pull: Array
    stiffness: Array
    count: float  # type: ignore[assignment]
    products: Array
    pressure: Array


class EllipticalProblem:
    def __init__(self, model: Model, data: Batches, names: Names) -> None:
        self.model, self.data, self.names, self.width = model, data, names, len(data.origin)
        self.centre_name, self.matrix_name = centre, matrix = roles(model)
        self.structure: str = model.given.get("covariance", "full")
        self.centre = None if centre in model.holes else model.given[centre] - data.origin
        self.factor = held_factor(model)
        self.df: float | None = None if "df" in model.holes else model.given.get("df", np.inf)
        priors = model.priors
        self.centre_prior = centre_prior(priors.get(centre), centre, self.width)
        self.matrix_prior = _matrix_prior(priors.get(matrix), matrix)
        self.df_prior: Prior | None = None
        if "df" in priors:
            self.df_prior = cut_prior(priors["df"], model.spelling.constraints["df"], "MultivariateT's df")

    def dist(self, member: Member) -> Any:
        return build(self.model, self.data.origin + member.centre, member.factor, member.df, self.names)

    def each(self, work: Callable[[int], T]) -> list[T]:
        """`work` on the number of each batch."""
        if self.data.rows <= SMALL_BLOCK:
            return [work(index) for index in range(len(self.data.batches))]
        with one_blas_thread():
            return fold(len(self.data.batches), lambda span: [work(span.start)], operator.add, 1)

    def scores(self, member: Member) -> list[Scores]:
        def of(index: int) -> Scores:
            batch = self.data.batches[index]
            filled = batch.gaps.fill(batch.columns - member.centre[:, None], member.factor)
            white = member.factor.whiten(filled.deviations)
            return Scores(batch, filled._replace(deviations=white), np.einsum("ij,ij->j", white, white))

        return self.each(of)

    def value(self, member: Member) -> float:
        """The log-likelihood plus the log priors."""
        return sum(own.loglik(member.df) for own in self.scores(member)) + self.prior_terms(member).value

    def df_slopes(self, scores: list[Scores], df: float) -> Array:
        """The first two derivatives in df, of the log-likelihood and df's prior."""

        def of(index: int) -> list[float]:
            own = scores[index]
            return _df_program().bind(own.squared, own.batch.weights, np.float64(own.batch.seen))([np.float64(df)])

        slopes = np.sum(self.each(of), axis=0)
        return slopes if self.df_prior is None else slopes + prior_slopes(self.df_prior)(np.float64(df))[1:]

    def prior_terms(self, member: Member) -> PriorTerms:
        factor, zeros = member.factor, np.zeros((self.width, self.width))
        value = 0.0 if self.df_prior is None else float(self.df_prior.logpdf(member.df))
        pull, stiffness, count, products, pressure = zeros[0], zeros, 0.0, zeros, zeros
        if (normal := self.centre_prior) is not None:
            gap = normal.cholesky.whitener @ ((normal.mean - self.data.origin) - member.centre)
            stretch = normal.cholesky.whitener @ factor.root
            value += normal.radial(gap @ gap, self.width) - normal.cholesky.log_det / 2
            pull, stiffness = stretch.T @ gap, stretch.T @ stretch
        if (wishart := self.matrix_prior) is not None:
            on_precision = self.matrix_name == "precision"
            count = (wishart.df - self.width - 1) * (1 if on_precision else -1)
            stretch = wishart.cholesky.whitener @ (factor.whitener.T if on_precision else factor.root)
            square = stretch.T @ stretch
            value -= (count * factor.log_det + square.trace()) / 2 + wishart.log_normaliser
            products, pressure = (square, zeros) if on_precision else (zeros, square)
        return PriorTerms(value, pull, stiffness, count, products, pressure)
