"""Score a model by how likely it makes rows that it was not fitted to."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix
from estimand.data.rows import COUNTS, Lattice, Rows
from estimand.data.sample import Sample
from estimand.data.splits import fold_weights
from estimand.data.weights import is_sampled
from estimand.engine.likelihood import log_likelihood
from estimand.families.family import Family
from estimand.numerics.types import Seed


def held_out_deviance(fit_one: Callable[[Matrix], Any], matrix: Matrix, folds: int, seed: Seed) -> float:
    """Minus twice the log-likelihood of each fold, under the fit to the others."""
    rows, total = matrix.copy().where(lambda rows: rows.frequencies > 0), 0.0
    for own in fold_weights(rows.frequencies, folds, seed, is_sampled(matrix.weighting)):
        rest = rows.frequencies - own
        training = Matrix(rows.values[rest > 0], rest[rest > 0] if rows.is_weighted else None, rows.names)
        total += np.nansum(
            fit_one(training.rounded(matrix.steps)).dist.logpdf(rows.take(np.flatnonzero(own))) * own[own > 0]
        )
    return -2 * total


class Folds:
    """One split of a sample, shared by all the models that are compared."""

    def __init__(self, sample: Sample, folds: int, seed: Seed) -> None:
        self._lattice, self._splits = sample.lattice, sample.splits(folds, seed)

    def deviance(self, fit: Callable[[Sample], Any], whole: float | None = None) -> float:
        """Minus twice the held-out log-likelihood, which is on the scale of AIC.

        The fold that holds the data's extreme lies beyond an edge that was fitted to the others. Given the `whole`
        sample's maximum log-likelihood, such a fold scores what it adds to that, which is the cost of moving the edge.
        """
        total = 0.0
        for training, held_out in self._splits:
            found = fit(training)
            score = held_out.fold(functools.partial(_score, found.dist, self._lattice), operator.add)
            total += score if whole is None or score > -np.inf else whole - found.loglik
        return -2 * total


def _score(dist: Any, lattice: Lattice | None, rows: Rows) -> float:
    if isinstance(dist, Family):
        return float(log_likelihood(dist, rows, COUNTS if dist.support.whole else lattice))
    return float(dist.logpdf(rows.x) @ rows.frequencies)
