"""The penalised terms of a regression, each in one of its linear predictors."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from estimand.data.design import Design, TermColumns
from estimand.errors import DataError
from estimand.methods.formulas.penalised import FEWEST_FUNCTIONS, SmoothTerm
from estimand.methods.regression.objective import Predictors
from estimand.numerics.splines import Spline
from estimand.numerics.types import Array

# For each input of a smooth, by the number of inputs: the functions that a basis starts with, and those it may grow to.
_FIRST_SIZE, _LARGEST_SIZE = {1: 20, 2: 7}, {1: 320, 2: 28}
# At first, the most functions for each row. A basis that can pass through every row leaves nothing to show the noise.
_FIRST_SHARE = 2 / 3


@dataclass(frozen=True, eq=False)
class PenalisedTerm:
    """`place` is its number among the penalised terms of its predictor's design."""

    predictor: int
    place: int
    prefix: str

    @property
    def name(self) -> str:
        raise NotImplementedError

    def columns(self, predictors: Predictors) -> TermColumns:
        return predictors.bases[self.predictor].design.penalised[self.place]


@dataclass(frozen=True, eq=False)
class RandomEffect(PenalisedTerm):
    """A coefficient for each of some columns, in each level of a grouping. The columns are taken less `centre`."""

    grouping: str
    names: Sequence[str]
    levels: tuple[Any, ...]
    correlated: bool
    centre: Array

    @property
    def name(self) -> str:
        return f"{self.prefix}({' + '.join(self.names)} {'|' if self.correlated else '||'} {self.grouping})"

    def centred(self, rows: TermColumns) -> list[Array | None]:
        """A column of ones is None."""
        return [own - centre if centre else own for own, centre in zip(rows.columns, self.centre, strict=True)]

    @property
    def uncentring(self) -> Array:
        """From the coefficients of the centred columns to those of the user's."""
        matrix = np.eye(len(self.names))
        matrix[0] -= self.centre
        return matrix


@dataclass(frozen=True, eq=False)
class Smooth(PenalisedTerm):
    """The curved part of a function of one or two inputs. Each of any `levels` has a function of its own.

    `shared` are the inputs along which another smooth has the curve already.
    """

    term: SmoothTerm
    places: Sequence[Array]
    splines: Sequence[Spline]
    levels: tuple[Any, ...]
    shared: Sequence[int] = ()

    @property
    def name(self) -> str:
        return self.prefix + self.term.name

    @property
    def size(self) -> int:
        """The number of its B-splines."""
        return math.prod(spline.size for spline in self.splines) * max(len(self.levels), 1)

    @functools.cached_property
    def penalties(self) -> dict[frozenset[Any], Array]:
        """For one level, the curves that share each variance, as columns of coefficients of the B-splines.

        With two inputs these are products: curved in both, or curved in one and constant or straight in the other.
        A key says along which inputs they are curved (0) or straight (2).
        """
        parts = [[curved, *flat.T[:, :, None]] for flat, curved in (spline.parts for spline in self.splines)]
        choices = itertools.product(*(range(len(own)) for own in parts))
        alone = {tuple(int(axis != own) for axis in range(len(parts))) for own in self.shared}
        found = {}
        for choice in (own for own in choices if 0 in own and own not in alone):
            key = frozenset((axis, pick) for axis, pick in zip(self.term.axes, choice, strict=True) if pick != 1)
            found[key] = functools.reduce(np.kron, (own[pick] for own, pick in zip(parts, choice, strict=True)))
        return found

    def at(self, rows: TermColumns) -> tuple[Array, Array]:
        """The numbers and the values of the B-splines that are not zero, with a column for each row."""
        inputs: Sequence[Any] = rows.columns
        numbers, values = self.splines[0].at(inputs[0])
        for spline, x in zip(self.splines[1:], inputs[1:], strict=False):
            own, factors = spline.at(x)
            numbers = (numbers[:, None] * spline.size + own).reshape(-1, len(x))
            values = (values[:, None] * factors).reshape(-1, len(x))
        if rows.codes is not None:
            numbers += rows.codes * (self.size // len(self.levels))
        return numbers, values * inputs[-1] if len(inputs) > len(self.splines) else values

    def finer(self, factor: int) -> "Smooth":
        """With so many times the functions along each input, as far as its distinct values allow."""
        return replace(
            self, splines=_splines(self.term, self.places, [factor * spline.size for spline in self.splines])
        )

    def grown(self) -> "Smooth":
        """With twice the functions along each input whose number was not given, up to a limit."""
        most, given = _LARGEST_SIZE[len(self.splines)], self.term.sizes
        sizes = [size or min(2 * spline.size, most) for size, spline in zip(given, self.splines, strict=True)]
        return replace(self, splines=_splines(self.term, self.places, sizes))

    def with_basis_of(self, other: "Smooth") -> "Smooth":
        is_alike = [own.size for own in self.splines] == [own.size for own in other.splines]
        return self if is_alike else replace(self, splines=other.splines)


def _splines(term: SmoothTerm, places: Sequence[Array], sizes: Sequence[int]) -> list[Spline]:
    return [Spline.among(*own) for own in zip(places, sizes, term.periods, strict=True)]


def _smooth(predictor: int, place: int, prefix: str, rows: TermColumns) -> Smooth:
    term = rows.term
    for name, places, period in zip(term.inputs, rows.places, term.periods, strict=True):
        if (count := len(np.unique(places % period) if period else places)) < FEWEST_FUNCTIONS:
            raise DataError(
                f"{term.name} needs at least {FEWEST_FUNCTIONS} distinct values of {name}"
                f"{' within its period' if period else ''}, and there {'are' if count > 1 else 'is'} {count}; "
                f"use {name} as it is, or as a factor: C({name})"
            )
    room = int((_FIRST_SHARE * np.asarray(rows.columns[0]).size) ** (1 / len(term.inputs)))
    sizes = [size or max(min(_FIRST_SIZE[len(term.inputs)], room), FEWEST_FUNCTIONS) for size in term.sizes]
    return Smooth(predictor, place, prefix, term, rows.places, _splines(term, rows.places, sizes), rows.levels)


def _random_effect(predictor: int, place: int, prefix: str, rows: TermColumns) -> RandomEffect:
    term, count = rows.term, len(rows.names)
    if len(rows.levels) < 2:
        raise DataError(
            f"{term.grouping} has only one level, {rows.levels[0]!r}, so there is no variance between levels to "
            "estimate; leave that random effect out"
        )
    if not count:
        raise DataError(f"the random effect of {term.grouping} has no columns, since its factor has only one level")
    # Correlated coefficients describe the same model wherever their columns are centred.
    is_centred = term.correlated and rows.columns[0] is None
    centre = np.array([own.mean() if is_centred and own is not None else 0.0 for own in rows.columns])
    return RandomEffect(predictor, place, prefix, term.grouping, rows.names, rows.levels, term.correlated, centre)


def terms_of(designs: Sequence[tuple[str, Design]]) -> tuple[list[RandomEffect], list[Smooth]]:
    """`designs` has each predictor's, with its prefix."""
    terms = [
        (predictor, place, prefix, rows)
        for predictor, (prefix, design) in enumerate(designs)
        for place, rows in enumerate(design.penalised)
    ]
    seen, smooths = set[Any](), {}
    for own in sorted((own for own in terms if own[-1].places), key=lambda own: len(own[-1].places)):
        curves = [(own[0], *axis, own[-1].term.by) for axis in own[-1].term.axes]
        smooths[own[:2]] = replace(_smooth(*own), shared=[axis for axis, key in enumerate(curves) if key in seen])
        seen.update(curves)
    return [_random_effect(*own) for own in terms if not own[-1].places], [smooths[key] for key in sorted(smooths)]
