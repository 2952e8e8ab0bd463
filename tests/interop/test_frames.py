"""pandas, Polars and Arrow columns give the answers that NumPy's float64 arrays of the same values give."""

import functools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import estimand as es

ROWS = 90
START = es.Mixture([es.MultivariateNormal([peak, 1001], np.eye(2)) for peak in (0, 8)], [0.5, 0.5])


def simulated(gaps):
    """Every value is exact in float32, so any difference comes from the arithmetic and not from rounding the input."""
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 6, (2, ROWS))
    numbers = {
        "x": x,
        "z": z,
        "y": 1000 + np.sin(x) + 0.3 * z + rng.normal(0, 0.2, ROWS),
        "size": rng.gamma(3, 2, ROWS),
        "peaks": rng.normal(np.arange(ROWS) % 2 * 8, 1),
        "weight": rng.uniform(0.5, 3, ROWS),
    }
    columns = {name: values.astype(np.float32).tolist() for name, values in numbers.items()}
    columns["count"] = rng.poisson(np.exp(3 + 0.2 * x)).tolist()
    columns["shop"] = rng.integers(1, 4, ROWS).tolist()
    columns["flag"] = (rng.random(ROWS) < x / 6).tolist()
    columns["region"] = ["west", "east", "north"] * (ROWS // 3)
    if gaps:
        for index, column in enumerate(columns.values()):
            column[index + 3] = column[index + 40] = None
    return columns


def typed(columns, make, real, whole, boolean, text):
    types = {"count": whole, "shop": whole, "flag": boolean, "region": text}
    return {name: make(values, types.get(name, real)) for name, values in columns.items()}


def in_numpy(columns):
    return typed(columns, np.array, float, float, float, object)


def in_pandas(*types):
    return lambda columns: pd.DataFrame(
        typed(columns, lambda values, dtype: pd.Series(values, dtype=dtype), *types)
    ).set_axis(np.arange(ROWS)[::-1] * 2)


def in_polars(*types):
    return lambda columns: pl.DataFrame(typed(columns, lambda values, dtype: pl.Series(values, dtype=dtype), *types))


def in_arrow(*types):
    def chunked(values, dtype):
        return pa.chunked_array([pa.array(values[:25], dtype), pa.array(values[25:], dtype)])

    return lambda columns: pa.table(typed(columns, chunked, *types))


TABLES = {
    "pandas-float32": in_pandas("float32", "float32", "float32", "category"),
    "pandas-nullable": in_pandas("Float32", "UInt8", "boolean", "string"),
    "pandas-arrow": in_pandas("float32[pyarrow]", "int16[pyarrow]", "bool[pyarrow]", pd.ArrowDtype(pa.string())),
    "polars": in_polars(pl.Float64, pl.Int64, pl.Boolean, pl.Categorical),
    "polars-narrow": in_polars(pl.Float32, pl.UInt8, pl.Boolean, pl.Enum(["east", "north", "west"])),
    "arrow-narrow": in_arrow(pa.float32(), pa.uint8(), pa.bool_(), pa.large_string()),
    "arrow-dictionary": in_arrow(pa.float64(), pa.int64(), pa.bool_(), pa.dictionary(pa.int8(), pa.string())),
}


def pick(table, *names):
    if isinstance(table, dict):
        return pd.DataFrame({name: table[name] for name in names})
    return table.select(names) if isinstance(table, pa.Table) else table[list(names)]


def described(fit):
    params = {name: value for name, value in fit.params.items() if name not in ("covariance", "names")}
    return {**params, "cov of estimates": fit.cov, "loglik": fit.loglik, "n": fit.n, "missing": fit.n_missing}


def fitted(model, data, **options):
    fit = es.fit(model, data, **options)
    return described(fit) | {"logpdf": fit.dist.logpdf(data)}


def density(model, data, **options):
    fit = es.fit(model, data, **options)
    return {"pdf": fit.dist.pdf(data), "n": fit.n, "missing": fit.n_missing}


def ranked(data):
    return {type(fit.model).__name__: fit.bic for fit in es.select(data).fits}


def regressed(result, new):
    return described(result) | result.coef | {"predicted": result.predict(new)}


def grouped(model, data, by):
    groups = es.fit(model, data, by=by)
    return {(key, name): value for key, fit in groups.items() for name, value in described(fit).items()} | {
        "no key": groups.n_missing
    }


def believed(model, data, **options):
    posterior = es.posterior(model, data, **options)
    return posterior.interval() | {"evidence": posterior.log_evidence}


JOBS = {
    "fit": lambda t: fitted(es.Gamma(), t["size"]),
    "fit-offset": lambda t: fitted(es.Normal(), t["y"]),
    "fit-weighted": lambda t: fitted(es.Weibull(), t["size"], weights=t["weight"]),
    "fit-counts": lambda t: fitted(es.NegativeBinomial(), t["count"]),
    "fit-booleans": lambda t: fitted(es.Bernoulli(), t["flag"]),
    "fit-labels": lambda t: {"pdf": es.fit(es.Categorical(), t["region"]).dist.pdf(t["region"])},
    "fit-censored": lambda t: described(es.fit(es.Weibull(), es.Censored.right(t["size"], t["flag"]))),
    "fit-table": lambda t: fitted(es.MultivariateNormal(), pick(t, "x", "y", "count")),
    "select": lambda t: ranked(t["size"]),
    "select-counts": lambda t: ranked(t["count"]),
    "mixture": lambda t: fitted(es.Mixture(es.Normal(), k=2), t["peaks"]),
    "mixture-table": lambda t: fitted(es.Mixture(es.MultivariateNormal(), k=2), pick(t, "peaks", "y"), start=START),
    "kde": lambda t: density(es.KDE(), t["y"], weights=t["weight"]),
    "kde-table": lambda t: density(es.KDE(), pick(t, "x", "y")),
    "histogram": lambda t: density(es.Histogram(), t["count"]),
    "histogram-table": lambda t: density(es.Histogram(), pick(t, "x", "y")),
    "knn": lambda t: density(es.KNN(), pick(t, "x", "y")),
    "regress": lambda t: regressed(es.regress("y ~ log(x) + I(count**2) + region", t, weights="weight"), t),
    "regress-counts": lambda t: regressed(es.regress("count ~ x * z + offset(log(size))", t, es.Poisson()), t),
    "regress-booleans": lambda t: regressed(es.regress("flag ~ x", t, es.Bernoulli()), t),
    "regress-table": lambda t: regressed(es.regress(X=pick(t, "x", "count", "flag"), y=t["y"]), t),
    "krige": lambda t: regressed(es.krige("y ~ z", t, coords=["x"]), t),
    "krige-table": lambda t: regressed(es.krige(X=pick(t, "x", "z"), y=t["y"], kernel=es.kernels.RBF()), t),
    "posterior-booleans": lambda t: believed(es.Bernoulli(es.Beta(2, 2)), t["flag"]),
    "posterior-counts": lambda t: believed(es.Poisson(es.Gamma(2, 1)), t["count"], weights=t["weight"]),
    "posterior-numerical": lambda t: believed(es.Gamma(shape=es.LogNormal(1, 1), rate=0.5), t["size"]),
    "by-labels": lambda t: grouped(es.Gamma(), t["size"], t["region"]),
    "by-numbers": lambda t: grouped(es.Normal(), t["y"], t["shop"]),
    "by-table": lambda t: grouped(es.Poisson(), t["count"], pick(t, "region", "flag")),
}


@functools.cache
def table_of(kind, gaps):
    return TABLES[kind](simulated(gaps))


@functools.cache
def expected(job, gaps):
    return JOBS[job](in_numpy(simulated(gaps)))


@pytest.mark.parametrize("gaps", [False, True], ids=["complete", "gaps"])
@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("job", JOBS)
def test_same_answers(job, kind, gaps):
    found, wanted = JOBS[job](table_of(kind, gaps)), expected(job, gaps)
    assert list(found) == list(wanted)
    for name, value in wanted.items():
        assert_allclose(found[name], value, rtol=1e-10, err_msg=str(name))


def test_nulls_among_dictionary_encoded_numbers_are_missing():
    column = pa.chunked_array([pa.array([1.0, None, 2.0, 6.0]).dictionary_encode()])
    fit = es.fit(es.Normal(), column)
    assert (fit.n_missing, fit.params["mean"]) == (1, 3)
    assert np.isnan(fit.dist.pdf(column)[1])


@pytest.mark.parametrize(
    "make", [functools.partial(pd.Series, dtype="Int64"), pl.Series, pa.array, lambda keys: pa.chunked_array([keys])]
)
def test_long_whole_keys_with_gaps_stay_apart(make):
    keys = [2**60 + 1, 2**60 + 2]
    assert list(es.fit(es.Normal(), np.arange(9.0), by=make([*keys, None] * 3))) == keys


@pytest.mark.parametrize("make", [pl.Series, pa.array])
def test_nan_and_null_are_both_missing(make):
    fit = es.fit(es.Normal(), make([1.0, None, 2.0, np.nan, 6.0]))
    assert (fit.n_missing, fit.params["mean"]) == (2, 3)


LONG_JOBS = {
    "fit": lambda t: es.fit(es.Weibull(), t["size"]).loglik,
    "fit-table": lambda t: es.fit(es.MultivariateNormal(), pick(t, "size", "y")).loglik,
    "kde": lambda t: es.fit(es.KDE(), t["y"]).dist.pdf(1000),
    "regress": lambda t: es.regress(X=pick(t, "size", "y"), y=t["count"], family=es.Poisson()).coef["y"],
}


@pytest.mark.parametrize("job", LONG_JOBS)
def test_long_narrow_columns_are_summed_in_double_precision(job):
    """Long columns are read in place, block by block, and not converted first."""
    rng, rows = np.random.default_rng(1), 300_000
    reals = {"size": rng.gamma(3, 2, rows), "y": rng.normal(1000, 1, rows)}
    frame = pd.DataFrame(reals, dtype="float32").assign(count=rng.poisson(20, rows).astype("uint8"))
    wanted = LONG_JOBS[job](frame.astype(float))
    for table in (frame, pl.from_pandas(frame), pa.table(frame)):
        assert_allclose(LONG_JOBS[job](table), wanted, rtol=1e-10)


@pytest.mark.parametrize("unit", ["us", "ns"])
@pytest.mark.parametrize("kind", [np.asarray, pd.Series, pd.DatetimeIndex, pl.Series, pa.array])
def test_dates_stay_dates_as_levels(kind, unit, tmp_path):
    days = np.array(["2024-01-01", "2024-01-02", "2024-01-02", "2024-01-02"], f"datetime64[{unit}]")
    fit = es.fit(es.Categorical(), kind(days))
    fit.save(tmp_path / "fit.json")
    for dist in (fit.dist, es.load(tmp_path / "fit.json").dist, es.Categorical([0.25, 0.75], days[:2])):
        assert dist.levels == (pd.Timestamp("2024-01-01"), pd.Timestamp("2024-01-02"))
        assert dist.pdf(kind(days[:2])).tolist() == [0.25, 0.75]
        assert dist.pdf(pd.Timestamp("2024-01-02")) == dist.pdf(days[1]) == 0.75
