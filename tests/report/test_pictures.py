"""Every result draws itself, and what is drawn is the data and the fit."""

import numpy as np
import pytest
from drawing import drawn, line
from scipy import stats

import estimand as es
from estimand.data.observed import observed
from estimand.data.reading import read_sample

rng = np.random.default_rng(5)
X = rng.weibull(1.5, 150) * 10


@pytest.mark.parametrize("x", [X, 1e9 + X / 100, np.exp(X), np.ceil(X), np.tile(X, 200)])
def test_the_bars_hold_all_the_data(x):
    ax = drawn(es.fit(es.Normal(), x))
    scale = np.log10 if ax.get_xscale() == "log" else np.asarray
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(scale(edges)) == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize("copies", [1, 2000])
@pytest.mark.parametrize("model", [es.Hurdle(es.Weibull()), es.Tweedie()])
def test_a_mass_at_zero_is_a_stem_and_no_part_of_a_bar(model, copies):
    x = np.tile(np.r_[np.zeros(50), X], copies) * np.random.default_rng(0).uniform(0.9, 1.1, 200 * copies)
    ax = drawn(fit := es.fit(model, x))
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(0.75, rel=1e-3)
    np.testing.assert_allclose(line(ax, "data: 25.0% is exactly 0"), [[0, 0], [0, 0.25]])
    np.testing.assert_allclose(line(ax, "fitted: ")[1], [0, fit.dist.cdf(0)])
    values, shares = drawn(fit, "tails").collections[0].get_offsets().T
    np.testing.assert_allclose(shares[values == 0], 0.25)


def test_a_truncated_fit_is_drawn_as_it_was_seen():
    fit = es.fit(es.Weibull(), X[X > 4], truncated=(4, None))
    x, heights = line(drawn(fit), "Weibull")
    truth = stats.weibull_min(fit.params["shape"], scale=fit.params["scale"])
    np.testing.assert_allclose(heights, (x >= 4) * truth.pdf(x) / truth.sf(4))


def test_a_density_beside_counts_is_drawn_as_probabilities():
    ranking = es.select(np.rint(X), [es.Normal(), es.Poisson()])
    ax, truth = drawn(ranking), ranking["Normal"].dist.to_scipy()
    x, heights = line(ax, "Normal")
    np.testing.assert_allclose(heights, truth.cdf(x + 0.5) - truth.cdf(x - 0.5))
    x, heights = line(ax, "Poisson")
    np.testing.assert_allclose(heights, stats.poisson(np.rint(X).mean()).pmf(x))


def test_the_qq_band_is_that_of_the_order_statistics():
    fit, ranks = es.fit(es.Normal(), X), np.arange(1, 151)
    band, points = drawn(fit, "qq").collections
    truth = stats.norm(X.mean(), X.std())
    np.testing.assert_allclose(points.get_offsets(), np.c_[truth.ppf((ranks - 0.5) / 150), np.sort(X)])
    ends = truth.ppf(stats.beta(ranks, 151 - ranks).ppf([[0.025], [0.975]]))
    np.testing.assert_allclose(np.unique(band.get_paths()[0].vertices[:, 1]), np.unique(ends))


def test_censored_data_gets_the_same_cdf_as_in_scipy():
    times, seen = np.ceil(np.minimum(X, limits := rng.uniform(0, 25, 150))), limits > X
    found = observed(read_sample(es.Censored.right(times, seen)))
    expected = stats.ecdf(stats.CensoredData.right_censored(times, ~seen)).cdf
    np.testing.assert_allclose(found.below(expected.quantiles), expected.probabilities)


def test_intervals_share_their_weight_as_turnbull_says():
    # With (0, 1] twice, (1, 2] once and (0, 2] once, the likelihood p^2 (1 - p) peaks at two thirds.
    found = observed(read_sample(es.Censored([0, 0, 1, 0], [1, 1, 2, 2])))
    np.testing.assert_allclose(found.below(np.array([1.0, 2.0])), [2 / 3, 1])


def test_a_profile_follows_the_likelihood():
    ax = drawn(es.fit(es.Normal(), X), "profile", parameter="mean")
    for x, fall in (side.get_data() for side in ax.lines[:2]):
        np.testing.assert_allclose(fall, -75 * np.log1p((x - X.mean()) ** 2 / X.var()), atol=0.005)
    assert es.fit(es.Normal(), X).plot("profile").shape == (2,)


def test_the_clock_puts_six_in_the_morning_on_the_right():
    x, y = line(drawn(es.fit(es.VonMises(period=24), rng.normal(6, 1, 300))), "VonMises")
    peak = np.hypot(x, y).argmax()
    assert np.degrees(np.arctan2(x[peak], y[peak])) == pytest.approx(90, abs=3)


def test_prior_and_posterior_are_their_densities():
    ax = drawn(es.posterior(es.Bernoulli(es.Beta(2, 3)), [1, 1, 1, 0]))
    for label, truth in (("prior", stats.beta(2, 3)), ("posterior", stats.beta(5, 4))):
        x, heights = line(ax, label)
        np.testing.assert_allclose(heights, truth.pdf(x))


def test_a_mixture_shows_its_components(named):
    assert drawn(named("mixture")).get_legend_handles_labels()[1][1:3] == ["0: Normal, 57%", "1: Normal, 43%"]
    fit = named("joint mixture")
    outer = np.column_stack(drawn(fit).lines[1].get_data())
    np.testing.assert_allclose(fit.dist.components[0].mahalanobis(outer) ** 2, stats.chi2(2).ppf(0.95))


def test_labels_are_not_read_as_mathematics():
    labels = np.resize([r"$\nonsense{$", "_hidden"], 150)
    for result in (es.fit(es.Categorical(), labels), es.classifier(es.Normal(), X, labels)):
        (ax := drawn(result)).figure.draw_without_rendering()
        texts = {text.get_text().strip() for text in (*ax.get_yticklabels(), *ax.get_legend().get_texts())}
        assert set(labels) <= texts


def test_an_unknown_picture_lists_the_known_ones(named, reloaded):
    with pytest.raises(ValueError, match=r"density, cdf, qq, tails, probability, .*, profile, and not 'pie'"):
        named("gamma").plot("pie")
    with pytest.raises(ValueError, match="need the data"):
        reloaded(named("gamma")).plot("qq")
