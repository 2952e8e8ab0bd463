"""Write a file so that a reader, or a crash, sees either the old one or the new one."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]

_ANYONE, _OWNER_ONLY = 0o666, 0o600

# The files that are being written. A process that ends without unwinding must remove them itself.
drafts: set[Path] = set()


def is_private(path: PathLike) -> bool:
    """Whether only its owner may use it."""
    return not Path(path).stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)


@contextmanager
def replacing(path: PathLike, *, private: bool = False) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` once it is whole.

    It keeps the owner and the permissions of the file that it replaces. If `private`, nobody else may read it.
    """
    given = Path(path).expanduser()
    try:
        # A pipe or a device must not be replaced.
        is_special = given.exists() and not given.is_file()
        with given.open("wb") if is_special else _drafted(given.resolve(), private) as file:
            yield file
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


@contextmanager
def _drafted(target: Path, private: bool) -> Iterator[BinaryIO]:
    old = target.stat() if target.exists() else None
    # From the start, since whoever has once opened a file can go on reading it.
    mode = _OWNER_ONLY if private or old else _ANYONE
    drafts.add(draft := target.with_name(f".estimand-{os.urandom(8).hex()}.tmp"))
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old:
            _inherit(draft, old, private)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
        drafts.discard(draft)


def _inherit(draft: Path, old: os.stat_result, private: bool) -> None:
    # Apart, since a user may change a file's group but not its owner. Some file systems have neither, nor modes.
    for owners in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(draft, *owners)
    with suppress(PermissionError):
        draft.chmod(stat.S_IMODE(old.st_mode) & (_OWNER_ONLY if private else ~0))


def write_atomically(path: PathLike, text: str, *, private: bool = False) -> None:
    with replacing(path, private=private) as file:
        file.write(text.encode())
