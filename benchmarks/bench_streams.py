"""Streams, against river and against one fit of all their rows in memory, which is a smaller job."""

import numpy as np
from bench_groups import lifetimes, same
from checks import close, recovers, within_errors
from harness import growth, memory, optional, race, rng, sized

import estimand as es

river = optional("river.stats")


def fed(model, x, size, keys=None):
    stream = es.Online(model)
    for start in range(0, len(x), size):
        stream.update(x[start : start + size], by=None if keys is None else keys[start : start + size])
    return stream.fit()


def bench_rows():
    values = rng.gamma(2, 1, sized(500_000)).tolist()

    def row_by_row(stream):
        update = stream.update
        for value in values:
            update(value)
        return stream

    for family, check in (
        (es.Normal, lambda fit, variance: close()(fit.dist.variance, variance)),
        (es.Weibull, lambda fit, _: within_errors(0.05)(fit, es.fit(es.Weibull(), values))),
    ):
        work = f"{family.__name__}, {len(values):,} rows one at a time"
        peers = {"river Var": lambda: row_by_row(river.Var(ddof=0)).get()}
        yield race(work, lambda: row_by_row(es.Online(family())).fit(), peers, check)


def bench_batches():
    x, n = rng.gamma(2, 1, sized(4 * 10**6)), sized(500_000)
    for family, rows, size in [
        (es.Normal, x, 10**6),
        (es.Normal, x[: 10**5] + 1e9, 100),
        (es.Gamma, x.astype(np.float32), 10**4),
        (es.Poisson, rng.poisson(4, len(x)), 10**5),
        (es.Weibull, x, 10**6),
        (es.Weibull, x[::2], 10**4),
        (es.StudentT, np.sort(rng.standard_t(2, 2 * n)), 10**5),
        (es.MultivariateNormal, rng.normal(size=(n, 4)) + 4 * rng.integers(2, size=(n, 1)), 10**4),
    ]:
        work, peers = (
            f"{family.__name__}, {len(rows):,} rows in batches of {size:,}",
            {"es.fit": lambda: es.fit(family(), rows)},
        )
        yield race(work, lambda: fed(family(), rows, size), peers, within_errors(0.05))
    frame = lifetimes(1000, sized(10**6))
    for family, name in (es.Normal, "mean"), (es.Weibull, "shape"):
        yield race(
            f"{family.__name__}, 1,000 keys, {len(frame):,} rows in ten batches",
            lambda: fed(family(), frame.x.to_numpy(), len(frame) // 10, frame.key.to_numpy()).to_frame(),
            {"es.fit": lambda: es.fit(family(), frame.x, by=frame.key).to_frame()[[name]]},
            same(name, 1e-4),
        )


def bench_long():
    x, is_right = rng.weibull(2, sized(30 * 10**6)), recovers(shape=2, scale=1)
    yield growth("a Weibull stream", lambda n: fed(es.Weibull(), x[:n], 10**4), sized(4 * 10**6), is_right)
    yield memory(f"a Weibull stream of {len(x):,} rows", lambda: fed(es.Weibull(), x, 10**5), is_right)
