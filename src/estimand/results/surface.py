"""The largest value that a quantity takes while the log-likelihood stays within a given fall from its peak.

That value is one end of a profile-likelihood interval. Where the region is close to an ellipsoid, a few Newton steps
along its boundary find it. Otherwise a logarithmic barrier keeps the search inside the region, so that it
follows curved ridges, never leaves the support, and shows when there is no end.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg.lapack import dgesv, dpotrf

from estimand.numerics.newton import maximise
from estimand.numerics.seeds import own_rng
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array
from estimand.results.delta import LinearQuantity, Neighbourhood, Quantity, mapped

# The quantity's curvature is renewed at every step up to the first number of coordinates, and at every stage up to
# the second. Beyond that it costs more than the iterations that it saves.
_ALWAYS_CURVED, _MOST_CURVED = 3, 12
# The share of the fall that may be left. The end is then extrapolated, which squares the error.
_SLACK = 3e-4
_MAX_STAGES = 14
# Within this fall, as on the last slice of a profile, the region is an ellipsoid, and rounding would stall a search.
_TINY_FALL = 1e-6
# In standard errors, how far a ridge is followed before it may be taken to have no end.
_RIDGE = 8.0
# Steps along the boundary, as shares of the region's radius: the longest that is trusted, and one that ends the search.
_LONGEST_STEP, _LAST_STEP = 0.4, 1e-3
# The steps that may be taken, and how many of a linear quantity's may be cut short in place of giving up.
_BOUNDARY_STEPS, _SHORTENED = 8, 12
# With fewer, the region may have an arm that reaches beyond the nearest end.
_ROWS_PER_COORDINATE = 10


def _bends_inwards(curvature: Array, normal: Array) -> bool:
    """Whether the curvature is negative in every direction along the boundary."""
    outward = np.outer(normal, normal) / (normal @ normal)
    along = np.eye(len(normal)) - outward
    return not dpotrf(outward - along @ curvature @ along)[1]


@dataclass(frozen=True)
class Surface(Neighbourhood):
    """The log-likelihood further from its peak, as far as the end of an interval."""

    may_branch: bool = False  # whether the region may branch, so that the nearest end need not be the furthest
    _tips: dict[float, list[Array]] = field(default_factory=dict, init=False)
    _rims: dict[float, list[Array]] = field(default_factory=dict, init=False)

    def furthest(self, quantity: Quantity, fall: float, far: float = np.inf) -> float:
        """The quantity's maximum within `fall` of the peak.

        It is infinite if the quantity has grown by `far`, or by a million standard errors, with no end in sight.
        """
        centre = quantity(self.dist(self.point))
        if not (self.point.size and fall > 0 and np.isfinite(centre)):
            return centre
        if not self.has_slope(quantity):
            return self._furthest_on_rays(quantity, fall)[0]
        if fall < _TINY_FALL and np.isfinite(error := self.stderr(quantity)):
            return centre + np.sqrt(2 * fall) * error
        end = self._end(quantity, fall, far)[0]
        if self.may_branch and end < np.inf:
            there, tip = self._greatest(quantity, self._tips_at(fall))
            if there > end + 1e-3 * (end - centre):
                return max(there, self._end(quantity, fall, far, tip)[0])
        return end

    def furthest_point(self, quantity: Quantity, fall: float, far: float) -> Array | None:
        """Where a smooth quantity has its nearest maximum within `fall` of the peak, unless it has none."""
        end, point = self._end(quantity, fall, far)
        return None if np.isinf(end) else point

    def _tips_at(self, fall: float) -> list[Array]:
        """The points of the region at which each coordinate is least and greatest."""
        if fall not in self._tips:
            bare = replace(self, dist=np.asarray)
            moves = np.eye(len(self.point)) / np.linalg.norm(self.axes, axis=0)
            self._tips[fall] = [bare._end(LinearQuantity(move), fall, _RIDGE)[1] for move in (*moves, *-moves)]
        return self._tips[fall]

    def _end(self, quantity: Quantity, fall: float, far: float, point: Array | None = None) -> tuple[float, Array]:
        """The maximum that is nearest to the peak, or to `point`, and where it is."""
        centre, slopes, _ = self.differences(quantity, self.point)
        toward = self.axes @ slopes
        unit = float(np.linalg.norm(toward))
        if point is None:
            is_plain = isinstance(quantity, LinearQuantity) and not self.may_branch
            is_regular = 0 < unit < np.inf and (is_plain or self.size >= _ROWS_PER_COORDINATE * len(toward))
            if (
                is_regular
                and (near := self._on_boundary(quantity, fall, np.sqrt(2 * fall) * toward / unit)) is not None
            ):
                return quantity(self.dist(near)), near
            point = self._first_point(toward @ self.axes / unit if 0 < unit < np.inf else self.axes[0], fall)
        if not 0 < unit < np.inf:
            unit = abs(quantity(self.dist(point)) - centre) or abs(centre) or 1.0
        if np.isinf(unit):
            return quantity(self.dist(point)), point
        floor, curved, weight = self.top[0] - fall, len(point) <= _MOST_CURVED, 0.05 * np.sqrt(fall)
        far, beyond_floats = min(far, 1e6 * unit), False

        bends: list[Array] = []
        reached: dict[bytes, float] = {}
        compressed = mapped(lambda value: np.arcsinh((value - centre) / unit), quantity)

        def barrier(point: Array) -> Taylor:
            nonlocal beyond_floats
            value, gradient, hessian = self.objective(point)
            slack = value - floor
            if not slack > 0:
                return -np.inf, gradient, hessian
            # asinh tames a quantity that grows exponentially.
            if isinstance(quantity, LinearQuantity):
                length = np.hypot(1.0, ratio := (quantity(point) - centre) / unit)
                height, rise = np.arcsinh(ratio), slopes / (unit * length)
                bend = np.outer(rise, rise) * (-ratio / length)
            else:
                height, rise, bend = self.differences(compressed, point, curved and not bends)
                if len(point) > _ALWAYS_CURVED:
                    bends[:] = bends or [bend]
                    bend = bends[0]
            beyond_floats |= height == np.inf
            reached[point.tobytes()] = unit * np.sinh(height)
            pull = gradient / slack
            return (
                height + weight * np.log(slack),
                rise + weight * pull,
                bend + weight * (hessian / slack - np.outer(pull, pull)),
            )

        def gone(point: Array, value: float) -> bool:
            return beyond_floats or (reached.get(point.tobytes()) or quantity(self.dist(point)) - centre) > 10 * far

        end = centre
        for _ in range(_MAX_STAGES):
            bends.clear()
            found = maximise(
                barrier,
                point,
                size=self.size,
                reach=self.reach,
                stop=gone,
                tolerance=1e-3 * weight,
                polishing=True,
                max_iterations=60,
            )
            point, before = found.point, end
            end, slack = quantity(self.dist(point)), self.objective(point)[0] - floor
            if gone(point, 0.0):
                return np.inf, point
            if found.converged and slack < _SLACK * fall:
                # On the barrier's path, using up the slack would add `weight` to the height.
                return centre + unit * np.sinh(np.arcsinh((end - centre) / unit) + weight), point
            is_led = found.converged and not self.may_branch
            if is_led and (near := self._on_boundary(quantity, fall, self.place_of(point))) is not None:
                return quantity(self.dist(near)), near
            if slack > _SLACK * fall:
                weight *= 0.08
            elif abs(end - before) < _SLACK * abs(end - centre):
                break
        # A search that has come so far without settling, with the quantity still rising, is lost along a ridge.
        is_lost = end - centre > min(_RIDGE * unit, far / 2) and self.stderr(quantity, point) > 0.1 * unit
        return np.inf if is_lost or (slack > _SLACK * fall and end - centre > far) else end, point

    def _on_boundary(self, quantity: Quantity, fall: float, place: Array) -> Array | None:
        """From `place`, solve for the point of the boundary where the quantity's gradient opposes the likelihood's."""
        axes, size, radius = self.axes, len(place), np.sqrt(2 * fall)
        longest = _LONGEST_STEP * radius
        spare = _SHORTENED if isinstance(quantity, LinearQuantity) else 0
        for iteration in range(_BOUNDARY_STEPS + spare):
            value, gradient, hessian = self.objective(point := self.point + place @ axes)
            if not np.isfinite(value + gradient.sum() + hessian.sum()):
                return None
            curved = 1 < size <= (_ALWAYS_CURVED if iteration else _MOST_CURVED)
            _, rise, renewed = self.differences(quantity, point, curved)
            if curved or not iteration:
                bend = axes @ renewed @ axes.T
            gradient, rise = axes @ gradient, axes @ rise
            price = -(gradient @ rise) / (rise @ rise)
            system = np.zeros((size + 1, size + 1))
            system[:-1, :-1] = curvature = axes @ hessian @ axes.T + price * bend
            system[:-1, -1], system[-1, :-1] = rise * price, gradient
            if not (price > 0 and np.isfinite(system).all()):
                return None
            step = dgesv(system, np.append(-gradient, self.top[0] - fall - value))[2][:-1]
            if (length := np.sqrt(step @ step)) < min(_LAST_STEP * radius, longest):
                return point + step @ axes if _bends_inwards(curvature, gradient) else None
            if length < longest:
                place, longest = place + step, 0.7 * length
            elif spare and length < np.inf and _bends_inwards(curvature, gradient):
                # The region is skewed. Short steps keep to the ridge that leads out from the peak.
                longest = _LONGEST_STEP * np.sqrt(place @ place)
                place, spare = place + step * min(longest / length, 1.0), spare - 1
            else:
                return None
        return None

    def _furthest_on_rays(self, quantity: Quantity, fall: float) -> tuple[float, Array | None]:
        """The largest value where rays from the peak leave the region, and that point unless nothing changes it."""
        centre, radius = quantity(self.dist(self.point)), np.sqrt(2 * fall)
        if all(quantity(self.dist(self.point + 3 * radius * axis)) == centre for axis in (*self.axes, *-self.axes)):
            return centre, None
        return self._greatest(quantity, self._rims.get(fall) or self._rims.setdefault(fall, self._rim(fall)))

    def _rim(self, fall: float) -> list[Array]:
        """The peak, and where some rays from it leave the region."""
        radius, floor = np.sqrt(2 * fall), self.top[0] - fall
        rays = own_rng().standard_normal((min(7 ** (len(self.point) - 1), 150), len(self.point)))
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        points = [self.point]
        for ray in np.r_[rays, -rays] @ self.axes:
            inside, outside = 0.0, np.inf
            for _ in range(12):
                trial = min(2 * inside or radius, (inside + outside) / 2)
                inside, outside = (
                    (trial, outside) if self.objective(self.point + trial * ray)[0] >= floor else (inside, trial)
                )
            points.append(self.point + inside * ray)
        return points

    def _greatest(self, quantity: Quantity, points: Sequence[Array]) -> tuple[float, Array]:
        values = np.fmax([quantity(self.dist(point)) for point in points], -np.inf)
        return values.max(), points[int(values.argmax())]

    def beyond_plateau(self, quantity: Quantity, fall: float) -> tuple[float, Array | None]:
        """For a quantity that is level at the peak: the largest value that is found on the boundary, and where."""
        value, point = self._furthest_on_rays(quantity, fall)
        return (value, None) if point is None else self._greatest(quantity, [point, *self._tips_at(fall)])

    def _first_point(self, direction: Array, fall: float) -> Array:
        """Most of the way to where the end would be if the log-likelihood were quadratic."""
        for share in (0.95, 0.7, 0.4, 0.1, 0.01):
            point = self.point + share * np.sqrt(2 * fall) * direction
            value, _, hessian = self.objective(point)
            if value > self.top[0] - 0.97 * fall and np.isfinite(hessian).all():
                return point
        return self.point
