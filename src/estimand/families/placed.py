"""A family in which each jump and kink of the density is a parameter, in the data's units.

If an end of the support is at loc + scale * b, no one parameter can be pinned to a value of the data. In the twin
made here `b` is that end itself. Each parameter keeps its name, and `original` gives back the family's meanings.
"""

import functools
import itertools
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from estimand.families.base import param
from estimand.families.constraints import real
from estimand.families.family import Family
from estimand.families.probes import corner_at, density_beside, is_sharp_cusp, ordinary_members
from estimand.numerics.types import Array, Value

# Ends are moved out by this share of their terms, or the family's own rounding could leave out an extreme.
_ROUNDING = 8 * np.finfo(float).eps
# A slope is measured over so long a step that no offset shows in it.
_LONG_STEP = 2.0**400
# A corner is linear in some parameters if solving for them gives back their values to this share.
_SAME_VALUE = 1e-6
_Window = tuple[Value, Value] | None
_OUTWARD = {"lower end": -1, "upper end": 1}


class Placed(Family):
    is_normalised = False
    _family: ClassVar[type[Family]]
    # The parameters that are now places, each with the name of its corner.
    corner_of: ClassVar[Mapping[str, str]]

    @functools.cached_property
    def original(self) -> Family:
        """The same distribution, in its family's own parameters."""
        names, corners = list(self.corner_of), list(self.corner_of.values())
        places = _last_axis([self.given[name] for name in names])

        def corners_at(values: Array) -> Array:
            found = self._family.unchecked(self.given | dict(zip(names, values, strict=True))).possible_corners()
            return _last_axis([found[corner] for corner in corners])

        offset = corners_at(np.zeros(len(names)))
        slopes = _last_axis([corners_at(step) - offset for step in _LONG_STEP * np.eye(len(names))]) / _LONG_STEP
        inverse = np.linalg.inv(np.where(np.linalg.det(slopes)[..., None, None] == 0, np.nan, slopes))
        values = _times(inverse, places - offset)
        margins = _ROUNDING * (np.abs(offset) + _times(np.abs(slopes), np.abs(values)))
        values = values + _times(inverse, margins * [_OUTWARD.get(corner, 0) for corner in corners])
        return self._family.unchecked(self.given | {name: values[..., i][()] for i, name in enumerate(names)})

    def like(self, member: Family) -> "Placed":
        """A member of the original family, in these parameters."""
        corners = member.possible_corners()
        return self.unchecked(member.given | {name: corners[own] for name, own in self.corner_of.items()})

    def is_finite_at(self, name: str, width: float) -> bool:
        """Whether the density is finite at this place. If not, only rounding keeps the likelihood finite."""
        outward = _OUTWARD.get(self.corner_of.get(name, ""))
        sides = [-outward] if outward else [-1, 1]
        return all(density_beside(self, self.given[name], side, width) != "pole" for side in sides)

    def _bounds(self) -> tuple[Value, Value]:
        ends = {corner: self.given[name] for name, corner in self.corner_of.items()}
        if not _OUTWARD.keys() <= ends.keys():
            ends = dict(zip(_OUTWARD, self.original._bounds(), strict=True)) | ends
        return ends["lower end"], ends["upper end"]

    def _logpdf(self, x: Value) -> Value:
        member, ranges = self.original, self._family.standard_spelling.constraints
        is_allowed = functools.reduce(np.logical_and, (ranges[n].contains(member.given[n]) for n in self.corner_of))
        return np.where(is_allowed, member._logpdf(x), np.nan)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return self.original._tails(x)

    def _quantile(self, q: Array) -> Array:
        return self.original._quantile(q)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self.original._sample(rng, size)

    def why_degenerate(self) -> str | None:
        return self.original.why_degenerate()

    def __format__(self, digits: str) -> str:
        return super().__format__(digits) if self.holes else format(self.original, digits)


def _last_axis(values: list[Value]) -> Array:
    is_single = all(isinstance(value, float) for value in values)
    return np.array(values) if is_single else np.stack(np.broadcast_arrays(*values), axis=-1, dtype=float)


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]


@functools.lru_cache(maxsize=256)
def _twin(family: type[Family], corner_of: tuple[tuple[str, str], ...]) -> type[Placed]:
    places = {name: param(real, irregular="edge" if own in _OUTWARD else "kink") for name, own in corner_of}
    members: dict[str, Any] = {"support": family.support, "_family": family, "corner_of": dict(corner_of)}
    if family.why_degenerate is Family.why_degenerate:
        members["why_degenerate"] = Family.why_degenerate  # so that searches need not watch for it
    return type(family.__name__, (Placed,), family.declared | places | members)


def _can_be_placed(model: Family) -> bool:
    is_plain = model.spelling is model.standard_spelling and not (model.support.whole or model.circular)
    return is_plain and not isinstance(model, Placed) and bool(model.holes) and not model.batch_shape


def _corners(model: Family, member: Family, width: float, window: _Window) -> dict[str, Literal["edge", "kink"]]:
    """The jumps and kinks of this member that some hole moves, and that no declared one stands for."""
    places = member.possible_corners()
    unknown = member.unchecked(member.given | dict.fromkeys(model.holes, np.float64("nan"))).possible_corners()
    declared = [member.given[name] for name in model.holes if model.declared[name].irregular]
    found: dict[str, Literal["edge", "kink"]] = {}
    for corner, place in places.items():
        if place in declared or place == unknown[corner] or any(place == places[other] for other in found):
            continue
        if corner in _OUTWARD:
            if density_beside(member, place, -_OUTWARD[corner], width) == "finite":
                found[corner] = "edge"
        elif window and not np.any((window[0] <= place) & (place <= window[1])):
            continue  # a kink that truncation hides leaves the likelihood smooth
        elif corner_at(member, place, width) == "kink" or is_sharp_cusp(member, place, width):
            found[corner] = "kink"
    return found


@np.errstate(all="ignore")
def placed_like(model: Family, member: Family, width: float, window: _Window = None) -> Placed | None:
    """The model's twin, if this member has corners that no parameter states, and a hole can stand for each one.

    `width` is about the member's spread, and `window` is the range that the data was truncated to.
    """
    if not (_can_be_placed(model) and (corners := list(_corners(model, member, width, window)))):
        return None
    # A prior is on the family's own parameter, which must then stay.
    free = [name for name in model.holes if model.given[name] is None and not model.declared[name].irregular]
    places = member.possible_corners()

    def moves(name: str, corner: str) -> bool:
        moved = member.unchecked(member.given | {name: np.float64("nan")})
        return bool(moved.possible_corners()[corner] != places[corner])

    for names in itertools.product(*([name for name in free if moves(name, corner)] for corner in corners)):
        if len(set(names)) == len(names):
            twin = _twin(type(model), tuple(zip(names, corners, strict=True)))(**model.given)  # type: ignore[arg-type]
            back = twin.like(member).original.given
            if all(abs(back[n] - member.given[n]) <= _SAME_VALUE * abs(member.given[n]) for n in names):
                return twin
    return None


@np.errstate(all="ignore")
def always_placed(model: Family) -> Placed | None:
    """The model's twin, if ordinary members agree that it needs one."""
    if not _can_be_placed(model):
        return None

    def twin(member: Family) -> Placed | None:
        return placed_like(model, member, min((getattr(member, name) for name in model.scales), default=1.0))

    members = ordinary_members(model, model.held)
    return first if (first := twin(next(members))) and first == twin(next(members)) else None
