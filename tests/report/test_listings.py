"""PTX and SASS, with their source lines and their main loops."""

import re

import pytest

import workbench as wb
from benchmarks.schedules import gpu_matmul
from support.checks import bound
from support.tools import needs_nvrtc
from workbench.runtime import compile_cuda, disassemble
from workbench.toolchain import disassembler
from workbench.toolchain.line_info import Line, carry_over, sass_with_lines

pytestmark = needs_nvrtc


def staged_matmul(arch="sm_90"):
    """Its k1 loop is unrolled, so an iteration of k0 has 8 multiply-adds."""
    sch = wb.Schedule(wb.ops.matmul(32, 32, 4096))
    k0, k1 = sch.split("k", [None, 8])
    sch.bind("i", "blockIdx.x")
    sch.bind("j", "threadIdx.x")
    sch.compute_at(sch.cache_read("C", 0, "shared"), k0)
    sch.bind(sch.get_loops("A_shared")[-1], "threadIdx.x")
    sch.unroll(k1)
    return wb.build(sch, f"cuda -arch={arch}")


@pytest.fixture(scope="module")
def tiled():
    """NVRTC gives this one other code when it is asked for line information."""
    return wb.build(gpu_matmul(512, 512, 512, block=(16, 32), stages=4, thread=(4, 4)), "cuda -arch=sm_80")


def source_of(kernel, launch, opcode):
    """The text of the source lines that the instructions with that opcode are from."""
    source = kernel.source.split("\n")
    return {source[line.source_line - 1].strip() for line in launch.lines if line.opcode.startswith(opcode)}


def test_the_listings_are_of_the_build_that_runs(tiled):
    cubin = compile_cuda(tiled.module)

    assert tiled.ptx().text.strip() == cubin.ptx.strip()
    assert tiled.sass().text.strip() == disassemble(cubin)["C"].strip()
    assert ".loc" not in cubin.ptx.replace(".local", "")


def test_all_but_a_few_instructions_have_their_line(tiled):
    for listing, multiply in [(tiled.ptx(), "fma"), (tiled.sass(), "FFMA")]:
        (launch,) = listing.launches
        instructions = [line for line in launch.lines if line.opcode not in ("", "NOP")]
        assert sum(line.source_line is None for line in instructions) < len(instructions) / 50
        assert all("+=" in text for text in source_of(tiled, launch, multiply))
        assert next(iter(launch.mix)) == multiply


def test_an_inlined_helper_belongs_to_the_line_that_calls_it(tiled):
    (launch,) = tiled.sass().launches

    assert all(re.search(r"[AB]_shared\[", text) for text in source_of(tiled, launch, "LDGSTS"))
    assert all(line.source_line > tiled.module.helper_lines for line in launch.lines if line.source_line)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_each_instruction_is_from_its_statement_and_the_main_loop_is_the_reductions(arch):
    kernel = staged_matmul(arch)
    for listing, multiply, barrier, store in [
        (kernel.ptx(), "fma", "bar", "st.shared"),
        (kernel.sass(), "FFMA", "BAR", "STS"),
    ]:
        (launch,) = listing.launches
        loop = launch.lines[launch.main_loop.start : launch.main_loop.stop]
        whole = listing.text.split("\n")

        assert source_of(kernel, launch, barrier) == {"__syncthreads();"}
        assert all(text.startswith("A_shared[") for text in source_of(kernel, launch, store))
        assert loop[-1].is_branch and loop[0].text.strip().rstrip(":") in loop[-1].text
        assert launch.mix[multiply] == 8 * launch.mix[store]
        assert sum(launch.mix.values()) == sum(bool(line.opcode) for line in loop)
        assert [line.text for line in launch.lines] == whole[launch.start : launch.start + len(launch.lines)]


def test_each_launch_has_its_part_and_one_with_no_loop_counts_everything():
    data = wb.placeholder((64,), "float32", name="A")
    doubled = wb.compute((64,), lambda i: data[i] * 3, name="B")
    kernel = wb.build(bound(wb.program([data], [wb.compute((64,), lambda i: doubled[63 - i] + 1, name="C")])), "cuda")

    first, second = kernel.sass().launches

    assert [launch.name for launch in kernel.ptx().launches] == [first.name, second.name] == ["B", "C"]
    assert first.main_loop is None and first.mix["FMUL"] == 1 and "FADD" not in first.mix
    assert second.mix["FADD"] == second.mix["LDG"] == second.mix["STG"] == 1 and "NOP" not in second.mix


def instructions(*texts):
    """Each is an instruction, then perhaps "#" and its source line."""
    parts = [text.partition(" # ") for text in texts]
    return [Line(text, text.split()[0], int(line) if line else None) for text, _, line in parts]


def test_lines_follow_instructions_that_have_changed_places_and_registers():
    lines = instructions("LDS R1, [R9+0x10]", "LDS R2, [R9]", "FFMA R3", "FFMA R4", "MOV R5", "BRA L", "FFMA R3")
    located = instructions("LDS R7, [R8] # 1", "FFMA R0 # 3", "LDS R6, [R8+0x10] # 2", "BRA L # 4", "FFMA R1 # 5")

    carried = carry_over(lines, located)

    assert [line.source_line for line in carried] == [2, 1, 3, 3, None, 4, 5]
    assert [line.text for line in carried] == [line.text for line in lines]


def test_a_line_that_is_in_doubt_is_left_out():
    carried = carry_over(
        instructions("LDS R1", "EXIT"), instructions("LDS R1 # 1", "LDS R2 # 2", "BRA L # 3", "EXIT # 4")
    )

    assert [line.source_line for line in carried] == [None, 4]


def test_another_target_has_none():
    kernel = wb.build(wb.Schedule(wb.ops.matmul(4, 4, 4)), "cpu")

    for read in (kernel.ptx, kernel.sass):
        with pytest.raises(wb.WorkbenchError, match=r"Only a CUDA kernel has (PTX|SASS), and this one is for 'cpu"):
            read()


def test_a_missing_disassembler_is_named(monkeypatch):
    monkeypatch.setattr(disassembler, "_installed", list)

    with pytest.raises(wb.WorkbenchError, match="pip install nvidia-cuda-nvdisasm"):
        sass_with_lines(staged_matmul().module)
