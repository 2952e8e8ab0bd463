"""`groups.estimate`: the table has what each group's own fit gives, and most of it is found together."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es
from estimand.results.estimated import Estimated

RNG = np.random.default_rng
KEYS = np.repeat(np.arange(12), np.arange(8, 32, 2))
LIFE = es.Weibull(1.5, 10).sample(len(KEYS), seed=0)
COUNTS = es.NegativeBinomial(4, 2).sample(len(KEYS), seed=0)
LIMITS = RNG(1).uniform(2, 25, len(KEYS))
STOPS = pd.Series(LIFE).groupby(KEYS).transform(lambda x: np.sort(x)[5]).to_numpy()


def far(d):
    return d.quantile(0.99)


def assert_as_alone(groups, function, **options):
    table = groups.estimate(function, **options)
    assert list(table) == list(groups)
    for key, fit in groups.items():
        own, found = fit.estimate(function, **options), table[key]
        assert (found.method, found.level, found.side) == (own.method, own.level, own.side)
        for name in ("value", "low", "high"):
            assert_allclose(getattr(found, name), getattr(own, name), rtol=1e-3, atol=1e-6)


@pytest.fixture
def alone(monkeypatch):
    """The fits that were asked one by one."""
    asked, estimate = [], Estimated.estimate
    monkeypatch.setattr(
        Estimated, "estimate", lambda fit, *args, **options: asked.append(fit) or estimate(fit, *args, **options)
    )
    return asked


@pytest.mark.parametrize(
    ("model", "data", "options"),
    [
        (es.Weibull(), LIFE, {}),
        (es.Gamma(mean=None, shape=None), LIFE, {}),
        (es.LogNormal(), LIFE, {}),
        (es.Normal(sd=3), LIFE, {}),
        (es.Exponential(mean=None), LIFE, {}),
        (es.Poisson(), COUNTS, {}),
        (es.Weibull(), es.Censored.right(np.minimum(LIFE, LIMITS), LIFE < LIMITS), {}),
        (es.Weibull(), es.Censored.right(np.minimum(LIFE, STOPS), LIFE <= STOPS), {}),
        (es.LogNormal(), es.Censored(np.floor(LIFE / 3) * 3, np.floor(LIFE / 3) * 3 + 3), {}),
        (es.Weibull(), np.ceil(LIFE), {"resolution": 1}),
        (es.Weibull(), LIFE, {"weights": RNG(0).integers(1, 90, len(KEYS))}),
        (es.Weibull(), LIFE, {"truncated": (LIFE * RNG(0).uniform(0, 0.3, len(KEYS)), None)}),
        (es.Exponential(), LIFE + 1, {"truncated": (1, None)}),
        (es.Weibull(), LIFE, {"pool": True}),
        (es.Normal(), LIFE, {"pool": True}),
        (es.Exponential(es.Gamma(20, 100)), LIFE, {}),
    ],
)
def test_regular_groups_are_found_together(model, data, options, alone):
    groups = es.fit(model, data, by=KEYS, **options)
    groups.estimate(far)
    assert len(alone) <= 2
    assert_as_alone(groups, far)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "profile"},
        {"method": "wald"},
        {"method": "wald", "scale": "identity"},
        {"side": "lower", "level": 0.9},
    ],
)
@pytest.mark.parametrize("function", [lambda d: d.sf([2, 20]), lambda d: [d.shape, d.mean - 9]])
def test_arrays_and_options_are_found_together(function, options, alone):
    groups = es.fit(es.Weibull(), LIFE, by=KEYS)
    groups.estimate(function, **options)
    assert len(alone) <= 2
    assert_as_alone(groups, function, **options)


@pytest.mark.parametrize(
    "function", [lambda d: float(d.mean), lambda d: d.quantile([0.1, 0.9])[1], lambda d: d.mean / np.max(d.scale)]
)
def test_a_function_that_takes_one_member_at_a_time_is_not_broadcast(function):
    assert_as_alone(es.fit(es.Weibull(), LIFE[:80], by=KEYS[:80]), function)


@pytest.mark.parametrize(
    ("call", "function"),
    [
        (lambda: es.fit(es.Uniform(), LIFE[:60], by=KEYS[:60]), far),
        (lambda: es.fit(es.Lomax(), LIFE[:60], by=KEYS[:60]), lambda d: d.median),
        (lambda: es.fit(es.NegativeBinomial(), COUNTS, by=KEYS), lambda d: d.sf(5)),
        (lambda: es.fit(es.Bernoulli(), COUNTS > 6, by=KEYS), lambda d: d.variance),
        (lambda: es.fit(es.Normal(), LIFE[:80] - 7, by=KEYS[:80]), lambda d: d.sd / d.mean),
        (lambda: es.fit(es.Weibull(), LIFE, by=KEYS, weights=LIMITS), far),
        (lambda: es.posterior(es.Poisson(es.Gamma(1, 1)), COUNTS, by=KEYS), lambda d: d.sf(5)),
        (lambda: es.regress("y ~ x", {"x": LIMITS, "y": LIFE}, by=KEYS), lambda b: b["x"]),
    ],
)
def test_other_groups_are_asked_one_by_one(call, function):
    assert_as_alone(call(), function)


def test_normal_groups_have_the_noncentral_t():
    frame, own = (
        es.fit(es.Normal(), LIFE, by=KEYS).estimate(far, side="upper").to_frame(),
        pd.Series(LIFE).groupby(KEYS),
    )
    n = own.size()
    assert_allclose(
        frame["high"], own.mean() + own.std() * stats.nct.ppf(0.95, n - 1, stats.norm.ppf(0.99) * n**0.5) / n**0.5, 1e-4
    )
    assert list(frame) == ["n", "value", "low", "high", "error"]


def test_failures_keep_their_rows_and_the_table_is_saved(tmp_path):
    groups = es.fit(es.Normal(), np.r_[LIFE, 1.0], by=np.r_[KEYS, 99])
    table = groups.estimate(lambda d: np.where(d.mean == groups[0].dist.mean, np.nan, d.mean))
    assert list(table.failed) == [0, 99]
    assert "not a number" in table.failed[0]
    table.save(tmp_path / "table.json")
    assert es.load(tmp_path / "table.json")[5].low == pytest.approx(groups[5].confint()["mean"][0], abs=1e-4)
    assert "95% interval in each of 13 groups" in str(table)
    assert pickle.loads(pickle.dumps(table))[5] == table[5]
    with pytest.raises(ValueError, match="level"):
        groups.estimate(far, level=95)


@pytest.mark.parametrize("side", [None, "lower"])
def test_the_picture_has_the_estimates(side, tmp_path):
    table = es.fit(es.Weibull(), LIFE, by=KEYS).estimate(far, side=side)
    drawn = np.concatenate([line.get_xdata() for line in table.plot().lines])
    assert np.isin(table.to_frame()["value"], drawn).all()
    table.report(tmp_path / "table.html")
