"""The text of a program after each pass: what `kernel.passes` gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from workbench.errors import did_you_mean
from workbench.ir.nodes import Node
from workbench.ir.program import Program
from workbench.lower.declare import Pass
from workbench.lower.driver import states_after
from workbench.lower.host import Steps
from workbench.lower.listing import format_steps
from workbench.lower.pipeline import pipeline_for
from workbench.lower.state import State
from workbench.targets import Target


class Snapshot(NamedTuple):
    """A pass, and the text of the program after it."""

    step: Pass
    text: str


def snapshots(program: Program, target: Target) -> Iterator[Snapshot]:
    """Lowers the program again, a pass at a time. A pass that refuses it raises, after the earlier ones are given."""
    staged: Program | None = None  # the first pass's, which has the constant buffers among its inputs
    text = ""
    for step, before, after in states_after(program, target, pipeline_for(target)):
        if staged is None:
            staged = after[0].program
        if not text or before != after:
            text = _text(staged, after)
        yield Snapshot(step, text)


def _text(staged: Program, states: list[State]) -> str:
    steps: Steps = ()
    body: tuple[Node, ...] = ()
    for state in states:
        steps += state.steps
        body += state.program.body
    return format_steps(steps) if steps else repr(replace(staged, body=body))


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
        return self._texts[name]

    def __repr__(self) -> str:
        return f"<The text after each of {len(self)} passes: {', '.join(self)}>"

    @cached_property
    def _texts(self) -> dict[str, str]:
        return {step.name: text for step, text in snapshots(self._program, self._target)}
