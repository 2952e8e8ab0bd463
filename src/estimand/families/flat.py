"""A univariate mixture as an ordinary family with scalar parameters, which the whole engine can then serve.

Component j's parameter `name` becomes `name[j]`, unless it is tied. The weights become sticks: `stick[j]` is
component j's share of the weight that the components before it have left. Where the weights follow
covariates, it is the odds against the last component instead, so that the model is the same in any order.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from estimand.data.order import Points
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.errors import NoEstimateError
from estimand.families.base import Param
from estimand.families.bounded import Beta
from estimand.families.constraints import positive, probability
from estimand.families.family import Family
from estimand.families.mixture import Mixture
from estimand.families.slots import Slot, joined
from estimand.numerics.types import Array, Value

# A component that expects fewer rows often draws too few for a fit.
_ROWS_FOR_A_COMPONENT = 6
# A quarter of a row on each side keeps the weight of a component that draws none from 0.
_SOME_WEIGHT = Beta(1.25, 1.25)


def sticks(weights: Sequence[Value] | Array) -> dict[str, Value]:
    return {f"stick[{j}]": weights[j] / sum(weights[j:]) for j in range(len(weights) - 1)}


class Flat(Family):
    slots: ClassVar[tuple[Slot, ...]]
    by_odds: ClassVar[bool] = False
    is_mixed = True

    @cached_property
    def mixture(self) -> Mixture:
        searched = self.spelling is self.searched_as
        parts = (slot.member(self.given, slot.searched if searched else slot.spelling) for slot in self.slots)
        return Mixture.of_components(parts, self._weights())

    def _weights(self) -> list[Value]:
        values, weights, rest = (
            [self.given[f"stick[{slot.place}]"] for slot in self.slots[:-1]],
            list[Value](),
            np.float64(1.0),
        )
        if self.by_odds:
            return [odds / (rest + sum(values)) for odds in (*values, rest)]
        for stick in values:
            weights, rest = [*weights, rest * stick], rest * (1 - stick)
        return [*weights, rest]

    @classmethod
    def weight_values(cls, weights: Any) -> dict[str, Value]:
        """The flat parameters for weights that need not add up to one."""
        return dict(zip(sticks(weights), weights[:-1] / weights[-1], strict=True)) if cls.by_odds else sticks(weights)

    @classmethod
    def values_of(cls, components: Sequence[Family], weights: Any, searched: bool = False) -> dict[str, Value]:
        values = cls.weight_values(weights)
        for slot, part in zip(cls.slots, components, strict=True):
            values |= slot.spelled(part, slot.searched if searched else slot.spelling)
        return values

    @classmethod
    def moves_support(cls) -> bool:
        return any(slot.family.moves_support() for slot in cls.slots)

    def _bounds(self) -> tuple[Value, Value]:
        return self.mixture._bounds()

    def _logpdf(self, x: Value) -> Value:
        return self.mixture._logpdf(x)

    def logpdf_anywhere(self, x: Array) -> Value:
        return self.mixture.logpdf_anywhere(x)

    def log_tails(self, x: Value) -> tuple[Value, Value]:
        return self.mixture.log_tails(x)

    def log_between(self, low: Value, high: Value, width: Value) -> Value:
        return self.mixture.log_between(low, high, width)

    def _mean(self) -> Value:
        return self.mixture._mean()

    def _variance(self) -> Value:
        return self.mixture._variance()

    def rough_quantile(self, log_odds: Array) -> Array:
        return self.mixture.rough_quantile(log_odds)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self.mixture._sample(rng, size)

    def scant_parts(self, fitted: Self, rows: Rows, n: float) -> tuple[list[float], dict[str, Any]]:
        """A scant component keeps its own parameters, and only its weight is estimated again."""
        shares, seen = np.array(fitted.mixture.weights), rows.take(np.isfinite(rows.high - rows.x))
        if (rows.upper is not None or rows.window) and len(seen) and not fitted.batch_shape:
            shares = seen.frequencies @ fitted.mixture.responsibilities(seen.representatives()) / rows.frequencies.sum()
        counts, held = list[float](), dict[str, Any]()
        for slot, count in zip(self.slots, n * shares, strict=True):
            own = {slot.flat(name) for name in slot.names if name not in slot.tied} & set(self.holes)
            if own and count < _ROWS_FOR_A_COMPONENT:
                counts.append(count)
                held |= {name: fitted.given[name] for name in own}
        return counts, held and held | {name: _SOME_WEIGHT for name in self.holes if name.startswith("stick")}

    def stderr_at_corner(self, name: str, n: float) -> Value:
        slot = next(slot for slot in self.slots if name in map(slot.flat, slot.spelling.constraints))
        return self.mixture.components[slot.place].irregular_stderr(n * self.mixture.weights[slot.place])


Starts = Callable[[Flat, Points], Iterable[tuple[Value, ...]]]


class Share(Flat):
    """One component's part of the mixture, weight included. Weighted by responsibilities, it is EM's objective."""

    index: ClassVar[int]

    def _own(self) -> tuple[Value, Family]:
        return np.log(self.mixture.weights[self.index]), self.mixture.components[self.index]

    def _logpdf(self, x: Value) -> Value:
        log_weight, part = self._own()
        # A row outside this component's support has no responsibility, and must not make the sum NaN.
        return log_weight + np.maximum(self.mixture.component_logpdf(part, x), -1e100)

    def log_tails(self, x: Value) -> tuple[Value, Value]:
        log_weight, part = self._own()
        below, above = part.log_tails(x)
        return log_weight + np.maximum(below, -1e100), log_weight + np.maximum(above, -1e100)

    def log_between(self, low: Value, high: Value, width: Value) -> Value:
        log_weight, part = self._own()
        return log_weight + np.maximum(part.log_between(low, high, width), -1e100)

    def _mean_logpdf(self, *summaries: Any) -> Value:
        log_weight, part = self._own()
        return log_weight + part._mean_logpdf(*summaries)


@functools.lru_cache(maxsize=128)
def _flat_family(slots: tuple[Slot, ...], starts: Starts | None, by_odds: bool) -> type[Flat]:
    weight = Param(positive if by_odds else probability)
    declared, searched = joined(slots, before=dict.fromkeys(sticks([1.0] * len(slots)), weight))
    example = Mixture.of_components([slot.family() for slot in slots], None)
    attributes = {"slots": slots, "by_odds": by_odds, "support": example.support, "circular": example.circular}
    attributes["has_mass_at_zero"] = example.has_mass_at_zero
    attributes |= {"_starts": starts} if starts else {}
    attributes["has_mass_at_infinity"] = example.has_mass_at_infinity
    attributes["has_jumps"] = any(slot.family.has_jumps or slot.family.is_cut for slot in slots)
    return type("Mixture", (Flat,), declared | attributes | {"searched_as": searched})


@functools.lru_cache(maxsize=512)
def _share_family(family: Any, index: int) -> type[Share]:
    share: Any = type("Mixture", (Share, family), {"index": index})
    share.standard_spelling, share.declared, share.setting_names = (
        family.standard_spelling,
        family.declared,
        family.setting_names,
    )
    return share


def share_of(model: Flat, index: int) -> Flat:
    """The model of one component's part, with the same holes but no priors."""
    share = _share_family(type(model), index)  # type: ignore[arg-type]
    return share.unchecked(model.given | dict.fromkeys(model.holes), model.spelling, model.holes)


def _stick_priors(prior: Any, k: int) -> dict[str, Value]:
    """A Dirichlet density on the weights is a product of Beta densities on the sticks."""
    alpha = dirichlet_alpha(prior, k)
    return {f"stick[{j}]": Beta(alpha[j], 1 + np.sum(alpha[j + 1 :] - 1)) for j in range(k - 1)}


def dirichlet_alpha(prior: Any, k: int) -> Array:
    alpha = np.asarray(getattr(prior, "alpha", ()))
    if alpha.shape != (k,) or np.any(alpha < 1):
        raise ValueError(
            f"the prior on the weights must be a Dirichlet with {k} alphas of at least 1; below 1 it has no mode"
        )
    return alpha


def free_edges(part: Family) -> list[str]:
    return [name for name in part.holes if getattr(part.declared.get(name), "irregular", None) == "edge"]


def with_held_of(model: Flat, sample: Sample) -> Sample:
    """The sample, with its row-by-row values named for this mixture's components rather than another's."""
    held = sample.source.held
    wanted = [name for name, value in model.held.items() if held and np.ndim(value)]
    if set(wanted) == held.keys():
        return sample
    rows, columns = sample.gathered(), dict[str, Array]()
    for name, column in rows.held.items():
        if not np.array_equal(columns.setdefault(own := name.partition("[")[0], column), column):
            raise NoEstimateError(f"the components have different values of {own}, so none can be left out")
    return sample.with_rows(replace(rows, held={name: columns[name.partition("[")[0]] for name in wanted}))


def flatten(model: Mixture, starts: Starts | None = None) -> Flat:
    """No formula gives a mixture good starting values, so a model that is to be climbed is given its `starts`."""
    if sum(bool(free_edges(part)) for part in model.components) > 1:
        raise ValueError(
            "only one component may have an estimated edge, since with more the likelihood has a local maximum at "
            "nearly every value; hold the others' edges, as in Uniform(0, 1) or Pareto(scale=10)"
        )
    slots: list[Slot] = []
    values: dict[str, Value] = {}
    for index, part in enumerate(model.components):
        part.require_settings()
        fixed = {name for name in part.spelling.constraints if part.given[name] is not None} | set(model.tied)
        preferred = part.searched_as
        searched = preferred if preferred and fixed <= preferred.constraints.keys() else part.spelling
        slots.append(slot := Slot(type(part), part.spelling, searched, index, model.tied, tuple(part.held)))
        values |= {slot.flat(name): value for name, value in part.given.items()}
    if isinstance(model.weights, str):
        values |= dict.fromkeys(sticks([1.0] * model.k), model.weights)
    elif model.weights is not None:
        values |= (
            sticks(model.weights) if isinstance(model.weights, np.ndarray) else _stick_priors(model.weights, model.k)
        )
    return _flat_family(tuple(slots), starts, isinstance(model.weights, str) and not model.is_zero_inflated)(**values)  # type: ignore[arg-type]


def nested(member: Family) -> Family:
    """The distribution that users see, from a member of the flat family."""
    if not isinstance(member, Flat):
        return member
    return Mixture.of_components(member.mixture.components, np.array(np.broadcast_arrays(*member.mixture.weights)))
