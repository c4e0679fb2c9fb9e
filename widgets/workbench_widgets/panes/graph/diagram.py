"""What the graph is drawn from: cards of text, frames around them, and arrows between them. Sizes are in points."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

LINE_HEIGHT = 15
INSET = 5
HANDLE_WIDTH = 17
_ADVANCE = 0.605  # of the font's size; no common monospaced font is wider


@dataclass(frozen=True, slots=True)
class Button:
    """What a row becomes in the page. `description` is its tooltip and its accessible name.

    A click picks the "loop" or the "block" called `name`, has the nest of that loop "fold" or "open", or has the unit
    loops "unfold". `key` identifies the button from one drawing to the next.
    """

    kind: Literal["loop", "block", "fold", "open", "unfold"]
    name: str
    key: str
    description: str


@dataclass(frozen=True, slots=True)
class Span:
    """Text in one of the palette's colours. Spaces at its ends take room."""

    text: str
    colour: str = "ink"
    bold: bool = False
    size: int = 12

    @property
    def width(self) -> float:
        return self.advance(self.text)

    def advance(self, text: str) -> float:
        return columns(text) * self.size * _ADVANCE


Line = tuple[Span, ...]


def columns(text: str) -> int:
    """How many cells of a monospaced font `text` takes."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def width_of(line: Line) -> float:
    return sum(span.width for span in line)


@dataclass(frozen=True, slots=True)
class Row:
    lines: tuple[Line, ...]
    button: Button | None = None
    fill: str = "card"
    centred: bool = True

    @property
    def height(self) -> int:
        return LINE_HEIGHT * len(self.lines)


@dataclass(frozen=True, eq=False)
class Card:
    """Loops and a block, an "argument" of the program, or the "label" of arrows. `handle` folds its loops."""

    rows: tuple[Row, ...]
    kind: Literal["nest", "argument", "label"] = "nest"
    handle: Button | None = None

    @cached_property
    def width(self) -> int:
        widest = 0.0
        for row in self.rows:
            beside = HANDLE_WIDTH if self.handle and row is self.rows[0] else 0
            widest = max(widest, beside + max(map(width_of, row.lines)))
        return round(widest) + 2 * INSET

    @property
    def height(self) -> int:
        return sum(row.height for row in self.rows)


@dataclass(eq=False)
class Frame:
    """Loops, as the `header`, around all that they contain. The outermost frame is the program's, and has none."""

    header: Card | None
    contents: list[Card | Frame] = field(default_factory=list)

    def cards(self) -> Iterator[Card]:
        """In the program's order."""
        if self.header:
            yield self.header
        for part in self.contents:
            if isinstance(part, Frame):
                yield from part.cards()
            else:
                yield part


@dataclass(frozen=True, slots=True)
class Arrow:
    """One that ends in a label has no head, since it goes on from there."""

    tail: Card
    head: Card
    colour: str = "muted"


@dataclass(frozen=True, slots=True, eq=False)
class Diagram:
    root: Frame
    arrows: list[Arrow]
