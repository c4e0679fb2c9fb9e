from collections import Counter

import numpy as np
import pytest

import workbench as wb
from support.fuzz import random_case
from teach.models import programs
from teach.models.enumerated import executed, touched
from teach.models.programs import blur, tiled_matmul, wavefront
from workbench.teach import cache_misses


def simulated(program, size, line, ways):
    """Accesses and misses by array, for a program whose arrays are all whole and in row-major order."""
    starts, end = {}, 0
    for buffer in program.buffers:
        starts[buffer], end = end, end + buffer.nbytes + -buffer.nbytes % line
    sets = [[] for _ in range(size // line // ways)]
    accesses, misses = Counter(), Counter()
    for run in executed(program.body):
        for buffer, indices, _ in touched(*run):
            number = (starts[buffer] + 4 * int(np.ravel_multi_index(indices, buffer.shape))) // line
            held = sets[number % len(sets)]
            accesses[buffer.name] += 1
            misses[buffer.name] += number not in held
            held[:] = [*(other for other in held if other != number), number][-ways:]
    return {name: (accesses[name], misses[name]) for name in accesses}


def doubling(n):
    A = wb.placeholder((n, n), "float32", name="A")
    return wb.Schedule(wb.program([A], [wb.compute((n, n), lambda i, j: A[i, j] * 2, name="B")]))


def tiles_with_tails():
    sch = tiled_matmul(10, 4, 3)
    sch.decompose_reduction("C", "k0")
    return sch


@pytest.mark.parametrize(("size", "line", "ways"), [(128, 16, 1), (256, 32, 2), (192, 8, 3), (128, 16, 8)])
@pytest.mark.parametrize(
    "make", [tiles_with_tails, wavefront, lambda: wb.Schedule(programs.jacobi), lambda: wb.Schedule(programs.solve)]
)
def test_counts_are_those_of_a_plain_simulation(make, size, line, ways):
    sch = make()
    picture = cache_misses(sch, size=size, line=line, ways=ways)

    assert {a.name: (a.accesses, a.misses) for a in picture.arrays} == simulated(sch.program, size, line, ways)


def test_rows_miss_once_a_line_and_columns_every_time():
    sch = doubling(64)
    rows = cache_misses(sch)
    sch.reorder("j", "i")
    columns = cache_misses(sch)

    assert (rows.accesses, rows.misses, rows.cold, rows.cropped) == (8192, 1024, 1024, False)
    assert (columns.misses, columns.cold, columns.miss_rate) == (8192, 1024, 1)
    assert columns["A"].timeline == tuple((time + 1) // 2 for time in columns.times)


def test_a_cache_that_holds_everything_has_only_cold_misses():
    picture = cache_misses(wb.ops.matmul(16, 16, 16), size=4096, ways=None)

    assert picture.accesses == 4 * 16**3 + 16**2
    assert picture.misses == picture.cold == 3 * 16 * 16 // 8


def test_a_layout_changes_the_addresses():
    A = wb.placeholder((64, 64), "float32", name="A")
    B = wb.compute((64, 64), lambda i, j: A[i, j] + 1, name="B")
    sch = wb.Schedule(wb.program([A], [wb.compute((64, 64), lambda i, j: B[i, j] * 2, name="C")]))
    before = cache_misses(sch)
    sch.transform_layout("B", ("write", 0), lambda i, j: (j, i))

    assert (before["B"].misses, cache_misses(sch)["B"].misses) == (2 * 512, 2 * 4096)


def test_fusion_shrinks_the_intermediate_to_one_line():
    sch = blur(4094)
    before = cache_misses(sch)
    sch.compute_at("B", sch.split(sch.get_loops("C")[0], [None, 2])[0])

    assert (before["B"].misses, cache_misses(sch)["B"].misses) == (1024, 1)


def test_vectors_make_the_same_accesses():
    sch = doubling(60)
    before = cache_misses(sch)
    sch.vectorize("j")

    assert (cache_misses(sch).accesses, cache_misses(sch).misses) == (before.accesses, before.misses) == (7200, 900)


def test_a_long_program_is_cropped_and_says_so():
    whole, start = cache_misses(doubling(64), limit=8192), cache_misses(doubling(64), limit=8000)

    assert not whole.cropped and start.cropped
    assert (start.accesses, start.misses, start.window) == (8000, 1000, "Cropped to the first 8,000 accesses.")


def test_random_schedules_write_every_line_of_their_results(cases):
    for seed, rng in cases.each(range(20)):
        sch = random_case(rng, ("cpu", "cuda")[seed % 2])[0]
        picture = cache_misses(sch, line=8)
        for buffer in sch.program.outputs:
            assert picture.cropped or picture[buffer.name].cold == -(buffer.nbytes // -8), seed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 1000}, "a multiple of 128"),
        ({"line": 12}, "multiple of 8"),
        ({"ways": 0}, "The number of ways"),
        ({"limit": 10**9}, "to 20,000,000"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        cache_misses(doubling(4), **options)
