"""Which lane of a warp holds each element, for the fragments of intrinsics and the local buffers made from them.

T[i, j] = exp(F[i, j])   ->   T[i, j] is in the lane that holds F[i, j]
m[i] = max of F[i, j]    ->   m[i] is in every lane that holds some of the row i
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from workbench.analysis.matching import Fragment
from workbench.integers import ceil_div
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load
from workbench.ir.index import ZERO, Index
from workbench.ir.simplify import Facts, simplify, split_multiples
from workbench.lower.statements import For, Store, allocated_in, stores

Bit = tuple[int, int]
"""`(dimension, step)` is `index[dimension] // step % 2`."""


@dataclass(frozen=True, slots=True)
class LaneLayout:
    """`lanes` has the bit of an element's indices for each place in its lane's number, and `slots` those of its slot.

    Lanes whose numbers differ only at the places that it lacks have the same elements, with the same values.
    """

    lanes: Mapping[int, Bit]
    slots: tuple[Bit, ...]

    @classmethod
    def of(cls, fragment: Fragment) -> LaneLayout:
        lanes = {place: (dimension, step) for place, (dimension, step, _) in enumerate(fragment.lanes)}
        return cls(lanes, tuple((dimension, step) for dimension, step, _ in fragment.slots))

    def tile(self, rank: int) -> list[int]:
        """The shape that a warp holds in one set of registers."""
        shape = [1] * rank
        for dimension, _ in (*self.lanes.values(), *self.slots):
            shape[dimension] *= 2
        return shape

    def part(self, buffer: Buffer) -> Buffer:
        """The buffer that holds one lane's elements."""
        sizes = zip(buffer.shape, self.tile(len(buffer.shape)), strict=True)
        tiles = (ceil_div(size, tile) for size, tile in sizes)
        return Buffer(buffer.name, (*tiles, 2 ** len(self.slots)), buffer.dtype, "local")

    def is_held_by(self, load: Load, lane: Index, facts: Facts) -> bool:
        wanted = Index.combine((lane.digit(2**place, 2), 2**place) for place in self.lanes)
        return _number(load, self.lanes, facts) == simplify(wanted, facts)

    def place(self, load: Load, facts: Facts) -> tuple[Index, ...]:
        """The element's indices in its lane's part."""
        sizes = zip(load.indices, self.tile(len(load.indices)), strict=True)
        tile = (simplify(index.digit(size), facts) for index, size in sizes)
        return (*tile, _number(load, dict(enumerate(self.slots)), facts))


def _number(load: Load, bits: Mapping[int, Bit], facts: Facts) -> Index:
    terms = []
    for place, (dimension, step) in bits.items():
        terms.append((simplify(load.indices[dimension].digit(step, 2), facts), 2**place))
    return simplify(Index.combine(terms), facts)


def lane_layouts(root: For, fragments: Mapping[Buffer, Fragment]) -> dict[Buffer, LaneLayout]:
    """The layouts of `fragments`, and of each local buffer that follows one. It follows the most spread that it can."""
    layouts = {buffer: LaneLayout.of(fragment) for buffer, fragment in fragments.items()}
    free = {buffer for buffer in allocated_in(root) if buffer.scope == "local" and buffer not in fragments}
    writers = [store for store in stores(root) if store.target.buffer in free]
    changed = True
    while changed:  # a running value is read before the statement that gives it a layout
        changed = False
        for store in writers:
            buffer = store.target.buffer
            for load in store.elements[1:]:
                layout = _following(store, load, layouts[load.buffer]) if load.buffer in layouts else None
                if layout and (buffer not in layouts or len(layout.lanes) > len(layouts[buffer].lanes)):
                    layouts[buffer] = layout
                    changed = True
    return layouts


def _following(store: Store, source: Load, layout: LaneLayout) -> LaneLayout | None:
    """The layout that keeps each element of the target in the lanes that hold the `source` that it is made from."""
    target = store.target
    moved: dict[int, int] = {}
    for dimension, size in enumerate(layout.tile(len(source.indices))):
        index = source.indices[dimension]
        if size == 1:
            continue
        in_step = [at for at, own in enumerate(target.indices) if split_multiples(index - own, size)[1] == ZERO]
        in_step = [at for at in in_step if at not in moved.values()]
        if in_step:
            moved[dimension] = min(in_step, key=lambda at: (target.indices[at] != index, -at))
        elif not store.block.reducer:
            return None

    lanes = {place: (moved[dimension], step) for place, (dimension, step) in layout.lanes.items() if dimension in moved}
    slots = tuple((moved[dimension], step) for dimension, step in layout.slots if dimension in moved)
    return LaneLayout(lanes, slots)
