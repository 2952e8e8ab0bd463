"""Each density with each feature of the product: it agrees with something independent, or says why it refuses."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

KINDS = {
    "kde": (es.KDE(), "a"),
    "bounded kde": (es.KDE("cv", "epanechnikov", bounds=(0, None)), "a"),
    "joint kde": (es.KDE(period=[None, 6]), ["a", "b"]),
    "histogram": (es.Histogram(unseen=1), "a"),
    "joint histogram": (es.Histogram(), ["a", "b"]),
    "knn": (es.KNN(), ["a", "b"]),
}
rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": rng.gamma(3, size=200), "b": rng.normal(3, 1, 200), "count": rng.integers(4, size=200)})
TABLE["key"] = rng.choice(["x", "y"], 200)
each_kind = pytest.mark.parametrize(("model", "columns"), KINDS.values(), ids=KINDS)


def assert_alike(fit, other, columns):
    assert fit.n == other.n
    assert_allclose(fit.dist.pdf(TABLE[columns]), other.dist.pdf(TABLE[columns]), rtol=1e-9)


@each_kind
def test_weights_are_repeated_rows(model, columns):
    repeated = TABLE.loc[TABLE.index.repeat(TABLE["count"]), columns]
    assert_alike(es.fit(model, TABLE[columns], weights=TABLE["count"]), es.fit(model, repeated), columns)


@each_kind
def test_each_weighted_group_has_its_own_fit(model, columns):
    groups = es.fit(model, TABLE[columns], weights=TABLE["count"], by=TABLE["key"])
    for key, rows in TABLE.groupby("key"):
        assert_alike(groups[key], es.fit(model, rows[columns], weights=rows["count"]), columns)


@each_kind
def test_polars_and_missing_rows(model, columns):
    fit = es.fit(model, pl.from_pandas(TABLE[["a", "b"]].reindex(range(203)))[columns])
    assert fit.n_missing == 3
    assert_alike(fit, es.fit(model, TABLE[columns]), columns)


@pytest.mark.parametrize("kind", ["kde", "bounded kde", "histogram", "joint histogram"])
def test_files_are_as_memory(kind, tmp_path):
    (model, columns), path = KINDS[kind], tmp_path / "table.parquet"
    TABLE.to_parquet(path)
    assert_alike(es.fit(model, es.scan(path)[columns]), es.fit(model, TABLE[columns]), columns)


@each_kind
def test_a_loaded_fit_answers_and_draws_alike(model, columns, tmp_path):
    fit = es.fit(model, TABLE[columns], weights=TABLE["count"])
    fit.save(tmp_path / "fit.json")
    loaded = es.load(tmp_path / "fit.json")
    assert_alike(loaded, fit, columns)
    assert loaded.summary() == fit.summary() and loaded.plot().get_xlabel() == "a"
    plt.close("all")
    first, second = (f.estimate(lambda d: d.pdf(TABLE[columns][:2]), replicates=19) for f in (fit, loaded))
    assert_allclose(first.low, second.low)
    assert np.any(first.low < first.high)


@pytest.mark.parametrize("model", [es.KDE(1e-6), es.Histogram([0, 3, 99])])
@pytest.mark.parametrize("weights", [None, np.full(200, 1e-3)])
def test_the_interval_for_a_share_is_the_binomial_one(model, weights):
    found = es.fit(model, TABLE["a"], weights=weights).estimate(lambda d: d.cdf(3), 0.8, replicates=400)
    wanted = np.divide(stats.binom(200, np.mean(TABLE["a"] < 3)).interval(0.8), 200)
    assert_allclose([found.low, found.high], wanted, atol=0.0101)


REFUSALS = {
    "nothing is known of the density outside": lambda model, x: es.fit(model, x, truncated=(0, None)),
    "floor on the smoothing": lambda model, x: es.fit(model, x, resolution=0.1),
    "where in its interval": lambda model, x: es.fit(model, es.Censored.right(TABLE["a"], TABLE["count"] > 0)),
    "takes no prior": lambda model, x: type(model)(es.Gamma(2, 1)),
    "no parameters; use estimate": lambda model, x: es.fit(model, x).confint(),
    "no model to profile": lambda model, x: es.fit(model, x).estimate(lambda d: 1.0, method="wald"),
    "cannot test it": lambda model, x: es.fit(model, x).gof(),
}


@each_kind
@pytest.mark.parametrize("reason", REFUSALS)
def test_refusals(model, columns, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        REFUSALS[reason](model, TABLE[columns])


def test_a_kernel_interval_allows_for_the_bias_of_smoothing():
    x, point = stats.lognorm(1).ppf(np.arange(0.5, 2000) / 2000), stats.lognorm(1).ppf(0.02)
    found = es.fit(es.KDE(), x).estimate(lambda d: d.cdf(point), replicates=199)
    assert found.value - 0.02 > 3 * np.sqrt(0.02 * 0.98 / 2000)
    assert found.low < 0.02 < found.value <= found.high
