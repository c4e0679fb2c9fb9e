"""Runs the pipeline on each nest of a program, and joins the results into what the host launches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.errors import BuildError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Lookup, walk
from workbench.ir.memo import memoized
from workbench.ir.nodes import Node, blocks_of
from workbench.ir.program import Program
from workbench.lower.declare import Pass
from workbench.lower.host import Lowered, Steps
from workbench.lower.launches import buffers_of, flat_arrays, shared_between_nests
from workbench.lower.passes.check_launch_shape import check_launch_shape
from workbench.lower.pipeline import Pipeline, pipeline_for
from workbench.lower.state import State
from workbench.targets import Target


def lower(program: Program, target: Target, fold: bool = True) -> Lowered:
    """The program's launches. Raises `BuildError` if the target cannot run it.

    Without `fold`, tables stay tables: the code is slower, but whether it fits the target is known far sooner.
    """
    whole = _run(pipeline_for(target).whole_program, State(program, target, fold))
    steps: Steps = ()
    arrays = flat_arrays(shared_between_nests(whole.program))
    for nest in _nests(whole):
        lowered = _lower_nest(nest)
        steps += lowered.steps
        arrays.update(lowered.arrays)
    constants = {}
    for buffer, source in whole.constants.items():
        constants[arrays.pop(buffer)] = arrays[source]
    return Lowered(steps, arrays, constants)


def refusals_by_nest(program: Program, target: Target) -> Iterator[tuple[BuildError, tuple[Node, ...]]]:
    """What `lower` would refuse, each with the top-level nests concerned. One fault does not hide another nest's.

    A launch that is merely unbound is let through. Tables stay tables, as without `fold`.
    """
    whole = State(program, target, fold=False)
    for step in pipeline_for(target).whole_program:
        try:
            whole = step.run(whole)
        except BuildError as error:  # only checks refuse, and they change nothing
            if error.cause != "unbound":
                yield error, program.body
    for nest in _nests(whole):
        for refusal in _refusals(nest):
            yield refusal, (nest.node,)


def states_after(
    program: Program, target: Target, pipeline: Pipeline
) -> Iterator[tuple[Pass, list[State], list[State]]]:
    """Lowers afresh, and gives each pass with the states before it and after it: one in all, then one for each nest."""
    whole = State(program, target)
    for step in pipeline.whole_program:
        before, whole = whole, step.run(whole)
        yield step, [before], [whole]
    states = [nest.first_state() for nest in _nests(whole)]
    for step in pipeline.each_nest:
        earlier, states = states, [step.run(state) for state in states]
        yield step, earlier, states


class _Nest(NamedTuple):
    """All that the lowering of a top-level nest depends on. It shares the buffers `outside`."""

    node: Node
    outside: tuple[Buffer, ...]
    target: Target
    fold: bool

    def first_state(self) -> State:
        return State(Program(self.outside, (), (self.node,)), self.target, self.fold)


def _nests(whole: State) -> Iterator[_Nest]:
    shared = shared_between_nests(whole.program)
    for node in whole.program.body:
        outside = tuple(buffer for buffer in buffers_of(node) if buffer in shared)
        # A nest with no table is cached once, whatever `fold` says.
        yield _Nest(node, outside, whole.target, whole.fold and _has_tables(node))


def _has_tables(node: Node) -> bool:
    return any(isinstance(expr, Lookup) for block in blocks_of(node) for expr in walk(block.value))


@memoized(64)
def _lower_nest(nest: _Nest) -> Lowered:
    """A step of a schedule seldom changes more than one nest, hence the cache."""
    state = _run(pipeline_for(nest.target).each_nest, nest.first_state())
    return Lowered(state.steps, state.arrays)


@memoized(64)
def _refusals(nest: _Nest) -> tuple[BuildError, ...]:
    try:
        _lower_nest(nest)
    except BuildError as error:
        refusals = [error.with_traceback(None)]
    else:
        return ()
    # A launch of too many threads can still be lowered, and may need too much memory as well.
    if refusals[0].cause in ("threads", "grid"):
        others = [step for step in pipeline_for(nest.target).each_nest if step is not check_launch_shape]
        try:
            _run(others, nest.first_state())
        except BuildError as error:
            refusals.append(error.with_traceback(None))
    return tuple(refusals)


def _run(passes: Sequence[Pass], state: State) -> State:
    for step in passes:
        state = step.run(state)
    return state
