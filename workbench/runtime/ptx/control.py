"""Runs a function's instructions for many threads at once, as they branch apart, wait and meet again.

Threads at one instruction form a group. The group that is earliest in the text runs first, so that those who took the
two arms of a branch, or different numbers of iterations of a loop, meet where it ends.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from workbench.runtime.ptx import floats, integers, matrices, moves, transfers, warps
from workbench.runtime.ptx.decoding import Action, Collective, Decoder, Read
from workbench.runtime.ptx.errors import ThreadFault, UnsupportedPtxError
from workbench.runtime.ptx.memory import Layout
from workbench.runtime.ptx.parser import Function, Instruction, Label, Variable
from workbench.runtime.ptx.threads import Threads
from workbench.runtime.ptx.types import PRED, TYPES, U32, Values

_OPCODES = integers.OPCODES | moves.OPCODES | transfers.OPCODES | warps.OPCODES | matrices.OPCODES
_BRANCHES = ("bra", "brx", "ret")


@dataclass(frozen=True, slots=True)
class Step:
    """A decoded instruction. A branch has `targets` and no action, and `index` picks one of several for each thread."""

    text: str
    guard: Read | None
    action: Action | None = None
    ready: Callable[[Threads, Values], Values] | None = None
    targets: tuple[int, ...] = ()
    index: Read | None = None
    meets: str | None = None  # the kind of instruction at which the other lanes may be instead


class Code:
    """A function, decoded whole: what the interpreter lacks is an error even where no thread would reach it."""

    def __init__(self, function: Function, layout: Layout, callers: tuple[Function, ...] = ()) -> None:
        self.function = function
        self.layout = layout
        self.callers = callers
        self.steps = [self._decode(instruction) for instruction in function.body]
        self.end = len(self.steps)
        # A group is set aside at these, since others may be on their way.
        self.meeting_points = {self.end}
        for at, step in enumerate(self.steps):
            self.meeting_points.update(step.targets)
            if step.ready:
                self.meeting_points.add(at)

    def run(self, threads: Threads) -> None:
        """Until all the active threads have returned."""
        groups = {0: threads.active}
        while groups:
            at, going = self._next_group(threads, groups)
            threads.activate(going)
            for target, arriving in self._run_straight(threads, at):
                if not arriving.any():
                    continue
                if target < self.end:
                    _join(groups, target, arriving)
                elif not self.callers:
                    threads.alive = threads.alive & ~arriving

    def _next_group(self, threads: Threads, groups: dict[int, Values]) -> tuple[int, Values]:
        """Takes from `groups` the earliest threads that can go on."""
        for at in sorted(groups):
            step = self.steps[at]
            arrived = groups[at]
            if step.ready is None:
                return at, groups.pop(at)
            taking_part = arrived & step.guard(threads) if step.guard else arrived
            try:
                waiting = taking_part & ~step.ready(threads, taking_part)
            except ThreadFault as fault:
                fault.instruction = step.text
                raise
            if not waiting.any():
                return at, groups.pop(at)
            if (arrived & ~waiting).any():
                groups[at] = waiting
                return at, arrived & ~waiting
        if self._meet_apart(threads, groups):
            return self._next_group(threads, groups)
        first = min(groups)
        deadlock = ThreadFault(int(groups[first].argmax()), "it waits for threads that never come to this instruction")
        deadlock.instruction = self.steps[first].text
        raise deadlock

    def _meet_apart(self, threads: Threads, groups: dict[int, Values]) -> bool:
        """Moves on the lanes that wait for each other in different arms of a branch, and says if there were any."""
        released = {}
        for at, arrived in groups.items():
            step = self.steps[at]
            if step.meets is None or step.ready is None:
                continue
            alike = [others for place, others in groups.items() if self.steps[place].meets == step.meets]
            going = arrived & step.ready(threads, np.logical_or.reduce(alike))
            if going.any() and step.meets != "bar.warp.sync":
                raise UnsupportedPtxError(f"the PTX interpreter lacks exchanges between branches, in `{step.text}`")
            if going.any():
                released[at] = going
        for at, going in released.items():
            groups[at] = groups[at] & ~going
        for at, going in released.items():
            _join(groups, at + 1, going)
        for at in [at for at, arrived in groups.items() if not arrived.any()]:
            del groups[at]
        return bool(released)

    def _run_straight(self, threads: Threads, at: int) -> list[tuple[int, Values]]:
        """Runs the active threads up to a branch or a meeting point, and says who goes where."""
        group = threads.active
        try:
            step = self.steps[at]
            while step.action:
                if step.guard is None:
                    step.action(threads)
                else:
                    guarded = group & step.guard(threads)
                    if guarded.any():
                        threads.activate(guarded)
                        step.action(threads)
                        threads.activate(group)
                at += 1
                if at in self.meeting_points:
                    return [(at, group)]
                step = self.steps[at]
        except ThreadFault as fault:
            fault.instruction = fault.instruction or self.steps[at].text
            raise
        taken = group & step.guard(threads) if step.guard else group
        staying = (at + 1, group & ~taken)
        if step.index is None:
            return [(step.targets[0], taken), staying]
        index = step.index(threads)
        jumping = [(target, taken & (index == number)) for number, target in enumerate(step.targets)]
        return [*jumping, staying]

    def _decode(self, instruction: Instruction) -> Step:
        d = Decoder(instruction, self.layout)
        guard = d.read(instruction.guard, PRED) if instruction.guard else None
        if d.opcode in _BRANCHES or (d.opcode == "exit" and not self.callers):
            step = self._branch(d, guard)
        else:
            step = self._operation(d, guard)
        if d.left:
            raise d.unsupported()
        return step

    def _operation(self, d: Decoder, guard: Read | None) -> Step:
        text = d.instruction.text
        decoded = self._action(d)
        if not isinstance(decoded, Collective):
            return Step(text, guard, decoded)
        kind = None if decoded.aligned else ".".join((d.opcode, *d.instruction.modifiers))
        return Step(text, guard, decoded.action, decoded.ready, meets=kind)

    def _action(self, d: Decoder) -> Action | Collective:
        on_floats = any(modifier in TYPES and TYPES[modifier].is_float for modifier in d.left)
        if on_floats and d.opcode in floats.OPCODES:
            return floats.OPCODES[d.opcode](d)
        if d.opcode in _OPCODES:
            return _OPCODES[d.opcode](d)
        if d.opcode == "call":
            return self._call(d)
        if d.opcode == "trap":
            return _trap
        raise d.unsupported()

    def _branch(self, d: Decoder, guard: Read | None) -> Step:
        def label(name: str) -> Label:
            found = d.instruction.scope[name]
            assert isinstance(found, Label)
            return found

        d.take("uni")
        text = d.instruction.text
        if d.opcode == "bra":
            return Step(text, guard, targets=(label(d.operands[0]).position,))
        if d.opcode == "brx":
            d.require("idx")
            targets = tuple(label(name).position for name in label(d.operands[1]).targets)
            return Step(text, guard, targets=targets, index=d.read(d.operands[0], U32))
        return Step(text, guard, targets=(len(self.function.body),))

    def _call(self, d: Decoder) -> Action:
        """`call (results), function, (arguments)`, which are all variables that each thread has in the param space."""
        d.take("uni")
        operands = list(d.operands)
        results = operands.pop(0) if operands[0].startswith("(") else ""
        name = operands[0]
        arguments = operands[1] if len(operands) > 1 else ""
        callee = d.instruction.scope.get(name)
        if not isinstance(callee, Function) or callee in (*self.callers, self.function):
            raise d.unsupported(f"the function {name}")
        code = Code(callee, self.layout, (*self.callers, self.function))

        def variables(names: str) -> list[Variable]:
            found = [d.instruction.scope.get(each) for each in names.strip("()").split(",") if each]
            if not all(isinstance(each, Variable) for each in found):
                raise d.unsupported("calls that pass registers")
            return [each for each in found if isinstance(each, Variable)]

        before = [self._copier(*pair) for pair in zip(variables(arguments), callee.parameters, strict=True)]
        after = [self._copier(*pair) for pair in zip(callee.results, variables(results), strict=True)]

        def act(threads: Threads) -> None:
            calling = threads.active
            for copy in before:
                copy(threads)
            code.run(threads)
            threads.activate(calling)
            for copy in after:
                copy(threads)

        return act

    def _copier(self, source: Variable, destination: Variable) -> Action:
        origin = self.layout.address(source)
        target = self.layout.address(destination)

        def copy(threads: Threads) -> None:
            for byte in range(min(source.size or 0, destination.size or 0)):
                start = np.full(len(threads.chosen), byte, np.uint64)
                data = threads.memory.load("param", start + origin, threads.chosen, 8)
                threads.memory.store("param", start + target, threads.chosen, data)

        return copy


def _join(groups: dict[int, Values], at: int, arriving: Values) -> None:
    """Add threads to the group at the instruction `at`."""
    groups[at] = groups[at] | arriving if at in groups else arriving


def _trap(threads: Threads) -> None:
    raise ThreadFault(threads.chosen[0], "it ran into a trap")
