"""The code tabs: highlighted lines of text, each with the loops and the block that it comes from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from workbench import Kernel, Target
from workbench.analysis.nests import main_block_name
from workbench.ir.nodes import Loop, Node
from workbench.ir.program import Program
from workbench.schedule.instruction import Variable
from workbench.schedule.step import Step
from workbench_widgets.common.highlighting import dialect_of, highlighted
from workbench_widgets.common.picks import block_key, key_of, loop_key
from workbench_widgets.state import Message, View, WidgetState

Keys = Sequence[Sequence[str]]  # for each line, outermost first


class CodePane:
    """Each of its views is None until it is ready."""

    def __init__(self, state: WidgetState) -> None:
        self._state = state

    def code(self) -> View | None:
        state = self._state
        shown = state.shown, state.target
        tabs = state.background.get("quick", "code", shown, lambda: _tabs(state, *shown))
        return {"stamp": state.stamp, "tabs": tabs} if tabs else None

    def handle(self, message: Message) -> None:
        pass

    def listing(self) -> View | None:
        return None

    def report(self) -> View | None:
        """It takes a compile, so it waits to be asked for."""
        state = self._state
        if not state.wants("report"):
            return None
        shown = state.shown, state.target
        tab = state.background.get("compiler", "report", shown, lambda: _report(state, *shown))
        return {"stamp": state.stamp, **tab} if tab else None


def _stem(program: Program) -> str:
    name = main_block_name(program.body[-1])
    return name if name.isidentifier() else "kernel"


def _unbuilt(title: str, reason: str) -> View:
    return {"title": title, "heading": "This schedule cannot run yet.", "message": reason, "unbuilt": True}


def _report(state: WidgetState, step: Step, target: Target) -> View:
    kernel = state.kernel(step, target)
    if isinstance(kernel, str):
        return _unbuilt("Report", kernel)
    found = kernel.report()
    return {
        "title": "Report",
        "html": found._repr_html_(),
        "text": f"{found}\n",
        "file": f"{_stem(step.program)}.report.txt",
    }


def _tabs(state: WidgetState, step: Step, target: Target) -> list[View]:
    stem = _stem(step.program)
    kernel = state.kernel(step, target)
    return [_source_tab(kernel, target, stem), _loops_tab(step.program, stem), _python_tab(state, step, stem)]


def _source_tab(kernel: Kernel | str, target: Target, stem: str) -> View:
    dialect = dialect_of(target)
    if isinstance(kernel, str):
        return _unbuilt(dialect.title, kernel)
    keys = []
    for origin in kernel.module.origins:
        around = [loop_key(name) for name in origin.loops]
        if origin.block:
            around.append(block_key(origin.block))
        keys.append(around)
    tab = _listing(dialect.title, kernel.source, dialect.language, keys, f"{stem}.{dialect.suffix}")
    if target.kind == "cuda":
        tab["text"] = f"// nvcc -arch={target.arch} -c {tab['file']}\n{tab['text']}"
    return tab


def _loops_tab(program: Program, stem: str) -> View:
    text = str(program)
    return _listing("Loops", text, "python", _loop_keys(program, text), f"{stem}.loops.txt")


def _python_tab(state: WidgetState, step: Step, stem: str) -> View:
    trace = state.at(step).trace.as_python()
    if not trace:
        return {"title": "Python", "heading": "No steps yet.", "message": "Each primitive is written here as Python."}
    return _listing("Python", trace, "python", list(_trace_keys(step)), f"{stem}_schedule.py")


def _listing(title: str, text: str, language: str, keys: Keys, file: str) -> View:
    lines = text.rstrip("\n").split("\n")
    marked = [highlighted(line, language) for line in lines]
    return {"title": title, "lines": marked, "keys": keys, "text": "\n".join([*lines, ""]), "file": file}


def _loop_keys(program: Program, text: str) -> Keys:
    """Follows the printer: a loop's line, the buffers allocated in it, then its body. A block ends in its store."""
    lines = text.split("\n")
    keys: list[list[str]] = [[]]  # the signature
    for buffer in program.buffers:
        if buffer not in program.inputs and not program.allocation_path(buffer):
            keys.append([])  # an allocation outside every loop

    def visit(node: Node, around: list[str]) -> None:
        inside = [*around, key_of(node)]
        if isinstance(node, Loop):
            keys.extend([inside] * (1 + len(node.allocates)))
            for child in node.body:
                visit(child, inside)
            return
        for line in lines[len(keys) :]:
            keys.append(inside)
            if line.lstrip().startswith(f"{node.buffer.name}["):
                return

    for node in program.body:
        visit(node, [])
    return keys


def _trace_keys(last: Step) -> Iterator[list[str]]:
    """A line of Python belongs to the loops and the blocks that it names."""
    for step in last.from_start()[1:]:
        assert step.parent
        loop_names = {}  # by the trace's variable
        for known in (step.parent, step):
            for var, variable in known.variables.items():
                loop_names[variable] = var.name
        for call in step.instructions:
            used = [value.name for value in call.arguments if isinstance(value, Variable)]
            made = [call.targets] if isinstance(call.targets, str) else call.targets
            variables = [*used, *reversed(made)]
            blocks = [block_key(value) for value in call.arguments[:1] if isinstance(value, str)]
            loops = [loop_key(loop_names[variable]) for variable in variables if variable in loop_names]
            yield blocks + loops
