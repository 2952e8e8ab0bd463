"""Kernel densities as distributions, against sums written out in full."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import estimand as es

# Each kernel's shape, and its radius in standard deviations.
SHAPES = {
    "gaussian": (lambda u: np.exp(-u * u / 2) / np.sqrt(2 * np.pi), 1.0),
    "exponential": (lambda u: np.exp(-u) / 2, 0.5**0.5),
    "box": (lambda u: (u <= 1) / 2, 3**0.5),
    "triangular": (lambda u: np.maximum(1 - u, 0), 6**0.5),
    "epanechnikov": (lambda u: 0.75 * np.maximum(1 - u * u, 0), 5**0.5),
    "biweight": (lambda u: 15 / 16 * np.maximum(1 - u * u, 0) ** 2, 7**0.5),
    "triweight": (lambda u: 35 / 32 * np.maximum(1 - u * u, 0) ** 3, 3.0),
    "tricube": (lambda u: 70 / 81 * np.maximum(1 - u**3, 0) ** 3, (243 / 35) ** 0.5),
    "cosine": (lambda u: np.pi / 4 * np.cos(np.pi / 2 * u) * (u < 1), (1 - 8 / np.pi**2) ** -0.5),
}


def plain_sum(x, at, bandwidth, kernel="gaussian", weights=None):
    shape, radius = SHAPES[kernel]
    scale = bandwidth * radius
    return np.array([np.average(shape(np.abs(place - x) / scale), weights=weights) for place in at]) / scale


def plain_log_sum(rows, at, matrix, weights=None):
    kernel = stats.multivariate_normal(cov=matrix)
    weights = np.ones(len(rows)) if weights is None else weights
    return np.array([special.logsumexp(kernel.logpdf(rows - place), b=weights / weights.sum()) for place in at])


def kde(x, weights=None, **settings):
    return es.fit(es.KDE(**settings), x, weights=weights).dist


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.mark.parametrize("kernel", SHAPES)
@pytest.mark.parametrize(("rows", "places"), [(30, 20), (400, 200), (3000, 300)])
def test_small_work_is_exact(rng, kernel, rows, places):
    x, weights, at = rng.standard_t(3, rows), rng.integers(1, 5, rows), rng.uniform(-12, 12, places)
    found = kde(x, weights, bandwidth=0.4, kernel=kernel).pdf(at)
    np.testing.assert_allclose(found, plain_sum(x, at, 0.4, kernel, weights), rtol=1e-6, atol=1e-300)


@pytest.mark.parametrize("kernel", SHAPES)
@pytest.mark.parametrize("domain", [{}, {"bounds": (0, None)}, {"bounds": (0, 3)}, {"period": 3}])
def test_it_is_a_distribution(rng, kernel, domain):
    dist = kde(3 * rng.beta(0.8, 1.5, 40), rng.uniform(1, 3, 40), bandwidth=0.7, kernel=kernel, **domain)
    x = np.linspace(*dist.quantile([1e-12, 1 - 1e-12]), 20_001)
    density = dist.pdf(x)
    running = integrate.cumulative_trapezoid(density, x, initial=0)
    assert running[-1] == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(dist.cdf(x), running, atol=1e-4)
    np.testing.assert_allclose(dist.cdf(x[::500]), dist.cdf(x)[::500], atol=1e-8)
    q = np.array([1e-6, 0.01, 0.5, 0.93])
    np.testing.assert_allclose(dist.cdf(dist.quantile(q)), q, rtol=1e-6)
    assert stats.kstest(dist.sample(3000, seed=1), dist.cdf).pvalue > 1e-3
    assert dist.entropy == pytest.approx(np.trapezoid(special.entr(density), x), abs=1e-3)
    if "period" not in domain:
        assert dist.mean == pytest.approx(np.trapezoid(x * density, x), abs=3e-4)
        assert dist.variance == pytest.approx(np.trapezoid((x - dist.mean) ** 2 * density, x), rel=1e-3)


@pytest.mark.parametrize("rows", [50, 50_000])
def test_far_tails_keep_their_digits(rng, rows):
    x, at = rng.normal(size=rows), np.r_[np.linspace(-9, 9, 30), -1e3, 1e6]
    dist, z = kde(x, bandwidth=0.2), (at[:, None] - x) / 0.2
    np.testing.assert_allclose(dist.logpdf(at), plain_log_sum(x, at, 0.04), rtol=1e-7)
    expected = special.logsumexp(special.log_ndtr(-z), axis=1) - np.log(rows)
    np.testing.assert_allclose(dist.logsf(at), expected, rtol=1e-6, atol=1e-9)
    np.testing.assert_array_equal(dist.pdf([np.nan, np.inf, -np.inf]), [np.nan, 0, 0])
    np.testing.assert_array_equal(dist.cdf([np.nan, np.inf, -np.inf]), [np.nan, 1, 0])


LONG = {
    "normal": lambda rng, n: rng.normal(size=n),
    "offset": lambda rng, n: 1e9 + rng.normal(size=n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "two piles": lambda rng, n: rng.integers(2, size=n) * 0.00103,
    "sorted with an outlier": lambda rng, n: np.r_[-1e15, np.sort(rng.exponential(size=n))],
}


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov", "box"])
@pytest.mark.parametrize("name", LONG)
def test_long_data_is_within_a_ten_thousandth_of_the_peak(rng, name, kernel):
    x = LONG[name](rng, 270_000)
    at = np.median(x) + np.r_[0, 0.05 * 5**0.5, np.linspace(-0.4, 3, 4000)]
    dist, checked = kde(x, bandwidth=0.05, kernel=kernel), np.r_[0, 1, 2:4000:200]
    expected = plain_sum(x, at[checked], 0.05, kernel)
    np.testing.assert_allclose(dist.pdf(at)[checked], expected, atol=1e-4 * expected.max(), rtol=0)
    assert dist.pdf(x.min()) == pytest.approx(plain_sum(x, [x.min()], 0.05, kernel)[0], rel=1e-3)


@pytest.mark.parametrize(
    ("dim", "rows", "places"), [(2, 200, 50), (2, 20_000, 2000), (2, 270_000, 200), (4, 9000, 4000)]
)
def test_several_columns(rng, dim, rows, places):
    mix = np.triu(np.ones((dim, dim))) * 10.0 ** np.arange(dim)
    x, weights = rng.standard_t(2, (rows, dim)) @ mix, rng.uniform(1, 2, rows)
    at = np.r_[np.full((1, dim), 1e7), x[:9], 2 * rng.normal(size=(places, dim)) @ mix]
    dist = kde(x, weights)
    expected, found = plain_log_sum(x, at[:20], dist.bandwidth, weights), dist.logpdf(at)
    np.testing.assert_allclose(np.exp(found[:20]), np.exp(expected), atol=1e-4 * np.exp(found.max()), rtol=0)
    np.testing.assert_allclose(found[:20], expected, rtol=1e-9, atol=1e-2 if rows > 200 else 1e-9)


def test_a_pile_in_two_dimensions_is_the_grids_worst_case(rng):
    x, at = np.r_[np.zeros((5000, 2)), rng.normal(size=(5, 2))], rng.normal(size=(4000, 2)) / 20
    expected = np.exp(plain_log_sum(x[4999:], at[:300], 0.01 * np.eye(2), np.r_[5000, np.ones(5)]))
    np.testing.assert_allclose(kde(x, bandwidth=0.1).pdf(at)[:300], expected, atol=1e-4 * expected.max(), rtol=0)


@pytest.mark.parametrize("kernel", SHAPES)
def test_radial_kernels_have_unit_mass_and_the_stated_covariance(rng, kernel):
    matrix = np.array([[1.0, 0.5], [0.5, 2.0]])
    dist = kde(rng.normal(size=(600, 2)) / 2, bandwidth=matrix, kernel=kernel)
    line = np.linspace(-14, 14, 250)
    places = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    masses = dist.pdf(places) * (line[1] - line[0]) ** 2
    assert masses.sum() == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(np.cov(places.T, aweights=masses, ddof=0), dist.cov, atol=5e-3)
    np.testing.assert_allclose(np.cov(dist.sample(40_000, seed=0).T), dist.cov, atol=0.06)


@pytest.mark.parametrize("kernel", ["box", "epanechnikov", "triweight"])
@pytest.mark.parametrize("domain", [{}, {"period": [None, 3]}, {"bounds": [(0, None), None]}])
def test_a_large_grid_in_two_dimensions_is_the_pdf(rng, kernel, domain):
    x, slant = 1e3 * ("bounds" not in domain) + rng.exponential(size=(9000, 2)), 0.02 * ("bounds" not in domain)
    dist = kde(x, rng.uniform(1, 2, 9000), bandwidth=[[0.03, slant], [slant, 0.2]], kernel=kernel, **domain)
    axes, density = dist.grid((50, 90))
    expected = dist.pdf(np.stack(np.meshgrid(axes[0][::7], axes[1], indexing="ij"), axis=-1))
    np.testing.assert_allclose(density[::7], expected, atol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_grid_of_many_boxes_is_the_plain_sum(rng, weighted):
    x, weights = rng.exponential(size=300_000), rng.integers(1, 3, 300_000)
    at, density = kde(x, weights if weighted else None, bandwidth=0.1, kernel="box", bounds=(0, None)).grid(30)
    rows = x.repeat(weights if weighted else 1)
    np.testing.assert_allclose(density[:9], 2 * plain_sum(np.r_[rows, -rows], at[:9], 0.1, "box"), rtol=1e-9)


def test_bounds_reflect(rng):
    x, at = rng.exponential(size=300), np.linspace(0, 12, 25)
    dist = kde(x, bandwidth=0.3, bounds=(0, None))
    np.testing.assert_allclose(dist.pdf(at), plain_sum(x, at, 0.3) + plain_sum(-x, at, 0.3), rtol=1e-9)
    assert dist.pdf(-1e-9) == dist.cdf(0) == dist.quantile(0) == 0


def test_the_summary_suggests_bounds_when_mass_leaks(rng):
    x = rng.exponential(size=300)
    assert "bounds=(0, None)" in es.fit(es.KDE(), x).notes[0]
    assert not es.fit(es.KDE(bounds=(0, None)), x).notes
    assert not es.fit(es.KDE(), x + 10).notes


def test_a_period_wraps(rng):
    hours, at = rng.normal(0, 0.5, 200), np.linspace(0, 24, 49)
    dist = kde(hours, bandwidth=0.3, period=24)
    expected = sum(plain_sum(hours + 24 * lap, at, 0.3) for lap in (0, 1))
    np.testing.assert_allclose(dist.pdf(at), expected, rtol=1e-9, atol=1e-300)
    np.testing.assert_allclose(dist.pdf(at - 48), expected, rtol=1e-9, atol=1e-300)
    line = kde(hours, bandwidth=0.3)
    assert dist.probability(23, 1) == pytest.approx(line.probability(-1, 1))
    assert dist.probability(-0.5, 0.5) == pytest.approx(line.probability(-0.5, 0.5))
    assert (dist.mean + 12) % 24 - 12 == pytest.approx(hours.mean(), abs=1e-3)
    assert kde(hours, period=24).bandwidth == pytest.approx(kde(hours).bandwidth, rel=1e-3)


def test_probability_counts_a_small_cluster_inside_a_wide_interval(rng):
    dist = kde(np.r_[rng.normal(size=5000), 50, rng.normal(100, 1, 5000)], bandwidth=0.2)
    assert dist.probability(20, 70) == pytest.approx(1 / 10_001)
    assert dist.probability(0, 1e-12) == pytest.approx(1e-12 * dist.pdf(0))


def test_columns_with_bounds_and_a_period(rng):
    frame = pd.DataFrame({"hour": rng.normal(23, 2, 300), "spend": rng.exponential(5, 300)})
    dist = kde(frame, period=[24, None], bounds=[None, (0, None)])
    (hours, spends), density = dist.grid(200)
    np.testing.assert_allclose(np.trapezoid(density, spends), dist.marginal("hour").pdf(hours), atol=1e-4)
    assert np.trapezoid(np.trapezoid(density, spends), hours) == pytest.approx(1, abs=1e-3)
    np.testing.assert_array_equal(dist.pdf(frame[["spend", "hour"]]), dist.pdf(frame.to_numpy()))
    assert dist.cdf([24, 3]) == pytest.approx(dist.marginal("spend").cdf(3), abs=2e-3)


@pytest.mark.parametrize("shape", [(100,), (300_000,), (100, 2)])
def test_the_fit_owns_its_rows_and_counts_missing_ones(rng, shape):
    x, weights = rng.normal(size=shape), np.ones(shape[0])
    x[3], weights[4] = np.nan, 0
    fit, expected = es.fit(es.KDE(), x, weights=weights), kde(x.copy(), weights.copy())
    x[:], weights[:] = 0, 5
    assert (fit.n, fit.n_missing) == (shape[0] - 2, 1)
    assert fit.dist == expected == pickle.loads(pickle.dumps(expected))


def test_the_likelihood_is_that_of_the_rows(rng):
    x = rng.normal(size=50)
    fit, density = es.fit(es.KDE(0.5), x), plain_sum(x, x, 0.5)
    assert fit.loglik == pytest.approx(np.log(density).sum())
    assert fit.n_params == pytest.approx(np.mean(stats.norm.pdf(0, scale=0.5) / density))


@pytest.mark.parametrize(
    "settings",
    [
        *({"bandwidth": value} for value in (0, -1, np.nan, np.inf, "wide", [1, 0], [[1, 2], [2, 1]])),
        {"kernel": "square"},
        {"bounds": (1, 0)},
        {"bounds": 0},
        {"period": 0},
    ],
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        es.KDE(**settings)


@pytest.mark.parametrize("model", [es.KDE(), es.KDE(1.0), es.Histogram(), es.Histogram(5), es.KNN()])
@pytest.mark.parametrize("shape", [(1,), (9,), (300_000,), (9, 2)])
def test_constant_data(model, shape):
    with pytest.raises(es.NoEstimateError, match=r"every value in .* is 3"):
        es.fit(model, np.full(shape, 3.0))


def test_bad_data(rng):
    with pytest.raises(es.DataError, match="row 2 is -1, outside the bounds"):
        kde([1, 2, -1], bounds=(0, None))
    with pytest.raises(es.DataError, match="row 1, column 0 is -1"):
        kde([[1, 2], [-1, 3], [2, 2]], bounds=(0, None))
    with pytest.raises(es.NoEstimateError, match="column 1 is determined"):
        kde(rng.normal(size=(20, 1)) * [1, 2])
    with pytest.raises(es.NoEstimateError, match="one row"):
        kde([1, 2, 3], [1, 1e-300, 1e-300])
    with pytest.raises(es.DataError, match="exact values"):
        kde(es.Censored([1, 2], [2, 3]))
    with pytest.raises(ValueError, match="no data yet"):
        es.KDE().pdf(0)


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "epanechnikov"])
def test_probability_in_a_gap_between_clusters(kernel):
    x = np.random.default_rng(0).normal(size=200) + np.repeat([0, 24], 100)
    kde = es.fit(es.KDE(0.3, kernel), x).dist
    wrapped = es.fit(es.KDE(0.3, kernel, period=24), x).dist
    images = np.r_[x[:100], x[:100] + 24, x[100:], x[100:] - 24]
    for low, high in (7, 8), (9, 15), (16, 16.001), (8, 8 + 1e-7):
        at = np.linspace(low, high, 2001)
        for dist, points in (kde, x), (wrapped, images):
            wanted = integrate.simpson(plain_sum(points, at, 0.3, kernel), x=at) * len(points) / len(x)
            assert dist.probability(low, high) == pytest.approx(wanted, rel=1e-4, abs=0)


def test_counts_in_a_gap_are_scored_by_their_probability():
    counts = np.r_[np.tile([0, 1, 2, 3], 20), 9, np.tile([20, 21, 22, 23], 20)]
    ranking = es.select(counts, [es.Poisson(), es.KDE(0.6), es.Histogram(unseen=1)], criterion="cv", folds=len(counts))
    others = (np.delete(counts, row) - value for row, value in enumerate(counts))
    shares = [
        np.mean(stats.norm.sf(abs(gaps) - 0.5, 0, 0.6) - stats.norm.sf(abs(gaps) + 0.5, 0, 0.6)) for gaps in others
    ]
    scores = ranking.to_frame().set_index("model")["cv"]
    assert scores["KDE(bandwidth=0.6)"] == pytest.approx(-2 * np.log(shares).sum())
    assert np.isfinite(scores["Histogram(unseen=1)"])
