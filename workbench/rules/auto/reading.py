"""Questions that several rules ask about a schedule as it stands."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import ge

from workbench.analysis.accesses import Access, accesses
from workbench.analysis.contraction import Contraction, contraction_of
from workbench.analysis.roles import first_reduction_loop, is_spatial
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Const, Load, Lookup, Select, loads, substitute, vars_in, walk
from workbench.ir.index import Index, Var, row_major
from workbench.ir.limits import MAX_BLOCKS
from workbench.ir.program import HARDWARE_TAGS, VIRTUAL_TAGS, Block, Loop, Program, Site, loops_of
from workbench.ir.simplify import simplify
from workbench.rules.auto.kept import kept_now
from workbench.rules.common.queries import is_alone, iterations
from workbench.targets import Target

_SMALLEST_PRODUCTS = ((2, 8, 2), (8, 4, 2), (2, 4, 16), (32, 2, 32))  # rows, columns and terms
# A step leaves most blocks as they were, and every rule then asks about all of them again.
remembered = lru_cache(2 * MAX_BLOCKS)


def names(loops: Iterable[Loop | Var]) -> list[str]:
    return [loop.name for loop in loops]


def is_unscheduled(site: Site) -> bool:
    """Whether the block has a nest to itself, with nothing decided yet about how its loops run."""
    return is_alone(site) and all(loop.kind == "serial" and loop.stages == 1 for loop in site.loops)


@remembered
def is_untouched(site: Site) -> bool:
    """Whether it is also still one whole loop for each axis."""
    block = site.block
    spatial, reducing = (
        [block.bindings[axis].as_var for axis in axes] for axes in (block.spatial_axes, block.reduce_axes)
    )
    outer, inner = list(site.vars[: len(spatial)]), list(site.vars[len(spatial) :])
    in_order = set(outer) == set(spatial) if block.reducer else outer == spatial
    return is_unscheduled(site) and in_order and inner == reducing and not block.guards and not block.accumulates


@remembered
def is_bound(site: Site) -> bool:
    """Whether its launch has a bound loop, so that it can run on a GPU as it is."""
    return any(loop.kind in HARDWARE_TAGS for loop in loops_of(site.loops[:1]))


def loop_of_each_axis(site: Site) -> dict[Var, str]:
    """For a block that has one loop for each."""
    return {axis: next(iter(index.vars)).name for axis, index in site.block.bindings.items()}


def own_loops(site: Site) -> tuple[Loop, ...]:
    """The innermost loops, which hold this block and no other."""
    return tuple(loop for loop in site.loops if len(loop.sites) == 1)


def leading_spatial(loops: Sequence[Loop]) -> list[Loop]:
    """The outer loops that are free to be fused: spatial, serial, directly nested, and of one level of tiles."""
    kept, free = kept_now(), list[Loop]()
    for loop in loops:
        if loop.kind != "serial" or loop.stages > 1 or not is_spatial(loop):
            break
        if any(kept.are_levels_of_a_tile(outer.var, loop.var) for outer in free):
            break
        free.append(loop)
        if len(loop.body) > 1:
            break
    return free


@remembered
def first_reduction(site: Site) -> int | None:
    depth = first_reduction_loop(site)
    return depth if depth < len(site.loops) else None


def thread_tile(site: Site) -> int:
    """The elements of a reduction that one thread accumulates at a time."""
    depth, spatial = first_reduction(site) or 0, site.block.feeding(site.block.spatial_axes)
    inner = (loop for loop in site.loops[depth:] if loop.kind not in HARDWARE_TAGS)
    loops = (*(loop for loop in site.loops[:depth] if loop.kind in VIRTUAL_TAGS), *inner)
    return iterations(loop for loop in loops if loop.var in spatial)


@remembered
def product_of(block: Block) -> Contraction | None:
    """The block as a matrix product, if both operands are reused enough for tiles to pay."""
    found = contraction_of(block)
    sizes = found.sizes[1:] if found else (0, 0, 0)
    worthwhile = any(all(map(ge, sizes, least)) for least in _SMALLEST_PRODUCTS)
    return found if worthwhile else None


def only_moves(block: Block) -> bool:
    """Whether it just copies, gathers or pads."""
    value = block.value
    while isinstance(value, Select) and isinstance(value.otherwise, Const) and not any(loads(value.condition)):
        value = value.then
    return isinstance(value, Load) and not block.reducer


def is_constant(program: Program, buffer: Buffer) -> bool:
    """Whether it is a constant input, or made from nothing else, so that work on it is done once."""
    pending, seen = [buffer], {buffer}
    while pending:
        if (own := pending.pop()) in program.inputs and not own.constant:
            return False
        sources = {source for site in program.writers(own) for source in site.block.inputs} - seen
        pending += sources
        seen |= sources
    return True


def offset_of(access: Access) -> Index:
    """The position in memory of the element, in terms of the loops."""
    buffer = access.buffer
    if buffer.layout and buffer.layout.position:
        return simplify(buffer.layout.apply(access.simple_indices)[-1], access.facts)
    return simplify(row_major(access.simple_indices, buffer.shape), access.facts)


def is_contiguous_in(site: Site, var: Var) -> bool:
    """Whether every access either stands still or steps to the next element as the loop advances."""
    offsets = (offset_of(access) for access in accesses([site]))
    return all(var not in offset.vars or var not in (offset - var.index).vars for offset in offsets)


def table_loops(site: Site) -> set[Var]:
    """The loops that index a table in the block."""
    lookups = (node for node in walk(site.block.value) if isinstance(node, Lookup))
    return {var for lookup in lookups for var in vars_in(substitute(lookup, site.block.simple_bindings))}


@remembered
def times_read(block: Block, buffer: Buffer) -> int:
    """How often, on average, the block reads each element."""
    reads = sum(load.buffer is buffer for load, _ in loads(block.value))
    return round(reads * iterations(block.axes) / buffer.size)


def terms(block: Block) -> int:
    return iterations(block.reduce_axes)


def usable_cores(target: Target) -> int:
    return target.cpu.cores if target.kind == "cpu" else 1  # the other processors have no threads
