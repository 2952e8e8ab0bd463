"""`fit`: hand a model to the fitter for its kind."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from estimand.data.arguments import Arguments
from estimand.families.base import D, Distribution, NotADistribution
from estimand.numerics.types import Keys, NoKeys, Seed

if TYPE_CHECKING:
    from estimand.families.categorical import Categorical
    from estimand.families.density.base import Tabulated
    from estimand.families.mixture import JointMixture, Mixture
    from estimand.methods.categorical import CategoricalFit
    from estimand.methods.density.result import DensityFit
    from estimand.methods.mixture.result import MixtureResult
    from estimand.results.fit import Fit
    from estimand.tasks.groups.result import Groups

Mixed = TypeVar("Mixed", bound="Mixture | JointMixture")

# Each kind of model, and its fitter(model, data, **options). They are imported on first use, to keep start-up short.
_FITTERS = {
    "Family": "estimand.results.univariate:fit_family",
    "_Mixed": "estimand.methods.mixture.fit:fit_mixture",
    "Categorical": "estimand.methods.categorical:fit_categorical",
    "MultivariateNormal": "estimand.methods.vectors.elliptical:fit_normal",
    "MultivariateT": "estimand.methods.vectors.elliptical:fit_student",
    "Multinomial": "estimand.methods.vectors.compositions:fit_multinomial",
    "Dirichlet": "estimand.methods.vectors.compositions:fit_dirichlet",
    "DirichletMultinomial": "estimand.methods.vectors.compositions:fit_dirichlet_multinomial",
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


class FitOptions(TypedDict, total=False):
    weights: Any
    truncated: Any
    resolution: float | None
    pool: bool | str | Iterable[str]
    method: str
    start: Distribution | None
    starts: int | None
    max_iter: int
    criterion: str | None
    seed: Seed


@overload
def fit(model: Mixed, data: Any, *, by: Keys, **options: Unpack[FitOptions]) -> "Groups[MixtureResult[Mixed]]": ...
@overload
def fit(model: Mixed, data: Any, *, by: NoKeys = ..., **options: Unpack[FitOptions]) -> "MixtureResult[Mixed]": ...
@overload
def fit(
    model: "Categorical | type[Categorical]", data: Any, *, by: Keys, **options: Unpack[FitOptions]
) -> "Groups[CategoricalFit]": ...
@overload
def fit(
    model: "Categorical | type[Categorical]", data: Any, *, by: NoKeys = ..., **options: Unpack[FitOptions]
) -> "CategoricalFit": ...
@overload
def fit(
    model: "Tabulated | type[Tabulated]", data: Any, *, by: Keys, **options: Unpack[FitOptions]
) -> "Groups[DensityFit]": ...
@overload
def fit(
    model: "Tabulated | type[Tabulated]", data: Any, *, by: NoKeys = ..., **options: Unpack[FitOptions]
) -> "DensityFit": ...
@overload
def fit(model: D | type[D], data: Any, *, by: Keys, **options: Unpack[FitOptions]) -> "Groups[Fit[D]]": ...
@overload
def fit(model: D | type[D], data: Any, *, by: NoKeys = ..., **options: Unpack[FitOptions]) -> "Fit[D]": ...


def fit(model: Distribution | type[Distribution], data: Any, **options: Any) -> Any:
    """Estimate the holes in `model` from `data`: by maximum likelihood, or MAP if it has priors.

    Args:
        model: A family with its parameters left out, held at a number, or given a prior: `es.Gamma(shape=2)`.
        data: A list, array or Series, or `es.Censored`. Missing values are left out and counted.
        **options: Those below. One that does not suit the model is refused.

    Keyword Args:
        weights (Any): Frequencies if they are whole numbers, and otherwise sampling weights. `es.FrequencyWeights`
            and `es.SamplingWeights` declare the kind.
        truncated (tuple): `(low, high)`, outside which values could not have been recorded. Each end is a number,
            one number for each row, or None.
        resolution (float): The step that the data was rounded to.
        by (Any): A key for each row. The result then maps each key to its group's fit.
        pool (Any): With `by`, the parameters to draw towards those of the other groups, or True for all.
        method (str): "mle" (the default), "unbiased" or "moments". For a mixture, "mle" or "em".
        start (Mixture): For a mixture, one with all its parameters, to start from.
        starts (int): For a mixture, the number of random starts.
        max_iter (int): For a mixture, the most iterations.
        criterion (str): For a mixture with a range of k, how to choose: "bic", "aic", "aicc", "icl" or "cv".
        seed (Any): For a mixture's random starts and cross-validation.

    Raises:
        DataError: The data cannot be used as given.
        NoEstimateError: The likelihood has no regular maximum.
        EstimationError: The search did not converge.
    """
    model = as_model(model)
    if options or model.row_indexes:
        options = Arguments.read(data, options, model=model).options
        if "by" in options:
            from estimand.tasks.groups.fit import fit_groups

            return fit_groups(model, data, **options)
        check_options(model, options)
    return _fitter(type(model))[0](model, data, **options)  # type: ignore[arg-type]
