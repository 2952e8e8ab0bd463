"""Random streams for the library's own simulations, which never replay a user's."""

import numpy as np
from scipy import special

from estimand.numerics.types import Array, Seed

# Users' streams have no spawn key, or the small ones that `spawn` gives.
_OUR_KEY = int.from_bytes(b"estimand")


def own_rng(seed: Seed = 0) -> np.random.Generator:
    """A stream that repeats for a seed, but is independent of `default_rng(seed)`. A generator is used as it is.

    Data is often simulated from `default_rng(0)`. A test that drew from that stream would draw the data's own noise.
    """
    if isinstance(seed, np.random.Generator | np.random.BitGenerator | np.random.RandomState):
        return np.random.default_rng(seed)
    root = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
    return np.random.default_rng(np.random.SeedSequence(root.entropy, spawn_key=(*root.spawn_key, _OUR_KEY)))


def keyed_normals(values: Array, keys: Array) -> Array:
    """A standard Normal draw for each pair of a float and a whole number, by SplitMix64's hash of their bits."""
    bits = np.array(values, float).view(np.uint64) + keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> shift)) * np.uint64(factor)
    return special.ndtri(((bits >> 12) + 0.5) / 2.0**52)
