"""Puts a lowered program together as one source and the plan for running it."""

from __future__ import annotations

from workbench.codegen.arrays import describe_arrays, setup_functions
from workbench.codegen.c import CPrinter
from workbench.codegen.cuda import CudaPrinter
from workbench.codegen.expressions import Preamble
from workbench.codegen.firmware import with_entry_points
from workbench.codegen.freestanding import C99Printer
from workbench.codegen.hexagon import HexagonPrinter
from workbench.codegen.identifiers import Identifiers
from workbench.codegen.module import Launch, Module, Origin, Repeat
from workbench.codegen.opencl import OpenClPrinter
from workbench.codegen.printer import FunctionPrinter, Line
from workbench.ir.expr import Lookup, walk
from workbench.ir.program import Program
from workbench.lower.function import Function, launch_shape
from workbench.lower.host import HostLoop, Lowered, functions_in
from workbench.lower.statements import stores
from workbench.targets import Target

_PRINTERS: dict[str, type[FunctionPrinter]] = {
    "cuda": CudaPrinter,
    "opencl": OpenClPrinter,
    "cpu": CPrinter,
    "c": C99Printer,
    "hexagon": HexagonPrinter,
}


def _origins(program: Program, lines: list[Line]) -> tuple[Origin, ...]:
    paths = {var.name: tuple(loop.name for loop in path) for var, path in program.path_to.items()}
    of_block = {site.block.name: tuple(var.name for var in site.vars) for site in program.sites}
    return tuple(
        Origin(of_block[line.block], line.block)
        if line.block
        else Origin(tuple(dict.fromkeys(name for loop in line.loops for name in paths.get(loop.name, ()))))
        for line in lines
    )


def generate(program: Program, lowered: Lowered, target: Target) -> Module:
    printer_type = _PRINTERS[target.kind]
    dialect = printer_type.dialect
    arrays = describe_arrays(program, lowered)
    positions = {flat: position for position, flat in enumerate(arrays)}
    setup = setup_functions(lowered.steps, arrays)
    # Parameters and locals may hide a function, which is never called from the source, but not a table.
    file_names = Identifiers(dialect.vocabulary)
    for value in (store.value for function in functions_in(lowered.steps) for store in stores(function.root)):
        for lookup in (node for node in walk(value) if isinstance(node, Lookup)):
            file_names(lookup.table, f"{lookup.table.name}_table")
    preamble = Preamble(dialect, file_names)
    function_names = Identifiers(dialect.vocabulary, file_names.taken)
    lines: list[Line] = []

    def plan(step: Function | HostLoop) -> Launch | Repeat:
        if isinstance(step, HostLoop):
            return Repeat(step.var.extent, tuple(map(plan, step.body)))
        name, (grid, block) = function_names(step, step.name, linked=True), launch_shape(step.hardware)
        parameters = sorted({*step.reads, *step.writes}, key=positions.__getitem__)
        shared = step.shared_offsets[1]
        printer = printer_type(step, target, preamble)
        dynamic = printer.dynamic_shared
        lines.extend([*printer.lines(name, parameters), Line("")])
        return Launch(
            name,
            tuple(map(positions.__getitem__, parameters)),
            tuple(map(positions.__getitem__, step.writes)),
            grid,
            block,
            static_shared_bytes=0 if dynamic else shared,
            dynamic_shared_bytes=shared if dynamic else 0,
            local_bytes=sum(buffer.nbytes for buffer in step.buffers("local")),
            work=step.work,
            setup=step in setup,
        )

    steps = tuple(map(plan, lowered.steps))
    lines = [*map(Line, preamble.lines()), *lines[:-1]]
    source = "".join(f"{line.text}\n" for line in lines)
    module = Module(target, source, tuple(arrays.values()), steps, _origins(program, lines))
    return with_entry_points(module, program, dialect) if target.kind in ("c", "hexagon") else module
