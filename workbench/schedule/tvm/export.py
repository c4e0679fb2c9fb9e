"""Writes a trace as TVM prints its own: numbered variables, blocks looked up by name, and arguments spelled out."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir.nodes import Block, BlockKey
from workbench.ir.program import Program
from workbench.primitives import PRIMITIVES
from workbench.primitives.declare import Elsewhere
from workbench.primitives.storage import read_buffer
from workbench.schedule.instruction import Instruction, Item, Spread, Variable
from workbench.schedule.step import Step
from workbench.schedule.tvm.inputs import (
    FROM_TVM_INDEX,
    READ_PARAMETERS,
    UndecomposedBlocks,
    picks_an_input,
    tvm_inputs,
)
from workbench.schedule.tvm.pipelines import annotations_of

# The primitives that TVM also has, each with the letter that it gives their results.
_BLOCK, _LOOP, _VALUE = "b", "l", "v"
_LETTERS = {
    **dict.fromkeys(("get_block", "get_producers", "get_consumers", "get_child_blocks"), _BLOCK),
    **dict.fromkeys(("cache_read", "cache_write", "decompose_reduction", "rfactor"), _BLOCK),
    **dict.fromkeys(("get_loops", "split", "fuse", "add_unit_loop", "sample_compute_location"), _LOOP),
    **dict.fromkeys(("sample_perfect_tile", "sample_categorical"), _VALUE),
    # These return nothing, but a typed trace may still assign that to a name.
    **dict.fromkeys(("reorder", "bind", "parallel", "vectorize", "unroll"), _VALUE),
    **dict.fromkeys(("compute_at", "reverse_compute_at", "compute_inline", "reverse_compute_inline"), _VALUE),
    **dict.fromkeys(("set_scope", "storage_align", "transform_layout", "pad_einsum"), _VALUE),
    **dict.fromkeys(("annotate", "unannotate", "enter_postproc"), _VALUE),
}
_BUFFER_PARAMETERS = ("read_buffer_index", "write_buffer_index", "buffer_index", "buffer")
_MOST_PROBLEMS = 5
_QUERY_PARAMETERS = {
    "get_block": {"name": "text", "func_name": "text"},
    "get_loops": {"block": "block"},
    "get_producers": {"block": "block"},
    "get_consumers": {"block": "block"},
    "get_child_blocks": {"block_or_loop": "block_or_loop"},
}


def tvm_python(instructions: Sequence[Instruction], last: Step | None) -> str:
    """The trace as TVM's Python. `last` is the step that the instructions lead to, if they come from a schedule."""
    writer = _Writer()
    problems = []
    steps = _step_of_each_instruction(last) if last else [None] * len(instructions)
    for number, (instruction, step) in enumerate(zip(instructions, steps, strict=True), 1):
        try:
            writer.add(instruction, step)
        except WorkbenchError as error:
            problems.append(f"Line {instruction.line or number}, `{instruction!s:.120}`, has no TVM form: {error}")
    if problems:
        lines = ["This trace cannot be written for TVM.", *problems[:_MOST_PROBLEMS]]
        if len(problems) > _MOST_PROBLEMS:
            lines.append(f"There are {len(problems) - _MOST_PROBLEMS} more.")
        raise WorkbenchError("\n".join(lines))
    return "\n".join(writer.lines)


def _step_of_each_instruction(last: Step) -> list[Step | None]:
    steps: list[Step | None] = []
    for step in last.from_start():
        steps += [step] * len(step.instructions)
    return steps


def _line(call: Instruction) -> str:
    """As TVM prints it, with no parentheses around a single unpacked result: `l0, = ...`."""
    if isinstance(call.targets, tuple) and len(call.targets) == 1:
        return f"{call.target_sources()[0]}, = {call.call_source()}"
    return str(call)


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._numbers = count()
        self._variables: dict[str, str] = {}
        self._blocks: dict[BlockKey | str, Variable] = {}
        self._program: Program | None = None  # what the present instruction met, if that is known
        self._undecomposed = UndecomposedBlocks()

    def add(self, instruction: Instruction, step: Step | None) -> None:
        self._program = step.parent.program if step and step.parent else None
        if instruction.annotated and step:
            self._add_pipeline(instruction.arguments[0], step)
            return
        call = self._call(instruction)
        self._undecomposed.follow(instruction)
        self.lines.append(_line(self._with_targets(call, instruction, step)))

    def _with_targets(self, call: Instruction, instruction: Instruction, step: Step | None) -> Instruction:
        """`call`, with a numbered variable for each result of `instruction`."""
        letter = _LETTERS[instruction.method]
        if isinstance(instruction.targets, str):
            return replace(call, targets=self._declare(instruction.targets, letter))

        if instruction.starred == 0 and self._program:  # a recorded look-up, of which TVM names every loop
            names = instruction.targets[1:]
            site = self._program.site_of[self._key(instruction.arguments[0])]
            outer = ["_"] * (len(site.loops) - len(names))
            return replace(call, targets=tuple(self._declare(name, letter) for name in (*outer, *names)))

        if letter == _BLOCK and step and self._program:
            # TVM may name a new block differently, so it is held from the start and never looked up.
            new, *others = step.program.site_of.keys() - self._program.site_of.keys()
            if others:
                raise WorkbenchError("TVM's does not load an array that is updated in place.")
            variable = self._fresh(letter)
            self._blocks[new] = Variable(variable)
            return replace(call, targets=variable)

        targets = tuple(self._declare(name, letter) for name in instruction.targets)
        return replace(call, targets=targets, starred=instruction.starred)

    def _add_pipeline(self, loop: Variable, step: Step) -> None:
        loops = {name: var for var, name in step.variables.items()}
        pipelined = step.program.loop(loops[loop.name])
        for key, numbers in annotations_of(pipelined).items():
            if pipelined.stages > 1:
                call = Instruction("annotate", (loop, key, numbers))
            else:
                call = Instruction("unannotate", (loop, key))
            self.lines.append(str(self._call(call)))

    def _fresh(self, letter: str) -> str:
        return f"{letter}{next(self._numbers)}"

    def _declare(self, target: str, letter: str) -> str:
        self._variables[target] = self._fresh(letter)
        return self._variables[target]

    def _call(self, instruction: Instruction) -> Instruction:
        """The call as TVM spells it, with every argument named."""
        method = instruction.method
        if method not in _LETTERS:
            raise WorkbenchError(f"TVM has no {method} like this one.")
        kinds, given = _by_name(instruction)
        for name in given.keys() & _BUFFER_PARAMETERS:
            given[name] = self._buffer(given["block"], given[name], name)
        values = {name: self._value(value, kinds[name]) for name, value in given.items() if value is not None}
        if method == "get_block":
            return _block_lookup(values["name"])
        if method == "get_child_blocks":
            return Instruction(method, tuple(values.values()))
        if method == "sample_categorical" and "probs" not in values:
            options = values["candidates"]
            if not isinstance(options, list) or not options:
                raise WorkbenchError("TVM needs a weight for each candidate.")
            values = {"candidates": options, "probs": [1 / len(options)] * len(options)} | values
        loops = tuple(values.pop("loops", ()))
        return Instruction(method, loops, values)

    def _buffer(self, block: Any, index: Any, parameter: str) -> Any:
        """A buffer's index or name, as the index that TVM gives it."""
        if isinstance(index, Instruction) and index.method == FROM_TVM_INDEX:
            return index.arguments[-1]
        if parameter not in READ_PARAMETERS.values():
            return 0 if isinstance(index, str) else index
        if self._program:
            return _tvm_index(self._program.site_of[self._key(block)].block, index, parameter)
        unknown = isinstance(index, str) and parameter != "buffer"
        if unknown or (picks_an_input(index) and block not in self._undecomposed):
            raise WorkbenchError(
                "TVM's number for that input depends on the program. Apply the trace, and write the schedule's own."
            )
        return index

    def _value(self, value: Any, kind: str) -> Any:
        match value:
            case Variable(name):
                return Variable(self._variables.get(name, name))
            case list() | tuple():
                return type(value)(self._value(item, kind) for item in value)
            case Item(inner) | Spread(inner):
                return replace(value, value=self._value(inner, kind))
            case Instruction():
                return self._call(value)
            case Elsewhere():
                raise WorkbenchError("its location was drawn on another schedule.")
            case str() if kind in ("block", "blocks") or (kind == "block_or_loop" and self._program):
                return self._block(value)
            case str() if kind in ("loop", "location", "block_or_loop") and value != "root":
                raise WorkbenchError(f"TVM cannot find {value} by name. Apply the trace, and write the schedule's own.")
            case "root" if kind == "block_or_loop":
                return self._block(value)
            case int() if kind == "flag":
                return bool(value)
        return value

    def _key(self, name: str) -> BlockKey:
        assert self._program
        keys = {site.block.name: site.block.key for site in self._program.sites}
        return keys[name]

    def _block(self, name: str) -> Variable:
        """The variable that holds the block. A look-up is written the first time that it is needed."""
        key = self._key(name) if self._program and name != "root" else name
        if key not in self._blocks:
            variable = self._fresh(_BLOCK)
            self._blocks[key] = Variable(variable)
            self.lines.append(str(replace(_block_lookup(name), targets=variable)))
        return self._blocks[key]


def _block_lookup(name: Any) -> Instruction:
    return Instruction("get_sblock", (), {"name": name, "func_name": "main"})


def _tvm_index(block: Block, index: int | str | tuple[str, int], parameter: str) -> int | tuple[str, int]:
    if parameter == "buffer" and index in (("write", 0), block.buffer.name):
        return "write", 0
    if isinstance(index, tuple):
        _, index = index
    number = tvm_inputs(block).index(read_buffer(block, index))
    return ("read", number) if parameter == "buffer" else number


def _by_name(instruction: Instruction) -> tuple[dict[str, str], dict[str, Any]]:
    """The kind and the value of each parameter, with defaults filled in."""
    if instruction.method in PRIMITIVES:
        primitive = PRIMITIVES[instruction.method]
        kinds: dict[str, str] = {parameter.name: parameter.kind for parameter in primitive.parameters}
        signature = primitive.signature
    else:
        kinds = _QUERY_PARAMETERS[instruction.method]
        signature = _query_signature(kinds)
    try:
        bound = signature.bind(*instruction.arguments, **instruction.keywords)
    except TypeError as error:
        raise WorkbenchError(f"its arguments do not fit: {error}.") from None
    bound.apply_defaults()
    return kinds, dict(bound.arguments)


def _query_signature(names: Iterable[str]) -> inspect.Signature:
    parameters = []
    for name in names:
        default = None if name == "func_name" else inspect.Parameter.empty
        parameters.append(inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default))
    return inspect.Signature(parameters)
