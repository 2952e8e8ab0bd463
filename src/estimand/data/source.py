"""What any source of rows can do, wherever the rows are: in memory, in scanned files or on Dask.

Code outside this package never asks where they are. It folds over them, looks at a preview, or asks to have them
fetched, and a source that cannot do that raises `NeedsMemoryError`.
"""

from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar

from estimand.data.columns import needs_memory
from estimand.data.weights import Weighting
from estimand.errors import NeedsMemoryError
from estimand.numerics.types import Array

T = TypeVar("T")
Block = TypeVar("Block", covariant=True)

# No more rows than this are copied from the caller's arrays, or fetched from files or Dask: 2 MB for each column.
COPY_LIMIT = 1 << 18
# Enough rows to start a search from, or to draw.
PILOT_ROWS = 4096


class Source(Protocol[Block]):
    """A `Sample` serves one column in blocks of `Rows`, and a `Matrix` serves several."""

    @property
    def weighting(self) -> Weighting | None:
        """The kind and the sums of the weights that the user gave."""

    def weighted(self, sampling: bool) -> Self:
        """With its weights taken as sampling weights, or as frequencies."""

    def fold(self, summarise: Callable[[Block], T], merge: Callable[[Any, Any], Any]) -> T:
        """One pass: merge the summaries of all the blocks, in an order that no number of threads changes."""

    def fold_squared(self, summarise: Callable[[Block], Array]) -> Array:
        """The sum over blocks whose weights are squared."""

    def preview(self) -> Self:
        """Rows in memory that are like the whole: all that are there already, or else a repeatable random choice."""

    def fetched(self, what: str = "this") -> Self:
        """All the rows in memory, or a `NeedsMemoryError` which says that `what` needs them."""


def too_long_to_fetch(what: str, most: int | None = None) -> NeedsMemoryError:
    return needs_memory(f"beyond {most or COPY_LIMIT:,} rows, {what}")


def check_fetchable(rows: int, what: str = "this", most: int | None = None) -> None:
    if rows > (most or COPY_LIMIT):
        raise too_long_to_fetch(what, most)
