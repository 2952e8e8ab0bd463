import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import estimand as es

X = stats.genextreme(-0.1, 10, 3).rvs(40, random_state=3)
# Its likelihood rises all the way to a shape of -1.
SHORT = [61.0, 78.0, 88.0, 93.0, 96.0, 98.0, 99.0, 99.5, 100.0, 100.2]


def fit(model, x=X, **options):
    return es.fit(model, x, method="lmoments", **options)


def flood(dist):
    return dist.quantile(0.99)


def lmoment_of(quantile, order):
    def term(u):
        return quantile(u) * special.eval_sh_legendre(order - 1, u)

    return sum(integrate.quad(term, *span, epsabs=1e-9, limit=200)[0] for span in ((0, 0.5), (0.5, 1)))


MATCHED = [
    *((model, [1, 2, 3]) for model in (es.GEV(), es.PearsonIII(), es.Burr())),
    *((es.Shifted(base), [1, 2, 3]) for base in (es.Weibull(), es.Gamma(scale=None), es.LogNormal(), es.LogLogistic())),
    *((model(), [1, 2]) for model in (es.Gumbel, es.Gamma, es.Weibull, es.LogNormal, es.LogLogistic, es.Logistic)),
    *((model, [1, 2]) for model in (es.Normal(variance=None), es.GeneralizedPareto(loc=3), es.Laplace(), es.Uniform())),
    *((model, [1, 2]) for model in (es.GEV(shape=0.2), es.GEV(scale=3), es.Shifted(es.Exponential()), es.Pareto())),
    (es.Exponential(), [1]),
    (es.Normal(mean=0), [2]),
    (es.StudentT(), [1, 2, 4]),
]


@pytest.mark.parametrize(("model", "orders"), MATCHED, ids=lambda value: repr(value))
def test_the_fit_has_the_samples_lmoments(model, orders):
    found = fit(model)
    own = [lmoment_of(found.dist.quantile, order) for order in orders]
    assert_allclose(own, stats.lmoment(X, orders, standardize=False), rtol=1e-6)
    assert found.params.keys() == model.params.keys()


@pytest.mark.parametrize("t3", [-0.8, -0.3, 0.0, 2 * np.log2(3) - 3, 0.5, 0.9])
def test_a_gev_solves_hoskings_equation(t3):
    # Three values have the L-skewness 1 - 2 * (the middle one's share of the range).
    k = -fit(es.GEV(), [0.0, (1 - t3) / 2, 1.0]).params["shape"]
    assert_allclose(2 * np.log2(3) * special.exprel(-k * np.log(3)) / special.exprel(-k * np.log(2)) - 3, t3, atol=1e-8)


def test_log_pearson_is_fitted_to_the_logarithms():
    found, logs = fit(es.Log(es.PearsonIII())), fit(es.PearsonIII(), np.log(X))
    assert_allclose(found.params["mean"], np.log(X).mean())
    assert found.params == logs.params and "logarithms" in found.summary()
    assert_allclose(found.loglik, logs.loglik - np.log(X).sum())
    assert_allclose(fit(es.Log(es.PearsonIII(skew=0.3))).params["sd"], fit(es.PearsonIII(skew=0.3), np.log(X)).dist.sd)


@pytest.mark.parametrize("model", [es.GEV(), es.GEV(shape=0.1), es.StudentT(), es.Shifted(es.Weibull())], ids=repr)
def test_units_change_nothing(model):
    def answers(origin, unit):
        own = fit(model, origin + unit * X)
        found = own.estimate(flood, method="calibrated"), own.estimate(flood, method="wald", scale="identity")
        return (np.array([[one.value, one.high] for one in found]) - origin) / unit

    expected = answers(0.0, 1.0)
    for origin, unit in [(0.0, 1e-30), (0.0, 1e30), (1e7, 1.0)]:
        assert_allclose(answers(origin, unit), expected, rtol=1e-4)


def test_frequencies_are_repeated_rows():
    counts = np.arange(40) % 4
    weighted, repeated = fit(es.GEV(), weights=counts), fit(es.GEV(), np.repeat(X, counts))
    assert_allclose(weighted.to_frame(), repeated.to_frame(), rtol=1e-6)


def test_sampling_weights_widen_what_they_should():
    equal = fit(es.GEV(), weights=es.SamplingWeights(np.full(40, 7.0)))
    assert_allclose(equal.to_frame(), fit(es.GEV()).to_frame(), rtol=1e-6)
    w = np.exp(X / 8)
    found, mean = fit(es.Normal(), weights=w), np.average(X, weights=w)
    error = np.sqrt(np.sum((w * (X - mean)) ** 2)) / w.sum()
    assert_allclose([found.params["mean"], found.stderr["mean"]], [mean, error])
    assert np.ptp(found.confint()["mean"]) > 2 * 1.96 * error * 0.9


def test_long_data_has_hoskings_errors_and_walds_intervals():
    x = stats.gumbel_r.rvs(size=200_000, random_state=0)
    found = fit(es.GEV(), x)
    assert_allclose(lmoment_of(found.dist.quantile, 3), stats.lmoment(x, 3, standardize=False), rtol=1e-6)
    # Hosking, Wallis and Wood's variance of the shape, at zero.
    assert_allclose(found.stderr["shape"] ** 2 * len(x), 0.5633, rtol=0.03)
    assert found.estimate(flood).method == "Wald"


def test_a_search_and_a_formula_have_the_same_errors():
    assert_allclose(fit(es.GEV(shape=0)).cov, fit(es.Gumbel()).cov, rtol=1e-5)


@pytest.mark.parametrize(("n", "level"), [(8, 0.95), (400, 0.95), (8, 0.999)])
def test_an_exponentials_interval_is_the_exact_one(n, level):
    x = stats.expon.rvs(size=n, random_state=n)
    ends = fit(es.Exponential(), x).confint(level)["rate"]
    tails = stats.gamma.cdf(np.multiply(ends, x.sum()), n)
    assert_allclose(special.ndtri(tails), stats.norm.interval(level), atol=0.2)


def test_return_levels_from_short_records_are_covered():
    truth = stats.genextreme(-0.1, 100, 30)
    found = [fit(es.GEV(), x).estimate(flood) for x in truth.rvs((120, 15), random_state=0)]
    assert sum(not own.low < truth.ppf(0.99) < own.high for own in found) <= stats.binom.ppf(0.99, 120, 0.05)


def test_comparisons_and_groups_use_its_own_intervals():
    own, fixed = fit(es.GEV()).estimate(flood), fit(es.Normal(), 1 + 1e-6 * X)
    ratio = es.estimate(lambda a, b: flood(a) / b.mean, fit(es.GEV()), fixed)
    assert_allclose([ratio.low, ratio.high], [own.low, own.high], rtol=1e-3)
    table = fit(es.GEV(), np.tile(X, 5), by=np.arange(200) // 40).estimate(flood).to_frame()
    assert_allclose(table[["low", "high"]], [[own.low, own.high]] * 5)


def test_it_serves_a_record_that_has_no_maximum(tmp_path):
    with pytest.raises(es.NoEstimateError, match='method="lmoments"'):
        es.fit(es.GEV(), SHORT)
    found = fit(es.GEV(), SHORT)
    assert found.params["shape"] < -1 and "L-moments" in found.summary()
    for method in (None, "wald", "bootstrap", "resample"):
        median = found.estimate(lambda d: d.median, method=method)
        assert median.low < median.value < median.high
    assert found.estimate(flood, side="upper").high == found.estimate(flood, 0.9).high
    assert found.gof(replicates=99).pvalue > 0.05
    for kind in ("density", "cdf", "qq"):
        found.plot(kind)
    found.report(tmp_path / "page.html")
    found.save(path := tmp_path / "fit.json")
    loaded = es.load(path)
    assert (loaded.params, loaded.stderr, loaded.estimator) == (found.params, found.stderr, found.estimator)
    assert es.load(path, data=SHORT).confint() == pickle.loads(pickle.dumps(found)).confint() == found.confint()


def test_the_summary_tells_of_values_beyond_the_support(tmp_path):
    found = fit(es.Uniform())
    beyond = np.sum(X.mean() + 3 * stats.lmoment(X, 2) < X)
    assert beyond and f"the data has {beyond} above" in found.notes[0] and found.loglik == -np.inf
    found.save(tmp_path / "fit.json")
    assert es.load(tmp_path / "fit.json", data=X).notes == found.notes
    assert not fit(es.Gumbel()).notes


def test_the_test_of_fit_holds_its_size_and_has_power():
    pvalues = [
        fit(es.Gumbel(), x).gof(replicates=99).pvalue for x in stats.gumbel_r.rvs(size=(100, 20), random_state=1)
    ]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01
    rounded = stats.gumbel_r.rvs(size=20_000, random_state=2).round(1)
    assert fit(es.Gumbel(), rounded).gof(replicates=99).pvalue > 0.01
    assert fit(es.Normal(), rounded).gof(replicates=99).pvalue == 0.01


@pytest.mark.parametrize("model", [es.GEV(), es.Log(es.PearsonIII()), es.Gamma(mean=None), es.GEV(shape=0.1)], ids=repr)
@pytest.mark.parametrize("weights", [None, np.arange(200) % 3, 1 + np.arange(200) / 77])
def test_groups_are_fitted_as_they_are_alone(model, weights):
    x, keys = stats.gamma(4).rvs(200, random_state=0), np.random.default_rng(0).integers(8, size=200)
    x[keys == 0], x[5], keys[7] = 2.0, np.nan, 9
    table = fit(model, x, by=keys, weights=weights).to_frame()
    assert list(table.index[pd.notna(table["error"])]) == [0, 9]
    for key in range(1, 8):
        alone = fit(model, x[keys == key], weights=weights if weights is None else weights[keys == key])
        for name, error in alone.stderr.items():
            assert_allclose(list(table.loc[key, [name, f"{name}_stderr"]]), [alone.params[name], error], rtol=1e-6)
        assert_allclose(table.loc[key, "loglik"], alone.loglik)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: fit(es.GEV(), es.Censored.right(X, X < 15)), es.DataError, "exact values"),
        (lambda: fit(es.GEV(), truncated=(1, None)), es.DataError, "exact values"),
        (lambda: fit(es.GEV(), resolution=0.1), es.DataError, "exact values"),
        (lambda: fit(es.Poisson(), [1, 2, 5]), es.DataError, "on a line"),
        (lambda: fit(es.Hurdle(es.Gamma())), es.DataError, "point mass"),
        (lambda: fit(es.Log(es.PearsonIII()), [0.0, 1, 2, 5]), es.DataError, "row 0"),
        (lambda: fit(es.GEV(), [1.0, 2]), es.NoEstimateError, "at least 3"),
        (lambda: fit(es.GEV(), [1.0, 1, 1]), es.NoEstimateError, "constant"),
        (lambda: fit(es.GEV(), [1.0, 1, 1, 5]), es.NoEstimateError, "L-skewness 1"),
        (lambda: fit(es.Shifted(es.LogNormal()), -X), es.NoEstimateError, "L-skewness -0"),
        (lambda: fit(es.Shifted(es.Gamma()), -X), es.NoEstimateError, "L-skewness -0"),
        (lambda: fit(es.Cauchy()), es.NoEstimateError, "no Cauchy"),
        (lambda: fit(es.GEV(shape=es.Normal(0, 1))), ValueError, "no priors"),
        (lambda: fit(es.GEV()).confint(method="profile"), ValueError, "no likelihood"),
        (lambda: es.lr_test(fit(es.Gumbel()), fit(es.GEV())), ValueError, "maximum-likelihood"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()
