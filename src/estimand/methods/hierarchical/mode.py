"""The inner search: the coefficients' most probable values, for given variances and other parameters."""

from functools import cached_property

import numpy as np

from estimand.errors import EstimationError
from estimand.methods.hierarchical.hierarchy import Hierarchy
from estimand.methods.hierarchical.likelihood import ConditionalLikelihood, Expansion
from estimand.numerics.block_cholesky import BlockCholesky
from estimand.numerics.types import Array

# On the Newton decrement. The last step is applied to the coefficients, and allowed for in the determinant.
_TOLERANCE = 1e-9
# Quadrature only centres its nodes on the mode, and so needs it far less exactly.
_ROUGH = 0.1
# Within this decrement a full step is taken, since rounding may hide its rise.
_CLOSE = 1e-4
_MOST_STEPS, _MOST_HALVINGS = 100, 30
_DAMPINGS = (0.0, 0.01, 0.1, 1.0, 3.0, 10.0, 1e3)


class NoModeError(EstimationError):
    """The coefficients have no regular mode at these variances, or it was not found."""


class PosteriorMode:
    """`units` are the standardised coefficients, which the factors of `theta` turn into the working `coefficients`."""

    factor: BlockCholesky
    # The last step, in the coefficients, which came after the information was found.
    late_step: Array | float = 0.0

    def __init__(self, hierarchy: Hierarchy, theta: Array, units: Array, expansion: Expansion) -> None:
        self.hierarchy, self.theta, self.units, self.expansion = hierarchy, theta, units, expansion
        self.factors = hierarchy.variances.factors(theta)

    def scaled(self, units: Array) -> Array:
        return self.hierarchy.pattern.mapped(self.factors, units)

    def pulled(self, scores: Array) -> Array:
        """From slopes in the working coefficients to those in the standardised ones."""
        return self.hierarchy.pattern.mapped([own.T for own in self.factors], scores)

    @cached_property
    def coefficients(self) -> Array:
        return self.scaled(self.units)

    @cached_property
    def _shrunk(self) -> Array:
        found = self.units.copy()
        self.hierarchy.dense(found)[~self.hierarchy.variances.penalised] = 0.0
        return found

    @cached_property
    def value(self) -> float:
        """The log-likelihood, less the penalty."""
        return self.expansion.value - float(self._shrunk @ self._shrunk) / 2

    def newton_step(self, inner: Array) -> tuple[Array, float, bool]:
        """Also its decrement, and whether it needed no damping."""
        gradient = self.pulled(self.expansion.score) - self._shrunk
        for damping in _DAMPINGS:
            try:
                self.factor = self.hierarchy.factor(self.expansion.information, self.factors, inner, damping)
            except np.linalg.LinAlgError:
                continue
            return (step := self.factor.solve(gradient)), float(step @ gradient), not damping
        raise NoModeError

    def moved(self, theta: Array, units: Array) -> "PosteriorMode":
        """Another point, by this one's quadratic approximation."""
        other = PosteriorMode(self.hierarchy, theta, units, self.expansion)
        value, score, information = self.expansion
        other.late_step = step = other.coefficients - self.coefficients
        after = score - information.times(step)
        other.expansion = Expansion(value + float(step @ (score + after)) / 2, after, information)
        return other


def _at(likelihood: ConditionalLikelihood, theta: Array, units: Array) -> PosteriorMode:
    hierarchy = likelihood.hierarchy
    return PosteriorMode(
        hierarchy, theta, units, likelihood(hierarchy.pattern.mapped(hierarchy.variances.factors(theta), units))
    )


def _first(
    likelihood: ConditionalLikelihood, theta: Array, units: Array, inner: Array, near: PosteriorMode | None
) -> PosteriorMode:
    """A neighbour's approximation gives a first step without a pass over the rows."""
    if near is not None and not likelihood.is_quadratic:
        guess = near.moved(theta, units)
        if np.isfinite((found := _at(likelihood, theta, units + guess.newton_step(inner)[0])).value):
            return found
    return _at(likelihood, theta, units)


def find_mode(
    likelihood: ConditionalLikelihood,
    theta: Array,
    units: Array,
    inner: Array,
    near: PosteriorMode | None,
    is_rough: bool,
) -> PosteriorMode:
    """Of the random effects and the `inner` dense coefficients. The others stay as they are in `units`."""
    current = _first(likelihood, theta, units, inner, near)
    for _ in range(_MOST_STEPS):
        if not np.isfinite(current.value):
            break
        step, decrement, is_regular = current.newton_step(inner)
        if is_regular and (likelihood.is_quadratic or decrement < (_ROUGH if is_rough else _TOLERANCE)):
            last = current.units + step
            found = _at(likelihood, theta, last) if likelihood.is_quadratic else current.moved(theta, last)
            found.factor = current.factor
            return found
        for _ in range(_MOST_HALVINGS):
            trial = _at(likelihood, theta, current.units + step)
            if trial.value > current.value or (is_regular and decrement < _CLOSE and np.isfinite(trial.value)):
                break
            step = step / 2
        else:
            break
        current = trial
    raise NoModeError
