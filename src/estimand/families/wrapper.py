"""Families that are made from another one. Its holes become their own, so the engine sees an ordinary family."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from estimand.families.base import Param, Spelling
from estimand.families.family import Family, Limit
from estimand.families.mixture import Mixture
from estimand.numerics.types import Value


class Wrapper(Family):
    """A subclass declares its own parameters, and writes its formulas with `base`.

    `Shifted(Weibull())` is an instance of `Shifted.of(Weibull)`, which has Weibull's parameters and then its own.
    """

    wrapper: ClassVar[type["Wrapper"]]
    wraps: ClassVar[type[Family]]

    def __new__(cls, base: Any = None, *args: Any, **named: Any) -> Self:
        return super().__new__(cls if hasattr(cls, "wraps") else cls.of(type(cls._checked(base))))  # type: ignore[arg-type]

    def __init__(self, base: Any = None, *args: Any, **named: Any) -> None:
        if base is None:
            super().__init__(**named)
            return
        base = self._checked(base)
        super().__init__(**base.given, **dict(zip(self.wrapper.declared, args, strict=False)), **named)
        vars(self)["row_indexes"] = {**base.row_indexes, **self.row_indexes}

    @classmethod
    def _checked(cls, base: Any) -> Family:
        base = base() if isinstance(base, type) and issubclass(base, Family) else base
        if not (isinstance(base, Family) and base.is_parametric) or isinstance(base, Mixture):
            raise TypeError(f"{cls.__name__} takes a family such as es.Weibull(), not {base!r:.60}")
        return base

    @classmethod
    def _declarations(cls, base: type[Family]) -> dict[str, Any]:
        """The class attributes that depend on the family inside. It raises a ValueError if that cannot be wrapped."""
        return {}

    @classmethod
    @functools.cache
    def of(cls, base: type[Family]) -> type[Self]:
        if shared := cls.declared.keys() & base.declared.keys():
            raise ValueError(f"{base.__name__} has a {min(shared)} already, so {cls.__name__} cannot add one")
        added = cls._declarations(base)
        # The base's parameters come first, then the wrapper's.
        declared = base.declared | cls.declared | {name: p for name, p in added.items() if isinstance(p, Param)}
        attributes = added | {name: p for name, p in declared.items() if not hasattr(Wrapper, name)}
        attributes |= {"declared": declared, "wrapper": cls, "wraps": base, "__module__": cls.__module__}
        family: Any = type(f"{cls.__name__} {base.__name__}", (cls,), attributes)
        lifted = functools.cache(functools.partial(_lifted, own=cls.standard_spelling))
        family.spellings = tuple(map(lifted, base.spellings))
        family.searched_as = base.searched_as and lifted(base.searched_as)
        family._base_spellings = {lifted(s): s for s in (*base.spellings, base.searched_as) if s}
        family.limits = tuple(map(cls._lifted_limit, base.limits))
        return family

    _base_spellings: ClassVar[Mapping[Spelling, Spelling]]

    @classmethod
    def _lifted_limit(cls, limit: Limit) -> Limit:
        def model(near: Any) -> Family:
            return cls(limit.model(near.base))

        carries = limit.carries | {name: name for name in cls.declared}
        return replace(
            limit, model=model, distance=lambda near: limit.distance(near.base), carries=carries, beyond=None
        )

    @cached_property
    def base(self) -> Any:
        """The distribution or model inside."""
        base = object.__new__(self.wraps)
        values = {name: value for name, value in self.given.items() if name not in self.wrapper.declared}
        holes = tuple(name for name in self.holes if name in values)
        base.set_values(self._base_spellings.get(self.spelling, self.wraps.standard_spelling), values, holes)
        return base

    # These are of the whole distribution, even where the base has a parameter of the same name.
    mean = property(lambda self: self._summary(self._mean))
    variance = property(lambda self: self._summary(self._variance))
    sd = property(lambda self: np.sqrt(self.variance))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.wrapper, (self.base, *(self.given[name] for name in self.wrapper.declared))

    def __format__(self, digits: str) -> str:
        own = self.wrapper.unchecked({name: self.given[name] for name in self.wrapper.declared})
        arguments = Family.__format__(own, digits).partition("(")[2][:-1]
        return f"{self.wrapper.__name__}({', '.join(filter(None, [format(self.base, digits), arguments]))})"


def _lifted(spelling: Spelling, own: Spelling) -> Spelling:
    """With a wrapper's own parameters after the base's."""

    def keeping(convert: Callable[..., tuple[Value, ...]]) -> Callable[..., tuple[Value, ...]]:
        count = len(spelling.constraints)
        return lambda *values: (*convert(*values[:count]), *values[count:])

    return Spelling(
        spelling.constraints | own.constraints, keeping(spelling.to_declared), keeping(spelling.from_declared)
    )
