"""A regression's coefficients, with the errors and intervals that its likelihood gives them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from estimand.data.weights import is_sampled
from estimand.engine.programs import TRACING_ERRORS
from estimand.families.constraints import Constraint, real
from estimand.methods.regression.basis import is_small
from estimand.methods.regression.diagnostics import maximised
from estimand.methods.regression.inputs import Inputs
from estimand.methods.regression.ridge import posterior_of_combinations
from estimand.methods.regression.robust import robust_cov
from estimand.methods.regression.small_samples import (
    calibration_of,
    constant_nodes,
    is_small_and_regular,
    joined,
    lacks_others,
)
from estimand.methods.regression.solution import ConstantNodes, RegressionSolution
from estimand.methods.regression.uncertainty import sandwich_on, standardised_surface
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array, Seed
from estimand.results.calibration import Calibration
from estimand.results.delta import LinearQuantity, Quantity
from estimand.results.fit import Fit
from estimand.results.intervals import BOOTSTRAPS, BY_LIKELIHOOD, ConfidenceIntervals, critical
from estimand.results.result import Question
from estimand.results.sandwich import Sandwich
from estimand.results.surface import Surface

if TYPE_CHECKING:
    import pandas as pd

# Standard errors below this share of their estimates are rounding.
_ROUNDING = 1e-13


class RegressionEstimates(Fit):
    """The part of a `Regression` that needs no new rows and no other fit."""

    _plain_method = "wald"
    has_covariates = True
    # The kind of robust errors in use, if any.
    robust_kind: str | None = None
    clusters: Array | None = None

    def __init__(self, solution: RegressionSolution, inputs: Inputs, prior: Any) -> None:
        self.solution, self.inputs, self.prior = solution, inputs, prior
        self._names, self._values = solution.predictors.names, solution.predictors.shown(solution.point)
        self.n, self.n_missing, self.df = solution.response.n, inputs.n_missing, solution.df
        self.deviance, self.iterations, self.method = solution.deviance, solution.iterations, solution.method
        self.model, self.weighting, self.limit_note = solution.asked.family, inputs.weighting, solution.limit

    @cached_property
    def coef(self) -> dict[str, float]:
        """On the link's scale. Redundant columns have none."""
        return dict(zip(self._names, self._values.tolist(), strict=True))

    @cached_property
    def cov(self) -> Array:
        """Of the coefficients, in the order of `coef`."""
        shown = self.solution.predictors.shown
        return shown(shown(self.solution.cov).T)

    @cached_property
    def stderr(self) -> dict[str, float]:
        """Of the coefficients."""
        return dict(zip(self._names, np.sqrt(self.cov.diagonal()).tolist(), strict=True))

    @property
    def _coefficient_df(self) -> Any:
        """One number, or one for each coefficient."""
        return self.df

    @cached_property
    @quiet
    def pvalues(self) -> dict[str, float]:
        """Two-sided, against zero. An exact fit has none, since rounding alone would decide them."""
        errors = np.sqrt(self.cov.diagonal())
        scores = np.where(errors > 0, -np.abs(self._values) / errors, np.nan)
        df = self._coefficient_df
        tails = special.ndtr(scores) if np.all(df == np.inf) else special.stdtr(df, scores)
        return dict(zip(self._names, (2 * tails).tolist(), strict=True))

    @property
    @quiet
    def params(self) -> dict[str, Any]:
        """The family's other parameters, held or estimated."""
        labels = self.solution.model.labels
        return {labels[name]: value for name, value in self.solution.params.items() if name in labels}

    @property
    @quiet
    def loglik(self) -> float:  # type: ignore[override]
        return self.solution.loglik

    @property
    def n_params(self) -> int:
        return len(self._names) + self.solution.n_others

    def check_rows(self) -> None:
        self.inputs.check_unchanged(self.solution.designs)

    def check_in_memory(self, what: str = "a result for every fitted row") -> None:
        self.inputs.check_in_memory(what)
        self.check_rows()

    @property
    def has_prior(self) -> bool:
        """Other than Jeffreys', which only corrects a bias."""
        return bool(self.solution.asked.form.priors) or (self.prior is not None and not isinstance(self.prior, str))

    @property
    def _is_quadratic(self) -> bool:
        """Whether the profile intervals are the Wald ones."""
        return self.solution.is_quadratic and self.prior is None

    @property
    def _is_exact(self) -> bool:
        """Whether only rounding is left of the errors, so that the likelihood has no shape to follow."""
        return bool(np.all(self.cov.diagonal() <= np.square(_ROUNDING * self._values)) or self.loglik == np.inf)

    @property
    def _has_regular_peak(self) -> bool:
        return not (self.solution.pinned_edges or self._is_exact)

    def _check_method(self, method: str) -> None:
        if method in ("wald", "calibrated"):
            return
        trusts_rows = method == "resample" or (is_sampled(self.weighting) and self.clusters is None)
        if self.robust_kind is not None and not trusts_rows:
            raise ValueError(f'a {method} trusts the likelihood, so it cannot use robust errors; use method="resample"')
        form = self.solution.model.form
        if method == "profile" and (irregular := form.edges + form.kinks + self.solution.corners):
            raise ValueError(f'the likelihood has a corner in {irregular[0]}; use method="wald" or "resample"')
        if self.has_prior and (method != "profile" or self.solution.posterior is not None):
            raise ValueError(f"with this prior the intervals are the posterior's, so there is no {method}")
        if method != "profile":
            self.check_in_memory("refitting other data")

    def _estimates_at(self, point: Array) -> dict[str, float]:
        """The coefficients, after any of the family's other parameters that the search had beside them."""
        solution = self.solution
        coef = solution.predictors.shown(point[: solution.predictors.size])
        return solution.constants(point) | dict(zip(self._names, coef.tolist(), strict=True))

    @property
    @quiet
    def _subject(self) -> dict[str, float]:
        return self._estimates_at(self.solution.point)

    @property
    def _estimated(self) -> Sequence[str]:
        return self._names

    def _value_of(self, name: str) -> float:
        return self.coef[name]

    def _numbers_of(self, name: str) -> dict[str, tuple[int, ...]]:
        return {name: ()}

    def _parameter_scale(self, name: str) -> Constraint:
        return real

    def _profile_surface(self, solution: RegressionSolution, subject_at: Callable[[Array], Any]) -> Surface:
        # Where the classes are separated, Jeffreys' prior alone shapes the region, which then branches.
        objective, may_branch = maximised(solution, self.prior), isinstance(self.prior, str)
        return standardised_surface(subject_at, solution.point, solution.model_cov, self.n, objective, may_branch)

    def _profile_sandwich(self, solution: RegressionSolution, surface: Surface) -> Sandwich | None:
        if self.robust_kind is None or self._is_exact:
            return None
        return sandwich_on(surface, solution.model_cov, robust_cov(solution, "HC1", None))

    @cached_property
    def _surface(self) -> Surface:
        return self._profile_surface(self.solution.joint or self.solution, self._estimates_at)

    @cached_property
    def _sandwich(self) -> Sandwich | None:
        return self._profile_sandwich(self.solution.joint or self.solution, self._surface)

    @cached_property
    @quiet
    def _can_calibrate(self) -> bool:
        """Whether it is a small sample's regular maximum, by a likelihood that is trusted."""
        if self.lacks_data or self.has_prior or self.prior is not None or self.robust_kind:
            return False
        if not is_small_and_regular(self.solution) or self._is_exact:
            return False
        try:
            return self.solution.kernel.is_squares or self._joint_calibration is not None
        except TRACING_ERRORS:  # a user's formula may refuse a column of parameters, as `math.log` does
            return False

    @cached_property
    @quiet
    def _joint(self) -> RegressionSolution:
        """The fit in all its parameters."""
        if not lacks_others(solution := self.solution) or solution.joint is not None:
            return solution.joint or solution
        self.check_in_memory("a profile over the dispersion")
        return joined(solution, self.prior)

    @cached_property
    def _joint_surface(self) -> Surface:
        return self._profile_surface(self._joint, self._estimates_at)

    @cached_property
    def _joint_calibration(self) -> Calibration:
        return calibration_of(self._joint, self._joint_surface, self.solution.kernel.is_squares)

    @property
    def _calibration(self) -> Calibration | None:
        """Least squares has Student's t, with which a profile is exact wherever the model is linear."""
        return None if self.solution.kernel.is_squares else self._joint_calibration

    @cached_property
    @quiet
    def nodes(self) -> ConstantNodes | None:
        """What a small sample's predictions average over, unless Student's t or the coefficients alone say it all."""
        form = self.solution.model.form
        if not self._can_calibrate or self.solution.kernel.is_squares or not (form.constants or form.varying):
            return self.solution.nodes
        with one_blas_thread():
            return constant_nodes(self._joint)

    @quiet
    def _surface_for(self, method: str, function: Question | None = None) -> Surface:
        if method == "calibrated" and self._calibration is not None:
            return self._joint_surface
        if method not in BY_LIKELIHOOD or self._is_exact:
            return standardised_surface(self._estimates_at, self.solution.point, self.solution.cov, self.n)
        self.check_rows()
        return self._surface

    def _design_effect(self, quantity: Quantity, method: str) -> float:
        """Wald's surface has the robust errors already."""
        return super()._design_effect(quantity, method) if method == "profile" and self.robust_kind else 1.0

    def _direct_intervals(
        self, level: float, method: str, replicates: int | None, seed: Seed
    ) -> ConfidenceIntervals | None:
        if method in BOOTSTRAPS:
            return None
        if method in BY_LIKELIHOOD and not (self._is_quadratic or self._is_exact):
            return self._profile_intervals(level, method)
        if (posterior := self.solution.posterior) is None:
            return self._t_intervals(level, self.df)
        shown = self.solution.predictors.shown
        exact = posterior_of_combinations(posterior, shown(posterior.centre), shown(posterior.axes))
        return self._named_intervals(*exact.quantile([[0.5 - level / 2], [0.5 + level / 2]]))

    def _t_intervals(self, level: float, df: Any) -> ConfidenceIntervals:
        half = critical(level, df) * np.sqrt(self.cov.diagonal())
        return self._named_intervals(self._values - half, self._values + half)

    def _named_intervals(self, low: Array, high: Array) -> ConfidenceIntervals:
        return ConfidenceIntervals(zip(self._names, zip(low.tolist(), high.tolist(), strict=True), strict=True))

    def _profile_intervals(self, level: float, method: str) -> ConfidenceIntervals:
        """Each coefficient is linear in the surface's coordinates, which spares the search its differences."""
        surface = self._surface_for(method)
        moved, bare = list(map(surface.dist, np.eye(len(surface.point)))), replace(surface, dist=np.asarray)
        slopes = np.array([[own[name] for own in moved] for name in self._names]) - self._values[:, None]
        both, calibration = np.r_[-slopes, slopes], self._calibration if method == "calibrated" else None
        effects = [self._design_effect(itemgetter(name), method) for name in self._names] * 2
        with one_blas_thread(all(map(is_small, self.solution.designs))):
            ends = calibration.linear_ends(bare, both, critical(level)) if calibration else np.full(len(both), np.nan)
            for row in np.flatnonzero(np.isnan(ends)):
                ends[row] = self._end(LinearQuantity(both[row]), level, method, np.inf, bare, effects[row])
        return self._named_intervals(*(self._values + ends.reshape(2, -1) * [[-1], [1]]))

    def to_frame(self, level: float = 0.95, method: str | None = None, **options: Any) -> "pd.DataFrame":
        """A pandas frame of each `estimate`, `stderr`, `low`, `high` and `pvalue`. The arguments are `confint`'s."""
        return super().to_frame(level, method, **options).assign(pvalue=list(self.pvalues.values()))
