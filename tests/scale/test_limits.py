"""Threads and memory follow a container's limits, and BLAS follows ours."""

import os
import subprocess
import sys

import numpy as np
import proclimits
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import estimand as es
from estimand.data.fold import thread_count
from estimand.numerics import resources
from estimand.numerics.blas_threads import one_blas_thread


@pytest.fixture
def quota(monkeypatch):
    """Sets the CPU quota of a container on a machine with 64 cores."""

    def allow(cores):
        monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: cores)
        resources.cpu_quota.cache_clear()

    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(64)), raising=False)
    yield allow
    resources.cpu_quota.cache_clear()


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.mark.parametrize(("cores", "threads"), [(0.5, 1), (2.0, 2), (2.5, 3), (32.0, 8), (None, 8)])
def test_threads_follow_the_quota(quota, cores, threads):
    quota(cores)
    assert thread_count() == threads


@pytest.mark.parametrize(("before", "cores", "during"), [(4, 2.0, 2), (1, 2.0, 1), (4, None, 4)])
def test_blas_is_lowered_to_the_quota_and_never_raised(quota, before, cores, during):
    quota(cores)
    with threadpool_limits(before, "blas"):
        with one_blas_thread(False):
            assert blas_threads() == {during}
            with one_blas_thread():
                assert blas_threads() == {1}
            assert blas_threads() == {during}
        assert blas_threads() == {before}


def test_what_the_container_cannot_hold_is_refused(monkeypatch):
    rng = np.random.default_rng(0)
    budget = proclimits.MemoryBudget(limit=2 * 10**8, used=10**8, available=10**8)
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: budget)
    with pytest.raises(MemoryError, match=r"needs 0\.2 GB of memory, and 0\.1 GB is available"):
        es.krige(X=rng.random((3000, 2)), y=rng.normal(size=3000), solver="exact")


# A copy of NumPy's BLAS stands for the one that another package brings.
LOADED_LATER = """
import ctypes, shutil, sys
from threadpoolctl import threadpool_info, threadpool_limits
from estimand.numerics.blas_threads import one_blas_thread

def threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]

threadpool_limits(2, "blas")
with one_blas_thread():
    import scipy.linalg
    assert set(threads()) == {1}
known = len(threads())
ctypes.CDLL(shutil.copy(threadpool_info()[0]["filepath"], sys.argv[1]))
import colorsys
threadpool_limits(2, "blas")
with one_blas_thread():
    assert threads() == [1] * (known + 1)
assert set(threads()) == {2}
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it loads a copy of a shared library")
def test_the_blas_limit_reaches_a_library_that_loads_later(tmp_path):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    done = subprocess.run(
        [sys.executable, "-c", LOADED_LATER, tmp_path], capture_output=True, text=True, env=environment
    )
    assert (done.returncode, done.stderr) == (0, "")
