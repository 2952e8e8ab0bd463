"""The nearest-neighbour density, and classifiers."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.neighbors import KNeighborsClassifier

import estimand as es


@pytest.fixture
def rng():
    return np.random.default_rng(5)


@pytest.fixture
def classes(rng):
    labels = rng.choice(["ash", "elm", "oak"], 300, p=[0.5, 0.3, 0.2])
    return rng.normal(size=(300, 2)) + 2.0 * np.c_[labels == "elm", labels == "oak"], labels


@pytest.mark.parametrize(("dim", "ball"), [(1, 2), (2, np.pi), (3, 4 / 3 * np.pi)])
def test_k_over_n_v(rng, dim, ball):
    x, at, counts = rng.normal(size=(100, dim)), rng.normal(size=(20, dim)), rng.integers(1, 4, 100)
    for weights, rows in ((None, x), (counts, np.repeat(x, counts, axis=0))):
        radii = np.sort(np.linalg.norm(at[:, None] - rows, axis=2))[:, 6]
        dist = es.fit(es.KNN(k=7, scale=1), x, weights=weights).dist
        np.testing.assert_allclose(dist.pdf(at), 7 / (len(rows) * ball * radii**dim))


def test_the_default_is_close_and_free_of_units(rng):
    x, at, units = rng.normal(size=(20_000, 2)), rng.normal(size=(200, 2)) / 2, np.array([1e-9, 1e5])
    found = es.fit(es.KNN(), x).dist.pdf(at)
    np.testing.assert_allclose(found, stats.norm.pdf(at).prod(axis=1), rtol=0.35)
    np.testing.assert_allclose(es.fit(es.KNN(), x * units).dist.pdf(at * units) * units.prod(), found)


def test_duplicates_give_their_share(rng):
    x = rng.poisson(3, 5000)
    dist = es.fit(es.KNN(), x).dist
    np.testing.assert_allclose(dist.pdf([1, 2, 3 + 1e-9]), np.bincount(x)[1:4] / 5000)
    np.testing.assert_array_equal(dist.pdf([np.nan, np.inf]), [np.nan, 0])


def test_what_knn_refuses():
    with pytest.raises(TypeError, match="does not integrate"):
        es.fit(es.KNN(), [1, 2, 4]).dist.sample(3)
    with pytest.raises(es.DataError, match="only 3"):
        es.fit(es.KNN(k=4), [1, 2, 4])
    with pytest.raises(ValueError, match="at least 1"):
        es.KNN(k=0)


def test_the_neighbour_rule_is_scikit_learns(rng, classes):
    at = 2 * rng.normal(size=(100, 2))
    found = es.classifier(es.KNN(k=9, scale=1), *classes).predict_proba(at)
    np.testing.assert_allclose(found, KNeighborsClassifier(9).fit(*classes).predict_proba(at), atol=1e-12)


def test_tied_neighbours_share_the_last_votes():
    x, labels = np.array([0, 1, 1, -1, 5]), np.array([0, 1, 1, 0, 1])
    for order in (slice(None), slice(None, None, -1)):
        found = es.classifier(es.KNN(k=2), x[order], labels[order]).predict_proba([0])
        np.testing.assert_allclose(found, [[2 / 3, 1 / 3]])


def test_k_is_chosen_to_suit_the_noise(rng):
    x = rng.uniform(size=(1500, 2))
    assert es.classifier(es.KNN(), x, np.floor(8 * x).sum(axis=1) % 2).k < 8
    assert es.classifier(es.KNN(), x, rng.random(1500) < x[:, 0]).k > 25


def test_bayes_rule(rng, classes):
    (x, labels), at, priors = classes, np.r_[rng.normal(size=(20, 2)), [[90, 90]]], {"oak": 0.7, "ash": 0.1, "elm": 0.2}
    logs = [
        stats.multivariate_normal(x[labels == c].mean(0), np.cov(x[labels == c].T, ddof=0)).logpdf(at)
        + np.log(priors[c])
        for c in ("ash", "elm", "oak")
    ]
    rule = es.classifier(es.MultivariateNormal(), x, labels, priors=priors)
    np.testing.assert_allclose(rule.predict_log_proba(at), special.log_softmax(logs, axis=0).T, atol=1e-8)


@pytest.mark.parametrize("model", [es.KDE(), es.Histogram(unseen=1), es.KNN()])
def test_any_density_on_a_frame_with_gaps(classes, model):
    frame = pd.DataFrame(classes[0], columns=["height", "girth"]).assign(kind=classes[1])
    frame.loc[0, "height"], frame.loc[1, "kind"] = np.nan, None
    rule = es.classifier(model, frame[["height", "girth"]], frame["kind"])
    assert (rule.n, rule.n_missing) == (298, 2)
    assert rule.score(frame[["kind", "girth", "height"]][2:], frame["kind"][2:]) > 0.72
    assert rule.predict({"girth": 2.2, "height": -0.5}) == ["oak"]
    assert np.isnan(rule.predict_proba(frame)[0]).all()
    assert "elm" in rule.summary()
    with pytest.raises(es.DataError, match="row 0 has a missing value"):
        rule.predict(frame)


@pytest.mark.parametrize("model", [es.KDE(), es.KNN(), es.MultivariateNormal()])
def test_weights_are_repeated_rows(rng, classes, model):
    (x, labels), counts = classes, rng.integers(0, 4, 300)
    repeated = es.classifier(model, np.repeat(x, counts, axis=0), np.repeat(labels, counts))
    weighted = es.classifier(model, x, labels, weights=counts)
    np.testing.assert_allclose(weighted.predict_proba(x), repeated.predict_proba(x), atol=1e-9)


def test_one_column_with_a_model_for_each_class():
    rule = es.classifier({0: es.Exponential(), 1: es.Uniform()}, [1, 3, 2, 4, 6], [0, 0, 1, 1, 1])
    odds = 0.6 * 0.25 / (0.4 * 0.5 * np.exp(-1.5))
    np.testing.assert_allclose(rule.predict_proba([3, 7, -1])[:, 1], [odds / (1 + odds), 0, 0.6])
    assert rule.predict(3) == [1]


def test_a_column_of_text():
    rule = es.classifier(es.Categorical(), ["red", "red", "blue", "blue", "green"], [0, 0, 0, 1, 1])
    np.testing.assert_allclose(rule.predict_proba(["red", "blue", "green"])[:, 1], [0, 0.5, 1])


def test_errors_name_the_class_and_the_row():
    with pytest.raises(es.NoEstimateError, match="class 'b'"):
        es.classifier(es.KDE(), [1, 2, 3], ["a", "a", "b"])
    with pytest.raises(es.DataError, match="class 1: row 3 "):
        es.classifier(es.Gamma(), [1, 2, 3, -4], [0, 0, 1, 1])
    with pytest.raises(es.DataError, match="two classes"):
        es.classifier(es.Normal(), [1, 2], [0, 0])


@pytest.mark.parametrize("dim", [1, 20])
@pytest.mark.parametrize("most", [1, 4])
def test_a_line_and_many_columns_match_brute_force(dim, most):
    rng = np.random.default_rng(0)
    rows, at, counts = rng.normal(size=(300, dim)), 2 * rng.normal(size=(50, dim)), rng.integers(1, most + 1, 300)
    radii = np.sort(np.linalg.norm(rows.repeat(counts, axis=0) - at[:, None], axis=2))[:, 8]
    volumes = np.pi ** (dim / 2) / math.gamma(dim / 2 + 1) * radii**dim
    found = es.fit(es.KNN(9, scale=1), rows, weights=counts).dist.pdf(at)
    np.testing.assert_allclose(found, 9 / counts.sum() / volumes, rtol=1e-9)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_row_with_no_label_does_not_count_in_a_score(classes, dtype):
    x, labels = classes
    rule, partial = es.classifier(es.MultivariateNormal(), x, labels), pd.Series(labels, dtype=dtype)
    partial[:100] = None
    assert rule.score(x, partial) == np.mean(rule.predict(x[100:]) == labels[100:])
    with pytest.raises(es.DataError, match="no row has a label"):
        rule.score(x[:100], partial[:100])
