"""Runs Graphviz, for a layout or for a saved notebook's PNG, and gives a plot's SVG the page's colours."""

from __future__ import annotations

import os
import re
import threading
from functools import cache, lru_cache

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
_graphviz_lock = threading.Lock()  # the library has global state


def escape(text: str) -> str:
    """`text` for an HTML-like label. Graphviz expands escapes such as \\N even there."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\\", "\\\\")


def png(dot: str) -> bytes:
    return _draw(dot, "png")


def layout(dot: str) -> bytes:
    """Where everything goes, as Graphviz's JSON."""
    return _draw(dot, "json0")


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
