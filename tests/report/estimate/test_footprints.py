"""Footprints and cache misses, against enumeration and a simulated cache."""

from collections import OrderedDict
from itertools import product

import pytest

from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.report.estimate.footprints import SECTOR, Stream, footprint, missed_bytes
from workbench.report.instructions import MemoryInstruction

X = Buffer("X", (2**22,), "float32")
Y = Buffer("Y", (2**22,), "float32")
i, j, r, s = Var("i", 24), Var("j", 32), Var("r", 5), Var("s", 5)
fused = Var("fused", 384)


def stream(buffer, offset, loops, lanes=1):
    return Stream(MemoryInstruction(buffer, False, offset, lanes, 1, ()), loops)


def sectors_in_order(streams):
    (loops,) = {each.loops for each in streams}
    for point in product(*(range(var.extent) for var in loops)):
        for each in streams:
            offset = each.instruction.offset.evaluate(dict(zip(loops, point, strict=True)))
            yield each.instruction.buffer, offset * 4 // SECTOR


PATTERNS = {
    "a tile": [stream(X, i.index * 1024 + j.index, (i, j))],
    "a column": [stream(X, i.index * 1024, (i, j))],
    "every other element": [stream(X, i.index * 1024 + j.index * 2, (i, j))],
    "vectors": [stream(X, i.index * 1024 + j.index * 4, (i, j), lanes=4)],
    "backwards": [stream(X, i.index * 1024 + 31 - j.index, (i, j))],
    "a window": [stream(X, (i.index + r.index) * 1001 + j.index + s.index, (i, j, r, s))],
    "a fused loop": [stream(X, fused.index.digit(16) * 512 + fused.index.digit(1, 16), (fused,))],
    "neighbours": [stream(X, i.index * 1024 + j.index + shift, (i, j)) for shift in (0, 1024, 2048, 1032)],
    "two arrays": [stream(X, i.index * 64 + j.index, (i, j)), stream(Y, j.index * 512 + i.index, (i, j))],
}


@pytest.mark.parametrize("streams", PATTERNS.values(), ids=PATTERNS)
def test_a_footprint_is_that_of_the_enumerated_sectors(streams):
    expected = len(set(sectors_in_order(streams))) * SECTOR
    assert footprint(streams, 0, {}) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("capacity", [512, 4096, 65536])
def test_misses_are_those_of_a_simulated_cache(capacity):
    m, n, k = Var("m", 16), Var("n", 64), Var("k", 64)
    streams = [stream(X, m.index * 64 + k.index, (m, n, k)), stream(Y, k.index * 64 + n.index, (m, n, k))]
    held, misses = OrderedDict(), 0
    for sector in sectors_in_order(streams):
        misses += sector not in held
        held[sector] = held.pop(sector, None)
        if len(held) * SECTOR > capacity:
            held.popitem(last=False)

    assert missed_bytes(streams, {}, capacity) == pytest.approx(misses * SECTOR, rel=0.05)
