import functools

import numpy as np
import pandas as pd
import pytest

import estimand as es

# Longer than anything that is fetched whole.
ROWS = 280_000
# A cluster that watches itself uses the processor until the last test ends.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "60s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.active-memory-manager.start": False,
}


@pytest.fixture(scope="session")
def frame():
    rng = np.random.default_rng(0)
    life, limit, x = 3 * rng.weibull(1.5, ROWS), rng.uniform(1, 9, ROWS), rng.normal(size=ROWS)
    side = rng.random(ROWS) < 0.3
    # Sorted, so that the first piece is no guide to the rest; and one level is only in the last rows.
    age = np.sort(rng.uniform(18, 90, ROWS))
    region = rng.choice(["north", "south", "west"], ROWS).astype(object)
    region[-40:] = "east"
    eta = -1 + 0.02 * age + 0.5 * x + 0.4 * (region == "south")
    return pd.DataFrame(
        {
            "life": life,
            "time": np.minimum(life, limit),
            "failed": life <= limit,
            "entry": 0.3 * np.minimum(life, limit) * rng.random(ROWS),
            "gappy": np.where(rng.random(ROWS) < 0.1, np.nan, 5 + x + rng.normal(size=ROWS)),
            "weight": rng.integers(0, 4, ROWS),
            "a": rng.normal(size=ROWS) + 5 * side,
            "b": rng.normal(size=ROWS) - 3 * side,
            "x": x,
            "age": age,
            "region": region,
            "y": eta + rng.normal(size=ROWS),
            "sold": (rng.random(ROWS) < 1 / (1 + np.exp(-eta))).astype(int),
            "claims": rng.poisson(np.exp(eta / 2) * rng.gamma(4, 0.25, ROWS)),
        }
    )


@pytest.fixture(scope="session")
def in_memory(frame):
    """A job's answer on the frame, which the files and the cluster are both compared with."""
    return functools.cache(lambda job: job(frame))


@pytest.fixture(scope="session")
def folder(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    for number, (start, stop) in enumerate([(0, 7), (7, 7), (7, 100_000), (100_000, ROWS)]):
        frame.iloc[start:stop].to_parquet(folder / f"{number}.parquet", row_group_size=30_000)
    return folder


@pytest.fixture(scope="session")
def logs(folder):
    return es.scan(folder / "*.parquet")


@pytest.fixture(scope="session")
def cluster():
    import dask
    from distributed import Client, LocalCluster

    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": 50,
        "memory_limit": 0,
    }
    with (
        dask.config.set(QUIET),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def partitions(folder, cluster):
    import dask.dataframe as dd

    return cluster.persist(dd.read_parquet(folder, split_row_groups=True))


@pytest.fixture
def on_cluster(cluster):
    import dask

    with dask.config.set(scheduler=cluster):
        yield cluster


@pytest.fixture(params=["files", "cluster"])
def lazy(request):
    if request.param == "files":
        return request.getfixturevalue("logs")
    request.getfixturevalue("on_cluster")
    return request.getfixturevalue("partitions")
