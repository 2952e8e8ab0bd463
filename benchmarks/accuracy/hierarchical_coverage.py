"""How often the 95% intervals of random effects cover.

python benchmarks/accuracy/hierarchical_coverage.py [SAMPLES] [WORD]
"""

import sys

import numpy as np
from scipy import special

import estimand as es

GROUPS, EACH = 8, 6
G = np.repeat(np.arange(GROUPS), EACH)


def inside(low, high, truth):
    return np.mean((np.asarray(low) <= truth) & (truth <= np.asarray(high)))


def drawn(family, eta, rng):
    if family == "Normal":
        return {"y": rng.normal(eta)}, es.Normal()
    if family == "Poisson":
        return {"y": rng.poisson(np.exp(eta))}, es.Poisson()
    if family == "Binomial":
        return {"y": rng.binomial(5, special.expit(eta))}, es.Binomial(n=5)
    life = np.exp(eta) * rng.weibull(1.5, len(eta))
    return {"y": es.Censored.right(np.minimum(life, 6), life < 6)}, es.Weibull()


def eight_groups(family, sd, slope_sd, rng):
    """`x` differs within the groups, and `treated` only between them."""
    x, effects = rng.normal(size=len(G)), rng.normal(0, sd, GROUPS)
    eta = 0.8 + 0.4 * (G % 2) + (0.3 + rng.normal(0, slope_sd, GROUPS)[G]) * x + effects[G]
    response, model = drawn(family, eta, rng)
    fit = es.regress(
        f"~ treated + x + ({'x' if slope_sd else 1} | g)", {"x": x, "g": G, "treated": G % 2}, model, **response
    )
    ends, levels, spread = (
        fit.confint(),
        fit.random_effects().loc["Intercept"],
        fit.shown_components["sd(Intercept | g)"],
    )
    found = {"between": inside(*ends["treated"], 0.4), "within": inside(*ends["x"], 0.3), "sd": inside(*spread[2:], sd)}
    return found | {"levels": inside(levels.low, levels.high, effects), "at limit": fit.at_limit}


def arms(count, trials, strength, rng):
    truth = rng.beta(0.1 * strength, 0.9 * strength, count)
    found = es.empirical_bayes(rng.binomial(trials, truth), trials=trials)
    covered = inside(*found.interval(), truth)
    return {"arms": covered, "at limit": found.at_limit, "arms, at the limit": covered if found.at_limit else np.nan}


def pooled(family, sd, rng):
    keys, eta = np.repeat(np.arange(10), 5), rng.normal(0.8, sd, 10)
    response, model = drawn(family, eta[keys], rng)
    name, truth = {"Normal": ("mean", eta), "Poisson": ("rate", np.exp(eta)), "Weibull": ("scale", np.exp(eta))}[family]
    found = {}
    for title, pool in {"all pooled": True, f"only {name}": name}.items():
        groups = es.fit(model, response["y"], by=keys, pool=pool)
        table = groups.estimate(lambda d: d.params[name]).to_frame()
        found[title] = inside(table.low, table.high, truth)
        found[f"{title}, at the limit"] = found[title] if name in groups.model.held else np.nan
    return found


CASES = {
    **{f"8 groups, Normal, sd {sd}": (eight_groups, "Normal", sd, 0) for sd in (0.2, 0.5, 1.5)},
    "8 groups, Normal, sd 1 and a slope": (eight_groups, "Normal", 1.0, 0.5),
    **{f"8 groups, {name}, sd 0.6": (eight_groups, name, 0.6, 0) for name in ("Poisson", "Binomial", "Weibull")},
    **{
        f"{n} arms of {t} trials, prior of {c}": (arms, n, t, c)
        for n, t, c in [(10, 200, 30), (10, 200, 300), (50, 50, 100)]
    },
    **{
        f"10 pooled, {name}, sd {sd}": (pooled, name, sd)
        for name in ("Normal", "Poisson", "Weibull")
        for sd in (0.25, 0.8)
    },
}


def main(samples=1000, word=""):
    for name, (case, *settings) in CASES.items():
        if word in name:
            found, failed = [], 0
            for seed in range(int(samples)):
                try:
                    found.append(case(*settings, np.random.default_rng(seed)))
                except es.EstimationError:
                    failed += 1
            shares = {key: [own[key] for own in found if own[key] == own[key]] for key in found[0]}
            shown = ", ".join(f"{key} {np.mean(own):.1%}" for key, own in shares.items() if own)
            print(f"{name}: {shown}; {failed} failed", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
