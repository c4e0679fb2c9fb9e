"""Which loop each of a function's local variables belongs to.

A variable that every iteration sets before reading it is that iteration's own, and so causes no dependence.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workbench.frontend.source import Source


@dataclass(eq=False)
class Scalar:
    """Each iteration of the `home` loop has its own. With `set_once`, one assignment in no inner loop sets it."""

    name: str
    home: ast.For | None
    set_once: bool


def find_scalars(source: Source, arguments: Sequence[str]) -> dict[ast.Name, Scalar]:
    """The variable that each mention of an assigned name stands for."""
    body = source.definition.body
    nodes = [node for statement in body for node in ast.walk(statement)]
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
        if early := _early_read(body, name)[0]:
            raise source.error(
                early, f"{name} may have no value yet. Give it one before the loops and ifs that set it."
            )
        found |= _settled(name, body, None)
    return found


def _mentions(name: str, *nodes: ast.AST) -> list[ast.Name]:
    return [part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name) and part.id == name]


def _loops_in(body: list[ast.stmt]) -> Iterator[ast.For]:
    for statement in body:
        if isinstance(statement, ast.For):
            yield statement
        elif isinstance(statement, ast.If):
            yield from _loops_in(statement.body + statement.orelse)


def _settled(name: str, body: list[ast.stmt], home: ast.For | None) -> dict[ast.Name, Scalar]:
    mentions, inner = _mentions(name, *body), list(_loops_in(body))
    nested = {mention for loop in inner for mention in _mentions(name, *loop.body)}
    if nested.issuperset(mentions) and not any(_early_read(loop.body, name)[0] for loop in inner):
        return {mention: own for loop in inner for mention, own in _settled(name, loop.body, loop).items()}
    first, *others = (mention for mention in mentions if not isinstance(mention.ctx, ast.Load))
    return dict.fromkeys(mentions, Scalar(name, home, not others and first not in nested))


def _early_read(body: list[ast.stmt], name: str) -> tuple[ast.Name | None, bool]:
    """A read that may come before `body` has set the variable, and whether it is certainly set by the end."""
    for statement in body:
        if isinstance(statement, ast.For):
            reads, arms = _mentions(name, statement.iter), [statement.body, []]
        elif isinstance(statement, ast.If):
            reads, arms = _mentions(name, statement.test), [statement.body, statement.orelse]
        else:
            mentions = _mentions(name, statement)
            reads = [m for m in mentions if isinstance(m.ctx, ast.Load) or isinstance(statement, ast.AugAssign)]
            if mentions:
                return next(iter(reads), None), True
            continue
        outcomes = [_early_read(arm, name) for arm in arms]
        reads += [read for read, _ in outcomes if read]
        if reads or all(is_set for _, is_set in outcomes):
            return next(iter(reads), None), True
    return None, False
