"""Triangular factors of a design: merging them, finding redundant columns, and inverting cross products."""

import numpy as np
from scipy.linalg import lapack

from estimand.numerics.types import Array


def triangle(tall: Array) -> Array:
    """R of the QR decomposition."""
    return np.triu(lapack.dgeqrf(tall, lwork=32 * max(tall.shape[1], 1))[0][: tall.shape[1]])


def merged(first: Array, second: Array) -> Array:
    return triangle(np.vstack([first, second]))


def invert(gram: Array) -> tuple[Array, float]:
    """The inverse of a cross product, and its largest variance inflation, which is infinite if it is singular."""
    if not len(gram):
        return gram, 1.0
    root, failure = lapack.dpotrf(gram)
    if failure:
        return gram, np.inf
    half = lapack.dtrtri(root)[0]
    inverse = half.dot(half.T)
    inflations = (inverse.diagonal() * gram.diagonal()).tolist()
    return inverse, max(inflations) if sum(inflations) < np.inf else np.inf


def root_of(gram: Array) -> Array:
    """A matrix with this cross product, which may be singular."""
    scale = np.sqrt(gram.diagonal())
    safe = np.where(scale > 0, scale, 1.0)
    upper, pivots, rank, _ = lapack.dpstrf(gram / safe / safe[:, None], tol=1e-13)
    return np.triu(upper[:rank])[:, np.argsort(pivots)] * scale


def independent(columns: Array, noise: Array) -> tuple[Array, Array]:
    """Which columns add something to those before them, and the matrix that makes those columns orthonormal.

    `noise` is the length of each column's rounding error. What a column adds must exceed the noise that it inherits.
    """
    height, width = columns.shape
    axes, whitener = np.zeros((min(height, width), height)), np.zeros((min(height, width), width))
    kept, rank = np.zeros(width, bool), 0
    for j in range(width):
        if rank == height:
            break
        rest, along = columns[:, j], np.zeros(rank)
        for _ in range(2):  # the second sweep removes what rounding left
            part = axes[:rank] @ rest
            rest, along = rest - part @ axes[:rank], along + part
        recipe = -(along @ whitener[:rank])
        recipe[j] = 1.0
        length = np.linalg.norm(rest)
        if length > np.abs(recipe) @ noise:
            axes[rank], whitener[rank], kept[j] = rest / length, recipe / length, True
            rank += 1
    return kept, whitener[:rank].T
