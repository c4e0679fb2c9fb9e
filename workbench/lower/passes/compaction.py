"""Applies layouts, shrinks each buffer to the part that its home uses, and turns indices into offsets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from workbench.analysis.layouts import padded_strides, stored_indices, whole_layout
from workbench.analysis.regions import Sample, footprint
from workbench.ir.buffer import Buffer, Layout
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load, rewrite_guarded_loads
from workbench.ir.index import ZERO, Index, Var
from workbench.ir.simplify import Facts, interval, simplify
from workbench.lower.statements import Call, For, Statement, Store, map_loads, rebuild_root, stores, varying_with, walk
from workbench.targets.cpus import CACHE_LINE
from workbench.targets.devices import VECTOR_BYTES

Use = tuple[Load, Facts]
Sharing = Callable[[Buffer], tuple[Iterable[Var], Sequence[Var]]]
"""For a buffer: the launch's indices that stand still in one copy, and those that need a slice each."""


def _shrink(
    buffer: Buffer, uses: Sequence[Use], fixed: frozenset[Var], outer: Sequence[tuple[Index, int]], lanes: Sequence[Var]
) -> tuple[Buffer, dict[Use, Load]]:
    """A buffer with a dimension for each of `outer`, each digit of the footprint, and each of `lanes`."""
    rank = len(stored_indices(uses[0][0]))
    samples: list[list[Sample]] = [
        [(simplify(stored_indices(load)[n], facts), facts) for load, facts in uses] for n in range(rank)
    ]
    dimensions = [footprint(column, fixed)[1] for column in samples]
    strides, size = padded_strides(buffer, [[level.count for level in levels] for levels in dimensions])
    for lane in lanes:
        strides, size = [*(stride * lane.extent for stride in strides), 1], size * lane.extent
    for _, count in reversed(outer):
        # Every slice starts on a vector boundary, if it is large enough to hold a vector.
        unit = VECTOR_BYTES // itemsize(buffer.dtype)
        size += -size % unit if size > unit else 0
        strides, size = [size, *strides], size * count

    levels = [level for levels in dimensions for level in levels]
    shape = (*(count for _, count in outer), *(level.count for level in levels), *(lane.extent for lane in lanes))
    axes = tuple(Var("digit", count) for count in shape)
    layout = Layout(axes, (Index.sum(zip(axes, strides, strict=True)),))
    small = Buffer(buffer.name, shape, buffer.dtype, buffer.scope, layout=layout, swizzled=buffer.swizzled)
    first, last = tuple(index for index, _ in outer), tuple(lane.index for lane in lanes)
    return small, {use: Load(small, (*first, *(lv.digits[n] for lv in levels), *last)) for n, use in enumerate(uses)}


def compact(root: For, sharing: Sharing) -> For:
    """Shrink every owned buffer. Loops that will be interleaved, and a pipeline's stages, get a slice each."""
    uses: dict[Buffer, dict[Use, None]] = {}
    for store in stores(root):
        for load, known, _ in store.touches:
            uses.setdefault(load.buffer, {})[load, store.when + known] = None

    operands = {load.buffer for store in stores(root) if isinstance(store, Call) for load, _, _ in store.touches}
    shrunk: dict[Buffer, Buffer] = {}
    loads: dict[Use, Load] = {}
    for home, path in ((statement, path) for statement, path in walk((root,)) if isinstance(statement, For)):
        for buffer in (buffer for buffer in home.owns if buffer in uses):
            still, sliced = sharing(buffer)
            interleaved = [loop for loop in (*path, home) if loop.kind in ("virtual", "vectorized")]
            serial = [loop.var for loop in (*path, home) if loop not in interleaved]
            varying = [loop for loop in interleaved if loop.var not in serial and buffer in varying_with(loop)[1]]
            fixed = frozenset((*still, *sliced, *serial, *(loop.var for loop in varying)))
            # A vector's lanes are adjacent, unless that would change the strides of an intrinsic's operand.
            lanes = [loop.var for loop in varying if loop.kind == "vectorized" and buffer not in operands]
            outer = [(var.index, var.extent) for var in (*sliced, *(lp.var for lp in varying if lp.var not in lanes))]
            if any(store.ahead is home.var and store.target.buffer is buffer for store in stores(home)):
                outer.insert(0, (simplify(home.var.index.digit(1, home.stages)), home.stages))
            shrunk[buffer], moved = _shrink(buffer, list(uses[buffer]), fixed, outer, lanes)
            loads |= moved

    def rule(statement: Statement) -> Statement:
        if isinstance(statement, For):
            return replace(statement, owns=tuple(shrunk[buffer] for buffer in statement.owns if buffer in shrunk))
        if isinstance(statement, Store):
            value = rewrite_guarded_loads(statement.value, lambda *use: loads.get(use, use[0]), statement.when)
            return replace(
                statement, target=loads.get((statement.target, statement.when), statement.target), value=value
            )
        return statement

    return rebuild_root(root, rule)


def flat_size(buffer: Buffer) -> int:
    """The elements that a shrunk buffer takes, padding included."""
    assert buffer.layout
    return interval(buffer.layout.position[0])[1] + 1


def flatten(root: For, arrays: Mapping[Buffer, Buffer], in_memory: Mapping[Buffer, tuple[Index, int]]) -> For:
    """Index everything by one offset. `arrays` gives the flat array of each buffer that outlives the launch.

    An owned buffer listed `in_memory` becomes a slice of a global array: it has the slice's number and their count.
    """
    places: dict[Buffer, tuple[Buffer, Layout, Index]] = {}
    for buffer in dict.fromkeys(load.buffer for store in stores(root) for load, _, _ in store.touches):
        if buffer in arrays:
            places[buffer] = arrays[buffer], whole_layout(buffer)[0], ZERO
            continue
        assert buffer.layout
        size, (number, count) = flat_size(buffer), in_memory.get(buffer, (ZERO, 1))
        size += -size % (CACHE_LINE // itemsize(buffer.dtype)) if count > 1 else 0
        flat = Buffer(buffer.name, (size * count,), buffer.dtype, "global" if buffer in in_memory else buffer.scope)
        places[buffer] = flat, buffer.layout, number * size

    def offset(load: Load, facts: Facts) -> Load:
        flat, layout, start = places[load.buffer]
        return Load(flat, (simplify(layout.apply(load.indices)[0] + start, facts),))

    def rule(statement: Statement) -> Statement:
        if isinstance(statement, For):
            kept = (buffer for buffer in statement.owns if buffer in places and buffer not in in_memory)
            return replace(statement, owns=tuple(places[buffer][0] for buffer in kept))
        if isinstance(statement, Store):
            return map_loads(statement, partial(offset, facts=statement.when))
        return statement

    return rebuild_root(root, rule)
