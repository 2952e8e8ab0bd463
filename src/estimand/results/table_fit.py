"""What the fits to a table share: reading it, keeping it for refits, and showing estimates by column."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix, Names, column_label
from estimand.data.reading import read_matrix
from estimand.data.weights import is_sampled
from estimand.errors import DataError
from estimand.families.multivariate.base import Multivariate
from estimand.numerics.solution import Solution
from estimand.numerics.types import Array
from estimand.results.fit import Estimator, Fit
from estimand.results.intervals import Replicates
from estimand.results.result import Measured, Part, Table, Test, count
from estimand.results.sandwich import Sandwich, WeightedRows
from estimand.results.simulated_tests import Trial
from estimand.results.table_rows import redrawn, row_logs
from estimand.results.table_tests import lr_test, trial

_MOST_SHOWN, _MOST_NAMED = 30, 3
ENDLESS = 1e30
_MOST_SIMULATED = 1 << 27


def read_for(model: Any, data: Any, weights: Any) -> Matrix:
    return read_matrix(data, weights, getattr(model, "names", None), getattr(model, "dim", None)).kept()


def rows_left_out(matrix: Matrix, lacking: Callable[..., Any]) -> int:
    """How many rows of some weight lack `np.any` or `np.all` of their entries."""
    return matrix.fold(lambda b: int(lacking(np.isnan(b.columns), axis=0) @ np.sign(b.frequencies)), int.__add__)


def rounding_notes(matrix: Matrix) -> list[str]:
    if matrix.steps is None:
        return []
    rounded = np.flatnonzero(matrix.steps)
    which = f"{len(rounded)} of the {matrix.width} columns"
    if len(rounded) == matrix.width:
        which = "every column"
    elif len(rounded) <= _MOST_NAMED:
        which = " and ".join(column_label(matrix.names, int(column)) for column in rounded)
    steps = " to ".join(dict.fromkeys(f"{end(matrix.steps[rounded]):.3g}" for end in (np.min, np.max)))
    return [
        f"The tied values of {which} are taken as rounded, in steps of {steps}, so that no Normal shrinks onto one. "
        "The fit and its log-likelihood are for each value spread evenly over its step."
    ]


class TableSolution(Solution[Any]):
    """`dist` fills the holes of `model`, which at a limit is simpler than the one that was asked for."""

    def __init__(self, model: Any, dist: Any, n: float, loglik: float) -> None:
        self.model, self.dist, self.n, self.loglik, self.value = model, dist, n, loglik, loglik


class TableFit(Fit):
    """A multivariate family, fitted to rows."""

    model: Any
    has_rows = True
    # The rows that the likelihood leaves out lack any, or all, of their entries.
    _lacking: Any = staticmethod(np.any)
    # The parameter that `_short_of_limit` makes `ENDLESS`.
    _endless_at_limit: str | None = None

    def __init__(self, model: Multivariate, matrix: Matrix, solution: TableSolution) -> None:
        self.model, self._matrix, self._solution, self._fitted_model = model, matrix, solution, solution.model
        self.dist, self.n, self.loglik = solution.dist, solution.n, solution.loglik
        self.weighting = matrix.weighting
        # Of rows that stay in the caller's arrays. It also shows a shift, which leaves the likelihood as it was.
        self._fingerprint = matrix.fingerprint()
        self.n_missing = 0 if not matrix.is_weighted and self.n == len(matrix) else rows_left_out(matrix, self._lacking)
        if model.priors:
            self.estimator = Estimator.POSTERIOR_MODE

    @property
    def _estimated(self) -> tuple[str, ...]:
        return self._fitted_model.holes

    @property
    def is_rounded(self) -> bool:
        """Whether some columns of tied values were taken as rounded."""
        return self._matrix.steps is not None

    def _remarks(self) -> list[str]:
        return [*rounding_notes(self._matrix), *super()._remarks()]

    def _trial(self, statistic: str | None, replicates: int, rng: np.random.Generator) -> Trial:
        self._check_no_statistic(statistic)
        return trial(self, replicates, rng)

    def nested_test(self, restricted: Any, **options: Any) -> Test:
        if not isinstance(restricted, TableFit):
            raise TypeError("lr_test takes two fits of the same kind")
        return lr_test(restricted, self, **options)

    @property
    def can_be_judged(self) -> bool:
        return True

    @property
    def _weighted_rows(self) -> WeightedRows:
        return self._rows() if self._stand_in is None else self._stand_in

    def _row_sandwich(self) -> Sandwich | None:
        assert self.weighting is not None
        weighting = self.weighting._replace(total=self.n, norm=self.n**0.5)  # the model may leave out more rows
        return Sandwich.of(self._surface.neighbours(), row_logs, self._weighted_rows, weighting)

    @property
    def fitted_table(self) -> Matrix:
        return self._rows()

    def posterior_data(self) -> tuple[Any, dict[str, Any]]:
        return self._rows(), {}

    @property
    def column_names(self) -> Names:
        return self.dist.names or self._matrix.names

    def forget_rows(self) -> None:
        """This is a fit to a stream's statistics, and its table only has their shape."""
        self.has_rows = False

    def trust_rows(self) -> None:
        """The rows belong to the library and never change, so they need no check before they are used again."""
        self._fingerprint = None

    def _rows(self) -> Matrix:
        """The rows that were fitted."""
        if not self.has_rows:
            raise DataError("this needs rows, and the stream has forgotten them; make it with sketch=True")
        if self._fingerprint is not None:
            own = self._matrix.copy()
            looks_same = np.array_equal(own.fingerprint(), self._fingerprint, equal_nan=True)  # type: ignore[arg-type]
            if not (looks_same and np.isclose(self._again(own).loglik, self.loglik, rtol=1e-13, atol=1e-3)):
                raise DataError("the data has changed since it was fitted; fit it again")
            self._matrix, self._fingerprint = own, None
        return self._matrix

    def fitter(self, model: Any, matrix: Matrix) -> "TableFit":
        """Fit `model`, or the limit that it reached, to other rows in the same way."""
        raise NotImplementedError

    def _again(self, matrix: Matrix) -> Any:
        """The family of `dist`, fitted to other rows."""
        return self.fitter(self._fitted_model, matrix)

    def frequencies(self, matrix: Matrix) -> Array:
        """Each row's weight, or zero if the likelihood leaves it out."""
        return ~self._lacking(np.isnan(matrix.values), axis=1) * matrix.frequencies

    def _replicates(self, count: int, rng: np.random.Generator, resample: bool) -> Replicates:
        self._rows().fetched()  # rows that have changed or are out of reach are an error, not a replicate that failed
        return super()._replicates(count, rng, resample)

    def _refit(self, rng: np.random.Generator, resample: bool) -> Any:
        matrix = self._rows().fetched()
        weights = self.frequencies(matrix)
        if is_sampled(matrix.weighting):
            matrix = redrawn(matrix.take(np.flatnonzero(weights)), None if resample else self.dist, rng)
        elif resample:
            matrix = replace(matrix, weights=rng.multinomial(round(self.n), weights / weights.sum()).astype(float))
        elif self.n * matrix.width > max(_MOST_SIMULATED, matrix.values.size):
            raise ValueError(f'the weights stand for {count(self.n)} rows, too many to simulate; use "resample"')
        else:
            repeats = np.diff(np.rint(np.cumsum(weights)), prepend=0).astype(int)
            matrix = Matrix(self.dist.draws_like(np.repeat(matrix.values, repeats, axis=0), rng), None, matrix.names)
        fit = self._again(matrix)
        return self._short_of_limit(fit.dist) if fit.at_limit else fit.dist

    def _short_of_limit(self, limit: Any) -> Any:
        """A limiting distribution as a member of the fitted family, with `ENDLESS` in the place of infinity."""
        raise NotImplementedError

    def _parameter(self, dist: Any, name: str) -> Any:
        value = dist.given[name]
        return value + np.inf if name == self._endless_at_limit and value.sum() > ENDLESS / 2 else value

    def _labels(self) -> list[str]:
        return [str(name) for name in self.dist.names or range(self.dist.dim)]

    def _by_column(self, quantities: dict[str, tuple[Array, Array | None]]) -> list[Part]:
        """A table of vectors, each with its standard errors if it has them."""
        heads, columns = ["column"], [self._labels()[:_MOST_SHOWN]]
        for name, (values, errors) in quantities.items():
            shown = {name: values} if errors is None else {name: values, "stderr": errors}
            for head, numbers in shown.items():
                heads.append(head)
                columns.append(list(map(Measured, numbers[:_MOST_SHOWN], 0 * values if errors is None else errors)))  # type: ignore[arg-type]
        hidden = self.dist.dim - _MOST_SHOWN
        rest = [f"{count(hidden)} more columns are not shown."] if hidden > 0 else []
        return [Table(heads, list(zip(*columns, strict=True))), *rest]
