"""Deal rows into the folds of a cross-validation."""

from dataclasses import replace

import numpy as np

from estimand.data.rows import Rows
from estimand.errors import DataError
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed


def check_folds(folds: int, observations: float) -> None:
    if not (isinstance(folds, int | np.integer) and folds >= 2):
        raise ValueError(f"folds must be a whole number of at least 2, not {folds!r}")
    if observations < folds:
        raise DataError(f"cross-validation in {folds} folds needs at least {folds} observations")


def fold_weights(weights: Array, folds: int, seed: Seed, sampling: bool = False) -> Array:
    """Deal the rows into folds. A frequency of three is dealt three times, but a sampling weight goes with its row."""
    check_folds(folds, len(weights) if sampling else weights.sum())
    rng = own_rng(seed)
    if sampling or np.all(weights == 1):
        return (rng.permutation(len(weights)) % folds == np.arange(folds)[:, None]) * weights
    cards = np.ceil(weights).astype(np.int64)
    return rng.multinomial(cards, np.full(folds, 1 / folds)).T * (weights / cards)


def dealt(folds: int, seed: int, sampling: bool, which: int, held_out: bool, rows: Rows, start: int) -> Rows:
    """A piece of a stream, in or out of one fold. Its other rows are marked missing, or lose their weight."""
    rng = own_rng([seed, start])
    if rows.weights is None or sampling:
        kept = (rng.integers(folds, size=len(rows)) == which) == held_out
        return rows.map(lambda column: np.where(kept, column, np.nan))
    weights = np.nan_to_num(rows.weights.astype(float))
    cards = np.ceil(weights).astype(np.int64)
    own = rng.multinomial(cards, np.full(folds, 1 / folds))[:, which]
    return replace(rows, weights=(own if held_out else cards - own) * (weights / np.maximum(cards, 1)))
