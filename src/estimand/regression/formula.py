"""Read a formula on a frame. This is the only module that evaluates a formula's text.

reading = Formula("log(zinc) ~ dist + soil").read(frame)      # .response, .offset, .missing
design = reading.learn()                                      # .to_array(), .shown_names; all rows
new_design = reading.formula.read(new_frame, response=False).design()
"""

import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import formulaic
import numpy as np
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS
from formulaic.utils.cast import as_columns
from formulaic.utils.stateful_transforms import stateful_eval

from estimand.data.censored import Censored
from estimand.data.columns import as_numbers, refuse_first, same_length
from estimand.data.design import Design
from estimand.data.frames import Frame, Labels, as_labels, as_values
from estimand.errors import DataError
from estimand.numerics.types import Array
from estimand.regression.coding import Coding, build

# What a formula can name besides columns. `C` and `Q` come from the scope, since they look at the frame.
FUNCTIONS: Mapping[str, Any] = {
    **{name: function for name, function in TRANSFORMS.items() if name != "hashed"},
    **{name: getattr(np, name) for name in ("sqrt", "abs", "log1p", "sin", "cos", "minimum", "maximum", "pi")},
    "exp10": lambda x: 10.0**x,
    "offset": lambda x: x,
    "Censored": Censored,
}
# These work on each row alone, or remember what they learned from the others.
_ROW_BY_ROW = frozenset(FUNCTIONS) | {"C", "Q"}
_WHOLE_COLUMN = re.compile(r"[\[@]|(?<!np)\.[A-Za-z]")
_HANDLES_MISSING = re.compile(r"\b(isnan|isfinite|nan_to_num|fmin|fmax|lag)\(")
_CALLED = re.compile(r"(\w+)\s*\(")
_EVERY_COLUMN = re.compile(r"(?<![\w)\]])\.(?!\w)")


class _Parsed(NamedTuple):
    response: str | None
    terms: tuple[tuple[str, ...], ...]  # the intercept is the empty term
    offsets: tuple[str, ...]
    code: frozenset[str]  # the factors that are Python, and not a column's name


class _Declared(NamedTuple):
    """What `C(...)` says about a factor."""

    labels: Labels
    contrasts: Any = None
    levels: tuple[Any, ...] | None = None


@functools.lru_cache(maxsize=256)
def _parse(text: str, columns: tuple[str, ...]) -> _Parsed:
    try:
        parsed: Any = formulaic.Formula(text, _context={"__formulaic_variables_available__": columns})
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"cannot read the formula {text!r}: {str(error).splitlines()[0]}") from None
    left, right = getattr(parsed, "lhs", ()), getattr(parsed, "rhs", parsed)
    if not isinstance(right, formulaic.SimpleFormula) or not all(hasattr(term, "factors") for term in left):
        raise ValueError(f"the formula {text!r} has several parts; `|` is not supported")
    if len(left) > 1 or any(len(term.factors) > 1 for term in left):
        raise ValueError(f"the formula {text!r} needs one response; write arithmetic inside I(...)")
    terms, offsets = [], list[str]()
    for term in right:
        names = tuple(factor.expr for factor in term.factors if factor.expr != "1")
        if any(factor.eval_method.value == "literal" and factor.expr != "1" for factor in term.factors):
            raise ValueError(f"the term {term} in {text!r} has a constant; write arithmetic inside I(...)")
        if not any(name.startswith("offset(") for name in names):
            terms.append(names)
        elif len(names) > 1:
            raise ValueError(f"an offset cannot be part of an interaction, as it is in {term}")
        else:
            offsets += names
    factors = [factor for term in (*left, *right) for factor in term.factors]
    code = frozenset(factor.expr for factor in factors if factor.eval_method.value == "python")
    return _Parsed(factors[0].expr if len(left) else None, tuple(terms), tuple(offsets), code)


class _Flags(np.ndarray):
    """Ones and zeros that combine as true and false do, and stay NaN where a label is missing."""

    def __and__(self, other: Any) -> Any:
        return np.minimum(self, other)

    def __or__(self, other: Any) -> Any:
        return np.maximum(self, other)

    def __invert__(self) -> Any:
        return 1 - self

    __rand__, __ror__ = __and__, __or__


class _Factor(Labels):
    """Labels as an expression sees them."""

    def __getitem__(self, rows: Any) -> "_Factor":
        return _Factor(self.codes[rows], self.levels)

    def isin(self, wanted: Iterable[Any]) -> Array:
        return super().isin(wanted).view(_Flags)


class _Scope(Mapping[str, Any]):
    """The names in one expression. A name that is called is a function, even if a column has it too."""

    def __init__(self, frame: Frame, expression: str, functions: Mapping[str, Any], rows: Any = slice(None)) -> None:
        self._frame, self._rows, self._called = frame, rows, set(_CALLED.findall(expression))
        self._functions = {**functions, "C": self._declare, "Q": self._column}
        self.read: dict[str, Any] = {}

    def _column(self, name: str) -> Array | Labels:
        if name not in self.read:
            values = self._frame.values(name)[self._rows]
            if isinstance(values, Labels):
                self.read[name] = _Factor(values.codes, values.levels)
            else:
                # Powers of whole numbers would overflow without a word.
                self.read[name] = values if values.dtype.kind == "b" else np.asarray(values, dtype=float)
        return self.read[name]

    def _declare(self, data: Any, contrasts: Any = None, *, levels: Any = None) -> _Declared:
        name = next((name for name, values in self.read.items() if values is data), None)
        if name is not None and not isinstance(data, Labels):
            data = self._frame.labels(name)[self._rows]
        return _Declared(as_labels(data), contrasts, None if levels is None else tuple(levels))

    def __contains__(self, name: object) -> bool:
        return name in self._functions or name in self._frame

    def __getitem__(self, name: str) -> Any:
        if name in self._functions and (name in self._called or name not in self._frame):
            return self._functions[name]
        return self._column(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._frame.names)

    def __len__(self) -> int:
        return len(self._frame.names)


def _is_missing(values: Any) -> Array:
    if isinstance(values, Labels):
        return values.codes < 0
    return np.isnan(values.lower if isinstance(values, Censored) else values)


def _cells(value: Any, rows: slice) -> Array:
    value = getattr(value, "__wrapped__", value)
    if isinstance(value, dict):
        return np.array([_cells(column, rows) for column in value.values()])
    value = value.labels if isinstance(value, _Declared) else value
    return np.asarray(value[rows] if isinstance(value, Labels) else np.asarray(value)[rows])


def _telling_rows(columns: Iterable[Any], length: int) -> set[int]:
    """A summary of a column, such as its median or a quantile that caps it, differs most from the extremes."""
    rows = set()
    for column in columns:
        values = column.codes if isinstance(column, Labels) else column
        for extreme in (np.fmin, np.fmax):
            rows.add(int((values == extreme.reduce(values)).argmax()))
    return rows or {length // 2}


def _agrees(alone: Callable[[], Any], together: Any, rows: slice) -> bool:
    try:
        found, wanted = _cells(alone(), slice(None)), _cells(together, rows)
        return np.array_equal(found, wanted) or np.allclose(found, wanted, rtol=1e-9, atol=0, equal_nan=True)
    except Exception:  # it needs the other rows
        return False


class Formula:
    """A formula, and what it learns from its first frame: factors' levels, and the state of transforms such as `bs`.

    `context` adds functions and constants to those that the text can name.
    """

    def __init__(self, text: str, context: Mapping[str, Any] | None = None) -> None:
        if not isinstance(text, str):
            raise TypeError(f"a formula is text such as 'y ~ x', not {type(text).__name__}; pass arrays as X= and y=")
        self.text, self.context = text, dict(context or {})
        self.columns: tuple[str, ...] | None = None  # what `.` stands for
        self.state: dict[str, Any] = {}
        # Expressions such as `x - x.mean()`, whose value in one row depends on the others.
        self.unportable: set[str] = set()
        self.codings: dict[str, Coding] | None = None

    def read(self, data: Any, *, response: bool = True, explains: str = "") -> "Reading":
        """`explains` is another formula's response, whose columns `.` leaves out."""
        frame = Frame(data)
        if self.columns is None:
            names = map(str, frame.names) if _EVERY_COLUMN.search(self.text) else ()
            taken = {explains, *re.findall(r"\w+", explains), *explains.split("`")}
            self.columns = tuple(name for name in names if name not in taken)
        return Reading(self, _parse(self.text, self.columns), frame, response)

    def _may_mix_rows(self, expression: str) -> bool:
        called = set(_CALLED.findall(expression))
        is_plain = called <= _ROW_BY_ROW - self.context.keys() and not _WHOLE_COLUMN.search(expression)
        return not is_plain and "lag" not in called

    def _evaluate(self, expression: str, frame: Frame) -> tuple[Any, Any]:
        """An expression's value, and the rows on which a column that it reads is missing."""
        if self.codings is not None and expression in self.unportable:
            raise DataError(
                f"{expression} depends on all the rows together, so it would mean something else on new ones; "
                "use center(...) or scale(...), or compute it as a column"
            )
        functions, known = {**FUNCTIONS, **self.context}, set(self.state)

        def run(scope: _Scope) -> Any:
            with np.errstate(all="ignore"):
                return stateful_eval(expression, scope, None, self.state, None)

        try:
            scope = _Scope(frame, expression, functions)
            value = run(scope)
            missing: Any = functools.reduce(operator.or_, map(_is_missing, scope.read.values()), np.False_)
            if missing.any() and self.state.keys() - known:
                # A transform such as `scale` must learn from the rows that are present.
                self.state = {key: self.state[key] for key in known}
                run(_Scope(frame, expression, functions, ~missing))
                value = run(scope)
        except DataError:
            raise
        except Exception as error:
            if isinstance(error, NameError) and error.name:
                if error.name in _CALLED.findall(expression):
                    raise DataError(f"{expression} calls an unknown function; pass it in context={{...}}") from None
                frame.raw(error.name)
            raise DataError(f"cannot work out {expression}: {error}") from error
        if (
            self.codings is None
            and len(frame) > 2
            and self._may_mix_rows(expression)
            and not isinstance(value, Censored)
        ):
            for row in _telling_rows(scope.read.values(), len(frame)):
                rows = slice(row, row + 1)
                probe = _Scope(frame, expression, functions, rows)
                probe.read = {name: values[rows] for name, values in scope.read.items()}
                if not _agrees(functools.partial(run, probe), value, rows):
                    self.unportable.add(expression)
        return value, missing


class Reading:
    """A formula's values on one frame. Every array has all the frame's rows, the `missing` ones too."""

    def __init__(self, formula: Formula, parsed: _Parsed, frame: Frame, response: bool) -> None:
        self.formula, self._parsed, self._frame = formula, parsed, frame
        self.missing = np.zeros(len(frame), bool)
        self.response_name = parsed.response
        self.response: Any = None
        if response and parsed.response is not None:
            value = self._value(parsed.response)
            self.response = value.labels if isinstance(value, _Declared) else self._single(value, parsed.response)
        offsets = [self._single(self._value(name), name) for name in parsed.offsets]
        self.offset: Array | None = sum(as_numbers(offset, "the offset") for offset in offsets) if offsets else None  # type: ignore[assignment]
        self._factors = {name: self._value(name) for name in dict.fromkeys(itertools.chain(*parsed.terms))}
        if any(isinstance(factor, Censored) for factor in self._factors.values()):
            raise DataError("only the response, left of the ~, can be censored")

    @staticmethod
    def _single(value: Any, name: str) -> Any:
        if isinstance(value, dict) and len(value) != 1:
            raise DataError(f"{name} must be one column; for successes out of a total, use trials=")
        return next(iter(value.values())) if isinstance(value, dict) else value

    def _value(self, name: str) -> Any:
        """A `_Declared` factor, a `Censored` response, or numerical columns by name."""
        is_code = name in self._parsed.code
        value, absent = self.formula._evaluate(name, self._frame) if is_code else (self._frame.values(name), np.True_)
        if isinstance(value, Censored):
            self.missing |= _is_missing(value)
            return value
        # A comparison with a missing value is missing, not false. A user's function may fill one in.
        spreads = is_code and not _HANDLES_MISSING.search(name)
        if spreads and self.formula.context.keys().isdisjoint(_CALLED.findall(name)):
            self.missing |= absent
        if not isinstance(value, _Declared):
            value = as_columns(value) if is_code else value
            parts = (
                {f"{name}[{key}]": part for key, part in value.items()} if isinstance(value, dict) else {name: value}
            )
            columns = {key: as_values(getattr(part, "__wrapped__", part), key) for key, part in parts.items()}
            if not isinstance(single := columns.get(name), Labels):
                for key, column in columns.items():
                    self._check(np.asarray(column), key, absent, spreads)
                return columns
            value = _Declared(single)
        self.missing |= same_length(value.labels.codes, len(self._frame), name) < 0
        return value

    def _check(self, column: Array, name: str, absent: Any, spreads: bool) -> None:
        same_length(column, len(self._frame), name)
        if column.dtype.kind == "b":
            self.missing |= absent & spreads
        elif column.dtype.kind == "f" and not np.isfinite(column).all():
            unknown = np.isnan(column)
            bad = np.isinf(column) | (unknown & ~absent & ("lag(" not in name))
            problem = (
                name.replace("{", "{{").replace("}", "}}") + " is {value} in row {row}; correct or remove that row"
            )
            refuse_first(bad & ~self.missing, column, problem)
            self.missing |= unknown

    @property
    def labels(self) -> dict[str, Labels]:
        """The categorical factors."""
        return {name: factor.labels for name, factor in self._factors.items() if isinstance(factor, _Declared)}

    def learn(self, rows: Array | None = None) -> Design:
        """The design, with the levels that occur in `rows`: by default, those with nothing missing."""
        if rows is None and self.missing.any():
            rows = ~self.missing
        self.formula.codings = {
            name: Coding(factor.levels or factor.labels.present(rows), factor.contrasts)
            for name, factor in self._factors.items()
            if isinstance(factor, _Declared)
        }
        return self.design(rows)

    def design(self, rows: Array | None = None) -> Design:
        """The design with the levels learned before. A new level is an error if it is in `rows`, by default all."""
        codings, values = self.formula.codings, dict(self._factors)
        assert codings is not None
        for name, factor in self._factors.items():
            if name in codings:
                labels = factor.labels if isinstance(factor, _Declared) else as_labels(self._single(factor, name))
                values[name] = _positions(name, labels, codings[name].levels, rows)
            elif not isinstance(factor, dict):
                raise DataError(f"{name} must be numbers, as it was when the model was fitted")
        return build(self._parsed.terms, values, codings, len(self._frame))


def _positions(name: str, labels: Labels, levels: tuple[Any, ...], rows: Array | None) -> Array:
    if not levels:
        raise DataError(f"{name} has no level in the rows that can be used")
    positions = labels.positions(levels)
    if positions.min(initial=0) < 0:
        unseen = (positions < 0) & (labels.codes >= 0)
        if (found := np.flatnonzero(unseen if rows is None else unseen & rows)).size:
            row, listed = int(found[0]), ", ".join(map(repr, levels[:10])) + (", ..." if len(levels) > 10 else "")
            level = labels.levels[labels.codes[row]]
            raise DataError(f"{name} is {level!r} in row {row}, a level that the model lacks; it has {listed}", row)
    return positions
