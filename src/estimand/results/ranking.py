"""Fits in order of merit."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from estimand.numerics.types import Array, Seed
from estimand.results.averaging import averaged
from estimand.results.division import dividing_by_zero
from estimand.results.fit import Fit
from estimand.results.from_rows import RowsAnswer, answer_from_rows
from estimand.results.intervals import REPLICATES, Side, check_interval_options, check_side, failure_notes, one_sided
from estimand.results.result import CRITERION_NAMES, Estimate, Heading, Measured, Part, Question, Result, Table
from estimand.results.table_fit import TableFit
from estimand.results.univariate import FamilyFit
from estimand.results.verdict import PLAUSIBLE, Verdict, judge

_MOST_SHOWN, _SHOWN_DIGIT = 10, 0.01
# Each refits a model of several columns.
_TABLE_REPLICATES = 400
FROM_ROWS = "distribution-free"


class Entry(NamedTuple):
    name: str
    fit: Any
    score: float


class Ranking(Result):
    """Fits in order of merit. Index it by place or by name.

    Attributes:
        best: The first of `fits`.
        fits: The fits, from best to worst. The next four are in the same order.
        names: Their models' names.
        scores: Their values of the criterion, plus a charge for each edge of the support that was estimated.
        differences: Their scores less the best.
        weights: Shares in proportion to exp(-difference / 2).
        skipped: For each model that is left out, the reason.
    """

    def __init__(
        self,
        entries: list[Entry],
        skipped: dict[str, str],
        criterion: str,
        resolution: float | None = None,
        seed: Seed = 0,
    ) -> None:
        scores = np.nan_to_num([entry.score for entry in entries], nan=np.inf, posinf=np.inf)
        order = sorted(range(len(entries)), key=scores.__getitem__)
        self.fits, self.names = [entries[i].fit for i in order], [entries[i].name for i in order]
        self.scores: Array = scores[order]
        self.skipped, self.criterion, self.resolution, self._seed = skipped, criterion, resolution, seed
        self.best: Fit[Any] = self.fits[0]
        self.differences: Array = np.array([0.0 if s == self.scores[0] else s - self.scores[0] for s in self.scores])
        self.weights: Array = special.softmax(-self.differences / 2)

    def of_column(self, name: str | None) -> Self:
        for fit in self.fits:
            fit.of_column(name)
        return super().of_column(name)

    def __len__(self) -> int:
        return len(self.fits)

    def __getitem__(self, key: int | str) -> Any:
        """A fit, by its place or its name."""
        if not isinstance(key, str):
            return self.fits[key]
        if key not in self.names:
            raise KeyError(f"{key} is not ranked: {self.skipped.get(key, 'it was not a candidate')}")
        return self.fits[self.names.index(key)]

    @cached_property
    def verdict(self) -> Verdict:
        """Whether the best of these fits at all. It takes a simulation, so it is computed on first use."""
        return judge(self)

    @property
    def plausible(self) -> list[int]:
        """The places of the fits that are near the best, less any that rank first but fail the verdict's test."""
        passed = self.verdict.models[0]
        first = self.names.index(passed) if passed in self.names else 0
        return np.flatnonzero(self.differences < PLAUSIBLE)[first:].tolist()

    def to_records(self) -> list[dict[str, Any]]:
        """The rows of `to_frame`, without pandas."""
        return [
            {"model": name, "n_params": fit.n_params, "loglik": fit.loglik, self.criterion: float(score)}
            | {"difference": float(difference), "weight": float(weight), "params": fit.params}
            for name, fit, score, difference, weight in zip(
                self.names, self.fits, self.scores, self.differences, self.weights, strict=True
            )
        ]

    def to_frame(self) -> Any:
        """A pandas DataFrame with one row for each fit."""
        import pandas as pd

        return pd.DataFrame(self.to_records())

    def estimate(
        self,
        function: Question,
        level: float = 0.95,
        method: str = "calibrated",
        *,
        side: Side = None,
        scale: str | None = None,
        replicates: int | None = None,
        seed: Seed = None,
    ) -> Estimate:
        """`function(dist)` from the plausible fits together, with an interval that includes the choice among them.

        The fits' one-sided confidence is averaged with their weights. The value is where that is a half, and each
        end is where it reaches the level. If the verdict is that none fits, the answer is from the rows themselves.

        Args:
            function: From a distribution to a number, or an array of them.
            level: The chance that the interval covers the true value.
            method: For each fit's own intervals: "calibrated", "profile", "wald", "bootstrap" or "resample".
            side: "lower" for a one-sided bound in `low`, or "upper" for one in `high`.
            scale: Where Wald's intervals are symmetric: "identity", "log" or "logit".
            replicates: For the bootstraps, the number of data sets to refit for each fit. By default 2,000.
            seed: For the bootstraps.
        """
        function = dividing_by_zero(function)
        check_interval_options(level, method, replicates, seed)
        check_side(side, level)
        if side is not None:
            both = float(self.best._two_sided_levels(function, level, side, self.best.method_for(method)).max())
            found = Ranking.estimate(self, function, both, method, scale=scale, replicates=replicates, seed=seed)
            low, high = one_sided(found.low, found.high, side)
            return replace(found, low=low, high=high, level=level, side=side)
        if not self.best.has_own_intervals:
            raise ValueError(f"the best fit, {self.names[0]}, has no intervals")
        verdict = self.verdict
        if verdict.kind == "none":
            return self._without_a_fit(function, level, replicates, seed)
        found = self._averaged(function, level, method, scale, replicates, seed)
        rows = self._from_rows(function, level, replicates, seed) if verdict.doubts_a_tail else None
        if rows is None or np.all((rows.low <= found.value) & (found.value <= rows.high)):
            return found
        return _rows_estimate(rows, found.value, level, "The fits miss a tail of the data")

    def _averaged(
        self, function: Question, level: float, method: str, scale: str | None, replicates: int | None, seed: Seed
    ) -> Estimate:
        chosen = [i for i in self.plausible if self.fits[i].has_own_intervals]
        # One model describes the counts themselves, and another what was rounded to them. Their answers do not mix.
        chosen = [i for i in chosen if _is_of_counts(self.fits[i]) == _is_of_counts(self.fits[chosen[0]])]
        weights = self.weights[chosen] / self.weights[chosen].sum()
        fits = [self.fits[i] for i in chosen]
        points, failed = averaged(fits, weights, function, level, method, scale, replicates, seed)
        shares = ", ".join(f"{self.names[i]} {weight:.0%}" for i, weight in zip(chosen, weights, strict=True))
        notes = (f"Averaged over {shares}.", *failure_notes(failed, (replicates or REPLICATES) * len(chosen)))
        name = method if any(fit.method_for(method) == method for fit in fits) else fits[0].method_for(method)
        return Estimate(*_numbers(*points), level, f"model-averaged {name}", notes, failed)

    def _from_rows(self, function: Question, level: float, replicates: int | None, seed: Seed) -> RowsAnswer | None:
        if not isinstance(best := self.best, FamilyFit):
            return None
        return answer_from_rows(best._sample, best.dist, function, level, replicates, seed)

    def _without_a_fit(self, function: Question, level: float, replicates: int | None, seed: Seed) -> Estimate:
        best, why = self.best, "None of these fits" if len(self) > 1 else f"{self.names[0]} does not fit"
        guess = np.asarray(function(best.dist), float)
        if (rows := self._from_rows(function, level, replicates, seed)) is not None:
            return _rows_estimate(rows, guess, level, why)
        if isinstance(best, TableFit) or (isinstance(best, FamilyFit) and best.dist.batch_shape):
            # These rows have no one cdf to ask, but drawing them again shows the error without assuming the model.
            found = best.estimate(function, level, "resample", replicates=replicates or _TABLE_REPLICATES, seed=seed)
            return replace(found, notes=(f"{why}, so this describes the nearest {self.names[0]}.", *found.notes))
        lack = "the rows cannot answer this" if isinstance(best, FamilyFit) else "only es.load(data=) has the rows"
        note = f"{why}, and {lack}. The value is the rejected {self.names[0]}'s, and nothing bounds it."
        endless = np.full(guess.shape, np.inf)
        return Estimate(*_numbers(guess, -endless, endless), level, FROM_ROWS, (note,))

    def table_parts(self, with_skipped: bool = True) -> list[Part]:
        criterion = CRITERION_NAMES[self.criterion]
        rows = [
            [
                row["model"],
                row["n_params"],
                *(Measured(row[key], 1.0) for key in ("loglik", self.criterion, "difference")),
                f"{row['weight']:6.1%}",
            ]
            for row in self.to_records()[:_MOST_SHOWN]
        ]
        parts: list[Part] = [
            Heading(f"{len(self)} model{'s' * (len(self) > 1)} of {self.best.observations}, ranked by {criterion}"),
            Table(["model", "parameters", "log-likelihood", criterion, "difference", "weight"], rows),
        ]
        if rest := self.names[_MOST_SHOWN:]:
            parts.append(f"Then: {', '.join(rest)}.")
        shown = zip(self.names[:_MOST_SHOWN], self.fits, self.scores, strict=False)
        if edged := [name for name, fit, score in shown if score > getattr(fit, self.criterion, np.inf) + _SHOWN_DIGIT]:
            parts.append(f"The score includes a charge for estimating where the values end: {', '.join(edged)}.")
        if self.criterion == "cv" and np.isinf(self.scores).any():
            parts.append("An infinite score means that the model found some held-out value impossible.")
        if self.skipped and with_skipped:
            parts.append(f"Left out (`skipped` says why): {', '.join(self.skipped)}.")
        return parts

    def _parts(self) -> list[Part]:
        return [*self.table_parts(), *self.best._parts(), Heading("Verdict"), *self.verdict._parts()]


def _is_of_counts(fit: Any) -> bool:
    return isinstance(fit, FamilyFit) and fit.dist.support.whole


def _numbers(value: Array, low: Array, high: Array) -> tuple[Any, Any, Any]:
    return (value, low, high) if np.ndim(value) else (float(value), float(low), float(high))


def _rows_estimate(rows: RowsAnswer, guess: Array, level: float, why: str) -> Estimate:
    """Where the rows give no value of their own, it is the nearest to the models' `guess` that they allow."""
    notes = [f"{why}, so this is from the rows themselves."]
    if not rows.settled.all():
        notes.append("Beyond the rows they only bound the answer, and the value is a rejected fit's guess.")
    value = np.where(rows.settled, rows.value, np.clip(guess, rows.low, rows.high))
    return Estimate(*_numbers(value, rows.low, rows.high), level, FROM_ROWS, tuple(notes))
