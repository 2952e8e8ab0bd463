"""The last resort for one column: interpolate in a table of its quantiles."""

import numpy as np
from scipy import special

from estimand.families.family import Family
from estimand.report.export.code import Code, NoEquivalentError
from estimand.report.export.writer import RAREST, Writer

# As many as fit in one of Excel's formulas.
_KNOTS = 181
_WORST_ERROR = 0.02


def interpolated(dist: Family, writer: Writer) -> tuple[Code, float]:
    """The draw, and how far out its cdf is at most. The knots are even in the middle, and geometric in the tails."""
    reach = np.arcsinh(special.logit(1 - RAREST) / 2)
    shares = special.expit(2 * np.sinh(np.linspace(-reach, reach, _KNOTS)))
    if dist.has_mass_at_zero:
        shares = np.r_[shares, np.clip(dist.cdf(0.0) - RAREST, RAREST, 1 - RAREST)]
    shares = np.unique(shares.round(11))
    values = np.asarray(dist.quantile(shares), float)
    if not np.all(np.isfinite(values)):
        raise NoEquivalentError("a table cannot hold its infinite quantiles")
    digits = 9 + max(0, int(np.log10(np.abs(values[len(values) // 2]) / (np.ptp(values) or 1.0) + 1)))
    values = np.array([float(f"{value:.{digits}g}") for value in values])
    shares[[0, -1]] = 0.0, 1.0

    tried = (shares[:-1, None] + np.diff(shares)[:, None] * [0.25, 0.5, 0.75]).ravel()
    drawn = np.interp(tried, shares, values)
    drawn = np.floor(drawn + 0.5) if dist.support.whole else drawn
    error = max(np.max(tried - dist.cdf(drawn)), np.max(dist.cdf(np.nextafter(drawn, -np.inf)) - tried), RAREST)
    if not error < _WORST_ERROR:
        raise NoEquivalentError("a table of its quantiles would be too rough")

    if "interpolate" in writer.tool.phrases:
        draw = writer.call("interpolate", writer.uniform(), shares, values)
    else:
        p, knots, heights = (writer.named(own) for own in (writer.uniform(), shares, values))
        place = writer.named(writer.call("position", p, knots))
        start, end, low, high = (writer.call("item", own, at) for own in (knots, heights) for at in (place, place + 1))
        draw = low + (high - low) * (p - start) / (end - start)
    return writer.call("floor", draw + 0.5) if dist.support.whole else draw, float(error)
