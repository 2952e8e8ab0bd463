"""`posterior`: the exact one where the model and its prior are conjugate, and otherwise a numerical one."""

from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

import numpy as np

from estimand.bayes.multinormal import MultivariateNormalPosterior
from estimand.bayes.normal import ErrorBarPosterior, NormalPosterior
from estimand.bayes.rates import BetaPosterior, GammaPosterior
from estimand.bayes.reading import with_held
from estimand.bayes.result import Posterior
from estimand.bayes.shares import DirichletPosterior
from estimand.bayes.vectors import VectorPosterior
from estimand.data.arguments import Arguments
from estimand.families.base import Distribution
from estimand.families.density.base import Tabulated
from estimand.families.family import Family
from estimand.families.mixture import JointMixture, Mixture
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.families.multivariate.wishart import NormalGamma, NormalWishart
from estimand.families.normal import Normal
from estimand.methods.fit import as_model
from estimand.methods.vectors.problem import centre_prior, roles
from estimand.model.priors import priors_of
from estimand.numerics.types import Keys, NoKeys

if TYPE_CHECKING:
    from estimand.tasks.groups.result import Groups

_PAIRS = (
    BetaPosterior,
    GammaPosterior,
    ErrorBarPosterior,
    NormalPosterior,
    DirichletPosterior,
    MultivariateNormalPosterior,
)
_JOINT: dict[type, type] = {NormalGamma: Normal, NormalWishart: MultivariateNormal}


def _placed(model: Distribution, prior: Any) -> tuple[Distribution, Any]:
    """Check that each hole has one prior. A prior for a single hole is moved into its place."""
    title, bare = type(model).__name__, [name for name in model.holes if model.given[name] is None]
    if model.formulas:
        raise TypeError(f"{model!r} has a formula, so it is a model for es.regress")
    if isinstance(model, Mixture | JointMixture | Tabulated):
        raise TypeError(f"es.posterior takes one parametric family, not a {title}; es.fit estimates that")
    if not model.holes:
        raise ValueError(f"{model!r} has nothing to estimate; put a prior in a parameter's place")
    if prior is None and bare:
        raise ValueError(
            f"{title}'s {' and '.join(bare)} must have a prior: put a distribution in the parameter's place, "
            'or give prior="jeffreys" or prior="flat"'
        )
    if prior is not None and not bare:
        raise ValueError(f"every hole in {model!r} has a prior already, so leave out prior=")
    if not (prior is None or isinstance(prior, Distribution) or (type(prior) is str and prior in ("flat", "jeffreys"))):
        raise ValueError(f'prior must be "flat", "jeffreys" or a distribution, not {prior!r:.60}')
    if type(prior) in _JOINT:
        if type(model) is not _JOINT[type(prior)] or len(bare) < 2 or model.given.get("covariance", "full") != "full":
            raise ValueError(f"{type(prior).__name__} is a prior for es.{_JOINT[type(prior)].__name__}() alone")
        if type(prior) is NormalWishart and (names := model.given["names"]) not in (None, prior.names or names):
            raise ValueError(f"the prior's columns are {list(prior.names)}, but the model's are {list(names)}")
    elif isinstance(prior, Distribution):
        if len(bare) > 1:
            raise ValueError(f"{title} needs a prior for each of {' and '.join(bare)}; put each in its place")
        model, prior = model.replace(**{bare[0]: prior}), None
    for stated in (*model.priors.values(), prior):
        if isinstance(stated, Distribution) and stated.holes:
            raise ValueError(f"a prior must have all its parameters, but {stated!r} lacks {', '.join(stated.holes)}")
    if type(prior) is NormalGamma and any(map(np.ndim, prior.given.values())):
        raise ValueError(f"a prior must be one distribution, but {prior!r} has arrays of parameters")
    if isinstance(model, Family):
        priors_of(model)
    elif isinstance(model, MultivariateNormal | MultivariateT):
        stated = model.given[centre := roles(model)[0]]
        if type(stated) is Normal and (width := model.dim or max(stated.batch_shape, default=0)):
            model = model.replace(**{centre: centre_prior(stated, centre, width)})
    return model, prior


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
    options = Arguments.read(data, options, by=by, model=model).options
    model, prior = _placed(as_model(model), prior)
    if by is not None:
        from estimand.tasks.groups.posterior import posterior_groups

        return posterior_groups(model, data, by, prior, **options)
    if exposure is not None:
        model = with_held(model, {"exposure": 1.0})
    empty: Posterior
    if pair := next((pair for pair in _PAIRS if pair.suits(model, prior)), None):
        empty = pair(model, prior)
    elif isinstance(model, Family):
        from estimand.bayes.approximate import Approximate

        empty = Approximate(model, prior)
    else:
        empty = VectorPosterior(model, prior)
    return empty.updated(data, **options)
