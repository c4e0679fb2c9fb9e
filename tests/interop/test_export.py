"""What `kernel.export` writes and refuses, and exported code for processors, called from C and C++."""

import ctypes
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from benchmarks.hardware.exports import lookup, stated_command, winograd
from support.exports import assert_passes, built, compile_in, plant, run
from support.fuzz import build_what_fits, random_case
from workbench.interop.export.folders import write_new
from workbench.runtime.kernel import Kernel

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs GCC")
CPU = wb.Target("cpu", cores=2)
STRICT = ("-Wall", "-Wextra", "-Werror")


def doubling(size=8, dtype="float32", names=("A", "B")):
    A = wb.placeholder((size,), dtype, name=names[0])
    return wb.program([A], [wb.compute((size,), lambda i: A[i] + A[i], name=names[1])])


def library(kernel, folder, *flags, compiler=("gcc",)):
    kernel.export(folder, name="k")
    compile_in(folder, *compiler, *flags, "-shared", "-fPIC", "k_kernel.c", "-o", "k.so")
    return ctypes.CDLL(str(folder / "k.so"))


def workspace_of(code):
    return np.full(code.k_workspace_bytes() + 1, 0xFF, np.uint8)[1:]  # at an odd address


def test_it_builds_as_its_readme_says_and_checks_and_times_itself(tmp_path):
    paths = winograd(CPU).export(tmp_path / "new" / "folder")
    folder = paths[0].parent
    compile_in(folder, *stated_command(folder), *STRICT)

    done = run(folder / "conv2d_winograd_main")

    endings = [path.name.removeprefix("conv2d_winograd_") for path in paths]
    assert endings == ["kernel.h", "kernel.c", "main.c", "expected.inc", "README.md"]
    assert done.returncode == 0 and "PASSED" in done.stdout and " us for a run" in done.stdout


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "int64"])
def test_each_type_passes(dtype, tmp_path):
    wb.build(doubling(200, dtype), "c" if dtype == "bfloat16" else CPU).export(tmp_path)
    assert_passes(built(tmp_path, "-std=c99", *STRICT))


def test_random_schedules_pass_from_a_cpp_main(cases, tmp_path_factory):
    for seed, rng in cases.each(range(3)):
        target = "c" if seed == 2 else "cpu"
        sch, _, _ = random_case(rng, target)
        folder = tmp_path_factory.mktemp("export")
        build_what_fits(sch, target)[0].export(folder)
        assert_passes(built(folder, "-O1", *STRICT))


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (r"(B\[i\] = .*);", r"\1 + (i == 654321 ? 0.01f : 0);", "of B have the checksum"),
        (r"i < 1000000;", "i < 999999;", "to 999999 of B"),
        (r"(B\[i\] = .*;)", r"\1 B[1000000] = 0;", "wrote past the end of B"),
    ],
)
def test_one_wrong_element_in_a_million_fails_and_the_files_are_small(old, new, said, tmp_path):
    paths = wb.build(doubling(10**6), CPU).export(tmp_path)
    plant(tmp_path, old, new)

    done = run(built(tmp_path), "--check")

    assert done.returncode == 1 and said in done.stdout and "PASSED" not in done.stdout
    assert sum(path.stat().st_size for path in paths) < 80_000


def test_the_expected_values_are_not_the_kernels_own(tmp_path):
    right = wb.build(doubling(), CPU)
    A = wb.placeholder((8,), name="A")
    wrong = wb.build(wb.program([A], [wb.compute((8,), lambda i: A[i] * 3, name="B")]), CPU)
    Kernel(wrong.module, wrong.program, right.reference).export(tmp_path)

    done = run(built(tmp_path))

    assert done.returncode == 1 and "element 0 of B is" in done.stdout and " us " not in done.stdout


def test_the_statuses_and_the_weights(tmp_path):
    code = library(lookup(CPU), tmp_path)
    code.k_error.restype = ctypes.c_char_p
    weights, workspace = np.fromfile(tmp_path / "k_weights.bin", np.uint8), workspace_of(code)
    ids, rows = np.array([0, 49, 3, 3, 7, 1], "int32"), np.zeros((7, 8), "float32")

    def said(*arrays):
        return code.k_error(code.k_run(*(None if array is None else array.ctypes for array in arrays))).decode()

    assert "k_setup has not prepared" in said(ids, rows, workspace)
    assert code.k_setup(weights.ctypes, workspace.ctypes) == 0
    weights[:] = 0
    assert "null" in said(ids, None, workspace)
    assert "overlaps" in said(rows[5:], rows, workspace)
    assert "not aligned" in said(ids, rows.view("uint8")[0, 1:], workspace)
    assert not rows.any()
    assert "out of range" in said(ids + 1, rows, workspace)
    assert said(ids, rows, workspace) == "no error"
    np.testing.assert_array_equal(rows[:6], np.arange(400).reshape(50, 8)[ids])


def accumulate(A: wb.float32[6], S: wb.float32[6]):
    for i in range(6):
        S[i] += A[i]


def test_an_array_updated_in_place_is_passed_once_or_starts_from_its_bound_value(tmp_path):
    kernel, a, s = wb.build(wb.loops(accumulate), CPU), np.arange(6, dtype="float32"), np.ones(6, "float32")
    free, bound = library(kernel, tmp_path / "free"), library(kernel.bind(S=s), tmp_path / "bound")
    workspace, out = workspace_of(bound), np.zeros(6, "float32")
    bound.k_setup(np.fromfile(tmp_path / "bound" / "k_weights.bin", np.uint8).ctypes, workspace.ctypes)

    for _ in range(2):
        assert free.k_run(a.ctypes, s.ctypes, None) == bound.k_run(a.ctypes, out.ctypes, workspace.ctypes) == 0

    assert s.tolist() == (1 + 2 * a).tolist() and out.tolist() == (1 + a).tolist()


def test_remembered_weights_are_exported(tmp_path):
    program = replace(wb.ops.matmul(4, 6, 5), weights={"B": np.linspace(-1, 1, 30, dtype="float32").reshape(5, 6)})
    wb.build(program, CPU).export(tmp_path, name="layer")
    assert (tmp_path / "layer_weights.bin").read_bytes() == program.weights["B"].tobytes()
    assert_passes(built(tmp_path))


def test_temporaries_that_never_meet_share_the_workspace(tmp_path):
    stage = A = wb.placeholder((1000,), name="A")
    for number in range(7):
        stage = wb.compute((1000,), lambda i, last=stage: last[999 - i] + last[i] / 2, name=f"T{number}")
    code = library(wb.build(wb.program([A], [stage]), CPU), tmp_path)
    assert 2 * 4000 <= code.k_workspace_bytes() < 3 * 4000
    assert_passes(built(tmp_path))


TWO_KERNELS = """
#include <pthread.h>
#include <vector>
#include "one_kernel.h"
#include "two_kernel.h"

enum { N = 4 * 40000 };
static void* work(void*) {
  std::vector<float> a(N, 1), b(N), c(N);
  std::vector<char> first(one_workspace_bytes()), second(two_workspace_bytes());
  for (int turn = 0; turn < 5; ++turn) {
    if (one_run(a.data(), b.data(), first.data()) || two_run(b.data(), c.data(), second.data())) return &a;
  }
  return c == std::vector<float>(N, 4) ? nullptr : &a;
}

int main() {
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 128 << 10);
  pthread_t threads[3];
  for (pthread_t& thread : threads) pthread_create(&thread, &small, work, nullptr);
  for (pthread_t thread : threads) {
    void* failure;
    if (pthread_join(thread, &failure) || failure) return 1;
  }
}
"""


def test_two_kernels_share_a_folder_and_a_program_whose_threads_have_small_stacks(tmp_path):
    sch = wb.Schedule(doubling(4 * 40000))
    outer, _ = sch.split("i", [4, None])
    sch.compute_at(sch.cache_read("B", 0, "local"), outer)
    sch.parallel(outer)
    kernel = wb.build(sch, CPU)
    assert "[40000];" in kernel.source
    for name in ("one", "two"):
        kernel.export(tmp_path, name=name)
    (tmp_path / "user.cpp").write_text(TWO_KERNELS)

    compile_in(tmp_path, "gcc", "-c", "one_kernel.c", "two_kernel.c")
    compile_in(tmp_path, "g++", "user.cpp", "one_kernel.o", "two_kernel.o", "-pthread", "-o", "user")

    assert run(tmp_path / "user").returncode == 0
    symbols = subprocess.check_output(["nm", "-g", "--defined-only", "-j", "one_kernel.o"], cwd=tmp_path, text=True)
    assert symbols.split() == ["one_error", "one_run", "one_setup", "one_workspace_bytes"]


def last_event(A: wb.int32[4, 64, 2], out: wb.int32[4], wraps: wb.int32[4]):
    for r in range(4):
        t = 0
        for i in range(64):
            t = 2 if A[r, i, 0] > 0 else t
            t = -2 if A[r, i, 1] > 0 else t
        out[r] = t
        wraps[r] = 1 if wraps[r] + 1 > wraps[r] else 0


@pytest.mark.parametrize("compiler", [("gcc",), (sys.executable, "-m", "ziglang", "cc")], ids=["gcc", "clang"])
def test_a_users_flags_cannot_make_it_wrong(compiler, tmp_path):
    if "ziglang" in compiler and not find_spec("ziglang"):
        pytest.skip("needs ziglang")
    wb.build(wb.loops(last_event), CPU).export(tmp_path, name="k")
    flags = ("-O3", "-march=native", "-ftree-vectorize", "-fstrict-aliasing", "-fno-wrapv", "-fPIC", *STRICT)
    compile_in(tmp_path, *compiler, *flags, "-c", "k_kernel.c", "-o", "k.o")
    compile_in(tmp_path, "gcc", "-shared", "k.o", "-o", "k.so")
    code = ctypes.CDLL(str(tmp_path / "k.so"))
    a, out, wraps = np.zeros((4, 64, 2), "int32"), np.zeros(4, "int32"), np.array([0, 2**31 - 1, 5, -1], "int32")
    a[:2, 5, 0] = a[:2, 40, 1] = a[2:, 5, 1] = a[2:, 40, 0] = 1

    assert code.k_run(a.ctypes, out.ctypes, wraps.ctypes, workspace_of(code).ctypes) == 0

    assert out.tolist() == [-2, -2, 2, 2] and wraps.tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize("name", ["array_in_the_red_zone", "arrays_in_one_stack_slot"])
def test_gccs_faults_on_the_stack_need_no_flag(name, tmp_path):
    wb.build(wb.load(Path(__file__).parents[1] / "codegen" / "fixtures" / f"{name}.json"), "cpu").export(tmp_path)
    assert_passes(built(tmp_path, "-O3", "-march=native"))


@pytest.mark.parametrize(("command", "said"), [(("gcc", "-Ofast"), "IEEE arithmetic"), (("g++",), "This file is C")])
def test_what_would_change_its_meaning_does_not_compile(command, said, tmp_path):
    wb.build(doubling(), CPU).export(tmp_path)
    with pytest.raises(AssertionError, match=said):
        compile_in(tmp_path, *command, "-c", "B_kernel.c")


@pytest.mark.parametrize(
    "names",
    [("workspace", '../*/ "%s" $name ??/ \\'), ("I", "time"), ("pool_launch", "pool"), ("WORKBENCH_OK", "名")],
)
def test_users_names_stay_harmless(names, tmp_path):
    sch = wb.Schedule(doubling(names=names))
    sch.parallel("i")

    paths = wb.build(sch, CPU).export(tmp_path)

    assert sorted(tmp_path.iterdir()) == sorted(paths) and all(path.stem.isidentifier() for path in paths)
    assert_passes(built(tmp_path, *STRICT))


def test_existing_files_are_not_overwritten(tmp_path):
    (tmp_path / "B_main.c").write_text("mine")
    (tmp_path / "B_README.md").symlink_to(tmp_path / "nowhere")
    with pytest.raises(wb.WorkbenchError, match=r"already has B_main\.c, B_README\.md"):
        wb.build(doubling(), CPU).export(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["B_README.md", "B_main.c"] and (tmp_path / "B_main.c").read_text() == "mine"


@pytest.mark.parametrize(
    ("target", "options", "said"),
    [
        ("opencl", {}, "for opencl cannot be exported"),
        ("hexagon", {}, "for hexagon cannot be exported"),
        ("cpu", {"name": "../up"}, "must be an ASCII letter"),
        ("cpu", {"name": "ok\n"}, "must be an ASCII letter"),
        ("cpu", {"time_limit": -1}, "limit"),
    ],
)
def test_a_refused_export_writes_nothing(target, options, said, tmp_path):
    with pytest.raises(wb.WorkbenchError, match=said):
        wb.build(wb.autoschedule(doubling(), target), target).export(tmp_path / "new", **options)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(("folder", "said"), [(3, "must be a path"), ("", "not the name"), (__file__, "not a folder")])
def test_the_folder_must_be_one(folder, said):
    with pytest.raises(wb.WorkbenchError, match=said):
        wb.build(doubling(), CPU).export(folder)


def test_a_write_that_fails_takes_back_the_others(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="Nothing was written"):
        write_new(tmp_path / "a" / "b", {"first": b"1", "x" * 300: b"2"})
    assert not os.listdir(tmp_path)
