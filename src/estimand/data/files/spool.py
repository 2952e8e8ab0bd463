"""Somewhere to keep arrays: memory for the first of them, and then a temporary file."""

import mmap
import tempfile
import weakref
from typing import IO, NamedTuple, TypeAlias

import pyarrow as pa

_BYTES_IN_MEMORY = 1 << 24


class SpoolSpan(NamedTuple):
    start: int
    size: int
    kind: pa.DataType


Kept: TypeAlias = pa.Array | SpoolSpan


class Spool:
    """The file is its owner's alone and has no name, so no copy of the data outlives the process, however it ends.

    Reading moves no file position, so threads and forked processes can share it.
    """

    def __init__(self) -> None:
        self._room = _BYTES_IN_MEMORY
        self._file: IO[bytes] | None = None

    def put(self, values: pa.Array) -> Kept:
        self._room -= values.get_total_buffer_size()
        if self._room >= 0:
            return values
        message = pa.record_batch([values], names=[""]).serialize()
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="estimand-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            start = self._file.tell()
            self._file.write(message)
            self._file.flush()
        except OSError as error:
            advice = f"cannot keep the columns in {tempfile.gettempdir()} ({error.strerror}); set TMPDIR elsewhere"
            raise OSError(error.errno, advice) from None
        return SpoolSpan(start, message.size, values.type)

    def get(self, kept: Kept) -> pa.Array:
        if not isinstance(kept, SpoolSpan):
            return kept
        assert self._file is not None
        lead = kept.start % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(
            self._file.fileno(), lead + kept.size, access=mmap.ACCESS_READ, offset=kept.start - lead
        ) as view:
            message = pa.py_buffer(view[lead:])
        return pa.ipc.read_record_batch(message, pa.schema([("", kept.kind)])).column(0)
