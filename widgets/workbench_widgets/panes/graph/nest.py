"""A program's loop nest as DOT.

A run of perfectly nested loops is a card with a row for each. The card ends in the run's block, or else heads a
frame around what the run contains. So nesting is containment, and every arrow is a buffer. A folded nest is one
small card, which takes the arrows of all its blocks.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from math import prod

import graphviz

from workbench.analysis.nests import main_block_name
from workbench.analysis.roles import is_spatial
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.nodes import BLOCK_TAGS, TAGS, THREAD_TAGS, Block, Loop, Node, Site, loops_of
from workbench.ir.printer import format_statement
from workbench.ir.program import Program
from workbench_widgets.common.drawing import PALETTE, Button, escape
from workbench_widgets.common.formatting import counted, format_bytes, format_shape
from workbench_widgets.common.picks import key_of

_LONGEST_NAME = 22
_FONT = {"fontname": "monospace", "fontsize": "12"}
_INSET = '<FONT POINT-SIZE="7"> </FONT>'  # a cell's padding would make the rows taller too
_SCOPE_COLOURS = {"global": "muted", "shared": "grid", "warp": "virtual", "local": "thread", "constant": "reduce"}

Shapes = Mapping[Buffer, tuple[int, ...]]


def unit_loops(program: Program) -> list[Loop]:
    """The loops that say nothing, and so are folded away."""
    return [loop for loop in loops_of(program.body) if loop.extent == 1 and not _notes(loop) and not loop.annotations]


def _notes(loop: Loop) -> list[str]:
    """How the loop runs, if not plainly."""
    notes: list[str] = []
    if loop.kind != "serial":
        notes.append(loop.kind)
    if loop.var.step < 0:
        notes.append("reversed")
    if loop.stages > 1:
        notes.append(f"pipeline {loop.stages}")
    return notes


def _extent(loop: Loop) -> str:
    """A bound that depends on an outer loop, as in a triangle, leaves only the most that it runs."""
    if loop.kind not in TAGS and all(_has_outer_bound(loop, site) for site in loop.sites):
        return f"≤{loop.extent}"
    return str(loop.extent)


def _has_outer_bound(loop: Loop, site: Site) -> bool:
    """Whether a condition of the block ties `loop` to outer loops alone. The site's loops begin with `loop`."""
    inner = frozenset(site.vars[1:])
    return any(
        loop.var in fact.vars and len(fact.vars) > 1 and inner.isdisjoint(fact.vars) for fact in site.block.facts
    )


def _description(loop: Loop, spatial: bool) -> str:
    role = "Spatial" if spatial else "Reduction"
    facts = [f"{role} loop {loop.name} of {loop.extent}"]
    if loop.var.start != 0 or loop.var.value(1) != 1:
        facts.append(f"from {loop.var.start} to {loop.var.value(loop.extent - 1)}")
    facts += _notes(loop)
    facts += [f"{key}={value!r}" for key, value in loop.annotations.items()]
    return ", ".join(facts)


def _loop_row(loop: Loop, spatial: bool, name_width: int, extent_width: int) -> str:
    mark = "  " if spatial else "Σ "
    name_colour = "ink" if spatial else "reduce"
    notes = _notes(loop)
    if loop.annotations:
        notes.append("@")
    parts = [
        _INSET,
        _text(mark, "reduce"),
        _text(_short(loop.name).ljust(name_width), name_colour),
        _text(f" {_extent(loop):>{extent_width}} ", "muted"),
    ]
    if notes:
        parts.append(_text(" ".join(notes) + " ", _kind_colour(loop)))
    return "".join(parts)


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


def _padded(buffer: Buffer, shape: tuple[int, ...]) -> tuple[int, ...]:
    """`shape` as it is stored. It may begin with a pipeline's stages. The axes after an aligned one become a row."""
    stages = len(shape) - len(buffer.shape)
    layout = buffer.layout
    if layout:
        order = []
        for index in layout.position:
            if not index.as_var:  # more than a permutation of the axes
                return shape
            order.append(layout.axes.index(index.as_var))
        permuted = [shape[stages + axis] for axis in order]
        shape = (*shape[:stages], *permuted)
    for alignment in sorted(buffer.alignments, key=lambda alignment: -alignment.axis):
        end = stages + alignment.axis + 1
        row = prod(shape[end:])
        padding = (alignment.offset - row) % alignment.factor
        shape = (*shape[:end], row + padding)
    return shape


def _table(rows: list[str]) -> str:
    frame = f'BORDER="1" COLOR="{PALETTE["line"]}" CELLBORDER="0" CELLSPACING="0" CELLPADDING="1"'
    body = "".join(f"<TR>{row}</TR>" for row in rows)
    return f"<<TABLE {frame}>{body}</TABLE>>"


def _summary(nest: Loop) -> str:
    """The shape of its launch, or else how much it holds."""
    loops = list(loops_of((nest,)))
    blocks = _launch_size(loops, BLOCK_TAGS)
    threads = _launch_size(loops, THREAD_TAGS)
    if blocks * threads > 1:
        return f"{blocks} × {threads} threads"
    return counted(len(loops), "loop")


def _launch_size(loops: list[Loop], tags: Collection[str]) -> int:
    size = 1
    for tag in tags:
        size *= max((loop.extent for loop in loops if loop.kind == tag), default=1)
    return size


def _perfect_run(node: Node) -> tuple[list[Loop], tuple[Node, ...]]:
    """The perfectly nested loops from `node` down, and what the innermost contains."""
    run: list[Loop] = []
    body: tuple[Node, ...] = (node,)
    while len(body) == 1 and isinstance(body[0], Loop):
        run.append(body[0])
        body = body[0].body
    return run, body


class NestGraph:
    """`dot` is the graph, and `buttons` says what each of its cells stands for. No user's name is a DOT name.

    `units` are the unit loops to leave out, and `folded` names the loops to fold. `hidden_in` gives the key of the
    card that stands for each loop and block in those.
    """

    def __init__(self, program: Program, shapes: Shapes, units: Collection[Loop], folded: Collection[str]) -> None:
        self._program = program
        self._shapes = shapes
        self._units = units
        self._folded = folded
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
        """A frame can always be folded, and a card if it is `titled`, as one of several at the top."""
        name = f"nest{len(self.buttons)}"
        if isinstance(node, Loop) and node.name in self._folded:
            self._add_folded(node, name, around)
            return
        run, body = _perfect_run(node)
        block = body[0] if len(body) == 1 and isinstance(body[0], Block) else None
        can_fold = bool(run) and (titled or not block)
        rows = self._loop_rows(run, can_fold)
        if block:
            rows.append(self._block_row(block, can_fold))
            around.node(name, _table(rows))
            self._add_buffers(block, name, around)
            return
        frame = graphviz.Digraph(f"cluster_{name}")
        frame.attr(label=_table(rows), labeljust="l", style="rounded,filled", margin="7")
        frame.attr(color=PALETTE["line"], fillcolor=PALETTE["frame"])
        for child in body:
            self._add_nest(child, frame)
        around.subgraph(frame)

    def _add_folded(self, nest: Loop, name: str, around: graphviz.Digraph) -> None:
        blocks = [site.block for site in nest.sites]
        main = main_block_name(nest)
        block_names = ", ".join(block.name for block in blocks)
        button = Button("open", nest.name, f"open:{nest.name}", f"Unfold {main} at {nest.name}: {block_names}")
        label = _text(" ▸ ", "muted") + f"<B>{escape(_short(main))}</B>" + _text(f"  {_summary(nest)} ", "muted")
        cell = self._cell(label, button, "block", 'CELLPADDING="4"')
        around.node(name, _table([cell]))
        for loop in loops_of((nest,)):
            self.hidden_in[key_of(loop)] = button.key
        for block in blocks:
            self.hidden_in[key_of(block)] = button.key
            self._add_buffers(block, name, around)

    def _loop_rows(self, run: list[Loop], can_fold: bool) -> list[str]:
        """A row for each loop, and one for all the unit loops. The handle that folds them is a column beside them."""
        shown = [loop for loop in run if loop not in self._units]
        hidden = [loop.name for loop in run if loop in self._units]
        handle = ""
        if can_fold:  # first, since the keyboard visits the buttons in the order of their making
            height = len(shown) + 1 if hidden else len(shown)
            top = run[0]
            button = Button("fold", top.name, f"fold:{top.name}", f"Fold {main_block_name(top)} at {top.name}")
            handle = self._cell(_text(" ▾ ", "muted"), button, "card", f'VALIGN="TOP" ROWSPAN="{height}"')

        rows = []
        name_width = max((len(_short(loop.name)) for loop in shown), default=0)
        extent_width = max((len(_extent(loop)) for loop in shown), default=0)
        for loop in shown:
            spatial = is_spatial(loop)
            button = Button("loop", loop.name, key_of(loop), _description(loop, spatial))
            content = _loop_row(loop, spatial, name_width, extent_width)
            rows.append(self._cell(content, button, "card", 'ALIGN="LEFT"'))
        if hidden:
            label = _text(f" +{counted(len(hidden), 'unit loop')} ", "muted")
            button = Button("unfold", "", "unfold", f"Show the unit loops {', '.join(hidden)}")
            rows.append(self._cell(f'<FONT POINT-SIZE="10">{label}</FONT>', button, "card"))
        if handle:
            rows[0] += handle
        return rows

    def _block_row(self, block: Block, can_fold: bool) -> str:
        statement = format_statement(block, scheduled=False)
        button = Button("block", block.name, key_of(block), f"Block {block.name}: {statement}")
        label = f"<B> {escape(_short(block.name))} </B>"
        if block.intrinsic:
            label += _text(f"by {_short(block.intrinsic.name)} ", "reduce")
        span = 'COLSPAN="2"' if can_fold else ""
        return self._cell(label, button, "block", span)

    def _cell(self, content: str, button: Button, background: str, attributes: str = "") -> str:
        href = f"#{len(self.buttons)}"
        self.buttons[href] = button
        return f'<TD HREF="{href}" BGCOLOR="{PALETTE[background]}" {attributes}>{content}</TD>'

    def _add_buffers(self, block: Block, card: str, around: graphviz.Digraph) -> None:
        """Arguments are drawn beside the block that uses them, so that no arrow has to cross the whole nest."""
        program = self._program
        read = list(block.inputs)
        if block.accumulates:
            read.append(block.buffer)
        for buffer in read:
            if (buffer, card) in self._arrows or self._last_writer.get(buffer) == card:
                continue
            self._arrows.add((buffer, card))
            if buffer in self._last_writer:
                self._add_arrow(buffer, self._last_writer[buffer], card)
            elif buffer in program.inputs:
                box = f"{card}_in{len(self._arrows)}"
                self._add_argument(buffer, box, around)
                self._graph.edge(box, card)
        self._last_writer[block.buffer] = card
        if block.buffer in program.outputs and program.writers(block.buffer)[-1].block is block:
            box = f"{card}_out{program.outputs.index(block.buffer)}"
            self._add_argument(block.buffer, box, around)
            self._graph.edge(card, box)

    def _add_arrow(self, buffer: Buffer, writer: str, reader: str) -> None:
        colour = _SCOPE_COLOURS.get(buffer.scope, "muted")
        shape, size = self._shape_and_size(buffer)
        if buffer.swizzled:
            shape += " swizzled"
        first_line = _text(f" {buffer.scope} {size} ", colour)
        second_line = _text(f" {shape}", colour)
        self._graph.edge(writer, reader, label=f"<{first_line}<BR/>{second_line}>", color=PALETTE[colour])

    def _add_argument(self, buffer: Buffer, name: str, around: graphviz.Digraph) -> None:
        shape, size = self._shape_and_size(buffer)
        details = _text(f" {shape}, {size}", "muted")
        label = f"<<B>{escape(_short(buffer.name))}</B>{details}>"
        box = {"shape": "box", "style": "rounded", "margin": "0.07,0.03", "height": "0", "fontsize": "11"}
        around.node(name, label, color=PALETTE["line"], **box)

    def _shape_and_size(self, buffer: Buffer) -> tuple[str, str]:
        shape = _padded(buffer, self._shapes.get(buffer, buffer.shape))
        return format_shape(shape) or "1", format_bytes(prod(shape) * itemsize(buffer.dtype))
