"""The entry points of a freestanding source, and the memory that their caller provides."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace

from workbench.codegen.dialects import Dialect
from workbench.codegen.hosting import GCC_PRAGMAS, Area, host_lines
from workbench.codegen.identifiers import Identifiers
from workbench.codegen.module import Launch, Module, Origin, Repeat, launches_in
from workbench.codegen.printer import LINE_WIDTH
from workbench.errors import BuildError
from workbench.ir.program import Program
from workbench.targets.cpus import HVX_BYTES

_HEXAGON_ADDRESSES = 2**32
_BEFORE_C = f"""\
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC push_options
{GCC_PRAGMAS}
#endif

"""
_AFTER_C = """
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC pop_options
#endif
"""


@dataclass
class _Memory:
    """What the caller provides: the entry points' `parameters` with their types, and the `areas` of memory.

    `pointers` gives each array, by its position, as an expression in those parameters.
    """

    areas: dict[str, Area]
    parameters: dict[str, str] = field(default_factory=dict)
    pointers: dict[int, str] = field(default_factory=dict)
    alarms: list[int] = field(default_factory=list)


def with_entry_points(module: Module, program: Program, dialect: Dialect) -> Module:
    """`module` with `workbench_run`, which calls every launch. On Hexagon, `shared` buffers lie in VTCM."""
    is_hexagon = module.target.kind == "hexagon"
    if is_hexagon:
        on_chip = {buffer.name for buffer in program.buffers if buffer.scope == "shared"}
        memory = _Memory({"workspace": Area(HVX_BYTES), "vtcm": Area(HVX_BYTES)})
        _place_arrays(memory, module, dialect, on_chip)
        _require_room(module, memory.areas["vtcm"].nbytes, sorted(on_chip))
    else:
        memory = _Memory({"workspace": Area(8)})
        _place_arrays(memory, module, dialect, ())

    lines = _missing_types(module, dialect)
    lines += ["", "typedef char workbench_needs_32_bit_int[sizeof(int) == 4 ? 1 : -1];", ""]
    lines += [f"#define WORKBENCH_{name.upper()}_BYTES {area.nbytes}" for name, area in memory.areas.items()]
    areas = " and ".join(memory.areas)
    alignment = memory.areas["workspace"].alignment
    lines += ["", f"// Arrays are row-major and do not overlap. Align {areas} to {alignment} bytes."]
    if is_hexagon:
        lines.append("// HVX loads whole vectors, so the 128 bytes after every argument's memory must be readable.")
    lines += _entry_point("workbench_run", module.steps, memory)
    setup = [step for step in module.steps if isinstance(step, Launch) and step.setup]
    if setup:
        rest = [step for step in module.steps if step not in setup]
        lines += ["", "// The same in two parts. While the constant inputs and this memory are kept, one setup serves."]
        lines += _entry_point("workbench_setup", setup, memory)
        lines.append("")
        lines += _entry_point("workbench_compute", rest, memory)

    entry_points = "".join(f"{line}\n" for line in lines)
    if is_hexagon:
        return _between("", module, entry_points)
    return _between(_BEFORE_C, module, entry_points + _AFTER_C)


def _place_arrays(memory: _Memory, module: Module, dialect: Dialect, on_chip: Container[str]) -> None:
    names = Identifiers(dialect.vocabulary, frozenset(launch.name for launch in module.launches))
    updated = {array.copy_of for array in module.arrays}  # the caller passes these once, among the outputs
    for position, array in enumerate(module.arrays):
        if position in updated:
            continue
        scalar = dialect.type(array.dtype)
        if array.role in ("input", "output"):
            name = names(position, array.name)
            memory.pointers[position] = name
            memory.parameters[name] = f"const {scalar}*" if array.role == "input" else f"{scalar}*"
        else:
            area = "vtcm" if array.name in on_chip else "workspace"
            start = memory.areas[area].place(array.nbytes)
            memory.pointers[position] = f"({scalar}*)((char*){area} + {start})"
        if array.role == "alarm":
            memory.alarms.append(position)
    memory.parameters.update(dict.fromkeys(memory.areas, "void*"))


def _missing_types(module: Module, dialect: Dialect) -> list[str]:
    """An argument that no launch touches may be the only one of its type."""
    lines = []
    for definition in dict.fromkeys(dialect.preamble(array.dtype) for array in module.arrays):
        if definition not in module.source:
            lines += ["", *definition.splitlines()]
    return lines


def _entry_point(name: str, steps: Sequence[Launch | Repeat], memory: _Memory) -> list[str]:
    declared = [f"{kind} {parameter}" for parameter, kind in memory.parameters.items()]
    used = {position for launch in launches_in(tuple(steps)) for position in launch.arrays}
    alarms = [f"*{memory.pointers[position]}" for position in memory.alarms if position in used]
    opening = f"{'int' if alarms else 'void'} {name}("
    head = f"{opening}{', '.join(declared)}) {{"
    if len(head) > LINE_WIDTH:
        head = f"{opening}\n    " + ",\n    ".join(declared) + ") {"

    def call(launch: Launch, counters: tuple[str, ...]) -> list[str]:
        arguments = [memory.pointers[position] for position in launch.arrays]
        return [f"{launch.name}({', '.join([*arguments, *counters])});"]

    body = [*(f"  {alarm} = 0;" for alarm in alarms), *host_lines(steps, call)]
    if alarms:
        body.append(f"  return {' | '.join(alarms)};  // 1 if an index from data was out of range")
    return [*head.splitlines(), *body, "}"]


def _between(before: str, module: Module, after: str) -> Module:
    """The module with lines around its source that come from no loop."""
    leading = (Origin(),) * before.count("\n")
    trailing = (Origin(),) * after.count("\n")
    return replace(
        module,
        source=before + module.source + after,
        origins=leading + module.origins + trailing,
        helper_lines=len(leading) + module.helper_lines,
    )


def _require_room(module: Module, vtcm_bytes: int, on_chip: Sequence[str]) -> None:
    capacity = module.target.vtcm_capacity
    if capacity and vtcm_bytes > capacity:
        raise BuildError(
            f"The program has {vtcm_bytes:,} bytes in VTCM, and the limit is {capacity:,}. Compute "
            f"{' or '.join(on_chip)} at a deeper loop, use smaller tiles, or raise the target's vtcm_capacity."
        )
    total = sum(array.nbytes for array in module.arrays)
    if total >= _HEXAGON_ADDRESSES:
        raise BuildError(f"The program's arrays take {total:,} bytes, and a Hexagon's addresses have 32 bits.")
