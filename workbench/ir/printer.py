"""Programs as Python-like loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from math import gcd, lcm

from workbench.ir.buffer import Buffer
from workbench.ir.conditions import spelled_out
from workbench.ir.dtypes import FLOATS, identity, numpy_dtype
from workbench.ir.expr import (
    COMPARISONS,
    Binary,
    Cast,
    Const,
    Expr,
    Load,
    Lookup,
    Select,
    Unary,
    conjunction,
    simplify_expr,
    substitute,
)
from workbench.ir.index import Atom, Bound, Index, Var
from workbench.ir.names import Names
from workbench.ir.program import Annotations, Block, Loop, Node, Program, blocks_of, loops_of
from workbench.ir.ranges import Range, narrowed
from workbench.ir.simplify import NEVER, Facts

_LONGEST_STATEMENT = 80
_CHOICE, _OR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _SIGN, _ATOM = range(9)
_BINDING = {"or": _OR, "and": _AND, "+": _SUM, "-": _SUM} | dict.fromkeys(COMPARISONS, _COMPARE)


def format_index(index: Index, name: Callable[[Var], str] = lambda var: var.name, divide: str = "//") -> str:
    """Largest stride first. The text is also C, given `divide="/"` and digits of non-negative values."""

    def atom_text(atom: Atom) -> str:
        if isinstance(atom, Var):
            return name(atom)
        text = format_index(atom.of, name, divide)
        text = text if atom.of.as_var else f"({text})"
        return text + (f" {divide} {atom.step}" if atom.step > 1 else "") + (f" % {atom.count}" if atom.count else "")

    terms = [(coefficient, atom_text(atom)) for atom, coefficient in index.terms]
    terms.sort(key=lambda term: (term[0] < 0, -abs(term[0]), term[1]))
    signed = [(c < 0, text if abs(c) == 1 else f"{text} * {abs(c)}") for c, text in terms]
    if index.const or not signed:
        leads = not signed or (signed[0][0] and index.const > 0)
        signed.insert(0 if leads else len(signed), (index.const < 0, str(abs(index.const))))
    negative, text = signed[0]
    if negative:
        text = f"-({text})" if " " in text else f"-{text}"
    return text + "".join(f" {'-' if negative else '+'} {term}" for negative, term in signed[1:])


def _as_shown(index: Index) -> Index:
    """The index with each variable standing for the user's own value of it, and not for its counter."""
    parts = []
    for atom, coefficient in index.terms:
        if not isinstance(atom, Var):
            parts.append((_as_shown(atom.of).digit(atom.step, atom.count), coefficient))
        elif coefficient % atom.step == 0:
            parts.append((atom.index - atom.start, coefficient // atom.step))
        else:
            parts.append(
                (((atom.index - atom.start) * (1 if atom.step > 0 else -1)).digit(abs(atom.step)), coefficient)
            )
    return Index.combine(parts, index.const)


def _shown(index: Index) -> str:
    return format_index(_as_shown(index))


def format_bound(bound: Bound, equals: str = "==") -> str:
    """Terms that are subtracted go to the other side: `j < i`, not `j - i < 0`."""
    scale = lcm(*(a.step // gcd(a.step, c) for a, c in bound.index.terms if isinstance(a, Var)))
    index = _as_shown(bound.index * scale)
    low = None if bound.low is None else bound.low * scale - index.const
    high = None if bound.high is None else (bound.high - 1) * scale + 1 - index.const
    if all(coefficient < 0 for _, coefficient in index.terms) and index.terms:
        index, (low, high) = index * -1, (None if end is None else 1 - end for end in (high, low))
    text = format_index(Index(tuple(term for term in index.terms if term[1] > 0)))
    other = Index(tuple((atom, -coefficient) for atom, coefficient in index.terms if coefficient < 0))
    least, limit = (format_index(other + (end or 0)) for end in (low, high))
    if low is None or high is None:
        return f"{text} < {limit}" if low is None else f"{text} >= {least}"
    return f"{text} {equals} {least}" if high == low + 1 else f"{least} <= {text} < {limit}"


def format_number(value: int | float, dtype: str) -> str:
    """The shortest text that gives `value` back in `dtype`."""
    return str(numpy_dtype(dtype).type(value)) if dtype in FLOATS and dtype != "bfloat16" else str(value)


def format_expr(expr: Expr, within: int = _CHOICE) -> str:
    text, binding = _format(expr)
    return f"({text})" if binding < within else text


def _format(expr: Expr) -> tuple[str, int]:
    match expr:
        case Const(value, dtype):
            return format_number(value, dtype), _SIGN
        case Index():
            return _shown(expr), _ATOM if _as_shown(expr).as_var else _SUM
        case Bound():
            return format_bound(expr), _COMPARE
        case Load(array, indices) | Lookup(array, indices):
            return f"{array.name}[{', '.join(map(_shown, indices)) or '()'}]", _ATOM
        case Cast(value, dtype):
            return f"{dtype}({format_expr(value)})", _ATOM
        case Unary("-", value):
            return f"-{format_expr(value, _ATOM)}", _SIGN
        case Unary("not", Bound(_, int(low), int(high)) as equality) if high == low + 1:
            return format_bound(equality, "!="), _COMPARE
        case Unary("not", value):
            return f"not {format_expr(value, _NOT)}", _NOT
        case Unary(function, value):
            return f"{function}({format_expr(value)})", _ATOM
        case Binary("max" | "min" as function, left, right):
            return f"{function}({format_expr(left)}, {format_expr(right)})", _ATOM
        case Binary(operator, left, right):
            binding = _BINDING.get(operator, _PRODUCT)
            left_text = format_expr(left, binding + (binding == _COMPARE))
            return f"{left_text} {operator} {format_expr(right, binding + 1)}", binding
        case Select(condition, then, otherwise):
            return f"{format_expr(then, _OR)} if {format_expr(condition, _OR)} else {format_expr(otherwise)}", _CHOICE


def format_statement(block: Block, *, scheduled: bool = True) -> str:
    """The block's statement, in terms of the loops or else of its own axes."""
    return _statement(block, block.bindings if scheduled else {}, block.facts if scheduled else ())


def _statement(block: Block, values: Mapping[Var, Index], facts: Facts) -> str:
    target, value = (
        format_expr(simplify_expr(substitute(expr, values), facts)) for expr in (block.target, block.value)
    )
    if block.reducer is None:
        return f"{target} = {value}"
    return f"{target} += {value}" if block.reducer == "sum" else f"{target} = {block.reducer}({target}, {value})"


def _notes(annotations: Annotations) -> list[str]:
    return [f"{key}={value!r}" for key, value in annotations.items()]


def _comment(notes: list[str]) -> str:
    return f"  # {', '.join(notes)}" if notes else ""


def _statement_lines(block: Block, loop_names: frozenset[str]) -> Iterator[str]:
    values = dict(block.simple_bindings)
    if len(format_statement(block)) > _LONGEST_STATEMENT:
        names = Names(loop_names)
        for axis, index in block.simple_bindings.items():
            if index.size > 1:
                values[axis] = (named := axis.renamed(names.fresh(axis.name))).index
                yield f"{named.name} = {_shown(axis.value(index))}"
    if block.reducer and not block.accumulates:
        test = " and ".join(format_bound(Bound.zero(values[a])) for a in block.reduce_axes if values[a].terms)
        target = format_expr(simplify_expr(substitute(block.target, values), block.facts))
        start = f"{target} = {format_number(identity(block.reducer, block.buffer.dtype), block.buffer.dtype)}"
        yield f"if {test}: {start}" if test else start
    label = [] if block.name == block.buffer.name else [f"block {block.name}"]
    label += [f"by {block.intrinsic.name}"] if block.intrinsic else []
    yield _statement(block, values, block.facts) + _comment(label + _notes(block.annotations))


def _block_lines(block: Block, loop_names: frozenset[str], known: Facts) -> Iterator[str]:
    others = {fact: tuple(other for other in block.facts if other != fact) for fact in block.facts}
    tests = tuple(spelled_out(fact, others[fact]) for fact in block.facts if fact not in known)
    if tests:
        yield f"if {'False' if NEVER in tests else format_expr(conjunction(tests))}:"
    yield from ("    " * bool(tests) + line for line in _statement_lines(block, loop_names))


def _type(buffer: Buffer) -> str:
    return f"{buffer.dtype}[{', '.join(map(str, buffer.shape)) or '()'}]"


def _declaration(buffer: Buffer) -> str:
    notes = [] if buffer.scope == "global" else [buffer.scope]
    if layout := buffer.layout:
        notes.append(f"[{', '.join(a.name for a in layout.axes)}] at [{', '.join(map(format_index, layout.position))}]")
    notes += ["swizzled"] * buffer.swizzled
    notes += [f"stride {a.axis} % {a.factor} == {a.offset}" for a in buffer.alignments]
    return f"{buffer.name}: {_type(buffer)}{_comment(notes)}"


def _range_of(loop: Loop) -> Range:
    """Its iterations, less those that every block inside skips."""
    first, *others = blocks_of(loop)
    inner = {other.var for other in loops_of(loop.body)}
    common = (fact for fact in first.facts if fact.vars.isdisjoint(inner) and all(fact in b.facts for b in others))
    return narrowed(loop.var, () if "." in loop.kind else common)


def _range_arguments(var: Var, iterations: Range) -> str:
    def end(counters: tuple[Index, ...], function: str) -> str:
        listed = ", ".join(_shown(var.value(counter)) for counter in counters)
        return listed if len(counters) == 1 else f"{function}({listed})"

    later, earlier = ("max", "min") if var.step > 0 else ("min", "max")
    start, stop = end(iterations.starts, later), end(iterations.stops, earlier)
    return f"{start}, {stop}, {var.step}" if var.step != 1 else stop if start == "0" else f"{start}, {stop}"


def _loop_header(loop: Loop, iterations: Range) -> str:
    arguments = _range_arguments(loop.var, iterations)
    if loop.stages > 1:
        iterator = f"pipelined({arguments}, stages={loop.stages})"
    elif "." in loop.kind:
        iterator = f'bound({arguments}, "{loop.kind}")'
    else:
        iterator = f"{'range' if loop.kind == 'serial' else loop.kind}({arguments})"
    return f"for {loop.name} in {iterator}:{_comment(_notes(loop.annotations))}"


def _lines(
    owned: tuple[Buffer, ...], body: tuple[Node, ...], loop_names: frozenset[str] = frozenset(), known: Facts = ()
) -> Iterator[str]:
    yield from map(_declaration, owned)
    for node in body:
        if isinstance(node, Block):
            yield from _block_lines(node, loop_names, known)
        else:
            yield _loop_header(node, iterations := _range_of(node))
            inner = _lines(node.owns, node.body, loop_names | {node.name}, known + iterations.absorbed)
            yield from (f"    {line}" for line in inner)


def format_program(program: Program) -> str:
    parameters = ", ".join(f"{buffer.name}: {_type(buffer)}" for buffer in program.inputs)
    owned = tuple(b for b in program.buffers if b not in program.inputs and not program.owner_path(b))
    body = [*_lines(owned, program.body), f"return {', '.join(buffer.name for buffer in program.outputs)}"]
    return "\n    ".join([f"def main({parameters}):{_comment(_notes(program.annotations))}", *body])
