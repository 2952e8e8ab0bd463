"""A summary says how many rows were censored, and in which way."""

import numpy as np
import pandas as pd
import pytest

import estimand as es

X = np.random.default_rng(0).weibull(2, 70) * 10
CUT = np.sort(X)[12]
LIVES = es.Censored.right(np.minimum(X, CUT), X < CUT)
WORDS = "70 observations (12 failures, 58 censored)"


@pytest.mark.parametrize(
    "make",
    [
        lambda: es.fit(es.Weibull(), LIVES),
        lambda: es.select(LIVES, [es.Weibull(), es.Normal()]),
        lambda: es.regress(X=np.arange(70.0)[:, None] % 7, y=LIVES, family=es.Weibull()),
        lambda: es.posterior(es.Exponential(es.Gamma(1, 1)), LIVES),
        lambda: es.posterior(es.Weibull(2, es.Gamma(2, 0.2)), LIVES),
        lambda: es.Online(es.Weibull(), sketch=True).update(LIVES).fit(),
    ],
)
def test_a_life_test_has_failures(make, tmp_path):
    (result := make()).save(tmp_path / "saved.json")
    for own in (result, es.load(tmp_path / "saved.json")):
        assert WORDS in " ".join(own.summary().split())


@pytest.mark.parametrize(
    ("model", "lower", "upper", "options", "words"),
    [
        (es.LogNormal(), [0, -np.inf, 2, 3], [1, 1, 2, 3], {}, "4 observations (2 exact, 2 left-censored)"),
        (es.Normal(), [0, 0, 2, 3], [1, 1, 2, 3], {}, "4 observations (2 exact, 2 interval-censored)"),
        (es.Normal(), [-1, 2, 3], [-1, 2, np.inf], {}, "3 observations (2 exact, 1 right-censored)"),
        (es.Poisson(), [1, 2, 3], [1, 2, np.inf], {}, "3 observations (2 exact, 1 right-censored)"),
        (es.Exponential(), [1, 3], [2, np.inf], {}, "2 observations (1 interval-censored, 1 right-censored)"),
        (
            es.Exponential(),
            [1, 3],
            [1, np.inf],
            {"weights": [1, 2000]},
            "2,001 observations (1 failure, 2,000 censored)",
        ),
        (
            es.Exponential(),
            [1, 2, 3],
            [1, 2, np.inf],
            {"weights": [0.2, 1, 7]},
            "3 weighted rows (2 failures, 1 censored)",
        ),
        (es.Exponential(), [1, 2, 3], [1, 2, np.inf], {"weights": [1, 1, 0]}, "2 observations"),
    ],
)
def test_other_censoring_is_named(model, lower, upper, options, words):
    assert es.fit(model, es.Censored(lower, upper), **options).observations == words


def test_a_posterior_counts_all_its_batches():
    found = es.posterior(es.Exponential(es.Gamma(1, 1)), [1.0, 2.0]).updated(LIVES).updated([4.0])
    assert "73 observations (15 failures, 58 censored)" in found.summary()


def test_scanned_rows_are_all_counted(tmp_path):
    times = np.random.default_rng(1).exponential(size=40_000)
    table = pd.DataFrame({"t": np.minimum(times, 1), "failed": (times < 1).astype(int), "x": np.arange(40_000) % 5})
    table.to_parquet(path := tmp_path / "lives.parquet")
    words, scan = f"({table.failed.sum():,} failures, {40_000 - table.failed.sum():,} censored)", es.scan(path)
    assert words in es.fit(es.Exponential(), es.Censored.right(scan["t"], scan["failed"])).observations
    assert words in es.regress("Censored.right(t, failed) ~ x", scan, es.Exponential()).observations
