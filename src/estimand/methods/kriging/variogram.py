"""The empirical variogram, beside the model's expectation over the very same pairs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand.errors import DataError
from estimand.methods.kriging.globe import PLACE, along_surface
from estimand.methods.kriging.inputs import KrigingInputs
from estimand.methods.kriging.kernels import turned
from estimand.methods.kriging.model import positions
from estimand.methods.kriging.pairs import PointPairs
from estimand.methods.kriging.sites import Sites
from estimand.methods.kriging.solution import KrigingSolution
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array
from estimand.results.result import Heading, Part, Result, Table

_MOST_PAIRS = 1 << 20
# As a share of the range of an input that is not measured, the widest gap in it between the sites of a pair.
_CLOSE = 0.02
# In degrees, the most by which a pair may be off a direction. Four directions then share out all the pairs.
_ASIDE = 22.5


@dataclass(frozen=True, repr=False)
class Variogram(Result):
    """One entry for each bin of distance that holds any pairs."""

    distance: Array
    semivariance: Array
    fitted: Array
    pairs: Array
    unit: str = ""  # of distance, where it is known

    def _parts(self) -> list[Part]:
        rows = list(zip(self.distance, self.semivariance, self.fitted, self.pairs.tolist(), strict=True))
        return [Heading("Variogram of the residuals"), Table([self.measure, "semivariance", "fitted", "pairs"], rows)]

    @property
    def measure(self) -> str:
        return f"distance in {self.unit}" if self.unit else "distance"


def _pairs(sites: Sites, axis: int, reach: float) -> tuple[Array, Array]:
    """All pairs of rows, or a random choice among those that are within `reach` along one axis."""
    order = np.lexsort((sites.site, along := sites.patch.points[axis, sites.site]))
    x, n = along[order], len(order)
    if n * (n - 1) // 2 <= _MOST_PAIRS:
        first, second = np.triu_indices(n, 1)
    else:
        rng, partners = own_rng(), np.searchsorted(x, x + reach, "right") - np.arange(1, n + 1)
        ends = partners.cumsum()
        picks = np.sort(rng.choice(ends[-1], min(ends[-1], _MOST_PAIRS), replace=False, shuffle=False))
        first = np.searchsorted(ends, picks, "right")
        second = first + ends[first] - picks
    return order[first], order[second]


def measured(inputs: KrigingInputs, wanted: Any) -> tuple[list[int], str]:
    """The inputs in which distance is measured, and their unit."""
    units = inputs.units
    if wanted is None:
        unit = min(units, key=["km", "", "days"].index)
        return [i for i, own in enumerate(units) if own == unit], unit
    chosen = positions(np.atleast_1d(np.array(wanted, object)).tolist(), inputs.names, inputs.globe, "a variogram")
    if len({units[i] for i in chosen}) > 1:
        raise ValueError(
            f"{', '.join(inputs.names[i] for i in chosen)} are in different units, so they add up to no distance"
        )
    return chosen, units[chosen[0]]


def variogram(
    solution: KrigingSolution, inputs: KrigingInputs, bins: int, reach: float | None, wanted: Any, angle: float | None
) -> Variogram:
    model, sites, values = solution.objective.model, solution.objective.sites, solution.values
    points, (chosen, unit) = sites.patch.points, measured(inputs, wanted)
    axes = tuple(dict.fromkeys(axis for i in chosen for axis in model.input_axes[i]))
    reach = float(np.linalg.norm(np.ptp(points[list(axes)], axis=1))) / 3 if reach is None else reach
    if not (isinstance(bins, int | np.integer) and bins > 0 and 0 < reach < np.inf):
        raise ValueError(f"a variogram needs a count of bins and a finite max_distance above 0, not {bins} and {reach}")
    widest = {axis: _CLOSE * sites.spreads[axis] for axis in sum(model.input_axes, ()) if axis not in axes}
    limits = {axes[0]: reach} | widest
    first, second = _pairs(sites, *min(limits.items(), key=lambda limit: limit[1] / sites.spreads[limit[0]]))
    pairs = PointPairs(points[:, sites.site[first]], points[:, sites.site[second]])
    distances = along_surface(pairs.distance(PLACE)) if unit == "km" else pairs.distance(axes)
    near = np.all([distances <= reach, *(np.abs(pairs.gap(axis)) <= gap for axis, gap in widest.items())], axis=0)
    if angle is not None:
        if len(chosen) != 2 or not np.isfinite(angle):
            raise ValueError("an angle is a number of degrees, for the two inputs of a map; name them with inputs=")
        along, across = turned(*sites.map_gaps(sites.site[first], sites.site[second], axes), 1.0, angle)
        near &= np.abs(across) <= np.tan(np.radians(_ASIDE)) * np.abs(along)
    if not near.any():
        also = " and close in the other inputs" * bool(widest) + " in that direction" * (angle is not None)
        raise DataError(f"no two sites are within {reach:g} of each other{also}; give a larger max_distance")
    residuals = sites.columns @ solution.residual
    variances = model.variance(points, values)[sites.site] + values[-1] * sites.rows.noise
    expected = (variances[first] + variances[second]) / 2 - model.covariance(pairs, values)
    which = np.minimum(distances[near] * (bins / reach), bins - 1).astype(int)
    counts = np.bincount(which)
    parts = distances, (residuals[first] - residuals[second]) ** 2 / 2, expected
    distance, observed, fitted = (np.bincount(which, part[near])[counts > 0] / counts[counts > 0] for part in parts)
    return Variogram(distance, observed, fitted, counts[counts > 0], unit)
