"""`wb.einsum` against NumPy's."""

import numpy as np
import pytest

import workbench as wb
from support.checks import whole_numbers
from workbench.analysis.arithmetic import arithmetic


def program_of(subscripts, *shapes, dtype="float32", **keywords):
    tensors = [wb.placeholder(shape, dtype, name="ABCDEFGH"[at]) for at, shape in enumerate(shapes)]
    return wb.program(tensors, [wb.einsum(subscripts, *tensors, **keywords)])


def assert_like_numpy(subscripts, shapes):
    arrays = [whole_numbers(shape, seed=seed) for seed, shape in enumerate(shapes)]
    got = wb.evaluate(program_of(subscripts, *shapes), *arrays)
    np.testing.assert_array_equal(got, np.asarray(np.einsum(subscripts, *arrays)), strict=True, err_msg=subscripts)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bik,bkj->bij", [(2, 3, 4), (2, 4, 5)]),
        (" ik , kj ", [(3, 4), (4, 5)]),
        ("jB,Ba", [(3, 4), (4, 5)]),
        ("ii", [(4, 4)]),
        ("iji->ji", [(4, 3, 4)]),
        ("ba", [(2, 3)]),
        (",i", [(), (3,)]),
        ("...ik,...kj->...ij", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...j,j", [(2, 3, 5, 4), (4,)]),
        ("...i->i...", [(3,)]),
        ("ij,ij->j", [(1, 4), (3, 4)]),
        ("ab,bc,cd,de,ef,fg,ga->", [(2, 3), (3, 2), (2, 2), (2, 3), (3, 2), (2, 2), (2, 2)]),
    ],
)
def test_it_gives_what_numpy_does(subscripts, shapes):
    assert_like_numpy(subscripts, shapes)


def test_random_subscripts(cases):
    for _, rng in cases.each(range(60)):
        sizes = {letter: rng.randint(1, 4) for letter in "ijklm"}
        terms = ["".join(rng.choices("ijklm", k=rng.randint(0, 3))) for _ in range(rng.randint(1, 4))]
        used = sorted(set("".join(terms)))
        output = "->" + "".join(rng.sample(used, rng.randint(0, len(used)))) if rng.random() < 0.7 else ""
        shapes = []
        for term in terms:
            own = {letter: 1 if rng.random() < 0.15 else size for letter, size in sizes.items()}
            shapes.append(tuple(own[letter] for letter in term))
        assert_like_numpy(",".join(terms) + output, shapes)


def test_the_order_has_the_fewest_operations():
    assert arithmetic(program_of("ij,jk,k->i", (100, 100), (100, 100), (100,))) == 2 * 2 * 100 * 100
    assert arithmetic(program_of("ij,jk->i", (100, 100), (100, 100))) == 3 * 100 * 100


def test_types_are_those_of_a_matmul():
    def result(subscripts, *shapes, **keywords):
        return program_of(subscripts, *shapes, **keywords).outputs[0].dtype

    assert result("i,i", (4,), (4,), dtype="float16") == "float32"
    assert result("i,i", (4,), (4,), dtype="float16", out_dtype="float16") == "float16"
    assert result("i,i", (4,), (4,), dtype="int8") == "int32"
    assert result("i,i", (4,), (4,), dtype="int64") == "int64"
    assert result("ij->ji", (4, 2), dtype="float16") == "float16"


@pytest.mark.parametrize(("dtype", "target"), [("float32", "cpu"), ("float16", "cuda -arch=sm_80")])
def test_it_is_scheduled_as_any_matmul(dtype, target):
    ours = wb.autoschedule(program_of("bik,bkj->bij", (2, 128, 64), (2, 64, 128), dtype=dtype, name="C"), target)
    ready_made = wb.autoschedule(wb.ops.batch_matmul(2, 128, 128, 64, dtype), target)
    assert wb.build(ours, target).source == wb.build(ready_made, target).source


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("ij,jk", [(2, 3)], "for 2 tensors, but got 1"),
        ("ij", [(2, 3, 4)], "do not fit"),
        ("i1", [(2, 3)], "must be letters"),
        ("ij->k", [(2, 3)], "k, which no tensor has"),
        ("ij->ii", [(2, 3)], "i twice"),
        ("ii", [(2, 3)], "no diagonal"),
        ("ij,jk", [(2, 3), (4, 5)], "j has size 4 in B, and 3"),
        ("...i->i", [(2, 3)], "needs `...` too"),
        (None, [(2,)], "subscripts first"),
    ],
)
def test_mistakes_are_explained(subscripts, shapes, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        program_of(subscripts, *shapes)


def test_an_array_is_no_tensor():
    with pytest.raises(wb.WorkbenchError, match="takes tensors"):
        wb.einsum("i", np.ones(3))
