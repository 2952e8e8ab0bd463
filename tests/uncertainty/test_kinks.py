"""Errors and intervals of densities that have a kink or are rough, which a plain sketch of long data would blur."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import estimand as es

FALL = stats.chi2.ppf(0.95, 1) / 2


class Peaked(es.Family):
    loc = es.param(es.real, irregular="kink")
    scale = es.param(es.positive)

    def _logpdf(self, x):
        return -np.abs(x - self.loc) / self.scale - np.log(2 * self.scale)


class Rough(es.Family):
    """Its slope is continuous, so nothing declares that its curvature is infinite at `loc`."""

    loc = es.param(es.real)
    scale = es.param(es.positive)

    def _logpdf(self, x):
        return -((np.abs(x - self.loc) / self.scale) ** 1.2) - np.log(2 * self.scale * special.gamma(1 + 1 / 1.2))


class Leaning(es.Family):
    """An asymmetric Laplace, whose kink and lean are correlated."""

    loc = es.param(es.real, irregular="kink")
    below = es.param(es.unit_interval)

    def _logpdf(self, x):
        z = x - self.loc
        return np.log(self.below * (1 - self.below)) - z * np.where(z < 0, self.below - 1, self.below)


def profile_ends(x, power=1.0):
    """With the scale maximised out, the log-likelihood is -n / power x log(sum of |x - loc|^power)."""

    def depth(loc):
        return len(x) / power * np.log(np.sum(np.abs(x - loc) ** power))

    top = optimize.minimize_scalar(depth, bounds=(-0.1, 0.1), options={"xatol": 1e-8})
    return [optimize.brentq(lambda loc: depth(loc) - top.fun - FALL, top.x, end, xtol=1e-9) for end in (-0.1, 0.1)]


@pytest.fixture(scope="module")
def long():
    x = np.random.default_rng(4).laplace(size=400_001)
    return x, profile_ends(x), len(x) ** -0.5


@pytest.mark.parametrize("model", [es.Laplace(), Peaked()], ids=repr)
def test_a_kink_in_long_data(model, long):
    x, ends, stderr = long
    fit = es.fit(model, x)
    assert fit.params["loc"] == pytest.approx(np.median(x), abs=0.002 * stderr)
    assert fit.confint()["loc"] == pytest.approx(ends, abs=0.002 * stderr)
    assert fit.stderr["loc"] == pytest.approx(stderr, rel=0.1)
    assert np.ptp(fit.confint(method="wald")["loc"]) == pytest.approx(2 * 1.959964 * fit.stderr["loc"])


def test_its_posterior_and_its_resamples(long):
    x, ends, stderr = long
    assert es.posterior(es.Laplace(), x, prior="jeffreys").interval()["loc"] == pytest.approx(ends, abs=0.1 * stderr)
    low, high = es.fit(es.Laplace(), x).confint(method="resample", replicates=400)["loc"]
    assert (low, high) == pytest.approx(ends, abs=0.6 * stderr)


def test_a_kink_in_a_scan(long, tmp_path):
    x, ends, stderr = long
    pd.DataFrame({"x": x}).to_parquet(path := tmp_path / "long.parquet")
    assert es.fit(es.Laplace(), es.scan(path)["x"]).confint()["loc"] == pytest.approx(ends, abs=0.002 * stderr)


@pytest.mark.parametrize("model", [es.Laplace(), Peaked()], ids=repr)
def test_a_kink_in_a_stream_whose_cells_are_wider_than_its_error(model):
    # Quantiles that each stand for 100 rows, so that the likelihood is quadratic, with a known curvature.
    x, n = stats.laplace.ppf((np.arange(100_000) + 0.5) / 100_000), 1e7
    fit = es.Online().update(x, weights=np.full(len(x), n / len(x))).select([model]).best
    assert np.array(fit.confint()["loc"]) * np.sqrt(n) == pytest.approx([-1.96, 1.96], abs=0.05)


def test_a_rough_density_that_declares_nothing():
    x = np.random.default_rng(5).laplace(size=100_000)
    fit = es.fit(Rough(), x)
    assert fit.confint()["loc"] == pytest.approx(profile_ends(x, 1.2), abs=0.002 * fit.stderr["loc"])
    assert np.ptp(fit.confint(method="wald")["loc"]) == pytest.approx(2 * 1.959964 * fit.stderr["loc"])


@pytest.mark.parametrize("seed", range(3))
def test_errors_allow_for_parameters_that_follow_a_kink(seed):
    rng, n, p = np.random.default_rng(seed), 6000, 0.3
    fit = es.fit(Leaning(), rng.exponential(size=n) / p - rng.exponential(size=n) / (1 - p))
    # The covariance of the two scores, which are p - [x < loc] and 1 / p - 1 / (1 - p) - (x - loc).
    expected = np.linalg.inv([[p * (1 - p), -1], [-1, p**-2 + (1 - p) ** -2]]) / n
    assert np.sqrt(np.diag(fit.cov)) == pytest.approx(np.sqrt(np.diag(expected)), rel=0.25)
    assert fit.cov[0, 1] / np.sqrt(np.diag(fit.cov).prod()) == pytest.approx(0.59, abs=0.12)
    assert np.ptp(fit.confint(method="wald")["below"]) == pytest.approx(3.92 * fit.stderr["below"], rel=0.01)
