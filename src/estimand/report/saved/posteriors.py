"""A numerical posterior, as its grid or its weighted draws. Only an update needs the rows again."""

import math
from typing import Any, NoReturn

from estimand.bayes.approximate import Approximate
from estimand.bayes.joint_mixtures import JointMixturePosterior
from estimand.bayes.mixtures import MixturePosterior
from estimand.bayes.numerical import Numerical
from estimand.bayes.posterior import posterior_given
from estimand.bayes.vectors import VectorPosterior
from estimand.data.rows import Kind, Term
from estimand.engine.likelihood import UNSEEN_LOGLIK
from estimand.errors import DataError, needs_data
from estimand.families.mixture import BaseMixture, JointMixture
from estimand.families.multivariate.base import Multivariate
from estimand.report.saved.distributions import require_code
from estimand.report.saved.kinds import Fields, Supplied, check_same_size

_SHARED = Fields("model prior n n_missing notes diagnostics method rule", log_evidence="log_normaliser")
_OF_NUMBERS = Fields("params space ends guesses earlier", **_SHARED)
_OF_VECTORS = Fields("width", **_SHARED, unit="anchor")
_OF_MIXTURES = Fields("space ends guesses", **_SHARED)
_OF_JOINT_MIXTURES = Fields("anchor", **_SHARED)


class _SavedNumerical(Numerical):
    lacks_data = True

    def updated(self, data: Any, **options: Any) -> NoReturn:
        raise needs_data("updating a numerical posterior")


class SavedApproximate(_SavedNumerical, Approximate):
    """A posterior from `es.load`. Load it with `data=` to update it."""


class SavedVectorPosterior(_SavedNumerical, VectorPosterior):
    """A posterior from `es.load`. Load it with `data=` to update it."""


class SavedMixturePosterior(_SavedNumerical, MixturePosterior):
    """A posterior from `es.load`. Load it with `data=` to update it."""


class SavedJointMixturePosterior(_SavedNumerical, JointMixturePosterior):
    """A posterior from `es.load`. Load it with `data=` to update it."""


def _without_marginals(model: Any) -> tuple[Fields, type] | None:
    """The fields and the loaded class of a posterior whose marginals are its draws."""
    if isinstance(model, BaseMixture):
        is_joint = isinstance(model, JointMixture)
        return (_OF_JOINT_MIXTURES, SavedJointMixturePosterior) if is_joint else (_OF_MIXTURES, SavedMixturePosterior)
    return (_OF_VECTORS, SavedVectorPosterior) if isinstance(model, Multivariate) else None


def _summaries(posterior: Any) -> list[Any] | None:
    """The likelihood's terms, if they are sufficient statistics and so give no row away."""
    if isinstance(posterior, _SavedNumerical) or any(term.kind is not Kind.SUMMARY for term, _ in posterior.terms):
        return None
    return [
        [term.columns, term.weights, term.all_ones, term.held, term.is_window, step] for term, step in posterior.terms
    ]


def state(posterior: Any, whole: bool) -> dict[str, Any]:
    if drawn := _without_marginals(posterior.model):
        return drawn[0].of(posterior)
    return _OF_NUMBERS.of(posterior) | {"summaries": _summaries(posterior)}


def restore(state: dict[str, Any], supplied: Supplied) -> Numerical:
    require_code(state["model"])
    if drawn := _without_marginals(state["model"]):
        found = drawn[0].rebuilt(drawn[1], state)
        found.params = found.marginals()
        return found
    found = _OF_NUMBERS.rebuilt(SavedApproximate if state["summaries"] is None else Approximate, state)
    found.terms = [
        (Term(Kind.SUMMARY, columns, weights, all_ones, held, is_window), step)
        for columns, weights, all_ones, held, is_window, step in state["summaries"] or ()
    ]
    return found


def check_same_posterior(saved: Any, found: Any) -> None:
    check_same_size(saved, found)
    errors = [getattr(own, "diagnostics", {}).get("evidence_error", 0.0) for own in (saved, found)]
    # Chains find no total under an improper prior, and NaN then passes.
    if found.exact != saved.exact or abs(found.log_normaliser - saved.log_normaliser) > 4 * max(
        UNSEEN_LOGLIK, math.hypot(*errors)
    ):
        raise DataError("this is not the data of the saved posterior; pass any weights= or truncated= again too")


def with_rows(saved: Any, data: Any, columns: dict[str, Any]) -> Numerical:
    found: Any = posterior_given(saved.model, data, prior=saved.prior, **columns)
    check_same_posterior(saved, found)
    # Predictions stay the same to the last digit.
    own = "space" if isinstance(saved, Approximate) else "anchor"
    vars(found).update({name: getattr(saved, name) for name in (*_SHARED.values(), "params", "defaults", own)})
    return found
