"""Bringing a block into the shape of an intrinsic: whole tiles, operands stored as it needs, its loops innermost."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from workbench.analysis.layouts import whole_layout
from workbench.analysis.matching import paired
from workbench.errors import ScheduleError
from workbench.frontend.values import Value
from workbench.intrinsics.registry import named
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, vars_in
from workbench.ir.index import Index, Var
from workbench.ir.intrinsic import Form
from workbench.ir.program import Block
from workbench.ir.simplify import simplify
from workbench.rules.common.queries import leaf_site
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle, LoopHandle
from workbench.targets import Target
from workbench.targets.instructions import lacking

Pair = tuple[Load, Load]
"""One of an intrinsic's operands, and the block's access that stands for it."""


@dataclass(frozen=True, slots=True)
class Fit:
    """`places` gives the number of the block's axis for each of the form's, and `pairing` which way its loads pair off.

    Numbers, unlike the axes and loads themselves, outlast padding and caching.
    """

    form: Form
    pairing: int
    places: tuple[int, ...]

    @property
    def tile_sizes(self) -> dict[int, int]:
        return {place: axis.extent for place, axis in zip(self.places, self.form.axes, strict=True)}

    def axes(self, block: Block) -> dict[Var, Var]:
        own = list(block.bindings)
        return {axis: own[place] for axis, place in zip(self.form.axes, self.places, strict=True)}

    def pairs(self, block: Block) -> list[Pair]:
        """The output's is the first."""
        return _pairings(self.form, block)[self.pairing]

    def growth(self, block: Block) -> float:
        """The factor by which padding multiplies the work."""
        return prod(1 + -own.extent % axis.extent / own.extent for axis, own in self.axes(block).items())


def _pairings(form: Form, block: Block) -> list[list[Pair]]:
    ways = paired(form.value, block.stored_value) if form.target.dtype == block.target.dtype else ()
    return [list(dict.fromkeys([(form.target, block.target), *pairs])) for pairs in ways]


def fits(block: Block, intrinsic: str, target: Target | None) -> list[Fit]:
    """The ways in which the block has an intrinsic's arithmetic, types and index pattern, the least padded first."""
    found = []
    for form in _forms(intrinsic, target):
        for number, pairs in enumerate(_pairings(form, block)):
            options = [_places(block, axis, pairs) for axis in form.axes]
            found += [Fit(form, number, places) for places in product(*options) if len(set(places)) == len(places)]
    return sorted(found, key=lambda fit: fit.growth(block))


def has_arithmetic(block: Block, intrinsic: str, target: Target) -> bool:
    return any(_pairings(form, block) for form in _forms(intrinsic, target))


def _forms(intrinsic: str, target: Target | None) -> list[Form]:
    """Those that one thread runs, on this target."""
    return [form for form in named(intrinsic).forms if form.lanes == 1 and not (target and lacking(form, target))]


def _places(block: Block, axis: Var, pairs: list[Pair]) -> list[int]:
    """The block's axes, innermost first, that move the same operands as `axis` and can be cut into its tiles."""
    return [
        place
        for place, own in reversed(list(enumerate(block.bindings)))
        if own.extent > 1
        and all((axis in vars_in(meant)) == (own in vars_in(given)) for meant, given in pairs)
        and (own.extent % axis.extent == 0 or all(own not in vars_in(x) or _dimension(x, own) >= 0 for _, x in pairs))
    ]


def _dimension(load: Load, axis: Var) -> int:
    """The one dimension that `axis` moves, if it is that dimension's whole index; otherwise -1."""
    moved = [dimension for dimension, index in enumerate(load.indices) if axis in index.vars]
    return moved[0] if len(moved) == 1 and load.indices[moved[0]].as_var is axis else -1


def pad(sch: Schedule, block: BlockHandle | str, fit: Fit) -> None:
    own = leaf_site(sch, block).block
    if fit.growth(own) > 1:
        units = {given: axis.extent for axis, given in fit.axes(own).items()}
        sch.pad_einsum(block, [units.get(axis, 1) for axis in own.bindings])


def _is_in_place(fit: Fit, axes: Mapping[Var, Var], meant: Load, given: Load) -> bool:
    """Whether a tile of the access already has the strides that the intrinsic needs."""
    tiles = {own: Var("tile", own.extent // axis.extent).index * axis.extent + axis.index for axis, own in axes.items()}
    offset = simplify(whole_layout(given.buffer)[0].apply(given.indices)[0].substitute(tiles))
    strides = fit.form.operands[meant.buffer].strides_for(len(meant.indices))
    wanted = Index.combine(
        (index, stride or sum(map(offset.coefficient, index.vars)))
        for index, stride in zip(meant.indices, strides, strict=True)
    )
    return (offset - wanted).vars.isdisjoint(axes)


def _tile_dimensions(fit: Fit, block: Block, meant: Load, given: Load) -> dict[int, int]:
    """The dimensions of the access that the intrinsic's tile runs along, in its order, with its extent along each."""
    axes = fit.axes(block)
    moving = [index.as_var for index in meant.indices if any(var in axes for var in index.vars)]
    sizes = {_dimension(given, axes[axis]) if axis else -1: axis.extent if axis else 0 for axis in moving}
    if -1 in sizes:
        raise ScheduleError(f"{given.buffer.name} cannot be packed: {block.name} does not index it by plain axes.")
    return sizes


def _store_in_tiles(
    sch: Schedule, block: BlockHandle | str, buffer: Buffer, sizes: Mapping[int, int], first: list[int]
) -> None:
    order = [*first, *(n for n in range(len(buffer.shape)) if n not in first)]

    def in_tiles(*at: Value) -> list[Any]:
        return [*(at[n] // sizes[n] if n in sizes else at[n] for n in order), *(at[n] % sizes[n] for n in sizes)]

    sch.transform_layout(block, buffer.name, in_tiles)


def pack_inputs(sch: Schedule, block: BlockHandle | str, fit: Fit) -> dict[str, dict[int, int]]:
    """Store each input in tiles unless it is so already. Returns the blocks that do so, with their tiles."""
    packed = {}
    for number in range(1, len(fit.pairs(leaf_site(sch, block).block))):
        own = leaf_site(sch, block).block
        meant, given = fit.pairs(own)[number]
        if _is_in_place(fit, fit.axes(own), meant, given):
            continue
        sizes, buffer = _tile_dimensions(fit, own, meant, given), given.buffer
        writers, shared = sch.program.writers(buffer), len(sch.program.readers(buffer)) > 1
        if sch.program.is_argument(buffer) or shared or buffer.layout or writers[0].block.reducer:
            sch.cache_read(block, own.inputs.index(buffer), "global", consumer_blocks=[block])
            buffer = fit.pairs(leaf_site(sch, block).block)[number][1].buffer
        packed[sch.program.writers(buffer)[0].block.name] = sizes
        # With the outputs' tiles outermost, each sum reads its terms from one run of memory.
        _store_in_tiles(sch, block, buffer, sizes, [n for n in sizes if given.indices[n].as_var in own.spatial_axes])
    return packed


def output_is_in_place(sch: Schedule, block: BlockHandle | str, fit: Fit) -> bool:
    own = leaf_site(sch, block).block
    return _is_in_place(fit, fit.axes(own), *fit.pairs(own)[0])


def cache_output(sch: Schedule, block: BlockHandle | str, fit: Fit, scope: str) -> BlockHandle:
    """Have the block write a copy that the intrinsic can, and return the block that writes it back."""
    write_back: BlockHandle = sch.cache_write(block, 0, scope)
    if not output_is_in_place(sch, block, fit):
        own = leaf_site(sch, block).block
        _store_in_tiles(sch, block, own.buffer, _tile_dimensions(fit, own, *fit.pairs(own)[0]), [])
    return write_back


def split_off_tile(
    sch: Schedule, block: BlockHandle | str, sizes: Mapping[int, int]
) -> tuple[list[LoopHandle], list[LoopHandle]]:
    """Cut each loop that `sizes` numbers by its size, and move those pieces innermost. Returns the rest, and them."""
    outer, inner = sch.get_loops(block), []
    for place, size in sizes.items():
        outer[place], piece = sch.split(outer[place], [None, size])
        inner.append(piece)
    sch.reorder(*outer, *inner)
    return outer, inner
