"""The posterior of any function of the distributions that some independent posteriors are about."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.bayes.credible import INTERVAL_NAMES, MOST_ENTRIES, interval_of, quantiles_of_draws
from estimand.bayes.draws import RUNAWAY_SHARE
from estimand.errors import UndefinedError
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array
from estimand.results.at_once import at_once, checked_members
from estimand.results.division import dividing_by_zero
from estimand.results.intervals import Side, both_sides, check_side, one_sided
from estimand.results.result import Estimate

if TYPE_CHECKING:
    from estimand.bayes.result import Posterior

_DRAWS = 1 << 15
# For a function that has to be called once for each draw.
SLOW_DRAWS = 1 << 12


def _answers(function: Callable[[Sequence[Any]], Any], posteriors: Sequence["Posterior"]) -> Array:
    """A row for each joint draw from independent posteriors."""

    def draws_of(length: int) -> list[dict[str, Array]]:
        rng = own_rng()
        # Evenly spread draws come in the same order from every posterior.
        orders = [np.arange(length), *(rng.permutation(length) for _ in posteriors[1:])]
        return [
            {n: v[order] for n, v in own._spread(length).items()} for own, order in zip(posteriors, orders, strict=True)
        ]

    def members(draws: list[dict[str, Array]], which: Any) -> list[Any]:
        return [own._member({n: v[which] for n, v in d.items()}) for own, d in zip(posteriors, draws, strict=True)]

    def one_by_one(draws: list[dict[str, Array]], indices: Iterable[int]) -> Array:
        return np.array([function(members(draws, index)) for index in indices], float)

    if all(own._is_stackable for own in posteriors):
        draws = draws_of(_DRAWS)
        checked = one_by_one(draws, checked_members(_DRAWS))
        with suppress(TypeError, ValueError, IndexError):  # a held parameter may have a value for each row
            stacked = members(draws, (slice(None), None))
            if checked[0].size * _DRAWS <= MOST_ENTRIES and (found := at_once(function, [stacked], _DRAWS, checked)):
                return found[1]
    return one_by_one(draws_of(SLOW_DRAWS), range(SLOW_DRAWS))


@np.errstate(all="ignore")
def estimate_from_draws(
    function: Callable[[Sequence[Any]], Any],
    posteriors: Sequence["Posterior"],
    level: float,
    method: str = "central",
    *,
    side: Side = None,
) -> Estimate:
    """The mean and a credible interval of a function of a member from each of some independent posteriors."""
    check_side(side, level)
    if side is not None and method == "hdi":
        raise ValueError('a one-sided bound is a quantile, so it has no method="hdi"')
    values = _answers(dividing_by_zero(function), posteriors)
    if np.isnan(values).any():
        raise UndefinedError(f"the quantity is not a number for {100 * np.isnan(values).mean():.2g}% of the posterior")
    quantile = quantiles_of_draws(values)
    low, high = interval_of(quantile, both_sides(level, side), method)
    value, median = values.mean(axis=0), quantile(np.array(0.5))
    distances = np.abs(values - median)
    # One draw that outweighs the rest, unless it is the rare event whose probability is being asked for.
    runaway = (distances.max(axis=0) > RUNAWAY_SHARE * distances.sum(axis=0)) & (high > low) | np.isinf(value)
    notes = ("The tail is too heavy for a mean, so the value is the median.",) * bool(runaway.any())
    value, name = median if notes else value, "credible" if side else INTERVAL_NAMES[method]
    return Estimate(
        value if values.ndim > 1 else float(value), *one_sided(low, high, side), level, name, notes, 0, side
    )
