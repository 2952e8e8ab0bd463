"""`bin_sums.bin_moments` as a compiled loop. Importing this loads Numba."""

import numpy as np

from estimand.numerics.compiled import compiled
from estimand.numerics.types import Array

# Rows whose cells are found in one loop, which vectorises, before others look them up and scatter them.
_RUN = 512


@compiled()
def guided_moments(
    x: Array,
    weights: Array | None,
    edges: Array,
    tops: Array,
    centre: float,
    width: float,
    first: int,
    guide: Array,
    dropped_bits: int,
) -> Array:
    moments, found = np.zeros((len(edges), 4)), np.empty(_RUN, np.uint32)
    origin, one = np.float64(width).view(np.int64), np.uint32(1)
    for start in range(0, len(x), _RUN):
        run = x[start : start + _RUN]
        for row in range(len(run)):
            cell = int(np.float64(abs(run[row] - centre) + width).view(np.int64) - origin) >> dropped_bits
            found[row] = min(max((~cell if run[row] < centre else cell) - first, 0), len(guide) - 2)
        for row in range(len(run)):
            value, low = run[row], guide[found[row]]
            low = np.uint32(low + (value >= tops[low]))
            if value >= tops[low]:
                left = np.uint32(guide[found[row] + one] - low)
                while left:
                    half = np.uint32(left >> one)
                    low, left = np.uint32(low + (value >= tops[low + half]) * (left - half)), half
            found[row] = low
        for row in range(len(run)):
            home, power = found[row], 1.0 if weights is None else weights[start + row]
            distance = run[row] - edges[home]
            for order in range(4):
                moments[home, order] += power
                power *= distance
    return moments
