"""Results as versioned JSON. A file holds data and names from fixed lists, so loading it runs no code."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, overload

from estimand.data.arguments import Arguments
from estimand.errors import DataError
from estimand.report.files import PathLike, write_atomically
from estimand.report.saved.kinds import STREAMS, Supplied, codec_kind, with_rows
from estimand.report.saved.privacy import holders_of_rows
from estimand.report.saved.values import Decoder, encode, kind_of

Loaded = TypeVar("Loaded")

FORMAT, VERSION = "estimand", 2
# The format is named in so many bytes from the start, however the JSON is laid out.
_NAMED_WITHIN = 100
# What code raises when it is handed parts that do not belong together.
_MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def _compact(tree: Any) -> str:
    return json.dumps(tree, allow_nan=False, separators=(",", ":"))


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def save(result: object, path: PathLike) -> bool:
    """Write a result, a stream's state or a distribution to `path`, replacing any file there in one step.

    Returns whether the file holds rows of the data, in which case only its owner may read it.
    """
    with holders_of_rows() as holders:
        content = _compact(encode(result, whole=True))
    head = f'"format":"{FORMAT}","version":{VERSION},"sha256":"{_checksum(content)}"'
    write_atomically(path, f'{{{head},\n"content":{content}}}\n', private=bool(holders))
    return bool(holders)


def _kind(path: Path) -> str | None:
    """Of what a file holds, if it is one that `load` can read. Nothing is rebuilt, and a file of data is not read."""
    with path.open("rb") as file:
        is_ours = _names_format(file.read(_NAMED_WITHIN))
    with suppress(DataError):
        return kind_of(_content(path)) if is_ours else None
    return None


def is_saved(path: Path) -> bool:
    return _kind(path) is not None


def is_stream(path: Path) -> bool:
    return _kind(path) in STREAMS


def _names_format(raw: bytes) -> bool:
    return f'"{FORMAT}"'.encode() in raw[:_NAMED_WITHIN]


def _content(path: PathLike) -> Any:
    raw = Path(path).expanduser().read_bytes()
    try:
        file = json.loads(raw)
    except (ValueError, RecursionError):
        is_ours = _names_format(raw)
        problem = "is damaged: it is cut short or is not valid JSON" if is_ours else "is not a result saved by estimand"
        raise DataError(f"{path} {problem}") from None
    if not isinstance(file, dict) or file.get("format") != FORMAT:
        raise DataError(f"{path} is not a result saved by estimand")
    if isinstance(version := file.get("version"), int) and version > VERSION:
        raise DataError(
            f"{path} was saved by a newer estimand, in format version {version}; "
            f"this one reads up to version {VERSION}, so upgrade it"
        )
    if version not in range(1, VERSION + 1) or file.get("sha256") != _checksum(
        json.dumps(file.get("content"), separators=(",", ":"))
    ):
        raise DataError(f"{path} is damaged: it has changed since it was saved")
    return file["content"]


@overload
def load(path: PathLike, kind: type[Loaded], *, data: Any = None, model: Any = None, **columns: Any) -> Loaded: ...
@overload
def load(path: PathLike, kind: None = None, *, data: Any = None, model: Any = None, **columns: Any) -> Any: ...
def load(path: PathLike, kind: type | None = None, *, data: Any = None, model: Any = None, **columns: Any) -> Any:
    """Read what `save` wrote. It predicts exactly as the original did.

    Args:
        path: The JSON file.
        kind: The class to expect, such as `es.Fit` or `es.Regression`. A file that holds anything else is refused,
            and a type checker knows the result.
        data: The data that was fitted, which a saved file does not hold. With it come profile and bootstrap
            intervals, tests, residuals and pictures of the data. For arrays it is `(X, y)`.
        model: Code of your own that the result uses: a family, a curve's function, or a formula's `context`.
            It may be a list of them.
        columns: The other values that were given row by row, under the same names, such as `weights=`.

    Raises:
        DataError: The file is damaged or newer than this library, or `data` is not what was fitted.
    """
    if not isinstance(kind, type | None):
        raise TypeError(f"kind must be a class such as es.Fit, not {kind!r:.60}; the data goes in data=")
    if data is None and columns:
        raise TypeError(f"load takes {', '.join(columns)} only beside data=")
    content, supplied = _content(path), Supplied(model)
    try:
        result = Decoder(supplied)(content)
    except DataError:
        raise
    except _MALFORMED as error:
        raise DataError(f"{path} is damaged: {type(error).__name__}: {error!s:.200}") from error
    if kind is not None and not isinstance(result, kind):
        raise DataError(f"{path} holds no {kind.__name__}, but a saved {codec_kind(result) or type(result).__name__}")
    supplied.check_used()
    return result if data is None else with_rows(result, data, Arguments.read(data, columns).options)
