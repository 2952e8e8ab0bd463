"""Bootstrap and goodness of fit."""

import numpy as np
from harness import race
from scipy import stats

import estimand as es

REFITS, SIMULATED = 2000, 999
# SciPy's cost is proportional to the replicates, so its slow families are timed on a tenth of them.
SHARE = 0.1


def agrees(ours, theirs):
    """On the shape's interval, within the scatter of SciPy's fewer replicates and its lack of a bias correction."""
    return np.allclose(ours["shape"], np.array(theirs.confidence_interval)[:, 0], atol=1.5 * theirs.standard_error[0])


def bench_bootstrap():
    for truth, peer, share in ((es.Weibull(1.7, 30), stats.weibull_min, SHARE), (es.Gamma(3, 0.5), stats.gamma, 1.0)):
        x, model = truth.sample(200, seed=1), type(truth)()

        def scipy(x=x, peer=peer, share=share):
            refit = lambda rows: np.array(peer.fit(rows, floc=0))[[0, 2]]  # noqa: E731
            return stats.bootstrap(
                (x,), refit, n_resamples=int(REFITS * share), vectorized=False, method="percentile", rng=0
            )

        for method in ("resample", "bootstrap"):
            ours = lambda x=x, model=model, method=method: es.fit(model, x).confint(method=method, replicates=REFITS)  # noqa: E731
            yield race(
                f'2,000 refits of a 200-row {type(truth).__name__}, `"{method}"`',
                ours,
                {"SciPy": scipy},
                20,
                agrees,
                share,
            )


def bench_gof():
    for truth, peer, known in (
        (es.Weibull(1.7, 30), stats.weibull_min, {"loc": 0}),
        (es.LogLogistic(3, 5), stats.fisk, {"loc": 0}),
        (es.GEV(5, 2, 0.1), stats.genextreme, None),
        (es.StudentT(4, 1, 2), stats.t, None),
        (es.Logistic(5, 2), stats.logistic, None),
    ):
        x, model = truth.sample(200, seed=2), type(truth)()
        yield race(
            f"`gof`, 999 refits of a 200-row {type(truth).__name__}",
            lambda x=x, model=model: es.fit(model, x).gof(replicates=SIMULATED),
            {
                "SciPy": lambda x=x, peer=peer, known=known: stats.goodness_of_fit(
                    peer, x, known_params=known, n_mc_samples=100, rng=0
                )
            },
            20,
            lambda ours, theirs: np.isclose(ours.statistic, theirs.statistic, rtol=0.01),
            100 / SIMULATED,
        )
