import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_hess

import estimand as es

K = es.kernels
NAMES = ("variance", "lengthscale", "noise_variance")


def textbook_loglik(book, X, y, F, restricted=False):
    return lambda p: book.loglik(book.matern32(X, X, *p[:2]) + p[2] * np.eye(len(y)), F, y, restricted)


def peak(function):
    options = {"xatol": 1e-5, "fatol": 1e-8}
    found = optimize.minimize(lambda u: -function(np.exp(u)), [0, -1, -2], method="Nelder-Mead", options=options)
    return np.exp(found.x)


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_estimates_and_errors_with_a_trend_and_repeated_sites(book, method):
    X, y = book.field(50)
    X, y = np.vstack([X, X[:8]]), np.concatenate([y, y[:8] + np.linspace(-0.5, 0.5, 8)])
    F = np.column_stack([np.ones(58), X[:, 0]])
    loglik = textbook_loglik(book, X, y, F, method == "reml")
    best = peak(loglik)
    fit = es.krige(X=X, y=y, kernel=K.Matern32(), mean="x0", method=method)
    assert_allclose([fit.params[name] for name in NAMES], best, rtol=1e-4)
    assert_allclose(fit.loglik, loglik(best), atol=1e-7)
    errors = np.sqrt(np.diag(np.linalg.inv(-approx_hess(best, loglik))))
    assert_allclose([fit.stderr[name] for name in NAMES], errors, rtol=2e-3)
    weighted = np.linalg.solve(book.matern32(X, X, *best[:2]) + best[2] * np.eye(58), F)
    cov = np.linalg.inv(F.T @ weighted)
    assert_allclose(list(fit.coef.values()), cov @ weighted.T @ y, atol=1e-4 * cov.diagonal().min() ** 0.5)
    assert_allclose(list(fit.coef_stderr.values()), np.sqrt(np.diag(cov)), rtol=1e-4)


def test_priors_give_the_posterior_mode(book):
    X, y = book.field(40)
    loglik = textbook_loglik(book, X, y, np.ones((40, 1)))
    best = peak(
        lambda p: loglik(p) + stats.gamma(20, scale=0.02).logpdf(p[1]) + stats.lognorm(0.3, scale=0.2).logpdf(p[2])
    )
    kernel = K.Matern32(lengthscale=es.Gamma(20, 50))
    fit = es.krige(X=X, y=y, kernel=kernel, noise_variance=es.LogNormal(np.log(0.2), 0.3))
    assert_allclose([fit.params[name] for name in NAMES], best, rtol=1e-4)
    assert_allclose(fit.loglik, loglik(best), atol=1e-3)
    assert fit.method == "maximum a posteriori"


@pytest.mark.parametrize(("prior", "corner"), [(es.Uniform(2, 3), 2), (es.Laplace(0.5, 0.001), 0.5)])
def test_a_prior_with_a_corner(book, prior, corner):
    X, y = book.field(40)
    fit, held = (es.krige(X=X, y=y, kernel=K.Matern32(lengthscale=given)) for given in (prior, corner))
    assert_allclose(fit.params["lengthscale"], corner, rtol=1e-6)
    assert_allclose(fit.loglik, held.loglik, atol=1e-4)


@pytest.mark.parametrize(("n", "solver"), [(60, "exact"), (400, "exact"), (400, "vecchia")])
def test_units_offsets_and_row_order_change_nothing(book, n, solver):
    X, y = book.field(n)
    plain = es.krige(X=X, y=y, solver=solver)
    moved = es.krige(X=X[::-1] * 3e4 + 5e9, y=y[::-1] * 1e-7 + 1e-2, solver=solver)
    scaled = [plain.params[name] * factor for name, factor in zip(NAMES, (1e-14, 3e4, 1e-14), strict=True)]
    assert_allclose([moved.params[name] for name in NAMES], scaled, rtol=1e-5)
    assert_allclose(moved.loglik, plain.loglik - n * np.log(1e-7), atol=1e-5)


def test_the_default_kernel_copes_with_inputs_in_different_units(book):
    X, y = book.field(120)
    fit = es.krige(X=X * [1e-3, 1e5], y=y)
    assert_allclose(fit.loglik, es.krige(X=X, y=y, kernel=K.Matern32(per_input=True)).loglik, atol=1e-5)


@pytest.mark.parametrize(("n", "width"), [(50, 2), (100, 10)])
def test_a_fine_pattern_in_one_input_is_found(n, width):
    rng = np.random.default_rng(3)
    X = rng.random((n, width))
    y = np.sin(30 * X[:, 0]) + 3 * X[:, 1] + 0.1 * rng.normal(size=n)
    assert es.krige(X=X, y=y, kernel=K.Matern52(per_input=True)).loo.rmse < 0.3


def test_a_period_is_found_beneath_a_trend():
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 100, 150))
    y = 0.3 * t + np.exp(np.sin(2 * np.pi * t / 7.3)) + 0.2 * rng.normal(size=150)
    fit = es.krige(X=t, y=y, kernel=K.Linear() + K.Periodic())
    assert abs(fit.params["periodic.period"] - 7.3) < 3 * fit.stderr["periodic.period"] < 0.05


def test_the_highest_bump_of_the_spherical_likelihood_is_found(book):
    X, y = book.field(350, width=1, lengthscale=0.3, noise=0.02, seed=2)
    best = max(es.krige(X=X, y=y, kernel=K.Spherical(lengthscale=r)).loglik for r in np.geomspace(0.1, 3, 12))
    assert es.krige(X=X, y=y, kernel=K.Spherical()).loglik >= best


def test_noiseless_data_put_the_noise_at_zero():
    x = np.linspace(0, 3, 25)
    fit = es.krige(X=x, y=np.sin(3 * x), kernel=K.Matern52())
    assert fit.params["noise_variance"] == 0 and fit.at_limit
    assert np.isnan(fit.stderr["noise_variance"]) and fit.stderr["lengthscale"] > 0
    assert_allclose(fit.predict(x), np.sin(3 * x), atol=1e-7)


def test_a_kernel_too_smooth_to_interpolate_says_so(book):
    X, y = book.field(60, width=1)
    assert "too smooth" in es.krige(X=X, y=y, kernel=K.RBF(1, 0.5), noise_variance=0).summary()


@pytest.mark.parametrize("n", [80, 400])
def test_pure_noise_is_named(n):
    rng = np.random.default_rng(1)
    X, y = rng.random((n, 2)), rng.normal(size=n)
    fit = es.krige(X=X, y=y)
    assert "no pattern" in fit.summary()
    assert fit.loglik >= stats.norm(y.mean(), y.std()).logpdf(y).sum() - 1e-3


def test_data_entered_twice_do_not_pass_for_noiseless(book):
    X, y = book.field(50)
    twice = es.krige(X=np.vstack([X, X]), y=np.tile(y, 2))
    assert twice.params == pytest.approx(es.krige(X=X, y=y).params)
    assert "count once: 50" in twice.summary()


SLIPS = {
    "single precision": lambda X, y: (X.astype("f4"), y),
    "both in single precision": lambda X, y: (X.astype("f4"), y.astype("f4")),
    "only the value": lambda X, y: (X, y.astype("f4")),
    "fewer decimals": lambda X, y: (X.round(4), y.round(3)),
}


@pytest.mark.parametrize(("width", "copied"), [(1, 60), (2, 1), (3, 20)])
@pytest.mark.parametrize("slip", SLIPS)
def test_a_copy_that_was_rounded_counts_once(book, slip, width, copied):
    X, y = book.field(60, width)
    again = SLIPS[slip](X[:copied], y[:copied])
    twice = es.krige(X=np.r_[X, again[0]], y=np.r_[y, again[1]])
    assert twice.n == 60
    assert twice.params == pytest.approx(es.krige(X=X, y=y).params, rel=0.02, abs=1e-3)


def test_the_other_rows_tell_a_converted_copy_from_a_precise_repeat(book):
    X, y = book.field(100)
    assert es.krige(X=np.r_[X, X[:30]], y=np.r_[y, (y[:30] * 3.2808).round(3) / 3.2808]).n == 100
    X, y = (np.repeat(part, 2, axis=0) for part in book.field(60, noise=0))
    precise = es.krige(X=X, y=y + np.random.default_rng(0).normal(0, 1e-4, 120))
    assert (precise.n, precise.params["noise_variance"]) == (120, pytest.approx(1e-8, rel=0.5))


def test_a_real_repeat_or_a_prior_does_not_hide_the_copies(book):
    X, y = book.field(60)
    assert es.krige(X=np.r_[X, X, X[:1]], y=np.r_[y, y, y[0] + 0.4]).n == 61
    assert es.krige(X=np.r_[X, X], y=np.r_[y, y], noise_variance=es.LogNormal(-2, 2)).n == 60


@pytest.mark.parametrize("repeats", [1, 3, 200])
@pytest.mark.parametrize("reading", [np.rint, lambda y: y.round(1), lambda y: np.maximum(y, 5)])
def test_readings_that_tie_by_chance_all_count(book, reading, repeats):
    X, y = book.field(50, 1, noise=0)
    y = reading(y.repeat(repeats) + np.random.default_rng(0).normal(0, 0.3, 50 * repeats))
    assert es.krige(X=X.repeat(repeats), y=y).n == len(y)


def test_a_stream_refuses_a_kernel_with_the_reason():
    with pytest.raises(TypeError, match=r"es\.krige.*all the rows at once"):
        es.Online(es.kernels.RBF())


def test_a_prior_that_is_infinite_at_zero_leaves_the_regular_maximum(book):
    X, y = book.field(80)
    plain = es.krige(X=X, y=y, kernel=K.Matern32())
    low, high = plain.confint(0.5)["noise_variance"]
    assert (
        low < es.krige(X=X, y=y, kernel=K.Matern32(), noise_variance=es.Gamma(0.5, 1)).params["noise_variance"] < high
    )


def test_reml_follows_a_random_walk_to_its_limit():
    x = np.arange(30.0)
    y = np.random.default_rng(0).normal(size=30).cumsum() + x
    fit = es.krige(X=x, y=y, kernel=K.Matern12(), noise_variance=0, method="reml")
    # In the limit the steps are independent, with the variance 2 variance / lengthscale.
    assert_allclose(2 * fit.params["variance"] / fit.params["lengthscale"], np.mean(np.diff(y) ** 2), rtol=1e-3)
    assert "No standard error for lengthscale" in fit.summary() and fit.at_limit


@pytest.mark.parametrize(("seed", "size", "period"), [(0, 60, 7), (2, 500, 30.4)])
def test_a_cycle_is_found_when_its_harmonic_is_stronger(seed, size, period):
    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, size, size))
    angle = 2 * np.pi * t / period
    y = np.sin(angle) + 1.2 * np.sin(2 * angle + 1) + 3 * np.sin(7 * t / size) + rng.normal(0, 0.4, size)
    fit = es.krige(X=t, y=y, kernel=es.kernels.Periodic() + es.kernels.RBF())
    assert fit.params["periodic.period"] == pytest.approx(period, rel=0.01)


def test_an_input_that_fades_early_in_the_search_is_brought_back():
    rng = np.random.default_rng(22)
    X = rng.random((rng.choice([25, 40, 70]), 4))
    ripple = rng.choice([0, 0.3, 1]) * np.sin(rng.uniform(10, 40) * X[:, 3])
    y = np.sin(4 * X[:, 0]) + ripple + rng.choice([0.02, 0.2, 0.6]) * rng.standard_t(4, len(X))
    fit = es.krige(X=X, y=y, kernel=es.kernels.Matern32(per_input=True))
    # The best of L-BFGS-B from random starts, on the likelihood written out in full.
    assert fit.params["lengthscale"][[0, 3]] == pytest.approx([1.538, 0.334], rel=0.01)


@pytest.mark.parametrize(("far", "solver"), [(-9999, "exact"), (1e30, "exact"), (1e30, "vecchia")])
def test_a_remote_site_does_not_hide_that_inputs_have_different_units(book, far, solver):
    X, y = book.field(150, lengthscale=0.15)
    plain = es.krige(X=X * [1, 1000], y=y)
    remote = es.krige(X=np.r_[X, [[far, 0.5]]] * [1, 1000], y=np.r_[y, 5], solver=solver)
    assert_allclose(remote.params["lengthscale"], plain.params["lengthscale"], rtol=0.1)


def test_bands_stay_calibrated_when_rounding_stands_in_for_the_noise(book):
    X, y = book.field(1400, lengthscale=0.15)
    y += 1e4 * X[:, 0]
    found = es.krige(X=X[:400], y=y[:400]).predictive(X[400:])
    assert 0.92 < np.mean(np.abs(y[400:] - found.mean) < 1.96 * found.sd) < 0.98
