import numpy as np
import pytest

import workbench as wb
from intrinsics.by_hand import assert_exact, product, tiled
from intrinsics.made_to_fit import run_case
from support.checks import assert_keeps_meaning, assert_kernel_is_right, block_names, loops_around, refusal
from workbench.intrinsics import Operand, define, registry

OUTER_PRODUCT = """
for (int i = 0; i < 2; ++i)
  for (int j = 0; j < 4; ++j)
    for (int k = 0; k < 3; ++k) C[i * C_stride0 + j] += A[i * A_stride0 + k] * B[k * B_stride0 + j];
"""


@pytest.fixture(autouse=True)
def no_definitions(monkeypatch):
    monkeypatch.setattr(registry, "defined", {})


def small_tiles(m=6, n=8, k=9, order="ijk"):
    sch = wb.Schedule(wb.ops.matmul(m, n, k))
    outer, inner = zip(
        *(sch.split(name, [None, size]) for name, size in zip("ijk", (2, 4, 3), strict=True)), strict=True
    )
    sch.reorder(*outer, *(inner["ijk".index(name)] for name in order))
    sch.bind(outer[0], "blockIdx.x")
    sch.bind(outer[1], "threadIdx.x")
    return sch


@pytest.mark.parametrize("target", ["cpu", "cuda", "c"])
@pytest.mark.parametrize(("k", "order"), [(9, "ijk"), (3, "kji")])
def test_a_users_intrinsic_is_called_with_its_strides(target, k, order):
    sch = small_tiles(k=k, order=order)
    sch.tensorize("C", define("tile", wb.ops.matmul(2, 4, 3), OUTER_PRODUCT))

    assert_keeps_meaning(sch)
    assert [loop.kind for loop in sch.get_loops("C")[-3:]] == ["tensorized"] * 3
    assert f", 8, {k}, 8);" in assert_kernel_is_right(sch, target).source


def test_an_intrinsic_may_be_written_as_plain_loops_and_slide_over_its_input():
    @wb.loops
    def window(total: wb.float32[4], x: wb.float32[6], w: wb.float32[3]):
        for i in range(4):
            for t in range(3):
                total[i] += x[i + t] * w[t]

    define("window", window, "for (int i = 0; i < 4; ++i) total[i] += x[i] * w[0] + x[i + 1] * w[1] + x[i + 2] * w[2];")
    x, w, t = wb.placeholder((14,), name="X"), wb.placeholder((3,), name="W"), wb.reduce_axis(3, name="t")
    sch = wb.Schedule(wb.program([x, w], [wb.compute((12,), lambda i: wb.sum(w[t] * x[i + t], t), name="Y")]))
    sch.tensorize(sch.split("i", [None, 4])[1], "window")

    assert "intrinsic_window(&Y" in assert_exact(sch, lambda a, b: np.correlate(a, b), "cpu").source


def test_updates_whose_order_matters_match_only_in_that_order():
    @wb.loops
    def horner(y: wb.float32[1], x: wb.float32[2, 2]):
        for i in range(2):
            for j in range(2):
                y[0] = y[0] * 2 + x[i, j]

    @wb.loops
    def by_columns(Y: wb.float32[1], X: wb.float32[2, 2]):
        for j in range(2):
            for i in range(2):
                Y[0] = Y[0] * 2 + X[i, j]

    code = "for (int n = 0; n < 4; ++n) y[0] = y[0] * 2 + x[n / 2 * x_stride0 + n % 2 * x_stride1];"
    define("horner", horner, code, operands={"x": Operand(strides=(None, None))})
    define("by_rows", horner, "/* never built */")
    sch = wb.Schedule(by_columns)

    assert refusal(sch, "tensorize", "j", "by_rows")
    sch.tensorize("j", "horner")
    assert wb.build(sch, "cpu")(np.zeros(1, "float32"), np.array([[1, 10], [100, 1000]], "float32")) == 1428


def differences(operands=None):
    x, a = wb.placeholder((2, 4), name="x"), wb.placeholder((3, 8), name="A")
    meaning = wb.program([x], [wb.compute((4,), lambda i: x[0, i] - x[1, i], name="y")])
    define("step", meaning, "for (int i = 0; i < 4; ++i) y[i] = x[i] - x[x_stride0 + i];", operands=operands)
    sch = wb.Schedule(wb.program([a], [wb.compute((2, 8), lambda i, j: a[i + 1, j] - a[i, j], name="B")]))
    sch.split("j", [None, 4])
    return sch


def test_an_operand_may_be_read_at_fixed_rows_and_cached_in_a_vectorized_loop():
    sch = differences()
    sch.tensorize("j1", "step")
    sch.vectorize("j0")
    sch.compute_at(sch.cache_read("B", 0, "local"), "j0")

    assert_exact(sch, lambda a: np.diff(a, axis=0), "cpu")


def test_a_reversed_loop_does_not_match():
    sch = differences()
    sch.reverse("j1")

    assert "goes backwards through B" in str(refusal(sch, "tensorize", "B", "step"))


def test_an_alignment_is_kept_or_refused():
    sch = differences({"x": Operand(alignment=32)})
    sch.tensorize("j1", "step")
    sch.bind("i", "blockIdx.x")
    sch.compute_at(cache := sch.cache_read("B", 0, "local"), "j0")
    sch.transform_layout(cache, ("write", 0), lambda i, j: (2 - i, j))

    assert "_Alignas(64) float A_local[8];" in wb.build(sch, "cpu").source
    for target, promised in (("cuda", 16), ("c", 4)):
        with pytest.raises(wb.BuildError, match=f"aligned to 32 bytes.*aligns A_local only to {promised}"):
            wb.build(sch, target)


def test_one_schedule_cannot_hold_two_definitions_of_a_name():
    sch = differences()
    sch.tensorize("j1", "step")
    differences()

    assert "defined again since B was tensorized" in str(refusal(sch, "tensorize", "j1", "step"))


@pytest.mark.parametrize("seed", range(6))
def test_intrinsics_made_to_fit_random_schedules_are_right(seed, cases):
    run_case(seed, cases.one(seed))


def test_wrong_code_in_a_users_intrinsic_is_caught_by_check():
    sch = small_tiles()
    sch.tensorize("C", define("tile", wb.ops.matmul(2, 4, 3), OUTER_PRODUCT.replace("k < 3", "k < 2")))

    assert not wb.build(sch, "cpu").check().ok


def test_a_saved_schedule_holds_the_name_and_never_the_code(tmp_path):
    sch = small_tiles()
    sch.tensorize("C", define("tile", wb.ops.matmul(2, 4, 3), OUTER_PRODUCT))
    for number, saved in enumerate((sch, wb.Schedule(sch.program))):
        saved.save(path := tmp_path / f"{number}.json")
        assert "C_stride0" not in path.read_text()
        assert wb.build(wb.load(path), "cpu").source == wb.build(sch, "cpu").source

    registry.defined.clear()
    with pytest.raises(wb.WorkbenchError, match=r"no intrinsic 'tile'.*must be defined first"):
        wb.load(tmp_path / "0.json")


def test_a_swizzled_tensor_core_schedule_replays_from_its_trace():
    assert_keeps_meaning(tiled(product(12, 9, 13)[0], warps=(1, 1), calls=(1, 2), steps=1, load=((16, 16), (16, 16))))


def test_a_mismatch_says_where_it_differs():
    define("tile", wb.ops.matmul(2, 4, 3), OUTER_PRODUCT)
    define("packed", wb.ops.matmul(2, 4, 3), OUTER_PRODUCT, operands={"B": Operand(strides=(1, 3))})
    define("staged", wb.ops.matmul(2, 4, 3), OUTER_PRODUCT, operands={"A": Operand("shared")})

    def reason(sch, loop, name):
        return str(refusal(sch, "tensorize", loop, name))

    assert "on float32, and the intrinsic does" in reason(small_tiles(), "i1", "mma_sync")
    assert "its loops are j1 (4), k1 (3), and the intrinsic's are 2×4×3" in reason(small_tiles(), "j1", "tile")
    assert "skips some iterations of i1. Use pad_einsum" in reason(small_tiles(m=5), "i1", "tile")
    assert "dimension 0 of B to be adjacent in memory" in reason(small_tiles(), "i1", "packed")
    assert "A is in global memory, and the intrinsic needs its operand A in shared" in reason(
        small_tiles(), "i1", "staged"
    )
    assert "Did you mean 'tile'?" in reason(small_tiles(), "i1", "tiles")
    assert "j0 cannot be tensorized, because it is threadIdx.x" in reason(small_tiles(), "j0", "tile")


def test_the_same_extents_in_other_roles_do_not_match():
    define("tile", wb.ops.matmul(2, 4, 3), OUTER_PRODUCT)
    sch = wb.Schedule(wb.ops.matmul(2, 3, 4))

    assert "does not move with these loops as its" in str(refusal(sch, "tensorize", "i", "tile"))


def test_exact_strides_are_checked_when_buffers_have_their_final_shape():
    sch = small_tiles()
    sch.tensorize("C", define("dense", wb.ops.matmul(2, 4, 3), OUTER_PRODUCT, operands={"B": Operand(strides=(4, 1))}))

    with pytest.raises(wb.BuildError, match=r"operand B to have the strides \(4, 1\), and in B it has \(8, 1\)"):
        wb.build(sch, "cpu")


def test_later_steps_must_keep_the_match():
    sch = small_tiles()
    sch.tensorize("C", define("tile", wb.ops.matmul(2, 4, 3), OUTER_PRODUCT))
    cache = sch.cache_read("C", 0, "local")

    for step in [
        ("unroll", "j1"),
        ("unroll", "i1"),
        ("split", "j1", [2, 2]),
        ("reorder", "i1", "k0"),
        ("compute_at", cache, "i1"),
    ]:
        assert refusal(sch, *step)
    sch.compute_at(cache, "k0")
    sch.decompose_reduction("C", "k0")
    assert "intrinsic_tile(" in assert_kernel_is_right(sch, "cuda").source


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"name": "a b"}, "letters, digits and underscores"),
        ({"name": "ldmatrix"}, "built-in"),
        ({"code": " "}, "cannot be empty"),
        ({"meaning": wb.ops.softmax(4, 4)}, "one statement"),
        ({"target": "gpu"}, "cannot be for the target kind"),
        ({"operands": {"X": Operand()}}, "no array 'X'"),
        ({"operands": {"A": Operand(strides=(1,))}}, "needs 2 strides"),
        ({"operands": {"A": Operand("warp")}}, "needs an address"),
        ({"operands": {"A": Operand(lanes=((0, 1, 3),))}}, "powers of two"),
        ({"operands": {"C": Operand(lanes=((0, 1, 2),), slots=())}}, "32 lanes"),
    ],
)
def test_a_bad_definition_names_its_fault(arguments, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        define(**{"name": "tile", "meaning": wb.ops.matmul(2, 4, 3), "code": OUTER_PRODUCT, **arguments})
    assert "tile" not in wb.intrinsics.names()


def test_padding_rounds_the_axes_up_and_keeps_the_meaning():
    sch = wb.Schedule(wb.ops.batch_matmul(2, 5, 8, 7))
    sch.pad_einsum("C", [1, 4, 4, 4])

    assert block_names(sch.blocks()) == ["A_pad", "B_pad", "C", "C_pad"]
    assert [extent for _, extent in loops_around(sch, "C")] == [2, 8, 8, 8]
    assert_keeps_meaning(sch)
    assert_kernel_is_right(sch, "cpu")


def test_padding_is_refused_where_zeros_would_change_the_result():
    a, s, k = wb.placeholder((4, 5), name="A"), wb.placeholder((4,), name="S"), wb.reduce_axis(5, name="k")

    for element in (
        lambda i: wb.max(a[i, k], k),
        lambda i: wb.sum(a[i, k] + 1, k),
        lambda i: wb.sum(a[i, k] * s[i], k),
    ):
        sch = wb.Schedule(wb.program([a, s], [wb.compute((4,), element, name="R")]))
        assert "zeros add nothing only to a sum of products" in str(refusal(sch, "pad_einsum", "R", [1, 4]))
        sch.pad_einsum("R", [3, 1])
        assert_keeps_meaning(sch)
    assert "a positive number for each axis of R (i, k)" in str(refusal(sch, "pad_einsum", "R", [4]))
    assert "would have more than" in str(refusal(wb.Schedule(wb.ops.matmul(3, 3, 3)), "pad_einsum", "C", [2**30] * 3))
    convolution = wb.Schedule(wb.ops.conv2d(1, 5, 5, 2, 2))
    assert "Use to_matmul first" in str(refusal(convolution, "pad_einsum", convolution.blocks()[-1], [4] * 7))
