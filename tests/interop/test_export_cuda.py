"""Exported CUDA: its host code runs on a stand-in for the runtime API, and nvcc builds it."""

import shutil

import pytest

import workbench as wb
from benchmarks.hardware.exports import KERNELS, factorization, half_matmul, lookup, scaling, winograd
from support.exports import assert_passes, built, compile_in, plant, run

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs GCC")
H100 = wb.Target("cuda", arch="sm_90")
USER = """
#include <assert.h>
#include "k_kernel.h"

static void* device(size_t bytes, const void* values, cudaStream_t stream) {
  void* memory;
  cudaMalloc(&memory, bytes);
  if (values) cudaMemcpyAsync(memory, values, bytes, cudaMemcpyDefault, stream);
  return memory;
}

int main() {
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, 0);
  %s
}
"""


@pytest.mark.parametrize("name", KERNELS)
def test_each_kind_of_kernel_passes(name, tmp_path):
    KERNELS[name](H100).export(tmp_path)
    assert_passes(built(tmp_path))


def test_users_names_stay_harmless(tmp_path):
    A = wb.placeholder((8,), name="stream")
    B = wb.compute((8,), lambda i: A[i] + 1, name="EDOM")
    C = wb.compute((8,), lambda i: B[7 - i] * 2, name="*/ k_kernels")
    wb.build(wb.autoschedule(wb.program([A], [B, C]), H100), H100).export(tmp_path, name="k")
    assert_passes(built(tmp_path))


def test_those_kernels_have_what_they_stand_for():
    assert [launch.setup for launch in winograd(H100).module.launches][:2] == [True, False]
    assert max(launch.dynamic_shared_bytes for launch in winograd(H100).module.launches) > 48 * 1024
    assert "mma.sync" in half_matmul(H100).source and scaling(H100).module.symbols
    assert any(launch.margins for launch in factorization(H100).module.launches)


@pytest.mark.parametrize(
    ("make", "old", "new"),
    [
        (winograd, r"WORKBENCH_TRY\(workbench_allow_shared.*", ""),
        (factorization, r"dim3\((\d+), ", r"dim3(\1 - 1, "),
        (scaling, r"(cudaMemcpyToSymbolAsync.*workspace, )\d+", r"\g<1>0"),
    ],
    ids=["no opt-in", "a short grid", "a wrong offset"],
)
def test_a_fault_in_the_host_code_fails(make, old, new, tmp_path):
    make(H100).export(tmp_path)
    plant(tmp_path, old, new)
    done = run(built(tmp_path), "--check")
    assert done.returncode and "FAILED" in done.stdout


def test_a_bad_index_and_bad_arguments_give_statuses(tmp_path):
    lookup(H100).export(tmp_path, name="k")
    body = """
  static char weights[k_WEIGHTS_BYTES];
  const int32_t good[6] = {49}, bad[6] = {50};
  int32_t *ids = (int32_t*)device(24, good, stream), *bad_ids = (int32_t*)device(24, bad, stream);
  float* rows = (float*)device(256, nullptr, stream);
  void* workspace = device(k_workspace_bytes(), nullptr, stream);
  assert(k_run(ids, rows, workspace, stream) == WORKBENCH_NOT_SET_UP);
  assert(k_setup(weights, workspace, stream) == 0);
  assert(k_run(ids, rows + 1, workspace, stream) == WORKBENCH_MISALIGNED && stand_in_launches == 0);
  assert(k_run(bad_ids, rows, workspace, stream) == WORKBENCH_BAD_INDEX);
  assert(k_run(ids, rows, workspace, stream) == 0);
  stand_in_capture(stream, 1);
  assert(k_run(ids, rows, workspace, stream) == 0);"""
    done = run(built(tmp_path, main=USER % body))
    assert done.returncode == 0, done.stderr


def test_two_workspaces_take_turns_with_constant_memory(tmp_path):
    scaling(H100).export(tmp_path, name="k")
    body = """
  const float ones[8] = {1}, weights[2][8] = {{3}, {5}};
  float *x = (float*)device(32, ones, stream), *y = (float*)device(32, nullptr, stream), got;
  void* workspaces[2];
  for (int at : {0, 1}) {
    workspaces[at] = device(k_workspace_bytes(), nullptr, stream);
    assert(k_setup(weights[at], workspaces[at], stream) == 0);
  }
  for (int at : {0, 1, 0}) {
    assert(k_run(x, y, workspaces[at], stream) == 0);
    cudaMemcpyAsync(&got, y, 4, cudaMemcpyDeviceToHost, stream);
    assert(got == 2 * weights[at][0]);
  }
  assert(stand_in_waits == 2);
  stand_in_capture(stream, 1);
  assert(k_run(x, y, workspaces[0], stream) == cudaErrorStreamCaptureUnsupported);"""
    done = run(built(tmp_path, main="#include <initializer_list>" + USER % body))
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs nvcc")
def test_nvcc_links_several_kernels_with_a_main_in_c(tmp_path):
    """The rehearsal of `make gpu` builds one with its own main."""
    makers = {"one": winograd, "two": half_matmul, "three": lookup}
    for name, make in makers.items():
        make(H100).export(tmp_path, name=name)
    includes = "".join(f'#include "{name}_kernel.h"\n' for name in makers)
    (tmp_path / "user.c").write_text(f"{includes}int main(void) {{ return -two_run(0, 0, 0, 0, 0); }}\n")
    sources = [f"{name}_kernel.cu" for name in makers]

    compile_in(tmp_path, "nvcc", "-arch=sm_90", "-Werror=all-warnings", *sources, "user.c", "-o", "user")

    assert run(tmp_path / "user").returncode == 2  # a null pointer, which is refused with no GPU
