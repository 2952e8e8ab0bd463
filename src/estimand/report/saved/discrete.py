"""A posterior with a discrete prior: each value's probability, and the posterior of any other parameters there."""

from typing import Any

from estimand.bayes.discrete import DiscretePosterior
from estimand.bayes.posterior import posterior_given
from estimand.report.saved.distributions import require_code
from estimand.report.saved.kinds import Fields, Supplied
from estimand.report.saved.posteriors import check_same_posterior

_FIELDS = Fields("model prior name values is_cut log_joint given n n_missing notes")


def state(posterior: DiscretePosterior, whole: bool) -> dict[str, Any]:
    return _FIELDS.of(posterior)


def restore(state: dict[str, Any], supplied: Supplied) -> DiscretePosterior:
    require_code(state["model"])
    found = _FIELDS.rebuilt(DiscretePosterior, state)
    found.solve()
    return found


def with_rows(saved: DiscretePosterior, data: Any, columns: dict[str, Any]) -> Any:
    found = posterior_given(saved.model, data, prior=saved.prior, **columns)
    check_same_posterior(saved, found)
    found.defaults = saved.defaults
    return found
