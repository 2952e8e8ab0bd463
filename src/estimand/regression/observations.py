"""The rows that a curve is fitted to, in memory or piece by piece."""

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.censored import Censored
from estimand.data.columns import as_numbers, needs_memory, refuse_first
from estimand.data.fold import or_none
from estimand.data.frames import Frame, is_frame
from estimand.data.rows import Rows
from estimand.data.weights import Weighting, is_sampled
from estimand.errors import DataError
from estimand.families.normal import Normal
from estimand.numerics.jacobian import Differenced, differentiable
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Value
from estimand.regression.nonlinear import Squares
from estimand.regression.response import CEILING, FLOOR, Response, check_values, product, read_column

_PILOT_ROWS = 1 << 14


def read_x(x: Any) -> tuple[Any, int | None]:
    """A copy of `x` made of arrays, and its number of rows where that is plain."""
    if is_frame(x):
        frame = Frame(x)
        return {name: np.array(frame.values(name)) for name in frame.names}, len(frame)
    if isinstance(x, tuple) and all(np.ndim(part) == 1 for part in x):
        return tuple(as_numbers(part, "x").astype(float) for part in x), len(x[0])
    if np.ndim(x) > 1:
        return np.array(x, dtype=float), None
    x = as_numbers(np.atleast_1d(x) if np.ndim(x) == 0 else x, "x").astype(float)
    return x, len(x)


def _float_columns(x: Any, length: int) -> list[Array]:
    if isinstance(x, np.ndarray):
        x = [x] if x.ndim == 1 else x.T if x.ndim == 2 and len(x) == length else x if x.shape[-1] == length else []
    return [column for column in (x.values() if isinstance(x, dict) else x) if column.dtype.kind == "f"]


def _missing(columns: Sequence[Array]) -> Array | None:
    suspects = [np.isnan(column) for column in columns if np.isnan(column.sum())]
    return functools.reduce(operator.or_, suspects) if suspects else None


def without_gaps(x: Any, length: int) -> Any:
    """Differences take their steps from all the rows together, so a complete row stands in for missing cells."""
    if (missing := _missing(_float_columns(x, length))) is not None:
        x = copy.deepcopy(x)
        for column in _float_columns(x, length):
            column[np.isnan(column)] = column[missing.argmin()]
    return x


def curve_at(f: Callable[..., Value], x: Any, names: Sequence[str], length: int) -> Differenced:
    x = without_gaps(x, length)
    return differentiable(lambda point: f(x, **dict(zip(names, point, strict=True))), len(names), length)


class Totals(NamedTuple):
    n: float
    rows: int
    n_missing: int
    log_precision: float
    weighting: Weighting | None = None

    def merge(self, other: "Totals") -> "Totals":
        weighting = or_none(Weighting.merge)(self.weighting, other.weighting)
        return Totals(*map(operator.add, self[:4], other[:4]), weighting)  # type: ignore[call-arg]

    def scaled(self, scale: float) -> "Totals":
        return self._replace(n=self.n * scale, log_precision=self.log_precision * scale)

    def spare(self, size: int) -> float:
        """The degrees of freedom that `size` parameters leave."""
        return self.n * (1 - size / self.rows) if is_sampled(self.weighting) else self.n - size


class Observations(NamedTuple):
    """`y` is NaN in a row with anything missing. A row that is left out has no `frequency`."""

    x: Any
    y: Array
    frequency: Array | None
    precision: Array | None
    # If `y` is censored, truncated or rounded, it only stands for these, which are as in a `Response`.
    inexact: dict[str, Array | None] | None = None
    # None without weights, and otherwise whether `frequency` holds sampling weights.
    sampling: bool | None = None

    @classmethod
    def read(cls, given: Arguments) -> "Observations":
        (x, length), is_censored = read_x(given.X), isinstance(given.y, Censored)
        y = (
            Rows(given.y.lower, given.y.upper).representatives()
            if is_censored
            else as_numbers(given.y, "y").astype(float)
        )
        if length not in (None, len(y)):
            raise DataError(f"x has {length} rows, but y has {len(y)}")
        if is_censored:
            y[np.isinf(y)] = np.nan  # open at both ends
        elif not np.isfinite(y.sum()):
            refuse_first(np.isinf(y), y, "y is {value} in row {row}; correct or remove that row")
        columns = {name: read_column(name, value, len(y)) for name, value in given.options.items()}
        frequency, precision = columns.get("weights"), columns.get("precision_weights")
        weight = product(frequency, precision)
        if (missing := _missing([y, *_float_columns(x, len(y)), *columns.values()])) is not None:
            y[missing] = np.nan
        if missing is not None or (precision is not None and not precision.all()):
            used = ~np.isnan(y) & (weight is None or weight > 0)
            frequency = np.where(used, 1.0 if frequency is None else frequency, 0.0)
        sampling = is_sampled(given.options["weights"]) if "weights" in columns else None
        if not (is_censored or FLOOR in columns or "resolution" in columns):
            return cls(x, y, frequency, precision, None, sampling)
        inexact: Any = {"y": given.y.lower if is_censored else y, "upper": given.y.upper if is_censored else None}
        inexact |= {"floor": columns.get(FLOOR), "ceiling": columns.get(CEILING), "step": columns.get("resolution")}
        check_values(Normal, Response(**inexact), ~np.isnan(y))
        return cls(x, y, frequency, precision, inexact, sampling)

    def scaled(self, scale: float) -> "Observations":
        return self if scale == 1 or self.frequency is None else self._replace(frequency=self.frequency * scale)

    @property
    def counts(self) -> Array | None:
        """How many observations each row is."""
        return np.sign(self.frequency) if self.sampling and self.frequency is not None else self.frequency

    @property
    def recorded(self) -> Response:
        columns: dict[str, Any] = self.inexact or {"y": self.y}
        return Response(**columns, frequency=self.frequency, precision=self.precision)

    @property
    def used(self) -> Any:
        return slice(None) if self.frequency is None else self.frequency > 0

    def totals(self) -> Totals:
        log_precision, used = 0.0, self.used
        if self.precision is not None:
            log_precision = product(np.log(self.precision), self.frequency)[used].sum()  # type: ignore[index]
        if self.frequency is None:
            return Totals(len(self.y), len(self.y), 0, log_precision)
        weighting = None if self.sampling is None else Weighting.of(self.frequency, self.sampling)
        return Totals(
            float(self.frequency.sum()), int(used.sum()), int(np.isnan(self.y).sum()), log_precision, weighting
        )

    def take(self, rows: Array) -> "Observations":
        taken = Arguments(None, self.x, self.y, dict(zip(self._fields[2:], self[2:], strict=True))).take(rows)
        return Observations(taken.X, taken.y, **taken.options)

    def squares(self, f: Callable[..., Value], names: Sequence[str]) -> Squares:
        weight = product(self.frequency, self.precision)
        roots = None if weight is None else np.sqrt(np.fmax(weight, 0.0))
        return Squares(curve_at(f, self.x, names, len(self.y)), self.y, roots, self.recorded)


class Streamed(NamedTuple):
    """Stands for the `Squares` of all the pieces of scanned files or Dask partitions."""

    parts: Any
    f: Callable[..., Value]
    names: Sequence[str]

    scale: float = 1.0  # of the weights
    is_long: bool = True
    exact: bool = True

    def fold(self, summarise: Callable[[Squares], Array], merge: Callable[[Array, Array], Array]) -> Array:
        f, names, scale = self.f, self.names, self.scale

        def of_piece(piece: Arguments, start: int) -> Array | None:
            if not piece.length:
                return None
            if not (squares := Observations.read(piece).scaled(scale).squares(f, names)).exact:
                raise needs_memory("a function that cannot be traced, and so may mix rows,")
            return squares.fold(summarise, merge)

        return self.parts.fold(of_piece, merge)


def survey(parts: Any) -> tuple[Observations, Totals]:
    """One pass, for the totals and a random sample of the rows, which has the least and greatest x."""

    def of_piece(piece: Arguments, start: int) -> tuple[list[Arguments], Totals]:
        rows = Observations.read(piece)
        used = np.arange(piece.length)[rows.used]
        order = own_rng(start).permutation(len(used))[: 2 + _PILOT_ROWS * piece.length // size]
        if len(used) and getattr(rows.x, "ndim", 0) == 1:
            order = np.r_[order, rows.x[used].argmin(), rows.x[used].argmax()]
        return [piece.take(used[np.unique(order)])], rows.totals()

    size = len(parts)
    drawn, totals = parts.fold(of_piece, lambda a, b: (a[0] + b[0], a[1].merge(b[1])))
    return Observations.read(Arguments.joined(drawn)), totals
