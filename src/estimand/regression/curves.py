"""`fit_curve`: any mean function, with Normal errors."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from estimand.data.columns import as_numbers, check_weights, per_row, refuse_first
from estimand.data.frames import Frame, is_frame
from estimand.errors import DataError, NoEstimateError
from estimand.families.symmetric import StudentT
from estimand.inference.result import Estimate, Heading, Part, Test, count
from estimand.numerics.jacobian import Differenced, differentiable
from estimand.numerics.types import Array, Value
from estimand.regression.estimates import Estimates, check_interval, critical, f_test, quiet
from estimand.regression.inputs import check_aligned
from estimand.regression.nonlinear import Minimum, Squares, least_squares
from estimand.regression.shapes import SHAPES, first_guess


def _inputs(x: Any) -> tuple[Any, int | None]:
    """A copy of `x` made of arrays, and its number of rows where that is plain."""
    if is_frame(x):
        frame = Frame(x)
        return {name: np.array(frame.values(name)) for name in frame.names}, len(frame)
    if isinstance(x, tuple) and all(np.ndim(part) == 1 for part in x):
        return tuple(as_numbers(part, "x").astype(float) for part in x), len(x[0])
    if np.ndim(x) > 1:
        return np.array(x, dtype=float), None
    x = as_numbers(np.atleast_1d(x) if np.ndim(x) == 0 else x, "x").astype(float)
    return x, len(x)


def _float_columns(x: Any, length: int) -> list[Array]:
    if isinstance(x, np.ndarray):
        x = [x] if x.ndim == 1 else x.T if x.ndim == 2 and len(x) == length else x if x.shape[-1] == length else []
    return [column for column in (x.values() if isinstance(x, dict) else x) if column.dtype.kind == "f"]


def _missing_inputs(x: Any, length: int) -> Array:
    return functools.reduce(np.logical_or, map(np.isnan, _float_columns(x, length)), np.zeros(length, bool))


def _named_shape(name: str, origin: float, x: Value, **params: Value) -> Value:
    return SHAPES[name].function(x, origin, **params)


def _curve(f: Callable[..., Value], x: Any, names: Sequence[str], length: int) -> Differenced:
    if (missing := _missing_inputs(x, length)).any():
        # Differences take their steps from all the rows together, so a complete row stands in for missing cells.
        x = copy.deepcopy(x)
        for column in _float_columns(x, length):
            column[np.isnan(column)] = column[missing.argmin()]
    return differentiable(lambda point: f(x, **dict(zip(names, point, strict=True))), len(names), length)


class Curve(Estimates):
    """The result of `es.fit_curve`. `sd` is the residual standard deviation, on `df` degrees of freedom."""

    def __init__(
        self,
        f: Callable[..., Value],
        formula: str,
        names: Sequence[str],
        found: Minimum,
        x: Any,
        y: Array,
        weights: Array,
        precision: Array | None,
        exact: bool,
    ) -> None:
        self._f, self._formula, self._names, self._values = f, formula, names, found.point
        self._x, self._y, self._weights, self._precision = x, y, weights, precision
        self.n, self.n_params, self.n_missing = float(weights.sum()), len(names) + 1, int(np.isnan(y).sum())
        self.params: dict[str, float] = dict(zip(names, found.point.tolist(), strict=True))
        self.rss, self.df = found.rss, self.n - len(names)
        self.sd = (self.rss / self.df) ** 0.5
        self.cov = found.inverse * self.sd**2
        gain = 0.0 if precision is None else weights @ np.log(np.where(weights > 0, precision, 1.0))
        self.loglik = float(0.5 * (gain - self.n * (np.log(2 * np.pi * self.rss / self.n) + 1)))
        self.notes = [] if exact else ["The function could not be traced, so its derivatives are by differences."]

    def _mean_and_error(self, x: Any, with_error: bool = True) -> tuple[Array, Array]:
        x, length = (self._x, len(self._y)) if x is None else _inputs(x)
        mean = np.asarray(self._f(x, **self.params), dtype=float)
        mean = np.array(np.broadcast_to(mean, mean.size if length is None else length))
        if not with_error:
            return mean, mean
        slopes = _curve(self._f, x, self._names, len(mean)).slopes(self._values)[1]
        return mean, np.sqrt((slopes * (self.cov @ slopes)).sum(axis=0))

    @quiet
    def predictive(self, x: Any = None, *, precision_weights: Any = None) -> StudentT:
        """The distribution of a new observation at each x, from the curve's linear approximation in its parameters."""
        mean, error = self._mean_and_error(x)
        precision = self._precision if x is None and precision_weights is None else precision_weights
        precision = 1.0 if precision is None else _precisions(precision, len(mean))
        return StudentT._trusted(
            {"df": np.float64(self.df), "loc": mean, "scale": np.sqrt(error**2 + self.sd**2 / precision)}
        )

    @quiet
    def predict(
        self, x: Any = None, *, interval: str | None = None, level: float | None = None, precision_weights: Any = None
    ) -> Any:
        """The curve at each x. With `interval`, "confidence" or "prediction", it is an `Estimate`."""
        level = check_interval(interval, level)
        if interval == "prediction":
            new = self.predictive(x, precision_weights=precision_weights)
            mean, error = new.loc, new.scale
        elif precision_weights is not None:
            raise TypeError('precision_weights= describes new observations, so it needs interval="prediction"')
        else:
            mean, error = self._mean_and_error(x, interval is not None)
        half = critical(level, self.df) * error
        return mean if interval is None else Estimate(mean, mean - half, mean + half, level, interval)

    def residuals(self) -> Array:
        """Each observation less the curve, and NaN where it is missing."""
        return self._y - self.predict()

    def plot(self, kind: str = "curve", ax: Any = None) -> Any:
        """Draw the "curve" over the data with its intervals, or the "residuals", or their "qq" plot."""
        from estimand.report.plots.regression import plot_curve

        return plot_curve(self, kind, ax)

    def _lr_test(self, restricted: Any) -> Test:
        from estimand.inference.nested import likelihood_ratio

        if not isinstance(restricted, Curve):
            raise TypeError("a curve can be tested only against another curve")
        pairs = ((self._y, restricted._y), (self._weights, restricted._weights))
        if not all(np.array_equal(*pair, equal_nan=True) for pair in pairs):
            raise ValueError("a likelihood-ratio test needs two fits of the same rows and weights")
        return f_test(*likelihood_ratio(restricted, self), self.n, self.df)

    def _parts(self) -> list[Part]:
        title = Heading(f"{self._formula}, fitted to {count(self.n)} observations by least squares")
        spread = f"residual sd {self.sd:.6g} on {count(self.df)} degrees of freedom, sum of squares {self.rss:.6g}"
        return [title, self._table("parameter", tests=False), spread, *self._closing_parts()]


def _precisions(given: Any, length: int) -> Array:
    precision = per_row(given, length, "precision_weights").astype(float)
    problem = "the precision weight in row {row} is {value}; it must be finite and not negative"
    refuse_first((precision < 0) | np.isinf(precision), precision, problem)
    return precision


def _check_start(f: Callable[..., Value], x: Any, start: Mapping[str, float], used: Array) -> None:
    values = np.asarray(f(x, **start), dtype=float)
    if values.shape not in (used.shape, ()):
        raise DataError(f"the function must give one value for each of the {len(used)} rows, not shape {values.shape}")
    values = np.broadcast_to(values, used.shape)
    refuse_first(
        ~np.isfinite(values) & used, values, "at the start, the function is {value} in row {row}; start elsewhere"
    )


@quiet
def fit_curve(
    f: Callable[..., Value] | str,
    x: Any,
    y: Any,
    start: Mapping[str, float] | None = None,
    *,
    weights: Any = None,
    precision_weights: Any = None,
) -> Curve:
    """Fit `y = f(x, **params)` plus Normal errors, by least squares.

    Args:
        f: A function, or one of "exponential", "logistic", "gompertz" and "michaelis-menten".
            Written with NumPy's functions, it gets exact derivatives.
        x: A column, a matrix, a tuple of columns or a frame, which `f` sees as a dict of arrays.
        y: The observations. Rows with a missing value are left out and counted.
        start: A first guess at each parameter, by name. The named curves need none.
        weights: How many times each row was observed.
        precision_weights: What each row's variance is divided by: 1 / error^2 for error bars.

    Raises:
        DataError: The data cannot be used as given.
        NoEstimateError: The data does not determine a parameter.
        EstimationError: The search found no minimum.
    """
    check_aligned(x, y, weights, precision_weights)
    (x, length), y = _inputs(x), as_numbers(y, "y").astype(float)
    if length not in (None, len(y)):
        raise DataError(f"x has {length} rows, but y has {len(y)}")
    refuse_first(np.isinf(y), y, "y is {value} in row {row}; correct or remove that row")
    frequency = np.ones(len(y)) if weights is None else per_row(weights, len(y), "weights").astype(float)
    check_weights(frequency)
    precision = None if precision_weights is None else _precisions(precision_weights, len(y))
    weight = frequency if precision is None else frequency * precision
    y[_missing_inputs(x, len(y)) | np.isnan(weight)] = np.nan
    used = ~np.isnan(y) & (weight > 0)
    if not used.any():
        raise DataError("there are no rows to fit")

    formula = getattr(f, "__name__", "<lambda>").replace("<lambda>", "Curve")
    if isinstance(f, str):
        if f not in SHAPES:
            raise ValueError(f"the named curves are {', '.join(SHAPES)}, not {f!r}")
        if not isinstance(x, np.ndarray) or x.ndim != 1 or not 0 < np.ptp(x[used]) < np.inf:
            raise DataError(f"the {f} curve needs x to be one column of finite numbers that are not all equal")
        shape, origin = SHAPES[f], float(x[used].min())
        if unknown := set(start or ()) - set(shape.names):
            raise ValueError(f"the {f} curve has {', '.join(shape.names)}, but not {', '.join(unknown)}")
        start = first_guess(shape, origin, x[used], y[used]) | dict(start or {})
        f, formula = functools.partial(_named_shape, f, origin), shape.formula.format(origin=origin)
    if not isinstance(start, Mapping) or not start:
        raise TypeError('fit_curve needs a first guess at each parameter, such as start={"a": 1, "b": 0.5}')
    names, point = list(start), np.array(list(start.values()), dtype=float)
    _check_start(f, x, dict(zip(names, point, strict=True)), used)
    frequency = np.where(used, frequency, 0.0)
    if (spare := frequency.sum() - len(names)) <= 0 or used.sum() < len(names):
        raise NoEstimateError(
            f"{used.sum()} rows are too few for {len(names)} parameters and the spread about the curve"
        )
    roots = None if used.all() and weights is None and precision is None else np.sqrt(np.where(used, weight, 0.0))
    curve = _curve(f, x, names, len(y))
    found = least_squares(Squares(curve, y, roots), point, spare, names)
    return Curve(f, formula, names, found, x, y, frequency, precision, curve.exact)
