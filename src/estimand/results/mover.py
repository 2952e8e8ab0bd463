"""A function of independent results of any kind, by Zou and Donner's method of variance estimates recovery (MOVER).

Each result gives the function's interval with the others held at their estimates. The distances to the ends then add in
squares, side by side, on the scale on which the results' effects add: a difference's own, or a ratio's logarithm.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimand.numerics.types import Array
from estimand.results.intervals import SCALES, Side, one_sided
from estimand.results.product import with_one
from estimand.results.result import Estimate

Several = Callable[[Sequence[Any]], Any]

# Of the subjects that a result tries, so many are kept to see how the results' effects combine.
_MOST_KEPT = 500
# As a share of an end, a rounding by which a subject may pass it.
_AT_END = 1e-6


class _Alone(NamedTuple):
    """One result's part, with the subjects that it tried within its interval, and their answers."""

    found: Estimate
    subjects: list[Any]
    answers: Array

    @property
    def has_width(self) -> Array:
        return np.asarray(self.found.low != self.found.high)

    def most_moved(self) -> Any:
        moves = np.nan_to_num(np.abs(self.answers - self.answers[0]) / np.ptp(self.answers, axis=0))
        return self.subjects[moves.reshape(len(moves), -1).sum(axis=1).argmax()]

    def extremes(self, entries: Array) -> list[Any]:
        places = np.r_[self.answers.argmin(axis=0)[entries], self.answers.argmax(axis=0)[entries]]
        return [self.subjects[place] for place in np.unique(places)]


def _alone(function: Callable[[Any], Any], estimate: Callable[..., Estimate], centre: Any) -> _Alone:
    subjects, answers = [centre], [np.asarray(function(centre), float)]

    def watched(subject: Any) -> Any:
        answer = function(subject)
        if len(subjects) < _MOST_KEPT and np.shape(answer) == answers[0].shape:
            subjects.append(subject)
            answers.append(np.asarray(answer, float))
        return answer

    found, tried = estimate(watched), np.array(answers)
    if found.side:  # the end that was not asked for plays no part
        found = replace(found, **{"high" if found.side == "lower" else "low": found.value})
    is_outside = ~(
        (tried >= found.low - _AT_END * np.abs(found.low)) & (tried <= found.high + _AT_END * np.abs(found.high))
    )
    kept = np.union1d([0], np.flatnonzero(~is_outside.reshape(len(tried), -1).all(axis=1))).astype(int)
    return _Alone(found, [subjects[place] for place in kept], np.where(is_outside, tried[0], tried)[kept])


def _combined(function: Several, centres: Sequence[Any], parts: list[_Alone]) -> Array:
    """The value and the ends."""
    moved = [part.most_moved() for part in parts]
    singly = [with_one(function, centres, place, subject) for place, subject in enumerate(moved)]
    probes = np.array([function(centres), function(moved), *singly], float)
    numbers = np.array([[part.found.value, part.found.low, part.found.high] for part in parts], float)
    candidates, interactions = [], []
    for scale in SCALES.values():
        (centre, jointly, *each), (values, lows, highs) = scale.to_real(probes), scale.to_real(numbers).swapaxes(0, 1)
        value, effects = centre + (values - centre).sum(axis=0), each - centre
        below, above = (np.linalg.norm(np.maximum(gaps, 0.0), axis=0) for gaps in (values - lows, highs - values))
        candidates.append(found := scale.from_real(np.array([value, value - below, value + above])))
        share = np.nan_to_num(np.abs(jointly - centre - effects.sum(axis=0)) / np.abs(effects).sum(axis=0))
        interactions.append(np.where(np.isnan(found).any(axis=0), np.inf, share))
    best = np.take_along_axis(np.array(candidates), np.argmin(interactions, axis=0)[None, None], axis=0)[0]
    # An infinite value has no distances, but each result's own interval is within the answer.
    return np.where(np.isnan(best), [probes[0], numbers[:, 1].min(axis=0), numbers[:, 2].max(axis=0)], best)


def _recovered(
    function: Several, estimates: Sequence[Callable[..., Estimate]], centres: Sequence[Any]
) -> tuple[Array, list[_Alone]]:
    parts = [
        _alone(partial(with_one, function, centres, place), estimate, centres[place])
        for place, estimate in enumerate(estimates)
    ]
    numbers = _combined(function, centres, parts)
    # A rate of zero hides the uncertainty of what it is divided by, which shows only at the end of its own interval.
    hides = np.sum([part.has_width for part in parts], axis=0) == 1
    for place, part in enumerate(parts if len(parts) > 1 else ()):
        for subject in part.extremes(entries) if (entries := hides & part.has_width).any() else ():

            def of_others(others: Sequence[Any], place: int = place, subject: Any = subject) -> Any:
                return function((*others[:place], subject, *others[place:]))

            rest = [[*own[:place], *own[place + 1 :]] for own in (estimates, centres)]
            _, low, high = _recovered(of_others, *rest)[0]
            numbers[1:] = np.where(entries, [np.fmin(numbers[1], low), np.fmax(numbers[2], high)], numbers[1:])
    return numbers, parts


@np.errstate(all="ignore")
def recovered(
    function: Several, estimates: Sequence[Callable[..., Estimate]], centres: Sequence[Any], level: float, side: Side
) -> Estimate:
    """`estimates` has each result's own method, and `centres` the subject that stands for it."""
    numbers, parts = _recovered(
        function, [partial(estimate, level=level, side=side) for estimate in estimates], centres
    )
    value, low, high = (own if own.ndim else float(own) for own in numbers)
    method = " and ".join(dict.fromkeys(part.found.method for part in parts))
    notes = tuple(dict.fromkeys(note for part in parts for note in part.found.notes))
    failed = sum(part.found.failed for part in parts)
    return Estimate(value, *one_sided(low, high, side), level, f"combined {method}", notes, failed, side)
