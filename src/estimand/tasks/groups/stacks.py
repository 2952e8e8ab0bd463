"""The usable rows of all the groups of one column, for work on many groups at once."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from estimand.data.fold import SMALL_BLOCK, fold_tasks
from estimand.data.grouping import Grouping, by_size, in_group_order, stack
from estimand.data.rows import COUNTS, Rows
from estimand.data.sample import Sample, missing_rows
from estimand.data.statistics import Centred, Mean
from estimand.engine.likelihood import row_log_likelihoods
from estimand.engine.stacked_solve import Solutions, solve_stack, solve_summaries, supported
from estimand.errors import DataError, EstimationError
from estimand.families.family import Family
from estimand.methods.fit import fit_model
from estimand.methods.lmoments.formulas import solve_by_lmoments
from estimand.model.holes import with_values
from estimand.numerics.types import Array, Value
from estimand.progress import progress

# Fewer groups than this are fitted faster one by one.
FEWEST_STACKED = 4
# Fewer are fitted one by one faster than the rows can be sorted to match them.
_FEWEST_MATCHED = 64
# A mean's rounding error matters where the values are within this share of it, for each of them.
_TIGHT = 1e-11
# In standard errors: the step across which a row's score is taken.
_SCORE_STEP = 2e-3


class Stacks:
    """`rows` keep their order, and `codes` number their groups. A `sound` group has some rows, and none is bad."""

    def __init__(self, rows: Rows, grouping: Grouping, resolution: float | None, sampling: bool = False) -> None:
        self.rows, self.codes = rows.map(lambda column: column.astype(float, copy=False)), grouping.codes
        self.resolution, self.sizes, self._grouping = resolution, grouping.sizes, grouping
        self.n, self.n_missing = self.sizes.astype(float), np.zeros(len(grouping), int)
        self.sound, self._ends = np.ones(len(grouping), bool), np.array([rows.x.min(), rows.x.max()], float)
        if grouping.n_missing:
            self._keep(self.codes >= 0)
        if len(rows.columns()) > 1 or rows.window or not np.isfinite(self._ends).all():
            self._check(self.rows)
        self.sampling = sampling
        if sampling:
            self._rescale()

    def _rescale(self) -> None:
        """Each group's sampling weights add up to its own effective number of rows."""
        with np.errstate(all="ignore"):
            shares = self.rows.frequencies / self.n.take(self.codes)
            self.n = np.nan_to_num(1 / np.bincount(self.codes, shares * shares, len(self.n)), posinf=0.0)
        self.rows = replace(self.rows, weights=shares * self.n.take(self.codes))

    def _keep(self, chosen: Array) -> None:
        if not chosen.all():
            self.rows, self.codes = self.rows.take(chosen), self.codes[chosen]
            self.sizes = np.bincount(self.codes, minlength=len(self.sizes))
            self._ends = np.array([self.rows.x.min(initial=np.inf), self.rows.x.max(initial=-np.inf)])

    def _check(self, rows: Rows) -> None:
        missing, weights = missing_rows(rows), rows.frequencies
        bad = (weights < 0) | np.isinf(weights) | (np.isinf(rows.x) & (rows.x == rows.high))
        if rows.window:
            bad |= (rows.high < rows.window[0]) | (rows.x > rows.window[1]) | (rows.window[0] >= rows.window[1])
        self.sound, self.n_missing = self.every(~bad), np.bincount(self.codes[missing], minlength=len(self.sizes))
        self._keep(~missing & (weights > 0))
        self.n, self.sound = self.totals(1.0), self.sound & (self.sizes > 0)

    @property
    def stackable(self) -> Array:
        return self.sound & (self.sizes <= SMALL_BLOCK)

    def totals(self, values: Value) -> Array:
        """Each group's weighted sum."""
        if self.rows.weights is None and not np.ndim(values):
            return self.sizes * float(values)
        weighted = values if self.rows.weights is None else values * self.rows.weights
        return np.bincount(self.codes, weighted, len(self.sizes))

    def every(self, holds: Array) -> Array:
        """Whether something holds of every row of each group."""
        return np.bincount(self.codes[~holds], minlength=len(self.sizes)) == 0

    def ends(self) -> Array:
        """Each group's least and greatest `x`."""
        ends = np.full((2, len(self.sizes)), [[np.inf], [-np.inf]])
        np.minimum.at(ends[0], self.codes, self.rows.x)
        np.maximum.at(ends[1], self.codes, self.rows.x)
        return ends

    def summary(self, statistic: Mean) -> Centred:
        """Each group's statistic, without sorting the rows."""
        x = self.rows.x if statistic.transform is None else statistic.transform(self.rows.x)
        centre, divergence = self.totals(x) / self.n, statistic.divergence
        if divergence is None:
            return Centred(self.n, centre, np.zeros(len(centre)))
        spread = self.totals(divergence(x, centre.take(self.codes))) / self.n
        if np.any((spread < divergence(centre * (1 + _TIGHT * self.sizes), centre)) & (self.sizes > 1)):
            centre += self.totals(x - centre.take(self.codes)) / self.n
            spread = self.totals(divergence(x, centre.take(self.codes))) / self.n
        return Centred(self.n, centre, spread)

    def supports(self, model: Family) -> Array:
        """The sound groups whose rows would all pass the check on support."""
        rows = self.rows
        ends_tell = rows.upper is None and not rows.held and not model.support.whole
        if ends_tell and supported(model, Rows(self._ends), self.resolution).all():
            return self.sound
        return self.sound & self.every(supported(model, rows, self.resolution))

    def ordinary(self, model: Family) -> Sample:
        """The rows of all the groups that have no bad row, as one sample."""
        if not (good := self.supports(model)).any():
            raise DataError(f"every group has a row that {type(model).__name__} cannot use")
        return Sample(self.rows.take(good[self.codes]), self.resolution)

    @cached_property
    def _sorted(self) -> tuple[Rows, Array]:
        """The rows, group after group, and where each group starts."""
        order = self._grouping.order if self.codes is self._grouping.codes else in_group_order(self.codes)
        return self.rows.take(order), np.cumsum(self.sizes) - self.sizes

    @cached_property
    def _counted(self) -> "Stacks | None":
        """The same groups as tables of frequencies, if the values are whole numbers and that is much shorter."""
        rows, (low, high) = self.rows, self._ends
        if rows.upper is not None or rows.held or rows.has_row_windows or not -(2.0**52) < low <= high < 2.0**52:
            return None
        if len(self.sizes) * (width := int(high - low) + 1) > len(rows) / 2:
            return None
        if not np.array_equal(places := rows.x.astype(np.int64), rows.x):
            return None
        places += self.codes * width
        counts = np.bincount(np.subtract(places, int(low), out=places), rows.weights).astype(float)
        table, used = object.__new__(Stacks), np.flatnonzero(counts)
        vars(table).update(vars(self), _counted=None, codes=used // width)
        table.rows = Rows(low + used % width, weights=counts[used], window=rows.window)
        table.sizes = np.bincount(table.codes, minlength=len(self.sizes))
        table._sorted = table.rows, np.cumsum(table.sizes) - table.sizes
        return table

    def shortest(self, model: Family) -> "Stacks":
        """These groups in as few rows as the model allows."""
        return (self._counted or self) if model.support.whole else self

    def sample(self, index: int) -> Sample:
        rows, starts = self._sorted
        sample = Sample(rows.take(slice(starts[index], starts[index] + self.sizes[index])), self.resolution)
        return sample.weighted(True) if self.sampling else sample

    @np.errstate(all="ignore")
    def with_sandwich(self, solved: Solutions) -> Solutions:
        """With the errors that sampling weights call for, in the groups where small steps can find the scores."""
        model, size = solved.model, len(solved.params)
        if not (self.sampling and size) or model.priors:
            return solved
        if any(parameter.irregular for parameter in model.declared.values()):
            return solved.take(np.zeros(len(solved.which), bool))
        places = np.full(len(self.sizes), -1)
        places[solved.which] = np.arange(len(solved.which))
        rows, codes = self.rows.take(used := places[self.codes] >= 0), places[self.codes[used]]
        lattice = COUNTS if model.support.whole else Sample(self.rows.take(slice(1)), self.resolution).lattice
        estimates, errors = np.transpose(list(solved.params.values())), np.sqrt(np.diagonal(solved.cov, 0, 1, 2))

        def logs(points: Array) -> Array:
            held = rows.held | dict(zip(solved.params, points.T.take(codes, axis=1), strict=True))
            return row_log_likelihoods(model.filled(held), replace(rows, held=held), lattice)

        # Each parameter's step is short beside its error with the others held, which correlation makes small.
        scaled = solved.cov / errors[:, None] / errors[..., None]
        steps = _SCORE_STEP * errors / np.sqrt(np.diagonal(np.linalg.pinv(np.nan_to_num(scaled)), 0, 1, 2))
        scores = [
            (logs(estimates + steps * axis) - logs(estimates - steps * axis)) * rows.weights for axis in np.eye(size)
        ]
        meat = np.array([[np.bincount(codes, a * b, len(steps)) for a in scores] for b in scores]).T
        meat /= 4 * steps[:, None] * steps[..., None]
        counts = self.sizes[solved.which, None, None]
        cov = solved.cov @ meat @ solved.cov * counts / np.maximum(counts - 1, 1)
        return solved._replace(cov=cov).take(np.isfinite(cov).all(axis=(1, 2)))

    def stack(self, which: Array) -> Rows:
        rows, starts = self._sorted
        return stack(rows, starts[which], self.sizes[which])

    def twins(self, model: Family, chosen: Array) -> Array:
        """For each group, one that has the same result. That is itself, unless other chosen ones have its very rows.

        Groups that cannot be solved together are often alike, as when they have only zeros.
        """
        found = np.arange(len(self.sizes))
        if np.count_nonzero(chosen) < _FEWEST_MATCHED:
            return found
        for which in by_size(np.flatnonzero(chosen & self.stackable & self.supports(model)), self.sizes):
            rows = np.column_stack([*self.stack(which).columns(), self.n_missing[which]])
            _, first, kinds = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True, return_inverse=True)
            found[which] = which[first[kinds]]
        return found

    def _solve_unsorted(self, model: Family, chosen: Array) -> list[Solutions]:
        """Where sufficient statistics are all that the fit needs, and they show whether a group is constant."""
        rows = self.rows
        statistics: Any = model.sufficient_statistics()
        if not (are_enough(model, statistics) and rows.upper is None and not (rows.held or rows.window)):
            return []
        needs_spread = len(model.holes) > 1 and not model.priors
        if needs_spread and not any(statistic.divergence for statistic in statistics):
            return []
        summaries, chosen = [self.summary(statistic) for statistic in statistics], chosen & self.supports(model)
        for statistic, (_, centre, spread) in zip(statistics, summaries, strict=True):
            if statistic.divergence and needs_spread:
                chosen &= spread > statistic.divergence(centre * (1 + 1e-14), centre)
        return solve_summaries(model, summaries, np.flatnonzero(chosen))

    @np.errstate(all="ignore")
    def solve(self, model: Family, chosen: Array, resolution: float | None) -> list[Solutions]:
        """The fits of as many of the chosen groups as can be had together."""
        if (shortest := self.shortest(model)) is not self:
            return shortest.solve(model, chosen, resolution)
        if resolution is None and chosen.any() and (found := self._solve_unsorted(model, chosen)):
            return found
        return self._solve_stacks(chosen, partial(solve_stack, model, resolution=resolution))

    @np.errstate(all="ignore")
    def solve_by_lmoments(self, model: Family, chosen: Array) -> list[Solutions]:
        """The same for L-moments."""
        if self.resolution is not None:
            return []
        return self._solve_stacks(chosen, partial(solve_by_lmoments, model, sampling=self.sampling))

    def _solve_stacks(self, chosen: Array, solver: Callable[[Rows], list[Solutions]]) -> list[Solutions]:
        if np.count_nonzero(chosen := chosen & self.stackable) < FEWEST_STACKED:
            return []
        stacks = list(by_size(np.flatnonzero(chosen), self.sizes))

        def solve(which: Array) -> list[Solutions]:
            solved = solver(self.stack(which))
            advance(1)
            return [part.among(which) for part in solved]

        _ = self._sorted  # once, before the threads start
        with progress(len(stacks), "fitting groups") as advance:
            return fold_tasks(stacks, solve, list.__iadd__)

    def solve_all(self, model: Family, chosen: Array, resolution: float | None) -> list[Solutions]:
        """The fits of all the chosen groups that have one."""
        found = self.solve(model, chosen, resolution)
        left = chosen & self.sound
        for solved in found:
            left[solved.which] = False
        for index in np.flatnonzero(left).tolist():
            with suppress(DataError, EstimationError):
                sample = self.sample(index).rounded(resolution)
                found.append(Solutions.of(index, fit_model(with_values(model, sample.source.held), sample)))
        return found


def are_enough(model: Family, statistics: Any) -> bool:
    """Whether the whole likelihood follows from these statistics, and each of them is a mean."""
    return bool(statistics) and all(type(s) is Mean for s in statistics) and model.states_mean_logpdf()
