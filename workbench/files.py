"""Writing a file so that a reader, or a crash, never sees half of it, and so that writers take turns."""

from __future__ import annotations

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path


def replace_file(path: Path, data: bytes) -> None:
    """Write `data` to `path` atomically, and remove the partial copies of it that killed processes have left."""
    path = Path(os.path.realpath(path))  # a symbolic link keeps pointing at the file
    if path.exists() and not path.is_file():
        raise OSError(errno.EINVAL, "It is not an ordinary file")
    prefix = _hidden_name(path)
    leftovers = list(path.parent.glob(f"{prefix}.*.partial"))
    is_written = False
    while not is_written:
        partial = path.with_name(f"{prefix}.{uuid.uuid4().hex}.partial")
        is_written = _write_through(partial, path, data)
    for leftover in leftovers:
        with suppress(OSError):
            leftover.unlink()


def is_read_only(path: Path) -> bool:
    """Whether `path` is a file that must not be replaced."""
    if not path.is_file():
        return False
    # Renaming over a file ignores its mode, and so does root, whose user meant it all the same.
    has_write_bit = path.stat().st_mode & 0o222
    return not (has_write_bit and os.access(path, os.W_OK))


@contextmanager
def locked(path: Path, seconds: float) -> Iterator[None]:
    """Keep out others who lock `path`, in this process or any other. Raises an OSError if `seconds` are too few."""
    import filelock

    path.parent.stat()  # filelock would make a missing folder
    lock_path = path.with_name(f"{_hidden_name(path)}.lock")
    try:
        with filelock.FileLock(lock_path, timeout=seconds, poll_interval=0.005):
            try:
                yield
            finally:
                # Safe while it is held: a waiter that gets the lock of a removed file tries again. Left behind, it
                # would litter the folder and shut out other users.
                with suppress(OSError):
                    lock_path.unlink()
    except filelock.Timeout:
        raise OSError(errno.EBUSY, "Another process keeps it locked") from None


def _hidden_name(path: Path) -> str:
    """A digest, so that it fits however long the file's own name is."""
    digest = sha256(os.fsencode(path.name)).hexdigest()
    return f".{digest[:16]}"


def _write_through(partial: Path, path: Path, data: bytes) -> bool:
    """Write `partial`, and rename it to `path`.

    False if another writer of `path` has finished meanwhile, and has taken `partial` for a leftover.
    """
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
