"""Choose the structure and the size of a Gaussian mixture, and fit only those that might win."""

from contextlib import suppress
from typing import Any

import numpy as np

from estimand.data.matrix import Matrix
from estimand.errors import DataError, EstimationError
from estimand.families.multivariate.structure import ALL_STRUCTURES, VARYING, Structure
from estimand.methods.mixture.cloud import excesses
from estimand.methods.mixture.joint.normality import has_doubtful_component
from estimand.methods.mixture.joint.result import fit_joint
from estimand.methods.mixture.joint.search import UNDERSTATED, cloud_of, most_scanned, searched_rows
from estimand.methods.mixture.joint.subsample import pool_with_worst
from estimand.methods.mixture.joint.survey import OUT_OF_REACH, Contender, MixtureSurvey, best_of_each, mixture_of
from estimand.methods.mixture.rounded import check_wider_than_steps, rounded_if_needed
from estimand.methods.mixture.scan_statistic import CLEAR_EVIDENCE
from estimand.methods.mixture.search import MixtureOptions
from estimand.methods.mixture.space import shares
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Seed

# With fewer rows for each, components can join the dots, and BIC does not see through that.
_MOST_COMPONENTS, _ROWS_PER_COMPONENT = 12, 10
# With more columns, the structures whose axes must be turned in pairs take too long to search.
MOST_ROTATED = 32
_SURVEYED_ROWS, _MOST_FINALISTS = 3000, 4
# BIC can rise for this many sizes and then fall, as it does on a grid of clusters.
_PATIENCE = 3
# Below this many rows times squared columns, fitting every size takes little longer than a survey, and is surer.
_LEAST_SCREENED = 200_000
# A size is clearly the best if it leads by these shares of BIC's charge for a component. Fewer are easier to search.
_LEAD_ON_MORE, _LEAD_ON_FEWER = 0.5, 0.1


def _misses_a_peak(fit: Any, matrix: Matrix, seed: Seed) -> bool:
    dist = fit.dist
    pool = pool_with_worst(matrix, most_scanned(matrix), dist.logpdf, own_rng(seed))
    cloud = cloud_of(fit.model, pool, dist.mean, dist.sd, False, None)
    charge = fit.n_params / dist.k * np.log(fit.n) / 2
    places = excesses(cloud, shares(dist.joint_columns(pool.values.T))[0], CLEAR_EVIDENCE)
    return any(UNDERSTATED * place.gain > charge for place in places)


@np.errstate(all="ignore")
def leaves_doubt(fit: Any, matrix: Matrix, seed: Seed) -> bool:
    """Whether a component more or less might have a better BIC. That is far quicker to test than to fit."""
    with one_blas_thread():
        is_testable = not matrix.has_gaps and matrix.steps is None
        return not is_testable or has_doubtful_component(fit.dist, matrix) or _misses_a_peak(fit, matrix, seed)


def _fitted(matrix: Matrix, structure: Structure, k: int, options: MixtureOptions) -> list[Any]:
    """The fit, unless there is none of that size."""
    with suppress(DataError, EstimationError):
        if not (fit := fit_joint(mixture_of(structure, k), matrix, options)).at_limit:
            return [fit]
    return []


def _finalists(matrix: Matrix, contenders: list[Contender], options: MixtureOptions) -> list[Any]:
    """The fits from the first few contenders. One that collapses as it is finished sets no bar for the rest."""
    if contenders:
        check_wider_than_steps(contenders[0].dist, matrix)
    fits: list[Any] = []
    bar = -np.inf
    for own in contenders:
        if own.score <= bar or len(fits) == _MOST_FINALISTS:
            break
        if found := _fitted(matrix, own.structure, own.k, options._replace(guess=own.dist, is_brief=True)):
            fits, bar = fits + found, max(bar, own.score - OUT_OF_REACH)
    return fits


def _on_all_rows(survey: MixtureSurvey, matrix: Matrix, dist: Any, options: MixtureOptions) -> list[Any]:
    """Fits from this mixture, and of the next sizes while they gain. The survey's rows may lack a faint cluster."""
    fits: list[Any] = []
    tried, waiting = {dist.k}, [dist]
    while waiting:
        fits += _finalists(matrix, survey.restructured(waiting.pop()), options)
        best = min(fits, key=lambda fit: fit.bic, default=None)
        if best is None or waiting:
            continue
        sizes = {best.dist.k - 1, best.dist.k + 1} - tried - {0, _MOST_COMPONENTS + 1}
        for k in sizes if sizes and leaves_doubt(best, matrix, options.seed) else ():
            waiting += [fit.dist for fit in _fitted(matrix, ALL_STRUCTURES[-1], k, options)]
        tried |= sizes
    return fits


def most_components(matrix: Matrix) -> int:
    return int(np.clip(matrix.total_weight // _ROWS_PER_COMPONENT, 1, _MOST_COMPONENTS))


def _surveyed(matrix: Matrix, seed: Seed) -> list[Any]:
    width, most, options = matrix.width, most_components(matrix), MixtureOptions(seed=seed, is_candidate=True)
    structures = [own for own in ALL_STRUCTURES if width <= MOST_ROTATED or not own.needs_axes]
    survey = MixtureSurvey(matrix, structures, most, _SURVEYED_ROWS, seed)
    if not (contenders := survey.run(_PATIENCE)):
        return []
    if not survey.is_whole:
        return [fit for fit in _on_all_rows(survey, matrix, contenders[0].dist, options) if fit.dist.k > 1]
    if contenders[0].structure.n_params(contenders[0].k, width) > len(matrix):
        # Components that cost so much are few. They end the survey before many cheap ones have had their turn.
        cheap = [own for own in structures if own.orientation != VARYING and own.n_params(1, width) < len(matrix)]
        contenders += MixtureSurvey(matrix, cheap, most, _SURVEYED_ROWS, seed).run(_PATIENCE)
    return _finalists(matrix, best_of_each(own for own in contenders if own.k > 1), options)


@np.errstate(all="ignore")
def likely_mixtures(matrix: Matrix, seed: Seed) -> list[Any]:
    """The fits of two or more components that have the best BIC. If the best rounds the tied columns, they all do."""
    return rounded_if_needed(
        lambda rows: _surveyed(rows, seed), matrix, lambda fits: sorted(fits, key=lambda fit: fit.bic)[:1]
    )


def first_contender(model: Any, matrix: Matrix, seed: Seed) -> Any:
    """For a range of k: the mixture that does best in a survey, or None if every size must be fitted.

    A short table may hide a cluster from `leaves_doubt`. So all its rows are surveyed, and the winner must be clear.
    """
    most, structure = min(model.k[-1], _MOST_COMPONENTS), Structure.of(model)
    if len(matrix) >= 4 * (size := searched_rows(most, matrix.width)):
        survey = MixtureSurvey(matrix, [structure], most, size, seed)
        return next((own.dist for own in survey.run(patience=1) if own.k in model.k), None)
    if len(matrix) * matrix.width**2 < _LEAST_SCREENED:
        return None
    found = MixtureSurvey(matrix, [structure], most, len(matrix), seed).run(patience=2)
    if len(found) < 2 or found[0].k not in model.k:
        return None
    added = matrix.width + 1 + structure.n_params(2, matrix.width) - structure.n_params(1, matrix.width)
    best, charge = found[0], added * np.log(matrix.total_weight) / 2
    leads = ((best.score - own.score, _LEAD_ON_MORE if own.k > best.k else _LEAD_ON_FEWER) for own in found[1:])
    return best.dist if all(lead > share * charge for lead, share in leads) else None
