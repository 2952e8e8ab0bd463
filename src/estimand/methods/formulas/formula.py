"""Read a formula on a frame.

reading = Formula("log(zinc) ~ dist + soil").read(frame)      # .response, .offset, .missing
design = reading.learn()                                      # .to_array(), .shown_names; all rows
new_design = reading.formula.read(new_frame, response=False).design()
"""

import contextlib
import functools
import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from estimand.data.censored import Censored
from estimand.data.columns import as_numbers, refuse_first, same_length
from estimand.data.design import Design, TermColumns
from estimand.data.frames import Frame, Labels, as_labels, as_values
from estimand.errors import DataError
from estimand.methods.formulas.code import Expression, expression, find_name
from estimand.methods.formulas.coding import Coding, build
from estimand.methods.formulas.groupings import codes_among, combined, places_key, places_of
from estimand.methods.formulas.penalised import RandomTerm, SmoothTerm
from estimand.methods.formulas.rowwise import Column, mixes_rows
from estimand.methods.formulas.scope import (
    FUNCTIONS,
    Declared,
    Scope,
    State,
    UntrainedError,
    column_named,
    column_values,
    is_missing,
)
from estimand.methods.formulas.terms import Parsed, parse
from estimand.numerics.types import Array

# These work on each row alone, or remember what they learnt from the others. `lag` is meant to look at its neighbour.
_ROW_BY_ROW = frozenset(FUNCTIONS) | {"C", "Q"}
_HANDLE_MISSING = frozenset({"isnan", "isfinite", "nan_to_num", "fmin", "fmax", "lag"})


def _as_columns(value: Any) -> Any:
    """Several columns as a dict by name, and a single one as it is."""
    if isinstance(value, dict) or np.ndim(value) < 2:
        return value
    if hasattr(value, "columns"):
        return {name: value[name] for name in value.columns}
    names = getattr(getattr(value, "__formulaic_metadata__", None), "column_names", None)
    return dict(zip(names or itertools.count(), np.asarray(value).swapaxes(0, 1), strict=False))


def _cells(value: Any, rows: Array | slice = slice(None)) -> Array:
    """Some rows of any factor's value."""
    if isinstance(value, Censored):
        value = {"lower": value.lower, "upper": value.upper}
    if isinstance(value, dict):
        return np.column_stack([_cells(column, rows) for column in value.values()])
    value = value.labels if isinstance(value, Declared) else value
    return np.asarray(value[rows]) if isinstance(value, Labels) else np.asarray(value)[rows]


def _read_by(response: str, columns: Sequence[str]) -> set[Hashable]:
    """A response is named by its column, or by its code."""
    names = [response] if find_name(response, columns) is not None else expression(response).names
    return {find_name(name, columns) for name in names}


class Formula:
    """A formula, and what it learns from its first frame: factors' levels, and the state of transforms such as `bs`.

    `context` adds functions and constants to those that the text can name.
    """

    def __init__(self, text: str, context: Mapping[str, Any] | None = None) -> None:
        if not isinstance(text, str):
            raise TypeError(f"a formula is text such as 'y ~ x', not {type(text).__name__}; pass arrays as X= and y=")
        self.text, self.context = text, dict(context or {})
        self.columns: tuple[str, ...] | None = None  # what `.` stands for
        self.state: State = {}
        # Of each name that could be a constant, whether the first frame had a column that took its place.
        self.is_column: dict[str, bool] = {}
        # Expressions such as `x - x.mean()`, whose value in one row depends on the others.
        self.unportable: frozenset[str] = frozenset()
        self.codings: dict[str, Coding] | None = None
        # The levels of each grouping of a random effect.
        self.groups: dict[str, tuple[Any, ...]] = {}

    @property
    def parsed(self) -> Parsed:
        return self._parse(self.columns)

    def _parse(self, columns: Collection[Hashable] | None) -> Parsed:
        names = None if columns is None else tuple(map(str, columns))
        return parse(self.text, names, not callable(self.context.get("s")))

    def places(self, smooth: SmoothTerm) -> list[Array]:
        """Where each of its inputs can have knots."""
        return [self.state[places_key(name)]["places"] for name in smooth.inputs]

    def refuse_penalised(self, what: str) -> None:
        if self.parsed.random or self.parsed.smooths:
            raise ValueError(f"{what} takes no random effects or smooths; es.regress does")

    def read(self, data: Any, *, response: bool = True, explains: str = "") -> "Reading":
        """`explains` is another formula's response, whose columns `.` leaves out."""
        frame = Frame(data)
        if self.columns is None:
            names = [str(name) for name in frame.names] if self.parsed.has_dot else []
            taken = _read_by(explains, names) if explains and names else set()
            self.columns = tuple(name for name in names if name not in taken)
        return Reading(self, self.parsed, frame, response)

    def columns_read(self, available: Collection[Hashable], factors: Sequence[str] | None = None) -> list[Hashable]:
        """Those of a table's columns that the formula reads, or that some of its factors do."""
        parsed = self._parse(available)
        found = {find_name(name, available) for factor in factors or parsed.factors for name in parsed.names(factor)}
        return [name for name in available if name in found]

    def categories(self, available: Collection[Hashable]) -> set[Hashable]:
        """Those of a table's columns that the formula gives to `C`, or groups by."""
        parsed = self._parse(available)
        declared = [name for code in parsed.code.values() for name in code.categories]
        return {find_name(name, available) for name in (*declared, *set(parsed.grouping_factors) - parsed.code.keys())}

    def labels(self, available: Collection[Hashable]) -> set[Hashable]:
        """Those of a table's columns whose levels it has learnt as text."""
        code, codings = self.parsed.code, (self.codings or {}).items()
        factors = [factor for factor, own in codings if any(isinstance(level, str) for level in own.levels)]
        for term in self.parsed.random:
            first = self.groups[term.grouping][0]
            named = zip(term.factors, first if term.factors[1:] else [first], strict=True)
            factors += [factor for factor, level in named if isinstance(level, str)]
        return {find_name(name, available) for f in factors for name in (code[f].categories if f in code else [f])}

    def check_names(self, available: Collection[Hashable]) -> None:
        """Refuse a name that is neither one of a table's columns nor a constant, without reading any rows."""
        blank, parsed = Frame(dict.fromkeys(available, np.empty(0))), self.parsed
        for factor in parsed.factors:
            if factor in parsed.code:
                self.scope(parsed.code[factor], blank)
            else:
                blank.raw(column_named(factor, blank))

    def scope(self, code: Expression, frame: Frame) -> Scope:
        """A name means on new rows what it meant on the first ones, whichever columns they come with."""
        constants = {}
        for name in code.names:
            given = find_name(name, self.context)
            if given is None and name not in FUNCTIONS:
                continue
            is_column = self.is_column.get(name, find_name(name, frame.names) is not None)
            if self.codings is None:
                self.is_column = self.is_column | {name: is_column}
            if not is_column:
                constants[name] = FUNCTIONS[name] if given is None else self.context[str(given)]
        return Scope(code, frame, self.context, constants)

    def _learn(self, scope: Scope) -> Any:
        """The expression's value. A transform such as `scale` learns from the rows that have nothing missing."""
        state = dict(self.state)
        if scope.missing.any():
            with contextlib.suppress(UntrainedError):
                return scope.run(state)
            scope.run(state, [column[~scope.missing] for column in scope.columns.values()], learns=True)
        value = scope.run(state, learns=True)
        self.state = state
        return value

    def _mixes_rows(self, scope: Scope, value: Any, length: int) -> bool:
        code = scope.code
        if code.is_arithmetic and code.functions <= _ROW_BY_ROW and not self._uses_context(code):
            return False

        def run(columns: Sequence[Column] | None = None) -> Any:
            return scope.run(self.state, columns, replaced={"lag": lambda values, *shift, **named: values})

        among = functools.partial(_cells, run() if "lag" in code.functions else value)
        return mixes_rows(lambda columns: _cells(run(columns)), list(scope.columns.values()), length, among)

    def _uses_context(self, code: Expression) -> bool:
        return any(find_name(name, self.context) is not None for name in (*code.functions, *code.names))

    def evaluate(self, code: Expression, frame: Frame) -> tuple[Any, Any]:
        """An expression's value, and the rows on which a column that it reads is missing.

        New rows are checked as the first ones are, since a function may mix rows only when some are missing.
        """
        is_first = self.codings is None
        if is_first or code.text not in self.unportable:
            try:
                scope = self.scope(code, frame)
                value = self._learn(scope) if is_first else scope.run(self.state)
            except DataError:
                raise
            except Exception as error:
                raise DataError(f"cannot work out {code.text}: {error}") from error
            if not _has_rows(value, len(frame)) or not self._mixes_rows(scope, value, len(frame)):
                return value, scope.missing
            if is_first:
                self.unportable |= {code.text}
                return value, scope.missing
        raise DataError(
            f"{code.text} depends on all the rows together, so it would mean something else on new ones; "
            "use center(...) or scale(...), or compute it as a column"
        )


def _has_rows(value: Any, length: int) -> bool:
    """A value of another length is no factor at all, and gets an error of its own."""
    try:
        return len(_cells(value, np.array([length - 1]))) == 1
    except (IndexError, TypeError, ValueError):
        return False


class Reading:
    """A formula's values on one frame. Every array has all the frame's rows, the `missing` ones too."""

    def __init__(self, formula: Formula, parsed: Parsed, frame: Frame, response: bool) -> None:
        self.formula, self._parsed, self._frame = formula, parsed, frame
        self.missing = np.zeros(len(frame), bool)
        self.response_name = parsed.response
        self.response: Any = None
        if response and parsed.response is not None:
            value = self._value(parsed.response)
            self.response = value.labels if isinstance(value, Declared) else self._single(value, parsed.response)
        offsets = [self._single(self._value(name), name) for name in parsed.offsets]
        self.offset: Array | None = sum(as_numbers(offset, "the offset") for offset in offsets) if offsets else None  # type: ignore[assignment]
        self._factors = {name: self._value(name) for name in parsed.in_columns}
        for name, factor in self._factors.items():
            if isinstance(factor, Censored):
                where = f"{name} is censored in row {np.argmax(factor.lower < factor.upper)}"
                raise DataError(f"{where}, but only the response, left of the ~, can be censored; C() makes categories")
        labels = {name: self._grouping_labels(name) for name in parsed.grouping_factors}
        self._groups = {term.grouping: combined([labels[name] for name in term.factors]) for term in parsed.random}

    def _grouping_labels(self, name: str) -> Labels:
        """Numbers are labels here."""
        if name in self._parsed.code:
            value = self._value(name)
            return value.labels if isinstance(value, Declared) else as_labels(self._single(value, name))
        labels = self._frame.labels(column_named(name, self._frame))
        self.missing |= labels.codes < 0
        return labels

    def groups(self, rows: Array | None) -> dict[str, tuple[Any, ...]]:
        """The levels of each grouping that occur in `rows`."""
        return {name: labels.present(rows) for name, labels in self._groups.items()}

    @staticmethod
    def _single(value: Any, name: str) -> Any:
        if isinstance(value, dict) and len(value) != 1:
            raise DataError(f"{name} must be one column; for successes out of a total, use trials=")
        return next(iter(value.values())) if isinstance(value, dict) else value

    def _value(self, name: str) -> Any:
        """A `Declared` factor, a `Censored` response, or numerical columns by name."""
        value: Any
        if (code := self._parsed.code.get(name)) is None:
            value, absent = column_values(name, self._frame), np.True_
        else:
            value, absent = self.formula.evaluate(code, self._frame)
        if isinstance(value, Censored):
            self.missing |= is_missing(value)
            return value
        # A comparison with a missing value is missing, not false. A user's function may fill one in.
        called = frozenset() if code is None else code.functions | code.methods
        spreads = code is not None and called.isdisjoint(_HANDLE_MISSING)
        if spreads and all(find_name(function, self.formula.context) is None for function in called):
            self.missing |= absent
        if not isinstance(value, Declared):
            value = value if code is None or isinstance(value, Labels) else _as_columns(value)
            parts = (
                {f"{name}[{key}]": part for key, part in value.items()} if isinstance(value, dict) else {name: value}
            )
            columns = {key: as_values(getattr(part, "__wrapped__", part), key) for key, part in parts.items()}
            if not isinstance(single := columns.get(name), Labels):
                for key, column in columns.items():
                    self._check(np.asarray(column), key, absent | ("lag" in called), spreads)
                return columns
            value = Declared(single)
        self.missing |= same_length(value.labels.codes, len(self._frame), name) < 0
        return value

    def _check(self, column: Array, name: str, absent: Any, spreads: bool) -> None:
        same_length(column, len(self._frame), name)
        if column.dtype.kind == "b":
            self.missing |= absent & spreads
        elif column.dtype.kind == "f" and not np.isfinite(column).all():
            unknown = np.isnan(column)
            bad = np.isinf(column) | (unknown & ~absent)
            problem = (
                name.replace("{", "{{").replace("}", "}}") + " is {value} in row {row}; correct or remove that row"
            )
            refuse_first(bad & ~self.missing, column, problem)
            self.missing |= unknown

    @property
    def labels(self) -> dict[str, Labels]:
        """The categorical factors."""
        return {name: factor.labels for name, factor in self._factors.items() if isinstance(factor, Declared)}

    def learn(self, rows: Array | None = None) -> Design:
        """The design, with the levels that occur in `rows`: by default, those with nothing missing."""
        if rows is None and self.missing.any():
            rows = ~self.missing
        self.formula.codings = {
            name: Coding(factor.levels or factor.labels.present(rows), factor.contrasts)
            for name, factor in self._factors.items()
            if isinstance(factor, Declared)
        }
        # Those of a stream are learnt beforehand, from all of its pieces.
        self.formula.groups = self.formula.groups or self.groups(rows)
        multipliers = [own.by for own in self._parsed.smooths if own.by and own.by not in self.formula.codings]
        for name in dict.fromkeys([*(name for own in self._parsed.smooths for name in own.inputs), *multipliers]):
            if places_key(name) not in self.formula.state:
                places = places_of(self._input(name)[slice(None) if rows is None else rows])
                self.formula.state = self.formula.state | {places_key(name): {"places": places}}
        return self.design(rows)

    def _input(self, name: str) -> Array:
        if not isinstance(factor := self._factors[name], dict) or len(factor) > 1:
            raise DataError(f"a smooth needs one column of numbers, which {name} is not; a factor goes in by=")
        return np.asarray(self._single(factor, name))

    def _random_columns(self, term: RandomTerm, values: Mapping[str, Any]) -> TermColumns:
        design = build(term.terms, values, self.formula.codings or {}, len(self._frame))
        if design.sparse is None and type(design.dense) is tuple:
            columns: list[Array | None] = [np.array(column, float) for column in design.dense]
        else:
            columns = list(design.to_array().T[design.intercept :].copy())
        levels = self.formula.groups[term.grouping]
        codes = codes_among(term.grouping, self._groups[term.grouping], levels)
        return TermColumns(term, design.shown_names, [None] * design.intercept + columns, codes, levels)

    def _smooth_columns(self, term: SmoothTerm, values: Mapping[str, Any]) -> TermColumns:
        columns, places = [np.array(self._input(name), float) for name in term.inputs], self.formula.places(term)
        if term.by is None:
            return TermColumns(term, term.inputs, columns, places=places)
        if coding := (self.formula.codings or {}).get(term.by):
            return TermColumns(term, term.inputs, columns, values[term.by].astype(np.intp), coding.levels, places)
        by = np.array(self._input(term.by), float)
        if not np.array_equal(self.formula.state[places_key(term.by)]["places"], [0, 1]):
            return TermColumns(term, (*term.inputs, term.by), [*columns, by], places=places)
        # As a multiplier, a flag would leave the rows that lack it without a curve.
        refuse_first((by != 0) & (by != 1) & ~np.isnan(by), by, f"{term.by} is {{value}} in row {{row}}, not 0 or 1")
        return TermColumns(term, term.inputs, columns, (by == 1).astype(np.intp), (0, 1), places)

    def design(self, rows: Array | None = None) -> Design:
        """The design with the levels learned before. A new level is an error if it is in `rows`, by default all."""
        codings, values = self.formula.codings, dict(self._factors)
        assert codings is not None
        for name, factor in self._factors.items():
            if name in codings:
                labels = factor.labels if isinstance(factor, Declared) else as_labels(self._single(factor, name))
                values[name] = _positions(name, labels, codings[name].levels, rows)
            elif not isinstance(factor, dict):
                raise DataError(f"{name} must be numbers, as it was when the model was fitted")
        design = build(self._parsed.terms, values, codings, len(self._frame))
        design.penalised = (
            *(self._random_columns(term, values) for term in self._parsed.random),
            *(self._smooth_columns(term, values) for term in self._parsed.smooths),
        )
        return design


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
