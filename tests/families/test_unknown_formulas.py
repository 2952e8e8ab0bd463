"""SciPy's families and users' own, whose totals, corners and hills are found by evaluating them."""

import numpy as np
import pytest
from scipy import optimize, special, stats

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
        (es.from_scipy(stats.beta, loc=None, scale=None), sample(stats.beta(0.6, 0.7), 60), "end of its support"),
        (es.from_scipy(stats.pearson3, skew=-3), sample(stats.pearson3(-3), 60), "end of its support"),
        (es.from_scipy(stats.dgamma), sample(stats.dgamma(0.7), 60), "pole at loc"),
        (es.from_scipy(stats.truncnorm), sample(stats.arcsine()), "scale runs towards infinity"),
        (es.from_scipy(stats.bradford), sample(stats.powerlaw(2)), "c runs towards 0"),
        (es.from_scipy(stats.loguniform, scale=None), sample(stats.loguniform(1, 20), 60), "does not settle it"),
    ],
    ids=["constant", "support", "periodic", "kink", "wall", "unstated", "pole", "between edges", "level", "twice"],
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


def test_a_list_as_one_parameter_is_refused():
    with pytest.raises(TypeError, match="takes a whole list as its p"):
        es.from_scipy(stats.poisson_binom)


FREE = {"loc": None, "scale": None}


@pytest.mark.parametrize(
    ("truth", "given", "size", "seed"),
    [
        (stats.truncexpon(2, 5, 3), FREE, 200, 1),
        (stats.truncnorm(-1.1, 2.7), {}, 200, 1),
        (stats.truncnorm(-1, 2, 5, 3), {"a": -1, "b": 2}, 200, 1),
        (stats.truncweibull_min(2.5, 0.25, 1.75), {}, 200, 1),
        (stats.truncpareto(2, 5, scale=3), {"scale": None}, 200, 1),
        (stats.loguniform(1, 20, loc=3), {"loc": 3}, 200, 1),
        (stats.triang(0.3, 2, 5), FREE, 200, 1),
        (stats.tukeylambda(3.13), {}, 200, 1),
        (stats.dgamma(1.1), {}, 200, 0),
        (stats.kappa4(0.1, 0.0), {}, 200, 0),
        (stats.loglaplace(3.25, 500, 30), FREE, 200, 0),
        (stats.exponweib(2.8923945291034436, 1.9505288745913174, 500, 30), FREE, 200, 0),
        (stats.crystalball(2, 3, 500, 30), FREE, 200, 0),
    ],
    ids=lambda value: getattr(getattr(value, "dist", None), "name", ""),
)
def test_a_fit_reaches_the_generating_values(truth, given, size, seed):
    x = sample(truth, size, seed)
    found = es.fit(es.from_scipy(truth.dist, **given), x)
    assert found.loglik > truth.logpdf(x).sum()
    assert found.loglik == pytest.approx(truth.dist.logpdf(x, **found.params).sum(), abs=1e-6)


def test_a_shape_that_sets_an_end_is_an_edge():
    x, model = sample(stats.truncexpon(2, scale=3)), es.from_scipy(stats.truncexpon)
    best = optimize.minimize_scalar(lambda s: -stats.truncexpon.logpdf(x, x.max() / s, 0, s).sum(), bounds=(1, 9))
    expected = {"b": x.max() / best.x, "loc": 0, "scale": best.x}
    assert es.fit(model, x).params == pytest.approx(expected, rel=1e-4)
    groups = es.fit(model, np.r_[x, 2 * x], by=np.repeat([0, 1], len(x)))
    assert groups[1].params["b"] == pytest.approx(expected["b"], rel=1e-4)


def test_a_free_uniform_is_the_librarys_own(tmp_path):
    x = sample(stats.uniform(3, 2))
    found, own = es.fit(es.from_scipy(stats.uniform, **FREE), x), es.fit(es.Uniform(), x)
    assert found.params == pytest.approx({"loc": x.min(), "scale": np.ptp(x)})
    assert found.confint()["loc"] == pytest.approx(own.confint()["low"])
    assert found.stderr["scale"] == pytest.approx(np.hypot(*own.stderr.values()), rel=0.02)
    found.save(path := tmp_path / "fit.json")
    assert es.load(path, data=x).confint() == found.confint()
    assert es.load(path).dist == found.dist


class Box(es.Family):
    centre = es.param(es.real)
    width = es.param(es.positive)

    def _bounds(self):
        return self.centre - self.width / 2, self.centre + self.width / 2

    def _logpdf(self, x):
        return 0 * x - np.log(self.width)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e-30), (-3e30, 1e30)])
def test_ends_that_no_one_parameter_states_are_edges(offset, unit):
    x = offset + unit * sample(stats.uniform(), 40)
    found = es.fit(Box(), x)
    assert found.params["width"] == pytest.approx(np.ptp(x), rel=1e-5, abs=0)
    assert found.params["centre"] - x.min() == pytest.approx(np.ptp(x) / 2, rel=1e-5, abs=0)
    assert np.isfinite(found.dist.logpdf(x)).all()


def test_an_edges_error_is_the_gap_to_the_nearest_value():
    x = sample(stats.loguniform(1, 20))
    gaps = [1 / (len(x) * stats.loguniform.pdf(end, x.min(), x.max())) for end in (x.min(), x.max())]
    assert list(es.fit(es.from_scipy(stats.loguniform), x).stderr.values()) == pytest.approx(gaps, rel=0.02)


def test_a_regression_without_slopes_is_the_fit_even_on_such_ends():
    rows = {"y": sample(stats.uniform(3, 2), 40), "x": np.arange(40.0)}
    alone, line = es.fit(Box(), rows["y"]), es.regress("y ~ 1", rows, family=Box())
    assert line.loglik == pytest.approx(-40 * np.log(np.ptp(rows["y"])))
    assert line.stderr["Intercept"] == pytest.approx(alone.stderr["centre"])
    with pytest.raises(es.EstimationError, match="jump or a kink at a place that depends on centre and width"):
        es.regress("y ~ x", rows, family=Box())
