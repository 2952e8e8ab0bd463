"""Bandwidth rules, against their definitions on unbinned pairs."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import estimand as es

RULES = ["sj", "silverman", "scott", "cv"]


def bandwidth(x, rule="sj", weights=None, **settings):
    return es.fit(es.KDE(rule, **settings), x, weights=weights).dist.bandwidth


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def sheather_jones(x):
    n, gaps, scale = len(x), x[:, None] - x, min(x.std(ddof=1), stats.iqr(x) / 1.349)

    def roughness(order, g):
        terms = special.eval_hermitenorm(order, gaps / g) * np.exp(-((gaps / g) ** 2) / 2) / np.sqrt(2 * np.pi)
        return abs(terms.sum()) / (n * (n - 1) * g ** (order + 1))

    ratio = roughness(4, 1.24 * scale * n ** (-1 / 7)) / roughness(6, 1.23 * scale * n ** (-1 / 9))
    pilot = 1.357 * ratio ** (1 / 7)
    return optimize.brentq(
        lambda h: (2 * np.sqrt(np.pi) * n * roughness(4, pilot * h ** (5 / 7))) ** -0.2 - h,
        scale / 300,
        scale,
        rtol=1e-5,
    )


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.normal(size=200),
        lambda rng: rng.standard_cauchy(200),
        lambda rng: rng.lognormal(0, 3, 200),
        lambda rng: np.r_[rng.normal(size=150), rng.normal(40, 0.3, 100), 1e12],
    ],
)
def test_sheather_jones(rng, draw):
    x = draw(rng)
    assert bandwidth(x) == pytest.approx(sheather_jones(x), rel=2e-3)


def test_cross_validation(rng):
    x = np.r_[rng.normal(size=120), rng.normal(5, 0.3, 80)]
    gaps = x[:, None] - x

    def risk(h):
        others = stats.norm.pdf(gaps[np.triu_indices(200, 1)], scale=h).mean()
        return stats.norm.pdf(gaps, scale=h * 2**0.5).mean() - 2 * others

    assert bandwidth(x, "cv") == pytest.approx(optimize.minimize_scalar(risk, bounds=(0.05, 1)).x, rel=5e-3)


@pytest.mark.parametrize("n", [101, 300_000])
@pytest.mark.parametrize("draw", ["uniform", "standard_cauchy"])
def test_rules_of_thumb(rng, n, draw):
    x = getattr(rng, draw)(size=n)
    scale = min(x.std(ddof=1), stats.iqr(x) / 1.34) * n**-0.2
    assert bandwidth(x, "silverman") == pytest.approx(0.9 * scale, rel=1e-6)
    assert bandwidth(x, "scott") == pytest.approx(1.06 * scale, rel=1e-6)


@pytest.mark.parametrize("rule", ["sj", "cv"])
def test_long_data_gets_the_bandwidth_that_is_best_for_its_density(rng, rule):
    x = rng.normal(size=400_000) + 20 * rng.integers(2, size=400_000)
    assert bandwidth(x, rule) == pytest.approx(1.06 * 200_000**-0.2, rel=0.2)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("dim", [1, 2])
def test_units_order_and_weights(rng, rule, dim):
    x, counts = rng.gamma(2, size=(150, dim)), rng.integers(1, 4, 150)
    usual = bandwidth(x, rule)
    for unit, offset in ((1e-12, 0), (1e30, 0), (1, 1e7)):
        np.testing.assert_allclose(bandwidth(x[::-1] * unit + offset, rule), usual * unit**dim, rtol=1e-5)
    np.testing.assert_allclose(bandwidth(x, rule, counts), bandwidth(np.repeat(x, counts, axis=0), rule), rtol=1e-9)
    np.testing.assert_allclose(bandwidth(x, rule, np.full(150, 1 / 150)), usual, rtol=1e-6)


@pytest.mark.parametrize("rule", ["sj", "cv"])
@pytest.mark.parametrize("n", [500, 20_000, 300_000])
def test_rounded_data_gives_no_comb(rng, rule, n):
    dist = es.fit(es.KDE(rule), np.round(rng.normal(0, 0.3, n), 1)).dist
    x = np.linspace(-1, 1, 401)
    assert np.abs(dist.pdf(x) - stats.norm.pdf(x, scale=0.3)).max() < 0.2


@pytest.mark.parametrize("rule", ["sj", "cv"])
def test_piles_and_repeats_do_not_collapse_it(rng, rule):
    x = rng.normal(5, 1, 1000)
    usual = bandwidth(x, rule)
    assert 0.45 * usual < bandwidth(np.repeat(x, 50), rule) < 1.1 * usual
    for zeros in (300, 9000):
        assert 0.45 * usual < bandwidth(np.r_[x, np.zeros(zeros)], rule) < 1.5 * usual


def test_rounding_is_seen_through_arithmetic(rng):
    start, taken = np.round(rng.uniform(0, 5000, 20_000), 1), np.round(rng.normal(2, 0.3, 20_000), 1)
    assert bandwidth((start + taken) - start) == pytest.approx(bandwidth(taken), rel=1e-3)
    assert bandwidth(24 * np.floor(start) + taken, period=24) == pytest.approx(bandwidth(taken), rel=1e-3)


def test_clusters_in_a_row_do_not_thin_the_kernel(rng):
    matrix = bandwidth(rng.normal(size=(1000, 2)) + 12 * rng.integers(2, size=(1000, 1)))
    assert abs(matrix[0, 1]) < 0.4 * matrix[0, 0] < 0.4 * 0.5**2


def test_a_rule_of_thumb_says_when_it_shows_the_rounding(rng):
    assert "rounded to steps of 1" in es.fit(es.KDE("silverman"), rng.poisson(9, 50_000)).notes[0]


@pytest.mark.parametrize("rule", ["scott", "silverman"])
def test_rules_of_thumb_in_several_columns_are_scipys(rng, rule):
    x = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 3))
    np.testing.assert_allclose(bandwidth(x, rule), stats.gaussian_kde(x.T, rule).covariance, rtol=1e-9)


@pytest.mark.parametrize("rule", ["sj", "cv"])
def test_the_matrix_leans_with_the_data_and_ignores_an_outlier(rng, rule):
    cov = np.array([[1, 8], [8, 100]])
    x = np.r_[rng.multivariate_normal([0, 0], cov, 2500), [[1e6, -1e6]]]
    np.testing.assert_allclose(bandwidth(x, rule), cov * 2500 ** (-1 / 3), rtol=0.4)
