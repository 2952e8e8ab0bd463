"""The estimated parameters of a kriging, with their errors, intervals and table."""

from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from estimand.methods.kriging.inputs import KrigingInputs
from estimand.methods.kriging.model import NOISE
from estimand.methods.kriging.region import LikelihoodRegion
from estimand.methods.kriging.solution import KrigingSolution
from estimand.numerics.types import Array, Seed
from estimand.results.fit import Estimator, Fit
from estimand.results.intervals import ConfidenceIntervals, critical
from estimand.results.result import Measured, Part, Table
from estimand.results.shown_level import end_headings, shown_level
from estimand.results.surface import Surface

# Up to this many sites, a summary can afford profile intervals.
_MOST_PROFILED = 400


class KrigingEstimates(Fit):
    """The part of a `Kriging` that is about its parameters."""

    _region: LikelihoodRegion

    def _describe(self, inputs: KrigingInputs, solution: KrigingSolution, notes: list[str], restricted: bool) -> None:
        self.inputs, self._estimate, self.fitting_notes, self._values = inputs, solution, notes, solution.values
        self._model, self._sites = model, sites = solution.objective.model, solution.objective.sites
        self.n, self.n_missing = len(sites.site), inputs.n_missing
        self.n_params = len(model.free) + len(inputs.mean_names)
        self.kernel = model.completed(self._values)
        self.at_limit = bool(solution.level.any())
        self._tables: dict[float, list[Part]] = {}
        self.method = "restricted maximum likelihood" if restricted else "maximum likelihood"
        if any(slot.prior for slot in model.holes):
            self.estimator = Estimator.POSTERIOR_MODE
            self.method = "maximum a posteriori" + (" on the restricted likelihood" if restricted else "")

    @property
    def dist(self) -> NoReturn:
        """Refused: each place has its own, which `predictive` gives."""
        raise AttributeError(
            "kriging has no single distribution, since each place has its own; use predictive(new), or `kernel`"
        )

    @cached_property
    def _constants(self) -> dict[str, tuple[float, float]]:
        """The value and standard error of each estimated parameter of a family."""
        return {}

    @property
    def params(self) -> dict[str, Any]:
        """The kernel's parameters, held or estimated, the noise variance, any constant mean, and a family's own."""
        found = self._model.by_name(self._values, range(len(self._values)))
        if self.inputs.noise_by_row:
            found[NOISE] = self._sites.rows.noise.copy()
        if self.inputs.mean_is_constant:
            found["mean"] = self.coef.get("Intercept", self.inputs.known_mean)
        return found | {name: value for name, (value, _) in self._constants.items()}

    @property
    def cov(self) -> Array:
        """The covariance of the estimated parameters of the kernel and noise; NaN for one that is at a limit."""
        stretches = self._model.stretches(self._values[self._model.free])
        return self._estimate.log_cov[: len(stretches), : len(stretches)] * np.outer(stretches, stretches)

    @cached_property
    def _errors(self) -> Array:
        errors = np.zeros(len(self._values))
        errors[self._model.free] = np.sqrt(self.cov.diagonal())
        return errors

    @property
    def stderr(self) -> dict[str, Any]:
        """The standard error of each entry of `params` that was estimated."""
        found = self._model.by_name(self._errors, self._model.free)
        found |= {name: error for name, (_, error) in self._constants.items()}
        if self._region.has_mean:
            found["mean"] = self.coef_stderr["Intercept"]
        return found

    @property
    def _subject(self) -> dict[str, Any]:
        return self.params

    @property
    def _estimated(self) -> list[str]:
        return [*self._model.chart.holes, *self._constants, *["mean"] * self._region.has_mean]

    @cached_property
    def _surface(self) -> Surface:
        return self._region.surface(self.params)

    def _check_method(self, method: str) -> None:
        if method == "resample":
            raise ValueError(
                'nearby rows are dependent, and drawing them again would ignore that; use method="bootstrap"'
            )

    def _direct_intervals(
        self, level: float, method: str, replicates: int | None, seed: Seed
    ) -> ConfidenceIntervals | None:
        if method not in ("profile", "wald"):
            return None
        ends = (self._region.profile if method == "profile" else self._region.wald)(critical(level))
        lows, highs = map(self._region.params_at, ends)
        return ConfidenceIntervals({name: (lows[name], highs[name]) for name in lows})

    def _trial(self, statistic: str | None, replicates: int, rng: np.random.Generator) -> NoReturn:
        raise TypeError(
            "the observations are one correlated draw, and a test of fit needs independent ones;"
            " check the calibration in `loo`, its `plot()`, and `variogram()`"
        )

    def _numbers_of(self, name: str) -> dict[str, tuple[int, ...]]:
        listed = (slot for slot in self._model.slots if slot.name == name and slot.is_listed)
        return {slot.label: (i,) for i, slot in enumerate(listed) if slot.held is None} or {name: ()}

    def _further_estimates(self) -> dict[str, tuple[float, float]]:
        trend = {} if self.inputs.mean_is_constant else self.coef
        return {name: (value, self.coef_stderr[name]) for name, value in trend.items()}

    @property
    def coef(self) -> dict[str, float]:
        """The coefficients of the mean."""
        return dict(zip(self.inputs.mean_names, self._estimate.coef.tolist(), strict=True))

    @property
    def coef_stderr(self) -> dict[str, float]:
        return dict(zip(self.inputs.mean_names, self._estimate.coef_stderr.tolist(), strict=True))

    def _limit_notes(self) -> list[str]:
        notes, model = [], self._model
        unknown = [slot.label for slot, error in zip(model.slots, self._errors, strict=True) if np.isnan(error)]
        if NOISE in unknown and self._values[-1] == 0:
            unknown.remove(NOISE)
            notes.append("The best noise variance is 0.")
        if unknown:
            notes.append(
                f"No standard error for {', '.join(unknown)}: the estimate is at a limit of its range, or the data"
                " cannot tell it from other values."
            )
        return notes

    def _entries(self) -> list[tuple[str, float, float]]:
        """The name, value and standard error of each number that was estimated."""
        own = [(self._model.slots[i].label, self._values[i], self._errors[i]) for i in self._model.free]
        own += [(name, *numbers) for name, numbers in self._constants.items()]
        names = ["mean"] * len(self.coef) if self.inputs.mean_is_constant else self.coef
        return own + list(zip(names, self.coef.values(), self.coef_stderr.values(), strict=True))

    def _other_ends(self, points: Array) -> dict[str, Array]:
        """The intervals of what is estimated beside the kernel and the noise, from points that hold their ends."""
        ends = [self._region.params_at(point) for point in points]
        return {name: np.array([end[name] for end in ends]) for name in self._estimated[len(self._model.chart.holes) :]}

    @np.errstate(over="ignore")
    def _table(self, level: float) -> list[Part]:
        is_small, found, holes = len(self._sites.patch) <= _MOST_PROFILED, self._region, len(self._model.free)
        points, rows = (found.profile if is_small else found.wald)(z := critical(level)), []
        others = self._other_ends(points)
        for i, (name, value, error) in enumerate(self._entries()):
            # The coefficients of a trend have Wald's intervals.
            pair, digits = others.get(name, value + error * np.array([-z, z])), error
            if i < holes:
                pair, digits = self._model.holes[i].value(points[:, i]), min(error, self._model.holes[i].stretch(value))
            numbers = [value, error, *pair]
            rows.append([name, *(Measured(v, digits) for v in numbers)] if error > 0 else [name, value, None, *pair])
        held: dict[str, Any] = {slot.label: slot.held for slot in self._model.slots if slot.held is not None}
        held |= {NOISE: "by row"} if self.inputs.noise_by_row else {}
        held |= {} if self.inputs.mean_names else {"mean": self.inputs.known_mean}
        rows += [[name, value, "held", None, None] for name, value in held.items()]
        table = Table(["parameter", "estimate", "stderr", *end_headings(level)], rows)
        return [table] if is_small or not holes else [table, "The intervals are Wald's; confint() gives profile ones."]

    def _shown_table(self) -> list[Part]:
        if (level := shown_level()) not in self._tables:
            self._tables[level] = self._table(level)
        return self._tables[level]
