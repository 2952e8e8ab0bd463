"""Read the rows of a regression, and fit it."""

from typing import Any

from estimand.data.arguments import Arguments, Pieces
from estimand.data.design import Design
from estimand.families.normal import Normal
from estimand.methods.regression.inputs import Inputs
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.response import Response, recording

NORMAL = RegressionModel.of(Normal(), None)


def checked_options(
    model: RegressionModel,
    weights: Any,
    precision: Any,
    offset: Any,
    trials: Any,
    truncated: Any = None,
    resolution: Any = None,
) -> dict[str, Any]:
    """Those that were given, each of which has a value for every row."""
    family, title = model.form.family, model.form.family.__name__
    if model.form.trials:
        if (trials is None) == (model.trials is None):
            raise TypeError(f"{title} needs the number of trials once: as trials=, or as es.Binomial(n=...)")
        trials = model.trials if trials is None else trials
    elif trials is not None:
        raise TypeError(f"trials= is for es.Binomial(), not {title}")
    if precision is not None and model.form.spread is None:
        raise TypeError(
            f"{title} has no dispersion for precision_weights= to divide; use weights= for frequencies, "
            "offset= for exposure, or trials= for totals"
        )
    given = {"weights": weights, "precision_weights": precision, "offset": offset, "trials": trials}
    if truncated is not None or resolution is not None:
        given |= recording(family, truncated, resolution)
    return {name: value for name, value in given.items() if value is not None}


def read_rows(
    model: RegressionModel, formula: str | None, intercept: bool, context: Any, given: Arguments | Pieces
) -> tuple[Inputs, list[Design], Response]:
    def whole(rows: Arguments) -> tuple[Inputs, list[Design], Response]:
        inputs = Inputs(intercept)
        return inputs, *inputs.read(model, formula, rows, context)

    def in_pieces(pieces: Pieces) -> tuple[Inputs, list[Design], Response]:
        from estimand.methods.regression.streamed.read import read_stream

        return read_stream(model, formula, pieces, intercept, context)

    return given.read_by(whole, in_pieces)


def prepared_rows(
    model: RegressionModel, formula: str | None, intercept: bool, context: Any, given: Arguments | Pieces
) -> tuple[RegressionModel, Inputs, list[Design], Response]:
    """The model has any levels that the response turns out to have."""
    inputs, designs, response = read_rows(model, formula, intercept, context, given)
    if model.form.is_softmax:
        if response.offset is not None:
            raise TypeError("a Categorical regression takes no offset, since each level has its own predictor")
        model = model._replace(held={"levels": inputs.levels})
    return model, inputs, designs, response
