"""What all stochastic approximations share: when to step, the average of the iterates, and the result."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np

from estimand.data.rows import Rows
from estimand.errors import DataError, EstimationError
from estimand.families.constraints import Constraint, real
from estimand.numerics.types import Array
from estimand.results.iterates import Iterates
from estimand.results.quadratic import WithoutRows
from estimand.results.result import Heading, Measured, Part, Table, count, missing_parts
from estimand.results.surface import Surface
from estimand.tasks.streams.buffer import joined
from estimand.tasks.streams.path import ThinnedPath
from estimand.tasks.streams.schedule import Noise, Schedule

# The first step is a plain fit of this many rows.
FIRST_ROWS = 100
# Rows that allow no step are held for the next, up to this many.
_MOST_HELD = 1 << 18


@dataclass(frozen=True, repr=False)
class Approximation(WithoutRows):
    """An estimate from steps. `stderr` assumes that the model is right and the rows are in random order."""

    title: str
    params: dict[str, Any]
    n: int
    n_missing: int
    dist: Any = None
    stderr: dict[str, float] = field(default_factory=dict)
    cov: Array | None = None

    @property
    def _subject(self) -> Any:
        return self._with({})

    def _with(self, values: dict[str, Any]) -> Any:
        """The distribution, or a regression's coefficients."""
        dist = self.dist
        return self.params | values if dist is None else dist.unchecked(dist.given | values, dist.spelling)

    def _range(self, name: str) -> Constraint:
        return real if self.dist is None else self.dist.spelling.constraints[name]

    def _far_dists(self, surface: Surface) -> Iterable[Any]:
        """None, so that every interval is symmetric unless a `scale` is asked for."""
        return ()

    def _check_method(self, method: str) -> None:
        if method != "wald":
            raise ValueError(f'steps forget their rows, so the only method is "wald", not {method!r}; use es.Online')
        if self.cov is None:
            raise ValueError("online EM gives no standard errors; es.Online does")

    def _trial(self, statistic: str | None, replicates: int, rng: np.random.Generator) -> NoReturn:
        raise TypeError("steps forget their rows, so there is nothing to test the fit against; use es.Online")

    def _parts(self) -> list[Part]:
        rows = [
            [name, Measured(self.params[name], error), Measured(error, error)] for name, error in self.stderr.items()
        ]
        body = Table(["parameter", "estimate", "stderr"], rows) if rows else f"{self.dist:.4g}"
        return [Heading(f"{self.title}, from {count(self.n)} observations"), body, *missing_parts(self.n_missing)]


class Track(NamedTuple):
    """Where an approximation has got to. `point` and `mean` are the last iterate and the average of them all."""

    seen: int = 0
    point: Any = None
    mean: Any = None
    noise: Noise = Noise()
    extra: Any = None

    def moved(self, point: Array, kept: float, weights: Array, extra: Any) -> "Track":
        seen = self.seen + len(weights)
        mean = point if not self.seen else self.mean + (point - self.mean) * (len(weights) / seen)
        return Track(seen, point, mean, self.noise.after(kept, weights), extra)


class Stepper:
    """Cuts a stream into steps, at places that depend on the number of rows alone. A subclass supplies `_step`."""

    _first_rows = FIRST_ROWS
    _largest_step = 1.0
    # Those that wait for the next step.
    holds_rows = True

    def _begin(self, schedule: Schedule, average: bool | None, keep_path: bool) -> None:
        self._schedule, self._average = schedule, bool(0 < schedule.power < 1 if average is None else average)
        self._track, self._n_missing = Track(), 0
        self._held: Rows | None = None
        self._path = ThinnedPath() if keep_path else None

    def fit(self) -> Approximation:
        raise NotImplementedError

    def answer(self) -> Approximation:
        """What the stream says now, which for steps is always their fit."""
        return self.fit()

    def _step(self, track: Track, rows: Rows, kept: float, weights: Array) -> Track:
        raise NotImplementedError

    @np.errstate(all="ignore")
    def _stepped(self, track: Track, rows: Rows) -> Track:
        return self._step(track, rows, *self._schedule.weights(track.seen, len(rows), self._largest_step))

    def _advance(self, rows: Rows) -> None:
        """It changes nothing if it raises."""
        rows, track, start = rows if self._held is None else joined([self._held, rows]), self._track, 0
        length, path = self._stride(track), self._path
        while start + length <= len(rows):
            try:
                track = self._stepped(track, rows.take(slice(start, start + length)))
            except (DataError, EstimationError):
                if length >= _MOST_HELD:
                    raise
                length *= 2
            else:
                start, length = start + length, self._stride(track)
                path = path and path.after(self._path_row(track) if path.wants_next else None)
        self._path = path
        self._track, self._held = track, rows.take(slice(start, None)).map(np.array) if start < len(rows) else None

    def _numbers(self, track: Track, point: Array) -> dict[str, float]:
        """The estimates that a point stands for."""
        raise NotImplementedError

    def _path_row(self, track: Track) -> Array:
        points = (track.point, track.mean)[: 1 + self._average]
        return np.array([track.seen, *(own for point in points for own in self._numbers(track, point).values())])

    def path(self) -> Iterates:
        """The estimate after each step, in a stream that was made with `keep_path=True`."""
        if self._path is None:
            raise ValueError("this stream has not kept its steps; make it with keep_path=True")
        track = self._latest()[0]
        names, (steps, *columns) = self._numbers(track, track.point), self._path.ending_at(self._path_row(track))
        values, averages = (dict(zip(names, own, strict=False)) for own in (columns, columns[len(names) :]))
        return Iterates("The steps of stochastic approximation", "observations", steps.astype(int), values, averages)

    def _stride(self, track: Track) -> int:
        return self._schedule.stride(track.seen, self._largest_step) if track.seen else self._first_rows

    def _latest(self) -> tuple[Track, Array, float]:
        """With the rows that await a step: the track, the estimate, and its variance in units of one row's."""
        track = self._track if self._held is None else self._stepped(self._track, self._held)
        if not track.seen:
            raise DataError("the stream has had no usable rows yet")
        return track, track.mean if self._average else track.point, track.noise.of_estimate(track.seen, self._average)

    @property
    def _count(self) -> int:
        return self._track.seen + (0 if self._held is None else len(self._held))

    def _progress(self) -> dict[str, Any]:
        track = self._track._replace(noise=list(self._track.noise))._asdict()  # type: ignore[arg-type]
        held = None if self._held is None else self._held.x
        options = asdict(self._schedule) | {"average": self._average}
        state: dict[str, Any] = {"options": options, "track": track, "held": held, "n_missing": self._n_missing}
        if (path := self._path) is not None:
            state["path"] = [np.array(path.rows), *path[1:]]
        return deepcopy(state)

    def _resume(self, state: Mapping[str, Any]) -> None:
        self._track = Track(**state["track"])._replace(noise=Noise(*state["track"]["noise"]))
        if "path" in state:
            self._path = ThinnedPath(tuple(state["path"][0]), *state["path"][1:])
        self._held, self._n_missing = None if state["held"] is None else Rows(state["held"]), state["n_missing"]
