"""One sample's estimate by L-moments: by the family's formula if it has one, and otherwise by a search."""

from functools import cached_property

import numpy as np

from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.engine.checks import check_spread, check_support
from estimand.engine.likelihood import Problem
from estimand.engine.starts import informed_starts, trial_starts
from estimand.errors import DataError, NoEstimateError
from estimand.families.family import Family
from estimand.methods.lmoments.formulas import by_formula, formula_slopes, has_formula, sorted_rows
from estimand.methods.lmoments.search import LMomentSearch
from estimand.numerics.lmoments import MOST_ORDERS, lmoment_variance, sample_lmoments
from estimand.numerics.types import Array


def _check(problem: Problem) -> None:
    model = problem.model
    if model.support.whole or model.circular:
        raise DataError(f'L-moments are for measurements on a line; fit {type(model).__name__} by "moments" or "mle"')
    if model.has_mass_at_zero or model.has_mass_at_infinity:
        raise DataError(
            f'L-moments are for continuous families, and {type(model).__name__} has a point mass. Use method="mle", '
            "or fit the continuous part to its own values"
        )
    if not problem.is_complete:
        raise DataError(
            'L-moments need exact values: not censored, truncated, rounded or held row by row. Use method="mle"'
        )
    check_support(problem)
    check_spread(problem)


class LMomentMatch:
    """`dist` is the member of a problem's model that has its sample's lowest L-moments."""

    def __init__(self, problem: Problem) -> None:
        _check(problem)
        self.problem, model, sample = problem, problem.model, problem.sample
        # They are a copy, so the fit does not depend on the caller's array.
        self.x, self.counts = sorted_rows(sample.rows or sample.fetched("the method of L-moments").gathered())
        self._base, self._to_base = base, _ = model.for_lmoments()
        self._x = self.x if self._to_base is None else self._to_base(self.x)
        if (n := problem.n) < (count := len(base.holes)):
            raise NoEstimateError(f"{count} L-moments take at least {count} observations, and there are {n:.3g}")
        self._has_formula = has_formula(base)
        self.dist = self._by_formula() if self._has_formula else self._member(self._search.point)

    def _by_formula(self) -> Family:
        base, model = self._base, self.problem.model
        try:
            values = base.from_lmoments(*sample_lmoments(self._x, self.counts, len(base.holes)).tolist())
        except ZeroDivisionError:  # the values differ only in their last digit
            raise self._refusal() from None
        found = model.given.copy()
        for (name, allowed), value in zip(base.standard_spelling.constraints.items(), values, strict=False):
            if not allowed.low < value < allowed.high:
                raise self._refusal()
            found[name] = np.float64(value)
        if base.spelling is base.standard_spelling:
            return model.unchecked(found, model.spelling)
        return model.filled(base.unchecked(found).spelled(base.spelling))

    def _member(self, point: Array) -> Family:
        return self.problem.model.filled(self._search.values(point))

    @cached_property
    def lmoments(self) -> Array:
        """As many as the sample has."""
        return sample_lmoments(self._x, self.counts, min(MOST_ORDERS, int(self.problem.n)))

    def _refusal(self) -> NoEstimateError:
        title, lmoments = type(self.problem.model).__name__, self.lmoments
        ratios = zip(("L-skewness", "L-kurtosis"), lmoments[2:] / lmoments[1:2], strict=False)
        shown = " and ".join(f"{name} {ratio:.3g}" for name, ratio in ratios if np.isfinite(ratio))
        verb = "has" if self._has_formula else "was found that has"
        return NoEstimateError(f"no {title} {verb} the L-moments of this data{f', which has {shown}' * bool(shown)}")

    @cached_property
    def _search(self) -> LMomentSearch:
        base, lmoments = self._base, self.lmoments
        size = (lmoments[:2][-1] if self._x[0] < self._x[-1] else 0.0) or abs(lmoments[0]) or 1.0
        if self._has_formula:
            return LMomentSearch(base, base.filled(self.dist.given), size, len(lmoments))
        problem = self.problem if self._to_base is None else Problem(base, Sample(Rows(self._x, weights=self.counts)))
        for start in [*informed_starts(problem)] or trial_starts(problem):
            if (search := LMomentSearch(base, start, size, len(lmoments))).settle(lmoments):
                return search
        raise self._refusal()

    def cov(self, sampling: bool) -> Array:
        """The sandwich, from each value's influence on the L-moments."""
        counts = self.counts
        slopes = (
            formula_slopes(self._base, self.lmoments[:, None])[0] if self._has_formula else self._search.sensitivities()
        )
        return lmoment_variance(self._x, counts, counts**2 if sampling and counts is not None else counts, slopes)

    def refitted(self, rows: Rows) -> dict[str, Array]:
        """The estimates from each of a stack of data sets, and NaN where there are none."""
        x, counts = sorted_rows(rows)
        lmoments = sample_lmoments(x if self._to_base is None else self._to_base(x), counts, len(self.lmoments))
        if self._has_formula:
            return dict(zip(self._base.holes, by_formula(self._base, lmoments), strict=True))
        return self._search.values(self._search.matched(lmoments.T))

    def inverted(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Values of the holes whose percentiles are confidence limits, and NaN for the draws that failed."""
        if (search := self._search).orders is None:
            raise NoEstimateError("the estimates are at an end of their range, so no interval can be simulated")
        return search.values(search.inverted(self.lmoments, round(self.problem.n), count, rng))
