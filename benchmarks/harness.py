"""Time estimand beside its peers, in one run and on the same data."""

import time
import tracemalloc
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

_ENOUGH_SECONDS = 0.4


class Row(NamedTuple):
    work: str
    ours: str
    peer: str
    result: str
    target: str
    met: bool


def best_time(function: Callable[[], Any], warm_up: bool = True) -> tuple[float, Any]:
    """The least time over repeats that fill a fraction of a second, and the function's result."""
    if warm_up:
        function()
    best, deadline = float("inf"), time.perf_counter() + _ENOUGH_SECONDS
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
    target: float,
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
    speedup = f"{float(f'{ratio:.3g}'):g}x"
    return Row(
        work, duration(our_time), f"{name} {duration(times[name])}{scaled}", speedup, f"{target:g}x", ratio >= target
    )


def memory(work: str, function: Callable[[], Any], limit_mb: float) -> Row:
    """The peak of what Python and NumPy allocate during one call."""
    tracemalloc.start()
    started = time.perf_counter()
    function()
    seconds, peak = time.perf_counter() - started, tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return Row(work, duration(seconds), "", f"{peak:.0f} MB", f"{limit_mb:g} MB", peak <= limit_mb)
