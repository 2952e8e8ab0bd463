"""Gaussian process regression, also called kriging."""

from contextlib import suppress
from typing import Any

import numpy as np

from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.methods.kriging.copies import SLIGHT, copies
from estimand.methods.kriging.exact import THREADED
from estimand.methods.kriging.globe import one_name_each
from estimand.methods.kriging.inputs import KrigingInputs
from estimand.methods.kriging.kernels import Kernel, Matern32, Periodic
from estimand.methods.kriging.model import NOISE, CovarianceModel
from estimand.methods.kriging.result import Kriging
from estimand.methods.kriging.search import DirectionSearch, PerInputSearch, PilotSearch, solve_process
from estimand.methods.kriging.sites import Measurements, Sites
from estimand.methods.kriging.solution import KrigingSolution
from estimand.methods.kriging.solvers import SolverChoice, choose
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.types import Array
from estimand.progress import progress

# A difference in BIC that counts as strong evidence.
_CLEAR_BIC = 6.0
# The rise in log-likelihood by which the other rows must show more noise than very precise repeats do.
_CONTRADICTED = 2.0


def check_estimable(model: CovarianceModel, sites: Sites, inputs: KrigingInputs, others: int = 0) -> None:
    """`others` counts the parameters of a family."""
    unaided = [slot for slot in model.holes if slot.prior is None]
    if unaided and len(sites.site) <= (wanted := len(unaided) + len(inputs.mean_names) + others):
        raise DataError(
            f"{len(sites.site)} observations are too few for {wanted} parameters; hold some, or give them priors"
        )
    if sites.is_flat and any(slot.is_variance for slot in unaided) and not model.slots[-1].held:
        how = "constant" if inputs.mean_is_constant else "exactly what the mean's formula says"
        raise NoEstimateError(f"the response is {how}, so there is no variance to estimate")
    if len(sites.patch) == 1 and any(slot.leaf is not None for slot in unaided):
        raise NoEstimateError("all the observations are at one site, so they say nothing about the kernel")


def default_kernel(inputs: KrigingInputs) -> Kernel:
    return Matern32(per_input=len(set(inputs.units)) > 1)


def fitting_notes(inputs: KrigingInputs, taken: CovarianceModel, is_richer: bool) -> list[str]:
    """On the distances, and on a kernel that `is_richer` than the default."""
    notes, leaf = [], taken.leaves[0]
    if is_richer and leaf.has_direction:
        notes.append("The kernel has a direction, because that fits clearly better than none.")
    elif is_richer and leaf.bands:
        alone = ("Longitude", "Latitude")[leaf.bands[0]]
        notes.append(f"{alone} has a lengthscale of its own, because that fits clearly better than none.")
    elif is_richer:
        notes.append("Each input has its own lengthscale, because that fits clearly better than one for all.")
    if inputs.distance_note:
        notes.append(inputs.distance_note)
    return notes + ["Dates are measured in days."] * bool(inputs.dated.any())


def clearly_pays(gain: float, parameters: int, rows: int) -> bool:
    """Whether a gain in log-likelihood is strong evidence for so many more parameters."""
    return bool(2 * gain > parameters * np.log(rows) + _CLEAR_BIC)


def default_searches(search: PilotSearch, noise: Any, inputs: KrigingInputs) -> list[PilotSearch]:
    """The first, and each richer one that is clearly better than the last."""
    sites, richer, taken = search.sites, [], [search]
    search.solve()
    if len(set(inputs.units)) == 1:
        richer += [Matern32(per_input=True)] * (len(set(search.model.input_axes)) > 1)
        richer += [Matern32(directional=True)] * (len(inputs.names) == 2)
    richer += [Matern32(zonal=True), Matern32(meridional=True)] * bool(inputs.globe)
    for kernel in richer:
        model, search = CovarianceModel(kernel, noise, inputs.names, inputs.globe), taken[-1]
        if len(sites.site) <= len(model.free) + len(inputs.mean_names):
            continue
        other: PilotSearch
        if kernel.has_direction:
            if not (other := DirectionSearch(model, search)).is_promising:
                continue
        elif kernel.per_input:
            other = PerInputSearch(model, search)
        else:
            other = PilotSearch(model, sites, search.restricted, search.advance)
        with suppress(EstimationError):
            gain, extra = other.solve().value - search.best.value, len(model.free) - len(search.model.free)
            taken += [other] * clearly_pays(gain, extra, len(sites.site))
    return taken


def _richest(searches: list[PilotSearch], choice: SolverChoice) -> KrigingSolution:
    """Nobody asked for a richer kernel, so one without a maximum gives way."""
    for search in searches[:0:-1]:
        with suppress(EstimationError):
            return search.finish(choice)
    return searches[0].finish(choice)


def refuse_unclear_distance(inputs: KrigingInputs, kernel: Kernel | None) -> None:
    """For a globe that nobody asked for. A kernel that was written for degrees would silently become another."""
    if not (inputs.globe and kernel):
        return
    place = {*inputs.globe, *(inputs.names[i] for i in inputs.globe)}
    for leaf in (leaf for leaf in kernel._leaves() if leaf.inputs is None or place.intersection(leaf.inputs)):
        if leaf.lengthscale is not None or isinstance(leaf, Periodic):
            raise ValueError(
                f"the inputs are named as longitude and latitude, so {leaf!r} could mean kilometres or degrees;"
                ' pass distance="earth" or distance="plane"'
            )


def fit_process(inputs: KrigingInputs, rows: Measurements, noise: Any, *options: Any) -> Kriging:
    """Rows that repeat another, but for rounding, count once."""

    def without(dropped: Array, noise: Any) -> Kriging:
        fit = _fit(inputs, rows.take(np.delete(np.arange(len(rows.y)), dropped)), noise, *options)
        if repeated := len(rows.y) - fit.n:
            fit.fitting_notes.append(f"Rows that repeat another, but for rounding, count once: {repeated:,}.")
        return fit

    with np.errstate(all="ignore"):
        certain, doubtful = copies(rows._replace(X=one_name_each(inputs.globe, rows.X)), not isinstance(noise, float))
    fit = without(certain, noise)
    if len(doubtful) and (least := fit.params[NOISE]) * np.median(rows.noise) < SLIGHT**2 * rows.y.var():
        with suppress(DataError, EstimationError):
            free, held = (without(np.r_[certain, doubtful], given) for given in (noise, least))
            return free if free.loglik > held.loglik + _CONTRADICTED else fit
    return fit


def _fit(
    inputs: KrigingInputs,
    rows: Measurements,
    noise: Any,
    kernel: Kernel | None,
    restricted: bool,
    solver: str,
    neighbours: int | None,
) -> Kriging:
    with np.errstate(all="ignore"), progress(None, "Fitting") as advance, one_blas_thread(len(rows.y) < THREADED):
        model = CovarianceModel(kernel or default_kernel(inputs), noise, inputs.names, inputs.globe)
        sites = Sites(rows, inputs.mean_names, inputs.globe)
        choice = choose(solver, neighbours, model, len(sites.patch))
        check_estimable(model, sites, inputs)
        if kernel is None:
            searches = default_searches(PilotSearch(model, sites, restricted, advance), noise, inputs)
            solution = _richest(searches, choice)
        else:
            solution = solve_process(model, sites, restricted, choice, advance)
        notes = fitting_notes(inputs, solution.objective.model, solution.objective.model is not model)
        if not solution.objective.solver.is_exact:
            notes.append(solution.objective.solver.checked(solution.values, neighbours is None))
            if choice.is_filtered:
                notes.append(
                    "The kernel has too many harmonics to filter quickly, and the approximation can lose its cycles."
                    ' Hold the lengthscales of the cycles at larger values, or pass solver="exact".'
                )
        return Kriging(inputs, solution, notes)
