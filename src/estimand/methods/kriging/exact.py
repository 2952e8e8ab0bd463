"""The exact solver: a dense Cholesky factor. Only lower triangles are formed, a panel of columns at a time."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from estimand.data.fold import fold, spans
from estimand.methods.kriging.likelihood import best_mean
from estimand.methods.kriging.model import CovarianceModel
from estimand.methods.kriging.pairs import KeptPairs, PointPairs
from estimand.methods.kriging.sites import Patch, Summary
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.resources import available_memory
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array

# Entries in a panel: its temporaries fit a core's own cache.
_PANEL = 1 << 15
# Up to this many sites, distances are kept from one evaluation to the next, and up to this many squared gaps too.
KEEP_DISTANCES, _KEEP_GAPS = 4000, 1 << 22
# Up to this many, so are the kernel's values and slopes.
_KEEP_PANELS = 400
_PREDICTED_ENTRIES = 1 << 17
# With this share of noise on the diagonal, a product with the factor's inverse is as accurate as a solve.
_WELL_CONDITIONED = 1e-6
# The fewest sites that repay BLAS for starting threads.
THREADED = 600
# Simulated data sets, from which the expected information is estimated.
_PROBES = 12
# Asking the system for its free memory takes longer than solving for fewer bytes than this.
_SURELY_AVAILABLE = 1 << 24


def refuse_unless_fits(size: int, copies: float, what: str, way_out: str) -> None:
    needed = 8 * copies * size**2
    if needed > _SURELY_AVAILABLE and needed > (available := available_memory()):
        raise MemoryError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is available; {way_out}"
        )


def cross_covariance(model: CovarianceModel, values: Array, rows: Array, columns: Array) -> Array:
    matrix = np.empty((rows.shape[1], columns.shape[1]))
    for span in spans(len(matrix), max(_PANEL // max(columns.shape[1], 1), 1)):
        matrix[span] = model.covariance(PointPairs.between(rows[:, span], columns), values)
    return matrix


def triangle_panels(
    points: Array, narrowest: int, widest: int, kind: type[PointPairs] = PointPairs
) -> Iterator[tuple[slice, PointPairs]]:
    """Spans of the points, each with its pairs with those from its first on."""
    n, edges = points.shape[1], [0]
    while edges[-1] < n:
        edges.append(min(n, edges[-1] + max(min(_PANEL // (n - edges[-1]), widest), narrowest)))
    return ((s, kind.between(points[:, s], points[:, s.start :])) for s in map(slice, edges, edges[1:]))


def triangle_inverse(lower: Array) -> Array:
    """Of a triangle, by halves. That is up to three times as fast as LAPACK's own, and can be interrupted."""
    if len(lower) <= 80:
        return lapack.dtrtri(lower, lower=1)[0]
    half, inverse = len(lower) // 16 * 8, np.zeros(lower.shape, order="F")
    inverse[:half, :half] = first = triangle_inverse(lower[:half, :half])
    inverse[half:, half:] = last = triangle_inverse(lower[half:, half:])
    corner = blas.dtrmm(-1.0, first, lower[half:, :half], lower=1, side=1)
    inverse[half:, :half] = blas.dtrmm(1.0, last, corner, lower=1, overwrite_b=1)
    return inverse


def add_slopes(span: slice, slopes: list[Array], inverse: Array, vectors: Array, traces: Array, pushed: Array) -> None:
    """Add one of the `triangle_panels`' shares of tr(K^-1 dK) and of dK times the vectors, for each slope dK.

    `inverse` is the lower triangle of K^-1, with its diagonal halved.
    """
    lower = np.ascontiguousarray(inverse.T[span, span.start :])
    for j, slope in enumerate(slopes):
        traces[j] += 2 * np.vecdot(lower, slope).sum()
        pushed[j, span] += slope @ vectors[span.start :]
        pushed[j, span.stop :] += slope[:, len(slope) :].T @ vectors[span]


class _Panel(NamedTuple):
    columns: slice
    covariance: Array
    slopes: list[Array]


class Exact:
    name, is_exact = "exact", True

    def __init__(self, model: CovarianceModel, patch: Patch, restricted: bool = False) -> None:
        self.model, self.patch, self._restricted = model, patch, restricted
        self._kept: list[tuple[slice, PointPairs]] = []
        self._factored: tuple[bytes, Array | None] = b"", None
        self._evaluated: tuple[bytes, bool, list[_Panel]] = b"", False, []

    @functools.cached_property
    def _probes(self) -> Array:
        return own_rng().standard_normal((len(self.patch), _PROBES))

    def _panels(self) -> Iterable[tuple[slice, PointPairs]]:
        """Some columns, and their pairs with the rows from the first of them down."""
        if self._kept:
            return self._kept
        n, points = len(self.patch), self.patch.points
        kind = KeptPairs if n * points.size <= 2 * _KEEP_GAPS else PointPairs
        panels = triangle_panels(points, 8, n, kind)
        if n <= KEEP_DISTANCES:
            self._kept = list(panels)
        return self._kept or panels

    def _evaluate(self, values: Array, slopes: bool) -> Iterable[_Panel]:
        """A few sites keep the kernel's latest panels, which then serve the slopes and every other noise."""
        key, has_slopes, kept = self._evaluated
        if key == values[:-1].tobytes() and has_slopes >= slopes:
            return kept
        evaluate = self.model.with_slopes if slopes else lambda *given: (self.model.covariance(*given), [])
        panels = (_Panel(span, *evaluate(pairs, values)) for span, pairs in self._panels())
        if len(self.patch) > _KEEP_PANELS:
            return panels
        self._evaluated = values[:-1].tobytes(), slopes, (kept := list(panels))
        return kept

    def factor(self, values: Array, slopes_follow: bool = False) -> Any:
        """None if the matrix is singular, which it is not at an estimate."""
        key, factor = self._factored
        if key != values.tobytes():
            self._factored, factor, n = (b"", None), None, len(self.patch)
            matrix = np.empty((n, n), order="F")
            for span, covariance, _ in self._evaluate(values, slopes_follow and n <= _KEEP_PANELS):
                matrix.T[span, span.start :] = covariance
            np.fill_diagonal(matrix, matrix.diagonal() * (1 + self.patch.floor) + values[-1] * self.patch.noise)
            factor, failure = lapack.dpotrf(matrix, lower=1, overwrite_a=1, clean=1)
            factor = None if failure else factor
            self._factored = values.tobytes(), factor
        return factor

    def summarise(self, values: Array, slopes: bool) -> Summary:
        with one_blas_thread(len(self.patch) < THREADED):
            return self._summarise(values, slopes)

    def _summarise(self, values: Array, slopes: bool) -> Summary:
        factor, (n, width) = self.factor(values, slopes), self.patch.columns.shape
        if factor is None:
            return Summary(n, np.nan, np.full((width, width), np.nan))
        white = blas.dtrsm(1.0, factor, self.patch.columns, lower=1)
        summary = Summary(n, 2 * np.log(factor.diagonal()).sum(), white.T @ white)
        if not slopes:
            return summary

        count, basis = len(self.model.free), white[:, 1:]

        def beside_mean(vectors: Array) -> Array:
            """REML is blind to whatever the mean could explain."""
            return vectors - basis @ (best_mean(summary.gram)[1] @ (basis.T @ vectors)) if self._restricted else vectors

        solved = blas.dtrsm(1.0, factor, np.hstack([white, beside_mean(self._probes)]), lower=1, trans_a=1)
        inverse = lapack.dlauum(triangle_inverse(factor), lower=1, overwrite_c=1)[0]
        diagonal = inverse.diagonal().copy()
        np.fill_diagonal(inverse, diagonal / 2)
        traces, pushed, own = np.zeros(count), np.zeros((count, *solved.shape)), np.zeros((count, n))
        for span, _, kernel_slopes in self._evaluate(values, True):
            add_slopes(span, kernel_slopes, inverse, solved, traces, pushed)
            for j, slope in enumerate(kernel_slopes):
                own[j, span] = self.patch.floor * slope.diagonal()
        if self.model.noise_is_free:
            own[-1] = values[-1] * self.patch.noise
        pushed += own[:, :, None] * solved
        # Two estimates of the information that need no product of large matrices: from the data, which can be far
        # too low for a smooth function, and from simulated data, which ignores any misfit. Their mean steers best.
        moved = blas.dtrsm(1.0, factor, pushed.transpose(1, 0, 2).reshape(n, -1), lower=1)
        moved = beside_mean(moved).reshape(n, count, pushed.shape[2])
        own_moves = moved[:, :, :width].reshape(n, -1)
        probe_moves = moved[:, :, width:].swapaxes(0, 1).reshape(count, n * _PROBES)
        curvature = (own_moves.T @ own_moves / 4).reshape(count, width, count, width)
        fisher = probe_moves @ probe_moves.T / (4 * _PROBES)
        gram_slopes = -solved[:, :width].T @ pushed[:, :, :width]
        return Summary(*summary[:3], traces + own @ diagonal, gram_slopes, fisher, curvature)

    def precision(self, values: Array) -> tuple[Array, Array]:
        """K^-1 Y and the diagonal of K^-1."""
        factor = self.factor(values)
        inverse = triangle_inverse(factor)
        return lapack.dpotrs(factor, self.patch.columns, lower=1)[0], np.einsum("ij,ij->j", inverse, inverse)

    def interpolate(self, values: Array, new: Array, variances: bool) -> tuple[Array, Array]:
        """The columns interpolated at new points, and if asked the variance that is left when the mean is known."""
        factor, n, count = self.factor(values), len(self.patch), new.shape[1]
        solved = lapack.dpotrs(factor, self.patch.columns, lower=1)[0]
        columns, left = np.empty((count, solved.shape[1])), (1 + self.patch.floor) * self.model.variance(new, values)

        def means(span: slice) -> None:
            columns[span] = self.model.covariance(PointPairs.between(new[:, span], self.patch.points), values) @ solved

        if not variances:
            fold(count, means, lambda first, second: None, max(2 * _PANEL // n, 1))
            return columns, left
        with one_blas_thread(n < THREADED):
            is_well_conditioned = (
                n < min(count, THREADED) and values[-1] * self.patch.noise.min() > _WELL_CONDITIONED * left.max()
            )
            whiten, triangle = (blas.dtrmm, triangle_inverse(factor)) if is_well_conditioned else (blas.dtrsm, factor)
            for span in spans(count, max(_PREDICTED_ENTRIES // n, 512, n)):
                cross = cross_covariance(self.model, values, self.patch.points, new[:, span]).T
                columns[span] = blas.dgemm(1.0, cross, solved)
                white = whiten(1.0, triangle, cross, lower=1, side=1, trans_a=1, overwrite_b=1)
                left[span] -= np.einsum("ij,ij->i", white, white)
        return columns, left

    def covariance(self, values: Array, new: Array) -> Array:
        """Of the function at new points, if the mean is known."""
        cross = cross_covariance(self.model, values, new, self.patch.points).T
        white = blas.dtrsm(1.0, self.factor(values), cross, lower=1, overwrite_b=1)
        covariance = cross_covariance(self.model, values, new, new)
        np.fill_diagonal(covariance, (1 + self.patch.floor) * covariance.diagonal())
        # NumPy has a BLAS of its own, whose threads would compete with those that SciPy's has just woken.
        with one_blas_thread():
            covariance -= white.T @ white
        return covariance

    def correlated(self, values: Array, new: Array, covariance: Array, shocks: Array) -> Array:
        """Independent standard Normal `shocks`, with a row for each new point, given a covariance, which is lost."""
        # Pivoting copes with a singular matrix, as at noiseless sites or on a fine grid.
        least = self.patch.floor * self.model.variance(new, values).max()
        factor, pivots, rank, _ = lapack.dpstrf(covariance.T, tol=least, lower=1, overwrite_a=1)
        return (np.tril(factor[:, :rank]) @ shocks[:rank])[np.argsort(pivots)]


class CompositeLikelihood:
    """Small patches at every scale, taken as independent: a cheap likelihood in which to look for starts."""

    SIZE = 128

    def __init__(self, model: CovarianceModel, patch: Patch, spreads: Array) -> None:
        rng, n = own_rng(), len(patch)
        self.parts = []
        for reach in np.geomspace(self.SIZE, n, max(4, round(np.log(n / self.SIZE) / np.log(3)))).round().astype(int):
            # An uneven metric keeps the ties of a regular grid from being settled by rounding.
            weights = rng.uniform(1.0, 1.01, len(spreads)) / spreads
            middle = patch.points[:, rng.integers(n)] + 1e-7 * spreads * rng.random(len(spreads))
            distances = np.square((patch.points - middle[:, None]) * weights[:, None]).sum(axis=0)
            nearest = np.sort(np.argpartition(distances, reach - 1)[:reach])
            self.parts.append(Exact(model, patch.take(rng.choice(nearest, self.SIZE, replace=False))))
        self.patch = functools.reduce(Patch.joined, (part.patch for part in self.parts))

    def summarise(self, values: Array, slopes: bool) -> Summary:
        with one_blas_thread():
            return functools.reduce(Summary.merged, (part.summarise(values, slopes) for part in self.parts))
