"""Checks of what users pass to the pictures."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from numbers import Integral

from workbench.errors import WorkbenchError, did_you_mean
from workbench.ir.program import Program
from workbench.schedule import Schedule


def as_schedule(sch: object) -> Schedule:
    """A copy, so that a picture made on another thread sees one state."""
    if isinstance(sch, Program):
        return Schedule(sch)
    if not isinstance(sch, Schedule):
        raise WorkbenchError(f"A picture needs a Schedule or a program, not {sch!r:.80}.")
    return sch.copy()


def whole_number(value: object, what: str, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise WorkbenchError(f"{what} must be a whole number from {least:,} to {most:,}, not {value!r:.80}.")
    return int(value)


def one_of(name: object, what: str, known: Collection[str]) -> str:
    if not isinstance(name, str) or name not in known:
        raise WorkbenchError(f"{what} cannot be {name!r:.80}. {did_you_mean(str(name), known)}")
    return name


def several(given: object) -> list[object]:
    """The items of an argument that may also be just one."""
    return list(given) if isinstance(given, list | tuple | set) else [given]


def named_values(at: object, ranges: Mapping[str, range]) -> dict[str, int]:
    """The argument `at`, which gives some of the names in `ranges` a value. A loop's handle will do for its name."""
    if at is None:
        return {}
    if not isinstance(at, Mapping):
        raise WorkbenchError(f"`at` gives names their values, as in {{'i': 2}}, and cannot be {at!r:.80}.")
    named = {}
    for key, value in at.items():
        name = one_of(getattr(key, "name", key), "A name in `at`", ranges)
        named[name] = value
    for name, value in named.items():
        known = ranges[name]
        if whole_number(value, name, known[0], known[-1]) not in known:
            raise WorkbenchError(f"{name} goes from {known[0]} in steps of {known.step}, and is never {value}.")
    return {name: int(value) for name, value in named.items()}
