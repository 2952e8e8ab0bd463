"""`RobbinsMonro`: stochastic approximation for a family, and online EM for a mixture."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from estimand.data.censored import Censored
from estimand.data.rows import Rows
from estimand.data.tables import is_table
from estimand.errors import EstimationError, NeedsMemoryError
from estimand.families.base import Distribution
from estimand.families.mixture import JointMixture, Mixture
from estimand.methods.fit import as_model
from estimand.model.holes import is_parametric
from estimand.numerics.types import Array
from estimand.results.iterates import Iterates
from estimand.results.result import Heading, Part, count
from estimand.tasks.streams.buffer import Buffered
from estimand.tasks.streams.column import ColumnMemory
from estimand.tasks.streams.schedule import OrderCheck, Schedule
from estimand.tasks.streams.stepper import Approximation, Stepper, Track
from estimand.tasks.streams.steps import steps_for
from estimand.tasks.streams.tables import RowsMemory


class RobbinsMonro(Stepper, Buffered):
    """Moves an estimate towards each new row by a step of scale / (N + delay)^power, and forgets the row.

    Args:
        model: A family with no edge or kink among its holes, or a mixture.
        scale: Multiplies every step. No step is below 1 / N.
        power: 1 for a family and 0.6 for a mixture, by default. 0 keeps the step constant, which follows drift.
        delay: Shortens the early steps.
        average: Whether to report the average of the iterates. By default, if `power` is between 0 and 1.
        keep_path: Whether to keep the steps for `path`. Beyond 2,000 of them, they are thinned evenly.
    """

    def __init__(
        self,
        model: Distribution | type[Distribution],
        *,
        scale: float = 1.0,
        power: float | None = None,
        delay: float = 0.0,
        average: bool | None = None,
        keep_path: bool = False,
    ) -> None:
        self.model: Any = as_model(model)
        model = self.model
        self._steps = steps = steps_for(model, is_constant=power == 0)
        self._first_rows, self._largest_step = steps.first_rows, steps.largest_step
        self._begin(Schedule(scale, steps.usual_power if power is None else power, delay), average, keep_path)
        # Steps of 1/N keep sufficient statistics exactly, and constant steps are meant to forget.
        has_statistics = is_parametric(model) and bool(model.sufficient_statistics())
        is_exact = has_statistics and self._schedule == Schedule() and not self._average
        self._needs_random_order = bool(self._schedule.power) and not is_exact
        of_vectors = isinstance(model, JointMixture)
        Buffered.__init__(self, RowsMemory(model) if of_vectors else ColumnMemory(model, True, None, None, False))

    def _take(self, data: Any, weights: Any, by: Any) -> None:
        is_plain = not (isinstance(data, Censored) or (isinstance(self.model, Mixture) and is_table(data)))
        if weights is None and by is None and is_plain:
            with suppress(NeedsMemoryError):
                return super()._take(data, None, None)
        raise TypeError(
            "a step stands for one exact row in its turn; "
            "es.Online takes weights, by, censoring, independent columns, files and Dask"
        )

    def _absorb(self, rows: Rows, codes: Array | None) -> None:
        missing = self._memory.missing(rows)
        self._advance(rows.take(~missing) if missing.any() else rows)
        self._n_missing += int(missing.sum())

    def _step(self, track: Track, rows: Rows, kept: float, weights: Array) -> Track:
        if track.seen:
            dist, cov = self._steps.step(before := track.extra[0], kept, Rows(rows.x, weights=weights))
            point = self._steps.following(dist, before, track.point)
        else:
            dist, cov = self._steps.first(Rows(rows.x, weights=weights), getattr(self._memory, "names", None))
            point = self._steps.point_of(dist)
        if self._average and not np.isfinite(point).all():
            raise EstimationError(f"the estimate, {dist!r}, is at an end of its range")
        order = OrderCheck(*track.extra[2]) if track.seen else OrderCheck.begun(rows.x)
        return track.moved(point, kept, weights, [dist, cov, list(order.after(rows.x))])

    def _dist(self, track: Track, point: Array) -> Any:
        return self._steps.dist_at(point, track.extra[0]) if self._average else track.extra[0]

    def _numbers(self, track: Track, point: Array) -> dict[str, float]:
        return self._steps.by_label(self._dist(track, point))

    def path(self) -> Iterates:
        """The estimate after each step, in a stream that was made with `keep_path=True`."""
        self._flush()
        return super().path()

    @property
    def n(self) -> int:
        self._flush()
        return self._count

    def fit(self) -> Approximation:
        """The estimate from the rows so far."""
        self._flush()
        track, point, variance = self._latest()
        if self._needs_random_order and OrderCheck(*track.extra[2]).has_failed:
            raise EstimationError(
                "the rows are sorted or drift, and these steps need them in random order; "
                "use es.Online, which takes any order, or power=0 to follow the drift"
            )
        cov = None if self._average else track.extra[1]
        return self._steps.result(self._dist(track, point), cov, variance, track.seen, self._n_missing)

    def merge(self, other: Any) -> None:
        raise TypeError("stochastic approximation depends on the order of the rows, so its streams cannot merge")

    def state(self) -> dict[str, Any]:
        """All that the stream knows, as numbers, arrays and distributions. `from_state` resumes from it."""
        self._flush()
        return {"model": self.model, "columns": self._memory.columns, **self._progress()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "RobbinsMonro":
        stream = cls(state["model"], **state["options"])
        stream._memory = stream._memory.with_columns(state["columns"])
        stream._resume(state)
        return stream

    def __reduce__(self) -> tuple[Any, ...]:
        return RobbinsMonro.from_state, (self.state(),)

    def _parts(self) -> list[Part]:
        return [Heading(f"A stream of {count(self.n)} observations, for {self.model!r} by stochastic approximation")]
