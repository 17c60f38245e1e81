"""Replaces a file so that a reader, or a crash, finds either all of the old or all of the new."""

import os
import shutil
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


def replace_file(path: str, content: bytes) -> None:
    target = Path(os.path.realpath(path))  # A link goes on pointing at the file.
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".plugrad-{uuid.uuid4().hex}.tmp")
    for other in target.parent.glob(f".plugrad-{'[0-9a-f]' * 32}.tmp"):
        _remove_if_abandoned(other)
    try:
        with open(temporary, "xb") as file:
            with suppress(OSError):  # Some file systems have no locks.
                _lock(file)
            with suppress(OSError):
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # It cannot rename an open file.
                file.close()
            os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
    with suppress(OSError):  # Not every system can sync a folder.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _lock(file: BinaryIO) -> None:
    """Mark a file as in use until it is closed or its process dies. Windows does that itself."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_if_abandoned(temporary: Path) -> None:
    """A writer that was killed could not remove its temporary file."""
    with suppress(OSError):
        status = temporary.stat()
        # A writer locks its file before the first byte, so a new empty one may yet be locked.
        if status.st_size or time.time() - status.st_mtime > 60:
            with open(temporary, "r+b") as file:
                _lock(file)
            temporary.unlink()
