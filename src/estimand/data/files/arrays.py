"""Between Arrow's arrays and NumPy's, through their buffers.

`pa.array`, `pa.scalar` and `to_numpy` import pandas, which takes longer than a small fit.
"""

from collections.abc import Sequence, Sized
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from estimand.numerics.types import Array


def _bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _flags(values: pa.Array, buffer: int) -> Array:
    bits = np.frombuffer(values.buffers()[buffer] or b"", np.uint8)
    return np.unpackbits(bits, count=values.offset + len(values), bitorder="little")[values.offset :].view(bool)


def from_numpy(values: Array, valid: Array | None = None) -> pa.Array:
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    buffers = [None if valid is None else _bits(valid), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_numpy(values: pa.Array, null: float = 0) -> Array:
    """Booleans or numbers. The result may share the array's memory."""
    if pa.types.is_boolean(values.type):
        found = _flags(values, 1)
        return np.where(_flags(values, 0), found, bool(null)) if values.null_count else found
    kind = "f" if pa.types.is_floating(values.type) else "i" if pa.types.is_signed_integer(values.type) else "u"
    width = values.type.byte_width
    found = np.frombuffer(values.buffers()[1] or b"", f"{kind}{width}", len(values), values.offset * width)
    return np.where(_flags(values, 0), found, null) if values.null_count else found


def _strings(data: bytes, cells: Sequence[Sized], valid: Array | None = None) -> pa.Array:
    ends = np.zeros(len(cells) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, cells), np.int32, len(cells)), out=ends[1:])
    buffers = [None if valid is None else _bits(valid), pa.py_buffer(ends), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers)


def from_utf8(cells: Sequence[bytes], valid: Array | None = None) -> pa.Array:
    return _strings(b"".join(cells), cells, valid)


def from_texts(texts: Sequence[str | None]) -> pa.Array:
    valid = np.array([text is not None for text in texts], bool) if None in texts else None
    filled = cast(Sequence[str], texts) if valid is None else [text or "" for text in texts]
    if (joined := "".join(filled)).isascii():
        return _strings(joined.encode(), filled, valid)
    return from_utf8([text.encode("utf-8", "replace") for text in filled], valid)


def offsets_and_bytes(texts: pa.Array) -> tuple[Array, Array]:
    """Cell i is `bytes[offsets[i]:offsets[i + 1]]`."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return ends - ends[0], np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]


def run_together(texts: pa.Array) -> pa.Array:
    """All the cells as one, which is searched several times faster."""
    codes = offsets_and_bytes(texts)[1]
    buffers = [None, pa.py_buffer(np.array([0, len(codes)], np.int32)), pa.py_buffer(codes)]
    return pa.Array.from_buffers(pa.string(), 1, buffers)


def with_bytes(texts: pa.Array, table: bytes) -> pa.Array:
    """Each byte translated by the table."""
    valid, offsets, data = texts.buffers()
    buffers = [valid, offsets, pa.py_buffer(bytes(data or b"").translate(table))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers, offset=texts.offset)


def null_unless(texts: pa.Array, valid: Array) -> pa.Array:
    """For an array that has no nulls, and is not a slice."""
    return texts if valid.all() else pa.Array.from_buffers(texts.type, len(texts), [_bits(valid), *texts.buffers()[1:]])


def take(values: pa.Array, rows: Array) -> pa.Array:
    """`rows` are in order, and none comes twice."""
    return values if len(rows) == len(values) else values.take(from_numpy(rows))


def matching(texts: pa.Array, pattern: str) -> Array:
    """Whether each cell has the pattern, which is in RE2's syntax."""
    return to_numpy(pc.match_substring_regex(texts, pattern))


def is_blank(texts: pa.Array) -> Array:
    offsets, codes = offsets_and_bytes(texts)
    is_empty = offsets[1:] == offsets[:-1]
    # As signed bytes, those of ASCII's spaces and of all other scripts come before the first printed character.
    has_spaces = codes.view(np.int8).min(initial=ord("!")) < ord("!")
    return is_empty | to_numpy(pc.utf8_is_space(texts)) if has_spaces else is_empty


def may_have_line_ends(texts: pa.Array) -> bool:
    return bool(offsets_and_bytes(texts)[1].min(initial=ord(" ")) <= ord("\r"))


def bytes_match(data: bytes, pattern: str) -> bool:
    """RE2 takes linear time and lets other threads run, which `re` does not."""
    buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int64)), pa.py_buffer(data)]
    return bool(matching(pa.Array.from_buffers(pa.large_binary(), 1, buffers), pattern)[0])
