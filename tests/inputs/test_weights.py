"""Sampling weights: the estimates are the weighted ones, and errors, tests and criteria follow the rows."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es
from estimand.sklearn import DensityEstimator, GLMClassifier, GLMRegressor

N = 400


def survey(seed=1, n=N):
    """Large values of x were less likely to be sampled, so they weigh more."""
    rng = np.random.default_rng(seed)
    x, z = 3 * rng.weibull(2, n), rng.normal(size=n)
    columns = {"x": x, "z": z, "y": 1 + 2 * z + rng.normal(size=n), "k": rng.poisson(np.exp(z / 3))}
    return pd.DataFrame(columns | {"g": rng.integers(4, size=n), "w": rng.uniform(1000, 3000, n) * (0.3 + x)})


D = survey()
EFFECTIVE = D.w.sum() ** 2 / (D.w**2).sum()


def stderr_of_mean(values, w):
    """Taylor's linearisation, as in Cochran's Sampling Techniques."""
    values, w = np.asarray(values, float), np.asarray(w)
    gaps = values - np.average(values, weights=w)
    return np.sqrt(np.sum((w * gaps) ** 2) * len(w) / (len(w) - 1)) / w.sum()


def line(x, a, b):
    return a + b * x


def flat(errors):
    return np.concatenate([np.ravel(value) for value in errors.values()])


FITS = {
    "Normal": lambda d, w: es.fit(es.Normal(), d["x"], weights=w),
    "censored": lambda d, w: es.fit(es.Weibull(), es.Censored.right(np.minimum(d["x"], 3), d["x"] < 3), weights=w),
    "truncated": lambda d, w: es.fit(es.Gamma(), d["x"], weights=w, truncated=(0.01, 20)),
    "Laplace": lambda d, w: es.fit(es.Laplace(), d["y"], weights=w),
    "Pareto": lambda d, w: es.fit(es.Pareto(), d["x"], weights=w),
    "moments": lambda d, w: es.fit(es.Gamma(), d["x"], weights=w, method="moments"),
    "prior": lambda d, w: es.fit(es.Poisson(rate=es.Gamma(9, 3)), d["k"], weights=w),
    "mixture": lambda d, w: es.fit(es.Mixture(es.Normal(), k=2), d["z"] + 6 * (d["g"] > 1), weights=w),
    "labels": lambda d, w: es.fit(es.Categorical(), d["g"], weights=w),
    "vectors": lambda d, w: es.fit(es.MultivariateNormal(), d[["x", "y"]], weights=w),
    "t vectors": lambda d, w: es.fit(es.MultivariateT(df=6), d[["x", "y"]], weights=w),
    "linear": lambda d, w: es.regress("y ~ z", d, weights=w),
    "Weibull regression": lambda d, w: es.regress("x ~ z", d, es.Weibull(), weights=w),
    "curve": lambda d, w: es.fit_curve(line, d["z"], d["y"], {"a": 0, "b": 1}, weights=w),
}


@pytest.mark.parametrize("kind", FITS)
def test_nothing_depends_on_the_scale(kind):
    fit, shares = FITS[kind](D, D.w), FITS[kind](D, D.w / D.w.sum())
    assert_allclose([fit.n, shares.n], EFFECTIVE)
    assert_allclose([fit.loglik, fit.bic], [shares.loglik, shares.bic])
    assert_allclose(flat(fit.stderr), flat(shares.stderr), rtol=1e-4)
    assert "400 weighted rows" in shares.summary() and f"rows is {EFFECTIVE:.1f}" in shares.summary()


@pytest.mark.parametrize("kind", sorted(FITS.keys() - {"curve"}))
def test_saving_and_pickling_keep_the_sandwich(kind, tmp_path):
    fit = FITS[kind](D, D.w)
    fit.save(tmp_path / "fit.json")
    for again in es.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit)):
        assert_allclose(flat(again.stderr), flat(fit.stderr), rtol=1e-4)
        assert "sampling weights" in again.summary()


def test_means_and_shares_have_the_linearised_errors():
    wanted = stderr_of_mean(D.x, D.w)
    normal, vectors = FITS["Normal"](D, D.w), FITS["vectors"](D, D.w)
    assert normal.params["mean"] == pytest.approx(np.average(D.x, weights=D.w))
    assert_allclose([normal.stderr["mean"], vectors.stderr["mean"][0], vectors.cov[0, 0] ** 0.5], wanted, rtol=1e-5)
    assert_allclose(vectors.stderr["cov"][0, 0], stderr_of_mean((D.x - normal.dist.mean) ** 2, D.w), rtol=1e-5)
    assert_allclose(flat(vectors.stderr), np.sqrt(vectors.cov.diagonal()), rtol=1e-5)
    # The counts are not Poisson, but the error of their mean does not assume so.
    rate = es.fit(es.Poisson(), 5 * D.k, weights=D.w)
    assert rate.stderr["rate"] == pytest.approx(stderr_of_mean(5 * D.k, D.w), rel=1e-5)
    for method in "profile", "wald":
        assert np.ptp(rate.confint(method=method)["rate"]) == pytest.approx(3.92 * rate.stderr["rate"], rel=0.01)
    for labels in D.g, D.g.astype(str):
        shares = es.fit(es.Categorical(), labels, weights=D.w)
        assert_allclose(shares.stderr["probs"], [stderr_of_mean(D.g == level, D.w) for level in range(4)])
        assert_allclose(np.sqrt(shares.cov.diagonal()), shares.stderr["probs"], rtol=1e-5)


def test_regressions_and_curves_have_statsmodels_sandwich():
    X = sm.add_constant(D.z)
    wanted = sm.WLS(D.y, X, D.w).fit(cov_type="HC1").bse
    stream = es.OnlineRegression("y ~ z").update(D, weights="w").fit()
    for fit in FITS["linear"](D, "w"), FITS["curve"](D, D.w), stream:
        assert_allclose(flat(fit.stderr), wanted, rtol=1e-6)
    counts = sm.GLM(D.k, X, sm.families.Poisson(), var_weights=D.w).fit(cov_type="HC0")
    fit = es.regress("k ~ z", D, es.Poisson(), weights="w")
    assert_allclose(flat(fit.stderr), counts.bse * np.sqrt(N / (N - 2)), rtol=1e-5)
    assert_allclose(fit.confint(method="profile")["z"], fit.confint()["z"], atol=0.05 * fit.stderr["z"])
    level = es.regress("x ~ 1", D, es.Weibull(), weights="w")
    assert f"stderr {es.fit(es.Weibull(), D.x, weights=D.w).stderr['shape']:.3g}" in level.summary()


def test_more_coefficients_than_effective_rows_are_fitted():
    d = D.assign(w=D.w * np.where(D.index < 5, 200, 1), site=(D.index % 40).astype(str))
    fit = es.regress("y ~ z + site", d, weights="w")
    assert fit.n < 41
    assert fit.coef["z"] == pytest.approx(sm.WLS.from_formula("y ~ z + site", d, weights=d.w).fit().params["z"])


def test_whole_numbers_are_frequencies_unless_declared():
    table = es.fit(es.Poisson(), [1, 2, 3], weights=np.array([0.07, 0.29, 0.57]) * 100)
    assert table.n == pytest.approx(93)
    assert "3 rows stand for 93 observations" in table.summary()
    whole = D.w.round()
    assert es.fit(es.Normal(), D.x, weights=whole).n == whole.sum()
    declared = es.fit(es.Normal(), D.x, weights=es.SamplingWeights(whole))
    assert declared.stderr["mean"] == pytest.approx(stderr_of_mean(D.x, whole), rel=1e-5)
    halves = es.fit(es.Normal(), D.x, weights=es.FrequencyWeights(0.5))
    assert halves.stderr["mean"] == pytest.approx(D.x.std(ddof=0) / np.sqrt(N / 2))
    named = es.regress("y ~ z", D.assign(w=whole), weights=es.SamplingWeights("w"))
    assert_allclose(flat(named.stderr), sm.WLS(D.y, sm.add_constant(D.z), whole).fit(cov_type="HC1").bse)


def test_missing_rows_are_no_part_of_the_effective_size():
    x, w = D.x.where(D.index >= 50), D.w.where(D.index < 390)
    kept = D.w[50:390]
    for fit in es.fit(es.Normal(), x, weights=w), es.regress("x ~ 1", {"x": x}, weights=w):
        assert (fit.n, fit.n_missing) == (pytest.approx(kept.sum() ** 2 / (kept**2).sum()), 60)


@pytest.mark.parametrize("model", [es.Normal(), es.Weibull(), es.Laplace()])
def test_each_group_has_its_own_effective_size_and_sandwich(model):
    keys = D.index % 16
    table = es.fit(model, D.x, weights=D.w, by=keys).to_frame()
    for key in 0, 15:
        alone = es.fit(model, D.x[keys == key], weights=D.w[keys == key])
        assert table.n[key] == pytest.approx(alone.n)
        assert_allclose([table[f"{name}_stderr"][key] for name in alone.stderr], flat(alone.stderr), rtol=1e-3)


def test_a_group_whose_weights_happen_to_be_whole_is_weighted_like_the_rest():
    w = D.w.where(D.g > 0, D.w.round())
    for groups in es.fit(es.Normal(), D.x, weights=w, by=D.g), es.regress("y ~ z", D, weights=w, by="g"):
        assert groups[0].n < (D.g == 0).sum()


@pytest.mark.parametrize("kind", ["Normal", "labels", "vectors", "linear", "curve"])
def test_scanned_files_give_what_memory_does(kind, tmp_path):
    long = survey(2, 40_000)
    long.to_parquet(tmp_path / "survey.parquet", row_group_size=9000)
    scanned = es.scan(tmp_path / "survey.parquet")
    found, wanted = FITS[kind](scanned, scanned["w"]), FITS[kind](long, long.w)
    assert found.n == pytest.approx(wanted.n)
    assert_allclose(flat(found.stderr), flat(wanted.stderr), rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "columns"),
    [(es.Normal(), "x"), (es.Weibull(), "x"), (es.Categorical(), "g"), (es.MultivariateNormal(), ["x", "y"])],
)
def test_a_stream_gives_what_a_fit_does(model, columns, tmp_path):
    long = survey(3, 12_000)
    first, second = es.Online(model), es.Online(model)
    for stream, rows in (first, long[:2000]), (second, long[2000:3000]), (first, long[3000:]):
        stream.update(rows[columns], weights=rows.w)
    first.save(tmp_path / "stream.json")
    found, wanted = es.load(tmp_path / "stream.json").merge(second).fit(), es.fit(model, long[columns], weights=long.w)
    assert found.n == pytest.approx(wanted.n)
    assert_allclose(flat(found.stderr), flat(wanted.stderr), rtol=1e-3)
    keyed = es.Online(model).update(long[columns], weights=long.w, by=long.k > 0).fit()[True]
    wanted = es.fit(model, long[columns][long.k > 0], weights=long.w[long.k > 0])
    assert_allclose(flat(keyed.stderr), flat(wanted.stderr), rtol=1e-3)


def test_a_stream_s_earlier_whole_weights_become_sampling_weights_too():
    w = D.w.where(D.index >= 100, D.w.round())
    stream = es.Online(es.Normal()).update(D.x[:100], weights=w[:100])
    assert stream.n == w[:100].sum()
    found = stream.update(D.x[100:], weights=w[100:]).fit()
    assert found.n == pytest.approx(w.sum() ** 2 / (w**2).sum())
    assert found.stderr["mean"] == pytest.approx(stderr_of_mean(D.x, w), rel=0.15)


def test_a_half_life_counts_rows_whatever_their_sampling_weights():
    discounts = 0.5 ** (np.arange(N)[::-1] / 50)
    for w in D.w, D.w / 1e7:
        found = es.Online(es.Normal(), half_life=50).update(D.x[:99], w[:99]).update(D.x[99:], w[99:]).fit()
        assert found.params["mean"] == pytest.approx(np.average(D.x, weights=D.w * discounts))
        assert found.n < 50 / np.log(2)


def test_posteriors_and_densities_count_the_effective_rows():
    post = es.posterior(es.Poisson(rate=es.Gamma(2, 1)), D.k, weights=D.w)
    assert post.params["rate"].rate == pytest.approx(1 + EFFECTIVE)
    assert "sampling weights" in post.summary()
    for model in es.KDE(), es.Histogram(), es.KNN():
        fit, shares = (es.fit(model, D.x, weights=w) for w in (D.w, D.w / D.w.sum()))
        assert fit.n == pytest.approx(EFFECTIVE)
        assert_allclose(fit.dist.pdf([1.0, 3.0]), shares.dist.pdf([1.0, 3.0]))


@pytest.mark.parametrize("options", [{}, {"resolution": 1e-4}])
def test_a_classifier_s_priors_are_the_classes_weighted_shares(options):
    rule = es.classifier(es.Normal(), D.x, D.g, weights=D.w, **options)
    assert_allclose(rule.priors, D.groupby("g").w.sum() / D.w.sum())


def sampled_normal(rng, n=250):
    """A standard Normal population, from which high values are drawn more often, and so weigh less."""
    x = rng.normal(0.6, 1, n)
    return x, np.exp(-0.6 * x) * 777.7


def test_intervals_cover_and_tests_keep_their_level():
    rng, covered, ratios, slopes, misfits = np.random.default_rng(5), [], [], [], []
    for round_ in range(150):
        x, w = sampled_normal(rng)
        fit = es.fit(es.Normal(), x, weights=w)
        low, high = fit.confint(0.8)["mean"]
        covered.append(low < 0 < high)
        ratios.append(es.lr_test(es.fit(es.Normal(mean=0), x, weights=w), fit).pvalue)
        wide = es.regress(X=rng.normal(size=(len(x), 1)), y=x, weights=w)
        slopes.append(wide.pvalues["x0"])
        if round_ < 60:
            misfits.append(fit.gof(replicates=39, seed=round_).pvalue)
    assert 0.7 < np.mean(covered) < 0.88
    for pvalues in ratios, slopes, misfits:
        assert stats.kstest(pvalues, "uniform").pvalue > 0.01


def test_bootstraps_draw_rows_and_not_weights():
    fit = FITS["Normal"](D, D.w)
    for method in "resample", "bootstrap":
        width = np.ptp(fit.confint(method=method, replicates=999)["mean"])
        assert width == pytest.approx(3.92 * stderr_of_mean(D.x, D.w), rel=0.15)
    for fit, name in (FITS["linear"](D, D.w), "z"), (FITS["curve"](D, D.w), "b"):
        width = np.ptp(fit.confint(0.8, "resample", replicates=199)[name])
        assert width == pytest.approx(2.56 * fit.stderr[name], rel=0.25)


def test_cross_validation_holds_out_whole_rows():
    scores = [es.select(D.x, [es.Weibull, es.Normal], "cv", weights=w).scores for w in (D.w, D.w / 1e6)]
    assert_allclose(*scores)
    assert scores[0][0] > -2 * es.fit(es.Weibull(), D.x, weights=D.w).loglik


def test_a_file_from_the_first_release_takes_its_weights_as_frequencies(tmp_path):
    es.fit(es.Normal(), D.x, weights=es.FrequencyWeights(D.w)).save(path := tmp_path / "fit.json")
    assert json.loads(path.read_text())["version"] == 2
    assert es.load(path, data=D.x, weights=D.w).n == pytest.approx(D.w.sum())


def test_a_loaded_fit_answers_with_its_sandwich(tmp_path):
    fit = es.fit(es.Normal(), D.y, weights=D.w)
    fit.save(tmp_path / "fit.json")
    found = es.load(tmp_path / "fit.json").estimate(lambda d: d.quantile(0.5), scale="identity")
    assert (found.high - found.low) / 2 == pytest.approx(1.959964 * stderr_of_mean(D.y, D.w), rel=1e-3)


def test_an_edge_s_interval_follows_the_rows_near_it():
    rng = np.random.default_rng(1)
    x = np.r_[rng.uniform(0, 0.5, 300), rng.uniform(0.5, 1, 30)]
    fit = es.fit(es.Uniform(low=0), x, weights=es.SamplingWeights(np.where(x < 0.5, 1, 10)))
    # There are 60 rows to a unit at the top, so the gap is exponential with that rate.
    assert fit.confint()["high"][1] - x.max() == pytest.approx(-np.log(0.05) / 60, rel=0.05)
    assert fit.stderr["high"] == pytest.approx(1 / 60, rel=0.05)


def test_scikit_learn_estimators_take_a_declared_kind():
    weights = es.SamplingWeights(np.ceil(D.w))
    effective = np.ceil(D.w).sum() ** 2 / (np.ceil(D.w) ** 2).sum()
    for estimator, y in (GLMRegressor(), D.y), (GLMClassifier(), D.g > 1), (DensityEstimator(es.Normal()), None):
        assert estimator.fit(D[["z"]], y, weights).result_.n == pytest.approx(effective)
