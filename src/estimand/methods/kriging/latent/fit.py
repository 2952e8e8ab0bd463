"""Fit a latent field: start from ordinary kriging of the rows' rough predictors, and climb Laplace's likelihood."""

from contextlib import suppress
from typing import Any

import numpy as np

from estimand.data.design import from_columns
from estimand.data.frames import Frame
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.counts import NegativeBinomial, Poisson
from estimand.methods.hierarchical.solve import unpenalised
from estimand.methods.kriging.inputs import KrigingInputs
from estimand.methods.kriging.kernels import Kernel, Spherical
from estimand.methods.kriging.krige import (
    check_estimable,
    clearly_pays,
    default_kernel,
    default_searches,
    fitting_notes,
)
from estimand.methods.kriging.latent.blocks import Tiling
from estimand.methods.kriging.latent.laplace import LaplaceLikelihood, latent_sites
from estimand.methods.kriging.latent.propagation import PropagatedLikelihood
from estimand.methods.kriging.latent.result import LatentKriging, working_fit
from estimand.methods.kriging.latent.rows import RowModel
from estimand.methods.kriging.latent.solution import PRECISE, ROUGH, ClimbEnd, LatentSolution, box_of, climb, settled
from estimand.methods.kriging.model import NOISE, CovarianceModel
from estimand.methods.kriging.search import Advance, PilotSearch
from estimand.methods.kriging.sites import Measurements, Sites
from estimand.methods.kriging.solvers import choose
from estimand.methods.kriging.steps import Box, Score
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.response import Response
from estimand.methods.regression.search import SeparationError
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.types import Array
from estimand.progress import progress

_MOST_EXACT_SITES = 1000
# The sizes of blocks that are tried, until doubling them moves the estimates by less than so many standard errors.
_SIZES, _UNSEEN = (128, 256, 512, 1024), 0.3
# In the predictor's unit, the variance that keeps a row's own estimate finite, and the least that a start has.
_OWN_VARIANCE, _LEAST_VARIANCE = 4.0, 0.02
_OWN_STEPS = 20
# In that unit, the mean variance of the predictors at which Laplace's method is given up: at a peak, and on the way.
_TOO_WIDE, _FAR_TOO_WIDE = 1.0, 4.0
# A share of the log-likelihood, and no fixed gain, since a trend alone leaves the rows overdispersed.
_FAR_BETTER = 0.2
# A ratio of predicted totals that matters on a map.
_INFLATED = 1.3


def _without_field(family: RegressionModel, response: Response, design: Array, names: Any) -> tuple[Array, Array]:
    """The predictors and the constants' coordinates. Where this regression has no estimate, nor has the field."""
    columns = dict(zip(names, design.T, strict=True)) or {"Intercept": np.ones(len(design))}
    try:
        base = unpenalised(family, [from_columns(Frame(columns), list(columns), False)], response, None)
    except SeparationError as error:
        if not np.ptp(response.y):
            raise NoEstimateError(
                f"the response is {response.observed[0]:g} in every row, so there is nothing to map"
            ) from None
        raise NoEstimateError(f"{error.finding} Drop those terms from the trend") from None
    count = len(family.form.constants)
    return base.predictors.each_row(base.point, response.offset)[0], base.point[len(base.point) - count :]


def _looks_unlogged(rows: RowModel, loglik: float, design: Array, names: Any) -> bool:
    """Whether the offset seems to be an exposure itself. `loglik` is that of the trend alone."""
    offset: Any = rows.response.offset
    if rows.model.form.link.name != "log" or offset.min() <= 0 or np.ptp(offset) < 1:
        return False
    with suppress(EstimationError):
        other = RowModel(rows.model, rows.response._replace(offset=np.log(offset)))
        trend, constants = _without_field(other.model, other.response, design, names)
        return bool(other(trend, list(constants))[0] > loglik + _FAR_BETTER * max(abs(loglik), len(offset)))
    return False


def _rough_predictors(rows: RowModel, trend: Array, constants: Array) -> tuple[Array, Array, Array]:
    """Each row's own estimate under a wide prior, the Normal reading that it stands for, and that one's variance."""
    eta, precision, coordinates = trend, 1 / (_OWN_VARIANCE * rows.unit**2), rows.coordinates(constants)
    for _ in range(_OWN_STEPS):
        _, scores, information = rows(eta, coordinates)
        step = (scores - precision * (eta - trend)) / (np.maximum(information, precision) + precision)
        eta = eta + step.clip(-rows.unit, rows.unit)
        if np.abs(step).max() < 0.05 * rows.unit:
            break
    noise = 1 / np.maximum(information, max(np.median(information) / 4, precision / 4))
    return eta, eta + noise * precision * (eta - trend), noise


def _has_one_peak(model: CovarianceModel) -> bool:
    is_plain = {slot.label for slot in model.slots} == {"variance", "lengthscale", NOISE}
    return is_plain and not isinstance(model.kernel, Spherical)


class _TooWideError(EstimationError):
    """The rows leave the field too uncertain for Laplace's method."""


class _LatentSearch:
    def __init__(self, rows: RowModel, sites: Sites, start: tuple[Array, ...], advance: Advance) -> None:
        """`start` has the rough predictors, their readings' variances, and the family's constants."""
        self.rows, self.sites, self.advance = rows, sites, advance
        self.eta, self.noise, self.constants = start
        # In standard errors, how far the last blocks moved the estimates.
        self.moved = 0.0

    def _start(self, likelihood: LaplaceLikelihood, values: Array) -> Array:
        """From the values of ordinary kriging, whose noise has the rows' own in it."""
        model, least = likelihood.model, _LEAST_VARIANCE * self.rows.unit**2
        nugget = max(values[-1] - np.mean(self.noise) / (np.mean(self.sites.rows.noise) or 1.0), least)
        trend = self.sites.least_squares / likelihood.stretch
        return np.r_[model.point(np.r_[values[:-1], nugget]), self.constants, trend]

    def _climb(self, likelihood: LaplaceLikelihood, box: Box, starts: list[Array], tolerance: float) -> ClimbEnd:
        def watch(score: Score, step: Array, gain: float, widest: float = _FAR_TOO_WIDE) -> bool:
            self.advance(1)
            if type(likelihood) is LaplaceLikelihood and likelihood.width > widest:
                raise _TooWideError
            return False

        ends, errors = [], []
        for start in starts:
            try:
                ends.append(climb(likelihood, box, start, tolerance, watch))
                watch(ends[-1].score, start, 0.0, _TOO_WIDE)
            except _TooWideError:
                raise
            except EstimationError as error:
                errors.append(error)
        if not ends:
            raise errors[0]
        return max(ends, key=lambda end: end.score.value)

    def _by(self, method: type[LaplaceLikelihood], model: CovarianceModel, peaks: list[Array], sizes: Any) -> Any:
        sites, count, eta, end = self.sites, len(self.sites.patch), self.eta, None
        for size in sizes:
            is_whole = 2 * size > count
            tiling = Tiling.whole(count) if is_whole else Tiling.for_kernel(model, sites, peaks[0], size)
            likelihood = method(model, sites, self.rows, tiling, eta)
            if end is None:
                box, starts = box_of(likelihood), [self._start(likelihood, values) for values in peaks]
            tolerance = PRECISE if is_whole else ROUGH
            before, end = end, self._climb(likelihood, box, starts, tolerance)
            top = end.score.point + end.step
            move, eta, starts = top - starts[0], likelihood.eta, [top]
            self.moved = float(np.sqrt(abs(move @ end.score.information @ move)))
            if is_whole or (before and self.moved < _UNSEEN):
                break
        assert end is not None
        return settled(likelihood, box, end)

    def _peaks(self, pilot: PilotSearch, is_exact: bool) -> list[Array]:
        if not pilot.ends and pilot.is_small and _has_one_peak(pilot.model):
            # With one peak to find and the noise roughly known, a line of the grid is start enough.
            scales = pilot.scales
            scales.options[NOISE] = np.clip([self.noise.mean()], 0.03 * scales.variance, 0.9 * scales.variance)
            return scales.starts(lambda point: pilot.likelihood(point, slopes=False))[:2]
        if not pilot.ends:
            pilot.solve()
        if pilot.is_doubtful:
            with suppress(EstimationError):
                return [
                    pilot.finish(choose("auto", None if is_exact else 30, pilot.model, len(self.sites.patch))).point
                ]
        return [end.point for end in pilot.maxima()]

    def solve(self, model: CovarianceModel, pilot: PilotSearch, is_exact: bool) -> LatentSolution:
        peaks = [pilot.model.values(point) for point in self._peaks(pilot, is_exact)]
        sizes = (len(self.sites.patch),) if is_exact else _SIZES
        try:
            return self._by(LaplaceLikelihood, model, peaks, sizes)
        except EstimationError:
            return self._by(PropagatedLikelihood, model, peaks, sizes)


def fit_latent(inputs: KrigingInputs, given: Measurements, noise: Any, rows: RowModel, *options: Any) -> LatentKriging:
    """A Poisson's default nugget gives way to a Gamma one where its long tail would inflate every mean."""
    fit = _fit(inputs, given, noise, rows, *options)
    with np.errstate(all="ignore"), suppress(EstimationError, DataError):
        is_default = noise is None and rows.model.form.family is Poisson and inputs.link == "log"
        if is_default and (excess := fit.laplace.excess) > _INFLATED:
            clumped = RowModel(RegressionModel.of(NegativeBinomial(), None), rows.response)
            if (other := _fit(inputs, given, None, clumped, *options)).laplace.excess * _INFLATED < excess:
                fit = other
                fit.fitting_notes.append(
                    "The family is NegativeBinomial: the counts are so clumped that a Poisson with a Normal nugget"
                    f" predicts {excess:.3g} times their total."
                )
    del fit.laplace.working  # found again from the anchor, as a loaded fit finds it
    return fit


def _fit(
    inputs: KrigingInputs,
    given: Measurements,
    noise: Any,
    rows: RowModel,
    kernel: Kernel | None,
    solver: str,
    neighbours: int | None,
) -> LatentKriging:
    if noise is None and not rows.needs_nugget:
        noise = 0.0
    elif not isinstance(noise, float):
        rows.check_nugget()
    response, count = rows.response, len(given.y)
    with np.errstate(all="ignore"), progress(None, "Fitting") as advance, one_blas_thread():
        given = given._replace(noise=np.where(noise == 0, 1.0, given.noise))
        trend, constants = _without_field(rows.model, response, given.design, inputs.mean_names)
        is_unlogged = _looks_unlogged(rows, rows(trend, list(constants))[0], given.design, inputs.mean_names)
        constants = rows.short_of_limits(np.where(rows.fades, -2 * np.log(np.abs(constants)), constants))
        if rows.model.form.link.power:
            rows.unit = float(np.mean(rows(trend, rows.coordinates(constants))[1] ** 2) ** -0.5)
        eta, readings, variances = _rough_predictors(rows, trend, constants)
        given = given._replace(y=readings - response.offset)
        sites = Sites(given._replace(noise=np.ones(count)), inputs.mean_names, inputs.globe)

        def model_of(kernel: Kernel, noise: Any) -> CovarianceModel:
            return CovarianceModel(kernel, noise, inputs.names, inputs.globe)

        model = model_of(kernel or default_kernel(inputs), noise)
        choice = choose(solver, neighbours, model, len(sites.patch))
        check_estimable(model, sites, inputs, rows.chart.size)
        pilots = [PilotSearch(model_of(model.kernel, None), sites, False, advance)]
        pilots = default_searches(pilots[0], None, inputs) if kernel is None else pilots
        search = _LatentSearch(rows, latent_sites(given, inputs), (eta, variances, constants), advance)
        is_exact = solver == "exact" or (choice.neighbours is None and len(sites.patch) <= _MOST_EXACT_SITES)
        solution, is_richer = None, False
        # Rough predictors of a few rows can show a pattern by chance, so the likelihood has to confirm a richer kernel.
        for pilot in pilots if is_exact else pilots[-1:]:
            with suppress(*[EstimationError] * (solution is not None)):
                other = search.solve(model_of(pilot.model.kernel, noise), pilot, is_exact)
                if solution is None or clearly_pays(
                    other.value - solution.value, len(other.point) - len(solution.point), count
                ):
                    solution, is_richer = other, pilot is not pilots[0]
        assert solution is not None
        field = working_fit(inputs, solution, choice)
        notes = fitting_notes(inputs, field.solution.objective.model, is_richer)
        if is_unlogged:
            notes.append("The offset's logarithm fits far better than the offset. If it is an exposure, pass that.")
        if not (blocks := solution.objective.solver).is_exact:
            notes.append(
                f"The likelihood is approximate: {len(blocks.tiling.edges) - 1:,} blocks of sites are tied by"
                f" {len(blocks.tiling.knots):,} knots. Half that detail moves the estimates by {search.moved:.2f}"
                " standard errors."
            )
        if not (predictor := field.solution.objective.solver).is_exact:
            predictor.checked(field.solution.values, neighbours is None)
            notes.append(f"Each prediction is from its {predictor.predictors} nearest sites, or pools of them.")
        solution.objective.release()
        return LatentKriging(field, solution, notes)
