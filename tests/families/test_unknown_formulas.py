"""SciPy's families and users' own, whose totals, corners and hills are found by evaluating them."""

import numpy as np
import pytest
from scipy import special, stats

import estimand as es


def sample(dist, size=200, seed=1):
    return dist.rvs(size, random_state=np.random.default_rng(seed))


class NoConstant(es.Family):
    scale = es.param(es.positive)
    support = es.positive

    def _logpdf(self, x):
        return -0.5 * (x / self.scale) ** 2 - np.log(self.scale)


class ShortCounts(es.Family):
    """A Poisson's masses, on a support that leaves out zero."""

    rate = es.param(es.positive)
    support = es.interval(1, whole=True)

    def _logpdf(self, x):
        return x * np.log(self.rate) - self.rate - special.gammaln(x + 1)


class Undeclared(es.Family):
    loc = es.param(es.real)

    def _logpdf(self, x):
        return -np.abs(x - self.loc) - np.log(2)


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (NoConstant(), sample(stats.halfnorm(0, 1e6)), "is 1.253, not 1"),
        (ShortCounts(), [1, 2, 3], "is 0.8647, not 1"),
        (es.from_scipy(stats.vonmises, scale=1), sample(stats.vonmises(4), 40), "es.VonMises"),
        (Undeclared(), sample(stats.laplace(), 51), 'irregular="kink"'),
        (es.from_scipy(stats.truncexpon), sample(stats.truncexpon(4.7), 60), "end of its support"),
    ],
    ids=["constant", "support", "periodic", "kink", "wall"],
)
def test_refusals_name_their_cause(model, x, message):
    with pytest.raises(es.EstimationError, match=message):
        es.fit(model, x)


def test_a_posterior_checks_the_total_too():
    with pytest.raises(es.EstimationError, match="not 1"):
        es.posterior(NoConstant(es.Gamma(2, 1)), sample(stats.halfnorm()))


def test_a_peak_that_the_data_does_not_show_is_still_counted():
    class Twins(es.Family):
        loc = es.param(es.positive)

        def _logpdf(self, x):
            return np.logaddexp(-((x - self.loc) ** 2) / 2, -((x + self.loc) ** 2) / 2) - np.log(8 * np.pi) / 2

    x = sample(stats.norm(300))
    assert es.fit(Twins(), x).params["loc"] == pytest.approx(x.mean())


def test_a_lower_peak_is_no_estimate():
    class Dipped(es.Family):
        """Its mean dips to about 0.5 where `dial` is 1, and later falls towards 0."""

        dial = es.param(es.positive)

        def _logpdf(self, x):
            mean = (0.5 + np.log(self.dial) ** 2) / (1 + (self.dial / 8) ** 2)
            return -((x - mean) ** 2) / 2 - np.log(2 * np.pi) / 2

    with pytest.raises(es.NoEstimateError, match="dial runs towards infinity"):
        es.fit(Dipped(), sample(stats.norm(-0.5), 50))


def test_a_pole_does_not_count_against_a_peak():
    x = sample(stats.gamma(3, loc=10), 40)
    found = es.fit(es.from_scipy(stats.gamma, loc=None), x)
    assert found.loglik == pytest.approx(stats.gamma.logpdf(x, *stats.gamma.fit(x, 3, loc=10)).sum(), abs=1e-4)


@pytest.mark.parametrize(
    ("truth", "held"), [(stats.gengamma(4, -3), {"a": 4}), (stats.nbinom(0.4, 0.4), {})], ids=["negative", "fraction"]
)
def test_shapes_of_any_sign_or_size(truth, held):
    x = sample(truth)
    log_density = truth.logpmf if hasattr(truth.dist, "pmf") else truth.logpdf
    assert es.fit(es.from_scipy(truth.dist, **held), x).loglik > log_density(x).sum()


def test_a_scale_that_the_shapes_repeat_is_held():
    assert es.from_scipy(stats.genexpon).params["scale"] == es.from_scipy(stats.dpareto_lognorm).params["scale"] == 1
    assert es.from_scipy(stats.lognorm).params["scale"] is None
    x = sample(stats.loguniform(0.01, 1.25), 50)
    assert es.fit(es.from_scipy(stats.loguniform), x).params == {"a": x.min(), "b": x.max(), "loc": 0, "scale": 1}


def test_a_whole_shape_needs_a_value():
    with pytest.raises(ValueError, match="needs a value for n"):
        es.fit(es.from_scipy(stats.irwinhall), [1.0, 2.0])
