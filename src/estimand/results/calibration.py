"""Ends that miss as often as they should in small samples, by Barndorff-Nielsen's modified signed root, r*.

A profile interval ends where r, the signed root of twice the fall in the log-likelihood, reaches a Normal quantile.
But r is Normal only to order 1 / sqrt(n), and r* = r + log(u / r) / r is so to order 1 / n or better. So a calibrated
end is a profile's end at another fall, which differs from side to side and from quantity to quantity.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg.lapack import dgesv

from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array
from estimand.results.delta import LinearQuantity, Quantity
from estimand.results.surface import Surface
from estimand.results.tangent import TangentModel

# Beyond so many uncensored observations, the correction to a few parameters moves a miss rate by about 0.1%.
FEW_OBSERVATIONS = 1000
# In roots: the correction is 0 / 0 at the peak, but smooth, so within this it is taken from just outside.
_LEAST_ROOT = 0.05
# In standard errors, the error that is left by the last step, which is not followed by a search.
_UNSEEN = 5e-4
# In roots, a last step that leaves no more, once two searches have shown how the root and the quantity bend.
_LAST_STEP = 0.04
# As a share of the root, the most that a point may be off the ridge. That costs its square in the quantity.
_MOST_ASIDE = 0.015
# The correction is a term of a series, and one beyond this says only that the series has failed.
_MOST_CORRECTION = 4.0
# r* rises with r at a rate near 1. A secant outside these is distrusted.
_RATES = 0.2, 3.0
_MOST_STEPS = 8
# Beyond this noncentrality, a combination of a Normal's mean and sd has the distribution of the sd alone.
_ALL_SPREAD = 1e3


class NormalErrors(NamedTuple):
    """A Normal sample or a fit by least squares, where a mean plus some sds has an exact interval."""

    n: float
    n_means: int
    sd_ratio: Callable[[Array], float]  # at a point, to the estimate

    def remainder(self, point: Array, root: float) -> float:
        """What r* lacks, for the combination that is greatest at this point. All is in units of the estimated sd."""
        n, sd, df = self.n, self.sd_ratio(point), self.n - self.n_means
        shift = np.sqrt(max(sd**2 * (root**2 + n - 2 * n * np.log(sd)) - n, 0.0))
        # The combination's slopes in the mean and the sd, which oppose the log-likelihood's.
        a, b = shift / sd**2, (n * sd**2 - n - shift**2) / sd**3
        if abs(b) > _ALL_SPREAD * a:
            tail = (special.chdtr if b > 0 else special.chdtrc)(df, n / sd**2)
        else:
            tail = special.nctdtr(df, -b / a, -(shift + b / a * sd) * np.sqrt(df / n))
        departure = 2 * a * shift / sd**5 + (1 - sd**-2) * (2 * a * shift / sd**3 + b / sd**2)
        across = (b / sd) ** 2 + 4 * a * b * shift / sd**3 + a**2 * (3 * (n + shift**2) / sd**4 - n / sd**2)
        u = abs(departure) * np.sqrt(n / 2 / across) * sd ** (1 - self.n_means)
        return float(np.nan_to_num(-special.ndtri(tail) - root - np.log(u / root) / root, posinf=0.0, neginf=0.0))


class _Contact(NamedTuple):
    """Where a quantity's level set touches a contour of the likelihood. Rates are for a unit rise in the root."""

    root: float
    correction: float
    value: float
    rate: float
    place: Array  # along the axes
    velocity: Array


class Calibration(NamedTuple):
    """It suits any surface that has the coordinates of its tangent model."""

    tangent: TangentModel | None  # None where the coordinates are canonical already
    normal_errors: NormalErrors | None = None

    def _contact(self, surface: Surface, quantity: Quantity, point: Array, taylor: Taylor) -> _Contact | None:
        axes, (height, gradient, hessian) = surface.axes, taylor
        value, rise, bend = surface.differences(quantity, point, len(point) > 1)
        root, gradient, rise = np.sqrt(2 * (surface.top[0] - height)), axes @ gradient, axes @ rise
        price, normal = -(gradient @ rise) / (rise @ rise), rise / np.sqrt(rise @ rise)
        curvature, outward = axes @ (hessian + price * bend) @ axes.T, np.outer(normal, normal)
        along = np.eye(len(point)) - outward
        place = axes @ surface.top[2] @ (surface.point - point)
        departure = normal @ place if self.tangent is None else self.tangent.departure(point, normal)
        u = departure / np.sqrt(np.linalg.det(outward - along @ curvature @ along))
        correction = np.log(u / root) / root + (self.normal_errors.remainder(point, root) if self.normal_errors else 0)
        if not (price > 0 and abs(correction) < _MOST_CORRECTION):
            return None
        heading = dgesv(curvature, rise)[2]
        return _Contact(root, correction, value, root / price, place, heading * -root / (gradient @ heading))

    def furthest(self, surface: Surface, quantity: Quantity, z: float, far: float) -> float:
        """The quantity's upper end, where r* is z. Where r* does not exist, its last correction stands, or none."""
        is_linear = isinstance(quantity, LinearQuantity)
        if not (np.isfinite(quantity(surface.dist(surface.point))) and surface.has_slope(quantity)):
            return surface.furthest(quantity, z**2 / 2, far)
        opposite = LinearQuantity(-quantity.slopes) if is_linear else partial(_opposite, quantity)  # type: ignore[attr-defined]
        # A point off the ridge changes the correction by that distance over the root of the sample's size.
        within = 0.0 if self.normal_errors else min(_UNSEEN * np.sqrt(surface.size), _MOST_ASIDE)
        root, way = z, 1
        last: _Contact | None = None
        known: list[tuple[float, float]] = []
        for _ in range(_MOST_STEPS):
            # A large correction can put the upper end below the estimate.
            before, way = last if root * way > 0 else None, 1 if root > 0 else -1
            own, radius = quantity if way > 0 else opposite, max(abs(root), _LEAST_ROOT)
            guess = None if before is None else before.place + (radius - before.root) * before.velocity
            if (found := surface.touch(own, radius**2 / 2, far, guess, within)) is None:
                return way * np.inf
            if (last := self._contact(surface, own, *found)) is None:
                break
            known.append((way * last.root, way * (last.root + last.correction)))
            root = _next_root(known, z)
            step = way * root - last.root
            is_short = step**2 < _UNSEEN * last.root if before is None else abs(step) < _LAST_STEP * min(last.root, 1.0)
            if is_short or max(abs(root), radius) <= _LEAST_ROOT:
                if surface.may_branch:
                    break
                has_bend = before is not None and abs(last.root - before.root) > abs(step)
                bend = (last.rate - before.rate) / (last.root - before.root) if before and has_bend else 0.0
                return way * (last.value + step * (last.rate + step * bend / 2))
        return (
            surface.furthest(quantity, root**2 / 2, far) if root > 0 else -surface.furthest(opposite, root**2 / 2, far)
        )


def _opposite(quantity: Quantity, subject: object) -> float:
    return -quantity(subject)


def _next_root(known: list[tuple[float, float]], z: float) -> float:
    """By the secant through the last two pairs of r and r*."""
    (before, modified_before), (root, modified) = known[-2:][0], known[-1]
    rate = (modified - modified_before) / (root - before) if root != before else 1.0
    return root + (z - modified) / (rate if _RATES[0] < rate < _RATES[1] else 1.0)
