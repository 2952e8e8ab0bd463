"""`fit_curve`: any mean function, with Normal errors."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from estimand.data.censored import Censored
from estimand.data.columns import is_lazy, needs_memory, refuse_first
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.symmetric import StudentT
from estimand.inference.result import Estimate, Heading, Part, Test, count
from estimand.numerics.newton import Taylor
from estimand.numerics.types import Array, Value
from estimand.regression.arguments import Arguments, lazily
from estimand.regression.estimates import Estimates, Likelihood, check_interval, critical, f_test, quiet
from estimand.regression.nonlinear import Minimum, cross_products, finish, least_squares
from estimand.regression.observations import Observations, Streamed, Totals, curve_at, read_x, survey
from estimand.regression.response import read_column
from estimand.regression.shapes import SHAPES, first_guess


def _named_shape(name: str, origin: float, x: Value, **params: Value) -> Value:
    return SHAPES[name].function(x, origin, **params)


class Curve(Estimates):
    """The result of `es.fit_curve`.

    Attributes:
        params: Every parameter by name, held or estimated.
        rss: The weighted sum of squared residuals.
        sd: The residual standard deviation, on `df` degrees of freedom.
    """

    _formula = "Curve"
    # A fit has its rows in one of these ways.
    _observations: Observations | None = None
    _stream: Streamed | None = None

    def __init__(
        self, f: Callable[..., Value], held: Mapping[str, float], names: Sequence[str], found: Minimum, totals: Totals
    ) -> None:
        self._f, self._names, self._values = f, names, found.point
        self.n, self.n_params, self.n_missing = float(totals.n), len(names) + 1, totals.n_missing
        self.params: dict[str, float] = dict(zip(names, found.point.tolist(), strict=True), **held)
        self.rss, self.df = found.rss, self.n - len(names)
        self.sd = (self.rss / self.df) ** 0.5
        self.cov = found.inverse * self.sd**2
        self.loglik = float(0.5 * (totals.log_precision - self.n * (np.log(2 * np.pi * self.rss / self.n) + 1)))
        self.notes = []

    @property
    def _held(self) -> dict[str, float]:
        return {name: value for name, value in self.params.items() if name not in self._names}

    @property
    def _rows(self) -> Observations:
        if self._observations is None:
            raise needs_memory("a result for every fitted row")
        return self._observations

    def _mean(self, x: Any) -> tuple[Any, Array]:
        x, length = (self._rows.x, len(self._rows.y)) if x is None else read_x(x)
        mean = np.asarray(self._f(x, **self.params), dtype=float)
        return x, np.array(np.broadcast_to(mean, mean.size if length is None else length))

    def _mean_and_error(self, x: Any) -> tuple[Array, Array]:
        x, mean = self._mean(x)
        slopes = curve_at(functools.partial(self._f, **self._held), x, self._names, len(mean)).slopes(self._values)[1]
        return mean, np.sqrt((slopes * (self.cov @ slopes)).sum(axis=0))

    def _check_method(self, method: str) -> None:
        if method in ("bootstrap", "resample"):
            _ = self._rows

    def _approximation(self) -> Likelihood:
        def named(point: Array) -> dict[str, float]:
            return self.params | dict(zip(self._names, point.tolist(), strict=True))

        return Likelihood(None, self._values, self.cov, named)

    def _likelihood(self) -> Likelihood:
        squares = self._stream or self._rows.squares(functools.partial(self._f, **self._held), self._names)
        size = len(self._names)

        def objective(point: Array) -> Taylor:
            gram = cross_products(squares, point) / self.sd**2
            return -gram[size, size] / 2, gram[size, :size], -gram[:size, :size]

        return self._approximation()._replace(objective=objective)

    def _refitted(self, rows: Observations) -> "Curve":
        return _solved(self._f, {name: self.params[name] for name in self._names}, self._held, rows, rows.totals())

    def _resampled(self, rng: np.random.Generator) -> "Curve":
        from estimand.regression.uncertainty import redrawn

        return self._refitted(self._rows._replace(frequency=redrawn(self._rows.frequency, len(self._rows.y), rng)))

    def _simulated(self, rng: np.random.Generator, most: int | None = None) -> "Curve":
        from estimand.regression.uncertainty import observations

        rows, mean = self._rows, self.predict()
        if not np.array_equal(which := observations(rows.frequency, len(mean), rng, most), np.arange(len(mean))):
            rows, mean = rows.take(which), mean[which]
        sd = self.sd if rows.precision is None else self.sd / np.sqrt(rows.precision)
        return self._refitted(rows._replace(y=rng.normal(mean, sd), frequency=None))

    def _standardized(self) -> Array:
        return self.residuals() / self.sd * (1.0 if self._rows.precision is None else np.sqrt(self._rows.precision))

    def _normal_scores(self, rng: np.random.Generator) -> Array:
        from estimand.regression.uncertainty import observations

        return self._standardized()[observations(self._rows.frequency, len(self._rows.y))]

    @quiet
    def predictive(self, x: Any = None, *, precision_weights: Any = None) -> StudentT:
        """The distribution of a new observation at each x, from the curve's linear approximation in its parameters.

        The arguments are as for `predict`.
        """
        mean, error = self._mean_and_error(x)
        precision = self._rows.precision if x is None and precision_weights is None else precision_weights
        precision = 1.0 if precision is None else read_column("precision_weights", precision, len(mean))
        return StudentT._trusted(
            {"df": np.float64(self.df), "loc": mean, "scale": np.sqrt(error**2 + self.sd**2 / precision)}
        )

    @quiet
    def predict(
        self, x: Any = None, *, interval: str | None = None, level: float | None = None, precision_weights: Any = None
    ) -> Any:
        """The curve at each x.

        Args:
            x: In the form of that fitted, which is the default.
            interval: "confidence" for the curve, or "prediction" for a new observation. The result is then an
                `Estimate`.
            level: The chance that the interval covers, by default 0.95.
            precision_weights: Of the new observations, for a prediction interval.
        """
        level = check_interval(interval, level)
        if interval == "prediction":
            new = self.predictive(x, precision_weights=precision_weights)
            mean, error = new.loc, new.scale
        elif precision_weights is not None:
            raise TypeError('precision_weights= describes new observations, so it needs interval="prediction"')
        elif interval is None:
            return lazily(self.predict, x) if is_lazy(x) else self._mean(x)[1]
        else:
            mean, error = self._mean_and_error(x)
        half = critical(level, self.df) * error
        return Estimate(mean, mean - half, mean + half, level, interval)

    def residuals(self) -> Array:
        """Each observation less the curve, and NaN where it is missing."""
        return self._rows.y - self.predict()

    def _lr_test(self, restricted: Any) -> Test:
        from estimand.inference.nested import likelihood_ratio

        if not isinstance(restricted, Curve):
            raise TypeError("a curve can be tested only against another curve")
        ones = np.ones(len(self._rows.y))
        first, second = ([ones if c is None else c for c in fit._rows[1:]] for fit in (restricted, self))
        if not all(np.array_equal(*pair, equal_nan=True) for pair in zip(first, second, strict=True)):
            raise ValueError("a likelihood-ratio test needs two fits of the same rows and weights")
        return f_test(*likelihood_ratio(restricted, self), self.n, self.df)

    def _parts(self) -> list[Part]:
        title = Heading(f"{self._formula}, fitted to {count(self.n)} observations by least squares")
        spread = f"residual sd {self.sd:.6g} on {count(self.df)} degrees of freedom, sum of squares {self.rss:.6g}"
        spread = ", ".join([*(f"{name} {value:.6g} (given)" for name, value in self._held.items()), spread])
        return [title, self._table("parameter", tests=False), spread, *self._closing_parts()]


def _check_start(f: Callable[..., Value], start: Mapping[str, float], rows: Observations) -> None:
    values, length = np.asarray(f(rows.x, **start), dtype=float), len(rows.y)
    if values.shape not in ((length,), ()):
        raise DataError(f"the function must give one value for each of the {length} rows, not shape {values.shape}")
    values = np.broadcast_to(values, length)
    bad = ~np.isfinite(values) & (rows.frequency is None or rows.used)
    refuse_first(bad, values, "at the start, the function is {value} in row {row}; start elsewhere")


def _solved(f: Any, start: Any, held: Any, rows: Observations, totals: Totals, parts: Any = None) -> Curve:
    """With `parts`, the rows are a sample of those."""
    names, point, free = list(start), np.array(list(start.values()), dtype=float), functools.partial(f, **held)
    if (spare := totals.n - len(names)) <= 0 or totals.rows < len(names):
        raise NoEstimateError(f"{totals.rows} rows are too few for {len(names)} parameters and the spread about them")
    squares: Any = rows.squares(free, names)
    if not squares.exact:
        _check_start(free, dict(zip(names, point, strict=True)), rows)
    try:
        found = least_squares(squares, point, spare, names)
    except EstimationError:
        _check_start(free, dict(zip(names, point, strict=True)), rows)
        raise
    if parts is not None:
        found = finish(squares := Streamed(parts, free, names), found.point, spare, names)
    fit = Curve(f, held, names, found, totals)
    fit._observations, fit._stream = (rows, None) if parts is None else (None, squares)
    fit.notes += ["The function could not be traced, so its derivatives are by differences."] * (not squares.exact)
    return fit


def _fit(f: Any, start: Mapping[str, float], held: Mapping[str, float], given: Any) -> Curve:
    """`given` is `Arguments`, or `Pieces` of them."""
    if type(given) is Arguments and not given.is_lazy:
        parts, totals = None, (rows := Observations.read(given)).totals()
    else:
        from estimand.regression.streamed.pieces import Pieces

        rows, totals = survey(parts := (Pieces(given) if type(given) is Arguments else given).parts())
    if not totals.rows:
        raise DataError("there are no rows to fit")
    formula = getattr(f, "__name__", "<lambda>").replace("<lambda>", "Curve")
    if isinstance(f, str):
        if getattr(rows.x, "ndim", 0) != 1 or not 0 < np.ptp(x := rows.x[rows.used]) < np.inf:
            raise DataError(f"the {f} curve needs x to be one column of finite numbers that are not all equal")
        shape, origin = SHAPES[f], float(x.min())
        guess = first_guess(shape, origin, x, rows.y[rows.used], {**start, **held})
        start = {name: value for name, value in guess.items() if name not in held}
        f, formula = functools.partial(_named_shape, f, origin), shape.formula.format(origin=origin)
    fit = _solved(f, start, held, rows, totals, parts)
    fit._formula = formula
    return fit


@quiet
def fit_curve(
    f: Callable[..., Value] | str,
    x: Any,
    y: Any,
    start: Mapping[str, float] | None = None,
    *,
    held: Mapping[str, float] | None = None,
    weights: Any = None,
    precision_weights: Any = None,
    by: Any = None,
) -> Any:
    """Fit `y = f(x, **params)` plus Normal errors, by least squares.

    Args:
        f: A function, or one of "exponential", "logistic", "gompertz" and "michaelis-menten".
            Written with NumPy's functions, it gets exact derivatives.
        x: A column, a matrix, a tuple of columns or a frame, which `f` sees as a dict of arrays.
            A column or a frame may be scanned or on Dask.
        y: The observations. Rows with a missing value are left out and counted.
        start: A first guess at each parameter, by name. The named curves need none.
        held: Parameters to keep at given values, by name.
        weights: How many times each row was observed.
        precision_weights: What each row's variance is divided by: 1 / error^2 for error bars.
        by: A key for each row. Each group gets its own curve.

    Returns:
        A `Curve`, or with `by` the `Groups` that maps each key to one.

    Raises:
        DataError: The data cannot be used as given.
        NoEstimateError: The data does not determine a parameter.
        EstimationError: The search found no minimum.
    """
    if not isinstance(start or {}, Mapping) or not (start or isinstance(f, str)):
        raise TypeError('fit_curve needs a first guess at each parameter, such as start={"a": 1, "b": 0.5}')
    start, held = start or {}, {name: float(value) for name, value in (held or {}).items()}
    if both := start.keys() & held.keys():
        raise ValueError(f"{min(both)} is in both start and held; leave it out of one")
    if isinstance(f, str):
        if f not in SHAPES:
            raise ValueError(f"the named curves are {', '.join(SHAPES)}, not {f!r}")
        if unknown := {*start, *held} - set(SHAPES[f].names):
            raise ValueError(f"the {f} curve has {', '.join(SHAPES[f].names)}, but not {', '.join(unknown)}")
        if len(held) == len(SHAPES[f].names):
            raise ValueError("every parameter is held, so there is nothing to fit")
    if isinstance(y, Censored):
        raise DataError("least squares needs exact values of y; es.regress takes censored ones")
    fit = functools.partial(_fit, f, start, held)
    options = {"weights": weights, "precision_weights": precision_weights}
    given = Arguments(None, x, y, {name: value for name, value in options.items() if value is not None})
    if by is None:
        return fit(given)
    from estimand.regression.groups import fit_groups

    return fit_groups("A curve", fit, given, by)
