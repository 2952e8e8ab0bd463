"""End at once and quietly on Ctrl-C, SIGTERM or a hang-up, and leave no copy of the data behind.

The handler raises nothing. Numba, and extension modules that are loading, turn an exception from a handler into an
error of their own, and a finaliser swallows it.
"""

import atexit
import os
import shutil
import signal
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FrameType

from estimand.report.files import drafts

_ENDINGS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def _remove(scratch: Path) -> None:
    for draft in list(drafts):
        with suppress(OSError):
            draft.unlink()
    # Other threads may still be adding files to it, which they cannot do under another name.
    moved = scratch.with_suffix(".ended")
    with suppress(OSError):
        scratch.rename(moved)
    for folder in (moved, scratch):
        shutil.rmtree(folder, ignore_errors=True)


def _end(scratch: Path, number: int, frame: FrameType | None) -> None:
    for ending in _ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
    _remove(scratch)
    if os.name == "posix":
        # A shell stops its loop or script only if the command died of the signal.
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    os._exit(128 + number)  # the first process of a container does not die of it


def end_quietly_on_signals() -> None:
    """From now on, every temporary file of the process is in one private folder, which goes when the process does."""
    scratch = Path(tempfile.gettempdir(), f"estimand-{os.urandom(8).hex()}")
    for ending in _ENDINGS:
        # As under nohup, or in the background of a script.
        if signal.getsignal(ending) is not signal.SIG_IGN:
            signal.signal(ending, partial(_end, scratch))
    atexit.register(_remove, scratch)
    scratch.mkdir(0o700)
    tempfile.tempdir = str(scratch)
