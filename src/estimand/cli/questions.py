"""The options that ask a distribution for a quantile or a share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Annotated, Any

from estimand.cli.command import option
from estimand.cli.inputs import quantity
from estimand.cli.records import attributes, is_posterior
from estimand.families.family import Family
from estimand.report.terminal import clock
from estimand.results.fit import Fit
from estimand.results.ranking import FROM_ROWS, Ranking
from estimand.results.reach import WHOLE
from estimand.results.result import Estimate, Heading, Line, Part, common_dist, parts_of


def distribution_of(result: Any) -> Any:
    """That of a fit or of a ranking's winner, or a posterior's model. None for a result that has none."""
    best = getattr(result, "best", result)
    return best.model if is_posterior(best) and not best.has_covariates else common_dist(best)


@dataclass(frozen=True)
class Questions:
    quantile: Annotated[list[float] | None, option("P", "Estimate a quantile, such as 0.99. Repeatable.")] = None
    between: Annotated[tuple[str, str] | None, option("LOW HIGH", "Estimate the share in a range.")] = None

    def __post_init__(self) -> None:
        for share in self.quantile or ():
            if not 0 < share < 1:
                raise ValueError(f"--quantile takes a probability between 0 and 1, such as 0.99, not {share:g}")
        if None in map(quantity, self.between or ()):
            raise ValueError("--between takes two numbers, such as 100 inf, or two times, such as 18:00 21:00")

    def __bool__(self) -> bool:
        return bool(self.quantile or self.between)

    def functions(self, dist: Any) -> dict[str, Callable[[Any], Any]]:
        if self and not isinstance(dist, Family):
            raise ValueError("--quantile and --between are for the distribution of one column of numbers")
        found: list[Callable[[Any], Any]] = [methodcaller("quantile", share) for share in self.quantile or ()]
        if self.between:
            low, high = (quantity(end) or 0.0 for end in self.between)
            if low > high and not dist.circular:
                raise ValueError("--between takes the lower end first")
            found.append(methodcaller("probability", low, high))
        return dict(zip(self._names, found, strict=True))

    @property
    def _names(self) -> list[str]:
        ranges = ["share between {} and {}".format(*self.between)] if self.between else []
        return [f"quantile {share:.12g}" for share in self.quantile or ()] + ranges

    def answers(self, result: Any) -> dict[str, Any]:
        """An `Estimate` for each question, or a bare number from a result that has no intervals."""
        best, dist = getattr(result, "best", result), distribution_of(result)
        asked = self.functions(dist)
        if not hasattr(best, "estimate"):
            return {name: ask(dist) for name, ask in asked.items()}
        found = {name: _estimate(result, name, ask) for name, ask in asked.items()}
        for name, notes in self.beyond(result).items():
            found[name] = replace(found[name], notes=(*found[name].notes, *notes))
        return found

    def beyond(self, result: Any) -> dict[str, tuple[str, ...]]:
        """What to say of each question that is about values which censoring or truncation hides."""
        best, dist = getattr(result, "best", result), distribution_of(result)
        if not self or not isinstance(best, Fit) or (covered := best.reach) == WHOLE:
            return {}
        places = [[share] for share in self.quantile or ()]
        if self.between:
            ends = dist.cdf([quantity(end) for end in self.between])
            places.append(ends[(ends > 0) & (ends < 1)])
        notes: dict[str, tuple[str, ...]] = {}
        for name, shares in zip(self._names, places, strict=True):
            if any(map(covered.excess, shares)):
                how = "far beyond" if any(map(covered.is_far, shares)) else "beyond"
                notes[name] = covered.words, f"The {name} is {how} the data, so it rests on an assumed shape."
        return notes


def _estimate(result: Any, name: str, ask: Callable[[Any], Any]) -> Estimate:
    if not isinstance(result, Ranking):
        return result.estimate(ask)
    verdict, places = result.verdict, result.plausible
    if verdict.kind != "none" and not verdict.doubts_a_tail and len(places) == 1:
        return result[places[0]].estimate(ask)
    found = result.estimate(ask)
    if len(result) > 1 or found.method != FROM_ROWS:
        return found
    # Whoever named the family may still want its own answer.
    own = result.best.estimate(ask)
    note = f"If {result.names[0]} were right, the {name} would be {own.value:.4g} ({own.low:.4g} to {own.high:.4g})."
    return replace(found, notes=(*found.notes, note))


def answer_parts(answers: Mapping[str, Any], is_clock: bool) -> list[Part]:
    parts: list[Part] = [Heading("Estimates")] if answers else []
    remarks: dict[Any, None] = {}
    for name, answer in answers.items():
        line, *notes = parts_of(answer) if isinstance(answer, Estimate) else [Line([answer])]
        if not isinstance(line, Line):
            parts += [f"{name}, for each row:", line, *notes]
            continue
        cells = list(line.cells)
        if is_clock and name.startswith("quantile"):
            cells = [cell if isinstance(cell, str) else clock(getattr(cell, "value", cell)) for cell in cells]
        parts.append(Line([f"{name}: ", *cells]))
        remarks |= dict.fromkeys(notes)
    return [*parts, *remarks]


def answer_record(answer: Any) -> dict[str, Any]:
    return attributes(answer, "value", "low", "high", "level", "method", "notes") or {"value": answer}
