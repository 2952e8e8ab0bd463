"""Intervals, bootstraps and tests of fit. SciPy's cost is proportional to its refits, so it does a share of them."""

import numpy as np
from bench_fitting import FAMILIES, blank, by_scipy, loglik
from checks import close, no_lower
from harness import race, rng, sized
from scipy import optimize, stats

import estimand as es

REFITS, SIMULATED = 2000, 999


def bench_printing():
    """SciPy finds one end of one profile interval, by refitting with the shape held."""
    for name, n in (("Weibull", 100), ("GEV", 100), ("Gamma", sized(10**4))):
        truth, peer, held, _ = FAMILIES[name]
        x, model = truth.sample(n, rng), blank(truth)

        def profile():
            best = by_scipy(name, x)
            floor = loglik(name, best, x) - stats.chi2.ppf(0.95, 1) / 2
            above = lambda shape: peer.logpdf(x, *peer.fit(x, f0=shape, **held)).sum() - floor
            return optimize.brentq(above, best[0], best[0] + 0.5, xtol=1e-4)

        def same_end(ours, end):
            low, high = ours[0].confint(method="profile")["shape"]
            return close(atol=2e-3)(-low if name == "GEV" else high, end)

        ours = lambda: (fit := es.fit(model, x), str(fit))
        yield race(f"printing a {name} fit, {n:,} rows", ours, {"SciPy": profile}, same_end, 0.5 / len(model.holes))


def bench_bootstrap():
    for name, method, n, refits in (
        ("Weibull", "resample", 200, 200),
        ("Weibull", "bootstrap", 200, 200),
        ("Gamma", "resample", 200, REFITS),
        ("Gamma", "bootstrap", 200, REFITS),
        ("Normal", "resample", 100, REFITS),
        ("Gamma", "bootstrap", 10**4, 200),
        ("Laplace", "resample", 10**4, 200),
        ("Weibull", "resample", 10**6, 40),
        ("Gumbel", "bootstrap", 10**6, 40),
    ):
        truth, n = FAMILIES[name][0], sized(n)
        x, model, most = truth.sample(n, rng), blank(truth), min(n, sized(30_000))

        def as_wide(intervals, refitted):
            """The first parameter's interval, within the scatter of SciPy's fewer refits."""
            low, high = next(iter(intervals.values()))
            return close(3.5 / refits**0.5 + 0.1)((high - low) / 3.92, np.std(refitted) * (most / n) ** 0.5)

        yield race(
            f'{REFITS:,} refits of a {name}, {n:,} rows, `"{method}"`',
            lambda: es.fit(model, x).confint(method=method, replicates=REFITS),
            {"SciPy": lambda: [by_scipy(name, rng.choice(x, most))[0] for _ in range(refits)]},
            as_wide,
            most / n * refits / REFITS,
        )


def bench_gof():
    small = [(name, 200, 99) for name in ("Weibull", "LogLogistic", "GEV", "StudentT", "Logistic", "Gamma")]
    for name, n, refits in [*small, ("Normal", 10**4, 99), ("Weibull", 10**6, 1)]:
        (truth, peer, held, _), n = FAMILIES[name], sized(n)
        x, model, known = truth.sample(n, rng), blank(truth), {"loc": 0} if held else None

        def agrees(ours, theirs):
            """SciPy's Normal has the unbiased variance, so its statistic is found afresh at our estimates."""
            fit, test = ours
            fitted, ordered, ranks = fit.dist.to_scipy(), np.sort(x), np.arange(1, 2 * n, 2) / n
            statistic = -n - ranks @ (fitted.logcdf(ordered) + fitted.logsf(ordered[::-1]))
            is_as_likely = no_lower()(fit.loglik, peer.logpdf(x, *theirs.fit_result.params).sum())
            # Four standard errors of the peer's few simulations.
            is_as_rare = abs(test.pvalue - theirs.pvalue) < 2 / refits**0.5
            return close(0.02)(test.statistic, statistic) and is_as_likely and is_as_rare

        yield race(
            f"`gof` of a {name}, {n:,} rows",
            lambda: (fit := es.fit(model, x), fit.gof(replicates=SIMULATED)),
            {"SciPy": lambda: stats.goodness_of_fit(peer, x, known_params=known, n_mc_samples=refits, rng=0)},
            agrees,
            (refits + 1) / (SIMULATED + 1),
        )
