"""Each quick way to an answer, against the plain one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import estimand as es
from estimand.data.sketch import bin_edges
from estimand.numerics import bin_sums
from estimand.numerics.locator import Locator
from estimand.results.surface import Surface

RNG = np.random.default_rng(0)
LONG = RNG.weibull(2, 30_000)
CUTS = np.array([0, 0.5, 1, 1.5, np.inf])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "x",
    [RNG.standard_cauchy(40_000), RNG.gamma(0.1, size=9000), LONG.round(1) + 1e9, LONG + 1e4 * (LONG > 1), LONG[:99]],
)
def test_bins_are_those_of_a_search_and_compiling_changes_no_bit(x, weighted, monkeypatch):
    edges, weights = bin_edges(x[:4096], x.min(), x.max(), 1e6), np.arange(len(x)) % 7 / 3 if weighted else None
    bins = np.searchsorted(edges, x, "right") - 1
    powers = (x - edges[bins]) ** np.arange(4)[:, None] * (weights if weighted else 1)
    monkeypatch.setattr(bin_sums, "_COMPILE_AFTER", np.inf)
    found = bin_sums.bin_moments(x, weights, edges)
    assert_allclose(found, [np.bincount(bins, power, len(edges)) for power in powers], rtol=1e-11)
    monkeypatch.setattr(bin_sums, "_COMPILE_AFTER", 0)
    assert_array_equal(bin_sums.bin_moments(x, weights, edges), found)


@pytest.mark.parametrize("weights", [None, np.arange(len(LONG)) % 7 / 3])
def test_compiling_changes_no_bit_of_a_density_s_bins(weights, monkeypatch):
    found = []
    for rows in np.inf, 0:
        monkeypatch.setattr(bin_sums, "_COMPILE_AFTER", rows)
        totals = Locator(CUTS[:-1]).totals(LONG, weights, 1 << 20)
        found.append([*bin_sums.even_cell_sums(LONG, weights, 0.3, 0.01, 120), totals])
    np.testing.assert_equal(*found)
    assert_allclose(found[0][0][:, 0], np.histogram(LONG, 120, (0.3, 1.5), weights=weights)[0])


@pytest.mark.parametrize("truth", [es.Gamma(2, 1), es.GEV(0, 1, 0.2), es.StudentT(3, 0, 1)], ids=str)
def test_steps_along_the_boundary_end_where_the_barrier_does(truth, monkeypatch):
    fit = es.fit(type(truth), truth.sample(150, seed=0))

    def ends():
        found = fit.estimate(lambda d: d.quantile(0.99), method="profile")
        return [*fit.confint(method="profile").values(), (found.low, found.high)]

    quick = ends()
    monkeypatch.setattr(Surface, "_on_boundary", lambda *arguments: None)
    assert_allclose(quick, ends(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("method", ["bootstrap", "resample"])
@pytest.mark.parametrize(
    ("model", "data", "options"),
    [
        (es.Weibull(), LONG, {}),
        (es.Weibull(), LONG[LONG > 1], {"truncated": (1, None)}),
        (es.Weibull(), LONG[LONG > 0.45].round(1), {"truncated": (0.5, None), "resolution": 0.1}),
        (
            es.Weibull(),
            es.Censored(CUTS[:-1], CUTS[1:]),
            {"weights": es.FrequencyWeights(-1e9 * np.diff(np.exp(-(CUTS**2))))},
        ),
        (es.Poisson(), np.arange(30), {"weights": es.FrequencyWeights(1e9 * stats.poisson.pmf(np.arange(30), 3))}),
    ],
)
def test_replicates_drawn_as_counts_scatter_as_theory_says(model, data, options, method):
    fit = es.fit(model, data, **options)
    for name, ends in fit.confint(0.8, method, replicates=1500).items():
        assert_allclose((np.array(ends) - fit.params[name]) / fit.stderr[name], [-1.28, 1.28], atol=0.25)


def test_widely_spread_counts_are_finished_on_their_table():
    x = RNG.negative_binomial(2, 5e-4, 40_000)
    fit = es.fit(es.Laplace(), x, resolution=1)
    peer = stats.laplace(**fit.params)
    assert fit.loglik == pytest.approx(np.log(peer.sf(x - 0.5) - peer.sf(x + 0.5)).sum(), abs=0.01)
    assert fit.params["loc"] == pytest.approx(np.median(x), abs=1)
