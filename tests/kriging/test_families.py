"""Kriging with `family=`, against GPBoost's stored answers, dense textbook algebra and importance sampling."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import optimize, special, stats

import estimand as es
from estimand.methods.kriging.latent.blocks import Tiling
from estimand.methods.kriging.latent.laplace import LaplaceLikelihood
from estimand.methods.kriging.latent.propagation import PropagatedLikelihood

XY, KERNEL = ["x", "y"], es.kernels.Matern32()
NEW = pd.DataFrame({"x": [0.2, 0.5, 0.9], "y": [0.3, 0.5, 0.1], "c": [0.0, 1.0, -1.0], "e": [0.0, 0.5, 1.0], "m": 10})


def survey(book, n=120, repeats=0, seed=0):
    X, f = book.field(n, noise=0, seed=seed)
    rows, rng = np.arange(n + repeats) % n, np.random.default_rng(seed)
    d = pd.DataFrame(X[rows], columns=XY).assign(c=rng.normal(size=len(rows)), e=rng.uniform(0, 1, len(rows)))
    eta, m = f[rows] - 5 + 0.3 * d.c, rng.integers(2, 20, len(rows))
    return d.assign(
        m=m,
        count=rng.poisson(np.exp(eta + 1 + d.e)),
        loose=rng.poisson(np.exp(eta + 1 + d.e + 0.5 * rng.normal(size=len(rows)))),
        seen=rng.random(len(rows)) < special.expit(1.5 * eta),
        hits=rng.binomial(m, special.expit(eta)),
        amount=np.exp(eta) * rng.gamma(5, 0.2, len(rows)),
        share=rng.beta(20 * special.expit(eta), 20 * special.expit(-eta)),
        wild=100 * (eta + 0.3 * rng.standard_t(2, len(rows))),
        patchy=rng.poisson(np.exp(eta + 2)) * (rng.random(len(rows)) < 0.7),
    )


def covariance(book, d, params, other=None):
    cross = book.matern32(
        d[XY].values, (d if other is None else other)[XY].values, params["variance"], params["lengthscale"]
    )
    return cross + params["noise_variance"] * np.eye(len(d)) if other is None else cross


def textbook_laplace(K, trend, logpdf, step=1e-4):
    """The log-likelihood, by Newton's method on differences of SciPy's densities."""
    f = np.zeros(len(K))
    for _ in range(25):
        below, here, above = (logpdf(trend + f + side) for side in (-step, 0, step))
        slope, bend = (above - below) / (2 * step), (2 * here - above - below) / step**2
        pull = np.linalg.solve(np.eye(len(K)) + bend[:, None] * K, bend * f + slope)
        f = f + (K @ pull - f) / max(np.abs(K @ pull - f).max(), 1)
    return logpdf(trend + f).sum() - f @ pull / 2 - np.linalg.slogdet(np.eye(len(K)) + bend[:, None] * K)[1] / 2


# From GPBoost 1.8.0, with cov_fct_shape=1.5 and delta_rel_conv=1e-12: the log-likelihood; the variance, lengthscale,
# coefficients and any other parameter; then the field's means and variances at NEW.
GPBOOST = {
    "poisson": (-514.6239, [0.5925, 0.323, 0.6481, 0.2602], [1.397, 0.953, 1.384], [0.0333, 0.0422, 0.0231]),
    "bernoulli_probit": (
        -146.5191,
        [0.4096, 0.3419, -0.2257, 0.3105],
        [0.053, -0.467, -0.142],
        [0.0914, 0.0731, 0.0695],
    ),
    "negative_binomial": (
        -572.4095,
        [0.3268, 0.2208, 0.73, 0.3454, 2.9106],
        [0.966, 1.132, 1.358],
        [0.0817, 0.066, 0.0446],
    ),
    "gamma": (-20.9942, [0.4042, 0.1782, -0.396, 0.2951, 5.6991], [0.088, -0.734, -0.528], [0.0773, 0.0526, 0.0235]),
}
FAMILIES = {
    "poisson": ("count ~ c + offset(e)", es.Poisson(), {"noise_variance": 0}),
    "bernoulli_probit": ("seen ~ c", es.Bernoulli(), {"link": "probit"}),
    "negative_binomial": ("loose ~ c", es.NegativeBinomial(), {"offset": "e"}),
    "gamma": ("amount ~ c", es.Gamma(), {}),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_the_fit_is_gpboosts(book, name):
    (formula, family, options), (loglik, estimates, means, variances) = FAMILIES[name], GPBOOST[name]
    fit = es.krige(formula, survey(book, 260), coords=XY, family=family, kernel=KERNEL, **options)
    variance, lengthscale, _, *others = fit.params.values()
    assert fit.loglik == pytest.approx(loglik, abs=1e-3)
    assert [variance, lengthscale, *fit.coef.values(), *others] == pytest.approx(estimates, rel=5e-3, abs=2e-3)
    # GPBoost gives the mode, and takes the coefficients as known.
    field = fit.predictive(NEW, scale="link", latent=True)
    assert field.mean == pytest.approx(means, abs=0.12)
    assert np.all((field.variance > np.array(variances) - 1e-3) & (field.variance < 1.1 * np.array(variances)))


def test_a_nugget_and_repeated_sites_match_the_textbook(book):
    d = survey(book, 50, repeats=25)
    fit = es.krige("loose ~ 1", d, coords=XY, family=es.Poisson(), offset="e", kernel=KERNEL)

    def loglik(point):
        params = dict(zip(fit.params, np.exp(point), strict=True))
        return textbook_laplace(
            covariance(book, d, params),
            point[3] + d.e.values,
            lambda eta: stats.poisson.logpmf(d.loose, np.exp(eta)),
            1e-3,
        )

    *sizes, mean = fit.params.values()
    peak, steps = np.r_[np.log(sizes), mean], 0.03 * np.eye(4)
    assert fit.params["noise_variance"] > 0.05
    assert fit.loglik == pytest.approx(loglik(peak), abs=1e-4)
    assert [loglik(peak + a) - loglik(peak - a) for a in steps] == pytest.approx([0] * 4, abs=5e-4)
    bends = [
        [loglik(peak + a + b) - loglik(peak + a - b) - loglik(peak - a + b) + loglik(peak - a - b) for a in steps]
        for b in steps
    ]
    errors = np.sqrt(np.linalg.inv(-np.array(bends) / 0.06**2).diagonal()) * [*sizes, 1]
    assert list(fit.stderr.values()) == pytest.approx(errors, rel=0.02)
    end = fit.confint()["mean"][1]
    top = optimize.minimize(lambda own: -loglik(np.r_[own, end]), peak[:3], method="COBYQA", tol=1e-2).fun
    assert 2 * (fit.loglik + top) == pytest.approx(stats.chi2(1).ppf(0.95), abs=0.02)


def test_trials_and_a_beta_match_the_textbook(book):
    d = survey(book, 80)
    fit = es.krige("hits ~ 1", d, coords=XY, family=es.Binomial(), trials="m", kernel=KERNEL)
    K, mean = covariance(book, d, fit.params), fit.params["mean"]
    expected = textbook_laplace(K, mean, lambda eta: stats.binom.logpmf(d.hits, d.m, special.expit(eta)))
    assert fit.loglik == pytest.approx(expected, abs=1e-4)
    assert fit.predict(NEW) == pytest.approx(10 * fit.predict(NEW[XY], trials=1))
    fit = es.krige("share ~ 1", d, coords=XY, family=es.Beta(), kernel=KERNEL)
    K, mean, size = covariance(book, d, fit.params), fit.params["mean"], fit.params["concentration"]
    expected = textbook_laplace(
        K, mean, lambda eta: stats.beta.logpdf(d.share, size * special.expit(eta), size * special.expit(-eta))
    )
    assert fit.loglik == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("response", "family", "method"),
    [
        ("wild", es.StudentT(), LaplaceLikelihood),
        ("patchy", es.ZeroInflated(es.Poisson()), LaplaceLikelihood),
        ("loose", es.Poisson(), LaplaceLikelihood),
        ("loose", es.NegativeBinomial(), PropagatedLikelihood),
    ],
)
def test_the_gradient_is_exact_in_blocks(book, response, family, method):
    fit = es.krige(f"{response} ~ c", survey(book, 70, 20), coords=XY, family=family, kernel=KERNEL)
    own, point = fit.laplace.objective, fit.laplace.point.clip(-3) + 0.1
    likelihood = method(own.model, own.sites, own.rows, Tiling.of(own.sites.patch.points.T, 20), own.eta)
    slopes = [
        (likelihood(point + step).value - likelihood(point - step).value) / 2e-4 for step in 1e-4 * np.eye(len(point))
    ]
    assert likelihood(point).gradient == pytest.approx(slopes, abs=1e-3)


@pytest.mark.parametrize(("variance", "name"), [(0.8, "Laplace's approximation"), (4.0, "expectation propagation")])
def test_predictions_match_importance_sampling(book, variance, name):
    d, params = survey(book, 12), {"variance": variance, "lengthscale": 0.3, "noise_variance": 0}
    kernel = es.kernels.Matern32(variance=variance, lengthscale=0.3)
    fit = es.krige("seen ~ 1", d, coords=XY, family=es.Bernoulli(), kernel=kernel, mean=-1)
    root = np.linalg.cholesky(covariance(book, pd.concat([d, NEW]), params))
    eta = -1 + np.random.default_rng(0).normal(size=(400_000, 15)) @ root.T
    weights = special.expit(eta[:, :12] * (2 * d.seen.values - 1)).prod(axis=1)
    chances, shares = special.expit(eta[:, 12:]), weights / weights.sum()
    assert fit.approximation == name
    assert fit.loglik == pytest.approx(np.log(weights.mean()), abs=0.05)
    # Three standard errors of the sampling itself.
    error = 3 * np.sqrt(shares**2 @ (eta[:, 12:] - shares @ eta[:, 12:]) ** 2).max()
    assert fit.predictive(NEW, scale="link").mean == pytest.approx(shares @ eta[:, 12:], abs=error)
    assert fit.predict(NEW) == pytest.approx(shares @ chances, abs=0.005)
    assert fit.exceedance(NEW, 0.4, latent=True) == pytest.approx(shares @ (chances > 0.4), abs=0.02)


def test_predictions_of_counts_are_a_poisson_lognormals(book):
    fit = es.krige("loose ~ c", survey(book, 260), coords=XY, family=es.Poisson(), offset="e", kernel=KERNEL)
    field, nugget = fit.predictive(NEW, scale="link", latent=True), fit.params["noise_variance"]
    rate = stats.lognorm(field.sd, scale=np.exp(field.mean + nugget / 2))
    found, mean = fit.predict(NEW, interval="confidence"), fit.predictive(NEW, latent=True)
    assert np.array([found.value, found.low, found.high]) == pytest.approx(
        np.array([rate.mean(), *rate.interval(0.95)])
    )
    assert np.array([mean.sd, mean.pdf(4.0), mean.sf(4.0)]) == pytest.approx(
        np.array([rate.std(), rate.pdf(4), rate.sf(4)]), rel=1e-4
    )
    assert fit.predict(NEW, offset=NEW.e + 1) == pytest.approx(np.e * found.value)
    scores = stats.norm.ppf((np.arange(20_000)[:, None] + 0.5) / 20_000)
    above = stats.poisson.sf(5, np.exp(field.mean + scores * np.sqrt(field.variance + nugget))).mean(axis=0)
    assert fit.exceedance(NEW, 5) == pytest.approx(above, abs=1e-4)
    assert (fit.sample(NEW, 5000, seed=0) > 5).mean(axis=0) == pytest.approx(above, abs=0.025)
    block, maps = fit.average(NEW), fit.sample(NEW, 5000, latent=True, seed=0).mean(axis=1)
    assert [block.value, block.low, block.high] == pytest.approx(
        [maps.mean(), *np.quantile(maps, [0.025, 0.975])], rel=0.04
    )
    assert fit.covariance(NEW, scale="link").diagonal() == pytest.approx(field.variance + nugget)
    gap = fit.predict(NEW.assign(e=[0, np.nan, 1]), interval="prediction")
    assert np.isnan([gap.value, gap.low, gap.high]).tolist() == [[False, True, False]] * 3
    with pytest.raises(es.DataError, match="new rows need a column 'e' or offset="):
        fit.predict(NEW.drop(columns="e"))


def test_leaving_one_out_is_close_to_refitting(book):
    d = survey(book, 60, 10)
    options = {"coords": XY, "family": es.Poisson(), "offset": "e", "noise_variance": 0.1}
    options["kernel"] = es.kernels.Matern32(variance=1, lengthscale=0.25)
    refits = [es.krige("count ~ c", d.drop(index=i), **options).predict(d.loc[[i]])[0] for i in (0, 20, 65)]
    assert es.krige("count ~ c", d, **options).loo.mean[[0, 20, 65]] == pytest.approx(refits, rel=0.02)


def test_blocks_reach_the_exact_optimum(book):
    d = survey(book, 600)
    options = {"coords": XY, "family": es.Poisson(), "offset": "e", "kernel": KERNEL}
    exact, rough = (es.krige("loose ~ 1", d, **options, solver=solver) for solver in ("exact", "vecchia"))
    assert (exact.solver, rough.solver) == ("exact", "blocks")
    assert all(abs(rough.params[name] - exact.params[name]) < 0.15 * error for name, error in exact.stderr.items())
    assert rough.predict(NEW) == pytest.approx(exact.predict(NEW), rel=0.05)


@pytest.mark.parametrize("family", [es.Poisson(), es.Bernoulli()])
def test_rare_events_keep_their_rate(book, family):
    """Laplace's method alone gives these a variance in the thousands, and a rate that is many times too high."""
    X, f = book.field(260, noise=0, seed=4)
    y = np.random.default_rng(1).random(260) < special.expit(f - 8.5)
    fit = es.krige(X=X, y=y, family=family, kernel=KERNEL)
    assert fit.predict(np.random.default_rng(2).random((500, 2))).mean() == pytest.approx(y.mean(), rel=0.25)


def test_presences_on_one_side_of_a_line_give_a_step(book):
    d = survey(book, 260).assign(side=lambda d: np.where(d.x > 0.5, "yes", "no"))
    fit = es.krige("side ~ 1", d, coords=XY, family=es.Bernoulli(), kernel=KERNEL)
    assert fit.at_limit
    chances = fit.predictive([[0.3, 0.5], [0.7, 0.5], [np.nan, 0.5]]).mean
    assert chances == pytest.approx([0, 1, np.nan], abs=0.02, nan_ok=True)


def test_a_test_of_trends_is_of_their_likelihoods(book):
    d = survey(book, 60)
    options = {"coords": XY, "family": es.Poisson(), "offset": "e", "kernel": KERNEL}
    flat, sloped, smooth = (es.krige(f"count ~ {trend}", d, **options) for trend in ("1", "c", "x"))
    test = es.lr_test(flat, sloped, method="chi-square")
    assert test.pvalue == pytest.approx(stats.chi2(1).sf(2 * (sloped.loglik - flat.loglik)))
    assert es.lr_test(flat, sloped, method="simulated", replicates=19).pvalue == pytest.approx(0.05)
    assert "simulated" in es.lr_test(flat, smooth, replicates=19).method
    with pytest.raises(ValueError, match="same family"):
        es.lr_test(flat, es.krige("count ~ c", d, **options | {"family": es.NegativeBinomial()}))


def test_groups_and_missing_rows(book):
    d = survey(book, 90).assign(g=np.arange(90) % 2, m=lambda d: d.m.where(d.index != 2))
    options = {"coords": XY, "family": es.Binomial(), "kernel": KERNEL}
    groups = es.krige("hits ~ 1", d, trials=d.m, by="g", **options)
    assert groups[0].n_missing == 1
    assert groups[0].params == pytest.approx(es.krige("hits ~ 1", d[d.g == 0].dropna(), trials="m", **options).params)


def test_a_normal_family_is_ordinary_kriging(book):
    d = survey(book, 30)
    assert (
        es.krige("amount ~ 1", d, coords=XY, family=es.Normal()).params == es.krige("amount ~ 1", d, coords=XY).params
    )


@pytest.mark.parametrize(
    ("formula", "options", "reason"),
    [
        ("I(0 * count) ~ 1", {"family": es.Poisson()}, "0 in every row"),
        ("seen ~ I(2 * seen)", {"family": es.Bernoulli()}, "Drop those terms"),
        ("amount ~ 1", {"family": es.Poisson()}, "for Poisson it must be"),
        ("hits ~ 1", {"family": es.Binomial()}, "needs the number of trials"),
        ("count ~ 1", {"family": es.Poisson(), "link": "identity"}, "a Gaussian field takes any value"),
        ("count ~ 1", {"family": es.Poisson(), "method": "reml"}, "is for a Normal response"),
        ("wild ~ 1", {"family": es.Laplace()}, "has a corner"),
        ("seen ~ 1", {"family": es.Categorical()}, "needs several predictors"),
        ("seen ~ 1", {"family": es.Bernoulli(), "noise_variance": es.Gamma(2, 1)}, "cannot tell a nugget from chance"),
    ],
)
def test_what_cannot_work_is_refused(book, formula, options, reason):
    with pytest.raises((ValueError, TypeError, es.EstimationError), match=reason):
        es.krige(formula, survey(book, 30), coords=XY, **options)


def test_the_label_that_is_mapped_is_named(book, tmp_path):
    d = survey(book, 40).assign(bird=lambda d: np.where(d.seen, "found", "not found"))
    labelled, plain = (es.krige(f"{name} ~ 1", d, coords=XY, family=es.Bernoulli()) for name in ("bird", "seen"))
    labelled.save(tmp_path / "map.json")
    loaded = es.load(tmp_path / "map.json")
    assert loaded.levels == ("found", "not found")
    assert "The probability is that of 'not found', against 'found'." in loaded.notes
    assert loaded.predict(NEW) == pytest.approx(1 - plain.predict(NEW), abs=1e-3)


def test_an_exposure_in_place_of_its_logarithm_is_noticed(book):
    d = survey(book, 60).assign(days=np.linspace(1, 12, 60))
    d = d.assign(count=np.random.default_rng(0).poisson(d.days * d.amount))

    def notes(offset):
        return " ".join(es.krige("count ~ 1", d, coords=XY, family=es.Poisson(), offset=offset, kernel=KERNEL).notes)

    assert "offset's logarithm" in notes(d.days)
    assert "offset's logarithm" not in notes(np.log(100 * d.days))
    with pytest.raises(es.DataError, match="pass its logarithm"):
        notes(100 * d.days)


def test_a_threshold_on_another_scale_is_refused(book):
    d = survey(book, 30)
    options = {"coords": XY, "kernel": es.kernels.Matern32(variance=1, lengthscale=0.3), "noise_variance": 0}
    fit = es.krige("hits ~ 1", d, family=es.Binomial(), trials="m", **options)
    for given in ({}, {"latent": True}, {"trials": 1}):
        with pytest.raises(ValueError, match="looks like a rate or a probability"):
            fit.exceedance(NEW, 0.2, **given)
    assert fit.exceedance(NEW, 0.2, trials=1, latent=True) == pytest.approx(fit.exceedance(NEW, 2, latent=True))
    assert fit.exceedance(NEW, 0.2, scale="fitted") == pytest.approx(1 - fit.predictive(NEW).pdf(0))
    with pytest.raises(ValueError, match="transform it likewise"):
        es.krige("log(1000 * amount) ~ 1", d, family=es.Logistic(), **options).exceedance(NEW, 1000)


def test_the_log_likelihood_does_not_depend_on_the_blocks_of_the_search(book):
    d, kernel = survey(book, 530), es.kernels.Matern32(variance=1, lengthscale=0.05)
    options = {"coords": XY, "family": es.Poisson(), "offset": "e", "kernel": kernel, "noise_variance": 0, "mean": 1}
    exact, rough = (es.krige("count ~ 1", d, **options, solver=solver) for solver in ("exact", "vecchia"))
    assert abs(rough.laplace.loglik - exact.loglik) > 0.1
    assert rough.aic == pytest.approx(exact.aic, abs=1e-4)


def test_overdispersion_alone_is_no_pattern(book):
    d = survey(book, 120)
    for counts, is_noise in ((d.loose.values, False), (np.random.default_rng(0).permutation(d.loose), True)):
        fit = es.krige(X=d[XY], y=counts, family=es.Poisson(), kernel=KERNEL)
        assert any("no pattern" in note for note in fit.notes) == is_noise


def test_a_flat_map_of_rare_counts_is_not_certain():
    rng = np.random.default_rng(1)
    X, y = rng.random((260, 2)), rng.poisson(0.1, 260)
    fit = es.krige(X=X, y=y, family=es.Poisson(), kernel=KERNEL)
    assert fit.params["variance"] < 0.01
    # Without a field, the logarithm of the rate has the variance 1 / total.
    assert np.all(fit.predictive(NEW[XY].values, scale="link", latent=True).variance > 3 / y.sum())


@pytest.mark.parametrize("family", [es.Poisson(), es.NegativeBinomial(), es.Gamma()])
def test_clumped_values_from_few_sites_keep_their_mean(book, family):
    """A Normal nugget, or a zero taken as a Normal reading, would make it thousands of times too high."""
    (X, f), rng = book.field(60, noise=0, seed=1), np.random.default_rng(1)
    y = np.exp(f - 2) * rng.gamma(0.2, 5, 60)
    y = y if isinstance(family, es.Gamma) else rng.poisson(y)
    fit = es.krige(X=X, y=y, family=family, kernel=KERNEL)
    assert not isinstance(fit.family, es.Poisson)
    assert fit.predict(rng.random((100, 2))).mean() == pytest.approx(y.mean(), rel=0.5)


def test_a_nugget_by_row_is_needed_only_where_it_counts(book):
    d = survey(book, 50)
    rows, held = (
        es.krige("count ~ 1", d, coords=XY, family=es.Poisson(), kernel=es.kernels.Matern32(1, 0.3), noise_variance=own)
        for own in (np.full(50, 0.1), 0.1)
    )
    field = {"scale": "link", "latent": True}
    assert rows.predictive(NEW, **field).sd == pytest.approx(held.predictive(NEW, **field).sd)
    assert rows.sample(NEW, seed=1, **field) == pytest.approx(held.sample(NEW, seed=1, **field))
    with pytest.raises(ValueError, match="pass noise_variance=, which may be 0"):
        rows.predict(NEW, latent=True)
    bare, whole = (fit.plot("mean", Figure().subplots()).collections[0].get_array() for fit in (rows, held))
    assert np.ravel(whole / bare).data == pytest.approx(np.exp(0.1 / 2))
