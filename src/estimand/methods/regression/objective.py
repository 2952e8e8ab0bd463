"""A regression's log-likelihood and its derivatives, as folds of summaries of blocks of rows."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from estimand.data.design import INTERCEPT, Design
from estimand.families.glm import Wanted
from estimand.methods.regression.basis import Basis, constant
from estimand.methods.regression.general import pairs
from estimand.methods.regression.glm import Slopes
from estimand.methods.regression.response import Response
from estimand.numerics.blocks import Block, Constant, cross, ones
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array, Value

T = TypeVar("T")


def add_parts(first: Any, second: Any) -> Any:
    return tuple(a + b for a, b in zip(first, second, strict=True))


def is_intercept(name: str) -> bool:
    """Of any predictor, whose prefix ends in ~."""
    return name.rpartition("~")[2] == INTERCEPT


class RowKernel(Protocol):
    """The rows' losses and their derivatives in the predictors."""

    # Whether the observed information is the one to report, and whether the loss is half a square.
    canonical: bool
    is_squares: bool

    def weights(self, rows: Response) -> Array | None: ...

    def bind(self, rows: Response, what: Wanted = "observed") -> Slopes: ...


class Predictors:
    """Linear predictors, each with its own basis and its own stretch of the coefficients."""

    def __init__(self, bases: Sequence[Basis], prefixes: Sequence[str | None] = ("",), mains: int = 1) -> None:
        """A prefix goes before the names of a basis's coefficients. A constant parameter has none.

        An offset is added to the first `mains`.
        """
        self.bases, self.prefixes, self.mains = bases, prefixes, mains
        if len(bases) == 1:
            self.widest, self.size, self.parts = bases[0], bases[0].size, [slice(None)]
        else:
            ends = [0, *itertools.accumulate(basis.size for basis in bases)]
            self.widest, self.size = max(bases, key=lambda basis: len(basis.design.names)), ends[-1]
            self.parts = [slice(start, stop) for start, stop in itertools.pairwise(ends)]

    def map(self, change: Callable[[Basis], Basis]) -> "Predictors":
        changed = {id(basis): change(basis) for basis in dict.fromkeys(self.bases)}
        return Predictors([changed[id(basis)] for basis in self.bases], self.prefixes, self.mains)

    def over(self, designs: Sequence[Design]) -> "Predictors":
        """For other rows. `designs` has one design for each distinct basis that is not a constant's."""
        if len(self.bases) == 1:
            return Predictors([self.bases[0].over(designs[0])], self.prefixes)
        remaining, intercept = iter(designs), constant(len(designs[0])).design
        return self.map(lambda basis: basis.over(next(remaining, intercept)))

    def blocks(self, span: slice) -> list[Block]:
        if len(self.bases) == 1:
            return [self.bases[0].block(span)]
        built = {id(basis): basis.block(span) for basis in dict.fromkeys(self.bases)}
        return [built[id(basis)] for basis in self.bases]

    def about(self, point: Array) -> "Predictors":
        """With the main predictor's slopes at `point` as its columns."""
        main = self.bases[0]
        return self.map(lambda basis: main.about(point[self.parts[0]]) if basis is main else basis)

    def with_offset(self, etas: list[Value], offset: Array | None) -> list[Value]:
        if offset is not None:
            etas[: self.mains] = [eta + offset for eta in etas[: self.mains]]
        return etas

    def etas(self, blocks: Sequence[Block], point: Array, offset: Array | None) -> list[Value]:
        return self.with_offset([b.predictor(point[part]) for b, part in zip(blocks, self.parts, strict=True)], offset)

    def each_row(self, point: Array, offset: Array | None) -> Array:
        """The predictors of all the rows, with a row for each predictor."""
        if len(self.bases) == 1:
            eta = self.widest.predictor(point)
            return (eta if offset is None else eta + offset)[None]

        def compute(span: slice) -> Array:
            etas = self.etas(self.blocks(span), point, None if offset is None else offset[span])
            return np.array([np.broadcast_to(eta, span.stop - span.start) for eta in etas]).T

        return self.widest.each_row(compute).T

    def tangent(self, blocks: Sequence[Block], point: Array, offset: Array | None) -> tuple[list[Block], list[Value]]:
        """The blocks of the predictors' slopes at `point`, and the predictors."""
        found = [block.tangent(point[part]) for block, part in zip(blocks, self.parts, strict=True)]
        return [block for block, _ in found], self.with_offset([eta for _, eta in found], offset)

    def changes(self, blocks: Sequence[Block], steps: Array) -> list[Value]:
        """In the predictors, to first order, for a step or for each column of several."""
        return [block.times(steps[part]) for block, part in zip(blocks, self.parts, strict=True)]

    @property
    def names(self) -> Sequence[str]:
        if self.prefixes == ("",):
            return self.bases[0].names
        named = zip(self.bases, self.prefixes, strict=True)
        return [prefix + name for basis, prefix in named if prefix is not None for name in basis.names]

    def shown(self, working: Array) -> Array:
        """The coefficients in the order of `names`, from the working ones, along the first axis."""
        if len(self.bases) == 1:
            return self.bases[0].expand(working)[self.bases[0].shown]
        named = zip(self.bases, self.parts, self.prefixes, strict=True)
        return np.concatenate([b.expand(working[part])[b.shown] for b, part, prefix in named if prefix is not None])

    def outer(self, blocks: Sequence[Block], weights: Any) -> Array:
        """The sum of Z'WZ over pairs of predictors, given the upper triangle of W one vector at a time."""
        if len(blocks) == 1:
            return blocks[0].gram(next(iter(weights)))
        matrix = np.empty((self.size, self.size))
        explicit = {block: block.explicit() for block in set(blocks)}
        for (i, j), weight in zip(pairs(len(blocks)), weights, strict=True):
            left, right = blocks[i], blocks[j]
            if type(right) is Constant:
                part = left.sums(weight)[:, None]
            elif left is right:
                part = explicit[left].gram(weight)
            else:
                part = cross(explicit[left], weight, explicit[right])
            matrix[self.parts[i], self.parts[j]], matrix[self.parts[j], self.parts[i]] = part, part.T
        return matrix


class RegressionObjective:
    """The log-likelihood times `scale`, plus any log prior. `unit` is a large change in the first predictor."""

    def __init__(
        self,
        kernel: RowKernel,
        predictors: Predictors,
        response: Response,
        scale: float = 1.0,
        penalty: Callable[[Array], Taylor] | None = None,
        unit: float = 1.0,
    ) -> None:
        self.kernel, self.predictors, self.response = kernel, predictors, response
        self.scale, self.penalty, self.unit = scale, penalty, unit
        self._bound: dict[str, Any] = {}

    def replace(self, **changes: Any) -> "RegressionObjective":
        return RegressionObjective(**{name: own for name, own in vars(self).items() if name != "_bound"} | changes)

    def about(self, point: Array) -> "RegressionObjective":
        """The same function, whose `movement` is that from `point`."""
        return self.replace(predictors=self.predictors.about(point))

    def on(self, predictors: Predictors, rows: Response) -> "RegressionObjective":
        """The part that comes from other rows, which has no prior."""
        return self.replace(predictors=predictors, response=rows, penalty=None)

    def _bind(self, span: slice, what: Wanted) -> tuple[list[Block], Any, Array | None, Array | None]:
        if (bound := self._bound.get(what)) is not None:
            return bound
        whole = span.stop - span.start == len(self.response.y)
        rows = self.response if whole else self.response.take(span)
        bound = self.predictors.blocks(span), self.kernel.bind(rows, what), rows.offset, self.kernel.weights(rows)
        if whole:
            self._bound[what] = bound
        return bound

    def rows(self, span: slice, point: Array, what: Wanted) -> tuple[list[Block], Any, Array | None]:
        """A block's columns, the kernel's unweighted results on it, and the weights."""
        blocks, slopes, offset, weights = self._bind(span, what)
        blocks, etas = self.predictors.tangent(blocks, point, offset)
        return blocks, slopes(etas), weights

    def _summary(self, span: slice, point: Array, what: Wanted, pearson: bool) -> tuple[Value, Array, Array, Value]:
        blocks, slopes, offset, weights = self._bind(span, what)
        if len(blocks) == 1:
            block, eta = blocks[0].tangent(point)
            loss, score, information = slopes((eta if offset is None else eta + offset,))
            misfit = _pearson(score, information, weights) if pearson else 0.0
            if weights is None:
                return loss.dot(ones(len(loss))), block.sums(score), block.gram(information), misfit
            return loss.dot(weights), block.sums(score * weights), block.gram(information * weights), misfit
        blocks, etas = self.predictors.tangent(blocks, point, offset)
        results = iter(slopes(etas))
        results = results if weights is None else (values * weights for values in results)
        loss = next(results).sum()
        gradient = np.concatenate([block.sums(next(results)) for block in blocks])
        return loss, gradient, self.predictors.outer(blocks, results), 0.0

    def fold(
        self,
        summarise: Callable[["RegressionObjective", slice], T],
        merge: Callable[[Any, Any], Any],
        filled: bool = False,
    ) -> T:
        """One pass. Each block comes with the objective that holds it, which for a stream is one piece's."""
        return self.response.fold_as(
            self, lambda own: own.predictors.widest.fold(lambda span: summarise(own, span), merge, filled), merge
        )

    def totals(self, point: Array, what: Wanted, pearson: bool = False) -> tuple[Value, Array, Array, Value]:
        """The loss, score and information of all rows, unscaled and without the prior, and Pearson's statistic."""
        return self.fold(lambda own, span: own._summary(span, point, what, pearson), add_parts)

    def taylor(self, point: Array, totals: tuple[Value, Array, Array, Value]) -> Taylor:
        loss, gradient, information, _ = totals
        scale = self.scale
        own = -scale * loss, gradient if scale == 1 else scale * gradient, information * -scale
        return own if self.penalty is None else add_parts(own, self.penalty(point))

    def __call__(self, point: Array) -> Taylor:
        return self.taylor(point, self.totals(point, "observed"))

    def by_scoring(self, point: Array) -> Taylor:
        """With the expected information in place of the observed."""
        return self.taylor(point, self.totals(point, "expected"))

    def gradient(self, point: Array) -> Array:
        def summarise(own: RegressionObjective, span: slice) -> Array:
            blocks, scores, weights = own.rows(span, point, "score")
            weighted = scores if weights is None else [score * weights for score in scores]
            return np.concatenate([block.sums(score) for block, score in zip(blocks, weighted, strict=True)])

        gradient = self.scale * self.fold(summarise, np.add)
        return gradient if self.penalty is None else gradient + self.penalty(point)[1]

    def pearson(self, point: Array) -> float:
        def summarise(own: RegressionObjective, span: slice) -> float:
            _, (_, score, information), weights = own.rows(span, point, "expected")
            return _pearson(score, information, weights)

        return self.fold(summarise, np.add)

    def movement(self, step: Array) -> float:
        """The most that a step changes any row's predictors."""

        def summarise(own: RegressionObjective, span: slice) -> float:
            changes = [np.abs(eta).max() for eta in own.predictors.changes(own.predictors.blocks(span), step)]
            return max([changes[0] / own.unit, *changes[1:]])

        return self.fold(summarise, max)


def _pearson(score: Array, information: Array, weights: Array | None) -> float:
    ratio = score / (information + 1e-300)
    return ratio.dot(score if weights is None else score * weights)
