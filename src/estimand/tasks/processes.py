"""Independent tasks on all cores. Small fits spend their time in the interpreter, so threads would not help."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from estimand.data.fold import as_task
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.resources import usable_cores
from estimand.progress import progress

T = TypeVar("T")

# The seconds of work that repay starting processes: a fork, and a new interpreter that must import everything.
_REPAYS_FORK, _REPAYS_SPAWN = 0.4, 6.0
# Up to so many seconds of the first task are imports and tracing, which the others are spared.
_WARM_UP = 1.0


def _start_method() -> str | None:
    """The one that the program chose. Only a fork is safe unasked, since the others run the main script again."""
    import multiprocessing

    if multiprocessing.parent_process() is not None:
        return None
    return multiprocessing.get_start_method(allow_none=True) or ("fork" if sys.platform == "linux" else None)


def _pays(seconds: float) -> bool:
    if seconds < _REPAYS_FORK or usable_cores() < 2 or (method := _start_method()) is None:
        return False
    return method == "fork" or seconds >= _REPAYS_SPAWN


def _serve(work: Callable[[Any], Any], items: Sequence[Any], pipe: Any) -> None:
    """A worker says nothing and cleans up nothing. Whatever stops it, the parent does what is left."""
    import multiprocessing

    def end_with(parent: Any) -> None:
        parent.join()
        os._exit(0)

    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=end_with, args=[multiprocessing.parent_process()], daemon=True).start()
    with suppress(Exception), one_blas_thread():
        while True:
            pipe.send(as_task(work, items[pipe.recv()]))
    os._exit(0)


def _from_workers(work: Callable[[Any], T], items: Sequence[Any], first: int) -> Iterator[tuple[int, T]]:
    """The results from `first` on, as they come. Those of a worker that fails are missing."""
    import multiprocessing
    from multiprocessing.connection import wait

    context: Any = multiprocessing.get_context(_start_method())
    waiting, workers, busy = iter(range(first, len(items))), [], dict[Any, int]()

    def assign(pipe: Any) -> None:
        if (index := next(waiting, None)) is not None:
            pipe.send(index)
            busy[pipe] = index

    try:
        with suppress(Exception):  # the system may allow no more processes, or the work may not pickle
            for _ in range(min(usable_cores(), len(items) - first)):
                ours, theirs = context.Pipe()
                with theirs:
                    (worker := context.Process(target=_serve, args=(work, items, theirs), daemon=True)).start()
                workers.append(worker)
                assign(ours)
        while busy:
            for pipe in list[Any](wait(busy)):
                index = busy.pop(pipe)
                with suppress(Exception):
                    found = pipe.recv()
                    assign(pipe)
                    yield index, found
    finally:
        for worker in workers:
            worker.kill()
            worker.join()


def map_in_processes(work: Callable[[Any], T], items: Sequence[Any], task: str, stays_here: bool = False) -> list[T]:
    """`work` of each item, in order. It begins here, and goes on in other processes if its pace shows that to pay."""
    found, may_share = dict[int, T](), not stays_here
    with progress(len(items), task) as advance:
        for index, item in enumerate(items):
            if index in found:
                continue
            started = time.process_time()
            found[index] = work(item)
            pace, left = time.process_time() - started - _WARM_UP * (index == 0), len(items) - len(found)
            advance(1)
            if left > 1 and may_share and _pays(pace * left):
                may_share = False
                for place, own in _from_workers(work, items, index + 1):
                    found[place] = own
                    advance(1)
    return [found[index] for index in range(len(items))]
