"""Preparing a block for `tensorize`: whole tiles, operands packed as the intrinsic needs, its loops innermost."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from workbench.analysis.layouts import whole_layout
from workbench.analysis.matching import paired
from workbench.errors import ScheduleError
from workbench.frontend.expressions.values import Value
from workbench.integers import round_up
from workbench.intrinsics.registry import named
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, vars_in
from workbench.ir.index import Index, Var
from workbench.ir.intrinsic import Form
from workbench.ir.nodes import Block
from workbench.ir.program import Program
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
    """One way to map a form of an intrinsic onto a block.

    `places` gives the position of the block's axis for each of the form's, and `pairing` which way their loads pair
    off. Positions, unlike the axes and loads themselves, outlast padding and caching.
    """

    form: Form
    pairing: int
    places: tuple[int, ...]

    @property
    def tile_sizes(self) -> dict[int, int]:
        """The intrinsic's extent along each axis that it covers, by the axis's position."""
        return {place: axis.extent for place, axis in zip(self.places, self.form.axes, strict=True)}

    def axes(self, block: Block) -> dict[Var, Var]:
        """The block's axis for each of the form's."""
        block_axes = list(block.bindings)
        return {axis: block_axes[place] for axis, place in zip(self.form.axes, self.places, strict=True)}

    def pairs(self, block: Block) -> list[Pair]:
        """The operands with their accesses, the output first."""
        return _pairings(self.form, block)[self.pairing]

    def growth(self, block: Block) -> float:
        """The factor by which padding multiplies the work."""
        growth = 1.0
        for form_axis, block_axis in self.axes(block).items():
            padding = round_up(block_axis.extent, form_axis.extent) - block_axis.extent
            growth *= 1 + padding / block_axis.extent
        return growth


def _pairings(form: Form, block: Block) -> list[list[Pair]]:
    if form.target.dtype != block.target.dtype:
        return []
    output = (form.target, block.target)
    return [list(dict.fromkeys([output, *pairs])) for pairs in paired(form.value, block.stored_value)]


def fits(block: Block, intrinsic: str, target: Target | None) -> list[Fit]:
    """The ways in which the block has an intrinsic's arithmetic, types and index pattern, the least padded first."""
    found = []
    for form in _single_thread_forms(intrinsic, target):
        for pairing, pairs in enumerate(_pairings(form, block)):
            options = [_matching_places(block, axis, pairs) for axis in form.axes]
            for places in product(*options):
                if len(set(places)) == len(places):
                    found.append(Fit(form, pairing, places))
    return sorted(found, key=lambda fit: fit.growth(block))


def has_arithmetic(block: Block, intrinsic: str, target: Target) -> bool:
    """Whether the block has the intrinsic's operations and types, whatever its indices."""
    return any(_pairings(form, block) for form in _single_thread_forms(intrinsic, target))


def _single_thread_forms(intrinsic: str, target: Target | None) -> list[Form]:
    forms = [form for form in named(intrinsic).forms if form.lanes == 1]
    if target:
        return [form for form in forms if not lacking(form, target)]
    return forms


def _matching_places(block: Block, form_axis: Var, pairs: list[Pair]) -> list[int]:
    """The block's axes, innermost first, that index the same operands as `form_axis` and can be tiled by it."""
    places = []
    for place, axis in enumerate(block.bindings):
        same_operands = all((form_axis in vars_in(operand)) == (axis in vars_in(access)) for operand, access in pairs)
        if axis.extent == 1 or not same_operands:
            continue
        indexed = [access for _, access in pairs if axis in vars_in(access)]
        can_be_padded = all(_dimension(access, axis) is not None for access in indexed)
        if axis.extent % form_axis.extent == 0 or can_be_padded:
            places.append(place)
    return places[::-1]


def _dimension(load: Load, axis: Var) -> int | None:
    """The one dimension that `axis` indexes, if it is that dimension's whole index."""
    dimensions = [dimension for dimension, index in enumerate(load.indices) if axis in index.vars]
    if len(dimensions) == 1 and load.indices[dimensions[0]].as_var is axis:
        return dimensions[0]
    return None


def pad(sch: Schedule, block: BlockHandle | str, fit: Fit) -> None:
    """Pad the block's axes to whole tiles of the intrinsic."""
    current = leaf_site(sch, block).block
    if fit.growth(current) > 1:
        multiples = {block_axis: form_axis.extent for form_axis, block_axis in fit.axes(current).items()}
        sch.pad_einsum(block, [multiples.get(axis, 1) for axis in current.bindings])


def _has_wanted_strides(fit: Fit, block: Block, operand: Load, access: Load) -> bool:
    """Whether a tile of the access already lies in memory as the intrinsic needs."""
    axes = fit.axes(block)
    in_tiles = {}
    for form_axis, block_axis in axes.items():
        tile = Var("tile", block_axis.extent // form_axis.extent)
        in_tiles[block_axis] = tile.index * form_axis.extent + form_axis.index
    layout = whole_layout(access.buffer)[0]
    offset = simplify(layout.apply(access.indices)[0].substitute(in_tiles))

    strides = fit.form.operands[operand.buffer].strides_for(len(operand.indices))
    wanted = []
    for index, stride in zip(operand.indices, strides, strict=True):
        # Where the intrinsic takes any stride, the present one will do.
        present = sum(offset.coefficient(var) for var in index.vars)
        wanted.append((index, stride or present))
    return (offset - Index.combine(wanted)).vars.isdisjoint(axes)


def _tile_dimensions(fit: Fit, block: Block, operand: Load, access: Load) -> dict[int, int]:
    """The dimensions of the access that the intrinsic's tile runs along, in its order, with its extent along each."""
    axes = fit.axes(block)
    sizes = {}
    for index in operand.indices:
        if index.vars.isdisjoint(axes):
            continue
        form_axis = index.as_var
        dimension = _dimension(access, axes[form_axis]) if form_axis else None
        if form_axis is None or dimension is None:
            raise ScheduleError(f"{access.buffer.name} cannot be packed: {block.name} does not index it by plain axes.")
        sizes[dimension] = form_axis.extent
    return sizes


def _store_in_tiles(
    sch: Schedule, block: BlockHandle | str, buffer: Buffer, sizes: Mapping[int, int], outermost: list[int]
) -> None:
    """With sizes {1: 16, 0: 4} and outermost [1]:  B[k, n]  ->  B[n // 16, k // 4, n % 16, k % 4]"""
    others = [dimension for dimension in range(len(buffer.shape)) if dimension not in outermost]

    def in_tiles(*at: Value) -> list[Any]:
        which_tile = [at[n] // sizes[n] if n in sizes else at[n] for n in (*outermost, *others)]
        within_tile = [at[n] % size for n, size in sizes.items()]
        return [*which_tile, *within_tile]

    sch.transform_layout(block, buffer.name, in_tiles)


def _needs_a_copy_to_pack(program: Program, buffer: Buffer) -> bool:
    """Whether something else depends on the buffer's present layout."""
    if program.is_argument(buffer) or buffer.layout or len(program.readers(buffer)) > 1:
        return True
    return bool(program.writers(buffer)[0].block.reducer)


def pack_inputs(sch: Schedule, block: BlockHandle | str, fit: Fit) -> dict[str, dict[int, int]]:
    """Store each input in tiles unless it is so already. Returns the blocks that do so, with their tiles."""
    packers = {}
    operand_count = len(fit.pairs(leaf_site(sch, block).block))
    for number in range(1, operand_count):
        current = leaf_site(sch, block).block
        operand, access = fit.pairs(current)[number]
        if _has_wanted_strides(fit, current, operand, access):
            continue
        sizes = _tile_dimensions(fit, current, operand, access)
        buffer = access.buffer
        if _needs_a_copy_to_pack(sch.program, buffer):
            sch.cache_read(block, current.inputs.index(buffer), "global", consumer_blocks=[block])
            _, cached_access = fit.pairs(leaf_site(sch, block).block)[number]
            buffer = cached_access.buffer
        packers[sch.program.writers(buffer)[0].block.name] = sizes
        # With the spatial tiles outermost, each sum reads one run of memory.
        spatial = [dimension for dimension in sizes if access.indices[dimension].as_var in current.spatial_axes]
        _store_in_tiles(sch, block, buffer, sizes, outermost=spatial)
    return packers


def output_is_in_place(sch: Schedule, block: BlockHandle | str, fit: Fit) -> bool:
    """Whether the intrinsic can write the block's output as it is laid out."""
    current = leaf_site(sch, block).block
    operand, access = fit.pairs(current)[0]
    return _has_wanted_strides(fit, current, operand, access)


def cache_output(sch: Schedule, block: BlockHandle | str, fit: Fit, scope: str) -> BlockHandle:
    """Have the block write a cache that is laid out for the intrinsic, and return the block that writes it back."""
    write_back: BlockHandle = sch.cache_write(block, 0, scope)
    if not output_is_in_place(sch, block, fit):
        current = leaf_site(sch, block).block
        operand, access = fit.pairs(current)[0]
        sizes = _tile_dimensions(fit, current, operand, access)
        _store_in_tiles(sch, block, current.buffer, sizes, outermost=[])
    return write_back


def split_off_tile(
    sch: Schedule, block: BlockHandle | str, sizes: Mapping[int, int]
) -> tuple[list[LoopHandle], list[LoopHandle]]:
    """Split the loop at each position in `sizes`, and move the tile innermost. Returns the outer loops and the tile."""
    outer = sch.get_loops(block)
    tile = []
    for place, size in sizes.items():
        outer[place], piece = sch.split(outer[place], [None, size])
        tile.append(piece)
    sch.reorder(*outer, *tile)
    return outer, tile
