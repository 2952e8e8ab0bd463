"""A numerical posterior, as its grid or its weighted draws. Only an update needs the rows again."""

import math
from typing import Any, NoReturn

from estimand.bayes.approximate import Approximate, Numerical
from estimand.bayes.posterior import posterior_given
from estimand.bayes.vectors import Drawn, VectorPosterior
from estimand.data.rows import Kind, Term
from estimand.engine.likelihood import UNSEEN_LOGLIK
from estimand.errors import DataError, needs_data
from estimand.report.saved.distributions import require_code
from estimand.report.saved.kinds import Fields, Supplied, check_same_size

_SHARED = Fields(
    "model prior n n_missing notes diagnostics", method="_method", log_evidence="_log_evidence", rule="_rule"
)
_OF_NUMBERS = Fields("params", **_SHARED, space="_space", ends="_ends", guesses="_guesses", earlier="_earlier")


class _WithoutRows(Numerical):
    lacks_data = True

    def updated(self, data: Any, **options: Any) -> NoReturn:
        raise needs_data("updating a numerical posterior")


class SavedApproximate(_WithoutRows, Approximate):
    """A posterior from `es.load`. Load it with `data=` to update it."""


class SavedVectorPosterior(_WithoutRows, VectorPosterior):
    """A posterior from `es.load`. Load it with `data=` to update it."""


def _summaries(posterior: Any) -> list[Any] | None:
    """The likelihood's terms, if they are sufficient statistics and so give no row away."""
    if isinstance(posterior, _WithoutRows) or any(term.kind is not Kind.SUMMARY for term, _ in posterior._terms):
        return None
    return [[*term[1:], step] for term, step in posterior._terms]


def state(posterior: Any, whole: bool) -> dict[str, Any]:
    if isinstance(posterior, VectorPosterior):
        return _SHARED.of(posterior) | {"width": posterior._width, "unit": posterior._unit}
    return _OF_NUMBERS.of(posterior) | {"summaries": _summaries(posterior)}


def restore(state: dict[str, Any], supplied: Supplied) -> Numerical:
    if "width" in state:
        found = Fields(**_SHARED, width="_width", unit="_unit").rebuilt(SavedVectorPosterior, state)
        draws = found._values(found._rule.points)
        found.params = {name: Drawn(values, found._rule.weights) for name, values in draws.items()}
        return found
    require_code(state["model"])
    found = _OF_NUMBERS.rebuilt(SavedApproximate if state["summaries"] is None else Approximate, state)
    found._terms = [(Term(Kind.SUMMARY, *rest), step) for *rest, step in state["summaries"] or ()]
    return found


def with_rows(saved: Any, data: Any, columns: dict[str, Any]) -> Numerical:
    found: Any = posterior_given(saved.model, data, prior=saved.prior, **columns)
    check_same_size(saved, found)
    if found.exact or not math.isclose(found._log_evidence, saved._log_evidence, abs_tol=4 * UNSEEN_LOGLIK):
        raise DataError("this is not the data of the saved posterior; pass any weights= or truncated= again too")
    # Predictions stay the same to the last digit.
    own = ("_unit",) if isinstance(saved, VectorPosterior) else ("_space",)
    vars(found).update({name: getattr(saved, name) for name in (*_SHARED.values(), "params", *own)})
    return found
