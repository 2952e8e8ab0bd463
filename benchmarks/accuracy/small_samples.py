"""How often each side of a 95% interval misses in small samples.

python benchmarks/accuracy/small_samples.py [SAMPLES] [CASE]

It compares the default with the profile, on a quarter of the samples. The CASE "simulated" compares it instead with the
other way to calibrate: the signed root, with its distribution simulated at the constrained estimate.
"""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

import estimand as es

NEW = {"x0": 1.0, "x1": 0.5, "x2": -0.5}
SLOPE = 0.3


class Case(NamedTuple):
    """`fit` draws a data set and fits it. Each question has a function of the result and a method, and its truth."""

    fit: Callable[[np.random.Generator], Any]
    questions: dict[str, tuple[Callable[[Any, str | None], Any], Any]]


def complete(life, rng):
    return life


def stopped_at_failure(life, rng, failures=5):
    end = np.sort(life)[failures - 1]
    return es.Censored.right(np.minimum(life, end), life <= end)


def stopped_at(end, life, rng):
    return es.Censored.right(np.minimum(life, end), life <= end)


def lost_before(end, life, rng):
    return stopped_at(rng.uniform(0, end, len(life)), life, rng)


def inspected(period, life, rng):
    return es.Censored(last := np.floor(life / period) * period, last + period)


def ends_of(function, result, method):
    found = result.estimate(function, method=method)
    return found.low, found.high


def family_case(truth, n, collect=complete, share=0.99):
    asked = {name: lambda d, name=name: getattr(d, name) for name in truth.params}
    asked[f"{share:.0%} point"] = lambda d: d.quantile(share)
    return Case(
        lambda rng: es.fit(type(truth)(), collect(truth.sample(n, rng), rng)),
        {name: (partial(ends_of, function), function(truth)) for name, function in asked.items()},
    )


def regression_case(member, n, collect=complete):
    """`member` gives the distribution at a linear predictor."""
    there = member(SLOPE * sum(NEW.values()))

    def fit(rng):
        X = rng.normal(size=(n, len(NEW)))
        return es.regress(X=X, y=collect(member(SLOPE * X.sum(axis=1)).sample(seed=rng), rng), family=type(there)())

    def b10(result, method):
        return ends_of(lambda d: d.quantile(0.1)[0], result.at([list(NEW.values())]), method)

    def slopes(result, method):
        return np.transpose([ends for name, ends in result.confint(method=method).items() if name in NEW])

    def prediction(result, method):
        if method is not None:  # as if the estimates were the truth
            return result.at([list(NEW.values())]).dist.quantile([[0.025], [0.975]])
        found = result.predict([list(NEW.values())], interval="prediction")
        return found.low, found.high

    unseen = there.quantile((np.arange(1000) + 0.5) / 1000)
    return Case(
        fit, {"slopes": (slopes, SLOPE), "10% point": (b10, there.quantile(0.1)), "new value": (prediction, unseen)}
    )


def comparison_case(truths, sizes, name, function):
    def fit(rng):
        return [es.fit(type(truth)(), truth.sample(n, rng)) for truth, n in zip(truths, sizes, strict=True)]

    def ends(fits, method):
        found = es.estimate(function, *fits, method=method)
        return found.low, found.high

    return Case(fit, {name: (ends, function(*truths))})


def decay(x, height, rate):
    return height * np.exp(-rate * x)


def curve_case(n):
    x = np.linspace(0, 4, n)
    return Case(
        lambda rng: es.fit_curve(decay, x, decay(x, 5, 0.7) + rng.normal(0, 0.5, n), start={"height": 5, "rate": 1}),
        {"rate": (lambda result, method: result.confint(method=method)["rate"], 0.7)},
    )


LIFE = es.Weibull(1.5, 10)
CASES = {
    "Normal, 5": family_case(es.Normal(10, 2), 5),
    "Gamma, 10": family_case(es.Gamma(2, 1), 10),
    "Weibull, 10": family_case(LIFE, 10, share=0.01),
    "Gumbel, 10": family_case(es.Gumbel(0, 1), 10),
    "Beta, 10": family_case(es.Beta(2, 5), 10),
    "Pareto, 10": family_case(es.Pareto(shape=3, scale=1), 10),
    "GEV, 30": family_case(es.GEV(0, 1, 0.1), 30),
    "Weibull, 20 stopped at the 5th failure": family_case(LIFE, 20, stopped_at_failure, 0.1),
    "Weibull, 30 stopped when 6 are expected to fail": family_case(
        LIFE, 30, partial(stopped_at, LIFE.quantile(0.2)), 0.1
    ),
    "LogNormal, 10 with 4 lost at random": family_case(es.LogNormal(1, 0.7), 10, partial(lost_before, 8.0), 0.1),
    "Weibull, 10 inspected": family_case(LIFE, 10, partial(inspected, 3.0), 0.1),
    "NegativeBinomial, 15": family_case(es.NegativeBinomial(10, 2), 15, share=0.9),
    "Weibull regression, 12": regression_case(lambda eta: es.Weibull(2, np.exp(eta)), 12),
    "Gamma regression, 12": regression_case(lambda eta: es.Gamma(shape=3, mean=np.exp(eta)), 12),
    "LogNormal regression, 16 with 5 censored": regression_case(
        lambda eta: es.LogNormal(eta, 0.5), 16, partial(stopped_at, 1.4)
    ),
    "Exponential decay, 10": curve_case(10),
    "Two Weibulls, 10 each": comparison_case(
        (LIFE, es.Weibull(2.5, 15)), (10, 10), "ratio of 10% points", lambda a, b: b.quantile(0.1) / a.quantile(0.1)
    ),
    "Two Gammas, 10 each": comparison_case(
        (es.Gamma(2, 1), es.Gamma(3, 1)),
        (10, 10),
        "difference of 99% points",
        lambda a, b: b.quantile(0.99) - a.quantile(0.99),
    ),
    "A Pareto and a Weibull, 10 each": comparison_case(
        (es.Pareto(shape=3, scale=1), LIFE),
        (10, 10),
        "ratio of 90% points",
        lambda a, b: b.quantile(0.9) / a.quantile(0.9),
    ),
    "Two Bernoullis, 30 each": comparison_case(
        (es.Bernoulli(0.1), es.Bernoulli(0.2)), (30, 30), "difference", lambda a, b: b.p - a.p
    ),
}
REFITS = 999
SIMULATED = {
    "Gamma, 10": (es.Gamma(2, 1), "shape", 10, complete),
    "Weibull, 10": (LIFE, "scale", 10, complete),
    "Weibull, 20 stopped at the 5th failure": (LIFE, "shape", 20, stopped_at_failure),
}


def miss_rates(case, samples, method=None):
    """For each question, the shares of intervals that lie above the truth and below it. Also the seconds for each."""
    rng, misses, seconds = np.random.default_rng(0), {name: [] for name in case.questions}, 0.0
    for _ in range(samples):
        try:
            result = case.fit(rng)
        except es.EstimationError:
            continue
        if getattr(result, "at_limit", False):  # it has lost a parameter
            continue
        started = time.process_time()
        for name, (ask, truth) in case.questions.items():
            low, high = ask(result, method)
            misses[name].append((np.mean(low > truth), np.mean(high < truth)))
        seconds += time.process_time() - started
    return {name: np.mean(own, axis=0) for name, own in misses.items()}, seconds / sum(map(len, misses.values()))


def simulated_share(truth, name, data, n, collect, rng):
    """The share of signed roots, in data sets drawn at the constrained estimate, that are below the data's own."""
    value, free = getattr(truth, name), type(truth)()
    held = type(truth)(**{name: value})
    fits = [es.fit(model, data) for model in (free, held)]
    sets = [collect(life, rng) for life in fits[1].dist.sample((REFITS, n), rng)]
    if isinstance(sets[0], es.Censored):
        rows = es.Censored(*(np.concatenate([getattr(own, end) for own in sets]) for end in ("lower", "upper")))
    else:
        rows = np.concatenate(sets)
    wide, narrow = (es.fit(model, rows, by=np.arange(REFITS).repeat(n)).columns for model in (free, held))

    def root(estimate, fall):
        return np.sign(estimate - value) * np.sqrt(2 * np.maximum(fall, 0))

    roots = root(wide[name], wide["loglik"] - narrow["loglik"])
    return np.mean(roots[np.isfinite(roots)] < root(fits[0].params[name], fits[0].loglik - fits[1].loglik))


def against_simulation(samples):
    """An interval covers the truth if a test of the truth passes. Finding its two ends would take six or more tests."""
    print(
        "| data | quantity | r* | simulated root | an interval by r* | one simulated test |\n|---|---|---|---|---|---|"
    )
    for title, (truth, name, n, collect) in SIMULATED.items():
        rng, misses, seconds = np.random.default_rng(0), [], np.zeros(2)
        for _ in range(samples):
            data, started = collect(truth.sample(n, rng), rng), time.process_time()
            try:
                low, high = ends_of(attrgetter(name), es.fit(type(truth)(), data), None)
                between = time.process_time()
                share = simulated_share(truth, name, data, n, collect, rng)
            except es.EstimationError:
                continue
            seconds += between - started, time.process_time() - between
            misses.append([[low > getattr(truth, name), high < getattr(truth, name)], [share > 0.975, share < 0.025]])
        cells = [*map(shown, np.mean(misses, axis=0)), *(f"{1e3 * own / len(misses):.1f} ms" for own in seconds)]
        print(f"| {title} | {name} | {' | '.join(cells)} |", flush=True)


def shown(rates):
    return f"{100 * (1 - rates.sum()):.1f} ({100 * rates[0]:.1f}, {100 * rates[1]:.1f})"


def against_profile(samples, chosen):
    print("| data | quantity | default | profile | cost |\n|---|---|---|---|---|")
    for title, case in CASES.items():
        if chosen in title:
            (own, cost), (plain, plain_cost) = miss_rates(case, samples), miss_rates(case, samples // 4, "profile")
            for name in case.questions:
                cells = shown(own[name]), shown(plain[name])
                print(f"| {title} | {name} | {' | '.join(cells)} | {cost / plain_cost:.1f}x |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    samples, chosen = int(sys.argv[1]) if sys.argv[1:] else 2000, "".join(sys.argv[2:])
    if chosen == "simulated":
        against_simulation(samples)
    else:
        against_profile(samples, chosen)
