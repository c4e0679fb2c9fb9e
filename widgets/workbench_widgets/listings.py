"""The code tabs: highlighted lines of text, each with the loops and the block that it comes from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from html import escape

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token, is_token_subtype

from workbench import Kernel, Target
from workbench.analysis.nests import main_block_name
from workbench.ir.program import Loop, Node, Program
from workbench.schedule.instruction import Variable
from workbench.schedule.step import Step
from workbench_widgets.desk import Desk, View
from workbench_widgets.picks import block_key, key_of, loop_key

_CLASSES = (
    (Token.Comment.Preproc, "meta"),
    (Token.Comment, "comment"),
    (Token.Keyword, "keyword"),
    (Token.Operator.Word, "keyword"),
    (Token.Name.Builtin, "builtin"),
    (Token.Literal.Number, "number"),
    (Token.Literal.String, "string"),
)
# The tab's title, the lexer, and the file's suffix.
_DIALECTS = {"cuda": ("CUDA", "cuda", "cu"), "opencl": ("OpenCL", "c", "cl")}

Keys = Sequence[Sequence[str]]  # for each line, outermost first


def dialect(target: Target) -> tuple[str, str, str]:
    return _DIALECTS.get(target.kind, ("C", "c", "c"))


def code(desk: Desk) -> View | None:
    step, target = desk.shown, desk.target
    tabs = desk.background.get("quick", "code", (step, target), lambda: _tabs(desk, step, target))
    return {"stamp": desk.stamp, "tabs": tabs} if tabs else None


def report(desk: Desk) -> View | None:
    """It takes a compile, so it waits to be asked for."""
    step, target = desk.shown, desk.target
    if not desk.wants("report"):
        return None
    tab = desk.background.get("compiler", "report", (step, target), lambda: _report(desk, step, target))
    return {"stamp": desk.stamp, **tab} if tab else None


def _stem(program: Program) -> str:
    name = main_block_name(program.body[-1])
    return name if name.isidentifier() else "kernel"


def _unbuilt(title: str, reason: str) -> View:
    return {"title": title, "heading": "This schedule cannot run yet.", "message": reason, "unbuilt": True}


def _report(desk: Desk, step: Step, target: Target) -> View:
    kernel = desk.kernel(step, target)
    if isinstance(kernel, str):
        return _unbuilt("Report", kernel)
    found = kernel.report()
    return {
        "title": "Report",
        "html": found._repr_html_(),
        "text": f"{found}\n",
        "file": f"{_stem(step.program)}.report.txt",
    }


def _tabs(desk: Desk, step: Step, target: Target) -> list[View]:
    kernel, stem, loops = desk.kernel(step, target), _stem(step.program), str(step.program)
    tabs = [
        _unbuilt(dialect(target)[0], kernel) if isinstance(kernel, str) else _source(kernel, target, stem),
        _listing("Loops", loops, "python", _loop_keys(step.program, loops), f"{stem}.loops.txt"),
    ]
    if trace := desk.at(step).trace.as_python():
        return [*tabs, _listing("Python", trace, "python", list(_trace_keys(step)), f"{stem}_schedule.py")]
    return [
        *tabs,
        {"title": "Python", "heading": "No steps yet.", "message": "Each primitive is written here as Python."},
    ]


def _source(kernel: Kernel, target: Target, stem: str) -> View:
    title, language, suffix = dialect(target)
    origins = kernel.module.origins
    keys = [[*map(loop_key, line.loops), *([block_key(line.block)] if line.block else [])] for line in origins]
    tab = _listing(title, kernel.source, language, keys, f"{stem}.{suffix}")
    if target.kind == "cuda":
        tab["text"] = f"// nvcc -arch={target.arch} -c {tab['file']}\n{tab['text']}"
    return tab


def _listing(title: str, text: str, language: str, keys: Keys, file: str) -> View:
    lines = text.rstrip("\n").split("\n")
    marked = [highlighted(line, language) for line in lines]
    return {"title": title, "lines": marked, "keys": keys, "text": "\n".join([*lines, ""]), "file": file}


def _loop_keys(program: Program, text: str) -> Keys:
    """Follows the printer: a loop's line, the buffers that it owns, then its body. A block ends in its statement."""
    lines = text.split("\n")
    owned_by_none = [b for b in program.buffers if b not in program.inputs and not program.owner_path(b)]
    keys: list[list[str]] = [[] for _ in range(1 + len(owned_by_none))]

    def visit(node: Node, around: list[str]) -> None:
        inside = [*around, key_of(node)]
        if isinstance(node, Loop):
            keys.extend([inside] * (1 + len(node.owns)))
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
        loops = {name: var.name for known in (step.parent, step) for var, name in known.variables.items()}
        for call in step.instructions:
            made = [call.targets] if isinstance(call.targets, str) else call.targets
            names = [*(value.name for value in call.arguments if isinstance(value, Variable)), *reversed(made)]
            blocks = [block_key(value) for value in call.arguments[:1] if isinstance(value, str)]
            yield [*blocks, *(loop_key(loops[name]) for name in names if name in loops)]


@cache
def _lexer(language: str) -> Lexer:
    return get_lexer_by_name(language, stripnl=False)


@lru_cache(maxsize=8192)
def highlighted(line: str, language: str) -> str:
    """As HTML. An edit leaves most lines as they were, so each is highlighted alone and remembered."""
    pieces = []
    for token, characters in _lexer(language).get_tokens(line):
        style = next((name for family, name in _CLASSES if is_token_subtype(token, family)), None)
        text = escape(characters.removesuffix("\n"))
        pieces.append(f'<span class="wb-{style}">{text}</span>' if style and text else text)
    return "".join(pieces)
