"""Read the rows of a regression, and fit it with whatever random effects and smooths its formulas have."""

from typing import Any

from estimand.data.arguments import Arguments, Pieces
from estimand.data.design import Design
from estimand.errors import EstimationError, NoEstimateError
from estimand.methods.regression.inputs import Inputs
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.regress import prepared_rows
from estimand.methods.regression.response import Response
from estimand.methods.regression.result import Regression
from estimand.methods.regression.search import SeparationError

METHODS = ("reml", "ml")


def kind_for(designs: list[Design]) -> type[Regression]:
    if not any(design.penalised for design in designs):
        return Regression
    from estimand.methods.hierarchical.result import HierarchicalRegression

    return HierarchicalRegression


def fit_regression(
    model: RegressionModel,
    formula: str | None,
    intercept: bool,
    context: Any,
    prior: Any,
    method: str | None,
    given: Arguments | Pieces,
) -> Regression:
    return fit_prepared(*prepared_rows(model, formula, intercept, context, given), prior, method)


def fit_prepared(
    model: RegressionModel, inputs: Inputs, designs: list[Design], response: Response, prior: Any, method: str | None
) -> Regression:
    if (kind := kind_for(designs)) is Regression:
        if method not in (None, "ml"):
            raise ValueError('method="reml" is for a formula with random effects or smooths, and this has none')
        return Regression.of_rows(model, inputs, designs, response, prior)
    if prior is not None or model.form.priors:
        raise ValueError(
            "random effects and smooths learn their priors from the data, and only es.posterior takes others"
        )
    from estimand.methods.hierarchical.solve import solve_hierarchical

    try:
        found = solve_hierarchical(model, designs, response, method != "ml")
    except SeparationError as error:
        advice = 'Drop those terms, give a factor a random effect instead, or use es.posterior with prior="weak"'
        raise NoEstimateError(f"{error.finding} {advice}") from None
    except EstimationError as error:
        if method is not None:
            raise
        try:
            found = solve_hierarchical(model, designs, response, False)
        except EstimationError:
            raise error from None
        found.lacks_reml = True
    return kind(found, inputs, None)
