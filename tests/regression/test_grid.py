"""Each kind of regression and curve with each feature: it agrees with another way to the answer, or says why not."""

import functools
import pickle

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats

import estimand as es

N = 240
rng = np.random.default_rng(11)
DATA = pd.DataFrame({"x": rng.uniform(0, 2, N), "g": rng.choice(["a", "b"], N), "w": rng.integers(0, 4, N)})
ETA = 0.5 + 0.6 * DATA["x"].to_numpy()
DATA = DATA.assign(
    real=rng.normal(ETA, 0.5),
    wild=ETA + 0.4 * rng.standard_t(2.5, N),
    amount=rng.gamma(4, np.exp(ETA) / 4),
    count=rng.negative_binomial(3, 3 / (3 + np.exp(ETA))),
    hits=rng.binomial(8, 1 / (1 + np.exp(1 - ETA))),
    event=rng.random(N) < 1 / (1 + np.exp(1 - ETA)),
    level=rng.choice(list("uvw"), N),
)

# The response, the options, and SciPy's distribution given the predictor and the other parameters.
MODELS = {
    "linear": ("real", {}, lambda eta, sd: stats.norm(eta, sd)),
    "held": ("real", {"family": es.Normal(sd=0.5)}, lambda eta, sd: stats.norm(eta, sd)),
    "LogNormal": ("amount", {"family": es.LogNormal()}, lambda eta, sdlog: stats.lognorm(sdlog, 0, np.exp(eta))),
    "Gamma": ("amount", {"family": es.Gamma()}, lambda eta, shape: stats.gamma(shape, 0, np.exp(eta) / shape)),
    "Weibull": ("amount", {"family": es.Weibull()}, lambda eta, shape: stats.weibull_min(shape, 0, np.exp(eta))),
    "StudentT": ("wild", {"family": es.StudentT()}, lambda eta, df, scale: stats.t(df, eta, scale)),
    "Poisson": ("count", {"family": es.Poisson()}, lambda eta: stats.poisson(np.exp(eta))),
    "NegativeBinomial": (
        "count",
        {"family": es.NegativeBinomial()},
        lambda eta, size: stats.nbinom(size, size / (size + np.exp(eta))),
    ),
    "Binomial": ("hits", {"family": es.Binomial(), "trials": 8}, lambda eta: stats.binom(8, 1 / (1 + np.exp(-eta)))),
    "Bernoulli": ("event", {"family": es.Bernoulli()}, None),
    "Categorical": ("level", {"family": es.Categorical()}, None),
    "spread": ("real", {"family": es.Normal(sd="~ x")}, None),
    "Bayesian": ("real", {"prior": es.Normal(0, 1)}, None),
    "ridge": ("event", {"family": es.Bernoulli(), "prior": es.Normal(0, 1)}, None),
    "Firth": ("event", {"family": es.Bernoulli(), "prior": "jeffreys"}, None),
    "truncated": ("amount", {"family": es.Weibull(), "truncated": ("I", 30), "resolution": 0.01}, None),
    "censored": ("Censored.right(minimum(amount, 5), amount < 5)", {"family": es.Weibull()}, None),
    "prior on shape": ("amount", {"family": es.Weibull(shape=es.Gamma(20, 10))}, None),
    "curve": None,
}
DATA["I"] = DATA["amount"] * rng.uniform(0, 0.3, N)
each_model = pytest.mark.parametrize("name", MODELS)


def fit(name, data=DATA, **more):
    if name == "curve":
        more = {option: data[column] for option, column in more.items()}
        return es.fit_curve("exponential", data["x"], data["amount"], **more)
    response, options, _ = MODELS[name]
    return es.regress(f"{response} ~ x", data, **options | more)


fitted = functools.cache(fit)


def check_same(found, wanted, tolerance=1e-4):
    values, errors = (np.array([*table.values()]) for table in (getattr(wanted, "coef", wanted.params), wanted.stderr))
    assert_allclose(([*getattr(found, "coef", found.params).values()] - values) / errors, 0, atol=tolerance)
    assert_allclose([*found.stderr.values()], errors, 10 * tolerance)
    assert_allclose([found.n, found.loglik], [wanted.n, wanted.loglik], atol=10 * tolerance)


@each_model
def test_weights_are_repeated_rows(name):
    check_same(fit(name, weights="w"), fit(name, DATA.loc[DATA.index.repeat(DATA["w"])]))


@each_model
def test_a_group_has_its_own_fit(name):
    groups = fit(name, by="g", weights="w")
    own = fit(name, DATA[DATA["g"] == "b"], weights="w")
    check_same(groups["b"], own)
    last = list(own.stderr)[-1]
    assert groups.to_frame().loc["b", f"{last}_stderr"] == own.stderr[last]


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, lambda frame: frame.to_dict("list"), pd.DataFrame.to_records]
)
def test_groups_of_any_table(convert):
    groups = es.regress("real ~ x", convert(DATA), by=["g", "level"], weights=DATA["w"].tolist())
    check_same(groups["a", "v"], es.regress("real ~ x", DATA.query("g == 'a' and level == 'v'"), weights="w"))


@pytest.mark.parametrize("convert", [np.asarray, sparse.coo_array, np.ndarray.tolist])
def test_groups_of_any_matrix(convert):
    X, y, is_a = DATA[["x", "w"]].to_numpy(), DATA["real"].to_numpy(), (DATA["g"] == "a").to_numpy()
    check_same(es.regress(X=convert(X), y=y, by=is_a)[True], es.regress(X=X[is_a], y=y[is_a]))


def test_groups_have_robust_errors():
    own = fit("Poisson", DATA[DATA["g"] == "a"]).robust_stderr(cluster="hits")
    assert fit("Poisson", by="g").robust(cluster="hits").to_frame().loc["a", "x_stderr"] == own["x"]
    assert "robust (HC3)" in repr(fit("Poisson", by="g").robust())


def test_a_failed_group_names_its_row_in_the_whole():
    data = DATA.assign(amount=DATA["amount"].mask(DATA.index == 100, -1))
    assert "row 100" in fit("Gamma", data, by="g").failed[DATA["g"][100]]


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    DATA.to_parquet(path := tmp_path_factory.mktemp("grid") / "rows.parquet")
    return es.scan(path)


@pytest.fixture
def short_pilots(monkeypatch):
    monkeypatch.setattr("estimand.methods.regression.streamed.read.PILOT_ROWS", 150)


@each_model
def test_a_file_is_as_memory(name, scanned, short_pilots):
    check_same(fit(name, scanned, weights="w"), fit(name, weights="w"), 2e-3)


@pytest.mark.parametrize("name", ["linear", "truncated", "curve"])
def test_groups_and_predictions_of_files_and_dask(name, scanned, short_pilots):
    for lazy in (scanned, dd.from_pandas(DATA, 2)):
        check_same(fit(name, lazy, by="g")["a"], fit(name, by="g")["a"], 2e-3)
        assert_allclose(fitted(name).predict(lazy["x"] if name == "curve" else lazy).collect(), fitted(name).predict())


@pytest.mark.parametrize("family", [es.LogNormal(), es.Gamma()])
def test_nested_fits_of_a_file(family, scanned, short_pilots):
    def ratio(data, restricted="x"):
        fits = (es.regress(f"amount ~ {terms}", data, family, weights="w") for terms in (restricted, "x + level"))
        return es.lr_test(*fits).pvalue

    assert ratio(scanned) == pytest.approx(ratio(DATA), 1e-3)
    for other in ("hits", "I(x**2)"):
        with pytest.raises(ValueError, match="not nested"):
            ratio(scanned, other)


@each_model
def test_saved_and_pickled(name, tmp_path):
    found, new = fitted(name), DATA["x"] if name == "curve" else DATA
    found.save(path := tmp_path / "fit.json")
    whole = es.load(path, data=(DATA["x"], DATA["amount"]) if name == "curve" else DATA)
    assert_allclose(whole.residuals(), found.residuals(), atol=1e-6)
    last = list(found.stderr)[-1]
    for loaded in (es.load(path), pickle.loads(pickle.dumps(found))):
        check_same(loaded, found)
        assert_allclose(loaded.predict(new, interval="confidence").low, found.predict(new, interval="confidence").low)
        assert loaded.estimate(lambda b: b[last], method="wald").low == pytest.approx(
            found.estimate(lambda b: b[last], method="wald").low
        )


@pytest.mark.parametrize("name", ["truncated", "curve"])
def test_groups_are_saved_drawn_and_reported(name, tmp_path):
    groups = fit(name, by="g")
    groups.save(tmp_path / "groups.json")
    check_same(es.load(tmp_path / "groups.json")["a"], groups["a"])
    assert list(groups["a"].stderr)[-1] in np.ravel(groups.plot())[1].get_xlabel()
    groups["a"].report(tmp_path / "fit.html")
    assert (tmp_path / "fit.html").read_text().count("<img") >= 3
    plt.close("all")


RECORDINGS = ["censored", "truncated", "rounded", "censored and truncated"]


@pytest.mark.parametrize("how", RECORDINGS)
@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model and model[2]])
def test_censoring_truncation_and_rounding_maximise_their_likelihood(name, how):
    column, options, scipy_dist = MODELS[name]
    is_count, y, x = column in ("count", "hits"), DATA[column].to_numpy(float), DATA["x"].to_numpy()
    if how == "rounded" and is_count:
        with pytest.raises(TypeError, match="whole numbers"):
            fit(name, resolution=2)
        return
    floor, cap = np.quantile(y, [0.15, 0.85], method="lower")
    floor = np.where(np.arange(N) % 2, floor, -np.inf) if "truncated" in how else np.full(N, -np.inf)
    x, y, floor = (values[y >= floor] for values in (x, y, floor))
    y, seen = np.rint(y) if how == "rounded" else y, (y < cap) | ("censored" not in how)
    y = np.where(seen, y, cap)
    more = {"truncated": (floor, None) if "truncated" in how else None, "resolution": 1 if how == "rounded" else None}
    found = es.regress(X=x, y=es.Censored.right(y, seen), **options, **more)

    def loglik(point):
        dist = scipy_dist(point[0] + point[1] * x, **found.params | dict(zip(free, point[2:], strict=True)))
        exact = dist.logpmf(y) if is_count else dist.logpdf(y)
        exact = np.log(dist.sf(y - 0.5) - dist.sf(y + 0.5)) if how == "rounded" else exact
        return np.sum(np.where(seen, exact, dist.logsf(y - is_count)) - dist.logsf(floor - is_count))

    free = [] if name == "held" else list(found.params)
    point = np.r_[[*found.coef.values()], [found.params[own] for own in free]]
    assert found.loglik == pytest.approx(loglik(point), abs=1e-6)
    assert_allclose(optimize.approx_fprime(point, loglik), 0, atol=2e-3)
    if name not in ("Weibull", "Poisson", "LogNormal"):  # which are the wrong families
        assert stats.kstest(found.residuals("quantile"), "norm").pvalue > 0.01


@pytest.mark.parametrize("seed", range(3))
def test_truncation_that_leaves_no_peak(seed):
    rng = np.random.default_rng(seed)
    x, is_other = rng.normal(size=200), rng.integers(2, size=200)
    at_limit = 1 + is_other * rng.poisson(2, 200)
    for family, y in [(es.Poisson(), at_limit), (es.Normal(), 1 + rng.pareto(2, 200))]:
        with pytest.raises(es.EstimationError, match="too heavy for this family"):
            es.regress(X=np.c_[x, is_other], y=y, family=family, truncated=(1, None))


NO_INTERVAL = {
    ("Bayesian", "profile"): "posterior's",
    **{
        (name, method): "posterior's"
        for name in ("Bayesian", "ridge", "prior on shape")
        for method in ("bootstrap", "resample")
    },
}


@pytest.mark.parametrize("method", ["wald", "profile", "bootstrap", "resample"])
@each_model
def test_intervals(name, method):
    found, options = fitted(name), {} if method in ("wald", "profile") else {"replicates": 39}
    if (name, method) in NO_INTERVAL:
        with pytest.raises(ValueError, match=NO_INTERVAL[name, method]):
            found.confint(0.7, method, **options)
        return
    term = list(found.stderr)[-1]
    ends, error = found.confint(0.7, method, **options)[term], found.stderr[term]
    assert_allclose(ends, found.confint(0.7)[term], atol=(1.2 if options else 0.1) * error)
    if name == "linear" or not (options or name == "Bayesian"):
        asked = found.estimate(lambda b: np.exp(b[term]), 0.7, method, **options)
        assert_allclose(np.log([asked.low, asked.high]), ends, atol=2e-3 * error)


def test_the_profile_of_a_ratio_is_fiellers_interval():
    found = fitted("linear")
    (a, b), cov, t = found.coef.values(), found.cov, stats.t.ppf(0.975, N - 2)
    ends = np.roots([b * b - t * t * cov[1, 1], -2 * (a * b - t * t * cov[0, 1]), a * a - t * t * cov[0, 0]])
    ratio = found.estimate(lambda coef: coef["Intercept"] / coef["x"], method="profile")
    assert_allclose([ratio.low, ratio.high], np.sort(ends), 1e-4)


def test_resampling_keeps_clusters_together():
    thrice = DATA.loc[DATA.index.repeat(4)].reset_index()
    clustered = fit("linear", thrice).robust(cluster="index")
    low, high = clustered.confint(0.8, "resample", replicates=199)["x"]
    assert high - low == pytest.approx(np.ptp(fitted("linear").confint(0.8)["x"]), rel=0.25)


@pytest.mark.parametrize(
    ("name", "fits"),
    [("linear", True), ("Gamma", True), ("Binomial", True), ("Poisson", False), ("curve", False)],
)
def test_goodness_of_fit(name, fits):
    assert (fitted(name).gof(replicates=39).pvalue > 0.03) == fits


@pytest.mark.parametrize(
    "model",
    [es.Weibull(shape=es.Gamma(20, 4)), es.Gamma(shape=es.Uniform(1, 9)), es.Normal(precision=es.Gamma(30, 10))],
)
def test_a_prior_on_another_parameter_is_as_in_fit(model):
    found, wanted = es.regress("amount ~ 1", DATA, model), es.fit(model, DATA["amount"])
    assert found.loglik == pytest.approx(wanted.loglik)
    assert found.params == pytest.approx({name: wanted.params[name] for name in model.priors})


@pytest.mark.parametrize("how", ["censored", "truncated", "resolution", "prior"])
def test_a_curve_by_its_likelihood_is_the_regression_with_a_log_link(how, scanned, short_pilots, tmp_path):
    def curve(x, Intercept, x0):
        return np.exp(Intercept + x0 * x)

    def arguments(data):
        y = es.Censored.left(np.maximum(data["real"], 0.7), data["real"] > 0.7) if how == "censored" else data["real"]
        options = {"truncated": (data["real"] - data["I"] - 0.5, None), "resolution": 0.5}
        return {"y": y, **({how: options[how]} if how in options else {})}

    prior = {"x0": es.StudentT(4, 0.3, 0.05)} if how == "prior" else None
    wanted = es.regress(X=DATA["x"], link="log", prior=prior, weights=DATA["w"], **arguments(DATA))
    for data in (scanned, DATA):
        start = {"Intercept": 0, "x0": 1}
        found = es.fit_curve(curve, data["x"], start=start, prior=prior, weights=data["w"], **arguments(data))
        assert_allclose([*found.params.values(), found.loglik], [*wanted.coef.values(), wanted.loglik], 1e-5)
        assert_allclose([*found.stderr.values()], [*wanted.stderr.values()], 0.05)
    assert_allclose(found.confint(method="profile")["x0"], wanted.confint(method="profile")["x0"], 1e-4)
    if how in ("truncated", "resolution"):
        ends = found.confint(0.7, "bootstrap", replicates=59)["x0"]
        assert_allclose(ends, found.confint(0.7)["x0"], atol=1.5 * found.stderr["x0"])
    found.save(path := tmp_path / "curve.json")
    loaded = es.load(path, model=curve, data=DATA["x"], weights=DATA["w"], **arguments(DATA))
    assert_allclose(loaded.predictive([1, 2]).sd, wanted.predictive([1, 2]).sd, 0.01)
    assert str(loaded) == str(found)
    assert loaded.plot("qq").collections
    plt.close("all")


@pytest.mark.parametrize(
    ("term", "wanted"),
    [
        ("(level == 'u') | (level == 'v')", DATA["level"] != "w"),
        ("(x > 1) & ~(level == 'u')", (DATA["x"] > 1) & (DATA["level"] != "u")),
        ("(level != 'u') & (g == 'a') | (x > 1)", (DATA["level"] != "u") & (DATA["g"] == "a") | (DATA["x"] > 1)),
    ],
)
def test_conditions_on_labels_combine(term, wanted):
    found = es.regress(f"real ~ I({term})", DATA.assign(level=DATA["level"].mask(DATA.index < 3)))
    assert found.n_missing == 3
    assert_allclose(found.predict(DATA[3:]), es.regress(X=wanted[3:], y=DATA["real"][3:]).predict())


def test_refits_do_not_see_later_changes_to_the_data():
    X = DATA[["x"]].to_numpy(copy=True)
    found = es.regress(X=X, y=DATA["real"])
    before = found.confint(method="resample", replicates=19)
    X *= 2
    assert found.confint(method="resample", replicates=19) == before


def test_a_curve_holds_parameters(tmp_path):
    x, y = DATA["x"], DATA["amount"]
    found = es.fit_curve("logistic", x, y, held={"capacity": 20})
    own = lambda x, rate, midpoint: 20 / (1 + np.exp(-rate * (x - midpoint)))  # noqa: E731
    best, cov = optimize.curve_fit(own, x, y, [1, 3], ftol=1e-14)
    found.save(tmp_path / "held.json")
    for curve in (found, es.load(tmp_path / "held.json", data=(x, y))):
        assert_allclose([*curve.params.values()], [*best, 20], 1e-6)
        assert_allclose([*curve.stderr.values()], np.sqrt(cov.diagonal()), 1e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [("linear", {"precision_weights": "amount"}), ("Poisson", {"offset": "I"}), ("Binomial", {"trials": 8})],
)
def test_merged_streams_are_as_memory(name, options, tmp_path):
    response, data = MODELS[name][0], pd.concat([DATA] * 16)
    family, options = MODELS[name][1].get("family"), options | {"weights": "w"}
    first, second = (
        es.OnlineRegression(f"{response} ~ x", family).update(rows, **options) for rows in (data[:1700], data[1700:])
    )
    second.save(tmp_path / "stream.json")
    found, wanted = first.merge(es.load(tmp_path / "stream.json")).fit(), fit(name, data, **options)
    assert_allclose([*found.coef.values()], [*wanted.coef.values()], atol=0.05 * wanted.stderr["x"])
    assert_allclose([*found.stderr.values()], [*wanted.stderr.values()], 1e-9 if name == "linear" else 0.01)


REFUSALS = [
    (lambda: fit("Bernoulli", truncated=(1, None)), "neither truncated nor rounded"),
    (lambda: fit("Categorical", resolution=1), "neither truncated nor rounded"),
    (lambda: es.regress("Censored.right(event, w > 0) ~ x", DATA, es.Bernoulli()), "cannot be censored"),
    (lambda: fit("linear", truncated=(1, None)), "outside truncated"),
    (lambda: fit("linear", truncated=(9, -9)), "not below its end"),
    (lambda: fit("linear", resolution=0), "positive number"),
    (lambda: fit("Poisson", truncated=(0, 99), prior="jeffreys"), "exact responses"),
    (lambda: fit("linear", by="g", weights=[1, 2]), "one value for each"),
    (lambda: fitted("Bernoulli").gof(), "whatever their probabilities"),
    (lambda: fitted("Bayesian").gof(), "posterior's"),
    (lambda: fit("linear", weights=es.FrequencyWeights(0.5)).gof(), "not whole numbers"),
    (lambda: fitted("linear").robust().confint(method="bootstrap"), "trusts the likelihood"),
    (lambda: fitted("linear").confint(seed=1), "simulates nothing"),
    (lambda: fitted("linear").residuals(seed=1), "not random"),
    (lambda: fit("linear", precision_weights="amount").predict(DATA, precision_weights=2), "new observations"),
    (lambda: fitted("truncated").residuals("pearson"), 'only "quantile"'),
    (lambda: es.lr_test(es.regress("amount ~ 1", DATA, es.Weibull()), fitted("truncated")), "same rows"),
    (lambda: es.fit_curve("logistic", DATA["x"], DATA["amount"], prior=es.Normal(0, 1)), "by name"),
    (lambda: es.regress("real ~ x", DATA, es.Normal(mean=es.Normal(0, 1))), "go in prior="),
    (lambda: es.OnlineRegression("amount ~ x", es.Weibull()), "cannot be streamed"),
    (lambda: es.OnlineRegression(context={}), "has none"),
    (lambda: es.OnlineRegression(by="group"), "es.regress takes by="),
    (lambda: es.OnlineRegression().update(X=[1], y=[1], truncated=(0, 2)), "es.regress takes by=, truncated="),
    (lambda: es.OnlineRegression().merge(es.Online()), "merges with another"),
    (lambda: es.OnlineRegression("z ~ x").merge(es.OnlineRegression("y ~ x")), "same formula"),
    (lambda: es.OnlineRegression.merge(*(es.OnlineRegression("y ~ x", context={"c": c}) for c in (1, 2))), "context"),
    (lambda: es.regress("y ~ xx", {"x": [1, 2, 3, 4], "y": [2, 1, 4, 3]}, by=[0, 0, 1, 1]), "no column 'xx'"),
    (lambda: es.OnlineRegression(power=0.7).merge(es.OnlineRegression(power=0.7)), "order of the rows"),
]


@pytest.mark.parametrize(("call", "reason"), REFUSALS)
def test_refusals(call, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        call()
