"""The likelihood of a table at many values of a multivariate family's parameters at once.

A Normal or a t uses rows that lack some entries. Leaving them out would bias a posterior whenever what is missing
depends on the entries that are seen.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np
from scipy import special

from estimand.data.gaps import sorted_patterns
from estimand.data.matrix import Block, Matrix
from estimand.data.scatter import Scatter
from estimand.data.tallies import count_tallies, log_share_sums
from estimand.errors import DataError, EstimationError
from estimand.families.multivariate.compositions import Dirichlet
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.methods.fit import fit_model
from estimand.methods.vectors.batches import summarised
from estimand.model.chart import Chart
from estimand.model.transforms import DefiniteMatrix
from estimand.numerics.linalg import Factor, SingularError
from estimand.numerics.special import LOG_SQRT_2PI, log_gamma_ratio, log_student
from estimand.numerics.types import Array, Value

T = TypeVar("T")
# The columns that some rows lack, in order. Those rows hold zeros there.
Pattern = tuple[int, ...]
# The log-likelihood of one batch, from every parameter stacked along a first axis.
BatchLoglik = Callable[[Mapping[str, Array]], Array]

# Every draw visits every pattern. This is all that six columns can have, which is the most with a free covariance.
_MOST_PATTERNS = 63
MATRICES = ("cov", "precision", "shape")
# The furthest that a root's coordinates go, on its diagonal and off it. Beyond them its square is singular in floats.
_MOST_LOG, _MOST_ENTRY = 15.0, 1e6
# The share of df across which its slope is taken.
_DF_STEP = 1e-4


def too_many_gaps(limit: str) -> DataError:
    return DataError(
        f"some rows lack an entry, and leaving them out could bias the posterior. One that uses them takes at most "
        f"{limit}; es.fit has no such limit. To describe the complete rows alone, drop the others first"
    )


def by_pattern(block: Block) -> Iterator[tuple[Pattern, Block]]:
    """Rows that have no entry or no weight are left out."""
    missing = np.isnan(block.columns.T)
    order, is_first = sorted_patterns(missing)
    for rows in np.split(order, np.flatnonzero(is_first)[1:]):
        own, lacking = block.take(rows), missing[rows[0]]
        if own.frequencies.any() and not lacking.all():
            yield (
                tuple(np.flatnonzero(lacking).tolist()),
                own._replace(columns=np.nan_to_num(np.ascontiguousarray(own.columns))),
            )


def merged(a: Mapping[Pattern, T], b: Mapping[Pattern, T], merge: Callable[[T, T], T]) -> dict[Pattern, T]:
    both = {**a, **b} | {pattern: merge(a[pattern], b[pattern]) for pattern in a if pattern in b}
    if len(both) > _MOST_PATTERNS:
        raise too_many_gaps(f"{_MOST_PATTERNS} patterns of missing entries")
    return both


def pattern_scatters(matrix: Matrix) -> dict[Pattern, Scatter]:
    complete = matrix.scatter()

    def of_block(block: Block) -> dict[Pattern, Scatter]:
        return {pattern: Scatter.of(own.columns, own.weights) for pattern, own in by_pattern(block)}

    found: dict[Pattern, Scatter]
    found = matrix.fold(of_block, lambda a, b: merged(a, b, Scatter.merge)) if matrix.has_gaps else {(): complete}
    if not any(scatter.n for scatter in found.values()):
        raise DataError("every row is missing or has no weight")
    return found


def rough_estimate(scatters: Mapping[Pattern, Scatter]) -> Scatter:
    """Statistics as if there were no gaps, for a search to start from: the Normal's fit, where it has one."""
    if scatters.keys() == {()}:
        return scatters[()]
    blocks = []
    for pattern, scatter in scatters.items():
        columns, weights, _ = summarised(scatter).batches[0]
        blocks.append((columns.T + scatter.origin, weights))
        blocks[-1][0][:, pattern] = np.nan
    rows, weights = map(np.concatenate, zip(*blocks, strict=True))
    means = np.nan_to_num(weights @ np.nan_to_num(rows) / (weights @ ~np.isnan(rows)))
    found = Scatter.of(np.where(np.isnan(rows), means, rows).T, weights)
    with suppress(DataError, EstimationError):
        dist = fit_model(MultivariateNormal(), rows, weights=weights).dist
        return Scatter(found.n, dist.mean, 0 * dist.mean, found.n * dist.cov)
    return found


def precision_of(cov: Array) -> Array:
    """Of stacked matrices, in any units. One that rounding has made singular is no error."""
    sd = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
    units = sd[..., None] * sd[..., None, :]
    return np.linalg.pinv(cov / units, 0.0, hermitian=True) / units


def _marginals(precision: Array, patterns: Mapping[Pattern, T]) -> Iterator[tuple[T, int, Array, Value]]:
    """For each pattern: its rows, the number of entries seen, and their precision and its log determinant.

    Lacking columns are swept out one at a time, and in sorted order a pattern starts from where its prefix ended.
    """
    path: list[tuple[Pattern, Array, Value]] = [((), precision, np.linalg.slogdet(precision)[1])]
    for pattern in sorted(patterns):
        path = [step for step in path if step[0] == pattern[: len(step[0])]]
        done, own, log_det = path[-1]
        for column in pattern[len(done) :]:
            pivot, edge = own[..., column, column], own[..., column]
            own, log_det = own - edge[..., None] * (edge / pivot[..., None])[..., None, :], log_det - np.log(pivot)
            own[..., column] = own[..., column, :] = 0.0
            path.append((done := (*done, column), own, log_det))
        yield patterns[pattern], precision.shape[-1] - len(pattern), own, log_det


def normal_loglik(scatters: Mapping[Pattern, Scatter], mean: Array, precision: Array) -> Value:
    """The parameters may be stacked along a first axis."""
    total: Value = 0.0
    for scatter, seen, own, log_det in _marginals(precision, scatters):
        offset = scatter.offset_from(mean)
        distances = np.einsum("...ij,ij", own, scatter.products)
        distances = distances + scatter.n * np.vecdot(offset, np.einsum("...ij,...j", own, offset))
        total = total + scatter.n * (log_det / 2 - seen * LOG_SQRT_2PI) - distances / 2
    return total


class EllipticalRows:
    """The log densities, `logs`, of the rows of one pattern. A Normal has no `df`."""

    def __init__(self, df: Any, centre: Array, rows: Block, seen: int, precision: Array, log_det: Value) -> None:
        self.rows, self._seen, self._precision = rows, seen, precision
        self._df = None if df is None else np.asarray(df)[..., None]
        self._pulls = precision @ (deviations := rows.columns - centre[..., None])
        self._squared = squared = np.einsum("...in,...in->...n", deviations, self._pulls)
        height = np.expand_dims(log_det, -1) / 2
        if df is None:
            self.logs = (height - seen * LOG_SQRT_2PI) - squared / 2
        else:
            self.logs = height + log_student(squared, self._df, seen)

    def slopes(self, weights: Array) -> tuple[Array, Array, Array]:
        """Of the weighted sum of `logs`: in the centre, the inverse of the precision, and df."""
        df, total, by_df = self._df, weights.sum(axis=-1), np.zeros(len(weights))
        if df is not None:
            up, down = (log_student(self._squared, df * (1 + step), self._seen) for step in (_DF_STEP, -_DF_STEP))
            by_df = np.vecdot(weights, (up - down) / (2 * _DF_STEP * df))
            weights = weights * (1 + self._seen / df) / (1 + self._squared / df)
        weighted = self._pulls * weights[:, None]
        return weighted.sum(axis=-1), (weighted @ self._pulls.mT - total[:, None, None] * self._precision) / 2, by_df


def elliptical_rows(blocks: Mapping[Pattern, Block], df: Any, centre: Array, precision: Array) -> list[EllipticalRows]:
    """For each pattern, in sorted order."""
    return [EllipticalRows(df, centre, *marginal) for marginal in _marginals(precision, blocks)]


def student_rows_loglik(blocks: Mapping[Pattern, Block], values: Mapping[str, Array]) -> Array:
    found = elliptical_rows(blocks, values["df"], values["loc"], precision_in(values))
    return np.sum([own.logs @ own.rows.frequencies for own in found], axis=0)


def _of_shares(n: float, sums: Array, values: Mapping[str, Array]) -> Array:
    alpha = values["alpha"]
    return (alpha - 1) @ sums + n * (special.gammaln(alpha.sum(axis=1)) - special.gammaln(alpha).sum(axis=1))


def _of_counts(tallies: Any, values: Mapping[str, Array]) -> Array:
    own = log_gamma_ratio(values["alpha"][:, tallies.columns], tallies.counts) @ tallies.weights
    whole = log_gamma_ratio(values["alpha"].sum(axis=1, keepdims=True), tallies.totals) @ tallies.total_weights
    return tallies.log_arrangements + own - whole


def composition_loglik(model: Any, matrix: Matrix) -> tuple[BatchLoglik, float]:
    """With the weight of the rows that it uses."""
    if isinstance(model, Dirichlet):
        n, sums = log_share_sums(matrix)
        return partial(_of_shares, n, sums), n
    tallies = count_tallies(matrix, model.n)
    return partial(_of_counts, tallies), tallies.n


def rough_values(scatter: Scatter) -> dict[str, Array]:
    """For each name that a parameter may have. There is no matrix if a column is constant."""
    guesses = {"mean": scatter.mean[None]}
    cov = (scatter.products + np.diag(scatter.products.diagonal()) / scatter.n) / scatter.n
    with suppress(SingularError):
        guesses |= {"cov": cov, "shape": cov, "precision": Factor.of(cov).precision}
    return guesses


def within_floats(chart: Chart, points: Array) -> Array:
    most = np.full(chart.size, np.inf)
    for name, hole in chart.holes.items():
        if isinstance(hole, DefiniteMatrix):
            most[chart.places[name]] = np.where(hole.on_diagonal, _MOST_LOG, _MOST_ENTRY)
    return np.clip(points, -most, most) if np.any(np.abs(points) > most) else points


def precision_in(values: Mapping[str, Array]) -> Array:
    return values["precision"] if "precision" in values else precision_of(values["cov" if "cov" in values else "shape"])
