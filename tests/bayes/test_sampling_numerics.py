"""The sampler, its diagnostics, Pareto smoothing and bridge sampling, on densities that are known exactly."""

import numpy as np
import pytest
from scipy import signal, special, stats

import estimand as es
from estimand.bayes.effort import Effort
from estimand.bayes.importance import importance_sampling
from estimand.bayes.integration import integrate
from estimand.engine.target import Target
from estimand.families.constraints import real
from estimand.model.chart import Chart
from estimand.numerics.bridge import bridge_sampling
from estimand.numerics.convergence import convergence_of
from estimand.numerics.hamiltonian import Hamiltonian, Metric
from estimand.numerics.pareto_smoothing import smoothed
from estimand.numerics.peaks import Mode


# The expected values are from ArviZ 0.23.4: rhat, ess and ess(method="tail").
@pytest.mark.parametrize(
    ("memory", "shift", "expected"),
    [
        (0.7, 0.3, [1.0049551884032926, 298.50122325541565, 810.3682933373427]),
        (-0.3, 0.0, [0.999855064712641, 4519.450878484193, 2070.9956226896975]),
        (0.95, 0.0, [1.043155760761334, 57.260593318900845, 115.95467106598711]),
    ],
)
def test_the_diagnostics_are_arvizs(memory, shift, expected):
    noise = np.random.default_rng(1).standard_t(5, (4, 501))
    tied = np.round(signal.lfilter([1], [1, -memory], noise) + np.array([0, 0, 0, shift])[:, None], 1)
    assert np.ravel(convergence_of(tied[None])) == pytest.approx(expected, rel=1e-9)


# From ArviZ 0.23.4's psislw: the tail index and the largest log weight.
@pytest.mark.parametrize(("spread", "index", "largest"), [(1.5, 0.52166862, -3.96164072), (3, 1.16776623, -2.27946623)])
def test_pareto_smoothing_is_arvizs(spread, index, largest):
    logs, indexes = smoothed(spread * np.random.default_rng(2).normal(size=(1, 2000)))
    assert [indexes[0], logs.max()] == pytest.approx([index, largest], abs=1e-7)


def test_equal_weights_have_no_tail():
    logs, indexes = smoothed(np.zeros((1, 500)))
    assert indexes[0] == 0
    assert np.exp(logs) == pytest.approx(1 / 500)


def funnel(points):
    """Neal's, centred: v is Normal(0, 1.5), and x is Normal with variance exp(v)."""
    v, x = points[:, 0], points[:, 1]
    pull = x * np.exp(-v)
    return -(v**2) / 4.5 - v / 2 - x * pull / 2, np.c_[-v / 2.25 - 0.5 + x * pull / 2, -pull]


@np.errstate(all="ignore")
def test_the_sampler_reaches_the_neck_of_a_funnel_and_the_bridge_finds_its_mass():
    rng = np.random.default_rng(0)
    sampler = Hamiltonian(funnel, rng.normal(size=(256, 2)), Metric(np.eye(2), np.empty(0)), rng)
    sampler.warm_up(int)
    sampler.step *= 2  # so that many trajectories need shorter steps
    points, logs = sampler.sample(400, int)
    assert (sampler.divergences, points.shape[1]) == (0, 400)
    v = points[:, 100:, 0]
    assert [v.mean(), v.std()] == pytest.approx([0, 1.5], abs=0.05)
    assert np.mean(v < -3) == pytest.approx(stats.norm.cdf(-2), rel=0.15)
    total, error = bridge_sampling(lambda own: funnel(own)[0], points[:, 100:], logs[:, 100:], sampler.metric, rng)
    assert error < 0.01
    assert total == pytest.approx(np.log(2 * np.pi * 1.5), abs=0.02)


class Known(Target):
    cost, has_plain_coordinates = 100, False

    def __init__(self, density, size, *peaks):
        self.log_density, self.chart, self._peaks = density, Chart(dict.fromkeys("abcdef"[:size], real)), peaks

    def peaks(self):
        size = self.chart.size
        return [Mode(self.log_density, own, self.log_density(own[None])[0], np.eye(size)) for own in self._peaks]


@np.errstate(all="ignore")
def test_chains_follow_a_bent_density_and_repeat(monkeypatch):
    def bent(points):
        first, rest = points[:, 0], points[:, 1:]
        return stats.norm.logpdf(first) - np.sum((rest - first[:, None] ** 2) ** 2, axis=1) / 2

    monkeypatch.setattr("estimand.bayes.integration.importance_sampling", lambda *_: None)
    found, again = (integrate(Known(bent, 6, np.zeros(6)), Effort(400, 3)) for _ in range(2))
    assert found.method == "Hamiltonian Monte Carlo"
    assert found.diagnostics["r_hat"] < 1.01
    assert found.rule.points.mean(axis=0) == pytest.approx([0, 1, 1, 1, 1, 1], abs=0.15)
    assert found.log_total == pytest.approx(2.5 * np.log(2 * np.pi), abs=0.1)
    assert np.array_equal(found.rule.points, again.rule.points)


@np.errstate(all="ignore")
def test_importance_sampling_declines_a_tail_that_is_heavier_than_its_own():
    def heavy(points):
        return -1.1 * np.log1p(np.abs(points)).sum(axis=1)

    assert importance_sampling(heavy, Known(heavy, 4, np.zeros(4)).peaks(), 2000, np.random.default_rng(0)) is None


@np.errstate(all="ignore")
def test_chains_in_different_peaks_are_an_error(monkeypatch):
    def apart(points):
        return special.logsumexp([-np.sum((points - centre) ** 2, axis=1) / 2 for centre in (0, 40)], axis=0)

    monkeypatch.setattr("estimand.bayes.integration.importance_sampling", lambda *_: None)
    with pytest.raises(es.EstimationError, match=r"chains disagree about [ab] \(R-hat"):
        integrate(Known(apart, 2, np.zeros(2), np.full(2, 40.0)), Effort())


@np.errstate(all="ignore")
def test_a_cliff_is_an_error(monkeypatch):
    def cut(points):
        return np.where(points[:, 0] > 0.5, -np.inf, -np.sum(points**2, axis=1) / 2)

    monkeypatch.setattr("estimand.bayes.integration.importance_sampling", lambda *_: None)
    with pytest.raises(es.EstimationError, match="diverge"):
        integrate(Known(cut, 2, np.zeros(2)), Effort())
