"""Simulated tables for latent classes, copulas and mixtures of regressions. Each comes with its truth."""

import numpy as np
import pandas as pd
from scipy import special

import estimand as es


def latent_classes(seed, rows, k, kinds, gaps=0.0):
    """`kinds` has a letter for each column: labels, a flag, counts, a Normal or a Gamma."""
    rng = np.random.default_rng(seed)
    draw = {
        "l": lambda: es.Categorical(rng.dirichlet(np.ones(4)), list("abcd")),
        "f": lambda: es.Bernoulli(rng.uniform(0.05, 0.95)),
        "c": lambda: es.Poisson(np.exp(rng.normal(1, 0.6))),
        "n": lambda: es.Normal(rng.normal(0, 1.3), rng.uniform(0.6, 1.4)),
        "g": lambda: es.Gamma(rng.uniform(1, 6), np.exp(rng.normal(0, 0.4))),
    }
    parts = [es.Independent({f"{kind}{j}": draw[kind]() for j, kind in enumerate(kinds)}) for _ in range(k)]
    truth = es.Mixture(parts, rng.dirichlet(np.full(k, 4)))
    model = es.Independent({name: type(own)() for name, own in parts[0].margins.items()})
    table = truth.sample(rows, rng)
    return es.Mixture(model, k=k), table.mask(rng.random(table.shape) < gaps), truth


def correlations(width, rng):
    loadings = rng.normal(size=(width, 2))
    cov = loadings @ loadings.T + np.eye(width)
    return cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))


def regressions(seed, rows, k, family, has_weights):
    """A table, its formula, the model, and each row's true component."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(rows, 1 + seed % 3)), rng.normal(size=rows)
    weights = special.softmax(rng.normal(0, 0.5, k) + has_weights * np.outer(z, rng.normal(size=k)), axis=1)
    true = (weights.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
    lines = np.vecdot(np.c_[np.ones(rows), x], rng.normal(size=(k, x.shape[1] + 1))[true])
    y = (
        rng.poisson(np.exp(2 + lines / 2))
        if family is es.Poisson
        else rng.normal(1.5 * lines, rng.uniform(0.3, 1, k)[true])
    )
    table = pd.DataFrame(x).add_prefix("x")
    model = es.Mixture(family(), k=k, weights="~ z" if has_weights else None)
    return table.assign(z=z, y=y, true=true + 1), f"y ~ {' + '.join(table)}", model
