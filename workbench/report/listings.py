"""A kernel's PTX or SASS, launch by launch, with the main loop and its instruction mix."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod

from workbench.codegen.module import Module
from workbench.lower.function import Function
from workbench.lower.host import Lowered, functions_in
from workbench.lower.statements import Call
from workbench.report.iterations import occurrences
from workbench.toolchain.line_info import Code, Line

_LABEL = re.compile(r"\s*([$.\w]+):")
_BRANCH_TARGET = re.compile(r"([$.\w]+)\)?\s*;")
_MEMORY_OPERATIONS = ("ld", "st", "LDG", "STG", "LDS", "STS", "LDL", "STL", "LDC", "LDGSTS")
_MEMORY_MODIFIERS = ("global", "shared", "local", "const", "param", "v2", "v4", "64", "128")
_TENSOR_OPERATIONS = ("mma", "HMMA", "IMMA")
_FETCHES = ("cp", "LDGSTS", "STS")
# ptxas gives a few instructions the line of a neighbour, so a loop with fewer than this is not the busiest blocks'.
_LEAST_SHARE = 0.1


@dataclass(frozen=True, repr=False)
class LaunchListing:
    """One launch's PTX or SASS. It prints as its text.

    Attributes:
        name: The launch's name, as in the report.
        start: How many lines of the whole listing come before it.
        lines: Its instructions, labels and directives.
        main_loop: The positions in `lines` of the innermost loop of the statement that runs most often. It is None
            where the compiler has left no loop around that statement.
    """

    name: str
    start: int
    lines: tuple[Line, ...]
    main_loop: range | None

    @property
    def mix(self) -> dict[str, int]:
        """How many instructions of each kind the main loop has, the commonest first. With none, the whole launch.

        Each counts once, however often it runs. Loads and stores keep their width, as in "LDS.128".
        """
        positions = self.main_loop or range(len(self.lines))
        lines = self.lines[positions.start : positions.stop]
        return dict(Counter(_kind(line) for line in _without_padding(lines) if line.opcode).most_common())

    def __repr__(self) -> str:
        return "\n".join(line.text for line in self.lines)


@dataclass(frozen=True, repr=False)
class Listing:
    """A kernel's PTX or SASS. It prints as its text.

    Attributes:
        text: The whole module.
        launches: Each launch's part of it, in the order that they run.
    """

    text: str
    launches: tuple[LaunchListing, ...]

    def __repr__(self) -> str:
        return self.text


def listing(code: Code, module: Module, lowered: Lowered | None) -> Listing:
    """Without `lowered`, every line of the source is taken to run as often as any other."""
    functions = list(functions_in(lowered.steps)) if lowered else []
    launches = []
    for position, launch in enumerate(module.launches):
        own = code.kernels[launch.name]
        lines = tuple(code.lines[own.start : own.stop])
        if functions:
            blocks = _busiest_blocks(functions[position])
            hot = {number for number, origin in enumerate(module.origins, 1) if origin.block in blocks}
            is_hot = [line.source_line in hot for line in lines]
        else:
            is_hot = [bool(line.opcode) for line in lines]
        launches.append(LaunchListing(launch.name, own.start, lines, _main_loop(lines, is_hot)))
    return Listing("".join(f"{line.text}\n" for line in code.lines), tuple(launches))


def _busiest_blocks(function: Function) -> set[str]:
    """Those whose statements run at least half as often as any other's. A call counts for all that it does."""
    runs: Counter[str] = Counter()
    for occurrence in occurrences(function):
        store = occurrence.store
        points = prod(axis.extent for axis in store.form.axes) // store.form.lanes if isinstance(store, Call) else 1
        runs[store.block.name] += occurrence.iterations * points
    most = max(runs.values(), default=0)
    return {block for block, count in runs.items() if 2 * count >= most}


def _loops(lines: Sequence[Line]) -> Iterator[range]:
    """Each runs from a label to the last branch back to it."""
    labels = {}
    stops = {}
    for position, line in enumerate(lines):
        if label := _LABEL.match(line.text):
            labels[label[1]] = position
        elif line.is_branch:
            target = _BRANCH_TARGET.search(line.text)
            if target and target[1] in labels:
                stops[labels[target[1]]] = position + 1
    return (range(start, stop) for start, stop in stops.items())


def _main_loop(lines: Sequence[Line], is_hot: Sequence[bool]) -> range | None:
    """The innermost loop that has most of the hot instructions.

    Of several, it is the longest: a pipeline's last iterations may be a loop of their own, which fetches nothing.
    Among loops on the tensor cores that fetch as much, it is the shortest, since the others are for masked tiles.
    """
    hot_before = list(accumulate(is_hot, initial=0))
    counts = {loop: hot_before[loop.stop] - hot_before[loop.start] for loop in _loops(lines)}
    most = max(counts.values(), default=0)
    if most <= _LEAST_SHARE * hot_before[-1]:
        return None
    kinds = {loop: Counter(line.opcode.split(".")[0] for line in lines[loop.start : loop.stop]) for loop in counts}
    calls = {loop: sum(kinds[loop][name] for name in _TENSOR_OPERATIONS) for loop in counts}
    rich = [loop for loop, count in counts.items() if 2 * count >= most or (count and calls[loop])]
    innermost = [loop for loop in rich if not any(_is_inside(other, loop) for other in rich)]

    def rank(loop: range) -> tuple[int, ...]:
        if not calls[loop]:
            return 0, 0, len(loop)
        return calls[loop], sum(kinds[loop][name] for name in _FETCHES), -len(loop)

    return max(innermost, key=rank)


def _is_inside(inner: range, outer: range) -> bool:
    return inner != outer and outer.start <= inner.start and inner.stop <= outer.stop


def _without_padding(lines: Sequence[Line]) -> Sequence[Line]:
    """NOPs fill a kernel up to a whole number of cache lines, and never run."""
    stop = len(lines)
    while stop and lines[stop - 1].opcode in ("", "NOP"):
        stop -= 1
    return lines[:stop]


def _kind(line: Line) -> str:
    if "@!PT " in line.text:  # that predicate is never true
        return "NOP"
    name, *modifiers = line.opcode.split(".")
    if name == "cp":
        return "cp.async"
    if name in _MEMORY_OPERATIONS:
        return ".".join([name, *(modifier for modifier in modifiers if modifier in _MEMORY_MODIFIERS)])
    return name
