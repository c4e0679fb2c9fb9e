"""Choosing names that are not taken."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Iterable


class Names:
    """Hands out each name once; a repeat gets the suffix `_1`, `_2` and so on."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._repeats: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] = self._repeats.get(wanted, 0) + 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name


def ascii_identifier(text: str) -> str:
    """The nearest run of ASCII letters, digits and single underscores that starts with a letter."""
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = "_".join(re.findall("[A-Za-z0-9]+", letters))[:60]
    return name if name[:1].isalpha() else f"v{name}"


def python_identifier(text: str) -> str:
    """The text if Python accepts it as a variable's name, and otherwise the nearest name that it does."""
    name = text if text.isidentifier() and unicodedata.is_normalized("NFKC", text) else ascii_identifier(text)
    return f"{name}_" if keyword.iskeyword(name) or name == "__debug__" else name
