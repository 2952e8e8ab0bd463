"""Pictures of results. Each function takes and returns Matplotlib axes."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from estimand.report.plots.rendering import without_latex

# Draws one picture on `ax`, or on a new figure if that is None.
Picture = Callable[..., Any]

# For each class under `estimand`, the function that lists a result's pictures by kind, with the default first.
_LISTS = {
    "inference.result:Fit": "fits:of_fit",
    "inference.density.result:DensityFit": "density:of_density",
    "inference.result:Estimate": "figures:of_estimate",
    "inference.result:Test": "figures:of_test",
    "inference.verdict:Verdict": "figures:of_verdict",
    "inference.ranking:Ranking": "rankings:of_ranking",
    "inference.study:Study": "study:of_study",
    "inference.classify:Classifier": "classifiers:of_classifier",
    "inference.bayes.result:Posterior": "posteriors:of_posterior",
    "inference.bayes.empirical:Shrinkage": "posteriors:of_shrinkage",
    "inference.groups.result:Groups": "groups:of_groups",
    "inference.streams.buffer:Buffered": "groups:of_stream",
    "regression.result:Regression": "regression:of_regression",
    "regression.at:Fitted": "regression:of_fitted",
    "regression.curves:Curve": "regression:of_curve",
    "regression.online:OnlineRegression": "groups:of_stream",
    "inference.streams.stepper:Approximation": "fits:of_approximation",
    "regression.kriging.result:Kriging": "kriging:of_kriging",
    "regression.kriging.variogram:Variogram": "kriging:of_variogram",
    "regression.kriging.result:LeaveOneOut": "figures:of_leave_one_out",
}


def for_class(table: Mapping[str, Any], result: Any) -> Any:
    """The entry for the nearest of a result's classes. Naming them spares importing those that are not in use."""
    places = (f"{base.__module__.removeprefix('estimand.')}:{base.__qualname__}" for base in type(result).__mro__)
    return next((table[place] for place in places if place in table), None)


def pictures(result: Any) -> dict[str, Picture]:
    if (place := for_class(_LISTS, result)) is None:
        raise TypeError(f"a {type(result).__name__} has no picture")
    return pkgutil.resolve_name(f"estimand.report.plots.{place}")(result)


@without_latex
def plot(result: Any, kind: Any = None, ax: Any = None, **options: Any) -> Any:
    if ax is None and hasattr(kind, "figure"):
        kind, ax = None, kind
    elif isinstance(kind, list | tuple):
        # As for a multivariate Normal, whose own `plot` takes its columns first.
        kind, options = None, options | {"columns": kind}
    with np.errstate(all="ignore"):
        choices = pictures(result)
        if kind is not None and kind not in choices:
            hint = "; others need the data, from es.load(path, data=...)" * result.lacks_data
            raise ValueError(f"this result's pictures are {', '.join(choices)}, and not {kind!r}{hint}")
        return choices[kind or next(iter(choices))](ax, **options)
