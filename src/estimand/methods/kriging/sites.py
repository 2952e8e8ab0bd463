"""Observations gathered by site. The mean at each site and the scatter about it lose nothing of the likelihood."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from estimand.data.order import row_codes
from estimand.errors import DataError
from estimand.methods.kriging.globe import PLACE, Globe, compass_gaps, in_space, local_axes, one_name_each, own_axes
from estimand.numerics.types import Array

_EPS = np.finfo(float).eps
# Relative to the largest value, the least difference that rounding cannot explain.
ROUNDING = 64 * _EPS


class Summary(NamedTuple):
    """What the likelihood needs of a covariance K and columns Y. Those of independent parts add up.

    The information is `fisher` plus `curvature` contracted twice with the combination of Y that is the residual.
    """

    rows: int
    logdet: float
    gram: Array  # Y' K^-1 Y
    logdet_slopes: Any = 0.0
    gram_slopes: Any = 0.0
    fisher: Any = 0.0
    curvature: Any = 0.0

    def merged(self, other: "Summary") -> "Summary":
        return Summary(*map(operator.add, self, other))


class Measurements(NamedTuple):
    """Complete observations. `numbers` are their positions in what the caller gave."""

    X: Array
    y: Array
    design: Array
    noise: Array  # multiples of the noise variance
    numbers: Array

    def take(self, chosen: Array) -> "Measurements":
        return Measurements(*(part[chosen] for part in self))


def _refuse_contradictions(rows: Measurements, site: Array) -> None:
    exact = np.flatnonzero(rows.noise == 0)
    if (crowded := np.bincount(site[exact]) > 1).any():
        first, second = exact[site[exact] == crowded.argmax()][:2]
        raise DataError(
            f"rows {rows.numbers[first]} and {rows.numbers[second]} are at one site and have no noise, but they differ"
            f" (responses {rows.y[first]:.15g} and {rows.y[second]:.15g}); leave noise_variance out, or average them",
            int(rows.numbers[second]),
        )


@dataclass(frozen=True)
class Patch:
    """Distinct sites, with a point in each column of `points`, and the mean of the columns at each."""

    points: Array
    columns: Array
    noise: Array
    # The share of each variance that is added to it, so that rounding cannot make the matrix indefinite.
    floor: float

    def __len__(self) -> int:
        return len(self.noise)

    def take(self, chosen: Array) -> "Patch":
        return Patch(self.points.take(chosen, axis=1), self.columns[chosen], self.noise[chosen], self.floor)

    def joined(self, other: "Patch") -> "Patch":
        points, columns = np.hstack([self.points, other.points]), np.vstack([self.columns, other.columns])
        return Patch(points, columns, np.concatenate([self.noise, other.noise]), self.floor)


def bulk(points: Array) -> tuple[Array, Array]:
    """The median of each input, and its range, which a few remote sites cannot inflate."""
    ranked, count = np.sort(points, axis=1), points.shape[1]
    ranges, central = ranked[:, -1] - ranked[:, 0], ranked[:, -1 - count // 10] - ranked[:, count // 10]
    return ranked[:, count // 2], np.where(central > 0, np.minimum(ranges, 5 * central), ranges)


class Sites:
    """The columns are the least-squares residual, then an orthonormal basis of the mean's design."""

    def __init__(self, rows: Measurements, design_names: Sequence[str], globe: Globe = None) -> None:
        # Sites are in sorted order, so that the order of the data changes nothing.
        site, firsts = row_codes(one_name_each(globe, rows.X).T)
        _refuse_contradictions(rows, site)
        self.rows, self.site, self.globe, self._design_names = rows, site, globe, design_names

        basis, self.triangle = _orthonormal(rows.design, design_names)
        self.least_squares = basis.T @ rows.y
        residual = rows.y - basis @ self.least_squares
        correction = basis.T @ residual
        self.least_squares += correction
        self.columns = np.column_stack([residual - basis @ correction, basis])
        self.is_flat = bool(np.abs(self.columns[:, 0]).max() <= ROUNDING * np.abs(rows.y).max())

        exact = rows.noise == 0
        self.precisions = 1 / np.where(exact, np.inf, rows.noise)
        pinned = np.bincount(site, exact) > 0
        noise = 1 / np.where(pinned, np.inf, np.bincount(site, self.precisions))
        self.shares = np.where(pinned[site], exact, self.precisions * noise[site])
        means = np.column_stack([np.bincount(site, self.shares * column) for column in self.columns.T])
        self._axes = local_axes(globe, rows.X[firsts]) if globe else np.zeros(0)
        points = self._uncentred(rows.X[firsts])
        middle, self.spans = bulk(points)
        self.spreads = np.where(self.spans > 0, self.spans, 1.0)
        for axes in map(list, (PLACE, *own_axes(rows.X.shape[1])) if globe else ()):
            self.spreads[axes] = self.spans[axes].max() or 1.0
        # A very remote site would drag the mean so far that the others lost their digits.
        self.centre = np.clip(points.mean(axis=1), middle - 1e3 * self.spans, middle + 1e3 * self.spans)
        self.patch = Patch(points - self.centre[:, None], means, noise, 8 * _EPS * min(len(firsts), 5000))

    def _uncentred(self, X: Array) -> Array:
        return in_space(self.globe, self._axes, X) if self.globe else np.ascontiguousarray(X.T)

    def located(self, X: Array) -> Array:
        """Rows of inputs as points like the patch's."""
        return self._uncentred(X) - self.centre[:, None]

    def map_gaps(self, first: Array, second: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
        """The bearings of pairs of sites on a map, as gaps to the east and to the north."""
        if self.globe and axes == PLACE:
            points = (self.patch.points + self.centre[:, None])[list(axes)]
            return compass_gaps(self._axes, points[:, first], points[:, second])
        east, north = self.patch.points[list(axes)]
        return east[first] - east[second], north[first] - north[second]

    def with_response(self, y: Array) -> "Sites":
        return Sites(self.rows._replace(y=y), self._design_names, self.globe)

    @cached_property
    def _scatter(self) -> tuple[float, Array]:
        deviations = self.columns - self.patch.columns[self.site]
        row_noise, site_noise = self.rows.noise, self.patch.noise
        logdet = np.log(row_noise[row_noise > 0]).sum() - np.log(site_noise[site_noise > 0]).sum()
        return logdet, deviations.T @ (deviations * self.precisions[:, None])

    def with_repeats(self, summary: Summary, noise_variance: float, noise_is_free: bool) -> Summary:
        """Add what the scatter within sites says."""
        repeats = len(self.site) - len(self.patch)
        if not repeats:
            return summary
        logdet, scatter = self._scatter
        own = Summary(repeats, logdet + repeats * np.log(noise_variance), scatter / noise_variance)
        if noise_is_free and np.ndim(summary.logdet_slopes):
            last = np.eye(len(summary.logdet_slopes))[-1]
            slopes = repeats * last, -last[:, None, None] * own.gram, np.diag(repeats / 2 * last)
            own = Summary(*own[:3], *slopes)
        return summary.merged(own)

    def by_row(self, solved: Array, diagonal: Array, noise_variance: float) -> tuple[Array, Array]:
        """K^-1 Y and the diagonal of K^-1 for rows, from those for sites."""
        site, shares = self.site, self.shares
        solved, diagonal = shares[:, None] * solved[site], shares**2 * diagonal[site]
        if len(site) == len(self.patch):
            return solved, diagonal
        precisions = self.precisions / noise_variance
        pulls = (self.columns - self.patch.columns[site]) * precisions[:, None]
        # The pulls at a site cancel, unless a noiseless row has to hold them.
        totals = np.column_stack([np.bincount(site, pull) for pull in pulls.T])
        within = precisions * (1 - 2 * shares) + shares**2 * np.bincount(site, precisions)[site]
        return solved + pulls - shares[:, None] * totals[site], diagonal + within


def _orthonormal(design: Array, names: Sequence[str]) -> tuple[Array, Array]:
    if len(design) < len(names):
        raise DataError(f"the mean has {len(names)} coefficients, but there are only {len(design)} observations")
    basis, triangle = linalg.qr(design, mode="economic", check_finite=False)
    redundant = np.abs(triangle.diagonal()) <= 16 * ROUNDING * np.linalg.norm(design, axis=0)
    if redundant.any():
        raise DataError(f"the mean's term {names[redundant.argmax()]} is a combination of earlier terms; remove it")
    return basis, triangle
