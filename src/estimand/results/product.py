"""Independent results as one: their likelihoods multiply, so a function of them all has an interval like any other."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from estimand.families.constraints import Constraint
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array
from estimand.results.calibration import OF_POSTERIOR, Calibration
from estimand.results.delta import Quantity
from estimand.results.estimated import Estimated
from estimand.results.intervals import Replicates, normal_level
from estimand.results.surface import Surface


def with_one(function: Callable[[Sequence[Any]], Any], subjects: Sequence[Any], place: int, subject: Any) -> Any:
    """A function of several subjects, with one of them replaced."""
    return function((*subjects[:place], subject, *subjects[place + 1 :]))


@dataclass(frozen=True)
class _ProductSurface(Surface):
    factors: Sequence[Surface] = ()

    @classmethod
    def of(cls, factors: Sequence[Surface]) -> "_ProductSurface":
        def objective(point: Array) -> Taylor:
            values, gradients, hessians = zip(*(own.objective(at) for own, at in _split(factors, point)), strict=True)
            return sum(values), np.concatenate(gradients), block_diag(*hessians)

        return cls(
            objective,
            lambda point: tuple(own.dist(at) for own, at in _split(factors, point)),
            np.concatenate([own.point for own in factors]),
            sum(own.size for own in factors),
            np.concatenate([np.full(len(own.point), np.inf) if own.reach is None else own.reach for own in factors]),
            any(own.may_branch for own in factors),
            factors,
        )

    @cached_property
    def axes(self) -> Array:
        """The factors' own, in which their calibrations are written."""
        return block_diag(*(own.axes for own in self.factors))


def _split(factors: Sequence[Surface], point: Array) -> Iterator[tuple[Surface, Array]]:
    for own in factors:
        yield own, point[: len(own.point)]
        point = point[len(own.point) :]


class ProductFit(Estimated):
    """Its subject is the tuple of theirs."""

    def __init__(self, factors: Sequence[Estimated], methods: Sequence[str]) -> None:
        self._factors, self._methods = factors, methods
        self._calibrations = [
            own._calibration if method == "calibrated" else None for own, method in zip(factors, methods, strict=True)
        ]

    @classmethod
    def of(cls, results: Sequence[Any], method: str | None) -> "ProductFit | None":
        """None unless each has a regular peak, and either all of them or none need calibrating."""
        if not all(isinstance(own, Estimated) and own._has_regular_peak for own in results):
            return None
        for own in results:
            own._check_method(own.method_for(method))
        with np.errstate(all="ignore"):
            found = cls(results, [own.method_for(method) for own in results])
        return found if len({own is None for own in found._calibrations}) == 1 else None

    @property
    def default_method(self) -> str:
        return self._methods[0] if len(set(self._methods)) == 1 else "profile"

    @property
    def _subject(self) -> tuple[Any, ...]:
        return tuple(own._subject for own in self._factors)

    @cached_property
    def _surface(self) -> _ProductSurface:
        return _ProductSurface.of([own._surface_for(m) for own, m in zip(self._factors, self._methods, strict=True)])

    @cached_property
    def _calibration(self) -> Calibration | None:
        if all(own is OF_POSTERIOR for own in self._calibrations):
            return OF_POSTERIOR
        if not all(own and own.canonical for own in self._calibrations):
            return None

        def canonical(point: Array) -> tuple[Array, Array]:
            places = zip(self._calibrations, _split(self._surface.factors, point), strict=True)
            moves, slopes = zip(*(own.canonical(at) for own, (_, at) in places if own and own.canonical), strict=True)
            return np.concatenate(moves), block_diag(*slopes)

        return Calibration(canonical)

    def _far_dists(self, surface: Surface) -> Iterator[Any]:
        for place, (own, part) in enumerate(zip(self._factors, self._surface.factors, strict=True)):
            yield from map(partial(with_one, tuple, self._subject, place), own._far_dists(part))

    def _variances(self, quantity: Quantity) -> Array:
        """What each factor adds to the quantity's variance: a row by its surface, and one with its design effect."""
        found = []
        for place, (own, part, method) in enumerate(
            zip(self._factors, self._surface.factors, self._methods, strict=True)
        ):
            alone = partial(with_one, quantity, self._subject, place)
            variance = part.stderr(alone) ** 2
            found.append([variance, variance * own._design_effect(alone, method) if variance else 0.0])
        return np.transpose(found)

    def _design_effect(self, quantity: Quantity, method: str) -> float:
        if self._calibration is not None:
            return 1.0
        plain, weighted = self._variances(quantity).sum(axis=1)
        return float(weighted / plain) if 0 < plain < np.inf else 1.0

    def _ends(self, quantity: Quantity, level: float, method: str, scale: Constraint, surface: Surface) -> Array:
        dfs = np.array([own.df for own in self._factors])
        if self._calibration is None and np.isfinite(dfs).any():
            # Welch and Satterthwaite's degrees of freedom.
            variances = self._variances(quantity)[1]
            level = normal_level(level, np.nan_to_num(variances.sum() ** 2 / (variances**2 / dfs).sum(), nan=np.inf))
        return super()._ends(quantity, level, method, scale, surface)

    def _replicates(self, count: int, rng: np.random.Generator, resample: bool) -> Replicates:
        sets = [own._replicates(count, rng, resample) for own in self._factors]
        kept = count - max(own.failed for own in sets)
        scores = None if any(own.scores is None for own in sets) else np.hstack([own.scores[:kept] for own in sets])  # type: ignore[index]
        return Replicates(zip(*(own.dists for own in sets), strict=False), {}, count - kept, scores)
