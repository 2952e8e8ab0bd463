"""The posterior of a model with covariates: a regression, a curve or a Gaussian process. It is kept as draws."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np

from estimand.bayes.draws import even_points
from estimand.bayes.effort import Effort
from estimand.bayes.errors import NoEvidenceError, endless
from estimand.bayes.far_tails import tail_powers
from estimand.bayes.grid import EndlessError
from estimand.bayes.integration import Integration, integrate, marginals_of
from estimand.bayes.result import Posterior
from estimand.data.weights import Weighting, is_sampled
from estimand.engine.target import Target
from estimand.families.constraints import real
from estimand.methods.regression.prediction import check_interval
from estimand.model.stated import StatedPriors
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array, Value
from estimand.results.posterior_model import CheckedRows, NewPlaces, PosteriorModel
from estimand.results.result import Estimate, Part

# The draws that are kept of a grid's, and the most that are of weighted ones. A mean is then within 0.01 sd.
_GRID_DRAWS, _MOST_KEPT = 1 << 13, 1 << 14
_MOST_NUMBERS = 1 << 17
_PREDICTED_DRAWS = 1 << 12
# A marginal whose table ends in a slope below this may lack a variance, which only its far tail can tell.
_GENTLE_TAIL = 4.0


def _kept(found: Integration) -> Array:
    if "chains" in found.diagnostics:
        return found.rule.points
    most = max(min(_MOST_KEPT, _MOST_NUMBERS // found.rule.points.shape[1]), _PREDICTED_DRAWS)
    count = int(min(most, 2 * found.diagnostics.get("effective_draws", _GRID_DRAWS / 2)))
    return found.rule.draw(even_points(count, 1 + found.rule.points.shape[1]))


def _follow_heavy_tails(params: Mapping[str, Any], target: Target, found: Integration, stated: StatedPriors) -> None:
    for index, (name, allowed) in enumerate(target.ranges.items() if target.has_plain_coordinates else ()):
        curve, prior = params[name].curve, stated.priors.get(name)
        if np.abs(curve.slopes[[0, -1]]).min() < _GENTLE_TAIL and not (prior and np.isfinite(prior.dist.variance)):
            curve.powers = tail_powers(target.log_density, found.peak, index, allowed)


class ConditionalPosterior(Posterior):
    """Its questions are functions of a dict of the parameters, as a regression's are. `at(new)` turns them into
    functions of the distribution at some covariates.

    Attributes:
        fit: The fit that it came from, which reads new rows.
        priors: The prior of each parameter that has one of its own.
        draws: Equally likely values of every parameter, by name.
    """

    exact, has_covariates = False, True
    fit: Any
    priors: dict[str, Any]
    draws: dict[str, Array]
    # Why the prior has no set height, if it has none.
    improper: str | None
    _places: NewPlaces | None = None

    @classmethod
    def of(cls, fit: Any, prior: Any, own: Any, effort: Effort) -> Self:
        model = (fit := fit.posterior_model().start(prior, own)).posterior_model()
        target, stated = model.target(prior, own)
        try:
            found = integrate(target, effort, not stated.flat)
        except EndlessError:
            raise endless(f"give {', '.join(stated.flat):.200} a proper prior" if stated.flat else None) from None
        self = cls()
        self.fit, self.prior, self.effort, self.n, self.n_missing = fit, prior, effort, fit.n, fit.n_missing
        self.method, self.log_normaliser, self.diagnostics = found.method, found.log_total, found.diagnostics
        self.priors = {name: own.dist for name, own in stated.priors.items() if name not in model.indirect}
        self.defaults = {name: stated.priors[name].dist for name in stated.defaults}
        self.improper = model.improper(stated)
        indirect = (
            f"The weak priors of {', '.join(model.indirect):.200} are for the average row, not for covariates of 0."
        )
        self.notes = [*[indirect] * bool(model.indirect), *model.notes, *found.notes]
        self.censoring, self.column = model.censoring, fit.column
        self.weighting = Weighting.effective(fit.n) if is_sampled(fit.weighting) else fit.weighting
        self.draws = target.values(_kept(found))
        numbers = [name for name, own in self.draws.items() if own.ndim == 1 and name not in model.hidden]
        params = found.marginals(target, numbers)
        _follow_heavy_tails(params, target, found, stated)
        self.draws |= model.completed(self.draws, effort.rng())
        shown = [name for name in self.draws if name not in model.hidden]
        self.params = {name: params.get(name) or self.marginal_of_draws(name) for name in shown}
        return self

    def marginal_of_draws(self, name: str) -> Any:
        count = self.distinct_draws
        return marginals_of({name: self.draws[name]}, np.full(count, 1 / count), {name: real}, count / 2)[name]

    def marginal_prior(self, name: str) -> Any:
        return self.priors.get(name)

    @property
    def lacks_data(self) -> bool:  # type: ignore[override]
        return self.fit.lacks_data

    @cached_property
    def _model(self) -> PosteriorModel:
        return self.fit.posterior_model()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_model"}

    @property
    def model(self) -> Any:
        return getattr(self.fit, "model", None) or self.fit.kernel

    @property
    def title(self) -> str:
        return self._model.title

    @property
    def has_evidence(self) -> bool:
        return self.improper is None

    def _no_evidence(self) -> NoEvidenceError:
        return NoEvidenceError(f"{self.improper}, so there is no evidence; give every parameter a proper prior")

    def _evidence_parts(self) -> list[Part]:
        return super()._evidence_parts() if self.has_evidence else [f"There is no evidence, since {self.improper}."]

    def labels(self, name: str | None = None) -> Any:
        return name and self._model.labels(name)

    @property
    def distinct_draws(self) -> int:
        return len(next(iter(self.draws.values())))

    def _draw(self, length: int, rng: np.random.Generator) -> dict[str, Array]:
        chosen = rng.integers(self.distinct_draws, size=length)
        return {name: own[chosen] for name, own in self.draws.items()}

    def _spread(self, length: int) -> dict[str, Array]:
        chosen = ((np.arange(length) + 0.5) * self.distinct_draws / length).astype(int)
        return {name: own[chosen] for name, own in self.draws.items()}

    def chain_draws(self) -> dict[str, Array] | None:
        return self.draws if "chains" in self.diagnostics else None

    @property
    def _is_stackable(self) -> bool:
        return self._places is None and all(own.ndim == 1 for own in self.draws.values())

    def _member(self, values: Mapping[str, Value]) -> Any:
        if self._places is not None:
            return self._places.member(values)
        return {name: values[name] for name in self.params} | dict(self._model.held)

    @quiet
    def at(self, new: Any, **options: Any) -> Self:
        """This posterior, with `estimate` asking about the distribution at some covariates.

        The arguments are those of the fit's own `at` or `predictive`.
        """
        found = copy.copy(self)
        found._places = self._model.at(new, **options)
        return found

    def _for_predictions(self) -> dict[str, Array]:
        return self._spread(min(_PREDICTED_DRAWS, self.distinct_draws))

    @quiet
    def predictive(self, new: Any = None, **options: Any) -> Any:
        """The distribution of a new observation at each new row, or at each fitted one, averaged over the posterior.

        The arguments are those of the fit's own `predictive`.
        """
        places = self._places if new is None and not options else None
        return (self._model.at(new, **options) if places is None else places).predictive(self._for_predictions())

    predictive_at = predictive

    @quiet
    def predict(
        self, new: Any = None, *, interval: str | None = None, level: float | None = None, **options: Any
    ) -> Any:
        """The posterior mean of the response at each new row, or at each fitted one.

        Args:
            new: Rows in the form of those fitted.
            interval: "confidence" for a credible interval of the mean, or "prediction" for a new observation. The
                result is then an `Estimate`.
            level: The probability within the interval, by default 0.95.
            **options: Those of the fit's own `predictive`, such as `offset`.
        """
        level = check_interval(interval, level, None)
        places, draws = self._model.at(new, **options), self._for_predictions()
        shares: Sequence[float] = [0.5 - level / 2, 0.5 + level / 2]
        means, *ends = places.mean_summary(draws, shares if interval == "confidence" else [])
        if interval == "prediction":
            if isinstance(predictive := places.predictive(draws), list):
                raise ValueError("levels have no order, so there is no prediction interval; use predictive(new)")
            ends = [predictive.quantile(share) for share in shares]
        kind = "credible" if interval == "confidence" else "prediction"
        return Estimate(means, ends[0], ends[1], level, kind) if ends else means

    def updated(self, data: Any, **options: Any) -> NoReturn:
        raise TypeError("this posterior is kept as draws, which new rows cannot update; fit all the rows together")

    def observations(self, data: Any = None, **options: Any) -> CheckedRows:
        if data is not None or options:
            raise TypeError("this posterior checks the rows that it was fitted to, so it takes no data")
        return self._model.observations()
