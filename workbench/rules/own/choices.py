"""How a rule leaves a value open to tuning: it asks `choose`, which outside a search answers with the rule's own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Choice:
    """What was answered, and what else could have been. Neighbouring `options` should give similar schedules."""

    value: Any
    options: tuple[Any, ...]


_search: ContextVar[tuple[Mapping[str, Any], dict[str, Choice]] | None] = ContextVar("search", default=None)


def choose(name: str, default: T, options: Iterable[T]) -> T:
    """`default`, unless a search wants one of `options` for `name`, which is like "C.stages": a block, then a word.

    Values are numbers, strings or tuples of them. Options may depend on earlier choices.
    """
    if (search := _search.get()) is None:
        return default
    wanted, asked = search
    known = tuple(dict.fromkeys((*options, default)))
    value: T = wanted[name] if name in wanted and wanted[name] in known else default
    asked[name] = Choice(value, known)
    return value


@contextmanager
def choosing(wanted: Mapping[str, Any]) -> Iterator[dict[str, Choice]]:
    """Have the rules take the `wanted` values. Yields the choices that they ask for, as they do."""
    asked: dict[str, Choice] = {}
    token = _search.set((wanted, asked))
    try:
        yield asked
    finally:
        _search.reset(token)
