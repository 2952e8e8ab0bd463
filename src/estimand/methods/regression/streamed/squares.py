"""The sums that least squares needs, over all of a stream."""

import numpy as np

from estimand.errors import EstimationError
from estimand.methods.regression.basis import Basis
from estimand.methods.regression.objective import Predictors, RegressionObjective
from estimand.numerics.triangle import invert, merged, triangle
from estimand.numerics.types import Array

# The variance inflation up to which a cross product keeps enough digits: for dense columns, and with factors.
_MOST_INFLATION, _WITH_FACTORS = 1e6, 1e10


def _factor(own: RegressionObjective, span: slice) -> Array:
    columns, weights = own.predictors.bases[0].block(span).explicit().columns, own.response.weight
    return triangle((columns if weights is None else columns * np.sqrt(weights[span])).T)


def conditioned_on_all_rows(objective: RegressionObjective, point: Array) -> tuple[Basis, Array, float, Array]:
    """A basis with the inverse cross product of all the rows; and in it the point, its squares and its score.

    The pilot's basis serves, unless rows that it never saw, such as remote ones, leave it ill conditioned.
    """
    basis = objective.predictors.bases[0]
    loss, score, gram, _ = objective.totals(point, "expected")
    inverse, inflation = invert(gram)
    if np.isfinite(loss) and not inflation < _MOST_INFLATION and basis.design.n_dense:
        root = objective.fold(_factor, merged)
        whitener = np.linalg.inv(root) if basis.whitener is None else basis.whitener @ np.linalg.inv(root)
        basis, point = basis.changed(whitener=whitener), np.r_[root @ point[: len(root)], point[len(root) :]]
        loss, score, gram, _ = objective.replace(predictors=Predictors((basis,))).totals(point, "expected")
        inverse, inflation = invert(gram)
    if np.isfinite(loss) and not inflation < _WITH_FACTORS:
        raise EstimationError("some columns are too nearly redundant to be told apart in a stream; leave one out")
    return basis.changed(inverse=inverse), point, 2 * loss, score
