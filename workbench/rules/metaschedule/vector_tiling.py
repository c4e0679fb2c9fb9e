"""Multi-level tilings that keep a processor's whole vector, or an intrinsic's tile, innermost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from workbench.errors import ScheduleError
from workbench.intrinsics.registry import named
from workbench.ir.dtypes import itemsize
from workbench.rules.common.queries import leaf_site, loops_match_axes
from workbench.rules.common.tensorization import (
    Fit,
    cache_output,
    fits,
    output_is_in_place,
    pack_inputs,
    pad,
    split_off_tile,
)
from workbench.rules.metaschedule.inlining import AUTO_TENSORIZE
from workbench.rules.metaschedule.rule import BadValueError, checked_integers
from workbench.rules.metaschedule.tiling import MultiLevelTiling
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle, LoopHandle


@dataclass
class MultiLevelTilingWideVector(MultiLevelTiling):
    """A `MultiLevelTiling` whose innermost level has one whole vector of the output's last dimension.

    The vector has `vector_length_in_bits`, and only the other factors are drawn. It takes no `tile_binds`.
    """

    vector_length_in_bits: int = field(default=1024, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_integers("vector_length_in_bits", [self.vector_length_in_bits], least=64)
        if self.tile_binds:
            raise BadValueError("A wide-vector tiling is for a processor, so it takes no tile_binds.")

    def _pieces(self, sch: Schedule, block: BlockHandle, loop: LoopHandle, count: int) -> list[LoopHandle]:
        site = leaf_site(sch, block)
        written = site.block.target.indices
        last_dimension = written[-1].substitute(site.block.bindings).as_var if written else None
        if count < 2 or loop.var != last_dimension:
            return super()._pieces(sch, block, loop, count)
        lanes = self.vector_length_in_bits // (8 * itemsize(site.block.buffer.dtype))
        if loop.extent <= lanes:
            ones = [1] * (count - 1)
            return list(sch.split(loop, [*ones, loop.extent]))
        vectors, lane = sch.split(loop, [None, lanes])
        return [*super()._pieces(sch, block, vectors, count - 1), lane]


@dataclass
class MultiLevelTilingWithIntrin(MultiLevelTiling):
    """Tiles a block that has the arithmetic of `intrin_name` around that intrinsic's loops, and leaves any other alone.

    An axis with a tail is padded, and an operand that is not stored as the intrinsic needs is packed.
    `RewriteTensorize` then puts the intrinsic in. The other parameters are those of `MultiLevelTiling`.
    """

    intrin_name: str = field(kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.intrin_name, str):
            raise BadValueError(f"intrin_name must be the name of an intrinsic, not {self.intrin_name!r:.80}.")
        try:
            named(self.intrin_name)
        except ScheduleError as unknown:
            raise BadValueError(str(unknown)) from None

    def _sketches(self, sch: Schedule, block: BlockHandle, loops: Sequence[LoopHandle]) -> list[Schedule]:
        site = leaf_site(sch, block)
        if not loops_match_axes(site):
            return [sch]
        for fit in fits(site.block, self.intrin_name, self.target):
            fitted = sch.copy()
            try:
                outer = self._fit(fitted, block, fit)
            except ScheduleError:
                continue
            return super()._sketches(fitted, block, outer)
        return [sch]

    def _fit(self, sch: Schedule, block: BlockHandle, fit: Fit) -> list[LoopHandle]:
        pad(sch, block, fit)
        pack_inputs(sch, block, fit)
        if not output_is_in_place(sch, block, fit):
            cache_output(sch, block, fit, "global")
        outer, tile = split_off_tile(sch, block, fit.tile_sizes)
        sch.copy().tensorize(tile[0], self.intrin_name)  # a block that it refuses is left for the plain rule
        sch.annotate(block, AUTO_TENSORIZE, self.intrin_name)
        return outer
