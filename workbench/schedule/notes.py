"""What a history keeps about a step from one day to the next. Each note can tell whether another is newer."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from workbench.errors import WorkbenchError

LONGEST_NAME = 80


@dataclass(frozen=True, slots=True)
class Latency:
    """What is kept of a measurement. `made_at` is in seconds since the epoch, or 0 where a file does not say."""

    median_us: float
    spread_us: float
    gflops: float
    device: str
    made_at: float = field(default_factory=time.time, compare=False)


@dataclass(frozen=True, slots=True, eq=False)
class StoredCheck:
    """The fields of a check, as JSON. It holds only for the generated code whose digest is `code`."""

    code: str
    fields: Mapping[str, Any]
    made_at: float = field(default_factory=time.time)

    @property
    def failed(self) -> bool:
        return self.fields.get("ok") is False


@dataclass(frozen=True, slots=True)
class Name:
    """A step's name. `former` has a digest of each name that the step had before, oldest first.

    That tells a step that was renamed from one that two people have named, each unaware of the other.
    """

    text: str = ""
    former: tuple[str, ...] = ()

    @property
    def lineage(self) -> tuple[str, ...]:
        """The digests of the former names and of this one. Empty for a step that never had a name."""
        if not self.text and not self.former:
            return ()
        digest = sha256(ascii(self.text).encode()).hexdigest()[:8]
        return *self.former, digest

    def changed_to(self, text: str) -> Name:
        return self if text == self.text else Name(text, self.lineage)

    def replaces(self, other: Name) -> bool:
        """Whether this is `other`, or was given by someone who knew of it."""
        # `in` consumes the iterator, so this asks whether the other's lineage is a subsequence of ours.
        remaining = iter(self.lineage)
        return all(digest in remaining for digest in other.lineage)

    def after(self, other: Name) -> Name:
        """The same text, as a name that replaces both."""
        return Name(self.text, (*self.former, *other.lineage))


def checked_step_name(name: object) -> str:
    """The name with its white space collapsed. What is not text, or is too long, is refused."""
    if not isinstance(name, str) or len(name) > LONGEST_NAME:
        raise WorkbenchError(f"A step's name is text of up to {LONGEST_NAME} characters, not {name!r:.100}.")
    return " ".join(name.split())
