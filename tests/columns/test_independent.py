"""A model for each column, alone and as latent classes, against SciPy and a direct search."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import estimand as es

LEVELS = ["east", "north", "west"]


def part(shape, probs, rate):
    return es.Independent({"cost": es.Gamma(shape, 1), "region": es.Categorical(probs, LEVELS), "n": es.Poisson(rate)})


TRUTH = es.Mixture([part(2, [0.7, 0.2, 0.1], 1), part(7, [0.1, 0.3, 0.6], 5)], [0.6, 0.4])
WHOLE = TRUTH.sample(400, seed=0)
TABLE = WHOLE.mask(np.random.default_rng(0).random(WHOLE.shape) < 0.1)
MODEL = es.Independent({"cost": es.Gamma(), "region": es.Categorical(), "n": es.Poisson()})
CODES = TABLE["region"].map({level: j for j, level in enumerate(LEVELS)}).fillna(3).astype(int)


def logs(cost, probs, rate):
    return np.nansum(
        [cost.logpdf(TABLE["cost"]), np.log([*probs, 1])[CODES], stats.poisson.logpmf(TABLE["n"], rate)], 0
    )


@pytest.fixture(scope="module")
def classes():
    return es.fit(es.Mixture(MODEL, k=2), TABLE)


def test_rows_are_drawn_as_a_frame_and_read_in_any_form():
    dist = TRUTH.components[0]
    assert set(WHOLE["region"]) == set(LEVELS) and WHOLE["n"].dtype == np.int64
    expected = stats.gamma.logpdf(1.5, 2) + np.log(0.1) + stats.poisson.logpmf(2, 1)
    row = {"n": 2, "region": "west", "cost": 1.5}
    for given in (row, [1.5, "west", 2], [row], pd.Series(row), pl.DataFrame([row])):
        assert dist.logpdf(given) == pytest.approx(expected)
    assert dist.logpdf(row | {"region": None}) == pytest.approx(expected - np.log(0.1))
    assert dist.logpdf(row | {"region": "south"}) == -np.inf
    assert dist.condition({"region": "west"}) == dist.marginal(["cost", "n"])
    assert dist.marginal("region") == es.Categorical([0.7, 0.2, 0.1], LEVELS)
    assert eval(repr(dist), {name: getattr(es, name) for name in dir(es)}) == pickle.loads(pickle.dumps(dist)) == dist


def test_each_column_has_its_own_fit():
    fit, cost = es.fit(MODEL, TABLE.assign(ignored="x")), TABLE["cost"].dropna()
    shape, _, scale = stats.gamma.fit(cost, floc=0)
    shares = TABLE["region"].value_counts(normalize=True)[LEVELS]
    assert_allclose([fit.params["cost.shape"], *fit.params["region.probs"]], [shape, *shares], rtol=1e-6)
    assert fit.loglik == pytest.approx(logs(stats.gamma(shape, scale=scale), shares, TABLE["n"].mean()).sum())
    assert (fit.n_params, list(fit.to_frame().index[2:4])) == (5, ["region.probs[east]", "region.probs[north]"])
    assert fit.confint()["cost.shape"] == es.fit(es.Gamma(), cost).confint()["shape"]
    total = fit.estimate(lambda d: d.mean[0] * d.mean[2])
    error = total.value * np.sqrt(1 / (shape * len(cost)) + 1 / TABLE["n"].sum())
    assert total.high - total.low == pytest.approx(2 * 1.96 * error, rel=0.01)


def test_latent_classes_reach_the_maximum_and_its_curvature(classes):
    def loss(v):
        each = [
            logs(stats.gamma(np.exp(own[0]), scale=np.exp(own[1])), special.softmax([0, *own[2:4]]), np.exp(own[4]))
            for own in v[1:].reshape(2, 5)
        ]
        return -np.logaddexp(special.log_expit(v[0]) + each[0], special.log_expit(-v[0]) + each[1]).sum()

    best = optimize.minimize(loss, [0.4, 0.7, 0, -1, -2, 0, 2, 0, 1, 2, 1.6])
    assert (classes.loglik, classes.n_params) == (pytest.approx(-best.fun, abs=1e-4), 11)
    steps = 1e-3 * np.eye(11)
    bends = [
        [sum(s * t * loss(best.x + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in steps] for b in steps
    ]
    errors = np.sqrt(np.linalg.inv(np.array(bends) / 4e-6).diagonal())
    assert_allclose(classes.stderr["n.rate"], (errors * np.exp(best.x))[[5, 10]], rtol=2e-3)


def test_questions_about_classes(classes):
    dist = classes.dist
    joint = dist.weights * [own.marginal("region").pdf("west") for own in dist.components]
    assert dist.marginal("region").pdf("west") == pytest.approx(joint.sum())
    assert_allclose(dist.responsibilities({"cost": None, "region": "west", "n": None}), joint / joint.sum())
    given = dist.condition({"region": "west"})
    assert given.marginal("n").mean == pytest.approx(joint @ classes.params["n.rate"] / joint.sum())
    assert np.mean(dist.classify(WHOLE) == TRUTH.classify(WHOLE)) > 0.95
    with pytest.raises(ValueError, match="no component"):
        dist.condition({"region": "south"})


def test_the_data_chooses_k_and_the_kind_of_each_column():
    fit = es.fit(es.Mixture(es.Independent(), k=range(1, 4)), TABLE)
    assert fit.dist.k == 2 and fit.dist.sample(2000, seed=0)["cost"].min() > 0


@pytest.mark.parametrize(
    "margin",
    [es.Weibull(), es.LogNormal(), es.InverseGaussian(), es.Gamma(rate=1), es.Gamma(shape=es.LogNormal(1, 0.2))],
    ids=repr,
)
def test_one_column_of_any_family_is_that_familys_mixture(margin):
    fit = es.fit(es.Mixture(es.Independent({"cost": margin}), k=2), TABLE)
    assert fit.loglik == pytest.approx(es.fit(es.Mixture(margin, k=2), TABLE["cost"]).loglik, abs=5e-3)


@pytest.mark.parametrize(("unit", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e8)])
def test_units_do_not_matter(unit, offset):
    model = es.Mixture(es.Independent({"cost": es.Normal(), "region": None}), k=2)
    moved = es.fit(model, WHOLE.assign(cost=WHOLE["cost"] * unit + offset))
    assert moved.loglik + len(WHOLE) * np.log(unit) == pytest.approx(es.fit(model, WHOLE).loglik, abs=1e-4)


def test_a_class_does_not_shrink_onto_tied_values():
    table = WHOLE.assign(cost=np.maximum(WHOLE["cost"], 1.5))
    for margin, name in ((es.Normal(), "cost.sd"), (es.Gamma(), "cost.shape")):
        fit = es.fit(es.Mixture(es.Independent({"cost": margin, "n": es.Poisson()}), k=2), table)
        assert np.all(np.abs(np.log(fit.params[name])) < 5)


@pytest.mark.parametrize(
    ("margin", "lacking"), [(es.Gamma(), np.nan), (es.Weibull(), np.nan), (es.ZeroInflated(es.Gamma()), 0)]
)
def test_a_class_may_have_no_amounts_in_a_column(margin, lacking):
    rng, skips = np.random.default_rng(0), np.arange(len(WHOLE)) % 3 == 0
    table = {"side": rng.normal(20 * skips), "cost": WHOLE["cost"].mask(skips, lacking)}
    fit = es.fit(es.Mixture(es.Independent({"side": es.Normal(), "cost": margin}), k=2), table)
    alone = es.fit(margin, WHOLE["cost"][~skips]).dist
    assert fit.dist.components[0].marginal("cost").mean == pytest.approx(alone.mean, rel=1e-4)


@pytest.mark.parametrize("margin", [es.Normal(), es.Weibull(), es.Poisson()])
def test_a_column_that_few_rows_have(margin):
    rng, side = np.random.default_rng(0), np.arange(20_000) % 2
    table = {"side": rng.normal(5 * side), "rare": np.r_[rng.poisson(20 + 20 * side[:30]), np.full(19_970, np.nan)]}
    fit = es.fit(es.Mixture(es.Independent({"side": es.Normal(), "rare": margin}), k=2), table)
    assert_allclose([own.mean[1] for own in fit.dist.components], table["rare"][:30].reshape(-1, 2).mean(0), rtol=0.05)


@pytest.mark.parametrize("part", [es.Poisson(), es.Independent([es.Categorical] * 6)])
def test_a_rare_value_that_the_searched_rows_lack_is_not_stuck_at_zero(part):
    rates = [[0.003, 0.7, 0.2, 0.9, 0.1, 0.5], [0.9, 0.002, 0.9, 0.1, 0.8, 0.003]]
    family = es.Poisson if isinstance(part, es.Poisson) else es.Bernoulli
    truth = es.Mixture([family(own) for own in rates], [0.5, 0.5])
    x = truth.sample(20_000, seed=0)
    from_truth = es.fit(es.Mixture(family(), k=2), x, start=truth)
    assert es.fit(es.Mixture(part, k=2), x).loglik == pytest.approx(from_truth.loglik, abs=1e-3)


def test_a_family_on_a_table_is_the_same_model():
    flags = (WHOLE[["cost", "n"]] > 3).assign(west=WHOLE["region"] == "west", far=WHOLE["n"] > 1).astype(int)
    short, spelled = (es.fit(es.Mixture(own, k=2), flags) for own in (es.Bernoulli(), es.Independent()))
    assert short.loglik == pytest.approx(spelled.loglik)
    assert short.dist.condition({"n": 1}).marginal("west").mean == pytest.approx(
        spelled.dist.condition({"n": 1}).marginal("west").mean, abs=1e-4
    )


@pytest.mark.parametrize(
    ("margins", "error", "message"),
    [
        ({"cost": es.Poisson()}, es.DataError, "column 'cost'"),
        ({"region": es.Gamma()}, es.DataError, "column 'region' must be numbers"),
        ({"region": es.Categorical(levels=LEVELS[:2])}, es.DataError, "column 'region' is 'west'"),
        ({"cots": None}, es.DataError, "did you mean 'cost'"),
        ({"one": es.Normal()}, es.NoEstimateError, "column 'one'"),
        ({"cost": es.KDE()}, TypeError, "column 'cost' must be a family"),
    ],
)
@pytest.mark.parametrize("build", [lambda own: own, lambda own: es.Mixture(own, k=2)])
def test_errors_name_the_column(margins, error, message, build):
    with pytest.raises(error, match=message):
        es.fit(build(es.Independent(margins | {"n": es.Poisson()})), TABLE.assign(one=1.0))


def test_refusals(classes):
    with pytest.raises(ValueError, match="edge or a kink"):
        es.fit(es.Mixture(es.Independent({"cost": es.Uniform()}), k=2), TABLE)
    with pytest.raises(TypeError, match="no posterior"):
        classes.posterior("weak")


def test_a_classifier_of_numbers_and_labels_is_naive_bayes(tmp_path):
    rng = np.random.default_rng(0)
    kind = rng.choice(["a", "b"], 300)
    # One class never has the last level.
    region = np.where(kind == "a", rng.choice(LEVELS[:2], 300), rng.choice(LEVELS, 300))
    table = pd.DataFrame({"cost": rng.normal(2 * (kind == "b")), "region": region})
    rule = es.classifier(es.Independent({"cost": es.Normal(), "region": es.Categorical()}), table, kind)
    new = pd.DataFrame({"cost": [0.5, 1.5, 1.0], "region": LEVELS})
    joint = np.transpose(
        [
            stats.norm(own["cost"].mean(), own["cost"].std(ddof=0)).pdf(new["cost"])
            * [np.sum(own["region"] == level) for level in LEVELS]
            for _, own in table.groupby(kind)
        ]
    )
    rule.save(path := tmp_path / "rule.json")
    for found in (rule, es.load(path)):
        assert_allclose(found.predict_proba(new[["region", "cost"]]), joint / joint.sum(1, keepdims=True), atol=1e-12)
