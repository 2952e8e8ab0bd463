"""What the fits to a table share: reading it, keeping it for refits, and showing estimates by column."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from estimand.data.matrix import Matrix
from estimand.errors import DataError
from estimand.families.multivariate.base import Multivariate
from estimand.inference.intervals import Intervals, Replicates
from estimand.inference.result import Measured, Part, Table, count
from estimand.numerics.types import Array

# Larger tables stay in the caller's arrays, and are checked before they are used again.
_COPY_LIMIT = 1 << 18
_MOST_SHOWN = 30
ENDLESS = 1e30
_MOST_SIMULATED = 1 << 27


def _quietly(fitter: Callable[[Any, Matrix], Any], model: Any, matrix: Matrix) -> Any:
    with np.errstate(all="ignore"):
        return fitter(model, matrix)


def fit_table(fitter: Callable[[Any, Matrix], Any], model: Multivariate, data: Any, weights: Any) -> Any:
    matrix = Matrix.read(data, weights, model.names, model.dim)
    fit = _quietly(fitter, model, matrix.copy() if matrix.size <= _COPY_LIMIT and not matrix.streamed else matrix)
    fit._fitter = fitter
    return fit


def rows_left_out(matrix: Matrix, lacking: Callable[..., Any]) -> int:
    """How many rows of some weight lack `np.any` or `np.all` of their entries."""
    return matrix.fold(lambda b: int(lacking(np.isnan(b.columns), axis=0) @ np.sign(b.frequencies)), int.__add__)


class TableFit(Intervals):
    """A multivariate family, fitted to rows."""

    model: Any
    # What fitted `model`, and what fits the family of `dist`. They differ at a limit.
    _fitter: Callable[[Any, Matrix], Any]
    _refitter: Callable[[Any, Matrix], Any] | None = None
    # The rows that the likelihood leaves out lack any, or all, of their entries.
    _lacking: Any = staticmethod(np.any)

    def __init__(self, model: Multivariate, matrix: Matrix, dist: Any, n: float, loglik: float) -> None:
        self.model, self._matrix, self.dist, self.n, self.loglik = model, matrix, dist, n, loglik
        self._fitted_model: Any = model
        self.notes, self._checked = [], matrix.size <= _COPY_LIMIT or matrix.streamed
        self.n_missing = 0 if not matrix.is_weighted and n == len(matrix) else rows_left_out(matrix, self._lacking)
        if model._priors:
            self.method = "maximum a posteriori"

    @property
    def _estimated(self) -> tuple[str, ...]:
        return self._fitted_model._holes

    def gof(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError("goodness of fit is tested through the cdf, which needs one column; fit and test each in turn")

    def _rows(self) -> Matrix:
        """The rows that were fitted."""
        if not self._checked:
            own = self._matrix.copy()
            if not np.isclose(_quietly(self._fitter, self.model, own).loglik, self.loglik, rtol=1e-13, atol=0):
                raise DataError("the data has changed since it was fitted; fit it again")
            self._matrix, self._checked = own, True
        return self._matrix

    def _simulate(self, rng: np.random.Generator, rows: Array) -> Array:
        """Draws from the fit, in the place of `rows` and of the same design."""
        raise NotImplementedError

    def _replicates(self, count: int, rng: np.random.Generator, resample: bool) -> Replicates:
        _ = self._rows().values  # changed or streamed data is an error, not a replicate that failed
        return super()._replicates(count, rng, resample)

    def _refit(self, rng: np.random.Generator, resample: bool) -> Any:
        matrix = self._rows()
        matrix = matrix.copy() if matrix.streamed else matrix
        usable = ~self._lacking(np.isnan(matrix.values), axis=1)
        weights = usable * (1.0 if matrix.weights is None else matrix.weights)
        if resample:
            matrix = replace(matrix, weights=rng.multinomial(round(self.n), weights / weights.sum()).astype(float))
        elif self.n * matrix.width > max(_MOST_SIMULATED, matrix.values.size):
            raise ValueError(f'the weights stand for {count(self.n)} rows, too many to simulate; use "resample"')
        else:
            repeats = np.diff(np.rint(np.cumsum(weights)), prepend=0).astype(int)
            matrix = Matrix(self._simulate(rng, np.repeat(matrix.values, repeats, axis=0)), None, matrix.names)
        fit = _quietly(self._refitter or self._fitter, self._fitted_model, matrix)
        return self._short_of_limit(fit.dist) if fit.at_limit else fit.dist

    def _short_of_limit(self, limit: Any) -> Any:
        """A limiting distribution as a member of the fitted family, with `ENDLESS` in the place of infinity."""
        raise NotImplementedError

    def _parameter(self, dist: Any, name: str) -> Any:
        value = dist._given[name]
        return value + np.inf if name in ("df", "alpha") and value.sum() > ENDLESS / 2 else value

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
