"""Applies layouts, and shrinks each buffer to the part that one iteration of its allocation scope uses.

for i0: A_shared: float32[1024]; A_shared[i0 * 16 + i1] = ...   ->   for i0: A_shared: float32[16]; A_shared[i1] = ...

Iterations that will run side by side get a slice each: interleaved loops, a pipeline's stages, and threads that the
program gives a copy each and the device does not.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from workbench.analysis.layouts import padded_strides, stored_indices
from workbench.analysis.regions import Sample
from workbench.analysis.rings import stored_levels
from workbench.integers import round_up
from workbench.ir.buffer import Buffer, Layout
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load, rewrite_guarded_loads
from workbench.ir.index import Index, Var
from workbench.ir.simplify import Facts, simplify
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import (
    compact,
    distributed,
    guards_on_stores,
    memory_chosen,
    no_bound_loops,
    virtual_loops_marked,
)
from workbench.lower.state import State
from workbench.lower.statements import (
    For,
    Statement,
    Store,
    TileCall,
    loop_paths,
    rebuild_root,
    stores,
    touched_buffers,
    varying_with,
)
from workbench.targets.devices import VECTOR_BYTES

Use = tuple[Load, Facts]


@dataclass(frozen=True, slots=True)
class _Slicing:
    """`fixed` variables stand still within a slice. Each of `outer` is a slice's number and their count.

    The slices of `lanes` are innermost instead, so that a vector's elements are adjacent. A ring may turn with the
    `rolling` loops.
    """

    fixed: frozenset[Var]
    outer: Sequence[tuple[Index, int]]
    lanes: Sequence[Var]
    rolling: Sequence[Var]


@launch_pass(
    requires=[no_bound_loops, memory_chosen, virtual_loops_marked, guards_on_stores],
    provides=[compact],
    destroys=[distributed],
)
def compact_buffers(function: Function, state: State) -> Function:
    """Applies layouts, and shrinks each allocated buffer to its footprint, with regular gaps left out."""
    uses: dict[Buffer, dict[Use, None]] = {}
    operands: set[Buffer] = set()
    for store in stores(function.root):
        for load, known, _ in store.touches:
            uses.setdefault(load.buffer, {})[load, store.when + known] = None
        if isinstance(store, TileCall):
            operands.update(store.buffers)

    shrunk: dict[Buffer, Buffer] = {}
    moved: dict[Use, Load] = {}
    for path in loop_paths(function.root):
        for buffer in path[-1].allocates:
            if buffer in uses:
                slicing = _slicing(function, buffer, path, is_operand=buffer in operands)
                shrunk[buffer], new_loads = _shrink(buffer, list(uses[buffer]), slicing)
                moved.update(new_loads)

    def relocated(load: Load, facts: Facts) -> Load:
        return moved.get((load, facts), load)

    def rule(statement: Statement) -> Statement:
        if isinstance(statement, For):
            return replace(
                statement, allocates=tuple(shrunk[buffer] for buffer in statement.allocates if buffer in shrunk)
            )
        if isinstance(statement, Store):
            value = rewrite_guarded_loads(statement.value, relocated, statement.when)
            return replace(statement, target=relocated(statement.target, statement.when), value=value)
        return statement

    # Those two facts are about the old buffers, and the new ones need neither.
    return replace(function, root=rebuild_root(function.root, rule), private_to={}, lane_parts=frozenset())


def _slicing(function: Function, buffer: Buffer, path: tuple[For, ...], is_operand: bool) -> _Slicing:
    """`path` leads to the buffer's allocation scope. `is_operand` says that an intrinsic takes it."""
    replicated = function.replicated_over(buffer)
    private_to = function.private_to.get(buffer, ())
    sliced = [var for var in function.threads if var in private_to and var not in replicated]

    side_by_side = [loop for loop in path if loop.kind in ("virtual", "vectorized")]
    in_turn = [loop.var for loop in path if loop not in side_by_side]
    lanes = []
    for loop in side_by_side:
        if loop.var in in_turn:  # `serialize_threads` has repeated the loop further in
            continue
        _, differing = varying_with(loop)
        if buffer not in differing:
            continue
        if loop.kind == "vectorized" and not is_operand:  # an operand's strides must stay as they are
            lanes.append(loop.var)
        else:
            sliced.append(loop.var)

    outer = [(var.index, var.extent) for var in sliced]
    loop = path[-1]
    ahead = next((store.ahead for store in stores(loop) if store.target.buffer is buffer), None)
    if ahead and ahead.loop is loop.var and buffer.scope == "shared":
        stage = simplify(loop.var.index.digit(1, ahead.copies))
        outer.insert(0, (stage, ahead.copies))
    fixed = frozenset((*function.counters, *replicated, *in_turn, *sliced, *lanes))
    rolling = _loops_in_turn(loop, buffer) if buffer.rolling and not is_operand else []
    return _Slicing(fixed, outer, lanes, rolling)


def _loops_in_turn(scope: For, buffer: Buffer) -> list[Var]:
    """The outer loops inside `scope` that hold every use of the buffer, and finish an iteration before the next."""
    users = [statement for statement in scope.body if buffer in touched_buffers(statement)]
    match users:
        case [For(kind="serial" | "unrolled", stages=1) as loop]:
            return [loop.var, *_loops_in_turn(loop, buffer)]
    return []


def _shrink(buffer: Buffer, uses: Sequence[Use], slicing: _Slicing) -> tuple[Buffer, dict[Use, Load]]:
    """A buffer with a dimension for each outer slice, each digit of the footprint and each lane; and the new loads."""
    first_load, _ = uses[0]
    columns: list[list[Sample]] = []
    for axis in range(len(stored_indices(first_load))):
        columns.append([(simplify(stored_indices(load)[axis], facts), facts) for load, facts in uses])
    levels = []
    counts = []
    for column in columns:
        of_axis = stored_levels(column, slicing.fixed, slicing.rolling)
        levels += of_axis
        counts.append([level.count for level in of_axis])

    shape = [count for _, count in slicing.outer]
    shape += [level.count for level in levels]
    shape += [lane.extent for lane in slicing.lanes]
    axes = tuple(Var("digit", count) for count in shape)
    offset = Index.sum(zip(axes, _strides(buffer, counts, slicing), strict=True))
    layout = Layout(axes, (offset,))
    small = Buffer(buffer.name, tuple(shape), buffer.dtype, buffer.scope, layout=layout, swizzled=buffer.swizzled)

    slices = [index for index, _ in slicing.outer]
    lanes = [lane.index for lane in slicing.lanes]
    moved = {}
    for number, use in enumerate(uses):
        digits = [level.digits[number] for level in levels]
        moved[use] = Load(small, (*slices, *digits, *lanes))
    return small, moved


def _strides(buffer: Buffer, counts: Sequence[Sequence[int]], slicing: _Slicing) -> list[int]:
    strides, size = padded_strides(buffer, counts)
    for lane in slicing.lanes:
        strides = [stride * lane.extent for stride in strides]
        strides.append(1)
        size *= lane.extent
    vector = VECTOR_BYTES // itemsize(buffer.dtype)
    for _, count in reversed(slicing.outer):
        if size > vector:  # every slice that can hold a vector starts on a vector boundary
            size = round_up(size, vector)
        strides.insert(0, size)
        size *= count
    return strides
