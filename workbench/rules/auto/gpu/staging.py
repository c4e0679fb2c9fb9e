"""Bringing a reduction's data closer to the threads: registers, shared tiles and pipelines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from math import gcd, prod
from operator import methodcaller

from workbench.analysis.accesses import Access, reads_of
from workbench.analysis.nests import main_block_name
from workbench.analysis.regions import box
from workbench.analysis.roles import fetches, is_spatial
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import loads
from workbench.ir.program import HARDWARE_TAGS, THREAD_TAGS, VIRTUAL_TAGS, Loop, Program, Site, blocks_of, common_loops
from workbench.rules.auto.choices import STAGES, choose, powers_of_two
from workbench.rules.auto.proposal import Proposal
from workbench.rules.auto.reading import (
    first_reduction,
    is_bound,
    names,
    only_moves,
    own_loops,
    product_of,
    table_loops,
    terms,
    thread_tile,
    times_read,
)
from workbench.rules.common.schedule_helpers import cached, fused, if_legal, lanes_that_align, split_off
from workbench.schedule import Schedule
from workbench.targets import Gpu, Target

_MOST_REGISTERS = 128
_LONGEST_UNROLLED_FETCH = 16
_DEFAULT_DEPTH = 32
_LEAST_SHARING = 4


def _threaded_reductions(program: Program) -> Iterator[tuple[Site, int]]:
    """Reductions that each thread runs by itself, with the depth of their outermost reduction loop."""
    for site in program.sites:
        depth = first_reduction(site)
        if depth and is_bound(site) and all(loop.kind not in HARDWARE_TAGS for loop in site.loops[depth:]):
            yield site, depth


def accumulate_in_registers(program: Program, target: Target) -> Iterator[Proposal]:
    for site, depth in _threaded_reductions(program):
        block = site.block
        # Unrolled terms of a table become one expression, which is stored once as it is.
        folds = all(loop.kind == "unrolled" for loop in site.loops[depth:]) and table_loops(site)
        if (
            block.buffer.scope == "global"
            and not folds
            and common_loops(*(writer.loops for writer in program.writers(block.buffer)))  # started in this launch
            and not program.owner_path(block.buffer)
            and thread_tile(site) <= _MOST_REGISTERS
        ):
            yield Proposal(
                f"Accumulate {block.name} in registers",
                f"Each element of {block.buffer.name} is read and written in global memory {terms(block):,} times; "
                "a local copy is written back once.",
                partial(_accumulate, name=block.name, at=site.loops[depth - 1].name),
            )


def _accumulate(sch: Schedule, name: str, at: str) -> None:
    write_back_at(sch, sch.cache_write(name, 0, "local").name, at)


def write_back_at(sch: Schedule, write_back: str, at: str) -> None:
    sch.reverse_compute_at(write_back, at)
    for loop in own_loops(sch.step.block_named(write_back))[-1:]:
        sch.vectorize(loop.name)


def _shared_tile(site: Site, buffer: Buffer, depth: int) -> int:
    """The elements that the thread block reads in one iteration of the loop at `depth`."""
    fixed = frozenset(loop.var for loop in site.loops[: depth + 1] if loop.kind not in THREAD_TAGS + VIRTUAL_TAGS)
    return prod(span.extent for span in box(reads_of([site], buffer), fixed))


def _sharing(site: Site, buffer: Buffer) -> int:
    """How many threads of a block read the same element."""
    used = frozenset().union(*(index.vars for read in reads_of([site], buffer) for index in read.simple_indices))
    threads = [loop for loop in site.loops if loop.kind in THREAD_TAGS]
    if len(threads) != 1 or threads[0].var not in used:
        return prod(loop.extent for loop in threads if loop.var not in used)
    # One fused thread loop: count the distinct places that its threads read.
    (read, *_), loop = reads_of([site], buffer), threads[0]
    points = ({**dict.fromkeys(site.vars, 0), loop.var: thread} for thread in range(min(loop.extent, 1024)))
    return loop.extent // len({tuple(index.evaluate(point) for index in read.simple_indices) for point in points})


def stage_in_shared(program: Program, target: Target) -> Iterator[Proposal]:
    for site, _ in _threaded_reductions(program):
        block = site.block
        certain = {load.buffer for load, _ in loads(block.value)} - {x.buffer for x, ways in loads(block.value) if ways}
        operands = [b for b in block.inputs if b in certain and b.scope == "global" and not program.owner_path(b)]
        operands = [buffer for buffer in operands if _sharing(site, buffer) >= _LEAST_SHARING]
        # A window of a few terms is over before a barrier has paid for itself, and the cache serves it well.
        if operands and len(block.inputs) > 1 and (terms(block) >= _DEFAULT_DEPTH or product_of(block)):
            busiest = max(operands, key=partial(times_read, block))
            yield Proposal(
                f"Stage {' and '.join(buffer.name for buffer in operands)} in shared memory",
                f"Each element of {busiest.name} is read {times_read(block, busiest):,} times from global memory, and "
                f"{_sharing(site, busiest)} threads of a block want the same ones. They can fetch each tile "
                "together, once.",
                partial(_stage, name=block.name, operands=[buffer.name for buffer in operands], gpu=target.gpu),
            )


def _stage(sch: Schedule, name: str, operands: list[str], gpu: Gpu) -> None:
    site = sch.step.block_named(name)
    own = own_loops(site)
    # The few elements that a thread sums one after another would each fetch every tile again.
    tile = list(takewhile(is_spatial, own))
    private = sch.program.owner_path(site.block.buffer) and all(loop.kind == "serial" for loop in own)
    if private and len(tile) < len(own) and 1 < prod(loop.extent for loop in tile) <= _MOST_REGISTERS:
        with if_legal(sch):
            sch.reorder(*names([*own[len(tile) :], *tile]))
    fetch_at_rounds(sch, [cached(sch, name, operand, "shared").name for operand in operands], name, gpu)


def fetch_at_rounds(sch: Schedule, fetches: list[str], reader: str, gpu: Gpu) -> None:
    """Put shared copies at the reader's outermost reduction loop, first cut into rounds if it is the only one."""
    site = sch.step.block_named(reader)
    rounds, *inner = (loop for loop in site.loops if not is_spatial(loop) and loop.extent > 1)
    at = rounds.name
    if not inner and not rounds.owns:
        tiles = [sch.step.block_named(fetch).block.buffer for fetch in fetches]
        per_term = sum(_tile_bytes(sch.program, tile, site.loops.index(rounds)) for tile in tiles)
        step = max(min(_DEFAULT_DEPTH, gpu.static_shared // (2 * per_term), rounds.extent), 1)
        step = choose(f"{reader}.depth", 1 << step.bit_length() - 1, powers_of_two(4, min(rounds.extent, 128)))
        at = sch.split(at, factors=[None, step])[0].name
    for fetch in fetches:
        sch.compute_at(fetch, at)
        _share(sch, fetch, gpu)
        with if_legal(sch):  # the user may have padded them already
            _pad_rows(sch, fetch, reader, gpu)


def share_the_fetch(program: Program, target: Target) -> Iterator[Proposal]:
    for site in program.sites:
        block, loops = site.block, own_loops(site)
        threads = [loop for loop in site.loops if loop.kind in THREAD_TAGS]
        idle = block.buffer.scope == "shared" and threads and block.used_loops.isdisjoint(loop.var for loop in threads)
        if idle and loops and not block.reducer and all(loop.kind == "serial" for loop in loops):
            yield Proposal(
                f"Let all threads fetch {block.name} together",
                f"One thread copies all {prod(loop.extent for loop in loops):,} elements of the tile while the other "
                f"{prod(loop.extent for loop in threads) - 1} wait.",
                partial(_share, name=block.name, gpu=target.gpu),
            )


def _share(sch: Schedule, name: str, gpu: Gpu) -> None:
    """Spread a copy over the threads around it, with neighbouring threads on neighbouring vectors."""
    site = sch.step.block_named(name)
    if not (loops := own_loops(site)):
        return
    threads = sorted(((loop.kind, loop.extent) for loop in site.loops if loop.kind in THREAD_TAGS), reverse=True)
    share_fetch(sch, loops, threads, fetch_lanes(sch.program, site, loops[-1].extent, gpu))


def share_fetch(sch: Schedule, loops: Sequence[Loop], threads: Sequence[tuple[str, int]], lanes: int) -> None:
    """Deal a copy's loops out to `threads`, which are tags with their extents, in vectors of `lanes`."""
    factors = [*(extent for _, extent in threads), lanes]
    rounds, *fetchers, vector = split_off(sch, fused(sch, names(loops)), factors)
    for fetcher, (tag, _) in zip(fetchers, threads, strict=True):
        if fetcher is not None:
            sch.bind(fetcher, tag)
    if vector is not None:
        sch.vectorize(vector)
    if prod(loop.extent for loop in loops) <= _LONGEST_UNROLLED_FETCH * prod(factors):
        sch.unroll(rounds)


def fetch_lanes(program: Program, site: Site, run: int, gpu: Gpu) -> int:
    """A gather that will be inlined into the fetch counts too: a vector is no use if its source is scattered."""
    lanes = lanes_that_align(site, run, gpu.vector_bytes)
    for source in (
        writer for buffer in site.block.inputs for writer in program.writers(buffer) if only_moves(writer.block)
    ):
        lanes = gcd(lanes, fetch_lanes(program, source, run, gpu))
    return lanes


def _pad_rows(sch: Schedule, fetch: str, reader: str, gpu: Gpu) -> None:
    """Where threads read different rows at the same column, make each row an odd number of vectors long."""
    site = sch.step.block_named(reader)
    buffer = sch.step.block_named(fetch).block.buffer
    threads = {loop.var for loop in site.loops if loop.kind == "threadIdx.x"}
    for read in reads_of([site], buffer)[:1]:
        moving = [index for index in read.simple_indices if index.terms]
        if (rows := moving[:-1]) and threads.isdisjoint(moving[-1].vars) and not threads.isdisjoint(rows[-1].vars):
            vector = gpu.vector_bytes // itemsize(buffer.dtype)
            sch.storage_align(fetch, 0, axis=read.simple_indices.index(rows[-1]), factor=2 * vector, offset=vector)


def _vector_place(site: Site, read: Access, depth: int) -> Loop | None:
    """The innermost reduction loop in one iteration of which a thread reads a short run of adjacent elements."""
    last = next((index for index in reversed(read.simple_indices) if index.terms), None)
    for level in reversed(range(depth, len(site.loops))):
        runs = [
            lp for lp in site.loops[level + 1 :] if last and last.coefficient(lp.var) == 1 and lp.extent in (2, 4, 8)
        ]
        if runs and not is_spatial(site.loops[level]):
            return site.loops[level]
    return None


def load_registers_by_vector(program: Program, target: Target) -> Iterator[Proposal]:
    for site, depth in _threaded_reductions(program):
        block, places = site.block, {}
        for buffer in (buffer for buffer in block.inputs if buffer.scope == "shared"):
            read, *others = reads_of([site], buffer)
            if not others and (place := _vector_place(site, read, max(depth, len(program.owner_path(buffer)) - 1))):
                places[buffer.name] = place.name
        if places and thread_tile(site) <= _MOST_REGISTERS:
            yield Proposal(
                f"Load {' and '.join(places)} into registers by vectors",
                f"{block.name} reads shared memory one element at a time; one 16-byte load brings several that it "
                "is about to use.",
                partial(_load_registers, name=block.name, places=places),
            )


def _load_registers(sch: Schedule, name: str, places: dict[str, str]) -> None:
    for operand, at in places.items():
        registers = cached(sch, name, operand, "local")
        sch.compute_at(registers, at)
        for loop in own_loops(sch.step.block_named(registers.name))[-1:]:
            sch.vectorize(loop.name)


def pipeline_fetches(program: Program, target: Target) -> Iterator[Proposal]:
    gpu = target.gpu
    for path in program.path_to.values() if gpu.has_async_copy else ():
        loop = path[-1]
        if loop.kind != "serial" or loop.stages > 1 or loop.extent < 2 or is_spatial(loop) or not loop.owns:
            continue
        if tiles := [
            block.buffer
            for fetch in fetches(loop)
            for block in blocks_of(fetch)
            if block.buffer in loop.owns and block.buffer.scope == "shared"
        ]:
            reader = program.readers(tiles[0])[0]
            size = sum(_tile_bytes(program, tile, len(path) - 1) for tile in tiles)
            # Large tiles give a copy time enough to land in one round; more stages would only cost occupancy.
            stages = 2 if 12 * size > gpu.shared_per_sm * 0.7 or loop.extent == 2 else 3
            # The smallest do so little arithmetic in a round that they need one more copy in flight.
            stages += 24 * size <= gpu.shared_per_sm and loop.extent >= 8
            if is_bound(reader) and (stages := choose(f"{main_block_name(loop)}.stages", stages, STAGES)) > 1:
                yield Proposal(
                    f"Pipeline {loop.name} in {stages} stages",
                    f"In each of its {loop.extent:,} rounds, all threads wait for "
                    f"{' and '.join(t.name for t in tiles)} "
                    "to arrive. Copying the next tiles during the arithmetic hides that wait, and saves a barrier.",
                    methodcaller("pipeline", loop.name, stages=stages),
                )


def _tile_bytes(program: Program, tile: Buffer, depth: int) -> int:
    return max(_shared_tile(reader, tile, depth) for reader in program.readers(tile)) * itemsize(tile.dtype)
