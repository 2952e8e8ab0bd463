"""Fits of files and of Dask collections. All the data is simulated.

`scale.billion` writes 8 GB to a temporary folder, so it runs only when it is named.
"""

import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import Row, duration, race

import estimand as es

_FILE_ROWS = 10_000_000


def _latencies():
    return np.random.default_rng(0).lognormal(3, 0.5, _FILE_ROWS)


def _write(folder, rows):
    """Every file has the same rows, which saves time here and makes no difference to a reader."""
    table = pa.table({"latency": _latencies()})
    for number in range(rows // _FILE_ROWS):
        pq.write_table(table, Path(folder, f"{number:03}.parquet"), use_dictionary=False)
    return str(Path(folder, "*.parquet"))


def _beside_sum(work, pattern, family):
    def as_in_memory(ours, _):
        exact = es.fit(family(), _latencies())
        return all(abs(ours.params[name] - exact.params[name]) < 0.01 * error for name, error in ours.stderr.items())

    return race(
        f"{family.__name__}, {work}",
        lambda: es.fit(family(), es.scan(pattern)["latency"]),
        {"DuckDB's sum": lambda: duckdb.sql(f"SELECT sum(latency) FROM '{pattern}'").fetchall()},
        0.5,
        as_in_memory,
    )


def bench_files():
    with tempfile.TemporaryDirectory() as folder:
        pattern = _write(folder, 10**8)
        for family in (es.Normal, es.LogNormal, es.Gamma, es.Weibull):
            yield _beside_sum("10^8 rows of Parquet", pattern, family)
        path = str(Path(folder, "one.csv"))
        duckdb.sql(f"COPY (FROM '{Path(folder, '000.parquet')}') TO '{path}'")
        yield _beside_sum("10^7 rows of CSV", path, es.LogNormal)


def _fit_alone(name, pattern):
    """The time of a fit with its imports, its number of rows, and the process's peak resident memory in MB."""
    started = time.perf_counter()
    fit = es.fit(getattr(es, name)(), es.scan(pattern)["latency"])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - started, fit.n, peak / 1e6


def bench_billion():
    if "scale.billion" not in sys.argv:
        return
    if (free := shutil.disk_usage(tempfile.gettempdir()).free) < 12e9:
        raise OSError(f"this needs 12 GB free in {tempfile.gettempdir()}, which has {free / 1e9:.1f} GB")
    # Started before this process grows, since a child's peak memory can begin at its parent's.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    pool.submit(int).result()
    with tempfile.TemporaryDirectory() as folder, pool:
        pattern = _write(folder, 10**9)
        for family in (es.Normal, es.LogNormal):
            yield _beside_sum("10^9 rows of Parquet", pattern, family)
        for name in ("LogNormal", "Weibull"):
            seconds, n, peak = pool.submit(_fit_alone, name, pattern).result()
            assert n == 10**9
            yield Row(
                f"{name}, 10^9 rows: peak memory", duration(seconds), "", f"{peak:.0f} MB", "1000 MB", peak < 1000
            )


def bench_cluster():
    import dask.array as da
    from dask_ml.linear_model import LogisticRegression
    from distributed import Client, LocalCluster, wait

    rows, width = 4_000_000, 20
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with LocalCluster(silence_logs=50, **options) as cluster, Client(cluster) as client, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        rng = da.random.default_rng(0)
        X = rng.standard_normal((rows, width), chunks=(rows // 16, width))
        y = (rng.logistic(size=rows, chunks=rows // 16) < X @ np.linspace(-0.5, 0.5, width) - 1).astype(float)
        wait(held := client.persist([X, y]))
        X, y = held

        def loss(intercept, slopes):
            eta = X @ slopes + intercept
            return float((da.logaddexp(0, eta) - y * eta).sum().compute())

        def as_accurate(ours, theirs):
            intercept, *slopes = ours.coef.values()
            return loss(intercept, np.array(slopes)) <= loss(theirs.intercept_, theirs.coef_) + 1e-3

        yield race(
            f"logistic regression, 4 x 10^6 x {width}, 2 workers",
            lambda: es.regress(X=X, y=y, family=es.Bernoulli()),
            # Its "newton" solver is a little slower.
            {"dask-ml (lbfgs)": lambda: LogisticRegression(solver="lbfgs", C=1e12).fit(X, y)},
            10,
            as_accurate,
        )
