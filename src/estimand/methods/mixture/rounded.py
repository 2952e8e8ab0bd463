"""Which models take a table's tied columns as rounded."""

from typing import Any

from estimand.data.matrix import Matrix
from estimand.data.tied_columns import as_rounded
from estimand.errors import DataError
from estimand.families.mixture import JointMixture
from estimand.families.multivariate.structure import are_blank_normals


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
        raise DataError("it cannot take the tied columns as rounded, as the others do, so their scores do not compare")
    return JointMixture(model, k=1) if matrix.has_gaps else model
