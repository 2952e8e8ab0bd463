"""What regressions and curves share: named estimates with Wald intervals, tests and a table."""

import functools
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ParamSpec, TypeVar

import numpy as np
from scipy import special

from estimand.inference.result import Measured, Scored, Table, Test, check_level
from estimand.numerics.types import Array

P = ParamSpec("P")
T = TypeVar("T")


def critical(level: float, df: float) -> float:
    return float(special.ndtri(0.5 + level / 2) if df == np.inf else special.stdtrit(df, 0.5 + level / 2))


def f_test(statistic: float, df: int, n: float, spare: float) -> Test:
    """For least squares the ratio is a function of F, whose distribution is exact for a linear model."""
    ratio = np.expm1(statistic / n) * spare / df
    method = f"F = {ratio:.4g} on {df} and {spare:g} degrees of freedom"
    return Test("Likelihood ratio", statistic, float(special.fdtrc(df, spare, ratio)), method, df)


def quiet(method: Callable[P, T]) -> Callable[P, T]:
    """Tails overflow and branches not taken divide by zero, neither of which is news to the caller."""

    @functools.wraps(method)
    def run(*args: P.args, **options: P.kwargs) -> T:
        with np.errstate(all="ignore"):
            return method(*args, **options)

    return run


class Estimates(Scored):
    """Named estimates with a covariance, and their Wald intervals and tests on `df` degrees of freedom."""

    _names: Sequence[str]
    _values: Array
    cov: Array
    df: float

    @cached_property
    def stderr(self) -> dict[str, float]:
        return dict(zip(self._names, np.sqrt(self.cov.diagonal()).tolist(), strict=True))

    @cached_property
    @quiet
    def pvalues(self) -> dict[str, float]:
        """Two-sided, against zero. An exact fit has none, since rounding alone would decide them."""
        errors = np.sqrt(self.cov.diagonal())
        scores = np.where(errors > 0, -np.abs(self._values) / errors, np.nan)
        tails = special.ndtr(scores) if self.df == np.inf else special.stdtr(self.df, scores)
        return dict(zip(self._names, (2 * tails).tolist(), strict=True))

    def _by_name(self, low: Array, high: Array) -> dict[str, tuple[float, float]]:
        return dict(zip(self._names, zip(low.tolist(), high.tolist(), strict=True), strict=True))

    def confint(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Each estimate's (low, high)."""
        check_level(level)
        half = critical(level, self.df) * np.sqrt(self.cov.diagonal())
        return self._by_name(self._values - half, self._values + half)

    def to_frame(self, level: float = 0.95) -> Any:
        """The table of estimates, as a pandas data frame."""
        import pandas as pd

        low, high = np.transpose(list(self.confint(level).values()))
        columns = {"estimate": self._values, "stderr": self.stderr.values(), "low": low, "high": high}
        return pd.DataFrame(columns | {"pvalue": self.pvalues.values()}, index=list(self._names))

    def _table(self, label: str, tests: bool) -> Table:
        rows, intervals = [], self.confint()
        for (name, error), value in zip(self.stderr.items(), self._values.tolist(), strict=True):
            numbers = [Measured(number, error) for number in (value, error, *intervals[name])]
            test = [Measured(value / error, 1.0), float(f"{self.pvalues[name]:.3g}")] if error else [None, None]
            rows.append([name, *numbers, *test * tests])
        headings = ["z" if self.df == np.inf else "t", "p"] * tests
        return Table([label, "estimate", "stderr", "95% low", "95% high", *headings], rows)


def check_interval(interval: str | None, level: float | None) -> float:
    if interval not in (None, "confidence", "prediction"):
        raise ValueError(f'interval must be "confidence" or "prediction", not {interval!r}')
    if interval is None and level is not None:
        raise TypeError('level= needs interval="confidence" or interval="prediction"')
    level = 0.95 if level is None else level
    check_level(level)
    return level
