"""Fits of families and mixtures, of numbers or of vectors. The file holds their estimates, and none of the rows."""

import copy
from contextlib import suppress
from typing import Any

import numpy as np

from estimand.families.constraints import Constraint, real, unit_interval
from estimand.families.multivariate.base import PositiveDefinite
from estimand.methods.fit import fit_model
from estimand.report.saved.distributions import require_code
from estimand.report.saved.kinds import Fields, Supplied, check_same_data, check_same_estimates
from estimand.results.fit import Estimator, Fit
from estimand.results.reach import WHOLE, Reach
from estimand.results.saved_fit import SavedFit
from estimand.results.univariate import FamilyFit

_PUBLIC = Fields("model dist params n n_params n_missing loglik method at_limit notes")
_OWN = Fields(
    heading="_heading",
    ranges="_ranges",
    on_edge="_on_edge",
    errors="_errors",
    cov="_cov",
    layout="_layout",
    options="_options",
)
_OF_MIXTURE = Fields("trace icl ranking")
# The `method=` that asks for each estimator that does not come from the likelihood.
_OTHER_METHODS = {Estimator.MOMENTS: "moments", Estimator.UNBIASED: "unbiased"}
# The side of the largest covariance that is saved, and the rows times parameters that it may take to compute.
_MOST_ENTRIES, _MOST_WORK = 1000, 2e7


def _range(fit: Any, name: str) -> Constraint | None:
    if name == "weights":
        return unit_interval
    own, which = fit._layout[name] if fit._layout else (name, None)
    members = [fit.dist] if which is None else [fit.dist.components[index] for index in np.ravel(which)]
    ranges = [member.spelling.constraints.get(own, real) for member in members]
    if isinstance(ranges[0], PositiveDefinite):
        return None
    if which is None and own in fit.model.priors and isinstance(fit, FamilyFit):
        ranges = [fit._parameter_scale(name)]
    return Constraint(min(r.low for r in ranges), max(r.high for r in ranges))


def _errors(fit: Any) -> tuple[Any, Any]:
    """The standard errors and the covariance, or None for what would take too long or too much room."""
    entries = sum(np.size(fit.params[name]) for name in fit._estimated)
    # Only a table of rows can make them slow, and not where they come from its totals.
    is_quick = not hasattr(fit, "_matrix") or getattr(fit, "_plain", False) or not hasattr(fit, "_space")
    if is_quick or "cov" in vars(fit) or (len(fit._matrix) * fit.n_params < _MOST_WORK and entries <= _MOST_ENTRIES):
        with suppress(ValueError):  # the fit has too many parameters for a Hessian
            return fit.stderr, fit.cov if entries <= _MOST_ENTRIES else None
    return None, None


def _on_edge(fit: Any, errors: Any) -> list[str]:
    if fit.estimator in _OTHER_METHODS or errors is None:
        return []
    pinned = fit._solution.pinned if isinstance(fit, FamilyFit) else {}
    rough = [name for name in pinned if fit._solution.problem.irregular.get(name) != "kink"]
    if rough and fit._layout:
        return [name for name in fit._estimated if fit._needs_profile(lambda d, n=name: np.sum(fit._parameter(d, n)))]
    return ["df"] if getattr(fit, "_pinned", False) else [name for name in fit._estimated if name in rough]


def _options(fit: Any) -> dict[str, Any]:
    """What `es.fit` was given beside the data, but for values that came row by row."""
    options: dict[str, Any] = {"method": _OTHER_METHODS.get(fit.estimator)}
    if (sample := fit.fitted_sample) is not None:
        window = None if sample.source.has_row_windows else sample.source.window
        options |= {"resolution": sample.resolution, "truncated": window}
    return {name: value for name, value in options.items() if value is not None}


def _alone(fit: Any) -> Any:
    """A fit in a mixture's ranking, whose best points back at it."""
    twin = object.__new__(type(fit))
    vars(twin).update(vars(fit), ranking=None)
    return twin


def state(fit: Any, whole: bool) -> dict[str, Any]:
    found = _PUBLIC.of(fit)
    if isinstance(fit, SavedFit):
        found |= _OWN.of(fit)
    else:
        errors, cov = _errors(fit)
        found |= {
            "heading": fit._title().text,
            "ranges": {name: _range(fit, name) for name in fit._estimated},
            "on_edge": _on_edge(fit, errors),
            "errors": errors,
            "cov": cov,
            "layout": fit._layout,
            "options": _options(fit),
        }
    if (covered := fit.reach) != WHOLE:
        found["reach"] = tuple(covered)
    if found["layout"] is not None:
        ranking = copy.copy(fit.ranking)
        if ranking is not None:
            ranking.fits = [_alone(other) for other in ranking.fits]
        found |= _OF_MIXTURE.of(fit) | {"ranking": ranking}
    return found


def restore(state: dict[str, Any], supplied: Supplied) -> SavedFit:
    fit = _OWN.assign(_PUBLIC.rebuilt(SavedFit, state), state)
    if state["layout"] is not None:
        _OF_MIXTURE.assign(fit, state)
    fit.reach = Reach(*state.get("reach", ()))
    asked = (estimator for estimator, method in _OTHER_METHODS.items() if method == fit._options.get("method"))
    fit.estimator = next(asked, None) or Estimator(fit.method)
    if state.get("ranking") is not None:
        fit.ranking.fits[0] = fit.ranking.best = fit
    return fit


def _mixture_again(saved: Any, data: Any, options: dict[str, Any]) -> Any:
    """From the saved estimate, since a search from other starts could end at another peak."""
    model, dist = saved.model, saved.dist
    model = model.with_size(dist.k) if isinstance(model.k, tuple) else model
    if [type(part) for part in model.components] == [type(part) for part in dist.components]:
        options = options | {"start": dist}
    found = fit_model(model, data, **options)
    check_same_data(saved, found)
    vars(found).update(Fields("model n_params at_limit notes trace ranking").of(saved))
    if saved.ranking is not None:
        saved.ranking.fits[0] = saved.ranking.best = found
    return found


def with_rows(saved: Any, data: Any, columns: dict[str, Any]) -> Fit:
    require_code(saved.model)
    if saved._layout is None:
        check_same_data(saved, found := fit_model(saved.model, data, **saved._options | columns))
    else:
        found = _mixture_again(saved, data, saved._options | columns)
    check_same_estimates(saved.params, found.params, saved._errors or {})
    # Predictions stay the same to the last digit.
    found.dist = saved.dist
    return found
