"""`fit_curve`: a regression whose main parameter follows any function of x."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.columns import needs_memory
from estimand.data.weights import is_sampled
from estimand.errors import DataError
from estimand.families.base import Distribution
from estimand.families.categorical import Categorical
from estimand.methods.curves.predictor import CurveDesign
from estimand.methods.curves.result import Curve, Written
from estimand.methods.curves.rows import CurveFunction, Dependence
from estimand.methods.curves.search import working_response
from estimand.methods.curves.shapes import SHAPES, first_guess, named_shape
from estimand.methods.fit import as_model
from estimand.methods.regression.estimates import quiet
from estimand.methods.regression.model import Model
from estimand.methods.regression.regress import NORMAL, checked_options, read_rows
from estimand.methods.regression.response import Response
from estimand.methods.regression.solve import solve
from estimand.numerics.types import Keys, NoKeys, Value

if TYPE_CHECKING:
    from estimand.tasks.groups.result import Groups


def _takes(f: Callable[..., Value], name: str, x: Any, params: Mapping[str, float]) -> bool:
    """Whether a function has this parameter. One with `**params` shows that only by what it does without it."""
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
    model: Model, f: Any, x: Any, start: Mapping[str, float], held: Mapping[str, float]
) -> dict[str, float]:
    """The values in `held` that are for the family's other parameters, under users' names."""
    others = [label for name, label in model.labels.items() if label in held and name != model.form.centre]
    return {name: held[name] for name in others if isinstance(f, str) or not _takes(f, name, x, {**start, **held})}


def _holding(model: Model, values: Mapping[str, float]) -> Model:
    names = {label: name for name, label in model.labels.items()}
    for label in values:
        if names[label] not in model.form.constants or names[label] in model.form.priors:
            raise ValueError(f"{label} is in both family= and held=; leave it out of one")
        if names[label] != label:
            raise ValueError(f"hold {label} in the family itself, since it belongs to one of its parts")
    return model.with_values(values)


def _named(
    name: str, model: Model, design: CurveDesign, response: Response, known: Mapping[str, float]
) -> tuple[str, Callable[..., Value], dict[str, float]]:
    """The formula, the function, and a guess at all its parameters."""
    if not design.dense.is_column or not 0 < np.ptp(x := design.used(design.dense.x)) < np.inf:
        raise DataError(f"the {name} curve needs x to be one column of finite numbers that are not all equal")
    shape, origin = SHAPES[name], float(x.min())
    guess = first_guess(shape, origin, x, working_response(model, response), known)
    return shape.formula.format(origin=origin), functools.partial(named_shape, name, origin), guess


def _fit(model: Model, f: Any, start: Mapping[str, float], held: dict[str, float], prior: Any, given: Any) -> Curve:
    """`given` is `Arguments`, or `Pieces` of them."""
    inputs, (design,), response = read_rows(model._replace(is_curve=True), None, False, None, given)
    assert isinstance(design, CurveDesign)
    x, length = design.dense.x, design.dense.length
    if of_family := held and _held_in_family(model, f, x, start, held):
        model, held = _holding(model, of_family), {name: held[name] for name in held if name not in of_family}
    title = getattr(f, "__name__", "<lambda>").replace("<lambda>", "Curve")
    if is_named := isinstance(f, str):
        title, f, guess = _named(f, model, design, response, {**start, **held})
        start = {name: value for name, value in guess.items() if name not in held}
    design.function, design.names = functools.partial(f, **held), list(start)
    design.point, design.is_smooth = np.array(list(start.values()), dtype=float), is_named
    if is_checked := inputs.streamed and not is_named:
        CurveFunction(design.function, start).check_streams(x, length)
        if not design.curve.exact:
            raise needs_memory("a function that cannot be traced, and so may mix rows,")
    fit: Any = Curve(solve(model, [design], response, prior), inputs, prior, Written(title, f, held))
    if is_sampled(fit.weighting) and not fit._has_prior:
        fit = fit.robust("HC1")
    if is_checked:  # again, since a start such as a rate of 0 can hide it
        fit._function.check_streams(x, length)
    if is_checked or is_named:
        fit._dependence = Dependence.NONE
    return fit


def _model_of(family: Any) -> Model:
    if family is None:
        return NORMAL
    model = Model.of(as_model(family), None)
    form, title = model.form, type(model.family).__name__
    if form.family is Categorical or len(form.mains) > 1:
        raise TypeError(f"a curve gives one parameter, but this {title} needs one for each of its levels or components")
    if form.varying:
        name = model.labels[form.varying[0]]
        raise ValueError(f"beside a curve, {name} can be estimated, held or given a prior, but not a formula")
    return model


def _numbers(given: Any, what: str) -> dict[str, float]:
    if not isinstance(given := {} if given is None else given, Mapping):
        raise TypeError(f'{what} takes parameters by name, such as {what}={{"a": 1, "b": 0.5}}')
    for name, value in given.items():
        if not hasattr(value, "__float__") or np.size(value) != 1:
            raise TypeError(f"{what} needs one number for {name}, not {value!r:.60}; a distribution goes in prior=")
    return {name: float(value) for name, value in given.items()}


class CurveOptions(TypedDict, total=False):
    family: Distribution | type[Distribution] | None
    held: Mapping[str, float] | None
    weights: Any
    precision_weights: Any
    trials: Any
    truncated: Any
    resolution: float | None
    prior: Mapping[str, Any] | None


@overload
def fit_curve(
    f: Callable[..., Value] | str,
    x: Any,
    y: Any,
    start: Mapping[str, float] | None = None,
    *,
    by: Keys,
    **options: Unpack[CurveOptions],
) -> "Groups[Curve]": ...
@overload
def fit_curve(
    f: Callable[..., Value] | str,
    x: Any,
    y: Any,
    start: Mapping[str, float] | None = None,
    *,
    by: NoKeys = ...,
    **options: Unpack[CurveOptions],
) -> Curve: ...


@quiet
def fit_curve(
    f: Callable[..., Value] | str,
    x: Any,
    y: Any,
    start: Mapping[str, float] | None = None,
    *,
    family: Distribution | type[Distribution] | None = None,
    held: Mapping[str, float] | None = None,
    weights: Any = None,
    precision_weights: Any = None,
    trials: Any = None,
    truncated: Any = None,
    resolution: float | None = None,
    prior: Mapping[str, Any] | None = None,
    by: Any = None,
) -> "Curve | Groups[Curve]":
    """Fit a response whose mean, or other main parameter, is `f(x, **params)`. By default that is least squares.

    Args:
        f: A function, or one of "exponential", "logistic", "gompertz" and "michaelis-menten".
            Written with NumPy's functions, it gets exact derivatives.
        x: A column, a matrix, a tuple of columns or a frame, which `f` sees as a dict of arrays.
            A column or a frame may be scanned or on Dask.
        y: The observations, or `es.Censored`. Rows with a missing value are left out and counted.
        start: A first guess at each parameter, by name. The named curves need none.
        family: The response's distribution, by default `es.Normal()`. The curve is its main parameter itself, with
            no link. Each other parameter is estimated, held at a number, or given a prior.
        held: Parameters to keep at given values, by name. A name that the function lacks is the family's:
            `held={"sd": 1}` takes the error bars in `precision_weights` as known.
        weights: Frequencies or sampling weights, as for `es.fit`.
        precision_weights: What each row's variance is divided by: 1 / error^2 for error bars.
        trials: The total for each Binomial count.
        truncated: `(low, high)`, outside which `y` could not have been recorded. Each end is a number, a value
            for each row, or None if it is open.
        resolution: The step that `y` was rounded to.
        prior: Smooth distributions on the whole line, such as `es.Normal(1, 0.2)`, by parameter. The estimate is
            then the posterior's mode.
        by: A key for each row. Each group gets its own curve.

    Returns:
        A `Curve`, or with `by` the `Groups` that maps each key to one.

    Raises:
        DataError: The data cannot be used as given.
        NoEstimateError: The data does not determine a parameter.
        EstimationError: The search found no best curve from this start.
    """
    start, held = _numbers(start, "start"), _numbers(held, "held")
    if not (start or isinstance(f, str)):
        raise TypeError('fit_curve needs a first guess at each parameter, such as start={"a": 1, "b": 0.5}')
    if both := start.keys() & held.keys():
        raise ValueError(f"{min(both)} is in both start and held; leave it out of one")
    model = _model_of(family)
    if isinstance(f, str):
        if f not in SHAPES:
            raise ValueError(f"the named curves are {', '.join(SHAPES)}, not {f!r}")
        if unknown := {*start, *held.keys() - {model.labels.get(name) for name in model.form.constants}} - set(
            SHAPES[f].names
        ):
            raise ValueError(f"the {f} curve has {', '.join(SHAPES[f].names)}, but not {', '.join(unknown)}")
        if held.keys() >= set(SHAPES[f].names):
            raise ValueError("every parameter is held, so there is nothing to fit")
    if not isinstance(prior or {}, Mapping):
        raise TypeError('a curve takes its priors by name, as in prior={"rate": es.Normal(1, 0.2)}')
    fit = functools.partial(_fit, model, f, start, held, dict(prior) if prior else None)
    options = checked_options(model, weights, precision_weights, None, trials, truncated, resolution)
    given = Arguments.read(None, options, x, y, by=by)
    if by is None:
        return fit(given)
    from estimand.tasks.groups.regressions import fit_groups

    return fit_groups("A curve", fit, given, by)
