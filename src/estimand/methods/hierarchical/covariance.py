"""The coefficients' uncertainty, allowing for the variances and the family's constants being estimated.

The fit is repeated one standard error each way along each axis of those estimates. How far a quantity moves between
these variants adds to its variance, and how far its variance moves gives Satterthwaite's degrees of freedom.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimand.errors import EstimationError
from estimand.methods.hierarchical.hierarchy import Hierarchy
from estimand.methods.hierarchical.marginal import Evaluation
from estimand.methods.hierarchical.search import FAILURES, observed_information, positive_definite, rough_information
from estimand.model.chart import REACH
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.block_cholesky import BlockCholesky
from estimand.numerics.block_matrix import BlockMatrix
from estimand.numerics.types import Array

# A standard deviation whose error is below this share of it has a parabola for a likelihood, on the log scale.
PRECISE = 0.025
# One standard error lowers a parabola by a half. An axis is shortened while both its ends fall by more than this.
_MOST_FALL, _MOST_SHORTENINGS = 0.75, 30
# The longest step in a variance's coordinate, in its own size, and the largest share that a spread may lose.
_LONGEST, _MOST_LOST = 2.0, 0.75
_MOST_KEPT_CELLS = 1 << 22


class Variants(NamedTuple):
    """With a row for the estimate, and then for each end of each axis in turn.

    `precisions` multiply the information, as the family's dispersion changes. `widening` takes the errors of the fixed
    coefficients at the mode to those of the marginal likelihood.
    """

    thetas: Array
    precisions: Array
    coefficients: Array
    widening: Array | None


def _longest_steps(peak: Evaluation, rates: Array) -> Array:
    return np.r_[_LONGEST * np.hypot(1, peak.mode.theta), np.where(rates, np.abs(2 * _MOST_LOST / rates), REACH)]


def _axis_ends(peak: Evaluation, axis: Array, rates: Array) -> list[Evaluation]:
    """A spread moves in even steps, as the standard deviations do, so that their squares' slopes are exact."""
    theta, is_fixed, longest = peak.mode.theta, peak.marginal.is_fixed, _longest_steps(peak, rates)
    axis, rates = axis / max(1.0, np.abs(axis / longest)[~is_fixed].max()), np.r_[0 * theta, rates]
    for _ in range(_MOST_SHORTENINGS):
        steps = [np.where(rates, 2 * np.log1p(rates * step / 2) / rates, step) for step in (axis, -axis)]
        try:
            ends = [peak.marginal(peak.point + step, peak) for step in steps]
        except FAILURES:
            axis = axis / 2
            continue
        if (fall := peak.value - max(end.value for end in ends)) < _MOST_FALL:
            return ends
        axis = axis * max(0.25, (2 * fall) ** -0.25 * 0.9)
    raise EstimationError("the likelihood is not smooth around the estimated variances, so they have no errors")


def variants_of(peak: Evaluation, reported: Evaluation, rates: Array) -> Variants:
    """`reported` is the peak with its slight variances at zero. `rates` are as for the search."""
    is_fixed, hierarchy, count = peak.marginal.is_fixed, peak.mode.hierarchy, len(peak.mode.theta)
    information = positive_definite(observed_information(peak))
    given_others = np.linalg.inv(information[np.ix_(is_fixed, is_fixed)])
    moves = np.eye(len(is_fixed))[~is_fixed]
    moves[:, is_fixed] = -information[np.ix_(~is_fixed, is_fixed)] @ given_others
    cov = np.linalg.inv(positive_definite(moves @ information @ moves.T))
    # The axes are triangular, with the vaguest coordinate last, so that shortening its axis leaves the others whole.
    order = np.argsort(cov.diagonal() / _longest_steps(peak, rates)[~is_fixed] ** 2)
    axes = np.linalg.cholesky(cov[np.ix_(order, order)]).T @ moves[order]
    found = [(reported.point, reported.mode.coefficients)]
    for axis in axes:
        found += [(end.point, end.mode.coefficients) for end in _axis_ends(peak, axis, rates)]
    widening, (points, coefficients) = None, map(np.array, zip(*found, strict=True))
    if is_fixed.any():
        at_mode = peak.mode.factor.keeping(~hierarchy.is_constant).corner_inverse()[np.ix_(*[hierarchy.is_fixed] * 2)]
        widening = np.linalg.cholesky(given_others) @ np.linalg.inv(np.linalg.cholesky(at_mode))
    return Variants(points[:, :count], np.exp((points[0] - points)[:, count:] @ rates), coefficients, widening)


def precise_covariance(peak: Evaluation) -> Array | None:
    """Of the dense coefficients of a Normal model, if its variances are so precise that variants would add nothing."""
    marginal, count = peak.marginal, len(peak.mode.theta)
    if not marginal.likelihood.is_quadratic:
        return None
    outer = np.linalg.inv(rough_information(peak))
    is_vague = np.sqrt(outer.diagonal()[:count]) >= PRECISE * np.abs(peak.mode.theta)
    if is_vague[marginal.variances.is_diagonal].any():
        return None
    found = peak.mode.factor.corner_inverse()
    found[np.ix_(marginal.outer, marginal.outer)] = outer[count:, count:]
    return found


def shifts_of(means: Array) -> Array:
    """Rows whose cross-product is the covariance that the variants add. The first axis of `means` has the variants."""
    return (means[1:] - means[0]) / np.sqrt(2)


def combined(means: Array, variances: Array, is_random: bool) -> tuple[Array, Array]:
    """The variance and the degrees of freedom of quantities, from their values and variances in each variant.

    What `is_random` gets the average of its variances if that is more, so that an estimated variance of zero does not
    make it certain.
    """
    ahead, behind, total = variances[1::2], variances[2::2], variances[0] + np.square(shifts_of(means)).sum(axis=0)
    if is_random:
        total = total + np.maximum((ahead + behind) / 2 - variances[0], 0.0).sum(axis=0)
    with np.errstate(all="ignore"):
        # The variance that the variants add is itself uncertain, so it earns a coefficient no degrees of freedom.
        df = (
            8
            * (total if is_random else np.maximum(variances[0], total / 2)) ** 2
            / np.square(ahead - behind).sum(axis=0)
        )
    return total, np.where(total > 0, np.maximum(df, 1.0), np.inf)


class EffectCovariance:
    """Of the working coefficients. It needs no rows, since every variant shares the `information` at the estimate."""

    def __init__(self, hierarchy: Hierarchy, information: BlockMatrix, variants: Variants) -> None:
        self.hierarchy, self.information, self.variants = hierarchy, information, variants

    def _factors(self, hierarchy: Hierarchy) -> Iterator[tuple[list[Array], BlockCholesky]]:
        information = self.information if hierarchy is self.hierarchy else self.information.within(hierarchy.pattern)
        for theta, precision in zip(self.variants.thetas, self.variants.precisions, strict=True):
            factors = hierarchy.variances.factors(theta)
            try:
                yield factors, hierarchy.factor(information.scaled(precision), factors, ~hierarchy.is_constant)
            except np.linalg.LinAlgError:
                # Some rows' information is negative, and a wider prior no longer outweighs it.
                factors = hierarchy.variances.factors(self.variants.thetas[0])
                yield factors, hierarchy.factor(information, factors, ~hierarchy.is_constant)

    def _widened(self, cov: Array, fixed: Array) -> Array:
        """`fixed` says where the fixed coefficients are. The others follow them as they did before."""
        if (widening := self.variants.widening) is None:
            return cov
        own = cov[np.ix_(fixed, fixed)]
        slopes = np.linalg.solve(own, cov[fixed])
        return cov + slopes.T @ (widening @ own @ widening.T - own) @ slopes

    def _matrices(self, hierarchy: Hierarchy) -> Iterator[BlockMatrix]:
        for factors, factor in self._factors(hierarchy):
            corner = self._widened(factor.corner_inverse(), hierarchy.is_fixed)
            yield factor.inverse(corner).transformed([own.T for own in factors])

    @cached_property
    def _kept(self) -> list[BlockMatrix] | None:
        cells = sum(block.size for block in self.information.blocks.values()) * len(self.variants.thetas)
        return list(self._matrices(self.hierarchy)) if cells <= _MOST_KEPT_CELLS else None

    def matrices(self, hierarchy: Hierarchy | None = None) -> Iterator[BlockMatrix]:
        """Each variant's covariance, on the fit's own pattern or a wider one."""
        if hierarchy is None or hierarchy is self.hierarchy:
            return iter(self._kept or self._matrices(self.hierarchy))
        return self._matrices(hierarchy)

    @cached_property
    @one_blas_thread()
    def fixed(self) -> Array:
        """Each variant's covariance of the fixed coefficients, with zeros for the family's constants."""
        hierarchy, own = self.hierarchy, slice(self.hierarchy.n_fixed)
        corners = (factor.corner_inverse()[own, own] for _, factor in self._factors(hierarchy))
        return np.array([self._widened(corner, hierarchy.is_fixed[own]) for corner in corners])

    @one_blas_thread()
    def among(self, places: Array) -> Array:
        """Each variant's whole covariance of some coefficients, which end with all of the dense ones."""
        hierarchy, found = self.hierarchy, np.empty((len(self.variants.thetas), len(places), len(places)))
        is_fixed = np.r_[np.zeros(len(places) - hierarchy.widths[-1], bool), hierarchy.is_fixed]
        for cov, (factors, factor) in zip(found, self._factors(hierarchy), strict=True):
            for rows in np.array_split(np.arange(len(places)), -(-len(places) * hierarchy.size // _MOST_KEPT_CELLS)):
                picks = np.zeros((len(rows), hierarchy.size))
                picks[np.arange(len(rows)), places[rows]] = 1.0
                solved = factor.solve(hierarchy.pattern.mapped([own.T for own in factors], picks))
                cov[rows] = hierarchy.pattern.mapped(factors, solved)[:, places]
            cov[:] = self._widened(cov, is_fixed)
        return found

    def priors(self, loadings: Sequence[Array]) -> list[list[Array]]:
        """For each variant, the covariance of a new level's coefficients in each grouping, times its `loadings`."""
        roots = (map(np.matmul, loadings, self.hierarchy.variances.factors(t)[:-1]) for t in self.variants.thetas)
        return [[root @ root.T for root in own] for own in roots]
