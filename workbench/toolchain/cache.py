"""Compiled code on disk: a folder for each result, named by a hash of all that went into it."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

MAX_ENTRIES = 10_000
_DIGEST = "digest"


def cache_dir() -> Path:
    """`$WORKBENCH_CACHE_DIR`, or else the user's cache folder."""
    chosen = os.environ.get("WORKBENCH_CACHE_DIR")
    if not chosen:
        import platformdirs

        chosen = platformdirs.user_cache_dir("loop-workbench")
    return Path(chosen).expanduser().absolute()


def cached(key: Sequence[str], produce: Callable[[Path], None]) -> Path:
    """The folder of files that `produce` writes, which runs only if no intact folder exists for `key`."""
    name = sha256(repr(tuple(key)).encode()).hexdigest()[:32]
    entry = writable_root() / name
    if _intact(entry):
        with suppress(OSError):
            os.utime(entry)
        return entry
    draft = Path(tempfile.mkdtemp(prefix="draft-", dir=entry.parent))
    try:
        produce(draft)
        (draft / _DIGEST).write_bytes(_digest(draft))
        if entry.exists() and not _intact(entry):
            shutil.rmtree(entry, ignore_errors=True)
        try:
            draft.rename(entry)
        except OSError:
            if not _intact(entry):  # otherwise another process has just made the same thing
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    if name.startswith("00"):  # listing the cache is slow, so only one new entry in 256 pays for it
        prune(entry.parent, MAX_ENTRIES)
    return entry


def prune(root: Path, keep: int) -> None:
    """Remove all but the `keep` entries used last."""
    with suppress(OSError):  # another process is pruning too
        newest_first = sorted(root.iterdir(), key=lambda path: path.stat().st_mtime, reverse=True)
        for entry in newest_first[keep:]:
            shutil.rmtree(entry, ignore_errors=True)


def writable_root() -> Path:
    """The folder that holds the entries: one in `cache_dir`, or a temporary one if that cannot be written."""
    root = cache_dir() / "compiled"
    with suppress(OSError):
        root.mkdir(parents=True, exist_ok=True)
    if root.is_dir() and os.access(root, os.W_OK):
        return root
    return Path(_temporary_root().name)


@cache
def _temporary_root() -> tempfile.TemporaryDirectory[str]:
    """With a read-only home, compiled code lasts as long as the process."""
    return tempfile.TemporaryDirectory(prefix="workbench-")


def _digest(entry: Path) -> bytes:
    files = [path for path in sorted(entry.iterdir()) if path.name != _DIGEST]
    return b"".join(sha256(path.read_bytes()).digest() for path in files)


def _intact(entry: Path) -> bool:
    """Whether the files are as they were written. Loading a truncated library would crash the process, every time."""
    try:
        return (entry / _DIGEST).read_bytes() == _digest(entry)
    except OSError:
        return False
