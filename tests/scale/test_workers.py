"""Lost workers, interrupts and threads."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import estimand as es
from estimand.data import fold, partitions
from estimand.data.parts import Derived


def test_only_summaries_travel(on_cluster, monkeypatch):
    x = da.random.default_rng(0).weibull(1.5, 4_000_000, chunks=200_000)
    sent, pack = [], partitions._Shipped.__reduce__
    monkeypatch.setattr(partitions._Shipped, "__reduce__", lambda own: sent.append(len((r := pack(own))[1][1])) or r)
    results, run = [], partitions.Partitions._run
    monkeypatch.setattr(partitions.Partitions, "_run", lambda *given: results.append(run(*given)) or results[-1])
    fit = es.fit(es.Weibull(), x)
    assert fit.params["shape"] == pytest.approx(1.5, abs=4 * fit.stderr["shape"])
    assert max(sent) < 100_000
    assert sum(len(pickle.dumps(result)) for result in results) < 200_000


def test_partitions_must_match(partitions_of_two_frames):
    first, second = partitions_of_two_frames
    with pytest.raises(es.DataError, match="same partitions"):
        es.fit(es.Normal(), first, weights=second)


@pytest.fixture
def partitions_of_two_frames(frame):
    import dask.dataframe as dd

    return (dd.from_pandas(frame["life"][:100], npartitions=count) for count in (2, 3))


@pytest.fixture
def doomed(on_cluster):
    """A third worker. It has no nanny, since some versions of Dask hang as they close one whose worker has died."""
    command = [sys.executable, "-m", "distributed.cli.dask_worker", on_cluster.scheduler.address, "--name=doomed"]
    command += ["--no-nanny", "--nthreads=1", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            on_cluster.wait_for_workers(3, timeout=60)
            yield process
        finally:
            process.kill()


def test_a_worker_may_die_in_the_middle_of_a_fit(on_cluster, doomed, tmp_path):
    x, pid = np.random.default_rng(0).weibull(1.5, 300_000), doomed.pid

    def read(block, block_id):
        # The second pass over a partition ends the doomed process.
        if os.getpid() == pid and (tmp_path / str(block_id)).exists():
            os._exit(7)
        (tmp_path / str(block_id)).touch()
        return block

    held = on_cluster.persist(da.from_array(x, 25_000), workers=["doomed"], allow_other_workers=True)
    fit = es.fit(es.Weibull(), held.map_blocks(read, meta=x[:0]))
    assert doomed.wait(10) == 7
    assert fit.params == pytest.approx(es.fit(es.Weibull(), x).params, rel=1e-10)


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


@pytest.fixture
def interruptible():
    """A process that a shell starts in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_an_interrupt_stops_a_scan(tmp_path, monkeypatch, interruptible):
    monkeypatch.setattr(fold, "thread_count", lambda: 2)
    for number in range(40):
        pq.write_table(pa.table({"x": np.arange(1000.0)}), tmp_path / f"{number}.parquet")
    seen, main = [], threading.main_thread().ident

    def slowly(x):
        seen.append(x)
        if x is seen[min(4, len(seen) - 1)] and len(seen) > 4:
            signal.pthread_kill(main, signal.SIGINT)
        time.sleep(0.05)
        return x

    before = blas_threads()
    with pytest.raises(KeyboardInterrupt):
        es.fit(es.Normal(), Derived(slowly, es.scan(tmp_path)["x"]))
    assert len(seen) < 20
    assert blas_threads() == before
    count = len(seen)
    time.sleep(0.12)
    assert len(seen) == count


def test_fits_from_several_threads(frame, logs):
    jobs = [
        lambda: es.fit(es.Weibull(), logs["life"]).loglik,
        lambda: es.fit(es.StudentT(), frame["x"][:500]).loglik,
        lambda: es.fit(es.MultivariateNormal(), frame[["a", "b"]]).loglik,
        lambda: es.fit(es.Mixture(es.Normal(), k=2), frame["a"][:500]).loglik,
        lambda: es.regress("sold ~ x + age", frame[:40_000], es.Bernoulli()).loglik,
        lambda: es.krige(X=frame[["a"]][:60], y=np.sin(frame["a"][:60]) + frame["x"][:60] / 9).loglik,
    ]
    alone = [job() for job in jobs]
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = blas_threads()
        # BLAS rounds differently on two threads, which it has whenever no fit is holding it to one.
        assert list(pool.map(lambda job: job(), jobs * 2)) == pytest.approx(alone * 2, rel=1e-12)
        assert blas_threads() == before


def test_an_interrupt_in_a_compiled_loop_is_an_interrupt():
    def as_numba_does(span):
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()

    with pytest.raises(KeyboardInterrupt):
        fold.fold(10, as_numba_does, max)


OVERLAPPING = """
import threading
import numpy
from threadpoolctl import threadpool_info
from estimand.numerics.blas_threads import one_blas_thread

steps = threading.Barrier(2)

def first_in_and_out():
    with one_blas_thread():
        steps.wait(), steps.wait()
    steps.wait(), steps.wait()

def last_in_and_out():
    steps.wait()
    with one_blas_thread():
        steps.wait(), steps.wait()
    steps.wait()

before, threads = threadpool_info(), [threading.Thread(target=f) for f in (first_in_and_out, last_in_and_out)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(threadpool_info() == before)
"""


def test_overlapping_threads_leave_blas_as_it_was():
    # In a new process, whose main thread has not taken control of BLAS.
    done = subprocess.run([sys.executable, "-c", OVERLAPPING], capture_output=True, text=True, timeout=60, check=True)
    assert done.stdout.strip() == "True"
