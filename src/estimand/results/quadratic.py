"""A result that has no rows. Its log-likelihood is taken to be quadratic on a chart, which gives Wald's intervals."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.families.categorical import Simplex
from estimand.families.constraints import Constraint
from estimand.families.multivariate.base import PositiveDefinite
from estimand.model.chart import Chart
from estimand.model.transforms import DefiniteMatrix, Entries, Shares, Transform
from estimand.numerics.linalg import TIED, uncorrelated_steps
from estimand.numerics.types import Array, Seed
from estimand.results.delta import far_points
from estimand.results.estimated import Estimated
from estimand.results.intervals import ConfidenceIntervals
from estimand.results.surface import Surface


def _holes(value: Array, allowed: Constraint) -> Iterator[tuple[Array, Entries | Shares | DefiniteMatrix]]:
    """An estimate as vectors or matrices, of which a mixture has one for each component."""
    if isinstance(allowed, PositiveDefinite):
        yield from ((own, DefiniteMatrix(np.linalg.cholesky(own))) for own in value.reshape(-1, *value.shape[-2:]))
    elif isinstance(allowed, Simplex):
        yield from ((own, Shares(own > 0)) for own in np.atleast_2d(value))
    else:
        yield value.ravel(), Entries(allowed, value.size)


class Quadratic:
    """The Normal approximation to some estimates, in coordinates that keep each within its range.

    `cov` is of the flattened values. The rows of `axes` are independent steps of one standard error from `point`.
    """

    def __init__(self, values: Mapping[str, Any], ranges: Mapping[str, Constraint], cov: Array) -> None:
        steps = uncorrelated_steps(cov, np.sqrt(cov.diagonal()), TIED)
        self._shapes = {name: np.shape(values[name]) for name in ranges}
        holes: dict[str, Transform] = {}
        centres, axes = {}, [steps[:, :0].T]
        self._keys: dict[str, list[str]] = {name: [] for name in ranges}
        for name, allowed in ranges.items():
            for value, hole in _holes(np.asarray(values[name], float), allowed):
                self._keys[name].append(key := str(len(holes)))
                own, steps = steps[:, : value.size], steps[:, value.size :]
                holes[key], centres[key] = hole, value
                axes.append(hole.tangents(value, own.reshape(len(own), *value.shape)))
        self.chart = Chart(holes)
        self.point, self.axes = self.chart.point(centres), np.concatenate(axes).T

    def values(self, point: Array) -> dict[str, Any]:
        """Any further axes of `point` stack points, and come first in each value."""
        found, stack = self.chart.values(point), point.shape[1:]
        return {
            name: (np.stack([found[key] for key in keys], len(stack)) if keys[1:] else found[keys[0]]).reshape(
                stack + self._shapes[name]
            )[()]
            for name, keys in self._keys.items()
        }

    def far_values(self) -> Iterator[dict[str, Any]]:
        errors = np.linalg.norm(self.axes, axis=0)
        if points := list(far_points(self.point, np.isfinite(self.chart.reach), errors)):
            stacked = self.values(np.transpose(points))
            yield from (dict(zip(stacked, own, strict=True)) for own in zip(*stacked.values(), strict=True))


class WithoutRows(Estimated):
    """A subclass has `params` and `cov`, and says what the estimates' ranges are and what other values stand for."""

    _plain_method = "wald"
    n: float

    if TYPE_CHECKING:

        @property
        def cov(self) -> Any: ...

    def _range(self, name: str) -> Constraint:
        raise NotImplementedError

    def _with(self, values: dict[str, Any]) -> Any:
        """The subject with other values for some of `params`."""
        raise NotImplementedError

    def _direct_intervals(self, level: float, method: str, replicates: int | None, seed: Seed) -> ConfidenceIntervals:
        return self._wald_intervals(level)

    @cached_property
    def _quadratic(self) -> Quadratic:
        with np.errstate(all="ignore"):
            return Quadratic(self.params, {name: self._range(name) for name in self._estimated}, self.cov)

    def _at(self, point: Array) -> Any:
        return self._with(self._quadratic.values(point))

    @cached_property
    def _surface(self) -> Surface:
        """Along the axes, since an estimate that is tied or at an end of its range has no coordinate of its own."""
        point, axes = self._quadratic.point, self._quadratic.axes
        unit = np.eye(len(axes))
        return Surface(
            lambda z: (-z @ z / 2, -z, -unit), lambda z: self._at(point + z @ axes), np.zeros(len(axes)), self.n
        )

    def _far_dists(self, surface: Surface) -> Iterable[Any]:
        return map(self._with, self._quadratic.far_values())
