"""What a report says first: each kind of result in a sentence or two, for a reader who is not a statistician."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from estimand.errors import EstimationError
from estimand.families.family import Family
from estimand.families.mixture import JointMixture, Mixture
from estimand.report.expectations import B10, b10, b10_words, is_column, peak_parts, percent, quantiles
from estimand.report.lives import is_life_data
from estimand.report.phrases import MOST_NAMED, rounded, some, with_range
from estimand.report.registry import findings_writer
from estimand.report.saved.distributions import lacks_code
from estimand.results.ranking import Entry, Ranking
from estimand.results.reach import WHOLE, Reach
from estimand.results.result import Estimate, Heading, Line, Measured, Part, Table, common_dist, count, parts_of
from estimand.results.verdict import TOO_FEW_TO_TELL, Verdict, is_slight, tail_words
from estimand.tasks.groups.comparison import SIGNIFICANCE

# Data that covers less of the fitted distribution than this confirms only a part of it.
_MOST_OF_IT = 0.9
_MOST_IN_HEADLINE = 2


Tone = Literal["good", "caution", "bad", "plain"]


class Findings(NamedTuple):
    headline: str
    parts: list[Part]
    tone: Tone = "plain"
    # The rest of the page's words, where they are not the whole of the result's summary. A function puts off slow work.
    details: Any = None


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
        names = some(verdict.models) if len(verdict.models) <= 2 else f"{name} and {len(verdict.models) - 1} others"
        headline = f"{names} {verb}" + ", but take care in the tails" * doubt
        is_partial = covered.high - covered.low < _MOST_OF_IT
        headline += ", as far as it goes" * (is_partial and not doubt)
        return Findings(headline, [verdict.text], "caution" if doubt else "good")
    parts = [verdict.text]
    if alone:
        parts = [*parts_of(test), *([tail_words(*tails)] if tails else [])]
    if is_slight(test, covered):
        return Findings(f"{name} is close to the data, but is not exactly right", parts, "caution")
    return Findings(f"{name} does not fit the data" if alone else "None of these models fits the data", parts, "bad")


def _mixture_gist(dist: Any) -> str:
    if not is_column(dist) or dist.circular:
        shares = some(f"{weight:.0%}" for weight in sorted(dist.weights, reverse=True))
        return f"The data looks like {dist.k} clusters, with {shares} of the rows"
    places = sorted((float(own.median), weight) for own, weight in zip(dist.components, dist.weights, strict=True))
    error = (places[-1][0] - places[0][0]) / 10
    return "The data looks like a mix of " + some(f"{weight:.0%} around {rounded(at, error)}" for at, weight in places)


def _closest_pair(dist: Any) -> str | None:
    """Of a distribution of several columns of numbers."""
    try:
        cov = np.asarray(dist.cov, float)
    except (AttributeError, TypeError, ValueError, NotImplementedError, EstimationError):
        return None
    if cov.ndim != 2 or len(cov) < 2 or not np.isfinite(cov).all() or cov.diagonal().min() <= 0:
        return None
    correlations = np.triu(cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal())), 1)
    pair = np.unravel_index(np.abs(correlations).argmax(), cov.shape)
    names = [f"{dist.names[place]}" if getattr(dist, "names", None) else f"column {place}" for place in pair]
    if not correlations[pair]:
        return None
    strongest = ", the strongest of any pair" * (len(cov) > 2)
    return f"The correlation of {some(names)} is {correlations[pair]:.2f}{strongest}"


def _gist(dist: Any) -> str | None:
    """Where a distribution lies, in a few words."""
    if isinstance(dist, Mixture | JointMixture) and dist.k > 1 and not lacks_code(dist):
        return None if getattr(dist, "batch_shape", ()) else _mixture_gist(dist)
    if not is_column(dist):
        return None if isinstance(dist, Family) or lacks_code(dist) else _closest_pair(dist)
    if dist.circular:
        return None
    values = dist.quantile([0.05, 0.5, 0.95])
    low, middle, high = (f"{own:,.0f}" if dist.support.whole else rounded(own, np.ptp(values) / 10) for own in values)
    return f"The median is {middle}, and nine values in ten lie from {low} to {high}"


def _retitled(found: Findings, headline: str, *parts: Part) -> Findings:
    """The old headline moves down, unless it is of a good fit, which the verdict says too."""
    return found._replace(
        headline=headline, parts=[*parts, *[f"{found.headline}."] * (found.tone != "good"), *found.parts]
    )


def _of_lives(found: Findings, estimate: Estimate | None, column: str | None) -> Findings:
    if estimate is None:
        return found
    meaning = f"A tenth of the units fail by then. The range is a {percent(estimate.level)} interval."
    value, low, high = np.ravel([estimate.value, estimate.low, estimate.high]).tolist()
    return _retitled(found, f"The {b10_words(value, low, high, column)}", meaning)


def _with_expectations(found: Findings, ranking: Ranking, level: float, rest: list[Part]) -> Findings:
    """A model that is rejected is not asked what to expect, but its rows are."""
    fit, is_rejected = ranking[ranking.plausible[0]], ranking.verdict.kind == "none"
    found = found._replace(parts=[*([] if found.tone == "bad" else peak_parts(fit.dist)), *found.parts])

    def details() -> list[Part]:
        table = [] if is_rejected and not fit.has_values else quantiles(ranking, level)
        return [*table, *parts_of(fit), *rest]

    if is_life_data(fit) and is_column(fit.dist):
        found = _of_lives(found, b10(ranking, level), fit.column or ranking.column)
    elif found.tone == "bad":
        is_mixed = isinstance(fit.dist, Mixture | JointMixture) and (gist := _gist(fit.dist))
        found = found._replace(parts=[*found.parts, *([f"{gist}, roughly."] if is_mixed else [])])
    elif not any(map(fit.reach.is_far, (0.05, 0.95))) and (gist := _gist(fit.dist)):
        if hasattr(fit.dist, "components") or ranking.verdict.kind == "untested":
            found = _retitled(found, gist)
        else:
            found = found._replace(parts=[f"{gist}.", *found.parts])
    return found._replace(details=details)


def _alone(name: str, fit: Any, untested: str | None = None) -> Ranking:
    ranking = Ranking([Entry(name, fit, 0.0)], {}, "bic")
    if untested:
        ranking.verdict = Verdict("untested", (name,), untested)
    return ranking


def of_ranking(ranking: Ranking, level: float) -> Findings:
    found = _judged(ranking.verdict, len(ranking) == 1, ranking.best.n, ranking.best.reach)
    # A reader of the page cannot look up `skipped`.
    table = ranking.table_parts(with_skipped=False) * (len(ranking) > 1)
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
        found = Findings(f"This is a {name} model of {fit.observations}", [ranking.verdict.text])
    return _with_expectations(found, ranking, level, [])


def of_unfailed(fit: Any, level: float) -> Findings:
    return Findings("Nothing failed, so the data gives a bound and no estimate", parts_of(fit), details=[])


def of_density(fit: Any, level: float) -> Findings:
    caveat = "This estimate follows the data without assuming a shape, so it says little beyond the values seen."
    found = Findings(f"This is the shape of {fit.observations}", [caveat])
    return _with_expectations(found, _alone("density", fit, caveat), level, [])


def of_empirical(fit: Any, level: float) -> Findings:
    caveat = "This follows the data without assuming a shape, so it says nothing beyond the values seen."
    median = fit.dist.median
    headline = f"The median of {fit.observations} is {median:.4g}"
    found = Findings(headline if np.isfinite(median) else f"This is the distribution of {fit.observations}", [caveat])
    is_life = is_life_data(fit) and np.isfinite(fit.dist.quantile(B10))
    return _of_lives(found, fit.estimate(lambda d: d.quantile(B10), level) if is_life else None, fit.column)


def of_categorical(fit: Any, level: float) -> Findings:
    if not fit.model.holes:
        test = fit.gof()
        agrees = test.pvalue >= SIGNIFICANCE
        headline = f"The given shares {'fit' if agrees else 'do not fit'} the data"
        return Findings(headline, parts_of(test), "good" if agrees else "bad")
    top = int(fit.dist.probs.argmax())
    low, high = (end[top] for end in fit.confint(level)["probs"])
    return Findings(
        f"{fit.dist.levels[top]} is the commonest of {count(len(fit.counts))} levels",
        [f"Its share is {fit.dist.probs[top]:.1%}, with a {percent(level)} interval from {low:.1%} to {high:.1%}."],
    )


def intervals_line(values: Mapping[str, Any], ends: Mapping[str, Any], level: float) -> Line:
    cells: list[Any] = []
    for name, (low, high) in list(ends.items())[:MOST_NAMED]:
        if not np.ndim(low):
            value, low, high = (Measured(number, high - low) for number in (values[name], low, high))
            cells += [f"{name} is about ", value, f" ({percent(level)}: ", low, " to ", high, "). "]
    return Line(cells)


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


def credible_words(level: float) -> str:
    return f"Each range has a {percent(level)} chance of holding the true value, if the model and prior are right."


def posterior_centres(posterior: Any) -> dict[str, Any]:
    return {name: own.median if isinstance(own, Family) else own.mean for name, own in posterior.params.items()}


def of_posterior(posterior: Any, level: float) -> Findings:
    centres, ends, meaning = posterior_centres(posterior), posterior.interval(level), credible_words(level)
    told = [f"{name} is about {with_range(centres[name], ends[name])}" for name in ends if not np.ndim(centres[name])]
    vectors = (name for name in ends if np.ndim(centres[name]) == 1 and len(centres[name]) <= MOST_NAMED)
    told = told or [f"{name} is about ({', '.join(map(rounded, centres[name]))})" for name in vectors]
    if not told:
        return Findings(f"What {count(posterior.n)} observations and the prior say about {some(ends)}", [meaning])
    rest = [intervals_line(centres, ends, level)] * (len(told) > _MOST_IN_HEADLINE)
    found = Findings(f"Given the data, {' and '.join(told[:_MOST_IN_HEADLINE])}", [*rest, meaning])
    is_life = is_life_data(posterior) and not posterior.has_covariates
    return _of_lives(found, posterior.estimate(lambda d: d.quantile(B10), level) if is_life else None, posterior.column)


def of_estimate(estimate: Estimate, level: float) -> Findings:
    if np.ndim(estimate.value):
        return of_result(estimate, level)
    words = with_range(estimate.value, (estimate.low, estimate.high))
    return Findings(f"The estimate is {words}", parts_of(estimate), details=[])


def of_shrinkage(found: Any, level: float) -> Findings:
    top, bottom = np.nanargmax(found.shrunk), np.nanargmin(found.shrunk)
    first, last = (f"arm {arm}" if found.labels is None else found.labels[arm] for arm in (bottom, top))
    span = f"{rounded(found.shrunk[bottom])} for {first} to {rounded(found.shrunk[top])} for {last}"
    return Findings(
        f"The rates run from {span}", ["Each is drawn towards the others, the more so the less data it has."]
    )


def of_classifier(found: Any, level: float) -> Findings:
    top = int(np.argmax(found.priors))
    headline = f"The rule sorts rows into {count(len(found.classes))} classes: {some(found.classes)}"
    baseline = f"Always answering {found.classes[top]} would be right for {found.priors[top]:.0%} of rows."
    return Findings(headline, [f"{baseline} Whether the rule does better must be judged on rows that it has not seen."])


def of_capability(found: Any, level: float) -> Findings:
    """In a section of a page about groups. Its own page is that of its process."""
    return Findings(found.headline, [])


def of_comparison(comparison: Any, level: float) -> Findings:
    return Findings(f"{comparison.best} predicts best, of {len(comparison.scores)} models", [])


def of_study(study: Any, level: float) -> Findings:
    largest, quantity = max(own.n for own in study.findings), study.findings[0].quantity
    rivals = [own for own in study.findings if (own.n, own.quantity) == (largest, quantity) and np.isfinite(own.mse)]
    if not rivals:
        return of_result(study, level)
    best = min(rivals, key=lambda own: own.mse)
    headline = (
        f"With {largest:,} observations, {best.estimator} typically misses {quantity} by {rounded(best.mse**0.5)}"
    )
    return Findings(headline, ["No other estimator in this simulation was closer."] * (len(rivals) > 1))


def of_test(test: Any, level: float) -> Findings:
    rejected = test.pvalue < SIGNIFICANCE
    headline = f"The data {'contradicts' if rejected else 'is consistent with'} the model under test"
    return Findings(headline, parts_of(test), "bad" if rejected else "good", [])


def of_stream(stream: Any, level: float) -> Findings:
    return opening(stream.answer(), level)


def of_result(result: Any, level: float) -> Findings:
    first, *rest = parts_of(result)
    if isinstance(first, Heading) and (gist := _gist(common_dist(result))):
        return Findings(gist, [f"{first.text}."], details=rest)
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
