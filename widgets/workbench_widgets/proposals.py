"""Sensible values for a primitive's parameters, given the loops or the block that are picked.

A parameter with no entry here still gets a control, from its declaration alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import isqrt

from workbench.analysis.roles import ON_CHIP_SHARED, is_spatial
from workbench.intrinsics import registry
from workbench.ir.program import (
    BLOCK_TAGS,
    TAGS,
    THREAD_TAGS,
    Block,
    Loop,
    Node,
    Program,
    blocks_of,
    common_loops,
    loops_of,
)
from workbench.primitives.placement import consumer_loops
from workbench.targets.devices import WARP
from workbench_widgets.picks import key_of

_MAX_THREADS = 1024  # in a thread block
_MAX_CHIPS = 10

Choices = Sequence[tuple[str, str]]  # each a value, as the control holds it, and its label


@dataclass(frozen=True, slots=True)
class Proposal:
    """`options` makes the control a drop-down, and `chips` are shortcuts beside it.

    The options of a `ranked` one are all tried, and those that are accepted move to the top.
    """

    value: str
    options: Choices = ()
    chips: Choices = ()
    ranked: bool = False


def propose(primitive: str, parameter: str, program: Program, picked: Sequence[Node]) -> Proposal | None:
    name = f"{primitive}.{parameter}"
    if name in _FIXED:
        return _FIXED[name]
    if name in _FOR_LOOPS and (loops := [node for node in picked if isinstance(node, Loop)]):
        return _FOR_LOOPS[name](program, loops)
    if name in _FOR_BLOCK and picked and isinstance(picked[0], Block):
        return _FOR_BLOCK[name](program, picked[0])
    if name == "tensorize.tensor_intrin":
        return _intrinsics()
    if name == "unannotate.ann_key":
        return _first_of([(key, key) for key in (picked[0] if picked else program).annotations])
    return None


def has_material(primitive: str, program: Program, picked: Sequence[Node]) -> bool:
    """Whether there is anything to skew, merge or cut. A tab that could never work would only crowd the others."""
    parameter = {"skew": "inner", "merge": "b", "fission": "at"}.get(primitive)
    proposal = parameter and propose(primitive, parameter, program, picked)
    return not proposal or bool(proposal.options)


def loop_choices(loops: Iterable[Loop]) -> Choices:
    return [(key_of(loop), f"{loop.name} ({loop.extent})") for loop in loops]


def _first_of(options: Choices) -> Proposal:
    return Proposal(options[0][0] if options else "", options)


def _intrinsics() -> Proposal:
    """The user's own come first."""
    known = sorted(map(registry.named, registry.names()), key=lambda one: one.name not in registry.defined)
    options = [(one.name, f"{one.name}: {one.summary}" if one.summary else one.name) for one in known]
    return Proposal(options[0][0], options, ranked=True)


def _factors(_: Program, loops: Sequence[Loop]) -> Proposal:
    extent = loops[0].extent
    small = [n for n in range(2, min(isqrt(extent), _MAX_THREADS) + 1) if extent % n == 0]
    divisors = sorted({*small, *(extent // n for n in small)})
    # Powers of two go first when there are too many; a prime extent has only uneven splits to offer.
    offered = sorted(divisors, key=lambda n: n.bit_count() > 1)[:_MAX_CHIPS] or [n for n in (4, 8, 32) if n < extent]
    inner = max((n for n in offered if n <= WARP), default=min(WARP, extent))
    return Proposal(f"*, {inner}", chips=[(f"*, {n}", str(n)) for n in sorted(offered)])


def _thread_axis(program: Program, loops: Sequence[Loop]) -> Proposal:
    *outer, loop = program.path_to[loops[0].var]
    taken = {other.kind: other for other in (*loops_of(loop.body), *outer) if other.kind in TAGS}
    options = [(tag, f"{tag} (on {taken[tag].name})" if tag in taken else tag) for tag in TAGS]
    free = [tag for tag in TAGS if tag not in taken]
    threads = [other for other in outer if other.kind in THREAD_TAGS]
    if loop.kind in TAGS:
        wanted = [loop.kind]
    elif threads and all(block.buffer.scope in ON_CHIP_SHARED for block in blocks_of(loop)):
        # A cooperative fetch reuses the threads around it.
        wanted = [other.kind for other in sorted(threads, key=lambda other: other.extent != loop.extent)]
    elif is_spatial(loop) and (loop.extent > _MAX_THREADS or not any(other.kind in TAGS for other in outer)):
        wanted = [tag for tag in free if tag in BLOCK_TAGS]
    else:
        wanted = [tag for tag in free if tag in THREAD_TAGS]
    chips = [tag for family in (BLOCK_TAGS, THREAD_TAGS) for tag in [tag for tag in family if tag in free][:1]]
    return Proposal([*wanted, *free, *TAGS][0], options, [(tag, tag) for tag in chips])


def _stages(_: Program, loops: Sequence[Loop]) -> Proposal:
    return Proposal(str(loops[0].stages if loops[0].stages > 1 else 3), chips=[(count, count) for count in "234"])


def _outermost_first(program: Program, loops: Sequence[Loop]) -> Proposal:
    return Proposal("", loop_choices(sorted(loops, key=lambda loop: len(program.path_to[loop.var]))))


def _new_order(program: Program, loops: Sequence[Loop]) -> Proposal:
    """The order of the clicks, unless that would change nothing."""
    clicked = loop_choices(loops)
    return Proposal("", clicked[::-1] if clicked == _outermost_first(program, loops).options else clicked)


def _nested_with(program: Program, loops: Sequence[Loop]) -> Proposal:
    """The loops inside, then those around, the nearest first."""
    return _first_of(loop_choices([*loops_of(loops[0].body), *program.path_to[loops[0].var][-2::-1]]))


def _neighbours(program: Program, loops: Sequence[Loop]) -> Proposal:
    siblings = program.children(program.path_to[loops[0].var][:-1])
    at = siblings.index(loops[0])
    beside = [*siblings[at + 1 :][:1], *siblings[:at][-1:]]
    return _first_of(loop_choices(node for node in beside if isinstance(node, Loop)))


def _cuts(_: Program, loops: Sequence[Loop]) -> Proposal:
    def named(node: Node) -> str:
        return f"the loop {node.name}" if isinstance(node, Loop) else node.name

    options = [(str(at), f"before {named(node)}") for at, node in enumerate(loops[0].body) if at]
    return Proposal("1", options)


def _among(loops: Sequence[Loop], preferred: Iterable[Loop]) -> Proposal:
    options = loop_choices(loops)
    return Proposal(next(map(key_of, [*preferred, *loops[::-1]]), ""), options)


def _reductions(loops: Sequence[Loop]) -> list[Loop]:
    return [loop for loop in loops if not is_spatial(loop)]


def _consumer_loop(program: Program, block: Block) -> Proposal:
    """A shared tile usually goes under the outermost reduction loop, and a private one under the innermost."""
    loops = common_loops(*[site.loops for site in program.readers(block.buffer) if site.block is not block] or [()])
    reductions = [loop for loop in _reductions(loops) if loop.extent > 1]
    outside_vectors = list(takewhile(lambda loop: loop.kind != "vectorized", loops))
    return _among(loops, [*(reductions[::-1] if block.buffer.scope == "local" else reductions), *outside_vectors[-1:]])


def _producer_loop(program: Program, block: Block) -> Proposal:
    """The innermost thread loop, or else the last loop outside the producer's reduction."""
    position = program.sites.index(program.site_of[block.key])
    producers = [site for site in program.sites[:position] if site.block.buffer in block.inputs]
    loops = producers[-1].loops if producers else ()
    outside = loops[: loops.index(reductions[0])] if (reductions := _reductions(loops)) else loops
    threads = [loop for loop in outside if loop.kind in THREAD_TAGS]
    return _among(loops, (threads or outside)[-1:])


def _own_loop(program: Program, block: Block) -> Proposal:
    loops = program.site_of[block.key].loops
    return _among(loops, _reductions(loops))


def _inputs(_: Program, block: Block) -> Proposal:
    """The first that is still in global memory, so that staging A and then B takes no choosing."""
    options = [(str(position), buffer.name) for position, buffer in enumerate(block.inputs)]
    return Proposal(next((str(n) for n, buffer in enumerate(block.inputs) if buffer.scope == "global"), "0"), options)


def _places(program: Program, block: Block) -> Proposal:
    loops = consumer_loops(program, program.site_of[block.key])
    numbered = [(str(position), f"at {loop.name}") for position, loop in enumerate(loops) if loop.extent > 1]
    return Proposal("", [("", "at random"), ("-2", "inline"), ("-1", "stay"), *numbered])


def _output(_: Program, block: Block) -> Proposal:
    return _first_of([("0", block.buffer.name)])


def _buffers(_: Program, block: Block) -> Proposal:
    return _first_of([(buffer.name, buffer.name) for buffer in dict.fromkeys([block.buffer, *block.inputs])])


def _transpose(_: Program, block: Block) -> Proposal:
    axes = [f"x{axis}" for axis in range(len(block.buffer.shape))]
    return Proposal(f"lambda {', '.join(axes)}: ({', '.join(axes[:-2] + axes[-2:][::-1])})")


def _padding(_: Program, block: Block) -> Proposal:
    """The last three axes are a product's rows, columns and depth."""
    count = len(block.bindings)
    chips = [(", ".join(["1"] * (count - 3) + [unit] * min(count, 3)), unit) for unit in ("8", "16", "32", "64")]
    return Proposal(chips[1][0], chips=chips)


def _row_axis(_: Program, block: Block) -> Proposal:
    return Proposal(str(max(len(block.buffer.shape) - 2, 0)))


_FIXED = {
    "cache_read.storage_scope": Proposal("shared"),
    "cache_write.storage_scope": Proposal("local"),
    "set_scope.storage_scope": Proposal("shared"),
    "rfactor.factor_axis": Proposal("0"),
    "storage_align.factor": Proposal("32"),
    "storage_align.offset": Proposal("4"),
    "annotate.ann_key": Proposal("pragma_auto_unroll_max_step"),
    "annotate.ann_val": Proposal("64"),
    "skew.factor": Proposal("1", chips=[(factor, factor) for factor in ("-1", "1", "2")]),
    "merge.delay": Proposal("0", chips=[(delay, delay) for delay in "012"]),
    "peel.n": Proposal("1", chips=[("1", "first"), ("-1", "last")]),
    "sample_perfect_tile.n": Proposal("2", chips=[(count, count) for count in "2345"]),
    "sample_categorical.candidates": Proposal("2, 4, 8"),
}
_FOR_LOOPS: dict[str, Callable[[Program, Sequence[Loop]], Proposal]] = {
    "split.factors": _factors,
    "bind.thread_axis": _thread_axis,
    "pipeline.stages": _stages,
    "fuse.loops": _outermost_first,
    "reorder.loops": _new_order,
    "skew.inner": _nested_with,
    "merge.b": _neighbours,
    "fission.at": _cuts,
}
_FOR_BLOCK: dict[str, Callable[[Program, Block], Proposal]] = {
    "compute_at.loop": _consumer_loop,
    "reverse_compute_at.loop": _producer_loop,
    "decompose_reduction.loop": _own_loop,
    "sample_compute_location.decision": _places,
    "cache_read.read_buffer_index": _inputs,
    "cache_write.write_buffer_index": _output,
    "set_scope.buffer_index": _output,
    "storage_align.buffer_index": _output,
    "storage_align.axis": _row_axis,
    "pad_einsum.padding": _padding,
    "transform_layout.buffer": _buffers,
    "transform_layout.index_map": _transpose,
}
