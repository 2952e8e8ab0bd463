"""How often a default `select` names zeros, a threshold or a cure: python benchmarks/accuracy/flexibility.py [SAMPLES]

Ordinary samples should keep their winners, and those that have such a feature should show it. The other candidates'
scores do not depend on these models, so where none of them wins, the winner is what it would be without them.
"""

import sys

import numpy as np

import estimand as es


def with_zeros(rng, x, share):
    return np.where(rng.random(len(x)) < share, 0, x)


def censored(rng, lives, longest, cured=0.0):
    lives, watched = np.where(rng.random(len(lives)) < cured, np.inf, lives), rng.uniform(0, longest, len(lives))
    return es.Censored.right(np.minimum(lives, watched), lives <= watched)


def is_wrapped(name):
    return name.startswith(("ZeroInflated", "Shifted", "Cured"))


ORDINARY = {
    "Normal": lambda rng, n: rng.normal(1, 1, n),
    "LogNormal": lambda rng, n: rng.lognormal(1, 0.6, n),
    "Gamma": lambda rng, n: rng.gamma(3, 2, n),
    "Weibull": lambda rng, n: rng.weibull(1.5, n),
    "Gumbel": lambda rng, n: rng.gumbel(10, 1, n),
    "Exponential, to one decimal": lambda rng, n: rng.exponential(1, n).round(1),
    "Weibull, censored": lambda rng, n: censored(rng, rng.weibull(0.8, n), 5),
    "LogNormal, censored": lambda rng, n: censored(rng, rng.lognormal(0, 1, n), 8),
}
CALLING = {
    "Gamma, 20% zeros": lambda rng, n: with_zeros(rng, rng.gamma(2, 5, n), 0.2),
    "Weibull(1.5, 1) from 2": lambda rng, n: 2 + rng.weibull(1.5, n),
    "Weibull, 30% cured": lambda rng, n: censored(rng, rng.weibull(1.5, n), 5, cured=0.3),
}
SIZES = (20, 50, 300)


def main(samples):
    print(f"| data | {' | '.join(f'n = {n}' for n in SIZES)} |\n|---|{'---|' * len(SIZES)}")
    for name, draw in (ORDINARY | CALLING).items():
        winners = ([es.select(draw(np.random.default_rng([n, k]), n)).names[0] for k in range(samples)] for n in SIZES)
        print(f"| {name} | {' | '.join(f'{np.mean(list(map(is_wrapped, own))):.0%}' for own in winners)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
