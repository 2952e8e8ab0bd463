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
    study = es.study(es.Normal(0, 2), [5, 50], "mle", replicates=20_000)
    frame = study.to_frame().set_index(["estimator", "quantity", "n"])
    for n in (5, 50):
        row = frame.loc["mle", "variance", n]
        assert abs(row.bias + 4 / n) < 3.5 * row.bias_error
        assert abs(row.variance - 32 * (n - 1) / n**2) < 3.5 * row.variance_error
        assert_allclose([row.mse, row.cramer_rao], [row.bias**2 + row.variance, 32 / n], rtol=1e-5)
        mean = frame.loc["mle", "mean", n]
        assert abs(mean.coverage - 0.95) < 3.5 * mean.coverage_error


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


def test_study_of_vectors_has_wisharts_moments():
    cov = np.array([[1, 0.5], [0.5, 2]])
    study = es.study(es.MultivariateNormal([0, 1], cov, names=["a", "b"]), 6, replicates=1500)
    frame, spread = study.to_frame().set_index(["estimator", "quantity"]), 1 * 2 + 0.5**2
    assert list(frame.loc["mle"].index) == ["mean[a]", "mean[b]", "cov[a, a]", "cov[a, b]", "cov[b, b]"]
    for estimator, bias, variance in (("mle", -0.5 / 6, spread * 5 / 36), ("unbiased", 0, spread / 5)):
        row = frame.loc[estimator, "cov[a, b]"]
        assert abs(row.bias - bias) < 3.5 * row.bias_error and abs(row.variance - variance) < 3.5 * row.variance_error
        assert abs(row.coverage - 0.95) < 3.5 * row.coverage_error
        assert_allclose(row.cramer_rao, spread / 6, rtol=1e-5)
    assert study.plot("mse", quantity="cov[a, b]").get_ylabel() == "MSE of cov[a, b]"


def test_study_of_arrays_and_other_vectors():
    truth, correlation = es.MultivariateNormal([0, 0], np.eye(2)), {"r": lambda d: d.correlation[0, 1]}
    own, numpys = es.study(
        truth, 8, ["mle", lambda x: np.corrcoef(x.T)[0, 1]], quantities=correlation, replicates=19
    ).findings
    assert_allclose(own.mse, numpys.mse)
    with pytest.raises(ValueError, match="shape"):
        es.study(truth, 8, lambda x: {"cov": x.var(0)}, replicates=19)
    first = es.study(es.Multinomial([0.2, 0.8], n=5), 10, replicates=300).findings[0]
    assert abs(first.variance - 0.16 / 50) < 3.5 * first.variance_error


def test_study_of_a_posterior():
    def shrunk(x):
        return es.posterior(es.Normal(mean=es.Normal(0, 0.5), sd=1), x)

    found = es.study(es.Normal(1, 1), 4, shrunk, replicates=100, quantities={"m": lambda d: d.mean}).findings[0]
    # The posterior mean is half the sample's, with an sd of 1/4, and the posterior's own variance is 1/8.
    covered = np.diff(stats.norm.cdf(1 + np.array([-1.96, 1.96]) / 8**0.5, 0.5, 0.25))[0]
    assert abs(found.bias + 0.5) < 3.5 * found.bias_error and abs(found.coverage - covered) < 3.5 * found.coverage_error
    jeffreys, plain = es.study(es.Poisson(2), 5, ["posterior", "mle"], replicates=50).estimates.values()
    assert_allclose(jeffreys, plain + 0.5 / 5)


def test_study_of_lmoments():
    study = es.study(es.Gumbel(0, 1), 10, "lmoments", replicates=40)
    scale = study.findings[1]
    assert abs(scale.bias) < 3.5 * scale.bias_error and scale.coverage > 0.8


def test_a_study_takes_a_family_by_its_class_and_says_its_level():
    found = es.study(es.Normal(0, 1), 10, {"class": es.Normal, "mle": "mle"}, replicates=20, level=0.999)
    assert_allclose(found.estimates["class", "sd", 10], found.estimates["mle", "sd", 10])
    assert "of 99.9% intervals" in str(found)
