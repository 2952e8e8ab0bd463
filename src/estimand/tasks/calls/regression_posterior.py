"""`posterior` of a formula. It needs a fit only as a start, so it exists even where the likelihood has no maximum."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from estimand.bayes.conditional import ConditionalPosterior
from estimand.bayes.effort import Effort
from estimand.data.arguments import Arguments
from estimand.errors import EstimationError
from estimand.families.normal import Normal
from estimand.methods.fit import as_model
from estimand.methods.regression.basis import lengths
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.priors import JEFFREYS
from estimand.methods.regression.regress import checked_options, fit_rows, prepared_rows
from estimand.methods.regression.result import Regression
from estimand.methods.weak_priors import WIDTH
from estimand.model.stated import split_prior
from estimand.numerics.floats import quiet
from estimand.tasks.calls.regress import regress

_OF_ROWS = ("weights", "precision_weights", "offset", "trials", "truncated", "resolution")


def _shrunk_fit(formula: str, data: Any, family: Any, options: dict[str, Any]) -> Regression | None:
    """With a Normal prior on every coefficient, which gives a peak where the classes are separated."""
    model = RegressionModel.of(as_model(family or Normal), options.get("link"))
    rows, context = checked_options(model, *map(options.get, _OF_ROWS)), options.get("context")
    given = Arguments.read(data, rows, None, options.get("y"), model=model.family, context=context)
    model, inputs, designs, response = prepared_rows(model, formula, True, context, given)
    if any(design.penalised for design in designs) or any(link.power for link in model.form.links.values()):
        return None
    priors: dict[str, Normal] = {}
    for prefix, design in zip(
        model.prefixes, [designs[0]] * (len(model.prefixes) - len(designs)) + designs, strict=True
    ):
        spreads = lengths(design) / np.sqrt(len(design))
        priors |= {prefix + n: Normal(0.0, WIDTH / (own or 1.0)) for n, own in zip(design.names, spreads, strict=True)}
    return fit_rows(model, inputs, designs, response, priors)


def _start(formula: str, data: Any, family: Any, prior: Any, options: dict[str, Any]) -> Regression:
    fitted: Callable[..., Regression] = partial(regress, formula, data, family, **options)
    try:
        return fitted()
    except EstimationError:
        if prior == JEFFREYS:
            return fitted(prior=prior)
        if (shrunk := _shrunk_fit(formula, data, family, options)) is None:
            raise
    # Any coefficients that stay flat must have a maximum of their own, or the posterior is improper.
    if flat := shrunk.posterior_model().target(prior, inherits=False)[1].flat:
        fitted(prior={name: own for name, own in shrunk.prior.items() if name not in flat} or None)
    return shrunk


@quiet
def posterior_of_formula(
    formula: str, data: Any, family: Any, prior: Any, effort: Effort, options: dict[str, Any]
) -> ConditionalPosterior:
    split_prior(prior)  # which refuses a bad one before any work is done
    return ConditionalPosterior.of(_start(formula, data, family, prior, options), prior, effort, inherits=False)
