"""`Fit`: what every result with a likelihood is."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from estimand.data.censoring import Censoring, censoring_of
from estimand.data.sample import Sample
from estimand.data.weights import Weighting, is_sampled
from estimand.errors import DataError, needs_data
from estimand.families.base import Distribution
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.families.mixture_layout import holdings
from estimand.model.holes import count_params
from estimand.numerics.solution import LimitNote
from estimand.numerics.types import Array, Seed
from estimand.results.delta import Quantity
from estimand.results.estimated import Estimated
from estimand.results.intervals import means_the_same
from estimand.results.reach import WHOLE, Reach, reach_of
from estimand.results.result import (
    Heading,
    Measured,
    Part,
    Question,
    Table,
    Test,
    missing_parts,
    observations,
    weighting_parts,
)
from estimand.results.sandwich import Sandwich, WeightedRows
from estimand.results.shown_level import end_headings
from estimand.results.surface import Surface

if TYPE_CHECKING:
    from estimand.bayes.result import Posterior
    from estimand.results.posterior_model import PosteriorModel

Fitted_co = TypeVar("Fitted_co", bound=Distribution, covariant=True)

FROM_SKETCH = "The fit is from a sketch of the rows, so it is close to their own fit but not equal."


class Estimator(Enum):
    """How a fit's estimates were chosen. The values are for print."""

    MAXIMUM_LIKELIHOOD = "maximum likelihood"
    POSTERIOR_MODE = "maximum a posteriori"
    UNBIASED = "the unbiased estimator"
    MOMENTS = "the method of moments"
    LMOMENTS = "the method of L-moments"


class Profile(NamedTuple):
    """An estimate, and the ends of its profile interval at each of some levels."""

    value: float
    lows: list[float]
    highs: list[float]


class Fit(Estimated, Generic[Fitted_co]):
    """A model with its holes filled. Each kind of model has a subclass.

    Attributes:
        model: What was fitted.
        dist: The fitted distribution.
        cov: The covariance of the estimates, flattened in the order of `stderr`.
        loglik: The log-likelihood, with every constant.
        n: The number of observations: the sum of frequencies, or the effective number of rows with sampling weights.
        n_params: The number of estimated parameters.
        n_missing: The number of rows left out as missing.
        at_limit: Whether `dist` is another family, which the model's tends to.
        notes: Anything else that a reader of the result should know.
    """

    model: Distribution
    dist: Fitted_co
    n: float
    n_missing: int
    loglik: float
    weighting: Weighting | None = None
    # Whether `dist` differs from row to row with covariates.
    has_covariates = False
    estimator = Estimator.MAXIMUM_LIKELIHOOD
    # Whether its intervals come from its own likelihood, so that they can be averaged with those of other fits.
    has_own_intervals = True
    # The `Solution` of its search, if it had one. At a limit, it is that of the simpler model.
    _solution: Any = None
    # Where the model left its size to be chosen, the `Ranking` of the fits of each size.
    ranking: Any = None
    _stand_in: WeightedRows | None = None

    @property
    def params(self) -> dict[str, Any]:
        """Every parameter of `dist`, held or estimated."""
        return self.dist.params

    @cached_property
    def n_params(self) -> int:
        """Of the model that was asked for, even at a limit."""
        return count_params(self.model, getattr(self.dist, "dim", 1))

    @cached_property
    def limit_note(self) -> LimitNote | None:
        return None if self._solution is None else self._solution.limit

    @cached_property
    def at_limit(self) -> bool:
        return self.limit_note is not None

    @cached_property
    def notes(self) -> list[str]:
        return [str(self.limit_note)] * (self.limit_note is not None) + self._remarks()

    @property
    def _work_for_cov(self) -> float:
        """The rows times the parameters, where `cov` takes slow passes over them."""
        return 0.0

    def _on_edge(self) -> list[str]:
        """The estimates for which Wald's method fails."""
        return []

    def _remarks(self) -> list[str]:
        """The notes that follow that of any limit."""
        return []

    @cached_property
    def method(self) -> str:
        """The estimator in words, which a fit may make more exact."""
        return self.estimator.value

    @property
    def fitted_sample(self) -> Sample | None:
        """What a fit of one column was fitted to, unless it was loaded without that."""
        return None

    @property
    def has_values(self) -> bool:
        """Whether that has the values, and not only their statistics."""
        return self.fitted_sample is not None and self.fitted_sample.has_values

    @property
    def can_be_judged(self) -> bool:
        """Whether a verdict can be given: it is a fit of a family, of numbers or vectors, with its rows at hand."""
        return False

    @cached_property
    def reach(self) -> Reach:
        """How much of the distribution the data covers."""
        sample, dist = self.fitted_sample, self.dist
        if sample is not None and sample.has_values and isinstance(dist, Family) and not dist.batch_shape:
            return reach_of(sample, dist)
        return WHOLE

    @property
    def by_likelihood(self) -> "Fit[Any]":
        """This fit, or if it is by another estimator, the same model's by likelihood."""
        return self

    @property
    def has_profiles(self) -> bool:
        return bool(self._estimated) and not self.lacks_data and self.by_likelihood.has_own_intervals

    def profiles(self, levels: Sequence[float], function: Question | None = None) -> dict[str, Callable[[], Profile]]:
        """What finds the profile of each estimated number, or of one function of `dist`."""

        def profile(quantity: Quantity, scale: Constraint | None) -> Profile:
            surface = self._surface if function is None else self._surface_short_of_limit
            ends = self._intervals(quantity, levels, "profile", scale, surface, None, None)
            return Profile(float(quantity(self.dist)), *ends)

        def entry(name: str, index: tuple[int, ...], dist: Any) -> float:
            return np.asarray(self._parameter(dist, name))[index]

        if function is not None:
            return {"quantity": partial(profile, function, None)}
        return {
            f"{name}{list(index) or ''}": partial(profile, partial(entry, name, index), self._parameter_scale(name))
            for name in self._estimated
            for index in np.ndindex(np.shape(self._parameter(self.dist, name)))
        }

    def stands_for(self, weighting: Weighting | None, rows: WeightedRows | None = None) -> None:
        """This is a fit to a summary of rows that had such weights. `rows` stands in for them in a sandwich."""
        self.weighting, self._stand_in = weighting, rows

    @property
    def _estimated(self) -> Sequence[str]:
        return self.model.holes

    @cached_property
    def censoring(self) -> Censoring | None:
        """How many observations are exact and how many are censored, if any are."""
        if (sample := self.fitted_sample) is None or not isinstance(self.model, Family):
            return None
        return censoring_of(sample, self.model.support.low, self.model.support.whole)

    @property
    def observations(self) -> str:
        """How much data this rests on, in words."""
        return observations(self.n, self.weighting, self.censoring)

    @property
    def _criterion_loglik(self) -> float:
        """The log-likelihood that goes with `n_params`."""
        return self.loglik

    @property
    def aic(self) -> float:
        """Akaike's criterion, 2 n_params - 2 loglik. Lower is better."""
        return 2 * self.n_params - 2 * self._criterion_loglik

    @property
    def aicc(self) -> float:
        """AIC corrected for a small sample. Infinite if there are too few observations for the correction."""
        spare = self.n - self.n_params - 1
        return self.aic + 2 * self.n_params * (self.n_params + 1) / spare if spare > 0 else np.inf

    @property
    def bic(self) -> float:
        """Schwarz's criterion, n_params log(n) - 2 loglik."""
        return float(self.n_params * np.log(self.n) - 2 * self._criterion_loglik)

    @cached_property
    def cov(self) -> Array:
        if self._sandwich is None:
            return self._inverse_information
        with np.errstate(all="ignore"):
            return self._sandwich.covariance(self._flattened, self._inverse_information)

    @cached_property
    def stderr(self) -> dict[str, Any]:
        """The standard error of each estimated parameter, in its shape."""
        errors, found = np.sqrt(np.diag(self.cov)), {}
        for name in self._estimated:
            shape = np.shape(self.params[name])
            own, errors = np.split(errors, [np.prod(shape, dtype=int)])
            found[name] = own.reshape(shape) if shape else float(own[0])
        return found

    def _check_no_statistic(self, statistic: str | None) -> None:
        if statistic is not None:
            title = type(self.model).__name__
            raise ValueError(f"a {title} has one test of fit, so it takes no statistic={statistic!r}")

    @property
    def _subject(self) -> Any:
        return self.dist

    @property
    def _has_regular_peak(self) -> bool:
        return self.has_own_intervals and not (self.at_limit or self._on_edge())

    @property
    def _surface_short_of_limit(self) -> Surface:
        """At a limit, the members short of it are plausible too, and may answer a question differently."""
        return self._surface

    def _surface_for(self, method: str, function: Question | None = None) -> Surface:
        if function is None or not self.at_limit:
            return self._surface
        wider = self._surface_short_of_limit
        return wider if means_the_same(function, self._subject, wider.dist(wider.point)) else self._surface

    @property
    def _inverse_information(self) -> Array:
        """The covariance of the flattened estimates, by the curvature of the likelihood."""
        raise NotImplementedError

    def _row_sandwich(self) -> Sandwich | None:
        raise NotImplementedError

    @cached_property
    def _sandwich(self) -> Sandwich | None:
        """Under sampling weights. With a prior the errors are the posterior's, for the effective number of rows."""
        if not is_sampled(self.weighting) or self.estimator is not Estimator.MAXIMUM_LIKELIHOOD or not self._estimated:
            return None
        with np.errstate(all="ignore"):
            return self._row_sandwich()

    def _flattened(self, dist: Any) -> Array:
        return np.concatenate([[], *(np.ravel(self._parameter(dist, name)) for name in self._estimated)])

    def _design_effect(self, quantity: Quantity, method: str) -> float:
        return 1.0 if self._sandwich is None else self._sandwich.design_effect(quantity)

    def posterior(self, prior: Any = None, *, draws: int | None = None, seed: Seed = None) -> "Posterior":
        """The posterior of this model's parameters, given the same rows and any priors that it was fitted with.

        Args:
            prior: For the parameters that have none: "weak", or as for `es.posterior`. A dict gives priors by name.
            draws: The least effective number of draws, where the posterior is sampled. By default, from 1,000 to
                60,000, as their cost allows.
            seed: For other draws. Without one they repeat.

        Raises:
            NoEstimateError: The posterior is improper.
            EstimationError: It could not be computed reliably.
        """
        from estimand.bayes.posterior import posterior_of_fit

        return posterior_of_fit(self, prior, draws, seed)

    def posterior_model(self) -> "PosteriorModel | None":
        """What the posterior needs of a fit with covariates. Any other has only `posterior_data`."""
        return None

    def posterior_data(self) -> tuple[Any, dict[str, Any]]:
        """The data and the options, as `es.posterior` takes them."""
        if self.lacks_data:
            raise needs_data("a posterior")
        if not self.has_values:
            raise DataError("this fit has only a summary of its rows; a stream has a posterior() of its own")
        return self.fitted_sample, {}

    def check_testable(self) -> None:
        """Refuse if this fit can be on neither side of a likelihood-ratio test."""
        if self.estimator is not Estimator.POSTERIOR_MODE:  # each kind of test says which priors it allows
            check_maximum_likelihood(self)

    def _scores_in_words(self) -> str:
        return f"log-likelihood {self.loglik:.3f}, AIC {self.aic:.2f}, AICc {self.aicc:.2f}, BIC {self.bic:.2f}"

    def _closing_parts(self) -> list[Part]:
        return [
            self._scores_in_words(),
            *weighting_parts(self.n, self.weighting),
            *missing_parts(self.n_missing),
            *self.notes,
        ]

    def nested_test(self, restricted: Any, **options: Any) -> Test:
        """`es.lr_test` against a fit of the same kind."""
        raise TypeError(f"lr_test takes fits by maximum likelihood, which a {type(self.model).__name__} is not")

    def _numbers_of(self, name: str) -> dict[str, tuple[int, ...]]:
        found, shape = {}, np.shape(self.params[name])
        for own, allowed, within in holdings(self.dist, name):
            labels = self.dist.entry_names(own)
            for index in filter(allowed.is_distinct, np.ndindex(shape[len(within) :])):
                places = [*within, *(labels[i] if labels else i for i in index)]
                found[f"{name}[{', '.join(map(str, places))}]" if places else name] = within + index
        return found

    def _title(self) -> Heading:
        return Heading(f"{type(self.dist).__name__}, fitted to {self.observations} by {self.method}")

    def _estimate_table(self, intervals: Mapping[str, tuple[Any, Any]] | None = None) -> Table:
        """The scalar parameters, with their intervals if given."""
        rows: list[list[Any]] = []
        ends = end_headings() if intervals is not None else []
        for name, value in self.params.items():
            if name in self.stderr:
                error = self.stderr[name]
                numbers = (value, error or None, *(intervals[name] if intervals else ()))
                rows.append([name, *(None if number is None else Measured(number, error) for number in numbers)])
            elif np.ndim(value) == 0:
                rows.append([f"{name} (given)", value, *[None] * (1 + len(ends))])
        return Table(["parameter", "estimate", "stderr", *ends], rows)


def check_maximum_likelihood(*fits: Fit[Any]) -> None:
    if any(fit.estimator is not Estimator.MAXIMUM_LIKELIHOOD for fit in fits):
        raise ValueError("a likelihood-ratio test needs two maximum-likelihood fits")
