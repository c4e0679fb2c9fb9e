import pytest

import workbench as wb
from widgets.plain_programs import jacobi, stencil
from workbench.rules.auto.finishing import finished

CUDA = wb.Target("cuda", arch="sm_86")


def transpose():
    A = wb.placeholder((48, 64), "float32", name="A")
    return wb.program([A], [wb.compute((64, 48), lambda i, j: A[j, i], name="T")])


PROGRAMS = {
    "matmul": lambda: wb.ops.matmul(64, 64, 48),
    "convolution": lambda: wb.ops.conv2d(1, 8, 8, 4, 8),
    "softmax": lambda: wb.ops.softmax(16, 40),
    "transpose": transpose,
    "jacobi": lambda: jacobi,
    "stencil": lambda: stencil,
}


def with_cache(program, method, scope, bound, block=-1):
    sch = wb.Schedule(program)
    if bound:
        sch = finished(sch, CUDA).after
    getattr(sch, method)(sch.blocks()[block], 0, scope)
    return sch


@pytest.mark.parametrize("bound", [False, True], ids=["unbound", "bound"])
@pytest.mark.parametrize("method", ["cache_read", "cache_write"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_new_cache_of_any_scope_is_made_to_run(name, method, bound):
    for scope in ("shared", "local", "warp", "global"):
        remedy = finished(with_cache(PROGRAMS[name](), method, scope, bound), CUDA)

        kernel = wb.build(remedy.after, CUDA)
        if scope in ("shared", "local") and name not in ("jacobi", "stencil"):
            assert scope in {buffer.scope for buffer in remedy.after.program.buffers}, remedy.text
        if scope == ("shared" if method == "cache_read" else "local"):
            assert kernel.check().ok


def test_a_cache_is_fetched_from_an_array_that_copies_go_round_to():
    @wb.loops
    def swap(A: wb.float32[64], B: wb.float32[64]):
        for i in range(64):
            B[i] = A[i]
        for j in range(64):
            A[j] = B[63 - j]

    remedy = finished(with_cache(swap, "cache_read", "shared", bound=True), CUDA)

    assert "__shared__" in wb.build(remedy.after, CUDA).source


def test_a_shared_cache_of_a_large_matmul_is_fetched_in_tiles_by_all_threads():
    sch = wb.Schedule(wb.ops.matmul(512, 512, 512))
    sch.bind("i", "blockIdx.x")
    sch.bind("j", "threadIdx.x")
    sch.cache_read("C", 1, "shared")

    after = finished(sch, CUDA).after

    assert [loop.name for loop in after.get_loops("B_shared")][:3] == ["i", "j", "k0"]
    assert after.get_loops("B_shared")[-2].kind == "threadIdx.x"


def test_a_chain_of_caches_is_placed_from_the_inside_out():
    sch = wb.Schedule(wb.ops.matmul(64, 64, 64))
    for scope in ("shared", "local"):
        sch.cache_read("C", 0, scope)
        sch.cache_write("C", 0, scope)

    after = finished(sch, CUDA).after

    assert sorted(buffer.scope for buffer in after.program.buffers) == ["global"] * 3 + ["local"] * 2 + ["shared"] * 2
    assert len(after.program.body) == 1 and wb.build(after, CUDA).check().ok


def test_a_constant_cache_stays_where_it_is():
    A = wb.placeholder((64,), "float32", name="A", constant=True)
    sch = wb.Schedule(wb.program([A], [wb.compute((64,), lambda i: A[i] * 2, name="B")]))
    sch.cache_read("B", 0, "constant")

    assert "__constant__" in wb.build(finished(sch, CUDA).after, CUDA).source


def test_too_many_threads_are_not_for_binding_to_mend():
    sch = wb.Schedule(wb.ops.matmul(8, 2048, 8))
    sch.bind("j", "threadIdx.x")
    sch.cache_read("C", 0, "shared")

    assert finished(sch, CUDA) is None
