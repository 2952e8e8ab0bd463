"""Tests of fits to tables: goodness of fit, and one fit against a wider one."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.data.matrix import Matrix, column_label
from estimand.data.tied_columns import as_rounded, count_levels
from estimand.data.weights import is_sampled
from estimand.errors import DataError, EstimationError
from estimand.families.multivariate.structure import check_nested
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array
from estimand.progress import progress
from estimand.results.fit import check_maximum_likelihood
from estimand.results.nested import ratio_test
from estimand.results.result import Test, count
from estimand.results.sandwich import ratio_variance
from estimand.results.simulated_tests import Trial
from estimand.results.table_rows import measure_of, redrawn, row_logs

if TYPE_CHECKING:
    from estimand.results.table_fit import TableFit

# A simulated data set has at most this many rows. A fit's cdfs come from about the second number of draws.
_MOST_ROWS, _DRAWS = 2000, 6000
_MOST_COPIES = 12
# Of longer tables, the rows are chosen from a random pool of this many.
_POOL = 200_000
_MOST_AXES, _CUTS = 6, 200
# With fewer rows than this for each column, the chi-square approximation is poor.
_FEW_ROWS = 50


def _parts(dist: Any) -> Any:
    return getattr(dist, "components", [dist])


def _some_rows(fit: "TableFit", rng: np.random.Generator) -> Matrix:
    """The fitted rows, each as often as its weight says, or some of them at random.

    With sampling weights a row that is taken again is no new observation, so it comes once, with its repeats as weight.
    """
    pool = fit._rows().drawn(_POOL, rng)
    running = np.cumsum(fit.frequencies(pool))
    total = max(round(min(running[-1], 2.0**52)), 1)
    places = (np.sort(rng.choice(total, min(total, _MOST_ROWS), replace=False)) + 0.5) * (running[-1] / total)
    picks, repeats = np.searchsorted(running, places), None
    if is_sampled(fit.weighting):
        picks, repeats = np.unique(picks, return_counts=True)
    return Matrix(pool.values[picks].astype(float), repeats, pool.names)


class _Rounding:
    """How a table's tied columns were recorded, so that simulated rows can be recorded in the same way.

    Real and simulated values are then both spread over their steps, and what misfit that makes is common to both.
    """

    def __init__(self, fit: "TableFit", rows: Matrix) -> None:
        can_round = all(hasattr(part, "unrounded") for part in _parts(fit.dist))
        self._steps = as_rounded(fit._rows()).steps if can_round else None
        self._tested = np.arange(rows.width)
        if self._steps is not None:
            self._origin = np.nanquantile(rows.values, 0.5, axis=0, method="lower")
            # A rounded Normal can give any shares to one or two levels, so such a column has no shape to test.
            self._tested = np.flatnonzero((self._steps == 0) | (count_levels(rows.values.T) > 2))
        if not len(self._tested):
            raise EstimationError("no column has more than two values, so there is no shape to test")
        self._names = rows.names and tuple(rows.names[index] for index in self._tested)
        self.labels = [column_label(rows.names, int(index)) for index in self._tested]

    def spread(self, rows: Matrix, rng: np.random.Generator) -> Matrix:
        if self._steps is None:
            return rows
        return replace(rows, values=rows.values + self._steps * rng.uniform(-0.5, 0.5, rows.values.shape))

    def recorded(self, rows: Matrix, rng: np.random.Generator) -> Matrix:
        if (steps := self._steps) is None:
            return rows
        levels = self._origin + steps * np.rint((rows.values - self._origin) / np.where(steps > 0, steps, 1.0))
        return self.spread(replace(rows, values=np.where(steps > 0, levels, rows.values)), rng)

    def unrounded(self, dist: Any) -> Any:
        if self._steps is None:
            return dist
        parts = [part.unrounded(self._steps) for part in _parts(dist)]
        return dist.of_components(parts, dist.weights) if hasattr(dist, "components") else parts[0]

    def tested(self, dist: Any, rows: Matrix) -> tuple[Any, Array]:
        """In the columns that have a shape to test."""
        if len(self._tested) == rows.width:
            return dist, rows.values
        return dist.marginal(list(self._names or self._tested.tolist())), rows.values[:, self._tested]


def _repeated(rows: Matrix) -> Matrix:
    return rows if rows.weights is None else Matrix(np.repeat(rows.values, rows.weights, axis=0), None, rows.names)


def _completed(dist: Any, rows: Matrix, rng: np.random.Generator) -> Matrix:
    """With each gap drawn from `dist`, given the rest of its row.

    Where one column decides whether another is missing, the entries that are left of it do not follow `dist`.
    """
    values = rows.values.copy()
    for index in np.flatnonzero(np.isnan(values).any(axis=1)):
        values[index] = dist.completed(values[index], rng)
    return Matrix(values, rows.weights, rows.names)


def _simulated(measure: Callable[[Matrix], Any], draw: Callable[[], Matrix], replicates: int) -> Array:
    """The measure of each data set that is drawn and can be fitted."""
    found = []
    with progress(replicates, "simulating") as advance, one_blas_thread(), np.errstate(all="ignore"):
        for _ in range(replicates):
            with suppress(DataError, EstimationError):
                found.append(measure(_repeated(draw())))
            advance(1)
    return np.array(found)


class _Views:
    """Numbers that each row gives: its columns, its places along some principal axes, and its log density."""

    def __init__(self, dist: Any, rows: Array, labels: list[str], rng: np.random.Generator) -> None:
        self._as_shares, self._seed = getattr(_parts(dist)[0], "has_total", False), rng.integers(1 << 62)
        self._design = np.tile(rows, (int(np.clip(_DRAWS // len(rows), 1, _MOST_COPIES)), 1))
        columns = self._columns(dist.draws_like(self._design, rng))
        low, self._centre, high = np.nan_to_num(np.nanquantile(columns, [0.02, 0.5, 0.98], axis=1, keepdims=True))
        self._scale = np.where(high > low, high - low, 1.0)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(np.clip(self._standard(columns), -1.0, 1.0))))
        # Shares add up to one, so their narrowest axis is only rounding. Of the rest, the extremes say most.
        kept = np.flatnonzero(variances > 1e-12 * variances[-1])
        kept = kept[kept >= self._as_shares]
        kept = kept if len(kept) <= _MOST_AXES else kept[np.r_[: _MOST_AXES // 2, -_MOST_AXES // 2 : 0]]
        self._axes = (axes[:, kept] / np.sqrt(variances[kept])).T
        self.names = labels + ["a combination of the columns"] * len(kept)
        self.names += ["how unusual the rows are", "the joint skewness"]

    def _columns(self, rows: Array) -> Array:
        return rows.T / rows.sum(axis=1) if self._as_shares else rows.T

    def _standard(self, columns: Array) -> Array:
        standard = np.subtract(columns, self._centre, order="C") / self._scale
        return np.where(np.isnan(standard), 0.0, standard) if np.isnan(standard.sum()) else standard

    def _summary(self, dist: Any, rows: Array) -> tuple[Array, Array]:
        """Each view in order, and the third moments along the axes, which show a bend that no one view does."""
        standard = self._standard(self._columns(rows))
        along = self._axes @ standard
        views, clipped = np.vstack([standard, along, dist.rough_logpdf(rows)]), np.clip(along, -3.0, 3.0)
        views.sort(axis=1)
        clipped -= clipped.mean(axis=1, keepdims=True)
        return views, (clipped[:, None] * clipped) @ clipped.T / len(rows)

    def misfit(self, dist: Any, rows: Array) -> tuple[Array, float]:
        """Anderson and Darling's statistic in each view, then that of skewness; and the largest gap between cdfs."""
        # The same random numbers serve every fit, so their error is alike in the data and in its simulations.
        theirs, their_skew = self._summary(dist, dist.draws_like(self._design, own_rng(self._seed)))
        own, own_skew = self._summary(dist, rows)
        cuts = theirs[:, ((np.arange(_CUTS) + 0.5) * (theirs.shape[1] / _CUTS)).astype(int)]
        fitted, found = (
            np.array([view.searchsorted(at, "right") for view, at in zip(views, cuts, strict=True)]) / views.shape[1]
            for views in (theirs, own)
        )
        squares = np.square(found - fitted) / np.maximum(fitted * (1 - fitted), 0.5 / _CUTS)
        return np.r_[squares.mean(axis=1), np.square(own_skew - their_skew).sum()], np.abs(found - fitted).max()


def trial(fit: "TableFit", replicates: int, rng: np.random.Generator) -> Trial:
    rounding = _Rounding(fit, some := _some_rows(fit, rng))
    rows = _repeated(distinct := _completed(fit.dist, rounding.spread(some, rng), rng))
    source = rounding.unrounded(dist := fit._again(rows).dist)
    views = _Views(*rounding.tested(dist, rows), rounding.labels, rng)
    observed, distance = views.misfit(*rounding.tested(dist, rows))
    nulls = _simulated(
        lambda drawn: views.misfit(*rounding.tested(fit._again(drawn).dist, drawn))[0],
        lambda: rounding.recorded(redrawn(distinct, source, rng), rng),
        replicates,
    )
    # Each view counts against its own usual size and spread, which fitting lowers more in some than in others.
    roots = np.sqrt(np.vstack([observed, *nulls]))
    scores = (roots - roots.mean(axis=0)) / (roots.std(axis=0) + 1e-300)
    simulated = np.r_[scores[1:].max(axis=1), np.full(replicates - len(nulls), np.nan)]
    notes: tuple[str, ...] = (f"The largest misfit is in {views.names[scores[0].argmax()]}.",)
    if left_out := rows.width - len(rounding.labels):
        notes += (f"The test leaves out {left_out} of the columns, for having only one or two values.",)
    if len(rows) < round(fit.n):
        notes += (f"The test uses {count(len(rows))} of the rows, chosen at random.",)
    return Trial("Worst-view Anderson-Darling", float(scores[0].max()), iter([simulated]), float(distance), notes)


def _check_comparable(restricted: "TableFit", full: "TableFit") -> None:
    first, second = (fit._rows().drawn(_MOST_ROWS, own_rng()) for fit in (restricted, full))
    if restricted.n != full.n or not (
        np.array_equal(first.values, second.values, equal_nan=True)
        and np.array_equal(first.frequencies, second.frequencies)
    ):
        raise ValueError("a likelihood-ratio test needs two fits of the same data, with the same weights")
    if measure_of(restricted.dist) != measure_of(full.dist):
        raise ValueError(f"one fit is of {measure_of(restricted.dist)} and the other of {measure_of(full.dist)}")
    if restricted.is_rounded != full.is_rounded:
        raise ValueError("only one of the fits takes tied columns as rounded; for one Normal, fit a Mixture with k=1")
    check_maximum_likelihood(restricted, full)
    check_nested(small := restricted.model, large := full.model)
    for name in large.spelling.constraints if type(small) is type(large) else ():
        if (
            name in small.spelling.constraints
            and name not in large.holes
            and (
                name in small.holes
                or not np.allclose(getattr(restricted.dist, name), large.given[name], rtol=1e-9, atol=0)
            )
        ):
            raise ValueError(f"the fits are not nested: the second holds {name}, and the first does not hold it there")


def _is_interior(restricted: "TableFit", full: "TableFit") -> bool:
    """Whether the restricted model is the full one with some values held inside their ranges."""
    kinds = ([type(part) for part in _parts(fit.dist)] for fit in (restricted, full))
    return next(kinds) == next(kinds) and not (restricted.at_limit or full.at_limit)


def lr_test(restricted: "TableFit", full: "TableFit", **options: Any) -> Test:
    def ratio(drawn: Matrix) -> float:
        return max(2 * (full.fitter(full.model, drawn).loglik - restricted.fitter(restricted.model, drawn).loglik), 0)

    def simulate(count: int, rng: np.random.Generator) -> Iterator[Array]:
        like = _some_rows(restricted, rng)
        found = _simulated(ratio, lambda: redrawn(like, restricted.dist, rng), count)
        yield np.r_[found, np.full(count - len(found), np.nan)]

    def variance() -> float:
        return ratio_variance(restricted.dist, full.dist, row_logs, full._weighted_rows, full.n)

    _check_comparable(restricted, full)
    is_regular = full.n >= _FEW_ROWS * full.dist.dim and _is_interior(restricted, full)
    return ratio_test(restricted, full, is_regular, simulate, variance, **options)
