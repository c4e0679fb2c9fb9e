"""Overlapping the fetch of the next k-tiles with the arithmetic on this one."""

from __future__ import annotations

from collections.abc import Iterator
from operator import methodcaller

from workbench.analysis.fetches import fetches
from workbench.analysis.nests import main_block_name
from workbench.analysis.roles import is_spatial
from workbench.ir.buffer import Buffer
from workbench.ir.nodes import Loop, blocks_of
from workbench.ir.program import Program
from workbench.rules.auto.choices import PIPELINE_STAGES
from workbench.rules.auto.gpu.shared_memory import tile_bytes
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.common.queries import is_bound
from workbench.targets import Gpu


def pipeline_fetches(program: Program, context: Context) -> Iterator[Proposal]:
    if not context.gpu.has_async_copy:
        return
    for path in program.path_to.values():
        loop = path[-1]
        if not loop.allocates or loop.kind != "serial" or loop.stages > 1 or loop.extent < 2 or is_spatial(loop):
            continue
        tiles = _shared_tiles(loop)
        if not tiles or not is_bound(program.readers(tiles[0])[0]):
            continue
        stage_bytes = sum(tile_bytes(program, tile, len(path) - 1) for tile in tiles)
        if 2 * stage_bytes > context.gpu.shared_per_block:
            continue
        usual = usual_stages(stage_bytes, loop.extent, context.gpu)
        stages = context.choose(f"{main_block_name(loop)}.stages", usual, PIPELINE_STAGES)
        if stages > 1:
            tile_names = " and ".join(tile.name for tile in tiles)
            yield Proposal(
                f"Pipeline {loop.name} in {stages} stages",
                f"For each of its {loop.extent:,} k-tiles, all threads wait for {tile_names} to arrive. Copying the "
                "next ones during the arithmetic hides that wait, and saves a barrier.",
                methodcaller("pipeline", loop.name, stages=stages),
            )


def _shared_tiles(loop: Loop) -> list[Buffer]:
    """The shared buffers that each iteration of the loop allocates and fetches."""
    fetched = [block.buffer for fetch in fetches(loop) for block in blocks_of(fetch)]
    return [buffer for buffer in dict.fromkeys(fetched) if buffer in loop.allocates and buffer.scope == "shared"]


def usual_stages(stage_bytes: int, k_tiles: int, gpu: Gpu) -> int:
    """The estimate sees whether there is a pipeline, and not how deep it needs to be."""
    # A large tile gives a copy time enough to land in one iteration; more stages would only cost occupancy.
    if 12 * stage_bytes > gpu.shared_per_sm * 0.7 or k_tiles == 2:
        return 2
    # The smallest have so little arithmetic that they need one more copy in flight.
    if 24 * stage_bytes <= gpu.shared_per_sm and k_tiles >= 8:
        return 4
    return 3
