"""One line of a trace: a call on a schedule, as data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

QUERIES = ("get_block", "get_loops", "get_producers", "get_consumers", "get_child_blocks")
RETURN_LISTS = ("get_loops", "get_producers", "get_consumers", "get_child_blocks", "split", "sample_perfect_tile")


@dataclass(frozen=True, slots=True)
class Variable:
    """A result of an earlier instruction."""

    name: str


@dataclass(frozen=True, slots=True)
class Item:
    """`value[index]`."""

    value: Any
    index: int | slice


@dataclass(frozen=True, slots=True)
class Spread:
    """`*value`, among arguments."""

    value: Any


@dataclass(frozen=True, slots=True)
class Instruction:
    """`targets = sch.method(*arguments, **keywords)`.

    Arguments are literals, lists, index maps, other instructions, or the classes above.
    """

    method: str
    arguments: tuple[Any, ...] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)
    targets: str | tuple[str, ...] = ()
    """The name of the result, or the names that it is unpacked into."""
    starred: int | None = None
    """The position of the target that collects the spare results: 0 in `*_, k = ...`."""
    line: int | None = field(default=None, compare=False)
    """Its place in the text that it was parsed from."""
    annotated: bool = field(default=False, compare=False)
    """Whether it is a `pipeline` that TVM's annotations asked for. It is then written for TVM as those."""

    @property
    def target_names(self) -> tuple[str, ...]:
        """Every variable that it defines."""
        return (self.targets,) if isinstance(self.targets, str) else self.targets

    def call_source(self) -> str:
        """The call as Python, without its targets."""
        parts = [_source(value) for value in self.arguments]
        parts += [f"{key}={_source(value)}" for key, value in self.keywords.items()]
        return f"sch.{self.method}({', '.join(parts)})"

    def target_sources(self) -> list[str]:
        """Each target as Python."""
        sources = list(self.target_names)
        if self.starred is not None:
            sources[self.starred] = f"*{sources[self.starred]}"
        return sources

    def __str__(self) -> str:
        call = self.call_source()
        if isinstance(self.targets, str):
            return f"{self.targets} = {call}"
        if not self.targets:
            return call
        targets = ", ".join(self.target_sources())
        if len(self.targets) == 1:
            return f"({targets},) = {call}"
        return f"{targets} = {call}"


def _source(value: Any) -> str:
    match value:
        case Variable(name):
            return name
        case Spread(inner):
            return f"*{_source(inner)}"
        case Item(inner, slice(start=start, stop=stop, step=step)):
            ends = ":".join("" if end is None else str(end) for end in (start, stop, step))
            return f"{_source(inner)}[{ends.removesuffix(':')}]"
        case Item(inner, index):
            return f"{_source(inner)}[{index}]"
        case Instruction():
            return str(value)
        case list():
            return f"[{', '.join(map(_source, value))}]"
        case tuple([only]):
            return f"({_source(only)},)"
        case tuple():
            return f"({', '.join(map(_source, value))})"
        case str() if '"' not in value:
            escaped = repr(value)[1:-1]
            return f'"{escaped}"'
    return repr(value)
