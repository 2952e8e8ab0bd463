"""Likelihood-ratio tests of one fit against a wider one."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from estimand.data.weights import is_sampled
from estimand.families.family import Family
from estimand.inference.gof import null_design, simulated_pvalue
from estimand.inference.intervals import check_replicates, failure_notes
from estimand.inference.replicas import stacks
from estimand.inference.result import Estimator, Scored, Test
from estimand.inference.sandwich import adjusted_ratio, ratio_variance
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed

if TYPE_CHECKING:
    from estimand.inference.groups.result import Groups
    from estimand.inference.univariate import FamilyFit

# Below this many rows the chi-square approximation is poor, and simulation is cheap.
_FEW_ROWS = 100


def lr_test(restricted: "Scored | Groups[Scored]", full: "Scored | Groups[Scored]", **options: Any) -> Test:
    """Test a fit against a wider one of the same data. A small p-value says that the wider one is needed.

    For univariate fits the p-value is from the chi-square distribution where its theory holds. It is simulated
    for few rows, on a boundary or an edge, and for mixtures.

    Args:
        restricted: The fit with fewer parameters.
        full: The fit of a model that contains it.
        **options: For univariate fits. `method` ("chi-square" or "simulated") overrides the choice. `replicates`
            (by default 999) and `seed` control the simulation, and giving either asks for one.
    """
    if not hasattr(full, "_lr_test") or not isinstance(restricted, Scored):
        raise TypeError("lr_test takes two fits of the same kind: the restricted one, then the full one")
    return full._lr_test(restricted, **options)


def likelihood_ratio(restricted: Scored, full: Scored) -> tuple[float, int]:
    """The statistic and its degrees of freedom."""
    statistic, df = 2 * (full.loglik - restricted.loglik), full.n_params - restricted.n_params
    if df <= 0:
        raise ValueError("the second fit must estimate more parameters than the first; es.select compares other pairs")
    if statistic < -1e-6 - 1e-9 * abs(full.loglik):
        raise ValueError("the second fit is less likely than the first, so it does not contain it")
    return max(statistic, 0.0), df


def chi_square_test(statistic: float, df: int) -> Test:
    pvalue = float(special.chdtrc(df, statistic))
    return Test("Likelihood ratio", statistic, pvalue, f"chi-square, {df} degree{'s' * (df > 1)} of freedom", df)


def _is_interior(restricted: "FamilyFit", full: "FamilyFit") -> bool:
    """Whether the restricted model is the full one with regular parameters held inside their ranges."""
    small, large = restricted._solution.problem.model, full._solution.problem.model
    if restricted.at_limit or full.at_limit or full._solution.problem.irregular or restricted._solution.pinned:
        return False
    if type(small) is not type(large):
        return type(small) in large.special_cases and not large._held.keys() - large._setting_names
    ranges = small._spelling.constraints
    return all(np.all((ranges[n].low < v) & (v < ranges[n].high)) for n, v in small._held.items() if n in ranges)


def _check_comparable(restricted: "FamilyFit", full: "FamilyFit") -> None:
    first, second = restricted._sample, full._sample
    same_rows = all(map(np.array_equal, first.pilot.columns()[:3], second.pilot.columns()[:3]))
    if (
        first.extent[:5] != second.extent[:5]
        or not same_rows
        or not np.array_equal(first.pilot.window or (), second.pilot.window or ())
    ):
        raise ValueError(
            "a likelihood-ratio test needs two fits of the same data, with the same weights and truncation"
        )
    steps = {fit._solution.problem.lattice and fit._solution.problem.lattice.step for fit in (restricted, full)}
    if len(steps) > 1:
        raise ValueError("one fit is of probabilities and the other of densities; give both the same resolution")
    if any(fit.estimator is not Estimator.MAXIMUM_LIKELIHOOD for fit in (restricted, full)):
        raise ValueError("a likelihood-ratio test needs two maximum-likelihood fits")
    small: Family = restricted._solution.problem.model
    large: Family = full._solution.problem.model
    if type(small) is type(large) and not full.at_limit:
        for name, value in large._held.items():
            if name in small._given and (name in small._holes or not np.array_equal(value, small._given[name])):
                raise ValueError(
                    f"the fits are not nested: the second holds {name}, and the first does not hold it there"
                )


def ratio_test(
    restricted: Scored,
    full: Scored,
    is_regular: bool,
    simulate: Callable[[int, np.random.Generator], Iterator[Array]],
    variance: Callable[[], float],
    method: str | None = None,
    replicates: int | None = None,
    seed: Seed = None,
) -> Test:
    """`simulate(count, rng)` gives the statistic of that many data sets from the restricted fit, NaN for a failure.

    Under sampling weights, `variance()` is that of the gain in log-likelihood.
    """
    if method not in (None, "chi-square", "simulated"):
        raise ValueError(f'method must be "chi-square" or "simulated", not {method!r}')
    wants_simulation = method == "simulated" or replicates is not None or seed is not None
    if method == "chi-square" and wants_simulation:
        raise ValueError('a chi-square test simulates nothing; replicates and seed are for method="simulated"')
    statistic, df = likelihood_ratio(restricted, full)
    if method == "chi-square" or (is_regular and not wants_simulation):
        return chi_square_test(adjusted_ratio(statistic, variance()) if is_sampled(full.weighting) else statistic, df)
    check_replicates(replicates := 999 if replicates is None else replicates)
    with np.errstate(all="ignore"):
        nulls = simulate(replicates, own_rng(0 if seed is None else seed))
        pvalue, total, failed = simulated_pvalue(statistic, nulls)
    method = f"{total - failed} simulated data sets, each refitted"
    return Test("Likelihood ratio", statistic, pvalue, method, df, failure_notes(failed, total), failed)


def family_lr_test(restricted: "FamilyFit", full: "FamilyFit", **options: Any) -> Test:
    def simulate(count: int, rng: np.random.Generator) -> Iterator[Array]:
        for rows in stacks(null_design(restricted._solution), count, rng, "likelihood ratio"):
            yield np.maximum(2 * (full._maxima(rows) - restricted._maxima(rows)), 0.0)

    def variance() -> float:
        return ratio_variance(
            restricted._solution.dist, full._solution.dist, full._row_logs, full._weighted_rows, full.n
        )

    _check_comparable(restricted, full)
    is_regular = full.n >= _FEW_ROWS and _is_interior(restricted, full)
    return ratio_test(restricted, full, is_regular, simulate, variance, **options)
