"""Hold BLAS to one thread during work on small matrices, where waking its threads costs more than they give."""

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must not first load in the middle of a hold)
from threadpoolctl import ThreadpoolController

from estimand.numerics.resources import cpu_quota

_owner = threading.RLock()


@functools.lru_cache(maxsize=1)
def _loaded_blas(module_count: int) -> ThreadpoolController:
    """Looking takes milliseconds, so it is repeated only after an import, which may have loaded another library."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread(wanted: bool = True) -> Iterator[None]:
    """If one thread is not `wanted`, BLAS is still held to a container's quota, of which it knows nothing itself.

    The setting belongs to the process, and threadpoolctl lets only the thread that changed it put it back.
    So of any threads whose holds overlap, the first makes the change and undoes it, and the others leave it alone.
    """
    most = 1 if wanted else cpu_quota()
    if most is None or not _owner.acquire(blocking=False):
        yield
        return
    try:
        blas = _loaded_blas(len(sys.modules))
        over = [library.filepath for library in blas.lib_controllers if (library.num_threads or 1) > most]
        with blas.select(filepath=over).limit(limits=most) if over else nullcontext():
            yield
    finally:
        _owner.release()
