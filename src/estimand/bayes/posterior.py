"""The exact posterior where the model and its prior are conjugate, and otherwise a numerical one."""

from functools import partial
from typing import Any

from estimand.bayes.approximate import Approximate
from estimand.bayes.conjugate import Conjugate
from estimand.bayes.discrete import DiscretePosterior
from estimand.bayes.effort import Effort
from estimand.bayes.multinormal import MultivariateNormalPosterior
from estimand.bayes.normal import ErrorBarPosterior, NormalPosterior
from estimand.bayes.placing import checked_model, discrete_holes, placed_prior, weakened
from estimand.bayes.rates import BetaPosterior, GammaPosterior
from estimand.bayes.reading import as_rows, with_held
from estimand.bayes.result import Posterior
from estimand.bayes.shares import DirichletPosterior
from estimand.bayes.vectors import VectorPosterior
from estimand.data.arguments import Arguments
from estimand.data.weights import Weighting, is_sampled
from estimand.families.base import Distribution
from estimand.families.family import Family
from estimand.families.mixture import JointMixture, Mixture
from estimand.methods.fit import as_model
from estimand.numerics.floats import quiet
from estimand.numerics.types import Seed
from estimand.results.fit import Fit

_PAIRS = (
    BetaPosterior,
    GammaPosterior,
    ErrorBarPosterior,
    NormalPosterior,
    DirichletPosterior,
    MultivariateNormalPosterior,
)


def conjugate_for(model: Distribution, prior: Any) -> type[Conjugate] | None:
    return next((pair for pair in _PAIRS if pair.suits(model, prior)), None)


def _before_data(model: Any, prior: Any, effort: Effort) -> Posterior:
    found: Posterior
    if isinstance(model, Mixture):
        from estimand.bayes.mixtures import MixturePosterior

        found = MixturePosterior(model, prior)
    elif isinstance(model, JointMixture):
        from estimand.bayes.joint_mixtures import JointMixturePosterior

        found = JointMixturePosterior(model, prior)
    elif discrete := discrete_holes(model):
        found = DiscretePosterior(model, prior, discrete[0], partial(_before_data, prior=prior, effort=effort))
    elif pair := conjugate_for(model, prior):
        found = pair(model, prior)
    else:
        found = (Approximate if isinstance(model, Family) else VectorPosterior)(model, prior)
    found.effort = effort
    return found


@quiet
def posterior_given(
    model: Any, data: Any, prior: Any = None, effort: Effort | None = None, **options: Any
) -> Posterior:
    """`es.posterior` of all the rows together."""
    data, options = as_rows(data), Arguments.read(data, options, model=model).options
    model, prior, defaults = weakened(as_model(model), data, prior, options)
    model, prior = placed_prior(model, prior)
    if "exposure" in options:
        model = with_held(model, {"exposure": 1.0})
    found = _before_data(model, prior, effort or Effort())
    found.defaults = defaults
    return found.updated(data, **options)


@quiet
def posterior_of_fit(fit: Fit[Any], prior: Any, draws: Any, seed: Seed) -> Posterior:
    effort = Effort.checked(draws, seed)
    if fit.posterior_model() is not None:
        from estimand.bayes.conditional import ConditionalPosterior

        return ConditionalPosterior.of(fit, prior, getattr(fit, "prior", None), effort)
    checked_model(fit.model, prior)
    data, options = fit.posterior_data()
    found = posterior_given(fit.model, data, prior, effort, **options)
    found.n_missing, found.data = fit.n_missing, (data, options)
    found.weighting = Weighting.effective(found.n) if is_sampled(fit.weighting) else None
    return found.of_column(fit.column)
