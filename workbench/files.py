"""Writing a file so that a reader, or a crash, never sees half of it."""

from __future__ import annotations

import errno
import os
import shutil
import uuid
from contextlib import suppress
from hashlib import sha256
from pathlib import Path


def replace_file(path: Path, data: bytes) -> None:
    """Also removes the partial copies of this file that killed processes have left."""
    path = Path(os.path.realpath(path))  # a symbolic link keeps pointing at the file
    if path.exists() and not path.is_file():
        raise OSError(errno.EINVAL, "It is not an ordinary file")
    prefix = f".{sha256(os.fsencode(path.name)).hexdigest()[:16]}"
    leftovers = list(path.parent.glob(f"{prefix}.*.partial"))
    while not _replaced(path, data, path.with_name(f"{prefix}.{uuid.uuid4().hex}.partial")):
        pass
    for leftover in leftovers:
        with suppress(OSError):
            leftover.unlink()


def _replaced(path: Path, data: bytes, partial: Path) -> bool:
    """False if another writer of `path` has finished meanwhile, and has taken `partial` for a leftover."""
    try:
        with partial.open("xb") as file:
            with suppress(OSError):  # a new file has no mode to keep, and some file systems have none
                shutil.copymode(path, partial)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            partial.replace(path)
            return True
        return False
    finally:
        partial.unlink(missing_ok=True)
