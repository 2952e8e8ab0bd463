"""What each kind of saved result reads from a file's rows, and what it says of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from estimand.cli.blocks import TableBlock
from estimand.cli.records import is_posterior
from estimand.cli.regression import formula_uses
from estimand.families.family import Family
from estimand.families.multivariate.columns import is_by_column
from estimand.report.terminal import is_clock
from estimand.results.result import check_level, common_dist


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


def _covariates(formula: Any) -> dict[str, bool]:
    """Each column right of the ~, and whether the model learnt it as text."""
    names = formula_uses(formula.text, formula.columns or ()).covariates
    as_text = formula.labels(names)
    return {name: name in as_text for name in names if formula.is_column.get(name, True)}


def own_columns(found: Any) -> dict[str, bool] | None:
    """The columns that a result names, each with whether it is text. None if it was fitted to bare arrays."""
    if (inputs := _inputs(found)) is None:
        names = getattr(common_dist(found, found), "names", None)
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


def _array(table: TableBlock, names: Sequence[str]) -> Any:
    """One column, or a matrix of several."""
    return np.column_stack(list(map(table.numbers, names))) if names[1:] else table.numbers(next(iter(names), None))


def new_rows(found: Any, table: TableBlock, columns: Sequence[str]) -> Any:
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
    return frame or {"": np.zeros(len(table))}


def _probabilities(classes: Sequence[Any], shares: Any) -> dict[str, Any]:
    return {f"probability {name}": column for name, column in zip(classes, shares.T, strict=True)}


def is_kriging(found: Any) -> bool:
    return hasattr(found, "kernel")


def kriged(
    found: Any, rows: Any, level: float | None, of_mean: bool, scale: str | None, above: float | None
) -> dict[str, Any]:
    check_level(level := 0.95 if level is None else level)
    dist = found.predictive(rows, scale=scale, latent=of_mean)
    low, high = (dist.quantile(0.5 + side * level / 2) for side in (-1, 1))
    columns = {"predicted": dist.mean, "sd": dist.sd, "low": low, "high": high}
    if above is not None:
        columns["exceedance"] = found.exceedance(rows, above, scale=scale, latent=of_mean)
    return columns


def predictions(found: Any, rows: Any, level: float | None, of_mean: bool) -> dict[str, Any]:
    is_softmax = getattr(_fit(found), "link", None) == "softmax"
    if is_softmax or not hasattr(found, "predictive"):
        if level is not None or of_mean:
            raise ValueError("this model predicts without intervals, so --level and --mean do not apply")
        means = found.predict(rows)
        return _probabilities(_fit(found).levels, means) if is_softmax else {"predicted": means}
    check_level(level := 0.95 if level is None else level)
    estimate = found.predict(rows, interval="confidence" if of_mean else "prediction", level=level)
    return {"predicted": estimate.value, "low": estimate.low, "high": estimate.high}


def classes(rule: Any, table: TableBlock, names: Sequence[str]) -> dict[str, Any]:
    shares = rule.predict_proba(_array(table, names))
    likeliest = rule.classes.astype(object)[shares.argmax(axis=1)]
    likeliest[np.isnan(shares[:, 0])] = None
    return {"predicted": likeliest} | _probabilities(rule.classes.tolist(), shares)


def likelihoods(dist: Any, table: TableBlock, names: Sequence[str]) -> dict[str, Any]:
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
        x = table.numbers(first, dated_times=True) if is_clock(dist) else _array(table, names)
    is_discrete = hasattr(dist, "levels") or (isinstance(dist, Family) and dist.support.whole)
    found = {"probability" if is_discrete else "density": dist.pdf(x)}
    if isinstance(dist, Family):
        found |= {"cdf": dist.cdf(x), "sf": dist.sf(x)}
    if hasattr(dist, "responsibilities"):
        found |= {f"component {index}": shares for index, shares in enumerate(dist.responsibilities(x).T)}
    return found
