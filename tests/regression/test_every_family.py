"""Any family or mixture can be regressed, and a formula can stand in any of its holes."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from members import MEMBERS
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from wrapped import WRAPPED

import estimand as es
from estimand.model import holes

N = 300
rng = np.random.default_rng(3)
X, Z = rng.normal(size=(2, N))
SURPLUS = rng.random(N) < special.expit(Z - 1)


def table(y):
    return pd.DataFrame({"y": y, "x": X, "z": Z})


def best_of(loss, start):
    found = optimize.minimize(loss, start, method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-10, "maxfev": 1e4})
    return found.x, -found.fun


class Rayleigh(es.Family):
    sigma = es.param(es.positive)
    support = es.positive

    def _logpdf(self, x):
        return np.log(x / self.sigma**2) - x * x / (2 * self.sigma**2)


class Contaminated(es.Family):
    mean = es.param()
    share = es.param(es.unit_interval)

    def _logpdf(self, x):
        z = x - self.mean
        return np.log(
            (self.share * np.exp(-z * z / 2) + (1 - self.share) / 3 * np.exp(-z * z / 18)) / np.sqrt(2 * np.pi)
        )


OTHERS = {
    "Lomax at its limit": (es.Lomax(), rng.gamma(1.5, size=N)),
    "t at its limit": (es.StudentT(), rng.random(N)),
    "BetaBinomial at its limit": (es.BetaBinomial(n=10), rng.integers(4, 7, N)),
    "Burr at its limit": (es.Burr(), rng.beta(3, 2, N)),
    "extra zeros": (es.ZeroInflated(es.NegativeBinomial()), rng.negative_binomial(3, 0.4, N) * ~SURPLUS),
    "no extra zeros": (es.ZeroInflated(es.Poisson()), 1 + rng.poisson(3, N)),
    "a component at its limit": (es.ZeroInflated(es.NegativeBinomial()), rng.binomial(9, 0.5, N) * ~SURPLUS),
    "extra zeros in trials": (es.ZeroInflated(es.Binomial(n=9)), rng.binomial(9, 0.5, N) * ~SURPLUS),
    "none cured": (es.Cured(es.Weibull()), np.random.default_rng(5).weibull(2, N)),
    "none cured, at a limit": (es.Cured(es.Lomax()), np.random.default_rng(5).gamma(1.5, size=N)),
    "a triangle": (es.Triangular(), np.random.default_rng(6).weibull(2, N)),
    "a mixture": (es.Mixture(es.Gamma(), k=2), rng.gamma(30, size=N) * (1 + 3 * SURPLUS)),
    "a user's": (Rayleigh(), rng.rayleigh(2, N)),
    "a user's, with a share": (Contaminated(), rng.standard_t(3, N)),
    "SciPy's": (es.from_scipy(stats.nakagami), stats.nakagami(3).rvs(N, random_state=1)),
}
CASES = {repr(m.dist): (m.model, m.scipy.ppf(np.random.default_rng(4).random(N))) for m in MEMBERS} | OTHERS


@pytest.mark.parametrize("case", CASES)
def test_no_covariates_give_the_family_s_own_fit(case):
    model, y = CASES[case]
    fit, level = es.fit(model, y), es.regress("y ~ 1", table(y), model)
    assert (level.at_limit, level.n_params) == (fit.at_limit, fit.n_params)
    assert level.loglik == pytest.approx(fit.loglik, abs=1e-5)
    assert_allclose(level.at({"x": 0}).dist.quantile([0.2, 0.9]), fit.dist.quantile([0.2, 0.9]), rtol=2e-4)


@pytest.mark.parametrize("model", [es.Normal(), es.LogNormal(), es.Gamma(), es.InverseGaussian(), es.Weibull()])
def test_no_covariates_refuse_constant_data_as_the_family_does(model):
    with pytest.raises(es.NoEstimateError, match="the data is constant"):
        es.regress("y ~ 1", table(3.0), model)


@pytest.mark.parametrize("model", [es.Triangular(), es.PERT()])
def test_no_covariates_reach_a_limit_whose_usual_main_parameter_is_held(model):
    y = np.random.default_rng(0).exponential(size=40)
    level = es.regress("y ~ 1", {"y": y}, model)
    assert level.at_limit
    assert level.loglik == pytest.approx(es.fit(model, y).loglik)


def test_no_covariates_allow_as_small_a_component_as_the_mixture_does():
    y, model = np.r_[X[:40], 9, 9.4, 9.9, 10.3, 11], es.Mixture(es.Normal(), k=2)
    assert es.regress("y ~ 1", {"y": y}, model).loglik == pytest.approx(es.fit(model, y).loglik)


@pytest.mark.parametrize("case", [case for case, (model, _) in CASES.items() if type(model) is not es.Uniform])
def test_a_covariate_gains_only_chance_and_the_result_is_whole(case, tmp_path):
    model, y = CASES[case]
    fit = es.regress("y ~ x", table(y), model)
    assert -1e-5 < fit.loglik - es.fit(model, y).loglik < 7
    assert fit.at(table(y)).dist.logpdf(y).sum() == pytest.approx(fit.loglik)
    fit.save(tmp_path / "fit.json")
    loaded = es.load(tmp_path / "fit.json", model=None if "estimand" in type(model).__module__ else type(model))
    for again in loaded, pickle.loads(pickle.dumps(fit)):
        assert_allclose(again.predict({"x": [0, 1]}), fit.predict({"x": [0, 1]}))
        assert again.summary() == fit.summary()


def test_refusals_are_the_family_s_own():
    with pytest.raises(es.NoEstimateError) as alone:
        es.fit(es.GEV(), y := 1 - rng.random(N) ** 3)
    with pytest.raises(es.NoEstimateError) as level:
        es.regress("y ~ 1", table(y), es.GEV())
    assert str(level.value) == str(alone.value)


@pytest.mark.parametrize(
    ("formula", "model", "reason"),
    [
        ("y ~ x", es.Uniform(), "is an edge"),
        ("y ~ x", es.Pareto(scale="~ z"), "is an edge"),
        ("y ~ x", es.Normal(mean=3), "the formula sets Normal's mean"),
        ("y ~ x", es.KDE(), "family of one column with parameters"),
    ],
)
def test_what_cannot_follow_covariates_is_refused(formula, model, reason):
    with pytest.raises((ValueError, TypeError), match=reason):
        es.regress(formula, table(1 + rng.random(N)), model)


def test_zero_inflated_counts_are_statsmodels():
    y = rng.poisson(np.exp(1 + X / 2)) * ~SURPLUS
    wanted = sm.ZeroInflatedPoisson(y, sm.add_constant(X), sm.add_constant(Z)).fit(method="newton", disp=0)
    fit = es.regress("y ~ x", table(y), es.ZeroInflated(es.Poisson(), zero="~ z"))
    assert list(fit.coef) == ["Intercept", "x", "zero~Intercept", "zero~z"]
    assert_allclose([*fit.coef.values()], np.roll(wanted.params, 2), atol=1e-5)
    assert_allclose(fit.predict(), wanted.predict(), rtol=1e-4)
    assert fit.loglik == pytest.approx(wanted.llf)
    assert list(es.regress("y ~ x", table(y), es.ZeroInflated(es.Poisson())).params) == ["zero"]
    assert es.fit(es.ZeroInflated(es.Poisson(), zero=0.25), y).dist.weights[0] == 0.25
    with pytest.raises(TypeError, match="regress"):
        es.fit(es.ZeroInflated(es.Poisson(), zero="~ z"), y)


def test_a_formula_inside_a_component():
    size = np.exp(1 + Z / 2)
    y = rng.negative_binomial(size, size / (size + np.exp(2 + X / 2))) * ~SURPLUS

    def loss(b):
        size, mean = np.exp(b[2] + b[3] * Z), np.exp(b[0] + b[1] * X)
        return -np.log(b[4] * (y == 0) + (1 - b[4]) * stats.nbinom.pmf(y, size, size / (size + mean))).sum()

    best, loglik = best_of(loss, [2, 0.5, 1, 0.5, 0.3])
    fit = es.regress("y ~ x", table(y), es.ZeroInflated(es.NegativeBinomial(size="~ z")))
    assert_allclose([*fit.coef.values(), fit.params["zero"], fit.loglik], [*best, loglik], atol=1e-4)
    assert list(fit.coef)[2:] == ["size~Intercept", "size~z"]


def test_lines_that_cross_are_found():
    y = np.where(SURPLUS, -2 * X, 2 * X) + rng.normal(0, 0.3, N)
    fit = es.regress("y ~ x", table(y), es.Mixture(es.Normal(), k=2))
    assert_allclose(sorted([fit.coef["mean[0]~x"], fit.coef["mean[1]~x"]]), [-2, 2], atol=0.15)


def test_any_parameter_takes_a_link():
    y = rng.normal(X, 2 + Z / 3)
    best, loglik = best_of(lambda b: -stats.norm.logpdf(y, b[0] + b[1] * X, b[2] + b[3] * Z).sum(), [0, 1, 2, 0.3])
    fit = es.regress("y ~ x", table(y), es.Normal(sd="~ z"), link={"sd": "identity"})
    assert_allclose([*fit.coef.values(), fit.loglik], [*best, loglik], atol=1e-4)
    with pytest.raises(ValueError, match="parameters with formulas are mean, sd"):
        es.regress("y ~ x", table(y), es.Normal(sd="~ z"), link={"scale": "log"})


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_laplace_regression_is_least_absolute_deviations(unit):
    y, design = 1 + 2 * X - Z + np.random.default_rng(0).laplace(size=N), np.c_[np.ones(N), X, Z]
    costs, bounds = np.r_[np.zeros(3), np.ones(2 * N)], [(None, None)] * 3 + [(0, None)] * (2 * N)
    wanted = optimize.linprog(costs, A_eq=np.c_[design, np.eye(N), -np.eye(N)], b_eq=y, bounds=bounds)
    fit = es.regress("y ~ x + z", table(y * unit), es.Laplace())
    assert_allclose(np.array([*fit.coef.values(), fit.params["scale"]]) / unit, [*wanted.x[:3], wanted.fun / N], 1e-6)
    errors = wanted.fun / N * np.sqrt(np.linalg.inv(design.T @ design).diagonal())
    assert_allclose(np.array([*fit.stderr.values()]) / unit, errors, rtol=1e-4)


def test_a_truncated_laplace_peaks_between_its_corners():
    y = 1 + X + np.random.default_rng(0).laplace(size=N)
    x, y = X[y > 0], y[y > 0]

    def loss(b):
        dist = stats.laplace(b[0] + b[1] * x, b[2])
        return -(dist.logpdf(y) - dist.logsf(0)).sum()

    fit = es.regress("y ~ x", {"x": x, "y": y}, es.Laplace(), truncated=(0, None))
    assert fit.loglik == pytest.approx(best_of(loss, [1, 1, 1])[1], abs=1e-4)


@pytest.mark.parametrize("first", [es.Laplace(), es.Normal()])
def test_components_with_kinks_have_lines(first):
    y = np.where(SURPLUS, 5 - 2 * X + Z[::-1] / 2, X + np.random.default_rng(0).laplace(0, 0.5, N))
    theirs = stats.laplace if type(first) is es.Laplace else stats.norm

    def loss(b):
        parts = theirs.pdf(y, b[0] + b[1] * X, b[5]), stats.laplace.pdf(y, b[2] + b[3] * X, b[6])
        return -np.log(b[4] * parts[0] + (1 - b[4]) * parts[1]).sum()

    fit = es.regress("y ~ x", table(y), es.Mixture([first, es.Laplace()]))
    assert -loss([*fit.coef.values(), *fit.params.values()]) == pytest.approx(fit.loglik)
    assert fit.loglik > best_of(loss, [5, -2, 0, 1, 0.3, 0.5, 0.5])[1] - 1e-3


def test_a_threshold_follows_covariates():
    truth = es.Spliced(es.LogNormal(1 + 0.4 * X, 0.4), es.Pareto(6), np.exp(0.8 + 0.4 * X))
    y = truth.sample(seed=1)
    fit = es.regress("y ~ x", table(y), es.Spliced(es.LogNormal(sdlog=0.4), es.Pareto(6), "~ x"))
    assert 0 < fit.loglik - truth.logpdf(y).sum() < 7
    gaps = np.subtract([*fit.coef.values()], [1, 0.4, 0.8, 0.4]) / [*fit.stderr.values()]
    assert np.abs(gaps).max() < 3


@pytest.mark.parametrize("link", [None, "identity"])
@pytest.mark.parametrize("name", [name for name in WRAPPED if name != "spliced freely"])
def test_a_formula_in_every_hole_fits_each_group_apart(name, link):
    y, group = WRAPPED[name].data(N), np.arange(N) % 2
    model, mains = holes.with_main(WRAPPED[name].model)
    every = model.replace(**{hole: "~ g" for hole in model.holes if hole not in mains})
    fit = es.regress("~ g", {"g": group}, every, y=y, link=link and dict.fromkeys(model.holes, link))
    assert fit.loglik == pytest.approx(es.fit(model, y, by=group).to_frame()["loglik"].sum(), abs=1e-4)


def test_an_edge_is_the_same_in_every_row():
    y = 5 * np.exp(rng.exponential(np.exp(-1 - X / 2)))
    fit = es.regress("y ~ x", table(y), es.Pareto())
    rates = sm.GLM(np.log(y / y.min()) + 1e-300, sm.add_constant(X), sm.families.Gamma(sm.families.links.Log()))
    assert (fit.params["scale"], fit.n_params) == (y.min(), 3)
    assert_allclose([*fit.coef.values()], -rates.fit().params, atol=1e-4)


def test_a_direction_may_turn_more_than_once():
    hours = (8 + 7 * X + rng.vonmises(0, 8, N) * 24 / (2 * np.pi)) % 24
    with pytest.raises(es.DataError, match="more than a turn"):
        es.regress("y ~ x", table(hours), es.VonMises())
    fit = es.regress("y ~ x", table(hours), es.VonMises(period=24))
    assert fit.coef["x"] == pytest.approx(7, abs=0.3)


def test_scipy_s_lifetimes_have_their_scale_regressed():
    y = stats.fisk(3).rvs(N, random_state=2) * np.exp(1 + X / 2)
    own, wrapped = (es.regress("y ~ x", table(y), model) for model in (es.LogLogistic(), es.from_scipy(stats.fisk)))
    assert_allclose(
        [*wrapped.coef.values(), *wrapped.stderr.values()], [*own.coef.values(), *own.stderr.values()], 1e-4
    )


def test_jeffreys_prior_follows_what_a_family_declares_and_not_its_name():
    class Weibull(es.Family):
        power = es.param(es.positive)
        support = es.unit_interval

        def _logpdf(self, x):
            return np.log(self.power * x ** (self.power - 1))

    class Scaled(Rayleigh):
        scales = ("sigma",)

    with pytest.raises(ValueError, match="proper prior"):
        es.posterior(Weibull(), rng.random(9), prior="jeffreys")
    y = rng.rayleigh(2, 9)
    # Under 1 / sigma, the sum of squares over 2 sigma^2 is a Gamma of shape n.
    wanted = np.sqrt(y @ y / 2 / stats.gamma.ppf([0.975, 0.025], 9))
    assert_allclose(es.posterior(Scaled(), y, prior="jeffreys").interval()["sigma"], wanted, rtol=1e-3)
