"""A numerical posterior, as its grid or its weighted draws. Only an update needs the rows again."""

import math
from typing import Any, NoReturn

from estimand.bayes.approximate import Approximate, Numerical
from estimand.bayes.posterior import posterior_given
from estimand.bayes.vectors import VectorPosterior
from estimand.data.rows import Kind, Term
from estimand.engine.likelihood import UNSEEN_LOGLIK
from estimand.errors import DataError, needs_data
from estimand.report.saved.distributions import require_code
from estimand.report.saved.kinds import Fields, Supplied, check_same_size

_SHARED = Fields("model prior n n_missing notes diagnostics method rule", log_evidence="log_normaliser")
_OF_NUMBERS = Fields("params space ends guesses earlier", **_SHARED)
_OF_VECTORS = Fields("width", **_SHARED, unit="anchor")


class _SavedNumerical(Numerical):
    lacks_data = True

    def updated(self, data: Any, **options: Any) -> NoReturn:
        raise needs_data("updating a numerical posterior")


class SavedApproximate(_SavedNumerical, Approximate):
    """A posterior from `es.load`. Load it with `data=` to update it."""


class SavedVectorPosterior(_SavedNumerical, VectorPosterior):
    """A posterior from `es.load`. Load it with `data=` to update it."""


def _summaries(posterior: Any) -> list[Any] | None:
    """The likelihood's terms, if they are sufficient statistics and so give no row away."""
    if isinstance(posterior, _SavedNumerical) or any(term.kind is not Kind.SUMMARY for term, _ in posterior.terms):
        return None
    return [
        [term.columns, term.weights, term.all_ones, term.held, term.is_window, step] for term, step in posterior.terms
    ]


def state(posterior: Any, whole: bool) -> dict[str, Any]:
    if isinstance(posterior, VectorPosterior):
        return _OF_VECTORS.of(posterior)
    return _OF_NUMBERS.of(posterior) | {"summaries": _summaries(posterior)}


def restore(state: dict[str, Any], supplied: Supplied) -> Numerical:
    if "width" in state:
        found = _OF_VECTORS.rebuilt(SavedVectorPosterior, state)
        found.params = found.marginals()
        return found
    require_code(state["model"])
    found = _OF_NUMBERS.rebuilt(SavedApproximate if state["summaries"] is None else Approximate, state)
    found.terms = [
        (Term(Kind.SUMMARY, columns, weights, all_ones, held, is_window), step)
        for columns, weights, all_ones, held, is_window, step in state["summaries"] or ()
    ]
    return found


def with_rows(saved: Any, data: Any, columns: dict[str, Any]) -> Numerical:
    found: Any = posterior_given(saved.model, data, prior=saved.prior, **columns)
    check_same_size(saved, found)
    if found.exact or not math.isclose(found.log_normaliser, saved.log_normaliser, abs_tol=4 * UNSEEN_LOGLIK):
        raise DataError("this is not the data of the saved posterior; pass any weights= or truncated= again too")
    # Predictions stay the same to the last digit.
    own = "anchor" if isinstance(saved, VectorPosterior) else "space"
    vars(found).update({name: getattr(saved, name) for name in (*_SHARED.values(), "params", own)})
    return found
