"""Symmetric families with heavier tails than the Normal's."""

from typing import Any, ClassVar

import numpy as np
from scipy import special

from estimand.data.order import Median, Points
from estimand.data.statistics import Centred, Statistic
from estimand.families import papers
from estimand.families.base import Spelling, param, with_signature
from estimand.families.constraints import positive, positive_or_limit, real
from estimand.families.family import Family
from estimand.families.limit import Limit
from estimand.families.normal import Normal
from estimand.numerics.derivatives import primitive
from estimand.numerics.expression import where
from estimand.numerics.special import (
    LOG_2,
    LOG_SQRT_2PI,
    digamma_gap,
    log1p_square,
    log_rising_excess,
    sigmoid,
    softplus,
)
from estimand.numerics.tails import both_tails, student_tails
from estimand.numerics.types import Array, Value

LOGISTIC_SD = np.pi / np.sqrt(3)
# With a heavy tail and a held shape or scale, each cluster of values can hold a local maximum.
_OTHER_CENTRES = (0.1, 0.3, 0.7, 0.9)


@primitive(lambda y, z: (np.tanh(-0.5 * z),))
def log_standard_logistic(z: Value) -> Value:
    falling = -np.abs(z)
    return falling - 2 * np.log1p(np.exp(falling))


@with_signature
class Cauchy(Family):
    """A bell curve with tails so heavy that it has no mean."""

    loc: Value = param(real)
    scale: Value = param(positive)
    has_power_tails = True
    main = "loc"
    locations = ("loc",)
    scales = ("scale",)
    paper = papers.CAUCHY

    def _logpdf(self, x: Value) -> Value:
        return -np.log(np.pi * self.scale) - log1p_square((x - self.loc) / self.scale)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        z = (x - self.loc) / self.scale
        return both_tails(np.log(np.arctan2(1.0, where(z > 0, z, -z)) / np.pi), z > 0)

    def _tail(self, x: Array, upper: bool) -> Value:
        return np.arctan2(self.scale, x - self.loc if upper else self.loc - x) / np.pi

    def _quantile(self, q: Array) -> Array:
        remote = np.sign(q - 0.5) / np.tan(np.pi * np.minimum(q, 1 - q))
        return self.loc + self.scale * np.where(np.abs(q - 0.5) < 0.25, np.tan(np.pi * (q - 0.5)), remote)

    def _mean(self) -> Value:
        return np.nan

    _variance = _mean

    def _entropy(self) -> Value:
        return np.log(4 * np.pi * self.scale)

    def _scipy(self, stats: Any) -> Any:
        return stats.cauchy(self.loc, self.scale)

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        median, sd = points.robust
        others = () if self.scale is None else points.quantile(_OTHER_CENTRES)
        return [(centre, 0.6 * sd) for centre in (median, *others)]


@with_signature
class StudentT(Family):
    """A bell curve whose tails fall as |x|^-df."""

    df: Value = param(positive)
    loc: Value = param(real)
    scale: Value = param(positive)
    has_power_tails = True
    main = "loc"
    locations = ("loc",)
    scales = ("scale",)
    dispersion_powers: ClassVar = {"scale": 0.5}
    searched_as = Spelling({"df": positive_or_limit, "loc": real, "scale": positive})
    special_cases = (Cauchy,)
    _costly = True
    limits = (
        Limit(
            lambda near: Normal(),
            lambda near: 0.5 / near.df,
            "the tails are no heavier than a Normal's, so df runs to infinity",
            {"loc": "mean", "scale": "sd"},
        ),
    )

    @classmethod
    def residual_start(cls, guesses: dict[str, Value], residuals: Array, resistant: bool) -> dict[str, Value]:
        # The likelihood is unbounded as df and scale shrink together, so the search comes from the other side.
        return guesses | ({"df": max(guesses["df"], 4.0)} if resistant else {"df": 100.0, "scale": residuals.std()})

    def _log_peak(self) -> Value:
        return log_rising_excess(self.df / 2, 0.5) - LOG_SQRT_2PI - np.log(self.scale)

    def _logpdf(self, x: Value) -> Value:
        return self._log_peak() - (self.df + 1) / 2 * log1p_square((x - self.loc) / (self.scale * np.sqrt(self.df)))

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return student_tails(self.df, (x - self.loc) / self.scale)

    def _quantile(self, q: Array) -> Array:
        t = special.stdtrit(self.df, q)
        return self._polished(q, self.loc + self.scale * t, (q > 1e-15) & (abs(t) < 1e100))

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self.loc + self.scale * rng.standard_t(self.df, size)

    def _mean(self) -> Value:
        return np.where(self.df > 1, self.loc, np.nan)

    def _variance(self) -> Value:
        return np.where(self.df > 2, self.scale**2 * self.df / (self.df - 2), np.where(self.df > 1, np.inf, np.nan))

    def _entropy(self) -> Value:
        half = self.df / 2
        return (half + 0.5) * (np.log1p(0.5 / half) + digamma_gap(half) - digamma_gap(half + 0.5)) - self._log_peak()

    def _scipy(self, stats: Any) -> Any:
        return stats.t(self.df, self.loc, self.scale)

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        median, sd = points.robust
        low, high = points.quantile((0.03, 0.97))
        # How far this range exceeds a Normal's is about proportional to 1 / df.
        df = 1 / np.clip(np.log((high - low) / (3.76 * sd)) / 1.1, 0.05, 3.0)
        others = [] if self.df is None else [(df, centre, sd / 10) for centre in points.quantile(_OTHER_CENTRES)]
        return [(df, median, sd / (1 + 0.42 / df)), (1.0, median, sd / 2), *others]


@with_signature
class Logistic(Family):
    """A bell curve with exponential tails, whose cdf is the logistic function."""

    loc: Value = param(real)
    scale: Value = param(positive)
    main = "loc"
    locations = ("loc",)
    scales = ("scale",)
    paper = papers.LOGISTIC

    def _logpdf(self, x: Value) -> Value:
        return log_standard_logistic((x - self.loc) / self.scale) - np.log(self.scale)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        z = (x - self.loc) / self.scale
        return -softplus(-z), -softplus(z)

    def _tail(self, x: Array, upper: bool) -> Value:
        return sigmoid((x - self.loc) / (-self.scale if upper else self.scale))

    def _quantile(self, q: Array) -> Array:
        return self.loc + self.scale * np.log(q / (1 - q))

    def _mean(self) -> Value:
        return self.loc

    def _variance(self) -> Value:
        return (LOGISTIC_SD * self.scale) ** 2

    def _entropy(self) -> Value:
        return np.log(self.scale) + 2

    def _scipy(self, stats: Any) -> Any:
        return stats.logistic(self.loc, self.scale)

    def _from_lmoments(self, l1: Value, l2: Value) -> tuple[Value, ...]:
        return l1, l2

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        return [(points.mean, points.average(np.abs(points.x - points.mean)) / (2 * LOG_2))]


@with_signature
class Laplace(Family):
    """Two exponential tails back to back. Its location's estimate is the median."""

    loc: Value = param(real, irregular="kink")
    scale: Value = param(positive)
    main = "loc"
    locations = ("loc",)
    scales = ("scale",)
    closed_form = True
    paper = papers.LAPLACE

    def _log_density_at_distance(self, distance: Value) -> Value:
        return -np.log(2 * self.scale) - distance / self.scale

    def _logpdf(self, x: Value) -> Value:
        return self._log_density_at_distance(abs(x - self.loc))

    def _tails(self, x: Value) -> tuple[Value, Value]:
        z = (x - self.loc) / self.scale
        return both_tails(where(z > 0, -z, z) - LOG_2, z > 0)

    def _tail(self, x: Array, upper: bool) -> Value:
        z = (x - self.loc) / (-self.scale if upper else self.scale)
        return np.abs((z > 0) - 0.5 * np.exp(-np.abs(z)))

    def _quantile(self, q: Array) -> Array:
        return self.loc + self.scale * np.sign(0.5 - q) * np.log(2 * np.minimum(q, 1 - q))

    def _mean(self) -> Value:
        return self.loc

    def _variance(self) -> Value:
        return 2 * self.scale**2

    def _entropy(self) -> Value:
        return np.log(2 * self.scale) + 1

    def _scipy(self, stats: Any) -> Any:
        return stats.laplace(self.loc, self.scale)

    def _statistics(self) -> tuple[Statistic, ...]:
        # Distances are sufficient only about the location that the fit will have.
        return (Median(self.loc if isinstance(self.loc, float) else None),)

    def _estimate(self, distances: Centred) -> tuple[Value, ...]:
        return distances.centre, distances.spread

    def _mean_logpdf(self, distances: Centred) -> Value:
        return self._log_density_at_distance(distances.spread)

    def irregular_stderr(self, n: Value) -> Value:
        return self.scale / np.sqrt(n)
