"""The one check that the columns of a call belong together row by row."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from estimand.errors import DataError

# A longer list is one of values or of rows, and not of columns.
_MOST_LISTED = 100


def index_of(column: object) -> Any:
    """The labels of a pandas object's rows, or None."""
    return column.index if hasattr(column, "iloc") and not hasattr(column, "__dask_graph__") else None  # type: ignore[attr-defined]


def row_indexes(value: object, name: str) -> Iterator[tuple[str, Any]]:
    """The pandas indexes in an argument, each with a name for its column.

    What has turned pandas columns into arrays keeps their indexes, by name, in `row_indexes`.
    """
    if (index := index_of(value)) is not None:
        yield name, index
    elif isinstance(value, Mapping):
        for key, column in value.items():
            yield from row_indexes(column, f"column {key!r}")
    elif isinstance(value, list | tuple):
        for column in value if len(value) <= _MOST_LISTED else ():
            if type(column) not in (int, float, str):
                yield from row_indexes(column, name)
    elif hasattr(type(value), "row_indexes"):
        yield from value.row_indexes.items()  # type: ignore[attr-defined]


def _contradict(first: Any, second: Any) -> bool:
    """Whether pairing by label is a fair reading of two indexes, and gives other pairs than position does."""
    if first is second or len(first) != len(second) or first.equals(second):
        return False
    for plain, other in ((first, second), (second, first)):
        # 0, 1, 2, ... is what a fresh Series gets, so it labels only rows that were rearranged from it.
        if plain.dtype.kind == "i" and np.array_equal(plain, np.arange(len(plain))):
            return bool(other.to_flat_index().isin(plain).all())
    return bool(first.to_flat_index().isin(second.to_flat_index()).any())


def check_paired(columns: Mapping[str, object]) -> dict[str, Any]:
    """Refuse pandas columns whose indexes disagree with their positions. Returns the indexes, by name."""
    found: list[tuple[str, Any]] = []
    for argument, value in columns.items():
        for name, index in () if value is None or type(value) is np.ndarray else row_indexes(value, argument):
            for other_name, other in found:
                if _contradict(other, index):
                    raise DataError(
                        f"{other_name} and {name} have different indexes, or the same in different orders, so their "
                        "rows would be mispaired; take them from one frame, or pass .to_numpy() to go by position"
                    )
            if not any(index is other or index.equals(other) for _, other in found):
                found.append((name, index))
    return dict(found)
