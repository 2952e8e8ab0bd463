"""What the code in a formula can name and call. This is the only module that runs it."""

import builtins
import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from formulaic.transforms import TRANSFORMS

from estimand.data.censored import Censored, check_flag_name
from estimand.data.columns import refuse_first
from estimand.data.design import MAX_COLUMNS
from estimand.data.frames import Frame, Labels, as_labels
from estimand.errors import DataError
from estimand.methods.formulas.code import CALL, Expression, find_name, unquoted
from estimand.methods.formulas.rowwise import Column
from estimand.numerics.types import Array

# What each transform, such as `scale`, has learnt, by the text of its call.
State = dict[str, dict[str, Any]]

# What a formula can name besides columns. A scope adds `C` and `Q`, which look at the frame.
FUNCTIONS: Mapping[str, Any] = {
    **{name: function for name, function in TRANSFORMS.items() if name not in ("hashed", "C", "Q")},
    **{name: getattr(np, name) for name in ("sqrt", "abs", "log1p", "sin", "cos", "minimum", "maximum", "pi")},
    "exp10": lambda x: 10.0**x,
    "offset": lambda x: x,
    "Censored": Censored,
}
_OF_ANY_NUMBER = (np.minimum, np.maximum, np.fmin, np.fmax)
# Those that keep the order of values, and so their limits, each with the least value that it takes.
_RISING = {np.log: 0.0, np.log10: 0.0, np.log2: 0.0, np.log1p: -1.0, np.sqrt: 0.0}
_ONLY_RISING = "of censored values, a formula can take only a logarithm or a square root"
# A basis takes time with its columns times its degree, and higher degrees leave no digits.
_LARGEST = {"df": MAX_COLUMNS, "degree": 100}
_BASES = tuple(FUNCTIONS[name] for name in ("poly", "bs", "cr", "cc"))


class Declared(NamedTuple):
    """What `C(...)` says about a factor."""

    labels: Labels
    contrasts: Any = None
    levels: tuple[Any, ...] | None = None


class UntrainedError(Exception):
    """A call of a transform that has no state yet, where it may not learn one."""

    def __init__(self, key: str, function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> None:
        super().__init__(f"{key} has learnt nothing from the rows that were fitted")
        self.key, self.function, self.arguments, self.options = key, function, arguments, options


class _Flags(np.ndarray):
    """Ones and zeros that combine as true and false do, and stay NaN where a label is missing."""

    def __and__(self, other: Any) -> Any:
        return np.minimum(self, other)

    def __or__(self, other: Any) -> Any:
        return np.maximum(self, other)

    def __invert__(self) -> Any:
        return 1 - self

    __rand__, __ror__ = __and__, __or__


class _FactorLabels(Labels):
    """Labels as an expression sees them."""

    def __getitem__(self, rows: Any) -> "_FactorLabels":
        return _FactorLabels(self.codes[rows], self.levels)

    def isin(self, wanted: Iterable[Any]) -> Array:
        return super().isin(wanted).view(_Flags)


def column_named(name: str, frame: Frame) -> Any:
    """The frame's own spelling of a name. If it has none, reading the column raises the error."""
    found = find_name(name, frame.names)
    return name if found is None else found


def column_values(name: str, frame: Frame) -> Column | Censored:
    raw = frame.raw(name := column_named(name, frame))
    return raw if isinstance(raw, Censored) else frame.values(name)


def is_missing(values: Column | Censored) -> Array:
    if isinstance(values, Labels):
        return values.codes < 0
    return np.isnan(values.lower if isinstance(values, Censored) else values)


def _read_only(value: Any) -> Any:
    """NumPy's functions write into an argument that they take for `out`, and the arrays are the caller's."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _writable(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) and not value.flags.writeable else value


_signature = functools.lru_cache(maxsize=64)(inspect.signature)


def _is_transform(function: Any) -> bool:
    """formulaic's convention is that a function which learns takes its memory as `_state`."""
    return inspect.isfunction(function) and "_state" in _signature(function).parameters


def _elementwise(function: np.ufunc, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if "out" in options:
        raise TypeError("a formula has no use for out=")
    if function in _OF_ANY_NUMBER and len(arguments) > function.nin:
        return functools.reduce(functools.partial(function, **options), arguments)
    if len(arguments) != function.nin:
        raise TypeError(f"{function.__name__} takes {function.nin} argument{'s' * (function.nin > 1)}")
    if any(isinstance(argument, Censored) for argument in arguments):
        if function not in _RISING:
            raise TypeError(_ONLY_RISING)
        least = _RISING[function]
        lower, upper = arguments[0].lower, arguments[0].upper
        problem = f"row {{row}} is {{value}}, which has no {function.__name__}"
        refuse_first(np.isfinite(upper) & ~np.isfinite(function(upper)), upper, problem)
        return Censored(function(np.maximum(lower, least)), function(upper))
    return function(*arguments, **options)


def _check_size(basis: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> None:
    given = _signature(basis).bind_partial(*arguments, **options).arguments
    for name, largest in _LARGEST.items():
        if (given.get(name) or 0) > largest:
            raise ValueError(f"{name} can be at most {largest:,}")


class Scope:
    """One expression on one frame. `constants` are the names that are not to be read as columns."""

    def __init__(
        self, code: Expression, frame: Frame, context: Mapping[str, Any], constants: Mapping[str, Any]
    ) -> None:
        self.code, self._frame, self._context = code, frame, context
        self._constants = {name: _read_only(value) for name, value in constants.items()}
        self.columns: dict[str, Column] = {}
        for name in code.names:
            if name not in constants and (name in frame or not hasattr(builtins, name)):
                self._read(name)
        self._own = [value for value in context.values() if callable(value)]

    def _read(self, name: str) -> Column:
        if name not in self.columns:
            values = column_values(name, self._frame)
            if isinstance(values, Censored):
                self.columns[name] = values  # type: ignore[assignment]
            elif isinstance(values, Labels):
                self.columns[name] = _FactorLabels(values.codes, values.levels)
            else:
                # Powers of whole numbers would overflow without a word.
                self.columns[name] = _read_only(values if values.dtype.kind == "b" else np.asarray(values, float))
        return self.columns[name]

    @functools.cached_property
    def missing(self) -> Any:
        """The rows on which a column that it reads is missing."""
        return functools.reduce(operator.or_, map(is_missing, self.columns.values()), np.False_)

    def _function(self, name: str, own: Mapping[str, Any]) -> Any:
        for functions in (own, self._context, FUNCTIONS, vars(builtins)):
            if callable(function := functions.get(str(find_name(name, functions) or name))):
                return function
        raise DataError(f"{self.code.text} calls an unknown function; pass it in context={{...}}")

    def run(
        self,
        state: State,
        columns: Sequence[Column] | None = None,
        *,
        learns: bool = False,
        replaced: Mapping[str, Any] | None = None,
    ) -> Any:
        """The value on the frame, or on other `columns` in place of its own. If it `learns`, it adds to `state`."""
        values = self.columns if columns is None else dict(zip(self.columns, columns, strict=True))

        def quoted(name: str) -> Column:
            return self._read(name) if columns is None else values[name]

        def declare(data: Any, contrasts: Any = None, *, levels: Any = None) -> Declared:
            name = next((name for name, column in self.columns.items() if column is data), None)
            if name is not None and not isinstance(data, Labels):
                data = self._frame.labels(column_named(name, self._frame))  # whole numbers stay whole
            return Declared(as_labels(data), contrasts, None if levels is None else tuple(levels))

        own, known = {"C": declare, "Q": quoted, **(replaced or {})}, {**values, **self._constants}
        names = {name: known[unquoted(name)] for name in self.code.variables if unquoted(name) in known}
        names |= {f"{name}()": self._function(unquoted(name), own) for name in self.code.functions}
        names[CALL] = functools.partial(self._call, state, learns)
        with np.errstate(all="ignore"):
            try:
                return eval(self.code.compiled, names)
            except (TypeError, IndexError):
                if any(isinstance(column, Censored) for column in values.values()):
                    raise TypeError(_ONLY_RISING) from None
                raise

    def _call(
        self, state: State, learns: bool, key: str, function: Callable[..., Any], /, *arguments: Any, **options: Any
    ) -> Any:
        if isinstance(function, np.ufunc):
            return _elementwise(function, arguments, options)
        if function in (Censored.right, Censored.left):
            for name, column in self.columns.items():
                if any(column is given for given in (*arguments[1:], options.get("observed"))):
                    check_flag_name(name, column, function == Censored.left)
        if any(function is own for own in self._own):  # which may change what it is given
            arguments, options = tuple(map(_writable, arguments)), {k: _writable(v) for k, v in options.items()}
        if not _is_transform(function):
            return function(*arguments, **options)
        if key not in state:
            if function in _BASES:
                _check_size(function, arguments, options)
            if not learns:
                raise UntrainedError(key, function, arguments, options)
        return function(*arguments, _state=state.setdefault(key, {}), **options)
