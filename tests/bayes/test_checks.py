"""Predictive checks, leave-one-out scores, ArviZ and calibration."""

import sys

import numpy as np
import pytest
from posterior_calibration import MODELS, ranks, uniformity
from scipy import stats

import estimand as es

rng = np.random.default_rng(9)
COUNTS, X = rng.negative_binomial(2, 0.3, 60), rng.normal(size=60)
ROWS = {"x": X, "y": 1 + 2 * X + rng.normal(size=60), "count": COUNTS}


def test_leave_one_out_is_refitting_without_each_row():
    scores = es.posterior(es.Poisson(es.Gamma(2, 1)), COUNTS).loo(COUNTS)
    exact = stats.nbinom.logpmf(COUNTS, 2 + COUNTS.sum() - COUNTS, 60 / 61)
    assert scores.pointwise == pytest.approx(exact, abs=0.02)
    assert scores.stderr == pytest.approx(np.sqrt(60 * exact.var()), rel=0.01)
    values, counts = np.unique(COUNTS, return_counts=True)
    tallied = es.fit(es.Poisson(es.Gamma(2, 1)), values, weights=counts).posterior().loo()
    assert [tallied.elpd, tallied.stderr] == pytest.approx([scores.elpd, scores.stderr])


def test_leave_one_out_of_a_regression_is_students_t_and_names_a_row_that_sways_it():
    design = np.c_[np.ones(60), X]
    hat = design @ np.linalg.pinv(design)
    residuals, left = ROWS["y"] - hat @ ROWS["y"], 1 - hat.diagonal()
    scales = np.sqrt((residuals @ residuals - residuals**2 / left) / 57 / left)
    scores = es.posterior("y ~ x", ROWS).loo()
    assert scores.elpd == pytest.approx(stats.t.logpdf(residuals / left, 57, scale=scales).sum(), abs=0.15)
    assert not scores.notes
    swayed = es.posterior("y ~ x", {"x": np.r_[np.nan, X, 40], "y": np.r_[0, ROWS["y"], 0]}).loo()
    assert swayed.unreliable.tolist() == [61]
    assert "Not reliable" in swayed.summary()


def test_a_comparison_prefers_the_true_family_and_refuses_other_rows():
    posts = {own.__name__: es.fit(own(), COUNTS).posterior("weak") for own in (es.Poisson, es.NegativeBinomial)}
    found = es.compare_posteriors(posts | {"line": es.posterior("count ~ x", ROWS, es.Poisson())})
    assert found.best == "NegativeBinomial"
    assert found.differences["Poisson"][0] > 2 * found.differences["Poisson"][1]
    with pytest.raises(ValueError, match="same rows"):
        es.compare_posteriors([posts["Poisson"], es.fit(es.Poisson(), COUNTS + 1).posterior("flat")])
    assert posts["Poisson"].check(replicates=200).pvalue < 0.01 < posts["NegativeBinomial"].check(replicates=200).pvalue


def weakly(model, data, **options):
    return es.fit(model, data, **options).posterior("weak")


def test_a_comparison_knows_the_same_rows_on_any_route_and_not_when_they_are_censored():
    y = np.exp(ROWS["y"] / 2)
    level, line = weakly(es.LogNormal(), y), es.regress("y ~ x", {"x": X, "y": y}, es.LogNormal()).posterior()
    assert es.compare_posteriors({"level": level, "line": line}).best == "line"
    with pytest.raises(ValueError, match="same rows"):
        es.compare_posteriors([level, weakly(es.LogNormal(), es.Censored.right(y, y < y.max()))])


@pytest.mark.parametrize(
    ("model", "options"), [(es.Poisson(), {}), (es.Normal(), {"resolution": 0.5}), (es.Hurdle(es.Exponential()), {})]
)
def test_a_comparison_never_sets_a_probability_against_a_density(model, options):
    with pytest.raises(ValueError, match="same resolution="):
        es.compare_posteriors([weakly(es.Normal(), COUNTS), weakly(model, COUNTS, **options)])


def test_counts_compare_with_a_density_that_is_rounded_to_them():
    posts = {"counts": weakly(es.NegativeBinomial(), COUNTS), "rounded": weakly(es.Normal(), COUNTS, resolution=1)}
    assert es.compare_posteriors(posts).best == "counts"


def test_a_row_that_sways_a_column_is_numbered_among_the_missing_ones():
    assert weakly(es.Normal(), np.r_[np.nan, X, 1e3]).loo().unreliable.tolist() == [61]


def test_a_check_of_the_largest_count_has_its_exact_chance():
    x = np.array([2, 4, 3, 8, 1])
    rates = stats.gamma(2 + x.sum(), scale=1 / 6).ppf((np.arange(1000) + 0.5) / 1000)
    check = es.posterior(es.Poisson(es.Gamma(2, 1)), x).check(x, statistic=np.max, replicates=3000)
    assert check.pvalue == pytest.approx(np.mean(1 - stats.poisson.cdf(7, rates) ** 5), abs=0.02)


def test_a_check_needs_the_posteriors_own_rows():
    post = es.posterior(es.Poisson(es.Gamma(2, 1)), COUNTS)
    with pytest.raises(ValueError, match="keeps no rows"):
        post.loo()
    with pytest.raises(es.DataError, match="not the posterior's data"):
        post.check(COUNTS[1:])


def test_draws_go_to_arviz():
    import arviz

    post = es.posterior("y ~ x", ROWS)
    exported = post.to_arviz()
    assert float(exported.posterior["x"].mean()) == pytest.approx(post.params["x"].mean, abs=0.02)
    assert np.sum(arviz.loo(exported, pointwise=True).pareto_k.values > 0.7) == 0


def test_without_arviz_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(ImportError, match=r"estimand\[arviz\]"):
        es.posterior("y ~ x", ROWS, draws=400).to_arviz()


@pytest.mark.parametrize("name", ["logistic regression", "Poisson with random intercepts"])
def test_true_values_rank_evenly_among_the_draws(name):
    found, failures = ranks(MODELS[name], 40)
    assert not failures
    assert uniformity(found) > 0.01
    assert uniformity(stats.norm.cdf(2 * stats.norm.ppf(found))) < 0.01  # as if the posterior were half as wide
