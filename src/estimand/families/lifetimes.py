"""Families of lifetimes that are powers of a scaled time: Weibull, LogLogistic and Burr."""

from typing import Any

import numpy as np
from scipy import special

from estimand.data.order import Points
from estimand.families import papers
from estimand.families.base import Spelling, param, with_signature
from estimand.families.constraints import positive, positive_or_limit
from estimand.families.extremes import GUMBEL_SD, gumbel_start
from estimand.families.family import Family
from estimand.families.gamma import Exponential
from estimand.families.glm import Shortcut
from estimand.families.limit import Limit
from estimand.families.lmoment_ratios import gev_table
from estimand.families.pareto import Lomax, Pareto
from estimand.families.symmetric import LOGISTIC_SD, log_standard_logistic
from estimand.numerics.derivatives import primitive
from estimand.numerics.special import LOG_2, log_failure, log_gamma_ratio, log_softplus, sigmoid, softplus
from estimand.numerics.tails import tail_at_hazard
from estimand.numerics.types import Array, Value


@primitive(lambda y, x, scale: (1 / x, -1 / scale))
def _log_relative(x: Value, scale: Value) -> Value:
    return np.log(x / scale)


def _log_power(x: Value, power: Value, scale: Value) -> Value:
    return power * _log_relative(x, scale)


def _survival_columns(low: Array, high: Array | None) -> tuple[Array, Array] | None:
    """The logarithm of each time and whether it is a failure, if all the others are survivors."""
    failed = np.ones(len(low), bool) if high is None else low == high
    return (np.log(low), failed * 1.0) if np.all(failed | ((high == np.inf) & (low > 0))) else None


def _weibull_survival(member: "Weibull", log_scale: Value, log_time: Value, failed: Value) -> Value:
    """One formula serves failures and survivors, so the rows need not be split."""
    z = member.shape * (log_time - log_scale)
    return failed * (z - log_time + np.log(member.shape)) - np.exp(z)


@with_signature
class Weibull(Family):
    """Lifetimes whose hazard rises with age if `shape` is above 1, and falls if it is below.

    sf = exp(-(x / scale)^shape), so 63.2% have failed by the age `scale`.
    """

    shape: Value = param(positive)
    scale: Value = param(positive)
    main = "scale"
    locations = ("scale",)
    scales = ("shape",)
    support = positive
    special_cases = (Exponential,)
    shortcut = Shortcut(_survival_columns, _weibull_survival, others_may_vary=True)
    paper = papers.WEIBULL

    def _logpdf(self, x: Value) -> Value:
        log_hazard = _log_power(x, self.shape, self.scale)
        return log_hazard - np.exp(log_hazard) - np.log(x) + np.log(self.shape)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        log_hazard = _log_power(x, self.shape, self.scale)
        return log_failure(log_hazard), -np.exp(log_hazard)

    def _tail(self, x: Array, upper: bool) -> Value:
        return tail_at_hazard(np.exp(_log_power(x, self.shape, self.scale)), upper)

    def _quantile(self, q: Array) -> Array:
        return self.scale * (-np.log1p(-q)) ** (1 / self.shape)

    def _mean(self) -> Value:
        return self.scale * special.gamma(1 + 1 / self.shape)

    def _variance(self) -> Value:
        power = 1 / self.shape
        exact = special.gammaln(1 + 2 * power) - 2 * special.gammaln(1 + power)
        series = (GUMBEL_SD * power) ** 2 - 2 * special.zeta(3) * power**3 + 3.5 * special.zeta(4) * power**4
        return self._mean() ** 2 * np.expm1(np.where(power < 1e-4, series, exact))

    def _entropy(self) -> Value:
        return np.euler_gamma * (1 - 1 / self.shape) + np.log(self.scale / self.shape) + 1

    def _scipy(self, stats: Any) -> Any:
        return stats.weibull_min(self.shape, scale=self.scale)

    def _from_lmoments(self, l1: Value, l2: Value) -> tuple[Value, ...]:
        power = np.log1p(-l2 / l1) / -LOG_2
        return 1 / power, l1 * special.rgamma(1 + power)

    def lcv_at(self, lskewness: Value) -> Value:
        # Its mirror image is a GEV.
        return -np.expm1(LOG_2 * gev_table()(-lskewness)[0])

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        loc, scale = gumbel_start(points.logs, side=-1)
        return [(1 / scale, np.exp(loc))]


@with_signature
class LogLogistic(Family):
    """An amount whose logarithm is Logistic. `scale` is its median, and its tail falls as x^-shape."""

    shape: Value = param(positive)
    scale: Value = param(positive)
    main = "scale"
    locations = ("scale",)
    scales = ("shape",)
    support = positive
    paper = papers.LOGISTIC.on_logs()

    def _logpdf(self, x: Value) -> Value:
        return log_standard_logistic(_log_power(x, self.shape, self.scale)) - np.log(x) + np.log(self.shape)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        log_odds = _log_power(x, self.shape, self.scale)
        return -softplus(-log_odds), -softplus(log_odds)

    def _tail(self, x: Array, upper: bool) -> Value:
        return sigmoid(_log_power(x, -self.shape if upper else self.shape, self.scale))

    def _quantile(self, q: Array) -> Array:
        return self.scale * (q / (1 - q)) ** (1 / self.shape)

    def _mean(self) -> Value:
        return np.where(self.shape > 1, self.scale / np.sinc(1 / self.shape), np.inf)

    def _variance(self) -> Value:
        angle = np.pi / self.shape
        excess = np.where(
            angle < 1e-2, angle**2 / 3 + 2 * angle**4 / 15 + 17 * angle**6 / 315, np.tan(angle) / angle - 1
        )
        return np.where(self.shape > 2, self._mean() ** 2 * excess, np.inf)

    def _entropy(self) -> Value:
        return np.log(self.scale / self.shape) + 2

    def _scipy(self, stats: Any) -> Any:
        return stats.fisk(self.shape, scale=self.scale)

    def _from_lmoments(self, l1: Value, l2: Value) -> tuple[Value, ...]:
        return np.where(l2 < l1, l1 / l2, np.nan), l1 * np.sinc(l2 / l1)

    def lcv_at(self, lskewness: Value) -> Value:
        return lskewness

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        return [(LOGISTIC_SD / points.logs.sd, np.exp(points.logs.mean))]


@with_signature
class Burr(Family):
    """Burr's type XII, with sf = (1 + (x / scale)^c)^-k."""

    c: Value = param(positive)
    k: Value = param(positive)
    scale: Value = param(positive)
    main = "scale"
    locations = ("scale",)
    support = positive
    searched_as = Spelling(
        {"c": positive, "k": positive_or_limit, "weibull_scale": positive},
        lambda c, k, s: (c, k, s * np.exp(np.log(k) / c)),
        lambda c, k, scale: (c, k, scale * np.exp(-np.log(k) / c)),
    )
    special_cases = (LogLogistic, Lomax)
    multimodal = True
    limits = (
        Limit(
            lambda near: Weibull(),
            lambda near: 1 / near.k,
            "the tail is lighter than any power, so k runs to infinity",
            {"c": "shape"},
        ),
        Limit(
            lambda near: Pareto(),
            lambda near: near.k**2,
            "the data starts at a sharp edge, so c runs to infinity",
            {"scale": "scale"},
        ),
    )
    paper = papers.LOGISTIC.on_logs()

    def _logpdf(self, x: Value) -> Value:
        t = _log_power(x, self.c, self.scale)
        return -softplus(-t) - self.k * softplus(t) - np.log(x) + (np.log(self.c) + np.log(self.k))

    def _tails(self, x: Value) -> tuple[Value, Value]:
        t = _log_power(x, self.c, self.scale)
        return log_failure(np.log(self.k) + log_softplus(t)), -self.k * softplus(t)

    def _tail(self, x: Array, upper: bool) -> Value:
        return tail_at_hazard(self.k * softplus(_log_power(x, self.c, self.scale)), upper)

    def _quantile(self, q: Array) -> Array:
        exponent = np.log1p(-q) / -self.k
        return self.scale * np.exp((exponent + np.log(-np.expm1(-exponent))) / self.c)

    def _moment(self, order: int) -> Value:
        power = order / self.c
        finite = self.scale**order * np.exp(special.gammaln(1 + power) - log_gamma_ratio(self.k - power, power))
        return np.where(self.k > power, finite, np.inf)

    def _mean(self) -> Value:
        return self._moment(1)

    def _variance(self) -> Value:
        return np.where(self.k * self.c > 2, self._moment(2) - self._moment(1) ** 2, np.inf)

    def _scipy(self, stats: Any) -> Any:
        return stats.burr12(self.c, self.k, scale=self.scale)

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        logs, starts = points.logs, []
        for k in (2.0, 0.3):
            c = np.sqrt(special.zeta(2, k) + GUMBEL_SD**2) / logs.sd
            starts.append((c, k, np.exp(logs.mean + (special.psi(k) + np.euler_gamma) / c)))
        edge = logs.quantile(0.02)
        return [*starts, (30 / (logs.mean - edge), 1 / 30, np.exp(edge))]
