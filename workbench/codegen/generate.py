"""Puts a lowered program together as one source and the plan for running it."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.codegen.arrays import describe_arrays, setup_functions
from workbench.codegen.c import CPrinter
from workbench.codegen.cuda import CudaPrinter
from workbench.codegen.expressions import Preamble
from workbench.codegen.firmware import with_entry_points
from workbench.codegen.freestanding import C99Printer
from workbench.codegen.hexagon import HexagonPrinter
from workbench.codegen.identifiers import Identifiers
from workbench.codegen.module import Launch, Module, Origin, Repeat, Symbol
from workbench.codegen.opencl import OpenClPrinter
from workbench.codegen.printer import FunctionPrinter, Line
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Lookup, Table, walk
from workbench.ir.program import Program
from workbench.lower.function import Function, launch_shape
from workbench.lower.host import HostLoop, Lowered, functions_in
from workbench.lower.statements import stores, touched_buffers
from workbench.targets import Target

_PRINTERS: dict[str, type[FunctionPrinter]] = {
    "cuda": CudaPrinter,
    "opencl": OpenClPrinter,
    "cpu": CPrinter,
    "c": C99Printer,
    "hexagon": HexagonPrinter,
}


def generate(program: Program, lowered: Lowered, target: Target) -> Module:
    """The source of every launch of `lowered`, which is `program` lowered for `target`, and how to run them."""
    printer_type = _PRINTERS[target.kind]
    module = print_launches(program, lowered, target, printer_type)
    if target.kind in ("c", "hexagon"):
        return with_entry_points(module, program, printer_type.dialect)
    return module


def print_launches(program: Program, lowered: Lowered, target: Target, printer_type: type[FunctionPrinter]) -> Module:
    """The same in a given dialect, and with no entry point."""
    dialect = printer_type.dialect
    arrays = describe_arrays(program, lowered)
    positions = {flat: position for position, flat in enumerate(arrays)}
    for constant, array in lowered.constants.items():
        positions[constant] = positions[array]
    setup = setup_functions(lowered, arrays)
    # Parameters and locals may hide a function, which is never called from the source, but not a table or a symbol.
    file_names = Identifiers(dialect.vocabulary)
    for table in _tables(lowered):
        file_names(table, f"{table.name}_table")
    preamble = Preamble(dialect, file_names)
    if dialect.constant_symbol:
        launch_names = {function.name for function in functions_in(lowered.steps)}
        for constant in lowered.constants:
            preamble.symbols[constant] = file_names(constant, _symbol_name(constant, launch_names), linked=True)
    function_names = Identifiers(dialect.vocabulary, file_names.taken)
    lines: list[Line] = []

    def plan(step: Function | HostLoop) -> Launch | Repeat:
        if isinstance(step, HostLoop):
            return Repeat(step.var.extent, tuple(map(plan, step.body)))
        name = function_names(step, step.name, linked=True)
        writes = step.writes
        used = [buffer for buffer in touched_buffers(step.root) if buffer in positions]
        used.sort(key=lambda array: positions[array])
        parameters = [array for array in used if array not in preamble.symbols]
        if step.alarm:
            parameters.append(step.alarm)
            writes = [*writes, step.alarm]
        symbols = [Symbol(preamble.symbols[array], positions[array]) for array in used if array in preamble.symbols]
        printer = printer_type(step, target, preamble)
        if lines:
            lines.append(Line(""))
        lines.extend(printer.lines(name, parameters))

        grid, block = launch_shape(step.hardware)
        shared_bytes = step.shared_space.nbytes
        dynamic_bytes = shared_bytes if printer.dynamic_shared else 0
        return Launch(
            name,
            tuple(positions[array] for array in parameters),
            tuple(positions[array] for array in writes),
            grid,
            block,
            static_shared_bytes=shared_bytes - dynamic_bytes,
            dynamic_shared_bytes=dynamic_bytes,
            local_bytes=sum(buffer.nbytes for buffer in step.buffers("local")),
            work=step.work,
            setup=step in setup,
            symbols=tuple(symbols),
            margins=tuple(_margins(step)),
        )

    steps = tuple(map(plan, lowered.steps))
    helpers = preamble.lines()
    lines = [*map(Line, helpers), *lines]
    source = "".join(f"{line.text}\n" for line in lines)
    return Module(target, source, tuple(arrays.values()), steps, _origins(program, lines), len(helpers))


def _margins(function: Function) -> Iterator[tuple[int, ...]]:
    for bound in function.when:
        for margin in bound.margins():
            yield margin.const, *map(margin.coefficient, function.counters)


def _symbol_name(constant: Buffer, launch_names: set[str]) -> str:
    """The suffix keeps it apart from all that headers declare. The launch that computes it keeps its own name."""
    name = constant.name if constant.name.endswith("_constant") else f"{constant.name}_constant"
    return f"{name}_bank" if name in launch_names else name


def _tables(lowered: Lowered) -> Iterator[Table]:
    for function in functions_in(lowered.steps):
        for store in stores(function.root):
            yield from (node.table for node in walk(store.value) if isinstance(node, Lookup))


def _origins(program: Program, lines: list[Line]) -> tuple[Origin, ...]:
    """A line of a block has all of that block's loops. Any other has its own loops, and those around them."""
    around_loop = {var.name: [loop.name for loop in path] for var, path in program.path_to.items()}
    around_block = {site.block.name: tuple(var.name for var in site.vars) for site in program.sites}
    origins = []
    for line in lines:
        if line.block:
            origins.append(Origin(around_block[line.block], line.block))
            continue
        names: list[str] = []
        for loop in line.loops:
            names += around_loop.get(loop.name, ())
        origins.append(Origin(tuple(dict.fromkeys(names))))
    return tuple(origins)
