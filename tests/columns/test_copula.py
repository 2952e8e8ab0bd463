"""Copulas, against statsmodels, SciPy's integrals and formulas for the Normal."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.distributions.copula.api import CopulaDistribution, GaussianCopula, StudentTCopula

import estimand as es

R = np.array([[1, 0.6, -0.3], [0.6, 1, 0.1], [-0.3, 0.1, 1]])
SMOOTH = {"cost": es.Gamma(2, 1), "days": es.Weibull(1.5, 3), "size": es.LogNormal(0, 1)}
MIXED = {"cost": es.Gamma(2, 1), "n": es.Poisson(2), "paid": es.Categorical([0.3, 0.7], ["no", "yes"])}
COUNTS = {"a": es.Poisson(2), "b": es.Bernoulli(0.3), "c": es.Binomial(n=3, p=0.6)}


def blank(margins, **options):
    return es.Copula({name: type(own)() for name, own in margins.items()}, **options)


def theirs(margins, correlation, df):
    copula = StudentTCopula(correlation, df, len(margins)) if df else GaussianCopula(correlation, len(margins))
    return CopulaDistribution(copula, [own.to_scipy() for own in margins.values()])


@pytest.mark.parametrize("df", [None, 4])
def test_the_density_is_statsmodels(df):
    dist = es.Copula(SMOOTH, R, df)
    rows = dist.sample(2000, seed=0)  # enough for the table of t's quantiles
    assert_allclose(dist.logpdf(rows), theirs(SMOOTH, R, df).logpdf(rows.values), atol=1e-5)
    assert stats.kendalltau(rows["cost"], rows["days"])[0] == pytest.approx(2 / np.pi * np.arcsin(0.6), abs=0.03)
    pair = theirs({name: SMOOTH[name] for name in ("cost", "size")}, R[::2, ::2], df)
    assert_allclose(dist.logpdf(rows[:5].assign(days=np.nan)), pair.logpdf(rows.values[:5, ::2]), atol=1e-7)


@pytest.mark.parametrize("df", [None, 4])
@pytest.mark.parametrize(("width", "tolerance"), [(2, 1e-4), (3, 3e-3)])
def test_counts_have_the_probability_of_their_box(df, width, tolerance):
    margins = dict(list(COUNTS.items())[:width])
    dist, shape = es.Copula(margins, R[:width, :width], df), R[:width, :width]
    score, joint = (stats.t(df), stats.multivariate_t(shape=shape, df=df)) if df else (stats.norm, None)
    for row in np.array([[0, 1, 1], [3, 0, 2], [6, 1, 0]])[:, :width]:
        low, high = (
            np.clip([score.ppf(m.cdf(x - s)) for m, x in zip(margins.values(), row, strict=True)], -1e4, 1e4)
            for s in (1, 0)
        )
        if df:
            expected = joint.cdf(high, lower_limit=low, maxpts=200_000, random_state=0)
        else:
            expected = stats.multivariate_normal.cdf(high, cov=shape, lower_limit=low, abseps=1e-9, rng=0)
        assert dist.pdf(row) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("df", [None, 4])
def test_a_mixed_density_adds_up_to_its_margin(df):
    dist = es.Copula(MIXED, R, df)
    cells = pd.DataFrame(itertools.product([0.2, 6.0], range(40), ["no", "yes"]), columns=list(MIXED))
    assert_allclose(dist.pdf(cells).reshape(2, -1).sum(axis=1), stats.gamma.pdf([0.2, 6], 2), rtol=1e-5)


def test_with_normal_margins_it_is_the_multivariate_normal():
    x = stats.multivariate_normal([1, 2, 3], R * 4).rvs(3000, random_state=0)
    fit, r = es.fit(es.Copula([es.Normal] * 3), x), np.corrcoef(x.T)
    assert (fit.dist.kind, fit.n_params) == ("gaussian", 9)
    assert_allclose(fit.dist.correlation, r, atol=1e-6)
    assert fit.loglik == pytest.approx(stats.multivariate_normal(x.mean(0), np.cov(x.T, ddof=0)).logpdf(x).sum())
    # With known margins, the first of these would be over a sixth smaller.
    assert_allclose(fit.stderr["correlation"], (1 - r**2) / np.sqrt(3000), rtol=0.06, atol=1e-12)
    given, normal = (
        fit.dist.condition({0: 4.0}).marginal(1),
        es.fit(es.MultivariateNormal(), x).dist.condition({0: 4.0}),
    )
    assert_allclose([given.mean, given.sd], [normal.mean[0], normal.sd[0]], rtol=1e-5)


def test_a_t_is_chosen_and_is_the_maximum_given_the_margins():
    table = es.Copula(SMOOTH, R, 4).sample(600, seed=0)
    fit = es.fit(blank(SMOOTH), table)

    def loss(v):
        correlation = np.array([[1, v[0], v[1]], [v[0], 1, v[2]], [v[1], v[2], 1]])
        return -theirs(fit.dist.margins, correlation, v[3]).logpdf(table.values).sum()

    best = optimize.minimize(
        loss, [0.6, -0.3, 0.1, 4], method="L-BFGS-B", bounds=[(0.5, 0.7), (-0.4, -0.2), (0, 0.2), (2, 9)]
    )
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-3)
    assert fit.dist.df == pytest.approx(best.x[3], rel=5e-3)
    # Where one column is extreme, the other is not.
    x = np.random.default_rng(0).normal(size=(2, 500))
    light = es.fit(es.Copula([es.Normal] * 2, kind="t"), np.c_[x[0], x[1] / (1 + x[0] ** 2)])
    assert light.at_limit and light.dist.kind == "gaussian"


def test_two_flags_have_their_tetrachoric_correlation():
    counts = np.array([4000, 1000, 2000, 3000])
    fit = es.fit(es.Copula(), {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}, weights=counts)
    below = stats.norm.ppf([0.5, 0.6])
    r = optimize.brentq(lambda r: stats.multivariate_normal.cdf(below, cov=[[1, r], [r, 1]]) - 0.4, 0, 0.9)
    assert fit.dist.correlation[0, 1] == pytest.approx(r, abs=5e-4)
    assert fit.loglik == pytest.approx(counts @ np.log(counts / 10_000), abs=1e-3)
    never = es.fit(es.Copula(), {"a": [0, 0, 1], "b": [0, 1, 0]}, weights=[490, 5, 5])
    assert -0.7 < never.dist.correlation[0, 1] < 0


def test_errors_match_the_scatter_of_estimates():
    truth, rng, found, errors = es.Copula(MIXED, R), np.random.default_rng(0), [], []
    for _ in range(120):
        table = truth.sample(300, rng)
        fit = es.fit(blank(MIXED, kind="gaussian"), table.mask(rng.random(table.shape) < 0.1))
        found.append(fit.dist.correlation)
        errors.append(fit.stderr["correlation"])
    assert_allclose(np.mean(found, axis=0), R, atol=0.02)
    assert_allclose(np.std(found, axis=0), np.mean(errors, axis=0), rtol=0.2)


@pytest.mark.parametrize("df", [None, 4])
def test_conditions_are_those_of_many_draws(df):
    dist = es.Copula(MIXED, R, df)
    rows = dist.sample(300_000, seed=0)
    own, given = rows[(rows["n"] == 4) & (rows["paid"] == "no")], dist.condition({"n": 4, "paid": "no"})
    assert stats.kstest(own["cost"][:2000], given.marginal("cost").cdf).pvalue > 0.01
    assert stats.ks_2samp(own["cost"], given.sample(5000, seed=0)["cost"]).pvalue > 0.01
    assert given.logpdf({"cost": 2.0}) == pytest.approx(given.marginal("cost").logpdf(2.0), abs=1e-3)
    paid = dist.condition({"n": 4}).marginal("paid")
    assert paid.pdf("no") == pytest.approx(len(own) / np.sum(rows["n"] == 4), abs=0.01)
    with pytest.raises(ValueError, match="column 'cost' is impossible"):
        dist.condition({"cost": -1})


def test_synthetic_rows_keep_their_support_and_dependence():
    rng = np.random.default_rng(0)
    z = 0.7 * rng.normal(size=400) + 0.7 * rng.normal(size=(6, 400))
    columns = {"age": np.rint(45 + 9 * z[0]).astype(int), "spent": np.maximum(z[1], 0), "small": np.abs(2 + z[2])}
    columns |= {"stars": np.clip(np.rint(3 + z[3]), 1, 5).astype(int), "member": z[4] > 0}
    band = pd.Categorical.from_codes(np.digitize(z[5], [-0.5, 0.5]), ["low", "mid", "high"], ordered=True)
    table = pd.DataFrame(columns | {"band": band})
    dist = es.fit(es.Copula(), table).dist
    drawn = dist.sample(20_000, seed=0)
    assert list(drawn.dtypes[:5]) == list(table.dtypes[:5]) and dist.marginal("band").levels == ("low", "mid", "high")
    assert drawn[list(columns)].min(axis=None) >= 0 and set(drawn["stars"]) == {1, 2, 3, 4, 5}
    assert np.mean(drawn["spent"] == 0) == pytest.approx(np.mean(table["spent"] == 0), abs=0.02)
    assert_allclose(*(own[list(columns)].corr("spearman") for own in (drawn, table)), atol=0.06)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda t: np.resize(list("abc"), len(t)), "column 'odd' has 3 labels with no order"),
        (lambda t: 2.5, "column 'odd' is constant"),
        (lambda t: np.nan, "column 'odd' has no values"),
        (lambda t: t["cost"], "column 'odd' is determined by other columns"),
        (lambda t: pd.date_range("2024", periods=len(t)), "column 'odd' holds dates"),
    ],
)
def test_errors_name_the_column(column, message):
    table = es.Copula(SMOOTH, R).sample(100, seed=0)[["cost"]].assign(odd=column)
    with pytest.raises((es.DataError, es.NoEstimateError), match=message):
        es.fit(es.Copula({"cost": es.Gamma(), "odd": es.Gamma() if "determined" in message else None}), table)


def test_held_values_and_sampling_weights():
    truth = es.Copula(MIXED, R)
    table = truth.sample(500, seed=0)
    assert (fit := es.fit(truth, table)).stderr == {} and fit.loglik == pytest.approx(truth.logpdf(table).sum())
    assert "correlation" not in es.fit(blank(MIXED, correlation=R), table).stderr
    plain, even = (es.fit(blank(MIXED), table, weights=own) for own in (None, es.SamplingWeights(np.full(500, 7.5))))
    assert_allclose(even.stderr["correlation"], plain.stderr["correlation"], rtol=0.05)
