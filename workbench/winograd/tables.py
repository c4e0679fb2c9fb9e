"""What the displays of this package share: a table with a caption, and the figures' colours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")  # told apart with any colour vision
GREY = "#8C8C8C"
INTEGER_STAGES = ("data_pack", "kernel_pack", "bgemm", "inverse")


@dataclass(frozen=True, slots=True)
class Table:
    """The first of `rows` holds the headings."""

    caption: str
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in self.rows]
        return "\n".join([self.caption, *lines])

    def html(self) -> str:
        head, *rows = self.rows
        body = "".join(_html_row(row, "td") for row in rows)
        caption = f"<caption>{escape(self.caption)}</caption>"
        return f"<table>{caption}<thead>{_html_row(head, 'th')}</thead><tbody>{body}</tbody></table>"


def _html_row(cells: Sequence[str], tag: str) -> str:
    style = ' style="white-space: nowrap"' if tag == "td" else ""
    tagged = "".join(f"<{tag}{style}>{escape(cell)}</{tag}>" for cell in cells)
    return f"<tr>{tagged}</tr>"
