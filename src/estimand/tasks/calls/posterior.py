"""`posterior`: the distribution of a model's holes, given the data."""

from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

import numpy as np

from estimand.bayes.effort import Effort
from estimand.bayes.posterior import placed_prior, posterior_given, weakened
from estimand.bayes.result import Posterior
from estimand.data.arguments import Arguments
from estimand.data.columns import name_of
from estimand.families.base import Distribution
from estimand.methods.fit import as_model
from estimand.numerics.types import Keys, NoKeys, Seed

if TYPE_CHECKING:
    from estimand.bayes.conditional import ConditionalPosterior
    from estimand.tasks.calls.regress import RegressOptions
    from estimand.tasks.groups.result import Groups


class PosteriorOptions(TypedDict, total=False):
    prior: Any
    weights: Any
    truncated: Any
    resolution: float | None
    exposure: Any
    draws: int | None
    seed: Seed


@overload
def posterior(
    model: Distribution | type[Distribution], data: Any, *, by: Keys, **options: Unpack[PosteriorOptions]
) -> "Groups[Posterior]": ...
@overload
def posterior(
    model: Distribution | type[Distribution], data: Any, *, by: NoKeys = ..., **options: Unpack[PosteriorOptions]
) -> Posterior: ...
@overload
def posterior(
    model: str,
    data: Any,
    family: Distribution | type[Distribution] | None = None,
    *,
    draws: int | None = None,
    seed: Seed = None,
    **options: Unpack["RegressOptions"],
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
    **of_formula: Any,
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
        by: A key for each row. The result then maps each key to its group's posterior.
        draws: The least effective number of draws, where the posterior is sampled. By default, from 1,000 to 60,000,
            as their cost allows.
        seed: For other draws. Without one they repeat.
        **of_formula: With a formula, `link`, `offset`, `trials` and the other options of `es.regress`.

    Raises:
        DataError: The data cannot be used as given.
        NoEstimateError: The posterior is improper.
        EstimationError: A numerical posterior could not be computed reliably.
    """
    effort, options = (
        Effort.checked(draws, seed),
        {"weights": weights, "truncated": truncated, "resolution": resolution},
    )
    if isinstance(model, str) and "~" in model:
        if exposure is not None or by is not None:
            raise TypeError("with a formula, write exposure as offset(log(exposure)), and groups as terms of it")
        from estimand.tasks.calls.regression_posterior import posterior_of_formula

        return posterior_of_formula(model, data, family, prior, effort, options | of_formula)
    if given := [*["family"] * (family is not None), *of_formula]:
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
