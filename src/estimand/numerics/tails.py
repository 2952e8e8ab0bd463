"""Logarithms of incomplete gamma and beta functions, finite where the functions themselves underflow.

Each `*_tails` function returns (log cdf, log sf), computing the smaller tail and deriving the other.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from estimand.numerics.expression import where
from estimand.numerics.quadrature import DECAY
from estimand.numerics.special import (
    LOG_2,
    expm1_remainder,
    log1mexp,
    log_beta_kernel,
    log_complement,
    log_gamma_kernel,
    polynomial,
)
from estimand.numerics.stencil import differenced
from estimand.numerics.types import Array, Value

_UNDERFLOW = 1e-250
_MAX_TERMS = 2000
# Above this shape, SciPy's series for the Gamma's lower tail, which it uses beyond 4.5 sd, can stop too soon.
LARGE_SHAPE = 1e5
# A continued fraction has converged once a term changes it by a few units in the last place.
_CONVERGED = 1e-15
# Up to this shape, SciPy's rounding is too slight to move a count's quantile.
_PLAIN_SHAPE = 1e3
# Closer to 1 than this, x has lost digits that its complement still has.
_NEAR_ONE = 1e-3


def both_tails(log_tail: Value, is_upper: Value) -> tuple[Value, Value]:
    other = log_complement(log_tail)
    return where(is_upper, other, log_tail), where(is_upper, log_tail, other)


def from_smaller_tail(below: Value, above: Value) -> tuple[Value, Value]:
    """Both log tails from the smaller of these, since the larger has lost the digits that it keeps."""
    return both_tails(np.minimum(below, above), above < below)


def tail_at_hazard(hazard: Value, upper: bool) -> Value:
    """The sf or the cdf, from the cumulative hazard."""
    return np.exp(-hazard) if upper else -np.expm1(-hazard)


def _continued_fraction(first: Array, term: Callable[[int], tuple[Value, Value]]) -> Array:
    """first + a1 / (b1 + a2 / (b2 + ...)) with (ak, bk) = term(k), by Lentz's method."""
    value, forward, backward = first, first, np.zeros_like(first)
    for k in range(1, _MAX_TERMS):
        numerator, denominator = term(k)
        backward = 1 / (denominator + numerator * backward)
        forward = denominator + numerator / forward
        value = value * forward * backward
        if not np.any(np.abs(forward * backward - 1) > _CONVERGED):
            break
    return value


def _far_gamma_lower(a: Array, x: Array) -> Array:
    def term(k: int) -> tuple[Value, Value]:
        return (-(a + k // 2) * x if k % 2 else k // 2 * x), a + k

    return log_gamma_kernel(a, x) - np.log(_continued_fraction(a, term))


def _far_gamma_upper(a: Array, x: Array) -> Array:
    fraction = _continued_fraction(x + 1 - a, lambda k: (k * (a - k), x + 2 * k + 1 - a))
    return log_gamma_kernel(a, x) - np.log(fraction)


def _far_beta_lower(a: Array, b: Array, x: Array, complement: Array) -> Array:
    def term(k: int) -> tuple[Value, Value]:
        m = k // 2
        return (-(a + m) * (a + b + m) if k % 2 else m * (b - m)) * x / ((a + k - 1) * (a + k)), 1.0

    return log_beta_kernel(a, b, x, complement) - np.log(a * _continued_fraction(np.ones_like(x), term))


def _log_or_far(
    tail: Array, eligible: Array, far: Callable[..., Array], *args: Array, below: Value = _UNDERFLOW
) -> Array:
    result = np.log(tail, out=np.empty(tail.shape))
    lost = (tail < below) & eligible
    if lost.any():
        result[lost] = far(*(arg[lost] for arg in args))
    return result


# The point is given relative to the shape, so that a large shape can move without moving the mean.
@differenced(lambda a, ratio, is_upper: (a, ratio / np.sqrt(1 + a), None))
def _log_gamma_tail(a: Value, ratio: Value, is_upper: Value) -> Value:
    a, x, is_upper = np.broadcast_arrays(a, a * ratio, np.asarray(is_upper, bool))
    result = np.empty(x.shape)
    for side, tail, far in (
        (is_upper, special.gammaincc, _far_gamma_upper),
        (~is_upper, special.gammainc, _far_gamma_lower),
    ):
        shape, point = a[side], x[side]
        below = np.where((shape > LARGE_SHAPE) & (point < shape), 1e-5, _UNDERFLOW)
        result[side] = _log_or_far(tail(shape, point), (point > 0) & (point < np.inf), far, shape, point, below=below)
    return result[()]


def gamma_tails(a: Value, x: Value) -> tuple[Value, Value]:
    # The median is about a - 1/3, and 2^(-1/a) for a small shape.
    # Below 1.1 SciPy's upper tail is 25 times slower than its lower, so it is used only where it may be under 2%.
    is_upper = x > np.maximum(a - 1 / 3, where(a > 0.1, 1.1, 0.6 * np.exp(-LOG_2 / a)))
    return both_tails(_log_gamma_tail(a, x / a, is_upper), is_upper)


def gamma_tail(a: Value, x: Value, upper: bool) -> Value:
    """Without logarithms, for as long as their rounding is too slight to move a count's quantile."""
    if np.count_nonzero(a > _PLAIN_SHAPE):
        return np.exp(gamma_tails(a, x)[upper])
    return (special.gammaincc if upper else special.gammainc)(a, x)


# Temme's uniform expansion of the Gamma's tails: a polynomial in his eta for each power of 1 / shape.
_TEMME = (
    (-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515, -571 / 261273600),
    (-1 / 540, -1 / 288, 1 / 378, -77 / 77760, 1 / 4860),
    (25 / 6048, -139 / 51840, 1 / 1296),
)
# Those terms reach rounding for a bend, and a bend times w, within these.
SLIGHT_BEND, _TEMME_REACH = 0.02, 0.15


def _nearly_normal_tail(bend: Array, w: Array, is_upper: Array) -> Array:
    root, side = w * np.sqrt(2 * expm1_remainder(bend * w)), np.where(is_upper, 1.0, -1.0)
    series = polynomial([polynomial(terms, bend * root) for terms in _TEMME], bend * bend)
    hazard = np.sqrt(2 / np.pi) / special.erfcx(side * root / np.sqrt(2))
    return special.log_ndtr(-side * root) + np.log1p(side * bend * series * hazard)


def _bent_tail(bend: Array, w: Array, is_upper: Array) -> Array:
    a = 1 / (bend * bend)
    log_x = bend * w + np.log(a)
    lower, upper = gamma_tails(a, a * np.exp(bend * w))
    # For a small shape, much of the probability lies below the least float.
    if (tiny := log_x < -DECAY).any():
        lower[tiny] = a[tiny] * log_x[tiny] - special.gammaln(1 + a[tiny])
        upper[tiny] = log1mexp(lower[tiny])
    return np.asarray(np.where(is_upper == (bend > 0), upper, lower))


def _bend_lengths(bend: Value, w: Value, is_upper: Value) -> tuple[Value, Value, None]:
    # Far into the long tail, the logarithm is nearly straight.
    stretch, size = 1 + np.maximum(-bend * w, 0.0) / 4, np.hypot(1.0, bend)
    return np.minimum(stretch / np.hypot(1.0, w), size), stretch / size, None


@differenced(_bend_lengths)
def _log_bent_tail(bend: Value, w: Value, is_upper: Value) -> Value:
    bend, w, is_upper = np.broadcast_arrays(bend, w, np.asarray(is_upper, bool))
    result, is_near = np.empty(w.shape), (np.abs(bend) < SLIGHT_BEND) & (np.abs(bend * w) < _TEMME_REACH)
    for which, tail in ((is_near, _nearly_normal_tail), (~is_near, _bent_tail)):
        if which.any():
            result[which] = tail(bend[which], w[which], is_upper[which])
    return result[()]


def log_gamma_tails(bend: Value, w: Value) -> tuple[Value, Value]:
    """Of log(G) / bend, where G is Gamma with mean 1 and sd |bend|. At a bend of 0 that is a standard Normal."""
    is_upper = w > -bend / 2
    return both_tails(_log_bent_tail(bend, w, is_upper), is_upper)


def _log_beta_lower(a: Value, b: Value, x: Value, complement: Value) -> Array:
    a, b, x, complement = np.broadcast_arrays(a, b, x, complement)
    tail = special.betainc(a, b, x, out=np.empty(x.shape))
    close = complement < _NEAR_ONE
    if close.any():
        tail[close] = special.betaincc(b[close], a[close], complement[close])
    return _log_or_far(tail, x > 0, _far_beta_lower, a, b, x, complement)


@differenced(lambda a, b, ratio: (a, b, ratio / np.sqrt(1 + a * b / (a + b))))
def _log_beta_tail(a: Value, b: Value, ratio: Value) -> Value:
    odds = ratio * a / b
    return _log_beta_lower(a, b, 1 / (1 + 1 / odds), 1 / (1 + odds))[()]


def beta_tails(a: Value, b: Value, x: Value, complement: Value) -> tuple[Value, Value]:
    """`x` and `complement` need only be proportional to x and 1 - x."""
    is_upper = x * (b + 1) > complement * (a + 1)
    ratio = where(is_upper, complement * a / (x * b), x * b / (complement * a))
    return both_tails(_log_beta_tail(where(is_upper, b, a), where(is_upper, a, b), ratio), is_upper)


@differenced(lambda df, t: (df, np.maximum(1.0, np.abs(t))))
def _log_student_cdf(df: Value, t: Value) -> Value:
    def far(df: Array, t: Array) -> Array:
        # Shrinking t by a factor keeps its square finite, and scales so remote a tail by a known power.
        excess = np.maximum(np.abs(t) / 1e100, 1.0)
        square = (t / excess) ** 2
        half = _far_beta_lower(df / 2, np.full_like(df, 0.5), df / (df + square), square / (df + square))
        return half - LOG_2 - df * np.log(excess)

    df, t = np.broadcast_arrays(df, t)
    return _log_or_far(np.asarray(special.stdtr(df, t)), np.isfinite(t), far, df, t)[()]


def student_tails(df: Value, t: Value) -> tuple[Value, Value]:
    return both_tails(_log_student_cdf(df, where(t > 0, -t, t)), t > 0)
