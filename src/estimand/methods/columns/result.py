"""Fits in which each column has its own: of independent columns, and of a copula that then joins them."""

import itertools
import math
from collections.abc import Hashable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from estimand.data.matrix import Matrix
from estimand.errors import DataError, NoEstimateError
from estimand.families.categorical import Categorical, simplex
from estimand.families.constraints import Constraint
from estimand.families.multivariate.columns import ByColumn
from estimand.families.multivariate.copula import CORRELATIONS, Copula
from estimand.families.multivariate.margins import (
    has_masses,
    of_numbers,
    parameter,
    parameters_of,
    with_parameters,
)
from estimand.families.multivariate.scores import scores_of_columns
from estimand.methods.columns.dependence import DependenceSearch
from estimand.methods.columns.reading import about_column, as_observed
from estimand.methods.columns.tables import correlations, margin_estimates
from estimand.methods.columns.two_stages import MARGIN_STEP, MarginSteps, two_stage_cov
from estimand.methods.fit import fit_model
from estimand.methods.vectors.derivatives import MOST_PARAMETERS
from estimand.model.holes import count_params
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.floats import quiet
from estimand.numerics.solution import LimitNote
from estimand.numerics.types import Array, Seed
from estimand.results.estimated import Question
from estimand.results.fit import Estimator, Fit
from estimand.results.intervals import BOOTSTRAPS, BY_LIKELIHOOD, ConfidenceIntervals
from estimand.results.product import ProductFit
from estimand.results.quadratic import WithoutRows
from estimand.results.result import Estimate, Heading, Line, Measured, Part, count
from estimand.results.table_fit import TableFit, rows_left_out

# A direction with less than this share of a unit variance is one in which a margin's estimates are tied together.
_TIED = 1e-10
# In rows times parameters, the most work that a summary does for a copula's standard errors.
_CHEAP = 5e6
# The most correlations of discrete columns, each with a search of its own, that a verdict refits hundreds of times.
_FEW_PAIRS = 6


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

    def confint(self, level: float = 0.95, method: str | None = None, **options: Any) -> ConfidenceIntervals:
        """As for any fit. A margin's intervals are those of its own fit, which nothing else affects."""
        found = (
            super().confint(level, method, **options)
            if self._own_holes or method in BOOTSTRAPS
            else ConfidenceIntervals()
        )
        for column, fit in self.margins.items() if method not in BOOTSTRAPS else ():
            found.update({f"{column}.{name}": ends for name, ends in fit.confint(level, method, **options).items()})
        return found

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

    def estimate(self, function: Question, level: float = 0.95, method: str | None = None, **options: Any) -> Estimate:
        """As for any fit. A function of one margin has the interval that this margin's own fit gives it."""
        with np.errstate(all="ignore"):
            used: list[Any] = [None] if method in BOOTSTRAPS else self._columns_used(function)
        of_some = partial(self._of_some, function, used)
        if len(used) == 1 and None not in used:
            return self.margins[used[0]].estimate(lambda margin: of_some([margin]), level, method, **options)
        if used and None not in used and (product := self._product([self.margins[name] for name in used], method)):
            return product.estimate(of_some, level, method, **options)
        return super().estimate(function, level, method, **options)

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


class CopulaFit(ColumnsFit):
    """A copula, fitted in two stages: each margin alone, and then the dependence between their scores."""

    model: Copula

    def __init__(self, model: Copula, matrix: Matrix) -> None:
        if matrix.width < 2:
            raise DataError("a copula joins columns, and the data has only one; fit its own family")
        super().__init__(model, matrix)
        margins, weights = self.dist.numeric_margins, matrix.frequencies
        self._has_masses = np.array(list(map(has_masses, margins)))
        scores = scores_of_columns(margins, matrix.values.T)
        scores.low[:, weights == 0] = scores.high[:, weights == 0] = np.nan
        for name, low, high in zip(model.margins, *scores, strict=True):
            if np.all((low == -np.inf) & (high == np.inf) | np.isnan(low)):
                raise NoEstimateError(f"column {name!r} is constant, so it has no correlations; leave it out")
        with one_blas_thread():
            found = DependenceSearch(scores, self._has_masses, weights, matrix.names, model.correlation)
            # Where the data chooses the kind, a t must earn the charge that BIC makes for its df.
            least_gain = np.log(self.n) / 2 if model.kind is None else 0.0
            df = found.best_df(least_gain) if "df" in model.holes else model.latent_df
            correlation = found.correlation(df)
        correlation.flags.writeable, self._is_repaired = False, found.is_repaired
        kind = "gaussian" if df == np.inf else "t"
        own = {"correlation": correlation, "df": None if df == np.inf else np.float64(df), "kind": kind}
        self.dist = self._with(own)
        if model.kind != kind:
            self._fitted_model = model.replace(kind=kind)
        if model.kind == "t" != kind:
            self.limit_note = LimitNote("t copula", "Gaussian copula", "df runs to infinity")

    @cached_property
    def n_params(self) -> int:
        return count_params(self.model if self.model.kind else self._fitted_model, self.dist.dim)

    @property
    def _own_holes(self) -> list[str]:
        return [name for name in self._fitted_model.holes if name in self.dist.declared]

    @property
    def _work_for_cov(self) -> float:
        return 0.0 if "cov" in vars(self) else (len(self._matrix) + self.n_params**2 / 50) * self.n_params

    @property
    def _is_slow_to_refit(self) -> bool:
        pairs = math.comb(len(self._has_masses), 2) - math.comb(np.count_nonzero(~self._has_masses), 2)
        return pairs > _FEW_PAIRS or super()._is_slow_to_refit

    @property
    def pair_correlations(self) -> dict[str, float]:
        """Each as a number with a name, for a table of groups."""
        pairs = itertools.combinations(enumerate(self.dist.margins), 2)
        return {f"correlation[{a}, {b}]": float(self.dist.correlation[i, j]) for (i, a), (j, b) in pairs}

    def _steps(self, column: Hashable) -> tuple[MarginSteps, Array]:
        """Along the estimates that have a regular peak; and the variances of those on an edge, which settle sooner."""
        fit = self.margins[column]
        sizes = {name: np.size(error) for name, error in fit.stderr.items()}
        on_edge = np.repeat([name in fit._on_edge() for name in sizes], list(sizes.values())).astype(bool)
        errors = np.where(on_edge, 0.0, np.sqrt(fit.cov.diagonal()))
        scale = np.where(errors > 0, errors, np.inf)
        variances, directions = np.linalg.eigh(fit.cov / np.outer(scale, scale))
        axes = (directions * np.sqrt(np.abs(variances)))[:, variances > _TIED].T * errors

        def member(step: Array) -> Any:
            moves = zip(sizes, np.split(step, np.cumsum(list(sizes.values()))[:-1]), strict=True)
            moved = {name: fit.params[name] + move.reshape(np.shape(fit.params[name]))[()] for name, move in moves}
            return self.model.as_recorded(column, with_parameters(fit.dist, moved))

        ahead, behind = ([member(side * MARGIN_STEP * axis) for axis in axes] for side in (1, -1))
        return MarginSteps(ahead, behind, axes), fit.cov.diagonal() * on_edge

    @cached_property
    @quiet
    def cov(self) -> Array:
        if self.n_params > MOST_PARAMETERS:
            raise ValueError(f'there are no standard errors for over {MOST_PARAMETERS:,} parameters; use "resample"')
        steps, on_edges = zip(*map(self._steps, self.margins), strict=True)
        rows = self._matrix.where(lambda rows: rows.frequencies > 0)
        rows = Matrix(rows.values, rows.weights, rows.names, self.weighting)
        with one_blas_thread():
            cov = two_stage_cov(self.dist, self._own_holes, steps, rows, self._has_masses)
        own = np.concatenate(on_edges)
        cov[np.diag_indices(len(own))] += own
        return cov

    @cached_property
    def stderr(self) -> dict[str, Any]:
        return Fit.stderr.func(self) | self._of_margins("stderr")  # type: ignore[attr-defined]

    def _product(self, fits: list[Fit[Any]], method: str | None) -> None:
        """The margins' estimates are correlated."""

    def _intervals(self, function: Question, levels: Any, method: str, scale: Any, surface: Any, *rest: Any) -> Any:
        """A correlation's interval is symmetric in Fisher's z, as in `confint`."""
        value = np.asarray(function(self.dist))
        is_correlation = value.size and np.isin(value, self.dist.correlation).all()
        return super()._intervals(
            function, levels, method, scale or (CORRELATIONS if is_correlation else None), surface, *rest
        )

    def check_testable(self) -> None:
        raise ValueError(
            "a copula is fitted in two stages, so a likelihood ratio has no known distribution; compare bic"
        )

    def _title(self) -> Heading:
        kind = "Gaussian" if self.dist.kind == "gaussian" else "Student's t"
        return Heading(f"{kind} copula, fitted to {self.observations} by {self.method}, in two stages")

    def _remarks(self) -> list[str]:
        notes = []
        if self.model.kind is None:
            notes.append(f"BIC chose the {'t over the Gaussian' if self.dist.df else 'Gaussian copula over the t'}.")
        if self._is_repaired:
            notes.append(
                "The correlations of the pairs could not all hold together, so those of discrete columns were shrunk."
            )
        if np.count_nonzero(self._has_masses) > 2:
            notes.append("With three or more discrete columns, the log-likelihood is a numerical approximation.")
        return notes + super()._remarks()

    def _parts(self) -> list[Part]:
        title, *margins = super()._parts()[: -len(closing := self._closing_parts())]
        errors = self.stderr if self._work_for_cov < _CHEAP and self.n_params <= MOST_PARAMETERS else {}
        tails: list[Part] = [f"df {self.dist.df:.4g}"] * bool(self.dist.df) if self.dist.df else []
        if "df" in errors:
            tails = [Line(("df ", Measured(self.dist.df, errors["df"]), ", stderr ", Measured(*[errors["df"]] * 2)))]
        return [title, *margins, *correlations(self.dist, errors.get("correlation")), *tails, *closing]
