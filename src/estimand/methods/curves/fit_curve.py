"""Read the rows of a curve, and fit it."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from estimand.data.arguments import Arguments, Pieces
from estimand.data.columns import needs_memory
from estimand.data.weights import is_sampled
from estimand.errors import DataError
from estimand.methods.curves.result import Curve, Written
from estimand.methods.curves.rows import CurveFunction, Dependence
from estimand.methods.curves.shapes import SHAPES, first_guess, named_shape
from estimand.methods.curves.text import CurveText, names_in
from estimand.methods.regression.curve import CurveDesign
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.nonlinear.search import working_response
from estimand.methods.regression.regress import read_rows
from estimand.methods.regression.response import Response
from estimand.methods.regression.solve import solve
from estimand.numerics.types import Value


def _takes(f: Callable[..., Value], name: str, x: Any, params: Mapping[str, float]) -> bool:
    """Whether a function has this parameter. One with `**params` shows that only by what it does without it."""
    if isinstance(f, CurveText):
        return name in names_in(f.text)
    try:
        declared = inspect.signature(f).parameters
    except ValueError:  # compiled code
        declared = None
    if declared is not None and (name in declared or all(own.kind is not own.VAR_KEYWORD for own in declared.values())):
        return name in declared
    try:
        without = f(x, **{own: value for own, value in params.items() if own != name})
    except (TypeError, KeyError):
        return True
    try:
        return not np.array_equal(without, f(x, **params), equal_nan=True)
    except TypeError:
        return False


def _held_in_family(
    model: RegressionModel, f: Any, x: Any, start: Mapping[str, float], held: Mapping[str, float]
) -> dict[str, float]:
    """The values in `held` that are for the family's other parameters, under users' names."""
    others = [label for name, label in model.labels.items() if label in held and name != model.form.centre]
    return {name: held[name] for name in others if isinstance(f, str) or not _takes(f, name, x, {**start, **held})}


def _holding(model: RegressionModel, values: Mapping[str, float]) -> RegressionModel:
    names = {label: name for name, label in model.labels.items()}
    for label in values:
        if names[label] not in model.form.constants or names[label] in model.form.priors:
            raise ValueError(f"{label} is in both family= and held=; leave it out of one")
        if names[label] != label:
            raise ValueError(f"hold {label} in the family itself, since it belongs to one of its parts")
    return model.with_values(values)


def _named(
    f: str | CurveText, model: RegressionModel, design: CurveDesign, response: Response, known: Mapping[str, float]
) -> tuple[str, Callable[..., Value], dict[str, float]]:
    """The formula, the function, and a guess at all its parameters."""
    name, x = (f, design.dense.x) if isinstance(f, str) else (str(f.shape), f.inner(design.dense.x))
    if np.ndim(x) != 1 or isinstance(x, tuple) or not 0 < np.ptp(x := design.used(x)) < np.inf:
        raise DataError(f"the {name} curve needs x to be one column of finite numbers that are not all equal")
    shape, origin = SHAPES[name], float(x.min())
    guess = first_guess(shape, origin, x, working_response(model, response), known)
    if isinstance(f, CurveText):
        inner = f.text.partition("(")[2].removesuffix(")")
        return f"{shape.formula.format(origin=origin)}, where x is {inner}", replace(f, origin=origin), guess
    return shape.formula.format(origin=origin), functools.partial(named_shape, name, origin), guess


def fit_function(
    model: RegressionModel,
    f: Any,
    start: Mapping[str, float],
    held: dict[str, float],
    prior: Any,
    given: Arguments | Pieces,
) -> Curve:
    inputs, (design,), response = read_rows(model._replace(is_curve=True), None, False, None, given)
    assert isinstance(design, CurveDesign)
    x, length = design.dense.x, design.dense.length
    if of_family := held and _held_in_family(model, f, x, start, held):
        model, held = _holding(model, of_family), {name: held[name] for name in held if name not in of_family}
    title = getattr(f, "__name__", "<lambda>").replace("<lambda>", "Curve")
    if isinstance(f, CurveText):
        title, inputs.x_name = f.text, None if f.columns[1:] else f.columns[0]
    if is_named := isinstance(f, str) or (isinstance(f, CurveText) and f.shape is not None):
        title, f, guess = _named(f, model, design, response, {**start, **held})
        start = {name: value for name, value in guess.items() if name not in held}
    design.function, design.names = functools.partial(f, **held), list(start)
    design.point, design.is_smooth = np.array(list(start.values()), dtype=float), is_named
    if is_checked := response.is_pilot and not is_named:
        CurveFunction(design.function, start).check_streams(x, length)
        if not design.curve.exact:
            raise needs_memory("a function that cannot be traced, and so may mix rows,")
    fit: Any = Curve(solve(model, [design], response, prior), inputs, prior, Written(title, f, held))
    if is_sampled(fit.weighting) and not fit.has_prior:
        fit = fit.robust("HC1")
    if is_checked:  # again, since a start such as a rate of 0 can hide it
        fit._function.check_streams(x, length)
    if is_checked or is_named or isinstance(f, CurveText):
        fit.dependence = Dependence.NONE
    return fit
