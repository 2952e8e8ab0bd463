"""What every posterior can do, from its marginals and its draws."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from estimand.bayes.credible import MOST_ENTRIES, interval_of, quantiles_of
from estimand.bayes.effort import Effort
from estimand.bayes.errors import NoEvidenceError
from estimand.bayes.questions import SLOW_DRAWS, estimate_from_draws
from estimand.bayes.reading import as_rows, by_flat_name, nothing_but_missing, read_batch, with_held
from estimand.bayes.to_arviz import inference_data
from estimand.data.arguments import Arguments
from estimand.data.censoring import Censoring, censoring_of
from estimand.data.columns import name_of
from estimand.data.reading import is_censored
from estimand.data.sample import Sample
from estimand.data.weights import Weighting, is_sampled, values_of
from estimand.engine.likelihood import UNSEEN_LOGLIK
from estimand.errors import DataError, EstimationError
from estimand.families.base import shape_of
from estimand.families.family import Family
from estimand.families.multivariate.base import Size
from estimand.families.multivariate.wishart import NormalGamma, NormalWishart
from estimand.model.holes import own_name
from estimand.numerics.floats import quiet
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed, Value
from estimand.results.intervals import Side
from estimand.results.posterior_model import CheckedRows
from estimand.results.result import (
    Estimate,
    Heading,
    Measured,
    Part,
    Result,
    Table,
    count,
    missing_parts,
    observations,
    weighting_parts,
)
from estimand.results.shown_level import end_headings, shown_level

if TYPE_CHECKING:
    from estimand.bayes.checks import PosteriorLoo, PredictiveCheck

_MOST_SHOWN = 30
# The standard error of a log evidence beyond which it is withheld. Odds between models are then within 40% or so.
_MOST_EVIDENCE_ERROR = 0.15
# A predictive check has the most of these replicates, unless they would hold over so many values.
_FEWEST_REPLICATES, _MOST_REPLICATES, _MOST_REPLICATED = 200, 1000, 10_000_000
_EXPORTED_CHAINS, _EXPORTED_DRAWS = 4, 1000


class Posterior(Result):
    """The distribution of a model's holes, given the data. `params` has the marginal distribution of each."""

    model: Any
    params: dict[str, Any]
    exact: bool
    n: float
    n_missing: int
    notes: list[str]
    # What `prior=` was: None, "flat", "jeffreys" or a joint distribution.
    prior: Any
    method: str
    log_normaliser: float

    def _draw(self, length: int, rng: np.random.Generator) -> dict[str, Array]:
        """Random values of each of `params`."""
        raise NotImplementedError

    def _spread(self, length: int) -> dict[str, Array]:
        """Repeatable values that stand for the posterior, more evenly than random ones where that is possible."""
        return self._draw(length, own_rng())

    def _predictive(self, model: Any) -> Any:
        raise NotImplementedError

    def _absorb(self, data: Any, options: dict[str, Any]) -> "Posterior":
        """The posterior after a batch that has a usable row."""
        raise NotImplementedError

    def _skip(self, missing: int) -> "Posterior":
        """The posterior after a batch that has none."""
        raise NotImplementedError

    def _member(self, values: Mapping[str, Value]) -> Any:
        return self.model.filled(values)

    @property
    def family(self) -> Any:
        """The model as one family, whose parameters have flat names."""
        return self.model

    def _holes(self, values: Mapping[str, Value]) -> Mapping[str, Value]:
        """Under the flat names."""
        return values

    @property
    def _is_stackable(self) -> bool:
        """Whether a member can have a column of values for each parameter."""
        return isinstance(self.model, Family)

    @property
    def title(self) -> str:
        return type(self.model).__name__

    has_covariates = False
    diagnostics: dict[str, float]
    effort = Effort()
    # The priors that the library chose, by name.
    defaults: Mapping[str, Any] = MappingProxyType({})
    # The data and its options, where it came from a fit that has them.
    data: tuple[Any, dict[str, Any]] | None = None
    # Set once any batch has had sampling weights.
    weighting: Weighting | None = None
    # Of all the batches, once any has had a censored row.
    censoring: Censoring | None = None

    @property
    def has_evidence(self) -> bool:
        return not isinstance(self.prior, str)

    @property
    def log_evidence(self) -> float:
        """The log probability of all the data so far, averaged over the prior."""
        if not self.has_evidence:
            raise self._no_evidence()
        if not self.knows_evidence:
            raise EstimationError(
                f"the log evidence, near {self.log_normaliser:.1f}, has a standard error of "
                f"{self._evidence_error:.2g}; ask for more draws="
            )
        return self.log_normaliser

    @property
    def knows_evidence(self) -> bool:
        """Whether it has one, and the draws are enough to give it."""
        return self.has_evidence and self._evidence_error < _MOST_EVIDENCE_ERROR

    def marginal_prior(self, name: str) -> Any:
        """That of one of `params`, if it is simple."""
        is_joint = name in ("mean", "precision") and isinstance(self.prior, NormalGamma | NormalWishart)
        return self.prior.marginal(name) if is_joint else self.model.priors.get(name)

    def _no_evidence(self) -> NoEvidenceError:
        return NoEvidenceError(f'prior="{self.prior}" is improper, so there is no evidence; give a proper prior')

    @property
    def _evidence_error(self) -> float:
        return getattr(self, "diagnostics", {}).get("evidence_error", 0.0)

    def _evidence_parts(self) -> list[Part]:
        if not self.has_evidence:
            return [f'The prior is "{self.prior}", which is improper and so has no evidence.']
        if not self.knows_evidence:
            return ["The draws are too few for the evidence."]
        error = self._evidence_error
        return [f"log evidence {self.log_normaliser:.3f}{f' (stderr {error:.2g})' * (error > UNSEEN_LOGLIK)}"]

    @cached_property
    def predictive(self) -> Any:
        """The distribution of a new observation."""
        return self.predictive_at()

    def predictive_at(self, **held: Any) -> Any:
        """The distribution of a new observation with other held values, such as `n=100` or `exposure=2.5`."""
        return self._predictive(with_held(self.family, by_flat_name(self.family, held)))

    def updated(self, data: Any, **options: Any) -> "Posterior":
        """The posterior after more data. It takes the options of `es.posterior`, and held values such as `n=`."""
        if self.n and isinstance(self.model, Family):
            for name in (own_name(flat) for flat, value in self.family.held.items() if np.ndim(value)):
                if options.get(name) is None:
                    raise ValueError(f"{name} differs from row to row, so give the new rows' own: {name}=...")
        data, options = as_rows(data), Arguments.read(data, options).options
        with np.errstate(all="ignore"):
            try:
                found = self._absorb(data, options)
            except DataError:
                if (missing := nothing_but_missing(self.model, data, values_of(options.get("weights")))) is None:
                    raise
                found = self._skip(missing)
        if is_sampled(options.get("weights")) or self.weighting:
            found.weighting = Weighting.effective(found.n)
        found.effort, found.defaults, found.data = self.effort, dict(self.defaults), None
        found.censoring = self._censoring_after(data, options, found.n - self.n)
        return found.of_column(self.column or name_of(data))

    def _censoring_after(self, data: Any, options: dict[str, Any], added: float) -> Censoring | None:
        own = None
        if added and isinstance(self.model, Family) and (is_censored(data) or isinstance(data, Sample)):
            support = self.model.support
            own = censoring_of(read_batch(self.family, data, options)[1], support.low, support.whole)
        if not (own or self.censoring):
            return None
        return (self.censoring or Censoring(self.n)).merge(own or Censoring(added))

    def sample(self, size: Size = (), seed: Seed = None) -> dict[str, Value]:
        """Joint random draws, by parameter."""
        shape = shape_of(size)
        with np.errstate(all="ignore"):
            draws = self._draw(int(np.prod(shape)), np.random.default_rng(seed))
        return {name: draws[name].reshape(shape + draws[name].shape[1:])[()] for name in self.params}

    def interval(self, level: float = 0.95, method: str = "central") -> dict[str, tuple[Value, Value]]:
        """Credible intervals by parameter: "central" with equal tails, or "hdi", the shortest."""
        return {name: interval_of(quantiles_of(marginal), level, method) for name, marginal in self.params.items()}

    @property
    def subject(self) -> Any:
        """The member with each parameter at the middle of its posterior."""
        draws = self._spread(SLOW_DRAWS)
        # A vector's or a matrix's medians need not be in its range.
        return self._member({name: (np.median if own.ndim == 1 else np.mean)(own, 0) for name, own in draws.items()})

    def estimate(
        self, function: Callable[[Any], Any], level: float = 0.95, method: str = "central", *, side: Side = None
    ) -> Estimate:
        """The posterior mean of `function(dist)`, with an interval: `post.estimate(lambda d: d.quantile(0.99))`.

        `side="lower"` or `"upper"` gives a one-sided bound.
        """
        return estimate_from_draws(lambda members: function(*members), [self], level, method, side=side)

    def gof(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError("a posterior is not one distribution to test; use check(), or test es.fit of the same model")

    @property
    def distinct_draws(self) -> float:
        """How many it can give before they repeat."""
        return np.inf

    def observations(self, data: Any = None, **options: Any) -> CheckedRows:
        """The rows that it is the posterior of, for checking it."""
        from estimand.bayes.observations import rows_for

        if data is None and self.data is None:
            raise ValueError("this posterior keeps no rows, so pass the data again, with any weights= or other options")
        data, options = self.data if self.data and data is None else (data, Arguments.read(data, options).options)
        found = rows_for(self, data, options)
        if not np.isclose(total := found.frequencies.sum(), self.n, rtol=1e-9):
            raise DataError(
                f"this is not the posterior's data: it has {count(total)} observations, not {count(self.n)}"
            )
        return found

    @quiet
    def check(
        self,
        data: Any = None,
        *,
        statistic: Callable[[Array], float] | None = None,
        replicates: int | None = None,
        seed: Seed = None,
        **options: Any,
    ) -> "PredictiveCheck":
        """Compare the data with data sets that are drawn from the posterior predictive. The result has a `plot()`.

        Args:
            data: The data again, with any `options` that it had, unless the posterior came from a fit or a formula.
            statistic: A function of the values, such as `np.max`. The default is Anderson and Darling's distance
                of each value from its own distribution.
            replicates: The number of data sets: by default 1,000, or fewer for long data.
            seed: For other replicates. Without one they repeat.
        """
        from estimand.bayes.checks import predictive_check

        if callable(data):
            raise TypeError("give the function by name, as in check(statistic=np.max)")
        if not (statistic is None or callable(statistic)):
            raise TypeError(f"statistic must be a function of the values, such as np.max, not {statistic!r:.60}")
        if replicates is None:
            replicates = int(np.clip(_MOST_REPLICATED / max(self.n, 1), _FEWEST_REPLICATES, _MOST_REPLICATES))
        if not (isinstance(replicates, int | np.integer) and replicates > 0):
            raise ValueError(f"replicates must be a positive whole number, not {replicates!r}")
        observations, rng = self.observations(data, **options), own_rng(0 if seed is None else seed)
        return predictive_check(observations, self._draw(int(replicates), rng), statistic, rng).of_column(self.column)

    @quiet
    def loo(self, data: Any = None, **options: Any) -> "PosteriorLoo":
        """Score how well each row is predicted from the others. The arguments are as for `check`."""
        from estimand.bayes.checks import leave_one_out

        return leave_one_out(
            self.observations(data, **options), self._spread(int(min(SLOW_DRAWS, self.distinct_draws)))
        )

    def chain_draws(self) -> dict[str, Array] | None:
        """Where it was sampled by chains: their draws, one chain after another."""
        return None

    @quiet
    def to_arviz(self) -> Any:
        """The draws as ArviZ holds them, with each row's log-likelihood if the rows are at hand and not too many.

        Chains stay as they were run. Any other posterior gives 4,000 random draws, arranged as four chains.
        """
        chains = int(self.diagnostics["chains"]) if (draws := self.chain_draws()) else _EXPORTED_CHAINS
        draws = draws or self._draw(_EXPORTED_CHAINS * _EXPORTED_DRAWS, own_rng())
        groups = {"posterior": {name: draws[name] for name in self.params}}
        with suppress(TypeError, ValueError):  # there are no rows, or they are not independent
            observations = self.observations()
            if np.all(observations.frequencies == 1) and len(next(iter(draws.values()))) * self.n <= 4 * MOST_ENTRIES:
                groups["log_likelihood"] = {"y": observations.row_logs(draws, slice(0, len(observations.values)))}
        by_chain = {g: {n: v.reshape(chains, -1, *v.shape[1:]) for n, v in own.items()} for g, own in groups.items()}
        labels = {name: self.labels(name) for name, own in groups["posterior"].items() if own.ndim == 2}
        return inference_data(by_chain, {name: own for name, own in labels.items() if own})

    def _distinct(self, index: Sequence[int]) -> bool:
        """Whether an entry is not the mirror image of another."""
        return list(index) == sorted(index)

    def labels(self, name: str | None = None) -> Any:
        """Of the entries of a vector parameter."""
        return getattr(self.model, "levels", None) or getattr(self.model, "names", None)

    @property
    def _seen(self) -> str:
        return observations(self.n, censoring=self.censoring)

    def entries(self, name: str) -> Iterator[tuple[str, list[float]]]:
        """The label of each distinct entry of a parameter, with its mean, its sd and its interval."""
        marginal, labels = self.params[name], self.labels(name)
        columns = np.array([marginal.mean, marginal.sd, *interval_of(quantiles_of(marginal), shown_level(), "central")])
        for index in np.ndindex(columns.shape[1:]):
            if self._distinct(index):
                yield ", ".join(str(labels[i] if labels else i) for i in index), columns[:, *index].tolist()

    def _parts(self) -> list[Part]:
        rows = []
        for name in self.params:
            for place, numbers in self.entries(name):
                error = np.fmin(numbers[1], (numbers[3] - numbers[2]) / 4)
                rows.append([f"{name}[{place}]" if place else name, *(Measured(v, error) for v in numbers)])
        parts: list[Part] = [
            Heading(f"{self.title}, posterior after {self._seen} ({self.method})"),
            Table(["parameter", "mean", "sd", *end_headings()], rows[:_MOST_SHOWN]),
        ]
        if len(rows) > _MOST_SHOWN:
            parts.append(f"{count(len(rows) - _MOST_SHOWN)} more entries are not shown.")
        for name, marginal in self.params.items():
            if isinstance(marginal, Family) and not np.isfinite(marginal.mean):
                parts.append(f"The tail of {name} is too heavy for a mean. Its median is {marginal.median:.6g}.")
        if self.defaults:
            chosen = [f"{name} is {prior:.3g}" for name, prior in list(self.defaults.items())[:_MOST_SHOWN]]
            parts.append(f"Weak priors, scaled by the data: {' '.join('; '.join(chosen).split()):.1500}.")
        parts += self._evidence_parts() + weighting_parts(self.n, self.weighting)
        return [*parts, *missing_parts(self.n_missing), *self.notes]
