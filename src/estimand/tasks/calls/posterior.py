"""`posterior`: the distribution of a model's holes, given the data."""

from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from estimand.bayes.posterior import placed_prior, posterior_given
from estimand.bayes.result import Posterior
from estimand.data.arguments import Arguments
from estimand.data.columns import name_of
from estimand.families.base import Distribution
from estimand.methods.fit import as_model
from estimand.numerics.types import Keys, NoKeys

if TYPE_CHECKING:
    from estimand.tasks.groups.result import Groups


class PosteriorOptions(TypedDict, total=False):
    prior: Any
    weights: Any
    truncated: Any
    resolution: float | None
    exposure: Any


@overload
def posterior(
    model: Distribution | type[Distribution], data: Any, *, by: Keys, **options: Unpack[PosteriorOptions]
) -> "Groups[Posterior]": ...
@overload
def posterior(
    model: Distribution | type[Distribution], data: Any, *, by: NoKeys = ..., **options: Unpack[PosteriorOptions]
) -> Posterior: ...


def posterior(
    model: Distribution | type[Distribution],
    data: Any,
    *,
    prior: Any = None,
    weights: Any = None,
    truncated: Any = None,
    resolution: float | None = None,
    exposure: Any = None,
    by: Any = None,
) -> "Posterior | Groups[Posterior]":
    """The distribution of the holes in `model`, given `data`.

    Args:
        model: A family with a prior in the place of each unknown parameter: `es.Bernoulli(p=es.Beta(2, 2))`.
        data: As for `es.fit`. It may also be one value, or empty.
        prior: For the parameters that are left out: "flat", "jeffreys", `es.NormalGamma` or `es.NormalWishart`.
        weights: Frequencies or sampling weights, as for `fit`. The latter count as their effective number of rows.
        truncated: `(low, high)`, outside which values could not have been recorded.
        resolution: The step that the data was rounded to.
        exposure: For a Poisson, the time or size over which each count was taken.
        by: A key for each row. The result then maps each key to its group's posterior.

    Raises:
        DataError: The data cannot be used as given.
        NoEstimateError: The posterior is improper.
        EstimationError: A numerical posterior could not be computed reliably.
    """
    options = {"weights": weights, "truncated": truncated, "resolution": resolution, "exposure": exposure}
    if by is None:
        return posterior_given(model, data, prior, **options)
    from estimand.tasks.streams.groups import posterior_groups

    options = Arguments.read(data, options, by=by, model=model).options
    return posterior_groups(*placed_prior(as_model(model), prior), data, by, options).of_column(name_of(data))
