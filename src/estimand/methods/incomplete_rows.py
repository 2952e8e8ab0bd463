"""Which rows of a table a model leaves out for their missing entries."""

from typing import Any

import numpy as np

from estimand.families.family import Family


def lacking_rule(model: Any) -> Any:
    """The rows that are left out lack `np.all` of their entries, or `np.any` if some component needs them all."""
    parts = getattr(model, "components", [model])
    return np.all if all(isinstance(part, Family) or part.uses_incomplete_rows for part in parts) else np.any
