"""How a rule leaves a value open to tuning: it asks `choose`, which outside a search answers with the rule's own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")
STAGES = (1, 2, 3, 4, 5)
"""The options for a pipeline."""


@dataclass(frozen=True, slots=True)
class Choice:
    """What was answered, and what else could have been. Neighbouring `options` should give similar schedules."""

    value: Any
    options: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class _Search:
    wanted: Mapping[str, Any]
    asked: dict[str, Choice]


_search: ContextVar[_Search | None] = ContextVar("search", default=None)


def powers_of_two(least: int, most: int) -> list[int]:
    return [1 << n for n in range(max(most, 0).bit_length()) if 1 << n >= least]


def choose(name: str, default: T, options: Iterable[T]) -> T:
    """`default`, unless a search wants one of `options` for `name`, which is like "C.stages": a block, then a word.

    Values are numbers, strings or tuples of them. Options may depend on earlier choices.
    """
    if (search := _search.get()) is None:
        return default
    known: list[Any] = list(dict.fromkeys((*options, default)))
    if all(isinstance(option, int) for option in known):
        known.sort()
    value: T = search.wanted[name] if name in search.wanted and search.wanted[name] in known else default
    if len(known) > 1:
        search.asked[name] = Choice(value, tuple(known))
    return value


@contextmanager
def choosing(wanted: Mapping[str, Any]) -> Iterator[dict[str, Choice]]:
    """Have the rules take the `wanted` values. Yields the choices that they ask for, as they do."""
    asked: dict[str, Choice] = {}
    token = _search.set(_Search(wanted, asked))
    try:
        yield asked
    finally:
        _search.reset(token)
