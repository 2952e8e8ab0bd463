"""The likelihood-ratio test of a trend against a wider one, for a latent field."""

from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.errors import EstimationError
from estimand.methods.kriging.latent.blocks import Tiling
from estimand.methods.kriging.latent.laplace import LaplaceLikelihood
from estimand.methods.kriging.latent.solution import LatentSolution, refitted
from estimand.methods.kriging.trend_test import check_nested, tested
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.types import Array
from estimand.results.nested import likelihood_ratio
from estimand.results.result import Test

if TYPE_CHECKING:
    from estimand.methods.kriging.latent.result import LatentKriging

# The data sets that are affordable by default, up to each number of sites.
_REPLICATES = {400: 199}


def _by(solution: LatentSolution, method: type[LaplaceLikelihood], tiling: Tiling) -> LatentSolution:
    own = solution.objective
    if type(own) is method and all(map(np.array_equal, own.tiling, tiling)):
        return solution
    return refitted(solution, method(own.model, own.sites, own.rows, tiling, own.eta))


@np.errstate(all="ignore")
@one_blas_thread()
def latent_trend_test(restricted: "LatentKriging", full: "LatentKriging", **options: Any) -> Test:
    null, wide = restricted.laplace, full.laplace
    small, large = null.objective, wide.objective
    first, second = (own.rows.response for own in (small, large))
    if (repr(restricted.family), restricted.link) != (repr(full.family), full.link):
        raise ValueError("give both fits the same family= and link=")
    if not (np.array_equal(first.trials, second.trials) and np.array_equal(first.precision, second.precision)):  # type: ignore[arg-type]
        raise ValueError("give both fits the same trials= and precision_weights=")
    check_nested(restricted, full, small, large)
    # Only likelihoods with the same approximations compare.
    method = type(small) if isinstance(small, type(large)) else type(large)
    null, wide = (_by(own, method, large.tiling) for own in (null, wide))
    small, large = null.objective, wide.objective
    tops: Any = (SimpleNamespace(loglik=own.loglik, n_params=len(own.point)) for own in (null, wide))
    statistic, df = likelihood_ratio(*tops)

    def nulls(rng: np.random.Generator) -> Iterator[float]:
        factor, start = restricted.field_factor('use method="chi-square"'), restricted._region.origin
        trend = np.linalg.lstsq(large.basis, small.trend(start) - second.offset)[0]
        starts: list[Array] = [start, np.r_[*small.split(start)[:2], trend]]
        while True:
            drawn, ratio = null.simulated(factor, rng), np.nan
            widened = type(drawn)(drawn.model, drawn.response._replace(offset=second.offset), drawn.unit)
            with suppress(EstimationError):
                lower = refitted(null, small.for_rows(drawn), starts[0]).value
                ratio = 2 * (refitted(wide, large.for_rows(widened), starts[1]).value - lower)
            yield ratio

    # The variance of the readings, weighted as they are in the trend.
    noise = full.solution.objective.sites.rows.noise
    spread = np.mean(small.model.variance(large.sites.patch.points, wide.values)) + 1 / np.mean(1 / noise)
    return tested(restricted, full, statistic, df, len(noise) * spread, _REPLICATES, nulls, **options)
