"""How far censored or truncated data reaches. Beyond that, a fit has only its family's shape to go by."""

from typing import NamedTuple

import numpy as np
from scipy import special

from estimand.data.observed import observed
from estimand.data.sample import Sample
from estimand.families.family import Family

# In the log odds of the cdf, how far past the data is still near it: from 30% to 54%, or from 2% to 5%.
_NEAR = 1.0


class Reach(NamedTuple):
    """The cdf at the least and greatest values that the data could show: 0 and 1, unless it hides some."""

    low: float = 0.0
    high: float = 1.0

    @property
    def words(self) -> str:
        low, high = (f"{100 * share:.2g}%" if share < 0.99 else f"{100 * share:.5g}%" for share in self)
        ends = [f"from about its {low} point"] * (self.low > 0) + [f"up to about its {high} point"] * (self.high < 1)
        return f"The data covers the distribution only {' '.join(ends)}."

    def excess(self, share: float) -> float:
        """How far the quantile at this share lies beyond the data, in log odds. Within the data it is zero."""
        odds, (low, high) = special.logit(share), special.logit(self)
        return float(odds - high if odds > high else low - odds if odds < low else 0.0)

    def is_far(self, share: float) -> bool:
        return self.excess(share) > _NEAR


WHOLE = Reach()


@np.errstate(all="ignore")
def reach_of(sample: Sample, dist: Family) -> Reach:
    if dist.circular or sample.source.held or (sample.plain and sample.source.window is None):
        return WHOLE
    rows, extent = sample.pilot, sample.extent
    low, high = (-np.inf, np.inf) if rows.window is None else (np.min(rows.window[0]), np.max(rows.window[1]))
    # A side is hidden if censored rows are the outermost on it.
    above, below = rows.high == np.inf, (rows.x <= dist.support_ends()[0]) & (rows.x < rows.high)
    if above.any() and rows.x[above].max() == rows.x.max():
        high = max(extent.greatest_lower, rows.high[~above].max(initial=-np.inf))
    if below.any() and rows.high[below].min() == rows.high.min():
        low = extent.least_upper
    is_small = sample.rows is not None and rows.window is None and (low > -np.inf or high < np.inf)
    if is_small and (own := sample.remember("observed", lambda: observed(sample))) is not None:
        # The rows say it themselves, and are right even if the fit is not.
        return Reach(float(own.shares[0] * (low > -np.inf)), float(1 - own.shares[-1] * (high < np.inf)))
    return Reach(float(dist.cdf(np.nextafter(low, -np.inf))), float(dist.cdf(high)))
