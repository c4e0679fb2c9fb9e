"""Memoized functions of programs and their parts, and the one way to make them all forget.

A remembered answer keeps its arguments alive. The caches are sized for one large program, so a process that goes
through thousands of small ones, as a search does, would fill them with programs that it never sees again.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_clearers: list[Callable[[], None]] = []


def memoized(size: int) -> Callable[[F], F]:
    """`functools.lru_cache(size)` for a pure function, whose cache `clear_memoized` empties."""

    def decorate(function: F) -> F:
        cached = lru_cache(size)(function)
        _clearers.append(cached.cache_clear)
        return cast(F, cached)

    return decorate


def clear_memoized() -> None:
    """Free what the memoized functions hold. They are pure, so this is safe at any time and changes no result."""
    for clear in _clearers:
        clear()
