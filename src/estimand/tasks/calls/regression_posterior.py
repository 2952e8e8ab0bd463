"""`posterior` of a formula. It exists even where the likelihood has no maximum."""

from typing import Any

from estimand.bayes.conditional import ConditionalPosterior
from estimand.bayes.effort import Effort
from estimand.data.arguments import Arguments
from estimand.data.columns import name_of
from estimand.data.design import Design
from estimand.errors import EstimationError
from estimand.families.normal import Normal
from estimand.methods.fit import as_model
from estimand.methods.hierarchical.regress import fit_prepared
from estimand.methods.regression.coefficient_priors import GivenPriors
from estimand.methods.regression.inputs import Inputs
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.posterior_start import starting_priors
from estimand.methods.regression.priors import JEFFREYS
from estimand.methods.regression.regress import checked_options, fit_rows, prepared_rows
from estimand.methods.regression.response import Response
from estimand.methods.regression.result import Regression
from estimand.numerics.floats import quiet

_OF_ROWS = ("weights", "precision_weights", "offset", "trials", "truncated", "resolution")


def _starting_fit(
    model: RegressionModel, inputs: Inputs, designs: list[Design], response: Response, given: GivenPriors
) -> Regression:
    wide = starting_priors(model, designs, response, given) or None
    if not any(design.penalised for design in designs):
        return fit_rows(model, inputs, designs, response, wide)
    from estimand.methods.hierarchical.result import HierarchicalRegression
    from estimand.methods.hierarchical.solve import solve_hierarchical

    return HierarchicalRegression(solve_hierarchical(model, designs, response, False, prior=wide), inputs, wide)


@quiet
def posterior_of_formula(
    formula: str, data: Any, family: Any, prior: Any, effort: Effort, options: dict[str, Any]
) -> ConditionalPosterior:
    stated, model = GivenPriors(prior, None), RegressionModel.of(as_model(family or Normal), options.get("link"))
    by_row, context = checked_options(model, *map(options.get, _OF_ROWS)), options.get("context")
    given = Arguments.read(data, by_row, None, options.get("y"), model=model.family, context=context)
    rows = prepared_rows(model, formula, True, context, given)
    rows[1].check_in_memory("a posterior")
    try:
        fit = _starting_fit(*rows, stated) if model.form.priors else fit_prepared(*rows, None, None)
    except EstimationError:
        fit = fit_prepared(*rows, prior, None) if prior == JEFFREYS else _starting_fit(*rows, stated)
    return ConditionalPosterior.of(fit.of_column(name_of(options.get("y"))), prior, None, effort)
