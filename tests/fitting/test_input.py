import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import estimand as es

VALUES = [1.0, None, 2.5, 4.0, 8.5]


@pytest.mark.parametrize(
    "data",
    [
        VALUES,
        tuple(VALUES),
        iter(VALUES),
        [1, pd.NA, Decimal("2.5"), np.float32(4), 8.5],
        np.array(VALUES, float),
        np.array(VALUES, np.float32),
        np.array(VALUES, float)[:, None],
        np.ma.masked_equal([1, -1, 2.5, 4, 8.5], -1),
        pd.Series(VALUES, index=list("edcba")),
        pd.Series(VALUES, dtype="Float64"),
        pd.Series(VALUES, dtype="float64[pyarrow]"),
        pd.DataFrame({"x": VALUES}),
        pl.Series(VALUES),
        pa.array(VALUES),
        pa.chunked_array([VALUES[:2], VALUES[2:]]),
    ],
    ids=lambda data: type(data).__name__,
)
def test_every_container_gives_the_same_fit(data):
    fit = es.fit(es.Normal(), data)
    assert fit.params == pytest.approx({"mean": 4, "sd": 7.875**0.5}, rel=1e-15)
    assert (fit.n, fit.n_missing) == (4, 1)
    assert "missing: 1" in fit.summary()


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (es.Normal(), [], {}, "empty"),
        (es.Normal(), [None, np.nan], {}, "every row is missing"),
        (es.Normal(), [1, np.nan, np.inf], {}, "row 2 is inf"),
        (es.Normal(), [1, 2, "3 kg"], {}, "row 2 is '3 kg'"),
        (es.Normal(), [1, 10**400], {}, "row 1 .* too large"),
        (es.Normal(), [1, 2j], {}, "must be numbers"),
        (es.Normal(), np.ones((3, 2)), {}, r"shape \(3, 2\)"),
        (es.Normal(), 3.0, {}, "single float"),
        (es.Normal(), pd.Series(pd.to_datetime(["2020-01-01"])), {}, "dates"),
        (es.Normal(), [1e200, 3e200, 2e200], {}, "change their unit"),
        (es.Gamma(), [1, np.nan, -2], {}, "row 2 is -2.*above 0"),
        (es.Weibull(), [1, 0, 2], {}, "row 1 is 0.*give resolution"),
        (es.Beta(), [0.5, 1], {}, "row 1 is 1"),
        (es.Poisson(), [1, 2.5], {}, "row 1 is 2.5.*whole"),
        (es.Binomial(n=3), [1, 4], {}, "row 1 is 4.*0 to 3"),
        (es.Binomial(n=[5, 3]), [4, 4], {}, "row 1 is 4"),
        (es.Pareto(scale=2), [3, 1], {}, "row 1 is 1.*at least 2"),
        (es.GeneralizedPareto(loc=10), [11, 9, 12], {}, "row 1 is 9"),
        (es.Normal(), [1, 2], {"weights": [1, -1]}, "weight in row 1 is -1"),
        (es.Normal(), [1, 2], {"weights": [0, 0]}, "every weight is zero"),
        (es.Normal(), [1, 2], {"weights": [1, 1, 1]}, "2 rows, but there are 3"),
        (es.Normal(), [1, 2, 3], {"truncated": (2, None)}, "row 0 is 1, outside"),
        (es.Normal(), [1, 2], {"truncated": (3, 0)}, "low below high"),
        (es.Normal(), [1, 2], {"truncated": 0}, r"\(low, high\)"),
        (es.Normal(), [1, 2], {"resolution": 0}, "resolution"),
    ],
)
def test_bad_input_names_its_cause(model, data, options, message):
    with pytest.raises(es.DataError, match=message):
        es.fit(model, data, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: es.Censored([1, 3], [2, 2]), "row 1 has its lower end"),
        (lambda: es.Censored([1, 3], [2, np.nan]), "row 1 has one end missing"),
        (lambda: es.Censored([1, 3], [2]), "2 rows"),
        (lambda: es.Censored.right([1, 3], [1, 2]), "observed is 2 in row 1"),
    ],
)
def test_bad_intervals(make, message):
    with pytest.raises(es.DataError, match=message):
        make()


@pytest.mark.parametrize("bad", [np.inf, -1.0])
def test_rows_are_numbered_in_long_data(bad):
    x = np.full(600_000, 2.0)
    x[:10], x[500_123] = np.nan, bad
    with pytest.raises(es.DataError, match="row 500123") as caught:
        es.fit(es.Weibull(), x)
    assert caught.value.row == 500_123


def test_unknown_options_are_refused():
    with pytest.raises(TypeError, match="but not weight"):
        es.fit(es.Normal(), [1, 2], weight=[1, 1])
    with pytest.raises(TypeError, match="expected a model"):
        es.fit([1, 2], es.Normal())


@pytest.mark.parametrize("n", [50, 20_000, 400_000])
@pytest.mark.parametrize("model", [es.Gamma(), es.Weibull(), es.Laplace()], ids=repr)
def test_the_callers_array_is_neither_changed_nor_needed(model, n):
    x = es.Gamma(3, 1).sample(n, seed=0)
    kept = x.copy()
    fit, twin = es.fit(model, x), es.fit(model, kept)
    assert_array_equal(x, kept)
    x[:] = 1
    assert (fit.loglik, fit.stderr) == (twin.loglik, twin.stderr)

    if not isinstance(model, es.Laplace):
        assert fit.confint() == twin.confint()


def test_long_data_that_changed_is_noticed_when_it_is_needed():
    x = es.Gamma(3, 1).sample(400_000, seed=0)
    fit = es.fit(es.Gamma(), x)
    x[[5, 300_000]] = x[[300_000, 5]] * [1.001, 0.999]
    with pytest.raises(es.DataError, match="changed since"):
        fit.gof()


def test_fits_pickle(genfan):
    fit = es.fit(es.Weibull(), genfan)
    assert pickle.loads(pickle.dumps(fit)).confint() == fit.confint()


def test_categorical_labels_and_numbers():
    fit = es.fit(es.Categorical(), pd.Series(["b", "a", None, "b", "c"]), weights=[1, 2, 5, 3, 2])
    assert fit.dist.levels == ("a", "b", "c")
    assert_allclose(fit.params["probs"], [0.25, 0.5, 0.25])
    assert_allclose(fit.stderr["probs"], np.sqrt([3 / 128, 1 / 32, 3 / 128]))
    assert (fit.n, fit.n_missing, fit.n_params) == (8, 1, 2)
    assert es.fit(es.Categorical(), [10, 2, 10]).dist.levels == (2, 10)
    assert_allclose(es.fit(es.Categorical(levels=["y", "x"]), ["x"]).params["probs"], [0, 1])
    with pytest.raises(es.DataError, match="'z' is in the data"):
        es.fit(es.Categorical(levels=["x"]), ["z"])
    with pytest.raises(es.DataError, match="mix int and str"):
        es.fit(es.Categorical(), [1, "a"])


@pytest.mark.parametrize("estimator", [es.fit, es.posterior])
def test_a_prior_on_levels_in_a_declared_order_must_name_them(estimator):
    x, prior = pd.Series(pd.Categorical(["lo", "hi", "mid"], ["lo", "mid", "hi"])), es.Dirichlet([1, 2, 3])
    with pytest.raises(es.DataError, match=r"levels=\['lo', 'mid', 'hi'\]"):
        estimator(es.Categorical(prior), x)
    assert es.fit(es.Categorical(prior, ["lo", "mid", "hi"]), x).dist.pdf("hi") == pytest.approx(0.5)
