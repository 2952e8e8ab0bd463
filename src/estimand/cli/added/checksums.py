"""Checksums of runs of rows, and how unlikely it is that other rows would match them by chance.

Saved streams keep these checksums, so the way that they are computed is part of the file format.
"""

import hashlib
import math
from collections.abc import Sequence
from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from estimand.data.fold import BLOCK, spans
from estimand.data.frames import Labels
from estimand.numerics.types import Array

# The binary digits of a number that count. The first outlasts a spreadsheet's 15 decimal digits, the second C's six.
FINE, COARSE = 36, 16

_BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse modulo 2**64
_DIGIT = 1 << 12
_PILOT_ROWS = 1000
# Values are counted by so many bits of their codes, which caps what one row can prove.
_BUCKET_BITS = 16
# In a sorted stretch the next value is nearly known, and only its ties and its gap are news.
_SORTED_BITS = 2.0
_MOST_DIGITS = 10


def _mixed(codes: Array) -> Array:
    """The finaliser of SplitMix64."""
    codes = codes ^ codes >> np.uint64(30)
    codes *= np.uint64(0xBF58476D1CE4E5B9)
    codes ^= codes >> np.uint64(27)
    codes *= np.uint64(0x94D049BB133111EB)
    codes ^= codes >> np.uint64(31)
    return codes


def _one_way(sums: Array) -> Array:
    """With no inverse, or the difference of two checksums would give a row away."""
    return _mixed(sums) + sums


def _label_codes(labels: Labels) -> Array:
    texts = (str(level).encode(errors="surrogatepass") for level in labels.levels)
    digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts)
    return np.frombuffer(digests + bytes(8), "<u8").astype(np.uint64)[labels.codes]


def _codes(column: Array, precision: int) -> Array:
    if column.dtype == np.uint64:
        return column  # those of labels
    # NaN and zero each have several spellings in binary.
    bits = np.where(np.isnan(column), np.nan, column + 0.0).astype(float, copy=False).view(np.uint64)
    dropped = np.finfo(float).nmant - precision
    return (bits + np.uint64(1 << dropped - 1)) >> np.uint64(dropped)


def _joined(codes: Array, more: Array) -> Array:
    return _mixed(codes + more + np.uint64(_BASE))


def _powers(base: int, length: int) -> Array:
    powers = np.full(length, base, np.uint64)
    powers[:1] = 1
    return np.cumprod(powers, out=powers)


@cache
def _inverse_powers() -> list[Array]:
    """For each of an exponent's three digits."""
    return [_powers(pow(_BASE, -(_DIGIT**place), 2**64), _DIGIT) for place in range(3)]


def _running(codes: Array) -> Array:
    sums = np.zeros(len(codes) + 1, np.uint64)
    np.cumsum(codes, out=sums[1:])
    return sums


def _spare_bits(column: Array, precision: int) -> float:
    """By how much a column's last decimal place is finer than the gaps between its values."""
    pilot = column[:: len(column) // _PILOT_ROWS + 1]
    if not (pilot := pilot[np.isfinite(pilot)]).any():
        return 0.0
    pilot = pilot / 10.0 ** max(math.floor(math.log10(np.abs(pilot).max())), np.finfo(float).minexp // 4)
    scaled = pilot * 10.0 ** np.arange(_MOST_DIGITS)[:, None]
    digits = _MOST_DIGITS - np.isclose(scaled, scaled.round(), rtol=2.0**-45, atol=0).all(axis=1).sum()
    places = 2 * np.ptp(np.quantile(pilot, [0.25, 0.75])) * min(10.0**digits, 2.0**precision / np.abs(pilot).max())
    return math.log2(max(places / len(column), 1))


class Values(NamedTuple):
    """The rows as a stream takes them.

    `columns` are those that were measured. `uppers` is NaN where a value is exact.
    """

    columns: Sequence[Array | Labels]
    uppers: Array | None
    weights: Array | None
    keys: Sequence[Labels]

    def counted(self) -> Array:
        """Whether each row has a value and a weight."""
        absent = [own.codes < 0 if isinstance(own, Labels) else np.isnan(own) for own in self.columns]
        present = ~np.logical_and.reduce(absent)
        return present if self.weights is None else present & (self.weights != 0) & ~np.isnan(self.weights)

    def take(self, rows: Array) -> "Values":
        uppers, weights = (None if own is None else own[rows] for own in (self.uppers, self.weights))
        return Values([own[rows] for own in self.columns], uppers, weights, [own[rows] for own in self.keys])


def _measured_codes(columns: Sequence[Array], values: Values, span: slice, precision: int) -> Array:
    codes = np.zeros(span.stop - span.start, np.uint64)
    for column in columns:
        codes = _joined(codes, _codes(column[span], precision))
    # An exact value of weight 1 is the same row whether or not its file says so.
    if (uppers := values.uppers) is not None:
        codes = np.where(np.isnan(uppers[span]), codes, _joined(codes, _codes(uppers[span], precision)))
    if (weights := values.weights) is not None:
        codes = np.where(weights[span] == 1, codes, _joined(~codes, _codes(weights[span], precision)))
    return codes


class Checksums:
    """Of rows that all count. Evidence is in bits: rows that have 20 would come again by chance once in a million."""

    def __init__(self, values: Values, precision: int) -> None:
        self._values, self.precision = values, precision
        self._measured = np.empty(len(values.columns[0]), np.uint64)
        columns = [_label_codes(own) if isinstance(own, Labels) else own for own in values.columns]
        for span in spans(len(self._measured), BLOCK):
            self._measured[span] = _measured_codes(columns, values, span, precision)
        # Every file may list the same keys in the same order, so they tell rows apart but are no evidence.
        self.codes = reduce(_joined, map(_label_codes, values.keys), self._measured)

    def __len__(self) -> int:
        return len(self.codes)

    def marks(self, rows: Array, bits: int) -> Array:
        """The leading bits of some rows' codes, without their keys, which may have been respelled."""
        return self._measured[rows] >> np.uint64(64 - bits)

    def first_numbers(self, rows: int) -> Array:
        """Of the first column, and none if it has labels."""
        first = self._values.columns[0]
        return np.empty(0) if isinstance(first, Labels) else first[:rows].astype(float)

    @cached_property
    def _polynomial(self) -> Array:
        terms = _powers(_BASE, len(self))
        terms *= self.codes
        return _running(terms)

    @cached_property
    def _sums(self) -> Array:
        return _running(self.codes)

    def ordered(self, starts: Array | Sequence[int], rows: int) -> Array:
        """For each start, the checksum of so many rows in their order, which is the same wherever they stand."""
        sums, starts = self._polynomial, np.asarray(starts, np.intp)
        low, middle, high = _inverse_powers()
        inverses = low[starts & _DIGIT - 1] * middle[starts // _DIGIT & _DIGIT - 1] * high[starts // _DIGIT**2]
        return _one_way((sums[starts + rows] - sums[starts]) * inverses)

    def unordered(self, starts: Array | Sequence[int], rows: int) -> Array:
        starts = np.asarray(starts, np.intp)
        return _one_way(self._sums[starts + rows] - self._sums[starts])

    @cached_property
    def variety(self) -> int:
        """The number of distinct values among the first rows."""
        return len(np.unique(self._measured[:_PILOT_ROWS]))

    @cached_property
    def spare_bits(self) -> float:
        """What a value's digits prove beyond its frequency. Only half counts, since some numbers are favourites."""
        columns = [*self._values.columns, self._values.weights]
        return sum(_spare_bits(own, self.precision) for own in columns if isinstance(own, np.ndarray)) / 2

    @cached_property
    def _buckets(self) -> Array:
        return (self._measured >> np.uint64(64 - _BUCKET_BITS)).astype(np.uint16)

    @cached_property
    def _rarity(self) -> tuple[Array, Array]:
        """For each bucket, the bits in its frequency, and in the digits of a value that has it to itself."""
        counts = np.bincount(self._buckets)
        return np.log2(max(len(self), 1) / np.maximum(counts, 1)), (counts == 1) * self.spare_bits

    @cached_property
    def _evidence(self) -> Array:
        """Running totals. A row that repeats the one before has none."""
        (frequency, digits), first = self._rarity, self._values.columns[0]
        bits = np.zeros(len(self) + 1)
        for span in spans(len(self), BLOCK):
            codes = self._measured[span]
            changes = span.start + np.flatnonzero(np.r_[True, codes[1:] != codes[:-1]])
            buckets, order = self._buckets[changes], (first.codes if isinstance(first, Labels) else first)[changes]
            rises = order[1:] > order[:-1]
            turns = rises[1:] != rises[:-1]
            steady = 3 + np.flatnonzero(~(turns[1:] | turns[:-1]))
            own = frequency[buckets]
            own[steady] = np.minimum(own[steady], _SORTED_BITS)
            bits[changes + 1] = own + digits[buckets]
        return np.cumsum(bits, out=bits)

    def evidence(self, starts: Array | int, rows: int) -> Array:
        """That so many rows in this order are no coincidence. It errs low."""
        return self._evidence[starts + rows] - self._evidence[starts]

    def unordered_evidence(self, start: int, rows: int) -> float:
        """The same in any order, from the multinomial probability of their counts."""
        frequency, digits = self._rarity
        buckets, counts = np.unique(self._buckets[start : start + rows], return_counts=True)
        orders = (gammaln(rows + 1) - gammaln(counts + 1).sum()) / math.log(2)
        return float(counts @ (frequency[buckets] + digits[buckets]) - orders)

    @cached_property
    def coverage(self) -> float:
        """A high estimate, after Good and Turing, of the chance that an unrelated row has one of these values."""
        counts = np.unique(self._measured, return_counts=True)[1]
        repeated = len(self) - np.count_nonzero(counts == 1)
        # Repeats come in pairs, and a few pairs may fail to turn up unless the digits make them unlikely.
        allowance = 3 * math.sqrt(2 * repeated) + 8 * 4.0**-self.spare_bits
        return min((repeated + allowance) / len(self), 1.0)
