"""How often kriging's 95% predictions cover, from few sites. Run with the number of data sets for each row."""

import sys

import numpy as np

import estimand as es

# The lengthscale and the noise's sd, for a Matern 3/2 process of unit variance on the unit square.
FIELDS = {"usual": (0.3, 0.3), "smooth and precise": (0.8, 0.03), "short and noisy": (0.1, 0.7)}
_NEW = 100


def coverage(sites, lengthscale, noise, seed):
    """Of new observations and of the function, then the same with the kernel taken as known."""
    rng = np.random.default_rng([sites, seed])
    X = rng.random((sites + _NEW, 2))
    t = np.sqrt(3) * np.linalg.norm(X[:, None] - X, axis=-1) / lengthscale
    function = np.linalg.cholesky((1 + t) * np.exp(-t) + 1e-10 * np.eye(len(X))) @ rng.normal(size=len(X))
    y = function + noise * rng.normal(size=len(X))
    fit = es.krige(X=X[:sites], y=y[:sites])
    known = es.krige(X=X[:sites], y=y[:sites], kernel=fit.kernel, noise_variance=fit.params["noise_variance"])
    return [
        np.mean(np.abs(own.predictive(X[sites:], latent=truth is function).cdf(truth[sites:]) - 0.5) < 0.475)
        for own in (fit, known)
        for truth in (y, function)
    ]


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    print("| field | sites | observation | function | observation, kernel known | function, kernel known |")
    for name, field in FIELDS.items():
        for sites in map(int, sys.argv[2:] or (10, 15, 20, 50, 100)):
            shares = np.mean([coverage(sites, *field, seed) for seed in range(count)], axis=0)
            print(f"| {name} | {sites} |", " | ".join(f"{share:.1%}" for share in shares), "|", flush=True)
