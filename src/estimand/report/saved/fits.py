"""Fits of families and mixtures, of numbers or of vectors. The file holds their estimates, and none of the rows."""

from typing import Any

from estimand.data.matrix import Matrix
from estimand.data.reading import read_matrix
from estimand.data.tables import chosen_names
from estimand.families.mixture import JointMixture
from estimand.families.multivariate.elliptical import Elliptical
from estimand.methods.fit import fit_model
from estimand.report.saved.distributions import require_code
from estimand.report.saved.kinds import Fields, Supplied, check_same_data, check_same_estimates
from estimand.report.saved.rankings import ranking_of, rejoined
from estimand.results.fit import Estimator, Fit
from estimand.results.pooled import pooled_fit
from estimand.results.reach import WHOLE, Reach
from estimand.results.saved_fit import Estimation, SavedFit

_PUBLIC = Fields("model dist params n n_params n_missing loglik method at_limit notes")
_ESTIMATION = Fields("heading ranges on_edge errors cov options")
_OF_MIXTURE = Fields("trace icl")


def state(fit: Any, whole: bool) -> dict[str, Any]:
    found = _PUBLIC.of(fit) | _ESTIMATION.of(Estimation.of(fit))
    if (covered := fit.reach) != WHOLE:
        found["reach"] = tuple(covered)
    if (learnt := getattr(fit, "learnt", None)) is not None:
        found["learnt"] = learnt
    if hasattr(fit, "icl"):
        found |= _OF_MIXTURE.of(fit) | {"ranking": ranking_of(fit)}
    return found


def restore(state: dict[str, Any], supplied: Supplied) -> SavedFit:
    fit = _PUBLIC.assign(SavedFit(Estimation(*(state[name] for name in _ESTIMATION))), state)
    if "icl" in state:
        _OF_MIXTURE.assign(fit, state)
    fit.learnt = state.get("learnt")
    fit.reach = Reach(*state.get("reach", ()))
    fit.estimator = fit.estimation.estimator or Estimator(fit.method)
    return rejoined(fit, state.get("ranking"))


def _mixture_again(saved: Any, data: Any, options: dict[str, Any]) -> Any:
    """From the saved estimate, since a search from other starts could end at another peak."""
    model, dist = saved.model, saved.dist
    model = model.with_size(dist.k) if isinstance(model.k, tuple) else model
    if [type(part) for part in model.components] == [type(part) for part in dist.components]:
        options = options | {"start": dist}
    found = fit_model(model, data, **options)
    check_same_data(saved, found)
    vars(found).update(Fields("model n_params at_limit notes trace").of(saved), start=None)
    return rejoined(found, saved.ranking)


def _fitted_columns(dist: Any, matrix: Matrix) -> Matrix:
    """`select` leaves out constant columns. Names that only number the first columns are not saved."""
    if matrix.width <= dist.dim:
        return matrix
    names = matrix.names or tuple(range(matrix.width))
    return matrix.with_columns([*map(names.index, chosen_names(names, dist.names) or ())][: dist.dim])


def with_rows(saved: SavedFit, data: Any, columns: dict[str, Any]) -> Fit:
    require_code(saved.model)
    options = saved.estimation.options | columns
    if isinstance(saved.dist, Elliptical | JointMixture) and getattr(saved.model, "dim", None) is None:
        data = _fitted_columns(saved.dist, read_matrix(data, options.pop("weights", None)))
    if saved.learnt is not None:
        found = pooled_fit(*(fit_model(model, data, **options) for model in (saved.learnt, saved.model)))
        check_same_data(saved, found)
    elif not hasattr(saved, "icl"):
        check_same_data(saved, found := fit_model(saved.model, data, **options))
    else:
        found = _mixture_again(saved, data, options)
    check_same_estimates(saved.params, found.params, saved.estimation.errors or {})
    # Predictions stay the same to the last digit.
    found.dist = saved.dist
    return found
