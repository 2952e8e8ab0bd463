"""A small run of the simulation in benchmarks/accuracy/calibration.py."""

import calibration
import pytest

import estimand as es

SAMPLES = 300
# Three binomial standard errors.
MARGIN = 3 * (0.05 * 0.95 / SAMPLES) ** 0.5


@pytest.mark.parametrize(
    ("truth", "collect"),
    [
        (es.Gamma(2, 1), calibration.exact),
        (es.Poisson(4), calibration.exact),
        (es.Weibull(1.5, 10), calibration.censored),
    ],
    ids=["continuous", "discrete", "censored"],
)
def test_intervals_cover_and_tests_hold_their_level(truth, collect):
    coverage, rejected = calibration.simulate(truth, collect, SAMPLES, ["profile"])
    assert coverage["profile"] == pytest.approx(0.95, abs=MARGIN)
    assert rejected == pytest.approx(0.05, abs=MARGIN)
