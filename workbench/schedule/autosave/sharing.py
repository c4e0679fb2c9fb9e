"""One file that any number of histories save to, in any number of processes."""

from __future__ import annotations

from pathlib import Path

from workbench.files import locked
from workbench.schedule.autosave.merge import merge
from workbench.schedule.autosave.migration import matched
from workbench.schedule.autosave.snapshot import snapshot
from workbench.schedule.formats import documents
from workbench.schedule.formats.history_json import StoredHistory, decode_history, encode_history
from workbench.schedule.history import History

LOCK_SECONDS = 5.0  # a writer holds the lock for milliseconds, so one that takes this long is stuck
_RETRY_SECONDS = 0.1  # and then must not hold up every later click as long


class SharedFile:
    """Before each write, what others have written is merged into `history`. A file that cannot be is left alone.

    The file's current step is that of whoever moved last, so a result that arrives in an idle notebook keeps it.
    """

    def __init__(self, path: Path, history: History) -> None:
        self.path = path
        self._history = history
        self._position = history.position  # the file's
        self._moves = -1  # the history's, when the file last had its position
        self._has_failed = False
        self._on_disk: bytes | None = None
        self._encoded = b""  # the same as we would write it: its spelling, or an older version, is no reason to write

    def open(self, stored: StoredHistory, data: bytes) -> None:
        """Take in the file, which held `data`, and go to where it stands."""
        self._position = merge(self._history, stored)
        self._history.resume(self._position)
        self._moves = self._history.moves
        self._on_disk = data
        self._encoded = self._encode()

    def save(self) -> None:
        """Write the history, merged with what others have written, unless the file holds all of it already."""
        self._take_in_changes()  # first without the lock, since a replay can be long
        moves = self._history.moves
        data = self._encode()
        if data != self._encoded:
            documents.require_writable(self.path)
            seconds = _RETRY_SECONDS if self._has_failed else LOCK_SECONDS
            self._has_failed = True
            with documents.writing(self.path), locked(self.path, seconds):
                if self._take_in_changes():
                    data = self._encode()
                documents.write_bytes(self.path, data)
            self._has_failed = False
            self._on_disk = self._encoded = data
        self._moves = moves

    def _encode(self) -> bytes:
        if self._history.moves != self._moves:
            self._position = self._history.position
        return encode_history(snapshot(self._history, self._position, self.path))

    def _take_in_changes(self) -> bool:
        """Merge what others have written since we last looked. Returns whether the file had changed."""
        found = documents.read_bytes(self.path)
        if found == self._on_disk:
            return False
        if found is not None:
            stored = matched(decode_history(self.path, found), self._history)
            self._position = merge(self._history, stored)
        self._on_disk = found
        self._encoded = found or b""
        return True
