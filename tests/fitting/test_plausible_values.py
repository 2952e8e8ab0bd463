"""Values that a model could take silently, and should not: limits beyond its support, other units, long integers."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import estimand as es

LIVES = np.random.default_rng(7).weibull(2, 30)
HOURS = np.random.default_rng(8).normal(9, 1, 40)
IDS = [2**53 + row % 3 for row in range(30)]


def regressed(model, data):
    return es.regress("Censored(low, high) ~ 1", {"low": data.lower, "high": data.upper}, model)


def with_row(values, low, high):
    return es.Censored(np.r_[values, low], np.r_[values, high])


@pytest.mark.parametrize("way", [es.fit, regressed, lambda model, data: es.Online(model, sketch=True).update(data)])
@pytest.mark.parametrize(("model", "low", "high"), [(es.Weibull(), -3, np.inf), (es.Beta(), -np.inf, 2)], ids=repr)
def test_a_limit_beyond_the_support(way, model, low, high):
    with pytest.raises(es.DataError, match="row 30 is censored at"):
        way(model, with_row(LIVES / 4, low, high))


def test_such_a_limit_in_a_group_or_in_long_data():
    groups = es.fit(es.Weibull(), with_row(LIVES, -3, np.inf), by=np.arange(31) % 3)
    assert list(groups.failed) == [0]
    with pytest.raises(es.DataError, match="row 300000 is censored at -3"):
        es.fit(es.Weibull(), with_row(np.tile(LIVES, 10_000), -3, np.inf))


@pytest.mark.parametrize("way", [es.fit, regressed])
@pytest.mark.parametrize("low", [0, -np.inf])
def test_a_row_that_says_nothing_still_counts(way, low):
    found = way(es.Weibull(), with_row(LIVES, low, np.inf))
    assert (found.n, found.n_missing) == (31, 0)
    assert found.loglik == pytest.approx(stats.weibull_min.logpdf(LIVES, *stats.weibull_min.fit(LIVES, floc=0)).sum())


def test_an_interval_may_reach_past_the_support():
    found = regressed(es.Beta(), with_row(LIVES / 4, 0.3, 3))
    assert found.loglik == pytest.approx(es.fit(es.Beta(), with_row(LIVES / 4, 0.3, 1)).loglik)


@pytest.mark.parametrize(
    "job",
    [
        lambda: es.fit(es.VonMises(), HOURS),
        lambda: es.fit(es.VonMises(), -15 * HOURS),
        lambda: es.fit(es.Mixture(es.VonMises(), k=2), HOURS),
        lambda: es.posterior(es.VonMises(kappa=2), HOURS, prior="flat"),
        lambda: es.Online(es.VonMises()).update(HOURS).fit(),
        lambda: es.RobbinsMonro(es.VonMises()).update(np.tile(HOURS, 5)).fit(),
    ],
)
def test_hours_and_degrees_need_their_period(job):
    with pytest.raises(es.DataError, match="24 for hours"):
        job()


def test_angles_in_groups_and_over_many_days():
    groups = es.fit(es.VonMises(), np.r_[HOURS, HOURS - 9], by=np.repeat(["hours", "radians"], 40))
    assert list(groups.failed) == ["hours"]
    found = es.fit(es.VonMises(period=24), HOURS + 24 * np.arange(40))
    assert found.params["mean"] == pytest.approx(stats.circmean(HOURS, 24))


@pytest.mark.parametrize(
    "column",
    [
        [*IDS, np.nan],
        np.array([*IDS, IDS[0]], np.uint64) + np.uint64(2**63),
        np.ma.masked_equal([*IDS, 0], 0),
        pd.Series([*IDS, None], dtype="Int64"),
        pl.Series([*IDS, None]),
        pa.array([*IDS, None]),
    ],
    ids=lambda column: type(column).__name__,
)
def test_integers_that_floats_cannot_tell_apart(column):
    y = np.arange(31) % 3 + np.random.default_rng(0).normal(0, 0.1, 31)
    dist = es.fit(es.Categorical(), column).dist
    assert np.diff(dist.levels).tolist() == [1, 1]
    assert np.allclose(dist.pdf(column)[:3], 1 / 3, atol=0.03)
    assert len(es.Online(es.Categorical()).update(column).fit().dist.levels) == 3
    assert len(es.fit(es.Normal(), y, by=column)) == len(set(es.classifier(es.Normal(), y, column).predict(y))) == 3
    assert len(es.regress("y ~ C(id)", {"y": y, "id": column}).coef) == 3
    assert len(es.regress("id ~ 1", {"id": column}, es.Categorical()).coef) == 2


def test_whole_floats_beyond_any_integer_type():
    assert es.fit(es.Categorical(), [1e20, 2e20, 2e20]).dist.levels == (1e20, 2e20)
