"""Checks of our answer against a peer's, for `harness.race`."""

import numpy as np
from scipy import stats


def close(rtol=1e-7, atol=1e-10):
    """A peer that did a share of the work has only the first of our values."""

    def check(ours, theirs):
        count = np.size(theirs)
        return 0 < count <= np.size(ours) and np.allclose(np.ravel(ours)[:count], np.ravel(theirs), rtol, atol)

    return check


def no_lower(slack=0.01):
    """For log-likelihoods. The default is what a sketch of long data may leave unseen."""
    return lambda ours, theirs: np.all(ours >= theirs - slack)


def same_law(ours, theirs):
    """Two sets of draws, by a Kolmogorov-Smirnov test of each column."""
    first, second = (np.asarray(draws, float).reshape(len(draws), -1)[:50_000] for draws in (ours, theirs))
    return first.shape[1] == second.shape[1] and stats.ks_2samp(first, second, method="asymp").pvalue.min() > 1e-6


def within_errors(errors):
    """Two results' parameters, in the standard errors of the second."""
    return lambda ours, exact: all(
        np.all(np.abs(ours.params[name] - exact.params[name]) < errors * error) for name, error in exact.stderr.items()
    )


def recovers(**truth):
    """Where there is no peer: the estimates are within five standard errors of what the data was drawn from."""
    return lambda fit: all(np.all(np.abs(fit.params[name] - own) < 5 * fit.stderr[name]) for name, own in truth.items())
