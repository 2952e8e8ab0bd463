"""Groups that have the same rows are fitted once."""

import numpy as np
import pytest

import estimand as es

RNG = np.random.default_rng(0)
KEYS = RNG.integers(200, size=400)
RARE = np.where(RNG.random(400) < 0.05, np.nan, RNG.random(400) < 0.15)


def first(dist):
    return dist.p if isinstance(dist, es.Binomial) else dist.mean


@pytest.mark.parametrize(
    ("family", "held", "weights"),
    [
        (es.Poisson, None, None),
        (es.Bernoulli, None, RNG.integers(1, 3, 400)),
        (es.Binomial, RNG.integers(1, 3, 400), None),
        (es.Normal, None, None),
    ],
)
def test_each_has_the_result_that_it_would_alone(family, held, weights):
    groups = es.fit(family() if held is None else family(held), RARE, by=KEYS, weights=weights)
    table, means = groups.to_frame(), groups.estimate(first, method="profile")
    for key in table.index[::5]:
        rows = key == KEYS
        model, own = family() if held is None else family(held[rows]), None if weights is None else weights[rows]
        try:
            fit = es.fit(model, RARE[rows], weights=own)
        except (es.DataError, es.EstimationError) as error:
            assert groups.failed[key] == str(error)
            continue
        wanted = {"n": fit.n, "n_missing": fit.n_missing, "loglik": fit.loglik} | {
            n: fit.params[n] for n in model.holes
        }
        assert table.loc[key, list(wanted)].tolist() == pytest.approx(list(wanted.values()), abs=1e-9)
        assert means[key].high == pytest.approx(fit.estimate(first, method="profile").high, rel=1e-3)


def test_answers_of_unlike_lengths_are_refused():
    groups = es.fit(es.Binomial([3, 4, 5, 6, 7]), [1, 2, 2, 3, 4], by=list("aaaab"))
    with pytest.raises(ValueError, match="as many numbers for every group"):
        groups.estimate(lambda d: d.mean)
