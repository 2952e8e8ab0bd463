"""One total's tails, density and quantiles. They are the sum of three parts.

No claim, and claims that are all at the limit, give masses. A single claim has its own distribution. The sum of several
is tabulated, window by window, outwards from its middle and only as far as it is asked about.
"""

import threading
from fractions import Fraction
from functools import cached_property

import numpy as np

from estimand.families.compound.claims import Claims, Payments, paid_claims
from estimand.families.compound.windows import OddsTable, Window
from estimand.families.family import Family
from estimand.families.numerical import REMOTEST
from estimand.numerics.quadrature import log_sum
from estimand.numerics.roots import first_whole, solve_increasing
from estimand.numerics.special import log1mexp, softplus
from estimand.numerics.tails import both_tails
from estimand.numerics.types import Array

# Logarithms of probabilities: how far into a tail the table goes, and the least that floats hold.
_DEPTH, _UNDERFLOW = 76.0, -745.0
# A window reaches to one of these multiples of its start's distance from the least sum: the first at which Chernoff's
# bound is within so many powers of e of the tail itself.
_STRIDES, _MOST_SLACK = (6.0, 2.5, 1.6, 1.25), 13.0
_MOST_WINDOWS = 80
# The cut makes a kink, which is kept this share of a window beyond its end.
_CLEARANCE = 0.125
# The table stops where its continuation foretold a whole window to this share of the tail. Going up, the log odds must
# be this high too, or the chance of two large claims might still be to come.
_FORETOLD, _REMOTE = 1e-5, 20.0
# Going down, a cdf that is a lesser power than this is crossing a gap.
_LEVEL = 1e-3
# It also stops, going down, where several claims are less likely than one by so many powers of e.
_OUTWEIGHED = 14.0
# Over a smaller step in log odds, the mass of a count comes from the slope.
_SLIGHT = 1e-6
_MOST_ATOMS = 1 << 22
# Floats hold every whole number up to this.
_EXACT = 2**53


def _multiples(k: Array, limit: float) -> Array:
    """Three limits of 0.1 are reached both at 0.3 and at 3 * 0.1, which are different floats."""
    if limit == np.inf:
        return np.where(k > 0, limit, 0.0)
    written, places = Fraction(repr(float(limit))), k * limit
    if max(written.numerator, written.denominator) * max(int(k.max()), 1) > _EXACT:
        return places
    return np.minimum(places, k * written.numerator / written.denominator)


class _Several:
    """The log odds of the cdf of a sum of several claims, not all at the limit."""

    def __init__(self, claims: Claims, payments: Payments, fewest: float, log_mass: float, log_single: float) -> None:
        self._claims, self._payments, self._log_mass, self._log_single = claims, payments, log_mass, log_single
        self._least, self._lock = fewest * payments.least - payments.whole / 2, threading.Lock()
        self.windows_left, self._is_heavy = {-1: _MOST_WINDOWS, 1: _MOST_WINDOWS}, False
        # The middle is about the mean, once payments are cut to the largest that a typical total has.
        number = max(float(np.diff(claims.log_several(np.array([-1e-12, 0.0])))[0] / 1e-12), 2.0)
        cut = min(payments.excess.isf(0.5 / number), payments.most, REMOTEST / number)
        y, logs = payments.points(cut)
        middle = number * (np.exp(logs) @ y + cut * payments.excess.sf(min(cut, payments.last)))
        scale = middle - self._least
        lowest = Window(claims, payments, log_mass, cut, scale / np.sqrt(number)).reach(0.0, _DEPTH + 5)[0]
        self._origin = max(lowest - payments.whole, self._least) if lowest < middle else self._least
        room = max(middle - self._origin, 2.0 * payments.whole)
        high = self._origin + _STRIDES[0] / 2 * room
        self.table = self._monotone(
            self._window(high, room).piece(0.0, self._origin + room / 4 * (room > 4 * payments.whole), high)
        )
        if len(self.table.x) < 2:
            # Floats cannot tell this part from one value, or from nothing beside the masses.
            gap = max(payments.whole / 2, 1e-9 * middle)
            self.table = OddsTable(
                middle + gap * np.array([-1.0, 1.0]), np.array([-_DEPTH, _DEPTH]), np.full(2, _DEPTH / gap)
            )
            self.windows_left = {-1: 0, 1: 0}

    def _window(self, high: float, scale: float) -> Window:
        """With any payment above the cut, the others take the sum past `high`."""
        payments, high = self._payments, high + _CLEARANCE * (high - self._origin)
        cut = min(high - self._origin + payments.median, high - payments.least + payments.whole, payments.most)
        return Window(self._claims, payments, self._log_mass, np.floor(cut) if payments.whole else cut, scale)

    @staticmethod
    def _monotone(piece: OddsTable) -> OddsTable:
        return piece._replace(odds=np.maximum.accumulate(piece.odds))

    def _next_piece(self, side: int) -> OddsTable:
        end, odds = (column[-(side > 0)] for column in self.table[:2])
        room, log_tail = end - self._origin, self._log_mass - softplus(side * odds)
        for stride in _STRIDES if side > 0 else _STRIDES[:1]:
            low, high = sorted([end, self._origin + room * stride**side])
            tilt, log_bound = (window := self._window(high, room)).tilt_for(end, side)
            if log_bound - log_tail < _MOST_SLACK:
                break
        piece = window.piece(tilt, low, high)
        # Half a step is left clear, so that the slight disagreement of two windows makes no spike in the density.
        return piece.where(side * (piece.x - end) > np.diff(piece.x).min(initial=room) / 2)

    def extend(self, side: int) -> None:
        """By one window on one side, unless the table is as long as it will get."""
        with self._lock:
            if not self.windows_left[side]:
                return
            piece, last = self._next_piece(side), -(side > 0)
            if not len(piece.x):
                self.windows_left[side] = 0
                return
            x, odds = piece.x[[last]], piece.odds[last]
            is_foretold = abs((self._by_one_claim if side > 0 else self._continued_down)(x)[0][0] - odds) < _FORETOLD
            is_done = side * odds > _DEPTH or abs(x[0]) > REMOTEST / _STRIDES[0] ** 3 or x[0] <= self._origin
            if side > 0:
                self._is_heavy = is_foretold and odds > _REMOTE and self._payments.most == np.inf
                is_done |= self._is_heavy
            else:
                single = self._log_single + self._payments.excess.logcdf(x[0])
                is_level = piece.slopes[0] * (x[0] - self._least) < _LEVEL
                is_done |= (is_foretold and not is_level) or self._log_mass + odds < single - _OUTWEIGHED
            piece = piece._replace(odds=side * np.maximum(side * piece.odds, side * self.table.odds[last]))
            self.table = self._monotone(OddsTable(*map(np.concatenate, zip(*(self.table, piece)[::side], strict=True))))
            self.windows_left[side] = 0 if is_done else self.windows_left[side] - 1

    def _continued_down(self, x: Array) -> tuple[Array, Array]:
        """As a power of the distance from the least sum."""
        room, distance = self.table.x[0] - self._least, np.maximum(x - self._least, 0.0)
        power = max(self.table.slopes[0] * room, _SLIGHT)
        return self.table.odds[0] + power * np.log(distance / room), np.minimum(power / distance, REMOTEST)

    def _by_one_claim(self, x: Array) -> tuple[Array, Array]:
        """Far out, a heavy tail is that of the largest claim."""
        y = np.r_[self.table.x[-1], x]
        logs = (excess := self._payments.excess).logsf(y)
        return self.table.odds[-1] + logs[0] - logs[1:], excess.hazard(np.rint(x) if self._payments.whole else x)

    def _continued_up(self, x: Array) -> tuple[Array, Array]:
        """As that if it has been seen to hold, or else as an exponential where that is heavier."""
        slope = max(self.table.slopes[-1], _SLIGHT / self.table.x[-1])
        straight, (odds, slopes) = self.table.odds[-1] + slope * (x - self.table.x[-1]), self._by_one_claim(x)
        is_heavy = ((odds < straight) | self._is_heavy) & (self._payments.most == np.inf)
        return np.where(is_heavy, odds, straight), np.where(is_heavy, slopes, slope)

    def at(self, x: Array) -> tuple[Array, Array]:
        """The log odds and their slope, for a flat array."""
        asked = x[(x > self._least) & (x < np.inf)]
        for side in (-1, 1) if len(asked) else ():
            while self.windows_left[side] and np.max(side * asked) > side * self.table.x[-(side > 0)]:
                self.extend(side)
        found = np.array((table := self.table).at(x))
        for is_beyond, continued in ((x < table.x[0], self._continued_down), (x > table.x[-1], self._continued_up)):
            if is_beyond.any():
                found[:, is_beyond] = continued(x[is_beyond])
        return np.where(x > self._least, found[0], -np.inf), found[1]


class Aggregate:
    """Its methods take flat arrays."""

    def __init__(self, count: Family, size: Family, deductible: float, limit: float) -> None:
        self._count, self.payments = count, Payments(size, deductible, limit)
        self._whole = self.payments.whole

    @cached_property
    def _claims(self) -> Claims:
        return paid_claims(self._count, self.payments.share)

    @cached_property
    def _fewest(self) -> float:
        return float(self._count.quantile(1e-300)) if self.payments.share == 1 else 0.0

    @cached_property
    def bounds(self) -> tuple[float, float]:
        fewest, most = map(float, self._count.support_ends())
        if not (self.payments.share and self._count.sf(0)):
            return 0.0, 0.0
        return fewest * self.payments.least * (self.payments.share == 1), most * self.payments.most

    @cached_property
    def _log_single(self) -> float:
        return self._claims.log_mass(np.ones(1))[0]

    @cached_property
    def _log_several(self) -> float:
        every, capped = self._claims.log_several(np.array([0.0, self.payments.log_capped]))
        return every + log1mexp(capped - every) if capped < every else -np.inf

    @cached_property
    def _several(self) -> _Several | None:
        if self._log_several < _UNDERFLOW:
            return None
        return _Several(self._claims, self.payments, max(self._fewest, 2), self._log_several, self._log_single)

    @cached_property
    def atoms(self) -> tuple[Array, Array]:
        """Zero and the multiples of the limit, and their log masses."""
        log_capped, length = self.payments.log_capped, 2
        wanted = self._claims.log_several(np.array([log_capped]))[0]
        while True:
            logs = self._claims.log_mass(k := np.arange(length)) + np.where(k > 0, k * log_capped, 0.0)
            is_all = wanted < _UNDERFLOW or (logs[-1] < _UNDERFLOW and logs.max() > wanted - _DEPTH and length > 2)
            if is_all or length >= _MOST_ATOMS:
                kept = (logs > _UNDERFLOW) | (k == 0)
                return _multiples(k[kept], self.payments.limit), logs[kept]
            length *= 8

    @cached_property
    def _atom_tails(self) -> Array:
        logs = self.atoms[1]
        return np.array([np.logaddexp.accumulate(np.r_[-np.inf, logs[::side]])[::side] for side in (1, -1)])

    def log_tails(self, x: Array) -> tuple[Array, Array]:
        parts = [self._atom_tails[:, np.searchsorted(self.atoms[0], x, "right")]]
        if self._log_single > _UNDERFLOW:
            parts.append(self._log_single + np.array(self.payments.log_tails(x)))
        if self._several:
            odds = self._several.at(x + self._whole / 2)[0]
            parts.append(self._log_several - softplus(np.array([-odds, odds])))
        below, above = log_sum(np.array(parts))
        return both_tails(np.minimum(np.minimum(below, above), 0.0), above < below)

    def logpdf(self, x: Array) -> Array:
        places, logs = self.atoms
        index = np.minimum(np.searchsorted(places, x), len(places) - 1)
        atom = np.where(is_atom := places[index] == x, logs[index], -np.inf)
        parts = [np.full(len(x), -np.inf)]
        if self._log_single > _UNDERFLOW:
            single = self._log_single + self.payments.excess.logpdf_anywhere(x)
            parts.append(np.where(x <= self.payments.last, single, -np.inf))
        if self._several:
            odds, slopes = self._several.at(x + self._whole / 2)
            density = np.log(np.maximum(slopes, 0.0)) - softplus(odds) - softplus(-odds)
            if self._whole:
                before = self._several.at(x - 0.5)[0]
                mass = log1mexp(np.minimum(before - odds, 0.0)) - softplus(-odds) - softplus(before)
                density = np.where((odds - before < _SLIGHT) & (x > 1 / _SLIGHT), density, mass)
            parts.append(self._log_several + np.where(np.isfinite(odds), density, -np.inf))
        rest = log_sum(np.array(parts))
        return np.logaddexp(atom, rest) if self._whole else np.where(is_atom, atom, rest)

    def _log_odds(self, x: Array) -> Array:
        return np.subtract(*self.log_tails(x))

    def _brackets(self, target: Array) -> tuple[Array, Array]:
        """Values between which each quantile lies, and their log odds. The table is extended no more than they need."""
        low, high = self.bounds
        ends, x = [low, high], np.r_[self.payments.marks, self.atoms[0], np.nextafter(self.atoms[0][1:], 0)]
        if several := self._several:
            beyond_zero = target[target > self._log_odds(np.zeros(1))]
            for side in (-1, 1) if len(beyond_zero) else ():
                while several.windows_left[side]:
                    # A count is looked up half a step higher.
                    end = several.table.x[[-(side > 0)]] - self._whole / 2
                    end = side * np.floor(side * end) if self._whole else end
                    if np.max(side * beyond_zero) < side * self._log_odds(end):
                        ends[side > 0] = end[0]
                        break
                    several.extend(side)
            x = np.r_[x, several.table.x[:: len(several.table.x) // 256 + 1]]
            x = x if len(beyond_zero) else x[:0]
        x = np.unique(np.r_[low, np.r_[np.floor(x) if self._whole else x, ends].clip(*ends)])
        return x, np.maximum.accumulate(np.where(x < high, self._log_odds(np.where(x < high, x, 0.0)), np.inf))

    def quantile(self, target: Array) -> Array:
        """The least values at which the log odds of the cdf reach `target`."""
        x, odds = self._brackets(target)
        index = np.minimum(np.searchsorted(odds, target), len(x) - 1)
        low, found = x[np.maximum(index - 1, 0)], x[index]
        if len(wide := np.flatnonzero(found > (low + 1 if self._whole else np.nextafter(low, np.inf)))):
            target, low, high, guess = target[wide], low[wide], found[wide], np.interp(target[wide], odds, x)

            def excess(x: Array, which: Array) -> tuple[Array, Array]:
                below, above = self.log_tails(x)
                return below - above - target[which], np.exp(self.logpdf(x) - below - above)

            if self._whole:
                found[wide] = first_whole(lambda x, i: self._log_odds(x) >= target[i], guess, low + 1, high)
            else:
                found[wide] = solve_increasing(excess, guess, low, high)
        return np.where(found > REMOTEST, np.inf, found)
