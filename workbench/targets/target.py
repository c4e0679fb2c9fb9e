"""What a kernel is built for."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache

from workbench.errors import WorkbenchError
from workbench.targets import devices
from workbench.targets.cards import CARDS, card_named, short_name
from workbench.targets.cpus import PLAIN_C, Cpu, cpu_for, hexagon_for, host_cores
from workbench.targets.devices import GPUS, KB, OPENCL_GPU, SUB_GROUP, WARP, Gpu, gpu_for, with_figures
from workbench.targets.options import CARD_FIGURES, DATA_SHEET, GPU_LIMITS, OPTIONS, as_text, read

# Threads in a block, threads in a warp, and shared bytes: low enough for nearly every device of the kind.
_PORTABLE_LIMITS = {
    "cuda": (1024, WARP, 48 * KB),
    "opencl": (OPENCL_GPU.threads_per_block, OPENCL_GPU.warp, OPENCL_GPU.shared_per_block),
    "rocm": (256, 64, 64 * KB),
    "vulkan": (256, 1, 16 * KB),
    "metal": (256, 32, 32 * KB),
}
_NUMBERS = ("cores", "vtcm_capacity", *GPU_LIMITS, *CARD_FIGURES)


@dataclass(frozen=True, init=False, repr=False)
class Target:
    """`Target("cuda", card="RTX 3090")`, `Target("cpu", mcpu="haswell", cores=4)` or `Target("cuda -arch=sm_80")`.

    An option left out is this machine's; with no GPU, "cuda" is an H100. An option that the kind lacks is None.
    So is `card` where only an architecture is given, and the figures are then those of a typical one.

    Attributes:
        kind: "cuda", "cpu", "opencl", "hexagon" or "c". "rocm", "vulkan" and "metal" have only design spaces.
        keys: The names, most specific first, under which custom rules are looked up.
        arch: A CUDA architecture, such as "sm_80".
        mcpu: A processor, as C compilers name it.
        cores: The cores that parallel loops are planned for.
        max_threads_per_block: The most threads that a thread block may have.
        thread_warp_size: The threads of a warp or a sub-group.
        max_shared_memory_per_block: The most bytes of shared memory that a thread block may have.
        vtcm_capacity: The bytes of a Hexagon's on-chip memory.
        card: The name of a GPU, such as "RTX 3090".
        sms: The card's streaming multiprocessors.
        clock_mhz: Its boost clock.
        memory_gb_per_s: The bandwidth of its memory.
        l2_bytes: The size of its L2 cache.
        memory_bytes: The size of its memory.
        shared_per_sm: The bytes of shared memory that an SM has.
        threads_per_sm: The threads that an SM can hold.
        blocks_per_sm: The thread blocks that an SM can hold.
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
    card: str | None = None
    sms: int | None = None
    clock_mhz: float | None = None
    memory_gb_per_s: float | None = None
    l2_bytes: int | None = None
    memory_bytes: int | None = None
    shared_per_sm: int | None = None
    threads_per_sm: int | None = None
    blocks_per_sm: int | None = None

    def __init__(self, kind: str | Target | Mapping[str, object], **options: str | float) -> None:
        if not isinstance(kind, str | Target | Mapping):
            raise WorkbenchError(f"A target is a name such as 'cuda' or 'cpu', or a Target, not {kind!r:.80}.")
        if isinstance(kind, Target):
            kind = _text_to_change(kind, options)
        name, given = read(kind, options)
        if name == "cuda":
            given = _with_named_card(given) if "card" in given else _with_own_card(given)
        fields: dict[str, object] = {}
        for option, text in given.items():
            fields[option] = _number(text) if option in _NUMBERS else text
        if "keys" in given:
            fields["keys"] = tuple(given["keys"].split(","))
        machine: dict[str, dict[str, object]] = {
            "cpu": {"mcpu": "native", "cores": host_cores()},
            "hexagon": {"cores": 4},
        }
        implied = _implied(name, given.get("arch"), given.get("card"))
        # The class is frozen. What is given overrides the machine's, which overrides what the kind implies.
        self.__dict__.update(implied | machine.get(name, {}) | fields, kind=name)

    @property
    def is_gpu(self) -> bool:
        """Whether its kernels run as grids of thread blocks."""
        return self.kind in _PORTABLE_LIMITS

    @property
    def gpu(self) -> Gpu:
        """The card's figures, within any lower limits that the options set. For OpenCL, the options' own."""
        return _gpu_of(self)

    @property
    def without_card(self) -> Target:
        """What decides a schedule's code. Results are filed under this, beside the name of the device."""
        return _without_card(self) if self.kind == "cuda" else self

    @property
    def cpu(self) -> Cpu:
        """The processor's vectors, features and cores."""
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
            if self.cpu.vnni:
                return "vnni"
            return "avx512" if self.cpu.vector_bytes == 64 else "llvm"
        if self.arch is None:
            return "cuda" if self.is_gpu else self.kind
        capability = capability_of(self.arch)
        if not capability:
            warnings.warn(f"{self.arch!r} has no version number, so it gets the rules of an older GPU.", stacklevel=2)
        return "cuda-tensorcore" if capability >= 75 else "cuda"

    def __str__(self) -> str:
        implied = _implied(self.kind, self.arch, self.card)
        if self.card and not _is_listed(self.card, self.arch):
            implied |= dict.fromkeys(DATA_SHEET)
        words = [self.kind]
        for option in (*OPTIONS[self.kind], "keys"):
            value = getattr(self, option)
            if value != implied.get(option):
                text = ",".join(value) if option == "keys" else as_text(value)
                words.append(f"-{option}={text.replace(' ', '_')}")
        return " ".join(words)

    def __repr__(self) -> str:
        return f"Target({str(self)!r})"


def capability_of(arch: str | None) -> int:
    digits = (arch or "").removeprefix("sm_").rstrip("af")
    return int(digits) if digits.isdigit() else 0


def _number(text: str) -> float:
    return float(text) if "." in text else int(text)


def _is_listed(card: str, arch: str | None) -> bool:
    listed = card_named(card)
    return listed is not None and listed.capability == capability_of(arch)


def _text_to_change(target: Target, changes: Mapping[str, object]) -> str:
    """Another card or architecture takes none of the old one's figures along."""
    if "card" in changes:
        return " ".join(word for word in str(target.without_card).split() if not word.startswith("-arch="))
    if "arch" in changes and capability_of(str(changes["arch"])) != capability_of(target.arch):
        return str(target.without_card)
    return str(target)


def _with_named_card(given: dict[str, str]) -> dict[str, str]:
    name, listed = short_name(given["card"]), card_named(given["card"])
    if listed and ("arch" not in given or _is_listed(name, given["arch"])):
        return {"arch": f"sm_{listed.capability}"} | given | {"card": listed.name}
    if given.keys() >= {"arch", *DATA_SHEET}:
        return given | {"card": name}
    if listed:
        raise WorkbenchError(f"The {listed.name} is an sm_{listed.capability}, not an {given['arch']}. Leave arch out.")
    raise WorkbenchError(
        f"Unknown card {name!r}. The known cards are {', '.join(card.name for card in CARDS)}. "
        f"For another, also give its arch, {', '.join(DATA_SHEET)}."
    )


def _with_own_card(given: dict[str, str]) -> dict[str, str]:
    """This machine's GPU fills in what is left out, unless the architecture is another."""
    gpu = devices.installed_gpu()
    arch = given.get("arch", f"sm_{gpu.capability if gpu else 90}")
    if gpu is None or gpu.capability != capability_of(arch):
        return given | {"arch": arch}
    name = short_name(gpu.name)
    listed = card_named(gpu.name)
    if listed and _is_listed(name, arch):
        name = listed.name
    own = {option: as_text(value) for option, value in gpu.options.items()}
    return own | given | {"arch": arch, "card": name}


def _implied(kind: str, arch: str | None, card: str | None) -> dict[str, object]:
    """The defaults that follow from the kind, the architecture and the card, whatever the machine."""
    if kind not in _PORTABLE_LIMITS:
        return {"keys": tuple(dict.fromkeys((kind, "cpu")))}
    limits = _PORTABLE_LIMITS[kind]
    figures = {}
    capability = capability_of(arch)
    if capability:
        gpu = gpu_for(capability, card)
        limits = gpu.threads_per_block, gpu.warp, gpu.shared_per_block
        figures = {option: getattr(gpu, option) for option in CARD_FIGURES}
    return {"keys": (kind, "gpu"), **dict(zip(GPU_LIMITS, limits, strict=True)), **figures}


@lru_cache(maxsize=256)
def _without_card(target: Target) -> Target:
    bare, typical = copy(target), _implied(target.kind, target.arch, None)
    bare.__dict__.update({option: typical.get(option) for option in CARD_FIGURES}, card=None)
    return bare


@lru_cache(maxsize=256)
def _gpu_of(target: Target) -> Gpu:
    threads, shared = target.max_threads_per_block, target.max_shared_memory_per_block
    if target.kind not in ("cuda", "opencl"):
        wanted = "CUDA GPU" if target.is_gpu else "GPU"
        raise WorkbenchError(f"The target '{target}' is not a {wanted}.")
    assert threads is not None and shared is not None
    if target.kind == "opencl":
        warp = SUB_GROUP if target.thread_warp_size == SUB_GROUP else 1
        return replace(
            OPENCL_GPU, threads_per_block=threads, block_shape=(threads,) * 3, shared_per_block=shared, warp=warp
        )
    capability = capability_of(target.arch)
    if not capability:
        raise WorkbenchError(f"The target's arch must be like sm_80 or sm_90a, not {target.arch!r}.")
    typical = gpu_for(capability, target.card)
    gpu = with_figures(typical, {option: getattr(target, option) for option in CARD_FIGURES})
    return replace(
        gpu,
        card=gpu.card if target.card or gpu == typical else f"custom {gpu.name}",
        threads_per_block=min(gpu.threads_per_block, threads),
        # Of an architecture that is not listed, the driver or the user knows better.
        shared_per_block=min(gpu.shared_per_block, shared) if capability in GPUS else shared,
    )
