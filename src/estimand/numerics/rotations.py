"""Stacks of orthogonal matrices, whose rows are axes."""

import functools

import numpy as np

from estimand.numerics.types import Array


def lq(matrices: Array) -> tuple[Array, Array]:
    """Each as a lower triangle with a positive diagonal, times an orthogonal matrix."""
    q, r = np.linalg.qr(matrices.mT)
    signs = np.sign(r.diagonal(0, -2, -1))[..., None]
    return (r * signs).mT, q.mT * signs


def lower_whiteners(whiteners: Array) -> Array:
    """The lower triangular ones of the same covariances."""
    return lq(whiteners.mT[..., ::-1, :])[0].mT[..., ::-1, ::-1]


@functools.cache
def _rounds(width: int) -> list[Array]:
    """A tournament, in which every two axes meet and none plays twice in a round."""
    seats = width + width % 2
    circles = (np.r_[0, np.roll(np.arange(1, seats), turn)] for turn in range(seats - 1))
    pairs = (np.array([circle[: seats // 2], circle[: seats // 2 - 1 : -1]]) for circle in circles)
    return [own[:, (own < width).all(axis=0)] for own in pairs]


def turned(axes: Array, scatter: Array, costs: Array, together: bool | Array) -> Array:
    """One sweep of Jacobi's rotations, each of which minimises the sum of `costs` times the scatter along the axes.

    The stack has two axes. Where `together` marks a row of it, its members turn as one and their sums add up.
    """
    width = axes.shape[-1]
    rows = np.concatenate([axes, axes @ scatter], axis=-1).transpose(2, 0, 1, 3).copy()
    costs, together = costs.transpose(2, 0, 1), np.reshape(together, (-1, 1))
    for first, second in _rounds(width):
        # As complex numbers, a pair of axes turns by one product, and its cost is Re(bend * phase ** 2) / 2.
        pair = rows[first] + 1j * rows[second]
        bend = np.einsum("...i,...i", pair[..., :width], pair[..., width:]) * (costs[second] - costs[first])
        pair *= np.exp(-0.5j * np.angle(np.where(together, bend.sum(-1, keepdims=True), bend) + 0.0))[..., None]
        rows[first], rows[second] = pair.real, pair.imag
    return rows[..., :width].transpose(1, 2, 0, 3)
