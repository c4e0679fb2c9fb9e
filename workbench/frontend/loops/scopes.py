"""Which loop each of a function's local variables belongs to.

A variable that every iteration sets before reading it is that iteration's own, and so causes no dependence.
"""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from workbench.frontend.loops.source import Definition, Source, body_of


@dataclass(eq=False)
class Scalar:
    """A local variable. Each iteration of the loop `scope` has its own; with no scope, the function has just one.

    With `set_once`, one assignment in no inner loop sets it.
    """

    name: str
    scope: ast.For | None
    set_once: bool


_targets: WeakKeyDictionary[ast.FunctionDef, ast.Name] = WeakKeyDictionary()


def target_of(definition: ast.FunctionDef) -> ast.Name:
    """The mention of its name that a `def` assigns to, which the syntax tree lacks."""
    return _targets.setdefault(definition, ast.copy_location(ast.Name(definition.name, ast.Store()), definition))


def own_nodes(*roots: ast.AST) -> Iterator[ast.AST]:
    """As `ast.walk`, where an inner function counts as reading the names that it takes from outside."""
    for root in roots:
        pending = deque([root])
        while pending:
            node = pending.popleft()
            yield node
            if not isinstance(node, Definition):
                pending += ast.iter_child_nodes(node)
                continue
            pending += [*node.args.defaults, *filter(None, node.args.kw_defaults), *free_names(node)]
            if isinstance(node, ast.FunctionDef):
                yield target_of(node)


def local_names(definition: Definition) -> set[str]:
    names = {node.arg for node in ast.iter_child_nodes(definition.args) if isinstance(node, ast.arg)}
    nodes = own_nodes(*body_of(definition))
    return names | {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}


def free_names(definition: Definition) -> list[ast.Name]:
    """Its mentions of names that are neither its variables nor its own name."""
    own = local_names(definition) | {getattr(definition, "name", "")}
    return [node for node in own_nodes(*body_of(definition)) if isinstance(node, ast.Name) and node.id not in own]


def counter_names(body: list[ast.stmt]) -> set[str]:
    targets = [node.target for node in own_nodes(*body) if isinstance(node, ast.For)]
    return {target.id for target in targets if isinstance(target, ast.Name)}


def find_scalars(
    source: Source, body: list[ast.stmt], arguments: Sequence[str], scope: ast.For | None = None
) -> dict[ast.Name, Scalar]:
    """The variable that each mention of an assigned name stands for. `scope` is the loop that calls `body`."""
    nodes = list(own_nodes(*body))
    counters = {node.target for node in nodes if isinstance(node, ast.For | ast.comprehension)}
    names = [node for node in nodes if isinstance(node, ast.Name)]
    assigned = {node.id: node for node in names if isinstance(node.ctx, ast.Store) and node not in counters}
    taken = {node.id for node in counters if isinstance(node, ast.Name)}
    found: dict[ast.Name, Scalar] = {}
    for name, assignment in assigned.items():
        if name in taken:
            raise source.error(assignment, f"{name} counts a loop, so it cannot be assigned. Use another name.")
        if name in arguments:
            continue
        early, _ = _early_read(body, name)
        if early:
            raise source.error(
                early, f"{name} may have no value yet. Give it one before the loops and ifs that set it."
            )
        found |= _scoped(name, body, scope)
    return found


def _mentions(name: str, *nodes: ast.AST) -> list[ast.Name]:
    return [part for part in own_nodes(*nodes) if isinstance(part, ast.Name) and part.id == name]


def _loops_in(body: list[ast.stmt]) -> Iterator[ast.For]:
    for statement in body:
        if isinstance(statement, ast.For):
            yield statement
        elif isinstance(statement, ast.If):
            yield from _loops_in(statement.body + statement.orelse)


def _scoped(name: str, body: list[ast.stmt], scope: ast.For | None) -> dict[ast.Name, Scalar]:
    """The variable behind each mention of `name` in `body`, in the innermost scope that it can have."""
    mentions = _mentions(name, *body)
    inner_loops = list(_loops_in(body))
    nested = {mention for loop in inner_loops for mention in _mentions(name, *loop.body)}
    early_reads = [_early_read(loop.body, name)[0] for loop in inner_loops]
    # If only inner loops mention it, and each sets it before reading it, no value passes between their iterations.
    if nested.issuperset(mentions) and not any(early_reads):
        found: dict[ast.Name, Scalar] = {}
        for loop in inner_loops:
            found |= _scoped(name, loop.body, loop)
        return found
    assignments = [mention for mention in mentions if not isinstance(mention.ctx, ast.Load)]
    set_once = len(assignments) == 1 and assignments[0] not in nested
    return dict.fromkeys(mentions, Scalar(name, scope, set_once))


def _early_read(body: list[ast.stmt], name: str) -> tuple[ast.Name | None, bool]:
    """A read that may come before `body` has set the variable. Failing that, whether it is certainly set by the end."""
    for statement in body:
        if isinstance(statement, ast.For):
            reads = _mentions(name, statement.iter)
            paths = [statement.body, []]  # a loop may be empty
        elif isinstance(statement, ast.If):
            reads = _mentions(name, statement.test)
            paths = [statement.body, statement.orelse]
        else:
            mentions = _mentions(name, statement)
            if not mentions:
                continue
            is_update = isinstance(statement, ast.AugAssign)
            reads = [mention for mention in mentions if is_update or isinstance(mention.ctx, ast.Load)]
            paths = []
        outcomes = [_early_read(path, name) for path in paths]
        reads += [read for read, _ in outcomes if read]
        if reads:
            return reads[0], True
        if all(is_set for _, is_set in outcomes):
            return None, True
    return None, False
