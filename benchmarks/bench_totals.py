"""A year's total, against the `aggregate` package.

Each side starts from the parameters and gives five quantiles. The peer is given the smallest grid on which they are
within 0.1%, which it does not find for itself. Where no grid up to 2^18 is, it has its default of 2^16.
"""

import logging

import numpy as np
from aggregate import Aggregate
from checks import close
from harness import race, rng

import estimand as es

logging.getLogger("aggregate").setLevel(logging.ERROR)
LEVELS = np.array([0.1, 0.5, 0.9, 0.99, 0.995])
LAYER = {"exp_attachment": 500, "exp_limit": 49_500, "sev_conditional": False}


def poisson(mean):
    return {"exp_en": mean, "freq_name": "poisson"}


def lognormal(meanlog, sdlog):
    return {"sev_name": "lognorm", "sev_a": sdlog, "sev_scale": np.exp(meanlog)}


def gamma(shape):
    return {"sev_name": "gamma", "sev_a": shape, "sev_scale": 1.0}


CASES = [
    (lambda: es.Compound(es.Poisson(200), es.LogNormal(0.8, 0.7)), poisson(200) | lognormal(0.8, 0.7)),
    (lambda: es.Compound(es.Poisson(5), es.Gamma(2, 1)), poisson(5) | gamma(2)),
    (lambda: es.Compound(es.Poisson(100_000), es.Gamma(2, 1)), poisson(100_000) | gamma(2)),
    (
        lambda: es.Compound(es.NegativeBinomial(40, 25), es.LogNormal(7.5, 1.4), 500, 49_500),
        {"exp_en": 40, "freq_name": "gamma", "freq_a": 0.2} | lognormal(7.5, 1.4) | LAYER,
    ),
    (lambda: es.Compound(es.Poisson(50), es.LogNormal(0, 2)), poisson(50) | lognormal(0, 2)),
    (
        lambda: es.Compound(es.Poisson(20), es.Lomax(2.2, 1)),
        poisson(20) | {"sev_name": "lomax", "sev_a": 2.2, "sev_scale": 1.0},
    ),
]


def peer(arguments, log2):
    total = Aggregate("total", **arguments)
    total.update(log2=log2)
    return total.q(LEVELS)


def simulated(total, years):
    counts = total.count.sample(years, rng).astype(int)
    return [total.size.sample(count, rng).sum() for count in counts]


def bench_quantiles():
    for build, arguments in CASES:
        ours, errors = build().quantile(LEVELS), {}
        for log2 in range(10, 19):
            errors[log2] = np.abs(peer(arguments, log2) / ours - 1).max()
            if errors[log2] < 1e-3:
                break
        else:
            log2 = 16
        name = f"aggregate on 2^{log2} points" + f", {errors[log2]:.1%} out" * int(errors[log2] > 1e-3)
        total = build()
        work = f"{total.count:g} of {total.size:g}" + ", in a layer" * (total.limit is not None)

        def is_right(found, theirs):
            """Where the peer's grid is too coarse to judge by, simulated years are the judge."""
            if errors[log2] < 1e-3:
                return close(1e-3)(found, theirs)
            years = min(20_000, int(2e7 / total.count.mean))
            below = np.mean(simulated(total, years) <= found[:, None], axis=1)
            return np.all(np.abs(below - LEVELS) < 5 * np.sqrt(LEVELS * (1 - LEVELS) / years))

        yield race(work, lambda: build().quantile(LEVELS), {name: lambda: peer(arguments, log2)}, is_right)
