"""Lays out DOT, as SVG for the page or as PNG for a saved notebook, and gives SVG the page's colours."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Literal
from xml.etree import ElementTree

import pygraphviz

# Okabe and Ito's hues, darkened until they read as text. In the page each is the CSS variable --wb-<name>.
PALETTE = {
    "ink": "#1f2328",
    "muted": "#656d76",
    "line": "#afb8c1",
    "frame": "#f6f8fa",
    "card": "#fefefe",
    "block": "#e9edf2",
    "grid": "#0067a3",
    "thread": "#00785a",
    "virtual": "#a2467c",
    "reduce": "#b04a00",
}
_VARIABLES = {colour: f"var(--wb-{name})" for name, colour in PALETTE.items()}
_XLINK = "{http://www.w3.org/1999/xlink}"
_graphviz_lock = threading.Lock()  # the library has global state


@dataclass(frozen=True, slots=True)
class Button:
    """What a table cell becomes in the page. `description` is its tooltip and its accessible name.

    A click picks the "loop" or the "block" called `name`, has the nest of that loop "fold" or "open", or has the unit
    loops "unfold". `key` identifies the button from one drawing to the next.
    """

    kind: Literal["loop", "block", "fold", "open", "unfold"]
    name: str
    key: str
    description: str


def escape(text: str) -> str:
    """`text` for an HTML-like label. Graphviz expands escapes such as \\N even there."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\\", "\\\\")


def png(dot: str) -> bytes:
    return _draw(dot, "png")


def svg(dot: str, buttons: Mapping[str, Button]) -> str:
    """Markup that follows the theme and has no ids, since views share a page. `buttons` is by the cells' HREF."""
    root = ElementTree.fromstring(_draw(dot, "svg"))
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    cells: dict[str, ElementTree.Element] = {}
    for element in list(root.iter()):
        for link in element.findall("a"):
            cells[link.attrib[f"{_XLINK}href"]] = link
        element[:] = [child for child in element if child.tag not in ("title", "a")]
        element.attrib.pop("id", None)
        element.attrib.pop("font-family", None)
        for paint in ("fill", "stroke"):
            colour = element.get(paint, "")
            if colour in _VARIABLES:
                element.set(paint, _VARIABLES[colour])
    # Last and in the order given: arrows then pass behind the buttons, and the keyboard follows the program.
    for href, button in buttons.items():
        attributes = {
            "role": "button",
            "data-key": button.key,
            "data-kind": button.kind,
            "data-name": button.name,
            "aria-label": button.description,
        }
        group = ElementTree.SubElement(root[0], "g", attributes)
        group.extend(cells[href])
        ElementTree.SubElement(group, "title").text = button.description
    return ElementTree.tostring(root, encoding="unicode")


def themed(image: bytes) -> str:
    """A plot's SVG as markup that follows the theme. Its style sheet goes, since that would apply to the whole page."""
    text = image.decode()
    text = text[text.index("<svg") :]
    text = re.sub(r"<(style|metadata)\b.*?</\1>", "", text, flags=re.DOTALL)
    return re.sub(r"(?<=: )#[0-9a-f]{6}\b", lambda colour: _VARIABLES.get(colour[0], colour[0]), text)


@lru_cache(maxsize=32)
def _draw(dot: str, image_format: str) -> bytes:
    with _graphviz_lock:
        _warm_up()
        return bytes(pygraphviz.AGraph(string=dot).draw(format=image_format, prog="dot"))


@cache
def _warm_up() -> None:
    """The first layout makes Fontconfig write to file descriptor 2, which a notebook shows as an error."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        pygraphviz.AGraph(string="digraph { a }").draw(format="svg", prog="dot")
    finally:
        os.dup2(saved, 2)
        os.close(saved)
