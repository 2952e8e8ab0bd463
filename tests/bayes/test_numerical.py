"""Posteriors that are not conjugate, against sums over fine grids of SciPy's densities."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import estimand as es

RNG = np.random.default_rng(1)
SKEWED, REALS = np.array([0.2, 0.5, 0.9, 1.4, 6.5]), RNG.normal(3, 2, 9)
WIDE, PLACE = es.LogNormal(0, 1), es.Normal(0, 4)


def brute_force(model, loglik, nodes):
    """Midpoints that are evenly spaced in each prior's probability on the probit scale."""
    z = np.linspace(-6, 6, nodes)
    axes = np.meshgrid(*[prior.to_scipy().ppf(stats.norm.cdf(z)) for prior in model.priors.values()], indexing="ij")
    with np.errstate(all="ignore"):
        logs = np.fmax(loglik(*(axis[..., None] for axis in axes)).sum(axis=-1), -np.inf)
    logs += sum(np.meshgrid(*[stats.norm.logpdf(z) + np.log(z[1] - z[0])] * len(axes), indexing="ij"))
    return dict(zip(model.holes, axes, strict=True)), special.softmax(logs), special.logsumexp(logs)


CASES = [
    (es.Exponential(WIDE), lambda r: stats.expon(scale=1 / r), 4001),
    (es.Gamma(WIDE, WIDE), lambda a, r: stats.gamma(a, scale=1 / r), 301),
    (es.Gamma(mean=es.Uniform(0.5, 4), shape=WIDE), lambda m, a: stats.gamma(a, scale=m / a), 301),
    (es.Weibull(es.Gamma(2, 1), WIDE), lambda a, s: stats.weibull_min(a, scale=s), 301),
    (es.Normal(PLACE, WIDE), stats.norm, 301),
    (es.LogNormal(PLACE, WIDE), lambda m, s: stats.lognorm(s, scale=np.exp(m)), 401),
    (es.Laplace(PLACE, WIDE), stats.laplace, 501),
    (es.Cauchy(PLACE, 0.02), lambda m: stats.cauchy(m, 0.02), 40001),
    (es.Uniform(0, es.LogNormal(2, 1)), lambda high: stats.uniform(0, high), 100001),
    (es.StudentT(es.Gamma(2, 0.3), es.Normal(1, 1), WIDE), stats.t, 71),
    (es.GEV(es.Normal(1, 0.5), WIDE, es.Normal(0, 0.3)), lambda m, s, c: stats.genextreme(-c, m, s), 71),
]


@pytest.mark.parametrize(("model", "member", "nodes"), CASES)
def test_small_skewed_samples(model, member, nodes):
    post = es.posterior(model, SKEWED)
    axes, weights, evidence = brute_force(model, lambda *values: member(*values).logpdf(SKEWED), nodes)
    assert not post.exact
    assert post.log_evidence == pytest.approx(evidence, abs=0.003)
    draws = post.sample(40_000, seed=0)
    for name, values in axes.items():
        mean, marginal = np.sum(weights * values), post.params[name]
        sd = np.sum(weights * (values - mean) ** 2) ** 0.5
        assert [marginal.mean, marginal.sd] == pytest.approx([mean, sd], rel=0.003)
        assert post.estimate(lambda d, name=name: getattr(d, name)).value == pytest.approx(mean, abs=0.01 * sd)
        assert stats.kstest(draws[name], marginal.cdf).statistic < 0.012
        assert marginal.cdf(marginal.quantile([1e-12, 0.3, 0.99])) == pytest.approx([1e-12, 0.3, 0.99], rel=1e-2)
    with np.errstate(all="ignore"):
        assert post.predictive.cdf(2.0) == pytest.approx(np.sum(weights * member(*axes.values()).cdf(2.0)), abs=0.002)
    pieces = pickle.loads(pickle.dumps(es.posterior(model, SKEWED[:2]))).updated(SKEWED[2:])
    assert pieces.log_evidence == pytest.approx(post.log_evidence, abs=0.002)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e-12), (0, 1e15)])
def test_intervals_match_the_exact_ones_in_any_units(offset, unit):
    # Censoring at minus infinity says nothing, but leaves the conjugate path.
    x = REALS[:4] * unit + offset
    post = es.posterior(es.Normal(), es.Censored(np.r_[x, -np.inf], np.r_[x, np.inf]), prior="jeffreys")
    exact = es.posterior(es.Normal(), x, prior="jeffreys")
    assert not post.exact
    for name in ("mean", "sd"):
        np.testing.assert_allclose(post.interval()[name], exact.interval()[name], rtol=0, atol=0.01 * unit)
        assert post.params[name].sd == pytest.approx(exact.params[name].sd, rel=0.005)


def test_censoring_truncation_and_weights():
    seen, weights = np.array([1, 1, 0, 1, 0], bool), np.array([1, 2, 1, 3, 2])
    model = es.Weibull(es.Gamma(2, 1), WIDE)

    def loglik(shape, scale):
        dist = stats.weibull_min(shape, scale=scale)
        return weights * (np.where(seen, dist.logpdf(SKEWED), dist.logsf(SKEWED)) - dist.logsf(0.1))

    post = es.posterior(model, es.Censored.right(SKEWED, seen), weights=weights, truncated=(0.1, None))
    axes, shares, evidence = brute_force(model, loglik, 301)
    assert post.log_evidence == pytest.approx(evidence, abs=1e-3)
    assert post.params["scale"].mean == pytest.approx(np.sum(shares * axes["scale"]), rel=1e-3)


def test_an_exact_posterior_takes_censored_data():
    prior, later = es.NormalGamma(1, 2, 3, 4), es.Censored([4.0], [np.inf])
    exact = es.posterior(es.Normal(), REALS, prior=prior)
    assert exact.updated(later).log_evidence == pytest.approx(exact.log_evidence + exact.predictive.logsf(4), abs=1e-3)


def test_a_prior_is_cut_to_the_range_and_renormalised():
    rates = np.linspace(1e-6, 12, 20001)
    joint = stats.truncnorm(-0.5, np.inf, 1, 2).pdf(rates) * stats.poisson(rates).pmf(2)
    post = es.posterior(es.Poisson(es.Normal(1, 2)), [2])
    assert post.log_evidence == pytest.approx(np.log(np.trapezoid(joint, rates)), abs=1e-5)


def test_a_prior_that_conflicts_with_the_data_gives_two_peaks():
    means = np.linspace(-30, 70, 200_001)
    logs = stats.t(3, 0, 0.1).logpdf(means) + stats.norm(means, 6).logpdf(40)
    post = es.posterior(es.Normal(es.StudentT(3, 0, 0.1), 6), [40.0])
    assert post.params["mean"].mean == pytest.approx(special.softmax(logs) @ means, rel=1e-3)


def test_a_circle_has_no_seam():
    hours, model = np.array([23, 1, 0.5, 22.5, 1.5]), es.VonMises(es.Uniform(0, 24), es.Gamma(2, 1), period=24)
    first, second = es.posterior(model, hours), es.posterior(model, (hours + 12) % 24)
    assert first.log_evidence == pytest.approx(second.log_evidence, abs=1e-3)
    assert (second.params["mean"].mean - first.params["mean"].mean) % 24 == pytest.approx(12, abs=0.01)


def test_long_data_is_close_to_the_fit_and_forgets_the_array():
    x = RNG.weibull(2, 300_000)
    fit, post = es.fit(es.Weibull(), x), es.posterior(es.Weibull(), x, prior="jeffreys")
    x[:] = np.nan
    marginal = post.updated([0.9]).params["shape"]
    assert [marginal.mean, marginal.sd] == pytest.approx([fit.params["shape"], fit.stderr["shape"]], abs=2e-5)


def test_jeffreys_prior_comes_from_the_fisher_information():
    shape, rate = np.exp(np.mgrid[-5:4:500j, -12:4:500j])
    logs = stats.gamma(shape[..., None], scale=1 / rate[..., None]).logpdf(SKEWED).sum(axis=-1)
    weights = special.softmax(logs + np.log(shape * np.sqrt(shape * special.polygamma(1, shape) - 1)))
    post = es.posterior(es.Gamma(), SKEWED, prior="jeffreys")
    assert post.params["shape"].mean == pytest.approx(np.sum(weights * shape), rel=1e-3)


def test_a_mean_that_does_not_exist_is_infinite():
    assert es.posterior(es.Uniform(0), [1.0, 2.0], prior="flat").params["high"].mean == np.inf
    assert es.posterior(es.Weibull(), SKEWED[:3], prior="jeffreys").params["scale"].mean == np.inf


def test_a_moment_that_diverges_only_logarithmically():
    # The likelihood levels off as df grows, so the posterior keeps its Cauchy prior's tail, however faintly.
    x = np.random.default_rng(0).standard_t(3, 150)
    post = es.posterior(es.StudentT(es.Cauchy(0, 1), PLACE, WIDE), x)
    assert post.params["df"].mean == np.inf
    assert f"median is {post.params['df'].median:.6g}" in str(post)
    assert np.isfinite(es.posterior(es.StudentT(es.StudentT(1.5, 0, 1), PLACE, WIDE), x).params["df"].mean)
    # The marginal of meanlog is Student's t, with one degree of freedom fewer than there are rows.
    two, three, four = (es.posterior(es.LogNormal(), SKEWED[:n], prior="jeffreys").params["meanlog"] for n in (2, 3, 4))
    assert np.isnan(two.mean)
    assert (three.mean, three.sd) == (pytest.approx(np.log(SKEWED[:3]).mean(), abs=1e-3), np.inf)
    assert four.sd == pytest.approx(stats.sem(np.log(SKEWED[:4])) * 3**0.5, rel=0.01)
    unfailed = es.Censored.right([1, 2], [0, 0])
    assert es.posterior(es.Exponential(mean=es.Cauchy(0, 1)), unfailed).predictive.mean == np.inf


@pytest.mark.parametrize(
    ("model", "prior", "window"),
    [
        (es.Normal(), "flat", (0, None)),
        (es.Normal(), "jeffreys", (0, 20)),
        (es.LogNormal(), "flat", (0.5, None)),
        (es.Logistic(scale=WIDE), "flat", (0, None)),
        (es.Weibull(), "jeffreys", (0.5, None)),
        (es.Exponential(), "jeffreys", (None, 40)),
    ],
)
def test_truncation_does_not_hide_an_improper_posterior(model, prior, window):
    with pytest.raises(es.NoEstimateError, match="improper"):
        es.posterior(model, np.random.default_rng(0).normal(5, 1, 400), prior=prior, truncated=window)


def test_truncation_that_leaves_the_posterior_proper():
    x = np.random.default_rng(0).normal(5, 1, 400)
    rate = es.posterior(es.Exponential(), x, prior="jeffreys", truncated=(0.5, None)).params["rate"]
    assert rate.mean == pytest.approx(1 / (x - 0.5).mean(), rel=1e-4)
    assert es.posterior(es.Normal(sd=1), x, prior="flat", truncated=(0, None)).params["mean"].sd == pytest.approx(
        0.05, rel=1e-3
    )
    for entry in (0, np.r_[np.zeros(50), np.full(350, 0.5)]):
        post = es.posterior(es.Weibull(), x, prior="jeffreys", truncated=(entry, None))
        assert post.params["scale"].median == pytest.approx(es.fit(es.Weibull(), x).params["scale"], rel=1e-3)


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (es.Cauchy(), [1.0]),
        (es.LogNormal(), [1.0, 2.0]),
        (es.StudentT(), REALS),
        (es.Uniform(0), [1.0]),
        (es.Weibull(shape=2), es.Censored.right([1, 2], [0, 0])),
    ],
)
def test_an_improper_posterior_is_an_error(model, x):
    with pytest.raises(es.NoEstimateError, match="improper"):
        es.posterior(model, x, prior="flat")


def test_mass_beyond_floats_is_an_error():
    with pytest.raises(es.EstimationError, match="beyond the range"):
        es.posterior(es.NegativeBinomial(es.Gamma(0.001, 0.001), 2), [0, 0])


def test_a_likelihood_too_small_to_resolve_is_an_error():
    with pytest.raises(es.EstimationError, match="rounding hides"):
        es.posterior(es.Laplace(PLACE, 3), [1e18])


def test_the_predictive_of_a_wide_posterior_is_no_comb():
    model = es.Weibull(WIDE, WIDE)
    expected = es.posterior(model, [1.0]).log_evidence
    assert es.posterior(model, []).predictive.logpdf(1.0) == pytest.approx(expected, abs=0.003)


def test_edges_in_huge_units():
    x = 1e60 * (1000 + SKEWED)
    high = es.posterior(es.Uniform(), x, prior="jeffreys").params["high"]
    assert high.mean - x.max() == pytest.approx(np.ptp(x) / 3, rel=0.01)


def test_four_parameters_use_importance_sampling():
    class Padded(es.Family):
        mean, sd, spare, other = es.param(), es.param(es.positive), es.param(), es.param(es.positive)

        def _logpdf(self, x):
            return -0.5 * ((x - self.mean) / self.sd) ** 2 - np.log(self.sd * np.sqrt(2 * np.pi))

    post = es.posterior(Padded(PLACE, WIDE, es.Normal(5, 1), es.Gamma(5, 1)), REALS)
    expected = es.posterior(es.Normal(PLACE, WIDE), REALS)
    assert post.diagnostics["effective_draws"] > 50_000
    assert post.log_evidence == pytest.approx(expected.log_evidence, abs=0.01)
    for name, marginal in (expected.params | {"other": es.Gamma(5, 1)}).items():
        assert post.params[name].mean == pytest.approx(marginal.mean, rel=0.005)
        assert post.interval()[name] == pytest.approx(marginal.quantile([0.025, 0.975]), rel=0.02)


def test_independent_priors_on_a_multivariate_normal():
    rows, wishart = RNG.normal(size=(8, 2)) + 2, es.Wishart(4, [[0.5, 0.1], [0.1, 0.3]])
    # So tight a prior holds the mean, which is conjugate.
    post = es.posterior(
        es.MultivariateNormal(es.MultivariateNormal([2, 1], [1e-8, 1e-8]), precision=wishart), rows, draws=600_000
    )
    exact = es.posterior(es.MultivariateNormal([2, 1], precision=wishart), rows)
    assert post.log_evidence == pytest.approx(exact.log_evidence, abs=0.01)
    np.testing.assert_allclose(post.params["precision"].mean, exact.params["precision"].mean, atol=0.005)
    assert post.predictive.logpdf(rows[0]) == pytest.approx(exact.predictive.logpdf(rows[0]), abs=0.05)


@pytest.mark.parametrize(
    "model", [es.Weibull(), es.LogLogistic(), es.Gamma(mean=None), es.Gamma(scale=None), es.InverseGaussian()]
)
def test_infinite_mass_behind_a_deep_valley(model):
    x = np.random.default_rng(0).weibull(2, 2000)
    with pytest.raises(es.NoEstimateError, match="improper"):
        es.posterior(model, x, prior="flat")
    assert es.posterior(model, x, prior="jeffreys").diagnostics["error"] < 0.01


def test_truncation_with_a_prior_that_has_heavy_tails():
    means = np.linspace(-60, 20, 20001)
    dist = stats.norm(means[:, None], 2)
    logs = stats.cauchy(1, 3).logpdf(means) + 20 * (dist.logpdf(SKEWED) - dist.logsf(0)).sum(axis=1)
    post = es.posterior(es.Normal(es.Cauchy(1, 3), 2), np.tile(SKEWED, 20), truncated=(0, None))
    assert post.log_evidence == pytest.approx(special.logsumexp(logs) + np.log(0.004), abs=1e-4)
    assert post.params["mean"].mean == pytest.approx(special.softmax(logs) @ means, rel=1e-3)


def test_a_vague_wishart_in_other_units_than_the_data():
    rows, wishart = 1e4 * np.random.default_rng(0).normal(size=(30, 2)), es.Wishart(3, np.eye(2))
    post = es.posterior(es.MultivariateNormal(es.MultivariateNormal([0, 0], [1, 1]), precision=wishart), rows)
    expected = 33 * np.linalg.inv(np.eye(2) + rows.T @ rows)
    np.testing.assert_allclose(post.params["precision"].mean, expected, atol=0.005 * expected.max())
    later = post.updated([[np.nan, np.nan]])
    assert (later.n_missing, later.log_evidence) == (1, post.log_evidence)


def test_a_multivariate_t_keeps_the_tail_of_its_prior_on_df():
    rows = np.random.default_rng(0).normal(size=(6, 2))
    assert es.posterior(es.MultivariateT(es.Cauchy(0, 1), [0, 0], np.eye(2)), rows).params["df"].mean == np.inf


def test_a_multivariate_t_has_a_peak_at_each_cluster():
    rows = 0.1 * np.random.default_rng(0).normal(size=(6, 2)) + np.repeat([0, 9], 3)[:, None]
    model = es.MultivariateT(2, es.MultivariateNormal([0, 0], [100, 100]), 0.01 * np.eye(2))
    axis = np.r_[-1:1:0.02, 8:10:0.02]
    nodes = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    logs = stats.multivariate_t([0, 0], 0.01 * np.eye(2), 2).logpdf(rows - nodes[:, None]).sum(axis=1)
    logs += stats.norm(0, 10).logpdf(nodes).sum(axis=1)
    post = es.posterior(model, []).updated(rows[:3]).updated(rows[3:])
    assert post.log_evidence == pytest.approx(special.logsumexp(logs) + 2 * np.log(0.02), abs=0.01)
    np.testing.assert_allclose(post.params["loc"].mean, special.softmax(logs) @ nodes, rtol=0.005)


@pytest.mark.parametrize(
    ("model", "scipy"),
    [(es.Gumbel(), stats.gumbel_r), (es.SkewNormal(shape=2), stats.skewnorm(2))],
)
def test_jeffreys_on_a_place_and_a_width_after_few_rows(model, scipy):
    x = es.Gumbel(0, 1).sample(6, seed=9)
    loc, log_scale = np.meshgrid(np.sinh(z := np.linspace(-5, 5, 301)), np.linspace(-3, 5, 161))
    with np.errstate(all="ignore"):
        logs = scipy.logpdf((x - loc[..., None]) / np.exp(log_scale[..., None])).sum(axis=-1) - len(x) * log_scale
    weights, found = np.exp(logs) * np.cosh(z), es.posterior(model, x, prior="jeffreys").params["loc"]
    mean = np.average(loc, weights=weights)
    assert (found.mean, found.variance) == pytest.approx(
        (mean, np.average((loc - mean) ** 2, weights=weights)), abs=1e-3
    )


@pytest.mark.parametrize(("rows", "offset"), [(20_000, 1e11), (10**6, 1e13)])
def test_the_edges_of_many_offset_rows(rows, offset):
    x = es.Uniform(offset, offset + 1e9).sample(rows, seed=1)
    gap = x.min() - es.posterior(es.Uniform(), x, prior="flat").params["low"].mean
    assert gap == pytest.approx(np.ptp(x) / (rows - 3), rel=1e-3)


def test_jeffreys_prior_comes_from_what_a_family_declares_and_not_from_its_name():
    class Weibull(es.Family):
        shape, scale, support = es.param(es.positive), es.param(es.positive), es.positive

        def _logpdf(self, x):
            z = x / self.scale
            return np.log(self.shape / self.scale) + (self.shape - 1) * np.log(z) - z**self.shape

    class Lifetime(Weibull):
        locations, scales = es.Weibull.locations, es.Weibull.scales

    with pytest.raises(ValueError, match="a location, a scale"):
        es.posterior(Weibull(), SKEWED, prior="jeffreys")
    own, listed = (es.posterior(family(), SKEWED, prior="jeffreys").interval() for family in (Lifetime, es.Weibull))
    assert own["shape"] == pytest.approx(listed["shape"], rel=1e-4)
    assert own["scale"] == pytest.approx(listed["scale"], rel=1e-4)
