"""`lr_test`: any fit, regression or groups of them, against a wider one."""

from typing import Any

import numpy as np

from estimand.data.weights import is_sampled
from estimand.methods.categorical import CategoricalFit
from estimand.methods.regression.result import Regression
from estimand.numerics.types import Seed
from estimand.results.fit import Fit
from estimand.results.nested import wants_simulation
from estimand.results.result import Test, count
from estimand.results.table_fit import TableFit
from estimand.results.univariate import FamilyFit
from estimand.tasks.comparison.compared import NO_ROWS, Compared, ComparedFamily, ComparedTable, Side
from estimand.tasks.comparison.contingency import contingency_test
from estimand.tasks.comparison.regressions import ComparedRegression, remade_for
from estimand.tasks.comparison.sides import OTHER_ROWS, SAMPLED_GROUPS, compare
from estimand.tasks.groups.empirical import EmpiricalGroups
from estimand.tasks.groups.result import Groups

Tested = Fit | Groups[Any]


def lr_test(
    restricted: Fit | Groups[Fit],
    full: Fit | Groups[Fit],
    *,
    method: str | None = None,
    replicates: int | None = None,
    seed: Seed = None,
) -> Test:
    """Test a fit against a wider one of the same rows. A small p-value says that the wider one is needed.

    Each is a fit or a regression, with or without `by=`, or both are curves or krigings. The p-value is from the
    chi-square law where that holds. It is simulated for few rows, small groups, a boundary, an edge or a mixture.
    For fits of `Empirical`, pooled and by group, it is the log-rank test. Added random effects and smooths get a
    mixture of chi-squares, since a variance of zero is on a boundary.

    Args:
        restricted: The fit with fewer parameters.
        full: The fit of a model that contains it.
        method: "chi-square" or "simulated", to override the choice.
        replicates: The number of data sets to simulate, by default up to 999. Giving it asks for a simulation.
        seed: For the simulation. Giving it asks for one.
    """
    options = {"method": method, "replicates": replicates, "seed": seed}
    small, large = _members(restricted), _members(full)
    if any(isinstance(own, Regression) and own.has_penalised_terms for own in (small[0], large[0])):
        from estimand.tasks.comparison.hierarchical import hierarchical_test

        return hierarchical_test(restricted, full, method, replicates, seed)
    if isinstance(restricted, Groups) or isinstance(full, Groups):
        if isinstance(restricted, CategoricalFit) and isinstance(large[0], CategoricalFit):
            return contingency_test(restricted, large, **options)
        if isinstance(full, EmpiricalGroups):
            return full.test_against(restricted, wants_simulation(method, replicates, seed))
        if any(is_sampled(own.weighting) for own in (*small, *large)):
            raise ValueError(SAMPLED_GROUPS)
    elif not (isinstance(restricted, Regression) or isinstance(full, Regression)):
        return full.nested_test(restricted, **options)
    elif isinstance(full, Regression) and (remade := remade_for(restricted, full)):
        return compare(Side([remade]), side_of(full), **options)
    return compare(side_of(restricted), side_of(full), **options)


def _members(result: Any) -> list[Fit]:
    if isinstance(result, Groups):
        if result.failed:
            key, reason = next(iter(result.failed.items()))
            raise ValueError(
                f"a likelihood-ratio test needs a fit of every row, but {count(len(result.failed))} of the groups "
                f"could not be fitted; leave their rows out of both fits. The first is {key!r}: {reason}"
            )
        if result.n_missing:
            raise ValueError(f"{count(result.n_missing)} rows have no key; leave them out of both fits")
    members = list(result.values()) if isinstance(result, Groups) else [result]
    if not isinstance(members[0], Fit):
        raise TypeError(
            "lr_test takes two fits, regressions or curves, or groups of them: the restricted one, then the full one"
        )
    members[0].check_testable()
    return members


def _compared(result: Fit) -> Compared:
    if isinstance(result, FamilyFit):
        return ComparedFamily(result)
    if isinstance(result, TableFit):
        return ComparedTable(result)
    if isinstance(result, Regression):
        return ComparedRegression(result)
    raise TypeError("these two kinds of result have no likelihood-ratio test; compare their AIC if both have one")


@np.errstate(all="ignore")
def side_of(result: Tested) -> Side:
    if not isinstance(result, Groups):
        return Side([_compared(result)])
    fits, grouping = {key: _compared(own) for key, own in result.items()}, result.grouping
    if grouping is None:
        raise ValueError(NO_ROWS)
    if len(grouping) != len(fits):
        raise ValueError(OTHER_ROWS)
    return Side([fits[key] for key in grouping.keys], list(map(grouping.rows, range(len(grouping)))))
