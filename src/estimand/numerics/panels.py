"""Rules for an integral or a sum over many panels at once, each with an estimate of its own error."""

import numpy as np
from numpy.polynomial import legendre

from estimand.numerics.types import Array

NODES = 17
# Lobatto's nodes include the ends, so no jump can hide between a panel's last node and its edge.
_LOBATTO = np.r_[-1.0, legendre.Legendre.basis(NODES - 1).deriv().roots().real, 1.0]
_SHARES = (_LOBATTO + 1) / 2
# Of the polynomial through the nodes: its mean, and the two highest coefficients, which measure what it misses.
_KEPT = [0, -2, -1]
_ANALYSIS = np.linalg.inv(legendre.legvander(_LOBATTO, NODES - 1))[_KEPT].T
# A run of so many whole numbers is summed term by term, so that a function of them need not be smooth.
_MOST_SUMMED = 512


def divided(start: Array, stop: Array, pieces: Array) -> tuple[Array, Array, Array]:
    """Each panel in so many equal pieces: the panel that each piece came from, and its ends."""
    parent = np.repeat(np.arange(len(pieces)), pieces)
    place = np.arange(len(parent)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
    start, stop, pieces = start[parent], stop[parent], pieces[parent]
    ends = (np.where(step == pieces, stop, start + (stop - start) * (step / pieces)) for step in (place, place + 1))
    return parent, next(ends), next(ends)


class Integral:
    """From `start` to `stop`, which may be either way round."""

    def __init__(self, start: Array, stop: Array) -> None:
        self._widths = np.abs(stop - start)[:, None]
        self.nodes = start[:, None] + (stop - start)[:, None] * _SHARES

    def __call__(self, values: Array) -> tuple[Array, Array]:
        """Each panel's total, from the values at its nodes, and the error in that."""
        found = values @ _ANALYSIS * self._widths
        return found[:, 0], np.abs(found[:, 1]) + np.abs(found[:, 2])


class Summation:
    """Over the whole numbers above `start` and up to `stop`. A long run is sampled, by Gram's polynomials."""

    def __init__(self, start: Array, stop: Array) -> None:
        lengths, steps = (stop - start)[:, None], np.arange(NODES)
        self.nodes = np.minimum(start[:, None] + 1 + steps, stop[:, None])
        self._is_used, self._long = steps < lengths, np.flatnonzero(lengths > NODES)
        lengths = lengths[self._long]
        offsets = np.rint((lengths - 1) * _SHARES)
        self.nodes[self._long] = start[self._long, None] + 1 + offsets
        z = (2 * offsets + 1) / lengths - 1
        basis = [np.ones_like(z), 2 * z]
        for k in range(1, NODES - 1 if len(z) else 0):
            basis.append(2 * z * basis[k] - 4 * k * k * (1 - (k / lengths) ** 2) / (4 * k * k - 1) * basis[k - 1])
        self._analysis = np.linalg.inv(np.stack(basis, axis=-1))[:, _KEPT] * lengths[..., None] if len(z) else None

    @staticmethod
    def pieces(start: Array, stop: Array) -> Array:
        """Into how many a panel must be divided before this rule can take it."""
        return np.where(stop - start > _MOST_SUMMED, 1, np.ceil((stop - start) / NODES)).astype(np.intp)

    def __call__(self, values: Array) -> tuple[Array, Array]:
        totals, errors = values.sum(axis=1, where=self._is_used), np.zeros(len(values))
        if self._analysis is not None:
            found = np.matvec(self._analysis, values[self._long])
            totals[self._long], errors[self._long] = found[:, 0], np.abs(found[:, 1:]).sum(axis=1)
        return totals, errors
