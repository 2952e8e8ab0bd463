"""The Kalman filter and smoother of a stationary process with covariance h' A(gap) g, compiled.

A(gap) is sparse. An entry is exp(-x) x^power / power!, where x is its block's rate times the gap, times the cosine or
plus or minus the sine of its block's frequency times the gap. The filter keeps the covariance that the past explains,
so it needs neither the state's own covariance nor its noise. The numbers may be complex, for derivatives.
"""

from typing import NamedTuple

import numba
import numpy as np

from estimand.numerics.compiled import compiled
from estimand.numerics.types import Array

_compiled = compiled(fastmath={"contract"})
_inlined = numba.njit(inline="always")
# An unsigned index needs no check for wrapping round.
_at = numba.uint64
# Beyond this exponent a correlation is 0, and not a slow subnormal number.
_FAR = 90.0


class Process(NamedTuple):
    rates: Array  # of each block
    frequencies: Array
    entries: Array  # a row for each: its row, column, block, power and the sign of its sine, which is 0 for a cosine
    heads: Array  # where h is 1
    g: Array


@_inlined
def _transition(process: Process, gap: float, parts: Array, values: Array) -> None:
    for block in range(len(process.rates)):
        x, angle = process.rates[block] * gap, process.frequencies[block] * gap
        decay = np.exp(-x) if x.real < _FAR else 0 * x
        parts[block, 0], parts[block, 1], parts[block, 2] = x, decay, 0.0
        if angle != 0:
            parts[block, 1], parts[block, 2] = decay * np.cos(angle), decay * np.sin(angle)
    for e in range(len(values)):
        block, sign = _at(process.entries[e, 2]), process.entries[e, 4]
        value = parts[block, 2] * sign if sign else parts[block, 1]
        for power in range(process.entries[e, 3]):
            value *= parts[block, 0] * (1 / (power + 1))
        values[e] = value


@_inlined
def _multiply(entries: Array, side: int, values: Array, source: Array, target: Array) -> None:
    """target = A source, or with `side` 1 the transpose of A times it."""
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            target[i, j] = 0.0
    for e in range(len(values)):
        row, column, value = _at(entries[e, side]), _at(entries[e, 1 - side]), values[e]
        for j in range(target.shape[1]):
            target[row, j] += value * source[column, j]


@_inlined
def _propagate(entries: Array, values: Array, state: Array, spare: Array) -> None:
    """`state` is a symmetric matrix, which is multiplied on both sides, and then columns, which are on the left."""
    size = len(state)
    _multiply(entries, 0, values, state, spare)
    for i in range(size):
        for j in range(size):
            state[i, j] = 0.0
        for j in range(size, state.shape[1]):
            state[i, j] = spare[i, j]
    for e in range(len(values)):
        row, column, value = _at(entries[e, 0]), _at(entries[e, 1]), values[e]
        for j in range(size):
            state[row, j] += value * spare[j, column]


@_compiled
def forward(
    process: Process, gaps: Array, noise: Array, columns: Array, are_shocks: bool, gains: Array
) -> tuple[Array, Array]:
    """Each value less its forecast, and the forecast's variance without the noise. An infinite noise is a gap.

    If the columns `are_shocks`, standard Normal, it returns the values that they make. If `gains` has rows, they get
    each forecast's covariance with the state.
    """
    size, width, kind = len(process.g), columns.shape[1], process.g.dtype
    state, spare = np.zeros((size, size + width), kind), np.zeros((size, size + width), kind)
    parts, values = np.zeros((len(process.rates), 3), kind), np.zeros(len(process.entries), kind)
    found, variances = np.empty(columns.shape, kind), np.empty(len(gaps), kind)
    move = np.zeros(size + width, kind)
    for t in range(len(gaps)):
        if t == 0 or gaps[t] != gaps[t - 1]:
            _transition(process, gaps[t], parts, values)
        _propagate(process.entries, values, state, spare)
        for j in range(size):
            move[j] = process.g[j]
        for c in range(width):
            move[size + c] = 0.0 if are_shocks else columns[t, c]
        for head in process.heads:
            for j in range(size + width):
                move[j] -= state[_at(head), j]
        variance = 0 * move[0]
        for head in process.heads:
            variance += move[_at(head)]
        # Rounding alone can take it below 0.
        variances[t] = variance = variance if variance.real > -noise[t].real / 2 else -noise[t] / 2
        for c in range(width):
            found[t, c] = move[size + c]
            if are_shocks:
                move[size + c] = np.sqrt(variance + noise[t]) * columns[t, c]
                found[t, c] = move[size + c] - found[t, c]
        if len(gains):
            for j in range(size):
                gains[t, j] = move[j].real
        if noise[t].real < np.inf:
            precision = 1 / (variance + noise[t])
            for i in range(size):
                gain = move[i] * precision
                for j in range(size + width):
                    state[i, j] += gain * move[j]
    return found, variances


@_inlined
def _compress(root: Array, spare: Array, used: int) -> None:
    """Make the first `used` columns a triangle with the same product, by modified Gram-Schmidt."""
    size = len(root)
    for i in range(size):
        square = 0.0
        for c in range(used):
            square += root[i, c] * root[i, c]
        norm = np.sqrt(square)
        for c in range(used):
            spare[0, c] = root[i, c] / norm if norm else 0.0
            root[i, c] = 0.0
        root[i, i] = norm
        for j in range(i + 1, size):
            part = 0.0
            for c in range(used):
                part += root[j, c] * spare[0, c]
            for c in range(used):
                root[j, c] -= part * spare[0, c]
            spare[j, i] = part
        for c in range(i):
            root[i, c] = spare[i, c]


@_compiled
def backward(
    process: Process,
    gaps: Array,
    precisions: Array,
    innovations: Array,
    gains: Array,
    rows: Array,
    count: int,
    joint: int,
) -> tuple[Array, Array]:
    """What later values add to each forecast, and take from its variance. `rows` has its place of `count`, or -1.

    With `joint` columns, the first has instead the covariances with the later points that have rows, each added to
    the column of its row modulo `joint`.

    What later values know of the state is kept as a root, which gains a column with each. The matrix itself would
    lose twice the digits, which is all of them before a gap if the noise is tiny beside the variance.
    """
    size, width = len(process.g), joint if joint else innovations.shape[1]
    room, used = size + max(size // 2, 4), 0
    state, spare = np.zeros((size, room + width)), np.zeros((size, room + width))
    parts, values = np.zeros((len(process.rates), 3)), np.zeros(len(process.entries))
    added, taken, seen = np.zeros((count, width)), np.zeros(count), np.zeros(room + width)
    for t in range(len(gaps) - 1, -1, -1):
        precision = precisions[t]
        if used == room:
            _compress(state, spare, used)
            used = size
        for j in range(room + width):
            seen[j] = 0.0
        for i in range(size):
            for j in range(room + width):
                seen[j] += gains[t, i] * state[i, j]
        if rows[t] >= 0:
            for j in range(used):
                taken[rows[t]] += seen[j] * seen[j]
            for c in range(width):
                added[rows[t], c] = seen[room + c]
        if precision:
            for head in process.heads:
                for j in range(used):
                    state[head, j] -= precision * seen[j]
                state[head, used] = np.sqrt(precision)
                for c in range(width):
                    state[head, room + c] += precision * ((0.0 if joint else innovations[t, c]) - seen[room + c])
            used += 1
        if joint and rows[t] >= 0:
            column = room + rows[t] % joint
            for i in range(size):
                for j in range(used):
                    state[i, column] -= state[i, j] * seen[j]
            for head in process.heads:
                state[head, column] += 1.0
        if t == len(gaps) - 1 or gaps[t] != gaps[t + 1]:
            _transition(process, gaps[t], parts, values)
        _multiply(process.entries, 1, values, state, spare)
        state, spare = spare, state
    return added, taken
