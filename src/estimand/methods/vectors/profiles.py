"""Profile intervals that the general search is not suited to: those with a closed form, and those with a pinned df."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from estimand.data.fold import spans
from estimand.methods.vectors import em
from estimand.methods.vectors.problem import EllipticalProblem, Member
from estimand.numerics.types import Array
from estimand.results.profile import best_slice, crossing

_ANGLES = np.linspace(0, np.pi / 2, 400)
# In the logarithm of df, the longest step of the walk to an end.
_STEP = 0.5
# As shares of its range: the error in an end of df, and in the place of a quantity's maximum.
_END_TOLERANCE, _PLACE_TOLERANCE = 1e-9, 1e-2


def _log_ratio(cost: Array, sign: float) -> Array:
    """The s of this sign for which exp(s) - s - 1 is `cost`."""
    s = sign * np.sqrt(2 * cost)
    s = np.minimum(s, np.log1p(cost + np.abs(s)))
    for _ in range(12):
        s = s - np.divide(np.expm1(s) - s - cost, np.expm1(s), out=np.zeros_like(s), where=s != 0)
    return s


def normal_profile(dist: Any, holes: tuple[str, ...], cost: float) -> dict[str, tuple[Array, Array]]:
    """For complete rows and no priors. `cost` is the chi-square quantile divided by the number of rows."""
    name, pooled = dist.matrix_name, dist.dim if dist.covariance == "spherical" else 1
    half = dist.sd * np.sqrt(pooled * np.expm1(cost / pooled) if name in holes else cost)
    # An entry is the difference of the variances of a sum and of a difference of two columns. Those are
    # independent, so they share the cost: one is stretched and the other shrunk.
    sign, matrix = 1.0 if name == "precision" else -1.0, dist.given[name]
    stretch, shrink = (
        np.exp(sign * _log_ratio(cost / pooled * share, side * sign))
        for share, side in ((np.cos(_ANGLES) ** 2, 1), (np.sin(_ANGLES) ** 2, -1))
    )
    units = np.outer(*[np.sqrt(matrix.diagonal())] * 2)
    varies = np.ones(matrix.shape, bool) if dist.covariance == "full" else np.eye(dist.dim, dtype=bool)
    correlations, ends = (matrix / units)[varies], np.zeros((2, *matrix.shape))
    for end, side in zip(ends, (-1, 1), strict=True):
        parts = (side * correlations[span, None] for span in spans(len(correlations), 256))
        end[varies] = side * np.concatenate([(stretch * (1 + r) - shrink * (1 - r)).max(axis=1) / 2 for r in parts])
    found = {"mean": (dist.mean - half, dist.mean + half), name: (ends[0] * units, ends[1] * units)}
    return {hole: found[hole] for hole in holes}


class DfSlices:
    """The best members at values of df across its profile interval, where its estimate is at a corner."""

    def __init__(self, problem: EllipticalProblem, peak: Member, fall: float) -> None:
        self._problem, self._peak, self._floor = problem, peak, problem.value(peak) - fall
        self._top = top = np.log(peak.df)
        self._known = {top: (peak, fall)}
        self._ends = [self._end(bound) for bound in np.log(em.df_range(problem)) if not np.isclose(bound, top, 0, 1e-9)]

    def _at(self, log_df: float) -> tuple[Member, float]:
        """With the part of the fall that it leaves."""
        if log_df not in self._known:
            held = copy(self._problem)
            held.df = np.exp(log_df)
            solution = em.climb(held, self._peak._replace(df=held.df))
            self._known[log_df] = solution.member, solution.value - self._floor
        return self._known[log_df]

    def _end(self, bound: float) -> float:
        stops = [*np.arange(self._top, bound, np.copysign(_STEP, bound - self._top))[1:], bound]
        end = crossing(lambda log_df: self._at(log_df)[1], self._top, stops, _END_TOLERANCE)
        return bound if end is None else end

    def furthest(self, on_slice: Callable[[Member, float], float]) -> float:
        """The greatest of `on_slice(member, fall left)`. Each side of a kink may have a maximum of its own."""
        sides = self._ends or [self._top]
        return max(best_slice(lambda at: on_slice(*self._at(at)), self._top, end, _PLACE_TOLERANCE) for end in sides)
