"""A module's PTX and SASS, with the source line that each instruction was compiled from.

The text is that of the build that runs, which has no line information. NVRTC's `-lineinfo` can change the code, so
the lines are read from a second build that has it, and carried over. An inlined function's instructions belong to
the line that calls it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from workbench.codegen.module import Module
from workbench.toolchain.disassembler import disassemble
from workbench.toolchain.nvrtc import compile_cuda
from workbench.toolchain.nvrtc_library import SOURCE_NAME

_PTX_ENTRY = re.compile(r"\.visible \.entry (\w+)")
_PTX_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*?)"', re.MULTILINE)
_PTX_LOCATION = re.compile(r"\s*\.loc\s+(\d+ \d+ \d+)(?:.*inlined_at (\d+ \d+ \d+))?")
_PTX_OPCODE = re.compile(r"[\s{]*(?:@!?\S+\s+)?([a-z][\w.]*(?:::[\w.]+)*)(?=[\s;]|$)")
_SASS_LOCATION = re.compile(r'\s*//## File .*"([^"]*)", line (\d+)')
_SASS_OPCODE = re.compile(r"\s*/\*[0-9a-f]+\*/[\s{]+(?:@\S+\s+)?([A-Z][\w.]*)")
# What two builds may give the same instruction differently: its address, its registers, and the spaces around them.
_ALLOCATED = re.compile(r"/\*[0-9a-f]+\*/|\bU?[RP]\d+\b|\.reuse|%[a-z]+\d+|\s+")


class Line(NamedTuple):
    """A line of PTX or SASS.

    Attributes:
        text: The line as NVIDIA's tool wrote it.
        opcode: An instruction's name with its modifiers, such as "LDS.128". A label or a directive has none.
        source_line: The line of the kernel's `source`, from 1, that the instruction is from, or None.
    """

    text: str
    opcode: str = ""
    source_line: int | None = None

    @property
    def is_branch(self) -> bool:
        """Whether it jumps to a label."""
        return self.opcode.partition(".")[0] in ("bra", "BRA")


class Code(NamedTuple):
    """All of a module's `lines`, and which of them are each of its `kernels`."""

    lines: list[Line]
    kernels: dict[str, range]


def ptx_with_lines(module: Module) -> Code:
    """Raises as `compile_cuda` does."""
    lines = list(_read_ptx(compile_cuda(module).ptx))
    located = list(_read_ptx(compile_cuda(module, line_info=True).ptx))
    kernels = _ptx_kernels(lines)
    for name, other in _ptx_kernels(located).items():
        own = kernels[name]
        lines[own.start : own.stop] = carry_over(lines[own.start : own.stop], located[other.start : other.stop])
    return Code(lines, kernels)


def sass_with_lines(module: Module) -> Code:
    """Raises as `compile_cuda` and `disassemble` do."""
    plain = disassemble(compile_cuda(module))
    located = disassemble(compile_cuda(module, line_info=True), line_info=True)
    lines: list[Line] = []
    kernels = {}
    for launch in module.launches:
        start = len(lines)
        lines += carry_over(list(_read_sass(plain[launch.name])), list(_read_sass(located[launch.name])))
        kernels[launch.name] = range(start, len(lines))
    return Code(lines, kernels)


def carry_over(lines: Sequence[Line], located: Sequence[Line]) -> list[Line]:
    """`lines`, with the source lines of the same instructions in `located`. One with no counterpart gets none.

    Line information can change the order of instructions between two branches, their registers, and a few loads.
    So they are paired by their text less the registers, and those left over by their opcode alone.
    """
    own_runs = _between_branches(lines)
    their_runs = _between_branches(located)
    if len(own_runs) != len(their_runs):
        own_runs = [list(chain(*own_runs))]
        their_runs = [list(chain(*their_runs))]
    result = list(lines)
    for own, theirs in zip(own_runs, their_runs, strict=True):
        for key in (_without_registers, attrgetter("opcode")):
            own_groups = _grouped(lines, own, key)
            their_groups = _grouped(located, theirs, key)
            for alike, positions in list(own_groups.items()):
                sources = [located[position].source_line for position in their_groups.get(alike, ())]
                if len(set(sources)) == 1:
                    sources = sources[:1] * len(positions)
                if len(sources) != len(positions):
                    continue
                for position, source_line in zip(positions, sources, strict=True):
                    result[position] = lines[position]._replace(source_line=source_line)
                del own_groups[alike], their_groups[alike]
            own = sorted(chain(*own_groups.values()))
            theirs = sorted(chain(*their_groups.values()))
    return result


def _between_branches(lines: Sequence[Line]) -> list[list[int]]:
    """The positions of the instructions, in runs that each end at a branch."""
    runs: list[list[int]] = [[]]
    for position, line in enumerate(lines):
        if line.opcode:
            runs[-1].append(position)
        if line.is_branch:
            runs.append([])
    return runs


def _grouped(lines: Sequence[Line], positions: list[int], key: Callable[[Line], str]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for position in positions:
        groups.setdefault(key(lines[position]), []).append(position)
    return groups


def _without_registers(line: Line) -> str:
    return _ALLOCATED.sub("", line.text)


def _read_ptx(ptx: str) -> Iterator[Line]:
    """`.loc file line column` places what follows it. A place that it is `inlined_at` had an earlier `.loc`."""
    own_files = {number for number, path in _PTX_FILE.findall(ptx) if path.endswith(SOURCE_NAME)}
    outermost: dict[str, str] = {}
    source_line = None
    is_continued = False  # a call's operands take several lines
    for text in ptx.rstrip().split("\n"):
        if location := _PTX_LOCATION.match(text):
            place, caller = location.groups()
            outermost[place] = outermost.get(caller, caller) if caller else place
            file, line, _ = outermost[place].split()
            source_line = int(line) if file in own_files and line != "0" else None
            continue
        found = None if is_continued else _PTX_OPCODE.match(text)
        if found or is_continued:
            is_continued = ";" not in text
        yield Line(text, found[1], source_line) if found else Line(text)


def _ptx_kernels(lines: Sequence[Line]) -> dict[str, range]:
    """Each runs from its `.entry` to the brace that closes its body."""
    kernels = {}
    name = ""
    start = depth = 0
    for position, line in enumerate(lines):
        if entry := _PTX_ENTRY.match(line.text):
            name, start, depth = entry[1], position, 0
        code, _, _ = line.text.partition("//")
        depth += code.count("{") - code.count("}")
        if name and "}" in code and not depth:
            kernels[name] = range(start, position + 1)
            name = ""
    return kernels


def _read_sass(sass: str) -> Iterator[Line]:
    """Comments place what follows them. Those of an inlined function go outwards, so the last names the call."""
    source_line = None
    for text in sass.rstrip().split("\n"):
        if location := _SASS_LOCATION.match(text):
            path, line = location.groups()
            source_line = int(line) if path.endswith(SOURCE_NAME) and line != "0" else None
        elif found := _SASS_OPCODE.match(text):
            yield Line(text, found[1], source_line)
        else:
            if text.startswith("$"):  # a subroutine, such as a division's slow path, which any line may call
                source_line = None
            yield Line(text)
