"""A regression's log-likelihood and its slopes at many points at once, from the kernels that fit it.

A point is a row of working coefficients, the coordinates of the family's constants, and any penalised coefficients.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from estimand.data.fold import fold_tasks, spans
from estimand.families.glm import Wanted
from estimand.methods.regression.basis import Basis
from estimand.methods.regression.curve import CurveBasis
from estimand.methods.regression.general import General, Softmax, pairs
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.objective import RowKernel
from estimand.methods.regression.response import Response
from estimand.model.links import IDENTITY
from estimand.numerics.blocks import ones
from estimand.numerics.types import Array, Value

# Rows in a block, and rows times points in one evaluation: its temporaries then fit a core's own cache.
_BLOCK_ROWS, _CELLS = 1 << 14, 1 << 15
# Rows times points that repay a thread.
_THREADED_CELLS = 1 << 16

# From a score for each point and row to the slopes in some coefficients.
Pull = Callable[[Array], Array]


class Columns(Protocol):
    def at(self, coefficients: Array) -> tuple[Array, Pull]:
        """What they add to a predictor, with a row for each row of coefficients."""

    def matrix(self) -> Any:
        """As a sparse matrix, where they are linear."""


class StackedTerm(NamedTuple):
    predictor: int
    part: slice
    columns: Columns


class LinearColumns:
    """Dense columns as rows, then any sparse ones."""

    def __init__(self, dense: Array, rest: Any = None) -> None:
        self._dense, self._rest = dense, rest

    def _pull(self, scores: Array) -> Array:
        slopes = scores @ self._dense.T
        return slopes if self._rest is None else np.hstack([slopes, scores @ self._rest])

    def at(self, coefficients: Array) -> tuple[Array, Pull]:
        eta = coefficients[:, : len(self._dense)].dot(self._dense)
        if self._rest is not None:
            eta += (self._rest @ coefficients[:, len(self._dense) :].T).T
        return eta, self._pull

    def matrix(self) -> Any:
        return sparse.hstack([sparse.csr_array(self._dense.T), *[self._rest] * (self._rest is not None)])


class CurveColumns:
    def __init__(self, basis: CurveBasis, span: slice) -> None:
        self._curve, self._design = basis.curve.take(span, span.stop - span.start), basis.design

    def at(self, coefficients: Array) -> tuple[Array, Pull]:
        eta, link = self._design.linked(self._curve.stacked_values(coefficients)), self._design.link

        def pull(scores: Array) -> Array:
            scores = scores if link is IDENTITY else scores / link.slope(eta)
            return self._curve.stacked_sums(coefficients, scores)

        return eta, pull

    def matrix(self) -> Any:
        raise TypeError("a curve is not linear in its parameters")


def columns_of(basis: Basis, span: slice) -> Columns:
    if isinstance(basis, CurveBasis):
        return CurveColumns(basis, span)
    block = basis.block(span).explicit()
    return LinearColumns(block.columns, block.sparse)


def stacked_etas(
    terms: Sequence[StackedTerm], points: Array, offset: Array | None, mains: int
) -> tuple[list[Array], list[Pull]]:
    """The predictors that have formulas, and each term's way back. The first terms are one for each of those."""
    etas, pulls = list[Array](), []
    for predictor, part, columns in terms:
        own, pull = columns.at(points[:, part])
        pulls.append(pull)
        if predictor < len(etas):
            etas[predictor] += own
        else:
            etas.append(own + offset if offset is not None and predictor < mains else own)
    return etas, pulls


def _kernel(model: RegressionModel, response: Response) -> tuple[RowKernel, float]:
    """The quickest that suits the rows, and what its losses are multiplied by."""
    form = model.form
    if form.is_softmax:
        return Softmax(), 1.0
    if form.is_glm and not form.constants and response.is_exact and form.log_family is None:
        return model.glm_kernel(), 1 / (model.dispersion or 1.0)
    return General(model), 1.0


class _BoundBlock:
    def __init__(self, model: RegressionModel, terms: list[StackedTerm], rows: Response, constants: slice) -> None:
        self.terms, self.length, self._rows, self._constants = terms, len(rows.y), rows, constants
        self._model, (self._kernel, scale) = model, _kernel(model, rows)
        weights = self._kernel.weights(rows)
        self._scaled = weights if scale == 1 else scale * (ones(self.length) if weights is None else weights)
        self._weights = ones(self.length) if self._scaled is None else self._scaled
        self._bound = functools.cache(lambda what: self._kernel.bind(rows, what))
        self._frequencies = ones(self.length) if rows.frequency is None else rows.frequency
        # What an exponential family's kernel leaves out of each row's log-likelihood.
        self._left_out: Value = 0.0
        if start := getattr(self._kernel, "start", None):
            etas = [start(rows)[0]]
            whole, own = (next(iter(kernel.bind(rows, "loss")(etas))) for kernel in (General(model), self._kernel))
            self._left_out = own * self._weights - whole * self._frequencies
        self._constant = np.sum(self._left_out)

    def _results(self, points: Array, what: Wanted) -> tuple[Any, list[Pull]]:
        etas, pulls = stacked_etas(self.terms, points, self._rows.offset, len(self._model.form.mains))
        return iter(self._bound(what)([*etas, *points[:, self._constants].T[..., None]])), pulls

    def _filled(self, values: Value, count: int) -> Array:
        shape = count, self.length
        return values if np.shape(values) == shape else np.broadcast_to(values, shape).copy()

    def row_logs(self, points: Array) -> Array:
        loss = self._filled(next(self._results(points, "loss")[0]), len(points))
        return (self._left_out - loss * self._weights) / self._frequencies

    def add(self, points: Array, logs: Array, slopes: Array | None) -> None:
        results, pulls = self._results(points, "loss" if slopes is None else "gradient")
        logs += self._constant - self._filled(next(results), len(points)) @ self._weights
        if slopes is None:
            return
        scores = [self._filled(next(results), len(points)) for _ in self._model.prefixes]
        scores = scores if self._scaled is None else [own * self._scaled for own in scores]
        for (predictor, part, _), pull in zip(self.terms, pulls, strict=True):
            slopes[:, part] += pull(scores[predictor])
        for place in range(self._constants.start, self._constants.stop):
            slopes[:, place] += self._filled(next(results), len(points)) @ self._weights

    def information(self, point: Array) -> Any:
        """Within each predictor that has a formula, and without any rows' that is negative."""
        count = len(self._model.prefixes) + len(self._model.form.constants)
        by_pair = dict(zip(pairs(count), list(self._results(point[None], "observed")[0])[1 + count :], strict=True))
        found = sparse.csr_array((len(point), len(point)))
        for predictor in range(len(self._model.prefixes)):
            own = [(part, columns.matrix()) for number, part, columns in self.terms if number == predictor]
            design: Any = sum(
                matrix @ sparse.eye_array(matrix.shape[1], len(point), k=part.start) for part, matrix in own
            )
            weights = (self._filled(by_pair[predictor, predictor], 1)[0] * self._weights).clip(0.0)
            found += design.T @ (sparse.diags_array(weights) @ design)
        return found


class StackedRegression:
    """`terms` gives those of some rows. `constants` is the place of the family's among a point's numbers."""

    def __init__(
        self, model: RegressionModel, terms: Callable[[slice], list[StackedTerm]], response: Response, constants: slice
    ) -> None:
        self._model, self._terms, self._response, self._constants = model, terms, response, constants
        length = len(response.y)
        self._blocks = [self.block(span) for span in spans(length, -(-length // -(-length // _BLOCK_ROWS)))]

    def block(self, span: slice) -> _BoundBlock:
        return _BoundBlock(self._model, self._terms(span), self._response.take(span), self._constants)

    def information(self, point: Array) -> Any:
        return sum(block.information(point) for block in self._blocks)

    def __call__(self, points: Array, with_slopes: bool) -> tuple[Array, Any]:
        """A predictor that takes a parameter out of its range has no likelihood."""

        def of_block(block: _BoundBlock) -> tuple[Array, Array]:
            logs, slopes = np.zeros(len(points)), np.zeros(points.shape if with_slopes else (len(points), 0))
            for span in spans(len(points), max(_CELLS // block.length, 1)):
                block.add(points[span], logs[span], slopes[span] if with_slopes else None)
            return logs, slopes

        is_threaded = len(points) * self._blocks[0].length >= _THREADED_CELLS
        logs, slopes = fold_tasks(self._blocks, of_block, lambda a, b: (a[0] + b[0], a[1] + b[1]), is_threaded)
        return np.fmax(logs, -np.inf), slopes
