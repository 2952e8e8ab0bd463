"""The fitter for a model that names each column's own. `tasks` chooses those that a user leaves out."""

from typing import Any, NoReturn

from estimand.data.matrix import Matrix
from estimand.errors import DataError
from estimand.families.multivariate.columns import ByColumn
from estimand.families.multivariate.copula import Copula
from estimand.methods.columns.copula import CopulaFit
from estimand.methods.columns.reading import read_columns
from estimand.methods.columns.result import ColumnsFit
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array


def _no_choice(values: Array, weights: Any) -> NoReturn:
    raise DataError("the model has no margin; leave that column out")


def columns_fit(model: ByColumn, matrix: Matrix) -> ColumnsFit:
    return CopulaFit(model, matrix) if isinstance(model, Copula) else ColumnsFit(model, matrix)


@quiet
def fit_by_column(model: ByColumn, data: Any, weights: Any = None) -> ColumnsFit:
    return columns_fit(*read_columns(model, data, weights, _no_choice, isinstance(model, Copula)))
