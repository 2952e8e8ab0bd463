"""Empirical Bayes: learn one prior from many arms, and shrink each arm towards it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from estimand.bayes.credible import interval_of
from estimand.data.arguments import Arguments
from estimand.data.columns import as_numbers, per_row, refuse_first
from estimand.data.order import Points
from estimand.data.pairing import index_of
from estimand.data.reading import read_sample
from estimand.data.rows import Rows
from estimand.data.sketch import tabulate
from estimand.engine.likelihood import Problem
from estimand.engine.solve import solve
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.base import param, setting
from estimand.families.binomial import BetaBinomial, Binomial
from estimand.families.bounded import Beta
from estimand.families.constraints import Constraint, positive
from estimand.families.constraints import counts as whole_counts
from estimand.families.counts import CountFamily, NegativeBinomial
from estimand.families.family import Family
from estimand.families.gamma import Gamma
from estimand.families.limit import Limit
from estimand.families.marginals import ExposedPoisson
from estimand.methods.hierarchical.population import learn_populations
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array, Value
from estimand.results.estimated import Estimated
from estimand.results.result import Heading, Measured, Part, Table, count
from estimand.results.univariate import FamilyFit, by_row

_MOST_SHOWN = 10
# The squared weights add up to the degrees of freedom of the prior's variance. With so many, it is as good as known.
_ENOUGH_INFORMATION = 100.0


class _GammaPoisson(CountFamily):
    """The events over an exposure, at a rate that is Gamma with this mean and size."""

    mean = param(positive)
    size = param(positive)
    exposure = setting(positive)
    searched_as = NegativeBinomial.searched_as
    limits = (
        Limit(
            lambda near: ExposedPoisson(),
            lambda near: near.mean * np.max(near.exposure) / near.size,
            "the counts vary no more than a Poisson's",
            {"mean": "rate", "exposure": "exposure"},
        ),
    )

    @property
    def _events(self) -> NegativeBinomial:
        return NegativeBinomial.unchecked({"mean": self.mean * self.exposure, "size": self.size})

    def _logpdf(self, x: Value) -> Value:
        return self._events.unchecked_logpdf(x)

    def rough_quantile(self, log_odds: Array) -> Array:
        return self._events.rough_quantile(log_odds)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self._events.unchecked_sample(rng, size)

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        return [(points.mean / self.exposure, size) for size in (2.0, 50.0)]


class _PriorFit(FamilyFit):
    """Fitted to the counts, and shown as the distribution of their rates."""

    def _shown(self, member: Family) -> Family:
        if self._solution.limit:
            return member
        given = member.given
        if isinstance(member, BetaBinomial):
            return Beta.unchecked({"a": given["a"], "b": given["b"]})
        return Gamma.unchecked({"shape": given["size"], "rate": given["size"] / given["mean"]})

    @property
    def _estimated(self) -> Sequence[str]:
        return list(self.params)

    def _parameter_scale(self, name: str) -> Constraint:
        return positive

    @property
    def _inverse_information(self) -> Array:
        if isinstance(self.dist, Beta):
            return self._solution.cov
        shape, rate = self.params.values()
        slopes = np.array([[0.0, 1.0], [-(rate**2) / shape, rate / shape]])
        return slopes @ self._solution.cov @ slopes.T


def _known(events: Array, sizes: Array) -> tuple[Array, Array]:
    """An arm that lacks either has no data."""
    is_missing = np.isnan(events + sizes)
    return np.where(is_missing, 0.0, events), np.where(is_missing, 0.0, sizes)


def _updated(prior: Family, events: Array, sizes: Array) -> Family:
    if isinstance(prior, Beta):
        return Beta(prior.a + events, prior.b + (sizes - events))
    return Gamma(prior.params["shape"] + events, prior.params["rate"] + sizes)


class Shrinkage(Estimated):
    """The learnt `prior`, and each arm's `raw` rate, `posterior` and `shrunk` rate, in the order given.

    `weight` is the share of each shrunk rate that comes from the arm's own data. `params`, `stderr`, `confint`
    and `estimate` are of the prior.
    """

    def __init__(self, events: Array, sizes: Array, binomial: bool, labels: Any) -> None:
        self.events, self.sizes, self.labels = events, sizes, labels
        self.n_missing, (events, sizes) = int(np.isnan(events + sizes).sum()), _known(events, sizes)
        self.n = int(np.count_nonzero(sizes))
        found = self._fit = _fit_prior(self.events, self.sizes, binomial)
        self.loglik, self.at_limit, self.notes = found.loglik, found.at_limit, []
        if self.at_limit:
            self.notes.append("The arms differ no more than chance explains, so each gets the pooled rate.")
            strength, start = sizes.sum(), events.sum()
            events, sizes = 0 * events, 0 * sizes
        elif binomial:
            strength, start = found.dist.a + found.dist.b, found.dist.a
        else:
            strength, start = found.dist.rate, found.dist.shape
        self.prior: Family = Beta(start, strength - start) if binomial else Gamma(start, strength)
        self.posterior = _updated(self.prior, events, sizes)
        self.raw = self.events / np.where(self.sizes > 0, self.sizes, np.nan)
        self.shrunk, self.weight = np.array(self.posterior.mean), sizes / (strength + sizes)

    def interval(self, level: float = 0.95, method: str = "central") -> tuple[Array, Array]:
        """Each arm's interval, "central" or "hdi". It allows for the prior being learnt, as `posterior` does not."""
        return interval_of(self.wider_posterior.quantile, level, method)

    @cached_property
    @quiet
    def wider_posterior(self) -> Family:
        """Under the distribution of a new arm, by the arms as random effects, which allows for the prior's errors."""
        if not self.at_limit and self.weight @ self.weight > _ENOUGH_INFORMATION:
            return self.posterior
        events, sizes = _known(self.events, self.sizes)
        if isinstance(self.prior, Beta):
            model: Family = Binomial(n=1)
            start, size_name = model.filled({"p": self.prior.mean}), "n"
        else:
            model = ExposedPoisson()
            start, size_name = model.filled({"rate": self.prior.mean}), "exposure"

        def stacker(arms: Array) -> list[tuple[Array, Rows]]:
            return [(np.arange(len(arms)), Rows(events[arms, None], held={size_name: sizes[arms, None]}))]

        try:
            (population,) = learn_populations(model, start, np.flatnonzero(sizes), stacker, self.n).values()
        except EstimationError:  # the arms differ so widely that no prior matters
            return self.posterior
        return _updated(population.conjugate(population.new_sd), events, sizes)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_fit"}

    @cached_property
    def _fit(self) -> _PriorFit:
        return _fit_prior(self.events, self.sizes, isinstance(self.prior, Beta))

    @property
    def params(self) -> dict[str, Any]:
        return self.prior.params

    @property
    def stderr(self) -> dict[str, Any]:
        """NaN at the limit, where the prior is a single point."""
        return dict.fromkeys(self.params, np.nan) if self.at_limit else self._fit.stderr

    @property
    def _subject(self) -> Family:
        return self.prior

    @property
    def _interval_source(self) -> _PriorFit:
        return self._fit

    def _check_method(self, method: str) -> None:
        if self.at_limit:
            raise NoEstimateError("the arms differ no more than chance explains, so the prior has no estimated spread")

    def to_frame(self, level: float = 0.95, method: str | None = None, **options: Any) -> Any:
        """A pandas frame with a row for each arm. The arguments are those of `interval`."""
        import pandas as pd

        low, high = self.interval(level, method or "central", **options)
        columns = {"events": self.events, self.size_name: self.sizes, "raw": self.raw, "shrunk": self.shrunk}
        return pd.DataFrame(columns | {"low": low, "high": high, "weight": self.weight}, index=self.labels)

    @property
    def size_name(self) -> str:
        return "trials" if isinstance(self.prior, Beta) else "exposure"

    def _parts(self) -> list[Part]:
        shown = np.argsort(-self.shrunk, kind="stable")[:_MOST_SHOWN]
        best = self.wider_posterior.member_at(self.shrunk.shape, shown)
        numbers = zip(self.raw[shown], self.shrunk[shown], *interval_of(best.quantile, 0.95, "central"), strict=True)
        names = shown if self.labels is None else self.labels[shown]
        rows = [
            [str(name), self.events[arm], self.sizes[arm], *(Measured(value, sd) for value in values)]
            for name, arm, sd, values in zip(names, shown, best.sd, numbers, strict=True)
        ]
        hidden = len(self.shrunk) - len(shown)
        return [
            Heading(f"Empirical Bayes on {count(self.n)} arms: the prior is {self.prior:.4g}"),
            Table(["arm", "events", self.size_name, "raw", "shrunk", "95% low", "95% high"], rows),
            *[f"{count(hidden)} arms with lower rates are not shown."] * (hidden > 0),
            *[f"Missing, and so given the prior: {count(self.n_missing)}."] * (self.n_missing > 0),
            *self.notes,
        ]


def _fit_prior(events: Array, sizes: Array, binomial: bool) -> _PriorFit:
    used = (sizes > 0) & ~np.isnan(events)
    events, sizes = events[used], sizes[used]
    if len(events) < 2:
        raise DataError("a prior is learnt from the differences between arms, so at least two must have data")
    if not events.any() or (binomial and np.array_equal(events, sizes)):
        raise NoEstimateError(f"{'every' if events.any() else 'no'} trial was an event, so no prior can be learnt")
    if binomial and np.all((events == 0) | (events == sizes)):
        raise NoEstimateError("every arm has all successes or none, so the data does not show how the arms differ")
    pairs, weights = tabulate(events + 1j * sizes, None)
    model = BetaBinomial(n=pairs.imag) if binomial else _GammaPoisson(exposure=pairs.imag)
    with np.errstate(all="ignore"):
        return _PriorFit(model, solve(Problem(model, read_sample(pairs.real, weights, None, None, by_row(model)))))


def empirical_bayes(events: Any, *, trials: Any = None, exposure: Any = None) -> Shrinkage:
    """Learn a prior from all the arms by maximum marginal likelihood, and give each arm its posterior.

    Args:
        events: Each arm's count of successes or events.
        trials: Each arm's number of trials. The prior is then a Beta, on the probability of success.
        exposure: Each arm's time or size at risk. The prior is then a Gamma, on the rate of events.
    """
    if (trials is None) == (exposure is None):
        raise TypeError("give either trials, for a Beta prior, or exposure, for a Gamma prior")
    binomial, labels = trials is not None, index_of(events)
    ((name, given),) = Arguments.read(events, {"trials": trials, "exposure": exposure}).options.items()
    found = as_numbers(events, "events").astype(float)
    sizes = per_row(given, len(found), name).astype(float)
    for what, values, is_count in (("events", found, True), (name, sizes, binomial)):
        allowed = whole_counts.contains(values) if is_count else (values >= 0) & (values < np.inf)
        needs = "whole numbers" if is_count else "finite"
        refuse_first(
            ~allowed & ~np.isnan(values), values, f"row {{row}} is {{value}}; {what} must be {needs}, 0 or more"
        )
    too_many = found > sizes if binomial else (found > 0) & (sizes == 0)
    refuse_first(too_many, found, f"row {{row}} has {{value}} events, which is more than its {name} can give")
    return Shrinkage(found, sizes, binomial, labels)
