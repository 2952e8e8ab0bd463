"""Textbook kriging with dense matrices, as the judge of the solvers."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist


def matern32(a, b, variance, lengthscale):
    t = np.sqrt(3) * cdist(a / lengthscale, b / lengthscale)
    return variance * (1 + t) * np.exp(-t)


class Textbook:
    matern32 = staticmethod(matern32)

    @staticmethod
    def loglik(K, F, y, restricted=False):
        weighted = np.linalg.solve(K, F)
        mean = F @ np.linalg.solve(F.T @ weighted, weighted.T @ y)
        if not restricted:
            return stats.multivariate_normal(mean, K).logpdf(y)
        contrasts = np.linalg.svd(F)[0][:, F.shape[1] :]
        return stats.multivariate_normal(cov=contrasts.T @ K @ contrasts).logpdf(contrasts.T @ y)

    @staticmethod
    def predict(K, F, y, cross, own, new_F):
        """The mean and covariance, from the bordered system with Lagrange multipliers."""
        system = np.block([[K, F], [F.T, np.zeros((F.shape[1],) * 2)]])
        right = np.vstack([cross, new_F.T])
        weights = np.linalg.solve(system, right)
        return weights[: len(y)].T @ y, own - weights.T @ right

    @staticmethod
    def field(n, width=2, lengthscale=0.25, noise=0.3, seed=0):
        """A Matern 3/2 process of unit variance about 5, drawn by random waves."""
        rng = np.random.default_rng(seed)
        X = rng.random((n, width))
        waves = rng.normal(size=(width, 300)) / np.sqrt(rng.chisquare(3, 300) / 3) / lengthscale
        f = np.cos(X @ waves + rng.uniform(0, 2 * np.pi, 300)).sum(axis=1) * np.sqrt(2 / 300)
        return X, 5 + f + noise * rng.normal(size=n)


@pytest.fixture
def book():
    return Textbook
