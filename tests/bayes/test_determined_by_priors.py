"""Posteriors of what the likelihood alone does not determine: redundant columns, separation and new levels."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import estimand as es

rng = np.random.default_rng(4)
UNIT = es.Normal(0, 1)
ROWS = pd.DataFrame({"x": np.tile(np.arange(6.0), 8), "z": rng.normal(size=48), "g": np.arange(48) // 6})
ROWS["y"] = rng.normal(ROWS.x + rng.normal(0, 2, 8)[ROWS.g] + ROWS.x * rng.normal(0, 0.5, 8)[ROWS.g])
ROWS["apart"] = 1 * (ROWS.z > 0)


@pytest.mark.parametrize("from_fit", [False, True])
def test_more_columns_than_rows_all_keep_their_coefficients(from_fit):
    X, y = rng.normal(size=(8, 12)), rng.normal(size=8)
    rows, priors = pd.DataFrame(X).add_prefix("v"), {"*": UNIT, "Intercept": UNIT}
    arguments = "y ~ " + " + ".join(rows), rows.assign(y=y), es.Normal(sd=1)
    post = es.regress(*arguments).posterior(priors) if from_fit else es.posterior(*arguments, prior=priors)
    cov = np.linalg.inv((A := np.c_[np.ones(8), X]).T @ A + np.eye(13))
    assert [own.mean for own in post.params.values()] == pytest.approx(cov @ A.T @ y, abs=0.02)
    assert post.log_evidence == pytest.approx(stats.multivariate_normal(cov=A @ A.T + np.eye(8)).logpdf(y), abs=0.05)


def test_a_redundant_column_is_left_out_only_without_a_prior():
    formula = "y ~ x + I(2 * x) + (1 | g)"
    assert "Left out as redundant" in es.posterior(formula, ROWS).summary()
    draws = es.posterior(formula, ROWS, prior=UNIT).draws
    assert np.std(2 * draws["x"] - draws["I(2 * x)"]) == pytest.approx(np.sqrt(5), rel=0.05)  # as in the prior


def test_a_scale_that_no_spare_row_shows_needs_a_prior():
    with pytest.raises(ValueError, match="sd must have a prior"):
        es.posterior("y ~ x + z", ROWS[:3], prior=UNIT)


def by_weighing_the_prior(logits, coefficient):
    logs = special.log_expit(logits * (2 * ROWS.apart.to_numpy() - 1)).sum(axis=1)
    below = special.softmax(logs[order := np.argsort(coefficient)]).cumsum()
    return special.logsumexp(logs) - np.log(len(logs)), coefficient[order][below.searchsorted(0.5)]


def test_separation_under_cauchy_priors_in_three_dimensions():
    draws = 2.5 * rng.standard_cauchy((200_000, 3))
    evidence, median = by_weighing_the_prior(draws @ np.c_[np.ones(48), ROWS.x, ROWS.z].T, draws[:, 2])
    priors = dict.fromkeys(["*", "Intercept"], es.Cauchy(0, 2.5))
    post = es.posterior("apart ~ x + z", ROWS, es.Bernoulli(), prior=priors)
    assert post.log_evidence == pytest.approx(evidence, abs=0.1)
    assert post.params["z"].median == pytest.approx(median, rel=0.1)


@pytest.mark.parametrize("has_peak", [True, False], ids=["from the fit", "where the search for the variances fails"])
def test_separation_beside_random_effects(has_peak, tmp_path, monkeypatch):
    if not has_peak:
        monkeypatch.setattr("estimand.methods.hierarchical.search._MOST_ROUNDS", 0)
    first, slope, sd = rng.normal([0, 4, 0], [1, 3, 1], (200_000, 3)).T[..., None]
    effects = sd * rng.normal(size=(len(sd), 8))
    evidence, median = by_weighing_the_prior(first + slope * ROWS.z.to_numpy() + effects[:, ROWS.g], slope[:, 0])
    priors = {"Intercept": UNIT, "z": es.Normal(4, 3), "sd(Intercept | g)": UNIT}
    post = es.posterior("apart ~ z + (1 | g)", ROWS, es.Bernoulli(), prior=priors)
    assert [post.log_evidence, post.params["z"].median] == pytest.approx([evidence, median], abs=0.1)
    post.save(tmp_path / "post.json")
    assert es.load(tmp_path / "post.json").predict(ROWS[:3]) == pytest.approx(post.predict(ROWS[:3]))
    with pytest.raises(es.NoEstimateError):
        es.posterior("apart ~ z + (1 | g)", ROWS, es.Bernoulli())


def test_a_group_that_is_wholly_censored_has_a_posterior_under_weak_priors():
    rows = ROWS.assign(life=np.exp(ROWS.z), failed=ROWS.g > 1, hardy=ROWS.g <= 1)
    post = es.posterior("Censored.right(life, failed) ~ I(1 * hardy)", rows, es.LogNormal(), prior="weak")
    assert post.params["I(1 * hardy)"].cdf(0) < 0.01


def test_each_new_level_has_an_effect_of_its_own():
    post = es.posterior("y ~ x + (x | g)", ROWS)
    first, second, cor = (post.draws[n] for n in ("sd(Intercept | g)", "sd(x | g)", "cor(Intercept, x | g)"))
    sds = np.sqrt(2 * (first**2 + 9 * second**2 + 6 * cor * first * second))
    at = post.at({"x": [3] * 4, "g": [100, 101, 102, 100]})
    gaps = at.estimate(lambda d: d.mean[1:] - d.mean[0], 0.8)
    assert [np.mean(stats.norm.cdf(end / sds)) for end in gaps.high[:2]] == pytest.approx([0.9, 0.9], abs=0.015)
    assert gaps.low[2] == gaps.high[2] == 0


def test_a_stated_prior_is_for_the_intercept_as_it_is_written():
    """Against the marginal Normal likelihood, at draws of the prior."""
    first, second, cor = rng.uniform([1.0, 0.2, -0.9], [1.5, 1.5, 0.2], (20_000, 3)).T
    A, y = np.c_[np.ones(6), np.arange(6)], (ROWS.y - ROWS.x).to_numpy().reshape(8, 6)
    covs = A @ np.array([[first**2, cor * first * second], [cor * first * second, second**2]]).T @ A.T + np.eye(6)
    logs = -(8 * np.linalg.slogdet(2 * np.pi * covs)[1] + np.sum(np.linalg.inv(covs) * (y.T @ y), axis=(1, 2))) / 2
    priors = {"sd(Intercept | g)": es.Uniform(1, 1.5), "sd(x | g)": es.Uniform(0.2, 1.5)}
    priors |= {"cor(Intercept, x | g)": es.Uniform(-0.9, 0.2), "Intercept": es.Normal(0, 1e-3)}
    post = es.posterior("y ~ (x | g)", ROWS.assign(y=y.ravel()), es.Normal(sd=1), prior=priors, draws=10_000)
    expected = [special.softmax(logs) @ own for own in (first, second, cor)]
    assert [post.params[name].mean for name in list(priors)[:3]] == pytest.approx(expected, abs=0.01)
    assert post.log_evidence == pytest.approx(special.logsumexp(logs) - np.log(len(logs)), abs=0.05)


def test_a_kriged_mean_has_the_uncertainty_of_the_surface_too(monkeypatch):
    monkeypatch.setattr("estimand.bayes.questions.SLOW_DRAWS", 512)  # each of which is a fit
    X = np.arange(12.0)[:, None]
    fit = es.krige(
        X=X, y=np.sin(X[:, 0] / 2), kernel=es.kernels.Matern32(variance=1, lengthscale=3), noise_variance=None
    )
    post = fit.posterior({"noise_variance": es.LogNormal(-4, 0.01)})
    known = es.krige(X=X, y=np.sin(X[:, 0] / 2), kernel=fit.kernel, noise_variance=np.exp(-4))
    found, expected = post.at([[14.0]]).estimate(lambda d: d.mean), known.predictive([[14.0]], latent=True)
    assert np.ravel([found.low, found.high]) == pytest.approx(expected.quantile([0.025, 0.975]), abs=0.15)
