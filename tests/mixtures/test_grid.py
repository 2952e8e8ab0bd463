"""Each kind of mixture, multivariate family and classifier, with each feature."""

import functools
import pickle
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB

import estimand as es

RNG = np.random.default_rng(0)
N = 150
SIDE = np.arange(N) % 3 == 0
NORMAL = RNG.normal(size=(N, 2)) @ [[1, 0.5], [0, 1]]
HEAVY = NORMAL / np.sqrt(RNG.chisquare(3, (N, 1)) / 3)
PROBS = np.where(SIDE[:, None], [0.7, 0.2, 0.1], [0.1, 0.3, 0.6])
SHARES = np.array([RNG.dirichlet(25 * own) for own in PROBS])
COUNTS = RNG.multinomial(40, SHARES)
FLAGS = RNG.random((N, 5)) < np.where(SIDE[:, None], 0.85, 0.2)
WEIGHTS = RNG.integers(3, size=N)
APART, MVN = 9 * SIDE[:, None], es.MultivariateNormal


class Kind(NamedTuple):
    model: Any
    x: Any
    # The same model with a held value, and with a prior.
    held: Any
    prior: Any


def twice(part, **options):
    return es.Mixture(part, k=2, **options)


KINDS = {
    "Normal mixture": Kind(
        twice(es.Normal()), (NORMAL + APART)[:, 0], twice(es.Normal(sd=1.3)), twice(es.Normal(sd=es.Gamma(9, 6)))
    ),
    "ZeroInflated": Kind(
        es.ZeroInflated(es.Poisson()),
        RNG.poisson(4, N) * ~SIDE,
        es.ZeroInflated(es.Poisson(3)),
        es.ZeroInflated(es.Poisson(es.Gamma(30, 10))),
    ),
    "Gaussian mixture": Kind(twice(MVN()), NORMAL + APART, twice(MVN(cov=np.eye(2))), twice(MVN(mean=es.Normal(0, 3)))),
    "tied mixture with gaps": Kind(
        twice(MVN(), tied="cov"),
        np.where(np.arange(2 * N).reshape(N, 2) % 7 == 0, np.nan, NORMAL + APART),
        twice(MVN(), tied="cov", weights=[0.5, 0.5]),
        twice(MVN(), tied="cov", weights=es.Dirichlet([30, 30])),
    ),
    "mixture of one orientation": Kind(
        twice(MVN(), tied="orientation"),
        np.where(np.arange(2 * N).reshape(N, 2) % 11 == 0, np.nan, NORMAL + APART),
        twice(MVN(), tied="orientation", weights=[0.5, 0.5]),
        twice(MVN(), tied="orientation", weights=es.Dirichlet([30, 30])),
    ),
    "t mixture": Kind(
        twice(es.MultivariateT(), tied="df"),
        HEAVY + 2 * APART,
        twice(es.MultivariateT(df=9)),
        twice(es.MultivariateT(df=es.Gamma(20, 2)), tied="df"),
    ),
    "Bernoulli columns": Kind(
        twice(es.Bernoulli()),
        FLAGS * 1.0,
        twice(es.Bernoulli(), weights=[0.5, 0.5]),
        twice(es.Bernoulli(es.Beta(5, 5))),
    ),
    "Multinomial mixture": Kind(
        twice(es.Multinomial()),
        COUNTS,
        es.Mixture([es.Multinomial(), es.Multinomial([0.8, 0.1, 0.1])]),
        twice(es.Multinomial(es.Dirichlet([50, 50, 50]))),
    ),
    "Dirichlet mixture": Kind(
        twice(es.Dirichlet()),
        SHARES,
        es.Mixture([es.Dirichlet(), es.Dirichlet([9, 3, 1])]),
        twice(es.Dirichlet(es.Gamma(4, 1))),
    ),
    "MultivariateNormal": Kind(MVN(), NORMAL, MVN(mean=[0.3, 0]), MVN(mean=es.Normal(1, 0.2))),
    "MultivariateT": Kind(es.MultivariateT(), HEAVY, es.MultivariateT(df=9), es.MultivariateT(df=es.Gamma(20, 2))),
    "Dirichlet": Kind(es.Dirichlet(), SHARES, es.Dirichlet([1, 1, 1]), es.Dirichlet(es.Gamma(30, 10))),
    "Multinomial": Kind(
        es.Multinomial(), COUNTS, es.Multinomial([0.2, 0.3, 0.5]), es.Multinomial(es.Dirichlet([500, 9, 9]))
    ),
    "DirichletMultinomial": Kind(
        es.DirichletMultinomial(), COUNTS, es.DirichletMultinomial([1, 1, 1]), es.DirichletMultinomial(es.Gamma(30, 10))
    ),
    "Categorical": Kind(
        es.Categorical(),
        COUNTS[:, 0] % 3,
        es.Categorical([0.2, 0.3, 0.5]),
        es.Categorical(es.Dirichlet([50, 2, 2])),
    ),
}
OF_NUMBERS = ("Normal mixture", "ZeroInflated")


@functools.cache
def plain(name):
    return es.fit(*KINDS[name][:2])


def assert_same(found, expected):
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-4)
    assert found.n == pytest.approx(expected.n)
    for name, error in expected.stderr.items():
        assert np.all(np.abs(found.params[name] - expected.params[name]) <= 0.01 * error)


def weights(name, kind, tmp_path):
    assert_same(es.fit(kind.model, kind.x, weights=WEIGHTS), es.fit(kind.model, np.repeat(kind.x, WEIGHTS, axis=0)))


def missing_rows(name, kind, tmp_path):
    fit = es.fit(kind.model, np.concatenate([np.nan * kind.x[:4], kind.x]))
    assert_same(fit, plain(name))
    assert fit.n_missing == 4


def held(name, kind, tmp_path):
    fit, free = es.fit(kind.held, kind.x), plain(name)
    assert fit.loglik == pytest.approx(fit.dist.logpdf(kind.x).sum())
    assert fit.loglik < free.loglik and fit.n_params < free.n_params


def prior(name, kind, tmp_path):
    fit = es.fit(kind.prior, kind.x)
    assert fit.method == "maximum a posteriori"
    assert fit.loglik == pytest.approx(fit.dist.logpdf(kind.x).sum())
    assert fit.loglik < plain(name).loglik - 0.01


def groups(name, kind, tmp_path):
    assert_same(es.fit(kind.model, np.concatenate([kind.x, kind.x[:90]]), by=[0] * N + [1] * 90)[0], plain(name))


def files(name, kind, tmp_path):
    pd.DataFrame(kind.x).add_prefix("x").to_parquet(tmp_path / "rows.parquet")
    scanned = es.scan(tmp_path / "rows.parquet")
    assert_same(es.fit(kind.model, scanned if kind.x.ndim > 1 else scanned["x0"]), plain(name))


def partitions(name, kind, tmp_path):
    assert_same(es.fit(kind.model, da.from_array(kind.x, chunks=64)), plain(name))


def intervals(name, kind, tmp_path):
    fit = plain(name)
    first = next(iter(fit.stderr))
    for options in ({}, {"method": "wald"}, *({"method": m, "replicates": 29} for m in ("bootstrap", "resample"))):
        found = fit.estimate(lambda dist: np.ravel(getattr(dist, first))[0], level=0.68, **options)
        # The counts are overdispersed, which only resampling can see.
        widest = 9 if (name, options.get("method")) == ("Multinomial", "resample") else 2.5
        assert 0.35 < (found.high - found.low) / 2 / np.ravel(fit.stderr[first])[0] < widest


def tests(name, kind, tmp_path):
    restricted = es.fit(kind.held, kind.x)
    expected = stats.chi2.sf(2 * (plain(name).loglik - restricted.loglik), plain(name).n_params - restricted.n_params)
    if name != "t mixture":
        assert es.lr_test(restricted, plain(name), method="chi-square").pvalue == pytest.approx(expected)
    is_wrong = name in ("Dirichlet", "Multinomial", "DirichletMultinomial", "Multinomial mixture", "Categorical")
    assert ((restricted if name == "Categorical" else plain(name)).gof(replicates=19).pvalue <= 0.05) == is_wrong


def saving(name, kind, tmp_path):
    fit = plain(name)
    fit.save(tmp_path / "fit.json")
    for loaded in (es.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert_same(loaded, fit)
        assert_allclose(loaded.dist.logpdf(kind.x), fit.dist.logpdf(kind.x), rtol=1e-3)
    assert_allclose(es.load(tmp_path / "fit.json", data=kind.x).cov, fit.cov, atol=1e-2 * fit.cov.max())


def showing(name, kind, tmp_path):
    assert f"{plain(name).loglik:.3f}" in plain(name).summary()
    assert plain(name).plot(ax=Figure().subplots()).has_data()


def recording(name, kind, tmp_path):
    x = kind.x if kind.x.ndim == 1 else kind.x[:, 0]
    cases = [(kind.x, {"truncated": (None, 99)}), (kind.x, {"resolution": 1 if name == "ZeroInflated" else 1e-4})]
    # With one column, a mixture of Bernoullis is a mixture of numbers.
    for data, options in cases + [(es.Censored.right(np.minimum(x, 9), x < 9), {})] * (name != "Bernoulli columns"):
        if name in OF_NUMBERS:
            found = es.fit(kind.model, data, **options).params["weights"]
            assert_allclose(found, plain(name).params["weights"], atol=0.02)
        else:
            with pytest.raises((TypeError, es.DataError), match=r"probability of a box|no order or distance"):
                es.fit(kind.model, data, **options)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(
    "cell",
    [weights, missing_rows, held, prior, groups, files, partitions, intervals, tests, saving, showing, recording],
)
def test_cell(cell, name, tmp_path):
    cell(name, KINDS[name], tmp_path)


tests.__test__ = False


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if kind.x.ndim > 1 and hasattr(kind.model, "k")])
def test_options_of_mixtures_of_vectors(name):
    model, x = KINDS[name][:2]
    assert_same(es.fit(model, x, start=plain(name).dist, method="em"), plain(name))
    assert_same(es.fit(model, x, starts=3, seed=5), plain(name))
    with pytest.raises(es.EstimationError, match="did not converge"):
        es.fit(model, x, method="em", max_iter=1)


@pytest.mark.parametrize(
    ("x", "best", "criterion"),
    [
        (NORMAL, "MultivariateNormal", "bic"),
        (HEAVY, "MultivariateT", "aic"),
        (NORMAL + APART, "Mixture(MultivariateNormal(), k=2, tied='cov')", "bic"),
        (SHARES, "Mixture(Dirichlet(), k=2)", "bic"),
        (FLAGS, "Mixture(Bernoulli, k=2)", "bic"),
        (np.random.default_rng(0).multinomial(20, PROBS[0], 200), "Multinomial", "bic"),
    ],
)
def test_select_on_a_table(x, best, criterion):
    assert es.select(x, criterion=criterion).names[0] == best


def test_cross_validation_ranks_the_likely_mixtures():
    assert es.select(NORMAL + APART, criterion="cv").best.dist.k == 2


def test_the_verdict_on_a_table(tmp_path):
    ranking = es.select(pd.DataFrame(NORMAL, columns=["a", "b"]), [MVN(), MVN(covariance="diagonal")])
    assert ranking.verdict.kind == "fits"
    ranking.save(tmp_path / "ranking.json")
    assert es.load(tmp_path / "ranking.json").best.dist.names == ("a", "b")
    with pytest.raises(ValueError, match="cannot be compared"):
        es.select(COUNTS, [MVN(), es.Multinomial()])


ROWS = NORMAL + SIDE[:, None]
RULES = {
    "naive": (MVN(covariance="diagonal"), {}, GaussianNB(var_smoothing=0)),
    "linear": (MVN(), {"tied": "cov"}, LinearDiscriminantAnalysis(solver="lsqr")),
}


@pytest.mark.parametrize("name", RULES)
def test_classifiers(name, tmp_path):
    (model, options, peer), labels = RULES[name], np.where(SIDE, "oak", "ash")
    expected = peer.fit(np.repeat(ROWS, WEIGHTS, axis=0), np.repeat(labels, WEIGHTS)).predict_proba(ROWS)
    frame = pd.DataFrame({"a": ROWS[:, 0], "b": ROWS[:, 1], "kind": labels, "w": WEIGHTS})
    frame.to_parquet(tmp_path / "rows.parquet")
    for table in (frame, es.scan(tmp_path / "rows.parquet")):
        rule = es.classifier(model, table[["a", "b"]], table["kind"], weights=table["w"], **options)
        rule.save(tmp_path / "rule.json")
        for one in (rule, es.load(tmp_path / "rule.json")):
            assert_allclose(one.predict_proba(frame[["b", "a"]]), expected, rtol=1e-9)
            assert one.predict(ROWS).tolist() == np.array(["ash", "oak"])[expected.argmax(axis=1)].tolist()
    alone = [fit.dist.marginal("a").logpdf(0.5) for fit in rule.fits.values()] + np.log(rule.priors)
    assert_allclose(rule.predict_log_proba([0.5, np.nan])[0], alone - np.logaddexp(*alone))


def test_classifiers_of_censored_and_truncated_values():
    times = np.exp(ROWS[:, 0])
    data = es.Censored.right(np.minimum(times, 4), times < 4)
    rule = es.classifier({True: es.LogNormal(), False: es.Weibull()}, data, SIDE, truncated=(0.01, None))
    own = es.Censored.right(np.minimum(times, 4)[SIDE], times[SIDE] < 4)
    assert_same(rule.fits[True], es.fit(es.LogNormal(), own, truncated=(0.01, None)))
    assert_allclose(rule.priors, [2 / 3, 1 / 3])
    with pytest.raises(ValueError, match="can share only"):
        es.classifier(es.MultivariateT(), ROWS, SIDE, tied="cov")
