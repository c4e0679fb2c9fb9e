"""Writes a trace as TVM prints its own: numbered variables, blocks looked up by name, and arguments spelled out."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir.program import Block, BlockKey, Program
from workbench.primitives import PRIMITIVES
from workbench.primitives.declare import Elsewhere
from workbench.primitives.storage import read_buffer
from workbench.schedule.instruction import Instruction, Item, Spread, Variable
from workbench.schedule.step import Step
from workbench.schedule.tvm.inputs import FROM_TVM_INDEX, READ_PARAMETERS, WholeBlocks, picks_an_input, tvm_inputs
from workbench.schedule.tvm.pipelines import annotations_of

# The primitives that TVM also has, by the letter that it gives their results.
_RESULTS = {
    "b": "get_block get_producers get_consumers get_child_blocks cache_read cache_write decompose_reduction rfactor",
    "l": "get_loops split fuse add_unit_loop sample_compute_location",
    "v": "sample_perfect_tile sample_categorical",
    "": "reorder bind parallel vectorize unroll set_scope storage_align compute_at reverse_compute_at compute_inline "
    "reverse_compute_inline transform_layout pad_einsum annotate unannotate enter_postproc",
}
_LETTERS = {method: letter for letter, methods in _RESULTS.items() for method in methods.split()}
_QUERY_PARAMETERS = {
    "get_block": {"name": "text", "func_name": "text"},
    "get_loops": {"block": "block"},
    "get_producers": {"block": "block"},
    "get_consumers": {"block": "block"},
    "get_child_blocks": {"block_or_loop": "block_or_loop"},
}


def tvm_python(instructions: Sequence[Instruction], last: Step | None) -> str:
    """`last` is the step that the instructions lead to, if they come from a schedule."""
    writer, problems = _Writer(), []
    steps = _steps(last) if last else (None for _ in instructions)
    for number, (instruction, step) in enumerate(zip(instructions, steps, strict=True), 1):
        try:
            writer.add(instruction, step)
        except WorkbenchError as error:
            problems.append(f"Line {instruction.line or number}, `{instruction!s:.120}`, has no TVM form: {error}")
    if problems:
        more = [f"There are {len(problems) - 5} more."] * (len(problems) > 5)
        raise WorkbenchError("\n".join(["This trace cannot be written for TVM.", *problems[:5], *more]))
    return "\n".join(writer.lines)


def _steps(last: Step) -> Iterator[Step]:
    return (step for step in last.from_start() for _ in step.instructions)


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._numbers = count()
        self._variables: dict[str, str] = {}
        self._blocks: dict[BlockKey | str, Variable] = {}
        self._program: Program | None = None
        self._whole = WholeBlocks()

    def add(self, instruction: Instruction, step: Step | None) -> None:
        self._program = step.parent.program if step and step.parent else None
        if instruction.annotated and step:
            self._add_pipeline(instruction.arguments[0], step)
            return
        call = self._call(instruction)
        self._whole.follow(instruction)
        letter, targets = _LETTERS[instruction.method], instruction.targets
        if isinstance(targets, str):
            targets = self._declare(targets, letter)
        elif targets[:1] == ("*_",) and self._program:
            depth = len(self._program.site_of[self._key(instruction.arguments[0])].loops)
            outer = ["_"] * (depth - len(targets) + 1)
            targets = tuple(self._declare(name, letter) for name in (*outer, *targets[1:]))
        elif letter == "b" and step and self._program:
            # TVM may name a new block differently, so it is held from the start and never looked up.
            new, *others = step.program.site_of.keys() - self._program.site_of.keys()
            if others:
                raise WorkbenchError("TVM's does not load an array that is updated in place.")
            self._blocks[new] = Variable(targets := self._fresh(letter))
        else:
            targets = tuple(self._declare(name, letter) for name in targets)
        line = str(replace(call, targets=targets))
        self.lines.append(line.replace("(", "", 1).replace(")", "", 1) if line.startswith("(") else line)

    def _add_pipeline(self, loop: Variable, step: Step) -> None:
        var = next(var for var, name in step.variables.items() if name == loop.name)
        for key, numbers in annotations_of(step.program.loop(var)).items():
            if step.program.loop(var).stages > 1:
                call = Instruction("annotate", (loop, key, numbers))
            else:
                call = Instruction("unannotate", (loop, key))
            self.lines.append(str(self._call(call)))

    def _fresh(self, letter: str) -> str:
        return f"{letter or 'v'}{next(self._numbers)}"

    def _declare(self, target: str, letter: str) -> str:
        name = self._variables[target.lstrip("*")] = self._fresh(letter)
        return "*" * target.startswith("*") + name

    def _call(self, instruction: Instruction) -> Instruction:
        method = instruction.method
        if method not in _LETTERS:
            raise WorkbenchError(f"TVM has no {method} like this one.")
        kinds, given = _by_name(instruction)
        for name in given.keys() & {"read_buffer_index", "write_buffer_index", "buffer_index", "buffer"}:
            given[name] = self._buffer(given["block"], given[name], name)
        values = {name: self._value(value, kinds[name]) for name, value in given.items() if value is not None}
        if method == "get_block":
            return Instruction("get_sblock", (), {"name": values["name"], "func_name": "main"})
        if method == "get_child_blocks":
            return Instruction(method, tuple(values.values()))
        if method == "sample_categorical" and "probs" not in values:
            if not isinstance(options := values["candidates"], list) or not options:
                raise WorkbenchError("TVM needs a weight for each candidate.")
            values = {"candidates": options, "probs": [1 / len(options)] * len(options)} | values
        return Instruction(method, tuple(values.pop("loops", ())), values)

    def _buffer(self, block: Any, index: Any, parameter: str) -> Any:
        """A buffer's index or name, as the index that TVM gives it."""
        if isinstance(index, Instruction) and index.method == FROM_TVM_INDEX:
            return index.arguments[-1]
        if parameter not in READ_PARAMETERS.values():
            return 0 if isinstance(index, str) else index
        if self._program:
            return _tvm_index(self._program.site_of[self._key(block)].block, index, parameter)
        unknown = isinstance(index, str) and parameter != "buffer"
        if unknown or (picks_an_input(index) and block not in self._whole):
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
        return next(site.block.key for site in self._program.sites if site.block.name == name)

    def _block(self, name: str) -> Variable:
        key = self._key(name) if self._program and name != "root" else name
        if key not in self._blocks:
            self._blocks[key] = Variable(variable := self._fresh("b"))
            self.lines.append(str(Instruction("get_sblock", (), {"name": name, "func_name": "main"}, variable)))
        return self._blocks[key]


def _tvm_index(block: Block, index: int | str | tuple[str, int], parameter: str) -> int | tuple[str, int]:
    if parameter == "buffer" and index in (("write", 0), block.buffer.name):
        return "write", 0
    number = tvm_inputs(block).index(read_buffer(block, index[1] if isinstance(index, tuple) else index))
    return ("read", number) if parameter == "buffer" else number


def _by_name(instruction: Instruction) -> tuple[dict[str, str], dict[str, Any]]:
    """The kind and the value of each parameter, with defaults filled in."""
    if primitive := PRIMITIVES.get(instruction.method):
        kinds: dict[str, str] = {parameter.name: parameter.kind for parameter in primitive.parameters}
        signature = primitive.signature
    else:
        kinds = _QUERY_PARAMETERS[instruction.method]
        defaults = {name: None if name == "func_name" else inspect.Parameter.empty for name in kinds}
        either = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, either, default=d) for name, d in defaults.items()])
    try:
        bound = signature.bind(*instruction.arguments, **instruction.keywords)
    except TypeError as error:
        raise WorkbenchError(f"its arguments do not fit: {error}.") from None
    bound.apply_defaults()
    return kinds, dict(bound.arguments)
