"""Predict from a curve whose function looks at all of x, as one with `x - x.min()` does.

Such a function is the fitted curve only among the rows that it was fitted to. So new rows are put among those, and
are refused if that moves the curve.
"""

import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from estimand.data.columns import needs_memory
from estimand.errors import DataError
from estimand.methods.formulas.rowwise import Column, agree, differs_alone, mixes_rows, tolerance
from estimand.methods.regression.curve import curve_at, without_gaps
from estimand.numerics.types import Array

# A function that cannot be traced may solve an equation, whose steps depend on x. Solvers' defaults leave errors of
# a few thousandths of the curve's range, and those are not dependence on other rows.
_SOLVER_SLACK = 0.01

MIXES_ROWS = "the curve's function depends on all of x together, as x.min() and x.mean() do"


class Dependence(enum.Enum):
    """What a row's value needs of the other rows."""

    NONE = "none"
    ENDS = "ends"  # the least and the greatest x
    ALL = "all"


class _Layout(NamedTuple):
    """How an x holds its columns: as a dict with these `keys`, a tuple, or an array with its rows along `axis`."""

    kind: type
    keys: tuple[Any, ...] = ()
    axis: int | None = None  # None for one column

    @classmethod
    def of(cls, x: Any, length: int) -> "_Layout | None":
        """None if x has no rows to tell apart, as a mesh has not."""
        if not isinstance(x, np.ndarray):
            return cls(type(x), tuple(x) if isinstance(x, dict) else ())
        if x.ndim == 1:
            return cls(np.ndarray)
        return cls(np.ndarray, axis=x.shape.index(length)) if x.ndim == 2 and length in x.shape else None

    def split(self, x: Any) -> list[Array]:
        if self.kind is dict:
            return [x[key] for key in self.keys]
        if self.kind is tuple:
            return list(x)
        return [x] if self.axis is None else list(np.moveaxis(x, self.axis, -1))

    def join(self, columns: Sequence[Any]) -> Any:
        if self.kind is dict:
            return dict(zip(self.keys, columns, strict=True))
        if self.kind is tuple:
            return tuple(columns)
        return columns[0] if self.axis is None else np.stack(columns, 1 - self.axis)


class PaddedX(NamedTuple):
    """An `x` of `length` rows to give the function, and where the wanted rows are in it: -1 for one with a gap."""

    x: Any
    length: int | None
    places: Array | None = None

    def pick(self, values: Array) -> Array:
        return values if self.places is None else np.where(self.places < 0, np.nan, values[..., self.places])


def _has_gap(columns: Sequence[Array]) -> Array:
    return np.any([column != column for column in columns], axis=0)


def _merged(anchors: Sequence[Array], new: Sequence[Array]) -> tuple[list[Array], Array, Array]:
    """The anchors with the rows of `new` that they lack, and the place of each anchor and each new row among those.

    One ascending column stays so, which solvers of differential equations need.
    """
    count, complete = len(anchors[0]), np.flatnonzero(~_has_gap(new))
    columns = [np.concatenate([own, more[complete]]) for own, more in zip(anchors, new, strict=True)]
    seen: dict[Any, int] = {}
    rows = zip(*(column.tolist() for column in columns), strict=True)
    firsts = np.array([seen.setdefault(row, index) for index, row in enumerate(rows)])
    kept = np.union1d(np.arange(count), firsts)
    if len(columns) == 1 and columns[0].dtype.kind == "f" and (np.diff(anchors[0]) >= 0).all():
        kept = kept[np.argsort(columns[0][kept], kind="stable")]
    place, places = np.empty(len(firsts), int), np.full(len(new[0]), -1)
    place[kept] = np.arange(len(kept))
    places[complete] = place[firsts[count:]]
    # Equal rows stand for each other, so each anchor is checked at the place of the first that equals it.
    return [column[kept] for column in columns], place[firsts[:count]], places


@dataclass(frozen=True)
class _OnColumns:
    """A curve as a function of x's columns."""

    function: Callable[[Any], Any]
    layout: _Layout

    def __call__(self, columns: Sequence[Column]) -> Array:
        values = np.array(self.function(self.layout.join(columns)), dtype=float)
        return np.broadcast_to(values, len(columns[0]))

    def among(self, anchors: Sequence[Array], new: Sequence[Any]) -> Array:
        columns, _, places = _merged(anchors, new)
        return PaddedX(None, None, places).pick(self(columns))


class CurveFunction(NamedTuple):
    """A user's function, and values of the parameters that it has left."""

    f: Callable[..., Any]
    estimates: Mapping[str, float]

    def _slack(self, x: Any, length: int) -> float:
        return 0.0 if curve_at(self.f, x, list(self.estimates), length).exact else _SOLVER_SLACK

    def dependence(self, x: Any, length: int) -> Dependence:
        """As the rows of `x` show it."""
        if not length or (layout := _Layout.of(x := without_gaps(x, length), length)) is None:
            return Dependence.NONE
        curve, columns = _OnColumns(functools.partial(self.f, **self.estimates), layout), layout.split(x)
        among, slack = curve(columns).take, self._slack(x, length)
        if not mixes_rows(curve, columns, length, among, slack):
            return Dependence.NONE
        if getattr(x, "ndim", 0) == 1:
            ends = [np.array([x.min(), x.max()])]
            if not differs_alone(functools.partial(curve.among, ends), columns, length, among, slack):
                return Dependence.ENDS
        return Dependence.ALL

    def check_streams(self, sample: Any, length: int) -> None:
        """A function that mixes rows would be another curve in each piece of a stream."""
        if self.dependence(sample, length) is not Dependence.NONE:
            raise needs_memory(f"{MIXES_ROWS}, so it")

    def place(self, new: Any, fitted: Any, length: int, ends_suffice: bool) -> PaddedX:
        """Put new rows among the `length` that were `fitted`, or among their ends."""
        layout = _Layout.of(fitted := without_gaps(fitted, length), length)
        assert layout is not None
        layout = layout._replace(keys=tuple(key for key in layout.keys if key in new))
        anchors, rows = layout.split(fitted), layout.split(new)
        known = ~_has_gap(rows)
        if len(known) == length and all(agree(a[known], b[known], 0) for a, b in zip(anchors, rows, strict=True)):
            return PaddedX(fitted, length, np.where(known, np.arange(length), -1))
        curve, slack = _OnColumns(functools.partial(self.f, **self.estimates), layout), 0.0
        if ends_suffice:
            anchors, slack = [np.array([fitted.min(), fitted.max()])], self._slack(fitted, length)
        columns, anchored, places = _merged(anchors, rows)
        placed, values = PaddedX(layout.join(columns), len(columns[0]), places), curve(columns)
        is_unmoved = agree(values[anchored], curve(anchors), tolerance(values, slack))
        alone, together = functools.partial(curve.among, anchors), placed.pick(values).take
        if not is_unmoved or differs_alone(alone, rows, len(known), together, slack):
            raise DataError(
                f"{MIXES_ROWS}, and these rows would make it another curve than the one fitted; "
                "write such summaries into the function as numbers"
            )
        return placed
