"""The data's own distribution.

lifelines and scikit-survival join the races where they are installed.
"""

import importlib.util
import warnings

import numpy as np
from harness import race
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

import estimand as es

AT = np.array([2.0, 5.0, 10.0, 15.0])


def lives(n):
    rng = np.random.default_rng(0)
    x, limit = 10 * rng.weibull(1.5, n), rng.uniform(0, 30, n)
    return np.minimum(x, limit), x < limit


def has(name):
    return importlib.util.find_spec(name) is not None


def stepped(times, survival):
    return survival[np.searchsorted(times, AT, "right") - 1]


def curve_peers(t, seen, entry=None):
    def of_statsmodels():
        found = SurvfuncRight(t, seen, entry=entry)
        return stepped(found.surv_times, found.surv_prob)

    peers = {"statsmodels": of_statsmodels}
    if entry is None:
        peers["SciPy"] = lambda: stats.ecdf(stats.CensoredData.right_censored(t, ~seen)).sf.evaluate(AT)
    if has("lifelines") and len(t) <= 10**6:
        from lifelines import KaplanMeierFitter

        peers["lifelines"] = lambda: KaplanMeierFitter().fit(t, seen, entry=entry).survival_function_at_times(AT)
    if has("sksurv") and len(t) <= (10**6 if entry is None else 10**4):
        from sksurv.nonparametric import kaplan_meier_estimator

        peers["scikit-survival"] = lambda: stepped(*kaplan_meier_estimator(seen, t, entry))
    return peers


def bench_curves():
    for n in (100, 10**4, 10**6, 10**7):
        t, seen = lives(n)

        def ours(t=t, seen=seen):
            return es.fit(es.Empirical(), es.Censored.right(t, seen)).dist.sf(AT)

        yield race(f"Kaplan-Meier, {n:,} rows", ours, curve_peers(t, seen), as_accurate=np.allclose)
    for n in (100, 10**6):
        x = lives(n)[0]
        peers = {"SciPy": lambda x=x: stats.ecdf(x).sf.evaluate(AT)}
        yield race(f"ECDF, {n:,} rows", lambda x=x: es.fit(es.Empirical(), x).dist.sf(AT), peers, 2, np.allclose)
    t, seen = lives(10**6)
    entry = t * np.random.default_rng(1).uniform(-1, 1, len(t)).clip(0)

    def late():
        return es.fit(es.Empirical(), es.Censored.right(t, seen), truncated=(entry, None)).dist.sf(AT)

    yield race("Kaplan-Meier with late entry, 1,000,000 rows", late, curve_peers(t, seen, entry), 2, np.allclose)


def bench_intervals():
    for n in (100, 10**6):
        t, seen = lives(n)

        def ours(t=t, seen=seen):
            return es.fit(es.Empirical(), es.Censored.right(t, seen)).estimate(lambda d: d.sf(AT))

        def of_scipy(t=t, seen=seen):
            with warnings.catch_warnings(action="ignore"):
                found = stats.ecdf(stats.CensoredData.right_censored(t, ~seen)).sf.confidence_interval(method="log-log")
            return found.low.evaluate(AT), found.high.evaluate(AT)

        yield race(f"Kaplan-Meier with intervals, {n:,} rows", ours, {"SciPy": of_scipy})


def bench_logrank():
    for n in (200, 10**6):
        (t, seen), key = lives(n), np.arange(n) % 2

        def of_statsmodels(t=t, seen=seen, key=key):
            return [SurvfuncRight(t[key == k], seen[key == k]) for k in (0, 1)] and survdiff(t, seen, key)[1]

        def ours(t=t, seen=seen, key=key):
            return es.fit(es.Empirical(), es.Censored.right(t, seen), by=key).logrank().pvalue

        yield race(
            f"Two curves and their log-rank test, {n:,} rows", ours, {"statsmodels": of_statsmodels}, 2, np.isclose
        )


def bench_groups():
    (t, seen), key = lives(500_000), np.random.default_rng(1).permutation(500_000) % 10_000

    def of_statsmodels():
        with np.errstate(all="ignore"):
            curves = (SurvfuncRight(t[rows], seen[rows]) for rows in key.argsort().reshape(-1, 50))
            return [(own.quantile(0.5), own.quantile_ci(0.5)) for own in curves]

    def ours():
        return es.fit(es.Empirical(), es.Censored.right(t, seen), by=key).estimate(lambda d: d.median)

    yield race("Medians with intervals, 10,000 groups of 50 rows", ours, {"statsmodels": of_statsmodels})


def bench_turnbull():
    if not has("lifelines"):
        return
    from lifelines.fitters.npmle import npmle

    rng, rows = np.random.default_rng(0), np.arange(200)
    x, visits = (
        10 * rng.weibull(1.5, 200),
        np.c_[np.zeros(200), rng.uniform(1, 5, (200, 5)).cumsum(1), np.full(200, 99)],
    )
    passed = (visits < x[:, None]).sum(axis=1)
    low, high = visits[rows, passed - 1], visits[rows, passed]
    peers = {"lifelines": lambda: npmle(low, high)}
    yield race("Turnbull, 200 rows", lambda: es.fit(es.Empirical(), es.Censored(low, high)), peers)
