"""Hold BLAS to one thread during work on small matrices, where waking its threads costs more than they give."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)
_owner = threading.Lock()


@contextmanager
def one_blas_thread(wanted: bool = True) -> Iterator[None]:
    """The setting belongs to the process, and threadpoolctl lets only the thread that changed it put it back.

    So of any holders that overlap, the first makes the change and undoes it, and the others leave it alone.
    """
    if not (wanted and _owner.acquire(blocking=False)):
        yield
        return
    try:
        with _controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _owner.release()
