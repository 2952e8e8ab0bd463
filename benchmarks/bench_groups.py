"""Groups and streams."""

from itertools import islice

import numpy as np
import pandas as pd
from harness import memory, race
from river import stats as river_stats
from scipy import stats

import estimand as es


def _lifetimes(groups, rows):
    rng = np.random.default_rng(0)
    keys = rng.integers(groups, size=groups * rows)
    x = rng.weibull(rng.uniform(0.7, 3, groups)[keys]) * np.exp(rng.normal(0, 2, groups))[keys]
    return pd.DataFrame({"key": keys, "x": x})


def _loop(frame, generator, **held):
    def one(x):
        params = generator.fit(x, **held)
        return generator.logpdf(x, *params).sum()

    return lambda: frame.groupby("key").x.apply(one)


def _as_high(table, logliks):
    return (table.loglik[logliks.index] > logliks - 1e-6).all()


def bench_groups():
    for model, generator, groups, rows, target in [
        (es.Weibull(), stats.weibull_min, 10_000, 100, 100),
        (es.Weibull(), stats.weibull_min, 100_000, 10, 100),
        (es.Weibull(), stats.weibull_min, 100, 100, 2),
        (es.Gamma(), stats.gamma, 10_000, 100, 2),
    ]:
        frame, timed = _lifetimes(groups, rows), min(groups, 200)
        yield race(
            f"{type(model).__name__}, {groups:,} groups of about {rows} rows, to a frame",
            lambda model=model, frame=frame: es.fit(model, frame.x, by=frame.key).to_frame(),
            {
                "pandas and SciPy": _loop(
                    frame[frame.key < timed].groupby("key").filter(lambda g: len(g) > 1), generator, floc=0
                )
            },
            target,
            _as_high,
            timed / groups,
        )
    frame = _lifetimes(2000, 100).assign(x=lambda f: np.random.default_rng(0).standard_t(5, len(f)))
    yield race(
        "StudentT, 2,000 groups of about 100 rows, to a frame",
        lambda: es.fit(es.StudentT(), frame.x, by=frame.key).to_frame(),
        {"pandas and SciPy": _loop(frame[frame.key < 40], stats.t)},
        2,
        _as_high,
        0.02,
    )


def _far(dist):
    return dist.quantile(0.99)


def bench_intervals():
    for model, rows, is_censored in [
        (es.Weibull(), 10, False),
        (es.Weibull(), 100, False),
        (es.Weibull(), 30, True),
        (es.Gamma(), 100, False),
    ]:
        frame = _lifetimes(10_000, rows)
        limits = frame.x.groupby(frame.key).transform("median") * np.random.default_rng(1).uniform(0, 4, len(frame))
        data = es.Censored.right(np.minimum(frame.x, limits), frame.x < limits) if is_censored else frame.x
        groups = es.fit(model, data, by=frame.key)

        def loop(groups=groups):
            return [fit.estimate(_far, method="profile") for fit in islice(filter(None, groups.each()), 200)]

        yield race(
            f"{type(model).__name__}, an interval in each of 10,000 groups of {rows} {'censored ' * is_censored}rows",
            lambda groups=groups: groups.estimate(_far),
            {"a loop of profiles": loop},
            20,
            peer_share=0.02,
        )


def _row_by_row(stream, values, answer):
    update = stream.update
    for value in values:
        update(value)
    return answer(stream)


def _in_batches(model, x, size):
    stream = es.Online(model)
    for start in range(0, len(x), size):
        stream.update(x[start : start + size])
    return stream.fit()


def _close(ours, exact):
    return all(abs(ours.params[name] - exact.params[name]) < 0.05 * error for name, error in exact.stderr.items())


def bench_streams():
    x = np.random.default_rng(0).gamma(2, 1, 4_000_000)
    values = x[:500_000].tolist()
    for model in es.Normal(), es.Weibull():
        title = type(model).__name__
        yield race(
            f"{title}, 500,000 rows one at a time",
            lambda model=model: _row_by_row(es.Online(model), values, es.Online.fit),
            {"river Var": lambda: _row_by_row(river_stats.Var(), values, river_stats.Var.get)},
            0.333,
            lambda ours, _, model=model: _close(ours, es.fit(model, values)),
        )
        yield race(
            f"{title}, 4 million rows in batches of a million",
            lambda model=model: _in_batches(model, x, 1_000_000),
            {"es.fit on all the rows": lambda model=model: es.fit(model, x)},
            1,
            _close,
        )
        yield race(
            f"{title}, 4 million rows in batches of 10,000",
            lambda model=model: _in_batches(model, x, 10_000),
            {"es.fit on each batch": lambda model=model: [es.fit(model, part) for part in x.reshape(-1, 10_000)]},
            1,
            lambda ours, _, model=model: _close(ours, es.fit(model, x)),
        )

    def endless():
        stream, rng = es.Online(es.Weibull()), np.random.default_rng(0)
        for _ in range(300):
            stream.update(rng.exponential(size=100_000))

    yield memory("Weibull, a stream of 30 million rows", endless, 10)
