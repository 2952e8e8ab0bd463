"""What fitted mixtures of numbers and of vectors share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from estimand.engine.em import plain_steps
from estimand.families.mixture_layout import layout_of
from estimand.methods.mixture.search import check_start
from estimand.methods.mixture.space import MixtureSpace
from estimand.numerics.types import Array
from estimand.results.iterates import FitByEM
from estimand.results.result import Heading

if TYPE_CHECKING:
    from estimand.families.mixture import JointMixture, Mixture
    from estimand.results.ranking import Ranking

# Without a start, EM is shown from rows that are shared evenly among the components, but for this much.
_FAINT_SHARE = 0.3

Mixed_co = TypeVar("Mixed_co", bound="Mixture | JointMixture", covariant=True)


def estimated_names(model: Any) -> list[str]:
    free = [name for name, (own, which) in layout_of(model).items() if own in model.components[np.min(which)].holes]
    return ["weights"] * ("weights" in model.holes and model.k > 1) + free


def by_reported_name(model: Any, parts: Sequence[Mapping[str, Array]], weights: Any) -> dict[str, Array]:
    """The estimated parameters, from each component's. The axes are the draws, and then the components."""
    found, layout = {}, layout_of(model) | {"weights": ("weights", list(range(model.k)))}
    for name in estimated_names(model):
        own, which = layout[name]
        values: Any = weights if name == "weights" else [part.get(own) for part in parts]
        found[name] = values[which] if isinstance(which, int) else np.stack([values[j] for j in which], axis=1)
    return found


def member_of(model: Any, values: Mapping[str, Any], entries_last: bool) -> Any:
    """The mixture with these estimates, which have the components along their last axis or else their first."""
    given: list[dict[str, Any]] = [{} for _ in model.components]
    values = {
        n: np.moveaxis(v, -1, 0) if entries_last and n in (*_alike(model), "weights") else v for n, v in values.items()
    }
    for name, (own, which) in layout_of(model).items():
        for j in np.atleast_1d(which) if name in values else ():
            given[j][own] = values[name] if isinstance(which, int) else values[name][j]
    parts = (part.filled(own) for part, own in zip(model.components, given, strict=True))
    return type(model).of_components(parts, values.get("weights", np.ones(1) if model.k == 1 else model.weights))


def _alike(model: Any) -> list[str]:
    return [name for name, (_, which) in layout_of(model).items() if isinstance(which, list)]


class MixtureResult(FitByEM[Mixed_co]):
    """A fitted mixture. `params` has the weights, and each parameter with the components along its first axis.

    Where components are of different families, a parameter that only some have is named `name[component]`.
    """

    # The log-likelihood, plus any log prior, after each iteration from the start that won.
    trace: Array
    # Where some numbers of components could not win and were passed over, this fits them and ranks them all.
    rank_sizes: "Callable[[], Ranking] | None" = None
    _fitted_model: Any
    # The mixture that the search was told to start from, if any.
    start: Any = None

    @cached_property
    def ranking(self) -> "Ranking | None":
        """The fits with every number of components, where the model left that to choose."""
        return self.rank_sizes and self.rank_sizes()

    @property
    def iterations(self) -> int:
        return len(self.trace) - 1

    def _em_space(self) -> tuple[MixtureSpace, Callable[[Any], Array], Callable[[Array], Any]]:
        """On all the rows, with the ways from a distribution to a point and back."""
        raise NotImplementedError

    def _em_steps(self, start: Any) -> Iterator[tuple[Any, float]]:
        space, point_of, dist_at = self._em_space()
        if start is None and (self.start is None or self.at_limit):
            shares = space.responsibilities(point_of(self.dist)[None])
            point = space.start(_FAINT_SHARE * shares + (1 - _FAINT_SHARE) / space.k)[0]
        else:
            check_start(self._fitted_model, start := self.start if start is None else start)
            point = point_of(start)
        return ((dist_at(own), value) for own, value in plain_steps(space, point))

    def _entropy_of_labels(self) -> float:
        """The sum over rows of the entropy of their responsibilities."""
        raise NotImplementedError

    @cached_property
    def icl(self) -> float:
        """BIC plus a penalty for overlap, which favours components that are distinct clusters."""
        return self.bic + 2 * self._entropy_of_labels()

    @cached_property
    def _layout(self) -> dict[str, tuple[str, list[int] | int]]:
        return layout_of(self._fitted_model)

    def _component_value(self, dist: Any, name: str, index: int) -> Any:
        return dist.components[index].parameter_near(name, self.dist.components[index])

    def _parameter(self, dist: Any, name: str) -> Any:
        if name == "weights":
            return np.asarray(dist.weights)
        own, which = self._layout[name]
        if isinstance(which, int):
            return self._component_value(dist, own, which)
        return np.array([self._component_value(dist, own, j) for j in which])

    @property
    def params(self) -> dict[str, Any]:
        return {name: self._parameter(self.dist, name) for name in ("weights", *self._layout)}

    @property
    def _estimated(self) -> Sequence[str]:
        return estimated_names(self._fitted_model)

    def _slopes(self, dist_at: Any, point: Array, axes: Array) -> Array:
        """How the estimates, flattened, change along each of some steps of one standard error."""
        flattened = self._flattened
        with np.errstate(all="ignore"):
            return (
                np.array([flattened(dist_at(point + 0.01 * a)) - flattened(dist_at(point - 0.01 * a)) for a in axes])
                / 0.02
            )

    def _remarks(self) -> list[str]:
        return [*map(str, self._solution.further_limits), *super()._remarks()]

    def _title(self) -> Heading:
        families = [type(part).__name__ for part in self.dist.components]
        what = (
            f"{len(families)} {families[0]} component{'s' * (len(families) > 1)}"
            if len(set(families)) == 1
            else " and ".join(families)
        )
        if code := getattr(self._fitted_model, "structure", None):
            what += f" ({code})"
        return Heading(f"Mixture of {what}, fitted to {self.observations} by {self.method}")
