"""Time estimand beside its peers, in one run and on the same data."""

import functools
import os
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

# These would hold OpenBLAS to an older processor's kernels. This module is imported before NumPy is.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

# How long each side of a race is repeated for. The sweep has many more races, and shortens it.
repeat_seconds = 0.4


class Row(NamedTuple):
    work: str
    ours: str
    peer: str
    result: str
    target: str
    met: bool
    seconds: float = 0.0
    ratio: float | None = None

    def markdown(self) -> str:
        return f"| {' | '.join(self[:5])}{'' if self.met else ', missed'} |"


HEADER = "| work | estimand | fastest peer | result | target |\n|---|---|---|---|---|"


def best_time(function: Callable[[], Any], warm_up: bool = True) -> tuple[float, Any]:
    """The least time over repeats that fill a fraction of a second, and the function's result."""
    if warm_up:
        function()
    best, deadline = float("inf"), time.perf_counter() + repeat_seconds
    while True:
        started = time.perf_counter()
        result = function()
        finished = time.perf_counter()
        best = min(best, finished - started)
        if finished > deadline:
            return best, result


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def race(
    work: str,
    ours: Callable[[], Any],
    peers: Mapping[str, Callable[[], Any]],
    target: float = 2.0,
    as_accurate: Callable[[Any, Any], bool] | None = None,
    peer_share: float = 1.0,
) -> Row:
    """Our time against the fastest peer's; `target` is the speed-up wanted.

    `as_accurate(our result, a peer's)` must hold for every peer. `peer_share` is the part of the work that the
    peers are timed on, where their cost is proportional to it and the whole would take minutes.
    """
    our_time, our_result = best_time(ours)
    times = {}
    for name, peer in peers.items():
        seconds, result = best_time(peer, warm_up=False)
        times[name] = seconds / peer_share
        if as_accurate is not None and not as_accurate(our_result, result):
            raise AssertionError(f"{work}: less accurate than {name}")
    name = min(times, key=times.__getitem__)
    ratio = times[name] / our_time
    scaled = f" (from {100 * peer_share:.2g}% of the work)" if peer_share < 1 else ""
    against = f"{name} {duration(times[name])}{scaled}"
    return Row(work, duration(our_time), against, times_text(ratio), f"{target:g}x", ratio >= target, our_time, ratio)


def on_one_and_all_threads(peers: Mapping[str, Callable[[], Any]]) -> dict[str, Callable[[], Any]]:
    """Each peer twice, since on narrow data BLAS and OpenMP are often faster with one thread."""
    pools = ThreadpoolController()

    def limited(peer: Callable[[], Any]) -> Any:
        with pools.limit(limits=1):
            return peer()

    return {**peers, **{f"{name} (one thread)": functools.partial(limited, peer) for name, peer in peers.items()}}


def times_text(ratio: float) -> str:
    return f"{float(f'{ratio:.3g}'):g}x"


def first_call(work: str, ours: str, peers: Mapping[str, str], target: float = 1.0) -> Row:
    """Race whole scripts, each in a new interpreter, so that imports and the loading of compiled loops count."""

    def script(text: str) -> Callable[[], Any]:
        return lambda: subprocess.run([sys.executable, "-c", text], check=True, stdout=subprocess.DEVNULL)

    return race(work, script(ours), {name: script(text) for name, text in peers.items()}, target)


def growth(work: str, short: Callable[[], Any], ten_times_longer: Callable[[], Any], limit: float = 13.0) -> Row:
    """What ten times the rows cost."""
    seconds = best_time(ten_times_longer)[0]
    factor = seconds / best_time(short)[0]
    return Row(work, duration(seconds), "", f"{factor:.1f}x the time", f"{limit:g}x at most", factor <= limit, seconds)


def memory(work: str, function: Callable[[], Any], limit_mb: float) -> Row:
    """The peak of what Python and NumPy allocate during one call."""
    tracemalloc.start()
    started = time.perf_counter()
    function()
    seconds, peak = time.perf_counter() - started, tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return Row(work, duration(seconds), "", f"{peak:.0f} MB", f"{limit_mb:g} MB", peak <= limit_mb)
