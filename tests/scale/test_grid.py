"""Every kind of model with every feature, by group, as a stream, from files and on Dask.

A cell that works is compared with the plain call on the same rows in memory.
"""

import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import estimand as es

# Too long to be fetched whole by a fit. The ways that go by group take the first rows alone.
ROWS, FEW = 8400, 360


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    side, life, share = rng.integers(2, size=ROWS), 0.5 + 5 * rng.weibull(2, ROWS), rng.beta(2, 3, ROWS)
    wins, (c, d) = rng.binomial(20, share), rng.normal(size=(2, ROWS)) / np.sqrt(rng.gamma(2, 0.5, ROWS))
    return pd.DataFrame(
        {
            "life": np.where(np.arange(ROWS) == 5, np.nan, life),
            "rounded": np.ceil(life),
            "failed": rng.random(ROWS) < 0.7,
            "visits": rng.negative_binomial(3, 0.4, ROWS),
            "hour": (12 + rng.vonmises(0, 2, ROWS) * 12 / np.pi) % 24,
            "label": rng.choice(["x", "y", "z"], ROWS),
            "a": rng.normal(20 + 8 * side),
            "b": rng.normal(8 * side),
            "on": (rng.random(ROWS) < 0.1 + 0.8 * side).astype(int),
            "up": (rng.random(ROWS) < 0.9 - 0.8 * side).astype(int),
            "hot": (rng.random(ROWS) < 0.2 + 0.6 * side).astype(int),
            "c": c,
            "d": d,
            "share": share,
            "rest": 1 - share,
            "wins": wins,
            "losses": 20 - wins,
            "weight": rng.integers(0, 4, ROWS),
            "key": rng.choice(["east", "north", "south", "west"], ROWS),
        }
    )


@pytest.fixture(scope="module")
def sources(table, tmp_path_factory):
    """By the kind of source and the number of rows."""
    found = {}
    for length in ROWS, FEW:
        folder = tmp_path_factory.mktemp("grid")
        table[:100].to_parquet(folder / "0.parquet"), table[100:length].to_parquet(folder / "1.parquet")
        found |= {("files", length): es.scan(folder), ("dask", length): dd.from_pandas(table[:length], npartitions=2)}
    return found


class Case:
    """`call(model, data, **options)`. An option that is the name of a column stands for that column."""

    def __init__(self, model, column, call=es.fit, censored=False, **options):
        self.model, self.column, self.call, self.censored, self.options = model, column, call, censored, options

    def data(self, table):
        return es.Censored.right(table[self.column], table["failed"]) if self.censored else table[self.column]

    def __call__(self, table, **more):
        options = self.options | more | ({"weights": table["weight"]} if "weights" in self.options else {})
        if self.call is es.select:
            return es.select(self.data(table), self.model, **options)
        return self.call(self.model, self.data(table), **options)

    def streamed(self, table, by=False):
        options = {name: value for name, value in self.options.items() if name != "weights"}
        own = {name: options.pop(name) for name in options.keys() & {"truncated", "resolution", "prior"}}
        model = self.model if self.call is not es.select else None
        if self.call is es.select and self.column != "life":
            model = es.Categorical() if self.column == "label" else es.MultivariateT()
        first, second = (
            es.Online(model, sketch=self.censored or bool(options.keys() & {"pool", "method"}) or None, **own)
            for _ in "12"
        )
        for stream, rows in (first, table[:50]), (first, table[50:200]), (second, table[200:]):
            weights = rows["weight"] if "weights" in self.options else None
            stream.update(self.data(rows), weights, rows["key"] if by else None)
        stream = pickle.loads(pickle.dumps(first)).merge(second)
        return (
            stream.select(self.model, **options)
            if self.call is es.select
            else getattr(stream, self.call.__name__)(**options)
        )


SPREAD = es.LogNormal(1, 0.3)
NORMALS, VECTORS = es.Mixture(es.Normal(), k=2), es.Mixture(es.MultivariateNormal(), k=2)
CASES = {
    "statistics": Case(es.Gamma(), "life"),
    "statistics, weights": Case(es.Normal(), "life", weights=True),
    "statistics, held": Case(es.Gamma(shape=2), "life"),
    "statistics, prior": Case(es.Gamma(shape=SPREAD), "life"),
    "statistics, truncated": Case(es.Normal(), "life", truncated=(0.5, None)),
    "statistics, censored": Case(es.LogNormal(), "life", censored=True),
    "statistics, rounded": Case(es.Normal(), "rounded", resolution=1),
    "statistics, unbiased": Case(es.Normal(), "life", method="unbiased"),
    "searched": Case(es.Weibull(), "life"),
    "searched, everything": Case(es.Weibull(SPREAD), "life", censored=True, truncated=(0.5, None), weights=True),
    "searched, moments": Case(es.Gumbel(), "life", method="moments"),
    "edge": Case(es.Pareto(), "life", weights=True),
    "kink": Case(es.Laplace(), "life"),
    "counts": Case(es.NegativeBinomial(), "visits", weights=True),
    "circle": Case(es.VonMises(period=24), "hour"),
    "labels": Case(es.Categorical(), "label", weights=True),
    "mixture": Case(NORMALS, "a", weights=True, starts=3),
    "kde": Case(es.KDE(), "life", weights=True),
    "histogram": Case(es.Histogram(), "life"),
    "vectors": Case(es.MultivariateNormal(), ["a", "b"], weights=True),
    "vectors, held": Case(es.MultivariateNormal(mean=[0, 0]), ["c", "d"]),
    "student vectors": Case(es.MultivariateT(df=4), ["c", "d"], weights=True),
    "mixture of vectors": Case(VECTORS, ["a", "b"], weights=True, starts=3),
    "mixture of columns": Case(es.Mixture(es.Bernoulli(), k=2), ["on", "up", "hot"], starts=3),
    "dirichlet": Case(es.Dirichlet(), ["share", "rest"], weights=True),
    "multinomial": Case(es.Multinomial(), ["wins", "losses"]),
    "overdispersed": Case(es.DirichletMultinomial(), ["wins", "losses"]),
    "joint histogram": Case(es.Histogram(bins=4), ["a", "b"]),
    "joint kde": Case(es.KDE(), ["a", "b"]),
    "neighbours": Case(es.KNN(), ["a", "b"]),
    "pooled": Case(es.Exponential(), "life", pool=True),
    "select": Case([es.Gamma, es.Weibull, es.Normal], "life", es.select, weights=True),
    "select, censored": Case([es.Gamma, es.Weibull], "life", es.select, censored=True, criterion="aic"),
    "select, labels": Case(None, "label", es.select),
    "select, vectors": Case([es.MultivariateNormal(), es.MultivariateT(df=4)], ["c", "d"], es.select),
    "conjugate": Case(es.Poisson(es.Gamma(2, 1)), "visits", es.posterior, weights=True),
    "conjugate, censored": Case(es.Exponential(es.Gamma(2, 1)), "life", es.posterior, censored=True),
    "conjugate, joint prior": Case(es.Normal(), "life", es.posterior, prior="jeffreys"),
    "conjugate, labels": Case(es.Categorical(levels=list("xyz")), "label", es.posterior, prior="flat"),
    "conjugate, vectors": Case(es.MultivariateNormal(), ["a", "b"], es.posterior, prior="jeffreys"),
    "numerical": Case(es.Weibull(SPREAD, 6), "life", es.posterior, truncated=(0.5, None)),
}
FORGETFUL = ("stream", "keyed stream", "long files by group", "long dask by group")
REFUSED = {
    **{("neighbours", way): "its rows|all the rows" for way in (*FORGETFUL, "files", "dask")},
    **{("joint kde", way): "its rows|all the rows" for way in (*FORGETFUL, "files", "dask")},
    **{("joint histogram", way): "its rows" for way in FORGETFUL},
    **{("pooled", way): "keys|pool" for way in ("stream", "files", "dask")},
}
WAYS = ["groups", "stream", "keyed stream", "files", "dask", "files by group", *FORGETFUL[2:]]


def answer(case, way, table, sources, monkeypatch):
    if way == "groups":
        return case(table[:FEW], by=table.key[:FEW])
    if "stream" in way:
        return case.streamed(table[:FEW], by=way == "keyed stream")
    if "long" in way:
        monkeypatch.setattr("estimand.data.source.COPY_LIMIT", 10)
    source = sources["files" if "files" in way else "dask", FEW if "group" in way else ROWS]
    with dask.config.set(scheduler="synchronous"):
        return case(source, by=source["key"]) if "group" in way else case(source)


def numbers(result):
    if isinstance(result, es.Ranking):
        return [result.best.n, *result.scores]
    if isinstance(result, es.Posterior):
        return np.concatenate([[result.n], *(np.ravel(own.mean) for own in result.params.values())])
    if not result.stderr:
        return [result.n, result.n_missing, result.dist.pdf([20, 0] if hasattr(result.dist, "dim") else 5)]
    return np.concatenate([[result.n, result.n_missing, result.loglik], *map(np.ravel, result.stderr.values())])


@pytest.fixture(scope="module")
def plain(table):
    found = {}

    def result(name, rows):
        if (name, rows) not in found:
            few, case = table[:FEW], CASES[name]
            own = {ROWS: table, FEW: few}.get(rows, few[few.key == rows])
            found[name, rows] = numbers(case(few, by=few.key)[rows] if name == "pooled" else case(own))
        return found[name, rows]

    return result


# By group, Dask differs from files only in how the pieces arrive, so it takes the cases in turn.
CELLS = [(name, way) for at, name in enumerate(CASES) for way in WAYS if way != "long dask by group" or at % 4 == 0]


@pytest.mark.parametrize(("name", "way"), CELLS)
def test_cell(name, way, table, sources, plain, monkeypatch):
    if (name, way) in REFUSED:
        with pytest.raises((TypeError, ValueError), match=REFUSED[name, way]):
            answer(CASES[name], way, table, sources, monkeypatch)
        return
    found = answer(CASES[name], way, table, sources, monkeypatch)
    if not isinstance(found, es.Groups):
        assert numbers(found) == pytest.approx(plain(name, FEW if way == "stream" else ROWS), rel=1e-4)
        return
    assert list(found) == ["east", "north", "south", "west"]
    assert numbers(found["south"]) == pytest.approx(plain(name, "south"), rel=1e-4)
    assert found.to_frame().n["south"] == plain(name, "south")[0]


def intervals(fit):
    ends = [ends for method in ("profile", "wald") for ends in fit.confint(method=method).values()]
    return np.concatenate([*map(np.ravel, ends), [fit.estimate(lambda dist: np.sum(dist.mean)).high]])


@pytest.mark.parametrize("way", ["groups", "stream", "files", "long files by group"])
@pytest.mark.parametrize("name", ["statistics", "searched, everything", "student vectors"])
def test_results_answer_questions_and_are_drawn_and_saved(name, way, table, sources, monkeypatch, tmp_path):
    found, few = answer(CASES[name], way, table, sources, monkeypatch), table[:FEW]
    found.save(tmp_path / "saved.json")
    loaded = es.load(tmp_path / "saved.json")
    is_groups = isinstance(found, es.Groups)
    expected = CASES[name](few[few.key == "west"] if is_groups else few if way == "stream" else table)
    fit, again = (found["west"], loaded["west"]) if is_groups else (found, loaded)
    assert again.loglik == fit.loglik
    assert intervals(fit) == pytest.approx(intervals(expected), rel=1e-3, abs=1e-4)
    assert np.ravel(found.plot(ax=None))[0].figure.axes
    pyplot.close("all")
