"""The likelihood-ratio test of a trend against a wider one, under one model of the covariance."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.methods.kriging.likelihood import KrigingLikelihood
from estimand.methods.kriging.solvers import SolverChoice
from estimand.methods.kriging.starts import Scales
from estimand.methods.kriging.steps import Ascent, Box
from estimand.numerics.solution import Outcome
from estimand.numerics.types import Array, Seed
from estimand.progress import progress
from estimand.results.fit import check_maximum_likelihood
from estimand.results.nested import chi_square_test, likelihood_ratio, simulated_test, wants_simulation
from estimand.results.result import Test

if TYPE_CHECKING:
    from estimand.methods.kriging.result import Kriging

ONLY_TRENDS = (
    "kriging has a likelihood-ratio test only of one trend against a wider one: a simpler kernel or independent errors"
    " lie on the edge of a richer one, where the chi-square law fails; compare `aic` or `loo`, or see whether"
    " `confint()` covers the held value"
)
# The chi-square law holds from so many effective rows.
_FEW_ROWS = 100
# The data sets that are affordable by default, up to each number of sites.
_REPLICATES = {200: 999, 1000: 199}
# Unless more are asked for, it stops once so many data sets exceed the statistic.
_ENOUGH = 20
_LEAST_GAIN = 1e-3
# As a share of a column's size, the most that rounding leaves of it outside a span that holds it.
_OUTSIDE = 1e-8


def check_nested(restricted: "Kriging", full: "Kriging", small: Any, large: Any) -> None:
    """`small` and `large` are their likelihoods."""
    check_maximum_likelihood(restricted, full)
    first, second = small.sites.rows, large.sites.rows
    responses = [fit.observed for fit in (restricted, full)]
    same_sites = np.array_equal(first.X, second.X) and np.array_equal(first.noise, second.noise)
    if not same_sites or np.abs(np.subtract(*responses)).max() > _OUTSIDE * np.abs(responses).max():
        raise ValueError("a likelihood-ratio test needs two fits of the same response, at the same sites")
    if small.sites.globe != large.sites.globe:
        raise ValueError("give both fits the same distance=")
    if small.model.slots != large.model.slots or repr(small.model.kernel) != repr(large.model.kernel):
        raise ValueError(f"give both fits the same kernel= and noise_variance=, since {ONLY_TRENDS}")
    gaps = restricted.inputs.offset[first.numbers] - full.inputs.offset[second.numbers]
    basis, trend = large.sites.columns[:, 1:], np.column_stack([first.design, gaps])
    sizes = np.linalg.norm(np.column_stack([first.design, responses[0]]), axis=0)
    if (np.linalg.norm(trend - basis @ (basis.T @ trend), axis=0) > _OUTSIDE * sizes).any():
        raise ValueError("the fits are not nested: the second trend must contain the first")


def _effective_rows(restricted: "Kriging", full: "Kriging", squares: float) -> float:
    """The number of independent rows that would say as much about the least certain of the added terms."""
    small, large = (fit.solution.objective.sites.columns for fit in (restricted, full))
    added = np.linalg.svd(large[:, 1:].T @ small[:, 1:])[0][:, small.shape[1] - 1 :]
    return float(squares / np.linalg.eigvalsh(added.T @ full.solution.mean_cov @ added)[-1])


def _maximum(fit: "Kriging", errors: Array, values: Array, box: Box | None) -> float:
    """Of the fit's likelihood for these errors about a trend that it contains. The climb starts from the truth."""
    own = fit.solution.objective
    sites = own.sites.with_response(errors)
    solver = SolverChoice.of(own.solver).solver(own.model, sites, values)
    likelihood = KrigingLikelihood(own.model, sites, solver)
    if box is None:
        return likelihood.loglik(likelihood.summary(values))
    ascent = Ascent(likelihood, box, _LEAST_GAIN)
    return ascent.top.value if ascent.climb(own.model.point(values)) is Outcome.CONVERGED else np.nan


def trend_test(restricted: "Kriging", full: "Kriging", **options: Any) -> Test:
    null, small, large = restricted.solution, restricted.solution.objective, full.solution.objective
    if small.restricted or large.restricted:
        raise ValueError('restricted likelihoods of different trends do not compare; fit both with method="ml"')
    check_nested(restricted, full, small, large)
    if len({SolverChoice.of(own.solver).neighbours for own in (small, large)}) > 1:
        raise ValueError("give both fits the same solver= and neighbours=")

    def nulls(rng: np.random.Generator) -> Iterator[float]:
        factor = null.dense_factor('use method="chi-square"')
        box = Scales(small.model, small.sites).box if small.model.free else None
        while True:
            errors = null.simulated_errors(factor, rng)
            yield 2 * (_maximum(full, errors, null.values, box) - _maximum(restricted, errors, null.values, box))

    squares = large.sites.columns[:, 0] @ large.sites.columns[:, 0]
    return tested(restricted, full, *likelihood_ratio(restricted, full), squares, _REPLICATES, nulls, **options)


def tested(
    restricted: "Kriging",
    full: "Kriging",
    statistic: float,
    df: int,
    squares: float,
    affordable: dict[int, int],
    ratios: Callable[[np.random.Generator], Iterator[float]],
    method: str | None,
    replicates: int | None,
    seed: Seed,
) -> Test:
    """`squares` is the residuals' sum of squares, and `ratios` simulates statistics under the first trend."""
    is_asked, own = wants_simulation(method, replicates, seed), restricted.solution.objective
    # With the covariance held, the chi-square law is exact.
    is_regular = not own.model.free or _effective_rows(restricted, full, squares) >= _FEW_ROWS
    usual = next((count for most, count in affordable.items() if len(own.sites.patch) <= most), None)
    if not is_asked and (method or is_regular or not usual):
        doubt = 'The added terms are hard to tell from the field, so this p-value is too small; use method="simulated".'
        return replace(chi_square_test(statistic, df), notes=() if is_regular else (doubt,))

    def nulls(count: int, rng: np.random.Generator) -> Iterator[Array]:
        with progress(count, "Simulating") as advance:
            for ratio in islice(ratios(rng), count):
                advance(1)
                yield np.maximum([ratio], 0.0)

    count, enough = (usual, _ENOUGH) if replicates is None else (replicates, None)
    return simulated_test(statistic, df, nulls, "simulated data sets, each refitted", count, seed, enough)
