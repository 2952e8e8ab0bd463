"""The log-likelihood given all of a `Hierarchy`'s working coefficients: from the rows, or their cross-products."""

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from estimand.data.design import TermColumns
from estimand.data.fold import fold_tasks, spans
from estimand.errors import NoEstimateError
from estimand.methods.hierarchical.columns import RowBlock, block_rows
from estimand.methods.hierarchical.hierarchy import Hierarchy
from estimand.methods.hierarchical.terms import PenalisedTerm
from estimand.methods.regression.general import pairs
from estimand.methods.regression.objective import Predictors, RowKernel
from estimand.methods.regression.response import Response
from estimand.methods.regression.starts import FITS_EXACTLY
from estimand.model.links import Link
from estimand.numerics.block_matrix import BlockMatrix, Pair
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array, Value

T = TypeVar("T")

# The step across which the information is differenced, as a share of what one row can tell apart.
_STEP = 1e-4
# A sum of squares that has fallen to this share of the one it was updated from has lost digits, so it is summed afresh.
_CANCELLED = 1e-4
# At this share of the first one, the variances' ratio is beyond what the factorisation can resolve.
_EXACT = 1e-14


class Expansion(NamedTuple):
    """The log-likelihood, its gradient, and minus its Hessian."""

    value: float
    score: Array
    information: BlockMatrix

    def plus(self, other: "Expansion") -> "Expansion":
        return Expansion(self.value + other.value, self.score + other.score, self.information.plus(other.information))

    def transformed(self, maps: Sequence[Array]) -> "Expansion":
        score = self.information.pattern.mapped([own.T for own in maps], self.score)
        return Expansion(self.value, score, self.information.transformed(maps))


class ConditionalLikelihood(Protocol):
    """`is_quadratic` says that it is a parabola in all the coefficients but the family's constants."""

    is_quadratic: bool

    @property
    def hierarchy(self) -> Hierarchy: ...

    def __call__(self, coefficients: Array) -> Expansion: ...

    def determinant_slopes(self, coefficients: Array, cov: Callable[[], BlockMatrix], edf: float) -> Array:
        """The gradient of -tr(C H) / 2 in the coefficients, where H is the information and tr(C H) is `edf`."""


class BoundRows:
    """A block of rows with its kernel. `count` is the number of predictors that the kernel takes."""

    def __init__(self, owner: "RowLikelihood", span: slice) -> None:
        self.block, self.rows = RowBlock(owner.hierarchy, owner.predictors, span), owner.response.take(span)
        self.count, self.weights, self._predictors = owner.count, owner.kernel.weights(self.rows), owner.predictors
        self._span = span
        self._kernel = functools.cache(functools.partial(owner.kernel.bind, self.rows))

    def columns(self, term: PenalisedTerm) -> TermColumns:
        return term.columns(self._predictors).take(self._span)

    def etas(self, raw: Array) -> list[Value]:
        return self._predictors.with_offset(self.block.predictors(raw), self.rows.offset)[: self.count]

    def _weighted(self, results: Any) -> list[Array]:
        return list(results) if self.weights is None else [own * self.weights for own in results]

    def losses(self, etas: Sequence[Value]) -> Array:
        return self._weighted([next(iter(self._kernel("loss")(etas)))])[0]

    def scores(self, etas: Sequence[Value]) -> list[Array]:
        return self._weighted(self._kernel("score")(etas))

    def slopes(self, etas: Sequence[Value]) -> tuple[Array, list[Array], dict[Pair, Array]]:
        """Each row's loss, scores and information."""
        loss, *rest = self._weighted(self._kernel("observed")(etas))
        return loss, rest[: self.count], dict(zip(pairs(self.count), rest[self.count :], strict=True))

    def expansion(self, raw: Array) -> Expansion:
        loss, scores, information = self.slopes(self.etas(raw))
        return Expansion(-float(loss.sum()), self.block.sums(scores), self.block.gram(information))

    def determinant_slopes(self, raw: Array, cov: BlockMatrix, steps: Sequence[float]) -> Array:
        """Third derivatives are symmetric, so only the predictors that have `steps` need to be moved."""
        etas, covs = self.etas(raw), self.block.covariances(cov, len(steps))
        found = np.zeros((self.count, self.block.length))
        for j, step in enumerate(steps):
            ends = [etas[j] + step, etas[j] - step]
            ahead, behind = (self.slopes([*etas[:j], end, *etas[j + 1 :]])[2] for end in ends)
            for k in range(len(steps)):
                share = covs[min(j, k), max(j, k)] / (2 * (ends[1] - ends[0]))
                for other, total in enumerate(found):
                    pair = min(k, other), max(k, other)
                    total += share * (ahead[pair] - behind[pair])
        return self.block.sums(list(found))


class RowLikelihood:
    """Each use is one pass over the rows. `constant` is what the kernel's losses leave out."""

    is_quadratic = False
    # For each predictor that has a formula, a change that one row can barely tell apart.
    units: Sequence[float] = ()

    def __init__(
        self,
        hierarchy: Hierarchy,
        kernel: RowKernel,
        predictors: Predictors,
        response: Response,
        count: int,
        constant: float,
    ) -> None:
        self.hierarchy, self.kernel, self.predictors, self.response = hierarchy, kernel, predictors, response
        self.count, self.constant = count, constant
        self._bound: dict[int, BoundRows] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bound": {}}

    def on(self, predictors: Predictors, rows: Response) -> Self:
        other = copy.copy(self)
        other.predictors, other.response = predictors, rows
        return other

    def _bind(self, span: slice) -> BoundRows:
        if span.start not in self._bound:
            self._bound[span.start] = BoundRows(self, span)
        return self._bound[span.start]

    def fold(self, summarise: Callable[[BoundRows], T], merge: Callable[[Any, Any], Any]) -> T:
        def over(own: RowLikelihood) -> T:
            tasks = list(spans(len(own.response.y), block_rows(own.hierarchy, own.predictors)))
            return fold_tasks(tasks, lambda span: summarise(own._bind(span)), merge)

        return self.response.fold_as(self, over, merge)

    def find_units(self, coefficients: Array, links: Sequence[Link]) -> None:
        """A predictor that is a logarithm or a log odds has its own unit, unless the rows are more precise."""
        rows = self._bind(slice(0, min(len(self.response.y), block_rows(self.hierarchy, self.predictors))))
        information = rows.slopes(rows.etas(self.hierarchy.raw(coefficients)))[2]
        units = [(np.abs(information[j, j]).sum() / rows.rows.n) ** -0.5 for j in range(len(links))]
        self.units = [unit if link.power else min(unit, 1.0) for unit, link in zip(units, links, strict=True)]

    def leverage(self, coefficients: Array, cov: BlockMatrix, count: int) -> Array:
        """Each row's part of tr(C H), over its first `count` predictors."""
        raw, raw_cov = self.hierarchy.raw(coefficients), cov.transformed(self.hierarchy.transposed)

        def summarise(rows: BoundRows) -> list[Array]:
            information, covs = rows.slopes(rows.etas(raw))[2], rows.block.covariances(raw_cov, count)
            return [np.sum([(1 + (i != j)) * own * information[i, j] for (i, j), own in covs.items()], axis=0)]

        return np.concatenate(self.fold(summarise, operator.add))

    def __call__(self, coefficients: Array) -> Expansion:
        raw = self.hierarchy.raw(coefficients)
        found: Expansion = self.fold(lambda rows: rows.expansion(raw), Expansion.plus)
        return found._replace(value=found.value + self.constant).transformed(self.hierarchy.loadings)

    def determinant_slopes(self, coefficients: Array, cov: Callable[[], BlockMatrix], edf: float) -> Array:
        hierarchy, steps = self.hierarchy, [_STEP * unit for unit in self.units]
        raw, raw_cov = hierarchy.raw(coefficients), cov().transformed(hierarchy.transposed)
        found = self.fold(lambda rows: rows.determinant_slopes(raw, raw_cov, steps), operator.add)
        return hierarchy.pattern.mapped(hierarchy.transposed, found)


class CrossProducts:
    """A Normal likelihood, from one pass over the rows at unit variance.

    The log variance is `log_variance`, plus `rate` times any coordinate that the family has for it.
    """

    is_quadratic = True

    def __init__(self, rows: RowLikelihood, start: Array, log_variance: float, rate: float, constant: float) -> None:
        self.rows, self._log_variance, self._rate, self._constant = rows, log_variance, rate, constant
        self._place = np.flatnonzero(self.hierarchy.is_constant)
        self._start, self._sums = start, rows(start)
        self._least = -_EXACT * self._sums.value

    @property
    def hierarchy(self) -> Hierarchy:
        return self.rows.hierarchy

    def rescale(self, scales: Sequence[Array]) -> None:
        """Follow a change of working coefficients that leaves the start as it is."""
        self._sums = self._sums.transformed(scales)

    def __call__(self, coefficients: Array) -> Expansion:
        hierarchy, place, rate, n = self.hierarchy, self._place, self._rate, self.rows.response.n
        step = coefficients - self._start
        score = self._sums.score - self._sums.information.times(step)
        loss = -self._sums.value - step @ (self._sums.score + score) / 2
        if loss < -_CANCELLED * self._sums.value:
            self._start, self._sums = coefficients, self.rows(coefficients)
            loss, score = -self._sums.value, self._sums.score
        if place.size and loss < self._least:
            raise NoEstimateError(FITS_EXACTLY)
        log_variance = self._log_variance + rate * hierarchy.dense(coefficients)[place].sum()
        precision = np.exp(-log_variance)
        score, information = score * precision, self._sums.information.scaled(precision)
        if place.size:
            for g, part in enumerate(hierarchy.split(rate * score)):
                information.blocks[g, len(hierarchy.effects)][:, place[0]] = part
            information.corner[place] = information.corner[:, place].T
            information.corner[place, place] = rate**2 * loss * precision
            hierarchy.dense(score)[place] = rate * (loss * precision - n / 2)
        return Expansion(float(self._constant - n / 2 * log_variance - loss * precision), score, information)

    def determinant_slopes(self, coefficients: Array, cov: Callable[[], BlockMatrix], edf: float) -> Array:
        found = np.zeros(len(coefficients))
        self.hierarchy.dense(found)[self._place] = self._rate * edf / 2
        return found


class WithPriors:
    """A likelihood times a prior on the first `size` dense coefficients, which are never integrated over."""

    def __init__(self, likelihood: ConditionalLikelihood, log_prior: Callable[[Array], Taylor], size: int) -> None:
        self._likelihood, self._log_prior, self._own = likelihood, log_prior, slice(size)
        self.hierarchy, self.is_quadratic = likelihood.hierarchy, likelihood.is_quadratic

    def __call__(self, coefficients: Array) -> Expansion:
        found, own = self._likelihood(coefficients), self._own
        value, gradient, hessian = self._log_prior(self.hierarchy.dense(coefficients)[own])
        self.hierarchy.dense(found.score)[own] += gradient
        found.information.corner[own, own] -= hessian
        return found._replace(value=found.value + value)

    def determinant_slopes(self, coefficients: Array, cov: Callable[[], BlockMatrix], edf: float) -> Array:
        return self._likelihood.determinant_slopes(coefficients, cov, edf)
