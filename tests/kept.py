"""Small results whose files complete the kinds that the examples' files cover.

Each `ask` reads every part of its result. `make` is how the file came about, under the code of its version.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import estimand as es

rng = np.random.default_rng(11)
N = 24
FRAME = pd.DataFrame({"x": rng.uniform(0, 4, N), "a b": rng.uniform(1, 9, N), "a_b": rng.uniform(1, 9, N)})
FRAME["g"], FRAME["y"] = np.resize(["u", "v"], N), np.sin(FRAME.x) + rng.normal(2, 0.2, N)
FRAME["k"] = rng.negative_binomial(2, 0.3, N)
X, Y, COUNTS, SHARES = FRAME.x.to_numpy(), FRAME.y.to_numpy(), FRAME.k.to_numpy(), rng.dirichlet([2, 5], N)
NEW = FRAME[:3]


class Kept(NamedTuple):
    make: Callable[[], Any]
    ask: Callable[[Any], Any]
    model: Any = None  # what `es.load` needs


def from_least(x, size, rate):
    return size * np.exp(-rate * (x - x.min()))


def few_draws():
    """The usual number of draws would take megabytes."""
    return es.posterior(es.Dirichlet(es.Gamma(2, 0.5)), SHARES, draws=400)


def kriging():
    return es.krige("y ~ 1", FRAME, coords=["x"])


def regression_stream():
    return es.OnlineRegression("k ~ scale(x) + g", es.Poisson()).update(FRAME)


def belief(at):
    return lambda found: [found.n, found.log_evidence, found.interval(), found.predictive.logpdf(at)]


def updated(data, at):
    return lambda found: [belief(at)(found), belief(at)(found.updated(data))]


def band(fit, at=NEW):
    found = fit.predict(at, interval="prediction")
    return [found.value, found.low, found.high]


KEPT = {
    "approximation": Kept(
        lambda: es.RobbinsMonro(es.Gamma()).update(Y).fit(), lambda found: [found.n, found.params, found.confint()]
    ),
    "regression stream": Kept(
        regression_stream, lambda stream: [stream.fit().predict(NEW), stream.update(FRAME[:9]).fit().confint()]
    ),
    "regression approximation": Kept(
        lambda: regression_stream().fit(), lambda fit: [fit.coef, fit.confint(), fit.predict(NEW)]
    ),
    "coefficient posterior": Kept(
        lambda: es.regress("y ~ x", FRAME, prior=es.Normal(0, 1)), lambda fit: [fit.confint(), band(fit)]
    ),
    "tally": Kept(lambda: es.posterior(es.Poisson(es.Gamma(2, 1)), COUNTS), updated([3, 9], 4)),
    "counts": Kept(lambda: es.posterior(es.Categorical(), FRAME.g[:7], prior="flat"), updated(["u"], "v")),
    "scatter": Kept(
        lambda: es.posterior(es.MultivariateNormal(), np.c_[X, Y], prior=es.NormalWishart([2, 2], 1, 4, np.eye(2))),
        updated([[1, 2], [3, 1]], [2, 2]),
    ),
    "weighted draws": Kept(few_draws, belief([0.3, 0.7])),
    "range towards a limit": Kept(
        lambda: es.StudentT.searched_as.constraints["df"], lambda own: [own.low, own.high, own.from_real(0.5)]
    ),
    "members": Kept(
        lambda: es.posterior(es.NegativeBinomial(mean=5, size=es.Gamma(2, 1)), COUNTS).predictive,
        lambda predictive: [predictive.pdf([0, 4]), predictive.mean, predictive.sd],
    ),
    "shrinkage": Kept(
        lambda: es.empirical_bayes(pd.Series(COUNTS[:8], index=pd.Index(range(5, 13), name="arm")), trials=[30] * 8),
        lambda found: [found.prior.params, found.to_frame().reset_index().to_dict("list")],
    ),
    "study": Kept(
        lambda: es.study(es.Exponential(2), n=[5], replicates=20),
        lambda study: [study.level, [list(finding[2:]) for finding in study.findings], study.estimates],
    ),
    "test": Kept(
        lambda: es.lr_test(es.fit(es.Gamma(shape=9), Y), es.fit(es.Gamma(), Y)),
        lambda test: [test.statistic, test.df, test.pvalue],
    ),
    "compound": Kept(lambda: es.Compound(es.Poisson(3), es.Gamma(2, 1)), lambda total: [total.mean, total.cdf(5.0)]),
    "chosen size": Kept(
        lambda: es.regress("y ~ x", FRAME.assign(y=Y + 9 * (FRAME.g == "u")), es.Mixture(es.Normal(), k=range(1, 3))),
        lambda fit: [fit.coef, fit.ranking.scores, fit.ranking.best is fit, fit.ranking[1].coef],
    ),
    "variogram": Kept(lambda: kriging().variogram(), lambda v: [v.distance, v.semivariance, v.fitted, v.pairs]),
    "leave-one-out": Kept(lambda: kriging().loo, lambda loo: [loo.rows, loo.mean, loo.z, loo.rmse]),
    # Version 0.1.0 kept the state of these transforms under names of its own, some of them random.
    "backticks": Kept(
        lambda: es.regress("y ~ center(`a b`):x + center(a_b):x + poly(`a b`, 2)", FRAME),
        lambda fit: fit.predict(FRAME),
    ),
    # Nor did it record that a curve's function needs the ends of x.
    "own curve": Kept(
        lambda: es.fit_curve(from_least, X, Y, {"size": 2, "rate": 0.1}),
        lambda fit: band(fit, [X.min(), 2.0, 3.0]),
        from_least,
    ),
}
