"""The inverse Gaussian family."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from estimand.data.statistics import LOG_MEAN, Centred, Mean, Statistic, reciprocal_gap
from estimand.families.base import param, with_signature
from estimand.families.constraints import positive
from estimand.families.family import Family
from estimand.families.gamma import Gamma
from estimand.families.glm import GLMForm
from estimand.families.normal import log_standard_normal
from estimand.numerics.derivatives import primitive
from estimand.numerics.expression import Expr, where
from estimand.numerics.special import polynomial
from estimand.numerics.tails import both_tails
from estimand.numerics.types import Array, Value

_RECIPROCAL_GAP = Mean(None, reciprocal_gap)


@primitive(lambda y, t: (_mills_slope(t),))
def _mills(t: Value) -> Value:
    """The Normal's upper tail over its density."""
    return np.sqrt(np.pi / 2) * special.erfcx(t * 0.5**0.5)


def _mills_slope(t: Value) -> Value:
    inverse_square = 1 / (t * t)
    return where(t > 50, inverse_square * polynomial((-1, 3, -15, 105, -945), inverse_square), t * _mills(t) - 1)


@with_signature
class InverseGaussian(Family):
    """The time that a drifting random walk takes to reach a level. Its variance is mean^3 / shape."""

    mean: Value = param(positive)
    shape: Value = param(positive)
    main = "mean"
    dispersion_powers: ClassVar = {"shape": -1.0}
    # Its likelihood levels off for large means, and the Gamma's does not.
    glm = GLMForm(
        lambda y, mean, _: (y / mean - 1) ** 2 / (2 * y), lambda mean, _: mean * mean * mean, "1/mu^2", starts_as=Gamma
    )
    support = positive
    closed_form = _costly = True

    def _logpdf(self, x: Value) -> Value:
        z = np.sqrt(self.shape / x) * (x / self.mean - 1)
        return log_standard_normal(z) + 0.5 * np.log(self.shape) - 1.5 * np.log(x)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        root = np.sqrt(self.shape / x)
        middle = root * x / self.mean
        z = root * (x / self.mean - 1)
        # In terms of Mills' ratio, neither tail overflows; where the two ratios would cancel, use its slope.
        is_upper = z > -0.5
        side = where(is_upper, 1.0, -1.0)
        tail, cancels = _mills(side * z) - side * _mills(middle + root), is_upper & (root < 1e-3 * (1 + middle))
        if type(cancels) is Expr or np.count_nonzero(cancels):
            offset = root * 3**-0.5
            tail = where(cancels, -root * (_mills_slope(middle - offset) + _mills_slope(middle + offset)), tail)
        return both_tails(log_standard_normal(z) + np.log(tail), is_upper)

    def rough_quantile(self, log_odds: Array) -> Array:
        return self.mean * np.exp(2 * np.arcsinh(0.25 * log_odds * np.sqrt(self.mean / self.shape)))

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return rng.wald(self.mean, self.shape, size)

    def _variance(self) -> Value:
        return self.mean**3 / self.shape

    def _scipy(self, stats: Any) -> Any:
        return stats.invgauss(self.mean / self.shape, scale=self.shape)

    def _statistics(self) -> tuple[Statistic, ...]:
        return _RECIPROCAL_GAP, LOG_MEAN

    def _estimate(self, values: Centred, logs: Centred) -> tuple[Value, ...]:
        return values.centre, 1 / values.spread

    def _mean_logpdf(self, values: Centred, logs: Centred) -> Value:
        at_mean = self._logpdf(values.centre)
        return at_mean - 0.5 * self.shape * values.spread + 1.5 * (np.log(values.centre) - logs.centre)

    def unbiased_values(self, fitted: Self, n: float) -> dict[str, Value] | None:
        if self.holes == ("mean",):
            return {}
        return {"shape": fitted.shape * (n - 1 - len(self.holes)) / n}
