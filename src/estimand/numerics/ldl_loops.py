"""A sparse LDL' factorisation whose last columns are dense, with its solves and its selected inverse, compiled.

The first rows of the upper triangle are compressed, each with its diagonal first, and already have room for their fill.
The others are the upper triangle of `tail`.
"""

import numpy as np

from estimand.numerics.compiled import compiled
from estimand.numerics.types import Array


@compiled(fastmath={"contract"})
def eliminate(starts: Array, columns: Array, cells: Array, tail: Array) -> bool:
    """Leave D and L' in `cells`, and the Schur complement in `tail`. Returns whether every pivot was positive."""
    count = len(starts) - 1
    for i in range(count):
        pivot, own, values = (
            cells[starts[i]],
            columns[starts[i] + 1 : starts[i + 1]],
            cells[starts[i] + 1 : starts[i + 1]],
        )
        if not pivot > 0:
            return False
        for a in range(len(own)):
            j, ratio = own[a], values[a] / pivot
            if j >= count:
                row = tail[j - count]
                for b in range(a, len(own)):
                    row[np.uint64(own[np.uint64(b)] - count)] -= ratio * values[np.uint64(b)]
            else:
                theirs = columns[starts[j] : starts[j + 1]]
                for b in range(a, len(own)):
                    cells[starts[j] + np.searchsorted(theirs, own[b])] -= ratio * values[b]
            values[a] = ratio
    return True


@compiled()
def forward(starts: Array, columns: Array, cells: Array, vectors: Array) -> None:
    """Solve with L and D, for each row of `vectors`."""
    for x in vectors:
        for i in range(len(starts) - 1):
            own = x[i]
            for a in range(starts[i] + 1, starts[i + 1]):
                x[np.uint64(columns[np.uint64(a)])] -= cells[np.uint64(a)] * own
            x[i] = own / cells[starts[i]]


@compiled(fastmath={"reassoc", "contract"})
def backward(starts: Array, columns: Array, cells: Array, vectors: Array) -> None:
    """Solve with L', once the tail's part is known."""
    for x in vectors:
        for i in range(len(starts) - 2, -1, -1):
            total = 0.0
            for a in range(starts[i] + 1, starts[i + 1]):
                total += cells[np.uint64(a)] * x[np.uint64(columns[np.uint64(a)])]
            x[i] -= total


@compiled(fastmath={"reassoc", "contract"})
def select_inverse(starts: Array, columns: Array, cells: Array, tail: Array, out: Array) -> None:
    """Fill the zeroed `out` with the inverse where `cells` has entries, by Takahashi's recursion from the `tail`'s."""
    count = len(starts) - 1
    for i in range(count - 1, -1, -1):
        first, stop = starts[i] + 1, starts[i + 1]
        own, values, found = columns[first:stop], cells[first:stop], out[first:stop]
        diagonal = 1 / cells[starts[i]]
        for a in range(len(own)):
            j, ratio = own[a], values[a]
            if j >= count:
                row = tail[j - count]
                total = row[j - count] * ratio
                for b in range(a + 1, len(own)):
                    entry = row[np.uint64(own[np.uint64(b)] - count)]
                    total += entry * values[np.uint64(b)]
                    found[np.uint64(b)] -= entry * ratio
            else:
                theirs, total = columns[starts[j] : starts[j + 1]], out[starts[j]] * ratio
                for b in range(a + 1, len(own)):
                    entry = out[starts[j] + np.searchsorted(theirs, own[b])]
                    total += entry * values[b]
                    found[b] -= entry * ratio
            found[a] -= total
            diagonal -= ratio * found[a]
        out[starts[i]] = diagonal
