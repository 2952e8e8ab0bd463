"""Which models `select` tries by default."""

import re

import numpy as np

from estimand.data.sample import Sample
from estimand.families.base import Distribution
from estimand.families.binomial import Bernoulli
from estimand.families.bounded import Beta, Uniform
from estimand.families.circular import VonMises
from estimand.families.counts import Geometric, NegativeBinomial, Poisson
from estimand.families.cured import Cured
from estimand.families.extremes import GEV, Gumbel
from estimand.families.gamma import Exponential, Gamma, InverseGamma
from estimand.families.inverse_gaussian import InverseGaussian
from estimand.families.lifetimes import Burr, LogLogistic, Weibull
from estimand.families.mixture import Mixture
from estimand.families.normal import LogNormal, Normal
from estimand.families.pareto import GeneralizedPareto, Lomax, Pareto
from estimand.families.shifted import Shifted
from estimand.families.skew_normal import SkewNormal
from estimand.families.symmetric import Cauchy, Laplace, Logistic, StudentT
from estimand.families.wrapper import Wrapper
from estimand.families.zeros import ZeroInflated
from estimand.results.rounding import zeros_are_exact
from estimand.tasks.selection.signs import has_pile_of_zeros, has_threshold, levels_off

# Where two families give the same fit, the earlier is listed.
_COUNTS = (Bernoulli, Poisson, Geometric, NegativeBinomial)
_CONTINUOUS = (
    *(Normal, LogNormal, Exponential, Gamma, Weibull, LogLogistic, InverseGamma, InverseGaussian),
    *(Lomax, Pareto, GeneralizedPareto, Burr, Beta, Uniform),
    *(Logistic, Laplace, Cauchy, StudentT, Gumbel, GEV, SkewNormal),
)
_WITH_THRESHOLD = (Exponential, LogNormal, Gamma, Weibull)
_WITH_CURE = (Exponential, LogNormal, Weibull, LogLogistic)
NO_MASS = "a density gives no probability to the exact zeros; if they were rounded, give resolution"
_ROWS_PER_PARAMETER = 6
_FEW_COUNTS = 15
# Fewer values than this look flat too often by chance.
_ROWS_TO_LOOK_FLAT = 50
# A Uniform's extreme value is further from its end than this many mean gaps in one sample of a thousand.
_LONGEST_GAP = 7.0
_NOT_BY_DEFAULT = {
    "Binomial": "needs the number of trials, n",
    "BetaBinomial": "needs the number of trials, n",
    "VonMises": "is for angles and times of day, and needs `period`",
    "Categorical": "is for labels",
}


def circular_candidates(period: float) -> list[Distribution]:
    one = VonMises(period=period)
    return [VonMises(mean=0, kappa=0, period=period), one, *(Mixture(one, k=k) for k in (2, 3, 4))]


@np.errstate(all="ignore")
def default_candidates(sample: Sample, period: float | None) -> tuple[list[Distribution], dict[str, str]]:
    """The models to try, and the reasons for leaving out other families."""
    if period is not None:
        return circular_candidates(period), {"other families": "are not for a circle"}
    reason = None
    if sample.source.upper is not None:
        reason = "is for counts, and censored values are taken as measurements"
    elif sample.resolution not in (None, 1) or not sample.whole:
        reason = "is for whole numbers"
    mixtures = [Mixture(Normal(), k=2), Mixture(Normal(), k=3), Mixture(LogNormal(), k=2)]
    # On a few distinct counts, rounded curves only imitate the mixtures of counts, and slowly.
    few = not reason and 0 <= sample.extent.least_upper <= sample.extent.greatest_lower < _FEW_COUNTS
    if not reason:
        mixtures = [*([] if few else mixtures), Mixture(Poisson(), k=2)]
        if sample.extent.least_upper == 0:
            mixtures += [ZeroInflated(Poisson()), ZeroInflated(NegativeBinomial())]
    families = _CONTINUOUS if reason else _COUNTS + _CONTINUOUS
    skipped = {family.__name__: reason for family in _COUNTS if reason}
    rows = sample.pilot
    x = rows.representatives()
    low, high = np.quantile(x, [0.1, 0.9], weights=rows.frequencies, method="inverted_cdf")
    if low < high and max(sample.extent.greatest_lower - high, low - sample.extent.least_upper) > 3 * (high - low):
        mixtures.append(Mixture(StudentT(df=4), k=2))  # an outlier would take a Normal component for itself
    seen = rows.take(np.isfinite(rows.high - rows.x))
    distinct, n = len(np.unique(seen.x)), sample.extent.n * seen.frequencies.sum() / rows.frequencies.sum()
    for mixture in mixtures:
        size = sum(len(part.holes) + 1 for part in mixture.components) - 1
        if distinct <= size or n < _ROWS_PER_PARAMETER * size:
            skipped[name_of(mixture)] = "there are too few values, or too few distinct ones, for a mixture"
    mixtures = [mixture for mixture in mixtures if name_of(mixture) not in skipped]
    plain: list[Distribution] = [*(family() for family in families), *mixtures]
    skipped |= _NOT_BY_DEFAULT
    if few:
        return plain, skipped
    if not has_pile_of_zeros(sample):
        return [*plain, *_called_for(sample)], skipped
    with_zeros = [ZeroInflated(family()) for family in _CONTINUOUS]
    if reason and zeros_are_exact(sample):
        return list(with_zeros), {"families without ZeroInflated": NO_MASS} | skipped
    return [*plain, *with_zeros], skipped


def _called_for(sample: Sample) -> list[Distribution]:
    shifted = [Shifted(family()) for family in _WITH_THRESHOLD] if has_threshold(sample) else []
    return [*shifted, *(Cured(family()) for family in (_WITH_CURE if levels_off(sample) else ()))]


def doubtful_feature(model: Distribution, dist: Distribution) -> str | None:
    """What a default model has that chance could have put in ordinary data, to begin a sentence."""
    if isinstance(model, Mixture):
        return None if isinstance(dist, Mixture) and peak_count(dist) > 1 else "its best fit has one peak, and"
    return "its threshold" if isinstance(model, Shifted) else "its cured fraction" if isinstance(model, Cured) else None


def anchored_uniform(free: Uniform, n: float, behind: float) -> Uniform | None:
    """The Uniform from 0, and to 1, if the data reaches those and that could make up for being `behind` the best."""
    reach = _LONGEST_GAP * (free.high - free.low) / n
    # Each end that is given saves a parameter and an edge, at most 2 log n.
    if n < _ROWS_TO_LOOK_FLAT or not abs(free.low) <= reach or behind > 4 * np.log(n):
        return None
    return Uniform(0, 1 if abs(free.high - 1) <= reach else None)


def peak_count(dist: Mixture) -> int:
    """The peaks that a dip of at least a tenth sets apart."""
    x = np.unique([part.quantile(np.linspace(0.002, 0.998, 150)) for part in dist.components])
    if dist.support.whole:
        x = np.union1d(x, np.arange(x[0], min(x[-1], x[0] + 100)))
    heights = dist.pdf(
        np.union1d(x, x[:-1] + np.floor(np.diff(x) / 2) if dist.support.whole else x[:-1] + np.diff(x) / 2)
    )
    if dist.circular:
        heights = np.roll(heights, -heights.argmin())
    # Only the ends and the turning points matter.
    heights = heights[np.r_[True, ~(np.diff(heights[:-1]) * np.diff(heights[1:]) > 0), True][: len(heights)]]
    peaks, top, bottom = 1, heights[0], heights[0]
    for height in heights:
        if bottom < 0.9 * min(top, height):
            peaks, top, bottom = peaks + 1, height, height
        top, bottom = (height, height) if height > top else (top, min(bottom, height))
    return peaks


def by_name(models: list[Distribution]) -> dict[str, Distribution]:
    """Models that differ, but whose names do not show it, are numbered."""
    named: dict[str, Distribution] = {}
    for model in models:
        name = name_of(model)
        if named.setdefault(name, model) != model:
            named[f"{name} ({len(named) + 1})"] = model
    return named


def name_of(model: Distribution) -> str:
    if not isinstance(model, Mixture):
        return "Uniform on the circle" if isinstance(model, VonMises) and model.kappa == 0 else _call(model)
    if model.weights is not None or model.tied:
        return _call(model)
    parts = [_call(part) for part in model.components]
    if len(parts) == 2 and parts[0] == "Poisson(rate=0)" != parts[1]:
        return f"ZeroInflated({parts[1]})"
    return f"Mixture({parts[0]}, k={model.k})" if len(set(parts)) == 1 else f"Mixture({', '.join(parts)})"


def _call(model: Distribution) -> str:
    """The call that makes it, less any long array, such as the trials of each row."""
    call = re.sub(r"\[[^][()]{40,}\]", "[...]", format(model, ".6g"))
    return call.replace("()", "") if isinstance(model, Wrapper) else call.removesuffix("()")
