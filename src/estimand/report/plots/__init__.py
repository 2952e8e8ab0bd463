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
    "results.fit:Fit": "fits:of_fit",
    "methods.density.result:DensityFit": "density:of_density",
    "results.result:Estimate": "figures:of_estimate",
    "results.result:Test": "figures:of_test",
    "results.verdict:Verdict": "figures:of_verdict",
    "results.ranking:Ranking": "rankings:of_ranking",
    "tasks.study:Study": "study:of_study",
    "tasks.classify:Classifier": "classifiers:of_classifier",
    "bayes.result:Posterior": "posteriors:of_posterior",
    "bayes.empirical:Shrinkage": "posteriors:of_shrinkage",
    "tasks.groups.result:Groups": "groups:of_groups",
    "tasks.streams.buffer:Buffered": "groups:of_stream",
    "methods.regression.result:Regression": "regression:of_regression",
    "methods.regression.at:Fitted": "regression:of_fitted",
    "methods.curves.result:Curve": "regression:of_curve",
    "tasks.streams.regression:OnlineRegression": "groups:of_stream",
    "tasks.streams.stepper:Approximation": "fits:of_approximation",
    "methods.kriging.result:Kriging": "kriging:of_kriging",
    "methods.kriging.variogram:Variogram": "kriging:of_variogram",
    "methods.kriging.result:LeaveOneOut": "figures:of_leave_one_out",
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
