"""A kernel of one input as a sum of damped waves, which is the form that a Kalman filter can follow."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from estimand.methods.kriging.kernels import Matern12, Matern32, Matern52, Periodic
from estimand.methods.kriging.model import CovarianceModel
from estimand.numerics.types import Array

# Each is exp(-x) times this polynomial in x, where x is the root of this number times r.
_MATERN = {Matern12: ((1.0,), 1), Matern32: ((1.0, 1.0), 3), Matern52: ((1.0, 1.0, 1 / 3), 5)}
# The share of a kernel's variance below which a wave is left out. The floor on the diagonal is larger.
_UNHEARD = 1e-13
# Values in a period, from which its harmonics are found. If the upper half of those is heard, they are too few.
_PHASES = 512


class Wave(NamedTuple):
    """A polynomial in the gap, times exp(-rate gap) cos(frequency gap). The numbers may be complex."""

    polynomial: Array
    rate: Any
    frequency: Any

    @property
    def states(self) -> int:
        return len(self.polynomial) * (2 if self.frequency else 1)


def has_waves(model: CovarianceModel) -> bool:
    return len(model.input_axes) == 1 and all(type(leaf) in (*_MATERN, Periodic) for leaf in model.leaves)


@functools.cache
def _cosines() -> Array:
    """From the values in a period to their harmonics. Unlike an FFT, it keeps real and imaginary parts apart."""
    harmonics = np.arange(_PHASES // 2)[:, None]
    return np.cos(2 * np.pi / _PHASES * (harmonics * np.arange(_PHASES) % _PHASES)) * (1 + (harmonics > 0)) / _PHASES


def _of_leaf(kind: Any, variance: Any, lengthscale: Any, period: Any = None) -> list[Wave]:
    if kind is Periodic:
        shares = _cosines() @ np.exp(-2 * (np.sin(np.pi / _PHASES * np.arange(_PHASES)) / lengthscale) ** 2)
        heard = np.flatnonzero(shares.real > _UNHEARD)
        return [Wave(variance * shares[[j]], 0.0, 2 * np.pi * j / period) for j in heard]
    polynomial, rate = _MATERN[kind][0], math.sqrt(_MATERN[kind][1]) / lengthscale
    return [Wave(variance * np.array(polynomial) * rate ** np.arange(len(polynomial)), rate, 0.0)]


def _product(first: list[Wave], second: list[Wave]) -> list[Wave]:
    found = []
    for a, b in itertools.product(first, second):
        signs = (1, -1) if a.frequency and b.frequency else (1,)
        polynomial = np.convolve(a.polynomial, b.polynomial) / len(signs)
        found += [Wave(polynomial, a.rate + b.rate, a.frequency + sign * b.frequency) for sign in signs]
    least = _UNHEARD * sum(wave.polynomial[0].real for wave in found)
    return [wave for wave in found if wave.polynomial[0].real > least]


def waves(model: CovarianceModel, values: Array, most_states: int) -> list[Wave] | None:
    """None if they would take more than `most_states`, as for a cycle that is all spikes."""
    leaves = [
        _of_leaf(type(leaf), *values[places[0].start : places[-1].stop])
        for leaf, places in zip(model.leaves, model.places, strict=True)
    ]
    found: list[Wave] = []
    for term in model.terms:
        if math.prod(len(leaves[leaf]) for leaf in term) > most_states**2:
            return None
        found += functools.reduce(_product, (leaves[leaf] for leaf in term))
    return found if sum(wave.states for wave in found) <= min(most_states, _PHASES // 2) else None
