"""A model is a distribution with holes: each parameter is left out, a number, or a prior."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NoReturn, Self, TypeVar, dataclass_transform

import numpy as np

from estimand.data.pairing import check_paired
from estimand.families.constraints import Constraint, counts, real
from estimand.numerics.types import Value

if TYPE_CHECKING:
    from estimand.report.export import Export

D = TypeVar("D", bound="Distribution")
_RESERVED = ("declared", "filled", "formulas", "given", "held", "holes", "priors", "settings", "spelled", "spelling")


@dataclass(frozen=True, repr=False)
class Param:
    """A declared parameter. Instances hold their own values, so this is seen only where the value is a hole."""

    constraint: Constraint | None
    irregular: Literal["edge", "kink"] | None = None
    is_setting: bool = False
    default: Any = None
    # Whether a setting may have a discrete prior, for a posterior to sum over.
    takes_prior: bool = False

    def __get__(self, instance: object, owner: type) -> "Param | None":
        return self if instance is None else None

    def __repr__(self) -> str:
        if not self.is_setting:
            return f"<parameter: {self.constraint}>"
        return f"<setting: {self.constraint}>" if self.constraint else "<setting>"


def param(constraint: Constraint = real, *, irregular: Literal["edge", "kink"] | None = None) -> Any:
    """Declare a parameter. It is `irregular` if it is an edge of the support, or the density has a kink there."""
    return Param(constraint, irregular)


def setting(constraint: Constraint | None = None, default: Any = None, *, takes_prior: bool = False) -> Any:
    """Declare a value that is always given and never estimated. Without a constraint it may be any object."""
    return Param(constraint, is_setting=True, default=default, takes_prior=takes_prior)


class _Respelled:
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        if any(hasattr(base, name) for base in owner.__bases__):
            delattr(owner, name)  # a moment, such as the mean, which every distribution has already

    def __get__(self, instance: "Distribution | None", owner: type["Distribution"]) -> Any:
        if instance is None:
            return self
        if instance.holes:
            return None
        return instance.spelled(next(s for s in owner.spellings if self._name in s.constraints))[self._name]

    def __repr__(self) -> str:
        return "<parameter of another spelling>"


def respelled() -> Any:
    """Declare a parameter that only `spellings` has. Every member has it as an attribute, however it was spelled."""
    return _Respelled()


@dataclass(frozen=True, eq=False)
class Spelling:
    """Other parameters for the same family. Both functions take and return values in their declared order."""

    constraints: dict[str, Constraint]
    to_declared: Callable[..., tuple[Value, ...]] = field(default=lambda *values: values, repr=False)
    from_declared: Callable[..., tuple[Value, ...]] = field(default=lambda *values: values, repr=False)


def is_formula(value: Any) -> bool:
    return isinstance(value, str) and value.lstrip().startswith("~")


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def shape_of(size: Any) -> tuple[int, ...]:
    """The shape that a sample's `size` asks for."""
    if type(size) is int and size >= 0:
        return (size,)
    lengths = np.atleast_1d(size)
    if lengths.ndim > 1 or lengths.dtype.kind not in "iuf" or not np.all(counts.contains(lengths)):
        raise ValueError(f"size must be a whole number of at least 0, or a tuple of them, not {size!r:.60}")
    return tuple(map(int, lengths))


class NotADistribution:
    """Another kind of model, which users may take for one. `how_to_fit` tells them where it goes instead."""

    how_to_fit: ClassVar[str]


class _DeclaredSignature:
    """Shows `help` and completion a family's parameters, unless it has a constructor of its own."""

    def __get__(self, instance: object, family: type["Distribution"]) -> inspect.Signature | None:
        own = inspect.signature(family.__init__).parameters
        if "named" not in own:
            return None
        kind = inspect.Parameter
        leading = [p.replace(annotation=p.empty) for p in own.values() if p.kind is p.POSITIONAL_OR_KEYWORD][1:]
        declared = [kind(name, kind.POSITIONAL_OR_KEYWORD, default=p.default) for name, p in family.declared.items()]
        others = {name: 0 for s in family.spellings for name in s.constraints if name not in family.declared}
        return inspect.Signature(leading + declared + [kind(name, kind.KEYWORD_ONLY, default=None) for name in others])


class Distribution:
    """An immutable distribution, or a model of one if some of its parameters are holes."""

    # Where the values are labels, how many there can be.
    most_levels: ClassVar[float] = 0
    spellings: ClassVar[tuple[Spelling, ...]] = ()
    __signature__ = _DeclaredSignature()

    declared: ClassVar[dict[str, Param]] = {}
    setting_names: ClassVar[tuple[str, ...]] = ()
    standard_spelling: ClassVar[Spelling]

    # The parameters that it was given in.
    spelling: Spelling
    # In the spelling's order, then the settings. A hole is None, a prior, or a formula.
    given: dict[str, Any]
    holes: tuple[str, ...] = ()
    # The pandas indexes of any values that are given row by row, for pairing them with the data.
    row_indexes: Mapping[str, Any] = MappingProxyType({})

    def __init_subclass__(cls) -> None:
        own = [name for name, p in vars(cls).items() if isinstance(p, Param)]
        if taken := [name for name in own if name in _RESERVED]:
            raise TypeError(f"every distribution has an attribute {taken[0]}, so give that parameter another name")
        cls.declared = cls.declared | {name: p for name, p in vars(cls).items() if isinstance(p, Param)}
        cls.setting_names = tuple(name for name, p in cls.declared.items() if p.is_setting)
        constraints = {name: p.constraint or real for name, p in cls.declared.items() if not p.is_setting}
        cls.standard_spelling = Spelling(constraints)

    def __init__(self, *args: Any, **named: Any) -> None:
        title = type(self).__name__
        given = dict(zip(self.declared, args, strict=False))
        if len(args) > len(given) or (given and given.keys() & named.keys()):
            raise TypeError(f"{title} takes each of {', '.join(self.declared)} once")
        given |= named
        spelling = self.spelling_with(given.keys() - self.setting_names) if given else self.standard_spelling
        values: dict[str, Any] = {}
        holes = []
        for name, constraint in spelling.constraints.items():
            value = values[name] = given.get(name)
            if value is None or isinstance(value, Distribution) or is_formula(value):
                holes.append(name)
            else:
                values[name] = constraint.coerce(value, f"{title}'s {name}")
        for name in self.setting_names:
            declared = self.declared[name]
            value = declared.default if given.get(name) is None else given[name]
            if declared.takes_prior and isinstance(value, Distribution):
                values[name] = value
                holes.append(name)
                continue
            if declared.constraint and isinstance(value, Distribution):
                raise TypeError(f"{title}'s {name} is given and never estimated, so it cannot have a prior")
            checked = declared.constraint and value is not None
            values[name] = declared.constraint.coerce(value, f"{title}'s {name}") if checked else value  # type: ignore[union-attr]
        self.set_values(spelling, values, tuple(holes))
        if given:
            self._check()
            if labelled := {name: value for name, value in given.items() if hasattr(value, "iloc")}:
                self.__dict__["row_indexes"] = check_paired(labelled)

    @classmethod
    def spelling_with(cls, names: set[str]) -> Spelling:
        spellings = (cls.standard_spelling, *cls.spellings)
        for spelling in spellings:
            if names <= spelling.constraints.keys():
                return spelling
        choices = " or ".join(f"({', '.join([*s.constraints, *cls.setting_names])})" for s in spellings)
        raise TypeError(f"{cls.__name__} takes {choices}, not ({', '.join(sorted(names))})")

    def set_values(self, spelling: Spelling, values: dict[str, Any], holes: tuple[str, ...]) -> None:
        state = self.__dict__
        if spelling is not self.standard_spelling and not holes:
            declared = spelling.to_declared(*[values[name] for name in spelling.constraints])
            state.update(zip(self.standard_spelling.constraints, declared, strict=True))
        state.update(values)
        state["spelling"], state["given"], state["holes"] = spelling, values, holes

    @classmethod
    def unchecked(cls, values: dict[str, Any], spelling: Spelling | None = None, holes: tuple[str, ...] = ()) -> Self:
        """A distribution from unchecked values, which may be traced expressions or stacked estimates."""
        instance = object.__new__(cls)
        instance.set_values(spelling or cls.standard_spelling, values, holes)
        return instance

    _logpdf: Callable[..., Value]

    def unchecked_logpdf(self, x: Value) -> Value:
        """The family's own formula, which can be traced. It is right only for `x` in the support."""
        return self._logpdf(x)

    def _check(self) -> None:
        """Raise a ValueError if the given values do not suit each other."""

    @property
    def settings(self) -> dict[str, Any]:
        return {name: self.given[name] for name in self.setting_names}

    @property
    def held(self) -> dict[str, Any]:
        """The numbers and settings."""
        return {name: value for name, value in self.given.items() if name not in self.holes}

    @property
    def priors(self) -> dict[str, Any]:
        return {name: self.given[name] for name in self.holes if isinstance(self.given[name], Distribution)}

    @property
    def formulas(self) -> dict[str, str]:
        """The parameters that follow covariates in a regression, such as `sd="~ x"`."""
        return {name: self.given[name] for name in self.holes if isinstance(self.given[name], str)}

    def spelled(self, spelling: Spelling) -> dict[str, Value]:
        """This distribution's parameters in any spelling of its family."""
        if spelling is self.spelling:
            return {name: self.given[name] for name in spelling.constraints}
        declared = [self.__dict__[name] for name in self.standard_spelling.constraints]
        return dict(zip(spelling.constraints, spelling.from_declared(*declared), strict=True))

    def parameter_near(self, name: str, other: Self) -> Any:
        """Of the values that mean the same as this parameter's, such as an angle's, the nearest to the other's."""
        return self.given[name]

    def entry_names(self, name: str) -> tuple[Any, ...] | None:
        """What the entries of a parameter are called."""
        return None

    def filled(self, values: Mapping[str, Value]) -> Self:
        """This model with its holes filled from `values`, unchecked."""
        return self.unchecked(self.given | {name: values[name] for name in self.holes}, self.spelling)

    def require_settings(self) -> None:
        """A numerical setting may be left out of a model, for a regression to supply row by row."""
        for name in self.setting_names:
            if self.given[name] is None and self.declared[name].constraint:
                raise ValueError(f"{type(self).__name__} needs a value for {name}, which is given and never estimated")

    def require_complete(self) -> None:
        self.require_settings()
        if self.holes:
            raise ValueError(f"{self!r} has no value for {', '.join(self.holes)}; give one, or estimate it by es.fit")

    @property
    def params(self) -> dict[str, Any]:
        """The parameters and settings by name, as they were spelled. A hole is None or its prior."""
        return {
            name: int(value) if self._is_whole(name, value) else _plain(value) for name, value in self.given.items()
        }

    def _is_whole(self, name: str, value: Any) -> bool:
        constraint = self.declared[name].constraint if name in self.setting_names else None
        return constraint is not None and constraint.whole and isinstance(value, float)

    def replace(self, **changes: Any) -> Self:
        """A copy with some parameters changed: to a number, a prior, or None to make a hole."""
        changed = type(self)(**(self.given | changes))
        if kept := {name: index for name, index in self.row_indexes.items() if name in self.given.keys() - changes}:
            changed.__dict__["row_indexes"] = kept | dict(changed.row_indexes)
        return changed

    def for_rows(self, indexes: Mapping[str, Any]) -> Self:
        """This new distribution, noting the pandas rows that its parameters were computed for."""
        self.__dict__["row_indexes"] = indexes
        return self

    def save(self, path: Any) -> None:
        """Write it as JSON to `path`, for `es.load`."""
        from estimand.report.saved import save

        save(self, path)

    def export(self, tool: str) -> "Export":
        """Its parameters in another tool's convention, and code for that tool which draws from it.

        Args:
            tool: "scipy", "numpy", "r" or "excel".
        """
        from estimand.report.export import export

        return export(self, tool)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"distributions are immutable; use replace({name}=...) for a changed copy")

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self.given)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self) or self.given.keys() != other.given.keys():
            return False
        return self is other or all(np.array_equal(value, other.given[name]) for name, value in self.given.items())

    def __hash__(self) -> int:
        return hash((type(self), *(value for value in self.given.values() if isinstance(value, float))))

    def __format__(self, digits: str) -> str:
        """The call that rebuilds it; `f"{d:.4g}"` rounds its numbers."""

        def shown(value: Any) -> str:
            if isinstance(value, np.ndarray):
                return np.array2string(value, separator=", ", formatter={"all": lambda v: shown(_plain(v))})
            return format(value, digits) if isinstance(value, float | Distribution) else repr(value)

        def says_something(name: str, value: Any) -> bool:
            declared = self.declared.get(name)
            return declared is None or np.ndim(value) > 0 or value != declared.default

        arguments = (f"{name}={shown(value)}" for name, value in self.params.items() if says_something(name, value))
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __repr__(self) -> str:
        return format(self)


def _usage(family: type[Distribution]) -> str:
    ranges = {name: own for spelling in family.spellings for name, own in spelling.constraints.items()}
    lines = []
    for name, declared in family.declared.items():
        default = "" if declared.default is None else f", by default {declared.default!r}"
        role = f"{'; ' * bool(declared.constraint)}given and never estimated{default}" * declared.is_setting
        lines.append(f"{name}: {declared.constraint or ''}{role}.")
    lines += [f"{name}: {own}; by keyword." for name, own in ranges.items() if name not in family.declared]
    spellings = [f"({', '.join(own.constraints)})" for own in (family.standard_spelling, *family.spellings)]
    choice = f"It is spelled with {' or '.join(spellings)}.\n" * bool(family.spellings)
    holes = "Leave a parameter out to estimate it, or give it a number, a prior, or in a regression a formula."
    return f"{choice}{holes}\n\nArgs:\n" + "\n".join(f"    {line}" for line in lines)


@dataclass_transform(eq_default=False)
def with_signature(family: type[D]) -> type[D]:
    """Show type checkers and `help` a family's annotated parameters, as the arguments of its constructor.

    The base class cannot do this, since a checker would then find no arguments in a family without annotations.
    """
    if family.__doc__ and "Args:" not in family.__doc__:
        family.__doc__ = f"{inspect.cleandoc(family.__doc__)}\n\n{_usage(family)}"
    return family


def _rebuild(family: type[Distribution], given: dict[str, Any]) -> Distribution:
    return family(**given)
