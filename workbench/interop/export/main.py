"""The `main` that checks and times the kernel, the values that it expects, and the page on how to build it."""

from __future__ import annotations

import math
from collections.abc import Iterator

from workbench.interop.export.cpu import has_threads
from workbench.interop.export.expectations import POOL, STAND_INS, Expectations
from workbench.interop.export.interface import Interface, Parameter, file_names
from workbench.interop.export.texts import filled, label, listed
from workbench.ir.dtypes import itemsize
from workbench.toolchain.host import processor_flag


def build_command(interface: Interface) -> str:
    target = interface.module.target
    names = file_names(interface.name, interface.is_cuda)
    files = f"{names.source} {names.main} -o {interface.name}_main"
    if interface.is_cuda:
        return f"nvcc -O2 -arch={label(str(target.arch))} {files}"
    flags = ["-O3"]
    if target.kind == "cpu":
        flags.append(processor_flag(label(target.mcpu or "native")))
    if has_threads(interface.module):
        flags.append("-pthread")
    return f"cc {' '.join(flags)} {files} -lm"


def main_source(interface: Interface) -> str:
    names = file_names(interface.name, interface.is_cuda)
    last = ["workspace", "stream"] if interface.is_cuda else ["workspace"]
    weights = ["weights"] if interface.in_weights else []
    numbered = list(enumerate((*interface.constants, *interface.arguments)))
    pointers = [f"({interface.c_type(each.array.dtype)}*)arrays[{number}].memory" for number, each in numbered]
    count = len(interface.constants)
    setup = listed(f"  return {interface.name}_setup(", [*pointers[:count], *weights, *last], ");")
    run = listed(f"  return {interface.name}_run(", [*pointers[count:], *last], ");")
    return filled(
        "main.c",
        name=interface.name,
        command=build_command(interface),
        header=names.header,
        expected=names.expected,
        weights=names.weights,
        weights_bytes=f"{interface.name}_WEIGHTS_BYTES" if weights else 0,
        device=filled("main_cuda.cu" if interface.is_cuda else "main_cpu.c"),
        setup="\n".join(setup),
        run="\n".join(run),
        pool=POOL,
        **STAND_INS,
    )


def expected_source(interface: Interface, found: Expectations) -> str:
    lines = ["// The inputs and the expected results of the main beside this file, from the reference evaluator.", ""]
    rows = []
    outputs = iter(found.outputs)
    for number, parameter in enumerate((*interface.constants, *interface.arguments)):
        array = parameter.array
        row = [f'"{label(array.name)}"', array.dtype.upper(), str(itemsize(array.dtype)), f"{_size(parameter)}u"]
        source = parameter.position if array.role == "input" else array.copy_of
        if source is not None and source in found.recipes:
            recipe = found.recipes[source]
            bits = [f"{each:#x}" for each in recipe.pool.tolist()]
            lines += listed(f"static const uint64_t pool{number}[] = {{", bits, "};")
            row += [f"pool{number}", str(source), f"{recipe.low_bits:#x}", str(recipe.side)]
        else:
            row += ["NULL", "0", "0", "0"]
        if array.role == "output":
            sums = next(outputs)
            pairs = list(_pairs(sums.sums.tolist(), sums.tolerances.tolist()))
            lines += listed(f"static const struct span spans{number}[] = {{", pairs, "};")
            row += [f"spans{number}", f"{sums.length}u"]
        else:
            row += ["NULL", "0"]
        rows.append(f"    {{{', '.join(row)}, NULL}},")
    return "\n".join([*lines, "", "static struct array arrays[] = {", *rows, "};"])


def _size(parameter: Parameter) -> int:
    return math.prod(parameter.array.shape)


def _pairs(sums: list[float], tolerances: list[float]) -> Iterator[str]:
    for total, tolerance in zip(sums, tolerances, strict=True):
        if math.isfinite(total) and tolerance < 1e308:
            yield f"{{{total!r}, {1.01 * tolerance:.2e}}}"
        else:  # rounding decides whether something overflows
            yield "{0, -1}"


def readme(interface: Interface) -> str:
    names = file_names(interface.name, interface.is_cuda)
    rows = [
        f"| `{names.header}` | the functions, with each array's type and shape. C and C++ can include it |",
        f"| `{names.source}` | the kernel. Add it to your program |",
    ]
    if interface.in_weights:
        rows.append(f"| `{names.weights}` | the bound inputs. Read it into memory, and pass that to the setup |")
    rows.append(f"| `{names.main}`, `{names.expected}` | an example, which checks the kernel and times it |")
    if interface.is_cuda:
        notes = "`--use_fast_math` changes the results. A positive status is a `cudaError_t`."
    else:
        notes = f"Compile `{names.source}` as C, with GCC or clang, also in a C++ program. The flags matter for speed."
    if has_threads(interface.module):
        cores = interface.module.target.cores
        notes += f"\nIt starts its own threads, up to {cores} with the caller. `-DWORKBENCH_THREADS=1` starts none."
    return filled("README.md", name=interface.name, command=build_command(interface), rows="\n".join(rows), notes=notes)
