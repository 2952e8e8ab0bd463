"""`fit_curve`: a response whose main parameter is any function of the covariates."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.columns import name_of
from estimand.families.base import Distribution
from estimand.methods.curves.fit_curve import fit_function
from estimand.methods.curves.result import Curve
from estimand.methods.curves.shapes import SHAPES
from estimand.methods.curves.text import CurveText
from estimand.methods.fit import as_model
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.regress import NORMAL, checked_options
from estimand.numerics.floats import quiet
from estimand.numerics.types import Keys, NoKeys, Value

if TYPE_CHECKING:
    from estimand.tasks.groups.result import Groups


def _model_of(family: Any) -> RegressionModel:
    if family is None:
        return NORMAL
    model = RegressionModel.of(as_model(family), None)
    form, title = model.form, type(model.family).__name__
    if form.is_softmax or len(form.mains) > 1:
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
    shape = f if isinstance(f, str) else f.shape if isinstance(f, CurveText) else None
    if not start and shape is None:
        raise TypeError('fit_curve needs a first guess at each parameter, such as start={"a": 1, "b": 0.5}')
    if both := start.keys() & held.keys():
        raise ValueError(f"{min(both)} is in both start and held; leave it out of one")
    model = _model_of(family)
    if shape is not None:
        if shape not in SHAPES:
            raise ValueError(f"the named curves are {', '.join(SHAPES)}, not {f!r}")
        if unknown := {*start, *held.keys() - {model.labels.get(name) for name in model.form.constants}} - set(
            SHAPES[shape].names
        ):
            raise ValueError(f"the {shape} curve has {', '.join(SHAPES[shape].names)}, but not {', '.join(unknown)}")
        if held.keys() >= set(SHAPES[shape].names):
            raise ValueError("every parameter is held, so there is nothing to fit")
    if not isinstance(prior or {}, Mapping):
        raise TypeError('a curve takes its priors by name, as in prior={"rate": es.Normal(1, 0.2)}')
    fit = functools.partial(fit_function, model, f, start, held, dict(prior) if prior else None)
    options = checked_options(model, weights, precision_weights, None, trials, truncated, resolution)
    given = Arguments.read(None, options, x, y, by=by)
    if by is None:
        return fit(given).of_column(name_of(y))
    from estimand.tasks.groups.regressions import fit_groups

    return fit_groups("A curve", fit, given, by).of_column(name_of(y))
