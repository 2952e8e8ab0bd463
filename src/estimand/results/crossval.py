"""Score a model by how likely it makes rows that it was not fitted to."""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from estimand.data.rows import COUNTS, Lattice, Rows
from estimand.data.sample import Sample
from estimand.data.weights import is_sampled
from estimand.engine.likelihood import log_likelihood
from estimand.errors import DataError
from estimand.families.family import Family
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed


def fold_weights(weights: Array, folds: int, seed: Seed, sampling: bool = False) -> Array:
    """Deal the rows into folds. A frequency of three is dealt three times, but a sampling weight goes with its row."""
    if not (isinstance(folds, int | np.integer) and folds >= 2):
        raise ValueError(f"folds must be a whole number of at least 2, not {folds!r}")
    if (len(weights) if sampling else weights.sum()) < folds:
        raise DataError(f"cross-validation in {folds} folds needs at least {folds} observations")
    rng = own_rng(seed)
    if sampling or np.all(weights == 1):
        return (rng.permutation(len(weights)) % folds == np.arange(folds)[:, None]) * weights
    cards = np.ceil(weights).astype(np.int64)
    return rng.multinomial(cards, np.full(folds, 1 / folds)).T * (weights / cards)


def _dealt(folds: int, seed: int, sampling: bool, which: int, held_out: bool, rows: Rows, start: int) -> Rows:
    """A piece of a stream, in or out of one fold. Its other rows are marked missing, or lose their weight."""
    rng = own_rng([seed, start])
    if rows.weights is None or sampling:
        kept = (rng.integers(folds, size=len(rows)) == which) == held_out
        return rows.map(lambda column: np.where(kept, column, np.nan))
    weights = np.nan_to_num(rows.weights.astype(float))
    cards = np.ceil(weights).astype(np.int64)
    own = rng.multinomial(cards, np.full(folds, 1 / folds))[:, which]
    return replace(rows, weights=(own if held_out else cards - own) * (weights / np.maximum(cards, 1)))


class Folds:
    """One split of a sample, shared by all the models that are compared."""

    def __init__(self, sample: Sample, folds: int, seed: Seed) -> None:
        self._lattice, sampling = sample.lattice, is_sampled(sample.weighting)
        self._splits: list[tuple[Sample, Sample]]
        if sample.streamed:
            fold_weights(np.array([sample.extent.n]), folds, seed)  # checks the number of folds
            deal = functools.partial(_dealt, folds, int(own_rng(seed).integers(1 << 62)), sampling)
            changed = sample.changed  # type: ignore[attr-defined]
            self._splits = [
                (changed(functools.partial(deal, k, False)), changed(functools.partial(deal, k, True)))
                for k in range(folds)
            ]
            return
        rows = sample.gathered()

        def weighted(weights: Array) -> Sample:
            kept = replace(rows, weights=weights).take(weights > 0)
            return Sample(replace(kept, weights=None) if rows.weights is None else kept, sample.resolution)

        self._splits = [
            (weighted(rows.frequencies - held_out), weighted(held_out))
            for held_out in fold_weights(rows.frequencies, folds, seed, sampling)
            if held_out.any()
        ]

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
