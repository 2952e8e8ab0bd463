"""The algebra that the Normal and Student's t share, all of it on Cholesky factors."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from estimand.data.gaps import group_gaps
from estimand.data.matrix import Names
from estimand.data.scatter import deviations_from
from estimand.data.tables import as_names, as_table
from estimand.errors import DataError
from estimand.families.constraints import real
from estimand.families.multivariate.base import Multivariate
from estimand.numerics.linalg import SINGULAR, Factor, SingularError
from estimand.numerics.orthant import below
from estimand.numerics.types import Array, Value

# The least share of its variance that a distribution keeps when rounding's is taken from it.
_LEAST_LEFT = 1e-4


class PrincipalAxes(NamedTuple):
    """The variances along the axes, largest first, and the axes as unit vectors in rows."""

    variances: Array
    directions: Array


class Elliptical(Multivariate):
    """A density that depends on a point only through its Mahalanobis distance from a centre."""

    uses_incomplete_rows = True

    @property
    def centre(self) -> Array:
        raise NotImplementedError

    @cached_property
    def cholesky(self) -> Factor:
        raise NotImplementedError

    def radial(self, squared: Value, dim: int) -> Value:
        """The log density at a squared distance, for a unit matrix in `dim` dimensions."""
        raise NotImplementedError

    def _like(self, centre: Array, factor: Factor, names: Names) -> Self:
        """The same family with another centre and matrix."""
        raise NotImplementedError

    def _after_seeing(self, scores: Array) -> Self:
        """What knowing some whitened entries does to the rest, besides moving them."""
        return self

    def _deviations(self, columns: Array) -> Array:
        return deviations_from(columns, self.centre)

    def _of_distance(self, formula: Callable[[Array, int, Value], Array], columns: Array) -> Array:
        """`formula(squared distance, dimension, log determinant)`, over the entries that each point has."""
        factor = self.cholesky
        squared = factor.squared_lengths(self._deviations(columns))
        result = formula(squared, self.dim, factor.log_det)
        if np.isnan(squared.sum()):
            odd = np.flatnonzero(np.isnan(squared))
            for gaps in group_gaps(np.isnan(columns[:, odd].T)):
                filled = gaps.fill(self._deviations(columns[:, odd[gaps.rows]]), factor)
                # What is still not a number comes from an infinite entry.
                squared = np.fmin(factor.squared_lengths(filled.deviations), np.inf)
                seen = self.dim - gaps.patterns.shape[1]
                result[odd[gaps.rows]] = formula(squared, seen, filled.log_dets[gaps.pattern])
        return result

    def _logpdf(self, columns: Array) -> Array:
        return self._of_distance(lambda squared, dim, log_det: self.radial(squared, dim) - 0.5 * log_det, columns)

    def mahalanobis(self, x: Any) -> Value:
        """The distance (not its square) of each row from the centre, over the entries that the row has."""
        return self._by_row(lambda columns: self._of_distance(lambda squared, *_: np.sqrt(squared), columns), x)

    def whiten(self, x: Any) -> Array:
        """Rows moved to a zero centre and a unit matrix. Score j depends only on the columns up to j."""
        return self._by_row(lambda columns: self.cholesky.whiten(self._deviations(columns)), x, self.dim)

    def impute(self, x: Any) -> Array:
        """A copy of the rows, with each missing entry at its conditional centre given the rest of its row."""

        def filled(columns: Array) -> Array:
            missing, guesses = np.isnan(columns), np.zeros(columns.shape)
            for gaps in group_gaps(missing.T):
                guesses[:, gaps.rows] = gaps.fill(self._deviations(columns[:, gaps.rows]), self.cholesky).deviations
            return np.where(missing, guesses + self.centre[:, None], columns)

        return self._by_row(filled, x, self.dim)

    def principal_axes(self) -> PrincipalAxes:
        """The eigenvalues and eigenvectors of the covariance, or of a t's shape."""
        self.require_complete()
        return PrincipalAxes(*self.cholesky.axes())

    @property
    def correlation(self) -> Array:
        self.require_complete()
        standard = self.cholesky.root / self.cholesky.sd[:, None]
        return np.where(np.eye(self.dim), 1.0, standard @ standard.T)

    def _univariate(self, centre: float, scale: float) -> Any:
        raise NotImplementedError

    def marginal(self, columns: Hashable | Iterable[Hashable]) -> Any:
        """The distribution of a list of columns, by name or number. One column alone gives a univariate family."""
        kept, is_single = self._chosen(columns)
        if is_single:
            return self._univariate(self.centre[kept[0]], self.cholesky.sd[kept[0]])
        return self._like(self.centre[kept], Factor.of_root(self.cholesky.root[kept]), self._names_at(kept))

    def condition(self, given: Mapping[Any, float]) -> Self:
        """The distribution of the other columns, in their order, given `{column: value}`."""
        if not hasattr(given, "keys"):
            raise TypeError(f"condition takes a mapping from columns to their values, not {given!r:.60}")
        known = self.positions(given.keys())
        values = real.coerce([value for _, value in given.items()], "a value to condition on")
        if values.ndim != 1:
            raise ValueError("condition takes one number for each column; impute works on many rows")
        if not (rest := sorted(set(range(self.dim)) - set(known))):
            raise ValueError("every column is given, so none is left to have a distribution")
        if not (k := len(known)):
            return self
        root = Factor.of_root(self.cholesky.root[known + rest]).root
        scores = Factor(root[:k, :k]).whitener @ (values - self.centre[known])
        moved = self._like(self.centre[rest] + root[k:, :k] @ scores, Factor(root[k:, k:]), self._names_at(rest))
        return moved._after_seeing(scores)

    def _linear_map(self, matrix: Any, offset: Any) -> tuple[Array, Array]:
        """A checked matrix, and the image of the centre."""
        self.require_complete()
        matrix = np.atleast_2d(real.coerce(as_table(matrix, self.names)[0], "the matrix"))
        if matrix.shape[1:] != (self.dim,):
            raise DataError(f"the matrix needs {self.dim} columns, one for each dimension, not shape {matrix.shape}")
        offset = real.coerce(offset, "the offset")
        if offset.shape not in ((), (len(matrix),)):
            raise DataError(f"the matrix has {len(matrix)} rows, but the offset has shape {offset.shape}")
        return matrix, matrix @ self.centre + offset

    def _image(self, centre: Array, wide_root: Array, names: Any) -> Self:
        try:
            image = self._like(centre, Factor.of_root(wide_root).checked(SINGULAR**2), as_names(names))
        except SingularError as error:
            raise ValueError(
                f"the result is singular: row {error.index} of the matrix is zero or a combination of the others"
            ) from None
        image._check()
        return image

    def unrounded(self, steps: Array) -> Any:
        """Rounding a column and spreading it over its step each add step² / 12 to its variance.

        This takes both away, by Sheppard's correction.
        """
        whitener = self.cholesky.whitener
        axes, widths, _ = np.linalg.svd(whitener * steps)
        left = np.sqrt(np.maximum(1 - widths**2 / 6, _LEAST_LEFT))
        shrink = np.linalg.solve(whitener, axes * left @ axes.T @ whitener)
        return self.affine(shrink, self.centre - shrink @ self.centre)

    def affine(self, matrix: Any, offset: Any = 0.0, *, names: Any = None) -> Self:
        """The distribution of `matrix @ x + offset`, with `names` for its columns."""
        matrix, centre = self._linear_map(matrix, offset)
        return self._image(centre, matrix @ self.cholesky.root, names)

    def _stretches(self, rng: np.random.Generator, count: int) -> Array | None:
        """What a Normal's draws are multiplied by."""
        return None

    def _sample(self, rng: np.random.Generator, count: int) -> Array:
        draws = rng.standard_normal((count, self.dim)) @ self.cholesky.root.T
        if (stretches := self._stretches(rng, count)) is not None:
            draws *= stretches
        draws += self.centre
        return draws

    def cdf(self, x: Any) -> Value:
        """The probability that every entry is at most that of the point `x`, or of each row.

        A missing entry sets no limit. It is exact for a Normal of two columns, and otherwise good to about 1e-5.
        """

        def of(columns: Array) -> Array:
            limits = self._deviations(columns) / self.cholesky.sd[:, None]
            found = below(np.where(np.isnan(limits), np.inf, limits), self.correlation, getattr(self, "df", np.inf))
            return np.where(np.isnan(limits).all(axis=0), np.nan, found)

        return self._by_row(of, x)

    def plot(self, columns: Any = None, ax: Any = None) -> Any:
        """Ellipses that hold 50%, 95% and 99% of two `columns`, by default the first two, on the axes `ax`."""
        from estimand.report.plots.joint import plot_ellipses

        return plot_ellipses(self, None, ax, columns)

    def squared_radius(self, level: Array) -> Array:
        """The squared distance within which a point falls with probability `level`."""
        raise NotImplementedError
