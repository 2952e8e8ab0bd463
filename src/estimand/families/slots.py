"""The parameters of several parts under the names of one family, so that the engine sees an ordinary family."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from estimand.families.base import Param, Spelling
from estimand.families.constraints import real
from estimand.families.family import Family
from estimand.numerics.types import Value

_NONE: Mapping[str, Param] = MappingProxyType({})


class Slot(NamedTuple):
    """How one part's parameters appear among the flat ones: as `name[place]`, unless they are `tied` or alone."""

    family: type[Family]
    spelling: Spelling
    searched: Spelling
    place: int | None
    tied: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    # Pairs of a parameter's name and that of the whole's parameter which sets it.
    bound: tuple[tuple[str, str], ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return *self.spelling.constraints, *self.family.setting_names

    def flat(self, name: str) -> str:
        if self.bound and name in (bound := dict(self.bound)):
            return bound[name]
        return name if self.place is None or name in self.tied else f"{name}[{self.place}]"

    def member(self, values: Mapping[str, Value], spelling: Spelling) -> Family:
        names = (*spelling.constraints, *self.family.setting_names)
        return self.family.unchecked({name: values[self.flat(name)] for name in names}, spelling)

    def spelled(self, member: Family, spelling: Spelling) -> dict[str, Value]:
        return {self.flat(name): value for name, value in member.spelled(spelling).items()}


def joined(
    slots: Sequence[Slot], before: Mapping[str, Param] = _NONE, after: Mapping[str, Param] = _NONE
) -> tuple[dict[str, Param], Spelling]:
    """The declarations of the parts and of the whole's own parameters, and the spelling to search them in."""
    declared = dict(before)
    searched = {name: own.constraint or real for name, own in before.items()}
    for slot in slots:
        for name, constraint in slot.spelling.constraints.items():
            declared[slot.flat(name)] = Param(constraint, getattr(slot.family.declared.get(name), "irregular", None))
        declared |= {slot.flat(name): slot.family.declared[name] for name in slot.family.setting_names}
        searched |= {slot.flat(name): constraint for name, constraint in slot.searched.constraints.items()}
    declared = {name: own for name, own in declared.items() if name not in after} | dict(after)
    searched |= {name: own.constraint or real for name, own in after.items() if not own.is_setting}
    standard = [name for name, own in declared.items() if not own.is_setting]

    def respelled(source: Iterable[str], target: Iterable[str], to_searched: bool) -> Callable[..., tuple[Value, ...]]:
        def convert(*given: Value) -> tuple[Value, ...]:
            values = dict(zip(source, given, strict=True))
            found = dict(values)
            for slot in slots:
                old, new = (slot.spelling, slot.searched) if to_searched else (slot.searched, slot.spelling)
                if old is not new:
                    own = new.from_declared(*old.to_declared(*(values[slot.flat(name)] for name in old.constraints)))
                    pairs = zip(new.constraints, own, strict=True)
                    found |= {slot.flat(name): value for name, value in pairs if name not in old.constraints}
            return tuple(found[name] for name in target)

        return convert

    return declared, Spelling(searched, respelled(searched, standard, False), respelled(standard, searched, True))
