"""A diagram as SVG for the page. It follows the theme, and has no ids, since views share a page."""

from __future__ import annotations

from html import escape
from math import hypot

from workbench_widgets.panes.graph.diagram import (
    HANDLE_WIDTH,
    INSET,
    LINE_HEIGHT,
    Arrow,
    Button,
    Card,
    Diagram,
    Row,
    Span,
    width_of,
)
from workbench_widgets.panes.graph.placement import Box, Placement, Route, place

_BASELINE = 11.5  # below a line's top
_HEAD_HALF_WIDTH = 2.6
_HANDLE = Row(((Span("▾", "muted"),),))


def svg(diagram: Diagram) -> str:
    """The buttons are in the program's order, which the keyboard follows."""
    placement = place(diagram)
    parts = [_rectangle(frame, 'class="cluster" rx="7"') for frame in placement.frames]
    parts += _arrows(diagram, placement)
    for card, box in placement.cards.items():
        if card.kind == "argument":
            outline = _rectangle(box, 'rx="7"')
            parts.append(f'<g class="node">{outline}{_text(card.rows[0], box)}</g>')
        elif card.kind == "nest":
            parts.append(_rectangle(Box(box.x - 0.5, box.y - 0.5, box.width + 1, box.height + 1), 'class="node"'))
            parts += _buttons(card, box)
    view = f"-2 -2 {placement.width + 4:.0f} {placement.height + 4:.0f}"
    return f'<svg viewBox="{view}">{"".join(parts)}</svg>'


def _arrows(diagram: Diagram, placement: Placement) -> list[str]:
    """A group for each label with its arrows, and for each argument's arrow."""
    groups: dict[Card | Arrow, str] = {}
    for arrow in diagram.arrows:
        label = next((card for card in (arrow.tail, arrow.head) if card.kind == "label"), None)
        if label and label not in groups:
            groups[label] = _text(label.rows[0], placement.cards[label])
        owner = label or arrow
        groups[owner] = groups.get(owner, "") + _arrow(placement.routes[arrow], arrow.colour)
    return [f'<g class="edge">{content}</g>' for content in groups.values()]


def _arrow(route: Route, colour: str) -> str:
    start, *rest = (f"{x:.1f},{y:.1f}" for x, y in route.curve)
    shaft = f'<path d="M{start}C{" ".join(rest)}" stroke="var(--wb-{colour})"/>'
    if not route.tip:
        return shaft
    x, y = route.curve[-1]
    along_x = route.tip[0] - x
    along_y = route.tip[1] - y
    scale = _HEAD_HALF_WIDTH / (hypot(along_x, along_y) or 1)
    corners = [route.tip, (x - along_y * scale, y + along_x * scale), (x + along_y * scale, y - along_x * scale)]
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)
    return f'{shaft}<polygon points="{points}" fill="var(--wb-{colour})"/>'


def _buttons(card: Card, box: Box) -> list[str]:
    """The handle takes the end of the first row."""
    found = []
    top = box.y
    for row in card.rows:
        width = box.width
        if card.handle and row is card.rows[0]:
            width -= HANDLE_WIDTH
            found.append(_button(card.handle, _HANDLE, Box(box.x + width, top, HANDLE_WIDTH, row.height)))
        if row.button:
            found.append(_button(row.button, row, Box(box.x, top, width, row.height)))
        top += row.height
    return found


def _button(button: Button, row: Row, box: Box) -> str:
    description = escape(button.description)
    identity = f'data-key="{escape(button.key)}" data-kind="{button.kind}" data-name="{escape(button.name)}"'
    cell = _rectangle(box, f'class="wb-cell" fill="var(--wb-{row.fill})"')
    content = f"{cell}{_text(row, box)}<title>{description}</title>"
    return f'<g role="button" tabindex="-1" {identity} aria-label="{description}">{content}</g>'


def _rectangle(box: Box, attributes: str) -> str:
    return f'<rect {attributes} x="{box.x:.1f}" y="{box.y:.1f}" width="{box.width:.1f}" height="{box.height:.1f}"/>'


def _text(row: Row, box: Box) -> str:
    """Each span has its own place, so that columns line up in any font."""
    found = []
    for number, line in enumerate(row.lines):
        x = box.x + ((box.width - width_of(line)) / 2 if row.centred else INSET)
        y = box.y + number * LINE_HEIGHT + _BASELINE
        for span in line:
            words = span.text.lstrip()
            if words:
                start = x + span.width - span.advance(words)
                weight = ' font-weight="bold"' if span.bold else ""
                style = f'fill="var(--wb-{span.colour})" font-size="{span.size}"{weight}'
                found.append(f'<text x="{start:.1f}" y="{y:.1f}" {style}>{escape(words.rstrip())}</text> ')
            x += span.width
    return "".join(found)
