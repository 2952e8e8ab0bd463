"""Hold BLAS to one thread during work on small matrices, where waking its threads costs more than they give."""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)
_lock, _restore, _holders = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread(wanted: bool = True) -> Iterator[None]:
    """The setting belongs to the process, so the last of any overlapping holders puts it back."""
    global _holders
    with _lock:
        if wanted and not _holders:
            _restore.enter_context(_controller().limit(limits=1, user_api="blas"))
        _holders += wanted
    try:
        yield
    finally:
        with _lock:
            _holders -= wanted
            if not _holders:
                _restore.close()
