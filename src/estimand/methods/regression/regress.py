"""`regress`: let a family's parameters follow covariates."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from estimand.data.arguments import Arguments
from estimand.data.design import Design
from estimand.data.weights import is_sampled
from estimand.families.base import Distribution
from estimand.families.categorical import Categorical
from estimand.families.normal import Normal
from estimand.methods.fit import as_model
from estimand.methods.regression.basis import THREADED
from estimand.methods.regression.estimates import quiet
from estimand.methods.regression.inputs import Inputs
from estimand.methods.regression.model import LinkOption, Model
from estimand.methods.regression.response import Response, recording
from estimand.methods.regression.result import Regression
from estimand.methods.regression.solve import solve
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.types import Keys, NoKeys

if TYPE_CHECKING:
    from estimand.tasks.groups.regressions import RegressionGroups

NORMAL = Model.of(Normal(), None)


def checked_options(
    model: Model, weights: Any, precision: Any, offset: Any, trials: Any, truncated: Any = None, resolution: Any = None
) -> dict[str, Any]:
    """Those that were given, each of which has a value for every row."""
    family, title = model.form.family, model.form.family.__name__
    if model.form.trials:
        if (trials is None) == (model.trials is None):
            raise TypeError(f"{title} needs the number of trials once: as trials=, or as es.Binomial(n=...)")
        trials = model.trials if trials is None else trials
    elif trials is not None:
        raise TypeError(f"trials= is for es.Binomial(), not {title}")
    if precision is not None and model.form.spread is None:
        raise TypeError(
            f"{title} has no dispersion for precision_weights= to divide; use weights= for frequencies, "
            "offset= for exposure, or trials= for totals"
        )
    given = {"weights": weights, "precision_weights": precision, "offset": offset, "trials": trials}
    if truncated is not None or resolution is not None:
        given |= recording(family, truncated, resolution)
    return {name: value for name, value in given.items() if value is not None}


def read_rows(
    model: Model, formula: str | None, intercept: bool, context: Any, given: Any
) -> tuple[Inputs, list[Design], Response]:
    """`given` is `Arguments`, or `Pieces` of them."""
    if type(given) is Arguments and not given.is_lazy:
        inputs = Inputs(intercept)
        return inputs, *inputs.read(model, formula, given, context)
    from estimand.methods.regression.streamed.read import Pieces, read_stream

    return read_stream(model, formula, Pieces(given) if type(given) is Arguments else given, intercept, context)


def _fit(model: Model, formula: str | None, intercept: bool, context: Any, prior: Any, given: Any) -> Regression:
    inputs, designs, response = read_rows(model, formula, intercept, context, given)
    if model.form.family is Categorical:
        if response.offset is not None:
            raise TypeError("a Categorical regression takes no offset, since each level has its own predictor")
        model = model._replace(held={"levels": inputs.levels})
    with one_blas_thread() if len(response.y) * len(designs[0].names) >= THREADED else nullcontext():
        fit = Regression(solve(model, designs, response, prior), inputs, prior)
        return fit.robust("HC1") if is_sampled(fit.weighting) and not fit._has_prior else fit


class RegressOptions(TypedDict, total=False):
    X: Any
    y: Any
    link: LinkOption
    weights: Any
    precision_weights: Any
    offset: Any
    trials: Any
    truncated: Any
    resolution: float | None
    prior: Any
    intercept: bool
    context: Mapping[str, Any] | None


@overload
def regress(
    formula: str | None = None,
    data: Any = None,
    family: Distribution | type[Distribution] | None = None,
    *,
    by: Keys,
    **options: Unpack[RegressOptions],
) -> "RegressionGroups": ...
@overload
def regress(
    formula: str | None = None,
    data: Any = None,
    family: Distribution | type[Distribution] | None = None,
    *,
    by: NoKeys = ...,
    **options: Unpack[RegressOptions],
) -> Regression: ...


@quiet
def regress(
    formula: str | None = None,
    data: Any = None,
    family: Distribution | type[Distribution] | None = None,
    *,
    X: Any = None,
    y: Any = None,
    link: LinkOption = None,
    weights: Any = None,
    precision_weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    truncated: Any = None,
    resolution: float | None = None,
    prior: Any = None,
    by: Any = None,
    intercept: bool = True,
    context: Mapping[str, Any] | None = None,
) -> "Regression | RegressionGroups":
    """Fit a regression, from a formula and a data frame or from arrays `X` and `y`.

    Args:
        formula: Such as `"claims ~ age + region + offset(log(exposure))"`, in formulaic's syntax.
        data: A pandas, Polars, Arrow or Dask table, a scan, or a dict of columns.
            Rows with a missing value are left out and counted.
        family: The response's distribution, by default `es.Normal()`. The formula sets its mean, location or scale.
            Each other parameter is estimated, held at a number, or given a prior or a formula: `es.Normal(sd="~ x")`.
        X: In place of a formula: a matrix, dense or SciPy sparse, or a frame of numbers.
        y: The response, or `es.Censored`, unless the formula names it.
        link: "identity", "log", "inverse", "logit", "probit" or "cloglog". A dict gives one to any parameter that
            has a formula: `{"sd": "identity"}`.
        weights: Frequencies or sampling weights, as for `es.fit`. This and the next three are a column's name or
            values.
        precision_weights: What each row's variance is divided by, as for an average of several claims.
        offset: A known part of the linear predictor, such as the logarithm of exposure.
        trials: The total for each Binomial count.
        truncated: `(low, high)`, outside which a response could not have been recorded, as with late entry to a
            study. Each end is a number, a column's name, values, or None if it is open.
        resolution: The step that the response was rounded to.
        prior: A distribution for every coefficient but the intercept, a dict of them by name, or "jeffreys".
        by: A key for each row, or the names of one or more columns. Each group gets its own regression.
        intercept: Whether to add an intercept to `X`. A formula says so itself.
        context: Functions and constants for the formula to use, by name.

    Returns:
        A `Regression`, or with `by` the `Groups` that maps each key to one.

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
    model = NORMAL if family is None and link is None else Model.of(as_model(family or Normal), link)
    if context is not None and formula is None and not model.form.varying:
        raise TypeError("context= is for formulas, and this model has none")
    options = checked_options(model, weights, precision_weights, offset, trials, truncated, resolution)
    X = list(X) if isinstance(X, tuple) else X  # rows, where a tuple in `Arguments` is columns
    given, settings = (
        Arguments.read(data, options, X, y, by=by, model=model.family, context=context),
        (model, formula, bool(intercept), context, prior),
    )
    if by is None:
        return _fit(*settings, given)
    from estimand.tasks.groups.regressions import fit_groups

    return fit_groups(f"{model.form.family.__name__} regression", partial(_fit, *settings), given, by)
