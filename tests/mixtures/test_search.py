"""The search finds what is hard to see. Most problems are those of benchmarks/accuracy/mixture_reliability.py."""

import dask.array as da
import numpy as np
import pytest
from mixture_reliability import KINDS, ROUNDING, problem_of, shortfall
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es
from estimand.methods.mixture.scan_statistic import CLEAR_EVIDENCE, unexplained

RNG = np.random.default_rng
VECTORS = es.MultivariateNormal()
# Seeds that random starts and splits alone miss or refuse.
HARD = {
    "column: narrow peak": [3, 8, 23, 41, 70],
    "column: faint peak in long data": [19],
    "column: outlier": [15, 19, 24, 35, 72],
    "column: range of k": [23],
    "column: scanned": [1],
    "vectors: narrow peak": [4, 35],
    "vectors: outlier": [41],
}
QUICK = [name for name, (count, _) in KINDS.items() if count >= 100]


@pytest.mark.parametrize("name", dict.fromkeys([*HARD, *QUICK]))
def test_fits_are_as_likely_as_the_truth(name):
    assert max(shortfall(problem_of(name, seed)) for seed in HARD.get(name, range(2))) <= ROUNDING


@pytest.mark.parametrize("width", [1, 2, 6])
def test_the_scan_finds_a_peak_and_nothing_else(width):
    x, ones = RNG(width).normal(size=(5000, width)), np.ones(5000)

    def clear():
        found = unexplained(x.T, ones, ones, stats.norm.logpdf(x).sum(axis=1))
        return [place for place in found if place.evidence > CLEAR_EVIDENCE]

    assert not clear()
    x[:80] = 0.6 + 0.01 * x[:80]
    assert np.mean(clear()[0].rows < 80) > 0.5


@pytest.mark.parametrize("chunks", [None, 30_000])
def test_a_cluster_that_no_subsample_shows(chunks):
    x = RNG(0).normal(size=(100_000, 3))
    x[500:520] += [6, -6, 6]
    fit = es.fit(es.Mixture(VECTORS, k=2, tied="cov"), da.from_array(x, chunks=(chunks, 3)) if chunks else x)
    assert_allclose(fit.params["mean"][1], x[500:520].mean(axis=0), atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_faint_peak_among_many_vectors(seed):
    x = RNG(seed).normal(size=(90_000, 2))
    x[:180] = [1.0, 0.5] + 0.05 * x[:180]
    assert_allclose(es.fit(es.Mixture(VECTORS, k=2), x).params["mean"][1], [1.0, 0.5], atol=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_a_faint_peak_at_the_centre_where_the_scans_cells_meet(seed):
    x = RNG(seed).normal(size=(90_000, 2))
    x[:240] *= 0.05
    dist = es.fit(es.Mixture(VECTORS, k=2), x).dist
    peak = dist.components[dist.weights.argmin()]
    assert_allclose(np.r_[peak.mean, np.sqrt(np.diag(peak.cov))], [0, 0, 0.05, 0.05], atol=0.03)


@pytest.mark.parametrize(("n", "count"), [(20_000, 20), (300_000, 150)])
def test_a_peak_far_narrower_than_any_bin(n, count):
    x = RNG(1).normal(size=n)
    x[:count] = 1.2 + 1e-5 * x[:count]
    assert es.fit(es.Mixture(es.Normal(), k=2), x).params["sd"][1] == pytest.approx(x[:count].std(), rel=0.1)


@pytest.mark.parametrize("seed", [26, 29, 32, 53, 73])
def test_few_rows_in_many_columns(seed):
    rng = RNG(seed)
    roots = rng.normal(size=(5, 8, 8)) / 8**0.5 + np.eye(8) / 2
    parts = list(map(es.MultivariateNormal, rng.normal(size=(5, 8)), roots @ roots.mT + np.eye(8) / 20))
    x, model = np.concatenate([part.sample(30, rng) for part in parts]), es.Mixture(VECTORS, k=5)
    assert es.fit(model, x).loglik > es.fit(model, x, start=es.Mixture(parts, [0.2] * 5)).loglik - 3


def test_aic_is_not_offered_chance_clumps():
    one_or_two, two = (es.Mixture(es.Normal(), k=k) for k in (range(1, 3), 2))
    for x in RNG(0).normal(size=(5, 2000)):
        assert es.fit(one_or_two, x, criterion="aic").params["sd"].min() > 0.1
        assert es.select(x, [two], criterion="aic").best.params["sd"].min() > 0.1


def test_a_heaped_value_neither_refuses_nor_takes_a_component():
    x = np.r_[np.ones(300), RNG(0).normal(size=15_000), RNG(1).normal(3, 1, 5000)]
    assert es.fit(es.Mixture(es.Normal(), k=3), x).dist.pdf(1.0) < 1


def test_an_outlier_leaves_a_smaller_mixture_if_there_is_no_other():
    fit = es.fit(es.Mixture(es.Normal(), k=3), problem_of("column: outlier", 57).rows)
    assert (fit.at_limit, fit.dist.k) == (True, 2)
    assert any("far from the rest" in note for note in fit.notes)


@pytest.mark.parametrize(("seed", "n"), [(0, 300), (1, 300), (4, 5000)])
def test_no_component_is_a_slice_of_rounded_vectors(seed, n):
    rng = RNG(seed)
    x = np.round(rng.normal(size=(n, 3)) * [0.8, 1, 1.5] + 4 * (rng.random((n, 1)) < 0.4))
    assert es.fit(es.Mixture(VECTORS, k=range(2, 4)), x).dist.k == 2


def test_a_thin_cluster_that_lies_apart_is_no_slice():
    rng = RNG(0)
    counts = np.r_[np.round(rng.normal(20, 2, 400)), rng.random(200) < 0.05]
    fit = es.fit(es.Mixture(VECTORS, k=2), np.c_[counts, rng.normal(size=600)])
    assert fit.params["cov"][0, 0, 0] == pytest.approx(counts[400:].var() + 1 / 12, rel=1e-2)


@pytest.mark.parametrize("seed", [0, 5])
def test_a_component_with_several_peaks_of_its_own_reaches_the_best(seed):
    spliced, far = es.Spliced(es.LogNormal(1, 0.4), es.Pareto(3), 2.2), es.Normal(1000, 1)
    x = np.r_[spliced.sample(600, seed=seed), far.sample(100, seed=1)]
    fit = es.fit(es.Mixture([es.Spliced(es.LogNormal(), es.Pareto()), es.Normal()]), x)
    assert fit.loglik > es.Mixture([spliced, far], [6 / 7, 1 / 7]).logpdf(x).sum()


def test_no_start_is_put_where_rows_are_sparser_than_the_fit_expects():
    truth = es.Mixture([es.StudentT(3, 1, 1), es.StudentT(4, 9, 2)], [0.4, 0.6])
    x = truth.sample(10_000, np.random.default_rng(0))
    assert es.fit(es.Mixture(es.StudentT(), k=2), x).loglik > truth.logpdf(x).sum()
