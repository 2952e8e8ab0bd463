import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimand as es
from estimand.data import fold, order

RNG = np.random.default_rng


def test_published_fits(portpirie, genfan):
    # Coles (2001), section 3.4.1, and Meeker and Escobar's fan data as R's survreg fits it.
    flood = es.fit(es.GEV(), portpirie)
    assert_allclose(list(flood.params.values()), [3.87, 0.198, -0.050], atol=5e-3)
    assert_allclose(list(flood.stderr.values()), [0.028, 0.020, 0.098], atol=5e-4)
    fans = es.fit(es.Weibull(), genfan)
    assert_allclose([*fans.params.values(), fans.loglik], [1.05845, 26296.8, -135.1527], rtol=1e-5)


def test_information_criteria():
    x = RNG(0).normal(size=10)
    fit, loglik = es.fit(es.Normal(), x), stats.norm.logpdf(x, x.mean(), x.std()).sum()
    assert_allclose([fit.aic, fit.aicc, fit.bic], -2 * loglik + np.array([4, 4 + 12 / 7, 2 * np.log(10)]))


def test_results_use_the_users_spelling():
    x = RNG(0).gamma(3, 2, 100)
    fit = es.fit(es.Normal(variance=None), x)
    assert_allclose([fit.params["variance"], fit.stderr["variance"]], x.var() * np.array([1, np.sqrt(2 / 100)]))
    assert_allclose(
        es.fit(es.Normal(mean=5, precision=None), x).params["precision"], 1 / np.mean((x - 5) ** 2), rtol=1e-13
    )
    held = es.fit(es.Gamma(mean=6), x)
    assert list(held.params) == ["mean", "shape"]
    best = optimize.minimize_scalar(lambda a: -stats.gamma.logpdf(x, a, scale=6 / a).sum(), (1, 5), tol=1e-10)
    assert_allclose(held.params["shape"], best.x, rtol=1e-6)


def test_trials_that_differ_by_row():
    n = RNG(0).integers(1, 50, 200)
    x = RNG(1).binomial(n, RNG(2).beta(2, 5, 200)).astype(float)
    x[0] = np.nan
    assert_allclose(es.fit(es.Binomial(n=n), x).params["p"], x[1:].sum() / n[1:].sum())
    best = optimize.minimize(
        lambda v: -stats.betabinom.logpmf(x[1:], n[1:], *v).sum(), [2, 5], method="Nelder-Mead", tol=1e-9
    )
    assert_allclose([es.fit(es.BetaBinomial(n=n), x).params[name] for name in "ab"], best.x, rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "x", "limit"),
    [
        (es.StudentT(), RNG(0).uniform(size=200), es.Normal()),
        (es.StudentT(loc=0.5), RNG(0).uniform(size=200), es.Normal(mean=0.5)),
        (
            es.StudentT(),
            es.Censored.right(np.minimum(RNG(0).uniform(size=200), 0.9), RNG(0).uniform(size=200) < 0.9),
            es.Normal(),
        ),
        (es.StudentT(), RNG(0).uniform(size=50_000), es.Normal()),
        (es.NegativeBinomial(), RNG(0).binomial(10, 0.5, 200), es.Poisson()),
        (es.BetaBinomial(n=10), [4, 5, 5, 6] * 10, es.Binomial(n=10)),
        (es.Lomax(), RNG(0).gamma(3, 1, 200), es.Exponential()),
        (es.Burr(), RNG(0).uniform(size=200), es.Weibull()),
        (es.Burr(), 1 + RNG(0).gamma(0.5, 1, 200), es.Pareto()),
        (es.SkewNormal(), -RNG(0).exponential(size=200), es.HalfNormal(side=-1)),
    ],
    ids=lambda value: repr(value) if isinstance(value, es.Distribution) else "",
)
def test_limits(model, x, limit):
    fit, direct = es.fit(model, x), es.fit(limit, x)
    assert fit.at_limit
    assert fit.model == model
    assert fit.dist == direct.dist
    assert type(limit).__name__ in fit.notes[0]


def test_a_large_finite_size_is_not_taken_for_the_limit():
    x, weights = np.arange(40), stats.nbinom.pmf(np.arange(40), 20_000, 20_000 / 20_005) * 1e6
    fit = es.fit(es.NegativeBinomial(), x, weights=weights)
    assert not fit.at_limit
    assert_allclose(fit.params["size"], 20_000, rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (es.Normal(), [0.1] * 7, {}, "constant"),
        (es.Weibull(), [3.0], {}, "only one value"),
        (es.Normal(mean=2), [2, 2], {}, "sd runs towards 0"),
        (es.Exponential(), [0, 0], {}, "rate runs towards infinity"),
        (es.Weibull(), es.Censored.right([1, 2], [0, 0]), {}, "censored on the same side"),
        (es.Weibull(), es.Censored.right([1, 2, 3], [0, 0, 1]), {}, "every row allows the value 3"),
        (es.Normal(), [1, 2, 2, 1, 2], {"resolution": 1}, "no estimate"),
        (es.Cauchy(), [0, 0, 0, 0, 1, 2], {}, "scale runs towards 0"),
        (es.GeneralizedPareto(), RNG(0).normal(10, 1, 100), {}, "runs to -1"),
        (es.Normal(), RNG(0).pareto(3, 300), {"truncated": (0, None)}, "no estimate"),
    ],
)
def test_no_estimate(model, data, options, message):
    with pytest.raises(es.NoEstimateError, match=message):
        es.fit(model, data, **options)


def test_estimates_on_a_boundary():
    assert es.fit(es.Bernoulli(), [1, 1, 1]).params == {"p": 1}
    assert es.fit(es.Poisson(), [0, 0]).loglik == 0
    assert es.fit(es.Poisson(), [0, 0], truncated=(0, 5)).params == {"rate": 0}


def test_a_tight_gamma_keeps_its_digits():
    x = 1e6 + RNG(0).normal(size=80)
    with mp.workdps(50):
        values = [mp.mpf(v) for v in x]
        gap = mp.log(mp.fsum(values) / 80) - mp.fsum(map(mp.log, values)) / 80
    assert_allclose(es.fit(es.Gamma(), x).params["shape"], float(1 / (2 * gap)), rtol=1e-8)
    seen = x < 1e6 + 1
    censored = es.Censored.right(np.minimum(x, 1e6 + 1), seen)
    assert_allclose(es.fit(es.Gamma(), censored).dist.sd, es.fit(es.Normal(), censored).dist.sd, rtol=1e-4)


@pytest.mark.parametrize("step", [1e-5, 1e-13])
def test_narrow_rounding_intervals_do_not_cancel(step):
    x = RNG(0).gamma(3, 1, 100)
    exact, rounded = es.fit(es.Weibull(), x), es.fit(es.Weibull(), x, resolution=step)
    assert_allclose(rounded.loglik, exact.loglik + 100 * np.log(step), rtol=1e-11)
    assert_allclose(list(rounded.params.values()), list(exact.params.values()), rtol=1e-7)


def test_a_censored_uniform_ends_between_the_values():
    # With d exact values and one survivor at c, the likelihood (1 - c / high) / high^d peaks at c (d + 1) / d.
    fit = es.fit(es.Uniform(low=0), es.Censored.right([1, 2, 3, 4, 6], [1, 1, 1, 1, 0]))
    assert_allclose(fit.params["high"], 7.5, rtol=1e-9)


def test_a_family_that_cannot_be_traced():
    class Plain(es.Family):
        rate = es.param(es.positive)
        support = es.positive

        def _logpdf(self, x):
            return math.log(self.rate) - self.rate * x

    x = RNG(0).exponential(1e7, 50)
    fit = es.fit(Plain(), x)
    assert_allclose([fit.params["rate"], fit.stderr["rate"]], [1 / x.mean(), 1 / x.mean() / 50**0.5], rtol=1e-6)
    assert_allclose(fit.confint(method="bootstrap", replicates=499)["rate"], fit.confint()["rate"], rtol=0.15)


LONG = {
    "gap": lambda r, n: np.where(r.random(n) < 0.3, r.normal(5, 0.01, n), r.normal(1000, 50, n)),
    "heavy": lambda r, n: r.pareto(0.4, n) + 1e-9,
    "offset": lambda r, n: 1e9 + r.normal(size=n),
    "sorted": lambda r, n: np.sort(r.gamma(0.2, 1, n)),
    "ties": lambda r, n: np.round(r.gamma(3, 1, n), 1) + 0.1,
    "outlier": lambda r, n: np.r_[r.gamma(5, 1, n - 1), 1e7],
}


@pytest.mark.parametrize("shape", LONG)
@pytest.mark.parametrize(
    "model", [es.Weibull(), es.Cauchy(), es.Gumbel(), es.Laplace(), es.Gamma(), es.InverseGaussian()], ids=repr
)
def test_long_data_is_never_visibly_approximate(shape, model):
    x = LONG[shape](RNG(1), 300_000)
    fit = es.fit(model, x)
    exact = fit.dist.logpdf(x).sum()
    assert abs(fit.loglik - exact) < 0.01 + 1e-12 * abs(exact)
    if isinstance(model, es.Laplace):
        assert fit.params["loc"] == pytest.approx(np.median(x), rel=1e-15)
    elif not model.closed_form:
        for name, error in fit.stderr.items():
            ahead, behind = (
                fit.dist.replace(**{name: fit.params[name] + s * error}).logpdf(x).sum() for s in (0.5, -0.5)
            )
            # Where the parabola through the three points peaks, in standard errors.
            assert abs(0.25 * (ahead - behind) / (2 * exact - ahead - behind)) < 2e-3


@pytest.mark.parametrize("model", [es.Weibull(), es.Laplace()], ids=repr)
@pytest.mark.parametrize("intervals", [False, True])
def test_long_censored_data(model, intervals):
    rng = RNG(2)
    life, limit, entry = 2 + rng.weibull(1.5, 30_000), 2 + rng.uniform(0, 2, 30_000), rng.uniform(1, 2, 30_000)
    lower = np.minimum(life, limit)
    upper = np.where(life > limit, np.inf, life + intervals * (rng.random(30_000) < 0.5) * 0.05)
    fit = es.fit(model, es.Censored(lower, upper), truncated=(entry, None))

    def loglik(dist):
        exact = lower == upper
        return (
            dist.logpdf(lower[exact]).sum()
            + np.log(dist.sf(lower) - dist.sf(upper))[~exact].sum()
            - dist.logsf(entry).sum()
        )

    with np.errstate(divide="ignore"):
        assert abs(fit.loglik - loglik(fit.dist)) < 0.01
        for name, error in fit.stderr.items():
            assert all(
                loglik(fit.dist.replace(**{name: fit.params[name] + s * error})) < loglik(fit.dist) + 1e-4
                for s in (0.03, -0.03)
            )


def test_the_number_of_threads_changes_nothing(monkeypatch):
    x, found = RNG(3).gamma(3, 1, 900_000), []
    for threads in (1, 3):
        monkeypatch.setattr(fold, "thread_count", lambda threads=threads: threads)
        found.append([es.fit(model, x).params for model in (es.Gamma(), es.Weibull())])
    assert found[0] == found[1]


def test_very_unequal_trials_do_not_trap_the_search():
    x, n = np.array([10, 2, 1454, 4, 17, 8, 1521, 3]), np.array([30, 2, 5000, 10, 30, 10, 5000, 5])
    a, b = np.meshgrid(*2 * [np.geomspace(0.5, 1e4, 100)])
    assert (
        es.fit(es.BetaBinomial(n=n), x).loglik > stats.betabinom.logpmf(x, n, a[..., None], b[..., None]).sum(-1).max()
    )


def test_a_censored_skew_normal_does_not_stall_at_no_skew():
    x, limits = stats.skewnorm(3, 1, 2).rvs((2, 150), random_state=0)
    lives = es.Censored.right(np.minimum(x, limits), x < limits)
    fit = es.fit(es.SkewNormal(), lives)
    assert not fit.at_limit
    assert fit.loglik >= es.fit(es.SkewNormal(1, 2, 3), lives).loglik


def test_the_order_of_values_off_their_grid_does_not_matter():
    x = (np.random.default_rng(0).gamma(3, 2, 40) + 1).round(2)
    orders = [es.Censored.right(np.minimum(v, 9), v < 9) for v in (x, np.sort(x))]
    rates = [es.fit(es.Exponential(), data, resolution=2).dist.rate for data in orders]
    assert rates[0] == pytest.approx(rates[1])


def test_an_edge_behind_the_truncation_is_found():
    """A half-normal truncated above its edge is a truncated normal."""
    x = stats.halfnorm(1, 2).rvs(5000, random_state=0)
    half, whole = (es.fit(model, x[x > 2], truncated=(2, None)) for model in (es.HalfNormal, es.Normal))
    assert [half.dist.loc, half.dist.scale] == pytest.approx([whole.dist.mean, whole.dist.sd], rel=1e-5)
    stream = es.Online(es.HalfNormal(), truncated=(2, None))
    stream.update(x[x > 2])
    assert stream.fit().params == pytest.approx(half.params)


@pytest.mark.parametrize(("shape", "n", "seed"), [(1.2, 224, 0), (1.15, 500, 3)])
def test_a_maximum_close_to_an_end_of_the_support_is_found_by_differences(shape, n, seed):
    x = RNG(seed).weibull(shape, n) * 2 + 5
    found = es.fit(es.from_scipy(stats.weibull_min, loc=None), x)
    assert_allclose(list(found.params.values()), stats.weibull_min.fit(x, shape, loc=4.99, scale=2), rtol=2e-4)


def test_long_data_that_is_off_its_grid_may_come_in_any_order():
    x = RNG(5).gamma(3, 2, 20_000)
    orders = [es.Censored.right(np.minimum(y, 9), y < 9) for y in (x, x[::-1], np.sort(x))]
    fits = [es.fit(es.Gamma(), data, resolution=0.5) for data in orders]
    assert_allclose([fit.dist.shape for fit in fits], fits[0].dist.shape, rtol=1e-6)


def test_a_fold_runs_after_its_pool_has_shut_down_as_it_does_at_exit(monkeypatch):
    pool = ThreadPoolExecutor(2)
    pool.shutdown()
    monkeypatch.setattr(fold, "_pool", lambda threads: pool)
    monkeypatch.setattr(fold, "thread_count", lambda: 2)
    assert fold.fold_tasks(range(5), lambda task: [task], list.__add__) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("seed", [4, 5])
def test_the_median_of_long_data_is_found_under_very_uneven_weights(seed, monkeypatch):
    monkeypatch.setattr(order, "_MOST_KEPT", 5000)
    rng = RNG(seed)
    x, weights = rng.normal(size=100_000), rng.pareto(0.7, 100_000)
    expected = np.quantile(x, 0.5, weights=weights, method="inverted_cdf")
    assert es.fit(es.Laplace(), x, weights=weights).dist.loc == expected


@pytest.mark.parametrize("rate", [0.002, 0.3, 6.0])
def test_counts_without_their_zeros(rate):
    x = es.Poisson(rate).sample(20_000, np.random.default_rng(0))
    x = np.r_[x[x > 0], np.ones(200), 2]
    fit = es.fit(es.Poisson(), x, truncated=(1, None))
    found = fit.params["rate"]
    mean = found / -np.expm1(-found)
    assert mean == pytest.approx(x.mean(), rel=1e-8)
    assert fit.stderr["rate"] == pytest.approx(found / np.sqrt(len(x) * mean * (1 + found - mean)), rel=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_a_truncated_shape_that_runs_to_zero_is_not_an_estimate(seed):
    rng = np.random.default_rng(seed)
    x = rng.binomial(20, rng.beta(0.05, 2, 240))
    x = x[x > 0]

    def loglik(a):
        def loss(log_b):
            dist = stats.betabinom(20, a, np.exp(log_b))
            return len(x) * np.log(dist.pmf(np.arange(1, 21)).sum()) - dist.logpmf(x).sum()

        return -optimize.minimize_scalar(loss, bounds=(-3, 5)).fun

    try:
        a = es.fit(es.BetaBinomial(n=20), x, truncated=(1, None)).params["a"]
    except es.NoEstimateError:
        assert loglik(1e-4) > loglik(1e-2)
    else:
        assert loglik(a) > loglik(a / 10) + 1e-6


def test_a_truncated_gamma_whose_shape_runs_to_zero_is_refused():
    shapes = []
    for seed in range(60):
        x = np.random.default_rng(seed).gamma(0.05, 10, 240)
        with suppress(es.NoEstimateError):
            shapes.append(es.fit(es.Gamma(), x[x > 1], truncated=(1, None)).params["shape"])
    # The true shape is so near zero that about half of the samples have a maximum.
    assert 20 < len(shapes) < 50
    assert min(shapes) > 1e-5


@pytest.mark.parametrize("far", [-1e12, -1e15, -1e30])
def test_a_remote_end_is_an_open_one(far):
    x = RNG(0).normal(5, 1, 40)
    own, opened = (
        es.fit(es.Normal(), es.Censored(np.where(x < 4.5, end, x), np.maximum(x, 4.5))) for end in (far, -np.inf)
    )
    assert_allclose(list(own.confint().values()), list(opened.confint().values()), rtol=1e-6)
