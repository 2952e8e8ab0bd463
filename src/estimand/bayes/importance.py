"""Importance sampling from heavy-tailed proposals that start at the Laplace approximation and adapt."""

from collections.abc import Callable

import numpy as np
from scipy import special

from estimand.bayes.grid import EndlessError
from estimand.data.fold import BLOCK, spans
from estimand.families.multivariate.student import MultivariateT
from estimand.numerics.hamiltonian import DRAWS_PER_COORDINATE
from estimand.numerics.linalg import Factor
from estimand.numerics.pareto_smoothing import HEAVIEST_TAIL, smoothed
from estimand.numerics.peaks import LogDensity, Mode
from estimand.numerics.quadrature import log_sum
from estimand.numerics.special import LOG_SQRT_2PI
from estimand.numerics.types import Array
from estimand.progress import progress

_MOST_PEAKS = 8
# The share of the draws that are from wide, heavy-tailed shapes, which bound the weights.
_GUARDING = 0.25
_PILOT, _LONGER, _MOST_ATTEMPTS = 1 << 12, 4, 5
# A proposal is adapted for as long as each is better than all before it by this factor.
_IMPROVEMENT = 1.2
# As shares of the draws that are effective: a proposal is left as it is above the first, and given up below the second.
_EFFICIENT, _WASTEFUL = 0.3, 0.05
# A proposal whose draws would hold more numbers than this must be efficient, since chains keep fewer.
_MOST_NUMBERS = 1 << 24
# If floats cannot evaluate this share of the draws, the mass goes on as far as they reach.
_MOST_UNKNOWN = 0.05
# Draws are taken in at least so many parts, for the sake of a progress bar.
_PARTS = 16

_Shape = tuple[Array, Factor]


class Importance:
    """The draws so far from one proposal. Most are near its `shapes`, by their `shares`. The rest guard the tails."""

    def __init__(
        self, shapes: list[_Shape], shares: Array, guards: list[_Shape], size: int, rng: np.random.Generator
    ) -> None:
        """Any of the `size` coordinates that the shapes lack are standard Normal."""
        self._rng, self._shapes, self._width = rng, shapes, len(shapes[0][0])
        # A t is a Normal of random scale, and the more coordinates there are, the less that scale can afford to vary.
        self._parts = [MultivariateT.from_cholesky(max(8.0, 3.0 * self._width), c.copy(), f) for c, f in shapes]
        self._parts += [MultivariateT.from_cholesky(3.0, c.copy(), Factor(1.5 * f.root)) for c, f in guards]
        self._shares = np.r_[(1 - _GUARDING) * shares, np.full(len(guards), _GUARDING / len(guards))]
        self.points, self._logs, self.unknown = np.empty((0, size)), np.empty(0), 0

    def extend(self, log_density: LogDensity, count: int, advance: Callable[[float], None]) -> None:
        counts = np.ceil(count * self._shares).astype(int).clip(1)
        points = np.concatenate([part.sample(own, self._rng) for part, own in zip(self._parts, counts, strict=True)])
        rest = self._rng.standard_normal((len(points), self.points.shape[1] - self._width))
        points, of_rest = np.hstack([points, rest]), -np.vecdot(rest, rest) / 2 - rest.shape[1] * LOG_SQRT_2PI
        logs, log_shares = np.empty(len(points)), np.log(counts / len(points))[:, None]
        for span in spans(len(points), min(max(len(points) // _PARTS, 64), BLOCK)):
            proposed = np.array([part.logpdf(points[span, : self._width]) for part in self._parts])
            logs[span] = log_density(points[span]) - log_sum(proposed + log_shares) - of_rest[span]
            advance(span.stop - span.start)
        self.unknown += int(np.isnan(logs).sum())
        self.points, self._logs = np.r_[self.points, points], np.r_[self._logs, np.fmax(logs, -np.inf)]
        self.weights = special.softmax(self._logs)
        self.effective = float(np.nan_to_num(1 / np.sum(self.weights**2)))
        self.tail_index = float(smoothed(self._logs[None])[1][0])
        self.is_light_tailed = self.tail_index < HEAVIEST_TAIL

    @property
    def efficiency(self) -> float:
        return self.effective / len(self.points)

    @property
    def log_total(self) -> float:
        return float(log_sum(self._logs) - np.log(len(self._logs)))

    @property
    def error(self) -> float:
        """The standard error of `log_total`."""
        return float(np.sqrt(max(1 / self.effective - 1 / len(self._logs), 0.0)))

    def _shape(self, weights: Array) -> _Shape:
        head, weights = self.points[weights > 0, : self._width], weights[weights > 0] / weights.sum()
        centre = weights @ head
        return centre, Factor.of_root(((head - centre) * np.sqrt(weights)[:, None]).T)

    def adapted(self) -> tuple[list[_Shape], Array]:
        """Each shape and its share, from the draws that are nearest to it, if those are enough."""
        nearest = np.argmax(
            [part.logpdf(self.points[:, : self._width]) for part in self._parts[: len(self._shapes)]], 0
        )
        each = [self.weights * (nearest == index) for index in range(len(self._shapes))]
        are_enough = [own.sum() ** 2 > DRAWS_PER_COORDINATE * self._width * own @ own for own in each]
        shapes = [
            self._shape(own) if is_so else old for own, is_so, old in zip(each, are_enough, self._shapes, strict=True)
        ]
        return shapes, np.sum(each, axis=1)

    @property
    def neglected(self) -> _Shape:
        """Where the largest weights are."""
        count = max(int(np.sqrt(len(self.weights))), 2 * DRAWS_PER_COORDINATE * self._width)
        return self._shape(1.0 * (self.weights >= np.partition(self.weights, -count)[-count]))


def importance_sampling(
    log_density: LogDensity, modes: list[Mode], wanted: int, rng: np.random.Generator
) -> Importance | None:
    """With so many effective draws, or None if the weights are too uneven or their tail too heavy to be trusted."""
    width, size = len(modes[0].axes), len(modes[0].point)
    guards = shapes = [(mode.point[:width], Factor.of_root(mode.axes)) for mode in modes[:_MOST_PEAKS]]
    shares = special.softmax([mode.log_mass for mode in modes[:_MOST_PEAKS]])
    enough, best = DRAWS_PER_COORDINATE * width, 0.0
    least = np.clip(wanted * size / _MOST_NUMBERS, _WASTEFUL, _EFFICIENT)
    with progress(None, "importance sampling") as advance:
        for attempt in range(_MOST_ATTEMPTS):
            found = Importance(shapes, shares, guards, size, rng)
            found.extend(log_density, max(min(_PILOT, wanted // 2), 4 * enough) << min(attempt, 2), advance)
            if found.unknown > _MOST_UNKNOWN * len(found.points) and found.efficiency < _EFFICIENT:
                raise EndlessError
            # One large weight can spoil a pilot by chance, and a longer one costs far less than the chains.
            if found.effective < enough < _LONGER * found.effective:
                found.extend(log_density, (_LONGER - 1) * len(found.points), advance)
            if found.effective < enough:
                return None
            is_improving, best = found.efficiency > _IMPROVEMENT * best, max(best, found.efficiency)
            if size > width and not is_improving and best < least:
                # The fault is in the coordinates that do not adapt.
                return None
            if found.efficiency > _EFFICIENT or not is_improving:
                while found.effective < wanted and found.efficiency > least and found.is_light_tailed:
                    lacking = 1.03 * wanted / found.efficiency - len(found.points)
                    # A pilot can flatter a proposal, which is better found out before all the work is done.
                    found.extend(log_density, int(min(lacking, 3 * len(found.points))), advance)
                if found.effective >= wanted and found.is_light_tailed:
                    return found
                guards = [*guards, found.neglected]
            shapes, shares = found.adapted()
    return None
