"""The marginal log-likelihood, with the penalised coefficients integrated out, as a function of everything else."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimand.methods.hierarchical.likelihood import ConditionalLikelihood, RowLikelihood
from estimand.methods.hierarchical.mode import PosteriorMode, find_mode
from estimand.methods.hierarchical.quadrature import integrated
from estimand.numerics.block_matrix import BlockMatrix
from estimand.numerics.types import Array


class _Slopes(NamedTuple):
    """Of a function of the mode: in each group's factor, and in the dense coefficients that are not at their mode."""

    factors: list[Array]
    dense: Array

    def plus(self, other: "_Slopes") -> "_Slopes":
        return _Slopes(list(map(np.add, self.factors, other.factors)), self.dense + other.dense)


class Marginal:
    """Its point has the variances' coordinates, and then the `outer` dense coefficients.

    Those are the family's constants. The fixed coefficients join them where random effects are not Normal given the
    data, since their joint mode would then be biased by as much however many levels there were.

    The `restricted` likelihood integrates over the inner fixed coefficients too, and over the main formula's. That is
    meant to correct the variances, so where those are outer, a linear `tilt` takes away its pull on them.
    """

    # Of the quadrature, where one is Laplace's approximation.
    nodes = 1

    def __init__(self, likelihood: ConditionalLikelihood, restricted: bool) -> None:
        self.likelihood, self.restricted = likelihood, restricted
        self.hierarchy = hierarchy = likelihood.hierarchy
        self.variances = hierarchy.variances
        is_joint = likelihood.is_quadratic or not hierarchy.effects
        self.inner = ~hierarchy.is_constant if is_joint else self.variances.penalised
        self.outer = ~self.inner
        self.integrated = self.inner | hierarchy.is_main if restricted else self.variances.penalised
        self.is_fixed = np.r_[np.zeros(self.variances.size, bool), hierarchy.is_fixed[self.outer]]
        self.is_tilted = np.r_[np.zeros(self.variances.size, bool), self.integrated[self.outer]]
        self.tilt = np.zeros(len(self.is_fixed))

    def changed(self, nodes: int, tilt: Array) -> "Marginal":
        other = copy.copy(self)
        other.nodes, other.tilt = nodes, tilt
        return other

    def mode_at(self, point: Array, units: Array, near: PosteriorMode | None) -> PosteriorMode:
        units, count = units.copy(), self.variances.size
        self.hierarchy.dense(units)[self.outer] = point[count:]
        return find_mode(
            self.likelihood, point[:count], units, self.inner, near, self.nodes > 1 and not self.restricted
        )

    def __call__(self, point: Array, near: "Evaluation") -> "Evaluation":
        """It raises a `NoModeError` or a `LinAlgError` where the approximation does not exist."""
        return Evaluation(self, self.mode_at(point, near.mode.units, near.mode))


def _outer_products(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
    """Summed over each group's levels."""
    return [*(a @ b.T for a, b in zip(left[:-1], right[:-1], strict=True)), (left[-1] * right[-1])[:, 0]]


class Evaluation:
    """A `Marginal` at the point of a mode. `loglik` is the unrestricted value, even if `value` is not."""

    # Whether the quadrature reaches an end of the family's support.
    meets_edge = False

    def __init__(self, marginal: Marginal, mode: PosteriorMode) -> None:
        self.marginal, self.mode, hierarchy = marginal, mode, marginal.hierarchy
        self.point = np.r_[mode.theta, hierarchy.dense(mode.units)[marginal.outer]]
        self._whole = mode.factor.keeping(marginal.integrated)
        self._penalised = mode.factor.keeping(marginal.variances.penalised)
        restriction = (self._penalised.logdet - self._whole.logdet) / 2
        if marginal.nodes == 1:
            slopes, late = self._determinant_slopes(self.inverse, self.traces)
            self.loglik = mode.value - self._penalised.logdet / 2 + late
            score, units = hierarchy.split(mode.expansion.score), hierarchy.split(mode.units)
            self._slopes = slopes.plus(_Slopes(_outer_products(score, units), score[-1][:, 0]))
        else:
            assert isinstance(marginal.likelihood, RowLikelihood)
            self.loglik, spread, dense, self.meets_edge = integrated(marginal.likelihood, mode, marginal.nodes)
            self._slopes = _Slopes([np.array([[spread]]), 0 * dense], dense)
            if marginal.restricted:
                self._slopes = self._slopes.plus(self._restriction_slopes)
        self.restricted_loglik = self.loglik + restriction

    @property
    def value(self) -> float:
        return self.restricted_loglik - float(self.marginal.tilt @ self.point)

    def _flattened(self, slopes: _Slopes) -> Array:
        return np.r_[self.marginal.variances.gradient(slopes.factors), slopes.dense[self.marginal.outer]]

    @property
    def gradient(self) -> Array:
        return self._flattened(self._slopes) - self.marginal.tilt

    @cached_property
    def inverse(self) -> BlockMatrix:
        """The covariance of the standardised coefficients that are integrated over."""
        return self._whole.inverse()

    @property
    def widest_variance(self) -> float:
        """Of the standardised penalised coefficients. A log-concave likelihood keeps it below the prior's 1."""
        *groups, dense = (np.einsum("aal->al", self.inverse.blocks[g, g]) for g in range(len(self.mode.factors)))
        return float(max(own.max(initial=0.0) for own in (*groups, dense[self.marginal.variances.penalised])))

    @cached_property
    def traces(self) -> list[Array]:
        """The slopes of half the log determinant in each factor, at this information."""
        return self.mode.expansion.information.traces(self.mode.factors, self.inverse)

    def _determinant_slopes(self, inverse: BlockMatrix, traces: list[Array]) -> tuple[_Slopes, float]:
        """Of minus half the log determinant, as the mode moves too; and its change over the mode's last step."""
        mode, hierarchy = self.mode, self.mode.hierarchy
        edf = sum(float(np.vdot(*pair)) for pair in zip(mode.factors, traces, strict=True))
        direct = self.marginal.likelihood.determinant_slopes(
            mode.coefficients, lambda: inverse.transformed([own.T for own in mode.factors]), edf
        )
        if self.marginal.likelihood.is_quadratic:
            return _Slopes([-own for own in traces], hierarchy.dense(direct)), 0.0
        adjoint = mode.factor.solve(mode.pulled(direct))
        total = hierarchy.split(direct - mode.expansion.information.times(mode.scaled(adjoint)))
        through_mode = _outer_products(hierarchy.split(mode.expansion.score), hierarchy.split(adjoint))
        parts = zip(_outer_products(total, hierarchy.split(mode.units)), through_mode, traces, strict=True)
        return _Slopes([a + b - c for a, b, c in parts], total[-1][:, 0]), float(np.sum(direct * mode.late_step))

    @cached_property
    def _restriction_slopes(self) -> _Slopes:
        gap = self.inverse.plus(self._penalised.inverse().scaled(-1.0))
        return self._determinant_slopes(gap, self.mode.expansion.information.traces(self.mode.factors, gap))[0]

    def retilted(self, share: float) -> "Evaluation":
        """Of the marginal whose tilt has gone a `share` of the way to the one that is right for this point."""
        if not self.marginal.is_tilted.any():
            return self
        tilt, other = self._flattened(self._restriction_slopes) * self.marginal.is_tilted, copy.copy(self)
        other.marginal = self.marginal.changed(self.marginal.nodes, share * tilt + (1 - share) * self.marginal.tilt)
        return other

    @cached_property
    def average_information(self) -> Array:
        """The mean of the observed and the expected information, in which their traces cancel. For a Normal that is
        exact, and otherwise it is that of the mode's quadratic approximation."""
        mode, hierarchy, marginal = self.mode, self.mode.hierarchy, self.marginal
        count, outer = marginal.variances.size, np.flatnonzero(marginal.outer)
        moves = np.zeros((len(self.point), hierarchy.size))
        parts = map(hierarchy.split, (mode.units, mode.expansion.score, moves))
        marginal.variances.fill_moves(mode.theta, *parts)
        hierarchy.dense(moves)[count + np.arange(len(outer)), outer] = 1.0
        products = mode.expansion.information.times(moves)
        pulls = mode.pulled(products)
        own = moves @ products.T
        projected = own - pulls @ mode.factor.solve(pulls).T
        # Among variances it is half of `projected`. A mean has all of that, and a spread has half of `own` besides.
        is_mean, is_spread = (
            np.pad(kind[outer], (count, 0)) for kind in (hierarchy.has_effects, ~hierarchy.has_effects)
        )
        found = projected * (1 + np.outer(is_mean, is_mean)) + own * np.outer(is_spread, is_spread)
        return (found + found.T) / 4

    @cached_property
    def bend(self) -> Array:
        return np.pad(
            self.marginal.variances.bend(self.mode.theta, self._slopes.factors), (0, self.marginal.outer.sum())
        )
