"""A progress bar for work that turns out to be long, on a terminal or in a notebook and nowhere else."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_DELAY_SECONDS = 1.0
# Held while a bar is open, so that nested and concurrent work stays quiet.
_SCREEN = threading.Lock()


def _has_viewer() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress(total: float | None, what: str) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with each amount of work done."""
    started, done = time.monotonic(), 0.0
    bar: Any = None

    def advance(amount: float) -> None:
        nonlocal bar, done
        done += amount
        if bar is None and time.monotonic() - started > _DELAY_SECONDS:
            from tqdm.auto import tqdm

            bar = cleanup.enter_context(
                tqdm(desc=what, total=total, initial=done, leave=False, unit_scale=True, unit="")
            )
        elif bar is not None:
            bar.update(amount)

    with ExitStack() as cleanup:
        if _has_viewer() and _SCREEN.acquire(blocking=False):
            cleanup.callback(_SCREEN.release)
            yield advance
        else:
            yield lambda amount: None
