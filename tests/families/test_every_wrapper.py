"""Each wrapper is written only as formulas on its parts, and every feature serves it."""

import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy import integrate, optimize
from wrapped import WRAPPED

import estimand as es
from estimand.cli.main import app
from estimand.cli.models import python_call

N = 400
each = pytest.mark.parametrize("case", WRAPPED.values(), ids=WRAPPED)


def numbers(case, fit):
    """The estimates, in the order of `truth`."""
    marked = case.dist.given
    return [fit.params[next(n for n in fit.model.holes if marked[n] == value)] for value in case.truth]


def part(data, rows):
    return es.Censored(data.lower[rows], data.upper[rows]) if isinstance(data, es.Censored) else data[rows]


@each
def test_it_agrees_with_scipy(case):
    dist, (pdf, cdf) = case.dist, case.scipy(*case.truth)
    shares = np.array([0.001, 0.1, 0.35, 0.59]) if dist.mean == np.inf else np.array([0.001, 0.1, 0.5, 0.8, 0.999])
    x = np.r_[quantiles := dist.quantile(shares), -1, 0, 30]
    assert_allclose([dist.pdf(x), dist.cdf(x), dist.sf(x)], [pdf(x), cdf(x), 1 - cdf(x)], rtol=1e-7, atol=1e-13)
    assert np.all(cdf(quantiles) >= shares - 1e-9)
    assert np.all(cdf(quantiles - 1e-6) < shares)
    assert_allclose(dist.probability(x[0], x[3]), cdf(x[3]) - cdf(x[0] - 1e-12), rtol=1e-7)
    draws = dist.sample(20_000, seed=0)
    assert_allclose((draws[:, None] <= x).mean(axis=0), cdf(x), atol=0.012)


@each
def test_its_mean_is_the_area_of_its_tails(case):
    cdf = case.scipy(*case.truth)[1]
    if cdf(1e9) < 0.99:
        assert case.dist.mean == case.dist.sd == np.inf
        return
    edges = np.r_[-100, np.arange(31), 100, 1e3, 1e5]
    areas = [integrate.quad(lambda x: (x >= 0) - cdf(x), *ends)[0] for ends in itertools.pairwise(edges)]
    assert case.dist.mean == pytest.approx(sum(areas), rel=1e-5)
    assert case.dist.sd == pytest.approx(case.dist.sample(200_000, seed=0).std(), rel=0.1)


@each
def test_it_is_written_as_the_call_that_makes_it(case):
    for dist in (case.dist, case.model):
        assert eval(repr(dist), {name: getattr(es, name) for name in es.__all__}) == dist
        assert pickle.loads(pickle.dumps(dist)) == dist
    assert eval(python_call(case.dist), {"es": es}) == case.dist


@each
def test_its_fit_is_the_maximum_of_scipy_s_likelihood(case):
    fit = es.fit(case.model, data := case.data(N))
    best = optimize.minimize(lambda b: np.fmin(-case.loglik(b, data), 1e9), case.truth, method="Nelder-Mead")
    assert fit.loglik == pytest.approx(case.loglik(numbers(case, fit), data), abs=1e-6)
    assert fit.loglik >= -best.fun - 1e-3
    assert fit.n_params == len(case.truth)
    for name, (low, high) in fit.confint(0.999).items():
        assert low < case.dist.given[name] < high
    assert fit.gof(replicates=99).pvalue > 0.01


@each
def test_long_data_gives_the_maximum_of_all_its_rows(case):
    fit = es.fit(case.model, data := case.data(30_000))
    found = numbers(case, fit)
    assert fit.loglik == pytest.approx(case.loglik(found, data), abs=0.01)
    assert fit.loglik > case.loglik(case.truth, data)
    assert_allclose(found, case.truth, rtol=0.15)


@each
def test_it_is_ranked_grouped_and_streamed(case):
    fit = es.fit(case.model, data := case.data(N))
    assert es.select(data, [case.model]).best.loglik == pytest.approx(fit.loglik)
    copies = part(data, np.tile(np.arange(N), 10))
    assert_allclose(es.fit(case.model, copies, by=np.repeat(np.arange(10), N)).to_frame()["loglik"], fit.loglik)
    stream = es.Online(case.model, sketch=isinstance(data, es.Censored) or None)
    for rows in np.array_split(np.arange(N), 3):
        stream.update(part(data, rows))
    assert stream.fit().params == pytest.approx(fit.params, rel=1e-4)


@each
def test_it_is_saved_drawn_and_reported(case, tmp_path):
    fit = es.fit(case.model, data := case.data(N))
    fit.save(path := tmp_path / "fit.json")
    assert es.load(path).dist == fit.dist
    assert es.load(path).stderr == fit.stderr
    assert es.load(path, data=data).loglik == fit.loglik
    x, y = [line for line in fit.plot("cdf").lines if line.get_linestyle() != "None"][-1].get_data()
    assert_allclose(y, fit.dist.cdf(x))
    fit.report(tmp_path / "fit.html")
    assert case.dist.wrapper.__name__ in (tmp_path / "fit.html").read_text()


@each
def test_a_regression_without_terms_is_its_fit(case):
    data = case.data(N)
    found = es.regress(X=np.empty((N, 0)), y=data, family=case.model)
    assert found.loglik == pytest.approx(es.fit(case.model, data).loglik, abs=1e-5)


@pytest.mark.parametrize(
    "case", [WRAPPED[name] for name in WRAPPED if "freely" not in name], ids=lambda c: repr(c.model)
)
def test_a_regression_on_two_groups_lies_between_their_fits(case):
    data, group = case.data(2 * N), np.arange(2 * N) % 2
    found = es.regress(X=group[:, None], y=data, family=case.model)
    apart = es.fit(case.model, data, by=group).to_frame()["loglik"].sum()
    assert es.fit(case.model, data).loglik - 1e-6 <= found.loglik <= apart + 1e-6
    assert found.at([[1]]).dist.cdf(case.dist.quantile(0.5)) == pytest.approx(case.dist.cdf(case.dist.median), abs=0.1)


@each
def test_it_has_a_posterior(case):
    data, (*held, last) = case.data(40), case.truth
    prior = es.Uniform(0.5 * last, 1.5 * last)
    model = case.build(*held, prior)
    places = np.linspace(0.5 * last, 1.5 * last, 1501)[1:-1]
    density = np.nan_to_num(np.exp([case.loglik([*held, place], data) for place in places]))
    (found,) = es.posterior(model, data).params.values()
    assert found.mean == pytest.approx(np.average(places, weights=density), rel=2e-3)


@pytest.mark.parametrize("name", [name for name in WRAPPED if name not in ("cured", "nested")])
def test_it_is_a_component(name):
    case = WRAPPED[name]
    other = es.Poisson(1000) if case.dist.support.whole else es.Normal(1000, 1)
    x = case.data(N)
    fit = es.fit(es.Mixture([case.model, other]), np.r_[x, other.sample(100, seed=1)])
    alone = es.fit(case.model, x).dist
    assert_allclose(fit.dist.components[0].cdf(x), alone.cdf(x), atol=2e-3)


@each
def test_the_command_reads_it(case, tmp_path):
    data, path = case.data(N), tmp_path / "a.csv"
    is_censored = isinstance(data, es.Censored)
    pd.DataFrame({"x": data.lower, "seen": data.lower == data.upper} if is_censored else {"x": data}).to_csv(path)
    arguments = ["fit", str(path), "x", "--family", repr(case.model), "--json", *["--observed", "seen"] * is_censored]
    result = CliRunner().invoke(app, arguments)
    assert json.loads(result.stdout)["loglik"] == pytest.approx(es.fit(case.model, data).loglik)
