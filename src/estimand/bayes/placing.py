"""Put each prior in its parameter's place, and check that every hole has one."""

from functools import partial
from typing import Any

import numpy as np

from estimand.bayes.discrete import is_discrete
from estimand.bayes.errors import improper
from estimand.bayes.reading import as_rows, nothing_but_missing, only_weights
from estimand.data.reading import read_matrix, read_sample
from estimand.data.weights import values_of
from estimand.errors import DataError
from estimand.families.base import Distribution
from estimand.families.categorical import Categorical
from estimand.families.density.base import Nonparametric
from estimand.families.family import Family
from estimand.families.mixture import BaseMixture, JointMixture
from estimand.families.multivariate.columns import is_by_column
from estimand.families.multivariate.compositions import Multinomial
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.families.multivariate.wishart import NormalGamma, NormalWishart
from estimand.families.normal import Normal
from estimand.methods.vectors.problem import centre_prior, roles
from estimand.methods.weak_priors import (
    bare_holes,
    no_scale,
    weak_for_column,
    weak_for_mixture,
    weak_for_table,
    weak_joint,
)
from estimand.model.priors import priors_of
from estimand.model.stated import WEAK, check_named, lacks_prior, split_prior

_JOINT: dict[type, type] = {NormalGamma: Normal, NormalWishart: MultivariateNormal}


def _with_named(model: Any, named: dict[str, Any]) -> Any:
    """With priors by name in their places. In a mixture a plain name is for every component that has that hole."""
    if not isinstance(model, BaseMixture):
        check_named(named, [*model.holes, *(name for name, own in model.declared.items() if own.takes_prior)])
        return model.replace(**named) if named else model
    holes = [(j, name) for j, part in enumerate(model.components) for name in part.holes]
    check_named(named, ["weights", *(name for _, name in holes), *(f"{name}[{j}]" for j, name in holes)])
    parts = list(model.components)
    for j, name in holes:
        parts[j] = parts[j].replace(**{name: named.get(f"{name}[{j}]") or named.get(name) or parts[j].given[name]})
    return model.replace(components=parts, weights=named.get("weights", model.weights)) if named else model


def checked_model(model: Any, prior: Any) -> tuple[Any, Any]:
    """With any priors by name in their places, and what `prior=` says of the rest."""
    model = model.as_one_family if isinstance(model, Family) else model
    if model.formulas:
        raise TypeError(f"{model!r} has a formula, so give es.posterior a formula too, and this as family=")
    if isinstance(model, Nonparametric):
        raise TypeError(f"a posterior is of one parametric family, not a {type(model).__name__}; es.fit estimates that")
    if is_by_column(model):
        raise TypeError(
            "a model for each column has no posterior here; es.fit gives the mode under its priors, and es.posterior "
            "takes one column"
        )
    if not model.holes:
        raise ValueError(f"{model!r} has nothing to estimate; put a prior in a parameter's place")
    if isinstance(model, BaseMixture) and isinstance(model.k, tuple):
        raise ValueError("a posterior takes one number of components; find one for each k, and compare them")
    named, rest = split_prior(prior)
    return _with_named(model, named), rest


def _placed_in_mixture(model: Any, prior: Any) -> Any:
    bare = ["weights"] * (model.weights is None and model.k > 1)
    bare += dict.fromkeys(name for part in model.components for name in bare_holes(part))
    if isinstance(prior, str):
        raise improper(f'a component may have no rows, and prior="{prior}" does not hold it', 'use prior="weak"')
    if prior is not None:
        raise ValueError("a mixture's priors go in their parameters' places, or by name in prior={...}")
    if bare:
        raise lacks_prior(bare, "put a distribution in the parameter's place")
    return model.replace(components=[placed_prior(part, None)[0] if part.holes else part for part in model.components])


def placed_prior(model: Distribution, prior: Any) -> tuple[Distribution, Any]:
    """Check that each hole has one prior. A prior for a single hole is moved into its place."""
    model, prior = checked_model(model, prior)
    if prior == WEAK:
        raise ValueError('prior="weak" takes its scale from all the rows, which a stream lacks; state the priors')
    if isinstance(model, BaseMixture):
        return _placed_in_mixture(model, prior), None
    title, bare = type(model).__name__, bare_holes(model)
    if prior is None and bare:
        raise ValueError(
            f"{title}'s {' and '.join(bare)} must have a prior: put a distribution in the parameter's place, "
            'or give prior="weak", prior="jeffreys" or prior="flat"'
        )
    if prior is not None and not bare:
        raise ValueError(f"every hole in {model!r} has a prior already, so leave out prior=")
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
        priors_of(model.replace(**dict.fromkeys(discrete_holes(model))))
    elif isinstance(model, MultivariateNormal | MultivariateT):
        stated = model.given[centre := roles(model)[0]]
        if type(stated) is Normal and (width := model.dim or max(stated.batch_shape, default=0)):
            model = model.replace(**{centre: centre_prior(stated, centre, width)})
    return model, prior


def discrete_holes(model: Any) -> list[str]:
    return [name for name, prior in model.priors.items() if isinstance(model, Family) and is_discrete(prior)]


def weakened(model: Any, data: Any, prior: Any, options: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The model and `prior=` once "weak" has been spelled out for this data, and the priors that it stood for."""
    model, prior = checked_model(model, prior)
    if prior != WEAK:
        return model, prior, {}
    if type(model) in (Categorical, Multinomial):
        return model, "flat" if bare_holes(model) else None, {}
    try:
        if isinstance(model, JointMixture) or not isinstance(model, Family):
            table = read_matrix(data, only_weights(model, options), model.names, model.dim)
            of_part = partial(weak_for_table, matrix=table)
        else:
            sample = read_sample(as_rows(data), *map(options.get, ("weights", "truncated", "resolution")))
            of_part = partial(weak_for_column, sample=sample)
    except DataError:
        if nothing_but_missing(model, as_rows(data), values_of(options.get("weights"))) is None:
            raise
        raise no_scale() from None
    if isinstance(model, BaseMixture):
        model, defaults = weak_for_mixture(model, of_part)
        return model, None, defaults
    defaults = of_part(model) if bare_holes(model) else {}
    if (exposure := options.get("exposure")) is not None and "rate" in defaults:
        defaults["rate"] = defaults["rate"].replace(meanlog=defaults["rate"].meanlog - np.log(np.nanmean(exposure)))
    if type(model) is MultivariateNormal and len(defaults) > 1 and model.covariance == "full":
        return model, (joint := weak_joint(defaults)), {" and ".join(defaults): joint}
    return model.replace(**defaults), None, defaults
