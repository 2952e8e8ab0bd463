"""`fit(Empirical(), ..., by=)`: each group's own distribution, and the log-rank test of them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from estimand.data.grouping import by_size
from estimand.data.life_table import LifeTable
from estimand.data.rows import Rows
from estimand.data.sample import rescaled
from estimand.data.weights import is_sampled
from estimand.errors import DataError, EstimationError
from estimand.families.base import Distribution
from estimand.families.empirical import Empirical
from estimand.methods.empirical.logrank import LogRankScores, RiskSets, logrank_scores
from estimand.methods.empirical.pointwise import pointwise
from estimand.methods.empirical.result import EmpiricalFit
from estimand.methods.empirical.together import EmpiricalFits, StackedCurves
from estimand.methods.fit import fit_model
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array
from estimand.results.nested import chi_square_test
from estimand.results.result import Part, Question, Test, parts_of
from estimand.tasks.groups.intervals import EstimateTable
from estimand.tasks.groups.parts import Split
from estimand.tasks.groups.result import Groups
from estimand.tasks.groups.stacks import FEWEST_STACKED
from estimand.tasks.groups.tables import GroupTable

# The test's covariance has a row and a column for each group. Beyond the second number, it is quicker to do without.
_MOST_TESTED, _MOST_DIRECT = 2000, 16
# A summary runs the test for no more groups than this.
_MOST_IN_SUMMARY = 50
# A group of n rows adds about 1 / n too much to the statistic. Beyond this many standard deviations in all, that shows.
_MOST_BIAS = 0.25
# Longer groups are fitted one by one, so that the running sums of a stack keep enough digits.
_LONGEST_STACKED = 1024
_NAMES = {0.0: "Log-rank test", 1.0: "Peto and Peto's test"}


def _as_given(fit: EmpiricalFit) -> Rows:
    """Each group's sampling weights were scaled to its own effective size."""
    return rescaled(1 / fit.weighting.scale, fit.rows) if fit.weighting and fit.weighting.sampling else fit.rows


class EmpiricalGroups(Groups[EmpiricalFit]):
    """The result of `es.fit(es.Empirical(), data, by=keys)`."""

    # Groups whose curves were found together, by their numbers. Their fits are made only if they are asked for.
    stacked: Sequence[tuple[Array, StackedCurves]] = ()

    @cached_property
    def columns(self) -> Mapping[str, Array]:
        """With each group's counts and median. The median has its interval where that takes no simulation."""
        if "median" in self.first_columns:
            return self.first_columns
        found, half = np.full((5, len(self.all_keys)), np.nan), np.array([0.5])
        for which, curves in self.stacked:
            found[:3, which] = curves.exact, curves.censored, curves.read("quantile", half)[0]
        for index, fit in self._unstacked.items():
            found[:3, index] = fit.row_counts.exact, fit.row_counts.censored, fit.subject.median
        for which, each in self._with_formulas:
            found[3:, which] = each.formula_ends("quantile", half)[:, 0]
        names = ["exact", "censored", "median", *["median_low", "median_high"] * bool(self._with_formulas)]
        return {**self.first_columns, **dict(zip(names, found, strict=False))}

    @cached_property
    def _unstacked(self) -> dict[int, EmpiricalFit]:
        stacked = {index for which, _ in self.stacked for index in which.tolist()}
        return {index: self._result_of(index) for index in self._positions.values() if index not in stacked}

    @cached_property
    def _with_formulas(self) -> list[tuple[Array, StackedCurves | EmpiricalFits]]:
        fits = {index: fit for index, fit in self._unstacked.items() if fit.has_formulas}
        return [*self.stacked, *[(np.array(list(fits)), EmpiricalFits(list(fits.values())))] * bool(fits)]

    @quiet
    def _put_together(self, table: EstimateTable, function: Question, options: dict[str, Any]) -> None:
        for which, each in () if options.keys() - {"side"} else self._with_formulas:
            if len(which) < FEWEST_STACKED:
                continue
            if found := pointwise(function, each.read, partial(each.formula_ends, level=table.two_sided_level)):
                value, low, high = (own.reshape(-1, len(which)).T for own in found)
                table.put_many(
                    which, each.formula_names, value, np.fmin(low, value), np.fmax(high, value), each.if_unknown
                )

    @cached_property
    def _life_tables(self) -> dict[int, LifeTable | None]:
        stacked = {i: table for which, curves in self.stacked for i, table in zip(which, curves.tables(), strict=True)}
        return stacked | {index: fit.untruncated_table for index, fit in self._unstacked.items()}

    def _risk_sets(self, layer: dict[int, int], rho: float) -> RiskSets | None:
        """From the life tables that there are already, if those count every row from the start."""
        tables = [table for index in layer.values() if (table := self._life_tables[index]) is not None]
        return RiskSets(tables, np.arange(len(layer)), len(layer), rho) if len(tables) == len(layer) else None

    def _scores(self, layer: dict[int, int], rho: float, sampling: bool) -> tuple[LogRankScores, bool]:
        """And whether they are from intervals."""
        if (sets := self._risk_sets(layer, rho)) is not None:
            return sets.scores(), False
        return logrank_scores([_as_given(self._result_of(index)) for index in layer.values()], rho, sampling)

    def _chi_square(
        self, layers: list[dict[int, int]], size: int, rho: float, sampling: bool
    ) -> tuple[float, int, bool]:
        """The statistic, its degrees of freedom, and whether it is from intervals."""
        if len(layers) == 1 and size > _MOST_DIRECT and (sets := self._risk_sets(layers[0], rho)):
            return *sets.chi_square(), False
        if size > _MOST_TESTED:
            raise DataError(
                f"the log-rank test of more than {_MOST_TESTED:,} groups is only for exact or right-censored rows,"
                " without strata, truncation or sampling weights"
            )
        total, by_intervals = LogRankScores(np.zeros(size), np.zeros((size, size))), False
        for layer in layers:
            found, has_intervals = self._scores(layer, rho, sampling)
            total.excess[places := np.array(list(layer))] += found.excess
            total.cov[places[:, None], places] += found.cov
            by_intervals |= has_intervals
        return *total.chi_square(), by_intervals

    def _strata(self, names: Iterable[Hashable]) -> tuple[list[dict[int, int]], int]:
        """For each stratum its groups' numbers, by the number of the key that each is compared under."""
        if unknown := [name for name in names if name not in self.key_columns]:
            raise ValueError(f"strata must be among the keys of by=, {list(self.key_columns)}, and not {unknown[0]!r}")
        strata, compared = defaultdict[Any, dict[int, int]](dict), dict[Any, int]()
        for index in range(len(self.all_keys)):
            stratum = tuple(self.key_columns[name][index] for name in names)
            own = tuple(column[index] for name, column in self.key_columns.items() if name not in names)
            strata[stratum][compared.setdefault(own, len(compared))] = index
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
        if size < 2:
            raise DataError("the log-rank test needs at least 2 groups to compare, but there is one")
        sampling = is_sampled(self[self.all_keys[0]].weighting)
        statistic, df, by_intervals = self._chi_square(layers, size, rho, sampling)
        notes = [f"The groups are compared within {len(layers):,} strata."] * (len(layers) > 1)
        notes += ["It is the score test for intervals, which takes the groups to be inspected alike."] * by_intervals
        notes += ["The variance allows for the sampling weights."] * sampling
        if not by_intervals and df**0.5 * (1 / self.first_columns["n"]).sum() > _MOST_BIAS * len(self):
            notes.append("For so many groups they have few rows each, so the p-value may be too small.")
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
        if self.comparison:
            return self.comparison.test
        if len(self) <= _MOST_IN_SUMMARY:
            with suppress(DataError, EstimationError):
                return self.logrank()
        return None

    def _closing_parts(self, most: int) -> list[Part]:
        shown = (self[key] for key in self.all_keys[:most] if key in self)
        is_hidden = any(np.isnan(fit.dist.median) > np.isnan(fit.subject.median) for fit in shown)
        notes = ["A median that censoring hides within an interval is interpolated."] * is_hidden
        return [*notes, *(super()._closing_parts(most) or (parts_of(self.summary_test) if self.summary_test else ()))]


def _totals(fits: Iterable[EmpiricalFit]) -> Any:
    """Sums that are the same for the same rows, however they are grouped."""

    def of(rows: Rows) -> list[float]:
        columns: list[Any] = [1.0, rows.x, rows.high, *(rows.window or (0.0, 0.0))]
        return [np.sum(rows.frequencies * np.abs(np.nan_to_num(own, posinf=0.0, neginf=0.0))) for own in columns]

    return np.sum([of(_as_given(fit)) for fit in fits], axis=0)


class EmpiricalTable(GroupTable):
    """The numbers of rows. The other columns take longer than the fits, so `EmpiricalGroups` adds them on first use."""

    groups_class = EmpiricalGroups

    def __init__(self, model: Distribution, n: Any) -> None:
        super().__init__("The empirical distribution of", model, n)
        self["n_missing"] = np.zeros(len(n), int)

    def put_result(self, index: int, fit: EmpiricalFit) -> None:
        self["n"][index], self["n_missing"][index] = fit.n, fit.n_missing


class _Kept(dict[int, EmpiricalFit]):
    def __init__(self, find: Callable[[int], EmpiricalFit]) -> None:
        self._find = find

    def __missing__(self, index: int) -> EmpiricalFit:
        return self.setdefault(index, self._find(index))


def _stacked(model: Empirical, split: Split, table: EmpiricalTable) -> list[tuple[Array, StackedCurves]]:
    """The short groups whose rows are all exact or right-censored, which are entered in the table."""
    is_short, options = split.grouping.sizes <= _LONGEST_STACKED, split.options
    is_plain = model == Empirical() and options.keys() <= {"weights"} and not is_sampled(options.get("weights"))
    if not is_plain or np.count_nonzero(is_short) < FEWEST_STACKED:
        return []
    rows = (stacks := split.stacks()).rows
    is_usual = np.isfinite(rows.x) & ((rows.x == rows.high) | (rows.high == np.inf))
    chosen = np.flatnonzero(is_short & stacks.sound & stacks.every(is_usual))
    table["n"][chosen], table["n_missing"][chosen], table.left[chosen] = (
        stacks.n[chosen],
        stacks.n_missing[chosen],
        False,
    )
    return [(which, StackedCurves(stacks.stack(which))) for which in by_size(chosen, stacks.sizes)]


def empirical_groups(model: Empirical, split: Split) -> EmpiricalGroups:
    stacked = _stacked(model, split, table := EmpiricalTable(model, split.grouping.sizes))
    groups = split.finish(table, _Kept(split.samples(partial(fit_model, model))).__getitem__)
    assert isinstance(groups, EmpiricalGroups)
    groups.stacked = stacked
    return groups
