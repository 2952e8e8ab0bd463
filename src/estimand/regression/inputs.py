"""Read a regression's data, from a formula on a frame or from arrays, and read new rows in the same way."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from estimand.data.censored import Censored
from estimand.data.columns import check_weights, is_number, needs_memory, per_row, refuse_first, same_length
from estimand.data.design import Design, from_columns, from_matrix
from estimand.data.frames import Frame, Labels, as_labels, as_values, is_frame
from estimand.errors import DataError
from estimand.families.binomial import Bernoulli, Binomial
from estimand.families.categorical import Categorical
from estimand.numerics.blocks import ones
from estimand.numerics.types import Array
from estimand.regression.basis import SMALL, Basis, checksum, is_small
from estimand.regression.model import Model, Response

if TYPE_CHECKING:
    from estimand.regression.formula import Formula

# Stands for an option that was an array, which new rows cannot look up.
_ARRAY = "<array>"


def _either(first: Array | None, second: Array | None) -> Array | None:
    return second if first is None else first if second is None else first | second


def _unknown(values: Array, what: str) -> Array | None:
    """Which values are missing, or None if none is."""
    if abs(values.dot(ones(len(values))) if len(values) <= SMALL // 8 else values.sum()) < np.inf:
        return None
    refuse_first(np.isinf(values), values, f"{what} is {{value}} in row {{row}}; correct or remove that row")
    return np.isnan(values)


def _unknown_rows(design: Design) -> tuple[Array | None, Array | None]:
    """The rows with a missing cell, and the design's checksum if it is too large to copy."""
    if is_small(design) and type(design.dense) is np.ndarray and design.sparse is None:
        total, fingerprint = np.add.reduce(design.dense, None), None
    else:
        fingerprint = checksum(design)
        total = fingerprint.sum()
    if abs(total) < np.inf:
        return None, fingerprint
    basis = Basis(design)
    rows = np.flatnonzero(~np.isfinite(basis.predictor(np.ones(basis.size))))
    suspects = Basis(design.take(rows))
    infinite = suspects.each_row(lambda span: np.isinf(suspects.block(span).filled()).any(axis=0), filled=True)
    if infinite.any():
        row = int(rows[infinite.argmax()])
        raise DataError(f"X has an infinite value in row {row}; correct or remove that row", row)
    missing = np.zeros(len(design), bool)
    missing[rows] = True
    return missing, None


def _column(given: Any, source: Any, length: int, what: str) -> Array:
    if isinstance(given, str):
        if source is None or not is_frame(source):
            raise DataError(f"{what}={given!r} names a column, but there is no data frame; pass the values instead")
        given = Frame(source).numbers(given)
    return per_row(given, length, what).astype(float)


def check_aligned(*columns: Any) -> None:
    """Rows are matched by position, which is not what pandas users expect of Series in a different order."""
    indexes = [part.index for part in columns if hasattr(part, "iloc")]
    for index in indexes[1:]:
        if len(index) == len(indexes[0]) and not index.equals(indexes[0]) and index.isin(indexes[0]).all():
            raise DataError("the pandas inputs have the same index in different orders; reindex them to match")


class NoRowsError(DataError):
    """No row can be used."""


class NewRows(NamedTuple):
    designs: Sequence[Design]
    offset: Array | None
    trials: Array | None
    precision: Array | None
    length: int
    # The rows with nothing missing, if that is not all of them.
    rows: Array | None


class Inputs:
    """How the columns of a regression are read. After `read`, it describes the rows that were fitted."""

    formula: "Formula | None" = None
    second_formulas: Sequence["Formula"] = ()
    # With arrays: the names of X's columns, if it had any.
    x_columns: Sequence[Any] | None = None
    response_name = "y"
    levels: tuple[Any, ...] | None = None
    rows: Array | None = None
    n_missing = 0
    fingerprints: Sequence[Array | None] = ()
    frame: Any = None
    # Whether the rows read are a pilot or a piece of a stream, and not the caller's own.
    streamed = False
    _is_checked = False

    def __init__(self, intercept: bool, options: dict[str, Any]) -> None:
        self.intercept, self.options = intercept, options

    def _formula(self, text: str, context: Mapping[str, Any] | None) -> "Formula":
        from estimand.regression.formula import Formula

        return Formula(text, context)

    def _unknown_rows(self, design: Design) -> tuple[Array | None, Array | None]:
        return _unknown_rows(design)

    def _designs(self, readings: Sequence[Any], used: Array | None) -> list[Design]:
        return [reading.learn(used) for reading in readings]

    def _second_source(self, source: Any, design: Design) -> Any:
        if source is not None and is_frame(source):
            return source
        return dict(zip(design.shown_names, design.to_array().T, strict=True))

    def read(
        self, model: Model, text: str | None, data: Any, X: Any, y: Any, context: Mapping[str, Any] | None
    ) -> tuple[list[Design], Response]:
        readings, designs, missing, offset = [], [], None, None
        source = data if data is not None or type(X) is np.ndarray or not is_frame(X) else X
        if text is None:
            designs = [from_matrix(X, self.intercept)]
            self.x_columns = Frame(X).names if type(designs[0].dense) is tuple and is_frame(X) else None
            self.width, self.length = len(designs[0].names) - self.intercept, len(designs[0])
            if self.length:
                missing, fingerprint = self._unknown_rows(designs[0])
                self.fingerprints = [fingerprint]
        else:
            self.formula = self._formula(text, context)
            readings = [self.formula.read(data)]
            if (readings[0].response is None) == (y is None):
                raise TypeError("give the response once: left of the formula's ~, or as y=")
            y, offset, self.length = (
                readings[0].response if y is None else y,
                readings[0].offset,
                len(readings[0].missing),
            )
            self.response_name = readings[0].response_name or "y"
        check_aligned(source, X, y, *self.options.values())
        if source is not None:
            self.frame = None if self.streamed else _snapshot(source)
            if isinstance(y, str):
                self.response_name, y = y, Frame(source).values(y)
        if model.form.varying:
            self.second_formulas = [self._formula(model.family._given[name], context) for name in model.form.varying]
            frame = source if readings else self._second_source(source, designs[0])
            explained = self.response_name if readings else ""
            readings += [formula.read(frame, explains=explained) for formula in self.second_formulas]
            if any(reading.offset is not None for reading in readings[text is not None :]):
                raise ValueError("an offset belongs in the main formula; precision_weights= scales the spread")
        for reading in readings:
            missing = _either(missing, reading.missing if reading.missing.any() else None)

        columns = {name: _column(given, source, self.length, name) for name, given in self.options.items()}
        self.options = {k: v if isinstance(v, str) or is_number(v) else _ARRAY for k, v in self.options.items()}
        if offset is not None:
            columns["offset"] = columns.get("offset", 0.0) + offset
        for name, column in columns.items():
            missing = _either(missing, _unknown(column, name))
        response, used = self._response(model, y, columns, missing)
        designs += self._designs(readings, used)
        if used is not None:
            self.rows = np.flatnonzero(used)
            designs, response = [design.take(self.rows) for design in designs], response.take(self.rows)
        if self.streamed:
            self.fingerprints = [None] * len(designs)
        elif used is not None or readings:
            self.fingerprints = [None if is_small(design) else checksum(design) for design in designs]
        for design in designs:
            if not design.names:
                raise ValueError("the model has no coefficients; it needs an intercept or a term")
        return designs, response

    def _response(self, model: Model, y: Any, columns: dict[str, Array], missing: Array | None) -> tuple[Response, Any]:
        """The response on all rows, and which rows to use, if not all."""
        family, upper, labels = model.form.family, None, None
        if isinstance(y, Censored):
            if family in (Bernoulli, Binomial, Categorical):
                raise DataError(f"a {family.__name__} response cannot be censored")
            y, upper = y.lower, y.upper
            unknown: Any = np.isnan(y)
        else:
            y = as_labels(y, "y") if family is Categorical else as_values(y, self.response_name)
            if isinstance(y, Labels):
                labels, y = y, np.where(y.codes < 0, np.nan, 0.0)
            y = y.astype(float, copy=not self.streamed)
            unknown = _unknown(y, "the response")
        same_length(y, self.length, "y")
        missing = _either(missing, unknown if unknown is not None and unknown.any() else None)
        weight, empty = None, None
        for name in ("weights", "precision_weights", "trials") if columns else ():
            if (column := columns.get(name)) is not None:
                _CHECKS[name](column)
                weight = column if weight is None else weight * column
        if weight is not None and not weight.all():
            empty = weight == 0
        if upper is not None:
            low = family.support.low
            empty = _either(empty, (upper == np.inf) & (y <= low) if ((upper == np.inf) & (y <= low)).any() else None)
        unused = _either(missing, empty)
        used = None if unused is None else ~unused
        self.n_missing = 0 if missing is None else int(missing.sum())
        if not self.length or (used is not None and not used.any()):
            raise NoRowsError(
                "there are no rows to fit" + (": each has a missing value or no weight" if self.length else "")
            )
        if labels is not None:
            y = self._levels(model, labels, used)
        elif not self._is_checked:
            _check_support(family, y, upper, columns.get("trials"), used)
        if upper is not None and not (y != upper)[slice(None) if used is None else used].any():
            upper = None
        trials = columns.get("trials")
        y = y if trials is None else y / trials
        return Response(
            y, upper, columns.get("offset"), columns.get("weights"), columns.get("precision_weights"), trials, weight
        ), used

    def _levels(self, model: Model, labels: Labels, used: Array | None) -> Array:
        family, given, present = model.form.family, model.held.get("levels"), labels.present(used)
        if family is not Categorical and not (family is Bernoulli and len(present) <= 2):
            wanted = "two levels; use es.Categorical()" if family is Bernoulli else "numbers"
            listed = ", ".join(map(repr, present[:5]))
            raise DataError(f"the response has labels ({listed}), but {family.__name__} needs {wanted}")
        if given is not None and set(given) != set(present):
            raise DataError(f"the response's levels are {list(present)!s:.200}, not {list(given)!s:.200}")
        self.levels = given or present
        if len(self.levels) < 2:
            raise DataError(f"the response is always {present[0]!r}; it needs at least two levels")
        return labels.positions(self.levels).astype(float)

    def _new_matrix(self, new: Any) -> Design:
        if self.x_columns is not None and is_frame(new):
            return from_columns(Frame(new), self.x_columns, self.intercept)
        if not (is_frame(new) or hasattr(new, "tocsr")) and np.ndim(new) < 2:
            new = np.reshape(new, (1, -1) if self.width > 1 else (-1, 1))
        design = from_matrix(new, self.intercept)
        if (width := len(design.names) - self.intercept) != self.width:
            raise DataError(f"the new rows have {width} columns, but X had {self.width}")
        return design

    def _new_option(self, name: str, given: Any, new: Any, length: int, required: bool) -> Array | None:
        fitted = self.options.get(name)
        if given is not None and fitted is None:
            raise TypeError(f"the model was fitted without {name}=, so it cannot be given for new rows")
        if given is None:
            is_there = is_number(fitted) or (fitted not in (None, _ARRAY) and is_frame(new) and fitted in Frame(new))
            if fitted is None or not (is_there or required):
                return None
            if not is_there:
                named = "" if fitted == _ARRAY else f"a column {fitted!r} or "
                example = "trials=1 gives probabilities" if name == "trials" else "offset=0 leaves it out"
                raise DataError(f"the model has {name}, so new rows need {named}{name}=; {example}")
        column = _column(fitted if given is None else given, new, length, name)
        if name in _CHECKS:
            _CHECKS[name](column)
        return column

    def read_new(self, new: Any, like: Sequence[Design], offset: Any, trials: Any, precision: Any) -> NewRows:
        """`like` has the fitted designs, whose columns the new ones must store in the same way."""
        check_aligned(new, offset, trials, precision)
        readings, designs, missing = [], [], None
        if self.formula is None:
            designs = [self._new_matrix(new)]
            length = len(designs[0])
            missing = _unknown_rows(designs[0])[0] if length else None
            frame = self._second_source(new, designs[0]) if self.second_formulas else None
        else:
            readings, frame = [self.formula.read(new, response=False)], new
            length = len(readings[0].missing)
        readings += [formula.read(frame, response=False) for formula in self.second_formulas]
        options = (("offset", offset, True), ("trials", trials, True), ("precision_weights", precision, False))
        columns = [self._new_option(name, given, new, length, required) for name, given, required in options]
        if self.formula is not None and (own := readings[0].offset) is not None:
            columns[0] = own if columns[0] is None else columns[0] + own
        for unknown in [r.missing for r in readings] + [
            _unknown(c, o[0]) for c, o in zip(columns, options, strict=True) if c is not None
        ]:
            missing = _either(missing, unknown)
        used = ~missing if missing is not None and missing.any() else None
        designs += [reading.design(used) for reading in readings]
        designs = [design.stored_like(fitted) for design, fitted in zip(designs, like, strict=True)]
        if used is None:
            return NewRows(designs, columns[0], columns[1], columns[2], length, None)
        rows = np.flatnonzero(used)
        offset, trials, precision = (None if column is None else column[rows] for column in columns)
        return NewRows([design.take(rows) for design in designs], offset, trials, precision, length, rows)

    def check_unchanged(self, designs: Sequence[Design]) -> None:
        for design, fingerprint in zip(designs, self.fingerprints, strict=True):
            if fingerprint is not None and not is_small(design) and not np.array_equal(checksum(design), fingerprint):
                raise DataError("the data has changed since the fit, and was too large to copy; fit it again")

    def groups(self, cluster: Any) -> Array:
        """Each fitted row's cluster, as a code."""
        if self.streamed:
            raise needs_memory("clustering the errors")
        if isinstance(cluster, str):
            if self.frame is None:
                raise DataError(f"cluster={cluster!r} names a column, but the fit has no data frame; pass its values")
            cluster = Frame(self.frame).raw(cluster)
        check_aligned(self.frame, cluster)
        codes = same_length(as_labels(cluster, "cluster").codes, self.length, "cluster")
        codes = codes if self.rows is None else codes[self.rows]
        if codes.min() < 0:
            row = int(codes.argmin() if self.rows is None else self.rows[codes.argmin()])
            raise DataError(f"the cluster is missing in row {row}; fill it in, or fit without that row", row)
        return np.unique(codes, return_inverse=True)[1]


def _snapshot(source: Any) -> Any:
    """The frame as it is now, for looking up clusters later. Plain arrays are kept only if they are cheap to copy."""
    if hasattr(source, "iloc"):
        return source.copy(deep=source.size <= SMALL)
    if not isinstance(source, Mapping | np.ndarray):
        return copy.copy(source)
    frame = Frame(source)
    return (
        {name: copy.copy(frame.raw(name)) for name in frame.names} if len(frame) * len(frame.names) <= SMALL else None
    )


def _check_trials(trials: Array) -> None:
    bad = (trials < 0) | (trials % 1 > 0)
    refuse_first(bad, trials, "trials is {value} in row {row}; it must be a whole number, and not negative")


def _check_precision(precision: Array) -> None:
    refuse_first(precision < 0, precision, "the precision weight in row {row} is {value}; it must not be negative")


_CHECKS: dict[str, Callable[[Array], None]] = {
    "weights": check_weights,
    "precision_weights": _check_precision,
    "trials": _check_trials,
}


def _check_support(family: Any, y: Array, upper: Array | None, trials: Array | None, used: Array | None) -> None:
    support = family.support
    if not support.bounded:
        return
    if upper is None and trials is None and used is None:
        if family is Bernoulli:
            is_fine = not np.count_nonzero(y != (y > 0))
        else:
            is_fine = support.contains(y.min()) and support.contains(y.max())
            is_fine = is_fine and not (support.whole and np.count_nonzero(np.rint(y) != y))
        if is_fine:
            return
    bad = ~support.contains(y)
    if upper is not None:
        bad = np.where(y == upper, bad, upper < support.low if support.closed else upper <= support.low)
        if support.whole:
            bad |= (y % 1 > 0) | (upper % 1 > 0)
        y = np.where(np.isfinite(y), y, upper)
    hint = _HINTS.get(family.__name__, "")
    problem = f"the response is {{value}} in row {{row}}, but for {family.__name__} it must be {support}{hint}"
    refuse_first(bad if used is None else bad & used, y, problem)
    if trials is not None:
        refuse_first(y > trials, y, "row {row} has {value} successes, which is more than its trials")


_HINTS = {
    "Poisson": "; for rates, model the counts with offset(log(exposure))",
    "Bernoulli": "; for successes out of a total, use es.Binomial() with trials=",
    "Binomial": "; give the number of successes, not their proportion",
}
