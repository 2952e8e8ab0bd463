"""A ranking, with each of its fits and its verdict."""

import copy
from collections.abc import Callable
from typing import Any

from estimand.report.saved import kinds
from estimand.report.saved.kinds import Fields, Supplied
from estimand.results.ranking import Entry, Ranking
from estimand.results.result import Estimate
from estimand.results.verdict import Verdict

_FIELDS = Fields("names fits scores skipped criterion resolution")


class SavedRanking(Ranking):
    """A ranking whose fits were loaded without their data."""

    lacks_data = True
    # Whether `verdict` is the original's.
    _judged: bool

    def estimate(
        self, function: Callable[[Any], Any], level: float = 0.95, method: str = "wald", **options: Any
    ) -> Estimate:
        """`function(dist)` from the plausible fits together, by their Wald intervals."""
        return super().estimate(function, level, method, **options)


def state(ranking: Ranking, whole: bool) -> dict[str, Any]:
    is_judged = ranking._judged if isinstance(ranking, SavedRanking) else whole or "verdict" in vars(ranking)
    return _FIELDS.of(ranking) | {"verdict": ranking.verdict if is_judged else None}


def _ranked(kind: type[Ranking], fields: dict[str, Any], fits: list[Any]) -> Any:
    entries = list(map(Entry, fields["names"], fits, fields["scores"]))
    return kind(entries, fields["skipped"], fields["criterion"], fields["resolution"])


def restore(state: dict[str, Any], supplied: Supplied) -> SavedRanking:
    ranking, best = _ranked(SavedRanking, state, state["fits"]), state["names"][0]
    untested = Verdict("untested", (best,), f"{best} ranks first. It was saved untested, and a test needs the data.")
    ranking.verdict, ranking._judged = state["verdict"] or untested, state["verdict"] is not None
    return ranking


def with_rows(saved: SavedRanking, data: Any, columns: dict[str, Any]) -> Ranking:
    ranking = _ranked(Ranking, _FIELDS.of(saved), [kinds.with_rows(fit, data, columns) for fit in saved.fits])
    if saved._judged:
        ranking.verdict = saved.verdict
    return ranking


def ranking_of(chosen: Any) -> Ranking | None:
    """That which a fit's size was chosen by. Its best is the fit itself, which must no longer point back at it."""
    if (ranking := copy.copy(chosen.ranking)) is not None:
        fits, ranking.fits = ranking.fits, [object.__new__(type(fit)) for fit in ranking.fits]
        for fit, twin in zip(fits, ranking.fits, strict=True):
            vars(twin).update(vars(fit), ranking=None)
    return ranking


def rejoined(chosen: Any, ranking: Ranking | None) -> Any:
    """The fit, put back in its own ranking."""
    chosen.ranking = ranking
    if ranking is not None:
        ranking.fits[[other.model for other in ranking.fits].index(chosen.model)] = chosen
        ranking.best = ranking.fits[0]
    return chosen
