"""Choose the structure and the size of a Gaussian mixture, and fit only those that might win."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from estimand.data.matrix import Matrix
from estimand.errors import DataError, EstimationError
from estimand.families.multivariate.structure import ALL_STRUCTURES, VARYING, Structure
from estimand.methods.mixture.joint import searched_rows
from estimand.methods.mixture.joint_result import fit_joint
from estimand.methods.mixture.room import leaves_room
from estimand.methods.mixture.search import MixtureOptions
from estimand.methods.mixture.survey import Sighting, Survey, mixture_of
from estimand.numerics.types import Seed

MOST_COMPONENTS = 12
_SURVEYED_ROWS, _MOST_FINALISTS = 3000, 4
# BIC can rise for this many sizes and then fall, as it does on a grid of clusters.
_PATIENCE = 3


def _fitted(matrix: Matrix, structure: Structure, k: int, options: MixtureOptions) -> list[Any]:
    """The fit, unless there is none of that size."""
    with suppress(DataError, EstimationError):
        if not (fit := fit_joint(mixture_of(structure, k), matrix, options)).at_limit:
            return [fit]
    return []


def _finalists(sightings: list[Sighting], reach: float, each_size: bool) -> Iterator[Sighting]:
    several = [own for own in sightings if own.k > 1]
    for place, own in enumerate(several):
        is_near = place < _MOST_FINALISTS and own.score > several[0].score - reach
        if is_near or (each_size and all(other.k != own.k for other in several[:place])):
            yield own


def likely_mixtures(matrix: Matrix, seed: Seed, each_size: bool = False) -> list[Any]:
    """The fits of two or more components that have the best BIC. With `each_size`, also the best of each size."""
    survey = Survey(matrix, ALL_STRUCTURES, MOST_COMPONENTS, _SURVEYED_ROWS, seed)
    sightings, options, fits = survey.run(_PATIENCE), MixtureOptions(seed=seed, is_candidate=True), []
    for own in _finalists(sightings, survey.reach, each_size):
        fits += _fitted(matrix, own.structure, own.k, options._replace(guess=own.dist, is_brief=True))
    if survey.is_whole:
        return fits
    # The rows that the survey did not see may hold a rare or faint cluster, which need not be like the others.
    best = min(fits + _fitted(matrix, sightings[0].structure, 1, options), key=lambda fit: fit.bic, default=None)
    while best is not None and (k := best.dist.k + 1) <= MOST_COMPONENTS and leaves_room(best, matrix, seed):
        own = Structure.of(best.model)
        wider = dict.fromkeys([own, own._replace(volume=VARYING), ALL_STRUCTURES[-1]])
        fits += (larger := [fit for structure in wider for fit in _fitted(matrix, structure, k, options)])
        best = min((fit for fit in larger if fit.bic < best.bic), key=lambda fit: fit.bic, default=None)
    return list({fit.model: fit for fit in sorted(fits, key=lambda fit: fit.loglik)}.values())


def likely_sizes(model: Any, matrix: Matrix, seed: Seed) -> dict[int, Any] | None:
    """For a range of k on a long table: a guess for each size that a part of the rows leaves in the running."""
    most = min(model.k[-1], MOST_COMPONENTS)
    if len(matrix) < 4 * (size := searched_rows(most, matrix.width)):
        return None
    survey = Survey(matrix, [Structure.of(model)], most, size, seed)
    sightings = [own for own in survey.run(patience=1) if own.k in model.k]
    return {own.k: own.dist for own in sightings if own.score > sightings[0].score - survey.reach}
