"""The Normal prior of every penalised coefficient, as a function of the coordinates that are searched.

Each term's coefficients are a factor times standard Normal ones, and the coordinates are that factor's entries: a
lower triangle for correlated effects, and otherwise a standard deviation. So a variance of zero is an ordinary point.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from estimand.numerics.triangle import triangle
from estimand.numerics.types import Array

# One step of the Fellner-Schall update changes a variance by a factor between these.
_LEAST_RATIO, _MOST_RATIO = 1 / 16, 1e4
# A factor's singular values below this share of the largest are rounding.
_SINGULAR = 1e-11


def _power(matrix: Array, exponent: float, least: float, most: float = np.inf) -> Array:
    values, axes = np.linalg.eigh((matrix + matrix.T) / 2)
    return axes * values.clip(least, most) ** exponent @ axes.T


class Variances:
    """`shapes` says which entries of each grouping's factor are free. `owners` has, for each dense coefficient, the
    number of its smooth's variance, or -1 if it has no prior.

    Arguments that are lists have an item for each grouping, and last the dense group's, in which a vector stands for a
    diagonal matrix.
    """

    def __init__(self, shapes: Sequence[Array], owners: Array) -> None:
        self.shapes, self.owners, self.penalised = shapes, owners, owners >= 0
        ends = [0, *itertools.accumulate(int(shape.sum()) for shape in shapes)]
        self.size = ends[-1] + int(owners.max()) + 1
        self.parts = [slice(*pair) for pair in itertools.pairwise([*ends, self.size])]
        self.is_diagonal = self._packed([np.eye(len(shape)) for shape in shapes], np.ones(self.size - ends[-1])) > 0

    def _packed(self, matrices: Sequence[Array], smooths: Array) -> Array:
        return np.concatenate([*(own[shape] for own, shape in zip(matrices, self.shapes, strict=False)), smooths])

    def by_owner(self, dense: Array) -> Array:
        """The sum over each smooth's variance."""
        return np.bincount(self.owners + 1, dense)[1:]

    def factors(self, theta: Array) -> list[Array]:
        found = [np.zeros(shape.shape) for shape in self.shapes]
        for factor, shape, part in zip(found, self.shapes, self.parts, strict=False):
            factor[shape] = theta[part]
        return [*found, np.append(theta[self.parts[-1]], 1.0)[self.owners]]

    def gradient(self, slopes: Sequence[Array]) -> Array:
        """From a function's slopes in every entry of the factors."""
        return self._packed(slopes, self.by_owner(slopes[-1]))

    def _in_covariances(self, theta: Array, slopes: Sequence[Array]) -> Iterator[Array]:
        """Twice a function's slopes in each grouping's covariance, and then in the smooths' variances."""
        for factor, slope, shape in zip(self.factors(theta), slopes, self.shapes, strict=False):
            if shape[-1].all() and len(shape) > 1:
                own = slope @ np.linalg.pinv(factor, _SINGULAR)
                yield (own + own.T) / 2
            else:
                yield np.diag(np.nan_to_num(slope.diagonal() / factor.diagonal()))
        yield np.diag(np.nan_to_num(self.by_owner(slopes[-1]) / theta[self.parts[-1]]))

    def bend(self, theta: Array, slopes: Sequence[Array]) -> Array:
        """The part of a function's Hessian that comes from the covariances being squares of the coordinates."""
        found = np.zeros((self.size, self.size))
        *groupings, found[self.parts[-1], self.parts[-1]] = self._in_covariances(theta, slopes)
        for own, shape, part in zip(groupings, self.shapes, self.parts, strict=False):
            rows, columns = np.nonzero(shape)
            found[part, part] = own[np.ix_(rows, rows)] * np.equal.outer(columns, columns)
        return found

    def fill_moves(self, theta: Array, units: Sequence[Array], scores: Sequence[Array], out: Sequence[Array]) -> None:
        """For each coordinate, the prior covariance's slope times the scores. `units` are the standardised modes."""
        factors = self.factors(theta)
        for g, (shape, part) in enumerate(zip(self.shapes, self.parts, strict=False)):
            for move, (row, column) in zip(out[g][part], np.argwhere(shape), strict=True):
                move += np.outer(factors[g][:, column], scores[g][row])
                move[row] += units[g][column]
        own = np.flatnonzero(self.penalised)
        out[-1][self.parts[-1].start + self.owners[own], own] = 2 * units[-1][own]

    def fellner_schall(self, theta: Array, units: Sequence[Array], traces: Sequence[Array]) -> tuple[Array, float]:
        """Each variance times its modes' squares over their effective number, and the largest change in a log."""
        factors, moved, ratios = self.factors(theta), [], []
        for factor, unit, trace, shape in zip(factors, units, traces, self.shapes, strict=False):
            is_free = shape | shape.T
            whitener = _power(factor.T @ trace * is_free, -0.5, _SINGULAR)
            root = _power(whitener @ (unit @ unit.T * is_free) @ whitener, 0.5, _LEAST_RATIO, _MOST_RATIO)
            moved.append(triangle((factor @ root).T).T)
            ratios.append(np.linalg.eigvalsh(root) ** 2)
        smooths = self.by_owner(units[-1][:, 0] ** 2) / self.by_owner(factors[-1] * traces[-1]).clip(_SINGULAR)
        ratios.append(smooths.clip(_LEAST_RATIO, _MOST_RATIO))
        change = float(np.abs(np.log(np.concatenate(ratios))).max(initial=0.0))
        return self._packed(moved, theta[self.parts[-1]] * np.sqrt(ratios[-1])), change

    def snapped(self, theta: Array, is_slight: Array) -> Array:
        """With zeros for the slight coordinates on a diagonal, and for the slight ones in line with those."""
        matrices = []
        for own, _ in zip(self.factors(is_slight.astype(float)), self.shapes, strict=False):
            matrices.append(own * np.maximum.outer(own.diagonal(), own.diagonal()))
        return np.where(self._packed(matrices, is_slight[self.parts[-1]]) > 0, 0.0, theta)
