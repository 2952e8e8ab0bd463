import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import estimand as es

END = 10.0


def lives(early=0.0):
    rng = np.random.default_rng(2)
    times = np.where(rng.random(400) < 0.3, np.inf, 3 * rng.weibull(1.5, 400))
    times = np.where(rng.random(400) < early, 0.3 * rng.weibull(4, 400), times)
    return np.minimum(times, END), times < END


def best_with_cure(times, failed, start):
    """`start` has a row for each Weibull: its shape, its scale and its odds against the cure."""

    def depth(point):
        shapes, scales, odds = np.exp(point.reshape(-1, 3).T)
        *weights, cured = special.softmax(np.r_[np.log(odds), 0])
        parts = stats.weibull_min(shapes, scale=scales)
        survival = cured + parts.sf(END) @ weights
        return -np.log(parts.pdf(times[failed, None]) @ weights).sum() - np.sum(~failed) * np.log(survival)

    return -optimize.minimize(depth, np.log(start).ravel()).fun


@pytest.mark.parametrize(
    ("model", "early", "start"),
    [
        (es.Mixture(es.Weibull(), k=2), 0, [[1.5, 3, 2]]),
        (es.Mixture(es.Weibull(), k=2, tied="shape"), 0, [[1.5, 3, 2]]),
        (es.Mixture([es.Exponential(), es.Weibull()]), 0, [[1.5, 3, 2]]),
        (es.Mixture(es.Weibull(), weights=es.Dirichlet([1, 1])), 0, [[1.5, 3, 2]]),
        (es.Mixture(es.Weibull(), k=3), 0.4, [[4, 0.3, 2], [1.5, 3, 2]]),
    ],
)
def test_a_component_that_runs_off_leaves_a_cure(model, early, start):
    times, failed = lives(early)
    fit = es.fit(model, es.Censored.right(times, failed))
    assert fit.at_limit
    assert "never fails" in fit.notes[0]
    assert fit.loglik == pytest.approx(best_with_cure(times, failed, start), abs=1e-4)


def test_a_held_weight_is_the_cured_fraction():
    fit = es.fit(es.Mixture(es.Weibull(), weights=[0.7, 0.3]), es.Censored.right(*lives()))
    assert fit.dist.sf(1e9) == pytest.approx(0.3)


def test_components_that_share_their_scale_cannot_run_off():
    fit = es.fit(es.Mixture(es.Weibull(), k=2, tied="scale"), es.Censored.right(*lives()))
    assert fit.dist.sf(1e200) == 0


def test_a_range_of_k_counts_the_component_that_ran_off():
    fit = es.fit(es.Mixture(es.Weibull(), k=[1, 2]), es.Censored.right(*lives()))
    assert "BIC chose 2 of" in fit.notes[-1]


def test_a_regression_without_slopes_reaches_the_cure():
    times, failed = lives()
    table = pd.DataFrame({"t": times, "failed": failed})
    found = es.regress("Censored.right(t, failed) ~ 1", table, es.Mixture(es.Weibull(), k=2))
    assert found.at_limit
    assert found.loglik == pytest.approx(best_with_cure(times, failed, [[1.5, 3, 2]]), abs=1e-4)
