"""The total of a random number of independent losses, as a distribution."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from estimand.data.pairing import check_paired
from estimand.families import numerical
from estimand.families.base import Spelling, setting
from estimand.families.compound.total import Aggregate
from estimand.families.constraints import counts, nonnegative, positive
from estimand.families.expectation import each, expectation
from estimand.families.family import Family
from estimand.families.modes import VISIBLE_MASS, mode
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array, Value

# A size may be negative with so small a probability, as a Normal's may, and then pays nothing.
_STRAY = 1e-6
# Up to so many losses in a total on average, drawing each of them is quicker than inverting the cdf.
_MOST_DRAWN = 32
_HOW_TO_FIT = (
    "fit the count and the size each to its own data, and pass each fit's dist. "
    "To fit totals alone, es.Tweedie() is a Poisson number of Gammas"
)


class Compound(Family):
    """The total paid on a random number of independent losses, such as a year's claims.

    Each loss pays min(max(loss - deductible, 0), limit). `pdf` is the probability at zero and at each multiple of the
    limit, and elsewhere a density, unless the sizes are whole numbers.

    Args:
        count: The number of losses, those under the deductible included, such as `Poisson(40)`.
        size: The size of each, from the ground up, such as `LogNormal(7.5, 1.4)`.
        deductible: What is taken off each loss.
        limit: The most that is paid on each loss, after the deductible.
    """

    count = setting()
    size = setting()
    deductible = setting()
    limit = setting()
    is_parametric = False
    _costly = False

    def __init__(
        self, count: Family | None = None, size: Family | None = None, deductible: Value = None, limit: Value = None
    ) -> None:
        for name, part in (("count", count), ("size", size)):
            is_model = (isinstance(part, type) and issubclass(part, Family)) or (
                isinstance(part, Family) and part.holes
            )
            if is_model or part is None:
                raise ValueError(f"Compound estimates nothing, so its {name} needs all its parameters; {_HOW_TO_FIT}")
            if not isinstance(part, Family) or part.circular:
                hint = "; a fit's is its dist" * hasattr(part, "dist")
                raise TypeError(f"Compound's {name} must be a distribution on a line, not {part!r:.60}{hint}")
            part.require_complete()
            part.require_determined("a Compound")
        indexes = check_paired({"count": count, "size": size, "deductible": deductible, "limit": limit})
        if deductible is not None:
            deductible = nonnegative.coerce(deductible, "Compound's deductible")
        if limit is not None:
            limit = None if np.all(limit == np.inf) else positive.coerce(limit, "Compound's limit")
        super().__init__(count, size, deductible, limit)
        self.for_rows(indexes)

    def set_values(self, spelling: Spelling, values: dict[str, Any], holes: tuple[str, ...]) -> None:
        super().set_values(spelling, values, holes)
        if not isinstance(self.size, Family):  # it is being traced
            raise TypeError(f"a Compound cannot be part of a model; {_HOW_TO_FIT}")
        whole = self.size.support.whole
        vars(self).update(support=counts if whole else nonnegative, has_mass_at_zero=not whole)

    def _check(self) -> None:
        count, size, (deductible, limit) = self.count, self.size, self._layer
        if not count.support.whole or np.any(count.support_ends()[0] < 0):
            raise ValueError(f"Compound's count must be a distribution on 0, 1, 2, ..., not {count!r:.200}")
        if self.deductible is None and np.any(size.support_ends()[0] < 0) and np.any(size.cdf(-1e-300) > _STRAY):
            raise ValueError(f"{size!r:.200} can be negative; pass deductible=0 if such losses are to pay nothing")
        if self.limit is None and np.any(size.mass_at_infinity()):
            raise ValueError(f"{size!r:.200} can be infinite, so Compound needs a limit")
        if size.support.whole and (np.any(np.rint(deductible) != deductible) or np.any(np.rint(limit) != limit)):
            raise ValueError("sizes that are whole numbers need a deductible and a limit that are too")
        _ = self.batch_shape

    @property
    def _layer(self) -> tuple[Value, Value]:
        return 0.0 if self.deductible is None else self.deductible, np.inf if self.limit is None else self.limit

    @cached_property
    def batch_shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.count.batch_shape, self.size.batch_shape, *map(np.shape, self._layer))

    def _parts_at(self, shape: tuple[int, ...], which: Any) -> dict[str, Any]:
        parts = {"count": self.count.member_at(shape, which), "size": self.size.member_at(shape, which)}
        layer = {"deductible": self.deductible, "limit": self.limit}
        return parts | {name: np.broadcast_to(v, shape)[which] if np.ndim(v) else v for name, v in layer.items()}

    @cached_property
    @quiet
    def _totals(self) -> tuple[list[Aggregate], Array]:
        """Those of the batch that this came from, so that each is tabulated once, and the place of each member's."""
        members = (self.unchecked(self._parts_at(self.batch_shape, i)) for i in np.ndindex(self.batch_shape))
        totals = [Aggregate(own.count, own.size, *own._layer) for own in members]
        return totals, np.arange(len(totals)).reshape(self.batch_shape)

    def member_at(self, shape: tuple[int, ...], which: Any) -> Self:
        if not self.batch_shape:
            return self
        member, (totals, places) = self.unchecked(self._parts_at(shape, which)), self._totals
        vars(member)["_totals"] = totals, np.broadcast_to(places, shape)[which]
        return member

    @quiet
    def _by_total(self, compute: Callable[[Aggregate, Array], Any], x: Value, outputs: int = 1) -> Array:
        totals, places = self._totals
        x, places = np.broadcast_arrays(np.asarray(x, float), places)
        flat, found, order = x.ravel(), np.full((outputs, x.size), np.nan), np.argsort(places, axis=None, kind="stable")
        order = order[~np.isnan(flat[order])]
        for rows in np.split(order, np.flatnonzero(np.diff(places.flat[order])) + 1) if len(order) else ():
            found[:, rows] = compute(totals[places.flat[rows[0]]], flat[rows])
        return found.reshape(outputs, *x.shape)

    @cached_property
    def _ends(self) -> tuple[Value, Value]:
        return tuple(self._by_total(lambda total, x: np.reshape(total.bounds, (2, 1)), 0.0, 2))

    def _bounds(self) -> tuple[Value, Value]:
        return self._ends

    def _is_under(self, x: Value, low: Value) -> Value:
        return x < low

    def _logpdf(self, x: Value) -> Value:
        return self._by_total(Aggregate.logpdf, x)[0]

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return tuple(self._by_total(Aggregate.log_tails, x, 2))

    def log_between(self, low: Value, high: Value, width: Value) -> Value:
        """From the tails alone where there is a limit, since any interval may then hold a mass."""
        if self.limit is None:
            return super().log_between(low, high, width)
        return numerical.log_difference(self.log_tails(low), self.log_tails(high))[0]

    def just_below(self, x: Value) -> Value:
        return x if self.support.whole else np.nextafter(x, -np.inf)

    @quiet
    def atoms(self) -> tuple[Array, Array]:
        totals, place = self._totals
        places, logs = totals[place].atoms
        return super().atoms() if self.support.whole else (places, np.exp(logs))

    @cached_property
    def mode(self) -> Value:
        """The largest of the masses at zero and at the multiples of the limit, if it is at least 1%. Else the peak."""

        def largest(total: Aggregate, unused: Array) -> float:
            places, logs = total.atoms
            return places[logs.argmax()] if logs.max() >= np.log(VISIBLE_MASS) and not self.support.whole else np.nan

        atom = self._by_total(largest, 0.0)[0]
        return self._summary(lambda: np.where(np.isnan(atom), mode(self, self._mode_guesses()), atom))

    def remote_quantile(self, log_odds: Array) -> Array:
        return self._by_total(Aggregate.quantile, log_odds)[0]

    def _quantile(self, q: Array) -> Array:
        log_odds = np.log(q) - np.log1p(-q)
        return self.remote_quantile(
            log_odds - numerical.slack(log_odds) * (self.support.whole or self.limit is not None)
        )

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        if np.max(self.count.mean, initial=0.0) > _MOST_DRAWN:
            return self._sample_by_inversion(rng, size)
        numbers = np.ravel(self.count._sample(rng, size)).astype(np.intp)
        owners = np.repeat(np.arange(len(numbers)), numbers)
        each_loss = self.unchecked(self._parts_at(size, np.unravel_index(owners, size))) if self.batch_shape else self
        deductible, limit = each_loss._layer
        paid = np.clip(each_loss.size._sample(rng, owners.shape) - deductible, 0.0, limit)
        return np.bincount(owners, paid, len(numbers)).reshape(size)

    def _paid_moment(self, power: int, about: Value = 0.0) -> Value:
        """Of what one loss pays."""
        shape, size, (deductible, limit) = self.batch_shape, self.size, self._layer
        if self.limit is None and not np.any(size.cdf(deductible)):
            return size.mean - deductible if power == 1 else size.variance
        top, centre = np.broadcast_to(deductible + limit, shape), deductible + about
        inside = expectation(size, lambda x, which: (x - each(centre, shape, which)) ** power, deductible, top)
        found = size.cdf(deductible) * (-about) ** power + inside
        if self.limit is None:
            return np.where(size._known_infinite_mean(), np.inf, found)
        return found + size.sf(top) * (limit - about) ** power

    @cached_property
    def _paid_mean(self) -> Value:
        return self._paid_moment(1)

    def _mean(self) -> Value:
        return _product(self.count.mean, self._paid_mean)

    def _variance(self) -> Value:
        spread = np.where(np.isinf(mean := self._paid_mean), np.inf, self._paid_moment(2, mean))
        return _product(self.count.mean, spread) + _product(self.count.variance, np.square(mean))


def _product(first: Value, second: Value) -> Value:
    """Zero times infinity is zero: no claims cost nothing."""
    return np.where((first == 0) | (second == 0), 0.0, first * second)
