"""A regression's covariates, to be varied one at a time while the others are held."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import special

from estimand.data.columns import is_number
from estimand.data.frames import Labels, as_labels, as_values
from estimand.data.rows import Rows
from estimand.methods.regression.recorded import score_ranges
from estimand.numerics.types import Array
from estimand.report.plots.bands import intervals_of
from estimand.report.plots.parts import plain_number, short
from estimand.report.plots.scene import Seen

if TYPE_CHECKING:
    from estimand.methods.regression.at import Fitted
    from estimand.methods.regression.result import Regression

# A wider matrix is too large to fill in, and no one of its columns says much.
_MOST_COLUMNS = 200
# With more parameters, a search for each end of a band would keep a picture waiting, and the band is Wald's.
_MOST_SEARCHED = 12


def can_be_varied(fit: "Regression") -> bool:
    """Whether the response has an order, and each row's distribution follows from some covariates of its own."""
    inputs, formulas = fit.inputs, fit.inputs.formulas
    if fit.solution.model.form.is_softmax or any(formula.unportable for formula in formulas):
        return False
    if any("lag" in code.functions for formula in formulas for code in formula.parsed.code.values()):
        return False
    if inputs.formula is None:
        return 0 < inputs.width <= _MOST_COLUMNS
    return any(formula.parsed.covariates for formula in formulas)


def band_method(fitted: "Fitted") -> str | None:
    return "wald" if len(fitted.solution.point) > _MOST_SEARCHED else None


def seen_at(fitted: "Fitted", most: int) -> list[Seen]:
    """The distributions of its first rows, each with its intervals."""

    def intervals(row: int, function: Any, level: float) -> Any:
        def of_row(dist: Any) -> Any:
            return function(dist.member_at(dist.batch_shape, row) if dist.batch_shape else dist)

        return intervals_of(fitted, band_method(fitted), of_row, level)

    return [Seen(dist, None, partial(intervals, row)) for row, dist in enumerate(fitted.each[:most])]


class Covariate(NamedTuple):
    """The values of a factor are positions in its `levels`."""

    name: Any
    values: Array
    levels: tuple[Any, ...] | None = None

    @classmethod
    def of(cls, name: Any, column: Any, rows: Array, is_factor: bool) -> "Covariate":
        values = as_values(column, str(name))
        if not (is_factor or isinstance(values, Labels) or values.dtype == bool):
            return cls(name, values[rows].astype(float))
        labels = as_labels(values)[rows]
        return cls(name, labels.positions(levels := labels.present()).astype(float), levels)

    @property
    def distinct(self) -> Array:
        return np.unique(self.values[~np.isnan(self.values)])

    @property
    def typical(self) -> float:
        """The commonest level, or a median that occurs."""
        known = self.values[~np.isnan(self.values)]
        if self.levels is None:
            return float(np.quantile(known, 0.5, method="lower"))
        return float(np.bincount(known.astype(int) + 1)[1:].argmax())

    def place_of(self, value: Any) -> float:
        if self.levels is None and is_number(value) and np.isfinite(float(value)):
            return float(value)
        if self.levels is None or np.ndim(value) or value not in self.levels:
            wanted = "a number" if self.levels is None else f"one of {list(self.levels)!s:.200}"
            raise ValueError(f"{self.name} must be {wanted}, not {value!r:.60}")
        return float(self.levels.index(value))

    def cells(self, values: Array) -> Any:
        """As a frame would hold them."""
        if self.levels is None:
            return values
        if all(map(is_number, self.levels)):
            return np.array(self.levels)[values.astype(int)]
        return np.asarray(Labels(values.astype(int), self.levels))

    def words(self, value: float) -> str:
        if self.levels is not None:
            return short(self.levels[int(value)])
        # Values that are close together, as years are, need more digits to be told apart.
        return plain_number(value, 4 + int(np.log10(max(abs(value) / (np.ptp(self.distinct) or np.inf) / 10, 1))))


class Explanatory(dict[Any, Covariate]):
    """The covariates by name, and the `response`, in all the fitted rows or a random choice of them."""

    def __init__(self, fit: "Regression") -> None:
        fit.check_in_memory()
        self.fit, inputs, numbers = fit, fit.inputs, fit.inputs.preview_rows
        used = np.arange(len(numbers)) if inputs.rows is None else np.flatnonzero(np.isin(numbers, inputs.rows))
        self._rows = numbers[used] if inputs.rows is None else np.searchsorted(inputs.rows, numbers[used])
        self.response = fit.solution.given.take(self._rows)
        if inputs.formula is None:
            design = fit.solution.designs[0].take(self._rows)
            names, matrix = design.shown_names[inputs.intercept :], design.to_array()[:, inputs.intercept :]
            super().__init__({name: Covariate(name, column) for name, column in zip(names, matrix.T, strict=True)})
            return
        table = inputs.preview_covariates()
        factors = {name for formula in inputs.formulas for name in formula.categories(list(table))}
        super().__init__({name: Covariate.of(name, own, used, name in factors) for name, own in table.items()})

    @property
    def response_name(self) -> str:
        return self.fit.column or self.fit.inputs.value_name

    @property
    def share_words(self) -> str:
        """For a title, if these are not all the rows."""
        total = len(self.fit.solution.given.y)
        return f" ({len(self._rows):,} of {total:,} rows)" * (len(self._rows) < total)

    def named(self, name: Any, option: str) -> Covariate:
        if not isinstance(name, str | int) or name not in self:
            raise ValueError(f"{option} must name one of the covariates {list(self)!s:.200}, not {name!r:.60}")
        return self[name]

    def settings(self, at: Any) -> list[dict[Any, float]]:
        """Rows of all the covariates, from a user's values for some of them. The others are typical."""
        if not isinstance(at := {} if at is None else at, Mapping):
            raise TypeError(f"at must be a dict from covariates' names to their values, not {at!r:.60}")
        typical = {name: own.typical for name, own in self.items()}
        given = {
            name: list(map(self.named(name, "at").place_of, values if np.ndim(values) else [values]))
            for name, values in at.items()
        }
        if len(lengths := {len(places) for places in given.values()} - {1}) > 1 or 0 in lengths:
            raise ValueError("each covariate in at must have one value, or as many as the others")
        return [
            typical | {name: places[row % len(places)] for name, places in given.items()}
            for row in range(max(lengths, default=1))
        ]

    def words(self, setting: Mapping[Any, float]) -> str:
        return ", ".join(f"{short(name)} = {self[name].words(value)}" for name, value in setting.items())

    def _table(self, values: Mapping[Any, Any]) -> Any:
        columns = np.broadcast_arrays(*(np.atleast_1d(values[name]) for name in self))
        if self.fit.inputs.formula is None:
            return np.column_stack(columns)
        return {name: own.cells(column) for (name, own), column in zip(self.items(), columns, strict=True)}

    def _row_options(self) -> dict[str, Any]:
        """Typical values of what else differs from row to row. One trial makes the mean a share."""
        inputs, rows, found = self.fit.inputs, self.response, dict[str, Any]()
        if "offset" in inputs.options and rows.offset is not None:
            table = self._table({name: own.values for name, own in self.items()})
            in_formula = inputs.formula.read(table, response=False).offset if inputs.formula else None
            found["offset"] = float(np.median(rows.offset - (0.0 if in_formula is None else in_formula)))
        if rows.precision is not None:
            found["precision_weights"] = float(np.median(rows.precision))
        return found | ({"trials": 1} if "trials" in inputs.options else {})

    @property
    def has_row_options(self) -> bool:
        return bool(self.fit.inputs.options.keys() & {"offset", "precision_weights"})

    def at(self, values: Mapping[Any, Any]) -> "Fitted":
        return self.fit.at(self._table(values), **self._row_options())

    @property
    def own_dists(self) -> Any:
        return (dist := self.fit.dist).member_at(dist.batch_shape, self._rows)

    @property
    def recorded(self) -> Rows:
        return Rows(self.response.observed, self.response.upper, self.response.frequency)

    def carried(self, values: Mapping[Any, Any], as_recorded: bool) -> Rows:
        """The rows as they would be at other covariates: each keeps its place in its own distribution.

        With `as_recorded`, a truncated row's place is that among the values that could have been recorded.
        """
        rows, there = self.recorded, self.at(values).dist
        response = self.response if as_recorded else self.response._replace(floor=None, ceiling=None)
        scores, is_exact = score_ranges(self.own_dists, response, None), rows.x == rows.high

        def moved(lows: Array, highs: Array) -> Array:
            """To the middle of a range of scores, which a count or a rounded value has."""
            below, above = (np.logaddexp(special.log_ndtr(s * lows), special.log_ndtr(s * highs)) for s in (1, -1))
            odds = below - above
            found = there.remote_quantile(np.nan_to_num(odds, posinf=0.0, neginf=0.0))
            return np.where(np.isinf(odds), np.where(odds < 0, *there.support_ends()), found)

        low = moved(scores.x, np.where(is_exact, scores.high, scores.x))
        if rows.upper is None:
            return Rows(low, None, rows.weights)
        return Rows(low, np.where(is_exact, low, moved(scores.high, scores.high)), rows.weights)
