"""The text of a program after each pass: what `kernel.passes` gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from workbench.errors import did_you_mean
from workbench.ir.nodes import Node
from workbench.ir.program import Program
from workbench.lower.driver import states_after
from workbench.lower.host import Steps
from workbench.lower.listing import format_steps
from workbench.lower.pipeline import pipeline_for
from workbench.lower.state import State
from workbench.targets import Target


class PassTexts(Mapping[str, str]):
    """Maps each pass's name to the text after it, in order. The first look-up lowers the program again."""

    def __init__(self, program: Program, target: Target) -> None:
        self._program = program
        self._target = target
        self._names = [step.name for step in pipeline_for(target).passes]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> str:
        if name not in self._names:
            advice = did_you_mean(str(name), self._names)
            raise KeyError(f"Lowering for {self._target.kind} has no pass {name!r}. {advice}")
        steps: Steps = ()
        body: tuple[Node, ...] = ()
        for state in self._states[name]:
            steps += state.steps
            body += state.program.body
        if steps:
            return format_steps(steps)
        (staged,) = self._states[self._names[0]]  # which has the constant buffers among its inputs
        return repr(replace(staged.program, body=body))

    def __repr__(self) -> str:
        return f"<The text after each of {len(self)} passes: {', '.join(self)}>"

    @cached_property
    def _states(self) -> dict[str, list[State]]:
        lowering = states_after(self._program, self._target, pipeline_for(self._target))
        return {step.name: after for step, _, after in lowering}
