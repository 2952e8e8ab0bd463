"""What must hold of every regression and curve, whatever the data."""

import contextlib

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from refusals import MAY_REFUSE, must_answer
from scipy import sparse, special

import estimand as es
from estimand.methods.regression import basis, search

# The options, and each row's true distribution given its predictor.
MODELS = {
    "Normal": ({}, lambda eta: es.Normal(eta, 0.5)),
    "logistic": ({"family": es.Bernoulli()}, lambda eta: es.Bernoulli(special.expit(eta))),
    "probit": ({"family": es.Bernoulli(), "link": "probit"}, lambda eta: es.Bernoulli(special.ndtr(eta))),
    "Binomial": ({"family": es.Binomial(n=5)}, lambda eta: es.Binomial(5, special.expit(eta))),
    "Poisson": ({"family": es.Poisson()}, lambda eta: es.Poisson(np.exp(eta))),
    "NegativeBinomial": ({"family": es.NegativeBinomial()}, lambda eta: es.NegativeBinomial(np.exp(eta), 2)),
    "Gamma": ({"family": es.Gamma()}, lambda eta: es.Gamma(mean=np.exp(eta), shape=2)),
    "InverseGaussian": ({"family": es.InverseGaussian()}, lambda eta: es.InverseGaussian(np.exp(eta), 5)),
    "LogNormal": ({"family": es.LogNormal()}, lambda eta: es.LogNormal(eta, 0.5)),
    "Weibull": ({"family": es.Weibull()}, lambda eta: es.Weibull(1.5, np.exp(eta))),
    "StudentT": ({"family": es.StudentT()}, lambda eta: es.StudentT(4, eta, 0.5)),
    "spread": ({"family": es.Normal(sd="~ x0")}, lambda eta: es.Normal(eta, 0.5)),
}
AMOUNTS = ("Gamma", "InverseGaussian", "LogNormal", "Weibull")
names, seeds, powers = st.sampled_from(list(MODELS)), st.integers(0, 2**32), st.integers(-30, 30)
ANY_NUMBER = st.sampled_from([0.0, 1.0, 2.0, 3.0, np.nan]) | st.floats(0, 10) | st.floats(0, 1e300) | st.floats()


def simulated(name, seed, length=120):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(length, 2))
    truth = MODELS[name][1](0.3 + X @ rng.uniform(-0.6, 0.6, 2))
    return X, truth.sample(seed=rng), truth, rng


def fit(name, X, y, **more):
    return es.regress(X=X, y=y, **MODELS[name][0], **more)


def slopes(found):
    return np.array([[table["x0"], table["x1"]] for table in (found.coef, found.stderr)])


def check_close(found, wanted, tolerance=1e-3):
    assert_allclose((found - wanted) / wanted[1], 0, atol=tolerance)


@given(names, seeds, powers, powers, st.sampled_from([0, 10, 1e4, -1e8]))
def test_units_offsets_and_order_do_not_matter(name, seed, x_power, y_power, shift):
    X, y, truth, rng = simulated(name, seed)
    x_unit, y_unit, order = 10.0**x_power, 1.0 if truth.support.whole else 10.0**y_power, rng.permutation(len(y))
    y_shift = 0.0 if truth.support.bounded else shift
    moved = fit(name, (X[order] + shift) * x_unit, (y[order] + y_shift) * y_unit)
    check_close(slopes(moved) * x_unit / (1.0 if name in AMOUNTS else y_unit), slopes(fit(name, X, y)))


@given(names, seeds)
def test_weights_are_repeated_rows(name, seed):
    X, y, _, rng = simulated(name, seed)
    counts = rng.integers(0, 4, len(y))
    weighted, repeated = fit(name, X, y, weights=counts), fit(name, X.repeat(counts, axis=0), y.repeat(counts))
    check_close(slopes(weighted), slopes(repeated))
    check_close(slopes(weighted.robust()), slopes(repeated.robust()))
    assert weighted.loglik == pytest.approx(repeated.loglik)


@given(names, seeds, st.sampled_from(["exact", "censored", "truncated"]))
def test_no_fit_is_less_likely_than_the_truth(name, seed, how):
    X, y, truth, _ = simulated(name, seed, 200)
    logs, edge, gap = truth.logpdf(y), np.quantile(y, 0.3, method="higher"), truth.support.whole
    if how == "exact" or name in ("logistic", "probit"):
        found = fit(name, X, y)
    elif how == "censored":
        found = fit(name, X, es.Censored.left(np.maximum(y, edge), y > edge))
        logs = np.where(y > edge, logs, truth.logcdf(edge))
    else:
        floor = np.where(X[:, 1] > 0, edge, -np.inf)
        kept = y >= floor
        found, logs = (
            fit(name, X[kept], y[kept], truncated=(floor[kept], None)),
            (logs - truth.logsf(floor - gap))[kept],
        )
    assert found.loglik >= logs.sum() - 1e-8


@given(names, seeds, st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array]))
def test_the_paths_for_long_data_agree_with_the_plain_one(name, seed, layout):
    X, y, _, rng = simulated(name, seed, 3000)
    X = np.c_[X, rng.random(len(y)) < 0.1]
    plain = fit(name, X, y)
    with pytest.MonkeyPatch.context() as patch:
        for module in (basis, search):
            patch.setattr(module, "SMALL", 1000)
        patch.setattr(basis.Basis, "block_cells", 4000)
        quick = fit(name, layout(X), y)
        means = quick.predict(layout(X))
    check_close(slopes(quick), slopes(plain))
    assert_allclose(means, plain.predict(), 1e-3, 1e-3)


@settings(max_examples=8)
@given(seeds, st.integers(1, 2999))
def test_merged_halves_of_least_squares_are_the_whole(seed, cut):
    X, y, *_ = simulated("Normal", seed, 3000)
    first, second = (es.OnlineRegression().update(X=X[rows], y=y[rows]) for rows in (slice(cut), slice(cut, None)))
    check_close(slopes(first.merge(second).fit()), slopes(es.regress(X=X, y=y)), 1e-6)


@given(
    st.sampled_from(["exponential", "logistic", "gompertz"]), seeds, powers, powers, st.sampled_from([0, 2000, -1e6])
)
def test_a_curve_has_the_least_squares_in_any_units(name, seed, x_power, y_power, shift):
    rng = np.random.default_rng(seed)
    x, rate = rng.uniform(0, 10, 80), rng.choice([-1, 1]) * rng.uniform(0.6, 2)
    shapes = {"exponential": np.exp(rate * (x - 5) / 4), "logistic": special.expit(rate * (x - 5))}
    noise = rng.normal(0, 0.05, 80)
    y = shapes.get(name, np.exp(-np.exp(rate * (5 - x)))) + noise
    plain, moved = (
        es.fit_curve(name, x, y),
        es.fit_curve(name, (x[::-1] + shift) * 10.0**x_power, y[::-1] * 10.0**y_power),
    )
    assert plain.rss <= noise @ noise
    assert_allclose(moved.predict()[::-1] / 10.0**y_power, plain.predict(), atol=1e-6)


def excused(may_refuse):
    return contextlib.suppress(es.DataError, es.EstimationError) if may_refuse else contextlib.nullcontext()


EXTRAS = [{}, {"prior": es.Normal(0, 1)}, {"weights": 2}, {"truncated": (1, None)}, {"offset": 3}, {"by": "halves"}]


@settings(max_examples=100)
@must_answer((name, {}, np.column_stack(simulated(name, 0)[:2])) for name in MODELS)
@must_answer(("Normal", extra, np.column_stack(simulated("Normal", 0)[:2]) + 5) for extra in EXTRAS)
@given(
    names,
    st.sampled_from(EXTRAS),
    arrays(float, st.tuples(st.integers(0, 9), st.just(3)), elements=ANY_NUMBER, fill=st.nothing()),
    MAY_REFUSE,
)
def test_any_table_gives_a_sound_regression_or_one_of_our_errors(name, extra, table, may_refuse):
    assume(not (name in ("logistic", "probit") and "truncated" in extra))
    with excused(may_refuse):
        if "by" in extra:
            fits = fit(name, table[:, :2], table[:, 2], by=np.arange(len(table)) % 2).values()
        else:
            fits = [fit(name, table[:, :2], table[:, 2], **extra)]
        assert may_refuse or fits
        for found in fits:
            assert np.isfinite([*found.coef.values()]).all()
            assert not np.isnan([*found.stderr.values(), found.loglik]).any()
            assert "nan" not in found.summary()


CURVES, CURVE_EXTRAS = ["exponential", "logistic", "michaelis-menten"], [{}, {"resolution": 1}, {"weights": 2}]
RISING = np.array([range(1, 10), [3, 9, 12, 19, 20, 26, 25, 29, 28]], float)


@settings(max_examples=60)
@must_answer((name, extra, RISING) for name in CURVES for extra in CURVE_EXTRAS)
@given(
    st.sampled_from(CURVES),
    st.sampled_from(CURVE_EXTRAS),
    arrays(float, st.tuples(st.just(2), st.integers(0, 9)), elements=ANY_NUMBER, fill=st.nothing()),
    MAY_REFUSE,
)
def test_any_table_gives_a_sound_curve_or_one_of_our_errors(name, extra, table, may_refuse):
    with excused(may_refuse):
        found = es.fit_curve(name, *table, **extra)
        assert np.isfinite([*found.params.values()]).all()
        assert not np.isnan([*found.stderr.values(), found.loglik]).any()
        assert "nan" not in found.summary()
