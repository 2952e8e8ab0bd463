"""A fit in which each column has its own."""

from collections.abc import Hashable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from estimand.data.matrix import Matrix
from estimand.errors import DataError
from estimand.families.categorical import Categorical, simplex
from estimand.families.constraints import Constraint
from estimand.families.multivariate.columns import ByColumn
from estimand.families.multivariate.margins import (
    of_numbers,
    parameter,
    parameters_of,
)
from estimand.methods.columns.reading import about_column, as_observed
from estimand.methods.columns.tables import margin_estimates
from estimand.methods.fit import fit_model
from estimand.model.holes import count_params
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array, Seed
from estimand.results.estimated import Estimated
from estimand.results.fit import Estimator, Fit
from estimand.results.intervals import BOOTSTRAPS, BY_LIKELIHOOD
from estimand.results.product import ProductFit
from estimand.results.quadratic import WithoutRows
from estimand.results.result import Part, Question, count
from estimand.results.table_fit import TableFit, rows_left_out


def _fit_column(model: ByColumn, name: Hashable, values: Array, weights: Any) -> Fit[Any]:
    with about_column(name):
        if name in model.rounded and (odd := np.flatnonzero(values % 1 > 0)).size:
            raise DataError(
                f"row {odd[0]} is {values[odd[0]]:.15g}, but a rounded value is a whole number", int(odd[0])
            )
        data, rounding = as_observed(values, name in model.rounded, model.clipped.get(name))
        return fit_model(of_numbers(model.margins[name]), data, weights=weights, **rounding).of_column(f"{name}")


class ColumnsFit(WithoutRows, TableFit):
    """A model for each column, fitted. `margins` has each column's own fit, in which labels are their places."""

    _lacking = staticmethod(np.all)
    _fingerprint = None
    dist: Any

    def __init__(self, model: ByColumn, matrix: Matrix) -> None:
        self.model = self._fitted_model = model
        self._matrix, self.weighting = matrix, matrix.weighting
        self.n, self.n_missing = float(self.frequencies(matrix).sum()), rows_left_out(matrix, np.all)
        each = zip(model.margins, matrix.values.T, strict=True)
        self.margins = {name: _fit_column(model, name, x, matrix.given_weights) for name, x in each}
        self.dist = model.unchecked(model.arguments | {"margins": {n: self._shown(n) for n in model.margins}})
        if model.priors:
            self.estimator = Estimator.POSTERIOR_MODE

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self._matrix)

    def _shown(self, column: Hashable, margin: Any = None) -> Any:
        """A margin of numbers, by default the fitted one, with the column's own labels."""
        margin = self.margins[column].dist if margin is None else margin
        if levels := self.model.labels.get(column):
            return Categorical.unchecked({"probs": margin.probs, "levels": levels})
        return margin

    def fitter(self, model: Any, matrix: Matrix) -> Any:
        with np.errstate(all="ignore"):
            return type(self)(model, matrix)

    @cached_property
    @quiet
    def loglik(self) -> float:  # type: ignore[override]
        return float(
            np.nansum(self.dist.logpdf(self._matrix) * self._matrix.frequencies, where=self._matrix.frequencies > 0)
        )

    @cached_property
    def n_params(self) -> int:
        return count_params(self.model, self.dist.dim)

    def _of_margins(self, attribute: str) -> dict[str, Any]:
        each = ((column, getattr(fit, attribute)) for column, fit in self.margins.items())
        return {f"{column}.{name}": value for column, values in each for name, value in values.items()}

    @property
    def _own_holes(self) -> list[str]:
        return []

    @property
    def params(self) -> dict[str, Any]:
        """Each margin's, as in `cost.shape`, and then any others."""
        own = {name: value for name, value in self.dist.params.items() if name in self.dist.declared}
        return {
            name: value for name, value in self._of_margins("params").items() if np.asarray(value).dtype == float
        } | own

    @cached_property
    def _estimated(self) -> list[str]:  # type: ignore[override]
        return [*self._of_margins("stderr"), *self._own_holes]

    @cached_property
    def cov(self) -> Array:
        return block_diag(np.eye(0), *(fit.cov for fit in self.margins.values()))

    @cached_property
    def stderr(self) -> dict[str, Any]:
        return self._of_margins("stderr")

    def _parameter(self, dist: Any, name: str) -> Any:
        if name in dist.declared:
            return np.inf if dist.given[name] is None else dist.given[name]
        column, own = dist.owner(name)
        # A refit that is at a limit may have another family.
        is_alike = type(dist.margins[column]) is type(self.dist.margins[column])
        return parameter(dist.margins[column], own) if is_alike else np.nan * self.params[name]

    def _parameter_scale(self, name: str) -> Constraint:
        if name not in self.dist.spelling.constraints:
            column, own = self.dist.owner(name)
            return parameters_of(self.model.margins[column])[own][0]
        return self.dist.spelling.constraints[name]

    def _range(self, name: str) -> Constraint:
        return simplex if name.endswith((".probs", ".weights")) else self._parameter_scale(name)

    def _with(self, values: dict[str, Any]) -> Any:
        return self.dist.unchecked(self.dist.arguments | values)

    def _on_edge(self) -> list[str]:
        return [f"{column}.{name}" for column, fit in self.margins.items() for name in fit._on_edge()]

    @property
    def _has_regular_peak(self) -> bool:
        return False

    @property
    def has_profiles(self) -> bool:
        return False

    @property
    def _sandwich(self) -> None:
        """`cov` allows for sampling weights already."""

    def _short_of_limit(self, limit: Any) -> Any:
        return limit

    def _direct_intervals(self, level: float, method: str, replicates: int | None, seed: Seed) -> Any:
        if method in BOOTSTRAPS:
            return None
        return self._wald_intervals(level)

    def _stages(self, method: str | None) -> dict[str, Estimated]:
        """A margin's intervals are those of its own fit, which nothing else affects."""
        if method in BOOTSTRAPS:
            return {"": self}
        own: dict[str, Estimated] = {"": self} if self._own_holes else {}
        return own | {f"{column}.": fit for column, fit in self.margins.items()}

    def _columns_used(self, function: Question) -> list[Hashable | None]:
        """Those whose estimates change a function's answer. None stands for the other estimates."""
        here, values = function(self.dist), self.params

        def matters(name: str) -> bool:
            value, error = np.asarray(values[name]), np.asarray(self.stderr[name])
            if self._range(name) is simplex:
                return any(differs(name, (value + own) / 2) for own in np.eye(len(value)))
            # A quantity that moves in steps shows only a long way off.
            moves = error * np.linspace(1, 0.5, value.size).reshape(value.shape) if value.ndim < 2 else error
            sizes = (0.01, 3, -3) if value.ndim < 2 else (0.01,)
            allowed = self._range(name)
            trials = (value + size * np.where(moves > 0, moves, value.ndim < 2) for size in sizes)
            return any(differs(name, trial[()]) for trial in trials if np.all(allowed.contains(trial)))

        def differs(name: str, value: Any) -> bool:
            return not np.array_equal(function(self._with({name: value})), here, equal_nan=True)

        used = (
            None if name in self._own_holes else self.dist.owner(name)[0] for name in self._estimated if matters(name)
        )
        return list(dict.fromkeys(used))

    def _of_some(self, function: Question, columns: Iterable[Hashable], margins: Iterable[Any]) -> Any:
        moved = {column: self._shown(column, margin) for column, margin in zip(columns, margins, strict=True)}
        return function(self._with({"margins": self.dist.margins | moved}))

    def _product(self, fits: list[Fit[Any]], method: str | None) -> ProductFit | None:
        return ProductFit.of(fits, method)

    @quiet
    def _stage_for(self, function: Question, method: str | None) -> tuple[Estimated, Question]:
        used: list[Any] = [] if method in BOOTSTRAPS else self._columns_used(function)
        if not used or None in used:
            return self, function
        fits, of_some = [self.margins[name] for name in used], partial(self._of_some, function, used)
        if len(fits) == 1:
            return fits[0], lambda margin: of_some([margin])
        return (product, of_some) if (product := self._product(fits, method)) else (self, function)

    def _check_method(self, method: str) -> None:
        if method in BY_LIKELIHOOD:
            raise ValueError(
                f'these estimates do not come from one likelihood, so there is no {method}; use method="wald", '
                '"bootstrap" or "resample", or ask a column\'s own fit in `margins`'
            )

    @property
    def _is_slow_to_refit(self) -> bool:
        """Whether some margin takes a long search: over ranges, among components, or for an edge or a kink."""
        return bool(self.model.rounded or self.model.clipped) or any(
            hasattr(own, "components") or any(getattr(own.declared.get(name), "irregular", None) for name in own.holes)
            for own in self.model.margins.values()
        )

    @property
    def can_be_judged(self) -> bool:
        return not self._is_slow_to_refit

    @property
    def why_untested(self) -> str:
        return "Its test, gof(), refits it hundreds of times and is slow"

    def _remarks(self) -> list[str]:
        notes = [
            f"In column {name!r}: {note}" for name, fit in self.margins.items() for note in fit.notes[: fit.at_limit]
        ]
        if incomplete := np.isnan(self._matrix.values).any(axis=1) @ self.frequencies(self._matrix):
            notes.append(
                f"Rows that lack some entries: {count(float(incomplete))}. Their other entries are used, which "
                "assumes that whether an entry is missing has nothing to do with the values."
            )
        return notes + [f"{self.why_untested}, so it is run only on request."] * (not self.can_be_judged)

    def _parts(self) -> list[Part]:
        return [self._title(), *margin_estimates(self.dist, self._of_margins("stderr")), *self._closing_parts()]
