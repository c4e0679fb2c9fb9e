"""Finding a batched matmul between two tile transforms, which one launch can compute without storing either side."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from workbench.analysis.contraction import Contraction, contraction_of
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, vars_in
from workbench.ir.index import Var
from workbench.ir.nodes import Block, Site
from workbench.ir.program import Program
from workbench.report.display import format_bytes
from workbench.rules.auto.heuristic import Context
from workbench.rules.auto.transforms import Transform, as_transform, sole_gather
from workbench.rules.common.queries import dimensions_of, is_constant, is_unscheduled, is_untouched, reads, times_read


@dataclass(frozen=True, slots=True)
class Stage:
    """A block that transforms tiles."""

    block: Block
    transform: Transform


@dataclass(frozen=True, slots=True)
class Chain:
    """`forward` makes the operand `tiles` of `product`, and `inverse` alone reads the products.

    The batch axes of the matmul that run over one transformed tile are its `positions`. `source` is the array that the
    tiles are gathered from, and `epilogue` is the elementwise block that alone reads the inverse, if there is one.
    """

    forward: Stage
    product: Block
    matmul: Contraction
    inverse: Stage
    tiles: Load
    positions: tuple[Var, ...]
    source: Buffer
    epilogue: Block | None

    @property
    def title(self) -> str:
        """That of the suggestion to fuse it."""
        return f"Fuse {self.forward.block.name}, {self.product.name} and {self.inverse.block.name} into one launch"

    @property
    def cost_of_separate_launches(self) -> str:
        """A sentence for that suggestion."""
        forward, product = self.forward.block, self.product
        written = format_bytes(forward.buffer.nbytes + product.buffer.nbytes)
        return f"{forward.name} and {product.name} write {written} only for the next launch to read back."

    @property
    def tiles_are_rows(self) -> bool:
        """Whether the transformed tiles are the left operand, and so run along M."""
        return self.tiles is self.matmul.left

    @property
    def weights(self) -> Load:
        """The other operand."""
        return self.matmul.right if self.tiles_are_rows else self.matmul.left

    @property
    def tile_axis(self) -> Var:
        """The matmul's axis that runs over the tiles."""
        return (self.matmul.rows if self.tiles_are_rows else self.matmul.columns)[0]

    @property
    def channel_axis(self) -> Var:
        """The matmul's axis that only the weights have."""
        return (self.matmul.columns if self.tiles_are_rows else self.matmul.rows)[0]

    @property
    def input_runs_along_k(self) -> bool:
        """Whether neighbours in the input belong to tiles of different k, as the channels of an NHWC image do."""
        (k,) = axes_at(self.forward.block.target, self.tiles, self.matmul.k_axes)
        return self.forward.transform.operand.indices[-1].as_var is k

    @property
    def input_runs_along_rows(self) -> bool:
        """Whether neighbours in the input belong to one tile, as the pixels of an NCHW image do."""
        return self.forward.transform.operand.indices[-1].as_var in self.forward.block.reduce_axes

    @property
    def output_runs_along_n(self) -> bool:
        """Whether neighbours in the output belong to tiles of different columns, and not to one tile."""
        inverse = self.inverse.block
        (n,) = axes_at(self.inverse.transform.operand, self.product.target, self.matmul.columns)
        if not self.epilogue:
            return inverse.target.indices[-1].as_var is n
        read = next(load for load in reads(self.epilogue) if load.buffer is inverse.buffer)
        return axes_at(read, inverse.target, (n,)) == (self.epilogue.target.indices[-1].as_var,)


def axes_at(access: Load, other: Load, axes: tuple[Var | None, ...]) -> tuple[Var | None, ...]:
    """The axes that index `access` in the dimensions that `axes` index in `other`, an access to the same buffer."""
    return tuple(access.indices[dimension].as_var for dimension in dimensions_of(other, axes))


def transform_chains(program: Program, context: Context) -> Iterator[Chain]:
    """Those of which no stage has been scheduled. The matmul may be too small for tiles of its own to pay."""
    for site in program.sites:
        if site.block.reducer != "sum" or not is_untouched(site) or context.decisions.has_loops_of(site):
            continue
        matmul = contraction_of(site.block)
        if not matmul or not matmul.is_plain:
            continue
        inverse = _stage(program, _sole_reader(program, site.block.buffer))
        if not inverse or inverse.transform.operand.buffer is not site.block.buffer:
            continue
        for tiles in sorted((matmul.left, matmul.right), key=partial(_worth_fusing, program), reverse=True):
            if chain := _chain(program, site.block, matmul, tiles, inverse):
                yield chain
                break


def _worth_fusing(program: Program, operand: Load) -> tuple[bool, int]:
    """Where both operands are transformed in each call: the one whose tiles are gathered, or else the larger."""
    sources = [buffer for site in program.writers(operand.buffer) for buffer in site.block.inputs]
    return any(sole_gather(program, buffer.name) for buffer in sources), operand.buffer.size


def _chain(program: Program, product: Block, matmul: Contraction, tiles: Load, inverse: Stage) -> Chain | None:
    writers = program.writers(tiles.buffer)
    if len(writers) != 1 or not _sole_reader(program, tiles.buffer) or is_constant(program, tiles.buffer):
        return None
    forward = _stage(program, writers[0])
    if not forward:
        return None
    accesses = (forward.block.target, forward.transform.operand, inverse.block.target, inverse.transform.operand)
    if not all(map(_is_plain_access, accesses)):
        return None

    everything = (*matmul.batch, *matmul.rows, *matmul.columns)
    in_inverse = axes_at(inverse.transform.operand, product.target, everything)
    summed = inverse.block.reduce_axes
    positions = tuple(axis for axis, there in zip(everything, in_inverse, strict=True) if there in summed)
    if not positions or not set(positions) <= set(matmul.batch) or None in in_inverse:
        return None
    made = {axis for axis in forward.block.spatial_axes if axis in forward.transform.tile_axes and axis.extent > 1}
    if set(axes_at(forward.block.target, tiles, positions)) != made:
        return None

    source = forward.transform.operand.buffer
    while sole_gather(program, source.name):
        (source,) = program.writers(source)[0].block.inputs
    return Chain(forward, product, matmul, inverse, tiles, positions, source, epilogue_of(program, inverse.block))


def _is_plain_access(access: Load) -> bool:
    """Whether each dimension has an axis to itself."""
    varying = [index for index in access.indices if index.terms]
    return all(index.as_var for index in varying) and len(varying) == len(vars_in(access))


def _sole_reader(program: Program, buffer: Buffer) -> Site | None:
    """The one block that reads a temporary, if the user has not said how that is to be stored."""
    readers = program.readers(buffer)
    is_free = buffer not in program.outputs and buffer.scope == "global" and not buffer.layout
    return readers[0] if is_free and len(readers) == 1 else None


def _stage(program: Program, site: Site | None) -> Stage | None:
    if not site or site.block.reducer != "sum" or not is_untouched(site):
        return None
    transform = as_transform(program, site.block)
    return Stage(site.block, transform) if transform else None


def epilogue_of(program: Program, block: Block) -> Block | None:
    """The unscheduled elementwise block that alone reads what `block` writes, and reads one element of it at a time."""
    reader = _sole_reader(program, block.buffer)
    if not reader or reader.block.reducer or not is_unscheduled(reader):
        return None
    distinct = {load for load in reads(reader.block) if load.buffer is block.buffer}
    repeats = sum(load.buffer is block.buffer for load in reads(reader.block))
    return reader.block if len(distinct) == 1 and times_read(reader.block, block.buffer) <= repeats else None
