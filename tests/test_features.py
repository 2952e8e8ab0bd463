"""The manual's table of models and features is true. Each area's own grid checks the numbers."""

import functools
import itertools
import re
from pathlib import Path
from types import SimpleNamespace

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import estimand as es

PAGE = (Path(__file__).parents[1] / "docs/features.md").read_text("utf-8")
HEADER, _, *ROWS = (line.strip("| ").split(" | ") for line in PAGE.split("\n\n")[2].splitlines())
# The kinds that each row of the table stands for.
KINDS_IN_ROW = {
    "any family or mixture of one column": [
        *("continuous family", "family with an edge", "family of counts", "family on a circle"),
        *("model from models", "your own family", "mixture of one column"),
    ],
    "`select`, `regress`": ["`select`", "`regress`"],
    "vectors, and their mixtures": [
        *("multivariate Normal", "multivariate t", "shares", "counts by column", "mixture of vectors")
    ],
    "`Independent`, `Copula`, latent classes": ["`Independent`", "`Copula`", "latent classes"],
    "histogram, KDE of one column": ["histogram", "KDE of one column"],
    "nearest neighbours, KDE of several columns": ["nearest neighbours", "KDE of several columns"],
}
UNIVERSAL = ("`by=`", "intervals")
CELLS = [
    (name, feature, cell)
    for row, *cells in ROWS
    for name in KINDS_IN_ROW.get(row, [row])
    for features, cell in [*zip(HEADER[1:], cells, strict=True), *((feature, "✓") for feature in UNIVERSAL)]
    for feature in features.split(", ")
]
REASONS = {
    "a": "no order|must be numbers",
    "b": "nothing to test|by construction",
    "c": "no formula|no closed form",
    "d": "without a family",
    "e": "no parameters",
    "f": "its rows|all the rows",
    "g": "es.fit",
    "h": "es.scan",
    "i": "no noise",
    "j": "one correlated draw",
    "k": "only es.posterior takes others",
    "l": "no random effects",
}


def simulated(n=120):
    rng = np.random.default_rng(0)
    cluster, t = rng.integers(2, size=n), rng.uniform(0, 10, n)
    share, wins = rng.beta(2, 3, n), rng.binomial(20, rng.beta(2, 3, n))
    columns = {
        "life": 5 * rng.weibull(2, n),
        "visits": rng.negative_binomial(3, 0.4, n),
        "hour": 12 + rng.vonmises(0, 2, n) * 12 / np.pi,
        "label": rng.choice(["x", "y", "z"], n),
        "a": rng.normal(20 + 8 * cluster),
        "b": rng.normal(8 * cluster),
        "c": rng.standard_t(3, n),
        "d": rng.standard_t(3, n),
        "y": growth(t, 8, 4) + rng.normal(0, 0.4, n),
        "weight": rng.integers(1, 4, n),
        "key": rng.choice(["east", "west"], n),
    }
    return pd.DataFrame(columns | {"t": t, "share": share, "rest": 1 - share, "wins": wins, "losses": 20 - wins})


def growth(t, top, mid):
    return 2 + top / (1 + np.exp(mid - t))


class Rayleigh(es.Family):
    scale = es.param(es.positive)
    support = es.positive

    def _logpdf(self, x):
        return np.log(x / self.scale**2) - x**2 / (2 * self.scale**2)


def kind(column, build, held, prior, *, run=None, stream=None, interval=lambda fit: fit.confint(method="wald")):
    """`build(value)` gives the model with one parameter left out, held at `held`, or given `prior`."""
    return SimpleNamespace(
        column=column,
        build=build,
        held=held,
        prior=prior,
        run=run or (lambda model, table, y, **options: es.fit(model, y, **options)),
        stream=stream or (lambda model, y: es.Online(model).update(y).fit()),
        interval=interval,
    )


def density(column, family, held, at):
    def build(value):
        return family() if value is None else family(value)

    return kind(column, build, held, POSITIVE, interval=lambda fit: fit.estimate(lambda d: d.pdf(at), replicates=19))


def curve(top, table, y, **options):
    if isinstance(top, float):
        return es.fit_curve(growth, table["t"], y, {"mid": 3}, held={"top": top}, **options)
    return es.fit_curve(growth, table["t"], y, {"top": 5, "mid": 3}, prior=top and {"top": top}, **options)


TABLE, POSITIVE, REAL = simulated(), es.LogNormal(0.5, 1), es.Normal(0, 10)
KINDS = {
    "continuous family": kind("life", es.Weibull, 2, POSITIVE),
    "family with an edge": kind("life", es.Pareto, 2, POSITIVE),
    "family of counts": kind("visits", es.NegativeBinomial, 4, POSITIVE),
    "family on a circle": kind("hour", lambda value: es.VonMises(kappa=value, period=24), 2, POSITIVE),
    "model from models": kind("life", lambda value: es.Log(es.Logistic(scale=value)), 0.4, POSITIVE),
    "your own family": kind("life", Rayleigh, 3, POSITIVE),
    "Categorical": kind("label", lambda p: es.Categorical(p, list("xyz")), [0.3, 0.3, 0.4], es.Dirichlet([2, 2, 2])),
    "mixture of one column": kind("a", lambda value: es.Mixture(es.Normal(sd=value), k=2), 1, POSITIVE),
    "multivariate Normal": kind(["c", "d"], es.MultivariateNormal, [0, 0], REAL),
    "multivariate t": kind(["c", "d"], es.MultivariateT, 4, POSITIVE),
    "shares": kind(["share", "rest"], es.Dirichlet, [2, 3], POSITIVE),
    "counts by column": kind(["wins", "losses"], es.DirichletMultinomial, [2, 3], POSITIVE),
    "mixture of vectors": kind(
        ["a", "b"], lambda mean: es.Mixture([es.MultivariateNormal(mean), es.MultivariateNormal()]), [20, 0], REAL
    ),
    "`Independent`": kind(
        ["life", "label"], lambda shape: es.Independent({"life": es.Gamma(shape), "label": None}), 2, POSITIVE
    ),
    "latent classes": kind(
        ["a", "b", "label"],
        lambda sd: es.Mixture(es.Independent({"a": es.Normal(sd=sd), "b": es.Normal(), "label": None}), k=2),
        2,
        POSITIVE,
    ),
    "`Copula`": kind(
        ["life", "visits"],
        lambda shape: es.Copula({"life": es.Weibull(shape), "visits": es.Poisson()}),
        2,
        POSITIVE,
        interval=lambda fit: fit.estimate(lambda d: d.correlation[0, 1]),
    ),
    "histogram": density("life", es.Histogram, 7, at=4),
    "KDE of one column": density("life", es.KDE, 1, at=4),
    "KDE of several columns": density(["a", "b"], es.KDE, 1, at=[20, 0]),
    "nearest neighbours": density(["a", "b"], es.KNN, 5, at=[20, 0]),
    "`Empirical`": kind(
        "life",
        es.Empirical,
        [1.0, 2.0],
        POSITIVE,
        interval=lambda fit: fit.estimate(lambda d: d.median),
    ),
    "`select`": kind(
        "life",
        lambda value: [es.Weibull(value), es.Gamma()],
        2,
        POSITIVE,
        run=lambda models, table, y, **options: es.select(y, models, **options),
        stream=lambda models, y: es.Online().update(y).select(models),
        interval=lambda ranking: ranking.estimate(lambda d: d.mean),
    ),
    "`posterior`": kind(
        "life",
        lambda value: es.Weibull(value or es.Gamma(2, 1), POSITIVE),
        2,
        POSITIVE,
        run=lambda model, table, y, **options: es.posterior(model, y, **options),
        stream=lambda model, y: es.Online(model).update(y).posterior(),
        interval=lambda posterior: posterior.interval(),
    ),
    "`regress`": kind(
        "life",
        es.Gamma,
        2,
        POSITIVE,
        run=lambda family, table, y, **options: es.regress(X=table[["t"]], y=y, family=family, **options),
        stream=lambda family, y: es.OnlineRegression(family=family).update(X=TABLE[["t"]], y=y).fit(),
    ),
    "random effects and smooths": kind(
        "y",
        es.Gamma,
        2,
        POSITIVE,
        run=lambda family, table, y, **options: es.regress("~ s(t, k=6) + (1 | label)", table, family, y=y, **options),
        stream=lambda family, y: es.OnlineRegression("y ~ s(t) + (1 | label)", family=family),
    ),
    "`fit_curve`": kind("y", lambda top: top, 8.0, es.Normal(7, 0.5), run=curve, stream=lambda *_: es.Online(growth)),
    "`krige`": kind(
        "y",
        lambda value: es.kernels.RBF(lengthscale=value),
        2,
        POSITIVE,
        run=lambda kernel, table, y, **options: es.krige(X=table[["t"]], y=y, kernel=kernel, **options),
    ),
}


def fitted(kind, value=None, table=TABLE, **options):
    return kind.run(kind.build(value), table, table[kind.column], **options)


@functools.cache
def plain(name):
    return fitted(KINDS[name])


def answer(result):
    """What a result of any kind has estimated, as numbers."""
    result = getattr(result, "best", result)
    if isinstance(dist := getattr(result, "dist", None), es.Histogram | es.KDE | es.KNN):
        values = [dist.pdf(TABLE[["a", "b"]] if getattr(dist, "names", None) == ("a", "b") else TABLE["life"])]
    elif isinstance(dist, es.Empirical):
        values = [dist.cdf([2, 4, 6])]
    else:
        values = [*(getattr(result, "coef", {}) | getattr(result, "params", {})).values()]
    arrays = [np.ravel(value.mean if isinstance(value, es.Distribution) else value) for value in values]
    found = np.concatenate([array for array in arrays if array.dtype.kind in "iuf"])
    assert np.isfinite(found).all() and not re.search(r"\bnan\b", str(result))
    return found


def assert_same(found, expected):
    np.testing.assert_allclose(answer(found), answer(expected), rtol=1e-4, atol=1e-4)


def assert_has_effect(found, name):
    before, after = answer(plain(name)), answer(found)
    assert before.shape != after.shape or not np.allclose(before, after, rtol=1e-4, atol=0)


def weights(name, kind):
    repeated = TABLE.loc[TABLE.index.repeat(TABLE["weight"])]
    assert_same(fitted(kind, weights=TABLE["weight"]), fitted(kind, table=repeated))


def censored(name, kind):
    y = TABLE[kind.column if isinstance(kind.column, str) else kind.column[0]]
    assert_has_effect(kind.run(kind.build(None), TABLE, es.Censored.right(y, TABLE["weight"] > 1)), name)


def truncated(name, kind):
    # Cut at their greatest, these lives would be too flat for any Pareto.
    y = TABLE[kind.column].to_numpy()
    top = y.max() if y.dtype.kind in "if" and kind.build is not es.Pareto else 100
    # Without a family, a window that all the rows share changes only what the estimate is of.
    low = y * (TABLE["weight"] > 2) / 2 if kind.build is es.Empirical else 0
    assert_has_effect(fitted(kind, truncated=(low, top)), name)


def by_group(name, kind):
    groups = fitted(kind, by=TABLE["key"])
    assert list(groups) == ["east", "west"]
    assert_same(groups["west"], fitted(kind, table=TABLE[TABLE["key"] == "west"]))


def streamed(name, kind):
    found, expected = answer(kind.stream(kind.build(None), TABLE[kind.column])), answer(plain(name))
    # A stream of a regression estimates the coefficients, and not the family's shape that follows them.
    np.testing.assert_allclose(found, expected[:-1] if name == "`regress`" else expected, rtol=1e-4, atol=1e-4)


def scanned(name, kind):
    TABLE.to_parquet("table.parquet")
    assert_same(fitted(kind, table=es.scan("table.parquet")), plain(name))


def intervals(name, kind):
    found = kind.interval(plain(name))
    ends = found.values() if isinstance(found, dict) else [(found.low, found.high)]
    lows, highs = (np.concatenate([np.ravel(pair[side]) for pair in ends]) for side in (0, 1))
    assert np.isfinite(lows).all() and (lows < highs).all()


def goodness_of_fit(name, kind):
    test = getattr(plain(name), "best", plain(name)).gof(replicates=19)
    assert 0 < test.pvalue <= 1 and np.isfinite(test.statistic)


# Each checks that the feature is not ignored: it gives what the plain route does, or it changes the answer.
FEATURES = {
    "weights": weights,
    "censored": censored,
    "truncated": truncated,
    "held values": lambda name, kind: assert_has_effect(fitted(kind, kind.held), name),
    "priors": lambda name, kind: assert_has_effect(fitted(kind, kind.prior), name),
    "`by=`": by_group,
    "streams": streamed,
    "files": scanned,
    "Dask": lambda name, kind: assert_same(fitted(kind, table=dd.from_pandas(TABLE, npartitions=2)), plain(name)),
    "intervals": intervals,
    "`gof`": goodness_of_fit,
}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_table_has_each_kind_and_feature_once():
    assert sorted(cell[:2] for cell in CELLS) == sorted(itertools.product(KINDS, FEATURES))


@pytest.mark.parametrize(("name", "feature", "cell"), CELLS)
def test_each_cell_works_or_gives_its_reason(name, feature, cell):
    if cell == "✓":
        FEATURES[feature](name, KINDS[name])
    else:
        with pytest.raises((TypeError, ValueError), match=REASONS[cell]):
            FEATURES[feature](name, KINDS[name])


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_is_drawn_and_saved(name):
    fit = fitted(KINDS[name])
    assert np.ravel(fit.plot())[0].has_data()
    plt.close("all")
    fit.save("fit.json")
    loaded = es.load("fit.json", **({"model": Rayleigh} if name == "your own family" else {}))
    assert str(loaded).splitlines()[0] == str(fit).splitlines()[0]
