"""Which forms are likely for what is picked, and the list in which the others are searched for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypedDict

from workbench import Target
from workbench.analysis.roles import is_spatial
from workbench.ir.expr import loads
from workbench.ir.nodes import TAGS, Block, Loop, Node, blocks_of
from workbench.ir.program import Program
from workbench.ir.scans import scan_of
from workbench.primitives import PRIMITIVES
from workbench.primitives.declare import Primitive
from workbench.rules.common.queries import only_moves_data
from workbench_widgets.forms.fields import Form, summary_of
from workbench_widgets.forms.moves import MOVES, TITLES, why_not_ready
from workbench_widgets.forms.proposals import borders_of, online_loops, what_is_lacking
from workbench_widgets.forms.subjects import subject_kind, takes
from workbench_widgets.forms.wording import help_in_form_words

_MOST_LIKELY = {Loop: 6, Block: 4}  # as many as fit in a row: a block's have long names
# What a user may call a form, beside the words of its name and its summary.
_KEYWORDS = {
    "tile": "tiling blocking grid gpu",
    "accumulate_in_registers": "accumulator local cache",
    "stage_in_shared": "cooperative fetch cache smem double buffering",
    "split_k": "splitk parallel reduction",
    "split": "tile tiling strip mine factor",
    "fuse": "collapse flatten",
    "reorder": "interchange permute swap",
    "skew": "wavefront diagonal",
    "fission": "distribute distribution cut",
    "reorder_statements": "swap permute code motion",
    "peel": "prologue epilogue boundary",
    "loop_partition": "borders boundary edges interior padding peel index set splitting",
    "rolling_buffer": "sliding window circular ring line buffer storage folding stencil",
    "bind": "gpu grid",
    "parallel": "openmp multicore",
    "vectorize": "simd float4",
    "pipeline": "double buffering prefetch async",
    "cache_read": "stage shared local memory registers pack",
    "cache_write": "accumulate shared local memory registers",
    "compute_at": "place fusion",
    "reverse_compute_at": "place epilogue fusion",
    "compute_inline": "fusion",
    "reverse_compute_inline": "epilogue fusion",
    "compute_online": "flash attention softmax welford variance running fusion rescale",
    "rfactor": "split-k parallel",
    "split_scan": "cumsum prefix sum running parallel",
    "storage_align": "padding bank conflicts",
    "swizzle": "bank conflicts",
    "transform_layout": "transpose pack",
    "pad_einsum": "padding",
    "to_matmul": "im2col gemm",
    "tensorize": "tensor cores wmma vnni",
    "annotate": "pragma",
    "sample_perfect_tile": "random tuning",
    "sample_categorical": "random tuning",
    "sample_compute_location": "random tuning",
}
_PICKS = {"loop": "a loop", "block": "a block", "block_or_loop": "a block or a loop"}


class Entry(TypedDict):
    """A line of the search. `needs` says why it has no form just now, or is empty."""

    name: str
    title: str
    summary: str
    keywords: str
    needs: str


def likely(program: Program, picked: Sequence[Node], target: Target, forms: Sequence[Form]) -> list[str]:
    """The primitives among `forms` that get a tab, the likeliest first."""
    offered = [form["name"] for form in forms if form["name"] in PRIMITIVES]
    match picked:
        case [Loop() as loop]:
            names = _for_loop(loop, target)
        case [Block() as block]:
            names = _for_block(program, block)
        case _:
            return offered if picked else []
    return [name for name in dict.fromkeys(names) if name in offered][: _MOST_LIKELY[type(picked[0])]]


def _for_loop(loop: Loop, target: Target) -> Iterator[str]:
    blocks = blocks_of(loop)
    if _is_a_scans_axis(loop):
        yield "split_scan"
    yield "split"
    yield "bind" if target.is_gpu else "parallel"
    if any(borders_of(loop)):
        yield "loop_partition"
    yield from ("vectorize", "unroll")
    if loop.kind not in TAGS and any(buffer.scope == "shared" for buffer in loop.allocates):
        yield "pipeline"
    if not is_spatial(loop):
        yield "rfactor"
    if any(block.buffer in block.inputs and not block.reducer for block in blocks):
        yield from ("skew", "fission", "merge", "reverse", "peel")
    yield from ("fission", "merge")


def _is_a_scans_axis(loop: Loop) -> bool:
    block, *others = blocks_of(loop)
    scan = None if others else scan_of(block)
    return scan is not None and block.bindings[scan.axis] == loop.var.index


def _for_block(program: Program, block: Block) -> Iterator[str]:
    is_output = block.buffer in program.outputs
    has_producer = any(program.writers(buffer) for buffer in block.inputs if buffer is not block.buffer)
    if _is_read_through_a_window(program, block):
        yield "rolling_buffer"
    if online_loops(program, block):
        yield "compute_online"
    if block.reducer or block.buffer in block.inputs:
        yield from ("cache_read", "cache_write")
        if block.reducer and not block.accumulates:
            yield "decompose_reduction"
    elif has_producer and (is_output or _drains_a_cache(block)):
        yield from ("reverse_compute_at", "reverse_compute_inline")
    if not is_output:
        yield "compute_at"
        if block.buffer.scope == "shared":
            yield from ("storage_align", "swizzle")
        if not block.reducer:
            yield "compute_inline"
    if not only_moves_data(block) or is_output:
        yield from ("cache_read", "cache_write")


def _is_read_through_a_window(program: Program, block: Block) -> bool:
    """As by a stencil, at several offsets, or by a convolution, at a sum of axes. A cache's tile is left alone."""
    buffer = block.buffer
    if buffer.rolling or buffer.scope in ("shared", "local"):
        return False
    readers = [site.block for site in program.readers(buffer) if site.block is not block]
    places = {load.indices for reader in readers for load, _ in loads(reader.value) if load.buffer is buffer}
    return len(places) > len(readers) or any(len(index.vars) > 1 for indices in places for index in indices)


def _drains_a_cache(block: Block) -> bool:
    return only_moves_data(block) and any(buffer.scope == "local" for buffer in block.inputs)


def entries(program: Program, picked: Sequence[Node], target: Target, forms: Sequence[Form]) -> list[Entry]:
    """Every move and every primitive. Those with a form come first."""
    found = [_entry(form["name"], form["summary"], "") for form in forms]
    offered = {form["name"] for form in forms}
    for name, move in MOVES.items():
        if name not in offered:
            found.append(_entry(name, summary_of(move.__doc__), why_not_ready(name, program, picked, target)))
    for name, primitive in PRIMITIVES.items():
        if name not in offered:
            summary = help_in_form_words(name, summary_of(primitive.function.__doc__))
            found.append(_entry(name, summary, _needs(primitive, program, picked)))
    return found


def _entry(name: str, summary: str, needs: str) -> Entry:
    keywords = _KEYWORDS.get(name, "")
    return {"name": name, "title": TITLES.get(name, name), "summary": summary, "keywords": keywords, "needs": needs}


def _needs(primitive: Primitive, program: Program, picked: Sequence[Node]) -> str:
    if takes(primitive, picked):
        return what_is_lacking(primitive.name, program, picked)
    if primitive.name == "sample_categorical":
        return "Pick a loop."
    kind = subject_kind(primitive)
    if not kind:
        return "It is for the whole program, so pick nothing."
    return (
        "Shift-click two or more loops." if primitive.parameters[0].variadic else f"Pick {_PICKS.get(kind, 'a loop')}."
    )
