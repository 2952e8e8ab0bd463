"""Write a file so that a reader, or a crash, sees either the old one or the new one."""

import os
import secrets
import shutil
from pathlib import Path

PathLike = str | os.PathLike[str]


def write_atomically(path: PathLike, text: str) -> None:
    given = Path(path).expanduser()
    if given.exists() and not given.is_file():
        # A pipe or a device must not be replaced.
        given.write_text(text, encoding="utf-8")
        return
    target = given.resolve()
    draft = target.with_name(f".estimand-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)
