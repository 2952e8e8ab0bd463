"""A kernel and the noise as one vector of parameters, some of them held."""

import dataclasses
import functools
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from estimand.engine.slopes import prior_slopes
from estimand.families.base import Distribution
from estimand.families.constraints import Constraint, positive, real
from estimand.methods.kriging.globe import PLACE, Globe, input_axes, own_axes
from estimand.methods.kriging.kernels import (
    Basic,
    Evaluation,
    Kernel,
    Linear,
    Periodic,
    Product,
    Spherical,
    Sum,
    range_of,
    turned,
)
from estimand.methods.kriging.pairs import PointPairs
from estimand.model.chart import Chart
from estimand.model.priors import Prior, cut_prior
from estimand.model.transforms import Entries
from estimand.numerics.types import Array

NOISE = "noise_variance"
_DEGREES = 180 / np.pi


class Hyperparameter(NamedTuple):
    """One number of the model."""

    name: str  # as results show it; the entries of a list share theirs
    label: str  # the name, with the input if it is an entry of a list
    parameter: str
    leaf: int | None  # None for the noise
    axes: tuple[int, ...]
    held: float | None
    prior: Prior | None

    @property
    def is_listed(self) -> bool:
        return self.name != self.label

    @property
    def is_variance(self) -> bool:
        return self.parameter in ("variance", NOISE)

    @property
    def is_angle(self) -> bool:
        return self.parameter == "angle"

    @property
    def range(self) -> Constraint:
        return self.prior.constraint if self.prior else range_of(self.parameter)

    @np.errstate(divide="ignore")
    def coordinate(self, value: Any) -> Any:
        return value / _DEGREES if self.is_angle else np.log(value)

    def value(self, coordinate: Any) -> Any:
        return coordinate * _DEGREES if self.is_angle else np.exp(coordinate)

    def stretch(self, value: Any) -> Any:
        """The value's derivative in its coordinate."""
        return _DEGREES if self.is_angle else value


def _powers(terms: list[tuple[int, ...]], leaves: Sequence[int]) -> Array:
    """The power of each of some leaves' variances in each term."""
    return np.array([[leaf in term for leaf in leaves] for term in terms], float)


def _identified(leaves: list[Basic], terms: list[tuple[int, ...]]) -> list[Basic]:
    """Where the likelihood sees only a product of holes, hold all but one of them at 1."""
    free: list[int] = []
    # Linear's variance has units, so it is the first to stay free.
    for i, leaf in sorted(enumerate(leaves), key=lambda entry: not isinstance(entry[1], Linear)):
        if leaf.variance is not None:
            continue
        is_linear = isinstance(leaf, Linear)
        if is_linear and leaf.lengthscale is None:
            leaves[i] = leaf = dataclasses.replace(leaf, lengthscale=1.0)
        has_slopes = is_linear and isinstance(leaf.lengthscale, tuple) and set(leaf.lengthscale) == {None}
        if has_slopes or np.linalg.matrix_rank(_powers(terms, [*free, i])) == len(free):
            leaves[i] = dataclasses.replace(leaf, variance=1.0)
        else:
            free.append(i)
    return leaves


def _terms(kernel: Kernel, first_leaf: int = 0) -> list[tuple[int, ...]]:
    """The kernel as a sum of products of numbered leaves."""
    if not isinstance(kernel, Sum | Product):
        return [(first_leaf,)]
    first, second = kernel.parts
    left, right = _terms(first, first_leaf), _terms(second, first_leaf + len(first._leaves()))
    return left + right if isinstance(kernel, Sum) else [a + b for a in left for b in right]


def positions(wanted: Sequence[Any], names: Sequence[str], globe: Globe, owner: str) -> list[int]:
    """Of some inputs, given by name or position."""
    known: dict[Any, int] = {name: i for i, name in enumerate(names)} | {i: i for i in range(len(names))}
    found = [known[item] for item in wanted if item in known]
    if not found or len(set(found)) < len(wanted):
        raise ValueError(f"the inputs of {owner} must be distinct names or positions among {', '.join(names)}")
    if globe and (globe[0] in found) != (globe[1] in found):
        raise ValueError(
            f"on the globe {names[globe[0]]} and {names[globe[1]]} are one place, so {owner} must have both or neither;"
            ' to part them, fit with distance="plane"'
        )
    return found


def _groups(leaf: Basic, names: Sequence[str], globe: Globe) -> dict[tuple[int, ...], str]:
    """The axes that can have a lengthscale of their own, with their names."""
    chosen = positions(range(len(names)) if leaf.inputs is None else leaf.inputs, names, globe, repr(leaf))
    axes = input_axes(globe, len(names))
    groups = {axes[i]: ", ".join(names[j] for j in chosen if axes[j] == axes[i]) for i in chosen}
    for side in leaf.bands:
        if not globe or PLACE not in groups:
            raise ValueError(f'{leaf!r} is for a place on the globe; fit longitude and latitude with distance="earth"')
        groups[own_axes(len(names))[side]] = names[globe[side]]
    if isinstance(leaf, Periodic) and PLACE in groups:
        raise ValueError("a place on the globe has no period; name the inputs of Periodic, as in inputs='day'")
    if leaf.has_direction and list(groups) != [PLACE] and list(map(len, groups)) != [1, 1]:
        raise ValueError(f"a direction is for the two inputs of a map; name them in {leaf!r} with inputs=")
    if isinstance(leaf, Spherical) and (count := sum(map(len, groups))) > 3:
        counted = "; a place on the globe is three" * (PLACE in groups)
        raise ValueError(f"Spherical is a covariance for up to three inputs, not {count}{counted}; try Matern12")
    return groups


def _spread_out(leaf: Basic, count: int) -> Basic:
    """With `per_input` turned into a list."""
    given = leaf.lengthscale
    if isinstance(given, tuple) and len(given) != count:
        raise ValueError(f"{leaf!r} has {len(given)} lengthscales for {count} inputs; a place on the globe is one")
    listed = (given,) * count if (leaf.per_input or leaf.bands) and not isinstance(given, tuple) else given
    return dataclasses.replace(leaf, lengthscale=listed, per_input=False)


def _prefixes(leaves: list[Basic]) -> list[str]:
    kinds = [type(leaf).__name__.lower() for leaf in leaves]
    counts = Counter(kinds)
    numbered = [f"{k}_{kinds[: i + 1].count(k)}." if counts[k] > 1 else f"{k}." for i, k in enumerate(kinds)]
    return numbered if len(leaves) > 1 else [""]


def _slot(name: str, label: str, leaf: int | None, axes: tuple[int, ...], given: Any) -> Hyperparameter:
    parameter = name.rpartition(".")[2]
    prior = cut_prior(given, range_of(parameter), label) if isinstance(given, Distribution) else None
    return Hyperparameter(name, label, parameter, leaf, axes, None if prior else given, prior)


class CovarianceModel:
    """`values` hold a number for each slot, the noise last. A `point` holds the coordinates of the free ones.

    A coordinate is a logarithm, or an angle in radians.
    """

    def __init__(self, kernel: Kernel, noise: Any, names: Sequence[str], globe: Globe = None) -> None:
        self.input_axes = input_axes(globe, len(names))
        self._groups = [_groups(leaf, names, globe) for leaf in kernel._leaves()]
        self.axes = [sum(groups, ()) for groups in self._groups]
        listed = map(_spread_out, kernel._leaves(), map(len, self._groups))
        self.terms = _terms(kernel)
        self.leaves = _identified(list(listed), self.terms)
        self.kernel = kernel._with_leaves(iter(self.leaves))
        self.slots: list[Hyperparameter] = []
        # For each leaf, where each of its parameters lies among the values.
        self.places: list[list[slice]] = [[] for _ in self.leaves]
        for i, (leaf, axes, prefix) in enumerate(zip(self.leaves, self.axes, _prefixes(self.leaves), strict=True)):
            for parameter in leaf._parameters:
                name, given, start = prefix + parameter, getattr(leaf, parameter), len(self.slots)
                if isinstance(given, tuple):
                    entries = zip(self._groups[i].items(), given, strict=True)
                    self.slots += [_slot(name, f"{name}[{shown}]", i, own, entry) for (own, shown), entry in entries]
                else:
                    self.slots.append(_slot(name, name, i, axes, given))
                self.places[i].append(slice(start, len(self.slots)))
        self.slots.append(_slot(NOISE, NOISE, None, (), noise))
        self.free = [i for i, slot in enumerate(self.slots) if slot.held is None]
        self.holes = [self.slots[i] for i in self.free]
        self.noise_is_free = self.slots[-1].held is None
        self.held = np.array([slot.held for slot in self.slots], float)
        self.scaling = self._scaling()
        # Where the holes of each name lie among the values.
        self._free_places = {
            s.name: np.array([j for j in self.free if self.slots[j].name == s.name]) if s.is_listed else i
            for i, s in zip(self.free, self.holes, strict=True)
        }
        self._units = np.array([_DEGREES if slot.is_angle else 1.0 for slot in self.holes])
        # A range is kept to by bounds, so it does not change the coordinate.
        sizes, numbers = Counter(s.name for s in self.holes), {True: real, False: positive}
        self.chart = Chart(
            {s.name: Entries(positive, sizes[s.name]) if s.is_listed else numbers[s.is_angle] for s in self.holes}
        )

    def _scaling(self) -> Array | None:
        """The direction in which a point moves to multiply the whole covariance, if there is one."""
        noise, free = self.slots[-1], [i for i, leaf in enumerate(self.leaves) if leaf.variance is None]
        powers = _powers(self.terms, free)
        moves = np.linalg.lstsq(powers, np.ones(len(powers)))[0].round(9)
        if noise.held or noise.prior or np.abs(powers @ moves - 1).max() > 1e-6:
            return None
        by_leaf = dict(zip([None, *free], [1.0, *moves], strict=True))
        return np.array([by_leaf.get(slot.leaf, 0.0) * slot.is_variance for slot in self.holes])

    def values(self, point: Array) -> Array:
        values = self.held.copy()
        for name, value in self.chart.values(point * self._units).items():
            values[self._free_places[name]] = value
        return values

    def point(self, values: Array) -> Array:
        return self.chart.point({name: values[places] for name, places in self._free_places.items()}) / self._units

    def stretches(self, values: Array) -> Array:
        """From the values of the holes alone."""
        return np.array([slot.stretch(value) for slot, value in zip(self.holes, values, strict=True)])

    def turned_near(self, point: Array, middle: Any = np.pi / 2) -> Array:
        """With each angle that no prior pins moved by half turns, which change nothing, to be nearest the `middle`."""
        turns = [slot.is_angle and not slot.prior for slot in self.holes]
        return point - np.pi * np.floor((np.where(turns, point, 0.0) - np.where(turns, middle, 0.0)) / np.pi + 0.5)

    def by_name(self, numbers: Array, places: Iterable[int]) -> dict[str, Any]:
        """Of a number for each slot, those in some `places`. The entries of a list are gathered in an array."""
        found = {}
        for name in dict.fromkeys(self.slots[i].name for i in places):
            own = [i for i, slot in enumerate(self.slots) if slot.name == name]
            found[name] = numbers[own] if self.slots[own[0]].is_listed else float(numbers[own[0]])
        return found

    def log_prior(self, point: Array) -> tuple[float, Array, Array]:
        """Its value up to a constant, its gradient and the diagonal of its Hessian."""
        parts = np.zeros((3, len(point)))
        for i, slot in enumerate(self.holes):
            if slot.prior is not None:
                value, slope, bend = prior_slopes(slot.prior)(x := slot.value(point[i]))
                rate = slot.stretch(x)
                parts[:, i] = value, rate * slope, rate * (slope * (not slot.is_angle) + rate * bend)
        return parts[0].sum(), parts[1], parts[2]

    def _by_axis(self, leaf: int, lengthscales: Array) -> Array:
        """A list of them, with a place's repeated for its three axes."""
        return np.repeat(lengthscales, list(map(len, self._groups[leaf]))) if len(lengthscales) > 1 else lengthscales

    def evaluate_leaf(self, leaf: int, pairs: PointPairs, values: Array) -> Evaluation:
        (variance, lengthscales, *others), axes = (values[place] for place in self.places[leaf]), self.axes[leaf]
        if len(lengthscales) in (1, len(axes)):
            return self.leaves[leaf]._evaluate(pairs, axes, variance[0], lengthscales, *others)
        value, by_axis = self.leaves[leaf]._evaluate(
            pairs, axes, variance[0], self._by_axis(leaf, lengthscales), *others
        )

        def slopes() -> list[Array]:
            each = iter(by_axis())
            return [*(functools.reduce(operator.add, islice(each, len(own))) for own in self._groups[leaf]), *each]

        return value, slopes

    def _combined(self, factors: Sequence[Any], without: int | None = None) -> Any:
        """The sum of products, or with `without` its derivative in that leaf."""
        terms = (term for term in self.terms if without is None or without in term)
        products = ([factors[leaf] for leaf in term if leaf != without] or [1.0] for term in terms)
        return functools.reduce(operator.add, (functools.reduce(operator.mul, product) for product in products))

    def covariance(self, pairs: PointPairs, values: Array) -> Array:
        """Of the underlying function, without noise."""
        return self._combined([self.evaluate_leaf(i, pairs, values)[0] for i in range(len(self.leaves))])

    def variance(self, points: Array, values: Array) -> Array:
        return self.covariance(PointPairs(points, points), values)

    def with_slopes(self, pairs: PointPairs, values: Array) -> tuple[Array, list[Array]]:
        """The covariance, and its derivatives in the kernel's coordinates."""
        factors, own_slopes = zip(*(self.evaluate_leaf(i, pairs, values) for i in range(len(self.leaves))), strict=True)
        slopes = []
        for i, places in enumerate(self.places):
            own = zip(self.slots[places[0].start : places[-1].stop], [factors[i], *own_slopes[i]()], strict=True)
            wanted = [slope for slot, slope in own if slot.held is None]
            rest = self._combined(factors, i)
            slopes += wanted if np.ndim(rest) == 0 else [slope * rest for slope in wanted]
        return self._combined(factors), slopes

    def embed(self, points: Array, values: Array, spreads: Array) -> Array:
        """Coordinates in which the nearest points are about the most correlated. Here a point is a row."""
        weights, slopes, others = np.zeros(len(points)), np.zeros(len(points)), []
        for i, (leaf, axes, places) in enumerate(zip(self.leaves, self.axes, self.places, strict=True)):
            rates = np.broadcast_to(1 / self._by_axis(i, values[places[1]]), len(axes))
            if isinstance(leaf, Periodic):
                angles = points[list(axes)] * (2 * np.pi / values[places[2]])
                others += [*(np.cos(angles) * rates[:, None]), *(np.sin(angles) * rates[:, None])]
            elif leaf.has_direction:
                east, north, *up = points[list(axes)] * rates[0]
                others += [*turned(east, north, *values[places[-2].start : places[-1].stop]), *up]
            elif isinstance(leaf, Linear):
                slopes[list(axes)] = 1 / spreads[list(axes)]
            else:
                weights[list(axes)] = np.hypot(weights[list(axes)], rates)
        weights = np.where(weights > 0, weights, slopes)
        return np.column_stack([*(points[weights > 0] * weights[weights > 0, None]), *others])

    def completed(self, values: Array) -> Kernel:
        def filled(leaf: Basic, places: list[slice]) -> Basic:
            found = zip(leaf._parameters, (values[place] for place in places), strict=True)
            changes: dict[str, Any] = {n: v if isinstance(getattr(leaf, n), tuple) else v[0] for n, v in found}
            return dataclasses.replace(leaf, **changes)

        return self.kernel._with_leaves(map(filled, self.leaves, self.places))
