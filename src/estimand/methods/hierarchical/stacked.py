"""Random effects and smooths beside the other coefficients, in the points of a stacked likelihood."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from estimand.engine.target import Values
from estimand.methods.hierarchical.terms import RandomEffect
from estimand.methods.regression.drawn import PointLayout
from estimand.methods.regression.objective import Predictors
from estimand.methods.regression.stacked import Pull, StackedTerm
from estimand.numerics.seeds import keyed_normals
from estimand.numerics.types import Array


class _LevelColumn:
    """One column of a random effect, which is None for ones. It adds nothing at a new level, whose code is negative."""

    def __init__(self, codes: Any, column: Array | None, size: int) -> None:
        if (is_new := codes < 0).any():
            column = ~is_new * (1.0 if column is None else column)
        self._codes, self._column, self._size = np.asarray(codes, np.intp).clip(0), column, size
        self._places = functools.lru_cache(4)(lambda count: (self._codes + size * np.arange(count)[:, None]).ravel())

    def _pull(self, scores: Array) -> Array:
        weights = (scores if self._column is None else scores * self._column).ravel()
        return np.bincount(self._places(len(scores)), weights, len(scores) * self._size).reshape(len(scores), -1)

    def at(self, coefficients: Array) -> tuple[Array, Pull]:
        eta = coefficients.take(self._codes, axis=1, mode="clip")
        return eta if self._column is None else eta * self._column, self._pull

    def matrix(self) -> Any:
        length = len(self._codes)
        values = np.ones(length) if self._column is None else self._column
        return sparse.csr_array((values, self._codes, np.arange(length + 1)), (length, self._size))


class _NewLevels:
    """The effects of any new levels among some rows. Its coefficients are a root of their covariance, row by row.

    Each level has a draw of its own for each root, which is the same wherever it is asked for.
    """

    def __init__(self, codes: Any, columns: Sequence[Array | None]) -> None:
        self._codes = codes
        self._columns = np.array([(codes < 0) * (1.0 if own is None else own) for own in columns])

    def at(self, coefficients: Array) -> tuple[Array, Any]:
        width = len(self._columns)
        keys = width * self._codes.astype(np.int64) + np.arange(width)[:, None]
        units = keyed_normals(coefficients[:, 0, None, None], keys)
        return (coefficients.reshape(-1, width, width) @ units * self._columns).sum(axis=1), None

    def matrix(self) -> Any:
        raise TypeError("new levels have no coefficients")


class _SplineColumns:
    """B-splines, and the `loadings` that give their coefficients from a smooth's own."""

    # With no more cells than this, the curves are quicker as dense columns.
    _FEW_CELLS = 1 << 20

    def __init__(self, numbers: Array, values: Array, loadings: Array) -> None:
        ends = np.arange(numbers.shape[1] + 1) * len(numbers)
        self._splines = sparse.csr_array((values.T.ravel(), numbers.T.ravel(), ends), (numbers.shape[1], len(loadings)))
        self._loadings = loadings
        self._dense = self._splines @ loadings if numbers.shape[1] * loadings.shape[1] <= self._FEW_CELLS else None

    def _pull(self, scores: Array) -> Array:
        return scores @ self._splines @ self._loadings if self._dense is None else scores @ self._dense

    def at(self, coefficients: Array) -> tuple[Array, Pull]:
        if self._dense is not None:
            return coefficients @ self._dense.T, self._pull
        return (self._splines @ (self._loadings @ coefficients.T)).T, self._pull

    def matrix(self) -> Any:
        return self._splines @ sparse.csr_array(self._loadings)


class Grouped(NamedTuple):
    """A random effect, its number in the hierarchy, and the place of each of its columns' levels in a point."""

    effect: RandomEffect
    number: int
    parts: list[slice]

    @property
    def root_name(self) -> str:
        return f"the root of {self.effect.name}"

    @property
    def names(self) -> list[str]:
        return [f"{self.effect.prefix}{name} | {self.effect.grouping}" for name in self.effect.names]


class JointLayout(PointLayout):
    """After the constants come the smooths' curves, and then the groupings, with the largest last.

    For predictions, a root of each grouping's covariance follows.
    """

    def __init__(self, fit: Any) -> None:
        super().__init__(fit)
        self.hierarchy = hierarchy = fit.solution.hierarchy
        penalised = np.flatnonzero(hierarchy.variances.penalised)
        # For each curve, the number of its variance.
        self.owners, start = hierarchy.variances.owners[penalised], self.constants.stop
        self.curves, self._smooths = slice(start, start + len(penalised)), []
        for number, smooth in enumerate(hierarchy.smooths):
            own, first = np.flatnonzero(hierarchy.smooth_of[self.owners] == number), hierarchy.raw_starts[number]
            loadings = hierarchy.loadings[-1][first : first + smooth.size, penalised[own]]
            self._smooths.append((smooth, slice(start + own[0], start + own[-1] + 1), loadings))
        self.groups, self.size = list[Grouped](), self.curves.stop
        for number, effect in sorted(enumerate(hierarchy.effects), key=lambda own: len(own[1].levels)):
            ends = self.size + len(effect.levels) * np.arange(len(effect.names) + 1)
            self.groups.append(Grouped(effect, number, list(map(slice, ends[:-1].tolist(), ends[1:].tolist()))))
            self.size = int(ends[-1])

    def terms(self, predictors: Predictors, span: slice) -> list[StackedTerm]:
        terms = super().terms(predictors, span)
        for smooth, part, loadings in self._smooths:
            numbers, values = smooth.at(smooth.columns(predictors).take(span))
            terms.append(StackedTerm(smooth.predictor, part, _SplineColumns(numbers, values, loadings)))
        root = slice(self.size)
        for effect, _, parts in self.groups:
            rows, root = effect.columns(predictors).take(span), slice(root.stop, root.stop + len(parts) ** 2)
            columns = effect.centred(rows)
            for part, column in zip(parts, columns, strict=True):
                terms.append(StackedTerm(effect.predictor, part, _LevelColumn(rows.codes, column, len(effect.levels))))
            if np.any(np.asarray(rows.codes) < 0):
                terms.append(StackedTerm(effect.predictor, root, _NewLevels(rows.codes, columns)))
        return terms

    @property
    def hidden(self) -> list[str]:
        return ["the smooths' curves"] * bool(self._smooths) + [group.root_name for group in self.groups]

    def penalised_values(self, points: Array) -> dict[str, Array]:
        """Each level's effects are for the columns as they were written."""
        found = {self.hidden[0]: points[:, self.curves]} if self._smooths else {}
        for group in self.groups:
            effects = np.tensordot(group.effect.uncentring, [points[:, part] for part in group.parts], 1)
            found |= zip(group.names, effects, strict=True)
        return found

    def points(self, draws: Values) -> Array:
        parts: list[Array] = [super().points(draws), *(draws[name] for name in self.hidden[: bool(self._smooths)])]
        for group in self.groups:
            parts += list(np.tensordot(np.linalg.inv(group.effect.uncentring), [draws[n] for n in group.names], 1))
        return np.hstack([*parts, *(draws[group.root_name] for group in self.groups)])
