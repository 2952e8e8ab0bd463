"""Starts, and moves from one optimum towards another. They are responsibilities, so they serve every family."""

import numpy as np

from estimand.methods.mixture.cloud import Cloud, moments, remoteness
from estimand.methods.mixture.space import shares
from estimand.numerics.linalg import finite
from estimand.numerics.types import Array

_MOST_MOVES = 24
# In many columns a row is nearly as far from the rows of its own cluster as from any, but much nearer to their mean.
# So there each plain start is the best of some seedings, after some steps of k-means.
_MANY_COLUMNS, _SEEDINGS, _CENTRINGS = 9, 3, 4
# Not with fewer rows than this for each column of each component, where starts must differ more.
_ROWS_PER_COLUMN = 10
_TAIL_SHARE = 0.02
_REASSIGNMENTS = 15
# Each component is shrunk towards the pooled scatter by this many rows, and kept regular by the ridge.
_PRIOR_ROWS, _RIDGE = 2.0, 1e-9


def draw(rng: np.random.Generator, odds: Array) -> Array:
    running = np.cumsum(odds, axis=-1)
    return np.minimum((running < rng.random((len(odds), 1)) * running[:, -1:]).sum(-1), odds.shape[-1] - 1)


def squared_distances(columns: Array, chosen: Array) -> Array:
    """From each chosen point to every point."""
    if len(columns) < 3:
        return np.square(columns[:, None] - columns[:, chosen, None]).sum(axis=0)
    lengths = np.einsum("ij,ij->j", columns, columns)
    return np.maximum(lengths + lengths[chosen, None] - 2 * columns[:, chosen].T @ columns, 0.0)


def _best_of_k_means(cloud: Cloud, distances: Array, count: int) -> Array:
    """Squared distances from the tightest `count` sets of centres that a few steps of k-means make of these."""
    columns, lengths = cloud.columns, np.square(cloud.columns).sum(axis=0)
    for _ in range(_CENTRINGS):
        members = (distances == distances.min(axis=1, keepdims=True)) * cloud.weights
        centres = members @ columns.T / np.maximum(members.sum(-1, keepdims=True), 1e-300)
        distances = np.maximum(np.vecdot(centres, centres)[..., None] + lengths - 2 * centres @ columns, 0.0)
    return distances[np.argsort(distances.min(axis=1) @ cloud.weights)[:count]]


def random_starts(cloud: Cloud, k: int, count: int, rng: np.random.Generator, varied: bool) -> Array:
    """Kernels round random rows. Plain starts spread them as k-means++ does; varied ones differ in width too."""
    columns, weights = cloud.columns, cloud.weights
    is_centred = not varied and _MANY_COLUMNS <= len(columns) < len(weights) / (_ROWS_PER_COLUMN * k)
    count *= _SEEDINGS if is_centred else 1
    distances = np.empty((count, k, columns.shape[1]))
    nearest = np.ones((count, columns.shape[1]))
    # Less pull towards distant rows finds clusters that overlap, or lie inside each other.
    pull = rng.choice([0.0, 0.5, 1.0], (count, 1)) if varied else 1.0
    for j in range(k):
        options = []
        for _ in range(1 if varied or not j else 3):
            chosen = draw(rng, weights * nearest**pull if varied else weights * nearest)
            options.append(squared_distances(columns, chosen))
        best = np.argmin([np.minimum(nearest, option) @ weights for option in options], axis=0)
        distances[:, j] = np.array(options)[best, np.arange(count)]
        nearest = np.minimum(nearest, distances[:, j]) if j else distances[:, 0]
    if is_centred:
        distances = _best_of_k_means(cloud, distances, count := count // _SEEDINGS)
        nearest = distances.min(axis=1)
    variance = (nearest @ weights / weights.sum() / len(columns) + 1e-30)[:, None, None]
    variance = variance * (np.exp(rng.uniform(-3, 1.5, (count, k, 1)) / len(columns) ** 0.5) if varied else 0.5)
    distances *= -0.5 / variance
    distances -= 0.5 * len(columns) * np.log(variance)
    return shares(distances)[0]


def _halves(cloud: Cloud, parents: Array, by_side: Array) -> Array:
    """For each component, the share of each row that goes to one side of its longest axis, or else to its core."""
    centres, scatter = moments(cloud, parents)
    variances, axes = np.linalg.eigh(finite(scatter))
    z = (axes[..., -1] @ cloud.columns - np.vecdot(axes[..., -1], centres)[:, None]) / np.sqrt(variances[:, -1:])
    return 1 / (1 + np.exp(np.clip(np.where(by_side[:, None], 6 * z, 8 * (np.abs(z) - 0.5)), -20, 20)))


def with_another(responsibilities: Array, marks: Array) -> Array:
    """With one more component, which takes the marked share of each row from each of the others."""
    taken = responsibilities * marks
    return np.concatenate([responsibilities - taken, taken.sum(axis=-2, keepdims=True)], axis=-2)


def grown(cloud: Cloud, responsibilities: Array, most: int) -> Array:
    """Starts with one more component, which takes a side of one of the `most` largest, or the outskirts of all."""
    k = len(responsibilities)
    split = np.argsort(-responsibilities @ cloud.weights)[:most]
    sides = np.eye(k)[split, :, None] * _halves(cloud, responsibilities[split], np.ones(len(split), bool))[:, None]
    return with_another(responsibilities, np.r_[sides, np.tile(outskirts(cloud, responsibilities), (1, k, 1))])


def splits(cloud: Cloud, responsibilities: Array, rng: np.random.Generator, sides: bool = True) -> Array:
    """Give one component's rows to the others, and use it to split another: into two sides, or core and tails."""
    k = len(responsibilities)
    ways = (True, False) if sides else (False,)
    moves = [(gone, split, by_side) for gone in range(k) for split in range(k) if gone != split for by_side in ways]
    if len(moves) > _MOST_MOVES:
        # Favour removing a component that overlaps others or is small, and splitting a large, wide one.
        sizes = responsibilities @ cloud.weights
        own = np.square(responsibilities) @ cloud.weights / sizes
        spread = sizes * np.trace(moments(cloud, responsibilities)[1], axis1=1, axis2=2)
        odds = (
            np.array([(1.02 - own[g]) / sizes[g] ** 0.5 * spread[s] ** 2 * (1 + 2 * side) for g, s, side in moves])
            + 1e-300
        )
        moves = [moves[i] for i in np.argsort(rng.exponential(size=len(moves)) / odds)[:_MOST_MOVES]]
    gone, split, by_side = map(np.array, zip(*moves, strict=True))
    each, found = np.arange(len(moves)), without(responsibilities, gone)
    parent = found[each, split]
    part = _halves(cloud, parent, by_side)
    found[each, gone], found[each, split] = parent * part, parent * (1 - part)
    return found


def outskirts(cloud: Cloud, responsibilities: Array) -> Array:
    """Marks the few rows that lie furthest from their own components."""
    order = np.argsort(-remoteness(cloud, responsibilities))
    marks = np.zeros(len(order), bool)
    marks[order] = np.cumsum(cloud.weights[order]) < _TAIL_SHARE * cloud.weights.sum()
    marks[order[: 2 * len(cloud.columns) + 4]] = True
    return 0.9 * marks


def without(responsibilities: Array, gone: Array) -> Array:
    """For each of some components, the responsibilities with its rows given to the others."""
    found = responsibilities * (np.arange(len(responsibilities)) != gone[:, None])[..., None]
    return found / found.sum(axis=1, keepdims=True)


def onto(responsibilities: Array, marks: Array, gone: Array) -> Array:
    """Move each of some components onto the marked share of each row."""
    found = without(responsibilities, gone) * (1 - marks)
    found[np.arange(len(gone)), gone] = marks
    return found


def reassigned(cloud: Cloud, responsibilities: Array) -> Array:
    """Let rows move to the component that predicts them best without them.

    With few rows for each parameter, a component bends to fit any row that it holds, and EM stays where it began.
    These steps judge by the Student's t that the other rows predict, as collapsed variational Bayes does.
    """
    columns, width = cloud.columns, len(cloud.columns)
    for _ in range(_REASSIGNMENTS):
        own = responsibilities * cloud.counts
        sizes = own.sum(-1, keepdims=True) + _PRIOR_ROWS
        deviations = columns - (own @ columns.T / sizes)[..., None]
        scatter = (deviations * own[..., None, :]) @ deviations.mT
        scatter += (scatter.sum(1, keepdims=True) / cloud.counts.sum() + _RIDGE * np.eye(width)) * _PRIOR_ROWS
        distances = np.einsum("skdn,skdn->skn", np.linalg.inv(scatter) @ deviations, deviations)
        rest = sizes - own
        kept = np.maximum(1 - own * sizes / rest * distances, _RIDGE)
        spread = np.log1p(sizes**2 / (rest * (rest + 1)) * distances / kept)
        logs = np.log(rest) + width / 2 * np.log((rest + width / 2) * rest / (rest + 1))
        logs -= (np.linalg.slogdet(scatter)[1][..., None] + np.log(kept) + (rest + width + 1) * spread) / 2
        responsibilities = shares(logs)[0]
    return responsibilities
