"""A fit without its rows. Its estimates and their covariance give Wald intervals."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from estimand.errors import needs_data
from estimand.families.categorical import simplex
from estimand.families.constraints import Constraint
from estimand.families.multivariate.base import positive_definite
from estimand.numerics.types import Array, Seed
from estimand.results.fit import Fit
from estimand.results.intervals import ConfidenceIntervals, critical, wald_ends
from estimand.results.quadratic import WithoutRows
from estimand.results.result import Heading, Measured, Part, Table, count
from estimand.results.surface import Quantity

_MOST_SHOWN = 30
_SHARES = ("probs", "weights")


class SavedFit(WithoutRows, Fit[Any]):
    """A fit from `es.load`. Load it with `data=` for profile and bootstrap intervals, tests and the data's picture."""

    lacks_data = True
    params: dict[str, Any] = {}  # noqa: RUF012
    _heading: str
    # The range of each estimated parameter, or None for a positive definite matrix.
    _ranges: dict[str, Constraint | None]
    # The estimates for which Wald's method fails.
    _on_edge: list[str]
    # Both are None where there are too many estimates.
    _errors: dict[str, Any] | None
    _cov: Array | None
    # The options to `es.fit` that repeat it.
    _options: dict[str, Any]

    @property
    def _estimated(self) -> Sequence[str]:
        return list(self._ranges)

    @cached_property
    def stderr(self) -> dict[str, Any]:
        if self._errors is None:
            raise needs_data("a standard error of so large a model")
        return self._errors

    @cached_property
    def cov(self) -> Array:
        if self._cov is None:
            raise needs_data("the covariance of so large a model")
        return self._cov

    def _row_sandwich(self) -> None:
        """The saved covariance allows for sampling weights already."""

    @property
    def iterations(self) -> int:
        return len(self.trace) - 1  # type: ignore[attr-defined]

    def _trial(self, *args: Any) -> NoReturn:
        raise needs_data("a test of fit")

    def check_testable(self) -> NoReturn:
        raise needs_data("a likelihood-ratio test")

    def _check_method(self, method: str) -> None:
        if method != "wald":
            raise needs_data(f"a {method} interval")

    def _parameter_scale(self, name: str) -> Constraint:
        return self._ranges[name] or positive_definite

    def _range(self, name: str) -> Constraint:
        is_shares = name.partition("[")[0] in _SHARES and np.ndim(self.params[name])
        return simplex if is_shares else self._parameter_scale(name)

    def _direct_intervals(self, level: float, method: str, replicates: int | None, seed: Seed) -> ConfidenceIntervals:
        if self._on_edge:
            raise needs_data(f"the estimate of {self._on_edge[0]} is on an edge, so its interval")
        found = self._wald_intervals(level)
        found.method = "Wald"  # type: ignore[attr-defined]
        return found

    def _with(self, values: dict[str, Any]) -> Any:
        dist = self.dist
        if self._layout is None:
            return dist.unchecked(dist.given | values, dist.spelling)
        changes: list[dict[str, Any]] = [{} for _ in dist.components]
        for name in values.keys() - {"weights"}:
            own, which = self._layout[name]
            for index, value in (
                [(which, values[name])] if isinstance(which, int) else zip(which, values[name], strict=True)
            ):
                changes[index][own] = value
        parts = (p.unchecked(p.given | own, p.spelling) for p, own in zip(dist.components, changes, strict=True))
        return dist._of(parts, values.get("weights", dist.weights))

    def _needs_profile(self, quantity: Quantity) -> bool:
        for name in self._on_edge:
            value = np.asarray(self.params[name], float)
            step = np.where(self.stderr[name] > 0, self.stderr[name], 1e-3 * np.where(value == 0, 1.0, np.abs(value)))
            if any(quantity(self._with({name: (value + s)[()]})) != quantity(self.dist) for s in (-step, step)):
                raise needs_data(f"the estimate of {name} is on an edge, so this interval")
        return False

    def _rows_of(self, name: str) -> Iterable[list[Any]]:
        value = np.asarray(self.params[name])
        estimated = name in self._ranges
        if value.dtype.kind not in "iuf" or (value.ndim and not estimated):
            return
        error = np.asarray(self._errors[name]) if estimated and self._errors else None
        ends: tuple[Any, ...] = ()
        if error is not None and name not in self._on_edge:
            with np.errstate(all="ignore"):
                ends = wald_ends(value, critical(0.95) * error, self._parameter_scale(name))
        for title, index in self._numbers_of(name).items():
            numbers: list[Any] = [] if error is None else [np.asarray(part)[index] for part in (value, error, *ends)]
            cells = [Measured(number, numbers[1]) for number in numbers] or [value[index].item()]
            yield [title if estimated else f"{name} (given)", *cells, *[None] * (4 - len(cells))]

    def _parts(self) -> list[Part]:
        rows = [row for name in self.params for row in self._rows_of(name)]
        hidden = len(rows) - _MOST_SHOWN
        return [
            Heading(self._heading),
            Table(["parameter", "estimate", "stderr", "Wald 95% low", "Wald 95% high"], rows[:_MOST_SHOWN]),
            *[f"{count(hidden)} more entries are not shown."] * (hidden > 0),
            *self._closing_parts(),
            "This fit was loaded without its data, so its intervals are Wald's.",
            *[f"An interval for {' or '.join(self._on_edge)} needs the data, since it is on an edge."]
            * bool(self._on_edge),
        ]
