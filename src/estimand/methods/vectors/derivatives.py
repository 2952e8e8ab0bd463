"""Unconstrained coordinates around a member, and the exact gradient and Hessian of the log-likelihood in them."""

from functools import cached_property
from typing import Any

import numpy as np

from estimand.engine.slopes import slopes_of
from estimand.families.constraints import Constraint, positive_or_limit
from estimand.methods.vectors.problem import EllipticalProblem, Member, Scores
from estimand.model.chart import Chart
from estimand.model.transforms import Root, Transform, Whitened
from estimand.numerics.linalg import SINGULAR, Factor
from estimand.numerics.newton import covariance
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array

# The Hessian has the square of this many entries. It allows a full matrix of 60 columns.
MOST_PARAMETERS = 2000


class Coordinates:
    """The chart has df, then a whitened step for the centre, then a triangle that multiplies the anchor's root.

    Parameters that are held are left out of it, and keep the anchor's values.
    """

    def __init__(self, problem: EllipticalProblem, anchor: Member, vary_df: bool = False) -> None:
        self.problem, self.anchor, self.vary_df = problem, anchor, vary_df
        self._df_range = positive_or_limit if problem.df_prior is None else problem.df_prior.constraint
        self._root = Root(anchor.factor.root, problem.structure)
        holes: dict[str, Constraint | Transform] = {"df": self._df_range} if vary_df else {}
        if problem.centre is None:
            holes[problem.centre_name] = Whitened(anchor.centre, anchor.factor.root)
        if problem.factor is None:
            holes[problem.matrix_name] = self._root
        self.chart = Chart(holes)
        self.size, (self.i, self.j), self.on_diagonal = self.chart.size, self._root.entries, self._root.on_diagonal

    def member(self, point: Array) -> Member:
        values, problem, (centre, factor, df) = self.chart.values(point), self.problem, self.anchor
        if problem.factor is None:
            factor = Factor(values[problem.matrix_name])
        return Member(values.get(problem.centre_name, centre), factor, values.get("df", df))

    def dist(self, point: Array) -> Any:
        return self.problem.dist(self.member(point))

    def coordinates(self, member: Member) -> Array:
        names = self.problem.centre_name, self.problem.matrix_name, "df"
        return self.chart.point(dict(zip(names, (member.centre, member.factor.root, member.df), strict=True)))

    def places(self, name: str) -> Array:
        """The coordinates of a parameter, which has none if it is held."""
        return np.atleast_1d(np.arange(self.size)[self.chart.places.get(name, slice(0))])

    @cached_property
    def slot(self) -> Array:
        """Each entry's place among those that can vary. The others all have the place after the last."""
        slot = np.full((self.problem.width,) * 2, len(self.i))
        slot[self.i, self.j] = slot[self.j, self.i] = np.arange(len(self.i))
        return slot

    @cached_property
    def _copies(self) -> Array:
        """How many times each entry appears in the symmetric matrix."""
        return np.where(self.on_diagonal, 1.0, 2.0)

    def _inverses(self, scores: Scores, factor: Factor) -> Array:
        """For each pattern, the whitened inverse of the matrix of the entries that it has."""
        if scores.filled.spread is None:
            return scores.batch.masks()[:, self.i] * self.on_diagonal.astype(float)
        lacking = factor.whitener.T[scores.batch.gaps.patterns]
        return self.on_diagonal - (lacking.mT @ scores.filled.spread @ lacking)[:, self.i, self.j]

    def _local(self, member: Member) -> Taylor:
        """Derivatives in df, the centre and the matrix's entries, whitened by `member`, whether held or not."""
        problem, i, j, slot, copies, df = self.problem, self.i, self.j, self.slot, self._copies, member.df
        width, entries = problem.width, len(i)
        centre, matrix = slice(1, 1 + width), slice(1 + width, None)
        gradient, hessian = np.zeros(1 + width + entries), np.zeros((1 + width + entries,) * 2)
        # Sums over patterns of each entry of the inverse, times: the weight, the scores, and their excess products.
        paired = np.zeros((entries + 1, 1 + width + entries + 1))
        priors, all_scores = problem.prior_terms(member), problem.scores(member)
        value = priors.value
        for scores in all_scores:
            batch, white, pull = scores.batch, scores.filled.deviations, scores.pull(df)
            features = np.concatenate([np.ones((1, len(pull))), white, white[i] * white[j]])
            inverses, counts = self._inverses(scores, member.factor), batch.gaps.by_pattern(batch.weights)
            sums = (features @ pull)[None] if len(counts) == 1 else batch.gaps.by_pattern(features * pull).T
            value += scores.loglik(df)
            gradient[1:] += sums[:, 1:].sum(axis=0)
            gradient[matrix] -= counts @ inverses
            sums[:, matrix] -= counts[:, None] / 2 * inverses
            paired[:-1, :-1] += inverses.T @ sums
            if df < np.inf:
                nearness = 1 / (df + scores.squared)
                features[matrix] *= copies[:, None] / 2
                hessian[0] += features @ (batch.weights * (scores.squared - batch.seen) * nearness**2)
                features = features[1:] * np.sqrt(2 * pull * nearness)
                hessian[1:, 1:] += features @ features.T
        gradient[centre] += priors.pull
        gradient[matrix] += priors.products[i, j] - priors.pressure[i, j] - priors.count * self.on_diagonal
        gradient[matrix] *= copies / 2
        paired[slot.diagonal(), 1 + width : -1] += priors.products[i, j] - priors.count / 2 * self.on_diagonal
        if self.vary_df:
            gradient[0], hessian[0, 0] = problem.df_slopes(all_scores, df)
        hessian[centre, centre] -= paired[slot, 0] + priors.stiffness
        hessian[centre, matrix] -= (paired[slot[:, i], 1 + j] + paired[slot[:, j], 1 + i]) * (copies / 2)
        excess = paired[:, matrix]
        for a, b in ((i, j), (j, i)):
            for c, d in ((i, j), (j, i)):
                hessian[matrix, matrix] -= excess[slot[a][:, c], slot[b][:, d]] * np.outer(copies / 2, copies / 2)
        return value, gradient, np.triu(hessian) + np.triu(hessian, 1).T

    @cached_property
    def _free(self) -> Array:
        """The derivatives of all the coordinates, with no structure and nothing held, in the ones that vary."""
        width, entries = self.problem.width, len(self.i)
        parts = map(self.places, ("df", self.problem.centre_name, self.problem.matrix_name))
        places = [np.broadcast_to(p if p.size else -1, n) for p, n in zip(parts, (1, width, entries), strict=True)]
        return (np.concatenate(places)[:, None] == np.arange(self.size)).astype(float)

    def _chain(self, point: Array) -> tuple[Array, Array, float]:
        """The Jacobian of the local parameters, the triangle's inverse, and the second derivative of df."""
        i, j, width = self.i, self.j, self.problem.width
        place = self.chart.places.get(self.problem.matrix_name)
        triangle = np.eye(width) if place is None else self._root.triangle(point[place])
        inverse = Factor(triangle).whitener
        jacobian = np.zeros((1 + width + len(i),) * 2)
        bend = 0.0
        if self.vary_df:
            _, jacobian[0, 0], bend = slopes_of(self._df_range.from_real)(point[0])
        jacobian[1 : 1 + width, 1 : 1 + width] = inverse
        moves = inverse[i][:, i] * (j[:, None] == j) + inverse[j][:, i] * (i[:, None] == j)
        jacobian[1 + width :, 1 + width :] = moves * np.where(self.on_diagonal, triangle[i, j], 1.0)
        return jacobian, inverse, bend

    def taylor(self, point: Array) -> Taylor:
        """The log-likelihood plus the log priors."""
        i, j, matrix = self.i, self.j, slice(1 + self.problem.width, None)
        member = self.member(point)
        if not (member.factor.root.diagonal().all() and member.factor.inflation * SINGULAR < 1):
            return -np.inf, np.zeros(self.size), -np.eye(self.size)
        value, local, hessian = self._local(member)
        jacobian, inverse, bend = self._chain(point)
        gradient, hessian = local @ jacobian, jacobian.T @ hessian @ jacobian
        hessian[0, 0] += local[0] * bend
        slope = inverse.T @ np.r_[local[matrix] / self._copies, 0.0][self.slot] @ inverse
        rates = np.where(self.on_diagonal, 1 / inverse.diagonal()[i], 1.0)
        hessian[matrix, matrix] += 2 * slope[i][:, i] * (j[:, None] == j) * np.outer(rates, rates)
        hessian[matrix, matrix] += np.diag(gradient[matrix] * self.on_diagonal)
        return value, gradient @ self._free, self._free.T @ hessian @ self._free

    def errors(self) -> tuple[Array, dict[str, Array]]:
        """With the anchor at the maximum: the covariance of the distinct estimates, and each entry's place in it."""
        problem, i, j, width = self.problem, self.i, self.j, self.problem.width
        factor, free = self.anchor.factor, self._free
        root = factor.whitener.T if problem.matrix_name == "precision" else factor.root
        moves = (root[i][:, i] * root[j][:, j] + root[i][:, j] * root[j][:, i]) * (self._copies / 2)
        # One more row, of zeros, stands for the entries that the structure holds at zero.
        jacobian = np.zeros((len(free) + 1, len(free)))
        jacobian[0, 0] = 1.0
        jacobian[1 : 1 + width, 1 : 1 + width] = factor.root
        jacobian[1 + width : -1, 1 + width :] = -moves if problem.matrix_name == "precision" else moves
        jacobian = jacobian @ free
        cov = jacobian @ covariance(free.T @ self._local(self.anchor)[2] @ free) @ jacobian.T
        if not self.vary_df:
            cov[0] = cov[:, 0] = np.nan
        places = {problem.centre_name: 1 + np.arange(width), problem.matrix_name: 1 + width + self.slot}
        return cov, places | {"df": np.array(0)}
