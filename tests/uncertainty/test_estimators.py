import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

X = np.random.default_rng(0).gamma(4, 1, 25)


def test_exact_corrections():
    assert_allclose(es.fit(es.Normal(variance=None), X, method="unbiased").params["variance"], X.var(ddof=1))
    assert_allclose(es.fit(es.Normal(), X, method="unbiased").params["sd"], X.std(ddof=1))
    assert_allclose(es.fit(es.Normal(mean=4), X, method="unbiased").params["sd"], np.sqrt(np.mean((X - 4) ** 2)))
    assert_allclose(es.fit(es.Exponential(), X, method="unbiased").params["rate"], 24 / X.sum())
    assert_allclose(es.fit(es.Uniform(low=0), X, method="unbiased").params["high"], X.max() * 26 / 25)


@pytest.mark.parametrize(
    "truth",
    [
        es.Normal(mean=0, precision=2),
        es.Exponential(2),
        es.Uniform(1, 3),
        es.Pareto(3, 2),
        es.InverseGaussian(2, 3),
        es.Geometric(0.3),
    ],
    ids=repr,
)
def test_exact_corrections_have_no_bias(truth):
    findings = es.study(truth, 10, replicates=5000).to_frame()
    assert (findings.eval("abs(bias) / bias_error")[findings["estimator"] == "unbiased"] < 3.5).all()
    assert findings.eval("abs(bias) / bias_error")[findings["estimator"] == "mle"].max() > 7


def test_the_bootstrap_correction_is_named_and_close_to_theory():
    fit, plain = es.fit(es.Gamma(), X, method="unbiased"), es.fit(es.Gamma(), X).params["shape"]
    assert "bootstrap bias correction" in fit.summary()
    # Anderson and Ray's approximately unbiased shape.
    assert_allclose(fit.params["shape"], 22 / 25 * plain + 2 / 75, rtol=0.015)


def test_moments():
    fit = es.fit(es.Gamma(), X, method="moments")
    assert_allclose(list(fit.params.values()), [X.mean() ** 2 / X.var(), X.mean() / X.var()])
    assert_allclose(es.fit(es.Exponential(mean=None), X, method="moments").stderr["mean"], X.std() / 5, rtol=1e-6)
    assert_allclose(es.fit(es.Normal(mean=0), X, method="moments").params["sd"], X.std())
    flood = es.fit(es.GEV(), X * 1e9, method="moments").dist.to_scipy()
    assert_allclose(flood.stats("mvs"), [X.mean() * 1e9, X.var() * 1e18, stats.skew(X)], rtol=1e-6)
    heavy = es.StudentT(6, 0, 1).sample(2000, seed=0)
    assert_allclose(
        es.fit(es.StudentT(), heavy, method="moments").params["df"], 4 + 6 / stats.kurtosis(heavy), rtol=1e-6
    )
    lomax = es.fit(es.Lomax(), losses := es.Lomax(1.2, 1).sample(500, seed=0), method="moments").dist
    assert_allclose([lomax.mean, lomax.variance], [losses.mean(), losses.var()], rtol=1e-6)


def test_refusals():
    with pytest.raises(es.NoEstimateError, match="moments"):
        es.fit(es.Cauchy(), X, method="moments")
    with pytest.raises(es.NoEstimateError, match="moments"):
        es.fit(es.NegativeBinomial(), [4, 5, 5, 6], method="moments")
    with pytest.raises(es.DataError, match="exact values"):
        es.fit(es.Gamma(), X, method="moments", truncated=(0.1, None))
    with pytest.raises(ValueError, match="no priors"):
        es.fit(es.Normal(mean=es.Normal(0, 1)), X, method="unbiased")


def test_study_of_the_normal():
    frame = es.study(es.Normal(0, 2), [5, 50], replicates=20_000).to_frame().set_index(["estimator", "quantity", "n"])
    for n in (5, 50):
        row = frame.loc["mle", "variance", n]
        assert abs(row.bias + 4 / n) < 3.5 * row.bias_error
        assert abs(row.variance - 32 * (n - 1) / n**2) < 3.5 * row.variance_error
        assert_allclose([row.mse, row.cramer_rao], [row.bias**2 + row.variance, 32 / n], rtol=1e-5)
        mean = frame.loc["mle", "mean", n]
        exact = 2 * stats.t.cdf(np.sqrt((n - 1) * np.expm1(stats.chi2.ppf(0.95, 1) / n)), n - 1) - 1
        assert abs(mean.coverage - exact) < 3.5 * mean.coverage_error


def test_a_prior_trades_bias_for_variance():
    estimators = {"mle": es.Normal(sd=1), "map": es.Normal(mean=es.Normal(0, 0.5), sd=1)}
    frame = es.study(es.Normal(0.3, 1), 4, estimators, replicates=20_000).to_frame().query("quantity == 'mean'")
    assert_allclose(frame[["bias", "variance"]], [[0, 1 / 4], [-0.15, 1 / 16]], atol=0.01)


def test_study_of_users_estimators():
    def t_interval(x):
        return es.Estimate(x.mean(), *stats.ttest_1samp(x, 0).confidence_interval(), 0.95, "t")

    study = es.study(
        es.Normal(0, 1), 101, [np.median, t_interval], quantities={"centre": lambda d: d.mean}, replicates=600
    )
    median, mean = study.findings
    assert abs(median.variance - np.pi / 2 / 101) < 3.5 * median.variance_error
    assert np.isnan(median.coverage)
    assert abs(mean.coverage - 0.95) < 3.5 * mean.coverage_error
    with pytest.raises(TypeError, match="say what the estimator estimates"):
        es.study(es.Normal(0, 1), 5, [np.median])


def test_study_plots():
    study = es.study(es.Exponential(1), [5, 50], replicates=200)
    line = study.plot().lines[0]
    assert_allclose(line.get_ydata(), [f.mean for f in study.findings if f.estimator == "mle"])
    assert len(study.plot("sampling").patches) == 2
    assert study.plot("mse").get_yscale() == "log"


def test_study_on_a_circle_and_at_a_limit():
    direction = es.study(es.VonMises(0, 2), 50, replicates=400).findings[0]
    assert abs(direction.bias) < 3.5 * direction.bias_error
    assert direction.variance == pytest.approx(direction.cramer_rao, rel=0.25)
    assert es.study(es.NegativeBinomial(3, 20), 20, replicates=50).findings[1].bias == np.inf
