"""Hand a model to the fitter for its kind."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Iterable
from typing import Any

from estimand.data.arguments import Arguments
from estimand.families.base import Distribution, NotADistribution

# Each kind of model, and its fitter(model, data, **options). They are imported on first use, to keep start-up short.
_FITTERS = {
    "Family": "estimand.methods.univariate:fit_family",
    "BaseMixture": "estimand.methods.mixture.fit:fit_mixture",
    "Categorical": "estimand.methods.categorical:fit_categorical",
    "MultivariateNormal": "estimand.methods.vectors.fit:fit_elliptical",
    "MultivariateT": "estimand.methods.vectors.fit:fit_elliptical",
    "Multinomial": "estimand.methods.vectors.compositions:fit_composition",
    "Dirichlet": "estimand.methods.vectors.compositions:fit_composition",
    "DirichletMultinomial": "estimand.methods.vectors.compositions:fit_composition",
    "ByColumn": "estimand.methods.columns.fit:fit_by_column",
    "Empirical": "estimand.methods.empirical.result:fit_empirical",
    "Histogram": "estimand.methods.density.histogram:fit_histogram",
    "KDE": "estimand.methods.density.kde:fit_kde",
    "KNN": "estimand.methods.density.knn:fit_knn",
}


@functools.cache
def _fitter(kind: type[Distribution]) -> tuple[Callable[..., Any], list[str]]:
    for base in kind.__mro__:
        if base.__module__.startswith("estimand.") and base.__name__ in _FITTERS:
            fitter = pkgutil.resolve_name(_FITTERS[base.__name__])
            return fitter, list(inspect.signature(fitter).parameters)[2:]
    raise TypeError(f"{kind.__name__} cannot be fitted to data")


def as_model(model: Any) -> Distribution:
    if isinstance(model, Distribution):
        return model
    if isinstance(model, type) and issubclass(model, Distribution):
        return model()
    if issubclass(model if isinstance(model, type) else type(model), NotADistribution):
        raise TypeError(model.how_to_fit)
    is_regression = inspect.isfunction(model) or (isinstance(model, str) and "~" in model)
    advice = "; a formula is for es.regress or es.OnlineRegression, and a curve for es.fit_curve" * is_regression
    raise TypeError(f"expected a model such as es.Normal() or es.from_scipy(...), not {model!r:.60}{advice}")


def check_options(model: Distribution, options: Iterable[str]) -> None:
    title, accepted = type(model).__name__, _fitter(type(model))[1]  # type: ignore[arg-type]
    if unknown := [name for name in options if name not in accepted]:
        if "pool" in unknown:
            raise TypeError("pool draws groups towards each other, so it needs by=")
        # A kind of model may say, for each option, why it makes no sense there.
        if reason := getattr(model, "refused_options", {}).get(unknown[0]):
            raise TypeError(f"{title} cannot be fitted with {unknown[0]}: {reason}")
        raise TypeError(f"fitting {title} takes {', '.join(accepted)}, but not {', '.join(unknown)}")


def checked_options(model: Distribution, data: Any, options: dict[str, Any]) -> dict[str, Any]:
    # A method's name has no rows to pair with the data's.
    if len(options) > isinstance(options.get("method"), str) or model.row_indexes:
        options = Arguments.read(data, options, model=model).options
    if options:
        check_options(model, options)
    return options


def fit_model(model: Distribution | type[Distribution], data: Any, **options: Any) -> Any:
    """`es.fit` of all the rows together, for a model that leaves no column's family to be chosen."""
    model = as_model(model)
    return _fitter(type(model))[0](model, data, **checked_options(model, data, options))  # type: ignore[arg-type]
