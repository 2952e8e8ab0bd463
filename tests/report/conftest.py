"""One small result of each kind, made on first use."""

import datetime
import functools
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
import pytest
from kept import KEPT
from scipy import stats

import estimand as es
from estimand.methods.curves.text import CurveText
from estimand.tasks.comparison.contrasts import Versus, compared
from estimand.tasks.comparison.groups import GroupedRows

matplotlib.use("Agg")

rng = np.random.default_rng(7)
N = 120
AMOUNTS = rng.gamma(3.0, 2.0, N)
TWO_PEAKS = np.r_[rng.normal(0, 1, 80), rng.normal(7, 1.5, 60)]
HOURS = np.r_[rng.normal(23.5, 1.2, 90), rng.normal(12, 1.5, 60)] % 24
COUNTS = rng.negative_binomial(3, 0.4, N)
WEIGHTS = rng.integers(1, 4, N)
TABLE = pd.DataFrame(rng.standard_t(5, (N, 3)) @ [[2, 1, 0], [0, 1, 0.5], [0, 0, 1]], columns=["a", "b", "c"])
CLUSTERS = pd.DataFrame(rng.normal(size=(N, 2)) + np.outer(np.arange(N) % 2, [6, 3]), columns=["u", "v"])
SHARES = rng.dirichlet([2, 5, 3], N)
SPLITS = rng.multinomial(30, SHARES)
LABELS = rng.choice(["north", "south", "east"], N)
FRAME = pd.DataFrame({"x": rng.uniform(0, 4, N), "z": rng.uniform(0, 4, N), "g": LABELS, "t": rng.uniform(1, 2, N)})
FRAME["y"] = 2 + np.sin(FRAME.x) + 0.3 * FRAME.z + rng.normal(0, 0.2, N)
FRAME["k"] = rng.poisson(FRAME.t * np.exp(0.3 * FRAME.x))
FRAME["b"] = rng.random(N) < FRAME.x / 4
FRAME["band"] = pd.cut(FRAME.z, 3)
X, Y = FRAME[["x", "z"]].to_numpy(), FRAME.y.to_numpy()
GROWTH = 10 / (1 + np.exp(-2 * (X[:, 0] - 2))) + rng.normal(0, 0.4, N)
DAYS = [datetime.date(2024, 1, 1 + day % 3) for day in range(N)]
KEYS = np.r_[LABELS[:-1], ["alone"]]
CENSORED = es.Censored.right(np.minimum(AMOUNTS, 9), AMOUNTS < 9)


class Example(NamedTuple):
    """`ask` gives the numbers that must survive saving, and `data` is what `es.load` takes to bring back the rest."""

    make: Any
    ask: Any
    data: dict[str, Any] | None = None


def fitted(model, data, at=None, **options):
    at = np.asarray(data)[:9] if at is None else at
    by_row = {name: value for name, value in options.items() if name == "weights"}
    return Example(lambda: es.fit(model(), data, **options), lambda fit: fit.dist.logpdf(at), {"data": data, **by_row})


def regressed(formula, family=es.Normal, then=lambda fit: fit, **options):
    def ask(fit):
        found = fit.predict(FRAME[:9], interval="confidence")
        new = fit.predictive(FRAME[:9])
        return [found.value, found.low, found.high, [d.probs for d in new] if type(new) is list else new.cdf(1.0)]

    return Example(lambda: then(es.regress(formula, FRAME, family(), **options)), ask, {"data": FRAME})


def kriged(*arguments, **options):
    new = FRAME[:9].assign(x=FRAME.x[:9] + 0.1)
    return Example(lambda: es.krige(*arguments, **options), lambda fit: [fit.predict(new), fit.predictive(new).sd])


def believed(model, data, **options):
    def ask(posterior):
        numbers = [posterior.sample(5, 0), posterior.interval(), posterior.predictive.logpdf(np.asarray(data)[:5])]
        return numbers if "prior" in options else [*numbers, posterior.log_evidence]

    return Example(lambda: es.posterior(model(), data, **options), ask, {"data": data})


def few_draws(model, data):
    example = believed(model, data, prior="weak", draws=400)
    return example._replace(ask=lambda posterior: [*example.ask(posterior), posterior.log_evidence])


def conditional(fit, data=None):
    def ask(posterior):
        new = posterior.predictive(FRAME[:4])
        return [posterior.interval(), posterior.sample(3, 0), new.cdf(2.0), posterior.predict(FRAME[:4])]

    return Example(lambda: fit().posterior("weak", draws=400), ask, data)


def grouped(make, ask):
    return Example(make, lambda groups: {key: ask(groups[key]) for key in groups}, {"data": AMOUNTS, "by": KEYS})


def gamma():
    return es.fit(es.Gamma(), AMOUNTS)


def compared_groups():
    """As the command compares them."""
    groups, rows = es.fit(es.Normal(), AMOUNTS, by=KEYS), GroupedRows.of(AMOUNTS, {"key": KEYS}, {}, None, [])
    groups.comparison = compared(groups, rows, Versus({"east": "north"}, {"mean": lambda d: d.mean}, {}))
    return groups


def band(fit):
    found = fit.predict(X[:9] if len(fit._names) == 3 and "x0" in fit._names else X[:9, 0], interval="prediction")
    return [found.value, found.low, found.high]


EXAMPLES = {
    "gamma": fitted(es.Gamma, AMOUNTS),
    "spelled, with a prior": fitted(lambda: es.Gamma(mean=es.LogNormal(2, 1)), AMOUNTS),
    "weighted and truncated": fitted(es.Weibull, AMOUNTS, weights=WEIGHTS, truncated=(0.1, 60)),
    "censored": fitted(es.Weibull, CENSORED, AMOUNTS),
    "rounded": fitted(es.LogNormal, np.ceil(AMOUNTS), resolution=1),
    "counts": fitted(es.NegativeBinomial, COUNTS),
    "trials by row": fitted(lambda: es.Binomial(n=COUNTS + 20), COUNTS, COUNTS),
    "edge": fitted(es.Uniform, AMOUNTS),
    "limit": fitted(es.StudentT, np.linspace(0, 1, 40)),
    "circular": fitted(lambda: es.VonMises(period=24), HOURS[:90]),
    "scipy": fitted(lambda: es.from_scipy(stats.rayleigh), AMOUNTS),
    "moments": fitted(es.Gamma, AMOUNTS, method="moments"),
    "lmoments": fitted(es.GEV, AMOUNTS, method="lmoments"),
    "unbiased vectors": fitted(es.MultivariateNormal, TABLE, method="unbiased"),
    "categorical": fitted(es.Categorical, LABELS),
    "dates": fitted(es.Categorical, DAYS),
    "mixture": fitted(lambda: es.Mixture(es.Normal(), k=range(1, 4)), TWO_PEAKS),
    "unlike mixture": fitted(lambda: es.ZeroInflated(es.Poisson()), COUNTS),
    "circular mixture": fitted(lambda: es.Mixture(es.VonMises(period=24), k=2), HOURS),
    "joint mixture": fitted(lambda: es.Mixture(es.MultivariateNormal(), k=2), CLUSTERS),
    "independent mixture": fitted(lambda: es.Mixture(es.Poisson(), k=2), SPLITS + np.arange(N)[:, None] % 2 * 30),
    "independent columns": fitted(lambda: es.Independent({"t": es.Gamma(), "g": None}), FRAME, FRAME[:9]),
    "latent classes": fitted(
        lambda: es.Mixture(es.Independent(), k=2), CLUSTERS.assign(g=LABELS), CLUSTERS.assign(g=LABELS)[:9]
    ),
    "copula": fitted(
        lambda: es.Copula({"y": es.Normal(), "k": es.Gamma()}, df=5, rounded=["k"]), FRAME[["y", "k", "b"]], FRAME[:9]
    ),
    "normal vectors": fitted(es.MultivariateNormal, TABLE),
    "student vectors": fitted(es.MultivariateT, TABLE),
    "dirichlet": fitted(es.Dirichlet, SHARES),
    "multinomial": fitted(es.Multinomial, SPLITS),
    "overdispersed multinomial": fitted(es.DirichletMultinomial, SPLITS),
    "kde": fitted(es.KDE, AMOUNTS),
    "joint kde": fitted(es.KDE, CLUSTERS),
    "empirical": Example(
        lambda: es.fit(es.Empirical(), CENSORED, weights=WEIGHTS, truncated=(np.minimum(AMOUNTS, 4) / 2, None)),
        lambda fit: [fit.dist.sf([2, 5, 8]), fit.estimate(lambda d: d.sf([2, 5, 8])).low],
    ),
    "empirical groups": Example(
        lambda: es.fit(es.Empirical(), es.Censored(AMOUNTS // 2, AMOUNTS // 2 + WEIGHTS), by=np.arange(N) % 2),
        lambda groups: [groups[0].dist.sf([1, 2, 3]), groups[1].estimate(lambda d: d.sf(2), replicates=40).low],
    ),
    "histogram": fitted(es.Histogram, AMOUNTS),
    "joint histogram": fitted(es.Histogram, CLUSTERS),
    "knn": fitted(es.KNN, CLUSTERS),
    "classifier": Example(lambda: es.classifier(es.MultivariateNormal(), X, LABELS), lambda c: c.predict_proba(X)),
    "neighbour rule": Example(lambda: es.classifier(es.KNN(), X, LABELS), lambda c: c.predict_proba(X)),
    "ranking": Example(
        lambda: es.select(AMOUNTS, [es.Gamma(), es.Weibull(), es.Normal(), es.Poisson()]),
        lambda ranking: [ranking.weights, *(fit.dist.cdf(AMOUNTS) for fit in ranking.fits)],
        {"data": AMOUNTS},
    ),
    "ranking of vectors": Example(
        lambda: es.select(TABLE, [es.MultivariateNormal(), es.MultivariateT()]), lambda r: r.scores, {"data": TABLE}
    ),
    "estimate": Example(lambda: gamma().estimate(lambda d: d.quantile([0.5, 0.99])), lambda e: [e.low, e.high]),
    "test": Example(lambda: gamma().gof(replicates=19), lambda test: [test.pvalue, test.distance]),
    "capability": Example(
        lambda: es.capability(gamma(), 1, 15), lambda found: found.to_frame().to_numpy(), {"data": AMOUNTS}
    ),
    "capability of groups": grouped(lambda: es.capability(made("groups"), None, 15), lambda found: found["Ppk"].low),
    "compared groups": grouped(compared_groups, lambda fit: fit.params),
    "each column": Example(
        lambda: es.each(es.fit, es.Normal(), FRAME[["x", "y", "g"]]), lambda each: [each["y"].params, each["x"].stderr]
    ),
    "shifted": fitted(lambda: es.Shifted(es.LogNormal()), AMOUNTS),
    "nested wrappers": fitted(lambda: es.ZeroInflated(es.Log(es.Logistic())), AMOUNTS * (WEIGHTS > 1)),
    "verdict": Example(lambda: es.select(AMOUNTS, [es.Gamma()]).verdict, lambda verdict: verdict.upper_tail[1:]),
    "study": Example(lambda: es.study(es.Normal(0, 1), n=[5, 20], replicates=50), lambda s: [*s.estimates.values()]),
    "steps": Example(lambda: made("normal vectors").path(), lambda path: path.to_frame().to_dict("list")),
    "root": Example(
        lambda: es.find_root(lambda x: x - 2, 0.0, calls=200, scale=1, keep_path=True), lambda root: root.path().values
    ),
    "beta posterior": believed(lambda: es.Bernoulli(p=es.Beta(2, 2)), FRAME.b),
    "normal posterior": believed(es.Normal, AMOUNTS, prior=es.NormalGamma(5, 1, 2, 8)),
    "improper prior": believed(es.Poisson, COUNTS, prior="jeffreys"),
    "label posterior": believed(es.Categorical, LABELS, prior="flat"),
    "vector posterior": believed(es.MultivariateNormal, CLUSTERS, prior="jeffreys"),
    "grid posterior": believed(lambda: es.Weibull(es.Gamma(4, 2), es.LogNormal(2, 1)), AMOUNTS),
    "summarised posterior": believed(lambda: es.Gamma(es.Gamma(4, 2), 0.5), AMOUNTS),
    "sampled posterior": believed(lambda: es.Dirichlet(es.Gamma(2, 0.5)), SHARES),
    "mixture posterior": few_draws(lambda: es.Mixture(es.Normal(), k=2, tied="sd"), TWO_PEAKS),
    "vector mixture posterior": few_draws(lambda: es.Mixture(es.MultivariateNormal(cov=[1, 1]), k=2), CLUSTERS),
    "discrete posterior": believed(lambda: es.Binomial(es.Categorical([0.5, 0.5], [30, 40]), es.Beta(1, 1)), COUNTS),
    "regression posterior": conditional(lambda: es.regress("y ~ x + z", FRAME), {"data": FRAME}),
    "random effects posterior": conditional(lambda: es.regress("k ~ (1 | g)", FRAME, es.Poisson()), {"data": FRAME}),
    "kriging posterior": conditional(lambda: es.krige("y ~ 1", FRAME[:20], coords=["x"], noise_variance=0.1)),
    "predictive check": Example(
        lambda: es.fit(es.Poisson(), COUNTS[:12]).posterior("flat").check(replicates=30),
        lambda check: [check.pvalue, check.replicated, check.quantiles],
    ),
    "posterior leave-one-out": Example(
        lambda: made("improper prior").loo(COUNTS), lambda scores: [scores.elpd, scores.stderr, scores.tail_indexes]
    ),
    "posterior comparison": Example(
        lambda: es.compare_posteriors([made("improper prior"), made("discrete posterior")], COUNTS),
        lambda comparison: comparison.differences,
    ),
    "shrinkage": Example(
        lambda: es.empirical_bayes(
            pd.Series(COUNTS, index=pd.Index(np.arange(N) + 5, name="arm")), trials=COUNTS % 7 * 9 + 20
        ),
        lambda found: found.to_frame().reset_index().to_dict("list"),
    ),
    "pooled groups": grouped(
        lambda: es.fit(es.Gamma(), AMOUNTS, by=KEYS, pool=True), lambda fit: [fit.dist.cdf(3.0), fit.stderr]
    ),
    "groups": grouped(lambda: es.fit(es.Gamma(), AMOUNTS, by=KEYS), lambda fit: [fit.dist.cdf(3.0), fit.stderr]),
    "ranked groups": grouped(lambda: es.select(AMOUNTS, [es.Gamma(), es.Normal()], by=KEYS), lambda r: r.scores),
    "stream": Example(lambda: es.Online(es.Weibull()).update(AMOUNTS), lambda stream: stream.fit().params),
    "stream of statistics": Example(lambda: es.Online(es.Gamma()).update(AMOUNTS), lambda stream: stream.fit().params),
    "keyed stream": Example(
        lambda: es.Online(es.Poisson(es.Gamma(1, 1)), half_life=50).update(COUNTS, by=LABELS),
        lambda stream: stream.posterior()["east"].params["rate"].params,
    ),
    "stepping stream": Example(lambda: es.RobbinsMonro(es.Gamma()).update(AMOUNTS), lambda stream: stream.fit().params),
    "approximation": Example(lambda: made("stepping stream").fit(), lambda found: found.confint()),
    "regression stream": Example(
        lambda: es.OnlineRegression("k ~ scale(x) + g", es.Poisson()).update(FRAME), lambda s: s.fit().predict(FRAME)
    ),
    "streamed regression": Example(lambda: made("regression stream").fit(), lambda fit: fit.predict(FRAME)),
    "linear": regressed("y ~ bs(x, df=4) + scale(z) + C(g, contr.sum) + band"),
    "hierarchical": regressed("y ~ s(x, k=8) + z + (1 | g)"),
    "redundant": regressed("y ~ x + I(2 * x) + C(g, Treatment('south'))"),
    "robust": regressed("y ~ x + g", then=lambda fit: fit.robust()),
    "ridge": regressed("y ~ x + z", prior=es.Normal(0, 1)),
    "poisson": regressed("k ~ x + g + offset(log(t))", es.Poisson),
    "overdispersed": regressed("k ~ x", es.NegativeBinomial),
    "probit": regressed("b ~ poly(x, 2)", es.Bernoulli, link="probit"),
    "softmax": regressed("g ~ x", es.Categorical),
    "spread": regressed("y ~ x", lambda: es.Normal(sd="~ z")),
    "survival": regressed("y ~ x", es.Weibull),
    "arrays": Example(lambda: es.regress(X=X, y=Y), band, {"data": (X, Y)}),
    "written curve": Example(
        lambda: es.fit_curve(CurveText("logistic(2 * x)", ("x",)), X[:, 0], GROWTH), band, {"data": (X[:, 0], GROWTH)}
    ),
    "curve": Example(lambda: es.fit_curve("logistic", X[:, 0], GROWTH), band, {"data": (X[:, 0], GROWTH)}),
    "kriging": kriged("y ~ g", FRAME, coords=["x", "z"]),
    "kriging a line": kriged("y ~ 1", FRAME, coords=["x"], kernel=es.kernels.RBF() + es.kernels.Linear()),
    "kriging counts": kriged("k ~ g + offset(log(t))", FRAME, coords=["x"], family=es.NegativeBinomial()),
    "kriging presences": kriged("b ~ 1", FRAME, coords=["x"], family=es.Bernoulli()),
    "variogram": Example(lambda: made("kriging").variogram(), lambda found: found.fitted),
    "leave-one-out": Example(lambda: made("kriging").loo, lambda found: found.z),
}


@functools.cache
def made(name):
    return EXAMPLES[name].make()


class Made(NamedTuple):
    name: str
    result: Any
    ask: Any
    data: dict[str, Any] | None


@pytest.fixture(params=EXAMPLES)
def example(request):
    return Made(request.param, made(request.param), *EXAMPLES[request.param][1:])


@pytest.fixture
def named():
    return made


@pytest.fixture
def reloaded(tmp_path):
    def save_and_load(result, **options):
        result.save(tmp_path / "saved.json")
        return es.load(tmp_path / "saved.json", **options)

    return save_and_load


def flattened(answer):
    if isinstance(answer, dict | list | tuple):
        return np.concatenate([flattened(part) for part in (answer.values() if isinstance(answer, dict) else answer)])
    return np.ravel(answer).astype(float)


@pytest.fixture
def asked():
    return lambda name, result: flattened((EXAMPLES | KEPT)[name].ask(result))
