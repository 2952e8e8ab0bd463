"""Linear mixed models, against dense algebra and the analysis of variance."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimand as es

rng = np.random.default_rng(0)
N = 160
D = pd.DataFrame({"x": rng.normal(3, 1, N), "g": rng.integers(0, 14, N), "h": rng.choice(list("abcdef"), N)})
D["part"], D["w"] = rng.integers(0, 3, N), rng.uniform(0.5, 2, N)
D["y"] = (
    1
    + (0.5 + rng.normal(0, 0.5, 14)[D.g]) * D.x
    + rng.normal(0, 2, 14)[D.g]
    + D.h.map(dict(zip("abcdef", rng.normal(0, 1, 6), strict=True)))
    + rng.normal(0, 0.8, 42)[3 * D.g + D.part]
    + rng.normal(0, 0.7, N)
)
X = np.c_[np.ones(N), D.x]


def same(*columns):
    return np.all([np.equal.outer(*[np.asarray(own)] * 2) for own in columns], axis=0)


def sloped(a, b, c):
    return same(D.g) * (X @ [[a, 0], [b, c]] @ (X @ [[a, 0], [b, c]]).T)


MODELS = {
    "(1 | g)": (1, lambda a: a**2 * same(D.g)),
    "(x | g)": (3, sloped),
    "(x || g)": (2, lambda a, c: sloped(a, 0, c)),
    "(1 | g) + (0 + x | g)": (2, lambda a, c: sloped(a, 0, c)),
    "(1 | g) + (1 | h)": (2, lambda a, b: a**2 * same(D.g) + b**2 * same(D.h)),
    "(1 | g/part)": (2, lambda a, b: a**2 * same(D.g) + b**2 * same(D.g, D.part)),
    "(1 + x | g) + (1 | h)": (4, lambda a, b, c, d: sloped(a, b, c) + d**2 * same(D.h)),
}


def by_dense_algebra(cov, restricted, y=D.y):
    """The log-likelihood, and the coefficients with their covariance."""
    inverse = np.linalg.inv(cov)
    coef = (spread := np.linalg.inv(X.T @ inverse @ X)) @ X.T @ inverse @ y
    left = y - X @ coef
    loglik = -(np.linalg.slogdet(2 * np.pi * cov)[1] + left @ inverse @ left) / 2
    return loglik + restricted * np.linalg.slogdet(2 * np.pi * spread)[1] / 2, coef, spread


def best(terms, restricted, noise=1.0):
    count, effects = MODELS[terms]

    def cov(point):
        return effects(*point[1:]) + np.eye(N) * noise * point[0] ** 2

    found = optimize.minimize(lambda point: -by_dense_algebra(cov(point), restricted)[0], np.full(count + 1, 0.7))
    return found.x, effects(*found.x[1:]), cov(found.x)


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize("terms", MODELS)
def test_it_maximises_the_dense_likelihood(terms, method):
    fit, (point, effects, cov) = es.regress(f"y ~ x + {terms}", D, method=method), best(terms, method == "reml")
    height, coef, spread = by_dense_algebra(cov, method == "reml")
    assert_allclose(fit.restricted_loglik or fit.loglik, height, atol=1e-6)
    assert_allclose(fit.loglik, by_dense_algebra(cov, False)[0], atol=1e-3)
    assert_allclose(list(fit.coef.values()), coef, 1e-4)
    assert_allclose(fit.params["sd"], abs(point[0]), 1e-4)
    ratios = np.sqrt(fit.cov.diagonal() / spread.diagonal())
    assert ratios.min() > 0.999 and ratios.max() < 1.03
    assert_allclose(fit.predict(), X @ coef + effects @ np.linalg.solve(cov, D.y - X @ coef), atol=1e-3)
    projection = (inverse := np.linalg.inv(cov)) - inverse @ X @ spread @ X.T @ inverse
    assert_allclose(fit.leverage, 1 - point[0] ** 2 * projection.diagonal(), atol=1e-4)
    assert_allclose(fit.leverage.sum(), 2 + sum(fit.edf.values()), 1e-8)


def test_weights_and_offsets():
    fit = es.regress("y ~ x + (x | g)", D, precision_weights="w")
    assert_allclose(
        fit.restricted_loglik, by_dense_algebra(best("(x | g)", True, 1 / D.w.to_numpy())[2], True)[0], atol=1e-6
    )
    counts = D.part + 1
    weighted = es.regress("y ~ x + (x | g) + offset(w)", D, weights=counts)
    repeated = es.regress("I(y - w) ~ x + (x | g)", D.loc[D.index.repeat(counts)])
    assert_allclose(weighted.variance_components(), repeated.variance_components(), 1e-3)
    assert_allclose([weighted.loglik, weighted.aic], [repeated.loglik, repeated.aic], 1e-6)


def one_way(seed, between, groups=8, each=5):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), each)
    y = rng.normal(0, between, groups)[g] + rng.normal(size=len(g))
    means = y.reshape(groups, each).mean(axis=1)
    return {"y": y, "g": g}, means, each * means.var(ddof=1), np.sum((y - means[g]) ** 2) / (len(g) - groups)


def test_a_balanced_layout_has_the_analysis_of_variance_and_its_exact_interval():
    data, means, between, within = one_way(0, 1.5)
    fit = es.regress("y ~ (1 | g)", data)
    assert_allclose(
        [fit.params["sd(Intercept | g)"], fit.params["sd"]], np.sqrt([(between - within) / 5, within]), 1e-4
    )
    assert_allclose(fit.coef_df["Intercept"], 7, 1e-3)
    assert_allclose(fit.confint()["Intercept"], stats.t.interval(0.95, 7, means.mean(), stats.sem(means)), 1e-3)
    assert_allclose(fit.pvalues["Intercept"], stats.ttest_1samp(means, 0).pvalue, 1e-3)
    found = fit.estimate(lambda b: 2 * b["Intercept"])
    assert_allclose([found.low, found.high], 2 * np.array(fit.confint()["Intercept"]), 1e-4)
    effects = fit.random_effects().loc["Intercept"]
    assert_allclose(effects.estimate, (1 - within / between) * (means - means.mean()), atol=1e-4)
    given_variances = np.sqrt((between - within) / 5 * (1 - (1 - within / between) * 7 / 8))
    assert np.all((effects.stderr > given_variances) & (effects.stderr < 1.1 * given_variances))


@pytest.mark.parametrize(("seed", "spread"), [(0, 1.5), (1, 0.4), (2, 0.0), (5, 0.0)])
def test_a_variances_interval_is_its_profile(seed, spread):
    data, _, between, within = one_way(seed, spread)
    fit = es.regress("y ~ (1 | g)", data)

    def height(effect, noise):
        return (
            -(7 * (np.log(total := noise + 5 * effect) + between / total) + 32 * (np.log(noise) + within / noise)) / 2
        )

    def fall(variances):
        top = height(fit.params["sd(Intercept | g)"] ** 2, fit.params["sd"] ** 2)
        return top + optimize.minimize_scalar(lambda own: -height(*variances(own)), bounds=(0.05, 9)).fun

    low, high = fit.variance_components().loc["sd(Intercept | g)", ["low", "high"]]
    assert_allclose(fall(lambda noise: (high**2, noise)), 1.9207, atol=0.005)
    at_low = fall(lambda noise: (low**2, noise))
    assert at_low < 1.9207 if low == 0 else abs(at_low - 1.9207) < 0.005
    share = fit.estimate(lambda b: 1 / (1 + (b["sd"] / b["sd(Intercept | g)"]) ** 2) if b["sd(Intercept | g)"] else 0.0)
    assert_allclose(fall(lambda noise: (noise * share.high / (1 - share.high), noise)), 1.9207, atol=0.005)


def test_a_variance_of_zero_is_a_limit():
    data, _, between, within = one_way(2, 0.0)
    assert between < within
    fit, plain = es.regress("y ~ (1 | g)", data), es.regress("y ~ 1", data)
    assert fit.at_limit and fit.params["sd(Intercept | g)"] == 0 and "limit" in fit.summary()
    assert_allclose(fit.stderr["Intercept"], plain.stderr["Intercept"], 1e-4)
    assert fit.random_effects().stderr.min() > 0.05
    assert es.lr_test(plain, fit).pvalue == 1


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1e3, 1.7e9)])
def test_units_and_origins_change_nothing(unit, origin):
    fit = es.regress("y ~ x + (x | g) + (1 | h)", D, method="ml")
    other = es.regress("y ~ x + (x | g) + (1 | h)", D.assign(x=D.x * unit + origin, y=D.y * unit + origin), method="ml")
    assert_allclose(other.loglik + N * np.log(unit), fit.loglik, atol=1e-5)
    assert_allclose([other.params["sd(x | g)"], other.stderr["x"]], [fit.params["sd(x | g)"], fit.stderr["x"]], 1e-3)


def test_effects_far_larger_than_the_noise():
    data, _, between, within = one_way(0, 1e4)
    fit = es.regress("y ~ (1 | g)", data)
    assert_allclose(
        [fit.params["sd(Intercept | g)"], fit.params["sd"]], np.sqrt([(between - within) / 5, within]), 1e-3
    )


def test_predictions_for_known_and_new_levels():
    rows = D[(D.g != 3) | (D.h != "a")]  # so that this pair of levels never meets
    fit = es.regress("y ~ x + (1 | g) + (1 | h)", rows)
    new = pd.DataFrame({"x": 2.0, "g": [3, 3, 99, 99, None], "h": ["a", "new", "b", "new", "a"]})
    a, b, sd = (fit.params[name] for name in ("sd(Intercept | g)", "sd(Intercept | h)", "sd"))
    both = pd.concat([rows, new[:4]])
    cov, design = a**2 * same(both.g) + b**2 * same(both.h), np.c_[np.ones(len(both)), both.x]
    cov += 1e7 * design @ design.T  # a flat prior on the coefficients
    weights = np.linalg.solve(cov[:-4, :-4] + sd**2 * np.eye(len(rows)), cov[:-4, -4:]).T
    errors = np.sqrt(np.diag(cov[-4:, -4:] - weights @ cov[:-4, -4:]))
    found, wide = (fit.predict(new, interval=kind) for kind in ("confidence", "prediction"))
    assert_allclose(found.value, [*weights @ rows.y, np.nan], 1e-4)
    for own, given_variances in ((found, errors), (wide, np.hypot(errors, sd))):
        assert np.all((ratios := (own.high - own.value)[:4] / (1.96 * given_variances)) > 1) and ratios.max() < 1.4
    assert_allclose(fit.predictive(new[:4]).quantile(0.975), wide.high[:4])
    there = fit.at(new[:4]).estimate(lambda dist: dist.mean)
    assert_allclose([there.low, there.high], [found.low[:4], found.high[:4]], atol=1e-4)


def test_a_lognormal_is_a_normal_of_logarithms():
    fit, logs = es.regress("exp(y) ~ x + (x | g)", D, es.LogNormal()), es.regress("y ~ x + (x | g)", D)
    assert_allclose(fit.loglik, logs.loglik - D.y.sum())
    assert_allclose(fit.at(D[:3]).dist.median, np.exp(logs.predict(D[:3])), 1e-6)


def test_known_errors_allow_a_level_for_each_row():
    rng = np.random.default_rng(0)
    errors = rng.uniform(0.2, 1, 25)
    y = rng.normal(1, np.hypot(0.8, errors))
    fit = es.regress(
        "y ~ (1 | study)", {"y": y, "study": np.arange(25)}, es.Normal(sd=1), precision_weights=errors**-2, method="ml"
    )
    found = optimize.minimize(lambda p: -stats.norm.logpdf(y, p[0], np.hypot(p[1], errors)).sum(), [0, 1])
    assert_allclose(
        [fit.coef["Intercept"], fit.params["sd(Intercept | study)"], fit.loglik], [*np.abs(found.x), -found.fun], 1e-4
    )


def test_many_nested_levels_take_memory_in_proportion():
    rng, pupil = np.random.default_rng(0), np.repeat(np.arange(48_000), 2)
    y = rng.normal(0, 2, 12_000)[pupil // 4] + rng.normal(0, 1, 48_000)[pupil] + rng.normal(0, 0.5, len(pupil))
    es.regress("y ~ (1 | a) + (1 | b)", {"y": y[:2000], "a": pupil[:2000], "b": pupil[:2000] // 4})  # loads the loops
    tracemalloc.start()
    fit = es.regress("y ~ (1 | pupil) + (1 | room)", {"y": y, "pupil": pupil, "room": pupil // 4})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert_allclose(list(fit.params.values()), [0.5, 1, 2], 0.02)


def test_reml_corrects_a_spread_that_has_a_formula_too():
    fit = es.regress("y ~ x + (1 | g)", D, es.Normal(sd="~ w"))

    def loss(point):
        return -by_dense_algebra(point[0] ** 2 * same(D.g) + np.diag(np.exp(2 * (point[1] + point[2] * D.w))), True)[0]

    found = optimize.minimize(loss, [1, 0, 0])
    estimates = [fit.params["sd(Intercept | g)"], fit.coef["sd~Intercept"], fit.coef["sd~w"]]
    assert_allclose([*estimates, fit.restricted_loglik], [*found.x, -found.fun], atol=2e-4)


def test_a_vague_variance_leaves_the_errors_of_the_others_whole():
    """With three levels that differ little, that term's likelihood is far from a parabola."""
    data, _, _, within = one_way(0, 1.5, each=30)
    fit = es.regress("y ~ (1 | g) + (x | h)", data | {"h": np.arange(240) % 3, "x": np.sin(np.arange(240))})
    assert_allclose(fit.variance_components().loc["sd", "stderr"], np.sqrt(within / (2 * 232)), 0.03)


def test_with_thousands_of_levels_the_errors_are_those_of_known_variances():
    rng = np.random.default_rng(0)
    sizes = rng.integers(2, 12, 2000)
    g = np.repeat(np.arange(2000), sizes)
    fit = es.regress("y ~ (1 | g)", {"y": rng.normal(0, 2, 2000)[g] + rng.normal(size=len(g)), "g": g})
    precision = np.sum(1 / (fit.params["sd(Intercept | g)"] ** 2 + fit.params["sd"] ** 2 / sizes))
    assert_allclose(fit.stderr["Intercept"], precision**-0.5, 1e-6)
    found = fit.estimate(lambda b: b["Intercept"])
    assert_allclose([found.low, found.high], fit.confint()["Intercept"], atol=1e-3 * precision**-0.5)
