"""This machine's GPU, as a stand-in for NVIDIA's driver describes it."""

import shutil
import sys

import pytest

from support.driver import FUTURE, LAPTOP, T4, V100, build_driver, with_driver
from support.ptx import has_nvrtc
from workbench.targets.driver import ATTRIBUTES

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="builds a Linux library")
KERNEL = "kernel = wb.build(wb.autoschedule(wb.ops.matmul(32, 32, 32, 'float16')))\n"


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"))


def test_the_attributes_are_numbered_as_in_nvidias_bindings():
    numbers = pytest.importorskip("cuda.bindings.driver").CUdevice_attribute
    assert {name: getattr(numbers, f"CU_DEVICE_ATTRIBUTE_{name}") for name in ATTRIBUTES} == ATTRIBUTES


def test_the_default_target_has_the_cards_own_figures(driver):
    script = """
target = wb.Target("cuda")
gpu = target.gpu
result = [target.arch, gpu.card, gpu.sms, gpu.clock_mhz, gpu.memory_gb_per_s, gpu.l2_bytes, gpu.fp32_tflops]
result += [gpu.tensor_tflops, wb.Target(str(target)) == target == wb.Target("cuda", arch="sm_89")]
result += [wb.Target("cuda", card="L40S").sms, wb.Target("cuda", arch="sm_80").card, str(target.without_card)]"""
    tflops = 2 * 128 * 24 * 1.89e-3

    assert with_driver(driver, script) == [
        *("sm_89", "RTX 4060 Laptop GPU", 24, 1890, 256, 32 << 20, pytest.approx(tflops, rel=0.01)),
        *(pytest.approx(2 * tflops, rel=0.01), True, 142, None, "cuda -arch=sm_89"),
    ]


def test_an_architecture_that_is_not_listed_gets_its_limits_from_the_driver(driver):
    script = (
        "gpu = wb.Target('cuda').gpu\nresult = gpu.name, gpu.shared_per_block, gpu.threads_per_sm, gpu.blocks_per_sm"
    )
    assert with_driver(driver, script, FUTURE) == ["sm_130", 306176, 1024, 20]


def test_asking_leaves_cuda_uninitialised_and_follows_the_visible_devices(driver):
    script = f"""
import ctypes
from workbench.search.trials import survey
result = [survey("cuda")[1]]
os.environ["CUDA_VISIBLE_DEVICES"] = "{T4}"
result += [survey("cuda")[1], wb.Target("cuda").card]
result += [ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "initialised").value]"""

    assert with_driver(driver, script) == ["GPU (NVIDIA GeForce RTX 4060 Laptop GPU)", "GPU (Tesla T4)", "T4", 0]


FAILURE = f"""{KERNEL}
try:
    kernel.measure()
except wb.WorkbenchError as error:
    result = str(error)"""


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (100, "this machine has no CUDA GPU"),
        (803, "driver does not start (error 803, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)"),
        (-1, "driver does not start (the process that asked it ended with status -6)"),
    ],
)
def test_a_driver_that_does_not_start_is_told_from_no_gpu(driver, status, reason):
    assert reason in with_driver(driver, FAILURE, status=status)


@pytest.mark.parametrize(
    ("card", "cuda", "extra"), [(LAPTOP, 13000, "gpu"), (T4, 12040, "gpu12"), (V100, 13000, "gpu12")]
)
def test_the_cupy_that_is_advised_suits_the_card_and_its_driver(driver, card, cuda, extra):
    script = "from workbench.runtime.backends.gpu import cupy_command\nresult = cupy_command()"
    assert with_driver(driver, script, card, cuda) == f"pip install 'loop-workbench[{extra}]'"


@pytest.mark.skipif(not (has_nvrtc(70) and has_nvrtc(110)), reason="needs NVRTC 12 and 13")
@pytest.mark.parametrize(("card", "cuda", "major"), [(LAPTOP, 13000, 13), (T4, 12040, 12), (V100, 13000, 12)])
def test_the_compiler_suits_the_card_and_its_driver(driver, card, cuda, major):
    script = f"{KERNEL}result = wb.runtime.compile_cuda(kernel.module).ptx"
    assert f"Cuda compilation tools, release {major}." in with_driver(driver, script, card, cuda)


@pytest.mark.skipif(not has_nvrtc(110), reason="needs NVRTC 13")
@pytest.mark.parametrize(
    ("card", "cuda", "cause"), [(T4, 12040, "too new for the driver"), (V100, 13000, "not that one")]
)
def test_with_no_compiler_that_suits_the_error_says_what_to_install(driver, card, cuda, cause):
    script = f"""from workbench.toolchain import nvrtc_library
del nvrtc_library._WHEELS[12]
{KERNEL}
try:
    wb.runtime.compile_cuda(kernel.module)
except wb.BuildError as error:
    result = str(error)"""
    message = with_driver(driver, script, card, cuda)

    assert cause in message and "pip install --upgrade nvidia-cuda-nvrtc-cu12" in message
