"""Train a formula's transforms, such as `scale` and `bs`, on all the rows of a stream."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from estimand.data.columns import needs_memory
from estimand.data.frames import Frame
from estimand.data.order import exact_quantiles
from estimand.data.parts import Derived
from estimand.data.reading import read_sample
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.source import COPY_LIMIT
from estimand.data.statistics import MOMENTS
from estimand.errors import DataError
from estimand.methods.formulas.code import Expression, expression
from estimand.methods.formulas.formula import Formula
from estimand.methods.formulas.groupings import FEWEST_QUANTILES, PLACE_SHARES, places_key
from estimand.methods.formulas.scope import FUNCTIONS, Scope, UntrainedError, column_named
from estimand.numerics.triangle import merged, triangle
from estimand.numerics.types import Array

_State = dict[str, Any]
# Runs the transform on a few values, and returns its result and what it learnt.
_Transform = Callable[..., tuple[Any, _State]]
_STAND_INS = 1024


def _first_untrained(formula: Formula, scope: Scope) -> UntrainedError | None:
    try:
        scope.run(formula.state)
    except UntrainedError as untrained:
        return untrained
    return None


def _next_untrained(formula: Formula, code: Expression, blank: Frame) -> UntrainedError | None:
    """An expression that fails without rows may still work on them, and gets its error there if not."""
    with contextlib.suppress(Exception):
        return _first_untrained(formula, formula.scope(code, blank))
    return None


def _argument(formula: Formula, text: str, data: Any) -> Array:
    """What the next transform is given, in the rows where the expression has all its columns."""
    call = _first_untrained(formula, scope := formula.scope(expression(text), Frame(data)))
    assert call is not None
    if isinstance(values := call.arguments[0], dict) or np.ndim(values) != 1:
        raise needs_memory(f"{call.key}, which transforms several columns,")
    return np.where(scope.missing, np.nan, np.asarray(values))


def _scaling(column: Derived, transform: _Transform, given: Mapping[str, Any]) -> _State:
    n, mean, variance = MOMENTS.over(read_sample(column))
    state = transform(mean + np.sqrt(variance) * np.resize([-1.0, 1.0], _STAND_INS))[1]
    if given.get("scale", given.get("rescale")) is True:
        state["scale"] *= np.sqrt((1 - state["ddof"] / _STAND_INS) / (1 - state["ddof"] / n))
    return state


def _polynomial(column: Derived, transform: _Transform, given: Mapping[str, Any]) -> _State:
    """The recurrence of the orthogonal polynomials, from the QR factor of the powers."""
    if given["raw"]:
        return {}
    sample, powers = read_sample(column), np.arange(given["degree"] + 1)
    _, mean, variance = MOMENTS.over(sample)
    sd = np.sqrt(variance)
    root = sample.fold(lambda rows: triangle(np.vander((rows.x - mean) / sd, len(powers), increasing=True)), merged)
    alpha = mean + sd * np.diff(root.diagonal(1) / root.diagonal()[:-1], prepend=0.0)
    return {"alpha": dict(enumerate(alpha)), "norms2": dict(enumerate(np.square(root.diagonal() * sd**powers)))}


def _within(low: float, high: float, x: Array) -> Array:
    return np.where((x >= low) & (x <= high), x, np.nan)


def _bounded(column: Derived, given: Mapping[str, Any]) -> tuple[Sample, Array]:
    """The values within any bounds that were given, and evenly spaced ones with the same range."""
    low, high = given["lower_bound"], given["upper_bound"]
    sample = read_sample(Derived(_within, -np.inf if low is None else low, np.inf if high is None else high, column))
    return sample, np.linspace(sample.extent.least_upper, sample.extent.greatest_lower, _STAND_INS)


def _inner_knots(sample: Sample, count: int) -> list[float]:
    return exact_quantiles(sample, np.linspace(0, 1, count + 2)[1:-1]).tolist() if count else []


def _b_spline(column: Derived, transform: _Transform, given: Mapping[str, Any]) -> _State:
    sample, stand_ins = _bounded(column, given)
    state = transform(stand_ins)[1]
    if given["df"]:
        inner = slice(given["degree"] + 1, -given["degree"] - 1)
        sample = read_sample(column) if given["extrapolation"] == "extend" else sample
        state["knots"][inner] = _inner_knots(sample, len(state["knots"][inner]))
    return state


def _cubic_spline(column: Derived, transform: _Transform, given: Mapping[str, Any]) -> _State:
    """Its knots are quantiles of the distinct values, or of all of them where those are too many to keep."""

    def distinct(first: Array, second: Any = ()) -> Array:
        return np.unique(np.r_[first, second])[: COPY_LIMIT + 1]

    def column_sums(rows: Rows) -> Array:
        columns = transform(rows.x, state | {"constraints": None})[0]
        return np.array([values.sum() for values in columns.values()])

    sample, stand_ins = _bounded(column, given)
    values = sample.fold(lambda rows: distinct(rows.x), distinct) if given["df"] else stand_ins
    state = transform(values if len(values) <= COPY_LIMIT else stand_ins)[1]
    if len(values) > COPY_LIMIT:
        state["knots"][1:-1] = _inner_knots(sample, len(state["knots"]) - 2)
    if isinstance(given["constraints"], str):
        sample = read_sample(column)
        state["constraints"] = sample.fold(column_sums, np.add)[None] / sample.extent.n
    return state


_TRAINERS = {
    **{FUNCTIONS[name]: _scaling for name in ("center", "scale", "standardize")},
    **{FUNCTIONS[name]: _cubic_spline for name in ("cr", "cc")},
    FUNCTIONS["poly"]: _polynomial,
    FUNCTIONS["bs"]: _b_spline,
}


def _run_transform(
    function: Any, arguments: Any, options: Any, values: Array, state: _State | None = None
) -> tuple[Any, _State]:
    state = state or {}
    return function(values, *arguments, _state=state, **options), state


def _smooth_input(formula: Formula, factor: str, data: Any) -> Array:
    frame, code = Frame(data), formula.parsed.code.get(factor)
    if code is None:
        return frame.numbers(column_named(factor, frame))
    return np.asarray(formula.scope(code, frame).run(formula.state), float)


def train(formula: Formula, table: Any) -> None:
    """Fill in `formula.state`, innermost transforms first. Each takes a few passes over the columns that it reads."""
    blank = Frame(dict.fromkeys(table.columns, np.empty(0)))
    for text, code in sorted(formula.parsed.code.items()):
        if "lag" in code.functions:
            raise needs_memory(f"{text}, which looks at other rows,")
        while (call := _next_untrained(formula, code, blank)) is not None:
            if call.function not in _TRAINERS or not call.arguments:
                raise needs_memory(f"training {call.key}")
            transform = functools.partial(_run_transform, call.function, call.arguments[1:], call.options)
            column = Derived(_argument, copy.copy(formula), text, table[formula.columns_read(blank.names, [text])])
            try:
                given = inspect.signature(call.function).bind(*call.arguments, **call.options)
                given.apply_defaults()
                formula.state = formula.state | {call.key: _TRAINERS[call.function](column, transform, given.arguments)}
            except DataError:
                raise
            except Exception as error:
                raise DataError(f"cannot work out {text}: {error}") from error
    for factor in dict.fromkeys(name for smooth in formula.parsed.smooths for name in smooth.inputs):
        column = Derived(_smooth_input, copy.copy(formula), factor, table[formula.columns_read(blank.names, [factor])])
        places = np.unique(exact_quantiles(read_sample(column), PLACE_SHARES))
        if len(places) >= FEWEST_QUANTILES:  # otherwise the pilot's values serve
            formula.state = formula.state | {places_key(factor): {"places": places}}
