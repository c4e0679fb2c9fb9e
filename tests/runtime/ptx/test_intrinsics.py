"""Every built-in form for CUDA, as the instructions that a GPU is given."""

from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from intrinsics.by_hand import FORMS, product, tiled
from support.checks import whole_numbers
from support.ptx import ARCHS, require_nvrtc, run_cuda, run_ptx
from workbench.intrinsics.registry import built_in
from workbench.ir.dtypes import numpy_dtype

require_nvrtc()


def forms_for(arch):
    forms = (form for intrinsic in built_in().values() for form in intrinsic.forms if "cuda" in form.kinds)
    return [form for form in forms if form.needs[0] <= arch]


def positions(digits, shape):
    """The row-major position that each number with these digits stands for."""
    found = np.zeros(1, int)
    for dimension, step, count in digits:
        found = np.add.outer(np.arange(count) * step * (shape[1], 1)[dimension], found).ravel()
    return found


def fragment_places(array, operand):
    return np.add.outer(positions(operand.lanes, array.shape), positions(operand.slots, array.shape))


@pytest.mark.parametrize("arch", ARCHS)
def test_each_form_computes_its_meaning_on_fragments_laid_out_as_it_declares(arch):
    """One warp calls them all. A lane has 16 bytes for each operand, of `given` or of a shared tile."""
    forms = forms_for(arch)
    given, tiles = np.zeros((len(forms), 3, 32, 16), "uint8"), np.zeros((len(forms), 512), "uint8")
    rows, calls, expected = np.zeros((len(forms), 32), "int32"), [], []
    for number, form in enumerate(forms):
        values, arguments = [], []
        for place, (array, operand) in enumerate(form.operands.items()):
            values.append(whole_numbers(array.shape, array.dtype, seed=3 * number + place, low=-9, high=10))
            if operand.slots is None:
                tiles[number, : array.nbytes] = values[-1].reshape(-1).view("uint8")
                rows[number] = np.resize(positions(operand.lanes, array.shape), 32) * values[-1].itemsize
                arguments.append(f"(char*)tile + rows[{number * 32} + t]")
            else:
                held = values[-1].reshape(-1)[fragment_places(array, operand)].view("uint8")
                given[number, place, :, : held.shape[1]] = held
                arguments.append(f"(float*)&own[{place}]")
        result, *sources = (each.astype("float64") for each in values)
        expected.append(result + sources[0] @ sources[1] if len(sources) == 2 else sources[0])
        calls.append(f"""
          for (int i = 0; i < 3; ++i) own[i] = ((uint4*)given)[({number} * 3 + i) * 32 + t];
          __syncwarp(); tile[t] = ((uint4*)tiles)[{number} * 32 + t]; __syncwarp();
          {form.function}({", ".join(arguments)});
          ((uint4*)out)[{number} * 32 + t] = own[0];""")
    # The two TF32 forms each define the same instruction.
    preambles = {form.function: form.preamble for form in forms}
    preamble = "\n".join(
        f"namespace of_{name} {{\n{text}\n}}\nusing of_{name}::{name};" for name, text in preambles.items()
    )
    body = f"__shared__ uint4 tile[32]; uint4 own[3]; {''.join(calls)}"

    out = run_cuda(body, given[:, 0], 32, arch=arch, preamble=preamble, given=given, tiles=tiles, rows=rows)

    assert len(forms) > 50
    for form, got, want in zip(forms, out, expected, strict=True):
        array, operand = next(iter(form.operands.items()))
        places = fragment_places(array, operand)
        held = got.view(numpy_dtype(array.dtype))[:, : places.shape[1]].astype("float64")
        np.testing.assert_array_equal(held, want.reshape(-1)[places], err_msg=form.function)


def needs_sm_80(form):
    return form[0] not in ("float16", "int8", "uint8") or form[4:] in ((16, 16), (16, 32))


def assert_exact_as_ptx(module, reference):
    inputs = [array for array in module.arrays if array.role == "input"]
    arrays = [whole_numbers(array.shape, array.dtype, seed) for seed, array in enumerate(inputs)]
    np.testing.assert_array_equal(*run_ptx(module, *arrays), reference(*arrays), strict=True)


@pytest.mark.parametrize("form", FORMS, ids=lambda form: "-".join(map(str, form)))
def test_each_matmul_is_exact_in_a_pipelined_schedule_with_tails(form):
    program, reference = product(37, 21, 75, form)
    sch = tiled(program, form, calls=(1, 1), stages=2)
    for arch in ARCHS[needs_sm_80(form) :]:
        assert_exact_as_ptx(wb.build(sch, f"cuda -arch={arch}").module, reference)


MISTAKES = {
    "two registers of A swapped": ('"r"(a[1]), "r"(a[2])', '"r"(a[2]), "r"(a[1])'),
    ".trans dropped": (".x4.trans.", ".x4."),
    "wait_group off by one": ('"n"(pending)', '"n"(pending + 1)'),
}


@pytest.mark.parametrize(("right", "wrong"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_in_inline_ptx_is_caught(right, wrong):
    program, reference = product(64, 32, 128)
    kernel = wb.build(tiled(program, load=((16, 16), (16, 16)), stages=3), "cuda -arch=sm_80")
    assert right in kernel.source
    mistaken = replace(kernel.module, source=kernel.source.replace(right, wrong))

    assert_exact_as_ptx(kernel.module, reference)
    with pytest.raises(AssertionError, match=r"Mismatched elements|nan location mismatch"):
        assert_exact_as_ptx(mistaken, reference)
    assert not wb.Kernel(mistaken, kernel.program, kernel.reference).check().ok
