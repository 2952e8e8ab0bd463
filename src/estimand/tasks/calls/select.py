"""`select`: fit every family that suits the data, and rank them."""

from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from estimand.data.arguments import Arguments
from estimand.data.columns import name_of
from estimand.numerics.types import Keys, NoKeys, Seed
from estimand.results.ranking import Ranking
from estimand.tasks.selection.rank import rank
from estimand.tasks.selection.select import Candidates, checked_candidates

if TYPE_CHECKING:
    from estimand.tasks.groups.result import Groups


class SelectOptions(TypedDict, total=False):
    weights: Any
    truncated: Any
    resolution: float | None
    period: float | None
    folds: int | None
    seed: Seed


@overload
def select(
    data: Any, candidates: Candidates = None, criterion: str = "bic", *, by: Keys, **options: Unpack[SelectOptions]
) -> "Groups[Ranking]": ...
@overload
def select(
    data: Any,
    candidates: Candidates = None,
    criterion: str = "bic",
    *,
    by: NoKeys = ...,
    **options: Unpack[SelectOptions],
) -> Ranking: ...


def select(
    data: Any,
    candidates: Candidates = None,
    criterion: str = "bic",
    *,
    weights: Any = None,
    truncated: Any = None,
    resolution: float | None = None,
    period: float | None = None,
    folds: int | None = None,
    seed: Seed = 0,
    by: Any = None,
) -> "Ranking | Groups[Ranking]":
    """Fit each candidate model to `data` and rank them, best first.

    Args:
        data: One column, as for `fit`, or a table of several.
        candidates: Models to compare. By default, every family that suits the data.
        criterion: "bic", "aic", "aicc", or "cv" for cross-validation.
        weights: Frequencies or sampling weights, as for `fit`.
        truncated: `(low, high)`, outside which values could not have been recorded.
        resolution: The step that the data was rounded to.
        period: Makes the default candidates those on a circle: 24 for hours of the day, 360 for degrees.
        folds: The number of parts for cross-validation. By default 5.
        seed: For cross-validation and the verdict.
        by: A key for each row. The result then maps each key to its group's `Ranking`.
    """
    if by is None:
        ranking = rank(data, candidates, criterion, weights, truncated, resolution, period, folds, seed)
        return ranking.of_column(name_of(data))
    from estimand.tasks.streams.groups import select_groups

    models = checked_candidates(candidates, criterion, folds, period)
    given = Arguments.read(data, {"weights": weights, "truncated": truncated}, by=by, models=models)
    options = {"weights": given.options.get("weights"), "truncated": truncated, "resolution": resolution}
    groups = select_groups(data, by, options, models, criterion, folds=folds, seed=seed, period=period)
    return groups.of_column(name_of(data))
