"""Posteriors of mixtures, of discrete priors and of plain fits, against sums and integrals with SciPy."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import estimand as es
from estimand.data.matrix import Block
from estimand.engine.target import differenced
from estimand.methods.mixture.joint.target import JointMixtureTarget
from estimand.methods.vectors.stacked import by_pattern

rng = np.random.default_rng(5)
TWO = np.r_[rng.normal(-1, 1, 18), rng.normal(2, 1, 12)]
PLACE = es.Normal(0, 3)


def on_a_grid(centres=(0, 0)):
    """Over every order of the two means: the grids, their weights, and the log evidence."""
    share, a, b = np.meshgrid((np.arange(40) + 0.5) / 40, *[np.linspace(-9, 9, 90)] * 2, indexing="ij", sparse=True)
    logs = sum(np.log(share * stats.norm.pdf(x, a) + (1 - share) * stats.norm.pdf(x, b)) for x in TWO)
    logs = (
        logs
        + stats.beta.logpdf(share, 2, 2)
        + stats.norm.logpdf(a, centres[0], 3)
        + stats.norm.logpdf(b, centres[1], 3)
    )
    return share, a, b, special.softmax(logs), special.logsumexp(logs) + np.log((18 / 89) ** 2 / 40)


@pytest.mark.parametrize("by_chains", [False, True])
def test_two_components_that_swap_places(by_chains, monkeypatch):
    if by_chains:
        monkeypatch.setattr("estimand.bayes.integration.importance_sampling", lambda *_: None)
    share, a, b, weights, evidence = on_a_grid()
    post = es.posterior(es.Mixture(es.Normal(PLACE, 1), es.Dirichlet([2, 2])), TWO, draws=30_000)
    expected = [
        np.sum(weights * own) for own in (np.minimum(a, b), np.maximum(a, b), np.where(a < b, share, 1 - share))
    ]
    means, first = post.params["mean"], post.params["weights"]
    errors = (np.r_[means.mean, first.mean[0]] - expected) / np.r_[means.sd, first.sd[0]]
    assert errors == pytest.approx(0, abs=0.02)
    assert post.log_evidence == pytest.approx(evidence, abs=0.05)
    density = np.sum(weights * (share * stats.norm.pdf(0.5, a) + (1 - share) * stats.norm.pdf(0.5, b)))
    assert post.predictive.pdf(0.5) == pytest.approx(density, rel=0.01)
    assert post.estimate(lambda d: d.pdf(0.5)).value == pytest.approx(density, rel=0.01)
    assert np.all(np.diff(post.sample(500, seed=0)["mean"]) > 0)


def test_components_that_only_their_priors_tell_apart_keep_both_peaks():
    _, a, _, weights, evidence = on_a_grid((-1, 1))
    post = es.posterior(es.Mixture([es.Normal(es.Normal(own, 3), 1) for own in (-1, 1)], es.Dirichlet([2, 2])), TWO)
    assert post.params["mean"].mean[0] == pytest.approx(np.sum(weights * a), abs=0.03)
    assert post.log_evidence == pytest.approx(evidence, abs=0.05)


def evidence_by_allocations(x, k, log_marginal):
    """Each way to share the rows among k components, under a flat Dirichlet."""
    logs = []
    for labels in map(np.array, itertools.product(range(k), repeat=len(x))):
        sizes = np.bincount(labels, minlength=k)
        order = special.gammaln(k) - special.gammaln(k + len(x)) + special.gammaln(1 + sizes).sum()
        logs.append(order + sum(log_marginal(x[labels == j]) for j in range(k) if sizes[j]))
    return special.logsumexp(logs)


def test_three_components_have_the_evidence_of_all_six_orders():
    counts = np.array([0, 1, 9, 11, 30, 34])

    def log_marginal(own):
        total = 2 + own.sum()
        return (
            2 * np.log(0.15) + special.gammaln(total) - total * np.log(0.15 + len(own)) - special.gammaln(own + 1).sum()
        )

    post = es.posterior(es.Mixture(es.Poisson(es.Gamma(2, 0.15)), es.Dirichlet([1, 1, 1])), counts, draws=4000)
    assert post.log_evidence == pytest.approx(evidence_by_allocations(counts, 3, log_marginal), abs=0.05)


def test_a_mixture_of_vectors_with_a_gap():
    rows = np.array([[-3, -2], [-2.5, -3], [-3.4, np.nan], [-2.8, -2.1], [3, 2], [2.2, 3], [3.1, 2.6]])

    def log_marginal(own):
        seen = [column[~np.isnan(column)] for column in own.T]
        return sum(stats.multivariate_normal.logpdf(x, cov=np.eye(len(x)) + 9) for x in seen if len(x))

    part = es.MultivariateNormal(es.MultivariateNormal([0, 0], [9, 9]), [1, 1])
    post = es.posterior(es.Mixture(part, es.Dirichlet([1, 1])), rows, draws=4000)
    assert post.log_evidence == pytest.approx(evidence_by_allocations(rows, 2, log_marginal), abs=0.05)
    assert post.params["mean"].mean[1] == pytest.approx(rows[4:].sum(axis=0) / (3 + 1 / 9), abs=0.05)


def test_updating_a_mixture_is_taking_all_the_rows():
    model = es.Mixture(es.Normal(PLACE, 1), es.Dirichlet([2, 2]))
    post = es.posterior(model, TWO[::2], draws=4000).updated(TWO[1::2])
    assert post.log_evidence == pytest.approx(on_a_grid()[-1], abs=0.05)


def test_a_prior_over_whole_hours():
    hours, chances, x = np.array([18, 19, 20, 21]), np.array([0.1, 0.2, 0.3, 0.4]), np.array([19.2, 20.5, 19.9])
    joint = chances * stats.norm.pdf(x[:, None], hours, 1.5).prod(axis=0)
    post = es.posterior(es.Normal(es.Categorical(chances, hours), 1.5), x[:1]).updated(x[1:])
    assert post.params["mean"].pdf(hours) == pytest.approx(joint / joint.sum())
    assert post.log_evidence == pytest.approx(np.log(joint.sum()))
    assert post.predictive.cdf(20) == pytest.approx(joint @ stats.norm.cdf(20, hours, 1.5) / joint.sum())


def test_a_binomials_number_of_trials():
    x, n = np.array([7, 9, 12, 8]), np.arange(12, 200)
    wins, losses = 2 + x.sum(), 2 + 4 * n - x.sum()
    logs = np.log(special.comb(n, x[:, None])).sum(axis=0) + special.betaln(wins, losses) - special.betaln(2, 2)
    logs += stats.poisson.logpmf(n, 20) - stats.poisson.logsf(0, 20)
    post, weights = es.posterior(es.Binomial(es.Poisson(20), es.Beta(2, 2)), x), special.softmax(logs)
    assert post.params["n"].pdf([11, 12, 20]) == pytest.approx([0, weights[0], weights[8]])
    assert post.params["p"].mean == pytest.approx(weights @ (wins / (wins + losses)))
    assert post.log_evidence == pytest.approx(special.logsumexp(logs))
    assert post.estimate(lambda d: d.mean).value == pytest.approx(weights @ (n * wins / (wins + losses)), rel=0.005)


@pytest.mark.parametrize(
    ("run", "error", "words"),
    [
        (lambda: es.fit(es.Binomial(es.Poisson(20), 0.5), [3]), ValueError, "is for es.posterior"),
        (lambda: es.posterior(es.Binomial(es.Poisson(3), 0.5), [23]), es.EstimationError, "remotest tail"),
        (lambda: es.posterior(es.Normal(es.Categorical([0.5, 0.5], ["a", "b"]), 1), [3]), ValueError, "be numbers"),
        (lambda: es.posterior(es.Normal(es.Poisson(3)), [3, 4], prior="flat"), ValueError, "must be proper"),
        (lambda: es.posterior(es.Mixture(es.Normal(), k=2), TWO, prior="flat"), es.NoEstimateError, "improper"),
        (lambda: es.posterior(es.Mixture(es.Normal(), k=[1, 2]), TWO, prior="weak"), ValueError, "one number"),
        (lambda: es.posterior(es.Normal(), [], prior="weak"), es.DataError, "scale from the data"),
        (lambda: es.posterior(es.Normal(), [2, 2], prior="weak"), es.DataError, "scale from the data"),
        (lambda: es.Online(es.Bernoulli(), prior="weak"), ValueError, "a stream lacks"),
        (lambda: es.fit(es.KDE(), TWO).posterior(), TypeError, "parametric family"),
        (lambda: es.fit(es.Normal(), TWO).posterior(), ValueError, 'prior="weak"'),
    ],
)
def test_what_cannot_be_done_says_why(run, error, words):
    with pytest.raises(error, match=words):
        run()


@pytest.mark.parametrize("model", [es.Gamma(), es.Gumbel(), es.Mixture(es.LogNormal(), k=2, tied="sdlog")])
def test_weak_priors_have_no_units(model):
    x = np.exp(np.r_[TWO[:18], TWO[18:] + 3] / 4)
    first, second = (es.fit(model, unit * x).posterior("weak", draws=4000) for unit in (1, 1e6))
    assert second.predictive.median == pytest.approx(1e6 * first.predictive.median, rel=0.01)
    assert second.log_evidence + len(x) * np.log(1e6) == pytest.approx(first.log_evidence, abs=0.05)


def test_a_fit_has_the_posterior_of_its_rows():
    weights, gaps = np.arange(30) % 3 + 1, np.c_[TWO, np.where(np.arange(30) % 4, rng.normal(TWO), np.nan)]
    exact = es.fit(es.Normal(PLACE, 1), TWO, weights=weights).posterior().params["mean"]
    assert exact.mean == pytest.approx(weights @ TWO / (weights.sum() + 1 / 9))
    assert es.fit(es.Categorical(), list("aab")).posterior("weak").params["probs"].mean == pytest.approx([0.6, 0.4])
    post = es.fit(es.MultivariateNormal(), gaps).posterior("weak", draws=4000)
    assert (post.n, post.params["mean"].mean[0]) == pytest.approx((30, TWO.mean()), abs=0.03)


def test_two_components_for_three_clusters_keep_both_ways_to_pair_them():
    x = np.repeat([-4, 0, 4], 20) + 0.7 * np.random.default_rng(2).normal(size=60)
    model = es.Mixture(es.Normal(PLACE, es.LogNormal(0, 1)), es.Dirichlet([2, 2]))
    post = es.posterior(model, np.r_[x, -x])  # which is the same in a mirror, so each pairing has half of the mass
    assert post.params["weights"].mean == pytest.approx([0.5, 0.5], abs=0.01)
    assert post.params["mean"].mean.sum() == pytest.approx(0, abs=0.05) and post.params["weights"].sd[0] > 0.1


@pytest.mark.parametrize("kind", ["lines", "vectors"])
def test_lines_and_vectors_keep_both_pairings_too(kind):
    first, second = np.random.default_rng(2).normal(size=(2, 45))
    first = np.repeat([-4, 0, 4], 15) + 0.7 * first
    rows = {"y": np.r_[first, -first], "x": np.r_[second, second]}
    if kind == "lines":
        share = es.posterior("y ~ x", rows, es.Mixture(es.Normal(), k=2), prior="weak").params["weight[0]"].mean
    else:
        share = es.posterior(es.Mixture(es.MultivariateNormal(), k=2), rows, prior="weak").params["weights"].mean[0]
    assert share == pytest.approx(0.5, abs=0.02)


def test_a_component_at_midnight_is_not_torn_in_two():
    hours = np.r_[rng.vonmises(0, 4, 100), rng.vonmises(3, 4, 50)] % (2 * np.pi)
    fit = es.fit(es.Mixture(es.VonMises(), k=2), hours)
    post = fit.posterior("weak")
    assert np.sort(post.params["mean"].sd) == pytest.approx(np.sort(fit.stderr["mean"]), abs=0.02)
    assert np.sort(post.params["weights"].mean) == pytest.approx(np.sort(fit.params["weights"]), abs=0.02)


def test_two_discrete_priors_are_a_double_sum():
    x, (mean, sd) = rng.gamma(3, 1, 30), np.meshgrid(np.arange(30), np.arange(1, 30))
    logs = stats.norm.logpdf(x[:, None, None], mean, sd).sum(axis=0) - np.log(stats.poisson.sf(0, 2))
    logs += stats.poisson.logpmf(mean, 3) + stats.poisson.logpmf(sd, 2)
    post = es.posterior(es.Normal(mean=es.Poisson(3), sd=es.Poisson(2)), x)
    expected = [special.logsumexp(logs), np.sum(special.softmax(logs) * sd)]
    assert [post.log_evidence, post.params["sd"].mean] == pytest.approx(expected)


def test_a_value_that_the_other_parameters_rule_out_gets_no_mass():
    high = np.arange(6, 60)
    weights = stats.poisson.pmf(high, 8) / high**3
    post = es.posterior(es.Uniform(0, es.Poisson(8)), [1.2, 3.4, 5.1])
    assert post.params["high"].mean == pytest.approx(np.average(high, weights=weights))


def test_a_number_of_trials_takes_its_prior_by_name_too():
    priors, x = {"n": es.Poisson(20), "p": es.Beta(2, 2)}, [7, 9, 12, 8]
    assert (
        es.posterior(es.Binomial(), x, prior=priors).log_evidence == es.posterior(es.Binomial(**priors), x).log_evidence
    )


_CENTRE, _SPREAD = es.MultivariateNormal([0, 0], [9, 9]), es.Wishart(4, np.eye(2))


@pytest.mark.parametrize(
    "model",
    [
        es.Mixture(es.MultivariateNormal(_CENTRE, precision=_SPREAD), es.Dirichlet([1, 2, 3])),
        es.Mixture(es.MultivariateNormal(_CENTRE, _SPREAD), es.Dirichlet([2, 2]), tied="cov"),
        es.Mixture(
            [es.MultivariateT(es.Gamma(2, 0.1), _CENTRE, _SPREAD), es.MultivariateT(5, _CENTRE, [1, 2])], [0.3, 0.7]
        ),
        es.Mixture(
            [es.MultivariateNormal(_CENTRE, _SPREAD), es.MultivariateNormal([0, 1], [1, 2])], es.Dirichlet([2, 2])
        ),
    ],
)
def test_the_gradient_of_a_mixture_of_vectors_is_that_of_its_density(model):
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((30, 2)) < 0.2, np.nan, rng.normal(size=(30, 2)))
    target = JointMixtureTarget(model, np.eye(2), dict(by_pattern(Block(rows.T, rng.uniform(1, 2, 30), 0))))
    points, scales = rng.normal(0, 0.5, (3, target.chart.size)), np.ones(target.chart.size)
    for found, wanted in zip(
        target.gradient(scales)(points), differenced(target.log_density, scales)(points), strict=True
    ):
        assert found == pytest.approx(wanted, rel=1e-5, abs=1e-5)
