"""Random chains of stages through shared memory and registers, which few of the other random schedules reach.

A program has phases. Each sums the k-tiles of its own chain, so its tiles can be pipelined and can share space with the
other phases'. Two in three are in 16-bit floats, with values small enough to be exact.
"""

from functools import partial

import numpy as np

import workbench as wb
from support import draws
from support.random_programs import Builder, add_mirrored, mirror, pad, relu, rotate, scale, stencil
from support.random_schedules import GPU_MOVES, MOVES, Chooser, attempt
from workbench.ir.dtypes import numpy_dtype

LINKS = [scale, relu, pad, pad, mirror, add_mirrored, add_mirrored, rotate, stencil]


def staged_program(rng):
    """As `random_program`. Every tensor of a chain is [round, k-tile, row, column]."""
    b = Builder(rng, "float32")
    b.names = (f"T{number}" for number in range(100))
    rounds, columns = rng.choice([1, 2, 3]), rng.choice([4, 8, 16, 32, 33])
    phases = [_phase(b, number, rounds, columns) for number in range(rng.choice([1, 2, 2, 3]))]
    total = wb.compute((rounds, columns), lambda n, j: sum(tensor[n, columns - 1 - j] for tensor, _ in phases), "Y")
    expected = sum(values[:, ::-1] for _, values in phases)
    return wb.program(b.inputs, [total]), b.arrays, [expected.astype("float32")]


def _phase(b, number, rounds, columns):
    rng = b.rng
    b.dtype = numpy_dtype(rng.choice(["float32", "float16", "bfloat16"]))
    x, v = b.input((rounds, rng.choice([1, 2, 3, 5, 7]), rng.choice([1, 2, 4, 9]), columns))
    chain = []
    for _ in range(rng.randint(1, 3)):
        x, v = draws.step(rng, rng.choice(LINKS), b, x, v) or b.skip(x, v)
        chain.append((x, v))
    read = [(x, v), *rng.sample(chain, rng.random() < 0.3)]
    k, row = wb.reduce_axis(v.shape[1], name="k"), wb.reduce_axis(v.shape[2], name="row")

    def wrapped(tensor, *index):
        return tensor[tuple(at % size for at, size in zip(index, tensor.shape, strict=True))]

    def element(n, j):
        return wb.sum(sum(wrapped(tensor, n, k, row, j + 1).astype("float32") for tensor, _ in read), [k, row])

    n, ks, rows, j = np.indices((rounds, *v.shape[1:3], columns))
    sums = sum(wrapped(values, n, ks, rows, j + 1) for _, values in read).sum(axis=(1, 2))
    return wb.compute((rounds, columns), element, name=f"S{number}"), sums


def _place_sum(name, threads, c, sch):
    sch.set_scope(name, 0, "shared")
    sch.compute_at(name, sch.get_loops("Y")[1], preserve_unit_loops=True)
    *_, columns, k, _ = sch.get_loops(name)
    outer, thread = sch.split(columns, [None, threads])
    sch.reorder(k, outer, thread)
    sch.bind(thread, "threadIdx.x")
    if c.flag():
        sch.unroll(k)


def _place_tile(name, k, threads, c, sch):
    sch.set_scope(name, 0, "shared")
    sch.compute_at(name, k, preserve_unit_loops=True)
    _, thread, lanes = sch.split(sch.get_loops(name)[-1], [None, threads, c.pick([1, 2, 2, 4, 8])])
    sch.bind(thread, "threadIdx.x")
    sch.vectorize(lanes)
    if c.flag():
        sch.swizzle(name)


def _place_in_registers(name, k, c, sch):
    """Inside its consumer's threads, or beside the consumer, where each thread computes all of it."""
    (consumer,) = sch.get_consumers(name)[:1]
    sch.set_scope(name, 0, "local")
    sch.compute_at(name, c.pick([k, *sch.get_loops(consumer)[-2:]]))


def _inline(name, c, sch):
    sch.compute_inline(name)


def _fetch_input(name, k, threads, c, sch):
    _place_tile(sch.cache_read(name, 0, "shared", [name]).name, k, threads, c, sch)


def _pipeline(k, c, sch):
    sch.pipeline(k, c.pick([2, 2, 3, 4]))


def staged_schedule(program, rng, target):
    chooser = Chooser(wb.Schedule(program, seed=rng.getrandbits(16)), rng, target)
    sch = chooser.sch
    threads = rng.choice([1, 4, 8, 32])
    rounds, columns = sch.get_loops("Y")
    blocks, _ = sch.split(rounds, [None, rng.choice([1, 3])])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(sch.split(columns, [None, threads])[1], "threadIdx.x")

    def take(move, *arguments):
        bound = partial(move, *arguments)
        bound.__name__ = move.__name__
        return attempt(bound, chooser)

    # Each chain stands before its sum, so going backwards places consumers first.
    k_loops = []
    for name in reversed([block.name for block in sch.blocks() if block.name != "Y"]):
        if name.startswith("S"):
            if not take(_place_sum, name, threads):
                return sch
            k_loops.append(sch.get_loops(name)[-4])
        elif rng.random() < 0.15:
            take(_inline, name)
        elif rng.random() < 0.3:
            take(_place_in_registers, name, k_loops[-1])
        elif take(_place_tile, name, k_loops[-1], threads) and not sch.get_producers(name) and rng.random() < 0.4:
            take(_fetch_input, name, k_loops[-1], threads)
    for k in k_loops:
        if rng.random() < 0.8:
            take(_pipeline, k)
    for _ in range(rng.choice([0, 0, 4])):
        attempt(rng.choice(MOVES + GPU_MOVES), chooser)
    return sch
