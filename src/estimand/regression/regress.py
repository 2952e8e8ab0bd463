"""`regress`: let a family's parameters follow covariates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from estimand.data.columns import is_lazy
from estimand.families.base import Distribution
from estimand.families.binomial import Binomial
from estimand.families.categorical import Categorical
from estimand.families.normal import Normal
from estimand.inference.fit import as_model
from estimand.numerics.blas_threads import one_blas_thread
from estimand.regression.inputs import Inputs
from estimand.regression.model import Model
from estimand.regression.result import Regression
from estimand.regression.solve import solve

_LINEAR = Model.of(Normal(), None)
# From this many cells in the design, BLAS would start threads, and its sums would depend on their number.
_THREADED = 1 << 13


def _options(model: Model, weights: Any, precision_weights: Any, offset: Any, trials: Any) -> dict[str, Any]:
    family, title = model.form.family, model.form.family.__name__
    if family is Binomial:
        if (trials is None) == (model.family._given["n"] is None):
            raise TypeError("Binomial needs the number of trials once: as trials=, or as es.Binomial(n=...)")
        trials = model.family._given["n"] if trials is None else trials
    elif trials is not None:
        raise TypeError(f"trials= is for es.Binomial(), not {title}")
    if precision_weights is not None and model.form.spread is None:
        raise TypeError(
            f"{title} has no dispersion for precision_weights= to divide; use weights= for frequencies, "
            "offset= for exposure, or trials= for totals"
        )
    given = {"weights": weights, "precision_weights": precision_weights, "offset": offset, "trials": trials}
    return {name: value for name, value in given.items() if value is not None}


def regress(
    formula: str | None = None,
    data: Any = None,
    family: Distribution | type[Distribution] | None = None,
    *,
    X: Any = None,
    y: Any = None,
    link: str | None = None,
    weights: Any = None,
    precision_weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    prior: Any = None,
    intercept: bool = True,
    context: Mapping[str, Any] | None = None,
) -> Regression:
    """Fit a regression, from a formula and a data frame or from arrays `X` and `y`.

    Args:
        formula: Such as `"claims ~ age + region + offset(log(exposure))"`, in formulaic's syntax.
        data: A pandas, Polars, Arrow or Dask table, a scan, or a dict of columns.
            Rows with a missing value are left out and counted.
        family: The response's distribution, by default `es.Normal()`. The formula sets its mean, location or scale.
            Each other parameter is estimated, held at a number, or given a formula: `es.Normal(sd="~ x")`.
        X: In place of a formula: a matrix, dense or SciPy sparse, or a frame of numbers.
        y: The response, or `es.Censored`, unless the formula names it.
        link: "identity", "log", "inverse", "logit", "probit" or "cloglog".
        weights: How many times each row was observed. This and the next three are a column's name or values.
        precision_weights: What each row's variance is divided by, as for an average of several claims.
        offset: A known part of the linear predictor, such as the logarithm of exposure.
        trials: The total for each Binomial count.
        prior: A distribution for every coefficient but the intercept, a dict of them by name, or "jeffreys".
        intercept: Whether to add an intercept to `X`. A formula says so itself.
        context: Functions and constants for the formula to use, by name.

    Raises:
        DataError: The data cannot be used as given.
        NoEstimateError: The likelihood has no regular maximum, as with separation.
        EstimationError: The search did not converge.
    """
    if formula is None:
        if X is None or y is None:
            raise TypeError("regress takes a formula and a data frame, or X= and y=")
    elif not isinstance(formula, str) or data is None or X is not None:
        raise TypeError("regress takes a formula and a data frame, or X= and y= by keyword")
    elif not intercept:
        raise TypeError("with a formula, leave the intercept out by writing 'y ~ 0 + x'")
    model = _LINEAR if family is None and link is None else Model.of(as_model(family or Normal), link)
    if context is not None and formula is None and not model.form.varying:
        raise TypeError("context= is for formulas, and this model has none")
    inputs = Inputs(bool(intercept), _options(model, weights, precision_weights, offset, trials))
    with np.errstate(all="ignore"):
        if any(map(is_lazy, (data, X, y))):
            from estimand.regression.streamed.read import Arguments, read_stream

            given = Arguments(data, X, y, inputs.options)
            inputs, designs, response = read_stream(model, formula, given, inputs.intercept, context)
        else:
            designs, response = inputs.read(model, formula, data, X, y, context)
        if model.form.family is Categorical:
            if response.offset is not None:
                raise TypeError("a Categorical regression takes no offset, since each level has its own predictor")
            model = model._replace(held={"levels": inputs.levels})
        if len(response.y) * len(designs[0].names) < _THREADED:
            return Regression(solve(model, designs, response, prior), inputs, prior)
        with one_blas_thread():
            return Regression(solve(model, designs, response, prior), inputs, prior)
