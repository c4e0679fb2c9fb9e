"""The loops and blocks that a user can pick, and the keys by which the browser knows them."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.ir.nodes import Loop, Node, Site, loops_of
from workbench.ir.program import Program
from workbench.rules.common.queries import iterations


def loop_key(name: str) -> str:
    return f"loop:{name}"


def block_key(name: str) -> str:
    return f"block:{name}"


def key_of(node: Node) -> str:
    return loop_key(node.name) if isinstance(node, Loop) else block_key(node.name)


def find(program: Program, keys: Iterable[str]) -> list[Node]:
    """Those of `keys` that the program still has, in the order given."""
    nodes: list[Node] = [*loops_of(program.body), *(site.block for site in program.sites)]
    known = {key_of(node): node for node in nodes}
    return [known[key] for key in dict.fromkeys(keys) if key in known]


def main_site(program: Program) -> Site | None:
    """The block with the most work, which stands in for a pick while there is none."""
    return max(program.sites, key=lambda site: iterations(site.block.axes), default=None)
