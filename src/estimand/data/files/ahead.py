"""Work on a file's next blocks while this one is used."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import TypeVar

from estimand.data import fold

T = TypeVar("T")
U = TypeVar("U")


def map_ahead(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """As `map`, on threads. Unlike `Executor.map`, it takes only a few items ahead, so memory stays bounded."""
    items = iter(items)
    first = list(itertools.islice(items, 2))
    if len(first) < 2 or (threads := fold.thread_count()) < 2:
        yield from map(function, itertools.chain(first, items))
        return
    pending: deque[Callable[[], U]] = deque()
    with futures.ThreadPoolExecutor(threads) as pool:
        for item in itertools.chain(first, items):
            try:
                pending.append(pool.submit(function, item).result)
            except RuntimeError:  # a pool takes no work once the main thread has ended
                pending.append(functools.partial(function, item))
            if len(pending) > threads:
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()
