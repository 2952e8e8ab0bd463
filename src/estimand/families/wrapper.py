"""Families that are made from others. The parts' holes become their own, so the engine sees an ordinary family."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from estimand.data.order import Points
from estimand.families.family import Family
from estimand.families.flat import flatten, nested
from estimand.families.limit import Limit
from estimand.families.mixture import Mixture, own_logpdf
from estimand.families.slots import Slot, joined
from estimand.numerics.types import Value


def ordinary(family: type[Family], place: float = 0.5) -> Family:
    """A member with no special values, from which to learn what holds of them all."""
    ranges = family.standard_spelling.constraints.items()
    values = {name: own.from_real(np.float64(place + index / 8)) for index, (name, own) in enumerate(ranges)}
    defaults = {name: family.declared[name].default for name in family.setting_names}
    return family.unchecked(values | {name: np.float64(1.0 if own is None else own) for name, own in defaults.items()})


def blank(slot: Slot) -> Family:
    """A part with all its parameters left out."""
    holes = tuple(slot.spelling.constraints)
    defaults = {name: slot.family.declared[name].default for name in slot.family.setting_names}
    return slot.family.unchecked(dict.fromkeys(holes) | defaults, slot.spelling, holes)


def _way_back(of_part: Callable[[Any], Any], index: int, slot: Slot, limit: "Wrapper") -> tuple[str, Value, Value]:
    name, there, furthest = of_part(limit.parts[index])
    return slot.flat(name), there, furthest


class Wrapper(Family):
    """A subclass declares its own parameters, calls `around` from `__new__`, and writes its formulas with `parts`.

    `Shifted(Weibull())` is an instance of a class made for that pair, with Weibull's parameters and then its own.
    Where there are several parts, the `shape` of part 1 is called `shape[1]`.
    """

    wrapper: ClassVar[type["Wrapper"]]
    slots: ClassVar[tuple[Slot, ...]] = ()
    own_names: ClassVar[tuple[str, ...]]
    # Whether its own parameters or settings move the ends of the support.
    sets_ends: ClassVar[bool] = False

    def __init__(self, *arguments: Any, **values: Any) -> None:
        if "given" not in vars(self):  # as it is once `around` has made it
            super().__init__(*arguments, **values)

    @classmethod
    def around(cls, parts: Sequence[Any], **own: Any) -> Any:
        """The wrapper of these parts, with values or holes for its own parameters."""
        parts = [cls._checked(part) for part in parts]
        family = family_of(cls, cls._slots(parts, own), tuple(own))
        pairs = zip(family.slots, parts, strict=True)
        found = family(**{slot.flat(name): v for slot, part in pairs for name, v in part.given.items()} | own)
        indexes = {name: index for part in (*parts, found) for name, index in part.row_indexes.items()}
        return found.for_rows(indexes) if indexes else found

    @classmethod
    def _checked(cls, part: Any) -> Family:
        part = part() if isinstance(part, type) and issubclass(part, Family) else part
        if not (isinstance(part, Family) and part.is_parametric) or part.circular:
            raise TypeError(f"{cls.__name__} takes a family on a line, such as es.Weibull(), not {part!r:.60}")
        if isinstance(part := part.as_one_family, Mixture) and part.holes:
            raise TypeError(
                f"{cls.__name__} takes a mixture only with all its parameters; to fit one, wrap its components"
            )
        return flatten(part) if isinstance(part, Mixture) else part

    @classmethod
    def _slots(cls, parts: Sequence[Family], own: Mapping[str, Any]) -> tuple[Slot, ...]:
        places = [None] if len(parts) == 1 else range(len(parts))
        return tuple(
            Slot(type(part), part.spelling, part.searched_as or part.spelling, place)
            for part, place in zip(parts, places, strict=True)
        )

    @classmethod
    def _declarations(cls, *parts: type[Family]) -> dict[str, Any]:
        """The class attributes that depend on the families inside. It raises a ValueError if they cannot be wrapped."""
        return {}

    @classmethod
    def _made(cls, slots: tuple[Slot, ...], own_names: tuple[str, ...]) -> type[Self]:
        parts, first = [slot.family for slot in slots], slots[0]
        if len(slots) == 1 and (shared := set(own_names) & {*first.names, *first.searched.constraints}):
            raise ValueError(f"{first.family.__name__} has a {min(shared)} already, so {cls.__name__} cannot add one")
        added = cls._declarations(*parts)
        own = {name: added.pop(name, cls.declared[name]) for name in own_names}
        declared, searched = joined(slots, after=own)
        attributes: dict[str, Any] = dict(declared)
        # A summary, such as the mean, is of the whole, even where a part has a parameter of that name.
        for name in {*declared, *searched.constraints}:
            if isinstance(summary := getattr(Family, name, None), cached_property):
                attributes[name] = property(summary.func)
        attributes |= {
            "__new__": lambda family, *arguments, **values: object.__new__(family),
            "__module__": cls.__module__,
            "declared": declared,
            "wrapper": cls,
            "slots": slots,
            "own_names": own_names,
            "support": first.family.support,
            "has_mass_at_zero": cls.has_mass_at_zero or any(part.has_mass_at_zero for part in parts),
            "has_mass_at_infinity": cls.has_mass_at_infinity or any(part.has_mass_at_infinity for part in parts),
            "has_jumps": cls.has_jumps or any(part.has_jumps or (part.is_cut and len(parts) > 1) for part in parts),
            "is_cut": cls.is_cut or any(part.is_cut for part in parts),
            "multimodal": cls.multimodal or any(part.multimodal for part in parts),
            "searched_as": searched if any(slot.searched is not slot.spelling for slot in slots) else None,
            "dispersion_powers": first.family.dispersion_powers if len(slots) == 1 else {},
        }
        is_regular = all(part.why_degenerate is Family.why_degenerate for part in parts)
        if is_regular and cls.why_degenerate is Wrapper.why_degenerate:
            attributes["why_degenerate"] = Family.why_degenerate  # so that searches watch for walls instead
        family: Any = type(
            f"{cls.__name__} {' and '.join(part.__name__ for part in parts)}", (cls,), attributes | added
        )
        family.limits = tuple(family._limits())
        return family

    @classmethod
    def _limit_with(cls, parts: Sequence[Family], kept: Sequence[Mapping[str, str]]) -> tuple[Family, dict[str, str]]:
        """The model of other parts, and its names for this one's parameters. `kept` has each part's own for them."""
        model = cls.wrapper.around(parts, **dict.fromkeys(cls.own_names))
        carries = {old: slot.flat(new) for slot, own in zip(model.slots, kept, strict=True) for old, new in own.items()}
        return model, carries | {name: name for name in cls.own_names}

    @classmethod
    def _limits(cls) -> Iterator[Limit]:
        """Those of each part, wherever the family that it tends to can be wrapped too."""
        for index, slot in enumerate(cls.slots):
            for limit in slot.family.limits:
                with suppress(TypeError, ValueError):
                    yield cls._lifted(index, limit)

    @classmethod
    def _lifted(cls, index: int, limit: Limit) -> Limit:
        slot, kept = cls.slots[index], [{own.flat(name): name for name in own.names} for own in cls.slots]
        kept[index] = {slot.flat(old): new for old, new in limit.carries.items()}

        def of(part: Family) -> tuple[Family, dict[str, str]]:
            return cls._limit_with([limit.model(part) if own is slot else blank(own) for own in cls.slots], kept)

        with np.errstate(all="ignore"):
            example, carries = of(ordinary(slot.family))
        return replace(
            limit,
            model=lambda near: of(near.parts[index])[0],
            distance=lambda near: limit.distance(near.parts[index]),
            carries={old: new for old, new in carries.items() if new in example.given},
            beyond=None,
            way_back=limit.way_back and functools.partial(_way_back, limit.way_back, index, slot),
        )

    @property
    def _made_from(self) -> Sequence[Family]:
        return self.parts

    @cached_property
    def parts(self) -> tuple[Any, ...]:
        """The distributions or models inside."""
        if not self.holes:
            is_searched = self.spelling is self.searched_as
            return tuple(
                slot.member(self.given, slot.searched if is_searched else slot.spelling) for slot in self.slots
            )
        found = []
        for slot in self.slots:
            values = {name: self.given[slot.flat(name)] for name in slot.names}
            values |= {name: slot.family.declared[name].default for name, own in slot.bound if own in self.holes}
            holes = [name for name in slot.spelling.constraints if slot.flat(name) in self.holes]
            found.append(slot.family.unchecked(values, slot.spelling, tuple(holes)))
        return tuple(found)

    @cached_property
    def base(self) -> Any:
        """The one part, or the first."""
        return self.parts[0]

    @property
    def own(self) -> dict[str, Any]:
        """The values of the parameters that the wrapper adds."""
        return {name: self.given[name] for name in self.own_names}

    @property
    def row_labels(self) -> list[Value]:
        return [labels for part in self.parts for labels in part.row_labels]

    def without_row_labels(self) -> Family:
        return self._unlabelled(self.own) if self.row_labels else self

    def _unlabelled(self, own: dict[str, Any]) -> Family:
        parts = [part.without_row_labels() for part in self.parts]
        family = family_of(self.wrapper, self._slots(parts, own), tuple(own))
        pairs = zip(family.slots, parts, strict=True)
        return family.unchecked({slot.flat(name): v for slot, part in pairs for name, v in part.given.items()} | own)

    @classmethod
    def has_starts(cls) -> bool:
        return all(slot.family.has_starts() for slot in cls.slots)

    @classmethod
    def moves_support(cls) -> bool:
        return cls.sets_ends or any(slot.family.moves_support() for slot in cls.slots)

    def _bounds(self) -> tuple[Value, Value]:
        return self.base._bounds()

    @property
    def _costly(self) -> bool:
        return any(part._costly for part in self.parts)

    @property
    def is_normalised(self) -> bool:
        return all(part.is_normalised for part in self.parts)

    def why_degenerate(self) -> str | None:
        return next(filter(None, (part.why_degenerate() for part in self.parts)), None)

    def main_parameters(self) -> tuple[str, ...]:
        pairs = zip(self.slots, self.parts, strict=True)
        mains = (slot.flat(name) for slot, part in pairs for name in part.main_parameters())
        bare = [name for name in self.own_names if name in self.holes and self.given[name] is None]
        return tuple(name for name in mains if name not in self.own_names) or tuple(bare[:1])

    def main_parameter(self) -> str | None:
        return next(iter(self.main_parameters()), None)

    def with_main(self) -> Self:
        return self.wrapper.around([part.with_main() for part in self.parts], **self.own)

    def starting_values(self, points: Points) -> Iterable[tuple[Value, ...]]:
        return self._starts(points) if all(part.has_starts() or not part.holes for part in self.parts) else ()

    @staticmethod
    def _inside(part: Family, x: Value) -> Value:
        """A part's log density, where the whole's support may reach beyond its own."""
        return own_logpdf(part, x) if part.moves_support() else part._logpdf(x)

    def _part_starts(self, points: Points, index: int = 0, part: Family | None = None) -> Iterator[tuple[Value, ...]]:
        """A part's guesses at those of its parameters that are this family's, in the order that it has them."""
        slot, part = self.slots[index], part or self.parts[index]
        starts = (slot.spelling.from_declared(*start) for start in part.starting_values(points)) if part.holes else None
        for start in starts or [part.spelled(slot.spelling).values()]:
            values = zip(slot.spelling.constraints, start, strict=True)
            yield tuple(value for name, value in values if slot.flat(name) not in self.own_names)

    @property
    def shown_parts(self) -> list[Family]:
        """As users write them."""
        return [nested(part) for part in self.parts]

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(self.wrapper.around, **self.own), (self.shown_parts,)

    def written_parts(self, write: Callable[[Family], str]) -> str:
        """The arguments that give the parts, in a call that makes this."""
        return ", ".join(map(write, self.shown_parts))

    def __format__(self, digits: str) -> str:
        arguments = Family.__format__(self.wrapper.unchecked(self.own), digits).partition("(")[2][:-1]
        parts = self.written_parts(lambda part: format(part, digits))
        return f"{self.wrapper.__name__}({', '.join(filter(None, [parts, arguments]))})"


# The class for a wrapper of some parts, with some of its own parameters. Compiled programs are kept for each class.
family_of: Callable[..., Any] = functools.cache(lambda wrapper, slots, own_names: wrapper._made(slots, own_names))


def entropy_of_choice(share: Value) -> Value:
    return special.entr(share) + special.entr(1 - share)


def require_continuous(wrapper: type[Wrapper], *parts: type[Family]) -> None:
    for part in parts:
        if part.support.whole:
            raise ValueError(f"{wrapper.__name__} takes a continuous family, not one of counts such as {part.__name__}")
        if part.has_mass_at_zero:
            raise ValueError(
                f"{wrapper.__name__} cannot keep the mass that {part.__name__} has at zero; put the zeros outermost, "
                f"as in ZeroInflated({wrapper.__name__}(...))"
            )
