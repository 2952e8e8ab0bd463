"""The parts of an interval that need no fit: its options, critical values, and Wald's and the bootstrap's ends."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, overload

import numpy as np
from scipy import special

from estimand.errors import EstimationError
from estimand.families.constraints import Constraint, positive, real, unit_interval
from estimand.families.multivariate.base import PositiveDefinite
from estimand.numerics.types import Array, Seed
from estimand.results.delta import Quantity
from estimand.results.result import check_level
from estimand.results.surface import Surface

METHOD_NAMES = {
    "calibrated": "calibrated",
    "profile": "profile-likelihood",
    "wald": "Wald",
    "bootstrap": "bootstrap",
    "resample": "resampling bootstrap",
}
METHODS = tuple(METHOD_NAMES)
# The methods that follow the likelihood's own shape, and those that simulate.
BY_LIKELIHOOD, BOOTSTRAPS = ("calibrated", "profile"), ("bootstrap", "resample")
Side = Literal["lower", "upper"] | None
REPLICATES = 2000
SCALES = {"identity": real, "log": positive, "logit": unit_interval}
# On a log or logit scale, a quantity that has moved this far with no end in sight has none.
FAR = 12.0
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
    if method not in BOOTSTRAPS and (replicates is not None or seed is not None):
        raise ValueError(
            f'a {method} interval simulates nothing; replicates and seed are for method="bootstrap" or "resample"'
        )
    if replicates is not None:
        check_replicates(replicates)


def check_side(side: Side, level: float) -> None:
    if side not in (None, "lower", "upper"):
        raise ValueError(f'side must be "lower" or "upper", or None for both, not {side!r}')
    if side is not None and level <= 0.5:
        raise ValueError(f"a one-sided bound needs a level above 0.5, such as 0.95, not {level!r}")


def both_sides(level: float, side: Side) -> float:
    """The level of the interval whose end is the bound on that side, if each of its ends misses equally often."""
    return level if side is None else 2 * level - 1


def one_sided(low: Any, high: Any, side: Side) -> tuple[Any, Any]:
    """With the end that was not asked for left open."""
    endless = np.full(np.shape(low), np.inf) if np.ndim(low) else np.inf
    return -endless if side == "upper" else low, endless if side == "lower" else high


def chi_square_fall(level: float) -> float:
    return float(special.ndtri(0.5 + level / 2) ** 2 / 2)


@overload
def critical(level: float, df: float = ...) -> float: ...
@overload
def critical(level: float, df: Array) -> Array: ...


def critical(level: float, df: Any = np.inf) -> Any:
    """The half-width of an interval, in standard errors, for one number of degrees of freedom or an array."""
    if type(df) is np.ndarray:
        return special.stdtrit(df, 0.5 + level / 2)
    return float(special.ndtri(0.5 + level / 2) if df == np.inf else special.stdtrit(df, 0.5 + level / 2))


def normal_level(level: float, df: float) -> float:
    """At which a Normal's interval is as wide as a t's. The percentiles of refits are as narrow as a Normal's."""
    return level if df == np.inf else min(float(special.erf(critical(level, df) / 2**0.5)), 1 - 1e-9)


def wald_ends(value: Any, half: Any, scale: Constraint) -> tuple[Any, Any]:
    """Symmetric in the value's unconstrained coordinate, and for a matrix in the logarithm of its diagonal."""
    if isinstance(scale, PositiveDefinite):
        ends = [np.where(np.eye(len(value.T)), value * np.exp(step / value), value + step) for step in (-half, half)]
    elif scale.bounded:
        centre = scale.to_real(value := np.asarray(value, float))
        steps = half / np.exp(scale.log_stretch(centre))
        ends = [np.where(np.isfinite(centre), scale.from_real(centre + side * steps), value) for side in (-1, 1)]
    else:
        ends = [value - half, value + half]
    low, high = (end if np.ndim(end) else float(end) for end in ends)
    return low, high


def means_the_same(function: Callable[[Any], Any], limit: Any, near: Any) -> bool:
    """Whether a question about a limit suits a member close to it, whose parameters differ in name or meaning."""
    try:
        theirs, own = np.asarray(function(near), float), np.asarray(function(limit), float)
    except (AttributeError, KeyError):
        return False
    # A parameter that runs away is far larger than its namesake. Near zero, only the data's own spread is a yardstick.
    spread = np.ptp(limit.quantile([0.1, 0.9])) if hasattr(limit, "quantile") else 0.0
    return bool(np.all(np.isclose(theirs, own, rtol=0.5, atol=0.1 * spread) | np.isinf(own)))


def natural_scale(quantity: Quantity, far_dists: Iterable[Any]) -> Constraint:
    """The range that a quantity keeps to, however far any one parameter moves."""
    values = []
    for dist in far_dists:
        with suppress(ArithmeticError, ValueError):
            values.append(float(quantity(dist)))
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    if not 0 <= low <= high or all(np.rint(value) == value for value in values):
        return real
    return unit_interval if high <= 1 else positive


def acceleration(surface: Surface, quantity: Quantity, sets: Replicates) -> float:
    """A sixth of the skewness of the score, in the direction that changes the quantity."""
    if sets.scores is None or sets.scores.shape[1] != surface.point.size or not surface.point.size:
        return 0.0
    scores = sets.scores @ (surface.axes.T @ (surface.axes @ surface.differences(quantity, surface.point)[1]))
    if not (scores := scores[np.isfinite(scores)]).size:
        return 0.0
    scores = (scores - scores.mean()) / scores.std()
    return float(np.nan_to_num((scores * scores) @ scores / len(scores))) / 6


def bca(value: float, draws: Array, acceleration: float, levels: Sequence[float]) -> Array:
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
