"""`fit`: estimate the holes of a model."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from estimand.data.arguments import Arguments
from estimand.data.columns import name_of
from estimand.families.base import D, Distribution
from estimand.methods.fit import as_model
from estimand.numerics.types import Keys, NoKeys, Seed
from estimand.results.unfailed import NoFailuresError
from estimand.tasks.selection.fit import fit_choosing_margins

if TYPE_CHECKING:
    from estimand.families.categorical import Categorical
    from estimand.families.density.base import Nonparametric
    from estimand.families.empirical import Empirical
    from estimand.families.mixture import JointMixture, Mixture
    from estimand.methods.categorical import CategoricalFit
    from estimand.methods.density.result import DensityFit
    from estimand.methods.empirical.result import EmpiricalFit
    from estimand.methods.mixture.result import MixtureResult
    from estimand.results.fit import Fit
    from estimand.tasks.groups.empirical import EmpiricalGroups
    from estimand.tasks.groups.result import Groups

Mixed = TypeVar("Mixed", bound="Mixture | JointMixture")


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
    model: "Empirical | type[Empirical]", data: Any, *, by: Keys, **options: Unpack[FitOptions]
) -> "EmpiricalGroups": ...
@overload
def fit(
    model: "Empirical | type[Empirical]", data: Any, *, by: NoKeys = ..., **options: Unpack[FitOptions]
) -> "EmpiricalFit": ...
@overload
def fit(
    model: "Nonparametric | type[Nonparametric]", data: Any, *, by: Keys, **options: Unpack[FitOptions]
) -> "Groups[DensityFit]": ...
@overload
def fit(
    model: "Nonparametric | type[Nonparametric]", data: Any, *, by: NoKeys = ..., **options: Unpack[FitOptions]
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
        method (str): "mle" (the default), "unbiased", "moments" or "lmoments". For a MultivariateNormal, "mle" or
            "unbiased". For a mixture, "mle" or "em".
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
    if (by := options.pop("by", None)) is None:
        try:
            return fit_choosing_margins(model, data, **options).of_column(name_of(data))
        except NoFailuresError as error:
            return error.fit.of_column(name_of(data))
    from estimand.tasks.streams.groups import fit_groups

    model = as_model(model)
    options = Arguments.read(data, options, by=by, model=model).options
    return fit_groups(model, data, by, **options).of_column(name_of(data))
