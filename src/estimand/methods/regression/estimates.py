"""What regressions and curves share: named estimates with intervals, tests and a table."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import special

from estimand.data.rows import Rows
from estimand.numerics.types import Array, Seed
from estimand.results.fit import Fit
from estimand.results.result import Estimate, Measured, Table, Test, check_level

if TYPE_CHECKING:
    import pandas as pd

_LEAST_PVALUE = 1e-300

# A decorator. Tails overflow and branches not taken divide by zero, neither of which is news to the caller.
quiet = np.errstate(all="ignore")


def critical(level: float, df: float) -> float:
    return float(special.ndtri(0.5 + level / 2) if df == np.inf else special.stdtrit(df, 0.5 + level / 2))


def f_test(statistic: float, df: int, n: float, spare: float) -> Test:
    """For least squares the ratio is a function of F, whose distribution is exact for a linear model."""
    ratio = np.expm1(statistic / n) * spare / df
    method = f"F = {ratio:.4g} on {df} and {spare:g} degrees of freedom"
    return Test("Likelihood ratio", statistic, float(special.fdtrc(df, spare, ratio)), method, df)


class Likelihood(NamedTuple):
    """A log-likelihood in working coordinates, with its peak at `point`. `named` gives the estimates at any point."""

    objective: Any
    point: Array
    cov: Array
    named: Callable[[Array], Any]
    # Under sampling weights, the covariance that the rows' scores give, where `cov` is the curvature's.
    sandwich: Array | None = None


class Estimates(Fit):
    """Named estimates with a covariance, and their intervals and tests on `df` degrees of freedom."""

    _names: Sequence[str]
    _values: Array
    cov: Array
    df: float
    prior: Any = None
    # Whether the profile intervals are the Wald ones.
    _is_quadratic = False

    def _approximation(self) -> Likelihood:
        """Without its objective, so that it needs no rows."""
        raise NotImplementedError

    def _likelihood(self) -> Likelihood:
        raise NotImplementedError

    def _resampled(self, rng: np.random.Generator) -> "Estimates":
        raise NotImplementedError

    def _simulated(self, rng: np.random.Generator, most: int | None = None) -> "Estimates":
        """The fit of responses drawn from this one, for all the observations or a random `most` of them."""
        raise NotImplementedError

    def _normal_scores(self) -> Rows:
        """One, or a range of them, for each observation, with any sampling weight."""
        raise NotImplementedError

    def _check_method(self, method: str) -> None:
        """Refuse a kind of interval that does not suit this fit."""
        raise NotImplementedError

    def _other_estimates(self) -> dict[str, float]:
        """Any that the model has beside `_names`, even if this fit reached them another way."""
        return {}

    def _named(self) -> dict[str, float]:
        found = self._approximation()
        return found.named(found.point)

    @property
    def _is_exact(self) -> bool:
        """Whether only rounding is left of the errors, so that the likelihood has no shape to follow."""
        return bool(np.all(self.cov.diagonal() <= np.square(1e-13 * self._values)) or self.loglik == np.inf)

    def _checked_questions(self, level: float, method: str, replicates: int | None, seed: Seed) -> Any:
        from estimand.methods.regression.uncertainty import Questions
        from estimand.results.intervals import check_interval_options

        check_interval_options(level, method, replicates, seed)
        self._check_method(method)
        return Questions(self, level, method)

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

    def _usual_ends(self, level: float) -> tuple[Array, Array]:
        half = critical(level, self.df) * np.sqrt(self.cov.diagonal())
        return self._values - half, self._values + half

    @quiet
    def confint(
        self, level: float = 0.95, method: str = "wald", *, replicates: int | None = None, seed: Seed = None
    ) -> dict[str, tuple[float, float]]:
        """Each estimate's (low, high).

        Args:
            level: The chance that an interval covers the true value.
            method: "wald"; "profile", which is better in small samples; "bootstrap", which refits responses
                simulated from the fit; or "resample", which refits rows drawn again, and so does not trust the model.
            replicates: For the last two methods, the number of data sets to refit. By default 2,000.
            seed: For the last two methods. Without one they repeat.
        """
        if method == "wald" and replicates is None and seed is None:
            check_level(level)
            return self._by_name(*self._usual_ends(level))
        questions = self._checked_questions(level, method, replicates, seed)
        if method == "profile":
            return self.confint(level) if self._is_quadratic or self._is_exact else questions.profile_ends()
        return questions.confint(questions.level, method, replicates=replicates, seed=seed)

    @quiet
    def estimate(
        self,
        function: Callable[[dict[str, float]], Any],
        level: float = 0.95,
        method: str = "wald",
        *,
        scale: str | None = None,
        replicates: int | None = None,
        seed: Seed = None,
    ) -> Estimate:
        """A function of the estimates, with an interval: `fit.estimate(lambda b: -b["Intercept"] / b["dose"])`.

        Args:
            function: From a dict of the estimates to a number or an array. Outside the exponential families,
                a regression's dict has the family's other estimated parameters too.
            level: The chance that the interval covers the true value.
            method: As for `confint`.
            scale: Where Wald's interval is symmetric: "identity", "log" or "logit". By default the log for a
                quantity that is always positive, and the logit for a probability.
            replicates: As for `confint`.
            seed: As for `confint`.
        """
        questions = self._checked_questions(level, method, replicates, seed)
        found = questions.estimate(function, questions.level, method, scale=scale, replicates=replicates, seed=seed)
        return dataclasses.replace(found, level=level)

    @quiet
    def gof(self, statistic: str = "ad", *, replicates: int = 999, seed: Seed = 0) -> Test:
        """Test whether the responses follow their fitted distributions. A small p-value says that they do not.

        Args:
            statistic: "ad" (Anderson-Darling), "ks" (Kolmogorov-Smirnov) or "cvm" (Cramer-von Mises), of the
                quantile residuals.
            replicates: The number of data sets to simulate from the fit, and refit, for the p-value.
            seed: For the simulation.
        """
        from estimand.methods.regression.uncertainty import goodness_of_fit

        self._check_method("bootstrap")
        return goodness_of_fit(self, statistic, replicates, seed)

    def _value_of(self, name: str) -> float:
        return self._estimates[name]

    @cached_property
    def _estimates(self) -> dict[str, float]:
        return dict(zip(self._names, self._values.tolist(), strict=True))

    def to_frame(self, level: float = 0.95, method: str | None = None, **options: Any) -> "pd.DataFrame":
        """A pandas frame of each `estimate`, `stderr`, `low`, `high` and `pvalue`. The arguments are `confint`'s."""
        return super().to_frame(level, method, **options).assign(pvalue=list(self.pvalues.values()))

    def _entries(self) -> list[tuple[str, float, float]]:
        """Each estimate's name, value and standard error."""
        return list(zip(self._names, self._values.tolist(), self.stderr.values(), strict=True))

    def _table(self, label: str, tests: bool) -> Table:
        rows, intervals = [], self.confint()
        for name, value, error in self._entries():
            numbers = [Measured(number, error) for number in (value, error, *intervals[name])]
            pvalue = f"<{_LEAST_PVALUE:g}" if self.pvalues[name] < _LEAST_PVALUE else float(f"{self.pvalues[name]:.3g}")
            test = [Measured(value / error, 1.0), pvalue] if error else [None, None]
            rows.append([name, *numbers, *test * tests])
        headings = ["z" if self.df == np.inf else "t", "p"] * tests
        return Table([label, "estimate", "stderr", "95% low", "95% high", *headings], rows)


def check_interval(interval: str | None, level: float | None, precision_weights: Any) -> float:
    if interval not in (None, "confidence", "prediction"):
        raise ValueError(f'interval must be "confidence" or "prediction", not {interval!r}')
    if interval is None and level is not None:
        raise TypeError('level= needs interval="confidence" or interval="prediction"')
    if precision_weights is not None and interval != "prediction":
        raise TypeError('precision_weights= describes new observations, so it needs interval="prediction"')
    level = 0.95 if level is None else level
    check_level(level)
    return level
