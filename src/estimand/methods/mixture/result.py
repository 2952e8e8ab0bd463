"""What fitted mixtures of numbers and of vectors share."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.model.holes import count_params
from estimand.numerics.solution import LimitNote
from estimand.numerics.types import Array
from estimand.results.fit import Fit
from estimand.results.result import Heading

if TYPE_CHECKING:
    from estimand.families.mixture import JointMixture, Mixture
    from estimand.results.ranking import Ranking

Mixed_co = TypeVar("Mixed_co", bound="Mixture | JointMixture", covariant=True)


def centre_of(part: Any) -> tuple[float, ...]:
    for name in ("loc", "mean", "probs", "alpha", "median"):
        is_place = name not in part.setting_names and (name != "mean" or not {"probs", "alpha"} & part.given.keys())
        if is_place and np.isfinite(value := getattr(part, name, np.nan)).all():
            return tuple(np.ravel(value))
    return ()


def stable_order(model: Any, dist: Any) -> Array:
    """Components that the model does not tell apart are put in the order of their centres."""
    order, alpha = np.arange(model.k), getattr(model.weights, "alpha", model.weights)
    kinds = [(part, None if alpha is None else alpha[j]) for j, part in enumerate(model.components)]
    for kind in set(kinds):
        places = [j for j in range(model.k) if kinds[j] == kind]
        order[places] = sorted(places, key=lambda j: centre_of(dist.components[j]))
    return order


def check_start(model: Any, start: Any) -> None:
    kinds = [type(part) for part in model.components]
    if getattr(start, "holes", True) or [type(part) for part in getattr(start, "components", ())] != kinds:
        raise ValueError(
            f"start must be a mixture of the same {model.k} families, with all their parameters and weights"
        )


def no_sensible_optimum(k: int, outlier: float | None = None) -> NoEstimateError:
    problem = f"every mixture of {k} components shrinks one of them onto tied values or a handful of rows"
    if outlier is not None:
        return NoEstimateError(f"{problem}, such as the outlier {outlier:g}; remove it, or use StudentT components")
    return NoEstimateError(
        f"{problem}; remove outliers or use Student's t components, use fewer components, or tie their spreads"
    )


def smaller_mixture(model: Any, fit_one: Callable[[Any], Any], to_beat: float, collapsed: bool = False) -> Any:
    """The best fit with one component less, as the model's limit. None if it is not above `to_beat`.

    Where every climb has `collapsed`, they rose without bound, and any mixture of several components will do. A single
    one, stretched over an outlier or tied values, would be no answer to a question about several.
    """
    parts, fits = model.components, []
    for rest in dict.fromkeys(parts[:j] + parts[j + 1 :] for j in range(model.k)) if model.weights is None else ():
        with suppress(DataError, EstimationError):
            fits += [fit_one(model.replace(components=rest))] if rest else []
    fit = max(fits, key=lambda fit: fit.trace[-1], default=None)
    if fit is None or not (fit.trace[-1] > to_beat or (collapsed and fit.dist.k > 1)):
        return None
    why = "another component would have no weight, repeat one of these, or shrink onto tied values or a few rows"
    fit.notes = [note for note in fit.notes if note != str(fit._size_note)]
    fit._size_note = LimitNote(f"mixture of {model.k} components", f"one of {fit.dist.k}", why)
    fit._reached_limit(model, fit._size_note)
    return fit


class MixtureResult(Fit[Mixed_co]):
    """A fitted mixture. `params` has the weights, and each parameter with the components along its first axis.

    Where components are of different families, a parameter that only some have is named `name[component]`.
    """

    # The log-likelihood, plus any log prior, after each iteration from the start that won.
    trace: Array
    # The fits with every number of components, where the model left that to choose.
    ranking: "Ranking | None" = None
    _fitted_model: Any
    # That it has fewer components than were asked for.
    _size_note: LimitNote | None = None

    @property
    def iterations(self) -> int:
        return len(self.trace) - 1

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

    def _reached_limit(self, model: Any, note: LimitNote) -> None:
        """Make this fit of a simpler mixture the answer for `model`."""
        self.n_params, self.model, self.at_limit = count_params(model, getattr(self.dist, "dim", 1)), model, True
        self.notes = [str(note), *self.notes]
        self.limit_note = note

    def _title(self) -> Heading:
        families = [type(part).__name__ for part in self.dist.components]
        what = (
            f"{len(families)} {families[0]} component{'s' * (len(families) > 1)}"
            if len(set(families)) == 1
            else " and ".join(families)
        )
        return Heading(f"Mixture of {what}, fitted to {self.observations} by {self.method}")
