"""L-moments."""

import numpy as np
import pandas as pd
from harness import race
from lmoments3 import distr

import estimand as es


def _same_flood(fit, params, peer):
    return np.isclose(fit.dist.quantile(0.99), peer.ppf(0.99, **params), rtol=1e-4)


def bench_one():
    for model, peer in [(es.GEV(), distr.gev), (es.PearsonIII(), distr.pe3), (es.Gumbel(), distr.gum)]:
        for n in (40, 100, 100_000):
            x = es.GEV(100, 30, 0.1).sample(n, seed=0)
            yield race(
                f"{type(model).__name__} by L-moments, {n:,} rows",
                lambda model=model, x=x: es.fit(model, x, method="lmoments"),
                {"lmoments3": lambda peer=peer, x=x: peer.lmom_fit(x)},
                as_accurate=lambda fit, params, peer=peer: _same_flood(fit, params, peer),
            )


def bench_groups():
    for gauges in (100, 10_000):
        rng = np.random.default_rng(0)
        keys = rng.integers(gauges, size=40 * gauges)
        frame = pd.DataFrame({"key": keys, "x": es.GEV(100, 30, 0.1).sample(len(keys), rng)})

        def loop(frame=frame):
            x = frame.x.to_numpy()
            return [distr.gev.lmom_fit(x[rows]) for rows in frame.groupby("key").indices.values()]

        yield race(
            f"GEV by L-moments, {gauges:,} groups of about 40 rows, to a frame",
            lambda frame=frame: es.fit(es.GEV(), frame.x, by=frame.key, method="lmoments").to_frame(),
            {"pandas and lmoments3": lambda loop=loop: pd.DataFrame(loop())},
            as_accurate=lambda ours, theirs: np.allclose(ours["shape"], -theirs["c"], atol=1e-5),
        )
