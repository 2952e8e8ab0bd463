"""A stream's memory of one column of numbers: sufficient statistics, a digest, or both."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from estimand.data.censored import Censored
from estimand.data.columns import as_numbers, refuse_first
from estimand.data.digest import FINE_RANKS, MOST_COUNTED, RANKS, Digest, Digested
from estimand.data.fold import LONG_BLOCK, SMALL_BLOCK, fold
from estimand.data.grid import Readings
from estimand.data.grouping import Grouping
from estimand.data.parts import renumbered
from estimand.data.reading import read_resolution
from estimand.data.rows import Rows
from estimand.data.sample import Extent, Sample, is_whole, missing_rows, read_window
from estimand.data.sketch import tabulate
from estimand.data.statistics import Centred, weight_of
from estimand.data.tables import is_table
from estimand.data.weights import optional_weights
from estimand.engine.checks import check_support, known_bounds
from estimand.engine.likelihood import Problem
from estimand.engine.stacked_solve import Solutions, solve_summaries
from estimand.errors import DataError
from estimand.families.density.base import Nonparametric
from estimand.families.density.histogram import bins_by_column
from estimand.families.family import Family
from estimand.families.gamma import Exponential, Gamma
from estimand.families.mixture import Mixture
from estimand.families.normal import Normal
from estimand.model.holes import is_parametric
from estimand.numerics.types import Array
from estimand.results.univariate import by_row
from estimand.tasks.groups.stacks import Stacks, are_enough
from estimand.tasks.streams.buffer import joined
from estimand.tasks.streams.memory import FORGOTTEN, Memory, State, nothing

# A digest holds the cubes of distances between values.
_LARGEST = 1e100
_SIDES = ("exact", "above", "below")


def _digest(state: State, side: str) -> Digest | None:
    cells = state.get(side)
    return None if cells is None else Digest(cells[0], cells[1], cells[2:])


def _is_whole(rows: Rows) -> bool:
    # A fraction usually turns up at once.
    return rows.x.dtype.kind != "f" or (is_whole(rows.take(slice(64))) and is_whole(rows))


def _pairs(low: Any, high: Any, weights: Any) -> Any:
    """Intervals with two ends, counted."""
    values, weights = tabulate(low + 1j * high, weights)
    if len(values) > MOST_COUNTED:
        raise DataError(f"a stream counts at most {MOST_COUNTED:,} distinct intervals; round their ends, or use es.fit")
    return np.array([values.real, values.imag, weights])


class ColumnMemory(Memory):
    def __init__(
        self, model: Any, sketch: bool | None, truncated: Any, resolution: float | None, has_prior: bool
    ) -> None:
        self.model, self._has_prior = model, has_prior
        # Any real number suits the Normal, which stands in where there is no one family to check against.
        parametric = is_parametric(model)
        self._family: Family = model if parametric else Normal()
        self._is_density = isinstance(model, Nonparametric)
        if self._is_density and (truncated is not None or resolution is not None):
            raise TypeError(f"{type(model).__name__} takes exact values, so neither truncated nor resolution")
        if by_row(self._family) or (truncated is not None and any(map(np.ndim, truncated))):
            raise ValueError("a stream cannot hold a value for each row; give one number for all of them")
        self._family.require_settings()
        self._window = None if truncated is None else read_window(truncated, 1)
        self._resolution = read_resolution(resolution)
        rounded = resolution is not None and not self._family.support.whole
        statistics = self._family.sufficient_statistics() if parametric and not rounded else ()
        self._statistics: Any = statistics if all(hasattr(s, "merge") for s in statistics) else ()
        enough = self._statistics and model.states_mean_logpdf() and not (model.priors or has_prior)
        if sketch is False and not enough:
            raise ValueError(f"a stream of {model!r} needs its sketch")
        self.sketched = bool(sketch or not enough)
        self._has_kink = any(p.irregular == "kink" for p in self._family.declared.values())
        self._parts = FINE_RANKS if self._has_kink or isinstance(model, Mixture | Nonparametric) else RANKS
        self.long_batch = LONG_BLOCK // (4 if self.sketched else 8)
        # The components of a mixture say between them which values are possible.
        self._checked = _covering(model) if isinstance(model, Mixture) else self._family
        low, high = known_bounds(self._checked, {})
        if not self._checked.support.closed:
            low, high = np.nextafter(low, np.inf), np.nextafter(high, -np.inf)
        ends = _range_of(model) if self._is_density else self._window or (-np.inf, np.inf)
        self.bounds = float(max(low, ends[0], -_LARGEST)), float(min(high, ends[1], _LARGEST))
        self.quick_types = frozenset(
            {int, bool, np.int64} | (set() if self._checked.support.whole else {float, np.float64})
        )

    def with_columns(self, columns: Any) -> Memory:
        """A mixture of one family takes a table too, as independent columns."""
        if columns is None:
            return self
        if self._window or self._resolution:
            raise TypeError("truncated and resolution are for one column, so a mixture of several takes neither")
        from estimand.tasks.streams.tables import RowsMemory

        return RowsMemory(self.model).with_columns(columns)

    def is_one_row(self, data: Any) -> bool:
        return not isinstance(data, Censored) and super().is_one_row(data)

    def read(self, data: Any, weights: Any) -> tuple[Memory, Rows]:
        if self._is_density and is_table(data):
            raise DataError("a density of several columns is made of its rows, so it cannot be streamed; use es.fit")
        if isinstance(self.model, Mixture) and is_table(data):
            return self.with_columns([None, None]).read(data, weights)
        if isinstance(data, Censored):
            rows = Rows(data.lower, None if np.array_equal(data.lower, data.upper, equal_nan=True) else data.upper)
        else:
            rows = Rows(as_numbers(data))
        return self, replace(rows, weights=optional_weights(weights, len(rows)))

    def missing(self, rows: Rows) -> Any:
        return missing_rows(rows)

    def _ends_if_plain(self, x: Array) -> tuple[float, float] | None:
        """The least and the greatest, if none of the values is missing or could be bad."""
        least, greatest = float(x.min()), float(x.max())
        is_inside = self.bounds[0] <= least and greatest <= self.bounds[1]
        return (least, greatest) if is_inside and (not self._checked.support.whole or _is_whole(Rows(x))) else None

    def is_quick(self, data: Any) -> bool:
        is_column = type(data) is np.ndarray and data.ndim == 1 and data.dtype.kind in "biuf"
        # Integers are counted faster if they stay integers.
        is_short = is_column and 0 < len(data) < (self.long_batch if data.dtype.kind == "f" else SMALL_BLOCK)
        return is_short and self._ends_if_plain(data) is not None

    def _usable(self, rows: Rows) -> tuple[Rows, tuple[float, float], int]:
        """Check the rows. Returns those that count, their ends, and how many are missing."""
        weights = rows.weights
        is_plain = rows.upper is None and (weights is None or 0 < weights.min() <= weights.max() < np.inf)
        if is_plain and (ends := self._ends_if_plain(rows.x)):
            return rows, ends, 0
        if np.all((missing := missing_rows(rows)) | (rows.frequencies == 0)):
            return rows.take(slice(0)), (np.inf, -np.inf), int(missing.sum())
        if rows.upper is not None and self._is_density:
            raise DataError("a density without a family needs exact values; fit a family to censored ones")
        if rows.upper is not None and not self.sketched:
            raise DataError("censored values have no sufficient statistics; make the stream with sketch=True")
        sample = Sample(replace(rows, window=self._window), self._resolution)
        check_support(Problem(self._checked, sample, summarised=False))
        for end in (rows.x, rows.high):
            problem = f"row {{row}} is {{value}}, but a stream takes values up to {_LARGEST:g}; change their unit"
            refuse_first(np.isfinite(end) & (np.abs(end) > np.float64(_LARGEST)), end, problem)
        if self._is_density:
            low, high = self.bounds
            problem = f"row {{row}} is {{value}}, outside the bounds or the bins, {low:g} to {high:g}"
            sample.refuse(lambda own: (own.x < low) | (own.x > high), problem)
        extent = sample.extent
        return replace(sample.gathered(), window=None), (extent.least_upper, extent.greatest_lower), extent.missing

    def check(self, rows: Rows) -> None:
        self._usable(rows)

    def summarise(self, rows: Rows) -> State:
        def of_block(span: slice) -> State:
            try:
                return self._summarise(rows.take(span))
            except DataError as error:
                raise renumbered(error, lambda row: span.start + row) from None

        # Merging sketches takes as long as sorting many rows. A digest that need not sort has threads of its own.
        is_plain = self._parts == RANKS and len(rows.columns()) == 1 and not self._checked.support.whole
        return fold(len(rows), of_block, self.merge, LONG_BLOCK * (1 if not self.sketched else 4 if is_plain else 2))

    def _summarise(self, rows: Rows) -> State:
        rows, (least, greatest), missing = self._usable(rows)
        if not len(rows):
            return nothing(missing)
        floats = rows.map(lambda column: np.ascontiguousarray(column, dtype=float))
        state: State = {"n": float(weight_of(floats)), "rows": len(rows), "missing": missing}
        state |= {"least": least, "greatest": greatest}
        if self._statistics and rows.upper is None:
            state["statistics"] = np.array([statistic.of(floats) for statistic in self._statistics], float)
        if self.sketched:
            state["whole"] = _is_whole(rows)
            state |= self._cells(replace(floats, x=rows.x) if rows.upper is None else floats)
        return state

    def summarise_groups(self, rows: Rows, grouping: Grouping) -> Iterable[State]:
        if self.sketched or not are_enough(self._family, self._statistics):
            return super().summarise_groups(rows, grouping)
        stacks = Stacks(rows, grouping, None)
        statistics = np.array([stacks.summary(statistic) for statistic in self._statistics]).transpose(2, 0, 1)
        numbers = (values.tolist() for values in (stacks.n, stacks.sizes, stacks.n_missing, *stacks.ends()))
        names = ("statistics", "n", "rows", "missing", "least", "greatest")
        states = (dict(zip(names, own, strict=True)) for own in zip(statistics, *numbers, strict=True))
        return (state if state["n"] else nothing(state["missing"]) for state in states)

    def _cells(self, rows: Rows) -> State:
        if rows.upper is None:
            return {"exact": np.vstack(Digest.of(rows.x, rows.weights, self._parts))} if len(rows) else {}
        has_low, has_high = np.isfinite(rows.x), np.isfinite(rows.upper)
        sides = rows.x == rows.upper, has_low & ~has_high, has_high & ~has_low
        state = {}
        for side, chosen in zip(_SIDES, sides, strict=True):
            if len(own := rows.take(chosen)):
                state[side] = np.vstack(Digest.of(own.high if side == "below" else own.x, own.weights, self._parts))
        if len(own := rows.take(~np.logical_or.reduce(sides))):
            state["between"] = _pairs(np.maximum(own.x, -_LARGEST), np.minimum(own.high, _LARGEST), own.frequencies)
        return state

    def _merge(self, a: State, b: State) -> State:
        merged = a | b | {"least": min(a["least"], b["least"]), "greatest": max(a["greatest"], b["greatest"])}
        merged["rows"] = a["rows"] + b["rows"]
        if merged.pop("statistics", None) is not None and "statistics" in a and "statistics" in b:
            pairs = zip(self._statistics, a["statistics"], b["statistics"], strict=True)
            merged["statistics"] = np.array([s.merge(s.wrap(*one), s.wrap(*other)) for s, one, other in pairs], float)
        if not self.sketched:
            return merged
        for side in _SIDES:
            if (first := _digest(a, side)) and (second := _digest(b, side)):
                merged[side] = np.vstack(first.merge(second, self._parts))
        if "between" in a and "between" in b:
            merged["between"] = _pairs(*np.hstack([a["between"], b["between"]]))
        return merged | {"whole": a["whole"] and b["whole"]}

    def scaled(self, state: State, factor: float) -> State:
        if state["n"] * factor < FORGOTTEN * MOST_COUNTED * 8:
            return nothing(state["missing"])
        scaled = state | {"n": state["n"] * factor}
        if "statistics" in state:
            scaled["statistics"] = state["statistics"] * [factor, 1, 1]
        for side in state.keys() & {*_SIDES, "between"}:
            cells = np.vstack([state[side][:2], state[side][2:] * factor])
            scaled[side] = cells[:, cells[2] > FORGOTTEN]
            if not scaled[side].size:
                del scaled[side]
        return scaled

    def arguments(self, state: State) -> tuple[Sample, dict[str, Any]]:
        sample, digest = self._sample(state), _digest(state, "exact")
        if digest is not None and not digest.exact:
            # Of the sketch's values, only the ends of its cells were ever recorded.
            ends = np.union1d(digest.low, digest.high)
            sample.remember("readings", lambda: Readings(ends, np.ones(len(ends))))
        return sample, {}

    def _sample(self, state: State) -> Sample:
        digest, whole = _digest(state, "exact"), state.get("whole", self._checked.support.whole)
        censored = state.keys() & {"above", "below", "between"}
        # The plain median has its own way. Any other kink, and the edge of a bin, is placed among finer rows.
        kinked = self._has_kink and bool(censored or self._window or self._family.priors or self._has_prior)
        kinked |= self._is_density
        if not (censored or kinked or (digest and digest.exact)):
            ends = (digest.low[0], digest.high.max()) if digest else (state["least"], state["greatest"])
            extent = Extent(state["n"], state["rows"], state["missing"], float(ends[0]), float(ends[1]))
            statistics = self._family.sufficient_statistics, state.get("statistics", ())
            return Digested(extent, whole, *statistics, digest, self._window, self._resolution)
        sample = Sample(self._rows(state, kinked), self._resolution)
        sample.remember("whole", lambda: whole)
        if sample.rows is not None:
            sample.stands_for(state["rows"], state["missing"])
        return sample

    def _rows(self, state: State, fine: bool = False) -> Rows:
        """The sketch as weighted rows."""
        blocks = [Rows(*state["between"])] if "between" in state else []
        for side in _SIDES:
            if own := _digest(state, side):
                rows = own.fine_rows() if fine and side == "exact" and not own.exact else own.rows()
                ends = {"exact": (rows.x, None), "above": (rows.x, rows.x + np.inf), "below": (rows.x - np.inf, rows.x)}
                blocks.append(Rows(*ends[side], rows.weights))
        return replace(joined(blocks), window=self._window)

    def stacks(self, states: list[State]) -> Stacks:
        """The sketches of some states that have rows, as groups."""
        blocks = list(map(self._rows, states))
        codes = np.repeat(np.arange(len(blocks)), list(map(len, blocks)))
        return Stacks(replace(joined(blocks), window=self._window), Grouping(codes, len(codes)), self._resolution)

    def posterior(self, state: State, prior: Any) -> Any:
        if self.sketched or type(self.model) not in (Normal, Exponential, Gamma):
            return super().posterior(state, prior)
        from estimand.bayes.posterior import posterior_given

        # The conjugate pairs read rows, so they get two that have the stream's statistics.
        ((n, mean, spread),) = state["statistics"]
        if type(self.model) is Normal:
            x = mean + np.array([-1, 1]) * np.sqrt(spread)
        else:
            upper = 1 + np.sqrt(-np.expm1(-2 * spread))
            x = mean * np.array([np.exp(-2 * spread) / upper, upper])
        return posterior_given(self.model, Sample(Rows(x, weights=np.full(2, n / 2), window=self._window)), prior=prior)

    @np.errstate(all="ignore")
    def fit_together(self, states: list[State]) -> list[Solutions]:
        """From their statistics, or as groups of weighted rows for those that still count each distinct value."""
        if self.sketched:
            chosen = [state["n"] > 0 and self._is_counted(state) for state in states]
        else:
            chosen = [state["n"] > 0 and state["least"] < state["greatest"] for state in states]
        which, states = np.flatnonzero(chosen), list(itertools.compress(states, chosen))
        if not (states and is_parametric(self.model)):
            return []
        if self.sketched:
            stacks = self.stacks(states)
            found = stacks.solve(self.model, stacks.sound, self._resolution)
        elif are_enough(self.model, self._statistics):
            statistics = np.array([state["statistics"] for state in states])
            summaries = [Centred(*own) for own in statistics.transpose(1, 2, 0)]
            found = solve_summaries(self.model, summaries, np.arange(len(states)), self._window)
        else:
            found = []
        return [solved.among(which) for solved in found]

    @staticmethod
    def _is_counted(state: State) -> bool:
        return all(np.array_equal(*state[side][:2]) for side in _SIDES if side in state)

    def is_approximate(self, state: State) -> bool:
        return "statistics" not in state and not self._is_counted(state)

    def agreed_with(self, other: Any) -> Memory:
        super().agreed_with(other)
        if (self.sketched, self._window, self._resolution) != (other.sketched, other._window, other._resolution):
            raise ValueError("streams merge only if they were made with the same sketch, truncated and resolution")
        return self


def _range_of(density: Any) -> tuple[float, float]:
    axis, bins = density.axes_for(1)[0], bins_by_column(getattr(density, "bins", 1), 1)[0]
    return (-np.inf, np.inf) if axis.periodic else (bins[0], bins[-1]) if np.ndim(bins) == 1 else (axis.low, axis.high)


def _covering(mixture: Any) -> Family:
    """The component whose support is widest."""
    widest = [part for part in mixture.components if part.support == mixture.support]
    return next((part for part in widest if part.holes), widest[0]) if widest else Normal()
