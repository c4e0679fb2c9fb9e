"""What a kernel is built for."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

from workbench.errors import WorkbenchError
from workbench.targets.cpus import PLAIN_C, Cpu, cpu_for, hexagon_for, host_cores
from workbench.targets.devices import KB, OPENCL_GPU, SUB_GROUP, WARP, Gpu, gpu_for, installed_gpu
from workbench.targets.options import GPU_LIMITS, OPTIONS, read

# Threads in a block, threads in a warp, and shared bytes: low enough for nearly every device of the kind.
_PORTABLE_LIMITS = {
    "cuda": (1024, WARP, 48 * KB),
    "opencl": (OPENCL_GPU.threads_per_block, OPENCL_GPU.warp, OPENCL_GPU.shared_per_block),
    "rocm": (256, 64, 64 * KB),
    "vulkan": (256, 1, 16 * KB),
    "metal": (256, 32, 32 * KB),
}
_NUMBERS = ("cores", "vtcm_capacity", *GPU_LIMITS)


@dataclass(frozen=True, init=False, repr=False)
class Target:
    """`Target("cuda", arch="sm_90")`, `Target("cpu", mcpu="haswell", cores=4)` or `Target("cuda -arch=sm_80")`.

    An option left out is this machine's; with no GPU, "cuda" is an H100. An option that the kind lacks is None.
    `keys` are the names, most specific first, under which custom rules are looked up.
    """

    kind: str
    keys: tuple[str, ...]
    arch: str | None = None
    mcpu: str | None = None
    cores: int | None = None
    max_threads_per_block: int | None = None
    thread_warp_size: int | None = None
    max_shared_memory_per_block: int | None = None
    vtcm_capacity: int | None = None

    def __init__(self, kind: str | Target | Mapping[str, object], **options: str | int) -> None:
        if not isinstance(kind, str | Target | Mapping):
            raise WorkbenchError(f"A target is a name such as 'cuda' or 'cpu', or a Target, not {kind!r:.80}.")
        name, given = read(str(kind) if isinstance(kind, Target) else kind, options)
        fields: dict[str, object] = {key: int(text) if key in _NUMBERS else text for key, text in given.items()}
        if "keys" in given:
            fields["keys"] = tuple(given["keys"].split(","))
        if name == "cuda" and "arch" not in given:
            gpu = installed_gpu()
            fields["arch"] = given["arch"] = f"sm_{gpu.capability if gpu else 90}"
        machine: dict[str, dict[str, object]] = {
            "cpu": {"mcpu": "native", "cores": host_cores()},
            "hexagon": {"cores": 4},
        }
        self.__dict__.update(_implied(name, given.get("arch")) | machine.get(name, {}) | fields, kind=name)

    @property
    def is_gpu(self) -> bool:
        return self.kind in _PORTABLE_LIMITS

    @property
    def gpu(self) -> Gpu:
        """The architecture's figures, within any lower limits that the options set. For OpenCL, the options' own."""
        threads, shared = self.max_threads_per_block, self.max_shared_memory_per_block
        if self.kind not in ("cuda", "opencl"):
            raise WorkbenchError(f"The target '{self}' is not a {'CUDA ' * self.is_gpu}GPU.")
        assert threads is not None and shared is not None
        if self.kind == "opencl":
            warp = SUB_GROUP if self.thread_warp_size == SUB_GROUP else 1
            return replace(
                OPENCL_GPU, threads_per_block=threads, block_shape=(threads,) * 3, shared_per_block=shared, warp=warp
            )
        if not (capability := _capability(self.arch)):
            raise WorkbenchError(f"The target's arch must be like sm_80 or sm_90a, not {self.arch!r}.")
        gpu = gpu_for(capability)
        return replace(
            gpu,
            threads_per_block=min(gpu.threads_per_block, threads),
            shared_per_block=min(gpu.shared_per_block, shared),
        )

    @property
    def cpu(self) -> Cpu:
        if self.is_gpu:
            raise WorkbenchError(f"The target '{self}' is not a CPU.")
        if self.kind == "hexagon":
            return hexagon_for(self.mcpu, self.cores or 1)
        return PLAIN_C if self.kind == "c" else cpu_for(self.mcpu or "generic", self.cores or 1)

    @property
    def rule_kind(self) -> str:
        """Which default rules apply: "cuda", "cuda-tensorcore", "llvm", "avx512", "vnni", "hexagon" or "c"."""
        if self.kind == "cpu":
            if self.mcpu == "native":  # so that a design space is the same on every machine
                return "llvm"
            cpu = self.cpu
            return "vnni" if cpu.vnni else "avx512" if cpu.vector_bytes == 64 else "llvm"
        if self.arch is None:
            return "cuda" if self.is_gpu else self.kind
        if not (capability := _capability(self.arch)):
            warnings.warn(f"{self.arch!r} has no version number, so it gets the rules of an older GPU.", stacklevel=2)
        return "cuda-tensorcore" if capability >= 75 else "cuda"

    def __str__(self) -> str:
        implied = _implied(self.kind, self.arch)
        words = [self.kind]
        for option in (*OPTIONS[self.kind], "keys"):
            if (value := getattr(self, option)) != implied.get(option):
                words.append(f"-{option}={','.join(value) if option == 'keys' else value}")
        return " ".join(words)

    def __repr__(self) -> str:
        return f"Target({str(self)!r})"


def _capability(arch: str | None) -> int:
    digits = (arch or "").removeprefix("sm_").rstrip("af")
    return int(digits) if digits.isdigit() else 0


def _implied(kind: str, arch: str | None) -> dict[str, object]:
    """The defaults that follow from the kind and the architecture, whatever the machine."""
    if kind not in _PORTABLE_LIMITS:
        return {"keys": tuple(dict.fromkeys((kind, "cpu")))}
    limits = _PORTABLE_LIMITS[kind]
    if capability := _capability(arch):
        gpu = gpu_for(capability)
        limits = gpu.threads_per_block, gpu.warp, gpu.shared_per_block
    return {"keys": (kind, "gpu"), **dict(zip(GPU_LIMITS, limits, strict=True))}
