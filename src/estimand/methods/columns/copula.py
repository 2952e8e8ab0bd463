"""The fit of a copula, which joins columns that have each been fitted alone."""

import itertools
import math
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix
from estimand.errors import DataError, NoEstimateError
from estimand.families.mixture_layout import with_parameters
from estimand.families.multivariate.copula import CORRELATIONS, Copula
from estimand.families.multivariate.margins import (
    has_masses,
)
from estimand.families.multivariate.scores import scores_of_columns
from estimand.methods.columns.dependence import DependenceSearch
from estimand.methods.columns.result import ColumnsFit
from estimand.methods.columns.tables import correlations
from estimand.methods.columns.two_stages import MARGIN_STEP, MarginSteps, two_stage_cov
from estimand.methods.vectors.derivatives import MOST_PARAMETERS
from estimand.model.holes import count_params
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.floats import quiet
from estimand.numerics.linalg import TIED, uncorrelated_steps
from estimand.numerics.solution import LimitNote
from estimand.numerics.types import Array
from estimand.results.fit import Fit
from estimand.results.result import Heading, Line, Measured, Part, Question

# In rows times parameters, the most work that a summary does for a copula's standard errors.
_CHEAP = 5e6
# The most correlations of discrete columns, each with a search of its own, that a verdict refits hundreds of times.
_FEW_PAIRS = 6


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
        axes = uncorrelated_steps(fit.cov, errors, TIED)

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
