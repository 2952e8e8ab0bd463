"""What is particular to GeneralizedGamma, PearsonIII, Gompertz, Johnson's families, Triangular, PERT and Zipf."""

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimand as es

SHARES = np.array([1e-9, 0.01, 0.5, 0.99])
X = np.array([0.2, 0.9, 2.5, 7.0])


def evenly(scipy, n=200):
    return scipy.ppf(np.arange(0.5, n) / n)


@pytest.mark.parametrize(
    ("dist", "same"),
    [
        (es.GeneralizedGamma(0.5, 0.7, 0), stats.lognorm(0.7, scale=np.exp(0.5))),
        (es.GeneralizedGamma(0.5, 0.7, -1e-12), stats.lognorm(0.7, scale=np.exp(0.5))),
        (es.GeneralizedGamma(0.5, 0.7, 1), stats.weibull_min(1 / 0.7, scale=np.exp(0.5))),
        (es.GeneralizedGamma(0.5, 0.5, 0.5), stats.gamma(4, scale=np.exp(0.5) / 4)),
        (es.PearsonIII(1, 2, 0), stats.norm(1, 2)),
        (es.PearsonIII(1, 2, -0.4), stats.pearson3(-0.4, 1, 2)),
        (es.PearsonIII(2, 2, 2), stats.expon(scale=2)),
        (es.JohnsonSL(1, 2, 0), stats.norm(1, 2)),
        (es.Gompertz(1e-13, 0.5), stats.expon(scale=2)),
        (es.Triangular(0, 0, 8), stats.beta(1, 2, 0, 8)),
        (es.Triangular(0, 8, 8), stats.beta(2, 1, 0, 8)),
        (es.PERT(0, 0, 8), stats.beta(1, 5, 0, 8)),
        (es.PowerFunction(2.5, 8, 0), stats.beta(1, 2.5, 0, 8)),
    ],
    ids=lambda value: f"{value:g}" if isinstance(value, es.Family) else "",
)
def test_special_cases(dist, same):
    for method in ("logpdf", "cdf", "sf"):
        assert_allclose(getattr(dist, method)(X), getattr(same, method)(X), rtol=1e-9)
    assert_allclose(dist.quantile(SHARES), same.ppf(SHARES), rtol=1e-6)
    assert_allclose([dist.mean, dist.variance, dist.entropy], [*same.stats(), same.entropy()], rtol=1e-7)


@pytest.mark.parametrize("bend", [-0.021, -0.019, 0.005, 0.019, 0.021])
def test_tails_keep_their_digits_near_the_normal(bend):
    w = np.array([-9.0, -5, -0.3, 2, 7, 9])
    with mp.workdps(50):
        shape = 1 / mp.mpf(bend) ** 2
        upper = [mp.gammainc(shape, shape * mp.exp(bend * mp.mpf(own)), regularized=True) for own in w]
        wanted = np.array([[float(1 - tail), float(tail)] for tail in upper]).T[:: 1 if bend > 0 else -1]
    dist = es.GeneralizedGamma(0, 1, bend)
    assert_allclose([dist.cdf(np.exp(w)), dist.sf(np.exp(w))], wanted, rtol=1e-10)


def test_no_skew_is_an_ordinary_estimate():
    z = evenly(stats.norm)
    pearson, prentice = es.fit(es.PearsonIII(), z), es.fit(es.GeneralizedGamma(), np.exp(z))
    assert not (pearson.at_limit or prentice.at_limit)
    assert_allclose([pearson.params["skew"], prentice.params["Q"]], 0, atol=1e-7)
    # A Normal sample's skewness has the variance 6 / n.
    assert_allclose([pearson.stderr["skew"], prentice.stderr["Q"]], np.sqrt(6 / 200), rtol=0.12)
    assert_allclose(*np.abs(pearson.confint()["skew"]), rtol=1e-3)


def test_a_pearson_with_a_pole_has_no_estimate():
    with pytest.raises(es.NoEstimateError, match="skew of 2 or more"):
        es.fit(es.PearsonIII(), evenly(stats.gamma(0.6)))


def test_log_pearson_is_pearson_on_the_logarithms():
    logs = evenly(stats.pearson3(-0.6, 5, 0.4))
    fit = es.fit(es.Log(es.PearsonIII()), np.exp(logs))
    skew, mean, sd = stats.pearson3.fit(logs)
    assert_allclose([*fit.params.values()], [mean, sd, skew], rtol=1e-3)


@pytest.mark.parametrize(
    ("model", "source", "limit"),
    [
        (es.Gompertz(), stats.weibull_min(0.8), es.Exponential()),
        (es.GeneralizedGamma(), stats.pareto(2), es.Pareto()),
        (es.GeneralizedGamma(), stats.powerlaw(3), es.PowerFunction(tip=0)),
        (es.JohnsonSU(), stats.gamma(5), es.JohnsonSL()),
        (es.JohnsonSU(), stats.uniform(), es.JohnsonSL()),
        (es.Tweedie(), stats.lognorm(1), es.Gamma()),
        (es.Triangular(), stats.expon(), es.PowerFunction(2)),
        (es.Triangular(low=0), stats.beta(4, 1), es.PowerFunction(2, tip=0)),
        (es.Triangular(mode=0), stats.expon(), es.PowerFunction(2, edge=0)),
        (es.PERT(), stats.beta(5, 0.7), es.PowerFunction(5)),
    ],
    ids=lambda value: str(value) if isinstance(value, es.Family) else "",
)
def test_limits(model, source, limit):
    fit, own = es.fit(model, x := evenly(source)), es.fit(limit, x)
    assert fit.at_limit
    assert (type(fit.dist), fit.n_params) == (type(limit), len(model.holes))
    assert fit.loglik == pytest.approx(own.dist.to_scipy().logpdf(x).sum() if type(limit) is es.Gamma else own.loglik)


def best_triangle(x):
    """The best mode is one of the values. The ends are a squared distance beyond the data."""

    def loss(roots, mode):
        low, high = x.min() - roots[0] ** 2, x.max() + roots[1] ** 2
        heights = np.r_[(x[x < mode] - low) / (mode - low), (high - x[x > mode]) / (high - mode)]
        return len(x) * np.log((high - low) / 2) - np.log(heights).sum()

    return max(-optimize.minimize(loss, [0.3, 0.3], (mode,)).fun for mode in x)


@pytest.mark.parametrize(("n", "mode", "seed"), [(8, 0.4, 0), (30, 0, 9), (30, 0.4, 1), (30, 0.4, 2), (70, 0.9, 3)])
def test_a_triangle_is_the_best_of_all_its_peaks(n, mode, seed):
    x = es.Triangular(0, mode, 1).sample(n, seed=seed)
    assert es.fit(es.Triangular(), x).loglik == pytest.approx(best_triangle(x), abs=1e-5)


def test_a_right_triangle_is_found_behind_censoring():
    x = evenly(stats.beta(2.2, 1), 80)
    x, seen = np.minimum(x, 0.9), x < 0.9

    def loss(ends):
        dist = stats.beta(2, 1, ends[0], ends[1] - ends[0])
        return -np.where(seen, dist.logpdf(x), dist.logsf(x)).sum()

    best = optimize.minimize(loss, [0, 1], method="Nelder-Mead", options={"fatol": 1e-9, "xatol": 1e-7})
    assert es.fit(es.PowerFunction(2), es.Censored.right(x, seen)).loglik == pytest.approx(-best.fun, abs=1e-6)
    assert es.fit(es.Triangular(), es.Censored.right(x, seen)).loglik > -best.fun - 1e-6


def test_a_right_triangle_can_be_asked_for():
    x = evenly(stats.triang(0), 40)
    high = optimize.brentq(lambda high: np.mean(high / (high - x)) - 2, x.max() + 1e-9, 2)
    assert es.fit(es.Triangular(0, 0), x).params == pytest.approx({"low": 0, "mode": 0, "high": high})


def test_a_right_triangle_s_interval_allows_for_other_modes():
    x = evenly(stats.beta(1, 2.05), 40)
    fit, alone = es.fit(es.Triangular(), x), es.fit(es.PowerFunction(2), x)
    assert fit.at_limit
    wider, own = (own.estimate(lambda d: d.quantile(0.1)).high for own in (fit, alone))
    assert wider > 1.1 * own


def test_an_interval_at_the_exponential_allows_for_a_growing_hazard():
    fit = es.fit(es.Gompertz(), x := evenly(stats.weibull_min(0.95), 50))
    assert fit.at_limit
    end = fit.estimate(lambda d: d.quantile(0.99)).low

    def loss(shape):
        return -stats.gompertz.logpdf(x, np.log(100) / np.expm1(shape * end), scale=1 / shape).sum()

    fall = fit.loglik + optimize.minimize_scalar(loss, bounds=(1e-6, 3)).fun
    assert fall == pytest.approx(stats.chi2.ppf(0.95, 1) / 2, abs=0.01)


@pytest.mark.parametrize("values", [(2, 1, 3), (1, 4, 3), (1, 1, 1), (3, None, 1)])
def test_three_points_must_be_in_order(values):
    for family in es.Triangular, es.PERT:
        with pytest.raises(ValueError, match="must be"):
            family(*values)


def test_gompertz_regression_has_proportional_hazards():
    rng = np.random.default_rng(0)
    z = rng.normal(size=300)
    age = stats.gompertz.rvs(1e-3 * np.exp(z / 2), scale=11, random_state=rng)
    died, age = age < 85, np.minimum(age, 85)

    def loss(b):
        dist = stats.gompertz(np.exp(b[0] + b[1] * z) / b[2], scale=1 / b[2])
        return -np.where(died, dist.logpdf(age), dist.logsf(age)).sum()

    best = optimize.minimize(loss, [-9, 0.5, 0.09], method="Nelder-Mead", options={"xatol": 1e-7})
    table = pd.DataFrame({"age": age, "end": np.where(died, age, np.inf), "z": z})
    fit = es.regress("Censored(age, end) ~ z", table, es.Gompertz())
    assert_allclose([*fit.coef.values(), fit.params["shape"], fit.loglik], [*best.x, -best.fun], rtol=1e-5)


def test_gompertz_coefficients_keep_their_meaning_at_the_limit(tmp_path):
    rng = np.random.default_rng(0)
    z, dose = rng.normal(size=(2, 200))
    y = rng.weibull(0.8, 200) / np.exp(z + dose)
    fit = es.regress("y ~ z + offset(dose)", {"y": y, "z": z, "dose": dose}, es.Gompertz())
    best = optimize.minimize(lambda b: -stats.expon.logpdf(y, scale=np.exp(-b[0] - b[1] * z - dose)).sum(), [0, 1])
    fit.save(tmp_path / "fit.json")
    assert fit.at_limit
    assert_allclose([*es.load(tmp_path / "fit.json").coef.values(), fit.loglik], [*best.x, -best.fun], atol=1e-5)


def test_zipf_far_out_and_near_one():
    for exponent, x in (1.001, 5), (1.2, 10**15), (40, 3), (2.5, 10**200):
        wanted = mp.log(mp.zeta(exponent, x + 1) / mp.zeta(exponent))
        assert es.Zipf(exponent).logsf(float(x)) == pytest.approx(float(wanted), rel=1e-11)
    assert (es.Zipf(2).mean, es.Zipf(3).variance) == (np.inf, np.inf)
    with pytest.raises(es.NoEstimateError):
        es.fit(es.Zipf(), np.ones(20))
    with pytest.raises(es.DataError, match="at least 1"):
        es.fit(es.Zipf(), [0, 1, 2])


@pytest.mark.parametrize(
    ("dist", "other"),
    [
        (es.GeneralizedGamma(0, 0.5, 0.5), es.GeneralizedGamma(3, 0.3, 0.5)),
        (es.PearsonIII(1, 2, 0.5), es.PearsonIII(20, 2, 0.5)),
        (es.Gompertz(0.5, 0.125), es.Gompertz(0.5, 1e-5)),
        (es.JohnsonSU(-0.5, 1.25, 1, 2), es.JohnsonSU(-0.5, 1.25, 30, 2)),
        (es.Triangular(1, 3, 6), es.Triangular(11, 13, 16)),
        (es.PERT(1, 4, 9), es.PERT(11, 14, 19)),
        (es.Tweedie(4, 2, 1.5), es.Tweedie(60, 0.2, 1.5)),
        (es.Zipf(2.5), es.Zipf(1.5)),
    ],
    ids=lambda dist: type(dist).__name__,
)
def test_mixtures_streams_and_posteriors(dist, other):
    x, model = dist.sample(300, seed=1), type(dist)()
    both = np.r_[x, other.sample(300, seed=2)]
    truth = np.logaddexp(dist.logpdf(both), other.logpdf(both)).sum() - len(both) * np.log(2)
    assert es.fit(es.Mixture(model, k=2), both).loglik > truth

    fit = es.fit(model, x)
    assert es.Online(model).update(x[:100]).update(x[100:]).fit().loglik == pytest.approx(fit.loglik, abs=0.01)

    name, value = next(iter(dist.params.items()))
    prior = es.LogNormal(np.log(value), 0.5) if dist.spelling.constraints[name].bounded else es.Normal(value, 1)
    posterior = es.posterior(dist.replace(**{name: prior}), x)
    grid = es.fit(dist.replace(**{name: None}), x).params[name] + fit.stderr[name] * np.linspace(-8, 8, 1601)
    logs = dist.replace(**{name: grid}).logpdf(x[:, None]).sum(axis=0) + prior.logpdf(grid)
    shares = np.cumsum(masses := np.exp(logs - logs.max())) - masses / 2
    wanted = np.interp([0.025, 0.975], shares / masses.sum(), grid)
    assert_allclose(posterior.interval()[name], wanted, atol=0.02 * fit.stderr[name])
