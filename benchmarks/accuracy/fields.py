"""A simulated field for kriging."""

import numpy as np


def field(n, lengthscale=0.1, noise=0.3, width=2, seed=0):
    """A Matern 3/2 process on the unit cube, drawn by random waves, with noise."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, width))
    waves = rng.normal(size=(width, 400)) / np.sqrt(rng.chisquare(3, 400) / 3) / lengthscale
    phases = rng.uniform(0, 2 * np.pi, 400)
    sums = [np.cos((block @ waves + phases).astype("f4")).sum(axis=1) for block in np.array_split(X, n // 2000 + 1)]
    return X, 5 + np.concatenate(sums) * np.sqrt(2 / 400) + noise * rng.normal(size=n)
