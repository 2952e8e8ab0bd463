"""Files and Dask, against an aggregation of the same column, which is a smaller job.

With `--scale 10` the Parquet files have 10^9 rows, and take 8 GB of a temporary folder.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask.array as da
import harness
import numpy as np
import polars as pl
import psutil
from bench_groups import lifetimes, same
from checks import close
from distributed import Client, LocalCluster, wait
from harness import alone, optional, race, rng, sized

import estimand as es

duckdb, dask_ml = map(optional, ["duckdb", "dask_ml.linear_model"])


def beside_sum(family, path, x, copies=1):
    def as_in_memory(ours, total):
        exact = es.fit(family(), x).params
        is_near = all(abs(ours.params[name] - exact[name]) < 0.05 * error for name, error in ours.stderr.items())
        return is_near and ours.n == copies * len(x) and close()(copies * x.sum(), total)

    work = f"{family.__name__}, {copies * len(x):,} rows of {path.suffix[1:]}"
    peers = {"DuckDB's sum": lambda: duckdb.sql(f"SELECT sum(x) FROM '{path}'").fetchall()}
    return race(work, lambda: es.fit(family(), es.scan(str(path))["x"]), peers, as_in_memory)


def resident(name, path, rows):
    """The peak memory of a whole process, since Arrow's is hidden from `harness.memory`."""
    code = f"import estimand as es; print(es.fit(es.{name}(), es.scan({str(path)!r})['x']).n)"
    started, peak = time.perf_counter(), 0
    with psutil.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as child:
        while child.poll() is None:
            peak = max(peak, child.memory_info().rss)
            time.sleep(0.005)
        work, seconds = f"{name}, {rows:,} rows: the process's memory", time.perf_counter() - started
        return alone(work, seconds, f"{peak / 1e6:.0f} MB", float(child.stdout.read()) == rows)


def bench_scans():
    """Every Parquet file has the same rows, which saves time here and makes no difference to a reader."""
    frame, copies = lifetimes(100, sized(10**7)), round(10 * max(harness.scale, 1))
    with tempfile.TemporaryDirectory() as folder:
        for number in range(copies):
            frame[["x"]].to_parquet(Path(folder, f"{number}.parquet"), index=False, use_dictionary=False)
        for family in (es.Normal, es.LogNormal, es.Gamma, es.Weibull):
            yield beside_sum(family, Path(folder, "*.parquet"), frame.x, copies)
        for name in ("LogNormal", "Weibull"):
            yield resident(name, Path(folder, "*.parquet"), copies * len(frame))
        pl.from_pandas(frame[["x"]]).write_csv(path := Path(folder, "rows.csv"))
        yield beside_sum(es.LogNormal, path, frame.x)
        frame.to_parquet(path := Path(folder, "0.parquet"), index=False, use_dictionary=["key"])
        query = f"SELECT key, stddev_pop(x), avg(x) FROM '{path}' GROUP BY key ORDER BY key"
        yield race(
            f"Normal, {len(frame):,} rows of parquet in 100 groups",
            lambda: es.fit(es.Normal(), (logs := es.scan(str(path)))["x"], by=logs["key"]).to_frame(),
            {"DuckDB": lambda: duckdb.sql(query).df()},
            same("mean"),
        )


def bench_dask():
    chunks = da.from_array(rng.normal(size=sized(10**7)), sized(10**6), name=False).persist()
    work, peers = f"Normal, a Dask array of {len(chunks):,}", {"Dask's std": lambda: chunks.std().compute()}
    yield race(work, lambda: es.fit(es.Normal(), chunks).params["sd"], peers, close())

    rows, width = sized(4_000_000), 20
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **local) as cluster,
        Client(cluster) as client,
    ):
        draws = da.random.default_rng(rng.integers(99))
        X = draws.standard_normal((rows, width), chunks=(rows // 16, width))
        y = (draws.logistic(size=rows, chunks=rows // 16) < X @ np.linspace(-0.5, 0.5, width) - 1).astype(float)
        wait(held := client.persist([X, y]))
        X, y = held

        def loss(intercept, *slopes):
            eta = X @ np.array(slopes) + intercept
            return float((da.logaddexp(0, eta) - y * eta).sum().compute())

        yield race(
            f"logistic regression, {rows:,} x {width}, 2 workers",
            lambda: es.regress(X=X, y=y, family=es.Bernoulli()),
            # Its "newton" solver is a little slower.
            {"dask-ml (lbfgs)": lambda: dask_ml.LogisticRegression(solver="lbfgs", C=1e12).fit(X, y)},
            lambda ours, theirs: loss(*ours.coef.values()) <= loss(theirs.intercept_, *theirs.coef_) + 1e-3,
        )
