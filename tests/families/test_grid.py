"""A user's family and a wrapped SciPy one with each feature, against the library's own family that they equal."""

import math

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from members import HyperbolicSecant, Logarithmic, Rayleigh
from numpy.testing import assert_allclose
from scipy import special, stats

import estimand as es


class Waiting(es.Family):
    rate = es.param(es.positive)
    support = es.positive

    def _logpdf(self, x):
        return np.log(self.rate) - self.rate * x


class Events(es.Family):
    rate = es.param(es.positive)
    support = es.counts

    def _logpdf(self, x):
        return x * np.log(self.rate) - self.rate - special.gammaln(x + 1)


RNG, ROWS = np.random.default_rng(0), 24
TIMES, COUNTS = np.round(0.3 + RNG.exponential(1, ROWS), 1), 1.0 + RNG.poisson(2, ROWS)
WEIGHTS, KEYS, SEEN = 1 + np.arange(ROWS) % 3, np.arange(ROWS) % 2, np.arange(ROWS) % 4 > 0
TWINS = {
    "own": (Waiting(), es.Exponential(), TIMES),
    "own counts": (Events(), es.Poisson(), COUNTS),
    "SciPy": (es.from_scipy(stats.expon), es.Exponential(mean=None), TIMES),
    "SciPy counts": (es.from_scipy(stats.poisson), es.Poisson(), COUNTS),
}


def _only(values):
    return np.ravel(next(iter(values.values())))


def _numbers(fit):
    (name,) = fit.model.holes
    return [fit.params[name], fit.stderr[name], fit.loglik]


def _with_prior(model):
    return model.replace(**{model.holes[0]: es.LogNormal(0, 0.5)})


def _censored(x):
    return es.Censored(x, np.where(SEEN, x, np.inf))


def _posterior(model, x, _):
    post = es.posterior(_with_prior(model), _censored(x), truncated=(0.25, None))
    return [post.log_evidence, *_only(post.interval()), post.predictive.cdf(2)]


def _streamed(model, x, _):
    stream = es.Online(model)
    stream.update(x[:9])
    stream.update(x[9:], weights=WEIGHTS[9:])
    return _numbers(stream.fit())


def _scanned(model, x, folder):
    pd.DataFrame({"x": x}).to_parquet(folder / "rows.parquet")
    return _numbers(es.fit(model, es.scan(folder / "rows.parquet")["x"]))


def _saved(model, x, folder):
    es.fit(model, x).save(folder / "fit.json")
    loaded = es.load(folder / "fit.json", **({"model": model} if type(model) in (Waiting, Events) else {}))
    return [*_numbers(loaded), loaded.dist.cdf(2)]


CELLS = {
    "weights": lambda m, x, _: _numbers(es.fit(m, x, weights=WEIGHTS)),
    "censored and truncated": lambda m, x, _: _numbers(es.fit(m, _censored(x), truncated=(0.25, None))),
    "rounded": lambda m, x, _: _numbers(es.fit(m, x, resolution=1 if m.support.whole else 0.1)),
    "prior": lambda m, x, _: _numbers(es.fit(_with_prior(m), x)),
    "posterior": _posterior,
    "censored groups": lambda m, x, _: _numbers(es.fit(m, _censored(x), by=KEYS)[0]),
    "stream": _streamed,
    "file": _scanned,
    "dask": lambda m, x, _: _numbers(es.fit(m, da.from_array(x, chunks=7))),
    "profile": lambda m, x, _: _only(es.fit(m, x).confint(method="profile")),
    "resample": lambda m, x, _: _only(es.fit(m, x).confint(method="resample", replicates=100))[0],
    "estimate": lambda m, x, _: es.fit(m, x).estimate(lambda d: d.sf(3), method="profile").high,
    "gof": lambda m, x, _: es.fit(m, x if m.support.whole else np.sqrt(x)).gof(replicates=20).statistic,
    "moments": lambda m, x, _: es.fit(m, x, method="moments").dist.mean,
    "select": lambda m, x, _: es.select(x, [m]).best.bic,
    "saved": _saved,
}


@pytest.mark.parametrize("twins", TWINS)
@pytest.mark.parametrize("cell", CELLS)
def test_equals_the_family_of_the_library(cell, twins, tmp_path):
    model, twin, x = TWINS[twins]
    assert_allclose(CELLS[cell](model, x, tmp_path), CELLS[cell](twin, x, tmp_path), rtol=2e-4)


@pytest.mark.parametrize(
    ("stacked", "scipy"),
    [
        (Rayleigh, lambda scale: stats.rayleigh(scale=scale)),
        (lambda scale: HyperbolicSecant(scale, 1 / scale), lambda scale: stats.hypsecant(scale, 1 / scale)),
        (Events, stats.poisson),
        (lambda odds: Logarithmic(odds / (1 + odds)), lambda odds: stats.logser(odds / (1 + odds))),
        (lambda a: es.BetaBinomial(9, a, 2), lambda a: stats.betabinom(9, a, 2)),
    ],
)
def test_many_members_share_their_tables(stacked, scipy):
    values, x = np.exp(np.linspace(-1.5, 1.5, 60)), np.array([[-1], [0], [1], [3], [8], [np.inf]])
    assert_allclose(stacked(values).cdf(x), scipy(values).cdf(x), rtol=1e-10)
    assert_allclose(stacked(values).sf(x), scipy(values).sf(x), rtol=1e-8)


def test_refusals(tmp_path):
    es.fit(Waiting(), TIMES).save(tmp_path / "fit.json")
    with pytest.raises(Exception, match="your own code"):
        es.load(tmp_path / "fit.json").dist.cdf(1)
    with pytest.raises(ValueError, match="Waiting's rate a proper prior"):
        es.posterior(Waiting(), TIMES, prior="jeffreys")
    with pytest.raises(TypeError, match="not a member of one of the exponential families"):
        es.exponential_family(Waiting(1))


def test_many_members_of_a_family_written_for_single_numbers():
    class Plain(Events):
        def _logpdf(self, x):
            return x * math.log(self.rate) - self.rate - special.gammaln(x + 1)

    assert_allclose(Plain([1, 2, 3]).cdf(2), stats.poisson([1, 2, 3]).cdf(2), rtol=1e-12)
