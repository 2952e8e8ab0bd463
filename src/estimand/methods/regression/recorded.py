"""Responses against their fitted distributions, allowing for how they were recorded: their scores, and new draws."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from estimand.data.rows import Rows
from estimand.engine.likelihood import row_log_likelihoods
from estimand.errors import DataError
from estimand.families.family import Family
from estimand.methods.regression.response import Response
from estimand.numerics.types import Array
from estimand.results.simulation import CensoringScheme
from estimand.results.tangent import tails_within

_MOST_REPEATED = 10_000_000
# Censoring limits are estimated apart for each setting of the covariates, if those average so many rows. Otherwise
# they are for runs of so many rows.
_FEWEST_ALIKE, _STRATUM_ROWS, _MOST_STRATA = 4, 25, 20


def _ranges(member: Family, response: Response) -> tuple[Any, Any]:
    """The true values that each row stands for, and those that could have been recorded if that is not all."""
    rows, lattice = response.recorded(member.support.whole)
    if lattice is None:
        return (member.just_below(rows.x), rows.high), rows.window and (
            member.just_below(rows.window[0]),
            rows.window[1],
        )
    return lattice.span(rows.x, rows.high), rows.window and lattice.span(*rows.window)


def _end_tails(member: Family, response: Response) -> list[tuple[Array, Array]]:
    """The log cdf and log sf at each end of the rows' ranges, given that they were recorded."""
    ends, window = _ranges(member, response)
    return [tails_within(member, end, window) for end in (ends[:1] if ends[0] is ends[1] else ends)]


def _score(log_cdf: Array, log_sf: Array) -> Array:
    return np.where(log_cdf < log_sf, special.ndtri_exp(log_cdf), -special.ndtri_exp(log_sf))


def normal_scores(member: Family, response: Response, rng: np.random.Generator) -> Array:
    """A count, or a censored or rounded value, takes a random place in its range of probability."""
    ends, place = _end_tails(member, response), rng.random(len(response.y))
    pairs = zip(ends[0], ends[-1], strict=True)
    return _score(*(np.logaddexp(a + np.log1p(-place), b + np.log(place)) for a, b in pairs))


def score_ranges(member: Family, response: Response, weights: Array | None) -> Rows:
    """Each row's whole range of scores, so that a test of them does not rest on one random draw."""
    low, *high = (_score(*tails) for tails in _end_tails(member, response))
    return Rows(low, high[0] if high else None, weights)


def row_logs(member: Family, response: Response) -> Array:
    """Each row's log probability, under a distribution that has parameters for each, or stacks of those."""
    rows, lattice = response.recorded(member.support.whole)
    shape = *member.batch_shape[:-1], len(rows)
    held = {
        name: np.broadcast_to(value, shape)
        for name, value in member.given.items()
        if np.shape(value)[-1:] == shape[-1:]
    }
    if lattice is not None and not lattice.discrete:
        # Each row has a grid of its own, so it enters as the interval that it stands for.
        (low, high), window = _ranges(member, response)
        rows, lattice = Rows(low, high, window=window), None
    return row_log_likelihoods(member, replace(rows, held=held), lattice)


def values_and_steps(family: Any, response: Response) -> tuple[Array, Array]:
    """As `CheckedRows` has them."""
    low = response.observed
    values = np.column_stack([low, low if response.upper is None else response.upper])
    if response.step is not None:
        return values, response.step
    if family.most_levels or family.support.whole:
        return values, np.ones(len(low))
    return values, np.where(family.has_mass_at_zero & ~values.any(axis=1), np.inf, 0.0)


def observations(frequency: Array | None, length: int, rng: Any = None, most: int | None = None) -> Array:
    """The row of each observation, or of a random `most` of them."""
    counts = np.ones(length) if frequency is None else frequency
    if np.any(counts % 1):
        raise DataError("frequencies that are not whole numbers count no observations that could be simulated")
    if most is not None and counts.sum() > most:
        counts = rng.multinomial(most, counts / counts.sum())
    if frequency is not None and counts.sum() > _MOST_REPEATED:
        raise DataError(f"the weights stand for over {_MOST_REPEATED:,} observations, which is too many to simulate")
    return np.repeat(np.arange(length), counts.astype(np.intp))


def redrawn(frequency: Array | None, length: int, rng: np.random.Generator) -> Array:
    """How often each row is drawn, when as many observations as the data has are drawn with replacement."""
    counts = np.ones(length) if frequency is None else frequency
    return rng.multinomial(round(counts.sum()), counts / counts.sum()).astype(float)


def _strata(predictor: Array) -> Array:
    """Rows that the model takes to be alike: those with the same predictor, or else with neighbouring ones."""
    length, (distinct, codes) = len(predictor), np.unique(predictor, return_inverse=True)
    if len(distinct) <= min(length / _FEWEST_ALIKE, _MOST_STRATA):
        return codes
    firsts = np.linspace(0, length, min(length // _STRATUM_ROWS, _MOST_STRATA) + 1)[1:-1].astype(int)
    return np.searchsorted(np.sort(predictor)[firsts], predictor, "right")


def drawn(member: Family, response: Response, predictor: Array, rng: np.random.Generator) -> Response:
    """With a new value for each row: truncated, rounded and censored as the rows were."""
    length, window = len(response.y), _ranges(member, response)[1]
    rows, lattice = response.recorded(member.support.whole)
    y = (
        member.unchecked_sample(rng, (length,))
        if window is None
        else member.quantile_within(rng.random(length), *window)
    )
    if lattice is not None and not lattice.discrete:
        y = lattice.origin + lattice.step * np.rint((y - lattice.origin) / lattice.step)
    upper = None
    if rows.upper is not None:
        scheme = CensoringScheme(member, rows, lattice, _strata(np.broadcast_to(predictor, length)))
        y, upper = (ends[0] for ends in scheme.apply(np.asarray(y, float)[None], rng))
    upper = None if upper is None or np.array_equal(y, upper) else upper
    return response._replace(y=y if response.trials is None else y / response.trials, upper=upper)


def drawn_levels(shares: Array, response: Response, rng: np.random.Generator) -> Response:
    """With a new level for each row, which has a probability for each."""
    passed = shares.cumsum(axis=1)[:, :-1] < rng.random((len(shares), 1))
    return response._replace(y=passed.sum(axis=1, dtype=float))
