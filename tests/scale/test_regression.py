"""Regressions on files and on a cluster give what the same rows give in memory."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import estimand as es

CASES = {
    "least squares": ("y ~ age * region + gappy", {"weights": "weight"}),
    "logistic": ("sold ~ x + scale(age) + region", {"family": es.Bernoulli()}),
    "spline": ("claims ~ bs(age, df=5) + offset(log(life))", {"family": es.Poisson()}),
    "censored": ("Censored.right(time, failed) ~ x", {"family": es.Weibull()}),
}
ON_FILES = {
    "polynomial": ("y ~ poly(center(age), 3) + standardize(gappy)", {}),
    "cubic spline": ("y ~ 0 + cr(age, df=4) + cc(claims, df=3, constraints='center')", {}),
    "redundant": ("y ~ x + I(2 * x) + I(age > 89.9995) + region:C(failed)", {}),
    "lognormal": ("life ~ x", {"family": es.LogNormal()}),
    "gamma": ("life ~ x", {"family": es.Gamma(), "precision_weights": "age"}),
    "ridge": ("y ~ age + x", {"prior": es.Normal(0, 0.001)}),
    "firth": ("sold ~ region", {"family": es.Bernoulli(), "prior": "jeffreys"}),
    "overdispersed": ("claims ~ x", {"family": es.NegativeBinomial()}),
    "at a limit": ("sold ~ x", {"family": es.NegativeBinomial()}),
    "labels": ("region ~ x", {"family": es.Categorical()}),
    "spread": ("y ~ x", {"family": es.Normal(sd="~ center(age)")}),
}


def assert_same(found, expected):
    assert (found.n, found.n_missing, found.dropped) == (expected.n, expected.n_missing, expected.dropped)
    assert list(found.coef) == list(expected.coef)
    for name, error in expected.stderr.items():
        assert found.coef[name] == pytest.approx(expected.coef[name], abs=1e-3 * error), name
    assert found.stderr == pytest.approx(expected.stderr, rel=1e-3)
    assert found.loglik == pytest.approx(expected.loglik, abs=0.01)


@pytest.mark.parametrize("job", [partial(es.regress, text, **options) for text, options in CASES.values()], ids=CASES)
def test_common_models(job, lazy, frame, in_memory):
    found, expected = job(lazy), in_memory(job)
    assert_same(found, expected)
    assert found.predict(frame[-3:]) == pytest.approx(expected.predict(frame[-3:]), rel=1e-3, nan_ok=True)


@pytest.mark.parametrize("name", ON_FILES)
def test_other_models(name, logs, frame):
    text, options = ON_FILES[name]
    assert_same(*(es.regress(text, data, **options) for data in (logs, frame)))


def test_arrays_in_unlike_chunks(on_cluster, frame):
    import dask.array as da

    X, y = frame[["x", "age", "gappy"]].to_numpy(), frame["sold"].to_numpy()
    lazy = on_cluster.persist([da.from_array(X, (50_000, 2)), da.from_array(y, 70_000)])
    assert_same(*(es.regress(X=X, y=y, family=es.Bernoulli()) for X, y in (lazy, (X, y))))


def test_robust_errors(lazy, frame):
    found, expected = (es.regress("life ~ x + region", data, weights="weight") for data in (lazy, frame))
    assert found.robust_stderr() == pytest.approx(expected.robust_stderr(), rel=1e-8)


def test_separation_is_judged_on_all_rows(tmp_path):
    x = np.linspace(-1, 1, 60_000)
    frame = pd.DataFrame({"x": x, "rare": x > 0.999, "y": np.random.default_rng(0).random(len(x)) < 0.5})
    frame.loc[frame["rare"], "y"] = True
    frame.to_parquet(tmp_path / "separated.parquet")
    with pytest.raises(es.NoEstimateError, match="rare"):
        es.regress("y ~ x + rare", es.scan(tmp_path / "separated.parquet"), es.Bernoulli())
    frame.loc[59_990, "y"] = False
    frame.to_parquet(tmp_path / "nearly.parquet")
    assert_same(
        *(es.regress("y ~ x + rare", data, es.Bernoulli()) for data in (es.scan(tmp_path / "nearly.parquet"), frame))
    )


@pytest.mark.parametrize("text", ["y ~ a + b", "y ~ a + b + region"])
def test_a_remote_row_that_the_pilot_lacks(text, frame, tmp_path):
    rows = frame[["y", "a", "b", "region"]].copy()
    rows.loc[123_456, ["a", "b"]] = 99_999_999_999
    rows.to_parquet(tmp_path / "rows.parquet")
    assert_same(*(es.regress(text, data) for data in (es.scan(tmp_path), rows)))


@pytest.mark.parametrize("term", ["I(x - x.mean())", "C(age > age.mean())", "lag(x)"])
def test_terms_that_need_other_rows_are_refused(term, logs):
    with pytest.raises(es.DataError, match="cannot be streamed"):
        es.regress(f"y ~ {term}", logs)


def test_results_for_every_row_are_refused(logs):
    found = es.regress("y ~ x", logs)
    for ask in (found.predict, found.residuals, lambda: found.leverage, lambda: found.robust(cluster="region")):
        with pytest.raises(es.DataError, match="cannot be streamed"):
            ask()
