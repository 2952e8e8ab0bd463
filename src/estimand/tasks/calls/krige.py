"""`krige`: Gaussian process regression."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from estimand.data.arguments import Arguments
from estimand.data.columns import require_memory
from estimand.families.base import Distribution
from estimand.families.normal import Normal
from estimand.methods.kriging.inputs import check_call, read
from estimand.methods.kriging.kernels import Kernel
from estimand.methods.kriging.krige import fit_process, refuse_unclear_distance
from estimand.methods.kriging.result import Kriging
from estimand.numerics.types import Keys, NoKeys

if TYPE_CHECKING:
    from estimand.tasks.groups.result import Groups

# Options of the other fits, and why they do not carry over.
_UNSUITED = {
    "weights": "identical readings at one site would say that there is no noise; where a row is the mean of several"
    " readings, pass their number as precision_weights=",
    "truncated": "the chance that correlated values all fall in a window has no closed form; transform the response,"
    " or use es.regress if the rows are independent",
    "resolution": "rounding is part of the noise; leave noise_variance out, or hold it at resolution**2 / 12",
}


def _family(family: Any, link: Any, offset: Any, trials: Any, precisions: Any, method: str) -> tuple[Any, Any]:
    """The model of each row, or None where the field's own noise is all of it, and the options that go with it."""
    from estimand.methods.fit import as_model
    from estimand.methods.kriging.latent.rows import check_model
    from estimand.methods.regression.model import RegressionModel
    from estimand.methods.regression.regress import checked_options

    model = RegressionModel.of(as_model(family or Normal), link)
    options = checked_options(model, None, precisions, offset, trials)
    if model.form.is_normal and model.form.link.name == "identity" and not (model.form.varying or model.form.priors):
        if model.held:
            raise ValueError("a Normal's spread is the noise of kriging; hold it with noise_variance=")
        if offset is not None:
            raise TypeError("for a Normal response, write the offset in the formula, as in 'z ~ offset(known)'")
        return None, options
    check_model(model)
    if method == "reml":
        raise ValueError('method="reml" is for a Normal response; a family is fitted by maximum likelihood')
    return model, options


class KrigeOptions(TypedDict, total=False):
    coords: Any
    X: Any
    y: Any
    family: Distribution | type[Distribution] | None
    link: str | None
    offset: Any
    trials: Any
    distance: Literal["earth", "plane"] | None
    kernel: Kernel | None
    noise_variance: Any
    precision_weights: Any
    mean: float | str | None
    method: Literal["ml", "reml"]
    solver: Literal["auto", "exact", "state-space", "vecchia"]
    neighbours: int | None
    context: Mapping[str, Any] | None


@overload
def krige(
    formula: str | None = None, data: Any = None, *, by: Keys, **options: Unpack[KrigeOptions]
) -> "Groups[Kriging]": ...
@overload
def krige(
    formula: str | None = None, data: Any = None, *, by: NoKeys = ..., **options: Unpack[KrigeOptions]
) -> Kriging: ...


def krige(
    formula: str | None = None,
    data: Any = None,
    *,
    coords: Any = None,
    X: Any = None,
    y: Any = None,
    family: Distribution | type[Distribution] | None = None,
    link: str | None = None,
    offset: Any = None,
    trials: Any = None,
    distance: Literal["earth", "plane"] | None = None,
    kernel: Kernel | None = None,
    noise_variance: Any = None,
    precision_weights: Any = None,
    mean: float | str | None = None,
    method: Literal["ml", "reml"] = "ml",
    solver: Literal["auto", "exact", "state-space", "vecchia"] = "auto",
    neighbours: int | None = None,
    by: Any = None,
    context: Mapping[str, Any] | None = None,
    **unsuited: Any,
) -> "Kriging | Groups[Kriging]":
    """Fit a Gaussian process: `krige("log(zinc) ~ 1", frame, coords=["x", "y"])` or `krige(X=X, y=y)`.

    Args:
        formula: The response, and right of the `~` the terms of its mean.
        data: The frame that the formula and `coords` refer to.
        coords: The names of the columns over which the response is correlated.
        X: In place of those three, the inputs: a column, a matrix or a frame.
        y: The response that goes with `X`. Rows with a missing value are left out and counted.
        family: As for `es.regress`, such as `es.Poisson()`. The field is then its linear predictor, and its other
            parameters are estimated. The default is `es.Normal()`.
        link: The family's link, such as "probit". It must suit any value of the field.
        offset: A known part of the linear predictor, such as the logarithm of an exposure: values, or a column's name.
        trials: The total for each Binomial count: a number, values, or a column's name.
        distance: "earth" takes longitude and latitude in degrees, and measures kilometres on the globe. They are found
            by name, or else are the first two inputs. It is the default if they are so named, and otherwise "plane".
        kernel: One of `es.kernels`, or their sums and products. The default is `Matern32()`, with a lengthscale for
            each input if that is clearly better. Any prior makes the estimate a posterior mode.
        noise_variance: Left out, a number (0 to interpolate), a prior, one number for each row, or a column's name.
            With a family it is a nugget on the link's scale, estimated by default for counts with no other dispersion.
        precision_weights: What each row's noise variance is divided by, such as the number of readings in its mean.
        mean: A known constant, or beside `X` a formula in its columns, such as "x0 + x1". By default it is estimated.
        method: "ml" for maximum likelihood, or "reml" to allow for estimating the mean.
        solver: "exact", "vecchia", or for one input "state-space", which is exact in linear time. "auto" takes that one
            where it can beyond 1,000 distinct sites, and otherwise "exact" up to 4,000.
        neighbours: How many sites each is conditioned on, by default 30. It selects Vecchia's approximation.
        by: A key for each row, or the names of columns. Each group gets its own fit.
        context: Functions and constants that a formula can name.
        **unsuited: `weights`, `truncated` and `resolution` are refused, each with its reason.

    Returns:
        A `Kriging`, or with `by` the `Groups` that maps each key to one.
    """
    for name, value in unsuited.items():
        if name not in _UNSUITED or value is not None:
            raise TypeError(f"krige takes no {name}=: {_UNSUITED.get(name, 'help(es.krige) lists its options')}")
    if method not in ("ml", "reml"):
        raise ValueError(f'method must be "ml" or "reml", not {method!r}; for MAP, give a parameter a prior')
    if not isinstance(kernel, Kernel | None):
        raise TypeError(f"kernel must be a kernel such as es.kernels.Matern32(), with its brackets, not {kernel!r}")
    require_memory("kriging, in which each row depends on the others,", data, X, y)
    check_call(formula, data, coords, X, y, mean)

    model, options = None, {"precision_weights": precision_weights}
    if any(option is not None for option in (family, link, offset, trials)):
        model, options = _family(family, link, offset, trials, precision_weights, method)

    def fit(rows: Arguments) -> Any:
        own = dict(rows.options)
        placed = formula, rows.data, coords, rows.X, rows.y, mean, own.pop("noise_variance", None)
        if model is None:
            read_in = read(*placed, own.get("precision_weights"), context, distance)
        else:
            from estimand.methods.kriging.latent.fit import fit_latent
            from estimand.methods.kriging.latent.reading import ResponseReader

            reader = ResponseReader(model, own)
            read_in = read(*placed, None, context, distance, reader.observe)
        if distance is None:
            refuse_unclear_distance(read_in[0], kernel)
        if model is None:
            return fit_process(*read_in, kernel, method == "reml", solver, neighbours)
        return fit_latent(*reader.completed(*read_in), kernel, solver, neighbours)

    given = Arguments.read(data, {"noise_variance": noise_variance, **options}, X, y, by=by)
    if by is None:
        return fit(given)
    from estimand.tasks.groups.regressions import fit_groups

    return fit_groups("Kriging", fit, given, by)
