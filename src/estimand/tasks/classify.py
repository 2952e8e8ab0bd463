"""Classification by Bayes' rule, from one density for each class."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.censored import Censored
from estimand.data.columns import (
    as_column,
    is_number,
    missing_in,
    same_length,
)
from estimand.data.grouping import Grouping
from estimand.data.matrix import Matrix, Names, Scatter, as_table, deviations_from, map_rows
from estimand.data.pairing import check_paired
from estimand.data.parts import renumbered, used_as
from estimand.data.reading import as_rows_or_labels, read_matrix
from estimand.data.weights import Weighting, as_frequencies, is_sampled, weight_column
from estimand.errors import DataError, EstimationError, NeedsMemoryError
from estimand.families.base import Distribution
from estimand.families.categorical import Categorical
from estimand.families.constraints import nonnegative
from estimand.families.density.base import Nonparametric
from estimand.families.density.knn import KNN, TIE, radius_holding
from estimand.families.mixture import likeliest, normalised
from estimand.families.multivariate.base import Multivariate
from estimand.families.multivariate.normal import STRUCTURES, MultivariateNormal
from estimand.methods.density.knn import neighbours, read_table
from estimand.methods.fit import as_model, fit_model
from estimand.methods.mixture.rounded import can_round, honouring_steps, ready_for, rounded_if_needed
from estimand.methods.vectors.result import fit_pooled
from estimand.numerics.quadrature import log_sum
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array
from estimand.results.fit import Fit
from estimand.results.result import Heading, Part, Result, Table, count
from estimand.tasks.calls.fit import fit

_SCORED_ROWS, _MOST_NEIGHBOURS = 2000, 101

_Fits = dict[Any, Any]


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
        missing = [f"Left out as missing: {count(self.n_missing)}."] if self.n_missing else []
        return [
            Heading(f"{title}, fitted to {count(self.n)} observations"),
            Table(["class", "observations", "prior", *more], list(zip(*columns, strict=True))),
            *missing,
        ]


class DensityClassifier(Classifier):
    """`fits` has the fit of each class."""

    fits: dict[Hashable, Fit]

    @cached_property
    def _in_blocks(self) -> bool:  # type: ignore[override]
        return not any(isinstance(found.dist, Nonparametric) for found in self.fits.values())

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

    def _best_k(self) -> int:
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


def _classes(keys: list[Any]) -> Array:
    if len({isinstance(key, str) for key in keys}) > 1:
        raise DataError("the labels mix text and numbers; make them all one or the other")
    if len(keys) < 2:
        raise DataError(f"a classifier needs at least two classes, but the labels have {keys}")
    return as_column(keys) if is_number(keys[0]) else np.fromiter(keys, object)


def _split(labels: Any, length: int, used: Array | None) -> tuple[Array, list[Array]]:
    """The sorted classes of the rows that are `used`, and the numbers of each one's rows."""
    labels = labels if hasattr(labels, "dtype") and np.ndim(labels) == 1 else as_column(labels, "the labels")
    groups = Grouping(same_length(labels, length, "the labels"), length, may_be_empty=True)
    rows = {key: groups.rows(index) for index, key in enumerate(groups.keys)}
    rows = rows if used is None else {key: kept for key, own in rows.items() if len(kept := own[used[own]])}
    _classes(list(rows))
    return _classes(keys := sorted(rows)), [rows[key] for key in keys]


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


def _models(model: Any, classes: Array) -> list[Distribution]:
    models = list(map(as_model, _by_class(model, classes, "model"))) if isinstance(model, Mapping) else None
    if models and any(isinstance(one, KNN) for one in models):
        raise ValueError("a KNN density does not integrate to 1, so it must be the one model of all the classes")
    return models or [as_model(model)] * len(classes)


def _class_sizes(fits: dict[Any, Any]) -> Array:
    """On one scale, although each fit has brought its own sampling weights to its own effective size."""
    weightings = [found.weighting for found in fits.values()]
    if not is_sampled(weightings[0]):
        return np.array([found.n for found in fits.values()], float)
    return functools.reduce(Weighting.merge, weightings).scale * np.array([own.total for own in weightings])


def _from_fits(fits: dict[Any, Any], priors: Any, names: Names, missing: int) -> Classifier:
    classes, sizes = _classes(list(fits)), _class_sizes(fits)
    width = getattr(next(iter(fits.values())).dist, "dim", 1)
    missing += sum(found.n_missing for found in fits.values())
    rule = DensityClassifier(classes, sizes, _read_priors(priors, classes, sizes), names, width, missing)
    rule.fits = fits
    return rule


def _by_groups(model: Any, data: Any, labels: Any, priors: Any, tied: str | None, **options: Any) -> Classifier:
    """For data that only `fit` can read."""
    models = set(map(as_model, model.values() if isinstance(model, Mapping) else [model]))
    if any(isinstance(one, KNN) for one in models):
        raise DataError("the nearest-neighbour rule keeps every row, so it needs exact values that are in memory")
    groups = {one: fit(one, data, by=used_as(labels, "categories"), **options) for one in models}
    some = next(iter(groups.values()))
    classes, fits = _classes(sorted([*some, *some.failed])), {}
    for label, one in zip(classes.tolist(), _models(model, classes), strict=True):
        if label in groups[one].failed:
            raise EstimationError(f"class {label!r}: {groups[one].failed[label]}")
        fits[label] = groups[one][label]
    if tied:
        sized = zip(_class_sizes(fits), fits.values(), strict=True)
        scatters = [Scatter(n, f.dist.mean, 0 * f.dist.mean, n * f.dist.cov) for n, f in sized]
        fits = dict(zip(fits, fit_pooled(model, [f.fitted_table for f in fits.values()], scatters), strict=True))
    return _from_fits(fits, priors, getattr(fits[label].dist, "names", None), some.n_missing)


def classifier(
    model: Distribution | type[Distribution] | Mapping[Any, Distribution],
    data: Any,
    labels: Any,
    *,
    weights: Any = None,
    priors: Any = None,
    tied: str | None = None,
    truncated: Any = None,
    resolution: float | None = None,
) -> Classifier:
    """Fit a density to each class, to classify new rows by Bayes' rule. With `es.KNN()` it is the K-nearest rule.

    Args:
        model: Anything that `es.fit` takes, or a mapping from each class to its own model.
        data: One column, or a table with a row for each observation. It may be censored, scanned or in Dask.
        labels: The class of each row. Rows with no label, or that the model cannot use, are left out and counted.
        weights: Frequencies or sampling weights, as for `es.fit`.
        priors: The probability of each class, as a mapping, a list in sorted order, or "equal". By default they
            are the classes' shares of the data.
        tied: "cov" gives `MultivariateNormal` classes one covariance, which is linear discriminant analysis.
        truncated: As for `es.fit`.
        resolution: As for `es.fit`.
    """
    model = model if isinstance(model, Mapping) else as_model(model)
    if tied is not None and not (tied == "cov" and model in [MultivariateNormal(covariance=c) for c in STRUCTURES]):
        raise ValueError('the classes can share only tied="cov", of a MultivariateNormal with no values or priors')
    options = {"weights": weights, "truncated": truncated, "resolution": resolution}
    options = Arguments.read(data, options, labels=labels, model=model).options
    if isinstance(data, Censored) or options.keys() - {"weights"}:
        return _by_groups(model, data, labels, priors, tied, **options)
    try:
        rows, names = as_rows_or_labels(data)
    except NeedsMemoryError:
        return _by_groups(model, data, labels, priors, tied, **options)

    if rows.dtype.kind not in "biuf":
        used = ~missing_in(rows[:, 0])
    elif read_matrix(rows, None, names).has_gaps:
        used = ~(np.any if isinstance(model, KNN) or tied else np.all)(np.isnan(rows), axis=1)
    else:
        used = None
    if (kind := options.get("weights")) is not None:
        weights = weight_column(kind, len(rows)).copy()
        used = (weights > 0) & (True if used is None else used)
    classes, members = _split(labels, len(rows), used)
    if is_sampled(kind):
        weights *= Weighting.of(weights[np.concatenate(members)]).scale
    missing = (len(rows) if weights is None else int(np.count_nonzero(weights))) - sum(map(len, members))
    if isinstance(model, KNN):
        return _neighbour_rule(model, Matrix(rows, weights, names), classes, members, priors, missing)

    table = Matrix(rows, weights, names)
    fit_classes = functools.partial(_class_fits, model, classes, members, tied, kind)
    if all(map(can_round, models := _models(model, classes))) and table.dtype.kind in "biuf":
        fits = rounded_if_needed(fit_classes, ready_for(models, table), dict.values)
    else:
        fits = fit_classes(table)
    return _from_fits(fits, priors, names, missing)


def _class_fits(model: Any, classes: Array, members: list[Array], tied: str | None, kind: Any, table: Matrix) -> _Fits:
    if tied:
        parts = list(map(table.take, members))
        found = fit_pooled(model, parts, [own.scatter(model.covariance != "full") for own in parts])
        return dict(zip(classes.tolist(), found, strict=True))
    fits = {}
    for label, one, own in zip(classes.tolist(), _models(model, classes), members, strict=True):
        if isinstance(one, Categorical) and one.levels is None:
            one = one.replace(levels=np.unique(table.values[np.concatenate(members), 0]).tolist())
        try:
            fits[label] = _fit_class(one, table.take(own) if kind is None else table.take(own).weighted(kind.sampling))
        except (DataError, EstimationError) as error:
            error = renumbered(error, own.item) if isinstance(error, DataError) else error
            error.args = (f"class {label!r}: {error}",)
            raise error from None
    return fits


def _fit_class(model: Distribution, rows: Matrix) -> Any:
    if isinstance(model, Multivariate) and not isinstance(model, Nonparametric):
        return fit_model(honouring_steps(model, rows), rows)
    return fit_model(model, rows.values[:, 0] if rows.width == 1 else rows.as_columns(), weights=rows.given_weights)


@np.errstate(all="ignore")
def _neighbour_rule(
    model: KNN, rows: Matrix, classes: Array, members: list[Array], priors: Any, missing: int
) -> Classifier:
    codes = np.full(len(rows), -1)
    for code, own in enumerate(members):
        codes[own] = code
    if codes.min() < 0:
        rows, codes = rows.take(np.flatnonzero(codes >= 0)), codes[codes >= 0]
    sizes = np.bincount(codes, rows.frequencies)
    table = read_table(rows.values, as_frequencies(rows.weights))._replace(names=rows.names)
    rule = NeighbourClassifier(classes, sizes, _read_priors(priors, classes, sizes), rows.names, rows.width, missing)
    rule.pooled, points = neighbours(model, table)
    shape = len(rule.classes), len(rule.pooled.points)
    rule.votes = np.bincount(codes * shape[1] + points, table.weights, math.prod(shape)).reshape(shape).astype(float)
    rule.k = model.k or rule._best_k()
    return rule
