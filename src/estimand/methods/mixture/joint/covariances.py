"""The covariances of a stack of Gaussian mixtures, of any structures: their coordinates, and their one M-step.

A component's whitener is `exp(scales)[:, None] * frame`, and its frame has determinant 1. So the mean of the scales
gives the volume, and the rest of them the shape. Every component has its own copy of what is tied.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from estimand.families.multivariate.structure import EQUAL, IDENTITY, Structure
from estimand.numerics.linalg import SINGULAR
from estimand.numerics.rotations import lq, turned
from estimand.numerics.types import Array

# A standard deviation this small, relative to the data's, is rounding.
_COLLAPSED = 1e-10
# Rounds of the M-step from nothing, where its parts depend on each other.
_FIRST_ROUNDS = 2

# One answer for a whole stack, or one for each of its mixtures.
Marks = bool | Array


class Ties(NamedTuple):
    """What the mixtures of a stack share, and which kind of frame they have. With neither kind, it is the identity."""

    volume: Marks
    shape: Marks
    orientation: Marks
    is_round: Marks
    # Shape and orientation that go together need not be told apart. A triangle then serves, and is free of units.
    is_triangle: Marks
    is_rotation: Marks

    @staticmethod
    def table(structures: Sequence[Structure]) -> Array:
        volume, shape, orientation = np.transpose(structures)
        needs_axes = np.array([own.needs_axes for own in structures])
        frames = (orientation != IDENTITY) & ~needs_axes, needs_axes
        return np.array([volume == EQUAL, shape == EQUAL, orientation == EQUAL, shape == IDENTITY, *frames])

    @classmethod
    def of(cls, table: Array) -> "Ties":
        counts = np.count_nonzero(table, axis=1).tolist()
        return cls(*(row if 0 < count < len(row) else bool(count) for row, count in zip(table, counts, strict=True)))


def _chosen(marks: Marks, marked: Array, others: Array) -> Array:
    if isinstance(marks, bool):
        return marked if marks else others
    return np.where(marks.reshape(-1, *[1] * (max(marked.ndim, others.ndim) - 1)), marked, others)


def _pooled(values: Array, marks: Marks) -> Array:
    """In the marked mixtures, each component has the mean of them all."""
    if marks is False:
        return values
    return _chosen(marks, (values.sum(1, keepdims=True) / values.shape[1]).repeat(values.shape[1], 1), values)


def _within(marks: Marks, which: Marks) -> Marks:
    return marks if isinstance(marks, bool) or isinstance(which, bool) else marks[which]


def _rows(which: Marks) -> Array | slice:
    return slice(None) if isinstance(which, bool) else which


def _triangles(scatter: Array) -> Array:
    """Those with ones on the diagonal that make each scatter diagonal, or NaN for one that is singular."""
    try:
        roots = np.linalg.cholesky(scatter)
    except np.linalg.LinAlgError:
        least = np.linalg.eigvalsh(np.nan_to_num(scatter))[..., :1, None]
        regular = least > 1e-14 * scatter.max((-1, -2), keepdims=True)
        return np.where(regular, _triangles(np.where(regular, scatter, np.eye(scatter.shape[-1]))), np.nan)
    return np.linalg.inv(roots / roots.diagonal(0, -2, -1)[..., None, :])


class Whitening(NamedTuple):
    """For each mixture and component. Where `turns` are rotations they are in the columns' own units."""

    scales: Array
    turns: Array
    frames: Array

    @property
    def whiteners(self) -> Array:
        return np.exp(self.scales)[..., None] * self.frames


class Covariances:
    """The coordinates are all the scales, and then the entries of the frames that any of the structures can vary."""

    def __init__(self, structures: Sequence[Structure], k: int, scale: Array) -> None:
        """The columns have been divided by `scale`, which spheres and rotations must undo."""
        self._k, self._width, self._identity = k, len(scale), np.eye(len(scale))
        self._units = scale / np.exp(np.log(scale).mean())
        has_triangles, self.has_rotations = (bool(marks.any()) for marks in Ties.table(structures)[-2:])
        self.is_diagonal = not (has_triangles or self.has_rotations)
        self._entries: Any = np.nonzero(np.tri(len(scale), k=-1) * has_triangles + self.has_rotations)

    def _split(self, points: Array, diagonal: float = 1.0) -> tuple[Array, Array]:
        shape = len(points), self._k, self._width
        turns = np.empty((*shape, self._width))
        turns[:] = diagonal * self._identity
        turns[..., *self._entries] = points[:, self._k * self._width :].reshape(*shape[:2], len(self._entries[0]))
        return points[:, : self._k * self._width].reshape(shape), turns

    def _joined(self, scales: Array, turns: Array) -> Array:
        return np.concatenate([own.reshape(len(own), -1) for own in (scales, turns[..., *self._entries])], axis=1)

    def _frames(self, turns: Array, ties: Ties) -> Array:
        has_units = ties.is_round | ties.is_rotation
        return turns if has_units is False else _chosen(has_units, turns * self._units, turns)

    def tied(self, points: Array, ties: Ties) -> Array:
        """With the copies of what is tied made equal. That is a symmetric projection, so it serves gradients too."""
        if not any(ties[:4]):
            return points
        scales, turns = self._split(points)
        volumes = scales.mean(-1, keepdims=True)
        shapes = _pooled(scales - volumes, ties.shape) * (not ties.is_round)
        return self._joined(_pooled(volumes, ties.volume) + shapes, _pooled(turns, ties.orientation))

    def spread(self, points: Array, ties: Ties) -> Whitening:
        """No chart covers all rotations, so any matrix stands for the one that Gram and Schmidt make of it."""
        scales, turns = self._split(points)
        if ties.is_rotation is not False:
            turns[_rows(ties.is_rotation)] = lq(turns[_rows(ties.is_rotation)])[1]
        return Whitening(scales, turns, self._frames(turns, ties))

    def _turns(self, scatter: Array, ties: Ties, volumes: Array, now: Whitening | None) -> Array:
        turns = np.empty(scatter.shape)
        turns[:] = self._identity
        if ties.is_triangle is not False:
            rows, shared = _rows(ties.is_triangle), _within(ties.orientation, ties.is_triangle)
            own = scatter[rows] if shared is False else _pooled(scatter[rows] / volumes[rows, :, :, None], shared)
            turns[rows] = _triangles(own[:, :1] if shared is True else own)
        if ties.is_rotation is not False:
            rows, shared = _rows(ties.is_rotation), _within(ties.orientation, ties.is_rotation)
            own = scatter[rows] * np.outer(self._units, self._units)
            if now is None:
                # Widest first, so that the narrow axes are kept exactly square to the wide ones.
                turns[rows] = np.linalg.eigh(np.nan_to_num(_pooled(own, shared)))[1][..., ::-1].mT
            else:
                turns[rows] = turned(now.turns[rows], own, np.exp(2 * now.scales[rows]), shared)
        return turns

    def _improved(self, sizes: Array, scatter: Array, ties: Ties, now: Whitening | None) -> Whitening:
        """The best frames, then shapes, then volumes, each given the others."""
        width, ones = self._width, np.ones((*sizes.shape, 1))
        volumes = ones if now is None or ties.shape is False else np.exp(now.scales.sum(-1)[..., None] * (-2 / width))
        frames = self._frames(turns := self._turns(scatter, ties, volumes, now), ties)
        squares = raw = np.matvec(frames * frames, scatter.diagonal(0, -2, -1))
        if not self.is_diagonal:
            squares = np.vecdot(frames @ scatter, frames)
        shapes = np.log(_chosen(ties.is_round, ones, _pooled(squares / volumes, ties.shape)))
        shapes = np.exp(shapes - shapes.sum(-1, keepdims=True) / width)
        totals = (squares / shapes).sum(-1, keepdims=True)
        variances = shapes * (_pooled(totals, ties.volume) / (width * _pooled(sizes[..., None], ties.volume)))
        is_regular = variances * sizes[..., None] > SINGULAR * raw
        is_regular &= variances > _COLLAPSED**2 * np.vecdot(frames, frames)
        return Whitening(-0.5 * np.log(np.where(is_regular, variances, np.nan)), turns, frames)

    def maximised(self, sizes: Array, scatter: Array, ties: Ties, now: Whitening | None = None) -> Array:
        """The M-step, or where it has no formula a step towards that from `now`. A collapse gives NaN."""
        is_iterative = now is None and np.any(ties.is_rotation | (ties.shape > ties.volume))
        for _ in range(_FIRST_ROUNDS if is_iterative else 1):
            now = self._improved(sizes, scatter, ties, now)
        assert now is not None
        return self._joined(now.scales, now.turns)

    def gradient(self, points: Array, now: Whitening, sizes: Array, second: Array, ties: Ties) -> Array:
        """Of the M-step's objective, for mixtures of one structure."""
        pulls = np.exp(2 * now.scales)[..., None] * (now.frames @ second)
        by_turn = -pulls
        if ties.is_rotation:
            twist = by_turn * self._units @ now.turns.mT
            lower = self._split(points)[1] @ now.turns.mT
            by_turn = np.linalg.solve(lower.mT, np.triu(twist - twist.mT) @ now.turns)
        return self.tied(self._joined(sizes[..., None] - np.vecdot(pulls, now.frames), by_turn), ties)

    def steps(self, now: Whitening, ties: Ties) -> Array:
        """For one mixture, a change that one row could tell in each direction, or infinity if others give that one."""
        is_first, is_volume = (np.arange(self._k) == 0)[:, None], np.arange(self._width) == 0
        is_free = np.where(is_volume, is_first | (not ties.volume), (is_first | (not ties.shape)) & (not ties.is_round))
        gaps = now.scales[0, :, None, :] - now.scales[0, :, :, None]
        if ties.is_rotation:
            gaps = np.where(np.tri(self._width, dtype=bool), np.inf, -np.abs(gaps))
        turns = np.where((is_first | (not ties.orientation))[..., None], np.exp(gaps), np.inf)
        return self._joined(np.where(is_free, 1.0, np.inf)[None], turns[None])[0]

    def along(self, moves: Array, now: Whitening, ties: Ties) -> Array:
        """Moves in the directions that `steps` is for, as changes in the coordinates. An axis turns towards another."""
        scales, turns = self._split(moves, 0.0)
        return self.tied(self._joined(scales, turns @ now.turns if ties.is_rotation else turns), ties)
