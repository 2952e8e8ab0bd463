"""Bounds and starting points, all taken from the data's own scales."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from estimand.methods.kriging.kernels import Linear, Periodic, Radial, Spherical
from estimand.methods.kriging.model import NOISE, CovarianceModel, Hyperparameter
from estimand.methods.kriging.pairs import PointPairs
from estimand.methods.kriging.sites import Sites
from estimand.methods.kriging.steps import Box, Score
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array

# The longest lengthscale, in extents of the data.
_LONGEST = 1e5
_NOISE_SHARES = (1e-4, 0.03, 0.5)
_NOISE_ODDS = [math.log(share / (1 - share)) for share in _NOISE_SHARES]
_MOST_TRIALS = 300
_PROBES = 32
# A lengthscale beyond so many spreads of its input leaves that input out.
_FADED = 30
_MULTIPLES = np.array([1 / 3, 1 / 2, 2, 3, 4, 5])
_FADING = {"variance": 1, NOISE: 1, "lengthscale": -2, "alpha": -1, "period": 0, "ratio": 0, "angle": 0}
# The directions that are tried, in degrees, and the ratio that goes with them.
_ANGLES, _RATIO = np.arange(0.0, 180.0, 30.0), 0.6
# In degrees, further than any climb turns.
_MOST_TURNED = 3600.0


def _periods(x: Array, y: Array, spacing: float) -> Array:
    """The strongest peaks of the periodogram, outright and against their surroundings."""
    x = x - x.min()
    y = y - np.polynomial.Polynomial.fit(x, y, 1)(x)
    step = max(spacing / 4, x.max() / 2**18)
    binned = np.bincount(np.rint(x / step).astype(np.intp), y)
    size = 1 << (8 * len(binned)).bit_length()
    frequencies, power = np.fft.rfftfreq(size, step), np.abs(np.fft.rfft(binned, size)) ** 2
    peaks = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    peaks = peaks[(frequencies[peaks] > 1 / x.max()) & (frequencies[peaks] < 0.5 / spacing)]
    if not peaks.size:
        return np.array([x.max() / 2])
    # A trend or a slow kernel piles power at low frequencies, where a true cycle is a lone spike.
    orders = (np.argsort(-power[peaks])[:3], np.argsort(-power[peaks] * frequencies[peaks] ** 1.5)[:2])
    return np.unique(1 / frequencies[peaks[np.concatenate(orders)]])


class Scales:
    """Sizes for each hole. The entries of a list of lengthscales start together, in proportion to `units`."""

    def __init__(self, model: CovarianceModel, sites: Sites, units: Array | None = None) -> None:
        self.model, self.sites, self.units = model, sites, sites.spreads if units is None else units
        points = sites.patch.points
        self.probes = points[:, np.linspace(0, points.shape[1] - 1, min(_PROBES, points.shape[1])).astype(int)]
        held_noise = (model.slots[-1].held or 0.0) * np.median(sites.rows.noise)
        self.variance = float(np.mean(sites.columns[:, 0] ** 2)) or held_noise or 1.0
        self._least_noisy: dict[tuple[int, ...], Array] = {}

    def extent(self, axes: tuple[int, ...]) -> float:
        return float(np.linalg.norm(self.sites.spans[list(axes)])) or 1.0

    def spacing(self, axes: tuple[int, ...], weights: Array | None = None) -> float:
        """A typical distance to the nearest other site."""
        nearest = []
        for probes in np.array_split(self.probes, min(self.probes.shape[1], 1 + len(self.sites.patch) // 4000), axis=1):
            squares = PointPairs.between(probes, self.sites.patch.points).squared(axes, weights)
            nearest.append(squares.min(axis=1, where=squares > 0, initial=np.inf))
        found = np.sqrt(np.median(np.concatenate(nearest)))
        return float(found) if np.isfinite(found) else 1.0

    def _options(self, slot: Hyperparameter) -> Array:
        """Values to try. Those of a listed lengthscale are multiples of its input's unit."""
        if slot.leaf is None:
            return np.array(_NOISE_SHARES) * self.variance
        leaf, axes = self.model.leaves[slot.leaf], self.model.axes[slot.leaf]
        if slot.parameter == "period":
            axis = axes[int(self.sites.spreads[list(axes)].argmax())]
            found = _periods(self.sites.patch.points[axis], self.sites.patch.columns[:, 0], self.spacing((axis,)))
            return found if slot.prior is None else np.append(found, slot.prior.quantile(0.5))
        if slot.is_angle:
            return _ANGLES if slot.prior is None else slot.prior.quantile((_ANGLES + 15) / 180)
        if slot.parameter != "lengthscale":
            return np.array([_RATIO if slot.parameter == "ratio" else 1.0])
        if isinstance(leaf, Periodic):
            return np.array([0.4, 1.5])
        if isinstance(leaf, Linear):
            own = np.sqrt((leaf.variance or 1.0) / self.variance)
            return np.array([own * (1.0 if slot.is_listed else self.extent(axes))])
        if slot.is_listed:
            rates = 1 / self.units[list(axes)]
            shortest = self.spacing(axes, rates**2)
            longest = float(np.linalg.norm(self.sites.spreads[list(axes)] * rates))
        else:
            shortest, longest = self.spacing(axes), self.extent(axes)
        # The spherical kernel's likelihood is bumpy in its range.
        ratio = 1.2 if isinstance(leaf, Spherical) else 2.0
        count = np.clip(math.ceil(math.log(longest / shortest, ratio)) + 2, 4, 24 / ratio**0.5)
        return np.geomspace(0.7 * shortest, 1.2 * longest, int(count))

    def _sized(self, slot: Hyperparameter, option: float) -> float:
        periodic = slot.leaf is not None and isinstance(self.model.leaves[slot.leaf], Periodic)
        return option * self.units[slot.axes[0]] if slot.is_listed and not periodic else option

    @cached_property
    def _listed(self) -> list[int]:
        """The holes that are one input's lengthscale, in its units."""
        holes, leaves = enumerate(self.model.holes), self.model.leaves
        return [i for i, slot in holes if slot.is_listed and isinstance(leaves[slot.leaf or 0], Radial)]

    def lone_inputs(self) -> list[Array]:
        """Points at which one input of many matters. A fine pattern in it is lost on any that treats all alike."""
        listed, found = self._listed, []
        if len(listed) < 3:
            return []
        spreads = self.sites.spreads[[self.model.holes[i].axes[0] for i in listed]]
        base = self.point(tuple(len(options) // 2 for options in self.options.values()))
        base[listed] = np.log(2 * np.sqrt(len(listed)) * spreads)
        for (i, spread), share in itertools.product(zip(listed, spreads, strict=True), (0.04, 0.2)):
            found.append(np.where(np.arange(len(base)) == i, np.log(share * spread), base))
        return found

    def revived(self, point: Array) -> list[Array]:
        """Points that bring back an input which has faded at `point`, where no gradient leads back to it."""
        spreads = {i: self.sites.spreads[self.model.holes[i].axes[0]] for i in self._listed}
        faded = [i for i, spread in spreads.items() if point[i] > np.log(_FADED * spread)]
        places = np.arange(len(point))
        return [np.where(places == i, np.log(0.3 * spreads[i]), point) for i in faded]

    def directed(self, simpler: CovarianceModel, point: Array) -> list[Array]:
        """Points that give a direction to a lone kernel, from its peak with one lengthscale or with two."""
        variance, *lengthscales, noise = simpler.values(point)
        if len(lengthscales) == 1:
            shapes = [(lengthscales[0] / _RATIO**0.5, _RATIO, angle) for angle in _ANGLES]
        else:
            shapes = [(max(lengthscales), min(lengthscales) / max(lengthscales), 90.0 * np.argmax(lengthscales))]
        return [self.model.point(np.array([variance, *shape, noise])) for shape in shapes]

    def along_ridges(self, point: Array) -> list[Array]:
        """Points with a spherical kernel's range and variance in proportion, the way along which its bumps lie."""
        kinds = [None if slot.leaf is None else type(self.model.leaves[slot.leaf]) for slot in self.model.holes]
        ridge = np.array([kind is Spherical for kind in kinds])
        return [point + move * ridge for move in np.linspace(-1.8, 1.2, 16)] if ridge.any() else []

    def reshaped(self, point: Array) -> "Scales | None":
        """With the proportions that a list of lengthscales has at `point`, if those are far from the present ones."""
        units = self.units.copy()
        for i in self._listed:
            units[self.model.holes[i].axes[0]] = np.exp(point[i])
        return Scales(self.model, self.sites, units) if np.ptp(np.log(units / self.units)) > 1 else None

    def overtones(self, point: Array) -> Iterator["Scales"]:
        """For each period, scales that try its multiples: what was found may be a harmonic, or several cycles."""
        periods = {s.name: np.exp([u]) for s, u in zip(self.model.holes, point, strict=True) if s.parameter == "period"}
        for slot in (slot for slot in self.model.holes if slot.name in periods):
            scales, tried = Scales(self.model, self.sites, self.units), periods[slot.name] * _MULTIPLES
            # On evenly spaced sites, a period under two steps is only an alias of a longer one.
            if (tried := tried[tried > 2 * self.spacing(slot.axes)]).size:
                coarse = {name: options[:: 1 + len(options) // 4] for name, options in self.options.items()}
                scales.options = coarse | periods | {slot.name: tried}
                yield scales

    @cached_property
    def options(self) -> dict[str, Array]:
        firsts = {slot.name: slot for slot in reversed(self.model.holes)}
        return {name: self._options(slot) for name, slot in reversed(firsts.items())}

    def point(self, choice: tuple[int, ...]) -> Array:
        """The point for one choice of options, with the terms sharing the variance of the data."""
        if self.model.scaling is None or not self.model.noise_is_free:
            return self._point(choice)
        # Only proportions matter, so the kernel stays as it is for every noise, and is evaluated once.
        if (kernel := choice[:-1]) not in self._least_noisy:
            self._least_noisy[kernel] = self._point((*kernel, 0))
        point = self._least_noisy[kernel].copy()
        point[-1] += _NOISE_ODDS[choice[-1]] - _NOISE_ODDS[0]
        return point

    def _point(self, choice: tuple[int, ...]) -> Array:
        model = self.model
        picked = {name: options[i] for (name, options), i in zip(self.options.items(), choice, strict=True)}
        values = model.held.copy()
        values[model.free] = [self._sized(slot, picked[slot.name]) for slot in model.holes]
        share = (self.variance - picked.get(NOISE, 0.0)) / len(model.terms)
        unset = {leaf for leaf, places in enumerate(model.places) if places[0].start in model.free}
        for term in model.terms:
            if open_leaves := [leaf for leaf in term if leaf in unset]:
                sizes = (model.evaluate_leaf(leaf, PointPairs(self.probes, self.probes), values)[0] for leaf in term)
                values[model.places[open_leaves[0]][0]] = share / (np.mean(math.prod(sizes)) or 1.0)
                unset -= set(term)
        return model.point(values)

    @cached_property
    def box(self) -> Box:
        bounds = []
        for slot, middle in zip(self.model.holes, np.exp(self.point((0,) * len(self.options))), strict=True):
            leaf = None if slot.leaf is None else self.model.leaves[slot.leaf]
            if slot.is_variance or isinstance(leaf, Linear):
                low, high = middle * 1e-30, middle * 1e30
            elif slot.is_angle:
                low, high = -_MOST_TURNED, _MOST_TURNED
            elif slot.parameter == "ratio":
                low, high = 1e-12, 1.0
            elif slot.parameter == "alpha" or (isinstance(leaf, Periodic) and slot.parameter == "lengthscale"):
                low, high = 1e-4, 1e6
            else:
                low, high = self.extent(slot.axes) * 1e-12, self.extent(slot.axes) * _LONGEST
            if slot.prior is not None:
                # A prior may lie far from the data's scales, and has the last word.
                ends = np.clip(
                    slot.prior.quantile(np.array([1e-6, 1 - 1e-6])), -1e150 if slot.is_angle else 1e-150, 1e150
                )
                least, most = slot.range.low, slot.range.high
                low = max(min(low, ends[0]), least * (1 + np.copysign(1e-12, least)))
                high = min(max(high, ends[1]), most * (1 - np.copysign(1e-12, most)))
            bounds.append(slot.coordinate(np.array([low, high])))
        powers = [0 if slot.prior else _FADING[slot.parameter] for slot in self.model.holes]
        return Box(*np.transpose(bounds), np.array(powers))  # type: ignore[call-arg]

    def starts(self, value_at: Callable[[Array], Score]) -> list[Array]:
        """The points of a grid that beat their neighbours on it, best first."""
        shape = [len(options) for options in self.options.values()]
        if math.prod(shape) <= _MOST_TRIALS:
            choices = list(itertools.product(*map(range, shape)))
        else:
            choices = list(map(tuple, own_rng().integers(shape, size=(_MOST_TRIALS, len(shape)))))
        scores = {choice: value_at(self.box.clip(self.point(choice))) for choice in choices}

        # Periods are unrelated to each other, so they have no neighbours.
        ordered = [i for i, name in enumerate(self.options) if not name.endswith("period")]

        def peaks(values: dict[tuple[int, ...], float]) -> list[Array]:
            def is_peak(choice: tuple[int, ...]) -> bool:
                around = ((*choice[:i], choice[i] + move, *choice[i + 1 :]) for i in ordered for move in (-1, 1))
                return all(values.get(other, -np.inf) <= values[choice] for other in around)

            return [scores[choice].point for choice in sorted(filter(is_peak, values), key=lambda c: -values[c])]

        found = peaks({choice: score.value for choice, score in scores.items()})
        if any(slot.prior for slot in self.model.holes):
            # Where the priors and the data disagree, each may have a peak of its own.
            holes = zip(self.model.holes, found[0], strict=True)
            medians = np.array([slot.coordinate(slot.prior.quantile(0.5)) if slot.prior else u for slot, u in holes])
            unaided = peaks({choice: s.value - self.model.log_prior(s.point)[0] for choice, s in scores.items()})
            found[1:1] = [medians, *unaided[:1]]
        return found
