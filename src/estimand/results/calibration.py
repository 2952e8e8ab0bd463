"""Ends that miss as often as they should in small samples, by Barndorff-Nielsen's modified signed root, r*.

A profile interval ends where r, the signed root of twice the fall in the log-likelihood, reaches a Normal quantile.
But r is Normal only to order 1 / sqrt(n), and r* = r + log(u / r) / r is so to order 1 / n or better. So a calibrated
end is a profile's end at another fall, which differs from side to side and from quantity to quantity.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.types import Array, Value
from estimand.results.delta import LinearQuantity, Neighbourhood, Quantity
from estimand.results.ridge import Contact, RidgeEnd, follow_ridge
from estimand.results.surface import Surface

# Beyond so many uncensored observations, the correction to a few parameters moves a miss rate by about 0.1%.
FEW_OBSERVATIONS = 1000
# In roots, the error that a search may expect to leave: in general, and in an end that is exact.
TOLERANCE, _EXACT_TOLERANCE = 0.002, 1e-4
# With more coordinates, BLAS would wake its threads for each small matrix.
_THREADED = 12
MOST_STEPS = 16
# Beyond this noncentrality, a combination of a Normal's mean and sd has the distribution of the sd alone.
_ALL_SPREAD = 1e3
# A ridge is taken to lie at a limit if the step onto it is over this share of the way there.
_TOWARDS_LIMIT = 0.3


class NormalErrors(NamedTuple):
    """A Normal sample or a fit by least squares, where a mean plus some sds has an exact interval."""

    n: Value
    n_means: int
    sd_ratio: Callable[[Array], Value]  # at a point, to the estimate

    def correction(self, contact: Contact) -> tuple[Array, Array]:
        """The exact one for the combination that is greatest at this point, and r*'s. All is in estimated sds."""
        n, sd, df, root = self.n, self.sd_ratio(contact.point), self.n - self.n_means, np.abs(contact.root)
        shift = np.sqrt(np.maximum(sd**2 * (root**2 + n - 2 * n * np.log(sd)) - n, 0.0))
        # The combination's slopes in the mean and the sd, which oppose the log-likelihood's.
        a, b = shift / sd**2, (n * sd**2 - n - shift**2) / sd**3
        is_spread = np.abs(b) > _ALL_SPREAD * a
        ratio = np.where(is_spread, 0.0, b / a)
        tail = special.nctdtr(df, -ratio, -(shift + ratio * sd) * np.sqrt(df / n))
        if is_spread.any():
            tail = np.where(
                is_spread, np.where(b > 0, special.chdtr(df, n / sd**2), special.chdtrc(df, n / sd**2)), tail
            )
        departure = 2 * a * shift / sd**5 + (1 - sd**-2) * (2 * a * shift / sd**3 + b / sd**2)
        across = (b / sd) ** 2 + 4 * a * b * shift / sd**3 + a**2 * (3 * (n + shift**2) / sd**4 - n / sd**2)
        u = np.abs(departure) * np.sqrt(n / 2 / across) * sd ** (1 - self.n_means)
        return -special.ndtri(tail) - root, np.log(u / root) / root

    def remainder(self, contact: Contact) -> Array:
        """What r* lacks."""
        lack = np.subtract(*self.correction(contact))
        return np.where(np.isfinite(lack), np.sign(contact.root) * lack, 0.0)


def _each(function: Callable[[Array], tuple[Any, ...]], like: tuple[Any, ...], points: Array) -> Any:
    """A function of one point, at each of a stack that is not NaN. `like` has the shapes of its answers."""
    if points.ndim == 1:
        return function(points)
    found = [np.full((len(points), *np.shape(part)), np.nan) for part in like]
    for row in np.flatnonzero(~np.isnan(points[:, 0])):
        for whole, part in zip(found, function(points[row]), strict=True):
            whole[row] = part
    return found


class Calibration(NamedTuple):
    """It suits any surface that has the coordinates and the axes of the one that it was made for.

    `canonical` gives, at a point, the move from the peak in the canonical parameter of an exponential family that is
    tangent to the model, and a row of its slopes along each axis. At the peak, those are the identity. Without it
    the surface is a log posterior, and the ends are the quantiles of a marginal (DiCiccio and Martin, 1991).
    """

    canonical: Callable[[Array], tuple[Array, Array]] | None
    normal_errors: NormalErrors | None = None
    # The coordinates at whose zero the family is a limit. There r* does not exist, and the profile's end stands.
    limits: tuple[int, ...] = ()

    @classmethod
    def of_canonical_coordinates(cls, surface: Neighbourhood) -> "Calibration":
        return cls(lambda point: (surface.place_of(point), np.eye(len(point))))

    def _correction(self, contact: Contact) -> Array:
        if self.canonical is None:
            return np.log(contact.steepness * np.sqrt(contact.information) / np.abs(contact.root)) / contact.root
        (move, slopes), normal, root = self.canonical(contact.point), contact.normal, contact.root
        # By Cramer's rule, this is the determinant of the move beside the slopes along the level set.
        departure = np.linalg.det(slopes - normal[..., None] * (np.vecmat(normal, slopes) - move)[..., None, :])
        found = np.log(departure / np.sqrt(contact.information) / root) / root
        for place in self.limits:
            is_inside = np.abs(contact.to_ridge[..., place]) < _TOWARDS_LIMIT * np.abs(contact.point[..., place])
            found = np.where(is_inside, found, 0.0)
        return found + self.normal_errors.remainder(contact) if self.normal_errors else found

    def follow(
        self, surface: Neighbourhood, quantity: Quantity, z: float, steps: int, start: Array | None = None
    ) -> RidgeEnd:
        """To where r* is z."""
        tolerance = _EXACT_TOLERANCE if self.normal_errors else TOLERANCE
        with one_blas_thread(surface.point.shape[-1] > _THREADED):
            return follow_ridge(surface, quantity, z, self._correction, tolerance, steps, start)

    def linear_ends(self, surface: Surface, slopes: Array, z: float) -> Array:
        """The upper ends of the quantities that have these rows of slopes, searched side by side. Some may be NaN."""
        if surface.may_branch:
            return np.full(len(slopes), np.nan)
        each = replace(surface, objective=partial(_each, surface.objective, surface.top))
        canonical = self.canonical and partial(_each, self.canonical, (surface.point, surface.axes))
        together = self._replace(canonical=canonical)
        return together.follow(each, LinearQuantity(slopes), z, MOST_STEPS).value

    def furthest(self, surface: Surface, quantity: Quantity, z: float, far: float) -> float:
        """The quantity's upper end, where r* is z. Where r* does not exist, its last correction stands, or none."""
        if not (np.isfinite(centre := quantity(surface.dist(surface.point))) and z > 0):
            return centre
        if not surface.has_slope(quantity):
            return self._beyond_plateau(surface, quantity, z, centre)
        end = self.follow(surface, quantity, z, MOST_STEPS)
        if np.isnan(end.value):
            if (point := surface.furthest_point(quantity, z**2 / 2, far)) is not None:
                end = self.follow(surface, quantity, z, MOST_STEPS, surface.place_of(point))
            elif end.root >= z:
                return np.inf
        if not (np.isnan(end.value) or (surface.may_branch and end.root > 0)):
            return float(end.value)
        return surface.furthest(quantity, max(float(end.root), 0.0) ** 2 / 2, far)

    def _beyond_plateau(self, surface: Surface, quantity: Quantity, z: float, centre: float) -> float:
        """A quantity that moves in steps keeps the profile's end. A reliability that only rounds to 1 has a ridge."""
        value, point = surface.beyond_plateau(quantity, z**2 / 2)

        def log_rise(subject: Any) -> float:
            return np.log(quantity(subject) - centre)

        if point is None or not (value > centre and 0 < surface.stderr(log_rise, point) < np.inf):
            return value
        end = self.follow(surface, log_rise, z, MOST_STEPS, surface.place_of(point))
        return value if np.isnan(end.value) else float(centre + np.exp(end.value))


OF_POSTERIOR = Calibration(None)
