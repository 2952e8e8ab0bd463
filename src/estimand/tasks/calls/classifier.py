"""`classifier`: fit a density to each class."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.censored import Censored
from estimand.data.columns import as_column, is_number, missing_in, require_memory, same_length
from estimand.data.grouping import Grouping
from estimand.data.matrix import Matrix, Names
from estimand.data.parts import renumbered, used_as
from estimand.data.reading import as_rows_or_labels, read_matrix
from estimand.data.scatter import Scatter
from estimand.data.weights import Weighting, as_frequencies, is_sampled, weight_column
from estimand.errors import DataError, EstimationError, NeedsMemoryError
from estimand.families.base import Distribution
from estimand.families.categorical import Categorical
from estimand.families.constraints import nonnegative
from estimand.families.density.base import Nonparametric
from estimand.families.density.knn import KNN
from estimand.families.multivariate.base import Multivariate
from estimand.families.multivariate.columns import Independent
from estimand.families.multivariate.normal import STRUCTURES, MultivariateNormal
from estimand.methods.columns.reading import Choice, read_columns
from estimand.methods.density.knn import neighbours, read_table
from estimand.methods.fit import as_model, fit_model
from estimand.methods.mixture.rounded import can_round, honouring_steps, ready_for, rounded_if_needed
from estimand.methods.vectors.fit import fit_pooled
from estimand.numerics.types import Array
from estimand.tasks.calls.fit import fit
from estimand.tasks.classify import Classifier, DensityClassifier, NeighbourClassifier
from estimand.tasks.selection.fit import fit_choosing_margins

_Fits = dict[Any, Any]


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
        if isinstance(model, Independent):
            require_memory("a classifier", data)
            # The classes share each column's levels, but each chooses its own families.
            model, table = read_columns(model, data, options.get("weights"), lambda *_: Choice(None))
            data = table.as_columns()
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
        return fit_choosing_margins(honouring_steps(model, rows), rows)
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
    rule.k = model.k or rule.best_k()
    return rule
