"""Notice data that was recorded to a fixed step, although nobody said so."""

import numpy as np

from estimand.data.rows import Lattice
from estimand.data.sample import Sample


def apparent_lattice(sample: Sample) -> Lattice | None:
    """The grid that all the exact values lie on, if some of them are tied."""
    rows = sample.pilot
    exact = rows.take(rows.x == rows.high)
    values = np.unique(exact.x)
    if len(values) < 3 or (len(values) == len(exact) and exact.frequencies.max() < 2):
        return None
    offsets, nearest = values - values[0], np.diff(values).min()
    for parts in (1, 2, 3, 4, 5, 10):
        step = offsets[-1] / np.rint(offsets[-1] / nearest * parts)
        # The slack is for values that passed through single precision.
        if offsets[-1] < 1e6 * step and np.abs(offsets / step - np.rint(offsets / step)).max() < 0.01:
            return Lattice(float(f"{step:.6g}"), float(values[len(values) // 2]))
    return None
