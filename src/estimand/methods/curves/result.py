"""A fitted curve."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from estimand.data.pairing import check_paired
from estimand.methods.curves.rows import CurveFunction, Dependence, PaddedX
from estimand.methods.regression.at import Fitted
from estimand.methods.regression.curve import Covariates, CurveDesign, read_x
from estimand.methods.regression.inputs import Inputs
from estimand.methods.regression.missing import refuse_missing
from estimand.methods.regression.new_rows import NewRows
from estimand.methods.regression.nonlinear.search import check_range
from estimand.methods.regression.prediction import Prediction
from estimand.methods.regression.regress import checked_options
from estimand.methods.regression.response import read_column
from estimand.methods.regression.result import Regression
from estimand.methods.regression.solution import RegressionSolution
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array, Seed, Value
from estimand.results.result import Heading, Part, count


class Written(NamedTuple):
    """A curve as it was asked for."""

    title: str
    f: Callable[..., Value]
    held: dict[str, float]


class Curve(Regression):
    """The result of `es.fit_curve`: a `Regression` whose coefficients are the function's parameters."""

    _is_quadratic = False

    def __init__(self, solution: RegressionSolution, inputs: Inputs, prior: Any, written: Written) -> None:
        super().__init__(solution, inputs, prior)
        self.written = written

    def _like(self, solution: RegressionSolution) -> "Curve":
        return Curve(solution, self.inputs, self.prior, self.written).of_column(self.column)

    @property
    def params(self) -> dict[str, float]:
        """Every parameter of the function by name, held or estimated."""
        return self.coef | self.written.held

    @property
    @quiet
    def family_params(self) -> dict[str, float]:
        """The family's other parameters, held or estimated."""
        labels = self.solution.model.labels
        return {labels[name]: value for name, value in self.solution.params.items() if name in labels}

    @property
    def link(self) -> str:
        return "identity"

    @property
    def rss(self) -> float | None:
        """The weighted sum of squared residuals, on logs for a LogNormal. None if the fit is not by least squares."""
        return self.deviance if self.solution.is_quadratic and not self.has_prior else None

    @property
    def sd(self) -> float | None:
        """The residual standard deviation, on `df` degrees of freedom. None unless the family is Normal."""
        return self.solution.variance**0.5 if self.solution.model.form.is_normal else None

    def _remarks(self) -> list[str]:
        untraced = ["The function could not be traced, so its derivatives are by differences."]
        return super()._remarks() + untraced * (not self._design.curve.exact)

    @property
    def _design(self) -> CurveDesign:
        return cast(CurveDesign, self.solution.predictors.bases[0].design)

    @property
    def covariates(self) -> Covariates:
        """Of every row that was given."""
        self.check_in_memory()
        return self._design.dense

    @functools.cached_property
    def span(self) -> tuple[float, float] | None:
        """The ends of x, if it is one column. A stream's pilot has them."""
        own = self._design.dense
        return (np.nanmin(own.x), np.nanmax(own.x)) if own.is_column else None

    @property
    def _function(self) -> CurveFunction:
        return CurveFunction(self._design.function, self.coef)

    @functools.cached_property
    @quiet
    def dependence(self) -> Dependence | None:
        """None if it is not known. It is found on first use, so that a fit does not wait for it."""
        return self._function.dependence(self.covariates.x, self.covariates.length)

    def _place(self, x: Any, length: int | None) -> PaddedX:
        """Rows as the function must be given them."""
        if self.dependence is Dependence.NONE:
            return PaddedX(x, length)
        fitted = self.covariates
        return self._function.place(x, fitted.x, fitted.length, self.dependence is Dependence.ENDS)

    def grid(self, count: int) -> Array:
        """Values of x, if it is one column, at which the curve can be drawn."""
        assert self.span is not None
        return self.covariates.x if self.dependence is Dependence.ALL else np.linspace(*self.span, count)

    def _curve(self, x: Any) -> tuple[CurveDesign, Array]:
        """The design of new rows or of all the given ones, and the function there, which is NaN where x is missing."""
        if x is not None:
            check_paired({"x": x})
            placed = self._place(*read_x(x))
        else:
            placed = (self._place if self.n_missing else PaddedX)(self.covariates.x, self.covariates.length)
        values = np.asarray(self._design.function(placed.x, **self.coef), dtype=float)
        covariates = Covariates(placed.x, values.size if placed.length is None else placed.length)
        values = placed.pick(np.array(np.broadcast_to(values, covariates.length)))
        design = dataclasses.replace(self._design, length=len(values), dense=covariates, rows=placed.places)
        if self.sd is None:
            known = np.flatnonzero(~np.isnan(values))
            check_range(self.solution.model, known, values[known], "the curve is {}, but {}")
        return design, values

    def _new_rows(self, x: Any, trials: Any, precision: Any) -> tuple[NewRows, Array]:
        """With all the rows, whether or not they are complete, and the function at them."""
        check_paired({"x": x, "trials": trials, "precision_weights": precision})
        design, values = self._curve(x)
        if x is None and trials is None:
            trials = self.inputs.every_row.trials
        else:
            trials = self.inputs.new_option("trials", trials, x, len(values), True)
        if precision is not None:
            checked_options(
                self.solution.model, None, precision, None, None if self.solution.model.trials is not None else trials
            )
            precision = read_column("precision_weights", precision, len(values))
        elif x is None:
            precision = self.inputs.every_row.precision
        gaps = np.isnan(values if trials is None else values + trials)
        complete = np.flatnonzero(~gaps) if gaps.any() else None
        return NewRows([design], None, trials, precision, len(values), complete), values

    def _prediction(self, new: Any, offset: Any, trials: Any, precision: Any) -> tuple[Any, Array | None, int]:
        solution, (rows, values) = self.solution, self._new_rows(new, trials, precision)
        # A Normal can have NaN for a row's mean, so its rows stay in place.
        designs, columns, complete = rows.designs, (rows.trials, rows.precision), rows.rows if self.sd is None else None
        if complete is not None:
            designs, values = [designs[0].take(complete)], values[complete]
            columns = tuple(column if column is None else column[complete] for column in columns)  # type: ignore[assignment]
        constants = solution.point[len(self._names) :]
        etas = np.stack(np.broadcast_arrays(self._design.linked(values), *constants))
        return Prediction(solution, solution.predictors.over(designs), None, *columns, etas), complete, rows.length

    @quiet
    def predict(  # type: ignore[override]
        self,
        x: Any = None,
        *,
        interval: str | None = None,
        level: float | None = None,
        trials: Any = None,
        precision_weights: Any = None,
    ) -> Any:
        """The response's mean at each x. That is the curve itself wherever the family's main parameter is its mean.

        Args:
            x: In the form of that fitted, which is the default.
            interval: "confidence" for the mean, or "prediction" for a new observation. The result is then an
                `Estimate`.
            level: The chance that the interval covers, by default 0.95.
            trials: For new rows of a Binomial. `trials=1` gives probabilities.
            precision_weights: Of the new observations, for a prediction interval.
        """
        return super().predict(x, interval=interval, level=level, trials=trials, precision_weights=precision_weights)

    @quiet
    def _means(self, new: Any, offset: Any = None, trials: Any = None, precision_weights: Any = None) -> Array:
        form = self.solution.model.form
        if form.is_glm and not form.trials and trials is None:
            return self._curve(new)[1]
        return super()._means(new, offset, trials, precision_weights)

    def predictive(self, x: Any = None, *, trials: Any = None, precision_weights: Any = None) -> Any:  # type: ignore[override]
        """The distribution of a new observation at each x, from the curve's linear approximation in its parameters.

        The arguments are as for `predict`.
        """
        return super().predictive(x, trials=trials, precision_weights=precision_weights)

    @quiet
    def at(self, x: Any, *, trials: Any = None, precision_weights: Any = None) -> Fitted:  # type: ignore[override]
        """The fitted distribution at x, with `dist`, `estimate(function)` and `plot()`.

        The arguments are as for `predict`. A number, or a single value for each column, gives one distribution.
        """
        return Fitted(self, *self.new_rows(x, trials=trials, precision_weights=precision_weights))

    def posterior_model(self) -> Any:
        from estimand.methods.regression.posterior import RegressionPosteriorModel

        return RegressionPosteriorModel(self, self.written.title, self.written.held)

    def new_rows(self, x: Any, *, trials: Any = None, precision_weights: Any = None) -> tuple[NewRows, bool]:  # type: ignore[override]
        is_columns = isinstance(x, tuple) and isinstance(getattr(self._design.dense, "x", None), tuple)
        is_single = x is not None and not any(
            map(np.ndim, x.values() if isinstance(x, Mapping) else x if is_columns else [x])
        )
        x = tuple(np.broadcast_arrays(*map(np.atleast_1d, x))) if is_columns else x
        rows = self._new_rows(x, trials, precision_weights)[0]
        refuse_missing(rows.rows, rows.length)
        return rows, is_single

    @quiet
    def residuals(self, kind: str | None = None, seed: Seed = None) -> Array:
        """Each observation less its fitted mean, and NaN where it is missing or censored.

        The arguments choose another kind, as for `Regression.residuals`.
        """
        if kind not in (None, "response") or seed is not None:
            return super().residuals(kind or "response", seed)
        means, rows = self.predict(), self.inputs.every_row
        return np.where(rows.upper is None or rows.y == rows.upper, rows.observed - means, np.nan)

    def _estimates_at(self, point: Array) -> dict[str, float]:
        """Questions are about the function's parameters, whose names may be the family's too."""
        return dict(zip(self._names, point.tolist(), strict=False)) | self.written.held

    def _other_estimates(self) -> dict[str, float]:
        return {}

    def _parts(self) -> list[Part]:
        solution, family = self.solution, self.solution.model.form.family
        method = "its posterior mode" if self.has_prior else self.method
        others = [f"{name} {value:.6g} (given)" for name, value in self.written.held.items()]
        if self.sd is None:
            gives = f", as a {family.__name__}'s {solution.model.labels[solution.model.form.centre]}"
            others += self._others_in_words()
        else:
            gives, is_given = "", solution.model.dispersion is not None
            spread, df = (
                f"residual sd {self.sd:.6g}{' (given)' * is_given}",
                f" on {count(self._spare)} degrees of freedom",
            )
            if self.rss is not None:
                squares = f", sum of squares {self.rss:.6g}"
                spread += squares + df if is_given else df + squares
            others.append(spread)
        title = Heading(f"{self.written.title}{gives}, fitted to {self.observations} by {method}")
        return [
            title,
            self._table("parameter", tests=False),
            *[", ".join(others)] * bool(others),
            *self._closing_parts(),
        ]
