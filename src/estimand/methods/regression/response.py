"""A regression's columns other than its design, and the checks on them."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from estimand.data.columns import is_number, per_row, refuse_first
from estimand.data.rows import COUNTS, Lattice, Rows
from estimand.data.weights import check_weights, values_of
from estimand.engine.checks import BEYOND_A_TURN, censored_outside, is_censored_outside, widest_angle
from estimand.errors import DataError
from estimand.families.family import Family
from estimand.numerics.types import Array

T = TypeVar("T")

# The two ends of `truncated=`, as options that each have a value for every row.
FLOOR, CEILING = "truncated[0]", "truncated[1]"


class Response(NamedTuple):
    """`y` is a proportion if there are `trials`, and the lower end if there is an `upper` one."""

    y: Array
    upper: Array | None = None
    offset: Array | None = None
    frequency: Array | None = None
    precision: Array | None = None
    trials: Array | None = None
    floor: Array | None = None
    ceiling: Array | None = None
    step: Array | None = None  # of the rounding, which is the same in every row
    weight: Array | None = None  # the product of the frequency, precision and trials
    sampling: Array | None = None  # sampling weights, which are a factor of the frequency

    def take(self, rows: Any) -> "Response":
        return Response(*[column if column is None else column[rows] for column in self])  # type: ignore[arg-type]

    @property
    def counts(self) -> Array | None:
        """How many observations each row is."""
        return self.frequency if self.sampling is None else np.rint(self.frequency / self.sampling)

    def counted(self, counts: Array | None) -> "Response":
        """With each row as another number of observations."""
        frequency = product(counts, self.sampling)
        return self._replace(frequency=frequency, weight=product(frequency, self.precision, self.trials))

    def logged(self) -> "Response":
        return self._replace(y=np.log(self.y))

    def fold(self, work: Callable[["Response"], T], merge: Callable[[T, T], T]) -> T:
        """The fold over pieces that each fit in memory, of which these arrays are the only one."""
        return self.fold_beside(None, lambda _, rows: work(rows), merge)

    def fold_beside(self, predictors: Any, work: Callable[[Any, "Response"], T], merge: Callable[[T, T], T]) -> T:
        """The same fold, in which each piece comes with the same predictors on its own rows."""
        return work(predictors, self)

    def fold_as(self, whole: Any, work: Callable[[Any], T], merge: Callable[[Any, Any], Any]) -> T:
        """The same fold of an objective or a solution of these rows. Each piece's is its `on(predictors, rows)`."""
        return work(whole)

    @property
    def is_pilot(self) -> bool:
        """Whether these arrays are only a sample of the rows that the folds run over."""
        return False

    @property
    def n(self) -> float:
        return len(self.y) if self.frequency is None else float(self.frequency.sum())

    @property
    def n_rows(self) -> int:
        return len(self.y)

    def spare(self, size: int) -> float:
        """The degrees of freedom that `size` coefficients leave. Each uses up a row, whatever its sampling weight."""
        return self.n - size if self.sampling is None else self.n * (1 - size / self.n_rows)

    @property
    def observed(self) -> Array:
        return self.y if self.trials is None else np.rint(self.y * self.trials)

    @property
    def representatives(self) -> Array:
        """One finite value for each row, even a censored one, to start a search from."""
        return Rows(self.observed, self.upper).representatives()

    @property
    def is_exact(self) -> bool:
        """Whether nothing is censored, truncated or rounded."""
        return self.upper is None and self.floor is None and self.step is None

    @property
    def notes(self) -> list[str]:
        notes = [] if self.step is None else [f"The fit allows for rounding to steps of {self.step[0]:g}."]
        return notes + ["The response is truncated; predictions are for the whole population."] * (
            self.floor is not None
        )

    def recorded(self, whole: bool) -> tuple[Rows, Lattice | None]:
        """The rows as `es.fit` holds them, and the values that could have been recorded."""
        rows = Rows(self.observed, self.upper, window=None if self.floor is None else (self.floor, self.ceiling))
        if self.step is None:
            return rows, COUNTS if whole else None
        return rows, Lattice(self.step[0], np.where(np.isfinite(rows.x), rows.x, rows.high))  # type: ignore[arg-type]


def product(*columns: Array | None) -> Array | None:
    """Of those that are given."""
    result = None
    for column in columns:
        if column is not None:
            result = column if result is None else result * column
    return result


def recording(family: Any, truncated: Any, resolution: Any) -> dict[str, Any]:
    """Truncation and rounding, as options with a value for each row."""
    if family.most_levels:
        raise TypeError(f"a {family.__name__} response is a level, which can be neither truncated nor rounded")
    if resolution is not None and not (is_number(resolution) and 0 < resolution < np.inf):
        raise DataError(f"resolution must be a positive number, not {resolution!r:.60}")
    if resolution is not None and family.support.whole:
        raise TypeError(f"{family.__name__} is for whole numbers, so it takes no resolution; use es.Censored")
    if truncated is None:
        return {"resolution": resolution}
    if not isinstance(truncated, tuple | list) or len(truncated) != 2:
        raise DataError("truncated must be (low, high): each a number, a column, or None if it is open")
    low, high = truncated
    return {FLOOR: -np.inf if low is None else low, CEILING: np.inf if high is None else high, "resolution": resolution}


def read_column(name: str, given: Any, length: int) -> Array:
    """A checked copy of an option that has a number for each row."""
    column = per_row(values_of(given), length, name).astype(float)
    if name == "weights":
        check_weights(column)
    elif name == "precision_weights":
        problem = "the precision weight in row {row} is {value}; it must be finite and not negative"
        refuse_first((column < 0) | np.isinf(column), column, problem)
    elif name == "trials":
        problem = "trials is {value} in row {row}; it must be a whole number, and not negative"
        refuse_first((column < 0) | (column % 1 > 0), column, problem)
    return column


def _all_within(family: Any, y: Array) -> bool:
    if family.most_levels == 2:
        return not np.count_nonzero(y != (y > 0))
    support = family.support
    is_within = support.contains(y.min()) and support.contains(y.max())
    return is_within and not (support.whole and np.count_nonzero(np.rint(y) != y))


def check_angles(model: Family, rows: Response, used: Array | None) -> None:
    own = Rows(rows.y, rows.upper, window=None if rows.floor is None else (rows.floor, rows.ceiling))
    is_beyond = np.maximum(own.x, -own.high) > widest_angle(model, own)
    refuse_first(is_beyond if used is None else is_beyond & used, rows.y, BEYOND_A_TURN)


def check_values(family: Any, rows: Response, used: Array | None) -> None:
    """Refuse a response that could not have been recorded. Here `y` is still a count if there are trials."""
    support, y, high = family.support, rows.y, rows.y if rows.upper is None else rows.upper

    def refuse(bad: Array, values: Array, problem: str) -> None:
        refuse_first(bad if used is None else bad & used, np.where(np.isfinite(values), values, high), problem)

    if rows.floor is not None:
        refuse(rows.floor >= rows.ceiling, rows.floor, "truncated starts at {value} in row {row}, not below its end")
        refuse((high < rows.floor) | (y > rows.ceiling), y, "the response is {value} in row {row}, outside truncated=")
    if rows.trials is not None:
        refuse(y > rows.trials, y, "row {row} has {value} successes, which is more than its trials")
    if not support.bounded or (rows.upper is None and _all_within(family, y if used is None else y[used])):
        return
    refuse(is_censored_outside(y, high, support), y, censored_outside(family.__name__, support))
    half = 0.0 if rows.step is None else rows.step / 2
    reaches = (high >= support.low if support.closed else high + half > support.low) & (y - half <= support.high)
    reaches &= support.closed | (y - half < support.high)
    bad = np.where((y == high) & (half == 0), ~support.contains(y), ~reaches)
    if support.whole:
        bad |= (y % 1 > 0) | (high % 1 > 0)
    hint = f"; {family.support_advice}" if family.support_advice else ""
    refuse(bad, y, f"the response is {{value}} in row {{row}}, but for {family.__name__} it must be {support}{hint}")
