"""What fitted mixtures of numbers and of vectors share."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from estimand.engine.em import plain_steps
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


class MixtureResult(FitByEM[Mixed_co]):
    """A fitted mixture. `params` has the weights, and each parameter with the components along its first axis.

    Where components are of different families, a parameter that only some have is named `name[component]`.
    """

    # The log-likelihood, plus any log prior, after each iteration from the start that won.
    trace: Array
    # The fits with every number of components, where the model left that to choose.
    ranking: "Ranking | None" = None
    _fitted_model: Any
    # The mixture that the search was told to start from, if any.
    start: Any = None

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
    def _layout(self) -> dict[str, tuple[str, list[int] | int]]:  # type: ignore[override]
        """For each reported name, the components' own name for it and the component or components that have it."""
        parts, layout = self._fitted_model.components, {}
        for j, part in enumerate(parts):
            for name in part.spelling.constraints:
                alike = all(name in p.spelling.constraints and (name in p.holes) == (name in part.holes) for p in parts)
                layout[name if alike else f"{name}[{j}]"] = (name, list(range(len(parts))) if alike else j)
        return layout

    def _component_value(self, dist: Any, name: str, index: int) -> Any:
        return dist.components[index].given[name]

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
        model = self._fitted_model
        free = [name for name, (own, which) in self._layout.items() if own in model.components[np.min(which)].holes]
        return ["weights"] * ("weights" in model.holes and model.k > 1) + free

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
        return Heading(f"Mixture of {what}, fitted to {self.observations} by {self.method}")
