"""Tuning records: an SQLite file of measured schedules. Traces in it are parsed, never executed."""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from hashlib import sha256
from pathlib import Path
from typing import Any

from workbench.codegen.module import Module
from workbench.errors import ScheduleError, WorkbenchError
from workbench.frontend.earlier import earlier_forms
from workbench.ir.program import Program
from workbench.rules.knobs import plain
from workbench.runtime.build import build
from workbench.runtime.runners import timing_device
from workbench.schedule import Schedule, Trace
from workbench.schedule.formats.program_json import encode_program
from workbench.schedule.trace import restore
from workbench.search.trials import Status
from workbench.targets import Target
from workbench.toolchain.host import ALL_FLAGS

VERSION = 1
_APPLICATION = 0x4C574252  # "LWBR", in the file's header
_PATIENCE_SECONDS = 60
_SCHEMA = (
    """CREATE TABLE trials (
  id INTEGER PRIMARY KEY,
  program TEXT NOT NULL,
  target TEXT NOT NULL,
  device TEXT NOT NULL,
  space TEXT NOT NULL,
  code TEXT NOT NULL,
  status TEXT NOT NULL,
  median_us REAL,
  spread REAL,
  standing_us REAL,
  message TEXT NOT NULL,
  trace TEXT NOT NULL,
  search TEXT NOT NULL,
  made TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
)""",
    "CREATE INDEX trials_of_program ON trials (program, target, device)",
    "CREATE INDEX trials_of_space ON trials (space, target, device)",
    """CREATE TABLE configurations (
  key TEXT NOT NULL,
  target TEXT NOT NULL,
  device TEXT NOT NULL,
  configuration TEXT NOT NULL,
  PRIMARY KEY (key, target, device)
)""",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {VERSION}",
)


def digest(*parts: str) -> str:
    return sha256(json.dumps(parts).encode()).hexdigest()[:32]


def program_digest(program: Program) -> str:
    """Names count, since traces refer to them."""
    return digest(json.dumps(encode_program(program), sort_keys=True))


def code_digest(module: Module) -> str:
    """What a time belongs to: the source, with any intrinsic's code, how it is launched, and a C compiler's flags."""
    flags = () if module.target.is_gpu else ALL_FLAGS
    return digest(module.source, repr(module.steps), *flags)


def target_key(target: Target | str) -> str:
    """The target as records are filed under it. Which card it is stays out, since a record names its device.

    Stored files fix the options in this text, and their order.
    """
    return str(Target(target).without_card)


@dataclass(frozen=True, slots=True)
class Row:
    """A trial as it is stored. `program`, `space` and `code` are digests, and `search` is the tuner's own JSON.

    `standing_us` ranks it: its own time at first, and once its run has timed the finalists again, the winner's new
    time or else None.
    """

    program: str
    target: str
    device: str
    space: str
    code: str
    status: Status
    median_us: float | None
    spread: float | None
    standing_us: float | None
    message: str
    trace: str
    search: str


_COLUMNS = [field.name for field in fields(Row)]


def _default_path() -> str:
    import platformdirs

    return os.environ.get("WORKBENCH_RECORDS") or str(platformdirs.user_data_path("loop-workbench") / "records.sqlite")


class Records:
    """A file of tuning records: the one at `path`, or with True the user's own.

    It is made at the first write, and processes may share it. Where a method's `device` is left out, it is the one that
    this machine has for the target, or if it has none, the only one on record.
    """

    def __init__(self, path: Records | str | os.PathLike[str] | bool = True) -> None:
        given: object = path
        if isinstance(path, Records):
            given = path.path
        elif path is True:
            given = _default_path()
        if not isinstance(given, str | os.PathLike) or "\0" in str(given) or not str(given):
            raise WorkbenchError(f"Records are named by a path, or by True for the default file, not by {path!r:.80}.")
        self.path: Path = Path(os.path.expanduser(given)).absolute()

    def __repr__(self) -> str:
        return f"Records({str(self.path)!r})"

    def best(self, program: Program, target: Target | str, device: str | None = None) -> Schedule | None:
        """The fastest schedule on record for exactly this program, target and device model, or None.

        A time counts while its schedule still gives the code that was timed. If none does, the fastest is a fair guess.
        """
        if not isinstance(program, Program):
            raise WorkbenchError(f"Records are looked up by program, not by {type(program).__name__}.")
        ranked = self._ranked(program, target, device)
        if not ranked:
            return self._best_of_earlier_form(program, target, device)
        fastest_trace, _ = ranked[0]
        fastest = self._replayed(program, fastest_trace)
        if len(ranked) == 1:
            return fastest
        for trace, code in ranked:
            with suppress(WorkbenchError):
                sch = self._replayed(program, trace)
                if code_digest(build(sch, target).module) == code:
                    return sch
        return fastest

    def _ranked(self, program: Program, target: Target | str, device: str | None) -> list[Any]:
        """The trace and the code's digest of each ranked trial, the fastest first."""
        query = (
            "SELECT device, trace, code FROM trials "
            "WHERE program = ? AND target = ? AND status = 'ok' AND standing_us > 0 ORDER BY standing_us"
        )
        found = self._read(query, program_digest(program), target_key(target))
        return self._of_device(found, target, device)

    def _best_of_earlier_form(self, program: Program, target: Target | str, device: str | None) -> Schedule | None:
        """Of the trials of an earlier release's translation of the same function, the fastest that still builds."""
        if program not in earlier_forms:
            return None
        for trace, _ in self._ranked(earlier_forms[program], target, device):
            with suppress(WorkbenchError):
                sch = self._replayed(program, trace)
                build(sch, target)
                return sch
        return None

    def _replayed(self, program: Program, trace: object) -> Schedule:
        sch = Schedule(program)
        try:
            restore(Trace.from_python(str(trace)), sch)
        except WorkbenchError as error:
            raise ScheduleError(f"The best record in {self.path} does not replay. {error}") from None
        return sch

    def configuration(self, key: object, target: Target | str, device: str | None = None) -> dict[str, Any] | None:
        """The knobs' values that are filed under a workload's key, or None."""
        query = "SELECT device, configuration FROM configurations WHERE key = ? AND target = ?"
        found = self._read(query, json.dumps(plain(key)), target_key(target))
        filed = self._of_device(found, target, device)
        if not filed:
            return None
        (text,) = filed[0]
        with self.decoding():
            return {name: plain(value) for name, value in json.loads(text).items()}

    def file_configuration(
        self, key: object, target: Target | str, configuration: Mapping[str, object], device: str | None = None
    ) -> None:
        """File the knobs' values under a workload's key, in place of any that are there."""
        values = json.dumps({name: plain(value) for name, value in configuration.items()})
        model = device or timing_device(Target(target)) or ""
        row = json.dumps(plain(key)), target_key(target), model, values
        with self._writing() as connection:
            connection.execute("INSERT OR REPLACE INTO configurations VALUES (?, ?, ?, ?)", row)

    def create(self) -> None:
        """Make the file, or find out now that it cannot be written."""
        with self._writing():
            pass
        with self._transaction("IMMEDIATE", end="ROLLBACK") as connection:
            connection.execute(f"PRAGMA user_version = {VERSION}")  # only a real write shows a read-only file or folder

    def add(self, row: Row) -> int:
        """Store a trial, and return its id once it is on the disk."""
        placeholders = ", ".join(f":{column}" for column in _COLUMNS)
        statement = f"INSERT INTO trials ({', '.join(_COLUMNS)}) VALUES ({placeholders})"
        with self._writing() as connection:
            cursor = connection.execute(statement, asdict(row))
            return int(cursor.lastrowid or 0)

    def rows(self, space: str, target: Target, device: str) -> dict[int, Row]:
        """The trials of one space, by id, oldest first."""
        query = (
            f"SELECT id, {', '.join(_COLUMNS)} FROM trials WHERE space = ? AND target = ? AND device = ? ORDER BY id"
        )
        found = self._read(query, space, target_key(target), device)
        return {row_id: Row(*columns) for row_id, *columns in found}

    def count(self, space: str, target: Target, device: str | None) -> int:
        """How many trials of one space a run could take up: those of `device`, or with None, of any one device."""
        query = (
            "SELECT device, count(DISTINCT code) FROM trials "
            "WHERE space = ? AND target = ? AND status != 'refused' GROUP BY device"
        )
        counts: dict[str, int] = dict(self._read(query, space, target_key(target)))
        return counts.get(device, 0) if device else max(counts.values(), default=0)

    def rank(self, standings: Mapping[int, float | None]) -> None:
        """Set the `standing_us` of trials, by id."""
        with self._writing() as connection:
            pairs = [(time, row) for row, time in standings.items()]
            connection.executemany("UPDATE trials SET standing_us = ? WHERE id = ?", pairs)

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Reports any error in making sense of a stored value as damage to this file."""
        try:
            yield
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError, WorkbenchError) as error:
            raise WorkbenchError(f"A record in {self.path} is damaged: {error}") from None

    def _of_device(self, found: Sequence[Any], target: Target | str, device: str | None) -> list[Any]:
        """The rows that begin with that device, without it."""
        by_device: dict[str, list[Any]] = {}
        for model, *rest in found:
            by_device.setdefault(model, []).append(rest)
        wanted = device or timing_device(Target(target))
        if wanted:
            return by_device.get(wanted, [])
        if len(by_device) > 1:
            raise WorkbenchError(f"{self.path} has records of {sorted(by_device)}. Choose one with device=.")
        return next(iter(by_device.values()), [])

    def _read(self, query: str, *parameters: object) -> list[Any]:
        if not os.path.exists(self.path):
            return []
        with self._transaction("DEFERRED") as connection:
            if not self._has_schema(connection):
                return []
            return connection.execute(query, parameters).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WorkbenchError(f"Cannot keep records in {self.path}: {error.strerror}.") from None
        with self._transaction("IMMEDIATE") as connection:
            if not self._has_schema(connection):
                for statement in _SCHEMA:
                    connection.execute(statement)
            yield connection

    @contextmanager
    def _transaction(self, mode: str, end: str = "COMMIT") -> Iterator[sqlite3.Connection]:
        """A connection for each, so that no thread owns one and no lock outlasts a call."""
        try:
            with closing(sqlite3.connect(self.path, _PATIENCE_SECONDS, isolation_level=None)) as connection:
                connection.execute(f"BEGIN {mode}")
                yield connection
                connection.execute(end)
        except sqlite3.Error as error:
            raise WorkbenchError(f"Cannot use {self.path} for tuning records: {error}.") from None

    def _has_schema(self, connection: sqlite3.Connection) -> bool:
        """False for an empty database. One that is not ours, or is of another version, is refused."""
        (application,) = connection.execute("PRAGMA application_id").fetchone()
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        (tables,) = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
        if tables and application != _APPLICATION:
            raise WorkbenchError(f"{self.path} is an SQLite database, but not one of tuning records.")
        if tables and version != VERSION:
            raise WorkbenchError(
                f"{self.path} has schema version {version}, and this release reads version {VERSION}. "
                "Upgrade Loop Workbench to use it."
            )
        return bool(tables)
