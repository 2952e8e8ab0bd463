"""The options that ask a result for quantities, and say how sure the answers should be."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import methodcaller
from typing import Annotated, Any, NamedTuple

import numpy as np

import estimand as es
from estimand.cli import applied
from estimand.cli.command import option
from estimand.cli.expressions import Quantity
from estimand.cli.inputs import quantity
from estimand.cli.records import attributes, is_posterior
from estimand.cli.return_levels import return_level
from estimand.families.base import Distribution
from estimand.families.family import Family
from estimand.report.terminal import clock, is_clock
from estimand.results.fit import Fit
from estimand.results.intervals import METHODS
from estimand.results.ranking import FROM_ROWS, Ranking
from estimand.results.reach import WHOLE
from estimand.results.result import Estimate, Heading, Line, Part, Result, common_dist, parts_of
from estimand.results.shown_level import USUAL_LEVEL

_OPEN = ("", "-", "none", "na")
_TOOLS = ("scipy", "numpy", "r", "excel")
_ALL_DAY = 24 - 1 / 60
_NEEDS_COLUMN = "that question is for the distribution of one column of numbers"


def distribution_of(result: Any) -> Any:
    """That of a fit or of a ranking's winner, or a posterior's model. None for a result that has none."""
    if isinstance(best := getattr(result, "best", result), Distribution):
        return best
    return best.model if is_posterior(best) and not best.has_covariates else common_dist(best)


class Asked(NamedTuple):
    """A function of the distribution, and another that gives the values at which the first looks."""

    function: Callable[..., Any]
    places: Callable[[Any], Any] = lambda _: []
    # Whether the answer is one of the column's values.
    is_value: bool = False


def _value(function: Callable[[Any], Any]) -> Asked:
    return Asked(function, function, is_value=True)


@dataclass(frozen=True)
class QuantityOptions:
    quantile: Annotated[list[float] | None, option("P", "Estimate a quantile, such as 0.99. Repeatable.")] = None
    between: Annotated[tuple[str, str] | None, option("LOW HIGH", "Estimate the share in a range.")] = None
    estimate: Annotated[
        list[str] | None, option("QUANTITY", "Any other, as in mean, 'sf(500)' or 'tail_mean(0.99)'. Repeatable.")
    ] = None

    def __post_init__(self) -> None:
        for share in self.quantile or ():
            if not 0 < share < 1:
                raise ValueError(f"--quantile takes a probability between 0 and 1, such as 0.99, not {share:g}")
        if None in map(quantity, self.between or ()):
            raise ValueError("--between takes two numbers, such as 100 inf, or two times, such as 18:00 21:00")
        for text in self.estimate or ():
            Quantity(text)

    def _asked(self, dist: Any) -> dict[str, Asked]:
        if (self.quantile or self.between) and not isinstance(dist, Family):
            raise ValueError(_NEEDS_COLUMN)
        found = {f"quantile {share:.12g}": _value(methodcaller("quantile", share)) for share in self.quantile or ()}
        if self.between:
            low, high = (quantity(end) or 0.0 for end in self.between)
            if low > high and not dist.circular:
                raise ValueError("--between takes the lower end first")
            name = "share between {} and {}".format(*self.between)
            found[name] = Asked(methodcaller("probability", low, high), lambda _: [low, high])
        return found | {own.text: Asked(own, own.places, own.is_value) for own in map(Quantity, self.estimate or ())}

    def functions(self, dist: Any) -> dict[str, Callable[[Any], Any]]:
        return {name: own.function for name, own in self._asked(dist).items()}


@dataclass(frozen=True)
class Questions(QuantityOptions):
    spec: Annotated[
        tuple[str, str] | None, option("LOW HIGH", "Parts per million outside these limits, and Ppk; none is open.")
    ] = None
    return_period: Annotated[
        list[float] | None, option("YEARS", "The level passed once in so many years, or rows. Repeatable.")
    ] = None
    per_year: Annotated[float | None, option("N", "Rows in a year, for return periods: 1 for annual maxima.")] = None
    minima: Annotated[bool, option(None, "Return levels are of low values, as for droughts.")] = False
    level: Annotated[float | None, option("P", "Of the intervals. By default, 0.95.")] = None
    side: Annotated[str | None, option("lower|upper", "Give each answer a one-sided bound.")] = None
    intervals: Annotated[str | None, option("METHOD", f"For the answers: {', '.join(METHODS)}.")] = None
    export: Annotated[str | None, option("|".join(_TOOLS), "Print the distribution for that tool.")] = None
    against: Annotated[str | None, option("MODEL", "Test against a narrower or wider model of the same rows.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, known in (("side", ("lower", "upper")), ("intervals", METHODS), ("export", _TOOLS)):
            object.__setattr__(self, name, given := getattr(self, name) and getattr(self, name).lower())
            if given not in (None, *known):
                raise ValueError(f"--{name} takes one of {', '.join(known)}, not {given!r}")
        # A lower level is more likely a significance level, such as 0.05, than a wish for so narrow an interval.
        if not (0.5 < self.confidence < 1 or (self.confidence == 0.5 and not self.side)):
            raise ValueError(f"--level takes a probability from 0.5 to 1, such as 0.9, not {self.confidence:g}")
        if self.per_year is not None and not 0 < self.per_year < np.inf:
            raise ValueError("--per-year takes a positive number")
        for period in self.return_period or ():
            if not 1 < period * (self.per_year or 1) < np.inf:
                raise ValueError(f"--return-period must be over {1 / (self.per_year or 1):g}, not {period:g}")
        if self.minima and not self.return_period:
            raise ValueError("--minima is for --return-period")
        self.limits  # noqa: B018

    def __bool__(self) -> bool:
        return bool(self.quantile or self.between or self.estimate or self.spec or self.return_period)

    @property
    def confidence(self) -> float:
        return USUAL_LEVEL if self.level is None else self.level

    @property
    def options(self) -> dict[str, Any]:
        """For a result's `estimate`."""
        return {"level": self.confidence, "side": self.side} | ({"method": self.intervals} if self.intervals else {})

    @property
    def marks(self) -> dict[str, Any]:
        """For pictures. Their axis of return periods is of high values."""
        found = {"level": self.level, "limits": self.limits, "per_year": None if self.minima else self.per_year}
        return {name: value for name, value in found.items() if value is not None}

    @property
    def record(self) -> dict[str, Any]:
        return attributes(self, "level", "limits", "per_year")

    @cached_property
    def limits(self) -> tuple[float, float] | None:
        if not self.spec:
            return None
        low, high = (
            end if text.strip().lower() in _OPEN else quantity(text)
            for text, end in zip(self.spec, (-np.inf, np.inf), strict=True)
        )
        if low is None or high is None:
            raise ValueError("--spec takes plain numbers in the column's unit, as in 9.5 10.5, or none 10.5")
        if not (low < high and np.isfinite([low, high]).any()):
            raise ValueError("--spec takes the lower limit and then the upper, as in 9.5 10.5, or none 10.5")
        return low, high

    def asked_of(self, result: Any, dist: Any) -> dict[str, Asked]:
        """All but the specification's."""
        if (self.spec or self.return_period) and not isinstance(dist, Family):
            raise ValueError(_NEEDS_COLUMN)
        found, best = self._asked(dist), getattr(result, "best", result)
        for period in self.return_period or ():
            name = f"{period:.12g}-{'year' if self.per_year else 'row'} return level{' of minima' * self.minima}"
            found[name] = _value(return_level(best, dist, period * (self.per_year or 1), self.minima))
        return found

    def times(self, result: Any) -> set[str]:
        """The names of the answers that are times of day."""
        asked = self.asked_of(result, dist) if self and is_clock(dist := distribution_of(result)) else {}
        return {name for name, own in asked.items() if own.is_value}

    def subjects(self, result: Any) -> Iterator[tuple[str, Any, Any]]:
        """What to ask: the end of each answer's name, something that has `estimate`, and its distribution."""
        yield "", result, distribution_of(result)

    def replies(self, result: Any) -> dict[str, Any]:
        """As `answers`, but with those about a specification together, as a `Capability`."""
        if self.intervals and is_posterior(result):
            raise ValueError("a posterior gives a credible interval, so --intervals does not apply")
        found: dict[str, Any] = {}
        for where, subject, dist in self.subjects(result) if self else ():
            asked = self.asked_of(result, dist)
            for name, own in asked.items():
                found[name + where] = self._answer(subject, dist, name, own.function)
            if self.limits:
                found[f"capability{where}"] = self._capability(subject, self.limits)
        for name, notes in self.beyond(result).items():
            found[name] = _noted(found[name], *notes)
        return found

    def answers(self, result: Any) -> dict[str, Any]:
        """An `Estimate` for each question, or a bare number from a result that has no intervals."""
        return one_by_one(self.replies(result))

    def _answer(self, result: Any, dist: Any, name: str, function: Callable[..., Any]) -> Any:
        best, others = getattr(result, "best", result), list(map(es.load, getattr(function, "paths", ())))
        if not hasattr(best, "estimate"):
            return function(dist, *(common_dist(own, own) for own in others))
        if isinstance(function, Quantity):
            function(*(getattr(own, "best", own).subject for own in (best, *_checked(others))))
            if function.reads_parameters and isinstance(result, Ranking):
                if len(result) > 1:
                    raise ValueError(f"{name} is of one family's parameters, so name that with --family")
                result = best

        def ask(own: Any) -> Estimate:
            return (
                es.estimate(function, own, *others, **self.options)
                if others
                else own.estimate(function, **self.options)
            )

        found = ask(_trusted(result))
        if np.ndim(found.value) or not _was_overruled(result, found):
            return found
        return _noted(found, _if_right(result, name, ask(best), name in self.times(result)))

    def _capability(self, result: Any, limits: tuple[float, float]) -> Any:
        found = es.capability(_trusted(result), *limits, **self.options)
        if not _was_overruled(result, *found.estimates.values()):
            return found
        own = es.capability(result.best, *limits, **self.options)
        return _noted(found, *(_if_right(result, name, own[name]) for name in ("ppm outside", "Ppk")))

    def beyond(self, result: Any) -> dict[str, tuple[str, ...]]:
        """What to say of each question that is about values which censoring or truncation hides."""
        best, dist = getattr(result, "best", result), distribution_of(result)
        if not self or dist is None or not isinstance(best, Fit) or (covered := best.reach) == WHOLE:
            return {}
        notes: dict[str, tuple[str, ...]] = {}
        asked = self.asked_of(result, dist)
        if self.limits:  # an index needs the far tail on its side, wherever the limit is
            from estimand.tasks.capability import TAIL

            tails = np.array([TAIL, 1 - TAIL])[np.isfinite(self.limits)]
            asked["capability"] = _value(methodcaller("quantile", tails))
        for name, own in asked.items():
            with np.errstate(all="ignore"):
                places = own.places(dist)
            shares = np.ravel(dist.cdf(places))
            if any(map(covered.excess, shares := shares[(shares > 0) & (shares < 1)])):
                how = "far beyond" if any(map(covered.is_far, shares)) else "beyond"
                notes[name] = covered.words, f"The {name} is {how} the data, so it rests on an assumed shape."
        return notes


@dataclass(frozen=True)
class QuestionsAt(Questions):
    """For a command whose result may have covariates."""

    at: Annotated[
        list[str] | None, option("NAME=VALUE,...", "Ask about the response there, as in temp=80,volts=5. Repeatable.")
    ] = None

    def __bool__(self) -> bool:
        return super().__bool__() or bool(self.at)

    def replies(self, result: Any) -> dict[str, Any]:
        """A quantity that the distribution does not have is of the coefficients, and so the same everywhere."""
        if not (self.at and self.estimate):
            return super().replies(result)
        there = applied.at(result, self.at[0])[1].subject
        shared = [
            own.text for own in map(Quantity, self.estimate) if not own.is_of(there) and own.is_of(result.subject)
        ]
        local = replace(self, estimate=[text for text in self.estimate if text.strip() not in shared])
        everywhere = Questions(estimate=shared, level=self.level, side=self.side, intervals=self.intervals)
        return everywhere.replies(result) | Questions.replies(local, result)

    def asked_of(self, result: Any, dist: Any) -> dict[str, Asked]:
        if self.at and hasattr(dist, "levels") and not super().__bool__():
            shares = enumerate(dist.levels)
            return {f"probability of {level}": Asked(partial(_share, index)) for index, level in shares}
        found = super().asked_of(result, dist)
        return found if found or self.spec or not self.at else {"mean": Asked(Quantity("mean"))}

    def subjects(self, result: Any) -> Iterator[tuple[str, Any, Any]]:
        places = self.at or []
        if not places and applied.has_covariates(result) and replace(self, estimate=None):
            if applied.own_columns(result) != {}:
                raise ValueError("the distribution depends on the covariates, so say where, as in --at x=3")
            places = [""]
        if not places:
            yield from super().subjects(result)
        for text in places:
            words, there = applied.at(result, text)
            yield words and f" at {words}", there, there.subject


@dataclass(frozen=True)
class UntestedQuestions(QuestionsAt):
    """For a result that has no likelihood-ratio test."""

    against: None = field(default=None, init=False)


def _was_overruled(result: Any, *answers: Estimate) -> bool:
    """Whoever named one family may still want its own answer, where the rows gave another."""
    return isinstance(result, Ranking) and len(result) == 1 and any(FROM_ROWS in own.method for own in answers)


def as_time(number: float, answer: Any) -> str:
    """An answer's value, or an end of its interval, which may go all round the clock."""
    is_all_day = isinstance(answer, Estimate) and _ALL_DAY < answer.high - answer.low < np.inf
    return "any" if is_all_day and number != answer.value else clock(number)


def _if_right(ranking: Ranking, name: str, own: Estimate, is_time: bool = False) -> str:
    numbers = own.value, own.low, own.high
    value, low, high = (as_time(x, own) if is_time else f"{float(f'{x:.4g}'):.7g}" for x in numbers)
    return f"If {ranking.names[0]} were right, the {name} would be {value} ({low} to {high})."


def _noted(reply: Any, *notes: str) -> Any:
    if not _is_capability(reply):
        return replace(reply, notes=(*reply.notes, *notes))
    return es.Capability(reply.process, reply.limits, {n: _noted(own, *notes) for n, own in reply.estimates.items()})


def _share(index: int, dist: Any) -> Any:
    return dist.probs[..., index]


def _checked(saved: list[Any]) -> list[Any]:
    if not all(hasattr(getattr(own, "best", own), "subject") for own in saved):
        raise ValueError("saved() takes a file with one fit or posterior")
    return saved


def _trusted(result: Any) -> Any:
    """A ranking's one plausible fit, where it has no doubts to add to that."""
    if not isinstance(result, Ranking):
        return result
    verdict, places = result.verdict, result.plausible
    return result[places[0]] if verdict.kind != "none" and not verdict.doubts_a_tail and len(places) == 1 else result


def _is_capability(reply: Any) -> bool:
    return isinstance(reply, Result) and not isinstance(reply, Estimate)


def one_by_one(replies: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, reply in replies.items():
        where = name.removeprefix("capability")
        found |= {own + where: it for own, it in reply.estimates.items()} if _is_capability(reply) else {name: reply}
    return found


def answer_parts(replies: Mapping[str, Any], times: Collection[str]) -> list[Part]:
    parts: list[Part] = []
    tables: list[Part] = []
    remarks: dict[Any, None] = {}
    for name, reply in replies.items():
        line, *notes = parts_of(reply) if isinstance(reply, Result) else [Line([reply])]
        if isinstance(line, Heading):
            tables += [Heading(line.text.replace("Capability", f"C{name[1:]}", 1)), *notes]
        elif not isinstance(line, Line):
            parts += [f"{name}, for each row:", line, *notes]
        else:
            cells = list(line.cells)
            if name in times:
                cells = [own if isinstance(own, str) else as_time(getattr(own, "value", own), reply) for own in cells]
            parts.append(Line([f"{name}: ", *cells]))
            remarks |= dict.fromkeys(notes)
    return [*[Heading("Estimates")] * bool(parts), *parts, *remarks, *tables]


def answer_record(answer: Any) -> dict[str, Any]:
    return attributes(answer, "value", "low", "high", "level", "side", "method", "notes") or {"value": answer}
