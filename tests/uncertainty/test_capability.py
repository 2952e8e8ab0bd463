import numpy as np
import pytest
from scipy import optimize, stats

import estimand as es

X = np.random.default_rng(0).normal(10.01, 0.02, 30)
N, MEAN, SD = len(X), X.mean(), X.std(ddof=1)
LOW, HIGH = 9.94, 10.06
# The 99.865% point is not quite three standard deviations out.
THREE = stats.norm.isf(0.00135)
FIT = es.fit(es.Normal(), X)


def ends(estimate):
    return [estimate.low, estimate.high]


def distance(gap, share):
    """The end of the noncentral t interval for a limit's distance from the mean, in standard deviations."""
    t = np.sqrt(N) * gap / SD
    return optimize.brentq(lambda centre: stats.nct.sf(t, N - 1, centre) - share, t / 2, 1.5 * t) / np.sqrt(N)


def test_a_normal_has_the_exact_intervals():
    found = es.capability(FIT, LOW, HIGH, level=0.9)
    spread = np.sqrt(stats.chi2.ppf([0.05, 0.95], N - 1) / (N - 1))
    assert found["Pp"].value == pytest.approx((HIGH - LOW) / (2 * THREE * X.std()))
    assert ends(found["Pp"]) == pytest.approx((HIGH - LOW) / (2 * THREE * SD) * spread, rel=1e-3)
    for index, side, gap in (("Ppl", "below", MEAN - LOW), ("Ppu", "above", HIGH - MEAN)):
        exact = np.array([distance(gap, 0.05), distance(gap, 0.95)])
        assert ends(found[index]) == pytest.approx(exact / THREE, rel=1e-3)
        assert ends(found[f"ppm {side}"]) == pytest.approx(1e6 * stats.norm.sf(exact[::-1]), rel=0.01)
    assert ends(found["Ppk"]) == ends(found["Ppu"])
    assert found["ppm outside"].value == pytest.approx(found["ppm below"].value + found["ppm above"].value)


def test_one_limit_and_one_side():
    found = es.capability(FIT, high=HIGH, side="lower")
    assert list(found.to_frame().index) == ["ppm above", "ppm outside", "Ppu", "Ppk"]
    assert ends(found["Ppk"]) == pytest.approx([distance(HIGH - MEAN, 0.05) / THREE, np.inf], rel=1e-3)
    assert (found["ppm above"].high, "95% low" in found.summary(), "high" in found.summary()) == (1e6, True, False)


def test_a_centred_process_has_ends_from_both_sides():
    found = es.capability(FIT, MEAN - 0.06, MEAN + 0.06)
    assert ends(found["Ppk"]) == pytest.approx([distance(0.06, share) / THREE for share in (0.025, 0.975)], rel=1e-3)
    assert found["ppm outside"].high > found["ppm above"].high
    assert es.capability(FIT, MEAN - 0.06, MEAN + 0.06, side="upper")["Ppk"].high == pytest.approx(found["Ppk"].high)


def test_a_remote_tail_keeps_its_digits():
    found = es.capability(FIT, high=10.2)["ppm above"]
    assert found.value == pytest.approx(1e6 * stats.norm.sf(10.2, MEAN, X.std()), rel=1e-9, abs=0)
    assert found.high == pytest.approx(1e6 * stats.norm.sf(distance(10.2 - MEAN, 0.025)), rel=0.05, abs=0)
    assert 0 <= found.low < found.value


def test_a_fit_that_ends_short_of_the_limit_does_not_rule_out_defects():
    x = np.random.default_rng(1).uniform(0, 1, 20)
    found = es.capability(es.fit(es.Uniform(low=0), x), high=1.02)["ppm above"]
    furthest = x.max() / 0.05 ** (1 / 20)
    assert [found.value, found.low, found.high] == pytest.approx([0, 0, 1e6 * (1 - 1.02 / furthest)], rel=0.04)


def test_a_skewed_process_is_measured_by_its_percentiles():
    x = np.random.default_rng(0).lognormal(0, 0.5, 200)
    low, median, high = stats.lognorm(np.log(x).std(), scale=stats.gmean(x)).ppf([0.00135, 0.5, 0.99865])
    found = es.capability(es.fit(es.LogNormal(), x), 0.1, 5).to_frame()["value"]
    expected = [4.9 / (high - low), (median - 0.1) / (median - low), (5 - median) / (high - median)]
    assert found[["Pp", "Ppl", "Ppu"]].tolist() == pytest.approx(expected)


def test_a_value_on_a_limit_is_within_it():
    counts = np.random.default_rng(0).poisson(20, 50)
    found = es.capability(es.fit(es.Poisson(), counts), 10, 30)
    law = stats.poisson(counts.mean())
    assert [found["ppm below"].value, found["ppm above"].value] == pytest.approx([1e6 * law.cdf(9), 1e6 * law.sf(30)])


def test_a_posterior_takes_the_minimum_in_each_draw():
    rng = np.random.default_rng(1)
    # Under Jeffreys' prior for both parameters together.
    sd = SD * np.sqrt((N - 1) / rng.chisquare(N, 200_000))
    draws = (0.06 - np.abs(rng.normal(0, sd / np.sqrt(N)))) / (THREE * sd)
    found = es.capability(es.posterior(es.Normal(), X, prior="jeffreys"), MEAN - 0.06, MEAN + 0.06)["Ppk"]
    assert [found.value, *ends(found)] == pytest.approx([draws.mean(), *np.quantile(draws, [0.025, 0.975])], rel=0.03)


def test_groups_and_loaded_fits(tmp_path):
    keys = np.array(["a"] * 29 + ["b"])
    found = es.capability(es.fit(es.Normal(), X, by=keys), LOW, HIGH)
    assert found.to_frame().loc["a", "Pp value"] == pytest.approx((HIGH - LOW) / (2 * THREE * X[:29].std()))
    assert list(found.failed) == ["b"]
    FIT.save(tmp_path / "fit.json")
    loaded = es.capability(es.load(tmp_path / "fit.json"), LOW, HIGH)["Ppk"]
    assert loaded.low < loaded.value == pytest.approx((HIGH - MEAN) / (THREE * X.std()))


def test_its_picture_reaches_the_limits():
    import matplotlib.pyplot as plt

    ax = es.capability(FIT, 9.8, HIGH).plot()
    assert [line.get_xdata()[0] for line in ax.lines[-2:]] == [9.8, HIGH]
    assert ax.get_xlim()[0] < 9.8 and ax.lines[0].get_xdata()[0] < 9.8
    plt.close(ax.figure)


@pytest.mark.parametrize(
    ("make", "limits", "message"),
    [
        (lambda: FIT, (None, None), "at least one limit"),
        (lambda: FIT, (HIGH, LOW), "the lower one first"),
        (lambda: FIT, (np.nan, HIGH), "at least one limit"),
        (lambda: FIT.dist, (LOW, HIGH), "needs a fit"),
        (lambda: es.fit(es.KDE(), X), (LOW, HIGH), "those of its kernel"),
        (lambda: es.regress(X=np.arange(N), y=X), (LOW, HIGH), "at given covariates"),
        (lambda: es.fit(es.Poisson(), [0, 0, 0, 1]), (None, 3), "over half"),
    ],
)
def test_refusals(make, limits, message):
    with pytest.raises((ValueError, TypeError), match=message):
        es.capability(make(), *limits)
