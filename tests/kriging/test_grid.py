"""Kriging with each feature of the product: it agrees with something independent, or says why it refuses."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import estimand as es

K = es.kernels
FALL = stats.chi2(1).ppf(0.95) / 2
SOLVERS = ["exact", "vecchia"]


@pytest.fixture
def soil(book):
    X, y = book.field(60)
    return pd.DataFrame({"east": X[:, 0], "north": X[:, 1], "z": y, "reads": 1 + np.arange(60) % 3})


def krige(soil, **options):
    return es.krige("z ~ 1", soil, coords=["east", "north"], **{"kernel": K.Matern32()} | options)


def holding(name, value):
    return {"kernel": K.Matern32(**{name: value})} if name in ("variance", "lengthscale") else {name: value}


def test_precision_weights_divide_the_noise(book, soil):
    X, y, F = soil[["east", "north"]].to_numpy(), soil["z"].to_numpy(), np.ones((60, 1))
    fit = krige(soil, precision_weights="reads")

    def misfit(logs):
        variance, lengthscale, noise = np.exp(logs)
        return -book.loglik(book.matern32(X, X, variance, lengthscale) + np.diag(noise / soil["reads"]), F, y)

    best = optimize.minimize(misfit, [0, -1, -2])
    assert_allclose(
        [fit.params[name] for name in ("variance", "lengthscale", "noise_variance")], np.exp(best.x), rtol=1e-3
    )
    assert fit.loglik == pytest.approx(-best.fun)
    held = krige(soil, precision_weights=soil["reads"], noise_variance=0.2)
    assert held.loglik == pytest.approx(krige(soil, noise_variance=0.2 / soil["reads"]).loglik)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("options", [{}, {"precision_weights": "reads", "method": "reml"}])
def test_each_group_has_its_own_fit(soil, library, options):
    soil["side"] = np.where(soil["east"] > 0.5, "right", "left")
    groups = krige(library(soil.to_dict("list")), by="side", **options)
    for side, rows in soil.groupby("side"):
        own = krige(rows, **options)
        assert groups[side].params == pytest.approx(own.params)
        assert groups.to_frame().loc[side, "lengthscale_stderr"] == pytest.approx(own.stderr["lengthscale"])


@pytest.mark.parametrize("options", [{}, {"solver": "vecchia"}, {"precision_weights": "reads"}])
def test_a_profile_ends_where_holding_the_value_costs_the_chi_square_fall(soil, options):
    fit = krige(soil, **options)
    for name, ends in fit.confint().items():
        for end in ends:
            assert fit.loglik - krige(soil, **options, **holding(name, end)).loglik == pytest.approx(FALL, abs=0.01)


def test_a_profile_from_a_limit_has_one_end():
    x = np.linspace(0, 3, 25)
    fit = es.krige(X=x, y=np.sin(3 * x), kernel=K.Matern32())
    low, high = fit.confint()["noise_variance"]
    held = es.krige(X=x, y=np.sin(3 * x), kernel=K.Matern32(), noise_variance=high)
    assert low == 0 and fit.loglik - held.loglik == pytest.approx(FALL, abs=0.01)
    assert fit.confint(method="wald")["noise_variance"] == (0, np.inf)


def test_a_profile_stays_within_its_prior(soil):
    fit = krige(soil, kernel=K.Matern32(lengthscale=es.Uniform(0.2, 0.22)))
    assert fit.confint()["lengthscale"] == pytest.approx((0.2, 0.22))
    found = fit.estimate(lambda p: p["lengthscale"])
    assert 0.2 <= found.low < found.high < 0.225


def test_every_method_gives_the_known_interval_for_a_mean(soil):
    fit = krige(
        soil.iloc[[*range(30), 0]].assign(z=soil["z"].to_numpy()[:31]), kernel=K.Matern32(1, 0.1), noise_variance=2
    )
    ends = stats.norm(fit.params["mean"], fit.stderr["mean"]).interval(0.8)
    for method in "profile", "wald":
        assert fit.confint(0.8, method)["mean"] == pytest.approx(ends)
    assert_allclose(fit.confint(0.8, "bootstrap", replicates=600)["mean"], ends, atol=0.25 * fit.stderr["mean"])


def test_an_estimate_follows_the_interval_of_its_parameter(soil):
    fit = krige(soil, kernel=K.Matern32(per_input=True))
    found = fit.estimate(lambda p: 3 * p["lengthscale"][1])
    assert_allclose([found.low, found.high], 3 * np.array(fit.confint()["lengthscale"])[:, 1], rtol=5e-3)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_loaded_fit_answers_alike(soil, solver, tmp_path):
    fit = krige(soil, solver=solver, precision_weights="reads", noise_variance=es.LogNormal(-2, 1))
    fit.save(tmp_path / "fit.json")
    loaded = es.load(tmp_path / "fit.json")
    assert loaded.summary() == fit.summary()
    assert_allclose(loaded.predictive(soil).sd, fit.predictive(soil).sd)


def test_pictures_and_the_report(soil, tmp_path):
    fit = krige(soil)
    assert [ax.get_title() for ax in fit.plot()] == ["Mean of z", "Standard error of z"]
    assert len(fit.plot("variogram", bins=4).lines[0].get_xdata()) == 4
    trend = es.krige("z ~ reads", soil, coords=["east", "north"])
    assert trend.plot().get_ylabel() == "z, observed"
    plt.close("all")
    trend.report(tmp_path / "fit.html")
    assert "from all the others" in (tmp_path / "fit.html").read_text()


REFUSALS = {
    "no noise.*precision_weights": lambda soil: krige(soil, weights=soil["reads"]),
    "fall in a window": lambda soil: krige(soil, truncated=(0, None)),
    "rounding is part of the noise": lambda soil: krige(soil, resolution=0.1),
    "takes no nugget": lambda soil: krige(soil, nugget=0),
    "censored.*jointly": lambda soil: es.krige(X=soil["east"], y=es.Censored.right(soil["z"], soil["z"] < 6)),
    "precision weight in row 0 is 0": lambda soil: krige(soil, precision_weights=soil["reads"] - 1),
    "rows are dependent": lambda soil: krige(soil).confint(method="resample"),
    "simulates nothing": lambda soil: krige(soil).confint(seed=1),
    "one correlated draw": lambda soil: krige(soil).gof(),
    "edge of a richer one": lambda soil: es.lr_test(krige(soil, noise_variance=0.1), krige(soil)),
    "pictures are maps": lambda soil: krige(soil).plot("curve"),
    "different orders": lambda soil: es.krige(X=soil["east"], y=soil["z"][::-1]),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_refusals(soil, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        REFUSALS[reason](soil)


def test_files_must_be_collected(soil, tmp_path):
    soil.to_parquet(tmp_path / "soil.parquet")
    with pytest.raises(es.DataError, match="each row depends on the others"):
        krige(es.scan(tmp_path / "soil.parquet"))
    assert krige(es.scan(tmp_path / "soil.parquet").collect()).params == krige(soil).params
