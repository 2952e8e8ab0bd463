"""Gammas that pass through the Normal to their mirror images: GeneralizedGamma and PearsonIII.

Both are made of W = log(G) / bend, where G is Gamma with mean 1 and sd |bend|. At a bend of 0, W is standard Normal.
"""

from typing import Any

import numpy as np
from scipy import special

from estimand.data.order import Points
from estimand.families import papers
from estimand.families.base import Spelling, param, with_signature
from estimand.families.constraints import positive, real
from estimand.families.extremes import USE_LMOMENTS, WELL_INSIDE, expanded, reduced
from estimand.families.family import Family
from estimand.families.gamma import Gamma
from estimand.families.lifetimes import Weibull
from estimand.families.limit import Limit
from estimand.families.lmoment_ratios import pearson_table
from estimand.families.normal import LogNormal, Normal
from estimand.families.pareto import Pareto
from estimand.families.three_point import PowerFunction
from estimand.numerics.expression import where
from estimand.numerics.special import (
    LOG_SQRT_2PI,
    digamma_gap,
    expm1_remainder,
    log1p_remainder,
    stirling_error_at_reciprocal,
)
from estimand.numerics.tails import SLIGHT_BEND, log_gamma_tails
from estimand.numerics.types import Array, Value

# Within this bend, W differs from a Normal by less than the rounding of G would make it.
_NO_BEND = 1e-8
# A search that has come so far is on its way to a limit.
_SHARP_BEND = 100.0


def _shape(bend: Value) -> Value:
    return 1 / np.maximum(bend * bend, _NO_BEND**4)


def _log_peak(bend: Value) -> Value:
    return -LOG_SQRT_2PI - stirling_error_at_reciprocal(bend * bend)


def _mean_fall(bend: Value) -> Value:
    """How far W's log density is below its peak, on average. W's mean is -bend times this."""
    return _shape(bend) * digamma_gap(_shape(bend))


def _standard_quantile(bend: Value, q: Array) -> Array:
    """Only a first guess where the bend is slight."""
    bend, q = np.broadcast_arrays(bend, q)
    a, z, x, rises = _shape(bend), special.ndtri(q), np.empty(q.shape), bend > 0
    x[rises], x[~rises] = special.gammaincinv(a[rises], q[rises]), special.gammainccinv(a[~rises], q[~rises])
    # Where x underflows, the lower tail is a plain power of it.
    log_tiny = (np.where(rises, np.log(q), np.log1p(-q)) + special.gammaln(1 + a)) / a
    exact = np.where(x > 1e-100, np.log(x / a), log_tiny - np.log(a)) / bend
    return np.where(np.abs(bend) < SLIGHT_BEND, z - bend * (z * z + 2) / 6, exact)


def _standard_sample(bend: Value, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
    a = _shape(bend)
    # A Gamma of small shape underflows, so it is drawn as one of shape a + 1 times a power of a uniform.
    w = (np.log(rng.standard_gamma(a + 1, size) / a) - rng.standard_exponential(size) / a) / bend
    is_normal = np.abs(bend) < _NO_BEND
    return np.where(is_normal, rng.standard_normal(size), w) if np.any(is_normal) else w


def _rough_moments(bend: Value) -> tuple[Value, Value]:
    """W's mean and sd, closely enough to free a search of their correlation with the bend."""
    square = bend * bend
    return -bend * (3 + square) / (6 + square), np.sqrt(1 + square)


def _from_centred(centre: Value, spread: Value, bend: Value) -> tuple[Value, ...]:
    mean, sd = _rough_moments(bend)
    return centre - spread * mean / sd, spread / sd, bend


def _to_centred(mu: Value, sigma: Value, bend: Value) -> tuple[Value, ...]:
    mean, sd = _rough_moments(bend)
    return mu + sigma * mean, sigma * sd, bend


@with_signature
class GeneralizedGamma(Family):
    """Lifetimes in Prentice's form: LogNormal if Q is 0, Weibull if it is 1, Gamma if it is sigma.

    `mu` shifts the logarithm and `sigma` stretches it. If Q is negative, the tail falls as x^(1 / (sigma Q)).
    """

    mu: Value = param(real)
    sigma: Value = param(positive)
    Q: Value = param(real)
    main = "mu"
    locations = ("mu",)
    scales = ("sigma",)
    support = positive
    special_cases = (LogNormal, Weibull, Gamma)
    searched_as = Spelling({"centre": real, "spread": positive, "Q": real}, _from_centred, _to_centred)
    _costly = True
    limits = (
        Limit(
            lambda near: Pareto(),
            lambda near: np.minimum(near.Q / 2, -_NO_BEND) ** -4,
            "the data starts at a sharp edge, so Q runs to minus infinity",
        ),
        Limit(
            lambda near: PowerFunction(tip=0),
            lambda near: np.maximum(near.Q / 2, _NO_BEND) ** -4,
            "the data stops at a sharp edge, so Q runs to infinity",
        ),
    )
    paper = papers.WEIBULL

    def _logpdf(self, x: Value) -> Value:
        w = (np.log(x) - self.mu) / self.sigma
        return (_log_peak(self.Q) - np.log(self.sigma)) - w * w * expm1_remainder(self.Q * w) - np.log(x)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return log_gamma_tails(self.Q, (np.log(x) - self.mu) / self.sigma)

    def rough_quantile(self, log_odds: Array) -> Array:
        q = np.clip(special.expit(log_odds), 1e-300, 1 - 1e-16)
        return np.exp(self.mu + self.sigma * _standard_quantile(self.Q, q))

    def _quantile(self, q: Array) -> Array:
        guess = np.exp(self.mu + self.sigma * _standard_quantile(self.Q, q))
        return self._polished(q, guess, np.abs(self.Q) >= SLIGHT_BEND)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return np.exp(self.mu + self.sigma * _standard_sample(self.Q, rng, size))

    def _log_moment(self, order: int) -> Value:
        """Of X / exp(mu)."""
        power = order * self.sigma
        t = power * self.Q
        peaks = stirling_error_at_reciprocal(self.Q**2 / (1 + t)) - stirling_error_at_reciprocal(self.Q**2)
        return np.where(t > -1, power**2 * (1 - (1 + t) * log1p_remainder(t)) - np.log1p(t) / 2 + peaks, np.inf)

    def _mean(self) -> Value:
        return np.exp(self.mu + self._log_moment(1))

    def _variance(self) -> Value:
        first, second = self._log_moment(1), self._log_moment(2)
        return np.where(second < np.inf, np.exp(2 * self.mu + second) * -np.expm1(2 * first - second), np.inf)

    def _entropy(self) -> Value:
        return _mean_fall(self.Q) * (1 - self.sigma * self.Q) - _log_peak(self.Q) + np.log(self.sigma) + self.mu

    def _scipy(self, stats: Any) -> Any:
        if np.all(self.Q == 0):
            return stats.lognorm(self.sigma, scale=np.exp(self.mu))
        a, power = _shape(self.Q), self.Q / self.sigma
        log_scale = self.mu - np.log(a) / np.where(power == 0, 1e-300, power)
        # Near Q = 0, SciPy's scale is beyond the floats.
        is_in_range = np.all(np.abs(log_scale) < 500)
        return stats.gengamma(a, power, scale=np.exp(log_scale)) if is_in_range else super()._scipy(stats)

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        logs = points.logs
        bend = -np.clip(logs.skewness, -1.5, 1.5)
        return [_from_centred(logs.mean, logs.sd * np.hypot(1, bend / 3), bend), (logs.mean, logs.sd, 0.0)]

    def why_degenerate(self) -> str | None:
        if np.all(np.abs(self.Q) < _SHARP_BEND):
            return None
        return "the data has a sharp edge, so Q runs to infinity; hold Q, or try a Weibull or a LogNormal"


@with_signature
class PearsonIII(Family):
    """A Gamma that is moved, and mirrored if `skew` is negative. It ends at mean - 2 sd / skew, and is Normal at 0.

    With a skew beyond 2 the density is infinite at that end, so the likelihood has no bound. The estimate is its
    interior maximum, and if there is none the fit says so.
    """

    mean: Value = param(real)
    sd: Value = param(positive)
    skew: Value = param(real)
    main = "mean"
    locations = ("mean",)
    scales = ("sd",)
    special_cases = (Normal,)
    advice_at_wall = (
        "With a skew of 2 or more the likelihood has no interior maximum. Hold a skew between -2 and 2, "
        f"give resolution if the data is rounded, or fit a Gamma from a known start. {USE_LMOMENTS}"
    )
    _costly = True

    def _bounds(self) -> tuple[Value, Value]:
        end = self.mean - 2 * self.sd / self.skew
        return where(self.skew > 0, end, -np.inf), where(self.skew < 0, end, np.inf)

    def _logpdf(self, x: Value) -> Value:
        z, bend = (x - self.mean) / self.sd, self.skew / 2
        return (_log_peak(bend) - np.log(self.sd)) - z * (z * log1p_remainder(bend * z)) - np.log1p(bend * z)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return log_gamma_tails(self.skew / 2, reduced((x - self.mean) / self.sd, self.skew / 2))

    def _from_standard(self, w: Array) -> Array:
        return np.clip(self.mean + self.sd * expanded(w, self.skew / 2), *self._bounds())

    def rough_quantile(self, log_odds: Array) -> Array:
        q = np.clip(special.expit(log_odds), 1e-300, 1 - 1e-16)
        return self._from_standard(_standard_quantile(self.skew / 2, q))

    def _quantile(self, q: Array) -> Array:
        guess = self._from_standard(_standard_quantile(self.skew / 2, q))
        return self._polished(q, guess, np.abs(self.skew / 2) >= SLIGHT_BEND)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self._from_standard(_standard_sample(self.skew / 2, rng, size))

    def _variance(self) -> Value:
        return self.sd**2

    def log_exponential_moment(self, power: float) -> Value:
        reach = power * self.sd * self.skew / 2
        return np.where(reach < 1, power * (self.mean + power * self.sd**2 * log1p_remainder(-reach)), np.inf)

    def _entropy(self) -> Value:
        bend = self.skew / 2
        return _mean_fall(bend) * (1 - bend * bend) - _log_peak(bend) + np.log(self.sd)

    def _scipy(self, stats: Any) -> Any:
        return stats.pearson3(self.skew, self.mean, self.sd)

    def _from_lmoments(self, l1: Value, l2: Value, l3: Value) -> tuple[Value, ...]:
        skew, sd = pearson_table()(l3 / l2)
        return l1, sd * l2, skew

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        # A search must start with every value well inside the support, and short of the pole.
        guesses = {"mean": points.mean, "sd": points.sd, "skew": np.clip(points.skewness, -1.6, 1.6)}
        mean, sd, skew = (guess if name in self.holes else self.given[name] for name, guess in guesses.items())
        room = np.where(skew > 0, mean - points.x.min(axis=0), points.x.max(axis=0) - mean)
        excess = np.maximum(np.abs(skew) * room / (2 * sd) / WELL_INSIDE, 1.0)
        if "skew" in self.holes:
            return [(mean, sd, skew / excess), (mean, sd, 0.0)]
        return [(mean, sd * excess, skew), (mean - np.sign(skew) * room * (1 - 1 / excess), sd, skew)]
