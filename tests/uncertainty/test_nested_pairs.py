"""Likelihood-ratio tests between fits, regressions and groups of them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

rng, N = np.random.default_rng(3), 120
D = pd.DataFrame({"x": rng.uniform(0, 3, N), "z": rng.normal(size=N), "g": rng.permutation(N) % 12})
D = D.assign(y=rng.normal(size=N), t=rng.gamma(2, 1, N), count=rng.poisson(4, N), level=rng.choice(list("abc"), N))
D = D.assign(h=D.g % 3, times=rng.integers(1, 4, N), share=rng.uniform(0.5, 2, N), gaps=D.y.mask(D.index % 17 == 0))
LIVES = es.Censored.right(np.minimum(D.t, 3), D.t < 3)


def both(model, data, by=D.g, **options):
    return es.fit(model, data, **options), es.fit(model, data, by=by, **options)


def regress(formula, family=None, **options):
    return es.regress(formula, D, family, **options)


def test_counts_in_large_groups_match_a_glm():
    wanted = smf.glm("count ~ C(h)", D, family=sm.families.Poisson()).fit()
    gain = wanted.null_deviance - wanted.deviance
    pooled, groups = both(es.Poisson(), D["count"], D.h)
    for full in (groups, regress("count ~ C(h)", es.Poisson()), regress("count ~ 1", es.Poisson(), by="h")):
        test = es.lr_test(pooled, full)
        assert_allclose([test.statistic, test.df, test.pvalue], [gain, 2, stats.chi2.sf(gain, 2)], 1e-7)


def test_a_normal_fit_against_a_regression_is_the_f_test():
    wanted = smf.ols("gaps ~ x + z", D).fit()
    assert_allclose(es.lr_test(es.fit(es.Normal(), D.gaps), regress("gaps ~ x + z")).pvalue, wanted.f_pvalue)
    held = es.lr_test(es.fit(es.Normal(mean=0.1), D.gaps), regress("gaps ~ x + z"))
    assert_allclose(held.pvalue, wanted.f_test("Intercept = 0.1, x = 0, z = 0").pvalue)


def test_a_common_variance_against_groups_is_bartletts_test():
    test = es.lr_test(regress("y ~ C(g)"), es.fit(es.Normal(), D.y, by=D.g))
    assert test.df == 11
    assert_allclose(test.pvalue, stats.bartlett(*(own for _, own in D.y.groupby(D.g))).pvalue, atol=0.015)


def test_a_regression_against_its_groups():
    gain = sum(smf.ols("gaps ~ x", own).fit().llf for _, own in D.groupby("g")) - smf.ols("gaps ~ x", D).fit().llf
    test = es.lr_test(regress("gaps ~ x"), regress("gaps ~ x", by="g"))
    assert_allclose([test.statistic, test.df], [2 * gain, 33])
    # Refitting simulated responses, where the shortcut draws sums of squares.
    x, which = D.x[D.gaps.notna()].to_numpy(), D.g[D.gaps.notna()].to_numpy()
    y = np.random.default_rng(0).normal(size=(len(x), 4000))

    def spread(rows):
        return rows.sum() * np.log(np.linalg.lstsq(np.vander(x[rows], 2), y[rows])[1] / rows.sum())

    nulls = spread(which >= 0) - sum(spread(which == key) for key in range(12))
    assert_allclose(test.pvalue, np.mean(nulls > test.statistic), atol=0.025)


def test_levels_are_a_contingency_table():
    wanted = stats.chi2_contingency(pd.crosstab(D.h, D.level), lambda_="log-likelihood")
    pooled, groups = both(es.Categorical(), D.level, D.h)
    for full in (groups, regress("level ~ C(h)", es.Categorical())):
        test = es.lr_test(pooled, full)
        assert_allclose([test.statistic, test.df, test.pvalue], [wanted.statistic, 4, wanted.pvalue], 1e-6)
    # Of the 20 ways to split these six, two part the levels wholly.
    parted = es.lr_test(*both(es.Categorical(), list("aaabbb"), [0, 0, 0, 1, 1, 1]), replicates=9999)
    assert parted.df == 1 and parted.pvalue == pytest.approx(0.1, abs=0.01)


def test_edges_are_permuted():
    test = es.lr_test(*both(es.Uniform(), [1, 2, 3, 11, 12, 13], [0, 0, 0, 1, 1, 1]), replicates=9999)
    assert_allclose([test.statistic, test.pvalue], [12 * np.log(6), 0.1], atol=0.01)


def test_frequencies_are_repeated_rows():
    rows = D.loc[D.index.repeat(D.times)].reset_index()
    found = es.lr_test(*both(es.Weibull(), D.t, weights=D.times), replicates=99)
    wanted = es.lr_test(*both(es.Weibull(), rows.t, rows.g), replicates=99)
    assert_allclose([found.statistic, found.pvalue], [wanted.statistic, wanted.pvalue])


def test_sampling_weights_adjust_a_fit_against_a_regression():
    full = regress("t ~ x", es.Gamma(), weights="share")
    test = es.lr_test(es.fit(es.Gamma(), D.t, weights=D.share), full)
    assert_allclose(test.statistic, es.lr_test(regress("t ~ 1", es.Gamma(), weights="share"), full).statistic, 1e-4)
    assert_allclose(test.pvalue, full.pvalues["x"], atol=0.03)


def small_groups(rng):
    return both(es.Normal(), rng.normal(size=90), np.arange(90) // 3)


def small_censored_groups(rng):
    lives, ends = rng.exponential(size=120), np.tile([3.0, 6.0], 60)
    return both(es.Exponential(), es.Censored.right(np.minimum(lives, ends), lives < ends), np.arange(120) // 3)


@pytest.mark.parametrize(("pair", "chi_square"), [(small_groups, 0.5), (small_censored_groups, 0.03)])
def test_small_groups_keep_the_level(pair, chi_square):
    rng = np.random.default_rng(0)
    assert "refitted" in es.lr_test(*pair(rng)).method
    tests = [es.lr_test(*pair(rng), replicates=39, seed=seed) for seed in range(30)]
    assert stats.kstest([test.pvalue for test in tests], "uniform").pvalue > 0.01
    assert np.mean([stats.chi2.sf(test.statistic, test.df) < 0.05 for test in tests]) >= chi_square


PAIRS = {
    "censored": (lambda shift: both(es.Weibull(), es.Censored.right(np.minimum(t := D.t * 4**shift, 9), t < 9)), 22),
    "trials": (lambda shift: both(es.Binomial(n=D.times + 30), D["count"] + 9 * shift, D.h), 2),
    "vectors": (lambda shift: both(es.MultivariateNormal(), np.c_[D.y, D.z + 3 * shift], D.h), 10),
    "coarser groups": (lambda shift: [es.fit(es.Gamma(), D.t * 4**shift, by=by) for by in (D.g % 2, D.g)], 20),
    "terms": (lambda s: (es.fit(es.Gamma(), D.t * 4**s), es.regress("t ~ C(g)", D.assign(t=D.t * 4**s), es.Gamma)), 11),
    "glm": (lambda s: [es.regress(X=D.x, y=D.t * 4**s, family=es.Gamma(), by=by) for by in (None, D.h)], 6),
}


@pytest.mark.parametrize(("pair", "df"), PAIRS.values(), ids=PAIRS)
def test_a_simulation_tells_groups_that_differ_from_those_that_do_not(pair, df):
    alike, apart = (es.lr_test(*pair(shift), replicates=39) for shift in (0, 1 * (D.h == 0)))
    assert alike.pvalue > 0.05 and apart.pvalue == 1 / 40
    assert alike.df == df


def test_a_boundary_in_each_group_is_simulated():
    fits = [es.fit(model, D["count"], by=D.h) for model in (es.Poisson(), es.NegativeBinomial())]
    test = es.lr_test(*fits)
    assert "simulated" in test.method and (test.statistic < 1e-6 or test.pvalue < stats.chi2.sf(test.statistic, 3))


def test_a_group_with_no_estimate_is_drawn_again():
    x, y = np.tile(np.arange(4.0), 12), np.tile([0, 1, 0, 1, 1, 0, 0, 1], 6)
    fits = [es.regress(X=x, y=y, family=es.Bernoulli(), by=by) for by in (None, np.arange(48) // 4)]
    assert es.lr_test(*fits, replicates=19).method.startswith("19 simulated")


REFUSALS = [
    (lambda: (es.fit(es.Gamma(), D.t + 1), both(es.Gamma(), D.t)[1]), "same rows"),
    (lambda: (es.fit(es.Weibull(), D.t), both(es.Weibull(), LIVES)[1]), "same rows"),
    (lambda: (es.fit(es.Normal(), D.y), regress("y ~ x", weights="times")), "same rows"),
    (lambda: (es.fit(es.Categorical(), D.level[1:]), both(es.Categorical(), D.level)[1]), "same rows"),
    (lambda: (es.fit(es.Weibull(), D.t), both(es.Gamma(), D.t)[1]), "not nested"),
    (lambda: (es.fit(es.Gamma(), D.t), both(es.Gamma(shape=2), D.t)[1]), "not nested"),
    (lambda: (es.fit(es.Gamma(), D.t, by=D.level), both(es.Gamma(), D.t)[1]), "not nested"),
    (lambda: (regress("y ~ z"), regress("y ~ x", by="g")), "not nested"),
    (lambda: (regress("y ~ x"), both(es.Normal(), D.y)[1]), "not nested"),
    (lambda: (es.fit(es.Normal(), D.y), regress("y ~ 0 + x + z + x:z:C(g)")), "not nested"),
    (lambda: (es.fit(es.Normal(), D.y, by=D.h), regress("y ~ C(g) * x")), "not nested"),
    (lambda: both(es.Gamma(), D.t)[::-1], "more parameters"),
    (lambda: both(es.Gamma(), D.t, np.r_[99, D.g[1:]]), "1 of the groups could not be fitted"),
    (lambda: both(es.Gamma(), D.t, D.g.mask(D.index < 2)), "2 rows have no key"),
    (lambda: both(es.Gamma(), D.t, weights=D.share), "sampling weights"),
    (lambda: both(es.Gamma(), D.t, weights=es.FrequencyWeights(D.share)), "not whole numbers"),
    (lambda: both(es.Gamma(), D.t, method="moments"), "maximum-likelihood"),
    (lambda: (es.fit(es.Gamma(), D.t), es.fit(es.Gamma(), D.t, by=D.g, pool=True)), "pooling"),
    (lambda: (regress("y ~ x"), regress("y ~ x", by="g").robust()), "robust"),
    (lambda: (es.fit(es.Gamma(), D.t), es.Online(es.Gamma()).update(D.t, by=D.g).fit()), "keeps no rows"),
    (lambda: both(es.KDE(), D.y), "no likelihood-ratio test"),
    (lambda: (es.fit(es.Gamma(), D.t), es.select(D.t, [es.Gamma], by=D.h)), "takes two fits"),
]


@pytest.mark.parametrize(("pair", "reason"), REFUSALS)
def test_refusals(pair, reason):
    fits = pair()
    with pytest.raises((TypeError, ValueError), match=reason):
        es.lr_test(*fits)


def test_loaded_groups_keep_robust_and_can_be_tested(tmp_path):
    (groups := regress("y ~ x", by="h")).save(path := tmp_path / "groups.json")
    wanted = smf.ols("y ~ x", D[D.h == 1]).fit(cov_type="HC3").bse["x"]
    for by in (D.h, "h"):
        loaded = es.load(path, data=D, by=by)
        assert_allclose(loaded.robust().to_frame().loc[1, "x_stderr"], wanted)
    assert es.lr_test(regress("y ~ x"), loaded) == es.lr_test(regress("y ~ x"), groups)
    for use in (lambda bare: bare.robust(), lambda bare: es.lr_test(regress("y ~ x"), bare)):
        with pytest.raises(es.DataError, match="needs the data"):
            use(es.load(path))
    groups.robust(cluster="g").save(path)
    again = es.load(path, data=D, by="h", cluster="g")
    assert_allclose(again[1].stderr["x"], groups[1].robust(cluster="g").stderr["x"])


@pytest.mark.parametrize(("narrow", "wide"), [(es.Exponential, es.Weibull), (es.LogLogistic, es.Burr)])
def test_a_special_case_is_nested_where_both_formulas_set_a_scale(narrow, wide):
    small, large = (es.regress("Censored.right(t, x < 1) ~ x", D, family()) for family in (narrow, wide))
    test = es.lr_test(small, large, method="chi-square")
    assert test.pvalue == pytest.approx(stats.chi2.sf(2 * (large.loglik - small.loglik), 1))
