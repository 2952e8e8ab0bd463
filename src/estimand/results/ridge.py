"""The ridge on which a quantity's profile lies, followed by Newton's method to where the signed root has a given value.

The signed root, r, is that of twice the fall in the log-likelihood, and is positive where the quantity is above its
estimate. Places are in steps along the peak's axes. Every array may have a first axis that stacks independent searches.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estimand.numerics.linalg import solved
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array, Value
from estimand.results.delta import Neighbourhood, Quantity

# As a share of the root: the longest step that is trusted, and how far off the ridge a correction means anything.
_LONGEST_STEP, _NEAR_RIDGE = 0.6, 0.05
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
    steepness: Array  # of the log-likelihood, across the level set
    to_ridge: Array  # the step from `point` that would remove what error is left


class RidgeEnd(NamedTuple):
    value: Array  # NaN where the search did not converge
    root: Array  # the last that was aimed at
    place: Array  # from which it would have gone on


def _length(vectors: Array) -> Array:
    return np.sqrt(np.vecdot(vectors, vectors))


def _longer_root(root: Value) -> Array:
    return np.copysign(np.maximum(np.abs(root), _LEAST_ROOT), root)


def _whitened(axes: Array, taylor: Taylor) -> Taylor:
    return taylor[0], np.matvec(axes, taylor[1]), axes @ taylor[2] @ axes.mT


def _only(wanted: Array, points: Array) -> Array:
    """With NaN for the searches that need not be evaluated."""
    return np.where(wanted[..., None], points, np.nan) if wanted.ndim else points


def _two_steps(curvature: Array, normal: Array, gradient: Array, root: Array) -> Array:
    """Newton's, onto the ridge at this root, and along it for a unit rise in the root."""
    size = normal.shape[-1]
    system, targets = np.zeros((*root.shape, size + 1, size + 1)), np.zeros((*root.shape, size + 1, 2))
    system[..., :-1, :-1], system[..., :-1, -1], system[..., -1, :-1] = curvature, normal, gradient
    targets[..., :-1, 0], targets[..., -1, 1] = -gradient, -root
    return solved(system, targets)[..., :-1, :].mT.swapaxes(0, -2)


class _Aim:
    """The r at which the corrected root is z, by the secant method."""

    def __init__(self, z: float, shape: tuple[int, ...]) -> None:
        self._z, self.root, self._rate = z, np.full(shape, z), np.ones(shape)
        self._before: tuple[Value, Value, Value] = np.nan, np.nan, np.nan

    def learn(self, is_known: Array, root: Array, corrected: Array, aside: Array) -> None:
        secant = (corrected - self._before[1]) / (root - self._before[0])
        is_sound = (np.abs(root - self._before[0]) > _APART * (aside + self._before[2])) & (_RATES[0] < secant)
        self._rate = np.where(is_known & is_sound & (secant < _RATES[1]), secant, self._rate)
        self.root = np.where(is_known, root + (self._z - corrected) / self._rate, self.root)
        self._before = root, corrected, aside / is_known


def follow_ridge(
    surface: Neighbourhood,
    quantity: Quantity,
    z: float,
    correction: Callable[[Contact], Array] | None,
    tolerance: float,
    most_steps: int,
    start: Array | None = None,
) -> RidgeEnd:
    """The quantity where r, plus any correction, is z, to within about `tolerance` in r. Silence NumPy's warnings."""
    axes, unit = surface.axes, np.eye(surface.point.shape[-1])
    if start is None:
        toward = np.matvec(axes, surface.differences(quantity, surface.point)[1])
        start = toward * (_longer_root(z) / _length(toward))[..., None]
    place, trusted, bent_at = np.nan_to_num(start), np.zeros(start.shape), start + np.inf
    found, aim = np.full(start.shape[:-1], np.nan), _Aim(z, start.shape[:-1])
    for _ in range(most_steps):
        point, is_left = surface.point + np.vecmat(place, axes), np.isnan(found)
        height, gradient, hessian = _whitened(axes, surface.objective(_only(is_left, point)))
        curved = len(unit) <= _ALWAYS_CURVED or not np.abs(place - bent_at).max() < _STALE
        value, rise, renewed = _whitened(axes, surface.differences(quantity, point, curved))
        if curved:
            bend, bent_at = renewed, place if np.isfinite(renewed).all() else start + np.inf
        slope, side = _length(rise), -np.sign(np.vecdot(gradient, rise))
        normal, root = rise / slope[..., None], side * np.sqrt(2 * (surface.top[0] - height))
        curvature = hessian + (side * _length(gradient) / slope)[..., None, None] * bend
        outward = normal[..., None] * normal[..., None, :]
        across = outward - (unit - outward) @ curvature @ (unit - outward)
        # Up a wall of the likelihood, halving comes back sooner than Newton's steps do.
        is_valid = np.isfinite(across.sum(axis=(-2, -1))) & (np.abs(root) < _WALL * np.maximum(np.abs(aim.root), 1.0))
        spectrum = np.linalg.eigvalsh(np.where(is_valid[..., None, None], across, unit))
        is_ridge = is_valid & (spectrum[..., 0] > 0)
        onto, along = _two_steps(np.where(is_ridge[..., None, None], curvature, -unit), normal, gradient, root)
        aside, shift = _length(onto), np.zeros(root.shape)

        is_known = is_ridge & (aside < _NEAR_RIDGE * np.abs(root)) & (np.abs(root - aim.root) < _NEAR_AIM)
        if correction is not None and is_known.any():
            information, to_ridge = spectrum.prod(axis=-1), np.vecmat(onto, axes)
            shift = correction(Contact(_only(is_known, point), normal, root, information, _length(gradient), to_ridge))
            aim.learn(is_known := is_known & (np.abs(shift) < _MOST_CORRECTION), root, root + shift, aside)

        # What the last step would leave: its own square, and the change in the correction along it.
        step = onto + (rise_in_root := _longer_root(aim.root) - root)[..., None] * along
        length = _length(step)
        error = length**2 + np.abs(shift * rise_in_root) + (aside / np.sqrt(surface.size) if correction else 0.0)
        if (is_done := is_known & (error < tolerance * np.minimum(np.abs(root), 1.0))).any():
            last = onto + (aim.root - root)[..., None] * along
            found = np.where(is_done, value + np.vecdot(rise + np.matvec(bend, last) / 2, last), found)
            if not np.isnan(found).any():
                break
        longest = _LONGEST_STEP * np.maximum(np.abs(_longer_root(aim.root)), _length(place))
        moves = (is_valid & (length < np.inf))[..., None]
        moved = np.where(moves, place + step * np.minimum(longest / length, 1.0)[..., None], (place + trusted) / 2)
        place, trusted = moved, np.where(moves, place, trusted)
    return RidgeEnd(found, aim.root, place)
