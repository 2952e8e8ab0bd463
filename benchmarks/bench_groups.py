"""A fit for each group."""

from itertools import islice

import numpy as np
import pandas as pd
import polars as pl
from bench_fitting import GENERAL, by_scipy, loglik
from checks import close, no_lower
from harness import growth, race, rng, script, sized
from scipy import stats

import estimand as es


def lifetimes(groups, rows):
    keys = rng.integers(groups, size=rows)
    x = rng.weibull(rng.uniform(0.7, 3, groups)[keys], rows) * rng.lognormal(0, 1, groups)[keys]
    return pd.DataFrame({"key": keys, "x": x})


def same(name, rtol=1e-6):
    """A peer's table has its estimate of `name` in its last column, and is in the order of the keys."""

    def agree(ours, theirs):
        known = ours[name].notna().to_numpy()
        return known.mean() > 0.5 and close(rtol)(ours[name][known], np.asarray(theirs[theirs.columns[-1]])[known])

    return agree


def bench_aggregates():
    """Closed forms, against group-by aggregations that give no errors or likelihoods."""
    for groups, n in ((5, 100), (100, 10**4), (10**4, 10**6), (50, 10**6), (10**5, 10**6), (1000, 10**7)):
        frame = lifetimes(sized(groups), sized(n))
        frame["key"] = frame.key.map("site {}".format) if groups == 50 else frame.key
        polar = pl.from_pandas(frame)
        given = polar if groups in (50, 1000) else frame
        peers = {
            "pandas": lambda: frame.groupby("key").x.agg(["count", "std", "mean"]),
            "Polars": lambda: polar.group_by("key").agg(n=pl.len(), sd=pl.std("x"), mean=pl.mean("x")).sort("key"),
        }
        work = f"Normal, {len(frame):,} rows in {sized(groups):,} groups, {frame.key.dtype} keys"
        yield race(work, lambda: es.fit(es.Normal(), given["x"], by=given["key"]).to_frame(), peers, same("mean"))
    frame = lifetimes(groups := sized(10**4), n := 100 * groups)
    frame, size = frame.assign(visits=rng.poisson(3, n), won=rng.random(n) < 0.2), f"{n:,} rows in {groups:,} groups"
    for family, column, name, aggregates in (
        (es.Poisson, "visits", "rate", ["count", "mean"]),
        (es.Bernoulli, "won", "p", ["count", "mean"]),
        (es.Uniform, "x", "high", ["count", "min", "max"]),
    ):
        ours = lambda: es.fit(family(), frame[column], by=frame.key).to_frame()
        peers = {"pandas": lambda: frame.groupby("key")[column].agg(aggregates)}
        yield race(f"{family.__name__}, {size}", ours, peers, same(name))
    rare = pd.DataFrame({"key": rng.integers(n // 10, size=n), "won": rng.random(n) < 0.02})
    yield race(
        f"Bernoulli, {n:,} rows in {n // 10:,} groups, most with no success",
        lambda: es.fit(es.Bernoulli(), rare.won, by=rare.key).to_frame(),
        {"pandas": lambda: rare.groupby("key").won.agg(["count", "mean"])},
        same("p"),
    )

    def by_hand():
        table = frame.groupby("key").won.agg(["count", "sum"])
        beta = stats.beta(1 + table["sum"], 9 + table["count"] - table["sum"])
        return table.assign(sd=beta.std(), low=beta.ppf(0.025), high=beta.ppf(0.975), p=beta.mean())

    ours = lambda: es.posterior(es.Bernoulli(es.Beta(1, 9)), frame.won, by=frame.key).to_frame()
    yield race(f"Beta posteriors, {size}", ours, {"pandas and SciPy": by_hand}, same("p"))
    few, columns = frame[frame.key < 200], ["x", "visits"]
    yield race(
        "MultivariateNormal, 200 groups",
        lambda: es.fit(es.MultivariateNormal(), few[columns], by=few.key).to_frame(),
        {"pandas": lambda: ((each := few.groupby("key")[columns]).mean(), each.cov(ddof=0))},
        lambda ours, theirs: close()(np.vstack(ours["cov"]), theirs[1]),
    )


def loop(frame, timed, one):
    """A peer that goes through the first groups, and its share of the work."""
    some = frame[frame.key < timed].groupby("key").filter(lambda rows: len(rows) > 2)
    peer = lambda: pd.Series({key: one(rows) for key, rows in some.groupby("key")})
    return {"peers": {"pandas and SciPy": peer}, "share": len(some) / len(frame)}


def highest(name, x):
    return loglik(name, by_scipy(name, x := x.to_numpy(float)), x)


def as_high(table, logliks):
    return no_lower(1e-5)(table.loglik[logliks.index], logliks)


def bench_searches():
    for name, groups, size, timed, change in [
        ("Weibull", 100, 100, 100, np.float32),
        ("Weibull", 10_000, 100, 50, np.asarray),
        ("Weibull", 100_000, 10, 50, np.asarray),
        ("Gamma", 10_000, 100, 200, np.asarray),
        ("Gumbel", 2000, 100, 100, np.asarray),
        ("Laplace", 2000, 100, 200, lambda x: 1e6 + x),
        ("StudentT", 2000, 100, 10, lambda x: 1e6 + rng.standard_t(3, len(x))),
        ("GEV", 2000, 100, 10, lambda x: rng.standard_t(3, len(x))),
    ]:
        frame = lifetimes(groups := sized(groups), groups * size).assign(x=lambda own: change(own.x))
        ours = lambda: es.fit(getattr(es, name)(), frame.x, by=frame.key).to_frame()
        work = f"{name}, {groups:,} groups of about {size} rows"
        yield race(work, ours, check=as_high, **loop(frame, timed, lambda rows: highest(name, rows.x)))
    frame = lifetimes(groups, 100 * groups).assign(failed=rng.random(100 * groups) < 0.7)

    def censored(rows):
        params = by_scipy("Weibull", stats.CensoredData.right_censored(rows.x, ~rows.failed))
        return loglik("Weibull", params, rows.x, np.where(rows.failed, rows.x, np.inf))

    ours = lambda: es.fit(es.Weibull(), es.Censored.right(frame.x, frame.failed), by=frame.key).to_frame()
    yield race(f"censored Weibull, {groups:,} groups", ours, check=as_high, **loop(frame, 5, censored))
    x = rng.weibull(2, sized(10**6))
    ours = lambda n: es.fit(es.Weibull(), x[:n], by=np.arange(n) % (n // 100))
    yield growth("Weibull groups", ours, len(x), lambda found: close(0.05)(found.to_frame()["shape"].median(), 2))
    data = "import pandas as pd, numpy as np; x = pd.Series(np.arange(1, 1001.0)); key = np.arange(1000) % 20; "
    ours = "import estimand as es; print(es.fit(es.Weibull(), x, by=key).to_frame()['shape'].sum())"
    peer = "from scipy.stats import weibull_min; print(x.groupby(key).apply(weibull_min.fit, floc=0).str[0].sum())"
    yield race(
        "a script, 20 Weibull groups", script(data + ours), {"pandas and SciPy": script(data + peer)}, close(1e-3)
    )


def bench_select():
    """Among the defaults, SciPy leaves out the mixtures. Our BIC must be as good as that of its best of the three."""
    three = ["Gamma", "Weibull", "LogNormal"]
    for label, families, names, groups in (
        ("three", [getattr(es, n) for n in three], three, 200),
        ("the defaults", None, GENERAL, 20),
    ):
        frame = lifetimes(groups, 100 * groups)

        def best(rows):
            found = {name: highest(name, rows.x) for name in names}
            return max(found[name] for name in three) - np.log(len(rows))

        ours = lambda: es.select(frame.x, families, by=frame.key).to_frame()
        check = lambda table, theirs: no_lower(1e-5)(-table.bic[theirs.index] / 2, theirs)
        yield race(f"`select` among {label}, {groups} groups", ours, check=check, **loop(frame, groups // 10, best))


def bench_intervals():
    """Ours are calibrated, so they only resemble the profile's."""
    far, groups = lambda dist: dist.quantile(0.99), sized(10_000)
    for family, size, is_censored in [
        (es.Weibull, 10, 0),
        (es.Weibull, 100, 0),
        (es.Weibull, 30, 1),
        (es.Gamma, 100, 0),
    ]:
        frame = lifetimes(groups, groups * size)
        limits = frame.x.groupby(frame.key).transform("median") * rng.uniform(0, 4, len(frame))
        data = es.Censored.right(np.minimum(frame.x, limits), frame.x < limits) if is_censored else frame.x
        fits = es.fit(family(), data, by=frame.key)

        def resembles(found, profiles):
            ends = found.to_frame().dropna(subset="value")[["low", "high"]][:200].to_numpy()
            return np.median(np.abs(np.log(ends / [(own.low, own.high) for own in profiles]))) < 2 / size

        yield race(
            f"{family.__name__}, an interval in each of {groups:,} groups of {size} {'censored ' * is_censored}rows",
            lambda: fits.estimate(far),
            {
                "a loop of profiles": lambda: [
                    own.estimate(far, method="profile") for own in islice(filter(None, fits.each()), 200)
                ]
            },
            resembles,
            200 / groups,
        )
