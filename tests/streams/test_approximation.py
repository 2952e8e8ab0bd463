import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special

import estimand as es


def test_steps_of_one_over_n_give_the_running_mean():
    rng = np.random.default_rng(0)
    x, counts = rng.standard_t(2, 700) + 50, rng.poisson(3, 700)
    normal, both, poisson = (
        es.RobbinsMonro(es.Normal(sd=1)),
        es.RobbinsMonro(es.Normal()),
        es.RobbinsMonro(es.Poisson()),
    )
    for n in range(1, 701):
        normal.update(x[n - 1]), both.update(x[n - 1]), poisson.update(counts[n - 1])
        if n in (1, 2, 99, 100, 101, 345, 700):
            assert normal.fit().params["mean"] == pytest.approx(x[:n].mean(), rel=1e-12)
            assert poisson.fit().params["rate"] == pytest.approx(counts[:n].mean(), rel=1e-12)
    assert both.fit().params == pytest.approx({"mean": x.mean(), "sd": x.std()}, rel=1e-10)
    assert normal.fit().stderr["mean"] == pytest.approx(700**-0.5)


def test_a_constant_step_is_a_moving_average():
    x = np.random.default_rng(0).normal(np.linspace(0, 9, 2000))
    expected = pd.Series(x).ewm(alpha=0.02, adjust=False).mean().iloc[-1]
    found = es.RobbinsMonro(es.Normal(sd=1), scale=0.02, power=0).update(x).fit()
    assert found.params["mean"] == pytest.approx(expected, rel=1e-12)
    assert found.stderr["mean"] == pytest.approx(np.sqrt(0.02 / 1.98))


@pytest.mark.parametrize("power", [1, 0.7])
@pytest.mark.parametrize(
    "member",
    [es.Weibull(0.7, 1e6), es.StudentT(4, 1e6, 1e-3), es.NegativeBinomial(5, 2), es.VonMises(0, 2), es.GEV(0, 1, 0.2)],
    ids=lambda member: type(member).__name__,
)
def test_it_ends_close_to_the_batch_fit(member, power):
    x = member.sample(20_000, seed=0)
    found, exact = es.RobbinsMonro(type(member), power=power).update(x).fit(), es.fit(type(member), x)
    assert exact.loglik - found.dist.logpdf(x).sum() < (0.1 if power == 1 else 1)
    assert found.stderr == pytest.approx(exact.stderr, rel=0.15)


def test_batches_saving_and_asking_do_not_change_the_answer():
    x = np.random.default_rng(0).weibull(2, 3000)
    stream = es.RobbinsMonro(es.Weibull(), power=0.7)
    for part in np.array_split(x, 7):
        stream = pickle.loads(pickle.dumps(stream.update(part)))
        stream.fit()
        with pytest.raises(es.DataError):
            stream.update([1.0, -1.0])
    assert stream.fit().params == pytest.approx(
        es.RobbinsMonro(es.Weibull(), power=0.7).update(x).fit().params, rel=1e-9
    )


@pytest.mark.parametrize(
    ("truth", "model"),
    [
        (es.Mixture([es.Normal(0, 1), es.Normal(3, 1)], [0.7, 0.3]), es.Mixture(es.Normal(), k=2, tied="sd")),
        (es.Mixture([es.Poisson(0), es.Poisson(3)], [0.3, 0.7]), es.Mixture([es.Poisson(0), es.Poisson()])),
        (
            es.Mixture(
                [es.MultivariateNormal(m, [[1, r], [r, 1]]) for m, r in (([0, 0], 0.5), ([3, 1], -0.3))], [0.6, 0.4]
            ),
            es.Mixture(es.MultivariateNormal(), k=2),
        ),
    ],
)
def test_online_em_ends_close_to_the_batch_fit(truth, model):
    x = truth.sample(40_000, seed=0)
    stream = es.RobbinsMonro(model)
    for part in np.array_split(x, 9):
        stream = pickle.loads(pickle.dumps(stream.update(part)))
    assert es.fit(model, x).loglik - stream.fit().dist.logpdf(x).sum() < 2


def test_steps_refuse_rows_that_are_not_in_random_order():
    rng = np.random.default_rng(0)
    x, points = rng.weibull(2, 5000), rng.normal(size=(40_000, 2)) + np.repeat([[0], [4]], 20_000, axis=0)
    for model, rows in (es.Weibull(), np.sort(x)), (es.Mixture(es.MultivariateNormal(), k=2), points):
        with pytest.raises(es.EstimationError, match="random order"):
            es.RobbinsMonro(model).update(rows).fit()
    assert es.RobbinsMonro(es.Normal()).update(np.sort(x)).fit().params["sd"] == pytest.approx(x.std())


def test_a_quantity_gets_a_wald_interval():
    x = np.random.default_rng(0).normal(1e6, 2, 900)
    found = es.RobbinsMonro(es.Normal()).update(x).fit().estimate(lambda dist: dist.mean + dist.sd, 0.9)
    assert found.high - found.value == pytest.approx(special.ndtri(0.95) * x.std() * np.sqrt(1.5 / 900))


def test_what_has_no_steps():
    for model in es.Laplace(), es.Uniform(), es.Normal(mean=es.Normal(0, 1)):
        with pytest.raises(TypeError, match="smooth"):
            es.RobbinsMonro(model)
    with pytest.raises(ValueError, match="power"):
        es.RobbinsMonro(es.Normal(), power=2)


def test_a_root_is_found_in_any_units_and_either_direction():
    rng = np.random.default_rng(0)
    for slope, root in (1e-6, 5e4), (-300.0, -0.02):
        found = es.find_root(lambda x: slope * (x - root + abs(root) * rng.normal(0, 0.1)), 0.0, calls=4000)  # noqa: B023
        assert found.value == pytest.approx(root, rel=0.01)
        assert found.high - found.low < 0.03 * abs(root)
    quantile = es.find_root(lambda x: (rng.normal(40, 2) < x) - 0.9, 1.0, calls=20_000)
    assert quantile.value == pytest.approx(40 + 2 * special.ndtri(0.9), abs=0.12)
    assert es.find_root(lambda x: np.log(x) - 1, 0.5, bounds=(1e-9, None), calls=1000).value == pytest.approx(np.e)


@pytest.mark.parametrize(("calls", "runs"), [(200, 300), (1000, 100)])
def test_a_roots_interval_covers_it(calls, runs):
    rng = np.random.default_rng(0)
    found = [es.find_root(lambda x: np.tanh(x - 2) + rng.normal(0, 0.3), 0.0, calls=calls) for _ in range(runs)]
    assert 0.9 < np.mean([one.low < 2 < one.high for one in found]) < 0.995


def test_roots_by_given_steps():
    draws = np.random.default_rng(0).normal([1, 5], 1, (500, 2))
    rows = iter(draws)
    found = es.find_root(lambda x: x - next(rows), [0, 0], calls=500, scale=1, power=1, average=False)
    assert found.value == pytest.approx(draws.mean(axis=0), rel=1e-12)
    rng = np.random.default_rng(0)
    for options in {}, {"scale": 1}, {"bounds": (-5, 5)}:
        with pytest.raises(es.EstimationError):
            es.find_root(lambda x: 1 + rng.normal(0, 0.1), 0.0, calls=500, **options)


def claims(n=30_000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(1e4, 10, n), "zone": rng.choice(list("abc"), n), "t": rng.uniform(1, 2, n)})
    eta = 0.03 * (frame.age - 1e4) + 0.5 * (frame.zone == "b")
    frame["normal"], frame["count"] = rng.normal(eta) * 1e-6, rng.poisson(np.exp(eta) * frame.t)
    frame["flag"], frame["cost"] = rng.random(n) < special.expit(eta), rng.gamma(2, np.exp(eta))
    frame.loc[::1000, "age"] = np.nan
    return frame


@pytest.mark.parametrize(
    ("formula", "family", "power", "stderrs"),
    [
        ("normal ~ age + zone", es.Normal, 1, 1e-6),
        ("flag ~ age + zone", es.Bernoulli, 1, 0.1),
        ("flag ~ age + zone", es.Bernoulli, 0.7, 0.6),
        ("count ~ age + zone + offset(log(t))", es.Poisson, 1, 0.1),
        ("cost ~ age + zone", es.Gamma, 1, 0.1),
    ],
)
def test_a_streamed_glm_ends_close_to_regress(formula, family, power, stderrs):
    frame, stream = claims(), es.OnlineRegression(formula, family, power=power)
    for start in range(0, len(frame), 7000):
        stream = pickle.loads(pickle.dumps(stream.update(frame[start : start + 7000])))
    found, exact = stream.fit(), es.regress(formula, frame, family)
    assert max(abs(found.coef[name] - exact.coef[name]) / exact.stderr[name] for name in exact.coef) < stderrs
    assert found.stderr == pytest.approx(dict(exact.stderr), rel=0.07)
    assert (found.n, found.n_missing) == (exact.n, 30)
    np.testing.assert_allclose(found.predict(frame[:5]), exact.predict(frame[:5]), rtol=0.02)


def test_a_streamed_glm_takes_arrays_and_single_rows_and_rejects_bad_batches():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    y = rng.poisson(np.exp(X @ [0.3, -0.2]))
    stream = es.OnlineRegression(family=es.Poisson()).update(X=X[:1490], y=y[:1490])
    for bad_X, bad_y in (X[:2], [1, -1]), (X[:2, :1], [1, 1]), (X[:2] * np.inf, [1, 1]), (X[:2], [1]):
        with pytest.raises(es.DataError):
            stream.update(X=bad_X, y=bad_y)
    for row in range(1490, 1500):
        stream.update(X=X[row], y=y[row])
    assert stream.fit().coef == es.OnlineRegression(family=es.Poisson()).update(X=X, y=y).fit().coef
    with pytest.raises(es.DataError, match="level"):
        es.OnlineRegression("count ~ zone", es.Poisson()).update(claims(50)).update({"count": 1, "zone": "new"})


@pytest.mark.parametrize("member", [es.GEV(loc=0, scale=1, shape=-0.3), es.GeneralizedPareto(scale=1, shape=-0.2)])
@pytest.mark.parametrize(("power", "stderrs"), [(1, 0.5), (0.7, 1.5)])
def test_an_estimated_upper_end_can_come_down(member, power, stderrs):
    x = member.sample(20_000, seed=1)
    found, exact = es.RobbinsMonro(type(member), power=power).update(x).fit(), es.fit(type(member), x)
    for name, error in exact.stderr.items():
        assert found.params[name] == pytest.approx(exact.params[name], abs=stderrs * error)
        assert found.stderr[name] == pytest.approx(error, rel=0.1)


@pytest.mark.parametrize(("family", "name"), [(es.Bernoulli, "p"), (es.Poisson, "rate")])
def test_the_averaged_rate_of_a_rare_event_is_its_share(family, name):
    x = np.random.default_rng(0).random(20_000) < 0.001
    found = es.RobbinsMonro(family, power=0.7).update(x).fit()
    assert found.params[name] == pytest.approx(x.mean(), abs=0.5 * np.sqrt(x.mean() / len(x)))
