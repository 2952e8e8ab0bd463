"""Race the fits of GeneralizedGamma, Gompertz, PearsonIII, Tweedie, JohnsonSU, Triangular, PERT and Zipf.

python benchmarks/new_families.py [WORD ...] prints the races whose names have any of the words. Times are CPU times. A
peer that outlasts the limit is stopped, and a peer whose answer is less likely than ours still counts.
"""

import contextlib
import signal
import sys
import time
import warnings

import glum
import lifelines
import numpy as np
import statsmodels.api as sm
import surpyval
from harness import duration, times_text
from scipy import optimize, stats
from sklearn.linear_model import TweedieRegressor
from threadpoolctl import threadpool_limits

import estimand as es

SIZES = (1_000, 1_000_000)
LIMIT_SECONDS, REPEAT_SECONDS = 3.0, 0.3
# The log-likelihood that a sketch of long data may leave unseen.
UNSEEN = 0.01


class OutOfTime(BaseException):
    """No peer's own handlers catch it."""


def cpu_time(function):
    """The least of some repeats, and the result. Past the limit they are the limit and None."""
    best, result, first = LIMIT_SECONDS, None, time.process_time()

    def check(*_):
        if time.process_time() > first + REPEAT_SECONDS + LIMIT_SECONDS:
            raise OutOfTime

    # A timer of CPU time would coarsen that clock.
    signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
    with contextlib.suppress(OutOfTime):
        while (started := time.process_time()) < first + REPEAT_SECONDS:
            result = function()
            best = min(best, time.process_time() - started)
    signal.setitimer(signal.ITIMER_REAL, 0)
    return best, result


def race(work, ours, peers, loglik):
    """`loglik` judges the result of any side."""
    ours()
    seconds, result = cpu_time(ours)
    times, height = {}, loglik(result)
    for name, peer in peers.items():
        times[name], theirs = cpu_time(peer)
        if theirs is not None and loglik(theirs) > height + UNSEEN:
            raise AssertionError(f"{work}: less likely than {name}, by {loglik(theirs) - height:.3g}")
    name = min(times, key=times.__getitem__)
    over = "over " * (times[name] == LIMIT_SECONDS)
    ratio = times_text(times[name] / seconds)
    print(f"| {work} | {duration(seconds)} | {name} {over}{duration(times[name])} | {over}{ratio} |", flush=True)


def log_density(dist, x):
    if hasattr(dist, "df"):  # surpyval's
        return np.log(dist.df(x))
    return dist.logpmf(x) if hasattr(dist, "logpmf") else dist.logpdf(x)


def log_survival(dist, x):
    return dist.logsf(x) if hasattr(dist, "logsf") else -dist.Hf(x)


def by_scipy(family, **held):
    return lambda x: family(*family.fit(x, **held))


def by_lifelines(x, seen=None):
    fitter = lifelines.GeneralizedGammaFitter().fit(x, seen, timeline=[1.0])
    return es.GeneralizedGamma(fitter.mu_, np.exp(fitter.ln_sigma_), fitter.lambda_)


def by_simplex(logs, start):
    """For a family that no library fits: SciPy's density in SciPy's optimiser."""
    return optimize.minimize(lambda p: -logs(*p).sum(), start, method="Nelder-Mead").x


def pert(x):
    def logs(low, mode, high):
        rise = 4 * (mode - low) / (high - low)
        return stats.beta.logpdf(x, 1 + rise, 5 - rise, low, high - low)

    return es.PERT(*by_simplex(logs, [x.min() - 0.1 * x.std(), np.median(x), x.max() + 0.1 * x.std()]))


def zipf(x):
    return stats.zipf(stats.fit(stats.zipf, x, {"a": (1, 20)}).params.a)


def tweedie(x):
    def logs(dispersion, power):
        return sm.families.Tweedie(var_power=power).loglike_obs(x, x.mean(), scale=dispersion)

    return es.Tweedie(x.mean(), *by_simplex(logs, [x.var() / x.mean() ** 1.5, 1.5]))


COLUMNS = [
    (
        es.GeneralizedGamma(1, 0.5, 0.6),
        {
            "SciPy": by_scipy(stats.gengamma, floc=0),
            "lifelines": by_lifelines,
            "surpyval": surpyval.GeneralizedGamma.fit,
        },
    ),
    (es.Gompertz(0.09, 1e-4), {"SciPy": by_scipy(stats.gompertz, floc=0), "surpyval": surpyval.Gompertz.fit}),
    (es.PearsonIII(5, 2, 0.7), {"SciPy": by_scipy(stats.pearson3)}),
    (es.JohnsonSU(-0.6, 1.4, 1, 2), {"SciPy": by_scipy(stats.johnsonsu)}),
    (es.Triangular(1, 3, 8), {"SciPy": by_scipy(stats.triang)}),
    (es.PERT(1, 3, 8), {"SciPy's Beta and simplex": pert}),
    (es.Tweedie(4, 3, 1.6), {"statsmodels' density and a simplex": tweedie}),
    (es.Zipf(2.2), {"SciPy": zipf}),
]


def race_column(work, truth, peers, n):
    x, model = truth.sample(n, seed=n), type(truth)()
    fitters = {name: (lambda fit=fit: fit(x)) for name, fit in peers.items()}
    race(work, lambda: es.fit(model, x).dist, fitters, lambda dist: log_density(dist, x).sum())


def race_censored(work, n):
    rng = np.random.default_rng(n)
    life, end = es.GeneralizedGamma(1, 0.5, 0.6).sample(n, rng), rng.uniform(0, 8, n)
    x, seen = np.minimum(life, end), life < end
    race(
        work,
        lambda: es.fit(es.GeneralizedGamma(), es.Censored.right(x, seen)).dist,
        {"lifelines": lambda: by_lifelines(x, seen), "surpyval": lambda: surpyval.GeneralizedGamma.fit(x, c=1 - seen)},
        lambda dist: log_density(dist, x[seen]).sum() + log_survival(dist, x[~seen]).sum(),
    )


def race_regression(work, n, power=1.5):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, 8))
    y = es.Tweedie(np.exp(0.2 + X @ rng.normal(size=8) / 4), 4, power).sample(seed=rng)

    def ours():
        fit = es.regress(X=X, y=y, family=es.Tweedie(power=power))
        return np.array([*fit.coef.values()]), fit.stderr

    def learnt(model):
        return np.r_[model.fit(X, y).intercept_, model.coef_], None

    def loglik(found):
        mean = np.exp(found[0][0] + X @ found[0][1:])
        return np.sum(y * mean ** (1 - power) / (1 - power) - mean ** (2 - power) / (2 - power)) / 4

    peers = {
        "glum": lambda: learnt(glum.GeneralizedLinearRegressor(family=glum.TweedieDistribution(power), alpha=0)),
        "scikit-learn": lambda: learnt(TweedieRegressor(power=power, alpha=0)),
        "scikit-learn's Newton": lambda: learnt(TweedieRegressor(power=power, alpha=0, solver="newton-cholesky")),
        "statsmodels": lambda: (sm.GLM(y, sm.add_constant(X), sm.families.Tweedie(var_power=power)).fit().params, None),
    }
    race(work, ours, peers, loglik)


def main(words):
    races = [(type(truth).__name__, race_column, truth, peers) for truth, peers in COLUMNS]
    races += [("GeneralizedGamma, censored", race_censored), ("Tweedie regression, 8 columns", race_regression)]
    print("| work | estimand | fastest peer | result |\n|---|---|---|---|")
    for name, run, *arguments in races:
        for n in SIZES:
            work = f"{name}, {n:,} rows"
            if not words or any(word in work for word in words):
                run(work, *arguments, n)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main(sys.argv[1:])
