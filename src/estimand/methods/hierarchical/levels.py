"""The table of a grouping's random effects."""

from typing import TYPE_CHECKING

import numpy as np

from estimand.methods.hierarchical.components import user_loadings
from estimand.methods.hierarchical.covariance import combined
from estimand.methods.hierarchical.solution import HierarchicalSolution
from estimand.results.intervals import critical

if TYPE_CHECKING:
    import pandas as pd


def effects_of(solution: HierarchicalSolution, grouping: str, level: float) -> "pd.DataFrame":
    """For each of its terms and levels, in the user's own columns."""
    import pandas as pd

    hierarchy, covariance, frames = solution.hierarchy, solution.covariance, {}
    chosen = {g: own for g, own in enumerate(user_loadings(hierarchy)) if hierarchy.effects[g].grouping == grouping}
    variances: dict[int, list[np.ndarray]] = {g: [] for g in chosen}
    for cov in covariance.matrices():
        for g, loading in chosen.items():
            variances[g].append(np.einsum("ab,bcl,ac->al", loading, cov.blocks[g, g], loading).clip(0.0))
    for g, loading in chosen.items():
        effect, means = hierarchy.effects[g], loading @ hierarchy.split(covariance.variants.coefficients)[g]
        total, df = combined(means, np.array(variances[g]), True)
        value, half = means[0], critical(level, df) * np.sqrt(total)
        columns = {"estimate": value, "stderr": np.sqrt(total), "low": value - half, "high": value + half}
        index = pd.Index(effect.levels, tupleize_cols=False)
        for row, name in enumerate(effect.names):
            frames[effect.prefix + name] = pd.DataFrame({key: own[row] for key, own in columns.items()}, index)
    return pd.concat(frames, names=["term", grouping])
