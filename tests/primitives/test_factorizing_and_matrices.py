"""factorize and to_matmul rewrite a sum's structure and keep its values."""

import numpy as np
import pytest

import workbench as wb
from support.checks import inputs_for
from support.interpreter import interpret


def einsum_program(formula, sizes):
    operands, result = formula.split("->")
    tensors = [wb.placeholder([sizes[a] for a in axes], name=f"X{n}") for n, axes in enumerate(operands.split(","))]
    summed = {a: wb.reduce_axis(sizes[a], a) for a in sorted(set(operands) - set(result) - {","})}

    def element(*at):
        index = dict(zip(result, at, strict=True)) | summed
        first, *rest = (x[tuple(index[a] for a in axes)] for x, axes in zip(tensors, operands.split(","), strict=True))
        for factor in rest:
            first = first * factor
        return wb.sum(first, list(summed.values()))

    return wb.program(tensors, [wb.compute([sizes[a] for a in result], element, name="Y")])


def shapes(sch):
    return [(block.name, [loop.extent for loop in sch.get_loops(block)]) for block in sch.blocks()]


def assert_einsum(sch, formula):
    arrays = inputs_for(sch.original)
    np.testing.assert_array_equal(wb.build(sch, "cpu")(*arrays), np.einsum(formula, *arrays))


def test_three_axes_become_three_passes_the_cheapest_first():
    formula = "abc,ai,bj,ck->ijk"
    sch = wb.Schedule(einsum_program(formula, {"a": 4, "b": 5, "c": 6, "i": 7, "j": 2, "k": 3}))
    assert sch.factorize("Y").name == "Y_c"
    assert shapes(sch) == [("Y_b", [2, 4, 6, 5]), ("Y_c", [2, 3, 4, 6]), ("Y", [7, 2, 3, 4])]
    assert_einsum(sch, formula)


def test_the_last_pass_keeps_its_loops_as_they_were_shaped():
    formula = "ab,ai,bj->ij"
    sch = wb.Schedule(einsum_program(formula, {"a": 5, "b": 7, "i": 3, "j": 9}))
    i, j, a, b = sch.get_loops("Y")
    (j0, j1), (a0, a1) = sch.split(j, [None, 4]), sch.split(a, [None, 2])
    sch.reorder(j0, a0, i, b, a1, j1)
    sch.vectorize(j1)
    first = sch.factorize("Y")
    assert sch.get_loops("Y") == [j0, i, b, j1]
    sch.compute_at(first, i)
    assert_einsum(sch, formula)


def test_a_sum_already_inside_its_producers_loop():
    x, t = wb.placeholder((6, 3, 3), name="X"), wb.placeholder((3, 2), name="T")
    a, b = wb.reduce_axis(3, "a"), wb.reduce_axis(3, "b")
    doubled = wb.compute(x.shape, lambda p, r, c: x[p, r, c] * 2, name="doubled")
    y = wb.compute((6, 2, 2), lambda p, i, j: wb.sum(doubled[p, a, b] * t[a, i] * t[b, j], [a, b]), name="Y")
    sch = wb.Schedule(wb.program([x, t], [y]))
    sch.compute_at("doubled", sch.get_loops("Y")[0])
    sch.parallel(sch.get_loops("Y")[0])
    sch.factorize("Y")
    assert shapes(sch) == [("doubled", [6, 3, 3]), ("Y_a", [6, 2, 3, 3]), ("Y", [6, 2, 2, 3])]
    values, table = inputs_for(sch.original)
    np.testing.assert_array_equal(wb.build(sch, "cpu")(values, table), table.T @ (2 * values) @ table)


@pytest.mark.parametrize("formula", ["ik,kj->ij", "iab,abj->ij"])
def test_a_sum_that_is_not_separable_is_refused(formula):
    sch = wb.Schedule(einsum_program(formula, dict.fromkeys("ijkab", 3)))
    with pytest.raises(wb.ScheduleError, match="some factor ignores one of them"):
        sch.factorize("Y")


def test_fused_reduction_loops_are_refused():
    sch = wb.Schedule(einsum_program("ab,ai,bj->ij", dict.fromkeys("abij", 3)))
    sch.fuse("a", "b")
    with pytest.raises(wb.ScheduleError, match="fused with others"):
        sch.factorize("Y")


@pytest.mark.parametrize("seed", range(60))
def test_random_sums_of_products_keep_their_values(seed, cases):
    rng = cases.one(seed)
    sizes = {axis: rng.choice([1, 2, 3, 3, 4]) for axis in "abcijk"}
    operands = ["".join(rng.sample("abcijk", rng.randint(1, 4))) for _ in range(2 + seed % 2)]
    operands[0] += "a" * ("a" not in operands[0])
    kept = [axis for axis in "ijk" if axis in "".join(operands)]
    formula = f"{','.join(operands)}->{''.join(rng.sample(kept, len(kept)))}"
    sch = wb.Schedule(einsum_program(formula, sizes))
    sch.split(rng.choice(sch.get_loops("Y")), [None, 2])
    try:
        sch.factorize("Y") if seed % 2 else sch.to_matmul("Y", columns_last=rng.random() < 0.5)
    except wb.ScheduleError as refusal:
        assert seed % 2 and "some factor ignores" in str(refusal)
    arrays = inputs_for(sch.original)
    np.testing.assert_array_equal(interpret(sch.program, arrays)[0], np.einsum(formula, *arrays))


def test_a_convolution_becomes_a_matmul():
    sch = wb.Schedule(wb.ops.conv2d(2, 5, 6, 3, 4, padding=0))
    sch.to_matmul("conv2d")
    assert shapes(sch) == [
        ("data_matrix", [24, 27]),
        ("weight_matrix", [27, 4]),
        ("conv2d", [24, 4, 27]),
        ("conv2d_matrix", [2, 3, 4, 4]),
    ]
    data, weight = inputs_for(sch.original)
    patches = np.lib.stride_tricks.sliding_window_view(data, (3, 3), axis=(1, 2))
    np.testing.assert_array_equal(wb.build(sch, "cpu")(data, weight), np.einsum("nhwcyx,yxco->nhwo", patches, weight))


def test_a_matmul_whose_axes_would_share_a_name_can_be_saved_as_a_program(tmp_path):
    a, b, r = wb.placeholder((3, 4), name="A"), wb.placeholder((4,), name="B"), wb.reduce_axis(4, name="r")
    sch = wb.Schedule(wb.program([a, b], [wb.compute((3,), lambda i: wb.sum(a[i, r] * b[r], r), "C")]))
    sch.to_matmul("C")
    wb.Schedule(sch.program).save(tmp_path / "matmul.json")
    x, y = inputs_for(sch.original)
    np.testing.assert_array_equal(interpret(wb.load(tmp_path / "matmul.json").program, [x, y])[0], x @ y)


def test_only_a_sum_of_two_operands_products_is_a_matmul():
    with pytest.raises(wb.ScheduleError, match="not a whole sum of products"):
        wb.Schedule(wb.ops.softmax(4, 4)).to_matmul("row_total")


def test_a_scheduled_matmul_starts_over_with_no_copies():
    sch = wb.Schedule(wb.ops.matmul(6, 5, 4))
    outer, _ = sch.split("i", [None, 4])
    sch.bind(outer, "blockIdx.x")
    sch.decompose_reduction("C", "k")
    sch.to_matmul("C_update")
    assert shapes(sch) == [("C_update", [6, 5, 4])]
    a, b = inputs_for(sch.original)
    np.testing.assert_array_equal(interpret(sch.program, [a, b])[0], a @ b)


def test_a_matmul_cannot_leave_the_loops_that_make_its_operand():
    sch = wb.Schedule(wb.ops.matmul(6, 5, 4))
    sch.compute_at(sch.cache_read("C", 0, "local"), "i")
    with pytest.raises(wb.ScheduleError, match="A_local is computed inside its loops"):
        sch.to_matmul("C")
