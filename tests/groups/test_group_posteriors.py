import numpy as np
import pytest

import estimand as es

RNG = np.random.default_rng(0)
KEYS = RNG.permutation(np.repeat(np.arange(5), [1, 3, 9, 20, 7]))
SIZES = RNG.integers(1, 9, 40)
COUNTS, TIMES = RNG.binomial(SIZES, 0.4), RNG.gamma(2, 1, 40)


@pytest.mark.parametrize(
    ("model", "x", "options"),
    [
        (lambda rows: es.Bernoulli(es.Beta(2, 2)), COUNTS > 1, {"weights": SIZES}),
        (lambda rows: es.Binomial(SIZES[rows], es.Beta(2, 2)), COUNTS, {}),
        (lambda rows: es.Geometric(es.Beta(2, 2)), COUNTS, {}),
        (lambda rows: es.Poisson(es.Gamma(2, 1)), COUNTS, {"exposure": TIMES}),
        (lambda rows: es.Exponential(mean=es.InverseGamma(3, 1)), TIMES, {}),
        (lambda rows: es.Gamma(2, es.Gamma(3, 1)), np.where(np.arange(40) == 4, -1, TIMES), {}),
        (lambda rows: es.Normal(), 1e9 + TIMES, {"prior": es.NormalGamma(1e9, 1, 2, 2)}),
        (lambda rows: es.Normal(), TIMES, {"prior": "jeffreys"}),
        (lambda rows: es.Weibull(es.LogNormal(0, 1), 2), TIMES, {}),
    ],
)
def test_each_group_gets_the_posterior_of_its_own_rows(model, x, options):
    groups = es.posterior(model(slice(None)), x, by=KEYS, **options)
    table = groups.to_frame()
    for key in range(5):
        rows = key == KEYS
        own_options = {name: value if name == "prior" else value[rows] for name, value in options.items()}
        try:
            own = es.posterior(model(rows), x[rows], **own_options)
        except (es.DataError, es.EstimationError):
            assert key in groups.failed
            continue
        for name, marginal in own.params.items():
            expected = [marginal.mean, marginal.sd, *own.interval()[name]]
            found = [table[name + suffix][key] for suffix in ("", "_sd", "_low", "_high")]
            assert found == pytest.approx(expected, rel=1e-6, nan_ok=True)
            assert groups[key].params[name].median == marginal.median
    assert len(groups) >= 4
