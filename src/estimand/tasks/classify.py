"""Classification by Bayes' rule, from one density for each class."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.columns import (
    as_column,
    missing_in,
    same_length,
)
from estimand.data.matrix import Names, map_rows
from estimand.data.pairing import check_paired
from estimand.data.reading import as_rows_or_labels
from estimand.data.scatter import deviations_from
from estimand.data.tables import as_table
from estimand.errors import DataError
from estimand.families.density.base import Nonparametric
from estimand.families.density.knn import KNN, TIE, radius_holding
from estimand.families.mixture import likeliest, normalised
from estimand.families.multivariate.base import Multivariate
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.numerics.quadrature import log_sum
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array
from estimand.results.fit import Fit
from estimand.results.result import Heading, Part, Result, Table, count, missing_parts

_SCORED_ROWS, _MOST_NEIGHBOURS = 2000, 101


class Classifier(Result):
    """`classes` are in sorted order, and `priors` and the columns of `predict_proba` follow it."""

    # Densities without a family are fastest on all the rows at once.
    _in_blocks = False

    def __init__(self, classes: Array, sizes: Array, priors: Array, names: Names, width: int, missing: int) -> None:
        self.classes, self.priors, self.names, self.n_missing = classes, priors, names, missing
        self.n, self.sizes, self.width = float(sizes.sum()), sizes, width

    def _log_densities(self, rows: Array) -> Array:
        """With a row for each class, up to a constant for each observation."""
        raise NotImplementedError

    def _read(self, data: Any) -> Array:
        if self.width == 1 and np.ndim(data) < 2 and not isinstance(data, Mapping):
            return as_rows_or_labels([data] if np.ndim(data) == 0 else data)[0]
        rows = as_table(data, self.names)[0]
        if rows.shape[-1:] != (self.width,) or rows.ndim > 2:
            raise DataError(f"the classifier was fitted to {self.width} columns, but this has shape {rows.shape}")
        return rows.reshape(-1, self.width)

    def _by_row(self, formula: Callable[[Array], Array], data: Any, *shape: int, dtype: Any = float) -> Array:
        """A formula of log(prior x density), which has a row for each class."""

        def of(rows: Array) -> Array:
            logs = self._log_densities(rows)
            if np.isinf(top := logs.max(axis=0)).any():
                # Where no class has any density, or several have an infinite one, the priors decide.
                logs = np.where(np.isinf(top), np.where(logs == top, 0.0, -np.inf), logs)
            return formula(logs + np.log(self.priors)[:, None])

        rows = self._read(data)
        if self._in_blocks and rows.dtype.kind in "biuf":
            return map_rows(lambda columns: of(columns.T), rows, *shape, dtype=dtype)
        with np.errstate(all="ignore"):
            return of(rows).T

    def predict_log_proba(self, data: Any) -> Array:
        """The log of `predict_proba` of `data`, which keeps its digits where a class is very unlikely."""

        def log_shares(logs: Array) -> Array:
            logs -= logs.max(axis=0)
            return logs - log_sum(logs)

        return self._by_row(log_shares, data, len(self.classes))

    def predict_proba(self, data: Any) -> Array:
        """The probability of each class, in a row for each row of `data`. A missing value gives NaN."""
        return self._by_row(normalised, data, len(self.classes))

    def predict(self, data: Any) -> Array:
        """The most probable class of each row of `data`."""
        codes = self._by_row(likeliest, data, dtype=np.intp)
        if codes.min(initial=0) < 0:
            row = int(codes.argmin())
            raise DataError(f"row {row} has a missing value, so it has no class; remove it, or use predict_proba", row)
        return self.classes.take(codes)

    def score(self, data: Any, labels: Any) -> float:
        """The share of the `labels` that it predicts from the rows of `data`. Rows with no label are left out."""
        check_paired({"the data": data, "the labels": labels})
        predicted = self.predict(data)
        labels = same_length(as_column(labels, "the labels"), len(predicted), "the labels")
        if not (known := ~missing_in(labels)).any():
            raise DataError("no row has a label, so there is nothing to score")
        return float(np.mean(predicted[known] == labels[known]))

    def _table(self, title: str, **more: list[Any]) -> list[Part]:
        sizes = [int(size) if size.is_integer() else size for size in self.sizes.tolist()]
        columns = map(str, self.classes.tolist()), sizes, np.round(self.priors, 4), *more.values()
        return [
            Heading(f"{title}, fitted to {count(self.n)} observations"),
            Table(["class", "observations", "prior", *more], list(zip(*columns, strict=True))),
            *missing_parts(self.n_missing),
        ]


class DensityClassifier(Classifier):
    """`fits` has the fit of each class."""

    fits: dict[Hashable, Fit]

    @cached_property
    def _in_blocks(self) -> bool:  # type: ignore[override]
        return not any(isinstance(found.dist, Nonparametric) for found in self.fits.values())

    def _read(self, data: Any) -> Array:
        dist: Any = next(iter(self.fits.values())).dist
        return super()._read(dist.coded(data) if getattr(dist, "labels", None) else data)

    @cached_property
    def _linear(self) -> tuple[Array, Array, Array] | None:
        """Where the classes are Normals with one covariance: a centre, and each log density's slopes and height."""
        first, *_ = dists = [found.dist for found in self.fits.values()]
        if not all(isinstance(dist, MultivariateNormal) and np.array_equal(dist.cov, first.cov) for dist in dists):
            return None
        offsets = np.array([dist.mean - first.mean for dist in dists])
        slopes = offsets @ first.cholesky.whitener.T @ first.cholesky.whitener
        return first.mean, slopes, -np.vecdot(slopes, offsets)[:, None] / 2

    def _log_densities(self, rows: Array) -> Array:
        if self._linear is not None:
            centre, slopes, heights = self._linear
            if np.isfinite((logs := slopes @ deviations_from(rows.T, centre) + heights).sum()):
                return logs

        def of(dist: Any) -> Array:
            if isinstance(dist, Multivariate) and self._in_blocks:
                return dist.unchecked_logpdf(rows.T)
            return np.reshape(dist.logpdf(rows[:, 0] if self.width == 1 else rows), len(rows))

        return np.array([of(found.dist) for found in self.fits.values()])

    def _parts(self) -> list[Part]:
        table = self._table("Bayes' rule", density=[type(found.dist).__name__ for found in self.fits.values()])
        first, *others = (found.notes for found in self.fits.values())
        return [*table, *(note for note in first if all(note in own for own in others))]


class NeighbourClassifier(Classifier):
    """All classes share the ball that holds `k` observations, so Bayes' rule counts their votes in it."""

    k: int
    pooled: KNN
    # The weight of each class at each of the pooled points.
    votes: Array

    def _vote_shares(self, distances: Array, weights: Array, k: float) -> Array:
        """The share of each neighbour's weight that votes. Those tied for the last place share what is left of k."""
        radius = radius_holding(k, distances, weights)[:, None]
        inside, reached = distances < radius * (1 - TIE), distances <= radius * (1 + TIE)
        held, offered = ((weights * part).sum(axis=1, keepdims=True) for part in (inside, reached))
        return np.where(inside, 1.0, reached * (k - held) / (offered - held))

    def _log_densities(self, rows: Array) -> Array:
        def summarise(_: Array, distances: Array, which: Array) -> Array:
            shares = self._vote_shares(distances, self.pooled.weights[which], self.k)
            return np.transpose([np.einsum("ij,ij->i", shares, votes[which]) for votes in self.votes])

        logs, known = np.full((len(self.classes), len(rows)), np.nan), ~np.isnan(rows).any(axis=1)
        if known.any():
            logs[:, known] = np.log(self.pooled.by_neighbours(rows[known], self.k, summarise) / self.sizes).T
        return logs

    def best_k(self) -> int:
        """The k with the least Brier score, when each of some observations is left out in turn."""
        pooled, most = self.pooled, min(_MOST_NEIGHBOURS, max(int(self.votes.sum() / 2), 1))
        choices = np.unique(np.geomspace(1, most + 1, 14).astype(int) | 1).clip(1, most)
        labels, points = np.nonzero(self.votes)
        chosen = own_rng().permutation(len(points))[:_SCORED_ROWS]
        labels, points = labels[chosen], points[chosen]
        own, lift = self.votes[labels, points], self.priors / self.sizes

        def summarise(rows: Array, distances: Array, which: Array) -> Array:
            truth, left_out = np.eye(len(lift))[labels[rows]], np.minimum(own[rows], 1.0)
            votes = self.votes.T[which]
            votes[:, 0] -= truth * left_out[:, None]
            weights, scores = votes.sum(axis=2), []
            for k in choices:
                odds = np.einsum("ij,ijk->ik", self._vote_shares(distances, weights, k), votes) * lift
                scores.append(np.square(np.nan_to_num(odds / odds.sum(axis=1, keepdims=True)) - truth).sum(axis=1))
            return np.transpose(scores)

        scores = pooled.by_neighbours(pooled.points[points], most + 1, summarise)
        return int(choices[np.argmin((own * lift[labels]) @ scores)])

    def _parts(self) -> list[Part]:
        return self._table(f"The {self.k}-nearest-neighbour rule")
