"""Many cells at once, for those that need no thought."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from estimand.data.files import arrays, cells
from estimand.numerics.types import Array

_PLAIN_NUMBER = r"^[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?$"
_WITH_POINT = bytes.maketrans(b",.", b".!")
# A cast that fails takes ten times as long as one that works, so it is tried on a few cells first.
_TRIAL_CELLS = 64


def _ends_in_digit(texts: pa.Array) -> Array:
    offsets, codes = arrays.offsets_and_bytes(texts)
    last = codes[offsets[1:] - 1] if len(codes) else np.zeros(len(texts), np.uint8)
    return (offsets[1:] > offsets[:-1]) & (last >= ord("0")) & (last <= ord("9"))


def plain_numbers(texts: pa.Array, decimal: str) -> Array:
    """NaN for a cell that is anything but digits with the decimal mark, a sign and an exponent."""
    texts = texts if decimal == "." else arrays.with_bytes(texts, _WITH_POINT)
    if arrays.offsets_and_bytes(texts)[1].min(initial=255) <= ord(" "):
        texts = pc.ascii_trim_whitespace(texts)
    rows = np.flatnonzero(_ends_in_digit(texts))
    likely = arrays.take(texts, rows)
    try:
        likely[:_TRIAL_CELLS].cast(pa.float64())
        found = likely.cast(pa.float64())
    except pa.ArrowInvalid:
        rows = rows[arrays.matching(likely, _PLAIN_NUMBER)]
        found = arrays.take(texts, rows).cast(pa.float64())
    if len(rows) == len(texts):
        return arrays.to_numpy(found).copy()
    values = np.full(len(texts), np.nan)
    values[rows] = arrays.to_numpy(found)
    return values


def distinct(texts: pa.Array) -> tuple[list[str], Array]:
    """In the order that they come, with "" for a null; and each cell's place among them."""
    encoded = texts.dictionary_encode(null_encoding="encode")
    return [text or "" for text in encoded.dictionary.to_pylist()], arrays.to_numpy(encoded.indices)


def labels(texts: pa.Array, absent: Collection[str]) -> pa.Array:
    """As `cells.label` gives them, and null for those that are `absent` in lower case."""
    encoded = texts.dictionary_encode()
    if arrays.offsets_and_bytes(levels := encoded.dictionary)[1].max(initial=0) < 0x80:
        levels = pc.utf8_trim_whitespace(levels)
    else:
        levels = arrays.from_texts(list(map(cells.label, levels.to_pylist())))
    is_absent = pc.is_in(pc.utf8_lower(levels), value_set=arrays.from_texts(list(absent)))
    return pc.if_else(is_absent, pa.nulls(len(levels), pa.string()), levels).take(encoded.indices)
