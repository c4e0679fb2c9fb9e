"""The C dialect, for processors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from workbench.codegen.dialects import BFLOAT16_AS_BITS, Dialect, Half
from workbench.codegen.expressions import Preamble
from workbench.codegen.printer import LINE_WIDTH, FunctionPrinter, Line
from workbench.codegen.ranges import with_bounds
from workbench.codegen.tasks import PARALLEL_FOR, mentioned_in
from workbench.codegen.vectors import vector_assignment
from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.lower.function import Function
from workbench.lower.statements import Call, For, Let, Statement, VectorStore, stores
from workbench.targets import Target
from workbench.targets.cpus import CACHE_LINE

C = Dialect(
    halves={
        "float16": Half("_Float16", "(float)", "(_Float16)", "(_Float16)"),
        "bfloat16": BFLOAT16_AS_BITS,
    },
    inline="static inline",
    table="static const",
    restrict="restrict",
    aligned=f"_Alignas({CACHE_LINE})",
    unroll="#pragma GCC unroll {extent}",
    infinity="INFINITY",
    nan="NAN",
    math_header="#include <math.h>",
    wraps_signed=True,  # by -fwrapv
)


def _member(thing: Var | Buffer) -> str:
    """The member of `workbench_argument` that holds it."""
    return "array" if isinstance(thing, Buffer) else "index"


class CPrinter(FunctionPrinter):
    dialect = C
    aligned_from = CACHE_LINE  # bytes

    def __init__(self, function: Function, target: Target, preamble: Preamble) -> None:
        super().__init__(function, target, preamble)
        self._name = ""
        self._outlined: list[Line] = []
        self._parallel_loops = 0

    def lines(self, name: str, arrays: Sequence[Buffer]) -> list[Line]:
        self._name = name
        launch = super().lines(name, arrays)
        return [*self._outlined, *launch]

    def _head(self) -> str:
        return "void"

    def _prologue(self) -> None:
        pass

    def _is_aligned(self, buffer: Buffer) -> bool:
        return buffer.nbytes >= self.aligned_from or buffer in self._aligned_operands

    @cached_property
    def _aligned_operands(self) -> set[Buffer]:
        aligned = set()
        for store in stores(self._function.root):
            if not isinstance(store, Call):
                continue
            for role, load in store.operands.items():
                if store.form.operands[role].alignment > 1:
                    aligned.add(load.buffer)
        return aligned

    def _for(self, loop: For) -> None:
        if loop.kind == "parallel":
            self._parallel_for(loop)
        else:
            super()._for(loop)

    def _parallel_for(self, loop: For) -> None:
        """Hands the loop to the threads, as a task and the values that it takes from around the loop."""
        c = self._c
        self._preamble.need(PARALLEL_FOR)
        start, stop, bounded = with_bounds(loop, self._function.root)
        mentioned = {*mentioned_in(bounded), self._function.alarm}
        captured = [thing for thing in c.names.things if isinstance(thing, Var | Buffer) and thing in mentioned]
        self._parallel_loops += 1
        function = f"workbench_{self._name}_loop{self._parallel_loops}"
        task = f"workbench_{self._name}_task{self._parallel_loops}"
        with self._at_file_scope():
            self._loop_function(function, bounded, captured)
        with self._at_file_scope():
            self._task(task, function, captured)
        values = [f"{{.{_member(thing)} = {c.name(thing)}}}" for thing in captured]
        arguments = f"workbench_arguments{self._parallel_loops}"
        self._list(f"const workbench_argument {arguments}[] = {{", values or ["{0}"], "};")
        bounds = [c.value(start), c.value(stop)]
        self._list("workbench_parallel_for(", [task, arguments, *bounds, str(self._target.cores)], ");")

    def _loop_function(self, name: str, loop: For, captured: Sequence[Var | Buffer]) -> None:
        """Some iterations of `loop`. Compilers heed `restrict` only on parameters, so it is apart from its task."""
        c = self._c
        written = {self._function.alarm, *(store.target.buffer for store in stores(loop))}
        parameters = []
        for thing in captured:
            if isinstance(thing, Buffer):
                const = "" if thing in written else "const "
                parameters.append(f"{const}{c.type(thing.dtype)}* restrict {c.name(thing)}")
            else:
                index_type = c.type("int64") if thing in self._function.counters else self._index_type
                parameters.append(f"{index_type} {c.name(thing)}")
        counter = c.name(loop.var)
        workers = [let.var for let in loop.body if isinstance(let, Let) and let.value is None]
        first, last = c.name(Var("first", 1)), c.name(Var("last", 1))
        worker = c.name(workers[0] if workers else Var("worker", 1))
        parameters += [f"{self._index_type} {index}" for index in (first, last, worker)]
        with self._braces(self._declarator("static void", name, parameters)):
            self._prologue()
            with self._braces(f"for ({self._index_type} {counter} = {first}; {counter} < {last}; ++{counter})"):
                self._scope(loop)

    def _task(self, name: str, function: str, captured: Sequence[Var | Buffer]) -> None:
        arguments = []
        for position, thing in enumerate(captured):
            cast = "(void*)" if isinstance(thing, Buffer) else ""
            arguments.append(f"{cast}given[{position}].{_member(thing)}")
        parameters = "const workbench_argument* given, long long first, long long last, int worker"
        with self._braces(f"static void {name}({parameters})"):
            self._list(f"{function}(", [*arguments, "first", "last", "worker"], ");")

    @contextmanager
    def _at_file_scope(self) -> Iterator[None]:
        """What is printed inside goes in front of the launch's function."""
        lines, depth = self._lines, self._depth
        self._lines, self._depth = self._outlined, 0
        with self._c.names.scope():
            yield
        self._outlined.append(Line(""))
        self._lines, self._depth = lines, depth

    def _list(self, opening: str, items: Sequence[str], closing: str) -> None:
        """Items between commas, on as few lines as fit."""
        text = opening + items[0]
        for item in items[1:]:
            if len(f"{text}, {item}{closing}") + 2 * self._depth > LINE_WIDTH:
                self._line(f"{text},")
                text = f"    {item}"
            else:
                text += f", {item}"
        self._line(text + closing)

    def _special(self, statement: Statement) -> None:
        match statement:
            case Let():
                pass  # the thread's number is a parameter of the loop's function
            case VectorStore():
                for line in vector_assignment(statement, self._c):
                    self._line(line, block=statement.block.name)
            case _:
                raise AssertionError(f"{statement} is not for a CPU")
