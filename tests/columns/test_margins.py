"""What a table's model takes from the data: the margins, the order of levels, and values that are heavily tied."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

Z, W = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 1500).T
BANDS, CODES = np.digitize(Z, [-1, 0, 1]), [3, 1, 4, 2]


def joined(a, margin=None, **options):
    return es.fit(es.Copula({"a": margin, "b": es.Normal()}, kind="gaussian", **options), {"a": a, "b": W})


@pytest.mark.parametrize("model", [es.Copula(), es.Independent(), es.Mixture(es.Independent(), k=1)])
def test_a_cross_tabulation_is_its_repeated_rows(model):
    rows = pd.DataFrame({"a": np.digitize(Z, [-0.5, 0.5]) + 1.5, "b": (W > 0) * 1, "c": np.where(Z > W, "x", "y")})
    cells = rows.value_counts().reset_index()
    idle = pd.DataFrame({"a": -np.arange(20.0), "b": 7, "c": "never", "count": 0})
    repeated = es.fit(model, rows)
    for table in cells, pd.concat([idle, cells]):
        fit = es.fit(model, table[list(rows)], weights=table["count"])
        assert fit.model == repeated.model and fit.bic == pytest.approx(repeated.bic)


def test_a_latent_class_weighs_the_values_that_choose_its_family():
    a, counts = np.r_[0.5, 300.5, 100.5 + np.arange(13)], np.r_[1, 1, np.full(13, 50)]
    fit = es.fit(es.Mixture(es.Independent(), k=1), {"a": a, "b": np.arange(15) % 2}, weights=counts)
    assert fit.model.components[0].margins["a"] == es.Normal()


def test_numbers_keep_their_stated_order():
    expected, a = joined(BANDS + 1).dist.correlation, np.array(CODES)[BANDS]
    for fit in joined(a, es.Categorical(levels=CODES)), joined(pd.Categorical(a, CODES, ordered=True)):
        assert_allclose(fit.dist.correlation, expected)
        assert fit.dist.condition({"b": 3}).marginal("a").pdf(2) > 0.9
        assert list(fit.dist.sample(2000, seed=0).groupby("a")["b"].mean().sort_values().index) == CODES
    with pytest.raises(es.DataError, match="column 'a' has 4 labels with no order"):
        joined(pd.Categorical(a))


@pytest.mark.parametrize("levels", [CODES, ["low", "mid", "high", "top"], ["low", "high"]])
def test_a_copula_takes_its_own_rows(levels):
    dist = es.Copula({"a": es.Categorical(np.ones(len(levels)) / len(levels), levels), "b": es.Normal(0, 1)}, 0.7)
    again = es.fit(es.Copula({"b": es.Normal()}), dist.sample(1500, seed=0)).dist
    assert again.margins["a"].levels == tuple(levels) and again.correlation[0, 1] == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize(
    ("a", "tied"),
    [
        (np.maximum(np.exp(Z), 1), 1),
        (np.minimum(np.exp(Z), 1.3), 1.3),
        (np.clip(Z, 0, 1), 1),
        (np.minimum(np.rint(50 + 10 * Z), 55), 55),
        (np.where(np.abs(Z - 0.3) < 0.6, 0.3, Z), 0.3),
    ],
)
def test_piles_keep_their_rows_and_their_dependence(a, tied):
    fit = joined(a)
    assert fit.dist.correlation[0, 1] == pytest.approx(0.7, abs=0.03)
    assert np.mean(fit.dist.sample(20_000, seed=0)["a"] == tied) == pytest.approx(np.mean(a == tied), abs=0.03)
    assert np.isfinite(fit.loglik) and "correlation" in str(fit)


def test_a_clipped_normal_is_tobits(tmp_path):
    fit = joined(a := np.clip(Z, -0.5, 1), es.Normal(), clipped={"a": (-0.5, 1)})
    margin, r, (mean, sd) = fit.dist.marginal("a"), fit.dist.correlation[0, 1], fit.margins["a"].params.values()
    normal, other = stats.norm(mean, sd), fit.dist.marginal("b")
    assert_allclose(margin.pdf([-1, -0.5, 0, 1, 2]), [0, normal.cdf(-0.5), normal.pdf(0), normal.sf(1), 0])
    assert margin.mean == pytest.approx(normal.expect(lambda x: np.clip(x, -0.5, 1)), abs=1e-6)
    given = stats.norm(mean + r * sd * (W - other.mean) / other.sd, sd * np.sqrt(1 - r * r))
    logs = np.select([a == -0.5, a == 1], [given.logcdf(a), given.logsf(a)], given.logpdf(a))
    assert fit.loglik == pytest.approx(np.sum(logs + other.logpdf(W)))
    first = fit.dist.condition({"b": W[0]}).marginal("a")
    assert_allclose([first.cdf(-0.5), first.pdf(1)], [given.cdf(-0.5)[0], given.sf(1)[0]])
    assert 0.01 < fit.stderr["correlation"][0, 1] < 0.02
    fit.dist.save(tmp_path / "clipped.json")
    assert es.load(tmp_path / "clipped.json") == fit.dist
    with pytest.raises(es.DataError, match=r"column 'a'.*clipped at"):
        joined(Z, es.Normal(), clipped={"a": (-0.5, 1)})


def test_a_named_density_is_refused_a_pile():
    with pytest.raises(es.DataError, match=f"column 'a' has {np.sum(Z < 0)} rows at 0, a value to which Exponential"):
        joined(np.maximum(Z, 0), es.Exponential())
    assert joined(np.round(Z, 1), es.Normal()).dist.correlation[0, 1] == pytest.approx(0.7, abs=0.03)


def test_latent_classes_name_a_pile():
    table = {"a": np.where(Z > 0, 2.5, np.exp(Z))[:300], "b": W[:300]}
    fit = es.fit(es.Mixture(es.Independent(), k=range(1, 3)), table)
    assert f"column 'a' has {np.sum(Z[:300] > 0)} rows at 2.5" in str(fit)
    with pytest.raises(es.NoEstimateError, match=r"column 'a' has \d+ rows at 2.5"):
        es.fit(es.Mixture(es.Independent(), k=2), table)


def test_a_slow_test_is_left_to_gof(monkeypatch, tmp_path):
    fit = joined(np.rint(50 + 10 * Z), es.Normal(), rounded=["a"])
    monkeypatch.setattr(type(fit), "gof", None)
    fit.report(tmp_path / "fit.html")
    assert "gof()" in str(fit) and "has not been tested" in (tmp_path / "fit.html").read_text()


def test_groups_share_their_margins():
    by = np.arange(400) % 2
    table = {"a": np.where(by, np.exp(Z[:400]), 5 + Z[:400]), "b": W[:400], "c": np.where(by * Z[:400] > 1, "x", "y")}
    groups = es.fit(es.Copula({"b": es.Normal()}), {name: table[name] for name in "ab"}, by=by)
    assert groups[0].model == groups[1].model and "correlation[a, b]" in str(groups)
    assert groups.to_frame()["correlation[a, b]"].tolist() == [groups[j].dist.correlation[0, 1] for j in (0, 1)]
    classes = es.fit(es.Mixture(es.Independent(), k=2), table, by=by)
    assert classes[0].model == classes[1].model and str(classes).startswith("Mixture")
