"""No component wins by shrinking onto tied values, a ranking has one kind of likelihood, and rounding is no misfit."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, load_iris
from sklearn.metrics import adjusted_rand_score

import estimand as es
from estimand.sklearn import DensityEstimator

MVN, RNG = es.MultivariateNormal, np.random.default_rng
FAITHFUL = pd.read_csv(Path(__file__).parents[2] / "examples" / "faithful.csv")
IRIS = load_iris().data


def mixture(k, **options):
    return es.Mixture(MVN(), k=k, **options)


def heaped():
    """Forty levels, of which one holds a third of the rows, so the table is not coarse from the start."""
    rng = RNG(0)
    return np.c_[rng.normal(size=400), np.where(np.arange(400) % 3, rng.integers(40, size=400), 70)]


def test_a_column_of_levels_hides_no_clusters():
    rng, side = RNG(0), np.arange(400) % 2
    x = np.c_[rng.normal(size=400) + 8 * side, rng.integers(1, 4, 400)]
    assert adjusted_rand_score(side, es.select(x).best.dist.classify(x)) == 1
    assert es.select(FAITHFUL.assign(noise=rng.integers(1, 4, len(FAITHFUL)))).best.dist.k in (2, 3)


def test_noise_gets_no_cluster_for_each_level():
    rng = RNG(0)
    x = rng.normal(size=(500, 2))
    assert es.select(np.c_[x, rng.integers(1, 6, 500)]).best.dist.k == 2
    assert isinstance(es.select(np.c_[x, rng.binomial(4, 0.5, 500)]).best.dist, MVN)
    assert es.fit(mixture(range(1, 4)), np.c_[x[:, 0], rng.integers(1, 4, 500)]).dist.k < 3


@pytest.mark.parametrize("n", [400, 401])
def test_a_flag_is_rounded_whatever_its_share(n):
    assert es.fit(mixture(1), np.c_[RNG(0).normal(size=n), np.arange(n) % 2]).is_rounded


@pytest.mark.parametrize("unit", [1e-6, 1.0])
def test_a_component_on_a_heap_is_as_wide_as_its_step(unit):
    x = heaped() * unit
    for fit in (es.select(x).best, es.fit(mixture(2, tied="orientation"), x), es.fit(mixture(range(1, 4)), x)):
        assert "rounded" in fit.notes[0]
        assert min(part.cov[1, 1] for part in fit.dist.components) / unit**2 == pytest.approx(1 / 12, rel=0.1)


def test_a_heap_among_exact_values_is_tied_too():
    rng = RNG(0)
    x = np.c_[rng.normal(size=(400, 2)), np.where(np.arange(400) % 3, rng.exponential(size=400), 0)]
    best, step = es.select(x).best, np.median(np.diff(np.unique(x[:, 2])))
    assert "column 2 are taken as rounded" in best.notes[0]
    assert min(part.cov[2, 2] for part in best.dist.components) == pytest.approx(step**2 / 12, rel=0.1)


def test_a_rounded_winner_makes_the_whole_ranking_rounded():
    x, two = heaped(), mixture(2, tied="orientation")
    named = es.select(x, [MVN(), es.MultivariateT(), two])
    for ranking in (named, es.select(x), es.fit(mixture(range(1, 4), tied="orientation"), x).ranking):
        assert len(ranking) > 1
        assert all(fit.is_rounded for fit in ranking.fits)
    assert "rounded" in named.skipped["MultivariateT"]


def test_a_rounded_loser_is_skipped():
    for ranking in (es.fit(mixture(range(1, 8)), IRIS).ranking, es.select(IRIS, [mixture(2), mixture(7)])):
        assert not any(fit.is_rounded for fit in ranking.fits)
        assert any("rounded" in why for why in ranking.skipped.values())


SPHERES = RNG(0).normal(size=(200, 2)) * np.tile([[1], [3]], (100, 1)) + np.tile([[0], [12]], (100, 1))
HEAVY = RNG(0).normal(size=(200, 2)) / RNG(1).gamma(1, size=(200, 1)) ** 0.5


@pytest.mark.parametrize(("x", "place"), [(SPHERES, 0), (SPHERES, 2), (HEAVY, 1), (SPHERES[:, :1], 1)])
def test_a_constant_column_does_not_move_the_choice(x, place, tmp_path):
    wider = np.insert(x, place, 7.0, axis=1)
    found, expected = es.select(wider), es.select(x if x.shape[1] > 1 else np.c_[np.zeros(200), x])
    assert found.names == expected.names
    assert found.scores == pytest.approx(expected.scores)
    assert found.best.notes[-1] == f"Left out as constant: column {place}."
    assert found.verdict.kind in ("fits", "several")
    found.best.save(path := tmp_path / "fit.json")
    for rows in (x, wider, wider.tolist(), pd.DataFrame(wider)):
        assert found.best.dist.logpdf(rows).sum() == pytest.approx(found.best.loglik)
    assert es.load(path, data=wider).dist.logpdf(x).sum() == pytest.approx(found.best.loglik)


def test_a_constant_column_is_left_out_of_long_files(tmp_path):
    x = RNG(2).normal(size=(9000, 2)) + np.tile([[0], [12]], (4500, 1))
    (table := pd.DataFrame({"a": x[:, 0], "same": 1.0, "b": x[:, 1]})).to_parquet(tmp_path / "rows.parquet")
    found, expected = es.select(es.scan(tmp_path / "rows.parquet")).best, es.select(table[["a", "b"]]).best
    assert (found.model, found.dist.names) == (expected.model, ("a", "b"))
    assert found.bic == pytest.approx(expected.bic)


def test_a_constant_column_is_no_misfit():
    verdict = es.select(np.c_[RNG(0).normal(size=(100, 2)), np.ones(100)], [MVN(), mixture(2)]).verdict
    assert verdict.kind in ("fits", "several")
    assert "leaves out 1 of the columns" in verdict.text


@pytest.mark.parametrize("model", [MVN(), mixture(1)])
def test_rounding_is_no_misfit_and_hides_none(model):
    def pvalue(x):
        return es.fit(model, np.round(x)).gof(replicates=19).pvalue

    assert np.mean([pvalue(MVN([0, 0.3], np.eye(2) / 2 + 0.2).sample(500, seed)) for seed in range(8)]) > 0.3
    assert pvalue(RNG(0).exponential(2, (500, 2))) == 0.05


def test_a_ratio_test_refuses_structures_that_are_not_nested():
    eev, vve, vev = (es.fit(mixture(2, tied=tied), FAITHFUL) for tied in (["volume", "shape"], "orientation", "shape"))
    diagonal = es.fit(es.Mixture(MVN(covariance="diagonal"), k=3), FAITHFUL)
    for pair in ((eev, vve), (es.fit(MVN(), FAITHFUL), diagonal), (vev, diagonal)):
        with pytest.raises(ValueError, match="not nested"):
            es.lr_test(*pair)
    assert es.lr_test(eev, vev).df == 1
    assert es.lr_test(es.fit(mixture(1), FAITHFUL), eev, replicates=19).pvalue == 0.05


def test_a_ranking_says_that_a_redundant_column_stopped_the_search():
    text = " ".join(str(es.select(FAITHFUL.assign(c=FAITHFUL.waiting * 2))).split())
    assert "Clusters were not sought: the covariance is singular, because column 'c'" in text


def test_the_default_density_takes_constant_columns():
    x = load_digits().data[:300]
    with pytest.warns(UserWarning, match="correlations are left out"):
        assert np.isfinite(DensityEstimator().fit(x).score(x[:5]))


def test_a_clear_verdict_takes_few_simulations():
    x = RNG(0).normal(size=(200, 2))
    for rows, kind in ((x, "fits"), (np.exp(x), "none")):
        verdict = es.select(rows, [MVN()]).verdict
        assert (verdict.kind, verdict.test.method.split()[0]) == (kind, "59")


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_default_density_counts_sampling_weights_by_their_effective_number(scale):
    x, weights = IRIS[:, :2] @ [[1, 0, 1], [0, 1, 1]] + RNG(0).normal(size=(150, 1)) * [1, 1, 2], RNG(1).random(150)
    with pytest.warns(UserWarning, match="correlations are left out"):
        found = DensityEstimator().fit(x, sample_weight=scale * weights).dist_.bandwidth.diagonal()
    variances, n = np.cov(x.T, aweights=weights, bias=True).diagonal(), weights.sum() ** 2 / (weights @ weights)
    assert found == pytest.approx(variances * n ** (-2 / 7))
