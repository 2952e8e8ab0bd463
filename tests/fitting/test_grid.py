"""Each kind of univariate family, with each way of recording data, under each thing that is asked of a fit."""

import functools
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es

pytestmark = pytest.mark.filterwarnings("ignore:.*could not be fitted")

ROWS = 150
# The truth, a parameter to hold or give a prior, and the truth in SciPy.
KINDS = {
    "closed form": (es.LogNormal(1, 0.5), "sdlog", lambda meanlog, sdlog: stats.lognorm(sdlog, scale=np.exp(meanlog))),
    "searched": (es.Weibull(2, 5), "shape", lambda shape, scale: stats.weibull_min(shape, scale=scale)),
    "edge": (es.Pareto(3, 2), "shape", lambda shape, scale: stats.pareto(shape, scale=scale)),
    "kink": (es.Laplace(1, 2), "scale", stats.laplace),
    "counts": (es.Poisson(8), "rate", lambda rate: stats.poisson(rate)),
    "circle": (
        es.VonMises(12, 6, period=24),
        "kappa",
        lambda mean, kappa, period: stats.vonmises(kappa, mean, period / (2 * np.pi)),
    ),
}
SINGLE = ["plain", "weights", "censored", "truncated", "rounded", "held", "prior"]
COMBINED = ["weights censored truncated", "censored rounded prior", "weights truncated rounded held"]


class Cell:
    def __init__(self, kind, features):
        self.truth, self.name, self.scipy = KINDS[kind]
        truth, rng, self.features = self.truth, np.random.default_rng(1), features.split()
        self.whole = truth.support.whole
        self.step = 1.0 if self.whole else 0.125 if "rounded" in features else 0.0
        snap = (lambda v: np.rint(v / self.step) * self.step) if self.step else np.positive
        self.floor, self.limit = snap(truth.quantile([0.15, 0.85]))
        x = snap(truth.sample(ROWS, rng).astype(float))
        self.x = x = x[x >= self.floor] if "truncated" in features else x
        self.seen = x < (self.limit if "censored" in features else np.inf)
        self.weights = rng.integers(1, 4, len(x)) if "weights" in features else np.ones(len(x), int)
        self.options = {"truncated": (self.floor, None)} if "truncated" in features else {}
        self.options |= {"resolution": self.step} if "rounded" in features else {}
        self.model, value = truth.replace(**dict.fromkeys(truth.spelling.constraints)), truth.params[self.name]
        if "held" in features or "prior" in features:
            self.model = self.model.replace(**{self.name: value if "held" in features else es.Gamma(9, 9 / value)})
        self.data = es.Censored.right(np.where(self.seen, x, self.limit), self.seen)
        self.given = self.options | ({"weights": self.weights} if "weights" in features else {})
        self.fit = es.fit(self.model, self.data, **self.given)

    def loglik(self, params):
        """Written out with SciPy."""
        dist, half = self.scipy(**params), self.step / 2
        x = self.x
        with np.errstate(all="ignore"):
            logs = np.log(dist.cdf(x + half) - dist.cdf(x - half)) if half else dist.logpdf(x)
        end = dist.cdf(24) if self.truth.circular else 1.0
        logs = np.where(self.seen, logs, np.log(end - dist.cdf(self.limit - half)))
        return self.weights @ (logs - (np.log(end - dist.cdf(self.floor - half)) if "truncated" in self.options else 0))

    def is_hidden(self):
        """Truncation hides a Pareto's edge, and only the shape can then be estimated."""
        return isinstance(self.truth, es.Pareto) and "truncated" in self.options


make = functools.cache(Cell)


def cells(features):
    return pytest.mark.parametrize("cell", [f"{kind}: {each}" for kind in KINDS for each in features], indirect=True)


@pytest.fixture
def cell(request):
    return make(*request.param.split(": "))


@cells(SINGLE + COMBINED)
def test_the_fit_is_a_maximum_of_the_likelihood_written_out(cell):
    fit, prior = cell.fit, cell.model.priors.get(cell.name)

    def height(params):
        return cell.loglik(params) + (prior.logpdf(params[cell.name]) if prior else 0.0)

    assert fit.loglik == pytest.approx(cell.loglik(fit.params), abs=1e-6)
    for name, error in fit.stderr.items():
        for step in (-0.05, 0.05):
            assert not height(fit.params | {name: fit.params[name] + step * error}) > height(fit.params) + 1e-9


@cells(["weights", "weights truncated rounded held"])
def test_weights_are_repeated_rows_in_intervals_too(cell):
    repeated = es.Censored(cell.data.lower.repeat(cell.weights), cell.data.upper.repeat(cell.weights))
    other = es.fit(cell.model, repeated, **cell.options)
    assert other.bic == pytest.approx(cell.fit.bic)
    assert_allclose([*other.confint().values()], [*cell.fit.confint().values()], rtol=1e-5)
    assert other.gof(replicates=19).statistic == pytest.approx(cell.fit.gof(replicates=19).statistic, rel=1e-5)


@cells(COMBINED)
@pytest.mark.parametrize("method", ["profile", "wald", "bootstrap", "resample"])
def test_every_method_agrees_with_the_standard_error(cell, method):
    fit, options = cell.fit, {"replicates": 39, "seed": 1} if method in ("bootstrap", "resample") else {}
    intervals = fit.confint(0.8, method, **options)
    assert intervals.keys() == fit.stderr.keys()
    for name, (low, high) in intervals.items():
        assert low <= fit.params[name] <= high
        if not (cell.is_hidden() and name == "scale"):
            assert 0.4 < (high - low) / (2.56 * fit.stderr[name]) < 2, name
    tail = fit.estimate(lambda d: d.sf(cell.limit), 0.8, method, **options)
    assert 0 <= tail.low <= tail.value <= tail.high <= 1


@cells(["censored", "truncated rounded", "prior"])
def test_the_true_family_passes_its_tests(cell):
    assert cell.fit.gof(replicates=19).pvalue > 0.05
    simple = es.fit(cell.truth, cell.data, **cell.given)
    if "prior" in cell.features:
        with pytest.raises(ValueError, match="two maximum-likelihood fits"):
            es.lr_test(simple, cell.fit)
    elif cell.fit.n_params:
        test = es.lr_test(simple, cell.fit, replicates=19)
        assert test.statistic == pytest.approx(2 * (cell.loglik(cell.fit.params) - cell.loglik(simple.params)))
        if not isinstance(cell.truth, es.Pareto):
            assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, test.df), abs=0.3)


@cells(COMBINED)
def test_select_ranks_the_same_fit(cell):
    ranking = es.select(cell.data, [cell.model], "cv", folds=2, **cell.given)
    assert ranking.best.params == cell.fit.params
    assert ranking.scores[0] > -2 * cell.fit.loglik - 1


@cells(COMBINED)
def test_a_saved_or_pickled_fit_is_the_same(cell, tmp_path):
    cell.fit.save(tmp_path / "fit.json")
    for copy in (es.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(cell.fit))):
        assert (copy.params, copy.stderr, copy.bic) == (cell.fit.params, cell.fit.stderr, cell.fit.bic)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_is_drawn(kind):
    axes = np.ravel(make(kind, "censored rounded prior").fit.plot())
    assert all(ax.has_data() for ax in axes)
    plt.close("all")


def test_trials_for_each_row_are_cross_validated():
    trials = np.arange(10, 60)
    x = np.random.default_rng(0).binomial(trials, 0.3)
    ranking = es.select(x, [es.Binomial(n=trials), es.Binomial(n=trials + 20)], "cv", folds=len(x))
    left_out = (x.sum() - x) / (trials.sum() - trials)
    assert ranking.scores[0] == pytest.approx(-2 * stats.binom.logpmf(x, trials, left_out).sum())
    assert ranking.names == ["Binomial(n=[...])", "Binomial(n=[...]) (2)"]


X = es.Gamma(3, 1).sample(40, seed=0)
FIT, SIMPLE = es.fit(es.Gamma(), X), es.fit(es.Exponential(), X)
HALF_SEEN = es.Censored.right(X, X < 3)
REFUSALS = {
    "profile, replicates": (lambda: FIT.confint(replicates=99), "simulates nothing"),
    "wald, seed": (lambda: FIT.estimate(lambda d: d.mean, method="wald", seed=0), "simulates nothing"),
    "ranking, seed": (lambda: es.select(X, [es.Gamma()]).estimate(lambda d: d.mean, seed=1), "simulates nothing"),
    "profile, scale": (lambda: FIT.estimate(lambda d: d.mean, scale="log"), 'is for method="wald"'),
    "chi-square, seed": (lambda: es.lr_test(SIMPLE, FIT, method="chi-square", seed=1), "simulates nothing"),
    "bic, folds": (lambda: es.select(X, folds=3), 'folds is for criterion="cv"'),
    "candidates, period": (lambda: es.select(X, [es.Gamma()], period=24), "give your own theirs"),
    "labels, period": (lambda: es.select(["a", "b", "a"], period=24), "the data is labels"),
    "table, truncated": (lambda: es.select(np.c_[X, X**2], truncated=(0, None)), "for one column"),
    "counts, resolution": (lambda: es.fit(es.Poisson(), [0, 2, 4], resolution=2), "can only be 1"),
    "moments, censored": (lambda: es.fit(es.Gamma(), HALF_SEEN, method="moments"), "needs exact values"),
    "unbiased, prior": (lambda: es.fit(es.Gamma(shape=es.Gamma(3, 1)), X, method="unbiased"), "takes no priors"),
    "moments, lr_test": (lambda: es.lr_test(SIMPLE, es.fit(es.Gamma(), X, method="moments")), "maximum-likelihood"),
    "one family, starts": (lambda: es.fit(es.Gamma(), X, starts=3), "but not starts"),
    "study, half a row": (lambda: es.study(es.Normal(0, 1), n=2.5), "whole numbers"),
    "study, another family": (lambda: es.study(es.Gamma(2, 1), 9, es.Weibull(), replicates=19), "needs `quantities`"),
    "pool, no groups": (lambda: es.fit(es.Gamma(), X, pool=True), "needs by="),
    "constant at the held mean": (lambda: es.fit(es.Normal(mean=0.1), np.full(60, 0.1)), "no estimate"),
    "vast weights, bootstrap": (
        lambda: es.fit(es.Weibull(), HALF_SEEN, weights=1e9).confint(method="bootstrap"),
        "too many to simulate",
    ),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_what_makes_no_sense_is_refused(name):
    call, message = REFUSALS[name]
    with pytest.raises((ValueError, TypeError, es.EstimationError), match=message):
        call()
