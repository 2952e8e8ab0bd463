"""Gaussian process regression, also called kriging."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.columns import is_lazy, needs_memory
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.methods.kriging.copies import SLIGHT, copies
from estimand.methods.kriging.exact import THREADED, refuse_unless_fits
from estimand.methods.kriging.inputs import Inputs, check_call, read
from estimand.methods.kriging.kernels import Kernel, Matern32
from estimand.methods.kriging.model import NOISE, Model
from estimand.methods.kriging.result import Kriging
from estimand.methods.kriging.search import Search, optimum_of
from estimand.methods.kriging.sites import Rows, Sites
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.types import Array, Keys, NoKeys
from estimand.progress import progress

if TYPE_CHECKING:
    from estimand.tasks.groups.result import Groups

_MOST_EXACT_SITES = 4000
_NEIGHBOURS = 30
_MOST_NEIGHBOURS = 250
# A difference in BIC that counts as strong evidence.
_CLEAR_BIC = 6.0
# The rise in log-likelihood by which the other rows must show more noise than very precise repeats do.
_CONTRADICTED = 2.0
# Options of the other fits, and why they do not carry over.
_UNSUITED = {
    "weights": "identical readings at one site would say that there is no noise; where a row is the mean of several"
    " readings, pass their number as precision_weights=",
    "truncated": "the chance that correlated values all fall in a window has no closed form; transform the response,"
    " or use es.regress if the rows are independent",
    "resolution": "rounding is part of the noise; leave noise_variance out, or hold it at resolution**2 / 12",
}


def _neighbours(solver: str, wanted: int | None, count: int) -> int | None:
    """How many to condition on, or None for the exact solver."""
    if solver not in ("auto", "exact", "vecchia"):
        raise ValueError(f'solver must be "auto", "exact" or "vecchia", not {solver!r}')
    if wanted is not None:
        if solver == "exact":
            raise ValueError("neighbours= belongs to Vecchia's approximation; the exact solver uses every site")
        if not (isinstance(wanted, int | np.integer) and 1 <= wanted <= _MOST_NEIGHBOURS):
            raise ValueError(f"neighbours must be a whole number from 1 to {_MOST_NEIGHBOURS}, not {wanted!r}")
        return int(wanted)
    if solver == "vecchia" or (solver == "auto" and count > _MOST_EXACT_SITES):
        return _NEIGHBOURS
    refuse_unless_fits(count, 3, f"an exact solve for {count:,} sites", 'use solver="vecchia", or leave solver out')
    return None


def _check_estimable(model: Model, sites: Sites, inputs: Inputs) -> None:
    unaided = [slot for slot in model.holes if slot.prior is None]
    if unaided and len(sites.site) <= (wanted := len(unaided) + len(inputs.mean_names)):
        raise DataError(
            f"{len(sites.site)} observations are too few for {wanted} parameters; hold some, or give them priors"
        )
    if sites.is_flat and any(slot.is_variance for slot in unaided) and not model.slots[-1].held:
        how = "constant" if inputs.mean_is_constant else "exactly what the mean's formula says"
        raise NoEstimateError(f"the response is {how}, so there is no variance to estimate")
    if len(sites.patch) == 1 and any(slot.leaf is not None for slot in unaided):
        raise NoEstimateError("all the observations are at one site, so they say nothing about the kernel")


def _per_input_if_better(search: Search, noise: Any, inputs: Inputs) -> Search:
    """One lengthscale, unless one for each input is clearly better, as when their units differ."""
    sites, extra = search.sites, len(inputs.names) - 1
    if not extra or len(sites.site) <= len(search.model.free) + extra + len(inputs.mean_names):
        return search
    other = Search(Model(Matern32(per_input=True), noise, inputs.names), sites, search.restricted, search.advance)
    gain = other.peaks[0].score.value - search.peaks[0].score.value
    return other if 2 * gain > extra * np.log(len(sites.site)) + _CLEAR_BIC else search


class KrigeOptions(TypedDict, total=False):
    coords: Any
    X: Any
    y: Any
    kernel: Kernel | None
    noise_variance: Any
    precision_weights: Any
    mean: float | str | None
    method: Literal["ml", "reml"]
    solver: Literal["auto", "exact", "vecchia"]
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
    kernel: Kernel | None = None,
    noise_variance: Any = None,
    precision_weights: Any = None,
    mean: float | str | None = None,
    method: Literal["ml", "reml"] = "ml",
    solver: Literal["auto", "exact", "vecchia"] = "auto",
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
        kernel: One of `es.kernels`, or their sums and products. The default is `Matern32()`, with a lengthscale for
            each input if that is clearly better. Any prior makes the estimate a posterior mode.
        noise_variance: Left out, a number (0 to interpolate), a prior, one number for each row, or a column's name.
        precision_weights: What each row's noise variance is divided by, such as the number of readings in its mean.
        mean: A known constant, or beside `X` a formula in its columns, such as "x0 + x1". By default it is estimated.
        method: "ml" for maximum likelihood, or "reml" to allow for estimating the mean.
        solver: "exact", "vecchia", or "auto", which is exact up to 4,000 distinct sites.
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
    if any(map(is_lazy, (data, X, y))):
        raise needs_memory("kriging, in which each row depends on the others,")
    check_call(formula, data, coords, X, y, mean)

    def fit(rows: Arguments) -> Any:
        noise, precisions = map(rows.options.get, ("noise_variance", "precision_weights"))
        read_in = read(formula, rows.data, coords, rows.X, rows.y, mean, noise, precisions, context)
        return _fit_without_copies(*read_in, kernel, method == "reml", solver, neighbours)

    given = Arguments.read(
        data, {"noise_variance": noise_variance, "precision_weights": precision_weights}, X, y, by=by
    )
    if by is None:
        return fit(given)
    from estimand.tasks.groups.regressions import fit_groups

    return fit_groups("Kriging", fit, given, by)


def _fit_without_copies(inputs: Inputs, rows: Rows, noise: Any, *options: Any) -> Kriging:
    def without(dropped: Array, noise: Any) -> Kriging:
        fit = _fit(inputs, rows.take(np.delete(np.arange(len(rows.y)), dropped)), noise, *options)
        if repeated := len(rows.y) - fit.n:
            fit._own_notes.append(f"Rows that repeat another, but for rounding, count once: {repeated:,}.")
        return fit

    with np.errstate(all="ignore"):
        certain, doubtful = copies(rows, not isinstance(noise, float))
    fit = without(certain, noise)
    if len(doubtful) and (least := fit.params[NOISE]) * np.median(rows.noise) < SLIGHT**2 * rows.y.var():
        with suppress(DataError, EstimationError):
            free, held = (without(np.r_[certain, doubtful], given) for given in (noise, least))
            return free if free.loglik > held.loglik + _CONTRADICTED else fit
    return fit


def _fit(
    inputs: Inputs, rows: Rows, noise: Any, kernel: Kernel | None, restricted: bool, solver: str, neighbours: int | None
) -> Kriging:
    notes = []
    with np.errstate(all="ignore"), progress(None, "Fitting") as advance, one_blas_thread(len(rows.y) < THREADED):
        model = Model(kernel or Matern32(), noise, inputs.names)
        sites = Sites(rows, inputs.mean_names)
        neighbours = _neighbours(solver, neighbours, len(sites.patch))
        _check_estimable(model, sites, inputs)
        if kernel is None:
            search = _per_input_if_better(Search(model, sites, restricted, advance), noise, inputs)
            if search.model is not model:
                notes.append("Each input has its own lengthscale, because that fits clearly better than one for all.")
            model, optimum = search.model, search.finish(neighbours)
        else:
            optimum = optimum_of(model, sites, restricted, neighbours, advance)
        if neighbours is not None:
            notes.append(
                f"This is Vecchia's approximation: each of the {len(sites.patch):,} sites is conditioned on"
                f" {neighbours} neighbours, and each prediction on twice as many."
            )
        if inputs.dated.any():
            notes.append("Dates are measured in days.")
        return Kriging(inputs, model, sites, optimum, restricted, notes)
