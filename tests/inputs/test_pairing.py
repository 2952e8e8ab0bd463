"""Columns go together by position, so those whose labels or Dask graphs say otherwise are refused."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import estimand as es
from estimand.sklearn import GLMRegressor

rng = np.random.default_rng(0)
D = pd.DataFrame({"x": rng.gamma(4, size=80), "z": rng.normal(size=80), "w": rng.integers(1, 5, 80)})
D = D.assign(seen=D.x < 5, n=rng.integers(20, 40, 80), g=rng.integers(2, size=80), y=2 * D.z + rng.normal(size=80))
D = D.assign(k=rng.binomial(D.n, 0.3), low=D.x / 2)


def product(x, a):
    return a * x[0] * x[1]


def line(x, a, b):
    return a + b * x


# Each takes one column from `o`, which is D or a copy of it with other labels.
CALLS = {
    "weights": lambda o: es.fit(es.Gamma(), D.x, weights=o.w),
    "declared weights": lambda o: es.fit(es.Gamma(), D.x, weights=es.SamplingWeights(o.w)),
    "truncation": lambda o: es.fit(es.Gamma(), D.x, truncated=(o.low, None)),
    "flags": lambda o: es.Censored.right(D.x, o.seen),
    "left flags": lambda o: es.Censored.left(D.x, o.seen),
    "ends": lambda o: es.Censored(0 * D.low, o.x),
    "weights of censored rows": lambda o: es.fit(es.Gamma(), es.Censored.right(D.x, D.seen), weights=o.w),
    "held values": lambda o: es.fit(es.Binomial(n=o.n), D.k),
    "held values that were kept": lambda o: es.fit(es.BetaBinomial(n=o.n).replace(a=3), D.k),
    "two held values": lambda o: es.Normal(D.z, o.x),
    "held in a mixture": lambda o: es.fit(es.Mixture(es.Binomial(n=o.n), k=1), D.k),
    "held in a candidate": lambda o: es.select(D.k, [es.Binomial(n=o.n)]),
    "labels": lambda o: es.fit(es.Categorical(), D.g, weights=o.w),
    "a dict": lambda o: es.fit(es.MultivariateNormal(), {"x": D.x, "z": o.z}),
    "a dict of points": lambda o: es.MultivariateNormal([0, 0], np.eye(2)).logpdf({"x": D.x, "z": o.z}),
    "a table's weights": lambda o: es.fit(es.MultivariateNormal(), D[["x", "z"]], weights=o.w),
    "a density": lambda o: es.fit(es.KDE(), D.x, weights=o.w),
    "select": lambda o: es.select(D.x, [es.Gamma], weights=o.w),
    "keys": lambda o: es.fit(es.Gamma(), D.x, by=[D.g, o.seen]),
    "keys of censored rows": lambda o: es.fit(es.Gamma(), es.Censored.right(D.x, D.seen), by=o.g),
    "exposure": lambda o: es.posterior(es.Poisson(), D.k, exposure=o.x, prior="jeffreys"),
    "a posterior's held values": lambda o: es.posterior(es.Binomial(n=o.n), D.k, prior="jeffreys"),
    "an update": lambda o: es.posterior(es.Binomial(n=40), [3], prior="jeffreys").updated(D.k, n=o.n),
    "arms": lambda o: es.empirical_bayes(D.k, trials=o.n),
    "a stream": lambda o: es.Online(es.Gamma()).update(D.x, weights=o.w),
    "a stream's keys": lambda o: es.Online(es.Gamma()).update(D.x, by=o.g),
    "classes": lambda o: es.classifier(es.Normal(), D.x, o.g),
    "a formula's dict": lambda o: es.regress("y ~ z", {"y": D.y, "z": o.z}),
    "a censored response": lambda o: es.regress(X=D[["z"]], y=es.Censored.right(o.x, o.seen), family=es.Weibull()),
    "held trials": lambda o: es.regress("k ~ z", D, es.Binomial(n=o.n)),
    "new rows": lambda o: es.regress("y ~ z + x", D).predict({"z": D.z, "x": o.x}),
    "a regression stream": lambda o: es.OnlineRegression().update(X=D[["z"]], y=o.y),
    "a curve's columns": lambda o: es.fit_curve(product, (D.x, o.z), D.y, {"a": 1}),
    "a curve's keys": lambda o: es.fit_curve(line, D.z, D.y, {"a": 0, "b": 1}, by=o.g),
    "a curve's new columns": lambda o: es.fit_curve(product, (D.x, D.z), D.y, {"a": 1}).predict((D.x, o.z)),
    "a curve's new precisions": lambda o: es.fit_curve(line, D.z, D.y, {"a": 0, "b": 1}).predictive(
        D.z, precision_weights=o.w
    ),
    "values of a curve's predictive": lambda o: (
        es.fit_curve(line, D.z, D.y, {"a": 0, "b": 1}).predictive(D.z).logpdf(o.y)
    ),
    "a score": lambda o: es.classifier(es.Normal(), D.x, D.g).score(D.x, o.g),
    "a formula's context": lambda o: es.regress("y ~ I(2 * q)", D, context={"q": o.z}),
    "clusters": lambda o: es.regress(X=D[["z"]].to_numpy(), y=D.y).robust(cluster=o.n),
    "values of a predictive": lambda o: es.regress("y ~ z", D).predictive(D).logpdf(o.y),
    "counts of a predictive": lambda o: es.regress("k ~ z", D, es.Poisson()).predictive(D).cdf(o.k),
    "values beside held ones": lambda o: es.Normal(D.z, 1).cdf(o.y),
    "the ends of a range": lambda o: es.Normal(0, 1).probability(0 * D.low, o.x),
    "thresholds": lambda o: es.krige("y ~ 1", D, coords=["z"]).exceedance(D, o.x),
    "a scikit-learn response": lambda o: GLMRegressor().fit(D[["z"]], o.y),
    "scikit-learn weights": lambda o: GLMRegressor().fit(D[["z"]], D.y, o.w),
    "kriging": lambda o: es.krige(X=D[["z"]], y=o.y),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_sorted_column_is_refused_by_every_call(call):
    assert CALLS[call](D) is not None
    with pytest.raises(es.DataError, match="mispaired"):
        CALLS[call](D.sort_values("z"))


def test_columns_that_lost_different_rows_are_refused():
    with pytest.raises(es.DataError, match="mispaired"):
        es.fit(es.Gamma(), D.x.drop(3), weights=D.w.drop(7))


def test_labels_that_contradict_nothing_go_by_position():
    some = D[D.z > 0]
    wanted = np.average(some.x, weights=some.w)
    for index in None, [f"row {i}" for i in range(len(some))]:
        weights = pd.Series(some.w.to_numpy(), index)
        assert es.fit(es.Normal(), some.x, weights=weights).dist.mean == pytest.approx(wanted)


@pytest.mark.parametrize("method", ["disk", "tasks"])
def test_dask_arrays_must_come_from_one_shuffle(method):
    keyed = D.assign(key=rng.permutation(len(D)))
    wanted = np.polyfit(D.z, D.y, 1)[0]

    def arrays(frame):
        return {"X": frame[["z"]].to_dask_array(lengths=True), "y": frame["y"].to_dask_array(lengths=True)}

    with dask.config.set({"dataframe.shuffle.method": method, "scheduler": "sync"}):
        merged = dd.from_pandas(keyed[["key", "y"]], 2).merge(dd.from_pandas(keyed[["key", "z"]], 2), on="key")
        with pytest.raises(es.DataError, match="separate shuffles"):
            es.regress(**arrays(merged))
        both = merged[["z", "y"]].to_dask_array(lengths=True)
        for given in {"X": both[:, :1], "y": both[:, 1]}, {"X": merged[["z"]], "y": merged.y}, arrays(merged.persist()):
            assert list(es.regress(**given).coef.values())[1] == pytest.approx(wanted)


def test_ordered_arrow_categories_keep_their_order():
    size = pd.Categorical.from_codes(np.arange(80) % 3, ["small", "medium", "large"], ordered=True)
    frame = D.assign(size=size).assign(size=lambda d: d["size"].where(d.index != 4))
    table = pa.concat_tables([pa.table(frame[:30]), pa.table(frame[30:])])
    wanted = es.regress("y ~ size", frame).coef
    assert list(wanted) == ["Intercept", "size[T.medium]", "size[T.large]"]
    assert es.regress("y ~ size", table).coef == pytest.approx(wanted)
    for keys in table["size"], table["size"].combine_chunks(), frame["size"].astype(pd.ArrowDtype(table["size"].type)):
        assert list(es.fit(es.Normal(), frame.y, by=keys)) == ["small", "medium", "large"]
