"""`posterior` of a formula. It exists even where the likelihood has no maximum."""

from functools import partial
from typing import Any

from estimand.bayes.conditional import ConditionalPosterior
from estimand.bayes.effort import Effort
from estimand.data.arguments import Arguments, Pieces
from estimand.data.columns import name_of
from estimand.errors import EstimationError
from estimand.families.normal import Normal
from estimand.methods.fit import as_model
from estimand.methods.hierarchical.regress import fit_prepared, kind_for
from estimand.methods.regression.coefficient_priors import GivenPriors
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.posterior_start import starting_fit
from estimand.methods.regression.priors import JEFFREYS
from estimand.methods.regression.regress import checked_options, prepared_rows
from estimand.numerics.floats import quiet

_OF_ROWS = ("weights", "precision_weights", "offset", "trials", "truncated", "resolution")


def _of_rows(
    model: RegressionModel, formula: str, prior: Any, effort: Effort, options: dict[str, Any], given: Arguments | Pieces
) -> ConditionalPosterior:
    stated = GivenPriors(prior, None)
    _, inputs, designs, _ = rows = prepared_rows(model, formula, True, options.get("context"), given)
    inputs.check_in_memory("a posterior")
    start = partial(starting_fit, kind_for(designs), *rows, stated)
    try:
        fit = start() if model.form.priors else fit_prepared(*rows, None, None)
    except EstimationError:
        fit = fit_prepared(*rows, JEFFREYS, None) if stated.word == JEFFREYS and not stated.named else start()
    return ConditionalPosterior.of(fit.of_column(name_of(options.get("y"))), prior, None, effort)


@quiet
def posterior_of_formula(
    formula: str, data: Any, family: Any, prior: Any, by: Any, effort: Effort, options: dict[str, Any]
) -> Any:
    model = RegressionModel.of(as_model(family or Normal), options.get("link"))
    by_row, context = checked_options(model, *map(options.get, _OF_ROWS)), options.get("context")
    given = Arguments.read(data, by_row, None, options.get("y"), by=by, model=model.family, context=context)
    posterior_of = partial(_of_rows, model, formula, prior, effort, options)
    if by is None:
        return posterior_of(given)
    from estimand.tasks.groups.regressions import posterior_groups

    return posterior_groups(model.family, posterior_of, given, by).of_column(name_of(options.get("y")))
