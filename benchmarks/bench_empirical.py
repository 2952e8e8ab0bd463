"""The data's own distribution."""

import numpy as np
from checks import close, no_lower
from harness import optional, race, rng, sized, sizes
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

import estimand as es

lifelines, npmle, sksurv = map(optional, ["lifelines", "lifelines.fitters.npmle", "sksurv.nonparametric"])
AT = np.array([2.0, 5.0, 10.0, 15.0])


def lives(n):
    x, limit = 10 * rng.weibull(1.5, n), rng.uniform(0, 30, n)
    return np.minimum(x, limit), x < limit


def fit(t, seen, **options):
    return es.fit(es.Empirical(), es.Censored.right(t, seen), **options)


def by_scipy(t, seen):
    return stats.ecdf(stats.CensoredData.right_censored(t, ~seen)).sf


def curve_peers(t, seen, entry=None):
    def stepped(times, survival):
        return survival[np.searchsorted(times, AT, "right") - 1]

    peers = {"statsmodels": lambda: stepped((own := SurvfuncRight(t, seen, entry=entry)).surv_times, own.surv_prob)}
    if entry is None:
        peers["SciPy"] = lambda: by_scipy(t, seen).evaluate(AT)
    if entry is None and len(t) <= 10**6:
        peers["lifelines"] = lambda: lifelines.KaplanMeierFitter().fit(t, seen).survival_function_at_times(AT)
        peers["scikit-survival"] = lambda: stepped(*sksurv.kaplan_meier_estimator(seen, t))
    return peers


def bench_curves():
    for n in sizes(100, 10**4, 10**6, 10**7):
        t, seen = lives(n)
        yield race(f"Kaplan-Meier, {n:,} rows", lambda: fit(t, seen).dist.sf(AT), curve_peers(t, seen), close())
    for n in sizes(100, 10**6):
        (t, seen), key = lives(n), np.arange(n) % 2
        peers = {"SciPy": lambda: stats.ecdf(t).sf.evaluate(AT)}
        yield race(f"ECDF, {n:,} rows", lambda: es.fit(es.Empirical(), t).dist.sf(AT), peers, close())

        def overlaps(ours, theirs):
            """The methods differ, so the ends agree only to a part of the width."""
            low, high = theirs.low.evaluate(AT), theirs.high.evaluate(AT)
            return np.all(np.abs([ours.low - low, ours.high - high]) < 0.3 * (high - low))

        peers = {"SciPy": lambda: by_scipy(t, seen).confidence_interval(method="log-log")}
        ours = lambda: fit(t, seen).estimate(lambda d: d.sf(AT))
        yield race(f"Kaplan-Meier with intervals, {n:,} rows", ours, peers, overlaps)

        def by_statsmodels():
            return [SurvfuncRight(t[key == k], seen[key == k]) for k in (0, 1)] and survdiff(t, seen, key)[1]

        ours = lambda: fit(t, seen, by=key).logrank().pvalue
        yield race(
            f"Two curves and their log-rank test, {n:,} rows", ours, {"statsmodels": by_statsmodels}, close(1e-5)
        )
    entry = t * rng.uniform(-1, 1, n).clip(0)
    ours = lambda: fit(t, seen, truncated=(entry, None)).dist.sf(AT)
    yield race(f"Kaplan-Meier with late entry, {n:,} rows", ours, curve_peers(t, seen, entry), close())


def bench_groups():
    groups = sized(10_000)
    (t, seen), key = lives(50 * groups), rng.permutation(50 * groups) % groups

    def by_statsmodels():
        curves = (SurvfuncRight(t[rows], seen[rows]) for rows in key.argsort().reshape(-1, 50))
        return np.array([(own.quantile(0.5), *own.quantile_ci(0.5)) for own in curves])

    yield race(
        f"Medians with intervals, {groups:,} groups of 50 rows",
        lambda: fit(t, seen, by=key).estimate(lambda d: d.median),
        {"statsmodels": by_statsmodels},
        # They differ where a curve is exactly a half.
        lambda ours, theirs: np.isclose(ours.to_frame().value, theirs[:, 0]).mean() > 0.98,
    )


def bench_turnbull():
    x, rows = 10 * rng.weibull(1.5, 200), np.arange(200)
    visits = np.c_[np.zeros(200), rng.uniform(1, 5, (200, 5)).cumsum(1), np.full(200, 99)]
    passed = (visits < x[:, None]).sum(axis=1)
    low, high = visits[rows, passed - 1], visits[rows, passed]

    def as_likely(ours, theirs):
        masses, (left, right) = theirs[0], np.transpose(theirs[1])
        within = (low[:, None] <= left) & (right <= high[:, None])
        return no_lower()(np.log(ours.dist.cdf(high) - ours.dist.cdf(low)).sum(), np.log(within @ masses).sum())

    peers = {"lifelines": lambda: npmle.npmle(low, high)}
    yield race("Turnbull, 200 rows", lambda: es.fit(es.Empirical(), es.Censored(low, high)), peers, as_likely)
