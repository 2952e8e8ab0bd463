"""Expectations under any univariate distribution, or a batch of them.

Rays run out from the median, and in towards each finite end. In the logarithm of the distance along a ray, a power
tail or a pole is an exponential: a few panels reach as far as floats do, and the rate of decay there gives the rest,
or shows that it diverges. Where the density does not account for all the probability, the tails find what it missed.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from estimand.data.fold import spans
from estimand.families.numerical import REMOTEST, any_logpdf, log_difference
from estimand.numerics.floats import quiet
from estimand.numerics.panels import Integral, Summation, divided
from estimand.numerics.types import Array, Value

if TYPE_CHECKING:
    from estimand.families.family import Family

# Of values with a row for each panel, and a column with the position in the flattened batch of each row's member.
Integrand = Callable[[Array, Array], Array]

_EPS, _TINY = np.finfo(float).eps, np.finfo(float).tiny
_QUARTILES = np.array([[0.25], [0.5], [0.75]])
# The first panels' edges along a ray, in powers of e, or for counts in interquartile ranges.
_EDGES = np.array([0, 0.5, 1, 1.5, 2, 2.7, 3.5, 5, 7, 10, 15, 24, 40, 80, 200, 500, 1400])
_WHOLE_EDGES = np.r_[0.0, np.exp2(np.arange(61))]
# A panel's error may be this share of the whole. The estimate is pessimistic: a smooth integrand is right to rounding.
_TOLERANCE = 1e-10
# Tails are trusted to this share of themselves, and one that is 1 - cdf in disguise only to this probability.
_TAIL_ERROR, _LEAST_PROBABILITY = 1e-9, 1e-15
# Logarithms: below the first a density is about to underflow, and below the second it has faded rather than stopped.
_UNDERFLOW, _FADED = -700.0, -100.0
# A ray stops short of an end by the first share of its size, since nearer values are coarsely rounded. Where the whole
# distribution is that near, it goes on to the second.
_NEAR, _NEAREST = 2.0**-36, 2.0**-48
# The rate of decay is measured over this share of the distance. Below the least rate, an integral diverges.
_STRIDE, _LEAST_RATE = 1 / 16, 1e-7
# A ray's end is found by so many rounds of so many probes.
_ROUNDS, _PROBES = 3, np.linspace(0, 1, 17)
_PIECES, _MOST_DIVISIONS, _MOST_PANELS = 4, 24, 4096
_MEMBERS_AT_ONCE = 256


class _Rays(NamedTuple):
    """Each has the values anchor + sign * distance. Its coordinate is the distance for counts, or else its log."""

    owner: Array
    anchor: Array
    sign: Array
    edges: Array
    # The values at its first and last edges. Rays that meet must agree to the last digit, in case a mass lies there.
    joints: Array
    # The end of the range that it heads for, and whether all that lies beyond its last edge is its own to add.
    end: Array
    is_open: Array


def _rays(low: Array, high: Array, quartiles: Array) -> _Rays:
    ends = np.array([low, high])
    sizes = np.where(np.isinf(ends), 0.0, np.maximum(np.abs(ends), 1 / (REMOTEST * _NEAREST)))
    margins = np.minimum(64 * _NEAREST * sizes, high / 4 - low / 4)
    centre = np.clip(quartiles[1], np.fmax(low + margins[0], -REMOTEST), np.fmin(high - margins[1], REMOTEST))
    outward = np.repeat([[-1.0], [1.0]], len(low), axis=1)
    room, spread = np.abs(ends - centre), quartiles[2] - quartiles[0]
    scale = np.minimum(np.where((spread > 0) & (spread < np.inf), spread, np.abs(centre) + _TINY), room.min(axis=0))
    # Where an end is finite, one ray goes half way out and another comes in from there.
    out = np.minimum(np.log(scale)[:, None] + _EDGES, np.log(scale + np.minimum(room / 2, REMOTEST))[..., None])
    half = np.log(np.where(np.isinf(ends), 1.0, room / 2))[..., None]
    nearest = np.clip(_NEAR * room, _NEAREST * sizes, _NEAR * sizes)
    back = np.maximum(half - 2 * _EDGES, np.minimum(np.log(nearest)[..., None], half - 1))
    owner, is_finite = np.broadcast_to(np.arange(len(low)), ends.shape), np.isfinite(ends)
    midway, unmet = np.where(is_finite, ends / 2 + centre / 2, np.nan), np.full(ends.shape, np.nan)
    from_centre = np.stack([np.broadcast_to(centre, ends.shape), midway], -1)
    first = owner, centre - outward * scale, outward, out, from_centre, ends, ~is_finite
    second = owner, ends, -outward, back, np.stack([midway, unmet], -1), ends, is_finite
    return _Rays(*(np.concatenate([*a, b[is_finite]]) for a, b in zip(first, second, strict=True)))


def _whole_rays(low: Array, high: Array, quartiles: Array) -> _Rays:
    centre, ends = np.minimum(quartiles[1], REMOTEST), np.r_[low, high]
    scale = np.clip(np.nan_to_num(quartiles[2] - quartiles[0]), 1.0, REMOTEST / _WHOLE_EDGES[-1])
    edges = np.minimum(np.tile(scale, 2)[:, None] * _WHOLE_EDGES, np.abs(ends - np.tile(centre, 2))[:, None])
    owner, sign = np.tile(np.arange(len(low)), 2), np.repeat([-1.0, 1.0], len(low))
    return _Rays(owner, np.r_[centre + 1, centre], sign, edges, np.full((len(ends), 2), np.nan), ends, np.isinf(ends))


def _log_between(dist: "Family", low: Array, high: Array) -> tuple[Array, Array]:
    """The log probability of the finite values in a range, and of the tail that it is a difference within."""
    high = np.minimum(high, REMOTEST) if dist.has_mass_at_infinity else high
    inside, larger = log_difference(dist.log_tails(low), dist.log_tails(high))
    return np.where(low < high, inside, -np.inf), larger


class _Conditional:
    """The mean of a function within a range, for each of a flat batch of members."""

    def __init__(
        self, dist: "Family", function: Integrand, which: Array, low: Array, high: Array, log_mass: Array
    ) -> None:
        self._dist, self._function, self._which, self._log_mass = dist, function, which, log_mass
        self._whole, self._uses_tails = dist.support.whole, False
        members = dist.member_at(dist.batch_shape, which)
        quartiles = members.quantile_within(
            _QUARTILES, low, np.minimum(high, REMOTEST) if dist.has_mass_at_infinity else high
        )
        self._rays = (_whole_rays if self._whole else _rays)(low, high, np.broadcast_to(quartiles, (3, len(which))))

    def means(self) -> Array:
        total, mass = self._totals(np.arange(len(self._rays.owner)))
        if (is_off := ~(np.abs(mass - 1) <= self._doubt(self._log_mass, self._log_mass))).any():
            self._uses_tails = True
            total, mass = np.where(is_off, self._totals(np.flatnonzero(is_off[self._rays.owner])), (total, mass))
        return total / mass

    @staticmethod
    def _doubt(log_tail: Array, log_mass: Array) -> Array:
        return (_TAIL_ERROR * np.exp(log_tail - log_mass)) + _LEAST_PROBABILITY * np.exp(-log_mass)

    def _members(self, ray: Array) -> "Family":
        return self._dist.member_at(self._dist.batch_shape, self._which[self._rays.owner[ray], None])

    def _values(self, ray: Array, u: Array) -> Array:
        return self._rays.anchor[ray, None] + self._rays.sign[ray, None] * (u if self._whole else np.exp(u))

    def _density(self, ray: Array, u: Array) -> tuple[Array, Array, Array]:
        """Values, their log density, and their weight for each unit of the coordinate: zero if it would underflow."""
        logs = any_logpdf(self._members(ray), x := self._values(ray, u))
        weights = logs - self._log_mass[self._rays.owner[ray], None] + (0.0 if self._whole else u)
        return x, logs, np.where((logs > _UNDERFLOW) & (weights > _UNDERFLOW) & (logs < np.inf), np.exp(weights), 0.0)

    def _applied(self, ray: Array, x: Array, is_wanted: Array) -> Array:
        return np.where(is_wanted, self._function(x, self._which[self._rays.owner[ray], None]), 0.0)

    def _edge_values(self, ray: Array, u: Array) -> Array:
        """For counts, the number at which the tails divide those up to `u` from those beyond."""
        x = self._values(ray, u) - (self._whole & (self._rays.sign[ray, None] < 0))
        for end in (0, -1):
            joint = self._rays.joints[ray, end, None]
            x = np.where((u == self._rays.edges[ray, end, None]) & ~np.isnan(joint), joint, x)
        return x

    def _probability(self, ray: Array, first: Array, second: Array) -> tuple[Array, Array]:
        """Between two values, as a share of the range's, and how far rounding may have moved that."""
        log_mass = self._log_mass[self._rays.owner[ray], None]
        inside, larger = _log_between(self._members(ray), np.minimum(first, second), np.maximum(first, second))
        return np.exp(inside - log_mass), self._doubt(larger, log_mass)

    def _beyond(self, ray: Array, u: Array) -> tuple[Array, Array]:
        return self._probability(ray, self._edge_values(ray, u), self._rays.end[ray, None])

    def _last_alive(self, ray: Array, u: Array) -> tuple[Array, Array]:
        """In each row, the last coordinate that still matters, and the next."""
        is_alive = self._density(ray, u)[2] > 0
        if self._uses_tails:
            is_alive |= np.greater(*self._beyond(ray, u))
        last, rows = (is_alive * np.arange(u.shape[1])).max(axis=1), np.arange(len(u))
        return u[rows, last], u[rows, np.minimum(last + 1, u.shape[1] - 1)]

    def _reach(self, ray: Array) -> tuple[Array, Array]:
        """Where each ray's panels stop, and whether the integrand goes on from there."""
        alive, dead = self._last_alive(ray, self._rays.edges[ray])
        if len(dying := np.flatnonzero((alive != dead) & self._rays.is_open[ray])):
            for _ in range(_ROUNDS):
                probes = alive[dying, None] + (dead - alive)[dying, None] * _PROBES
                alive[dying], dead[dying] = self._last_alive(ray[dying], np.rint(probes) if self._whole else probes)
        _, logs, weights = self._density(ray, alive[:, None])
        goes_on = self._rays.is_open[ray] & (weights[:, 0] > 0) & ((alive == dead) | (logs[:, 0] < _FADED))
        return np.where(goes_on, alive, dead), goes_on

    def _remainders(self, ray: Array, stop: Array, goes_on: Array, sizes: Array) -> tuple[Array, Array]:
        """The function's total beyond each ray's last panel, and the mass there, at their last rates of decay."""
        back = -np.sign(self._rays.edges[ray, 1] - self._rays.edges[ray, 0]) * _STRIDE
        u = np.column_stack([np.floor(stop * (1 + back)) if self._whole else stop + back, stop])
        x, _, weights = self._density(ray, u)
        # Rounding has moved the values, and the rate must be that between the values themselves.
        distances = np.abs(x - self._rays.anchor[ray, None])
        weights, run = weights * (distances / (1.0 if self._whole else np.exp(u))), np.log(np.divide(*distances.T))
        values = self._applied(ray, x, (weights > 0) | self._uses_tails)

        def rest(heights: Array, size: Value) -> Array:
            rate, last = np.log(np.divide(*heights.T)) / np.abs(run), heights[:, 1]
            diverges = ((rate <= _LEAST_RATE) & (np.abs(last) > _TOLERANCE * size)) | np.isinf(last)
            return np.where(goes_on, np.where(diverges, np.inf * last, np.where(rate > _LEAST_RATE, last / rate, 0)), 0)

        totals, masses = rest(weights * values, sizes), rest(weights, 1.0)
        if not self._uses_tails:
            return totals, masses
        exact, doubt = (part[:, 0] for part in self._beyond(ray, stop[:, None]))
        is_off = self._rays.is_open[ray] & ~(np.abs(exact - masses) <= doubt)
        lumped = np.where(np.isinf(totals) & np.isfinite(masses), totals, exact * values[:, 1])
        return np.where(is_off, lumped, totals), np.where(is_off, exact, masses)

    def _panels(self, ray: Array, start: Array, stop: Array) -> tuple[Array, Array, Array, Array, Array]:
        """The function's total over each panel and that of its size, the mass, and the errors of total and mass."""
        rule = (Summation if self._whole else Integral)(start, stop)
        x, _, weights = self._density(ray, rule.nodes)
        values = self._applied(ray, x, (weights > 0) | self._uses_tails)
        terms = np.where(weights > 0, weights * values, 0.0)
        (total, error), (mass, mass_error) = rule(terms), rule(weights)
        if self._uses_tails:
            ends = self._edge_values(ray, np.column_stack([start, stop]))
            exact, doubt = (part[:, 0] for part in self._probability(ray, ends[:, :1], ends[:, 1:]))
            missed, variation = np.abs(exact - mass), np.ptp(values, axis=1)
            is_off = missed > doubt
            total = np.where(is_off, exact * np.where(mass > 0, total / mass, values.mean(axis=1)), total)
            error = np.where(is_off, np.minimum(exact * variation, error + missed * variation), error)
            mass, mass_error = np.where(is_off, exact, mass), np.where(is_off, 0.0, mass_error)
        size = np.maximum(rule(np.abs(terms))[0], np.abs(total))
        # No division can remove the noise from rounding the values.
        noise = 0.0 if self._whole else 64 * _EPS * np.abs(x[:, 0]) * np.exp(-np.minimum(start, stop))
        return total, size, mass, error - noise * size, mass_error - noise * mass

    def _divided(self, ray: Array, start: Array, stop: Array, pieces: Array) -> tuple[Array, Array, Array]:
        parent, start, stop = divided(start, stop, pieces)
        return ray[parent], *((np.rint(start), np.rint(stop)) if self._whole else (start, stop))

    def _totals(self, rays: Array) -> Array:
        """The function's total and the mass, for each member, from these rays."""
        count, edges = len(self._which), self._rays.edges[rays]
        reach, goes_on = self._reach(rays)
        edges = np.clip(edges, np.minimum(edges[:, 0], reach)[:, None], np.maximum(edges[:, 0], reach)[:, None])
        row, column = np.nonzero(np.diff(edges))
        ray, start, stop = rays[row], edges[row, column], edges[row, column + 1]
        kept = np.zeros((3, count))
        for division in range(_MOST_DIVISIONS + 1):
            if not len(ray):
                break
            if self._whole:
                ray, start, stop = self._divided(ray, start, stop, Summation.pieces(start, stop))
            owner = self._rays.owner[ray]
            total, size, mass, error, mass_error = self._panels(ray, start, stop)
            whole_size = (kept[1] + np.bincount(owner, size, count))[owner]
            split = (error > _TOLERANCE * whole_size) | (mass_error > _TOLERANCE)
            split &= (np.bincount(owner, split, count)[owner] * _PIECES <= _MOST_PANELS) & (division < _MOST_DIVISIONS)
            kept += [np.bincount(owner[~split], part[~split], count) for part in (total, size, mass)]
            ray, start, stop = self._divided(ray[split], start[split], stop[split], np.full(split.sum(), _PIECES))
        owner = self._rays.owner[rays]
        rest = self._remainders(rays, reach, goes_on, kept[1][owner])
        return kept[::2] + [np.bincount(owner, part, count) for part in rest]


def _flattened(dist: "Family", shape: tuple[int, ...]) -> "Family":
    return dist.member_at(shape, np.unravel_index(np.arange(math.prod(shape)), shape)) if dist.batch_shape else dist


@quiet
def expectation(
    dist: "Family", function: Integrand, low: Value = -np.inf, high: Value = np.inf, at_once: bool = False
) -> Array:
    """E[function(X); low < X <= high], for all that broadcast. A long batch is taken in parts, unless `at_once`."""
    shape = np.broadcast_shapes(dist.batch_shape, np.shape(low), np.shape(high))
    count, whole = math.prod(shape), dist.support.whole
    low, high, least, greatest = (np.broadcast_to(v, shape).ravel() for v in (low, high, *dist._bounds()))
    low, high = (np.floor(low), np.floor(high)) if whole else (low, high)
    flat = _flattened(dist, shape)
    total = np.where(np.isnan(low) | np.isnan(high), np.nan, 0.0)

    def add_atom(place: float, mass: Value) -> None:
        if len(which := np.flatnonzero((low < place) & (place <= high) & (mass > 0))):
            values = function(np.full((len(which), 1), place), which[:, None])
            total[which] += np.broadcast_to(mass, count)[which] * np.broadcast_to(values, (len(which), 1))[:, 0]

    add_atom(np.inf, flat.mass_at_infinity())
    if dist.is_atomic:
        places, masses = dist.atoms()
        for index in np.flatnonzero(low < high):
            if (inside := (low[index] < places) & (places <= high[index])).any():
                total[index] += np.sum(masses[inside] * function(places[None, inside], np.full((1, 1), index)))
        return total.reshape(shape)
    ranges = [(np.maximum(low, least - whole), np.minimum(high, greatest))]
    for place in dist.mass_places():
        add_atom(place, np.exp(any_logpdf(flat, np.full(count, place))))
        (start, stop), below = ranges.pop(), dist.just_below(np.float64(place))
        ranges += [(start, np.minimum(stop, below)), (np.maximum(start, place), stop)]
    for start, stop in ranges:
        log_mass = _log_between(flat, start, stop)[0]
        used = np.flatnonzero(log_mass > _UNDERFLOW)
        for span in spans(len(used), count if at_once else _MEMBERS_AT_ONCE) if len(used) else ():
            which = used[span]
            means = _Conditional(flat, function, which, start[which], stop[which], log_mass[which]).means()
            total[which] += np.exp(log_mass[which]) * means
    return total.reshape(shape)


def each(value: Value, shape: tuple[int, ...], which: Array) -> Array:
    """For an integrand: the entries of `value` that go with its rows."""
    return np.broadcast_to(value, shape).flat[which]


def of_members(dist: "Family", function: Callable[["Family", Array], Array]) -> Array:
    """The expectation of a function that needs the member too."""
    flat = _flattened(dist, dist.batch_shape)
    return expectation(dist, lambda x, which: function(flat.member_at(flat.batch_shape, which), x))


@quiet
def of_function(dist: "Family", function: Callable[[Any], Any]) -> Array:
    """The expectation of a user's function, which may be written for single numbers, or hold arrays like the batch."""
    shape = dist.batch_shape
    typical = np.ravel(dist.quantile(0.5))
    try:
        found = np.shape(function(np.full((2, *[1] * len(shape)), typical[0] if typical.size else 0.0)))
    except (TypeError, ValueError):
        function, found = np.vectorize(function, otypes=[float]), ()
    is_shaped = found[:1] in ((), (2,)) and len(found) <= len(shape) + 1
    if not is_shaped or (found[1:] and np.broadcast_shapes(found[1:], shape) != shape):
        raise ValueError("expect takes a function that gives one number for each value")
    if math.prod(found[1:]) == 1:
        return expectation(dist, lambda x, which: np.resize(function(x.ravel()), x.shape))

    def by_column(x: Array, which: Array) -> Array:
        """The function sees the batch along its last axes, with the medians as padding."""
        order, counts = np.argsort(owner := which[:, 0], kind="stable"), np.bincount(which[:, 0])
        rank = np.empty_like(order)
        rank[order] = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner[order]]
        padded = np.tile(typical, (counts.max(), x.shape[1], 1))
        padded[rank, :, owner] = x
        return np.reshape(function(padded.reshape(-1, *shape)), padded.shape)[rank, :, owner]

    return expectation(dist, by_column, at_once=True)
