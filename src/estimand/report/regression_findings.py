"""What the report of a model with covariates says first."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from estimand.data.design import INTERCEPT
from estimand.errors import DataError, EstimationError, NotSavedError
from estimand.methods.curves.result import Curve
from estimand.methods.regression.result import Regression
from estimand.report.effects import Effect, effects, intercept_words, response_name, response_scale
from estimand.report.expectations import B10, b10_words, percent
from estimand.report.findings import Findings, credible_words, intervals_line, of_posterior, posterior_centres
from estimand.report.lives import is_life_data
from estimand.report.phrases import MOST_NAMED, rounded, some
from estimand.report.plots.covariates import Explanatory, band_method, can_be_varied
from estimand.results.intervals import critical
from estimand.results.result import Part
from estimand.results.shown_level import shown_level

# A smooth's band is pointwise, so a whole curve is clear only if a much wider one leaves zero.
_STRICTER = 50


def _b10(fit: Any, level: float) -> list[Part]:
    with suppress(DataError, EstimationError, NotSavedError):
        if (
            is_life_data(fit)
            and (scale := response_scale(fit))
            and can_be_varied(fit)
            and not fit.solution.response.is_pilot
        ):
            column, base = scale
            table = Explanatory(fit)
            fitted = table.at(setting := table.settings(None)[0])
            found = fitted.estimate(lambda d: d.quantile(B10), level, band_method(fitted))
            numbers = np.ravel([found.value, found.low, found.high])
            value, low, high = (np.exp(base * numbers) if base else numbers).tolist()
            words = b10_words(value, low, high, fit.column or column)
            return [f"At {table.words(setting)}, the {words}: a tenth fail by then."]
    return []


def _any_of(names: Collection[str]) -> str:
    return "any of " * (len(names) > 1) + some(names)


def of_coefficients(
    fit: Any, values: Mapping[str, Any], ends: Mapping[str, Any], cov: Any, level: float, more: Iterable[Effect] = ()
) -> Findings:
    found, response = [*effects(fit, values, ends, cov, level), *more], response_name(fit)
    if not found:
        if INTERCEPT in ends:
            return Findings(intercept_words(fit, values[INTERCEPT], ends[INTERCEPT]), [])
        return Findings(f"The level of {response}", [intervals_line(values, ends, level)])
    clear = sorted((own for own in found if own.is_clear), key=lambda own: -own.strength)
    linked = {name for own in clear for name in own.columns}
    unclear = dict.fromkeys(name for own in found for name in own.columns if name not in linked)
    if not clear:
        caveat = f"That is judged by {percent(level)} intervals, and does not prove that there is none."
        return Findings(f"The data shows no clear link between {response} and {_any_of(unclear)}", [caveat])
    headline, *others = dict.fromkeys(own.sentence for own in clear)
    parts: list[Part] = [f"{sentence}." for sentence in others[: MOST_NAMED - 1]]
    parts += [f"The table has {len(others) - len(parts)} more clear links."] * (len(others) > len(parts))
    parts += [f"There is no clear link with {some(unclear)}."] * bool(unclear)
    held = ", with the other terms held fixed" * (len(found) > 1)
    return Findings(headline, [*parts, f"Ranges are {percent(level)} intervals{held}. A link does not prove a cause."])


def of_regression(fit: Any, level: float, more: Iterable[Effect] = ()) -> Findings:
    found = of_coefficients(fit, fit.coef, fit.confint(level), fit.cov, level, more)
    return Findings(
        found.headline, [*_b10(fit, level), *found.parts, *fit.doubts], "caution" if fit.doubts else "plain"
    )


def _has_terms(fit: Any) -> bool:
    return isinstance(fit, Regression) and not isinstance(fit, Curve)


def links_in_groups(fits: Mapping[Any, Any], level: float) -> str | None:
    """The column with which the most groups have a clear link."""
    if not all(map(_has_terms, fits.values())):
        return None
    linked: dict[str, set[Any]] = {}
    for key, fit in fits.items():
        for own in effects(fit, fit.coef, fit.confint(level), fit.cov, level):
            for column in own.columns:
                linked.setdefault(column, set()).update([key] * bool(own.is_clear))
    if not linked:
        return None
    column = max(linked, key=lambda own: len(linked[own]))
    response, number = response_name(next(iter(fits.values()))), len(linked[column])
    if not number:
        return f"No group shows a clear link between {response} and {_any_of(linked)}"
    return f"There is a clear link between {response} and {column} in {number} of the {len(fits)} groups"


def of_conditional(posterior: Any, level: float) -> Findings:
    fit = posterior.fit
    has_coefficients = _has_terms(fit) and fit.coef.keys() <= posterior.params.keys()
    if not has_coefficients or (fit.inputs.formula and fit.inputs.formula.parsed.smooths):
        return of_posterior(posterior, level)
    cov = np.atleast_2d(np.cov([posterior.draws[name] for name in fit.coef]))
    found = of_coefficients(fit, posterior_centres(posterior), posterior.interval(level), cov, level)
    return found._replace(parts=[*found.parts, credible_words(level)])


def _smooths(fit: Any, level: float) -> Iterator[Effect]:
    for own in fit.solution.hierarchy.smooths:
        strict, columns = 1 - (1 - level) / _STRICTER, tuple(own.term.inputs)
        table = fit.smooth(own.name, strict)
        reach = float(np.nanmax(2 * np.abs(table["estimate"]) / (table["high"] - table["low"])))
        sentence = f"{fit.inputs.value_name} varies smoothly with {some(columns)}, as the picture shows"
        yield Effect(columns, reach * critical(strict), reach > 1, sentence)


def of_hierarchical(fit: Any, level: float) -> Findings:
    found, places = of_regression(fit, level, _smooths(fit, level)), fit.solution.components.places
    rows = {name: own for name, own in fit.shown_variances().items() if name in places}
    spreads = intervals_line(
        {n: own[0] for n, own in rows.items()}, {n: own[2:] for n, own in rows.items()}, shown_level()
    )
    return found._replace(parts=[*found.parts, *[spreads] * bool(rows)])


def of_curve(fit: Any, level: float) -> Findings:
    name, x = fit.column or "the data", fit.inputs.x_name
    headline = f"The curve gives the {fit.solution.model.form.centre} of a {type(fit.model).__name__} for {name}"
    if fit.sd is not None and fit.solution.model.dispersion is None:
        headline = f"The curve{f' in {x}' * bool(x)} typically misses {name} by {rounded(fit.sd)}"
    return Findings(headline, [intervals_line(fit.params, fit.confint(level), level)])
