"""A line that says what this process is doing, kept in a file for whoever must explain its crash or its hang.

It is a log, and steers nothing. A process that has not called `keep_notes_in` keeps none.
"""

from __future__ import annotations

import mmap
import os

_NOTE_BYTES = 256
_notes: mmap.mmap | None = None


def keep_notes_in(descriptor: int) -> None:
    """From now on, `note` writes to this open file."""
    global _notes
    os.pwrite(descriptor, b" " * _NOTE_BYTES, 0)
    _notes = mmap.mmap(descriptor, _NOTE_BYTES)  # a note then costs no system call


def note(activity: str) -> None:
    """Replace the last note. `activity` completes a sentence such as "It crashed while ..."."""
    if _notes is not None:
        _notes[:] = activity.encode()[:_NOTE_BYTES].ljust(_NOTE_BYTES)


def last_note(descriptor: int) -> str:
    """What another process last noted in this open file, if anything."""
    return os.pread(descriptor, _NOTE_BYTES, 0).decode(errors="ignore").strip()
