"""The quick ways to a likelihood, an EM step and a quantity's slopes agree with SciPy or with the plain ones."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import optimize, stats

import estimand as es
from estimand.data.reading import read_sample
from estimand.families.flat import flatten
from estimand.methods.mixture.univariate.space import UnivariateSpace
from estimand.numerics.derivatives import taylor
from estimand.numerics.expression import Graph, where
from estimand.numerics.program import Program


@pytest.mark.parametrize("x", [[1.0, 2.0], [-1.0, -2.0], [-1.0, 2.0]])
def test_a_program_takes_each_rows_own_branch(x):
    graph = Graph()
    a, column = graph.input(free=True), graph.input(rows=True)
    run = Program([column], [a], taylor(where(a * column > 0, np.exp(a * column), a**2), [a])).bind(x := np.array(x))
    for value in np.array([0.5, -0.5, 0.7]):
        rising = np.exp(value * x)
        expected = np.where(value * x > 0, [rising, x * rising, x * x * rising], [[value**2], [2 * value], [2.0]])
        np.testing.assert_allclose(np.array(run([value])), expected)


@pytest.mark.parametrize("scale", [3, 300, 30_000])
@pytest.mark.parametrize("shape", [0.6, 3.0])
def test_rounded_values_have_the_maximum_of_their_intervals(shape, scale):
    """From coarse steps, through fine ones where only the least values need their tails, to a density for all."""
    x = np.round(np.random.default_rng(1).gamma(shape, scale, 200))

    def depth(logs):
        dist = stats.gamma(np.exp(logs[0]), scale=np.exp(logs[1]))
        return -np.log(dist.sf(x - 0.5) - dist.sf(x + 0.5)).sum()

    best = optimize.minimize(
        depth, np.log([shape, scale]), method="Nelder-Mead", options={"xatol": 1e-6, "fatol": 1e-8}
    )
    fit = es.fit(es.Gamma(), x, resolution=1)
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)
    assert fit.dist.shape == pytest.approx(np.exp(best.x[0]), abs=0.001 * fit.stderr["shape"])


def test_an_interval_far_in_a_tail_keeps_its_digits():
    x = np.array([0.0, 1.0, -1.0, 60.0])
    remote = stats.norm.logsf(59.5) + np.log(-np.expm1(stats.norm.logsf(60.5) - stats.norm.logsf(59.5)))
    near = np.log(stats.norm.cdf(x[:3] + 0.5) - stats.norm.cdf(x[:3] - 0.5)).sum()
    assert es.fit(es.Normal(0, 1), x, resolution=1).loglik == pytest.approx(near + remote, rel=1e-12)


@pytest.mark.parametrize("is_cured", [False, True])
@pytest.mark.parametrize("family", [es.Normal, es.LogNormal])
def test_normal_steps_have_the_likelihood_and_its_fixed_point(family, is_cured):
    rng = np.random.default_rng(2)
    x = rng.normal(rng.choice([10, 20], 300), 2) + 100 * is_cured * (rng.random(300) < 0.2)
    limits, is_rough = rng.uniform(15, 40, 300), rng.random(300) < 0.3
    low, high = np.where(is_rough, np.floor(x), x), np.where(is_rough, np.ceil(x), x)
    low, high = np.where(x > limits, limits, low), np.where(x > limits, np.inf, high)
    data = es.Censored(np.where(x < 8, -np.inf, low), np.where(x < 8, 8, high))
    model = es.Mixture(es.Cured(family()), k=2, tied="cured") if is_cured else es.Mixture(family(), k=2)
    space = UnivariateSpace(flatten(model), read_sample(data))
    assert space._normal is not None
    peak = es.fit(model, data).solution.point
    points = np.array([peak, peak + 0.1])
    following, values, _ = space.step(points)
    np.testing.assert_allclose(values, [space.likelihood(point)[0] for point in points], rtol=1e-11)
    np.testing.assert_allclose(following[0], peak, atol=1e-6)
    assert values[1] < space.likelihood(following[1])[0]


def test_narrow_components_far_apart_keep_their_digits():
    rng = np.random.default_rng(3)
    near, far = rng.normal(0, 1, 60), rng.normal(1e9, 1, 40)
    fit = es.fit(es.Mixture(es.Normal(), k=2), np.r_[near, far])
    np.testing.assert_allclose(fit.params["sd"], [near.std(), far.std()], rtol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda d: d.quantile(0.9),
        lambda d: float(d.quantile(0.9)),
        lambda d: np.max([d.quantile(0.9), 0 * d.mean]),
        lambda d: 0 * d.mean + np.mean(d.quantile(0.9)),
    ],
)
def test_an_interval_is_the_same_whether_or_not_its_function_takes_a_stack(function):
    fit = es.fit(es.Weibull(), np.random.default_rng(4).weibull(2, 30))
    found = fit.estimate(function, method="profile")
    plain = fit.estimate(lambda d: stats.weibull_min.ppf(0.9, float(d.shape), scale=float(d.scale)), method="profile")
    assert (found.low, found.high) == pytest.approx((plain.low, plain.high), rel=1e-7)


def test_a_threshold_on_the_end_of_a_cell_is_named():
    x = np.round(np.random.default_rng(5).gamma(0.9, 700, 200)) + 100
    with pytest.raises(es.NoEstimateError, match="runs into the data"):
        es.fit(es.Shifted(es.Gamma()), x, resolution=1)


def test_a_default_ranking_does_not_import_scipys_optimisers():
    script = "import sys, estimand as es; str(es.select(es.Gamma(2, 1).sample(100, seed=0))); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    assert not {"scipy.optimize", "scipy.stats", "numba"} & set(loaded)
