"""The exact posterior where the model and its prior are conjugate, and otherwise a numerical one."""

from typing import Any

import numpy as np

from estimand.bayes.approximate import Approximate
from estimand.bayes.conjugate import Conjugate
from estimand.bayes.multinormal import MultivariateNormalPosterior
from estimand.bayes.normal import ErrorBarPosterior, NormalPosterior
from estimand.bayes.rates import BetaPosterior, GammaPosterior
from estimand.bayes.reading import with_held
from estimand.bayes.result import Posterior
from estimand.bayes.shares import DirichletPosterior
from estimand.bayes.vectors import VectorPosterior
from estimand.data.arguments import Arguments
from estimand.families.base import Distribution
from estimand.families.density.base import Nonparametric
from estimand.families.family import Family
from estimand.families.mixture import JointMixture, Mixture
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.families.multivariate.wishart import NormalGamma, NormalWishart
from estimand.families.normal import Normal
from estimand.methods.fit import as_model
from estimand.methods.vectors.problem import centre_prior, roles
from estimand.model.priors import priors_of

_PAIRS = (
    BetaPosterior,
    GammaPosterior,
    ErrorBarPosterior,
    NormalPosterior,
    DirichletPosterior,
    MultivariateNormalPosterior,
)
_JOINT: dict[type, type] = {NormalGamma: Normal, NormalWishart: MultivariateNormal}


def conjugate_for(model: Distribution, prior: Any) -> type[Conjugate] | None:
    return next((pair for pair in _PAIRS if pair.suits(model, prior)), None)


def placed_prior(model: Distribution, prior: Any) -> tuple[Distribution, Any]:
    """Check that each hole has one prior. A prior for a single hole is moved into its place."""
    model = model.as_one_family if isinstance(model, Family) else model
    title, bare = type(model).__name__, [name for name in model.holes if model.given[name] is None]
    if model.formulas:
        raise TypeError(f"{model!r} has a formula, so it is a model for es.regress")
    if isinstance(model, Mixture | JointMixture | Nonparametric):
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


def posterior_given(model: Any, data: Any, prior: Any = None, **options: Any) -> Posterior:
    """`es.posterior` of all the rows together."""
    options = Arguments.read(data, options, model=model).options
    model, prior = placed_prior(as_model(model), prior)
    if "exposure" in options:
        model = with_held(model, {"exposure": 1.0})
    empty: Posterior
    if pair := conjugate_for(model, prior):
        empty = pair(model, prior)
    elif isinstance(model, Family):
        empty = Approximate(model, prior)
    else:
        empty = VectorPosterior(model, prior)
    return empty.updated(data, **options)
