"""The ridge on which a quantity's profile lies, followed by Newton's method to where the signed root has a given value.

The signed root, r, is that of twice the fall in the log-likelihood, and is positive where the quantity is above its
estimate. Places are in steps along the peak's axes. Every array may have a first axis that stacks independent searches.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estimand.numerics.linalg import solved
from estimand.numerics.types import Array, Value
from estimand.results.delta import Neighbourhood, Quantity

# As a share of the root: the longest step that is trusted, and how far off the ridge a correction means anything.
_LONGEST_STEP, _NEAR_RIDGE = 0.6, 0.2
# In roots: a correction from further than this along the ridge is no guide.
_NEAR_AIM = 2.0
# A root that is this many times the one aimed at is up a wall.
_WALL = 4.0
# In roots: a correction is 0 / 0 at the peak, but smooth, so within this it is taken from just outside.
_LEAST_ROOT = 0.05
# A correction is a term of a series, and one beyond this says only that the series has failed.
_MOST_CORRECTION = 4.0
# The corrected root rises with r at a rate near 1. A secant outside these is distrusted.
_RATES = 0.2, 3.0
# A secant needs two points that are further apart along the ridge than this many times their distance from it.
_APART = 3.0
# Up to so many coordinates, the quantity's curvature is renewed at every step. Beyond, only after a move this long.
_ALWAYS_CURVED, _STALE = 3, 0.1


class Contact(NamedTuple):
    """Where a level set of the quantity touches a contour of the likelihood."""

    point: Array
    normal: Array  # of unit length, towards greater values
    root: Array
    information: Array  # the determinant of that along the level set


class RidgeEnd(NamedTuple):
    value: Array  # NaN where the search did not converge
    root: Array  # the last that was aimed at
    place: Array  # from which it would have gone on


def _longer_root(root: Value) -> Array:
    return np.copysign(np.maximum(np.abs(root), _LEAST_ROOT), root)


def follow_ridge(
    surface: Neighbourhood,
    quantity: Quantity,
    z: float,
    correction: Callable[[Contact], Array] | None,
    last_step: float,
    most_steps: int,
    start: Array | None = None,
) -> RidgeEnd:
    """The quantity where r, plus any correction, is z. `last_step` is a share of the root. Silence NumPy's warnings."""
    axes, size = surface.axes, surface.point.shape[-1]
    unit, shape = np.eye(size), surface.point.shape[:-1]
    if start is None:
        toward = np.matvec(axes, surface.differences(quantity, surface.point)[1])
        start = toward * (_longer_root(z) / np.sqrt(np.vecdot(toward, toward)))[..., None]
    place, trusted, bent_at = np.nan_to_num(start), np.zeros(start.shape), np.full(size, np.inf)
    found, aim, rate, before = np.full(shape, np.nan), np.full(shape, z), np.ones(shape), None
    system, targets = np.zeros((*shape, size + 1, size + 1)), np.zeros((*shape, size + 1, 2))
    for _ in range(most_steps):
        point = surface.point + np.vecmat(place, axes)
        height, gradient, hessian = surface.objective(point)
        curved = size > 1 and (size <= _ALWAYS_CURVED or not np.abs(place - bent_at).max() < _STALE)
        value, rise, renewed = surface.differences(quantity, point, curved)
        if curved or size == 1:
            bend, bent_at = axes @ renewed @ axes.mT, place if np.isfinite(renewed).all() else bent_at + np.inf
        gradient, rise = np.matvec(axes, gradient), np.matvec(axes, rise)
        slope, pull = np.sqrt(np.vecdot(rise, rise)), np.sqrt(np.vecdot(gradient, gradient))
        normal, side = rise / slope[..., None], -np.sign(np.vecdot(gradient, rise))
        root = side * np.sqrt(2 * (surface.top[0] - height))
        curvature = axes @ hessian @ axes.mT + (side * pull / slope)[..., None, None] * bend
        is_valid = np.isfinite(root / pull + curvature.sum(axis=(-2, -1)) + normal.sum(axis=-1))
        # Up a wall of the likelihood, halving comes back sooner than Newton's steps do.
        is_valid &= np.abs(root) < _WALL * np.maximum(np.abs(aim), 1.0)
        outward = normal[..., None] * normal[..., None, :]
        across = outward - (unit - outward) @ curvature @ (unit - outward)
        spectrum = np.linalg.eigvalsh(np.where(is_valid[..., None, None], across, unit))
        is_ridge = is_valid & (spectrum[..., 0] > 0)

        # Two steps: onto the ridge at this root, and along it for a unit rise in the root.
        system[..., :-1, :-1] = np.where(is_ridge[..., None, None], curvature, -unit)
        system[..., :-1, -1], system[..., -1, :-1] = normal, gradient
        targets[..., :-1, 0], targets[..., -1, 1] = -gradient, -root
        system[~is_valid] = np.eye(size + 1)
        onto, along = np.moveaxis(solved(system, targets)[..., :-1, :], -1, 0)
        aside = np.sqrt(np.vecdot(onto, onto))

        is_known = is_ridge & (aside < _NEAR_RIDGE * np.abs(root)) & (np.abs(root - aim) < _NEAR_AIM)
        if correction is not None and is_known.any():
            corrected = root + correction(Contact(point, normal, root, spectrum.prod(axis=-1)))
            is_known &= np.abs(corrected - root) < _MOST_CORRECTION
            if before is not None:
                secant = (corrected - before[1]) / (root - before[0])
                is_apart = np.abs(root - before[0]) > _APART * (aside + before[2])
                rate = np.where(is_known & is_apart & (_RATES[0] < secant) & (secant < _RATES[1]), secant, rate)
            aim, before = np.where(is_known, root + (z - corrected) / rate, aim), (root, corrected, aside / is_known)

        step = onto + (_longer_root(aim) - root)[..., None] * along
        length, radius = np.sqrt(np.vecdot(step, step)), np.abs(_longer_root(aim))
        if (is_done := is_known & (length < last_step * radius) & np.isnan(found)).any():
            last = onto + (aim - root)[..., None] * along
            found = np.where(is_done, value + np.vecdot(rise + np.matvec(bend, last) / 2, last), found)
            if not np.isnan(found).any():
                break
        longest = _LONGEST_STEP * np.maximum(radius, np.sqrt(np.vecdot(place, place)))
        moves = (is_valid & (length < np.inf))[..., None]
        moved = np.where(moves, place + step * np.minimum(longest / length, 1.0)[..., None], (place + trusted) / 2)
        place, trusted = moved, np.where(moves, place, trusted)
    return RidgeEnd(found, aim, place)
