"""What each kind of saved result reads from a file's rows, and what it says of them."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.cli.inputs import quantity
from estimand.cli.records import is_posterior
from estimand.errors import DataError
from estimand.families.family import Family
from estimand.families.multivariate.columns import is_by_column
from estimand.report.terminal import is_clock
from estimand.results.intervals import both_sides
from estimand.results.result import common_dist

if TYPE_CHECKING:
    from estimand.cli.blocks import TableBlock

_TRUTHS = {"true": 1.0, "false": 0.0}


def has_covariates(found: Any) -> bool:
    """Whether it is a regression, a kriging or a curve."""
    return hasattr(_fit(found), "coef") or hasattr(found, "residuals")


def _fit(found: Any) -> Any:
    """The one that reads new rows for a posterior."""
    return found.fit if is_posterior(found) and found.has_covariates else found


def _inputs(found: Any) -> Any:
    """How a regression, a streamed one or a kriging was given its columns. None for a curve."""
    if hasattr(found := _fit(found), "family_params"):
        return None
    if hasattr(found, "inputs"):
        return found.inputs
    return found.columns if hasattr(found, "coef") else None


def formula_uses(formula: str, columns: Iterable[str] = ()) -> Any:
    from estimand.methods.formulas.safe import check_formula  # which brings formulaic and pandas

    return check_formula(formula, columns)


def _covariates(formula: Any) -> dict[str, bool]:
    """Each column right of the ~, and whether the model learnt it as text."""
    names = formula_uses(formula.text, formula.columns or ()).covariates
    as_text = formula.labels(names)
    return {name: name in as_text for name in names if formula.is_column.get(name, True)}


def _curve_columns(found: Any) -> tuple[str, ...]:
    """Those of a curve that was written as text."""
    return getattr(getattr(getattr(_fit(found), "written", None), "f", None), "columns", ())


def own_columns(found: Any) -> dict[str, bool] | None:
    """The columns that a result names, each with whether it is text. None if it was fitted to bare arrays."""
    if (inputs := _inputs(found)) is None:
        names = _curve_columns(found) or getattr(common_dist(found, found), "names", None)
        return dict.fromkeys(map(str, names), False) if names else None
    # Kriging names its coordinates, and a fit to a frame of numbers its columns.
    if (named := getattr(inputs, "columns", () if inputs.formula else getattr(inputs, "x_columns", None))) is None:
        return None
    given = getattr(inputs, "options", {})
    options = (getattr(inputs, "noise_column", None), given.get("offset"), given.get("trials"))
    found = dict.fromkeys([*named, *(name for name in options if isinstance(name, str))], False)
    for formula in _formulas(inputs):
        found |= _covariates(formula)
    return found


def _formulas(inputs: Any) -> list[Any]:
    return list(filter(None, [inputs.formula, *getattr(inputs, "second_formulas", ())])) if inputs is not None else []


def mixes_rows(found: Any) -> bool:
    """Whether a row's prediction depends on the other rows, so that they cannot be taken in blocks."""
    return any(
        formula.unportable or any("lag" in code.functions for code in formula.parsed.code.values())
        for formula in _formulas(_inputs(found))
    )


def _array(table: "TableBlock", names: Sequence[str]) -> Any:
    """One column, or a matrix of several."""
    return np.column_stack(list(map(table.numbers, names))) if names[1:] else table.numbers(next(iter(names), None))


def new_rows(found: Any, table: "TableBlock", columns: Sequence[str]) -> Any:
    """For a result that has covariates."""
    if (own := own_columns(found)) is None:
        return _array(table, columns) if _inputs(found) is None else _array(table, columns).reshape(len(table), -1)
    if columns:
        raise ValueError("the model finds its own columns, so name none")
    # Without its own precision, a new row is one of weight 1.
    precision = getattr(_inputs(found), "options", {}).get("precision_weights")
    if isinstance(precision, str) and table.matches(precision):
        own[precision] = False
    frame = {
        name: table.labels(name) if is_text else table.values(str(name))
        for name, is_text in own.items()
        if name != "pi" or table.matches(name)
    }
    return _as_fitted(found, frame) if frame else {"": np.zeros(len(table))}


def _as_fitted(found: Any, frame: dict[str, Any]) -> Any:
    """A curve of one column takes it bare."""
    return next(iter(frame.values())) if _inputs(found) is None and len(frame) == 1 else frame


def _value_at(name: str, text: str, is_text: bool) -> Any:
    value = text if is_text else _TRUTHS.get(text.lower(), quantity(text))
    if value is None or not (is_text or np.isfinite(value)):
        raise ValueError(f"--at needs a number for {name}, not {text!r}")
    return value


def at(found: Any, text: str) -> tuple[str, Any]:
    """From text such as `temp=80,volts=5`: the same in a standard form, and the fitted distribution there."""
    if not hasattr(found, "at") or not has_covariates(found):
        raise ValueError("--at is for a regression or a curve")
    own, given = own_columns(found) or ({"x": False} if _inputs(found) is None else {}), {}
    if isinstance(precision := getattr(_inputs(found), "options", {}).get("precision_weights"), str):
        own |= {precision: False} if precision in text else {}
    known = {name.casefold(): name for name in own} | {name: name for name in own}
    # A name or a label may have a comma of its own.
    for pair in re.findall(r"([^=]+(?:=.*?)?)(?:[,;](?=[^=,;]+=)|$)", text):
        written, equals, value = (part.strip().strip("`") for part in pair.partition("="))
        if not equals or (name := known.get(written, known.get(written.casefold()))) is None or name in given:
            raise ValueError(f"--at takes NAME=VALUE once for each of {', '.join(own) or 'no columns'}, not {pair!r}")
        given[name] = value
    if lacking := [name for name in own if name not in given and name != "pi" and name not in _groupings(found)]:
        raise ValueError(f"--at needs a value for {' and '.join(lacking)} too")
    frame = {name: _value_at(name, value, own[name]) for name, value in given.items()}
    new = [name for name in own if name in _groupings(found) and name not in given]
    words = [*(f"{name}={value}" for name, value in given.items()), *(f"a new {name}" for name in new)]
    try:
        return ", ".join(words), found.at(_as_fitted(found, frame | dict.fromkeys(new, "a new level") or {"": 0.0}))
    except DataError as error:  # whose row is not one of the file's
        raise ValueError(f"--at {text}: {re.sub(r'( in)? ?row 0:?', '', str(error)).strip()}") from None


def _groupings(found: Any) -> set[str]:
    """Without one of these, the answer is for a new level of it."""
    return {name for formula in _formulas(_inputs(found)) for name in formula.parsed.grouping_factors}


def _probabilities(classes: Sequence[Any], shares: Any) -> dict[str, Any]:
    return {f"probability {name}": column for name, column in zip(classes, shares.T, strict=True)}


def is_kriging(found: Any) -> bool:
    return hasattr(found, "kernel")


def ends(low: Any, high: Any, side: Any, name: str = "") -> dict[str, Any]:
    """The columns of an interval, or the one of a bound."""
    return ({} if side == "upper" else {f"{name}low": low}) | ({} if side == "lower" else {f"{name}high": high})


def kriged(found: Any, rows: Any, asked: Any, of_mean: bool, scale: str | None, above: float | None) -> dict[str, Any]:
    dist, level = found.predictive(rows, scale=scale, latent=of_mean), both_sides(asked.confidence, asked.side)
    low, high = (dist.quantile(0.5 + side * level / 2) for side in (-1, 1))
    columns = {"predicted": dist.mean, "sd": dist.sd} | ends(low, high, asked.side)
    columns |= {name: own.function(dist) for name, own in asked.asked_of(found, dist).items()}
    if above is not None:
        columns["exceedance"] = found.exceedance(rows, above, scale=scale, latent=of_mean)
    return columns


def predictions(found: Any, rows: Any, asked: Any, of_mean: bool) -> dict[str, Any]:
    is_softmax = getattr(_fit(found), "link", None) == "softmax"
    if is_softmax or not hasattr(found, "predictive"):
        if asked.level or asked.side or of_mean:
            raise ValueError("this model predicts without intervals, so --level, --side and --mean do not apply")
        means = found.predict(rows)
        return _probabilities(_fit(found).levels, means) if is_softmax else {"predicted": means}
    level = both_sides(asked.confidence, asked.side)
    estimate = found.predict(rows, interval="confidence" if of_mean else "prediction", level=level)
    return {"predicted": estimate.value} | ends(estimate.low, estimate.high, asked.side)


def answers_by_row(found: Any, rows: Any, is_complete: Any, asked: Any) -> dict[str, Any]:
    """Each row's intervals take a search, so they are given only if a level or a side is asked for."""
    if not hasattr(found, "at"):
        raise ValueError("a streamed regression estimates only the mean, so it has no distribution to ask")
    if not is_complete.any():
        raise DataError(f"row 0 and the {len(is_complete) - 1:,} after it all have a missing value")
    is_frame = isinstance(rows, dict)
    there = found.at({name: own[is_complete] for name, own in rows.items()} if is_frame else rows[is_complete])
    numbers: dict[str, Any] = {}
    for name, (function, *_) in asked.asked_of(found, there.subject).items():
        if getattr(function, "paths", None):
            raise ValueError("saved() is for --at, and not for the rows of a file")
        if (has_ends := asked.level or asked.side or asked.intervals) or is_posterior(found):
            answer = there.estimate(function, **asked.options)
            numbers |= {name: answer.value} | (
                ends(answer.low, answer.high, asked.side, f"{name} ") if has_ends else {}
            )
        else:
            numbers[name] = function(there.subject)
    columns = {name: np.full(len(is_complete), np.nan) for name in numbers}
    for name, column in columns.items():
        column[is_complete] = numbers[name]
    return columns


def classes(rule: Any, table: "TableBlock", names: Sequence[str]) -> dict[str, Any]:
    shares = rule.predict_proba(_array(table, names))
    likeliest = rule.classes.astype(object)[shares.argmax(axis=1)]
    likeliest[np.isnan(shares[:, 0])] = None
    return {"predicted": likeliest} | _probabilities(rule.classes.tolist(), shares)


def likelihoods(dist: Any, table: "TableBlock", names: Sequence[str]) -> dict[str, Any]:
    if names[1:] and (isinstance(dist, Family) or hasattr(dist, "levels")):
        raise ValueError("the model is for one column")
    first = next(iter(names), None)
    if any(isinstance(level, str) for level in getattr(dist, "levels", None) or ()):
        labels = table.labels(first)
        return {"probability": np.where([label is None for label in labels], np.nan, dist.pdf(labels))}
    x: Any
    if is_by_column(dist):
        part = getattr(dist, "components", [dist])[0]
        if len(names) != part.dim:
            raise ValueError(f"the model is for {part.dim} columns")
        each = zip(part.margins, names, strict=True)
        x = {own: table.labels(name) if own in part.labels else table.values(name) for own, name in each}
    else:
        x = _array(table, names) if names[1:] else table.numbers(first, 24 * is_clock(dist))
    is_discrete = hasattr(dist, "levels") or (isinstance(dist, Family) and dist.support.whole)
    found = {"probability" if is_discrete else "density": dist.pdf(x)}
    if isinstance(dist, Family):
        found |= {"cdf": dist.cdf(x), "sf": dist.sf(x)}
    if hasattr(dist, "responsibilities"):
        found |= {f"component {index}": shares for index, shares in enumerate(dist.responsibilities(x).T)}
    return found
