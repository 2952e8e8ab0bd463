"""Every family's fit, against a likelihood written with SciPy."""

import numpy as np
import pytest
from members import MEMBERS, each
from numpy.testing import assert_allclose
from scipy import optimize

import estimand as es
from estimand.data.reading import read_sample
from estimand.engine.likelihood import Likelihood, Problem

REGULAR = [m for m in MEMBERS if not any(p.irregular for p in m.dist.declared.values())]
WIDE = [m for m in MEMBERS if not isinstance(m.dist, es.Bernoulli)]


def reference_loglik(member, dist, lower, upper, weights=1, window=None):
    scipy = member.scipy.dist(**dist.params) if type(dist).__name__ == "nakagami" else dist.to_scipy()

    def between(low, high):
        if dist.circular:
            low, high = np.maximum(low, 0), np.minimum(high, 24)
        return np.log(scipy.cdf(high) - scipy.cdf(dist.just_below(low - member.discrete)))

    exact = lower == upper
    logs = np.zeros(len(lower))
    with np.errstate(all="ignore"):
        logs[exact] = (scipy.logpmf if member.discrete else scipy.logpdf)(lower[exact])
        low, high = (lower, upper) if window is None else (np.maximum(lower, window[0]), np.minimum(upper, window[1]))
        logs[~exact] = between(low[~exact], high[~exact])
        return np.sum(weights * (logs - (0 if window is None else between(*window))))


def assert_is_maximum(fit, loglik):
    """Nothing nearby is more likely, along any parameter or in random directions."""
    assert_allclose(fit.loglik, loglik(fit.dist), rtol=1e-8, atol=1e-7)
    names = list(fit.stderr)
    for step in np.r_[np.eye(len(names)), np.random.default_rng(0).normal(size=(2, len(names)))]:
        for size in (-0.003, 0.003):
            moved = {name: fit.params[name] + size * s * fit.stderr[name] for name, s in zip(names, step, strict=True)}
            assert not loglik(fit.dist.replace(**moved)) > fit.loglik + 1e-7


def mixed_rows(member, n=400):
    """Exact, left-, right- and interval-censored rows with weights, some truncated from below."""
    rng = np.random.default_rng(3)
    x = member.scipy.ppf(rng.random(n))
    cuts = member.scipy.ppf([0.05, 0.3, 0.55, 0.85])
    entry = np.where(rng.random(n) < 0.3, cuts[0], -np.inf)
    x, entry = x[x >= entry], entry[x >= entry]
    kind, lower, upper = rng.integers(4, size=len(x)), x.copy(), x.copy()
    left, right, inner = (
        (kind == 1) & (x <= cuts[1]),
        (kind == 2) & (x >= cuts[3]),
        (kind == 3) & (x >= cuts[1]) & (x <= cuts[2]),
    )
    lower[left], upper[left], lower[right], upper[right], lower[inner], upper[inner] = (
        -np.inf,
        cuts[1],
        cuts[3],
        np.inf,
        *cuts[1:3],
    )
    return lower, upper, rng.integers(1, 4, len(x)), (entry, np.inf)


@each()
def test_recovers_known_parameters(member):
    x = member.scipy.ppf(np.random.default_rng(4).random(1500))
    fit = es.fit(member.model, x)
    for name, error in fit.stderr.items():
        assert abs(fit.params[name] - member.dist.params[name]) < 4.5 * error
    assert_is_maximum(fit, lambda dist: reference_loglik(member, dist, x, x))


@each(WIDE)
def test_censoring_truncation_and_weights_combine(member):
    lower, upper, weights, window = mixed_rows(member)
    fit = es.fit(member.model, es.Censored(lower, upper), weights=weights, truncated=window)
    assert fit.n == weights.sum()
    assert_is_maximum(fit, lambda dist: reference_loglik(member, dist, lower, upper, weights, window))


@each([m for m in MEMBERS if not m.discrete])
def test_rounded_data(member):
    step = float(np.ptp(member.scipy.ppf([0.25, 0.75]))) / 3
    x = np.rint(member.scipy.ppf(np.random.default_rng(5).random(600)) / step) * step
    x = x[(x > 0) & (x < 24 - step)] if member.dist.circular else x
    fit = es.fit(member.model, x, resolution=step)
    values, counts = np.unique(x, return_counts=True)
    assert_is_maximum(fit, lambda dist: reference_loglik(member, dist, values - step / 2, values + step / 2, counts))


@each([m for m in MEMBERS if len(m.model.holes) > 1])
def test_any_parameter_can_be_held(member):
    x = member.scipy.ppf(np.random.default_rng(6).random(300))
    for name in member.model.holes:
        fit = es.fit(member.model.replace(**{name: member.dist.params[name]}), x)
        assert fit.params[name] == member.dist.params[name]
        assert name not in fit.stderr
        assert_is_maximum(fit, lambda dist: reference_loglik(member, dist, x, x))


@each([m for m in REGULAR if m in WIDE])
def test_derivatives_match_differences(member):
    lower, upper, weights, window = mixed_rows(member, 60)
    likelihood = Likelihood(Problem(member.model, read_sample(es.Censored(lower, upper), weights, window)))
    with np.errstate(all="ignore"):
        point = likelihood.point_of(member.dist)
        _, gradient, hessian = likelihood(point)
        scale = np.sqrt(np.abs(np.diag(hessian)))
        for i, step in enumerate(np.diag(1e-4 / scale)):
            ahead, behind = likelihood(point + step), likelihood(point - step)
            assert_allclose(gradient[i] / scale[i], (ahead[0] - behind[0]) / 2e-4, atol=1e-6)
            assert_allclose(hessian[i] / scale[i] / scale, (ahead[1] - behind[1]) / 2e-4 / scale, atol=1e-5)


@each(REGULAR)
def test_covariance_is_the_inverse_information(member):
    x = member.scipy.ppf(np.random.default_rng(7).random(1000))
    fit = es.fit(member.model, x)
    names, factor = list(fit.stderr), np.linalg.cholesky(fit.cov)

    def loglik(z):
        moved = dict(zip(names, [fit.params[name] for name in names] + factor @ z, strict=True))
        return fit.dist.replace(**moved).logpdf(x).sum()

    hessian = optimize.approx_fprime(
        np.zeros(len(names)) - 1e-3, lambda z: optimize.approx_fprime(z, loglik, 1e-3), 1e-3
    )
    assert_allclose(np.atleast_2d(hessian), -np.eye(len(names)), atol=0.02)


@each()
def test_weights_are_repeated_rows(member):
    x, weights = member.scipy.ppf(np.random.default_rng(8).random(200)), np.arange(200) % 4
    weighted, repeated = es.fit(member.model, x, weights=weights), es.fit(member.model, np.repeat(x, weights))
    assert_allclose(list(weighted.params.values()), list(repeated.params.values()), rtol=1e-6)
    assert_allclose([weighted.bic, *weighted.stderr.values()], [repeated.bic, *repeated.stderr.values()], rtol=1e-3)


SCALABLE = [m for m in MEMBERS if not (m.discrete or m.dist.circular or isinstance(m.dist, es.Beta))]


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@each(SCALABLE)
def test_units_change_nothing(member, unit):
    x = member.scipy.ppf(np.random.default_rng(9).random(300))
    scaled_model = member.model.replace(loc=unit) if isinstance(member.dist, es.GeneralizedPareto) else member.model
    seen = x < member.scipy.ppf(0.9)
    for wrap, exact in (
        (lambda x: x, len(x)),
        (lambda x: es.Censored.right(np.minimum(x, x[~seen].min()), seen), seen.sum()),
    ):
        fit, scaled = es.fit(member.model, wrap(x)), es.fit(scaled_model, wrap(x * unit))
        assert_allclose(scaled.dist.quantile([0.1, 0.99]) / unit, fit.dist.quantile([0.1, 0.99]), rtol=1e-6)
        assert_allclose(
            scaled.loglik + (exact - np.count_nonzero(member.mass(x))) * np.log(unit), fit.loglik, atol=1e-7
        )


@each([m for m in MEMBERS if {"loc", "low"} & set(m.model.holes) or isinstance(m.dist, es.Normal)])
def test_offsets_change_nothing(member):
    x = (member.scipy.ppf(np.random.default_rng(10).random(300)) + 1e9) - 1e9
    fit, moved = es.fit(member.model, x), es.fit(member.model, x + 1e9)
    assert_allclose(moved.dist.quantile([0.1, 0.9]) - 1e9, fit.dist.quantile([0.1, 0.9]), atol=1e-5)
    assert_allclose([moved.loglik, *moved.stderr.values()], [fit.loglik, *fit.stderr.values()], rtol=1e-4)


@each()
def test_long_data_gives_the_exact_fit(member):
    x = member.dist.sample(40_000, seed=11).astype(float)
    fit = es.fit(member.model, x)
    assert abs(fit.loglik - fit.dist.logpdf(x).sum()) < 0.01
    for name, error in fit.stderr.items():
        ahead, behind = (
            fit.dist.replace(**{name: fit.params[name] + s * error}).logpdf(x).sum() for s in (1e-2, -1e-2)
        )
        assert max(ahead, behind) <= fit.dist.logpdf(x).sum() + 1e-9
