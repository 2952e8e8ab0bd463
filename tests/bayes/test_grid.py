"""Each kind of posterior, and MAP, with each feature. A cell is checked against another route to the same answer."""

import pickle
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

RNG, ROWS = np.random.default_rng(0), 24
AMOUNTS, COUNTS = np.round(0.3 + RNG.weibull(2, ROWS), 1), 1.0 + RNG.poisson(2, ROWS)
POINTS, LABELS = RNG.normal(size=(ROWS, 2)), np.resize(list("aabcb"), ROWS)
WEIGHTS, KEYS, SEEN = 1 + np.arange(ROWS) % 3, np.arange(ROWS) % 2, np.arange(ROWS) % 4 > 0
WIDE, PLACE, WISHART = es.LogNormal(0, 1), es.Normal(0, 3), es.Wishart(3, np.eye(2))


class Kind(NamedTuple):
    model: Any
    data: Any
    # From the one unknown parameter to SciPy's distribution.
    scipy: Any = None


KINDS = {
    "beta": Kind(es.Binomial(12, es.Beta(2, 2)), COUNTS, lambda p: stats.binom(12, p)),
    "gamma, counts": Kind(es.Poisson(es.Gamma(2, 1)), COUNTS, stats.poisson),
    "gamma, times": Kind(es.Exponential(es.Gamma(2, 1)), AMOUNTS, lambda rate: stats.expon(scale=1 / rate)),
    "normal": Kind(es.Normal(PLACE, 1), AMOUNTS, stats.norm),
    "quadrature": Kind(es.Weibull(2, WIDE), AMOUNTS, lambda scale: stats.weibull_min(2, scale=scale)),
    "from_scipy": Kind(es.from_scipy(stats.rayleigh, scale=WIDE), AMOUNTS, lambda scale: stats.rayleigh(scale=scale)),
    "dirichlet": Kind(es.Categorical(es.Dirichlet([1, 2, 3])), LABELS),
    "wishart": Kind(es.MultivariateNormal([0, 0], precision=WISHART), POINTS),
    "importance": Kind(es.MultivariateNormal(es.MultivariateT(4, [0, 0], np.eye(2)), np.eye(2)), POINTS),
}
OF_NUMBERS = [name for name, kind in KINDS.items() if kind.scipy]


def kinds(names=KINDS):
    return pytest.mark.parametrize("kind", [KINDS[name] for name in names], ids=list(names))


def assert_same(found, expected):
    assert (found.n, found.exact) == (expected.n, expected.exact)
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=1e-9 if found.exact else 0.01)
    for name, marginal in expected.params.items():
        assert np.all(np.abs(found.params[name].mean - marginal.mean) < (1e-9 if found.exact else 0.02) * marginal.sd)


def scanned(x, folder):
    columns = ["x"] if x.ndim == 1 else ["x", "y"]
    pd.DataFrame(x, columns=columns).assign(w=WEIGHTS).to_parquet(folder / "rows.parquet")
    table = es.scan(folder / "rows.parquet")
    return table[columns if x.ndim > 1 else "x"], table["w"]


@kinds()
def test_weights_updates_and_files_equal_repeated_rows(kind, tmp_path):
    expected = es.posterior(kind.model, np.repeat(kind.data, WEIGHTS, axis=0))
    first = es.posterior(kind.model, kind.data[:9], weights=WEIGHTS[:9])
    assert_same(pickle.loads(pickle.dumps(first)).updated(kind.data[9:], weights=WEIGHTS[9:]), expected)
    data, weights = scanned(kind.data, tmp_path)
    assert_same(es.posterior(kind.model, data, weights=weights), expected)


@kinds()
def test_groups_dask_and_saving(kind, tmp_path):
    expected = es.posterior(kind.model, kind.data[KEYS == 1])
    assert_same(es.posterior(kind.model, kind.data, by=KEYS)[1], expected)
    assert_same(es.posterior(kind.model, da.from_array(kind.data[KEYS == 1], chunks=5)), expected)
    expected.save(tmp_path / "post.json")
    assert str(es.load(tmp_path / "post.json")) == str(expected)


@kinds()
def test_intervals_hold_their_share_of_the_draws(kind):
    post = es.posterior(kind.model, kind.data)
    ((name, draws),) = post.sample(8000, seed=0).items()
    for method in ("central", "hdi"):
        low, high = post.interval(0.8, method)[name]
        assert_allclose(((draws > low) & (draws < high)).mean(axis=0), 0.8, atol=0.02)


@kinds()
def test_plots_and_reports_show_the_intervals(kind, tmp_path):
    post = es.posterior(kind.model, kind.data)
    ((low, high),) = post.interval().values()
    ax = post.plot(ax=Figure().add_subplot())
    shown = np.concatenate([path.vertices[:, 0] for path in ax.collections[0].get_paths()])
    assert_allclose([shown.min(), shown.max()], [np.min(low), np.max(high)])
    with pytest.raises(TypeError, match=r"test es\.fit"):
        post.gof()
    post.report(tmp_path / "post.html")
    page = (tmp_path / "post.html").read_text(encoding="utf-8")
    assert f"{post.log_evidence:.3f}" in page and "base64" in page


def test_a_prior_is_drawn_as_cut_to_its_range():
    ax = es.posterior(es.Weibull(2, es.Normal(0, 1)), AMOUNTS).plot(ax=Figure().add_subplot())
    x, heights = next(line for line in ax.lines if line.get_label() == "prior").get_data()
    assert_allclose(heights, stats.halfnorm.pdf(x))


def _cells(is_count):
    """The data, the options, and each row's log-likelihood from SciPy's distribution."""

    def exact(d, x):
        return d.logpmf(x) if is_count else d.logpdf(x)

    def censored(d, x):
        return np.where(SEEN, exact(d, x), d.logsf(x - is_count))

    def right(x):
        return es.Censored(x, np.where(SEEN, x, np.inf))

    return {
        "censored": (right, {}, censored),
        "truncated": (np.asarray, {"truncated": (0.25, 9)}, lambda d, x: exact(d, x) - np.log(d.cdf(9) - d.cdf(0.25))),
        "all three": (
            right,
            {"truncated": (0.25, None), "weights": WEIGHTS},
            lambda d, x: WEIGHTS * (censored(d, x) - d.logsf(0.25)),
        ),
        "rounded": (
            np.asarray,
            {"resolution": 1 if is_count else 0.1},
            exact if is_count else lambda d, x: np.log(d.cdf(x + 0.05) - d.cdf(x - 0.05)),
        ),
    }


@kinds(OF_NUMBERS)
@pytest.mark.parametrize("cell", _cells(False))
def test_incomplete_rows_against_a_fine_grid(kind, cell):
    wrap, options, loglik = _cells(kind.model.support.whole)[cell]
    post, mode = (method(kind.model, wrap(kind.data), **options) for method in (es.posterior, es.fit))
    ((name, prior),) = kind.model.priors.items()
    values = np.linspace(*post.params[name].quantile([1e-8, 1 - 1e-8]), 1501)
    joint = np.exp(loglik(kind.scipy(values[:, None]), kind.data).sum(axis=1) + prior.to_scipy().logpdf(values))
    assert post.log_evidence == pytest.approx(np.log(np.trapezoid(joint, values)), abs=1e-4)
    assert post.params[name].mean == pytest.approx(np.average(values, weights=joint), rel=1e-4)
    assert mode.params[name] == pytest.approx(values[joint.argmax()], abs=values[1] - values[0])


@kinds(OF_NUMBERS)
def test_the_mode_with_groups_streams_and_files(kind, tmp_path):
    expected = es.fit(kind.model, np.repeat(kind.data, WEIGHTS))
    stream = es.Online(kind.model)
    for part in (slice(9), slice(9, None)):
        stream.update(kind.data[part], weights=WEIGHTS[part])
    data, weights = scanned(kind.data, tmp_path)
    grouped = es.fit(kind.model, np.tile(kind.data, 2), weights=np.tile(WEIGHTS, 2), by=np.repeat([0, 1], ROWS))
    expected.save(tmp_path / "fit.json")
    for found in (stream.fit(), es.fit(kind.model, data, weights=weights), grouped[1], es.load(tmp_path / "fit.json")):
        assert found.params == pytest.approx(expected.params, rel=1e-6)
        assert found.stderr == pytest.approx(expected.stderr, rel=1e-4)


def test_a_mixture_takes_a_prior_that_has_a_shape():
    found = es.fit(es.Mixture(es.Poisson(es.Gamma(2, 0.1)), k=2), np.r_[COUNTS, 40 + COUNTS])
    rates = [(1 + total) / (ROWS + 0.1) for total in (COUNTS.sum(), (40 + COUNTS).sum())]
    assert [part.rate for part in found.dist.components] == pytest.approx(rates, rel=1e-5)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (KINDS["dirichlet"].model, LABELS, {"truncated": (0, 1)}, "takes weights, but not truncated"),
        (KINDS["wishart"].model, POINTS, {"resolution": 0.1}, "takes weights, but not resolution"),
        (KINDS["importance"].model, POINTS, {"exposure": 2}, "exposure is neither"),
        (KINDS["normal"].model, AMOUNTS, {"exposure": 2}, "exposure is neither"),
        (KINDS["normal"].model, AMOUNTS, {"prior": "flat"}, "has a prior already"),
        (es.Mixture(es.Normal(PLACE, 1), k=2), AMOUNTS, {}, "weights must have a prior"),
        (es.KDE(), AMOUNTS, {}, "one parametric family"),
        (es.Burr(), AMOUNTS, {"prior": "jeffreys"}, "can leave the posterior improper.* Burr's c and k a proper"),
    ],
)
def test_refusals(model, data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        es.posterior(model, data, **options)
