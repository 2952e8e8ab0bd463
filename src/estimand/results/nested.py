"""Likelihood-ratio tests of one fit against a wider one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from scipy import special

from estimand.data.weights import is_sampled
from estimand.families.base import Distribution
from estimand.families.family import Family
from estimand.model.support import has_mass_at_zero
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed
from estimand.results.fit import Fit, check_maximum_likelihood
from estimand.results.gof import null_design
from estimand.results.intervals import check_replicates, failure_notes
from estimand.results.replicas import stacks
from estimand.results.result import Test
from estimand.results.sandwich import adjusted_ratio, ratio_variance
from estimand.results.simulated_tests import simulated_pvalue

if TYPE_CHECKING:
    from estimand.results.univariate import FamilyFit

# Below this many rows the chi-square approximation is poor, and simulation is cheap.
_FEW_ROWS = 100
REPLICATES = 999

# The statistic of so many data sets under the restricted model, a stack at a time. A failure is NaN.
Nulls = Callable[[int, np.random.Generator], Iterator[Array]]


class Maximised(Protocol):
    """A fit, or the fits of some groups together."""

    @property
    def loglik(self) -> float: ...
    @property
    def n_params(self) -> int: ...


def likelihood_ratio(restricted: Maximised, full: Maximised) -> tuple[float, int]:
    """The statistic and its degrees of freedom."""
    statistic, df = 2 * (full.loglik - restricted.loglik), full.n_params - restricted.n_params
    if df <= 0:
        raise ValueError("the second fit must estimate more parameters than the first; es.select compares other pairs")
    if statistic < -1e-6 - 1e-9 * abs(full.loglik):
        raise ValueError("the second fit is less likely than the first, so it does not contain it")
    return max(statistic, 0.0), df


def check_same_labels(models: Iterable[Distribution]) -> None:
    """A likelihood that has the probability of each row's label is of more data than one that does not."""
    labels = [getattr(model, "row_labels", []) for model in models]
    if any(len(own) != len(labels[0]) or not all(map(np.array_equal, own, labels[0])) for own in labels):
        raise ValueError("these models are not of the same data: give them all the same cause, or give it to none")


def check_same_measure(models: Sequence[Distribution], has_exact_zeros: bool) -> None:
    """The ratio of a probability to a density would depend on the unit."""
    check_same_labels(models)
    if has_exact_zeros and len(set(map(has_mass_at_zero, models))) > 1:
        raise ValueError(
            "only one of the fits gives a probability to the zeros in the data, so if they are exact the other is ruled"
            " out; if they were rounded, give both fits the resolution"
        )


def chi_square_test(statistic: float, df: int) -> Test:
    pvalue = float(special.chdtrc(df, statistic))
    return Test("Likelihood ratio", statistic, pvalue, f"chi-square, {df} degree{'s' * (df > 1)} of freedom", df)


def _is_interior(restricted: "FamilyFit", full: "FamilyFit") -> bool:
    """Whether the restricted model is the full one with regular parameters held inside their ranges."""
    small, large = restricted._solution.problem.model, full._solution.problem.model
    if restricted.at_limit or full.at_limit or full._solution.problem.irregular or restricted._solution.pinned:
        return False
    if type(small) is not type(large):
        return type(small) in large.special_cases and not large.held.keys() - large.setting_names
    ranges = small.spelling.constraints
    return all(np.all((ranges[n].low < v) & (v < ranges[n].high)) for n, v in small.held.items() if n in ranges)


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
    check_maximum_likelihood(restricted, full)
    small: Family = restricted._solution.problem.model
    large: Family = full._solution.problem.model
    check_same_measure((small, large), steps == {None} and 0 in first.readings.values)
    if type(small) is type(large) and not full.at_limit:
        for name, value in large.held.items():
            if name in small.given and (name in small.holes or not np.array_equal(value, small.given[name])):
                raise ValueError(
                    f"the fits are not nested: the second holds {name}, and the first does not hold it there"
                )


def wants_simulation(method: str | None, replicates: int | None, seed: Seed) -> bool:
    if method not in (None, "chi-square", "simulated"):
        raise ValueError(f'method must be "chi-square" or "simulated", not {method!r}')
    is_wanted = method == "simulated" or replicates is not None or seed is not None
    if method == "chi-square" and is_wanted:
        raise ValueError('a chi-square test simulates nothing; replicates and seed are for method="simulated"')
    return is_wanted


def simulated_test(
    statistic: float, df: int, nulls: Nulls, what: str, replicates: int | None, seed: Seed, enough: int | None = None
) -> Test:
    """`what` names the data sets. It stops early once `enough` of them exceed the statistic."""
    check_replicates(replicates := REPLICATES if replicates is None else replicates)
    with np.errstate(all="ignore"):
        pvalue, total, failed = simulated_pvalue(
            statistic, nulls(replicates, own_rng(0 if seed is None else seed)), enough
        )
    return Test(
        "Likelihood ratio", statistic, pvalue, f"{total - failed} {what}", df, failure_notes(failed, total), failed
    )


def ratio_test(
    restricted: Fit,
    full: Fit,
    is_regular: bool,
    simulate: Nulls,
    variance: Callable[[], float],
    method: str | None = None,
    replicates: int | None = None,
    seed: Seed = None,
) -> Test:
    """Under sampling weights, `variance()` is that of the gain in log-likelihood."""
    is_asked = wants_simulation(method, replicates, seed)
    statistic, df = likelihood_ratio(restricted, full)
    if method == "chi-square" or (is_regular and not is_asked):
        return chi_square_test(adjusted_ratio(statistic, variance()) if is_sampled(full.weighting) else statistic, df)
    return simulated_test(statistic, df, simulate, "simulated data sets, each refitted", replicates, seed)


def family_lr_test(restricted: "FamilyFit", full: "FamilyFit", **options: Any) -> Test:
    def simulate(count: int, rng: np.random.Generator) -> Iterator[Array]:
        for rows in stacks(null_design(restricted._solution), count, rng, "likelihood ratio"):
            yield np.maximum(2 * (full._maxima(rows) - restricted._maxima(rows)), 0.0)

    def variance() -> float:
        return ratio_variance(
            restricted._solution.dist, full._solution.dist, full._row_logs, full._weighted_rows, full.n
        )

    _check_comparable(restricted, full)
    # Rows with labels cannot be simulated, which leaves the chi-square.
    has_labels = bool(full._solution.problem.model.row_labels)
    is_regular = has_labels or (full.n >= _FEW_ROWS and _is_interior(restricted, full))
    return ratio_test(restricted, full, is_regular, simulate, variance, **options)
