"""From a file's bytes to its text, a block at a time."""

import codecs
import gzip
import io
import itertools
import re
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from estimand.data.files.options import FileError, Options

MOST_BYTES = 2**31
MOST_LINE_BYTES = 2**21
MOST_COLUMNS = 16_384
BLOCK_BYTES = 2**20

# What spreadsheets write.
_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("big5", "gb18030", "cp932", "cp949", *(f"cp{page}" for page in range(1250, 1258))),
]
# Cells of plain ASCII. They are the same in all of those encodings, and would drown a few other letters.
_ASCII_CELLS = re.compile(rb"(?:^|[\n\t,;])[ -~\s]{2}[\0-\x7f]*(?:[\n\t,;]|\Z)")
_MOST_TELLING_CELLS = 10_000
# Signs such as £ are in no language, so chardet's scores for them differ only by noise. The commonest page wins then.
_HEAD_START = {"cp1252": 0.003}

PARQUET, ZIP, OLD_WORKBOOK = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_GZIP, _ZSTANDARD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise FileError(f"it has {columns:,} columns, and the limit is {MOST_COLUMNS:,}")


def _check_size(size: int, options: Options) -> None:
    if size > MOST_BYTES and not options.for_scan:
        raise FileError(f"it holds over {MOST_BYTES // 2**30} GiB; convert it to Parquet, or use es.scan in Python")


def _pieces(stream: IO[bytes], options: Options) -> Iterator[bytes]:
    """They end with a line where they can, so that the first does not end inside a character."""
    size = 0
    try:
        while piece := stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES):
            _check_size(size := size + len(piece), options)
            yield piece
    except (EOFError, zlib.error, OSError) as error:
        raise FileError(f"the file is damaged: {error}") from None


def _copied(pieces: Iterator[bytes], stack: ExitStack) -> IO[bytes]:
    copy = stack.enter_context(tempfile.SpooledTemporaryFile(BLOCK_BYTES, prefix="estimand-"))  # noqa: SIM115
    for piece in pieces:
        copy.write(piece)
    copy.seek(0)
    return copy


class Opened(NamedTuple):
    """A file is `whole`, if it is Parquet or a workbook, or else text that comes in `pieces`."""

    magic: bytes
    whole: IO[bytes]
    pieces: Iterator[bytes]


def open_file(path: str, options: Options, stack: ExitStack) -> Opened:
    """A file, or standard input for "-", unpacked if it is compressed."""
    file: IO[bytes] = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))  # noqa: SIM115
    if not (is_regular := path != "-" and Path(path).is_file()):
        file = _copied(_pieces(file, options), stack)
    magic = file.read(4)
    file.seek(0)
    if magic.startswith(_GZIP):
        pieces = _pieces(gzip.GzipFile(fileobj=file), options)  # type: ignore[arg-type]
    elif magic == _ZSTANDARD:
        pieces = _pieces(io.BufferedReader(pa.CompressedInputStream(pa.PythonFile(file, "r"), "zstd")), options)
    else:
        if is_regular and magic != PARQUET:
            _check_size(Path(path).stat().st_size, options)
        return Opened(magic, file, _pieces(file, options))
    first = next(pieces, b"")
    pieces = itertools.chain([first], pieces)
    return Opened(first[:4], _copied(pieces, stack) if first[:4] in (PARQUET, ZIP, OLD_WORKBOOK) else file, pieces)


def count_lines(data: bytes) -> int:
    """A line ends in LF, CRLF or CR."""
    codes = np.frombuffer(data, np.uint8)
    feeds = codes == ord("\n")
    if b"\r" not in data:
        return int(np.count_nonzero(feeds))
    returns = codes == ord("\r")
    return int(np.count_nonzero(feeds | returns) - np.count_nonzero(returns[:-1] & feeds[1:]))


def _detected(piece: bytes) -> str | None:
    import chardet

    telling = _ASCII_CELLS.sub(b"", piece.removesuffix(b"\x1a"), _MOST_TELLING_CELLS)
    found = chardet.detect_all(
        telling, ignore_threshold=True, max_bytes=len(telling) or 1, include_encodings=_ENCODINGS
    )
    scores = [(codecs.lookup(guess["encoding"]).name, guess["confidence"]) for guess in found if guess["encoding"]]
    return max(scores, key=lambda score: score[1] + _HEAD_START.get(score[0], 0))[0] if scores else None


class LineBlock(NamedTuple):
    """Whole lines in UTF-8, each with its own ending: `length` of them, from the file's line `line`."""

    line: int
    length: int
    data: bytes


class Text:
    """A file's text, which can be read once. `opening` is its first piece, and `notes` say what was assumed."""

    def __init__(self, pieces: Iterator[bytes], options: Options, notes: list[str]) -> None:
        self._options, self._notes, self._line = options, notes, 1
        self.guessed_encoding = False
        self._pieces = self._in_utf8(pieces)
        self._first = next(self._pieces, b"").removeprefix(codecs.BOM_UTF8)
        self.opening = self._without_dropped(self._first).decode().replace("\r\n", "\n").replace("\r", "\n")

    def _encoding(self, piece: bytes) -> str:
        say = self._options.say
        if not (encoding := self._options.encoding or _detected(piece)):
            raise FileError(f"it is not text, Parquet or a workbook; if it is text, give its {say('encoding')}")
        try:
            "".encode(encoding)
        except LookupError:
            raise FileError(f"there is no encoding named {encoding!r}") from None
        if not (self._options.encoding or encoding.startswith("utf")):
            self.guessed_encoding = True
            self._notes.append(f"Read the text as {encoding}; if names look wrong, give {say('encoding')}.")
        return encoding

    def _in_utf8(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        """The first piece that is not plain ASCII tells the encoding."""
        for number, piece in enumerate(pieces):
            if self._options.encoding or not piece.isascii() or (number == 0 and b"\0" in piece):
                break
            yield piece
        else:
            return
        decoder = codecs.getincrementaldecoder(encoding := self._encoding(piece))()
        try:
            for raw in itertools.chain([piece], pieces, [b""]):
                yield decoder.decode(raw, final=not raw).encode(errors="replace")
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            raise FileError(
                f"line {self._line + count_lines(before)} is not in the encoding {encoding}; "
                f"name the right one with {self._options.say('encoding')}"
            ) from None

    def _without_dropped(self, data: bytes) -> bytes:
        if not any(span.stop > self._line for span in self._options.drop_lines):
            return data
        lines = data.splitlines(keepends=True)
        for span in self._options.drop_lines:
            chosen = slice(max(span.start - self._line, 0), max(span.stop - self._line, 0))
            # With the space, it cannot join a CR before it as one line end.
            lines[chosen] = [b" \n"] * len(lines[chosen])
        return b"".join(lines)

    def _block(self, data: bytes) -> LineBlock:
        # Null bytes are damage, and must not join the digits around them.
        data = self._without_dropped(data.replace(b"\0", "\ufffd".encode()))
        block = LineBlock(self._line, count_lines(data), data)
        self._line += block.length
        return block

    def blocks(self, long_lines: bool = False) -> Iterator[LineBlock]:
        """Lines that the user dropped are blank."""
        unended: list[bytes] = []
        for piece in itertools.chain([self._first], self._pieces):
            # A CR at the very end may be half of a CRLF.
            end = piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1
            if unended and not long_lines:
                more = re.match(rb"[^\r\n]*", piece)
                if more and sum(map(len, unended)) + more.end() > MOST_LINE_BYTES:
                    raise FileError(f"line {self._line} is longer than {MOST_LINE_BYTES // 2**20} MiB")
            if end:
                yield self._block(b"".join([*unended, piece[:end]]))
                unended = []
            unended += filter(None, [piece[end:]])
        # Null bytes pad the end of some files, and DOS ended files with Ctrl-Z.
        if rest := b"".join(unended).rstrip(b"\0\x1a"):
            yield self._block(rest + b"\n")
        if (last := max((span.start for span in self._options.drop_lines), default=0)) > self._line:
            raise FileError(f"there is no line {last} to drop")
