import pytest

from runtime.handmade import cpu_doubling, cuda_kernel, edited, mapping, packed_product, tiled_matmul
from support.ptx import require_nvrtc
from workbench.errors import BuildError, WorkbenchError
from workbench.runtime import compile_cuda, disassemble
from workbench.targets import Target

require_nvrtc()
HOPPER = Target("cuda", arch="sm_90")


def test_the_emulated_source_also_compiles_for_a_gpu():
    cubin = compile_cuda(tiled_matmul(128, HOPPER).module)
    used = cubin.resources["C"]

    assert cubin.binary.startswith(b"\x7fELF") and "cp.async" in cubin.ptx
    assert 32 < used.registers < 256
    assert (used.shared_bytes, used.spill_store_bytes, used.stack_bytes) == (34816, 0, 0)
    assert compile_cuda(tiled_matmul(128, HOPPER).module) == cubin


def test_an_array_indexed_at_run_time_shows_as_stack():
    body = """float L[256] = {};
      for (int i = 0; i < t; ++i) L[(int)A[i]] += 1;
      B[t] = __half2float(__float2half(L[t]));"""
    used = compile_cuda(cuda_kernel(mapping(64), body, 64, target=HOPPER).module).resources["work"]

    assert (used.stack_bytes, used.shared_bytes) == (1024, 0)


def test_sass_is_split_by_kernel():
    try:
        listings = disassemble(compile_cuda(packed_product(HOPPER).module))
    except WorkbenchError as error:
        if "pip install" not in str(error):
            raise
        pytest.skip("needs nvdisasm")

    assert listings.keys() == {"pack", "apply"}
    assert "FMUL" in listings["apply"] and listings["apply"].count("LDG") > listings["pack"].count("LDG") > 0


def test_nvrtc_errors_are_build_errors():
    with pytest.raises(BuildError, match='"nonsense" is undefined'):
        compile_cuda(edited(packed_product(HOPPER), "W[i]", "nonsense").module)
    with pytest.raises(BuildError, match="sm_999"):
        compile_cuda(packed_product(Target("cuda", arch="sm_999")).module)


def test_a_cpu_module_has_no_cubin():
    with pytest.raises(WorkbenchError, match="Only a CUDA kernel"):
        compile_cuda(cpu_doubling().module)
