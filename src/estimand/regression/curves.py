"""`fit_curve`: any mean function, with Normal errors."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

import numpy as np

from estimand.data.arguments import Arguments, lazily
from estimand.data.columns import is_lazy, needs_memory, refuse_first
from estimand.data.rows import Rows
from estimand.data.weights import is_sampled
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.normal import Normal
from estimand.families.symmetric import StudentT
from estimand.inference.result import Estimate, Heading, Part, Test, count
from estimand.inference.sandwich import ratio_from_gains
from estimand.numerics.newton import Taylor
from estimand.numerics.seeds import own_rng
from estimand.numerics.triangle import root_of
from estimand.numerics.types import Array, Keys, NoKeys, Value
from estimand.regression.curve_likelihood import CurveLikelihood, score_products
from estimand.regression.curve_rows import CurveFunction, Dependence, Placed
from estimand.regression.estimates import Estimates, Likelihood, check_interval, critical, f_test, quiet
from estimand.regression.nonlinear import Minimum, cross_products, finish, least_squares
from estimand.regression.observations import Observations, Streamed, Totals, curve_at, read_x, survey, without_gaps
from estimand.regression.recorded import (
    check_can_draw,
    drawn,
    normal_scores,
    observations,
    redrawn,
    row_logs,
    score_ranges,
)
from estimand.regression.response import read_column, recording
from estimand.regression.shapes import SHAPES, first_guess

if TYPE_CHECKING:
    from estimand.inference.groups.result import Groups


def _named_shape(name: str, origin: float, x: Value, **params: Value) -> Value:
    return SHAPES[name].function(x, origin, **params)


class Curve(Estimates):
    """The result of `es.fit_curve`.

    Attributes:
        params: Every parameter by name, held or estimated.
        rss: The weighted sum of squared residuals, or None if the fit is not by least squares.
        sd: The residual standard deviation, on `df` degrees of freedom, which are infinite unless the fit is
            by least squares.
    """

    params: dict[str, float]
    rss: float | None
    _formula = "Curve"
    # Unless the fit is by least squares, the estimates with the logarithm of sd, and their covariance.
    _joint: tuple[Array, Array] | None = None
    # Under sampling weights, the covariances by the curvature and by the sandwich, in the likelihood's coordinates.
    _covariances: tuple[Array, Array] | None = None
    # A fit has its rows in one of these ways.
    _observations: Observations | None = None
    _stream: Streamed | None = None
    _x: Any  # of the rows, or of a sample with the least and the greatest

    def __init__(
        self, f: Callable[..., Value], held: Mapping[str, float], names: Sequence[str], totals: Totals
    ) -> None:
        self._f, self._names, self.params, self.notes = f, names, dict(held), []
        self.n, self.n_params, self.n_missing = float(totals.n), len(names) + 1, totals.n_missing
        self.weighting = totals.weighting

    def _set(self, values: Array, cov: Array, sd: float, loglik: float) -> None:
        self._values, self.cov, self.sd, self.loglik = values, cov, float(sd), float(loglik)
        self.params = dict(zip(self._names, values.tolist(), strict=True), **self.params)

    def _by_least_squares(self, found: Minimum, totals: Totals) -> None:
        if not found.rss < np.inf:
            raise DataError("y is too large to square; change its units")
        self.rss, self.df = found.rss, totals.spare(len(self._names))
        loglik = 0.5 * (totals.log_precision - self.n * (np.log(2 * np.pi * found.rss / self.n) + 1))
        self._set(found.point, found.inverse * (found.rss / self.df), (found.rss / self.df) ** 0.5, loglik)

    def _by_likelihood(self, squares: Any, rough: Array) -> None:
        point, cov, loglik = CurveLikelihood(squares, self._names, self.prior).peak(rough, self.n)
        self.rss, self.df, self._joint = None, np.inf, (point, cov)
        self._set(point[:-1], cov[:-1, :-1], np.exp(point[-1]), loglik)

    def _allow_for_sampling(self, squares: Any) -> None:
        assert self.weighting is not None
        bread, size = self.cov if self._joint is None else self._joint[1], len(self._names)
        meat = score_products(squares, np.r_[self._values, np.log(self.sd)])[: len(bread), : len(bread)]
        self._covariances = bread, bread @ meat @ bread * self.weighting.correction(size)
        self.cov = self._covariances[1][:size, :size]

    @property
    def _held(self) -> dict[str, float]:
        return {name: value for name, value in self.params.items() if name not in self._names}

    @property
    def _rows(self) -> Observations:
        if self._observations is None:
            raise needs_memory("a result for every fitted row")
        return self._observations

    @functools.cached_property
    def _span(self) -> tuple[float, float] | None:
        """The ends of x, if it is one column."""
        return (np.nanmin(self._x), np.nanmax(self._x)) if getattr(self._x, "ndim", 0) == 1 else None

    @property
    def _function(self) -> CurveFunction:
        return CurveFunction(
            functools.partial(self._f, **self._held), {name: self.params[name] for name in self._names}
        )

    @functools.cached_property
    @quiet
    def _dependence(self) -> Dependence | None:
        """None if it is not known. It is found on first use, so that a fit does not wait for it."""
        return self._function.dependence(self._rows.x, len(self._rows.y))

    def _place(self, x: Any, length: int | None) -> Placed:
        """Rows as the function must be given them."""
        if self._dependence is Dependence.NONE:
            return Placed(x, length)
        return self._function.place(x, self._rows.x, len(self._rows.y), self._dependence is Dependence.ENDS)

    def _mean(self, x: Any) -> tuple[Placed, Array]:
        if x is not None:
            placed = self._place(*read_x(x))
        else:
            placed = (self._place if self.n_missing else Placed)(self._rows.x, len(self._rows.y))
        mean = np.asarray(self._f(placed.x, **self.params), dtype=float)
        placed = placed._replace(length=mean.size) if placed.length is None else placed
        return placed, placed.pick(np.array(np.broadcast_to(mean, placed.length or 0)))

    def _mean_and_error(self, x: Any) -> tuple[Array, Array]:
        placed, mean = self._mean(x)
        curve = curve_at(functools.partial(self._f, **self._held), placed.x, self._names, placed.length or 0)
        return mean, placed.pick(np.linalg.norm(root_of(self.cov) @ curve.slopes(self._values)[1], axis=0))

    def _grid(self, count: int) -> Array:
        """Values of x, if it is one column, at which the curve can be drawn."""
        assert self._span is not None
        return self._rows.x if self._dependence is Dependence.ALL else np.linspace(*self._span, count)

    def _for_rows(self, which: Array) -> "Curve":
        """The same curve, with a function that gives only these of the fitted rows but still sees them all."""
        if self._dependence is Dependence.NONE:
            return self
        fit, x = copy.copy(self), without_gaps(self._rows.x, len(self._rows.y))
        fit._f = lambda _, **params: np.asarray(self._f(x, **params))[which]
        return fit

    def _check_method(self, method: str) -> None:
        if method in ("bootstrap", "resample"):
            if self.prior:
                raise ValueError(f"with this prior the intervals are the posterior's, so there is no {method}")
            response = self._rows.recorded
            if method == "bootstrap":
                check_can_draw(response)

    def _approximation(self) -> Likelihood:
        def named(point: Array) -> dict[str, float]:
            return self.params | dict(zip(self._names, point.tolist(), strict=False))

        return Likelihood(None, self._values, self.cov, named)

    def _likelihood(self) -> Likelihood:
        squares = self._stream or self._rows.squares(functools.partial(self._f, **self._held), self._names)
        size, named = len(self._names), self._approximation().named
        cov, sandwich = self._covariances or (self.cov, None)
        if self._joint is not None:
            return Likelihood(CurveLikelihood(squares, self._names, self.prior), *self._joint, named, sandwich)

        def objective(point: Array) -> Taylor:
            gram = cross_products(squares, point) / self.sd**2
            return -gram[size, size] / 2, gram[size, :size], -gram[:size, :size]

        return Likelihood(objective, self._values, cov, named, sandwich)

    def _refitted(self, rows: Observations) -> "Curve":
        return _solved(
            self._f, {name: self.params[name] for name in self._names}, self._held, None, rows, rows.totals()
        )

    def _resampled(self, rng: np.random.Generator) -> "Curve":
        rows = self._rows
        counts = redrawn(rows.counts, len(rows.y), rng)
        return self._refitted(rows._replace(frequency=counts * rows.frequency if rows.sampling else counts))

    def _simulated(self, rng: np.random.Generator, most: int | None = None) -> "Curve":
        fit, rows, mean = self, self._rows, self.predict()
        if not np.array_equal(which := observations(rows.counts, len(mean), rng, most), np.arange(len(mean))):
            fit, rows, mean = self._for_rows(which), rows.take(which), mean[which]
        y = drawn(self._about(mean, rows), rows.recorded, rng)
        frequency = rows.frequency if rows.sampling else None
        return fit._refitted(rows._replace(y=y, frequency=frequency, inexact=rows.inexact and rows.inexact | {"y": y}))

    def _about(self, mean: Array, rows: Observations) -> Normal:
        sd = np.float64(self.sd) if rows.precision is None else self.sd / np.sqrt(rows.precision)
        return Normal._trusted({"mean": mean, "sd": sd})

    @quiet
    def _standardized(self) -> Array:
        rows = self._rows
        scores = normal_scores(self._about(self.predict(), rows), rows.recorded, own_rng())
        return np.where(rows.frequency is None or rows.used, scores, np.nan)

    @quiet
    def _normal_scores(self) -> Rows:
        rows = self._rows
        scores = score_ranges(
            self._about(self.predict(), rows), rows.recorded, rows.frequency if rows.sampling else None
        )
        return scores.take(observations(rows.counts, len(rows.y)))

    @quiet
    def predictive(self, x: Any = None, *, precision_weights: Any = None) -> StudentT | Normal:
        """The distribution of a new observation at each x, from the curve's linear approximation in its parameters.

        The arguments are as for `predict`.
        """
        mean, error = self._mean_and_error(x)
        precision = self._rows.precision if x is None and precision_weights is None else precision_weights
        precision = 1.0 if precision is None else read_column("precision_weights", precision, len(mean))
        scale = np.sqrt(error**2 + self.sd**2 / precision)
        if self.df == np.inf:
            return Normal._trusted({"mean": mean, "sd": scale})
        return StudentT._trusted({"df": np.float64(self.df), "loc": mean, "scale": scale})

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
        level = check_interval(interval, level, precision_weights)
        if interval == "prediction":
            *_, mean, error = self.predictive(x, precision_weights=precision_weights)._given.values()
        elif interval is None:
            return lazily(self.predict, x) if is_lazy(x) else self._mean(x)[1]
        else:
            mean, error = self._mean_and_error(x)
        half = critical(level, self.df) * error
        return Estimate(mean, mean - half, mean + half, level, interval)

    def residuals(self) -> Array:
        """Each observation less the curve, and NaN where it is missing or censored."""
        y, upper = self._rows.y, self._rows.recorded.upper
        return np.where(upper is None or self._rows.recorded.y == upper, y - self.predict(), np.nan)

    @quiet
    def _lr_test_of(self, restricted: Any, full: Any, **options: Any) -> Test:
        from estimand.inference.nested import chi_square_test, likelihood_ratio

        if any(option is not None for option in options.values()):
            raise TypeError("the test of two curves takes no options")
        if not isinstance(restricted, Curve):
            raise TypeError("a curve can be tested only against another curve")
        if self.prior or restricted.prior:
            raise ValueError("a likelihood-ratio test needs two maximum-likelihood fits, without priors")
        ones = np.ones(len(self._rows.y))
        first, second = ([ones if c is None else c for c in fit._rows.recorded] for fit in (restricted, self))
        if not all(np.array_equal(*pair, equal_nan=True) for pair in zip(first, second, strict=True)):
            raise ValueError("a likelihood-ratio test needs two fits of the same rows and weights")
        (statistic, df), rows = likelihood_ratio(restricted, self), self._rows
        if rows.sampling:
            small, large = (row_logs(fit._about(fit.predict(), rows), rows.recorded) for fit in (restricted, self))
            statistic = ratio_from_gains(statistic, (large - small)[rows.used], rows.frequency[rows.used], self.n)  # type: ignore[index]
        return chi_square_test(statistic, df) if self.rss is None else f_test(statistic, df, self.n, self.df)

    def _parts(self) -> list[Part]:
        method, spread = "its posterior mode" if self.prior else "maximum likelihood", f"residual sd {self.sd:.6g}"
        if self.rss is not None:
            method = "least squares"
            spread += f" on {count(self.df)} degrees of freedom, sum of squares {self.rss:.6g}"
        title = Heading(f"{self._formula}, fitted to {self.observations} by {method}")
        spread = ", ".join([*(f"{name} {value:.6g} (given)" for name, value in self._held.items()), spread])
        return [title, self._table("parameter", tests=False), spread, *self._closing_parts()]


def _check_start(f: Callable[..., Value], start: Mapping[str, float], rows: Observations) -> None:
    values, length = np.asarray(f(rows.x, **start), dtype=float), len(rows.y)
    if values.shape not in ((length,), ()):
        raise DataError(f"the function must give one value for each of the {length} rows, not shape {values.shape}")
    values = np.broadcast_to(values, length)
    bad = ~np.isfinite(values) & (rows.frequency is None or rows.used)
    refuse_first(bad, values, "at the start, the function is {value} in row {row}; start elsewhere")


def _solved(f: Any, start: Any, held: Any, prior: Any, rows: Observations, totals: Totals, parts: Any = None) -> Curve:
    """With `parts`, the rows are a sample of those."""
    names, point, free = list(start), np.array(list(start.values()), dtype=float), functools.partial(f, **held)
    scale = totals.weighting.scale if totals.weighting else 1.0
    rows, totals = rows.scaled(scale), totals.scaled(scale)
    if (spare := totals.spare(len(names))) <= 0 or totals.rows < len(names):
        raise NoEstimateError(f"{totals.rows} rows are too few for {len(names)} parameters and the spread about them")
    squares: Any = rows.squares(free, names)
    if not squares.exact:
        _check_start(free, dict(zip(names, point, strict=True)), rows)
    fit, whole = Curve(f, held, names, totals), squares if parts is None else Streamed(parts, free, names, scale)
    fit.prior, fit.notes, fit._x = prior, rows.recorded.notes, rows.x
    fit._observations, fit._stream = (rows, None) if parts is None else (None, whole)
    is_least_squares = not (prior or rows.inexact)
    try:
        found = least_squares(squares, point, spare, names)
        if is_least_squares:
            fit._by_least_squares(found if parts is None else finish(whole, found.point, spare, names), totals)
        else:
            fit._by_likelihood(whole, found.point)
    except EstimationError:
        _check_start(free, dict(zip(names, point, strict=True)), rows)
        if is_least_squares:
            raise
        # Least squares knows nothing of a prior or of censoring, and so may have no minimum or a misleading one.
        fit._by_likelihood(whole, point)
    if is_sampled(totals.weighting) and fit.sd and not prior:
        fit._allow_for_sampling(whole)
    fit.notes += ["The function could not be traced, so its derivatives are by differences."] * (not squares.exact)
    return fit


def _fit(f: Any, start: Mapping[str, float], held: Mapping[str, float], prior: Any, given: Any) -> Curve:
    """`given` is `Arguments`, or `Pieces` of them."""
    if type(given) is Arguments and not given.is_lazy:
        parts, totals = None, (rows := Observations.read(given)).totals()
    else:
        from estimand.regression.streamed.pieces import Pieces

        rows, totals = survey(parts := (Pieces(given) if type(given) is Arguments else given).parts())
    if not totals.rows:
        raise DataError("there are no rows to fit")
    formula = getattr(f, "__name__", "<lambda>").replace("<lambda>", "Curve")
    if is_named := isinstance(f, str):
        if getattr(rows.x, "ndim", 0) != 1 or not 0 < np.ptp(x := rows.x[rows.used]) < np.inf:
            raise DataError(f"the {f} curve needs x to be one column of finite numbers that are not all equal")
        shape, origin = SHAPES[f], float(x.min())
        guess = first_guess(shape, origin, x, rows.y[rows.used], {**start, **held})
        start = {name: value for name, value in guess.items() if name not in held}
        f, formula = functools.partial(_named_shape, f, origin), shape.formula.format(origin=origin)
    is_checked = parts is not None and not is_named
    if is_checked:
        CurveFunction(functools.partial(f, **held), start).check_streams(rows.x, len(rows.y))
    fit = _solved(f, start, held, prior, rows, totals, parts)
    if is_checked:  # again, since a start such as a rate of 0 can hide it
        fit._function.check_streams(rows.x, len(rows.y))
    if is_checked or is_named:
        fit._dependence = Dependence.NONE
    fit._formula = formula
    return fit


def _numbers(given: Any, what: str) -> dict[str, float]:
    if not isinstance(given := {} if given is None else given, Mapping):
        raise TypeError(f'{what} takes parameters by name, such as {what}={{"a": 1, "b": 0.5}}')
    for name, value in given.items():
        if not hasattr(value, "__float__") or np.size(value) != 1:
            raise TypeError(f"{what} needs one number for {name}, not {value!r:.60}; a distribution goes in prior=")
    return {name: float(value) for name, value in given.items()}


class CurveOptions(TypedDict, total=False):
    held: Mapping[str, float] | None
    weights: Any
    precision_weights: Any
    truncated: Any
    resolution: float | None
    prior: Mapping[str, Any] | None


@overload
def fit_curve(
    f: Callable[..., Value] | str,
    x: Any,
    y: Any,
    start: Mapping[str, float] | None = None,
    *,
    by: Keys,
    **options: Unpack[CurveOptions],
) -> "Groups[Curve]": ...
@overload
def fit_curve(
    f: Callable[..., Value] | str,
    x: Any,
    y: Any,
    start: Mapping[str, float] | None = None,
    *,
    by: NoKeys = ...,
    **options: Unpack[CurveOptions],
) -> Curve: ...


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
    truncated: Any = None,
    resolution: float | None = None,
    prior: Mapping[str, Any] | None = None,
    by: Any = None,
) -> "Curve | Groups[Curve]":
    """Fit `y = f(x, **params)` plus Normal errors: by least squares, where that is the likelihood.

    Args:
        f: A function, or one of "exponential", "logistic", "gompertz" and "michaelis-menten".
            Written with NumPy's functions, it gets exact derivatives.
        x: A column, a matrix, a tuple of columns or a frame, which `f` sees as a dict of arrays.
            A column or a frame may be scanned or on Dask.
        y: The observations, or `es.Censored`. Rows with a missing value are left out and counted.
        start: A first guess at each parameter, by name. The named curves need none.
        held: Parameters to keep at given values, by name.
        weights: Frequencies or sampling weights, as for `es.fit`.
        precision_weights: What each row's variance is divided by: 1 / error^2 for error bars.
        truncated: `(low, high)`, outside which `y` could not have been recorded. Each end is a number, a value
            for each row, or None if it is open.
        resolution: The step that `y` was rounded to.
        prior: Smooth distributions on the whole line, such as `es.Normal(1, 0.2)`, by parameter. The estimate is
            then the posterior's mode.
        by: A key for each row. Each group gets its own curve.

    Returns:
        A `Curve`, or with `by` the `Groups` that maps each key to one.

    Raises:
        DataError: The data cannot be used as given.
        NoEstimateError: The data does not determine a parameter.
        EstimationError: The search found no minimum.
    """
    start, held = _numbers(start, "start"), _numbers(held, "held")
    if not (start or isinstance(f, str)):
        raise TypeError('fit_curve needs a first guess at each parameter, such as start={"a": 1, "b": 0.5}')
    if both := start.keys() & held.keys():
        raise ValueError(f"{min(both)} is in both start and held; leave it out of one")
    if isinstance(f, str):
        if f not in SHAPES:
            raise ValueError(f"the named curves are {', '.join(SHAPES)}, not {f!r}")
        if unknown := {*start, *held} - set(SHAPES[f].names):
            raise ValueError(f"the {f} curve has {', '.join(SHAPES[f].names)}, but not {', '.join(unknown)}")
        if len(held) == len(SHAPES[f].names):
            raise ValueError("every parameter is held, so there is nothing to fit")
    if not isinstance(prior or {}, Mapping):
        raise TypeError('a curve takes its priors by name, as in prior={"rate": es.Normal(1, 0.2)}')
    fit = functools.partial(_fit, f, start, held, prior and dict(prior))
    options = {"weights": weights, "precision_weights": precision_weights} | recording(Normal, truncated, resolution)
    given = Arguments.read(None, options, x, y, by=by)
    if by is None:
        return fit(given)
    from estimand.regression.groups import fit_groups

    return fit_groups("A curve", fit, given, by)
