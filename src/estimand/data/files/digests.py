"""Digests of a file's text, as the first release spelled it. Its saved streams know their files by them."""

import hashlib
import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from estimand.data.files.load import CellSource, as_text

_FRACTION = re.compile(r"-?\d+(?:\.\d+(?:[eE][-+]?\d+)?|[eE][-+]?\d+)")
_JSON_NUMBER = re.compile(rf"{_FRACTION.pattern}|-?\d+")
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)(?:(\.\d*[1-9])0*|\.0+)?(Z)?")


def _timestamp(text: str) -> str:
    return f"{match[1]}{match[2] or ''}{'+00' * bool(match[3])}" if (match := _TIMESTAMP.fullmatch(text)) else text


def _spelled(column: pa.Array, cells: CellSource) -> list[str | None]:
    texts = as_text(column).to_pylist()
    if cells.sheet:
        return [text and " ".join(text.splitlines()) for text in texts]
    if cells.grid:
        return [text and text.replace("\r\n", "\n").replace("\r", "\n") for text in texts]
    # Only Parquet has no lines. In JSON, one fraction made floats of a whole column of numbers.
    is_json, filled = cells.line(0) is not None, list(filter(None, texts))
    has_floats = is_json and any(map(_FRACTION.fullmatch, filled)) and all(map(_JSON_NUMBER.fullmatch, filled))
    if has_floats or pa.types.is_floating(column.type):
        return [text and repr(float(text)) for text in texts]
    return texts if is_json else [text and _timestamp(text) for text in texts]


def text_digests(cells: CellSource, lengths: Collection[int]) -> dict[int, str]:
    """Of the first so many rows."""
    lengths = [length for length in lengths if length <= cells.length]
    codes, most = list[int](), max(lengths, default=0)
    for columns in cells.rows():
        if len(codes) >= most:
            break
        rows = zip(*(_spelled(column[: most - len(codes)], cells) for column in columns), strict=True)
        texts = ("\x1f".join([cell for cell in row if cell is not None]).encode() for row in rows)
        # Of each row's MD5, the first 60 bits.
        codes += [int(hashlib.md5(text, usedforsecurity=False).hexdigest()[:15], 16) for text in texts]
    packed = np.array(codes, "<i8")
    return {length: hashlib.sha256(packed[:length].tobytes()).hexdigest()[:32] for length in lengths}
