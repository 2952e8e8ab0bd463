"""The estimates of a regression with penalised terms: Satterthwaite's intervals, and the variances' profiles."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.families.constraints import Constraint, real
from estimand.methods.hierarchical.covariance import PRECISE, shifts_of
from estimand.methods.hierarchical.profile import profile_end
from estimand.methods.hierarchical.satterthwaite import BySatterthwaite, Satterthwaite
from estimand.methods.hierarchical.solution import HierarchicalSolution
from estimand.methods.regression.estimates import RegressionEstimates
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array, Seed
from estimand.results.delta import Quantity
from estimand.results.intervals import BOOTSTRAPS, ConfidenceIntervals, critical, wald_ends
from estimand.results.shown_level import USUAL_LEVEL, shown_level
from estimand.results.surface import Surface

if TYPE_CHECKING:
    import pandas as pd

# An end of a profile within this share of a standard error of its range's end is at it.
_AT_END = 0.05


def _signed(sign: int, quantity: Callable[[Array], float], point: Array) -> float:
    return sign * quantity(point)


class HierarchicalEstimates(BySatterthwaite, RegressionEstimates):
    solution: HierarchicalSolution

    def _estimates_at(self, point: Array) -> dict[str, float]:
        """Here the point starts with the variances' coordinates."""
        theta, fixed = np.split(point, [len(self.solution.theta)])
        return self.solution.components.at(theta) | super()._estimates_at(fixed)

    @property
    @quiet
    def _subject(self) -> dict[str, float]:
        return self._estimates_at(np.r_[self.solution.theta, self.solution.point])

    @cached_property
    @quiet
    def _satterthwaite(self) -> Satterthwaite:
        covariance, padding = self.solution.covariance, (len(self.solution.theta), 0)
        means = np.c_[covariance.variants.thetas, self.solution.points]
        return Satterthwaite(means, np.pad(covariance.fixed, [(0, 0), padding, padding]), False)

    @cached_property
    def _surface(self) -> Surface:
        return self._satterthwaite.surface(self._estimates_at, self.n)

    @property
    def _has_regular_peak(self) -> bool:
        return False

    @property
    def _can_calibrate(self) -> bool:
        return False

    def _direct_intervals(
        self, level: float, method: str, replicates: int | None, seed: Seed
    ) -> ConfidenceIntervals | None:
        if method in (*BOOTSTRAPS, "profile"):
            return None
        return self._t_intervals(level, np.inf if method == "wald" else self._coefficient_df)

    @cached_property
    def coef_df(self) -> dict[str, float]:
        """Satterthwaite's degrees of freedom, for each coefficient's test and interval."""
        return dict(zip(self._names, self.solution.coefficient_df.tolist(), strict=True))

    @property
    def _coefficient_df(self) -> Array:
        return self.solution.coefficient_df

    @property
    def params(self) -> dict[str, Any]:
        """The family's other parameters, and the random effects' standard deviations and correlations."""
        return super().params | self.solution.components.at(self.solution.theta)

    def _of_variances(self, quantity: Quantity) -> Callable[[Array], float] | None:
        """As a function of the marginal likelihood's point, unless it depends on a coefficient."""
        solution, subject = self.solution, self._subject
        moved = subject | {
            name: value + self.stderr[name] * np.cos(n) for n, (name, value) in enumerate(self.coef.items())
        }
        if quantity(moved) != quantity(subject) and not np.isnan(quantity(subject)):
            return None
        return lambda point: quantity(
            subject | solution.constants(point) | solution.components.at(point[: len(solution.theta)])
        )

    @one_blas_thread()
    def _ends(self, quantity: Quantity, level: float, method: str, scale: Constraint, surface: Surface) -> Array:
        """A function of the variances alone has its profile, unless that would be the same as Wald's interval."""
        own = None if method == "wald" or (self.lacks_data and method != "profile") else self._of_variances(quantity)
        if own is None or (method != "profile" and all(map(self._is_precise, self._component_errors))):
            return super()._ends(quantity, level, method, scale, surface)
        self.check_testable()
        peak, size = self.solution.peak, len(self.solution.theta)
        points = self._satterthwaite.means[
            1:, np.r_[np.ones(size, bool), peak.marginal.outer[: len(self.solution.point)]]
        ]
        ends = [
            side * profile_end(peak, partial(_signed, side, own), points, critical(level), self.n) for side in (-1, 1)
        ]
        value = quantity(self._subject)
        return np.array([min(ends[0], value), max(ends[1], value)]).clip(scale.low, scale.high)

    @cached_property
    def _component_errors(self) -> dict[str, float]:
        """Of the random effects' standard deviations and correlations, and of the family's constants."""
        variants = list(map(self._estimates_at, self._satterthwaite.means))
        names = [*self.solution.components.places, *self.solution.model.form.constants]
        shifts = shifts_of(np.array([[own[name] for name in names] for own in variants]))
        return dict(zip(names, np.sqrt(np.nansum(shifts**2, axis=0)).tolist(), strict=True))

    def _range_of(self, name: str) -> Constraint:
        components = self.solution.components
        return components.range_of(name) if name in components.places else self.solution.model.form.ranges[name]

    def _is_precise(self, name: str) -> bool:
        """Whether its likelihood is a parabola, on the scale that has no bounds."""
        scale, value = self._range_of(name), np.float64(self._subject[name])
        move = scale.to_real(value + self._component_errors[name]) - scale.to_real(value)
        return bool(abs(move) < PRECISE if scale.bounded else self.n > PRECISE**-2)

    def _component_interval(self, name: str, level: float, method: str) -> tuple[float, float]:
        value, error, scale = self._subject[name], self._component_errors[name], self._range_of(name)
        if method == "wald" or (method != "profile" and (self.lacks_data or self._is_precise(name))):
            half = critical(level) * error
            if scale.low < value < scale.high:
                return wald_ends(value, half, scale)
            return max(value - half, scale.low), min(value + half, scale.high)
        if name in self.solution.components.spreads:  # which have a corner at zero, where their squares are smooth
            low, high = self._ends(lambda own: own[name] ** 2, level, "profile", real, self._surface).clip(0.0) ** 0.5
        else:
            low, high = self._ends(lambda own: own[name], level, "profile", real, self._surface)
        near = _AT_END * error
        low, high = (scale.low if low < scale.low + near else low), (scale.high if high > scale.high - near else high)
        return float(low), float(high)

    @quiet
    def _components(self, level: float, method: str, **options: Any) -> dict[str, list[float]]:
        components, labels, found = self.solution.components, self.solution.model.labels, dict[str, list[float]]()
        sets = self._sets(method, options.get("replicates"), options.get("seed"))
        ends: Any
        for name, error in self._component_errors.items():
            if sets is not None:
                ends = np.nanquantile([own[name] for own in sets.dists], [0.5 - level / 2, 0.5 + level / 2])
            elif any(found[own][2] == 0 for own in components.spreads_of(name)):
                ends = -1.0, 1.0  # what may not vary at all may have any correlation
            else:
                ends = self._component_interval(name, level, method)
            value = self._subject[name]
            found[labels.get(name, name)] = [value, error if np.isfinite(value) else np.nan, *ends]
        return found

    @cached_property
    def shown_components(self) -> dict[str, list[float]]:
        """The rows of `variance_components()`."""
        return self._components(0.95, self.default_method)

    def shown_variances(self) -> dict[str, list[float]]:
        """Those rows, at the level of a summary."""
        is_usual = shown_level() == USUAL_LEVEL
        return self.shown_components if is_usual else self._components(shown_level(), self.default_method)

    def variance_components(
        self, level: float = 0.95, method: str | None = None, *, replicates: int | None = None, seed: Seed = None
    ) -> "pd.DataFrame":
        """The random effects' standard deviations and correlations, and the family's other parameters, as a pandas
        frame of `estimate`, `stderr`, `low` and `high`.

        Args:
            level: The chance that an interval covers the true value.
            method: "profile", "wald" or "bootstrap". The default is the profile, or Wald's where they are the same.
            replicates: For the bootstrap, as for `confint`.
            seed: For the bootstrap.
        """
        import pandas as pd

        method = self._checked_method(level, method, replicates, seed)
        is_shown = (level, method) == (0.95, self.default_method)
        rows = self.shown_components if is_shown else self._components(level, method, replicates=replicates, seed=seed)
        return pd.DataFrame(list(rows.values()), list(rows), ["estimate", "stderr", "low", "high"], float)
