"""A fit without its rows. Its estimates and their covariance give Wald intervals."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from estimand.errors import needs_data
from estimand.families.categorical import Simplex
from estimand.families.constraints import Constraint
from estimand.families.mixture_layout import holdings, with_parameters
from estimand.families.multivariate.base import PositiveDefinite, positive_definite
from estimand.numerics.types import Array, Seed
from estimand.results.delta import Quantity
from estimand.results.fit import Estimator, Fit
from estimand.results.intervals import ConfidenceIntervals, critical, wald_ends
from estimand.results.quadratic import WithoutRows
from estimand.results.result import Heading, Measured, Part, Table, count
from estimand.results.shown_level import end_headings, shown_level
from estimand.results.univariate import FamilyFit

_MOST_SHOWN = 30
# The `method=` that asks for each estimator that does not come from the likelihood.
_OTHER_METHODS = {Estimator.MOMENTS: "moments", Estimator.LMOMENTS: "lmoments", Estimator.UNBIASED: "unbiased"}
# The side of the largest covariance that is saved, and the rows times parameters that it may take to compute.
_MOST_ENTRIES, _MOST_WORK = 1000, 2e7


class Estimation(NamedTuple):
    """How a fit's estimates were made and how sure they are, in a form that needs no rows."""

    heading: str
    # The range of each estimated parameter, or None for a positive definite matrix.
    ranges: dict[str, Constraint | None]
    # The estimates for which Wald's method fails.
    on_edge: list[str]
    # Both are None where there are too many estimates.
    errors: dict[str, Any] | None
    cov: Array | None
    # The options to `es.fit` that repeat it, but for values that came row by row.
    options: dict[str, Any]

    @classmethod
    def of(cls, fit: Fit[Any]) -> "Estimation":
        if isinstance(fit, SavedFit):
            return fit.estimation
        errors, cov = _errors(fit)
        ranges = {name: _range(fit, name) for name in fit._estimated}
        on_edge = [] if fit.estimator in _OTHER_METHODS or errors is None else fit._on_edge()
        return cls(fit._title().text, ranges, on_edge, errors, cov, _options(fit))

    @property
    def estimator(self) -> Estimator | None:
        """The one that the options ask for, if any."""
        return next((own for own, method in _OTHER_METHODS.items() if method == self.options.get("method")), None)


def _range(fit: Fit[Any], name: str) -> Constraint | None:
    ranges: list[Any] = [allowed for _, allowed, _ in holdings(fit.dist, name)]
    if isinstance(ranges[0], PositiveDefinite):
        return None
    if name in fit.model.priors and isinstance(fit, FamilyFit):
        ranges = [fit._parameter_scale(name)]
    return Constraint(min(r.low for r in ranges), max(r.high for r in ranges))


def _errors(fit: Fit[Any]) -> tuple[dict[str, Any] | None, Array | None]:
    """The standard errors and the covariance, or None for what would take too long or too much room."""
    is_small = sum(np.size(fit.params[name]) for name in fit._estimated) <= _MOST_ENTRIES
    if not fit._work_for_cov or (is_small and fit._work_for_cov < _MOST_WORK):
        with suppress(ValueError):  # the fit has too many parameters for a Hessian
            return fit.stderr, fit.cov if is_small else None
    return None, None


def _options(fit: Fit[Any]) -> dict[str, Any]:
    options: dict[str, Any] = {"method": _OTHER_METHODS.get(fit.estimator)}
    if (sample := fit.fitted_sample) is not None:
        window = None if sample.source.has_row_windows else sample.source.window
        options |= {"resolution": sample.resolution, "truncated": window}
    return {name: value for name, value in options.items() if value is not None}


class SavedFit(WithoutRows, Fit[Any]):
    """A fit from `es.load`. Load it with `data=` for profile and bootstrap intervals, tests and the data's picture."""

    lacks_data = True
    # After pooling, the model with the priors that the estimates are under.
    learnt: Any = None
    params: dict[str, Any] = {}  # noqa: RUF012

    def __init__(self, estimation: Estimation) -> None:
        self.estimation = estimation

    @property
    def _estimated(self) -> Sequence[str]:
        return list(self.estimation.ranges)

    @cached_property
    def stderr(self) -> dict[str, Any]:
        if self.estimation.errors is None:
            raise needs_data("a standard error of so large a model")
        return self.estimation.errors

    @cached_property
    def cov(self) -> Array:
        if self.estimation.cov is None:
            raise needs_data("the covariance of so large a model")
        return self.estimation.cov

    def _row_sandwich(self) -> None:
        """The saved covariance allows for sampling weights already."""

    @property
    def iterations(self) -> int:
        return len(self.trace) - 1  # type: ignore[attr-defined]

    def path(self, *args: Any, **options: Any) -> NoReturn:
        raise needs_data("EM's path")

    def _trial(self, *args: Any) -> NoReturn:
        raise needs_data("a test of fit")

    def check_testable(self) -> NoReturn:
        raise needs_data("a likelihood-ratio test")

    def _check_method(self, method: str) -> None:
        if method != "wald":
            raise needs_data(f"a {method} interval")

    def _parameter_scale(self, name: str) -> Constraint:
        return self.estimation.ranges[name] or positive_definite

    def _range(self, name: str) -> Constraint:
        (_, declared, _), *_ = holdings(self.dist, name)
        return declared if isinstance(declared, Simplex) else self._parameter_scale(name)

    def _direct_intervals(self, level: float, method: str, replicates: int | None, seed: Seed) -> ConfidenceIntervals:
        if self.estimation.on_edge:
            raise needs_data(f"the estimate of {self.estimation.on_edge[0]} is on an edge, so its interval")
        found = self._wald_intervals(level)
        found.method = "Wald"  # type: ignore[attr-defined]
        return found

    def _with(self, values: dict[str, Any]) -> Any:
        return with_parameters(self.dist, values)

    def _needs_profile(self, quantity: Quantity) -> bool:
        for name in self.estimation.on_edge:
            value = np.asarray(self.params[name], float)
            step = np.where(self.stderr[name] > 0, self.stderr[name], 1e-3 * np.where(value == 0, 1.0, np.abs(value)))
            if any(quantity(self._with({name: (value + s)[()]})) != quantity(self.dist) for s in (-step, step)):
                raise needs_data(f"the estimate of {name} is on an edge, so this interval")
        return False

    def _rows_of(self, name: str) -> Iterable[list[Any]]:
        value = np.asarray(self.params[name])
        estimated = name in self.estimation.ranges
        if value.dtype.kind not in "iuf" or (value.ndim and not estimated):
            return
        error = np.asarray(self.estimation.errors[name]) if estimated and self.estimation.errors else None
        ends: tuple[Any, ...] = ()
        if error is not None and name not in self.estimation.on_edge:
            with np.errstate(all="ignore"):
                ends = wald_ends(value, critical(shown_level()) * error, self._parameter_scale(name))
        for title, index in self._numbers_of(name).items():
            numbers: list[Any] = [] if error is None else [np.asarray(part)[index] for part in (value, error, *ends)]
            cells = [Measured(number, numbers[1]) for number in numbers] or [value[index].item()]
            yield [title if estimated else f"{name} (given)", *cells, *[None] * (4 - len(cells))]

    def _parts(self) -> list[Part]:
        rows = [row for name in self.params for row in self._rows_of(name)]
        hidden = len(rows) - _MOST_SHOWN
        return [
            Heading(self.estimation.heading),
            Table(["parameter", "estimate", "stderr", *(f"Wald {end}" for end in end_headings())], rows[:_MOST_SHOWN]),
            *[f"{count(hidden)} more entries are not shown."] * (hidden > 0),
            *self._closing_parts(),
            "This fit was loaded without its data, so its intervals are Wald's.",
            *[f"An interval for {' or '.join(self.estimation.on_edge)} needs the data, since it is on an edge."]
            * bool(self.estimation.on_edge),
        ]
