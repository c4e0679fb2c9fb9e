"""The report's models against independent ones: brute force, and NVIDIA's own occupancy calculator."""

import ctypes
import itertools
from collections import Counter, defaultdict
from math import prod
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from report.reported import mapped, naive_matmul, staged_transpose
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Binary, loads
from workbench.ir.index import Bound
from workbench.lower import lower
from workbench.lower.statements import Copy, For, If, Let, Store
from workbench.report import occupancy
from workbench.report.requests import IDLE, sectors, wavefronts
from workbench.targets.devices import GPUS
from workbench.toolchain.host import find_compiler

LANES = np.arange(32)


def slow_sectors(request, size):
    wanted = {address + byte for address in request.values() for byte in range(size)}
    return len({byte // 32 for byte in wanted}), -(len(wanted) // -32)


def slow_wavefronts(request, size, writes):
    served = min(32, 128 // size)
    if not writes and any(all(request.get(lane ^ d, at) == at for lane, at in request.items()) for d in (1, 2)):
        served = min(32, 2 * served)
    words = defaultdict(set)
    for lane, address in request.items():
        words[lane // served] |= {byte // 4 for byte in range(address, address + size)}
    return sum(max(Counter(word % 32 for word in group).values()) for group in words.values()), len(words)


@pytest.mark.parametrize(
    ("addresses", "size", "writes", "expected"),
    [
        (LANES * 4, 4, False, (1, 1)),
        (LANES * 0, 4, False, (1, 1)),
        (LANES * 8, 4, False, (2, 1)),
        (LANES * 12, 4, False, (1, 1)),
        (LANES * 128, 4, False, (32, 1)),
        (LANES, 1, True, (1, 1)),
        (LANES * 8, 8, False, (2, 2)),
        (LANES * 16, 16, True, (4, 4)),
        (LANES * 32, 16, False, (8, 4)),
        (LANES // 8 * 128, 16, False, (4, 2)),
        (LANES // 8 * 144, 16, False, (2, 2)),
    ],
)
def test_known_bank_patterns(addresses, size, writes, expected):
    assert tuple(np.concatenate(wavefronts(addresses[None], size, writes))) == expected


@pytest.mark.parametrize("size", [1, 2, 4, 8, 16])
def test_random_requests_match_a_count_byte_by_byte(size):
    rng = np.random.default_rng(size)
    addresses = rng.integers(0, 2 ** rng.integers(1, 10, (300, 1)), (300, 32)) * size
    addresses[:50] = addresses[:50, LANES & ~1]
    addresses[50:100] = addresses[50:100, LANES & ~2]
    addresses[rng.random(addresses.shape) < rng.random((300, 1))] = IDLE
    requests = [{lane: at for lane, at in enumerate(row) if at != IDLE} for row in addresses.tolist()]

    assert list(zip(*sectors(addresses, size), strict=True)) == [slow_sectors(each, size) for each in requests]
    for writes in (False, True):
        expected = [slow_wavefronts(each, size, writes) for each in requests]
        assert list(zip(*wavefronts(addresses, size, writes), strict=True)) == expected


def holds(condition, values):
    if isinstance(condition, Binary):
        return {"and": all, "or": any}[condition.operator](holds(c, values) for c in (condition.left, condition.right))
    assert isinstance(condition, Bound)
    return condition.evaluate(values)


def trace(body, values, when=()):
    """Each access of one thread, with a key that is the same for the threads that make it together."""
    for number, statement in enumerate(body):
        if isinstance(statement, Let):
            values[statement.var] = statement.value.evaluate(values)
        elif isinstance(statement, For):
            for counter in range(statement.var.extent):
                yield from trace(statement.body, {**values, statement.var: counter}, (*when, number, counter))
        elif isinstance(statement, If):
            truth = holds(statement.condition, values)
            yield from trace(statement.then if truth else statement.otherwise, values, (*when, number, truth))
        elif isinstance(statement, Store):
            reads = {x: False for x, way in loads(statement.value) if all(holds(c, values) == t for c, t in way)}
            for load, writes in [*reads.items(), (statement.target, True)]:
                item, lanes = itemsize(load.dtype), statement.lanes if isinstance(statement, Copy) else 1
                kind = statement.block.name, load.buffer.name, load.buffer.scope, writes, item * lanes
                if load.buffer.scope != "local":
                    yield (kind, (*when, number), load), load.indices[0].evaluate(values) * item, lanes


def every_request(sch):
    (function,) = lower(sch.program, wb.Target("cuda -arch=sm_90")).steps
    indices = [function.hardware[tag] for tag in sorted(function.hardware, key=lambda tag: (tag[0], -ord(tag[-1])))]
    threads = prod(var.extent for tag, var in function.hardware.items() if tag.startswith("thread"))
    requests, counts, totals = defaultdict(dict), Counter(), defaultdict(lambda: np.zeros(3))
    for number, point in enumerate(itertools.product(*(range(var.extent) for var in indices))):
        block, thread = divmod(number, threads)
        for key, address, lanes in trace(function.root.body, dict(zip(indices, point, strict=True))):
            requests[key, block, thread // 32][thread % 32] = address
            counts[key[0]] += lanes
    for ((kind, _, _), _, _), request in requests.items():
        *_, scope, writes, size = kind
        totals[kind] += (
            1,
            *(slow_sectors(request, size) if scope == "global" else slow_wavefronts(request, size, writes)),
        )
    return counts, totals


def pipelined_matmul(m, n, k):
    sch = wb.Schedule(wb.ops.matmul(m, n, k))
    i, j, r = sch.get_loops("C")
    (i0, i1), (j0, j1), (r0, r1) = (sch.split(loop, factors=[None, 8]) for loop in (i, j, r))
    sch.reorder(i0, j0, i1, j1, r0, r1)
    sch.bind(sch.fuse(i0, j0), "blockIdx.x")
    sch.bind(sch.fuse(i1, j1), "threadIdx.x")
    for operand in (0, 1):
        tile = sch.cache_read("C", operand, "shared")
        sch.compute_at(tile, r0)
        fetchers, lanes = sch.split(sch.fuse(*sch.get_loops(tile)[-2:]), factors=[None, 4])
        sch.bind(fetchers, "threadIdx.x")
        sch.vectorize(lanes)
    sch.pipeline(r0, stages=2)
    return sch


@pytest.mark.parametrize(
    ("make", "tolerance"),
    [
        (lambda: staged_transpose(45, tile=12), 0),
        (lambda: staged_transpose(40, padding=2, tile=16), 0),
        (lambda: mapped((21, 37), (37, 21), lambda A, i, j: A[j, i] + A[20 - j, i], threads=48, dtype="float16"), 0),
        (lambda: mapped((9, 9), (12, 12), lambda A, i, j: wb.if_then_else(wb.any(i > 8, j > 8), 0.0, A[j, i])), 0),
        (lambda: naive_matmul(9, 21, 7), 0),
        (lambda: pipelined_matmul(16, 16, 24), 0),
        (lambda: pipelined_matmul(19, 13, 22), 0.05),
        (lambda: mapped((131, 150), (150, 131), lambda A, i, j: A[j, i] + A[j // 3, 0], threads=96), 0.05),
    ],
)
def test_the_report_matches_a_trace_of_every_thread(make, tolerance):
    sch = make()
    counts, totals = every_request(sch)
    (launch,) = wb.build(sch, "cuda -arch=sm_90").report().launches
    reported = {(a.block, a.buffer, a.scope, a.writes, a.bytes): a for a in launch.accesses}

    assert {kind: access.count for kind, access in reported.items()} == pytest.approx(counts, rel=tolerance / 5)
    for kind, (made, cost, ideal) in totals.items():
        access = reported[kind]
        got = [access.bank_ways] if access.scope == "shared" else [access.sectors, access.ideal_sectors]
        expected = [cost / ideal] if access.scope == "shared" else [cost / made, ideal / made]
        assert got == pytest.approx(expected, rel=tolerance, abs=0.006), kind


@pytest.mark.parametrize(
    ("threads", "shared", "registers", "blocks", "limits"),
    [
        (128, 34_800, 123, 4, ("registers",)),
        (128, 46_080, 32, 4, ("shared memory",)),
        (32, 0, 16, 32, ("block slots",)),
        (1024, 0, 32, 2, ("warp slots", "registers")),
    ],
)
def test_occupancy_names_its_limit(threads, shared, registers, blocks, limits):
    found = occupancy(GPUS[90], threads, shared, registers)

    assert (found.blocks_per_sm, found.limited_by, found.fraction) == (blocks, limits, blocks * threads / 2048)


CALCULATOR = """
__attribute__((visibility("default")))
int blocks(int capability, int per_sm, int shared_per_sm, int shared_per_block, int threads, int shared, int regs) {
  cudaOccDeviceProp gpu = {capability / 10, capability % 10, 1024, per_sm, 65536, 65536, 32, 49152,
                           shared_per_sm, 1, shared_per_block, capability >= 80 ? 1024 : 0};
  cudaOccFuncAttributes kernel = {1024, regs, 0, PARTITIONED_GC_OFF, FUNC_SHMEM_LIMIT_OPTIN, shared_per_block, 1};
  cudaOccDeviceState state = {CACHE_PREFER_NONE, SHAREDMEM_CARVEOUT_DEFAULT};
  cudaOccResult result;
  if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, shared)) return -1;
  return result.activeBlocksPerMultiprocessor;
}
"""


@pytest.mark.parametrize("gpu", GPUS.values(), ids=lambda gpu: gpu.card)
def test_occupancy_matches_the_cuda_toolkits_calculator(gpu):
    header = Path(pytest.importorskip("cuda.pathfinder").find_nvidia_header_directory("cudart"), "cuda_occupancy.h")
    calculator = ctypes.CDLL(str(find_compiler("c").library(f'#include "{header}"{CALCULATOR}', ["-O1"])))
    device = gpu.capability, gpu.threads_per_sm, gpu.shared_per_sm, gpu.shared_per_block
    rng = np.random.default_rng(0)

    for _ in range(2000):
        limits = 1024 >> rng.integers(4), gpu.shared_per_block >> rng.integers(7), 255 >> rng.integers(3)
        launch = [int(rng.integers(1, limit + 1)) for limit in limits]
        assert occupancy(gpu, *launch).blocks_per_sm == calculator.blocks(*device, *launch), launch
