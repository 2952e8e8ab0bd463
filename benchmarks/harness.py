"""Time estimand beside its peers, in one run and on the same data, and check each answer."""

import functools
import importlib
import importlib.util
import os
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

# These would hold OpenBLAS to an older processor's kernels, so they go before NumPy is imported.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

import numpy as np  # noqa: E402
from threadpoolctl import ThreadpoolController  # noqa: E402

Call = Callable[[], Any]
# What ten times the rows may cost, with some room for caches and noise.
MOST_GROWTH = 13

# The runner sets these from its options, and seeds `rng` afresh for each group of races.
repeat_seconds, scale, rng = 0.1, 1.0, np.random.default_rng(0)


class Row(NamedTuple):
    work: str
    ours: str
    peer: str
    result: str
    target: str = ""
    met: bool = True
    seconds: float = 0.0
    ratio: float | None = None
    is_right: bool = True


class Timed(NamedTuple):
    """What a side returns if it keeps its own clock, as in another process."""

    seconds: float
    result: Any


class _Absent:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        raise ModuleNotFoundError(name=self._name)


def optional(name: str) -> Any:
    """A peer's module, imported before any clock starts. If it is not installed, each side that uses it is skipped."""
    package = name.partition(".")[0]
    return importlib.import_module(name) if importlib.util.find_spec(package) else _Absent(package)


def absence(error: ModuleNotFoundError) -> str:
    """A missing part of estimand is a fault, and no reason to skip."""
    if error.name.startswith("estimand"):
        raise error
    return f"{error.name} is not installed"


def sized(rows: int) -> int:
    """The rows to use in this run. Small races keep their size."""
    return min(rows, max(1000, round(rows * scale)))


def sizes(*rows: int) -> list[int]:
    return sorted(set(map(sized, rows)))


def best_time(function: Call, warm_up: bool = True) -> tuple[float, Any]:
    """The least time over repeats that fill a fraction of a second, and the function's result."""
    if warm_up and repeat_seconds:
        function()
    best, deadline = float("inf"), time.perf_counter() + repeat_seconds
    while True:
        started = time.perf_counter()
        result = function()
        finished = time.perf_counter()
        seconds, result = result if isinstance(result, Timed) else (finished - started, result)
        best = min(best, seconds)
        if finished > deadline:
            return best, result


def duration(seconds: float) -> str:
    factor, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * factor:.3g}'):g} {unit}"


def times_text(ratio: float) -> str:
    return f"{float(f'{ratio:.3g}'):g}x"


def race(
    work: str, ours: Call, peers: Mapping[str, Call], check: Callable[[Any, Any], bool], share: float = 1.0
) -> Row:
    """Our time against the fastest peer's. `check(our result, a peer's)` must hold for every peer, and is not timed.

    `share` is the part of the work that the peers do, where their cost is proportional to it and the whole is slow.
    """
    our_time, our_result = best_time(ours)
    times, skipped = {}, set()
    for name, peer in peers.items():
        try:
            seconds, result = best_time(peer, warm_up=False)
        except ModuleNotFoundError as error:
            skipped.add(absence(error))
            continue
        except subprocess.TimeoutExpired:
            skipped.add(f"{name} ran out of time")
            continue
        if not check(our_result, result):
            return Row(work, duration(our_time), name, "check failed", is_right=False)
        times[name] = seconds / share
    note = f" (skipped: {', '.join(sorted(skipped))})" * bool(skipped)
    if not times:
        return Row(work, duration(our_time), note.strip(" ()"), "skipped")
    name = min(times, key=times.__getitem__)
    ratio, scaled = times[name] / our_time, f" (from {100 * share:.2g}% of the work)" * (share < 1)
    against = f"{name} {duration(times[name])}{scaled}{note}"
    return Row(work, duration(our_time), against, times_text(ratio), seconds=our_time, ratio=ratio)


def alone(work: str, seconds: float, result: str, is_right: bool) -> Row:
    """A figure that has no peer."""
    return Row(
        work, duration(seconds), "", result if is_right else "check failed", seconds=seconds, is_right=bool(is_right)
    )


def growth(work: str, function: Callable[[int], Any], rows: int, check: Callable[[Any], bool]) -> Row:
    """What `function(rows)` costs beside a tenth of the rows."""
    (whole, result), (tenth, _) = (best_time(functools.partial(function, n)) for n in (rows, rows // 10))
    row = alone(f"{work}, {rows:,} rows against a tenth", whole, f"{whole / tenth:.1f}x the time", check(result))
    return row._replace(target=f"{MOST_GROWTH}x at most", met=whole <= MOST_GROWTH * tenth)


def memory(work: str, function: Call, check: Callable[[Any], bool]) -> Row:
    """The peak of what Python and NumPy allocate during one call, once its code is loaded."""
    if repeat_seconds:
        function()
    tracemalloc.start()
    started = time.perf_counter()
    result = function()
    seconds, peak = time.perf_counter() - started, tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return alone(f"{work}: extra memory", seconds, f"{peak:.0f} MB", check(result))


def on_one_and_all_threads(peers: Mapping[str, Call]) -> dict[str, Call]:
    """Each peer twice, since on narrow data BLAS and OpenMP are often faster with one thread."""
    pools = ThreadpoolController()

    def limited(peer: Call) -> Any:
        with pools.limit(limits=1):
            return peer()

    return {**peers, **{f"{name} (one thread)": functools.partial(limited, peer) for name, peer in peers.items()}}


def python(*arguments: Any, needs: str = "", **options: Any) -> str:
    """What a new interpreter prints. `needs` is a peer that it imports."""
    if needs and not importlib.util.find_spec(needs):
        raise ModuleNotFoundError(name=needs)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def script(text: str, needs: str = "") -> Callable[[], float]:
    """A side that is a whole script, so that imports count. It prints one number."""
    return lambda: float(python("-c", text, needs=needs))
