"""SQUAREM, which speeds up a slow iteration such as EM."""

import numpy as np

from estimand.numerics.types import Array, Value


def squarem(start: Value, first: Array, second: Array, reach: Value, unit: Value = 1.0) -> tuple[Array, Array]:
    """A leap along two steps, of at most `reach` times the first; and how many times it the limit seems to be away."""
    change, bend = first - start, second - 2 * first + start
    length = np.sqrt(np.square(change / unit).sum(-1) / np.square(bend / unit).sum(-1))
    stride = np.fmax(np.fmin(length, reach), 1.0)[..., None]
    return start + 2 * stride * change + stride * stride * bend, length
