"""The menu of targets."""

from __future__ import annotations

from workbench import Target, WorkbenchError
from workbench.runtime.runners import why_not_timed
from workbench.targets import devices

_MENU = {
    "cuda": "cuda",
    "cpu": "cpu",
    "avx512": "cpu -mcpu=skylake-avx512",
    "vnni": "cpu -mcpu=cascadelake",
    "opencl": "opencl",
    "hexagon": "hexagon",
    "c": "c",
}
_FEATURES = {"avx512": "AVX-512", "vnni": "AVX-512 VNNI"}


def menu() -> dict[str, Target]:
    return {entry: Target(text) for entry, text in _MENU.items()}


def entry_of(target: Target) -> str:
    """The entry whose place `target` takes, with the options that the user gave it."""
    return target.rule_kind if target.kind == "cpu" and target.rule_kind in _FEATURES else target.kind


def why_untimed(target: Target, has_executor: bool) -> str:
    """A sentence, or nothing if the target can be timed. An executor's machines are taken to have the device."""
    if has_executor and target.kind != "hexagon":
        return ""
    try:
        excuse = why_not_timed(target)
    except WorkbenchError as error:
        return str(error)
    if not excuse:
        return ""
    if target.is_gpu:
        return f"{excuse[0].upper()}{excuse[1:]} here: kernels are checked on the emulator and are not timed."
    return f"{excuse[0].upper()}{excuse[1:]}: kernels are checked by emulation and are not timed."


def label(target: Target) -> str:
    if target.kind == "cuda":
        gpu = devices.installed_gpu()
        card = gpu.name.removeprefix("NVIDIA ") if gpu and gpu.capability == target.gpu.capability else target.gpu.card
        return f"cuda · {card}"
    if target.kind == "cpu":
        return f"cpu · {_FEATURES.get(entry_of(target)) or f'{target.cores} core' + 's' * (target.cores != 1)}"
    return {"hexagon": "hexagon · HVX", "c": "c · plain C99"}.get(target.kind, target.kind)
