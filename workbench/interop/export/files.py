"""All the files of an export."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path

from workbench.arrays import require_memory
from workbench.errors import WorkbenchError
from workbench.interop.export.cpu import cpu_source, portable_module
from workbench.interop.export.cuda import cuda_source, private_module
from workbench.interop.export.expectations import expectations
from workbench.interop.export.folders import checked_folder, require_room, write_new
from workbench.interop.export.header import header
from workbench.interop.export.interface import Interface, file_names
from workbench.interop.export.main import expected_source, main_source, readme
from workbench.interop.models import models
from workbench.ir.definitions import program_name
from workbench.ir.names import ascii_identifier
from workbench.ir.program import Program
from workbench.runtime.jobs import for_evaluating
from workbench.runtime.kernel import Kernel
from workbench.runtime.memory import Arrays, as_bytes
from workbench.runtime.worker import in_builder, seconds_allowed
from workbench.targets import Target
from workbench.targets.devices import VECTOR_BYTES

_LONGEST_NAME = 64
_EVALUATING_BYTES = 48  # for each element of an input or an output, which is held several times over in 64 bits
_NOT_EXPORTED = {
    "opencl": "kernel.source is its OpenCL C, and kernel.module.launches has the sizes to launch it with",
    "hexagon": "kernel.source is ready for firmware as it is, and ends with the functions to call",
}


def export(kernel: Kernel, folder: object, name: str | None, time_limit: float | None) -> list[Path]:
    """See `Kernel.export`."""
    path = checked_folder(folder)
    name = _checked_name(kernel, name)
    names = file_names(name, kernel.target.kind == "cuda")
    require_room(path, [file for file in astuple(names) if file != names.weights or kernel._bound()])
    return write_new(path, exported_files(kernel, name, time_limit))


def exported_files(kernel: Kernel, name: str | None = None, time_limit: float | None = None) -> Mapping[str, bytes]:
    """Each file's contents, by its name."""
    name = _checked_name(kernel, name)
    limit = seconds_allowed(time_limit, kernel.time_limit)
    reference = kernel.reference
    elements = sum(buffer.size for buffer in (*reference.inputs, *reference.outputs))
    require_memory(_EVALUATING_BYTES * elements, "Working out what the exported main expects")
    bound = kernel._bound()
    if kernel.target.kind == "cuda":
        interface = Interface(name, private_module(kernel.program, kernel.target), bound, VECTOR_BYTES)
        source = cuda_source(interface)
    else:
        module, alignment = portable_module(kernel.program, kernel.target)
        interface = Interface(name, module, bound, alignment)
        source = cpu_source(interface)
    programs = for_evaluating(kernel.program), for_evaluating(reference)
    found = in_builder(expectations, *programs, bound, time_limit=limit)

    names = file_names(name, interface.is_cuda)
    texts = {
        names.header: header(interface),
        names.source: source,
        names.main: main_source(interface),
        names.expected: expected_source(interface, found),
        names.readme: readme(interface),
    }
    files = {file: f"{text}\n".encode() for file, text in texts.items()}
    if bound:
        files[names.weights] = _weights(interface, bound)
    return files


def why_not_exported(target: Target) -> str | None:
    """Why the target's kernels cannot be exported, or None if they can."""
    if target.kind in ("cuda", "cpu", "c"):
        return None
    instead = f" For this one, {_NOT_EXPORTED[target.kind]}." if target.kind in _NOT_EXPORTED else ""
    return f"A kernel for {target.kind} cannot be exported: only those for cuda, cpu and c can.{instead}"


def default_name(program: Program) -> str:
    """That of the unscheduled program's model, operator or function, or else those of its outputs."""
    name = models[program].name if program in models else program_name(program)
    return ascii_identifier(name).rstrip("_")


def _checked_name(kernel: Kernel, name: object) -> str:
    reason = why_not_exported(kernel.target)
    if reason:
        raise WorkbenchError(reason)
    if name is None:
        return default_name(kernel.reference)
    if not isinstance(name, str) or len(name) > _LONGEST_NAME or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise WorkbenchError(
            f"The name starts the exported functions' and files' names, so it must be an ASCII letter and then up to "
            f"{_LONGEST_NAME - 1} letters, digits or underscores, not {name!r:.80}."
        )
    return name


def _weights(interface: Interface, bound: Arrays) -> bytes:
    data = bytearray(interface.weights_bytes)
    for position, offset in interface.in_weights.items():
        values = as_bytes(bound[position])
        data[offset : offset + values.size] = values.data
    return bytes(data)
