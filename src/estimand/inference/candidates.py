"""Which models `select` tries by default."""

from estimand.data.sample import Sample
from estimand.families.base import Distribution
from estimand.families.binomial import Bernoulli
from estimand.families.bounded import Beta, Uniform
from estimand.families.counts import Geometric, NegativeBinomial, Poisson
from estimand.families.extremes import GEV, Gumbel
from estimand.families.gamma import Exponential, Gamma, InverseGamma
from estimand.families.inverse_gaussian import InverseGaussian
from estimand.families.lifetimes import Burr, LogLogistic, Weibull
from estimand.families.normal import LogNormal, Normal
from estimand.families.pareto import GeneralizedPareto, Lomax, Pareto
from estimand.families.skew_normal import SkewNormal
from estimand.families.symmetric import Cauchy, Laplace, Logistic, StudentT

# Where two families give the same fit, the earlier is listed.
_COUNTS = (Bernoulli, Poisson, Geometric, NegativeBinomial)
_CONTINUOUS = (
    *(Normal, LogNormal, Exponential, Gamma, Weibull, LogLogistic, InverseGamma, InverseGaussian),
    *(Lomax, Pareto, GeneralizedPareto, Burr, Beta, Uniform),
    *(Logistic, Laplace, Cauchy, StudentT, Gumbel, GEV, SkewNormal),
)
_NOT_BY_DEFAULT = {
    "Binomial": "needs the number of trials, n",
    "BetaBinomial": "needs the number of trials, n",
    "VonMises": "is for angles and times of day, and needs their period",
    "Categorical": "is for labels",
}


def default_candidates(sample: Sample) -> tuple[list[Distribution], dict[str, str]]:
    """The models to try, and the reasons for leaving out other families."""
    reason = None
    if sample.source.upper is not None:
        reason = "is for counts, and censored values are taken as measurements"
    elif sample.resolution not in (None, 1) or not sample.whole:
        reason = "is for whole numbers"
    families = _CONTINUOUS if reason else _COUNTS + _CONTINUOUS
    skipped = {family.__name__: reason for family in _COUNTS if reason}
    return [family() for family in families], skipped | _NOT_BY_DEFAULT
