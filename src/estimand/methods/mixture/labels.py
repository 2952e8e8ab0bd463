"""Components that swap places. Where a model does not tell them apart, its posterior has a copy for each order."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from estimand.families.bounded import Beta
from estimand.methods.mixture.space import stick_log_weights
from estimand.numerics.peaks import Mode
from estimand.numerics.types import Array

_MOST_ORDERS = 24


def stick_priors(model: Any) -> dict[str, Beta]:
    """The Beta distributions of the sticks, when the weights have a Dirichlet one. The mode's densities differ."""
    alpha = np.asarray(getattr(model.weights, "alpha", ()))
    if alpha.shape != (model.k,):
        raise ValueError(
            f"the prior on the weights must be a Dirichlet with {model.k} alphas, not {model.weights!r:.60}"
        )
    return {f"stick[{j}]": Beta(alpha[j], alpha[j + 1 :].sum()) for j in range(model.k - 1)}


def _grouped(kinds: Sequence[Any]) -> list[list[int]]:
    groups = [[j for j, other in enumerate(kinds) if other == kind] for kind in kinds]
    return [group for j, group in enumerate(groups) if group[0] == j and len(group) > 1]


class Relabelling:
    """`places` has the coordinates of each component, and `sticks` those of the weights, if they are free.

    Components are alike if they have the same `kinds`. A change of order keeps volumes, even those of the sticks.
    """

    def __init__(self, kinds: Sequence[Any], places: Sequence[Sequence[int]], sticks: Sequence[int]) -> None:
        self._places, self._sticks = places, list(sticks)
        self.groups = [group for group in _grouped(kinds) if places[group[0]] or self._sticks]
        self.log_copies = sum(math.lgamma(len(group) + 1) for group in self.groups)
        self._keys = [0] * len(self.groups)

    def _traits(self, points: Array, group: list[int]) -> Array:
        """What can tell its components apart, as (points, components, traits)."""
        own = points[:, np.array([self._places[j] for j in group], int)]
        return np.dstack([own, stick_log_weights(points[:, self._sticks])[:, group]]) if self._sticks else own

    def _reordered(self, points: Array, order: Array, groups: Sequence[list[int]]) -> Array:
        found, moved = points.copy(), np.flatnonzero((order != np.arange(order.shape[1])).any(axis=1))
        for group in groups:
            places = np.array([self._places[j] for j in group], int)
            taken = places[np.searchsorted(group, order[moved][:, group])]
            found[moved[:, None, None], places] = points[moved[:, None, None], taken]
        if self._sticks:
            logs = np.take_along_axis(stick_log_weights(points[moved][:, self._sticks]), order[moved], 1)
            rest = np.logaddexp.accumulate(logs[:, :0:-1], axis=1)[:, ::-1]
            found[moved[:, None], self._sticks] = logs[:, :-1] - rest
        return found

    def sorted_by(self, points: Array, keys: Sequence[Array]) -> Array:
        """With each group in the order of its keys, which have a column for each of its components."""
        order = np.tile(np.arange(len(self._places)), (len(points), 1))
        for group, own in zip(self.groups, keys, strict=True):
            order[:, group] = np.array(group)[np.argsort(own, axis=1, kind="stable")]
        return self._reordered(points, order, self.groups)

    def canonical(self, points: Array) -> Array:
        keys = [self._traits(points, group)[..., key] for group, key in zip(self.groups, self._keys, strict=True)]
        return self.sorted_by(points, keys)

    def separate(self, peak: Mode) -> None:
        """Order each group by the trait in which its components are furthest apart, so that the cut misses the peak."""
        steps = np.pad(peak.axes.T, [(1, 0), (0, len(peak.point) - len(peak.axes))])
        for index, group in enumerate(self.groups):
            traits = self._traits(peak.point + steps, group)
            gaps = np.diff(np.take_along_axis(traits, np.argsort(traits[:1], axis=1), 1), axis=1)
            self._keys[index] = int((gaps[0] / np.linalg.norm(gaps[1:] - gaps[0], axis=0)).min(axis=0).argmax())

    def other_orders(self, point: Array, families: Sequence[Any]) -> Iterator[Array]:
        """Where else a peak may be: with components of one family, which only their priors tell apart, swapped."""
        groups = _grouped([(family, len(own)) for family, own in zip(families, self._places, strict=True)])
        groups = [group for group in groups if group not in self.groups]
        choices = itertools.product(*(itertools.islice(itertools.permutations(g), _MOST_ORDERS) for g in groups))
        for choice in itertools.islice(choices, 1, _MOST_ORDERS):
            order = np.arange(len(self._places))
            order[np.concatenate(groups)] = np.concatenate(choice)
            yield self._reordered(point[None], order[None], groups)[0]
