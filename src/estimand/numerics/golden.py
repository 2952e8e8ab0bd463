"""Steps whose multiples fill the unit cube more evenly than random points do."""

import numpy as np

from estimand.numerics.types import Array


def golden_steps(size: int) -> Array:
    """One for each of `size` coordinates: the inverse powers of a generalised golden ratio."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (size + 1))
    return ratio ** -np.arange(1.0, size + 1)
