"""Correlated standard Normals or t's, of which some are known exactly and some only to lie between two ends.

A Normal has an infinite `df`. Each variable in turn is placed within its ends given those before it, at fixed points,
so that the results repeat and are smooth in the correlations.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import special

from estimand.numerics.cubic_table import CubicTable
from estimand.numerics.special import LOG_SQRT_2PI, log_student
from estimand.numerics.types import Array, Value

# So many values repay a table, which covers Normal scores up to the second number.
_TABLE_PAYS, _TABLE_END, _KNOTS = 1500, 8.0, 641
# The square of a t's quantile overflows not far beyond this Normal score.
_FURTHEST = 25.0
# Below this, a Normal's cdf nears underflow.
_REMOTE = -30.0
# The nodes of a rule in one dimension, and the points of a lattice in several, which is a prime.
LINE_NODES, LATTICE_POINTS = 24, 251


def _exact_student(z: Array, df: float) -> Array:
    tail = special.ndtr(-np.minimum(np.abs(z), _FURTHEST))
    return np.where(np.isinf(z), z, np.copysign(special.stdtrit(df, tail), z))


def _exact_normal(t: Array, df: float) -> Array:
    tail = np.maximum(special.stdtr(df, -np.abs(t)), np.finfo(float).tiny)
    return np.where(np.isinf(t), t, np.copysign(special.ndtri(tail), t))


@functools.lru_cache(maxsize=64)
def _table(df: float, is_to_normal: bool) -> CubicTable:
    z = np.linspace(-_TABLE_END, _TABLE_END, _KNOTS)
    straightened = np.arcsinh(_exact_student(z, df))
    return CubicTable(straightened, z) if is_to_normal else CubicTable(z, straightened)


def _converted(x: Array, df: float, is_to_normal: bool) -> Array:
    exact = _exact_normal if is_to_normal else _exact_student
    if df == np.inf or np.size(x) < _TABLE_PAYS:
        return x if df == np.inf else exact(x, df)
    table = _table(float(df), is_to_normal)
    found = np.array(table(np.arcsinh(x))[0] if is_to_normal else np.sinh(table(x)[0]))
    beyond = np.isnan(found) & np.isfinite(x)
    found[beyond] = exact(x[beyond], df)
    return np.where(np.isinf(x), x, found)


def to_student(z: Array, df: float) -> Array:
    """The t that has the same cdf as each Normal score."""
    return _converted(z, df, False)


def to_normal(t: Array, df: float) -> Array:
    return _converted(t, df, True)


def log_radial(squared: Value, df: float, dim: Value = 1) -> Value:
    """The log density at a squared distance, for a unit matrix."""
    if df == np.inf:
        return -0.5 * squared - dim * LOG_SQRT_2PI
    return log_student(squared, np.float64(df), dim)


def stretch(squared: Value, df: float, seen: int) -> Value:
    """The factor on a t's scale once `seen` variables are known, at this squared distance."""
    return 1.0 if df == np.inf else np.sqrt((df + squared) / (df + seen))


def within(low: Array, high: Array, shares: Array | None = None) -> tuple[Array, Array]:
    """A standard Normal's log probability between two ends, and its quantiles there at any `shares`."""
    # Mirrored into the lower tail, where a cdf keeps its digits.
    is_mirrored = low > -high
    low, high = np.where(is_mirrored, -high, low), np.where(is_mirrored, -low, high)
    if is_remote := bool(np.any(high < _REMOTE)):
        log_top = special.log_ndtr(high)
        ratio = np.exp(special.log_ndtr(low) - log_top)
    else:
        top = special.ndtr(high)
        log_top, ratio = np.log(top), special.ndtr(low) / top
    logs = log_top + np.log1p(-np.minimum(ratio, 1.0))
    if shares is None:
        return logs, low
    part = ratio + np.where(is_mirrored, 1 - shares, shares) * (1 - ratio)
    found = special.ndtri_exp(log_top + np.log(part)) if is_remote else special.ndtri(top * part)
    return logs, np.where(is_mirrored, -found, found)


@functools.lru_cache(maxsize=32)
def rule(dim: int, count: int) -> tuple[Array, Array]:
    """Points of the unit cube, one in each column, and their weights."""
    if dim == 0:
        return np.empty((0, 1)), np.ones(1)
    if dim == 1:
        # Gauss's nodes, drawn towards the ends, where a quantile has a pole.
        v, weights = np.polynomial.legendre.leggauss(count)
        return (0.5 + v * (15 - 10 * v**2 + 3 * v**4) / 16)[None], weights * 15 / 16 * (1 - v**2) ** 2
    # A lattice whose multipliers are chosen in turn, each to leave the least error, and which is then folded.
    steps, product, points = np.arange(count), np.ones(count), []
    places = np.arange(1, min(count // 2, LATTICE_POINTS) + 1)[:, None] * steps % count / count
    for j in range(dim):
        factors = 1 + (places * (places - 1) + 1 / 6) * 6 / (1 + j)
        best = int((factors @ product).argmin()) if j else 0
        product *= factors[best]
        points.append(1 - np.abs(2 * ((places[best] + 0.25 / count) % 1) - 1))
    return np.array(points), np.full(count, 1 / count)


class Nodes(NamedTuple):
    """What is left given some variables, for each row and node: a t with `df` about `centres`, times `stretch`."""

    log_weights: Array
    centres: Array
    stretch: Value
    df: float


def given_first(root: Array, df: float, exact: Array, low: Array, high: Array, count: int) -> Nodes:
    """The variables have the Cholesky factor `root`. The first are `exact`, and the next are between two ends.

    Each of these has a row for each variable. A row's weights add up to its density times its probability.
    """
    seen, (points, weights) = len(exact), rule(len(low), count)
    white = np.linalg.solve(root[:seen, :seen], exact)
    squared, centres = np.square(white).sum(axis=0)[:, None], (root[seen:, :seen] @ white)[..., None]
    logs = log_radial(squared, df, seen) - np.log(root.diagonal()[:seen]).sum() + np.log(weights)
    for j, ends in enumerate(zip(low, high, strict=True), seen):
        scale = stretch(squared, df, j)
        a, b = (to_normal((end[:, None] - centres[0]) / (root[j, j] * scale), df + j) for end in ends)
        log_share, z = within(a, b, points[j - seen])
        step = to_student(z, df + j) * scale
        logs, squared, centres = (
            logs + log_share,
            squared + step * step,
            centres[1:] + root[j + 1 :, j, None, None] * step,
        )
    return Nodes(logs, centres, stretch(squared, df, seen + len(low)), df + seen + len(low))


def log_box(root: Array, df: float, exact: Array, low: Array, high: Array) -> Array:
    """The log of the density of the exact variables, times the probability of the others' ends given those."""
    nodes = given_first(root, df, exact, low[:-1], high[:-1], LINE_NODES if len(low) == 2 else LATTICE_POINTS)
    ends = ((end[-1][:, None] - nodes.centres[0]) / (root[-1, -1] * nodes.stretch) for end in (low, high))
    return np.logaddexp.reduce(nodes.log_weights + within(*(to_normal(end, nodes.df) for end in ends))[0], axis=1)
