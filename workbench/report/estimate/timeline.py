"""One warp alone on its SM: how long it takes to issue its instructions, and how long it waits for their results."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from workbench.report.estimate.control_flow import Region
from workbench.toolchain.machine_code import Instruction, Kind

_SCOREBOARDS = 6
_OTHER_LATENCY = 20  # cycles, of conversions, special functions, special registers and constants
_DEEPEST_REPEATED = 4


class Stall(Enum):
    ISSUE = auto()  # the fixed gaps between instructions
    NEAR = auto()  # for shared memory, local memory or a slow unit
    GLOBAL = auto()  # for a load from global memory
    STAGING = auto()  # the same, where the value goes to shared memory, so that the whole block waits


Cycles = defaultdict[Stall, float]


class _Warp:
    def __init__(self, code: Sequence[Instruction], latencies: Mapping[Kind, float]) -> None:
        self.code = code
        self.latencies = latencies
        self.now = 0.0
        self.free_at = [0.0] * _SCOREBOARDS
        self.held_by = [Kind.OTHER] * _SCOREBOARDS
        self.copy_groups: deque[float] = deque(maxlen=16)

    def run(self, region: Region, depth: int) -> Cycles:
        """The cycles of one pass through a region."""
        cycles: Cycles = defaultdict(float)
        for part in region.parts():
            if isinstance(part, range):
                self._issue(part, cycles)
                continue
            times = part.runs / region.runs if region.runs else 0
            began = self.now
            if times > 1 and depth < _DEEPEST_REPEATED:
                # What the first pass waits for was begun outside the loop.
                first = self.run(part, depth + 1)
                later = self.run(part, depth + 1)
            else:
                first = later = self.run(part, depth + 1)
            total = {stall: first[stall] * min(times, 1) + later[stall] * max(times - 1, 0) for stall in Stall}
            for stall, time in total.items():
                cycles[stall] += time
            self._skip_to(began + sum(total.values()), part)
        return cycles

    def _skip_to(self, time: float, region: Region) -> None:
        """Copies that the last pass began are still in flight."""
        if any(self.code[position].kind is Kind.COMMIT for position in range(region.start, region.stop)):
            self.copy_groups = deque((done + time - self.now for done in self.copy_groups), maxlen=16)
        self.free_at = [min(done, time + max(done - self.now, 0)) for done in self.free_at]
        self.now = time

    def _issue(self, positions: range, cycles: Cycles) -> None:
        issue = 0
        for position in positions:
            instruction = self.code[position]
            if instruction.awaits:
                self._await(instruction, cycles)
            if instruction.kind is Kind.COMMIT:
                self.copy_groups.append(self.now + self.latencies[Kind.GLOBAL_LOAD])
            elif instruction.kind is Kind.WAIT and len(self.copy_groups) > instruction.pending:
                self._wait(self.copy_groups[-1 - instruction.pending], Stall.STAGING, cycles)
            elif instruction.scoreboard is not None:
                done = self.now + self.latencies.get(instruction.kind, _OTHER_LATENCY)
                if done > self.free_at[instruction.scoreboard]:
                    self.free_at[instruction.scoreboard] = done
                    self.held_by[instruction.scoreboard] = instruction.kind
            gap = instruction.stall or 1
            self.now += gap
            issue += gap
        cycles[Stall.ISSUE] += issue

    def _await(self, instruction: Instruction, cycles: Cycles) -> None:
        awaited = [board for board in range(_SCOREBOARDS) if instruction.awaits >> board & 1]
        last = max(awaited, key=self.free_at.__getitem__)
        if self.held_by[last] is not Kind.GLOBAL_LOAD:
            stall = Stall.NEAR
        elif instruction.kind is Kind.SHARED_STORE:
            stall = Stall.STAGING
        else:
            stall = Stall.GLOBAL
        self._wait(self.free_at[last], stall, cycles)

    def _wait(self, until: float, stall: Stall, cycles: Cycles) -> None:
        if until > self.now:
            cycles[stall] += until - self.now
            self.now = until


def solo_cycles(root: Region, code: Sequence[Instruction], latencies: Mapping[Kind, float]) -> Cycles:
    """The stall counts and scoreboards that the compiler put in the instructions say all of it."""
    return _Warp(code, latencies).run(root, 0)
