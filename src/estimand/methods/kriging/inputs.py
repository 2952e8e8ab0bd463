"""Read observations and new points, from arrays or from a formula on a frame."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from estimand.data.censored import Censored
from estimand.data.columns import as_numbers, is_missing, per_row, refuse_first, same_length
from estimand.data.design import INTERCEPT
from estimand.data.frames import Frame, is_frame
from estimand.data.matrix import Matrix, Names
from estimand.data.tables import as_names, as_table
from estimand.errors import DataError
from estimand.families.back_transformed import ResponseScale
from estimand.families.base import Distribution
from estimand.families.constraints import nonnegative, real
from estimand.methods.kriging.globe import Globe, around, check_degrees, find_globe
from estimand.methods.kriging.response import scale_of
from estimand.methods.kriging.sites import Measurements
from estimand.numerics.types import Array

if TYPE_CHECKING:
    from estimand.methods.formulas.formula import Formula

# Variances are squares, and the search multiplies them by up to 1e90.
_LARGEST = 1e70
_BAD_NOISE = "the noise variance in row {row} is {value}; it must be finite and not negative"


def _is_time(column: Any) -> bool:
    if getattr(getattr(column, "dtype", None), "kind", None) == "M":
        return True
    values = np.asarray(column, None if hasattr(column, "dtype") else object)
    if values.dtype != object:
        return values.dtype.kind == "M"
    are_dates = (isinstance(value, date | np.datetime64) for value in values.flat if not is_missing(value))
    return next(are_dates, False) and all(are_dates)


def _day(value: Any) -> float:
    if is_missing(value):
        return math.nan
    if isinstance(value, datetime) and value.tzinfo:
        return value.timestamp() / 86400
    return float(_days(np.datetime64(value, "us")))


def _days(column: Any) -> Array:
    """Since the start of 1970, in UTC where there is a time zone."""
    if getattr(getattr(column, "dtype", None), "kind", None) != "M" and np.asarray(column).dtype == object:
        return np.vectorize(_day, [float])(np.asarray(column))
    return (np.asarray(column, "datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _coordinates(data: Any, wanted: Names) -> tuple[Array, Names, Any]:
    """The numbers, with inputs along the last axis; their names; and which were dates."""
    if is_frame(data):
        frame = Frame(data)
        names = as_names(wanted or frame.names)
        columns = {name: frame.raw(name) for name in wanted or frame.names}
        dates = {name: _days(column) for name, column in columns.items() if _is_time(column)}
        table = as_table({str(name): column for name, column in (columns | dates).items()})[0]
        return table, names, [name in dates for name in columns]
    dated, name = _is_time(data), getattr(data, "name", None)
    is_row = wanted and hasattr(data, "keys") and all(name in data for name in wanted)
    if is_row or not (dated or hasattr(data, "dtype")):
        # Lists, or a row of a pandas frame.
        return *as_table(data, wanted), False
    column = _days(data) if dated else as_numbers(data, "the input") if np.ndim(data) == 1 else data
    return as_table(column)[0], (name,) if name and isinstance(name, str) else None, dated


def _finite(X: Array, names: Names) -> Array:
    matrix = Matrix(X.astype(float, copy=False), names=names)
    matrix.refuse_infinite(matrix.block(slice(None)))
    return matrix.values


def _column(given: Any, data: Any, length: int, what: str) -> Array:
    if isinstance(given, str) and not is_frame(data):
        raise DataError(f"{what}={given!r} names a column, but there is no data frame; pass the values instead")
    return per_row(Frame(data).numbers(given) if isinstance(given, str) else given, length, what).astype(
        float, copy=False
    )


def _noise_column(given: Any, data: Any, length: int) -> Array:
    noise = _column(given, data, length, "noise_variance")
    refuse_first((noise < 0) | np.isinf(noise), noise, _BAD_NOISE)
    return noise


def _precisions(given: Any, data: Any, length: int) -> Array:
    values = _column(given, data, length, "precision_weights")
    problem = "the precision weight in row {row} is {value}; it must be finite and above 0"
    refuse_first((values <= 0) | np.isinf(values), values, problem)
    return values


class NewPoints(NamedTuple):
    """Results take `shape`."""

    X: Array
    design: Array
    offset: Array
    complete: Array
    shape: tuple[int, ...]
    source: Any

    def require_complete(self) -> None:
        if not len(self.X):
            raise DataError("there are no new points")
        refuse_first(~self.complete, self.X[:, 0], "new point {row} has a missing input; remove it")


@dataclass(frozen=True)
class KrigingInputs:
    """What a fit remembers of how its data were given."""

    columns: Names
    names: tuple[str, ...]
    response_name: str
    dated: Array  # for each input
    formula: "Formula | None"  # None if the mean is a constant
    mean_names: tuple[str, ...]
    known_mean: float
    offset: Array  # of each row given, with the known mean
    noise_by_row: bool
    noise_column: str | None
    n_missing: int
    # The fields of the response's scale, and none if it cannot be undone. An old file has only the response's name.
    transform: tuple[float | None, ...] | None = None
    globe: Globe = None
    distance_note: str = ""
    # On the globe, the least and the greatest that were fitted.
    longitudes: tuple[float, ...] = ()
    # With a family: its link, how any offset and trials were given, and the response's labels.
    link: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    levels: tuple[Any, ...] | None = None

    @property
    def units(self) -> list[str]:
        """Of distance in each input, and empty where they are unknown."""
        return ["km" if i in (self.globe or ()) else "days" * bool(own) for i, own in enumerate(self.dated)]

    @property
    def original_scale(self) -> ResponseScale | None:
        if self.transform is None:
            return scale_of(self.response_name, {})
        return ResponseScale(*self.transform) if self.transform else None  # type: ignore[arg-type]

    def scale(self, name: str | None) -> ResponseScale:
        """The way from the fitted response to the scale of this name."""
        if self.link and name == "original" and self.original_scale != ResponseScale():
            raise ValueError(
                f"a family predicts {self.response_name} as it is written; undo that on quantiles or draws"
            )
        if name not in (None, "fitted", "original", *["link"] * bool(self.link)):
            wanted = '"fitted" or "link"' if self.link else '"fitted" or "original"'
            raise ValueError(f"scale must be {wanted}, not {name!r}")
        if (found := self.original_scale if name == "original" else ResponseScale()) is None:
            raise ValueError(
                f"{self.response_name} is not a logarithm or a positive power of one column, so it cannot be undone"
                " here; undo it yourself on quantiles, or on the draws from sample()"
            )
        return found

    @property
    def mean_is_constant(self) -> bool:
        return self.formula is None

    def read_new(self, new: Any) -> NewPoints:
        (X, _, dated), width = _coordinates(new, self.columns), len(self.names)
        if width == 1 and not is_frame(new) and (X.ndim < 2 or X.shape[-1] != 1):
            X = X[..., None]
        if X.shape[-1:] != (width,):
            raise DataError(f"the model has {width} inputs ({', '.join(self.names)}), but new has shape {X.shape}")
        if (unexpected := dated & ~self.dated).any():
            raise DataError(f"{self.names[unexpected.argmax()]} was fitted as numbers, but new has dates; convert them")
        shape, length = X.shape[:-1] or (1,), math.prod(X.shape[:-1])
        X = _finite(X.reshape(length, width), self.columns)
        check_degrees(self.globe, X)
        if self.globe and self.longitudes and self.formula is not None:
            # A trend reads a longitude as a plain number, so it must be written as the fitted ones were.
            (west, east), given, X = self.longitudes, X[:, self.globe[0]], X.copy()
            X[:, self.globe[0]] = np.where((west <= given) & (given <= east), given, around(given, (west + east) / 2))
        complete, offset = ~np.isnan(X.sum(axis=1)), np.broadcast_to(self.known_mean, length)
        design = np.broadcast_to(1.0, (length, len(self.mean_names)))
        if self.formula is not None and length:
            reading = self.formula.read(_named(new, X, self.names, self.columns), response=False)
            complete &= ~reading.missing
            design, offset = reading.design(complete).to_array(), offset if reading.offset is None else reading.offset
        return NewPoints(X, design, offset, complete, shape, new)

    def new_noise(self, new: NewPoints, fitted: float, latent: bool, given: Any) -> Array:
        """The noise variance at each new point: none if `latent`, else any that is `given`, else as it was `fitted`."""
        if latent and given is not None:
            raise ValueError("the underlying function has no noise; give latent=True or noise_variance, not both")
        if given is None and (latent or not self.noise_by_row):
            return np.full(len(new.X), 0.0 if latent else fitted)
        if given is None and not (is_frame(new.source) and self.noise_column in Frame(new.source)):
            way = "which may be 0" if self.link else "or latent=True for the underlying function"
            raise ValueError(
                f"the noise was given row by row, so that of a new observation is unknown; pass noise_variance=, {way}"
            )
        given = self.noise_column if given is None else given
        return _noise_column(np.ravel(given) if np.ndim(given) > 1 else given, new.source, len(new.X))


def _named(data: Any, X: Array, names: tuple[str, ...], columns: Names) -> Any:
    """A frame for a formula, in which the inputs are numbers."""
    frame = Frame(data) if is_frame(data) and columns is not None else None
    others = {} if frame is None else {name: frame.raw(name) for name in frame.names if frame.names.count(name) == 1}
    return others | dict(zip(names, X.T, strict=True))


def _check_range(values: Array, name: str) -> None:
    span = float(values.max()) - float(values.min())
    if np.abs(values).max() > _LARGEST or 0 < span < 1 / _LARGEST:
        raise DataError(
            f"{name} runs from {values.min():g} to {values.max():g}, too extreme to square; change its units"
        )


def check_call(formula: Any, data: Any, coords: Any, X: Any, y: Any, mean: Any) -> None:
    by_formula, by_arrays = (formula, data, coords), (X, y)
    wanted, unwanted = (by_arrays, by_formula) if formula is None else (by_formula, by_arrays)
    if not isinstance(formula, str | None) or any(v is None for v in wanted) or any(v is not None for v in unwanted):
        raise TypeError('call krige("z ~ 1", frame, coords=["x", "y"]), or krige(X=inputs, y=responses)')
    if isinstance(y, Censored):
        raise DataError(
            "with censored values the likelihood is an integral over all of them jointly, which has no closed form;"
            " es.regress takes censored rows that are independent"
        )
    if isinstance(mean, Distribution) or np.ndim(mean) or (formula is not None and isinstance(mean, str)):
        raise TypeError("mean must be a number, None for an unknown constant, or beside X= a formula such as 'x0 + x1'")


def read(
    formula: str | None,
    data: Any,
    coords: Any,
    X: Any,
    y: Any,
    mean: Any,
    noise: Any,
    precisions: Any,
    context: Any,
    distance: str | None,
    observe: Callable[[Any, str, Any, Array], tuple[Array, Any]] | None = None,
) -> tuple[KrigingInputs, Measurements, Any]:
    """Also the noise variance as a parameter: None, a prior, or the number that the rows' noises multiply.

    A family can `observe` the response, given its name, the frame and the missing rows. It returns it with an offset.
    """
    source = X if formula is None else Frame(data)
    X, columns, dated = _coordinates(source, None if coords is None else tuple(np.atleast_1d(np.array(coords, object))))
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2 or not X.size:
        raise DataError(f"the inputs must be a table with a row for each observation, not of shape {X.shape}")
    X, length = _finite(X, columns), len(X)
    names = tuple(map(str, columns)) if columns else tuple(f"x{i}" for i in range(X.shape[1]))
    dated = np.broadcast_to(dated, len(names))
    missing, response_name = np.isnan(X).any(axis=1), str(getattr(y, "name", None) or "y")

    text, reading = mean if isinstance(mean, str) else formula, None
    scale: ResponseScale | None = ResponseScale()
    if text is not None:
        from estimand.methods.formulas.formula import Formula

        (written := Formula(text, context)).refuse_penalised("a kriging trend")
        reading = written.read(_named(source, X, names, columns))
        if (reading.response is None) != (formula is None):
            raise ValueError(f"{text!r} must have {'no response' if formula is None else 'a response left of a ~'}")
        missing |= reading.missing
        if formula is not None:
            y, response_name = reading.response if observe else np.asarray(reading.response), str(reading.response_name)
            if response_name in written.parsed.code:
                own = {name: value for name, value in written.context.items() if not written.is_column.get(name)}
                scale = scale_of(response_name, own)
    elif context is not None:
        raise TypeError("context= names things for a formula, and there is none")
    y, added = observe(y, response_name, source, missing) if observe else (y, 0.0)
    y = same_length(as_numbers(y, "the response"), length, "the response").astype(float)
    refuse_first(np.isinf(y), y, "the response in row {row} is {value}; remove it, or mark it as missing with NaN")

    by_row, noise_column = isinstance(noise, str) or np.ndim(noise) > 0, noise if isinstance(noise, str) else None
    if by_row:
        multiples, noise = _noise_column(noise, source, length), 1.0
    elif noise is None or isinstance(noise, Distribution):
        multiples = np.ones(length)
    else:
        noise = float(nonnegative.coerce(noise, "noise_variance"))
        multiples = np.full(length, float(noise > 0))
    if precisions is not None:
        if not multiples.any():
            raise ValueError("precision_weights divide the noise variance, and that is 0")
        multiples = multiples / _precisions(precisions, source, length)
    missing |= np.isnan(y) | np.isnan(multiples)
    if missing.all():
        raise DataError("every row has a missing value, so there is nothing to fit")

    for name, column in zip((*names, response_name), (*X.T, y), strict=True):
        _check_range(column[~missing], name)

    mean_names: tuple[str, ...] = (INTERCEPT,)
    design, offset, trend = np.ones((length, 1)), np.zeros(length), None
    if reading is not None:
        learned = reading.learn(~missing)
        design, mean_names = learned.to_array(), tuple(learned.shown_names)
        if reading.offset is not None or mean_names not in ((), (INTERCEPT,)):
            trend, offset = reading.formula, offset if reading.offset is None else reading.offset
    known = 0.0
    if mean is not None and not isinstance(mean, str):
        if trend is not None:
            raise ValueError(f"mean= is a known constant, so the formula must end in '~ 1', unlike {formula!r}")
        known, design, mean_names = float(real.coerce(mean, "mean")), design[:, :0], ()
    offset = offset + known + added
    noises, left_out = (by_row, noise_column), int(missing.sum())
    transform, (globe, note) = tuple(scale or ()), find_globe(distance, names, X)
    longitudes = tuple(float(end(X[~missing, globe[0]])) for end in (np.min, np.max)) if globe else ()
    place: dict[str, Any] = {"globe": globe, "distance_note": note, "longitudes": longitudes}
    inputs = KrigingInputs(
        columns, names, response_name, dated, trend, mean_names, known, offset, *noises, left_out, transform, **place
    )
    return (
        inputs,
        Measurements(X, y - offset, design, multiples, np.arange(length)).take(np.flatnonzero(~missing)),
        noise,
    )
