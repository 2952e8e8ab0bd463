"""How a vector or a matrix maps to the real line, as a `Constraint` does for one number.

Coordinates lie along the first axis of `u`. Any further axes stack points, and come first in the value.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np

from estimand.families.constraints import Constraint
from estimand.numerics.linalg import Factor
from estimand.numerics.types import Array, Value


def _to_last(u: Array) -> Array:
    """Move the first axis. `np.moveaxis` takes longer than most of these transforms."""
    return u.transpose(*range(1, u.ndim), 0)


def _to_first(value: Array) -> Array:
    return value.transpose(-1, *range(value.ndim - 1))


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
        return self.constraint.from_real(_to_last(u))

    def to_real(self, value: Array) -> Array:
        return _to_first(self.constraint.to_real(value))

    def log_stretch(self, u: Array) -> Value:
        return np.sum(self.constraint.log_stretch(u) + 0 * u, axis=0)

    def tangents(self, value: Array, steps: Array) -> Array:
        """How stacked steps from a value move its coordinates, to first order. An entry at an end stays there."""
        u = self.constraint.to_real(value)
        return _to_first(np.where(np.isfinite(u), steps / np.exp(self.constraint.log_stretch(u)), 0.0))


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
        odds = np.zeros((*u.shape[1:], len(u) + 1))
        odds[..., 1:] = _to_last(u)
        return odds - np.logaddexp.reduce(odds, axis=-1, keepdims=True)

    def from_real(self, u: Array) -> Array:
        shares = np.zeros((*u.shape[1:], len(self.possible)))
        shares[..., self.possible] = np.exp(self.logs(u))
        return shares

    def to_real(self, value: Array) -> Array:
        """Of anything in proportion to the shares."""
        own = _to_first(value[..., self.possible])
        return np.log(own[1:] / own[0])

    def log_stretch(self, u: Array) -> Value:
        return self.logs(u).sum(axis=-1)

    def tangents(self, value: Array, steps: Array) -> Array:
        own = _to_first(steps[..., self.possible] / value[self.possible])
        return own[1:] - own[0]


@dataclass(frozen=True, eq=False)
class Whitened:
    """A vector near `centre`, in steps that the triangular `root` of a covariance makes alike."""

    centre: Array
    root: Array
    bounded = False

    @property
    def size(self) -> int:
        return len(self.centre)

    @cached_property
    def _inverse(self) -> Array:
        return Factor(self.root).whitener

    def from_real(self, u: Array) -> Array:
        return self.centre + _to_last(u) @ self.root.T

    def to_real(self, value: Array) -> Array:
        return _to_first((value - self.centre) @ self._inverse.T)

    def log_stretch(self, u: Array) -> Value:
        return np.log(self.root.diagonal()).sum()


@lru_cache(maxsize=16)
def _entries(width: int, structure: str) -> tuple[Array, Array]:
    rows, columns = np.tril_indices(width) if structure == "full" else np.diag_indices(width)
    return rows, columns


@dataclass(frozen=True, eq=False)
class Root:
    """A Cholesky factor, as `anchor` times a triangle whose diagonal is in logarithms. Its entries go row by row.

    `structure` is "full", "diagonal" or "spherical".
    """

    anchor: Array
    structure: str = "full"
    bounded = True

    @property
    def entries(self) -> tuple[Array, Array]:
        """The rows and the columns of those that can differ from zero."""
        return _entries(len(self.anchor), self.structure)

    @cached_property
    def on_diagonal(self) -> Array:
        return np.equal(*self.entries)

    @property
    def size(self) -> int:
        return 1 if self.structure == "spherical" else len(self.on_diagonal)

    @cached_property
    def _inverse(self) -> Array:
        return Factor(self.anchor).whitener

    def triangle(self, u: Array) -> Array:
        own = _to_last(u)
        triangle = np.zeros((*own.shape[:-1], *self.anchor.shape))
        triangle[..., *self.entries] = np.where(self.on_diagonal, np.exp(own), own)
        return triangle

    def from_real(self, u: Array) -> Array:
        return self.anchor @ self.triangle(u)

    def to_real(self, value: Array) -> Array:
        own = (self._inverse @ value)[..., *self.entries]
        own[..., self.on_diagonal] = np.log(own[..., self.on_diagonal])
        return _to_first(own[..., : self.size])

    def log_stretch(self, u: Array) -> Value:
        raise NotImplementedError("a density is of the matrix, and not of its root")


class DefiniteMatrix(Root):
    """A positive definite matrix, in the coordinates of its root."""

    def from_real(self, u: Array) -> Array:
        root = super().from_real(u)
        return root @ root.mT

    def to_real(self, value: Array) -> Array:
        return super().to_real(np.linalg.cholesky(value))

    def tangents(self, value: Array, steps: Array) -> Array:
        """At the value whose root is the anchor."""
        whitener = Factor(self.anchor).whitener
        own = (whitener @ steps @ whitener.T)[..., *self.entries] / (1 + self.on_diagonal)
        return _to_first(own[..., : self.size])

    def log_stretch(self, u: Array) -> Value:
        """For a density of the distinct entries: the lower triangle, the diagonal, or the one variance."""
        width, logs = len(self.anchor), np.log(self.anchor.diagonal())
        if self.structure != "full":
            return self.size * np.log(2) + 2 * (logs[: self.size].sum() + u.sum(axis=0))
        constant = width * np.log(2) + (width + 1) * logs.sum()
        return constant + np.tensordot(width + 1.0 - np.arange(width), u[self.on_diagonal], 1)
