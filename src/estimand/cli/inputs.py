"""The options that say how to read a file, and which of its columns are what."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

import estimand as es
from estimand.cli import models
from estimand.cli.command import Described, argument, option
from estimand.cli.status import exact_rows, note_unused_status
from estimand.data.censored import name_with_status
from estimand.data.files import cells
from estimand.data.files.dated import UNITS, DateColumns, DatedTable
from estimand.data.files.dates import ORDERS
from estimand.data.files.options import FileError, NoDataRowsError, Options
from estimand.data.files.table import FileTable
from estimand.data.quantities import LabReadings
from estimand.errors import DataError, EstimationError

STATUS = "COLUMN[=CODES]"
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


File = Annotated[
    str,
    argument("FILE", "CSV, TSV, JSON Lines, Parquet or a workbook, gzipped or not; - is standard input."),
]
Columns = Annotated[list[str] | None, argument("[COLUMN]...", "By name or position. Needed if the file has several.")]
Hold = Annotated[list[str] | None, option("NAME=VALUE", "Hold a parameter, as in shape=2. Repeatable.")]
Weights = Annotated[str | None, option("COLUMN", "Frequencies if they are whole numbers, and otherwise a survey's.")]
WeightKind = Annotated[str | None, option("frequency|sampling", "Say which kind --weights are.")]
Period = Annotated[float | None, option("LENGTH", "The values wrap round: 360, or 24 for h:mm; 0 for durations.")]
Trials = Annotated[str | None, option("N|COLUMN", "The total for each Binomial count.")]
By = Annotated[list[str] | None, option("COLUMN", "One result for each group. Repeatable.")]


def _of_dates(metavar: str, help: str) -> Described:
    return option(metavar, help)._replace(commands=("fit", "density", "regress", "posterior", "update"))


class EmptyFileError(DataError):
    """A command that takes several files can go on without this one."""


@dataclass(frozen=True)
class ReadOptions:
    sheet: Annotated[str | None, option("NAME", "The workbook's sheet. By default, the first with the column.")] = None
    header: Annotated[int | None, option("LINE", "The line that names the columns; 0 for none.")] = None
    separator: Annotated[str | None, option("CHARACTER", "What divides the cells; also tab or space.")] = None
    decimal: Annotated[str | None, option(".|,", "The decimal mark.")] = None
    encoding: Annotated[str | None, option("NAME", "The text's encoding, such as gbk.")] = None
    missing: Annotated[list[str] | None, option("TEXT", "Another way to write a missing value. Repeatable.")] = None
    drop_lines: Annotated[str | None, option("LINES", "Leave out lines, as in 2,40-42.")] = None
    keep_totals: Annotated[bool, option(None, "Keep a row that looks like a total.")] = False
    comment: Annotated[str | None, option("CHARACTER", "Starts a comment anywhere in a line; '' for none.")] = None
    detection_limit: Annotated[str | None, option("X|COLUMN", "What a bare ND or <LOD is below.")] = None
    start_date: Annotated[str | None, _of_dates("COLUMN", "Fit the time from this date to --end-date.")] = None
    end_date: Annotated[str | None, _of_dates("COLUMN", "Blank for a unit that is still running.")] = None
    as_of: Annotated[str | None, _of_dates("DATE|COLUMN", "When the units with no end were last known to run.")] = None
    time_unit: Annotated[str | None, _of_dates("UNIT", "Seconds to years; by default days. It names the column.")] = (
        None
    )
    date_order: Annotated[str | None, _of_dates("|".join(ORDERS), "Where a date such as 01/02/2024 is in doubt.")] = (
        None
    )

    def _date_columns(self, wanted: list[str]) -> DateColumns | None:
        if not any((self.start_date, self.end_date, self.as_of, self.time_unit, self.date_order)):
            return None
        if not (self.start_date and self.end_date):
            raise ValueError("a time between dates needs both --start-date and --end-date")
        if (unit := (self.time_unit or "days").lower().removesuffix("s") + "s") not in UNITS:
            raise ValueError(f"--time-unit takes {', '.join(UNITS)}, not {self.time_unit!r}")
        if (order := self.date_order and self.date_order.lower()) not in (None, *ORDERS):
            raise ValueError(f"--date-order takes {', '.join(ORDERS)}, not {self.date_order!r}")
        if wanted and unit not in map(cells.name_key, wanted):
            raise ValueError(
                f"the dates give the column {unit}, which only a family or a regression can fit; "
                f"name it in place of {wanted[0]}"
            )
        return DateColumns(self.start_date, self.end_date, self.as_of, unit, order)

    def _options(self) -> Options:
        separator = _SEPARATORS.get(self.separator or "", self.separator)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise ValueError(f"--separator takes one character, tab or space, not {self.separator!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal takes . or , and not {self.decimal!r}")
        if self.header is not None and self.header < 0:
            raise ValueError("--header takes a line's number, or 0 for none")
        if len(self.comment or "") > 1:
            raise ValueError(f"--comment takes one character, or '' for none, not {self.comment!r}")
        dropped = tuple(models.whole_numbers(self.drop_lines, "--drop-lines")) if self.drop_lines else ()
        return Options(
            sheet=self.sheet,
            header=self.header,
            separator=separator,
            decimal=self.decimal,
            encoding=self.encoding,
            missing=tuple(self.missing or ()),
            drop_lines=dropped,
            keep_totals=self.keep_totals,
            comment=self.comment,
            detection_limit=self.detection_limit,
        )

    def check(self, path: str | None) -> None:
        if path is None and self != ReadOptions():
            raise ValueError("those options describe a file, so name one")

    @contextmanager
    def table(self, path: str, wanted: Iterable[str] = ()) -> Iterator[FileTable]:
        """While it is open, errors about the data name the file and its lines."""
        name, options = "standard input" if path == "-" else path, self._options()
        dates = self._date_columns(wanted := list(wanted))
        try:
            table = DatedTable(path, options, dates) if dates else FileTable(path, options, wanted)
            yield table
        except NoDataRowsError as error:
            raise EmptyFileError(f"{name}: {error}") from None
        except FileError as error:
            raise DataError(f"{name}: {error}") from None
        except (DataError, EstimationError) as error:
            raise DataError(f"{name}: {table.with_lines(str(error))}") from None


def quantity(text: str) -> float | None:
    """A number, a time of day or a duration, as typed in an option."""
    try:
        return None if np.isnan(value := float(text)) else value
    except ValueError:
        return cells.elapsed_hours(text)


class Observations(NamedTuple):
    """`options` are for the library's `fit`, and leave out what was not given."""

    name: str
    data: Any
    options: dict[str, Any]
    period: float | None
    are_durations: bool = False

    @property
    def usual_family(self) -> str:
        """For the components of a mixture."""
        return "MultivariateNormal" if isinstance(self.data, dict) else "VonMises" if self.period else "Normal"

    def suited(self, model: Any) -> Any:
        """On the data's circle. A family for a circle shows that cells such as 0:12:30 are times of day after all."""
        period = 24.0 if self.are_durations and getattr(model, "circular", False) else self.period
        return models.on_circle(model, period) if period else model


def keys(table: FileTable, by: list[str] | None) -> Any:
    return {table.name(name): table.keys(name) for name in by} if by else None


def weights_of_kind(weights: Any, kind: str | None) -> Any:
    if kind is None:
        return weights
    kinds = {"frequency": es.FrequencyWeights, "sampling": es.SamplingWeights}
    if weights is None or kind.lower() not in kinds:
        raise ValueError("--weight-kind is frequency or sampling, and goes with --weights")
    return kinds[kind.lower()](weights)


def observations(
    table: FileTable, columns: list[str] | None, period: float | None, labels: bool = False, **options: Any
) -> Observations:
    """One column or several. `weights` names a column, and `by` several."""
    options = {name: value for name, value in options.items() if value is not None}
    if options.keys() & {"weights", "weight_kind"}:
        weights = table.numbers(options["weights"]) if "weights" in options else None
        options["weights"] = weights_of_kind(weights, options.pop("weight_kind", None))
    if "by" in options:
        options["by"] = keys(table, options["by"])
    if len(columns or ()) > 1:
        frame = {
            table.name(name): table.column(name).values if labels else table.numbers(name) for name in columns or ()
        }
        if len(frame) < len(columns or ()):
            raise ValueError("a column is named twice")
        if period:
            raise ValueError("--period is for one column")
        return Observations(", ".join(frame), frame, options, None)
    name = columns[0] if columns else None
    title = "value" if table.names == ["1"] else table.name(name)
    if labels and not period:
        return Observations(title, table.categories(name), options, None)
    # A stream's later file may not show by itself whether it has times of day or durations.
    key = f"period of {cells.name_key(title)}"
    column = table.column(name, table.learnt.get(key) if period is None else period)
    if (are_durations := column.kind == "durations") or column.kind == "clock":
        table.learnt[key] = 0 if are_durations else 24
    if period and (labels or column.kind == "labels"):
        raise ValueError("--period does not apply to labels")
    if column.kind == "clock" and period not in (None, 0, 12, 24):
        raise ValueError(f"{title} holds times of day, so its period is 24, not {period:g}")
    period = 24.0 if column.kind == "clock" and period is None else period or None
    is_reading = isinstance(getattr(column.values, "name", None), LabReadings)
    return Observations(LabReadings(title) if is_reading else title, column.values, options, period, are_durations)


@dataclass(frozen=True)
class Limits:
    """What could be recorded."""

    truncate_below: Annotated[str | None, option("X|COLUMN", "Smaller values could not be recorded.")] = None
    truncate_above: Annotated[str | None, option("X|COLUMN", "Larger values could not be recorded.")] = None
    resolution: Annotated[float | None, option("STEP", "The step that the values were rounded to.")] = None

    def options(self, table: FileTable) -> dict[str, Any]:
        ends = (_limit(table, self.truncate_below, -np.inf), _limit(table, self.truncate_above, np.inf))
        return {
            "truncated": ends if self.truncate_below or self.truncate_above else None,
            "resolution": self.resolution,
        }


@dataclass(frozen=True)
class Recording(Limits):
    """How the values were recorded."""

    weights: Weights = None
    weight_kind: WeightKind = None
    observed: Annotated[str | None, option(STATUS, "Codes such as F and S, or true where the value is exact.")] = None
    censored: Annotated[str | None, option(STATUS, "The same, but true where the value is censored.")] = None
    left: Annotated[bool, option(None, "Censored values are upper limits, not lower ones.")] = False
    upper: Annotated[str | None, option("COLUMN", "Each value lies between COLUMN and this; blank is open.")] = None
    period: Period = None

    def __post_init__(self) -> None:
        if self.upper is not None and (self.observed, self.censored) != (None, None):
            raise ValueError("give only one of --observed, --censored and --upper")
        if self.left and not (self.observed or self.censored):
            raise ValueError("--left needs --observed or --censored")

    def read(self, table: FileTable, columns: list[str] | None, labels: bool = False, **more: Any) -> Observations:
        if isinstance(table, DatedTable) and not all(map(table.is_duration, columns or ())):
            raise ValueError(f"the dates give one column to fit, {table.name(None)}, so leave out --each")
        more |= {"weights": self.weights, "weight_kind": self.weight_kind}
        found = observations(table, columns, self.period, labels, **self.options(table), **more)
        if not (self.observed or self.censored or self.upper):
            if not labels:
                note_unused_status(table)
            return found
        if isinstance(found.data, dict):
            raise ValueError("only one column can be censored")
        if not self.upper:
            is_ready = isinstance(found.data, es.Censored) or found.data.dtype.kind == "f"
            values = found.data if is_ready else table.numbers(columns[0] if columns else None)
            seen = exact_rows(table, self.observed, self.censored, self.left, values)
            data = (es.Censored.left if self.left else es.Censored.right)(values, seen)
            return found._replace(data=data, name=found.name if self.left else name_with_status(found.name, data))
        values = table.numbers(columns[0] if columns else None)
        upper = table.numbers(self.upper)
        no_lower, no_upper = np.isnan(values), np.isnan(upper)
        lower, upper = np.where(no_lower & ~no_upper, -np.inf, values), np.where(no_upper & ~no_lower, np.inf, upper)
        return found._replace(data=es.Censored(lower, upper))


def _limit(table: FileTable, text: str | None, open_end: float) -> Any:
    if text is None:
        return open_end
    if (value := quantity(text)) is not None:
        return value
    values = table.numbers(text)
    return np.where(np.isnan(values), open_end, values)
