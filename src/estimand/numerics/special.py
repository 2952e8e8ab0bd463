"""Traceable special functions, in forms that keep their digits where the textbook ones cancel."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from estimand.numerics.derivatives import primitive, times
from estimand.numerics.expression import where
from estimand.numerics.types import Value

LOG_2 = float(np.log(2))
LOG_SQRT_2PI = float(0.5 * np.log(2 * np.pi))

# Below this, exp(t) is lost beside 1.
_NEGLIGIBLE_LOG = -37.0


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """Horner's rule, lowest power first."""
    result: Value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        result = coefficient + x * result
    return result


def _by_size(x: Value, threshold: float, small: Callable[[Value], Value], large: Callable[[Value], Value]) -> Value:
    if type(x) is not np.ndarray:
        return large(x) if x > threshold else small(x)
    result, above = np.empty(x.shape), x > threshold
    result[above], result[~above] = large(x[above]), small(x[~above])
    return result


@primitive(lambda y, t: (y * (1 + y),))
def _odds_of_log(t: Value) -> Value:
    return 1 / np.expm1(-t)


@primitive(lambda y, t: (-_odds_of_log(t),))
def log1mexp(t: Value) -> Value:
    """log(1 - exp(t)) for t <= 0."""
    return where(t > -LOG_2, np.log(-np.expm1(t)), np.log1p(-np.exp(t)))


@primitive(lambda y, t: (-_odds_of_log(t),))
def log_complement(t: Value) -> Value:
    """`log1mexp` for a probability that is known not to be close to one."""
    return np.log1p(-np.exp(t))


@primitive(lambda y, t: (y * (1 - y),))
def sigmoid(t: Value) -> Value:
    """1 / (1 + exp(-t)), several times faster than SciPy's on arrays."""
    return 1 / (1 + np.exp(-t))


@primitive(lambda y, t: (sigmoid(t),))
def softplus(t: Value) -> Value:
    """log(1 + exp(t))."""
    return np.maximum(t, 0.0) + np.log1p(np.exp(-np.abs(t)))


@primitive(lambda y, angle: (1 - versine(angle),))
def _sine(angle: Value) -> Value:
    tangent = np.tan(angle / 2)
    return 2 * tangent / (1 + tangent * tangent)


@primitive(lambda y, angle: (_sine(angle),))
def versine(angle: Value) -> Value:
    """1 - cos(angle), exact near zero. NumPy's tangent is vectorised, and its sine and cosine are not."""
    square = np.square(np.tan(angle / 2))
    return 2 * square / (1 + square)


@primitive(lambda y, a, b: (_share(a, y), _share(b, y)))
def log_add(a: Value, b: Value) -> Value:
    """log(exp(a) + exp(b)), several times faster than NumPy's."""
    top = np.maximum(a, b)
    return top + np.log1p(np.exp(np.fmin(np.minimum(a, b) - top, 0.0)))


def _share(part: Value, total: Value) -> Value:
    return where(part > -np.inf, np.exp(part - total), 0.0)


def log_softplus(t: Value) -> Value:
    return where(t < _NEGLIGIBLE_LOG, t, np.log(softplus(t)))


def log_failure(log_hazard: Value) -> Value:
    """log(1 - exp(-H)) from log H, which stays finite where H underflows."""
    return where(log_hazard < _NEGLIGIBLE_LOG, log_hazard, log1mexp(-np.exp(log_hazard)))


def log1p_ratio(t: Value) -> Value:
    """log(1 + t) / t, smooth through zero."""
    return where(abs(t) < 1e-4, polynomial((1, -1 / 2, 1 / 3, -1 / 4), t), np.log1p(t) / t)


@primitive(lambda y, t: (times(2.0, t / (1 + t * t)),))
def log1p_square(t: Value) -> Value:
    """log(1 + t^2), even where the square overflows."""
    result = np.log1p(t * t)
    return result if np.isfinite(np.add.reduce(result, None)) else where(result < np.inf, result, 2 * np.log(abs(t)))


def log_ratio(a: Value, b: Value, difference: Value) -> Value:
    """log(a / b), given a - b, whether they are close or far apart."""
    return where(difference >= 0, np.log1p(difference / b), -np.log1p(-difference / a))


def ratio_gap(t: Value) -> Value:
    """t - 1 - log(t): how far a ratio is from one."""
    return (t - 1) - np.log(t)


# Within this of zero a formula that cancels there gives way to its series, of which so many terms reach rounding.
_NEAR_ZERO, _SERIES_TERMS = 0.05, 13


def _through_zero(coefficient: Callable[[int], float], *formulas: Callable[..., Value]) -> Callable[[Value], Value]:
    """A function of t that is 0 / 0 at zero, from its power series and the formulas for it and two derivatives.

    Each formula takes t and the values of those before it.
    """
    series = [coefficient(k) for k in range(_SERIES_TERMS)]

    def derivative(order: int) -> Callable[..., Value]:
        terms = np.polynomial.polynomial.polyder(series, order).tolist()

        def evaluate(t: Value, *lower: Value) -> Value:
            if type(t) is not np.ndarray or not t.ndim:
                return polynomial(terms, t) if abs(t) < _NEAR_ZERO else formulas[order](t, *lower)
            result, near = formulas[order](t, *lower), np.abs(t) < _NEAR_ZERO
            result[near] = polynomial(terms, t[near])
            return result

        return evaluate

    curvature = primitive(lambda y, t, value, slope: (np.nan, 0.0, 0.0))(derivative(2))
    slope = primitive(lambda y, t, value: (curvature(t, value, y), 0.0))(derivative(1))
    return primitive(lambda y, t: (slope(t, y),))(derivative(0))


# (exp(t) - 1) / t
expm1_ratio = _through_zero(
    lambda k: 1 / math.factorial(k + 1),
    lambda t: np.expm1(t) / t,
    lambda t, value: (np.exp(t) - value) / t,
    lambda t, value, slope: (np.exp(t) - 2 * slope) / t,
)
# (exp(t) - 1 - t) / t^2
expm1_remainder = _through_zero(
    lambda k: 1 / math.factorial(k + 2),
    lambda t: (np.expm1(t) / t - 1) / t,
    lambda t, value: value + (1 - 2 * value) / t,
    lambda t, value, slope: slope + (value - 3 * slope) / t,
)
# (t - log(1 + t)) / t^2
log1p_remainder = _through_zero(
    lambda k: (-1) ** k / (k + 2),
    lambda t: (1 - np.log1p(t) / t) / t,
    lambda t, value: (1 / (1 + t) - 2 * value) / t,
    lambda t, value, slope: (-1 / np.square(1 + t) - 3 * slope) / t,
)


_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_STIRLING_SLOPE = tuple(-(2 * k + 1) * c for k, c in enumerate(_STIRLING))
_STIRLING_CURVATURE = tuple(-(2 * k + 2) * c for k, c in enumerate(_STIRLING_SLOPE))
_STIRLING_FROM = 12.0


@primitive(lambda y, a: (np.nan,))
def _stirling_curvature(a: Value) -> Value:
    return _by_size(
        a,
        _STIRLING_FROM,
        lambda a: special.zeta(2.0, a) - 1 / a - 0.5 / (a * a),
        lambda a: polynomial(_STIRLING_CURVATURE, 1 / (a * a)) / (a * a * a),
    )


@primitive(lambda y, a: (_stirling_curvature(a),))
def _stirling_slope(a: Value) -> Value:
    return _by_size(
        a,
        _STIRLING_FROM,
        lambda a: special.psi(a) - np.log(a) + 0.5 / a,
        lambda a: polynomial(_STIRLING_SLOPE, 1 / (a * a)) / (a * a),
    )


def _stirling_error(a: Value) -> Value:
    return _by_size(
        a,
        _STIRLING_FROM,
        lambda a: special.gammaln(a) - (a - 0.5) * np.log(a) + a - LOG_SQRT_2PI,
        lambda a: polynomial(_STIRLING, 1 / (a * a)) / a,
    )


_STIRLING_OF_COUNTS = np.r_[np.nan, _stirling_error(np.arange(1.0, 4096))]


@primitive(lambda y, a: (_stirling_slope(a),))
def stirling_error(a: Value) -> Value:
    """log Gamma(a) less Stirling's approximation to it."""
    if type(a) is np.ndarray and a.size > 30 and float(a.flat[0]).is_integer():
        whole = a.astype(np.intp)
        if np.array_equal(whole, a) and whole.min() >= 0 and whole.max() < len(_STIRLING_OF_COUNTS):
            return _STIRLING_OF_COUNTS.take(whole)
    return _stirling_error(a)


def stirling_error_at_reciprocal(t: Value) -> Value:
    """`stirling_error(1 / t)`, smooth down to t = 0."""
    return where(t < 1 / _STIRLING_FROM, t * polynomial(_STIRLING, t * t), stirling_error(1 / t))


def log_gamma_peak(a: Value) -> Value:
    """a log(a) - a - log Gamma(a)."""
    return 0.5 * np.log(a) - LOG_SQRT_2PI - stirling_error(a)


def log_gamma_kernel(a: Value, x: Value) -> Value:
    """log(x^a exp(-x) / Gamma(a))."""
    return log_gamma_peak(a) - a * ratio_gap(x / a)


def log_beta_kernel(a: Value, b: Value, x: Value, complement: Value) -> Value:
    """log(x^a (1 - x)^b / B(a, b))."""
    return log_gamma_kernel(a, (a + b) * x) + log_gamma_kernel(b, (a + b) * complement) - log_gamma_peak(a + b)


def log_poisson(count: Value, mean: Value) -> Value:
    """The Poisson log mass, extended smoothly between whole counts."""
    return where(count > 0, log_gamma_kernel(count, mean) - np.log(count), -mean)


def log_rising_excess(a: Value, count: Value) -> Value:
    """log(Gamma(a + count) / (Gamma(a) a^count)), which vanishes as a grows."""
    return (a + count - 0.5) * np.log1p(count / a) - count + (stirling_error(a + count) - stirling_error(a))


def log_gamma_ratio(a: Value, step: Value) -> Value:
    """log(Gamma(a + step) / Gamma(a))."""
    return log_rising_excess(a, step) + step * np.log(a)


def digamma_gap(a: Value) -> Value:
    """log(a) - digamma(a)."""
    return 0.5 / a - _stirling_slope(a)


def digamma_gap_slope(a: Value) -> Value:
    return -0.5 / (a * a) - _stirling_curvature(a)


def inverse_digamma_gap(gap: Value) -> Value:
    """The a for which log(a) - digamma(a) is `gap`."""
    root = np.sqrt((gap - 3) ** 2 + 24 * gap)
    a = 2 / (root + gap - 3) if np.ndim(gap) == 0 and gap > 3 else (3 - gap + root) / (12 * gap)
    # That start is within 1.5%, and the gap is nearly linear in 1 / a.
    for _ in range(3):
        a = 1 / (1 / a - (digamma_gap(a) - gap) / (0.5 + a * a * _stirling_curvature(a)))
    return a


# 1 - I1(k) / I0(k), in powers of 1 / k.
_BESSEL_GAP = (1 / 2, 1 / 8, 1 / 8, 25 / 128, 13 / 32, 1073 / 1024, 103 / 32)
_BESSEL_GAP_SLOPE = tuple(-(k + 1) * c for k, c in enumerate(_BESSEL_GAP))
_BESSEL_FROM = 300.0


@primitive(lambda y, kappa: (np.nan,))
def _bessel_gap_slope(kappa: Value) -> Value:
    def direct(kappa: Value) -> Value:
        ratio = special.i1e(kappa) / special.i0e(kappa)
        return ratio * ratio + ratio / kappa - 1

    return _by_size(kappa, _BESSEL_FROM, direct, lambda k: polynomial(_BESSEL_GAP_SLOPE, 1 / k) / (k * k))


@primitive(lambda y, kappa: (_bessel_gap_slope(kappa),))
def bessel_gap(kappa: Value) -> Value:
    """1 - I1(kappa) / I0(kappa)."""
    return _by_size(
        kappa, _BESSEL_FROM, lambda k: 1 - special.i1e(k) / special.i0e(k), lambda k: polynomial(_BESSEL_GAP, 1 / k) / k
    )


@primitive(lambda y, kappa: (-bessel_gap(kappa),))
def log_i0e(kappa: Value) -> Value:
    """log I0(kappa) - kappa."""
    return np.log(special.i0e(kappa))


def log_student(squared: Value, df: Value, dim: Value) -> Value:
    """The log density of a t at a squared distance, for a unit shape."""
    return (log_rising_excess(df / 2, dim / 2) - dim * LOG_SQRT_2PI) - (df + dim) / 2 * np.log1p(squared / df)
