"""`fit(Empirical(), ..., by=)`: each group's own distribution, and the log-rank test of them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.rows import Rows
from estimand.data.sample import rescaled
from estimand.data.weights import is_sampled
from estimand.errors import DataError, EstimationError
from estimand.families.base import Distribution
from estimand.methods.empirical.logrank import LogRankScores, logrank_scores
from estimand.methods.empirical.result import EmpiricalFit
from estimand.results.nested import chi_square_test
from estimand.results.result import Part, Test, parts_of
from estimand.tasks.groups.result import Groups
from estimand.tasks.groups.tables import GroupTable

# The test's covariance has a row and a column for each group. A summary runs it for no more than the second number.
_MOST_TESTED, _MOST_IN_SUMMARY = 2000, 50
_NAMES = {0.0: "Log-rank test", 1.0: "Peto and Peto's test"}


def _as_given(fit: EmpiricalFit) -> Rows:
    """Each group's sampling weights were scaled to its own effective size."""
    return rescaled(1 / fit.weighting.scale, fit.rows) if fit.weighting and fit.weighting.sampling else fit.rows


class EmpiricalGroups(Groups[EmpiricalFit]):
    """The result of `es.fit(es.Empirical(), data, by=keys)`."""

    def _strata(self, names: Iterable[Hashable]) -> tuple[list[list[tuple[int, EmpiricalFit]]], int]:
        """For each stratum its groups' fits, with the number of the key that each is compared under."""
        if unknown := [name for name in names if name not in self.key_columns]:
            raise ValueError(f"strata must be among the keys of by=, {list(self.key_columns)}, and not {unknown[0]!r}")
        strata, compared = defaultdict(list), dict[Any, int]()
        for index, key in enumerate(self.all_keys):
            stratum = tuple(self.key_columns[name][index] for name in names)
            own = tuple(column[index] for name, column in self.key_columns.items() if name not in names)
            strata[stratum].append((compared.setdefault(own, len(compared)), self[key]))
        return list(strata.values()), len(compared)

    def logrank(self, rho: float = 0.0, strata: Hashable | list[Hashable] = None) -> Test:
        """Test whether all the groups have one distribution. A small p-value says that they do not.

        Args:
            rho: Each time counts as the pooled survival to this power. 0 is the log-rank test, and 1 is Peto and
                Peto's, which stresses early differences.
            strata: Where `by=` has several named keys, those to compare within. The test is of the others.
        """
        if not 0 <= rho < np.inf:
            raise ValueError(f"rho must be a number of at least 0, not {rho!r}")
        if self.failed:
            key, reason = next(iter(self.failed.items()))
            raise DataError(f"group {key!r} could not be fitted, so leave its rows out of the test: {reason}")
        layers, size = self._strata([] if strata is None else strata if isinstance(strata, list | tuple) else [strata])
        if not 2 <= size <= _MOST_TESTED:
            raise DataError(f"the log-rank test needs from 2 to {_MOST_TESTED:,} groups to compare, not {size:,}")
        sampling = any(is_sampled(fit.weighting) for fit in self.values())
        total, by_intervals = LogRankScores(np.zeros(size), np.zeros((size, size))), False
        for layer in layers:
            places = [place for place, _ in layer]
            found, has_intervals = logrank_scores([_as_given(fit) for _, fit in layer], rho, sampling)
            total.excess[places] += found.excess
            total.cov[np.ix_(places, places)] += found.cov
            by_intervals |= has_intervals
        statistic, df = total.chi_square()
        notes = [f"The groups are compared within {len(layers):,} strata."] * (len(layers) > 1)
        notes += ["It is the score test for intervals, which takes the groups to be inspected alike."] * by_intervals
        notes += ["The variance allows for the sampling weights."] * sampling
        name, test = _NAMES.get(rho, f"Harrington and Fleming's test, rho={rho:g}"), chi_square_test(statistic, df)
        return replace(test, name=name, notes=tuple(notes))

    def test_against(self, restricted: Any, simulated: bool) -> Test:
        """`es.lr_test`, against one fit of all the rows or a fit for each stratum."""
        if not isinstance(restricted, EmpiricalFit | EmpiricalGroups):
            raise TypeError("groups of Empirical are tested against es.fit(es.Empirical(), data) of the same rows")
        if simulated:
            raise ValueError("the log-rank test's p-value is from the chi-square, so it takes no method or replicates")
        fits = list(restricted.values()) if isinstance(restricted, Groups) else [restricted]
        if not np.allclose(_totals(fits), _totals(self.values()), rtol=1e-9, atol=0):
            raise ValueError("the log-rank test needs two fits of the same rows and weights, and a key for every row")
        return self.logrank(strata=list(restricted.key_columns) if isinstance(restricted, Groups) else None)

    @cached_property
    def summary_test(self) -> Test | None:
        """The log-rank test, if there is one and it is quick."""
        if len(self) <= _MOST_IN_SUMMARY:
            with suppress(DataError, EstimationError):
                return self.logrank()
        return None

    def table_parts(self, most: int) -> list[Part]:
        shown = (self[key] for key in self.all_keys[:most] if key in self)
        is_hidden = any(np.isnan(fit.dist.median) > np.isnan(fit.subject.median) for fit in shown)
        notes = ["A median that censoring hides within an interval is interpolated."] * is_hidden
        return [*super().table_parts(most), *notes, *(parts_of(self.summary_test) if self.summary_test else ())]


def _totals(fits: Iterable[EmpiricalFit]) -> Any:
    """Sums that are the same for the same rows, however they are grouped."""

    def of(rows: Rows) -> list[float]:
        columns: list[Any] = [1.0, rows.x, rows.high, *(rows.window or (0.0, 0.0))]
        return [np.sum(rows.frequencies * np.abs(np.nan_to_num(own, posinf=0.0, neginf=0.0))) for own in columns]

    return np.sum([of(_as_given(fit)) for fit in fits], axis=0)


class EmpiricalTable(GroupTable):
    """Each group's counts and median. The median has its interval where that takes no simulation."""

    groups_class = EmpiricalGroups

    def __init__(self, model: Distribution, n: Any) -> None:
        super().__init__("The empirical distribution of", model, n)
        self["n_missing"] = np.zeros(len(n), int)
        for name in ("exact", "censored", "median"):
            self[name] = np.full(len(n), np.nan)

    def put_result(self, index: int, fit: EmpiricalFit) -> None:
        kinds = fit.row_counts
        cells = {"n": fit.n, "n_missing": fit.n_missing, "exact": kinds.exact}
        cells |= {"censored": kinds.censored, "median": fit.subject.median}
        if fit.has_formulas:
            found = fit.estimate(lambda d: d.median)
            cells |= {"median_low": found.low, "median_high": found.high}
        for name, value in cells.items():
            self.put(name, index, float(value))
