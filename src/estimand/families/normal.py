"""The Normal family and its close kin."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from estimand.data.statistics import EXTREMES, LOG_MOMENTS, MOMENTS, Centred, Range, Statistic
from estimand.families import papers
from estimand.families.base import Spelling, param, respelled, setting, with_signature
from estimand.families.constraints import interval, positive, real
from estimand.families.family import Family
from estimand.families.glm import GLMForm
from estimand.families.lmoment_ratios import lognormal_table
from estimand.numerics.expression import where
from estimand.numerics.special import LOG_2, LOG_SQRT_2PI
from estimand.numerics.tails import both_tails
from estimand.numerics.types import Array, Value


def log_standard_normal(z: Value) -> Value:
    return -0.5 * (z * z) - LOG_SQRT_2PI


@with_signature
class Normal(Family):
    """The bell curve. The variance is sd^2, and the precision is 1 / sd^2."""

    mean: Value = param(real)
    sd: Value = param(positive)
    _: KW_ONLY
    variance: Value = respelled()
    precision: Value = respelled()
    main = "mean"
    locations = ("mean",)
    scales = ("sd", "variance", "precision")
    dispersion_powers: ClassVar = {"sd": 0.5, "variance": 1.0, "precision": -1.0}
    glm = GLMForm(lambda y, mean, _: 0.5 * (y - mean) ** 2, lambda mean, _: 1.0, "identity", is_squares=True)
    spellings = (
        Spelling({"mean": real, "variance": positive}, lambda m, v: (m, np.sqrt(v)), lambda m, sd: (m, sd * sd)),
        Spelling({"mean": real, "precision": positive}, lambda m, p: (m, p**-0.5), lambda m, sd: (m, 1 / (sd * sd))),
    )
    closed_form = True

    def _logpdf(self, x: Value) -> Value:
        z = (x - self.mean) / self.sd
        return -0.5 * (z * z) - (np.log(self.sd) + LOG_SQRT_2PI)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        z = (x - self.mean) / self.sd
        return both_tails(special.log_ndtr(where(z > 0, -z, z)), z > 0)

    def _tail(self, x: Array, upper: bool) -> Value:
        return special.ndtr((x - self.mean) / (-self.sd if upper else self.sd))

    def _quantile(self, q: Array) -> Array:
        return self.mean + self.sd * special.ndtri(q)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self.mean + self.sd * rng.standard_normal(size)

    def _variance(self) -> Value:
        return self.sd**2

    def log_exponential_moment(self, power: float) -> Value:
        return power * (self.mean + power * self.sd**2 / 2)

    def _entropy(self) -> Value:
        return np.log(self.sd) + LOG_SQRT_2PI + 0.5

    def _scipy(self, stats: Any) -> Any:
        return stats.norm(self.mean, self.sd)

    def _from_lmoments(self, l1: Value, l2: Value) -> tuple[Value, ...]:
        return l1, np.pi**0.5 * l2

    def _statistics(self) -> tuple[Statistic, ...]:
        return (MOMENTS,)

    def _estimate(self, moments: Centred) -> tuple[Value, ...]:
        return moments.centre, np.sqrt(moments.spread)

    def _mean_logpdf(self, moments: Centred) -> Value:
        return self._logpdf(moments.centre) - 0.5 * moments.spread / (self.sd * self.sd)

    def unbiased_values(self, fitted: Self, n: float) -> dict[str, Value] | None:
        # It is the variance that is unbiased, and sd is its root, as in every textbook.
        df = n - ("mean" in self.holes)
        factors = {"sd": np.sqrt(n / df), "variance": n / df, "precision": (df - 2) / n}
        return {name: getattr(fitted, name) * factors[name] for name in self.holes if name in factors}

    def exact_ends(self, fitted: Self, n: float, tails: Array) -> dict[str, Array]:
        df, has_sd = n - ("mean" in self.holes), self.holes != ("mean",)
        steps = special.stdtrit(df, tails) / np.sqrt(df) if has_sd else special.ndtri(tails) / np.sqrt(n)
        ends = {"mean": fitted.mean + steps * fitted.sd, "sd": fitted.sd * np.sqrt(n / special.chdtri(df, tails))}
        return {name: ends[name] for name, is_free in (("mean", "mean" in self.holes), ("sd", has_sd)) if is_free}


class Exponentiated(Family):
    """A positive amount whose logarithm has the distribution `_log`."""

    support = positive

    @property
    def _log(self) -> Family:
        raise NotImplementedError

    def _logpdf(self, x: Value) -> Value:
        log_x = np.log(x)
        return self._log._logpdf(log_x) - log_x

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return self._log._tails(np.log(x))

    def _tail(self, x: Array, upper: bool) -> Value:
        return self._log._tail(np.log(x), upper)

    def _quantile(self, q: Array) -> Array:
        return np.exp(self._log._quantile(q))

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return np.exp(self._log._sample(rng, size))


@with_signature
class LogNormal(Exponentiated):
    """A positive amount whose natural logarithm is Normal, with mean `meanlog` and standard deviation `sdlog`."""

    meanlog: Value = param(real)
    sdlog: Value = param(positive)
    main = "meanlog"
    locations = ("meanlog",)
    scales = ("sdlog",)
    dispersion_powers: ClassVar = {"sdlog": 0.5}
    log_family = Normal
    closed_form = True

    @property
    def _log(self) -> Normal:
        return Normal.unchecked({"mean": self.meanlog, "sd": self.sdlog})

    def _mean(self) -> Value:
        return np.exp(self.meanlog + self.sdlog**2 / 2)

    def _variance(self) -> Value:
        return np.expm1(self.sdlog**2) * self._mean() ** 2

    def _entropy(self) -> Value:
        return self._log._entropy() + self.meanlog

    def _scipy(self, stats: Any) -> Any:
        return stats.lognorm(self.sdlog, scale=np.exp(self.meanlog))

    def _from_lmoments(self, l1: Value, l2: Value) -> tuple[Value, ...]:
        sdlog = 2 * special.erfinv(l2 / l1)
        return np.log(l1) - sdlog * sdlog / 2, sdlog

    def lcv_at(self, lskewness: Value) -> Value:
        return lognormal_table()(lskewness)[0]

    def _statistics(self) -> tuple[Statistic, ...]:
        return (LOG_MOMENTS,)

    def _estimate(self, logs: Centred) -> tuple[Value, ...]:
        return logs.centre, np.sqrt(logs.spread)

    def _mean_logpdf(self, logs: Centred) -> Value:
        return self._log._mean_logpdf(logs) - logs.centre

    def unbiased_values(self, fitted: Self, n: float) -> dict[str, Value] | None:
        return {"sdlog": fitted.sdlog * np.sqrt(n / (n - 1))} if len(self.holes) == 2 else {}

    def exact_ends(self, fitted: Self, n: float, tails: Array) -> dict[str, Array]:
        if self.spelling is not self.standard_spelling:
            return {}
        logs = Normal(self.given["meanlog"], self.given["sdlog"])
        return {f"{name}log": ends for name, ends in logs.exact_ends(fitted._log, n, tails).items()}


@with_signature
class HalfNormal(Family):
    """One half of a Normal: above `loc` if `side` is 1, below it if -1. It is SkewNormal's limit."""

    loc: Value = param(real, irregular="edge")
    scale: Value = param(positive)
    side: Value = setting(interval(-1, 1, whole=True), 1)
    main = "scale"
    locations = ("loc",)
    scales = ("scale",)
    closed_form = True
    paper = papers.HALF_NORMAL

    def _check(self) -> None:
        if np.any(self.side == 0):
            raise ValueError("HalfNormal's side must be 1 or -1")

    def _bounds(self) -> tuple[Value, Value]:
        return where(self.side > 0, self.loc, -np.inf), where(self.side > 0, np.inf, self.loc)

    def _logpdf(self, x: Value) -> Value:
        return log_standard_normal((x - self.loc) / self.scale) + (LOG_2 - np.log(self.scale))

    def _tails(self, x: Value) -> tuple[Value, Value]:
        z = self.side * (x - self.loc) / self.scale
        near = z < 0.67
        tail = where(near, np.log(special.erf(z * 0.5**0.5)), LOG_2 + special.log_ndtr(-z))
        return both_tails(tail, near != (self.side > 0))

    def _tail(self, x: Array, upper: bool) -> Value:
        z = (x - self.loc) * (self.side * 0.5**0.5 / self.scale)
        if np.ndim(self.side):
            return super()._tail(x, upper)
        return special.erfc(z) if upper == (self.side > 0) else special.erf(z)

    def _quantile(self, q: Array) -> Array:
        below = 0.0 if np.all(self.side > 0) else -special.erfcinv(q)
        return self.loc + self.scale * 2**0.5 * np.where(self.side > 0, special.erfinv(q), below)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self.loc + self.side * self.scale * np.abs(rng.standard_normal(size))

    def _mean(self) -> Value:
        return self.loc + self.side * self.scale * np.sqrt(2 / np.pi)

    def _variance(self) -> Value:
        return self.scale**2 * (1 - 2 / np.pi)

    def _entropy(self) -> Value:
        return np.log(self.scale) + LOG_SQRT_2PI + 0.5 - LOG_2

    def _statistics(self) -> tuple[Statistic, ...]:
        return MOMENTS, EXTREMES

    def _estimate(self, moments: Centred, extremes: Range) -> tuple[Value, ...]:
        edge = where(self.side > 0, extremes.low, extremes.high)
        return edge, np.sqrt(moments.spread + (moments.centre - edge) ** 2)

    def _mean_logpdf(self, moments: Centred, extremes: Range) -> Value:
        low, high = self._bounds()
        inside = self._logpdf(moments.centre) - 0.5 * moments.spread / (self.scale * self.scale)
        return where((extremes.low >= low) & (extremes.high <= high), inside, -np.inf)

    def irregular_stderr(self, n: Value) -> Value:
        return self.scale * np.sqrt(np.pi / 2) / n
