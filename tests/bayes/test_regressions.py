"""Posteriors of regressions, curves, random effects and kriging, against brute-force integration with SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import estimand as es

rng = np.random.default_rng(3)
N = 40
ROWS = pd.DataFrame({"x": rng.normal(size=N), "z": rng.uniform(1, 3, N), "g": np.arange(N) % 8, "h": np.arange(N) % 5})
ROWS["y"] = 1 + 2 * ROWS.x + rng.normal(0, 1, 8)[ROWS.g] + rng.normal(0, 0.7, N)
ROWS["count"] = rng.negative_binomial(4, 4 / (4 + np.exp(1 + 0.5 * ROWS.x)))
ROWS["life"] = rng.weibull(2, N) * np.exp(0.4 * ROWS.x)
ROWS["low"], ROWS["high"] = np.minimum(ROWS.life, 1.2), np.where(ROWS.life > 1.2, np.inf, ROWS.life)
ROWS["won"], ROWS["apart"] = 1 * (rng.logistic(size=N) < ROWS.x), 1 * (ROWS.x > 0)
ROWS["label"], ROWS["wins"], ROWS["twice"] = rng.choice(list("abc"), N), rng.binomial(9, 0.4, N), 1 + np.arange(N) % 2
X, WIDE = ROWS.x.to_numpy(), es.Normal(0, 2)


def brute_force(log_joint, *axes):
    """The means, the sds and the log evidence, on an even grid whose last axis is left for the rows."""
    grids = np.meshgrid(*axes, indexing="ij", sparse=True)
    logs = log_joint(*(grid[..., None] for grid in grids))
    weights = special.softmax(logs)
    assert max(np.take(weights, [0, -1], axis).sum() for axis in range(len(axes))) < 1e-4
    means = [np.sum(weights * grid) for grid in grids]
    sds = [np.sqrt(np.sum(weights * (grid - mean) ** 2)) for grid, mean in zip(grids, means, strict=True)]
    return np.array(means), np.array(sds), special.logsumexp(logs) + sum(np.log(own[1] - own[0]) for own in axes)


def assert_matches(post, names, expected):
    means, sds, evidence = expected
    assert np.abs([post.params[name].mean for name in names] - means) / sds == pytest.approx(0, abs=0.02)
    assert [post.params[name].sd for name in names] == pytest.approx(sds, rel=0.03)
    assert post.log_evidence == pytest.approx(evidence, abs=0.05)


def normal_prior(*values):
    return sum(stats.norm.logpdf(own[..., 0], 0, 2) for own in values)


@pytest.mark.parametrize("response", ["won", "apart"])
def test_logistic_regression_even_under_separation(response):
    def log_joint(a, b):
        return special.log_expit((2 * ROWS[response].to_numpy() - 1) * (a + b * X)).sum(-1) + normal_prior(a, b)

    post = es.posterior(f"{response} ~ x", ROWS, es.Bernoulli(), prior={"Intercept": WIDE, "x": WIDE})
    assert_matches(post, ["Intercept", "x"], brute_force(log_joint, np.linspace(-4, 4, 80), np.linspace(-2, 14, 120)))


def test_separation_under_a_cauchy_prior_leaves_the_slope_no_mean():
    slopes, intercepts = np.exp(np.linspace(-1, 14, 600))[:, None, None], np.linspace(-9, 9, 90)[:, None]
    logs = special.log_expit((2 * ROWS.apart.to_numpy() - 1) * (intercepts + slopes * X)).sum(-1) + normal_prior(
        intercepts
    )
    weights = special.softmax(logs + np.log(slopes * stats.cauchy.pdf(slopes, 0, 2.5))[..., 0]).sum(axis=1)
    post = es.posterior("apart ~ x", ROWS, es.Bernoulli(), prior={"Intercept": WIDE, "x": es.Cauchy(0, 2.5)})
    assert post.params["x"].mean == np.inf
    assert post.params["x"].median == pytest.approx(
        np.interp(0.5, np.cumsum(weights) - weights / 2, slopes.ravel()), rel=0.02
    )
    with pytest.raises(es.NoEstimateError, match="give Intercept a proper prior"):
        es.posterior("apart ~ x", ROWS, es.Bernoulli(), prior=es.Cauchy(0, 2.5))


def test_separation_without_a_prior_is_improper():
    with pytest.raises(es.NoEstimateError):
        es.posterior("apart ~ x", ROWS, es.Bernoulli())


def test_a_censored_weibull_in_three_dimensions():
    def log_joint(a, b, shape):
        dist = stats.weibull_min(shape, scale=np.exp(a + b * X))
        rows = np.where(ROWS.high == np.inf, dist.logsf(ROWS.low.to_numpy()), dist.logpdf(ROWS.low.to_numpy()))
        return rows.sum(-1) + normal_prior(a, b) + stats.lognorm.logpdf(shape[..., 0], 1)

    fit = es.regress("Censored(low, high) ~ x", ROWS, es.Weibull(shape=es.LogNormal(0, 1)), prior=WIDE)
    axes = np.linspace(-0.8, 0.9, 36), np.linspace(-0.3, 1.3, 36), np.linspace(0.6, 4.5, 30)
    assert_matches(fit.posterior({"Intercept": WIDE}), ["Intercept", "x", "shape"], brute_force(log_joint, *axes))


def saturating(x, top, rate):
    return top * (1 - np.exp(-rate * x))


def test_a_curve_with_priors_on_half_lines():
    t = np.linspace(0.5, 6, 12)
    y = saturating(t, 5, 0.6) + np.random.default_rng(0).normal(0, 0.3, 12)

    def log_joint(top, rate):
        priors = stats.lognorm.logpdf(top[..., 0], 1, scale=4) + stats.expon.logpdf(rate[..., 0])
        return stats.norm.logpdf(y, saturating(t, top, rate), 0.3).sum(-1) + priors

    fit = es.fit_curve(saturating, t, y, {"top": 4, "rate": 1}, family=es.Normal(sd=0.3))
    post = fit.posterior({"top": es.LogNormal(np.log(4), 1), "rate": es.Exponential(1)})
    assert_matches(post, ["top", "rate"], brute_force(log_joint, np.linspace(3.5, 8, 150), np.linspace(0.1, 1.5, 150)))
    assert post.predict([50.0])[0] == pytest.approx(post.params["top"].mean, rel=1e-3)
    with pytest.raises(ValueError, match="top and rate must have a prior"):
        fit.posterior()


def test_least_squares_without_priors_gives_students_t():
    fit, new = es.regress("y ~ x + z", ROWS), pd.DataFrame({"x": [0.0, 3.0], "z": [2.0, 1.0]})
    post, design = fit.posterior(), np.c_[np.ones(N), ROWS[["x", "z"]]]
    coef, (squares,), *_ = np.linalg.lstsq(design, ROWS.y)
    cov, t, at = np.linalg.inv(design.T @ design) * squares / (N - 3), stats.t.ppf(0.975, N - 3), np.c_[[1, 1], new]
    error = np.sqrt(cov[1, 1])
    assert post.interval()["x"] == pytest.approx(coef[1] + t * error * np.array([-1, 1]), abs=0.05 * error)
    errors = np.sqrt(np.vecdot(at @ cov, at))
    predicted = np.hypot(errors, np.sqrt(squares / (N - 3)))
    assert post.predict(new, interval="prediction").high == pytest.approx(at @ coef + t * predicted, rel=0.01)
    assert (post.predict(new, interval="confidence").low - at @ coef) / errors == pytest.approx([-t, -t], rel=0.06)
    assert post.at({"x": 3.0, "z": 1.0}).estimate(lambda d: d.mean).value == pytest.approx(at[1] @ coef, abs=0.03)
    assert post.estimate(lambda c: c["x"] + c["z"]).value == pytest.approx(coef[1] + coef[2], abs=0.02)
    with pytest.raises(es.NoEstimateError, match="flat in Intercept, x, z, log sd"):
        _ = post.log_evidence
    assert pickle.loads(pickle.dumps(post)).predict(new) == pytest.approx(post.predict(new))


MODELS = {
    "normal, weighted": ("y ~ x + label", es.Normal(), {"weights": "twice", "precision_weights": "z"}),
    "known sd": ("y ~ x", es.Normal(sd=2), {"precision_weights": "z"}),
    "lognormal": ("life ~ x", es.LogNormal(), {}),
    "offset": ("count ~ x + offset(log(z))", es.Poisson(), {"weights": "twice"}),
    "negative binomial": ("count ~ x", es.NegativeBinomial(), {}),
    "trials": ("wins ~ x", es.Binomial(9), {"link": "probit"}),
    "held shape": ("life ~ x", es.Gamma(shape=3), {}),
    "varying sd": ("y ~ x", es.Normal(sd="~ z"), {}),
    "truncated": ("life ~ x", es.Weibull(), {"truncated": (0.01, None)}),
    "rounded": ("count ~ x", es.Logistic(), {"resolution": 1}),
    "levels": ("label ~ x", es.Categorical(), {}),
    "hurdle": ("count ~ x", es.Hurdle(es.Poisson(), zero="~ z"), {}),
    "student": ("y ~ x", es.StudentT(df=4), {}),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_rows_of_a_posterior_add_up_to_the_fits_likelihood(name):
    formula, family, options = MODELS[name]
    fit = es.regress(formula, ROWS, family, **options)
    rows = fit.posterior("weak", draws=400).observations()
    twice = {name: np.full(2, value) for name, value in (fit.coef | fit.params).items() if np.isscalar(value)}
    with np.errstate(all="ignore"):
        assert rows.row_logs(twice, slice(0, N)) @ rows.frequencies == pytest.approx([fit.loglik] * 2, abs=1e-8)


PENALISED = {
    "slopes": ("y ~ x + (1 + x + z | g) + (1 | h)", es.Normal(), {}),
    "smooth": ("count ~ s(x) + (1 + x || g)", es.NegativeBinomial(), {}),
    "of the spread": ("y ~ x + (1 | g)", es.Normal(sd="~ (1 | h)"), {}),
}


@pytest.mark.parametrize("name", MODELS | PENALISED)
@np.errstate(all="ignore")
def test_the_gradient_is_that_of_the_density(name):
    formula, family, options = (MODELS | PENALISED)[name]
    target = es.regress(formula, ROWS, family, **options).posterior_model().target("weak")[0]
    peak = target.peaks()[0].point
    points, steps = peak + np.random.default_rng(0).normal(0, 0.05, (3, len(peak))), 1e-5 * np.eye(len(peak))
    slopes = [(target.log_density(points + step) - target.log_density(points - step)) / 2e-5 for step in steps]
    logs, gradients = target.gradient(np.ones(len(peak)))(points)
    assert logs == pytest.approx(target.log_density(points))
    assert gradients == pytest.approx(np.transpose(slopes), rel=1e-5, abs=1e-5)


@pytest.mark.parametrize(("formula", "family"), [("y ~ x + z", es.Normal()), ("y ~ x + (1 + x | g)", es.Normal())])
def test_weak_priors_have_no_units(formula, family):
    other = ROWS.assign(y=1e4 * ROWS.y + 7e5, x=ROWS.x / 300, z=ROWS.z + 2000)
    first, second = (es.posterior(formula, rows, family, prior="weak") for rows in (ROWS, other))
    assert (second.params["x"].mean / 3e6 - first.params["x"].mean) / first.params["x"].sd == pytest.approx(0, abs=0.1)
    assert second.log_evidence + N * np.log(1e4) == pytest.approx(first.log_evidence, abs=0.1)
    assert "Weak priors" in second.summary()


@pytest.mark.parametrize("by_chains", [False, True])
def test_the_eight_schools(by_chains, monkeypatch):
    """The data is Rubin's (1981). Given the mean and the spread, the schools' effects integrate out exactly."""
    y, errors = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18.0])
    mean, log_sd = np.meshgrid(np.linspace(-15, 25, 120), np.linspace(-12, 6, 300))
    spread = np.exp(log_sd)
    logs = stats.norm.logpdf(y, mean[..., None], np.hypot(errors, spread[..., None])).sum(-1)
    logs += stats.norm.logpdf(mean, 0, 5) + stats.halfcauchy.logpdf(spread, scale=5) + log_sd
    weights = special.softmax(logs)
    if by_chains:
        monkeypatch.setattr("estimand.bayes.integration.importance_sampling", lambda *_: None)
    schools = {"y": y, "school": list("ABCDEFGH"), "precision": errors**-2}
    fit = es.regress("y ~ (1 | school)", schools, es.Normal(sd=1), precision_weights="precision")
    post = fit.posterior({"Intercept": es.Normal(0, 5), "sd(Intercept | school)": es.Cauchy(0, 5)}, draws=20_000)
    sd = post.params["sd(Intercept | school)"]
    assert [post.params["Intercept"].mean, sd.mean] == pytest.approx(
        [np.sum(weights * own) for own in (mean, spread)], abs=0.065
    )
    assert sd.cdf(np.exp(log_sd[180, 0] + 9 / 299)) == pytest.approx(weights[:181].sum(), rel=0.08)
    first = np.sum(weights * (y[0] - mean) * spread**2 / (spread**2 + errors[0] ** 2))
    assert post.params["Intercept | school"].mean[0] == pytest.approx(first, abs=0.2)
    assert post.log_evidence == pytest.approx(special.logsumexp(logs) + np.log(40 / 119 * 18 / 299), abs=0.05)
    new = post.at({"school": "Z"}).estimate(lambda d: d.mean < 0).value
    assert new == pytest.approx(np.sum(weights * stats.norm.cdf(0, mean, spread)), abs=0.02)


def test_crossed_effects_against_the_marginal_normal():
    by_g, by_h = (1.0 * np.equal.outer(*[ROWS[name].to_numpy()] * 2) for name in "gh")

    def log_joint(log_g, log_h):
        sds = np.exp(np.broadcast_arrays(log_g, log_h))[..., 0]
        covs = sds[0, ..., None, None] ** 2 * by_g + sds[1, ..., None, None] ** 2 * by_h
        covs += 0.49 * np.eye(N) + 4 * (1 + np.outer(X, X))
        misfit = np.linalg.solve(covs, ROWS.y.to_numpy()) @ ROWS.y.to_numpy()
        priors = np.sum(stats.lognorm.logpdf(sds, 0.7, scale=0.5) + np.log(sds), axis=0)
        return priors - (misfit + np.linalg.slogdet(2 * np.pi * covs)[1]) / 2

    means, sds, evidence = brute_force(log_joint, *[np.linspace(-4.5, 2.5, 40)] * 2)
    names = [f"sd(Intercept | {name})" for name in "gh"]
    priors = {"Intercept": WIDE, "x": WIDE} | dict.fromkeys(names, es.LogNormal(np.log(0.5), 0.7))
    post = es.posterior("y ~ x + (1 | g) + (1 | h)", ROWS, es.Normal(sd=0.7), prior=priors)
    found = [post.params[name].expect(np.log) for name in names]
    assert (found - means) / sds == pytest.approx([0, 0], abs=0.05)
    assert post.log_evidence == pytest.approx(evidence, abs=0.05)


def test_a_smooth_follows_its_curve():
    own = np.random.default_rng(0)
    x = own.uniform(0, 6, 150)
    post = es.posterior("y ~ s(x, k=12)", {"x": x, "y": np.sin(x) + own.normal(0, 0.2, 150)}, draws=400)
    band = post.predict({"x": (at := np.linspace(0.5, 5.5, 11))}, interval="confidence", level=0.999)
    assert np.all((band.low < np.sin(at)) & (np.sin(at) < band.high) & (band.high - band.low < 0.4))


def test_lines_that_swap_places_have_the_evidence_of_both_orders():
    y = np.where(ROWS.g < 3, 4 * X, -3 * X) + np.random.default_rng(0).normal(0, 1, N)

    def log_joint(first, second):
        rows = np.logaddexp(*(stats.norm.logpdf(y, slope * X) for slope in (first, second))) - np.log(2)
        return rows.sum(-1) + normal_prior(first, second)

    fit = es.regress("y ~ 0 + x", {"x": X, "y": y}, es.Mixture(es.Normal(sd=1), [0.5, 0.5]))
    assert fit.posterior(WIDE).log_evidence == pytest.approx(
        brute_force(log_joint, *[np.linspace(-7, 7, 120)] * 2)[2], abs=0.05
    )


def test_jeffreys_prior_on_one_proportion_is_a_beta():
    post = es.regress("won ~ 1", ROWS, es.Bernoulli(), prior="jeffreys").posterior()
    exact = stats.beta(ROWS.won.sum() + 0.5, N - ROWS.won.sum() + 0.5)
    assert special.expit(post.interval()["Intercept"]) == pytest.approx(exact.interval(0.95), abs=1e-3)


def test_jeffreys_prior_for_all_the_others_gives_separated_rows_a_posterior():
    def log_joint(slope):
        p = special.expit(slope * X)
        return special.log_expit(slope * np.abs(X)).sum(-1) + np.log((p * (1 - p)) @ X**2) / 2

    slopes = np.geomspace(0.1, 3000, 4000)
    with np.errstate(divide="ignore"):
        shares = np.cumsum(special.softmax(log_joint(slopes[:, None]) + np.log(slopes)))
    post = es.posterior("apart ~ 0 + x", ROWS, es.Bernoulli(), prior={"*": "jeffreys"})
    assert post.params["x"].median == pytest.approx(np.interp(0.5, shares, slopes), rel=0.01)


def test_each_group_has_the_posterior_of_its_own_rows(tmp_path):
    rows = ROWS.assign(n=X, key=np.r_[["few"], np.where(ROWS.twice == 1, "a", "b")[1:-1], [None]])
    groups = es.posterior("y ~ n", rows, by="key")
    groups.save(path := tmp_path / "groups.json")
    assert (list(groups), list(groups.failed), groups.n_missing) == (["a", "b"], ["few"], 1)
    for key in groups:
        own = rows[rows.key == key]
        line = stats.linregress(own.n, own.y)
        exact = stats.t(len(own) - 2, line.slope, line.stderr)
        for found in (groups, es.load(path)):
            shown = found.to_frame().loc[key, ["n", "n_estimate", "n_estimate_low", "n_estimate_high"]]
            assert list(shown) == pytest.approx([len(own), line.slope, *exact.interval(0.95)], abs=0.01 * line.stderr)
            assert found[key].predict({"n": [0.0]}) == pytest.approx(line.intercept, abs=0.01)


def test_kriging_against_the_marginal_normal():
    t, at = np.linspace(0, 6, 15), 2.1
    y = 3 + np.sin(t) + np.random.default_rng(0).normal(0, 0.2, 15)
    scales = np.linspace(0.05, 6, 300)
    covs = (
        np.exp(-0.5 * (np.subtract.outer(*[np.r_[t, at]] * 2) / scales[:, None, None]) ** 2) + 0.04 * np.eye(16) + 1e4
    )
    solved = np.linalg.solve(covs[:, :15, :15], y)
    weights = special.softmax(
        stats.lognorm.logpdf(scales, 0.5) - (solved @ y + np.linalg.slogdet(covs[:, :15, :15])[1]) / 2
    )
    kernel = es.kernels.RBF(variance=1, lengthscale=es.LogNormal(0, 0.5))
    post = es.krige("y ~ 1", {"t": t, "y": y}, coords=["t"], kernel=kernel, noise_variance=0.04).posterior(draws=400)
    marginal = post.params["lengthscale"]
    assert marginal.mean == pytest.approx(weights @ scales, abs=0.02 * marginal.sd)
    assert post.predictive({"t": [at]}).mean[0] == pytest.approx(
        weights @ np.vecdot(covs[:, 15, :15], solved), abs=1e-3
    )
    means = np.linalg.solve(covs[:, :15, :15] - 1e4, np.ones(15))
    assert post.params["mean"].mean == pytest.approx(weights @ (means @ y / means.sum(axis=1)), abs=0.03)


@pytest.mark.parametrize(
    ("family", "options", "error", "words"),
    [
        (es.NegativeBinomial(), {}, ValueError, "size must have a prior"),
        (es.Poisson(), {"prior": {"age": WIDE}}, ValueError, "prior names 'age'"),
        (es.Poisson(), {"prior": "vague"}, ValueError, 'prior must be "weak"'),
        (es.Poisson(), {"prior": {"x": 3}}, ValueError, "must be a distribution"),
        (es.Poisson(), {"prior": {"x": es.Poisson(2)}}, ValueError, "continuous"),
        (es.Poisson(), {"draws": 10}, ValueError, "at least 400"),
        (es.Poisson(), {"exposure": "z"}, TypeError, "offset"),
    ],
)
def test_what_cannot_be_done_says_why(family, options, error, words):
    with pytest.raises(error, match=words):
        es.posterior("count ~ x", ROWS, family, **options)


def test_draws_repeat_for_a_seed():
    fit = es.regress("count ~ x + z + label", ROWS, es.Poisson())
    first, again, other = (fit.posterior(draws=400, seed=seed).draws["x"] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first[:100], other[:100])


def test_hundreds_of_skewed_levels_need_no_chains():
    rng = np.random.default_rng(0)
    levels = np.arange(1200) % 400
    y = rng.poisson(np.exp(0.5 + rng.normal(0, 0.5, 400)[levels]))
    priors = {"Intercept": es.Normal(0, 1), "sd(Intercept | g)": es.LogNormal(0, 1)}
    post = es.posterior("y ~ (1 | g)", {"y": y, "g": levels}, es.Poisson(), prior=priors)
    # Each level is integrated out by Gauss and Hermite's rule, on a grid of the other two.
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    (means, log_sds), (sums, times) = (
        np.mgrid[0.3:0.7:41j, -1.3:-0.3:41j],
        np.unique(np.bincount(levels, y), return_counts=True),
    )
    etas = means[..., None, None] + np.exp(log_sds)[..., None, None] * nodes
    logs = np.log(np.exp(sums[:, None] * etas - 3 * np.exp(etas)) @ weights / weights.sum()) @ times
    logs += stats.norm.logpdf(means) + stats.norm.logpdf(log_sds) - special.gammaln(y + 1).sum()
    assert "tail_index" in post.diagnostics
    assert post.log_evidence == pytest.approx(special.logsumexp(logs) + np.log(0.01 * 0.025), abs=0.06)
    assert post.params["sd(Intercept | g)"].mean == pytest.approx(
        np.sum(special.softmax(logs) * np.exp(log_sds)), abs=0.003
    )
