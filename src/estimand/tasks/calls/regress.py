"""`regress`: let a family's parameters follow covariates."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from estimand.data.arguments import Arguments
from estimand.data.columns import name_of
from estimand.families.base import Distribution
from estimand.families.normal import Normal
from estimand.methods.fit import as_model
from estimand.methods.hierarchical.regress import METHODS, fit_regression
from estimand.methods.regression.model import LinkOption, RegressionModel
from estimand.methods.regression.regress import NORMAL, checked_options
from estimand.methods.regression.result import Regression
from estimand.numerics.floats import quiet
from estimand.numerics.types import Keys, NoKeys

if TYPE_CHECKING:
    from estimand.methods.hierarchical.result import HierarchicalRegression
    from estimand.tasks.groups.regressions import RegressionGroups

_CRITERIA = ("bic", "aic", "aicc")


def _best_size(family: Any, criterion: str, widest: RegressionModel, *arguments: Any) -> Regression:
    from estimand.methods.mixture.fit import choose_size
    from estimand.methods.mixture.search import MixtureOptions

    def fit_one(sized: Any, options: MixtureOptions) -> Regression:
        model = RegressionModel.of(sized.replace(weights=None) if sized.k == 1 else sized, widest.link)
        dropped = tuple(sorted({*widest.formulas.values()} - {*model.formulas.values()}))
        return fit_regression(model._replace(rival_formulas=dropped), *arguments)

    return choose_size(family, fit_one, fit_one, criterion, MixtureOptions())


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
    criterion: str | None
    intercept: bool
    context: Mapping[str, Any] | None


@overload
def regress(
    formula: str | None = None,
    data: Any = None,
    family: Distribution | type[Distribution] | None = None,
    *,
    by: Keys,
    method: str | None = None,
    **options: Unpack[RegressOptions],
) -> "RegressionGroups": ...
@overload
def regress(
    formula: str | None = None,
    data: Any = None,
    family: Distribution | type[Distribution] | None = None,
    *,
    method: str,
    by: NoKeys = ...,
    **options: Unpack[RegressOptions],
) -> "HierarchicalRegression": ...
@overload
def regress(
    formula: str | None = None,
    data: Any = None,
    family: Distribution | type[Distribution] | None = None,
    *,
    method: None = None,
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
    method: str | None = None,
    criterion: str | None = None,
    by: Any = None,
    intercept: bool = True,
    context: Mapping[str, Any] | None = None,
) -> "Regression | RegressionGroups":
    """Fit a regression, from a formula and a data frame or from arrays `X` and `y`.

    Args:
        formula: Such as `"claims ~ age + region + offset(log(exposure))"`, in formulaic's syntax. It may have
            random effects, as in `(1 + x | shop)`, and smooths, as in `s(age)`.
        data: A pandas, Polars, Arrow or Dask table, a scan, or a dict of columns.
            Rows with a missing value are left out and counted.
        family: The response's distribution, by default `es.Normal()`. The formula sets its mean, location or scale.
            Each other parameter is estimated, held at a number, or given a prior or a formula: `es.Normal(sd="~ x")`.
        X: In place of a formula: a matrix, dense or SciPy sparse, or a frame of numbers.
        y: The response, or `es.Censored`, unless the formula names it.
        link: "identity", "log", "inverse", "1/mu^2", "logit", "probit", "cloglog" or "cauchit". A dict gives one to any
            parameter that has a formula: `{"sd": "identity"}`.
        weights: Frequencies or sampling weights, as for `es.fit`. This and the next three are a column's name or
            values.
        precision_weights: What each row's variance is divided by, as for an average of several claims.
        offset: A known part of the linear predictor, such as the logarithm of exposure.
        trials: The total for each Binomial count.
        truncated: `(low, high)`, outside which a response could not have been recorded, as with late entry to a
            study. Each end is a number, a column's name, values, or None if it is open.
        resolution: The step that the response was rounded to.
        prior: A distribution for every coefficient but the intercept, a dict of them by name, or "jeffreys".
        method: How the variances of random effects and smooths are estimated: "reml" (the default) or "ml".
        criterion: For a mixture with a range of k, how to choose: "bic" (the default), "aic" or "aicc".
        by: A key for each row, or the names of one or more columns. Each group gets its own regression.
        intercept: Whether to add an intercept to `X`. A formula says so itself.
        context: Functions and constants for the formula to use, by name.

    Returns:
        A `Regression`, or with `by` the `Groups` that maps each key to one. With random effects or smooths, it is a
        `HierarchicalRegression`.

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
    if method not in (None, *METHODS):
        raise ValueError(f'method must be "reml" or "ml", not {method!r}')
    is_range = isinstance(getattr(family, "k", None), tuple)
    if criterion is not None and not (is_range and criterion in _CRITERIA):
        raise ValueError(f"criterion chooses among a mixture's range of k, and is one of {', '.join(_CRITERIA)}")
    widest = family.with_size(family.k[-1]) if is_range else family  # type: ignore[union-attr]
    model = NORMAL if family is None and link is None else RegressionModel.of(as_model(widest or Normal), link)
    if context is not None and formula is None and not model.form.varying:
        raise TypeError("context= is for formulas, and this model has none")
    options = checked_options(model, weights, precision_weights, offset, trials, truncated, resolution)
    X = list(X) if isinstance(X, tuple) else X  # rows, where a tuple in `Arguments` is columns
    given = Arguments.read(data, options, X, y, by=by, model=model.family, context=context)
    fitter = partial(_best_size, family, criterion or "bic") if is_range else fit_regression
    fit_one = partial(fitter, model, formula, bool(intercept), context, prior, method)
    if by is None:
        return fit_one(given).of_column(name_of(y))
    from estimand.tasks.groups.regressions import fit_groups

    groups = fit_groups(f"{model.form.family.__name__} regression", fit_one, given, by)
    return groups.of_column(name_of(y))
