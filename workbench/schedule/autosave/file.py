"""Where a history is kept: in its file, or else beside that, or else in the user's data folder."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.files import is_read_only
from workbench.schedule.autosave import folder
from workbench.schedule.autosave.migration import matched
from workbench.schedule.autosave.sharing import SharedFile
from workbench.schedule.formats import documents
from workbench.schedule.formats.history_json import StoredHistory, decode_history, text_of
from workbench.schedule.history import History
from workbench.schedule.schedule import Schedule


class HistoryFile:
    """Opens the history at `path`, or starts one. With no `path`, it starts one that is kept in the data folder.

    Steps of `schedule` that the file lacks become a new branch, and the current one. `saved_in` is the file that
    holds the history, and `notice` says so where that is not the one asked for.
    """

    def __init__(self, path: str | os.PathLike[str] | None, schedule: Schedule) -> None:
        self.path = None if path is None else Path(os.path.realpath(documents.checked_path(path)))
        self.saved_in: Path | None = None
        self.notice = ""
        self.migration_notice = ""
        self._rescue_notice = ""
        self.last_changed = 0.0  # the time of the file that was opened, if one was
        self._files: dict[Path, SharedFile] = {}
        self._in_data_folder: Path | None = None
        # Reading what does not exist raises where no file can have that name.
        if self.path and (os.path.exists(self.path) or documents.read_bytes(self.path) is not None):
            self._open(self.path, schedule)
        else:
            self.history = History(schedule)
        if self.path:
            if not self.path.parent.is_dir():  # a slip, and there is no work to rescue yet
                raise WorkbenchError(f"Cannot save to {self.path}: there is no such folder.")
            self.save()

    def save(self) -> None:
        """Warns when it starts to save elsewhere than at `path`, and raises if it can save nowhere."""
        reasons = []
        for path in self._places():
            try:
                self._save_in(path)
            except WorkbenchError as error:
                reasons.append(str(error))
                continue
            is_news = path != self.saved_in
            self.saved_in = path
            self.notice = ""
            if self.path and reasons:
                self.notice = f"{self._rescue_notice}Not saved in {self.path.name}, but in {path}. {reasons[0]}"
                if is_news:
                    warnings.warn(self.notice, stacklevel=2)
            else:
                self._rescue_notice = ""
            return
        self.saved_in = None
        self.notice = ""
        first, last = reasons[0], reasons[-1]
        raise WorkbenchError(first if first == last else f"{first} {last}")

    def others(self) -> list[Path]:
        """The files in which other workbenches may have left a history of this program."""
        found = folder.paths_for(self.history[0].program)
        if self.path and os.path.isfile(rescue_path(self.path)):
            found.append(rescue_path(self.path))
        return [path for path in found if path not in self._files]

    def _open(self, path: Path, schedule: Schedule) -> None:
        """A file that does not open gives way to the work that was saved beside it."""
        rescued = rescue_path(path)
        try:
            self._start_from(path, schedule)
        except WorkbenchError as error:
            try:
                self._start_from(rescued, schedule)
            except WorkbenchError:
                hint = f" Nor does {rescued} open for this program." if os.path.isfile(rescued) else ""
                raise WorkbenchError(f"{error} {documents.LEFT_ALONE}{hint}") from None
            self._rescue_notice = f"Opened {rescued.name}, and left {path.name} as it is. "
        else:
            if is_read_only(path):
                self._open_beside(rescued)
        _graft(self.history, schedule)

    def _start_from(self, path: Path, schedule: Schedule) -> None:
        data = documents.existing_bytes(path)
        stored = decode_history(path, data)
        stored = matched(stored, History(Schedule(schedule.original)))
        self.history = _started(stored, schedule)
        self._files = {}
        self._file(path).open(stored, data)
        with suppress(OSError):
            self.last_changed = path.stat().st_mtime
        self.migration_notice = stored.notice
        if stored.notice:
            warnings.warn(stored.notice, stacklevel=2)

    def _open_beside(self, rescued: Path) -> None:
        """All the work on a read-only file is beside it. If that is missing or unusable, the file itself will do."""
        with suppress(WorkbenchError):
            data = documents.existing_bytes(rescued)
            stored = matched(decode_history(rescued, data), self.history)
            self._file(rescued).open(stored, data)

    def _places(self) -> Iterator[Path]:
        """The files to try to save in, best first."""
        if self.path:
            yield self.path
            yield rescue_path(self.path)
        if not self._in_data_folder:
            self._in_data_folder = folder.new_path(self.history[0].program)
        yield self._in_data_folder

    def _file(self, path: Path) -> SharedFile:
        if path not in self._files:
            self._files[path] = SharedFile(path, self.history)
        return self._files[path]

    def _save_in(self, path: Path) -> None:
        if path != self._in_data_folder:
            self._file(path).save()
            return
        with documents.writing(path):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file(path).save()
        folder.prune(path)


def rescue_path(path: Path) -> Path:
    """Where the work goes that cannot be saved at `path`."""
    return path.with_name(f"{path.stem}.rescued{path.suffix}")


def _started(stored: StoredHistory, given: Schedule) -> History:
    """A history of the first step of `stored`. The given program stands in for its like."""
    own = History(Schedule(given.original, stored.seed))
    for entry in stored.entries:
        if entry.parent is None and entry.text == text_of(own[0]):
            entry.program = given.original
    first = stored.entries[0].program
    assert first
    return History(Schedule(first, stored.seed))


def _graft(history: History, schedule: Schedule) -> None:
    """Add the steps of `schedule`, unless the history has them: running a cell again then changes nothing."""
    start = history.start_of(schedule.original)
    assert start
    reached = [start]
    for step in schedule.step.from_start()[1:]:
        reached = history.children_with_code(reached, step.code())
    if not reached:
        scratch = history.at(start)
        schedule.trace.apply(scratch)
        history.schedule.step = scratch.step
