"""Read a regression's data, from a formula on a frame or from arrays."""

import copy
import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.data.arguments import Arguments, named_column, rows_of
from estimand.data.censored import Censored
from estimand.data.columns import as_numbers, is_beyond_floats, is_number, name_of, same_length
from estimand.data.design import Design, from_matrix
from estimand.data.frames import Frame, Labels, as_labels, as_values, is_frame
from estimand.data.pairing import check_paired
from estimand.data.sample import pilot_numbers
from estimand.data.weights import Weighting, is_sampled, values_of
from estimand.errors import DataError
from estimand.families.family import Family
from estimand.methods.regression.basis import SMALL, checksum, is_small
from estimand.methods.regression.curve import CurveDesign, gaps_in
from estimand.methods.regression.missing import either, incomplete_rows, missing_values
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.response import (
    CEILING,
    FLOOR,
    Response,
    check_angles,
    check_values,
    product,
    read_column,
)
from estimand.numerics.types import Array

if TYPE_CHECKING:
    from estimand.methods.formulas.formula import Formula

# Stands for an option that was an array, which new rows cannot look up.
BY_ROW = "<array>"
# The options with a value for each row, in the order of their fields in a `Response`.
_WEIGHTING = ("weights", "precision_weights", "trials")
ROW_OPTIONS = ("offset", *_WEIGHTING, FLOOR, CEILING, "resolution")
# Of more rows than this, a picture of the covariates shows a random few thousand.
_MOST_PREVIEWED = 20_000
# Its group is the first argument, which may have brackets of its own.
_CENSORED_CALL = re.compile(r"Censored(?:\.\w+)?\(((?:`[^`]*`|\([^()]*\)|[^,()`])+),")


def option_column(given: Any, source: Any, length: int, what: str) -> Array:
    """Of an option that is a column's name, or values."""
    if isinstance(given := values_of(given), str):
        name = f"column {given!r}"
        given = as_numbers(np.asarray(as_values(named_column(source, given, what), name)), name)
    return read_column(what, given, length)


def second_source(source: Any, design: Design) -> Any:
    """What the formulas of the family's other parameters are read on."""
    if source is not None and is_frame(source):
        return source
    return dict(zip(design.shown_names, design.to_array().T, strict=True))


class NoRowsError(DataError):
    """No row can be used."""


class Inputs:
    """How the columns of a regression are read. After `read`, it describes the rows that were fitted."""

    formula: "Formula | None" = None
    second_formulas: Sequence["Formula"] = ()
    # Read only for their gaps.
    rival_formulas: Sequence["Formula"] = ()
    # With arrays: the names of X's columns, if it had any.
    x_columns: Sequence[Any] | None = None
    response_name = "y"
    # For a curve of one column: its name.
    x_name: str | None = None
    levels: tuple[Any, ...] | None = None
    rows: Array | None = None
    n_missing = 0
    weighting: Weighting | None = None
    fingerprints: Sequence[Array | None] = ()
    frame: Any = None
    # In place of a frame that was too large to copy: some rows of the columns that the formulas read.
    _some_rows: dict[Any, Any] | None = None
    row_indexes: Mapping[str, Any] = MappingProxyType({})
    # Whether the caller may change the response later.
    _must_copy = True
    _is_checked = False
    # For a curve: the response with the rows that are left out.
    every_row: Response
    # The weights, offset and so on: a number, a name or `BY_ROW`.
    options: dict[str, Any]

    def __init__(self, intercept: bool) -> None:
        self.intercept = intercept

    @property
    def formulas(self) -> list["Formula"]:
        return [formula for formula in (self.formula, *self.second_formulas) if formula is not None]

    def formula_of(self, model: RegressionModel, predictor: int) -> "Formula":
        """The first few predictors may share the main one."""
        return self.formulas[-min(len(model.prefixes) - predictor, len(model.form.varying) + 1)]

    @property
    def value_name(self) -> str:
        """The response's name. Of a censored one, it is that of its values."""
        found = _CENSORED_CALL.match(self.response_name)
        return found[1].strip().strip("`") if found else self.response_name

    def _formula(self, text: str, context: Mapping[str, Any] | None) -> "Formula":
        from estimand.methods.formulas.formula import Formula

        return Formula(text, context)

    def _incomplete_rows(self, design: Design) -> tuple[Array | None, Array | None]:
        return incomplete_rows(design)

    def _designs(self, readings: Sequence[Any], used: Array | None) -> list[Design]:
        return [reading.learn(used) for reading in readings]

    def read(
        self, model: RegressionModel, text: str | None, given: Arguments, context: Mapping[str, Any] | None
    ) -> tuple[list[Design], Response]:
        if model.is_curve:
            return self._read_curve(model, given)
        data, X, y, options = given
        self.row_indexes = check_paired({"the data": data, "X": X, "y": y})
        readings, designs, missing, offset = [], [], None, None
        source = data if data is not None or type(X) is np.ndarray or not is_frame(X) else X
        if text is None:
            designs = [from_matrix(X, self.intercept)]
            self.x_columns = Frame(X).names if type(designs[0].dense) is tuple and is_frame(X) else None
            self.width, self.length = len(designs[0].names) - self.intercept, len(designs[0])
            if self.length:
                missing, fingerprint = self._incomplete_rows(designs[0])
                self.fingerprints = [fingerprint]
        else:
            self.formula = self._formula(text, context)
            readings = [self.formula.read(data)]
            if (readings[0].response is None) == (y is None):
                raise TypeError("give the response once: left of the formula's ~, or as y=")
            y = readings[0].response if y is None else y
            offset, self.length = readings[0].offset, len(readings[0].missing)
            self.response_name = readings[0].response_name or "y"
            if model.form.is_softmax and type(y) is np.ndarray and y.dtype == float and is_beyond_floats(y):
                # As numbers, long integers with a missing one among them have merged.
                y = Frame(data).labels(name) if (name := readings[0].response_name) in Frame(data) else y
        if source is not None and isinstance(y, str):
            self.response_name, y = y, Frame(source).values(y)
        if model.form.varying or model.rival_formulas:
            self.second_formulas = [self._formula(own, context) for own in model.formulas.values()]
            frame = source if readings else second_source(source, designs[0])
            explained = self.response_name if readings else ""
            readings += [formula.read(frame, explains=explained) for formula in self.second_formulas]
            self.rival_formulas = [self._formula(own, context) for own in model.rival_formulas]
            for gaps in (formula.read(frame, explains=explained).missing for formula in self.rival_formulas):
                missing = either(missing, gaps if gaps.any() else None)
            if any(reading.offset is not None for reading in readings[text is not None :]):
                raise ValueError("an offset belongs in the main formula; precision_weights= scales the spread")
        for reading in readings:
            missing = either(missing, reading.missing if reading.missing.any() else None)

        columns, missing = self._columns(options, source, offset, missing)
        response, used = self._response(model, y, columns, missing)
        designs, response = self._used(designs + self._designs(readings, used), response, used, options)
        for design in designs:
            if not design.names:
                raise ValueError("the model has no coefficients; it needs an intercept or a term")
        return self._copied_or_checksummed(designs, source, used is not None or bool(readings)), response

    def read_response(
        self, model: RegressionModel, y: Any, options: Mapping[str, Any], source: Any, missing: Array
    ) -> tuple[Response, Array | None]:
        """For a model that reads its own design: the response in every row, and which rows to use, if not all."""
        self.length = len(missing)
        return self._response(model, y, *self._columns(options, source, None, missing))

    def _copied_or_checksummed(self, designs: list[Design], source: Any, lack_checksums: bool) -> list[Design]:
        """Against changes that the caller makes later: small designs are copied, and large ones have a checksum."""
        self.frame = None if source is None else _snapshot(source)
        if self.frame is None and self.formula is not None:
            self._some_rows = self._covariates_of(source)
        if lack_checksums:
            self.fingerprints = [None if is_small(design) else checksum(design) for design in designs]
        return [design.copied() if is_small(design) else design for design in designs]

    def _columns(
        self, options: Mapping[str, Any], source: Any, offset: Array | None, missing: Array | None
    ) -> tuple[dict[str, Array], Array | None]:
        """The options' values in each row, and the rows that are `missing` once those are counted."""
        columns = {name: option_column(value, source, self.length, name) for name, value in options.items()}
        plain = {name: values_of(value) for name, value in options.items()}
        self.options = {k: v if isinstance(v, str) or is_number(v) else BY_ROW for k, v in plain.items()}
        if offset is not None:
            columns["offset"] = columns.get("offset", 0.0) + offset
        for name, column in columns.items():
            missing = either(missing, missing_values(np.sign(column) if name in (FLOOR, CEILING) else column, name))
        return columns, missing

    def _used(
        self, designs: list[Design], response: Response, used: Array | None, options: Mapping[str, Any]
    ) -> tuple[list[Design], Response]:
        if used is not None:
            self.rows = np.flatnonzero(used)
            designs, response = [design.take(self.rows) for design in designs], response.take(self.rows)
        if response.frequency is not None:
            response = self._weighted(response, is_sampled(options["weights"]))
        return designs, response

    def _read_curve(self, model: RegressionModel, given: Arguments) -> tuple[list[Design], Response]:
        y = given.y
        if not isinstance(y, Censored):
            y = as_values(y, "y") if model.form.has_levels else as_numbers(y, "y")
        self.length, self.fingerprints, self.x_name = len(y), [None], name_of(given.X)
        design = CurveDesign.read(given.X, self.length)
        self.frame = source = design.dense.x if isinstance(design.dense.x, dict) else None
        columns, missing = self._columns(given.options, source, None, gaps_in(design.dense.x, self.length))
        self.every_row, used = self._response(model, y, columns, missing)
        return self._used([design], self.every_row, used, given.options)

    def _weighted(self, response: Response, sampling: bool) -> Response:
        """Sampling weights are scaled to add up to the effective number of rows."""
        assert response.frequency is not None
        self.weighting = self.weighting or Weighting.of(response.frequency, sampling)
        if not sampling:
            return response
        return response._replace(sampling=response.frequency * self.weighting.scale).counted(None)

    def _response(
        self, model: RegressionModel, y: Any, columns: dict[str, Array], missing: Array | None
    ) -> tuple[Response, Any]:
        """The response on all rows, and which rows to use, if not all."""
        family, upper, labels = model.form.family, None, None
        if isinstance(y, Censored):
            if model.form.has_levels:
                raise DataError(f"a {family.__name__} response cannot be censored, since it is known or it is missing")
            y, upper = y.lower, y.upper
            unknown: Any = np.isnan(y)
        else:
            y = as_labels(y, "y") if model.form.is_softmax else as_values(y, self.response_name)
            if isinstance(y, Labels):
                labels, y = y, np.where(y.codes < 0, np.nan, 0.0)
            y = y.astype(float, copy=self._must_copy)
            unknown = missing_values(y, "the response")
        same_length(y, self.length, "y")
        missing = either(missing, unknown if unknown is not None and unknown.any() else None)
        weight = product(*map(columns.get, _WEIGHTING)) if columns else None
        empty = None if weight is None or weight.all() else weight == 0
        unused = either(missing, empty)
        used = None if unused is None else ~unused
        self.n_missing = 0 if missing is None else int(missing.sum())
        if not self.length or (used is not None and not used.any()):
            raise NoRowsError(
                "there are no rows to fit" + (": each has a missing value or no weight" if self.length else "")
            )
        if labels is not None:
            y = self._levels(model, labels, used)
        if upper is not None and not (y != upper)[slice(None) if used is None else used].any():
            upper = None
        rows = Response(y, upper, *map(columns.get, ROW_OPTIONS), weight=weight) if columns else Response(y, upper)  # type: ignore[misc]
        if labels is None and not self._is_checked:
            check_values(family, rows, used)
            if isinstance(model.family, Family) and model.family.circular:
                check_angles(model.family, rows, used)
        return rows if rows.trials is None else rows._replace(y=y / rows.trials), used

    def _levels(self, model: RegressionModel, labels: Labels, used: Array | None) -> Array:
        family, given, present = model.form.family, model.held.get("levels"), labels.present(used)
        if len(present) > family.most_levels:
            wanted = "two levels; use es.Categorical()" if family.most_levels else "numbers"
            listed = ", ".join(map(repr, present[:5]))
            raise DataError(f"the response has labels ({listed}), but {family.__name__} needs {wanted}")
        if given is not None and set(given) != set(present):
            raise DataError(f"the response's levels are {list(present)!s:.200}, not {list(given)!s:.200}")
        self.levels = given or present
        if len(self.levels) < 2:
            raise DataError(f"the response is always {present[0]!r}; it needs at least two levels")
        return labels.positions(self.levels).astype(float)

    def new_option(self, name: str, given: Any, new: Any, length: int, required: bool) -> Array | None:
        fitted = self.options.get(name)
        if given is not None and fitted is None:
            raise TypeError(f"the model was fitted without {name}=, so it cannot be given for new rows")
        if given is None:
            is_there = is_number(fitted) or (fitted not in (None, BY_ROW) and is_frame(new) and fitted in Frame(new))
            if fitted is None or not (is_there or required):
                return None
            if not is_there:
                named = "" if fitted == BY_ROW else f"a column {fitted!r} or "
                example = "trials=1 gives probabilities" if name == "trials" else "offset=0 leaves it out"
                raise DataError(f"the model has {name}, so new rows need {named}{name}=; {example}")
        return option_column(fitted if given is None else given, new, length, name)

    @property
    def preview_rows(self) -> Array:
        """The numbers of enough rows to draw, whether they were used or not."""
        return np.arange(self.length) if self.length <= _MOST_PREVIEWED else np.unique(pilot_numbers(self.length))

    def _covariates_of(self, source: Any) -> dict[Any, Any]:
        frame, rows = Frame(source), self.preview_rows
        parts = (own.columns_read(frame.names, [factor]) for own in self.formulas for factor in own.parsed.covariates)
        columns = {name: frame.raw(name) for part in parts for name in part}
        return Arguments(columns, None, None, {}).indexable().map(lambda own: rows_of(own, rows, self.length)).data

    def preview_covariates(self) -> dict[Any, Any]:
        """In those rows, the columns that are right of any formula's ~, as they were given."""
        return self._covariates_of(self.frame) if self._some_rows is None else self._some_rows

    def check_in_memory(self, what: str) -> None:
        """Refuse `what` if the rows are not at hand."""

    def check_unchanged(self, designs: Sequence[Design]) -> None:
        for design, fingerprint in zip(designs, self.fingerprints, strict=True):
            if fingerprint is not None and not is_small(design) and not np.array_equal(checksum(design), fingerprint):
                raise DataError("the data has changed since the fit, and was too large to copy; fit it again")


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
