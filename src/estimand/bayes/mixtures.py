"""The posterior of a mixture of numbers. Components that the model does not tell apart are put in order."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from estimand.bayes.approximate import Approximate
from estimand.bayes.integration import marginals_of
from estimand.bayes.space import PriorSpace
from estimand.bayes.target import FamilyTarget
from estimand.engine.likelihood import Problem
from estimand.errors import EstimationError
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.families.flat import flatten, nested
from estimand.families.mixture import Mixture
from estimand.methods.mixture.labels import Relabelling, stick_priors
from estimand.methods.mixture.posterior_peaks import peaks_in_one_order
from estimand.methods.mixture.result import by_reported_name, member_of
from estimand.methods.mixture.search import kinds_of
from estimand.methods.mixture.univariate.space import sensible_optima
from estimand.model.stacks import climbed_by_gradient
from estimand.numerics.peaks import Mode
from estimand.numerics.types import Array, Value

IN_ORDER = "Components that the model does not tell apart are in the order of their centres, in every draw."
_TURN = np.arange(360) / 360


def _centres(part: Family) -> Value:
    """As a fit orders them, but never by a mean that would take an integral for each draw."""
    if "loc" in part.given:
        return part.given["loc"]
    if not part.states_mean():
        return part.median
    return part.mean if np.isfinite(part.mean).all() else np.where(np.isfinite(part.mean), part.mean, part.median)


class MixturePosterior(Approximate):
    """`params` has the weights, and each parameter with an entry for each component, under the names of the fit's."""

    model: Mixture
    # How many of the starts are peaks of the likelihood.
    _optima = 0

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("family", "predictive")}

    @cached_property
    def family(self) -> Any:
        if "weights" not in self.model.holes or self.model.k == 1:
            return flatten(self.model.replace(weights=[1.0]) if self.model.k == 1 else self.model)
        return flatten(self.model.replace(weights=None)).replace(**stick_priors(self.model))

    @cached_property
    def _labels(self) -> Relabelling:
        holes, model = self.family.holes, self.model
        places = [
            [holes.index(slot.flat(name)) for name in part.holes if name not in model.tied]
            for slot, part in zip(self.family.slots, model.components, strict=True)
        ]
        return Relabelling(kinds_of(model), places, [i for i, name in enumerate(holes) if name in self._sticks])

    @property
    def _sticks(self) -> list[str]:
        return [f"stick[{j}]" for j in range(self.model.k - 1)]

    def _start_values(self, problem: Problem | None) -> dict[str, Array]:
        """The likelihood's peaks, other than spikes on a few rows, and only failing those the priors' guesses."""
        optima = []
        if problem is not None and not self.n > problem.n:
            with suppress(EstimationError, ArithmeticError, ValueError):
                bare: Any = problem.model.replace(**dict.fromkeys(problem.model.holes))
                optima = sensible_optima(bare, problem.sample)
        optima += self.guesses
        self._optima = len(optima)
        if not optima:
            return super()._start_values(problem)
        return {name: np.array([own[name] for own in optima], float) for name in self.family.holes}

    def _space_about(self, guess: Mapping[str, Any]) -> PriorSpace:
        if period := self.model.period:  # every component's circle is cut where the mixture is thinnest
            turn = _TURN * period
            thinnest = turn[np.argmin(self.family.filled(guess).logpdf(turn).reshape(-1, len(turn)).mean(axis=0))]
            guess = dict.fromkeys(guess, (thinnest + period / 2) % period)
        return super()._space_about(guess)

    def _climbed(self, target: FamilyTarget, starts: Array) -> list[Mode]:
        is_smooth = self._optima and not any(own.irregular for own in self.family.declared.values())

        def climbed(points: Array) -> list[Mode]:
            if not is_smooth:
                return super(MixturePosterior, self)._climbed(target, points)
            scales = self._scales(points[0])
            return climbed_by_gradient(target.log_density, target.gradient(scales), points, np.diag(scales))

        target.has_plain_coordinates, target.is_precise, target.reported = False, False, self._values
        return peaks_in_one_order(target, self._labels, self.model, starts, climbed)

    def _scales(self, point: Array) -> Array:
        """A first guess at each coordinate's standard deviation."""
        quartiles = self.family.filled(self.space.values(point)).quantile(np.array([0.25, 0.75])[:, None])
        units = [1.0 if allowed.bounded else np.ptp(quartiles) or 1.0 for allowed in self.space.ranges.values()]
        return np.array(units) / np.sqrt(self.n + 1)

    def _values(self, points: Array) -> dict[str, Array]:
        typical = self.family.replace(**{n: np.median(v) for n, v in self.family.held.items() if np.ndim(v)})
        values = self.space.values(points)
        parts = zip(typical.filled(values).mixture.components, self._angles(values), strict=True)
        centres = [(angle["mean"] if angle else _centres(part)) + 0 * points[:, 0] for part, angle in parts]
        keys = [np.transpose([centres[j] for j in group]) for group in self._labels.groups]
        mixture = typical.filled(values := self.space.values(self._labels.sorted_by(points, keys))).mixture
        given = [part.given | angle for part, angle in zip(mixture.components, self._angles(values), strict=True)]
        return by_reported_name(self.model, given, mixture.weights)

    def _angles(self, values: Mapping[str, Array]) -> list[dict[str, Array]]:
        """Each component's mean on a circle, which it would wrap at zero, where the posterior has not been cut."""
        names = ["mean" if "mean" in self.model.tied else slot.flat("mean") for slot in self.family.slots]
        return [{"mean": values[name]} if self.model.period and name in values else {} for name in names]

    def _member(self, values: Mapping[str, Value]) -> Mixture:
        return member_of(self.model, values, entries_last=True)

    def marginal_prior(self, name: str) -> None:
        """Putting the components in order changes their priors."""

    def _holes(self, values: Mapping[str, Value]) -> Mapping[str, Value]:
        member = self._member(values)
        return self.family.values_of(member.components, member.weights)

    def marginals(self) -> dict[str, Any]:
        ranges: dict[str, Constraint] = self.space.ranges
        return marginals_of(
            self._values(self.rule.points), self.rule.weights, ranges, self.diagnostics["effective_draws"]
        )

    def _integrate(self, target: FamilyTarget) -> None:
        self._integrated(target)
        self.params, self.notes = self.marginals(), [IN_ORDER] * bool(self._labels.groups) + self.notes

    def _stacked(self, model: Any, points: Array) -> Family:
        return nested(super()._stacked(model, points))
