"""A fit without its rows. Its estimates and their covariance give Wald intervals."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from estimand.families.constraints import Constraint, real
from estimand.families.multivariate.base import positive_definite
from estimand.numerics.types import Array, Seed
from estimand.report.saved.kinds import needs_data
from estimand.results.fit import Fit
from estimand.results.intervals import ConfidenceIntervals, critical, wald_ends
from estimand.results.result import Heading, Measured, Part, Table, count
from estimand.results.surface import Quantity, Surface, far_points

_MOST_SHOWN = 30
_SHARES = ("probs", "weights")
# A direction with less than this share of a unit variance is one in which the estimates are tied together.
_TIED = 1e-10


def _moved(value: Any, step: Array, allowed: Constraint, is_shares: bool, is_matrix: bool) -> Any:
    """`value + step` to first order, and within its range however long the step is."""
    if is_matrix:
        root = np.linalg.cholesky(value)
        logs, axes = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, step).T))
        half = root @ axes * np.exp(logs / 2)
        return half @ half.T
    slope = _slope(value, allowed)
    moved = np.where(slope > 0, allowed.from_real(allowed.to_real(value) + step / slope), value)
    return (moved / moved.sum() if is_shares else moved)[()]


def _slope(value: Any, allowed: Constraint) -> Any:
    """Of a value against its unconstrained coordinate."""
    below, above = np.subtract(value, allowed.low), np.subtract(allowed.high, value)
    return 1 / (1 / below + 1 / above) if allowed.bounded else np.ones(np.shape(value))


class SavedFit(Fit):
    """A fit from `es.load`. Load it with `data=` for profile and bootstrap intervals, tests and the data's picture."""

    lacks_data, default_method = True, "wald"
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
    # The shares of the distribution between which the data lay, if censoring or truncation hid the rest.
    reach: tuple[float, ...] = ()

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

    def _direct_intervals(self, level: float, method: str, replicates: int | None, seed: Seed) -> ConfidenceIntervals:
        if self._on_edge:
            raise needs_data(f"the estimate of {self._on_edge[0]} is on an edge, so its interval")
        found = self._wald_intervals(level)
        found.method = "Wald"  # type: ignore[attr-defined]
        return found

    def _with(self, values: dict[str, Any]) -> Any:
        """The distribution with other values for some of `params`."""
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

    def _stepped(self, step: Array) -> Any:
        """The distribution after a step in the flattened estimates."""
        values = {}
        for name, allowed in self._ranges.items():
            value = np.asarray(self.params[name], float)
            own, step = step[: value.size].reshape(value.shape), step[value.size :]
            shares, each = name.partition("[")[0] in _SHARES, value.ndim - (2 if allowed is None else 1)
            move = lambda v, s: _moved(v, s, allowed or real, shares, allowed is None)  # noqa: B023, E731
            values[name] = np.array(list(map(move, value, own))) if each > 0 else move(value, own)
        return self._with(values)

    @cached_property
    def _surface(self) -> Surface:
        """In coordinates that are independent, with unit variance."""
        errors = np.sqrt(self.cov.diagonal())
        scale = np.where(errors > 0, errors, np.inf)
        variances, directions = np.linalg.eigh(self.cov / np.outer(scale, scale))
        axes = (directions * np.sqrt(np.abs(variances))).T[variances > _TIED] * errors
        unit = np.eye(len(axes))
        return Surface(
            lambda z: (-z @ z / 2, -z, -unit), lambda z: self._stepped(z @ axes), np.zeros(len(axes)), self.n
        )

    def _far_dists(self, surface: Surface) -> Iterable[Any]:
        ranges = {name: allowed for name, allowed in self._ranges.items() if allowed is not None}
        for name, allowed in ranges.items():
            value, errors = np.asarray(self.params[name], float), np.ravel(self.stderr[name])
            point = np.ravel(allowed.to_real(value))
            if name.partition("[")[0] not in _SHARES:
                for far in far_points(point, np.full(len(point), allowed.bounded), errors):
                    yield self._with({name: allowed.from_real(far).reshape(value.shape)[()]})
        yield from surface.far_dists() if len(ranges) < len(self._ranges) or "probs" in ranges else ()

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
