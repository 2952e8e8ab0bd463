"""Python values as JSON. What JSON lacks becomes an object whose "$" entry names its kind."""

import base64
import datetime
import decimal
import math
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from estimand.data.foreign import is_a
from estimand.data.quantities import LabReadings, Lives
from estimand.families.base import Distribution
from estimand.report.registry import saved_class
from estimand.report.saved import distributions, privacy
from estimand.report.saved.kinds import PARTS, RECORDS, Supplied, codec, codec_kind, record_kind
from estimand.results.result import Result

_TAG = "$"
# What any result may say of its data. A file has each only if there is something to say.
_ABOUT_THE_DATA = ("weighting", "censoring", "column", "defaults")
# Longer arrays are written as bytes, which is shorter and much faster.
_MOST_LISTED = 256
_PLAIN_DTYPES = "biufMm"

# Labels that are written as text: the class, and the functions to and from the text. A subclass precedes its base.
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, str, float),
    "datetime": (datetime.datetime, lambda value: value.isoformat(), datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "microseconds": (
        datetime.timedelta,
        lambda value: str(value // datetime.timedelta(microseconds=1)),
        lambda text: datetime.timedelta(microseconds=int(text)),
    ),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "lives": (Lives, str, Lives),
    "readings": (LabReadings, str, LabReadings),
    "uuid": (uuid.UUID, str, uuid.UUID),
}
_PANDAS_LABELS = {"Interval": ("left", "right", "closed"), "Period": ("start_time", "freqstr")}


class Encoded(list[Any]):
    """A list whose items have been through `encode` already."""


def _tagged(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {_TAG: kind} | {name: encode(value) for name, value in fields.items()}


def _array_fields(array: np.ndarray) -> dict[str, Any]:
    kind = array.dtype.kind
    # Sums by BLAS round differently in the other layout.
    order: Any = "F" if np.isfortran(array) else "C"
    fields = {"shape": list(array.shape), **({"order": order} if order == "F" else {})}
    if kind not in _PLAIN_DTYPES:
        return fields | {"dtype": "text" if kind in "UT" else "object", "values": array.ravel(order).tolist()}
    dtype = array.dtype.newbyteorder("<")
    if array.size <= _MOST_LISTED and kind not in "Mm":
        return fields | {"dtype": dtype.name, "values": array.ravel(order).tolist()}
    packed = base64.b64encode(array.astype(dtype, copy=False).tobytes(order)).decode()
    return fields | {"dtype": dtype.name, "base64": packed}


def _array(fields: dict[str, Any]) -> np.ndarray:
    if fields["dtype"] in ("text", "object"):
        flat = np.fromiter(fields["values"], object).astype(str if fields["dtype"] == "text" else object)
    elif (dtype := np.dtype(fields["dtype"])).kind not in _PLAIN_DTYPES:
        raise ValueError(f"an array cannot be of type {dtype}")
    elif "base64" in fields:
        flat = np.frombuffer(base64.b64decode(fields["base64"]), dtype.newbyteorder("<")).astype(dtype)
    else:
        flat = np.array(fields["values"], dtype)
    return flat.reshape(fields["shape"], order=fields.get("order", "C"))


def encode(value: Any, whole: bool = False) -> Any:
    """`whole` says that this is all that is being saved."""
    kind = type(value)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    if kind is Encoded:
        return value
    if kind is list:
        return [encode(item) for item in value]
    if kind is tuple or kind is range:
        return _tagged("tuple", {"items": list(value)})
    if isinstance(value, dict):
        if all(type(key) is str for key in value) and _TAG not in value:
            return {key: encode(item) for key, item in value.items()}
        return _tagged("mapping", {"keys": list(value), "values": list(value.values())})
    if isinstance(value, np.ndarray):
        return _tagged("array", _array_fields(value))
    if isinstance(value, np.generic):
        is_time = value.dtype.kind in "Mm"
        return _tagged("scalar", _array_fields(np.asarray(value))) if is_time else encode(value.item())
    return _encode_object(value, whole)


def kind_of(tree: object) -> str | None:
    """Of the result that `encode` was given."""
    return tree.get(_TAG) if isinstance(tree, dict) else None


def _encode_object(value: Any, whole: bool) -> Any:
    privacy.note(value)
    if isinstance(value, Distribution):
        return _tagged("distribution", distributions.state(value))
    if kind := record_kind(value) or codec_kind(value):
        fields = RECORDS.get(kind) or PARTS.get(kind)
        with np.errstate(all="ignore"):
            about = {name: getattr(value, name, None) for name in _ABOUT_THE_DATA if isinstance(value, Result)}
            state = fields.of(value) if fields else codec(kind).state(value, whole)
        return _tagged(kind, state | {name: own for name, own in about.items() if own})
    for kind, (cls, as_text, _) in _AS_TEXT.items():
        if isinstance(value, cls):
            return {_TAG: kind, "text": as_text(value)}
    for kind, parts in _PANDAS_LABELS.items():
        if is_a(value, "pandas", kind):
            return _tagged(kind, {"items": [getattr(value, part) for part in parts]})
    if is_a(value, "pandas", "Index"):
        return _tagged("index", {"items": value.tolist(), "names": list(value.names)})
    if isinstance(value, str):
        return str.__str__(value)
    name = type(value).__name__
    if isinstance(value, Result):
        raise TypeError(f"a {name} cannot be saved by itself; save the fit that it came from")
    raise TypeError(f"{value!r:.60} cannot be saved, being a {name}; labels can be text, numbers, dates or tuples")


def _from_pandas(kind: str, fields: dict[str, Any]) -> Any:
    import pandas as pd

    if kind == "index":
        return pd.Index(fields["items"], tupleize_cols=len(fields["names"]) > 1).set_names(fields["names"])
    return getattr(pd, kind)(*(pd.Timestamp(i) if isinstance(i, datetime.datetime) else i for i in fields["items"]))


class Decoder:
    def __init__(self, supplied: Supplied) -> None:
        self._supplied = supplied

    def __call__(self, tree: Any) -> Any:
        if type(tree) is list:
            return [self(item) for item in tree]
        if type(tree) is not dict:
            return tree
        fields = {name: self(item) for name, item in tree.items()}
        return self._build(fields.pop(_TAG), fields) if _TAG in fields else fields

    def _build(self, kind: str, fields: dict[str, Any]) -> Any:
        if kind == "tuple":
            return tuple(fields["items"])
        if kind == "mapping":
            return dict(zip(fields["keys"], fields["values"], strict=True))
        if kind in ("array", "scalar"):
            return _array(fields) if kind == "array" else _array(fields)[()]
        if kind == "distribution":
            return distributions.restore(fields, self._supplied)
        if kind in _AS_TEXT:
            return _AS_TEXT[kind][2](fields["text"])
        if kind in PARTS:
            return PARTS[kind].rebuilt(saved_class(kind), fields)
        if kind in ("index", *_PANDAS_LABELS):
            return _from_pandas(kind, fields)
        about = {name: fields.pop(name) for name in _ABOUT_THE_DATA if name in fields}
        with np.errstate(all="ignore"):
            if kind in RECORDS:
                result = RECORDS[kind].constructed(saved_class(kind), fields)
            else:
                result = codec(kind).restore(fields, self._supplied)
        for name, own in about.items():
            object.__setattr__(result, name, own)  # some results are frozen
        return result
