"""Count the levels of a column of labels or numbers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.censored import Censored
from estimand.data.columns import as_column, as_numbers, is_beyond_floats, is_lazy, is_missing, with_dates
from estimand.data.frames import as_labels
from estimand.data.parts import LazyCensored, used_as
from estimand.data.reading import read_sample
from estimand.data.sample import Sample
from estimand.data.sketch import tabulate
from estimand.data.weights import Weighting, as_frequencies, declared, is_sampled, values_of, weight_column
from estimand.errors import DataError
from estimand.numerics.types import Array

NO_ORDER = (
    "Categorical takes exact values: levels have no order or distance, so none can be censored, truncated or rounded; "
    "for ordered counts fit a family such as es.Poisson()"
)


def _count(piece: Arguments) -> tuple[Counter[Any], int]:
    labels = as_labels(piece.data)
    weights = weight_column(piece.options["weights"], len(labels))
    present = (labels.codes >= 0) & ~np.isnan(weights)
    totals = np.bincount(labels.codes[present], weights[present], len(labels.levels))
    return +Counter(dict(zip(labels.levels, totals.tolist(), strict=True))), int(np.count_nonzero(~present))


def _merge(a: tuple[Counter[Any], int], b: tuple[Counter[Any], int]) -> tuple[Counter[Any], int]:
    a[0].update(b[0])
    return a[0], a[1] + b[1]


def in_order(levels: Any) -> list[Any]:
    try:
        return sorted(levels)
    except TypeError:
        kinds = " and ".join(sorted({type(level).__name__ for level in levels}))
        raise DataError(f"the levels mix {kinds}; convert them to one type") from None


def as_integers_if_whole(levels: Sequence[Any]) -> Sequence[Any]:
    """A missing value turns a column of integers into floats."""
    is_whole = all(isinstance(level, float) and level.is_integer() for level in levels)
    return list(map(int, levels)) if is_whole else levels


def _count_in_pieces(data: Any, weights: Any) -> tuple[dict[Any, float], int]:
    if isinstance(data, LazyCensored):
        raise DataError(NO_ORDER)
    data = used_as(data, "categories")
    parts = Arguments(data, None, None, {"weights": 1 if weights is None else weights}).parts(_count)
    totals, missing = parts.fold(lambda counted, start: counted, _merge) or ({}, 0)
    if not totals:
        raise DataError("every row is missing or has no weight")
    return {level: totals[level] for level in as_integers_if_whole(in_order(totals))}, missing


def _count_numbers(sample: Sample) -> tuple[dict[Any, float], int]:
    def merge(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return tabulate(np.r_[a[0], b[0]], np.r_[a[1], b[1]])

    if not sample.plain or sample.source.window:
        raise DataError(NO_ORDER)
    values, weights = sample.fold(lambda rows: tabulate(rows.x, rows.weights), merge)
    if sample.whole and not is_beyond_floats(values):
        values = values.astype(np.int64)
    return dict(zip(values.tolist(), weights.tolist(), strict=True)), sample.extent.missing


def _count_labels(labels: list[Any], weights: Any) -> tuple[dict[Any, float], int]:
    counted = Counter(labels)
    if weights is None:
        return counted, 0  # type: ignore[return-value]
    weights = weight_column(weights, len(labels))
    place = {level: -1 if is_missing(level) else index for index, level in enumerate(counted)}
    codes = np.fromiter(map(place.__getitem__, labels), int, len(labels))
    known = (codes >= 0) & ~np.isnan(weights)
    totals = np.bincount(codes[known], weights[known], len(counted)).tolist()
    return dict(zip(counted, totals, strict=True)), int(np.count_nonzero(~known))


def count_levels(data: Any, weights: Any) -> tuple[dict[Any, float], int]:
    """The total weight of each level, in sorted order, and the number of missing rows."""
    if is_lazy(data):
        return _count_in_pieces(data, weights)
    if isinstance(data, Censored):
        raise DataError(NO_ORDER)
    if (
        weights is None
        and hasattr(data, "value_counts")
        and str(getattr(data, "dtype", "")).lower().startswith(("str", "categor", "enum"))
    ):
        # pandas and Polars count their own text far faster than it converts.
        found = data.value_counts()
        counted = dict(
            found.rows() if hasattr(found, "rows") else zip(found.index.tolist(), found.tolist(), strict=True)
        )
        missing = len(data) - sum(counted.values())
    else:
        data = data if isinstance(data, Sample) else with_dates(as_column(data))
        is_long = not isinstance(data, Sample) and data.dtype.kind in "iu" and is_beyond_floats(data)
        if isinstance(data, Sample) or (data.dtype.kind in "biuf" and not is_long):
            totals, missing = _count_numbers(read_sample(data, as_frequencies(weights)))
            is_bool = not isinstance(data, Sample) and data.dtype.kind == "b"
            return {bool(level): total for level, total in totals.items()} if is_bool else totals, missing
        counted, missing = _count_labels(data.tolist(), weights)
    missing += sum(int(counted.pop(level)) for level in list(counted) if type(level) is not str and is_missing(level))
    if not (levels := in_order([level for level, total in counted.items() if total])):
        raise DataError("the data is empty" if not len(data) else "every row is missing or has no weight")
    return {level: counted[level] for level in levels}, missing


class LevelCounts(NamedTuple):
    """Sampling weights are scaled to the effective number of rows, and `squares` has the sums of their squares."""

    totals: dict[Any, float]
    missing: int
    weighting: Weighting | None = None
    squares: dict[Any, float] | None = None


def weighted_levels(data: Any, weights: Any) -> LevelCounts:
    """`count_levels`, for weights of either kind."""
    data, weights = list(data) if isinstance(data, Iterator) else data, declared(weights)
    totals, missing = count_levels(data, values := values_of(weights))
    if isinstance(data, Sample):
        if not is_sampled(data.weighting):
            return LevelCounts(totals, missing, data.weighting)
        levels = np.array(list(totals), float)
        sums = data.fold_squared(lambda rows: np.bincount(levels.searchsorted(rows.x), rows.weights, len(levels)))
        return LevelCounts(totals, missing, data.weighting, dict(zip(totals, sums.tolist(), strict=True)))
    if weights is None:
        return LevelCounts(totals, missing)
    total = sum(totals.values())
    shares = (values if is_lazy(values) else as_numbers(values, "weights") if np.ndim(values) else values) / total
    rows = round(sum(count_levels(data, np.sign(shares))[0].values()))
    if not weights.sampling:
        return LevelCounts(totals, missing, Weighting(False, rows, total))
    squares = count_levels(data, shares * shares)[0]
    weighting = Weighting(True, rows, total, total * sum(squares.values()) ** 0.5)
    scaled = {level: own * weighting.scale for level, own in totals.items()}
    return LevelCounts(scaled, missing, weighting, {level: own * weighting.n**2 for level, own in squares.items()})


def _looks_numeric(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def is_numbers_as_text(labels: Any) -> bool:
    """Whether an array's first labels all read as numbers. Files and Dask have chosen their types already."""
    first = labels[:100].tolist() if isinstance(labels, np.ndarray) else None
    return first is not None and all(_looks_numeric(label) for label in first if isinstance(label, str))
