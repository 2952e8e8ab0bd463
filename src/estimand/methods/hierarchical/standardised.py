"""Coordinates for penalised coefficients that are nearly standard Normal, whatever their variances are.

Each coefficient is its approximate posterior mean, given the variances and the coefficients before it, plus its
approximate posterior sd times the coordinate. Where the data says little that is the non-centred parametrisation, in
which a funnel is no trouble, and where it says much it is the centred one. Where the likelihood is skewed,
the coordinate is first bent to match. The approximation only affects the speed.
"""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from estimand.numerics.derivatives import Differentiator
from estimand.numerics.expression import Graph
from estimand.numerics.program import Program
from estimand.numerics.special import LOG_SQRT_2PI
from estimand.numerics.types import Array, Value

# A matrix with no more cells than this is quicker dense.
_FEW_CELLS = 1 << 16
# A bend is quadratic within about so many standard deviations. Beyond them its slope settles, within this of 1.
_BEND_WIDTH, _MOST_TILT = 3.0, 0.7


def _dot(first: Sequence[Value], second: Sequence[Value]) -> Value:
    return sum(map(operator.mul, first, second))


def _centred(rows: list[list[Value]], centre: Sequence[float]) -> list[list[Value]]:
    """The root for an intercept at `centre`, made triangular again by Gram and Schmidt's method."""
    rows = [[*row, *[0.0] * (len(rows) - len(row))] for row in rows]
    rows[0], axes, found = [_dot([1.0, *centre[1:]], own) for own in zip(*rows, strict=True)], list[list[Value]](), []
    for row in rows:
        entries = [_dot(row, axis) for axis in axes]
        left = [own - _dot(entries, [axis[j] for axis in axes]) for j, own in enumerate(row)]
        found.append([*entries, length := np.sqrt(_dot(left, left))])
        axes.append([own / length for own in left])
    return found


def covariance_factor(sds: Sequence[Value], shares: Sequence[Value], centre: Sequence[float]) -> list[list[Value]]:
    """The rows of a lower triangular root. `shares` are partial correlations mapped to (0, 1), row by row, or none.

    The root is for columns from which any `centre` has been taken, and the arguments for those without.
    """
    remaining, rows = iter(shares), []
    for row, left in enumerate(sds):
        entries = []
        for share in itertools.islice(remaining, row):
            entries.append(left * (2 * share - 1))
            left = left * 2 * np.sqrt(share * (1 - share))
        rows.append([*entries, *[0.0] * (row - len(entries)), left])
    return _centred(rows, centre) if any(centre) else rows


def _bent(z: Value, skewness: Value) -> tuple[Value, Value]:
    """Cornish and Fisher's z + skewness * (z^2 + 2) / 6, with straight tails so that it always rises; and its slope."""
    tilt, radius = skewness * (_BEND_WIDTH / 3), np.sqrt(z * z + _BEND_WIDTH**2)
    tilt = tilt / np.sqrt(1 + tilt * tilt / _MOST_TILT**2)
    return z + tilt * (radius + (1 / _BEND_WIDTH - _BEND_WIDTH)), 1 + tilt * z / radius


@functools.lru_cache(maxsize=64)
def _programs(width: int, correlations: int, centre: tuple[float, ...], is_skewed: bool) -> tuple[Program, Program]:
    """For a level: its coefficients and their log prior with the Jacobian, and the slopes of that plus the scores'."""
    graph = Graph()
    spreads = [graph.input(free=True) for _ in range(width + correlations)]
    pulls, coordinates, scores = ([graph.input(free=True, rows=True) for _ in range(width)] for _ in range(3))
    precisions, thirds = ([graph.input(rows=True) for _ in range(count)] for count in (width, width * is_skewed))
    units, coefficients, log_prior = list[Value](), [], -width * LOG_SQRT_2PI
    factor = covariance_factor(spreads[:width], spreads[width:], centre)
    for (*entries, sd), precision, pull, z, third in itertools.zip_longest(
        factor, precisions, pulls, coordinates, thirds
    ):
        mean, shrinkage = (
            sum(entry * unit for entry, unit in zip(entries, units, strict=True)),
            1 / (1 + precision * (sd * sd)),
        )
        stretch = root = np.sqrt(shrinkage)
        if is_skewed:
            z, slope = _bent(z, third * (sd * sd * sd) * (root * shrinkage))
            stretch = root * slope
        units.append(unit := sd * shrinkage * (pull - precision * mean if entries else pull) + root * z)
        coefficients.append(mean + sd * unit if entries else sd * unit)
        log_prior = log_prior + np.log(stretch) - 0.5 * (unit * unit)
    total, inputs = log_prior + sum(map(np.multiply, scores, coefficients)), [*spreads, *pulls, *coordinates]
    slopes = [Differentiator(own)(total) for own in inputs]
    known = [*precisions, *thirds]
    return Program(known, inputs, [log_prior, *coefficients]), Program(known, [*inputs, *scores], slopes)


class Stage:
    """Coefficients that share a covariance, with a part of a point for each column.

    The likelihood is about Normal in each of them, with these `precisions`. Its slope at zero is `pulls`, less
    `coupling` times the numbers before them. `spreads` are the places of their sds, and then of any correlations.
    `centre` is as for `covariance_factor`. `thirds` are the log-likelihood's third derivatives, if they matter.
    """

    def __init__(
        self,
        parts: Sequence[slice],
        spreads: Sequence[int],
        centre: tuple[float, ...],
        precisions: Array,
        pulls: Array,
        coupling: Any,
        thirds: Array | None,
    ) -> None:
        self._parts, self._spreads, self._pulls, self._start = parts, spreads, pulls, parts[0].start
        self._coupling = coupling.toarray() if np.prod(coupling.shape) <= _FEW_CELLS else coupling.tocsr()
        programs = _programs(len(parts), len(spreads) - len(parts), centre, thirds is not None)
        known = [part for own in (precisions, thirds) if own is not None for part in np.split(own, len(parts))]
        self._forward, self._backward = (own.bind(*known) for own in programs)
        self._own = [slice(part.start - self._start, part.stop - self._start) for part in parts]

    def place(self, numbers: Array, coordinates: Array, points: Array) -> tuple[Array, list[Array]]:
        """Write the coefficients into `points`. Returns their log prior with the Jacobian, and what `pull` needs."""
        pulls = self._pulls - (self._coupling @ points[:, : self._start].T).T
        inputs = [numbers[:, place, None] for place in self._spreads]
        inputs += [pulls[:, own] for own in self._own] + [coordinates[:, part] for part in self._parts]
        log_prior, *coefficients = self._forward(inputs)
        for part, own in zip(self._parts, coefficients, strict=True):
            points[:, part] = own
        return log_prior.sum(axis=1), inputs

    def pull(self, inputs: list[Array], scores: Array, slopes: Array) -> None:
        """Turn this stage's `scores` into those of its coordinates, and add to the earlier ones and to `slopes`."""
        found = iter(self._backward([*inputs, *(scores[:, part] for part in self._parts)]))
        for place in self._spreads:
            slopes[:, place] = next(found).sum(axis=1)
        scores[:, : self._start] -= np.hstack([next(found) for _ in self._parts]) @ self._coupling
        for part in self._parts:
            scores[:, part] = next(found)
