"""The covariance of a copula's estimates, which allows for its margins having been estimated first.

The stages are one set of estimating equations, so it is Godambe's sandwich.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from estimand.data.fold import spans
from estimand.data.matrix import Matrix
from estimand.data.weights import is_sampled
from estimand.families.multivariate.copula import Copula
from estimand.families.multivariate.scores import NormalScores, scores_of, scores_of_columns
from estimand.methods.columns.dependence import (
    PAIR_PRIOR,
    TAIL_STEP,
    PairLikelihood,
    PartialLikelihood,
    deciding_df,
    pieces_of,
)
from estimand.numerics.types import Array

# For differences: in standard errors of a margin, and as a share of the room that a correlation has.
MARGIN_STEP, _CORRELATION_STEP = 1e-3, 1e-4
_MOST_CELLS = 1 << 22


class MarginSteps(NamedTuple):
    """Members on either side of a margin's fit, along uncorrelated steps. `axes` has those steps in its estimates."""

    ahead: list[Any]
    behind: list[Any]
    axes: Array


class _Equations:
    """Those of the correlations, piece by piece, and then that of 1 / df."""

    def __init__(
        self, dist: Copula, holes: Sequence[str], scores: NormalScores, has_masses: Array, weights: Array
    ) -> None:
        self._dist, self._holes, self._scores, self._weights = dist, holes, scores, weights
        self.pieces = list(pieces_of(scores, has_masses, weights))
        self._deciding = deciding_df(self.pieces) if "df" in holes else []
        sizes = [len(piece.entries[0]) * ("correlation" in holes) for piece in self.pieces]
        self.places = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        self.size = sum(sizes) + ("df" in holes)

    def _of_tail(self, piece: PartialLikelihood, own: Array, df: float) -> Array:
        ahead, behind = (piece.row_logs(own, 1 / (1 / df + side * TAIL_STEP)) for side in (1, -1))
        return (ahead - behind) / (2 * TAIL_STEP)

    def rows(self) -> Array:
        found, df = np.zeros((self.size, len(self._weights))), self._dist.latent_df
        for piece, places in zip(self.pieces, self.places, strict=True):
            if places.size:
                found[places] = piece.row_slopes(piece.own(self._dist.correlation), df)
            if piece in self._deciding:
                found[-1] += self._of_tail(piece, piece.own(self._dist.correlation), df)
        return found

    def _sums(self, index: int, piece: PartialLikelihood, own: Array, df: float, with_tail: bool = True) -> Array:
        found = np.zeros(self.size)
        if self.places[index].size:
            found[self.places[index]] = piece.slopes(own, df)
        if with_tail and self.pieces[index] in self._deciding:
            found[-1] = self._of_tail(piece, own, df) @ self._weights
        return found

    def own_slopes(self) -> Array:
        """How the equations change with their own unknowns, one in each column."""
        found, df = np.zeros((self.size, self.size)), self._dist.latent_df
        for index, piece in enumerate(self.pieces):
            own = piece.own(self._dist.correlation)
            step = _CORRELATION_STEP * np.linalg.eigvalsh(own)[0]
            for place, a, b in zip(self.places[index], *np.triu_indices(len(own), 1), strict=False):
                move = np.zeros(own.shape)
                move[a, b] = move[b, a] = step
                ahead, behind = (self._sums(index, piece, own + side * move, df, False) for side in (1, -1))
                found[:, place] = (ahead - behind) / (2 * step)
            if self._deciding:
                ahead, behind = (self._sums(index, piece, own, 1 / (1 / df + side * TAIL_STEP / 2)) for side in (1, -1))
                found[:, -1] += (change := (ahead - behind) / TAIL_STEP)
                if piece in self._deciding:
                    found[-1, self.places[index]] = change[self.places[index]]
        return found

    def with_column(self, column: int, moved: NormalScores) -> Array:
        """The sums of the pieces that have a column, with other scores in it."""
        scores, found = NormalScores(*np.array(self._scores)), np.zeros(self.size)
        # An entry on an edge stays unused.
        scores.low[column], scores.high[column] = np.where(np.isnan(self._scores.low[column]), np.nan, moved)
        for index, piece in enumerate(self.pieces):
            if column in piece.places:
                twin = type(piece)(piece.places, scores, self._weights)
                found += self._sums(index, twin, piece.own(self._dist.correlation), self._dist.latent_df)
        return found


def _inverse_root(matrix: Array) -> Array:
    variances, axes = np.linalg.eigh(matrix)
    return axes * np.where(variances > np.finfo(float).eps, np.abs(variances) ** -0.5, 0.0) @ axes.T


def two_stage_cov(
    dist: Copula, holes: Sequence[str], steps: Sequence[MarginSteps], matrix: Matrix, has_masses: Array
) -> Array:
    """Of the margins' estimates, every entry of the correlations if they are a hole, and df if it is."""
    sampled, width = is_sampled(matrix.weighting), matrix.width
    meat = by_margins = bread = np.zeros(())
    for span in spans(len(matrix), 1 + _MOST_CELLS // (width * width + sum(len(own.ahead) for own in steps))):
        block = matrix.block(span)
        weights, slopes, changes = block.frequencies, [], []
        equations = _Equations(dist, holes, scores_of_columns(dist.numeric_margins, block.columns), has_masses, weights)
        for column, (x, own) in enumerate(zip(block.columns, steps, strict=True)):
            for pair in zip(own.ahead, own.behind, strict=True):
                slopes.append(np.nan_to_num(pair[0].logpdf(x) - pair[1].logpdf(x), posinf=0.0, neginf=0.0))
                changes.append(np.subtract(*(equations.with_column(column, scores_of(member, x)) for member in pair)))
        rows = np.r_[np.reshape(slopes, (len(slopes), len(weights))) / (2 * MARGIN_STEP), equations.rows()]
        meat = meat + (rows * weights ** (1 + sampled)) @ rows.T
        by_margins = by_margins + np.reshape(changes, (len(slopes), equations.size)).T / (2 * MARGIN_STEP)
        bread = bread - equations.own_slopes()
    first = len(slopes)
    for piece, places in zip(equations.pieces, equations.places, strict=True):
        if isinstance(piece, PairLikelihood) and places.size:
            r = piece.own(dist.correlation)[0, 1]
            bread[places, places] += (bend := 2 * PAIR_PRIOR * (1 + r * r) / (1 - r * r) ** 2)
            meat[first + places, first + places] += bend
    # Each margin keeps the errors of its own fit, which under sampling weights are a sandwich already.
    ends = np.cumsum([0, *(len(own.ahead) for own in steps)])
    white = block_diag(*(_inverse_root(meat[a:b, a:b]) for a, b in itertools.pairwise(ends)))
    second = np.linalg.solve(bread, np.c_[by_margins @ white if sampled else by_margins, np.eye(len(bread))])
    # A pair's scores have been fitted by its correlation and by two margins, which understates their scatter.
    n = matrix.total_weight
    second *= np.sqrt(n / max(n - 1 - 2 * first / width, 1.0))
    reported = [
        np.c_[
            block_diag(*(own.axes.T for own in steps)) @ white,
            np.zeros((sum(own.axes.shape[1] for own in steps), len(bread))),
        ]
    ]
    if "correlation" in holes:
        entries = np.zeros((width, width, len(meat)))
        for piece, places in zip(equations.pieces, equations.places, strict=True):
            entries[piece.entries] = entries[piece.entries[::-1]] = second[places]
        reported.append(entries.reshape(width * width, -1))
    if "df" in holes:
        reported.append(-second[-1:] * dist.df**2)
    return (slopes_of_all := np.concatenate(reported)) @ meat @ slopes_of_all.T
