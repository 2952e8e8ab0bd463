"""The options that ask a distribution for a quantile or a share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from estimand.cli.command import option
from estimand.cli.inputs import quantity
from estimand.cli.records import attributes, is_posterior
from estimand.families.family import Family
from estimand.inference.ranking import PLAUSIBLE, Ranking
from estimand.inference.result import Estimate, Heading, Line, Part
from estimand.report.terminal import clock


def distribution_of(result: Any) -> Any:
    """That of a fit or of a ranking's winner, or a posterior's model. None for a result that has none."""
    best = getattr(result, "best", result)
    return best.model if is_posterior(best) else getattr(best, "dist", None)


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
        found: dict[str, Callable[[Any], Any]] = {
            f"quantile {share:.12g}": lambda dist, share=share: dist.quantile(share)  # type: ignore[misc]
            for share in self.quantile or ()
        }
        if self.between:
            low, high = (quantity(end) or 0.0 for end in self.between)
            if low > high and not dist.circular:
                raise ValueError("--between takes the lower end first")
            found["share between {} and {}".format(*self.between)] = lambda dist: dist.probability(low, high)
        return found

    def answers(self, result: Any) -> dict[str, Any]:
        """An `Estimate` for each question, or a bare number from a result that has no intervals."""
        best, dist = getattr(result, "best", result), distribution_of(result)
        if isinstance(result, Ranking) and np.count_nonzero(result.differences < PLAUSIBLE) == 1:
            result = best
        asked = self.functions(dist).items()
        return {name: result.estimate(ask) if hasattr(best, "estimate") else ask(dist) for name, ask in asked}


def answer_parts(answers: Mapping[str, Any], is_clock: bool) -> list[Part]:
    parts: list[Part] = [Heading("Estimates")] if answers else []
    remarks: dict[Any, None] = {}
    for name, answer in answers.items():
        line, *notes = answer._parts() if isinstance(answer, Estimate) else [Line([answer])]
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
