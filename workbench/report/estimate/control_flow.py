"""How often a warp runs each part of a kernel's machine code.

The compiler unrolls and splits loops, so those of the machine code are not those of the source. But it keeps the
number of barriers and multiplications, and much of the memory traffic. The counts are those that give these totals.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from workbench.toolchain.machine_code import Instruction, Kind

_ROUNDS = 60
# The compiler never drops a barrier. It drops only unused arithmetic, and may or may not hoist an access.
_VOTES = {Kind.BARRIER: 1e6, Kind.TENSOR: 1e3, Kind.FLOAT: 1e3, Kind.DOUBLE: 1e3}
_FIRST_GUESS = {True: 8.0, False: 0.7}  # for a loop, and for code that a branch may skip


@dataclass(eq=False)
class Region:
    """The instructions from `start` up to `stop`: a loop, or a stretch that a branch may skip.

    A warp goes through it `runs` times in all.
    """

    start: int
    stop: int
    is_loop: bool = False
    children: list[Region] = field(default_factory=list)
    runs: float = 1

    def parts(self) -> Iterator[range | Region]:
        """Its own stretches of instructions and its children, in order."""
        position = self.start
        for child in self.children:
            yield range(position, child.start)
            yield child
            position = child.stop
        yield range(position, self.stop)

    def own(self) -> Iterator[int]:
        for part in self.parts():
            if isinstance(part, range):
                yield from part

    def descendants(self) -> Iterator[tuple[Region, Region]]:
        """Each with its parent, parents first."""
        for child in self.children:
            yield child, self
            yield from child.descendants()

    def with_descendants(self) -> list[Region]:
        return [self, *(region for region, _ in self.descendants())]

    def insert(self, region: Region) -> None:
        """Larger regions come first. One that straddles the edge of another is left out."""
        for child in self.children:
            if child.start <= region.start and region.stop <= child.stop:
                child.insert(region)
                return
            if child.start < region.stop and region.start < child.stop:
                return
        self.children.append(region)
        self.children.sort(key=lambda child: child.start)


def regions(code: Sequence[Instruction]) -> Region:
    """The whole kernel. What follows its last exit are the slow paths of divisions and the like, which seldom run."""
    end = 1 + max(position for position, instruction in enumerate(code) if instruction.kind is Kind.EXIT)
    branches = [(at, each.target) for at, each in enumerate(code) if each.kind is Kind.BRANCH and each.target != at]
    # A loop may have its exit in the middle.
    end = max([end, *(at + 1 for at, target in branches if target < end <= at)])
    loop_ends = {target: at + 1 for at, target in branches if target < at < end}
    loops = [Region(start, stop, is_loop=True) for start, stop in loop_ends.items()]
    skipped = [Region(at + 1, target) for at, target in branches if at + 1 < target <= end]
    root = Region(0, end)
    for region in sorted(loops + skipped, key=lambda region: (region.start - region.stop, region.is_loop)):
        if region.is_loop or not any(_straddles(region, loop) for loop in loops):
            root.insert(region)
    return root


def _straddles(region: Region, loop: Region) -> bool:
    return loop.start < region.start < loop.stop < region.stop or region.start < loop.start < region.stop < loop.stop


def count_runs(root: Region, code: Sequence[Instruction], totals: Mapping[Kind, float]) -> None:
    """Sets each region's `runs`, so that a warp's instructions of each kind, or their bytes, come to `totals`.

    Each round scales a region by how far the kinds in it fall short, which converges as Richardson-Lucy iteration does.
    """
    nested = list(root.descendants())
    if not nested:
        return
    everything = root.with_descendants()
    number = {region: n for n, region in enumerate(everything)}
    kinds = {kind: n for n, kind in enumerate(totals)}
    amounts = np.zeros((len(everything), len(kinds)))
    for region in everything:
        for position in region.own():
            instruction = code[position]
            if instruction.kind in kinds:
                amounts[number[region], kinds[instruction.kind]] += (instruction.bytes or 4) / 4
    wanted = np.array(list(totals.values()))
    amounts[:, wanted == 0] = 0
    known = amounts.sum(axis=1) > 0
    votes = amounts * [_VOTES.get(kind, 1) for kind in kinds]
    mix = votes / np.maximum(votes.sum(axis=1, keepdims=True), 1)

    runs = np.ones(len(everything))
    for region, parent in nested:
        runs[number[region]] = runs[number[parent]] * _FIRST_GUESS[region.is_loop]
    links = [(number[region], number[parent], region.is_loop) for region, parent in nested]
    for _ in range(_ROUNDS):
        shortfall = wanted / np.maximum(runs @ amounts, 1e-9)
        runs *= np.where(known, mix @ shortfall, 1)
        runs[0] = 1
        for child, outer, is_loop in links:
            if known[child] and not is_loop:
                runs[child] = min(runs[child], runs[outer])
            elif not known[child]:
                runs[child] = runs[outer] * _FIRST_GUESS[is_loop]
    for region in everything:
        region.runs = float(runs[number[region]])
