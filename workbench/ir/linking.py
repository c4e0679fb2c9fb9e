"""Sorts things into groups that have nothing in common, so that each group can be worked on alone."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def linked_groups(items: Iterable[T], keys_of: Callable[[T], Iterable[K]]) -> list[tuple[frozenset[K], list[T]]]:
    """Each group's keys and its items. Items that share a key, directly or through others, are in one group."""
    groups: list[tuple[frozenset[K], list[T]]] = []
    for item in items:
        own = frozenset(keys_of(item))
        keys = own
        members: list[T] = []
        apart = []
        for other_keys, others in groups:
            if own.isdisjoint(other_keys):
                apart.append((other_keys, others))
            else:
                keys |= other_keys
                members += others
        groups = [*apart, (keys, [*members, item])]
    return groups
