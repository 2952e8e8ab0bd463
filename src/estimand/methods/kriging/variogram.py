"""The empirical variogram, beside the model's expectation over the very same pairs."""

from dataclasses import dataclass

import numpy as np

from estimand.errors import DataError
from estimand.methods.kriging.model import CovarianceModel
from estimand.methods.kriging.pairs import PointPairs
from estimand.methods.kriging.sites import Sites
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array
from estimand.results.result import Heading, Part, Result, Table

_MOST_PAIRS = 1 << 20


@dataclass(frozen=True, repr=False)
class Variogram(Result):
    """One entry for each bin of distance that holds any pairs."""

    distance: Array
    semivariance: Array
    fitted: Array
    pairs: Array

    def _parts(self) -> list[Part]:
        rows = list(zip(self.distance, self.semivariance, self.fitted, self.pairs.tolist(), strict=True))
        return [Heading("Variogram of the residuals"), Table(["distance", "semivariance", "fitted", "pairs"], rows)]


def _pairs(sites: Sites, reach: float) -> tuple[Array, Array]:
    """All pairs of rows, or a random choice among those that are within `reach` along the first input."""
    order = np.argsort(sites.site)
    x, n = sites.rows.X[order, 0], len(order)
    if n * (n - 1) // 2 <= _MOST_PAIRS:
        first, second = np.triu_indices(n, 1)
    else:
        rng, partners = own_rng(), np.searchsorted(x, x + reach, "right") - np.arange(1, n + 1)
        ends = partners.cumsum()
        picks = np.sort(rng.choice(ends[-1], min(ends[-1], _MOST_PAIRS), replace=False, shuffle=False))
        first = np.searchsorted(ends, picks, "right")
        second = first + ends[first] - picks
    return order[first], order[second]


def variogram(
    model: CovarianceModel, values: Array, sites: Sites, residual: Array, bins: int, reach: float | None
) -> Variogram:
    points = sites.patch.points
    reach = float(np.linalg.norm(np.ptp(points, axis=1))) / 3 if reach is None else reach
    if not (isinstance(bins, int | np.integer) and bins > 0 and 0 < reach < np.inf):
        raise ValueError(f"a variogram needs a count of bins and a finite max_distance above 0, not {bins} and {reach}")
    first, second = _pairs(sites, reach)
    here, there = points[:, sites.site[first]], points[:, sites.site[second]]
    pairs = PointPairs(here, there)
    distances = pairs.distance(tuple(range(len(points))))
    if not (near := distances <= reach).any():
        raise DataError(f"no two sites are within {reach:g} of each other; give a larger max_distance")
    residuals = sites.columns @ residual
    variances = model.variance(points, values)[sites.site] + values[-1] * sites.rows.noise
    expected = (variances[first] + variances[second]) / 2 - model.covariance(pairs, values)
    which = np.minimum(distances[near] * (bins / reach), bins - 1).astype(int)
    counts = np.bincount(which)
    parts = distances, (residuals[first] - residuals[second]) ** 2 / 2, expected
    distance, observed, fitted = (np.bincount(which, part[near])[counts > 0] / counts[counts > 0] for part in parts)
    return Variogram(distance, observed, fitted, counts[counts > 0])
