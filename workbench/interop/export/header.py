"""The header, which C and C++ can both include."""

from __future__ import annotations

from workbench.interop.export.interface import Interface, Parameter, file_names
from workbench.interop.export.texts import described, filled, label
from workbench.ir.dtypes import HALVES, itemsize


def header(interface: Interface) -> str:
    target = interface.module.target
    declarations = []
    if interface.is_cuda:
        declarations.append("#include <cuda_runtime_api.h>")
        dtypes = {parameter.array.dtype for parameter in (*interface.constants, *interface.arguments)}
        declarations += [f"{interface.c_type(dtype)};" for dtype in sorted(dtypes.intersection(HALVES))]
    sizes = [f"#define {interface.name}_WORKSPACE_BYTES {interface.workspace_bytes}u"]
    if interface.in_weights:
        sizes.append(f"#define {interface.name}_WEIGHTS_BYTES {interface.weights_bytes}u")
    return filled(
        "header.h",
        name=interface.name,
        target=label(target.arch or target.mcpu or target.kind),
        readme=file_names(interface.name, interface.is_cuda).readme,
        declarations="".join(f"{line}\n" for line in declarations),
        sizes="\n".join(sizes),
        memory="device memory" if interface.is_cuda else "memory",
        setup="\n".join([*_comment(_about_setup(interface)), *interface.signature(setup=True, ending=";")]),
        run="\n".join([*_comment(_about_run(interface)), *interface.signature(setup=False, ending=";")]),
    )


def _about_setup(interface: Interface) -> list[str]:
    if not interface.needs_setup:
        return ["Prepares a workspace. This kernel has no constant inputs, so there is nothing to prepare."]
    lines = ["Prepares a workspace. Call it before the first run, and again when a constant input changes."]
    lines.append("Runs rely on what it leaves there, so the workspace must serve nothing else in between.")
    if interface.is_cuda:
        lines.append("Its inputs may be on the host or the device. It waits for `stream`, so they may then be freed.")
    else:
        lines.append("Its inputs are copied, and may then be freed.")
    lines += [_about(interface, parameter) for parameter in interface.constants]
    if interface.in_weights:
        lines.append(f"  weights: the contents of {file_names(interface.name, interface.is_cuda).weights}, which are")
    for position, offset in interface.in_weights.items():
        lines.append(f"    {described(interface.module.arrays[position])}, from byte {offset}")
    return lines


def _about_run(interface: Interface) -> list[str]:
    module = interface.module
    lines = ["Runs the kernel. Arrays are row-major, and one that is written must overlap no other."]
    if interface.is_cuda and any(array.role == "alarm" for array in module.arrays):
        lines.append("They are on the current device. It waits for `stream`, to see whether an index was out of range.")
    elif interface.is_cuda:
        lines.append("They are on the current device. It puts the launches on `stream`, and does not wait for them.")
    if module.symbols:
        lines.append("Calls share constant memory, so they take turns on the device, and a graph cannot capture one.")
    return lines + [_about(interface, parameter) for parameter in interface.arguments]


def _about(interface: Interface, parameter: Parameter) -> str:
    array = parameter.array
    use = "read" if array.role == "input" else "written"
    if interface.is_updated(array):
        use = "updated in place"
    aligned = f", aligned to {parameter.alignment} bytes" if parameter.alignment > itemsize(array.dtype) else ""
    return f"  {parameter.name}: {array.dtype}{list(array.shape)}, {use}{aligned}"


def _comment(lines: list[str]) -> list[str]:
    return [f"// {line}" for line in lines]
