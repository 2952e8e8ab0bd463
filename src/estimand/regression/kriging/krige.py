"""Gaussian process regression, also called kriging."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from estimand.data.columns import is_lazy, needs_memory
from estimand.errors import DataError, NoEstimateError
from estimand.numerics.blas_threads import one_blas_thread
from estimand.progress import progress
from estimand.regression.kriging.exact import THREADED, refuse_unless_fits
from estimand.regression.kriging.inputs import Inputs, read
from estimand.regression.kriging.kernels import Kernel, Matern32
from estimand.regression.kriging.model import Model
from estimand.regression.kriging.result import Kriging
from estimand.regression.kriging.search import Search, held_optimum
from estimand.regression.kriging.sites import Sites

_MOST_EXACT_SITES = 4000
_NEIGHBOURS = 30
_MOST_NEIGHBOURS = 250
# A difference in BIC that counts as strong evidence.
_CLEAR_BIC = 6.0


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


def _search_default(noise: Any, inputs: Inputs, sites: Sites, start: Callable[[Model], Search]) -> Search:
    """Matern32 with one lengthscale, unless one for each input is clearly better, as when their units differ."""
    plain = Model(Matern32(), noise, inputs.names)
    _check_estimable(plain, sites, inputs)
    search, extra = start(plain), len(inputs.names) - 1
    if not extra or len(sites.site) <= len(plain.free) + extra + len(inputs.mean_names):
        return search
    other = start(Model(Matern32(per_input=True), noise, inputs.names))
    gain = other.peaks[0].score.value - search.peaks[0].score.value
    return other if 2 * gain > extra * np.log(len(sites.site)) + _CLEAR_BIC else search


def krige(
    formula: str | None = None,
    data: Any = None,
    *,
    coords: Any = None,
    X: Any = None,
    y: Any = None,
    kernel: Kernel | None = None,
    noise_variance: Any = None,
    mean: float | str | None = None,
    method: Literal["ml", "reml"] = "ml",
    solver: Literal["auto", "exact", "vecchia"] = "auto",
    neighbours: int | None = None,
    context: Mapping[str, Any] | None = None,
) -> Kriging:
    """Fit a Gaussian process: `krige("log(zinc) ~ 1", frame, coords=["x", "y"])` or `krige(X=X, y=y)`.

    `noise_variance` is left out, a number (0 to interpolate), a prior, one number for each row, or a column's name.
    `mean` is a known constant, or beside `X` a formula in its columns, such as "x0 + x1". Any prior makes the
    estimate a posterior mode. The solver is exact up to 4,000 distinct sites; beyond that, or if `neighbours` is
    given, it is Vecchia's approximation. `context` adds functions and constants that a formula can name.
    """
    if method not in ("ml", "reml"):
        raise ValueError(f'method must be "ml" or "reml", not {method!r}; for MAP, give a parameter a prior')
    if not isinstance(kernel, Kernel | None):
        raise TypeError(f"kernel must be a kernel such as es.kernels.Matern32(), with its brackets, not {kernel!r}")
    if any(map(is_lazy, (data, X, y))):
        raise needs_memory("kriging")
    inputs, rows, noise = read(formula, data, coords, X, y, mean, noise_variance, context)
    restricted, notes = method == "reml", []
    with np.errstate(all="ignore"), progress(None, "Fitting") as advance, one_blas_thread(len(rows.y) < THREADED):
        sites = Sites(rows, noise is None, inputs.mean_names)
        neighbours = _neighbours(solver, neighbours, len(sites.patch))
        model = Model(kernel or Matern32(), noise, inputs.names)
        start = functools.partial(Search, sites=sites, restricted=restricted, advance=advance)
        if kernel is None:
            search = _search_default(noise, inputs, sites, start)
            model, optimum = search.model, search.finish(neighbours)
            if isinstance(model.leaves[0].lengthscale, tuple):
                notes.append("Each input has its own lengthscale, because that fits clearly better than one for all.")
        elif model.free:
            _check_estimable(model, sites, inputs)
            optimum = start(model).finish(neighbours)
        else:
            optimum = held_optimum(model, sites, neighbours)
        if neighbours is not None:
            notes.append(
                f"This is Vecchia's approximation: each of the {len(sites.patch):,} sites is conditioned on"
                f" {neighbours} neighbours, and each prediction on twice as many."
            )
        if inputs.dated.any():
            notes.append("Dates are measured in days.")
        return Kriging(inputs, model, sites, optimum, restricted, notes)
