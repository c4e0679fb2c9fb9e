"""An example of each primitive, for the reference. The tests run them all, before and after."""

from typing import Any

import workbench as wb


def doubling() -> wb.Program:
    a = wb.placeholder((4, 10), name="A")
    return wb.program([a], [wb.compute((4, 10), lambda i, j: a[i, j] * 2, name="B")])


def two_stages() -> wb.Program:
    a = wb.placeholder((9,), name="A")
    p = wb.compute((9,), lambda i: a[i] * 2, name="P")
    return wb.program([a], [wb.compute((8,), lambda j: p[j] + p[j + 1], name="Q")])


def window_sums() -> wb.Program:
    a = wb.placeholder((10,), name="A")
    p = wb.compute((10,), lambda x: a[x] * 2, name="P")
    return wb.program([a], [wb.compute((8,), lambda i: p[i] + p[i + 1] + p[i + 2], name="Q")])


def scaled_sums() -> wb.Program:
    a, scale = wb.placeholder((4, 8), name="A"), wb.placeholder((4,), name="scale")
    k = wb.reduce_axis(8, name="k")
    return wb.program([a, scale], [wb.compute((4,), lambda i: wb.sum(scale[i] * a[i, k], k), name="S")])


def epilogue() -> wb.Program:
    a = wb.placeholder((8,), name="A")
    p = wb.compute((8,), lambda i: a[i] * 2, name="P")
    return wb.program([a], [wb.compute((8,), lambda j: p[j] + 1, name="Q")])


def row_sums() -> wb.Program:
    a, k = wb.placeholder((4, 32), name="A"), wb.reduce_axis(32, name="k")
    return wb.program([a], [wb.compute((4,), lambda i: wb.sum(a[i, k], k), name="S")])


def running_sum() -> wb.Program:
    x = wb.placeholder((12,), name="X")
    return wb.program([x], [wb.cumsum(x, name="Y")])


def variance() -> wb.Program:
    x, j, k = wb.placeholder((8,), name="X"), wb.reduce_axis(8, name="j"), wb.reduce_axis(8, name="k")
    s = wb.compute((), lambda: wb.sum(x[j], j), name="S")
    return wb.program([x], [wb.compute((), lambda: wb.sum((x[k] - s[()] / 8) ** 2, k), name="V")])


def two_sided() -> wb.Program:
    x, t = wb.placeholder((4, 4), name="X"), wb.placeholder((4, 4), name="T")
    a, b = wb.reduce_axis(4, name="a"), wb.reduce_axis(4, name="b")
    return wb.program([x, t], [wb.compute((4, 4), lambda i, j: wb.sum(x[a, b] * t[a, i] * t[b, j], [a, b]), name="Y")])


def convolution() -> wb.Program:
    x, w = wb.placeholder((10, 2), name="X"), wb.placeholder((3, 2, 4), name="W")
    r, c = wb.reduce_axis(3, name="r"), wb.reduce_axis(2, name="c")
    return wb.program([x, w], [wb.compute((8, 4), lambda h, o: wb.sum(x[h + r, c] * w[r, c, o], [r, c]), name="Y")])


def padded_convolution() -> wb.Program:
    x, w = wb.placeholder((4, 2), name="X"), wb.placeholder((3, 2), name="W")
    r, c = wb.reduce_axis(3, name="r"), wb.reduce_axis(2, name="c")
    padded = wb.compute((6, 2), lambda p, q: wb.if_then_else((p >= 1) & (p < 5), x[p - 1, q], 0), name="P")
    return wb.program([x, w], [wb.compute((4,), lambda h: wb.sum(padded[h + r, c] * w[r, c], [r, c]), name="Y")])


def transposed_convolution(tests_the_product: bool = False) -> wb.Program:
    x, w = wb.placeholder((4, 2), name="X"), wb.placeholder((4, 2), name="W")
    r, c = wb.reduce_axis(4, name="r"), wb.reduce_axis(2, name="c")

    def element(h: Any) -> Any:
        is_real, pixel = (h + r) % 2 == 0, x[(h + r) // 2, c]
        if tests_the_product:
            return wb.sum(wb.if_then_else(is_real, pixel * w[r, c], 0), [r, c])
        return wb.sum(wb.if_then_else(is_real, pixel, 0) * w[r, c], [r, c])

    return wb.program([x, w], [wb.compute((4,), element, name="Y")])


def interleaving() -> wb.Program:
    a, b = wb.placeholder((4,), name="A"), wb.placeholder((4,), name="B")
    both = wb.compute((8,), lambda h: wb.if_then_else(h % 2 == 0, a[h // 2], b[h // 2]), name="Y")
    return wb.program([a, b], [both])


def packed_product() -> wb.Program:
    a, q = wb.placeholder((2, 8), "int32", name="A"), wb.placeholder((4, 4), "uint8", name="q")
    k = wb.reduce_axis(8, name="k")
    product = wb.compute((2, 4), lambda i, j: wb.sum(a[i, k] * (q[k // 2, j] >> k % 2 * 4 & 15), k), name="C")
    return wb.program([a, q], [product])


def grouped_product() -> wb.Program:
    x, w = wb.placeholder((2, 16), name="X"), wb.placeholder((8, 8), name="W")
    k = wb.reduce_axis(8, name="k")
    return wb.program([x, w], [wb.compute((2, 8), lambda i, o: wb.sum(x[i, o // 4 * 8 + k] * w[k, o], k), name="Y")])


@wb.loops
def stencil(A: wb.float32[5, 9]):
    for i in range(1, 5):
        for j in range(8):
            A[i, j] = A[i - 1, j + 1] + 1


@wb.loops
def pair(A: wb.float32[8], B: wb.float32[8]):
    for i in range(8):
        A[i] = A[i] * 2
        B[i] = A[i] + 1


@wb.loops
def lagging(A: wb.float32[8], B: wb.float32[8]):
    for i in range(1, 8):
        B[i] = A[i - 1] + 1
        A[i] = A[i] * 2


SHARED = 'sch.cache_read("S", 0, "shared")'
FRAGMENTS = "; ".join(
    [*(f'sch.cache_read("C", {operand}, "local")' for operand in (0, 1)), 'sch.cache_write("C", 0, "local")']
)
# The program, the steps that lead up to the example, and the example.
EXAMPLES = {
    "split": (doubling(), "", 'j0, j1 = sch.split("j", factors=[None, 4])'),
    "fuse": (doubling(), "", 'i_j = sch.fuse("i", "j")'),
    "reorder": (doubling(), "", 'sch.reorder("j", "i")'),
    "add_unit_loop": (doubling(), "", 'unit = sch.add_unit_loop("i")'),
    "skew": (stencil, "", 'sch.skew("i", "j")'),
    "reverse": (doubling(), "", 'sch.reverse("j")'),
    "fission": (pair, "", 'i_1 = sch.fission("i", at=1)'),
    "reorder_statements": (lagging, "", 'sch.reorder_statements("i", [1, 0])'),
    "merge": (epilogue(), "", 'sch.merge("i", "j")'),
    "peel": (doubling(), "", 'last = sch.peel("j", -2)'),
    "loop_partition": (doubling(), "", 'first, middle, last = sch.loop_partition("j", factors=[1, None, 1])'),
    "rolling_buffer": (window_sums(), 'sch.compute_at("P", "i")', 'sch.rolling_buffer("P", 0)'),
    "bind": (doubling(), "", 'sch.bind("j", "threadIdx.x")'),
    "parallel": (doubling(), "", 'sch.parallel("i")'),
    "vectorize": (doubling(), "", 'sch.vectorize("j")'),
    "unroll": (doubling(), "", 'sch.unroll("j")'),
    "pipeline": (row_sums(), f'sch.compute_at({SHARED}, sch.split("k", [4, 8])[0])', 'sch.pipeline("k0", stages=2)'),
    "compute_at": (two_stages(), 'sch.split("j", [2, 4])', 'sch.compute_at("P", "j0")'),
    "reverse_compute_at": (epilogue(), 'sch.split("i", [2, 4])', 'sch.reverse_compute_at("Q", "i0")'),
    "compute_inline": (two_stages(), "", 'sch.compute_inline("P")'),
    "reverse_compute_inline": (epilogue(), "", 'sch.reverse_compute_inline("Q")'),
    "cache_read": (doubling(), "", 'fetch = sch.cache_read("B", 0, "shared")'),
    "cache_write": (doubling(), "", 'write_back = sch.cache_write("B", 0, "local")'),
    "set_scope": (epilogue(), "", 'sch.set_scope("P", 0, "local")'),
    "storage_align": (row_sums(), SHARED, 'sch.storage_align("A_shared", 0, axis=0, factor=32, offset=4)'),
    "swizzle": (row_sums(), SHARED, 'sch.swizzle("A_shared")'),
    "transform_layout": (row_sums(), SHARED, 'sch.transform_layout("S", "A_shared", lambda i, k: (k // 8, i, k % 8))'),
    "decompose_reduction": (row_sums(), "", 'init = sch.decompose_reduction("S", "k")'),
    "rfactor": (row_sums(), 'sch.split("k", [8, 4])', 'parts = sch.rfactor("k1", factor_axis=1)'),
    "split_scan": (running_sum(), "", 'parts, within = sch.split_scan("i", 4)'),
    "compute_online": (variance(), 'sch.split("j", [2, 4])', 'tile = sch.compute_online("V", "j0")'),
    "distribute_sum": (scaled_sums(), "", 'sums = sch.distribute_sum("S")'),
    "skip_zeros": (padded_convolution(), 'sch.compute_inline("P")', 'kept = sch.skip_zeros("Y")'),
    "split_phases": (transposed_convolution(), "", 'sch.split_phases("Y")'),
    "split_cases": (interleaving(), "", 'sch.split_cases("Y")'),
    "multiply_first": (transposed_convolution(tests_the_product=True), "", 'products = sch.multiply_first("Y")'),
    "extract_operands": (packed_product(), "", 'sch.extract_operands("C")'),
    "split_axis": (grouped_product(), "", 'sch.split_axis("Y", axis=1, factor=4)'),
    "factorize": (two_sided(), "", 'first_pass = sch.factorize("Y")'),
    "to_matmul": (convolution(), "", 'sch.to_matmul("Y")'),
    "pad_einsum": (row_sums(), "", 'sch.pad_einsum("S", [1, 12])'),
    "tensorize": (wb.ops.matmul(16, 8, 16, "float16"), FRAGMENTS, 'sch.tensorize("i", "mma_sync")'),
    "sample_perfect_tile": (doubling(), "", 'sch.split("j", sch.sample_perfect_tile("j", 2, decision=[2, 5]))'),
    "sample_categorical": (doubling(), "", 'sch.split("j", [None, sch.sample_categorical([2, 5], decision=1)])'),
    "sample_compute_location": (two_stages(), "", 'sch.compute_at("P", sch.sample_compute_location("P", decision=0))'),
    "annotate": (doubling(), "", 'sch.annotate("i", "pragma_auto_unroll_max_step", 16)'),
    "unannotate": (doubling(), 'sch.annotate("i", "note", 1)', 'sch.unannotate("i", "note")'),
    "enter_postproc": (doubling(), "", "sch.enter_postproc()"),
}


def before_and_after(name: str) -> tuple[wb.Schedule, wb.Schedule]:
    program, lead_up, example = EXAMPLES[name]
    before = wb.Schedule(program)
    exec(lead_up, {"sch": before})
    after = before.copy()
    exec(example, {"sch": after})
    return before, after
