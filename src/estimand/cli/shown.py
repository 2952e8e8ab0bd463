"""What the commands show of fits, rankings, posteriors and groups."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np

import estimand as es
from estimand.cli import models, records
from estimand.cli.inputs import (
    Observations,
    option,
    quantity,
)
from estimand.cli.outputs import Shown
from estimand.families.family import Family
from estimand.inference.ranking import PLAUSIBLE, Ranking
from estimand.inference.result import Estimate, Heading, Line, Part, Table
from estimand.report import terminal

_LONGEST_PYTHON = 4000
_MOST_GROUPS = 100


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

    def functions(self, dist: Any) -> dict[str, Callable[[Any], Any]]:
        found: dict[str, Callable[[Any], Any]] = {
            f"quantile {share:.12g}": lambda dist, share=share: dist.quantile(share)  # type: ignore[misc]
            for share in self.quantile or ()
        }
        if (self.quantile or self.between) and not isinstance(dist, Family):
            raise ValueError("--quantile and --between are for one column of numbers")
        if self.between:
            low, high = (quantity(end) or 0.0 for end in self.between)
            if low > high and not dist.circular:
                raise ValueError("--between takes the lower end first")
            found["share between {} and {}".format(*self.between)] = lambda dist: dist.probability(low, high)
        return found

    def answers(self, result: Any) -> dict[str, Any]:
        """An `Estimate` for each question, or a bare number from a density, which has no intervals."""
        best = getattr(result, "best", result)
        if isinstance(result, Ranking) and np.count_nonzero(result.differences < PLAUSIBLE) == 1:
            result = best
        dist = best.dist if isinstance(best, es.Fit) else best.model
        asked = self.functions(dist).items()
        return {name: result.estimate(ask) if hasattr(best, "estimate") else ask(dist) for name, ask in asked}


def _answer_parts(answers: Mapping[str, Any], is_clock: bool) -> list[Part]:
    parts: list[Part] = [Heading("Estimates")] if answers else []
    remarks: dict[Any, None] = {}
    for name, answer in answers.items():
        line, *notes = answer._parts() if isinstance(answer, Estimate) else [Line([answer])]
        cells = list(line.cells)  # type: ignore[union-attr]
        if is_clock and name.startswith("quantile"):
            cells = [cell if isinstance(cell, str) else terminal.clock(getattr(cell, "value", cell)) for cell in cells]
        parts.append(Line([f"{name}: ", *cells]))
        remarks |= dict.fromkeys(notes)
    return [*parts, *remarks]


def _answer_record(answers: Mapping[str, Any]) -> dict[str, Any]:
    def entry(answer: Any) -> dict[str, Any]:
        return records.attributes(answer, "value", "low", "high", "level", "method", "notes") or {"value": answer}

    return {"estimates": {name: entry(answer) for name, answer in answers.items()}} if answers else {}


def _period(dist: Any) -> float | None:
    return float(dist._bounds()[1]) if getattr(dist, "circular", False) else None


def _histogram(dist: Any, seen: Observations) -> list[str]:
    window = seen.options.get("truncated", (-np.inf, np.inf))
    is_plain = isinstance(seen.data, np.ndarray) and not any(map(np.ndim, window))
    if not (is_plain and isinstance(dist, Family) and not dist._batch_shape):
        return []
    return terminal.histogram(
        dist,
        seen.data,
        seen.options.get("weights"),
        window=window,
        resolution=seen.options.get("resolution"),
        period=seen.period,
        name=seen.name,
        marks="█●" if "utf" in (sys.stdout.encoding or "").lower() else "#o",
    )


def python_line(fit: Any) -> str | None:
    if "points" in fit.dist._given:
        # A kernel density is its data, so only a refit can rebuild it.
        settings = ", ".join(f"{name}={models.python_call(value)}" for name, value in fit.params.items())
        return f"dist = es.fit(es.{type(fit.dist).__name__.removeprefix('Joint')}({settings}), data).dist"
    line = f"dist = {models.python_call(fit.dist)}"
    return line if len(line) < _LONGEST_PYTHON else None


def shown_fit(result: Any, seen: Observations | None, questions: Questions) -> Shown:
    """A fit or a ranking, with the answers, the histogram and the verdict."""
    is_ranking = isinstance(result, Ranking)
    best, answers = result.best if is_ranking else result, questions.answers(result)
    period = _period(best.dist)
    is_clock = period == 24

    def parts() -> list[Part]:
        ranking = result if is_ranking and len(result) > 1 else getattr(best, "ranking", None)
        own = best._parts()
        return [*(ranking._table_parts() if ranking else ()), *(terminal.with_clock_times(own) if is_clock else own)]

    shown = Shown(
        result,
        parts,
        lambda: (records.ranking_record if is_ranking else records.fit_record)(result),
        saved=best,
        picture=lambda: _histogram(best.dist, seen) if seen else [],
        closing=_answer_parts(answers, is_clock),
        extras=_answer_record(answers),
        python=python_line(best),
    )
    if period:
        tops = [terminal.clock(top) if is_clock else float(f"{top:.4g}") for top in terminal.peaks(best.dist, period)]
        shown.extras["peaks"] = tops
        listed = (
            f"Peaks, highest first: {', '.join(map(str, tops))}."
            if len(tops) > 1
            else "".join(f"The peak is at {top}." for top in tops)
        )
        shown.closing.insert(0, listed or "The fit has no peak.")
    if is_ranking:
        shown.closing += [Heading("Verdict"), *result.verdict._parts()]
    return shown


def shown_groups(groups: Any, questions: Questions, table: Path | None, record: Callable[[Any], Any]) -> Shown:
    answers = {key: questions.answers(groups[key]) for key in groups} if questions != Questions() else {}
    rows = [
        [
            str(key),
            name,
            *(getattr(answer, end, answer if end == "value" else None) for end in ("value", "low", "high")),
        ]
        for key, own in answers.items()
        for name, answer in own.items()
    ]
    if table:
        frame = groups.to_frame()
        for name in next(iter(answers.values()), ()):
            for end, title in (("value", name), ("low", f"{name} low"), ("high", f"{name} high")):
                frame[title] = [getattr(answers.get(key, {}).get(name), end, None) for key in frame.index]
        frame = frame.reset_index(allow_duplicates=True)
        with table.open("w", encoding="utf-8", newline="") as file:
            records.write_csv(file, list(map(str, frame.columns)), (column.tolist() for _, column in frame.items()))

    def group_records() -> dict[str, Any]:
        listed = [{"key": key} | record(groups[key]) | _answer_record(answers.get(key, {})) for key in groups]
        return {"groups": listed, "failed": groups.failed, "n_missing": groups.n_missing}

    closing: list[Part] = [Heading("Estimates"), Table(["group", "", "estimate", "95% low", "95% high"], rows)]
    return Shown(groups, lambda: groups._parts(_MOST_GROUPS), group_records, closing=closing if rows else [])


def shown_posterior(found: Any, questions: Questions, seen: Observations | None = None) -> Shown:
    answers, is_clock = questions.answers(found), _period(found.model) == 24
    predictive = found.predictive if found.exact or seen else None
    is_named = getattr(es, type(predictive).__name__, None) is type(predictive)
    line = f"predictive = {models.python_call(predictive)}" if is_named and found.exact else ""
    return Shown(
        found,
        lambda: terminal.with_clock_times(found._parts()) if is_clock else found._parts(),
        lambda: records.posterior_record(found),
        picture=lambda: _histogram(predictive, seen) if seen and found.n and "exposure" not in seen.options else [],
        closing=_answer_parts(answers, is_clock),
        extras=_answer_record(answers),
        python=line if 0 < len(line) < _LONGEST_PYTHON else None,
    )
