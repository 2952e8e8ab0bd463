"""Competing risks: the first of several independent lifetimes to end."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from estimand.data.columns import as_numbers
from estimand.data.order import Points
from estimand.data.pairing import check_paired
from estimand.errors import EstimationError
from estimand.families import numerical
from estimand.families.base import setting
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.families.limit import Limit
from estimand.families.mixture import own_logpdf
from estimand.families.wrapper import Wrapper, blank, require_continuous
from estimand.numerics.expression import where
from estimand.numerics.special import log1mexp, log_add, sigmoid
from estimand.numerics.types import Array, Value

MOST_MODES = 6
_UNKNOWN = -1
# Each mode starts from the data, stretched by one of these about a high quantile: wide for early failures, and narrow
# for wear-out.
_WIDEST, _NARROWEST, _PIVOTS = 2.5, 0.35, (0.8, 0.97)
_MOST_ORDERS = 6
# A mode is idle if it would hardly ever come before this quantile of the others.
_LATE = 0.99
_IDLE = "another mode would cause no failures, or only repeat one of these"


def _stretched(scale: Constraint, pivot: Value, stretch: float, delay: Value, x: Array) -> Array:
    return scale.from_real(pivot + stretch * (scale.to_real(x) - pivot + delay))


class Minimum(Wrapper):
    """The least of independent values, one from each of `modes`: a unit fails by whichever mode comes first.

    Args:
        modes: Two or more continuous families, such as `[Weibull(), Weibull()]`.
        cause: For a fit, the position in `modes` of the one by which each row failed. It is missing where that is
            not known, and for a censored row.
    """

    cause = setting(Constraint(_UNKNOWN, closed=True, whole=True), _UNKNOWN)
    multimodal = _costly = True

    def __new__(cls, modes: Sequence[Family | type[Family]], cause: Any = None) -> "Minimum":
        if not (isinstance(modes, Sequence) and 2 <= len(modes) <= MOST_MODES):
            raise TypeError(f"Minimum takes a list of 2 to {MOST_MODES} families, such as [Weibull(), Weibull()]")
        if cause is None:
            return cls.around(modes)
        found = cls.around(modes, cause=np.nan_to_num(as_numbers(cause, "cause"), nan=_UNKNOWN))
        return found.for_rows(check_paired({"cause": cause, "modes": found}))

    @classmethod
    def _declarations(cls, *parts: type[Family]) -> dict[str, Any]:
        require_continuous(cls, *parts)
        low, high = min(part.support.low for part in parts), min(part.support.high for part in parts)
        closed = all(part.support.closed for part in parts if part.support.low == low) and high == np.inf
        return {"support": Constraint(low, high, closed and low > -np.inf)}

    @classmethod
    def _limits(cls) -> Iterator[Limit]:
        yield from super()._limits()
        yield from () if cls.own_names else map(cls._without, range(len(cls.slots)))

    @classmethod
    def _without(cls, index: int) -> Limit:
        slots = cls.slots[:index] + cls.slots[index + 1 :]
        rest, kept = list(map(blank, slots)), [{slot.flat(name): name for name in slot.names} for slot in slots]
        model, carries = (rest[0], kept[0]) if len(rest) == 1 else cls._limit_with(rest, kept)

        def distance(near: Any) -> Value:
            others = (part._quantile(np.float64(_LATE)) for part in near.parts[:index] + near.parts[index + 1 :])
            late = functools.reduce(np.minimum, others)
            return np.exp(near.parts[index].log_tails(late)[0])

        return Limit(lambda near: model, distance, _IDLE, carries, beats_spikes=True)

    def _check(self) -> None:
        if self.own_names and np.any(self.cause >= len(self.slots)):
            raise ValueError(f"cause must be a position in modes, from 0 to {len(self.slots) - 1}, or missing")

    @property
    def row_labels(self) -> list[Value]:
        return [*self.own.values(), *super().row_labels]

    def without_row_labels(self) -> Family:
        return self._unlabelled({}) if self.row_labels else self

    def written_parts(self, write: Callable[[Family], str]) -> str:
        return f"[{super().written_parts(write)}]"

    def _bounds(self) -> tuple[Value, Value]:
        lows, highs = zip(*(part._bounds() for part in self.parts), strict=True)
        return functools.reduce(np.minimum, lows), functools.reduce(np.minimum, highs)

    def _logpdf(self, x: Value) -> Value:
        surviving, terms = [part.log_tails(x)[1] for part in self.parts], []
        for index, part in enumerate(self.parts):
            density = self._inside(part, x) if part.support == self.support else own_logpdf(part, x)
            term = density + sum(surviving[:index] + surviving[index + 1 :])
            terms.append(
                where((self.cause == index) | (self.cause == _UNKNOWN), term, -np.inf) if self.own_names else term
            )
        return functools.reduce(log_add, terms)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        below, above = self.base.log_tails(x)
        for part in self.parts[1:]:
            own = part.log_tails(x)
            below, above = log_add(below, above + own[0]), above + own[1]
        return where(above < -1, log1mexp(above), below), above

    def rough_quantile(self, log_odds: Array) -> Array:
        shares = np.clip(sigmoid(log_odds), 1e-300, 1 - 1e-15)
        return functools.reduce(np.minimum, (part._quantile(shares) for part in self.parts))

    def _quantile(self, q: Array) -> Array:
        never = np.log1p(-q) <= self.log_tails(np.float64(np.finfo(float).max))[1]
        found = numerical.invert(self, np.where(never, -50.0, np.log(q) - np.log1p(-q)))
        return np.where(never, np.inf, found)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        if self.own_names:
            raise EstimationError('failures with known causes cannot be simulated; use method="resample" for intervals')
        return functools.reduce(np.minimum, (part._sample(rng, size) for part in self.parts))

    def _starts(self, points: Points) -> Iterator[tuple[Value, ...]]:
        scale = self.support if self.support.low > -np.inf else Constraint()
        inside = points.where(points.x > scale.low)
        spread = inside.map(scale.to_real).sd
        stretches = np.geomspace(_WIDEST, _NARROWEST, len(self.slots))
        are_alike = len({format(part) for part in self.parts}) == 1 and not self.own_names
        orders = itertools.islice(itertools.permutations(stretches), 1 if are_alike else _MOST_ORDERS)
        for order, share in itertools.product(orders, _PIVOTS):
            pivot, start = scale.to_real(inside.quantile(share)), list[Value]()
            for index, stretch in enumerate(order):
                # Each mode alone would last longer than the first of them does.
                moved = inside.map(functools.partial(_stretched, scale, pivot, stretch, spread))
                start += next(self._part_starts(moved, index))
            yield tuple(start)
