"""The pairs with one parameter and two numbers: a Beta prior on a probability, and a Gamma prior on a rate."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimand.bayes.conjugate import UnivariateConjugate, checked_fold
from estimand.bayes.errors import improper
from estimand.data.rows import COUNTS, Rows
from estimand.data.sample import Sample
from estimand.data.statistics import LOG_GAP, MEAN, weight_of
from estimand.engine.likelihood import log_likelihood, with_row_values
from estimand.families.binomial import Bernoulli, BetaBinomial, Binomial
from estimand.families.bounded import Beta, Uniform
from estimand.families.counts import Geometric, NegativeBinomial, Poisson
from estimand.families.gamma import Exponential, Gamma, InverseGamma
from estimand.families.marginals import BetaGeometric, BetaPrime, ExposedPoisson
from estimand.families.pareto import Lomax
from estimand.numerics.types import Value
from estimand.results.result import count


class Tally(NamedTuple):
    """A likelihood of the form p^events (1 - p)^rest, rate^events exp(-rate rest), or exp(events m - rest m² / 2).

    `height` is its logarithm near its peak, with every constant, which keeps the evidence free of cancellation.
    """

    n: float
    events: float
    rest: float
    height: float = 0.0


def gamma_terms(prior: Any, power: float) -> tuple[Value, Value] | None:
    """The shape and rate of a prior on rate^power, as a Gamma prior on the rate. None if it is not one."""
    if isinstance(prior, str):
        return (power if prior == "flat" else 0.0), 0.0
    if power == 1 and type(prior) in (Gamma, Exponential):
        return getattr(prior, "shape", 1.0), prior.rate
    return (prior.shape, prior.scale) if power == -1 and type(prior) is InverseGamma else None


def _counted(rows: Rows) -> Rows:
    """Counts as a frequency table, where that is shorter."""
    if rows.held or len(rows) < 256 or not (rows.x.min() >= 0 and rows.x.max() < len(rows)):
        return rows
    weights = np.bincount(rows.x.astype(np.intp, copy=False), rows.weights).astype(float)
    return Rows(np.flatnonzero(weights).astype(float), weights=weights[weights > 0])


def _is_right_censored(rows: Rows) -> bool:
    return bool(np.all((rows.x == rows.high) | (np.isinf(rows.high) & (rows.x >= 0))))


def _total(values: Value, rows: Rows) -> Value:
    if np.ndim(values) == 0:
        return values * weight_of(rows)
    found = MEAN.of(Rows(values, weights=rows.weights))
    return found.n * found.centre if rows.weights is not None else values.sum()


class Tallied(UnivariateConjugate):
    def _anchor(self, tally: Tally) -> Value:
        """Where the tally's `height` is measured."""
        raise NotImplementedError

    def _change(self, tally: Tally, start: Value, end: Value) -> Value:
        raise NotImplementedError

    def _at(self, tally: Tally, value: Value) -> Value:
        return tally.height + self._change(tally, self._anchor(tally), value)

    def _merge(self, a: Tally, b: Tally) -> Tally:
        merged = Tally(a.n + b.n, a.events + b.events, a.rest + b.rest)
        return merged._replace(height=sum(self._at(part, self._anchor(merged)) for part in (a, b)))

    def _tally(self, model: Any, rows: Rows) -> Tally:
        raise NotImplementedError

    def _summarise(self, model: Any, sample: Sample) -> Tally | None:
        # A unit that has not yet failed adds its time, and no event.
        if sample.source.upper is None or (type(model) is Exponential and sample.fold(_is_right_censored, min)):
            return checked_fold(model, sample, partial(self._tally, model), self._merge)
        return None

    def _log_ratio(self) -> Value:
        ((name, marginal),) = self.params.items()
        value = np.float64(marginal.mean if np.isfinite(marginal.mean) else marginal.median)
        return self._loglik(self._member({name: value})) + self._stated.logpdf(value) - marginal.logpdf(value)


class BetaPosterior(Tallied):
    """Of the probability in a Bernoulli, a Binomial or a Geometric."""

    @classmethod
    def suits(cls, model: Any, prior: Any) -> bool:
        stated = prior or model.given.get("p")
        is_beta = isinstance(stated, str | Beta) or stated == Uniform(0, 1)
        return type(model) in (Bernoulli, Binomial, Geometric) and is_beta

    @property
    def has_evidence(self) -> bool:
        # On a bounded range, the noninformative priors can be proper.
        return self._start[0] > 0

    @property
    def _seen(self) -> str:
        if type(self.model) is Geometric or (tally := self.statistics) is None:
            return super()._seen
        return f"{count(tally.events)} of {count(tally.events + tally.rest)} trials succeeded"

    @property
    def _start(self) -> tuple[Value, Value]:
        if self.prior == "jeffreys":
            return (0.0 if type(self.model) is Geometric else 0.5), 0.5
        stated = self.model.given["p"]
        return (stated.a, stated.b) if isinstance(stated, Beta) else (1.0, 1.0)

    @property
    def _stated(self) -> Beta:
        return Beta(*self._start)

    def _anchor(self, tally: Tally) -> Value:
        return np.float64(tally.events + 0.5) / (tally.events + tally.rest + 1)

    def _change(self, tally: Tally, start: Value, end: Value) -> Value:
        return tally.events * np.log(end / start) + tally.rest * (np.log1p(-end) - np.log1p(-start))

    def _tally(self, model: Any, rows: Rows) -> Tally:
        n = weight_of(rows)
        if type(model) is Binomial:
            rows = _counted(rows)
            tally = Tally(n, _total(rows.x, rows), _total(rows.held.get("n", model.n) - rows.x, rows))
            member = model.filled({"p": self._anchor(tally)})
            return tally._replace(height=log_likelihood(member, rows, COUNTS))
        total = _total(rows.x, rows)
        tally = Tally(n, n, total) if type(model) is Geometric else Tally(n, total, max(n - total, 0.0))
        p = self._anchor(tally)
        return tally._replace(height=tally.events * np.log(p) + tally.rest * np.log1p(-p))

    def _loglik(self, member: Any) -> Value:
        return self._at(self.statistics, member.p)

    def solve(self) -> None:
        (a, b), tally = self._start, self.statistics or Tally(0, 0, 0)
        if not np.all(a + tally.events > 0):
            raise improper("there are no observations")
        self.joint = Beta.unchecked({"a": np.float64(a + tally.events), "b": np.float64(b + tally.rest)})
        self.params = {"p": self.joint}

    def _predictive(self, model: Any) -> Any:
        a, b = self.joint.a, self.joint.b
        if type(model) is Binomial:
            return BetaBinomial(model.n, a, b)
        return BetaGeometric(a, b) if type(model) is Geometric else Bernoulli(a / (a + b))


class GammaPosterior(Tallied):
    """Of the rate in a Poisson, an Exponential, or a Gamma of known shape. Its reciprocal is InverseGamma."""

    @classmethod
    def suits(cls, model: Any, prior: Any) -> bool:
        name = model.holes[0]
        if type(model) not in (Poisson, ExposedPoisson, Exponential, Gamma) or "shape" in model.holes:
            return False
        if type(model) is Gamma and name == "mean" and np.ndim(model.shape):
            return False
        return gamma_terms(prior or model.given[name], 1 if name == "rate" else -1) is not None

    @property
    def _unit(self) -> Value:
        """The parameter times the rate, where it is a reciprocal."""
        return self.model.shape if type(self.model) is Gamma and self.model.holes == ("mean",) else 1.0

    def _anchor(self, tally: Tally) -> Value:
        return np.float64(tally.events + 0.5) / (tally.rest or 1.0)

    def _change(self, tally: Tally, start: Value, end: Value) -> Value:
        return tally.events * np.log(end / start) - tally.rest * (end - start)

    def _shortened(self, sample: Sample) -> Sample:
        # Integers that can be tabulated are all valid counts, so no error will need a row's number.
        rows = sample.source
        are_counts = self.model.support.whole and rows.x.dtype.kind in "iu" and len(rows.columns()) == 1
        return Sample(table) if are_counts and (table := _counted(rows)) is not rows else sample

    def _summarise(self, model: Any, sample: Sample) -> Tally | None:
        if type(model) is Gamma and model.holes == ("mean",) and np.any(model.shape != self.model.shape):
            return None
        return super()._summarise(model, sample)

    def _tally(self, model: Any, rows: Rows) -> Tally:
        n = weight_of(rows)
        if type(model) is Exponential:
            failures = n if rows.upper is None else _total(1.0 * (rows.x == rows.upper), rows)
            tally = Tally(n, failures, _total(rows.x, rows))
            rate = self._anchor(tally)
            return tally._replace(height=tally.events * np.log(rate) - rate * tally.rest)
        if type(model) is Gamma:
            tally = Tally(n, _total(rows.held.get("shape", model.shape), rows), _total(rows.x, rows))
            member = Gamma.unchecked({"shape": model.shape, "rate": self._anchor(tally)})
            if rows.held:
                return tally._replace(height=_total(with_row_values(member, rows.held).unchecked_logpdf(rows.x), rows))
            return tally._replace(height=n * member.mean_logpdf_from(LOG_GAP.of(rows)))
        rows = _counted(rows)
        exposure = rows.held.get("exposure", getattr(model, "exposure", 1.0))
        tally = Tally(n, _total(rows.x, rows), _total(exposure, rows))
        return tally._replace(height=log_likelihood(model.filled({"rate": self._anchor(tally)}), rows, COUNTS))

    def _loglik(self, member: Any) -> Value:
        return self._at(self.statistics, member.rate)

    def solve(self) -> None:
        (name,), tally = self.model.holes, self.statistics or Tally(0, 0, 0)
        shape, rate = gamma_terms(self._stated, 1 if name == "rate" else -1)  # type: ignore[misc]
        if self.prior == "jeffreys" and self.model.support.whole:
            shape = 0.5
        shape, rate = np.float64(shape + tally.events), np.float64(rate / self._unit + tally.rest)
        if not np.all((shape > 0) & (rate > 0)):
            raise improper("there are too few events" if np.all(rate > 0) else "the values add up to zero")
        self._rate = Gamma(shape, rate)
        self.joint = self._rate if name == "rate" else InverseGamma(shape, rate * self._unit)
        self.params = {name: self.joint}

    def _predictive(self, model: Any) -> Any:
        shape, rate = self._rate.shape, self._rate.rate
        if type(model) is Gamma:
            return BetaPrime(model.shape, shape, rate * self._unit / (model.shape if "mean" in model.holes else 1))
        if type(model) is Exponential:
            return Lomax(shape, rate)
        return NegativeBinomial(getattr(model, "exposure", 1.0) * shape / rate, shape)
