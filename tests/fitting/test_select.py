import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es


@pytest.mark.parametrize(
    "truth",
    [
        es.Normal(0, 1),
        es.LogNormal(0, 1),
        es.Weibull(3, 2),
        es.StudentT(3, 0, 1),
        es.Beta(0.7, 2),
        es.Pareto(2, 1),
        es.Uniform(2, 5),
        es.Poisson(3),
        es.NegativeBinomial(5, 2),
        es.Bernoulli(0.3),
    ],
    ids=repr,
)
def test_finds_the_true_family(truth):
    ranking = es.select(truth.sample(3000, seed=1))
    assert type(ranking.best.dist) is type(truth)
    assert list(ranking.scores) == sorted(ranking.scores)
    assert_allclose(ranking.weights, np.exp(-ranking.differences / 2) / np.exp(-ranking.differences / 2).sum())


def test_every_family_is_ranked_or_has_a_reason():
    ranking = es.select(es.Normal(0, 1).sample(100, seed=0))
    assert not set(ranking.names) & set(ranking.skipped)
    assert {"Gamma", "Poisson", "Binomial", "VonMises", "Categorical", "StudentT", "GEV"} <= {
        *ranking.names,
        *ranking.skipped,
    }
    assert "above 0" in ranking.skipped["Gamma"]
    assert list(ranking.to_frame()["model"]) == ranking.names
    with pytest.raises(KeyError, match="above 0"):
        ranking["Gamma"]


def test_counts_and_densities_are_scored_alike():
    x = es.Poisson(2).sample(300, seed=0)
    ranking = es.select(x, [es.Normal(), es.Poisson(), es.Gamma()])
    normal = stats.norm(*ranking["Normal"].params.values())
    assert_allclose(ranking["Normal"].loglik, np.log(normal.cdf(x + 0.5) - normal.cdf(x - 0.5)).sum())
    assert "Gamma" in ranking.names  # zeros are values below a half
    assert es.select(x, [es.Normal()]).best.loglik == es.fit(es.Normal(), x).loglik


def test_censored_whole_numbers_are_measurements(genfan):
    assert es.select(genfan)["Weibull"].loglik == es.fit(es.Weibull(), genfan).loglik


def test_a_limit_is_listed_once():
    x = es.Uniform(1, 2).sample(200, seed=0)
    ranking = es.select(x, [es.StudentT(), es.Normal()])
    assert ranking.names == ["Normal"]
    assert "limit" in ranking.skipped["StudentT"]
    assert es.select(x, [es.StudentT(), es.Gamma()])["StudentT"].at_limit


def test_a_spike_on_ties_never_wins():
    x = np.r_[np.full(120, 2.5), np.repeat([0.5, 1.5, 3.5, 4.5, 7.5], 2)]
    ranking = es.select(x)
    assert all(fit.dist.pdf(2.5) < 2 for fit in ranking.fits)
    assert "spike" in ranking.skipped["Laplace"]


def test_cross_validation_is_the_held_out_likelihood():
    x = es.Gamma(2, 1).sample(12, seed=0)
    held_out = sum(stats.norm.logpdf(x[i], *stats.norm.fit(np.delete(x, i))) for i in range(12))
    assert_allclose(es.select(x, [es.Normal()], "cv", folds=12).scores, -2 * held_out)


def test_densities_compete_by_cross_validation():
    rng = np.random.default_rng(0)
    comb = rng.integers(0, 8, 2000) + rng.normal(0, 0.1, 2000)
    assert es.select(comb, [es.Normal(), es.KDE(), es.Mixture(es.Normal(), k=2)], "cv").names[0] == "KDE"
    assert {"KDE", "Normal"} <= set(es.select(comb[:200], criterion="cv").names)
    assert np.isfinite(es.select(comb, [es.Histogram()], "cv").scores[0])
    with pytest.raises(ValueError, match='criterion="cv"'):
        es.select(comb, [es.KDE()])


def test_two_peaks_get_a_mixture(faithful):
    assert es.select(faithful["waiting"]).best.dist.k == 2


def test_circles_and_labels(icu_arrivals):
    assert es.select(icu_arrivals, period=24).best.params["mean"] == pytest.approx(17.258, abs=1e-3)
    assert es.select(["a", "b", "a"]).best.dist.levels == ("a", "b")
    with pytest.raises(es.DataError, match="written as text"):
        es.select(["1.5", "2"])


def test_refusals():
    with pytest.raises(es.NoEstimateError, match="constant"):
        es.select([2, 2, 2])
    with pytest.raises(es.DataError, match=r"none of the candidates.*row 0 is -1"):
        es.select([-1, 2], [es.Gamma(), es.Weibull()])
    with pytest.raises(ValueError, match="criterion"):
        es.select([1, 2], criterion="r2")


@pytest.mark.parametrize("cells", [["1.2", "<0.5", "3.4", None], [1.2, "ND", 0.7], ["1,2", "3,1", ">100"]])
def test_readings_with_limits_are_not_taken_for_labels(cells):
    with pytest.raises(es.DataError, match="parse_censored"):
        es.select(np.array(cells, object))


def test_bands_are_still_labels():
    assert es.select(["<18", "18-64", "65+", "18-64"]).names == ["Categorical"]
