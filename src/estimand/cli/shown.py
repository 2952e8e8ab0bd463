"""A result with what the command adds to it: answers, a histogram, and the Python that rebuilds it."""

import sys
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

import estimand as es
from estimand.cli import models
from estimand.cli.inputs import Observations
from estimand.cli.questions import Questions, answer_parts, answer_record, distribution_of, one_by_one
from estimand.cli.records import is_posterior, record_of
from estimand.data.weights import values_of
from estimand.report import terminal
from estimand.report.expectations import is_column, peak_parts, peaks
from estimand.results.ranking import Ranking
from estimand.results.result import Heading, Part, Result, parts_of

_LONGEST_PYTHON = 4000


def estimates_record(answers: Mapping[str, Any]) -> dict[str, Any]:
    return {"estimates": {name: answer_record(answer) for name, answer in answers.items()}} if answers else {}


class Shown:
    """`seen` is the data, where it is at hand."""

    tests: Mapping[str, Any] = MappingProxyType({})
    exports: Mapping[str, Any] = MappingProxyType({})
    # Options for the pictures that take them.
    marks: Mapping[str, Any] = MappingProxyType({})

    def __init__(self, result: Any, questions: Questions, seen: Observations | None) -> None:
        self.result, self.best, self.seen = result, getattr(result, "best", result), seen
        self._replies = questions.replies(result)
        self.answers, dist = one_by_one(self._replies), distribution_of(result)
        self.is_clock, self._times = terminal.is_clock(dist), questions.times(result)
        self.fitted = None if is_posterior(result) else dist

    def opening(self) -> list[Part]:
        is_contest = isinstance(self.result, Ranking) and len(self.result) > 1
        ranking = self.result if is_contest else getattr(self.best, "ranking", None)
        own = parts_of(self.best) if isinstance(self.best, Result) else [Heading(f"{self.best:.6g}")]
        return [
            *(ranking.table_parts() if ranking else ()),
            *(terminal.with_clock_times(own) if self.is_clock else own),
        ]

    def histogram(self) -> list[str]:
        if (seen := self.seen) is None or "exposure" in seen.options or not self.best.n:
            return []
        dist = self.best.predictive if is_posterior(self.best) else self.fitted
        window = seen.options.get("truncated", (-np.inf, np.inf))
        if (
            not (isinstance(seen.data, np.ndarray) and is_column(dist))
            or getattr(dist, "is_atomic", False)
            or any(map(np.ndim, window))
        ):
            return []
        return terminal.histogram(
            dist,
            seen.data,
            values_of(seen.options.get("weights")),
            window=window,
            resolution=seen.options.get("resolution"),
            period=seen.period,
            name=seen.name,
            marks="█●" if "utf" in (sys.stdout.encoding or "").lower() else "#o",
        )

    def closing(self) -> list[Part]:
        verdict = [Heading("Verdict"), *parts_of(self.result.verdict)] if isinstance(self.result, Ranking) else []
        return [*peak_parts(self.fitted), *answer_parts(self._replies, self._times), *verdict]

    def report_parts(self) -> Any:
        """The answers, for the page."""
        others = {name: own for name, own in self._replies.items() if name != "capability"}
        return [
            *(own for name, own in self._replies.items() if name not in others),
            *answer_parts(others, self._times),
        ]

    def python(self) -> str | None:
        line = ""
        if self.fitted is not None and "points" in self.fitted.given:
            # A kernel density is its data, so only a refit can rebuild it.
            chosen = {name: value for name, value in self.best.params.items() if name in self.fitted.settings}
            given = chosen.items() or [pair for pair in self.best.model.settings.items() if pair[1] is not None]
            settings = ", ".join(f"{name}={models.python_call(value)}" for name, value in given)
            line = f"dist = es.fit(es.{type(self.fitted).__name__.removeprefix('Joint')}({settings}), data).dist"
        elif self.fitted is not None:
            line = f"dist = {models.python_call(self.fitted)}"
        elif is_posterior(self.best) and self.best.exact:
            kind = type(self.best.predictive)
            if getattr(es, kind.__name__, None) is kind:
                line = f"predictive = {models.python_call(self.best.predictive)}"
        return line if 0 < len(line) < _LONGEST_PYTHON else None

    def record(self) -> dict[str, Any]:
        tops = peaks(self.fitted)
        return record_of(self.result) | estimates_record(self.answers) | ({} if tops is None else {"peaks": tops})
