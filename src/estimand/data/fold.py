"""The one loop over long data: summarise each block, then merge the summaries in a fixed order."""

import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from estimand.numerics.resources import usable_cores

T = TypeVar("T")

# Rows in a block: a few arrays of them fit a core's own cache.
BLOCK = 1 << 16
# Rows for a few quick NumPy calls, which must last long enough that threads do not queue for the interpreter.
LONG_BLOCK = 1 << 18
# Rows for formulas with many temporaries. It is also below the size at which BLAS starts threads of its own.
SMALL_BLOCK = 1 << 13

_BLOCKS_PER_TASK = 4
_MAX_THREADS = 8
_IN_TASK = ContextVar("in_task", default=False)


def spans(length: int, size: int, first: int = 0) -> Iterator[slice]:
    return (slice(start, min(start + size, length)) for start in range(first, length, size))


def thread_count() -> int:
    return min(usable_cores(), _MAX_THREADS)


# Starting threads takes as long as summarising a block, so they are kept. A forked process inherits none of them.
_pool = functools.cache(lambda threads: futures.ThreadPoolExecutor(threads))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def fold(
    length: int,
    summarise: Callable[[slice], T],
    merge: Callable[[T, T], T],
    block: int = BLOCK,
    *,
    threaded: bool = True,
) -> T:
    """Merge the summaries of all blocks of `length` rows. The number of threads never changes the answer."""

    def run(task: slice) -> T:
        return functools.reduce(merge, map(summarise, spans(task.stop, block, task.start)))

    size = block if block >= LONG_BLOCK else block * _BLOCKS_PER_TASK
    return fold_tasks(list(spans(length, size)), run, merge, threaded)


def fold_tasks(
    tasks: Sequence[Any],
    run: Callable[[Any], T],
    merge: Callable[[T, T], T],
    threaded: bool = True,
    on_exit: Callable[[], Any] = bool,
) -> T:
    """Merge the tasks' results in order.

    An error or an interrupt drops the tasks that have not begun, and `on_exit` can tell the others to stop.
    """
    pending: deque[futures.Future[T]] = deque()
    try:
        if threaded and len(tasks) > 1 and not _IN_TASK.get() and (threads := thread_count()) > 1:
            # A pool takes no work once the main thread has ended, so what is left runs here.
            with suppress(RuntimeError):
                pending.extend(_pool(threads).submit(as_task, run, task) for task in tasks)
        with np.errstate(all="ignore"):
            return functools.reduce(merge, itertools.chain(_results(pending), map(run, tasks[len(pending) :])))
    except SystemError as error:
        raise _interrupt_behind(error) or error from None
    finally:
        on_exit()
        if pending:
            futures.wait([future for future in pending if not future.cancel()])


def _results(pending: deque[futures.Future[T]]) -> Iterator[T]:
    """In order. Each is let go once it is merged."""
    while pending:
        yield pending[0].result()
        pending.popleft()


def _interrupt_behind(error: BaseException | None) -> BaseException | None:
    """Ctrl-C during a compiled loop comes out of Numba as the cause of a `SystemError`."""
    while isinstance(error, SystemError):
        error = error.__cause__
    return error if isinstance(error, KeyboardInterrupt) else None


def as_task(work: Callable[..., T], *arguments: Any) -> T:
    """Run `work` as one of many at once, so that its own folds start no more threads."""
    token = _IN_TASK.set(True)
    try:
        with np.errstate(all="ignore"):
            return work(*arguments)
    finally:
        _IN_TASK.reset(token)


def or_none(merge: Callable[[T, T], T]) -> Callable[[Any, Any], Any]:
    """A merge that takes None as the summary of no rows."""
    return lambda a, b: b if a is None else a if b is None else merge(a, b)
