"""`RobbinsMonro`: stochastic approximation for a family, and online EM for a mixture."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from estimand.data.censored import Censored
from estimand.data.matrix import is_table, with_names
from estimand.data.rows import Rows
from estimand.engine.programs import programs_for
from estimand.engine.together import is_parametric
from estimand.errors import EstimationError, NeedsMemoryError
from estimand.families.base import Distribution
from estimand.families.family import Family
from estimand.families.mixture import JointMixture, Mixture
from estimand.families.multivariate.columns import is_by_column
from estimand.methods.fit import as_model, fit_model
from estimand.numerics.types import Array
from estimand.results.iterates import Iterates
from estimand.results.result import Heading, Part, count, entry_labels
from estimand.tasks.streams.buffer import Buffered
from estimand.tasks.streams.column import ColumnMemory
from estimand.tasks.streams.schedule import OrderCheck, Schedule
from estimand.tasks.streams.stepper import Approximation, Stepper, Track
from estimand.tasks.streams.steps import TOTAL, check_mixture, family_step, is_smooth, mixture_step
from estimand.tasks.streams.tables import RowsMemory

# Rows for each of a mixture's components: in the plain fit that begins it, and the fewest that it then remembers.
# With a shorter memory, a small component wanders off.
_FIRST_PER_COMPONENT, _MEMORY_PER_COMPONENT = 5000, 300


def _has_one_rate(model: Family) -> bool:
    return model.support.whole and len(model.holes) == 1 and not model.limits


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
        model, self._mixed = self.model, isinstance(self.model, Mixture | JointMixture)
        if isinstance(model, Mixture | JointMixture) and not is_by_column(model):
            check_mixture(model)
            self._first_rows = _FIRST_PER_COMPONENT * model.k
            self._largest_step = 1 / (_MEMORY_PER_COMPONENT * model.k)
            if power == 0:
                self._first_rows, self._largest_step = _MEMORY_PER_COMPONENT * model.k, 1.0
        elif not (isinstance(model, Family) and is_smooth(model) and model.holes) or model.priors:
            raise TypeError(f"{model!r} is not a smooth univariate family with holes and no priors; use es.Online")
        else:
            self._programs = programs_for(type(model), model.spelling, tuple(model.held), (), ())
        # Between rare events a rate decays, so the average of its logarithms would be too low.
        self._is_rate = isinstance(model, Family) and not self._mixed and _has_one_rate(model)
        self._begin(
            Schedule(scale, (0.6 if self._mixed else 1.0) if power is None else power, delay), average, keep_path
        )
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
        weighted = Rows(rows.x, weights=weights)
        if not self._mixed:
            solution = family_step(self.model, track.extra and track.extra[0], kept, weighted)
            dist, extra = solution.dist, [solution.dist, solution.cov * TOTAL]
        else:
            dist = mixture_step(self.model, track.extra[0], kept, weighted) if track.seen else self._first_fit(rows)
            extra = [dist, None]
        point = self._flat(dist, track.extra and track.extra[0], track.point)
        if self._average and not np.isfinite(point).all():
            raise EstimationError(f"the estimate, {dist!r}, is at an end of its range")
        order = OrderCheck(*track.extra[2]) if track.seen else OrderCheck.begun(rows.x)
        return track.moved(point, kept, weights, [*extra, list(order.after(rows.x))])

    def _first_fit(self, rows: Rows) -> Any:
        memory: Any = self._memory
        found = fit_model(self.model, with_names(rows.x.T, memory.names) if rows.x.ndim > 1 else rows.x)
        if found.at_limit:
            raise EstimationError(f"the rows so far do not show {self.model.k} components. {found.notes[0]}")
        return Mixture(list(found.dist.components), found.dist.weights)

    def _flat(self, dist: Any, before: Any, point_before: Any) -> Array:
        """The estimate as numbers that can be averaged. An angle is unwrapped, to follow on from the last."""

        def numbers(dist: Any) -> Array:
            if self._is_rate:
                return np.array([dist.given[name] for name in self.model.holes])
            if not self._mixed:
                return self._programs.point_of(dist)
            pairs = zip(self.model.components, dist.components, strict=True)
            return np.concatenate([dist.weights, *(np.ravel(own.given[n]) for part, own in pairs for n in part.holes)])

        if before is None or not getattr(dist, "circular", False):
            return numbers(dist)
        parts = self.model.components if self._mixed else ()
        names = ["weight"] * len(parts) + [name for part in parts for name in part.holes] or self._programs.chart.holes
        change, is_angle = numbers(dist) - numbers(before), np.array([name == "mean" for name in names])
        return point_before + change - is_angle * dist.period * np.rint(change / dist.period)

    def _shaped(self, point: Array, like: Any) -> Any:
        def checked(model: Any, values: Mapping[str, Any]) -> Any:
            is_angle = getattr(model, "circular", False) and "mean" in values
            return model.replace(**({**values, "mean": values["mean"] % model.period} if is_angle else values))

        if self._is_rate:
            return checked(self.model, dict(zip(self.model.holes, point, strict=True)))
        if not self._mixed:
            spelled = self._programs.member(point, self.model.held).spelled(self.model.spelling)
            return checked(self.model, {name: spelled[name] for name in self.model.holes})
        weights, rest = np.split(point, [self.model.k])
        parts = []
        for model, part in zip(self.model.components, like.components, strict=True):
            values = {}
            for name in model.holes:
                own, rest = np.split(rest, [np.size(part.given[name])])
                values[name] = own.reshape(np.shape(part.given[name]))
            parts.append(checked(part, values))
        return Mixture(parts, weights / weights.sum())

    def _numbers(self, track: Track, point: Array) -> dict[str, float]:
        dist = self._shaped(point, track.extra[0]) if self._average else track.extra[0]
        if not self._mixed:
            return {name: dist.given[name] for name in self.model.holes}
        found = {f"weights[{j}]": weight for j, weight in enumerate(dist.weights)}
        for j, (model, part) in enumerate(zip(self.model.components, dist.components, strict=True)):
            for name in model.holes:
                labels = entry_labels(name, value := np.asarray(part.given[name]), getattr(part, "names", None), (j,))
                found |= {label: value[index] for label, index in labels.items()}
        return found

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
        dist = self._shaped(point, track.extra[0]) if self._average else track.extra[0]
        if self._mixed:
            params = {"weights": dist.weights, "components": dist.components}
            return Approximation("A mixture by online EM", params, track.seen, self._n_missing, dist)
        with np.errstate(all="ignore"):
            cov = (family_step(self.model, dist, 1.0, None).cov * TOTAL if self._average else track.extra[1]) * variance
        title = f"{type(dist).__name__} by stochastic approximation"
        stderr = dict(zip(self.model.holes, np.sqrt(cov.diagonal()).tolist(), strict=True))
        return Approximation(title, dist.params, track.seen, self._n_missing, dist, stderr, cov)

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
