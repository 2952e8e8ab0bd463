"""Rank the candidates for one column, or for a table."""

from typing import Any

from estimand.data.arguments import Arguments
from estimand.data.tables import is_table
from estimand.numerics.types import Seed
from estimand.results.ranking import Ranking
from estimand.tasks.selection.select import Candidates, checked_candidates, rank_column


def rank(
    data: Any,
    candidates: Candidates = None,
    criterion: str = "bic",
    weights: Any = None,
    truncated: Any = None,
    resolution: float | None = None,
    period: float | None = None,
    folds: int | None = None,
    seed: Seed = 0,
) -> Ranking:
    """The arguments are those of `es.select`."""
    models = checked_candidates(candidates, criterion, folds, period)
    weights = Arguments.read(data, {"weights": weights, "truncated": truncated}, models=models).options.get("weights")
    folds = 5 if folds is None else folds
    if is_table(data):
        if any(option is not None for option in (truncated, resolution, period)):
            raise TypeError("truncated, resolution and period are for one column")
        from estimand.tasks.selection.tables import select_table

        return select_table(data, models, criterion, weights, folds, seed)
    return rank_column(data, models, criterion, weights, truncated, resolution, period, folds, seed)
