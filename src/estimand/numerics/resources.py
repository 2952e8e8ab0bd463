"""The cores and the memory that this process may use. In a container they are less than the machine has.

The libraries are imported on first use, since a small fit asks for neither.
"""

import functools
import math
import os


@functools.cache
def cpu_quota() -> int | None:
    """The cores that a container allows, rounded up, or None if nothing restricts them."""
    import proclimits

    cores = proclimits.get_cpu_limit()
    return None if cores is None else math.ceil(cores)


def usable_cores() -> int:
    """The cores that the process may be scheduled on, within any quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, cpu_quota() or cores)


def available_memory() -> int:
    """The bytes that can still be taken before the machine swaps or a container's limit ends the process."""
    import proclimits
    import psutil

    free, budget = psutil.virtual_memory().available, proclimits.get_memory_budget()
    return free if budget is None else min(free, budget.available)
