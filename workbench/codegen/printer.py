"""Lowered functions as text in a language of the C family. Each line remembers the loop or block that it came from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from workbench.codegen.calls import call_text
from workbench.codegen.dialects import Dialect
from workbench.codegen.expressions import Expressions, Preamble
from workbench.codegen.ranges import with_bounds
from workbench.ir.buffer import Buffer
from workbench.ir.index import Index, Var
from workbench.lower.function import Function
from workbench.lower.statements import (
    Body,
    Call,
    For,
    If,
    Let,
    Shuffle,
    Statement,
    Store,
)
from workbench.targets import Target

LINE_WIDTH = 110
_LONGEST_UNROLL_PRAGMA = 65534


@dataclass(frozen=True, slots=True)
class Line:
    """A line of source, with the program's loops that it is inside or opens, and the block that it computes."""

    text: str
    loops: tuple[Var, ...] = ()
    block: str | None = None


class FunctionPrinter(ABC):
    """What the dialects have in common. Each has a subclass, and one instance prints one function."""

    dialect: ClassVar[Dialect]
    expressions: ClassVar[type[Expressions]] = Expressions

    def __init__(self, function: Function, target: Target, preamble: Preamble) -> None:
        self._function = function
        self._target = target
        self._preamble = preamble
        index_dtype = "int64" if function.wide_indices else "int32"
        self._c = self.expressions(preamble, index_dtype, function.alarm)
        self._index_type = self._c.type(index_dtype)
        self._lines: list[Line] = []
        self._depth = 0
        self._loops: tuple[Var, ...] = ()

    @property
    def dynamic_shared(self) -> bool:
        """Whether the launch must be given its shared memory."""
        return False

    def lines(self, name: str, arrays: Sequence[Buffer]) -> list[Line]:
        """The whole function, under that name and with `arrays` as its first parameters."""
        with self._braces(self._signature(name, arrays)):
            self._prologue()
            self._statement(self._function.root, alone=True)
        return self._lines

    @abstractmethod
    def _head(self) -> str:
        """What stands before the function's name. It may print lines above it."""

    @abstractmethod
    def _prologue(self) -> None:
        """The declarations that open the function."""

    @abstractmethod
    def _special(self, statement: Statement) -> None:
        """A statement that the dialects spell differently, such as a barrier or a vector access."""

    @abstractmethod
    def _is_aligned(self, buffer: Buffer) -> bool:
        """Whether a local buffer is declared on a vector boundary."""

    def _pragma(self, loop: For) -> str:
        if loop.kind != "unrolled":
            return ""
        return self.dialect.unroll.format(extent=min(loop.var.extent, _LONGEST_UNROLL_PRAGMA))

    def _point_into_shared(self, start: str, qualifier: str = "") -> None:
        """Declares each shared buffer as a pointer to its place among the bytes from `start` on."""
        for buffer, offset in self._function.shared_space.offsets.items():
            pointer = f"{qualifier}{self._c.type(buffer.dtype)}*"
            name = self._c.name(buffer)
            self._line(f"{pointer} const {name} = ({pointer})({start} + {offset});  // {buffer.size} elements")

    def _pointer(self, array: Buffer) -> str:
        pointer = f"{self._c.type(array.dtype)}*"
        return pointer if array in (*self._function.writes, self._function.alarm) else f"const {pointer}"

    def _signature(self, name: str, arrays: Sequence[Buffer]) -> str:
        c = self._c
        function = self._function
        # A restricted pointer also promises that no other thread goes there, which lets an access pass a barrier.
        exchanged = function.ordered_by_barriers
        parameters = []
        for array in arrays:
            restrict = "" if array in exchanged else f" {c.dialect.restrict}"
            parameters.append(f"{self._pointer(array)}{restrict} {c.name(array)}")
        parameters += [f"{c.type('int64')} {c.name(counter)}" for counter in function.counters]
        return self._declarator(self._head(), name, parameters)

    def _declarator(self, head: str, name: str, parameters: Sequence[str]) -> str:
        """The last line of a function's declarator. If there are others, it prints them."""
        one_line = f"{head} {name}({', '.join(parameters)})"
        if len(one_line) <= LINE_WIDTH:
            return one_line
        self._line(f"{head} {name}(")
        for parameter in parameters[:-1]:
            self._line(f"    {parameter},")
        return f"    {parameters[-1]})"

    def _line(self, text: str, loop: Var | None = None, block: str | None = None) -> None:
        loops = (loop,) if loop else self._loops
        self._lines.append(Line("  " * self._depth + text, loops, block))

    @contextmanager
    def _braces(self, head: str, block: str | None = None) -> Iterator[None]:
        self._line(f"{head} {{" if head else "{", block=block)
        self._depth += 1
        with self._c.names.scope():
            yield
        self._depth -= 1
        self._line("}", block=block)

    def _body(self, body: Body, alone: bool = True) -> None:
        acting = [statement for statement in body if not isinstance(statement, Let)]
        for statement in body:
            self._statement(statement, alone and len(acting) == 1)

    def _statement(self, statement: Statement, alone: bool) -> None:
        """`alone` says that nothing else shares its C scope, so its declarations need no braces of their own."""
        match statement:
            case For() if statement.var.extent > 1:
                outer = self._loops
                if statement.origin:
                    self._loops += (statement.origin,)
                with self._c.names.scope():
                    self._for(statement)
                self._loops = outer
            case For() if not alone and any(buffer.scope == "local" for buffer in statement.allocates):
                with self._braces(""):
                    self._scope(statement)
            case For():
                self._scope(statement, alone)
            case If(condition, then, otherwise):
                with self._braces(f"if ({self._c.value(condition)})"):
                    self._body(then)
                if otherwise:
                    self._lines.pop()  # its closing brace comes back in front of the `else`
                    with self._braces("} else"):
                        self._body(otherwise)
            case Let(var, Index() as value):
                self._line(f"const {self._index_type} {self._c.name(var)} = {self._c.index(value)};")
            case Call():
                self._line(call_text(statement, self._c), block=statement.block.name)
            case Store() if type(statement) is Store:
                self._assign(statement)
            case _:
                self._special(statement)

    def _scope(self, loop: For, alone: bool = True) -> None:
        for buffer in loop.allocates:
            if buffer.scope != "local":  # the prologue has declared it
                continue
            prefix = f"{self.dialect.aligned} " if self._is_aligned(buffer) else ""
            self._line(f"{prefix}{self._c.type(buffer.dtype)} {self._c.name(buffer)}[{buffer.size}];")
        self._body(loop.body, alone)

    def _for(self, loop: For) -> None:
        name = self._c.name(loop.var)
        start, stop, bounded = with_bounds(loop, self._function.root)
        pragma = self._pragma(loop)
        if pragma:
            self._line(pragma)
        first, end = self._c.value(start), self._c.value(stop)
        with self._braces(f"for ({self._index_type} {name} = {first}; {name} < {end}; ++{name})"):
            self._scope(bounded)

    def _butterfly(self, shuffle: Shuffle, partner: Callable[[str], str]) -> None:
        """`partner(distance)` is the value of the lane whose number differs from this one's in that bit."""
        block = shuffle.block.name
        distance = self._c.name(Var("distance", shuffle.width))
        self._line(self.dialect.unroll, block=block)
        steps = f"int {distance} = {shuffle.width // 2}; {distance} > {shuffle.nearest // 2}; {distance} /= 2"
        with self._braces(f"for ({steps})", block):
            self._line(self._c.combine_into(shuffle.target, shuffle.reducer, partner(distance)), block=block)

    def _assign(self, store: Store) -> None:
        dtype = store.target.dtype
        wraps = dtype == "int32" and self.dialect.wraps_signed  # as NumPy's sums do
        target = self._c.stored(store.target)
        if store.increment is not None and (wraps or dtype in ("float32", "float64")):
            self._line(f"{target} += {self._c.stored(store.increment)};", block=store.block.name)
        else:
            self._line(f"{target} = {self._c.stored(store.value)};", block=store.block.name)
