"""What a type checker sees of the public calls. mypy checks this file, and nothing runs it.

A line with `type: ignore` is a mistake that must be caught, since an ignore that is not needed is an error.
"""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import estimand as es
from estimand.families.mixture import JointMixture
from estimand.methods.density.result import DensityFit
from estimand.results.simulated_tests import GoodnessOfFit


class Rayleigh(es.Family):
    scale = es.param(es.positive)
    support = es.positive


def families() -> None:
    es.Gamma(), es.Gamma(2, 0.5), es.Gamma(shape=2, scale=[1, 2]), es.Gamma(mean=es.LogNormal(0, 1), shape="~ x")
    es.Normal(variance=None), es.Normal(0, precision=4), es.Exponential(mean=2), es.SkewNormal(mean=0, sd=1)
    es.Beta(mean=0.3, concentration=9), es.BetaBinomial(10, p=0.2), es.VonMises(period=24), es.KDE("scott")
    es.MultivariateNormal(precision=np.eye(2), names=["a", "b"]), es.Shifted(es.Weibull(), shift=1)
    Rayleigh(2), Rayleigh(scale=2)
    es.Gamma(shap=2)  # type: ignore[call-arg]
    es.Gamma(1, 2, 3)  # type: ignore[call-arg]
    es.Weibull(rate=2)  # type: ignore[call-arg]
    es.MultivariateNormal(sd=1)  # type: ignore[call-arg]
    es.Histogram(bin=3)  # type: ignore[call-arg]
    es.Shifted(es.Weibull(), shfit=1)  # type: ignore[call-arg]


def fits(x: NDArray[np.float64], keys: list[str], untyped: Any) -> None:
    fit = assert_type(es.fit(es.Gamma(), x), es.Fit[es.Gamma])
    assert_type(fit.dist, es.Gamma)
    assert_type(fit.stderr, dict[str, Any])
    assert_type(fit.confint(0.9, "wald")["shape"], tuple[Any, Any])
    assert_type(fit.estimate(lambda d: d.mean), es.Estimate)
    assert_type(fit.gof("ks"), GoodnessOfFit)
    assert_type(es.fit(es.Gamma, untyped, weights=untyped, by=None), es.Fit[es.Gamma])
    assert_type(es.fit(Rayleigh(), x).dist, Rayleigh)
    assert_type(es.fit(es.Categorical(), keys).dist, es.Categorical)
    assert_type(es.fit(es.KDE(), x), DensityFit)
    assert_type(es.fit(es.Mixture(es.Normal(), k=2), x, starts=3).icl, float)
    assert_type(es.fit(es.ZeroInflated(es.Poisson()), x).dist, es.Mixture)
    assert_type(es.fit(es.Mixture(es.MultivariateNormal(), k=2), x).dist, JointMixture)
    fit.failed  # type: ignore[attr-defined]  # noqa: B018
    es.fit(es.Gamma(), x, weight=x)  # type: ignore[call-overload]

    groups = assert_type(es.fit(es.Gamma(), x, by=keys, pool=True), es.Groups[es.Fit[es.Gamma]])
    assert_type(groups["a"].dist, es.Gamma)
    assert_type(es.fit(es.Gamma(), untyped, by=untyped), es.Groups[es.Fit[es.Gamma]])
    assert_type(es.lr_test(fit, groups), es.Test)


def others(x: NDArray[np.float64], keys: list[str], frame: Any) -> None:
    assert_type(es.select(x, [es.Gamma, es.Weibull()]), es.Ranking)
    assert_type(es.select(x).best, es.Fit[Any])
    assert_type(es.select(x, by=keys), es.Groups[es.Ranking])
    assert_type(es.posterior(es.Poisson(), x, prior="jeffreys"), es.Posterior)
    assert_type(es.posterior(es.Poisson(), x, by=keys), es.Groups[es.Posterior])
    assert_type(es.regress("y ~ x", frame, es.Poisson()), es.Regression)
    assert_type(es.regress(X=x, y=x), es.Regression)
    assert_type(es.regress("y ~ x", frame, by="g").robust()["a"], es.Regression)
    assert_type(es.fit_curve("logistic", x, x), es.Curve)
    assert_type(es.fit_curve("logistic", x, x, by=frame["g"]), es.Groups[es.Curve])
    assert_type(es.krige(X=x, y=x, method="reml"), es.Kriging)
    assert_type(es.krige("z ~ 1", frame, coords=["x"], by="g"), es.Groups[es.Kriging])
    assert_type(es.classifier(es.MultivariateNormal, x, keys), es.Classifier)
    assert_type(es.load("fit.json", es.Regression, data=frame), es.Regression)
    assert_type(es.load("fit.json"), Any)
    assert_type(es.Online(es.Gamma()).update(x).fit(), es.Fit[es.Gamma])
    assert_type(es.Online(es.Gamma).update(x, by=keys).fit(pool=False), es.Groups[es.Fit[es.Gamma]])
    es.Online(half_life=10).update(x).select()
    es.regress("y ~ x", frame, famly=es.Poisson())  # type: ignore[call-overload]
