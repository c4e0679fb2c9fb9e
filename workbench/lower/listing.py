"""Launches as Python-like text, at any point of the pipeline.

The text is made for comparing one pass with the next. A statement takes one line, a scope adds no indentation, and
names depend only on what is in scope, so that a change in one place leaves the other lines alone.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from workbench.ir.buffer import Buffer
from workbench.ir.expr import Expr, Load, conjunction, rewrite_loads, substitute
from workbench.ir.index import Index, Var
from workbench.ir.names import Names
from workbench.ir.nodes import TAGS
from workbench.ir.printer import format_expr
from workbench.ir.simplify import Facts
from workbench.lower.buffers import PitchedBuffer
from workbench.lower.function import Function
from workbench.lower.host import HostLoop, Steps
from workbench.lower.statements import (
    Barrier,
    Body,
    Call,
    Commit,
    Copy,
    For,
    If,
    IntrinsicStore,
    LaneRead,
    Let,
    Shuffle,
    Store,
    TileCall,
    VectorStore,
    Wait,
    loops,
)

_INDENT = "    "


def format_steps(steps: Steps) -> str:
    """Each launch, inside its host loops."""
    return "\n".join(_step_lines(steps, _Scope()))


class _Scope:
    """The variables and buffers in scope, under names that tell them apart.

    Each is printed through a stand-in. A variable's counts from 0 by 1, as it does in generated code.
    """

    def __init__(self, outer: _Scope | None = None) -> None:
        self._variables: dict[Var, Index] = dict(outer._variables) if outer else {}
        self._buffers: dict[Buffer, Buffer] = dict(outer._buffers) if outer else {}
        self._taken: list[str] = list(outer._taken) if outer else []

    def _fresh(self, wanted: str) -> str:
        name = Names(self._taken).fresh(wanted)
        self._taken.append(name)
        return name

    def bind(self, var: Var) -> str:
        name = self._fresh(var.name)
        self._variables[var] = Var(name, var.extent).index
        return name

    def allocate(self, buffer: Buffer) -> str:
        name = self._fresh(buffer.name)
        self._buffers[buffer] = replace(buffer, name=name)
        return name

    def text(self, expr: Expr) -> str:
        def renamed(load: Load) -> Load:
            return Load(self._buffers.get(load.buffer, load.buffer), load.indices)

        return format_expr(rewrite_loads(substitute(expr, self._variables), renamed))

    def where(self, conditions: Facts) -> str:
        return f" where {self.text(conjunction(conditions))}" if conditions else ""


def _indented(lines: Iterable[str]) -> list[str]:
    return [_INDENT + line for line in lines] or [_INDENT + "pass"]


def _step_lines(steps: Steps, outer: _Scope) -> Iterator[str]:
    for step in steps:
        names = _Scope(outer)
        if isinstance(step, HostLoop):
            yield f"for {names.bind(step.var)} in range({step.var.extent}):  # on the host"
            yield from _indented(_step_lines(step.body, names))
        else:
            yield f"launch {step.name}{names.where(step.when)}:"
            yield from _indented(_function_lines(step, names))


def _function_lines(function: Function, names: _Scope) -> Iterator[str]:
    bound = {loop.kind for loop in loops(function.root)}
    for tag, var in function.hardware.items():
        if tag in bound:  # its name would displace that of the loop which it is going to replace
            yield f"# {tag} < {var.extent}"
        else:
            yield f"{names.bind(var)} = {tag}  # < {var.extent}"
    yield from _loop_lines(function.root, names)


def _body_lines(body: Body, outer: _Scope) -> Iterator[str]:
    names = _Scope(outer)
    for statement in body:
        match statement:
            case For():
                yield from _loop_lines(statement, names)
            case If(condition, then, otherwise):
                yield f"if {names.text(condition)}:"
                yield from _indented(_body_lines(then, names))
                if otherwise:
                    yield "else:"
                    yield from _indented(_body_lines(otherwise, names))
            case Let(var, value):
                text = "current_worker()" if value is None else names.text(value)
                yield f"{names.bind(var)} = {text}"
            case Barrier():
                yield "barrier()"
            case Commit():
                yield "commit_copies()"
            case Wait(pending):
                yield f"wait_copies(pending={pending})"
            case Store():
                yield _store_line(statement, names)


def _loop_lines(loop: For, outer: _Scope) -> Iterator[str]:
    names = _Scope(outer)
    is_scope = loop.var.extent == 1 and loop.kind == "serial" and not loop.when
    header = "" if is_scope else f"for {names.bind(loop.var)} in {_iterator(loop)}{names.where(loop.when)}:"
    lines = [_declaration(buffer, names.allocate(buffer)) for buffer in loop.allocates]
    lines += _body_lines(loop.body, names)
    if is_scope:
        yield from lines
    else:
        yield header
        yield from _indented(lines)


def _iterator(loop: For) -> str:
    extent = loop.var.extent
    if loop.stages > 1:
        return f"pipelined({extent}, stages={loop.stages})"
    if loop.kind in TAGS:
        return f'bound({extent}, "{loop.kind}")'
    if loop.kind == "serial":
        return f"range({extent})"
    return f"{loop.kind}({extent})"


def _declaration(buffer: Buffer, name: str) -> str:
    notes = [buffer.scope]
    if buffer.swizzled:
        notes.append("swizzled")
    if isinstance(buffer, PitchedBuffer):
        notes.append(f"swizzled, in rows of {buffer.pitch} bytes")
    shape = ", ".join(map(str, buffer.shape)) or "()"
    return f"{name}: {buffer.dtype}[{shape}]  # {', '.join(notes)}"


def _store_line(store: Store, outer: _Scope) -> str:
    names = _Scope(outer)
    action = _action(store, names)
    if not store.when:
        return action
    return f"if {names.text(conjunction(store.when))}: {action}"


def _action(store: Store, names: _Scope) -> str:
    """What the store does, without its guards."""
    if isinstance(store, IntrinsicStore):
        return _call(store, names)
    if isinstance(store, VectorStore):
        lane = names.bind(store.lane)
        return f"{_assignment(store, names)}  # one vector, {lane} < {store.lane.extent}"

    target = names.text(store.target)
    if isinstance(store, Shuffle):
        nearest = f", nearest={store.nearest}" if store.nearest > 1 else ""
        return f"{target} = shuffle_{store.reducer}({target}, width={store.width}{nearest})"
    if isinstance(store, LaneRead):
        return f"{target} = shuffle({names.text(store.value)}, lane={names.text(store.source)}, width={store.width})"
    if isinstance(store, Copy):
        copy = "copy_async" if store.asynchronous else "copy"
        return f"{copy}({target}, {names.text(store.value)}, elements={store.lanes})"
    return _assignment(store, names)


def _assignment(store: Store, names: _Scope) -> str:
    if store.increment is not None:
        return f"{names.text(store.target)} += {names.text(store.increment)}"
    return f"{names.text(store.target)} = {names.text(store.value)}"


def _call(call: IntrinsicStore, names: _Scope) -> str:
    operands = [call.operands[role] for role in call.form.operands]
    if isinstance(call, Call):
        arguments = [f"&{names.text(load)}" for load in operands]
        arguments += map(str, call.strides)
        return f"{call.form.function}({', '.join(arguments)})"
    assert isinstance(call, TileCall)
    ranges = [f"{names.bind(axis)} < {axis.extent}" for axis in call.tile_axes if axis.extent > 1]
    text = f"{call.form.function}({', '.join(map(names.text, operands))})"
    return f"{text}  # over {', '.join(ranges)}" if ranges else text
