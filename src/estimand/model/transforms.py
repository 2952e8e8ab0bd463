"""How a vector or a matrix maps to the real line, as a `Constraint` does for one number.

Coordinates lie along the first axis of `u`. Any further axes stack points, and come first in the value.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import special

from estimand.families.constraints import Constraint
from estimand.numerics.types import Array, Value


class Transform(Protocol):
    @property
    def size(self) -> int:
        """The number of coordinates."""

    @property
    def bounded(self) -> bool:
        """Whether a step in them is free of units, and so should be short at first."""

    def from_real(self, u: Array) -> Array: ...

    def to_real(self, value: Array) -> Array: ...

    def log_stretch(self, u: Array) -> Value:
        """The log of the determinant of the slopes of `from_real`."""


@dataclass(frozen=True)
class Entries:
    """A vector whose entries each keep to one range."""

    constraint: Constraint
    size: int

    @property
    def bounded(self) -> bool:
        return self.constraint.bounded

    def from_real(self, u: Array) -> Array:
        return self.constraint.from_real(np.moveaxis(u, 0, -1))

    def to_real(self, value: Array) -> Array:
        return np.moveaxis(self.constraint.to_real(value), -1, 0)

    def log_stretch(self, u: Array) -> Value:
        return np.sum(self.constraint.log_stretch(u) + 0 * u, axis=0)


@dataclass(frozen=True, eq=False)
class Shares:
    """Probabilities that add up to one, as log odds against the first. Those that are not `possible` stay at zero."""

    possible: Array
    bounded = True

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.possible)) - 1

    def logs(self, u: Array) -> Array:
        """Of the possible ones."""
        return special.log_softmax(np.moveaxis(np.concatenate([np.zeros((1, *u.shape[1:])), u]), 0, -1), axis=-1)

    def from_real(self, u: Array) -> Array:
        shares = np.zeros((*u.shape[1:], len(self.possible)))
        shares[..., self.possible] = np.exp(self.logs(u))
        return shares

    def to_real(self, value: Array) -> Array:
        own = np.moveaxis(value[..., self.possible], -1, 0)
        return np.log(own[1:] / own[0])

    def log_stretch(self, u: Array) -> Value:
        return self.logs(u).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class Whitened:
    """A vector near `centre`, in steps that the triangular `root` of a covariance makes alike."""

    centre: Array
    root: Array
    bounded = False

    @property
    def size(self) -> int:
        return len(self.centre)

    def from_real(self, u: Array) -> Array:
        return self.centre + np.moveaxis(u, 0, -1) @ self.root.T

    def to_real(self, value: Array) -> Array:
        return np.linalg.solve(self.root, np.moveaxis(value - self.centre, -1, 0))

    def log_stretch(self, u: Array) -> Value:
        return np.log(self.root.diagonal()).sum()


@dataclass(frozen=True, eq=False)
class Root:
    """A Cholesky factor, as `anchor` times a triangle whose diagonal is in logarithms. Its entries go row by row.

    `structure` is "full", "diagonal" or "spherical".
    """

    anchor: Array
    structure: str = "full"
    bounded = True

    @cached_property
    def entries(self) -> tuple[Array, Array]:
        """The rows and the columns of those that can differ from zero."""
        index = np.arange(len(self.anchor))
        rows, columns = np.nonzero(index[:, None] >= index) if self.structure == "full" else (index, index)
        return rows, columns

    @cached_property
    def on_diagonal(self) -> Array:
        return np.equal(*self.entries)

    @property
    def size(self) -> int:
        return 1 if self.structure == "spherical" else len(self.on_diagonal)

    def triangle(self, u: Array) -> Array:
        own = np.moveaxis(u, 0, -1)
        triangle = np.zeros((*own.shape[:-1], *self.anchor.shape))
        triangle[..., *self.entries] = np.where(self.on_diagonal, np.exp(own), own)
        return triangle

    def from_real(self, u: Array) -> Array:
        return self.anchor @ self.triangle(u)

    def to_real(self, value: Array) -> Array:
        own = np.linalg.solve(self.anchor, value)[..., *self.entries]
        own[..., self.on_diagonal] = np.log(own[..., self.on_diagonal])
        return np.moveaxis(own[..., : self.size], -1, 0)

    def log_stretch(self, u: Array) -> Value:
        raise NotImplementedError("a density is of the matrix, and not of its root")


class Matrix(Root):
    """A positive definite matrix, in the coordinates of its root."""

    def from_real(self, u: Array) -> Array:
        root = super().from_real(u)
        return root @ root.mT

    def to_real(self, value: Array) -> Array:
        return super().to_real(np.linalg.cholesky(value))

    def log_stretch(self, u: Array) -> Value:
        """Of a full matrix."""
        width = len(self.anchor)
        constant = width * np.log(2) + (width + 1) * np.log(self.anchor.diagonal()).sum()
        return constant + np.tensordot(width + 1.0 - np.arange(width), u[self.on_diagonal], 1)
