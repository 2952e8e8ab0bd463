"""Profile, Wald and bootstrap intervals, for any fit and any question about it."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimand.data.weights import is_sampled
from estimand.errors import DataError, EstimationError
from estimand.families.constraints import Constraint, positive, real, unit_interval
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed
from estimand.progress import progress
from estimand.results.result import Estimate, Estimator, Fit, Fitted_co, check_level
from estimand.results.sandwich import Sandwich
from estimand.results.surface import Quantity, Surface

METHODS = ("profile", "wald", "bootstrap", "resample")
REPLICATES = 2000
_SCALES = {"identity": real, "log": positive, "logit": unit_interval}
# On a log or logit scale, a quantity that has moved this far with no end in sight has none.
_FAR = 12.0
_MOST_FAILED = 0.25
# Refits within this share of their interquartile range of the estimate are tied with it.
_TIED = 1e-5


class Replicates(NamedTuple):
    """The fits that succeeded. `scores` are the data sets' gradients at the original fit, where they are known."""

    dists: Iterable[Any]
    params: dict[str, Array]
    failed: int
    scores: Array | None = None


class ConfidenceIntervals(dict[str, tuple[Any, Any]]):
    """Each parameter's (low, high). `failed` counts bootstrap replicates that could not be fitted."""

    failed = 0


def failure_notes(failed: int, total: int) -> tuple[str, ...]:
    """Warn of replicates that could not be fitted, or refuse if the rest cannot speak for them."""
    if not failed:
        return ()
    note = f"{failed} of {total} simulated data sets could not be fitted"
    if failed > _MOST_FAILED * total:
        raise EstimationError(f"{note}, so the others would mislead; there is too little data for this model")
    warnings.warn(f"{note}, and are left out", stacklevel=4)
    return (f"{note}, and are left out.",)


def check_replicates(replicates: int) -> None:
    if not (isinstance(replicates, int | np.integer) and replicates >= 19):
        raise ValueError(f"replicates must be a whole number of at least 19, not {replicates!r}")


def check_interval_options(level: float, method: str, replicates: int | None = None, seed: Seed = None) -> None:
    check_level(level)
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if method in ("profile", "wald") and (replicates is not None or seed is not None):
        raise ValueError(
            f'a {method} interval simulates nothing; replicates and seed are for method="bootstrap" or "resample"'
        )
    if replicates is not None:
        check_replicates(replicates)


def chi_square_fall(level: float) -> float:
    return float(special.ndtri(0.5 + level / 2) ** 2 / 2)


class Intervals(Fit[Fitted_co]):
    """Gives a fit `confint` and `estimate`. A subclass supplies two hooks:

    - `_surface`, a cached property: its log-likelihood in unconstrained coordinates, as a `Surface`;
    - `_refit(rng, resample)`: the distribution fitted to one data set simulated from `dist`, or drawn with
      replacement from the rows if `resample`. It may raise `EstimationError`.

    It also gives `_inverse_information`, and `_row_sandwich` if it can have sampling weights.
    """

    def __getstate__(self) -> dict[str, Any]:
        # A surface holds closures, and is made again when it is needed.
        return {name: value for name, value in vars(self).items() if not isinstance(value, Surface | Sandwich)}

    @cached_property
    def _surface(self) -> Surface:
        raise NotImplementedError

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

    @cached_property
    def cov(self) -> Array:  # type: ignore[override]
        if self._sandwich is None:
            return self._inverse_information
        with np.errstate(all="ignore"):
            return self._sandwich.covariance(self._flattened, self._inverse_information)

    def _refit(self, rng: np.random.Generator, resample: bool) -> Any:
        raise NotImplementedError

    def _replicates(self, count: int, rng: np.random.Generator, resample: bool) -> Replicates:
        dists = []
        with progress(count, "bootstrap") as advance:
            for _ in range(count):
                try:
                    dists.append(self._refit(rng, resample))
                except (EstimationError, DataError):
                    continue
                finally:
                    advance(1)
        params = {name: np.array([self._parameter(dist, name) for dist in dists]) for name in self._estimated}
        return Replicates(dists, params, count - len(dists))

    def _parameter(self, dist: Any, name: str) -> Any:
        return dist.params[name]

    def _parameter_scale(self, name: str) -> Constraint | None:
        """The range of a parameter, or None to find it out as for any other quantity."""
        return None

    def _needs_profile(self, quantity: Quantity) -> bool:
        """Whether the quantity depends on an estimate for which Wald's method and the bootstrap both fail."""
        return False

    def _far_dists(self, surface: Surface) -> Iterable[Any]:
        return surface.far_dists()

    def _stderr_of(self, quantity: Quantity, surface: Surface) -> float:
        return surface.stderr(quantity)

    def _furthest(self, quantity: Quantity, level: float, far: float, surface: Surface, effect: float) -> float:
        """`effect` is the design effect, which scales the fall in the log-likelihood."""
        return surface.furthest(quantity, effect * chi_square_fall(level), far)

    @property
    def _question_surface(self) -> Surface:
        """The surface for users' own quantities, if it is wider than that of the parameters."""
        return self._surface

    def confint(
        self, level: float = 0.95, method: str = "profile", *, replicates: int | None = None, seed: Seed = None
    ) -> ConfidenceIntervals:
        found, sets = ConfidenceIntervals(), self._begin(level, method, replicates, seed)
        for name in self._estimated:
            draws = sets and sets.params[name]
            function = partial(self._parameter, name=name)
            ends = self._intervals(function, [level], method, self._parameter_scale(name), self._surface, sets, draws)
            found[name] = ends[0][0], ends[1][0]
        if sets is not None:
            found.failed = sets.failed
            failure_notes(sets.failed, replicates or REPLICATES)
        return found

    def estimate(
        self,
        function: Callable[[Any], Any],
        level: float = 0.95,
        method: str = "profile",
        *,
        scale: str | None = None,
        replicates: int | None = None,
        seed: Seed = None,
    ) -> Estimate:
        value, lows, highs, failed = self._estimates(function, [level], method, scale, replicates, seed)
        name = {"profile": "profile-likelihood", "wald": "Wald", "resample": "resampling bootstrap"}.get(method, method)
        notes = failure_notes(failed, replicates or REPLICATES)
        if method != "profile" and self._needs_profile(lambda dist: np.sum(function(dist))):
            notes += (f"The {name} interval fails for an estimate on an edge, so this is the profile one.",)
            name = "profile-likelihood"
        return Estimate(value, lows[0], highs[0], level, name, notes, failed)

    def _estimates(
        self,
        function: Callable[[Any], Any],
        levels: Sequence[float],
        method: str,
        scale: str | None,
        replicates: int | None,
        seed: Seed,
    ) -> tuple[Any, list[Any], list[Any], int]:
        """The value, its lower and upper ends at each level, and the number of failed replicates."""
        if scale is not None and scale not in _SCALES:
            raise ValueError(f"scale must be one of {', '.join(_SCALES)}, not {scale!r}")
        value = np.asarray(function(self.dist), float)
        if scale is not None and not (method == "wald" and np.all(_SCALES[scale].contains(value))):
            raise ValueError(f'scale="{scale}" is for method="wald", and a quantity that is {_SCALES[scale]}')
        if np.isnan(value).any():
            raise ValueError(f"the quantity is not a number for the fitted distribution, {self.dist:.4g}")
        sets = self._begin(levels[0], method, replicates, seed)
        surface = self._question_surface
        if self.at_limit and not means_the_same(function, self.dist, surface.dist(surface.point)):
            surface = self._surface
        draws = sets and np.array([function(dist) for dist in sets.dists], float)
        ends = self._intervals(function, levels, method, _SCALES.get(scale or ""), surface, sets, draws)
        return value if value.ndim else float(value), *ends, sets.failed if sets else 0

    def _begin(self, level: float, method: str, replicates: int | None, seed: Seed) -> Replicates | None:
        check_interval_options(level, method, replicates, seed)
        if method in ("profile", "wald"):
            return None
        count, rng = replicates or REPLICATES, own_rng(0 if seed is None else seed)
        with np.errstate(all="ignore"):
            sets = self._replicates(count, rng, method == "resample")
        if sets.failed == count:
            failure_notes(sets.failed, count)
        return sets

    def _intervals(
        self,
        function: Callable[[Any], Any],
        levels: Sequence[float],
        method: str,
        scale: Constraint | None,
        surface: Surface,
        sets: Replicates | None,
        draws: Any,
    ) -> tuple[list[Any], list[Any]]:
        value = np.asarray(function(self.dist), float)
        ends = np.empty((2, len(levels), *value.shape))
        with np.errstate(all="ignore"):
            for index in np.ndindex(value.shape):
                quantity = partial(_entry, function, index) if index else function
                chosen = "profile" if method != "profile" and self._needs_profile(quantity) else method
                if sets is not None and chosen != "profile":
                    found = _bca(float(value[index]), draws[:, *index], _acceleration(surface, quantity, sets), levels)
                else:
                    allowed = scale or _natural_scale(quantity, self._far_dists(surface))
                    found = np.transpose([self._ends(quantity, level, chosen, allowed, surface) for level in levels])
                ends[:, :, *index] = found
        lows, highs = ([end if value.ndim else float(end) for end in side] for side in ends)
        return lows, highs

    def _ends(self, quantity: Quantity, level: float, method: str, scale: Constraint, surface: Surface) -> Array:
        value = np.float64(quantity(surface.dist(surface.point)))
        if not scale.low < value < scale.high:
            scale = real

        def scaled(dist: Any) -> float:
            return scale.to_real(np.float64(quantity(dist)))

        def furthest(quantity: Quantity, far: float) -> float:
            return self._furthest(quantity, level, far, surface, effect)

        effect = 1.0 if self._sandwich is None else self._sandwich.design_effect(quantity)
        width = np.sqrt(2 * effect * chi_square_fall(level))
        # A quantity that moves in steps has no slope, and so no Wald interval.
        if method == "wald" and (half := width * self._stderr_of(scaled, surface)):
            ends = scale.to_real(value) + np.array([-half, half]) if np.isfinite(half) else np.array([-np.inf, np.inf])
        elif np.isinf(value):
            # An infinite mean or variance may yet have a finite end, which its reciprocal shows.
            nearest = 1 / furthest(lambda dist: abs(1 / np.float64(quantity(dist))), np.inf)
            return np.sort([value, np.sign(value) * nearest])
        else:
            far = _FAR if scale.bounded else np.inf
            ends = np.array([s * furthest(lambda d: s * scaled(d), far) for s in (-1, 1)])  # noqa: B023
        return scale.from_real(ends)


def means_the_same(function: Callable[[Any], Any], limit: Any, near: Any) -> bool:
    """Whether a question about a limit suits a member close to it, whose parameters differ in name or meaning."""
    try:
        theirs, own = np.asarray(function(near), float), np.asarray(function(limit), float)
    except (AttributeError, KeyError):
        return False
    # A parameter that runs away is far larger than its namesake. Near zero, only the data's own spread is a yardstick.
    spread = np.ptp(limit.quantile([0.1, 0.9])) if hasattr(limit, "quantile") else 0.0
    return bool(np.all(np.isclose(theirs, own, rtol=0.5, atol=0.1 * spread) | np.isinf(own)))


def _entry(function: Callable[[Any], Any], index: tuple[int, ...], dist: Any) -> Any:
    return np.asarray(function(dist))[index]


def _natural_scale(quantity: Quantity, far_dists: Iterable[Any]) -> Constraint:
    """The range that a quantity keeps to, however far any one parameter moves."""
    values = []
    for dist in far_dists:
        with suppress(ArithmeticError, ValueError):
            values.append(float(quantity(dist)))
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    if not 0 <= low <= high or all(np.rint(value) == value for value in values):
        return real
    return unit_interval if high <= 1 else positive


def _acceleration(surface: Surface, quantity: Quantity, sets: Replicates) -> float:
    """A sixth of the skewness of the score, in the direction that changes the quantity."""
    if sets.scores is None or sets.scores.shape[1] != surface.point.size or not surface.point.size:
        return 0.0
    scores = sets.scores @ (surface.axes.T @ (surface.axes @ surface.differences(quantity, surface.point)[1]))
    if not (scores := scores[np.isfinite(scores)]).size:
        return 0.0
    scores = (scores - scores.mean()) / scores.std()
    return float(np.nan_to_num((scores * scores) @ scores / len(scores))) / 6


def _bca(value: float, draws: Array, acceleration: float, levels: Sequence[float]) -> Array:
    """Efron's bias-corrected and accelerated percentiles."""
    draws = np.sort(draws[~np.isnan(draws)])
    # Searches on data sets that have the same estimate end a little apart.
    spread = np.nan_to_num(draws[3 * len(draws) // 4] - draws[len(draws) // 4], posinf=0.0) if len(draws) else 0.0
    tie = max(1e-12 * abs(value), _TIED * spread) if np.isfinite(value) else 0.0
    below = (np.searchsorted(draws, value - tie) + np.searchsorted(draws, value + tie, "right") + 1) / 2
    bias = special.ndtri(below / (len(draws) + 1))
    z = bias + special.ndtri(0.5 + np.array([[-0.5], [0.5]]) * levels)
    shares = special.ndtr(bias + z / np.maximum(1 - acceleration * z, 1e-3))
    return draws[np.clip(np.rint(shares * (len(draws) + 1)).astype(int) - 1, 0, len(draws) - 1)]
