"""The likelihood of rows that may lack some entries, at many values of a Normal's or a t's parameters at once.

Leaving such rows out would bias a posterior whenever what is missing depends on the entries that are seen.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TypeVar

import numpy as np

from estimand.data.gaps import sorted_patterns
from estimand.data.matrix import Block, Matrix, Scatter
from estimand.errors import DataError, EstimationError
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import log_student
from estimand.methods.fit import fit_model
from estimand.methods.vectors.batches import summarised
from estimand.numerics.special import LOG_SQRT_2PI
from estimand.numerics.types import Array, Value

T = TypeVar("T")
# The columns that some rows lack, in order. Those rows hold zeros there.
Pattern = tuple[int, ...]

# Every draw visits every pattern. This is all that six columns can have, which is the most with a free covariance.
_MOST_PATTERNS = 63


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
            yield tuple(np.flatnonzero(lacking).tolist()), own._replace(columns=np.nan_to_num(own.columns))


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


def student_loglik(blocks: Mapping[Pattern, Block], df: Array, loc: Array, precision: Array) -> Value:
    total: Value = 0.0
    for rows, seen, own, log_det in _marginals(precision, blocks):
        deviations = rows.columns - loc[..., None]
        logs = log_student((deviations * (own @ deviations)).sum(axis=-2), df[..., None], seen)
        total = total + logs @ rows.frequencies + rows.frequencies.sum() * log_det / 2
    return total
