"""What a report says first: each kind of result in a sentence or two, for a reader who is not a statistician."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from estimand.families.family import Family
from estimand.families.mixture import JointMixture, Mixture
from estimand.report.expectations import peak_parts, percent, quantiles
from estimand.report.registry import findings_writer
from estimand.results.ranking import Entry, Ranking
from estimand.results.reach import WHOLE, Reach
from estimand.results.result import Heading, Line, Measured, Part, Table, count, parts_of
from estimand.results.verdict import TOO_FEW_TO_TELL, Verdict, in_words, is_slight, tail_words

_SIGNIFICANCE = 0.05
# Data that covers less of the fitted distribution than this confirms only a part of it.
_MOST_OF_IT = 0.9
_MOST_NAMED, _MOST_GROUPS = 6, 300

Tone = Literal["good", "caution", "bad", "plain"]


class Findings(NamedTuple):
    headline: str
    parts: list[Part]
    tone: Tone = "plain"
    # The rest of the page's words, where they are not the whole of the result's summary. A function puts off slow work.
    details: Any = None


def _some(names: Iterable[Any]) -> str:
    names = list(map(str, names))
    return in_words(names if len(names) <= _MOST_NAMED else [*names[: _MOST_NAMED - 1], f"{len(names) - 5} more"])


def _judged(verdict: Any, alone: bool, n: float = np.inf, covered: Reach = WHOLE) -> Findings:
    name, test = verdict.models[0], verdict.test
    if verdict.kind == "untested":
        return Findings(f"{name} has not been tested against the data", [verdict.text])
    tails = [tail for tail in (verdict.lower_tail, verdict.upper_tail) if tail is not None]
    if verdict.kind != "none":
        doubt = verdict.doubts_a_tail
        if n < TOO_FEW_TO_TELL:
            return Findings(f"There is too little data to confirm or rule out {name}", [verdict.text], "caution")
        verb = "fit the data equally well" if verdict.kind == "several" else "fits the data"
        headline = f"{_some(verdict.models)} {verb}" + ", but take care in the tails" * doubt
        is_partial = covered.high - covered.low < _MOST_OF_IT
        headline += ", as far as it goes" * (is_partial and not doubt)
        return Findings(headline, [verdict.text], "caution" if doubt else "good")
    parts = [verdict.text]
    if alone:
        parts = [*parts_of(test), *([tail_words(*tails)] if tails else [])]
    if is_slight(test, covered):
        return Findings(f"{name} is close to the data, but is not exactly right", parts, "caution")
    return Findings(f"{name} does not fit the data" if alone else "None of these models fits the data", parts, "bad")


def _with_expectations(found: Findings, ranking: Ranking, level: float, rest: list[Part]) -> Findings:
    """A model that is rejected is not asked what to expect, but its rows are."""
    fit, is_rejected = ranking[ranking.plausible[0]], ranking.verdict.kind == "none"
    first = [] if found.tone == "bad" else peak_parts(fit.dist)

    def details() -> list[Part]:
        table = [] if is_rejected and not fit.has_values else quantiles(ranking, level)
        return [*table, *parts_of(fit), *rest]

    return found._replace(parts=[*first, *found.parts], details=details)


def _alone(name: str, fit: Any, untested: str | None = None) -> Ranking:
    ranking = Ranking([Entry(name, fit, 0.0)], {}, "bic")
    if untested:
        ranking.verdict = Verdict("untested", (name,), untested)
    return ranking


def of_ranking(ranking: Ranking, level: float) -> Findings:
    found = _judged(ranking.verdict, len(ranking) == 1, ranking.best.n, ranking.best.reach)
    # A reader of the page cannot look up `skipped`.
    table = ranking.table_parts(with_skipped=False)
    reasons = [
        [", ".join(name for name in ranking.skipped if ranking.skipped[name] == why), why]
        for why in dict.fromkeys(ranking.skipped.values())
    ]
    left_out: list[Part] = [Heading("Models that were left out"), Table(["model", "reason"], reasons)] * bool(reasons)
    return _with_expectations(found, ranking, level, [*table, *left_out])


def of_fit(fit: Any, level: float) -> Findings:
    name = type(fit.dist).__name__.removeprefix("Joint")
    if fit.can_be_judged:
        name = "The mixture" if type(fit.dist) in (Mixture, JointMixture) else name
        ranking = _alone(name, fit)
        found = _judged(ranking.verdict, True, fit.n, fit.reach)
    else:
        why = "It is not a fit by likelihood" if fit.has_values else "Its data is not at hand"
        why = getattr(fit, "why_untested", why)
        ranking = _alone(name, fit, f"{why}, so it has not been tested here for how well it fits.")
        found = Findings(f"A {name} model of {fit.observations}", [ranking.verdict.text])
    return _with_expectations(found, ranking, level, [])


def of_density(fit: Any, level: float) -> Findings:
    caveat = "This estimate follows the data without assuming a shape, so it says little beyond the values seen."
    found = Findings(f"The shape of {fit.observations}", [caveat])
    return _with_expectations(found, _alone("density", fit, caveat), level, [])


def of_empirical(fit: Any, level: float) -> Findings:
    caveat = "This follows the data without assuming a shape, so it says nothing beyond the values seen."
    median = fit.dist.median
    headline = f"The median of {fit.observations} is {median:.4g}"
    return Findings(headline if np.isfinite(median) else f"The distribution of {fit.observations}", [caveat])


def of_curves(groups: Any, level: float) -> Findings:
    found, test = of_groups(groups, level), groups.summary_test
    if test is None:
        return found
    headline = "The groups differ" if test.pvalue < _SIGNIFICANCE else "The groups are not clearly different"
    return found._replace(headline=headline, parts=[*parts_of(test), *found.parts * bool(groups.failed)])


def of_categorical(fit: Any, level: float) -> Findings:
    if not fit.model.holes:
        test = fit.gof()
        agrees = test.pvalue >= _SIGNIFICANCE
        headline = f"The given shares {'fit' if agrees else 'do not fit'} the data"
        return Findings(headline, parts_of(test), "good" if agrees else "bad")
    top = int(fit.dist.probs.argmax())
    low, high = (end[top] for end in fit.confint(level)["probs"])
    return Findings(
        f"{fit.dist.levels[top]} is the commonest of {count(len(fit.counts))} levels",
        [f"Its share is {fit.dist.probs[top]:.1%}, with a {percent(level)} interval from {low:.1%} to {high:.1%}."],
    )


def of_regression(fit: Any, level: float) -> Findings:
    ends = {name: pair for name, pair in fit.confint(level).items() if not name.endswith("Intercept")}
    clear = {name: low > 0 for name, (low, high) in ends.items() if low > 0 or high < 0}
    parts: list[Part] = [
        f"{words}: {_some(names)}."
        for words, names in [
            ("Clearly above zero", [name for name, rises in clear.items() if rises]),
            ("Clearly below zero", [name for name, rises in clear.items() if not rises]),
            ("Could be zero", [name for name in ends if name not in clear]),
        ]
        if names
    ]
    response, doubts = fit.inputs.response_name, fit.doubts
    if not ends:
        return Findings(f"The level of {response}", [_intervals(fit.coef, fit.confint(level), level), *doubts])
    parts.append(
        f"Each is judged by its {percent(level)} interval, with the others held fixed. A link does not prove a cause."
    )
    terms = f"{len(clear)} of {len(ends)} term{'s' * (len(ends) > 1)} {'has' if len(clear) == 1 else 'have'}"
    return Findings(f"{terms} a clear link with {response}", parts + doubts, "caution" if doubts else "plain")


def of_hierarchical(fit: Any, level: float) -> Findings:
    found, rows, hierarchy = of_regression(fit, level), fit.shown_components, fit.solution.hierarchy
    spreads = {name: rows[name] for name in fit.solution.components.places}
    parts: list[Part] = [
        _intervals({n: own[0] for n, own in spreads.items()}, {n: own[2:] for n, own in spreads.items()}, 0.95)
    ]
    bends = [f"{own.name} bends with {fit.edf[own.name]:.1f} effective parameters." for own in hierarchy.smooths]
    if bends:
        bends.append("A smooth's coefficients are only its average slope; its picture shows the whole curve.")
    return found._replace(parts=[*found.parts, *parts * bool(spreads), *bends])


def _intervals(values: dict[str, Any], ends: dict[str, Any], level: float) -> Line:
    cells: list[Any] = []
    for name, (low, high) in list(ends.items())[:_MOST_NAMED]:
        if not np.ndim(low):
            value, low, high = (Measured(number, high - low) for number in (values[name], low, high))
            cells += [f"{name} is about ", value, f" ({percent(level)}: ", low, " to ", high, "). "]
    return Line(cells)


def of_curve(fit: Any, level: float) -> Findings:
    headline = f"The data is taken to be {type(fit.model).__name__} about the fitted curve"
    if fit.sd is not None and fit.solution.model.dispersion is None:
        headline = f"The data lies about {fit.sd:.3g} from the fitted curve"
    return Findings(headline, [_intervals(fit.params, fit.confint(level), level)])


def of_leave_one_out(loo: Any, level: float, name: str = "the response") -> Findings:
    if not len(loo.rows):
        return Findings(f"Predictions of {name}, which there is too little data to check", [])
    is_calibrated = abs(loo.coverage - 0.95) <= max(0.03, 3 * np.sqrt(0.95 * 0.05 / len(loo.rows)))
    bands = "as they should" if is_calibrated else f"so they are too {'narrow' if loo.coverage < 0.95 else 'wide'}"
    return Findings(
        f"Predictions of {name} are typically out by {loo.rmse:.3g}",
        [f"Each observation was predicted from the others. The 95% bands held {loo.coverage:.1%} of them, {bands}."],
        "good" if is_calibrated else "caution",
    )


def of_posterior(posterior: Any, level: float) -> Findings:
    centres = {name: own.median if isinstance(own, Family) else own.mean for name, own in posterior.params.items()}
    return Findings(
        f"What {count(posterior.n)} observations and the prior say about {_some(posterior.params)}",
        [
            _intervals(centres, posterior.interval(level), level),
            f"Each range has a {percent(level)} chance of holding the true value, if the model and prior are right.",
        ],
    )


def of_test(test: Any, level: float) -> Findings:
    rejected = test.pvalue < _SIGNIFICANCE
    headline = f"The data {'contradicts' if rejected else 'is consistent with'} the model under test"
    return Findings(headline, parts_of(test), "bad" if rejected else "good", [])


def of_groups(groups: Any, level: float) -> Findings:
    headline = f"{groups.title} each of {count(len(groups.all_keys))} groups"
    details = groups.table_parts(_MOST_GROUPS)[1:]
    if not groups.failed:
        return Findings(headline, ["Every group has its own result."], details=details)
    return Findings(headline, [f"These could not be fitted: {_some(groups.failed)}."], "caution", details)


def of_stream(stream: Any, level: float) -> Findings:
    return opening(stream.answer(), level)


def of_result(result: Any, level: float) -> Findings:
    first, *rest = parts_of(result)
    if isinstance(first, Heading):
        return Findings(first.text, [], details=rest)
    return Findings("The estimate", [first], details=rest)


def of_verdict(verdict: Verdict, level: float) -> Findings:
    return _judged(verdict, False)._replace(details=[])


def of_kriging(fit: Any, level: float) -> Findings:
    return of_leave_one_out(fit.loo, level, fit.inputs.response_name)


def opening(result: Any, level: float) -> Findings:
    """Without the work of finding the details."""
    found = findings_writer(type(result))(result, level)
    return found._replace(details=lambda: parts_of(result)) if found.details is None else found


def findings(result: Any, level: float = 0.95) -> Findings:
    found = opening(result, level)
    return found._replace(details=found.details()) if callable(found.details) else found
