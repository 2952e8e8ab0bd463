"""Classification by Bayes' rule, from one density for each class."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from estimand.data.columns import as_column, check_weights, has_labels, is_missing, per_row, same_length
from estimand.data.matrix import Matrix, Names, as_table
from estimand.errors import DataError, EstimationError
from estimand.families.base import Distribution
from estimand.families.categorical import Categorical
from estimand.families.constraints import nonnegative
from estimand.families.density.knn import KNN, TIE, radius_holding
from estimand.inference.density.column import Table as Rows
from estimand.inference.density.column import as_rows
from estimand.inference.density.knn import neighbours, read_table
from estimand.inference.fit import as_model, fit
from estimand.inference.result import Fit, Heading, Part, Result, Table, count
from estimand.numerics.quadrature import log_sum
from estimand.numerics.types import Array

_SCORED_ROWS, _MOST_NEIGHBOURS = 2000, 101


class Classifier(Result):
    """`classes` are in sorted order, and `priors` and the columns of `predict_proba` follow it."""

    def __init__(self, classes: Array, sizes: Array, priors: Array, names: Names, width: int, missing: int) -> None:
        self.classes, self.priors, self.names, self.n_missing = classes, priors, names, missing
        self.n, self._sizes, self._width = float(sizes.sum()), sizes, width

    def _log_densities(self, rows: Array) -> Array:
        """With a row for each class, up to a constant for each observation."""
        raise NotImplementedError

    def _read(self, data: Any) -> Array:
        if self._width == 1 and np.ndim(data) < 2 and not isinstance(data, Mapping):
            return _read_rows([data] if np.ndim(data) == 0 else data)[0]
        rows = as_table(data, self.names)[0]
        if rows.shape[-1:] != (self._width,) or rows.ndim > 2:
            raise DataError(f"the classifier was fitted to {self._width} columns, but this has shape {rows.shape}")
        return rows.reshape(-1, self._width)

    def predict_log_proba(self, data: Any) -> Array:
        """The log of `predict_proba`, which keeps its digits where a class is very unlikely."""
        with np.errstate(all="ignore"):
            logs = self._log_densities(self._read(data))
            # Where no class has any density, or several have an infinite one, the priors decide.
            logs = np.where(np.isinf(top := logs.max(axis=0)), np.where(logs == top, 0.0, -np.inf), logs - top)
            logs += np.log(self.priors)[:, None]
            return (logs - log_sum(logs)).T

    def predict_proba(self, data: Any) -> Array:
        """The probability of each class, in a row for each observation. A missing value gives NaN."""
        return np.exp(self.predict_log_proba(data))

    def predict(self, data: Any) -> Array:
        """The most probable class of each observation."""
        logs = self.predict_log_proba(data)
        if (unknown := np.isnan(logs[:, 0])).any():
            row = int(unknown.argmax())
            raise DataError(f"row {row} has a missing value, so it has no class; remove it, or use predict_proba", row)
        return self.classes[logs.argmax(axis=1)]

    def score(self, data: Any, labels: Any) -> float:
        """The share of the labels that it predicts."""
        predicted = self.predict(data)
        return float(np.mean(predicted == same_length(as_column(labels, "the labels"), len(predicted), "the labels")))

    def _table(self, title: str, **more: list[Any]) -> list[Part]:
        sizes = [int(size) if size.is_integer() else size for size in self._sizes.tolist()]
        columns = map(str, self.classes.tolist()), sizes, np.round(self.priors, 4), *more.values()
        missing = [f"Left out as missing: {count(self.n_missing)}."] if self.n_missing else []
        return [
            Heading(f"{title}, fitted to {count(self.n)} observations"),
            Table(["class", "observations", "prior", *more], list(zip(*columns, strict=True))),
            *missing,
        ]


class DensityClassifier(Classifier):
    """`fits` has the fit of each class."""

    fits: dict[Hashable, Fit]

    def _log_densities(self, rows: Array) -> Array:
        x = rows[:, 0] if self._width == 1 else rows
        return np.array([np.reshape(found.dist.logpdf(x), len(rows)) for found in self.fits.values()])

    def _parts(self) -> list[Part]:
        return self._table("Bayes' rule", density=[type(found.dist).__name__ for found in self.fits.values()])


class NeighbourClassifier(Classifier):
    """All classes share the ball that holds `k` observations, so Bayes' rule counts their votes in it."""

    k: int
    _pooled: KNN
    # The weight of each class at each of the pooled points.
    _votes: Array

    def _tally(self, distances: Array, weights: Array, k: float) -> Array:
        """The share of each neighbour's weight that votes. Those tied for the last place share what is left of k."""
        radius = radius_holding(k, distances, weights)[:, None]
        inside, reached = distances < radius * (1 - TIE), distances <= radius * (1 + TIE)
        held, offered = ((weights * part).sum(axis=1, keepdims=True) for part in (inside, reached))
        return np.where(inside, 1.0, reached * (k - held) / (offered - held))

    def _log_densities(self, rows: Array) -> Array:
        def summarise(_: Array, distances: Array, which: Array) -> Array:
            shares = self._tally(distances, self._pooled.weights[which], self.k)
            return np.transpose([np.einsum("ij,ij->i", shares, votes[which]) for votes in self._votes])

        logs, known = np.full((len(self.classes), len(rows)), np.nan), ~np.isnan(rows).any(axis=1)
        if known.any():
            logs[:, known] = np.log(self._pooled._by_neighbours(rows[known], self.k, summarise) / self._sizes).T
        return logs

    def _best_k(self) -> int:
        """The k with the least Brier score, when each of some observations is left out in turn."""
        pooled, most = self._pooled, min(_MOST_NEIGHBOURS, max(int(self._votes.sum() / 2), 1))
        choices = np.unique(np.geomspace(1, most + 1, 14).astype(int) | 1).clip(1, most)
        labels, points = np.nonzero(self._votes)
        chosen = np.random.default_rng(0).permutation(len(points))[:_SCORED_ROWS]
        labels, points = labels[chosen], points[chosen]
        own, lift = self._votes[labels, points], self.priors / self._sizes

        def summarise(rows: Array, distances: Array, which: Array) -> Array:
            truth, left_out = np.eye(len(lift))[labels[rows]], np.minimum(own[rows], 1.0)
            votes = self._votes.T[which]
            votes[:, 0] -= truth * left_out[:, None]
            weights, scores = votes.sum(axis=2), []
            for k in choices:
                odds = np.einsum("ij,ijk->ik", self._tally(distances, weights, k), votes) * lift
                scores.append(np.square(np.nan_to_num(odds / odds.sum(axis=1, keepdims=True)) - truth).sum(axis=1))
            return np.transpose(scores)

        scores = pooled._by_neighbours(pooled.points[points], most + 1, summarise)
        return int(choices[np.argmin((own * lift[labels]) @ scores)])

    def _parts(self) -> list[Part]:
        return self._table(f"The {self.k}-nearest-neighbour rule")


def _read_rows(data: Any) -> tuple[Array, Names]:
    """Numbers, or one column of text for a Categorical."""
    if np.ndim(data) == 1 and not isinstance(data, Mapping) and has_labels(column := as_column(data)):
        return column[:, None], None
    return as_rows(data)


def _encode(labels: Any, length: int, used: Array) -> tuple[Array, Array]:
    """The sorted classes of the rows that are `used`, and each row's number among them, or -1."""
    column = same_length(as_column(labels, "the labels"), length, "the labels")
    present = used & ~(np.array([is_missing(v) for v in column], bool) if column.dtype == object else column != column)
    try:
        classes, found = np.unique(column[present], return_inverse=True)
    except TypeError as error:
        raise DataError("the labels mix text and numbers; make them all one or the other") from error
    if len(classes) < 2:
        raise DataError(f"a classifier needs at least two classes, but the labels have {classes.tolist()}")
    codes = np.full(length, -1)
    codes[present] = found
    return classes, codes


def _by_class(values: Mapping[Any, Any], classes: Array, what: str) -> list[Any]:
    if set(values) != set(classes.tolist()):
        raise ValueError(f"{what} must have one entry for each of the classes {classes.tolist()}, not {list(values)}")
    return [values[label] for label in classes.tolist()]


def _read_priors(priors: Any, classes: Array, sizes: Array) -> Array:
    if priors is None or (isinstance(priors, str) and priors == "equal"):
        priors = sizes if priors is None else np.ones(len(classes))
    elif hasattr(priors, "keys"):
        priors = _by_class(dict(priors), classes, "priors")
    priors = nonnegative.coerce(priors, "a prior probability")
    if priors.shape != classes.shape or not priors.all():
        raise ValueError(f"priors must be one number above 0 for each of the classes {classes.tolist()}")
    return priors / priors.sum()


def classifier(
    model: Distribution | Mapping[Any, Distribution], data: Any, labels: Any, *, weights: Any = None, priors: Any = None
) -> Classifier:
    """Fit a density to each class, to classify new rows by Bayes' rule. With `es.KNN()` it is the K-nearest rule.

    Args:
        model: Anything that `es.fit` takes, or a mapping from each class to its own model.
        data: One column, or a table with a row for each observation.
        labels: The class of each row. Rows with a missing label or value are left out and counted.
        weights: How many times each row was observed.
        priors: The probability of each class, as a mapping, a list in sorted order, or "equal". By default they
            are the classes' shares of the data.
    """
    rows, names = _read_rows(data)
    if rows.dtype.kind in "biuf":
        matrix, known = Matrix.read(rows, None, names), np.ones(len(rows), bool)
        if not np.isfinite(rows).all():
            matrix.refuse_infinite(matrix.block(slice(None)))
            known[:] = ~np.isnan(rows).any(axis=1)
    else:
        known = ~np.array([is_missing(value) for value in rows[:, 0]])
    frequencies = np.ones(len(rows)) if weights is None else per_row(weights, len(rows), "weights").astype(float)
    check_weights(frequencies)
    classes, codes = _encode(labels, len(rows), known & (frequencies > 0))
    used = codes >= 0
    sizes = np.bincount(codes[used], frequencies[used])
    missing = int(np.count_nonzero(~used & (frequencies != 0)))
    shared = classes, sizes, _read_priors(priors, classes, sizes), names, rows.shape[1], missing

    models = _by_class(model, classes, "model") if isinstance(model, Mapping) else [model] * len(classes)
    models = list(map(as_model, models))

    if neighbourly := [one for one in models if isinstance(one, KNN)]:
        if isinstance(model, Mapping):
            raise ValueError("a KNN density does not integrate to 1, so it must be the one model of all the classes")
        if not used.all():
            rows, codes, frequencies = rows[used], codes[used], frequencies[used]
        with np.errstate(all="ignore"):
            table = read_table(rows, None if weights is None else frequencies)._replace(names=names)
            return _neighbour_rule(NeighbourClassifier(*shared), neighbourly[0], table, codes)

    found = DensityClassifier(*shared)
    found.fits = {}
    for code, (label, one) in enumerate(zip(classes.tolist(), models, strict=True)):
        if isinstance(one, Categorical) and one.levels is None:
            one = one.replace(levels=np.unique(rows[used, 0]).tolist())
        own = codes == code
        x = rows[own, 0] if rows.shape[1] == 1 else dict(zip(names, rows[own].T, strict=True)) if names else rows[own]
        try:
            found.fits[label] = fit(one, x, weights=None if weights is None else frequencies[own])
        except (DataError, EstimationError) as error:
            row = getattr(error, "row", None)
            if row is None:
                raise type(error)(f"class {label!r}: {error}") from error
            true_row = int(np.flatnonzero(own)[row])
            raise DataError(
                f"class {label!r}: {error}".replace(f"row {row}", f"row {true_row}", 1), true_row
            ) from error
    return found


def _neighbour_rule(rule: NeighbourClassifier, model: KNN, table: Rows, codes: Array) -> Classifier:
    rule._pooled, points, inflation = neighbours(model, table)
    shape = len(rule.classes), len(rule._pooled.points)
    rule._votes = inflation * np.bincount(codes * shape[1] + points, table.weights, math.prod(shape)).reshape(shape)
    rule.k = model.k or rule._best_k()
    return rule
