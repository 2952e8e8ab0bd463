"""What in the data calls for a model with zeros, a threshold or a cure. Each sign is read from the pilot rows."""

import numpy as np
from scipy import special

from estimand.data.order import Points
from estimand.data.sample import Sample
from estimand.results.rounding import zeros_and_expected

# Rounding alone would give so many zeros in fewer samples than this.
_PILE_CHANCE = 1e-3
# A sign is a stretch with no values, where a plain family would expect more than this many.
_MISSED = 2.0
# With fewer exact values or failures, a further parameter cannot earn its place.
_FEWEST = 10


def has_pile_of_zeros(sample: Sample) -> bool:
    """One zero is not a pile, since a change of origin or a rescaling makes one."""
    zeros, expected = zeros_and_expected(sample)
    return zeros >= max(2, 2 * expected) and special.gammainc(zeros, expected) < _PILE_CHANCE


def has_threshold(sample: Sample) -> bool:
    """Whether values that lean to the right start later than even a LogNormal, or else a Normal, would have them."""
    rows = sample.pilot
    x = rows.representatives()
    if sample.source.window is not None or np.any(rows.x == -np.inf) or len(np.unique(x)) < _FEWEST:
        return False
    points = Points(x, rows.weights)
    scaled = points.logs if x.min() > 0 else points
    missed = points.n * special.ndtr((scaled.x.min() - scaled.mean) / scaled.sd)
    is_cut_short = np.isinf(rows.high).any()  # so that its lean cannot be seen
    return bool(missed > _MISSED and (is_cut_short or points.skewness > np.sqrt(6 / points.n)))


def levels_off(sample: Sample) -> bool:
    """Whether failures stop, though units ran on long enough for several more at the rate seen until then."""
    rows = sample.pilot
    failed = np.isfinite(rows.high)
    if failed.all() or (failures := rows.frequencies @ failed) < _FEWEST:
        return False
    times = rows.representatives()
    first, last = times[failed].min(), times[failed].max()
    before, after = (rows.frequencies @ part for part in (times.clip(first, last) - first, (times - last).clip(0)))
    return bool(failures * after > _MISSED * before > 0)
