"""Rules that choose a kernel's standard deviation, or its covariance matrix."""

import math
from collections.abc import Callable

import numpy as np

from estimand.data.matrix import Matrix, column_label
from estimand.errors import DataError, NoEstimateError
from estimand.families.density.domain import Axis
from estimand.methods.density.column import Column, UsableRows
from estimand.methods.density.pairs import Pairs
from estimand.methods.density.tally import WeightedValues
from estimand.numerics.linalg import Factor, SingularError
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array

# In steps of rounding: kernels narrower than the first show a comb, and pilots narrower than the second see one.
LEAST_STEPS, _LEAST_PILOT_STEPS = 0.6, 1.1
_ROUGHNESS = 1 / (2 * math.sqrt(math.pi))
# Rows this many robust standard deviations from the median do not shape the kernel.
_OUTLYING = 6.0
# The least eigenvalue of a correlation matrix that is used as it is.
_NEARLY_ROUND = 0.7
_CV_ROWS = 2000


def _widest(tally: WeightedValues) -> float:
    return min(3.5 * tally.sd * tally.n**-0.2, (tally.axis.high - tally.axis.low) / 2)


def _sheather_jones(tally: WeightedValues) -> float:
    """Solve-the-equation, with the constants of R's bw.SJ."""
    from scipy.optimize import brentq

    pairs, n, scale = Pairs(tally), tally.n, tally.spread

    def roughness(order: int, pilot: float) -> float:
        sd = min(max(pilot * scale, _LEAST_PILOT_STEPS * tally.rounding), tally.axis.high - tally.axis.low)
        return max(abs(pairs.mean(order, sd)), 1e-15) * n / (n - 1) * (scale / sd) ** (order + 1)

    factor = 1.357 * (roughness(4, 1.24 * n ** (-1 / 7)) / roughness(6, 1.23 * n ** (-1 / 9))) ** (1 / 7)

    def excess(log_width: float) -> float:
        return math.log(_ROUGHNESS / (n * roughness(4, factor * math.exp(log_width * 5 / 7)))) / 5 - log_width

    narrowest = max(LEAST_STEPS * tally.rounding, tally.cell, scale * 1e-9)
    least, most = (math.log(width / scale) for width in (narrowest, max(_widest(tally), narrowest)))
    here = min(max(math.log(1.144 * n**-0.2), least), most)
    direction = 1 if excess(here) > 0 else -1
    while (following := min(max(here + 0.4 * direction, least), most)) != here:
        if direction * excess(following) <= 0:
            return scale * math.exp(brentq(excess, here, following, xtol=1e-10))
        here = following
    return scale * math.exp(here)


def _least_on_grid(risk: Callable[[float], float], high: float, low: float) -> float:
    """The width with the least risk, among those from `high` down to `low`."""
    from scipy.optimize import minimize_scalar

    logs = np.linspace(0.0, math.log(low / high), math.ceil(math.log(high / low) / 0.15) + 2)
    best = int(np.argmin([risk(high * math.exp(log)) for log in logs]))
    bracket = logs[min(best + 1, len(logs) - 1)], logs[max(best - 1, 0)]
    return high * math.exp(minimize_scalar(lambda log: risk(high * math.exp(log)), bounds=bracket).x)


def _cross_validated(tally: WeightedValues) -> float:
    """The least leave-one-out estimate of the integrated squared error."""
    pairs, n = Pairs(tally), tally.n

    def risk(width: float) -> float:
        others = (n * pairs.mean(0, width) - 1 / math.sqrt(2 * math.pi)) / (n - 1)
        return (pairs.mean(0, width * math.sqrt(2)) / math.sqrt(2) - 2 * others) * tally.spread / width

    plug_in = _sheather_jones(tally)
    low = max(plug_in / 8, _LEAST_PILOT_STEPS * tally.rounding)
    high = min(_widest(tally), 8 * max(plug_in, tally.spread * n**-0.2))
    return _least_on_grid(risk, high, low) if low < high and plug_in > LEAST_STEPS * tally.rounding else plug_in


def despite_ties(rule: Callable[[WeightedValues], float], tally: WeightedValues) -> float:
    """Piles and repeated rows look like spikes to a rule, and can shrink its width to nothing."""
    width = rule(tally)
    if tally.untied is tally:
        return width
    untied = rule(tally.untied)
    return untied if width < untied / 2 else width


def one_bandwidth(column: Column, rule: str) -> tuple[float, WeightedValues]:
    if rule in ("sj", "cv"):
        method = _sheather_jones if rule == "sj" else _cross_validated
        return column.settle(lambda tally: despite_ties(method, tally), on_pilot=rule == "sj")

    def of_thumb(tally: WeightedValues) -> float:
        """R's bw.nrd0 and bw.nrd."""
        iqr = column.exact_iqr(tally) if tally.iqr - 4 * tally.cell < 1.34 * tally.sd else tally.iqr
        return (0.9 if rule == "silverman" else 1.06) * (min(tally.sd, iqr / 1.34) or tally.sd) * tally.n**-0.2

    return column.settle(of_thumb)


def _covariance(values: Array, weights: Array | None, axes: list[Axis]) -> Array:
    """Columns with bounds or a period are taken as uncorrelated, since a leaning kernel cannot be reflected."""
    scatter = Matrix(values.T, weights).scatter()
    is_free = np.array([axis.is_free for axis in axes])
    return np.where(np.outer(is_free, is_free) | np.eye(len(axes), dtype=bool), scatter.cov, 0.0)


def _correlation(table: UsableRows, tallies: list[WeightedValues], robust: bool) -> Array:
    axes, choices = [tally.axis for tally in tallies], [(table.values, table.weights)]
    if robust:
        near = np.ones(table.values.shape[1], bool)
        for x, tally in zip(table.values, tallies, strict=True):
            middle, reach = tally.quantile(np.array(0.5)), _OUTLYING * tally.spread
            if tally.axis.is_free and (tally.x[0] < middle - reach or tally.x[-1] > middle + reach):
                near &= np.abs(x - middle) <= reach
        if len(axes) < near.sum() < len(near):
            weights = None if table.weights is None else table.weights[near]
            choices.insert(0, (table.values.compress(near, axis=1), weights))
    for values, weights in choices:
        cov = _covariance(values, weights, axes)
        try:
            return cov / np.outer(*[Factor.of(cov).sd] * 2)
        except SingularError as error:
            culprit = column_label(table.names, error.index)
    raise NoEstimateError(
        f"{culprit} is determined by the others, so the rows have no density in {len(axes)} dimensions; "
        "drop a column, add rows, or give a bandwidth"
    )


def _within_clusters(correlation: Array, table: UsableRows, tallies: list[WeightedValues]) -> Array:
    """Clusters that lie in a row are correlated as a whole, which says nothing of the detail in each.

    So the kernel is measured along each principal axis, and may become rounder than the data but never thinner.
    """
    sizes, directions = np.linalg.eigh(correlation)
    if sizes[0] > _NEARLY_ROUND:
        return correlation
    centres, spreads = np.transpose([(tally.quantile(np.array(0.5)), tally.spread) for tally in tallies])
    turned = table._replace(
        values=np.einsum("ji,jk->ik", directions / spreads[:, None], table.values - centres[:, None])
    )
    widths = np.array([one_bandwidth(column, "sj")[0] for column in turned.columns([Axis()] * len(sizes))])
    squares = np.square(widths / widths.max())
    sizes = np.clip(squares / squares.mean(), np.minimum(sizes, 1.0), np.maximum(sizes, 1.0))
    matrix = np.where(correlation == 0, 0.0, directions * sizes @ directions.T)
    return matrix / np.sqrt(np.outer(*[matrix.diagonal()] * 2))


def joint_bandwidth(table: UsableRows, columns: list[Column], rule: str) -> tuple[Array, list[WeightedValues]]:
    """The kernel's covariance, which has the correlations of the data."""
    dim = len(columns)
    if rule in ("scott", "silverman"):
        tallies = [column.tally for column in columns]
        n = tallies[0].n * ((dim + 2) / 4 if rule == "silverman" else 1.0)
        sds = np.array([tally.sd for tally in tallies]) * n ** (-1 / (dim + 4))
        _check_squares(sds, columns)
        return _correlation(table, tallies, robust=False) * np.outer(sds, sds), tallies
    widths, tallies = map(list, zip(*(one_bandwidth(column, "sj") for column in columns), strict=True))
    # The ratio of the best widths for normal data in `dim` dimensions and in one.
    n = tallies[0].n
    sds = np.array(widths) * (n * (dim + 2) / 4) ** (-1 / (dim + 4)) / (n * 3 / 4) ** -0.2
    _check_squares(sds, columns)
    correlation = _within_clusters(_correlation(table, tallies, robust=True), table, tallies)
    if rule == "cv":
        sds *= _joint_factor(table, Factor.of(correlation * np.outer(sds, sds)), tallies)
    matrix = correlation * np.outer(sds, sds)
    # A thin, leaning kernel would slip between rounded values.
    floor = np.diag([(LEAST_STEPS * tally.rounding) ** 2 for tally in tallies])
    is_wide_enough = np.linalg.eigvalsh((matrix - floor) / np.outer(sds, sds))[0] >= 0
    return matrix if is_wide_enough else _raised(matrix, floor), tallies


def _check_squares(sds: Array, columns: list[Column]) -> None:
    for sd, column in zip(sds, columns, strict=True):
        if not 1e-140 < sd < 1e140:
            raise DataError(f"the spread of {column.label} is too extreme to square; change its units")


def _raised(matrix: Array, floor: Array) -> Array:
    """A matrix at least as large as both, which is the first in the directions where that is the larger."""
    factor = Factor.of(matrix)
    sizes, directions = np.linalg.eigh(factor.whitener @ floor @ factor.whitener.T)
    root = factor.root @ directions * np.sqrt(np.maximum(sizes, 1.0))
    return np.where(matrix == 0, 0.0, root @ root.T)


def _joint_factor(table: UsableRows, pilot: Factor, tallies: list[WeightedValues]) -> float:
    """What least-squares cross-validation multiplies a pilot's widths by. Long data is scored on some of its rows."""
    from scipy.spatial.distance import pdist

    rows, weights = table.distinct()[:2]
    dim, count = rows.shape
    chosen = own_rng().permutation(count)[:_CV_ROWS]
    rows, weights = rows[:, chosen], weights[chosen]
    for x, tally in zip(rows, tallies, strict=True):
        x += own_rng(len(tally.x)).uniform(-0.5, 0.5, len(x)) * tally.rounding
    # On fewer rows the best width is larger, by a known power.
    stretch = (count / len(chosen)) ** (1 / (dim + 4))
    squares = pdist((rows - np.median(rows, axis=1, keepdims=True)).T @ pilot.whitener.T / stretch, "sqeuclidean")
    first, second = np.triu_indices(len(chosen), 1)
    shares = weights / weights.sum()
    cells = (np.sqrt(np.minimum(squares, 3600.0)) * 200).astype(np.intp)
    pairs, own = 2 * np.bincount(cells, shares[first] * shares[second]), shares @ shares
    squares = np.square((np.arange(len(pairs)) + 0.5) / 200)

    def risk(factor: float) -> float:
        wide = np.exp(-squares / (4 * factor * factor))
        spread_out = (own + np.einsum("i,i", pairs, wide)) / 2 ** (dim / 2)
        return (spread_out - 2 * np.einsum("i,i,i", pairs, wide, wide) / (1 - own)) / factor**dim

    return _least_on_grid(risk, 4.0, 0.15)
