"""What is left of a file's first values when they are rounded, or when their weights and censoring change."""

from typing import NamedTuple, Self

import numpy as np

from estimand.cli.added.checksums import FINE, Checksums, Values
from estimand.numerics.types import Array

# Neighbours in size among so many values are close, so other values seldom keep their order.
OUTLINED_ROWS = 64
# As among coin tosses. Sorted values and steady trends have no turns, so their order proves nothing.
_BITS_PER_TURN = 2
# Rounding to one place less takes 0.9 digits from the average value, and chance takes far less.
_ROUNDED_DIGITS = 0.7


def _turns(ranks: Array) -> int:
    """From rise to fall or back. Each value counts once, since a table may list the same ones for each key."""
    rises = np.diff(ranks[np.sort(np.unique(ranks, return_index=True)[1])]) > 0
    return int(np.count_nonzero(rises[1:] != rises[:-1]))


class Outline(NamedTuple):
    """`digits` is the mean number of significant ones, and `checksum` is of the values alone."""

    ranks: list[int]
    digits: float
    checksum: int

    @classmethod
    def of(cls, values: Array) -> Self:
        digits = [len(f"{abs(value):.11e}".partition("e")[0].replace(".", "").rstrip("0")) for value in values]
        checksum = Checksums(Values([values], None, None, []), FINE).ordered([0], len(values))[0]
        ranks = np.unique(values, return_inverse=True)[1]
        return cls(ranks.tolist(), round(sum(digits) / max(len(digits), 1), 2), int(checksum))

    def is_rounded_unlike(self, other: Self) -> bool:
        return abs(self.digits - other.digits) >= _ROUNDED_DIGITS

    def evidence(self, other: Self) -> float:
        """In bits, that both are of the same rows. Rounding can tie two values, but never reverses them."""
        # Order alone is not enough, since shops of very different sizes keep theirs from day to day.
        if len(self.ranks) != len(other.ranks) or not (
            self.checksum == other.checksum or self.is_rounded_unlike(other)
        ):
            return 0
        ours, theirs = np.array(self.ranks), np.array(other.ranks)
        if ((ours[:, None] < ours) & (theirs[:, None] > theirs)).any():
            return 0
        return _BITS_PER_TURN * min(_turns(ours), _turns(theirs))
