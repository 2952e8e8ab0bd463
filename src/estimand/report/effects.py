"""A regression's coefficients as sentences, on the scale of the data and without claiming causes."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from estimand.data.design import INTERCEPT
from estimand.families.wrapper import Wrapper
from estimand.methods.regression.at import whole_point
from estimand.numerics.types import Array
from estimand.report.lives import is_life_data
from estimand.report.phrases import some, with_range
from estimand.results.intervals import critical

_NAME = r"`[^`]+`|\w+"
# A column or a function of one, as censored in a formula, perhaps inside another function.
_CENSORED = re.compile(rf"([\w.]+\()?Censored(?:\.\w+)?\(({_NAME}|[\w.]+\((?:{_NAME})\)),.*\)")
_LOG_OF_BASE = {"log": 1.0, "log2": math.log(2), "log10": math.log(10)}
_CALL = re.compile(r"(?:np\.)?(\w+)\((`[^`]+`|\w+)(,.*)?\)")
_LOCATIONS = ("mean", "loc", "median")
# Where a distribution is compared with itself at another value of its predictor.
_SHARES = np.array([0.25, 0.5, 0.9])
# The logarithm of a ratio reads badly outside these, so the step is then another power of ten.
_LEAST_CHANGE, _MOST_CHANGE = 0.005, 5.0
_MANY_DF = 1e6
# Ratios between these are given as percentages.
_LEAST_RATIO, _MOST_RATIO = 0.05, 2.0


def _call(code: str) -> tuple[str, str]:
    """The function and the column in such as log(x). Anything else is its own name, with no function."""
    found = _CALL.fullmatch(code)
    is_plain = found and (not found[3] or found[1] == "C")
    return (found[1], found[2].strip("`")) if found and is_plain else ("", code)


def response_name(fit: Any) -> str:
    """Without what censors it."""
    if not (found := _CENSORED.fullmatch(fit.inputs.response_name)):
        return fit.inputs.value_name
    return f"{found[1]}{found[2]})" if found[1] else found[2].strip("`")


def response_scale(fit: Any) -> tuple[str, float | None] | None:
    """Its column, and the logarithm of the base if it is that column's logarithm. None if it is some other function."""
    function, column = _call(name := response_name(fit))
    if function in _LOG_OF_BASE:
        return column, _LOG_OF_BASE[function]
    formula = fit.inputs.formula
    code = formula and formula.parsed.code.get(fit.inputs.response_name)
    return (name, None) if not code or name in code.names else None


class Moved(NamedTuple):
    """One unit of a predictor adds `gain` to the `subject`, or to its logarithm, or moves it that way."""

    subject: str
    how: Literal["sum", "ratio", "direction"]
    gain: float = 1.0
    verb: str = "is"
    words: tuple[str, str] = ("lower", "higher")

    def changes(self, value: float, ends: Any) -> str:
        value, ends = self.gain * value, self.gain * np.asarray(ends)
        word, sign = self.words[bool(value > 0)], np.sign(value)
        if self.how == "direction":
            change = word
        elif self.how == "sum":
            change = with_range(sign * value, sign * ends, after=f" {word}")
        elif _LEAST_RATIO < np.exp(value) < _MOST_RATIO:
            change = with_range(100 * sign * np.expm1(value), 100 * sign * np.expm1(ends), "%", f" {word}")
        else:
            change = with_range(np.exp(value), np.exp(ends), after=f" times as {self.words[1].removesuffix('er')}")
        return f"{self.subject} {self.verb} {change}"


def outcomes(fit: Any) -> dict[str, Moved]:
    """Those of the main formula, by the prefix of their coefficients."""
    model, name = fit.solution.model, response_name(fit)
    form, prefixes = model.form, fit.solution.predictors.prefixes
    if form.is_softmax:
        odds = (f"the odds that {name} is {level} rather than {fit.levels[0]}" for level in fit.levels[1:])
        return {prefix: Moved(own, "ratio", verb="are") for prefix, own in zip(prefixes, odds, strict=False)}
    return {prefix: _outcome(fit, main, name) for prefix, main in zip(prefixes, form.mains, strict=False)}


def _as_a_whole(fit: Any, name: str, words: tuple[str, str]) -> Moved | None:
    """What the predictor does to the distribution itself. A parameter's name does not say: a scale may start at 5."""
    model = fit.solution.model
    others = model.held | model.form.constants_at(whole_point(fit.solution))
    first, second = (model.form.member([np.float64(eta)], others) for eta in (1, 2))
    before, after = first.quantile(_SHARES), second.quantile(_SHARES)
    if before.shape != _SHARES.shape:
        return None
    if not first.support.whole:
        # The ends must move too, however far from them these values are.
        old, new = np.r_[before, first.support_ends()], np.r_[after, second.support_ends()]
        if np.allclose(new, old + 1, rtol=0, atol=1e-4):
            return Moved(name, "sum", words=words)
        for gain in (1, -1):
            if np.allclose(new, old * np.exp(gain), rtol=1e-6, atol=0):
                return Moved(name, "ratio", gain, words=words)
    signs = set(np.sign(first.cdf(before) - second.cdf(before)).tolist()) - {0.0}
    return Moved(name, "direction", signs.pop(), words=words) if signs in ({1.0}, {-1.0}) else None


def _outcome(fit: Any, main: str, name: str) -> Moved:
    model = fit.solution.model
    form, link, label = model.form, model.form.links[main], model.labels.get(main, main)
    is_chance, is_alone = (
        form.has_levels or bool(form.trials),
        main == label and not form.varying and not form.mains[1:],
    )
    event = f"that {name} is {fit.levels[1]}" if fit.levels else f"of {name}"
    # A wrapper's parameters are those of the family inside it.
    is_own = not issubclass(form.family, Wrapper)
    if link.name == "logit" and (is_chance or main == "mean") and main == label and is_own:
        return Moved(f"the odds {event}", "ratio", verb="are")
    (function, column), subject = _call(name), f"the {label} parameter of {name}"
    words = ("shorter", "longer") if is_life_data(fit) else ("lower", "higher")
    if link.name == "identity" and form.log_family and main == form.centre:
        return Moved(name if is_alone else f"the median of {name}", "ratio", words=words)
    if link.name == "identity" and main in _LOCATIONS and function in _LOG_OF_BASE and is_own:
        return Moved(column if is_alone else f"the typical {column}", "ratio", _LOG_OF_BASE[function], words=words)
    if is_chance and main == label and is_own:
        subject, words = f"the chance {event}", ("lower", "higher")
    elif is_own and (main == "mean" or (main == "rate" and form.family.support.whole)):
        subject = name if is_alone else f"the mean of {name}"
    elif is_alone and not is_chance and (moved := _as_a_whole(fit, name, words)):
        return moved
    else:
        words = ("lower", "higher")
    if link.name in ("identity", "log", "-log"):
        return Moved(
            subject, "sum" if link.name == "identity" else "ratio", -1 if link.name == "-log" else 1, words=words
        )
    return Moved(subject, "direction", -1 if link.power < 0 else 1, words=words)


class Effect(NamedTuple):
    """`strength` is about the number of standard errors, and the `sentence` has no full stop."""

    columns: tuple[str, ...]
    strength: float
    is_clear: bool
    sentence: str


class _FixedTerms:
    """The fixed terms of a formula, or the columns of a matrix."""

    def __init__(self, fit: Any, names: list[str]) -> None:
        formula = fit.inputs.formula
        self.parsed, self.codings = formula and formula.parsed, (formula and formula.codings) or {}
        self.terms = [term for term in self.parsed.terms if term] if formula else [(name,) for name in names]
        self.smoothed = {name for own in (self.parsed.smooths if formula else ()) for name in (*own.inputs, own.by)}
        self.in_offset = {*self._read(self.parsed.offsets if formula else ()), str(fit.inputs.options.get("offset"))}
        self.names, self.known = names, set(names)
        # Without an intercept, the first factor's coefficients are its levels' values, and say nothing of a link.
        self.terms = [term for term in self.terms if not (self._is_saturated(term) or self._is_smooths(term))]

    def _is_saturated(self, term: tuple[str, ...]) -> bool:
        cells = math.prod(len(self.codings[factor].levels) if factor in self.codings else 0 for factor in term)
        return cells == len(self.coefficients(term))

    def _is_smooths(self, term: tuple[str, ...]) -> bool:
        """A smooth's coefficients are only its average slope."""
        return any(set(term) & set(own.inputs) for own in (self.parsed.smooths if self.parsed else ()))

    def columns(self, factors: Any) -> tuple[str, ...]:
        """Those of the data that they read. A coefficient is only part of the link with one that is in the offset."""
        return tuple(name + " beyond its offset" * (name in self.in_offset) for name in self._read(factors))

    def _read(self, factors: Any) -> tuple[str, ...]:
        code = self.parsed.code if self.parsed else {}
        read = (name for own in factors for name in (code[own].categories or code[own].names if own in code else [own]))
        return tuple(dict.fromkeys(name for name in read if name not in ("np", "pi")))

    def coefficients(self, term: tuple[str, ...]) -> list[str]:
        if (whole := ":".join(term)) in self.known:
            return [whole]
        pattern = re.compile(":".join(rf"{re.escape(factor)}(?:\[(?:(?!\]:).)*\])?" for factor in term), re.DOTALL)
        return list(filter(pattern.fullmatch, self.names))

    def reference(self, factor: str) -> str | None:
        """The level that the others are compared with, if they all are compared with one."""
        levels = [level for level in self.codings[factor].levels if f"{factor}[T.{level}]" not in self.known]
        return str(levels[0]) if len(levels) == 1 else None

    def conditions(self, factor: str) -> list[str] | None:
        """Where its own coefficient is the whole of its link. None if that is nowhere, as for x beside its square."""
        own = set(self.columns([factor]))
        sharing = [term for term in self.terms if own & set(self.columns(term))] if self.parsed else []
        partners = dict.fromkeys(other for term in sharing for other in term if other != factor)
        if (
            len(own) != 1
            or self.in_offset & set(self._read([factor]))
            or own & (self.smoothed | set(self.columns(partners)))
        ):
            return None
        values = [self.reference(other) if other in self.codings else "0" for other in partners]
        names = [self.named(other) if other in self.codings else other for other in partners]
        return None if None in values else [f"{name} is {value}" for name, value in zip(names, values, strict=True)]

    def named(self, factor: str) -> str:
        function, column = _call(factor)
        return column if function in ("C", "Q") and self.parsed and factor in self.parsed.code else factor

    def step(self, factor: str, name: str, change: float | None) -> tuple[str, float] | None:
        """Words for a change in a factor, and its size in units of the coefficient. `change` is a log ratio for one."""
        if factor in self.codings:
            level, reference = name.removeprefix(f"{factor}[T.").removesuffix("]"), self.reference(factor)
            return None if reference is None else (f"where {self.named(factor)} is {level} rather than {reference}", 1)
        if name != factor:
            return None
        function, column = _call(factor) if self.parsed and factor in self.parsed.code else ("", factor)
        if function in _LOG_OF_BASE:
            return f"for each doubling of {column}", math.log(2) / _LOG_OF_BASE[function]
        if function in ("scale", "standardize"):
            return f"for each extra standard deviation of {column}", 1
        column = column if function in ("center", "Q", "I") else factor
        if change is None or _LEAST_CHANGE <= abs(change) <= _MOST_CHANGE:
            return f"for each extra unit of {column}", 1
        size = 10.0 ** math.ceil(math.log10(_LEAST_CHANGE / abs(change)) + (abs(change) > 1))
        return f"for each extra {size:,.{max(-round(math.log10(size)), 0)}f} of {column}", size


def _linked(columns: tuple[str, ...], outcome: Moved) -> str:
    return f"There is a clear link between {outcome.subject} and {some(columns)}" + " together" * bool(columns[1:])


def _sentence(terms: _FixedTerms, term: tuple[str, ...], name: str, outcome: Moved, value: float, ends: Any) -> str:
    columns = terms.columns(term)
    has_margins = all(set(term) - {own} in map(set, terms.terms) for own in term)
    if term[1:] and columns[1:] and has_margins:
        return f"The link between {columns[0]} and {outcome.subject} depends on {some(columns[1:])}"
    conditions = None if term[1:] else terms.conditions(term[0])
    step = terms.step(term[0], name, value * outcome.gain if outcome.how == "ratio" else None)
    if conditions is None or step is None:
        return _linked(columns, outcome)
    words, size = step
    where = f", where {' and '.join(conditions)}" * bool(conditions)
    return f"{words[0].upper()}{words[1:]}, {outcome.changes(size * value, size * np.asarray(ends))}{where}"


def _are_jointly_clear(fit: Any, values: Mapping[str, Any], cov: Array, names: list[str], level: float) -> bool:
    """By Wald's test. Coefficients that overlap, as those of x and its square do, hide each other one by one."""
    places = np.flatnonzero(np.isin(list(fit.coef), names))
    errors = np.sqrt(cov.diagonal()[places])
    scores = np.array([values[name] for name in np.array(list(fit.coef))[places]]) / errors
    if not np.isfinite(scores).all():
        return False
    statistic = scores @ np.linalg.lstsq(cov[np.ix_(places, places)] / np.outer(errors, errors), scores)[0]
    return bool(special.fdtrc(len(places), min(fit.df, _MANY_DF), statistic / len(places)) < 1 - level)


def effects(fit: Any, values: Mapping[str, Any], ends: Mapping[str, Any], cov: Array, level: float) -> Iterator[Effect]:
    """For each term, that of its clearest coefficient. `cov` is in the order of the fit's coefficients."""
    for prefix, outcome in outcomes(fit).items():
        names = [name.removeprefix(prefix) for name in fit.coef if name.startswith(prefix) and name in ends]
        terms = _FixedTerms(fit, [name for name in names if name != INTERCEPT])
        unclear: dict[str, list[str]] = {}
        linked = set[str]()
        for term in terms.terms:
            scores = {}
            for name in terms.coefficients(term):
                value, (low, high) = values[prefix + name], ends[prefix + name]
                nearer = value - low if value > 0 else high - value
                scores[name] = critical(level) * float(np.nan_to_num(np.abs(value) / np.float64(nearer)))
            if scores:
                best = max(scores, key=scores.__getitem__)
                # The clearest of many levels would stand out by chance.
                is_clear = scores[best] > critical(1 - (1 - level) / len(scores))
                value, own = values[prefix + best], ends[prefix + best]
                sentence = _sentence(terms, term, best, outcome, value, own) if is_clear else ""
                yield Effect(terms.columns(term), scores[best], is_clear, sentence)
                linked.update(terms.columns(term) * bool(is_clear))
                for column in terms.columns(term):
                    unclear.setdefault(column, []).extend(prefix + name for name in scores)
        for column, own in unclear.items():
            if column not in linked and own[1:] and _are_jointly_clear(fit, values, cov, own, level):
                yield Effect((column,), critical(level), True, _linked((column,), outcome))


def intercept_words(fit: Any, value: float, ends: Any) -> str:
    """For a model with nothing else."""
    form = fit.solution.model.form
    label = fit.solution.model.labels.get(form.centre, form.centre)
    centre, *range_ = form.link.inverse(np.array([value, *ends], float))
    return f"The {label} of {fit.inputs.value_name} is about {with_range(centre, range_)}"
