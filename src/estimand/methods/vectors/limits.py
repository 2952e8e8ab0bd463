"""Profile intervals that the general search is not suited to: those with a closed form, and those with a pinned df."""

from copy import copy
from typing import Any

import numpy as np
from scipy import optimize

from estimand.data.fold import spans
from estimand.methods.vectors import em
from estimand.methods.vectors.problem import EllipticalProblem, Member
from estimand.numerics.types import Array

_ANGLES = np.linspace(0, np.pi / 2, 400)
_SLICES = 7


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


def df_slices(problem: EllipticalProblem, peak: Member, fall: float) -> list[tuple[Member, float]]:
    """The best members at values of df across its profile interval, each with the part of `fall` that it leaves."""
    floor = problem.value(peak) - fall

    def held_at(log_df: float) -> tuple[Member, float]:
        held = copy(problem)
        held.df = np.exp(log_df)
        solution = em.climb(held, peak._replace(df=held.df))
        return solution.member, solution.value - floor

    def left(log_df: float) -> float:
        return held_at(log_df)[1]

    slices, top = [(peak, fall)], np.log(peak.df)
    for limit in np.log(em.df_range(problem)):
        inner, end = top, top + np.clip(limit - top, -0.5, 0.5)
        while (inside := left(end) > 0) and abs(end - limit) > 1e-9:
            inner, end = end, end + np.clip(limit - end, -0.5, 0.5)
        end = end if inside else optimize.brentq(left, inner, end)
        if abs(end - top) > 1e-9:
            slices += map(held_at, top + (end - top) * np.linspace(0, 1, _SLICES)[1:])
    return slices
