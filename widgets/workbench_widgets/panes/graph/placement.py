"""Has Graphviz place a diagram's cards and route its arrows.

Graphviz keeps arrows clear of nodes, but not of a cluster's label or an edge's. So headers and labels are nodes too.
For the page it gets only their sizes, since setting their text would take longer than the layout.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import graphviz

from workbench_widgets.common import drawing
from workbench_widgets.common.drawing import PALETTE
from workbench_widgets.panes.graph.diagram import Arrow, Card, Diagram, Frame

Point = tuple[float, float]

_MARGIN = 6  # inside a frame
_CLEARANCE = 4  # between a header and an arrow
_POINTS_PER_INCH = 72


@dataclass(frozen=True, slots=True)
class Box:
    """From its top left corner, with y downwards."""

    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True, slots=True)
class Route:
    """The control points of cubic Bézier curves, and where the arrow's head ends, if it has one."""

    curve: list[Point]
    tip: Point | None


@dataclass(frozen=True, slots=True)
class Placement:
    """`frames` has the outer ones first."""

    width: float
    height: float
    cards: dict[Card, Box]
    frames: list[Box]
    routes: dict[Arrow, Route]


class Dot:
    """A diagram as DOT. `look` gives each card's attributes. No user's name is a DOT name."""

    def __init__(self, diagram: Diagram, look: Callable[[Card], dict[str, str]]) -> None:
        self._look = look
        self._arrows = diagram.arrows
        self.names = {card: f"card{number}" for number, card in enumerate(diagram.root.cards())}
        self.graph = graphviz.Digraph(
            graph_attr={"nodesep": "0.12", "ranksep": "0.15", "newrank": "true"},
            node_attr={"shape": "box", "label": "", "fixedsize": "true"},
            edge_attr={"arrowsize": "0.55"},
        )
        self._add_frame(diagram.root, self.graph)
        for arrow in diagram.arrows:
            style = {"color": PALETTE[arrow.colour], "weight": "4"}
            if arrow.head.kind == "label":
                style.update(dir="none", weight="8")
            self.graph.edge(self.names[arrow.tail], self.names[arrow.head], **style)

    def _add_frame(self, frame: Frame, graph: graphviz.Digraph) -> None:
        if frame.header:
            graph.node(self.names[frame.header], **self._look(frame.header))
            self._hold_header(frame, frame.header)
        for part in frame.contents:
            if isinstance(part, Card):
                graph.node(self.names[part], **self._look(part))
            elif part.header:
                cluster = graphviz.Digraph(f"cluster_{self.names[part.header]}")
                cluster.attr(margin=str(_MARGIN), style="rounded,filled")
                cluster.attr(color=PALETTE["line"], fillcolor=PALETTE["frame"])
                self._add_frame(part, cluster)
                graph.subgraph(cluster)

    def _hold_header(self, frame: Frame, header: Card) -> None:
        """Above all else in its frame, and below all that feeds the frame, or frames would stand side by side."""
        inside = set(frame.cards())
        held = set()
        feeding = []
        for arrow in self._arrows:
            if arrow.tail in inside:
                held.add(arrow.head)
            elif arrow.head in inside:
                feeding.append(arrow.tail)
        for card in dict.fromkeys(feeding):
            self._above(card, header)
        for part in frame.contents:
            top = part.header if isinstance(part, Frame) else part
            if top and top not in held:
                self._above(header, top)

    def _above(self, upper: Card, lower: Card) -> None:
        self.graph.edge(self.names[upper], self.names[lower], style="invis")


def place(diagram: Diagram) -> Placement:
    dot = Dot(diagram, _size)
    layout = json.loads(drawing.layout(dot.graph.source))
    _, _, width, height = _numbers(layout["bb"])
    objects = {found["name"]: found for found in layout.get("objects", ())}

    def point(text: str) -> Point:
        x, y = _numbers(text)
        return x, height - y

    cards = {}
    frames = {}
    for card, name in dot.names.items():
        x, y = point(objects[name]["pos"])
        cards[card] = Box(x - card.width / 2, y - card.height / 2, card.width, card.height)
        if f"cluster_{name}" in objects:
            left, bottom, right, top = _numbers(objects[f"cluster_{name}"]["bb"])
            frames[card] = Box(left, height - top, right - left, top - bottom)

    splines = {(edge["tail"], edge["head"]): edge.get("pos", "") for edge in layout.get("edges", ())}
    routes = {}
    for arrow in diagram.arrows:
        tail, head = (objects[dot.names[card]]["_gvid"] for card in (arrow.tail, arrow.head))
        words = splines[tail, head].split()
        tip = point(words.pop(0).removeprefix("e,")) if words[0].startswith("e,") else None
        routes[arrow] = Route([point(word) for word in words], tip)

    for header, frame in frames.items():
        cards[header] = _cornered(cards[header], frame, routes.values())
    return Placement(width, height, cards, list(frames.values()), routes)


def _size(card: Card) -> dict[str, str]:
    return {"width": f"{card.width / _POINTS_PER_INCH:.3f}", "height": f"{card.height / _POINTS_PER_INCH:.3f}"}


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _cornered(header: Box, frame: Box, routes: Iterable[Route]) -> Box:
    """Graphviz centres a header. It goes as far to the left of its frame as the arrows let it."""
    left = frame.x + _MARGIN
    for route in routes:
        for start in range(0, len(route.curve) - 1, 3):
            # A Bézier curve lies within the box around its control points.
            xs, ys = zip(*route.curve[start : start + 4], strict=True)
            is_level = min(ys) < header.y + header.height and max(ys) > header.y
            if is_level and min(xs) < header.x + header.width and max(xs) > frame.x:
                left = max(left, max(xs) + _CLEARANCE)
    return replace(header, x=min(left, header.x))
