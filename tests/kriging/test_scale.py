"""Predictions on the original scale, averages over blocks, and tests of a trend."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import estimand as es

HELD = {"coords": ["x", "y"], "kernel": es.kernels.Matern32(0.4, 0.3), "noise_variance": 0.1}
NEW = np.array([[0.2, 0.3], [0.9, 0.5], [2.0, 2.0]])
INVERSES = {
    "log(z)": np.exp,
    "np.log10(z / 2)": lambda v: 2 * 10**v,
    "log1p(z)": np.expm1,
    "I(3 - log(40 - z))": lambda v: 40 - np.exp(3 - v),
    "I(-log(z + c))": lambda v: np.exp(-v) - 2,
    "sqrt(z)": lambda v: np.maximum(v, 0) ** 2,
    "I(z ** (1 / 3))": lambda v: np.maximum(v, 0) ** 3,
    "I(z ** 0.4)": lambda v: np.maximum(v, 0) ** 2.5,
    "I(5 - z / 2)": lambda v: 10 - 2 * v,
    "z": lambda v: v,
}


@pytest.fixture
def soil(book):
    X, y = book.field(30)
    return {"x": X[:, 0], "y": X[:, 1], "z": np.exp(y - 5)}


@pytest.mark.parametrize("response", INVERSES)
def test_the_original_scale_agrees_with_quadrature(soil, response, tmp_path):
    fit, inverse = es.krige(f"{response} ~ 1", soil, **HELD, context={"c": 2}), INVERSES[response]
    fit.predictive(NEW, scale="original").save(tmp_path / "d.json")
    normal, found = fit.predictive(NEW), es.load(tmp_path / "d.json")
    z = np.linspace(-12, 12, 24_001)[:, None]
    first, second = (
        integrate.simpson(inverse(normal.mean + normal.sd * z) ** k * stats.norm.pdf(z), z[:, 0], axis=0)
        for k in (1, 2)
    )
    assert_allclose([found.mean, fit.predict(NEW, scale="original")], [first, first], rtol=1e-8)
    assert_allclose(found.variance, second - first**2, rtol=1e-7)
    ends = np.sort(inverse(stats.norm(normal.mean, normal.sd).ppf([[0.25], [0.75]])), axis=0)
    band = fit.predict(NEW, interval="prediction", level=0.5, scale="original")
    assert_allclose([[band.low, band.high], found.quantile([[0.25], [0.75]])], [ends, ends])
    assert_allclose(fit.exceedance(NEW, ends[1], scale="original"), 0.25)
    assert_allclose(found.pdf(ends[1]), (found.cdf(ends[1] + 1e-6) - found.cdf(ends[1] - 1e-6)) / 2e-6, rtol=1e-6)
    assert_allclose(fit.sample(NEW, 3, scale="original", seed=1), inverse(fit.sample(NEW, 3, seed=1)))
    assert_allclose(fit.exceedance(NEW, -1e9, scale="original"), 1)


def test_a_root_at_noiseless_sites_and_missing_points(soil):
    fit = es.krige("sqrt(z) ~ 1", soil, **HELD | {"noise_variance": 0})
    assert_allclose(fit.predict(soil, scale="original"), soil["z"], rtol=1e-8)
    assert np.isnan(fit.predict([[np.nan, 0], [0, 0]], scale="original")).tolist() == [True, False]


def test_the_interval_of_a_lognormal_mean(soil):
    fit = es.krige("log(z) ~ 1", soil, **HELD)
    function, found = fit.predictive(NEW, latent=True), fit.predict(NEW, interval="confidence", scale="original")
    assert_allclose(
        [found.low, found.high], np.exp(np.add(stats.norm(function.mean, function.sd).interval(0.95), 0.05))
    )


def test_a_threshold_on_the_wrong_scale_is_refused(soil, tmp_path):
    es.krige("log(z) ~ 1", soil | {"z": 400 * soil["z"]}, **HELD).save(tmp_path / "k.json")
    fit = es.load(tmp_path / "k.json")
    with pytest.raises(ValueError, match='pass scale="original"'):
        fit.exceedance(NEW, 500)
    assert_allclose(fit.exceedance(NEW, np.log(500)), fit.exceedance(NEW, 500, scale="original"))
    assert not fit.exceedance(NEW, 500, scale="fitted").any()
    assert not es.krige("z ~ 1", soil, **HELD).exceedance(NEW, 500).any()
    assert "z is over 500" in fit.plot("exceedance", threshold=500, scale="original").get_title()
    with pytest.raises(ValueError, match="scale must be"):
        fit.predict(NEW, scale="log")


@pytest.mark.parametrize("response", ["log(z)", "I(1 / z)", "I(z / x)", "sqrt(sqrt(z))"])
def test_other_transforms_are_not_guessed(soil, response):
    with pytest.raises(ValueError, match="cannot be undone"):
        es.krige(f"{response} ~ 1", soil, **HELD, context={"log": np.log2}).predict(NEW, scale="original")


def test_block_averages(book, soil):
    fit, X = es.krige("log(z) ~ 1", soil, **HELD), np.column_stack([soil["x"], soil["y"]])
    block = np.random.default_rng(0).uniform(0.2, 0.6, (25, 2))
    K, cross, own = (book.matern32(a, b, 0.4, 0.3) for a, b in [(X, X), (X, block), (block, block)])
    mean, cov = book.predict(K + 0.1 * np.eye(30), np.ones((30, 1)), np.log(soil["z"]), cross, own, np.ones((25, 1)))
    found = fit.average(block, level=0.9)
    assert_allclose([found.low, found.high], stats.norm(mean.mean(), cov.mean() ** 0.5).interval(0.9))
    averages = np.exp(np.random.default_rng(1).multivariate_normal(mean, cov, 50_000) + 0.05).mean(axis=1)
    found = fit.average(block, scale="original")
    assert_allclose(found.value, np.exp(mean + cov.diagonal() / 2 + 0.05).mean())
    assert_allclose([found.low, found.high], np.quantile(averages, [0.025, 0.975]), atol=0.12 * averages.std())


def test_nested_trends(book, soil):
    flat, sloped = (es.krige(f"log(z) ~ {trend}", soil, **HELD) for trend in ("1", "x + y"))
    X = np.column_stack([soil["x"], soil["y"]])
    K, F = book.matern32(X, X, 0.4, 0.3) + 0.1 * np.eye(30), np.c_[np.ones(30), X]
    statistic = 2 * (book.loglik(K, F, np.log(soil["z"])) - book.loglik(K, F[:, :1], np.log(soil["z"])))
    assert_allclose(es.lr_test(flat, sloped).pvalue, stats.chi2(2).sf(statistic))
    for other, problem in [
        (es.krige("log(z) ~ I(x * y)", soil, **HELD), "not nested"),
        (es.krige("z ~ 1", soil, **HELD), "same response"),
        (es.krige("log(z) ~ 1", soil, **HELD, method="reml"), "restricted"),
        (es.krige("log(z) ~ 1", soil, **HELD | {"noise_variance": None}), "same kernel"),
    ]:
        with pytest.raises(ValueError, match=problem):
            es.lr_test(other, sloped)


def test_the_chi_square_law_serves_a_rough_covariate_but_not_a_smooth_one(book):
    X, z = book.field(150)
    data = {"x": X[:, 0], "y": X[:, 1], "z": z, "rough": np.random.default_rng(1).normal(size=150)}
    options = {"coords": ["x", "y"], "kernel": es.kernels.Matern32()}
    flat, rough, smooth = (es.krige(f"z ~ {trend}", data, **options) for trend in ("1", "rough", "x"))
    assert "chi-square" in es.lr_test(flat, rough).method
    assert "too small" in es.lr_test(flat, smooth, method="chi-square").notes[0]
    assert es.lr_test(es.krige("z ~ 1", data, mean=5, **options), flat, method="chi-square").notes


def test_with_only_the_variance_unknown_the_simulated_test_is_the_f_test(soil):
    options = HELD | {"kernel": es.kernels.Matern32(lengthscale=0.1), "noise_variance": 0}
    few = {name: column[:9] for name, column in soil.items()}
    found = es.lr_test(*(es.krige(f"log(z) ~ {trend}", few, **options) for trend in ("1", "x + y")), replicates=300)
    assert_allclose(found.pvalue, stats.f(2, 6).sf(3 * np.expm1(found.statistic / 9)), atol=0.07)


@pytest.mark.parametrize(
    ("response", "low", "high", "wrong", "meant"),
    [("sqrt(z)", 2.3, 42, 15, 7), ("log(z)", 0.18, 17, 10, 3.3), ("log(z)", 0.002, 0.18, 0.05, -1)],
)
def test_a_threshold_whose_transform_is_among_the_data(soil, response, low, high, wrong, meant):
    fit = es.krige(f"{response} ~ 1", soil | {"z": np.geomspace(low, high, len(soil["z"]))}, **HELD)
    with pytest.raises(ValueError, match='pass scale="original"'):
        fit.exceedance(NEW, wrong)
    assert_allclose(fit.exceedance(NEW, meant), fit.exceedance(NEW, meant, scale="fitted"))


@pytest.mark.parametrize("power", [1e-4, 0.01, 0.05, 0.3])
def test_a_small_power(soil, power):
    fit = es.krige(f"I((z**{power} - 1) / {power}) ~ 1", soil, **HELD)
    fitted, found = fit.predictive(NEW), fit.predictive(NEW, scale="original")
    z = np.linspace(-12, 12, 24001)[:, None]
    values = np.maximum(1 + power * (fitted.mean + fitted.sd * z), 0) ** (1 / power)
    mean, square = (np.average(values**k, axis=0, weights=np.exp(-(z[:, 0] ** 2) / 2)) for k in (1, 2))
    assert_allclose([found.mean, found.sd], [mean, np.sqrt(square - mean**2)])
