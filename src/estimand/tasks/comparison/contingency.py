"""The test of pooled levels against groups of them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from estimand.data.weights import is_sampled
from estimand.methods.categorical import FEWEST_EXPECTED, CategoricalFit
from estimand.numerics.types import Array, Seed
from estimand.results.fit import Estimator
from estimand.results.nested import chi_square_test, simulated_test, wants_simulation
from estimand.results.result import Test
from estimand.tasks.comparison.compared import NEEDS_LIKELIHOOD
from estimand.tasks.comparison.sides import OTHER_ROWS, SAMPLED_GROUPS, SLIGHT_SHIFT, STACKED_VALUES


def _shuffled_tables(table: Array, replicates: int, rng: np.random.Generator) -> Iterator[Array]:
    from scipy import stats

    tables = stats.random_table(table.sum(axis=1), table.sum(axis=0))
    height = max(STACKED_VALUES // table.size, 1)
    for start in range(0, replicates, height):
        drawn = tables.rvs(min(height, replicates - start), random_state=rng)
        yield 2 * special.rel_entr(drawn, tables.mean()).sum(axis=(1, 2))


def contingency_test(
    pooled: CategoricalFit, groups: Sequence[Any], method: str | None, replicates: int | None, seed: Seed
) -> Test:
    """Fits of levels keep only their counts, which make a table with a row for each group."""
    is_asked, fits = wants_simulation(method, replicates, seed), [pooled, *groups]
    if any(fit.estimator is not Estimator.MAXIMUM_LIKELIHOOD for fit in fits):
        raise ValueError(NEEDS_LIKELIHOOD)
    if any(is_sampled(fit.weighting) for fit in fits):
        raise ValueError(SAMPLED_GROUPS)
    if not all(fit.n_params or len(fit.counts) == 1 for fit in fits):
        raise ValueError("to test groups of levels against each other, leave probs out of both models")
    counts = [dict(zip(fit.dist.levels, fit.counts, strict=True)) for fit in fits]
    levels = list({level: None for own in counts for level, seen in own.items() if seen})
    totals, *rows = ([own.get(level, 0.0) for level in levels] for own in counts)
    if not np.allclose((table := np.array(rows)).sum(axis=0), totals, 1e-12, 0):
        raise ValueError(OTHER_ROWS)
    if not (df := (len(table) - 1) * (len(levels) - 1)):
        raise ValueError("there is nothing to test without two groups and two levels")
    expected = np.outer(table.sum(axis=1), totals) / table.sum()
    statistic = max(2 * float(special.rel_entr(table, expected).sum()), 0.0)
    shift = np.sum(1 / (6 * expected)) / np.sqrt(2 * df)  # Williams' term
    if method == "chi-square" or (expected.min() >= FEWEST_EXPECTED and shift <= SLIGHT_SHIFT and not is_asked):
        return chi_square_test(statistic, df)
    if np.any(table % 1):
        raise ValueError('frequencies that are not whole numbers cannot be permuted; use method="chi-square"')
    nulls = partial(_shuffled_tables, table.astype(np.int64))
    return simulated_test(statistic, df, nulls, "permutations of the rows", replicates, seed)
