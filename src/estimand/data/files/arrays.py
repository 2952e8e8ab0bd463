"""Between Arrow's arrays and NumPy's, through their buffers.

`pa.array`, `pa.scalar` and `to_numpy` import pandas, which takes longer than a small fit.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from estimand.numerics.types import Array


def _bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def from_numpy(values: Array, valid: Array | None = None) -> pa.Array:
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    buffers = [None if valid is None else _bits(valid), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_numpy(values: pa.Array, null: float = 0) -> Array:
    """Booleans or numbers. The result may share the array's memory."""
    if pa.types.is_boolean(values.type):
        return to_numpy(values.cast(pa.uint8()), int(null)).view(bool)
    kind = "f" if pa.types.is_floating(values.type) else "i" if pa.types.is_signed_integer(values.type) else "u"
    width = values.type.byte_width
    found = np.frombuffer(values.buffers()[1] or b"", f"{kind}{width}", len(values), values.offset * width)
    return np.where(to_numpy(values.is_valid()), found, null) if values.null_count else found


def from_texts(texts: Sequence[str | None]) -> pa.Array:
    valid = np.array([text is not None for text in texts], bool) if None in texts else None
    filled = [text or "" for text in texts]
    joined = "".join(filled)
    data = joined.encode(errors="replace")
    sizes = filled if len(data) == len(joined) else [text.encode(errors="replace") for text in filled]
    ends = np.zeros(len(texts) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, sizes), np.int32, len(texts)), out=ends[1:])
    buffers = [None if valid is None else _bits(valid), pa.py_buffer(ends), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def offsets_and_bytes(texts: pa.Array) -> tuple[Array, Array]:
    """Cell i is `bytes[offsets[i]:offsets[i + 1]]`."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return ends - ends[0], np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]


def with_bytes(texts: pa.Array, table: bytes) -> pa.Array:
    """Each byte translated by the table."""
    valid, offsets, data = texts.buffers()
    buffers = [valid, offsets, pa.py_buffer(bytes(data or b"").translate(table))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers, offset=texts.offset)


def take(values: pa.Array, rows: Array) -> pa.Array:
    """`rows` are in order, and none comes twice."""
    return values if len(rows) == len(values) else values.take(from_numpy(rows))


def matching(texts: pa.Array, pattern: str) -> Array:
    """Whether each cell has the pattern, which is in RE2's syntax."""
    return to_numpy(pc.match_substring_regex(texts, pattern))


def is_blank(texts: pa.Array) -> Array:
    return (to_numpy(pc.binary_length(texts)) == 0) | to_numpy(pc.utf8_is_space(texts))


def bytes_match(data: bytes, pattern: str) -> bool:
    """RE2 takes linear time and lets other threads run, which `re` does not."""
    buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int64)), pa.py_buffer(data)]
    return bool(matching(pa.Array.from_buffers(pa.large_binary(), 1, buffers), pattern)[0])
