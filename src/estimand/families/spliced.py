"""One family for the body of a distribution, and another for its tail."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.order import Points
from estimand.errors import DataError
from estimand.families.base import Distribution, param
from estimand.families.constraints import Constraint, real, unit_interval
from estimand.families.family import Family
from estimand.families.limit import Limit
from estimand.families.slots import Slot
from estimand.families.wrapper import Wrapper, blank, require_continuous
from estimand.numerics.expression import where
from estimand.numerics.special import log1mexp, softplus
from estimand.numerics.types import Array, Value

_CONTINUOUS = "continuous"
_NO_TAIL = "the body alone accounts for the largest values"
# The quantile of the data from which the scan for a threshold sets out.
_FIRST_THRESHOLD = 0.75


def _start_of(tail: Family) -> str | None:
    """The parameter or the setting at which a family's values start."""
    starts = (n for n, own in tail.declared.items() if own.irregular == "edge" or (own.is_setting and n == "loc"))
    return next(starts, None)


def _share_of_tail(near: "Spliced") -> Value:
    return np.exp(near.log_tails(near.threshold)[1])


class Spliced(Wrapper):
    """A value of `body` given that it is at most `threshold`, or of `tail` given that it is above.

    Args:
        body: A continuous family, such as `LogNormal()`.
        tail: Another, such as `GeneralizedPareto()` or `Pareto()`. If it has a parameter for where it starts, that is
            the threshold, unless you give it another value.
        threshold: Where they meet. Left out, it is estimated.
        share: The probability of the tail, or "continuous" for that at which the density has no jump. By default it
            is estimated if the threshold is given and a part is fitted, and is otherwise "continuous".
    """

    threshold = param(real, irregular="kink")
    share = param(unit_interval)
    has_jumps = True

    def __new__(
        cls, body: Family | type[Family], tail: Family | type[Family], threshold: Value = None, share: Value = None
    ) -> "Spliced":
        parts = [cls._checked(body), cls._checked(tail)]
        is_given = not (threshold is None or isinstance(threshold, Distribution | str))
        if share is None and not (is_given and (parts[0].holes or set(parts[1].holes) - {_start_of(parts[1])})):
            share = _CONTINUOUS
        if isinstance(share, str) and share == _CONTINUOUS:
            return cls.around(parts, threshold=threshold)
        if not is_given:
            raise ValueError("a threshold can be estimated only where the density is continuous; leave share out")
        return cls.around(parts, threshold=threshold, share=share)

    @classmethod
    def _slots(cls, parts: Sequence[Family], own: Mapping[str, Any]) -> tuple[Slot, ...]:
        body, tail = super()._slots(parts, own)
        if (start := _start_of(parts[1])) is None:
            return body, tail
        value = parts[1].given[start]
        if not (
            value is None
            or any(np.array_equal(value, v) for v in (own["threshold"], tail.family.declared[start].default))
        ):
            return body, tail
        return body, tail._replace(searched=tail.spelling, bound=((start, "threshold"),))

    @classmethod
    def _declarations(cls, *parts: type[Family]) -> dict[str, Any]:
        require_continuous(cls, *parts)
        body, tail = (part.support for part in parts)
        support = Constraint(body.low, tail.high, body.closed and body.low > -np.inf and tail.high == np.inf)
        between = Constraint(max(body.low, tail.low), min(body.high, tail.high))
        return {"support": support, "threshold": param(between, irregular="kink")}

    @classmethod
    def _limits(cls) -> Iterator[Limit]:
        yield from super()._limits()
        body = cls.slots[0]
        if "share" not in cls.own_names:
            carries = {body.flat(name): name for name in body.names}
            yield Limit(lambda near: blank(body), _share_of_tail, _NO_TAIL, carries, beats_spikes=True)

    def _check(self) -> None:
        with np.errstate(all="ignore"):
            if not (self.holes or np.all(np.isfinite(sum(self._log_factors)))):
                raise ValueError(f"the body must reach below the threshold, {self.threshold}, and the tail above it")

    @cached_property
    def _log_kept(self) -> tuple[Value, Value]:
        """The share of each part that is on its own side."""
        body, tail = self.parts
        return body.log_tails(self.threshold)[0], 0.0 if self.slots[1].bound else tail.log_tails(self.threshold)[1]

    @cached_property
    def _log_factors(self) -> tuple[Value, Value]:
        """What is added to each part's log probabilities."""
        below, above = self._log_kept
        if "share" in self.own_names:
            return np.log1p(-self.share) - below, np.log(self.share) - above
        odds = (self.parts[0]._logpdf(self.threshold) - below) - (self.parts[1]._logpdf(self.threshold) - above)
        return -softplus(odds) - below, -softplus(-odds) - above

    def _bounds(self) -> tuple[Value, Value]:
        return self.parts[0]._bounds()[0], self.parts[1]._bounds()[1]

    def _logpdf(self, x: Value) -> Value:
        body, tail = (
            factor + self._inside(part, x) for factor, part in zip(self._log_factors, self.parts, strict=True)
        )
        return where(x <= self.threshold, body, tail)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        below = self._log_factors[0] + self.parts[0].log_tails(x)[0]
        above = self._log_factors[1] + self.parts[1].log_tails(x)[1]
        in_body = x <= self.threshold
        return where(in_body, below, log1mexp(above)), where(in_body, log1mexp(below), above)

    def _quantile(self, q: Array) -> Array:
        body, tail = np.exp(np.log(q) - self._log_factors[0]), np.exp(np.log1p(-q) - self._log_factors[1])
        below, above = self.parts[0].quantile(np.minimum(body, 1.0)), self.parts[1].quantile(np.maximum(1 - tail, 0.0))
        in_body = body <= np.exp(self._log_kept[0])
        return np.where(in_body, np.minimum(below, self.threshold), np.maximum(above, self.threshold))

    def known_jumps(self) -> tuple[float, ...] | None:
        if any(part.has_jumps or part.is_cut for part in self.parts) or np.ndim(self.given["threshold"]):
            return None
        return () if "threshold" in self.holes else (float(self.threshold),)

    def __format__(self, digits: str) -> str:
        text = super().__format__(digits)
        is_unusual = "share" not in self.own_names and self.holes and "threshold" not in self.holes
        return f'{text[:-1]}, share="{_CONTINUOUS}")' if is_unusual else text

    def _starts(self, points: Points) -> Iterator[tuple[Value, ...]]:
        is_given = "threshold" not in self.holes
        threshold = self.threshold if is_given else points.quantile(_FIRST_THRESHOLD)
        share = points.average(is_above := points.x > threshold)
        if is_given and not 0 < share < 1:
            side = "below" if share else "above"
            raise DataError(f"no value is {side} the threshold, {threshold:g}, so choose one among the values")
        tail = self.parts[1].replace(**{name: threshold for name, _ in self.slots[1].bound})
        body = next(self._part_starts(points.where(~is_above)))
        for start in self._part_starts(points.where(is_above), 1, tail):
            yield *body, *start, threshold, *[share] * ("share" in self.own_names)
