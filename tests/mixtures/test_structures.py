"""Ties of volume, shape and orientation, the choice among them, and tables of tied values."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy import linalg, optimize, special, stats
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import estimand as es
from estimand.cli.main import app
from estimand.data.matrix import Matrix
from estimand.methods.mixture.joint.normality import has_doubtful_component
from estimand.sklearn import MixtureEstimator

MVN, RNG = es.MultivariateNormal, np.random.default_rng
IRIS = load_iris().data
# On iris with k = 2: nMclustParams, and the log-likelihood of mclust's me() at a tolerance of 1e-12.
MCLUST = {
    "EII": (10, -536.65247),
    "VII": (11, -478.55910),
    "EEI": (13, -488.91482),
    "VEI": (14, -443.06669),
    "EVI": (16, -463.56903),
    "VVI": (17, -386.18535),
    "EEE": (19, -296.44757),
    "VEE": (20, -278.05715),
    "EVE": (22, -273.49615),
    "VVE": (23, -244.97185),
    "EEV": (25, -259.66691),
    "VEV": (26, -215.72597),
    "EVV": (28, -259.01642),
    "VVV": (29, -214.35470),
}


def model_of(code, k=2):
    tied = [name for name, letter in zip(("volume", "shape", "orientation"), code, strict=True) if letter == "E"]
    return es.Mixture(MVN(covariance=("full", "diagonal", "spherical")[code.count("I")]), k=k, tied=tied)


def simulated(code, n, k, width=3, apart=9.0):
    rng = RNG(0)

    def each(letter, make, identity):
        return [identity] * k if letter == "I" else [make(0)] * k if letter == "E" else [make(j) for j in range(k)]

    volumes = each(code[0], lambda j: 0.6 * 1.5**j, 1.0)
    shapes = each(code[1], lambda j: np.geomspace(0.4, 2.5, width) ** (1 - 0.7 * j), np.ones(width))
    turns = each(code[2], lambda j: stats.special_ortho_group.rvs(width, random_state=rng), np.eye(width))
    roots = [turn * shape * volume for volume, shape, turn in zip(volumes, shapes, turns, strict=True)]
    parts = [MVN(apart * np.eye(width)[j], root @ root.T) for j, root in enumerate(roots)]
    return es.Mixture(parts, np.full(k, 1 / k)).sample(n, rng)


@pytest.mark.parametrize("code", MCLUST)
def test_each_structure_matches_mclust(code):
    fit, (size, loglik) = es.fit(model_of(code), IRIS), MCLUST[code]
    assert (fit.model.structure, fit.n_params) == (code, size)
    assert f"({code})" in str(fit)
    # For VVE mclust stops short of the maximum, which the next test checks.
    assert fit.loglik > loglik if code == "VVE" else fit.loglik == pytest.approx(loglik, abs=1e-4)
    assert fit.dist.logpdf(IRIS).sum() == pytest.approx(fit.loglik)


class Constrained:
    """Two components in the textbook's parameters, with each orientation turned from that of a fit."""

    def __init__(self, code, dist):
        self.code, covs = code, np.array([part.cov for part in dist.components])
        axes = np.linalg.eigh(covs if code[2] == "V" else covs[[0, 0]])[1]
        self.axes = np.array([np.eye(3)] * 2) if code[2] == "I" else axes
        logs = np.log((self.axes.mT @ covs @ self.axes).diagonal(0, 1, 2))
        own = logs.mean(1, keepdims=True), (logs - logs.mean(1, keepdims=True))[:, :2], np.zeros((2, 3))
        free = [values[: "IEV".index(letter)].ravel() for values, letter in zip(own, code, strict=True)]
        self.point = np.concatenate([dist.weights[:1], *(part.mean for part in dist.components), *free])

    def covs(self, point):
        found, rest = [], point[7:]
        for size, letter in zip((1, 2, 3), self.code, strict=True):
            own, rest = np.split(rest, [size * "IEV".index(letter)])
            found.append(np.resize(own, (2, size)))
        turns = self.axes @ [linalg.expm(np.cross(np.eye(3), angles)) for angles in found[2]]
        return turns * np.exp(found[0] + np.c_[found[1], -found[1].sum(1)])[:, None] @ turns.mT

    def loglik(self, point, x):
        covs, deviations = self.covs(point), x - point[1:7].reshape(2, 1, 3)
        logs = (
            -np.vecdot(deviations @ np.linalg.inv(covs), deviations) - np.linalg.slogdet(2 * np.pi * covs)[1][:, None]
        )
        return np.logaddexp(*(logs / 2 + np.log([[point[0]], [1 - point[0]]]))).sum()


@pytest.mark.parametrize("code", ["VII", "EVI", "VEE", "VVE", "EEV", "EVV"])
def test_the_maximum_and_its_errors_are_those_of_the_constrained_likelihood(code):
    x = simulated(code, 300, 2, apart=4.0)
    fit = es.fit(model_of(code), x)
    own = Constrained(code, fit.dist)

    def slope(function, point):
        return np.array([function(point + h) - function(point - h) for h in 1e-4 * np.eye(len(point))]) / 2e-4

    def gradient(point):
        return slope(lambda at: own.loglik(at, x), point)

    assert len(own.point) == fit.n_params
    assert own.loglik(own.point, x) == pytest.approx(fit.loglik, abs=1e-7)
    cov = np.linalg.inv(-slope(gradient, own.point))
    assert 0 <= gradient(own.point) @ cov @ gradient(own.point) < 1e-5
    slopes = slope(lambda at: own.covs(at).ravel(), own.point)
    assert_allclose(fit.stderr["cov"].ravel(), np.sqrt(np.diag(slopes.T @ cov @ slopes)), rtol=2e-3, atol=1e-9)
    assert_allclose(fit.stderr["mean"].ravel(), np.sqrt(np.diag(cov))[1:7], rtol=2e-3)


def test_a_profile_interval_keeps_to_the_constraint():
    x = simulated("VVE", 120, 2)
    fit = es.fit(model_of("VVE"), x)
    own, high = Constrained("VVE", fit.dist), fit.estimate(lambda d: d.components[0].cov[0, 1], method="profile").high
    held = {"type": "eq", "fun": lambda point: own.covs(point)[0, 0, 1] - high}
    bounds = [(0.1, 0.9)] + [(value - 1, value + 1) for value in own.point[1:]]
    best = optimize.minimize(lambda p: -own.loglik(p, x), own.point, method="SLSQP", constraints=held, bounds=bounds)
    assert 2 * (fit.loglik + best.fun) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=5e-3)


@pytest.mark.parametrize("code", ["VEI", "VEE", "EVV"])
def test_units_do_not_matter_where_the_structure_has_none(code):
    units = np.array([1e-9, 1.0, 1e4, 1e12])
    expected = MCLUST[code][1] - 150 * np.log(units).sum()
    assert es.fit(model_of(code), IRIS * units).loglik == pytest.approx(expected, abs=1e-4)


def test_a_long_table_takes_the_compiled_pass_to_the_same_maximum():
    x = simulated("VEV", 400, 2, apart=4.0)
    short, rows = es.fit(model_of("VEV"), x), np.tile(x, (100, 1))
    for data in (rows, da.from_array(rows, (15_000, 3))):
        assert es.fit(model_of("VEV"), data).loglik == pytest.approx(100 * short.loglik, abs=1e-3)


def test_ties_have_one_spelling():
    assert es.Mixture(MVN(), k=2, tied=["orientation", "shape", "volume"]) == es.Mixture(MVN(), k=2, tied="cov")
    assert es.Mixture(MVN(covariance="diagonal"), k=2, tied=["orientation", "shape"]).tied == ("shape",)
    assert es.Mixture(es.MultivariateT(), k=2, tied="shape").structure is None
    for part in (MVN(mean=[0, 0]), MVN(cov=es.Wishart(4, np.eye(2))), es.MultivariateT(), es.Normal()):
        with pytest.raises(ValueError, match="volume"):
            es.Mixture(part, k=2, tied="volume")
    with pytest.raises(ValueError, match="no posterior"):
        es.fit(model_of("VEV"), IRIS[:, :2]).posterior("weak")


def test_a_structure_is_saved_and_spelled_everywhere(tmp_path):
    fit = es.fit(model_of("VEV"), IRIS)
    fit.save(path := tmp_path / "fit.json")
    for other in (es.load(path), es.load(path, data=IRIS), pickle.loads(pickle.dumps(fit))):
        assert "(VEV)" in str(other)
        assert_allclose(other.stderr["cov"], fit.stderr["cov"], rtol=1e-3)
    assert MixtureEstimator(k=2, tied="shape").fit(IRIS).score(IRIS) * 150 == pytest.approx(MCLUST["VEV"][1])
    pd.DataFrame(IRIS, columns=list("abcd")).to_csv(table := tmp_path / "iris.csv", index=False)
    family = "Mixture(MultivariateNormal, k=2, tied=['volume', 'shape'])"
    assert "(EEV)" in CliRunner().invoke(app, ["fit", str(table), *"abcd", "--family", family]).output


def test_select_finds_what_mclust_finds_or_better():
    best = es.select(IRIS).best
    assert (best.model.structure, best.dist.k, round(best.bic, 2)) == ("VEV", 2, 561.73)
    wine = es.select(load_wine().data).best
    assert wine.model.structure == "VVE"
    assert wine.bic < 6849.39


@pytest.mark.parametrize("code", MCLUST)
def test_select_finds_the_structure(code):
    best = es.select(simulated(code, 900, 3)).best
    assert (best.model.structure, best.dist.k) == (code, 3)


@pytest.mark.parametrize("n", [15, 30, 200, 6000])
def test_select_finds_no_clusters_in_one(n):
    x = MVN([0, 0, 0], np.eye(3) + 2).sample(n, seed=n)
    assert isinstance(es.select(x).best.dist, MVN)


def test_select_makes_no_clusters_of_a_redundant_column():
    x = RNG(0).normal(size=(200, 2))
    assert "linear combination" in es.select(np.c_[x, x.sum(1)]).skipped["other mixtures of Normals"]


def test_select_prefers_heavy_tails_to_clusters():
    assert es.select(es.MultivariateT(4, [0, 0], np.eye(2) + 1).sample(500, seed=0)).names[0] == "MultivariateT"


@pytest.mark.parametrize(("count", "centre", "sd"), [(20, 25.0, 1.0), (60, 0.7, 0.05), (2000, 1.5, 1.0)])
def test_a_long_table_hides_no_rare_narrow_or_overlapping_cluster(count, centre, sd):
    rng = RNG(0)
    x = rng.normal(size=(8000, 3)) + 12 * (np.arange(8000) % 2)[:, None] * [1, -1, 0]
    x = rng.permutation(np.r_[x, rng.normal(centre, sd, (count, 3))])
    assert es.select(x).best.dist.k == es.fit(es.Mixture(MVN(), k=range(1, 5)), x).dist.k == 3


def test_clusters_in_one_of_many_columns_are_not_screened_out():
    rng = RNG(0)
    x = rng.normal(size=(2100, 10)) + 5 * (np.arange(2100) % 3)[:, None] * np.eye(10)[0]
    assert has_doubtful_component(es.fit(es.Mixture(MVN(), k=1), x[:900]).dist, Matrix(x[:900]))
    assert es.fit(es.Mixture(MVN(), k=range(1, 5)), x).dist.k == 3


def test_sizes_that_cannot_win_are_still_ranked():
    x = simulated("VVV", 6000, 3)
    fit = es.fit(es.Mixture(MVN(), k=range(1, 5)), x)
    assert fit.ranking.best is fit
    assert fit.ranking.names == ["k=3", "k=4", "k=2", "k=1"]
    assert fit.ranking["k=1"].loglik == pytest.approx(es.fit(MVN(), x).loglik)


def flagged(n=300):
    """Two clusters, with a flag that is always 0 in one of them and a constant column."""
    rng, side = RNG(0), np.arange(n) % 2
    return np.c_[rng.normal(size=(n, 2)) + 5 * side[:, None], side * rng.integers(2, size=n), np.full(n, 7.0)], side


def test_tied_columns_are_spread_over_their_steps():
    x, side = flagged()
    fit = es.fit(es.Mixture(MVN(), k=2), x)
    assert "column 2 and column 3 are taken as rounded, in steps of 1" in fit.notes[0]
    assert adjusted_rand_score(side, fit.dist.classify(x)) == 1
    # Two Gauss points in each rounded column integrate a quadratic exactly.
    corners = np.array([[0, 0, a, b] for a in (-1, 1) for b in (-1, 1)]) / 12**0.5
    logs = [stats.multivariate_normal.logpdf(x[:, None] + corners, p.mean, p.cov).mean(1) for p in fit.dist.components]
    assert fit.loglik == pytest.approx(special.logsumexp(logs, axis=0, b=fit.dist.weights[:, None]).sum())
    assert_allclose(fit.params["cov"][1], np.cov(x[side == 1].T, bias=True) + np.diag([0, 0, 1, 1]) / 12, atol=1e-3)
    assert es.fit(fit.model, x * 1e-6).loglik == pytest.approx(fit.loglik - x.size * np.log(1e-6))
    assert es.fit(fit.model, da.from_array(x, (100, 4))).loglik == pytest.approx(fit.loglik)


def test_a_rounded_fit_has_every_feature(tmp_path):
    x = flagged()[0]
    ranking = es.select(x)
    assert ranking.best.dist.k > 1
    assert all("rounded" in fit.notes[0] for fit in ranking.fits)
    assert "rounded" in ranking.skipped["MultivariateT"]
    fit = es.fit(es.Mixture(MVN(), k=2), x)
    fit.save(path := tmp_path / "fit.json")
    assert es.load(path, data=x).loglik == pytest.approx(fit.loglik)
    assert fit.stderr["weights"][0] == pytest.approx((0.25 / 300) ** 0.5, rel=0.01)
    assert fit.estimate(lambda d: d.weights[0], method="resample", replicates=50).high < 0.6
    assert 0 < fit.gof(replicates=19).pvalue <= 1
    with pytest.raises(ValueError, match="rounded"):
        es.lr_test(es.fit(MVN(), x[:, :3]), es.fit(fit.model, x[:, :3]))


def test_digits():
    x, labels = load_digits(return_X_y=True)
    for model, tied, least in ((MVN(), None, 0.95), (MVN(), "cov", 0.93), (MVN(covariance="diagonal"), None, 0.88)):
        rule = es.classifier(model, x[::2], labels[::2], tied=tied)
        assert "rounded" in str(rule)
        assert rule.score(x[1::2], labels[1::2]) > least
    gappy = np.where(np.arange(x.size).reshape(x.shape) % 1001 == 0, np.nan, x)
    assert es.classifier(MVN(covariance="diagonal"), gappy[::2], labels[::2]).score(x[1::2], labels[1::2]) > 0.88
    few = labels < 3
    peer = GaussianMixture(3, covariance_type="diag", reg_covar=1 / 12, random_state=0).fit(x[few])
    ours = es.fit(es.Mixture(MVN(covariance="diagonal"), k=3), x[few]).dist.classify(x[few])
    assert adjusted_rand_score(labels[few], ours) > adjusted_rand_score(labels[few], peer.predict(x[few])) - 0.05
