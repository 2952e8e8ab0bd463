"""What the searches for mixtures of numbers and of vectors share: their options, their solution and its limits."""

from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from estimand.engine.em import EMSolution
from estimand.engine.search import Search, Start
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.families.multivariate.columns import Independent
from estimand.families.wrapper import Wrapper
from estimand.numerics.solution import LimitNote, Outcome, Solution
from estimand.numerics.types import Array, Seed

# The most rival optima that are finished on all the rows.
MOST_FINISHED = 3
# In log-likelihood: a limit this little below a climb is where that was going, and a rival must gain the second.
LIMIT_SLACK, REAL_GAIN = 1e-3, 1e-2
OUTCLASSED = "it is not fitted, since it would lose to a simpler model; name it in candidates to rank it"


class MixtureOptions(NamedTuple):
    method: str = "mle"
    start: Any = None
    starts: int | None = None
    max_iter: int = 1000
    seed: Seed = 0
    # For a fit that is unlikely to be wanted: one wave of starts, and only its best is finished.
    is_brief: bool = False
    # For a fit that a criterion will rank. It leaves peaks as faint as chance alone, since AIC would fall for them.
    is_candidate: bool = False
    # A mixture that a survey found. It races with the starts, and for a brief fit it is the only one.
    guess: Any = None
    # A candidate whose search ends below this log-likelihood is outclassed, and is not finished.
    to_reach: float = -np.inf


class _FewerComponents(LimitNote):
    __slots__ = ()


class MixtureSolution(Solution[Any]):
    """A maximum of `model`, which at a limit is simpler than the mixture that was asked for."""

    model: Any
    # The log-likelihood, plus any log prior, after each iteration from the start that won.
    trace: list[float]
    # Several components can each run to a limit. These lie beyond `limit`, nearest first.
    further_limits: tuple[LimitNote, ...] = ()

    def reach(self, limit: LimitNote) -> None:
        """Make this the limit of a wider mixture. One note tells of all the components that have gone."""
        passed = () if self.limit is None else (self.limit, *self.further_limits)
        if isinstance(limit, _FewerComponents):
            passed = tuple(note for note in passed if not isinstance(note, _FewerComponents))
        self.limit, self.further_limits = limit, passed


Found = TypeVar("Found", bound=MixtureSolution)


class MixtureSearch(Search[Start, Found]):
    """Its limits are mixtures with a component less, or with one replaced by a limit of its family."""

    def __init__(self, model: Any, options: MixtureOptions) -> None:
        super().__init__()
        self._model, self._options = model, options

    def _solve_other(self, model: Any, options: MixtureOptions) -> Found:
        """Of another mixture, on the same data."""
        raise NotImplementedError

    def _raise_errors(self) -> None:
        """A climb that ran out of iterations may have been the best, so no other can stand in for it."""
        if self.errors:
            raise self.errors[0]

    def _out_of_iterations(self) -> EstimationError:
        return EstimationError(f"the mixture did not converge in {self._options.max_iter} iterations; raise max_iter")

    def _converged(self, end: EMSolution | None) -> EMSolution | None:
        """A slow climb that is level with one that has ended is on its way to the same top."""
        if end is None or end.outcome is not Outcome.EXHAUSTED:
            return end
        if any(abs(known.value - end.value) < LIMIT_SLACK for known in self.ends):
            return None
        raise self._out_of_iterations()

    def _smaller(self, to_beat: float, collapsed: bool = False) -> Found | None:
        """The best mixture with one component less, as the model's limit. None if it is not above `to_beat`.

        Where every climb has `collapsed`, they rose without bound, and any mixture of several components will do. A
        single one, stretched over an outlier or tied values, would be no answer to a question about several.
        """
        model, options = self._model, self._options._replace(start=None, guess=None)
        parts, found = model.components, []
        for rest in dict.fromkeys(parts[:j] + parts[j + 1 :] for j in range(model.k)) if model.weights is None else ():
            with suppress(DataError, EstimationError):
                found += [self._solve_other(model.replace(components=rest), options)] if rest else []
        best = max(found, key=lambda own: own.trace[-1], default=None)
        if best is None or not (best.trace[-1] > to_beat or (collapsed and best.model.k > 1)):
            return None
        why = "another component would have no weight, repeat one of these, or shrink onto tied values or a few rows"
        best.reach(_FewerComponents(f"mixture of {model.k} components", f"one of {best.model.k}", why))
        return best


def centre_of(part: Any) -> tuple[float, ...]:
    if isinstance(part, Independent):
        return tuple(part.centre)
    for name in ("loc", "mean", "probs", "alpha", "median"):
        is_place = name not in part.setting_names and (name != "mean" or not {"probs", "alpha"} & part.given.keys())
        if is_place and np.isfinite(value := getattr(part, name, np.nan)).all():
            return tuple(np.ravel(value))
    return centre_of(part.base) if isinstance(part, Wrapper) else ()


def kinds_of(model: Any) -> list[Any]:
    """Equal for the components that the model does not tell apart."""
    alpha = getattr(model.weights, "alpha", model.weights)
    return [(part, None if alpha is None else alpha[j]) for j, part in enumerate(model.components)]


def stable_order(model: Any, dist: Any) -> Array:
    """Components that the model does not tell apart are put in the order of their centres."""
    order, kinds = np.arange(model.k), kinds_of(model)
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
