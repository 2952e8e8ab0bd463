import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimand as es
from estimand.families.placed import placed_like
from estimand.model.support import estimated_edges

RNG = np.random.default_rng
FEW = [es.Normal, es.LogNormal, es.Weibull, es.Laplace, es.Uniform]


class Ramp(es.Family):
    """Has an edge, and does not say so."""

    top = es.param(es.positive)
    support = es.positive

    def _bounds(self):
        return 0.0, self.top

    def _logpdf(self, x):
        return np.log(2 * x / self.top**2)


@pytest.mark.parametrize("criterion", ["bic", "aic", "aicc"])
@pytest.mark.parametrize(
    ("model", "edges"),
    [
        (es.Uniform(), 2),
        (es.Uniform(low=0), 1),
        (es.Pareto(), 1),
        (es.Pareto(scale=1), 0),
        (es.from_scipy(stats.expon, loc=None), 1),
        (es.Laplace(), 0),
        (es.GEV(shape=-0.75), 0.5),
        (es.GEV(shape=-0.3), 0),
    ],
    ids=repr,
)
def test_an_edge_costs_more(model, edges, criterion):
    ranking = es.select(RNG(0).uniform(2, 5, 40), [model], criterion)
    fit = ranking.best
    assert_allclose(fit.bic, fit.n_params * np.log(40) - 2 * fit.loglik)
    assert_allclose(
        ranking.scores[0] - getattr(fit, criterion), edges * (np.log(40) if criterion == "bic" else 3), atol=0.01
    )


def test_an_undeclared_edge_is_found():
    assert estimated_edges(Ramp(), Ramp(3)) == 1
    assert estimated_edges(Ramp(3), Ramp(3)) == 0


def test_cross_validation_pays_for_moving_an_edge():
    x = np.sort(RNG(0).uniform(0, 3, 10))
    beyond = -10 * np.log(x[-1]) + 9 * np.log(x[-2])
    expected = -2 * (beyond - 9 * np.log(x[-1])) + 3
    assert_allclose(es.select(x, [es.Uniform(low=0)], "cv", folds=10).scores, expected)


@pytest.mark.parametrize("criterion", ["bic", "aic"])
def test_small_normal_samples_are_seldom_uniform(criterion):
    x = RNG(1).normal(100, 15, 20 * 400)
    best = es.select(x, FEW, criterion, by=np.arange(len(x)) // 20).to_frame()["model"]
    assert (best == "Uniform").mean() < 0.25


def test_small_censored_samples_are_seldom_uniform():
    x = RNG(2).weibull(2, (15, 20))
    names = [es.select(es.Censored.right(np.minimum(row, 0.83), row < 0.83), FEW).names[0] for row in x]
    assert names.count("Uniform") <= 3


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 10), (2, 5)])
def test_uniform_samples_are_uniform(low, high):
    names = [es.select(x).names[0] for x in RNG(3).uniform(low, high, (10, 100))]
    assert names.count("Uniform") >= 9


def test_groups_are_ranked_as_they_are_alone():
    rng = RNG(4)
    slow = rng.lognormal(0, 0.3, 600) * np.where(rng.random(600) < 0.1, 2.5, 1)
    parts = [rng.uniform(0, 1, 80), rng.uniform(2, 3, 60), rng.normal(9, 1, 20), 1 + rng.pareto(2, 50), slow]
    parts.append(np.r_[rng.gamma(2, 5, 200).round(1), 0])
    table = es.select(np.concatenate(parts), by=np.repeat(range(6), list(map(len, parts)))).to_frame()
    for part, (_, row) in zip(parts, table.iterrows(), strict=True):
        alone = es.select(part)
        assert [row["model"], row["runner_up"]] == alone.names[:2]
        assert_allclose([row["bic"], row["difference"]], [alone.scores[0], alone.differences[1]], atol=1e-3)


def test_a_mixture_with_one_peak_is_ranked_if_it_clearly_wins():
    rng = RNG(5)
    x = rng.lognormal(4.5, 0.6, 5000)
    assert "one peak" in es.select(x, criterion="aic").skipped["Mixture(LogNormal, k=2)"]
    ranking = es.select(x * np.where(rng.random(5000) < 0.03, 8, 1))
    assert ranking.names[0] == "Mixture(LogNormal, k=2)"
    assert not set(ranking.names) & set(ranking.skipped)


@pytest.mark.parametrize(
    ("truth", "model", "digits", "end"),
    [
        (stats.gamma(2, scale=5), es.Gamma(), 1, 0),
        (stats.gamma(2, scale=5), es.from_scipy(stats.gamma), 3, 0),
        (stats.beta(4, 2), es.Beta(), 2, 1),
    ],
)
def test_a_reading_rounded_onto_an_end_removes_no_family(truth, model, digits, end):
    x, half = np.r_[truth.rvs(150, random_state=0).round(digits), end], 0.5 / 10**digits
    ranking = es.select(x, [model, es.Normal()])

    def loss(p):
        dist = stats.beta(*p) if end else stats.gamma(p[0], scale=p[1])
        return -np.log(dist.cdf(x + half) - dist.cdf(x - half)).sum()

    assert ranking.resolution == pytest.approx(2 * half)
    assert_allclose(ranking.best.loglik, -optimize.minimize(loss, [3, 3], method="Nelder-Mead").fun, atol=1e-4)


def test_a_stream_finds_the_rounding_too():
    stream = es.Online()
    stream.update(np.r_[RNG(6).gamma(2, 5, 60_000).round(3), 0])
    assert stream.select([es.Gamma, es.Normal]).names[0] == "Gamma"


def test_a_zero_among_unrounded_values_is_a_zero():
    assert "above 0" in es.select(np.r_[RNG(7).gamma(2, 5, 100), 0], [es.Gamma, es.Normal]).skipped["Gamma"]


@pytest.mark.parametrize("start", [2.0, 2.5], ids=["rounded first", "truncated first"])
def test_ties_on_a_truncation_point_neither_bias_nor_reject(start):
    x = (start + RNG(8).exponential(0.5, 20_000)).round(1)
    ranking = es.select(x[x >= 2.5], [es.Exponential], truncated=(2.5, None))
    assert ranking.best.params["rate"] == pytest.approx(2, rel=0.03)
    assert (ranking.verdict.kind, ranking.verdict.lower_tail.finding) == ("fits", "agrees")


def test_truncated_data_must_be_on_its_stated_grid():
    x = (2 + RNG(9).exponential(0.5, 20_000)).round(2)
    x, options = x[x >= 2.5], {"resolution": 0.1, "truncated": (2.5, None)}
    stream = es.Online(es.Exponential(), **options)
    stream.update(x)
    for job in (lambda: es.fit(es.Exponential(), x, **options), lambda: es.select(x, **options), stream.fit):
        with pytest.raises(es.DataError, match=r"steps of 0\.01"):
            job()


def test_a_stray_or_a_change_of_unit_does_not_move_a_truncation():
    x = RNG(10).normal(68, 3, 3000).round()
    x = x[(x >= 66) & (x <= 71)]
    inches = es.fit(es.Normal(), x, resolution=1, truncated=(66, 71))
    stray = es.fit(es.Normal(), np.r_[x, 65.6], resolution=1, truncated=(65.5, 71))
    metric = es.fit(es.Normal(), (x * 2.54).round(1), resolution=2.54, truncated=(167.6, 180.3))
    for fit, unit in ((stray, 1), (metric, 2.54)):
        assert fit.params["mean"] / unit == pytest.approx(inches.params["mean"], abs=inches.stderr["mean"] / 2)


def test_frequencies_are_given_the_candidates_of_the_rows_that_they_stand_for():
    x = np.r_[np.round(RNG(0).normal(7, 0.6, 300) * 6) / 6.1, 17.5, 19.3, 20.7]
    values, counts = np.unique(x, return_counts=True)
    tabled, listed = es.select(values, weights=counts), es.select(x)
    assert "Mixture(StudentT(df=4), k=2)" in {*tabled.names, *tabled.skipped}
    assert tabled.names[:3] == listed.names[:3]


def test_no_search_is_spent_on_a_kink_that_truncation_hides():
    narrow = es.GEV(loc=-79.5, scale=0.244, shape=0.392)
    with np.errstate(all="ignore"):
        assert placed_like(es.GEV(), narrow, 27.8) is not None
        assert placed_like(es.GEV(), narrow, 27.8, (19.0, 121.0)) is None


def test_a_mixture_with_trials_for_each_row_is_ranked():
    rng = RNG(0)
    n = rng.integers(40, 60, 200)
    y = rng.binomial(n, np.where(np.arange(200) < 60, 0.7, 0.2))
    ranking = es.select(y, [es.Binomial(n=n), es.Mixture(es.Binomial(n=n), k=2)])
    mixture = ranking.best.dist
    masses = sum(w * stats.binom(n, part.p).pmf(y) for w, part in zip(mixture.weights, mixture.components, strict=True))
    assert_allclose(ranking.best.loglik, np.log(masses).sum())
    assert_allclose(sorted(mixture.weights), [0.3, 0.7], atol=1e-3)
    model, is_odd = es.Mixture(es.Binomial(n=n), k=2), np.arange(200) % 2
    alone = es.fit(es.Mixture(es.Binomial(n=n[1::2]), k=2), y[1::2])
    assert_allclose(es.fit(model, y, by=is_odd).to_frame()["loglik"].iloc[1], alone.loglik)
    assert_allclose(es.select(y, [model], by=is_odd).to_frame()["bic"].iloc[1], alone.bic)
    with pytest.raises(ValueError, match="cannot be cross-validated"):
        es.select(y, [model], criterion="cv")
