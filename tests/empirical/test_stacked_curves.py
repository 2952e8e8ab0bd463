"""Many short groups, whose curves are found together."""

import numpy as np
import pytest

import estimand as es


@pytest.mark.parametrize("is_weighted", [False, True])
def test_stacked_curves_answer_as_each_group_does_alone(is_weighted):
    rng = np.random.default_rng(5)
    keys = rng.permutation(np.repeat(np.arange(24), rng.integers(1, 16, 24)))
    times = np.where(rng.random(len(keys)) < 0.05, np.nan, rng.integers(0, 9, len(keys)) - 3.0 * (keys % 5 == 0))
    failed = (rng.random(len(keys)) < 0.7) & (keys != 7) | (keys % 4 == 0)
    weights = rng.integers(0, 4, len(keys)) if is_weighted else None
    groups = es.fit(es.Empirical(), es.Censored.right(times, failed), by=keys, weights=weights)
    table, at, shares = groups.to_frame(), [-1.0, 0.0, 2.0, 2.5], [0.0, 0.25, 0.5]
    for question in (
        lambda d: d.sf(at),
        lambda d: d.cdf(at),
        lambda d: d.sf(8),
        lambda d: d.cdf([-np.inf, 9.0, np.inf]),
        lambda d: d.quantile(shares),
        lambda d: d.isf([0.5, 1.0]),
        lambda d: d.quantile(1),
    ):
        together = groups.estimate(question, 0.8)
        for key, fit in groups.items():
            found, alone = together[key], fit.estimate(question, 0.8)
            numbers = [[own.value, own.low, own.high] for own in (found, alone)]
            np.testing.assert_allclose(*numbers, rtol=1e-10, atol=1e-14)
            assert (found.method, found.notes) == (alone.method, alone.notes)
    for key, fit in groups.items():
        wanted = [fit.n, fit.n_missing, fit.row_counts.exact, fit.row_counts.censored, fit.dist.median]
        np.testing.assert_equal(table.loc[key, ["n", "n_missing", "exact", "censored", "median"]].tolist(), wanted)
