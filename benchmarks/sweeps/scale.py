"""Groups, streams, files and Dask. All the data is simulated."""

import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
from harness import first_call, growth, race
from scipy import stats

import estimand as es


def _lifetimes(rng, groups, rows):
    keys = rng.integers(groups, size=rows)
    x = rng.weibull(rng.uniform(0.7, 3, groups)[keys], rows) * rng.lognormal(0, 1, groups)[keys]
    return pd.DataFrame({"key": keys, "x": x})


def _same(name, rtol=1e-6):
    """A peer's table has its estimate of `name` in its last column, and is in the order of the keys."""

    def agree(ours, theirs):
        known = ours[name].notna().to_numpy()
        return np.allclose(ours[name][known], np.asarray(theirs[theirs.columns[-1]], float)[known], rtol=rtol)

    return agree


def _close(ours, exact):
    return all(np.all(np.abs(ours.params[n] - exact.params[n]) < 0.05 * error) for n, error in exact.stderr.items())


def sweep_aggregates(rng):
    """Groups with a closed form, against group-by aggregations that give no errors or likelihoods."""
    for groups, rows, keys in (
        (5, 100, int),
        (100, 10**4, int),
        (10**4, 10**6, int),
        (50, 10**6, str),
        (10**5, 10**6, int),
        (1000, 10**7, int),
    ):
        frame = _lifetimes(rng, groups, rows)
        frame["key"] = frame.key if keys is int else frame.key.map(lambda key: f"site {key}")
        polar, size = pl.from_pandas(frame), f"{rows:,} rows in {groups:,} groups, {keys.__name__} keys"
        peers = {
            "pandas": lambda frame=frame: frame.groupby("key").x.agg(["count", "std", "mean"]),
            "Polars": lambda polar=polar: (
                polar.group_by("key").agg(n=pl.len(), sd=pl.std("x"), mean=pl.mean("x")).sort("key")
            ),
        }
        given = polar if groups in (50, 1000) else frame
        yield race(
            f"Normal, {size}",
            lambda d=given: es.fit(es.Normal(), d["x"], by=d["key"]).to_frame(),
            peers,
            1,
            _same("mean"),
        )
    frame = _lifetimes(rng, 10**4, 10**6).assign(visits=rng.poisson(3, 10**6), won=rng.random(10**6) < 0.2)
    for model, column, name in (
        (es.Poisson(), "visits", "rate"),
        (es.Bernoulli(), "won", "p"),
        (es.Uniform(), "x", "high"),
    ):
        yield race(
            f"{type(model).__name__}, 1,000,000 rows in 10,000 groups",
            lambda model=model, column=column: es.fit(model, frame[column], by=frame.key).to_frame(),
            {
                "pandas": lambda c=column: frame.groupby("key")[c].agg(
                    ["count", "min", "max"] if c == "x" else ["count", "mean"]
                )
            },
            1,
            _same(name),
        )

    def by_hand():
        table = frame.groupby("key").won.agg(["count", "sum"])
        beta = stats.beta(1 + table["sum"], 9 + table["count"] - table["sum"])
        return table.assign(sd=beta.std(), low=beta.ppf(0.025), high=beta.ppf(0.975), p=beta.mean())

    yield race(
        "Beta posteriors, 1,000,000 rows in 10,000 groups",
        lambda: es.posterior(es.Bernoulli(es.Beta(1, 9)), frame.won, by=frame.key).to_frame(),
        {"pandas and SciPy": by_hand},
        1,
        _same("p"),
    )
    short = frame[: 10**5].assign(key=frame.key // 10)
    yield growth(
        "Weibull groups, from 100,000 rows", *(lambda f=f: es.fit(es.Weibull(), f.x, by=f.key) for f in (short, frame))
    )
    script = (
        "import pandas as pd, numpy as np; f = pd.DataFrame({'x': np.arange(1, 1001.0), 'k': np.arange(1000) % 20}); "
    )
    yield first_call(
        "20 Weibull groups, in a new process",
        script + "import estimand as es; es.fit(es.Weibull(), f.x, by=f.k).to_frame()",
        {"pandas and SciPy": script + "from scipy import stats; f.groupby('k').x.apply(stats.weibull_min.fit, floc=0)"},
    )


def _loop(frame, timed, one):
    some = frame[frame.key < timed]
    return lambda: pd.Series({key: one(rows) for key, rows in some.groupby("key")})


def _as_high(table, logliks):
    return (table.loglik[logliks.index] > logliks - 1e-5).all()


def _scipy_loglik(generator, x, **held):
    return generator.logpdf(x, *generator.fit(x, **held)).sum()


def sweep_searches(rng):
    """Groups that need a search, against a loop over the groups."""
    frame = _lifetimes(rng, 2000, 200_000)
    frame = frame.assign(failed=rng.random(len(frame)) < 0.7, heavy=1e6 + rng.standard_t(3, len(frame)))
    for model, generator, x, held, timed in [
        (es.Weibull(), stats.weibull_min, frame.x.astype(np.float32), {"floc": 0}, 20),
        (es.Gamma(), stats.gamma, frame.x, {"floc": 0}, 200),
        (es.Gumbel(), stats.gumbel_r, frame.x, {}, 100),
        (es.Laplace(), stats.laplace, frame.heavy, {}, 200),
        (es.StudentT(), stats.t, frame.heavy, {}, 5),
        (es.GEV(), stats.genextreme, frame.heavy - 1e6, {}, 5),
    ]:
        yield race(
            f"{type(model).__name__}, 2,000 groups of about 100",
            lambda model=model, x=x: es.fit(model, x, by=frame.key).to_frame(),
            {
                "SciPy": _loop(
                    frame.assign(x=x),
                    timed,
                    lambda rows, g=generator, h=held: _scipy_loglik(g, rows.x.to_numpy(float), **h),
                )
            },
            as_accurate=_as_high,
            peer_share=timed / 2000,
        )

    def censored(rows):
        params = stats.weibull_min.fit(stats.CensoredData.right_censored(rows.x, ~rows.failed), floc=0)
        return np.where(
            rows.failed, stats.weibull_min.logpdf(rows.x, *params), stats.weibull_min.logsf(rows.x, *params)
        ).sum()

    yield race(
        "censored Weibull, 2,000 groups of about 100",
        lambda: es.fit(es.Weibull(), es.Censored.right(frame.x, frame.failed), by=frame.key).to_frame(),
        {"SciPy": _loop(frame, 5, censored)},
        as_accurate=_as_high,
        peer_share=5 / 2000,
    )
    few, kinds = frame[frame.key < 200], (stats.gamma, stats.weibull_min, stats.lognorm)
    yield race(
        "select among 3 families, 200 groups",
        lambda: es.select(few.x, [es.Gamma, es.Weibull, es.LogNormal], by=few.key).to_frame(),
        {"SciPy": _loop(few, 20, lambda rows: max(_scipy_loglik(kind, rows.x, floc=0) for kind in kinds))},
        as_accurate=lambda ours, logliks: ((2 * np.log(ours.n) - ours.bic)[logliks.index] / 2 > logliks - 1e-5).all(),
        peer_share=0.1,
    )
    fewer = frame[frame.key < 20]
    positive = (
        *kinds,
        stats.expon,
        stats.fisk,
        stats.invgamma,
        stats.invgauss,
        stats.lomax,
        stats.pareto,
        stats.genpareto,
        stats.burr12,
    )
    real = (
        stats.norm,
        stats.uniform,
        stats.logistic,
        stats.laplace,
        stats.cauchy,
        stats.t,
        stats.gumbel_r,
        stats.genextreme,
        stats.skewnorm,
    )
    yield race(
        "select among the defaults, 20 groups",
        lambda: es.select(fewer.x, by=fewer.key).to_frame(),
        {
            "SciPy, without the mixtures": _loop(
                fewer,
                2,
                lambda rows: [
                    kind.fit(rows.x, **({"floc": 0} if kind in positive else {})) for kind in positive + real
                ],
            )
        },
        peer_share=0.1,
    )
    yield race(
        "MultivariateNormal, 200 groups",
        lambda: es.fit(es.MultivariateNormal(), few[["x", "heavy"]], by=few.key).to_frame(),
        {"pandas": lambda: (few.groupby("key")[["x", "heavy"]].mean(), few.groupby("key")[["x", "heavy"]].cov(ddof=0))},
        1,
        lambda ours, theirs: np.allclose(np.vstack(ours["cov"]), theirs[1]),
    )


def _fed(model, x, size, keys=None):
    stream = es.Online(model)
    for start in range(0, len(x), size):
        stream.update(x[start : start + size], by=None if keys is None else keys[start : start + size])
    return stream.fit()


def sweep_streams(rng):
    """Streams, against one fit of all their rows in memory."""
    x = rng.gamma(2, 1, 4 * 10**6)
    vectors = rng.normal(size=(500_000, 4)) + 4 * rng.integers(2, size=(500_000, 1))
    for model, rows, size in [
        (es.Normal(), x, 10**6),
        (es.Normal(), x[: 10**5] + 1e9, 100),
        (es.Gamma(), x.astype(np.float32), 10**4),
        (es.Poisson(), rng.poisson(4, len(x)), 10**5),
        (es.Weibull(), x, 10**6),
        (es.Weibull(), x[::2], 10**4),
        (es.StudentT(), np.sort(rng.standard_t(2, 10**6)), 10**5),
        (es.MultivariateNormal(), vectors, 10**4),
    ]:
        yield race(
            f"{type(model).__name__}, {len(rows):,} rows in batches of {size:,}",
            lambda model=model, rows=rows, size=size: _fed(model, rows, size),
            {"es.fit": lambda model=model, rows=rows: es.fit(model, rows)},
            1,
            _close,
        )
    frame = _lifetimes(rng, 1000, 10**6)
    for model, name in (es.Normal(), "mean"), (es.Weibull(), "shape"):
        yield race(
            f"{type(model).__name__}, 1,000 keys, 1,000,000 rows in batches of 100,000",
            lambda model=model: _fed(model, frame.x.to_numpy(), 10**5, frame.key.to_numpy()).to_frame(),
            {"es.fit": lambda model=model, name=name: es.fit(model, frame.x, by=frame.key).to_frame()[[name]]},
            1,
            _same(name, 1e-4),
        )
    yield growth(
        "a Weibull stream, from 400,000 rows",
        lambda: _fed(es.Weibull(), x[:400_000], 10**4),
        lambda: _fed(es.Weibull(), x, 10**4),
    )


def sweep_files(rng):
    """Files and Dask, against an aggregation of the same column."""
    import dask.array as da

    frame = _lifetimes(rng, 100, 10**7)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(4):
            frame[number::4].to_parquet(Path(folder, f"{number}.parquet"), index=False, use_dictionary=["key"])
        pl.from_pandas(frame[: 2 * 10**6]).write_csv(csv := str(Path(folder, "rows.csv")))
        parquet = str(Path(folder, "*.parquet"))
        for family, path, rows in (
            (es.Normal, parquet, frame),
            (es.Gamma, parquet, frame),
            (es.Weibull, parquet, frame),
            (es.LogNormal, csv, frame[: 2 * 10**6]),
        ):
            yield race(
                f"{family.__name__}, {len(rows):,} rows of {Path(path).suffix[1:]}",
                lambda family=family, path=path: es.fit(family(), es.scan(path)["x"]),
                {"DuckDB's sum": lambda path=path: duckdb.sql(f"SELECT sum(x) FROM '{path}'").fetchall()},
                0.5,
                lambda ours, _, exact=es.fit(family(), rows.x): _close(ours, exact),  # noqa: B008
            )
        query = f"SELECT key, stddev_pop(x), avg(x) FROM '{parquet}' GROUP BY key ORDER BY key"
        yield race(
            "Normal, 10,000,000 rows of parquet in 100 groups",
            lambda: es.fit(es.Normal(), (logs := es.scan(parquet))["x"], by=logs["key"]).to_frame(),
            {"DuckDB": lambda: duckdb.sql(query).df()},
            0.5,
            _same("mean"),
        )
    chunks = da.from_array(frame.x.to_numpy(), 10**6, name=False).persist()
    yield race(
        "Normal, a Dask array of 10,000,000",
        lambda: es.fit(es.Normal(), chunks),
        {"Dask's std": lambda: chunks.std().compute()},
        1,
        lambda ours, sd: np.isclose(ours.params["sd"], sd),
    )
