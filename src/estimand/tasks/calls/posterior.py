"""`posterior`: the distribution of a model's holes, given the data."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

import numpy as np

from estimand.bayes.effort import Effort
from estimand.bayes.placing import placed_prior, weakened
from estimand.bayes.posterior import posterior_given
from estimand.bayes.result import Posterior
from estimand.data.arguments import Arguments
from estimand.data.columns import name_of
from estimand.families.base import Distribution
from estimand.methods.fit import as_model
from estimand.numerics.types import Keys, NoKeys, Seed

if TYPE_CHECKING:
    from estimand.bayes.conditional import ConditionalPosterior
    from estimand.tasks.groups.result import Groups


class PosteriorOptions(TypedDict, total=False):
    prior: Any
    weights: Any
    truncated: Any
    resolution: float | None
    exposure: Any
    draws: int | None
    seed: Seed
    y: Any
    link: Any
    offset: Any
    trials: Any
    precision_weights: Any
    context: Mapping[str, Any] | None


@overload
def posterior(
    model: Distribution | type[Distribution],
    data: Any,
    family: None = None,
    *,
    by: Keys,
    **options: Unpack[PosteriorOptions],
) -> "Groups[Posterior]": ...
@overload
def posterior(
    model: Distribution | type[Distribution],
    data: Any,
    family: None = None,
    *,
    by: NoKeys = ...,
    **options: Unpack[PosteriorOptions],
) -> Posterior: ...
@overload
def posterior(
    model: str,
    data: Any,
    family: Distribution | type[Distribution] | None = None,
    *,
    by: Keys,
    **options: Unpack[PosteriorOptions],
) -> "Groups[ConditionalPosterior]": ...
@overload
def posterior(
    model: str,
    data: Any,
    family: Distribution | type[Distribution] | None = None,
    *,
    by: NoKeys = ...,
    **options: Unpack[PosteriorOptions],
) -> "ConditionalPosterior": ...


def posterior(
    model: Distribution | type[Distribution] | str,
    data: Any,
    family: Distribution | type[Distribution] | None = None,
    *,
    prior: Any = None,
    weights: Any = None,
    truncated: Any = None,
    resolution: float | None = None,
    exposure: Any = None,
    by: Any = None,
    draws: int | None = None,
    seed: Seed = None,
    y: Any = None,
    link: Any = None,
    offset: Any = None,
    trials: Any = None,
    precision_weights: Any = None,
    context: Mapping[str, Any] | None = None,
) -> "Posterior | Groups[Posterior]":
    """The distribution of the holes in `model`, given `data`.

    Args:
        model: A family with a prior in the place of each unknown parameter: `es.Bernoulli(p=es.Beta(2, 2))`. Or a
            regression's formula.
        data: As for `es.fit`. It may also be one value, or empty.
        family: With a formula, the response's distribution, as for `es.regress`.
        prior: For the parameters that are left out: "weak", "flat", "jeffreys", `es.NormalGamma` or
            `es.NormalWishart`. A dict gives priors by name, and under "*" what covers the others.
        weights: Frequencies or sampling weights, as for `fit`. The latter count as their effective number of rows.
        truncated: `(low, high)`, outside which values could not have been recorded.
        resolution: The step that the data was rounded to.
        exposure: For a Poisson, the time or size over which each count was taken.
        by: A key for each row, or with a formula the names of columns. The result then maps each key to its group's
            posterior.
        draws: The least effective number of draws, where the posterior is sampled. By default, from 1,000 to 60,000,
            as their cost allows.
        seed: For other draws. Without one they repeat.
        y: With a formula, the response, unless the formula names it. This and the rest are as for `es.regress`.
        link: Between the predictor and the family's main parameter.
        offset: A known part of the linear predictor.
        trials: The total for each Binomial count.
        precision_weights: What each row's variance is divided by.
        context: Functions and constants for the formula to use, by name.

    Raises:
        DataError: The data cannot be used as given.
        NoEstimateError: The posterior is improper.
        EstimationError: A numerical posterior could not be computed reliably.
    """
    effort = Effort.checked(draws, seed)
    options = {"weights": weights, "truncated": truncated, "resolution": resolution}
    of_formula = {"y": y, "link": link, "offset": offset, "trials": trials, "context": context}
    of_formula["precision_weights"] = precision_weights
    if isinstance(model, str) and "~" in model:
        if exposure is not None:
            raise TypeError("with a formula, write exposure as offset(log(exposure))")
        from estimand.tasks.calls.regression_posterior import posterior_of_formula

        return posterior_of_formula(model, data, family, prior, by, effort, options | of_formula)
    if given := [name for name, value in ({"family": family} | of_formula).items() if value is not None]:
        raise TypeError(f"posterior takes {given[0]}= only with a formula")
    options["exposure"] = exposure
    if by is None:
        return posterior_given(model, data, prior, effort, **options)
    if effort != Effort():
        raise TypeError("draws= and seed= are for one posterior, so they do not go with by=")
    from estimand.tasks.streams.groups import posterior_groups

    options = Arguments.read(data, options, by=by, model=model).options
    with np.errstate(all="ignore"):
        model, prior, _ = weakened(as_model(model), data, prior, options)
    return posterior_groups(*placed_prior(model, prior), data, by, options).of_column(name_of(data))
