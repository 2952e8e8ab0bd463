"""A copula's correlations and df, from the Normal scores that its fitted margins give the rows.

The continuous columns have one joint likelihood. That of a column with masses is an integral in as many dimensions as
there are such columns, so each of its correlations comes from the likelihood of that pair alone.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimand.data.matrix import Names, column_label
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.multivariate.scores import NormalScores
from estimand.numerics.boxes import LINE_NODES, log_radial, rule, stretch, to_normal, to_student, within
from estimand.numerics.linalg import Factor, SingularError
from estimand.numerics.newton import maximise
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array

# On the log-likelihood that a step promises.
_TOLERANCE, _MOST_STEPS = 1e-7, 500
# A range of scores that is narrower than this takes only a few nodes.
_NARROW, _FEW_NODES = 0.2, 3
# A pair has the log prior log(1 - r²) times this, as weak as one row. Without it, two flags that never happen to
# coincide would have a correlation of -1.
PAIR_PRIOR = 0.5
# The range of df. The upper end is as good as Gaussian.
_LEAST_DF, MOST_DF = 1.0, 1000.0
# In 1 / df: where the search begins, and the step for its differences.
_FIRST_TAIL, TAIL_STEP = 0.1, 5e-4
_MENDED_VARIANCES = (1e-4, 0.05)


class PartialLikelihood:
    """A likelihood of some of the columns, less that of their margins. Rows that say nothing of it count as zero."""

    def __init__(self, places: Sequence[int], scores: NormalScores, weights: Array) -> None:
        self.places, self.scores, self.weights = list(places), scores.take(list(places)), weights
        self.entries = tuple(np.take(places, np.triu_indices(len(places), 1)))

    def own(self, correlation: Array) -> Array:
        return correlation[np.ix_(self.places, self.places)]

    def row_logs(self, correlation: Array, df: float) -> Array:
        """`correlation` is of its own columns, here and below."""
        raise NotImplementedError

    def row_slopes(self, correlation: Array, df: float) -> Array:
        """A row for each of its `entries`."""
        raise NotImplementedError

    def slopes(self, correlation: Array, df: float) -> Array:
        return self.row_slopes(correlation, df) @ self.weights

    def maximum(self, start: Array | None, df: float) -> tuple[Array, float]:
        raise NotImplementedError


class _RowTerms(NamedTuple):
    """Each row times the precision of the entries that it has; its weight in the estimates; and its log-likelihood."""

    pulls: Array
    trust: Array
    logs: Array
    # For each pattern of gaps, with zeros in their places.
    precisions: Array


class JointLikelihood(PartialLikelihood):
    def __init__(self, places: Sequence[int], scores: NormalScores, weights: Array) -> None:
        super().__init__(places, scores, weights)
        self._seen = ~np.isnan(self.scores.low)
        self._partial, self._counts = np.flatnonzero(~self._seen.all(axis=0)), self._seen.sum(axis=0)
        patterns, self._pattern = np.unique(self._seen[:, self._partial].T, axis=0, return_inverse=True)
        self._masks, self._latest = patterns[:, :, None] & patterns[:, None, :], (np.nan, np.empty(0), np.empty(0))

    def _latent(self, df: float) -> tuple[Array, Array]:
        """The scores on the scale of this df, and the sum of their own log densities in each row."""
        if self._latest[0] != df:
            x = to_student(np.nan_to_num(self.scores.low), df)
            self._latest = df, x, (log_radial(x * x, df) * self._seen).sum(axis=0)
        return self._latest[1:]

    def _whitened(self, correlation: Array, df: float) -> _RowTerms:
        (x, alone), factor, partial = self._latent(df), Factor.of(correlation), self._partial
        pulls, log_dets = factor.precision @ x, np.full(x.shape[1], factor.log_det)
        padded = np.where(self._masks, correlation, np.eye(len(x)))
        precisions = np.linalg.inv(padded) * self._masks
        for j in range(len(x) * bool(partial.size)):
            pulls[j, partial] = np.einsum("rj,jr->r", precisions[self._pattern, j], x[:, partial])
        log_dets[partial] = np.linalg.slogdet(padded)[1][self._pattern]
        squared = np.einsum("ij,ij->j", pulls, x)
        trust = np.ones(len(squared)) if df == np.inf else (df + self._counts) / (df + squared)
        constants = log_radial(0.0, df, np.arange(len(x) + 1.0))[self._counts] - log_dets / 2 - alone
        falls = squared if df == np.inf else (df + self._counts) * np.log1p(squared / df)
        return _RowTerms(pulls, trust, constants - falls / 2, np.concatenate([precisions, [factor.precision]]))

    @cached_property
    def _kinds(self) -> Array:
        """Each row's pattern of gaps. The complete rows have the last."""
        kinds = np.full(len(self.weights), len(self._masks))
        kinds[self._partial] = self._pattern
        return kinds

    def _gradient(self, found: _RowTerms) -> Array:
        totals = np.bincount(self._kinds, self.weights, len(found.precisions))
        return (found.pulls * (found.trust * self.weights)) @ found.pulls.T - np.tensordot(totals, found.precisions, 1)

    def row_logs(self, correlation: Array, df: float) -> Array:
        return self._whitened(correlation, df).logs

    def row_slopes(self, correlation: Array, df: float) -> Array:
        found, (a, b) = self._whitened(correlation, df), np.triu_indices(len(self.places), 1)
        return found.pulls[a] * found.pulls[b] * found.trust - found.precisions[:, a, b].T[:, self._kinds]

    def slopes(self, correlation: Array, df: float) -> Array:
        return self._gradient(self._whitened(correlation, df))[np.triu_indices(len(self.places), 1)]

    def maximum(self, start: Array | None, df: float) -> tuple[Array, float]:
        """Fisher scoring among matrices with a unit diagonal, which takes only d³ however many entries there are."""
        if start is None:
            x = np.nan_to_num(self.scores.low)
            start = _standardised((x * self.weights) @ x.T)
        n, (correlation, found) = self.weights @ (self._counts > 1), (start, self._whitened(start, df))
        for _ in range(_MOST_STEPS):
            step = correlation @ (gradient := self._gradient(found)) @ correlation / n
            step -= correlation * np.linalg.solve(correlation**2, step.diagonal()) @ correlation
            value, promise = float(found.logs @ self.weights), np.vdot(gradient, step) / 2
            if promise < max(_TOLERANCE, 1e-14 * abs(value)):
                return correlation, value
            for length in 0.5 ** np.arange(30):
                if np.linalg.eigvalsh(trial := _standardised(correlation + length * step))[0] <= 0:
                    continue
                if (found := self._whitened(trial, df)).logs @ self.weights > value + length * promise / 4:
                    break
            else:
                return correlation, value
            correlation = trial
        raise EstimationError(f"the copula's correlations did not converge in {_MOST_STEPS} steps")


def _standardised(matrix: Array) -> Array:
    sd = np.sqrt(matrix.diagonal())
    return np.where(np.eye(len(sd)), 1.0, (matrix + matrix.T) / np.outer(2 * sd, sd))


class _PairRows(NamedTuple):
    """Rows of a pair that take the same rule: nodes in the narrower of their ranges, and the ends of the other."""

    rows: Array
    nodes: Array
    log_weights: Array
    low: Array
    high: Array | None


class PairLikelihood(PartialLikelihood):
    def __init__(self, places: Sequence[int], scores: NormalScores, weights: Array) -> None:
        super().__init__(places, scores, weights)
        low, high = self.scores
        self._used = np.flatnonzero(~np.isnan(low).any(axis=0))
        kept, self._index = self._used, np.arange(len(self._used))
        if (low < high)[:, kept].all():
            _, first, self._index = np.unique(high[0, kept] + 1j * np.tanh(high[1, kept] / 8), True, True)
            kept = kept[first]
        self._totals, self._latest = np.bincount(self._index, weights[self._used]), (np.nan, list[_PairRows]())
        widths = np.where(low[:, kept] < high[:, kept], high[:, kept] - low[:, kept], 0.0)
        order = np.array([first := (widths[1] < widths[0]) * 1, 1 - first])
        self._ends, self._widths = NormalScores(low[order, kept], high[order, kept]), np.sort(widths, axis=0)

    def _cells(self, df: float) -> list[_PairRows]:
        if self._latest[0] == df:
            return self._latest[1]
        (narrow, wide), found = self._widths, []
        v, few = np.polynomial.legendre.leggauss(_FEW_NODES)
        kinds = (wide == 0, (narrow == 0) & (wide > 0), (narrow > 0) & (narrow < _NARROW), narrow >= _NARROW)
        for kind, rows in enumerate(map(np.flatnonzero, kinds)):
            (a, low), (b, high) = (ends[:, rows, None] for ends in self._ends)
            if kind < 2:
                nodes, logs = a, np.zeros(1)
            elif kind == 2:
                logs = np.log(few) - np.square(nodes := (a + b + (b - a) * v) / 2) / 2
                logs -= np.logaddexp.reduce(logs, axis=1, keepdims=True)
            else:
                shares, weights = rule(1, LINE_NODES)
                nodes, logs = within(a, b, shares[0])[1], np.log(weights)
            if rows.size:
                found.append(
                    _PairRows(
                        rows, to_student(nodes, df), logs, to_student(low, df), to_student(high, df) if kind else None
                    )
                )
        self._latest = df, found
        return found

    def _terms(self, r: float, df: float) -> tuple[Array, Array]:
        """Of each cell: the log probability of its wider range given the other, and the slope of that in r."""
        logs, slopes, rest = np.empty(len(self._totals)), np.empty(len(self._totals)), 1 - r * r
        for cells in self._cells(df):
            scale = stretch(cells.nodes**2, df, 1) * np.sqrt(rest)
            ends = [end for end in (cells.low, cells.high) if end is not None]
            places = [(end - r * cells.nodes) / scale for end in ends]
            moves = [(r * end - cells.nodes) / (scale * rest) for end in ends]
            heights = [log_radial(place * place, df + 1) for place in places]
            if cells.high is None:
                pull = places[0] if df == np.inf else places[0] * (df + 2) / (df + 1 + places[0] ** 2)
                own, slope = heights[0] - np.log(scale) - log_radial(cells.low**2, df), r / rest - pull * moves[0]
            else:
                each = within(*(to_normal(place, df + 1) for place in places))[0] + cells.log_weights
                own = (top := each.max(axis=1, keepdims=True)) + np.log(np.exp(each - top).sum(axis=1, keepdims=True))
                a, b = (
                    np.exp(height + cells.log_weights - own) * np.where(np.isinf(end), 0.0, move)
                    for end, height, move in zip(ends, heights, moves, strict=True)
                )
                slope = (b - a).sum(axis=1, keepdims=True)
            logs[cells.rows], slopes[cells.rows] = own[:, 0], slope[:, 0]
        return logs, slopes

    def _by_row(self, values: Array) -> Array:
        found = np.zeros(len(self.weights))
        found[self._used] = values[self._index]
        return found

    def row_logs(self, correlation: Array, df: float) -> Array:
        return self._by_row(self._terms(correlation[0, 1], df)[0])

    def row_slopes(self, correlation: Array, df: float) -> Array:
        return self._by_row(self._terms(correlation[0, 1], df)[1])[None]

    def maximum(self, start: Array | None, df: float) -> tuple[Array, float]:
        known: list[tuple[float, float]] = []

        def objective(point: Array) -> Taylor:
            """In Fisher's z. The curvature is from the last two slopes, or at first from the scatter of the rows'."""
            logs, slopes = self._terms(r := np.tanh(point[0]), df)
            slopes, rest = slopes * (1 - r * r), 1 - r * r
            slope, bend = (
                slopes @ self._totals - 2 * PAIR_PRIOR * r,
                -(slopes**2) @ self._totals - 2 * PAIR_PRIOR * rest,
            )
            if known and (secant := (slope - known[-1][1]) / (point[0] - known[-1][0])) < 0:
                bend = secant
            known.append((point[0], slope))
            return logs @ self._totals + PAIR_PRIOR * np.log(rest), np.array([slope]), np.array([[bend]])

        if start is None:
            middle = self._ends.middle
            start = _standardised((middle * self._totals) @ middle.T + np.eye(2))
        n, point = self._totals.sum(), np.arctanh(start[0, 1:])
        found = maximise(objective, point, size=n, reach=np.ones(1), polishing=True, tolerance=100 * _TOLERANCE)
        if not found.converged:
            raise EstimationError("the search for their correlation did not converge")
        r = np.tanh(found.point[0])
        return np.array([[1, r], [r, 1]]), found.value


def pieces_of(scores: NormalScores, has_masses: Array, weights: Array) -> Iterator[PartialLikelihood]:
    """The joint one of the continuous columns comes first."""
    if len(continuous := np.flatnonzero(~has_masses).tolist()) > 1:
        yield JointLikelihood(continuous, scores, weights)
    for pair in itertools.combinations(range(len(has_masses)), 2):
        if has_masses[list(pair)].any():
            yield PairLikelihood(pair, scores, weights)


def deciding_df(pieces: list[PartialLikelihood]) -> list[PartialLikelihood]:
    """Ranges say little of the tails and say it slowly, so they are used only where nothing else can."""
    return pieces[:1] if isinstance(pieces[0], JointLikelihood) else pieces


class DependenceSearch:
    """`held` is a given matrix of correlations."""

    def __init__(
        self, scores: NormalScores, has_masses: Array, weights: Array, names: Names, held: Array | None
    ) -> None:
        self._names, self._held, self._has_masses = names, held, has_masses
        seen = ~np.isnan(scores.low)
        for pair in np.argwhere((seen * weights) @ seen.T == 0) if held is None else ():
            raise DataError(f"no row has values in both {self._both(pair)}, so nothing tells their correlation")
        self.pieces = list(pieces_of(scores, has_masses, weights))
        self._latest: dict[PartialLikelihood, Array] = {}
        # Whether the pairs' correlations had to be changed to belong to one matrix.
        self.is_repaired = False

    def _both(self, places: Sequence[int] | Array) -> str:
        return " and ".join(column_label(self._names, int(place)) for place in places)

    def _maximum(self, piece: PartialLikelihood, df: float) -> tuple[Array, float]:
        if self._held is not None:
            return (own := piece.own(self._held)), float(piece.row_logs(own, df) @ piece.weights)
        try:
            self._latest[piece], value = piece.maximum(self._latest.get(piece), df)
        except SingularError as error:
            label = column_label(self._names, piece.places[error.index])
            raise NoEstimateError(f"{label} is determined by other columns, or there are too few rows") from None
        except EstimationError as error:
            raise EstimationError(f"for {self._both(piece.places)}, {error}") from None
        return self._latest[piece], value

    def best_df(self, least_gain: float) -> float:
        """Infinite unless a t gains this much log-likelihood over the Gaussian."""
        pieces = deciding_df(self.pieces)

        def objective(point: Array) -> Taylor:
            """In 1 / df, with the correlations at their best."""
            if not 1 / MOST_DF <= (tail := point[0]) <= 1 / _LEAST_DF + TAIL_STEP:
                return -np.inf, point, -np.eye(1)
            found = [self._maximum(piece, 1 / tail) for piece in pieces]
            behind, here, ahead = (total([own for own, _ in found], tail + side * TAIL_STEP) for side in (-1, 0, 1))
            slope, bend = (ahead - behind) / (2 * TAIL_STEP), (ahead - 2 * here + behind) / TAIL_STEP**2
            if known and (secant := (slope - known[-1][1]) / (tail - known[-1][0])) < 0:
                bend = secant
            known.append((tail, slope))
            return sum(value for _, value in found), np.array([slope]), np.array([[-abs(bend)]])

        def total(correlations: list[Array], tail: float) -> float:
            each = zip(pieces, correlations, strict=True)
            return sum(float(p.row_logs(own, 1 / tail if tail else np.inf) @ p.weights) for p, own in each)

        correlations, values = zip(*(self._maximum(piece, np.inf) for piece in pieces), strict=True)
        if not total(list(correlations), 2 / MOST_DF) > total(list(correlations), 0.0) + _TOLERANCE:
            return np.inf
        known: list[tuple[float, float]] = []
        size, start = pieces[0].weights.sum(), np.array([_FIRST_TAIL])
        found = maximise(objective, start, size=size, polishing=True, tolerance=1e-4, max_iterations=30)
        tail = float(np.clip(found.point[0], 1 / MOST_DF, 1 / _LEAST_DF))
        # Each row of a column is in the likelihood of every pair that it has.
        repeats = 1 if len(pieces) == 1 else len(self._has_masses) - 1
        return 1 / tail if (found.value - sum(values)) / repeats > least_gain else np.inf

    def correlation(self, df: float) -> Array:
        if self._held is not None:
            return self._held
        found = np.eye(len(self._has_masses))
        for piece in self.pieces:
            found[np.ix_(piece.places, piece.places)] = self._maximum(piece, df)[0]
        return self._consistent(found)

    def _consistent(self, found: Array) -> Array:
        """Given the continuous columns, no combination of the others may have a negative variance.

        One that has gets as much on the other side of zero, within limits, since that is the size of the error.
        """
        plain, rest = ~self._has_masses, np.ix_(self._has_masses, self._has_masses)
        across = found[np.ix_(plain, self._has_masses)]
        explained = across.T @ np.linalg.solve(found[np.ix_(plain, plain)], across)
        variances, axes = np.linalg.eigh(found[rest] - explained)
        if variances.min(initial=1.0) > np.finfo(float).eps ** 0.5:
            return found
        found[rest] = explained + axes * np.maximum(variances, np.clip(-variances, *_MENDED_VARIANCES)) @ axes.T
        self.is_repaired = True
        return _standardised(found)
