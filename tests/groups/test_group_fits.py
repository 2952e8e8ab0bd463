import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import estimand as es
from estimand.data.order import Points
from estimand.engine.stacked_points import StackedPoints
from estimand.tasks.groups import fit as group_fit

MEMBERS = [
    es.Weibull(1.5, 3),
    es.Normal(1e9, 1),
    es.Gamma(2, 3),
    es.Poisson(0.3),
    es.NegativeBinomial(3, 8),
    es.StudentT(8, 0, 1),
    es.Cauchy(0, 1),
    es.Laplace(0, 1),
    es.GEV(0, 1, 0.1),
    es.GeneralizedPareto(0, 1, 0.2),
    es.Lomax(4, 1),
    es.Pareto(2, 1),
    es.Uniform(0, 1),
    es.Beta(2, 3),
    es.Burr(2, 2, 1),
    es.SkewNormal(0, 1, 3),
    es.VonMises(1, 2),
    es.BetaBinomial(10, 5, 8),
    es.GeneralizedGamma(0, 0.5, 0.5),
    es.PearsonIII(0, 1, 0.5),
    es.Gompertz(1, 0.3),
    es.JohnsonSU(-0.5, 1.2, 0, 1),
    es.JohnsonSL(0, 1, 0.3),
    es.PERT(0, 2, 5),
    es.Tweedie(2, 1.5, 1.5),
    es.Zipf(2),
]


def ragged_keys(groups=24, most=120):
    rng = np.random.default_rng(0)
    return rng.permutation(np.repeat(np.arange(groups), np.r_[1, 2, 3, rng.integers(4, most, groups - 3)]))


def assert_same_as_alone(groups, keys, alone):
    table = groups.to_frame()
    assert len(groups) > len(groups.failed)
    for key in np.unique(keys):
        row = table.loc[key]
        try:
            own = alone(keys == key)
        except (es.DataError, es.EstimationError) as error:
            assert key not in groups
            assert row.error == groups.failed[key]
            assert isinstance(error, es.DataError) or row.error == str(error)
            continue
        assert (row.n, row.n_missing) == pytest.approx((own.n, own.n_missing))
        assert (row.loglik, row.bic) == pytest.approx((own.loglik, own.bic), abs=1e-5)
        assert (row.limit == type(own.dist).__name__) if own.at_limit else pd.isna(row.get("limit"))
        for name, stderr in {} if own.at_limit else own.stderr.items():
            assert abs(row[name] - own.params[name]) <= 1e-4 * stderr
            assert row[f"{name}_stderr"] == pytest.approx(stderr, rel=2e-3)


@pytest.mark.parametrize("member", MEMBERS, ids=lambda member: type(member).__name__)
def test_every_group_gets_the_fit_of_its_own_rows(member):
    keys = ragged_keys()
    x, model = member.sample(len(keys), seed=1), type(member)(**member.settings)
    assert_same_as_alone(es.fit(model, x, by=keys), keys, lambda rows: es.fit(model, x[rows]))


def test_weibull_groups_agree_with_scipy_and_none_is_fitted_alone(monkeypatch):
    rng = np.random.default_rng(0)
    keys = rng.integers(200, size=12_000)
    x = rng.weibull(rng.uniform(0.6, 4, 200)[keys]) * np.exp(rng.normal(0, 5, 200))[keys]
    monkeypatch.setattr(group_fit, "fit_model", None)
    table = es.fit(es.Weibull(), x, by=keys).to_frame()
    for key in range(0, 200, 40):
        own = x[keys == key]
        shape, _, scale = stats.weibull_min.fit(own / own.mean(), floc=0)
        assert (table["shape"][key], table.scale[key]) == pytest.approx((shape, scale * own.mean()), rel=1e-3)


@pytest.mark.parametrize(
    "model",
    [es.Weibull(), es.LogNormal(), es.Gamma(shape=2), es.Gamma(mean=None, shape=es.LogNormal(1, 1)), es.Weibull(2, 2)],
)
@pytest.mark.parametrize("kind", ["weights", "censored", "window", "row windows", "rounded"])
def test_options_follow_their_rows(model, kind):
    keys, rng = ragged_keys(12), np.random.default_rng(1)
    x = 0.2 + rng.gamma(3, 1, len(keys))
    x[::17] = np.nan
    weights, floors = rng.integers(0, 4, len(x)), rng.uniform(0, 0.2, len(x))

    def fit(rows, **by):
        own = x[rows]
        data = {"censored": es.Censored.right(np.minimum(own, 4), own < 4), "rounded": np.round(own)}.get(kind, own)
        options = {
            "weights": {"weights": weights[rows]},
            "window": {"truncated": (0.2, None)},
            "row windows": {"truncated": (floors[rows], None)},
            "rounded": {"resolution": 1},
        }
        return es.fit(model, data, **options.get(kind, {}), **by)

    assert_same_as_alone(fit(slice(None), by=keys), keys, fit)


@pytest.mark.parametrize("family", [es.Binomial, es.BetaBinomial])
def test_values_held_row_by_row_are_split_too(family):
    keys, rng = ragged_keys(12), np.random.default_rng(1)
    trials = rng.integers(2, 30, len(keys))
    x = rng.binomial(trials, 0.3)
    groups = es.fit(family(n=trials), x, by=keys)
    assert_same_as_alone(groups, keys, lambda rows: es.fit(family(n=trials[rows]), x[rows]))


def test_a_family_of_the_users_own():
    class Rayleigh(es.Family):
        scale = es.param(es.positive)
        support = es.positive

        def _logpdf(self, x):
            return np.log(x) - 2 * np.log(self.scale) - x * x / (2 * self.scale**2)

    keys = ragged_keys(8)
    x = np.random.default_rng(0).rayleigh(10.0**keys)
    expected = np.sqrt(pd.Series(x * x).groupby(keys).mean() / 2)
    assert es.fit(Rayleigh(), x, by=keys).to_frame().scale.tolist() == pytest.approx(expected.tolist())


def test_a_bad_group_gets_its_reason_and_stops_nothing():
    x = np.random.default_rng(0).gamma(2, 1, 400)
    keys = np.tile(list("abcdefghij"), 40)
    x[30], x[41], x[2::10], x[3::10] = -1, np.inf, 5, np.nan
    groups = es.fit(es.Weibull(), x, by=keys)
    assert list(groups) == list("efghij")
    for key, words in zip("abcd", ["row 30 is -1", "row 41 is inf", "constant", "missing"], strict=True):
        assert words in groups.failed[key]
    with pytest.raises(KeyError, match="constant"):
        groups["c"]
    assert len(groups.to_frame()) == 10
    assert "row 30" in groups.summary()


def test_long_groups_and_short_ones_together():
    keys = np.repeat(np.arange(7), [20_000, 9000, 5, 6, 7, 8, 9])
    x = np.random.default_rng(0).weibull(2, len(keys))
    assert_same_as_alone(es.fit(es.Weibull(), x, by=keys), keys, lambda rows: es.fit(es.Weibull(), x[rows]))


def test_results_outlive_the_callers_arrays_and_pickle():
    keys = ragged_keys()
    x = np.random.default_rng(0).gamma(2, 1, len(keys))
    expected = es.fit(es.Gamma(), x[keys == 9]).confint()
    groups = es.fit(es.Gamma(), x, by=keys)
    x[:], keys[:] = 1, 0
    assert groups[9].confint() == pickle.loads(pickle.dumps(groups))[9].confint() == expected


def test_other_kinds_of_model():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=600), "b": rng.normal(size=600)})
    frame["a"] += 8 * (rng.random(600) < 0.4)
    keys = np.tile([0, 1], 300)
    normals = es.fit(es.MultivariateNormal(), frame, by=keys)
    assert normals.to_frame()["cov"][1] == pytest.approx(frame[1::2].cov(ddof=0).to_numpy())
    assert normals[0].dist.names == ("a", "b")
    labels = es.fit(es.Categorical(), list("xyxyxz"), by=[0, 1, 0, 1, 0, 1]).to_frame()
    assert labels.probs[1] == pytest.approx([2 / 3, 1 / 3])
    for model in es.Mixture(es.Normal(), k=2), es.KDE(), es.Histogram():
        groups = es.fit(model, frame.a, by=keys)
        assert groups[1].dist.pdf(0.5) == es.fit(model, frame.a[1::2]).dist.pdf(0.5)
        assert groups.to_frame().n.tolist() == [300, 300]
        assert "2 groups" in groups.summary()
    unbiased = es.fit(es.Normal(), frame.b, by=keys, method="unbiased").to_frame()
    assert unbiased.sd.tolist() == pytest.approx(frame.b.groupby(keys).std().tolist())


def test_mistakes_in_the_call_are_errors_and_not_rows():
    with pytest.raises(es.DataError, match="one key for each of the 3 rows"):
        es.fit(es.Normal(), [1, 2, 3], by=[1, 2])
    with pytest.raises(es.DataError, match="not a name"):
        es.fit(es.Normal(), [1, 2, 3], by="abc")
    with pytest.raises(es.DataError, match="row 0 is 'x'"):
        es.fit(es.Normal(), ["x", 2, 3], by=[2, 1, 1])
    with pytest.raises(TypeError, match="wieghts"):
        es.fit(es.Normal(), [1, 2, 3], by=[1, 1, 1], wieghts=[1, 1, 1])
    with pytest.raises(es.DataError, match="empty"):
        es.fit(es.Normal(), [], by=[])


def test_scanned_and_dask_groups_take_one_pass(tmp_path):
    import dask.dataframe as dd

    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.weibull(2, 30_000), "site": rng.choice(list("abc"), 30_000)})
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=7000)
    expected = es.fit(es.Weibull(), frame.x, by=frame.site).to_frame()
    for lazy in es.scan(tmp_path / "rows.parquet"), dd.from_pandas(frame, npartitions=3):
        found = es.fit(es.Weibull(), lazy["x"], by=lazy["site"]).to_frame()
        pd.testing.assert_frame_equal(found, expected, check_names=False)


def test_a_short_group_tries_the_edge_on_each_side():
    x = np.array([-0.331, 0.559, 0.974, 0.492, 0.748, 1.396, 0.011, -0.207, 1.37, 0.192, 1.763, 1.211])
    table = es.fit(es.SkewNormal(), np.r_[x, -x, 2 * x, -2 * x], by=np.repeat(range(4), 12)).to_frame()
    assert table["loc"].tolist() == pytest.approx([-0.331, 0.331, -0.662, 0.662])


def test_a_level_ridge_is_no_estimate():
    keys = np.repeat(np.arange(150), 10)
    x = np.random.default_rng(0).exponential(size=len(keys))
    groups = es.fit(es.Gumbel(), x, by=keys, truncated=(0, None))
    assert_same_as_alone(groups, keys, lambda rows: es.fit(es.Gumbel(), x[rows], truncated=(0, None)))


def test_values_that_all_equal_a_held_mean_have_no_spread():
    x, keys = np.full(300, 0.1), np.arange(300) % 5
    assert len(es.fit(es.Normal(mean=0.1), x, by=keys).failed) == 5
    assert es.fit(es.Normal(mean=1.1), x, by=keys).to_frame().sd.tolist() == pytest.approx([1] * 5)


@pytest.mark.parametrize("member", MEMBERS, ids=repr)
def test_starts_take_columns_of_groups(member):
    model, x = type(member)(**member.settings), member.sample((3, 80), seed=1)
    with np.errstate(all="ignore"):
        together = next(iter(model.starting_values(StackedPoints(1.0 * x))), ())
        for group, own in enumerate(x):
            alone = next(iter(model.starting_values(Points(1.0 * own))), ())
            assert [np.broadcast_to(value, (3, 1))[group, 0] for value in together] == pytest.approx(list(alone))


def test_starts_that_branch_are_still_solved_together(monkeypatch):
    class Branching(es.Logistic):
        def _starts(self, points):
            return [(points.mean if points.mean > 0 else points.quantile(0.5), max(points.sd, 0.1))]

    x, by = es.Logistic(0, 1).sample(400, seed=1), np.arange(400) % 8
    expected = es.fit(es.Logistic(), x, by=by).to_frame()["scale"].tolist()
    monkeypatch.setattr(group_fit, "fit_model", None)
    assert es.fit(Branching(), x, by=by).to_frame()["scale"].tolist() == pytest.approx(expected)
