"""Random primitives, legal or not, and short runs of them that users often apply together."""

import contextlib
from collections import Counter
from functools import partial
from math import prod

import workbench as wb
from support import draws
from workbench.ir.scans import scan_of
from workbench.primitives.online import candidate_loops

THREADS = ["threadIdx.x", "threadIdx.x", "threadIdx.y", "threadIdx.z"]
TAGS = ["blockIdx.x", "blockIdx.y", "vthread.x", "vthread.y", *THREADS]
SCOPES = ["global", "local", "local", "shared", "shared", "warp"]


class Chooser:
    def __init__(self, sch, rng, target):
        self.sch, self.rng, self.gpu = sch, rng, wb.Target(target).is_gpu

    def pick(self, options):
        if not options:
            raise wb.ScheduleError("There is nothing to choose from.")
        return self.rng.choice(options)

    def block(self):
        return self.pick(self.sch.blocks())

    def loop(self, block=None):
        return self.pick(self.sch.get_loops(block or self.block()))

    def factor(self):
        return self.rng.choice([1, 2, 2, 3, 4, 4, 4, 5, 8])

    def flag(self):
        return self.rng.random() < 0.3


def split(c, sch):
    factors = [None, *(c.factor() for _ in range(c.rng.choice([1, 1, 1, 2])))]
    sch.split(c.loop(), c.rng.sample(factors, len(factors)) if c.flag() else factors)


def split_evenly(c, sch):
    loop = c.loop()
    sch.split(loop, sch.sample_perfect_tile(loop, c.rng.randint(2, 3)))


def fuse(c, sch):
    loops = sch.get_loops(c.block())
    start = c.pick(range(len(loops) - 1))
    sch.fuse(*loops[start : start + c.rng.randint(2, 3)])


def reorder(c, sch):
    loops = sch.get_loops(c.block())
    sch.reorder(*c.rng.sample(loops, c.pick(range(2, len(loops) + 1))))


def set_kind(c, sch):
    getattr(sch, c.pick(["vectorize", "vectorize", "unroll", "parallel"]))(c.loop())


def vectorize_innermost(c, sch):
    sch.vectorize(sch.split(c.pick(sch.get_loops(c.block())[-1:]), [None, c.pick([2, 4, 4, 8])])[1])


def bind(c, sch):
    sch.bind(c.loop(), c.pick(TAGS))


def compute_at(c, sch):
    block = c.block()
    loop = c.loop(c.pick(sch.get_consumers(block)))
    sch.compute_at(block, loop, preserve_unit_loops=c.flag(), index=c.pick([-1, -1, -2]))
    if c.flag():
        sch.set_scope(block, 0, c.pick(SCOPES))


def reverse_compute_at(c, sch):
    block = c.block()
    sch.reverse_compute_at(block, c.loop(c.pick(sch.get_producers(block))), preserve_unit_loops=c.flag())


def move_anywhere(c, sch):
    c.pick([sch.compute_at, sch.reverse_compute_at])(c.block(), c.loop())


def sample_location(c, sch):
    block = c.block()
    sch.compute_at(block, sch.sample_compute_location(block))


def inline(c, sch):
    c.pick([sch.compute_inline, sch.reverse_compute_inline])(c.block())


def strand(c, sch):
    """Leaves a producer in loops that may compute its elements more than once, and takes its consumer away."""
    block = c.block()
    consumer = c.pick(sch.get_consumers(block))
    sch.compute_at(block, c.loop(consumer))
    c.pick([sch.compute_inline, partial(sch.reverse_compute_at, loop=c.loop())])(consumer)


def place_past_a_tail(c, sch):
    """Moves a producer under an uneven split of its consumer's own loop, where a box would overshoot the tile."""
    block = c.block()
    consumer = c.pick(sch.get_consumers(block))
    for producer in sch.get_producers(block)[-1:]:
        tile, _ = sch.split(c.loop(producer), [None, c.factor()])
        for follower in block, consumer:
            sch.reverse_compute_at(follower, tile, preserve_unit_loops=True)
    pieces = sch.split(c.pick(sch.get_loops(consumer)[-2:]), [None, c.pick([2, 3, 5])])
    sch.compute_at(block, c.pick(pieces))


def cache_read(c, sch):
    block = c.block()
    cache = sch.cache_read(block, c.pick([0, 0, 1]), c.pick(SCOPES), [block] if c.flag() else None)
    sch.compute_at(cache, c.loop(block))


def cache_in_constant(c, sch):
    """Only tables, constant inputs and what is made of them qualify, so every input of a block is tried."""
    block = c.block()
    count = len(sch.program.site_of[block.key].block.inputs)
    for index in c.rng.sample(range(count), count):
        with contextlib.suppress(wb.ScheduleError):
            sch.cache_read(block, index, "constant", [block] if c.flag() else None)
            return
    c.pick([sch.set_scope, sch.cache_write])(block, 0, "constant")


def cache_write(c, sch):
    block = c.block()
    direct = sch.get_consumers(block)[:1] if c.flag() else None
    sch.reverse_compute_at(sch.cache_write(block, 0, c.pick(SCOPES), direct), c.loop(block))


def cache_in_place(c, sch):
    c.pick([sch.cache_read, sch.cache_write])(c.block(), 0, "global")


def decompose(c, sch):
    block = c.block()
    sch.decompose_reduction(block, c.loop(block))


def restructure(c, sch):
    def split_axis(block):
        sch.split_axis(block, c.pick([-1, 0]), c.pick([2, 3, 4]))

    of_sums = [sch.factorize, sch.to_matmul, sch.distribute_sum, sch.skip_zeros]
    c.pick([*of_sums, sch.extract_operands, split_axis, sch.split_phases, sch.split_cases, sch.multiply_first])(
        c.block()
    )


def compute_online(c, sch):
    """Few sums depend on an earlier reduction, so every block is tried."""
    blocks = sch.blocks()
    for block in c.rng.sample(blocks, len(blocks)):
        with contextlib.suppress(wb.ScheduleError), sch.transaction():
            loops = candidate_loops(sch.program, sch.step.block_named(block.name).block)
            sch.compute_online(block, c.pick(loops).name)
            return
    sch.compute_online(c.block(), c.loop())


def pad(c, sch):
    block = c.block()
    sch.pad_einsum(block, [c.factor() for _ in sch.step.block_named(block.name).block.bindings])


def fold_table(c, sch):
    table = c.pick([block for block in sch.blocks() if block.name.startswith("taps")])
    reader = c.pick(sch.get_consumers(table))
    sch.compute_inline(table)
    for loop in sch.get_loops(reader)[-c.rng.randint(1, 4) :]:
        sch.unroll(loop)


def rfactor(c, sch):
    sch.rfactor(c.loop(), c.pick([0, -1]))


def split_scan(c, sch):
    scans = [(site.block, scan) for site in sch.program.sites if (scan := scan_of(site.block))]
    block, scan = c.pick(scans)
    sch.split_scan(c.pick(sorted(var.name for var in block.bindings[scan.axis].vars)), c.factor())


def store_differently(c, sch):
    block, factor = c.block(), c.factor()
    if c.flag():
        sch.storage_align(block, 0, c.pick([0, -2]), c.pick([4, 8, 32]), c.pick([0, 1, 4]))
    else:
        maps = [lambda *i: i[::-1], lambda *i: (*(n // factor for n in i), *(n % factor for n in i))]
        maps += [lambda *i: (*i[:-1], *(5 - n for n in i[-1:])), lambda i, j: (i, (i + j) % 16), lambda i, j: (i + j,)]
        sch.transform_layout(block, ("write", 0), c.pick(maps))


def add_unit_loop(c, sch):
    sch.add_unit_loop(c.block() if c.flag() else c.loop())


def pipeline(c, sch):
    sch.pipeline(c.loop(), c.rng.randint(2, 4))


def auto_unroll(c, sch):
    sch.annotate(c.loop(), "pragma_auto_unroll_max_step", 16)


def skew(c, sch):
    loops = sch.get_loops(c.block())
    at = c.pick(range(1, len(loops)))
    outer, inner = c.pick(loops[:at]), loops[at]
    sch.skew(outer, inner, c.pick([1, 1, 2, -1]))
    if c.flag():
        sch.reorder(inner, outer)


def reverse(c, sch):
    sch.reverse(c.loop())


def fission(c, sch):
    sch.fission(c.loop(), c.pick([1, 1, 2, -1]))


def reorder_statements(c, sch):
    loop = c.pick([path[-1] for path in sch.program.path_to.values() if len(path[-1].body) > 1])
    order = list(range(len(loop.body)))
    order.insert(0, order.pop(c.pick(order[1:])))
    sch.reorder_statements(loop.name, order)


def merge(c, sch):
    blocks = sch.blocks()
    at = c.pick(range(len(blocks) - 1))
    levels = zip(*map(sch.get_loops, blocks[at : at + 2 + c.flag()]), strict=False)
    loops = c.pick([level for level in levels if len(set(level)) > 1][:1])
    sch.merge(*dict.fromkeys(loops), delay=c.pick([0, 0, 1, 2, -1]))


def peel(c, sch):
    sch.peel(c.loop(), c.pick([1, 1, 2, -1]))


def partition(c, sch):
    sch.loop_partition(c.loop(), c.pick([[1, None, 1], [1, 2], [None, 2, 1], [2, 1, None]]))


def roll(c, sch):
    """Few producers are placed where windows overlap, so every block is tried, at a consumer's loop too."""
    blocks = sch.blocks()
    for block in c.rng.sample(blocks, len(blocks)):
        with contextlib.suppress(wb.ScheduleError), sch.transaction():
            consumers = sch.get_consumers(block)
            if consumers and sch.get_loops(consumers[0]) and c.flag():
                sch.compute_at(block, c.loop(consumers[0]))
            sch.rolling_buffer(block, 0)
            return


def tile_on_threads(c, sch):
    loops = sch.get_loops(c.block())
    count = c.pick(range(1, min(len(loops), 2) + 1))
    tiles = [sch.split(loop, [None, c.pick([1, 1, 2]), c.factor(), c.pick([1, 2, 4])]) for loop in loops[:count]]
    levels = list(zip(*tiles, strict=True))
    sch.reorder(*(loop for level in levels for loop in level))
    for level, tag in zip(levels, ["blockIdx", "vthread", "threadIdx"], strict=False):
        for loop, axis in zip([sch.fuse(*level)] if c.flag() else level, "xy", strict=False):
            sch.bind(loop, f"{tag}.{axis}")


def fetch_together(c, sch):
    block = c.block()
    around = c.loop(block)
    if around.kind == "serial" and c.rng.random() < 0.5:
        around, _ = sch.split(around, [None, c.factor()])
    fetch = sch.cache_read(block, c.pick([0, 0, 1]), "shared", [block])
    for producer in sch.get_producers(fetch) if c.flag() else ():
        sch.compute_inline(producer)
    sch.compute_at(fetch, around, preserve_unit_loops=True)
    loops = sch.get_loops(fetch)
    own = sch.fuse(*loops[loops.index(around) + 1 :])
    _, threads, lanes = sch.split(own, [None, c.factor(), c.pick([1, 2, 4])])
    sch.bind(threads, c.pick(THREADS))
    sch.vectorize(lanes)
    if around.kind == "serial" and c.rng.random() < 0.7:
        sch.pipeline(around, c.rng.randint(2, 4))


def reduce_on_threads(c, sch):
    _, threads = sch.split(c.pick(sch.get_loops(c.block())[-1:]), [None, c.pick([2, 3, 4, 6, 8, 32, 64])])
    sch.bind(threads, c.pick(THREADS))


MOVES = [split, split, split_evenly, fuse, fuse, reorder, reorder, set_kind, vectorize_innermost, compute_at]
MOVES += [compute_at, compute_at, reverse_compute_at, reverse_compute_at, reverse_compute_at, move_anywhere, inline]
MOVES += [sample_location, cache_read, cache_write, cache_in_place, decompose, rfactor, store_differently]
MOVES += [add_unit_loop, auto_unroll, place_past_a_tail]
MOVES += [restructure, compute_online, split_scan, fold_table, fold_table]
MOVES += [skew, reverse, fission, reorder_statements, merge, merge, peel, partition, roll]
GPU_MOVES = [bind, bind, tile_on_threads, tile_on_threads, fetch_together, fetch_together, reduce_on_threads, pipeline]
# The moves that decide what is computed when. Those above also change how it is stored and who runs it.
RESHAPING = [split, fuse, reorder, skew, reverse, fission, merge, peel, partition, add_unit_loop, set_kind]
RESHAPING += [reorder_statements]
PLACING = [compute_at, reverse_compute_at, move_anywhere, inline, strand, cache_read, cache_write, cache_in_place]
PLACING += [decompose, rfactor, split_scan, restructure, compute_online, pad, place_past_a_tail, roll]


def runs(program):
    return sum(prod(var.extent for var in site.vars) for site in program.sites)


def attempt(move, chooser):
    """Whether the move was accepted. A refusal must explain itself, and anything else is a fault."""
    return draws.step(chooser.rng, _attempt, move, chooser)


def _attempt(move, chooser):
    try:
        with chooser.sch.transaction():
            move(chooser, chooser.sch)
            if runs(chooser.sch.program) > max(30_000, 8 * runs(chooser.sch.original)):
                raise wb.ScheduleError("Skews and uneven splits have made it too slow to test.")
    except wb.ScheduleError as refusal:
        assert len(f"{refusal.reason} {refusal.conflict or ''}".split()) >= 4  # hints cost more: see support.hints
        return False
    except Exception as error:
        error.add_note(f"In {move.__name__}, after\n{chooser.sch.original}\n{chooser.sch.trace}")
        raise
    return True


def bind_the_rest(sch):
    for block in sch.blocks():
        loops = sch.get_loops(block)
        if loops and not any("Idx" in loop.kind for loop in loops):
            with contextlib.suppress(wb.ScheduleError), sch.transaction():
                blocks, threads = sch.split(loops[0], [None, 4])
                sch.bind(blocks, "blockIdx.x")
                sch.bind(threads, "threadIdx.x")
    for block in sch.blocks():
        loops = sch.get_loops(block)
        if loops and not any("Idx" in loop.kind for loop in loops):
            sch.bind(sch.add_unit_loop(loops[0]), "blockIdx.x")


def random_schedule(program, rng, target):
    chooser = Chooser(wb.Schedule(program, seed=rng.getrandbits(16)), rng, target)
    moves = MOVES + GPU_MOVES * (2 if chooser.gpu else rng.random() < 0.2)
    if chooser.gpu and rng.random() < 0.5:
        attempt(tile_on_threads, chooser)
    wanted = rng.randint(2, 10) if rng.random() < 0.85 else 20
    for _ in range(max(60, 5 * wanted)):
        wanted -= wanted > 0 and attempt(rng.choice(moves), chooser)
    if rng.random() < 0.3:
        attempt(cache_in_constant, chooser)
    return chooser.sch


def deep_schedule(program, rng, target):
    """Many steps of a few kinds. These reach states that one step of every kind hardly ever does."""
    chooser = Chooser(wb.Schedule(program, seed=rng.getrandbits(16)), rng, target)
    moves = rng.sample(RESHAPING, rng.randint(2, 4)) + rng.sample(PLACING, rng.randint(2, 4))
    moves += rng.sample(GPU_MOVES, chooser.gpu)
    taken = Counter()
    for _ in range(120):
        # A move that is rarely legal gets more tries.
        (move,) = rng.choices(moves, [4.0 ** -taken[move] for move in moves])
        taken[move] += attempt(move, chooser)
        if taken.total() == 14:
            break
    return chooser.sch
