"""Which models take a table's tied columns as rounded."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from estimand.data.matrix import Matrix
from estimand.data.tied_columns import as_rounded
from estimand.errors import DataError, NoEstimateError
from estimand.families.mixture import JointMixture
from estimand.families.multivariate.structure import are_blank_normals

T = TypeVar("T")

_INCOMPARABLE = "so their scores do not compare"


def can_round(model: Any) -> bool:
    return are_blank_normals(getattr(model, "components", [model]), getattr(model, "tied", ()))


def ready_for(models: list[Any], matrix: Matrix) -> Matrix:
    """The rows, with their tied columns rounded if a mixture's Normal components would shrink onto a common value."""
    would_shrink = any(isinstance(model, JointMixture) and can_round(model) for model in models)
    return as_rounded(matrix, only_if_coarse=True) if would_shrink else matrix


def honouring_steps(model: Any, matrix: Matrix) -> Any:
    """The model, in a form whose fit takes the table's columns as rounded if they are."""
    if matrix.steps is None or (isinstance(model, JointMixture) and can_round(model)):
        return model
    if not can_round(model):
        raise DataError(f"it cannot take the tied columns as rounded, as the others do, {_INCOMPARABLE}")
    return JointMixture(model, k=1) if matrix.has_gaps else model


def check_wider_than_steps(dist: Any, matrix: Matrix) -> None:
    """Refuse a mixture of Normals that owes its likelihood to taking tied values as exact.

    That is so if, in some direction, a component has less variance than the rounding alone would give it.
    """
    if (rounded := as_rounded(matrix)) is not matrix:
        whitened = np.array([part.cholesky.whitener for part in dist.components]) * np.sqrt(rounded.rounding_variances)
        if not np.isfinite(whitened).all() or np.linalg.norm(whitened, 2, axis=(1, 2)).max() > 1:
            raise NoEstimateError("a component has shrunk onto tied values")


def _is_rounded(fit: Any) -> bool:
    return getattr(fit, "is_rounded", False)


def rounded_if_needed(
    work: Callable[[Matrix], T], matrix: Matrix, deciding: Callable[[T], Iterable[Any]] = lambda _: ()
) -> T:
    """Do the work again with the tied columns rounded, if it finds no estimate or a `deciding` fit had to round them.

    Likelihoods compare only if they take the same columns as rounded, and to the same steps.
    """
    try:
        found = work(matrix)
        if matrix.steps is not None or not any(map(_is_rounded, deciding(found))):
            return found
    except NoEstimateError:
        if as_rounded(matrix) is matrix:
            raise
    return work(as_rounded(matrix))


def rounded_losers(fits: dict[str, Any], best: Any) -> dict[str, str]:
    """The reason to leave out each fit that had to round the tied columns, where the best did not."""
    why = f"it has no sensible optimum unless the tied columns are rounded. The best fit's are not, {_INCOMPARABLE}"
    return {name: why for name, fit in fits.items() if _is_rounded(fit) and not _is_rounded(best)}
