"""A program's loop nest as DOT.

A run of perfectly nested loops is a card with a row for each. The card ends in the run's block, or else heads a
frame around what the run contains. So nesting is containment, and every arrow is a buffer. A folded nest is one
small card, which takes the arrows of all its blocks.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from math import prod

import graphviz

from workbench.analysis.nests import main_block_name
from workbench.analysis.roles import is_spatial
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.printer import format_statement
from workbench.ir.program import BLOCK_TAGS, TAGS, THREAD_TAGS, Block, Loop, Node, Program, Site, loops_of
from workbench_widgets.drawing import PALETTE, Button, escape
from workbench_widgets.picks import key_of

_UNFOLD = "unfold"  # the key of the row that stands for a card's unit loops
_LONGEST_NAME = 22
_FONT = {"fontname": "monospace", "fontsize": "12"}
_INSET = '<FONT POINT-SIZE="7"> </FONT>'  # a cell's padding would make the rows taller too
_SCOPE_COLOURS = {"global": "muted", "shared": "grid", "warp": "virtual", "local": "thread"}

Shapes = Mapping[Buffer, tuple[int, ...]]


def unit_loops(program: Program) -> list[Loop]:
    """The loops that say nothing, and so are folded away."""
    return [loop for loop in loops_of(program.body) if loop.extent == 1 and not _notes(loop)]


def _notes(loop: Loop) -> list[str]:
    kind = [loop.kind] * (loop.kind != "serial") + ["reversed"] * (loop.var.step < 0)
    return kind + [f"pipeline {loop.stages}"] * (loop.stages > 1) + ["@"] * bool(loop.annotations)


def _extent(loop: Loop) -> str:
    """A bound that depends on an outer loop, as in a triangle, leaves only the most that it runs."""

    def cuts_short(site: Site) -> bool:
        inner = frozenset(site.vars[1:])
        return any(
            loop.var in fact.vars and len(fact.vars) > 1 and inner.isdisjoint(fact.vars) for fact in site.block.facts
        )

    return f"{'≤' * (loop.kind not in TAGS and all(map(cuts_short, loop.sites)))}{loop.extent}"


def _kind_colour(loop: Loop) -> str:
    if loop.kind in (*BLOCK_TAGS, "parallel"):
        return "grid"
    if loop.kind == "tensorized":
        return "reduce"
    return "thread" if loop.kind in THREAD_TAGS else "virtual"


def _short(name: str) -> str:
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"


def _text(text: str, colour: str) -> str:
    return f'<FONT COLOR="{PALETTE[colour]}">{escape(text)}</FONT>' if text else ""


def brief_bytes(count: int) -> str:
    for unit, size in (("GB", 2**30), ("MB", 2**20), ("KB", 2**10)):
        if count >= size:
            return f"{round(count / size, 1):g} {unit}"
    return f"{count} B"


def _padded(buffer: Buffer, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The dimensions after an aligned one count as one row. `shape` may begin with a pipeline's stages."""
    first = len(shape) - len(buffer.shape)
    if layout := buffer.layout:
        order = [layout.axes.index(axis) for index in layout.position if (axis := index.as_var)]
        if len(order) != len(layout.position):
            return shape
        shape = (*shape[:first], *(shape[first + axis] for axis in order))
    for alignment in sorted(buffer.alignments, key=lambda alignment: -alignment.axis):
        row = prod(shape[first + alignment.axis + 1 :])
        shape = (*shape[: first + alignment.axis + 1], row + (alignment.offset - row) % alignment.factor)
    return shape


def _table(rows: list[str]) -> str:
    frame = f'BORDER="1" COLOR="{PALETTE["line"]}" CELLBORDER="0" CELLSPACING="0" CELLPADDING="1"'
    return f"<<TABLE {frame}>{''.join(f'<TR>{row}</TR>' for row in rows)}</TABLE>>"


def _summary(nest: Loop) -> str:
    """The shape of its launch, or else how much it holds."""
    loops = list(loops_of((nest,)))
    blocks, threads = (
        prod(max((loop.extent for loop in loops if loop.kind == tag), default=1) for tag in tags)
        for tags in (BLOCK_TAGS, THREAD_TAGS)
    )
    return f"{blocks} × {threads} threads" if blocks * threads > 1 else f"{len(loops)} loop{'s' * (len(loops) > 1)}"


class NestGraph:
    """`dot` is the graph, and `buttons` says what each of its cells stands for. No user's name is a DOT name.

    `units` are the unit loops to leave out, and `folded` names the loops to fold. `hidden_in` gives the key of the
    card that stands for each loop and block in those.
    """

    def __init__(self, program: Program, shapes: Shapes, units: Collection[Loop], folded: Collection[str]) -> None:
        self._program, self._shapes, self._units, self._folded = program, shapes, units, folded
        self.buttons: dict[str, Button] = {}
        self.hidden_in: dict[str, str] = {}
        self._last_writer: dict[Buffer, str] = {}
        self._arrows: set[tuple[Buffer, str]] = set()
        self._graph = graphviz.Digraph(
            graph_attr={"bgcolor": "transparent", "nodesep": "0.14", "ranksep": "0.12", "pad": "0.03", **_FONT},
            node_attr={"shape": "plain", "fontcolor": PALETTE["ink"], **_FONT},
            edge_attr={**_FONT, "fontsize": "11", "arrowsize": "0.6", "color": PALETTE["muted"]},
        )
        for node in program.body:
            self._add_nest(node, self._graph, titled=len(program.body) > 1)

    @property
    def dot(self) -> str:
        return str(self._graph.source)

    def poster(self, caption: str) -> str:
        """DOT for a picture that stands alone."""
        graph = self._graph.copy()
        graph.attr(label=f"<{_text(caption, 'ink')}>", bgcolor="white", pad="0.15", size="12,12", dpi="80")
        return str(graph.source)

    def _add_nest(self, node: Node, around: graphviz.Digraph, titled: bool = False) -> None:
        name = f"nest{len(self.buttons)}"
        if isinstance(node, Loop) and node.name in self._folded:
            self._add_folded(node, name, around)
            return
        run: list[Loop] = []
        body: tuple[Node, ...] = (node,)
        while len(body) == 1 and isinstance(body[0], Loop):
            run.append(body[0])
            body = body[0].body
        block = body[0] if len(body) == 1 and isinstance(body[0], Block) else None
        handle = ""
        if run and (titled or not block):
            button = Button(f"fold:{node.name}", f"Fold {main_block_name(node)} at {node.name}")
            handle = self._cell(_text(" ▾ ", "muted"), button, "card", 'VALIGN="TOP" ROWSPAN="%d"')
        cells = list(self._loop_cells(run))
        if block:
            button = Button(key_of(block), f"Block {block.name}: {format_statement(block, scheduled=False)}")
            span = 'COLSPAN="2"' if handle else ""
            by = _text(f"by {_short(block.intrinsic.name)} ", "reduce") if block.intrinsic else ""
            foot = self._cell(f"<B> {escape(_short(block.name))} </B>{by}", button, "block", span)
        if handle:
            cells[0] += handle % len(cells)
        if block:
            around.node(name, _table([*cells, foot]))
            self._add_buffers(block, name, around)
            return
        frame = graphviz.Digraph(f"cluster_{name}")
        frame.attr(label=_table(cells), labeljust="l", style="rounded,filled", margin="7")
        frame.attr(color=PALETTE["line"], fillcolor=PALETTE["frame"])
        for child in body:
            self._add_nest(child, frame)
        around.subgraph(frame)

    def _add_folded(self, nest: Loop, name: str, around: graphviz.Digraph) -> None:
        blocks, main = [site.block for site in nest.sites], main_block_name(nest)
        button = Button(f"open:{nest.name}", f"Unfold {main} at {nest.name}: {', '.join(b.name for b in blocks)}")
        label = f"{_text(' ▸ ', 'muted')}<B>{escape(_short(main))}</B>{_text(f'  {_summary(nest)} ', 'muted')}"
        around.node(name, _table([self._cell(label, button, "block", 'CELLPADDING="4"')]))
        self.hidden_in |= dict.fromkeys([*map(key_of, loops_of((nest,))), *map(key_of, blocks)], button.key)
        for block in blocks:
            self._add_buffers(block, name, around)

    def _loop_cells(self, run: list[Loop]) -> Iterator[str]:
        shown = [loop for loop in run if loop not in self._units]
        name_width = max((len(_short(loop.name)) for loop in shown), default=0)
        extent_width = max((len(_extent(loop)) for loop in shown), default=0)
        for loop in shown:
            spatial, notes = is_spatial(loop), " ".join(_notes(loop))
            cells = [
                _INSET,
                _text("  " if spatial else "Σ ", "reduce"),
                _text(_short(loop.name).ljust(name_width), "ink" if spatial else "reduce"),
                _text(f" {_extent(loop):>{extent_width}} ", "muted"),
                _text(notes and f"{notes} ", _kind_colour(loop)),
            ]
            facts = [f"{'Spatial' if spatial else 'Reduction'} loop {loop.name} of {loop.extent}"]
            facts += [f"from {loop.var.start} to {loop.var.value(loop.extent - 1)}"] * (
                loop.var.value(1) != 1 or loop.var.start != 0
            )
            facts += [note for note in _notes(loop) if note != "@"]
            facts += [f"{key}={value!r}" for key, value in loop.annotations.items()]
            yield self._cell("".join(cells), Button(key_of(loop), ", ".join(facts)), "card", 'ALIGN="LEFT"')
        if hidden := [loop.name for loop in run if loop in self._units]:
            label = _text(f" +{len(hidden)} unit loop{'s' * (len(hidden) > 1)} ", "muted")
            button = Button(_UNFOLD, f"Show the unit loops {', '.join(hidden)}")
            yield self._cell(f'<FONT POINT-SIZE="10">{label}</FONT>', button, "card")

    def _cell(self, content: str, button: Button, background: str, attributes: str = "") -> str:
        href = f"#{len(self.buttons)}"
        self.buttons[href] = button
        return f'<TD HREF="{href}" BGCOLOR="{PALETTE[background]}" {attributes}>{content}</TD>'

    def _add_buffers(self, block: Block, card: str, around: graphviz.Digraph) -> None:
        """Arguments are drawn beside the block that uses them, so that no arrow has to cross the whole nest."""
        for buffer in [*block.inputs, *[block.buffer] * block.accumulates]:
            if (buffer, card) in self._arrows or self._last_writer.get(buffer) == card:
                continue
            self._arrows.add((buffer, card))
            if buffer in self._last_writer:
                colour = _SCOPE_COLOURS.get(buffer.scope, "muted")
                shape, size = self._size(buffer)
                lines = f" {buffer.scope} {size} ", f" {shape}{' swizzled' * buffer.swizzled}"
                label = f"<{'<BR/>'.join(_text(line, colour) for line in lines)}>"
                self._graph.edge(self._last_writer[buffer], card, label=label, color=PALETTE[colour])
            elif buffer in self._program.inputs:
                self._graph.edge(self._add_argument(buffer, f"{card}_in{len(self._arrows)}", around), card)
        self._last_writer[block.buffer] = card
        if block.buffer in self._program.outputs and self._program.writers(block.buffer)[-1].block is block:
            self._graph.edge(
                card, self._add_argument(block.buffer, f"{card}_out{self._program.outputs.index(block.buffer)}", around)
            )

    def _add_argument(self, buffer: Buffer, name: str, around: graphviz.Digraph) -> str:
        label = f"<<B>{escape(_short(buffer.name))}</B>{_text(' ' + ', '.join(self._size(buffer)), 'muted')}>"
        box = {"shape": "box", "style": "rounded", "margin": "0.07,0.03", "height": "0", "fontsize": "11"}
        around.node(name, label, color=PALETTE["line"], **box)
        return name

    def _size(self, buffer: Buffer) -> tuple[str, str]:
        shape = _padded(buffer, self._shapes.get(buffer, buffer.shape))
        return "×".join(map(str, shape)) or "1", brief_bytes(prod(shape) * itemsize(buffer.dtype))
